"""Priors under sampling weights whose design effect is far from 1."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from ordinalrare import polr, presto

FRACTION = 0.03


@pytest.fixture(scope="module")
def downsampled_data():
    """A funnel of 12 sites that keeps FRACTION of its lowest level, with inverse weights."""
    rng = np.random.default_rng(0)
    site, x = rng.integers(12, size=150_000), rng.normal(size=150_000)
    shift = 0.45 * np.sqrt(12) * np.linspace(-0.5, 0.5, 12)[site]
    rates = expit(np.array([-4.6, -1.5]) + shift[:, None] + np.outer(x, [0.2, 0.6]))
    y = np.cumprod(rng.random(rates.shape) < rates, axis=1).sum(axis=1)
    data = pd.DataFrame(
        {
            "y": y,
            "x": x,
            "site": np.char.add("s", site.astype(str)),
            "cluster": np.arange(len(y)) % 8,
        }
    )
    data = data[(y > 0) | (rng.random(len(y)) < FRACTION)]
    return data.assign(weight=np.where(data.y == 0, 1 / FRACTION, 1))


def test_weights_by_outcome_do_not_overshrink_a_factor(downsampled_data):
    # The sequential logit's slopes are consistent without the weights.
    expected, weighted_fit = (
        presto("y ~ s(site) + x", downsampled_data, family="sequential", lam="evidence", **weights)
        for weights in ({}, {"sampling_weights": "weight"})
    )
    expected_sd, weighted_sd = (
        fit.record.hyperparameters.prior_sd.max() for fit in (expected, weighted_fit)
    )
    assert weighted_sd == pytest.approx(expected_sd, rel=0.1) and weighted_sd > 0.35
    slope_mask = expected.params.index.str.contains("x|site")
    assert np.median(weighted_fit.bse[slope_mask] / expected.bse[slope_mask]) == pytest.approx(
        1, abs=0.2
    )
    assert weighted_fit.context.model.problem.effective_counts == pytest.approx(
        np.bincount(downsampled_data.y)
    )


def test_few_clusters_cannot_lower_the_design_effect_of_the_weights(downsampled_data):
    unclustered_effects, clustered_effects = (
        polr(
            "y ~ s(site) + s(x)",
            downsampled_data,
            family="sequential",
            sampling_weights="weight",
            **groups,
        ).record.hyperparameters.design_effect
        for groups in ({}, {"groups": "cluster"})
    )
    assert unclustered_effects.max() < 0.2
    assert (clustered_effects > 0.9 * unclustered_effects).all() and clustered_effects.max() < 0.5


def test_weighted_smooth_term_test_keeps_its_power(downsampled_data):
    expected, weighted_table = (
        polr("y ~ s(site) + x", downsampled_data, family="sequential", **weights).smooth_terms
        for weights in ({}, {"sampling_weights": "weight"})
    )
    assert weighted_table["statistic"].iloc[0] == pytest.approx(
        expected["statistic"].iloc[0], rel=0.3
    )
