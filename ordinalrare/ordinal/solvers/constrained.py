"""The subproblem of proximal Newton under linear constraints, ``normals @ z >= 0``.

The constraints are too many to list, so a cutting-plane method adds those that a step violates. On
a fixed active set the problem is a projection onto a cone, whose dual is non-negative least squares
(Lawson and Hanson 1974, chapter 23).

Optimality is checked for the whole batch at once, and each problem is solved on its own face.
"""

from itertools import islice
from typing import NamedTuple

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray
from ordinalrare.ordinal.solvers.active_set import QuadraticModel, compute_max_step
from ordinalrare.ordinal.solvers.admm import iterate_admm
from ordinalrare.ordinal.solvers.linalg.dense import (
    compute_cholesky,
    compute_row_norms,
    solve_lower,
    solve_lower_transposed,
    solve_nnls_warm_start,
    try_cholesky,
)
from ordinalrare.ordinal.solvers.objective import (
    FEASIBILITY_TOLERANCE,
    ActiveConstraints,
    Constraints,
)
from ordinalrare.ordinal.solvers.penalties import ActiveSet

# Degenerate constraints have non-unique multipliers, and the active set would cycle. So each
# constraint is an augmented Lagrangian term centered on its previous multiplier, as in the method
# of multipliers. That makes the multipliers unique.
_AUGMENTATION_WEIGHT = 1e7
_SQRT_AUGMENTATION_WEIGHT = _AUGMENTATION_WEIGHT**0.5
_RELATIVE_DAMPING = 1e-10  # of the mean diagonal; the dual needs more than a direct solve does
_RELATIVE_ROUNDING_ERROR = 1e-15  # of a constraint's value, relative to the largest parameter
_FEASIBILITY_FRACTION = 0.1  # the allowed constraint violation, as a fraction of tol
_MIN_FEASIBILITY_TOLERANCE = 1e-13  # attainable along a unit normal with degenerate constraints
_ZERO_TOLERANCE = 1e-10  # a smaller penalized parameter is an artifact of the augmentation
_MAX_ITERATIONS = 30  # active-set updates before the fallback to ADMM
_MAX_CUTTING_PLANE_ROUNDS = 40  # per active set; the next iteration can add more constraints
# Each ADMM run has more constraints. The first run skips this many iterates, and each later run one
# more.
_MAX_ADMM_RUNS, _INITIAL_SKIP_COUNT = 6, 2


class ConstrainedSolution(NamedTuple):
    """A point of the subproblem, its active constraints, and whether it is optimal."""

    z: FloatArray
    active_constraints: ActiveConstraints
    is_optimal: bool


def minimize_constrained(
    model: QuadraticModel,
    constraints: Constraints,
    warm_start: list[ActiveConstraints],
    tol: FloatArray,
) -> list[ConstrainedSolution]:
    """Return each problem's minimizer of ``model`` under the cached ``constraints``.

    ``warm_start`` has each problem's initial working set, and ``tol`` its optimality tolerance.
    """
    solutions = _solve_active_set(model, constraints, model.x, warm_start, tol)
    for index, solution in enumerate(solutions):
        if not solution.is_optimal:
            solutions[index] = _solve_by_admm(
                model.take([index]), constraints, solution, tol[[index]]
            )
    return solutions


