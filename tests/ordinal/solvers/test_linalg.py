"""Dense linear algebra, compared with SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, optimize

from ordinalrare.ordinal.solvers.linalg import dense


@pytest.mark.parametrize("row_count", [40, 300])
@pytest.mark.parametrize("seed", range(4))
def test_nnls_matches_scipy_from_any_warm_start(row_count, seed):
    rng = np.random.default_rng(seed)
    matrix = np.vstack([rng.normal(size=(row_count, 120)) + seed, 1e-3 * np.eye(120)])
    target, warm_start = rng.normal(size=len(matrix)) + 1, rng.normal(size=30 * seed)
    expected = optimize.nnls(matrix, target, maxiter=10_000)[0]
    solution = dense.solve_nnls_warm_start(matrix, target, warm_start)
    assert ((solution > 0) == (expected > 0)).all() and solution.min() >= 0
    assert_allclose(matrix @ solution, matrix @ expected, atol=1e-6)


@pytest.mark.parametrize("order", [5, 250, 750])
def test_try_cholesky_matches_scipy_at_each_order(order):
    design = np.random.default_rng(0).normal(size=(2 * order, order))
    matrix = design.T @ design
    assert_allclose(np.tril(dense.try_cholesky(matrix)), linalg.cholesky(matrix).T, atol=1e-9)
    assert dense.try_cholesky(-matrix) is None
