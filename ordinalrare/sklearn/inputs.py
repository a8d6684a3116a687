"""Validation and conversion of ``X`` and ``sample_weight``, shared by all estimators."""

from typing import Any

import numpy as np
from scipy import sparse

from ordinalrare import limits
from ordinalrare.arrays import FloatArray
from ordinalrare.exceptions import DataError, LimitError, format_values


def densify_matrix(X: Any) -> FloatArray:
    """Return ``X`` as a dense array, unless it is sparse and would exceed the limit on cells."""
    if not sparse.issparse(X):
        return X
    row_count, column_count = X.shape
    if row_count * column_count > limits.MAX_CELLS:
        raise LimitError(
            f"X is sparse and must be made dense, but {row_count:,} rows by {column_count:,} "
            f"columns exceeds the limit of {limits.MAX_CELLS:,} cells. Merge rare categories, as "
            "OneHotEncoder(min_frequency=...) does, or pass fewer rows."
        )
    return X.toarray()


def validate_sample_weight(sample_weight: Any, row_count: int) -> FloatArray | None:
    """Return ``sample_weight`` as ``row_count`` non-negative floats, or None if it is None."""
    if sample_weight is None:
        return None
    weights = np.asarray(sample_weight, dtype=float)
    if weights.shape != (row_count,):
        raise DataError(f"sample_weight must have shape ({row_count},); got {weights.shape}.")
    if (invalid_mask := ~(np.isfinite(weights) & (weights >= 0))).any():
        raise DataError(
            "sample_weight must be finite and not negative; got "
            f"{format_values(weights[invalid_mask])}."
        )
    if not weights.any():
        raise DataError("sample_weight must not be all zero.")
    return weights
