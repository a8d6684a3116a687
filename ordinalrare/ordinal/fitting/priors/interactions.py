"""The candidate interactions of ``s(.)``: products of the strongest terms' smoothest columns.

The products use only the basis columns. A fitted effect depends on each row's outcome, so its
products would appear as spurious interactions.
"""

from itertools import combinations, product

import numpy as np

from ordinalrare.arrays import FloatArray
from ordinalrare.ordinal.blocks.interaction_columns import InteractionColumns
from ordinalrare.ordinal.fitting.problem.data import FACTOR_COLUMN
from ordinalrare.ordinal.fitting.problem.problem import Problem

_MAX_TERMS = 4  # four terms make six pairs
_MAX_SPLINE_COLUMNS = 3  # the linear column and the first two nonlinear ones
_MAX_FACTOR_LEVELS = 20  # the cells of a larger factor have too few observations


def compute_effect_sds(problem: Problem, slopes: FloatArray) -> FloatArray:
    """Return each term's standard deviation over the rows, as a root mean square over thresholds.

    ``slopes`` has shape (thresholds, columns).

    ``problem`` has the training rows and the parameter layout.
    """
    slopes, term = slopes[:, 1:], problem.term_indices[1:]
    within_term_covariance = problem.moments.covariance * (term[:, None] == term)
    variances = (slopes * (slopes @ within_term_covariance)).mean(axis=0)
    return np.sqrt(np.abs(np.bincount(term, variances, len(problem.term_labels))))


def _is_in_formula(problem: Problem, first: int, second: int) -> bool:
    """Return whether the formula has an interaction of the terms ``first`` and ``second``.

    ``problem`` has the training rows and the parameter layout.
    """
    assert problem.smooth_spec is not None
    variables = problem.smooth_spec.term_variables
    return any(
        variables[first] | variables[second] == variables[index]
        for index in np.unique(problem.term_indices[1:][~problem.layout.scale_column_mask[1:]])
    )


def build_candidate_interactions(problem: Problem, x: FloatArray) -> InteractionColumns | None:
    """Return the interaction columns to try for ``problem``, given its additive fit ``x``.

    The result is None if no pair of terms is eligible.
    """
    assert problem.smooth_spec is not None
    eligible_mask = np.append(
        False, problem.smooth_spec.interaction_mask[problem.standardizer.columns]
    )
    columns_by_term = {}
    mean_slopes = problem.layout.compute_slopes(x).mean(axis=0, keepdims=True)
    for term_index in np.argsort(-compute_effect_sds(problem, mean_slopes), kind="stable"):
        column_indices = np.flatnonzero(eligible_mask & (problem.term_indices == term_index))
        column_indices = column_indices[
            np.argsort(problem.standardizer.columns[column_indices - 1])
        ]
        if len(column_indices) and problem.column_kinds[column_indices[0]] != FACTOR_COLUMN:
            columns_by_term[term_index] = column_indices[:_MAX_SPLINE_COLUMNS]
        elif 0 < len(column_indices) <= _MAX_FACTOR_LEVELS:
            columns_by_term[term_index] = column_indices
        if len(columns_by_term) == _MAX_TERMS:
            break
    if len(columns_by_term) < 2:
        return None

    # A spline's columns are scaled to a total variance of 1. A factor's indicators are unscaled.
    variance, scale = problem.moments.covariance.diagonal(), np.ones(problem.layout.column_count)
    for column_indices in columns_by_term.values():
        if problem.column_kinds[column_indices[0]] != FACTOR_COLUMN:
            scale[column_indices] = np.sqrt(variance[column_indices - 1].sum())
    pairs = [
        pair
        for pair in combinations(sorted(columns_by_term), 2)
        if not _is_in_formula(problem, *pair)
    ]
    if not pairs:
        return None
    columns = np.array(
        [
            pair
            for first, second in pairs
            for pair in product(columns_by_term[first], columns_by_term[second])
        ]
    ).T
    return InteractionColumns(
        columns, problem.moments.mean[columns - 1], scale[columns].prod(axis=0)
    )
