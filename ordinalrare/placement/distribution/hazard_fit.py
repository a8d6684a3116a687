"""Fitting of the hazard model to held-out cases: a sequential ordinal fit, then boosted trees."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit, logit

from ordinalrare.arrays import BoolArray, FloatArray, IntArray
from ordinalrare.exceptions import ConvergenceWarning, warn_at_caller
from ordinalrare.metrics.reliability import scale_to_effective_size
from ordinalrare.ordinal.fitting.fit import fit_model
from ordinalrare.ordinal.fitting.problem.builder import build_problem
from ordinalrare.ordinal.fitting.problem.data import ArrayData
from ordinalrare.ordinal.fitting.problem.options import FitOptions
from ordinalrare.placement.data.boosted_trees import HazardRows, fit_correction_trees
from ordinalrare.placement.data.training_data import TrainingData
from ordinalrare.placement.distribution.hazard import (
    SATURATED_LOGIT,
    ContinuationRatioModel,
    HazardBasis,
    build_hazard_features,
    compute_cumulative_logits,
)
from ordinalrare.placement.distribution.marginal import MarginalDistribution
from ordinalrare.sampling.folds import assign_sorted_folds

# Cut points are evenly spaced in the logit of the quantile level, so they are dense in the tail.
_MAX_CUT_POINTS, _CASES_PER_CUT_POINT = 22, 10
_MIN_CUT_QUANTILE, _MAX_CUT_QUANTILE, _MIN_END_BIN_CASES = 0.02, 0.9995, 6
_KNOT_QUANTILES = (0.002, 0.998)  # of the scores; the basis is quadratic between them
_QUADRATIC_MIN_Z_SCORE = 6.0  # of the correlation between score and bin
_MAX_EXPOSURE_CORRELATION = 0.95  # above this, the score already accounts for the exposure
# Cases with the same cell and bin are aggregated into one weighted row.
_SCORE_CELL_COUNT, _EXPOSURE_CELL_COUNT = 96, 8
_MIN_CASES_FOR_TREES = 100
_VALIDATION_FOLD_COUNT = 4  # one fold is the validation set for early stopping
_MAX_ROWS_PER_BIN = 4000  # low bins have surplus cases, and the top bins matter most
# Standard errors by which trees must lower the loss; more if the score is uninformative.
_MIN_GAIN_Z_SCORE, _MIN_GAIN_Z_SCORE_WITHOUT_SIGNAL = 1.0, 2.5
_MAX_THRESHOLD_SHIFT = 1.0  # of the top bin's logit
_SLOPE_PRIOR_SD = 10.0  # keeps the slopes finite when the score separates the bins
_SEQUENTIAL_OPTIONS = FitOptions(family="sequential", penalty="ridge", lam="evidence", n_jobs=1)


class BoostedHazards(NamedTuple):
    """A boosted ``hazard_model``, with out-of-sample predictions for its validation cases.

    ``log_odds`` holds the cumulative logits of the cases in ``validation_mask``, from trees that
    were fitted without them.
    """

    hazard_model: ContinuationRatioModel
    validation_mask: BoolArray
    log_odds: FloatArray


def fit_linear_hazards(
    cases: TrainingData, scores: FloatArray, marginal: MarginalDistribution
) -> ContinuationRatioModel:
    """Return the linear hazard model of ``cases``, which are sorted by outcome.

    Their features and ``scores`` are out-of-fold. If all outcomes are equal, the model reproduces
    ``marginal``.
    """
    cut_points = _choose_cut_points(cases)
    return (
        _fit_sequential_model(cases, scores, cut_points)
        if len(cut_points)
        else _make_null_model(marginal)
    )


def boost_hazards(
    hazard_model: ContinuationRatioModel,
    cases: TrainingData,
    scores: FloatArray,
    seed: int,
    thread_count: int,
) -> BoostedHazards | None:
    """Return ``hazard_model`` boosted on ``cases``, or None without a significant gain.

    ``scores`` are the cases' scores. Boosting uses ``seed``, and runs on ``thread_count`` threads.
    """
    if len(cases) < _MIN_CASES_FOR_TREES:
        return None
    linear_logits = hazard_model.compute_linear_logits(cases.x, scores)
    risk_mask, event_mask = hazard_model.get_risk_and_event_masks(cases.y)
    risk_mask &= (np.abs(linear_logits) < SATURATED_LOGIT) | (event_mask != (linear_logits > 0))
    sampling_rates = _MAX_ROWS_PER_BIN / np.maximum(risk_mask.sum(axis=0), 1)
    case_indices, bin_indices = np.nonzero(
        risk_mask & (np.random.default_rng(seed).random(linear_logits.shape) < sampling_rates)
    )
    z = build_hazard_features(cases.x, scores, case_indices, bin_indices)
    weights = cases.weights_or_ones
    cell_indices = case_indices, bin_indices
    hazard_rows = HazardRows(
        z,
        event_mask[cell_indices],
        linear_logits[cell_indices],
        weights[case_indices],
        case_indices,
    )

    validation_mask = _select_validation_cases(cases, seed)
    min_z_score = (
        _MIN_GAIN_Z_SCORE if hazard_model.basis.degree else _MIN_GAIN_Z_SCORE_WITHOUT_SIGNAL
    )
    ensembles = fit_correction_trees(
        hazard_rows, validation_mask[case_indices], len(cases), min_z_score, thread_count
    )
    if ensembles is None:
        return None
    full_trees, validated_trees = ensembles
    validation_logits = replace(hazard_model, trees=validated_trees).compute_hazard_logits(
        cases.x[validation_mask], scores[validation_mask]
    )
    shift = _fit_threshold_shift(
        linear_logits[validation_mask], validation_logits, weights[validation_mask]
    )
    boosted_model = replace(
        hazard_model, thresholds=hazard_model.thresholds + shift, trees=full_trees
    )
    return BoostedHazards(
        boosted_model, validation_mask, compute_cumulative_logits(validation_logits + shift)
    )


def _fit_threshold_shift(
    linear_logits: FloatArray, boosted_logits: FloatArray, weights: FloatArray
) -> FloatArray:
    """Return threshold shifts that match the expected counts above each cut point in two models.

    Trees overfit the few training cases in the top bins, and so predict too few new cases there.
    ``linear_logits`` and ``boosted_logits`` are the hazard logits of validation cases.

    ``weights`` has the row weights.
    """
    ramp = np.linspace(0, 1, linear_logits.shape[1]) ** 2

    def compute_expected_counts(hazard_logits: FloatArray) -> FloatArray:
        return weights @ expit(-hazard_logits).cumprod(axis=1)

    target_counts = compute_expected_counts(linear_logits)
    solution = minimize_scalar(
        lambda shift: np.sum(
            np.log(compute_expected_counts(boosted_logits + shift * ramp) / target_counts) ** 2
        ),
        bounds=(-_MAX_THRESHOLD_SHIFT, _MAX_THRESHOLD_SHIFT),
        options={"xatol": 0.01},
    )
    return solution.x * ramp


def _select_validation_cases(cases: TrainingData, seed: int) -> BoolArray:
    """Return the early-stopping mask of ``cases``: the latest, whole clusters, or a random fold.

    ``seed`` seeds the random number generator.
    """
    if cases.times is not None:
        return (
            cases.times >= np.sort(cases.times)[len(cases) - len(cases) // _VALIDATION_FOLD_COUNT]
        )
    clusters = np.arange(len(cases)) if cases.groups is None else cases.groups
    return assign_sorted_folds(clusters, _VALIDATION_FOLD_COUNT, seed) == 0


def _choose_cut_points(cases: TrainingData) -> FloatArray:
    """Return the upper bounds of the outcome bins of ``cases``. Tied outcomes share a bin."""
    case_count, y, weights = len(cases), cases.y, cases.weights_or_ones
    cumulative_weights = weights.cumsum() / weights.sum()
    end_bin_count = max(min(_MIN_END_BIN_CASES, case_count // 4), 1)
    end_levels = np.clip(
        cumulative_weights[[end_bin_count - 1, max(case_count - 1 - end_bin_count, 0)]],
        _MIN_CUT_QUANTILE,
        _MAX_CUT_QUANTILE,
    )
    first_logit, last_logit = logit(end_levels)
    quantile_levels = expit(
        np.linspace(
            first_logit, last_logit, np.clip(case_count // _CASES_PER_CUT_POINT, 2, _MAX_CUT_POINTS)
        )
    )
    cut_points = y[
        np.minimum(cumulative_weights.searchsorted(quantile_levels - 1e-12), case_count - 1)
    ]
    below_maximum = y[: y.searchsorted(y[-1])]
    return (
        np.unique(np.minimum(cut_points, below_maximum[-1]))
        if len(below_maximum)
        else below_maximum
    )


def _make_null_model(marginal: MarginalDistribution) -> ContinuationRatioModel:
    """Return a hazard model that reproduces ``marginal``, for a constant held-out outcome."""
    cut_points, basis = marginal.values[:1], HazardBasis(0, 0.0, 0.0, 0.0, has_exposure=False)
    return ContinuationRatioModel(
        cut_points, basis, marginal.compute_logit_cdf(cut_points, "right"), np.empty((0, 1))
    )


def _fit_sequential_model(
    cases: TrainingData, scores: FloatArray, cut_points: FloatArray
) -> ContinuationRatioModel:
    """Return a linear hazard model of ``cases``, with slopes fused by empirical Bayes.

    The hazards depend on ``scores``, and the outcome is binned at ``cut_points``.
    """
    weights = scale_to_effective_size(cases.weights_or_ones)
    outcome_bins = cut_points.searchsorted(cases.y)
    log_exposure = cases.x[:, -1] if cases.has_exposure else np.zeros(len(cases))
    basis = _select_basis(scores, log_exposure, outcome_bins, weights)
    cell_indices = _assign_quantile_cells(
        scores, _SCORE_CELL_COUNT // (2 if basis.has_exposure else 1)
    )
    if basis.has_exposure:
        cell_indices = cell_indices * _EXPOSURE_CELL_COUNT + _assign_quantile_cells(
            log_exposure, _EXPOSURE_CELL_COUNT
        )
    bin_count = len(cut_points) + 1
    group_keys, group_indices = np.unique(
        cell_indices * bin_count + outcome_bins, return_inverse=True
    )
    group_weights = np.bincount(group_indices, weights)
    columns = basis(
        *(
            np.bincount(group_indices, weights * values) / group_weights
            for values in (scores, log_exposure)
        )
    )

    terms = {str(index): slice(index, index + 1) for index in range(columns.shape[1])}
    data = ArrayData(
        lambda rows: (columns[rows], None), terms, group_keys % bin_count, bin_count, group_weights
    )
    options = replace(_SEQUENTIAL_OPTIONS, slope_ridge=1 / (weights.sum() * _SLOPE_PRIOR_SD**2))
    result = fit_model(build_problem(data, options)).fit
    if not result.convergence.converged:
        warn_at_caller(
            "The fit of the outcome's distribution did not converge, so intervals and "
            "probabilities may be inaccurate. Check for a predictor derived from the outcome.",
            ConvergenceWarning,
        )
    # Recover the slopes from the linear predictors, which gives 0 for an aliased column.
    unit_rows = np.vstack([np.zeros(len(terms)), np.eye(len(terms))])
    intercepts, *unit_predictors = result.fitted_model.compute_linear_predictors(
        result.fitted_model.transform_rows(unit_rows, None)
    ).T
    return ContinuationRatioModel(
        cut_points,
        basis,
        intercepts,
        intercepts - np.reshape(unit_predictors, (-1, len(cut_points))),
    )


def _select_basis(
    scores: FloatArray, log_exposure: FloatArray, outcome_bins: IntArray, weights: FloatArray
) -> HazardBasis:
    """Return a basis with the terms in ``scores`` and ``log_exposure`` that are significant.

    The terms are tested against ``outcome_bins``, with the cases' ``weights``.
    """
    sqrt_n = np.sqrt(weights.sum())
    min_z_score = np.sqrt(2 * abs(np.log(sqrt_n)))  # the threshold that the BIC implies
    score_correlation = _compute_correlation(scores, outcome_bins, weights)
    degree = int(score_correlation * sqrt_n > min_z_score) + int(
        score_correlation * sqrt_n > _QUADRATIC_MIN_Z_SCORE
    )
    exposure_correlation = _compute_correlation(scores, log_exposure, weights) if degree else 0.0
    # Given the score, the exposure may predict the bin, or only whether it is above the first.
    residual_correlation = max(
        abs(
            _compute_correlation(log_exposure, values, weights)
            - exposure_correlation * _compute_correlation(scores, values, weights)
        )
        for values in (outcome_bins, np.sign(outcome_bins))
    )
    has_exposure = abs(
        exposure_correlation
    ) < _MAX_EXPOSURE_CORRELATION and residual_correlation * sqrt_n > min_z_score * np.sqrt(
        1 - exposure_correlation**2
    )
    lower_knot, upper_knot = np.quantile(scores, _KNOT_QUANTILES).tolist()
    return HazardBasis(degree, lower_knot, float(scores.mean()), upper_knot, bool(has_exposure))


def _compute_correlation(
    first: FloatArray, second: FloatArray | IntArray, weights: FloatArray
) -> float:
    """Return the weighted correlation of ``first`` and ``second``, or 0 if either is constant.

    ``weights`` has the row weights.
    """
    if not (np.ptp(first) and np.ptp(second)):
        return 0.0
    first, second = (values - np.average(values, weights=weights) for values in (first, second))
    return weights @ (first * second) / np.sqrt((weights @ first**2) * (weights @ second**2))


def _assign_quantile_cells(values: FloatArray, cell_count: int) -> IntArray:
    """Return a cell index for each of ``values``. Cells narrow at both ends, for the rare bins.

    There are ``cell_count`` cells.
    """
    quantile_levels = np.sin(np.linspace(0, np.pi / 2, cell_count + 1)[1:-1]) ** 2
    return np.quantile(values, quantile_levels).searchsorted(values)
