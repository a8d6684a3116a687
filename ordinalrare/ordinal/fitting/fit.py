"""The array-level fit that every interface calls: ``fit_model(problem)``."""

from dataclasses import replace
from numbers import Integral
from typing import NamedTuple

import numpy as np

from ordinalrare.arrays import FloatArray
from ordinalrare.ordinal.fitting.mle.maximum_likelihood import fit_maximum_likelihood
from ordinalrare.ordinal.fitting.mle.scale_diagnostics import validate_scale_terms
from ordinalrare.ordinal.fitting.penalized.problem import PenalizedProblem
from ordinalrare.ordinal.fitting.penalized.smooth_fit import fit_hyperparameters
from ordinalrare.ordinal.fitting.priors.coded_factors import (
    build_new_level_effects,
    compute_typical_gaps,
)
from ordinalrare.ordinal.fitting.priors.marginal_likelihood import EmpiricalBayesFit
from ordinalrare.ordinal.fitting.priors.smooth_prior import FUSION_GROUP
from ordinalrare.ordinal.fitting.problem.options import MAX_QUADRATURE_NODES
from ordinalrare.ordinal.fitting.problem.path_records import RegularizationPath
from ordinalrare.ordinal.fitting.problem.problem import Problem
from ordinalrare.ordinal.fitting.result import ConvergenceInfo, FitResult
from ordinalrare.ordinal.fitting.slope_prior import choose_slope_prior
from ordinalrare.ordinal.fitting.tuning.path import WarmStart, fit_lambda_batch, make_lambda_grid
from ordinalrare.ordinal.fitting.tuning.selection import select_lambda
from ordinalrare.ordinal.likelihood.continuous.thresholds import ContinuousThresholds
from ordinalrare.ordinal.likelihood.factors.effects import FactorEffects
from ordinalrare.ordinal.likelihood.fitted_model import FittedModel
from ordinalrare.ordinal.likelihood.mixed.integration import EXPECTATION_PROPAGATION, Integration
from ordinalrare.ordinal.likelihood.separation import RecessionCone
from ordinalrare.ordinal.solvers.newton import minimize_proximal_newton
from ordinalrare.ordinal.solvers.objective import Solution

_CONTINUATION_MIN_PARAMETERS = 200  # above this, continuation in lam finds the active set faster
_BIMODAL_TOLERANCE_FACTOR = 0.01  # multiplies the quadrature's error tolerance
_CONTINUATION_STRIDE = 2  # the index step on the default grid between continuation stages


class FitOutput(NamedTuple):
    """A fit's result, and the penalized problem that it solves with the selected priors."""

    fit: FitResult
    penalized_problem: PenalizedProblem


def fit_model(problem: Problem) -> FitOutput:
    """Fit ``problem``, and return the result with its penalized problem.

    The stages are priors, hyperparameters, integration method, then parameters and ``lam``. The
    integration is checked at a first fit, so the earlier stages repeat if it is refined.
    """
    if problem.layout.scale_indices:  # the penalty separates slope differences from scale effects
        validate_scale_terms(
            problem.with_parallel_slopes() if problem.options.is_penalized else problem
        )
    while True:
        penalized = choose_slope_prior(PenalizedProblem(problem))
        if problem.spec.has_smooth_terms:
            penalized = fit_hyperparameters(penalized)
        if (integration := _refine_integration(penalized)) is None:
            return FitOutput(estimate_parameters(penalized), penalized)
        problem = problem.with_integration(integration)


def _refine_integration(penalized: PenalizedProblem) -> Integration | None:
    """Return a more accurate integration for ``penalized``, or None if none is needed."""
    mixed, options = penalized.problem.mixed_likelihood, penalized.problem.options
    if mixed is None or mixed.integration.method == "ep" or options.quadrature != "auto":
        return None
    if penalized.empirical_bayes_fit is not None:
        x = penalized.empirical_bayes_fit.x
    else:
        x = penalized.null_fit.x[0] if options.is_penalized else penalized.unpenalized_fit.x
    if mixed.integration.method == "laplace":
        return EXPECTATION_PROPAGATION if mixed.is_laplace_inaccurate(x) else None
    # With a nonconvex loss a group can have two modes. The quadrature must then be accurate enough
    # not to jump when the mode switches.
    integration = mixed.refine_quadrature(
        x, MAX_QUADRATURE_NODES, 1 if mixed.family.is_convex else _BIMODAL_TOLERANCE_FACTOR
    )
    return None if integration == mixed.integration else integration


def estimate_parameters(penalized: PenalizedProblem) -> FitResult:
    """Return the fit of ``penalized`` at its ``lam``, which is tuned if the options say so."""
    options = penalized.problem.options
    if not options.is_penalized:
        return _build_result(
            penalized,
            0.0,
            penalized.unpenalized_fit.solution,
            cone=penalized.unpenalized_fit.recession_cone,
        )
    if options.criterion is None:
        return fit_at_lambda(penalized, options.lam)
    if penalized.empirical_bayes_fit is not None and options.criterion.estimates_hyperparameters:
        return replace(
            _fit_at_empirical_bayes_lambda(penalized, penalized.empirical_bayes_fit), is_tuned=True
        )
    tuning, selected_index = select_lambda(penalized, options.criterion)
    lam = tuning.path.lams[selected_index]
    # At lam = 0 the optimum may be infinite, which the path solver does not detect.
    fit = (
        fit_at_lambda(penalized, 0.0)
        if lam == 0
        else _build_result(penalized, lam, tuning.path, selected_index)
    )
    return replace(fit, tuning=tuning, is_tuned=True)


