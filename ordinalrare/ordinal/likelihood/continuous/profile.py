"""The optimal thresholds for given slopes, and the derivatives of the profile loss.

A central *reference threshold* is the coefficient of the constant. The others are parameterized by
their *offsets* from it, and are found by Newton's method in time linear in the row count.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import optimize

from ordinalrare.arrays import FloatArray, IntArray
from ordinalrare.chunks import make_chunk_slices, map_chunks
from ordinalrare.ordinal.blocks.gram import compute_grams
from ordinalrare.ordinal.blocks.row_block import RowBlock
from ordinalrare.ordinal.blocks.sources import InMemorySource
from ordinalrare.ordinal.families.links import Link
from ordinalrare.ordinal.likelihood.continuous.tridiagonal import TridiagonalHessian

_TILE_ROWS = 2**14  # rows processed at a time, to fit the cache
# Convergence tolerance on the predicted decrease of the mean loss, which the results correct for.
_DECREASE_TOLERANCE = 1e-12
# A rejected step with a smaller predicted decrease is attributed to rounding error.
_STALL_TOLERANCE = 1e-9
_MAX_ITERATIONS = 60  # a warm start takes two or three
# A threshold far from its rows has no curvature. Rejected steps are therefore damped as in the
# Levenberg-Marquardt method, which leaves the other thresholds' steps almost unchanged.
_INITIAL_DAMPING, _DAMPING_INCREASE, _DAMPING_DECREASE, _MIN_DAMPING = 1e-3, 10, 4, 1e-9
# The largest displacement of the outer thresholds, on the link scale; and the smallest fraction of
# a gap that remains after a step.
_MAX_DISPLACEMENT, _MIN_GAP_FRACTION = 1.0, 0.1
# The ratio of the predictor's SD to the link's above which the signal dominates the noise.
_STRONG_SIGNAL_RATIO = 3
_LOSS_TOLERANCE = 1e-11  # the accuracy of the mean loss where gaps are tiny
_PANEL_COUNT = 4  # the border is solved in panels, to avoid a full copy


@dataclass(frozen=True)
class OutcomeRanks:
    """The rows sorted by outcome.

    ``order`` has their indices in the data, ``level`` the indices of their distinct values, and
    ``level_weights`` each value's total weight. ``reference_threshold`` is the index of the
    threshold nearest to the median.
    """

    order: IntArray
    level: IntArray
    weight: FloatArray | None
    level_weights: FloatArray
    reference_threshold: int

    @classmethod
    def from_levels(cls, level: IntArray, weight: FloatArray | None) -> OutcomeRanks:
        """Return the ranks of rows with the value indices ``level`` and the optional ``weight``."""
        order, level_weights = level.argsort(), np.bincount(level, weight).astype(float)
        reference_threshold = int(
            np.abs(level_weights.cumsum()[:-1] - level_weights.sum() / 2).argmin()
        )
        return cls(
            order,
            level[order],
            None if weight is None else weight[order],
            level_weights,
            reference_threshold,
        )

    def compute_offsets(self, gaps: FloatArray) -> FloatArray:
        """Return each threshold's offset from the reference threshold, by accumulating ``gaps``."""
        below, above = gaps[: self.reference_threshold][::-1], gaps[self.reference_threshold :]
        return np.concatenate([-below.cumsum()[::-1], [0], above.cumsum()])

    def sum_by_level(self, rows: slice, values: FloatArray) -> tuple[int, FloatArray]:
        """Return the first level of ``rows``, and ``values`` summed by level on the last axis."""
        level = self.level[rows]
        if level[-1] - level[0] < len(level) - 1:
            starts = np.flatnonzero(np.diff(level, prepend=-1))
            values = np.add.reduceat(values, starts, axis=-1)
        return level[0], values


def apply_threshold_step(gaps: FloatArray, step: FloatArray) -> FloatArray:
    """Return ``gaps`` after the thresholds move by ``step``, keeping every gap positive.

    A shrinking gap is updated by division, which makes the Newton step exact for a loss c g - w log
    g, the form for a small gap g. That displaces all outer thresholds; if by more than
    ``_MAX_DISPLACEMENT``, isotonic regression resolves the crossings instead.
    """
    change = np.diff(step)
    damped_gaps = gaps + change / (1 - np.minimum(change / gaps, 0))
    if (damped_gaps - gaps - change).sum() < _MAX_DISPLACEMENT:
        return damped_gaps
    min_gaps = np.minimum(damped_gaps, _MIN_GAP_FRACTION * gaps)
    excess = np.append(0, (gaps + change - min_gaps).cumsum())
    return min_gaps + np.diff(optimize.isotonic_regression(excess).x)


