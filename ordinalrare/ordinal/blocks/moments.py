"""Column means, covariances and ranges from one pass, and detection of aliased columns."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from ordinalrare.arrays import BoolArray, FloatArray, IntArray
from ordinalrare.exceptions import DataError
from ordinalrare.ordinal.blocks.categorical import CategoricalBlockMatrix, unpack_grams
from ordinalrare.ordinal.blocks.row_block import RowBlock, SumReduction
from ordinalrare.ordinal.blocks.sources import BlockSource

# A column is aliased if the earlier columns leave less than this fraction of its variance.
_ALIASING_TOLERANCE = 1e-12
# A standard deviation below this fraction of the mean is rounding error.
_CONSTANT_TOLERANCE = 1e-14


@dataclass(frozen=True)
class ColumnMoments:
    """Weighted means and covariances of a set of columns.

    ``level_means`` has shape (levels, columns), and holds each level's means minus the overall
    means. ``column_ranges`` has shape (2, columns): the minima, then the maxima.
    """

    mean: FloatArray
    covariance: FloatArray
    level_means: FloatArray
    column_ranges: FloatArray

    @property
    def sd(self) -> FloatArray:
        """The columns' standard deviations."""
        return np.sqrt(np.maximum(self.covariance.diagonal(), 0))

    def take(self, columns: IntArray) -> ColumnMoments:
        """Return the moments of the columns at the indices ``columns``, in that order."""
        return ColumnMoments(
            self.mean[columns],
            self.covariance[columns][:, columns],
            self.level_means[:, columns],
            self.column_ranges[:, columns],
        )

    def divide_columns(self, scale: FloatArray) -> ColumnMoments:
        """Return the moments of the columns divided by ``scale``."""
        return ColumnMoments(
            self.mean / scale,
            self.covariance / np.outer(scale, scale),
            self.level_means / scale,
            self.column_ranges / scale,
        )

    def shift_columns(self, shift: FloatArray) -> ColumnMoments:
        """Return the moments of the columns minus ``shift``."""
        return replace(self, mean=self.mean - shift, column_ranges=self.column_ranges - shift)

    def decorrelate_columns(self, column_mask: BoolArray) -> ColumnMoments:
        """Return moments with zero covariance between ``column_mask`` and the other columns.

        A column of one set is then never reported as aliased with columns of the other.
        """
        if not column_mask.any():
            return self
        return replace(self, covariance=self.covariance * (column_mask[:, None] == column_mask))

    def find_nonconstant_columns(self, origin: FloatArray) -> BoolArray:
        """Return the mask of nonconstant columns, whose moments were taken about ``origin``."""
        return self.sd > _CONSTANT_TOLERANCE * np.abs(origin + self.mean)

    def find_unaliased_columns(
        self, candidate_mask: BoolArray, total_weight: float, is_penalized: bool
    ) -> tuple[BoolArray, bool]:
        """Return the unaliased columns of ``candidate_mask``, and whether the design is saturated.

        A design is saturated if its rank reaches ``total_weight - 1``; most columns are then
        aliased by chance. If ``is_penalized``, the penalty selects among them, so only duplicate
        columns are dropped.
        """
        sd, keep_mask = self.sd, candidate_mask.copy()
        correlation = self.covariance[keep_mask][:, keep_mask] / np.outer(
            sd[keep_mask], sd[keep_mask]
        )
        independent_mask = find_independent_columns(correlation, _ALIASING_TOLERANCE)
        is_high_dimensional = bool(0 < total_weight - 1 <= independent_mask.sum())
        if is_penalized and is_high_dimensional:
            independent_mask = ~np.tril(1 - correlation**2 <= _ALIASING_TOLERANCE, -1).any(axis=1)
        keep_mask[keep_mask] = independent_mask
        return keep_mask, is_high_dimensional


class MomentsResult(NamedTuple):
    """The column moments about an origin, the weight of each cell, and the offset's mean if any.

    ``squared_weights`` has each level's sum of squared row weights. ``source`` is the block source
    that was read, with any subsample drawn during the pass.
    """

    moments: ColumnMoments
    cell_weights: FloatArray
    squared_weights: FloatArray
    offset_mean: float | None
    source: BlockSource


