"""Model selection and intervals under sampling designs, tuning and heavy tails, in simulations.

python -m benchmarks.inference.scores_study [aic] [lam] [calibration] [tuning] [bootstrap]
    [tail] [runs]
"""

import warnings
from itertools import product

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import special

from benchmarks.common import print_table, run_studies
from ordinalrare import DataWarning, polr, presto

FIRST_SEED = 70_000
THRESHOLDS = np.array([-0.5, 1.0, 3.0])
NODES, NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(21)


def simulate_rows(rng, row_count, cluster_count, cluster_sd, weight_sd, departure=0.0):
    """Return ``row_count`` rows of x, with intraclass correlation 0.5, and a 4-level outcome.

    ``departure`` is added to the slope of x at the last threshold. ``risk`` is the probability of
    the top level, averaged over the cluster effects.
    """
    cluster = np.arange(row_count) % cluster_count
    x = (rng.normal(size=cluster_count)[cluster] + rng.normal(size=row_count)) / np.sqrt(2)
    thresholds = THRESHOLDS - np.outer(x, [1, 1, 1 + departure])
    latent = cluster_sd * rng.normal(size=cluster_count)[cluster] + rng.logistic(size=row_count)
    risk = (
        special.expit(cluster_sd * NODES - thresholds[:, -1:]) @ NODE_WEIGHTS / NODE_WEIGHTS.sum()
    )
    return pd.DataFrame(
        {
            "y": (latent[:, None] > thresholds).sum(axis=1),
            "latent": x + latent,
            "x": x,
            "cluster": cluster,
            "stratum": cluster % 5,
            "w": rng.lognormal(0, weight_sd, row_count),
            "row_factor": pd.Categorical(rng.integers(5, size=row_count)),
            "cluster_factor": pd.Categorical(rng.permutation(cluster_count)[cluster] % 5),
            "risk": risk,
        }
    )


def study_aic(run_count):
    """Print how often AIC prefers a 5-level noise factor, in ``run_count`` samples of 600 rows."""
    weighted, clustered = {"sampling_weights": "w"}, {"groups": "cluster"}
    designs = {
        "independent rows": ((600, 0, 0), {}, "y", "row_factor"),
        "weights, log sd 0.5": ((600, 0, 0.5), weighted, "y", "row_factor"),
        "weights, log sd 1": ((600, 0, 1), weighted, "y", "row_factor"),
        "the same, continuous outcome": ((600, 0, 1), weighted, "latent", "row_factor"),
        "60 clusters, factor by cluster": ((60, 1, 0), clustered, "y", "cluster_factor"),
        "30 clusters, factor by cluster": ((30, 1, 0), clustered, "y", "cluster_factor"),
        "30 clusters, factor by row": ((30, 1, 0), clustered, "y", "row_factor"),
        "60 clusters and weights, factor by cluster": (
            (60, 1, 1),
            clustered | weighted,
            "y",
            "cluster_factor",
        ),
    }
    rows = []
    for name, (parameters, options, outcome, factor) in designs.items():
        preferred = []
        for seed in range(FIRST_SEED, FIRST_SEED + run_count):
            data = simulate_rows(np.random.default_rng(seed), 600, *parameters)
            reduced_fit, full_fit = (
                polr(f"{outcome} ~ {terms}", data, **options) for terms in ("x", f"x + {factor}")
            )
            preferred.append([full_fit.llf - reduced_fit.llf > 4, full_fit.aic < reduced_fit.aic])
        unadjusted, reported = np.mean(preferred, axis=0)
        rows.append({"design": name, "2 for each parameter": unadjusted, "aic": reported})
    print_table(f"Share of {run_count} runs in which the noise factor is preferred", rows)


