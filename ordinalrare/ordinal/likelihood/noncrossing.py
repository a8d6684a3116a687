"""The constraint that cumulative probabilities do not cross on any training row.

The gap between adjacent thresholds' predictors is the row's nonparallel columns times the slope
differences, so the constraints are linear. There is one per row and gap, and few are ever active,
so they are generated lazily from passes over the data.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray, IntArray
from ordinalrare.ordinal.blocks.row_block import (
    CustomReduction,
    RowBlock,
    find_unique_rows,
    find_unique_rows_with_inverse,
)
from ordinalrare.ordinal.blocks.sources import BlockSource
from ordinalrare.ordinal.families.parameter_layout import ParameterLayout
from ordinalrare.ordinal.likelihood.kernel import MIN_TILE_ROWS
from ordinalrare.ordinal.solvers.linalg.dense import compute_row_norms
from ordinalrare.ordinal.solvers.objective import FEASIBILITY_TOLERANCE

_MAX_GATHERED_ROWS = 400  # the rows nearest to crossing that a block or a pass returns
_TILE_ELEMENTS = 2**16  # gaps computed at a time, to fit the cache
# Constraints of each gap that are added to a subproblem at a time: at least this many, or one per
# this many nonparallel columns.
_MIN_NEW_CONSTRAINTS, _COLUMNS_PER_NEW_CONSTRAINT = 8, 12
_RELATIVE_ROUNDING = 1e-14  # relative to the summed magnitudes of a gap's terms


@dataclass(frozen=True)
class _GapScan:
    """The minimum of each gap over a set of rows, and the rows that are nearest to crossing.

    ``rows`` has shape (rows, nonparallel columns), and ``gaps`` has each one's smallest gap. On all
    other rows, each gap is at least its entry of ``lower_bounds``.
    """

    min_gaps: FloatArray
    lower_bounds: FloatArray
    rows: FloatArray
    gaps: FloatArray

    def merge(self, other: _GapScan) -> _GapScan:
        """Return the scan of the union of the rows of this scan and ``other``."""
        min_gaps = np.minimum(self.min_gaps, other.min_gaps)
        lower_bounds = np.minimum(self.lower_bounds, other.lower_bounds)
        if not (len(self.rows) and len(other.rows)):
            nonempty = self if len(self.rows) else other
            return _GapScan(min_gaps, lower_bounds, nonempty.rows, nonempty.gaps)
        rows, gaps = np.vstack([self.rows, other.rows]), np.concatenate([self.gaps, other.gaps])
        kept_indices, next_gap = _select_smallest_gaps(gaps)
        return _GapScan(
            min_gaps,
            np.clip(next_gap, min_gaps, lower_bounds),
            rows[kept_indices],
            gaps[kept_indices],
        )


def _select_smallest_gaps(gaps: FloatArray) -> tuple[IntArray | slice, float]:
    """Return the indices of the smallest ``gaps``, and the minimum of the remaining ones."""
    if len(gaps) <= _MAX_GATHERED_ROWS:
        return slice(None), np.inf
    order = np.argpartition(gaps, _MAX_GATHERED_ROWS)
    return order[:_MAX_GATHERED_ROWS], gaps[order[_MAX_GATHERED_ROWS]]


def _make_gap_scan(gap_coef: FloatArray, cutoffs: FloatArray) -> CustomReduction[_GapScan]:
    """Return the reduction that finds the minimum of each gap with coefficients ``gap_coef``.

    It also gathers the rows nearest to crossing, from blocks with a gap below its ``cutoffs``.
    """
    nonparallel_count = gap_coef.shape[1]

    def scan_block_gaps(block: RowBlock) -> _GapScan:
        tiles = [
            tile.z[:nonparallel_count]
            for tile in block.iter_tiles(max(_TILE_ELEMENTS // len(gap_coef), MIN_TILE_ROWS))
        ]
        min_gaps = np.array([(gap_coef @ z).min(axis=1) for z in tiles]).min(axis=0)
        if not (near_mask := min_gaps < cutoffs).any():
            return _GapScan(min_gaps, min_gaps, np.empty((0, nonparallel_count)), np.empty(0))
        gaps = np.concatenate([(gap_coef[near_mask] @ z).min(axis=0) for z in tiles])
        kept_indices, next_gap = _select_smallest_gaps(gaps)
        lower_bounds = np.where(near_mask, np.maximum(next_gap, min_gaps), min_gaps)
        return _GapScan(
            min_gaps,
            lower_bounds,
            np.asarray(block.z[:nonparallel_count][:, kept_indices]).T,
            gaps[kept_indices],
        )

    return CustomReduction(
        scan_block_gaps,
        _GapScan.merge,
        row_cost_ns=len(gap_coef) * (0.5 + 0.1 * nonparallel_count),
        accepts_categorical=True,
    )


class NonCrossingConstraints:
    """The non-crossing constraints of a batch of problems, with a cache of near-active rows.

    ``column_ranges`` holds each column's minimum and maximum. It proves most points feasible
    without a data pass: a step narrows a gap by no more than at the worst corner of that bounding
    box.
    """

    def __init__(
        self,
        source: BlockSource,
        layout: ParameterLayout,
        column_ranges: FloatArray,
        problem_count: int,
        progress_callback: Callable[[], Any] | None,
    ) -> None:
        self._source, self._layout, self._progress_callback = source, layout, progress_callback
        low, high = column_ranges[:, : layout.nonparallel_count]
        self._midpoint, self._half_range = (high + low) / 2, (high - low) / 2
        self._max_magnitude = np.maximum(high, -low)
        self._cached_rows = np.empty((layout.nonparallel_count, 0))  # (nonparallel columns, rows)
        self.max_normal_norm = float(compute_row_norms(self._max_magnitude))
        # For each problem: the last scanned point, and its minimum gaps on uncached rows.
        self._scanned_coef = np.zeros(
            (problem_count, layout.parameters_per_column - 1, layout.nonparallel_count)
        )
        self._slack_lower_bound = np.zeros((problem_count, layout.parameters_per_column - 1))

    def _minimize_over_box(self, gap_coef: FloatArray) -> FloatArray:
        """Return the minimum of each gap of ``gap_coef`` over the columns' bounding box."""
        return gap_coef @ self._midpoint - np.abs(gap_coef) @ self._half_range

    def _bound_rounding_error(self, gap_coef: FloatArray) -> FloatArray:
        return _RELATIVE_ROUNDING * (np.abs(gap_coef) @ self._max_magnitude)

    def _scan_rows(self, gap_coef: FloatArray, cutoffs: FloatArray) -> _GapScan:
        """Scan the gaps ``gap_coef`` in one pass, caching rows if any is below its ``cutoffs``."""
        if self._progress_callback:
            self._progress_callback()
        scan = self._source.reduce(_make_gap_scan(gap_coef, cutoffs))
        if len(scan.rows):
            self._cached_rows = find_unique_rows(
                np.vstack([self._cached_rows.T, scan.rows])
            ).T.copy()
        return scan

    def make_feasibility_scan(self, x: FloatArray) -> CustomReduction[_GapScan] | None:
        """Return the reduction for the ``min_gaps`` at ``x``, or None if none can be negative."""
        gap_coef = self._layout.get_differences(x).reshape(-1, self._layout.nonparallel_count)
        unverified = gap_coef[self._minimize_over_box(gap_coef) < 0]
        return (
            _make_gap_scan(unverified, np.full(len(unverified), -np.inf))
            if len(unverified)
            else None
        )

    def cache_near_active(self, x: FloatArray, problem_indices: IntArray) -> None:
        """Cache the rows that are nearest to crossing at ``x``, for ``problem_indices``."""
        self._scanned_coef[problem_indices] = gap_coef = self._layout.get_differences(x)
        gap_coef, inverse_indices = find_unique_rows_with_inverse(
            gap_coef.reshape(-1, self._layout.nonparallel_count)
        )
        scan = self._scan_rows(gap_coef, np.full(len(gap_coef), np.inf))
        self._slack_lower_bound[problem_indices] = scan.lower_bounds[inverse_indices].reshape(
            len(x), -1
        )

    def find_violations(self, x: FloatArray, problem_indices: IntArray) -> BoolArray:
        """Return the mask of points of ``x`` that cross on a training row, and cache such rows.

        ``problem_indices`` identifies the problems within the batch.
        """
        gap_coef = self._layout.get_differences(x)
        box_bound = self._minimize_over_box(gap_coef)
        if box_bound.min() >= 0:
            return np.zeros(len(x), dtype=bool)
        tolerance = -FEASIBILITY_TOLERANCE - 2 * self._bound_rounding_error(gap_coef)
        violated = np.zeros(box_bound.shape, dtype=bool)
        if has_cache := self._cached_rows.size > 0:
            unverified = box_bound < tolerance
            violated[unverified] = (gap_coef[unverified] @ self._cached_rows).min(
                axis=1
            ) < tolerance[unverified]
        step_bound = self._slack_lower_bound[problem_indices] + self._minimize_over_box(
            gap_coef - self._scanned_coef[problem_indices]
        )
        problem, gap = (np.maximum(step_bound, box_bound) < tolerance).nonzero()
        if len(problem):
            gap_coef, tolerance = gap_coef[problem, gap], tolerance[problem, gap]
            # Once a constraint has been active, caching near-active rows avoids later scans.
            scan = self._scan_rows(gap_coef, np.full(len(gap), np.inf) if has_cache else tolerance)
            self._scanned_coef[problem_indices[problem], gap] = gap_coef
            self._slack_lower_bound[problem_indices[problem], gap] = scan.lower_bounds
            violated[problem, gap] = scan.min_gaps < tolerance
        return violated.any(axis=1)

    def get_most_violated(
        self, x: FloatArray, excluded_normals: FloatArray, feasibility_tolerance: float
    ) -> FloatArray:
        """Return the unit normals of the cached constraints that the point ``x`` violates most.

        A gap may be negative by up to ``feasibility_tolerance``. ``excluded_normals`` are omitted.
        """
        gap_coef = self._layout.get_differences(x)
        nonparallel_count = self._layout.nonparallel_count
        normals, gaps = np.empty((0, len(x))), gap_coef.dot(self._cached_rows)
        max_count = max(_MIN_NEW_CONSTRAINTS, nonparallel_count // _COLUMNS_PER_NEW_CONSTRAINT)
        for gap in (gaps.min(axis=1, initial=0) < -feasibility_tolerance).nonzero()[0]:
            gap_slice = slice((gap + 1) * nonparallel_count, (gap + 2) * nonparallel_count)
            violated = (
                gaps[gap] < -feasibility_tolerance - self._bound_rounding_error(gap_coef[gap])
            ).nonzero()[0]
            existing = excluded_normals[excluded_normals[:, gap_slice.start] > 0, gap_slice]
            rows = self._cached_rows.T[
                violated[gaps[gap, violated].argsort()[: max_count + len(existing)]]
            ]
            rows /= compute_row_norms(rows)[:, None]
            if len(existing):
                seen = {row.tobytes() for row in existing + 0.0}  # adding 0.0 turns -0 into 0
                rows = rows[[row.tobytes() not in seen for row in rows + 0.0]][:max_count]
            new_normals = np.zeros((len(rows), len(x)))
            new_normals[:, gap_slice] = rows
            normals = np.concatenate([normals, new_normals])
        return normals
