"""Errors and warnings about the separation, nonconvergence or sampling bias of a new fit."""

from itertools import compress

import numpy as np

from ordinalrare.exceptions import (
    ConvergenceWarning,
    DataError,
    SeparationError,
    SeparationWarning,
    format_values,
    warn_at_caller,
)
from ordinalrare.ordinal.fitting import separation_diagnostics
from ordinalrare.ordinal.fitting.mle.scale_diagnostics import find_divergent_scale_columns
from ordinalrare.ordinal.fitting.problem.options import MAX_QUADRATURE_NODES
from ordinalrare.ordinal.inference.context import FitContext

_MAX_LOG_SCALE_CHANGE = 6  # over one column's range; a larger change indicates divergence
_DETERMINISTIC_THRESHOLD_RANGE = 1e3  # beside this range, the link's noise is negligible
_MAX_SAMPLING_BIAS = 0.03  # of the link's standard deviation: 5% in the odds


def check_fit(context: FitContext) -> None:
    """Warn of separation or nonconvergence in ``context``.

    Raise SeparationError if no estimate is finite.
    """
    fit = context.fit
    if _is_perfectly_ordered(context):
        raise SeparationError(
            f"{format_values(context.problem.term_labels)} put(s) {context.frame.levels.name!r} "
            "exactly in order, so no slope is finite. Look for a predictor that is made from the "
            "outcome."
        )
    if fit.fitted_model.recession_cone is not None:
        if separation_diagnostics.has_no_finite_estimates(context.problem, fit):
            raise SeparationError(
                separation_diagnostics.format_complete_separation_message(context.problem, fit)
            )
        warn_at_caller(
            separation_diagnostics.format_separation_warning(context.problem, context.separated),
            SeparationWarning,
        )
    if fit.convergence.converged:
        _check_sampled_groups(context)
        return
    if (
        empirical_bayes_fit := context.model.empirical_bayes_fit
    ) and not empirical_bayes_fit.converged:
        warn_at_caller(
            "The smoothing parameters of the s() terms did not converge. Try fewer terms.",
            ConvergenceWarning,
        )
    else:
        warn_at_caller(
            f"The fit did not converge: {_diagnose_nonconvergence(context)}", ConvergenceWarning
        )


def _check_sampled_groups(context: FitContext) -> None:
    """Raise DataError if the groups of ``context`` are too small to undo ``sample_fraction``."""
    if not (
        context.fit.options.sample_fractions
        and (mixed_likelihood := context.problem.mixed_likelihood)
    ):
        return
    bias = mixed_likelihood.estimate_sampling_bias(context.fit.fitted_model.x)
    if bias > _MAX_SAMPLING_BIAS * mixed_likelihood.family.link.robust_sd:
        raise DataError(
            "sample_fraction= does not combine with random terms whose groups keep so few rows. "
            "A group's effect then decides how many it keeps, which would bias the predictors by "
            f"about {bias:.2f}. Keep more rows, or drop the terms and pass groups=."
        )


def _is_perfectly_ordered(context: FitContext) -> bool:
    """Return whether the slopes of ``context`` separate all values of a continuous outcome.

    If two rows are very close the solver stops before the limit, but the order of the linear
    predictors still shows the separation.
    """
    fit = context.fit
    if (
        not fit.continuous_thresholds
        or fit.spec.has_smooth_terms
        or np.ptp(fit.continuous_thresholds.offsets) < _DETERMINISTIC_THRESHOLD_RANGE
    ):
        return False
    data = context.frame.data
    x, offset = data.build_matrix(slice(None))
    eta = fit.fitted_model.compute_linear_predictors(
        fit.fitted_model.transform_rows(x, None if offset is None else 0 * offset)
    )[0]
    order = np.lexsort([-data.level, -eta])  # a tie counts as misordered
    return bool((np.diff(data.level[order]) >= 0).all())


def _diagnose_nonconvergence(context: FitContext) -> str:
    """Return the likely cause of nonconvergence in ``context`` and its remedy, for a warning."""
    fit, mixed_likelihood = context.fit, context.problem.mixed_likelihood
    if mixed_likelihood and mixed_likelihood.has_divergent_variance(
        fit.fitted_model.x, MAX_QUADRATURE_NODES
    ):
        return (
            "a variance diverges to infinity, as the other terms leave almost nothing "
            "unexplained within the groups. Drop terms, or the random term."
        )
    if fit.fitted_model.layout.scale_indices and (
        divergent_columns := _find_divergent_scale_columns(context)
    ):
        return (
            f"the scale of {format_values(divergent_columns)} diverges to 0 or infinity, as when a "
            "group's rows lie in one or two levels. Merge groups, drop the term, or use presto."
        )
    if fit.fitted_model.layout.scale_indices and fit.fitted_model.recession_cone is not None:
        return (
            "the levels are separated, and the scale diverges together with the slopes. Drop "
            "scale=, or use presto."
        )
    if (
        fit.continuous_thresholds
        and np.ptp(fit.continuous_thresholds.offsets) > _DETERMINISTIC_THRESHOLD_RANGE
    ):
        return (
            "the predictors put the outcome in order exactly, or nearly. Look for one that is "
            "made from it."
        )
    if mixed_likelihood and not mixed_likelihood.family.is_convex:
        return (
            "with this link and family a group's effect can have two modes, where Laplace's "
            "approximation breaks down. Use the logit, or a single random intercept."
        )
    return (
        f"its optimality residual is {fit.convergence.residual:.1e}. Look for extreme values and "
        "nearly equal columns."
    )


def _find_divergent_scale_columns(context: FitContext) -> list[str]:
    """Return the names of the columns of ``context`` whose scale effects diverge."""
    fitted_model = context.fit.fitted_model
    hess = context.model.objective.evaluate(fitted_model.x[None]).hess[0]
    divergent_mask = find_divergent_scale_columns(context.problem, hess)
    ranges = np.ptp(context.problem.likelihood.column_ranges, axis=0)[
        fitted_model.layout.scale_column_mask
    ]
    divergent_mask[fitted_model.layout.scale_column_mask] |= (
        np.abs(fitted_model.x[fitted_model.layout.scale_parameter_mask]) * ranges
        > _MAX_LOG_SCALE_CHANGE
    )
    return list(
        compress(context.names.columns, divergent_mask[1:][fitted_model.parameters.design_order])
    )
