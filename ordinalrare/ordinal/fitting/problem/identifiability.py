"""Validation of random terms: their identifiability, and the options that they allow."""

from itertools import combinations_with_replacement

import numpy as np

from ordinalrare import limits
from ordinalrare.arrays import BoolArray, FloatArray, IntArray
from ordinalrare.exceptions import DataError, LimitError, SeparationError, format_values
from ordinalrare.ordinal.blocks.row_block import RowBlock
from ordinalrare.ordinal.fitting.problem.data import ArrayData
from ordinalrare.ordinal.fitting.problem.options import FitOptions
from ordinalrare.ordinal.likelihood.mixed.covariance import (
    CholeskyParameterization,
    RandomEffectsDesign,
    sum_by_code,
)
from ordinalrare.ordinal.solvers.linalg.dense import compute_row_norms

_EIGENVALUE_TOLERANCE = 1e-10  # rounding error in an eigenvalue of a matrix with a unit diagonal
_COLLINEARITY_TOLERANCE = 1e-7  # the relative distance within which columns are collinear
_SPAN_TOLERANCE = 1e-6  # rounding error in the unexplained proportion of the groups' sum of squares


def validate_random_options(options: FitOptions, random_design: RandomEffectsDesign) -> None:
    """Raise if ``random_design`` has too many columns for ``options`` or for the size limit."""
    if len(random_design.z) > 1 and options.quadrature not in ("auto", "ep", 1):
        raise ValueError(
            f"quadrature={options.quadrature} needs a single random intercept or slope. With more, "
            "leave it out."
        )
    if len(random_design.z) > limits.MAX_RANDOM_COLUMNS:
        raise LimitError(
            f"The random terms have {len(random_design.z):,} columns, and the limit is "
            f"{limits.MAX_RANDOM_COLUMNS}. For a factor f, write (1 | id/f) instead of (f | id)."
        )


def build_identified_covariances(data: ArrayData) -> CholeskyParameterization:
    """Return the covariance parameterization of the random terms of ``data``.

    Raise DataError if a variance or covariance is not identified.
    """
    random_design = data.random_design
    assert random_design is not None
    weight = data.weights
    for term_index, label in enumerate(random_design.labels):
        term_mask = random_design.term_indices == term_index
        _validate_random_term(
            label,
            random_design.codes[random_design.grouping_indices[term_mask][0]],
            random_design.z[term_mask],
            data.level,
            weight,
        )
    covariances = CholeskyParameterization.from_design(random_design, weight)
    if len(covariances) > 1:
        _validate_covariance_entries(random_design, covariances, weight)
    return covariances


def _validate_random_term(
    label: str, codes: IntArray, z: FloatArray, level: IntArray, weight: FloatArray
) -> None:
    group_weights, is_single_column = np.bincount(codes, weight * z.any(axis=0)), len(z) == 1
    if np.ptp(codes) == 0:
        raise DataError(f"{label} has only one group, but a variance needs two. Drop the term.")
    if not z.any(axis=1).all() or np.linalg.matrix_rank(
        z / compute_row_norms(z)[:, None], _COLLINEARITY_TOLERANCE
    ) < len(z):
        cause = (
            "is 0 in every row"
            if is_single_column
            else "has a column that is constant or repeats others"
        )
        raise DataError(f"{label} {cause}, and so is not identified. Drop that column.")
    if group_weights.max() <= 1:
        raise DataError(
            f"{label} is not identified: every group has one case, so its effect is confounded "
            "with the residual error. Drop the term."
        )
    group_levels = np.zeros(len(group_weights), dtype=level.dtype)
    group_levels[codes] = level
    if np.ptp(z[0]) == 0 and (group_levels[codes] == level).all():
        raise SeparationError(
            f"The outcome is the same in all rows of each group of {label}, so their variance is "
            "infinite. Keep one row for each group, and drop the term."
        )


def _find_null_space_coordinates(gram: FloatArray) -> BoolArray:
    """Return a mask of the coordinates that are nonzero in the null space of ``gram``."""
    scale = np.sqrt(np.abs(gram.diagonal()))
    scale[scale == 0] = 1
    eigenvalues, eigenvectors = np.linalg.eigh(gram / np.outer(scale, scale))
    return (eigenvectors[:, eigenvalues < _EIGENVALUE_TOLERANCE] ** 2).sum(
        axis=1
    ) > _EIGENVALUE_TOLERANCE


