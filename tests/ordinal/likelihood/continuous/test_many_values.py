"""Outcomes with many distinct values: knots, memory, smooth terms, saving and validation."""

import pickle
import tracemalloc
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import ordinalrare
from ordinalrare import DataError, LimitError, compare, load, polr, pool, presto, side_by_side
from ordinalrare.ordinal.families.links import LINKS
from ordinalrare.ordinal.inference import continuous_context
from ordinalrare.ordinal.inference.interpolation_grid import InterpolationGrid
from tests.ordinal.likelihood.continuous.conftest import BILIRUBIN_FORMULA, simulate_continuous_data


@pytest.fixture(scope="module")
def data():
    return simulate_continuous_data(2000)


@pytest.fixture(scope="module")
def fit(data):
    return polr("y ~ x + g", data)


@pytest.mark.parametrize("link", LINKS)
def test_interpolation_grid_matches_cdf_for_each_link(link):
    points = np.random.default_rng(0).normal(0, 3, 2000)
    nodes, weights = InterpolationGrid.from_points(points)
    compute_cdf_and_pdf = LINKS[link].compute_cdf_and_pdf
    assert_allclose(
        weights @ compute_cdf_and_pdf(nodes)[0], compute_cdf_and_pdf(points)[0], atol=1e-6
    )


@pytest.mark.parametrize("options", [{}, {"groups": "unit"}])
def test_interpolated_standard_errors_match_full_covariance(data, options, monkeypatch):
    censored_data = data.assign(y=data.y.clip(0.5))

    def compute_standard_errors():
        result = polr("y ~ x + g", censored_data, **options)
        prediction_errors = [
            result.get_prediction(data[:9], level).se for level in (None, 0.55, 1, 9)
        ]
        return result, np.concatenate(
            [*prediction_errors, result.contrast("g", "win").summary_frame()["se"]]
        )

    result, interpolated = compute_standard_errors()
    assert len(result.context.joint_covariance.knots) < len(result.thresholds)
    assert_allclose(
        result.bse, np.sqrt(np.diag(result.cov_params())), rtol=1e-2 if options else 1e-3
    )
    monkeypatch.setattr(continuous_context, "MAX_KNOT_COUNT", len(data))
    assert_allclose(interpolated, compute_standard_errors()[1], rtol=5e-3)


def test_peak_memory_is_not_quadratic_in_threshold_count():
    large_data = simulate_continuous_data(
        30_000
    )  # a dense rows-by-thresholds matrix would take 7 GB
    tracemalloc.start()
    result = polr("y ~ s(x) + g", large_data, groups="unit")
    for method in (
        result.summary,
        result.conf_int,
        result.get_margeff,
        result.resid_surrogate,
        result.get_prediction,
    ):
        method()
    (
        result.predict(large_data, "mean"),
        result.get_prediction(q=0.9).summary_frame(),
        result.evaluate(large_data),
    )
    result.contrast("g", "win"), result.contrast("g", "median"), result.plot_effect("x")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 300e6
    with pytest.raises(LimitError, match="thresholds=False"):
        result.cov_params()
    with pytest.raises(LimitError, match="30,000 rows by 30,000 values"):
        result.predict()


def test_fit_is_invariant_to_monotone_outcome_transform(data, fit):
    log_fit = polr("log(y) ~ x + g", data.sample(frac=1, random_state=0))
    assert_allclose(log_fit.params, fit.params, atol=1e-7)
    assert_allclose(np.exp(log_fit.quantile(data[:5], 0.3)), fit.quantile(data[:5], 0.3))


@pytest.mark.parametrize("noise", [1e-2, 1e-3])
def test_near_perfect_predictor_converges_without_separation(data, noise):
    rng = np.random.default_rng(1)
    result = polr("y ~ x", data.assign(y=data.x + noise * rng.logistic(size=len(data))))
    assert result.converged and not result.separated
    assert_allclose(result.predict(pd.DataFrame({"x": [0.5]}), "mean"), 0.5, atol=5 * noise)


