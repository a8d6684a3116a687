"""Simulated rows whose crossed ids have effects that differ by threshold."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

from ordinalrare.design.terms import smooth


def simulate_ids(row_count=1500, site_count=30, item_count=24, seed=0):
    """Return a sequential outcome ``y`` of four levels, and its top level's probability ``truth``.

    The sites with more first steps have fewer later ones. ``n`` and ``cluster`` have no effect.

    There are ``row_count`` rows. They have ``site_count`` sites. They have ``item_count`` items.
    ``seed`` seeds the generator.
    """
    rng = np.random.default_rng(seed)
    site, item = rng.integers(site_count, size=row_count), rng.integers(item_count, size=row_count)
    x = rng.normal(size=row_count)
    site_effects = rng.normal(0, 0.7, (site_count, 1)) * [1, -0.8, -0.8]
    eta = site_effects[site] + rng.normal(0, 0.5, (item_count, 1))[item] + 0.5 * x[:, None]
    rates = special.expit(eta + [0.6, 0.3, -0.4])
    return pd.DataFrame(
        {
            "y": np.cumprod(rng.random((row_count, 3)) < rates, axis=1).sum(axis=1),
            "site": [f"s{code:03}" for code in site],
            "item": [f"i{code:03}" for code in item],
            "x": x,
            "n": rng.integers(1, 4, row_count),
            "cluster": rng.integers(40, size=row_count),
            "truth": rates.prod(axis=1),
        }
    )


@pytest.fixture(scope="session")
def ids():
    return simulate_ids()


@pytest.fixture
def use_indicators(monkeypatch):
    """Return a function after whose call every factor has a column for each level."""
    return lambda: monkeypatch.setattr(smooth, "MAX_INDICATOR_LEVELS", 10_000)
