"""One simulated frame, and a model for each kind of term, for the invariance tests."""

from functools import cache

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

from ordinalrare import l2p, polr, presto

GRADES = ["low", "medium", "high"]  # not in alphabetical order

# By name: the function, the formula and the options. `y` has 4 values, and `amount` about 100.
MODELS = {
    "plain": (polr, "y ~ x + count + flag", {}),
    "factor": (polr, "y ~ arm + grade + factor(count)", {}),
    "spline": (polr, "y ~ ns(x, knots=0, Boundary.knots=c(-2, 2))", {}),
    "interaction": (polr, "y ~ x * arm", {}),
    "offset": (polr, "y ~ arm + offset(x / 2)", {}),
    "smooth": (polr, "y ~ s(x) + s(grade)", {}),
    "random": (polr, "y ~ x + (1 | site)", {}),
    "scale": (polr, "y ~ x + arm", {"scale": "arm"}),
    "nominal": (polr, "y ~ x + arm", {"nominal": "arm"}),
    "clusters": (polr, "y ~ x", {"groups": "site", "weights": "count"}),
    "continuous": (polr, "amount ~ x + arm", {}),
    "presto": (presto, "y ~ x + arm", {"lam": 0.01}),
    "l2p": (l2p, "amount ~ x + grade + flag", {"pairs": 4, "n_jobs": 1}),
}


def make_frame(row_count=300):
    """Return `row_count` simulated rows with NumPy dtypes. Both outcomes have one decimal."""
    rng = np.random.default_rng(0)
    x, site = rng.normal(size=row_count), rng.integers(12, size=row_count)
    arm, grade = rng.choice(["control", "drug"], row_count), rng.integers(3, size=row_count)
    latent = x + (arm == "drug") + grade / 2 + rng.normal(size=12)[site]
    latent += rng.logistic(size=row_count)
    return pd.DataFrame(
        {
            "y": (np.digitize(latent, [0, 1.5, 3.5]) - 1) / 10,
            "amount": np.exp(1 + latent / 4).round(1),
            "x": x,
            "count": rng.integers(1, 4, row_count),
            "flag": rng.random(row_count) < 0.4,
            "arm": arm,
            "grade": pd.Categorical.from_codes(grade, GRADES, ordered=True),
            "site": site,
        }
    )


def fit_model(name, data):
    function, formula, options = MODELS[name]
    return function(formula, data, **options)


@cache
def fit_reference_model(name):
    return fit_model(name, make_frame())


def assert_close(actual, expected, atol=1e-7):
    assert_allclose(actual, expected, rtol=1e-7, atol=atol, equal_nan=False)


def assert_same_fit(actual, expected, atol=1e-7):
    """Assert that ``actual`` has the estimates of ``expected`` or, for l2p, its predictions.

    ``atol`` is the absolute tolerance.
    """
    assert actual.nobs == expected.nobs
    if not hasattr(expected, "llf"):
        new_data = make_frame()[:40]
        assert_close(actual.predict(new_data), expected.predict(new_data), atol)
        return
    assert list(actual.params.index) == list(expected.params.index)
    assert_close(actual.llf, expected.llf, atol)
    assert_close(actual.params, expected.params, atol)
    assert_close(actual.bse, expected.bse, atol)
