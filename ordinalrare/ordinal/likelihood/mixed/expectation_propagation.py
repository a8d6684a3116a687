"""Expectation propagation (Minka 2001), for several random columns with few rows per group.

Laplace's approximation replaces each row's likelihood by the Gaussian that matches it at the mode.
That fails when a group's rows only bound its effect, as those of a frequent end level do. Here the
Gaussian, a *site*, gives the row's shift the same mean and variance as the true likelihood does,
when multiplied by the *cavity* distribution from all other sites.

A site is exp(-precision * shift^2 / 2 + precision_mean * shift). A row of weight 3 has three
identical sites.
"""

from typing import NamedTuple

import numpy as np

from ordinalrare.arrays import FloatArray
from ordinalrare.chunks import make_chunk_slices
from ordinalrare.ordinal.families import gaussian_quadrature
from ordinalrare.ordinal.likelihood.mixed.integrals import LaplaceApproximation
from ordinalrare.ordinal.likelihood.mixed.modes import ConditionalMode

_SITE_TOLERANCE = 1e-8  # of a site's change, in units of the cavity's SD
_MAX_SWEEPS = 100  # a warm start takes about ten
_CHUNK_ELEMENTS = 2**16  # rows times nodes, processed at a time


class _TiltedMoments(NamedTuple):
    """Moments of the tilted distributions, each a cavity times one observation's likelihood.

    ``grad`` and ``hess`` are the expected loss derivatives for slots and pairs of slots, and
    ``squared_shift_grad`` is the expected square of the derivative for the shift.
    """

    normalizer: FloatArray
    grad: FloatArray
    hess: FloatArray
    squared_shift_grad: FloatArray


