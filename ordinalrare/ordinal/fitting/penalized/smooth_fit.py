"""Models with smooth terms: hyperparameter estimation, and selection of interactions."""

from dataclasses import replace

import numpy as np

from ordinalrare.ordinal.fitting.mle.maximum_likelihood import compute_null_parameters
from ordinalrare.ordinal.fitting.penalized.problem import PenalizedProblem
from ordinalrare.ordinal.fitting.priors.coded_factors import (
    add_factors,
    list_declared_factors,
    screen_optional_factors,
)
from ordinalrare.ordinal.fitting.priors.interactions import build_candidate_interactions
from ordinalrare.ordinal.fitting.priors.marginal_likelihood import (
    EmpiricalBayesFit,
    make_initial_hyperparameters,
    maximize_marginal_likelihood,
)
from ordinalrare.ordinal.fitting.priors.smooth_prior import (
    INTERACTION_GROUP,
    PriorGroups,
    PriorHyperparameters,
)
from ordinalrare.ordinal.fitting.problem.data import PARAMETRIC_COLUMN
from ordinalrare.ordinal.fitting.problem.problem import Problem
from ordinalrare.ordinal.likelihood.factors.likelihood import GRADIENT_NOISE
from ordinalrare.ordinal.solvers.objective import ActiveConstraints
from ordinalrare.ordinal.solvers.wrappers import QuadraticPenalty, combine_quadratic_penalties

_MIN_LOG_EVIDENCE_GAIN = 1.0  # interactions are kept if they gain more than this
# Times the rarest level's proportion, the gradient's tolerance while coded factors' covariances
# still change. It is about the error of that level's threshold.
_RELATIVE_NOISE = 3e-3


def fit_hyperparameters(penalized: PenalizedProblem) -> PenalizedProblem:
    """Return ``penalized`` with estimated hyperparameters, and any interactions that help.

    The additive model is fitted first, and again with any integers that turn out to be factors.
    Interactions are then kept if they raise the marginal likelihood.
    """
    _validate_nominal_terms(penalized)
    best_fit = _fit_additive_model(penalized)
    if (interactions := build_candidate_interactions(best_fit.problem, best_fit.x)) is not None:
        extended = PenalizedProblem(best_fit.problem.with_interactions(interactions))
        extended_fit = _refit_with_interactions(extended, best_fit)
        # The objective treats rows as independent; the Occam factor has the design effect already.
        design_effect = extended_fit.hyperparameters.design_effect[INTERACTION_GROUP]
        gain = (best_fit.min_objective - extended_fit.min_objective) / design_effect
        gain += extended_fit.log_occam_factor - best_fit.log_occam_factor
        if gain > _MIN_LOG_EVIDENCE_GAIN:
            best_fit = extended_fit
    problem = _set_gradient_noise(best_fit.problem, GRADIENT_NOISE)
    return PenalizedProblem(problem, best_fit.hyperparameters, best_fit._replace(problem=problem))


def _set_gradient_noise(problem: Problem, noise: float) -> Problem:
    """Return ``problem`` with the accuracy ``noise`` for the effects of any coded factors."""
    if problem.factor_likelihood is None:
        return problem
    return replace(problem, likelihood=problem.factor_likelihood.with_noise(noise))


def _fit_additive_model(penalized: PenalizedProblem) -> EmpiricalBayesFit:
    """Return the empirical Bayes fit of ``penalized`` with its coded factors."""
    problem, stabilizing_prior = penalized.problem, _build_stabilizing_prior(penalized)
    x, factors = compute_null_parameters(problem), list_declared_factors(problem)
    hyperparameters = make_initial_hyperparameters(penalized.prior_groups)
    active_constraints = ActiveConstraints.make_empty(problem.layout.size)
    noise = max(_RELATIVE_NOISE * problem.level_counts.min() / problem.total_weight, GRADIENT_NOISE)
    while True:
        problem = _set_gradient_noise(add_factors(problem, factors, x), float(noise))
        prior_groups = PriorGroups(problem) if factors else penalized.prior_groups
        start = problem.likelihood.evaluate(x[None])
        fit = maximize_marginal_likelihood(
            prior_groups, hyperparameters, start, stabilizing_prior, active_constraints
        )
        problem, hyperparameters, x, active_constraints, *_ = fit
        if not (factors := screen_optional_factors(problem, hyperparameters, x)):
            return fit


def _refit_with_interactions(
    extended: PenalizedProblem, additive_fit: EmpiricalBayesFit
) -> EmpiricalBayesFit:
    """Return the empirical Bayes fit of ``extended``, warm-started from ``additive_fit``.

    The prior groups of the interactions come last. Coded factors keep their covariances, so that
    the two evidences differ only by the interactions.
    """
    additive_problem = additive_fit.problem
    problem, initial = extended.problem, make_initial_hyperparameters(extended.prior_groups)
    additive_count = len(additive_fit.hyperparameters.prior_sd)
    hyperparameters = PriorHyperparameters(
        np.append(additive_fit.hyperparameters.prior_sd, initial.prior_sd[additive_count:]),
        np.append(
            additive_fit.hyperparameters.design_effect, initial.design_effect[additive_count:]
        ),
        additive_fit.hyperparameters.factor_covs,
    )
    start = problem.likelihood.evaluate(
        problem.embed_parameters(additive_fit.x[None], additive_problem)
    )
    normals, multipliers = additive_fit.active_constraints
    active_constraints = ActiveConstraints(
        problem.embed_parameters(normals, additive_problem), multipliers
    )
    return maximize_marginal_likelihood(
        extended.prior_groups,
        hyperparameters,
        start,
        _build_stabilizing_prior(extended),
        active_constraints,
        updates_coded_factors=False,
    )


def _build_stabilizing_prior(penalized: PenalizedProblem) -> QuadraticPenalty | None:
    """Return the prior that keeps the estimates of ``penalized`` finite during empirical Bayes.

    The final fit of ``polr`` omits it.
    """
    layout, total_weight = penalized.problem.layout, penalized.problem.total_weight
    return combine_quadratic_penalties(
        [
            penalized.build_separation_prior(layout, penalized.separation_directions, total_weight),
            penalized.build_scale_prior(layout, penalized.scale_prior_directions, total_weight),
        ]
    )


def _validate_nominal_terms(penalized: PenalizedProblem) -> None:
    problem, options = penalized.problem, penalized.problem.options
    if (
        not options.is_penalized
        and (problem.layout.nonparallel_mask & (problem.column_kinds != PARAMETRIC_COLUMN)).any()
    ):
        raise ValueError("nominal= cannot take an s() term. In presto it may change by threshold.")
