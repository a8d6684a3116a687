"""Real skewed outcomes with ties, against rms::orm."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ordinalrare import ContinuousResults, polr
from tests.ordinal.likelihood.continuous.conftest import BILIRUBIN_FORMULA, R_REFERENCE

# orm models P(Y >= y), so its two asymmetric links are swapped relative to polr's.
LINK_BY_ORM_FAMILY = {
    "logistic": "logit",
    "probit": "probit",
    "loglog": "cloglog",
    "cloglog": "loglog",
}


@pytest.fixture(
    scope="module", params=R_REFERENCE["orm"], ids=lambda case: f"{case['data']} {case['family']}"
)
def orm_case(request, pbc, diamonds):
    reference = request.param
    data = {"pbc": pbc, "diamonds": diamonds}[reference["data"]]
    fit = polr(reference["formula"], data, link=LINK_BY_ORM_FAMILY[reference["family"]])
    return reference, fit, data.iloc[[0, 49, 99, 199, 399]]


def test_estimates_and_standard_errors_match_orm(orm_case):
    orm, fit, _ = orm_case
    slope_count = len(orm["slopes"])
    assert isinstance(fit, ContinuousResults) and fit.converged
    assert_allclose(fit.llf, orm["llf"], atol=1e-5, rtol=0)
    assert_allclose(fit.params[:slope_count], orm["slopes"], atol=1e-5)
    assert_allclose(fit.bse[:slope_count], orm["errors"], rtol=1e-5)
    assert_allclose(fit.thresholds.iloc[orm["picked"]], orm["thresholds"], atol=1e-4)
    assert_allclose(fit.bse[slope_count:].iloc[orm["picked"]], orm["threshold_errors"], rtol=1e-4)


def test_predicted_means_match_orm(orm_case):
    orm, fit, new_data = orm_case
    assert_allclose(fit.predict(new_data, "mean"), orm["mean"], rtol=1e-6)
    assert_allclose(fit.get_prediction(new_data).predicted, orm["mean"], rtol=1e-6)
    is_exact = len(fit.levels) <= 1000
    assert_allclose(
        fit.get_prediction(new_data).se, orm["mean_error"], rtol=1e-4 if is_exact else 5e-3
    )


def test_predicted_quantiles_match_orm(orm_case):
    orm, fit, new_data = orm_case
    prediction, values = fit.get_prediction(new_data, q=0.9).summary_frame(), np.array(fit.levels)
    assert (
        fit.quantile(new_data, 0.9)[0.9].tolist()
        == prediction["predicted"].tolist()
        == orm["quantile"]
    )
    rank_difference = values.searchsorted(prediction["predicted"]) - values.searchsorted(
        orm["interpolated"]
    )
    assert np.abs(rank_difference).max() <= 1
    assert_allclose(prediction[["ci_lower", "ci_upper"]], orm["quantile_limits"], rtol=2e-3)


def test_exceedance_probabilities_match_orm(orm_case):
    orm, fit, new_data = orm_case
    assert_allclose(fit.exceedance(new_data, orm["cut"]), orm["exceed"], rtol=1e-4)
    if orm["family"] == "logistic":  # polr's intervals use the log-odds scale, orm's the link
        prediction = fit.get_prediction(new_data, orm["cut"]).summary_frame()
        assert_allclose(prediction[["ci_lower", "ci_upper"]], orm["exceed_limits"], rtol=2e-3)


def test_cluster_robust_standard_errors_match_orm(pbc):
    standard_errors = polr(BILIRUBIN_FORMULA, pbc, groups="ward").bse[:4]
    assert_allclose(
        standard_errors, np.multiply(R_REFERENCE["clustered"], np.sqrt(40 / 39)), rtol=1e-5
    )
