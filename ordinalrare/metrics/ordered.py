"""Scores of probabilities of ordered levels, for many sets of predictions and weights at once.

Rows are on the last axis, and the other axes broadcast. An undefined score is NaN.
"""

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray, IntArray

_TIE_RTOL = 1e-13  # the predictions of identical rows may differ by rounding error


@np.errstate(all="ignore")
def compute_c_index(level: IntArray, prediction: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the concordance index of ``prediction`` for the observed ``level``.

    It is the proportion of concordant pairs among those at different levels, weighted by
    ``weights``. A pair with tied predictions counts as one half.
    """
    order = prediction.argsort(axis=-1)
    sorted_prediction, level = np.take_along_axis(prediction, order, -1), level[order]
    weights = np.take_along_axis(weights, np.broadcast_to(order, weights.shape), -1)
    # For each row, where its run of ties starts, and where the next one does.
    indices = np.arange(1, level.shape[-1])
    distinct_mask = np.diff(sorted_prediction) > _TIE_RTOL * np.abs(sorted_prediction[..., 1:])
    run_start, run_stop = np.zeros_like(order), np.full_like(order, level.shape[-1])
    run_start[..., 1:] = np.maximum.accumulate(np.where(distinct_mask, indices, 0), axis=-1)
    reversed_stops = np.where(distinct_mask, indices, level.shape[-1])[..., ::-1]
    run_stop[..., :-1] = np.minimum.accumulate(reversed_stops, axis=-1)[..., ::-1]

    concordant_weight = 0.0
    pair_weight = 0.0
    cumulative_weight = np.zeros((*weights.shape[:-1], level.shape[-1] + 1))
    for current_level in np.unique(level)[1:]:
        np.cumsum(weights * (level < current_level), axis=-1, out=cumulative_weight[..., 1:])
        lower_weight = sum(
            np.take_along_axis(cumulative_weight, np.broadcast_to(boundary, weights.shape), -1)
            for boundary in (run_start, run_stop)
        )
        level_weights = weights * (level == current_level)
        concordant_weight += (level_weights * lower_weight).sum(axis=-1) / 2
        pair_weight += level_weights.sum(axis=-1) * cumulative_weight[..., -1]
    return np.divide(concordant_weight, pair_weight) + np.zeros(weights.shape[:-1])


def compute_net_benefit(
    event: BoolArray, prob: FloatArray, weights: FloatArray, thresholds: FloatArray
) -> FloatArray:
    """Return the net benefit of treating the rows whose ``prob`` reaches each of ``thresholds``.

    It is the proportion of true positives for ``event``, minus that of false positives times the
    odds of the threshold probability.

    ``weights`` has the row weights.
    """
    order = prob.argsort()
    first_treated = prob[order].searchsorted(thresholds)
    true_positives, false_positives = (
        np.append((weights * mask)[order][::-1].cumsum()[::-1], 0) for mask in (event, ~event)
    )
    return (
        true_positives[first_treated]
        - false_positives[first_treated] * thresholds / (1 - thresholds)
    ) / weights.sum()
