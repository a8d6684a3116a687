"""Scale factors and degrees of freedom that adjust a prediction's delta-method interval.

A row's own group effect can span a range over which the log-odds are far from linear, and its
posterior can be skewed. So each side of the interval is scaled to the range of the log-odds over
the effect's central 95%. The group variances are estimated, which adds a
``SatterthwaiteCorrection``.
"""

from collections.abc import Iterable

import numpy as np

from ordinalrare.arrays import FloatArray
from ordinalrare.ordinal.families import gaussian_quadrature
from ordinalrare.ordinal.families.families import Family
from ordinalrare.ordinal.inference.core.corrections import GroupCorrection, SatterthwaiteCorrection
from ordinalrare.ordinal.inference.core.delta_method import compute_row_covariances
from ordinalrare.ordinal.inference.core.functionals import ResponseFunctional
from ordinalrare.ordinal.likelihood.factors.nodes import ShiftNodes
from ordinalrare.ordinal.likelihood.fitted_model import FittedModel
from ordinalrare.ordinal.prediction.probabilities import ChunkPrediction

_MAX_SCALE = 1e50  # stands for the infinite range of a probability that underflows


@np.errstate(all="ignore")
def compute_interval_scales(
    fitted_model: FittedModel,
    chunk: ChunkPrediction,
    functional: ResponseFunctional,
    log_odds: FloatArray,
    jacobians: list[FloatArray],
    gradients: FloatArray,
    cov: FloatArray,
    correction: GroupCorrection | None,
) -> FloatArray:
    """Return the standard error's factors for the lower and the upper limit, and the df of t.

    ``log_odds`` have shape (ratios, rows), their ``gradients`` (ratios, predictors, rows), and each
    of ``jacobians`` (rows, parameters). The result has shape (3, ratios, rows).

    They apply to ``functional``. ``cov`` is the parameters' covariance, and ``correction`` allows
    for estimated group variances. ``fitted_model`` has the estimates and the family. ``chunk`` has
    the rows' predictions.
    """
    shift_derivatives = fitted_model.family.compute_shift_derivative(gradients.swapaxes(0, 1))
    parameter_variance = np.abs(
        [compute_row_covariances(jacobian, jacobian, cov) for jacobian in jacobians]
    )
    variance, one_sided_errors = parameter_variance, np.zeros((2, *log_odds.shape))
    if chunk.shift_sd is not None:
        variance = variance + (shift_derivatives * chunk.shift_sd) ** 2
        one_sided_errors = _compute_one_sided_errors(fitted_model, chunk, functional, log_odds)
    if chunk.level_cov is not None:
        variance = variance + [chunk.compute_level_covariance(grad, grad) for grad in gradients]
        level_errors = _compute_level_errors(fitted_model, chunk, functional, log_odds, gradients)
        one_sided_errors = np.hypot(one_sided_errors, level_errors)
    df, excess = np.full(log_odds.shape, np.inf), np.zeros(log_odds.shape)
    if correction is not None:
        log_variance_grad = np.stack(
            list(map(correction.compute_relative_gradients, jacobians)), axis=1
        )
        log_variance_grad, min_df = log_variance_grad * parameter_variance, np.zeros(1)
        if (shift := chunk.shift) is not None and shift.prior_loadings is not None:
            loadings = shift.prior_loadings
            variance_gradients = ((correction.effect_gradients @ loadings) * loadings).sum(axis=1)
            log_variance_grad += variance_gradients[:, None] * shift_derivatives**2
            min_df = _compute_location_df(fitted_model, chunk, correction)
        log_variance_grad = np.nan_to_num(log_variance_grad / variance, posinf=0, neginf=0)
        bias = np.tensordot(correction.bias, log_variance_grad, 1)
        df, factor = SatterthwaiteCorrection.from_moments(bias, (log_variance_grad**2).sum(axis=0))
        df, excess = np.maximum(df, min_df), (factor - 1) * variance
    scales = np.sqrt((parameter_variance + excess + one_sided_errors**2) / variance)
    scales = np.where((scales > 0) & (variance > 0), np.minimum(scales, _MAX_SCALE), 1)
    return np.concatenate([scales, df[None]])


