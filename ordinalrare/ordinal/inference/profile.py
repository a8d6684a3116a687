"""Profile-likelihood confidence limits.

A stiff quadratic penalty holds one parameter near a target while the others are refitted. The
penalized optimum is a point of the profile, so the search is for the target at which the deviance
equals its cutoff.
"""

from dataclasses import dataclass

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray, IntArray
from ordinalrare.chunks import make_chunk_slices
from ordinalrare.ordinal.fitting.mle.firth import build_firth_objective
from ordinalrare.ordinal.fitting.mle.maximum_likelihood import evaluate_null_start
from ordinalrare.ordinal.fitting.penalized.problem import PenalizedProblem
from ordinalrare.ordinal.inference.core.corrections import SatterthwaiteCorrection, is_corrected
from ordinalrare.ordinal.inference.core.delta_method import Estimates
from ordinalrare.ordinal.likelihood.mixed.covariance import MAX_RANDOM_EFFECT_SD
from ordinalrare.ordinal.solvers.linalg.dense import (
    compute_cholesky,
    reflect_negative_eigenvalues,
    solve_cholesky,
)
from ordinalrare.ordinal.solvers.newton import minimize_proximal_newton
from ordinalrare.ordinal.solvers.objective import ActiveConstraints, EvaluationBatch, Objective
from ordinalrare.ordinal.solvers.penalties import Penalty, make_zero_penalty
from ordinalrare.ordinal.solvers.wrappers import ObjectiveWithPrior, QuadraticPenalty

_MAX_ITERATIONS = 80  # enough to bracket any limit by doubling, and then to bisect
_MAX_BATCH_ENTRIES = 2**23  # Hessian entries of the limits that are searched together
_PENALTY_WEIGHT = 1e3  # times the profile's own curvature
# The signed root of the deviance is this close to its cutoff, and one more step squares the error.
# Each refit has this tolerance, and its loss is then exact to the square of that.
_ROOT_TOLERANCE, _REFIT_TOLERANCE = 1e-5, 1e-8
# The same for a numerically integrated likelihood. The second is divided by sqrt(total_weight).
_NOISY_ROOT_TOLERANCE, _NOISY_REFIT_TOLERANCE = 0.02, 1e-3
_MAX_FAILED_REFITS = 6  # after which the limit is NaN


def compute_profile_limits(
    model: PenalizedProblem,
    x: FloatArray,
    params: Estimates,
    shifts: FloatArray,
    requested_mask: BoolArray,
    alpha: float,
) -> FloatArray:
    """Return (lower, upper) for the ``params`` in ``requested_mask``; NaN if a search fails.

    The parameters are linear in ``x``, or in its scale reparameterization, plus ``shifts``. An
    infinite estimate has one finite limit, and one of undetermined sign has none.

    The intervals have coverage 1 - ``alpha``. ``model`` is the fitted problem, with its penalty and
    priors.
    """
    problem, values = model.problem, params.values[requested_mask]
    signs, shifts = np.array([-1.0, 1.0]), shifts[requested_mask]
    limits = np.tile(signs * np.inf, (len(values), 1))
    row_indices, side_indices = ((values[:, None] != limits) & ~np.isnan(values)[:, None]).nonzero()
    inverse_map = problem.parameter_transform.scale_reparameterization.invert_at(x)
    df = np.where(is_corrected(params), params.df, np.inf)
    cutoffs = SatterthwaiteCorrection(
        df, np.asarray(params.variance_factor)
    ).compute_profile_cutoff(alpha)
    # A lower limit is minus the upper limit of minus the parameter.
    upper_limits = _find_upper_limits(
        objective=inverse_map.wrap_objective(
            build_firth_objective(problem) if problem.options.firth else model.objective
        ),
        total_weight=problem.total_weight,
        x=x,
        restart=evaluate_null_start(problem).x[0],
        contrasts=inverse_map.pull_back(params.estimand.jacobian[requested_mask][row_indices], x)
        * signs[side_indices, None],
        sd=params.se[requested_mask][row_indices],
        z=cutoffs[requested_mask][row_indices],
    )
    limits[row_indices, side_indices] = upper_limits * signs[side_indices] + shifts[row_indices]
    return limits


