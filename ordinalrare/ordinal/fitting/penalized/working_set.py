"""Sparse fits of high-dimensional models, on a working set of the columns.

A Hessian's cost is quadratic in the column count, and a gradient's is linear. So a batch is solved
on the active and nearly active columns, and one full gradient checks the KKT conditions of the rest
(Tibshirani et al. 2012). Violating columns are added, and the batch is solved again.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray, IntArray
from ordinalrare.ordinal.fitting.problem.columns import order_nonparallel_first
from ordinalrare.ordinal.likelihood.likelihood import Likelihood
from ordinalrare.ordinal.solvers.newton import OPTIMALITY_TOLERANCE, minimize_proximal_newton
from ordinalrare.ordinal.solvers.objective import (
    ActiveConstraints,
    Constraints,
    EvaluationBatch,
    Solution,
)
from ordinalrare.ordinal.solvers.penalties import Penalty
from ordinalrare.ordinal.solvers.wrappers import (
    ObjectiveWithPrior,
    ObjectiveWrapper,
    QuadraticPenalty,
)

_SCREENING_RATIO = 0.85  # a parameter whose gradient is this proportion of its strength may enter
# Problems share a working set, and so their first Hessians, up to a total number of Hessian
# entries. The soft limit applies if separate sets would be smaller by _SPLIT_SIZE_RATIO.
_SOFT_MAX_HESSIAN_ENTRIES, _MAX_HESSIAN_ENTRIES, _SPLIT_SIZE_RATIO = 2**22, 2**24, 0.8


def minimize_on_working_set(
    likelihood: Likelihood,
    priors: Sequence[QuadraticPenalty | None],
    penalty: Penalty,
    x: FloatArray,
    cell_masks: BoolArray,
    active_constraints: Sequence[ActiveConstraints],
    tol: float = OPTIMALITY_TOLERANCE,
    skip_final_evaluation: bool = False,
) -> Solution:
    """Return the minimum for each row of ``cell_masks``, without Hessians.

    ``priors``, ``penalty``, the starting points ``x`` and the initial ``active_constraints`` have
    one entry per problem. ``tol`` bounds the optimality residual.

    ``likelihood`` gives the loss. ``skip_final_evaluation`` omits the pass at the solution.
    """
    full_objective = ObjectiveWithPrior(likelihood.select_cells(cell_masks), priors)
    problem_count = len(cell_masks)
    all_indices, constraint_sets = np.arange(problem_count), list(active_constraints)
    current = full_objective.evaluate(x.copy(), np.zeros(problem_count, dtype=bool))
    gradient_norms = penalty.compute_group_norms(
        current.grad - [item.constraint_gradient for item in active_constraints]
    )
    candidate_mask, residual = np.zeros(current.x.shape, dtype=bool), np.zeros(problem_count)
    converged, iterations = np.zeros(problem_count, dtype=bool), np.zeros(problem_count, dtype=int)

    pending = [all_indices]  # arrays of problem indices
    while pending:
        problem_indices = pending.pop()
        candidate_mask |= (current.x != 0) | (gradient_norms >= _SCREENING_RATIO * penalty.strength)
        working_set = _WorkingSet.from_mask(likelihood, candidate_mask[problem_indices].any(axis=0))
        if len(problem_indices) > 1 and _should_split_batch(
            candidate_mask[problem_indices], len(working_set.parameter_indices)
        ):
            pending += list(problem_indices[:, None])
            continue
        batch_penalty = penalty.take(problem_indices)
        start = current.x[problem_indices], [constraint_sets[k] for k in problem_indices]
        solution = working_set.minimize(
            cell_masks[problem_indices],
            [priors[k] for k in problem_indices.tolist()],
            batch_penalty,
            *start,
            tol,
            skip_final_evaluation,
        )

        final_points = full_objective.evaluate(
            solution.x_extrapolated, np.zeros(len(problem_indices), dtype=bool), problem_indices
        )
        current.x[problem_indices] = final_points.x
        current.loss[problem_indices] = final_points.loss
        current.grad[problem_indices] = final_points.grad
        for k, active in zip(problem_indices, solution.active_constraints):
            constraint_sets[k] = active
            gradient_norms[k] = penalty.compute_group_norms(
                current.grad[k] - active.constraint_gradient
            )
        kkt_violation = np.delete(
            gradient_norms[problem_indices] - batch_penalty.strength,
            working_set.parameter_indices,
            axis=1,
        ).max(axis=1, initial=0)
        residual[problem_indices] = np.maximum(solution.residual, kkt_violation)
        converged[problem_indices] = solution.converged
        iterations[problem_indices] += solution.iteration_count
        if (kkt_violation > tol).any():
            pending.append(problem_indices[kkt_violation > tol])

    value = current.loss + penalty.compute_value(current.x)
    return Solution(current, value, residual, converged, iterations, current.x, constraint_sets)


def _should_split_batch(candidate_mask: BoolArray, working_set_size: int) -> bool:
    """Return whether the problems in ``candidate_mask`` need separate working sets.

    ``working_set_size`` is the number of parameters in their union.
    """
    is_smaller_apart = candidate_mask.sum(axis=1).mean() < _SPLIT_SIZE_RATIO * working_set_size
    return len(candidate_mask) * working_set_size**2 > (
        _SOFT_MAX_HESSIAN_ENTRIES if is_smaller_apart else _MAX_HESSIAN_ENTRIES
    )


@dataclass(frozen=True)
class _WorkingSet:
    """A subset of the columns of ``likelihood``, and the indices of their parameters.

    The constraints are those of the full likelihood, so that their gradient is known for the other
    parameters too. ``full_normals`` maps each restricted normal to its full normal.
    """

    likelihood: Likelihood
    column_indices: IntArray
    nonparallel_count: int
    parameter_indices: IntArray
    full_normals: dict[bytes, FloatArray] = field(default_factory=dict)

    @classmethod
    def from_mask(cls, likelihood: Likelihood, candidate_mask: BoolArray) -> _WorkingSet:
        """Return the working set of ``likelihood``'s columns that occur in ``candidate_mask``."""
        layout = likelihood.layout
        increment_mask = layout.to_increments(candidate_mask) > 0
        nonparallel_mask = increment_mask[1:].any(axis=0) | (np.arange(layout.column_count) == 0)
        column_indices = order_nonparallel_first(nonparallel_mask, increment_mask.any(axis=0))
        nonparallel_count = int(nonparallel_mask.sum())
        parameter_indices = layout.to_increments(np.arange(layout.size))[:, column_indices]
        return cls(
            likelihood,
            column_indices,
            nonparallel_count,
            layout.select_columns(column_indices, nonparallel_count)
            .from_increments(parameter_indices)
            .astype(int),
        )

    def expand_parameters(self, x: FloatArray) -> FloatArray:
        full_x = np.zeros((*x.shape[:-1], self.likelihood.layout.size))
        full_x[..., self.parameter_indices] = x
        return full_x

    def restrict_normals(self, normals: FloatArray) -> FloatArray:
        restricted = normals[:, self.parameter_indices]
        self.full_normals.update(zip((normal.tobytes() for normal in restricted), normals))
        return restricted

    def expand_normals(self, normals: FloatArray) -> FloatArray:
        full_normals = [self.full_normals[normal.tobytes()] for normal in normals]
        return np.reshape(full_normals, (len(normals), self.likelihood.layout.size))

    def minimize(
        self,
        cell_masks: BoolArray,
        priors: list[QuadraticPenalty | None],
        penalty: Penalty,
        x: FloatArray,
        constraint_sets: list[ActiveConstraints],
        tol: float,
        skip_final_evaluation: bool,
    ) -> Solution:
        """Return the minimum from ``x``, with the parameters outside the working set at 0.

        The solution's evaluated points have only the working set's parameters.

        Each problem has an entry of ``cell_masks`` and ``constraint_sets``. ``priors`` and
        ``penalty`` are added to the loss, ``tol`` is the convergence tolerance, and
        ``skip_final_evaluation`` omits the pass at the solution.
        """
        likelihood = self.likelihood.select_columns(
            self.column_indices, self.nonparallel_count
        ).select_cells(cell_masks)
        x = x[:, self.parameter_indices]
        priors = [
            prior
            and QuadraticPenalty(prior.precision_factor[:, self.parameter_indices], prior.center)
            for prior in priors
        ]
        objective = ObjectiveWithPrior(likelihood, priors)
        has_common_start = len(x) > 1 and (x == x[0]).all()
        start = (
            likelihood.evaluate_subsets(x[:1], cell_masks)
            if has_common_start
            else likelihood.evaluate(x)
        )
        solution = minimize_proximal_newton(
            _RestrictedObjective(objective, self),
            penalty.select_parameters(self.parameter_indices),
            objective.add_priors(start),
            tol,
            skip_final_evaluation,
            [
                ActiveConstraints(self.restrict_normals(normals), multipliers)
                for normals, multipliers in constraint_sets
            ],
        )
        active_constraints = [
            ActiveConstraints(self.expand_normals(normals), multipliers)
            for normals, multipliers in solution.active_constraints
        ]
        return replace(
            solution,
            x_extrapolated=self.expand_parameters(solution.x_extrapolated),
            active_constraints=active_constraints,
        )


