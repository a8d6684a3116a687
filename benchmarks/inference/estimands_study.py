"""Benchmark estimands and validation against R and by simulation.

    python -m benchmarks.inference.estimands_study [peers] [factor] [coverage] [survey]
        [optimism] [runs]

`peers` needs Rscript with ordinal, marginaleffects and rms.
"""

import subprocess
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

from benchmarks.common import measure_seconds, print_table, run_studies
from ordinalrare import DataWarning, polr, presto

BENCHMARK_DIRECTORY = Path(__file__).parent
FIRST_SEED = 40_000
THRESHOLDS = np.array([0.0, 1.5, 4.0])
MODELS = {"polr": polr, "presto": presto, "presto, evidence": partial(presto, lam="evidence")}


def compute_probabilities(eta):
    """Return the four levels' probabilities, given the linear predictor ``eta`` per threshold."""
    return np.diff(special.expit(THRESHOLDS - eta), prepend=0, append=1)


def draw_levels(rng, eta):
    """Return an outcome level for each row of the linear predictor ``eta``."""
    return (rng.logistic(size=(len(eta), 1)) > THRESHOLDS - eta).sum(axis=1)


def _simulate_timing_data(row_count):
    """Return ``row_count`` rows of nine normal columns, a treatment arm and an outcome."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(row_count, 9))).add_prefix("x")
    eta = data.sum(axis=1).to_numpy() / 3 + (treated_mask := rng.random(row_count) < 0.5)
    return data.assign(arm=np.where(treated_mask, "b", "a"), y=draw_levels(rng, eta[:, None]))


def study_peers(_):
    """Print the times of ``contrast`` and ``validate`` on a ten-column fit, against R's."""
    jobs = {
        "contrast": lambda fit: fit.contrast("arm").summary_frame()["se"].iloc[-1],
        "validate": lambda fit: fit.validate(200, progress=False)["corrected"]["c_index"],
    }
    rows = []
    for job, row_count in [
        ("contrast", 100_000),
        *(("validate", count) for count in (300, 1000, 10_000)),
    ]:
        data = _simulate_timing_data(row_count)
        with tempfile.TemporaryDirectory() as directory:
            data.to_csv(path := Path(directory) / "data.csv", index=False)
            command = ["Rscript", BENCHMARK_DIRECTORY / "estimands_peers.R", path, job]
            r_seconds, r_result = map(float, subprocess.check_output(command, text=True).split())
        run_job = partial(jobs[job], polr("y ~ .", data))
        polr_seconds = measure_seconds(run_job, budget_seconds=5)
        row = {"job": job, "rows": f"{row_count:,}", "R, s": r_seconds, "polr, s": polr_seconds}
        rows.append(
            row
            | {
                "times faster": r_seconds / polr_seconds,
                "R found": r_result,
                "polr found": run_job(),
            }
        )
    print_table("Beside R", rows)


def study_factor(_):
    """Print the times of a fit with a 500-level factor and of its marginal effects."""
    rng, row_count = np.random.default_rng(0), 20_000
    factor_codes, x = rng.integers(500, size=row_count), rng.normal(size=row_count)
    y = draw_levels(rng, (x + 1 + rng.normal(size=500)[factor_codes] / 3)[:, None])
    data = pd.DataFrame(
        {"y": y, "x": x, "g": pd.Categorical([f"g{code}" for code in factor_codes])}
    )
    fit = polr("y ~ x + g", data)
    durations = {
        "fit, s": measure_seconds(lambda: polr("y ~ x + g", data), budget_seconds=5),
        "get_margeff, s": measure_seconds(
            lambda: fit.get_margeff().summary_frame(), budget_seconds=5
        ),
    }
    print_table(f"A factor of 500 levels, and {row_count:,} rows", [durations])


def _contains_truth(effects, truth):
    """Return whether the first confidence interval of ``effects`` contains ``truth``."""
    row = effects.summary_frame().iloc[0]
    return row["ci_lower"] <= truth <= row["ci_upper"]


