"""The penalty on rows whose cumulative curves cross, because several factors close a gap together.

A row's own loss involves only the gap at its outcome. Without the penalty, the effects would gain
likelihood by giving the other levels negative probabilities.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ordinalrare.arrays import FloatArray
from ordinalrare.ordinal.blocks.row_block import RowBlock, concatenate_blocks
from ordinalrare.ordinal.families.links import RowLoss

# The penalty has slope 1 where the overlap is this proportion of the typical gap. A row gains at
# most the link's density, so curves overlap by about half as much.
_OVERLAP_SCALE = 0.1


def gather_crossed_rows(tiles: Sequence[RowBlock], gaps: Sequence[FloatArray]) -> list[RowBlock]:
    """Return, for each gap that is negative in some rows of ``tiles``, a block of those rows.

    ``gaps`` has an array of shape (gaps, rows) for each tile. A block's level lies in its gap.
    """
    blocks = []
    for level, masks in enumerate(zip(*(values < 0 for values in gaps)), start=1):
        if parts := [tile.take(mask) for tile, mask in zip(tiles, masks) if mask.any()]:
            blocks.append(replace(concatenate_blocks(parts, 0), level=level))
    return blocks


def compute_crossing_loss(eta: FloatArray, upper_index: int, typical_gap: float) -> RowLoss:
    """Return the cubic penalty on ``eta[upper_index]`` lying below the predictor before it.

    The Hessians are unpacked, with shape (predictors, predictors, rows).

    ``typical_gap`` sets its scale.
    """
    contrast, scale = np.zeros(len(eta)), _OVERLAP_SCALE * typical_gap
    contrast[upper_index - 1 : upper_index + 1] = 1, -1
    overlap = (contrast @ eta).clip(0) / scale
    return RowLoss(
        scale * overlap**3 / 3,
        np.outer(contrast, overlap**2),
        np.outer(contrast, contrast)[..., None] * (2 * overlap / scale),
    )
