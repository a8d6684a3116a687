"""The protocols that solvers take as input, and the records that they return."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray, IntArray

type ProblemIndices = IntArray | Sequence[int]

FEASIBILITY_TOLERANCE = 1e-9  # the largest violation at which a constraint counts as satisfied


class ActiveConstraints(NamedTuple):
    """One problem's working set of constraints ``normals @ x >= 0``, with Lagrange multipliers.

    ``normals`` has shape (constraints, parameters).
    """

    normals: FloatArray
    multipliers: FloatArray

    @classmethod
    def make_empty(cls, parameter_count: int) -> ActiveConstraints:
        """Return an empty working set for ``parameter_count`` parameters."""
        return cls(np.empty((0, parameter_count)), np.empty(0))

    @property
    def constraint_gradient(self) -> FloatArray:
        """The constraints' term in the gradient of the Lagrangian, ``multipliers @ normals``."""
        return self.multipliers.dot(self.normals)

    def drop_inactive(self) -> ActiveConstraints:
        """Return the constraints whose multiplier is positive."""
        active_mask = self.multipliers > 0
        return ActiveConstraints(self.normals[active_mask], self.multipliers[active_mask])

    def add_constraints(self, normals: FloatArray) -> ActiveConstraints:
        """Return this set with the constraints ``normals`` appended, with multipliers of 0."""
        if not len(normals):
            return self
        multipliers = np.concatenate([self.multipliers, np.zeros(len(normals))])
        return ActiveConstraints(np.concatenate([self.normals, normals]), multipliers)


@dataclass(frozen=True)
class EvaluationBatch:
    """A batch of parameter vectors, with the loss (inf where invalid) and its derivatives.

    ``x`` and ``grad`` have shape (problems, parameters), and ``hess`` has one matrix per problem. A
    Hessian may be None if it was not requested, or may come from a nearby point.
    """

    x: FloatArray
    loss: FloatArray
    grad: FloatArray
    hess: list[Any]

    def take(self, indices: ProblemIndices) -> EvaluationBatch:
        """Return a copy of the points at ``indices``. Hessians are shared and never modified."""
        indices = np.asarray(indices)
        return EvaluationBatch(
            self.x[indices], self.loss[indices], self.grad[indices], [self.hess[k] for k in indices]
        )


@dataclass(frozen=True)
class Solution:
    """The final iterate and convergence status of each problem of a batch.

    ``objective`` is loss plus penalty, and ``residual`` is the largest violation of the optimality
    conditions. ``x_extrapolated`` is ``x``, plus the final step if that was predicted to converge
    and was not evaluated.
    """

    evaluations: EvaluationBatch
    objective: FloatArray
    residual: FloatArray
    converged: BoolArray
    iteration_count: IntArray
    x_extrapolated: FloatArray
    active_constraints: list[ActiveConstraints]

    @property
    def x(self) -> FloatArray:
        """The final iterates, of shape (problems, parameters)."""
        return self.evaluations.x


class Constraints(Protocol):
    """Homogeneous linear constraints that are too many to list, and are generated lazily."""

    @property
    def max_normal_norm(self) -> float:
        """An upper bound on the norm of any constraint's normal before normalization."""

    def cache_near_active(self, x: FloatArray, problem_indices: IntArray) -> None:
        """Cache the constraints with least slack at ``x``, for the problems ``problem_indices``."""

    def find_violations(self, x: FloatArray, problem_indices: IntArray) -> BoolArray:
        """Return the mask of the points ``x`` that violate a constraint, and cache those violated.

        ``problem_indices`` has the problem of each point.
        """

    def get_most_violated(
        self, x: FloatArray, excluded_normals: FloatArray, feasibility_tolerance: float
    ) -> FloatArray:
        """Return the unit normals of the cached constraints that the point ``x`` violates most.

        Violations within ``feasibility_tolerance`` and the rows of ``excluded_normals`` are
        omitted.
        """


class Objective(Protocol):
    """A smooth loss for each problem of a batch."""

    @property
    def is_convex(self) -> bool:
        """Whether every Hessian is positive semidefinite."""

    @property
    def has_exact_hessian(self) -> bool:
        """Whether the Hessians are exact rather than approximate."""

    @property
    def gradient_noise(self) -> float:
        """The gradient's noise beyond rounding error, which bounds the attainable residual."""

    @property
    def hessian_cost(self) -> float:
        """The approximate cost of one Hessian, in gradient evaluations."""

    def make_constraints(self, problem_count: int) -> Constraints | None:
        """Return the constraints for a batch of ``problem_count`` problems, or None."""

    def perturb_saddle_points(self, x: FloatArray) -> FloatArray:
        """Return starting points: ``x`` itself, or a perturbed copy if it has a saddle point."""

    def evaluate(
        self,
        x: FloatArray,
        hessian_mask: BoolArray | None = None,
        problem_indices: ProblemIndices | None = None,
    ) -> EvaluationBatch:
        """Return the loss and gradient at ``x``, with Hessians where ``hessian_mask`` is true.

        ``problem_indices`` has the problem of each point.
        """
