"""Missing values, high-cardinality factors, weights, exposure and time."""

from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

from ordinalrare import DataError, compare, l2p, polr
from ordinalrare.placement.data.encoding import FeatureEncoder
from ordinalrare.placement.data.training_data import TrainingData

FORMULA = "cost ~ risk + agent + area"


@pytest.fixture(scope="module")
def exposure_fit(policies):
    """Return a fit to the first 5,000 ``policies``, with ``years`` as the exposure."""
    return l2p(FORMULA, policies[:5000], exposure="years")


def test_l2p_uses_missingness_as_feature():
    rng = np.random.default_rng(0)
    x, missing_mask = rng.normal(size=2000), rng.random(2000) < 0.2
    y = np.exp(0.3 * x + 3 * missing_mask + 0.3 * rng.normal(size=2000))
    fit = l2p("y ~ poly(x, 2)", {"x": np.where(missing_mask, np.nan, x), "y": y})
    assert_allclose(fit.predict({"x": [0, np.nan]}, "median"), np.exp([0, 3]), rtol=0.15)
    assert "lack a predictor, and are kept" in fit.summary().as_text()
    assert "Missing" in fit.report({"x": [np.nan]}).as_text()


def test_unseen_missing_value_widens_interval(fit, new_books):
    complete, incomplete = (
        fit.quantile(data, [0.05, 0.95]) for data in (new_books, new_books.assign(fame=np.nan))
    )
    assert (incomplete[0.95] / incomplete[0.05]).median() > 2 * (
        complete[0.95] / complete[0.05]
    ).median()
    assert new_books["sales"].between(incomplete[0.05], incomplete[0.95]).mean() > 0.87


@pytest.mark.usefixtures("short_boosting")
def test_all_missing_column_is_ignored_in_new_data(training_books, new_books):
    fit = l2p("sales ~ fame + note", training_books[:200].assign(note=np.nan))
    assert fit.predict(new_books.assign(note="signed")).equals(
        fit.predict(new_books.assign(note=np.nan))
    )


def test_polr_rejects_missing_keep(training_books):
    options: dict[str, Any] = {"missing": "keep"}
    with pytest.raises(ValueError, match="missing"):
        polr("sales ~ fame", training_books, **options)


def test_target_encoding_does_not_leak_outcomes():
    rng = np.random.default_rng(0)
    cases = TrainingData(
        rng.integers(50, size=(300, 1)) * 1.0, np.arange(300.0), integer_coded_columns=(0,)
    )
    train_mask = np.arange(300) % 5 > 0
    altered_cases = TrainingData(
        cases.x, np.where(train_mask, cases.y, -1), integer_coded_columns=(0,)
    )
    features, altered_features = (
        FeatureEncoder.from_cases(data).fit_transform(data, train_mask, 0)[1]
        for data in (cases, altered_cases)
    )
    assert np.array_equal(features, altered_features)

    singleton_cases = TrainingData(np.arange(300.0)[:, None], cases.y, integer_coded_columns=(0,))
    assert (
        not FeatureEncoder.from_cases(singleton_cases)
        .fit_transform(singleton_cases, train_mask, 0)[1]
        .any()
    )


@pytest.mark.parametrize("level_count", [40, 700, 3000])
def test_noise_factor_has_chance_pair_accuracy(level_count):
    rng = np.random.default_rng(level_count)
    data = pd.DataFrame({"id": rng.integers(level_count, size=3000), "y": rng.lognormal(size=3000)})
    assert l2p("y ~ factor(id)", data).pair_accuracy == pytest.approx(0.5, abs=0.025)


def test_l2p_rejects_numeric_column_with_text_value(training_books):
    with pytest.raises(DataError, match="unknown"):
        l2p("sales ~ fame", training_books.assign(fame=["unknown", *training_books["fame"][1:]]))


@pytest.mark.usefixtures("short_boosting")
def test_fit_is_invariant_to_weight_scale(policies):
    training_data, new_data = policies[:1500], policies[1500:1700]
    formula = "cost ~ scale(risk) + agent"
    small_weight_fit, large_weight_fit = (
        l2p(formula, training_data, weights=training_data["w"] * factor) for factor in (1e-3, 777)
    )
    assert small_weight_fit.quantile(new_data, 0.9).equals(large_weight_fit.quantile(new_data, 0.9))
    assert (
        l2p(formula, training_data, weights=np.full(1500, 3))
        .predict(new_data)
        .equals(l2p(formula, training_data).predict(new_data))
    )


@pytest.mark.parametrize("classifier", ["boosting", LogisticRegression()])
def test_weights_correct_sampling_bias(classifier):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=16_000)})
    data["y"] = np.exp(data["x"] + rng.normal(size=16_000))
    training_data, new_data = data[:12_000], data[12_000:]
    training_data = training_data.assign(w=np.where(training_data["y"] > 3, 1, 8))
    fit = l2p(
        "y ~ x",
        training_data[rng.random(12_000) < 1 / training_data["w"]],
        weights="w",
        classifier=classifier,
    )
    assert fit.exceedance(new_data, 3).mean() == pytest.approx(
        (new_data["y"] >= 3).mean(), abs=0.025
    )
    assert fit.predict(new_data).median() == pytest.approx(1, abs=0.15)
    assert fit.evaluate(new_data.assign(w=1))["coverage_90"] == pytest.approx(0.9, abs=0.03)