def study_coverage(run_count):
    """Print the coverage of sample-average contrasts in ``run_count`` one-covariate trials."""
    rows, parallel_slopes = [], np.full(3, 0.5)
    for row_count, slopes in [
        (300, parallel_slopes),
        (1000, parallel_slopes),
        (1000, np.array([0.3, 0.5, 0.8])),
    ]:
        results = []
        for seed in range(FIRST_SEED, FIRST_SEED + run_count):
            rng = np.random.default_rng(seed)
            x, arm = rng.normal(size=(row_count, 1)), np.arange(row_count) % 2
            data = pd.DataFrame({"x": x[:, 0], "arm": arm})
            data["y"] = draw_levels(rng, x + arm[:, None] * slopes)
            control_prob, treated_prob = (
                compute_probabilities(x + arm_value * slopes).mean(axis=0) for arm_value in (0, 1)
            )
            row = {}
            for name, model in MODELS.items():
                fit = model("y ~ arm + x", data)
                row[f"{name}: risk difference"] = _contains_truth(
                    fit.contrast("arm", level=3), treated_prob[3] - control_prob[3]
                )
                row[f"{name}: win"] = _contains_truth(
                    fit.contrast("arm", "win"),
                    treated_prob @ (control_prob.cumsum() - control_prob / 2),
                )
            results.append(row)
        label = "parallel" if slopes is parallel_slopes else "rising"
        rows.append({"rows": row_count, "effect": label, **(100 * pd.DataFrame(results).mean())})
    print_table(f"Coverage of 95% intervals, in percent ({run_count} runs)", rows)


def study_survey(run_count):
    """Print the coverage of the top level's proportion in ``run_count`` stratified surveys.

    Each survey has 40 PSUs of 30 rows in 10 strata.
    """
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    truth = weights @ compute_probabilities(np.hypot(1, 0.5) * nodes[:, None])[:, 3] / weights.sum()
    psu, results = np.repeat(np.arange(40), 30), []
    design = {"groups": psu, "strata": psu % 10, "sampling_weights": 1 + psu % 3}
    for seed in range(FIRST_SEED, FIRST_SEED + run_count):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=40)[psu] + rng.normal(size=len(psu)) / 2
        data = pd.DataFrame({"x": x, "y": draw_levels(rng, x[:, None])})
        fits = {name: model("y ~ x", data, **design) for name, model in MODELS.items()}
        fits["polr without the design"] = polr("y ~ x", data)
        proportions = {name: fit.marginal_means(level=3) for name, fit in fits.items()}
        results.append(
            {name: _contains_truth(proportion, truth) for name, proportion in proportions.items()}
        )
    print_table(
        f"Coverage of a share of {truth:.1%} ({run_count} runs)",
        [100 * pd.DataFrame(results).mean()],
    )


def study_optimism(run_count):
    """Print the mean validated c-index of ``run_count`` noise samples. The true value is 0.5."""
    rows = []
    for name, formula, column_count, resample_count in [
        ("polr", "y ~ .", 20, 200),
        ("presto", "y ~ .", 20, 20),
        ("presto, evidence", "y ~ s(.)", 5, 20),
    ]:
        results = []
        for seed in range(FIRST_SEED, FIRST_SEED + run_count):
            rng = np.random.default_rng(seed)
            data = pd.DataFrame(rng.normal(size=(150, column_count))).add_prefix("x")
            fit = MODELS[name](formula, data.assign(y=draw_levels(rng, np.ones((150, 1)))))
            results.append(fit.validate(resample_count, progress=False).loc["c_index"])
        row = {"model": name, "formula": formula, "columns": column_count}
        rows.append(row | pd.DataFrame(results).mean().to_dict())
    print_table(f"The c-index of noise, with 150 rows ({run_count} runs)", rows)


STUDIES = {
    "peers": (study_peers, 1),
    "factor": (study_factor, 1),
    "coverage": (study_coverage, 1000),
    "survey": (study_survey, 1000),
    "optimism": (study_optimism, 20),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", DataWarning)
    run_studies(STUDIES)
