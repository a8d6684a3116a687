"""Detection of separation, and inference in the limit of the likelihood."""

from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ordinalrare
from benchmarks.stress import is_separated
from ordinalrare import (
    DataError,
    DataWarning,
    SeparationError,
    SeparationWarning,
    anova,
    polr,
    presto,
)
from ordinalrare.ordinal.families.families import FAMILIES
from ordinalrare.ordinal.families.links import LINKS
from ordinalrare.sklearn import OrdinalClassifier, PrestoClassifier
from tests.ordinal import sparse_data
from tests.ordinal.helpers import MALLAMPATI_4_COLUMN, MALLAMPATI_FORMULA, set_reference_level

pytestmark = pytest.mark.filterwarnings("ignore::ordinalrare.SeparationWarning")


LANZA_FORMULA = "classification ~ treatment"


def test_single_separated_row_leaves_other_estimates_finite():
    with pytest.warns(SeparationWarning, match=r"mallampati\)\[T.4\].*firth=True"):
        fit = polr(MALLAMPATI_FORMULA, sparse_data.load_pain_trial())
    assert (fit.params["treat"], fit.bse["treat"]) == pytest.approx(
        (-1.1046147, 0.3081916), abs=1e-6
    )
    assert (fit.converged, fit.separated, fit.params[MALLAMPATI_4_COLUMN]) == (
        True,
        [MALLAMPATI_4_COLUMN],
        -np.inf,
    )
    low, high = fit.conf_int().loc[MALLAMPATI_4_COLUMN]
    assert low == -np.inf
    offset_data = sparse_data.load_pain_trial().assign(
        shift=lambda frame: high * (frame.preOp_mallampati == 4)
    )
    offset_formula = (
        sparse_data.PAIN_FORMULA
        + " + I(preOp_mallampati == 2) + I(preOp_mallampati == 3) + offset(shift)"
    )
    assert 2 * (fit.llf - polr(offset_formula, offset_data).llf) == pytest.approx(
        3.841459, abs=1e-4
    )
    text = str(fit.summary())
    assert all(
        phrase in text
        for phrase in ["Separation  by " + MALLAMPATI_4_COLUMN, "-inf", f"{high:.4f}"]
    )
    assert fit.odds_ratios().loc[MALLAMPATI_4_COLUMN, "odds_ratio"] == 0
    with pytest.raises(DataError, match="without a finite estimate"):
        fit.t_test(MALLAMPATI_4_COLUMN)
    pvalues = fit.get_margeff().summary_frame()["P>|z|"]
    assert pvalues.isna().tolist() == ([False] * 5 + [True]) * 7
    prediction = fit.get_prediction(
        sparse_data.load_pain_trial().query("preOp_mallampati == 4")
    ).summary_frame()
    assert_allclose(prediction, [[0, np.nan, 0, 1]], atol=1e-9)
    assert prediction["predicted"].item() > 0
    fit.plot_coef()


@pytest.mark.parametrize(
    ("family", "link"),
    [
        ("cumulative", "logit"),
        ("cumulative", "cauchit"),
        ("cumulative", "cloglog"),
        ("sequential", "logit"),
        ("sequential", "probit"),
        ("adjacent", "logit"),
        ("adjacent", "loglog"),
    ],
)
def test_limit_matches_fit_without_separated_rows(family, link):
    data, options = sparse_data.load_pain_trial(), {"family": family, "link": link}
    fit = polr(MALLAMPATI_FORMULA, data, **options)
    subset_fit = polr(MALLAMPATI_FORMULA, data.query("preOp_mallampati < 4"), **options)
    assert fit.converged
    assert fit.llf == pytest.approx(subset_fit.llf, abs=1e-6)
    assert_allclose(fit.params.drop(MALLAMPATI_4_COLUMN), subset_fit.params, atol=1e-6)
    assert_allclose(fit.bse.drop(MALLAMPATI_4_COLUMN), subset_fit.bse, rtol=1e-5)