def _validate_covariance_entries(
    random_design: RandomEffectsDesign, covariances: CholeskyParameterization, weight: FloatArray
) -> None:
    """Raise DataError if within-group pairs do not identify every entry of ``covariances``.

    Entry (r, c) adds z_ir z_jc + z_ic z_jr to the covariance of observations i and j of a group.
    These patterns must be linearly independent, which their Gram matrix over the pairs shows.

    ``random_design`` has the rows' groups and random-effects columns, and ``weight`` their weights.
    """
    z, (rows, columns) = covariances.basis.T @ random_design.z, covariances.theta_indices
    grouping, gram = random_design.grouping_indices[rows], np.zeros((len(rows), len(rows)))
    for first, second in combinations_with_replacement(range(len(random_design.codes)), 2):
        joint_codes = (
            random_design.codes[first] * random_design.group_counts[second]
            + random_design.codes[second]
        )
        cells, cell_indices = np.unique(joint_codes, return_inverse=True)
        sums = sum_by_code(cell_indices, (z * weight)[:, None] * z, len(cells))
        pair_sums = np.einsum("abn,cdn->abcd", sums, sums, optimize=True)
        first_indices, second_indices = np.ix_(grouping == first, grouping == second)
        all_pairs = pair_sums[
            rows[first_indices],
            rows[second_indices],
            columns[first_indices],
            columns[second_indices],
        ]
        all_pairs += pair_sums[
            rows[first_indices],
            columns[second_indices],
            columns[first_indices],
            rows[second_indices],
        ]
        # Exclude an observation's pair with itself. A row has w of these, or w^2 if w is below 1.
        self_pairs = z[rows] * z[columns] * np.sqrt(weight * np.minimum(weight, 1))
        distinct_pairs = (
            all_pairs - 2 * self_pairs[first_indices[:, 0]] @ self_pairs[second_indices[0]].T
        )
        gram[first_indices, second_indices] = gram[second_indices, first_indices] = np.where(
            np.abs(distinct_pairs) > _EIGENVALUE_TOLERANCE * np.abs(all_pairs), distinct_pairs, 0
        )
    if (unidentified_mask := _find_null_space_coordinates(gram)).any():
        labels = dict.fromkeys(
            random_design.labels[term]
            for term in random_design.term_indices[rows[unidentified_mask]]
        )
        raise DataError(
            f"The variances of {format_values(labels)} are not identified: terms have the same "
            "groups, or a slope's column takes too few values within a group. Drop a term or a "
            "slope; (x || g) has fewer parameters than (x | g), and (0 + factor(x) || g) gives "
            "each level of an x that is constant within groups its own variance."
        )


def validate_random_against_fixed(
    random_design: RandomEffectsDesign, blocks: list[RowBlock], parametric_mask: BoolArray
) -> None:
    """Raise DataError if the columns in ``parametric_mask`` span a random column's effects.

    ``blocks`` has the fixed columns, and ``random_design`` the random-effects columns.
    """
    candidate_indices = np.flatnonzero(
        random_design.group_counts[random_design.grouping_indices] <= parametric_mask.sum()
    )
    if not len(candidate_indices):
        return
    x = np.hstack([block.z[parametric_mask] for block in blocks])
    random_design = random_design.take(
        np.concatenate([np.asarray(block.row_indices) for block in blocks])
    )
    gram_inverse = np.linalg.pinv(x @ x.T, hermitian=True)
    for column in candidate_indices:
        z, grouping = random_design.z[column], random_design.grouping_indices[column]
        sums = sum_by_code(
            random_design.codes[grouping], x * z, random_design.group_counts[grouping]
        )
        if (sums * (gram_inverse @ sums)).sum() > (1 - _SPAN_TOLERANCE) * (z @ z):
            raise DataError(
                f"{random_design.labels[random_design.term_indices[column]]} is not identified: "
                "the other terms already fit a fixed effect for each of its groups. Drop either it "
                "or them."
            )
