"""Predictions of a continuous outcome for new rows, and their intervals."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ordinalrare import limits
from ordinalrare.arguments import validate_row_thresholds
from ordinalrare.arrays import BoolArray, FloatArray, IntArray
from ordinalrare.design import ContinuousLevels, Rows, UnseenPolicy
from ordinalrare.exceptions import LimitError, check_choice
from ordinalrare.ordinal.families import gaussian_quadrature
from ordinalrare.ordinal.inference.continuous_distribution import (
    ConditionalDistribution,
    ConditionalMean,
    bisect_first_true,
)
from ordinalrare.ordinal.inference.core.delta_method import get_critical_value
from ordinalrare.ordinal.inference.core.functionals import (
    FUNCTIONAL_KINDS,
    PredictionRequest,
    ResponseFunctional,
    find_cutoff_index,
)
from ordinalrare.ordinal.inference.covariance.threshold_covariance import JointCovariance
from ordinalrare.ordinal.prediction.intervals import Prediction, QuantilePrediction
from ordinalrare.ordinal.prediction.predictor import SATURATED_LOG_ODDS, Predictor
from ordinalrare.ordinal.prediction.probabilities import ChunkPrediction
from ordinalrare.ordinal.solvers.linalg.dense import MIN_DENOMINATOR
from ordinalrare.rounding import match_known_values

_PER_VALUE_KINDS = ("prob", "cumprob", "exceed", "linpred")


def make_continuous_functional(
    request: PredictionRequest, levels: ContinuousLevels
) -> ResponseFunctional:
    """Return the scalar functional that ``request`` selects. A quantile's has no ratios.

    ``levels`` has the outcome's values.
    """
    which, values = request.which or "mean", levels.labels
    if which in FUNCTIONAL_KINDS:
        which = request.resolve_which("mean" if request.level is None else "exceed")
    is_event = which in ("prob", "cumprob", "exceed") and isinstance(request.level, Real)
    if not (is_event or which in ("mean", "median", "quantile")):
        raise ValueError(
            f'{levels.name!r} is continuous, so which= is "mean", "median" or "quantile"; or '
            '"exceed", "cumprob" or "prob" with a number in level=.'
        )
    name, (low, high) = request.format_title(which, levels.name, request.level), values[[0, -1]]
    if request.scores is not None:
        raise ValueError("A continuous outcome has no scores=. Transform it in the formula.")
    if which == "mean":
        return ResponseFunctional(
            name, (values - low)[None], (high - values)[None], bounds=(low, high)
        )
    if which in ("median", "quantile"):
        no_weights = np.empty((0, len(values)))
        return ResponseFunctional(
            name, no_weights, no_weights, bounds=(low, high), quantile_level=request.quantile_level
        )
    indices = np.arange(len(values))
    event_mask = {
        "prob": values == match_known_values(request.level, values),
        "cumprob": indices <= find_cutoff_index(values, request.level, "cumprob"),
        "exceed": indices >= find_cutoff_index(values, request.level, "exceed"),
    }[which]
    if event_mask.all() or not event_mask.any():
        raise ValueError(
            f"{name} is 0 or 1 whatever the model, which knows only the fit's own values, from "
            f"{low:g} to {high:g}. Give another level."
        )
    return ResponseFunctional(
        name, event_mask[None] * 1.0, ~event_mask[None] * 1.0, is_probability=True
    )


class LinearPrediction(NamedTuple):
    """Each row's linear predictor ``eta`` at the reference threshold.

    ``shift_sd`` is the SD of the unknown effect of a new level, if any row has one.
    ``unbounded_mask`` marks the rows whose ``eta`` depends on an infinite slope. ``z`` has the
    rows' columns, if they were requested.
    """

    eta: FloatArray
    shift_sd: FloatArray | None
    unbounded_mask: BoolArray
    z: FloatArray


@dataclass(frozen=True, kw_only=True)
class ContinuousPredictor(Predictor):
    """A ``Predictor`` of a continuous outcome."""

    levels: ContinuousLevels
    distribution: ConditionalDistribution

    def compute_linear_prediction(
        self, rows: Rows, unseen: UnseenPolicy, with_columns: bool = False
    ) -> LinearPrediction:
        """Return the linear predictors of ``rows``, which are NaN where they are not estimable.

        The rows' columns are included if ``with_columns``. ``unseen`` is the policy for levels that
        the fit did not have.
        """
        column_count = self.fitted_model.layout.column_count if with_columns else 0

        def stack_outputs(chunk: ChunkPrediction) -> FloatArray:
            shift_sd = np.zeros(len(chunk.block)) if chunk.shift_sd is None else chunk.shift_sd
            unbounded_mask = self.fitted_model.find_unbounded_rows(chunk.block)
            return np.vstack([chunk.eta, shift_sd, unbounded_mask, chunk.block.z[:column_count]])

        values = self.map_rows(rows, unseen, 3 + column_count, stack_outputs)
        shift_sd = np.nan_to_num(values[1])
        return LinearPrediction(
            values[0], shift_sd if shift_sd.any() else None, values[2] == 1, values[3:]
        )

    def predict(self, rows: Rows, which: str, unseen: UnseenPolicy, scores: Any = None) -> Any:
        """Return the mean, the median, or a column per value, as ``which`` says, for ``rows``.

        ``unseen`` is the policy for levels that the fit did not have. ``scores`` are the numeric
        values of the levels.
        """
        check_choice("which", which, ("mean", "median", *_PER_VALUE_KINDS))
        distribution = self.distribution
        if scores is not None:
            raise ValueError("A continuous outcome has no scores=. Transform it in the formula.")
        if which in _PER_VALUE_KINDS:
            return self._predict_per_value(rows, which, unseen)
        eta, shift_sd, *_ = self.compute_linear_prediction(rows, unseen)
        if which == "median":
            return pd.Series(
                distribution.compute_quantile(eta, 0.5, shift_sd), rows.index, name=self.levels.name
            )
        mean = distribution.make_conditional_mean(distribution.values)(eta, shift_sd)
        return pd.Series(
            mean.clip(*distribution.values[[0, -1]]), rows.index, name=self.levels.name
        )

    def _predict_per_value(self, rows: Rows, which: str, unseen: UnseenPolicy) -> pd.DataFrame:
        values, offsets = self.distribution.values, self.distribution.baseline.offsets
        if len(rows) * len(values) > limits.MAX_PREDICTED_CELLS:
            raise LimitError(
                f'which="{which}" would give {len(rows):,} rows by {len(values):,} values, and the '
                f'limit is {limits.MAX_PREDICTED_CELLS:,} cells. Use predict(new, "mean"), '
                "quantile() "
                "or exceedance(), or pass fewer rows."
            )
        eta, shift_sd, *_ = self.compute_linear_prediction(rows, unseen)
        threshold_eta = eta[:, None] + offsets
        if which == "linpred":
            return pd.DataFrame(threshold_eta, rows.index, self.levels.threshold_index)
        shift_sd = None if shift_sd is None else np.repeat(shift_sd, len(offsets))
        cdf_and_survival = gaussian_quadrature.compute_marginal_probabilities(
            self.fitted_model.family, threshold_eta.reshape(1, -1), shift_sd
        )
        ones = np.where(np.isnan(eta), np.nan, 1)[:, None]
        cdf, survival = cdf_and_survival.reshape(2, *threshold_eta.shape)
        cdf, survival = np.hstack([0 * ones, cdf, ones]), np.hstack([ones, survival, 0 * ones])
        if which == "prob":  # subtract in the smaller tail
            table = np.where(cdf[:, 1:] < 0.5, np.diff(cdf), -np.diff(survival))
        else:
            table = cdf[:, 1:] if which == "cumprob" else survival[:, :-1]
        return pd.DataFrame(table, rows.index, values)

    def predict_quantiles(
        self, rows: Rows, quantile_levels: FloatArray, unseen: UnseenPolicy
    ) -> list[Any]:
        """Return the quantiles of ``rows`` at each of ``quantile_levels``.

        ``unseen`` is the policy for levels that the fit did not have.
        """
        eta, shift_sd, *_ = self.compute_linear_prediction(rows, unseen)
        return [
            self.distribution.compute_quantile(eta, quantile_level, shift_sd)
            for quantile_level in quantile_levels
        ]

    def predict_exceedance(self, rows: Rows, threshold: Any, unseen: UnseenPolicy) -> FloatArray:
        """Return P(Y >= ``threshold``) for ``rows``; ``threshold`` is a number, or one per row.

        ``unseen`` is the policy for levels that the fit did not have.
        """
        eta, shift_sd, *_ = self.compute_linear_prediction(rows, unseen)
        cutoffs = validate_row_thresholds(threshold, ~np.isnan(eta), rows.index)
        return self.distribution.compute_exceedance(eta, cutoffs, shift_sd)

    def predict_with_joint_covariance(
        self,
        rows: Rows,
        functional: ResponseFunctional,
        joint: JointCovariance,
        df: float,
        unseen: UnseenPolicy,
    ) -> Prediction:
        """Return ``functional`` for ``rows``, with standard errors that include the thresholds'.

        ``joint`` is the covariance of the slopes and thresholds, with ``df`` degrees of freedom.
        ``unseen`` is the policy for levels that the fit did not have.
        """
        linear_prediction = self.compute_linear_prediction(rows, unseen, with_columns=True)
        distribution = self.distribution
        eta, shift_sd, unbounded_mask, z = linear_prediction
        if functional.is_continuous_quantile:
            quantiles = distribution.compute_quantile(eta, functional.quantile_level, shift_sd)
            predicted, empty = pd.Series(quantiles, rows.index, name=self.levels.name), np.empty(0)
            band = _CdfConfidenceBand(
                distribution, joint, linear_prediction, functional.quantile_level, df
            )
            return _ContinuousQuantilePrediction(
                predicted, empty, empty, empty, df, functional, band
            )
        event_mean, complement_mean = map(
            distribution.make_conditional_mean,
            (functional.event_weights[0], functional.complement_weights[0]),
        )
        low, high = functional.bounds
        derivative, variance = _compute_derivative_and_variance(event_mean, joint, eta, z)
        variance += 0 if shift_sd is None else (derivative * shift_sd) ** 2
        with np.errstate(all="ignore"):
            above, below = (
                np.maximum(conditional_mean(eta), MIN_DENOMINATOR)
                for conditional_mean in (event_mean, complement_mean)
            )
            log_odds_se = np.sqrt(np.abs(variance)) * (1 / above + 1 / below)
        mean = low + (above if shift_sd is None else event_mean(eta, shift_sd))
        predicted = pd.Series(mean.clip(low, high), rows.index, name=self.levels.name)
        log_odds = np.log(above / below)
        log_odds_se = np.where(
            unbounded_mask & (np.abs(log_odds) > SATURATED_LOG_ODDS), np.inf, log_odds_se
        )
        return Prediction(predicted, log_odds, log_odds_se, np.empty(0), df, functional)

    def _compute_cdf_interval(self, rows: Rows, level: IntArray) -> tuple[FloatArray, FloatArray]:
        eta = self.compute_linear_prediction(rows, "auto").eta
        offsets = self.distribution.baseline.offsets
        padded = np.concatenate([[-np.inf], offsets, [np.inf]])
        with np.errstate(all="ignore"):
            below, cdf = np.exp(
                self.fitted_model.family.link.logcdf(eta + padded[[level, level + 1]])
            )
        return below, cdf - below


def _compute_derivative_and_variance(
    mean: ConditionalMean, joint: JointCovariance, eta: FloatArray, z: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the derivative of ``mean`` by each row's ``eta``, and its delta-method variance.

    ``joint`` is the covariance of the slopes and thresholds, and ``z`` has the rows' columns.
    """
    (parameter_cov, cross_cov, knot_cov), grid = joint.submatrices, mean.make_grid(eta)
    knots = np.unique(joint.interpolation_matrix[mean.threshold_indices].indices)
    weights = grid.weights
    knot_jacobian = mean.compute_knot_jacobian(grid, joint.interpolation_matrix[:, knots])
    derivative = weights @ knot_jacobian.sum(axis=1)
    knot_variance = weights @ ((knot_jacobian @ knot_cov[knots][:, knots]) * knot_jacobian).sum(
        axis=1
    )
    cross_terms = (weights @ (knot_jacobian @ cross_cov[knots])).T
    return derivative, knot_variance + derivative * (
        (derivative * (parameter_cov @ z) + 2 * cross_terms) * z
    ).sum(axis=0)


