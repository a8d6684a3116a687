"""The normal prior and posterior of the level effects, and the shift that they give to a row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from ordinalrare.arrays import FloatArray, IntArray, ReadOnly
from ordinalrare.chunks import make_chunk_slices
from ordinalrare.ordinal.families.families import Family
from ordinalrare.ordinal.families.isotonic import MIN_GAP_PROPORTION, IsotonicCorrection
from ordinalrare.ordinal.likelihood.factors.nodes import ShiftNodes

# On the first axis of the quadrature. They give the mean of exp(error) to 0.1% up to a standard
# deviation of 1.3 and 2.4. A training row's error is small, as its levels have at least that row.
FIT_NODE_COUNT, PREDICTION_NODE_COUNT = 5, 9
_TILE_ELEMENTS = 2**17  # of thresholds by nodes by rows, so that a tile fits the cache
_MIN_TILE_ROWS = 64


@dataclass(frozen=True, kw_only=True)
class LevelEffects(ReadOnly):
    """One factor's effects on the solver's predictors. The last level stands for any new one.

    Attributes
    ----------
    column : int
        The index of the design column that holds each row's level code.
    basis : ndarray of shape (thresholds, effects)
        The map from a level's effects to its shift at each threshold.
    prior_map : ndarray of shape (effects, effects)
        The map from its effects to the prior's coordinates: mean shift, then scaled differences.
    prior_cov : ndarray of shape (effects, effects)
        The prior covariance in those coordinates.
    design_effect : float
        The variance inflation of the levels' scores, by which the prior precision is multiplied.
    mean, cov : ndarray of shape (levels, effects) and (levels, effects, effects)
        Each level's posterior, given the other parameters and the other factors.
    has_indicators : bool
        Whether the known levels have columns instead. Code 0 is then any known level.
    """

    column: int
    basis: FloatArray
    prior_map: FloatArray
    prior_cov: FloatArray
    design_effect: float = 1.0
    mean: FloatArray
    cov: FloatArray
    has_indicators: bool = False

    @cached_property
    def prior_precision(self) -> FloatArray:
        """The prior precision of one level's effects, without the design effect."""
        return self.prior_map.T @ np.linalg.solve(self.prior_cov, self.prior_map)

    @property
    def shift_prior_cov(self) -> FloatArray:
        """The prior covariance of a level's shifts, of shape (thresholds, thresholds)."""
        loadings = self.basis @ np.linalg.inv(self.prior_map)
        return loadings @ self.prior_cov @ loadings.T


