"""Compare known groups' rare probabilities with brute-force quadrature, on simulated data.

python -m benchmarks.inference.group_posterior_study [part ...]    # parts: scalar vector speed
"""

import itertools
import warnings

import numpy as np
import pandas as pd
from scipy import special

from benchmarks.common import measure_seconds, print_table, run_studies
from ordinalrare import polr
from ordinalrare.ordinal.families.links import LINKS

SEED = 80_000


def simulate_groups(group_count, group_size, sd, slope_sd=0.0, school_sd=0.0, seed=SEED):
    """Return ``group_count`` groups of ``group_size`` rows, five groups per school.

    The outcome has three levels, of which the highest is rare.
    """
    rng = np.random.default_rng(seed)
    group = np.repeat(np.arange(group_count), group_size)
    x, effects = rng.normal(size=len(group)), rng.normal(size=(3, group_count))
    eta = sd * effects[0, group] + (0.5 + slope_sd * effects[1, group]) * x
    eta += school_sd * effects[2, group // 5] + rng.logistic(size=len(group))
    y = np.digitize(eta, np.quantile(eta, [0.65, 0.92]))
    return pd.DataFrame({"y": y, "x": x, "g": group, "school": group // 5})


def compute_probabilities(fit, rows, shifts):
    """Return the probabilities at ``shifts`` (rows by nodes), as levels by rows by nodes."""
    eta = fit.predict(rows, "linpred", effects="zero").to_numpy().T[:, :, None] - shifts
    with np.errstate(all="ignore"):
        prob = fit.record.fitted_model.family.compute_probabilities(eta.reshape(len(eta), -1))
    return prob.reshape(-1, *eta.shape[1:])


def compute_log_likelihoods(fit, data, shifts):
    """Return each group's log-likelihood at ``shifts``, as groups by nodes."""
    prob = compute_probabilities(fit, data, shifts)[data["y"], np.arange(len(data))]
    return pd.DataFrame(np.log(prob + 1e-300)).groupby(data["g"].to_numpy()).sum().to_numpy()


def integrate_intercept(fit, data):
    """Return each row's top-level probability under a random intercept."""
    nodes = np.linspace(-9, 9, 1201)
    shifts = fit.variance_components["estimate"].iloc[0] * nodes
    posterior = special.softmax(compute_log_likelihoods(fit, data, shifts) - nodes**2 / 2, axis=1)
    return (compute_probabilities(fit, data, shifts)[-1] * posterior[data["g"]]).sum(axis=1)


def integrate_intercept_and_slope(fit, data):
    """Return the top-level probability of each row of ``data`` under ``(x | g)``."""
    nodes = np.array(list(itertools.product(np.linspace(-6, 6, 61), repeat=2))).T
    sd, slope_sd, correlation = fit.variance_components["estimate"]
    slopes = slope_sd * (correlation * nodes[0] + np.sqrt(1 - correlation**2) * nodes[1])
    shifts = sd * nodes[0] + np.outer(data["x"], slopes)
    log_posterior = compute_log_likelihoods(fit, data, shifts) - (nodes**2).sum(axis=0) / 2
    posterior = special.softmax(log_posterior, axis=1)
    return (compute_probabilities(fit, data, shifts)[-1] * posterior[data["g"]]).sum(axis=1)


def integrate_nested(fit, data):
    """Return the top-level probability of each row of ``data`` under ``(1 | g) + (1 | school)``.

    The quadrature grid is over the sum of the two effects.
    """
    sd, school_sd = fit.variance_components["estimate"]
    shifts, nodes = np.linspace(-30, 30, 601), np.linspace(-6, 6, 121)
    prior = special.softmax(-((shifts[:, None] - school_sd * nodes) ** 2) / (2 * sd**2), axis=0)
    likelihood = np.exp(compute_log_likelihoods(fit, data, shifts))
    log_message = np.log(likelihood @ prior)
    school_sums = pd.DataFrame(log_message).groupby(np.arange(len(likelihood)) // 5)
    cavity = special.softmax(school_sums.transform("sum") - log_message - nodes**2 / 2, axis=1)
    posterior = likelihood * (cavity @ prior.T)
    posterior /= posterior.sum(axis=1, keepdims=True)
    return (compute_probabilities(fit, data, shifts)[-1] * posterior[data["g"]]).sum(axis=1)


def measure_errors(fit, data, integrate):
    """Return the relative errors in percent, over the rows whose probability exceeds 1e-6."""
    expected = integrate(fit, data)
    errors = 100 * np.abs(fit.predict(data).iloc[:, -1] / expected - 1)[expected > 1e-6]
    sd = fit.variance_components["estimate"].iloc[0]
    return {"fitted sd": sd, "median error": errors.median(), "largest error": errors.max()}


def study_scalar(group_count):
    """Print the errors under a random intercept with ``group_count`` groups, by family and link."""
    rows = []
    for family, link in itertools.product(["cumulative", "sequential", "adjacent"], LINKS):
        data = simulate_groups(group_count, 3, sd=4.0)
        fit = polr("y ~ x + (1 | g)", data, family=family, link=link)
        row = {"family": family, "link": link, "converged": fit.converged}
        rows.append(row | measure_errors(fit, data, integrate_intercept))
    print_table(
        "A random intercept, 3 rows a group: error of the rare probability, in percent", rows
    )


def study_vector(group_count):
    """Print the errors under random slopes and nested effects, with ``group_count`` groups."""
    rows = []
    for link, sd in itertools.product(["logit", "probit"], [1.0, 4.0]):
        slope_data = simulate_groups(group_count, 4, sd, slope_sd=1.0)
        nested_data = simulate_groups(group_count, 4, sd, school_sd=1.5)
        for term, data, integrate in [
            ("(x | g)", slope_data, integrate_intercept_and_slope),
            ("(1 | g) + (1 | school)", nested_data, integrate_nested),
        ]:
            fit = polr(f"y ~ x + {term}", data, link=link)
            row = {"term": term.replace("|", r"\|"), "link": link}
            rows.append(row | measure_errors(fit, data, integrate))
    print_table(
        "Several random columns, 4 rows a group: error of the rare probability, in percent", rows
    )


def study_speed(group_count):
    """Print the fit and prediction times for ``group_count`` groups of five rows."""
    data, formula = simulate_groups(group_count, 5, sd=2.0), "y ~ x + (1 | g)"
    fit = polr(formula, data)
    calls = {
        "fit": lambda: polr(formula, data),
        "fit and predict": lambda: polr(formula, data).predict(data),
        "predict": lambda: fit.predict(data),
        "get_prediction": lambda: fit.get_prediction(data).summary_frame(),
    }
    print_table(
        f"Seconds for {group_count:,} groups of 5",
        [{name: measure_seconds(call) for name, call in calls.items()}],
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_studies(
        {
            "scalar": (study_scalar, 150),
            "vector": (study_vector, 150),
            "speed": (study_speed, 20_000),
        }
    )
