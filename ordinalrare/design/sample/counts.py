"""An outcome that is given as counts by level, ``cbind(none, mild, severe) ~ dose``."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ordinalrare.arrays import FloatArray
from ordinalrare.design.data.backends import convert_frame
from ordinalrare.design.data.variables import Variable
from ordinalrare.design.formula.expressions import Expression
from ordinalrare.design.formula.functions.operators import as_numeric
from ordinalrare.design.formula.parsing import Formula
from ordinalrare.design.formula.tokens import split_arguments
from ordinalrare.design.sample.selection import MissingPolicy, select_rows
from ordinalrare.exceptions import DataError, FormulaError, format_values

_CBIND_PATTERN = re.compile(r"\s*cbind\((.*?)\)\s*~(.*)", re.DOTALL)


def is_count_formula(formula: Any) -> bool:
    """Return whether the outcome of ``formula`` is a ``cbind()`` of counts."""
    return isinstance(formula, str) and bool(_CBIND_PATTERN.fullmatch(formula))


def parse_count_formula(formula: str) -> tuple[list[str], str]:
    """Return the count expression of each level in ``formula``, and its right-hand side."""
    match = _CBIND_PATTERN.fullmatch(formula)
    assert match
    arguments, right_side = match.groups()
    levels = split_arguments(arguments)
    if len(levels) < 2 or len(set(levels)) < len(levels):
        raise FormulaError(
            "cbind() needs two or more different counts, lowest level first; got "
            f"cbind({arguments})."
        )
    # glm's cbind(successes, n - successes)
    if len(levels) == 2 and re.search(rf"-\s*{re.escape(levels[0])}$", levels[1]):
        raise FormulaError(
            f"cbind() lists the lowest level first, so this would reverse glm's signs. Write "
            f"cbind({levels[1]}, {levels[0]})."
        )
    return levels, right_side


def evaluate_numbers(
    expression: Expression,
    frame: pd.DataFrame,
    scope: Mapping[str, Any],
    missing: MissingPolicy,
    na_values: Mapping[str, tuple[Any, ...]],
) -> tuple[FloatArray, dict[str, Variable]]:
    """Return ``expression`` on ``frame`` as floats, with NaN if missing, and its variables.

    ``missing`` and ``na_values`` are as in ``polr``. ``scope`` resolves the user-defined names of
    the formula.
    """
    formula = Formula(expression.label, outcome=expression, factors=[], terms=[], offsets=[])
    selection = select_rows(
        formula, frame, scope=scope, missing=missing, roles={}, na_values=na_values
    )
    values = np.full(len(frame), np.nan)
    values[selection.row_indices] = as_numeric(
        expression.fit_transform(selection.rows, selection.variables)
    )
    return values, selection.variables


def stack_counts(
    frame: pd.DataFrame, counts: Mapping[str, FloatArray], name: str
) -> tuple[pd.DataFrame, FloatArray]:
    """Return ``frame`` in long format, with the level in column ``name``, and each row's count.

    ``counts`` has each level's column of counts.
    """
    table = np.column_stack(list(counts.values()))
    complete_mask = ~np.isnan(table).any(axis=1, keepdims=True)
    table = np.where(complete_mask, table, 1)  # an incomplete row is dropped later
    if (invalid_mask := ~((table >= 0) & (table == np.round(table))).all(axis=1)).any():
        raise DataError(
            f"The counts in cbind() must be whole numbers from 0, and are not in row(s) "
            f"{format_values(frame.index[invalid_mask])}. Correct or drop them."
        )
    row_count, level_count = table.shape
    codes = np.where(complete_mask, np.arange(level_count), -1).ravel()
    outcome = pd.Categorical.from_codes(codes, list(counts), ordered=True)
    stacked_frame = convert_frame(frame).iloc[np.repeat(np.arange(row_count), level_count)]
    return stacked_frame.assign(**{name: outcome}), table.ravel()
