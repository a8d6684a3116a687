"""Feature transforms for the classifiers."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from ordinalrare.arrays import FloatArray

_MAX_EDGES = 1023  # per column: finer than the trees' bins, and fast to search
# Slightly below 0.5, so that rounding never decides the bin of a value midway between two training
# values.
_EDGE_FRACTION = 0.4999


@dataclass(frozen=True)
class NormalScoreTransform:
    """For each column, a step function from a value to the normal score of its rank.

    Attributes
    ----------
    edges : list of ndarray of shape (steps,)
        The values at which each column's function steps up.
    scores : list of ndarray of shape (steps + 1,)
        The normal scores below, between and above the edges.
    """

    edges: list[FloatArray]
    scores: list[FloatArray]

    @classmethod
    def fit(cls, x: FloatArray) -> NormalScoreTransform:
        """Return the transform for the columns of ``x``, of shape (n, p).

        The edges are evenly spaced on the normal scale, and are therefore dense in the tails.
        """
        case_count = len(x)
        max_score = -ndtri(np.float64(0.5 / case_count))
        knots = (ndtr(np.linspace(-max_score, max_score, _MAX_EDGES)) * case_count).astype(np.intp)
        edges = []
        scores = []
        for column in x.T:
            sorted_values = np.sort(column)
            jump_indices = np.flatnonzero(sorted_values[1:] > sorted_values[:-1]) + 1
            if len(jump_indices) > _MAX_EDGES:
                knot_indices = np.minimum(
                    np.searchsorted(jump_indices, knots), len(jump_indices) - 1
                )
                jump_indices = np.unique(jump_indices[knot_indices])
            edges.append(
                sorted_values[jump_indices - 1]
                + _EDGE_FRACTION * (sorted_values[jump_indices] - sorted_values[jump_indices - 1])
            )
            bin_ranks = (np.append(0, jump_indices) + np.append(jump_indices, case_count)) / (
                2 * case_count
            )
            scores.append(ndtri(bin_ranks))
        return cls(edges, scores)

    def __call__(self, x: FloatArray) -> FloatArray:
        """Return the normal scores of ``x``, of shape (n, p), in column-major order."""
        z = np.empty(x.shape, order="F")
        for column_index, (edges, scores) in enumerate(zip(self.edges, self.scores, strict=True)):
            z[:, column_index] = scores[edges.searchsorted(x[:, column_index])]
        return z


def ensure_nonempty_columns(x: FloatArray) -> FloatArray:
    """Return ``x``, or a column of zeros if it has none (``y ~ 1``): classifiers need one."""
    return x if x.shape[1] else np.zeros((len(x), 1))
