"""The negative log of a batch's integral over its random effects, and its derivatives.

Laplace's approximation is h(mode) + log det(A) / 2. Adaptive Gauss-Hermite quadrature evaluates at
mode + node / sqrt(A), and equals it for one node. Both gradients are exact: they include the
dependence of the mode and of A on the parameters.
"""

from functools import lru_cache

import numpy as np

from ordinalrare.arrays import FloatArray
from ordinalrare.ordinal.families.gaussian_quadrature import get_hermite_rule
from ordinalrare.ordinal.likelihood.mixed.modes import ConditionalMode

# The finite-difference step of a parameter, at which the extrapolated mode is accurate enough.
_DIFFERENCE_STEP = 1e-4
_MIN_LOUIS_NODE_COUNT = 7  # with fewer nodes, posterior variances are too inaccurate


class LaplaceApproximation:
    """Laplace's approximation at a conditional ``mode``, with its ``loss`` and ``grad``."""

    quadrature_error = 0.0  # only a quadrature can estimate it

    def __init__(self, mode: ConditionalMode) -> None:
        self.mode = mode
        self.loss = mode.loss.sum() + (mode.u @ mode.u + mode.factor.log_det) / 2
        loading_grad = mode.shift_grad * mode.u.take(mode.batch.effect_indices)
        self._compute_total_gradient(
            mode.grad, loading_grad, mode.effect_grad, mode.factor.compute_selected_inverse()
        )

    def _compute_total_gradient(
        self,
        slot_grad: FloatArray,
        loading_grad: FloatArray,
        mode_grad: FloatArray,
        hessian_grad: FloatArray,
    ) -> None:
        """Set ``grad`` from the partial derivatives for the slots, loadings, mode and A.

        ``hessian_grad`` is twice the derivative with respect to A. A depends on the loadings, and
        on the rows' ``shift_hess``, which depends on the predictors. One solve with A gives
        ``adjoint``, which accounts for the movement of the mode.

        ``slot_grad``, ``loading_grad`` and ``mode_grad`` are the first three of those.
        """
        mode, batch = self.mode, self.mode.batch
        weighted_loading = (hessian_grad * mode.loading).sum(axis=1)
        self._leverage = (weighted_loading * mode.loading).sum(axis=0) / 2
        self._curvature_grad = batch.sum_over_shift(mode.third_derivative)
        shift_grad = self._leverage * batch.family.compute_shift_derivative(self._curvature_grad)
        mode_grad = mode_grad + mode.pull_back_to_effects(shift_grad)
        self.loss += mode_grad @ mode.step
        self.adjoint = -mode.factor.solve(mode_grad)
        self._adjoint_shift = mode.compute_shift(self.adjoint)

        slot_grad = (
            slot_grad
            + self._leverage * self._curvature_grad
            + self._adjoint_shift * mode.cross_hessian
        )
        loading_grad = (
            loading_grad
            + mode.shift_hess * weighted_loading
            + mode.shift_grad * self.adjoint.take(batch.effect_indices)
        )
        loading_grad += (shift_grad + self._adjoint_shift * mode.shift_hess) * mode.u.take(
            batch.effect_indices
        )
        self.grad = batch.sum_gradient(slot_grad)
        theta_grad = mode.covariances.pull_back(-batch.design.z @ loading_grad.T)
        self.grad[-len(theta_grad) :] = theta_grad

    def recompute_at(self, mode: ConditionalMode) -> LaplaceApproximation:
        """Return the same kind of approximation at ``mode``."""
        return LaplaceApproximation(mode)

    def compute_hessian(self) -> FloatArray:
        """Return the Hessian: exact for a single random column, and approximate otherwise."""
        parameter_count, variance_count = len(self.grad), len(self.mode.covariances)
        return self.fill_by_finite_differences(
            self._compute_coefficient_hessian(),
            range(parameter_count - variance_count, parameter_count),
        )

    def fill_by_finite_differences(self, hess: FloatArray, parameters: range) -> FloatArray:
        """Return ``hess`` with the rows and columns ``parameters`` set by finite differences."""
        mode = self.mode
        for index in parameters:
            x = mode.x.copy()
            guess = mode.u + mode.step + _DIFFERENCE_STEP * mode.mode_jacobian[index]
            x[index] += _DIFFERENCE_STEP
            perturbed = self.recompute_at(
                ConditionalMode(mode.batch, mode.covariances, x, guess, mode.row_mask)
            )
            hess[index] = hess[:, index] = (perturbed.grad - self.grad) / _DIFFERENCE_STEP
        return hess

    def _compute_coefficient_hessian(self) -> FloatArray:
        """Return the Hessian for the coefficients, including the movement of the mode.

        The determinant contributes -trace(A^-1 dA A^-1 dA) / 2, of which only the diagonal is kept.
        """
        mode = self.mode
        batch = self.mode.batch
        sum_slots = self.mode.batch.family.compute_shift_derivative
        hess = (
            mode.hess
            + self._leverage * mode.fourth_derivative
            + self._adjoint_shift * mode.third_derivative
        )
        cross_hessian, shifts = batch.sum_over_shift(hess), mode.compute_shift(mode.mode_jacobian)
        cross_term = (
            batch.compute_row_gradients(cross_hessian) + shifts * (sum_slots(cross_hessian) / 2)
        ) @ shifts.T
        total = (
            batch.sum_hessian(hess)
            + cross_term
            + cross_term.T
            + mode.mode_jacobian @ mode.mode_jacobian.T
        )

        curvature_grad = batch.compute_row_gradients(self._curvature_grad) + shifts * sum_slots(
            self._curvature_grad
        )
        diagonal = 1 + batch.sum_by_effect(mode.loading**2 * mode.shift_hess)
        log_diagonal_grad = (
            batch.sum_by_effect(mode.loading**2 * curvature_grad[:, None]) / diagonal
        )
        return total - log_diagonal_grad @ log_diagonal_grad.T / 2

    def compute_posterior_moments(self) -> tuple[FloatArray, FloatArray]:
        """Return the effects' posterior means, and their covariances within each row."""
        return self.mode.u + self.adjoint, self.mode.factor.compute_selected_inverse()

    def compute_shift_moments(self) -> tuple[FloatArray, FloatArray]:
        """Return the posterior mean and variance of each row's shift."""
        (means, covariances), loading = self.compute_posterior_moments(), self.mode.loading
        variance = np.einsum("an,bn,abn->n", loading, loading, covariances)
        return self.mode.compute_shift(means), variance

    def compute_covariance(self) -> FloatArray:
        """Return the posterior covariance of all effects, as a dense matrix."""
        return self.mode.factor.solve(np.eye(self.mode.batch.effect_count))


