"""Rare-level probabilities from three other libraries, on the samples of ``real_data``.

    python -m benchmarks.accuracy.rare_peers [rows]

Each peer takes training and test rows, and returns the last level's probability for the test rows
and the seconds that its fit took on one thread, tuning included. They need interpret-core, and
Rscript with mgcv. Scores are kept in ``benchmarks/.cache``: delete it after changing a peer or a
data set.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold

from benchmarks import real_data
from benchmarks.common import print_table

BENCHMARK_DIRECTORY = Path(__file__).parent
CACHE_DIRECTORY = BENCHMARK_DIRECTORY.parent / ".cache" / "rare_peers"
# interpret's default of 14 scores somewhat better, but takes up to half a minute for 1,000 rows.
OUTER_BAG_COUNT = 6
LEAF_COUNTS = (2, 4, 8, 16)
# A peer that gives an event a probability of exactly 0 would have an infinite loss.
MIN_PROBABILITY = 1e-6


def encode_predictors(train, test):
    """Return the predictors of ``train`` and ``test``: dates as days, unseen levels as missing."""
    columns = [name for name in train if name != "y" and train[name].nunique() > 1]
    factors = real_data.list_factors(train[columns])

    def encode_column(column):
        if column.name in factors:
            levels = sorted(set(train[column.name]))
            return column.where(column.isin(levels)).astype(pd.CategoricalDtype(levels))
        if pd.api.types.is_datetime64_any_dtype(column):
            return (column - pd.Timestamp(0)) / pd.Timedelta(days=1)
        return column.astype(float)

    return [
        pd.DataFrame({name: encode_column(rows[name]) for name in columns})
        for rows in (train, test)
    ]


def encode_outcome(train):
    """Return the outcome of ``train`` as consecutive integer codes from 0."""
    return pd.factorize(train["y"], sort=True)[0]


def fit_explainable_boosting(train, test):
    """Return a one-vs-rest EBM's rare-level probabilities for ``test``, and its fit seconds."""
    from interpret.glassbox import ExplainableBoostingClassifier

    (x, x_new), y = encode_predictors(train, test), encode_outcome(train)
    model = ExplainableBoostingClassifier(outer_bags=OUTER_BAG_COUNT, n_jobs=1)
    start = time.perf_counter()
    model.fit(x, y == y.max())
    seconds = time.perf_counter() - start
    return model.predict_proba(x_new)[:, 1], seconds


def transform_skewed(x, x_new):
    """Return ``x`` and ``x_new`` with skewed columns logged and ``x_new`` clipped to ``x``'s range.

    Trees need neither step, but a spline extrapolates poorly on a long tail.
    """
    x, x_new = x.copy(), x_new.copy()
    for name in x.select_dtypes("number"):
        x_new[name] = x_new[name].clip(x[name].min(), x[name].max())
        if x[name].min() >= 0 and x[name].skew() > 2:
            x[name], x_new[name] = np.log1p(x[name]), np.log1p(x_new[name])
    return x, x_new


def encode_for_r(x):
    """Return ``x`` with factors named f* and numeric columns x*.

    A two-level factor becomes an indicator, in which an unseen level is 0.5.
    """
    columns = {}
    for column_index, (_, column) in enumerate(x.items()):
        if column.dtype != "category":
            columns[f"x{column_index}"] = column
        elif len(column.cat.categories) == 2:
            columns[f"x{column_index}"] = column.cat.codes.astype(float).where(column.notna(), 0.5)
        else:
            columns[f"f{column_index}"] = column.cat.codes
    return pd.DataFrame(columns)


