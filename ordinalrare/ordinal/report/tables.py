"""The table of estimates and the display helpers that all reports use."""

import html
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import pandas as pd

from ordinalrare.arrays import FloatArray
from ordinalrare.display import Document, format_p_value
from ordinalrare.ordinal.inference.core.delta_method import Estimates
from ordinalrare.ordinal.report.corrections import format_df

# A column that is not listed is shown to about four digits.
COLUMN_FORMATS: dict[Any, Any] = {
    "z": "{:.2f}",
    "t": "{:.2f}",
    "P>|z|": format_p_value,
    "P>|t|": format_p_value,
}
COLUMN_FORMATS["df"] = format_df


def format_bound_labels(alpha: float) -> list[str]:
    """Return statsmodels' column labels for the bounds of a 1 - ``alpha`` interval."""
    return [f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"]


def make_estimates_table(
    estimates: Estimates, index: Any, intervals: FloatArray, alpha: float
) -> pd.DataFrame:
    """Return ``estimates`` in statsmodels' layout, with ``intervals`` of coverage 1 - ``alpha``.

    ``index`` labels the rows.
    """
    statistic_name = "z" if np.isinf(estimates.df).all() else "t"
    lower, upper = format_bound_labels(alpha)
    columns = {
        "coef": estimates.values,
        "std err": estimates.se,
        statistic_name: estimates.t_statistics,
        f"P>|{statistic_name}|": estimates.pvalues,
        lower: intervals[:, 0],
        upper: intervals[:, 1],
    }
    return pd.DataFrame(columns, index)


def format_with_intervals(table: pd.DataFrame) -> list[str]:
    """Return each row of ``table`` as "estimate (lower, upper)", with digits to suit its width."""

    def format_row(value: float, low: float, high: float) -> str:
        if np.isnan(value):
            return ""
        width = np.fmin(high - low, abs(value) or np.inf)
        digit_count = int(np.clip(1 - np.floor(np.log10(width)), 2, 8)) if 0 < width < np.inf else 2
        value_text, *bounds = (
            f"{number:.{digit_count}{'f' if abs(number) < 1e6 else 'g'}}"
            for number in (value, low, high)
        )
        return value_text if np.isnan([low, high]).all() else f"{value_text} ({', '.join(bounds)})"

    return [format_row(*row) for row in table.to_numpy(dtype=float)]


class AnnotatedFrame(pd.DataFrame):
    """A frame that prints a ``note`` below itself. Frames derived from it are plain."""

    _metadata = ["note"]
    note = ""

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n\n{self.note}"

    def _repr_html_(self) -> str | None:
        table = super()._repr_html_()
        return table and f"{table}<p>{html.escape(self.note)}</p>"


class SummaryReprMixin(ABC):
    """A mixin whose text and HTML representations are those of ``summary()``."""

    @abstractmethod
    def summary(self, alpha: float = 0.05) -> Document:
        """Return the summary, with intervals of coverage 1 - ``alpha``."""

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()