def test_perfect_predictor_raises_separation_error(data):
    with pytest.raises(ordinalrare.SeparationError, match="'x'"):
        polr("y ~ x", data[:200].assign(y=np.exp(data.x)))


def test_null_model_matches_empirical_distribution(data):
    result = polr("y ~ 1", data)
    assert_allclose(result.predict(data[:1], "mean"), data.y.mean(), rtol=1e-6)
    assert_allclose(result.get_prediction(data[:1]).se, data.y.std(ddof=0) / len(data) ** 0.5, 2e-3)
    assert_allclose(result.llf, result.llnull)


def test_smooth_terms_recover_median_and_predict_unseen_levels(data):
    nonlinear_data = data.assign(y=data.y * np.exp(np.sin(3 * data.x) / 2))
    result = polr("y ~ s(x) + s(g)", nonlinear_data)
    assert result.converged and result.smooth_terms["pvalue"].max() < 1e-6
    new_data = pd.DataFrame({"x": np.linspace(-1.5, 1.5, 20), "g": "a"})
    expected = np.exp(new_data.x / 3 + np.sin(3 * new_data.x) / 2)
    assert_allclose(result.predict(new_data, "median"), expected, rtol=0.15)
    unseen_data = new_data.assign(g="new")
    prob = result.predict(unseen_data)
    assert_allclose(result.predict(unseen_data, "mean"), prob @ prob.columns, rtol=1e-6)
    assert (
        result.quantile(unseen_data, 0.9)[0.9].tolist()
        == (prob.cumsum(axis=1) >= 0.9).idxmax(axis=1).tolist()
    )
    assert (result.get_prediction(unseen_data).se > result.get_prediction(new_data).se).all()


def test_summary_fits_32_lines_of_88_characters(fit, wine):
    lines = fit.summary().as_text().splitlines()
    assert len(lines) <= 32 and max(map(len, lines)) <= 88
    assert "2,000 distinct values" in str(lines) and "middle" not in str(lines)
    discrete_summary = polr("round(response / 3) ~ temp", wine).summary().as_text()
    assert len(discrete_summary.splitlines()) <= 32


@pytest.mark.parametrize("include_data", [False, True])
def test_save_and_pickle_round_trips_preserve_results(data, tmp_path, include_data):
    result = polr("y ~ s(x) + g", data, groups="unit")
    result.save(tmp_path / "model", data=include_data)
    option_sets: list[dict[str, Any]] = [{}, {"q": 0.9}, {"level": 2}]
    for loaded_fit in (load(tmp_path / "model"), pickle.loads(pickle.dumps(result))):
        assert loaded_fit.summary().as_text() == result.summary().as_text()
        assert_allclose(loaded_fit.bse, result.bse)
        for options in option_sets:
            actual, expected = (
                fit.get_prediction(data[:9], **options).summary_frame()
                for fit in (loaded_fit, result)
            )
            assert_allclose(actual, expected)
        if include_data:
            actual, expected = (fit.contrast("g").summary_frame() for fit in (loaded_fit, result))
            assert_allclose(actual, expected, 1e-5)


def test_evaluation_scores_match_direct_computation(data, fit):
    new_data = simulate_continuous_data(500, seed=1)
    scores = fit.evaluate(new_data)
    low, median, high = fit.quantile(new_data, [0.05, 0.5, 0.95]).T.values
    assert_allclose(scores["mean_absolute_error"], np.abs(new_data.y - median).mean())
    assert_allclose(scores["coverage_90"], new_data.y.between(low, high).mean())
    assert_allclose(
        scores["rank_correlation"], stats.spearmanr(new_data.y, fit.predict(new_data, "mean"))[0]
    )
    assert (
        fit.decision_curve(new_data, 2, thresholds=[0])["model"].item() == (new_data.y >= 2).mean()
    )
    assert "y >= " in fit.plot_calibration().get_xlabel()


