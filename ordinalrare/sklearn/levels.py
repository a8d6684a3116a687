"""The order of a classifier's classes, also where scikit-learn has replaced labels by codes.

``cross_val_predict`` and the ensembles replace each label by its index among the sorted labels of
the whole data. A resample may then lack some of the codes.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri
from scipy.stats import rankdata

from ordinalrare.arrays import FloatArray, IntArray
from ordinalrare.design.sample.outcome import OutcomeLevels
from ordinalrare.exceptions import DataError, format_values, warn_at_caller

_REJECTION_ALPHA = 1e-3  # of the test that compares two decodings


def is_encoded(classes: NDArray[Any], levels: Sequence[Any]) -> bool:
    """Return whether the sorted ``classes`` are integer codes of ``levels``, not its labels."""
    are_indices = classes.dtype.kind in "iu" and classes[0] >= 0 and classes[-1] < len(levels)
    return bool(are_indices) and not set(classes.tolist()) <= set(levels)


def find_level_indices(
    classes: NDArray[Any], levels: Sequence[Any], has_encoded_classes: bool
) -> IntArray:
    """Return the index in ``levels`` of each of ``classes``: codes if ``has_encoded_classes``."""
    if has_encoded_classes:
        return _argsort_levels(levels)[classes]
    if unknown_labels := [label for label in classes.tolist() if label not in levels]:
        raise DataError(
            f"y has the value(s) {format_values(unknown_labels)}, which are not in levels."
        )
    return np.array([levels.index(label) for label in classes.tolist()])


def find_rare_index(rare: Any, levels: Sequence[Any], fitted_indices: IntArray) -> int:
    """Return the index of ``rare`` among the fitted levels; if it has no rows, the nearest's.

    ``fitted_indices`` are the increasing indices in ``levels`` of those that have rows.
    """
    index = OutcomeLevels("y", list(levels), list(range(len(levels)))).find_level_index(
        rare, "rare"
    )
    return int(np.abs(fitted_indices - index).argmin())


def validate_decoding(
    X: FloatArray, y: IntArray, weights: FloatArray | None, levels: Sequence[Any]
) -> None:
    """Check the order of the codes ``y``, which lack the highest code of ``levels``.

    Either this resample lacks the last of the sorted ``levels``, as is assumed, or the whole data
    lacks some level and the codes after it are shifted. If that would change their order, this
    warns, or raises ``DataError`` if a shifted order fits clearly better.

    The order is tested against the predictors ``X``. ``weights`` has the row weights.
    """
    classes, class_indices = np.unique(y, return_inverse=True)
    level_indices_by_code = _argsort_levels(levels)
    # Each row is one decoding, as the rank of each class. The first is the assumed one.
    ranks = rankdata(
        [level_indices_by_code[codes] for codes in _shift_codes(classes, len(levels))], axis=1
    )
    if (ranks == ranks[0]).all():
        return
    weights = np.ones(len(y)) if weights is None else weights
    statistics, degrees_of_freedom = _compute_score_statistics(X, class_indices, weights, ranks)
    decoded_labels = [levels[index] for index in level_indices_by_code[classes]]
    decoding = (
        f"y has {len(classes)} codes, {format_values(classes.tolist())}, and levels has "
        f"{len(levels)} labels. The codes are read as {format_values(decoded_labels)}"
    )
    critical_value = chdtri(degrees_of_freedom, _REJECTION_ALPHA)  # ty: ignore[no-matching-overload]
    if statistics.max() - statistics[0] > critical_value:
        raise DataError(
            f"{decoding}, but the data contradicts that order. List in levels only the labels that "
            "the whole data has."
        )
    warn_at_caller(
        f"{decoding}. That is right if the whole data has every label; if not, correct levels."
    )


def _compute_score_statistics(
    X: FloatArray, class_indices: IntArray, weights: FloatArray, ranks: FloatArray
) -> tuple[FloatArray, int]:
    """Return the score statistic of proportional odds for each order of the classes in ``ranks``.

    That is n R^2 of the regression of each row's midrank on ``X``. The second value is the number
    of multinomial slopes, which bounds the degrees of freedom of a difference of two statistics.

    ``class_indices`` has each row's class. ``weights`` has the row weights.
    """
    class_count, root_weights = ranks.shape[1], np.sqrt(weights)[:, None]
    centered_x = root_weights * (X - np.average(X, axis=0, weights=weights))
    centered_x /= np.maximum(np.linalg.norm(centered_x, axis=0), np.finfo(float).tiny)
    indicators = root_weights * np.eye(class_count)[class_indices]
    coefficients, _, matrix_rank, _ = np.linalg.lstsq(centered_x, indicators)
    explained = indicators.T @ centered_x @ coefficients
    totals = np.bincount(class_indices, weights)
    midranks = np.sign(ranks[:, :, None] - ranks[:, None, :]) @ totals  # centered on 0
    r_squared = ((midranks @ explained) * midranks).sum(axis=1) / (midranks**2 @ totals)
    return totals.sum() * r_squared, max(int(matrix_rank), 1) * (class_count - 1)


def _argsort_levels(levels: Sequence[Any]) -> IntArray:
    """Return the index in ``levels`` of the label that each code stands for."""
    return np.array(sorted(range(len(levels)), key=levels.__getitem__))


def _shift_codes(codes: IntArray, level_count: int) -> Iterator[IntArray]:
    """Yield the sorted ``codes``, and then each shift of them past a run of absent levels.

    The outcome has ``level_count`` levels.
    """
    for shift in range(level_count - codes[-1]):
        for start in codes:
            yield codes + shift * (codes >= start)
