"""Predictive scores of the fit of a continuous outcome."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ordinalrare.arrays import FloatArray, IntArray
from ordinalrare.design import UnseenPolicy
from ordinalrare.design.sample.outcome import convert_outcome_to_floats
from ordinalrare.ordinal.fitting.mle.maximum_likelihood import fit_maximum_likelihood
from ordinalrare.ordinal.fitting.problem.builder import build_problem, make_folds
from ordinalrare.ordinal.fitting.problem.data import ArrayData
from ordinalrare.ordinal.fitting.problem.options import FitOptions
from ordinalrare.ordinal.fitting.refit import refit_on_fold
from ordinalrare.ordinal.fitting.result import FitResult
from ordinalrare.ordinal.inference.context import FitContext
from ordinalrare.ordinal.inference.continuous_context import ContinuousFitContext
from ordinalrare.ordinal.inference.continuous_distribution import ConditionalDistribution
from ordinalrare.ordinal.prediction.predictor import Predictor
from ordinalrare.ordinal.prediction.probabilities import ChunkPrediction
from ordinalrare.ordinal.validation.calibration import FOLD_COUNT
from ordinalrare.ordinal.validation.resampling import ResampleFit
from ordinalrare.ordinal.validation.scores import PredictedOutcomes, Scorer, read_scorable_rows
from ordinalrare.rounding import match_known_values
from ordinalrare.sampling.folds import FoldAssignment

LOSS_NAMES = ["pinball_loss", "mean_absolute_error", "root_mean_squared_error"]
SCORE_NAMES = [*LOSS_NAMES, "rank_correlation", "coverage_90", "calibration_slope"]
_QUANTILE_LEVELS = np.arange(1, 20) / 20
_MEDIAN_INDEX = 9  # in _QUANTILE_LEVELS


class ContinuousForecast(NamedTuple):
    """The predictive distributions of some rows: ``distribution`` at each ``linear_predictor``.

    ``shift_sd`` is the standard deviation of any normal shift of the predictor. ``offset`` is the
    formula's, or 0; ``linear_predictor`` includes it with a negative sign.
    """

    distribution: ConditionalDistribution
    linear_predictor: FloatArray
    shift_sd: FloatArray | None
    offset: FloatArray

    @classmethod
    def from_fit(
        cls, fit: FitResult | ResampleFit, values: FloatArray, x: FloatArray, offset: Any
    ) -> ContinuousForecast:
        """Return the forecast of the design rows ``x`` by ``fit``, whose outcome has ``values``.

        ``offset`` is added to the linear predictor.
        """
        fitted_model = fit.fitted_model
        assert fit.continuous_thresholds is not None
        linear_predictor = fitted_model.compute_linear_predictors(
            fitted_model.transform_rows(x, offset)
        )[0]
        distribution = ConditionalDistribution(
            fitted_model.family, fit.continuous_thresholds, values
        )
        offset = np.zeros(len(x)) if offset is None else offset
        return cls(distribution, linear_predictor, fitted_model.compute_unseen_level_sd(x), offset)

    @classmethod
    def from_fold(
        cls,
        data: ArrayData,
        values: FloatArray,
        options: FitOptions,
        fold: tuple[Any, Any],
        name: str,
    ) -> ContinuousForecast:
        """Return the forecast of the test rows of ``fold``, from a refit on its training rows.

        The refit is of ``data`` with ``options``. ``values`` are the outcome's distinct values, and
        ``name`` identifies the model in messages.
        """
        train, test = fold
        fit = refit_on_fold(data, options, 0, train, name)
        return cls.from_fit(fit, values[np.unique(data.level[train])], *data.build_matrix(test))

    def compute_scores(self, y: FloatArray, weights: FloatArray) -> FloatArray:
        """Return the ``SCORE_NAMES`` against ``y``, except the calibration slope.

        ``weights`` has the row weights.
        """
        distribution, linear_predictor, shift_sd, _ = self

        def compute_mean(values: FloatArray) -> Any:
            return values @ weights / weights.sum()

        residuals = np.array(
            [
                y - distribution.compute_quantile(linear_predictor, quantile_level, shift_sd)
                for quantile_level in _QUANTILE_LEVELS
            ]
        )
        pinball = residuals * (_QUANTILE_LEVELS[:, None] - (residuals < 0))
        mean_residuals = y - distribution.make_conditional_mean(distribution.values)(
            linear_predictor, shift_sd
        )
        outcome_ranks = _compute_centered_ranks(y, weights)
        predicted_ranks = _compute_centered_ranks(-linear_predictor, weights)
        with np.errstate(invalid="ignore"):  # a constant has no correlation
            correlation = compute_mean(outcome_ranks * predicted_ranks) / np.sqrt(
                compute_mean(outcome_ranks**2) * compute_mean(predicted_ranks**2)
            )
        coverage = compute_mean((residuals[0] >= 0) & (residuals[-1] <= 0))
        losses = [
            compute_mean(pinball).mean(),
            compute_mean(np.abs(residuals[_MEDIAN_INDEX])),
            np.sqrt(compute_mean(mean_residuals**2)),
        ]
        return np.array([*losses, correlation, coverage])

    def compute_all_scores(self, y: FloatArray, weights: FloatArray) -> FloatArray:
        """Return all ``SCORE_NAMES`` against the outcomes ``y``, weighted by ``weights``."""
        link, predictor = self.distribution.family.link.name, self.linear_predictor + self.offset
        slope = compute_continuous_calibration_slope(link, predictor, self.offset, y, weights)
        return np.append(self.compute_scores(y, weights), slope)

    def predict_exceedance(
        self, cutoff: float, y: FloatArray, weights: FloatArray, row_indices: IntArray
    ) -> PredictedOutcomes:
        """Return the predicted and observed binary outcomes of the event ``y >= cutoff``.

        ``weights`` and ``row_indices`` are the weights and indices of the rows of ``y``.
        """
        cutoff = match_known_values(cutoff, self.distribution.values).item()
        prob = self.distribution.compute_exceedance(
            self.linear_predictor, np.full(len(y), cutoff), self.shift_sd
        )
        return PredictedOutcomes(
            np.array([1 - prob, prob]), (y >= cutoff).astype(int), weights, row_indices
        )


def compute_continuous_calibration_slope(
    link: str, predictor: FloatArray, offset: FloatArray, y: FloatArray, weights: FloatArray
) -> float:
    """Refit the model with ``predictor`` as its only column. Return that coefficient, or NaN.

    The model has the outcome ``y``, the row ``weights``, and the given ``link`` and ``offset``.
    """
    used_mask = weights > 0
    values, level = np.unique(y[used_mask], return_inverse=True)
    if len(values) < 2:
        return np.nan
    column, offset = -predictor[used_mask, None], offset[used_mask]
    data = ArrayData(
        build_matrix=lambda rows: (column[rows], offset[rows]),
        terms={"predictor": slice(0, 1)},
        level=level,
        level_count=len(values),
        weight=weights[used_mask],
    )
    problem = build_problem(data, FitOptions(link=link, continuous=len(values) > 2))
    if problem.layout.column_count == 1:  # the predictor is constant
        return np.nan
    mle = fit_maximum_likelihood(problem)
    is_finite = mle.converged and mle.recession_cone is None
    return problem.parameter_transform.compute_slopes(mle.x)[0, 0] if is_finite else np.nan


def _compute_centered_ranks(values: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the midranks of ``values`` under ``weights``, centered at 0."""
    rank = np.unique(values, return_inverse=True)[1]
    mass = np.bincount(rank, weights)
    return (mass.cumsum() - mass / 2)[rank] - mass.sum() / 2


