"""Out-of-sample accuracy of the default model."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import kendalltau, ks_2samp, spearmanr
from statsmodels.datasets import randhie

from ordinalrare.metrics import mean_absolute_log_error, tail_ratio
from ordinalrare.placement import l2p
from ordinalrare.placement.data import folds, options

from .conftest import FORMULA


def compute_coverage(results, data, y, alpha=0.1):
    """Return the proportion of ``y`` in the 1 - ``alpha`` intervals of ``results`` for ``data``."""
    frame = results.get_prediction(data).summary_frame(alpha)
    return y.between(frame["pi_lower"], frame["pi_upper"]).mean()


def test_predictions_preserve_outcome_distribution(fit, new_books):
    predicted = fit.predict(new_books)
    assert ks_2samp(new_books["sales"], predicted).statistic < 0.06
    assert tail_ratio(new_books["sales"], predicted) > 0.7
    assert spearmanr(new_books["sales"], predicted).statistic > 0.87


def test_pair_accuracy_matches_kendall_tau_on_new_data(fit, new_books):
    tau = kendalltau(new_books["sales"], fit.predict(new_books)).statistic
    assert fit.pair_accuracy == pytest.approx((1 + tau) / 2, abs=0.02)


@pytest.mark.parametrize("alpha", [0.5, 0.1, 0.01])
def test_intervals_have_nominal_coverage(fit, new_books, alpha):
    standard_error = np.sqrt(alpha * (1 - alpha) * (1 / fit.nobs + 1 / len(new_books)))
    assert compute_coverage(fit, new_books, new_books["sales"], alpha) == pytest.approx(
        1 - alpha, abs=2.5 * standard_error
    )


def test_intervals_are_narrower_than_marginal_interval(fit, training_books, new_books):
    frame = fit.get_prediction(new_books).summary_frame()
    lower, upper = training_books["sales"].quantile([0.05, 0.95])
    assert np.log(frame["pi_upper"] / frame["pi_lower"]).mean() < 0.55 * np.log(upper / lower)


def test_exceedance_is_calibrated_and_monotone(fit, new_books):
    probabilities = fit.exceedance(new_books, 10_000)
    for bin_mask in (probabilities < 0.1, probabilities.between(0.1, 0.5), probabilities > 0.5):
        observed_rate = (new_books["sales"][bin_mask] >= 10_000).mean()
        assert probabilities[bin_mask].mean() == pytest.approx(observed_rate, abs=0.08)
    assert (fit.exceedance(new_books, 20_000) <= probabilities).all()
    assert (fit.exceedance(new_books, 0) == 1).all() and (
        fit.exceedance(new_books, np.inf) == 0
    ).all()
    assert fit.exceedance(new_books[:2], [0, 10_000]).tolist() == [1, probabilities.iloc[1]]


def test_predictions_match_zero_proportion_of_visit_counts():
    visits = randhie.load_pandas().data.sample(4000, random_state=0)
    fit, new_data = l2p("mdvis ~ .", visits[:1500]), visits[1500:]
    assert (fit.predict(new_data) == 0).mean() == pytest.approx(
        (new_data["mdvis"] == 0).mean(), abs=0.05
    )
    assert (
        0.88 <= compute_coverage(fit, new_data, new_data["mdvis"]) <= 0.96
    )  # no outcome can lie below a zero
    prediction = fit.get_prediction(new_data)
    wide_intervals, narrow_intervals = prediction.summary_frame(0.1), prediction.summary_frame(0.3)
    assert (wide_intervals["pi_lower"] <= narrow_intervals["pi_lower"]).all()
    assert (wide_intervals["pi_upper"] >= narrow_intervals["pi_upper"]).all()
    assert wide_intervals["pi_upper"].mean() < visits["mdvis"].quantile(0.95)


def test_median_placement_has_lower_error_and_lighter_tail(training_books, new_books):
    by_rank, by_median = (
        l2p("sales ~ fame", training_books, placement=placement).predict(new_books)
        for placement in ("rank", "median")
    )
    y = new_books["sales"]
    assert mean_absolute_log_error(y, by_median) < mean_absolute_log_error(y, by_rank)
    assert tail_ratio(y, by_median) < tail_ratio(y, by_rank)


def test_trees_fit_interaction():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(1500, 2)), columns=["a", "b"])
    data["y"] = np.exp(data["a"] * data["b"])
    predicted = l2p("y ~ a + b", data[:1000]).predict(data[1000:])
    assert spearmanr(data["y"][1000:], predicted).statistic > 0.95


def test_identical_cases_are_placed_at_mid_rank():
    y = np.arange(900.0)
    fit = l2p("y ~ g", {"y": y, "g": np.repeat(["a", "b", "c"], 300)})
    frame = fit.get_prediction(pd.DataFrame({"g": ["a", "b", "c"]})).summary_frame()
    assert frame["predicted"].tolist() == pytest.approx([150, 450, 750], abs=10)
    # A sharp edge is known only to within its bin, which here holds up to 93 cases.
    expected = np.array([[15, 285], [315, 585], [615, 885]])
    assert frame[["pi_lower", "pi_upper"]].to_numpy() == pytest.approx(expected, abs=93 / 2)
    assert fit.evaluate({"y": y, "g": np.repeat(["a", "b", "c"], 300)})["coverage_90"] >= 0.88


def test_placements_reach_both_extremes_without_noise():
    x = np.arange(200.0)
    fit = l2p("y ~ x", {"x": x, "y": x**3})
    assert fit.predict(pd.DataFrame({"x": [-5, 1e6]})).tolist() == [0, 199**3]


def test_groups_prevent_leakage_within_clusters():
    rng = np.random.default_rng(0)
    cluster = np.repeat(np.arange(60), 10)
    data = {"x": rng.random(60)[cluster], "y": rng.lognormal(size=60)[cluster], "c": cluster}
    assert l2p("y ~ x", data).pair_accuracy > 0.85
    assert l2p("y ~ x", data, groups="c").pair_accuracy < 0.7


def test_large_data_uses_subsample_and_one_fold(monkeypatch, training_books, new_books):
    monkeypatch.setattr(options, "MAX_AUTO_ROWS", 800)
    monkeypatch.setattr(folds, "_TARGET_HELD_OUT_COUNT", 150)
    fit = l2p(FORMULA, training_books)
    text = fit.summary().as_text()
    assert "among 800 cases" in text and "160 held-out" in text
    assert compute_coverage(fit, new_books, new_books["sales"]) >= 0.88
