"""The test of an s() term whose column is constant within few random groups."""

import numpy as np

from ordinalrare import polr


def test_site_level_smooth_pvalue_is_close_to_linear_term():
    rng, site = np.random.default_rng(0), np.repeat(np.arange(8), 30)
    latent = 0.5 * (site - 3.5) + 0.6 * rng.normal(size=8)[site] + rng.logistic(size=240)
    data = {"y": np.digitize(latent, [-1, 0, 1.5]), "size": site * 1.0, "site": site}
    linear_pvalue = polr("y ~ size + (1 | site)", data).pvalues["size"]
    smooth_pvalue = polr("y ~ s(size) + (1 | site)", data).smooth_terms["pvalue"].iloc[0]
    assert linear_pvalue / 3 < smooth_pvalue < 0.05
