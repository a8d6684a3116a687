"""The calibration slope: b in the fitted model, refitted on its linear predictor.

    link(P_k) = factor * (a_k + b * predictor_k - offset)

The thresholds a_k have the fit's structure. The offset, the scale effects' factor and any variance
components keep their fitted values. The fit itself is the point a = 0, b = 1, and no other point is
outside its model, so a maximum-likelihood fit has b = 1 on its training rows.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray, IntArray
from ordinalrare.metrics.rare import MIN_PROBABILITY
from ordinalrare.ordinal.blocks.row_block import split_into_blocks
from ordinalrare.ordinal.blocks.sources import InMemorySource
from ordinalrare.ordinal.families import gaussian_quadrature
from ordinalrare.ordinal.families.families import Family, make_family
from ordinalrare.ordinal.families.links import RowLoss
from ordinalrare.ordinal.families.parameter_layout import ParameterLayout
from ordinalrare.ordinal.families.threshold_structures import (
    FLEXIBLE,
    ThresholdStructure,
    make_threshold_structure,
)
from ordinalrare.ordinal.likelihood.fitted_model import FittedModel
from ordinalrare.ordinal.likelihood.kernel import LossKernel
from ordinalrare.ordinal.likelihood.likelihood import Likelihood
from ordinalrare.ordinal.likelihood.mixed.covariance import RandomEffectsDesign
from ordinalrare.ordinal.likelihood.mixed.integration import Integration
from ordinalrare.ordinal.likelihood.mixed.likelihood import MixedLikelihood
from ordinalrare.ordinal.prediction.probabilities import ChunkPrediction
from ordinalrare.ordinal.solvers.newton import minimize_proximal_newton
from ordinalrare.ordinal.solvers.objective import FEASIBILITY_TOLERANCE, EvaluationBatch, Objective
from ordinalrare.ordinal.solvers.penalties import make_zero_penalty
from ordinalrare.ordinal.solvers.wrappers import AffineRestrictedObjective

_TOLERANCE = 1e-7  # of the gradient, in units of the outcome's entropy
_MIN_CURVATURE = 1e-5  # along b, in the same units; with less, the predictor separates the levels
_MIN_SD = 1e-10  # of a predictor; a smaller one is rounding error
_MIN_PROPORTION = 1e-4  # of a level at the null start, so that its thresholds are finite


class LinearPredictors(NamedTuple):
    """The terms of the module's equation, with rows on the last axis.

    ``values`` has the thresholds on its second last axis. Leading axes index several fits.
    """

    values: FloatArray
    offset: FloatArray
    factor: FloatArray

    @classmethod
    def from_stacked(cls, stacked: FloatArray) -> LinearPredictors:
        """Return the three terms of ``stacked``, the result of ``stack_linear_predictors``."""
        return cls(stacked[..., :-2, :], stacked[..., -2, :], stacked[..., -1, :])


def stack_linear_predictors(family: Family, chunk: ChunkPrediction) -> FloatArray:
    """Return the fixed terms' predictor at each threshold, the offset and the scale's factor.

    A row whose probabilities are averaged over a normal shift (marginal random effects, or a new
    level of ``s()``) gets the predictors that give those probabilities without a shift.

    ``family`` maps the linear predictors to probabilities. ``chunk`` has the rows' predictions.
    """
    shift, row_count = chunk.shift, len(chunk.block)
    random_mean = 0 if shift is None else shift.mean
    offset = np.zeros(row_count) if chunk.block.offset is None else chunk.block.offset - random_mean
    eta = family.shift_predictors(chunk.eta, random_mean)
    values, factor = eta[family.location_slice], family.apply_scale(np.ones(row_count), eta)
    shift_sd = chunk.shift_sd
    if shift is not None:  # conditional effects are integrated out in the refit instead
        shift_sd = (
            gaussian_quadrature.combine_shift_sds(shift_sd, shift.sd) if shift.is_marginal else None
        )
    is_averaged = np.zeros(row_count, dtype=bool) if shift_sd is None else shift_sd > 0
    if chunk.level_cov is not None and (shift is None or shift.is_marginal):
        is_averaged |= chunk.level_cov.any(axis=(0, 1))
    if is_averaged.any():
        marginal_predictors = family.link.quantile(
            family.compute_event_probabilities(chunk.prob).clip(
                MIN_PROBABILITY, 1 - MIN_PROBABILITY
            )
        )
        values = np.where(is_averaged, marginal_predictors / factor, values)
    return np.vstack([values + offset, offset, factor])


class _OrderedThresholds:
    """The constraints x[k] >= 0 on the gap parameters, which are all but the first and the last."""

    max_normal_norm = 1.0

    def cache_near_active(self, x: FloatArray, problem_indices: IntArray) -> None:
        """Do nothing: the constraints do not depend on ``x`` or ``problem_indices``."""

    def find_violations(self, x: FloatArray, problem_indices: IntArray) -> BoolArray:
        """Return the mask of the points ``x`` that have a negative gap between thresholds.

        ``problem_indices`` identifies the problems within the batch.
        """
        return (x[:, 1:-1] < -FEASIBILITY_TOLERANCE).any(axis=1)

    def get_most_violated(
        self, x: FloatArray, excluded_normals: FloatArray, feasibility_tolerance: float
    ) -> FloatArray:
        """Return the unit normals of the constraints that ``x`` violates, except excluded ones.

        ``excluded_normals`` lists those. A violation must exceed ``feasibility_tolerance``.
        """
        return np.eye(len(x))[1:-1][
            ((x < -feasibility_tolerance) & ~excluded_normals.any(axis=0))[1:-1]
        ]


@dataclass(frozen=True)
class _Recalibration:
    """A batch of recalibration problems, as an ``Objective``. Every array starts with the problems.

    The parameters are the thresholds' steps in the ``structure``, then b times ``sd``. The
    predictor's first step is centered, and each later one starts at 0 on the row where its gap is
    narrowest, so that curves cannot cross if b and the thresholds' gaps are not negative.

    Attributes
    ----------
    values : ndarray of shape (problems, thresholds, rows)
        The predictors, less ``origin`` and divided by ``sd``.
    weights : ndarray of shape (problems, rows)
        They add up to 1 / ``entropy``, so that tolerances also hold for a rare level.
    level_starts : ndarray
        The rows are sorted by level; this has each level's first index, then the row count.
    """

    family: Family
    structure: ThresholdStructure
    values: FloatArray
    offset: FloatArray
    factor: FloatArray
    weights: FloatArray
    level_starts: IntArray
    origin: FloatArray
    sd: FloatArray
    entropy: FloatArray
    proportions: FloatArray

    has_exact_hessian = True
    gradient_noise = 0.0
    hessian_cost = -np.inf  # every evaluation returns Hessians

    @classmethod
    def from_predictors(
        cls,
        family: Family,
        structure: ThresholdStructure,
        predictors: LinearPredictors,
        level: IntArray,
        weights: FloatArray,
    ) -> _Recalibration:
        """Return the problems of ``predictors``, standardized and with rows sorted by ``level``.

        ``weights`` has the shape of the whole batch.

        ``structure`` is the threshold structure. ``family`` maps the linear predictors to
        probabilities.
        """
        order, shape = level.argsort(kind="stable"), weights.shape
        threshold_count = family.level_count - 1
        values = np.broadcast_to(predictors.values, (*shape[:-1], threshold_count, shape[-1]))
        values = values.reshape(-1, threshold_count, shape[-1]).take(order, axis=-1)
        offset, factor, weights = (
            np.broadcast_to(array, shape).reshape(-1, shape[-1]).take(order, axis=-1)
            for array in (predictors.offset, predictors.factor, weights)
        )
        weights /= weights.sum(axis=1, keepdims=True)
        proportions = weights @ (level[order, None] == np.arange(family.level_count))
        entropy = -(proportions * np.log(proportions.clip(MIN_PROBABILITY, 1))).sum(axis=1)

        origin = np.full((len(values), len(structure.design_matrix)), np.inf)
        origin[:, 0] = np.vecdot(values[:, 0], weights)
        np.minimum.at(origin.T, structure.gap_indices + 1, np.diff(values, axis=1).min(axis=2).T)
        values -= (origin @ structure.design_matrix)[:, :, None]
        sd = np.sqrt(np.vecdot(values**2, weights[:, None]).mean(axis=1))
        informative_mask = (sd > _MIN_SD) & (np.count_nonzero(proportions, axis=1) > 1)
        sd, entropy = np.where(informative_mask, sd, np.nan), np.where(informative_mask, entropy, 1)
        return cls(
            family=replace(family, has_scale=False),
            structure=structure,
            values=values / sd[:, None, None],
            offset=offset,
            factor=factor,
            weights=weights / entropy[:, None],
            level_starts=level[order].searchsorted(np.arange(family.level_count + 1)),
            origin=origin,
            sd=sd,
            entropy=entropy,
            proportions=proportions,
        )

    @property
    def is_convex(self) -> bool:
        return self.family.is_convex

    def make_constraints(self, problem_count: int) -> _OrderedThresholds | None:
        return _OrderedThresholds() if self.family.requires_ordered_predictors else None

    def perturb_saddle_points(self, x: FloatArray) -> FloatArray:
        return x

    @np.errstate(all="ignore")
    def evaluate(
        self, x: FloatArray, hessian_mask: BoolArray | None = None, problem_indices: Any = None
    ) -> EvaluationBatch:
        """Return the loss, gradient and Hessian of the selected problems at ``x``.

        ``hessian_mask`` selects the problems that get Hessians. ``problem_indices`` identifies the
        problems within the batch.
        """
        problem_indices = (
            slice(None) if problem_indices is None or len(x) == len(self.sd) else problem_indices
        )
        family = self.family
        design_matrix = self.structure.design_matrix
        parameter_count = self.family.level_count
        thresholds = (x[:, :-1] @ design_matrix).T
        # Derivatives by each threshold and then by b; the Hessian is `half` plus its transpose.
        loss = np.zeros(len(x))
        grad = np.zeros((parameter_count, len(x)))
        half = np.zeros((parameter_count, parameter_count, len(x)))
        for level in np.flatnonzero(np.diff(self.level_starts)).tolist():
            rows = slice(*self.level_starts[level : level + 2])
            threshold_slice = family.get_threshold_slice(level)
            values = self.values[problem_indices, threshold_slice, rows].swapaxes(0, 1)
            weights = self.weights[problem_indices, rows]
            factor = self.factor[problem_indices, rows]
            eta = (
                thresholds[threshold_slice, :, None]
                + x[:, -1:] * values
                - self.offset[problem_indices, rows]
            )
            derivatives = family.compute_row_loss(eta * factor, level, 2)
            if not np.isfinite(derivatives.loss).all():  # a row of weight 0 may be impossible
                derivatives = RowLoss(
                    *(np.where(weights > 0, derivative, 0) for derivative in derivatives)
                )
            row_loss, row_grad, row_hess = derivatives
            loss += np.vecdot(row_loss, weights)
            row_grad, row_hess = row_grad * (weights * factor), row_hess * (weights * factor**2)
            grad[threshold_slice] += row_grad.sum(axis=-1)
            grad[-1] += np.vecdot(row_grad, values).sum(axis=0)
            for (k, m), curvature in zip(family.list_level_pairs(level), row_hess):
                multiplier = 0.5 if k == m else 1
                by_k, by_m = values[k - threshold_slice.start], values[m - threshold_slice.start]
                half[k, m] += multiplier * curvature.sum(axis=-1)
                half[k, -1] += multiplier * np.vecdot(curvature, by_m)
                half[m, -1] += multiplier * np.vecdot(curvature, by_k)
                half[-1, -1] += multiplier * np.vecdot(curvature * by_k, by_m)
        jacobian = np.zeros((len(design_matrix) + 1, parameter_count))
        jacobian[:-1, :-1], jacobian[-1, -1] = design_matrix, 1
        hess = jacobian @ (half + half.swapaxes(0, 1)).T @ jacobian.T
        valid_mask = np.isfinite(loss + hess.sum(axis=(1, 2)))
        hess[~valid_mask] = np.eye(len(jacobian))
        return EvaluationBatch(
            x, np.where(valid_mask, loss, np.inf), (jacobian @ grad).T, list(hess)
        )

    def solve(self, objective: Objective) -> FloatArray:
        """Return each problem's b that minimizes an ``objective`` of these parameters, or NaN."""
        x = np.column_stack([self.origin, self.sd])
        start = objective.evaluate(x)
        # Predictions that are worse than none may be too extreme for Newton's method to start from.
        if (overconfident_mask := ~(start.loss < 1) & np.isfinite(self.sd)).any():
            proportions = self.proportions.clip(_MIN_PROPORTION).T
            thresholds = self.family.link.quantile(
                self.family.compute_event_probabilities(proportions / proportions.sum(0))
            )
            steps = (self.structure.pseudoinverse @ (thresholds / self.factor.mean(axis=1))).T
            steps[:, 0] += self.offset.mean(axis=1)
            null_x = np.column_stack([steps, np.zeros(len(x))])
            start = objective.evaluate(np.where(overconfident_mask[:, None], null_x, x))
        solution = minimize_proximal_newton(
            objective, make_zero_penalty(*x.shape), start, _TOLERANCE
        )
        hess = np.array(solution.evaluations.hess)
        cross_hess = hess[:, :-1, -1]
        explained_curvature = np.vecdot(
            cross_hess, np.matvec(np.linalg.pinv(hess[:, :-1, :-1]), cross_hess)
        )
        finite_mask = solution.converged & (hess[:, -1, -1] - explained_curvature > _MIN_CURVATURE)
        return np.where(finite_mask, solution.x[:, -1] / self.sd, np.nan)