def predict_new_distributions(
    context: ContinuousFitContext,
    predictor: Predictor,
    data: Any,
    weights: Any,
    unseen: UnseenPolicy,
) -> tuple[ContinuousForecast, FloatArray, FloatArray, IntArray]:
    """Return the forecast of the scorable rows of ``data``, their outcomes, weights and indices.

    ``predictor`` is that of ``context``. ``weights`` has the rows' weights, and ``unseen`` is the
    policy for unseen levels.
    """

    def stack_terms(chunk: ChunkPrediction) -> FloatArray:
        zeros = np.zeros(len(chunk.block))
        optional_terms = (
            zeros if term is None else term for term in (chunk.shift_sd, chunk.block.offset)
        )
        return np.vstack([chunk.eta, *optional_terms])

    def predict(frame: pd.DataFrame) -> FloatArray:
        return predictor.map_rows(context.read_rows(frame), unseen, 3, stack_terms)

    (linear_predictor, shift_sd, offset), y, weights, row_indices = read_scorable_rows(
        context, data, weights, predict
    )
    forecast = ContinuousForecast(
        context.distribution, linear_predictor, shift_sd if shift_sd.any() else None, offset
    )
    y = match_known_values(convert_outcome_to_floats(y), context.distribution.values)
    return forecast, y, weights, row_indices


def assign_folds_by_bin(
    bins: IntArray, data: ArrayData, options: FitOptions, cv: Any, seed: int
) -> FoldAssignment:
    """Return the folds ``cv`` of ``data``, stratified by the ``bins`` of the outcome's values.

    ``options`` are the fit's options. ``seed`` seeds the random number generator.
    """
    return make_folds(replace(data, level=bins[data.level]), options, cv, seed)


def predict_held_out_outcomes(context: ContinuousFitContext, cutoff: float) -> PredictedOutcomes:
    """Return out-of-fold predictions of whether each training row's outcome reaches ``cutoff``.

    ``context`` is the fit, with its data and inference.
    """
    options, values = context.fit.options, context.distribution.values
    split = assign_folds_by_bin(
        context.bin_indices, context.frame.data, options, FOLD_COUNT, options.random_state
    )
    data, fold_outcomes = context.frame.data.expand_split_rows(split), []
    for train, test in split.list_fold_rows(context.bin_indices[data.level]):
        forecast = ContinuousForecast.from_fold(data, values, options, (train, test), "The model")
        y = values[data.level[test]]
        row_indices = test if split.row_indices is None else split.row_indices[test]
        fold_outcomes.append(
            forecast.predict_exceedance(cutoff, y, data.weights[test], row_indices)
        )
    return PredictedOutcomes(*map(np.hstack, zip(*fold_outcomes)))


def make_continuous_scorer(context: FitContext, data: ArrayData) -> Scorer:
    """Return the ``Scorer`` of refits of a continuous outcome on the training ``data``.

    ``context`` is the fit, with its data and inference.
    """
    values = np.asarray(context.frame.levels.labels)
    matrix_and_offset = data.build_matrix(slice(None))

    def compute_scores(fits: list[ResampleFit], weights: FloatArray) -> FloatArray:
        scores = np.empty((*weights.shape[:-1], len(SCORE_NAMES)))
        forecasts = [
            ContinuousForecast.from_fit(fit, values[fit.present_mask], *matrix_and_offset)
            for fit in fits
        ]
        for index in np.ndindex(weights.shape[:-1]):
            scores[index] = forecasts[index[-1]].compute_all_scores(
                values[data.level], weights[index]
            )
        return scores

    return Scorer(SCORE_NAMES, compute_scores)
