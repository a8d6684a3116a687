"""Measure each test's type I error rate at the 5% level, and the power of the robust tests.

python -m benchmarks.inference.size_study [runs] [part ...]    # parts: size power
"""

import sys
import warnings
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import special

from benchmarks.common import print_table
from ordinalrare import DataWarning, anova, polr

FIRST_SEED = 30_000
NUMERIC_COLUMNS = [f"x{index}" for index in range(1, 6)]
EQUIDISTANT_THRESHOLDS = (0, 1.5, 3)


@dataclass
class Setting:
    """A simulation design: y is x1 plus logistic noise, cut at ``thresholds``.

    x2 to x5, the factor f and the arm have no effect. The arm is constant within clusters of
    relative ``cluster_sizes``. Each x and the noise, which stays logistic, have the intraclass
    ``correlation``.
    """

    thresholds: tuple = EQUIDISTANT_THRESHOLDS
    row_count: int = 1000
    draw_weights: object = None
    cluster_sizes: tuple = ()
    correlation: float = 0.0
    options: dict = field(default_factory=dict)

    def draw_sample(self, rng, departure=0.0, effect=0.0):
        """Return a sample with the given ``departure`` and ``effect``, and its design options."""
        row_count = self.row_count
        cumulative_proportions = (
            np.cumsum(self.cluster_sizes) / sum(self.cluster_sizes)
            if self.cluster_sizes
            else np.arange(1, row_count + 1) / row_count
        )
        cluster = np.searchsorted(cumulative_proportions, (np.arange(row_count) + 0.5) / row_count)
        row_effects, cluster_effects = rng.normal(size=(2, row_count, 6))
        normal = (
            np.sqrt(1 - self.correlation) * row_effects
            + np.sqrt(self.correlation) * cluster_effects[cluster]
        )
        x, noise = normal[:, :5], special.logit(special.ndtr(normal[:, 5]))
        factor_codes = rng.integers(6, size=row_count)
        thresholds = np.array(self.thresholds) - departure * x[:, [1]] * np.arange(
            len(self.thresholds)
        )
        y = ((x[:, 0] + effect * (factor_codes % 2) + noise)[:, None] > thresholds).sum(axis=1)
        data = pd.DataFrame(x, columns=NUMERIC_COLUMNS).assign(y=y, f=factor_codes, arm=cluster % 2)
        design_options = {"groups": cluster} if self.cluster_sizes else {}
        if self.draw_weights:
            design_options["sampling_weights"] = self.draw_weights(rng, row_count)
        return data, design_options


def draw_uniform_weights(rng, row_count):
    """Return ``row_count`` sampling weights, uniform between 0.5 and 1.5."""
    return rng.uniform(0.5, 1.5, row_count)


SETTINGS = {
    "plain": Setting(),
    "plain, 150 rows": Setting(row_count=150),
    "thin middle level": Setting((0, 1, 1.045)),
    "thin top level": Setting((0, 2, 5.3)),
    "thin top, Firth": Setting((0, 2, 5.3), options={"firth": True}),
    "thin top, weights": Setting((0, 2, 5.3), draw_weights=draw_uniform_weights),
    "thin middle, weights": Setting((0, 1, 1.045), draw_weights=draw_uniform_weights),
    "lognormal weights": Setting(draw_weights=lambda rng, row_count: rng.lognormal(size=row_count)),
    "40 clusters": Setting(cluster_sizes=(1,) * 40),
    "40 correlated clusters": Setting(cluster_sizes=(1,) * 40, correlation=0.3),
    "thin top, 40 clusters": Setting((0, 2, 5.3), cluster_sizes=(1,) * 40),
    "20 unequal, correlated": Setting(cluster_sizes=tuple(range(1, 21)), correlation=0.3),
    "12 correlated clusters": Setting(cluster_sizes=(1,) * 12, correlation=0.3),
    "6 clusters": Setting(cluster_sizes=(1,) * 6),
}


