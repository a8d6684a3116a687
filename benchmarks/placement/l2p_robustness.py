"""Reproduce the paper's two curves of the vote's robustness to errors in the pair labels.

    python -m benchmarks.placement.l2p_robustness

Every voter starts from the true comparison. Errors then flip comparisons either at random, or with
probability exp(-a |rank gap|), where `a` is solved to give the same overall error rate.
"""

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from benchmarks.placement import l2p_data
from ordinalrare.metrics import threshold_auc
from ordinalrare.placement.pairwise.voting import count_votes, find_winning_midpoint

ERROR_RATES = (0, 0.1, 0.2, 0.3, 0.4, 0.45, 0.48, 0.5)
SEED = 101


def compute_flip_probabilities(rank_gaps, error_rate):
    """Return flip probabilities that decay with ``rank_gaps`` and average ``error_rate``."""
    if not error_rate:
        return 0
    counts, distances = np.bincount(rank_gaps.ravel()), np.arange(rank_gaps.max() + 1)
    decay = brentq(
        lambda rate: counts @ np.exp(-rate * distances) / rank_gaps.size - error_rate, 0, 10
    )
    return np.exp(-decay * rank_gaps)


def main():
    """Print the threshold AUC for each error type and error rate."""
    rng, rows = np.random.default_rng(SEED), []
    for name in l2p_data.DATASET_NAMES:
        y = l2p_data.load_dataset(name, SEED)[1]
        rank = np.argsort(np.lexsort([rng.random(len(y)), y]))
        for train, test in l2p_data.split_folds(y, SEED):
            voters = train[np.argsort(rank[train])]
            truth, rank_gaps = y[test, None] > y[voters], np.abs(rank[test, None] - rank[voters])
            for error_rate in ERROR_RATES:
                for kind, flip_probability in {
                    "random": error_rate,
                    "near": compute_flip_probabilities(rank_gaps, error_rate),
                }.items():
                    win_mask = truth ^ (rng.random(truth.shape) < flip_probability)
                    predicted = find_winning_midpoint(*count_votes(win_mask, y[voters]))
                    rows.append((kind, error_rate, threshold_auc(y[test], predicted)))
    table = pd.DataFrame(rows, columns=["errors", "share", "auc"])
    print("Threshold AUC, mean over data sets and folds")
    print(table.pivot_table("auc", "errors", "share").round(3).to_string())


if __name__ == "__main__":
    main()