@dataclass(frozen=True)
class FactorEffects(ReadOnly):
    """The effects of several factors, which are independent in the posterior.

    ``gaps`` has the typical gaps between the predictors, if effects could make them cross. Codes
    have shape (factors, rows), and may go on with those of other factors.
    """

    factors: tuple[LevelEffects, ...]
    gaps: FloatArray | None = None

    @cached_property
    def offsets(self) -> IntArray:
        """The start of each factor in the vector of all effects, and its end."""
        return np.cumsum([0, *(factor.mean.size for factor in self.factors)])

    @property
    def mean(self) -> FloatArray:
        """The vector of all posterior means."""
        return np.concatenate([factor.mean.ravel() for factor in self.factors])

    @property
    def is_parallel(self) -> bool:
        """Whether every level shifts all thresholds equally."""
        return all(factor.basis.shape[1] == 1 for factor in self.factors)

    def split_vector(self, values: FloatArray) -> list[FloatArray]:
        """Return views of ``values``, whose first axis is by effect, as (levels, effects, ...)."""
        return [
            values[start:stop].reshape(*factor.mean.shape, *values.shape[1:])
            for factor, start, stop in zip(self.factors, self.offsets, self.offsets[1:])
        ]

    def with_mean(self, mean: FloatArray) -> FactorEffects:
        """Return the effects with the vector ``mean`` as their posterior means."""
        parts = zip(self.factors, self.split_vector(mean.copy()))
        return replace(self, factors=tuple(replace(factor, mean=part) for factor, part in parts))

    def read_codes(self, x: FloatArray) -> IntArray:
        """Return the codes in the design rows ``x``, with 0 in an incomplete row."""
        return np.nan_to_num(x.T[[factor.column for factor in self.factors]]).astype(np.intp)

    def tabulate_shifts(self, effects: FloatArray) -> list[FloatArray]:
        """Return each factor's shifts for the vector ``effects``, as (thresholds, levels)."""
        parts = zip(self.factors, self.split_vector(effects))
        return [factor.basis @ part.T for factor, part in parts]

    @cached_property
    def _mean_tables(self) -> list[FloatArray]:
        return self.tabulate_shifts(self.mean)

    @cached_property
    def _covariance_tables(self) -> list[FloatArray]:
        """Each factor's covariance of the shifts, as (thresholds, thresholds, levels)."""
        thresholds = slice(1 if self.is_parallel else None)
        return [
            np.ascontiguousarray(
                np.einsum(
                    "ka,lab,mb->kml",
                    factor.basis[thresholds],
                    factor.cov,
                    factor.basis[thresholds],
                    optimize=True,
                )
            )
            for factor in self.factors
        ]

    @cached_property
    def _variance_tables(self) -> list[FloatArray]:
        return [np.einsum("kkl->kl", table).clip(0) for table in self._covariance_tables]

    def add_means(self, eta: FloatArray, codes: IntArray) -> None:
        """Add the posterior means at ``codes`` to ``eta`` in place, and keep it in order.

        No single factor closes a gap, but the sum of several can.
        """
        shifts = sum_tables(self._mean_tables, codes)
        eta[: len(shifts)] += shifts
        if self.gaps is not None:
            IsotonicCorrection(MIN_GAP_PROPORTION * self.gaps).enforce_minimum_gaps(eta)

    def compute_variances(self, codes: IntArray, thresholds: slice = slice(None)) -> FloatArray:
        """Return the shifts' variances at ``codes``, as (``thresholds`` or 1, rows)."""
        thresholds = slice(None) if self.is_parallel else thresholds
        return sum_tables([table[thresholds] for table in self._variance_tables], codes)

    def compute_covariances(self, codes: IntArray, thresholds: slice = slice(None)) -> FloatArray:
        """Return the shifts' covariances at ``codes``; of shape (1, 1, rows) if parallel.

        They are those at ``thresholds``.
        """
        thresholds = slice(None) if self.is_parallel else thresholds
        tables = [table[thresholds, thresholds] for table in self._covariance_tables]
        return sum_tables(tables, codes)

    def make_loss_nodes(self, family: Family, level: int, codes: IntArray) -> ShiftNodes:
        """Return the nodes for the loss of rows with ``codes``, at the thresholds of ``level``.

        ``family`` says which thresholds those are.
        """
        thresholds = family.get_threshold_slice(level)
        threshold_count = thresholds.stop - thresholds.start
        if len(family.list_level_pairs(level)) == threshold_count:  # a sum over the thresholds
            variances = self.compute_variances(codes, thresholds)
            node_count = FIT_NODE_COUNT if variances.any() else 1
            return ShiftNodes.from_variances(threshold_count, variances, node_count)
        cov = self.compute_covariances(codes, thresholds)
        return ShiftNodes.from_covariances(threshold_count, cov, FIT_NODE_COUNT, None)

    def average_over_shifts(
        self,
        function: Callable[..., Sequence[FloatArray]],
        cov: FloatArray,
        eta: FloatArray,
        *tangents: FloatArray,
    ) -> list[FloatArray]:
        """Return the means of the arrays ``function(eta, *tangents)`` over shifts with ``cov``.

        Rows are on the last axis of all arrays. ``tangents`` are derivatives of ``eta``.
        """
        threshold_count, tile_means = len(self.factors[0].basis), []
        tile_rows = get_tile_rows(threshold_count, len(cov), PREDICTION_NODE_COUNT)
        for tile in make_chunk_slices(eta.shape[1], tile_rows):
            nodes = ShiftNodes.from_covariances(
                threshold_count, cov[..., tile], PREDICTION_NODE_COUNT, self.gaps
            ).limit_gap_errors(eta[:, tile], self.gaps)
            arguments = [nodes.shift_predictors(eta[:, tile])]
            arguments += [nodes.push_forward(tangent[:, tile]) for tangent in tangents]
            outputs = function(*(values.reshape(len(eta), -1) for values in arguments))
            shape = arguments[0].shape[1:]
            tile_means.append(
                [nodes.weights @ values.reshape(*values.shape[:-1], *shape) for values in outputs]
            )
        return [np.concatenate(means, axis=-1) for means in zip(*tile_means)]

    def pull_back(self, grad: FloatArray, codes: IntArray) -> FloatArray:
        """Return the derivatives of a sum over rows by the vector of effects, on the last axis.

        The last two axes of ``grad`` are the linear predictors and the rows, which have ``codes``.
        """
        row_indices, parts = np.arange(grad.shape[-1]), []
        for factor, factor_codes in zip(self.factors, codes):
            by_row = factor.basis.T @ grad[..., : len(factor.basis), :]
            membership = sparse.csr_array(
                (np.ones(len(row_indices)), (row_indices, factor_codes)),
                (len(row_indices), len(factor.mean)),
            )
            by_level = by_row.reshape(-1, len(row_indices)) @ membership
            by_level = by_level.reshape(*by_row.shape[:-1], -1).swapaxes(-1, -2)
            parts.append(by_level.reshape(*grad.shape[:-2], -1))
        return np.concatenate(parts, axis=-1)


def sum_tables(tables: Sequence[FloatArray], codes: IntArray) -> FloatArray:
    """Return the sum over factors of ``tables``, whose last axis is by level, at ``codes``."""
    total = tables[0].take(codes[0], axis=-1)
    for table, factor_codes in zip(tables[1:], codes[1:]):
        total += table.take(factor_codes, axis=-1)
    return total


def get_tile_rows(threshold_count: int, axis_count: int, node_count: int) -> int:
    """Return the rows of a tile whose rule has ``axis_count`` axes, the first of ``node_count``.

    ``threshold_count`` is the number of predictors that are shifted.
    """
    row_elements = threshold_count * node_count * max(2 * (axis_count - 1), 1)
    return max(_TILE_ELEMENTS // row_elements, _MIN_TILE_ROWS)
