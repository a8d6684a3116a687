"""The score test that each random group has the same effect at all thresholds."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from ordinalrare import load, polr, presto


def simulate_funnel(group_count, group_size, loadings, sd=1.0):
    rng = np.random.default_rng(1)
    site = np.arange(group_count * group_size) // group_size
    x, effects = rng.normal(size=len(site)), rng.normal(0, sd, group_count)
    rates = expit(0.5 + x / 2 + np.outer(loadings, effects[site]))
    y = (rng.random(rates.shape) < rates).cumprod(axis=0).sum(axis=0)
    return pd.DataFrame({"y": y, "x": x, "site": site, "rater": rng.integers(8, size=len(site))})


CLICKBAIT = simulate_funnel(20, 40, (1, -0.7, -0.7))


def fit_presto(terms, data):
    return presto(f"y ~ x + {terms}", data, family="sequential", lam=0.01, penalty="ridge")


def format_summary(fit):
    return " ".join(str(fit.summary()).split())


def test_summary_names_the_smooth_term_also_after_saving(tmp_path):
    fit = fit_presto("(1 | site)", CLICKBAIT)
    fit.save(tmp_path / "fit.zip")
    loaded = load(tmp_path / "fit.zip")
    pd.testing.assert_frame_equal(loaded.test_parallel_groups(), fit.test_parallel_groups())
    text = format_summary(loaded)
    assert "The groups of site differ by threshold" in text and "s(factor(site)) gives" in text


def test_summary_is_silent_about_groups_with_one_shift():
    fit = fit_presto("(1 | site)", simulate_funnel(20, 40, (1, 1, 1)))
    assert "differ by threshold (score" not in format_summary(fit)


def test_each_grouping_has_its_own_test():
    fit = polr("y ~ x + (1 | rater) + (1 | site)", CLICKBAIT, family="sequential", quadrature=1)
    pvalues = fit.test_parallel_groups()["pvalue"]
    assert pvalues["site"] < 1e-4 and pvalues["rater"] > 0.05


def test_many_small_groups_add_no_bias():
    data = simulate_funnel(3000, 2, (1, 1, 1), sd=3)
    fit = polr("y ~ x + (1 | site)", data, family="sequential")
    assert abs(fit.test_parallel_groups()["statistic"].iloc[0]) < 2


def test_counts_equal_repeated_rows():
    data = CLICKBAIT.assign(x=CLICKBAIT.x > 0)
    counts = data.value_counts(["y", "x", "site"]).reset_index()
    pd.testing.assert_frame_equal(
        polr("y ~ x + (1 | site)", data).test_parallel_groups(),
        polr("y ~ x + (1 | site)", counts, weights="count").test_parallel_groups(),
        rtol=1e-4,
    )


def test_two_levels_have_no_test():
    fit = polr("y ~ x + (1 | site)", CLICKBAIT.assign(y=CLICKBAIT.y.clip(0, 1)))
    with pytest.raises(ValueError, match="needs 3 levels or more"):
        fit.test_parallel_groups()


def test_fit_without_random_terms_is_refused():
    with pytest.raises(AttributeError, match="no random term"):
        polr("y ~ x", CLICKBAIT).test_parallel_groups()
