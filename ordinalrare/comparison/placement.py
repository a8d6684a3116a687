"""Comparison plans for ``l2p`` fits, with default baseline models for a single fit."""

from collections.abc import Mapping
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from ordinalrare import metrics
from ordinalrare.arrays import FloatArray, IntArray
from ordinalrare.comparison.plan import CrossValidationPlan, Scorer, find_common_rows, restrict_cv
from ordinalrare.placement import L2PResults
from ordinalrare.placement.data.folds import make_forward_folds
from ordinalrare.placement.data.options import L2POptions
from ordinalrare.placement.data.ranks import resample_by_weight
from ordinalrare.placement.data.training_data import TrainingData
from ordinalrare.placement.distribution.marginal import MarginalDistribution
from ordinalrare.placement.distribution.model import HeldOutPredictions
from ordinalrare.placement.distribution.predictive import PredictiveDistribution
from ordinalrare.placement.evaluation import SCORE_TITLES, compute_distribution_scores
from ordinalrare.placement.refit import BASELINE_MODELS, BaselineModel, predict_baseline
from ordinalrare.placement.training.fit import fit_placement_model
from ordinalrare.sampling import folds

_STRATUM_COUNT = 20  # so that the top 5%, which is scored separately, is balanced across folds
_POINT_METRICS = {
    "mean absolute log error": metrics.mean_absolute_log_error,
    "KS distance": metrics.ks,
    "earth mover's distance": metrics.emd,
    "top 5%: predicted / true": metrics.tail_ratio,
}
_DISTRIBUTION_METRICS = ("pinball_loss", "top_log_loss", "coverage_90", "total_ratio")
_NOTE = "A higher AUC, lower errors, distances and losses, and ratios near 1 are better."


def plan_placement_comparison(
    fits: Mapping[str, L2PResults], cv: Any, seed: int
) -> CrossValidationPlan:
    """Return the folds of the rows common to ``fits``, and a scorer for each fit and baseline.

    ``cv`` specifies the folds, and ``seed`` their random assignment.
    """
    records = [fit.record for fit in fits.values()]
    indices_by_fit = find_common_rows([record.sample for record in records])
    datasets = [
        record.build_training_data().take(row_indices)
        for record, row_indices in zip(records, indices_by_fit)
    ]
    scorers: dict[str, Scorer] = {
        name: partial(_score_fit, data, record.model.options)
        for name, record, data in zip(fits, records, datasets)
    }
    if len(fits) == 1:
        scorers |= {
            name: partial(_score_baseline, datasets[0], baseline)
            for name, baseline in BASELINE_MODELS.items()
        }
        scorers["no predictors"] = partial(_score_marginal, datasets[0])
    fold_indices = _make_folds(
        datasets, restrict_cv(cv, records[0].sample, indices_by_fit[0]), seed
    )
    return CrossValidationPlan(fold_indices, np.ones(len(datasets[0])), scorers, _NOTE)


def _make_folds(
    datasets: list[TrainingData], cv: Any, seed: int
) -> list[tuple[IntArray, IntArray]]:
    """Return the train and test indices of the ``cv`` folds of ``datasets``, drawn with ``seed``.

    Folds are forward-chaining if any dataset has times. Otherwise they are stratified by outcome,
    and do not split the groups of the first dataset that has any.
    """
    times = next((dataset.times for dataset in datasets if dataset.times is not None), None)
    if times is not None and isinstance(cv, Integral):
        return [
            (np.flatnonzero(train_mask), np.flatnonzero(test_mask))
            for train_mask, test_mask in make_forward_folds(times)
        ]
    y = datasets[0].y
    groups = next((dataset.groups for dataset in datasets if dataset.groups is not None), None)
    stratum_edges = np.quantile(y, np.linspace(0, 1, _STRATUM_COUNT + 1)[1:-1])
    split = folds.make_fold_assignment(cv, np.searchsorted(stratum_edges, y), None, groups, seed)
    return split.list_fold_rows(np.zeros(len(y), dtype=int))  # a fold may lack strata


def _score_fit(
    data: TrainingData, options: L2POptions, _: str, train_indices: IntArray, test_indices: IntArray
) -> dict[str, float]:
    """Refit ``options`` on ``train_indices``, and return the scores on ``test_indices``.

    The indices select rows of ``data``.
    """
    model = fit_placement_model(data.take(train_indices), options, defer_cross_validation=False)
    test_data = data.take(test_indices)
    ranks = model.predict_ranks(test_data.x)
    return _score_point_predictions(
        test_data, model.predict(test_data.x), ranks
    ) | _score_distributions(test_data, ranks, model.predict_distribution(test_data.x))


def _score_baseline(
    data: TrainingData,
    baseline: BaselineModel,
    _: str,
    train_indices: IntArray,
    test_indices: IntArray,
) -> dict[str, float]:
    """Fit ``baseline`` on ``train_indices``, and return its scores on ``test_indices``.

    The indices select rows of ``data``.
    """
    predicted = predict_baseline(baseline, data, train_indices, test_indices)
    return _score_point_predictions(data.take(test_indices), predicted, predicted)


def _score_marginal(
    data: TrainingData, _: str, train_indices: IntArray, test_indices: IntArray
) -> dict[str, float]:
    """Return the scores on ``test_indices`` of the marginal of ``data`` at ``train_indices``."""
    marginal = MarginalDistribution.from_outcomes(
        data.y[train_indices], data.weights_or_ones[train_indices]
    )
    distribution = PredictiveDistribution.from_marginal(marginal, len(test_indices))
    return _score_distributions(data.take(test_indices), np.zeros(len(test_indices)), distribution)


def _score_point_predictions(
    test_data: TrainingData, predicted: FloatArray, ranks: FloatArray
) -> dict[str, float]:
    """Return the scores of the ``predicted`` values and their ``ranks`` on ``test_data``."""
    row_indices = resample_by_weight(np.argsort(test_data.y, kind="stable"), test_data.weights)
    scores = {
        title: metric(test_data.y[row_indices], predicted[row_indices])
        for title, metric in _POINT_METRICS.items()
    }
    return {
        "AUC over deciles": metrics.decile_auc(test_data.y[row_indices], ranks[row_indices]),
        **scores,
    }


def _score_distributions(
    test_data: TrainingData, ranks: FloatArray, distribution: PredictiveDistribution
) -> dict[str, float]:
    """Return the scores of the predictive ``distribution`` on ``test_data``.

    ``ranks`` has the predicted rank of each test case.
    """
    scores = compute_distribution_scores(
        HeldOutPredictions(test_data.y, test_data.weights_or_ones, ranks, distribution)
    )
    return {SCORE_TITLES[name]: scores[name] for name in _DISTRIBUTION_METRICS}
