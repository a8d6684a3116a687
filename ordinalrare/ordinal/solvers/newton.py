"""Proximal Newton for a batch of problems, which share each pass over the data."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray, IntArray
from ordinalrare.ordinal.solvers.active_set import QuadraticModel
from ordinalrare.ordinal.solvers.hessian_cache import HessianCache
from ordinalrare.ordinal.solvers.objective import (
    ActiveConstraints,
    EvaluationBatch,
    Objective,
    Solution,
)
from ordinalrare.ordinal.solvers.penalties import Penalty
from ordinalrare.ordinal.solvers.subproblems import SubproblemSolver

OPTIMALITY_TOLERANCE = 1e-10  # on standardized columns
# The gradient's rounding error grows with the largest parameter, and so does the tolerance, up to a
# maximum.
_GRADIENT_ROUNDING, _MAX_TOLERANCE = 0.1 * OPTIMALITY_TOLERANCE, 1e-8
_MAX_ITERATIONS = 200  # a typical fit takes about 5, and one with divergent estimates about 40

# A subproblem's tolerance is the larger of these fractions of the residual and of the outer
# tolerance.
_FORCING_TERM, _TOLERANCE_FORCING_TERM = 0.01, 1 / 3
_MAX_EXTRA_STALE_HESSIAN_STEPS = 1.5  # beyond the cost of a new Hessian
_MAX_UNCHECKED_CONTRACTION = 0.1  # a predicted contraction below this needs no verification

_ARMIJO_CONSTANT = 1e-4  # the fraction of the predicted decrease that a step must achieve
# An increase within these fractions of the objective and of the largest parameter is rounding
# error.
_VALUE_ROUNDING, _PARAMETER_ROUNDING = 1e-14, 1e-16
_NOISE_FACTOR = 10  # noise can hide the decrease at a residual of this multiple of gradient_noise
# The curvature along a constrained step may be this multiple of the model's, plus an absolute
# tolerance.
_MAX_CURVATURE_RATIO, _CURVATURE_ATOL = 10, 1e-9
# A rejected step is halved down to the first value, and then multiplied by the second.
_MIN_HALVED_LENGTH, _BACKTRACKING_FACTOR = 0.2, 0.2
_MIN_STEP_LENGTH = 1e-12  # relative to a full step; below it the line search has stalled
# A rejected step that predicted less is due to rounding error in the Hessian.
_MIN_PREDICTED_DECREASE = 1e-7


@np.errstate(all="ignore")  # an invalid trial point has an infinite loss
def minimize_proximal_newton(
    objective: Objective,
    penalty: Penalty,
    start: EvaluationBatch,
    tol: float = OPTIMALITY_TOLERANCE,
    skip_final_evaluation: bool = False,
    active_constraints: list[ActiveConstraints] | None = None,
) -> Solution:
    """Return the minimizers of ``objective`` + ``penalty``, to an optimality residual of ``tol``.

    With g and H the loss's gradient and Hessian at x, and P the penalty, each iteration is

        1. solve     z = argmin g'(z - x) + (z - x)'H(z - x) / 2 + P(z), within the constraints
        2. evaluate  x + t (z - x), with t = 1 at first: one pass over the data for all problems
        3. test      that the objective changed by a fraction of t (g'(z - x) + P(z) - P(x))
        4. accept    the point, or else reduce t

    which is the proximal Newton method of Lee, Sun and Saunders (2014). H is kept for as long as
    the extra steps that it needs cost less than a new one.

    Parameters
    ----------
    objective, penalty
        Each holds as many problems as ``start``.
    start : EvaluationBatch
        Feasible starting points, with Hessians. Every iterate is then feasible too.
    tol : float
        The largest optimality residual of a converged problem.
    skip_final_evaluation : bool
        Stop a problem, and save a pass, when its next step is predicted to meet ``tol``. That
        step's target is ``Solution.x_extrapolated``.
    active_constraints : list of ActiveConstraints, optional
        A warm start for each problem's working set.
    """
    if (perturbed_x := objective.perturb_saddle_points(start.x)) is not start.x:
        start = objective.evaluate(perturbed_x)
    all_indices, tol = np.arange(len(start.x)), max(tol, objective.gradient_noise)
    subproblems = SubproblemSolver(
        start.x,
        objective.make_constraints(len(all_indices)),
        active_constraints,
        objective.has_exact_hessian,
    )
    hessians = HessianCache(start, objective.is_convex)
    iterates = _Iterates.from_start(
        _TrialPoints.from_evaluations(start, penalty, subproblems, all_indices), tol
    )
    line_search = _LineSearch.from_start(start.x)
    max_stale_steps = _MAX_EXTRA_STALE_HESSIAN_STEPS + objective.hessian_cost
    unconverged = needs_direction = all_indices[np.isfinite(iterates.loss)]

    for _ in range(_MAX_ITERATIONS):
        # 1. Solve the subproblems.
        if len(needs_direction := iterates.select_unconverged(needs_direction)):
            model = iterates.build_model(needs_direction, hessians, penalty)
            target = subproblems.solve(
                model, iterates.compute_subproblem_tolerance(needs_direction), needs_direction
            )
            contraction = hessians.predict_contraction(target, needs_direction)
            line_search.set_direction(
                needs_direction, target, model.compute_first_order_change(target), contraction
            )
            if skip_final_evaluation:
                final_step_mask = iterates.residual[needs_direction] * contraction <= tol
                reliable_mask = contraction < _MAX_UNCHECKED_CONTRACTION
                line_search.predicted_converged[needs_direction] = final_step_mask & reliable_mask
        unconverged = line_search.select_pending(iterates.select_unconverged(unconverged))
        if not len(unconverged):
            break

        # 2. Evaluate, with a new Hessian where the stale one failed or would converge too slowly.
        log_reduction = np.log(tol / iterates.residual[unconverged])
        remaining_steps = log_reduction / np.log(line_search.contraction[unconverged])
        refresh_mask = (remaining_steps > max_stale_steps) | (line_search.length[unconverged] < 1)
        evaluations = objective.evaluate(
            line_search.compute_trial_points(iterates.x, unconverged), refresh_mask, unconverged
        )
        trial = _TrialPoints.from_evaluations(
            evaluations, penalty.take(unconverged), subproblems, unconverged
        )

        # 3. Test for sufficient decrease.
        accepted_mask = _satisfies_armijo(
            iterates, line_search, trial, subproblems, objective.gradient_noise
        )
        if subproblems.was_constrained:
            bounded_mask = _satisfies_curvature_bound(iterates, line_search, trial)
            accepted_mask &= ~subproblems.constrained_mask[unconverged] | bounded_mask
        subproblems.acceleration.record_steps(unconverged, accepted_mask, refresh_mask)

        # 4. Accept the step, or backtrack.
        needs_direction, rejected_indices = unconverged[accepted_mask], unconverged[~accepted_mask]
        hessians.record_contraction(
            trial.residual[accepted_mask] / iterates.residual[needs_direction], needs_direction
        )
        for index in np.flatnonzero(accepted_mask & refresh_mask):
            hessians.replace_hessian(
                unconverged[index], evaluations.hess[index], evaluations.x[index]
            )
        iterates.accept_trial(trial, accepted_mask, tol)
        if len(rejected_indices):
            line_search.backtrack_steps(rejected_indices)
            stalled_mask = (
                line_search.predicted_decrease[rejected_indices] > -_MIN_PREDICTED_DECREASE
            )
            damped_indices = hessians.increase_damping(rejected_indices[stalled_mask])
            needs_direction = np.union1d(needs_direction, damped_indices)

    converged_mask = (iterates.residual <= iterates.tolerance) | line_search.predicted_converged
    return Solution(
        evaluations=EvaluationBatch(iterates.x, iterates.loss, iterates.grad, hessians.matrices),
        objective=iterates.value,
        residual=iterates.residual,
        converged=np.isfinite(iterates.loss) & converged_mask,
        iteration_count=iterates.iteration_count,
        x_extrapolated=np.where(
            line_search.predicted_converged[:, None], line_search.target, iterates.x
        ),
        active_constraints=subproblems.active_constraints,
    )


def _satisfies_armijo(
    iterates: _Iterates,
    line_search: _LineSearch,
    trial: _TrialPoints,
    subproblems: SubproblemSolver,
    gradient_noise: float,
) -> BoolArray:
    """Return whether each ``trial`` point meets the Armijo condition, up to rounding and noise.

    The steps start at ``iterates``, with the predicted decreases in ``line_search``.
    ``gradient_noise`` is the objective's error in its gradient.

    ``subproblems`` estimates the cost of restoring feasibility.
    """
    indices = trial.problem_indices
    value, x = iterates.value[indices], iterates.x[indices]
    noise = _VALUE_ROUNDING * np.abs(value) + _PARAMETER_ROUNDING * np.abs(x).max(axis=1)
    noise += (
        subproblems.estimate_infeasibility_cost(x, indices) + (_NOISE_FACTOR * gradient_noise) ** 2
    )
    required_change = (
        _ARMIJO_CONSTANT * line_search.length[indices] * line_search.predicted_decrease[indices]
    )
    return trial.value <= value + required_change + noise


def _satisfies_curvature_bound(
    iterates: _Iterates, line_search: _LineSearch, trial: _TrialPoints
) -> BoolArray:
    """Return whether the curvature along each step to ``trial`` is near the model's or below it.

    A step that ends on a constraint may reduce the probability of a row's observed level to nearly
    0. The loss is then finite, but too ill-conditioned for the next step. The steps are those of
    ``line_search``, from ``iterates``.
    """
    indices, evaluations = trial.problem_indices, trial.evaluations
    step = evaluations.x - iterates.x[indices]
    curvature = ((evaluations.grad - iterates.grad[indices]) * step).sum(axis=1)
    return (
        curvature
        <= _CURVATURE_ATOL - _MAX_CURVATURE_RATIO * line_search.predicted_decrease[indices]
    )


def compute_attainable_tolerance(tol: float, x: FloatArray) -> FloatArray:
    """Return ``tol``, raised to the gradient's rounding error at each point of ``x``."""
    return np.maximum(tol, np.minimum(_GRADIENT_ROUNDING * np.abs(x).max(axis=1), _MAX_TOLERANCE))


class _TrialPoints(NamedTuple):
    """Trial points of the problems ``problem_indices``, with loss + penalty and the residual."""

    problem_indices: IntArray
    evaluations: EvaluationBatch
    value: FloatArray
    residual: FloatArray

    @classmethod
    def from_evaluations(
        cls,
        evaluations: EvaluationBatch,
        penalty: Penalty,
        subproblems: SubproblemSolver,
        problem_indices: IntArray,
    ) -> _TrialPoints:
        residual = subproblems.compute_residual(
            penalty, evaluations.x, evaluations.grad, problem_indices
        )
        return cls(
            problem_indices,
            evaluations,
            evaluations.loss + penalty.compute_value(evaluations.x),
            residual,
        )


@dataclass
class _Iterates:
    """Each problem's current iterate. It has converged if ``residual <= tolerance``."""

    x: FloatArray
    loss: FloatArray
    grad: FloatArray
    value: FloatArray
    residual: FloatArray
    tolerance: FloatArray
    iteration_count: IntArray

    @classmethod
    def from_start(cls, start: _TrialPoints, tol: float) -> _Iterates:
        evaluations = start.evaluations
        return cls(
            x=evaluations.x.copy(),
            loss=evaluations.loss.copy(),
            grad=evaluations.grad.copy(),
            value=start.value,
            residual=start.residual,
            tolerance=compute_attainable_tolerance(tol, evaluations.x),
            iteration_count=np.zeros(len(evaluations.x), dtype=int),
        )

    def select_unconverged(self, indices: IntArray) -> IntArray:
        return indices[self.residual[indices] > self.tolerance[indices]]

    def build_model(
        self, indices: IntArray, hessians: HessianCache, penalty: Penalty
    ) -> QuadraticModel:
        factorized = hessians.get_factorized(indices)
        return QuadraticModel(
            factorized, self.x[indices], self.grad[indices], penalty.take(indices)
        )

    def compute_subproblem_tolerance(self, indices: IntArray) -> FloatArray:
        return np.maximum(
            _FORCING_TERM * self.residual[indices],
            _TOLERANCE_FORCING_TERM * self.tolerance[indices],
        )

    def accept_trial(self, trial: _TrialPoints, accepted_mask: BoolArray, tol: float) -> None:
        indices, x = trial.problem_indices[accepted_mask], trial.evaluations.x[accepted_mask]
        self.x[indices] = x
        self.loss[indices] = trial.evaluations.loss[accepted_mask]
        self.grad[indices] = trial.evaluations.grad[accepted_mask]
        self.value[indices] = trial.value[accepted_mask]
        self.residual[indices] = trial.residual[accepted_mask]
        self.tolerance[indices] = compute_attainable_tolerance(tol, x)
        self.iteration_count[indices] += 1


@dataclass
class _LineSearch:
    """Each problem's backtracking line search: the fraction ``length`` of the step to ``target``.

    A full step is predicted to change the objective by ``predicted_decrease``, which is at most 0,
    and the residual by the factor ``contraction``. ``predicted_converged`` marks the final steps
    that need no evaluation.
    """

    target: FloatArray
    length: FloatArray
    predicted_decrease: FloatArray
    contraction: FloatArray
    predicted_converged: BoolArray

    @classmethod
    def from_start(cls, x: FloatArray) -> _LineSearch:
        problem_count = len(x)
        return cls(
            x.copy(),
            np.ones(problem_count),
            np.zeros(problem_count),
            np.ones(problem_count),
            np.zeros(problem_count, bool),
        )

    def set_direction(
        self,
        indices: IntArray,
        target: FloatArray,
        predicted_change: FloatArray,
        contraction: FloatArray,
    ) -> None:
        self.target[indices] = target
        self.length[indices] = 1
        self.predicted_decrease[indices] = np.minimum(predicted_change, 0)
        self.contraction[indices] = contraction

    def select_pending(self, indices: IntArray) -> IntArray:
        return indices[
            ~self.predicted_converged[indices] & (self.length[indices] > _MIN_STEP_LENGTH)
        ]

    def compute_trial_points(self, x: FloatArray, indices: IntArray) -> FloatArray:
        """Return the trial points from ``x``. A full step is ``target``, with its exact zeros.

        ``indices`` selects the problems.
        """
        x, target, length = x[indices], self.target[indices], self.length[indices, None]
        return np.where(length == 1, target, x + length * (target - x))

    def backtrack_steps(self, indices: IntArray) -> None:
        self.length[indices] *= np.where(
            self.length[indices] > _MIN_HALVED_LENGTH, 0.5, _BACKTRACKING_FACTOR
        )
