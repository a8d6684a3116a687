"""The posterior of the random effects, and the resulting shift of each row's predictors."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray, IntArray, ReadOnly
from ordinalrare.ordinal.likelihood.mixed.covariance import (
    CholeskyParameterization,
    RandomEffectsDesign,
)
from ordinalrare.ordinal.likelihood.mixed.integrals import LaplaceApproximation
from ordinalrare.ordinal.likelihood.mixed.likelihood import MixedLikelihood
from ordinalrare.ordinal.likelihood.mixed.posterior_grid import (
    GridShift,
    NormalParameters,
    PosteriorGrid,
)

# Crossed effects without a common row have a covariance of about -variance / groups, as the rows
# identify only sums. It is stored for batches of up to this many effects; in larger ones it is
# small.
_MAX_DENSE_EFFECTS = 400


class RandomEffectShift(NamedTuple):
    """The normal distribution of the sum of each row's random effects.

    If ``is_marginal``, it is the distribution over all groups, and ``compute_gradient()`` returns
    the derivatives of ``sd``. Otherwise it is the posterior for the row's group, and the
    derivatives are those of ``mean``. Both have shape (solver's parameters, rows).

    The derivative of a conditional shift's variance along a change E of the effects' covariance is
    about l' E l, for each row's column l of ``prior_loadings``. If there is a ``grid``, it replaces
    the normal distribution in the rows that it covers.
    """

    mean: FloatArray
    sd: FloatArray
    is_marginal: bool
    compute_gradient: Callable[[], FloatArray]
    prior_loadings: FloatArray | None = None
    grid: GridShift | None = None

    @classmethod
    def from_prior(
        cls, covariances: CholeskyParameterization, x: FloatArray, z: FloatArray
    ) -> RandomEffectShift:
        """Return the marginal shift at ``x`` of rows with the random columns ``z``.

        ``covariances`` parameterizes the random effects' covariance.
        """

        def compute_gradient() -> FloatArray:
            theta_grad = covariances.compute_shift_sd_gradient(x, z)
            return np.pad(theta_grad, ((len(x) - len(theta_grad), 0), (0, 0)))

        return cls(np.zeros(z.shape[1]), covariances.compute_shift_sd(x, z), True, compute_gradient)


@dataclass(frozen=True)
class GroupEffects(ReadOnly):
    """The posterior of the effects given the parameters, indexed as in ``RandomEffectsDesign``.

    Attributes
    ----------
    mode, conditional_sd, mean : ndarray
        Each effect's mode, the standard deviation from the curvature there, and its mean.
    mode_jacobian : ndarray of shape (solver's parameters, effects)
        The derivatives of the modes.
    pair_keys, covariance : ndarray
        The sorted keys first * effect count + second of the pairs of effects with a common row,
        including the diagonal; and their covariances. Small crossed designs store all pairs.
        Other covariances are treated as 0.
    grid : PosteriorGrid or None
        The tabulated posterior, for a single random column or for nested intercepts.
    """

    mode: FloatArray
    conditional_sd: FloatArray
    mean: FloatArray
    mode_jacobian: FloatArray
    pair_keys: IntArray
    covariance: FloatArray
    grid: PosteriorGrid | None = None

    @classmethod
    def from_likelihood(cls, likelihood: MixedLikelihood, x: FloatArray) -> GroupEffects:
        """Return the posterior of the effects of ``likelihood`` at ``x``, in one data pass."""
        covariances = likelihood.covariance_parameterization
        offsets = likelihood.random_design.effect_offsets
        factor, effect_count = covariances.compute_factor(x), offsets[-1]
        first, second = np.triu_indices(len(factor))
        (mode, sd, mean), jacobian = np.zeros((3, effect_count)), np.zeros((len(x), effect_count))

        def extract_posterior(integral: LaplaceApproximation) -> tuple[IntArray, FloatArray]:
            conditional, batch = integral.mode, integral.mode.batch
            global_indices = batch.global_effect_indices
            indices = batch.global_effect_indices[batch.effect_indices]
            mean[global_indices], local_cov = integral.compute_posterior_moments()
            mode[global_indices] = conditional.u + conditional.step
            jacobian[:, global_indices] = conditional.mode_jacobian
            variances = np.einsum(
                "ab,ac,bcn->an", factor, factor, conditional.factor.compute_selected_inverse()
            )
            sd[indices] = np.sqrt(variances)
            if batch.symbolic_factorization.is_crossed and batch.effect_count <= _MAX_DENSE_EFFECTS:
                return _compute_all_pairs(integral, factor, effect_count)
            pair_keys, unique_indices = np.unique(
                indices[first] * effect_count + indices[second], return_index=True
            )
            values = np.einsum("kb,kc,bcn->kn", factor[first], factor[second], local_cov)
            return pair_keys, values.ravel()[unique_indices]

        pair_keys, covariance = map(
            np.concatenate, zip(*likelihood.map_integrals(x, extract_posterior))
        )

        def multiply_effects(matrix: FloatArray, u: FloatArray) -> FloatArray:
            product, by_column = np.zeros_like(u), np.split(u, offsets[1:-1], axis=-1)
            for row, column in zip(*matrix.nonzero()):
                product[..., offsets[row] : offsets[row + 1]] += (
                    matrix[row, column] * by_column[column]
                )
            return product

        jacobian = multiply_effects(factor, jacobian)
        for jacobian_row, unit_vector in zip(
            jacobian[-len(covariances) :], np.eye(len(covariances))
        ):
            jacobian_row += multiply_effects(covariances.compute_factor(unit_vector), mode)
        order = pair_keys.argsort()
        posterior = cls(
            multiply_effects(factor, mode),
            sd,
            multiply_effects(factor, mean),
            jacobian,
            pair_keys[order],
            covariance[order],
        )
        return posterior._add_grid(likelihood, x)

    def _add_grid(self, likelihood: MixedLikelihood, x: FloatArray) -> GroupEffects:
        """Return the posterior with a grid at ``x``, if innermost groups have a scalar effect.

        ``likelihood`` has the training rows and their loss.
        """
        design = likelihood.random_design
        variances = likelihood.covariance_parameterization.compute_covariance(x).diagonal()
        columns = np.flatnonzero(variances)
        if not len(columns) or (design.z[columns] != design.z[columns[0]]).any():
            return self
        indices = design.effect_indices[columns]
        _, first_rows, codes = np.unique(indices[0], return_index=True, return_inverse=True)
        if (indices[:, first_rows[codes]] != indices).any():  # crossed
            return self
        indices, variance = indices[:, first_rows], variances[columns[0]]
        cov = self._get_covariance(
            np.minimum(indices[:, None], indices), np.maximum(indices[:, None], indices)
        )[0]
        # A group's rows identify only the sum of its effects. The innermost effect's proportion of
        # that sum's posterior shift and variance therefore equals its proportion of the variance
        # without those rows.
        total_variance, means = cov.sum(axis=(0, 1)), self.mean[indices]
        ratio = total_variance / cov[0].sum(axis=0)
        prior = NormalParameters(means.sum(axis=0) - ratio * means[0], np.sqrt(ratio * variance))
        guess = NormalParameters(self.mode[indices].sum(axis=0), np.sqrt(total_variance))
        grid = PosteriorGrid.from_likelihood(likelihood, x, int(columns[0]), prior, guess)
        return replace(self, grid=grid)

    def _get_covariance(self, first: IntArray, second: IntArray) -> tuple[FloatArray, BoolArray]:
        """Return the covariance of effects ``first`` <= ``second``, and whether it is stored."""
        key = first * len(self.mode) + second
        index = self.pair_keys.searchsorted(key).clip(max=len(self.pair_keys) - 1)
        return self.covariance[index], self.pair_keys[index] == key

    def compute_shift(
        self, design: RandomEffectsDesign, prior: FloatArray, at_mode: bool = False
    ) -> RandomEffectShift:
        """Return the shift of the rows of ``design``; new groups get the ``prior`` covariance.

        If ``at_mode``, it is centered on the posterior mode instead of the mean.
        """
        is_known = design.codes[design.grouping_indices] >= 0
        indices = design.effect_indices
        z = design.z
        variance, is_stored = np.zeros(z.shape[1]), np.ones(z.shape[1], dtype=bool)
        for a, b in combinations_with_replacement(range(len(z)), 2):
            covariance, has_pair = self._get_covariance(indices[a], indices[b])
            has_pair &= is_known[a] & is_known[b]
            pair_cov = np.where(has_pair, covariance, prior[a, b] * ~(is_known[a] | is_known[b]))
            variance += (1 if a == b else 2) * z[a] * z[b] * pair_cov
            if prior[a, a] and prior[b, b]:
                is_stored &= has_pair

        def sum_effects(values: FloatArray) -> FloatArray:
            return (values[..., indices] * (z * is_known)).sum(axis=-2)

        mean = sum_effects(self.mode if at_mode else self.mean)
        variance, prior_variance = variance.clip(0), (z * (prior @ z)).sum(axis=0)
        shrinkage = np.divide(
            variance, prior_variance, np.ones(len(mean)), where=prior_variance > 0
        )
        grid = None
        if self.grid is not None and len(rows := np.flatnonzero(is_stored)):
            column = self.grid.column
            groups = design.codes[design.grouping_indices[column], rows]
            grid = GridShift(self.grid, rows, groups, z[column, rows], mean[rows])
        loadings = z * shrinkage.clip(0, 1)
        return RandomEffectShift(
            mean, np.sqrt(variance), False, lambda: sum_effects(self.mode_jacobian), loadings, grid
        )


def _compute_all_pairs(
    integral: LaplaceApproximation, factor: FloatArray, effect_count: int
) -> tuple[IntArray, FloatArray]:
    """Return the keys and the covariances of all pairs of effects in the batch of ``integral``.

    ``factor`` is the Cholesky factor of the effects' covariance, and ``effect_count`` their number
    in the full data.
    """
    batch = integral.mode.batch
    loading = np.zeros((batch.effect_count, batch.effect_count))
    for row, column in zip(*factor.nonzero()):
        loading[batch.effect_indices[row], batch.effect_indices[column]] = factor[row, column]
    first, second = np.triu_indices(batch.effect_count)
    covariance = (loading @ integral.compute_covariance() @ loading.T)[first, second]
    return batch.global_effect_indices[first] * effect_count + batch.global_effect_indices[
        second
    ], covariance
