"""Small problems from the stress benchmark, on each of which a simpler solver fails."""

import pytest

from benchmarks.stress import run_problem


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(10, id="a dummy that is constant in a fold"),
        pytest.param(111, id="a flat direction under the group penalty"),
        pytest.param(127, id="high-dimensional and nonconvex"),
        pytest.param(171, id="large slopes on nearly collinear columns"),
        pytest.param(235, id="an indefinite Hessian at the optimum"),
        pytest.param(610, id="steps dominated by rounding error"),
        pytest.param(1193, id="an outlier with nearly collinear columns"),
    ],
)
def test_solver_reaches_verified_optimum(seed):
    assert run_problem(seed) == "checked optimum"
