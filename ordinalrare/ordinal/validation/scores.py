"""Predictive scores on new data, and optimism-corrected scores on the training data."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ordinalrare.arrays import BoolArray, FloatArray, IntArray
from ordinalrare.design import Design, Rows, UnseenPolicy
from ordinalrare.design.dask.scan import is_dask
from ordinalrare.design.data import columns as cols
from ordinalrare.design.data.roles import check_weights
from ordinalrare.design.formula.expressions import Expression, find_missing_masks
from ordinalrare.design.formula.functions.factors import strip_contrasts
from ordinalrare.design.sample.response import warn_unscored_rows
from ordinalrare.exceptions import (
    ConvergenceWarning,
    DataError,
    SeparationWarning,
    format_values,
    warn_at_caller,
)
from ordinalrare.metrics.ordered import compute_c_index
from ordinalrare.metrics.rare import MIN_PROBABILITY
from ordinalrare.ordinal.data.random_terms import build_random_effects_design
from ordinalrare.ordinal.families.families import Family
from ordinalrare.ordinal.families.sampled import SampleFractions, make_sampled_family
from ordinalrare.ordinal.fitting.problem.data import ArrayData
from ordinalrare.ordinal.inference.context import FitContext
from ordinalrare.ordinal.inference.core.functionals import get_level_scores, is_numeric
from ordinalrare.ordinal.likelihood.fitted_model import FittedModel
from ordinalrare.ordinal.likelihood.mixed.covariance import RandomEffectsDesign
from ordinalrare.ordinal.likelihood.mixed.posterior import RandomEffectShift
from ordinalrare.ordinal.prediction.predictor import Predictor
from ordinalrare.ordinal.prediction.probabilities import ChunkPrediction
from ordinalrare.ordinal.validation.calibration_slope import (
    LinearPredictors,
    compute_calibration_slope,
    compute_event_calibration_slope,
    compute_within_group_calibration_slope,
    stack_linear_predictors,
)
from ordinalrare.ordinal.validation.resampling import (
    ResampleFit,
    Resampler,
    validate_resample_count,
)
from ordinalrare.runtime import make_progress_bar

_OVERALL_SCORES = ["log_loss", "brier", "c_index", "calibration_slope"]
SCORE_NAMES = [
    *_OVERALL_SCORES,
    *(f"rare_{name}" for name in _OVERALL_SCORES),
    "rare_observed_to_expected",
]


class PredictedOutcomes(NamedTuple):
    """Probabilities, as levels by rows, with each row's observed ``level`` and its weight.

    ``row_indices`` has each row's index in the new frame, or in the training data.
    """

    prob: FloatArray
    level: IntArray
    weights: FloatArray
    row_indices: IntArray


def read_scorable_rows(
    context: FitContext, data: Any, weights: Any, predict: Callable[[pd.DataFrame], FloatArray]
) -> tuple[FloatArray, pd.Series, FloatArray, IntArray]:
    """Return the predictions, outcomes, weights and indices of the scorable rows of ``data``.

    The predictions are those of ``predict``, with rows on the last axis. A warning counts the rows
    that cannot be scored.

    ``context`` is the fit, with its data and inference. ``weights`` has the row weights.
    """
    if is_dask(data):
        raise TypeError("Only predict() takes a Dask DataFrame; pass data=data.compute().")
    frame = cols.to_data_frame(data)
    response = context.frame.sample.get_response(frame)
    if context.fit.options.has_sampling_weights:
        response.warn_if_unweighted(frame, weights)
    row_indices, labels, weights = response.read_outcomes(frame, weights)
    predicted = predict(frame)[:, row_indices]
    known_mask = ~np.isnan(predicted[0])
    warn_unscored_rows(len(frame) - len(np.unique(row_indices[known_mask])), len(frame))
    check_weights("weights", weights[known_mask], frame.index[row_indices[known_mask]])
    kept_mask = known_mask & (weights > 0)
    if not kept_mask.any():
        raise DataError(
            f"No row of the data can be scored: all {len(frame):,} rows have a missing value "
            "or weight 0."
        )
    return predicted[:, kept_mask], labels[kept_mask], weights[kept_mask], row_indices[kept_mask]


def _stack_predictions(family: Family, chunk: ChunkPrediction) -> FloatArray:
    """Return the probabilities of ``chunk``, stacked above its linear predictors.

    ``family`` maps the linear predictors to probabilities.
    """
    return np.vstack([chunk.prob, stack_linear_predictors(family, chunk)])


def _split_predictions(
    family: Family, stacked_predictions: FloatArray
) -> tuple[FloatArray, LinearPredictors]:
    """Return the probabilities and the linear predictors in ``stacked_predictions``.

    ``family`` maps the linear predictors to probabilities.
    """
    prob, predictors = np.split(stacked_predictions, [family.level_count], axis=-2)
    return prob, LinearPredictors.from_stacked(predictors)


def predict_new_outcomes(
    context: FitContext, predictor: Predictor, data: Any, weights: Any, unseen: UnseenPolicy
) -> tuple[PredictedOutcomes, LinearPredictors]:
    """Return the predicted and observed outcomes of ``data``, and its linear predictors.

    ``predictor`` is that of ``context``. ``weights`` has the rows' weights, and ``unseen`` is the
    policy for unseen levels.
    """
    levels, family = context.frame.levels, context.fit.fitted_model.family

    def predict(frame: pd.DataFrame) -> FloatArray:
        rows, output_count = context.read_rows(frame, predictor.effects), 2 * family.level_count + 1
        return predictor.map_rows(rows, unseen, output_count, partial(_stack_predictions, family))

    stacked_predictions, labels, weights, row_indices = read_scorable_rows(
        context, data, weights, predict
    )
    fitted_labels = set(map(cols.format_label, levels.fitted_labels))
    distinct_labels = levels.match_labels(labels.unique().tolist())
    if unknown_labels := [
        label for label in distinct_labels if cols.format_label(label) not in fitted_labels
    ]:
        raise DataError(
            f"{levels.name!r} has {format_values(unknown_labels)}, of which the fit had no rows, "
            "and so gives a probability of 0. Its levels are "
            f"{format_values(levels.fitted_labels, 20)}. Merge or drop these"
            + ("; or fit polr with continuous=True." if is_numeric(levels) else ".")
        )
    prob, predictors = _split_predictions(family, stacked_predictions)
    return PredictedOutcomes(prob, levels.encode_outcome(labels), weights, row_indices), predictors


def read_random_groups(design: Design, data: Any, row_indices: IntArray) -> RandomEffectsDesign:
    """Return the random-effects design of the rows ``row_indices`` of ``data``, with new codes.

    A row whose label is missing is a group of its own.

    ``design`` defines the terms and their encoding.
    """
    rows = design.read_rows(data).take(row_indices)
    codes = np.array(
        [_factorize_groups(grouping.expressions, rows, design) for grouping in design.groupings]
    )
    random_design = build_random_effects_design(design, rows, groups=False)
    return replace(random_design, codes=codes, group_counts=codes.max(axis=1) + 1)


def _factorize_groups(expressions: list[Expression], rows: Rows, design: Design) -> IntArray:
    """Return a group code for each of ``rows``; a row with a missing label gets a unique code.

    A group is a combination of the values of ``expressions``, as ``design`` reads them.
    """
    missing_mask = cols.combine_missing_masks(
        find_missing_masks(expressions, rows, design.variables, is_fitted=True), len(rows)
    )
    codes = np.empty(len(rows), dtype=int)
    codes[missing_mask] = np.arange(missing_mask.sum())
    if not missing_mask.all():
        labeled_rows = rows.take(~missing_mask)
        labels = [
            strip_contrasts(expression.evaluate(labeled_rows, design.variables))
            for expression in expressions
        ]
        codes[~missing_mask] = missing_mask.sum() + pd.MultiIndex.from_arrays(labels).factorize()[0]
    return codes


def _compute_scores(
    context: FitContext, prob: FloatArray, level: IntArray, weights: FloatArray, slope: Any
) -> FloatArray:
    """Return the ``SCORE_NAMES`` on a new last axis. The last axes of ``prob`` are levels by rows.

    ``slope`` is the calibration slope, which the probabilities alone do not determine. ``level``
    and ``weights`` are the rows' observed level indices and weights.

    ``context`` is the fit, with its data and inference.
    """
    rare_index, row_indices = context.fit.rare_level, np.arange(len(level))
    observed_prob = prob[..., level, row_indices]
    risk = prob[..., rare_index, :]
    event = level == rare_index
    complement_prob = np.delete(prob, rare_index, axis=-2).sum(axis=-2)

    def compute_mean(values: FloatArray | BoolArray) -> FloatArray:
        return (values * weights).sum(axis=-1) / weights.sum(axis=-1)

    def compute_clipped_log(values: FloatArray) -> FloatArray:
        return np.log(np.maximum(values, MIN_PROBABILITY))

    scores = [
        compute_mean(-compute_clipped_log(observed_prob)),
        compute_mean((prob**2).sum(axis=-2) - 2 * observed_prob + 1),
        compute_c_index(level, get_level_scores(context.frame.levels, None) @ prob, weights),
        slope,
        compute_mean(-compute_clipped_log(np.where(event, risk, complement_prob))),
        compute_mean((event - risk) ** 2),
        compute_c_index(event.astype(np.int8), risk, weights),
        compute_event_calibration_slope(
            event, compute_clipped_log(risk) - compute_clipped_log(complement_prob), weights
        ),
        compute_mean(event) / compute_mean(risk),
    ]
    return np.stack(scores, axis=-1)


def score_new_data(
    context: FitContext,
    predictor: Predictor,
    data: Any,
    weights: Any,
    unseen: UnseenPolicy,
    fractions: SampleFractions,
) -> pd.Series:
    """Return the ``SCORE_NAMES`` of ``predictor`` in the population that ``data`` represents.

    ``data`` was sampled by outcome with ``fractions``. ``weights`` has the rows' weights, and
    ``unseen`` is the policy for unseen levels.

    ``context`` is the fit, with its data and inference.
    """
    outcomes, predictors = predict_new_outcomes(context, predictor, data, weights, unseen)
    prob, level, weights, row_indices = outcomes
    fitted_model, integration = context.fit.fitted_model, context.fit.integration
    family = make_sampled_family(fitted_model.family, fractions)
    if integration and predictor.effects == "conditional":
        random_design = read_random_groups(context.frame.design, data, row_indices)
        slope = compute_within_group_calibration_slope(
            replace(fitted_model, family=family),
            integration,
            random_design,
            predictors,
            level,
            weights,
        )
    else:
        structure = fitted_model.layout.structure
        slope = compute_calibration_slope(family, structure, predictors, level, weights)
    weights = weights * family.inverse_fractions[level]
    return pd.Series(_compute_scores(context, prob, level, weights, slope), SCORE_NAMES)


class Scorer(NamedTuple):
    """The ``names`` of some scores, and the function that computes them on the training rows.

    ``compute_scores`` takes a list of fits, and weights whose last axes are fits by rows. It
    returns the scores on the last axis.
    """

    names: list[str]
    compute_scores: Callable[[list[ResampleFit], FloatArray], FloatArray]


def make_discrete_scorer(context: FitContext, data: ArrayData) -> Scorer:
    """Return the ``Scorer`` of refits of a discrete outcome on the training ``data``.

    ``context`` is the fit, with its data and inference.
    """
    x, offset = data.build_matrix(slice(None))
    family, structure = context.fit.sample_family, context.fit.fitted_model.layout.structure

    def predict(fitted_model: FittedModel) -> FloatArray:
        covariances, shift = fitted_model.parameters.covariance_parameterization, None
        if covariances is not None and data.random_design is not None:
            shift = RandomEffectShift.from_prior(covariances, fitted_model.x, data.random_design.z)
        return _stack_predictions(
            fitted_model.family, ChunkPrediction.from_matrix(fitted_model, x, offset, shift)
        )

    def compute_scores(fits: list[ResampleFit], weights: FloatArray) -> FloatArray:
        prob, predictors = _split_predictions(
            family, np.array([predict(fit.fitted_model) for fit in fits])
        )
        slope = compute_calibration_slope(family, structure, predictors, data.level, weights)
        weights = weights * family.inverse_fractions[data.level]
        return _compute_scores(context, prob, data.level, weights, slope)

    return Scorer(SCORE_NAMES, compute_scores)


def estimate_optimism(
    context: FitContext,
    make_scorer: Callable[[ArrayData], Scorer],
    resample_count: int,
    seed: int,
    progress: bool | None,
) -> pd.DataFrame:
    """Return the apparent scores, their optimism by Efron's bootstrap, and the corrected scores.

    The optimism is the mean over ``resample_count`` refits of the score on the refit's resample
    minus that on the training rows. The rows of ``context`` are resampled with ``seed``, and
    ``make_scorer`` returns the scorer of a data set.

    ``progress`` controls the progress bar.
    """
    validate_resample_count(resample_count)
    context.frame.require_rows("validate()")
    fit, data = context.fit, context.frame.data.expand_split_rows(context.problem.split)
    names, compute_scores = make_scorer(data)
    original_fit = ResampleFit(
        fit.fitted_model, fit.lam, context.counts > 0, data.weights, fit.continuous_thresholds
    )
    apparent = compute_scores([original_fit], data.weights[None])[0]
    resampler = Resampler(context, data, keep_all_levels=fit.continuous_thresholds is None)
    optimism_batches, separated_count = [np.empty((0, len(names)))], 0
    with make_progress_bar(resample_count, "Validating", progress) as bar:
        for batch in resampler.iterate_batches(resample_count, seed, bar):
            if refits := [refit for refit in batch if refit is not None]:
                resample_weights = np.array([refit.weight for refit in refits])
                weights = np.stack(np.broadcast_arrays(resample_weights, data.weights))
                optimism_batches.append(np.subtract(*compute_scores(refits, weights)))
                separated_count += sum(
                    refit.fitted_model.recession_cone is not None for refit in refits
                )
    table = pd.DataFrame(np.vstack(optimism_batches), columns=names)
    if len(table) < 2:
        raise DataError(
            f"The resamples cannot be fitted: {resample_count - len(table)} of "
            f"n_resamples={resample_count} do not converge."
        )
    if failure_count := resample_count - len(table):
        warn_at_caller(
            f"{failure_count} of {resample_count} resamples did not converge, and are left out.",
            ConvergenceWarning,
        )
    if separated_count and fit.continuous_thresholds is None:
        warn_at_caller(
            f"{separated_count} of {resample_count} resamples are separated, and give some rows "
            "a probability of 0, which dominates the log losses. presto would stay finite.",
            SeparationWarning,
        )
    if (missing_counts := table.isna().sum()[~np.isnan(apparent)]).any():
        warn_at_caller(
            f"Up to {missing_counts.max()} of {resample_count} resamples have no "
            f"{format_values(missing_counts.index[missing_counts > 0])}, as their predictions are "
            "constant or separate the outcome. The optimism is estimated from the other resamples."
        )
    columns = {"apparent": apparent, "optimism": table.mean(), "corrected": apparent - table.mean()}
    return pd.DataFrame(columns, names)