def compute_pvalues(data, design_options, options):
    """Return the p-value of every test of a true null on ``data``; NaN if it raises ValueError."""
    numeric_fit = polr("y ~ " + " + ".join(NUMERIC_COLUMNS), data, **design_options, **options)
    reduced_fit = polr("y ~ x1 + arm", data, **design_options, **options)
    full_fit = polr("y ~ x1 + arm + factor(f)", data, **design_options, **options)

    def compute_nominal_pvalue():
        fit = polr(numeric_fit.formula, data, nominal=NUMERIC_COLUMNS, **design_options, **options)
        thresholds = list(fit.thresholds.index)
        constraints = [
            f"{column}[{lower}] = {column}[{upper}]"
            for column in NUMERIC_COLUMNS
            for lower, upper in zip(thresholds, thresholds[1:])
        ]
        return fit.wald_test(constraints).pvalue

    tests = {
        "parallel": lambda: numeric_fit.test_parallel()["pvalue"].iloc[-1],
        "its score": lambda: numeric_fit.test_parallel("score")["pvalue"].iloc[-1],
        "its Wald": lambda: numeric_fit.test_parallel("wald")["pvalue"].iloc[-1],
        "Brant": lambda: numeric_fit.test_parallel("brant")["pvalue"].iloc[-1],
        "drop1": lambda: full_fit.drop1()["pvalue"].iloc[-1],
        "drop1, arm": lambda: full_fit.drop1()["pvalue"]["arm"],
        "anova": lambda: anova(reduced_fit, full_fit)["pvalue"].iloc[1],
        "t, x2": lambda: numeric_fit.pvalues["x2"],
        "t, arm": lambda: reduced_fit.pvalues["arm"],
        "wald_test, f": lambda: full_fit.wald_test(list(full_fit.params.index[2:7])).pvalue,
        "wald_test, nominal": compute_nominal_pvalue,
    }
    pvalues = {}
    for name, test in tests.items():
        try:
            pvalues[name] = float(test())
        except ValueError:
            pvalues[name] = np.nan
    return pvalues


def study_size(run_count):
    """Print each test's type I error rate in each setting, over ``run_count`` runs."""
    rows = {}
    for name, setting in SETTINGS.items():
        samples = (
            setting.draw_sample(np.random.default_rng(FIRST_SEED + run)) for run in range(run_count)
        )
        pvalues = pd.DataFrame([compute_pvalues(*sample, setting.options) for sample in samples])
        rejection_rates = (100 * (pvalues < 0.05).mean()).map("{:.1f}".format)
        rows[name] = rejection_rates.mask(pvalues.isna().mean() > 0.95, "-")
        print(name, *rows[name], sep="\t", file=sys.stderr, flush=True)
    table = pd.DataFrame(rows).T.rename_axis("setting").reset_index()
    print_table("True nulls rejected at 5%, in percent; - is refused", table)


def study_power(run_count):
    """Print the power of the robust and model-based tests, over ``run_count`` runs.

    Rows are independent, so that the model-based tests are valid too.
    """
    settings = {
        "40 clusters": Setting(cluster_sizes=(1,) * 40),
        "12 clusters": Setting(cluster_sizes=(1,) * 12),
        "weights": Setting(draw_weights=draw_uniform_weights),
    }
    rows = []
    for name, setting in settings.items():
        pvalues = []
        for run in range(run_count):
            rng = np.random.default_rng(FIRST_SEED + run)
            departure_sample = setting.draw_sample(rng, departure=0.2)
            effect_sample = setting.draw_sample(rng, effect=0.45)
            for robust in (False, True):
                numeric_fit = polr(
                    "y ~ " + " + ".join(NUMERIC_COLUMNS),
                    departure_sample[0],
                    **(departure_sample[1] if robust else {}),
                )
                factor_fit = polr(
                    "y ~ x1 + factor(f)", effect_sample[0], **(effect_sample[1] if robust else {})
                )
                joint_pvalue = factor_fit.wald_test(list(factor_fit.params.index[1:6])).pvalue
                term_pvalues = [
                    table["pvalue"].iloc[-1]
                    for table in (numeric_fit.test_parallel(), factor_fit.drop1())
                ]
                pvalues.append([*term_pvalues, joint_pvalue])
        model_based, robust = (np.array(pvalues).reshape(run_count, 2, -1) < 0.05).mean(axis=0)
        text = [
            f"{100 * robust_power:.0f} of {100 * model_based_power:.0f} "
            f"({robust_power / model_based_power:.2f})"
            for model_based_power, robust_power in zip(model_based, robust)
        ]
        rows.append({"setting": name, **dict(zip(["parallel", "drop1", "wald_test"], text))})
    print_table("Power of the robust test and of the plain one, in percent", rows)


if __name__ == "__main__":
    warnings.simplefilter("error", RuntimeWarning)
    warnings.simplefilter("ignore", DataWarning)
    run_count = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    for name in sys.argv[2:] or ("size", "power"):
        {"size": study_size, "power": study_power}[name](run_count)
