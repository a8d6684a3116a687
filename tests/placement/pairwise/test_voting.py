"""The vote count, compared with its definition."""

import numpy as np
import pytest

from ordinalrare.placement.pairwise.voting import count_votes, find_winning_midpoint


@pytest.mark.parametrize("seed", range(20))
def test_count_votes_matches_naive_count(seed):
    rng = np.random.default_rng(seed)
    outcomes = np.sort(np.r_[0, 12, rng.integers(0, 13, rng.integers(0, 30))]).astype(float)
    win_mask = rng.random((6, len(outcomes))) < 0.5
    edges, votes = count_votes(win_mask, outcomes)
    bins = list(zip(sorted(set(outcomes)), sorted(set(outcomes))[1:]))
    for case_wins, case_votes, midpoint in zip(
        win_mask, votes, find_winning_midpoint(edges, votes)
    ):
        expected_votes = [
            sum(
                1 if (lower >= outcome if is_win else upper <= outcome) else -1
                for is_win, outcome in zip(case_wins, outcomes)
            )
            for lower, upper in bins
        ]
        assert case_votes.tolist() == expected_votes
        winning_midpoints = [
            sum(bounds) / 2
            for bounds, vote_count in zip(bins, expected_votes)
            if vote_count == max(expected_votes)
        ]
        assert midpoint == winning_midpoints[(len(winning_midpoints) - 1) // 2]
