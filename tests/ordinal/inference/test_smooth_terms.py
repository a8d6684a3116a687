"""The tests, intervals, effects, plots and saved files of s() terms."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from benchmarks.accuracy import smooth_study
from ordinalrare import compare, load, polr, presto
from ordinalrare.sklearn import PrestoClassifier
from tests.conftest import simulate_smooth_data

pytestmark = pytest.mark.filterwarnings("ignore::ordinalrare.CrossingWarning")


@pytest.fixture(scope="module")
def fit():
    """Return the fit of ``y ~ s(.)`` to ``smooth_data``."""
    return presto("y ~ s(.)", simulate_smooth_data(), lam="evidence")


def test_smooth_tests_control_type_one_error_and_intervals_cover():
    pvalues, coverages = [], []
    for seed in range(40):
        data, truth = smooth_study.simulate_curves(np.random.default_rng(seed), 400)
        fit = presto(smooth_study.FORMULA, data, lam="evidence")
        table = fit.get_prediction(level=data.y.max()).summary_frame()
        pvalues.append(fit.smooth_terms["pvalue"])
        coverages.append(((table["ci_lower"] <= truth) & (truth <= table["ci_upper"])).mean())
    rejection_rates = (pd.DataFrame(pvalues) < 0.05).mean()
    assert rejection_rates[["s(null)", "s(h)"]].mean() <= 0.1
    assert rejection_rates["s(a)"] > 0.9
    assert np.mean(coverages) > 0.92


def test_df_model_includes_smooth_edf(smooth_data):
    fit = polr("y ~ z + flag + s(x) + s(g)", smooth_data)
    assert fit.df_model == pytest.approx(2 + fit.smooth_terms["edf"].sum())
    assert list(fit.odds_ratios().index) == ["z", "flag"]
    assert fit.wald_test("z").pvalue == pytest.approx(fit.pvalues["z"])


def test_marginal_effects_equal_finite_differences_through_interactions(fit, smooth_data):
    assert fit.record.fitted_model.parameters.interactions
    new_data, hour = smooth_data.head(50), pd.Timedelta(hours=1)

    def compute_mean_difference(name, low, high):
        return (
            fit.predict(new_data.assign(**{name: high}))
            - fit.predict(new_data.assign(**{name: low}))
        ).mean()

    effects = fit.get_margeff(new_data).margeff
    assert_allclose(
        effects.loc["x"],
        compute_mean_difference("x", new_data.x - 1e-5, new_data.x + 1e-5) / 2e-5,
        atol=1e-6,
    )
    assert_allclose(
        effects.loc["day"],
        12 * compute_mean_difference("day", new_data.day - hour, new_data.day + hour),
        1e-3,
    )
    assert_allclose(effects.loc["g[T.c]"], compute_mean_difference("g", "a", "c"), atol=1e-12)
    assert_allclose(
        effects.loc["flag[T.True]"], compute_mean_difference("flag", False, True), atol=1e-12
    )


def test_summary_lists_smooth_terms_without_basis_columns(smooth_data):
    summary = presto("y ~ z + s(x, by=g)", smooth_data, lam="evidence").summary()
    assert list(summary.tables["Smooth and pooled terms"].index) == ["s(x)", "s(g)", "s(x, by=g)"]
    assert list(summary.tables["Slopes by threshold"].index) == ["z"]
    assert "[linear]" not in str(summary)
    assert "Held-out log loss" not in str(summary)


def test_plot_effect_has_a_band_and_a_rug(fit, smooth_data):
    ax = fit.plot_effect("s(x)")
    band, rug = ax.collections
    ticks = [segment[0, 0] for segment in rug.get_segments()]
    assert set(ticks) <= set(smooth_data.x)
    assert (min(ticks), max(ticks)) == (smooth_data.x.min(), smooth_data.x.max())
    grouped_ax = polr("y ~ s(x, by=g)", smooth_data).plot_effect("s(x, by=g)")
    assert [text.get_text() for text in grouped_ax.get_legend().get_texts()] == [
        f"g = {level}" for level in "abcde"
    ]


def test_path_at_selected_lam_equals_fit(fit):
    assert_allclose(fit.path.at(fit.lam).params, fit.params, atol=1e-7)
    assert fit.path.cv["score"].loc[fit.lam] < fit.path.cv["score"].min() + 1


def test_compare_refits_smoothing_parameters_in_each_fold():
    rng = np.random.default_rng(0)
    noise = pd.DataFrame(rng.normal(size=(200, 8))).add_prefix("x")
    noise = noise.assign(g=rng.integers(100, size=200).astype(str), y=rng.integers(3, size=200))
    fit = presto("y ~ s(.)", noise.assign(g="g" + noise.g), lam="evidence")
    scores = compare(fit).to_frame().loc["log loss, all levels", "value"]
    assert list(scores.index) == ["smooth PRESTO ridge", "smooth proportional odds"]
    assert -fit.llf / 200 < np.log(3) - 0.01 < scores.min()


@pytest.mark.parametrize("data", [False, True])
def test_smooth_fit_survives_save_and_load(fit, smooth_data, data, tmp_path):
    fit.save(tmp_path / "fit.orr", data=data)
    loaded_fit, new_data = load(tmp_path / "fit.orr"), smooth_data.head().assign(g="new")
    assert str(loaded_fit.summary()) == str(fit.summary())
    assert_allclose(
        loaded_fit.get_prediction(new_data).summary_frame(),
        fit.get_prediction(new_data).summary_frame(),
    )
    if data:
        assert_allclose(
            loaded_fit.path.at(0.1).predict(new_data), fit.path.at(0.1).predict(new_data), atol=1e-8
        )


@pytest.mark.parametrize("formula", ["y ~ s(.)", "y ~ z + s(log(x), by=g)"])
def test_dask_equals_pandas(smooth_data, formula):
    data = smooth_data.sort_values(["g", "x"]).assign(n=np.arange(len(smooth_data)) % 3 + 1)
    dask_fit = presto(formula, dd.from_pandas(data, 2, sort=False), lam="evidence", weights="n")
    pandas_fit = presto(formula, data, lam="evidence", weights="n")
    assert_allclose(dask_fit.predict(smooth_data), pandas_fit.predict(smooth_data), atol=1e-6)
    assert_allclose(dask_fit.smooth_terms, pandas_fit.smooth_terms, rtol=1e-3)


def test_dask_computes_knots_from_all_partitions():
    data = smooth_study.simulate_curves(np.random.default_rng(0), 9000)[0].sort_values("c")
    dask_fit = polr("y ~ s(c)", dd.from_pandas(data, 3, sort=False))
    pandas_fit = polr("y ~ s(c)", data)
    assert_allclose(dask_fit.predict(data), pandas_fit.predict(data), atol=1e-3)


def test_smooth_classifier_matches_formula_fit(smooth_data):
    x = smooth_data[["x", "z", "flag"]].astype(float)
    classifier = PrestoClassifier(smooth=True, lam="evidence").fit(x, smooth_data.y)
    fit = presto("y ~ s(.)", x.assign(y=smooth_data.y), lam="evidence")
    assert_allclose(classifier.predict_proba(x), fit.predict(), atol=1e-9)


def test_within_cluster_smooth_keeps_power_with_clusters():
    data, _ = smooth_study.simulate_curves(np.random.default_rng(0), 1000, cluster_count=40)
    pvalues = polr(smooth_study.FORMULA, data, groups="group").smooth_terms["pvalue"]
    assert pvalues["s(g)"] < 0.01
    assert pvalues["s(null)"] > 0.05
