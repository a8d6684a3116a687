"""Scores for predictions of a heavy-tailed outcome.

No one of these is enough. Shuffled outcomes get a perfect ``ks`` and ``emd``, and rescaling the
predictions can lift ``threshold_auc``, so read them beside ``decile_auc`` and the case-by-case
errors.
"""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ordinalrare.arrays import FloatArray, IntArray
from ordinalrare.exceptions import DataError

_DECILES = np.arange(1, 10) / 10
_CEILING_RTOL = 1e-12  # 0.07 * 100 is a little over 7, and must not be rounded up to 8


def ks(y_true: ArrayLike, y_pred: ArrayLike) -> float:
    """Return the Kolmogorov-Smirnov distance between ``y_true`` and ``y_pred``.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n,)
        Outcomes and their predictions.

    Returns
    -------
    float
        The largest difference between the two empirical distribution functions; 0 is best.
    """
    from scipy.stats import ks_2samp

    observed, predicted = _validate_pair(y_true, y_pred)
    # SciPy always adds a p-value. The one-sided ones are closed forms; the two-sided one is a sum
    # that can take far longer than the distance.
    distance = max(
        ks_2samp(observed, predicted, alternative=side, method="asymp").statistic
        for side in ("less", "greater")
    )
    # The distance is a multiple of 1 / n; rounding makes equal distances compare as equal.
    return round(distance * len(observed)) / len(observed)


def emd(y_true: ArrayLike, y_pred: ArrayLike) -> float:
    """Return the earth mover's distance between the distributions of ``y_true`` and ``y_pred``.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n,)
        Outcomes and their predictions.

    Returns
    -------
    float
        The mean distance between matching quantiles, in the outcome's units; 0 is best.
    """
    from scipy.stats import wasserstein_distance

    observed, predicted = _validate_pair(y_true, y_pred)
    # SciPy takes half the time on sorted values.
    return float(wasserstein_distance(np.sort(observed), np.sort(predicted)))


def threshold_roc(y_true: ArrayLike, y_pred: ArrayLike) -> pd.DataFrame:
    """Return the ROC curve over outcome thresholds, as in the Learning to Place paper.

    For each distinct true value t but the lowest, ``tpr = #(pred >= t, y >= t) / #(y >= t)``
    and ``fpr = #(pred >= t, y < t) / #(y < t)``.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n,)
        Outcomes and their predictions.

    Returns
    -------
    DataFrame
        ``threshold``, ``fpr`` and ``tpr``, sorted by ``fpr`` and then ``tpr``, and closed at
        (0, 0) and (1, 1) by infinite thresholds.
    """
    return pd.DataFrame(_compute_roc_points(y_true, y_pred))


def threshold_auc(y_true: ArrayLike, y_pred: ArrayLike) -> float:
    """Return the area under the ``threshold_roc`` curve of ``y_true`` and ``y_pred``.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n,)
        Outcomes and their predictions.

    Returns
    -------
    float
        1 is best and 0.5 is chance. It depends on the predictions' scale as well as their order.
    """
    from scipy.integrate import trapezoid

    curve = _compute_roc_points(y_true, y_pred)
    return float(trapezoid(curve["tpr"], curve["fpr"]))


def decile_auc(y_true: ArrayLike, y_pred: ArrayLike) -> float:
    """Return the AUC of ``y_pred`` for ``y_true > t``, averaged over the distinct deciles t.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n,)
        Outcomes and their predictions.

    Returns
    -------
    float
        1 is best and 0.5 is chance. Only the order of the predictions matters.
    """
    observed, predicted = _validate_pair(y_true, y_pred, require_variation=True)
    deciles = np.quantile(observed, _DECILES, method="lower")
    # No outcome exceeds a decile that equals the maximum, so the next lower value is used.
    cutoffs = np.unique(np.minimum(deciles, observed[observed < observed.max()].max()))
    # The Mann-Whitney form of the AUC ranks once for all cutoffs; roc_auc_score sorts for each.
    ranks = pd.Series(predicted).rank().to_numpy()
    areas = []
    for cutoff in cutoffs:
        positive_ranks = ranks[observed > cutoff]
        areas.append(
            (positive_ranks.mean() - (len(positive_ranks) + 1) / 2)
            / (len(observed) - len(positive_ranks))
        )
    return float(np.mean(areas))


