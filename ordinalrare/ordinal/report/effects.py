"""The user-facing results of marginal means, contrasts and odds ratios."""

from typing import Any

import numpy as np
import pandas as pd

from ordinalrare.display import Document, Section, format_p_value
from ordinalrare.ordinal.marginal.table import EstimateTable
from ordinalrare.ordinal.report.corrections import (
    add_correction_columns,
    describe_corrections,
    format_df,
)
from ordinalrare.ordinal.report.tables import SummaryReprMixin, format_bound_labels


class Effects(SummaryReprMixin):
    """Estimates with standard errors, as ``marginal_means`` and ``contrast`` return them.

    Attributes
    ----------
    record : EstimateTable
        The frozen record behind the tables.
    """

    def __init__(self, record: EstimateTable) -> None:
        self.record = record

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the estimates as a frame, with intervals of coverage 1 - ``alpha``.

        Intervals and tests of probabilities are made on the log-odds, and those of ratios on the
        log. ``se`` is always that of the estimate itself.

        Returns
        -------
        DataFrame
            ``estimate``, ``se``, ``ci_lower``, ``ci_upper`` and ``pvalue``. The last tests that
            two values do not differ, and so is NaN for a marginal mean. A quantile of
            levels has no ``se``. ``columns.name`` names the quantity.
        """
        return self.record.to_frame(alpha)

    def cov_params(self) -> pd.DataFrame:
        """Return the covariance of the estimates; NaN for quantiles of a discrete outcome."""
        index = self.record.index
        cov = self.record.estimates.cov if self.record.quantiles is None else np.nan
        return pd.DataFrame(cov, index, index, dtype=float, copy=True)

    def summary(self, alpha: float = 0.05) -> Document:
        """Return the table with 1 - ``alpha`` intervals, for text, HTML or LaTeX output."""
        table, notes = self.summary_frame(alpha), list(self.record.notes)
        table.columns = ["estimate", "std err", *format_bound_labels(alpha), "p"]
        formats: dict[str, Any] = {"p": format_p_value, "df": format_df}
        if self.record.quantiles is not None:
            table = table.drop(columns=["std err", "p"])
            formats = dict.fromkeys(table.select_dtypes("number").columns, "{:g}")
            notes.append("Intervals invert the confidence band of the CDF.")
        elif np.isnan(self.record.estimates.estimand.interval_transform.null):
            table = table.drop(columns="p")
        if self.record.quantiles is None and table["std err"].isna().any():
            notes.append(
                "A value at an end of its range, or one that rests on one or two clusters, has no "
                "standard error."
            )
        table = add_correction_columns(table, self.record.estimates)
        notes += describe_corrections(table)
        return Document(self.record.title, [Section("", table, notes, formats=formats)])


class OddsRatios(pd.DataFrame):
    """The frame of ``odds_ratio``, ``ci_lower`` and ``ci_upper`` between chosen values.

    Attributes
    ----------
    effects : Effects
        The same ratios, with their standard errors and tests.
    """

    _metadata = ["effects"]
    effects: Effects

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the ratios with standard errors, 1 - ``alpha`` Wald intervals and p-values."""
        return self.effects.summary_frame(alpha)

    def cov_params(self) -> pd.DataFrame:
        """Return the covariance of the ratios."""
        return self.effects.cov_params()

    def summary(self, alpha: float = 0.05) -> Document:
        """Return the table with 1 - ``alpha`` intervals, for text, HTML or LaTeX output."""
        return self.effects.summary(alpha)
