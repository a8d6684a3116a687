"""Unpenalized fits of one problem: a trust-region method, followed by Newton's method."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import optimize

from ordinalrare.arrays import FloatArray
from ordinalrare.ordinal.solvers.linalg.dense import (
    compute_cholesky,
    reflect_negative_eigenvalues,
    solve_cholesky,
)
from ordinalrare.ordinal.solvers.newton import minimize_proximal_newton
from ordinalrare.ordinal.solvers.objective import EvaluationBatch, Objective, Solution
from ordinalrare.ordinal.solvers.penalties import make_zero_penalty

# The dogleg method evaluates a Hessian at every step, so it stops once a stale Hessian suffices.
# The initial trust region admits a full Newton step.
_DOGLEG_OPTIONS: Any = {
    "gtol": 2e-3,
    "maxiter": 12,
    "initial_trust_radius": 1e2,
    "max_trust_radius": 1e9,
}
_EVALUATION_CACHE_SIZE = 3  # SciPy requests a point's loss, gradient and Hessian separately
_MAX_POLISH_STEPS = 40  # each gains a digit, or divides a divergent estimate's tail loss by e
_MIN_LOSS_DECREASE = 1e-15  # a smaller decrease of the mean loss is rounding error


@np.errstate(all="ignore")
def minimize_unpenalized(objective: Objective, start: EvaluationBatch) -> Solution:
    """Return the minimizer of one problem's ``objective``, without a penalty, from ``start``."""
    iteration_count = 0
    if objective.make_constraints(1) is None:  # the dogleg method does not support constraints
        start, iteration_count = _run_dogleg(objective, start)
    solution = minimize_proximal_newton(objective, make_zero_penalty(*start.x.shape), start)
    return replace(solution, iteration_count=solution.iteration_count + iteration_count)


def _run_dogleg(objective: Objective, start: EvaluationBatch) -> tuple[EvaluationBatch, int]:
    """Run Powell's dogleg method from ``start``; return the last point and the iteration count.

    The method minimizes ``objective``.
    """
    cache = {start.x.tobytes(): start}

    def evaluate_cached(x: FloatArray) -> EvaluationBatch:
        if (key := x.tobytes()) not in cache:
            if len(cache) == _EVALUATION_CACHE_SIZE:
                del cache[next(iter(cache))]
            cache[key] = objective.evaluate(x[None].copy())
        return cache[key]

    result = optimize.minimize(
        lambda x: evaluate_cached(x).loss[0],
        start.x[0],
        jac=lambda x: evaluate_cached(x).grad[0],
        hess=lambda x: evaluate_cached(x).hess[0],
        method="dogleg",
        options=_DOGLEG_OPTIONS,
    )
    return evaluate_cached(result.x), result.nit


def restart_from_point(
    objective: Objective, solution: Solution, point: EvaluationBatch
) -> Solution:
    """Return the fit of one problem from ``point``, with the active constraints of ``solution``.

    The fit minimizes ``objective``.
    """
    restarted_solution = minimize_proximal_newton(
        objective,
        make_zero_penalty(*point.x.shape),
        point,
        active_constraints=solution.active_constraints,
    )
    return replace(
        restarted_solution,
        iteration_count=solution.iteration_count + restarted_solution.iteration_count,
    )


@np.errstate(all="ignore")
def polish_solution(objective: Objective, solution: Solution) -> Solution:
    """Return ``solution`` refined by full Newton steps for as long as ``objective`` decreases.

    With an outlier, a gradient below the tolerance can still mean a large parameter error.
    """
    point, constraints = objective.evaluate(solution.x), objective.make_constraints(1)
    for _ in range(_MAX_POLISH_STEPS):
        x = point.x - solve_cholesky(
            compute_cholesky(reflect_negative_eigenvalues(point.hess[0])), point.grad[0]
        )
        if constraints is not None and constraints.find_violations(x, np.arange(1))[0]:
            break
        candidate = objective.evaluate(x)
        if not candidate.loss[0] < point.loss[0] - _MIN_LOSS_DECREASE:
            break
        point = candidate
    return restart_from_point(objective, solution, point)
