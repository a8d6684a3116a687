"""Firth's fit, against brglm2."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special
from statsmodels.tools.numdiff import approx_fprime

from ordinalrare import (
    anova,
    polr,
)
from tests.conftest import REFERENCE_DIRECTORY

pytestmark = pytest.mark.filterwarnings("ignore::ordinalrare.SeparationWarning")


R_REFERENCE = json.loads((REFERENCE_DIRECTORY / "r_thin.json").read_text())


def compute_firth_loss(params, x, y):
    """Return Firth's penalized cumulative logit loss of ``params`` on ``x`` and ``y``."""

    def compute_probabilities(params):
        slopes, thresholds = np.split(params, [x.shape[1]])
        return np.diff(
            special.expit(thresholds - (x @ slopes)[:, None]), prepend=0, append=1
        ).ravel()

    prob = compute_probabilities(params)
    if prob.min() <= 0:
        return 1e3
    jacobian = approx_fprime(params, compute_probabilities, centered=True)
    observed_prob = prob.reshape(len(y), -1)[np.arange(len(y)), y]
    return -np.log(observed_prob).sum() - np.linalg.slogdet((jacobian.T / prob) @ jacobian)[1] / 2


@pytest.mark.parametrize("link", R_REFERENCE["firth"])
def test_firth_equals_brglm2(wine, link):
    # P(Y <= k) for "not top" mirrors glm's P(top), and cloglog mirrors to loglog.
    fit = polr(
        "I(rating == 5) ~ temp + contact",
        wine,
        firth=True,
        link={"cloglog": "loglog"}.get(link, link),
    )
    expected = R_REFERENCE["firth"][link]
    assert_allclose(fit.params * [1, 1, -1], np.roll(expected["params"], -1), atol=1e-6)
    assert_allclose(fit.bse, np.roll(expected["bse"], -1), atol=1e-6)
    assert fit.llf == pytest.approx(expected["llf"], abs=1e-6)


def test_adjacent_firth_equals_bracl(wine):
    fit = polr("rating ~ temp + contact", wine, firth=True, family="adjacent")
    assert_allclose(
        fit.params * np.repeat([-1, 1], [2, 4]),
        np.roll(R_REFERENCE["adjacent"]["params"], 2),
        atol=1e-6,
    )


def test_firth_profile_and_likelihood_ratio_use_full_model_penalty(wine):
    fit = polr("rating ~ temp + contact", wine, firth=True)
    data = np.column_stack([wine.temp == "warm", wine.contact == "yes"]) * 1.0, wine.rating - 1
    min_loss = compute_firth_loss(fit.params.to_numpy(), *data)
    assert_allclose(
        approx_fprime(fit.params.to_numpy(), compute_firth_loss, 1e-4, data, centered=True),
        0,
        atol=1e-4,
    )

    def compute_deviance(slope):
        solution = optimize.minimize(
            lambda params: compute_firth_loss(np.r_[slope, params], *data),
            fit.params[1:],
            jac="3-point",
        )
        return 2 * (solution.fun - min_loss)

    assert compute_deviance(fit.conf_int(method="profile").iloc[0, 1]) == pytest.approx(
        3.841459, abs=1e-3
    )
    null_deviance = compute_deviance(0)
    assert fit.drop1()["statistic"]["temp"] == pytest.approx(null_deviance, abs=1e-3)
    table = anova(polr("rating ~ contact", wine, firth=True), fit)
    assert table["statistic"].iloc[1] == pytest.approx(null_deviance, abs=1e-3)


def test_firth_supports_or_rejects_each_option(wine):
    formula = "rating ~ temp + contact"
    fit = polr(formula, wine, firth=True)
    assert fit.test_parallel().index.name == "score"
    duplicated_fit = polr(formula, pd.concat([wine, wine]), firth=True)
    assert_allclose(
        polr(formula, wine, firth=True, weights=np.full(72, 2)).params, duplicated_fit.params
    )
    assert_allclose(polr(formula, dd.from_pandas(wine, 2), firth=True).bse, fit.bse, atol=1e-8)
    assert np.isfinite(polr(formula, wine, firth=True, groups="judge").drop1()["pvalue"]).all()
    sequential_options = {"firth": True, "family": "sequential"}
    parallel_fit = polr(formula, wine, **sequential_options)
    nominal_fit = polr(formula, wine, nominal="temp", **sequential_options)
    assert np.isfinite(nominal_fit.params).all()
    assert parallel_fit.test_parallel()["statistic"]["temp"] == pytest.approx(
        anova(parallel_fit, nominal_fit)["statistic"].iloc[1]
    )
    with pytest.raises(ValueError, match="firth=True does not combine with nominal="):
        polr(formula, wine, firth=True, nominal="temp")
    with pytest.raises(ValueError, match='method="score"'):
        fit.test_parallel("lr")
    with pytest.raises(ValueError, match="both models with firth=True"):
        anova(fit, polr("rating ~ temp", wine))
