"""The ridge penalty, which is a Gaussian prior."""

from ordinalrare.arrays import FloatArray
from ordinalrare.ordinal.solvers.penalties.base import Penalty


class Ridge(Penalty):
    """The sum of strength * x^2 / 2."""

    is_gaussian = True
    has_constant_hessian = True
    homogeneity_degree = 2

    def compute_value(self, x: FloatArray) -> FloatArray:
        return (self.strength * x * x).sum(axis=-1) / 2

    def prox(self, x: FloatArray, step: FloatArray | float) -> FloatArray:
        return x / (1 + step * self.strength)

    def compute_smooth_gradient(self, x: FloatArray) -> FloatArray:
        return self.strength * x

    def compute_smooth_curvature(self, x: FloatArray) -> FloatArray:
        return self.strength
