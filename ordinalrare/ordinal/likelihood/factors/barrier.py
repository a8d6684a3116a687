"""The barrier that keeps each level's cumulative curves in order, and the limits on its steps."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ordinalrare.arrays import FloatArray
from ordinalrare.ordinal.likelihood.factors.effects import FactorEffects, LevelEffects
from ordinalrare.ordinal.likelihood.factors.sums import FactorSums
from ordinalrare.ordinal.solvers.linalg.dense import MIN_DENOMINATOR

# The barrier starts where a level leaves this proportion of a typical gap. It has two continuous
# derivatives there, and weighs as much as one observation in the gap.
_BARRIER_START = 0.25
_RESTORED_GAP = 0.03  # the proportion to which a closed gap is widened, for a start
_MAX_SHIFT_STEP = 2.0  # of one Newton step on the link scale; the loss is not quadratic beyond it
_MAX_GAP_STEP = 0.8  # the proportion of a level's remaining gap that one step may close


class _BarrierTerms(NamedTuple):
    """One factor's total barrier, and its two derivatives by gap, of shape (levels, gaps)."""

    loss: float
    slope: FloatArray
    curvature: FloatArray


@dataclass(frozen=True)
class GapBarrier:
    """A barrier on each level's gaps between the predictors, at the parameters ``x``.

    Without it, an empty cell would make its gap negative. A level's gaps are those of the mean row,
    which ``gap_matrix`` gives from ``x``, with the other factors at their mean effects. So a
    constant that moves between the thresholds and a factor cannot relax the barrier. There is no
    barrier if ``effects`` have no ``gaps``.
    """

    effects: FactorEffects
    gap_matrix: FloatArray
    x: FloatArray

    def _compute_gap_changes(self, values: FloatArray) -> list[tuple[FloatArray, FloatArray]]:
        """Return for each factor the gap changes by ``values``: other factors', then by level."""
        parts = zip(self.effects.factors, self.effects.split_vector(values))
        changes = [part @ np.diff(factor.basis, axis=0).T for factor, part in parts]
        means = [by_level[:-1].mean(axis=0) for by_level in changes]  # the last level is a new one
        return [(sum(means) - mean, by_level) for mean, by_level in zip(means, changes)]

    def _compute_gaps(self, mean: FloatArray) -> list[FloatArray]:
        """Return each factor's gaps at the effects ``mean``, of shape (levels, gaps)."""
        typical_gaps = self.gap_matrix @ self.x
        return [
            typical_gaps + others + by_level for others, by_level in self._compute_gap_changes(mean)
        ]

    def _evaluate(self, factor: LevelEffects, gaps: FloatArray) -> _BarrierTerms:
        """Return -log t less its second-order expansion at t = 1, for relative gaps t below 1.

        ``factor`` has the design effect. ``gaps`` has shape (levels, gaps).
        """
        assert self.effects.gaps is not None
        unit, weight = _BARRIER_START * self.effects.gaps, factor.design_effect
        t = np.minimum(gaps / unit, 1)
        with np.errstate(all="ignore"):  # an infeasible point has a NaN loss
            loss = float((t - 1 - (t - 1) ** 2 / 2 - np.log(t)).sum())
            slope, curvature = (2 - t - 1 / t) / unit, (1 / t**2 - 1) / unit**2
        return _BarrierTerms(weight * loss, weight * slope, weight * curvature)

    def _differentiate_other_means(self, factor_index: int) -> FloatArray:
        """Return the derivatives of what the other factors add to a gap, as (effects, gaps).

        ``factor_index`` identifies the coded factor.
        """
        effects = self.effects
        derivatives = np.zeros((effects.offsets[-1], len(self.gap_matrix)))
        for index, part in enumerate(effects.split_vector(derivatives)):
            if index != factor_index:
                part[:-1] = np.diff(effects.factors[index].basis, axis=0).T / (len(part) - 1)
        return derivatives

    @np.errstate(all="ignore")
    def add_to_sums(self, sums: FactorSums, mean: FloatArray) -> FactorSums:
        """Return ``sums``, which are at the effects ``mean``, plus the barrier; overwrites them."""
        effects, gap_matrix = self.effects, self.gap_matrix
        if effects.gaps is None:
            return sums
        loss, grad, effect_grad, hess = sums.loss, sums.grad, sums.effect_grad, sums.hess
        cross_hess, low_rank_hess = sums.cross_hess, []
        for index, (factor, gaps) in enumerate(zip(effects.factors, self._compute_gaps(mean))):
            terms, to_gaps = self._evaluate(factor, gaps), np.diff(factor.basis, axis=0)
            if not len(active := np.flatnonzero(terms.curvature.any(axis=1))):
                continue
            total_slope, total_curvature = terms.slope.sum(axis=0), terms.curvature.sum(axis=0)
            others = self._differentiate_other_means(index)
            weighted_jacobian = np.zeros(others.shape)  # by this factor, times the curvature
            level_jacobian = effects.split_vector(weighted_jacobian)[index]
            level_jacobian[active] = to_gaps.T * terms.curvature[active, None]
            loss, grad = loss + terms.loss, grad + total_slope @ gap_matrix
            effect_grad += others @ total_slope
            effects.split_vector(effect_grad)[index][:] += terms.slope @ to_gaps
            sums.level_hess[index][active] += level_jacobian[active] @ to_gaps
            if len(effects.factors) > 1:
                low_rank_hess.append((others, weighted_jacobian + others * total_curvature / 2))
            if hess.size:
                hess += (gap_matrix.T * total_curvature) @ gap_matrix
                cross_hess += (weighted_jacobian + others * total_curvature) @ gap_matrix
        return sums._replace(loss=loss, grad=grad, low_rank_hess=low_rank_hess)

    def _widen_gaps(self, mean: FloatArray, widenings: list[FloatArray]) -> FloatArray:
        """Return the effects ``mean`` with ``widenings`` added to each factor's own gaps."""
        changes = [
            widening @ np.linalg.pinv(np.diff(factor.basis, axis=0)).T
            for factor, widening in zip(self.effects.factors, widenings)
        ]
        return mean + np.concatenate(changes, axis=None)

    def restore_positive_gaps(self, mean: FloatArray) -> FloatArray:
        """Return the effects ``mean``, with every closed gap widened to a small one."""
        if self.effects.gaps is None:
            return mean
        min_gaps = _RESTORED_GAP * self.effects.gaps
        widenings = [np.where(gaps > 0, 0, min_gaps - gaps) for gaps in self._compute_gaps(mean)]
        return self._widen_gaps(mean, widenings)

    def limit_step(self, mean: FloatArray, step: FloatArray) -> FloatArray:
        """Return ``step`` from ``mean``, shortened for each level that it would move too far."""
        effects = self.effects
        step = limit_shifts(effects, step)
        if effects.gaps is None:
            return step
        old_gaps = self._compute_gaps(mean)
        for level_step, gaps, (others, by_level) in zip(
            effects.split_vector(step), old_gaps, self._compute_gap_changes(step)
        ):
            closing = (-(others + by_level) / np.maximum(gaps, MIN_DENOMINATOR)).max(axis=1)
            level_step /= np.maximum(closing / _MAX_GAP_STEP, 1)[:, None]
        # What the other factors' means close is not shortened with a level's own step.
        widenings = [
            np.maximum((1 - _MAX_GAP_STEP) * old - new, 0)
            for old, new in zip(old_gaps, self._compute_gaps(mean + step))
        ]
        return self._widen_gaps(step, widenings)


def limit_shifts(effects: FactorEffects, step: FloatArray) -> FloatArray:
    """Return ``step`` of ``effects``, shortened for each level whose shift it changes too much."""
    step = step.copy()
    for factor, level_step in zip(effects.factors, effects.split_vector(step)):
        excess = np.abs(factor.basis @ level_step.T).max(axis=0) / _MAX_SHIFT_STEP
        level_step /= np.maximum(excess, 1)[:, None]
    return step
