"""The isotonic correction, which gives positive probabilities where cumulative curves cross.

Predictors that cross or nearly coincide are projected, in least squares, onto those with a minimum
gap. Sorting them instead would assign all the negative mass to the vanishing level.
"""

from dataclasses import dataclass

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray
from ordinalrare.ordinal.families.families import Family
from ordinalrare.ordinal.families.parameter_layout import ParameterLayout

MIN_GAP_PROPORTION = 0.01  # of the gap between adjacent thresholds in the null model
_GAP_TOLERANCE = 1e-7  # a gap within this distance of 0 counts as closed, but not crossed


def can_cross(family: Family, layout: ParameterLayout) -> bool:
    """Return whether ``family`` needs ordered predictors and ``layout`` has nonparallel slopes."""
    return (
        family.requires_ordered_predictors and not layout.is_parallel and layout.threshold_count > 1
    )


def _fit_isotonic_regression(values: FloatArray) -> FloatArray:
    """Return the isotonic regression of each column of ``values``.

    Entry k is the maximum over i <= k of the minimum over j >= k of the mean of entries i to j.
    SciPy's ``isotonic_regression`` takes one column per call, and here each is an observation.
    """
    fitted_values = np.full_like(values, -np.inf)
    for start in range(len(values)):
        means = values[start:].cumsum(axis=0) / np.arange(1, len(values) - start + 1)[:, None]
        np.maximum(
            fitted_values[start:],
            np.minimum.accumulate(means[::-1])[::-1],
            out=fitted_values[start:],
        )
    return fitted_values


@dataclass(frozen=True)
class IsotonicCorrection:
    """The minimum gaps between adjacent predictors; ``min_gaps`` is empty if none can cross.

    Predictors are on the first axis of ``eta``. A scale predictor is left unchanged.
    """

    min_gaps: FloatArray

    @classmethod
    def from_counts(
        cls, family: Family, layout: ParameterLayout, counts: FloatArray
    ) -> IsotonicCorrection:
        """Return the correction for ``family`` and ``layout``, given the level ``counts``."""
        if not can_cross(family, layout):
            return cls(np.empty(0))
        return cls(
            MIN_GAP_PROPORTION
            * np.diff(
                family.link.quantile(family.compute_event_probabilities(counts / counts.sum()))
            )
        )

    @property
    def _location_slice(self) -> slice:
        return slice(len(self.min_gaps) + 1)

    def _find_gap_violations(self, eta: FloatArray, gaps: FloatArray) -> BoolArray:
        violation_mask = np.zeros(eta.shape[1:], dtype=bool)
        for k, gap in enumerate(gaps):
            violation_mask |= eta[k + 1] - eta[k] < gap
        return violation_mask

    def find_crossing_rows(self, eta: FloatArray) -> BoolArray:
        """Return a mask of the rows of data whose predictors ``eta`` are out of order."""
        return self._find_gap_violations(eta, np.full_like(self.min_gaps, -_GAP_TOLERANCE))

    def find_touching_rows(self, eta: FloatArray) -> BoolArray:
        """Return a mask of the rows of data whose predictors ``eta`` coincide or cross."""
        return self._find_gap_violations(eta, np.full_like(self.min_gaps, _GAP_TOLERANCE))

    def _project_predictors(self, eta: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the isotonic regression of ``eta`` minus the cumulative gaps, and those gaps."""
        cumulative_gaps = np.append(0, self.min_gaps.cumsum())[:, None]
        return _fit_isotonic_regression(eta - cumulative_gaps), cumulative_gaps

    def enforce_minimum_gaps(self, eta: FloatArray) -> BoolArray:
        """Project ``eta`` in place onto the minimum gaps; return a mask of crossing rows."""
        if (violation_mask := self._find_gap_violations(eta, self.min_gaps)).any():
            raw_eta = eta[self._location_slice, violation_mask]
            eta[self._location_slice, violation_mask] = np.add(*self._project_predictors(raw_eta))
            violation_mask[violation_mask] = self.find_crossing_rows(raw_eta)
        return violation_mask

    def project_tangents(self, eta: FloatArray, tangents: FloatArray) -> None:
        """Multiply ``tangents`` in place by the Jacobian of the correction at ``eta``.

        ``tangents`` has shape (directions, predictors, rows). Tied predictors get their mean.
        """
        if (violation_mask := self._find_gap_violations(eta, self.min_gaps)).any():
            fitted_values = self._project_predictors(eta[self._location_slice, violation_mask])[0]
            tangents = tangents[:, self._location_slice]
            tie_mask = fitted_values[:, None] == fitted_values
            averaging_weights = tie_mask / np.maximum(tie_mask.sum(axis=1, keepdims=True), 1)
            tangents[:, :, violation_mask] = np.einsum(
                "kmn,vmn->vkn", averaging_weights, tangents[:, :, violation_mask]
            )
