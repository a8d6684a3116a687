"""Agreement with clmm, clmm2 and glmer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ordinalrare import polr
from tests.conftest import load_r_dataset

JUDGE_FORMULA = "rating ~ temp + contact + (1 | judge)"


def assert_matches_r(fit, expected):
    bse, sds = np.array(expected["bse"]), fit.variance_components.filter(like="sd(", axis=0)
    assert fit.converged
    assert expected["llf"] - 1e-3 < fit.llf < expected["llf"] + 5e-3  # R may stop short
    assert (np.abs(fit.params - expected["params"]) < 0.01 * bse).all()
    assert_allclose(fit.bse, bse, rtol=0.005)
    assert_allclose(np.sort(sds["estimate"]), expected["sd"], atol=2e-3)


@pytest.mark.parametrize("case_index", range(11))
def test_fit_matches_clmm(r_mixed, wine, soup, case_index):
    case = r_mixed["clmm"][case_index]
    data = {"wine": wine, "soup": soup}[case["data"]]
    # clmm has the two extreme-value links the other way round from clm, and from here.
    link = {"cloglog": "loglog", "loglog": "cloglog"}.get(case["link"], case["link"])
    assert_matches_r(polr(case["formula"], data, link=link, quadrature=case["quadrature"]), case)


def test_conditional_modes_and_drop1_match_clmm(r_mixed, wine):
    fit, expected = polr(JUDGE_FORMULA, wine, quadrature=1), r_mixed["judges"]
    judges = fit.random_effects["judge"]
    assert list(judges.index) == list(range(1, 10))
    assert_allclose(judges["Intercept"], expected["mode"], atol=1e-4)
    assert_allclose(judges["Intercept_se"] ** 2, expected["variance"], atol=1e-4)
    assert_allclose(fit.drop1()["statistic"], expected["drop1"], atol=1e-4)


def test_nominal_slopes_and_profile_interval_match_clmm2(r_mixed, wine):
    fit, expected = polr(JUDGE_FORMULA, wine, nominal="contact", quadrature=10), r_mixed["nominal"]
    assert fit.llf == pytest.approx(expected["llf"], abs=1e-4)
    assert fit.params.iloc[0] == pytest.approx(expected["temp"], abs=1e-3)
    assert fit.variance_components["estimate"].item() == pytest.approx(expected["sd"], abs=1e-3)
    limits = polr(JUDGE_FORMULA, wine).variance_components.iloc[0][["ci_lower", "ci_upper"]]
    assert_allclose(limits, r_mixed["profile"], atol=5e-3)


@pytest.mark.parametrize(
    ("name", "formula", "nodes"),
    [
        ("quadrature", "I(SURENESS == 6) ~ PROD + (1 | RESP)", 15),
        ("uncorrelated", "I(SURENESS == 6) ~ PROD + day + (day || RESP)", 1),
        ("crossed", "I(r2 == 'Y') ~ Anger + Gender + (1 | id) + (1 | item)", 1),
        ("slopes", "I(r2 == 'Y') ~ mode + (mode | id) + (1 | item)", 1),
    ],
)
def test_binary_fit_matches_glmer(r_mixed, soup, name, formula, nodes):
    data = (
        soup.assign(day=soup.DAY.astype(int))
        if "RESP" in formula
        else load_r_dataset("lme4", "VerbAgg")
    )
    assert_matches_r(polr(formula, data, quadrature=nodes), r_mixed["glmer"][name])