def compute_sd_profile_limits(
    objective: Objective,
    penalty: Penalty,
    total_weight: float,
    x: FloatArray,
    contrast: FloatArray,
    z: float,
) -> FloatArray:
    """Return the profile limits of the standard deviation ``contrast @ x``, for the cutoff ``z``.

    ``x`` minimizes ``objective`` plus ``penalty``. A limit that the profile does not reach within
    the parameter's range is 0 or infinite.

    ``total_weight`` converts the mean loss to a log-likelihood.
    """
    norm, optimum = np.linalg.norm(contrast), objective.evaluate(x[None])
    normal, minimum = contrast / norm, optimum.loss[0] + penalty.compute_value(optimum.x)[0]
    variance = normal @ solve_cholesky(
        compute_cholesky(reflect_negative_eigenvalues(total_weight * optimum.hess[0])), normal
    )
    sd, signs = np.full(2, min(np.sqrt(variance), 1)), np.array([-1.0, 1.0])  # it can be flat at 0
    search = _ProfileSearch(objective, penalty, minimum, total_weight, np.full(2, z))
    upper_limits = search.find_limits(
        optimum.take([0, 0]), np.outer(signs, normal), sd, np.array([0, MAX_RANDOM_EFFECT_SD])
    )
    # The profile is flat at 0, where the search's last step can go anywhere.
    limits = np.clip(upper_limits * signs * norm, [0, contrast @ x], [contrast @ x, np.inf])
    return np.where(np.isinf(upper_limits), [0, np.inf], limits)


