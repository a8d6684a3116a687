"""Scores of predicted probabilities, level by level."""

from collections.abc import Callable
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd

from ordinalrare.arrays import BoolArray, FloatArray, IntArray
from ordinalrare.exceptions import DataError, check_choice, format_values

type BinningStrategy = Literal["rows", "events"]

MIN_PROBABILITY = 1e-15  # keeps the log loss finite for a prediction of 0


def _validate_inputs(
    event: Any, prob: Any, weights: Any
) -> tuple[FloatArray, FloatArray, FloatArray]:
    event, prob = np.asarray(event, dtype=float), np.asarray(prob, dtype=float)
    weights = np.ones(len(prob)) if weights is None else np.asarray(weights, dtype=float)
    if not (event.shape == prob.shape == weights.shape and prob.ndim == 1 and len(prob)):
        raise DataError(
            "y_true, prob and weights must be one-dimensional, nonempty and of the same length; "
            f"got shapes {event.shape}, {prob.shape} and {weights.shape}."
        )
    if (invalid_mask := ~((prob >= 0) & (prob <= 1))).any():
        raise DataError(
            f"prob must lie in [0, 1]; got {format_values(prob[invalid_mask], 3)}. "
            "Drop the rows whose prediction is NaN."
        )
    if not np.isin(event, (0, 1)).all():
        raise DataError(
            "With one column of probabilities, y_true must be True or False for each row; "
            f"got {format_values(np.unique(event))}."
        )
    if not ((weights >= 0) & np.isfinite(weights)).all() or not weights.any():
        raise DataError(
            "weights must be finite, non-negative and not all 0; "
            f"got values from {weights.min()} to {weights.max()}."
        )
    return event, prob, weights


def _compute_event_mask(y_true: pd.Series, prob: Any, level: Any) -> BoolArray:
    """Return the mask of ``y_true`` at ``level``, which defaults to the name of ``prob``."""
    y = y_true.astype(object).to_numpy()
    name = getattr(prob, "name", None)
    if pd.isna(y).any():
        raise DataError(f"y_true has missing values in {pd.isna(y).sum():,} rows; drop those rows.")
    is_boolean = pd.api.types.infer_dtype(y) == "boolean"
    if level is None and (is_boolean or np.isin(y, (0, 1)).all()):
        is_named_by_label = isinstance(name, bool | np.bool_ if is_boolean else Real)
        if is_named_by_label and name != 1:
            raise DataError(
                f"The probabilities are of level {name!r}, and y_true could hold labels or mark "
                f"that event. Pass level={name!r} for labels; else booleans, with level=True."
            )
        return y
    target_level = name if level is None else level
    event_mask = y == target_level
    if event_mask.any():
        return event_mask

    # A test set may lack the rare level, so an absent one passes if it could be a label.
    if isinstance(y_true.dtype, pd.CategoricalDtype):
        is_valid_level = target_level in y_true.dtype.categories
    else:
        are_both_numeric = (
            isinstance(target_level, Real) and isinstance(y[0], Real) and not is_boolean
        )
        has_same_type = isinstance(level, str | bool) and type(level) is type(y[0])
        is_valid_level = are_both_numeric or has_same_type
    if not is_valid_level:
        raise DataError(
            f"y_true has no level {target_level!r}, only {format_values(pd.unique(y))}. Say which "
            "level the probabilities are of with level=, or pass booleans alone."
        )
    return event_mask


def _score_by_level(
    compute_score: Callable[..., Any], name: str, y_true: Any, prob: Any, level: Any, weights: Any
) -> Any:
    """Return ``compute_score(event, prob, weights)`` for every level, or only for ``level``.

    ``y_true`` has the observed levels. ``name`` is quoted in error messages.
    """
    if (
        isinstance(y_true, pd.Series)
        and isinstance(prob, pd.Series | pd.DataFrame)
        and not y_true.index.equals(prob.index)
    ):
        raise DataError("y_true and prob have different indexes. Align them first.")
    if np.ndim(prob) == 1:
        event_mask = _compute_event_mask(pd.Series(y_true), prob, level)
        return float(compute_score(*_validate_inputs(event_mask, prob, weights)))
    y = pd.Series(y_true).astype(object).to_numpy()
    if not isinstance(prob, pd.DataFrame):
        raise TypeError(
            "prob must be one-dimensional, or a DataFrame with a column for each level; "
            f"got {type(prob).__name__}."
        )
    if unknown_labels := [label for label in pd.unique(y) if label not in prob.columns]:
        raise DataError(
            f"y_true has {format_values(unknown_labels)}, for which there is no column of "
            "probabilities."
        )
    scores = pd.Series(
        {
            label: compute_score(*_validate_inputs(y == label, level_prob, weights))
            for label, level_prob in prob.items()
        },
        name=name,
    )
    return scores if level is None else float(scores[level])


