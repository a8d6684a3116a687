"""Empirical Bayes: prior standard deviations that maximize the marginal likelihood (MacKay)."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ordinalrare.arrays import FloatArray
from ordinalrare.limits import MAX_PRIOR_SD
from ordinalrare.ordinal.fitting.priors.level_covariance import Hyperprior, LevelStatistics
from ordinalrare.ordinal.fitting.priors.level_limits import compute_max_indicator_sds
from ordinalrare.ordinal.fitting.priors.level_variances import LevelUpdate
from ordinalrare.ordinal.fitting.priors.smooth_prior import (
    FUSION_GROUP,
    INTERACTION_GROUP,
    LINEAR_CENTER_GROUP,
    NO_PRIOR_GROUP,
    NONLINEAR_FUSION_GROUP,
    PriorGroups,
    PriorHyperparameters,
)
from ordinalrare.ordinal.fitting.problem import sandwich
from ordinalrare.ordinal.fitting.problem.problem import Problem
from ordinalrare.ordinal.solvers.linalg.dense import (
    MIN_DENOMINATOR,
    compute_cholesky,
    compute_inverse_diagonal,
    reflect_negative_eigenvalues,
    solve_cholesky,
    solve_lower,
    try_cholesky,
)
from ordinalrare.ordinal.solvers.newton import minimize_proximal_newton
from ordinalrare.ordinal.solvers.objective import ActiveConstraints, EvaluationBatch, Solution
from ordinalrare.ordinal.solvers.penalties import Ridge
from ordinalrare.ordinal.solvers.wrappers import ObjectiveWithPrior, QuadraticPenalty

# The hyperprior adds one pseudo-coefficient of this size to each group. It determines the prior SD
# where the data is uninformative, and prevents a collapse to 0, which would make intervals too
# short.
_PSEUDO_EFFECT, _PSEUDO_DIFFERENCE = 0.1, 0.05
# More terms divide the pseudo-variance, whose sum would otherwise overfit.
_FULL_HYPERPRIOR_TERM_COUNT = 25
# A linear component's pseudo-coefficients equal the center of all linear SDs. So a few strong
# predictors stand out among many null ones, and many moderate ones are shrunk equally.
_LINEAR_PSEUDO_COUNT = 3
_CENTER_PSEUDO_COUNT = 2  # the weight of the pseudo-effect in that center
_INITIAL_SD_FACTOR = 3  # the initial prior SD, as a multiple of the pseudo-effect
_MAX_ITERATIONS = 30  # each is one fit and its updates; most problems need three or four
_UPDATES_PER_ITERATION = 3  # on each quadratic model; they need no pass over the data
# For the change of a log variance in the last update; the evidence is flat.
_UPDATE_TOLERANCE = 0.03
# For its change in the last iteration, so that the quadratic model is valid.
_ITERATION_TOLERANCE = 0.3
# Coded factors change the loss itself through their posterior covariances, and so need less.
_CODED_ITERATION_TOLERANCE = 0.1
_MAX_STALE_STEP = 0.15  # the root mean square change of the predictors, summed over thresholds
_DESIGN_EFFECT_ITERATIONS = 2  # the design effects are then fixed, as they barely change
_TOLERANCE = 1e-6  # of the inner fits; small, so that the result is independent of the solver


class EmpiricalBayesFit(NamedTuple):
    """Estimated hyperparameters, the fit before their last update, and the Laplace log evidence.

    That is ``log_occam_factor`` minus ``min_objective``, the total loss plus the prior at the mode.
    ``problem`` has the estimated covariances of any coded factors.
    """

    problem: Problem
    hyperparameters: PriorHyperparameters
    x: FloatArray
    active_constraints: ActiveConstraints
    log_occam_factor: float
    min_objective: float
    converged: bool


def _compute_pseudo_effects(prior_groups: PriorGroups) -> FloatArray:
    pseudo_effects = np.full(prior_groups.group_count, _PSEUDO_EFFECT)
    pseudo_effects[[FUSION_GROUP, NONLINEAR_FUSION_GROUP, INTERACTION_GROUP]] = _PSEUDO_DIFFERENCE
    return pseudo_effects * np.sqrt(
        min(1, _FULL_HYPERPRIOR_TERM_COUNT / len(prior_groups.problem.term_labels))
    )


def make_initial_hyperparameters(prior_groups: PriorGroups) -> PriorHyperparameters:
    """Return the starting hyperparameters for ``prior_groups``."""
    return PriorHyperparameters(
        _INITIAL_SD_FACTOR * _compute_pseudo_effects(prior_groups),
        np.ones(prior_groups.group_count),
    )


def maximize_marginal_likelihood(
    prior_groups: PriorGroups,
    hyperparameters: PriorHyperparameters,
    start: EvaluationBatch,
    other_prior: QuadraticPenalty | None,
    active_constraints: ActiveConstraints,
    updates_coded_factors: bool = True,
) -> EmpiricalBayesFit:
    """Return the empirical Bayes fit of ``prior_groups``, starting from ``hyperparameters``.

    Each iteration fits the parameters, then updates the hyperparameters on that fit's quadratic
    model. ``start`` is a feasible evaluation of the likelihood, with its ``active_constraints``.
    ``other_prior``, if given, keeps the parametric slopes finite. The covariances of coded factors
    stay fixed unless ``updates_coded_factors``.
    """
    problem = prior_groups.problem
    total_weight, point = problem.total_weight, start
    for iteration in range(_MAX_ITERATIONS):
        likelihood = problem.likelihood
        base_objective = ObjectiveWithPrior(likelihood, [other_prior])
        objective = ObjectiveWithPrior(
            base_objective, [prior_groups.build_prior(hyperparameters, total_weight)]
        )
        fusion_precision = np.where(
            prior_groups.mean_slope_mask,
            0,
            prior_groups.compute_precision(hyperparameters) / total_weight,
        )
        penalty = Ridge(fusion_precision[None], np.arange(len(fusion_precision)))
        initial_point = objective.add_priors(base_objective.add_priors(point))
        solution = minimize_proximal_newton(
            objective,
            penalty,
            initial_point,
            _TOLERANCE,
            skip_final_evaluation=True,
            active_constraints=[active_constraints],
        )
        point = _evaluate_solution(problem, point, solution)
        active_constraints = solution.active_constraints[0]

        local_model = _LocalQuadraticModel(
            prior_groups, base_objective.add_priors(point), active_constraints
        )
        needs_design_effects = (
            iteration < _DESIGN_EFFECT_ITERATIONS and not problem.options.has_independent_rows
        )
        if needs_design_effects:
            design_effect = local_model.compute_design_effects(problem)
            hyperparameters = replace(hyperparameters, design_effect=design_effect)
        iteration_start, level_update = hyperparameters, None
        if problem.factor_likelihood:
            level_update = LevelUpdate.from_problem(
                problem,
                point.x[0],
                local_model.compute_covariance(hyperparameters),
                needs_design_effects and updates_coded_factors,
            )
            if updates_coded_factors:
                level_update = level_update.fit_priors(
                    _make_hyperprior(prior_groups, hyperparameters), prior_groups.level_moments
                )
        coded_statistics = (
            [quadratic.statistics for quadratic in level_update.quadratics] if level_update else []
        )
        for _ in range(_UPDATES_PER_ITERATION):
            previous = hyperparameters
            hyperparameters, log_occam_factor, min_objective = local_model.update_hyperparameters(
                hyperparameters, coded_statistics
            )
        converged = (
            _compute_log_variance_change(hyperparameters, previous) < _UPDATE_TOLERANCE
            and _compute_log_variance_change(hyperparameters, iteration_start)
            < _ITERATION_TOLERANCE
        )
        if level_update and updates_coded_factors:
            converged &= level_update.measure_change() < _CODED_ITERATION_TOLERANCE
            if not converged:
                problem, point = level_update.apply_to_problem(point)
        if converged:
            break
    return EmpiricalBayesFit(
        problem,
        hyperparameters,
        point.x[0],
        active_constraints,
        log_occam_factor,
        min_objective,
        converged,
    )


def _evaluate_solution(
    problem: Problem, start: EvaluationBatch, solution: Solution
) -> EvaluationBatch:
    """Return the likelihood of ``problem`` at ``solution``, which was found from ``start``.

    With coded factors a Hessian is costly, so that of ``start`` is kept if the step was short.
    """
    x = solution.x_extrapolated
    step = x[0] - start.x[0]
    if not problem.factor_likelihood or step @ problem.predictor_gram @ step > _MAX_STALE_STEP**2:
        return problem.likelihood.evaluate(x)
    return replace(problem.likelihood.evaluate(x, np.zeros(1, dtype=bool)), hess=start.hess)


def _make_hyperprior(
    prior_groups: PriorGroups, hyperparameters: PriorHyperparameters
) -> Hyperprior:
    """Return the hyperprior of a factor's covariance under ``hyperparameters``.

    ``prior_groups`` partitions the parameters.
    """
    return Hyperprior(
        effect_sd=_compute_pseudo_effects(prior_groups)[LINEAR_CENTER_GROUP],
        difference_sd=hyperparameters.prior_sd[NONLINEAR_FUSION_GROUP],
    )


def _compute_center_sd(prior_sds: FloatArray, edf: FloatArray, pseudo_effect: float) -> float:
    """Return the geometric mean of ``prior_sds``, weighted by ``edf``, and ``pseudo_effect``."""
    weights = np.append(edf, _CENTER_PSEUDO_COUNT)
    return np.exp(np.average(np.log(np.append(prior_sds, pseudo_effect)), weights=weights))


def _compute_log_variance_change(
    hyperparameters: PriorHyperparameters, other: PriorHyperparameters
) -> float:
    return 2 * float(np.abs(np.log(hyperparameters.prior_sd / other.prior_sd)).max())


class _LocalQuadraticModel:
    """The total negative log-likelihood near a point, as a quadratic in the coordinates u.

    An active constraint absorbs the gradient due to an empty cell, which is no evidence of a large
    difference. So the constraint gradient is subtracted, and the mode stays on the constraint.

    The prior here omits the confounding directions. They would remove part of a term's effect from
    its variance estimate, and so overshrink the rest.
    """

    def __init__(
        self,
        prior_groups: PriorGroups,
        point: EvaluationBatch,
        active_constraints: ActiveConstraints,
    ) -> None:
        problem, hess = prior_groups.problem, point.hess[0]
        self._prior_groups, self._point = prior_groups, point
        self._loss = problem.total_weight * point.loss[0]
        self._u = prior_groups.to_prior_coordinates(point.x[0])
        self._grad = problem.total_weight * prior_groups.transform_gradient(
            point.grad[0] - active_constraints.constraint_gradient
        )
        self._hess = problem.total_weight * prior_groups.transform_hessian(hess)
        self._normals = prior_groups.transform_gradient(active_constraints.normals.T)

    def _sum_by_group(self, values: FloatArray) -> FloatArray:
        prior_mask = self._prior_groups.group_indices != NO_PRIOR_GROUP
        return np.bincount(
            self._prior_groups.group_indices[prior_mask],
            values[prior_mask],
            self._prior_groups.group_count,
        ).astype(float)  # the sums of no values are integers

    def _factorize(
        self, hyperparameters: PriorHyperparameters
    ) -> tuple[FloatArray, FloatArray, float]:
        """Return the prior precision S, the Cholesky factor of H + S, and log det(S) / 2.

        ``hyperparameters`` has the current prior variances.
        """
        prior_groups = self._prior_groups
        diagonal = prior_groups.compute_precision(hyperparameters)
        precision, log_root_det = np.diag(diagonal), np.log(diagonal[diagonal > 0]).sum() / 2
        for term_index, indices in prior_groups.factor_parameters.items():
            root = prior_groups.compute_factor_root(hyperparameters, term_index)
            precision[indices[:, :, None], indices[:, None]] = root.T @ root
            log_root_det += len(indices) * np.log(root.diagonal()[1:]).sum()
        factor = try_cholesky(self._hess + precision)
        if factor is None:
            self._hess = reflect_negative_eigenvalues(self._hess)
            factor = compute_cholesky(self._hess + precision)
        return precision, factor, float(log_root_det)

    def compute_covariance(self, hyperparameters: PriorHyperparameters) -> FloatArray:
        """Return (H + S)^-1 under ``hyperparameters``, in the solver's coordinates."""
        factor, to_solver = (
            self._factorize(hyperparameters)[1],
            self._prior_groups.to_solver_coordinates,
        )
        return to_solver(to_solver(solve_cholesky(factor, np.eye(len(factor)))).T)

    def _summarize_factors(
        self, hyperparameters: PriorHyperparameters, factor: FloatArray, u: FloatArray
    ) -> dict[int, LevelStatistics]:
        """Return each nonparallel factor's statistics, given the mode and the Cholesky factor.

        ``hyperparameters`` has the current prior variances. ``factor`` is that of the total
        Hessian. ``u`` is the mode.
        """
        prior_groups, statistics = self._prior_groups, {}
        for term_index, indices in prior_groups.factor_parameters.items():
            scale = np.sqrt(prior_groups.relative_precision[indices[0]])
            columns = solve_lower(factor, np.eye(len(u))[:, indices.ravel()])
            columns = columns.reshape(-1, len(scale)) * scale
            design_effect = hyperparameters.design_effect[prior_groups.group_indices[indices[0, 0]]]
            prior_cov, means = (
                prior_groups.get_factor_cov(hyperparameters, term_index),
                u[indices] * scale,
            )
            explained = len(indices) * prior_cov - design_effect * columns.T @ columns
            statistics[term_index] = LevelStatistics(prior_cov, means.T @ means, explained)
        return statistics

    def update_hyperparameters(
        self, hyperparameters: PriorHyperparameters, coded_statistics: list[LevelStatistics]
    ) -> tuple[PriorHyperparameters, float, float]:
        """Return one MacKay (1992) update of ``hyperparameters``, and the log evidence before it.

        The evidence is in two terms, as in ``EmpiricalBayesFit``. ``coded_statistics`` are those of
        the coded factors, which inform the shared SD of differences.

        With H the Hessian, S the prior precision and u the mode, a group's edf is the sum of its
        diagonal of 1 - S (H + S)^-1, and its variance becomes

            (sum of u^2 + pseudo_effect^2) / (edf + 1)
        """
        prior_groups = self._prior_groups
        precision, factor, log_root_det = self._factorize(hyperparameters)
        gradient = self._grad + precision @ self._u
        step = solve_cholesky(factor, gradient)
        if self._normals.size:
            solved_normals = solve_cholesky(factor, self._normals)
            step -= (
                solved_normals
                @ np.linalg.lstsq(
                    self._normals.T @ solved_normals, step @ self._normals, rcond=None
                )[0]
            )
        edf = self._sum_by_group(
            np.maximum(1 - precision.diagonal() * compute_inverse_diagonal(factor), 0)
        )
        sums_of_squares = self._sum_by_group(
            prior_groups.relative_precision * (self._u - step) ** 2
        )
        statistics = self._summarize_factors(hyperparameters, factor, self._u - step)
        for factor_statistics in [*statistics.values(), *coded_statistics]:
            squares, count = factor_statistics.summarize_differences()
            sums_of_squares[NONLINEAR_FUSION_GROUP] += squares
            edf[NONLINEAR_FUSION_GROUP] += count
        prior_sd = np.sqrt(
            (sums_of_squares + _compute_pseudo_effects(prior_groups) ** 2) / (edf + 1)
        )
        linear_groups = prior_groups.linear_groups
        pseudo_squares = _LINEAR_PSEUDO_COUNT * hyperparameters.prior_sd[LINEAR_CENTER_GROUP] ** 2
        prior_sd[linear_groups] = np.sqrt(
            (sums_of_squares[linear_groups] + pseudo_squares)
            / (edf[linear_groups] + _LINEAR_PSEUDO_COUNT)
        )
        prior_sd[LINEAR_CENTER_GROUP] = _compute_center_sd(
            prior_sd[linear_groups],
            edf[linear_groups],
            _compute_pseudo_effects(prior_groups)[LINEAR_CENTER_GROUP],
        )
        prior_sd, factor_covs = np.minimum(prior_sd, MAX_PRIOR_SD), {}
        hyperprior = _make_hyperprior(prior_groups, hyperparameters)
        for term_index, factor_statistics in statistics.items():
            indices = prior_groups.factor_parameters[term_index]
            max_sds = compute_max_indicator_sds(prior_groups.problem, indices[:, 0])
            factor_covs[term_index] = cov = factor_statistics.update_prior_cov(hyperprior, max_sds)
            groups = prior_groups.group_indices[indices[0, :2]]
            prior_sd[groups] = np.sqrt([cov[0, 0], cov.diagonal()[1:].mean()])

        min_objective = self._loss + (self._u @ precision @ self._u - gradient @ step) / 2
        log_occam_factor = log_root_det - np.log(factor.diagonal()).sum()
        updated = PriorHyperparameters(prior_sd, hyperparameters.design_effect, factor_covs)
        return updated, float(log_occam_factor), min_objective

    def compute_design_effects(self, problem: Problem) -> FloatArray:
        """Return each group's ratio of score variance to information, in ``problem``.

        Both are computed after profiling out the parameters with flat priors. The ratio is noisy,
        so its minimum is the design effect of the sampling weights alone, or 1 without them.
        """
        prior_groups = self._prior_groups
        meat = sandwich.compute_meat(problem, self._point.x[0], self._point.hess[0])
        assert meat is not None
        meat = problem.total_weight * prior_groups.transform_hessian(meat)
        flat_prior_mask = prior_groups.group_indices == NO_PRIOR_GROUP
        regression = solve_cholesky(
            compute_cholesky(self._hess[np.ix_(flat_prior_mask, flat_prior_mask)]),
            self._hess[flat_prior_mask],
        )

        def compute_partial_trace(matrix: FloatArray) -> FloatArray:
            adjustment = (
                matrix[np.ix_(flat_prior_mask, flat_prior_mask)] @ regression
                - 2 * matrix[flat_prior_mask]
            )
            return self._sum_by_group(matrix.diagonal() + (regression * adjustment).sum(axis=0))

        minimum = np.ones(prior_groups.group_count)
        if problem.options.has_sampling_weights:
            sampled, counted = (
                compute_partial_trace(prior_groups.transform_hessian(matrix))
                for matrix in sandwich.compute_weighting_meats(problem, self._point.x[0])
            )
            # A group without parameters takes the ratio of all groups.
            pooled = sampled.sum() / counted.sum() if counted.sum() > MIN_DENOMINATOR else 1.0
            minimum = np.divide(
                sampled, counted, out=pooled * minimum, where=counted > MIN_DENOMINATOR
            )
        ratios = np.maximum(
            compute_partial_trace(meat)
            / np.maximum(compute_partial_trace(self._hess), MIN_DENOMINATOR),
            minimum,
        )
        # Interactions get at least the median design effect of the terms that they multiply.
        mean_groups = np.unique(prior_groups.group_indices[prior_groups.mean_slope_mask])
        ratios[INTERACTION_GROUP] = max(
            ratios[INTERACTION_GROUP], np.median(ratios[mean_groups]) if len(mean_groups) else 0
        )
        ratios[prior_groups.cluster_nested_groups] = minimum[prior_groups.cluster_nested_groups]
        return ratios
