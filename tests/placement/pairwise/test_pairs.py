"""Sampling of training pairs."""

import numpy as np
import pytest

from ordinalrare.placement.pairwise.pairs import make_pairs


def test_make_pairs_combines_neighbors_and_random_partners():
    rng, y = np.random.default_rng(0), np.arange(200.0)
    neighbor_pairs = make_pairs(y, 4, 4, rng)
    assert sorted(neighbor_pairs.smaller_indices[neighbor_pairs.larger_indices == 100]) == [
        98,
        98,
        99,
        99,
    ]
    combined_pairs = make_pairs(y, 40, 10, rng)
    assert len(combined_pairs) == 200 * 40
    assert np.mean(
        combined_pairs.larger_indices - combined_pairs.smaller_indices <= 5
    ) == pytest.approx(0.25 + 0.75 * 0.05, abs=0.02)
    y = np.sort(rng.integers(0, 3, 200)).astype(float)
    pairs_with_ties = make_pairs(y, 10, 4, rng)
    assert (y[pairs_with_ties.larger_indices] > y[pairs_with_ties.smaller_indices]).all()
