"""The subproblem of proximal Newton: a penalized quadratic model of the loss.

Given the set of nonzero parameters, one linear solve is exact. An active-set method starts from the
current point's nonzeros. If it does not converge, ADMM identifies the active set.
"""

from dataclasses import dataclass
from itertools import islice

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray
from ordinalrare.ordinal.solvers.admm import iterate_admm
from ordinalrare.ordinal.solvers.factorized_hessian import FactorizedHessian
from ordinalrare.ordinal.solvers.linalg.dense import MIN_DENOMINATOR
from ordinalrare.ordinal.solvers.objective import ProblemIndices
from ordinalrare.ordinal.solvers.penalties import ActiveSet, Penalty

_MAX_RELATIVE_STEP = 10  # times 1 + the largest parameter
_MAX_ITERATIONS = 40  # active-set updates; a warm start needs only a few
_GAUSSIAN_ITERATIONS = 2  # one solve is exact, and the second removes its rounding error
# Full steps may cycle, so they stop after a base iteration count plus one per so many parameters.
_FULL_STEP_ITERATIONS, _PARAMETERS_PER_FULL_STEP = 3, 60
# The number of parameters that may enter per iteration: a base count plus one per so many
# parameters.
_BASE_ENTERING_COUNT, _PARAMETERS_PER_ENTRY = 30, 50
# All may enter if the parameter count is below this multiple of that number.
_MIN_SCREENING_RATIO = 4
_MAX_ADMM_CHECKS = 8  # about 1,000 steps in all
_POLISH_ITERATIONS = 8  # from ADMM's active set, which is correct or nearly so


def compute_max_step(z: FloatArray) -> FloatArray:
    """Return the step length from each point of ``z`` above which a direction counts as flat."""
    return _MAX_RELATIVE_STEP * (1 + np.abs(z).max(axis=-1))


