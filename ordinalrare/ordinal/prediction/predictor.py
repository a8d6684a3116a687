"""Predictions for new rows, their intervals, and residuals."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ordinalrare.arguments import validate_row_thresholds
from ordinalrare.arrays import BoolArray, FloatArray, IntArray
from ordinalrare.design import Design, OutcomeLevels, Rows, UnseenPolicy
from ordinalrare.design.terms.unseen_levels import UNSEEN_POLICIES, apply_unseen_policy
from ordinalrare.exceptions import DataError, check_choice
from ordinalrare.ordinal.data.random_terms import build_random_effects_design
from ordinalrare.ordinal.families import gaussian_quadrature
from ordinalrare.ordinal.families.sampled import SampleFractions
from ordinalrare.ordinal.inference.core.corrections import GroupCorrection
from ordinalrare.ordinal.inference.core.delta_method import (
    compute_row_covariances,
    compute_standard_errors,
)
from ordinalrare.ordinal.inference.core.functionals import (
    FUNCTIONAL_KINDS,
    PredictionRequest,
    ResponseFunctional,
    find_cutoff_index,
    find_quantile_level_index,
    is_numeric,
)
from ordinalrare.ordinal.inference.level_effects import LevelUncertainty
from ordinalrare.ordinal.likelihood.fitted_model import FittedModel
from ordinalrare.ordinal.likelihood.mixed.posterior import GroupEffects, RandomEffectShift
from ordinalrare.ordinal.prediction.interval_scales import compute_interval_scales
from ordinalrare.ordinal.prediction.intervals import (
    Prediction,
    QuantilePrediction,
    take_support_values,
)
from ordinalrare.ordinal.prediction.probabilities import (
    ALL_ROWS,
    NON_ESTIMABLE_FLAG,
    ChunkPrediction,
    predict_by_chunk,
    warn_about_flags,
)
from ordinalrare.ordinal.solvers.linalg.dense import MIN_DENOMINATOR

PREDICTION_KINDS = (*(kind for kind in FUNCTIONAL_KINDS if kind != "quantile"), "linpred", "class")
EFFECTS_OPTIONS = ("conditional", "marginal", "zero")
SATURATED_LOG_ODDS = 15.0  # under separation, a probability beyond this is taken as 0 or 1
_MAX_LOG_ODDS_SE = 1e100  # of the log-odds; it spans all of [0, 1], and can still be squared


def _compute_log_odds(
    fitted_model: FittedModel, chunk: ChunkPrediction, functional: ResponseFunctional
) -> tuple[FloatArray, FloatArray]:
    """Return the log-odds of ``functional``, as ratios by rows, at the means of any effects.

    Also return their derivatives, with a middle axis: by each linear predictor, then by the SD of a
    marginal shift.

    ``fitted_model`` has the estimates and the family. ``chunk`` has the rows' predictions.
    """
    family, shift = fitted_model.family, chunk.shift
    marginal_sd = shift.sd if shift is not None and shift.is_marginal else None
    prob = (
        chunk.prob
        if chunk.shift_sd is None and chunk.level_cov is None
        else gaussian_quadrature.compute_marginal_probabilities(family, chunk.eta, marginal_sd)
    )
    event_prob = functional.event_weights @ prob
    complement_prob = functional.complement_weights @ prob
    derivatives = 0.0
    for level in range(family.level_count):

        def differentiate_probability(
            eta: FloatArray, node: float, level: int = level
        ) -> FloatArray:
            prob, grad, _ = family.compute_derivatives(eta, level, 1)
            return -prob * np.vstack([grad, node * family.compute_shift_derivative(grad)])

        log_odds_gradient = (
            functional.event_weights[:, [level]] / event_prob
            - functional.complement_weights[:, [level]] / complement_prob
        )
        derivatives = derivatives + log_odds_gradient[
            :, None
        ] * gaussian_quadrature.integrate_over_shift(
            family, differentiate_probability, chunk.eta, marginal_sd
        )
    return np.log(event_prob) - np.log(complement_prob), np.asarray(derivatives)


@dataclass(frozen=True)
class Predictor:
    """The state that prediction needs, without training data, so that it can be sent to a worker.

    ``effects`` selects the treatment of random effects. If it is "conditional", ``group_effects``
    has their posterior.
    """

    fitted_model: FittedModel
    design: Design
    levels: OutcomeLevels
    rare_index: int
    n_jobs: int | None
    effects: str = "zero"
    group_effects: GroupEffects | None = None

    @property
    def variables(self) -> list[str]:
        """The names of the columns that new data must have."""
        return (
            list(self.design.variables) if self.group_effects else self.design.predictor_variables
        )

    @cached_property
    def _labels(self) -> pd.Index:
        return pd.Index(self.levels.labels, tupleize_cols=False)

    def _compute_shift(
        self, rows: Rows, valid_mask: BoolArray, at_mode: bool
    ) -> RandomEffectShift | None:
        """Return the random effects' shift of ``rows``; its mean is NaN outside ``valid_mask``.

        If ``at_mode``, the effects are fixed at their conditional modes.
        """
        covariances, x = (
            self.fitted_model.parameters.covariance_parameterization,
            self.fitted_model.x,
        )
        if covariances is None:
            return None
        random_design = build_random_effects_design(
            self.design, rows, valid_mask, groups=self.group_effects is not None
        )
        if self.group_effects is not None:
            shift = self.group_effects.compute_shift(
                random_design, covariances.compute_covariance(x), at_mode
            )
        else:
            shift = RandomEffectShift.from_prior(
                covariances, x, random_design.z * (self.effects == "marginal")
            )
        shift.mean[~valid_mask] = np.nan
        return shift

    def map_rows(
        self,
        rows: Rows,
        unseen: UnseenPolicy,
        output_count: int,
        compute: Callable[[ChunkPrediction], FloatArray],
        at_mode: bool = False,
    ) -> FloatArray:
        """Return the ``output_count`` values that ``compute`` gives per row, as values by rows.

        Rows that are not estimable are NaN. Warnings count them, and the rows whose curves cross.
        ``unseen`` is one of ``UNSEEN_POLICIES``.

        The rows are ``rows``. If ``at_mode``, random effects are fixed at their conditional modes.
        """
        check_choice("unseen", unseen, UNSEEN_POLICIES)
        parametric_policy = "nan" if unseen == "nan" else "raise"  # they have no prior

        def build_matrix(chunk: slice) -> tuple[Any, ...]:
            chunk_rows = rows if chunk == ALL_ROWS else rows.take(chunk)
            x, offset, valid_mask = self.design.build_matrix(chunk_rows, parametric_policy)
            return x, offset, self._compute_shift(chunk_rows, valid_mask, at_mode)

        shape = (len(rows), self.design.column_count)
        values, flags = predict_by_chunk(
            self.fitted_model, build_matrix, shape, compute, output_count, self.n_jobs
        )
        # For all rows at once, so that the warnings do not depend on the chunks.
        unseen_levels = self.design.find_unseen_levels(rows, groups=self.group_effects is not None)
        if (nan_mask := apply_unseen_policy(unseen_levels, unseen, len(rows))).any():
            values[:, nan_mask], flags[nan_mask] = np.nan, 0
        if flags.any():
            warn_about_flags(flags)
            values[:, flags == NON_ESTIMABLE_FLAG] = np.nan
        return values

    def predict_probabilities(self, rows: Rows, unseen: UnseenPolicy = "auto") -> FloatArray:
        """Return the probabilities of the fitted levels for ``rows``, as levels by rows.

        ``unseen`` is the policy for levels that the fit did not have.
        """
        return self.map_rows(
            rows, unseen, len(self.levels.observed_indices), lambda chunk: chunk.prob
        )

    def _compute_linear_predictors(self, chunk: ChunkPrediction) -> FloatArray:
        return self.fitted_model.compute_limiting_predictors(chunk.block)

    def predict(self, rows: Rows, which: str, unseen: UnseenPolicy, scores: Any = None) -> Any:
        """Return the prediction ``which``, one of ``PREDICTION_KINDS``, indexed like ``rows``.

        ``unseen`` is the policy for levels that the fit did not have. ``scores`` are the numeric
        values of the levels.
        """
        check_choice("which", which, PREDICTION_KINDS)
        if which == "linpred" and scores is None:
            names = self.levels.threshold_names
            eta = self.map_rows(
                rows, unseen, len(names), self._compute_linear_predictors, at_mode=True
            )
            return pd.DataFrame(eta.T, rows.index, names)
        return self.convert_probabilities(
            self.predict_probabilities(rows, unseen), rows.index, which, scores
        )

    def convert_probabilities(
        self, prob: FloatArray, index: pd.Index, which: str, scores: Any
    ) -> Any:
        """Return the prediction ``which`` from ``prob``, of shape (fitted levels, rows).

        ``index`` labels the rows. ``scores`` are the numeric values of the levels.
        """
        levels = self.levels
        if which in ("mean", "median", "step") or scores is not None:
            return self.evaluate_functional(
                ResponseFunctional.from_request(
                    PredictionRequest(which, scores=scores), levels, self.rare_index
                ),
                prob,
                index,
            )
        if which == "rare":
            return pd.Series(
                prob[self.rare_index], index, name=levels.fitted_labels[self.rare_index]
            )
        if len(prob) < len(levels.labels):
            fitted, empty = prob, np.where(np.isnan(prob[0]), np.nan, 0)
            prob = np.tile(empty, (len(levels.labels), 1))
            prob[levels.observed_indices] = fitted
        if which == "class":
            codes = np.where(np.isnan(prob[0]), -1, prob.argmax(axis=0))
            modal_level = pd.Categorical.from_codes(codes, self._labels, ordered=True)
            return pd.Series(modal_level, index, name=levels.name)
        if which != "prob":  # sum from the smaller tail
            step = 1 if which == "cumprob" else -1
            cumulative = prob[::step].cumsum(axis=0)
            prob = (cumulative / cumulative[-1])[::step]
        return pd.DataFrame(prob.T, index, self._labels.copy(), copy=False)

    def evaluate_functional(
        self, functional: ResponseFunctional, prob: FloatArray, index: pd.Index
    ) -> Any:
        """Return ``functional`` of ``prob``, of shape (fitted levels, rows), under ``index``."""
        if functional.level_index is not None:
            return pd.Series(
                prob[functional.level_index],
                index,
                name=self.levels.fitted_labels[functional.level_index],
            )
        values = functional(prob.T[:, :, None])[:, :, 0]
        if functional.labels is not None:
            return pd.DataFrame(values, index, pd.Index(functional.labels, tupleize_cols=False))
        name = functional.name if functional.has_user_scores else self.levels.name
        if functional.support is None:
            return pd.Series(values[:, 0], index, name=name)
        quantiles = take_support_values(
            find_quantile_level_index(values, functional.quantile_level), functional.support
        )
        return pd.Series(quantiles, index, name=name)

    def predict_quantiles(
        self, rows: Rows, quantile_levels: FloatArray, unseen: UnseenPolicy
    ) -> list[Any]:
        """Return the quantiles of ``rows``, as levels, at each of ``quantile_levels``.

        ``unseen`` is the policy for levels that the fit did not have.
        """
        cdf = self.predict_probabilities(rows, unseen)[:-1].cumsum(axis=0).T
        return [
            take_support_values(
                find_quantile_level_index(cdf, quantile_level), self.levels.fitted_labels
            )
            for quantile_level in quantile_levels
        ]

    def predict_exceedance(self, rows: Rows, threshold: Any, unseen: UnseenPolicy) -> FloatArray:
        """Return P(Y >= ``threshold``) for ``rows``; ``threshold`` is a level, or one per row.

        ``unseen`` is the policy for levels that the fit did not have.
        """
        prob, levels = self.predict_probabilities(rows, unseen), self.levels
        if is_numeric(levels):
            cutoffs = validate_row_thresholds(threshold, ~np.isnan(prob[0]), rows.index)
            first_index = find_cutoff_index(np.array(levels.fitted_labels), cutoffs, "exceed")
        elif np.shape(threshold) in ((), (len(rows),)):
            first_index = np.array(
                [levels.find_level_index(label, "threshold") for label in np.atleast_1d(threshold)]
            )
        else:
            raise DataError(f"threshold must be a level, or one for each of {len(rows):,} rows.")
        return (prob * (np.arange(len(prob))[:, None] >= first_index)).sum(axis=0) / prob.sum(
            axis=0
        )

    def predict_frame(self, frame: Any, which: str, unseen: UnseenPolicy, scores: Any) -> Any:
        """Read the new data in ``frame``, and return its prediction ``which``.

        ``unseen`` is the policy for levels that the fit did not have. ``scores`` are the numeric
        values of the levels.
        """
        return self.predict(
            self.design.read_rows(frame, self.group_effects is not None), which, unseen, scores
        )

    def predict_with_standard_errors(
        self,
        rows: Rows,
        functional: ResponseFunctional,
        cov: FloatArray,
        df: float,
        unseen: UnseenPolicy,
        correction: GroupCorrection | None = None,
        level_uncertainty: LevelUncertainty | None = None,
    ) -> Prediction:
        """Return ``functional`` for each of ``rows``, with the standard error of its log-odds.

        For a new level or a group, the interval is centered on the mean of its shift, and covers
        the shift's uncertainty. The derivatives ignore the isotonic correction, as touching curves
        are no more precisely estimated.

        ``cov`` is the parameters' covariance, with ``df`` degrees of freedom. ``correction`` allows
        for estimated group variances, and ``level_uncertainty`` for the estimated level effects.
        ``unseen`` is the policy for levels that the fit did not have.
        """
        fitted_model = self.fitted_model
        layout = self.fitted_model.layout
        ratio_count = len(functional.event_weights)
        differentiate_by_shift = fitted_model.family.compute_shift_derivative
        level = functional.level_index or 0  # level 0 has no curve below it
        is_interior_level = (
            len(fitted_model.isotonic_correction.min_gaps) and 0 < level < layout.threshold_count
        )
        has_scales = (
            self.fitted_model.parameters.covariance_parameterization is not None
            or fitted_model.unseen_level_variances is not None
            or fitted_model.factor_effects is not None
        )

        @np.errstate(all="ignore")
        def stack_outputs(chunk: ChunkPrediction) -> FloatArray:
            log_odds, gradients = _compute_log_odds(fitted_model, chunk, functional)
            shift = chunk.shift
            shift_gradient = None if shift is None else shift.compute_gradient()

            def compute_jacobian(gradient: FloatArray) -> FloatArray:
                jacobian = layout.compute_row_gradients(gradient[:-1], chunk.block.z)
                if shift is not None and shift_gradient is not None:
                    jacobian += shift_gradient * (
                        gradient[-1]
                        if shift.is_marginal
                        else -differentiate_by_shift(gradient[:-1])
                    )
                if level_uncertainty and (effects := fitted_model.coded_effects):
                    codes = chunk.block.get_factor_codes()
                    jacobian += level_uncertainty.compute_row_jacobian(effects, gradient, codes)
                return jacobian.T

            def compute_se(gradient: FloatArray) -> FloatArray:
                shift_se = (
                    0.0
                    if chunk.shift_sd is None
                    else differentiate_by_shift(gradient[:-1]) * chunk.shift_sd
                )
                shift_se = np.hypot(
                    shift_se, np.sqrt(chunk.compute_level_covariance(gradient, gradient))
                )
                return np.fmin(
                    np.hypot(compute_standard_errors(compute_jacobian(gradient), cov), shift_se),
                    _MAX_LOG_ODDS_SE,
                )

            log_odds_se = np.array(list(map(compute_se, gradients)))
            log_odds_se[
                fitted_model.find_unbounded_rows(chunk.block)
                & (np.abs(log_odds) > SATURATED_LOG_ODDS)
            ] = np.inf
            scales = np.empty((0, len(chunk.block)))
            if has_scales:
                jacobians = list(map(compute_jacobian, gradients))
                scales = compute_interval_scales(
                    fitted_model,
                    chunk,
                    functional,
                    log_odds,
                    jacobians,
                    gradients[:, :-1],
                    cov,
                    correction,
                ).reshape(3 * ratio_count, len(chunk.block))
            if not is_interior_level:
                return np.vstack([chunk.prob, log_odds, log_odds_se, scales])
            gap = np.zeros_like(gradients[0])  # the part that moves the two curves apart, evenly
            gap[level] = (gradients[0, level] - gradients[0, level - 1]) / 2
            gap[level - 1] = -gap[level]
            cross_cov = compute_row_covariances(
                compute_jacobian(gap), compute_jacobian(gradients[0] - gap), cov
            )
            cross_cov += chunk.compute_level_covariance(gap, gradients[0] - gap)
            gap_components = compute_se(gap), compute_se(gradients[0] - gap), cross_cov
            return np.vstack([chunk.prob, log_odds, log_odds_se, scales, *gap_components])

        split_indices = fitted_model.family.level_count + ratio_count * np.array(
            [0, 1, 2, 5 if has_scales else 2]
        )
        values = self.map_rows(
            rows, unseen, int(split_indices[-1]) + (3 if is_interior_level else 0), stack_outputs
        )
        prob, log_odds, log_odds_se, scales, gap = np.split(values, split_indices)
        ratio_index = 0 if functional.support is None else slice(None)
        factors, row_df = (1.0, 1.0), df
        if has_scales:
            scales = scales.reshape(3, ratio_count, len(rows))[:, ratio_index]
            factors, row_df = scales[:2], np.fmin(df, scales[2])
        predicted = self.evaluate_functional(functional, prob, rows.index)
        prediction_class = Prediction if functional.support is None else QuantilePrediction
        return prediction_class(
            predicted,
            log_odds[ratio_index],
            log_odds_se[ratio_index],
            gap,
            row_df,
            functional,
            _se_factors=factors,
        )

    def draw_surrogate_residuals(
        self, rows: Rows, level: IntArray, seed: int, fractions: SampleFractions = None
    ) -> pd.Series:
        """Return, for each of ``rows``, a random latent error consistent with its ``level``.

        If the rows were sampled with ``fractions``, it is conditional on their being sampled.

        ``seed`` seeds the random number generator.
        """
        below, level_prob = (
            self._compute_cdf_interval(rows, level)
            if fractions is None
            else _get_cdf_interval(self.predict_probabilities(rows) * np.c_[list(fractions)], level)
        )
        link = self.fitted_model.family.link
        increment = level_prob * np.random.default_rng(seed).random(len(rows))
        uniform = np.clip(below + increment, MIN_DENOMINATOR, np.nextafter(1, 0))
        return pd.Series(link.quantile(uniform) - link.mean, rows.index, name="residual")

    def _compute_cdf_interval(self, rows: Rows, level: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return the probability of each of ``rows`` below its ``level``, and at it."""
        return _get_cdf_interval(self.predict_probabilities(rows), level)


def _get_cdf_interval(masses: FloatArray, level: IntArray) -> tuple[FloatArray, FloatArray]:
    """Return the proportions of ``masses``, levels by rows, below and at each row's ``level``."""
    prob = masses / masses.sum(axis=0)
    below = (prob * (np.arange(len(prob))[:, None] < level)).sum(axis=0)
    return below, prob[level, np.arange(len(level))]
