"""Weighted Gram matrices, computed by the fastest product for their shape."""

from functools import lru_cache

import numpy as np

from ordinalrare.arrays import FloatArray, IntArray

# The pairwise column products are formed once if there are few columns per weight vector, and few
# enough columns for the products to stay in the cache.
_MAX_COLUMNS_PER_WEIGHT_VECTOR, _MAX_PAIRWISE_COLUMNS = 3, 64
# Above this column count, BLAS's symmetric product saves more than the square roots cost.
_SYRK_COLUMN_THRESHOLD = 16


def compute_grams(z: FloatArray, weights: FloatArray) -> FloatArray:
    """Return z diag(w) z' for each w on the last axis of ``weights``; ``z`` is (columns, rows)."""
    column_count, weight_vectors = len(z), weights.reshape(-1, z.shape[1])
    if column_count == 1:
        grams = weight_vectors @ (z[0] * z[0])
    elif (
        column_count < _MAX_COLUMNS_PER_WEIGHT_VECTOR * len(weight_vectors)
        and column_count <= _MAX_PAIRWISE_COLUMNS
    ):
        grams = (weight_vectors @ _compute_pairwise_products(z).T).take(
            _get_product_indices(column_count), axis=1
        )
    else:
        grams = np.empty((len(weight_vectors), column_count, column_count))
        for gram, weight in zip(grams, weight_vectors):
            if column_count > _SYRK_COLUMN_THRESHOLD and (
                (weight >= 0).all() or (weight <= 0).all()
            ):
                scaled_z = z * np.sqrt(np.abs(weight))
                np.multiply(scaled_z @ scaled_z.T, np.sign(weight.sum()), out=gram)
            else:
                np.matmul(z * weight, z.T, out=gram)
    return grams.reshape(*weights.shape[:-1], column_count, column_count)


def _compute_pairwise_products(z: FloatArray) -> FloatArray:
    """Return all pairwise column products of ``z``, as products with its cyclic shifts."""
    column_count, row_count = z.shape
    cyclic = np.concatenate([z, z[: column_count // 2]])
    # shifted[k] is cyclic[k : k + column_count]. sliding_window_view is ten times slower.
    strides = (cyclic.strides[0], *cyclic.strides)
    cyclic_shifts = np.ndarray(
        (column_count // 2 + 1, column_count, row_count), float, buffer=cyclic, strides=strides
    )
    return (cyclic_shifts * z).reshape(-1, row_count)


@lru_cache(maxsize=16)
def _get_product_indices(column_count: int) -> IntArray:
    """Return the index into ``_compute_pairwise_products`` of each entry of a Gram matrix.

    The matrix has ``column_count`` columns.
    """
    row, column = np.indices((column_count, column_count))
    shift = (column - row) % column_count
    upper = np.triu(
        np.where(
            shift <= column_count // 2,
            shift * column_count + row,
            (column_count - shift) * column_count + column,
        )
    )
    return upper + np.triu(upper, 1).T
