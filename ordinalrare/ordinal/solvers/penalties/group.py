"""The group lasso, which fuses all parameters of a term or none."""

from functools import cached_property
from typing import Self

import numpy as np

from ordinalrare.arrays import FloatArray, IntArray
from ordinalrare.ordinal.solvers.penalties.base import ActiveSet, SparsePenalty

_MIN_GROUP_NORM = 1e-100  # prevents division by zero
_MAX_CURVATURE = 1e8  # tangential; more would cause rounding error in the radial direction


class GroupLasso(SparsePenalty):
    """The sum over groups of strength * norm, with strength proportional to sqrt(group size)."""

    is_grouped = True
    homogeneity_degree = 1

    @classmethod
    def from_weights(cls, weight: FloatArray, term: IntArray) -> Self:
        singleton_ids = -1 - np.arange(len(weight))
        group = np.unique(np.where(weight > 0, term, singleton_ids), return_inverse=True)[1]
        return cls((weight * np.sqrt(np.bincount(group))[group])[None], group)

    @cached_property
    def _group_segments(self) -> tuple[IntArray, IntArray]:
        """The parameter indices sorted by group, and the start of each group in that order."""
        order = np.argsort(self.group, kind="stable")
        return order, np.flatnonzero(np.diff(self.group[order], prepend=-1))

    def sum_by_group(self, values: FloatArray) -> FloatArray:
        order, starts = self._group_segments
        return np.add.reduceat(values[..., order], starts, axis=-1)[..., self.group]

    def compute_group_norms(self, x: FloatArray) -> FloatArray:
        return np.sqrt(self.sum_by_group(x * x))

    def compute_value(self, x: FloatArray) -> FloatArray:
        return (
            self.strength * self.compute_group_norms(x) / np.bincount(self.group)[self.group]
        ).sum(axis=-1)

    def prox(self, x: FloatArray, step: FloatArray | float) -> FloatArray:
        return self.soft_threshold(x, step)

    def add_hessian(
        self, hess: FloatArray, problem_index: int, active_indices: IntArray, active_set: ActiveSet
    ) -> None:
        """Add strength / norm * (I - u u') to ``hess`` for each group, with u its direction.

        ``hess`` is that of problem ``problem_index``, over the ``active_indices`` of
        ``active_set``.
        """
        super().add_hessian(hess, problem_index, active_indices, active_set)
        strength, group = self.strength[problem_index, active_indices], self.group[active_indices]
        direction = active_set.nonsmooth_gradient[problem_index, active_indices] / np.where(
            strength > 0, strength, 1
        )
        curvature = strength / np.maximum(
            active_set.group_norm[problem_index, active_indices], _MIN_GROUP_NORM
        )
        tangent_projector = np.eye(len(active_indices)) - np.outer(direction, direction) * (
            group[:, None] == group
        )
        hess += np.minimum(curvature, _MAX_CURVATURE)[:, None] * tangent_projector
