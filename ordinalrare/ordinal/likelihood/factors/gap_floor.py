"""A finite extension of the cumulative loss, for rows whose effects close their own level's gap.

Several factors together can close a gap that each leaves open. One such row would make the loss
infinite, and so shorten the Newton step of every level. Below a floor, the loss is
continued by its second-order expansion, as in Owen's pseudo-logarithm.
"""

from typing import NamedTuple

import numpy as np

from ordinalrare.arrays import FloatArray
from ordinalrare.ordinal.families.links import RowLoss

FLOOR_PROPORTION = 0.03  # of the typical gap


class GapFloor(NamedTuple):
    """The predictors ``eta`` after one gap was widened to the floor, and the ``step`` back."""

    eta: FloatArray
    step: FloatArray

    @classmethod
    def from_predictors(cls, eta: FloatArray, upper_index: int, min_gaps: FloatArray) -> GapFloor:
        """Return the floor of the gap below ``eta[upper_index]``, if it is one of ``min_gaps``."""
        step = np.zeros(eta.shape)
        if 0 < upper_index <= len(min_gaps):
            deficits = min_gaps[upper_index - 1] - (eta[upper_index] - eta[upper_index - 1])
            step[upper_index - 1 : upper_index + 1] = np.outer([0.5, -0.5], deficits.clip(0))
        return cls(eta - step, step)

    def extend_loss(self, row_loss: RowLoss) -> RowLoss:
        """Return the loss before widening, from ``row_loss`` at ``eta`` with unpacked Hessians."""
        loss, grad, hess = row_loss
        change = (hess * self.step).sum(axis=1)
        return RowLoss(loss + ((grad + change / 2) * self.step).sum(axis=0), grad + change, hess)
