"""The covariance of a continuous outcome's thresholds, among themselves and with the slopes.

It is exact at the *knots*, which are all the thresholds unless there are many. Between knots it is
interpolated, which changes a standard error by less than 1%.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse, special

from ordinalrare.arrays import FloatArray, IntArray
from ordinalrare.ordinal.fitting.penalized.problem import PenalizedProblem
from ordinalrare.ordinal.inference.covariance.covariance import compute_information_and_bread
from ordinalrare.ordinal.likelihood.continuous.thresholds import ContinuousThresholds
from ordinalrare.ordinal.likelihood.fitted_model import FittedModel

MAX_KNOT_COUNT = 1_000


def choose_knots(baseline: ContinuousThresholds, max_count: int) -> IntArray:
    """Return about ``max_count`` threshold indices of ``baseline``, evenly spaced in logit(CDF)."""
    threshold_count = len(baseline.offsets)
    if threshold_count <= max_count:
        return np.arange(threshold_count)
    log_odds = special.logit(baseline.level_weights.cumsum()[:-1] / baseline.level_weights.sum())
    indices = log_odds.searchsorted(np.linspace(log_odds[0], log_odds[-1], max_count))
    # Both ends of a run of ties are knots, as their standard errors may differ greatly.
    return np.unique(
        np.r_[indices - 1, indices, baseline.reference_threshold].clip(0, threshold_count - 1)
    )


@dataclass(frozen=True)
class JointCovariance:
    """The covariance ``cov`` of the solver's parameters, then the offsets at ``knots``."""

    knots: IntArray
    cov: FloatArray
    counts: FloatArray

    @cached_property
    def interpolation_matrix(self) -> sparse.csr_array:
        """The weights that interpolate between the knots, as thresholds by knots."""
        cumulative, knot_count = self.counts.cumsum()[:-1], len(self.knots)
        position = np.interp(cumulative, cumulative[self.knots], np.arange(knot_count))
        left = np.minimum(position.astype(np.int32), knot_count - 2)
        values = np.column_stack([1 + left - position, position - left])
        columns = left[:, None] + [0, 1]
        row_pointers = np.arange(0, values.size + 1, 2)
        return sparse.csr_array(
            (values.ravel(), columns.ravel(), row_pointers), (len(cumulative), knot_count)
        )

    @property
    def submatrices(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The blocks of ``cov``: parameters by parameters, knots by parameters, knots by knots."""
        parameter_count = len(self.cov) - len(self.knots)
        return (
            self.cov[:parameter_count, :parameter_count],
            self.cov[parameter_count:, :parameter_count],
            self.cov[parameter_count:, parameter_count:],
        )

    def compute_predictor_variance(
        self, z: FloatArray, threshold_index: IntArray | None = None
    ) -> FloatArray:
        """Return the variance of the linear predictor of each row of data in ``z``.

        Each row is taken at its ``threshold_index``. If that is None, ``z`` is a single row, which
        is taken at every threshold.
        """
        parameter_cov, cross_cov, knot_cov = self.submatrices
        if threshold_index is None:
            return z @ parameter_cov @ z + self.interpolation_matrix @ (
                knot_cov.diagonal() + 2 * cross_cov @ z
            )
        weights = self.interpolation_matrix[threshold_index]
        return ((parameter_cov @ z + 2 * (weights @ cross_cov).T) * z).sum(
            axis=0
        ) + weights @ knot_cov.diagonal()


class InfluenceFunction:
    """The influence of each row on a continuous fit, with the rows sorted by outcome.

    Let A be the thresholds' tridiagonal Hessian and D their Jacobian by the parameters. A row with
    the scores s changes the offsets by -A^-1 s, plus D' times its change of the parameters.
    """

    def __init__(self, model: PenalizedProblem, fitted_model: FittedModel, knots: IntArray) -> None:
        likelihood = model.problem.continuous_likelihood
        assert likelihood is not None
        self._model = model
        self._fitted_model = fitted_model
        self._likelihood = likelihood
        self._knots = knots
        self._profile = profile = likelihood.profile_thresholds(fitted_model.x)
        self._tridiagonal_hessian, self._condensation_matrix = (
            profile.evaluation.hessian.condense_to_knots(knots)
        )
        self._threshold_jacobian = profile.hessian_and_jacobian[1][:, knots]

    @cached_property
    def _scores(self) -> tuple[FloatArray, sparse.csr_array]:
        """Each row's weighted scores, by the parameters and by the knots."""
        ranks, (low, high) = self._likelihood.ranks, self._profile.row_gradients
        weight = np.ones(len(low)) if ranks.weight is None else ranks.weight
        weight = np.sqrt(weight) if self._model.problem.options.has_independent_rows else weight
        compute_row_scores = self._likelihood.make_score_function(self._fitted_model.x)
        last_index = self._condensation_matrix.shape[0] - 1
        parameter_scores = (
            np.hstack([compute_row_scores(tile) for _, tile in self._profile.iter_tiles()]) * weight
        )
        below = (
            sparse.diags_array(low * weight) @ self._condensation_matrix[(ranks.level - 1).clip(0)]
        )
        above = (
            sparse.diags_array(high * weight)
            @ self._condensation_matrix[ranks.level.clip(0, last_index)]
        )
        return parameter_scores.T, below + above

    @cached_property
    def _bread(self) -> FloatArray:
        bread = compute_information_and_bread(
            self._model, self._fitted_model.x, self._fitted_model.recession_cone
        )[1]
        return bread / self._model.problem.total_weight

    def _compute_design_covariance(
        self, first: FloatArray | sparse.csr_array, second: FloatArray | sparse.csr_array
    ) -> FloatArray:
        """Return the design-based covariance of the column sums of ``first`` and of ``second``."""
        problem = self._model.problem
        if not problem.sandwich_cluster_count:
            return np.zeros((first.shape[1], second.shape[1])) + first.T @ second
        group = np.concatenate(
            [np.asarray(tile.cluster_indices) for _, tile in self._profile.iter_tiles()]
        )
        membership = sparse.csr_array((np.ones(len(group)), (group, np.arange(len(group)))))
        return problem.strata.compute_covariance(membership @ first, membership @ second)

    def compute_joint_covariance(self, cov: FloatArray) -> JointCovariance:
        """Return the parameters' covariance ``cov``, extended to the knots."""
        solve, threshold_jacobian = self._tridiagonal_hessian.solve, self._threshold_jacobian
        if self._model.problem.options.uses_sandwich:
            parameter_scores, knot_scores = self._scores
            knot_cov = solve(solve(self._compute_design_covariance(knot_scores, knot_scores)).T)
            score_cov = self._bread @ solve(
                self._compute_design_covariance(knot_scores, parameter_scores).T
            )
        else:
            knot_cov, score_cov = solve(np.eye(len(self._knots))), np.zeros_like(threshold_jacobian)
        cross_cov = cov @ threshold_jacobian + score_cov
        knot_cov += threshold_jacobian.T @ cross_cov + score_cov.T @ threshold_jacobian
        return JointCovariance(
            self._knots,
            np.block([[cov, cross_cov], [cross_cov.T, knot_cov]]),
            self._likelihood.ranks.level_weights,
        )

    def compute_sampling_covariance(
        self, jacobian: FloatArray, deviations: FloatArray
    ) -> FloatArray:
        """Return the covariance that the sampling of rows adds to means with this ``jacobian``.

        ``deviations`` has each row's weighted deviation from each mean, in the order of the data.
        """
        parameter_scores, knot_scores = self._scores
        parameter_count = len(self._threshold_jacobian)
        total_jacobian = (
            jacobian[:, :parameter_count]
            + jacobian[:, parameter_count:] @ self._threshold_jacobian.T
        )
        influence = parameter_scores @ (total_jacobian @ self._bread).T
        influence += knot_scores @ self._tridiagonal_hessian.solve(jacobian[:, parameter_count:]).T
        sorted_deviations = deviations.T[self._likelihood.ranks.order]
        design_covariance = self._compute_design_covariance(
            sorted_deviations, sorted_deviations / 2 - influence
        )
        return design_covariance + design_covariance.T
