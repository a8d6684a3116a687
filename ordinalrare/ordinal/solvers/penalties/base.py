"""The interface between solvers and penalties, with its default implementations."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray, IntArray
from ordinalrare.ordinal.solvers.linalg.dense import MIN_DENOMINATOR
from ordinalrare.ordinal.solvers.objective import ProblemIndices

FUSED_STRENGTH = 1e30  # fixes a parameter at 0; finite, so that its product with 0 is 0


class ActiveSet(NamedTuple):
    """An estimate of which parameters of the points ``x`` are nonzero.

    On ``active_mask`` the penalty is smooth, with the gradient ``grad``. ``nonsmooth_gradient`` is
    the part of it that changes sign with the parameter, and ``group_norm`` is the norm of each
    parameter's group. All have shape (problems, parameters).
    """

    x: FloatArray
    active_mask: BoolArray
    grad: FloatArray
    nonsmooth_gradient: FloatArray
    group_norm: FloatArray


@dataclass(frozen=True)
class Penalty(ABC):
    """A convex penalty with its minimum at 0, for a batch of problems; smooth by default.

    ``strength`` has shape (problems, parameters), and is 0 for an unpenalized parameter. ``group``
    has each parameter's group index; groups are singletons unless ``is_grouped``. The class
    attributes declare what solvers and reports may assume, and their defaults assume nothing.
    """

    strength: FloatArray
    group: IntArray

    # Whether it sets parameters to exactly 0.
    is_sparse: ClassVar[bool] = False
    # Whether it is quadratic, and so a Gaussian prior with a tractable marginal likelihood.
    is_gaussian: ClassVar[bool] = False
    # Whether it acts on the parameters of a term together.
    is_grouped: ClassVar[bool] = False
    # Whether its Hessian on an active set is constant, so that a factorization can be reused.
    has_constant_hessian: ClassVar[bool] = False
    # Whether that Hessian is 0, so that each nonzero parameter is one degree of freedom.
    is_piecewise_linear: ClassVar[bool] = False
    # The d for which penalty(c x) = c^d penalty(x), if any. ``standardize=False`` needs one.
    homogeneity_degree: ClassVar[int | None] = None

    @classmethod
    def from_weights(cls, weight: FloatArray, term: IntArray) -> Self:
        """Return one problem's penalty, from each parameter's ``weight`` and ``term`` index."""
        return cls(weight[None], np.arange(len(weight)))

    @abstractmethod
    def compute_value(self, x: FloatArray) -> FloatArray:
        """Return the penalty at each point of ``x``."""

    @abstractmethod
    def prox(self, x: FloatArray, step: FloatArray | float) -> FloatArray:
        """Return ``argmin_z step * penalty(z) + |z - x|^2 / 2``. ``step`` may differ by group."""

    def compute_smooth_gradient(self, x: FloatArray) -> FloatArray | None:
        """Return the gradient at ``x`` of the penalty's smooth part, or None if it has none."""
        return None

    def compute_smooth_curvature(self, x: FloatArray) -> FloatArray | None:
        """Return the Hessian diagonal at ``x`` of the smooth part, or None if there is none."""
        return None

    def convert_sd_to_strength(self, prior_sd: float) -> float:
        """Return the strength that, on a summed log-likelihood, is a prior with ``prior_sd``."""
        return 1 / prior_sd**2

    def take(self, indices: ProblemIndices | int) -> Self:
        """Return the penalty of the problems at ``indices``."""
        return type(self)(self.strength[indices], self.group)

    def select_parameters(self, selection: IntArray | BoolArray) -> Self:
        """Return the penalty on the parameters in ``selection``, which must be complete groups."""
        group = np.unique(self.group[selection], return_inverse=True)[1]
        return replace(self, strength=self.strength[:, selection], group=group)

    def sum_by_group(self, values: FloatArray) -> FloatArray:
        """Return, for each parameter, the sum of ``values`` over its group."""
        return values

    def compute_group_norms(self, x: FloatArray) -> FloatArray:
        """Return, for each parameter, the Euclidean norm of its group in ``x``."""
        return np.abs(x)

    def find_active_set(
        self,
        x: FloatArray,
        grad: FloatArray,
        entering_mask: BoolArray | bool = True,
        curvature: FloatArray | float = 1.0,
    ) -> ActiveSet:
        """Return the active set at ``x``: for a smooth penalty, all parameters not fused.

        Nonsmooth penalties also use the gradient ``grad``, the ``curvature``, and
        ``entering_mask``, which marks the parameters that may enter.
        """
        active_mask = self.strength < FUSED_STRENGTH
        gradient = self.compute_smooth_gradient(x)
        assert gradient is not None, "a smooth penalty must implement compute_smooth_gradient"
        return ActiveSet(x, active_mask, gradient * active_mask, np.zeros(x.shape), x)

    def compute_residual(self, x: FloatArray, grad: FloatArray) -> FloatArray:
        """Return the largest violation of the KKT conditions at ``x``, given ``grad``."""
        active_set = self.find_active_set(x, grad)
        return np.where(active_set.active_mask, np.abs(grad + active_set.grad), 0).max(axis=-1)

    def project_on_signs(self, x: FloatArray, active_set: ActiveSet) -> FloatArray:
        """Return each group of ``x`` projected on the signs of ``active_set``; < 0 if flipped."""
        return self.sum_by_group(x * active_set.nonsmooth_gradient)

    def add_hessian(
        self, hess: FloatArray, problem_index: int, active_indices: IntArray, active_set: ActiveSet
    ) -> None:
        """Add the penalty's Hessian for ``problem_index`` on ``active_indices`` to ``hess``.

        The Hessian is evaluated at the point of ``active_set``.
        """
        if (curvature := self.compute_smooth_curvature(active_set.x)) is not None:
            hess.flat[:: len(active_indices) + 1] += curvature[problem_index, active_indices]

    def compute_dual_norm(self, grad: FloatArray) -> float:
        """Return the largest ratio of a group norm of ``grad`` to the first problem's strength.

        Scaled by this factor, a sparse penalty keeps every penalized parameter at zero.
        """
        penalized_mask = self.strength[0] > 0
        return float(
            (self.compute_group_norms(grad)[penalized_mask] / self.strength[0, penalized_mask]).max(
                initial=0
            )
        )


