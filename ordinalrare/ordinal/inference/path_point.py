"""A penalized fit at another value of ``lam``."""

from dataclasses import replace

import numpy as np

from ordinalrare.ordinal.fitting.fit import fit_at_lambda, fit_factor_effects
from ordinalrare.ordinal.fitting.result import ConvergenceInfo
from ordinalrare.ordinal.inference.context import FitContext
from ordinalrare.runtime import limit_blas_threads


@limit_blas_threads()
def fit_at_lam(context: FitContext, lam: float) -> FitContext:
    """Return the context of the model at ``lam``, which is refitted unless it lies on the path.

    ``context`` is the fit, with its data and inference.
    """
    path = context.tuning.path
    if lam and len(indices := np.flatnonzero(path.lams == lam)):
        fitted_model = replace(context.fit.fitted_model, x=path.x[indices[0]], recession_cone=None)
        if fitted_model.coded_effects is not None:
            effects = fit_factor_effects(context.model, fitted_model.x)
            fitted_model = replace(fitted_model, factor_effects=effects)
        fit = replace(
            context.fit,
            lam=lam,
            fitted_model=fitted_model,
            convergence=ConvergenceInfo.from_solution(path, int(indices[0])),
        )
    else:
        fit = fit_at_lambda(context.model, lam)
    return context.with_fit(
        replace(fit, tuning=context.tuning, is_tuned=False, split=context.fit.split)
    )
