"""The paper's vote: training cases vote for the outcome bin of a new case."""

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray, IntArray


def count_votes(win_mask: BoolArray, outcomes: FloatArray) -> tuple[FloatArray, IntArray]:
    """Return the bin edges and each bin's net votes, counted with prefix sums.

    The distinct outcomes cut the axis into bins. A voter gives +1 to every bin on the side where
    the classifier puts the new case, and -1 to the rest.

    Parameters
    ----------
    win_mask : bool array of shape (cases, voters)
        Whether the classifier puts the case above the voter.
    outcomes : array of shape (voters,)
        The voters' outcomes, sorted.

    Returns
    -------
    edges : array of shape (bins + 1,)
    votes : int array of shape (cases, bins)
    """
    edges, first_indices = np.unique(outcomes, return_index=True)
    cumulative_votes = np.cumsum(
        np.where(win_mask, np.int8(1), np.int8(-1)), axis=1, dtype=np.int32
    )
    # Voters under a bin add their upward votes to it, and voters over it subtract theirs.
    return edges, 2 * cumulative_votes[:, first_indices[1:] - 1] - cumulative_votes[:, -1:]


def find_winning_midpoint(edges: FloatArray, votes: IntArray) -> FloatArray:
    """Return the midpoint of each case's bin with most ``votes``; of tied bins, the middle one.

    ``edges`` and ``votes`` come from ``count_votes``. The result has shape (cases,).
    """
    cumulative_winners = np.cumsum(
        votes == votes.max(axis=1, keepdims=True), axis=1, dtype=np.int32
    )
    bin_indices = np.argmax(2 * cumulative_winners >= cumulative_winners[:, -1:], axis=1)
    return (
        edges[bin_indices] / 2 + edges[bin_indices + 1] / 2
    )  # halved first, as the sum could overflow
