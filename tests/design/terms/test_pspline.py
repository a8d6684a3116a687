"""The P-spline basis of a smooth, and the binned distribution that it is fitted to."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ordinalrare.design.terms.pspline import EmpiricalDistribution, PSplineBasis

RNG = np.random.default_rng(0)
SAMPLES = {
    "uniform": RNG.uniform(size=800),
    "skewed": RNG.lognormal(0, 3, 800),
    "zero-inflated": RNG.exponential(size=800) * (RNG.random(800) < 0.05),
    "outlier": np.append(RNG.normal(size=799), 1e12),
    "three values": RNG.integers(3, size=800) * 1.0,
    "large mean": 1e9 + RNG.normal(size=800),
}


def evaluate_basis(x, new_x=None):
    """Return the columns of the basis fitted to ``x``, evaluated at ``new_x`` or else at ``x``."""
    basis = PSplineBasis.from_distribution(EmpiricalDistribution.from_values(x, None), 16, 16)
    return np.array(basis.evaluate_columns(x if new_x is None else new_x))


@pytest.mark.parametrize("x", SAMPLES.values(), ids=SAMPLES)
def test_basis_is_uncorrelated_with_unit_nonlinear_variance(x):
    columns = evaluate_basis(x)
    cov = np.cov(columns, ddof=0)
    assert_allclose(columns.mean(axis=1), 0, atol=1e-6)
    assert_allclose(cov, np.diag(cov.diagonal()), atol=1e-6)
    assert_allclose([cov[0, 0], np.trace(cov)], [1, 2], atol=1e-6)


@pytest.mark.parametrize("x", SAMPLES.values(), ids=SAMPLES)
def test_basis_is_constant_outside_training_range(x):
    assert_allclose(
        evaluate_basis(x, np.array([-1e300, 1e300])),
        evaluate_basis(x, np.array([x.min(), x.max()])),
    )


def test_basis_approximates_sigmoid_of_skewed_variable():
    x = SAMPLES["skewed"]
    target, columns = np.tanh(np.log(x) / 2), evaluate_basis(x).T
    fitted_values = columns @ np.linalg.lstsq(columns, target - target.mean(), rcond=None)[0]
    assert np.corrcoef(fitted_values, target)[0, 1] > 0.995


@pytest.mark.parametrize("x", [np.ones(9), np.arange(10.0) % 2])
def test_basis_is_linear_with_fewer_than_three_values(x):
    assert len(evaluate_basis(x)) == 1


def test_binned_distribution_preserves_extremes_mean_and_median():
    x = np.random.default_rng(1).lognormal(size=50_000)
    values, weights = EmpiricalDistribution.from_values(x, None)
    assert len(values) <= 1024
    assert (values[0], values[-1], weights.sum()) == (x.min(), x.max(), len(x))
    assert np.average(values, weights=weights) == pytest.approx(x.mean())
    assert values[np.searchsorted(weights.cumsum(), len(x) / 2)] == pytest.approx(
        np.median(x), 0.01
    )
