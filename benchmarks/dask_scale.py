"""Fit a simulated Parquet data set that is larger than the workers' combined memory.

    python -m benchmarks.dask_scale [rows [memory]]

With `memory` the rows are also fitted in this process, which takes about 750 bytes a row.
"""

import pickle
import sys
import tempfile
import time
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

from benchmarks.common import print_table
from ordinalrare import polr, presto
from ordinalrare.ordinal.data.dask import DaskBlockSource

PARTITION_ROW_COUNT, COLUMN_COUNT, MEMORY_LIMIT_BYTES = 250_000, 20, 1e9


def simulate_partition(seed):
    """Return one partition of rows drawn with ``seed``. All partitions have the same slopes."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(COLUMN_COUNT, PARTITION_ROW_COUNT))
    x[1:] += 0.5 * x[:-1]
    thresholds = (
        np.array([[1], [4], [7]])
        - np.linspace(-0.3, 0.4, COLUMN_COUNT) @ x
        - np.outer([0, 0.2, 0.2], x[0])
    )
    return (
        pd.DataFrame(x.T)
        .add_prefix("x")
        .assign(y=(rng.logistic(size=PARTITION_ROW_COUNT) > thresholds).sum(axis=0))
    )


def record_traffic():
    """Return a list that records the bytes a partition sends per pass, excluding sampled rows."""
    traffic, original_reduce = [], DaskBlockSource.reduce

    def reduce_and_record_traffic(self, reduction):
        result = original_reduce(self, reduction)
        traffic.append(len(pickle.dumps(result if self.strides is None else result[0])))
        return result

    DaskBlockSource.reduce = reduce_and_record_traffic
    return traffic


def get_peak_memory():
    """Return the peak resident set size of this process, in bytes."""
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


if __name__ == "__main__":
    partition_count = (int(sys.argv[1]) if len(sys.argv) > 1 else 20_000_000) // PARTITION_ROW_COUNT
    cluster_options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with tempfile.TemporaryDirectory() as directory:
        for partition_index in range(partition_count):
            simulate_partition(partition_index).to_parquet(
                Path(directory) / f"{partition_index:04}.parquet", use_dictionary=False
            )
        byte_count = sum(file.stat().st_size for file in Path(directory).iterdir())
        print(
            f"{partition_count * PARTITION_ROW_COUNT:,} rows, {byte_count / 1e9:.2f} GB;",
            f"two workers of {MEMORY_LIMIT_BYTES / 1e9:g} GB",
        )
        rows, traffic = [], record_traffic()
        with (
            LocalCluster(
                n_workers=2, memory_limit=MEMORY_LIMIT_BYTES, **cluster_options
            ) as cluster,
            Client(cluster) as client,
        ):
            for model in (polr, presto):
                traffic.clear()
                start = time.perf_counter()
                fit = model("y ~ .", dd.read_parquet(directory))
                elapsed_seconds = time.perf_counter() - start
                assert fit.converged
                rows.append(
                    {
                        "model": model.__name__,
                        "seconds": elapsed_seconds,
                        "passes": len(traffic) + 2,  # plus the level and fold passes
                        "MB sent by a partition": sum(traffic) / 1e6,
                        "MB sent in all": partition_count * sum(traffic) / 1e6,
                        "largest worker, GB": max(client.run(get_peak_memory).values()) / 1e9,
                    }
                )
        if "memory" in sys.argv:
            data = pd.read_parquet(directory)
            start = time.perf_counter()
            memory_fit = presto("y ~ .", data, progress=False)
            rows.append({"model": "presto, in memory", "seconds": time.perf_counter() - start})
            assert np.allclose(
                [memory_fit.lam, *memory_fit.params], [fit.lam, *fit.params], atol=1e-8
            )
        print_table("Dask", rows)