def test_profiles_and_likelihood_ratios_match_fit_without_separated_rows():
    data = sparse_data.load_pain_trial()
    fit = polr(MALLAMPATI_FORMULA, data)
    subset_fit = polr(MALLAMPATI_FORMULA, data.query("preOp_mallampati < 4"))
    assert_allclose(fit.drop1()["statistic"][:3], subset_fit.drop1()["statistic"][:3], atol=1e-6)
    intervals = fit.conf_int(method="profile")
    assert_allclose(
        intervals.drop(MALLAMPATI_4_COLUMN), subset_fit.conf_int(method="profile"), atol=1e-4
    )
    assert anova(polr(sparse_data.PAIN_FORMULA, data), fit)["statistic"].iloc[1] == pytest.approx(
        fit.drop1()["statistic"].iloc[3]
    )


def test_separating_treatment_is_finite_only_when_penalized():
    data, fit = sparse_data.load_lanza_study(), polr(LANZA_FORMULA, sparse_data.load_lanza_study())
    assert fit.params.iloc[0] == np.inf
    assert fit.drop1()["pvalue"].item() == pytest.approx(1.4e-7, rel=0.01)
    assert polr(LANZA_FORMULA, data, firth=True).params.iloc[0] == pytest.approx(5.8487, abs=1e-4)
    option_sets: list[dict[str, Any]] = [
        {},
        {"penalty": "ridge", "lam": "evidence"},
        {"lam": "aic"},
        {"penalty": "group"},
    ]
    for options in option_sets:
        for slope_penalty in (0, 1):
            slopes = presto(LANZA_FORMULA, data, slope_penalty=slope_penalty, **options).coef
            assert ((slopes > 1) & (slopes < 10)).all(axis=None)


def test_separated_reference_level_is_named_and_contrasts_stay_finite():
    data = sparse_data.expand_level_counts(a=(2, 0, 0), b=(20, 10, 5), c=(10, 15, 10))
    with pytest.warns(SeparationWarning, match=r"by 'g\[a\]':"):
        fit = polr("y ~ g", data)
    releveled_fit = polr("y ~ g", set_reference_level(data, "b"))
    assert np.isinf(fit.params).all()
    contrast = fit.t_test("g[T.c] - g[T.b]")
    assert (contrast.effect[0], contrast.sd[0]) == pytest.approx(
        (releveled_fit.params["g[T.c]"], releveled_fit.bse["g[T.c]"])
    )


def test_undetermined_slopes_and_predictions_are_nan():
    data = sparse_data.expand_level_counts(a=(9, 9, 9), b=(3, 0, 0), c=(0, 0, 2))
    data = data.assign(low=data.g == "b", high=data.g == "c", z=0.0)
    data.loc[data.index[data.low][:2], "z"] = [-1, 1]
    fit = polr("y ~ low + high + z", data)
    assert_allclose(fit.params[:3], [-np.inf, np.inf, np.nan])
    assert list(fit.conf_int().loc["z"]) == [-np.inf, np.inf]
    assert not fit.predict().isna().any(axis=None)
    with pytest.warns(DataWarning, match="1 of 2 row.* not estimable"):
        prob = fit.predict({"low": [True, False], "high": True, "z": 0}, "rare")
    assert prob.isna().tolist() == [True, False]


# These seeds cover each pair of seed % 2, family and link, and every branch that 0 to 29 reach.
@pytest.mark.parametrize("seed", [0, 1, 2, 4, 5, 8, 15, 20, 24, 25])
def test_separated_predictions_are_invariant_to_reference_level(seed):
    rng = np.random.default_rng(seed)
    counts = rng.poisson(3, (4, 4)) + np.eye(4, dtype=int)
    counts[0] *= [1, 0, 0, 0] if seed % 2 else [0, 0, 0, 1]
    counts[0, [0, 3][1 - seed % 2]] += 1
    counts[1] *= [1, 1, 1, 1] if seed % 3 else [1, 0, 0, 0]
    counts[1, 0], counts[2] = counts[1, 0] + 1, counts[2] + 1
    data = sparse_data.expand_level_counts(**dict(zip("abcd", counts))).assign(
        x=lambda frame: rng.normal(size=len(frame))
    )
    model_options = {"family": list(FAMILIES)[seed % 3], "link": ["logit", "probit"][seed % 5 == 0]}
    for fit_model, options in [(polr, {}), (polr, {"firth": True}), (presto, {"parallel": "g"})]:
        fits = [
            fit_model("y ~ g + x", set_reference_level(data, reference), **model_options, **options)
            for reference in "abc"
        ]
        assert all(fit.converged for fit in fits)
        assert options.get("firth") or all(fit.separated for fit in fits)
        for fit in fits[1:]:
            assert_allclose(fit.predict(), fits[0].predict(), atol=1e-6)


