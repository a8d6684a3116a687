"""Measure the accuracy, interval coverage and test size of smooth and pooled terms by simulation.

python -m benchmarks.accuracy.smooth_study [linear] [interactions] [coverage] [size] [runs]
"""

import warnings
from itertools import product

import numpy as np
import pandas as pd
from scipy import special

from benchmarks.common import print_table, run_studies
from benchmarks.real_data import compute_skill
from ordinalrare import CrossingWarning, datasets, polr, presto

FIRST_SEED = 20_000
THRESHOLDS = np.array([0.0, 1.5, 3.0, 4.3])


def draw_levels(rng, effect):
    """Return sampled levels and P(last level), given ``effect`` by row or by row and threshold."""
    cumulative = special.expit(THRESHOLDS - effect.reshape(len(effect), -1))
    return (rng.random((len(effect), 1)) > cumulative).sum(axis=1), 1 - cumulative[:, -1]


def study_linear(run_count):
    """Print the squared error of ``s(.)`` where the truth is linear, over ``run_count`` runs."""
    rows = []
    for design in ("sparse", "dense"):
        errors = []
        for seed in range(FIRST_SEED, FIRST_SEED + run_count):
            simulation = datasets.make_presto(design, random_state=seed)
            data, truth = simulation.data, simulation.prob.iloc[:, -1]
            fits = (presto(formula, data, lam="evidence") for formula in ("y ~ .", "y ~ s(.)"))
            errors.append([((fit.predict().iloc[:, -1] - truth) ** 2).mean() for fit in fits])
        linear_mse, smooth_mse = 1e4 * np.mean(errors, axis=0)
        rows.append(
            {
                "design": design,
                "linear": linear_mse,
                "s(.)": smooth_mse,
                "ratio": smooth_mse / linear_mse,
            }
        )
    print_table(
        f"Mean squared error of the rare probability, times 10,000 ({run_count} runs)", rows
    )


def simulate_additive(rng, row_count, level_count=300):
    """Return ``row_count`` rows with three additive curves, a noise column and a large factor."""
    x, factor_codes = rng.normal(size=(row_count, 4)), rng.integers(level_count, size=row_count)
    effect = (
        np.sin(1.5 * x[:, 0])
        + 0.4 * x[:, 1] ** 2
        + 0.5 * x[:, 2]
        + rng.normal(size=level_count)[factor_codes]
    )
    frame = pd.DataFrame(x).add_prefix("x").assign(g=[f"g{code}" for code in factor_codes])
    return frame.assign(y=draw_levels(rng, effect)[0])


def study_interactions(run_count):
    """Print the skill lost to the interaction search on additive data, in ``run_count`` runs."""
    rows = []
    for seed in range(FIRST_SEED, FIRST_SEED + run_count):
        data = simulate_additive(np.random.default_rng(seed), 11_000)
        train, test = data.iloc[:1000], data.iloc[1000:]
        fit = presto("y ~ s(.)", train, lam="evidence")
        additive_fit = presto("y ~ s(x0) + s(x1) + s(x2) + s(x3) + s(g)", train, lam="evidence")
        search_skill, additive_skill = (
            compute_skill(train, test, model.predict(test).iloc[:, -1])
            for model in (fit, additive_fit)
        )
        has_interaction = len(fit.smooth_terms) > len(additive_fit.smooth_terms)
        rows.append(
            {
                "skill of s(.)": search_skill,
                "additive": additive_skill,
                "cost": additive_skill - search_skill,
                "added": has_interaction,
            }
        )
    print_table(
        f"300 levels in 1,000 rows ({run_count} runs)", [pd.DataFrame(rows).mean().to_dict()]
    )


