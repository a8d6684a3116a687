"""Measure population totals and the coverage of 95% intervals in samples drawn by outcome.

python -m benchmarks.inference.sample_fraction_study [runs] [setting index ...]
"""

import sys
import warnings
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import special

from benchmarks.common import print_table
from ordinalrare import DataError, polr, presto

FIRST_SEED = 50_000
POPULATION_SIZE = 40_000
TOTAL_HEADING = "total, % error"
SLOPE, ARM_EFFECT = 0.6, 0.4
CDFS = {"logit": special.expit, "probit": lambda eta: special.ndtr(eta / 1.9)}
THRESHOLDS = {"cumulative": (4, 5.5), "sequential": (4, 1.5), "adjacent": (4.2, 2)}
NODES, NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(40)


@dataclass
class Setting:
    """A population of three levels, with groups of ``group_size`` rows if that is positive.

    ``log_size_sd`` makes that the mean of lognormal sizes.
    """

    family: str
    link: str = "logit"
    fractions: dict = field(default_factory=lambda: {0: 0.03})
    terms: str = "x + arm"
    options: dict = field(default_factory=dict)
    uses_weights: bool = False
    group_size: int = 0
    group_sd: float = 0.0
    log_size_sd: float = 0.0

    def compute_probabilities(self, shift):
        """Return the probabilities of the levels, on the first axis, at the predictor ``shift``."""
        first, second = (CDFS[self.link](cut - shift) for cut in THRESHOLDS[self.family])
        if self.family == "cumulative":
            return np.array([first, second - first, 1 - second])
        if self.family == "sequential":
            return np.array([first, (1 - first) * second, (1 - first) * (1 - second)])
        masses = np.array([first * second, (1 - first) * second, (1 - first) * (1 - second)])
        return masses / masses.sum(axis=0)

    def compute_mean_risk(self, mean, sd):
        """Return the top level's probability, averaged over a normal predictor and the groups."""
        shifts = mean + np.hypot(sd, self.group_sd) * NODES
        return np.average(self.compute_probabilities(shifts)[-1], weights=NODE_WEIGHTS)

    def draw_population(self, rng):
        """Return a population with each row's true ``risk`` of the top level."""
        x, arm = rng.normal(size=POPULATION_SIZE), rng.integers(2, size=POPULATION_SIZE)
        group = np.arange(POPULATION_SIZE) // (self.group_size or POPULATION_SIZE)
        effects = rng.normal(0, self.group_sd, group.max() + 1)
        if self.log_size_sd:
            sizes = rng.lognormal(0, self.log_size_sd, len(effects))
            group = rng.choice(len(sizes), POPULATION_SIZE, p=sizes / sizes.sum())
        prob = self.compute_probabilities(SLOPE * x + ARM_EFFECT * arm + effects[group])
        y = (rng.random(POPULATION_SIZE) > prob.cumsum(axis=0)[:-1]).sum(axis=0)
        return pd.DataFrame({"y": y, "x": x, "arm": arm, "group": group, "risk": prob[-1]})

    def fit_sample(self, population, rng):
        """Return the fit to a sample of ``population``."""
        fraction = population.y.map(self.fractions).fillna(1)
        sample = population.assign(weight=1 / fraction)[rng.random(POPULATION_SIZE) < fraction]
        options = self.options | (
            {"sampling_weights": "weight"}
            if self.uses_weights
            else {"sample_fraction": self.fractions}
        )
        fit_model = presto if "lam" in options else polr
        return fit_model(f"y ~ {self.terms}", sample, family=self.family, link=self.link, **options)


MIXED = {"terms": "x + arm + (1 | group)", "group_sd": 0.5}
SMOOTH = {
    "terms": "x + arm + s(factor(group))",
    "options": {"lam": "evidence"},
    "group_size": 4000,
    "group_sd": 0.45,
}
SETTINGS = {
    "sequential": Setting("sequential"),
    "adjacent": Setting("adjacent"),
    "cumulative": Setting("cumulative"),
    "cumulative probit, two fractions": Setting("cumulative", "probit", {0: 0.03, 1: 0.5}),
    "presto, sequential": Setting("sequential", options={"lam": "evidence"}),
    "presto, as sampling_weights": Setting(
        "sequential", options={"lam": "evidence"}, uses_weights=True
    ),
    "s(group), 10 groups": Setting("sequential", **SMOOTH),
    "s(group), as sampling_weights": Setting("sequential", **SMOOTH, uses_weights=True),
    "random groups of 2,000": Setting("sequential", **MIXED, group_size=2000),
    "random groups of 400, cumulative": Setting("cumulative", **MIXED, group_size=400),
    "random groups of 20": Setting("sequential", **MIXED, group_size=20),
    "unequal groups, mean 400": Setting("sequential", **MIXED, group_size=400, log_size_sd=1.5),
}


def run_once(setting, seed):
    """Return the total's error, the relative divergence, and which intervals cover."""
    rng = np.random.default_rng(seed)
    population = setting.draw_population(rng)
    try:
        fit = setting.fit_sample(population, rng)
    except DataError:  # its groups keep too few rows
        return {"refused": 100}
    rows = population.iloc[::10]
    risk = fit.predict(rows, "rare", unseen="score")
    divergence = special.kl_div(rows.risk, risk).sum()
    results = {
        "refused": 0,
        TOTAL_HEADING: 100 * (risk.sum() / rows.risk.sum() - 1),
        "divergence": divergence / special.kl_div(rows.risk, rows.risk.mean()).sum(),
    }
    if "s(" in setting.terms:  # the estimands would be conditional on the ten groups
        return results
    mean_risks = [setting.compute_mean_risk(ARM_EFFECT * arm, SLOPE) for arm in (0, 1)]
    point = fit.get_prediction({"x": [1.0], "arm": [0]}, effects="marginal")
    tables = {
        "one row": (point.summary_frame().iloc[0], setting.compute_mean_risk(SLOPE, 0)),
        "marginal mean": (fit.marginal_means("arm").summary_frame().iloc[-1], mean_risks[1]),
        "contrast": (fit.contrast("arm").summary_frame().iloc[-1], mean_risks[1] - mean_risks[0]),
    }
    return results | {
        name: 100 * (row["ci_lower"] <= truth <= row["ci_upper"])
        for name, (row, truth) in tables.items()
    }


def main(run_count, indices):
    """Print the means over ``run_count`` populations of the settings at ``indices``."""
    warnings.simplefilter("ignore")
    rows = []
    for name in [list(SETTINGS)[index] for index in indices] or SETTINGS:
        runs = pd.DataFrame([run_once(SETTINGS[name], FIRST_SEED + k) for k in range(run_count)])
        means = runs.mean().round(3)
        rows.append({"setting": name, **means})
        if (errors := runs.get(TOTAL_HEADING)) is not None:
            rows[-1][TOTAL_HEADING] = f"{errors.mean():.1f} ({errors.sem():.1f})"
    print_table("Samples drawn by outcome", rows)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 200, list(map(int, sys.argv[2:])))
