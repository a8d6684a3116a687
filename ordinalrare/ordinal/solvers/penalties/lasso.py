"""The lasso, which on differences is the fused lasso."""

import numpy as np

from ordinalrare.arrays import FloatArray
from ordinalrare.ordinal.solvers.penalties.base import SparsePenalty


class Lasso(SparsePenalty):
    """The sum of strength * |x|."""

    has_constant_hessian = True
    is_piecewise_linear = True
    homogeneity_degree = 1

    def compute_value(self, x: FloatArray) -> FloatArray:
        return (self.strength * np.abs(x)).sum(axis=-1)

    def prox(self, x: FloatArray, step: FloatArray | float) -> FloatArray:
        return self.soft_threshold(x, step)