def _find_upper_limits(
    objective: Objective,
    total_weight: float,
    x: FloatArray,
    restart: FloatArray,
    contrasts: FloatArray,
    sd: FloatArray,
    z: FloatArray,
) -> FloatArray:
    """Return the upper profile limit of each of ``contrasts @ x``; NaN if the search fails.

    ``objective`` is a mean over ``total_weight`` observations. ``sd`` has the contrasts' standard
    errors, and is not finite for those at minus infinity, whose search starts from the finite point
    ``restart``.

    ``z`` is the cutoff of the signed root deviance.
    """
    start_points = objective.evaluate(np.array([x, restart]))
    norm = np.linalg.norm(contrasts, axis=1)
    normals, sd = contrasts / norm[:, None], sd / norm
    limits = np.empty(len(contrasts))
    for batch in make_chunk_slices(len(contrasts), max(1, _MAX_BATCH_ENTRIES // len(x) ** 2)):
        search = _ProfileSearch(
            objective, make_zero_penalty(1, len(x)), start_points.loss[0], total_weight, z[batch]
        )
        start = start_points.take(np.where(np.isfinite(sd[batch]), 0, 1))
        limits[batch] = search.find_limits(
            start, normals[batch], sd[batch], np.full(len(start.x), np.inf)
        )
    return limits * norm


@dataclass(frozen=True)
class _ProfileSearch:
    """A batch of searches for the points where the square root of the deviance equals ``z``.

    ``objective`` is a mean over ``total_weight`` observations, and ``minimum`` is the least value
    of its sum with ``penalty``.
    """

    objective: Objective
    penalty: Penalty
    minimum: float
    total_weight: float
    z: FloatArray

    @np.errstate(all="ignore")
    def find_limits(
        self, points: EvaluationBatch, normals: FloatArray, sd: FloatArray, upper_bound: FloatArray
    ) -> FloatArray:
        """Return the limit of each ``normals @ x``: inf if past ``upper_bound``, NaN on failure.

        A search with a finite ``sd`` starts from the optimum. The others have their optimum at
        minus infinity, and start from any finite point.

        The search begins at ``points``.
        """
        finite_mask, start_value = np.isfinite(sd), (normals * points.x).sum(axis=1)
        step_scale, z, total_weight = np.where(finite_mask, sd, 1), self.z, self.total_weight
        is_noisy = self.objective.gradient_noise > 0
        root_tolerance, tolerance = (
            (_NOISY_ROOT_TOLERANCE, _NOISY_REFIT_TOLERANCE / np.sqrt(total_weight))
            if is_noisy
            else (_ROOT_TOLERANCE, _REFIT_TOLERANCE)
        )
        penalty_root = np.sqrt(_PENALTY_WEIGHT / total_weight) / step_scale
        bracket = _Bracket(
            target=np.where(finite_mask, start_value + z * step_scale, start_value),
            inner_target=np.where(finite_mask, start_value, -np.inf),
            outer_target=np.full(len(sd), np.inf),
            expansion_step=z * step_scale,
        )
        limits = np.full(len(sd), np.nan)
        active_indices = np.arange(len(sd))
        failure_counts = np.zeros(len(sd))
        active_constraints = [ActiveConstraints.make_empty(normals.shape[1])] * len(sd)
        for _ in range(_MAX_ITERATIONS):
            if not len(active_indices):
                break
            target = bracket.target = np.minimum(bracket.target, upper_bound)
            quadratics = [
                QuadraticPenalty(penalty_root[k] * normals[[k]], penalty_root[k] * target[k])
                for k in active_indices
            ]
            penalized = ObjectiveWithPrior(self.objective, quadratics)
            penalty = self.penalty.take(0 * active_indices)
            solution = minimize_proximal_newton(
                penalized,
                penalty,
                penalized.add_priors(points),
                tolerance,
                active_constraints=active_constraints,
            )
            points = self.objective.evaluate(
                np.where(solution.converged[:, None], solution.x, points.x)
            )
            root_deviance = np.sqrt(
                np.maximum(
                    2
                    * total_weight
                    * (points.loss + penalty.compute_value(points.x) - self.minimum),
                    0,
                )
            )
            root_deviance[~solution.converged] = np.inf  # treat the target as outside the interval
            failure_counts[active_indices] += is_noisy & ~solution.converged

            # The penalty's gradient is the profile's slope, which gives Newton's step for the root.
            value = (normals[active_indices] * points.x).sum(axis=1)
            step = (
                (z[active_indices] - root_deviance)
                * root_deviance
                / (
                    total_weight
                    * penalty_root[active_indices] ** 2
                    * (target[active_indices] - value)
                )
            )
            converged_mask = np.abs(root_deviance - z[active_indices]) < root_tolerance
            is_inside = root_deviance < z[active_indices]
            unbounded_mask = is_inside & (target == upper_bound)[active_indices]
            limits[active_indices] = np.select(
                [unbounded_mask, converged_mask], [np.inf, value + step], np.nan
            )
            bracket.update_targets(active_indices, is_inside, step)
            remaining_indices = np.flatnonzero(
                ~(converged_mask | unbounded_mask)
                & (failure_counts[active_indices] < _MAX_FAILED_REFITS)
            )
            active_indices = active_indices[remaining_indices]
            points = points.take(remaining_indices)
            active_constraints = [solution.active_constraints[k] for k in remaining_indices]
        return limits


@dataclass
class _Bracket:
    """Each search's next ``target``, and the nearest known ones inside and outside the interval."""

    target: FloatArray
    inner_target: FloatArray
    outer_target: FloatArray
    expansion_step: FloatArray

    def update_targets(
        self, active_indices: IntArray, is_inside: BoolArray, step: FloatArray
    ) -> None:
        """Take Newton's ``step``; if it leaves the bracket, bisect, or expand an open bracket.

        Only the searches ``active_indices`` move. ``is_inside`` marks the targets inside the
        interval.
        """
        previous_target = self.target[active_indices]
        inner_target = self.inner_target[active_indices] = np.where(
            is_inside, previous_target, self.inner_target[active_indices]
        )
        outer_target = self.outer_target[active_indices] = np.where(
            is_inside, self.outer_target[active_indices], previous_target
        )
        self.expansion_step[active_indices] *= 2
        low = np.where(
            inner_target > -np.inf,
            inner_target,
            previous_target - self.expansion_step[active_indices],
        )
        high = np.where(
            outer_target < np.inf,
            outer_target,
            previous_target + self.expansion_step[active_indices],
        )
        proposal = previous_target + step
        self.target[active_indices] = np.where(
            (low < proposal) & (proposal < high), proposal, (low + high) / 2
        )
