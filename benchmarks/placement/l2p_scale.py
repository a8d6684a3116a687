"""Measure the time and memory of each l2p operation on simulated rows of 20 columns.

    python -m benchmarks.placement.l2p_scale

Each size runs in a fresh process on one thread, which isolates its peak memory, data included.
"""

import resource
import tempfile
import timeit
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from time import process_time

import numpy as np
import pandas as pd

from ordinalrare import l2p, load
from ordinalrare.metrics import decile_auc
from ordinalrare.placement.training import baselines

ROW_COUNTS = (1500, 100_000, 1_000_000)


def simulate_data(row_count, seed):
    """Return ``row_count`` rows of a log-normal outcome with interaction and nonlinear effects."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(20, row_count))
    log_outcome = (
        0.4 * x[:5].sum(axis=0) + 0.5 * x[5] * x[6] + np.abs(x[7]) + rng.normal(0, 0.7, row_count)
    )
    data = pd.DataFrame(x.T, columns=[f"x{column_index}" for column_index in range(20)], copy=False)
    data["y"] = np.round(np.exp(3 + log_outcome))
    return data


def measure_operations(row_count):
    """Return each operation's CPU seconds on ``row_count`` rows, with memory and accuracy."""
    row = {}

    def time_operation(name, operation):
        start = process_time()
        result = operation()
        row[name] = process_time() - start
        return result

    data, new_data = simulate_data(row_count, 0), simulate_data(20_000, 1)
    l2p("y ~ .", new_data[:100])  # imports are not timed
    fit = time_operation("fit", lambda: l2p("y ~ .", data, n_jobs=1, progress=False))
    time_operation("predict every row", lambda: fit.predict(data))
    time_operation("intervals of every row", lambda: fit.get_prediction(data).summary_frame())
    time_operation("means of every row", lambda: fit.predict(data, "mean"))
    row["peak MB"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    row["predict one row"] = min(
        timeit.repeat(partial(fit.predict, new_data[:1]), number=1, repeat=200)
    )
    time_operation("summary", fit.summary)
    time_operation("report of 3 cases", lambda: fit.report(new_data[:3]))
    with tempfile.TemporaryDirectory() as directory:
        time_operation("save", lambda: fit.save(Path(directory) / "model"))
        time_operation("load", lambda: load(Path(directory) / "model"))
    predictions = fit.get_prediction(new_data).summary_frame()
    row["decile AUC"] = decile_auc(new_data["y"], predictions["predicted"])
    row["coverage"] = new_data["y"].between(predictions["pi_lower"], predictions["pi_upper"]).mean()
    x, x_new = data.iloc[:, :-1].to_numpy(), new_data.iloc[:, :-1].to_numpy()
    boosting_predictions = time_operation(
        "LightGBM: fit", lambda: baselines.predict_by_boosting(x, data["y"].to_numpy(), x_new)
    )
    row["LightGBM: decile AUC"] = decile_auc(new_data["y"], boosting_predictions)
    return row


def main():
    """Print the measurements for each of ``ROW_COUNTS``."""
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        table = pd.DataFrame(dict(zip(ROW_COUNTS, pool.map(measure_operations, ROW_COUNTS))))
    print(table.round(4).to_string())
    total = table.loc[["fit", "predict every row"]].sum()
    print(f"Fit and predict, largest over the one before: {total.iloc[-1] / total.iloc[-2]:.1f}")


if __name__ == "__main__":
    main()