def simulate_curves(rng, row_count, varies_by_threshold=False, cluster_count=0):
    """Return ``row_count`` rows and their true P(last level).

    The effects are a sine, a quadratic, a line in a skewed column and a 20-level factor. ``null``
    and ``h`` have no effect.
    """
    group = np.arange(row_count) % (cluster_count or row_count)
    x = pd.DataFrame({"a": rng.uniform(-2, 2, row_count), "b": rng.normal(size=row_count)})
    x["c"] = rng.lognormal(0, 0.6, row_count)
    x["null"] = rng.normal(size=row_count) + (
        rng.normal(size=row_count)[group] if cluster_count else 0
    )
    effect_codes, null_codes = rng.integers(20, size=(2, row_count))
    effect = (
        np.sin(2 * x.a) + 0.3 * x.b**2 + 0.3 * x.c + 0.5 * rng.normal(size=20)[effect_codes] - 0.6
    )
    effect = effect.to_numpy()[:, None]
    if varies_by_threshold:
        effect = effect + np.outer(np.sin(2 * x.a) + x.b.clip(-3, 3) / 2, [-0.2, 0, 0.2, 0.35])
    if cluster_count:
        effect = effect + 0.7 * rng.normal(size=row_count)[group, None]
    y, truth = draw_levels(rng, effect)
    return x.assign(
        g=[f"g{code}" for code in effect_codes],
        h=[f"h{code}" for code in null_codes],
        y=y,
        group=group,
    ), truth


FORMULA = "y ~ s(a) + s(b) + s(c) + s(null) + s(g) + s(h)"


def study_coverage(run_count):
    """Print the row-averaged coverage and width of rare-level intervals, in ``run_count`` runs."""
    rows = []
    for varies_by_threshold, row_count in product([False, True], [300, 1000, 5000]):
        results = []
        for seed in range(FIRST_SEED, FIRST_SEED + run_count):
            data, truth = simulate_curves(
                np.random.default_rng(seed), row_count, varies_by_threshold
            )
            row = {}
            for name, fit in {"presto": fit_by_evidence, "polr": polr}.items():
                table = fit(FORMULA, data).get_prediction(level=data.y.max()).summary_frame()
                covered_mask = (table["ci_lower"] <= truth) & (truth <= table["ci_upper"])
                row[f"{name} covers, %"] = 100 * covered_mask.mean()
                row[name] = np.log(table["ci_upper"] / table["ci_lower"]).mean()
            results.append(row)
        mean = pd.DataFrame(results).mean()
        width = {"width over polr's": mean.pop("presto") / mean.pop("polr")}
        rows.append({"rows": row_count, "curves change": varies_by_threshold, **mean, **width})
    print_table(f"95% intervals for the rare probability ({run_count} runs)", rows)


def fit_by_evidence(formula, data, **options):
    """Return the ``presto`` fit of ``formula`` to ``data`` with ``lam="evidence"``."""
    return presto(formula, data, lam="evidence", **options)


def study_size(run_count):
    """Print the rejection rates of null and non-null terms at 5%, over ``run_count`` runs."""
    settings = {
        "presto, 1,000 rows": (
            fit_by_evidence,
            {"row_count": 1000, "varies_by_threshold": True},
            {},
        ),
        "presto, 200 rows": (fit_by_evidence, {"row_count": 200}, {}),
        "polr, 1,000 rows": (polr, {"row_count": 1000}, {}),
        "polr, 200 rows": (polr, {"row_count": 200}, {}),
        "polr, 40 clusters": (polr, {"row_count": 1000, "cluster_count": 40}, {"groups": "group"}),
        "polr, 12 clusters": (polr, {"row_count": 300, "cluster_count": 12}, {"groups": "group"}),
        "presto, sampling weights": (
            fit_by_evidence,
            {"row_count": 500},
            {"sampling_weights": "w"},
        ),
    }
    rows = []
    for name, (model, design, options) in settings.items():
        results = []
        for seed in range(FIRST_SEED, FIRST_SEED + run_count):
            rng = np.random.default_rng(seed)
            data = simulate_curves(rng, **design)[0].assign(
                w=rng.lognormal(0, 0.7, design["row_count"])
            )
            results.append(model(FORMULA, data, **options).smooth_terms["pvalue"] < 0.05)
        rejection_rates = 100 * pd.DataFrame(results).mean()
        rows.append({"setting": name, **rejection_rates[["s(null)", "s(h)", "s(c)", "s(g)"]]})
    print_table(f"Rejections at 5%; the first two terms have no effect ({run_count} runs)", rows)


STUDIES = {
    "linear": (study_linear, 50),
    "interactions": (study_interactions, 40),
    "coverage": (study_coverage, 100),
    "size": (study_size, 500),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", CrossingWarning)
    run_studies(STUDIES)
