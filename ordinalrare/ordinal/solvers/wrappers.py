"""Objectives that wrap another: with a quadratic term added, or on an affine subspace."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray
from ordinalrare.ordinal.solvers.objective import (
    Constraints,
    EvaluationBatch,
    Objective,
    ProblemIndices,
)


@dataclass(frozen=True)
class QuadraticPenalty:
    """The term ``|precision_factor @ x - center|^2 / 2``, such as a Gaussian prior."""

    precision_factor: FloatArray
    center: float | FloatArray = 0.0

    @cached_property
    def hess(self) -> FloatArray:
        """The Hessian of the quadratic penalty, which is the same at every point."""
        return self.precision_factor.T @ self.precision_factor


def combine_quadratic_penalties(
    priors: Sequence[QuadraticPenalty | None],
) -> QuadraticPenalty | None:
    """Return the sum of the zero-centered ``priors`` that are not None, or None if all are."""
    factors = [prior.precision_factor for prior in priors if prior is not None]
    return QuadraticPenalty(np.vstack(factors)) if factors else None


@dataclass(frozen=True)
class ObjectiveWrapper:
    """An objective that delegates its properties and constraints to ``base``."""

    base: Objective

    @property
    def is_convex(self) -> bool:
        """Whether every Hessian of ``base`` is positive semidefinite."""
        return self.base.is_convex

    @property
    def has_exact_hessian(self) -> bool:
        """Whether the Hessians of ``base`` are exact rather than approximate."""
        return self.base.has_exact_hessian

    @property
    def gradient_noise(self) -> float:
        """The noise in the gradient of ``base`` beyond rounding error."""
        return self.base.gradient_noise

    @property
    def hessian_cost(self) -> float:
        """The approximate cost of one Hessian, in gradient evaluations."""
        return self.base.hessian_cost

    def make_constraints(self, problem_count: int) -> Constraints | None:
        """Return the constraints of ``base`` for ``problem_count`` problems, or None."""
        return self.base.make_constraints(problem_count)

    def perturb_saddle_points(self, x: FloatArray) -> FloatArray:
        """Return the starting points ``x``, perturbed if they are saddle points of ``base``."""
        return self.base.perturb_saddle_points(x)


@dataclass(frozen=True)
class ObjectiveWithPrior(ObjectiveWrapper):
    """The objective ``base`` plus each problem's entry of ``priors``, which repeat cyclically."""

    priors: Sequence[QuadraticPenalty | None]

    def add_priors(
        self, evaluations: EvaluationBatch, problem_indices: ProblemIndices | None = None
    ) -> EvaluationBatch:
        """Return ``evaluations`` of ``base`` plus the priors of ``problem_indices``."""
        if not any(self.priors):
            return evaluations
        loss, grad, hess = evaluations.loss.copy(), evaluations.grad.copy(), list(evaluations.hess)
        for row, problem_index in enumerate(
            range(len(loss)) if problem_indices is None else problem_indices
        ):
            if (prior := self.priors[problem_index % len(self.priors)]) is not None:
                deviation = prior.precision_factor @ evaluations.x[row] - prior.center
                loss[row] += deviation @ deviation / 2
                grad[row] += deviation @ prior.precision_factor
                hess[row] = None if hess[row] is None else hess[row] + prior.hess
        return EvaluationBatch(evaluations.x, loss, grad, hess)

    def evaluate(
        self,
        x: FloatArray,
        hessian_mask: BoolArray | None = None,
        problem_indices: ProblemIndices | None = None,
    ) -> EvaluationBatch:
        """Return ``base`` plus the priors at ``x``, with Hessians for ``hessian_mask``.

        ``problem_indices`` identifies the problems within the batch.
        """
        return self.add_priors(
            self.base.evaluate(x, hessian_mask, problem_indices), problem_indices
        )


@dataclass(frozen=True)
class AffineRestrictedObjective(ObjectiveWrapper):
    """The unconstrained objective ``base``, evaluated at ``origin + x @ basis``."""

    origin: FloatArray
    basis: FloatArray

    def evaluate(
        self,
        x: FloatArray,
        hessian_mask: BoolArray | None = None,
        problem_indices: ProblemIndices | None = None,
    ) -> EvaluationBatch:
        """Return the loss and its derivatives with respect to the subspace coordinates ``x``.

        ``hessian_mask`` selects the problems that get Hessians. ``problem_indices`` identifies the
        problems within the batch.
        """
        evaluations = self.base.evaluate(
            self.origin + x @ self.basis, hessian_mask, problem_indices
        )
        hess = [
            None if full_hess is None else self.basis @ full_hess @ self.basis.T
            for full_hess in evaluations.hess
        ]
        with np.errstate(all="ignore"):  # an invalid point has NaN derivatives
            return EvaluationBatch(x, evaluations.loss, evaluations.grad @ self.basis.T, hess)
