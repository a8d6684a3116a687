"""Lagrange interpolation of smooth functions at many points, from their values at few nodes.

A sum over thresholds for each of many rows then costs as much as a sum over the nodes of both. The
nodes lie on a fixed grid, so no point's result depends on the other points.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ordinalrare.arrays import FloatArray
from ordinalrare.chunks import make_chunk_slices

_CHUNK_SIZE = 2**13  # points at a time, which stay in the cache
_NODE_SPACING = 1 / 8  # on the link's scale
_STENCIL = np.arange(-2, 4)  # Lagrange's polynomial through these keeps seven digits in every link
_MAX_ABS_POINT = 1e12  # every link's tail probability is negligible here
_INVERSE_VANDERMONDE = np.linalg.inv(np.vander(_STENCIL))


class InterpolationGrid(NamedTuple):
    """The ``nodes`` near some points, and the interpolation ``weights``, as points by nodes."""

    nodes: FloatArray
    weights: sparse.csr_array

    @classmethod
    def from_nodes(cls, points: FloatArray) -> InterpolationGrid:
        """Return the grid whose nodes are ``points``, which is exact in the far tails too."""
        return cls(points, sparse.eye_array(len(points), format="csr"))

    @classmethod
    def from_points(cls, points: FloatArray) -> InterpolationGrid:
        """Return the grid that interpolates at the finite ``points``."""
        cell, fraction = np.divmod(points.clip(-_MAX_ABS_POINT, _MAX_ABS_POINT) / _NODE_SPACING, 1)
        cells, cell_indices = np.unique(cell, return_inverse=True)
        nodes, width = np.unique(cells[:, None] + _STENCIL), len(_STENCIL)
        columns = nodes.searchsorted(cells).astype(np.int32)[cell_indices, None] + _STENCIL.astype(
            np.int32
        )
        values = np.empty(columns.shape)
        for chunk in make_chunk_slices(len(points), _CHUNK_SIZE):
            values[chunk] = np.vander(fraction[chunk], width) @ _INVERSE_VANDERMONDE
        row_pointers = np.arange(0, values.size + 1, width, dtype=np.int32)
        shape = (len(points), len(nodes))
        return cls(
            nodes * _NODE_SPACING,
            sparse.csr_array((values.ravel(), columns.ravel(), row_pointers), shape),
        )