class _CdfConfidenceBand(NamedTuple):
    """The pointwise confidence band of the rows' CDFs, on the link's scale."""

    distribution: ConditionalDistribution
    joint: JointCovariance
    linear_prediction: LinearPrediction
    quantile_level: float
    df: float

    def compute_limits(self, alpha: float) -> list[FloatArray]:
        """Return the values at which the 1 - ``alpha`` band's edges reach ``quantile_level``."""
        quantile_level, critical_value = self.quantile_level, get_critical_value(alpha, self.df)
        distribution, (eta, shift_sd, _, z) = self.distribution, self.linear_prediction
        offsets, estimable_mask = distribution.baseline.offsets, ~np.isnan(eta)
        target_offset = distribution.family.link.quantile(np.array(quantile_level)) - eta
        shift_variance = 0.0 if shift_sd is None else shift_sd**2

        def reaches_target(index: IntArray, sign: int) -> BoolArray:
            standard_error = np.sqrt(
                np.abs(self.joint.compute_predictor_variance(z, index)) + shift_variance
            )
            return offsets[index] + sign * critical_value * standard_error >= target_offset

        center_index = distribution.find_quantile_index(eta, quantile_level, None)
        quantile_index = distribution.find_quantile_index(eta, quantile_level, shift_sd)
        lower = bisect_first_true(
            lambda index: reaches_target(index, 1), 0 * center_index, center_index
        )
        upper = bisect_first_true(
            lambda index: reaches_target(index, -1), center_index, 0 * center_index + len(offsets)
        )
        limit_indices = np.minimum(lower, quantile_index), np.maximum(upper, quantile_index)
        return [
            np.where(estimable_mask, distribution.values[limit_index], np.nan)
            for limit_index in limit_indices
        ]


@dataclass(frozen=True, repr=False)
class _ContinuousQuantilePrediction(QuantilePrediction):
    """Quantiles of a continuous outcome, whose limits are computed once alpha is known."""

    _band: _CdfConfidenceBand

    def _compute_limits(self, alpha: float) -> list[Any]:
        return self._band.compute_limits(alpha)