class SparsePenalty(Penalty):
    """The sum of strength * group norm, which is nonsmooth at 0, plus an optional smooth part."""

    is_sparse = True

    def soft_threshold(self, x: FloatArray, step: FloatArray | float) -> FloatArray:
        """Return ``x`` with each group norm reduced by ``step * strength``, to no less than 0."""
        norm = self.compute_group_norms(x)
        return x * (np.maximum(norm - step * self.strength, 0) / np.where(norm > 0, norm, 1))

    def normalize_groups(self, x: FloatArray) -> FloatArray:
        """Return ``x`` with each nonzero group scaled to norm 1."""
        return (
            x / np.maximum(self.compute_group_norms(x), MIN_DENOMINATOR)
            if self.is_grouped
            else np.sign(x)
        )

    def convert_sd_to_strength(self, prior_sd: float) -> float:
        """Return the rate of the Laplace distribution with standard deviation ``prior_sd``."""
        return np.sqrt(2) / prior_sd

    def find_active_set(
        self,
        x: FloatArray,
        grad: FloatArray,
        entering_mask: BoolArray | bool = True,
        curvature: FloatArray | float = 1.0,
    ) -> ActiveSet:
        """Return the active set: the nonzeros of ``x``, and the violators in ``entering_mask``.

        A zero violates optimality if its group norm of ``grad`` exceeds its strength. The norm of
        an entering group is estimated from the loss's ``curvature``.
        """
        norm, gradient_norm = self.compute_group_norms(x), self.compute_group_norms(grad)
        nonzero_mask = norm > 0
        active_mask = (
            nonzero_mask | (self.strength == 0) | ((gradient_norm > self.strength) & entering_mask)
        )
        nonsmooth_gradient = (
            self.strength * active_mask * self.normalize_groups(np.where(nonzero_mask, x, -grad))
        )
        group_norm = (
            norm
            if self.has_constant_hessian
            else np.where(nonzero_mask, norm, (gradient_norm - self.strength) / curvature)
        )
        smooth_gradient = self.compute_smooth_gradient(x)
        return ActiveSet(
            x,
            active_mask,
            nonsmooth_gradient if smooth_gradient is None else nonsmooth_gradient + smooth_gradient,
            nonsmooth_gradient,
            group_norm,
        )
