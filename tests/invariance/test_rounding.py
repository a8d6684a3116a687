"""Results do not change with rounding noise in an outcome, a factor or a threshold."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from ordinalrare import DataError, load, polr
from ordinalrare.sklearn import L2PRegressor, OrdinalClassifier, PrestoClassifier
from tests.conftest import load_r_dataset
from tests.invariance.model_cases import (
    MODELS,
    assert_close,
    assert_same_fit,
    fit_model,
    fit_reference_model,
    make_frame,
)

EXACT_FRAME = make_frame().assign(dose=lambda frame: frame["count"] / 10)


def add_noise(values, seed):
    """Return `values` as differences of readings with one decimal, drawn from ``seed``."""
    baseline = np.random.default_rng(seed).integers(10, 3000, len(values)) / 10
    return (baseline + values).round(1) - baseline


def make_noisy_frame(seed=0):
    return EXACT_FRAME.assign(
        **{name: add_noise(EXACT_FRAME[name], seed) for name in ("y", "amount", "dose")}
    )


NOISY_FRAME, OTHER_NOISY_FRAME = make_noisy_frame(0), make_noisy_frame(1)


@pytest.mark.parametrize("name", MODELS)
def test_fit_ignores_noise_in_the_outcome(name):
    assert NOISY_FRAME.y.nunique() > 2 * EXACT_FRAME.y.nunique()
    assert_same_fit(fit_model(name, NOISY_FRAME), fit_reference_model(name))


@pytest.mark.parametrize("name", ["plain", "continuous", "presto", "l2p"])
def test_evaluation_and_exceedance_ignore_noise(name, tmp_path):
    expected, outcome = fit_reference_model(name), MODELS[name][1].split()[0]
    fit_model(name, NOISY_FRAME).save(tmp_path / "model")
    fit = load(tmp_path / "model")
    pd.testing.assert_series_equal(fit.evaluate(OTHER_NOISY_FRAME), expected.evaluate(EXACT_FRAME))
    assert_close(
        fit.exceedance(EXACT_FRAME, OTHER_NOISY_FRAME[outcome]),
        expected.exceedance(EXACT_FRAME, EXACT_FRAME[outcome]),
    )


@pytest.mark.parametrize("which", ["prob", "cumprob", "exceed"])
@pytest.mark.parametrize(("name", "level"), [("plain", 0.1), ("continuous", 3.3)])
def test_level_argument_ignores_noise(name, level, which):
    fit = fit_reference_model(name)
    expected = fit.get_prediction(EXACT_FRAME[:5], which=which, level=level).summary_frame()
    for noise in (-1e-14, 1e-14):
        actual = fit.get_prediction(
            EXACT_FRAME[:5], which=which, level=level + noise
        ).summary_frame()
        assert_close(actual, expected)


@pytest.mark.parametrize("unit", [1, 1e-12, 1 / 3, 1e9])
def test_weighted_sum_of_bfi_items_has_the_rounded_fit(unit):
    bfi = load_r_dataset("psych", "bfi").dropna(subset=["N1", "N2", "N3"])
    score = (0.4 * bfi.N1 + 0.4 * bfi.N2 + 0.2 * bfi.N3) * unit
    fit = polr("score ~ age + gender", bfi.assign(score=score))
    assert len(fit.levels) == 26
    assert fit.llf == pytest.approx(-8727.11, abs=0.005)


@pytest.mark.parametrize(
    "levels", [[-0.1, 0, 0.1, 0.2], np.arange(-1, 3) * 0.1, sorted(NOISY_FRAME.y.unique())]
)
def test_declared_levels_ignore_noise(levels):
    fit = polr("y ~ x + count + flag", NOISY_FRAME, levels=levels)
    assert_same_fit(fit, fit_reference_model("plain"))


def test_categorical_of_noisy_floats_is_merged():
    noisy_frame, exact_frame = (
        frame.astype({"y": "category", "dose": "category"}) for frame in (NOISY_FRAME, EXACT_FRAME)
    )
    fit, expected = polr("y ~ dose", noisy_frame), polr("y ~ dose", exact_frame)
    assert_same_fit(fit, expected)
    assert_close(fit.predict(OTHER_NOISY_FRAME), expected.predict(EXACT_FRAME))


@pytest.mark.parametrize(
    "term",
    [
        "factor(dose)",
        "factor(10 * dose)",
        "factor(dose, levels=c(0.3, 0.2, 0.1))",
        "factor(dose, labels=c('a', 'b', 'c'))",
        "as.factor(dose)",
        "as.numeric(factor(dose))",
        "C(dose, contr.sum)",
        "relevel(dose, ref=0.2)",
        "interaction(dose, arm)",
        "s(factor(dose))",
        "(1 | dose)",
        "I(dose == 0.2)",
        "I(dose >= 0.2)",
        "I(0.2 < dose)",
        "I(dose - 0.1 > 0)",
        "I(dose %in% c(0.1, 0.3))",
        "cut(dose, c(0, 0.1, 0.2, 0.3))",
    ],
)
def test_terms_ignore_noise_at_the_fit_and_after_loading(term, tmp_path):
    fit, expected = (polr(f"y ~ x + {term}", frame) for frame in (NOISY_FRAME, EXACT_FRAME))
    assert list(fit.params.index) == list(expected.params.index)
    assert_close(fit.params, expected.params)
    fit.save(tmp_path / "model")
    assert_close(load(tmp_path / "model").predict(OTHER_NOISY_FRAME), expected.predict(EXACT_FRAME))


def test_marginal_means_ignore_noise_in_factor():
    fit, expected = (polr("y ~ x + factor(dose)", frame) for frame in (NOISY_FRAME, EXACT_FRAME))
    for compute in (
        lambda results: results.marginal_means("dose"),
        lambda results: results.get_margeff(),
    ):
        actual = compute(fit).summary_frame()
        pd.testing.assert_frame_equal(actual, compute(expected).summary_frame())


def test_clusters_and_subset_ignore_noise():
    noisy_frame = NOISY_FRAME.assign(site=add_noise(EXACT_FRAME.site / 10, 0))
    options = {"groups": "site", "subset": "dose >= 0.2"}
    assert_same_fit(polr("y ~ x", noisy_frame, **options), polr("y ~ x", EXACT_FRAME, **options))
    dask_frame = dd.from_pandas(noisy_frame, npartitions=3)
    assert_same_fit(
        polr("y ~ x", dask_frame, groups="site"), polr("y ~ x", EXACT_FRAME, groups="site")
    )


@pytest.mark.parametrize("name", ["plain", "presto", "l2p"])
def test_noise_is_merged_across_partitions(name):
    order = NOISY_FRAME.sort_values("amount" if name == "l2p" else "y", kind="stable").index
    dask_frame = dd.from_pandas(NOISY_FRAME.loc[order].reset_index(drop=True), npartitions=5)
    assert_same_fit(fit_model(name, dask_frame), fit_model(name, EXACT_FRAME.loc[order]), atol=1e-6)


def test_computed_outcome_ignores_noise_on_dask():
    rng = np.random.default_rng(0)
    change, baseline = np.sort(rng.integers(45, size=4000)) / 10, rng.lognormal(3, 2, 4000).round(1)
    frame = pd.DataFrame({"before": baseline, "after": (baseline + change).round(1)})
    frame = frame.assign(x=rng.normal(size=4000), change=change)
    assert (frame.after - frame.before).nunique() > 200
    fit = polr("I(after - before) ~ x", dd.from_pandas(frame, npartitions=1))
    assert_same_fit(fit, polr("change ~ x", frame), atol=1e-6)


def test_computed_factor_ignores_noise_on_dask():
    fit = polr("y ~ factor(dose)", dd.from_pandas(NOISY_FRAME, npartitions=3))
    assert_same_fit(fit, polr("y ~ factor(dose)", EXACT_FRAME))


@pytest.mark.parametrize("estimator", [OrdinalClassifier(), PrestoClassifier(lam=0.01)])
def test_classifiers_ignore_noise(estimator):
    X = EXACT_FRAME[["x", "count"]]
    expected = estimator.fit(X, (10 * EXACT_FRAME.y).round()).predict_proba(X)
    for y in (10 * NOISY_FRAME.y, NOISY_FRAME.y.astype("category")):
        assert_close(estimator.fit(X, y).predict_proba(X), expected)


def test_regressor_ignores_noise():
    X = EXACT_FRAME[["x", "count"]]
    fit, expected = (
        L2PRegressor(pairs=4, n_jobs=1).fit(X, frame.amount) for frame in (NOISY_FRAME, EXACT_FRAME)
    )
    assert_close(fit.predict(X), expected.predict(X))
    assert_close(
        fit.exceedance(X, OTHER_NOISY_FRAME.amount), expected.exceedance(X, EXACT_FRAME.amount)
    )


def test_value_between_levels_is_rejected():
    with pytest.raises(DataError, match="0.15"):
        fit_reference_model("plain").evaluate(
            EXACT_FRAME.assign(y=EXACT_FRAME.y.replace(0.1, 0.15))
        )


@pytest.mark.parametrize("formula", ["y ~ s(change)", "y ~ s(amount, by=flag)"])
@pytest.mark.parametrize("convert", [pd.DataFrame, lambda frame: dd.from_pandas(frame, 3)])
def test_smooth_basis_ignores_rounding_noise(formula, convert):
    codes = np.random.default_rng(0).integers(4, size=len(EXACT_FRAME))
    exact_frame = EXACT_FRAME.assign(change=codes / 10, flag=codes % 2 / 10)
    noisy_frame = exact_frame.assign(
        change=add_noise(exact_frame.change, 1), flag=add_noise(exact_frame.flag, 2)
    )
    actual, expected = polr(formula, convert(noisy_frame)), polr(formula, convert(exact_frame))
    assert actual.params.index.equals(expected.params.index)
    assert actual.llf == pytest.approx(expected.llf, rel=1e-8)


def test_na_values_ignores_rounding_noise():
    fit = polr("y ~ dose", make_noisy_frame(), na_values={"dose": [0.1]})
    assert fit.nobs == (EXACT_FRAME.dose != 0.1).sum() < len(EXACT_FRAME)
