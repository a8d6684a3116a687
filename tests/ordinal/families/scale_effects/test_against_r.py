"""Scale effects and structured thresholds, against clm, clmm and clmm2."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

from ordinalrare import polr, presto
from tests.ordinal.families.scale_effects.conftest import R_REFERENCE

FORMULA = "SURENESS ~ PROD * GENDER + SOUPTYPE + age"


@pytest.mark.parametrize(
    "case", R_REFERENCE["clm"], ids=lambda case: " ".join(list(case.values())[:6])
)
def test_polr_matches_clm(case, numeric_soup, wine):
    data, nominal = {"soup": numeric_soup, "wine": wine}[case["data"]], {case["nominal"]} - {"1"}
    formula = " + ".join([case["formula"], *nominal])
    options = {name: case[name] for name in ("scale", "link", "threshold")}
    fit = polr(formula, data, nominal=list(nominal), **options)
    assert fit.converged
    assert_allclose(fit.llf, case["llf"], atol=1e-6, rtol=0)
    assert_allclose(fit.params, case["params"], atol=1e-5, rtol=0)
    assert_allclose(fit.bse, case["bse"], atol=1e-5, rtol=0)
    observed = data[formula.split()[0]][:5].to_numpy() - 1
    assert_allclose(fit.predict(data[:5]).to_numpy()[range(5), observed], case["first"], 1e-6)


@pytest.mark.parametrize(("name", "scale"), [("plain", None), ("scaled", "PROD")])
def test_scale_test_matches_r(numeric_soup, name, scale):
    table = polr(FORMULA, numeric_soup, scale=scale).test_scale()
    assert table["df"].tolist() == R_REFERENCE["scale_test"][name]["df"]
    assert_allclose(table["statistic"], R_REFERENCE["scale_test"][name]["statistic"], atol=1e-5)


def test_profile_intervals_match_r(wine):
    intervals = polr("rating ~ temp + contact", wine, scale="temp").conf_int(method="profile")
    assert_allclose(intervals[:3], R_REFERENCE["profile"], atol=1e-3)  # R interpolates its profile


def test_scale_with_random_intercept_matches_clmm2(soup):
    case = R_REFERENCE["clmm2"]
    fit = polr("SURENESS ~ PROD + (1 | RESP)", soup, scale="PROD", quadrature=case["quadrature"])
    assert_allclose(fit.llf, case["llf"], atol=1e-5, rtol=0)
    assert_allclose(fit.params, case["params"], atol=1e-5, rtol=0)
    assert_allclose(fit.bse, case["bse"], atol=1e-5, rtol=0)
    assert_allclose(fit.variance_components["estimate"], case["sd"], atol=1e-5, rtol=0)


def test_laplace_likelihood_with_scale_matches_direct_computation(wine):
    fit = polr("rating ~ temp + (1 | judge)", wine, scale="temp", quadrature=1)
    (slope, zeta), sd = fit.params[:2], fit.variance_components["estimate"].item()
    thresholds, log_likelihood = np.r_[-np.inf, fit.thresholds, np.inf], 0
    for _, judge_rows in wine.groupby("judge"):
        warm_mask = (judge_rows.temp == "warm").to_numpy()
        bounds = thresholds[[judge_rows.rating - 1, judge_rows.rating]]

        def compute_joint_loss(u, warm_mask=warm_mask, bounds=bounds):
            low, high = special.expit(
                (bounds - slope * warm_mask - sd * u) / np.exp(zeta * warm_mask)
            )
            return u**2 / 2 - np.log(high - low).sum()

        u = optimize.minimize_scalar(compute_joint_loss, tol=1e-12).x
        log_likelihood -= (
            compute_joint_loss(u)
            + np.log(
                (
                    compute_joint_loss(u + 1e-3)
                    + compute_joint_loss(u - 1e-3)
                    - 2 * compute_joint_loss(u)
                )
                / 1e-6
            )
            / 2
        )
    assert_allclose(fit.llf, log_likelihood, atol=1e-5)


def test_equidistant_thresholds_with_random_intercept_match_clmm(wine):
    formula = "rating ~ temp + contact + (1 | judge)"
    fit = polr(formula, wine, threshold="equidistant", quadrature=10)
    assert_allclose(fit.llf, R_REFERENCE["clmm"]["llf"], atol=1e-5, rtol=0)
    assert_allclose(fit.params, R_REFERENCE["clmm"]["params"], atol=1e-4)
    assert_allclose(np.diff(fit.thresholds), fit.params["spacing"])


@pytest.mark.parametrize("threshold", ["flexible", "equidistant", "symmetric"])
def test_presto_at_extreme_lambdas_equals_parallel_and_nominal_polr(numeric_soup, threshold):
    formula, options = "SURENESS ~ PROD + GENDER", {"scale": "PROD", "threshold": threshold}
    for lam, nominal in [(np.inf, []), (0, ["GENDER"])]:
        fit = presto(formula, numeric_soup, lam=lam, **options)
        expected = polr(formula, numeric_soup, nominal=nominal, **options)
        assert_allclose(fit.coef, expected.coef, atol=1e-7)
        assert_allclose(fit.thresholds, expected.thresholds, atol=1e-7)
