"""Stratified cluster samples: the design-based variance of a total, and the bootstrap."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from ordinalrare.arrays import FloatArray, IntArray


@dataclass(frozen=True)
class Strata:
    """Clusters that were drawn independently, with replacement, within strata.

    Attributes
    ----------
    cluster_strata : ndarray
        The stratum of each cluster that has rows, from 0.
    cluster_counts : ndarray
        The number of sampled clusters per stratum. A subpopulation may have no rows in some.
    """

    cluster_strata: IntArray
    cluster_counts: IntArray

    @classmethod
    def make_unstratified(cls, cluster_count: int) -> Strata:
        """Return a design with ``cluster_count`` clusters in one stratum."""
        return cls(np.zeros(cluster_count, dtype=int), np.array([cluster_count]))

    @property
    def stratum_count(self) -> int:
        """The number of strata that have rows."""
        return len(np.unique(self.cluster_strata))

    def take(self, cluster_indices: IntArray) -> Strata:
        """Return the design of a subpopulation that has rows only in ``cluster_indices``."""
        return Strata(self.cluster_strata[cluster_indices], self.cluster_counts)

    def compute_covariance(self, left_totals: Any, right_totals: Any) -> FloatArray:
        """Return the design-based covariance of the sums of ``left_totals`` and ``right_totals``.

        Each has one row per cluster, and may be sparse. A cluster without rows has totals of 0.
        """
        stratum, cluster_counts = self.cluster_strata, self.cluster_counts
        membership = sparse.csr_array(
            (np.ones(len(stratum)), (stratum, np.arange(len(stratum)))),
            (len(cluster_counts), len(stratum)),
        )
        correction = cluster_counts / np.maximum(cluster_counts - 1, 1)
        products = left_totals.T @ (sparse.diags_array(correction[stratum]) @ right_totals)
        mean_products = (membership @ left_totals).T @ (
            sparse.diags_array(correction / cluster_counts) @ membership @ right_totals
        )
        return np.zeros(products.shape) + products - mean_products

    def compute_variance(self, totals: Any) -> FloatArray:
        """Return the design-based variance of the sum of the per-cluster ``totals``."""
        return self.compute_covariance(totals, totals)

    def draw_bootstrap_weights(self, rng: np.random.Generator) -> FloatArray:
        """Return each cluster's weight in one Rao-Wu bootstrap replicate, drawn with ``rng``.

        A stratum of n clusters gets n - 1 draws. With n draws, the variance would be halved at n =
        2.
        """
        cluster_counts, stratum = self.cluster_counts, self.cluster_strata
        starts, order = cluster_counts.cumsum() - cluster_counts, stratum.argsort(kind="stable")
        index_in_stratum = np.empty(len(stratum), dtype=int)
        index_in_stratum[order] = np.arange(len(stratum)) - stratum[order].searchsorted(
            stratum[order]
        )
        drawn_indices = np.repeat(starts, cluster_counts - 1) + rng.integers(
            np.repeat(cluster_counts, cluster_counts - 1)
        )
        draw_counts = np.bincount(drawn_indices, minlength=cluster_counts.sum())[
            starts[stratum] + index_in_stratum
        ]
        return draw_counts * (cluster_counts / (cluster_counts - 1))[stratum]
