"""Measure how often early stopping of the lam search changes the selected value.

The seeds differ from those on which the stopping rules were tuned.

python -m benchmarks.stopping_study [runs]
"""

import warnings

import numpy as np

from benchmarks import real_data
from benchmarks.common import print_table, run_studies, simulate_correlated
from ordinalrare import datasets, presto

FIRST_SEED = 500


def sample_real_data(seed):
    """Return 1,000 training rows, at most, of the real data set that ``seed`` selects."""
    names = list(real_data.PRIMARY_DATASETS)
    return real_data.split_dataset(names[seed % len(names)], seed)[0]


def simulate_parallel(seed):
    """Return 20,000 rows that satisfy proportional odds, drawn with ``seed``."""
    data = simulate_correlated(20_000, 5, seed=seed)
    draw_noise = np.random.default_rng([seed, 1]).logistic
    return data.assign(y=np.digitize(data.x0 - data.x3 / 2 + draw_noise(size=len(data)), [0, 2, 5]))


DESIGNS = {
    "sparse": (lambda seed: datasets.make_presto("sparse", random_state=seed).data, {}),
    "dense, rare log loss": (
        lambda seed: datasets.make_presto("dense", random_state=seed).data,
        {"scoring": "rare_log_loss"},
    ),
    "500 x 20, slope_penalty=1": (
        lambda seed: simulate_correlated(500, 20, seed=seed),
        {"slope_penalty": 1},
    ),
    "1,000 real rows": (sample_real_data, {}),
    "100 real rows": (lambda seed: sample_real_data(seed).head(100), {}),
    "20,000 x 5": (lambda seed: simulate_correlated(20_000, 5, seed=seed), {}),
    "the same, cloglog": (
        lambda seed: simulate_correlated(20_000, 5, seed=seed),
        {"link": "cloglog"},
    ),
    "the same, parallel slopes": (simulate_parallel, {}),
}


def study_stopping(run_count):
    """Print how often the full path has a better lam, in ``run_count`` runs per design."""
    rows = []
    for name, (create_data, options) in DESIGNS.items():
        fits = [
            presto("y ~ .", create_data(FIRST_SEED + run), **options) for run in range(run_count)
        ]
        fitted_counts = [len(fit.record.tuning.path.lams) for fit in fits]
        regrets = [fit.path.cv["score"][fit.lam] - fit.path.cv["score"].min() for fit in fits]
        rows.append({"data": name, "values fitted": np.mean(fitted_counts), "runs": run_count})
        rows[-1] |= {
            "another best": int(np.sum(np.array(regrets) > 1e-7)),
            "by at most": max(regrets),
        }
    print_table("Skipping values of lam", rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    run_studies({"stopping": (study_stopping, 64)})