def _solve_active_set(
    model: QuadraticModel,
    constraints: Constraints,
    z: FloatArray,
    warm_start: list[ActiveConstraints],
    tol: FloatArray,
) -> list[ConstrainedSolution]:
    """Run the active-set method from ``z`` until the KKT conditions hold to ``tol``.

    Return each problem's minimizer of ``model`` under ``constraints``, starting with the active
    constraints in ``warm_start``.
    """
    penalty, curvature = model.penalty, model.compute_group_curvature()
    feasibility_tolerance = np.minimum(FEASIBILITY_TOLERANCE / 2, _FEASIBILITY_FRACTION * tol)
    unit_tolerance = np.minimum(
        np.maximum(feasibility_tolerance, _MIN_FEASIBILITY_TOLERANCE * constraints.max_normal_norm),
        FEASIBILITY_TOLERANCE / 2,
    )
    unit_tolerance /= constraints.max_normal_norm
    z, gradient = z.copy(), model.compute_gradient(z)
    active_constraints, augmented_terms = list(warm_start), list(warm_start)
    constraint_gradient = np.array([working_set.constraint_gradient for working_set in warm_start])
    solved_mask = np.zeros(len(z), dtype=bool)

    def check_stationarity() -> tuple[ActiveSet, FloatArray]:
        """Return the active sets, and the largest active gradient entry of each Lagrangian."""
        lagrangian_gradient = gradient - constraint_gradient
        active_set = penalty.find_active_set(
            z.copy(), lagrangian_gradient, model.select_entering(z, lagrangian_gradient), curvature
        )
        stationarity = (lagrangian_gradient + active_set.grad) * active_set.active_mask
        return active_set, np.abs(stationarity).max(axis=1)

    active_set, _ = check_stationarity()
    for _ in range(_MAX_ITERATIONS):
        objective_gradient, max_step = gradient + active_set.grad, compute_max_step(z)
        for index in np.flatnonzero(~solved_mask).tolist():
            face = _FaceModel(model, index, active_set, active_constraints[index])
            new_point, augmented_terms[index], active_constraints[index] = _solve_on_face(
                face,
                constraints,
                z[index],
                objective_gradient[index],
                augmented_terms[index],
                feasibility_tolerance[index],
            )
            z[index] = _clip_step(z[index], new_point, max_step[index])
            step = z[index] - model.x[index]
            gradient[index] = model.grad[index] + model.hessians[index].hess.dot(step)
            constraint_gradient[index] = active_constraints[index].constraint_gradient
        active_set, residual = check_stationarity()
        stationary_mask = ~solved_mask & (residual <= tol)
        max_violation = unit_tolerance + _RELATIVE_ROUNDING_ERROR * np.abs(z).max(axis=1)
        noncomplementary_mask = np.abs(np.vecdot(constraint_gradient, z)) > tol
        for index in np.flatnonzero(stationary_mask).tolist():
            solved_mask[index] = (
                not noncomplementary_mask[index]
                and active_constraints[index].normals.dot(z[index]).min(initial=0)
                >= -max_violation[index]
            )
            augmented_terms[index] = active_constraints[index]  # recenter on the new multipliers
        if solved_mask.all():
            break
    if penalty.is_sparse:
        z[
            solved_mask[:, None]
            & (penalty.compute_group_norms(z) < _ZERO_TOLERANCE)
            & (penalty.strength > 0)
        ] = 0
    return [
        ConstrainedSolution(*entry)
        for entry in zip(
            z, map(ActiveConstraints.drop_inactive, active_constraints), solved_mask.tolist()
        )
    ]


def _solve_on_face(
    face: _FaceModel,
    constraints: Constraints,
    z: FloatArray,
    objective_gradient: FloatArray,
    augmented_terms: ActiveConstraints,
    feasibility_tolerance: float,
) -> tuple[FloatArray, ActiveConstraints, ActiveConstraints]:
    """Minimize on ``face`` from ``z`` with fixed signs, adding the violated ``constraints``.

    A group that would change sign gets a sign constraint. Return the new point and the working set
    twice: with the multipliers of ``augmented_terms``, and with the new multipliers.

    ``objective_gradient`` is the gradient at ``z``. A constraint is violated beyond
    ``feasibility_tolerance``.
    """
    sum_by_group, multipliers = face.penalty.sum_by_group, augmented_terms.multipliers
    sign_normals, sign_constrained_mask = augmented_terms.normals[:0], np.zeros(len(z), dtype=bool)
    for iteration in range(_MAX_CUTTING_PLANE_ROUNDS):
        new_point, all_multipliers = face.take_newton_step(
            z, objective_gradient, augmented_terms.add_constraints(sign_normals), multipliers
        )
        multipliers = all_multipliers[: len(augmented_terms.normals)]
        sign_multipliers = all_multipliers[len(augmented_terms.normals) :]
        sign_change_mask = sum_by_group(new_point * face.nonsmooth_gradient) < 0
        violated_normals = constraints.get_most_violated(
            new_point, augmented_terms.normals, feasibility_tolerance
        )
        needs_sign_constraints = (sign_change_mask & ~sign_constrained_mask).any()
        if (
            not (len(violated_normals) or needs_sign_constraints)
            or iteration == _MAX_CUTTING_PLANE_ROUNDS - 1
        ):
            break
        augmented_terms = augmented_terms.add_constraints(violated_normals)
        if needs_sign_constraints:
            sign_constrained_mask |= sign_change_mask
            sign_normals = face.build_sign_constraints(sign_constrained_mask)
    if len(sign_normals):
        new_point[
            sign_change_mask | (sum_by_group(sign_multipliers.dot(np.abs(sign_normals))) > 0)
        ] = 0
    return new_point, augmented_terms, ActiveConstraints(augmented_terms.normals, multipliers)


def _clip_step(z: FloatArray, new_point: FloatArray, max_step: float) -> FloatArray:
    """Return ``new_point``, clipped to within ``max_step`` of ``z``, which keeps it feasible."""
    length = np.abs(new_point - z).max()
    return z + (new_point - z) * (max_step / length) if length > max_step else new_point