@pytest.mark.parametrize("seed", range(40))
def test_separation_detection_matches_linear_program(seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(1.0 * (rng.random((30, 4)) < [0.1, 0.1, 0.2, 0.5])).add_prefix("x")
    data = data.assign(z=rng.normal(size=30), y=rng.permutation(np.repeat([0, 1, 2], [21, 6, 3])))
    data, family = data.loc[:, data.nunique() > 1], ["cumulative", "sequential"][seed % 2]
    fit = polr("y ~ .", data, family=family)
    assert bool(fit.separated) == is_separated(data, list(fit.coef.index), family)


@pytest.mark.parametrize("link", LINKS)
def test_complete_separation_raises_unless_penalized(link):
    data = pd.DataFrame({"x": range(1, 10), "y": np.repeat([1, 2, 3], 3)})
    with pytest.raises(SeparationError, match="separation.*'x'.*firth=True"):
        polr("y ~ x", data, link=link)
    assert polr("y ~ x", data, link=link, firth=True).converged
    for lam in ("cv", 0.01):
        fit = presto("y ~ x", data, link=link, lam=lam)
        assert fit.converged
        assert list(fit.predict(which="class")) == list(data.y)
        assert "all slopes are shrunk" in " ".join(str(fit.summary()).split())


def test_complete_separation_penalizes_all_slopes():
    data = pd.DataFrame({"x": range(1, 10), "y": np.repeat([1, 2, 3], 3)})
    assert_allclose(presto("y ~ x", data).params, presto("y ~ x", data, slope_penalty=1).params)


def test_classifiers_match_formula_fits_under_separation():
    data = sparse_data.load_pain_trial().assign(
        fourth=lambda frame: 1.0 * (frame.preOp_mallampati == 4)
    )
    x, formula = data[["treat", "fourth"]], "pain ~ treat + fourth"
    with pytest.warns(SeparationWarning, match="'fourth'"):
        classifier = OrdinalClassifier().fit(x, data.pain)
    assert (classifier.converged_, classifier.separated_, classifier.coef_[0, 1]) == (
        True,
        ["fourth"],
        -np.inf,
    )
    for estimator, fit in [
        (classifier, polr(formula, data)),
        (OrdinalClassifier(firth=True).fit(x, data.pain), polr(formula, data, firth=True)),
        (PrestoClassifier().fit(x, data.pain), presto(formula, data)),
    ]:
        assert_allclose(estimator.coef_.T, fit.coef, atol=1e-7)
        assert_allclose(estimator.predict_proba(x), fit.predict(), atol=1e-7)


@pytest.mark.parametrize("model", [polr, presto])
def test_separated_fit_is_unchanged_by_dask_and_saving(model, tmp_path):
    data = sparse_data.load_pain_trial()[["pain", "treat", "preOp_mallampati"]].reset_index(
        drop=True
    )
    formula = "pain ~ treat + factor(preOp_mallampati)"
    options = {} if model is polr else {"lam": 0.05}
    memory_fit, dask_fit = (
        model(formula, frame, **options) for frame in (data, dd.from_pandas(data, 2))
    )
    assert_allclose(dask_fit.conf_int(), memory_fit.conf_int(), atol=1e-5)
    for fit in (memory_fit, dask_fit):
        fit.save(tmp_path / "fit")
        loaded_fit = ordinalrare.load(tmp_path / "fit")
        assert str(loaded_fit.summary()) == str(fit.summary())
        pd.testing.assert_frame_equal(
            loaded_fit.get_prediction(data).summary_frame(),
            fit.get_prediction(data).summary_frame(),
        )
