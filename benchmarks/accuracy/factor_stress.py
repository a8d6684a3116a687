"""Convergence and training totals of coded factors on random problems.

python -m benchmarks.accuracy.factor_stress [problem count]
"""

import warnings

import numpy as np
import pandas as pd

from benchmarks.common import print_table, run_studies
from ordinalrare import presto

MIN_SCORED_COUNT = 30  # the totals of smaller outcome levels are not compared


def simulate_problem(seed):
    """Return simulated rows for `seed`, whose ids differ in location and spread, and options."""
    rng = np.random.default_rng(seed)
    row_count, level_count = rng.choice([150, 600, 3000]), rng.choice([2, 3, 4, 6, 10])
    columns = {"x": rng.normal(size=row_count)}
    location, spread = 0.5 * columns["x"], 1.0
    for name in "gh"[: rng.integers(1, 3)]:
        sizes = np.arange(1.0, rng.choice([25, 80, 400]) + 1) ** -rng.choice([0, 1.0])
        codes = rng.choice(len(sizes), row_count, p=sizes / sizes.sum())
        columns[name] = np.char.add(name, codes.astype(str))
        location = location + rng.normal(0, rng.choice([0, 0.5, 2]), len(sizes))[codes]
        spread = spread * rng.lognormal(0, rng.choice([0, 0.3, 0.7]), len(sizes))[codes]
    latent = location + spread * rng.logistic(size=row_count)
    proportions = rng.dirichlet(np.full(level_count, rng.choice([1, 5])))
    y = np.digitize(latent, np.quantile(latent, proportions.cumsum()[:-1]))
    options = {
        "family": rng.choice(["cumulative", "cumulative", "sequential", "adjacent"]).item(),
        "link": rng.choice(["logit", "logit", "logit", "probit", "cloglog", "cauchit"]).item(),
    }
    return pd.DataFrame(columns).assign(y=np.unique(y, return_inverse=True)[1]), options


def score_problem(seed):
    """Return the status of the fit for `seed`, and the largest error of a level's total."""
    data, options = simulate_problem(seed)
    try:
        fit = presto("y ~ s(.)", data, lam="evidence", progress=False, **options)
    except ValueError as error:
        return {"seed": seed, **options, "status": type(error).__name__}
    counts = np.bincount(data.y)
    errors = np.abs(fit.predict().sum().to_numpy() / counts - 1)[counts >= MIN_SCORED_COUNT]
    status = "converged" if fit.converged else "not converged"
    return {"seed": seed, **options, "status": status, "error": errors.max(initial=0)}


def study_problems(problem_count):
    """Print the statuses and the errors of `problem_count` problems."""
    results = pd.DataFrame(map(score_problem, range(problem_count)))
    converged = results[results.status == "converged"]
    errors = converged.groupby("family").error.describe(percentiles=[0.5, 0.9])
    print_table("Largest error of a level's training total", errors.reset_index())
    print_table("Other statuses", results.drop(converged.index))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_studies({"problems": (study_problems, 300)})