def compute_calibration_slope(
    family: Family,
    structure: ThresholdStructure,
    predictors: LinearPredictors,
    level: IntArray,
    weights: FloatArray,
) -> FloatArray:
    """Return the calibration slope for each set of ``weights``, to which ``predictors`` broadcasts.

    It is NaN if the predictor is constant or separates the levels, or if only one level occurs.

    ``level`` has the rows' outcomes, and ``structure`` is the threshold structure. ``family`` maps
    the linear predictors to probabilities.
    """
    problems = _Recalibration.from_predictors(family, structure, predictors, level, weights)
    return problems.solve(problems).reshape(weights.shape[:-1])


def compute_event_calibration_slope(
    event: BoolArray, log_odds: FloatArray, weights: FloatArray
) -> FloatArray:
    """Return the slope of the logistic regression of an ``event`` on its predicted ``log_odds``.

    ``weights`` has the row weights.
    """
    predictors = LinearPredictors(-log_odds[..., None, :], np.zeros(1), np.ones(1))
    family, structure = make_family("cumulative", "logit", 2), make_threshold_structure(FLEXIBLE, 1)
    return compute_calibration_slope(family, structure, predictors, event.astype(np.int8), weights)


@dataclass(frozen=True)
class _MixedRecalibration(AffineRestrictedObjective):
    """A mixed model's likelihood in the parameters and the units of one recalibration problem."""

    problem: _Recalibration

    def make_constraints(self, problem_count: int) -> _OrderedThresholds | None:
        return self.problem.make_constraints(problem_count)

    def perturb_saddle_points(self, x: FloatArray) -> FloatArray:
        return x

    def evaluate(
        self, x: FloatArray, hessian_mask: BoolArray | None = None, problem_indices: Any = None
    ) -> EvaluationBatch:
        points, [entropy] = super().evaluate(x), self.problem.entropy
        return EvaluationBatch(
            x, points.loss / entropy, points.grad / entropy, [points.hess[0] / entropy]
        )


