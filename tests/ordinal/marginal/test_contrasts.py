"""Marginal means, contrasts and odds ratios, against R, formulas and finite differences."""

from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ordinalrare import DataError, DataWarning, SeparationWarning, load, polr, presto
from ordinalrare.ordinal.inference.context import FitContext
from ordinalrare.ordinal.marginal import counterfactual
from ordinalrare.ordinal.results import OrdinalResults

FORMULA = "y ~ arm * x + I(x^2) + sex"


@pytest.fixture(scope="module")
def reference_fit(stratified_survey_sample):
    return polr(FORMULA, stratified_survey_sample)


def assert_matches_reference(table, expected):
    """Assert that the estimates and standard errors in ``table`` equal R's ``expected``."""
    assert_allclose(table.iloc[:, 0], expected["estimate"], rtol=1e-6, atol=1e-6)
    assert_allclose(table.iloc[:, 1], expected["std.error"], rtol=1e-4)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_estimands_match_marginaleffects(stratified_survey_sample, r_estimands, link):
    fit, expected = polr(FORMULA, stratified_survey_sample, link=link), r_estimands["effects"][link]
    assert_matches_reference(fit.marginal_means("arm").summary_frame(), expected["means"])
    assert_matches_reference(fit.marginal_means(by="sex").summary_frame(), expected["by_sex"])
    assert_matches_reference(fit.contrast("arm").summary_frame(), expected["difference"])
    assert_matches_reference(
        fit.contrast("arm", comparison="ratio").summary_frame(), expected["ratio"]
    )
    assert_matches_reference(
        fit.contrast("x", values=(-1, 2), by="sex").summary_frame(), expected["number"]
    )
    odds_ratios = fit.contrast("arm", comparison="odds_ratio").summary_frame()
    log_odds_ratios = pd.concat(
        [np.log(odds_ratios.estimate), odds_ratios.se / odds_ratios.estimate], axis=1
    )
    assert_matches_reference(log_odds_ratios, expected["log_odds_ratio"])
    assert_matches_reference(fit.get_margeff().summary_frame().xs("x", level=1), expected["slope"])


def compute_reference_estimands(fit, data):
    """Return the win probability, and the differences in the mean and last continuation ratio.

    They are computed from the predictions of `fit` for `data`.
    """
    prob_a, prob_b = (
        fit.predict(data.assign(arm=arm), effects="marginal").mean().to_numpy() for arm in "ab"
    )
    win_probability = prob_b @ (prob_a.cumsum() - prob_a / 2)
    return np.array(
        [
            win_probability,
            (prob_b - prob_a) @ [1, 2, 3, 4],
            prob_b[3] / prob_b[2:].sum() - prob_a[3] / prob_a[2:].sum(),
        ]
    )


def perturb_parameters(fit, step):
    """Return the results of ``fit`` with ``step`` added to the solver's parameters."""
    record = replace(
        fit.record,
        fitted_model=replace(fit.record.fitted_model, x=fit.record.fitted_model.x + step),
    )
    return OrdinalResults(FitContext(fit.context.frame, record))


@pytest.mark.parametrize(
    ("model", "formula", "options"),
    [
        (polr, FORMULA, {"family": "sequential", "link": "loglog", "nominal": "sex"}),
        (polr, FORMULA, {"family": "adjacent"}),
        (polr, "y ~ arm + offset(x / 2)", {"link": "cauchit"}),
        (polr, "y ~ arm + x + (x | stratum:psu)", {}),
        (presto, FORMULA, {"lam": "evidence", "family": "sequential"}),
        (presto, "y ~ s(arm) + s(x)", {"lam": "evidence"}),
    ],
)
def test_contrast_standard_errors_match_finite_differences(
    stratified_survey_sample, model, formula, options
):
    fit = model(formula, stratified_survey_sample, **options)
    tables = [
        fit.contrast("arm", which, level, values=("a", "b")).summary_frame()
        for which, level in [("win", None), ("mean", None), ("step", 3)]
    ]
    table, steps = pd.concat(tables), 1e-5 * np.eye(len(fit.record.fitted_model.x))
    jacobian = [
        compute_reference_estimands(perturb_parameters(fit, step), stratified_survey_sample)
        - compute_reference_estimands(perturb_parameters(fit, -step), stratified_survey_sample)
        for step in steps
    ]
    jacobian = np.transpose(jacobian) / 2e-5
    assert_allclose(
        table.estimate, compute_reference_estimands(fit, stratified_survey_sample), atol=1e-9
    )
    assert_allclose(table.se**2, (jacobian @ fit.context.cov @ jacobian.T).diagonal(), rtol=1e-4)


