"""The calibration slope is that of the fitted model, refitted on its linear predictor."""

import json

import dask.dataframe as dd
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

from ordinalrare import DataError, DataWarning, load, polr
from tests.conftest import REFERENCE_DIRECTORY, load_r_dataset

R_SLOPES = json.loads((REFERENCE_DIRECTORY / "r_scores.json").read_text())["slopes"]
FORMULA = "y ~ x + arm"


def compute_slope(fit, data, **options):
    """Return the calibration slope of ``fit`` on ``data``; ``options`` go to ``evaluate``."""
    return fit.evaluate(data, **options)["calibration_slope"]


def test_slope_is_one_on_world_values_survey():
    data = load_r_dataset("carData", "WVS", poverty=["Too Little", "About Right", "Too Much"])
    fit = polr("poverty ~ religion + degree + country + age + gender", data)
    assert compute_slope(fit, data) == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (FORMULA, {"link": "cauchit"}),
        (FORMULA, {"link": "loglog", "family": "sequential", "nominal": "x"}),
        (FORMULA, {"link": "probit", "family": "adjacent"}),
        (FORMULA, {"nominal": "arm", "sampling_weights": "w"}),
        (FORMULA, {"nominal": "arm", "threshold": "equidistant"}),
        (f"{FORMULA} + offset(w / 20)", {"scale": "sex + x"}),
        (f"{FORMULA} + (1 | stratum:psu)", {}),
        (f"{FORMULA} + offset(w / 20) + (1 | stratum)", {"nominal": "arm", "scale": "sex"}),
        ("I(x + y) ~ arm + sex + offset(w / 20)", {"link": "cloglog", "sampling_weights": "w"}),
    ],
)
def test_slope_is_one_on_training_rows(stratified_survey_sample, formula, options):
    assert compute_slope(
        polr(formula, stratified_survey_sample, **options), stratified_survey_sample
    ) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "formula", "options"),
    [
        ("lrm", FORMULA, {}),
        ("orm_probit", FORMULA, {"link": "probit"}),
        ("orm_continuous", "value ~ x + arm", {"continuous": True}),
        ("clm_cloglog", FORMULA, {"link": "cloglog"}),
        ("clm_equidistant", FORMULA, {"threshold": "equidistant"}),
        ("clm_offset", f"{FORMULA} + offset(w / 20)", {}),
    ],
)
def test_slope_on_new_rows_equals_r(stratified_survey_sample, name, formula, options, tmp_path):
    data = stratified_survey_sample.assign(
        value=(stratified_survey_sample.x + stratified_survey_sample.y).round()
    )
    polr(formula, data[::2], **options).save(tmp_path / "fit.orr")
    assert compute_slope(load(tmp_path / "fit.orr"), data[1::2]) == pytest.approx(
        R_SLOPES[name], 1e-5
    )


@pytest.mark.parametrize("family", ["cumulative", "sequential"])
@pytest.mark.parametrize("absent_level", [1, 2, 4])
def test_slope_without_a_level_equals_refit_on_remaining_levels(
    stratified_survey_sample, family, absent_level
):
    fit = polr(FORMULA, stratified_survey_sample, family=family)
    new_data = stratified_survey_sample[stratified_survey_sample.y != absent_level]
    new_data = new_data.assign(predictor=-fit.predict(new_data, "linpred").iloc[:, 0])
    expected = polr("y ~ predictor", new_data, family=family).params["predictor"]
    assert compute_slope(fit, new_data) == pytest.approx(expected, rel=1e-4)


def test_slope_scales_inversely_with_overconfident_predictor(stratified_survey_sample):
    fit = polr("y ~ x", stratified_survey_sample)
    assert compute_slope(
        fit, stratified_survey_sample.assign(x=-300 * stratified_survey_sample.x)
    ) == pytest.approx(-1 / 300, rel=1e-4)


def test_slope_is_nan_if_predictor_is_constant_or_separates(stratified_survey_sample):
    fit = polr("y ~ x", stratified_survey_sample)
    assert np.isnan(compute_slope(fit, stratified_survey_sample.assign(x=1.0)))
    assert np.isnan(
        compute_slope(fit, stratified_survey_sample.assign(x=stratified_survey_sample.y))
    )
    assert np.isnan(compute_slope(fit, stratified_survey_sample[stratified_survey_sample.y == 2]))


def test_within_group_slope_in_new_groups_equals_quadrature(stratified_survey_sample):
    fit = polr(
        f"{FORMULA} + (1 | stratum)",
        stratified_survey_sample[stratified_survey_sample.stratum % 2 == 0],
    )
    new_data = stratified_survey_sample[stratified_survey_sample.stratum % 2 == 1]
    predictor = fit.predict(new_data, "linpred", effects="zero").iloc[:, 0].to_numpy()
    nodes = np.linspace(-6, 6, 121)
    effects = fit.variance_components["estimate"].iloc[0] * nodes
    membership = new_data.stratum.unique()[:, None] == new_data.stratum.to_numpy()

    def compute_loss(parameters):
        thresholds = np.r_[-np.inf, np.cumsum([parameters[1], *np.exp(parameters[2:])]), np.inf]
        shift = parameters[0] * predictor[:, None] - effects
        lower, upper = (special.expit(thresholds[new_data.y - k, None] + shift) for k in (1, 0))
        return -special.logsumexp(membership @ np.log(upper - lower) - nodes**2 / 2, axis=1).sum()

    expected = optimize.minimize(compute_loss, [1.0, 0.0, 0.0, 0.0]).x[0]
    assert compute_slope(fit, new_data, unseen="score") == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("outcome", ["y", "I(x + y)"])
def test_evaluate_applies_unseen_option(stratified_survey_sample, outcome):
    fit = polr(
        f"{outcome} ~ x + s(arm)", stratified_survey_sample[stratified_survey_sample.arm != "c"]
    )
    with pytest.raises(DataError, match="'c'"):
        fit.evaluate(stratified_survey_sample, unseen="raise")
    with pytest.warns(DataWarning, match="are not scored"):
        known_only = fit.evaluate(stratified_survey_sample, unseen="nan")
    assert_allclose(
        known_only,
        fit.evaluate(stratified_survey_sample[stratified_survey_sample.arm != "c"]),
        equal_nan=False,
    )


def test_dask_fit_scores_with_its_weights_column(stratified_survey_sample):
    data = stratified_survey_sample.assign(
        count=np.where(stratified_survey_sample.x > stratified_survey_sample.y - 2, 5, 1)
    )
    fit = polr(FORMULA, dd.from_pandas(data, npartitions=2), weights="count")
    assert compute_slope(fit, data) == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("formula", [FORMULA, "I(x + y) ~ arm + sex"])
def test_validate_has_apparent_slope_one(stratified_survey_sample, formula):
    table = polr(formula, stratified_survey_sample, link="probit").validate(4)
    assert table.loc["calibration_slope", "apparent"] == pytest.approx(1, abs=1e-5)
