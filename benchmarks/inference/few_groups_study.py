"""Tests, intervals and predictions with few random groups, on simulated data.

python -m benchmarks.inference.few_groups_study [runs] [part ...]

The parts are designs, twenty, tests, presto, pooled and coverage.
"""

import sys
import warnings
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special

from benchmarks.common import print_table, run_studies
from ordinalrare import anova, polr, pool, presto

FIRST_SEED = 70_000
ALPHA = 0.05
IMPUTATION_COUNT = 5


@dataclass(frozen=True)
class Setting:
    """A simulation design: y is 0.5 x + random effects + logistic noise, cut at ``thresholds``.

    ``term`` has no effect on y. ``sizes`` has each site's row count. ``arm``, the factor ``region``
    and the numeric ``size`` are constant within sites, and ``dose`` nearly so. ``time`` varies
    within sites. Each site has 3 wards, of which one has ``ward_arm``, and is crossed with 10
    items.
    """

    sizes: tuple = (30,) * 8
    term: str = "arm"
    other_terms: str = "x + (1 | site)"
    site_sd: float = 0.6
    slope_sd: float = 0.0
    ward_sd: float = 0.0
    item_sd: float = 0.0
    thresholds: tuple = (-1, 0, 1.5)

    @property
    def formula(self):
        return f"y ~ {self.term} + {self.other_terms}"

    def simulate(self, rng, effect=0.0):
        """Return the data, in which ``term`` has the slope ``effect``, and each site's effect."""
        site_count = len(self.sizes)
        site = np.repeat(np.arange(site_count), self.sizes)
        row_indices = np.arange(len(site))
        order, ward = rng.permutation(site_count)[site], 3 * site + row_indices % 3
        data = pd.DataFrame(
            {"site": site, "ward": ward, "item": row_indices % 10, "arm": order % 2}
        )
        data["x"], data["time"] = rng.normal(size=len(site)), row_indices % 5 / 2 - 1
        data["region"], data["ward_arm"] = np.array(list("abcd"))[order % 4], (ward % 3 == 0) * 1
        data["size"] = rng.normal(size=site_count)[site]
        data["dose"] = data["arm"] + 0.1 * rng.normal(size=len(site))
        site_effects = self.site_sd * rng.normal(size=site_count)
        eta = 0.5 * data["x"] + site_effects[site]
        eta += self.slope_sd * rng.normal(size=site_count)[site] * data["time"]
        eta += self.ward_sd * rng.normal(size=3 * site_count)[ward]
        eta += self.item_sd * rng.normal(size=10)[data["item"]]
        columns = data.assign(region=data["region"] < "c")[self.term.split(":")]
        eta += effect * columns.prod(axis=1)
        data["y"] = np.digitize(eta + rng.logistic(size=len(site)), self.thresholds)
        return data, site_effects

    def fit(self, data, model=polr, formula=None, **options):
        return model(formula or self.formula, data, **options)


SIX_SITES = Setting((30,) * 6)
RANDOM_SLOPES = Setting(term="time", other_terms="x + (time | site)", slope_sd=0.6)
SETTINGS = {
    "6 sites": SIX_SITES,
    "8 sites": Setting(),
    "20 sites": Setting((30,) * 20),
    "6 sites, sd 1.5": replace(SIX_SITES, site_sd=1.5),
    "8 sites of 5 to 120 rows": Setting((5, 5, 10, 10, 20, 30, 60, 120)),
    "8 sites, two levels, 12% rare": Setting((60,) * 8, thresholds=(2.2,)),
    "8 sites, factor of 4 levels": Setting(term="region"),
    "8 sites, beside a site covariate": Setting(other_terms="size + x + (1 | site)"),
    "8 sites, almost site-level": Setting(term="dose"),
    "6 sites, nested, by site": replace(SIX_SITES, other_terms="x + (1 | site/ward)", ward_sd=0.5),
    "6 sites, nested, by ward": replace(
        SIX_SITES, term="ward_arm", other_terms="x + (1 | site/ward)", ward_sd=0.7
    ),
    "6 sites, crossed": replace(SIX_SITES, other_terms="x + (1 | site) + (1 | item)", item_sd=0.6),
    "8 sites, random slope": RANDOM_SLOPES,
    "8 sites, cross-level": replace(
        RANDOM_SLOPES, term="arm:time", other_terms="arm + time + x + (time | site)"
    ),
}
MAIN_SETTINGS = ["6 sites", "8 sites, factor of 4 levels"]


