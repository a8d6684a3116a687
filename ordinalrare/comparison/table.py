"""The table of held-out scores that ``compare`` returns."""

import numpy as np
import pandas as pd

from ordinalrare.arrays import FloatArray
from ordinalrare.display import Document, Section
from ordinalrare.sampling import folds


def _format_score(value: float) -> str:
    """Return ``value`` as text, with a precision that suits its magnitude."""
    if abs(value) >= 10:
        return f"{value:,.1f}"
    return f"{value:.5f}" if abs(value) >= 1e-4 or not value else f"{value:.1e}"


class Comparison(Document):
    """The table that ``compare`` prints.

    Attributes
    ----------
    table : DataFrame
        By score and model: the held-out ``value``, its ``difference`` from the first model's, and
        the ``std err`` of that difference over the folds.
    by_fold : DataFrame
        The same rows, with a column for each fold.
    """

    def __init__(
        self, title: str, by_fold: pd.DataFrame, fold_weights: FloatArray, notes: list[str]
    ) -> None:
        self.by_fold = by_fold
        reference_scores = by_fold.groupby(level=0, sort=False).transform(
            lambda values: values.iloc[0]
        )
        differences = (by_fold - reference_scores).to_numpy()
        proportions = fold_weights / fold_weights.sum()
        columns = {
            "difference": differences @ proportions,
            "std err": folds.compute_fold_standard_error(differences, fold_weights),
        }
        self.table = pd.DataFrame({"value": by_fold @ proportions, **columns})
        reference_mask = ~by_fold.index.get_level_values(0).duplicated()
        self.table.loc[reference_mask, list(columns)] = np.nan
        formats = dict.fromkeys(self.table.columns, _format_score)
        super().__init__(title, [Section("", self.table, notes, formats=formats)])

    def to_frame(self) -> pd.DataFrame:
        """Return a copy of ``table``, the scores by model."""
        return self.table.copy()
