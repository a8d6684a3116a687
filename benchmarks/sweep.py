"""Time the public calls through each interface, on small, large and real data.

python -m benchmarks.sweep [ordinal] [terms] [plots] [placement] [real]
"""

import io
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import ordinalrare as orr
from benchmarks import real_data
from benchmarks.common import load_soup, measure_seconds, print_table, simulate_correlated
from benchmarks.yardstick import build_arrays, measure_baseline_seconds
from ordinalrare import datasets, l2p, polr, presto
from ordinalrare.sklearn import L2PRegressor, OrdinalClassifier, PrestoClassifier


def perturb_column(column, seed):
    """Return ``column`` with a random 5% of its values resampled, to mimic an imputation."""
    rng = np.random.default_rng(seed)
    return column.mask(rng.random(len(column)) < 0.05, rng.permutation(column))


def create_ordinal_jobs(formula, data, directory):
    """Return the ordinal-model calls to time on ``data``, by name. Files go in ``directory``."""
    fit, polr_fit, (x, y) = presto(formula, data), polr(formula, data), build_arrays(formula, data)
    large_data = data.sample(1_000_000, replace=True, random_state=0)
    estimator = PrestoClassifier().fit(x, y)
    large_x = np.resize(x, (1_000_000, x.shape[1]))
    fit.save(path := Path(directory) / "fit.orr")
    fit_presto, dask_data = partial(presto, formula, data, progress=False), dd.from_pandas(data, 4)
    term = next(name for name in data if name != formula.split()[0])
    imputed_fits = [
        polr(formula, data.assign(**{term: perturb_column(data[term], seed)})) for seed in range(5)
    ]
    return {
        "polr, with errors": lambda: polr(formula, data).bse,
        **{
            f"presto, lam={lam}": partial(fit_presto, lam=lam)
            for lam in (0.002, "cv", "cv1se", "aic", "bic")
        },
        **{f"presto, {name}": partial(fit_presto, penalty=name) for name in ("ridge", "group")},
        "presto, ridge by evidence": partial(fit_presto, penalty="ridge", lam="evidence"),
        **{
            f"presto, {name}": partial(fit_presto, link=name)
            for name in ("probit", "cloglog", "loglog", "cauchit")
        },
        **{
            f"presto, {name}": partial(fit_presto, family=name)
            for name in ("sequential", "adjacent")
        },
        "presto and its summary": lambda: str(fit_presto().summary()),
        "presto and its path": lambda: fit_presto().path.cv,
        "polr, with a scale": partial(polr, formula, data, scale=term),
        "polr on Dask": partial(polr, formula, dask_data),
        "presto on Dask": partial(presto, formula, dask_data, progress=False),
        "OrdinalClassifier.fit": partial(OrdinalClassifier().fit, x, y),
        "PrestoClassifier.fit": partial(PrestoClassifier().fit, x, y),
        "predict, 1 row": partial(fit.predict, data.head(1)),
        "predict, 1,000,000 rows": partial(fit.predict, large_data),
        "predict_proba, 1 row": partial(estimator.predict_proba, x[:1]),
        "predict_proba, 1,000,000 rows": partial(estimator.predict_proba, large_x),
        "get_prediction": lambda: fit.get_prediction().summary_frame(),
        "get_margeff": fit.get_margeff,
        "contrast": partial(fit.contrast, term, values=data[term].unique()[:2].tolist()),
        "marginal_means": fit.marginal_means,
        "odds_ratios": fit.odds_ratios,
        "exceedance": partial(fit.exceedance, data, data[formula.split()[0]].max()),
        "quantile": partial(fit.quantile, data, 0.9),
        "wald_test": partial(polr_fit.wald_test, term),
        "anova": partial(orr.anova, polr(f"{formula} - {term}", data), polr_fit),
        "pool of 5, with its summary": lambda: str(orr.pool(imputed_fits).summary()),
        "side_by_side": lambda: str(orr.side_by_side(polr_fit, fit)),
        "evaluate": partial(fit.evaluate, data),
        "decision_curve": fit.decision_curve,
        "validate of polr, 10 resamples": partial(polr_fit.validate, 10, progress=False),
        "test_scale": polr_fit.test_scale,
        "resid_surrogate": fit.resid_surrogate,
        "profile intervals": partial(polr_fit.conf_int, method="profile"),
        "drop1": polr_fit.drop1,
        "test_parallel": polr_fit.test_parallel,
        "test_parallel, Brant": partial(polr_fit.test_parallel, "brant"),
        "bootstrap, 10 resamples": partial(fit.bootstrap, 10, progress=False),
        "compare": partial(orr.compare, fit, progress=False),
        "save": partial(fit.save, path),
        "load": partial(orr.load, path),
    }


