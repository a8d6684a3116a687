"""Agreement with R's ordinal, VGAM, rms and sandwich, and with the PRESTO authors' code."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ordinalrare import anova, polr, presto
from ordinalrare.design import prepare_sample
from tests.conftest import REFERENCE_DIRECTORY

LINKS = ["logit", "probit", "cloglog", "loglog", "cauchit"]
MODELS = {
    "wine": ("rating ~ temp + contact", {}),
    "soup": ("SURENESS ~ PROD + DAY + SOUPTYPE + GENDER", {}),
    "housing": ("Sat ~ Infl + Type + Cont", {"weights": "Freq"}),
}


def assert_matches_reference(fit, expected, tolerance=1e-6):
    assert fit.converged
    assert_allclose(fit.params, expected["params"], rtol=0, atol=tolerance)
    assert_allclose(fit.bse, expected["bse"], rtol=0, atol=tolerance)
    assert fit.llf == pytest.approx(expected["llf"], abs=tolerance)


@pytest.fixture
def simulation_subset(sparse_simulation):
    return sparse_simulation.head(800).assign(g=np.arange(800) % 40)


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("name", MODELS)
def test_polr_matches_clm(r_reference, request, name, link):
    formula, options = MODELS[name]
    fit = polr(formula, request.getfixturevalue(name), link=link, **options)
    if link == "cauchit":  # clm truncates the Cauchy tails at 1e5, so use R's exact optimum
        assert_matches_reference(fit, r_reference["exact_cauchit"][name], 1e-5)
        assert_allclose(fit.params, r_reference["clm"][link][name]["params"], rtol=2e-3, atol=1e-3)
    else:
        assert_matches_reference(fit, r_reference["clm"][link][name])


@pytest.mark.parametrize("link", LINKS)
def test_profile_intervals_and_term_tests_match_clm(r_reference, soup, link):
    fit = polr(MODELS["soup"][0], soup, link=link)
    tolerance = 1e-2 if link == "cauchit" else 1e-5
    assert_allclose(
        fit.conf_int(method="profile").iloc[:5], r_reference["profile"][link], atol=1e-3
    )
    assert_allclose(
        fit.test_parallel()["statistic"].iloc[:4], r_reference["nominal_test"][link], atol=tolerance
    )
    assert_allclose(fit.drop1()["statistic"], r_reference["drop1"][link], atol=tolerance)


def test_nominal_fit_and_anova_match_clm(r_reference, soup):
    fit, expected = polr("SURENESS ~ DAY + PROD", soup, nominal=["PROD"]), r_reference["partial"]
    # clm adds nominal effects to the thresholds, so their sign is the opposite of a slope's.
    order, sign = [0, 6, 7, 8, 9, 10, 1, 2, 3, 4, 5], np.repeat([1, -1, 1], [1, 5, 5])
    assert_matches_reference(
        fit,
        {
            **expected,
            "params": sign * np.take(expected["params"], order),
            "bse": np.take(expected["bse"], order),
        },
    )
    table = anova(fit, polr("SURENESS ~ DAY + PROD", soup))
    assert table["statistic"].iloc[1] == pytest.approx(expected["lr"], abs=1e-5)
    assert table["df"].iloc[1] == 4


def test_nominal_test_takes_the_supremum_under_separation(wine):
    table = polr("rating ~ temp + contact", wine).test_parallel()
    assert_allclose(table["llf"].iloc[:2], [-84.904, -86.209], atol=1e-3)


def test_prediction_intervals_match_clm(r_reference, wine):
    fit = polr("rating ~ temp + contact", wine)
    new_data = pd.DataFrame({"temp": ["cold", "warm"] * 2, "contact": ["no", "no", "yes", "yes"]})
    for level in range(5):
        expected = [
            np.array(r_reference["predict"][key])[:, level]
            for key in ("fit", "se.fit", "lwr", "upr")
        ]
        assert_allclose(
            fit.get_prediction(new_data, level + 1).summary_frame().T, expected, atol=1e-6
        )


@pytest.mark.parametrize("case_index", range(4))
def test_formula_functions_match_r(r_reference, simulation_subset, case_index):
    expected = r_reference["formulas"][case_index]
    assert_matches_reference(polr(expected["formula"], simulation_subset), expected)


def test_natural_splines_extrapolate_as_in_r(r_reference, simulation_subset):
    design = prepare_sample("y ~ ns(x1, df=3)", simulation_subset, scope={}).design
    assert_allclose(
        design.build_matrix(design.read_rows({"x1": [-3, 0.2, 4]})).x,
        r_reference["ns_outside"],
        atol=1e-10,
    )


@pytest.mark.parametrize("cov_type", ["robust", "cluster"])
def test_sandwich_standard_errors_match_r(r_reference, simulation_subset, cov_type):
    binary_fit = polr("I(y > 1) ~ x1 + x2", simulation_subset, cov_type=cov_type, groups="g")
    assert_allclose(binary_fit.bse, r_reference["binary"][cov_type], atol=1e-6)
    correction = np.sqrt(40 / 39) if cov_type == "cluster" else 1  # rms applies no correction
    fit = polr("y ~ x1 + x2", simulation_subset, cov_type=cov_type, groups="g")
    assert_allclose(fit.bse, np.multiply(r_reference["robcov"][cov_type], correction), atol=1e-6)


@pytest.mark.parametrize("slope_structure", ["parallel", "partial"])
@pytest.mark.parametrize(
    "model",
    [
        *(f"sequential {link_name}" for link_name in LINKS if link_name != "loglog"),
        "adjacent logit",
    ],
)
def test_sequential_and_adjacent_fits_match_vglm(
    r_reference, simulation_subset, model, slope_structure
):
    (family, link), expected = model.split(), r_reference["vglm"][f"{model} {slope_structure}"]
    fit = polr(
        "y ~ x1 + x2 + x3",
        simulation_subset,
        family=family,
        link=link,
        nominal=["x3"] * (slope_structure == "partial"),
    )
    params = np.array(expected["params"])
    assert_matches_reference(fit, {**expected, "params": np.r_[-params[:-3], params[-3:]]}, 1e-5)
    assert_allclose(fit.predict(simulation_subset.head()), expected["prob"], atol=1e-6)


@pytest.mark.parametrize(
    "expected",
    json.loads((REFERENCE_DIRECTORY / "authors_fits.json").read_text()),
    ids=lambda reference: str(reference["lam"]),
)
def test_presto_matches_authors_implementation(sparse_simulation, expected):
    fit = presto("y ~ .", sparse_simulation, lam=expected["lam"], slope_penalty=1)
    assert_allclose(fit.predict(sparse_simulation.head(20)), expected["prob"], rtol=0, atol=1e-6)
    assert fit.llf == pytest.approx(expected["llf"], abs=1e-3)