def create_generators(name, count):
    """Return ``count`` random generators, seeded by the run index and the setting's ``name``."""
    return [np.random.default_rng([FIRST_SEED + run, *name.encode()]) for run in range(count)]


def get_term_parameters(fit, term):
    """Return the names of the parameters of ``term``."""
    return [name for name in fit.params.index if name.split("[")[0] == term]


def compute_wald_pvalues(setting, fit):
    """Return each Wald-type p-value of ``setting.term`` in ``fit``; of several, the last."""
    names, term = get_term_parameters(fit, setting.term), setting.term
    pvalues = {"summary": fit.pvalues[names[-1]], "wald_test": float(fit.wald_test(term).pvalue)}
    pvalues["contrast"] = fit.contrast(term).summary_frame()["pvalue"].iloc[-1]
    margins = fit.get_margeff().summary_frame()
    term_mask = margins.index.get_level_values("term").str.split("[").str[0] == term
    pvalues["get_margeff"] = margins.loc[term_mask, "P>|t|"].iloc[-1]
    return pvalues


def compute_uncorrected_pvalue(fit, term):
    """Return the chi-square Wald p-value of ``term`` from ``fit.cov_params()``, as clmm does."""
    names = get_term_parameters(fit, term)
    values, cov = fit.params[names], fit.cov_params().loc[names, names]
    return special.chdtrc(len(names), values @ np.linalg.solve(cov, values))


def run_term_tests(setting, data):
    """Return the p-values of ``setting.term``. ``drop1`` and profile intervals match ``anova``."""
    fit, reduced_fit = setting.fit(data), setting.fit(data, formula=f"y ~ {setting.other_terms}")
    return {
        "uncorrected": compute_uncorrected_pvalue(fit, setting.term),
        "wald_test": float(fit.wald_test(setting.term).pvalue),
        "anova": anova(reduced_fit, fit)["pvalue"].iloc[-1],
    }


def run_polr_tests(setting, data):
    """Return the Wald-type p-values of ``setting.term`` in a ``polr`` fit to ``data``."""
    return compute_wald_pvalues(setting, setting.fit(data))


def run_presto_tests(setting, data):
    """Return the Wald-type p-values of ``setting.term`` in a ``presto`` fit to ``data``."""
    return compute_wald_pvalues(setting, setting.fit(data, presto, lam="evidence"))


def run_pooled_tests(setting, data):
    """Return the Wald-type p-values pooled over imputations of a random 20% of x in ``data``.

    x is imputed from its regression on y and the site's mean of y.
    """
    rng = np.random.default_rng(data["y"].sum())
    missing_mask = rng.random(len(data)) < 0.2
    design = np.column_stack(
        [np.ones(len(data)), data["y"], data.groupby("site")["y"].transform("mean")]
    )
    fits = []
    for _ in range(IMPUTATION_COUNT):
        row_indices = rng.choice(np.flatnonzero(~missing_mask), (~missing_mask).sum())
        mean = design @ np.linalg.lstsq(design[row_indices], data["x"].iloc[row_indices])[0]
        imputed = rng.normal(mean, (data["x"] - mean).iloc[row_indices].std())
        fits.append(setting.fit(data.assign(x=np.where(missing_mask, imputed, data["x"]))))
    return compute_wald_pvalues(setting, pool(fits))