class ExpectationPropagation(LaplaceApproximation):
    """The integral at the converged ``sites``: each row's precision and precision times mean.

    Raises ``LinAlgError`` if the sites do not converge.
    """

    quadrature_error = np.inf  # so that standard errors never use the approximate Hessian

    def __init__(self, mode: ConditionalMode, sites: FloatArray | None = None) -> None:
        self.mode, self._site_counts = mode, np.maximum(mode.weight, 1)
        # The exponent of one observation's likelihood: 1, unless the row's weight is below 1.
        self._power = mode.weight / self._site_counts
        if sites is None:  # initialize from Laplace's approximation
            sites = np.array(
                [mode.shift_hess, mode.shift_hess * mode.compute_shift(mode.u) - mode.shift_grad]
            )
            sites /= self._site_counts
        self._solve_sites(sites)

        # The loss is stationary in the sites, so the gradient treats them as constant.
        (precision, precision_mean), (mean, variance), batch = self.sites, self._cavity, mode.batch
        variance_ratio = 1 + variance * precision
        exponent = (
            2 * precision_mean * mean + precision_mean**2 * variance - precision * mean**2
        ) / variance_ratio
        log_site_scale = np.log(self._tilted.normalizer) + (np.log(variance_ratio) - exponent) / 2
        self.loss = (self._factor.log_det - (self._site_counts * precision_mean) @ self._shift) / 2
        self.loss -= self._site_counts @ log_site_scale

        self.grad = batch.sum_gradient(self._tilted.grad * mode.weight)
        loading_grad = precision * self._weighted_loading
        loading_grad += (precision * self._shift - precision_mean) * self._u.take(
            batch.effect_indices
        )
        theta_grad = mode.covariances.pull_back(
            -batch.design.z @ (loading_grad * self._site_counts).T
        )
        self.grad[-len(theta_grad) :] = theta_grad

    def _solve_sites(self, sites: FloatArray) -> None:
        """Iterate parallel updates from ``sites`` to convergence, with adaptive damping."""
        damping, previous = 1.0, np.zeros(sites.shape)
        for _ in range(_MAX_SWEEPS):
            self._set_sites(sites)
            change = self._match_moments() - sites
            variance = self._cavity[1]
            scaled = change * [variance, np.sqrt(variance)]
            if not np.isfinite(max_change := np.abs(scaled).max()):
                break
            if max_change < _SITE_TOLERANCE:
                return
            # If this change is r times the previous one, the optimal step length was 1 / (1 - r).
            ratio = (
                np.vdot(scaled, previous) / np.vdot(previous, previous) if previous.any() else 0.0
            )
            damping = min(damping / (1 - min(ratio, 0.5)), 1.0)
            sites, previous = sites + damping * change, scaled
        raise np.linalg.LinAlgError

    def _set_sites(self, sites: FloatArray) -> None:
        """Store ``sites``, and compute their Gaussian posterior and each row's cavity."""
        mode, (precision, precision_mean) = self.mode, sites
        outer_products = mode.loading[:, None] * mode.loading
        self.sites = sites
        self._factor = mode.batch.symbolic_factorization.factorize(
            outer_products * (precision * self._site_counts)
        )
        self._u = self._factor.solve(mode.pull_back_to_effects(precision_mean * self._site_counts))
        self._weighted_loading = (self._factor.compute_selected_inverse() * mode.loading).sum(
            axis=1
        )
        self._shift = mode.compute_shift(self._u)
        variance = (self._weighted_loading * mode.loading).sum(axis=0)
        self._cavity = np.array([self._shift - variance * precision_mean, variance])
        self._cavity /= 1 - variance * precision
        if not self._cavity[1].min() >= 0:
            raise np.linalg.LinAlgError

    def _match_moments(self) -> FloatArray:
        """Return the sites that match the mean and variance of each tilted distribution."""
        self._tilted = tilted = self._compute_tilted_moments()
        (mean, variance), power = self._cavity, self._power
        batch = self.mode.batch
        shift_grad, shift_hess = map(
            batch.family.compute_shift_derivative, (tilted.grad, batch.sum_over_shift(tilted.hess))
        )
        shift_hess = power * shift_hess - power**2 * (tilted.squared_shift_grad - shift_grad**2)
        return np.array([shift_hess, shift_hess * mean - power * shift_grad]) / (
            1 - variance * shift_hess
        )

    def _compute_tilted_moments(self) -> _TiltedMoments:
        """Return the moments of each row's tilted distribution, by Gaussian quadrature."""
        mode, mean, sd = self.mode, self._cavity[0], np.sqrt(self._cavity[1])
        family = mode.batch.family
        nodes, weights = gaussian_quadrature.get_quadrature_rule(
            float(family.apply_scale(sd, mode.fixed_eta).max())
        ).T

        def sum_over_nodes(chunk: slice) -> list[FloatArray]:
            eta = family.shift_predictors(
                mode.fixed_eta[..., None], mean[:, None] + np.outer(sd, nodes[chunk])
            )
            loss, grad, hess = mode.batch.compute_row_loss(eta, 2)
            mass = np.exp(-self._power[:, None] * loss) * weights[chunk]
            values = grad, hess, family.compute_shift_derivative(grad) ** 2
            return [
                mass.sum(axis=1),
                *(np.einsum("...nk,nk->...n", value, mass) for value in values),
            ]

        chunk_sums = map(
            sum_over_nodes, make_chunk_slices(len(nodes), max(_CHUNK_ELEMENTS // len(mean), 1))
        )
        mass, grad, hess, square = (np.sum(terms, axis=0) for terms in zip(*chunk_sums))
        return _TiltedMoments(mass, grad / mass, hess / mass, square / mass)

    def recompute_at(self, mode: ConditionalMode) -> LaplaceApproximation:
        """Return the approximation at ``mode``, warm-started from the current sites."""
        return ExpectationPropagation(mode, self.sites)

    def _compute_coefficient_hessian(self) -> FloatArray:
        """Return the coefficients' Hessian, with each site's precision as the shift's curvature."""
        mode, batch = self.mode, self.mode.batch
        hess, precision = self._tilted.hess * mode.weight, self.sites[0] * self._site_counts
        cross_hessian = batch.sum_over_shift(hess)
        shift_hess = batch.family.compute_shift_derivative(cross_hessian)
        shifts = batch.compute_row_gradients(
            cross_hessian / np.where(shift_hess != 0, shift_hess, 1)
        )
        effect_cross = mode.pull_back_to_effects(shifts * precision)
        direct_hess = batch.sum_hessian(hess) + (shifts * (precision - shift_hess)) @ shifts.T
        return direct_hess - effect_cross @ self._factor.solve(effect_cross).T

    def compute_posterior_moments(self) -> tuple[FloatArray, FloatArray]:
        """Return the effects' posterior means, and their covariances within each row."""
        return self._u, self._factor.compute_selected_inverse()

    def compute_covariance(self) -> FloatArray:
        """Return the posterior covariance of all effects, as a dense matrix."""
        return self._factor.solve(np.eye(self.mode.batch.effect_count))