@dataclass(frozen=True)
class _RestrictedObjective(ObjectiveWrapper):
    """The objective ``base`` on a working set, under the full likelihood's constraints."""

    working_set: _WorkingSet

    def make_constraints(self, problem_count: int) -> Constraints | None:
        full_constraints = self.working_set.likelihood.make_constraints(problem_count)
        return (
            None
            if full_constraints is None
            else _RestrictedConstraints(full_constraints, self.working_set)
        )

    def evaluate(
        self, x: FloatArray, hessian_mask: BoolArray | None = None, problem_indices: Any = None
    ) -> EvaluationBatch:
        return self.base.evaluate(x, hessian_mask, problem_indices)


@dataclass(frozen=True)
class _RestrictedConstraints:
    """The constraints ``full_constraints``, restricted to the parameters of ``working_set``."""

    full_constraints: Constraints
    working_set: _WorkingSet

    @property
    def max_normal_norm(self) -> float:
        return self.full_constraints.max_normal_norm

    def cache_near_active(self, x: FloatArray, problem_indices: IntArray) -> None:
        self.full_constraints.cache_near_active(
            self.working_set.expand_parameters(x), problem_indices
        )

    def find_violations(self, x: FloatArray, problem_indices: IntArray) -> BoolArray:
        return self.full_constraints.find_violations(
            self.working_set.expand_parameters(x), problem_indices
        )

    def get_most_violated(
        self, x: FloatArray, excluded_normals: FloatArray, feasibility_tolerance: float
    ) -> FloatArray:
        working_set = self.working_set
        normals = self.full_constraints.get_most_violated(
            working_set.expand_parameters(x),
            working_set.expand_normals(excluded_normals),
            feasibility_tolerance,
        )
        # Normals that differ only outside the working set are one constraint here.
        new_normals = {
            normal[working_set.parameter_indices].tobytes(): normal for normal in normals
        }
        for normal in excluded_normals:
            new_normals.pop(normal.tobytes(), None)
        return working_set.restrict_normals(
            np.reshape(list(new_normals.values()), (-1, normals.shape[1]))
        )
