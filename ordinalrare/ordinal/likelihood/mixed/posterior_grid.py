"""The posterior of each group's total effect on a grid, where that effect is a scalar.

A group whose rows are all at one end level has a skewed posterior: the prior's tail on one side,
and a steep edge on the other. A rare level's probability depends on that edge.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from ordinalrare.arrays import FloatArray, IntArray, ReadOnly
from ordinalrare.chunks import make_chunk_slices
from ordinalrare.ordinal.families import gaussian_quadrature
from ordinalrare.ordinal.families.families import Family
from ordinalrare.ordinal.families.gaussian_quadrature import INTERVAL_SCORES
from ordinalrare.ordinal.likelihood.mixed.batches import GroupBatch
from ordinalrare.ordinal.likelihood.mixed.likelihood import MixedLikelihood
from ordinalrare.runtime import map_in_threads

_LOG_DENSITY_RANGE = 25.0  # a grid ends where the log density is this far below the mode's
_BISECTION_COUNT = 7  # of the log distance from the mode to an end
# The trapezoid rule's step is at most these multiples of the link's SD and the posterior's.
_LINK_STEP, _POSTERIOR_STEP = 0.4, 0.8
_MAX_NODES = 401
_NODES_PER_CHUNK = 16


class NormalParameters(NamedTuple):
    """The mean and the standard deviation of a normal distribution for each group."""

    mean: FloatArray
    sd: FloatArray


@dataclass(frozen=True)
class PosteriorGrid(ReadOnly):
    """Each group's tabulated posterior; node k is the effect ``start + k * step``.

    Attributes
    ----------
    start, step : ndarray of shape (groups,)
    weights : ndarray of shape (nodes, groups)
        The posterior probabilities of the nodes.
    column : int
        The random column whose groups these are. The effect includes those of enclosing groups.
    """

    start: FloatArray
    step: FloatArray
    weights: FloatArray
    column: int = 0

    @classmethod
    def from_likelihood(
        cls,
        likelihood: MixedLikelihood,
        x: FloatArray,
        column: int,
        prior: NormalParameters,
        guess: NormalParameters,
    ) -> PosteriorGrid:
        """Tabulate the effects of random ``column`` at ``x``, as if it were the only one.

        ``prior`` is each group's distribution without its rows, and ``guess`` is the normal
        approximation of its posterior.

        ``likelihood`` has the training rows and their loss.
        """
        thread_count, group_count = likelihood.source.threads, len(guess.mean)
        posteriors = [_LogPosterior(batch, x, column, prior) for batch in likelihood.rows.batches]
        bounds, max_step = np.empty((group_count, 2)), _POSTERIOR_STEP * guess.sd

        def find_range(posterior: _LogPosterior) -> None:
            groups = posterior.groups
            bounds[groups] = posterior.find_bounds(guess.mean[groups], guess.sd[groups])
            max_step[groups] = np.minimum(max_step[groups], posterior.get_max_step())

        list(map_in_threads(find_range, posteriors, thread_count))
        start, width = bounds[:, 0], bounds[:, 1] - bounds[:, 0]
        node_count = min(math.ceil((width / max_step).max()) + 1, _MAX_NODES)
        step, weights = width / (node_count - 1), np.empty((node_count, group_count))

        def fill_weights(posterior: _LogPosterior) -> None:
            groups = posterior.groups
            effects = start[groups, None] + step[groups, None] * np.arange(node_count)
            node_chunks = make_chunk_slices(node_count, _NODES_PER_CHUNK)
            log_density = np.hstack(
                [posterior.evaluate(effects[:, chunk]) for chunk in node_chunks]
            )
            weights[:, groups] = special.softmax(log_density, axis=1).T

        list(map_in_threads(fill_weights, posteriors, thread_count))
        return cls(start, step, weights, column)

    @cached_property
    def quantiles(self) -> FloatArray:
        """The effects at the normal scores ``INTERVAL_SCORES``, of shape (scores, groups)."""
        # The distribution function midway between nodes, with Euler and Maclaurin's correction.
        cdf = self.weights.cumsum(axis=0)[:-1] + np.diff(self.weights, axis=0) / 24
        scores, groups = special.ndtri(cdf.clip(1e-15, 1 - 1e-15)), np.arange(len(self.start))
        above = np.array([(scores > score).argmax(axis=0) for score in INTERVAL_SCORES]).clip(1)
        low, high = scores[above - 1, groups], scores[above, groups]
        index = above - 0.5 + (INTERVAL_SCORES[:, None] - low) / (high - low)
        return self.start + self.step * index


class GridShift(NamedTuple):
    """The shifts of the ``rows`` that are in known ``groups``: ``z`` times the group's effect.

    The rows' predictors already include the shift ``center``.
    """

    grid: PosteriorGrid
    rows: IntArray
    groups: IntArray
    z: FloatArray
    center: FloatArray

    def average_probabilities(
        self, family: Family, eta: FloatArray, shift_sd: FloatArray | None
    ) -> FloatArray:
        """Return the probabilities at ``eta``, averaged over the grid and a normal ``shift_sd``.

        ``family`` maps the linear predictors to probabilities.
        """
        start = self.z * self.grid.start[self.groups] - self.center
        step = self.z * self.grid.step[self.groups]
        total = np.zeros((family.level_count, len(self.z)))
        for index, weights in enumerate(self.grid.weights):
            shifted_eta = family.shift_predictors(eta, -(start + index * step))
            total += weights[self.groups] * gaussian_quadrature.compute_marginal_probabilities(
                family, shifted_eta, shift_sd
            )
        return total

    def compute_quantiles(self) -> FloatArray:
        """Return the shifts at ``INTERVAL_SCORES`` minus ``center``, of shape (scores, rows)."""
        return self.z * self.grid.quantiles[:, self.groups] - self.center


class _LogPosterior:
    """The log posterior density of each of a batch's ``groups``, up to a constant."""

    def __init__(
        self, batch: GroupBatch, x: FloatArray, column: int, prior: NormalParameters
    ) -> None:
        design = batch.design
        self.groups, self._codes = np.unique(
            design.codes[design.grouping_indices[column]], return_inverse=True
        )
        self._batch, self._eta, self._z = batch, batch.compute_slot_predictors(x), design.z[column]
        self._prior = NormalParameters(prior.mean[self.groups, None], prior.sd[self.groups, None])
        self._group_sum_matrix = sparse.csc_array(
            (batch.weight, self._codes, np.arange(len(batch) + 1))
        )

    @np.errstate(all="ignore")
    def evaluate(self, effects: FloatArray) -> FloatArray:
        """Return the log density at ``effects``, of shape (groups, points)."""
        batch, shift = self._batch, -self._z[:, None] * effects[self._codes]
        loss = batch.compute_row_loss(
            batch.family.shift_predictors(self._eta[..., None], shift), 1
        ).loss
        log_density = (
            -(self._group_sum_matrix @ loss)
            - ((effects - self._prior.mean) / self._prior.sd) ** 2 / 2
        )
        return np.where(np.isnan(log_density), -np.inf, log_density)

    def find_bounds(self, mode: FloatArray, sd: FloatArray) -> FloatArray:
        """Return the bounds of each group's grid around ``mode``, of shape (groups, 2).

        ``sd`` has each group's posterior standard deviation.
        """
        mode, signs = mode[:, None], np.array([-1.0, 1.0])
        cutoff = self.evaluate(mode) - _LOG_DENSITY_RANGE
        prior_range = self._prior.sd * math.sqrt(2 * _LOG_DENSITY_RANGE)
        inside, outside = sd[:, None] / 2, np.abs(mode - self._prior.mean) + prior_range
        for _ in range(_BISECTION_COUNT):
            distance = np.sqrt(inside * outside)
            is_inside = self.evaluate(mode + signs * distance) > cutoff
            inside = np.where(is_inside, distance, inside)
            outside = np.where(is_inside, outside, distance)
        return mode + signs * outside

    def get_max_step(self) -> float:
        """Return the step of the effect that moves no row's predictor by over ``_LINK_STEP``."""
        family = self._batch.family
        loading = float(np.abs(family.apply_scale(self._z, self._eta)).max())
        return _LINK_STEP * family.link.robust_sd / loading if loading else np.inf
