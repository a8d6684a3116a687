"""The user-facing result of a bootstrap."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ordinalrare.display import Document, Section
from ordinalrare.exceptions import check_alpha
from ordinalrare.ordinal.inference.core.corrections import is_corrected
from ordinalrare.ordinal.inference.core.records import BootstrapSamples
from ordinalrare.ordinal.report.tables import SummaryReprMixin, format_bound_labels

# The placeholder replaces infinity, so that quantiles can interpolate. A quantile that gives it any
# weight exceeds the cutoff.
_INFINITY_PLACEHOLDER, _INFINITY_CUTOFF = 1e300, 1e200


@dataclass(frozen=True, repr=False)
class Bootstrap(SummaryReprMixin, BootstrapSamples):
    """Refits on resampled rows.

    Attributes
    ----------
    params : DataFrame
        A row for each resample that could be fitted. A non-estimable parameter is NaN, as is every
        slope of a factor whose reference level is absent. A separated slope of ``polr`` is
        infinite, as is the threshold next to an absent end level.
    lams : Series
        The ``lam`` chosen in each.
    selected : DataFrame
        The proportion of resamples in which each difference is nonzero, indexed as ``differences``.
    failed : int
        Resamples left out because they had one level only, or did not converge.
    """

    @property
    def bse(self) -> pd.Series:
        """The parameters' standard deviations over the resamples; infinite if any value is."""
        infinite_mask = np.isinf(self.params)
        return self.params.mask(infinite_mask).std().mask(infinite_mask.any(), np.inf)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return percentile intervals of coverage 1 - ``alpha``.

        Resamples repeat the bias of a shrunk fit, and understate the variance between few random
        groups. For such fits, the intervals are widened to contain the fit's Wald intervals, which
        allow for both.
        """
        check_alpha(alpha)
        bounds = (
            self.params.clip(-_INFINITY_PLACEHOLDER, _INFINITY_PLACEHOLDER)
            .quantile([alpha / 2, 1 - alpha / 2])
            .T
        )
        bounds = bounds.mask(bounds > _INFINITY_CUTOFF, np.inf).mask(
            bounds < -_INFINITY_CUTOFF, -np.inf
        )
        bounds = pd.DataFrame(bounds.to_numpy(copy=True), bounds.index, [0, 1])
        if self.model_estimates is not None:
            lower, upper = self.model_estimates.compute_intervals(alpha)[: len(bounds)].T
            bounds[0] = bounds[0].mask(lower < bounds[0], lower)
            bounds[1] = bounds[1].mask(upper > bounds[1], upper)
        # Resamples of separated rows are separated too, so they cannot estimate the finite bound.
        bounds.loc[self.estimate == np.inf, 0] = np.nan
        bounds.loc[self.estimate == -np.inf, 1] = np.nan
        return bounds

    def summary(self, alpha: float = 0.05) -> Document:
        """Return the standard errors, 1 - ``alpha`` intervals and selection frequencies."""
        sections = [self._build_parameter_section(alpha)]
        if self.lams.any():
            sections.append(self._build_selection_section())
        return Document(f"Bootstrap of {len(self.params):,} resamples", sections)

    def _build_parameter_section(self, alpha: float) -> Section:
        """Return the section of estimates, standard errors and 1 - ``alpha`` intervals."""
        columns = [self.estimate.rename("coef"), self.bse.rename("std err")]
        bounds = self.conf_int(alpha).set_axis(format_bound_labels(alpha), axis=1)
        table, notes = pd.concat([*columns, bounds], axis=1), []
        if self.model_estimates is not None:
            cause = "shrinkage"
            if is_corrected(self.model_estimates):
                cause = "the estimated group variances and any shrinkage"
            notes.append(f"Intervals are widened to contain the fit's, which allow for {cause}.")
        if self.failed:
            notes.append(f"{self.failed:,} more had one level only, or did not converge.")
        if not (finite_mask := np.isfinite(self.params)).all(axis=None):
            table["finite in"] = finite_mask.sum()
            notes.append(
                "Some resamples lack a level or are separated. Infinite values count toward the "
                "intervals, and those that could not be estimated do not. For an infinite "
                "estimate, the fit's conf_int() has the finite bound."
            )
        return Section("Parameters, with percentile intervals", table, notes)

    def _build_selection_section(self) -> Section:
        """Return the section of the frequency with which each difference is nonzero."""
        low, median, high = np.quantile(self.lams, [0.1, 0.5, 0.9], method="closest_observation")
        note = f"lam: median {median:.3g}; from {low:.3g} to {high:.3g} in 80% of resamples."
        formats = dict.fromkeys(self.selected.columns, "{:.0%}")
        title = "How often each difference is selected"
        return Section(title, self.selected, [note], formats=formats)
