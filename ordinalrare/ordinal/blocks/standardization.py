"""Centering and scaling of the design's columns for the solvers."""

from dataclasses import dataclass, replace

import numpy as np

from ordinalrare.arrays import FloatArray, IntArray, ReadOnly
from ordinalrare.ordinal.blocks.categorical import CategoricalBlockMatrix
from ordinalrare.ordinal.blocks.row_block import RowBlock

_MIN_TIED_PROPORTION = 0.1  # of rows equal to the median, for it to be used as the center


def compute_robust_center(x: FloatArray) -> FloatArray:
    """Return a robust center of each column of ``x``, a small sample of rows.

    One outlier can move the mean so far that the other rows appear constant. The median is used
    where it is tied, so that constant and dummy columns are centered exactly. Elsewhere it would
    disclose one row's value in the saved model, so the interquartile mean is used.
    """
    sorted_x, trim_count = np.sort(x, axis=0), len(x) // 4
    median = sorted_x[len(x) // 2]
    is_tied = (sorted_x == median).sum(axis=0) > max(_MIN_TIED_PROPORTION * len(x), 1)
    with np.errstate(over="ignore", invalid="ignore"):
        return np.where(is_tied, median, sorted_x[trim_count : len(x) - trim_count].mean(axis=0))


@dataclass(frozen=True)
class Standardizer(ReadOnly):
    """The affine map from the design's columns to the solver's.

    The solver's columns are the constant, then the design's ``columns`` in that order, each minus
    its ``center`` and divided by its ``scale``. ``offset`` is subtracted from the rows' offsets.
    """

    columns: IntArray
    center: FloatArray
    scale: FloatArray
    offset: float

    def transform_block(self, block: RowBlock) -> RowBlock:
        """Return ``block`` with standardized columns. Its ``z`` may be overwritten."""
        z = block.z
        if not np.array_equal(self.columns, np.arange(len(z) - 1)):
            z = z[np.r_[0, self.columns + 1]]
        if isinstance(z, CategoricalBlockMatrix):
            z = z.standardize(np.append(0, self.center), np.append(1, self.scale))
        else:
            z[1:] -= self.center[:, None]
            z[1:] *= 1 / self.scale[:, None]
        return replace(
            block, z=z, offset=None if block.offset is None else block.offset - self.offset
        )

    def take(self, indices: IntArray | slice) -> Standardizer:
        """Return the standardizer of the solver's columns at ``indices``, without the constant."""
        return Standardizer(
            self.columns[indices], self.center[indices], self.scale[indices], self.offset
        )

    def transform_rows(self, x: FloatArray, offset: FloatArray | None) -> RowBlock:
        """Return the design rows ``x`` and their ``offset`` as a standardized block of level 0."""
        z = np.empty((x.shape[1] + 1, len(x)))
        z[0], z[1:] = 1, x.T
        return self.transform_block(RowBlock(z, 0, 0, offset=offset))
