"""Validation of arguments common to all models: seeds, quantile levels and thresholds."""

import math
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ordinalrare.arrays import BoolArray, FloatArray
from ordinalrare.exceptions import DataError


def resolve_seed(random_state: Any) -> Any:
    """Return ``random_state``, or an integer drawn from it if it is None or a ``RandomState``."""
    if random_state is not None and not isinstance(random_state, np.random.RandomState):
        return random_state
    # As in scikit-learn, None means NumPy's global generator, so that np.random.seed applies.
    return int((random_state or np.random).randint(np.iinfo(np.int32).max))


def validate_quantile_levels(q: Any) -> FloatArray:
    """Return ``q`` as a vector of quantile levels; raise ValueError unless all are in (0, 1)."""
    quantile_levels = np.atleast_1d(np.asarray(q))
    is_numeric_vector = (
        quantile_levels.dtype.kind in "fiu" and quantile_levels.ndim == 1 and len(quantile_levels)
    )
    if not (is_numeric_vector and ((quantile_levels > 0) & (quantile_levels < 1)).all()):
        raise ValueError(f"q must lie between 0 and 1, as 0.9 does; got {q!r}.")
    return quantile_levels.astype(float)


def validate_row_thresholds(
    threshold: Any, complete_mask: BoolArray, index: pd.Index
) -> FloatArray:
    """Return ``threshold`` broadcast to the rows of ``index``.

    It may be NaN only outside ``complete_mask``, the rows without missing predictors.
    """
    thresholds, row_count = np.asarray(threshold), len(complete_mask)
    if thresholds.dtype.kind not in "fiu" or thresholds.shape not in ((), (row_count,)):
        raise DataError(
            f"threshold must be a number, or one number for each of the {row_count:,} "
            f"rows; got {thresholds.dtype} values of shape {thresholds.shape}."
        )
    labels = threshold.index if isinstance(threshold, pd.Series) else index
    if not labels.equals(index) and set(labels) == set(index):
        raise DataError(
            "threshold has the rows' labels in another order. Reorder it, or pass .to_numpy() to "
            "match by position."
        )
    thresholds = np.broadcast_to(thresholds, row_count)
    if np.isnan(thresholds[complete_mask]).any():
        raise DataError("threshold is NaN for a complete row; pass an outcome value.")
    return thresholds


def validate_scalar_threshold(threshold: Any) -> float:
    """Return ``threshold`` as a float; raise DataError unless it is one finite number."""
    if (
        isinstance(threshold, bool)
        or not isinstance(threshold, Real)
        or not math.isfinite(threshold)
    ):
        raise DataError(f"threshold must be one number, and finite; got {threshold!r}.")
    return float(threshold)
