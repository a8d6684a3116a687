"""Columns of smooth terms that other terms of the formula already provide."""

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray, IntArray
from ordinalrare.ordinal.fitting.problem.data import FACTOR_COLUMN, LINEAR_COLUMN, SmoothSpec
from ordinalrare.ordinal.solvers.linalg.subspaces import EXACT_R_SQUARED, compute_r_squared


def find_redundant_columns(
    covariance: FloatArray,
    smooth_spec: SmoothSpec,
    term: IntArray,
    parametric_mask: BoolArray,
    smooth_mask: BoolArray,
) -> BoolArray:
    """Return a mask of the columns in ``smooth_mask`` that are omitted from the fit.

    A column that stayed beside its parametric copy would add its prior variance to that
    coefficient's standard error. ``covariance`` and ``term``, the term indices, cover every column
    of the design matrix. The two masks select columns that are not constant.

    ``smooth_spec`` describes those columns, and ``parametric_mask`` marks the parametric ones.
    """
    spanned_mask = _find_spanned_columns(
        covariance, smooth_spec, term, parametric_mask, smooth_mask
    )
    duplicate_terms = _find_duplicate_terms(covariance, smooth_spec.column_kinds, term, smooth_mask)
    return spanned_mask | (smooth_mask & np.isin(term, duplicate_terms))


def _find_spanned_columns(
    covariance: FloatArray,
    smooth_spec: SmoothSpec,
    term: IntArray,
    parametric_mask: BoolArray,
    smooth_mask: BoolArray,
) -> BoolArray:
    """Return a mask of the smooth columns that repeat the parametric columns.

    A single level stays if only other variables span it: an arm that has one site is still tested
    against the variance of the sites.

    ``smooth_mask`` and ``parametric_mask`` mark the two sets. ``covariance`` is that of all
    columns, ``term`` gives each column's term, and ``smooth_spec`` describes the smooth ones.
    """
    if not parametric_mask.any():
        return np.zeros_like(smooth_mask)
    spanned_mask = smooth_mask & (compute_r_squared(covariance, parametric_mask) > EXACT_R_SQUARED)
    for term_index in np.unique(term[spanned_mask]).tolist():
        term_mask = smooth_mask & (term == term_index)
        shares_variables = np.isin(term[parametric_mask], smooth_spec.find_nested_terms(term_index))
        if not (spanned_mask[term_mask].all() or shares_variables.any()):
            spanned_mask[term_mask] &= smooth_spec.column_kinds[term_mask] == LINEAR_COLUMN
    return spanned_mask


def _find_duplicate_terms(
    covariance: FloatArray, kind: IntArray, term: IntArray, smooth_mask: BoolArray
) -> IntArray:
    """Return the indices of smooth terms whose variable is an earlier one in other units or labels.

    A numeric variable is identified by its linear column, and a factor by all its indicators.

    ``smooth_mask`` marks the smooth columns. ``covariance``, ``kind`` and ``term`` describe all
    columns.
    """
    indices = np.flatnonzero(smooth_mask & np.isin(kind, (LINEAR_COLUMN, FACTOR_COLUMN)))
    kind, term, variance = kind[indices], term[indices], covariance.diagonal()[indices]
    squared_covariance = covariance[np.ix_(indices, indices)] ** 2
    is_copy = squared_covariance > EXACT_R_SQUARED * np.outer(variance, variance)
    copies, originals = np.nonzero(is_copy & (term[:, None] > term) & (kind[:, None] == kind))
    pairs, copy_counts = np.unique([term[copies], term[originals]], axis=1, return_counts=True)
    return pairs[0, copy_counts == np.bincount(term)[pairs[0]]]
