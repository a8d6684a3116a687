"""Tables of the random terms' standard deviations and correlations, and of conditional modes."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ordinalrare.arrays import FloatArray
from ordinalrare.design import Design
from ordinalrare.ordinal.data.random_terms import list_random_column_names
from ordinalrare.ordinal.fitting.penalized.problem import PenalizedProblem
from ordinalrare.ordinal.fitting.result import FitResult
from ordinalrare.ordinal.inference.core.delta_method import (
    compute_standard_errors,
    get_critical_value,
)
from ordinalrare.ordinal.inference.core.parameter_names import ParameterNames
from ordinalrare.ordinal.inference.profile import compute_sd_profile_limits
from ordinalrare.ordinal.likelihood.mixed.covariance import CholeskyParameterization
from ordinalrare.ordinal.likelihood.mixed.posterior import GroupEffects
from ordinalrare.ordinal.solvers.penalties import make_zero_penalty
from ordinalrare.ordinal.solvers.wrappers import ObjectiveWithPrior

COLUMNS = ["estimate", "se", "ci_lower", "ci_upper"]
_CORRELATION_TOLERANCE = 1e-12  # a correlation this close to -1 or 1 is on the boundary


def tabulate_variance_components(
    model: PenalizedProblem | None,
    fit: FitResult,
    names: ParameterNames,
    cov: FloatArray,
    alpha: float,
) -> pd.DataFrame:
    """Return the variance components by grouping, with intervals of coverage 1 - ``alpha``.

    A standard deviation has a profile-likelihood interval, which is valid near 0 too, and NaN if
    ``model`` is None. A correlation has a Wald interval on Fisher's z scale. A value on its
    boundary has no standard error. ``cov`` is the covariance of the parameters of ``fit``, and
    ``names`` has the labels.
    """
    parameterization = fit.fitted_model.parameters.covariance_parameterization
    x = fit.fitted_model.x
    z = get_critical_value(alpha)
    assert parameterization is not None
    labels, rows = list_random_column_names(names.design), []
    reparameterization = fit.fitted_model.parameters.scale_reparameterization
    sds = np.sqrt(parameterization.compute_covariance(reparameterization(x)).diagonal())
    theta_cov = cov[-len(parameterization) :, -len(parameterization) :]
    theta_jacobian = parameterization.compute_shift_sd_gradient(
        reparameterization(x), np.eye(len(sds))
    ).T
    sd_jacobian = reparameterization.pull_back(
        np.pad(theta_jacobian, ((0, 0), (len(x) - len(parameterization), 0))), x
    )
    for column, (group, name) in enumerate(labels):
        standard_error = (
            compute_standard_errors(sd_jacobian[[column]], cov)[0] if sds[column] else np.nan
        )
        limits = [np.nan] * 2 if model is None else _compute_sd_limits(model, fit, column, z)
        rows.append([group, f"sd({name})", sds[column], standard_error, *limits])
        if (
            column + 1 == len(labels)
            or parameterization.term_indices[column + 1] != parameterization.term_indices[column]
        ):
            term_columns = np.flatnonzero(
                parameterization.term_indices == parameterization.term_indices[column]
            )
            for first, second in term_columns[
                np.column_stack(np.triu_indices(len(term_columns), 1))
            ]:
                label = f"cor({labels[first][1]}, {labels[second][1]})"
                rows.append(
                    [
                        group,
                        label,
                        *_estimate_correlation(
                            parameterization, x, theta_cov, int(first), int(second), z
                        ),
                    ]
                )
    return pd.DataFrame(rows, columns=["group", "component", *COLUMNS]).set_index(
        ["group", "component"]
    )


def _estimate_correlation(
    parameterization: CholeskyParameterization,
    x: FloatArray,
    cov: FloatArray,
    first: int,
    second: int,
    z: float,
) -> list[float]:
    """Return the correlation of columns ``first`` and ``second``, its standard error and limits.

    ``parameterization`` maps the parameters ``x``, of covariance ``cov``, to the random effects'
    covariance. ``z`` is the critical value.
    """
    root = parameterization.compute_factor(x)
    pair, norms = root[[first, second]], np.linalg.norm(root[[first, second]], axis=1)
    if not norms.all():
        return [np.nan] * 4
    unit_rows = pair / norms[:, None]
    value = unit_rows[0] @ unit_rows[1]
    if abs(value) > 1 - _CORRELATION_TOLERANCE:
        return [np.sign(value), np.nan, np.nan, np.nan]
    root_gradient = np.zeros_like(root)
    root_gradient[[first, second]] = (unit_rows[::-1] - value * unit_rows) / norms[:, None]
    standard_error = compute_standard_errors(parameterization.pull_back(root_gradient)[None], cov)[
        0
    ]
    return [
        value,
        standard_error,
        *np.tanh(np.arctanh(value) + np.array([-z, z]) * standard_error / (1 - value**2)),
    ]


def _compute_sd_limits(
    model: PenalizedProblem, fit: FitResult, column: int, z: float
) -> FloatArray:
    """Return the profile limits of the SD of random ``column``, with any penalty and priors.

    The profile is that of ``model`` around ``fit``, and ``z`` is the critical value.
    """
    likelihood, total_weight = model.problem.mixed_likelihood, model.problem.total_weight
    assert likelihood is not None
    if not fit.convergence.converged:
        return np.full(2, np.nan)
    reordered_parameterization, x, contrast = (
        likelihood.covariance_parameterization.rotate_to_column(column, fit.fitted_model.x)
    )
    objective = ObjectiveWithPrior(
        replace(likelihood, covariance_parameterization=reordered_parameterization), [model.prior]
    )
    if (recession_cone := fit.fitted_model.recession_cone) is not None:
        objective = ObjectiveWithPrior(objective, [recession_cone.make_anchor_penalty(x)])
    penalty = (
        model.make_penalty(np.array([fit.lam])) if fit.is_shrunk else make_zero_penalty(1, len(x))
    )
    # Only the variances are converted to the user's scale, so that the penalty is unchanged.
    is_theta = np.arange(len(x)) >= likelihood.layout.coefficient_count
    reparameterization = replace(
        fit.fitted_model.parameters.scale_reparameterization, rescaled_mask=is_theta
    )
    reparameterized_objective = reparameterization.invert_at(x).wrap_objective(objective)
    return reparameterization.compute_factor(x) * compute_sd_profile_limits(
        reparameterized_objective, penalty, total_weight, x, contrast, z
    )


def tabulate_random_effects(
    design: Design, effects: GroupEffects, unit: float
) -> dict[str, pd.DataFrame]:
    """Return, by grouping, the conditional modes and their standard errors, times ``unit``.

    The modes are those in ``effects``, and ``design`` has the groupings' labels.
    """
    indexes, start = {grouping.label: grouping.index for grouping in design.groupings}, 0
    columns: dict[str, dict[str, FloatArray]] = {label: {} for label in indexes}
    for label, name in list_random_column_names(design):
        selection = slice(start, start + len(indexes[label]))
        columns[label] |= {
            name: unit * effects.mode[selection],
            f"{name}_se": unit * effects.conditional_sd[selection],
        }
        start = selection.stop
    return {
        label: pd.DataFrame(selection, indexes[label], copy=True)
        for label, selection in columns.items()
    }
