"""Temperature scaling, which widens the distributions for errors that the hazard model omits.

Each function returns a factor of the inverse temperature, at most 1, which multiplies the logits. A
normal error of variance v in a logit is approximately equivalent to dividing it by sqrt(1 + 0.346
v).
"""

import numpy as np
from scipy.special import expit, logit

from ordinalrare.arrays import BoolArray, FloatArray
from ordinalrare.metrics.reliability import scale_to_effective_size
from ordinalrare.placement.data.ranks import get_quantile, resample_by_weight
from ordinalrare.placement.data.training_data import TrainingData
from ordinalrare.placement.distribution.hazard import ContinuationRatioModel
from ordinalrare.placement.distribution.model import HeldOutPredictions

_LOGISTIC_NORMAL_FACTOR = 0.346
_HAZARD_MODEL_DF = 9  # with this value, simulations with 20 or more cases reach nominal coverage
_TARGET_COVERAGE = 0.9
# Worse undercoverage comes from outcomes below the training minimum, which no temperature corrects.
_MIN_COVERAGE_FACTOR = 0.5


def compute_small_sample_factor(cases: TrainingData) -> float:
    """Return the factor for the error of estimating the hazard model from ``cases``."""
    effective_size = scale_to_effective_size(cases.weights_or_ones).sum()
    return float(effective_size / (effective_size + _HAZARD_MODEL_DF))


def compute_drift_factor(
    hazard_model: ContinuationRatioModel,
    cases: TrainingData,
    scores: FloatArray,
    period_masks: list[BoolArray],
) -> float:
    """Return the factor for the variance of the hazard logits between ``period_masks``.

    The logits are those of ``hazard_model`` for ``cases``, whose scores are ``scores``.
    """
    if len(period_masks) < 2:
        return 1.0
    risk_mask, event_mask = hazard_model.get_risk_and_event_masks(cases.y)
    hazards = expit(hazard_model.compute_linear_logits(cases.x, scores))
    weights = scale_to_effective_size(cases.weights_or_ones)[:, None] * risk_mask
    # One Newton step gives each period's shift of the log-odds, and its variance.
    gradient = np.array([np.sum((weights * (event_mask - hazards))[mask]) for mask in period_masks])
    hessian = (
        np.array([np.sum((weights * hazards * (1 - hazards))[mask]) for mask in period_masks]) + 1
    )
    variance = np.sum((gradient / hessian) ** 2 - 1 / hessian) / (len(period_masks) - 1)
    return float(1 / np.sqrt(1 + _LOGISTIC_NORMAL_FACTOR * max(variance, 0)))


def compute_coverage_factor(predictions: HeldOutPredictions) -> float:
    """Return the conformal factor that brings the 90% intervals of ``predictions`` to coverage.

    The target is one standard error below 90%.
    """
    y, weights, predictive = predictions.y, predictions.weights, predictions.predictive
    nonconformity = np.maximum(
        -logit(predictive.compute_exceedance(y)), -logit(predictive.compute_cdf(y))
    )
    standard_error = np.sqrt(
        _TARGET_COVERAGE * (1 - _TARGET_COVERAGE) / scale_to_effective_size(weights).sum()
    )
    observed_quantile = get_quantile(
        nonconformity[resample_by_weight(np.argsort(nonconformity), weights)],
        np.array(_TARGET_COVERAGE - standard_error),
    )
    nominal_quantile = logit(np.float64((1 + _TARGET_COVERAGE) / 2))
    return float(
        max(nominal_quantile / max(observed_quantile, nominal_quantile), _MIN_COVERAGE_FACTOR)
    )