class _FaceModel:
    """One problem's quadratic model, restricted to its active set and factorized."""

    def __init__(
        self,
        model: QuadraticModel,
        problem_index: int,
        active_set: ActiveSet,
        active_constraints: ActiveConstraints,
    ) -> None:
        hessian = model.hessians[problem_index]
        self.penalty = model.penalty
        self.nonsmooth_gradient = active_set.nonsmooth_gradient[problem_index]
        self.active_indices = active_indices = hessian.get_active_indices(
            active_set.active_mask[problem_index]
        )

        def build_regularized_hessian() -> FloatArray:
            # With empty cells, only the constraints identify some parameters. Curvature along the
            # active normals makes the matrix definite, and changes no step that keeps them active.
            submatrix = hessian.hess.take(active_indices, 0).take(active_indices, 1)
            mean_diagonal = abs(submatrix.trace()) / len(submatrix)
            normals = active_constraints.drop_inactive().normals.take(active_indices, 1)
            submatrix += mean_diagonal * normals.T.dot(normals)
            submatrix.reshape(-1, copy=False)[:: len(submatrix) + 1] += (
                _RELATIVE_DAMPING * mean_diagonal
            )
            model.penalty.add_hessian(submatrix, problem_index, active_indices, active_set)
            return submatrix

        factor = hessian.get_well_conditioned_factor(model.penalty, problem_index, active_set)
        if (
            factor is None
            and (factor := try_cholesky(submatrix := build_regularized_hessian())) is None
        ):
            factor = compute_cholesky(
                build_regularized_hessian() if hessian.make_convex() else submatrix
            )
        self._factor = factor

    def take_newton_step(
        self,
        z: FloatArray,
        objective_gradient: FloatArray,
        augmented_terms: ActiveConstraints,
        initial_multipliers: FloatArray,
    ) -> tuple[FloatArray, FloatArray]:
        """Return the point after a Newton step from ``z``, and the updated multipliers.

        With L L' the Hessian, g the ``objective_gradient``, N and a the normals and multipliers of
        ``augmented_terms``, and r the augmentation weight,

            m = argmin over m >= 0 of |L^-1 (N'm - g)|^2 + |m - a + r N z|^2 / r
            new point = z - (L L')^-1 (g - N'm)

        ``initial_multipliers`` is a warm start for the leading entries of m.
        """
        normals, multipliers = augmented_terms
        rows = np.concatenate([objective_gradient[None], normals]).take(self.active_indices, 1)
        whitened_rows = solve_lower(self._factor, rows.T)
        whitened_gradient, active_count = whitened_rows[:, 0], len(self.active_indices)
        if constraint_count := len(normals):
            matrix = np.zeros((active_count + constraint_count, constraint_count))
            matrix[:active_count] = whitened_rows[:, 1:]
            matrix.reshape(-1, copy=False)[
                active_count * constraint_count :: constraint_count + 1
            ] = 1 / _SQRT_AUGMENTATION_WEIGHT
            target = np.concatenate(
                [
                    whitened_gradient,
                    multipliers / _SQRT_AUGMENTATION_WEIGHT
                    - _SQRT_AUGMENTATION_WEIGHT * normals.dot(z),
                ]
            )
            multipliers = solve_nnls_warm_start(matrix, target, initial_multipliers)
            whitened_gradient = whitened_gradient - whitened_rows[:, 1:].dot(multipliers)
        new_point = z.copy()
        new_point[self.active_indices] -= solve_lower_transposed(self._factor, whitened_gradient)
        return new_point, multipliers

    def build_sign_constraints(self, parameter_mask: BoolArray) -> FloatArray:
        """Return unit normals that fix the sign of each group in ``parameter_mask``."""
        group = self.penalty.group
        sign_normals = (
            np.unique(group[parameter_mask])[:, None] == group
        ) * self.nonsmooth_gradient
        return sign_normals / compute_row_norms(sign_normals)[:, None]


def _solve_by_admm(
    model: QuadraticModel, constraints: Constraints, start: ConstrainedSolution, tol: FloatArray
) -> ConstrainedSolution:
    """Return one problem's solution from the active set that ADMM finds.

    ADMM starts with the active constraints of ``start``, and each run adds the violated ones. It
    minimizes ``model`` under ``constraints``, to the tolerance ``tol``.
    """
    model.hessians[0].make_convex()
    solution, normals = start, start.active_constraints.normals
    for run_index in range(_MAX_ADMM_RUNS):
        iterates = iterate_admm(
            model.hessians[0].hess, model.grad[0], model.x[0], model.penalty, normals
        )
        z, multipliers = next(islice(iterates, _INITIAL_SKIP_COUNT + run_index, None))
        [solution] = _solve_active_set(
            model, constraints, z[None], [ActiveConstraints(normals, multipliers)], tol
        )
        if solution.is_optimal:
            break
        candidate_normals = [
            normals,
            solution.active_constraints.normals,
            constraints.get_most_violated(z, normals, FEASIBILITY_TOLERANCE),
        ]
        normals = np.unique(np.vstack(candidate_normals), axis=0)
    return solution
