"""The conditional modes of a batch's random effects, and their derivatives.

The spherical effects u are standard normal. A row's predictors are shifted by its ``loading``
(minus its random columns times the covariance factor) times its effects. The mode minimizes

    h(u) = sum of the rows' losses + |u|^2 / 2,        whose Hessian is A.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray
from ordinalrare.ordinal.likelihood.mixed.batches import GroupBatch
from ordinalrare.ordinal.likelihood.mixed.covariance import CholeskyParameterization

# Of a step in u. The integrals correct for the last step, so their error is far smaller.
_STEP_TOLERANCE = 1e-7
_MAX_ITERATIONS = 100  # includes halvings; a warm start takes about 2, and a cold start 5
_MAX_UNCHECKED_SHIFT = 0.3  # a step that shifts no predictor by more always decreases h
_LOSS_TOLERANCE = 1e-9
# Third and fourth derivatives are finite differences of the second, so links need not define them.
_DIFFERENCE_STEP = 2e-4
_DIFFERENCE_OFFSETS = np.array([-_DIFFERENCE_STEP, _DIFFERENCE_STEP])


class ModeWarmStart(NamedTuple):
    """The modes ``u`` at parameters ``x``, and optionally their (parameters, effects) Jacobian."""

    x: FloatArray
    u: FloatArray
    mode_jacobian: FloatArray | None

    def predict_mode(self, x: FloatArray) -> FloatArray:
        """Return the modes extrapolated linearly to ``x``, or unchanged if ``x`` is far away."""
        step = x - self.x
        return (
            self.u
            if self.mode_jacobian is None or np.abs(step).max() > 1
            else self.u + step @ self.mode_jacobian
        )


class ConditionalMode:
    """The conditional mode of a batch's effects at ``x``, using the rows in ``row_mask`` if given.

    Raises ``LinAlgError`` if the parameters are invalid, or the search does not converge.

    Attributes
    ----------
    fixed_eta, eta : ndarray
        The slots' predictors, before and after the shift.
    loss, grad, hess, cross_hessian : ndarray
        The rows' weighted losses, and their derivatives with respect to slots, pairs of slots, and
        each slot and the shift.
    shift_grad, shift_hess : ndarray
        The first and second derivatives of the losses with respect to the shift.
    effect_grad, step : ndarray
        The residual gradient of h, and the corresponding Newton step.
    """

    shift_hess: FloatArray

    def __init__(
        self,
        batch: GroupBatch,
        covariances: CholeskyParameterization,
        x: FloatArray,
        guess: FloatArray,
        row_mask: BoolArray | None,
    ) -> None:
        self.batch, self.covariances, self.x, self.row_mask = batch, covariances, x, row_mask
        self.loading = -covariances.compute_factor(x).T @ batch.design.z
        self.fixed_eta, self.weight = batch.compute_slot_predictors(x), batch.weight
        if row_mask is not None:  # excluded rows get zero weight, and predictors with a finite loss
            self.fixed_eta = np.where(
                row_mask, self.fixed_eta, np.arange(len(self.fixed_eta))[:, None]
            )
            self.weight = self.weight * row_mask
        self._solve_newton(guess)

    def compute_shift(self, u: FloatArray) -> FloatArray:
        """Return each row's shift for the spherical effects on the last axis of ``u``."""
        return (self.loading * u.take(self.batch.effect_indices, axis=-1)).sum(axis=-2)

    def pull_back_to_effects(self, values: FloatArray) -> FloatArray:
        """Return derivatives for the effects, given ``values`` for the shifts on the last axis."""
        return self.batch.sum_by_effect(self.loading * values[..., None, :])

    def _evaluate_at(self, u: FloatArray) -> None:
        """Set the effects to ``u``, and update the predictors, the losses and their derivatives."""
        self.u = u
        self.eta = self.batch.family.shift_predictors(self.fixed_eta, self.compute_shift(u))
        self.loss, self.grad, self.hess = self.batch.compute_row_loss(self.eta, 2)
        for values in (self.loss, self.grad, self.hess):
            values *= self.weight

    def _solve_newton(self, guess: FloatArray) -> None:
        """Minimize h by Newton's method from ``guess``, with a line search for long steps."""
        batch, outer_products = self.batch, self.loading[:, None] * self.loading
        self._evaluate_at(guess)
        for _ in range(_MAX_ITERATIONS):
            self.cross_hessian = batch.sum_over_shift(self.hess)
            self.shift_grad, self.shift_hess = map(
                batch.family.compute_shift_derivative, (self.grad, self.cross_hessian)
            )
            self.effect_grad = self.pull_back_to_effects(self.shift_grad) + self.u
            try:
                self.factor = batch.symbolic_factorization.factorize(
                    outer_products * self.shift_hess
                )
                is_definite = True
            except np.linalg.LinAlgError:  # a heavy-tailed link can have negative curvature
                self.factor = batch.symbolic_factorization.factorize(
                    outer_products * np.abs(self.shift_hess)
                )
                is_definite = False
            self.step = -self.factor.solve(self.effect_grad)
            step_norm = np.abs(self.step).max()
            if step_norm < _STEP_TOLERANCE and is_definite:
                return
            if not np.isfinite(step_norm + self.loss.sum()):
                break
            if (
                np.abs(batch.family.apply_scale(self.compute_shift(self.step), self.eta)).max()
                < _MAX_UNCHECKED_SHIFT
            ):
                self._evaluate_at(self.u + self.step)
            else:
                self._backtrack_step()
        raise np.linalg.LinAlgError

    def _backtrack_step(self) -> None:
        """Take the Newton step, halving it in each connected component where h increases."""
        batch, start, step = self.batch, self.u, self.step
        components = np.empty(batch.effect_count, dtype=int)
        components[batch.effect_indices] = batch.connected_component

        def sum_by_component() -> FloatArray:
            return np.bincount(batch.connected_component, self.loss) + np.bincount(
                components, self.u**2 / 2
            )

        initial_loss = sum_by_component()
        for _ in range(_MAX_ITERATIONS):
            self._evaluate_at(start + step)
            if (decreased := sum_by_component() <= initial_loss + _LOSS_TOLERANCE).all():
                return
            step = np.where(decreased[components], step, step / 2)

    @cached_property
    def _perturbed_hess(self) -> FloatArray:
        """The unweighted ``hess`` at the shifts ``_DIFFERENCE_OFFSETS``, on a new last axis."""
        batch = self.batch
        return batch.compute_row_loss(
            batch.family.shift_predictors(self.eta[..., None], _DIFFERENCE_OFFSETS), 2
        ).hess

    @cached_property
    def third_derivative(self) -> FloatArray:
        """The derivative of ``hess`` with respect to the shift."""
        return (self._perturbed_hess[..., 1] - self._perturbed_hess[..., 0]) * (
            self.weight / (2 * _DIFFERENCE_STEP)
        )

    @property
    def fourth_derivative(self) -> FloatArray:
        """The second derivative of ``hess`` with respect to the shift."""
        perturbed_sum = (self._perturbed_hess[..., 1] + self._perturbed_hess[..., 0]) * self.weight
        return (perturbed_sum - 2 * self.hess) / _DIFFERENCE_STEP**2

    @cached_property
    def mode_jacobian(self) -> FloatArray:
        """The Jacobian of u with respect to the solver's parameters, as (parameters, effects)."""
        batch, (rows, columns) = self.batch, self.covariances.theta_indices
        # The derivative of the loading with respect to each entry of theta.
        loading_grad = (-self.covariances.basis.T @ batch.design.z)[rows]
        mixed_partials = batch.compute_row_gradients(self.cross_hessian)
        mixed_partials[-len(rows) :] = (
            self.shift_hess * loading_grad * self.u[batch.effect_indices[columns]]
        )
        rhs = self.pull_back_to_effects(mixed_partials)
        for rhs_row, column, values in zip(
            rhs[-len(rows) :], columns, loading_grad * self.shift_grad
        ):
            rhs_row += np.bincount(batch.effect_indices[column], values, batch.effect_count)
        return -self.factor.solve(rhs)
