"""The normal priors of smooth columns, and the groups of parameters with a common variance."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import sparse, special

from ordinalrare.arrays import BoolArray, FloatArray, IntArray, ReadOnly
from ordinalrare.ordinal.fitting.priors.confounding import ParametricOverlap
from ordinalrare.ordinal.fitting.priors.level_moments import LevelMoments, compute_level_moments
from ordinalrare.ordinal.fitting.problem import sandwich
from ordinalrare.ordinal.fitting.problem.data import (
    FACTOR_COLUMN,
    INTERACTION_COLUMN,
    LINEAR_COLUMN,
    PARAMETRIC_COLUMN,
    SPLINE_COLUMN,
)
from ordinalrare.ordinal.fitting.problem.problem import Problem
from ordinalrare.ordinal.solvers.wrappers import QuadraticPenalty

NO_PRIOR_GROUP = -1  # the group index of a parameter with a flat prior
# The groups common to all terms. FUSION_GROUP has the parameters that ``lam`` penalizes, except the
# differences of nonlinear columns, which are in NONLINEAR_FUSION_GROUP. A factor has no linear
# column, and its differences take that group.
# LINEAR_CENTER_GROUP has no parameter: its SD is the center of the linear components' SDs.
LINEAR_CENTER_GROUP, INTERACTION_GROUP, FUSION_GROUP, NONLINEAR_FUSION_GROUP = range(4)
_SHARED_GROUP_COUNT = 4  # then each term has one group for its linear column and one for the rest
_CONSTRAINT_CURVATURE = 1e3  # in the mean loss; it leaves under 2% of a standard error
_SPARSE_LEVEL_PRECISION_FACTOR = 1e6  # shrinks a difference to a thousandth of its usual size


@dataclass(frozen=True)
class PriorHyperparameters(ReadOnly):
    """The prior standard deviation and the design effect of each prior group.

    ``factor_covs`` has, by term index, the prior covariance of the factors whose indicators differ
    by threshold, in the coordinates of ``build_prior_map``.
    """

    prior_sd: FloatArray
    design_effect: FloatArray
    factor_covs: dict[int, FloatArray] = field(default_factory=dict)

    @property
    def precision(self) -> FloatArray:
        """Each group's prior precision, for a log-likelihood that treats rows as independent."""
        return self.design_effect / self.prior_sd**2


def compute_difference_precisions(problem: Problem) -> FloatArray:
    """Return the relative prior precision of a smooth slope's difference over each distinct gap.

    The slope follows Brownian motion along the thresholds: the variance of a difference is
    proportional to the threshold gap, so close thresholds stay nearly parallel.

    ``problem`` has the training rows and the parameter layout.
    """
    gaps = np.diff(special.logit(problem.level_counts.cumsum()[:-1] / problem.total_weight))
    factors = np.where(problem.sparse_level_mask, _SPARSE_LEVEL_PRECISION_FACTOR, 1)
    return problem.layout.structure.average_tied_gaps(factors * gaps.mean() / gaps)


def build_prior_map(problem: Problem) -> FloatArray:
    """Return the map from a level's increments to its mean effect and its scaled differences.

    ``problem`` has the training rows and the parameter layout.
    """
    prior_map = np.diag(np.sqrt(np.append(1, compute_difference_precisions(problem))))
    prior_map[0] = problem.layout.structure.design_matrix.mean(axis=1)
    return prior_map


