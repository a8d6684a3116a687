"""The table of an estimand, from which intervals of any coverage can be computed."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ordinalrare.arrays import FloatArray
from ordinalrare.ordinal.inference.core.delta_method import Estimates
from ordinalrare.ordinal.inference.core.functionals import find_quantile_level_index
from ordinalrare.ordinal.prediction.intervals import take_support_values


def explain_boundary(estimates: Estimates) -> list[str]:
    """Return the note on any ``estimates`` that have a standard error but no interval."""
    on_boundary = estimates.estimand.boundary_mask
    if not (np.any(on_boundary) and np.isfinite(estimates.se[on_boundary]).any()):
        return []
    return [
        "A probability of 0 or 1 adds no variance, however few rows it rests on, so a comparison "
        "with one has no interval or test. drop1() tests the term."
    ]


class QuantileSpec(NamedTuple):
    """The ``support`` of the outcome and the ``quantile_level`` that turn a CDF into a quantile.

    If ``value_count`` is positive, each run of that many quantiles is compared with its first.
    """

    support: list[Any]
    quantile_level: float
    value_count: int = 0


@dataclass(frozen=True)
class EstimateTable:
    """Labeled estimates. With ``quantiles``, the estimates are the CDFs that are inverted.

    ``title`` heads the printed table, and ``quantity`` names the columns' axis of the frame.
    """

    title: str
    quantity: str
    index: pd.Index
    estimates: Estimates
    notes: list[str]
    quantiles: QuantileSpec | None = None

    def to_frame(self, alpha: float) -> pd.DataFrame:
        """Return the estimates with standard errors, 1 - ``alpha`` intervals and p-values."""
        estimates = self.estimates
        value, (lower, upper) = estimates.values, estimates.compute_intervals(alpha).T
        se, pvalue = estimates.se, estimates.pvalues
        if self.quantiles is not None:
            value, lower, upper = self._invert_cdf_band(self.quantiles, value, lower, upper)
            se = pvalue = np.full(len(self.index), np.nan)
        columns = {"estimate": value, "se": se, "ci_lower": lower, "ci_upper": upper}
        table = pd.DataFrame(columns | {"pvalue": pvalue}, self.index, copy=True)
        return table.rename_axis(columns=self.quantity)

    @staticmethod
    def _invert_cdf_band(
        quantiles: QuantileSpec, cdf: FloatArray, low: FloatArray, high: FloatArray
    ) -> list[Any]:
        """Return the quantiles of ``cdf`` and their bounds, from the band ``low`` to ``high``.

        The bounds of a difference are the extreme differences between the bounds of its two terms.

        ``quantiles`` specifies the support and the quantile level.
        """
        support, quantile_level, value_count = quantiles
        band = [cdf, np.where(np.isnan(high), cdf, high), np.where(np.isnan(low), cdf, low)]
        cdfs = (array.reshape(len(support) - 1, -1).T for array in band)
        quantile_bounds = [
            take_support_values(find_quantile_level_index(array, quantile_level), support)
            for array in cdfs
        ]
        if not value_count:
            return quantile_bounds
        estimate, lower, upper = (array.reshape(-1, value_count) for array in quantile_bounds)
        pairs = [(estimate, estimate), (lower, upper), (upper, lower)]
        return [(array[:, 1:] - reference[:, :1]).ravel() for array, reference in pairs]