def brier_score(y_true: Any, prob: Any, *, level: Any = None, weights: Any = None) -> Any:
    """Return each level's Brier score. Their sum is the multiclass Brier score.

    Parameters
    ----------
    y_true : array-like
        The observed labels; or, with one column of probabilities, whether the event happened.
    prob : DataFrame or array-like
        What ``predict`` returns, or one level's probabilities.
    level : label, optional
        Score only this level.
    weights : array-like, optional
        Weights of the rows.

    Returns
    -------
    Series or float
        A Series by level, unless one level is scored.
    """

    def compute_score(event: FloatArray, level_prob: FloatArray, row_weights: FloatArray) -> Any:
        return np.average((event - level_prob) ** 2, weights=row_weights)

    return _score_by_level(compute_score, "brier", y_true, prob, level, weights)


def log_loss(y_true: Any, prob: Any, *, level: Any = None, weights: Any = None) -> Any:
    """Return each level's one-vs-rest log loss, with probabilities floored at 1e-15.

    Parameters
    ----------
    y_true : array-like
        The observed labels; or, with one column of probabilities, whether the event happened.
    prob : DataFrame or array-like
        What ``predict`` returns, or one level's probabilities.
    level : label, optional
        Score only this level.
    weights : array-like, optional
        Weights of the rows.

    Returns
    -------
    Series or float
        A Series by level, unless one level is scored.
    """

    def compute_score(event: FloatArray, level_prob: FloatArray, row_weights: FloatArray) -> Any:
        return np.average(
            -np.log(np.maximum(np.where(event, level_prob, 1 - level_prob), MIN_PROBABILITY)),
            weights=row_weights,
        )

    return _score_by_level(compute_score, "log_loss", y_true, prob, level, weights)


def calibration_curve(
    event: Any,
    prob: Any,
    *,
    bins: int = 10,
    weights: Any = None,
    strategy: BinningStrategy = "rows",
) -> pd.DataFrame:
    """Return the mean of ``prob`` and the observed proportion of ``event`` in bins of ``prob``.

    Parameters
    ----------
    event : array-like of bool
        Whether each row is at the level.
    prob : array-like
        Its predicted probability.
    bins : int
        The maximum number of bins. Tied probabilities are always in the same bin.
    weights : array-like, optional
        Weights of the rows.
    strategy : {"rows", "events"}
        Equalize the bins' row counts, or their expected event counts, which suits a rare level.

    Returns
    -------
    DataFrame
        ``predicted``, ``observed`` and ``weight`` for each bin.
    """
    event, prob, weights = _validate_inputs(event, prob, weights)
    bin_index = assign_calibration_bins(prob, weights, bins, strategy)
    return tabulate_calibration_bins(event, prob, weights, bin_index)


def assign_calibration_bins(
    prob: FloatArray, weights: FloatArray, bins: int, strategy: BinningStrategy
) -> IntArray:
    """Return each row's bin in ``calibration_curve``, numbered from 0 without gaps.

    ``prob`` is cut into at most ``bins`` bins by ``strategy``, with the row ``weights``.
    """
    check_choice("strategy", strategy, ("rows", "events"))
    if not isinstance(bins, int | np.integer) or bins < 1:
        raise ValueError(f"bins must be a positive integer; got {bins!r}.")
    # Each distinct probability goes to the bin that holds the middle of its mass.
    distinct_index = np.unique(prob, return_inverse=True)[1]
    row_mass = weights * (prob + MIN_PROBABILITY) if strategy == "events" else weights
    mass = np.bincount(distinct_index, row_mass)
    midpoints = (mass.cumsum() - mass / 2) / mass.sum()
    return np.unique((midpoints * bins).astype(int), return_inverse=True)[1][distinct_index]


def tabulate_calibration_bins(
    event: FloatArray | BoolArray, prob: FloatArray, weights: FloatArray, bin_index: IntArray
) -> pd.DataFrame:
    """Return the table of ``calibration_curve`` for the bins that have any weight.

    It has the means of ``event`` and ``prob`` by ``bin_index``, with the row ``weights``.
    """
    bin_weights = np.bincount(bin_index, weights)
    nonempty_mask = bin_weights > 0
    return pd.DataFrame(
        {
            "predicted": np.bincount(bin_index, weights * prob)[nonempty_mask]
            / bin_weights[nonempty_mask],
            "observed": np.bincount(bin_index, weights * event)[nonempty_mask]
            / bin_weights[nonempty_mask],
            "weight": bin_weights[nonempty_mask],
        }
    )


def calibration_error(
    y_true: Any, prob: Any, *, level: Any = None, weights: Any = None, bins: int = 10
) -> Any:
    """Return each level's expected calibration error, over ``bins`` bins of equal weight.

    Parameters
    ----------
    y_true : array-like
        The observed labels; or, with one column of probabilities, whether the event happened.
    prob : DataFrame or array-like
        What ``predict`` returns, or one level's probabilities.
    level : label, optional
        Score only this level.
    weights : array-like, optional
        Weights of the rows.
    bins : int
        The number of bins of predicted probability.

    Returns
    -------
    Series or float
        A Series by level, unless one level is scored.
    """

    def compute_score(event: FloatArray, level_prob: FloatArray, row_weights: FloatArray) -> Any:
        curve = calibration_curve(event, level_prob, bins=bins, weights=row_weights)
        return np.average((curve["predicted"] - curve["observed"]).abs(), weights=curve["weight"])

    return _score_by_level(compute_score, "calibration_error", y_true, prob, level, weights)
