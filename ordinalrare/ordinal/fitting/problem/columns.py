"""How the options treat each design column: whether it is nonparallel, its index and its unit."""

from collections.abc import Mapping

import numpy as np

from ordinalrare import limits
from ordinalrare.arrays import BoolArray, FloatArray, IntArray
from ordinalrare.exceptions import LimitError
from ordinalrare.ordinal.families.parameter_layout import ParameterLayout
from ordinalrare.ordinal.fitting.problem.data import (
    CODE_COLUMN,
    FACTOR_COLUMN,
    LINEAR_COLUMN,
    PARAMETRIC_COLUMN,
    SPLINE_COLUMN,
    SmoothSpec,
    count_columns,
)
from ordinalrare.ordinal.fitting.problem.options import FitOptions
from ordinalrare.ordinal.likelihood.scale_reparameterization import MAX_ORIGIN_DISTANCE

# In a spline, only the smoothest nonlinear columns may vary by threshold. The prior shrinks the
# rest to nearly 0, and each would multiply the parameter count.
_MAX_NONPARALLEL_SPLINE_COLUMNS = 2
# The most columns that a factor counts as, when a level's observations are compared with them. Past
# this, each added level is too small to matter, and the factor's own prior covariance holds it.
_MAX_COUNTED_LEVELS = 15
_MAX_SMOOTH_DIFFERENCES = 3_000  # with more differences, smooth terms stay parallel


def validate_parameter_count(
    terms: Mapping[str, slice],
    level_count: int,
    options: FitOptions,
    smooth_spec: SmoothSpec | None,
) -> None:
    """Raise LimitError if ``terms`` and ``level_count`` imply too many parameters.

    ``options`` and ``smooth_spec`` determine which slopes vary by threshold.
    """
    nonparallel_mask = find_nonparallel_columns(terms, level_count, options, smooth_spec)
    parameter_count = ParameterLayout(
        level_count - 1,
        len(nonparallel_mask) + 1,
        int(nonparallel_mask.sum()) + 1,
        0,
        options.threshold,
    ).size
    if parameter_count > limits.MAX_PARAMETERS:
        raise LimitError(
            f"{count_columns(terms):,} columns and {level_count} levels make {parameter_count:,} "
            f"parameters; the limit is {limits.MAX_PARAMETERS:,}. Give more terms a single slope "
            "(parallel= in presto), merge levels, or drop terms."
        )


def find_sparse_levels(counts: FloatArray, column_count: int) -> BoolArray:
    """Return a mask of the interior levels whose ``counts`` are below ``column_count``.

    Smooth columns stay parallel across such a level. Otherwise its gap could interpolate each of
    its observations, and the marginal likelihood would treat that as a real difference.
    """
    return counts[1:-1] < column_count


def count_varying_columns(smooth_spec: SmoothSpec | None, term: IntArray, mask: BoolArray) -> int:
    """Return the number of smooth columns in ``mask``, with a factor's levels as its columns.

    ``smooth_spec`` describes the smooth columns, and ``term`` gives each column's term.
    """
    if smooth_spec is None:
        return 0
    kind = smooth_spec.column_kinds
    level_counts = np.bincount(term[mask & (kind == FACTOR_COLUMN)]).tolist()
    level_counts += [
        factor.level_count - 1
        for factor in smooth_spec.coded_factors
        if mask[factor.column] and not factor.is_optional
    ]
    spline_count = (mask & np.isin(kind, (LINEAR_COLUMN, SPLINE_COLUMN))).sum()
    return int(spline_count + np.minimum(level_counts, _MAX_COUNTED_LEVELS).sum())


def get_term_indices(terms: Mapping[str, slice]) -> IntArray:
    """Return the term index of each design column, given the column slices in ``terms``."""
    return np.repeat(
        np.arange(len(terms)), [term_slice.stop - term_slice.start for term_slice in terms.values()]
    )


def find_nonparallel_columns(
    terms: Mapping[str, slice],
    level_count: int,
    options: FitOptions,
    smooth_spec: SmoothSpec | None,
) -> BoolArray:
    """Return a mask of the columns of ``terms`` whose slopes ``options`` let vary by threshold.

    The outcome has ``level_count`` levels, and ``smooth_spec`` describes the smooth columns.
    """
    term_mask = np.array(
        [options.is_nonparallel(term) and level_count > 2 for term in terms], dtype=bool
    )
    nonparallel_mask = term_mask[get_term_indices(terms)]
    if smooth_spec is None:
        return nonparallel_mask
    eligible_mask = np.isin(smooth_spec.column_kinds, (LINEAR_COLUMN, FACTOR_COLUMN, CODE_COLUMN))
    for term_slice in terms.values():
        kind = smooth_spec.column_kinds[term_slice]
        eligible_mask[term_slice] |= (kind == SPLINE_COLUMN) & (
            (kind == SPLINE_COLUMN).cumsum() <= _MAX_NONPARALLEL_SPLINE_COLUMNS
        )
    is_within_limit = (nonparallel_mask & eligible_mask).sum() * (
        level_count - 2
    ) <= _MAX_SMOOTH_DIFFERENCES
    return nonparallel_mask & (
        (smooth_spec.column_kinds == PARAMETRIC_COLUMN) | (eligible_mask & is_within_limit)
    )


def find_scale_columns(terms: Mapping[str, slice], options: FitOptions) -> BoolArray:
    """Return a mask of the columns of ``terms`` that ``options`` assign to the scale."""
    return np.array([term in options.scale for term in terms], dtype=bool)[get_term_indices(terms)]


def compute_scale_centers(mean: FloatArray, sd: FloatArray, has_offset: bool) -> FloatArray:
    """Return the scale columns' values at which the solver's scale is 1: ``mean`` or 0.

    With any center but ``mean``, a fit could evade the penalty by reducing the scale of all rows.
    If ``has_offset``, the offset's slope is 1 where the columns are 0, which fixes the center at 0
    unless that is too many ``sd`` away.
    """
    return np.where(has_offset & (np.abs(mean) <= MAX_ORIGIN_DISTANCE * sd), 0, mean)


def order_nonparallel_first(nonparallel_mask: BoolArray, keep_mask: BoolArray) -> IntArray:
    """Return the indices in ``keep_mask``, with those in ``nonparallel_mask`` first."""
    return np.concatenate(
        [
            np.flatnonzero(keep_mask & nonparallel_mask),
            np.flatnonzero(keep_mask & ~nonparallel_mask),
        ]
    )


def compute_column_units(sd: FloatArray, term: IntArray, options: FitOptions) -> FloatArray:
    """Return each column's unit: its ``sd``, or the root mean square of those of its ``term``.

    The latter applies if ``options`` have a group penalty without standardization.
    """
    if options.standardize or not (options.penalty_type and options.penalty_type.is_grouped):
        return sd
    return np.sqrt(np.bincount(term, sd**2)[term] / np.bincount(term)[term])
