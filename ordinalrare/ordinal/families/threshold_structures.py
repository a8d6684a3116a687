"""Threshold structures: equality constraints on the gaps between thresholds.

The slopes of a nonparallel column have the same structure. Their parameters, the *increments*, are
a first value and one difference per distinct gap.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from ordinalrare.arrays import FloatArray, IntArray

FLEXIBLE = "flexible"
_NO_THRESHOLD = -1  # in lower_indices: no threshold is subtracted


@dataclass(frozen=True, eq=False)
class ThresholdStructure:
    """The gaps that are constrained to be equal, and the parameters that are reported.

    Attributes
    ----------
    gap_indices : ndarray
        For each gap, the index of its distinct value.
    upper_indices, lower_indices : ndarray
        Each reported parameter is the upper threshold, minus the lower one if there is one.
    labels : tuple of str or None
        The parameters' names, as in ``clm``; None if they are the thresholds themselves.
    """

    gap_indices: IntArray
    upper_indices: IntArray
    lower_indices: IntArray
    labels: tuple[str, ...] | None = None

    @cached_property
    def design_matrix(self) -> FloatArray:
        """The multiple of each increment in each threshold, of shape (increments, thresholds)."""
        indicators = np.arange(len(self.upper_indices))[:, None] == np.append(
            0, self.gap_indices + 1
        )
        return indicators.cumsum(axis=1).astype(float)

    @cached_property
    def pseudoinverse(self) -> FloatArray:
        """The matrix that maps thresholds to their least-squares increments."""
        return np.linalg.pinv(self.design_matrix.T)

    def average_tied_gaps(self, values: FloatArray) -> FloatArray:
        """Return the mean of ``values``, one per gap, over each set of equal gaps."""
        return np.bincount(self.gap_indices, values) / np.bincount(self.gap_indices)

    def to_reported_parameters(self, values: FloatArray) -> FloatArray:
        """Return the reported parameters, given ``values`` by threshold on the last axis."""
        return values[..., self.upper_indices] - np.where(
            self.lower_indices == _NO_THRESHOLD, 0, values[..., self.lower_indices]
        )


def _make_flexible_structure(threshold_count: int) -> ThresholdStructure:
    return ThresholdStructure(
        np.arange(threshold_count - 1),
        np.arange(threshold_count),
        np.full(threshold_count, _NO_THRESHOLD),
    )


def _make_equidistant_structure(threshold_count: int) -> ThresholdStructure:
    gap_indices, labels = np.zeros(threshold_count - 1, dtype=int), ("threshold.1", "spacing")
    return ThresholdStructure(gap_indices, np.array([0, 1]), np.array([_NO_THRESHOLD, 0]), labels)


def _make_symmetric_structure(threshold_count: int) -> ThresholdStructure:
    gaps, middle_index = np.arange(threshold_count - 1), threshold_count // 2
    center_labels = ["central"] if threshold_count % 2 else ["central.1", "central.2"]
    spacing_labels = [f"spacing.{k}" for k in range(1, threshold_count - middle_index)]
    return ThresholdStructure(
        gap_indices=np.minimum(gaps, gaps[::-1]),
        upper_indices=np.arange(middle_index + 1 - len(center_labels), threshold_count),
        lower_indices=np.repeat(
            [_NO_THRESHOLD, middle_index], [len(center_labels), len(spacing_labels)]
        ),
        labels=(*center_labels, *spacing_labels),
    )


# The keys are the valid values of ``threshold=``. Each is a special case of the earlier ones.
THRESHOLD_STRUCTURES: dict[str, Callable[[int], ThresholdStructure]] = {
    FLEXIBLE: _make_flexible_structure,
    "symmetric": _make_symmetric_structure,
    "equidistant": _make_equidistant_structure,
}


@lru_cache
def make_threshold_structure(name: str, threshold_count: int) -> ThresholdStructure:
    """Return the structure called ``name``, for ``threshold_count`` thresholds."""
    return THRESHOLD_STRUCTURES[name](threshold_count)