@lru_cache
def _get_gauss_hermite_rule(node_count: int) -> tuple[FloatArray, FloatArray]:
    """Return ``node_count`` Gauss-Hermite nodes, and their log weights over the normal density."""
    nodes, weights = get_hermite_rule(node_count)
    return nodes, np.log(weights) + nodes**2 / 2


class AdaptiveQuadrature(LaplaceApproximation):
    """Adaptive Gauss-Hermite quadrature for a single random column; nodes are the last axis.

    ``quadrature_error`` sums, over the groups, the sensitivity of the loss to the nodes' center and
    scale. It is 0 for an exact integral.
    """

    def __init__(self, mode: ConditionalMode, node_count: int, needs_hessian: bool) -> None:
        self.mode, self._node_count = mode, node_count
        batch, (nodes, log_weights) = mode.batch, _get_gauss_hermite_rule(node_count)
        family, group, loading = batch.family, batch.effect_indices[0], mode.loading[0]
        variance = mode.factor.solve(np.ones(batch.effect_count))
        sd = np.sqrt(variance)
        self._u = u = mode.u[:, None] + sd[:, None] * nodes
        eta = family.shift_predictors(mode.eta[..., None], (loading * sd[group])[:, None] * nodes)
        self._row_loss = row_loss = batch.compute_row_loss(eta, 2 if needs_hessian else 1)
        # Entire groups are held out, unless the user supplied the folds.
        if mode.row_mask is not None:
            for values in row_loss[: 3 if needs_hessian else 2]:
                values[..., ~mode.row_mask, :] = 0

        log_terms = log_weights - batch.group_sum_matrix @ row_loss.loss - u**2 / 2
        max_log_term = log_terms.max(axis=1)
        self._node_weights = node_weights = np.exp(log_terms - max_log_term[:, None])
        total = node_weights.sum(axis=1)
        node_weights /= total[:, None]
        self.loss = -(max_log_term + np.log(total * sd)).sum()

        slot_grad = self._average_over_nodes(row_loss.grad, node_weights)
        loading_grad = family.compute_shift_derivative(
            self._average_over_nodes(row_loss.grad, node_weights * u)
        )
        mean, second_moment = (node_weights * u).sum(axis=1), (node_weights * u * u).sum(axis=1)
        mode_grad = mode.pull_back_to_effects(family.compute_shift_derivative(slot_grad)) + mean
        log_scale_grad = (
            mode.pull_back_to_effects(loading_grad) + second_moment - mode.u * mode_grad - 1
        )
        self._posterior_moments = mean, second_moment - mean**2
        self.quadrature_error = (np.abs(mode_grad * sd) + np.abs(log_scale_grad)).sum()
        hessian_grad = (-log_scale_grad * variance)[group]
        self._compute_total_gradient(
            slot_grad, loading_grad[None], mode_grad, hessian_grad[None, None]
        )

    def _average_over_nodes(self, values: FloatArray, node_weights: FloatArray) -> FloatArray:
        """Return ``values`` averaged with each group's ``node_weights``, times the row weights."""
        batch = self.mode.batch
        return np.einsum("snk,nk->sn", values, node_weights[batch.effect_indices[0]]) * batch.weight

    def recompute_at(self, mode: ConditionalMode) -> LaplaceApproximation:
        """Return the quadrature with the same node count at ``mode``."""
        return AdaptiveQuadrature(mode, self._node_count, needs_hessian=False)

    def compute_hessian(self) -> FloatArray:
        """Return the posterior mean of the Hessian of h, minus the variance of its gradient.

        This is Louis's (1982) formula, whose accuracy is that of the quadrature.
        """
        if self._node_count < _MIN_LOUIS_NODE_COUNT:
            return LaplaceApproximation(self.mode).compute_hessian()
        batch = self.mode.batch
        row_loss = self._row_loss
        node_weights = self._node_weights
        u = self._u
        # The derivative of the loading with respect to theta.
        loading_grad = -self.mode.covariances.basis[0, 0] * batch.design.z[0]
        hess = batch.sum_hessian(self._average_over_nodes(row_loss.hess, node_weights))
        cross_hessian = batch.sum_over_shift(row_loss.hess)
        hess[-1] = hess[:, -1] = batch.sum_gradient(
            self._average_over_nodes(cross_hessian, node_weights * u) * loading_grad
        )
        hess[-1, -1] = (
            batch.family.compute_shift_derivative(
                self._average_over_nodes(cross_hessian, node_weights * u * u)
            )
            @ loading_grad**2
        )

        scores = batch.compute_group_gradients(row_loss.grad)
        scores[-1] = u * (
            batch.group_sum_matrix
            @ (loading_grad[:, None] * batch.family.compute_shift_derivative(row_loss.grad))
        )
        scores -= np.einsum("pgk,gk->pg", scores, node_weights)[..., None]
        scores = (scores * np.sqrt(node_weights)).reshape(len(hess), -1)
        return hess - scores @ scores.T

    def compute_posterior_moments(self) -> tuple[FloatArray, FloatArray]:
        """Return the effects' posterior means, and their variances for each row."""
        if self._node_count < _MIN_LOUIS_NODE_COUNT:
            return LaplaceApproximation(self.mode).compute_posterior_moments()
        mean, variance = self._posterior_moments
        return mean, variance[self.mode.batch.effect_indices][None]
