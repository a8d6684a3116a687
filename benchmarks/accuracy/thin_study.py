"""Measure presto's interval coverage, false departures and predictive skill on small samples.

python -m benchmarks.accuracy.thin_study [runs] [part ...]

The parts are intervals, departure, claims, suite and wide.
"""

import sys
import time
import warnings

import numpy as np
import pandas as pd
from scipy import special

from benchmarks import real_data
from benchmarks.common import print_table
from ordinalrare import DataWarning, polr, presto

FIRST_SEED = 20_000
METHODS = {"lasso, cv": {}, "ridge, evidence": {"penalty": "ridge", "lam": "evidence"}}
CUMULATIVE_PROPORTIONS = np.array([0.62, 0.74, 0.85, 0.93, 0.975, 0.99])


def draw_levels(rng, family, eta):
    """Return levels from the logit model of ``family``, given ``eta`` (rows by thresholds)."""
    if family == "cumulative":
        return (rng.logistic(size=(len(eta), 1)) > eta).sum(axis=1)
    if family == "sequential":
        return (rng.logistic(size=eta.shape) > eta).cumprod(axis=1).sum(axis=1)
    logits = np.column_stack([np.zeros(len(eta)), -eta.cumsum(axis=1)])
    return (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


def simulate_small_sample(rng, difference_sd):
    """Return 230 rows with 7 levels, of which the last has about one row.

    Adjacent slopes differ with the standard deviation ``difference_sd``.
    """
    while True:
        x = np.column_stack([rng.integers(2, size=(230, 2)), rng.random(230)])
        slopes = np.column_stack([[-1, -0.7, 0.2], rng.normal(0, difference_sd, (3, 5))]).cumsum(
            axis=1
        )
        eta = special.logit(CUMULATIVE_PROPORTIONS) - x @ slopes
        y = draw_levels(rng, "cumulative", eta)
        if (np.diff(eta) > 0).all() and y.max() == 6:
            return pd.DataFrame(x, columns=list("abc")).assign(y=y)


def study_intervals(run_count):
    """Print the coverage of the top level's 1% probability at x = 0, over ``run_count`` runs."""
    rows = []
    for difference_sd in (0, 0.25):
        for run in range(run_count):
            data = simulate_small_sample(np.random.default_rng(FIRST_SEED + run), difference_sd)
            fits = {"polr": polr("y ~ .", data, rare=6)}
            fits |= {
                name: presto("y ~ .", data, rare=6, **options) for name, options in METHODS.items()
            }
            for name, fit in fits.items():
                lower, upper = (
                    fit.get_prediction(dict.fromkeys("abc", 0)).summary_frame().iloc[0, 2:]
                )
                training_upper = fit.get_prediction().summary_frame()["ci_upper"]
                measures = [
                    lower <= 0.01 <= upper,
                    np.log(upper / lower),
                    upper > 0.5,
                    (training_upper > 0.5).mean(),
                ]
                rows.append([difference_sd, name, *map(float, measures)])
    table = pd.DataFrame(rows, columns=["differences", "method", "covers", "width", "half", "rows"])
    groups = table.groupby(["differences", "method"], sort=False)
    mean, width = 100 * groups.mean(), groups["width"].median()
    columns = {
        "covers, %": mean["covers"],
        "median log width to polr's": width.div(width.xs("polr", level=1), level=0),
        "reach 0.5, %": mean["half"],
        "on the training rows, %": mean["rows"],
    }
    print_table("Intervals for the top level in 230 rows", pd.DataFrame(columns).reset_index())


def study_departure(run_count):
    """Print the coverage of a slope that departs by 0.5 per sd, over ``run_count`` runs."""
    rows = []
    for family, thresholds in {"cumulative": [0, 1.5, 3], "sequential": [0, 0.5, 1]}.items():
        for first_index in (1, 2):
            slopes = np.zeros((5, 3))
            slopes[0], slopes[1, first_index:] = 1, 0.5
            covered = {name: [] for name in [*METHODS, "polr, nominal"]}
            for run in range(run_count):
                rng = np.random.default_rng(FIRST_SEED + run)
                x = rng.uniform(-np.sqrt(3), np.sqrt(3), (400, 5))
                y = draw_levels(rng, family, thresholds - x @ slopes)
                data = pd.DataFrame(x).add_prefix("x").assign(y=y)
                fits = {
                    name: presto("y ~ .", data, family=family, **options)
                    for name, options in METHODS.items()
                }
                fits["polr, nominal"] = polr("y ~ .", data, family=family, nominal="x1")
                for name, fit in fits.items():
                    lower, upper = fit.conf_int().loc[f"x1[{first_index}|{first_index + 1}]"]
                    covered[name].append(lower <= 0.5 <= upper)
            coverages = {name: 100 * np.mean(values) for name, values in covered.items()}
            rows.append({"family": family, "threshold": first_index + 1, **coverages})
    print_table("Coverage of one departing slope in 400 rows, %", rows)


def study_claims(run_count):
    """Print how often the summary reports a departure, in ``run_count`` samples of 1,000 rows."""
    rows = []
    for departure in (0, 0.3):
        detections = {name: [] for name in METHODS}
        for run in range(run_count):
            rng = np.random.default_rng(FIRST_SEED + run)
            x = rng.normal(size=(1000, 5))
            eta = [0, 1.5, 3] - x[:, [0]] - x[:, [1]] * [0, departure, departure]
            data = pd.DataFrame(x).add_prefix("x").assign(y=draw_levels(rng, "cumulative", eta))
            for name, options in METHODS.items():
                detections[name].append(
                    "Departing" in str(presto("y ~ .", data, **options).summary())
                )
        rows.append(
            {
                "true departure": departure,
                **{method: 100 * np.mean(values) for method, values in detections.items()},
            }
        )
    print_table("Summaries that claim a departure, %", rows)


def study_suite(_):
    """Print the skill for the last level on four samples of each real data set."""
    rows = []
    for name in real_data.PRIMARY_DATASETS:
        for seed in range(4):
            train, test = real_data.split_dataset(name, seed)
            row = {"data": name}
            for method, options in METHODS.items():
                start = time.perf_counter()
                fit = presto("y ~ .", train, rare=train["y"].max(), **options)
                row[f"{method}, s"] = time.perf_counter() - start
                row[method] = real_data.compute_skill(
                    train, test, fit.predict(test, "rare").to_numpy()
                )
                assert fit.converged and np.isfinite(row[method])
            rows.append(row | {"separated": bool(fit.separated)})
    table = pd.DataFrame(rows).groupby("data", sort=False).mean()
    table.loc["mean"] = table.mean()
    print_table("Skill on real data, from 1,000 rows", table.reset_index())


def study_wide(run_count):
    """Print the mean skill with 200 rows and 150 columns, of which 10 have an effect."""
    rows = []
    for run in range(min(run_count, 20)):
        rng = np.random.default_rng(FIRST_SEED + run)
        x = rng.normal(size=(5200, 150))
        y = draw_levels(rng, "cumulative", [-0.5, 1.5, 4] - 0.6 * x[:, :10].sum(axis=1)[:, None])
        data = pd.DataFrame(x).add_prefix("x").assign(y=y)
        train, test = data[:200], data[200:]
        fits = {
            "default": presto("y ~ .", train, rare=3),
            "slope_penalty=1": presto("y ~ .", train, rare=3, slope_penalty=1),
            "lam=0.05": presto("y ~ .", train, rare=3, lam=0.05),
        }
        rows.append(
            {
                name: real_data.compute_skill(train, test, fit.predict(test, "rare"))
                for name, fit in fits.items()
            }
        )
    print_table("Mean skill at 200 x 150", [pd.DataFrame(rows).mean()])


if __name__ == "__main__":
    warnings.simplefilter("error", RuntimeWarning)
    warnings.simplefilter("ignore", DataWarning)
    studies = {
        study.__name__.removeprefix("study_"): study
        for study in (study_intervals, study_departure, study_claims, study_suite, study_wide)
    }
    run_count = int(sys.argv[1]) if len(sys.argv) > 1 else 500
    for name in sys.argv[2:] or studies:
        studies[name](run_count)