def test_validate_and_compare_accept_continuous_fits(pbc):
    full_fit, reduced_fit = polr(BILIRUBIN_FORMULA, pbc), polr("bili ~ age", pbc)
    table = full_fit.validate(20)
    assert_allclose(table["apparent"], full_fit.evaluate(pbc))
    assert 0 < table["optimism"]["rank_correlation"] < 0.05
    scores = compare({"full": full_fit, "small": reduced_fit}).to_frame().iloc[:2, 0]
    assert scores.iloc[0] < scores.iloc[1]
    assert "bili <=" not in side_by_side(full_fit, reduced_fit).as_text()


def test_binned_tests_detect_scale_effect(data):
    rng = np.random.default_rng(0)
    result = polr(
        "y ~ x + g", data.assign(y=data.x + rng.logistic(size=2000) * (1 + (data.g == "a")))
    )
    for table in (result.test_scale(), result.test_parallel()):
        assert table["pvalue"]["g"] < 1e-9 < 1e-3 < table["pvalue"]["x"]
        assert str(table.index.name).endswith("5 bins")


def test_pool_averages_slopes_and_rejects_predict(data):
    fits = [
        polr("y ~ x + g", data.assign(y=data.y.mask(data.index == index, 1.5)))
        for index in range(3)
    ]
    pooled = pool(fits)
    assert_allclose(pooled.params, np.mean([fit.params[:3] for fit in fits], axis=0))
    actual, expected = (result.contrast("g").summary_frame() for result in (pooled, fits[0]))
    assert_allclose(actual, expected, 0.05, 0.01)
    with pytest.raises(ValueError, match="marginal_means"):
        pooled.predict(data)


def test_plots_have_continuous_labels_and_curves(data, fit):
    ax = fit.plot_effect("x", q=[0.1, 0.9])
    assert ax.get_ylabel() == "Quantiles of y" and len(ax.lines) == 2
    assert fit.plot_effect("g").get_ylabel() == "Mean of y"
    assert fit.plot_effect("x", 2).get_ylabel() == "P(y >= 2)"
    assert len(fit.plot_coef().get_yticks()) == 3
    curve = fit.plot_effect("x", 2).lines[0].get_ydata()
    assert_allclose(np.diff(special.logit(curve), 2), 0, atol=1e-9)


def test_float32_outcome_matches_float64(pbc):
    double_fit, single_fit = (
        polr(BILIRUBIN_FORMULA, pbc.astype({"bili": dtype})) for dtype in ("float64", "float32")
    )
    assert single_fit.levels == double_fit.levels
    assert_allclose(single_fit.exceedance(pbc, 0.7), double_fit.exceedance(pbc, 0.7))


@pytest.mark.parametrize(
    ("extra_terms", "options", "name"),
    [
        ("", {"nominal": "g"}, "nominal="),
        ("", {"scale": "g"}, "scale="),
        ("", {"threshold": "symmetric"}, "threshold="),
        ("", {"firth": True}, "firth=True"),
        ("", {"family": "sequential"}, "family="),
        ("", {"rare": 1}, "rare="),
        (" + (1 | unit)", {}, "Random terms"),
    ],
)
def test_incompatible_options_raise_data_error(data, extra_terms, options, name):
    with pytest.raises(DataError, match=f"{name}.* do(es)? not combine with a continuous outcome"):
        polr(f"y ~ x + g{extra_terms}", data, **options)


def test_unsupported_calls_raise_errors(data, fit):
    with pytest.raises(LimitError, match=r"cut\(y, breaks\); or use polr or l2p"):
        presto("y ~ x", data)
    with pytest.raises((DataError, LimitError), match="continuous"):
        polr("y ~ x", dd.from_pandas(data, 2))
    with pytest.raises(ValueError, match="is continuous"):
        fit.marginal_means("g", "prob")
    with pytest.raises(ValueError, match="0 or 1 whatever"):
        fit.get_prediction(data, 1e9)
    with pytest.raises(ValueError, match="between 0 and 1"):
        fit.quantile(data, 90)
    with pytest.raises(ValueError, match="two or more fits"):
        compare(fit)
