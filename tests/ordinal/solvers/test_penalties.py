"""Tests that every penalty must pass, and each penalty's optimum compared with CVXPY."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

from ordinalrare import load, polr, presto
from ordinalrare.ordinal.solvers.factorized_hessian import FactorizedHessian
from ordinalrare.ordinal.solvers.penalties import PENALTIES, Penalty
from tests.ordinal import sparse_data
from tests.ordinal.helpers import simulate_correlated_data
from tests.ordinal.sparse_data import solve_with_cvxpy

WEIGHTS = np.array([0, 0, 0.7, 0.7, 1.3, 1.3, 1.3])
TERM_INDICES = np.array([0, 0, 1, 1, 2, 2, 2])
POINT = np.array([0.4, -1.1, 0.8, -0.3, 1.5, 0.2, -0.6])


@pytest.fixture
def unit_penalty(penalty) -> Penalty:
    return PENALTIES[penalty].from_weights(WEIGHTS, TERM_INDICES)


def compute_gradient(unit_penalty: Penalty, x):
    return unit_penalty.find_active_set(x[None], np.zeros((1, len(x)))).grad[0]


def compute_hessian(unit_penalty: Penalty, x):
    hess = np.zeros((len(x), len(x)))
    unit_penalty.add_hessian(
        hess, 0, np.arange(len(x)), unit_penalty.find_active_set(x[None], np.zeros((1, len(x))))
    )
    return hess


def test_penalty_derivatives_match_finite_differences(unit_penalty: Penalty):
    numerical_gradient = optimize.approx_fprime(
        POINT, lambda x: unit_penalty.compute_value(x[None])[0]
    )
    assert_allclose(compute_gradient(unit_penalty, POINT), numerical_gradient, atol=1e-6)
    numerical_hessian = optimize.approx_fprime(POINT, lambda x: compute_gradient(unit_penalty, x))
    assert_allclose(compute_hessian(unit_penalty, POINT), numerical_hessian, atol=1e-6)


@pytest.mark.parametrize("step", [0.1, 0.7, 5])
def test_prox_minimizes_proximal_objective(unit_penalty: Penalty, step):
    minimizer = unit_penalty.prox(POINT[None], step)
    perturbed_points = minimizer + np.random.default_rng(0).normal(size=(500, len(POINT))) * 1e-4
    candidates = np.vstack([minimizer, perturbed_points])
    assert (
        step * unit_penalty.compute_value(candidates) + ((candidates - POINT) ** 2).sum(axis=1) / 2
    ).argmin() == 0
    assert unit_penalty.compute_residual(minimizer, (minimizer - POINT) / step)[0] < 1e-10


def test_penalty_class_attributes_match_behavior(unit_penalty: Penalty):
    x = POINT[None]
    assert unit_penalty.compute_value(0 * x) == 0
    assert unit_penalty.is_sparse == (unit_penalty.prox(x, 100)[0, WEIGHTS > 0] == 0).all()
    assert unit_penalty.is_grouped == (len(set(unit_penalty.group)) < len(POINT))
    if unit_penalty.homogeneity_degree is not None:
        assert_allclose(
            unit_penalty.compute_value(3 * x),
            3**unit_penalty.homogeneity_degree * unit_penalty.compute_value(x),
        )
    if unit_penalty.has_constant_hessian:
        assert_allclose(
            compute_hessian(unit_penalty, POINT), compute_hessian(unit_penalty, POINT + 2)
        )
    if unit_penalty.is_piecewise_linear:
        assert not compute_hessian(unit_penalty, POINT).any()
    if unit_penalty.is_gaussian:
        assert_allclose(compute_hessian(unit_penalty, POINT), np.diag(WEIGHTS))


def test_hessian_solve_after_active_set_change(penalty):
    rng, parameter_count = np.random.default_rng(0), 200
    design = rng.normal(size=(2 * parameter_count, parameter_count))
    rhs = rng.normal(size=parameter_count)
    unit_penalty = PENALTIES[penalty].from_weights(
        np.ones(parameter_count), np.arange(parameter_count)
    )
    hessian = FactorizedHessian(design.T @ design / parameter_count, is_convex=True)
    for zero_indices in ([0, 1, 2], [2, 3]):
        x = rng.normal(size=(1, parameter_count)) * ~np.isin(
            np.arange(parameter_count), zero_indices
        )
        active_set, step = unit_penalty.find_active_set(x, 0 * x), np.zeros(parameter_count)
        hessian.solve(rhs, unit_penalty, 0, active_set, out=step)
    active_indices = np.flatnonzero(active_set.active_mask[0])
    hess = hessian.hess[np.ix_(active_indices, active_indices)]
    unit_penalty.add_hessian(hess, 0, active_indices, active_set)
    assert_allclose(hess @ step[active_indices], rhs[active_indices], atol=1e-8)


@pytest.mark.parametrize("slope_penalty", [0, 1])
def test_path_fits_are_proximal_gradient_fixed_points(penalty, slope_penalty):
    fit = presto(
        "y ~ .",
        simulate_correlated_data(300, 4),
        penalty=penalty,
        slope_penalty=slope_penalty,
        family="sequential",
    )
    model, path = fit.context.model, fit.record.tuning.path
    evaluations, strength = model.problem.likelihood.evaluate(path.x), model.make_penalty(path.lams)
    assert path.all_converged.all()
    assert_allclose(strength.prox(path.x - evaluations.grad, 1.0), path.x, atol=1e-8)
    assert_allclose(path.objective, evaluations.loss + strength.compute_value(path.x))


def test_path_spans_parallel_to_nonparallel_fit(penalty):
    data = simulate_correlated_data(400, 3)
    fit = presto("y ~ .", data, penalty=penalty, lam=0.01, family="adjacent")
    parallel = polr("y ~ .", data, family="adjacent")
    nonparallel = polr("y ~ .", data, nominal=["x0", "x1", "x2"], family="adjacent")
    assert_allclose(fit.path.at(fit.lam_max).coef, parallel.coef, atol=1e-7)
    assert_allclose(fit.path.at(1e-10).coef, nonparallel.coef, atol=1e-5)
    assert parallel.df_model < fit.df_model <= nonparallel.df_model
    assert (fit.lam_max < np.inf) == PENALTIES[penalty].is_sparse


def test_sparse_data_fit_converges_and_round_trips(penalty, tmp_path):
    fit = presto(sparse_data.PAIN_FORMULA, sparse_data.load_pain_trial(), penalty=penalty)
    assert fit.path.cv["converged"].all()
    assert fit.crossing == 0
    assert np.isfinite(fit.bse).all()
    assert f"{penalty} on the differences" in str(fit.summary())
    fit.save(tmp_path / "fit.orr")
    assert str(load(tmp_path / "fit.orr").summary()) == str(fit.summary())


def test_unstandardized_fit_is_equivariant_or_rejected(penalty):
    data, degree = simulate_correlated_data(300, 3), PENALTIES[penalty].homogeneity_degree
    options = {"penalty": penalty, "standardize": False}
    if degree is None:
        with pytest.raises(ValueError, match="does not combine with standardize=False"):
            presto("y ~ .", data, **options)
    else:
        rescaled_fit = presto("y ~ I(10 * x0)", data, lam=0.003 * 10**degree, **options)
        assert_allclose(
            10 * rescaled_fit.coef, presto("y ~ x0", data, lam=0.003, **options).coef, 1e-6
        )


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.usefixtures("elastic_net")
def test_elastic_net_matches_cvxpy_with_active_constraints():
    data = sparse_data.load_pain_trial()
    x = data[["treat", "preOp_gender", "preOp_age"]]
    x, level = (x - x.mean()) / x.std(ddof=0), np.unique(data.pain, return_inverse=True)[1]
    fit = presto(sparse_data.PAIN_FORMULA, data, penalty="example", lam=0.002)
    assert fit.touching > 0
    expected_objective, _ = solve_with_cvxpy(x.to_numpy(), level, 0.002, "elastic")
    assert fit.objective == pytest.approx(expected_objective, abs=1e-7)


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("penalty", ["lasso", "ridge", "group"])
@pytest.mark.parametrize(
    ("family", "slope_penalty", "standardize"),
    [
        ("cumulative", 0, True),
        ("cumulative", 1, True),
        ("cumulative", 0.3, False),
        ("sequential", 0, True),
        ("adjacent", 1, True),
    ],
)
def test_penalized_fit_matches_cvxpy(penalty, family, slope_penalty, standardize):
    data = simulate_correlated_data(150, 3).assign(
        g=np.tile(list("abc"), 50), w=np.tile([1.0, 3.0], 75)
    )
    x = np.column_stack([data[["x0", "x1", "x2"]], data.g == "b", data.g == "c"]).astype(float)
    x -= np.average(x, axis=0, weights=data.w)
    scale = np.sqrt(np.average(x**2, axis=0, weights=data.w)) if standardize else np.ones(5)
    options = {"penalty": penalty, "slope_penalty": slope_penalty, "family": family}
    fit = presto(
        "y ~ x0 + x1 + x2 + g", data, lam=0.012, weights="w", standardize=standardize, **options
    )
    groups = [[0], [1], [2], [3, 4]]
    expected_objective, beta = solve_with_cvxpy(
        x / scale, data.y.to_numpy(), 0.012, weights=data.w.to_numpy(), groups=groups, **options
    )
    assert fit.objective == pytest.approx(expected_objective, abs=1e-8)
    assert_allclose(fit.coef * scale[:, None], beta, atol=2e-4)
    assert ((fit.differences == 0) == (np.abs(np.diff(beta)) < 1e-6)).all(axis=None)
