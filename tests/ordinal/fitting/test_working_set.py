"""High-dimensional fits on a working set equal those on all columns."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks.common import simulate_correlated
from ordinalrare import presto
from ordinalrare.ordinal.fitting.penalized import problem as penalized_problem
from ordinalrare.ordinal.fitting.penalized import working_set
from tests.ordinal.sparse_data import solve_with_cvxpy

LAMS = [0.06, 0.04, 0.025, 0.015]


@pytest.fixture(autouse=True)
def enable_working_set(monkeypatch):
    monkeypatch.setattr(penalized_problem, "_WORKING_SET_MIN_COLUMNS", 60)


@pytest.fixture(scope="module")
def wide_data():
    return simulate_correlated(400, 70)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"slope_penalty": 1},
        {"slope_penalty": 0.5, "penalty": "group", "family": "sequential"},
        {"slope_penalty": 1, "parallel": ["x0", "x9"], "link": "probit", "scale": "x1"},
        {"slope_penalty": 1, "threshold": "equidistant", "weights": np.arange(400) % 3},
    ],
)
def test_working_set_path_equals_full_path(wide_data, options, monkeypatch):
    def fit_path():
        return presto("y ~ .", wide_data, lam=LAMS, cv=3, **options)

    shared_set_fit = fit_path()
    monkeypatch.setattr(working_set, "_SOFT_MAX_HESSIAN_ENTRIES", 0)
    monkeypatch.setattr(working_set, "_MAX_HESSIAN_ENTRIES", 0)
    monkeypatch.setattr(working_set, "_SCREENING_RATIO", 1)  # the KKT check must add the rest
    separate_sets_fit = fit_path()
    monkeypatch.setattr(penalized_problem, "_WORKING_SET_MIN_COLUMNS", np.inf)
    expected = fit_path()
    for fit in (shared_set_fit, separate_sets_fit):
        assert fit.context.model.uses_working_set and not expected.context.model.uses_working_set
        assert fit.lam == expected.lam and fit.path.cv["converged"].all()
        assert_allclose(fit.path.cv["score"], expected.path.cv["score"], atol=1e-5)
        assert_allclose(fit.path.coef["coef"], expected.path.coef["coef"], atol=1e-6)


def test_working_set_with_active_constraints_matches_cvxpy():
    data = simulate_correlated(150, 65, level_count=6)
    x = data.drop(columns="y").to_numpy()
    fit = presto("y ~ .", data, lam=0.02, slope_penalty=1)
    expected, _ = solve_with_cvxpy(
        (x - x.mean(0)) / x.std(0), data.y.to_numpy(), 0.02, slope_penalty=1
    )
    assert fit.context.model.uses_working_set and fit.touching > 0 and fit.crossing == 0
    assert fit.record.convergence.objective == pytest.approx(expected, abs=1e-7)
