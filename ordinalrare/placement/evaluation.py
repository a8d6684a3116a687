"""Out-of-sample evaluation of predictive distributions and placements."""

from typing import Any

import numpy as np
import pandas as pd

from ordinalrare.arrays import BoolArray, FloatArray, IntArray
from ordinalrare.design import UnseenPolicy
from ordinalrare.design.dask.scan import is_dask
from ordinalrare.design.data import columns as cols
from ordinalrare.design.data.roles import check_weights
from ordinalrare.design.sample.clusters import read_clusters
from ordinalrare.design.sample.outcome import convert_outcome_to_floats
from ordinalrare.design.sample.response import warn_unscored_rows
from ordinalrare.exceptions import DataError
from ordinalrare.metrics import tails
from ordinalrare.placement.data.ranks import resample_by_weight
from ordinalrare.placement.distribution.model import HeldOutPredictions
from ordinalrare.placement.distribution.predictive import PredictiveDistribution
from ordinalrare.placement.record import L2PFit
from ordinalrare.rounding import match_known_values

PINBALL_QUANTILE_LEVELS = np.array([0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99])
SCORE_TITLES = {
    "pinball_loss": "pinball loss, 5% to 99%",
    "top_log_loss": "log loss of the top 1%",
    "coverage_90": "90% intervals cover",
    "top_coverage_90": "the same, in the top tenth",
    "total_ratio": "total: means / true",
}
_TOP_OUTCOME_PROPORTION, _TOP_SCORE_PROPORTION, _INTERVAL_ALPHA = 0.01, 0.1, 0.1


def select_top_by_score(predictions: HeldOutPredictions) -> BoolArray:
    """Return the mask of the top decile of ``predictions`` by score, using their weights."""
    order = resample_by_weight(np.argsort(predictions.ranks), predictions.weights)
    return (
        predictions.ranks >= predictions.ranks[order[int((1 - _TOP_SCORE_PROPORTION) * len(order))]]
    )


def compute_distribution_scores(predictions: HeldOutPredictions) -> dict[str, float]:
    """Return the scores of ``predictions``, with the keys of ``SCORE_TITLES``."""
    y, weights, predictive = predictions.y, predictions.weights, predictions.predictive

    def compute_weighted_mean(
        values: FloatArray | BoolArray, selection: BoolArray | slice = slice(None)
    ) -> float:
        return float(np.average(values[selection], weights=weights[selection]))

    residuals = y - np.array(
        [predictive.compute_quantile(level) for level in PINBALL_QUANTILE_LEVELS]
    )
    threshold = predictive.marginal.get_top_threshold(_TOP_OUTCOME_PROPORTION)
    exceedance = predictive.compute_exceedance(threshold)
    lower, upper = predictive.compute_interval(_INTERVAL_ALPHA)
    covered_mask = (lower <= y) & (y <= upper)
    return {
        "pinball_loss": compute_weighted_mean(
            (residuals * (PINBALL_QUANTILE_LEVELS[:, None] - (residuals < 0))).mean(axis=0)
        ),
        "top_log_loss": compute_weighted_mean(
            -np.log(np.where(y >= threshold, exceedance, 1 - exceedance))
        ),
        "coverage_90": compute_weighted_mean(covered_mask),
        "top_coverage_90": compute_weighted_mean(covered_mask, select_top_by_score(predictions)),
        "total_ratio": compute_weighted_mean(predictive.compute_mean()) / compute_weighted_mean(y)
        if compute_weighted_mean(y)
        else np.nan,
    }


def make_marginal_predictions(predictions: HeldOutPredictions) -> HeldOutPredictions:
    """Return ``predictions`` with the marginal distribution as every case's prediction."""
    return predictions._replace(
        predictive=PredictiveDistribution.from_marginal(
            predictions.predictive.marginal, len(predictions.y)
        )
    )