def test_frequency_weights_equal_repeated_rows(stratified_survey_sample):
    data = stratified_survey_sample.assign(n=stratified_survey_sample.psu % 3 + 1)
    fits = (
        polr(FORMULA, data, weights="n"),
        polr(FORMULA, data.loc[data.index.repeat(data.n)]),
    )
    for compute_estimand in (
        lambda fit: fit.contrast("x", "rare", by="sex"),
        lambda fit: fit.marginal_means("arm", "mean", at="mean"),
    ):
        assert_allclose(*(compute_estimand(fit).summary_frame() for fit in fits), rtol=1e-6)


def test_at_dict_equals_at_frame(stratified_survey_sample, reference_fit):
    fit, modified_rows = reference_fit, stratified_survey_sample.assign(x=2.0)
    by_value, by_rows = (fit.contrast("arm", "rare", at=at) for at in ({"x": 2}, modified_rows))
    assert_allclose(by_value.summary_frame(), by_rows.summary_frame())
    single_row_table = fit.marginal_means(which="rare", at=modified_rows.head(1)).summary_frame()
    assert_allclose(
        single_row_table.iloc[:, :4], fit.get_prediction(modified_rows.head(1)).summary_frame()
    )


def test_by_accepts_column_outside_formula(streptomycin_trial):
    fit = polr("y ~ arm + condition", streptomycin_trial)
    table = fit.contrast("arm", "win", by=streptomycin_trial.gender).summary_frame()
    expected = fit.contrast(
        "arm", "win", at=streptomycin_trial[streptomycin_trial.gender == "M"]
    ).summary_frame()
    assert_allclose(table.loc["M"], expected)


def test_intervals_stay_within_parameter_range(tiny_ordinal_data):
    fit = polr("y ~ x", tiny_ordinal_data)
    for which in ("prob", "exceed", "step"):
        table = fit.marginal_means("x", which, values=(-20, 40)).summary_frame(0.001)
        assert table.ci_lower.min() >= 0
        assert table.ci_upper.max() <= 1
    assert fit.contrast("x", comparison="ratio").summary_frame(0.001).ci_lower.min() > 0
    assert fit.contrast("x", values=(1, 12)).summary_frame(0.001).ci_upper.max() <= 1
    assert fit.contrast("x", "win", values=(1, 12)).summary_frame(0.001).ci_upper.item() < 1
    means = fit.get_prediction({"x": [0, 13]}, which="mean").summary_frame(0.001)
    assert means[["ci_lower", "ci_upper"]].stack().between(1, 3).all()


def test_median_intervals_invert_cdf_band(streptomycin_trial):
    fit = polr("y ~ arm + condition", streptomycin_trial)
    medians = fit.marginal_means("arm", "median").summary_frame()
    band = fit.marginal_means("arm", "cumprob").summary_frame()
    band_columns = {"estimate": "estimate", "ci_lower": "ci_upper", "ci_upper": "ci_lower"}
    for median_column, band_column in band_columns.items():
        assert (
            medians[median_column].tolist()
            == (1 + (band[band_column].unstack() < 0.5).sum()).tolist()
        )
    difference = fit.contrast("arm", "median").summary_frame().iloc[0]
    assert difference.estimate == np.diff(medians.estimate).item()
    assert difference.ci_lower <= difference.estimate <= difference.ci_upper