def compute_within_group_calibration_slope(
    fitted_model: FittedModel,
    integration: Integration,
    random_design: RandomEffectsDesign,
    predictors: LinearPredictors,
    level: IntArray,
    weights: FloatArray,
) -> FloatArray:
    """Return the calibration slope of ``predictors`` with the random terms of ``fitted_model``.

    The effects of the groups of ``random_design`` are integrated out by ``integration``. ``level``
    and ``weights`` are the rows' observed level indices and weights.
    """
    family = fitted_model.family
    fitted_layout = fitted_model.layout
    order = level.argsort(kind="stable")
    structure = fitted_layout.structure
    covariances = fitted_model.parameters.covariance_parameterization
    assert covariances is not None
    problem = _Recalibration.from_predictors(family, structure, predictors, level, weights)
    if np.isnan(problem.sd[0]):
        return np.array(np.nan)

    # Each step of the predictor is a column that acts at that step alone, with the coefficient b.
    steps = structure.pseudoinverse @ problem.values[0]
    gap_steps = np.flatnonzero(np.abs(steps[1:]).max(axis=1) > _MIN_SD) + 1
    step_of_column = np.append(gap_steps, 0)
    columns = np.vstack([steps[step_of_column], np.log(problem.factor)[: int(family.has_scale)]])
    column_count = len(columns) + 1
    layout = ParameterLayout(
        threshold_count=fitted_layout.threshold_count,
        column_count=column_count,
        nonparallel_count=len(step_of_column),
        structure_name=fitted_layout.structure_name,
        scale_indices=(column_count - 1,) * family.has_scale,
    )
    fold_indices, row_arrays = np.zeros(len(level), dtype=int), (weights[order], problem.offset[0])
    blocks = split_into_blocks(
        columns.T, level[order], fold_indices, family.level_count, *row_arrays, None, order
    )
    column_ranges = np.column_stack([[1, 1], [columns.min(axis=1), columns.max(axis=1)]])
    level_weights = np.bincount(level, weights, family.level_count)
    fixed_likelihood = Likelihood(
        LossKernel(family, layout), InMemorySource(blocks), level_weights, column_ranges
    )
    likelihood = MixedLikelihood.from_likelihood(
        fixed_likelihood, random_design, covariances, integration
    )

    directions = np.zeros(
        (layout.parameters_per_column + 1, layout.parameters_per_column, column_count)
    )
    directions[:-1, :, 0] = np.eye(layout.parameters_per_column)
    directions[-1, step_of_column, 1 + np.arange(len(step_of_column))] = 1
    origin = np.append(layout.scale_parameter_mask, covariances.get_theta(fitted_model.x))
    basis = likelihood.layout.from_increments(directions)
    return problem.solve(_MixedRecalibration(likelihood, origin, basis, problem)).reshape(())
