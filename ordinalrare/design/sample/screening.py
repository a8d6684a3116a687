"""Screening of a formula's columns for missing-value codes, such as 99."""

import re
from collections.abc import Mapping
from typing import Any

import pandas as pd

from ordinalrare.design.data import missing_codes
from ordinalrare.design.formula.parsing import Formula
from ordinalrare.design.sample.selection import RowSelection
from ordinalrare.design.terms.ranges import drop_named_codes, get_numeric_values, list_value_columns

# If a column's order is used, a label such as "Don't know" distorts the fit as a numeric code does.
_ORDINAL_USE_PATTERN = re.compile(r"as_numeric|as_integer|[Pp]oly\b|[<>]")


def select_columns_to_screen(
    formula: Formula, selection: RowSelection, na_values: Mapping[str, Any], levels: Any
) -> list[str]:
    """Return the columns of ``formula`` in which a missing-value code would be used as a value.

    ``selection`` has the usable rows. ``na_values`` and ``levels`` are the codes and the
    outcome's levels that the user declared.
    """
    has_declared_levels = levels is not None and not formula.outcome.code
    outcome_names = [] if has_declared_levels else formula.outcome.variables
    numeric_names = outcome_names + list_value_columns(formula.predictors)
    ordinal_names = list(outcome_names)
    for expression in formula.predictors:
        if _ORDINAL_USE_PATTERN.search(expression.code):
            ordinal_names += expression.variables
    names = []
    for name in dict.fromkeys(numeric_names + ordinal_names):
        if na_values.get(name) == ():  # declared to have no codes
            continue
        values = selection.rows.columns[name]
        has_ordered_labels = isinstance(values, pd.Categorical) and name in ordinal_names
        if has_ordered_labels or missing_codes.may_contain_codes(values):
            names.append(name)
    return names


def count_values(selection: RowSelection, name: str) -> missing_codes.ValueCounts:
    """Return the counts of the numeric values of the column ``name`` in ``selection``."""
    return missing_codes.ValueCounts.from_values(
        get_numeric_values(selection.rows.columns[name]), selection.frequency_weights
    )


def check_codes(
    formula: Formula,
    selection: RowSelection,
    counts_by_column: Mapping[str, missing_codes.ValueCounts],
) -> None:
    """Raise a DataError if ``counts_by_column`` shows a code that ``formula`` does not handle.

    ``selection`` has the rows that were counted.
    """
    for name, value_counts in counts_by_column.items():
        codes = value_counts.find_codes()
        values = selection.rows.columns[name]
        if isinstance(values, pd.Categorical):
            labels = values.remove_unused_categories().categories.tolist()
            codes = missing_codes.find_non_response_labels(labels) or codes
        if unhandled_codes := drop_named_codes(codes, name, formula.expressions):
            is_outcome = name in formula.outcome.variables
            raise missing_codes.make_code_error(
                name, unhandled_codes, "outcome" if is_outcome else "predictor"
            )
