"""Quantile forest and LightGBM baselines for quantiles and an exceedance probability.

Each takes frames with the outcome `y`, and returns a `Forecast` for the rows of `test`.
"""

import time
from typing import NamedTuple

import lightgbm
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.ensemble import RandomForestRegressor

QUANTILE_LEVELS = np.array([0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99])
TREE_COUNT = 200
MIN_PROBABILITY = 0.0005  # the forest often predicts 0, which can make the log loss infinite


class Forecast(NamedTuple):
    """Predicted quantiles and exceedance probabilities, with the fit time."""

    quantiles: np.ndarray  # rows by QUANTILE_LEVELS
    probability: np.ndarray  # of reaching the threshold
    seconds: float  # to fit


def encode_categories(train, test):
    """Return the predictors of ``train`` and ``test``, with text cast to ``train``'s categories."""
    text_columns = train.select_dtypes(exclude=["number", "bool"])
    dtypes = {
        name: pd.CategoricalDtype(sorted(text_columns[name].dropna().unique()))
        for name in text_columns
    }
    test = test.assign(
        **{
            column: test[column].where(test[column].isin(dtype.categories))
            for column, dtype in dtypes.items()
        }
    )
    return (frame.drop(columns="y").astype(dtypes) for frame in (train, test))


def forecast_boosting(train, test, threshold):
    """Return LightGBM's ``Forecast``: one model per signed-log quantile, one for ``threshold``."""
    x, x_new = encode_categories(train, test)
    y = train["y"].to_numpy()
    validation_mask = np.arange(len(y)) % 5 == 0

    def train_booster(target, **objective):
        train_set = lightgbm.Dataset(x[~validation_mask], target[~validation_mask])
        return lightgbm.train(
            {"learning_rate": 0.05, "verbose": -1, **objective},
            train_set,
            num_boost_round=2000,
            valid_sets=[train_set.create_valid(x[validation_mask], target[validation_mask])],
            callbacks=[lightgbm.early_stopping(50, verbose=False)],
        )

    start = time.perf_counter()
    signed_log = np.sign(y) * np.log1p(np.abs(y))
    quantile_models = [
        train_booster(signed_log, objective="quantile", alpha=level) for level in QUANTILE_LEVELS
    ]
    exceedance_model = train_booster((y >= threshold).astype(float), objective="binary")
    seconds = time.perf_counter() - start
    log_quantiles = np.sort(
        np.column_stack([model.predict(x_new) for model in quantile_models]), axis=1
    )
    return Forecast(
        np.sign(log_quantiles) * np.expm1(np.abs(log_quantiles)),
        exceedance_model.predict(x_new),
        seconds,
    )


def forecast_forest(train, test, threshold):
    """Return the ``Forecast`` of Meinshausen's quantile forest for ``test`` and ``threshold``.

    Each factor is dummy-coded on its 30 most frequent levels.
    """
    x, x_new = encode_categories(train, test)
    combined = pd.concat([x, x_new])
    for name in x.select_dtypes("category"):
        combined[name] = combined[name].cat.set_categories(x[name].value_counts().index[:30])
    combined = pd.get_dummies(combined).astype(float)
    combined = combined.fillna(combined.min() - 1).to_numpy()  # a split can isolate missing values

    start = time.perf_counter()
    model = RandomForestRegressor(
        TREE_COUNT, min_samples_leaf=5, max_features=1 / 3, n_jobs=-1, random_state=0
    )
    model.fit(combined[: len(x)], train["y"])
    seconds = time.perf_counter() - start

    # A training row's weight is the mean over trees of (same leaf) / (leaf size).
    leaves = model.apply(combined)
    leaves = (leaves + np.arange(TREE_COUNT) * (leaves.max() + 1)).ravel()
    membership = sparse.csr_array(
        (np.ones(len(leaves)), leaves, np.arange(len(combined) + 1) * TREE_COUNT)
    )
    order = np.argsort(train["y"].to_numpy())
    y, train_membership = train["y"].to_numpy()[order], membership[order]
    leaf_weights = (
        train_membership / (TREE_COUNT * np.maximum(train_membership.sum(axis=0), 1))
    ).T.tocsr()
    quantiles, probabilities = [], []
    for batch_start in range(len(x), len(combined), 500):
        weights = (membership[batch_start : batch_start + 500] @ leaf_weights).toarray()
        cdf = weights.cumsum(axis=1)
        quantiles.append(
            np.column_stack([y[(cdf >= level).argmax(axis=1)] for level in QUANTILE_LEVELS])
        )
        probabilities.append(weights @ (y >= threshold))
    probability = np.clip(np.concatenate(probabilities), MIN_PROBABILITY, 1 - MIN_PROBABILITY)
    return Forecast(np.vstack(quantiles), probability, seconds)
