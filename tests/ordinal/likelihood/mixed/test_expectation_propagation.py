"""Expectation propagation, against quadrature, and the default's choice of it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks.inference import mixed_study
from ordinalrare import anova, load, polr, presto
from tests.conftest import load_r_dataset


@pytest.fixture(scope="module")
def small_groups():
    """Simulated: three rows a group, of which nine in ten are at the lowest level."""
    return mixed_study.simulate_groups(
        np.random.default_rng(0), 150, sd=2, thresholds=mixed_study.HIGH_THRESHOLDS
    )


@pytest.fixture(scope="module")
def nested_fit(small_groups):
    return polr(
        f"{mixed_study.FORMULA} + (1 | site)", small_groups.assign(site=small_groups.id % 10)
    )


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_ep_is_close_to_quadrature(arthritis, link):
    formula = "y ~ time + trt + baseline + (1 | id)"
    quadrature_fit, ep_fit, laplace_fit = (
        polr(formula, arthritis, link=link, quadrature=method) for method in (40, "ep", 1)
    )
    assert abs(ep_fit.llf - quadrature_fit.llf) < abs(laplace_fit.llf - quadrature_fit.llf) / 5
    assert_allclose((ep_fit.params - quadrature_fit.params) / quadrature_fit.bse, 0, atol=0.02)
    assert_allclose(ep_fit.bse, quadrature_fit.bse, rtol=0.01)
    assert_allclose(ep_fit.predict(), quadrature_fit.predict(), atol=0.005)


def test_ep_frequency_weights_equal_repeated_rows(pupils):
    formula = "y ~ x + (1 | room) + (1 | rater)"
    weighted_fit = polr(formula, pupils, weights="n", quadrature="ep")
    expanded_fit = polr(formula, pupils.loc[pupils.index.repeat(pupils.n)], quadrature="ep")
    assert weighted_fit.llf == pytest.approx(expanded_fit.llf)
    assert_allclose(weighted_fit.params, expanded_fit.params, atol=1e-5)


def test_default_integration_predicts_rare_level_where_laplace_fails():
    attitudes = load_r_dataset("mlmRev", "Socatt").eval("none = numpos == 0")
    formula = "none ~ gender + (1 | district/respond)"
    default, laplace_fit = (
        polr(formula, attitudes, quadrature=method).predict(None, "rare", effects="marginal").mean()
        for method in ("auto", 1)
    )
    assert 0.5 < default / attitudes.none.mean() < 1.2
    assert laplace_fit > 5 * attitudes.none.mean()


def test_default_integration_is_laplace_where_accurate(soup):
    assert polr("SURENESS ~ PROD + (PROD | RESP)", soup).record.integration.method == "laplace"


def test_anova_refits_both_models_with_ep(small_groups, nested_fit):
    table = anova(polr(mixed_study.FORMULA, small_groups), nested_fit)
    assert table["llf"].iloc[0] == pytest.approx(
        polr(mixed_study.FORMULA, small_groups, quadrature="ep").llf
    )
    assert table["pvalue"].iloc[1] > 0.05


def test_ep_is_reported_and_saved(small_groups, nested_fit, tmp_path):
    nested_fit.save(tmp_path / "fit.orr", data=True)
    loaded_fit, new_data = (
        load(tmp_path / "fit.orr"),
        small_groups.assign(site=small_groups.id % 10),
    )
    assert "expectation propagation" in " ".join(str(loaded_fit.summary()).split())
    assert_allclose(loaded_fit.predict(new_data), nested_fit.predict(new_data))


@pytest.mark.parametrize("lam", ["evidence", 0.01])
def test_presto_with_ep_is_close_to_quadrature(small_groups, lam):
    ep_fit, quadrature_fit = (
        presto(mixed_study.FORMULA, small_groups, lam=lam, quadrature=method)
        for method in ("ep", 40)
    )
    assert ep_fit.converged
    assert_allclose((ep_fit.params - quadrature_fit.params) / quadrature_fit.bse, 0, atol=0.5)