@dataclass(frozen=True)
class PriorGroups:
    """The partition of the parameters of ``problem`` into groups with a common prior variance.

    A prior on the slope at the first threshold would be asymmetric in the thresholds. So the priors
    are independent in coordinates u, in which a smooth column's mean slope over the thresholds
    replaces its first slope.
    """

    problem: Problem

    @property
    def group_count(self) -> int:
        """The number of groups, including empty ones."""
        return _SHARED_GROUP_COUNT + 2 * len(self.problem.term_labels)

    def get_column_groups(self, kind: IntArray, term: IntArray) -> IntArray:
        """Return the group index of the mean slope of columns with each ``kind`` and ``term``."""
        term_groups = _SHARED_GROUP_COUNT + 2 * term + (kind != LINEAR_COLUMN)
        return np.select(
            [kind == PARAMETRIC_COLUMN, kind == INTERACTION_COLUMN],
            [NO_PRIOR_GROUP, INTERACTION_GROUP],
            term_groups,
        )

    @cached_property
    def linear_groups(self) -> IntArray:
        """The group indices of the terms' linear components."""
        kind, term = self.problem.column_kinds, self.problem.term_indices
        return np.unique(self.get_column_groups(kind, term)[kind == LINEAR_COLUMN])

    @cached_property
    def overlap(self) -> ParametricOverlap:
        """The relations of the smooth columns to the parametric ones."""
        problem = self.problem
        group_indices = self.get_column_groups(problem.column_kinds, problem.term_indices)[1:]
        level_moments = self.level_moments if problem.parametric_mask[1:].any() else []
        return ParametricOverlap(problem, group_indices, level_moments)

    @cached_property
    def level_moments(self) -> list[LevelMoments]:
        """The moments of the solver's columns by level, for each fitted coded factor."""
        likelihood = self.problem.factor_likelihood
        factor_count = 0 if likelihood is None else len(likelihood.effects.factors)
        return compute_level_moments(self.problem, factor_count)

    def _expand_to_parameters(self, by_column: FloatArray) -> FloatArray:
        """Return ``by_column`` with a row for each entry of u, which is 0 but for mean slopes."""
        with_constant = np.pad(by_column, ((1, 0), (0, 0)))
        return with_constant[self.problem.layout.column_indices] * self.mean_slope_mask[:, None]

    @cached_property
    def cluster_nested_groups(self) -> IntArray:
        """The group indices of factors whose every level lies within one cluster.

        The within-cluster correlation is such a factor's signal, and must not count as noise.
        """
        problem = self.problem
        factor_indices = np.flatnonzero(problem.column_kinds == FACTOR_COLUMN)
        if not (problem.sandwich_cluster_count and len(factor_indices)):
            return factor_indices[:0]
        sums, _ = sandwich.compute_column_totals(problem)
        # An indicator's value on the rows of other levels.
        absent_values = problem.likelihood.column_ranges[0, factor_indices]
        row_counts = sums[:, factor_indices] - np.outer(sums[:, 0], absent_values)
        column_groups = self.get_column_groups(problem.column_kinds, problem.term_indices)[
            factor_indices
        ]
        return np.setdiff1d(column_groups, column_groups[(row_counts > 0.5).sum(axis=0) > 1])

    @cached_property
    def smooth_mask(self) -> BoolArray:
        """A mask of the parameters of smooth columns."""
        return self.problem.column_kinds[self.problem.layout.column_indices] != PARAMETRIC_COLUMN

    @cached_property
    def mean_slope_mask(self) -> BoolArray:
        """A mask of the entries of u that are mean slopes of smooth columns."""
        return self.smooth_mask & ~self.problem.layout.difference_mask

    @cached_property
    def group_indices(self) -> IntArray:
        """The group index of each parameter."""
        problem, layout = self.problem, self.problem.layout
        kind = problem.column_kinds[layout.column_indices]
        group_indices = self.get_column_groups(kind, problem.term_indices[layout.column_indices])
        if problem.options.slope_penalty:
            group_indices[
                problem.parametric_mask[layout.column_indices] & (layout.column_indices > 0)
            ] = FUSION_GROUP
        if problem.options.is_penalized:
            linear_mask = np.isin(kind, (PARAMETRIC_COLUMN, LINEAR_COLUMN))
            group_indices[layout.difference_mask] = np.where(
                linear_mask, FUSION_GROUP, NONLINEAR_FUSION_GROUP
            )[layout.difference_mask]
        for term_index, indices in self.factor_parameters.items():
            group_indices[indices[:, 1:]] = _SHARED_GROUP_COUNT + 2 * term_index
        return group_indices

    @cached_property
    def factor_difference_mask(self) -> BoolArray:
        """A mask of the differences of factors' indicators, which have a prior and no penalty."""
        layout = self.problem.layout
        kind = self.problem.column_kinds[layout.column_indices]
        return layout.difference_mask & (kind == FACTOR_COLUMN)

    @cached_property
    def factor_parameters(self) -> dict[int, IntArray]:
        """By term index, the parameters of a nonparallel factor, as levels by increments."""
        problem, layout = self.problem, self.problem.layout
        column_indices = np.unique(layout.column_indices[self.factor_difference_mask])
        terms = problem.term_indices[column_indices]
        offsets = layout.nonparallel_count * np.arange(layout.parameters_per_column)
        return {
            term_index: column_indices[terms == term_index, None] + offsets
            for term_index in np.unique(terms).tolist()
        }

    def get_factor_cov(self, hyperparameters: PriorHyperparameters, term_index: int) -> FloatArray:
        """Return the prior covariance of a nonparallel factor; the fused form if it has none.

        ``hyperparameters`` has the current prior variances. ``term_index`` identifies the term.
        """
        if term_index in hyperparameters.factor_covs:
            return hyperparameters.factor_covs[term_index]
        group_indices = self.group_indices[self.factor_parameters[term_index][0]]
        group_indices[1:] = NONLINEAR_FUSION_GROUP
        return np.diag(hyperparameters.prior_sd[group_indices] ** 2)

    def compute_factor_root(
        self, hyperparameters: PriorHyperparameters, term_index: int
    ) -> FloatArray:
        """Return the lower triangular R such that |R u|^2 / 2 is the prior of one level's u.

        ``hyperparameters`` has the current prior variances. ``term_index`` identifies the term.
        """
        indices = self.factor_parameters[term_index][0]
        root = np.linalg.inv(np.linalg.cholesky(self.get_factor_cov(hyperparameters, term_index)))
        design_effect = hyperparameters.design_effect[self.group_indices[indices[0]]]
        return root * np.sqrt(design_effect * self.relative_precision[indices])

    @cached_property
    def relative_precision(self) -> FloatArray:
        """Each parameter's prior precision, relative to that of its group.

        Differences of nonlinear columns, like those of linear ones, are per standard deviation of
        the column.
        """
        problem, layout = self.problem, self.problem.layout
        weight = np.ones(layout.size)
        weight[(self.group_indices == FUSION_GROUP) & ~layout.difference_mask] = (
            problem.options.slope_penalty
        )
        if (difference_mask := self.smooth_mask & layout.difference_mask).any():
            gap_indices = layout.increment_indices[difference_mask] - 1
            weight[difference_mask] = compute_difference_precisions(problem)[gap_indices]
            spline_mask = difference_mask & (
                problem.column_kinds[layout.column_indices] == SPLINE_COLUMN
            )
            weight[spline_mask] *= problem.moments.covariance.diagonal()[
                layout.column_indices[spline_mask] - 1
            ]
        return weight

    @cached_property
    def _mean_offset_matrix(self) -> sparse.csr_array:
        """The matrix that maps the differences to each mean slope minus the first slope."""
        layout = self.problem.layout
        difference_indices = np.flatnonzero(self.smooth_mask & layout.difference_mask)
        weights = layout.structure.design_matrix.mean(axis=1)[
            layout.increment_indices[difference_indices]
        ]
        return sparse.csr_array(
            (weights, (layout.column_indices[difference_indices], difference_indices)),
            (layout.size, layout.size),
        )

    def to_prior_coordinates(self, x: FloatArray) -> FloatArray:
        """Return the coordinates u of the solver parameters ``x``, along the first axis."""
        return x + self._mean_offset_matrix @ x

    def to_solver_coordinates(self, u: FloatArray) -> FloatArray:
        """Return the solver parameters for the coordinates ``u``, along the first axis."""
        return u - self._mean_offset_matrix @ u

    def transform_gradient(self, grad: FloatArray) -> FloatArray:
        """Return the derivatives by u, given ``grad`` by x along the first axis."""
        return grad - self._mean_offset_matrix.T @ grad

    def transform_hessian(self, hess: FloatArray) -> FloatArray:
        """Return ``hess``, a Hessian or a score covariance in x, in the coordinates u."""
        return self.transform_gradient(self.transform_gradient(hess).T)

    def compute_precision(self, hyperparameters: PriorHyperparameters) -> FloatArray:
        """Return the prior precision of each entry of u under ``hyperparameters``.

        It is on the scale of the total log-likelihood. A factor's differences get 0, as their prior
        is not diagonal.
        """
        return np.where(
            (self.group_indices == NO_PRIOR_GROUP) | self.factor_difference_mask,
            0,
            self.relative_precision * hyperparameters.precision[self.group_indices],
        )

    def compute_prior_root(
        self, hyperparameters: PriorHyperparameters, total_weight: float
    ) -> FloatArray:
        """Return R such that |R u|^2 / 2 is the mean slopes' prior, divided by ``total_weight``.

        With D their variances and G the confounding directions, their precision is the inverse of
        D + GG', times the design effect. The last rows enforce the constraints of ``overlap``.

        ``hyperparameters`` has the current prior variances.
        """
        sd = hyperparameters.prior_sd[self.group_indices[self.mean_slope_mask]]
        directions = (
            self._expand_to_parameters(self.overlap.directions)[self.mean_slope_mask] / sd[:, None]
        )
        axes, lengths, _ = np.linalg.svd(directions, full_matrices=False)
        whitening = np.eye(len(sd)) - (axes * (1 - 1 / np.hypot(1, lengths))) @ axes.T
        root = np.zeros((len(sd), len(self.mean_slope_mask)))
        root[:, self.mean_slope_mask] = whitening * np.sqrt(
            self.compute_precision(hyperparameters)[self.mean_slope_mask] / total_weight
        )
        constraints = self._expand_to_parameters(self.overlap.constraints.T).T
        return np.vstack([root, np.sqrt(_CONSTRAINT_CURVATURE) * constraints])

    def build_prior(
        self, hyperparameters: PriorHyperparameters, total_weight: float
    ) -> QuadraticPenalty:
        """Return the unpenalized parameters' prior, as a term of a mean loss over ``total_weight``.

        The rows of ``compute_prior_root`` come first, then factors' differences given their means.

        ``hyperparameters`` has the current prior variances.
        """
        roots = [self.compute_prior_root(hyperparameters, total_weight)]
        for term_index, indices in self.factor_parameters.items():
            level_root = self.compute_factor_root(hyperparameters, term_index)[1:]
            roots.append(np.zeros((len(indices) * len(level_root), self.problem.layout.size)))
            roots[-1][:, indices.ravel()] = np.kron(np.eye(len(indices)), level_root)
            roots[-1] /= np.sqrt(total_weight)
        root = np.vstack(roots)
        return QuadraticPenalty(root + root @ self._mean_offset_matrix)

    def compute_unseen_variances(self, hyperparameters: PriorHyperparameters) -> FloatArray:
        """Return each design column's variance under ``hyperparameters``; 0 if it has any rows.

        A factor that differs by threshold has a covariance instead, and so gets 0 too.
        """
        problem = self.problem
        assert problem.smooth_spec is not None
        kind = problem.smooth_spec.column_kinds
        variance = np.zeros(len(problem.smooth_spec.column_kinds))
        column_indices, term_indices = (
            np.array(list(problem.empty_columns.items()), dtype=int).reshape(-1, 2).T
        )
        variance[column_indices] = (
            hyperparameters.prior_sd[self.get_column_groups(kind[column_indices], term_indices)]
            ** 2
        )
        variance[column_indices[np.isin(term_indices, list(self.factor_parameters))]] = 0
        return variance
