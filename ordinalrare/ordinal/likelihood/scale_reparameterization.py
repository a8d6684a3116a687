"""The map from the solver's scale (1 at the scale columns' center) to the user's (1 at 0).

It multiplies the slopes, the thresholds and the random effects by a common factor. The factor
depends on the scale coefficients, so the user's parameters are not linear in the solver's.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray
from ordinalrare.ordinal.solvers.objective import EvaluationBatch, Objective
from ordinalrare.ordinal.solvers.wrappers import ObjectiveWrapper

# A scale column whose mean is more standard deviations than this from 0 keeps its mean as origin.
MAX_ORIGIN_DISTANCE = 50


@dataclass(frozen=True)
class ScaleReparameterization:
    """The map that multiplies ``x[rescaled_mask]`` by ``exp(direction @ x - log_offset)``.

    ``direction`` is 0 on ``rescaled_mask``, so negating it and ``log_offset`` gives the inverse.
    """

    rescaled_mask: BoolArray
    direction: FloatArray
    log_offset: float = 0.0

    def __bool__(self) -> bool:
        return bool(self.direction.any())

    def compute_factor(self, x: FloatArray) -> Any:
        """Return the common factor ``exp(direction @ x - log_offset)`` for each vector of ``x``."""
        return np.exp(x @ self.direction - self.log_offset)

    def __call__(self, x: FloatArray) -> FloatArray:
        """Return the image of ``x``, whose last axis indexes the parameters."""
        return np.where(self.rescaled_mask, x * self.compute_factor(x)[..., None], x) if self else x

    def pull_back(self, grad: FloatArray, x: FloatArray) -> FloatArray:
        """Return the gradient with respect to ``x``, given ``grad`` with respect to its image."""
        if not self:
            return grad
        scaled_grad = np.where(self.rescaled_mask, grad * self.compute_factor(x), grad)
        return scaled_grad + (scaled_grad @ (x * self.rescaled_mask))[..., None] * self.direction

    def invert_at(self, x: FloatArray) -> ScaleReparameterization:
        """Return the inverse map, rescaled so that ``x`` is a fixed point."""
        return replace(self, direction=-self.direction, log_offset=-float(x @ self.direction))

    def wrap_objective(self, objective: Objective) -> Objective:
        """Return the composition that evaluates ``objective`` at the image of this map."""
        return _ReparameterizedObjective(objective, self) if self else objective


@dataclass(frozen=True)
class _ReparameterizedObjective(ObjectiveWrapper):
    """``base`` at the image of each point. Its constraints are homogeneous, so they still apply."""

    reparameterization: ScaleReparameterization

    def evaluate(
        self, x: FloatArray, hessian_mask: BoolArray | None = None, problem_indices: Any = None
    ) -> EvaluationBatch:
        """Evaluate ``problem_indices`` at ``x``, with Hessians for ``hessian_mask``."""
        transform = self.reparameterization
        batch = self.base.evaluate(transform(x), hessian_mask, problem_indices)
        grad, hess = np.array(list(map(transform.pull_back, batch.grad, x))), list(batch.hess)
        for index, base_hess in enumerate(hess):
            if base_hess is None:
                continue
            masked_grad = grad[index] * transform.rescaled_mask
            curvature = np.outer(
                masked_grad + masked_grad @ x[index] * transform.direction / 2, transform.direction
            )
            hess[index] = (
                transform.pull_back(transform.pull_back(base_hess, x[index]).T, x[index])
                + curvature
                + curvature.T
            )
        return EvaluationBatch(x, batch.loss, grad, hess)
