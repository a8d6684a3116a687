"""Repeat the studies of Faletto and Bien (2023), and measure the intervals' coverage.

python -m benchmarks.accuracy.presto_study [runs]
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy import special

from benchmarks.common import load_soup, print_table
from ordinalrare import DataWarning, datasets, metrics, polr, presto
from ordinalrare.sklearn import OrdinalClassifier

FIRST_SEED = 10_000
METHODS = {"lasso, cv": {"lam": "cv"}, "ridge, evidence": {"penalty": "ridge", "lam": "evidence"}}


def simulate_small_design(seed):
    """Return a ``Simulation`` of 500 rows, 3 levels, 3 correlated and 2 binary predictors."""
    rng = np.random.default_rng(seed)
    while True:
        x = np.sqrt(0.5) * (rng.normal(size=(500, 1)) + rng.normal(size=(500, 5)))
        x[:, 3:] = x[:, 3:] > [0, 0.7]
        first_slopes = np.array([0.6, -0.4, 0.3, 0.5, -0.5])
        coef = np.c_[
            first_slopes, first_slopes + rng.choice([0, 0.3, -0.3], 5, p=[0.5, 0.25, 0.25])
        ]
        cumulative = special.expit([0, 3.3] - x @ coef)
        y = 1 + (rng.random((500, 1)) > cumulative).sum(axis=1)
        prob = np.diff(cumulative, prepend=0, append=1)
        if prob.min() > 0:
            return datasets.Simulation(
                pd.DataFrame(x).add_prefix("x").assign(y=y), pd.DataFrame(prob), pd.DataFrame(coef)
            )


def evaluate_methods(simulation):
    """Return each method's squared error, coverage and interval width on ``simulation``."""
    data, truth = simulation.data, simulation.prob.iloc[:, -1]
    top_level = data["y"].max()
    fits = {"proportional odds": polr("y ~ .", data, rare=top_level)}
    fits |= {
        name: presto("y ~ .", data, rare=top_level, **options) for name, options in METHODS.items()
    }
    fits["unpenalised"] = presto("y ~ .", data, rare=top_level, lam=0)
    fits["logistic regression"] = polr("y ~ .", data.assign(y=data["y"] == top_level), rare=True)
    rows = {}
    for name, fit in fits.items():
        table = fit.get_prediction().summary_frame()
        rows[name] = {
            "error": 1e4 * ((table["predicted"] - truth) ** 2).mean(),
            "covers": 100 * truth.between(table["ci_lower"], table["ci_upper"]).mean(),
            "width": (table["ci_upper"] - table["ci_lower"]).mean(),
        }
        if len(intervals := fit.conf_int().iloc[: -len(fit.thresholds)]) == simulation.coef.size:
            rows[name]["slopes"] = (
                100
                * pd.Series(simulation.coef.to_numpy().ravel(), intervals.index)
                .between(intervals[0], intervals[1])
                .mean()
            )
    return pd.DataFrame(rows).T


def study_simulations(run_count):
    """Print each method's mean results over ``run_count`` runs of each design."""
    designs = {
        name: lambda seed, name=name: datasets.make_presto(name, random_state=seed)
        for name in ("sparse", "dense", "proportional")
    }
    for name, simulate in {**designs, "n=500, K=3": simulate_small_design}.items():
        results = pd.concat(
            [evaluate_methods(simulate(FIRST_SEED + run_index)) for run_index in range(run_count)]
        ).groupby(level=0, sort=False)
        mean = results.mean()
        table = {
            "method": mean.index,
            "runs": results.size(),
            "MSE x 1e4": mean["error"],
            "std err": results.sem()["error"],
            "to prop. odds": mean["error"] / mean["error"]["proportional odds"],
            "rare coverage, %": mean["covers"],
            "width to unpenalised": mean["width"] / mean["width"]["unpenalised"],
            "slope coverage, %": mean["slopes"],
        }
        print_table(f"Simulation: {name}", table)


def study_soup(split_count):
    """Print the rare level's scores on ``split_count`` 90/10 splits, with the paper's ten bins."""
    (formula, data), rows = load_soup(), []
    for seed in range(split_count):
        test = data.sample(frac=0.1, random_state=seed)
        train = data.drop(test.index)
        fits = {"proportional odds": polr(formula, train)}
        rare = fits["proportional odds"].rare
        fits |= {name: presto(formula, train, **options) for name, options in METHODS.items()}
        probs = {name: fit.predict(test, "rare") for name, fit in fits.items()}
        # Some factor levels have no rare rows. Like R's glm, the classifier then still predicts.
        x = pd.get_dummies(data.drop(columns="SURENESS"), drop_first=True)
        logistic = OrdinalClassifier().fit(x.loc[train.index], train["SURENESS"] == rare)
        probs["logistic regression"] = logistic.predict_proba(x.loc[test.index])[:, 1]
        for name, prob in probs.items():
            event_mask = test["SURENESS"] == rare
            curve = metrics.calibration_curve(event_mask, prob)
            binned_mse = ((curve["predicted"] - curve["observed"]) ** 2).mean()
            scores = {
                "binned MSE x 1e3": 1e3 * binned_mse,
                "Brier x 1e3": 1e3 * metrics.brier_score(event_mask, prob),
            }
            rows.append(
                {
                    "seed": seed,
                    "method": name,
                    **scores,
                    "log loss x 1e3": 1e3 * metrics.log_loss(event_mask, prob),
                }
            )
    table = pd.DataFrame(rows).set_index(["method", "seed"])
    differences = table.sub(table.loc["proportional odds"], level="seed").groupby(
        "method", sort=False
    )
    text = differences.mean().map("{:+.2f}".format) + differences.sem().map(" ({:.2f})".format)
    text.loc["proportional odds"] = table.loc["proportional odds"].mean().map("{:.2f}".format)
    print_table(
        f"Soup, level {rare}, {split_count} splits: change from proportional odds (std err)",
        text.reset_index(),
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", DataWarning)
    warnings.simplefilter("error", RuntimeWarning)
    run_count = int(sys.argv[1]) if len(sys.argv) > 1 else 500
    study_simulations(run_count)
    study_soup(min(run_count, 200))