def test_predict_mean_median_and_step_match_probabilities(stages):
    fit = polr("stage ~ age", stages, family="sequential")
    prob = fit.predict()
    assert_allclose(fit.predict(None, "mean"), prob @ np.arange(1, 5))
    assert_allclose(fit.predict(None, "mean", scores=[0, 1, 5, 20]), prob @ [0, 1, 5, 20])
    reached_mask = prob.cumsum(axis=1) >= 0.5
    assert fit.predict(None, "median").tolist() == reached_mask.idxmax(axis=1).tolist()
    assert_allclose(fit.predict(None, "step"), 1 / (1 + np.exp(fit.predict(None, "linpred"))))


def test_odds_ratios_include_splines_and_interactions(stratified_survey_sample):
    fit = polr("y ~ ns(x, df=3) * sex + arm", stratified_survey_sample)
    table = fit.odds_ratios(values={"x": (0.5, 2)}, by="sex")
    for sex, ratio in zip("fm", table.odds_ratio):
        eta = fit.predict({"x": [0.5, 2], "sex": sex, "arm": "a"}, "linpred").iloc[:, 0]
        assert ratio == pytest.approx(np.exp(eta[0] - eta[1]))
    assert not fit.odds_ratios().index.str.contains("ns").any()
    assert table.cov_params().shape == (2, 2)


@pytest.mark.parametrize("method", ["wald", "profile"])
def test_unit_odds_ratio_equals_exponentiated_slope(stratified_survey_sample, method):
    fit = polr("y ~ x + arm", stratified_survey_sample)
    table = fit.odds_ratios(0.1, method, values={"x": (3, 4), "arm": None})
    assert_allclose(table, fit.odds_ratios(0.1, method), rtol=1e-6)


def test_contrast_with_empty_cell_is_not_estimable(stratified_survey_sample):
    data = stratified_survey_sample[
        (stratified_survey_sample.arm != "c") | (stratified_survey_sample.sex == "f")
    ]
    with pytest.warns(DataWarning):
        fit = polr("y ~ arm * sex", data)
    with pytest.warns(DataWarning, match="not estimable"):
        table = fit.contrast("arm", "win", by="sex").summary_frame()
    assert table.estimate.isna().tolist() == [False, False, False, True]


def test_contrast_with_probability_zero_has_standard_error_but_no_test(stratified_survey_sample):
    with pytest.warns(SeparationWarning):
        fit = polr(
            "y ~ x + arm",
            stratified_survey_sample.assign(
                y=stratified_survey_sample.y.mask(stratified_survey_sample.arm == "c", 1)
            ),
        )
    table = fit.contrast("arm", "rare").summary_frame()
    reference = fit.marginal_means("arm", "rare").summary_frame().iloc[0]
    assert table.se.iloc[1] == pytest.approx(reference.se)
    assert table.pvalue.isna().tolist() == [False, True]