def test_predictions_are_calibrated_in_each_exposure_quintile(exposure_fit, policies):
    new_data = policies[5000:]
    frame = new_data.assign(
        any=exposure_fit.exceedance(new_data, 1e-9),
        upper=exposure_fit.quantile(new_data, 0.95)[0.95],
    )
    for _, quintile in frame.groupby(pd.qcut(frame["years"], 5, labels=False)):
        assert quintile["any"].mean() == pytest.approx((quintile["cost"] > 0).mean(), abs=0.04)
        assert (quintile["cost"] <= quintile["upper"]).mean() > 0.92
    assert exposure_fit.evaluate(new_data)["total_ratio"] == pytest.approx(1, abs=0.12)


@pytest.mark.parametrize(
    ("seed", "exposures"), [(1, [1]), (0, [1, 366 / 365]), (2, [0.5, *[1] * 99])]
)
def test_means_are_proportional_to_exposure_outside_training_range(seed, exposures):
    rng = np.random.default_rng(seed)
    x, exposure = rng.normal(size=5000), rng.choice(exposures, 5000)
    fit = l2p(
        "y ~ x",
        {"x": x, "e": exposure, "y": rng.poisson(exposure * np.exp(0.6 * x - 1.5))},
        exposure="e",
    )
    new_data = pd.DataFrame({"x": 0.0, "e": [0.1, 0.5, 1, 3]})
    assert_allclose(fit.predict(new_data, "mean"), np.exp(-1.5) * new_data["e"], rtol=0.2)
    assert (np.diff(fit.exceedance(new_data, 1)) > 0).all()


def test_weights_preserve_oversampled_tail():
    rng = np.random.default_rng(0)
    y = np.r_[np.zeros(1000), rng.lognormal(1, 1, 1000)]
    data = pd.DataFrame({"y": y, "x": rng.normal(size=2000), "w": np.where(y > 0, 1, 100)})
    fit = l2p("y ~ x", data, weights="w")
    assert fit.summary().tables["The tail"].loc["known", "max"] == y.max()
    expected = fit.exceedance(data, 20) @ data["w"]
    assert expected == pytest.approx((y >= 20).sum(), rel=0.2)


def test_exposure_is_required_and_validated(exposure_fit, policies):
    new_data = policies[5000:5003]
    with pytest.raises(DataError, match="years"):
        exposure_fit.predict(new_data.drop(columns="years"))
    with pytest.raises(DataError, match="above 0"):
        exposure_fit.predict(new_data.assign(years=0))
    assert exposure_fit.predict(new_data.assign(years=[1, None, 2])).isna().tolist() == [
        False,
        True,
        False,
    ]
    with pytest.raises(DataError, match="missing in row"):
        l2p(FORMULA, policies.assign(years=policies["years"].shift()), exposure="years")
    assert (
        "years" in exposure_fit.importance and "years =" in exposure_fit.report(new_data).as_text()
    )


@pytest.mark.usefixtures("short_boosting")
def test_time_accepts_dates_text_and_numbers(policies):
    training_data = policies[:1200]
    days = training_data["day"]
    time_columns = days, days.dt.strftime("%Y-%m-%d"), days.dt.to_period("D"), days.rank()
    fits = [l2p("cost ~ risk", training_data, time=time_column) for time_column in time_columns]
    assert all(
        fit.quantile(training_data, 0.9).equals(fits[0].quantile(training_data, 0.9))
        for fit in fits
    )
    assert "no clear drift" in " ".join(fits[0].summary().as_text().split())


def test_time_fits_with_single_later_case():
    fit = l2p("y ~ 1", {"y": [0, 0, 3, 1, 9]}, time=[1, 1, 1, 1, 2])
    assert fit.predict(which="median").eq(1).all()


def test_forward_folds_improve_coverage_under_trend(request):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=7000), "t": np.arange(7000) // 500})
    data["y"] = np.exp(data["x"] + 0.15 * data["t"] + 0.3 * rng.normal(size=7000))
    training_data, later_data = data[data["t"] < 12], data[data["t"] >= 12]
    random_fold_fit, forward_fit = (
        l2p("y ~ x + t", training_data, time=time) for time in (None, "t")
    )
    assert (
        random_fold_fit.evaluate(later_data)["coverage_90"]
        < 0.85
        < forward_fit.evaluate(later_data)["coverage_90"]
    )
    request.getfixturevalue("short_boosting")  # only the folds of the comparison are checked
    assert "4 folds, 4,000 cases" in str(compare(forward_fit))


@pytest.mark.usefixtures("short_boosting")
def test_dask_fit_supports_exposure_weights_and_time(policies):
    training_data = policies[:3000].assign(agent=[f"agent {index % 1500}" for index in range(3000)])
    roles: dict[str, Any] = {"exposure": "years", "weights": "w", "time": "day"}
    dask_frame, new_data = dd.from_pandas(training_data, npartitions=3), policies[3000:3200]
    dask_fit, fit = l2p(FORMULA, dask_frame, **roles), l2p(FORMULA, training_data, **roles)
    assert dask_fit.nobs == 3000
    new_dask_frame = dd.from_pandas(new_data, npartitions=2)
    assert dask_fit.predict(new_dask_frame, "mean").compute().equals(fit.predict(new_data, "mean"))
    assert (
        dask_fit.quantile(new_dask_frame, [0.5, 0.9])
        .compute()
        .equals(fit.quantile(new_data, [0.5, 0.9]))
    )
    assert dask_fit.exceedance(new_dask_frame, 900).compute().equals(fit.exceedance(new_data, 900))
