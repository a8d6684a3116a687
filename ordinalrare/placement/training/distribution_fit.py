"""Fitting of the distribution model to the out-of-fold scores."""

from dataclasses import replace

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray
from ordinalrare.placement.data.folds import CrossValidationData
from ordinalrare.placement.data.training_data import TrainingData
from ordinalrare.placement.distribution import temperature
from ordinalrare.placement.distribution.hazard_fit import boost_hazards, fit_linear_hazards
from ordinalrare.placement.distribution.marginal import MarginalDistribution
from ordinalrare.placement.distribution.model import (
    DistributionModel,
    DriftStatistics,
    HeldOutPredictions,
)
from ordinalrare.placement.distribution.predictive import PredictiveDistribution
from ordinalrare.placement.pairwise.scorer import PairwiseScorer
from ordinalrare.placement.training.out_of_fold import OutOfFoldScores
from ordinalrare.placement.training.rank_calibration import compute_fold_placements
from ordinalrare.runtime import resolve_thread_count

_DRIFT_ALPHA = 0.1
_MAX_TRIMMED_EXPOSURES = 20
_NEGLIGIBLE_DRIFT_FACTOR = 0.995  # above this drift factor, the periods hardly differ


def fit_distribution(
    scorer: PairwiseScorer,
    marginal: MarginalDistribution,
    cv_data: CrossValidationData,
    fold_scores: OutOfFoldScores,
) -> tuple[DistributionModel, FloatArray]:
    """Return the distribution model fitted to ``fold_scores``, and the held-out cases' centers.

    A center is the predictive median, or the mean with ``placement="mean"``. ``scorer`` and
    ``marginal`` are those of all cases, and ``cv_data`` has the folds.
    """
    held_out_mask, cases = cv_data.held_out_mask, cv_data.get_held_out_cases()
    has_times, all_mask = cases.times is not None, np.ones(len(cases), dtype=bool)
    scores = scorer.convert_to_logits(
        (_rescale_forward_scores(cv_data, fold_scores) if has_times else fold_scores.scores)[
            held_out_mask
        ]
    )
    period_masks = (
        [fold.held_out_mask[held_out_mask] for fold in cv_data.folds] if has_times else []
    )

    linear_model = fit_linear_hazards(cases, scores, marginal)
    linear_logits = linear_model.predict_cumulative_logits(cases.x, scores)
    drift_factor = temperature.compute_drift_factor(linear_model, cases, scores, period_masks)
    # Trees would fit each period's drift, and be overconfident in a future period.
    seed, thread_count = scorer.options.random_state, resolve_thread_count(scorer.options.n_jobs)
    boosted_fit = (
        boost_hazards(linear_model, cases, scores, seed, thread_count)
        if drift_factor > _NEGLIGIBLE_DRIFT_FACTOR
        else None
    )
    hazard_model, validation_mask, log_odds = boosted_fit or (linear_model, all_mask, linear_logits)

    def apply_temperature_scaling(
        mask: BoolArray, log_odds: FloatArray, inverse_temperature: float
    ) -> HeldOutPredictions:
        predictive = PredictiveDistribution.from_cut_points(
            marginal, hazard_model.cut_points, inverse_temperature * log_odds
        )
        ranks = fold_scores.ranks[held_out_mask][mask]
        groups = None if cases.groups is None else cases.groups[mask]
        return HeldOutPredictions(
            cases.y[mask], cases.weights_or_ones[mask], ranks, predictive, groups
        )

    inverse_temperature = temperature.compute_small_sample_factor(cases) * drift_factor
    inverse_temperature *= temperature.compute_coverage_factor(
        apply_temperature_scaling(validation_mask, log_odds, inverse_temperature)
    )
    # The trees were trained on most cases, so statistics of all cases use the linear model.
    all_predictions = apply_temperature_scaling(all_mask, linear_logits, inverse_temperature)
    centers = np.full(len(held_out_mask), np.nan)
    uses_mean = scorer.options.placement == "mean"
    centers[held_out_mask] = (
        all_predictions.predictive.compute_mean()
        if uses_mean
        else all_predictions.predictive.compute_quantile(0.5)
    )
    distribution = DistributionModel(
        hazard_model=replace(hazard_model, inverse_temperature=inverse_temperature),
        fold_models=fold_scores.fold_models,
        held_out=apply_temperature_scaling(validation_mask, log_odds, inverse_temperature),
        log_exposure_range=_find_log_exposure_range(cv_data.cases),
        drift=_compute_drift_statistics(cv_data, fold_scores, period_masks, all_predictions)
        if has_times
        else None,
    )
    return distribution, centers


def _find_log_exposure_range(cases: TrainingData) -> tuple[float, float] | None:
    """Return the trimmed range of log exposures of ``cases`` with a non-minimal outcome."""
    if not cases.has_exposure or cases.y[0] < 0:  # proportional scaling needs nonnegative outcomes
        return None
    log_exposures = np.sort(cases.x[cases.y > cases.y[0], -1])
    trimmed_count = min(_MAX_TRIMMED_EXPOSURES, len(log_exposures) // 10)
    return float(log_exposures[trimmed_count]), float(log_exposures[-1 - trimmed_count])


def _rescale_forward_scores(
    cv_data: CrossValidationData, fold_scores: OutOfFoldScores
) -> FloatArray:
    """Return ``fold_scores``, expected ranks among earlier cases, as ranks among all cases.

    A score then corresponds to the same outcome in every period, and in the full model.

    ``cv_data`` defines the folds.
    """

    def compute_weighted_ranks(weights: FloatArray) -> FloatArray:
        return (weights.cumsum() - weights / 2) / weights.sum()

    weights, scores = cv_data.cases.weights_or_ones, fold_scores.scores.copy()
    for fold in cv_data.folds:
        training_ranks = compute_weighted_ranks(weights[fold.train_mask])
        overall_ranks = compute_weighted_ranks(weights)[fold.train_mask]
        held_out_scores = scores[fold.held_out_mask]
        scores[fold.held_out_mask] = np.interp(
            held_out_scores, np.r_[0, training_ranks, 1], np.r_[0, overall_ranks, 1]
        )
    return scores


def _compute_drift_statistics(
    cv_data: CrossValidationData,
    fold_scores: OutOfFoldScores,
    period_masks: list[BoolArray],
    predictions: HeldOutPredictions,
) -> DriftStatistics:
    """Return the drift statistics of the held-out ``predictions`` in each of ``period_masks``.

    ``cv_data`` has the cases, and ``fold_scores`` their out-of-fold scores.
    """
    assert cv_data.cases.times is not None
    times = cv_data.cases.times[cv_data.held_out_mask]
    y, weights, predictive = predictions.y, predictions.weights, predictions.predictive
    placements = compute_fold_placements(cv_data, fold_scores.ranks)[cv_data.held_out_mask]
    lower, upper = predictive.compute_interval(_DRIFT_ALPHA)

    def compute_period_means(values: FloatArray | BoolArray) -> FloatArray:
        return np.array([np.average(values[mask], weights=weights[mask]) for mask in period_masks])

    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = compute_period_means(y) / compute_period_means(placements)
    return DriftStatistics(
        start_times=np.array([times[period_mask].min() for period_mask in period_masks]),
        end_times=np.array([times[period_mask].max() for period_mask in period_masks]),
        case_counts=np.sum(period_masks, axis=1),
        proportion_above=compute_period_means((np.sign(y - placements) + 1) / 2),
        total_ratio=ratio,
        coverage=compute_period_means((lower <= y) & (y <= upper)),
    )