def simulate_with_groups(row_count):
    """Return ``row_count`` rows with sites of 25 rows, 20 raters and a continuous outcome."""
    data, rng = simulate_correlated(row_count, 5), np.random.default_rng(2)
    site, rater = np.arange(row_count) // 25, rng.integers(20, size=row_count)
    latent = (
        data.x0 - data.x1**2 / 4 + rng.normal(size=row_count)[site] + rng.normal(size=20)[rater] / 2
    )
    latent += rng.logistic(size=row_count)
    y = np.digitize(latent, [0, 2, 5])
    return data.assign(
        y=y, amount=np.exp(latent), site=site, rater=rater, w=rng.uniform(1, 3, row_count)
    )


def create_term_jobs(formula, data, _):
    """Return the smooth, mixed, continuous and survey calls to time on ``data``, by name."""
    smooth_formula = "y ~ s(x0) + s(x1) + s(x2) + x3 + x4"
    fit_presto = partial(presto, progress=False)
    mixed_formula = f"{formula} + (1 | site)"
    continuous_formula = formula.replace("y ~", "amount ~")
    smooth_fit = fit_presto(smooth_formula, data)
    mixed_fit = polr(mixed_formula, data)
    continuous_fit = polr(continuous_formula, data)
    x, y = build_arrays(formula, data)
    return {
        "polr, three s() terms": lambda: polr(smooth_formula, data).bse,
        "presto, the same": partial(fit_presto, smooth_formula, data),
        "presto, the same by evidence": partial(fit_presto, smooth_formula, data, lam="evidence"),
        "PrestoClassifier, smooth": partial(
            PrestoClassifier(smooth=True, lam="evidence").fit, x, y
        ),
        "predict with s() terms": partial(smooth_fit.predict, data),
        "polr, a random intercept": lambda: polr(mixed_formula, data).bse,
        "polr, a random slope": lambda: polr(f"{formula} + (x0 | site)", data).bse,
        "polr, crossed": lambda: polr(f"{mixed_formula} + (1 | rater)", data).bse,
        "presto, a random intercept": partial(fit_presto, mixed_formula, data),
        "predict with a random intercept": partial(mixed_fit.predict, data),
        "polr, continuous": lambda: polr(continuous_formula, data).bse,
        "its medians": partial(continuous_fit.quantile, data, 0.5),
        "polr, Firth": lambda: polr(formula, data, firth=True).bse,
        "polr, a survey": lambda: polr(formula, data, sampling_weights="w", groups="site").bse,
        "presto, a survey": partial(fit_presto, formula, data, sampling_weights="w", groups="site"),
    }


def create_plot_jobs(formula, data, _):
    """Return the plotting calls to time on ``data``, by name."""
    fit, mixed_fit = presto(formula, data, progress=False), polr(f"{formula} + (1 | site)", data)
    placement_fit = l2p(formula.replace("y ~", "amount ~"), data, progress=False)
    plots = {
        "an empty plot": lambda ax: ax,
        "plot_path": fit.plot_path,
        "plot_cv": fit.plot_cv,
        "plot_coef": fit.plot_coef,
        "plot_effect": partial(fit.plot_effect, "x0"),
        "plot_calibration": fit.plot_calibration,
        "plot_decision_curve": fit.plot_decision_curve,
        "plot_random_effects": mixed_fit.plot_random_effects,
        "forest": orr.forest(fit).plot,
        "l2p: plot_calibration": placement_fit.plot_calibration,
        "l2p: plot_ccdf": placement_fit.plot_ccdf,
        "l2p: plot_lift": placement_fit.plot_lift,
        "l2p: plot_qq": placement_fit.plot_qq,
        "l2p: plot_roc": placement_fit.plot_roc,
        "l2p: plot_votes": partial(placement_fit.plot_votes, data.head(1)),
    }
    return {name: partial(render_png, plot) for name, plot in plots.items()}


def render_png(plot):
    """Draw ``plot`` on a new figure, and save it as a PNG in memory."""
    figure = Figure()
    plot(ax=figure.subplots())
    figure.savefig(io.BytesIO(), format="png")


