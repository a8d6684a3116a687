"""The left-hand side of a formula, retained to read the outcomes of new data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ordinalrare.arrays import FloatArray, IntArray
from ordinalrare.design.data import columns as cols
from ordinalrare.design.data.columns import Rows, combine_missing_masks
from ordinalrare.design.data.roles import read_unchecked_role
from ordinalrare.design.data.variables import Variable
from ordinalrare.design.formula.expressions import Expression, find_missing_masks
from ordinalrare.design.formula.functions.factors import strip_contrasts
from ordinalrare.design.formula.functions.operators import as_numeric
from ordinalrare.design.terms.ranges import ValueRange, check_new_codes
from ordinalrare.exceptions import DataError, format_values, warn_at_caller
from ordinalrare.rounding import merge_rounding_noise


class ObservedOutcomes(NamedTuple):
    """The outcomes of new data, with their row indices in the frame and their weights."""

    row_indices: IntArray
    labels: pd.Series
    weights: FloatArray


@dataclass
class Response:
    """The outcome's expression or, for ``cbind()``, the count expression of each level.

    ``weights_column``, ``groups_column`` and ``strata_column`` name the columns that had those
    roles at the fit. Each is None if the role was absent, or was given as a vector.
    ``value_ranges`` has the training range of each column that is screened for missing-value codes
    in new data.
    """

    expressions: list[Expression]
    variables: dict[str, Variable]
    weights_column: str | None = None
    groups_column: str | None = None
    strata_column: str | None = None
    value_ranges: dict[str, ValueRange] = field(default_factory=dict)

    def record_role_columns(self, roles: Mapping[str, Any]) -> None:
        """Store the column names in ``roles``, as the defaults for reading new data."""
        names = {role: argument for role, argument in roles.items() if isinstance(argument, str)}
        self.weights_column = names.get("weights", names.get("sampling_weights"))
        self.groups_column, self.strata_column = names.get("groups"), names.get("strata")

    def get_weights_column(self, frame: pd.DataFrame) -> str | None:
        """Return the name of the fit's weights column if ``frame`` has it, and otherwise None."""
        return self.weights_column if self.weights_column in frame.columns else None

    def warn_if_unweighted(self, frame: pd.DataFrame, weights: Any) -> None:
        """Warn if ``weights`` is None and ``frame`` lacks the weights column of a weighted fit."""
        if weights is None and self.get_weights_column(frame) is None:
            warn_at_caller(
                "The fit has weights, and these rows count alike. Pass weights= if need be."
            )

    def read_outcomes(self, frame: pd.DataFrame, weights: Any = None) -> ObservedOutcomes:
        """Return the observed outcomes in ``frame``. ``weights`` defaults to the fit's column."""
        labels = cols.get_column_labels(frame)
        if absent_names := [name for name in self.variables if name not in labels]:
            raise DataError(
                f"The data lacks the outcome's column(s) {format_values(absent_names)}."
            )
        columns = {
            name: variable.read_column(name, cols.get_column(frame, labels[name]))
            for name, variable in self.variables.items()
        }
        rows = Rows(columns, frame.index)
        check_new_codes(self.value_ranges, rows, self.expressions, warn_if_ambiguous=False)
        missing_masks = find_missing_masks(self.expressions, rows, self.variables, is_fitted=True)
        row_indices = np.flatnonzero(~combine_missing_masks(missing_masks, len(rows)))
        if not len(row_indices):
            raise DataError(
                f"No row of the data has an outcome in {format_values(self.variables)}."
            )
        weights = self.get_weights_column(frame) if weights is None else weights
        row_weights = np.ones(len(row_indices))
        if weights is not None:  # the caller validates the weights of the rows that it scores
            row_weights = read_unchecked_role("weights", weights, frame)[row_indices]

        values = [
            expression.evaluate(rows.take(row_indices), self.variables)
            for expression in self.expressions
        ]
        if len(values) == 1:
            outcome = merge_rounding_noise(strip_contrasts(values[0]))
            return ObservedOutcomes(
                row_indices, pd.Series(outcome, name=self.expressions[0].label), row_weights
            )
        counts = np.array([as_numeric(value) for value in values], dtype=float)
        if (counts < 0).any():
            raise DataError(f"The counts in cbind() must not be negative, got {counts.min():g}.")
        level_labels = pd.Series([expression.label for expression in self.expressions]).repeat(
            len(row_indices)
        )
        return ObservedOutcomes(
            np.tile(row_indices, len(values)), level_labels, (counts * row_weights).ravel()
        )


def warn_unscored_rows(unscored_count: int, row_count: int) -> None:
    """Warn that ``unscored_count`` of ``row_count`` rows are not scored, unless it is 0."""
    if unscored_count:
        warn_at_caller(
            f"{unscored_count:,} of {row_count:,} rows lack an outcome or a prediction, and are "
            "not scored."
        )
