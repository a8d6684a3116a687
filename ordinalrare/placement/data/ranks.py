"""Rank utilities, which make a fit invariant to units and to the order of the rows."""

from collections.abc import Sequence

import numpy as np

from ordinalrare.arrays import FloatArray, IntArray

# A multiply-and-shift hash. The factor, 2**64 over the golden ratio, scatters small integers
# into the high bits, and the shift brings those back to the low ones.
_HASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)
_HASH_SHIFT = np.uint64(29)


def compute_canonical_order(
    x: FloatArray, y: FloatArray, tie_breakers: Sequence[np.ndarray | None], seed: int
) -> IntArray:
    """Return the row order by outcome, with ties in a pseudorandom order based only on ranks.

    Parameters
    ----------
    x : ndarray of shape (n, p)
        Features, whose ranks are hashed to break ties.
    y : ndarray of shape (n,)
        Outcomes.
    tie_breakers : sequence of ndarray of shape (n,) or None
        Further sort keys, such as clusters, for rows that are otherwise identical.
    seed : int
        The initial value of the hash.

    Returns
    -------
    ndarray of shape (n,)
        Indices of the rows, from the smallest outcome to the largest.
    """
    order = np.argsort(y)
    equals_next_mask = y[order[1:]] == y[order[:-1]]
    tied_mask = np.append(equals_next_mask, False) | np.append(False, equals_next_mask)
    tied_indices = order[tied_mask]
    hashes = np.full(len(tied_indices), seed % 2**64, dtype=np.uint64)
    for column in x.T:
        ranks = np.unique(column[tied_indices], return_inverse=True)[1]
        hashes = (hashes + ranks.astype(np.uint64)) * _HASH_FACTOR
        hashes ^= hashes >> _HASH_SHIFT
    keys = [key[tied_indices] for key in tie_breakers if key is not None]
    keys += [hashes, y[tied_indices]]  # lexsort's last key is the primary one
    order[tied_mask] = tied_indices[np.lexsort(keys)]
    return order


def compute_mid_ranks(values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the distinct ``values``, and the proportion below each, with ties counting half."""
    distinct_values, counts = np.unique(values, return_counts=True)
    return distinct_values, (np.cumsum(counts) - counts / 2) / len(values)


def get_quantile(sorted_values: FloatArray, quantile_levels: FloatArray) -> FloatArray:
    """Return the empirical quantiles of ``sorted_values`` at ``quantile_levels``."""
    return sorted_values[
        np.minimum((quantile_levels * len(sorted_values)).astype(np.intp), len(sorted_values) - 1)
    ]


def select_evenly_spaced(
    case_count: int, max_count: int, weights: FloatArray | None = None
) -> IntArray:
    """Return at most ``max_count`` evenly spaced indices below ``case_count``, with both ends.

    With ``weights`` they are evenly spaced in cumulative weight, so an index may be repeated.
    """
    if weights is None or not case_count:
        return np.linspace(0, case_count - 1, min(case_count, max_count)).round().astype(np.intp)
    cumulative_weights, half_weight = np.cumsum(weights), weights.mean() / 2
    return cumulative_weights.searchsorted(
        np.linspace(half_weight, cumulative_weights[-1] - half_weight, min(case_count, max_count))
    )


def resample_by_weight(indices: IntArray, weights: FloatArray | None) -> IntArray:
    """Return a systematic resample of ``indices`` by ``weights``, of the same length."""
    return (
        indices
        if weights is None
        else indices[select_evenly_spaced(len(indices), len(indices), weights[indices])]
    )
