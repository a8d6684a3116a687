"""Measure the size and the power of the test that random groups differ by threshold.

python -m benchmarks.inference.parallel_groups_study [runs] [setting index ...]
"""

import sys
import time
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from benchmarks.common import print_table
from ordinalrare import presto

FIRST_SEED = 60_000
COMMON, RARE_TOP, THIN_MIDDLE = (-1, 0.3, 1.5), (0, 2, 5.2), (-0.5, 0.5, 0.58)
EVEN_STEPS, RARE_STEPS, FUNNEL_STEPS = (-1, -0.5, 0), (1, 1, 2), (4.6, 2.4, 1.8)


@dataclass
class Setting:
    """Groups with normal effects of ``sd``, which act on each threshold by ``loadings``.

    ``log_size_sd`` makes the groups' sizes lognormal. The first level keeps ``fraction`` of its
    rows. With ``crossed_count``, a second grouping has that many groups, with the same ``sd``.
    """

    family: str
    thresholds: tuple
    group_count: int
    group_size: int
    sd: float = 1.0
    loadings: tuple = (1, 1, 1)
    log_size_sd: float = 0.0
    fraction: float = 1.0
    crossed_count: int = 0

    def draw_sample(self, rng):
        """Return rows with the outcome y, a predictor x, and the groupings g and h."""
        row_count = self.group_count * self.group_size
        group = np.arange(row_count) // self.group_size
        if self.log_size_sd:
            sizes = rng.lognormal(0, self.log_size_sd, self.group_count)
            group = rng.choice(self.group_count, row_count, p=sizes / sizes.sum())
        x, other = rng.normal(size=row_count), rng.integers(self.crossed_count or 1, size=row_count)
        shift = x / 2 + np.outer(self.loadings, rng.normal(0, self.sd, self.group_count)[group])
        if self.crossed_count:
            shift += rng.normal(0, self.sd, self.crossed_count)[other]
        uniform = rng.random((1 if self.family == "cumulative" else 3, row_count))
        passed = uniform > special.expit(np.reshape(self.thresholds, (3, 1)) - shift)
        y = passed.cumprod(axis=0).sum(axis=0)
        data = pd.DataFrame({"y": y, "x": x, "g": group, "h": other})
        return data[(y > 0) | (rng.random(row_count) < self.fraction)]

    def run_test(self, rng):
        """Return the p-value of g in a new sample, and the CPU times of the fit and the test."""
        data, start = self.draw_sample(rng), time.process_time()
        formula = "y ~ x + (1 | g)" + " + (1 | h)" * bool(self.crossed_count)
        options = {"sample_fraction": {0: self.fraction}, "progress": False}
        fit = presto(formula, data, family=self.family, lam=0.01, penalty="ridge", **options)
        fitted = time.process_time()
        pvalue = fit.test_parallel_groups().loc["g", "pvalue"]
        return pvalue, fitted - start, time.process_time() - fitted


FUNNEL = {"sd": 0.5, "fraction": 0.1}
SETTINGS = {
    "30 groups of 30": Setting("cumulative", COMMON, 30, 30),
    "300 groups of 3, sd 2": Setting("cumulative", COMMON, 300, 3, sd=2),
    "rare top level, 50 of 20": Setting("cumulative", RARE_TOP, 50, 20),
    "thin middle level, 200 of 5": Setting("cumulative", THIN_MIDDLE, 200, 5),
    "8 groups of 100": Setting("cumulative", COMMON, 8, 100),
    "10 groups of 60, crossed with 200": Setting("cumulative", COMMON, 10, 60, crossed_count=200),
    "50 unequal groups, mean 20": Setting("sequential", EVEN_STEPS, 50, 20, log_size_sd=1.5),
    "450 groups of 2, sd 2": Setting("sequential", EVEN_STEPS, 450, 2, sd=2),
    "rare top level, 250 of 4": Setting("sequential", RARE_STEPS, 250, 4),
    "sampled funnel, 20 of 1,000": Setting("sequential", FUNNEL_STEPS, 20, 1000, **FUNNEL),
    "false null: its sites are clickbait": Setting(
        "sequential", FUNNEL_STEPS, 20, 1000, loadings=(1, -0.7, -0.7), **FUNNEL
    ),
    "false null: clickbait, 60 of 3,000": Setting(
        "sequential", FUNNEL_STEPS, 60, 3000, 0.5, (1, -0.7, -0.7), fraction=0.02
    ),
    "false null: 30 of 30, half at the top": Setting(
        "cumulative", COMMON, 30, 30, loadings=(1, 0.75, 0.5)
    ),
}


def main(run_count, indices):
    """Print the rejection rates in ``run_count`` samples of the settings at ``indices``."""
    warnings.simplefilter("ignore")
    rows = []
    for name in [list(SETTINGS)[index] for index in indices] or SETTINGS:
        setting = SETTINGS[name]
        seeds = range(FIRST_SEED, FIRST_SEED + run_count // (3 if "false null" in name else 1))
        runs = np.array([setting.run_test(np.random.default_rng(seed)) for seed in seeds])
        rows.append(
            {
                "family": setting.family,
                "setting": name,
                "rejected at 5%": 100 * (runs[:, 0] < 0.05).mean(),
                "at 1%": 100 * (runs[:, 0] < 0.01).mean(),
                "time, % of the fit": round(100 * runs[:, 2].sum() / runs[:, 1].sum()),
            }
        )
    print_table("The test of parallel groups, in percent", rows)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 300, list(map(int, sys.argv[2:])))