def _fit_at_empirical_bayes_lambda(
    penalized: PenalizedProblem, empirical_bayes_fit: EmpiricalBayesFit
) -> FitResult:
    if not penalized.unit_penalty.strength.any():
        return fit_at_lambda(penalized, 0.0)
    lam = (
        empirical_bayes_fit.hyperparameters.precision[FUSION_GROUP] / penalized.problem.total_weight
    )
    start = penalized.objective.evaluate(empirical_bayes_fit.x[None])
    penalty = penalized.make_penalty(np.array([lam]))
    return _build_result(
        penalized,
        lam,
        minimize_proximal_newton(
            penalized.objective,
            penalty,
            start,
            active_constraints=[empirical_bayes_fit.active_constraints],
        ),
    )


def fit_at_lambda(penalized: PenalizedProblem, lam: float) -> FitResult:
    """Return the fit of ``penalized`` at ``lam``, by continuation if the model is large."""
    problem = penalized.problem
    prior_groups = penalized.prior_groups
    penalized_mask = problem.layout.difference_mask & ~prior_groups.factor_difference_mask
    if lam == 0 and (prior_groups.smooth_mask & penalized_mask).any():
        raise ValueError(
            "lam=0 does not combine with s() terms, which need the penalty to change by threshold. "
            "Give a lam above 0, or list them in parallel=."
        )
    if lam == 0:
        validate_scale_terms(problem)
        if penalized.empirical_bayes_fit is not None:
            x = penalized.empirical_bayes_fit.x
        else:
            x = None if problem.options.slope_penalty else penalized.null_fit.x[0]
        solution, cone, _ = fit_maximum_likelihood(problem, x, penalized.prior)
        return _build_result(penalized, 0.0, solution, cone=cone)
    start = WarmStart(penalized.null_fit)
    if problem.layout.size > _CONTINUATION_MIN_PARAMETERS and penalized.unit_penalty.is_sparse:
        stage_lams = make_lambda_grid(penalized)[_CONTINUATION_STRIDE::_CONTINUATION_STRIDE]
        for stage_lam in stage_lams[stage_lams > lam]:
            start = fit_lambda_batch(penalized, np.array([stage_lam]), start, None)[1]
    return _build_result(
        penalized, lam, fit_lambda_batch(penalized, np.array([lam]), start, None)[0]
    )


def fit_factor_effects(penalized: PenalizedProblem, x: FloatArray) -> FactorEffects | None:
    """Return the effects at ``x`` of the coded factors, then of the others' new levels, if any.

    ``penalized`` is the problem, with its penalty and priors.
    """
    problem, likelihood = penalized.problem, penalized.problem.factor_likelihood
    if penalized.hyperparameters is None:
        return None
    factors = () if likelihood is None else likelihood.predict_effects(x).factors
    factors += tuple(build_new_level_effects(problem, penalized.hyperparameters))
    gaps = None if likelihood is None else likelihood.effects.gaps
    gaps = compute_typical_gaps(problem, factors, x) if gaps is None else gaps
    return FactorEffects(factors, gaps) if factors else None


def _build_result(
    penalized: PenalizedProblem,
    lam: float,
    solution: Solution | RegularizationPath,
    index: int = 0,
    cone: RecessionCone | None = None,
) -> FitResult:
    """Return the result for entry ``index`` of ``solution``, which is a batch or a path.

    ``lam`` is that entry's penalty strength, and ``cone`` the recession cone of any separation.
    ``penalized`` is the problem, with its penalty and priors.
    """
    problem, options = penalized.problem, penalized.problem.options
    likelihood, parameters = problem.likelihood, problem.parameter_transform
    # Saved files use the original units. This round trip makes save and load bitwise exact.
    x = solution.x[index] / parameters.unit_factors * parameters.unit_factors
    if parameters.covariance_parameterization is not None:
        x = parameters.covariance_parameterization.round_to_boundary(x)
    convergence = ConvergenceInfo.from_solution(solution, index)
    unconverged = (
        penalized.empirical_bayes_fit is not None and not penalized.empirical_bayes_fit.converged
    )
    unconverged |= bool(
        problem.continuous_likelihood
        and not problem.continuous_likelihood.profile_thresholds(x).converged
    )
    if unconverged or (
        problem.mixed_likelihood
        and problem.mixed_likelihood.has_divergent_variance(x, MAX_QUADRATURE_NODES)
    ):
        convergence = replace(convergence, converged=False)
    unseen_variances = (
        None
        if penalized.hyperparameters is None
        else penalized.prior_groups.compute_unseen_variances(penalized.hyperparameters)
    )
    family, isotonic_correction = (
        likelihood.family.population_family,
        likelihood.isotonic_correction,
    )
    fitted_model = FittedModel(
        family,
        parameters,
        isotonic_correction,
        problem.aliases,
        x,
        cone,
        unseen_variances,
        fit_factor_effects(penalized, x),
    )
    return FitResult(
        options=options,
        fitted_model=fitted_model,
        convergence=convergence,
        level_counts=problem.level_counts,
        rare_level=problem.rare_level,
        lam=float(lam),
        prior_directions=np.vstack(
            [penalized.separation_directions, penalized.scale_prior_directions]
        )
        if options.is_penalized
        else None,
        split=None if isinstance(options.cv, Integral) else problem.split,
        hyperparameters=penalized.hyperparameters,
        integration=problem.mixed_likelihood.integration if problem.mixed_likelihood else None,
        continuous_thresholds=ContinuousThresholds.from_fit(
            problem.continuous_likelihood, fitted_model
        )
        if problem.continuous_likelihood
        else None,
    )
