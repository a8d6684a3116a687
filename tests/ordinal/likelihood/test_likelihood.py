"""The likelihood of every link and family, against finite differences and unpenalized fits."""

from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

from ordinalrare import polr, presto
from ordinalrare.ordinal.families.families import FAMILIES
from ordinalrare.ordinal.families.links import LINKS
from tests.ordinal.helpers import simulate_correlated_data


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("family", FAMILIES)
def test_derivatives_and_path_endpoints_match_references(family, link):
    data = simulate_correlated_data(300, 3).assign(w=np.tile([1, 2, 4], 100))
    options: dict[str, Any] = {"family": family, "link": link, "weights": "w"}
    formula = "y ~ x0 + x1 + offset(x2 / 20)"
    fit = presto(formula, data, lam=0.005, parallel="x1", **options)
    likelihood, x = fit.context.problem.likelihood, fit.record.fitted_model.x + 0.01
    evaluation = likelihood.evaluate(x[None])
    assert_allclose(
        evaluation.grad[0],
        optimize.approx_fprime(x, lambda point: likelihood.evaluate(point[None]).loss[0]),
        atol=1e-6,
    )
    assert_allclose(
        evaluation.hess[0],
        optimize.approx_fprime(x, lambda point: likelihood.evaluate(point[None]).grad[0]),
        atol=1e-5,
    )
    assert_allclose(fit.path.at(fit.lam_max).coef, polr(formula, data, **options).coef, atol=1e-7)
    assert (fit.path.at(fit.lam_max).differences == 0).all(axis=None)
    assert (fit.path.at(0.99 * fit.lam_max).differences != 0).any(axis=None)
    nonparallel_fit = polr(formula, data, nominal="x0", **options)
    assert_allclose(fit.path.at(0).params, nonparallel_fit.params, atol=1e-6)
    assert_allclose(fit.path.at(0).bse, nonparallel_fit.bse, atol=1e-6)
    observed_prob = fit.predict().to_numpy()[np.arange(300), data.y]
    assert fit.llf == pytest.approx(data.w @ np.log(observed_prob))
