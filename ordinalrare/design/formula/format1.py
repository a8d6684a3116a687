"""The functions that formulas from files of format 1 call.

Their slopes were fitted to what their code meant then, which was not always R's meaning. So each
keeps the functions that have changed since, as if they were the caller's own.
"""

import operator
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from ordinalrare.design.data.columns import format_label
from ordinalrare.design.formula.functions.formulaic_api import apply_transform, mark_stateful
from ordinalrare.design.formula.functions.operators import to_numeric_operand

# A migrated model that is saved again points to the functions below. Files call this module by the
# following name, and the functions by theirs, so none of these names may change.
NAME_IN_FILES = "ordinalrare.design.format1"


def _compare(name: str, left: Any, right: Any) -> Any:
    return getattr(operator, name)(left, right)


def _And(*values: Any) -> Any:
    return reduce(np.logical_and, values)


def _Or(*values: Any) -> Any:
    return reduce(np.logical_or, values)


def _Not(value: Any) -> Any:
    return np.logical_not(value)


def _In(x: Any, options: Any) -> Any:
    return pd.Series(x).isin(np.atleast_1d(options))


def ifelse(test: Any, yes: Any, no: Any) -> Any:
    """Return ``yes`` or ``no`` by ``test``, in which a missing value counts as false."""
    return np.where(test, yes, no)


def round(x: Any, digits: int = 0) -> Any:
    """Return ``x`` rounded to ``digits`` as NumPy does it."""
    return np.round(to_numeric_operand(x), digits)


def as_character(x: Any) -> pd.Series:
    """Return ``x`` as text, with booleans spelled as in Python."""
    return pd.Series(x).astype(object).map(format_label)


def interaction(*factors: Any) -> pd.Series:
    """Return the labels of ``factors``, as text that is joined by dots."""
    return reduce(lambda a, b: a + "." + b, map(as_character, factors))


@mark_stateful
def bs(x: Any, *args: Any, _state: dict[str, Any], **options: Any) -> Any:
    """Return formulaic's B-splines of ``x``, from the knots in ``_state``."""
    if "boundary_knots" in options:
        options["lower_bound"], options["upper_bound"] = options.pop("boundary_knots")
    if "intercept" in options:
        options["include_intercept"] = options.pop("intercept")
    return apply_transform("bs", x, *args, **{"extrapolation": "extend", **options}, _state=_state)
