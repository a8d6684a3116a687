"""The distribution of a continuous outcome, conditional on a row's linear predictor.

Throughout, ``eta`` is a row's linear predictor at the reference threshold.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from ordinalrare.arrays import BoolArray, FloatArray, IntArray
from ordinalrare.chunks import make_chunk_slices
from ordinalrare.ordinal.families import gaussian_quadrature
from ordinalrare.ordinal.families.families import Family
from ordinalrare.ordinal.families.links import Link
from ordinalrare.ordinal.inference.core.functionals import QUANTILE_TOLERANCE
from ordinalrare.ordinal.inference.interpolation_grid import InterpolationGrid
from ordinalrare.ordinal.likelihood.continuous.thresholds import ContinuousThresholds
from ordinalrare.rounding import match_known_values

_CHUNK_SIZE = 256  # points at a time
_TAIL_CUTOFF_FACTOR = 1.5  # times the quantile whose tail probability is the machine epsilon
_MAX_EXACT_THRESHOLDS = 2  # an event has at most this many, too few to gain by interpolation


def bisect_first_true(
    predicate: Callable[[IntArray], BoolArray], low: IntArray, high: IntArray
) -> IntArray:
    """Return each first integer in [``low``, ``high``) where ``predicate`` holds, or ``high``."""
    while (unconverged_mask := low < high).any():
        midpoint = np.minimum((low + high) // 2, high - 1).clip(0)
        is_true = predicate(midpoint)
        low = np.where(unconverged_mask & ~is_true, midpoint + 1, low)
        high = np.where(unconverged_mask & is_true, midpoint, high)
    return low


@dataclass(frozen=True)
class ConditionalDistribution:
    """The distribution P(Y <= values[k]) = F(eta + offsets[k]), for a two-level ``family``.

    Methods with a ``shift_sd`` average over a normal shift of each row's ``eta``.
    """

    family: Family
    baseline: ContinuousThresholds
    values: FloatArray

    def compute_cdf_and_survival(
        self, eta: FloatArray, threshold_index: IntArray, shift_sd: FloatArray | None
    ) -> FloatArray:
        """Return each row's probabilities below and above its ``threshold_index``.

        ``eta`` has the rows' linear predictors, and ``shift_sd`` the SD of their normal shifts, if
        any.
        """
        threshold_eta = eta + self.baseline.offsets[threshold_index]
        return gaussian_quadrature.compute_marginal_probabilities(
            self.family, threshold_eta[None], shift_sd
        )

    def compute_exceedance(
        self, eta: FloatArray, cutoffs: FloatArray, shift_sd: FloatArray | None
    ) -> FloatArray:
        """Return P(Y >= cutoff) for each row, with one of ``cutoffs`` per row.

        ``eta`` has the rows' linear predictors, and ``shift_sd`` the SD of their normal shifts, if
        any.
        """
        cutoffs = match_known_values(cutoffs, self.values)
        first_index, value_count = self.values.searchsorted(cutoffs), len(self.values)
        survival = self.compute_cdf_and_survival(
            eta, (first_index - 1).clip(0, value_count - 2), shift_sd
        )[1]
        return np.select(
            [np.isnan(eta), first_index == 0, first_index == value_count], [np.nan, 1, 0], survival
        )

    def find_quantile_index(
        self, eta: FloatArray, quantile_level: float, shift_sd: FloatArray | None
    ) -> IntArray:
        """Return the index in ``values`` of each row's quantile at ``quantile_level``.

        ``eta`` has the rows' linear predictors, and ``shift_sd`` the SD of their normal shifts, if
        any.
        """
        offsets = self.baseline.offsets
        quantile_level = quantile_level - min(QUANTILE_TOLERANCE, quantile_level / 2)
        if shift_sd is None:
            return offsets.searchsorted(self.family.link.quantile(np.array(quantile_level)) - eta)
        bounds = np.zeros(len(eta), dtype=int), np.full(len(eta), len(offsets))
        return bisect_first_true(
            lambda k: self.compute_cdf_and_survival(eta, k, shift_sd)[0] >= quantile_level, *bounds
        )

    def compute_quantile(
        self, eta: FloatArray, quantile_level: float, shift_sd: FloatArray | None
    ) -> FloatArray:
        """Return each row's quantile at ``quantile_level``; NaN where ``eta`` is NaN.

        ``shift_sd`` is the SD of each row's normal shift.
        """
        return np.where(
            np.isnan(eta),
            np.nan,
            self.values[self.find_quantile_index(eta, quantile_level, shift_sd)],
        )

    def make_conditional_mean(self, scores: FloatArray) -> ConditionalMean:
        """Return the conditional mean of ``scores``, which has one entry per distinct value."""
        increments, reference_index = np.diff(scores), self.baseline.reference_threshold
        threshold_indices = np.flatnonzero(increments)
        grid = (
            InterpolationGrid.from_points
            if len(threshold_indices) > _MAX_EXACT_THRESHOLDS
            else InterpolationGrid.from_nodes
        )(self.baseline.offsets[threshold_indices])
        # Start from the value whose score is nearest to 0, so that a tiny mean keeps its digits.
        smallest_indices = np.flatnonzero(np.abs(scores) == np.abs(scores).min())
        start_index = smallest_indices[np.abs(smallest_indices - reference_index).argmin()]
        return ConditionalMean(
            self.family,
            grid,
            threshold_indices,
            increments[threshold_indices],
            int(start_index),
            scores[start_index],
        )

    def compute_mixture_cdf(self, eta_grid: InterpolationGrid, mass: FloatArray) -> FloatArray:
        """Return the CDF at all values but the last, for a ``mass`` per node of ``eta_grid``."""
        threshold_grid, link = self._threshold_grid, self.family.link
        cdf_chunks = [
            link.compute_cdf_and_pdf(threshold_eta)[0] @ mass[node_slice]
            + mass[node_slice.stop :].sum()
            for threshold_eta, node_slice in _generate_pairwise_sums(
                link, threshold_grid.nodes, eta_grid.nodes
            )
        ]
        return np.maximum.accumulate(threshold_grid.weights @ np.concatenate(cdf_chunks)).clip(0, 1)

    @cached_property
    def _threshold_grid(self) -> InterpolationGrid:
        return InterpolationGrid.from_points(self.baseline.offsets)


def _generate_pairwise_sums(
    link: Link, points: FloatArray, nodes: FloatArray
) -> Iterator[tuple[FloatArray, slice]]:
    """Yield, per chunk of ``points``, their sums with a slice of ``nodes``, and that slice.

    ``nodes`` is sorted. The link's CDF is 0 before the slice and 1 after it, so strong predictors
    do not make the cost quadratic.

    The tails of ``link`` bound the slice.
    """
    if len(nodes) <= _MAX_EXACT_THRESHOLDS:
        yield points[:, None] + nodes, slice(0, len(nodes))
        return
    lower_cutoff, upper_cutoff = _TAIL_CUTOFF_FACTOR * link.compute_tail_quantiles(
        np.finfo(float).eps
    )
    for chunk in make_chunk_slices(len(points), _CHUNK_SIZE):
        chunk_points = points[chunk]
        node_slice = slice(
            *nodes.searchsorted(
                [
                    -lower_cutoff - chunk_points.max(initial=-np.inf),
                    upper_cutoff - chunk_points.min(initial=np.inf),
                ]
            )
        )
        yield chunk_points[:, None] + nodes[node_slice], node_slice


@dataclass(frozen=True)
class ConditionalMean:
    """The mean of a score, as a function of the linear predictor.

    It is ``constant``, the score at ``start_index``; plus, at each later one of
    ``threshold_indices``, its entry of ``increments`` times the survival probability; minus, at
    each earlier one, the increment times the CDF. ``grid`` interpolates those thresholds.
    """

    family: Family
    grid: InterpolationGrid
    threshold_indices: IntArray
    increments: FloatArray
    start_index: int
    constant: float

    def make_grid(self, eta: FloatArray) -> InterpolationGrid:
        """Return the interpolation grid for the linear predictors ``eta``, which may hold NaN."""
        return (
            InterpolationGrid.from_points
            if len(self.threshold_indices) > _MAX_EXACT_THRESHOLDS
            else InterpolationGrid.from_nodes
        )(np.nan_to_num(eta))

    @cached_property
    def _masses(self) -> FloatArray:
        upper_mask = self.threshold_indices >= self.start_index
        return (
            np.array([-self.increments * ~upper_mask, self.increments * upper_mask])
            @ self.grid.weights
        )

    @np.errstate(all="ignore")
    def evaluate_at_nodes(self, eta_grid: InterpolationGrid) -> FloatArray:
        """Return the mean at each node of ``eta_grid``."""
        link, (lower_masses, upper_masses) = self.family.link, self._masses
        sums = [
            np.exp(link.logcdf(threshold_eta)) @ lower_masses[node_slice]
            + np.exp(link.logsf(threshold_eta)) @ upper_masses[node_slice]
            + (upper_masses[: node_slice.start].sum() + lower_masses[node_slice.stop :].sum())
            for threshold_eta, node_slice in _generate_pairwise_sums(
                link, eta_grid.nodes, self.grid.nodes
            )
        ]
        return self.constant + np.concatenate(sums)

    @np.errstate(all="ignore")
    def compute_knot_jacobian(
        self, eta_grid: InterpolationGrid, interpolation_matrix: sparse.csr_array
    ) -> FloatArray:
        """Return the mean's derivatives by the knots' offsets, as nodes of ``eta_grid`` by knots.

        Each row sums to the derivative by ``eta``.

        ``interpolation_matrix`` maps the knots to the thresholds.
        """
        masses = self.grid.weights.T @ (
            sparse.diags_array(self.increments) @ interpolation_matrix[self.threshold_indices]
        )
        link, masses = self.family.link, masses.tocsr()
        sum_chunks = _generate_pairwise_sums(link, eta_grid.nodes, self.grid.nodes)
        return -np.vstack(
            [
                np.exp(link.logpdf(threshold_eta)) @ masses[node_slice]
                for threshold_eta, node_slice in sum_chunks
            ]
        )

    def __call__(self, eta: FloatArray, shift_sd: FloatArray | None = None) -> FloatArray:
        """Return the mean for each row; NaN where ``eta`` is NaN.

        ``shift_sd`` is the SD of each row's normal shift.
        """

        def interpolate_mean(shifted_eta: FloatArray, _: float) -> FloatArray:
            grid = self.make_grid(shifted_eta[0])
            return np.where(
                np.isnan(shifted_eta), np.nan, grid.weights @ self.evaluate_at_nodes(grid)
            )

        return gaussian_quadrature.integrate_over_shift(
            self.family, interpolate_mean, eta[None], shift_sd
        )[0]
