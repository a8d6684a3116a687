"""The KKT conditions hold along a path, and non-convergence is reported."""

import numpy as np
import pytest
from scipy import optimize, special

from ordinalrare import ConvergenceWarning, presto
from ordinalrare.ordinal.solvers import newton
from ordinalrare.ordinal.solvers.linalg import dense
from tests.ordinal.helpers import simulate_correlated_data


def compute_kkt_violation(fit, data, slope_penalty):
    """Return the largest violation of the lasso's KKT conditions, from the public API of ``fit``.

    A linear program finds the multipliers of the active non-crossing constraints on ``data``.

    ``slope_penalty`` is the value with which ``fit`` was fitted.
    """
    x, y = data.drop(columns="y").to_numpy(), data.y.to_numpy()
    eta = fit.thresholds.to_numpy() - x @ fit.coef.to_numpy()
    cdf, z = special.expit(eta), np.c_[np.ones(len(y)), (x - x.mean(axis=0)) / x.std(axis=0)]
    observed_prob = np.diff(cdf, prepend=0, append=1)[np.arange(len(y)), y]
    sign = (y[:, None] == np.arange(3)) * 1.0 - (y[:, None] == np.arange(1, 4))
    eta_gradient = sign * cdf * (1 - cdf) / observed_prob[:, None] / len(y)
    grad = (z.T @ eta_gradient)[:, ::-1].cumsum(axis=1)[:, ::-1].ravel()
    parameters = np.vstack([np.ones(3), np.c_[fit.coef.iloc[:, 0], fit.differences]]).ravel()
    bound = fit.lam * np.outer(np.arange(z.shape[1]) > 0, [slope_penalty, 1, 1]).ravel()
    stationarity, slack = grad + bound * np.sign(parameters), bound * (parameters == 0)
    row_indices, gap_indices = (np.diff(eta) < 1e-7).nonzero()
    constraint_normals = (
        (z[row_indices, :, None] * np.eye(3)[gap_indices + 1, None])
        .reshape(len(row_indices), len(grad))
        .T
    )
    matrix = np.c_[np.vstack([constraint_normals, -constraint_normals]), -np.ones(2 * len(grad))]
    upper_bounds = (
        1e3 * np.r_[slack - stationarity, slack + stationarity]
    )  # scaled, for the LP solver's tolerance
    min_violation = optimize.linprog(np.eye(matrix.shape[1])[-1], matrix, upper_bounds).fun / 1e3
    return max(min_violation, -np.diff(eta).min())


@pytest.mark.parametrize(
    ("row_count", "column_count", "rho", "slope_penalty"),
    [(600, 6, 0.3, 0), (400, 8, 0.9999, 0), (40, 70, 0.5, 1)],
)
def test_path_satisfies_kkt_conditions(row_count, column_count, rho, slope_penalty):
    data = simulate_correlated_data(row_count, column_count, rho)
    path = presto("y ~ .", data, slope_penalty=slope_penalty).path
    assert len(path.lams) >= 20
    assert path.cv["converged"].all()
    assert max(compute_kkt_violation(path.at(lam), data, slope_penalty) for lam in path.lams) < 1e-8


def test_fit_reports_nonconvergence_at_iteration_limit(monkeypatch, sparse_simulation):
    monkeypatch.setattr(newton, "_MAX_ITERATIONS", 1)
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        fit = presto("y ~ .", sparse_simulation, lam=1e-4, slope_penalty=1)
    assert not fit.converged
    assert "NOT CONVERGED" in repr(fit)
    assert "NOT CONVERGED" in str(fit.summary())


@pytest.mark.parametrize("is_definite", [True, False])
def test_try_cholesky_with_leading_diagonal_block(is_definite):
    rng = np.random.default_rng(0)
    z = np.column_stack([np.eye(240)[rng.integers(240, size=3000)], rng.normal(size=(3000, 5))])
    matrix = z.T @ z
    matrix[-1, -1] *= is_definite
    factor = dense.try_cholesky(matrix)
    assert np.allclose(factor, np.linalg.cholesky(matrix)) if is_definite else factor is None
