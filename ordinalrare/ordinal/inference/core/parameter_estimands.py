"""The estimands that depend on the fitted parameters alone, and on no rows."""

from ordinalrare.arrays import FloatArray
from ordinalrare.ordinal.inference.core.delta_method import Estimand
from ordinalrare.ordinal.likelihood.fitted_model import FittedModel


def make_params_estimand(fitted_model: FittedModel) -> Estimand:
    """Return the estimand of the reported slopes of ``fitted_model``, then its thresholds."""
    return Estimand(
        fitted_model.params,
        fitted_model.compute_jacobian(fitted_model.parameters.compute_linear_part),
    )


def make_coef_estimand(fitted_model: FittedModel) -> Estimand:
    """Return the estimand of ``fitted_model``'s slopes, flattened from (columns, thresholds)."""
    return Estimand(
        fitted_model.coef.ravel(),
        fitted_model.compute_jacobian(fitted_model.parameters.compute_slopes),
    )


def make_threshold_estimand(fitted_model: FittedModel) -> Estimand:
    """Return the estimand of all thresholds of ``fitted_model``, constrained ones included."""
    return Estimand(
        fitted_model.thresholds,
        fitted_model.compute_jacobian(fitted_model.parameters.compute_thresholds),
    )


def make_difference_estimand(fitted_model: FittedModel) -> Estimand:
    """Return the estimand of the differences between adjacent slopes of ``fitted_model``.

    They are flattened from shape (columns, threshold pairs).
    """
    return Estimand(
        fitted_model.differences.ravel(),
        fitted_model.compute_jacobian(fitted_model.parameters.compute_differences),
    )


def make_linear_estimand(fitted_model: FittedModel, matrix: FloatArray) -> Estimand:
    """Return the estimand ``matrix @ params``, which may be finite where ``params`` is not.

    ``fitted_model`` has the estimates and the family.
    """
    parameters = fitted_model.parameters
    jacobian = matrix @ parameters.compute_jacobian(parameters.compute_linear_part)
    reparameterization = parameters.scale_reparameterization
    values = jacobian @ reparameterization(fitted_model.x) + matrix @ parameters.constant_part
    return Estimand(values, reparameterization.pull_back(jacobian, fitted_model.x))
