"""The baseline regressions that Learning to Place is compared with.

Each is fitted to finite ``x`` (n, p) and ``y`` (n,), and predicts the rows of ``x_new``.
"""

from typing import Any

import numpy as np

from ordinalrare.arrays import FloatArray
from ordinalrare.placement.data.features import ensure_nonempty_columns

_NEIGHBOR_COUNT = 5  # scikit-learn's default, as the baselines are untuned


def predict_by_boosting(
    x: FloatArray, y: FloatArray, x_new: FloatArray, **params: Any
) -> FloatArray:
    """Predict ``x_new`` by LightGBM with ``params``, fitted to the signed log of ``y``.

    ``x`` has the training predictors.
    """
    import lightgbm

    default_params = {
        "objective": "regression",
        "num_threads": 1,
        "verbose": -1,
        "deterministic": True,
    }
    dataset = lightgbm.Dataset(ensure_nonempty_columns(x), np.sign(y) * np.log1p(np.abs(y)))
    model = lightgbm.train(default_params | params, dataset)
    log_predictions = np.asarray(model.predict(ensure_nonempty_columns(x_new), num_threads=1))
    return np.sign(log_predictions) * np.expm1(np.abs(log_predictions))


def predict_by_nearest_neighbors(x: FloatArray, y: FloatArray, x_new: FloatArray) -> FloatArray:
    """Predict ``x_new`` by the mean ``y`` of the five nearest rows of ``x``, standardized."""
    from sklearn.neighbors import KNeighborsRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    model = make_pipeline(StandardScaler(), KNeighborsRegressor(min(_NEIGHBOR_COUNT, len(y))))
    return model.fit(ensure_nonempty_columns(x), y).predict(ensure_nonempty_columns(x_new))
