"""The target of each Newton step: the quadratic model's minimizer within the constraints."""

import numpy as np

from ordinalrare.arrays import FloatArray, IntArray
from ordinalrare.ordinal.solvers.active_set import QuadraticModel
from ordinalrare.ordinal.solvers.anderson import AndersonAcceleration
from ordinalrare.ordinal.solvers.constrained import minimize_constrained
from ordinalrare.ordinal.solvers.objective import ActiveConstraints, Constraints
from ordinalrare.ordinal.solvers.penalties import Penalty

_MAX_CONSTRAINT_SCANS = 20  # per Newton step; each scan caches the most violated rows


class SubproblemSolver:
    """The solver of a batch's subproblems, with the state that is reused between Newton steps.

    Problems without active constraints are solved together, as unconstrained ones.
    ``constrained_mask`` marks the others, and ``active_constraints`` has each problem's working
    set. ``problem_indices`` always gives the position in the batch of each point passed.
    """

    def __init__(
        self,
        x: FloatArray,
        constraints: Constraints | None,
        warm_start: list[ActiveConstraints] | None = None,
        has_exact_hessian: bool = True,
    ) -> None:
        self.acceleration = AndersonAcceleration(x.shape, has_exact_hessian)
        self.active_constraints = [ActiveConstraints.make_empty(x.shape[1])] * len(x)
        self.constrained_mask = np.zeros(len(x), dtype=bool)
        self.was_constrained = False
        self._constraints = constraints
        self._constraint_gradient = np.zeros_like(x)
        for problem_index, active_constraints in enumerate(warm_start or ()):
            if len(active_constraints.normals):
                self._set_active_constraints(problem_index, active_constraints)
        if constraints is not None and self.constrained_mask.any():
            constraints.cache_near_active(
                x[self.constrained_mask], self.constrained_mask.nonzero()[0]
            )

    def solve(
        self, model: QuadraticModel, tol: FloatArray, problem_indices: IntArray
    ) -> FloatArray:
        """Return each problem's minimizer of ``model``, to an optimality residual of ``tol``.

        A problem that is still infeasible after the last constraint scan keeps ``model.x``.

        ``problem_indices`` identifies the problems within the batch.
        """
        if self._constraints is None:
            return self._solve_unconstrained(model, tol, problem_indices)
        pending_mask = self.constrained_mask[problem_indices]
        if pending_mask.any():
            z, unconstrained_indices = model.x.copy(), np.flatnonzero(~pending_mask)
            if len(unconstrained_indices):
                z[unconstrained_indices] = self._solve_unconstrained(
                    model.take(unconstrained_indices),
                    tol[unconstrained_indices],
                    problem_indices[unconstrained_indices],
                )
        else:
            z = self._solve_unconstrained(model, tol, problem_indices)
            pending_mask = self._constraints.find_violations(z, problem_indices)
        for _ in range(_MAX_CONSTRAINT_SCANS):
            if not pending_mask.any():
                return z
            pending_indices = np.flatnonzero(pending_mask)
            warm_start = [
                self.active_constraints[problem_index]
                for problem_index in problem_indices[pending_indices]
            ]
            solutions = minimize_constrained(
                model.take(pending_indices), self._constraints, warm_start, tol[pending_indices]
            )
            z[pending_indices] = [solution.z for solution in solutions]
            for problem_index, solution in zip(problem_indices[pending_indices], solutions):
                self._set_active_constraints(problem_index, solution.active_constraints)
                self.acceleration.discard_step(problem_index)
            pending_mask = self._constraints.find_violations(z, problem_indices)
        return np.where(pending_mask[:, None], model.x, z)

    def compute_residual(
        self, penalty: Penalty, x: FloatArray, grad: FloatArray, problem_indices: IntArray
    ) -> FloatArray:
        """Return the largest violation of stationarity or complementary slackness at each ``x``.

        ``grad`` is the loss gradient of the problems ``problem_indices``, whose penalty is
        ``penalty``.
        """
        if not self.was_constrained:
            return penalty.compute_residual(x, grad)
        constraint_gradient = self._constraint_gradient[problem_indices]
        return np.maximum(
            penalty.compute_residual(x, grad - constraint_gradient),
            np.abs((constraint_gradient * x).sum(axis=1)),
        )

    def estimate_infeasibility_cost(
        self, x: FloatArray, problem_indices: IntArray
    ) -> FloatArray | float:
        """Return twice the increase of the objective from making each point of ``x`` feasible.

        ``problem_indices`` identifies the problems within the batch.
        """
        if not self.was_constrained:
            return 0.0
        return 2 * np.maximum(-(self._constraint_gradient[problem_indices] * x).sum(axis=1), 0)

    def _solve_unconstrained(
        self, model: QuadraticModel, tol: FloatArray, problem_indices: IntArray
    ) -> FloatArray:
        return self.acceleration.extrapolate(model, model.minimize(tol), problem_indices)

    def _set_active_constraints(
        self, problem_index: int, active_constraints: ActiveConstraints
    ) -> None:
        self.active_constraints[problem_index] = active_constraints
        self._constraint_gradient[problem_index] = active_constraints.constraint_gradient
        self.constrained_mask[problem_index] = len(active_constraints.normals) > 0
        self.was_constrained = True
