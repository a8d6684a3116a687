"""Compare ``presto("y ~ s(.)", lam="evidence")`` with three libraries on the same real-data splits.

python -m benchmarks.accuracy.rare_study [skill] [sizes] [agreement] [speed]

The peers' scores are cached by ``rare_peers``; their times here are measured afresh.
"""

import sys
import time
import tracemalloc
import warnings

import numpy as np
import pandas as pd
from statsmodels.miscmodels.ordinal_model import OrderedModel

from benchmarks import real_data
from benchmarks.accuracy import rare_peers, smooth_study
from benchmarks.common import print_table, simulate_correlated
from ordinalrare import CrossingWarning, polr, presto

DATASET_LISTS = {"First": real_data.PRIMARY_DATASETS, "Second": real_data.SECONDARY_DATASETS}
UNLIMITED_ROW_COUNT = 10**9


def fit_smooth_model(train, **options):
    """Return the ``presto`` fit of ``y ~ s(.)`` to ``train``, with ``lam="evidence"``."""
    return presto("y ~ s(.)", train, lam="evidence", **options)


def compute_scores(names, row_count=1000, seeds=range(4), peers=rare_peers.PEERS, new_levels=False):
    """Return each method's mean skill on the data sets ``names``, and the lead over the peers."""
    results = []
    for name in names:
        for seed in seeds:
            train, test = real_data.split_dataset(name, seed, row_count, new_levels=new_levels)
            peer_scores = rare_peers.compute_peer_scores(
                name, seed, row_count, peers=peers, new_levels=new_levels
            )
            presto_skill = real_data.compute_skill(
                train, test, fit_smooth_model(train).predict(test).iloc[:, -1]
            )
            results.append(
                {"data": name, "s(.)": presto_skill}
                | {peer: score["skill"] for peer, score in peer_scores.items()}
            )
    table = pd.DataFrame(results).groupby("data", sort=False).mean()
    table["best peer"] = table[list(peers)].max(axis=1)
    return table.assign(lead=table["s(.)"] - table["best peer"])


def study_skill():
    """Print each method's skill on each data set, with 1,000 training rows."""
    for title, names in DATASET_LISTS.items():
        table = compute_scores(names)
        table.loc["mean"] = table.mean()
        print_table(
            f"{title} list: skill with 1,000 training rows",
            table.map("{:.2f}".format).reset_index(),
        )


def study_sizes():
    """Print the mean skill at other training sizes, and with unseen factor levels."""
    fast_peers = ("mgcv", "lightgbm")
    settings = {
        "first list, 300 rows": (
            real_data.PRIMARY_DATASETS,
            {"row_count": 300, "peers": fast_peers},
        ),
        "first list, half of each set": (
            real_data.PRIMARY_DATASETS,
            {"row_count": UNLIMITED_ROW_COUNT, "seeds": [0], "peers": fast_peers},
        ),
        "first list, new levels": (real_data.PRIMARY_DATASETS, {"new_levels": True}),
        "second list, new levels": (real_data.SECONDARY_DATASETS, {"new_levels": True}),
    }
    rows = []
    for title, (names, options) in settings.items():
        table = compute_scores(names, **options)
        worst_lead = f"{table['lead'].min():.1f} ({table['lead'].idxmin()})"
        rows.append({"setting": title, **table.mean(), "worst lead": worst_lead})
    print_table("Mean skill at other sizes, and with test rows that have new levels", rows)


def study_agreement():
    """Print the distance of polr's from mgcv's rare probabilities, in polr's standard errors."""
    samples = {
        name: real_data.split_dataset(name, 0) for name in ("wage", "bp", "crash", "hpc", "loans")
    }
    simulated = smooth_study.simulate_curves(np.random.default_rng(0), 3000)[0].drop(
        columns="group"
    )
    samples["simulated"] = simulated.iloc[:1000], simulated.iloc[1000:]
    rows = []
    for name, (train, test) in samples.items():
        formula = "y ~ " + " + ".join(f"s({column})" for column in train.columns.drop("y"))
        prediction = polr(formula, train).get_prediction(test, level=train["y"].max())
        distance = (
            np.abs(prediction.predicted - rare_peers.fit_mgcv(train, test)[0]) / prediction.se
        )
        rows.append({"data": name, "mean": distance.mean(), "median": distance.median()})
    print_table("polr against mgcv::gam(family=ocat), in standard errors", rows)


def time_call(function, *args, **options):
    """Return the seconds of one call of ``function`` with ``args`` and ``options``."""
    start = time.perf_counter()
    function(*args, **options)
    return time.perf_counter() - start


def study_speed():
    """Print fit times on the real data sets, and time and peak memory on simulated data."""
    fit_smooth_model(real_data.split_dataset("wage", 0)[0])  # so that no import is timed
    durations = []
    for name in real_data.PRIMARY_DATASETS:
        for seed in range(4):
            train, test = real_data.split_dataset(name, seed)
            durations.append(
                {
                    "s(.)": time_call(fit_smooth_model, train),
                    "mgcv": rare_peers.fit_mgcv(train, test.head())[1],
                }
            )
    print_table(
        "Median seconds of a fit on the first list", [pd.DataFrame(durations).median().to_dict()]
    )

    rows = []
    for row_count in (25_000, 100_000, 400_000):
        data = simulate_correlated(row_count, 20)
        row = {"rows": row_count, "seconds": time_call(fit_smooth_model, data)}
        tracemalloc.start()
        fit_smooth_model(data)
        row["peak MB"] = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        if row_count == 100_000:
            linear_model = OrderedModel(data["y"], data.drop(columns="y"), distr="logit")
            row["statsmodels' linear fit"] = time_call(linear_model.fit, method="bfgs", disp=False)
        rows.append(row)
    print_table("s(.) of 20 simulated columns", rows)


STUDIES = {
    "skill": study_skill,
    "sizes": study_sizes,
    "agreement": study_agreement,
    "speed": study_speed,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", CrossingWarning)
    for study in sys.argv[1:] or STUDIES:
        STUDIES[study]()
