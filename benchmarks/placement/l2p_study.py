"""The study of the Learning to Place paper: five stratified folds on seven data sets.

    python -m benchmarks.placement.l2p_study [--seeds 201 202 ...]

The defaults were chosen on seeds 0 to 4 and 101. A seed draws the rows, the folds and the fits.
"""

import argparse
from time import process_time

import numpy as np
import pandas as pd

from benchmarks.placement import l2p_baselines as baselines
from benchmarks.placement import l2p_data
from ordinalrare.metrics.tails import tail_scores
from ordinalrare.placement.data.options import L2POptions
from ordinalrare.placement.data.training_data import TrainingData
from ordinalrare.placement.training.fit import fit_placement_model

DEFAULT_METHOD, PAPER_METHOD = "L2P, default", "L2P, the paper's"
METHOD_OPTIONS = {
    DEFAULT_METHOD: {},
    "L2P, median": {"placement": "median"},
    PAPER_METHOD: {
        "classifier": "forest",
        "pairs": 40,
        "neighbors": 10,
        "voters": "all",
        "placement": "vote",
    },
}


def compute_scores(y, predicted):
    """Return the six scores of ``predicted`` on ``y``, with EMD relative to a constant median's."""
    row = tail_scores(y, predicted).to_dict()
    return row | {"emd": row["emd"] / np.abs(y - np.median(y)).mean()}


def run_fold(x, y, x_new, y_new, seed):
    """Yield each method's name and scores, trained on ``x``, ``y`` and tested on ``x_new``."""
    for name, overrides in METHOD_OPTIONS.items():
        options = L2POptions(**overrides, random_state=seed, n_jobs=1, progress=False)
        start = process_time()
        placement_model = fit_placement_model(
            TrainingData(x, y), options, defer_cross_validation=True
        )
        fit_end = process_time()
        predicted = placement_model.predict(x_new)
        row = {
            "fit_s": fit_end - start,
            "predict_ms": 1e3 * (process_time() - fit_end) / len(x_new),
        }
        if name == DEFAULT_METHOD:
            lower, upper = placement_model.predict_distribution(x_new).compute_interval(0.1)
            row["coverage"] = np.mean((lower <= y_new) & (y_new <= upper))
            marginal_interval = np.quantile(y, [0.05, 0.95])
            row["median_width"] = np.median(upper - lower) / np.ptp(marginal_interval)
            row["mean_width"] = np.mean(upper - lower) / np.ptp(marginal_interval)
            row["log_width"] = np.mean(np.log1p(upper) - np.log1p(lower)) / np.ptp(
                np.log1p(marginal_interval)
            )
            row["zeros"], row["zeros_predicted"] = np.mean(y_new == 0), np.mean(predicted == 0)
        yield name, compute_scores(y_new, predicted) | row
    for name, method in baselines.PAPER_BASELINES.items():
        yield name, compute_scores(y_new, method(x, y, x_new, seed))
    names = ("Tuned boosting", "Tuned boosting, mapped to quantiles")
    for name, predicted in zip(names, baselines.predict_tuned_boosting(x, y, x_new, seed)):
        yield name, compute_scores(y_new, predicted)


def print_results(results):
    """Print the means of ``results`` over folds and seeds, and the default-to-paper ratios."""
    means = results.drop(columns="seed").groupby(["method", "data"], sort=False).mean()
    overall = means.groupby("method", sort=False).mean().loc[:, :"predict_ms"]
    tables = {"Means over the data sets": overall}
    for score in ("decile_auc", "ks", "emd", "tail_ratio"):
        tables[score] = means[score].unstack("data").loc[overall.index]
    tables["90% intervals of the default"] = means.loc[DEFAULT_METHOD].loc[:, "coverage":]
    tables["Default over the paper's"] = overall.loc[DEFAULT_METHOD] / overall.loc[PAPER_METHOD]
    for title, table in tables.items():
        print(f"\n{title}\n{table.round(4).to_string()}", flush=True)


def main():
    """Run the study for each of ``--seeds``, and print the cumulative results."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[201, 202, 203, 204, 205])
    rows = []
    for seed in parser.parse_args().seeds:
        for dataset_name in l2p_data.DATASET_NAMES:
            x, y = l2p_data.load_dataset(dataset_name, seed)
            for train, test in l2p_data.split_folds(y, seed):
                for method, row in run_fold(x[train], y[train], x[test], y[test], seed):
                    rows.append({"seed": seed, "data": dataset_name, "method": method} | row)
        print(f"\n=== Up to seed {seed} ===")
        print_results(pd.DataFrame(rows))


if __name__ == "__main__":
    main()
