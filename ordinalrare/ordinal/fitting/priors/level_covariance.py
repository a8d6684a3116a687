"""The estimate of a factor's prior covariance across thresholds, for indicators and codes alike.

A level's effects are written as their mean over the thresholds, then their scaled differences. The
*fused form* has independent coordinates, with one variance for the mean and one for all
differences. The covariance is shrunk toward it, so a factor with little information keeps that
form.
"""

from typing import NamedTuple

import numpy as np

from ordinalrare.arrays import FloatArray
from ordinalrare.ordinal.solvers.linalg.dense import MIN_DENOMINATOR

_EXTRA_FUSED_LEVELS = 10  # the fused form weighs as this many levels, plus one per coordinate
# The SD that the differences of all nonlinear terms share weighs as much as this many differences
# in a factor's own, and a factor weighs at most as much in the shared one.
_SHARED_DIFFERENCE_COUNT = 30


class Hyperprior(NamedTuple):
    """The size of the pseudo-effect, and the shared SD of differences."""

    effect_sd: float
    difference_sd: float


class LevelStatistics(NamedTuple):
    """Sums over a factor's levels under the prior covariance ``prior_cov``.

    ``squares`` sums the outer products of the posterior means. ``explained`` sums the prior minus
    the posterior covariance, which is their expectation if the prior is right.
    """

    prior_cov: FloatArray
    squares: FloatArray
    explained: FloatArray

    @property
    def edf(self) -> FloatArray:
        """The effective number of levels that inform each coordinate."""
        return np.maximum(self.explained.diagonal() / self.prior_cov.diagonal(), 0)

    def summarize_differences(self) -> FloatArray:
        """Return the sum of squares and the edf that the factor adds to the shared SD."""
        edf = self.edf[1:].sum()
        weight = _SHARED_DIFFERENCE_COUNT / (_SHARED_DIFFERENCE_COUNT + edf)
        return weight * np.array([self.squares.diagonal()[1:].sum(), edf])

    def update_prior_cov(self, hyperprior: Hyperprior, max_sds: FloatArray) -> FloatArray:
        """Return MacKay's update under ``hyperprior``, in matrix form, with at most ``max_sds``."""
        order, edf, squares = len(self.prior_cov), self.edf, self.squares.diagonal()
        pseudo_counts = np.full(order, _SHARED_DIFFERENCE_COUNT / max(order - 1, 1))
        pseudo_squares = pseudo_counts * hyperprior.difference_sd**2
        pseudo_counts[0], pseudo_squares[0] = 1, hyperprior.effect_sd**2
        totals, counts = squares + pseudo_squares, edf + pseudo_counts
        fused = np.full(order, totals[1:].sum() / max(counts[1:].sum(), MIN_DENOMINATOR))
        fused[0] = totals[0] / counts[0]
        fused_count = order + _EXTRA_FUSED_LEVELS

        root = np.linalg.cholesky(self.prior_cov)
        whitening = np.linalg.inv(root)
        values, axes = np.linalg.eigh(whitening @ self.explained @ whitening.T)
        denominator = (axes * values.clip(0)) @ axes.T + np.diag(pseudo_counts + fused_count)
        values, axes = np.linalg.eigh(denominator)
        transform = root @ (axes / np.sqrt(values)) @ axes.T @ whitening
        cov = (
            transform @ (self.squares + np.diag(pseudo_squares + fused_count * fused)) @ transform.T
        )
        # Rescaling would keep a limited coordinate's correlations, and let them inflate the others.
        added_precisions = np.maximum(1 / max_sds[:order] ** 2 - 1 / cov.diagonal(), 0)
        return np.linalg.solve(np.eye(order) + cov * added_precisions, cov)


def measure_covariance_change(cov: FloatArray, other: FloatArray) -> float:
    """Return the largest change of a log variance, in any direction, from ``cov`` to ``other``."""
    whitening = np.linalg.inv(np.linalg.cholesky(cov))
    return float(np.abs(np.log(np.linalg.eigvalsh(whitening @ other @ whitening.T))).max())