def compute_moments(
    source: BlockSource, origin: FloatArray, fold_count: int, level_count: int
) -> MomentsResult:
    """Return the moments of the raw columns of ``source`` about ``origin``, in one pass.

    ``origin`` holds values that occur in the data, so constant columns become exactly 0.

    The rows are in ``fold_count`` folds and ``level_count`` outcome levels.
    """
    shift, column_count = np.append(0.0, origin), len(origin) + 1

    def compute_block_moments(block: RowBlock) -> list[tuple[int, Any, Any]]:
        if isinstance(block.z, CategoricalBlockMatrix):
            z = block.z.standardize(shift, np.ones(column_count))
            packed = z.compute_packed_grams(block.apply_weights(z.dense[0]))
            extremes = z.compute_signed_extremes()
            gram = unpack_grams(packed, z.dummy_mask, slice(None), slice(None))
        else:
            z = block.z - shift[:, None]
            extremes = np.array([-z.min(axis=1), z.max(axis=1)])
            gram = z @ z.T if block.weight is None else block.apply_weights(z) @ z.T
        offset = (0, 0) if block.offset is None else (block.weighted_sum(block.offset), 1)
        sums = gram[0]
        return [
            (0, ..., gram),
            (1, block.get_cell_index(level_count), sums),
            (2, ..., offset),
            (3, ..., extremes),
            (4, block.level, len(block) if block.weight is None else block.weight @ block.weight),
        ]

    shapes = [
        (column_count, column_count),
        (fold_count * level_count, column_count),
        (2,),
        (2, column_count),
        (level_count,),
    ]
    reduction = SumReduction(
        shapes,
        compute_block_moments,
        column_count * (1 + column_count / 40),
        maximum_indices=(3,),
        accepts_categorical=True,
    )
    totals, source = source.reduce_and_sample(reduction)
    gram, cell_sums, (offset, has_offset), extremes, squared_weights = totals
    if not np.isfinite(gram).all():
        index = int(np.argmax(extremes.max(axis=0)[1:]))
        raise DataError(
            f"Column {index} of the design matrix (counting from 0) has values of magnitude "
            f"{extremes[:, index + 1].max():.3g}; values above about 1e150 overflow when squared. "
            "Rescale that predictor."
        )
    total_weight = gram[0, 0]
    mean = gram[0, 1:] / total_weight
    level_sums = cell_sums.reshape(fold_count, level_count, column_count).sum(axis=0)
    moments = ColumnMoments(
        mean=mean,
        covariance=gram[1:, 1:] / total_weight - np.outer(mean, mean),
        level_means=level_sums[:, 1:] / level_sums[:, :1] - mean,
        column_ranges=extremes[:, 1:] * [[-1], [1]],
    )
    return MomentsResult(
        moments,
        cell_sums[:, 0],
        squared_weights,
        float(offset / total_weight) if has_offset else None,
        source,
    )


def find_independent_columns(correlation: FloatArray, tolerance: float) -> BoolArray:
    """Return the mask of columns of ``correlation`` that are independent of earlier columns.

    The Cholesky factorization skips each column whose squared pivot is at most ``tolerance``.
    """
    keep_mask = np.zeros(len(correlation), dtype=bool)
    remaining_indices, schur_complement = np.arange(len(keep_mask)), correlation
    while len(remaining_indices):
        factor, info = lapack.dpotrf(schur_complement, lower=1)  # ty: ignore[invalid-argument-type]
        pivots = factor.diagonal()[: info - 1 if info else None] ** 2
        accepted_count = int(np.argmin(np.append(pivots, 0) > tolerance))
        keep_mask[remaining_indices[:accepted_count]] = True
        if accepted_count + 1 >= len(remaining_indices):
            break
        off_diagonal = schur_complement[:accepted_count, accepted_count + 1 :]
        if accepted_count:
            lower = factor[:accepted_count, :accepted_count]
            off_diagonal = lapack.dtrtrs(lower, off_diagonal, lower=1)[0]  # ty: ignore[invalid-argument-type]
        remaining_indices = remaining_indices[accepted_count + 1 :]
        schur_complement = (
            schur_complement[accepted_count + 1 :, accepted_count + 1 :]
            - off_diagonal.T @ off_diagonal
        )
        candidate_mask = schur_complement.diagonal() > tolerance
        remaining_indices = remaining_indices[candidate_mask]
        schur_complement = schur_complement[np.ix_(candidate_mask, candidate_mask)]
    return keep_mask
