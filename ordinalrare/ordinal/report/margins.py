"""The user-facing result of marginal effects."""

import pandas as pd

from ordinalrare.arrays import FloatArray
from ordinalrare.display import Document, Section
from ordinalrare.ordinal.inference.core.records import MarginalEffects
from ordinalrare.ordinal.report.corrections import add_correction_columns, describe_corrections
from ordinalrare.ordinal.report.tables import COLUMN_FORMATS, SummaryReprMixin, make_estimates_table


class Margins(SummaryReprMixin):
    """Marginal effects on each level's probability, or on a continuous outcome's mean.

    Attributes
    ----------
    margeff, margeff_se : DataFrame
        Effects by levels, and their standard errors. A number's effect is per unit, and a date's
        per day; a factor's is the change from its reference level, and that of a number that is
        always 0 or 1 is the change between them. ``columns.name`` names the
        quantity.
    """

    def __init__(self, effects: MarginalEffects) -> None:
        def tabulate_by_level(values: FloatArray) -> pd.DataFrame:
            table = values.reshape(len(effects.levels), -1).T
            frame = pd.DataFrame(table, effects.terms, effects.levels, copy=True)
            return frame.rename_axis(columns=self._quantity)

        self._estimates, self._index, self._notes = effects.estimates, effects.index, effects.notes
        self.outcome, self._target_name = effects.outcome, effects.quantity
        target = "mean of {}" if effects.quantity == "mean" else "P({} = level)"
        self._quantity = f"effect on {target.format(self.outcome)}"
        self.margeff = tabulate_by_level(effects.estimates.values)
        self.margeff_se = tabulate_by_level(effects.estimates.se)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the effects by level and term, with tests and 1 - ``alpha`` intervals."""
        table = make_estimates_table(
            self._estimates, self._index, self._estimates.compute_intervals(alpha), alpha
        )
        return table.rename(columns={"coef": "dy/dx"}).rename_axis(columns=self._quantity)

    def cov_params(self) -> pd.DataFrame:
        """Return the covariance of the effects, by level and term."""
        return pd.DataFrame(self._estimates.cov, self._index, self._index, copy=True)

    def summary(self, alpha: float = 0.05) -> Document:
        """Return the table with 1 - ``alpha`` intervals, for text, HTML or LaTeX output."""
        table = self.summary_frame(alpha).rename_axis(columns=None)
        table = add_correction_columns(table, self._estimates)
        section = Section(
            "", table, self._notes + describe_corrections(table), formats=COLUMN_FORMATS
        )
        return Document(f"Marginal effects on the {self._target_name} of {self.outcome}", [section])
