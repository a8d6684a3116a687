"""Wald and profile-likelihood intervals of a fit's reported parameters."""

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray
from ordinalrare.exceptions import ConvergenceWarning, format_values, warn_at_caller
from ordinalrare.ordinal.inference.context import FitContext
from ordinalrare.ordinal.inference.profile import compute_profile_limits
from ordinalrare.runtime import limit_blas_threads


@limit_blas_threads()
def compute_wald_intervals(context: FitContext, alpha: float) -> FloatArray:
    """Return the Wald intervals of the parameters of ``context``, of coverage 1 - ``alpha``.

    An infinite estimate gets its profile interval.
    """
    intervals = context.params.compute_intervals(alpha)
    if (infinite_mask := ~np.isfinite(context.params.values)).any():
        intervals[infinite_mask] = _get_one_sided_intervals(context, infinite_mask, alpha)
    return intervals


def _get_one_sided_intervals(context: FitContext, mask: BoolArray, alpha: float) -> FloatArray:
    """Return the intervals of the infinite estimates in ``mask``, and cache them by ``alpha``.

    The profile needs the training rows, and independent ones. Otherwise the finite bound is NaN.

    ``context`` is the fit, with its data and inference.
    """
    cache = context.one_sided_interval_cache
    can_profile = context.frame.has_rows and np.isfinite(context.cov).all()
    if alpha not in cache and np.isinf(context.degrees_of_freedom.design_df) and can_profile:
        cache[alpha] = compute_profile_intervals(context, mask, alpha)
    infinite_bounds = np.array([-np.inf, np.inf])
    return cache.get(
        alpha,
        np.where(context.params.values[mask, None] == -infinite_bounds, np.nan, infinite_bounds),
    )


@limit_blas_threads()
def compute_profile_intervals(context: FitContext, mask: BoolArray, alpha: float) -> FloatArray:
    """Return the profile-likelihood intervals of the parameters in ``mask``.

    They are for the fit in ``context``, with coverage 1 - ``alpha``.
    """
    x, shifts = context.fit.fitted_model.x, context.fit.fitted_model.parameters.constant_part
    intervals = compute_profile_limits(context.model, x, context.params, shifts, mask, alpha)
    if (failed_mask := np.isnan(intervals).any(axis=1)).any():
        names = format_values(np.array(context.names.select_params(mask))[failed_mask])
        warn_at_caller(
            f"The profile of {names} never reaches its limit, which is NaN.", ConvergenceWarning
        )
    return intervals