def print_rejections(title, run_tests, names, run_count):
    """Print each test's size in ``run_count`` runs, and its power in a quarter as many."""
    rows = []
    for name in names:
        setting = SETTINGS[name]

        def compute_rejection_rates(effect, count, name=name, setting=setting):
            rngs = create_generators(name, count)
            pvalues = [run_tests(setting, setting.simulate(rng, effect)[0]) for rng in rngs]
            return (100 * (pd.DataFrame(pvalues) < ALPHA).mean()).round(1)

        power = compute_rejection_rates(1.2, run_count // 4)
        rows.append(
            {
                "setting": name,
                **compute_rejection_rates(0.0, run_count),
                "power": power["wald_test"],
            }
        )
        if "anova" in power:
            rows[-1]["power of anova"] = power["anova"]
        print(*rows[-1].values(), sep="\t", file=sys.stderr, flush=True)
    print_table(
        f"{title}: true nulls rejected at 5%, and power at a slope of 1.2, in percent", rows
    )


def study_designs(run_count):
    """Print the size and power of the term tests in every setting, over ``run_count`` runs."""
    print_rejections("Designs", run_term_tests, SETTINGS, run_count)


def study_twenty_sites(run_count):
    """Extend to ``run_count`` runs the one design whose size exceeded 8% in the first 240."""
    print_rejections("20 sites", run_term_tests, ["20 sites"], run_count)


def study_tests(run_count):
    """Print the size and power of ``polr``'s Wald-type tests, over ``run_count`` runs."""
    print_rejections("polr", run_polr_tests, MAIN_SETTINGS, run_count)


def study_presto(run_count):
    """Print the size and power of ``presto``'s Wald-type tests, over ``run_count`` runs."""
    print_rejections("presto", run_presto_tests, MAIN_SETTINGS, run_count)


def study_pooled(run_count):
    """Print the size and power of pooled Wald-type tests, over ``run_count`` runs."""
    print_rejections("Pooled fits", run_pooled_tests, MAIN_SETTINGS[:1], run_count)


def check_coverage(setting, rng):
    """Return whether 95% intervals contain a threshold, the sd, and P(top level) at x = 0."""
    data, site_effects = setting.simulate(rng)
    fit, thresholds, level = setting.fit(data), setting.thresholds, len(setting.thresholds)
    nodes, weights = np.polynomial.hermite_e.hermegauss(41)
    marginal = weights @ special.expit(setting.site_sd * nodes - thresholds[-1]) / weights.sum()
    new_effects = setting.site_sd * rng.normal(size=20)
    sites = data.drop_duplicates("site").assign(x=0.0)

    def compute_coverage(rows, effects, truth):
        frame = fit.get_prediction(rows, level, effects=effects).summary_frame()
        return np.mean((frame[["ci_lower"]].values < truth) & (truth < frame[["ci_upper"]].values))

    known_predictions = fit.get_prediction(sites, level).summary_frame()
    truth = special.expit(site_effects - thresholds[-1])
    sd_lower, sd_upper = fit.variance_components.iloc[0][["ci_lower", "ci_upper"]]
    lower, upper = fit.conf_int().loc["0|1"]
    return {
        "threshold": lower < thresholds[0] < upper,
        "sd": sd_lower <= setting.site_sd <= sd_upper,
        "marginal": compute_coverage(sites[:1], "marginal", marginal),
        "known site": np.mean(
            (known_predictions["ci_lower"] < truth) & (truth < known_predictions["ci_upper"])
        ),
        "new site": compute_coverage(
            sites[:1].assign(site=-1), "conditional", special.expit(new_effects - thresholds[-1])
        ),
    }


def study_coverage(run_count):
    """Print the coverage of 95% intervals with 6 and 8 sites, over ``run_count`` runs."""
    rows = []
    for name in ["6 sites", "8 sites of 5 to 120 rows"]:
        rngs = create_generators(name, run_count)
        covered = pd.DataFrame([check_coverage(SETTINGS[name], rng) for rng in rngs])
        rows.append({"setting": name, **(100 * covered.mean()).round(1)})
    print_table("Coverage of 95% intervals, in percent", rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_studies(
        {
            "designs": (study_designs, 240),
            "twenty": (study_twenty_sites, 1400),
            "tests": (study_tests, 120),
            "presto": (study_presto, 120),
            "pooled": (study_pooled, 120),
            "coverage": (study_coverage, 120),
        }
    )
