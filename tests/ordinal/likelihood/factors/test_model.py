"""``s(g)`` with effects that differ by threshold, through the public interface."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from ordinalrare import FormulaError, LimitError, compare, load, polr, pool, presto
from ordinalrare.sklearn import PrestoClassifier
from tests.ordinal.likelihood.factors.conftest import simulate_ids

FORMULA = "y ~ x + s(site) + s(item)"
OPTIONS = {"family": "sequential", "lam": "evidence"}


@pytest.fixture(scope="module")
def fit(ids):
    return presto(FORMULA, ids, **OPTIONS)


def make_new_rows(ids):
    """Return rows of known levels, and two of a new site.

    The rows come from ``ids``.
    """
    return ids.head(8).assign(site=[*ids.site[:6], "new", "new"])


def test_negative_correlation_is_estimated_and_predictions_are_calibrated(fit, ids):
    assert fit.converged and list(fit.coef.index) == ["x"]
    assert fit.level_covariances.loc[("s(site)", "1|2"), "0|1"] < -0.4
    assert fit.level_covariances.loc[("s(item)", "1|2"), "0|1"] > 0.4
    assert_allclose(fit.predict().mean(), np.bincount(ids.y) / len(ids), rtol=0.02)
    table = fit.get_prediction(ids, level=3).summary_frame()
    assert ids.truth.between(table.ci_lower, table.ci_upper).mean() > 0.9
    assert "Level effects by threshold" in str(fit.summary())


@pytest.mark.parametrize("family", ["sequential", "cumulative"])
def test_codes_and_indicators_give_nearly_the_same_fit(ids, use_indicators, family):
    coded = presto(FORMULA, ids, family=family, lam="evidence")
    use_indicators()
    dense = presto(FORMULA, ids, family=family, lam="evidence")
    assert dense.record.fitted_model.coded_effects is None
    actual, expected = (
        model.get_prediction(make_new_rows(ids), level=3).summary_frame()
        for model in (coded, dense)
    )
    assert (np.abs(actual.predicted - expected.predicted) < 0.3 * expected.se).all()
    assert_allclose(actual.se, expected.se, rtol=0.15)
    assert_allclose(coded.level_covariances.sd, dense.level_covariances.sd, rtol=0.1)
    assert_allclose(coded.get_level_effects("site"), dense.get_level_effects("site"), atol=0.2)
    assert_allclose(coded.smooth_terms.edf, dense.smooth_terms.edf, rtol=0.1)
    for name, arguments in [("marginal_means", ()), ("contrast", ("item",))]:
        actual, expected = (
            getattr(model, name)(*arguments).summary_frame() for model in (coded, dense)
        )
        # Only the posterior of coded effects is truncated where a level's curves touch.
        assert (actual.se / expected.se).between(0.75, 1.15).all()
        assert (actual.se / expected.se).median() == pytest.approx(1, abs=0.07)


def test_cluster_trial_has_the_same_test_with_codes_and_indicators(ids, use_indicators):
    data = ids.assign(arm=ids.site.str[-1].astype(int) % 2)
    coded = polr("y ~ arm + x + s(site)", data).context.params
    use_indicators()
    dense = polr("y ~ arm + x + s(site)", data).context.params
    assert_allclose(coded.se[:2], dense.se[:2], rtol=0.03)
    assert coded.df[0] == pytest.approx(dense.df[0], rel=0.15)


def test_confounded_plain_term_has_the_same_estimate_with_codes_and_indicators(ids, use_indicators):
    site_means = ids.groupby("site").y.transform("mean")
    data = ids.assign(dose=3 * site_means + np.random.default_rng(0).normal(size=len(ids)))
    coded = polr("y ~ dose + s(x) + s(site)", data)
    use_indicators()
    dense = polr("y ~ dose + s(x) + s(site)", data)
    assert coded.params["dose"] == pytest.approx(dense.params["dose"], abs=0.1 * dense.bse["dose"])
    assert coded.bse["dose"] == pytest.approx(dense.bse["dose"], rel=0.03)


@pytest.mark.parametrize("site_count", [8, 300])
def test_no_curves_cross_with_twelve_levels(site_count):
    rng = np.random.default_rng(0)
    site, item = rng.integers(site_count, size=2400), rng.integers(25, size=2400)
    spread = rng.lognormal(0, 0.7, site_count)[site] * rng.lognormal(0, 0.4, 25)[item]
    latent = rng.normal(0, 1, site_count)[site] + spread * rng.logistic(size=2400)
    data = pd.DataFrame({"y": pd.qcut(latent, 12, labels=False), "site": site, "item": item})
    fit = presto("y ~ s(factor(site)) + s(factor(item))", data, lam="evidence")
    grid = pd.MultiIndex.from_product(
        [range(site_count + 1), [0, 1, 2, 25]], names=["site", "item"]
    )
    new = grid.to_frame()
    assert fit.converged and fit.predict(new).min(axis=None) > 0
    assert np.diff(fit.predict(new, "linpred")).min() > 0
    effects = fit.get_level_effects("site")[fit.thresholds.index]
    assert np.diff(fit.thresholds - effects).min() > -1e-8


@pytest.mark.parametrize(
    "options",
    [
        {"family": "adjacent", "link": "probit", "lam": "evidence"},
        {"link": "cauchit", "lam": 0.01, "penalty": "group"},
        {"link": "loglog", "lam": "aic", "threshold": "symmetric"},
        {"family": "sequential", "lam": "cv", "cv": 2},
        {"lam": "evidence", "groups": "cluster", "sampling_weights": "n"},
    ],
    ids=str,
)
def test_options_converge_and_report(options):
    data = simulate_ids(600)
    fit = presto(FORMULA, data, **options)
    assert fit.converged and "s(site)" in str(fit.summary())
    assert fit.predict()[3].corr(data.truth) > 0.7
    assert np.isfinite(fit.get_margeff().summary_frame()).all(axis=None)


def test_counts_equal_repeated_rows_and_a_count_table(ids):
    data = ids.head(500)
    expected = presto(FORMULA, data.loc[data.index.repeat(data.n)], **OPTIONS)
    table = (
        pd.get_dummies(data.y).mul(data.n, axis=0).add_prefix("y").join(data[["x", "site", "item"]])
    )
    for fit in (
        presto(FORMULA, data, weights="n", **OPTIONS),
        presto(FORMULA.replace("y", "cbind(y0, y1, y2, y3)"), table, **OPTIONS),
    ):
        assert_allclose(
            fit.get_level_effects("site"), expected.get_level_effects("site"), atol=1e-5
        )


def test_dask_and_shuffled_rows_give_the_same_fit(fit, ids):
    expected = fit.get_prediction(make_new_rows(ids)).summary_frame()
    for data in (dd.from_pandas(ids, 2), ids.sample(frac=1, random_state=0)):
        other = presto(FORMULA, data, **OPTIONS)
        assert_allclose(
            other.get_prediction(make_new_rows(ids)).summary_frame(), expected, rtol=1e-4
        )
        assert_frame_equal(
            other.get_level_effects("item"), fit.get_level_effects("item"), atol=1e-5
        )


@pytest.mark.parametrize("with_rows", [False, True])
def test_saved_and_pickled_fits_are_whole(fit, ids, tmp_path, with_rows):
    fit.save(tmp_path / "fit.orr", data=with_rows)
    new = make_new_rows(ids)
    for copy in (load(tmp_path / "fit.orr"), pickle.loads(pickle.dumps(fit))):
        assert str(copy.summary()) == str(fit.summary())
        assert_allclose(
            copy.get_prediction(new).summary_frame(), fit.get_prediction(new).summary_frame()
        )
        assert_frame_equal(copy.get_level_effects("s(site)"), fit.get_level_effects("site"))
    if with_rows:
        means = load(tmp_path / "fit.orr").marginal_means().summary_frame()
        assert_allclose(means, fit.marginal_means().summary_frame(), rtol=1e-4)


def test_estimands_are_means_of_predictions(fit, ids):
    means = fit.marginal_means("site", values=["s001"], which="prob").summary_frame()
    assert_allclose(means.estimate, fit.predict(ids.assign(site="s001")).mean(), rtol=1e-9)
    above, below = (fit.predict(ids.assign(x=ids.x + step)).mean() for step in (1e-5, -1e-5))
    effects = fit.get_margeff()
    assert_allclose(effects.summary_frame().iloc[:, 0], (above - below) / 2e-5, rtol=1e-5)
    assert "get_level_effects()" in str(effects.summary())


def test_path_comparison_and_pooling_work(fit, ids):
    assert_allclose(fit.path.at(fit.lam).predict(), fit.predict(), atol=1e-5)
    scores = compare({"ids": fit, "none": presto("y ~ x", ids, **OPTIONS)}, cv=2).to_frame()
    assert scores.loc[("log loss, all levels", "none"), "difference"] > 0.03
    pooled = pool([fit, presto(FORMULA, ids.assign(x=ids.x.round(1)), **OPTIONS)])
    assert_allclose(pooled.predict(ids.head()), fit.predict(ids.head()), atol=0.01)


def test_factor_that_repeats_a_term_is_left_out(ids):
    expected = polr("y ~ s(site)", ids).predict()
    assert_allclose(
        polr("y ~ s(site) + s(copy)", ids.assign(copy="copy of " + ids.site)).predict(),
        expected,
        atol=1e-3,
    )
    assert_allclose(
        polr("y ~ site + s(site)", ids).predict(), polr("y ~ site", ids).predict(), atol=1e-7
    )


def test_integer_ids_become_a_factor_only_with_evidence(ids, tmp_path):
    data = ids[["y", "x", "cluster"]].assign(site=ids.site.str[1:].astype(int) * 7919 % 1009 + 5000)
    fit = presto("y ~ s(.)", data, **OPTIONS)
    assert list(fit.level_covariances.index.unique("term")) == ["s(site)"]
    assert list(fit.get_level_effects("site").index) == sorted(set(data.site))
    expected = presto("y ~ s(x) + s(factor(site))", data, **OPTIONS).predict()[3]
    assert fit.predict()[3].corr(expected) > 0.98
    classifier = PrestoClassifier(smooth=True, **OPTIONS).fit(data.drop(columns="y"), data.y)
    assert_allclose(classifier.predict_proba(data.drop(columns="y")), fit.predict(), atol=1e-6)
    fit.save(tmp_path / "fit.orr")
    loaded = load(tmp_path / "fit.orr")
    assert_allclose(loaded.predict(data), fit.predict())
    assert not len(loaded.context.frame.design.smooth_factors["s(cluster)"][0].integer_levels)


def test_thousands_of_levels_are_all_kept():
    data = simulate_ids(6000, site_count=1500)
    fit = polr("y ~ s(site)", data)
    assert fit.get_level_effects("site")["count"].to_dict() == data.site.value_counts().to_dict()
    with pytest.raises(LimitError, match="Pass fewer values="):
        fit.contrast("site")
    with pytest.raises(LimitError, match=r"Write s\(site\) as a random term"):
        polr("y ~ s(site) + (1 | item)", data)
    with pytest.raises(LimitError, match="does not combine with a continuous outcome"):
        polr("x ~ s(site)", data)
    with pytest.raises(LimitError, match="limit for a term in two variables"):
        polr("y ~ s(x, by=site)", data)


def test_level_effects_of_small_factors_and_unknown_terms(ids):
    data = ids.assign(flag=np.where(ids.x > 0, "high", "low"), g=ids.n.astype(str) + "x")
    fit = polr("y ~ s(flag) + s(g)", data)
    effects = fit.get_level_effects("flag")
    assert list(effects.columns) == ["count", "effect", "effect_se"]
    linear = fit.predict({"flag": ["high", "low"], "g": ["1x", "1x"]}, "linpred").iloc[:, 0]
    assert effects.effect.diff().iloc[1] == pytest.approx(-linear.diff().iloc[1])
    assert fit.get_level_effects("g").effect_se["2x"] == pytest.approx(fit.bse["s(g)[2x]"])
    with pytest.raises(FormulaError, match="term='x' is no factor within s"):
        fit.get_level_effects("x")