def _add_to_thresholds(
    total: FloatArray, first_level: int, low: FloatArray, high: FloatArray
) -> None:
    """Add per-level ``low`` and ``high`` to the adjacent thresholds in ``total``, padded by one.

    ``low`` and ``high`` begin at level ``first_level``.
    """
    stop = first_level + low.shape[-1]
    total[..., first_level:stop] += low
    total[..., first_level + 1 : stop + 1] += high


class ThresholdEvaluation(NamedTuple):
    """The loss at ``gaps``, and its gradient and Hessian with respect to the thresholds.

    ``shift_grad`` is each row's loss derivative with respect to its linear predictor.
    ``cross_hessian``, of shape (2, rows), has the derivatives of that with respect to the
    thresholds below and above the row.
    """

    gaps: FloatArray
    loss: float
    grad: FloatArray
    hessian: TridiagonalHessian
    shift_grad: FloatArray
    cross_hessian: FloatArray


class ThresholdProfile:
    """The profile loss at coefficients ``x``, for a ``source`` sorted in the order of ``ranks``.

    ``solve_thresholds`` must be called first. Losses and derivatives are totals, not means.
    """

    evaluation: ThresholdEvaluation
    converged: bool

    def __init__(
        self, link: Link, ranks: OutcomeRanks, source: InMemorySource, x: FloatArray
    ) -> None:
        self.link, self.ranks, self.source, self.x = link, ranks, source, x
        self.linear_predictor = np.concatenate(
            [block.compute_linear_predictors(x) for block in source.blocks]
        )

    def iter_tiles(self) -> Iterator[tuple[slice, RowBlock]]:
        """Yield cache-sized tiles of the rows, each preceded by its slice of the sorted rows."""
        for block in self.source.blocks:
            for tile in block.iter_tiles(_TILE_ROWS):
                assert tile.row_indices is not None
                yield slice(tile.row_indices[0], tile.row_indices[-1] + 1), tile

    def make_cold_starts(self) -> list[FloatArray]:
        """Return initial gaps: the marginal distribution's, widened for the predictor's variance.

        If the signal dominates the noise, also return gaps that track the rows' linear predictors.
        """
        ranks, link = self.ranks, self.link
        marginal_gaps = np.diff(
            link.quantile(ranks.level_weights.cumsum()[:-1] / ranks.level_weights.sum())
        )
        guesses = [marginal_gaps * np.hypot(1, self.linear_predictor.std() / link.robust_sd)]
        if self.linear_predictor.std() > _STRONG_SIGNAL_RATIO * link.robust_sd:
            centers = optimize.isotonic_regression(-self.linear_predictor, weights=ranks.weight).x
            first_above = np.flatnonzero(np.diff(ranks.level)) + 1
            guesses.append(
                marginal_gaps + np.diff(centers[first_above - 1] + centers[first_above]) / 2
            )
        return guesses

    def compute_interval_bounds(self, padded_offsets: FloatArray, rows: slice) -> FloatArray:
        """Return the lower and upper predictors of ``rows``, given ``padded_offsets``."""
        level = self.ranks.level[rows]
        eta = padded_offsets.take([level, level + 1]) + self.linear_predictor[rows]
        if level[0] == 0:
            np.maximum(eta[0], np.minimum(eta[1], 0) - self.link.infinite_threshold, out=eta[0])
        if level[-1] == len(padded_offsets) - 2:
            np.minimum(eta[1], np.maximum(eta[0], 0) + self.link.infinite_threshold, out=eta[1])
        return eta

    def pad_offsets(self, gaps: FloatArray) -> FloatArray:
        """Return the threshold offsets for ``gaps``, padded with -inf and +inf."""
        return np.concatenate([[-np.inf], self.ranks.compute_offsets(gaps), [np.inf]])

    def _evaluate_gaps(self, gaps: FloatArray) -> ThresholdEvaluation:
        """Return the loss at ``gaps``, and its derivatives with respect to the thresholds."""
        ranks, padded, row_count = self.ranks, self.pad_offsets(gaps), len(self.linear_predictor)
        shift_grad, cross_hessian = np.empty(row_count), np.empty((2, row_count))

        @np.errstate(all="ignore")
        def compute_tile_sums(rows: slice) -> tuple[float, int, FloatArray, FloatArray]:
            loss, grad, hess = self.link.compute_interval_loss(
                self.compute_interval_bounds(padded, rows), 2
            )
            hess[::2] += hess[1]
            if ranks.weight is not None:
                loss, grad, hess = (values * ranks.weight[rows] for values in (loss, grad, hess))
            shift_grad[rows], cross_hessian[:, rows] = grad[0] + grad[1], hess[::2]
            return (
                float(loss.sum()),
                *ranks.sum_by_level(rows, grad),
                ranks.sum_by_level(rows, hess)[1],
            )

        total_loss, threshold_grad, row_sums, couplings = (
            0.0,
            *(np.zeros(len(padded)) for _ in range(3)),
        )
        for loss, first_level, grad, hess in map_chunks(
            compute_tile_sums, row_count, _TILE_ROWS, self.source.threads
        ):
            total_loss += loss
            _add_to_thresholds(threshold_grad, first_level, *grad)
            _add_to_thresholds(row_sums, first_level, *hess[::2])
            couplings[first_level : first_level + hess.shape[1]] -= hess[1]
        hessian = TridiagonalHessian(
            row_sums[1:-1], couplings[:-1], np.array([ranks.reference_threshold])
        )
        is_valid = np.isfinite(total_loss + row_sums.sum())
        return ThresholdEvaluation(
            gaps,
            total_loss if is_valid else np.inf,
            threshold_grad[1:-1],
            hessian,
            shift_grad,
            cross_hessian,
        )

    def solve_thresholds(self, guesses: list[FloatArray]) -> None:
        """Minimize over the thresholds from the best of ``guesses``, and set ``converged``."""
        level_weights, total_weight = self.ranks.level_weights, self.ranks.level_weights.sum()
        current, damping = min(map(self._evaluate_gaps, guesses), key=lambda start: start.loss), 0.0
        for _ in range(_MAX_ITERATIONS if np.isfinite(current.loss) else 0):
            step = current.hessian.solve(-current.grad)
            if (decrease := -(current.grad @ step) / 2) < (
                _STALL_TOLERANCE if damping else _DECREASE_TOLERANCE
            ) * total_weight:
                self.evaluation = current
                self.step = step
                self.loss = current.loss - decrease
                self.converged = True
                return
            if damping:
                row_sums = np.abs(current.hessian.row_sums) + damping * (
                    level_weights[:-1] + level_weights[1:]
                )
                step = replace(current.hessian, row_sums=row_sums).solve(-current.grad)
            trial = self._evaluate_gaps(apply_threshold_step(current.gaps, step))
            if trial.loss <= current.loss + _LOSS_TOLERANCE * total_weight:
                current, damping = trial, damping / _DAMPING_DECREASE * (damping > _MIN_DAMPING)
            else:
                damping = max(damping * _DAMPING_INCREASE, _INITIAL_DAMPING)
        self.evaluation = current
        self.step = 0 * current.grad
        self.loss = current.loss
        self.converged = False

    @cached_property
    def gaps(self) -> FloatArray:
        """The optimal gaps between adjacent thresholds."""
        return apply_threshold_step(self.evaluation.gaps, self.step)

    @cached_property
    def grad(self) -> FloatArray:
        """The gradient with respect to the coefficients, corrected for the last threshold step."""
        evaluation, level, step = self.evaluation, self.ranks.level, np.pad(self.step, 1)

        def compute_tile_gradient(rows: slice, tile: RowBlock) -> FloatArray:
            correction = (
                evaluation.cross_hessian[:, rows] * step.take([level[rows], level[rows] + 1])
            ).sum(axis=0)
            return tile.z @ (evaluation.shift_grad[rows] + correction)

        return np.sum([compute_tile_gradient(*tile) for tile in self.iter_tiles()], axis=0)

    @cached_property
    def hessian_and_jacobian(self) -> tuple[FloatArray, FloatArray]:
        """The profile Hessian, and the Jacobian of the offsets with respect to the coefficients.

        With the joint Hessian [[A, C'], [C, E]] of thresholds and coefficients, these are the Schur
        complement E - C A^-1 C' and -C A^-1.
        """
        evaluation, column_count = self.evaluation, len(self.x)
        hess = np.zeros((column_count, column_count))
        padded = np.zeros((column_count, len(evaluation.grad) + 2))
        for rows, tile in self.iter_tiles():
            hess += compute_grams(tile.z, evaluation.cross_hessian[:, rows].sum(axis=0))
            first_level, level_sums = self.ranks.sum_by_level(
                rows, evaluation.cross_hessian[:, None, rows] * tile.z
            )
            _add_to_thresholds(padded, first_level, *level_sums)
        border = padded[:, 1:-1]
        for panel in make_chunk_slices(column_count, math.ceil(column_count / _PANEL_COUNT)):
            panel_solution = evaluation.hessian.solve(border[panel])
            hess[panel, panel.start :] -= panel_solution @ border[panel.start :].T
            np.negative(panel_solution, out=border[panel])
        return np.triu(hess) + np.triu(hess, 1).T, border

    @cached_property
    def row_gradients(self) -> FloatArray:
        """Each row's loss derivatives with respect to the thresholds below and above it."""
        padded, link = self.pad_offsets(self.evaluation.gaps), self.link
        tiles = make_chunk_slices(len(self.linear_predictor), _TILE_ROWS)
        with np.errstate(all="ignore"):
            return np.hstack(
                [
                    link.compute_interval_loss(self.compute_interval_bounds(padded, rows), 1).grad
                    for rows in tiles
                ]
            )
