"""Adjustments of the smooth terms' prior that keep tests of parametric terms valid.

Shrinkage moves part of a confounder's effect to a parametric column that is correlated with it
(regularization-induced confounding; Hahn, Carvalho, Puelz and He 2018). So the prior is wide along
each *confounding direction*: the coefficients with which smooth columns predict a parametric one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray, IntArray
from ordinalrare.ordinal.fitting.priors.level_moments import LevelMoments
from ordinalrare.ordinal.fitting.problem.data import (
    FACTOR_COLUMN,
    INTERACTION_COLUMN,
    LINEAR_COLUMN,
    PARAMETRIC_COLUMN,
    TENSOR_COLUMN,
)
from ordinalrare.ordinal.fitting.problem.problem import Problem
from ordinalrare.ordinal.solvers.linalg.dense import (
    compute_cholesky,
    invert_positive_definite,
    solve_lower,
)
from ordinalrare.ordinal.solvers.linalg.subspaces import (
    EXACT_R_SQUARED,
    find_predictable_subspace,
    make_orthonormal_basis,
    remove_subspace,
)

# The prior standard deviation, on the link scale, of the effect of a parametric column's predicted
# value, per standard deviation of that column. It is wide, as that value may vary little.
_CONFOUNDING_SD = 6.0
_REGRESSION_PRIOR_SD = 3.0  # of a smooth coefficient, in predicting a standardized column
# A direction has half weight if its R² exceeds chance by this many standard errors, or if the worst
# bias without it, sqrt(R² edf / (1 - R²)) / 2, is this many, in quadrature over the prior groups.
_HALF_WEIGHT_Z, _HALF_WEIGHT_BIAS = 1.7, 1.25
_EPSILON = 1e-7  # a variance or a weight that is rounding error
_MIN_OVERLAP_R_SQUARED = 0.9  # above this, a basis is taken to contain a function of its variable
_MIN_RESIDUAL_PROPORTION = 0.1  # of the observations, as residual degrees of freedom


class SpannedSubspace(NamedTuple):
    """Combinations of parametric columns that one smooth term spans.

    ``basis`` is orthonormal, and ``nonlinear_mask`` selects the term's columns but its linear one.
    ``sample_size`` is the number of independent values of those combinations.
    """

    basis: FloatArray
    nonlinear_mask: BoolArray
    sample_size: float


@dataclass(frozen=True)
class ParametricOverlap:
    """The relations between the parametric and the smooth columns of ``problem``.

    ``prior_group_indices`` has each column's prior group, and ``level_moments`` those of each
    coded factor. Every array covers the solver's columns without the constant.
    """

    problem: Problem
    prior_group_indices: IntArray
    level_moments: Sequence[LevelMoments]

    @property
    def _covariance(self) -> FloatArray:
        return self.problem.moments.covariance

    def _make_basis(self, mask: BoolArray) -> FloatArray:
        """Return an orthonormal basis of the columns in ``mask``."""
        return make_orthonormal_basis(self._covariance, np.eye(len(mask))[:, mask])

    @cached_property
    def _parametric_basis(self) -> FloatArray:
        return self._make_basis(self.problem.parametric_mask[1:])

    @cached_property
    def _nonlinear_masks(self) -> dict[int, BoolArray]:
        """By term index, the mask of nonlinear columns; empty if no column is parametric."""
        kind, term = self.problem.column_kinds[1:], self.problem.term_indices[1:]
        nonlinear_mask = ~np.isin(kind, (PARAMETRIC_COLUMN, LINEAR_COLUMN, INTERACTION_COLUMN))
        term_indices = (
            np.unique(term[nonlinear_mask]) if self.problem.parametric_mask[1:].any() else []
        )
        return {int(index): nonlinear_mask & (term == index) for index in term_indices}

    def _is_product(self, term_index: int) -> bool:
        """Return whether the smooth term ``term_index`` is in two variables."""
        return self.problem.column_kinds[1:][self._nonlinear_masks[term_index]][0] == TENSOR_COLUMN

    def _find_nested_columns(self, term_index: int) -> BoolArray:
        """Return a mask of the parametric columns that use only the variables of a smooth term.

        For a term in one variable, step functions do not count: the step at a cutoff is estimated
        against the smooth trend.

        ``term_index`` identifies the term.
        """
        problem, term = self.problem, self.problem.term_indices[1:]
        assert problem.smooth_spec is not None
        mask = problem.parametric_mask[1:] & np.isin(
            term, problem.smooth_spec.find_nested_terms(term_index)
        )
        is_step = problem.binary_mask | np.isin(term, problem.smooth_spec.categorical_terms)
        return mask if self._is_product(term_index) else mask & ~is_step

    @cached_property
    def _repeated_functions(self) -> dict[int, FloatArray]:
        """By smooth term, the parametric functions of its variables that it nearly contains.

        They are residuals on the term's linear column, which stays in the model.
        """
        term, functions = self.problem.term_indices[1:], {}
        for term_index, nonlinear_mask in self._nonlinear_masks.items():
            if (mask := self._find_nested_columns(term_index)).any():
                linear_basis = self._make_basis((term == term_index) & ~nonlinear_mask)
                basis = remove_subspace(self._covariance, self._make_basis(mask), linear_basis)
                functions[term_index] = find_predictable_subspace(
                    self._covariance, basis, nonlinear_mask, _MIN_OVERLAP_R_SQUARED
                )
        return functions

    @cached_property
    def constraints(self) -> FloatArray:
        """Rows C such that C u = 0 removes the repeated functions from the smooth effects u."""
        rows = [
            (self._covariance @ basis).T * self._nonlinear_masks[term_index]
            for term_index, basis in self._repeated_functions.items()
        ]
        return np.vstack([np.empty((0, len(self._covariance))), *rows])

    @cached_property
    def _repeated_subspaces(self) -> dict[int, SpannedSubspace]:
        """By smooth term, the parametric part of its repeated functions.

        For a term in two variables it is all their main effects, which the term modifies and so
        cannot confound.
        """
        problem, subspaces = self.problem, {}
        for term_index, functions in self._repeated_functions.items():
            if self._is_product(term_index):
                basis = self._make_basis(self._find_nested_columns(term_index))
            else:
                parametric_part = functions * problem.parametric_mask[1:, None]
                basis = make_orthonormal_basis(self._covariance, parametric_part)
            mask = self._nonlinear_masks[term_index]
            subspaces[term_index] = SpannedSubspace(basis, mask, problem.total_weight)
        return subspaces

    @cached_property
    def _group_level_subspaces(self) -> list[SpannedSubspace]:
        """The other combinations that a term spans exactly, from the coarsest term on."""
        problem, covariance, subspaces = self.problem, self._covariance, []
        for term_index, mask in self._nonlinear_masks.items():
            term_mask = problem.term_indices[1:] == term_index
            basis = find_predictable_subspace(
                covariance, self._parametric_basis, term_mask, EXACT_R_SQUARED
            )
            if repeated := self._repeated_subspaces.get(term_index):
                basis = remove_subspace(covariance, basis, repeated.basis)
            if basis.size:
                value_count = term_mask.sum() + (problem.column_kinds[1:][mask][0] != FACTOR_COLUMN)
                subspaces.append(SpannedSubspace(basis, mask, value_count))
        no_columns = np.zeros(len(covariance), dtype=bool)
        for moments in self.level_moments:
            if (basis := find_level_constant_subspace(problem, moments)).size:
                subspaces.append(SpannedSubspace(basis, no_columns, moments.level_count))
        return sorted(subspaces, key=lambda subspace: subspace.sample_size)

    @property
    def spanning_groups(self) -> list[int]:
        """The prior groups against whose variance a parametric combination is tested."""
        masks = [subspace.nonlinear_mask for subspace in self._group_level_subspaces]
        return [self.prior_group_indices[mask][0] for mask in masks if mask.any()]

    @property
    def spanning_factors(self) -> list[int]:
        """The indices of the coded factors against whose variance one is tested."""
        return [
            index
            for index, moments in enumerate(self.level_moments)
            if find_level_constant_subspace(self.problem, moments).size
        ]

    @property
    def spanning_column_mask(self) -> BoolArray:
        """The smooth columns that span a parametric combination, and so cannot confound it."""
        mask = np.zeros(len(self._covariance), dtype=bool)
        for subspace in [*self._group_level_subspaces, *self._repeated_subspaces.values()]:
            mask |= subspace.nonlinear_mask
        return mask

    @cached_property
    def directions(self) -> FloatArray:
        """The confounding directions, as columns by directions. Each lies within one prior group.

        The prior adds a standard normal multiple of each to the smooth coefficients. A term gets
        none for a combination that it spans, as for the arm of a cluster-randomized trial: that
        would leave the combination unidentified, and the term's variance is its error.
        """
        covariance = self._covariance
        smooth_mask = self.problem.column_kinds[1:] != PARAMETRIC_COLUMN
        directions: list[FloatArray] = [np.empty((len(covariance), 0))]
        if not (smooth_mask.any() and self.problem.parametric_mask[1:].any()):
            return directions[0]
        previous_basis = np.empty((len(covariance), 0))
        remainder = SpannedSubspace(self._parametric_basis, ~smooth_mask, self.problem.total_weight)
        spanned = [*self._group_level_subspaces, *self._repeated_subspaces.values()]
        for subspace in [*spanned, remainder]:
            basis = remove_subspace(covariance, subspace.basis, previous_basis)
            regressor_mask = smooth_mask & ~subspace.nonlinear_mask
            for other in spanned:
                correlations = np.linalg.svdvals(other.basis.T @ covariance @ basis)
                if (correlations**2 > _MIN_OVERLAP_R_SQUARED).any():
                    regressor_mask &= ~other.nonlinear_mask
            if basis.size and regressor_mask.any():
                loadings = covariance @ previous_basis
                partial_covariance = covariance - loadings @ loadings.T
                directions += self._estimate_directions(
                    partial_covariance, basis, regressor_mask, subspace.sample_size
                )
            previous_basis = np.hstack([previous_basis, basis])
        return np.hstack(directions)

    def _estimate_directions(
        self,
        covariance: FloatArray,
        basis: FloatArray,
        regressor_mask: BoolArray,
        sample_size: float,
    ) -> list[FloatArray]:
        """Regress the combinations in ``basis`` on smooth columns, and return directions by group.

        The regression is a weak ridge. In each group, its canonical variates are shrunk by the
        positive-part James-Stein factor, and further if their R² hardly exceeds chance or is too
        small to cause bias. So a randomized column changes the prior little, and keeps its power.

        ``covariance`` is that of the columns. ``regressor_mask`` selects the smooth columns.
        ``sample_size`` is the number of independent values.
        """
        indices, response_count = np.flatnonzero(regressor_mask), basis.shape[1]
        ridge = 1 / (sample_size * _REGRESSION_PRIOR_SD**2)
        posterior = invert_positive_definite(
            covariance[np.ix_(indices, indices)] + ridge * np.eye(len(indices))
        )
        cross_covariance = covariance[indices] @ basis
        coefficients = posterior @ cross_covariance
        residual_covariance = np.eye(response_count) - cross_covariance.T @ coefficients
        total_edf = len(indices) - ridge * np.trace(posterior)
        residual_covariance /= max(1 - total_edf / sample_size, _MIN_RESIDUAL_PROPORTION)

        directions, group_indices = [], np.unique(self.prior_group_indices[indices])
        for group_index in group_indices:
            mask = self.prior_group_indices[indices] == group_index
            factor = compute_cholesky(posterior[np.ix_(mask, mask)])
            edf = mask.sum() - ridge * (solve_lower(factor, posterior[mask]) ** 2).sum()
            _, singular_values, rotation = np.linalg.svd(
                solve_lower(factor, coefficients[mask]), full_matrices=False
            )
            explained = singular_values**2  # the variance that only this group explains
            residual = np.clip(
                ((rotation @ residual_covariance) * rotation).sum(axis=1), _EPSILON, 1
            )
            # A single column costs too little to restrict.
            term_count = len(group_indices) if mask.sum() > 1 else None
            weights = _weigh_directions(
                explained / residual, float(edf), response_count, sample_size, term_count
            )
            group_directions = np.zeros((len(covariance), len(weights)))
            group_directions[indices[mask]] = coefficients[mask] @ rotation.T * weights
            directions.append(_CONFOUNDING_SD * group_directions[:, weights > _EPSILON])
        return directions


def _weigh_directions(
    variance_ratios: FloatArray,
    edf: float,
    response_count: int,
    sample_size: float,
    term_count: int | None,
) -> FloatArray:
    """Return the weights of a term's directions, from their explained over residual variances.

    They are for the evidence of confounding and, if ``term_count`` is given, for the bias that so
    many terms could cause.

    ``variance_ratios`` has one for each direction. ``edf`` is the term's effective number of
    columns. ``response_count`` counts the predicted combinations. ``sample_size`` is the number of
    independent values.
    """
    chance_df = max(edf + response_count - 1, _EPSILON)
    excess = np.maximum(variance_ratios - chance_df / sample_size, 0)
    weights = excess / (excess + chance_df / sample_size)
    weights *= _compute_saturating_weights(
        (excess * sample_size) ** 2 / (2 * chance_df), _HALF_WEIGHT_Z**2
    )
    if term_count is not None:
        weights *= _compute_saturating_weights(term_count * excess * edf / 4, _HALF_WEIGHT_BIAS**2)
    return weights


def _split_parametric_basis(
    problem: Problem, moments: LevelMoments
) -> tuple[FloatArray, FloatArray]:
    """Return orthonormal parametric combinations: those constant within levels, and the others.

    ``problem`` has the training rows and the parameter layout. ``moments`` are those of one coded
    factor.
    """
    covariance, mask = problem.moments.covariance, problem.parametric_mask[1:]
    basis = make_orthonormal_basis(covariance, np.eye(len(mask))[:, mask])
    r_squared, axes = np.linalg.eigh(basis.T @ moments.between_covariance @ basis)
    is_constant = r_squared > EXACT_R_SQUARED
    return basis @ axes[:, is_constant], basis @ axes[:, ~is_constant]


def find_level_constant_subspace(problem: Problem, moments: LevelMoments) -> FloatArray:
    """Return the parametric combinations that are constant within the levels of ``moments``.

    ``problem`` has the training rows and the parameter layout.
    """
    return _split_parametric_basis(problem, moments)[0]


def estimate_level_directions(
    overlap: ParametricOverlap, moments: LevelMoments, factor_count: int
) -> FloatArray:
    """Return the confounding directions of the coded factor with ``moments``, by level.

    They are the level means of the parametric columns, less what the smooth columns predict within
    levels. ``factor_count`` counts the coded factors.

    ``overlap`` relates the smooth columns to the parametric ones.
    """
    problem = overlap.problem
    covariance, sample_size = problem.moments.covariance, problem.total_weight
    basis, within = (
        _split_parametric_basis(problem, moments)[1],
        covariance - moments.between_covariance,
    )
    smooth_mask = problem.column_kinds[1:] != PARAMETRIC_COLUMN
    indices = np.flatnonzero(smooth_mask & ~overlap.spanning_column_mask)
    ridge = np.eye(len(indices)) / (sample_size * _REGRESSION_PRIOR_SD**2)
    basis[indices] -= np.linalg.solve(
        within[np.ix_(indices, indices)] + ridge, within[indices] @ basis
    )
    explained, axes = np.linalg.eigh(basis.T @ moments.between_covariance @ basis)
    basis, edf = basis @ axes, moments.level_count - 1
    residual = ((within @ basis) * basis).sum(axis=0)
    residual /= max(1 - (edf + len(indices)) / sample_size, _MIN_RESIDUAL_PROPORTION)
    column_groups = np.unique([problem.term_indices[1:], problem.column_kinds[1:]], axis=1)
    term_count = factor_count + int((column_groups[1] != PARAMETRIC_COLUMN).sum())
    weights = _weigh_directions(
        explained / residual.clip(_EPSILON, 1), edf, len(explained), sample_size, term_count
    )
    return _CONFOUNDING_SD * (moments.means @ basis * weights)[:, weights > _EPSILON]


def _compute_saturating_weights(values: FloatArray, half_value: float) -> FloatArray:
    """Map ``values`` from 0 up to weights from 0 to 1, which are 1/2 at ``half_value``."""
    return values / (values + half_value)
