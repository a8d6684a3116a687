"""The mean loss with the random effects integrated out, as an objective for the solvers."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray
from ordinalrare.ordinal.blocks.row_block import RowBlock
from ordinalrare.ordinal.blocks.sources import BlockSource, InMemorySource
from ordinalrare.ordinal.families.parameter_layout import ParameterLayout
from ordinalrare.ordinal.likelihood.kernel import LossKernel
from ordinalrare.ordinal.likelihood.likelihood import Likelihood
from ordinalrare.ordinal.likelihood.mixed.batches import GroupBatch, split_into_batches
from ordinalrare.ordinal.likelihood.mixed.covariance import (
    MAX_RANDOM_EFFECT_SD,
    CholeskyParameterization,
    RandomEffectsDesign,
)
from ordinalrare.ordinal.likelihood.mixed.expectation_propagation import ExpectationPropagation
from ordinalrare.ordinal.likelihood.mixed.integrals import AdaptiveQuadrature, LaplaceApproximation
from ordinalrare.ordinal.likelihood.mixed.integration import Integration
from ordinalrare.ordinal.likelihood.mixed.modes import ConditionalMode, ModeWarmStart
from ordinalrare.ordinal.solvers.objective import EvaluationBatch
from ordinalrare.runtime import map_in_threads

_INITIAL_SD_RATIO = 0.5  # the initial SD of the random effects, relative to the link's
_SADDLE_PERTURBATION = 0.05  # the value that moves a variance parameter off its saddle at 0
_SUBSAMPLE_BATCH_COUNT, _MIN_SUBSAMPLE_STRIDE = 4, 4
_GRADIENT_NOISE = 1e-7  # of the mean gradient, because the modes are found iteratively
# Mean quadrature error per group. The error of a group's log-likelihood is about a tenth of it.
_QUADRATURE_TOLERANCE = 3e-4
_FINAL_TOLERANCE_FACTOR = 30  # multiplies that tolerance at the maximum node count
# Relative to the link's variance. If the mean posterior variance of the rows' shifts is larger, the
# posteriors are far from normal, and Laplace's approximation can inflate an SD severalfold.
_MAX_LAPLACE_VARIANCE_RATIO = 0.6


@dataclass
class _BatchedRows:
    """The rows of ``source``, split into group batches on first use."""

    source: BlockSource
    design: RandomEffectsDesign
    kernel: LossKernel

    @cached_property
    def batches(self) -> list[GroupBatch]:
        assert isinstance(self.source, InMemorySource)
        return split_into_batches(self.source.blocks, self.design, self.kernel)


@dataclass(frozen=True, kw_only=True)
class MixedLikelihood(Likelihood):
    """The marginal likelihood of a mixed model, whose last parameters are the variance parameters.

    ``integration`` selects the approximation to the integral over the random effects. Only every
    ``stride``-th batch is included. Each search for the modes or the sites is warm-started from the
    previous one on the same cells, so an instance is not thread-safe.
    """

    rows: _BatchedRows
    covariance_parameterization: CholeskyParameterization
    integration: Integration
    stride: int = 1
    _warm_starts: dict[tuple[int, bytes], ModeWarmStart] = field(default_factory=dict, init=False)
    _sites: dict[tuple[int, bytes], FloatArray] = field(default_factory=dict, init=False)

    @classmethod
    def from_likelihood(
        cls,
        likelihood: Likelihood,
        design: RandomEffectsDesign,
        covariances: CholeskyParameterization,
        integration: Integration,
    ) -> MixedLikelihood:
        """Return ``likelihood``, whose blocks have row indices, plus the terms of ``design``.

        ``covariances`` parameterizes the terms, and ``integration`` is the method that integrates
        over them.
        """
        kernel = LossKernel(
            likelihood.family, replace(likelihood.layout, variance_count=len(covariances))
        )
        return cls(
            **vars(replace(likelihood, kernel=kernel)),
            rows=_BatchedRows(likelihood.source, design, kernel),
            covariance_parameterization=covariances,
            integration=integration,
        )

    @property
    def random_design(self) -> RandomEffectsDesign:
        """The groups and the random-effect columns of the training rows."""
        return self.rows.design

    def make_initial_point(self, x: FloatArray) -> FloatArray:
        """Return a starting point from the parameters ``x`` of a fit without random terms.

        Conditional slopes exceed marginal slopes by the ratio of the latent standard deviations.
        """
        diagonal_mask = self.covariance_parameterization.diagonal_mask
        theta = diagonal_mask * (
            _INITIAL_SD_RATIO * self.family.link.robust_sd / np.sqrt(diagonal_mask.sum())
        )
        return np.append(x * np.hypot(1, _INITIAL_SD_RATIO), theta)

    def make_subsample_likelihood(self) -> MixedLikelihood | None:
        """Return the likelihood of a few batches, or None if there are too few to subsample.

        A warm start from its fit saves half of the passes over all batches.
        """
        stride = len(self.rows.batches) // _SUBSAMPLE_BATCH_COUNT
        return replace(self, stride=stride) if stride >= _MIN_SUBSAMPLE_STRIDE else None

    def drop_random_terms(self) -> Likelihood:
        """Return the likelihood of the same rows without the random terms."""
        kernel = LossKernel(self.family, replace(self.layout, variance_count=0))
        return Likelihood(
            kernel,
            self.source,
            self.cell_weights,
            self.column_ranges,
            self.cell_mask,
            self.progress_callback,
        )

    def replace_columns(
        self, layout: ParameterLayout, source: BlockSource, column_ranges: FloatArray
    ) -> Likelihood:
        """Return the likelihood of the same rows, with the columns of ``source`` and ``layout``.

        ``column_ranges`` has the range of each new column.
        """
        likelihood = self.drop_random_terms().replace_columns(layout, source, column_ranges)
        return self.from_likelihood(
            likelihood, self.random_design, self.covariance_parameterization, self.integration
        )

    @property
    def is_convex(self) -> bool:
        """False, because the loss is not convex in the variance parameters."""
        return False

    @property
    def has_exact_hessian(self) -> bool:
        """False: Hessians are approximate, except that of ``compute_observed_information``."""
        return False

    @property
    def gradient_noise(self) -> float:
        """The smallest optimality residual that exceeds the noise in the gradient."""
        return _GRADIENT_NOISE

    @property
    def hessian_cost(self) -> float:
        """The estimated cost of a Hessian, in gradient evaluations."""
        return (
            1.0
            if self.integration.method == "quadrature"
            else len(self.covariance_parameterization)
        )

    @property
    def solves_batches(self) -> bool:
        """False, because each problem has its own integrals."""
        return False

    def compute_shift_sds(self, x: FloatArray, block: RowBlock) -> FloatArray:
        """Return the prior SD of the shifts of ``block`` at ``x``, of shape (problems, rows)."""
        return np.array(
            [
                self.covariance_parameterization.compute_shift_sd(
                    point, self.random_design.z[:, block.row_indices]
                )
                for point in x
            ]
        )

    def map_integrals[T](
        self,
        x: FloatArray,
        extract: Callable[[LaplaceApproximation], T],
        needs_hessian: bool = False,
        cell_mask: BoolArray | None = None,
    ) -> list[T]:
        """Return ``extract(integral)`` for each batch at ``x``, on the rows in ``cell_mask``.

        Raise ``LinAlgError`` if an integral cannot be computed.

        ``needs_hessian`` is whether the integrals compute Hessians.
        """

        @np.errstate(all="ignore")
        def integrate_batch(index: int) -> T:
            batch = self.rows.batches[index]
            key = (index, b"" if cell_mask is None else cell_mask.tobytes())
            start = self._warm_starts.get(key) or ModeWarmStart(
                x, np.zeros(batch.effect_count), None
            )
            row_mask = None if cell_mask is None else cell_mask[batch.cell_indices]
            try:
                mode = ConditionalMode(
                    batch, self.covariance_parameterization, x, start.predict_mode(x), row_mask
                )
            except np.linalg.LinAlgError:  # the warm start may come from an extreme point
                mode = ConditionalMode(
                    batch,
                    self.covariance_parameterization,
                    x,
                    np.zeros(batch.effect_count),
                    row_mask,
                )
            self._warm_starts[key] = ModeWarmStart(
                x, mode.u + mode.step, mode.mode_jacobian if needs_hessian else start.mode_jacobian
            )
            if self.integration.method == "laplace":
                return extract(LaplaceApproximation(mode))
            if self.integration.method == "quadrature":
                return extract(AdaptiveQuadrature(mode, self.integration.node_count, needs_hessian))
            # Pop the sites, so that a failure is followed by a cold start.
            integral = ExpectationPropagation(mode, self._sites.pop(key, None))
            self._sites[key] = integral.sites
            return extract(integral)

        if self.progress_callback:
            self.progress_callback()
        indices = range(0, len(self.rows.batches), self.stride)
        return list(map_in_threads(integrate_batch, indices, self.source.threads))

    def evaluate(
        self, x: FloatArray, hessian_mask: BoolArray | None = None, problem_indices: Any = None
    ) -> EvaluationBatch:
        """Evaluate ``problem_indices`` at ``x``, with Hessians for ``hessian_mask`` (None: all)."""
        cell_mask = (
            self.cell_mask
            if self.cell_mask is None or problem_indices is None
            else self.cell_mask[problem_indices]
        )
        subsets = [None] * len(x) if cell_mask is None else cell_mask
        needs_hessians = [True] * len(x) if hessian_mask is None else hessian_mask
        loss, grad, hess = zip(*map(self._evaluate_point, x.copy(), needs_hessians, subsets))
        return EvaluationBatch(x, np.array(loss), np.array(grad), list(hess))

    def _evaluate_point(
        self, x: FloatArray, needs_hessian: bool, cell_mask: BoolArray | None
    ) -> tuple[Any, Any, Any]:
        """Return the mean loss (inf if invalid), gradient and optional Hessian at ``x``.

        ``cell_mask`` selects the rows. The Hessian is computed if ``needs_hessian``.
        """

        def extract_totals(integral: LaplaceApproximation) -> tuple[Any, ...]:
            hess = integral.compute_hessian() if needs_hessian else 0.0
            return integral.mode.weight.sum(), integral.loss, integral.grad, hess

        invalid_result = np.inf, np.full(len(x), np.nan), np.eye(len(x))
        if np.abs(self.covariance_parameterization.get_theta(x)).max() > 2 * MAX_RANDOM_EFFECT_SD:
            return invalid_result
        try:
            batch_totals = self.map_integrals(x, extract_totals, needs_hessian, cell_mask)
        except np.linalg.LinAlgError:
            return invalid_result
        total_weight, *totals = map(sum, zip(*batch_totals))
        loss, grad, hess = (total / total_weight for total in totals)
        is_valid = np.isfinite(loss + np.sum(grad) + np.sum(hess))
        return loss if is_valid else np.inf, grad, hess if needs_hessian else None

    def perturb_saddle_points(self, x: FloatArray) -> FloatArray:
        """Return ``x`` with variance parameters moved off 0, where the gradient always vanishes."""
        diagonal_mask = np.append(
            np.zeros(self.layout.coefficient_count, dtype=bool),
            self.covariance_parameterization.diagonal_mask,
        )
        saddle_mask = diagonal_mask & (np.abs(x) < _SADDLE_PERTURBATION / 10)
        return np.where(saddle_mask, _SADDLE_PERTURBATION, x) if saddle_mask.any() else x

    def evaluate_subsets(self, x: FloatArray, subsets: BoolArray) -> EvaluationBatch:
        """Evaluate each point of ``x`` on each of the cell masks ``subsets``."""
        return self.select_cells(np.tile(subsets, (len(x), 1))).evaluate(
            np.repeat(x, len(subsets), axis=0)
        )

    def compute_observed_information(self, x: FloatArray) -> FloatArray:
        """Return the mean observed information at ``x``, by finite differences if necessary."""

        def extract_hessian(integral: LaplaceApproximation) -> tuple[Any, ...]:
            return integral.compute_hessian(), *_get_quadrature_error(integral)

        def compute_numerical_hessian(integral: LaplaceApproximation) -> FloatArray:
            return integral.fill_by_finite_differences(np.empty((len(x), len(x))), range(len(x)))

        if len(self.covariance_parameterization) == 1:
            hess, error, group_count = map(
                sum, zip(*self.map_integrals(x, extract_hessian, needs_hessian=True))
            )
            if error < _QUADRATURE_TOLERANCE * group_count:
                return np.asarray(hess) / self.cell_weights.sum()
        return (
            np.sum(self.map_integrals(x, compute_numerical_hessian), axis=0)
            / self.cell_weights.sum()
        )

    def has_divergent_variance(self, x: FloatArray, max_node_count: int) -> bool:
        """Return whether a variance at ``x`` diverges, or is too large for ``max_node_count``."""
        is_inaccurate = (
            self.integration.node_count == max_node_count
            and not self.is_quadrature_accurate(x, _FINAL_TOLERANCE_FACTOR)
        )
        return is_inaccurate or bool(
            np.abs(self.covariance_parameterization.get_theta(x)).max() > MAX_RANDOM_EFFECT_SD
        )

    def is_laplace_inaccurate(self, x: FloatArray) -> bool:
        """Return whether the posteriors at ``x`` are too diffuse for Laplace's approximation."""

        def sum_shift_variances(integral: LaplaceApproximation) -> float:
            mode, variance = integral.mode, integral.compute_shift_moments()[1]
            return (
                self.family.apply_scale(np.ones(len(variance)), mode.eta) ** 2
                * variance
                @ mode.weight
            )

        variance = sum(self.map_integrals(x, sum_shift_variances)) / self.cell_weights.sum()
        return bool(variance > _MAX_LAPLACE_VARIANCE_RATIO * self.family.link.robust_sd**2)

    def estimate_sampling_bias(self, x: FloatArray) -> float:
        """Return the mean bias of the rows' shifts at ``x`` that is due to sampling by outcome.

        The likelihood ignores that a group's sampling rate S depends on its effect. To first order,
        that moves a shift by its posterior variance times the derivative of log S.
        """

        def sum_biases(integral: LaplaceApproximation) -> float:
            mode, variance = integral.mode, integral.compute_shift_moments()[1]
            sampled, unsampled = (
                family.compute_shift_derivative(family.compute_derivatives(mode.eta, 0, 1).grad)
                for family in (self.family, self.family.population_family)
            )
            biases = self.family.apply_scale(variance * (sampled - unsampled), mode.eta)
            return np.abs(biases) @ mode.weight

        return float(sum(self.map_integrals(x, sum_biases)) / self.cell_weights.sum())

    def refine_quadrature(
        self, x: FloatArray, max_node_count: int, tolerance_factor: float
    ) -> Integration:
        """Return the quadrature accurate at ``x``, doubling the nodes up to ``max_node_count``.

        ``tolerance_factor`` multiplies the error tolerance.
        """
        node_count = self.integration.node_count
        if node_count == max_node_count or self.is_quadrature_accurate(x, tolerance_factor):
            return self.integration
        refined = Integration.from_node_count(min(2 * node_count - 1, max_node_count))
        return replace(self, integration=refined).refine_quadrature(
            x, max_node_count, tolerance_factor
        )

    def is_quadrature_accurate(self, x: FloatArray, tolerance_factor: float) -> bool:
        """Return whether the error at ``x`` is within ``tolerance_factor`` times the tolerance."""
        error, group_count = np.sum(self.map_integrals(x, _get_quadrature_error), axis=0)
        return bool(error < tolerance_factor * _QUADRATURE_TOLERANCE * group_count)


def _get_quadrature_error(integral: LaplaceApproximation) -> tuple[float, int]:
    """Return the quadrature error of ``integral``, and the number of effects in its batch."""
    return integral.quadrature_error, integral.mode.batch.effect_count
