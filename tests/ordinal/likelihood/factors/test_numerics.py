"""The quadrature, the solves and the profile likelihood of coded factors, against dense algebra."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

from ordinalrare import polr, presto
from ordinalrare.ordinal.families.families import make_family
from ordinalrare.ordinal.likelihood.factors.nodes import ShiftNodes
from ordinalrare.ordinal.likelihood.factors.system import invert_blocks
from tests.ordinal.likelihood.factors.conftest import simulate_ids

COV = np.array([[0.5, -0.2, -0.1], [-0.2, 0.4, 0.2], [-0.1, 0.2, 0.3]])


def test_nodes_reproduce_mean_and_covariance():
    nodes = ShiftNodes.from_covariances(3, COV[..., None], 5, None)
    shifts = nodes.shifts[..., 0]
    assert_allclose(shifts @ nodes.weights, 0, atol=1e-14)
    assert_allclose((shifts * nodes.weights) @ shifts.T, COV, atol=1e-14)


@pytest.mark.parametrize("family_name", ["sequential", "adjacent"])
def test_nodes_match_monte_carlo_probabilities(family_name):
    family, eta = make_family(family_name, "logit", 4), np.array([[4.0], [2.0], [1.5]])
    draws = np.random.default_rng(0).multivariate_normal(np.zeros(3), COV, 400_000).T
    nodes = ShiftNodes.from_covariances(3, COV[..., None], 9, None)
    actual = nodes.weights @ family.compute_probabilities(nodes.shift_predictors(eta))
    assert_allclose(
        actual[:, 0], family.compute_probabilities(eta + draws).mean(axis=1), rtol=0.015
    )


def test_nodes_never_cross_for_wide_errors():
    gaps = np.full(10, 0.2)
    nodes = ShiftNodes.from_covariances(11, np.eye(11)[..., None], 9, gaps)
    assert np.diff(nodes.shift_predictors(0.2 * np.arange(11.0)[:, None]), axis=0).min() > 0


def test_block_inverse_matches_lapack():
    roots = np.random.default_rng(0).normal(size=(7, 5, 8))
    blocks = roots @ roots.swapaxes(1, 2)
    assert_allclose(invert_blocks(blocks), np.linalg.inv(blocks), atol=1e-12)


@pytest.mark.parametrize(
    "options",
    [
        {"family": "cumulative", "weights": "n"},
        {"family": "sequential", "link": "cloglog", "parallel": "s(item)"},
        {"family": "adjacent", "threshold": "equidistant"},
        {"family": "cumulative", "link": "probit", "scale": "n"},
        {"family": "cumulative", "sample_fraction": {0: 0.3}},
    ],
    ids=str,
)
def test_profile_derivatives_match_finite_differences(options):
    data = simulate_ids(500).assign(dose=lambda frame: frame.x + frame.site.str[-1].astype(int) / 3)
    fit = presto("y ~ dose + s(site) + s(item)", data, lam="evidence", **options)
    likelihood = fit.context.problem.likelihood.with_noise(1e-10)
    rng = np.random.default_rng(0)
    x = fit.record.fitted_model.x + 0.02 * rng.normal(size=likelihood.layout.size)
    direction = 1e-4 * rng.normal(size=len(x))
    hess, grad = likelihood.compute_observed_information(x), likelihood.evaluate(x[None]).grad[0]
    above, below = (likelihood.evaluate((x + sign * direction)[None]) for sign in (1, -1))
    assert (above.loss - below.loss)[0] / 2 == pytest.approx(grad @ direction, rel=1e-4)
    expected = (above.grad - below.grad)[0] / 2
    tolerance = 1e-4 if likelihood.is_convex else 0.05  # whose curvature is clipped by level
    assert_allclose(hess @ direction, expected, atol=tolerance * np.abs(expected).max())


def test_fit_maximizes_variational_bound_written_by_hand():
    data = simulate_ids(600)
    fit = presto("y ~ s(site)", data, family="sequential", lam="evidence")
    [factor] = fit.record.fitted_model.coded_effects.factors
    site, level = np.unique(data.site, return_inverse=True)[1], data.y.to_numpy()[:, None]
    nodes, weights = np.polynomial.hermite_e.hermegauss(30)
    sd = np.sqrt(np.einsum("lkk->lk", factor.cov))[site, :, None]
    is_at_risk, has_passed = level >= np.arange(3), level > np.arange(3)
    precision = np.linalg.inv(factor.shift_prior_cov)

    def compute_objective(values):
        thresholds, effects = values[:3], values[3:].reshape(-1, 3)
        eta = (effects[site] - thresholds)[..., None] + sd * nodes
        loss = np.logaddexp(0, np.where(has_passed[..., None], -eta, eta)) @ weights
        residual = (special.expit(eta) @ weights / weights.sum() - has_passed) * is_at_risk
        grad = effects @ precision
        prior = (grad * effects).sum() / 2
        np.add.at(grad, site, residual)
        total = (loss * is_at_risk).sum() / weights.sum() + prior
        return total, np.append(-residual.sum(axis=0), grad)

    solution = optimize.minimize(compute_objective, np.zeros(93), jac=True, tol=1e-7).x
    assert_allclose(fit.thresholds, solution[:3], atol=1e-4)
    effects = fit.get_level_effects("site")[fit.thresholds.index]
    assert_allclose(effects, solution[3:].reshape(-1, 3), atol=1e-4)


def test_conjugate_gradients_match_dense_solve_for_nested_factors(ids):
    data = ids.assign(page=ids.site + ids.item.str[-1])
    fit = presto("y ~ x + s(site) + s(page) + s(item)", data, lam="evidence")
    system = fit.context.problem.likelihood.find_accurate_mode(fit.record.fitted_model.x).system
    size = system.pair_hess.shape[0]
    values = np.random.default_rng(0).normal(size=(size, 2))
    expected = np.linalg.solve(system.multiply(np.eye(size)), values)
    assert_allclose(system.solve(values, 1e-20), expected, atol=1e-8)


def test_invalid_parameters_have_infinite_loss(ids):
    fit = polr("y ~ s(site)", ids)
    likelihood = replace(fit.context.problem.likelihood, warm_starts={})
    assert likelihood.evaluate(np.array([[0.0, -5, 1]])).loss[0] == np.inf
