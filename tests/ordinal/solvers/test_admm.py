"""ADMM reaches the optimum without the active-set method, with and without constraints."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ordinalrare import presto
from ordinalrare.ordinal.fitting.mle.maximum_likelihood import evaluate_null_start
from ordinalrare.ordinal.solvers import constrained, newton
from ordinalrare.ordinal.solvers.active_set import QuadraticModel
from tests.ordinal import sparse_data
from tests.ordinal.helpers import simulate_correlated_data


@pytest.mark.parametrize(("row_count", "column_count", "slope_penalty"), [(500, 6, 0), (40, 50, 1)])
def test_admm_reaches_optimum_from_cold_start(
    monkeypatch, penalty, row_count, column_count, slope_penalty
):
    fit = presto(
        "y ~ .",
        simulate_correlated_data(row_count, column_count, 0.8),
        lam=0.01,
        penalty=penalty,
        slope_penalty=slope_penalty,
    )
    problem, strength = fit.context.problem, fit.context.model.make_penalty(np.array([0.01]))

    def return_unsolved(self, z, *_):
        return z.copy(), np.zeros(len(z), dtype=bool)

    monkeypatch.setattr(QuadraticModel, "solve_active_set", return_unsolved)
    monkeypatch.setattr(QuadraticModel, "minimize", QuadraticModel.solve_by_admm)
    solution = newton.minimize_proximal_newton(
        problem.likelihood, strength, evaluate_null_start(problem)
    )
    assert solution.converged[0]
    assert solution.objective[0] == pytest.approx(fit.objective, abs=1e-12)
    assert ((solution.evaluations.x[0] == 0) == (fit.record.fitted_model.x == 0)).all()


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("penalty", ["lasso", "group"])
def test_admm_finds_constrained_active_set(monkeypatch, penalty):
    data, solve_active_set = sparse_data.load_pain_trial(), constrained._solve_active_set
    expected = presto(sparse_data.PAIN_FORMULA, data, lam=0.01, penalty=penalty)

    def fail_first_attempt(model, constraints, z, warm_start, tol):
        if np.array_equal(z, model.x):
            return [constrained.ConstrainedSolution(*entry, False) for entry in zip(z, warm_start)]
        return solve_active_set(model, constraints, z, warm_start, tol)

    monkeypatch.setattr(constrained, "_solve_active_set", fail_first_attempt)
    fit = presto(sparse_data.PAIN_FORMULA, data, lam=0.01, penalty=penalty)
    assert fit.converged
    assert_allclose(fit.params, expected.params, atol=1e-6)
