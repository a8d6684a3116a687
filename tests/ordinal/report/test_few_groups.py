"""Bootstrap intervals and tables of a fit with few random groups agree with its summary."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ordinalrare import polr, pool, side_by_side

FORMULA = "y ~ treated + x + (1 | site)"


@pytest.fixture(scope="module")
def site_data():
    """Return simulated data of 10 sites of 20 rows, with a treatment that is assigned by site."""
    rng, site = np.random.default_rng(0), np.arange(200) // 20
    x = rng.normal(size=200)
    latent = x + rng.normal(size=10)[site] + rng.logistic(size=200)
    columns = {"site": site, "treated": site % 2, "x": x, "y": np.digitize(latent, [-1, 1])}
    return pd.DataFrame(columns)


@pytest.fixture(scope="module")
def mixed_fit(site_data):
    return polr(FORMULA, site_data, quadrature=1)


def test_bootstrap_intervals_contain_corrected_wald_intervals(mixed_fit):
    bootstrap = mixed_fit.bootstrap(5)
    percentiles = bootstrap.params.quantile([0.05, 0.95]).T
    bounds = np.hstack([percentiles, mixed_fit.conf_int(0.1)])
    expected = np.column_stack([bounds.min(axis=1), bounds.max(axis=1)])
    assert_allclose(bootstrap.conf_int(0.1), expected, equal_nan=False)
    assert not np.allclose(percentiles, expected)
    assert "estimated group variances" in " ".join(str(bootstrap).split())


def test_side_by_side_shows_adjusted_standard_errors(site_data, mixed_fit):
    shifted_fit = polr(FORMULA, site_data.assign(x=site_data.x.round(1)), quadrature=1)
    fits = {"mixed": mixed_fit, "pooled": pool([mixed_fit, shifted_fit])}
    fixed_fit = polr("y ~ treated + x", site_data)
    document = side_by_side(fits | {"fixed": fixed_fit})
    for name, fit in fits.items():
        actual = document.tables[0][name]["se"]
        assert_allclose(actual, fit.params / fit.tvalues, equal_nan=False)
        assert actual["treated"] > 1.05 * fit.bse["treated"]
    assert_allclose(document.tables[0]["fixed"]["se"], fixed_fit.bse, equal_nan=False)
    assert "errors of mixed, pooled are the summary's adj err" in str(document)
    assert "adj err" not in str(side_by_side(fixed_fit))
