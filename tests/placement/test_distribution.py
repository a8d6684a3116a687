"""Quantiles, exceedances and means are mutually consistent, and recover known distributions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.metrics import log_loss, mean_pinball_loss

from ordinalrare import DataWarning, compare, l2p
from ordinalrare.placement.distribution.marginal import MarginalDistribution

QUANTILE_LEVELS = np.array([1e-5, 0.01, 0.1, 0.5, 0.9, 0.99, 0.9999, 0.999999])


@pytest.mark.parametrize(
    "outcome", ["sales", "I(sales / 7)", "I(pmax(sales - 3000, 0))", "I(pmin(sales, 5000))"]
)
def test_quantiles_and_exceedances_are_inverses(training_books, new_books, outcome):
    fit, subset = l2p(f"{outcome} ~ fame + genre", training_books), new_books[:200]
    quantiles = fit.quantile(subset, QUANTILE_LEVELS)
    assert (np.diff(quantiles, axis=1) >= 0).all()
    for quantile_level, values in quantiles.items():
        increment = 1e-7 * (1 + values.abs())
        assert (fit.exceedance(subset, values) >= (1 - quantile_level) * (1 - 1e-6)).all()
        assert (
            fit.exceedance(subset, values + increment) <= (1 - quantile_level) * (1 + 1e-6)
        ).all()
    assert fit.predict(subset, "median").tolist() == quantiles[0.5].tolist()
    bounds = fit.get_prediction(subset).summary_frame(0.02)[["pi_lower", "pi_upper"]]
    assert np.array_equal(bounds, quantiles[[0.01, 0.99]])
    assert (
        fit.exceedance(subset, -np.inf).eq(1).all() and fit.exceedance(subset, np.inf).eq(0).all()
    )
    assert (fit.exceedance(subset, 2 * fit.record.y.max()) > 0).eq("pmin" not in outcome).all()


def test_mean_equals_integral_of_quantiles(fit, new_books):
    subset = new_books.sort_values("fame").iloc[[0, 500, 1000, 1900, -1]]
    log_odds = np.arange(-16, 30, 0.02)
    quantiles = fit.quantile(subset, stats.logistic.cdf(log_odds))
    assert_allclose(
        fit.predict(subset, "mean"), quantiles @ stats.logistic.pdf(log_odds) * 0.02, 0.01
    )


def test_distribution_recovers_lognormal_regression():
    rng = np.random.default_rng(0)
    x = rng.normal(size=20_000)
    fit = l2p("y ~ x", {"x": x, "y": np.exp(x + np.exp(0.2 * x - 0.5) * rng.normal(size=len(x)))})
    new_data = pd.DataFrame({"x": [-1.5, 0, 1.5]})
    true_distribution = stats.lognorm(
        np.exp(0.2 * new_data[["x"]] - 0.5), scale=np.exp(new_data[["x"]])
    )
    quantile_levels = [0.05, 0.5, 0.95]
    assert_allclose(
        fit.quantile(new_data, quantile_levels), true_distribution.ppf(quantile_levels), rtol=0.15
    )
    assert_allclose(fit.predict(new_data, "mean"), true_distribution.mean().ravel(), rtol=0.1)


@pytest.mark.parametrize("shape", [0.1, 0.3, 0.5])
def test_marginal_extrapolates_pareto_tail(shape):
    true_distribution = stats.genpareto(shape)
    samples = np.sort(true_distribution.rvs((20, 30_000), random_state=0))
    marginals = [
        MarginalDistribution.from_outcomes(sample, np.ones(len(sample))) for sample in samples
    ]
    assert np.median([marginal.shape for marginal in marginals]) == pytest.approx(shape, abs=0.08)
    extreme_quantiles = [marginal.compute_quantiles(np.log([1e5]))[0] for marginal in marginals]
    assert np.median(extreme_quantiles) == pytest.approx(true_distribution.isf(1e-5), rel=0.25)


@pytest.mark.parametrize("top_values", [[5, 5, 5], [1e3, 1e9, 1e200], [1.5, 1.6, 1.7]])
def test_marginal_tail_is_unbounded_with_finite_mean(top_values):
    marginal = MarginalDistribution.from_outcomes(np.r_[np.zeros(100), top_values], np.ones(103))
    assert 0 < marginal.shape < 1 and np.isfinite(
        marginal.compute_interval_means(np.array([-np.inf, np.inf]))
    )
    assert marginal.compute_quantiles(np.array([20.0])) > max(top_values)


def test_distribution_respects_capped_outcome():
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    fit = l2p("y ~ x", {"x": x, "y": 1 * (x + rng.normal(size=300) > 0.7)})
    new_data = {"x": [-2, 0, 3]}
    assert_allclose(fit.predict(new_data, "mean"), fit.exceedance(new_data, 1), rtol=1e-6)
    assert fit.exceedance(new_data, 2).eq(0).all() and fit.quantile(new_data, 0.9999).eq(1).all(
        axis=None
    )


def test_intervals_cover_at_extremes_of_strong_predictor():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=33_000)})
    data["y"] = np.exp(data["x"] + 0.2 * rng.normal(size=len(data)))
    fit, new_data = l2p("y ~ x", data[:3000]), data[3000:].sort_values("x")
    for extreme_rows in (new_data[:600], new_data[-600:]):
        assert fit.evaluate(extreme_rows)["coverage_90"] > 0.75


def test_exceedance_has_positive_lower_bound():
    x = np.arange(3000.0)
    fit = l2p("y ~ x", {"x": x, "y": x + np.random.default_rng(0).normal(0, 20, len(x))})
    assert 1e-7 < fit.exceedance({"x": 0}, 2970).item() < 1e-4


def test_intervals_cover_in_small_samples(books):
    fits = (l2p("sales ~ fame + genre", books[start : start + 50]) for start in range(0, 1000, 50))
    assert np.mean([fit.evaluate(books[2000:])["coverage_90"] for fit in fits]) > 0.87


def test_evaluate_agrees_with_scikit_learn(fit, training_books, new_books):
    weights = np.arange(len(new_books)) % 4
    scores = fit.evaluate(new_books, weights=weights)
    quantile_levels = [0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99]
    losses = [
        mean_pinball_loss(new_books["sales"], values, alpha=quantile_level, sample_weight=weights)
        for quantile_level, values in fit.quantile(new_books, quantile_levels).items()
    ]
    assert scores["pinball_loss"] == pytest.approx(np.mean(losses))
    threshold = training_books["sales"].nlargest(10).min()
    expected = log_loss(
        new_books["sales"] >= threshold, fit.exceedance(new_books, threshold), sample_weight=weights
    )
    assert scores["top_log_loss"] == pytest.approx(expected)
    assert scores["total_ratio"] == pytest.approx(
        fit.predict(new_books, "mean") @ weights / (new_books["sales"] @ weights)
    )
    with pytest.warns(DataWarning, match="3 of 2,000 rows"):
        fit.evaluate(new_books.assign(sales=new_books["sales"].mask(new_books.index < 1003)))


def test_compare_scores_distributions(training_books):
    table = compare(l2p("sales ~ fame + genre", training_books[:400]), cv=3).to_frame()["value"]
    pinball = table["pinball loss, 5% to 99%"]
    assert pinball["L2P"] < 0.7 * pinball["no predictors"]
    assert table["90% intervals cover", "L2P"] == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("seed", range(2))
def test_strong_predictor_preserves_total_and_exceedance_of_maximum(seed):
    # In a new sample of equal size, about one case is expected to exceed the training maximum.
    rng = np.random.default_rng(seed)
    x = rng.normal(size=3000)
    data = pd.DataFrame({"x": x, "y": np.exp(1.5 * x + rng.normal(0, 0.1, len(x)))})
    fit = l2p("y ~ x", data)
    assert 1 / 5 < fit.exceedance(data, data["y"].max()).sum() < 5
    assert fit.predict(data, "mean").sum() == pytest.approx(data["y"].sum(), rel=0.05)