def mean_absolute_log_error(y_true: ArrayLike, y_pred: ArrayLike) -> float:
    """Return the mean absolute error of ``y_pred`` on the scale ``sign(y) * log(1 + |y|)``.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n,)
        Outcomes and their predictions. Zeros and negatives are allowed.

    Returns
    -------
    float
        0 is best. For outcomes well above 1, 0.69 means "typically off by a factor of two".
    """
    observed, predicted = (
        np.sign(values) * np.log1p(np.abs(values)) for values in _validate_pair(y_true, y_pred)
    )
    return float(np.abs(observed - predicted).mean())


def tail_ratio(y_true: ArrayLike, y_pred: ArrayLike, *, share: float = 0.05) -> float:
    """Return the total of ``y_pred`` over that of ``y_true``, for the largest true outcomes.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n,)
        Outcomes and their predictions.
    share : float, default 0.05
        The proportion of cases in the tail, rounded up. Cases tied at the cutoff get equal weight.

    Returns
    -------
    float
        1 is best; below 1, the biggest cases are under-predicted. NaN if their total is zero.
    """
    if not 0 < share <= 1:
        raise ValueError(f"share must be above 0 and at most 1, such as 0.05; got {share!r}.")
    observed, predicted = _validate_pair(y_true, y_pred)
    tail_count = int(np.ceil(share * len(observed) * (1 - _CEILING_RTOL)))
    cutoff = np.sort(observed)[-tail_count]
    above_mask, tied_mask = observed > cutoff, observed == cutoff
    weights = above_mask.astype(float)
    weights[tied_mask] = (tail_count - above_mask.sum()) / tied_mask.sum()
    total = weights @ observed
    return float(weights @ predicted / total) if total else float("nan")


def tail_scores(y_true: ArrayLike, y_pred: ArrayLike) -> pd.Series:
    """Return all six heavy-tail scores of ``y_pred`` against ``y_true``.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n,)
        Outcomes and their predictions.

    Returns
    -------
    Series
        Each score under the name of its function.
    """
    scores = (decile_auc, threshold_auc, ks, emd, mean_absolute_log_error, tail_ratio)
    return pd.Series({score.__name__: score(y_true, y_pred) for score in scores})


def _compute_roc_points(y_true: ArrayLike, y_pred: ArrayLike) -> dict[str, FloatArray]:
    """Return the columns of ``threshold_roc`` for ``y_true`` and ``y_pred``."""
    observed, predicted = _validate_pair(y_true, y_pred, require_variation=True)
    cutoffs = np.unique(observed)[1:]
    positives = _count_at_least(observed, cutoffs)
    true_positives = _count_at_least(np.minimum(observed, predicted), cutoffs)
    false_positives = _count_at_least(predicted, cutoffs) - true_positives
    thresholds = np.r_[np.inf, cutoffs, -np.inf]
    tpr = np.r_[0, true_positives / positives, 1]
    fpr = np.r_[0, false_positives / (len(observed) - positives), 1]
    order = np.lexsort([tpr, fpr])
    return {"threshold": thresholds[order], "fpr": fpr[order], "tpr": tpr[order]}


def _count_at_least(values: FloatArray, cutoffs: FloatArray) -> IntArray:
    """Return the number of ``values`` at or above each of ``cutoffs``."""
    return len(values) - np.searchsorted(np.sort(values), cutoffs)


def _validate_pair(
    y_true: ArrayLike, y_pred: ArrayLike, *, require_variation: bool = False
) -> tuple[FloatArray, FloatArray]:
    observed, predicted = np.asarray(y_true, dtype=float), np.asarray(y_pred, dtype=float)
    if observed.ndim != 1 or observed.shape != predicted.shape or not len(observed):
        raise DataError(
            "y_true and y_pred must be one-dimensional, of one length and not empty; "
            f"their shapes are {observed.shape} and {predicted.shape}."
        )
    for name, values in (("y_true", observed), ("y_pred", predicted)):
        if invalid_count := np.count_nonzero(~np.isfinite(values)):
            raise DataError(
                f"{name} has {invalid_count} missing or infinite values; drop those rows first."
            )
    if require_variation and observed.min() == observed.max():
        raise DataError(
            f"y_true is constant at {observed[0]:g}, so no threshold splits it; score more cases."
        )
    return observed, predicted
