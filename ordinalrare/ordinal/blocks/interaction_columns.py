"""Products of the solver's columns, which ``s(.)`` adds as candidate interactions."""

from dataclasses import dataclass, replace

import numpy as np

from ordinalrare.arrays import FloatArray, IntArray, ReadOnly
from ordinalrare.ordinal.blocks.row_block import RowBlock


@dataclass(frozen=True)
class InteractionColumns(ReadOnly):
    """Columns (z[a] - center a) (z[b] - center b) / scale, appended after all other columns.

    ``columns`` and ``centers`` have shape (2, interactions). The constant is column 0.
    """

    columns: IntArray
    centers: FloatArray
    scales: FloatArray

    def __len__(self) -> int:
        return len(self.scales)

    def _center_factors(self, z: FloatArray) -> FloatArray:
        return z[self.columns] - self.centers[..., None]

    def append_to_block(self, block: RowBlock) -> RowBlock:
        """Return ``block`` with the interaction columns appended."""
        first, second = self._center_factors(block.z)
        return replace(block, z=np.concatenate([block.z, first * second / self.scales[:, None]]))

    def compute_tangents(self, z: FloatArray, dz: FloatArray) -> FloatArray:
        """Return the directional derivatives of the interaction columns at ``z`` along ``dz``."""
        (first, second), (d_first, d_second) = self._center_factors(z), dz[self.columns]
        return (d_first * second + first * d_second) / self.scales[:, None]