def study_lam(run_count):
    """Print the false departures that lam="aic" and "bic" select, in ``run_count`` runs."""
    designs = {
        "independent rows": ((600, 0, 0), {}),
        "weights, log sd 1": ((600, 0, 1), {"sampling_weights": "w"}),
        "30 clusters": ((30, 1, 0), {"groups": "cluster"}),
    }
    formula, rows = "y ~ x + row_factor", []
    for (name, (parameters, options)), rule in product(designs.items(), ("aic", "bic")):
        extra_slopes = []
        for seed in range(FIRST_SEED, FIRST_SEED + run_count):
            data = simulate_rows(np.random.default_rng(seed), 600, *parameters)
            extra_slopes.append(presto(formula, data, lam=rule, **options).df_model - 5)
        rows.append(
            {
                "design": name,
                "lam": rule,
                "runs with a false departure": np.mean(np.array(extra_slopes) > 0),
                "false departures a run": np.mean(extra_slopes),
            }
        )
    print_table(f"Departures that are selected under proportional odds, in {run_count} runs", rows)


def compute_coverage(fit, data, **options):
    """Return the proportion of ``fit``'s calibration intervals that cover the true bin risk."""
    ax = fit.plot_calibration(3, data=data, unseen="score", **options)
    segments = np.array(ax.collections[0].get_segments())
    ax.clear()
    # The true risk is an increasing function of the prediction, and nearly linear within a bin.
    predicted = fit.predict(data, "prob", effects="marginal")[3].to_numpy()
    order = predicted.argsort()
    expected = np.interp(segments[:, 0, 0], predicted[order], data["risk"].to_numpy()[order])
    return np.mean((segments[:, 0, 1] <= expected) & (expected <= segments[:, 1, 1]))


def study_calibration(run_count):
    """Print ``plot_calibration``'s coverage on new clusters, in ``run_count`` samples of 2,000."""
    weighted, clustered = {"sampling_weights": "w"}, {"groups": "cluster"}
    designs = {
        "independent rows": ((2000, 0, 0), "y ~ x", {}),
        "weights, log sd 1": ((2000, 0, 1), "y ~ x", weighted),
        "100 clusters, sd 1": ((100, 1, 0), "y ~ x", clustered),
        "20 clusters, sd 1": ((20, 1, 0), "y ~ x", clustered),
        "10 clusters, sd 1": ((10, 1, 0), "y ~ x", clustered),
        "40 clusters, sd 1.5": ((40, 1.5, 0), "y ~ x", clustered),
        "40 clusters, sd 0": ((40, 0, 0), "y ~ x", clustered),
        "40 clusters, sd 1, in 5 strata, weights": (
            (40, 1, 1),
            "y ~ x",
            clustered | weighted | {"strata": "stratum"},
        ),
        "40 random groups, sd 1": ((40, 1, 0), "y ~ x + (1 | cluster)", {}),
    }
    ax, rows = plt.subplots()[1], []
    for name, (parameters, formula, options) in designs.items():
        rng = np.random.default_rng(FIRST_SEED)
        fit, coverage = polr(formula, simulate_rows(rng, 2000, *parameters), **options), []
        for _ in range(run_count):
            data = simulate_rows(rng, 2000, *parameters).eval("cluster = cluster + 2000")
            unclustered_options = {"groups": np.arange(len(data)), "ax": ax}
            coverage.append(
                [
                    compute_coverage(fit, data, **plot_options)
                    for plot_options in (unclustered_options, {"ax": ax})
                ]
            )
        unclustered, reported = np.mean(coverage, axis=0)
        rows.append({"design": name, "clusters ignored": unclustered, "plot_calibration": reported})
    print_table(f"Coverage of 95% intervals, in {run_count} runs", rows)


def simulate_departure(rng, row_count, departure):
    """Return ``row_count`` rows of four normal columns, and the levels' true probabilities.

    All slopes are 0.5, except that x0's is greater by ``departure`` at the last threshold.
    """
    x = rng.normal(size=(row_count, 4))
    thresholds = (
        THRESHOLDS - x.sum(axis=1, keepdims=True) / 2 - np.outer(x[:, 0], [0, 0, departure])
    )
    thresholds = np.maximum.accumulate(thresholds, axis=1)
    y = (rng.logistic(size=(row_count, 1)) > thresholds).sum(axis=1)
    prob = np.diff(special.expit(thresholds), prepend=0, append=1)
    return pd.DataFrame(x).add_prefix("x").assign(y=y), prob


