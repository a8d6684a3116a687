"""The values that a predictor is set to: the user's, or defaults from the training rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ordinalrare.design.data.columns import normalize_label
from ordinalrare.exceptions import FormulaError, format_values
from ordinalrare.ordinal.inference.context import FitContext
from ordinalrare.ordinal.marginal.changes import (
    DiscreteChange,
    get_term_variables,
    make_discrete_change,
)
from ordinalrare.ordinal.marginal.populations import validate_known_values
from ordinalrare.rounding import merge_rounding_noise

QUARTILES, OUTER_QUARTILES, MEDIAN = (0.25, 0.5, 0.75), (0.25, 0.75), (0.5,)
_MAX_UNROUNDED_LENGTH = 10  # characters; a longer float is rounded
_MAX_ENUMERATED_VALUES = 5  # a numeric variable with more defaults to quantiles


def get_single_variable(context: FitContext, term: str, method_name: str) -> str:
    """Return the variable of ``term`` in ``context``.

    Raise a FormulaError that names ``method_name`` if the term has several.
    """
    context.frame.require_some_rows(f"{method_name}()")
    name, *other_names = get_term_variables(context.frame.design, term, method_name)
    if other_names:
        raise FormulaError(
            f"{method_name} takes one variable at a time: {format_values([name, *other_names])}."
        )
    return name


def select_values(
    context: FitContext, name: str, user_values: Any, quantile_levels: tuple[float, ...]
) -> list[Any]:
    """Return ``user_values`` as a list, or default values of variable ``name`` if it is None.

    The defaults are a factor's levels, the reference first, or the quantiles ``quantile_levels``.

    ``context`` is the fit, with its data and inference.
    """
    if isinstance(user_values, Mapping):  # as odds_ratios takes them
        if list(user_values) != [name]:
            raise ValueError(
                f"values= takes those of {name!r} only; got {format_values(user_values)}. "
                "Set other variables with at=."
            )
        user_values = user_values[name]
    if user_values is not None:
        return list(user_values) if pd.api.types.is_list_like(user_values) else [user_values]
    frame, design = context.frame, context.frame.design
    rows = frame.sample.rows
    if (
        change := make_discrete_change(design, name, rows, design.encode_factors(rows))
    ) is not None:
        values = change.values
    else:
        frame.require_rows(f"Choosing values of {name!r}")
        codes, values = pd.factorize(merge_rounding_noise(rows.columns[name]), sort=True)
        if len(values) > _MAX_ENUMERATED_VALUES:
            cumulative_weights = np.bincount(
                codes[codes >= 0], context.population_weights[codes >= 0]
            ).cumsum()
            value_indices = np.unique(
                cumulative_weights.searchsorted(
                    np.multiply(quantile_levels, cumulative_weights[-1])
                )
            )
            # If ties make the quantiles coincide, fall back to the minimum and maximum.
            are_distinct = len(value_indices) >= min(len(quantile_levels), 2)
            values = values[value_indices if are_distinct else [0, -1]]
    return list(map(normalize_label, design.variables[name].to_series(name, values).tolist()))


def make_change_between(context: FitContext, name: str, values: list[Any]) -> DiscreteChange:
    """Return the discrete change of variable ``name`` between ``values``, after validating them.

    ``context`` is the fit, with its data and inference.
    """
    column = context.frame.design.variables[name].read_column(name, pd.Series(values))
    rows = context.frame.sample.rows.take(np.zeros(len(values), dtype=int))
    validate_known_values(context, rows.replace_column(name, column), "values=")
    return DiscreteChange(name, list(map(format_value, values)), column, name)


def format_value(value: Any) -> str:
    """Return ``value`` as text for a label, with long floats rounded."""
    if isinstance(value, pd.Timedelta):
        return f"{value / pd.Timedelta(days=1):.4g} days"
    if isinstance(value, pd.Timestamp):
        return f"{value:%Y-%m-%d %H:%M}".removesuffix(" 00:00")
    if (
        not isinstance(value := normalize_label(value), float)
        or len(str(value)) <= _MAX_UNROUNDED_LENGTH
    ):
        return str(value)
    integer_digit_count = len(f"{abs(value):.0f}")
    return f"{value:.{max(4, integer_digit_count + 2)}g}"
