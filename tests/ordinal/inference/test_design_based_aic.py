"""The AIC under sampling weights and clusters (Lumley and Scott 2015)."""

import json

import dask.dataframe as dd
import numpy as np
import pytest

from ordinalrare import DataWarning, SeparationWarning, load, polr, presto, side_by_side
from tests.conftest import REFERENCE_DIRECTORY

R_AIC = json.loads((REFERENCE_DIRECTORY / "r_scores.json").read_text())["aic"]
FORMULA = "y ~ x + arm"
DESIGNS = {
    "weights": {"sampling_weights": "w"},
    "clusters": {"groups": "cluster"},
    "strata": {"sampling_weights": "w", "groups": "psu", "strata": "stratum"},
}


@pytest.fixture(scope="module")
def survey(stratified_survey_sample):
    return stratified_survey_sample.eval("cluster = 10 * stratum + psu").assign(
        value=(stratified_survey_sample.x + stratified_survey_sample.y).round()
    )


def get_aic_df(fit):
    return fit.aic / 2 + fit.llf


def get_survey_factor(design, row_count):
    """Return the factor by which R's survey multiplies the variance under `design`.

    R applies n / (n - 1), with n = `row_count`, also where each row is a sampling unit.
    """
    return row_count / (row_count - 1) if design == "weights" else 1


@pytest.mark.parametrize("design", DESIGNS)
def test_aic_of_two_levels_equals_svyglm(survey, design):
    fit, expected = polr("I(y > 2) ~ x + arm", survey, **DESIGNS[design]), R_AIC[design]["svyglm"]
    df = get_aic_df(fit) * get_survey_factor(design, len(survey))
    assert df == pytest.approx(expected["eff.p"], rel=1e-5)
    assert 2 * (df - fit.llf) == pytest.approx(expected["AIC"], rel=1e-7)


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize(("outcome", "name"), [("y", "svyolr"), ("value", "svyolr_values")])
def test_aic_equals_trace_from_svyolr(survey, design, outcome, name):
    fit = polr(f"{outcome} ~ x + arm", survey, continuous=outcome == "value", **DESIGNS[design])
    df = get_aic_df(fit) * get_survey_factor(design, len(survey))
    assert df == pytest.approx(R_AIC[design][name]["df"], rel=1e-4)
    assert -2 * fit.llf == pytest.approx(R_AIC[design][name]["deviance"], rel=1e-7)


@pytest.mark.parametrize(
    ("model", "formula", "options"),
    [
        (polr, FORMULA, {"scale": "sex", "nominal": "x"}),
        (polr, "I(x + y) ~ arm", {"link": "probit"}),
        (presto, FORMULA, {"lam": 0.01}),
        (presto, FORMULA, {"lam": 0.05, "penalty": "ridge"}),
    ],
)
def test_copying_rows_within_clusters_scales_aic(survey, model, formula, options):
    """Copies carry no information, so they multiply the deviance and the penalty alike."""
    replicated_data = survey.loc[survey.index.repeat(3)]
    single, tripled = (
        model(formula, data, groups="cluster", **options) for data in (survey, replicated_data)
    )
    assert tripled.aic == pytest.approx(3 * single.aic, rel=1e-6)


@pytest.mark.parametrize(
    ("model", "formula", "options"),
    [(polr, "y ~ s(x) + arm", {}), (presto, FORMULA, {"lam": 0.02, "penalty": "group"})],
)
def test_equal_weights_give_about_the_effective_parameter_count(survey, model, formula, options):
    fit = model(formula, survey, sampling_weights=np.ones(len(survey)), **options)
    assert get_aic_df(fit) == pytest.approx(fit.nobs - fit.df_resid, rel=0.1)


def test_fully_fused_presto_has_aic_of_polr(survey):
    fused_fit = presto(FORMULA, survey, lam="aic", **DESIGNS["strata"]).path.at(1e6)
    assert fused_fit.aic == pytest.approx(polr(FORMULA, survey, **DESIGNS["strata"]).aic)


def test_parameter_without_score_variance_still_counts(survey):
    with pytest.warns(DataWarning, match="one or two clusters"):
        assert get_aic_df(polr("y ~ x + factor(cluster)", survey, groups="cluster")) > 35
    data = survey.assign(flag=(survey.y == 4) & (survey.index % 3 == 0))
    with pytest.warns(SeparationWarning):
        separated_fit = polr("y ~ x + flag", data, groups="cluster")
    without_rows = polr("y ~ x", data, groups="cluster", subset=~data.flag)
    assert get_aic_df(separated_fit) == pytest.approx(get_aic_df(without_rows) + 1, abs=0.01)


@pytest.mark.parametrize("design", ["weights", "clusters"])
def test_reports_show_design_based_aic_and_no_bic(survey, design, tmp_path):
    fit = polr(FORMULA, survey, **DESIGNS[design])
    fit.save(tmp_path / "fit.orr")
    on_dask = polr(FORMULA, dd.from_pandas(survey, npartitions=3), **DESIGNS[design])
    for other_fit in (fit, load(tmp_path / "fit.orr"), on_dask):
        summary = " ".join(str(other_fit.summary()).split())
        assert f"design-based AIC {fit.aic:,.1f}" in summary
        assert "BIC" not in summary
        assert f"Design-based AIC {fit.aic:,.1f}" in " ".join(str(side_by_side(other_fit)).split())
        with pytest.warns(DataWarning, match="bic is NaN"):
            assert np.isnan(other_fit.bic)


def test_groups_that_only_set_folds_keep_ordinary_aic(survey):
    fit = polr(FORMULA, survey, groups="cluster", cov_type="nonrobust")
    unclustered_fit = polr(FORMULA, survey)
    assert (fit.aic, fit.bic) == pytest.approx((unclustered_fit.aic, unclustered_fit.bic))


def test_older_file_has_design_based_aic_only_with_rows():
    without_rows = load(REFERENCE_DIRECTORY / "format2" / "survey" / "default.orr")
    assert np.isnan(without_rows.aic)
    assert "AIC" not in str(without_rows.summary())
    with_rows = load(REFERENCE_DIRECTORY / "format2" / "survey" / "with_rows.orr")
    assert f"AIC {with_rows.aic:,.1f}" in " ".join(str(with_rows.summary()).split())
    assert get_aic_df(with_rows) != pytest.approx(len(with_rows.params))


@pytest.mark.parametrize(("model", "options"), [(polr, {}), (presto, {"lam": 0.01})])
def test_smooth_of_clusters_keeps_its_effective_df(model, options):
    """The term absorbs the cluster scores, which must not make its parameters free."""
    rng = np.random.default_rng(0)
    cluster, x = np.repeat(np.arange(30), 10), rng.normal(size=300)
    latent = x + 0.7 * rng.normal(size=30)[cluster] + rng.logistic(size=300)
    data = {"y": np.digitize(latent, [-1, 1]), "x": x, "g": [f"site{index}" for index in cluster]}
    fit = model("y ~ x + s(g)", data, groups="g", **options)
    edf = fit.smooth_terms.loc["s(g)", "edf"]
    assert edf > 5
    assert edf < get_aic_df(fit) < edf + 6
