"""Size and power of the test of a parametric term, `arm`, beside smooth terms.

python -m benchmarks.inference.confounding_study [size] [power] [runs]
"""

import warnings
from functools import partial
from unittest import mock

import numpy as np
import pandas as pd

from benchmarks.common import print_table, run_studies
from ordinalrare import CrossingWarning, polr, presto
from ordinalrare.ordinal.fitting.priors import confounding

FIRST_SEED = 60_000
THRESHOLDS = [-1, 0, 1.5]
FORMULA = "y ~ arm + s(.)"


def make_frame(rng, columns, arm, linear_predictor, arm_effect):
    """Return `columns` with `arm` and an outcome of four levels, drawn with logistic noise."""
    latent = linear_predictor + arm_effect * arm + rng.logistic(size=len(arm))
    return pd.DataFrame(columns).assign(arm=arm.astype(int), y=np.digitize(latent, THRESHOLDS))


def simulate_sites(
    rng, arm_effect=0.0, *, row_count=400, site_count=30, confounding=1.5, site_sd=0.7, skew=0.0
):
    """Simulate sites whose effect also raises the log-odds of `arm` by `confounding`."""
    proportions = np.arange(1.0, site_count + 1) ** -skew
    site = rng.choice(site_count, row_count, p=proportions / proportions.sum())
    site_effect = rng.normal(size=site_count)[site]
    arm = confounding * site_effect + rng.logistic(size=row_count) > 0
    columns = {"site": np.char.add("site ", site.astype(str))}
    return make_frame(rng, columns, arm, site_sd * site_effect, arm_effect)


def simulate_cluster_trial(rng, arm_effect=0.0, *, site_count=30, site_size=14, site_sd=0.6):
    """Simulate a trial that randomizes sites, with a covariate of the sites and one of the rows."""
    site = np.repeat(np.arange(site_count), site_size)
    site_effect, site_x = rng.normal(size=(2, site_count))[:, site]
    x = rng.normal(size=len(site))
    columns = {"site": np.char.add("site ", site.astype(str)), "site_x": site_x, "x": x}
    return make_frame(rng, columns, site % 2, site_sd * site_effect + 0.5 * x, arm_effect)


def simulate_curves(
    rng, arm_effect=0.0, *, row_count=400, frequency=2.0, confounding=1.5, curve_sd=0.7, count=1
):
    """Simulate 10 numbers, of which `count` act on `arm` and on the outcome through cosines."""
    x = rng.uniform(-2, 2, size=(row_count, 10))
    curve = np.cos(frequency * x[:, :count]).sum(axis=1)
    curve = (curve - curve.mean()) / curve.std()
    arm = confounding * curve + rng.logistic(size=row_count) > 0
    return make_frame(rng, pd.DataFrame(x).add_prefix("x"), arm, curve_sd * curve, arm_effect)


def simulate_lines(rng, arm_effect=0.0, *, row_count=200, confounding=3.0, slope=0.4, count=1):
    """Simulate 10 numbers, of which `count` act linearly on `arm` and on the outcome."""
    x = rng.normal(size=(row_count, 10))
    score = x[:, :count].sum(axis=1) / np.sqrt(count)
    arm = confounding * score + rng.logistic(size=row_count) > 0
    return make_frame(rng, pd.DataFrame(x).add_prefix("x"), arm, slope * score, arm_effect)


def simulate_cutoff(rng, arm_effect=0.0, *, row_count=400):
    """Simulate a regression discontinuity: `arm` is a step in x, whose effect is a sine."""
    x = rng.uniform(-2, 2, row_count)
    return make_frame(rng, {"x": x}, x > 0, np.sin(1.5 * x), arm_effect)


NULL_SETTINGS = {
    "30 sites": simulate_sites,
    "30 sites, weak confounding": partial(simulate_sites, confounding=0.5, site_sd=0.5),
    "30 sites of Zipf sizes": partial(simulate_sites, skew=1.0),
    "8 sites": partial(simulate_sites, site_count=8, site_sd=0.3),
    "100 sites": partial(simulate_sites, site_count=100),
    "200 sites, 1,000 rows, weak confounding": partial(
        simulate_sites, site_count=200, row_count=1000, confounding=0.5
    ),
    "one curve": simulate_curves,
    "one weak curve": partial(simulate_curves, confounding=3.0, curve_sd=0.3),
    "one fast curve": partial(simulate_curves, frequency=5.0),
    "five curves": partial(simulate_curves, count=5),
    "one line": simulate_lines,
    "ten lines": partial(simulate_lines, count=10, slope=0.7),
    "a cutoff": simulate_cutoff,
    **{
        f"{count} randomized sites": partial(simulate_cluster_trial, site_count=count, site_size=30)
        for count in (6, 8, 12, 20)
    },
}

# Each setting has the effect of `arm` that gives about 70% power.
POWER_SETTINGS = {
    "by row, 30 sites": (partial(simulate_sites, confounding=0.0), 0.45),
    "by row, 100 sites": (partial(simulate_sites, confounding=0.0, site_count=100), 0.45),
    "by row, five curves": (partial(simulate_curves, confounding=0.0, count=5), 0.45),
    "by site, 30 sites": (simulate_cluster_trial, 0.7),
}


def compute_rejection_rate(simulate, arm_effect, run_count, model=polr):
    """Return the percentage of runs in which the first slope of `arm` is rejected at 5%."""
    frames = (simulate(np.random.default_rng(FIRST_SEED + k), arm_effect) for k in range(run_count))
    return 100 * np.mean([model(FORMULA, frame).pvalues.iloc[0] < 0.05 for frame in frames])


def measure_size(run_count):
    """Print how often a true null is rejected."""
    models = {"polr": polr, "presto": partial(presto, lam="evidence")}
    rows = [
        {"setting": setting}
        | {
            name: compute_rejection_rate(simulate, 0.0, run_count, model)
            for name, model in models.items()
        }
        for setting, simulate in NULL_SETTINGS.items()
    ]
    print_table(f"True nulls rejected at 5%, in percent ({run_count} runs)", rows)


def measure_power(run_count):
    """Print the power for a randomized `arm`, with and without the confounding directions."""
    rows = []
    for setting, (simulate, arm_effect) in POWER_SETTINGS.items():
        power = compute_rejection_rate(simulate, arm_effect, run_count)
        with mock.patch.object(confounding, "_CONFOUNDING_SD", 1e-6):
            baseline = compute_rejection_rate(simulate, arm_effect, run_count)
        rows.append(
            {"setting": setting, "power": power, "unadjusted": baseline, "ratio": power / baseline}
        )
    print_table(f"Power of polr, in percent ({run_count} runs)", rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore", CrossingWarning)
    run_studies({"size": (measure_size, 1000), "power": (measure_power, 1000)})