def test_dask_and_saved_fits_agree(stratified_survey_sample, tmp_path):
    fit = polr(FORMULA, stratified_survey_sample)
    fit.save(tmp_path / "with_rows.orr", data=True)
    fit.save(tmp_path / "without_rows.orr")
    for other_fit in (
        polr(FORMULA, dd.from_pandas(stratified_survey_sample, 3)),
        load(tmp_path / "with_rows.orr"),
    ):
        tables = [result.contrast("arm", "win").summary_frame() for result in (fit, other_fit)]
        assert_allclose(*tables, rtol=1e-6)
        assert_allclose(
            *(result.odds_ratios(values={"x": (0, 1)}) for result in (fit, other_fit)), rtol=1e-6
        )
    with pytest.raises(DataError, match="data=True"):
        load(tmp_path / "without_rows.orr").contrast("arm")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"term": "age"}, "age"),
        ({"term": "arm", "values": ("a", "z")}, "'z'"),
        ({"term": "x", "values": (1,)}, "two values"),
        ({"term": "arm", "which": "win", "level": 4}, "no level"),
        ({"term": "arm", "which": "mean", "comparison": "odds_ratio"}, "no odds"),
        ({"term": "arm", "which": "median", "comparison": "ratio"}, "difference only"),
        ({"term": "arm", "at": {"arm": "a"}}, "values="),
        ({"term": "arm", "by": "stratum"}, "stratum"),
        ({"term": "arm", "by": []}, "empty"),
        ({"term": "arm", "values": {"x": (0, 1)}}, "'arm' only"),
        ({"term": "arm", "which": "median", "scores": [4, 3, 2, 1]}, "rise"),
    ],
)
def test_contrast_rejects_invalid_arguments(reference_fit, arguments, message):
    with pytest.raises(ValueError, match=message):
        reference_fit.contrast(**arguments)


@pytest.mark.parametrize("link", ["logit", "cloglog", "cauchit"])
def test_interpolated_marginal_means_match_direct_computation(link, monkeypatch):
    rng, level = np.random.default_rng(0), np.arange(5400) % 180
    data = pd.DataFrame({"g": [f"g{code}" for code in level], "x": rng.normal(size=len(level))})
    data["y"] = np.digitize(data.x + np.sin(level) / 2 + rng.logistic(size=len(level)), [0, 1.5])
    fit = polr("y ~ x + g", data, link=link, groups=data.index // 18)
    shifts = np.tile(np.append(fit.coef.iloc[1:, 0], 0), (2, 1))
    assert counterfactual._interpolate_shifts(shifts)[0].shape[1] < 90
    interpolated_means = fit.marginal_means("g").summary_frame()
    monkeypatch.setattr(counterfactual, "_interpolate_shifts", lambda shifts: (shifts, None))
    assert_allclose(interpolated_means, fit.marginal_means("g").summary_frame(), rtol=1e-9)


def test_contrast_in_separated_subgroup_has_no_test(streptomycin_trial):
    """Check the subgroup in good condition, in which all patients improved."""
    with pytest.warns(SeparationWarning):
        fit = polr("improved ~ arm + condition", streptomycin_trial)
    for comparison, value in [("difference", 0), ("ratio", np.nan)]:
        table = fit.contrast("arm", level=False, by="condition", comparison=comparison)
        np.testing.assert_equal(table.summary_frame().iloc[0].tolist(), [value, *[np.nan] * 4])
        assert table.summary_frame().iloc[1:].notna().all(axis=None)


def test_by_disambiguates_duplicate_names(stratified_survey_sample):
    table = polr(FORMULA, stratified_survey_sample).contrast(
        "arm", "win", by=[stratified_survey_sample.x > 0, stratified_survey_sample.x > 1]
    )
    assert table.summary_frame().index.names == ["x", "x (2)", "arm"]


def test_at_frame_uses_weights_column(stratified_survey_sample):
    fit = polr(FORMULA, stratified_survey_sample, sampling_weights="w")
    training_means, frame_means = (
        fit.marginal_means("arm", "rare", at=at) for at in (None, stratified_survey_sample)
    )
    assert_allclose(training_means.summary_frame().estimate, frame_means.summary_frame().estimate)
    assert "weighted by w" in str(frame_means)


def test_odds_ratio_labels_show_compared_values(stratified_survey_sample):
    fit = polr(
        "y ~ year * term",
        stratified_survey_sample.assign(
            year=stratified_survey_sample.x + 2019, term=stratified_survey_sample.sex
        ),
    )
    table = fit.odds_ratios(values={"year": (2019.75, 2020.25)})
    assert table.index.tolist() == [("year", "2020.25 vs 2019.75", sex) for sex in "fm"]
