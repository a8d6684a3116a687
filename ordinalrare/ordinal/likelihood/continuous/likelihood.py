"""The mean loss with the thresholds profiled out, as an objective for the solvers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray
from ordinalrare.ordinal.blocks.row_block import RowBlock
from ordinalrare.ordinal.blocks.sources import InMemorySource
from ordinalrare.ordinal.likelihood.continuous.profile import (
    OutcomeRanks,
    ThresholdProfile,
    apply_threshold_step,
)
from ordinalrare.ordinal.likelihood.likelihood import Likelihood
from ordinalrare.ordinal.solvers.objective import EvaluationBatch

# The noise in the mean gradient, per fourth root of the number of distinct values: the loss loses
# digits as the gaps shrink.
_GRADIENT_NOISE = 3e-9
_RELATIVE_ROUNDING = 1e-15  # of a coefficient, after a round trip through the user's units
# The largest change of a coefficient for which the previous thresholds are a safe warm start.
_MAX_WARM_START_DISTANCE = 1.0


class _ProfiledPoint(NamedTuple):
    """Coefficients ``x``, with their optimal threshold ``gaps`` and the ``loss`` there."""

    x: FloatArray
    gaps: FloatArray
    loss: float


@dataclass
class _WarmStartCache:
    """The last and the best profiled points, and the cached profile and threshold Jacobian."""

    last: _ProfiledPoint | None = None
    best: _ProfiledPoint | None = None
    profile: ThresholdProfile | None = None
    threshold_jacobian: FloatArray | None = None

    def predict_gaps(self, x: FloatArray) -> tuple[list[FloatArray], bool]:
        """Return warm starts for the gaps at ``x``, and whether no cold start is needed."""
        if self.last is None or self.best is None:
            return [], False
        nearest = min(self.last, self.best, key=lambda point: np.abs(x - point.x).max())
        gaps = (
            nearest.gaps
            if self.threshold_jacobian is None
            else apply_threshold_step(nearest.gaps, (x - nearest.x) @ self.threshold_jacobian)
        )
        return [gaps], bool(np.abs(x - nearest.x).max() <= _MAX_WARM_START_DISTANCE)

    def store_profile(self, profile: ThresholdProfile) -> None:
        """Cache ``profile``, and update the last and the best points if it converged."""
        self.profile = profile
        if profile.converged:
            self.last = _ProfiledPoint(profile.x, profile.gaps, profile.loss)
            self.best = min(self.last, self.best or self.last, key=lambda point: point.loss)


@dataclass(frozen=True, kw_only=True)
class ContinuousLikelihood(Likelihood):
    """The profile likelihood of a continuous outcome.

    Its blocks have two levels, the sides of the reference threshold, and hold the rows in the order
    of ``ranks``; the loss uses every distinct value. Each threshold search is warm-started from the
    previous one, so an instance is not thread-safe.
    """

    ranks: OutcomeRanks
    _cache: _WarmStartCache = field(default_factory=_WarmStartCache, init=False)

    @property
    def profiled_count(self) -> int:
        """The number of thresholds other than the reference threshold."""
        return len(self.ranks.level_weights) - 2

    @property
    def gradient_noise(self) -> float:
        """The smallest optimality residual that exceeds the noise in the gradient."""
        return _GRADIENT_NOISE * len(self.ranks.level_weights) ** 0.25

    @property
    def hessian_cost(self) -> float:
        """The cost of a Hessian, net of the time that its threshold Jacobian saves."""
        return min(super().hessian_cost - 1, super().hessian_cost / 4)

    def dichotomize_at_reference(self) -> Likelihood:
        """Return the binary likelihood of the outcome split at the reference threshold."""
        return Likelihood(self.kernel, self.source, self.cell_weights, self.column_ranges)

    @np.errstate(all="ignore")
    def profile_thresholds(self, x: FloatArray) -> ThresholdProfile:
        """Return the profile with the thresholds optimized at the coefficients ``x``."""
        cache = self._cache
        if cache.profile is not None and np.allclose(cache.profile.x, x, _RELATIVE_ROUNDING, 0):
            return cache.profile
        if self.progress_callback:
            self.progress_callback()
        assert isinstance(self.source, InMemorySource)
        cache.profile = None  # free its arrays before allocating new ones
        profile = ThresholdProfile(self.family.link, self.ranks, self.source, x.copy())
        guesses, is_near = cache.predict_gaps(x)
        profile.solve_thresholds(guesses if is_near else guesses + profile.make_cold_starts())
        cache.store_profile(profile)
        return profile

    def clear_cache(self) -> None:
        """Free the cached profile and Jacobian, which take twice the memory of the rows."""
        self._cache.profile = self._cache.threshold_jacobian = None

    def evaluate(
        self, x: FloatArray, hessian_mask: BoolArray | None = None, problem_indices: Any = None
    ) -> EvaluationBatch:
        """Evaluate each point of ``x``, with Hessians for ``hessian_mask`` (None: all).

        ``problem_indices`` identifies the problems within the batch.
        """
        loss, grad, hess = zip(
            *map(self._evaluate_point, x, [True] * len(x) if hessian_mask is None else hessian_mask)
        )
        return EvaluationBatch(x, np.array(loss), np.array(grad), list(hess))

    @np.errstate(all="ignore")
    def _evaluate_point(
        self, x: FloatArray, needs_hessian: bool
    ) -> tuple[float, FloatArray, FloatArray | None]:
        """Return the mean loss, its gradient and, if ``needs_hessian``, its Hessian at ``x``."""
        profile = self.profile_thresholds(x)
        total_weight = float(self.cell_weights.sum())
        hess = None
        if not profile.converged:
            return np.inf, np.zeros(len(x)), np.eye(len(x))
        if needs_hessian:
            self._cache.threshold_jacobian = (
                None  # free the old Jacobian before allocating the new one
            )
            hess, self._cache.threshold_jacobian = profile.hessian_and_jacobian
        return (
            profile.loss / total_weight,
            profile.grad / total_weight,
            None if hess is None else hess / total_weight,
        )

    def compute_expected_information(self, x: FloatArray) -> FloatArray:
        """Return the observed information at ``x``; the expected would cost rows times values."""
        return self.compute_observed_information(x)

    def make_score_function(self, x: FloatArray) -> Callable[[RowBlock], FloatArray]:
        """Return a function from a block to its profile loss gradients, as (parameters, rows).

        The gradients are evaluated at ``x``.
        """
        profile, level = self.profile_thresholds(x), self.ranks.level
        jacobian, grad = profile.hessian_and_jacobian[1], profile.row_gradients

        def compute_scores(block: RowBlock) -> FloatArray:
            row_levels, (low, high) = level[block.row_indices], grad[:, block.row_indices]
            below, above = (
                jacobian[:, indices.clip(0, self.profiled_count)]
                for indices in (row_levels - 1, row_levels)
            )
            return (low + high) * block.z + low * below + high * above

        return compute_scores
