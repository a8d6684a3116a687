"""Anderson acceleration of depth 1, which compensates for a stale or approximate Hessian."""

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray, IntArray
from ordinalrare.ordinal.solvers.active_set import QuadraticModel

# Bounds on the extrapolation coefficient. An exact Hessian is recomputed when convergence slows.
_MAX_COEFFICIENT, _MAX_INEXACT_COEFFICIENT = 2, 50


class AndersonAcceleration:
    """Each problem's previous step and its target, of shape (problems, parameters)."""

    def __init__(self, shape: tuple[int, ...], has_exact_hessian: bool) -> None:
        self._has_exact_hessian = has_exact_hessian
        self._previous_target = np.zeros(shape)
        self._previous_step = np.zeros(shape)
        self._usable_mask = np.zeros(shape[0], dtype=bool)
        self._replaced_mask = np.zeros(shape[0], dtype=bool)

    def extrapolate(
        self, model: QuadraticModel, z: FloatArray, problem_indices: IntArray
    ) -> FloatArray:
        """Return the minimizers ``z`` of ``model``, extrapolated where that keeps their signs.

        With s the step, and d and e the changes in the step and in z since the previous call, the
        result is z - (s'd / d'd) e.

        ``problem_indices`` identifies the problems within the batch.
        """
        step, extrapolated_target = z - model.x, z
        usable_mask = self._usable_mask[problem_indices] & ~self._replaced_mask[problem_indices]
        if usable_mask.any():
            step_change = step - self._previous_step[problem_indices]
            coefficient = (step * step_change).sum(axis=1) / (step_change * step_change).sum(axis=1)
            extrapolated_target = z - coefficient[:, None] * (
                z - self._previous_target[problem_indices]
            )
            bounded_mask = np.abs(coefficient) < (
                _MAX_COEFFICIENT if self._has_exact_hessian else _MAX_INEXACT_COEFFICIENT
            )
            same_sign_mask = (
                (np.sign(extrapolated_target) == np.sign(z)) | (model.penalty.strength == 0)
            ).all(axis=1)
            descent_mask = model.compute_first_order_change(extrapolated_target) < 0
            extrapolated_target = np.where(
                (usable_mask & bounded_mask & same_sign_mask & descent_mask)[:, None],
                extrapolated_target,
                z,
            )
        self._previous_target[problem_indices] = z
        self._previous_step[problem_indices] = step
        self._replaced_mask[problem_indices] = False
        return extrapolated_target

    def record_steps(
        self, problem_indices: IntArray, accepted_mask: BoolArray, refreshed_mask: BoolArray
    ) -> None:
        """Mark the steps in ``accepted_mask`` as usable, unless an exact Hessian was recomputed.

        The masks are over ``problem_indices``, and ``refreshed_mask`` marks the recomputed
        Hessians.
        """
        self._usable_mask[problem_indices] = (
            accepted_mask & ~refreshed_mask if self._has_exact_hessian else accepted_mask
        )

    def discard_step(self, problem_index: int) -> None:
        """Discard the previous step of ``problem_index``, which a constrained step replaced."""
        self._replaced_mask[problem_index] = True