@cache
def get_r_process():
    """Return one cached R process for all fits, since loading mgcv takes longer than most fits."""
    return subprocess.Popen(
        ["Rscript", BENCHMARK_DIRECTORY / "rare_peers.R"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
    )


def fit_mgcv(train, test):
    """Return ``gam(family=ocat)``'s rare-level probabilities for ``test``, and its fit seconds.

    The fit uses REML, with smooths of numeric columns and random effects of factors.
    """
    x, x_new = map(encode_for_r, transform_skewed(*encode_predictors(train, test)))
    with tempfile.TemporaryDirectory() as directory:
        x.assign(y=encode_outcome(train) + 1).to_csv(Path(directory) / "train.csv", index=False)
        x_new.to_csv(Path(directory) / "test.csv", index=False)
        print(directory, file=get_r_process().stdin, flush=True)
        response = get_r_process().stdout.readline()
    if not response:
        get_r_process.cache_clear()
        raise RuntimeError("R stopped while fitting mgcv's model; its message is above.")
    seconds, *prob = map(float, response.split())
    return np.array(prob), seconds


def stack_thresholds(x, thresholds):
    """Return ``x`` repeated for each of ``thresholds``, with the threshold as the last column."""
    return pd.concat(
        [x.assign(_threshold=threshold) for threshold in thresholds], ignore_index=True
    )


def fit_stacked_lightgbm(train, test):
    """Return LightGBM's rare-level probabilities for ``test``, and its fit seconds.

    One model fits P(y > k) for all k, with leaf and round counts from five-fold cross-validation.
    """
    (x, x_new), y = encode_predictors(train, test), encode_outcome(train)
    start = time.perf_counter()
    thresholds = np.arange(y.max())
    exceedance_mask = y > thresholds[:, None]
    # Initialize at each threshold's marginal log odds, so that no rounds fit the intercepts.
    proportion = exceedance_mask.mean(axis=1)
    base_log_odds = np.log(proportion / (1 - proportion))
    data = lightgbm.Dataset(
        stack_thresholds(x, thresholds),
        exceedance_mask.ravel(),
        init_score=base_log_odds.repeat(len(y)),
        free_raw_data=False,
    )
    stacked_indices = np.arange(exceedance_mask.size).reshape(exceedance_mask.shape)
    folds = [
        (stacked_indices[:, train_indices].ravel(), stacked_indices[:, test_indices].ravel())
        for train_indices, test_indices in StratifiedKFold(5, shuffle=True, random_state=0).split(
            x, y
        )
    ]
    trials = []
    for leaf_count in LEAF_COUNTS:
        options = {
            "objective": "binary",
            "num_leaves": leaf_count,
            "learning_rate": 0.05,
            "num_threads": 1,
            "verbose": -1,
        }
        early_stopping = lightgbm.early_stopping(50, verbose=False)
        losses = lightgbm.cv(options, data, 3000, folds, callbacks=[early_stopping])
        losses = losses["valid binary_logloss-mean"]
        trials.append((losses[-1], len(losses), options))
    _, round_count, options = min(trials, key=lambda trial: trial[0])
    model = lightgbm.train(options, data, round_count)
    seconds = time.perf_counter() - start
    log_odds = base_log_odds[-1] + model.predict(
        stack_thresholds(x_new, thresholds[-1:]), raw_score=True, num_threads=1
    )
    return 1 / (1 + np.exp(-log_odds)), seconds


PEERS = {"ebm": fit_explainable_boosting, "mgcv": fit_mgcv, "lightgbm": fit_stacked_lightgbm}


def compute_peer_scores(name, seed, row_count=1000, *, peers=PEERS, new_levels=False):
    """Return ``{peer: {"skill": ..., "seconds": ...}}`` on one sample of data set ``name``.

    Results are cached. Each fit is scored both without and with the test rows that have unseen
    factor levels, and ``new_levels`` selects the second score.
    """
    train, test = real_data.split_dataset(name, seed, row_count, new_levels=True)
    known_mask = test.index.isin(real_data.split_dataset(name, seed, row_count)[1].index)
    scores = {}
    for peer in peers:
        path = CACHE_DIRECTORY / f"{name}-{len(train)}-{seed}-{peer}.json"
        if not path.exists():
            prob, seconds = PEERS[peer](train, test)
            prob = prob.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)
            result = {
                "known levels": real_data.compute_skill(train, test[known_mask], prob[known_mask]),
                "all levels": real_data.compute_skill(train, test, prob),
                "seconds": seconds,
            }
            CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(result))
        result = json.loads(path.read_text())
        skill = result["all levels" if new_levels else "known levels"]
        scores[peer] = {"skill": skill, "seconds": result["seconds"]}
    return scores


def main(row_count=1000):
    """Print each peer's mean skill with up to ``row_count`` training rows."""
    for title, names in [
        ("First", real_data.PRIMARY_DATASETS),
        ("Second", real_data.SECONDARY_DATASETS),
    ]:
        scores = pd.DataFrame(
            {"data": name, "peer": peer, **score}
            for name in names
            for seed in range(4)
            for peer, score in compute_peer_scores(name, seed, row_count).items()
        )
        table = scores.pivot_table("skill", "data", "peer", sort=False)
        table["best"] = table.max(axis=1)
        table.loc["mean"] = table.mean()
        table.loc["median seconds"] = scores.groupby("peer")["seconds"].median()
        print_table(
            f"{title} list: mean skill with up to {row_count:,} training rows", table.reset_index()
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