def create_placement_jobs(formula, data, directory):
    """Return the ``l2p`` calls to time on ``data``, by name. Files go in ``directory``."""
    fit, (x, _) = l2p(formula, data, progress=False), build_arrays(formula, data)
    y = data[formula.split()[0]].to_numpy()
    large_data = data.sample(1_000_000, replace=True, random_state=0)
    estimator = L2PRegressor().fit(x, y)
    fit.save(path := Path(directory) / "fit.orr")
    return {
        "l2p": partial(l2p, formula, data, progress=False),
        "l2p and its summary": lambda: str(l2p(formula, data, progress=False).summary()),
        "l2p on Dask": partial(l2p, formula, dd.from_pandas(data, 4), progress=False),
        "L2PRegressor.fit": partial(L2PRegressor().fit, x, y),
        "predict, 1 row": partial(fit.predict, data.head(1)),
        "predict, 1,000,000 rows": partial(fit.predict, large_data),
        "L2PRegressor.predict, 1 row": partial(estimator.predict, x[:1]),
        "get_prediction": lambda: fit.get_prediction(data).summary_frame(),
        "evaluate": partial(fit.evaluate, data),
        "report, 3 cases": lambda: str(fit.report(data.head(3))),
        "compare": partial(orr.compare, fit, progress=False),
        "save": partial(fit.save, path),
        "load": partial(orr.load, path),
    }


def create_real_data_jobs(formula, data, _):
    """Return the fits to time on the real data set ``data``, by name."""
    fit_presto, (x, y) = partial(presto, formula, data, progress=False), build_arrays(formula, data)
    return {
        "polr": lambda: polr(formula, data).bse,
        "presto": fit_presto,
        "and its summary": lambda: str(fit_presto().summary()),
        "PrestoClassifier": partial(PrestoClassifier().fit, x, y),
    }


def time_jobs(create_jobs, cases):
    """Return formatted milliseconds, with a row per job and a column per entry of ``cases``."""
    table = {}
    for name, case in cases.items():
        with tempfile.TemporaryDirectory() as directory:
            durations = {
                job: measure_seconds(run, 0.3) for job, run in create_jobs(*case, directory).items()
            }
        if create_jobs in (create_ordinal_jobs, create_real_data_jobs):
            durations["Y"] = measure_baseline_seconds(*case)
        table[name] = durations
    return (1e3 * pd.DataFrame(table)).map(
        lambda milliseconds: f"{milliseconds:.2g}" if milliseconds < 10 else f"{milliseconds:,.0f}"
    )


def study_ordinal():
    """Print the times of the ordinal-model calls."""
    cases = {"2,500 x 10": ("y ~ .", simulate_correlated(2500, 10)), "soup": load_soup()}
    cases["100,000 x 20"] = ("y ~ .", simulate_correlated(100_000, 20))
    print_table(
        "Ordinal models, in milliseconds",
        time_jobs(create_ordinal_jobs, cases).reset_index(names="job"),
    )


def create_grouped_cases():
    """Return the formula and grouped data for 2,500 and 100,000 rows, by name."""
    return {
        f"{row_count:,} x 5": ("y ~ x0 + x1 + x2 + x3 + x4", simulate_with_groups(row_count))
        for row_count in (2_500, 100_000)
    }


def study_terms():
    """Print the times of the smooth, random-effect, continuous and survey calls."""
    print_table(
        "Terms, in milliseconds",
        time_jobs(create_term_jobs, create_grouped_cases()).reset_index(names="job"),
    )


def study_plots():
    """Print the times of the plots."""
    print_table(
        "Plots, in milliseconds",
        time_jobs(create_plot_jobs, create_grouped_cases()).reset_index(names="job"),
    )


def study_placement():
    """Print the times of the ``l2p`` calls."""
    cases = {
        f"books, {row_count:,}": ("sales ~ fame + genre", datasets.make_books(row_count))
        for row_count in (1_500, 100_000)
    }
    cases["randhie"] = ("mdvis ~ .", datasets.load_randhie())
    print_table(
        "Placement, in milliseconds",
        time_jobs(create_placement_jobs, cases).reset_index(names="job"),
    )


def study_real():
    """Print the fit times on the real data sets."""
    frames = {name: real_data.load_dataset(name) for name in real_data.PRIMARY_DATASETS}
    cases = {f"{name}, {len(data):,}": ("y ~ .", data) for name, data in frames.items()}
    print_table(
        "Real data, in milliseconds",
        time_jobs(create_real_data_jobs, cases).T.reset_index(names="data"),
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    studies = {
        study.__name__.removeprefix("study_"): study
        for study in (study_ordinal, study_terms, study_plots, study_placement, study_real)
    }
    for name in sys.argv[1:] or studies:
        studies[name]()
