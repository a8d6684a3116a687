"""Sampling of training pairs, and the protocol of a pair classifier."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from ordinalrare.arrays import FloatArray, IntArray
from ordinalrare.exceptions import LimitError
from ordinalrare.placement.data.ranks import resample_by_weight

MAX_PAIRS = 25_000_000  # all the pairs of some 7,000 cases
MAX_PAIR_BYTES = 2 * 2**30
_RECOMMENDED_PARTNER_COUNT = 40  # the paper's n_s


class PairClassifier(Protocol):
    """A fitted model of which of two cases has the larger outcome."""

    def embed_features(self, x: FloatArray) -> FloatArray:
        """Return the embedding of each row of ``x``: from shape (n, p) to (n, d)."""

    def predict_win_probability(self, first: FloatArray, second: FloatArray) -> FloatArray:
        """Return the probability that ``first`` has a larger outcome than ``second``.

        The embeddings have shapes (..., d) that broadcast, and the result has shape (...).
        """


class FittedPairClassifier(NamedTuple):
    """A fitted ``classifier``, with the ``training_embeddings`` computed while fitting it."""

    classifier: PairClassifier
    training_embeddings: FloatArray


@dataclass(frozen=True)
class Pairs:
    """Pairs of cases whose outcomes differ, in random order.

    Attributes
    ----------
    larger_indices, smaller_indices : int ndarray of shape (pairs,)
        Indices of the case with the larger outcome, and of the case with the smaller.
    """

    larger_indices: IntArray
    smaller_indices: IntArray

    def __len__(self) -> int:
        return len(self.larger_indices)

    def split(self, batch_count: int) -> list[Pairs]:
        """Return ``batch_count`` batches of nearly equal size, as ``intp`` for fast indexing."""
        larger_index_batches = np.array_split(self.larger_indices.astype(np.intp), batch_count)
        smaller_index_batches = np.array_split(self.smaller_indices.astype(np.intp), batch_count)
        return [
            Pairs(*batch) for batch in zip(larger_index_batches, smaller_index_batches, strict=True)
        ]


def check_pair_limit(
    y: FloatArray, paired_count: int, partner_count: int | str, bytes_per_pair: int
) -> None:
    """Raise LimitError if the pairs would not fit in memory, before any is made.

    ``paired_count`` of the outcomes ``y`` get ``partner_count`` partners each, at a cost of
    ``bytes_per_pair``.
    """
    case_count = len(y)
    if isinstance(partner_count, str):
        tie_counts = np.unique(y, return_counts=True)[1]
        pair_count = (case_count * case_count - int(np.sum(tie_counts**2))) // 2
    else:
        pair_count = paired_count * min(partner_count, paired_count - 1)
    max_pair_count = min(MAX_PAIRS, MAX_PAIR_BYTES // bytes_per_pair)
    if pair_count > max_pair_count:
        recommended_count = min(_RECOMMENDED_PARTNER_COUNT, max_pair_count // case_count)
        sampling_advice = (
            f"pairs={recommended_count} to sample them, or " if recommended_count else ""
        )
        raise LimitError(
            f"These {case_count:,} rows would make {pair_count:,} pairs, and the limit for this "
            f"classifier and these columns is {max_pair_count:,}. Pass {sampling_advice}leave "
            "classifier, pairs and neighbors at their defaults, which take any number of rows."
        )


def make_pairs(
    y: FloatArray,
    partner_count: int | str,
    neighbor_count: int,
    rng: np.random.Generator,
    weights: FloatArray | None = None,
) -> Pairs:
    """Return pairs of cases whose outcomes differ.

    Parameters
    ----------
    y : ndarray of shape (n,)
        Outcomes, sorted, so that the later of two cases is the larger.
    partner_count : int or "all"
        Partners of each case. "all" gives every pair once.
    neighbor_count : int
        How many of the partners are the nearest in outcome order; those tied with the case are
        left out. The rest are drawn with replacement from all cases that are not tied with it.
    rng : Generator
        For the partners, and the order of the pairs.
    weights : ndarray of shape (n,), optional
        The pairs are resampled in proportion to the product of their cases' weights.

    Returns
    -------
    Pairs
    """
    if not len(y) or y[0] == y[-1]:
        return Pairs(np.empty(0, np.int32), np.empty(0, np.int32))
    if isinstance(partner_count, str):
        first, second = _enumerate_pairs(y)
    else:
        first, second = _sample_pairs(y, partner_count, neighbor_count, rng)
    order = rng.permutation(len(first))
    if weights is not None:
        order = rng.permutation(resample_by_weight(order, weights[first] * weights[second]))
    return Pairs(np.maximum(first, second)[order], np.minimum(first, second)[order])


def _enumerate_pairs(y: FloatArray) -> tuple[IntArray, IntArray]:
    """Return two index arrays that pair each of the sorted ``y`` with every smaller outcome."""
    lower_counts = np.searchsorted(y, y, side="left").astype(np.int32)
    first = np.repeat(np.arange(len(y), dtype=np.int32), lower_counts)
    starts = (np.cumsum(lower_counts) - lower_counts).astype(np.int32)
    return first, np.arange(len(first), dtype=np.int32) - np.repeat(starts, lower_counts)


def _sample_pairs(
    y: FloatArray, partner_count: int, neighbor_count: int, rng: np.random.Generator
) -> tuple[IntArray, IntArray]:
    """Return two index arrays that pair each of the sorted ``y`` with ``partner_count`` others.

    ``neighbor_count`` of the partners are the nearest in order, and the rest are random.

    ``rng`` is the random number generator.
    """
    case_count = len(y)
    case_indices = np.arange(case_count, dtype=np.int32)
    lower_counts = np.searchsorted(y, y, side="left").astype(np.int32)
    tie_counts = np.searchsorted(y, y, side="right").astype(np.int32) - lower_counts

    # A window of the case and its neighbors, shifted inward at the two ends.
    window_size = min(neighbor_count, case_count - 1)
    neighbor_indices = (
        np.clip(case_indices - window_size // 2, 0, case_count - 1 - window_size)[:, None]
        + case_indices[: window_size + 1]
    )

    # Draw among the untied cases, then skip over the run of ties.
    draw_count = min(partner_count, case_count - 1) - window_size
    drawn_indices = rng.integers(
        case_count - tie_counts[:, None], size=(case_count, draw_count), dtype=np.int32
    )
    drawn_indices += tie_counts[:, None] * (drawn_indices >= lower_counts[:, None])

    partner_indices = np.hstack([neighbor_indices, drawn_indices])
    untied_mask = lower_counts[partner_indices] != lower_counts[:, None]
    return np.repeat(case_indices, untied_mask.sum(axis=1)), partner_indices[untied_mask]