def study_tuning(run_count):
    """Print PRESTO's true and reported log loss gains over ``polr``, in ``run_count`` runs."""
    rows = []
    for departure in (0, 0.5):
        gains = []
        for seed in range(FIRST_SEED, FIRST_SEED + run_count):
            rng = np.random.default_rng(seed)
            (data, _), (new_data, prob) = (
                simulate_departure(rng, row_count, departure) for row_count in (600, 3000)
            )
            fit = presto("y ~ .", data, lam="cv")
            log_ratio = np.log(
                fit.predict(new_data) / polr("y ~ .", data).predict(new_data)
            ).to_numpy()
            tables = (model.context.held_out_scores.table for model in (fit.path.at(fit.lam), fit))
            gains.append(
                [(prob * log_ratio).sum(axis=1).mean(), *(table[0, 2] for table in tables)]
            )
        gains = 1000 * np.array(gains)
        row = dict(zip(["on new rows", "at the chosen lam", "summary"], gains.mean(axis=0)))
        standard_error = np.std(gains[:, 2] - gains[:, 0]) / np.sqrt(run_count)
        rows.append(
            {"departure": departure, **row, "error of summary less new rows": standard_error}
        )
    print_table(f"Mean gain in log loss, times 1,000, in {run_count} runs", rows)


def study_bootstrap(run_count):
    """Print the bootstrap coverage of a slope of 1 that departs by 0.5, in ``run_count`` runs.

    The departure is at the last threshold, and each run has 60 resamples.
    """
    covered = []
    for seed in range(FIRST_SEED, FIRST_SEED + run_count):
        data, _ = simulate_departure(np.random.default_rng(seed), 600, 0.5)
        resamples = presto("y ~ .", data, lam="evidence").bootstrap(60, progress=False)
        percentile = resamples.params["x0[2|3]"].quantile([0.025, 0.975])
        intervals = (percentile, resamples.conf_int().loc["x0[2|3]"])
        covered.append([lower <= 1 <= upper for lower, upper in intervals])
    row = dict(zip(["percentiles alone", "conf_int"], np.mean(covered, axis=0)))
    print_table(f"Coverage of the bootstrap's 95% intervals, in {run_count} runs", [row])


def study_tail(run_count):
    """Print coverage of a log-normal mean at x = -1, 0, 1 and overall, in ``run_count`` runs."""
    new_data, rows = pd.DataFrame({"x": [-1.0, 0.0, 1.0]}), []
    for row_count, log_sd in [(200, 1), (200, 1.5), (1000, 1.5), (200, 2)]:
        covered, means = [], np.exp(np.append(new_data["x"] / 2, 1 / 8) + log_sd**2 / 2)
        for seed in range(FIRST_SEED, FIRST_SEED + run_count):
            x, noise = np.random.default_rng(seed).normal(size=(2, row_count))
            y = np.exp(x / 2 + log_sd * noise)
            fit = polr("y ~ x", {"x": x, "y": y}, link="probit")
            tables = [
                result.summary_frame()
                for result in (fit.get_prediction(new_data), fit.marginal_means())
            ]
            lower, upper = np.vstack([table[["ci_lower", "ci_upper"]] for table in tables]).T
            covered_mask = (lower <= means) & (means <= upper)
            sample_mean_covers = abs(y.mean() - means[-1]) <= 1.96 * y.std(ddof=1) / np.sqrt(
                row_count
            )
            covered.append([covered_mask[:-1].mean(), covered_mask[-1], sample_mean_covers])
        coverage = zip(
            ["get_prediction", "marginal_means", "sample mean"], np.mean(covered, axis=0)
        )
        rows.append({"rows": row_count, "log sd": log_sd, **dict(coverage)})
    print_table(f"Coverage of 95% intervals for a mean, in {run_count} runs", rows)


if __name__ == "__main__":
    plt.switch_backend("Agg")
    warnings.simplefilter("ignore", DataWarning)
    run_studies(
        {
            "aic": (study_aic, 400),
            "lam": (study_lam, 100),
            "calibration": (study_calibration, 100),
            "tuning": (study_tuning, 100),
            "bootstrap": (study_bootstrap, 50),
            "tail": (study_tail, 200),
        }
    )
