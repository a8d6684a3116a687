"""The Hessians of Newton's method, with the contraction rate and damping of each."""

import numpy as np

from ordinalrare.arrays import FloatArray, IntArray
from ordinalrare.ordinal.solvers.factorized_hessian import FactorizedHessian
from ordinalrare.ordinal.solvers.linalg.dense import compute_row_norms
from ordinalrare.ordinal.solvers.objective import EvaluationBatch

_CONTRACTION_RANGE = (1e-12, 0.99)  # keeps the predicted step count finite and positive
_SLOW_CONTRACTION = 0.3  # a slower rate is due to the problem, and persists with a new Hessian
# Damping starts just above rounding error, and grows geometrically until it would slow convergence.
_INITIAL_DAMPING, _DAMPING_GROWTH, _MAX_DAMPING = 1e-11, 100, 1e-5


class HessianCache:
    """Each problem's latest Hessian, which may have been evaluated at an earlier iterate.

    ``problem_indices`` always holds positions in the batch.
    """

    def __init__(self, start: EvaluationBatch, is_convex: bool) -> None:
        self.matrices = list(start.hess)
        self._is_convex = is_convex
        self._factorized = [FactorizedHessian(hess, is_convex) for hess in start.hess]
        self._evaluation_points = start.x.copy()
        self._last_contraction = np.zeros(len(start.x))
        self._damping = np.zeros(len(start.x))

    def get_factorized(self, problem_indices: IntArray) -> list[FactorizedHessian]:
        """Return the ``FactorizedHessian`` of each problem in ``problem_indices``."""
        return [self._factorized[index] for index in problem_indices]

    def predict_contraction(self, target: FloatArray, problem_indices: IntArray) -> FloatArray:
        """Return the predicted factor by which a step to ``target`` reduces the residual.

        On standardized columns, a Hessian's relative error is about half the distance from its
        evaluation point. The prediction is never below the previous step's factor.

        ``problem_indices`` identifies the problems within the batch.
        """
        relative_error = compute_row_norms(target - self._evaluation_points[problem_indices]) / 2
        return np.maximum(self._last_contraction[problem_indices], relative_error).clip(
            *_CONTRACTION_RANGE
        )

    def record_contraction(self, contraction: FloatArray, problem_indices: IntArray) -> None:
        """Record ``contraction``, the observed ratio of successive residuals.

        ``problem_indices`` identifies the problems within the batch.
        """
        self._last_contraction[problem_indices] = contraction

    def replace_hessian(self, problem_index: int, hess: FloatArray, x: FloatArray) -> None:
        """Replace the Hessian of ``problem_index`` with ``hess``, evaluated at ``x``."""
        self.matrices[problem_index] = hess
        self._factorized[problem_index] = FactorizedHessian(
            hess, self._is_convex, self._damping[problem_index]
        )
        self._evaluation_points[problem_index] = x
        if self._last_contraction[problem_index] <= _SLOW_CONTRACTION:
            self._last_contraction[problem_index] = 0

    def increase_damping(self, problem_indices: IntArray) -> IntArray:
        """Increase the damping of ``problem_indices``; return those that were below the maximum."""
        problem_indices = problem_indices[self._damping[problem_indices] < _MAX_DAMPING]
        for index in problem_indices:
            self._damping[index] = max(_DAMPING_GROWTH * self._damping[index], _INITIAL_DAMPING)
            self._factorized[index] = FactorizedHessian(
                self.matrices[index], self._is_convex, self._damping[index]
            )
        return problem_indices
