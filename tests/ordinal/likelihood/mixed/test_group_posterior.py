"""Known groups' predictions against brute-force quadrature over their posterior."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from benchmarks.inference import group_posterior_study as study
from ordinalrare import load, polr, presto

NODES = np.linspace(-8, 8, 1601)


@pytest.fixture(scope="module")
def data():
    return study.simulate_groups(40, 3, sd=4.0)


@pytest.fixture(scope="module")
def fit(data):
    return polr("y ~ x + (1 | g)", data)


def integrate_logit(fit, data, z=1.0):
    """Return the posterior as rows by nodes, and the probabilities as levels by rows by nodes.

    The posterior is that of the groups of ``data`` under ``fit``; ``z`` multiplies the random
    effect.
    """
    shifts = np.outer(z * np.ones(len(data)), fit.variance_components.iloc[0, 0] * NODES)
    eta = fit.predict(data, "linpred", effects="zero").to_numpy().T[:, :, None]
    prob = np.diff(special.expit(eta - shifts), axis=0, prepend=0, append=1)
    log_posterior = np.tile(-(NODES**2) / 2, (data["g"].max() + 1, 1))
    np.add.at(log_posterior, data["g"], np.log(prob[data["y"], np.arange(len(data))] + 1e-300))
    return special.softmax(log_posterior, axis=1)[data["g"]], prob


@pytest.mark.parametrize(
    "options", [{"quadrature": 1}, {"quadrature": "ep"}, {"nominal": "x"}, {"lam": 0.01}], ids=str
)
def test_probabilities_match_quadrature_however_the_model_was_fitted(data, options):
    fit = (presto if "lam" in options else polr)("y ~ x + (1 | g)", data, **options)
    posterior, prob = integrate_logit(fit, data)
    assert_allclose(fit.predict(data), (prob * posterior).sum(axis=2).T, rtol=1e-3, atol=1e-7)


@pytest.mark.parametrize(
    ("family", "link"),
    [
        ("cumulative", "probit"),
        ("cumulative", "cauchit"),
        ("sequential", "cloglog"),
        ("adjacent", "logit"),
    ],
)
def test_rare_probability_matches_quadrature_in_other_links(data, family, link):
    fit = polr("y ~ x + (1 | g)", data, family=family, link=link)
    assert study.measure_errors(fit, data, study.integrate_intercept)["largest error"] < 0.1


def test_single_random_slope_matches_quadrature():
    data = study.simulate_groups(40, 4, sd=0.0, slope_sd=3.0)
    fit = polr("y ~ x + (0 + x | g)", data)
    posterior, prob = integrate_logit(fit, data, z=data["x"].to_numpy())
    assert_allclose(fit.predict(data), (prob * posterior).sum(axis=2).T, rtol=1e-3)


@pytest.mark.parametrize("level", [0, 1, 2])
def test_interval_covers_95_percent_of_posterior(fit, data, level):
    posterior, prob = integrate_logit(fit, data)
    limits = fit.get_prediction(data, level).summary_frame()
    is_inside = (limits[["ci_lower"]].values <= prob[level]) & (
        prob[level] <= limits[["ci_upper"]].values
    )
    assert (posterior * is_inside).sum(axis=1).min() > 0.945


def test_interval_is_skewed_like_the_posterior():
    large_sd_data = study.simulate_groups(600, 3, sd=4.0)
    fit, rows = (
        polr("y ~ x + (1 | g)", large_sd_data),
        large_sd_data[large_sd_data.groupby("g")["y"].transform("max") == 0],
    )
    rows = rows[:3].assign(g=0)
    posterior, prob = integrate_logit(fit, rows)
    expected = prob[2][:, posterior[0].cumsum().searchsorted([0.025, 0.975])]
    limits = fit.get_prediction(large_sd_data.loc[rows.index], 2).summary_frame()[
        ["ci_lower", "ci_upper"]
    ]
    # The parameters' uncertainty widens the interval slightly, mostly toward the prior's tail.
    assert_allclose(special.logit(limits), special.logit(expected), atol=0.35)


def test_new_groups_among_known_ones_are_marginal(fit, data):
    rows = data.assign(g=np.where(data.index % 2, data["g"], -1))
    prob = fit.predict(rows)
    assert_allclose(prob[::2], fit.predict(rows, effects="marginal")[::2], equal_nan=False)
    assert_allclose(prob[1::2], fit.predict(data)[1::2], equal_nan=False)


def test_file_without_rows_keeps_the_posterior(fit, data, tmp_path):
    fit.save(tmp_path / "fit.orr")
    actual = load(tmp_path / "fit.orr").get_prediction(data).summary_frame()
    assert_allclose(actual, fit.get_prediction(data).summary_frame(), equal_nan=False)


def test_nested_intercepts_match_quadrature():
    data = study.simulate_groups(40, 4, sd=4.0, school_sd=2.5)
    fit = polr("y ~ x + (1 | g) + (1 | school)", data)
    assert (fit.variance_components["estimate"] > 0.5).all()
    assert study.measure_errors(fit, data, study.integrate_nested)["largest error"] < 5


def test_group_in_another_school_does_not_use_its_grid():
    data = study.simulate_groups(20, 6, sd=1.0, school_sd=2.5)
    fit = polr("y ~ x + (1 | g) + (1 | school)", data, quadrature=1)
    schools = fit.random_effects["school"]["Intercept"].sort_values().index
    assert fit.predict({"x": 0, "g": 0, "school": schools})[0].diff().iloc[1:].lt(0).all()


def test_crossed_groups_that_share_no_row_have_their_covariance():
    rng, (a, b) = np.random.default_rng(0), np.divmod(np.arange(1, 36).repeat(8), 6)
    effects = 1.5 * rng.normal(size=(2, 6))
    y = (effects[0, a] + effects[1, b] + rng.logistic(size=len(a)) > 0) * 1
    data = {"y": y, "a": a, "b": b}
    fit = polr("y ~ (1 | a) + (1 | b)", data, quadrature=1)
    prob = special.expit(fit.predict(data, "linpred").to_numpy())
    z = np.hstack([np.eye(6)[a], np.eye(6)[b]])
    variances = fit.variance_components["estimate"][["a", "b"]].to_numpy().repeat(6) ** 2
    cov = np.linalg.inv(z.T @ (prob * (1 - prob) * z) + np.diag(1 / variances))
    predictor = fit.outcome_strategy.make_predictor("conditional")
    shift = predictor._compute_shift(
        fit.context.read_rows({"a": [0], "b": [0]}, "conditional"), np.ones(1, bool), False
    )
    assert_allclose(shift.sd**2, cov[::6, ::6].sum(), rtol=1e-5)
