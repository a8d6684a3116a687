"""The logistic loss of pairs."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime

from ordinalrare.placement.pairwise.loss import compute_pair_derivatives, compute_pair_loss
from ordinalrare.placement.pairwise.pairs import make_pairs


def test_pair_loss_derivatives_match_finite_differences():
    rng = np.random.default_rng(0)
    pairs, strength = make_pairs(np.arange(12.0), 5, 0, rng), rng.normal(size=12)
    gradient, hessian = compute_pair_derivatives(strength, pairs)
    numeric_gradient = approx_fprime(
        strength, lambda point: compute_pair_loss(point, pairs)[0], 1e-7
    )
    assert gradient == pytest.approx(numeric_gradient, abs=1e-5)
    assert np.array_equal(compute_pair_loss(strength, pairs)[1], gradient)
    jacobian = approx_fprime(  # ty: ignore[no-matching-overload]
        strength, lambda point: compute_pair_derivatives(point, pairs)[0], 1e-7
    )
    assert hessian == pytest.approx(np.diag(jacobian), abs=1e-5)