def _compute_location_df(
    fitted_model: FittedModel, chunk: ChunkPrediction, correction: GroupCorrection
) -> FloatArray:
    """Return the df of each row's mean linear predictor under ``correction``.

    They bound the df of its group's effect, for which Satterthwaite's tend to 0 with the variance.

    ``fitted_model`` has the estimates and the family. ``chunk`` has the rows' predictions.
    """
    thresholds = fitted_model.layout.threshold_count
    jacobian = fitted_model.layout.compute_row_gradients(
        np.full((thresholds, 1), 1 / thresholds), chunk.block.z
    )
    return correction.correct_each(jacobian.T).df


def _compute_one_sided_errors(
    fitted_model: FittedModel,
    chunk: ChunkPrediction,
    functional: ResponseFunctional,
    log_odds: FloatArray,
) -> FloatArray:
    """Return one-sided standard errors that span the range of ``log_odds`` over the effect.

    ``log_odds`` is that of ``functional``. ``fitted_model`` has the estimates and the family.
    ``chunk`` has the rows' predictions.
    """
    shifted_eta = (
        fitted_model.family.shift_predictors(chunk.eta, -deviation)
        for deviation in chunk.compute_effect_quantiles()
    )
    return _measure_range(fitted_model.family, chunk, functional, log_odds, shifted_eta)


def _compute_level_errors(
    fitted_model: FittedModel,
    chunk: ChunkPrediction,
    functional: ResponseFunctional,
    log_odds: FloatArray,
    gradients: FloatArray,
) -> FloatArray:
    """Return one-sided standard errors of ``log_odds`` that are due to the level effects.

    The effects vary along their regression on each of ``log_odds``, which are those of
    ``functional`` and have the derivatives ``gradients``. ``fitted_model`` has the estimates and
    the family. ``chunk`` has the rows' predictions.
    """
    assert fitted_model.factor_effects is not None
    errors, gaps = np.empty((2, *log_odds.shape)), fitted_model.factor_effects.gaps
    for index, grad in enumerate(gradients):
        sd = np.sqrt(chunk.compute_level_covariance(grad, grad))
        direction = np.nan_to_num(chunk.multiply_level_cov(grad) / sd, posinf=0, neginf=0)
        nodes = ShiftNodes.from_direction(direction, gaussian_quadrature.INTERVAL_SCORES, gaps)
        shifted_eta = (
            nodes.limit_gap_errors(chunk.eta, gaps).shift_predictors(chunk.eta).swapaxes(0, 1)
        )
        errors[:, index] = _measure_range(
            fitted_model.family, chunk, functional, log_odds, shifted_eta
        )[:, index]
    return errors


def _measure_range(
    family: Family,
    chunk: ChunkPrediction,
    functional: ResponseFunctional,
    log_odds: FloatArray,
    shifted_predictors: Iterable[FloatArray],
) -> FloatArray:
    """Return one-sided standard errors that span ``log_odds`` at ``shifted_predictors``.

    ``log_odds`` is that of ``functional``. ``family`` maps the linear predictors to probabilities.
    ``chunk`` has the rows' predictions.
    """
    shift = chunk.shift
    marginal_sd = shift.sd if shift is not None and shift.is_marginal else None
    lowest = highest = log_odds
    for eta in shifted_predictors:
        prob = gaussian_quadrature.compute_marginal_probabilities(family, eta, marginal_sd)
        values = np.log(functional.event_weights @ prob) - np.log(
            functional.complement_weights @ prob
        )
        lowest, highest = np.fmin(lowest, values), np.fmax(highest, values)
    return (
        np.array([log_odds - lowest, highest - log_odds]) / gaussian_quadrature.INTERVAL_SCORES[-1]
    )
