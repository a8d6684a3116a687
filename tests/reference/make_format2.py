"""Save models of simulated data in format 2, with the results that each file must reproduce.

The files in ``format2/`` were written by ordinalrare 0.2.0 (commit d94b027). They stand for users'
files, so a later release must not overwrite them. To add a model, put a checkout of that commit
on ``PYTHONPATH`` and run ``python make_format2.py NAME``.
"""

import json
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

import ordinalrare
from ordinalrare import l2p, polr, presto

OUTPUT_DIRECTORY = Path(__file__).parent / "format2"
ROW_COUNT = 150
NEW_ROW_COUNT = 4
LEVELS = ["low", "mid", "high"]


def simulate_data(row_count: int, seed: int) -> pd.DataFrame:
    """Simulate a multicenter trial with an ordinal, a continuous and a heavy-tailed outcome.

    There are `row_count` rows, drawn from `seed`.
    """
    rng = np.random.default_rng(seed)
    age, dose = rng.normal(55, 12, row_count).round(), rng.uniform(0, 4, row_count).round(2)
    treated, site = rng.integers(2, size=row_count), rng.integers(12, size=row_count)
    hours = rng.integers(24 * 365, size=row_count)
    time = pd.Timestamp("2022-01-01", tz="Asia/Tokyo") + pd.to_timedelta(hours, unit="h")
    latent = 0.04 * (age - 55) + np.sin(1.5 * dose) + 0.7 * treated + np.sin(3.0 * site)
    latent += 1.0 * (time.hour >= 12) + rng.logistic(size=row_count)
    codes = np.searchsorted([0.3, 2.5], latent)
    site_labels = [f"site {number:02}" for number in range(14)]  # two have no rows
    return pd.DataFrame(
        {
            "y": pd.Categorical.from_codes(codes, LEVELS, ordered=True),
            "score": (3 * latent).round(),
            "sales": np.exp(latent + 3).round(),
            "age": age,
            "dose": dose,
            "trt": np.where(treated, "drug", "placebo"),
            "site": pd.Categorical.from_codes(site, site_labels),
            "region": rng.choice(["east", "north", "south", "west"], row_count),
            "time": time,
            "weight": rng.uniform(0.5, 2, row_count).round(2),
            "stratum": site % 2,
            "flag": (codes == 2) & (rng.random(row_count) < 0.3),  # separates the top level
        }
    )


def compute_hinge(values: pd.Series) -> pd.Series:
    """Return a hinge of `values`; a saved file names this user function without its code."""
    return np.maximum(values - 50, 0)


SCOPE = {"compute_hinge": compute_hinge}

ORDINAL_MODELS: dict[str, Callable[[pd.DataFrame], Any]] = {
    "polr": lambda d: polr("y ~ ns(age, df=2) + np.log1p(dose) + trt + site", d, nominal="trt"),
    "user_function": lambda d: polr("y ~ compute_hinge(age) + offset(dose / 4)", d, link="probit"),
    "presto": lambda d: presto("y ~ age + dose + trt", d, lam=[0.1, 0.03, 0.01, 0.003], cv=3),
    "smooth": lambda d: polr("y ~ s(dose, k=6) + s(site) + s(trt)", d),
    "smooth_surface": lambda d: polr("y ~ s(age, dose, k=6)", d),
    "smooth_repeated": lambda d: polr("y ~ age + s(age, k=6)", d),
    "smooth_by": lambda d: polr("y ~ trt + s(age, by=trt, k=6)", d),
    "smooth_automatic": lambda d: presto(
        "y ~ trt + s(.)", d[["y", "trt", "dose", "region"]], lam="evidence"
    ),
    "random_intercept": lambda d: polr("y ~ age + trt + (1 | site)", d),
    "random_crossed": lambda d: polr("y ~ dose + (dose | site) + (1 | region)", d, quadrature=1),
    "scale": lambda d: polr("y ~ age + dose", d, scale="trt"),
    "continuous": lambda d: polr("score ~ age + trt", d, continuous=True),
    "clusters": lambda d: polr("y ~ age + trt", d, groups="site", family="sequential"),
    "survey": lambda d: polr(
        "y ~ age + trt", d, sampling_weights="weight", groups="site", strata="stratum"
    ),
    "separated": lambda d: polr("y ~ age + flag", d),
    "separated_prior": lambda d: presto("y ~ age + flag", d, lam=0.01),
    "zoned": lambda d: polr("y ~ I(time.dt.hour >= 12) + age", d),
}
PLACEMENT_MODELS: dict[str, Callable[[pd.DataFrame], Any]] = {
    "l2p": lambda d: l2p("sales ~ age + dose + trt + site", d, exposure="weight"),
    "l2p_classifier": lambda d: l2p("sales ~ age + dose", d, classifier=LogisticRegression()),
}


def compute_results(fit: Any, new_data: pd.DataFrame) -> dict[str, Any]:
    """Return the estimates of ``fit`` and its predictions for ``new_data``, by name."""
    if isinstance(fit, ordinalrare.L2PResults):
        return {
            "placement": fit.predict(new_data),
            "mean": fit.predict(new_data, "mean"),
            "quantiles": fit.quantile(new_data, [0.1, 0.5, 0.9]),
        }
    return {
        "params": fit.params,
        "bse": fit.bse,
        "llf": fit.llf,
        "predictions": fit.predict(new_data),
        "prediction_se": fit.get_prediction(new_data).summary_frame()["se"],
    }


def write_model(name: str) -> None:
    """Write the files of the model ``name`` and its expected results."""
    data = simulate_data(ROW_COUNT, seed=0)
    fit = (ORDINAL_MODELS | PLACEMENT_MODELS)[name](data)
    results = compute_results(fit, data.head(NEW_ROW_COUNT))
    expected = {key: np.asarray(value).tolist() for key, value in results.items()}
    (OUTPUT_DIRECTORY / name).mkdir(parents=True, exist_ok=True)
    fit.save(OUTPUT_DIRECTORY / name / "default.orr")
    if name in ORDINAL_MODELS:
        expected["names"] = fit.params.index.tolist()
        fit.save(OUTPUT_DIRECTORY / name / "with_rows.orr", data=True)
    (OUTPUT_DIRECTORY / name / "expected.json").write_text(json.dumps(expected) + "\n")
    data.head(NEW_ROW_COUNT).to_csv(OUTPUT_DIRECTORY / "new.csv", index=False)


if __name__ == "__main__":
    warnings.simplefilter("ignore", ordinalrare.SeparationWarning)
    for model_name in sys.argv[1:] or [*ORDINAL_MODELS, *PLACEMENT_MODELS]:
        write_model(model_name)