def predict_labeled_rows(
    fit: L2PFit, data: Any, weights: Any, unseen: UnseenPolicy = "auto"
) -> tuple[HeldOutPredictions, FloatArray]:
    """Return the predictions of ``fit`` for ``data``, which has outcomes, and its predictors.

    ``weights`` has the rows' weights, and ``unseen`` is the policy for unseen levels.
    """
    predictions, x, _ = _predict_scorable_rows(fit, data, weights, unseen)
    return predictions, x


def predict_clustered_rows(
    fit: L2PFit, data: Any, weights: Any, groups: Any, unseen: UnseenPolicy = "auto"
) -> HeldOutPredictions:
    """Return the predictions for ``data`` with its ``groups``: by default, the fit's column.

    ``fit`` makes the predictions. ``weights`` has the row weights. ``unseen`` is the policy for
    levels that the fit did not have.
    """
    predictions, _, row_indices = _predict_scorable_rows(fit, data, weights, unseen)
    frame = cols.to_data_frame(data)
    response = None if fit.sample.groups is None else fit.sample.get_response(frame)
    clustering = read_clusters(frame, row_indices, response, groups)
    return predictions if clustering is None else predictions._replace(groups=clustering.codes)


def _predict_scorable_rows(
    fit: L2PFit, data: Any, weights: Any, unseen: UnseenPolicy
) -> tuple[HeldOutPredictions, FloatArray, IntArray]:
    """Return the predictions, predictors and indices of the rows of ``data`` that can be scored.

    ``fit`` makes the predictions. ``weights`` has the rows' weights, and ``unseen`` is the policy
    for unseen levels.
    """
    if is_dask(data):
        raise TypeError(
            "data= is a Dask DataFrame, but scores need a pandas frame; pass data.compute()."
        )
    frame = cols.to_data_frame(data)
    response = fit.sample.get_response(frame)
    if fit.sample.weights is not None:
        response.warn_if_unweighted(frame, weights)
    row_indices, outcomes, row_weights = response.read_outcomes(frame, weights)
    x, _, scored_mask = fit.predictors.build_matrix(fit.read_rows(frame).take(row_indices), unseen)
    warn_unscored_rows(len(frame) - int(scored_mask.sum()), len(frame))
    check_weights("weights", row_weights[scored_mask], frame.index[row_indices[scored_mask]])
    if not (kept_mask := scored_mask & (row_weights > 0)).any():
        raise DataError(f"None of the {len(frame):,} row(s) of data can be scored.")
    x, y = x[kept_mask], convert_outcome_to_floats(outcomes)[kept_mask]
    if not np.isfinite(y).all():
        raise DataError(f"The outcome {fit.outcome_name!r} is infinite or undefined in some rows.")
    predictive = fit.model.predict_distribution(x)
    y = match_known_values(y, predictive.marginal.values)
    return (
        HeldOutPredictions(y, row_weights[kept_mask], fit.model.predict_ranks(x), predictive),
        x,
        row_indices[kept_mask],
    )


def evaluate_fit(fit: L2PFit, data: Any, weights: Any, unseen: UnseenPolicy = "auto") -> pd.Series:
    """Return the scores of the distributions and the placements of ``fit`` on ``data``.

    ``weights`` has the rows' weights, and ``unseen`` is the policy for unseen levels.
    """
    predictions, x = predict_labeled_rows(fit, data, weights, unseen)
    row_indices = resample_by_weight(np.argsort(predictions.y, kind="stable"), predictions.weights)
    y, scores = predictions.y[row_indices], compute_distribution_scores(predictions)
    if y.min() == y.max():  # ranking scores are undefined
        return pd.Series(scores)
    placement_scores = tails.tail_scores(y, fit.model.predict(x)[row_indices])
    placement_scores["decile_auc"] = tails.decile_auc(y, predictions.ranks[row_indices])
    return pd.concat([pd.Series(scores), placement_scores])
