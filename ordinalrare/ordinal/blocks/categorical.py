"""A block matrix that stores the dummy columns of one high-cardinality factor as codes."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ordinalrare.arrays import BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class CategoricalBlockMatrix:
    """A sparse replacement for a block's ``z``, of shape (columns, rows).

    ``dense`` holds the columns outside ``dummy_mask``. Among the dummy columns, each row has its
    entry of ``dummy_values`` at its entry of ``column_indices``, and 0 elsewhere; a row without a
    dummy has the value 0. It supports indexing, left multiplication and ``np.asarray``.
    """

    dense: FloatArray
    dummy_mask: BoolArray
    column_indices: IntArray
    dummy_values: FloatArray

    __array_ufunc__ = None  # makes ``ndarray @ self`` defer to ``__rmatmul__``

    def __len__(self) -> int:
        return len(self.dummy_mask)

    @property
    def shape(self) -> tuple[int, int]:
        """The column count and the row count."""
        return len(self), len(self.dummy_values)

    def __array__(self, dtype: Any = None, copy: Any = None) -> FloatArray:
        z = np.zeros(self.shape)
        z[self.column_indices, np.arange(len(self.dummy_values))] = self.dummy_values
        z[~self.dummy_mask] = self.dense
        return z

    def __getitem__(self, index: Any) -> Any:
        """Return the selection ``index``: columns by ``z[columns]``, or rows by ``z[:, rows]``.

        A selection without dummy columns is returned as a dense array.
        """
        if isinstance(index, tuple):
            columns, rows = index
            assert columns == slice(None)
            dummy_arrays = self.column_indices[rows], self.dummy_values[rows]
            return CategoricalBlockMatrix(self.dense[index], self.dummy_mask, *dummy_arrays)
        dummy_mask = self.dummy_mask[index]
        dense = self.dense[(np.cumsum(~self.dummy_mask) - 1)[index][~dummy_mask]]
        if not dummy_mask.any():
            return dense
        new_indices = np.full(len(self), -1)
        new_indices[index] = np.arange(len(dummy_mask))
        column_indices = new_indices[self.column_indices]
        return CategoricalBlockMatrix(
            dense,
            dummy_mask,
            np.maximum(column_indices, 0),
            self.dummy_values * (column_indices >= 0),
        )

    def __rmatmul__(self, coef: FloatArray) -> FloatArray:
        product = coef.take(self.column_indices, axis=-1) * self.dummy_values
        product += coef[..., ~self.dummy_mask] @ self.dense
        return product

    @cached_property
    def _dummy_matrix(self) -> sparse.csc_array:
        return sparse.csc_array(
            (self.dummy_values, self.column_indices, np.arange(self.shape[1] + 1)), self.shape
        )

    def rmatvec(self, values: FloatArray) -> FloatArray:
        """Return ``values @ z.T``, for ``values`` of shape (vectors, rows)."""
        sums = (self._dummy_matrix @ values.T).T
        sums[:, ~self.dummy_mask] = values @ self.dense.T
        return sums

    def standardize(self, center: FloatArray, scale: FloatArray) -> CategoricalBlockMatrix:
        """Return ``(z - center) / scale`` by column; ``center`` must be 0 for dummy columns."""
        dense_mask = ~self.dummy_mask
        dense = (self.dense - center[dense_mask, None]) / scale[dense_mask, None]
        return replace(
            self, dense=dense, dummy_values=self.dummy_values / scale[self.column_indices]
        )

    def compute_signed_extremes(self) -> FloatArray:
        """Return the negated minimum and the maximum of each column, of shape (2, columns)."""
        extremes = np.zeros((2, len(self)))
        np.maximum.at(extremes[0], self.column_indices, -self.dummy_values)
        np.maximum.at(extremes[1], self.column_indices, self.dummy_values)
        extremes[:, ~self.dummy_mask] = -self.dense.min(axis=1), self.dense.max(axis=1)
        return extremes

    def compute_packed_grams(self, weights: FloatArray) -> FloatArray:
        """Return the nonzero part of z diag(w) z' for each w on the last axis of ``weights``.

        The packed form has one row per dense column, then one with the dummy columns' diagonal.
        """
        factors = weights[..., None, :] * np.vstack([self.dense, self.dummy_values])
        return self.rmatvec(factors.reshape(-1, self.shape[1])).reshape(*factors.shape[:-1], -1)


def unpack_grams(
    packed: FloatArray, dummy_mask: BoolArray, rows: slice, columns: slice
) -> FloatArray:
    """Return the submatrix ``[rows, columns]`` of each Gram matrix in ``packed``.

    ``dummy_mask`` marks the indicator columns.
    """
    indices, packed_indices = np.arange(len(dummy_mask)), np.cumsum(~dummy_mask) - 1
    row_indices, column_indices = indices[rows], indices[columns]
    submatrix = np.zeros((*packed.shape[:-2], len(row_indices), len(column_indices)))
    dense_row_mask, dense_column_mask = ~dummy_mask[rows], ~dummy_mask[columns]
    submatrix[..., dense_column_mask] = packed[
        ..., packed_indices[column_indices[dense_column_mask]], rows
    ].swapaxes(-1, -2)
    submatrix[..., dense_row_mask, :] = packed[
        ..., packed_indices[row_indices[dense_row_mask]], columns
    ]
    diagonal, i, j = np.intersect1d(row_indices, column_indices, return_indices=True)
    on_dummy = dummy_mask[diagonal]
    submatrix[..., i[on_dummy], j[on_dummy]] = packed[..., -1, diagonal[on_dummy]]
    return submatrix