@dataclass(frozen=True)
class QuadraticModel:
    """For each problem: m(z) = grad'(z - x) + (z - x)' hess (z - x) / 2 + penalty(z).

    ``x``, ``grad`` and every ``z`` have shape (problems, parameters); ``tol`` is per problem.
    """

    hessians: list[FactorizedHessian]
    x: FloatArray
    grad: FloatArray
    penalty: Penalty

    def take(self, indices: ProblemIndices) -> QuadraticModel:
        """Return the model of the problems at ``indices``."""
        hessians = [self.hessians[index] for index in indices]
        return QuadraticModel(
            hessians, self.x[indices], self.grad[indices], self.penalty.take(indices)
        )

    def compute_gradient(self, z: FloatArray) -> FloatArray:
        """Return the gradient of the quadratic part at ``z``: grad + hess (z - x)."""
        return self.grad + np.array(
            [hessian.hess.dot(step) for hessian, step in zip(self.hessians, z - self.x)]
        )

    def compute_first_order_change(self, z: FloatArray) -> FloatArray:
        """Return the model's change from x to ``z``, without the quadratic term."""
        penalty_change = self.penalty.compute_value(z) - self.penalty.compute_value(self.x)
        return (self.grad * (z - self.x)).sum(axis=1) + penalty_change

    def compute_group_curvature(self) -> FloatArray | float:
        """Return the Hessian's diagonal summed by group, to estimate an entering group's norm."""
        if self.penalty.has_constant_hessian:
            return 1.0
        return (
            self.penalty.sum_by_group(
                np.array([hessian.hess.diagonal() for hessian in self.hessians])
            )
            + MIN_DENOMINATOR
        )

    def select_entering(self, z: FloatArray, gradient: FloatArray) -> BoolArray | bool:
        """Return the mask of the zeros of ``z`` whose ``gradient`` violates optimality most.

        If all violators entered, the active set of a high-dimensional model would exceed the
        Hessian's rank.
        """
        parameter_count = z.shape[1]
        max_entering = _BASE_ENTERING_COUNT + parameter_count // _PARAMETERS_PER_ENTRY
        if parameter_count < _MIN_SCREENING_RATIO * max_entering:
            return True
        violation = np.where(
            z == 0, self.penalty.compute_group_norms(gradient) - self.penalty.strength, -np.inf
        )
        return violation >= np.partition(violation, -max_entering, axis=1)[:, [-max_entering]]

    def minimize(self, tol: FloatArray) -> FloatArray:
        """Return each problem's minimizer, to an optimality residual of ``tol``."""
        max_iterations = _GAUSSIAN_ITERATIONS if self.penalty.is_gaussian else _MAX_ITERATIONS
        z, solved_mask = self.solve_active_set(self.x, self.grad, tol, max_iterations)
        ascent_mask = self.compute_first_order_change(z) > 0
        for index in np.flatnonzero(~solved_mask | ascent_mask).tolist():
            single_model = self.take([index])
            if self.hessians[index].make_convex():
                z[[index]], solved_mask[[index]] = single_model.solve_active_set(
                    single_model.x, single_model.grad, tol[[index]], max_iterations
                )
            if not (solved_mask[index] or self.penalty.is_gaussian):
                z[index] = single_model.solve_by_admm(tol[[index]])[0]
        return z

    def solve_active_set(
        self, z: FloatArray, gradient: FloatArray, tol: FloatArray, max_iterations: int
    ) -> tuple[FloatArray, BoolArray]:
        """Run the active-set method from ``z``; return the points and the mask of optimal ones.

        In each iteration, the active set holds the nonzeros and the zeros whose |gradient| exceeds
        their strength. The Newton step on that set drops the parameters that would change sign. It
        stops at the optimality tolerance ``tol``, or after ``max_iterations``.

        ``gradient`` is the model's gradient at ``z``.
        """
        solutions, solved_mask = z.copy(), np.zeros(len(z), dtype=bool)
        model, unsolved_indices = self, np.arange(len(z))
        eligible_mask = np.ones(z.shape, dtype=bool)
        full_step_iterations = _FULL_STEP_ITERATIONS + z.shape[1] // _PARAMETERS_PER_FULL_STEP
        for iteration in range(max_iterations):
            entering_mask = eligible_mask & model.select_entering(z, gradient)
            active_set = model.penalty.find_active_set(
                z, gradient, entering_mask, model.compute_group_curvature()
            )
            z, sign_change_mask = model._take_newton_step(
                z, gradient, active_set, truncate=iteration >= full_step_iterations
            )
            gradient = model.compute_gradient(z)
            converged_mask = model.penalty.compute_residual(z, gradient) <= tol[unsolved_indices]
            solutions[unsolved_indices], solved_mask[unsolved_indices] = z, converged_mask
            if converged_mask.all():
                break
            # No parameter enters until the reduced active set has been solved.
            eligible_mask = (active_set.active_mask & ~sign_change_mask) | ~sign_change_mask.any(
                axis=1, keepdims=True
            )
            if converged_mask.any():
                remaining_indices = np.flatnonzero(~converged_mask)
                model = model.take(remaining_indices)
                unsolved_indices = unsolved_indices[remaining_indices]
                z = z[remaining_indices]
                gradient = gradient[remaining_indices]
                eligible_mask = eligible_mask[remaining_indices]
        return solutions, solved_mask

    def _take_newton_step(
        self, z: FloatArray, gradient: FloatArray, active_set: ActiveSet, truncate: bool
    ) -> tuple[FloatArray, BoolArray]:
        """Return the points after a Newton step on ``active_set``, and the mask of new zeros.

        On the active parameters the penalty P is smooth, and the step goes to

            z - (hess + P''(z))^-1 (gradient + P'(z))

        A full step zeroes every parameter that changes sign. With ``truncate``, the step ends at
        the first zero crossing, which is slower but always descends.

        The step begins at ``z``, where the model's gradient is ``gradient``.
        """
        step = np.zeros_like(z)
        for index, (hessian, rhs) in enumerate(zip(self.hessians, gradient + active_set.grad)):
            hessian.solve(rhs, self.penalty, index, active_set, out=step[index])
        projection_before = self.penalty.project_on_signs(z, active_set)
        projection_after = self.penalty.project_on_signs(z - step, active_set)
        sign_change_mask = projection_after < 0
        unbounded_mask = np.abs(step).max(axis=1) > compute_max_step(z)
        if (truncated_mask := truncate | unbounded_mask).any():
            breakpoints = np.where(
                sign_change_mask, projection_before / (projection_before - projection_after), 1
            )[truncated_mask]
            first_breakpoint = breakpoints.min(axis=1, keepdims=True)
            step[truncated_mask] *= first_breakpoint
            sign_change_mask[truncated_mask] &= breakpoints <= first_breakpoint
        return np.where(sign_change_mask, 0, z - step), sign_change_mask

    def solve_by_admm(self, tol: FloatArray) -> FloatArray:
        """Return the minimizer of one convex problem by ADMM, with an active-set polish.

        If no point meets ``tol``, return the one with the lowest model value.
        """
        best_point, best_change = self.x, 0.0
        no_normals = np.empty((0, self.x.shape[1]))
        iterates = iterate_admm(
            self.hessians[0].hess, self.grad[0], self.x[0], self.penalty, no_normals
        )
        for iterate, _ in islice(iterates, _MAX_ADMM_CHECKS):
            z = iterate[None]
            polished_solution, solved_mask = self.solve_active_set(
                z, self.compute_gradient(z), tol, _POLISH_ITERATIONS
            )
            if solved_mask[0]:
                return polished_solution
            for point in (z, polished_solution):
                gradient = self.compute_gradient(point)
                if self.penalty.compute_residual(point, gradient)[0] <= tol[0]:
                    return point
                second_order = (gradient - self.grad)[0] @ (point - self.x)[0] / 2
                if (
                    change := self.compute_first_order_change(point)[0] + second_order
                ) < best_change:
                    best_point, best_change = point, change
        return best_point
