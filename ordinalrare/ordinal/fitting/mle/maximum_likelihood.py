"""Maximum-likelihood fits: starting values, and the limiting fit under separation."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from ordinalrare.arrays import FloatArray
from ordinalrare.ordinal.fitting.mle.firth import build_firth_objective
from ordinalrare.ordinal.fitting.mle.scale_diagnostics import find_divergent_scale_columns
from ordinalrare.ordinal.fitting.problem.problem import Problem
from ordinalrare.ordinal.likelihood.continuous import thresholds as baseline
from ordinalrare.ordinal.likelihood.separation import RecessionCone, detect_separation
from ordinalrare.ordinal.solvers.linalg.dense import compute_cholesky, solve_cholesky, try_cholesky
from ordinalrare.ordinal.solvers.newton import OPTIMALITY_TOLERANCE, minimize_proximal_newton
from ordinalrare.ordinal.solvers.objective import EvaluationBatch, Objective, Solution
from ordinalrare.ordinal.solvers.penalties import make_zero_penalty
from ordinalrare.ordinal.solvers.trust_region import (
    minimize_unpenalized,
    polish_solution,
    restart_from_point,
)
from ordinalrare.ordinal.solvers.wrappers import ObjectiveWithPrior, QuadraticPenalty

MIN_CURVATURE = 1e-5  # per unit of the linear predictors; less triggers a separation check
_NOISE_CURVATURE_FACTOR = 1e4  # times the gradient noise: a noisy fit stops at a larger curvature
_MAX_INITIAL_R_SQUARED = 0.8  # nearer 1, the initial slopes would be unstable
_RECESSION_STEP_COUNT = 3  # enough that no random effect or scale effect desaturates a row
_SCALE_STEP_FACTOR = 100  # multiplies the step if a large scale does desaturate a row
_SUBSAMPLE_TOLERANCE = 1e-3  # about its sampling error, so slopes that only it separates stay small
_LOSS_TOLERANCE = 1e-10  # for a change of the mean loss along a recession direction


class MaximumLikelihoodFit(NamedTuple):
    """An unpenalized fit. With a ``recession_cone``, ``x`` lies far along a direction in it."""

    solution: Solution
    recession_cone: RecessionCone | None = None
    recession_step: FloatArray | float = 0.0  # the step along the recession direction

    @property
    def x(self) -> FloatArray:
        """The parameter vector."""
        return self.solution.x[0]

    @property
    def objective(self) -> float:
        """The minimized value of the objective."""
        return self.solution.objective[0]

    @property
    def converged(self) -> bool:
        """Whether the optimality conditions hold."""
        return bool(self.solution.converged[0])


def _build_parameters(
    problem: Problem, thresholds: FloatArray, slopes: FloatArray | float
) -> FloatArray:
    layout = problem.layout
    increments = np.zeros((layout.parameters_per_column, layout.column_count))
    increments[:, 0] = layout.structure.pseudoinverse @ thresholds
    increments[0, 1:] = slopes
    x = layout.from_increments(increments)
    return (
        x
        if problem.mixed_likelihood is None
        else problem.mixed_likelihood.make_initial_point(x[: layout.coefficient_count])
    )[None]


def _compute_null_thresholds(problem: Problem) -> FloatArray:
    family = problem.likelihood.family
    return family.link.quantile(
        family.compute_event_probabilities(problem.level_counts / problem.total_weight)
    )


def compute_null_parameters(problem: Problem) -> FloatArray:
    """Return parameters for ``problem`` with zero slopes that reproduce the level proportions."""
    return _build_parameters(problem, _compute_null_thresholds(problem), 0.0)[0]


def evaluate_null_start(problem: Problem) -> EvaluationBatch:
    """Return the likelihood of ``problem``, evaluated at its null parameters."""
    return problem.likelihood.evaluate(compute_null_parameters(problem)[None])


@np.errstate(all="ignore")
def _evaluate_initial_point(problem: Problem) -> EvaluationBatch:
    """Return a starting point for ``problem`` from the column means by level, as in LDA.

    The estimate needs no pass over the data, and saves two or three. It is one Fisher scoring step
    from the null model, lengthened for the proportion of variance that the columns explain.
    """
    if problem.layout.column_count == 1:
        return evaluate_null_start(problem)
    if (continuous := problem.continuous_likelihood) is not None:
        initial_point = continuous.evaluate(
            _evaluate_initial_point(
                replace(problem, likelihood=continuous.dichotomize_at_reference())
            ).x
        )
        return _choose_start(
            problem, initial_point, continuous.ranks.level_weights / problem.total_weight
        )
    family, moments = problem.likelihood.family, problem.moments
    thresholds = _compute_null_thresholds(problem)
    proportions = problem.level_counts / problem.total_weight
    scores = np.array(
        [
            family.compute_row_loss(
                thresholds[family.get_threshold_slice(level), None], level, 1
            ).grad.sum()
            for level in range(family.level_count)
        ]
    )
    information = proportions @ scores**2
    grad = (proportions * scores) @ moments.level_means
    slopes = solve_cholesky(compute_cholesky(moments.covariance), -grad) / information
    r_squared = min(-slopes @ grad, _MAX_INITIAL_R_SQUARED)
    threshold_factor = (
        np.sqrt(1 + r_squared / (1 - r_squared) ** 2) if family.requires_ordered_predictors else 1
    )
    slopes /= 1 - r_squared
    thresholds = thresholds * threshold_factor - slopes @ moments.mean
    initial_point = problem.likelihood.evaluate(_build_parameters(problem, thresholds, slopes))
    return _choose_start(problem, initial_point, proportions)


def _choose_start(
    problem: Problem, initial_point: EvaluationBatch, proportions: FloatArray
) -> EvaluationBatch:
    return (
        initial_point
        if initial_point.loss[0] <= -proportions @ np.log(proportions)
        else evaluate_null_start(problem)
    )


def is_hessian_singular(problem: Problem, hess: FloatArray) -> bool:
    """Return whether ``hess`` is nearly singular for ``problem``, as under separation."""
    min_curvature = max(MIN_CURVATURE, _NOISE_CURVATURE_FACTOR * problem.likelihood.gradient_noise)
    return try_cholesky(hess - min_curvature * problem.predictor_gram) is None


def fit_maximum_likelihood(
    problem: Problem, start: FloatArray | None = None, prior: QuadraticPenalty | None = None
) -> MaximumLikelihoodFit:
    """Return the maximum of the likelihood of ``problem`` times ``prior``, or its limit.

    ``start`` has the initial parameters. The gradient also vanishes under separation, so a small
    gradient alone does not prove a finite optimum.
    """
    if problem.mixed_likelihood or problem.factor_likelihood or problem.layout.scale_indices:
        fit = _fit_extended_model(problem, start, prior)
        if (
            fit.converged
            and find_divergent_scale_columns(problem, fit.solution.evaluations.hess[0]).any()
        ):
            return fit._replace(solution=_mark_unconverged(fit.solution))
        return fit
    return _fit_location_model(problem, start, prior)


def _mark_unconverged(solution: Solution) -> Solution:
    return replace(solution, converged=np.zeros(1, dtype=bool))


def _fit_location_model(
    problem: Problem, start: FloatArray | None, prior: QuadraticPenalty | None
) -> MaximumLikelihoodFit:
    likelihood, objective = problem.likelihood, ObjectiveWithPrior(problem.likelihood, [prior])
    point = _evaluate_initial_point(problem) if start is None else likelihood.evaluate(start[None])
    solution = minimize_unpenalized(objective, objective.add_priors(point))
    if not (
        np.isfinite(solution.objective[0])
        and is_hessian_singular(problem, solution.evaluations.hess[0])
    ):
        return MaximumLikelihoodFit(solution)
    solution = polish_solution(objective, solution)
    x, prior_hess = solution.x[0], None if prior is None else prior.hess
    if problem.continuous_likelihood is None:
        separation = detect_separation(likelihood, x, prior_hessian=prior_hess)
    else:
        separation = baseline.detect_continuous_separation(
            problem.continuous_likelihood, x, prior_hess
        )
    if separation is None:
        return MaximumLikelihoodFit(solution)
    cone, step = separation
    limit_solution = restart_from_point(objective, solution, objective.evaluate(solution.x + step))
    if limit_solution.objective[0] <= solution.objective[0] + _LOSS_TOLERANCE:
        return MaximumLikelihoodFit(limit_solution, cone, step)
    # In the adjacent family with a link other than the logit, the path to the limit can be curved.
    return MaximumLikelihoodFit(_mark_unconverged(solution), cone)


def _fit_extended_model(
    problem: Problem, start: FloatArray | None, prior: QuadraticPenalty | None
) -> MaximumLikelihoodFit:
    """Return the fit of a ``problem`` with random, level or scale effects, from ``start``.

    Separation does not depend on those effects, so it is detected without them. That fit is also
    the starting point for scale effects, whose loss is not convex.

    ``prior`` is added to the loss.
    """
    mixed = problem.mixed_likelihood
    layout = problem.layout
    location_problem = problem.without_random_effects().without_scale_effects()
    objective = ObjectiveWithPrior(problem.likelihood, [prior])
    location_indices = np.flatnonzero(~layout.scale_parameter_mask[: layout.coefficient_count])

    @cache
    def fit_location_model() -> MaximumLikelihoodFit:
        return _fit_location_model(
            location_problem,
            None,
            prior and QuadraticPenalty(prior.precision_factor[:, location_indices], prior.center),
        )

    def embed_parameters(x: FloatArray) -> FloatArray:
        x = problem.embed_parameters(x, location_problem)
        return x if mixed is None else mixed.make_initial_point(x[: layout.coefficient_count])

    def solve_from(
        objective: Objective, x: FloatArray, tol: float = OPTIMALITY_TOLERANCE
    ) -> Solution:
        return minimize_proximal_newton(
            objective, make_zero_penalty(1, layout.size), objective.evaluate(x[None]), tol
        )

    if not (layout.scale_indices and fit_location_model().recession_cone):
        if start is None:
            start = embed_parameters(
                fit_location_model().x
                if layout.scale_indices
                else _evaluate_initial_point(location_problem).x[0]
            )
            if mixed and (subsample := mixed.make_subsample_likelihood()) is not None:
                start = solve_from(
                    ObjectiveWithPrior(subsample, [prior]), start, _SUBSAMPLE_TOLERANCE
                ).x[0]
        solution = solve_from(objective, start)
        if solution.converged[0] and not is_hessian_singular(
            location_problem, solution.evaluations.hess[0][location_indices][:, location_indices]
        ):
            return MaximumLikelihoodFit(solution)
    if (cone := fit_location_model().recession_cone) is None:
        return MaximumLikelihoodFit(solution)
    cone = RecessionCone(problem.embed_parameters(cone.basis, location_problem), cone.inequalities)
    recession_step = problem.embed_parameters(
        _RECESSION_STEP_COUNT * np.asarray(fit_location_model().recession_step), location_problem
    )

    def solve_anchored(anchor: FloatArray) -> Solution:
        return solve_from(ObjectiveWithPrior(objective, [cone.make_anchor_penalty(anchor)]), anchor)

    def improves_along_cone(solution: Solution) -> bool:
        distant_point = objective.evaluate(solution.x + _SCALE_STEP_FACTOR**2 * recession_step)
        return bool(distant_point.loss[0] < solution.objective[0] - _LOSS_TOLERANCE)

    solution = solve_anchored(embed_parameters(fit_location_model().x) + recession_step)
    if layout.scale_indices and improves_along_cone(solution):
        solution = solve_anchored(solution.x[0] + _SCALE_STEP_FACTOR * recession_step)
        if improves_along_cone(solution):  # the scale diverges together with the slopes
            solution = _mark_unconverged(solution)
    return MaximumLikelihoodFit(solution, cone)


def fit_firth(problem: Problem) -> MaximumLikelihoodFit:
    """Return the maximum of the likelihood of ``problem`` times Jeffreys' prior; it is finite."""
    objective = build_firth_objective(problem)
    return MaximumLikelihoodFit(
        minimize_unpenalized(objective, objective.evaluate(evaluate_null_start(problem).x))
    )
