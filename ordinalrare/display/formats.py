"""Number formatting for tables and sentences."""

import math
from numbers import Integral, Real
from typing import Any

import pandas as pd

# The format for magnitudes below each bound. Each shows about four digits in a narrow column.
_FORMATS_BY_UPPER_BOUND = ((1e-4, ".2e"), (1e-3, ".5f"), (100, ".4f"), (1e5, ",.2f"), (1e9, ",.0f"))
_SCIENTIFIC_FORMAT = ".2e"
_MIN_P_VALUE = 0.001  # journals ask for a bound in place of a smaller p-value


def format_number(value: Any) -> str:
    """Format ``value``: an integer in full, a float to about four digits, NaN as blank.

    Parameters
    ----------
    value : object
        A number. Anything else is shown as ``str`` shows it.

    Returns
    -------
    str
    """
    if value is None or value is pd.NA:
        return ""
    if isinstance(value, bool) or not isinstance(value, Real):
        return str(value)
    if isinstance(value, Integral):
        return f"{int(value):,}"
    magnitude = abs(float(value))
    if math.isnan(magnitude):
        return ""
    if magnitude == 0:
        return "0"
    for bound, format_spec in _FORMATS_BY_UPPER_BOUND:
        if magnitude < bound:
            return format(value, format_spec)
    return format(value, _SCIENTIFIC_FORMAT)


def format_p_value(value: float) -> str:
    """Format a p-value to three decimals, or as "<0.001".

    Parameters
    ----------
    value : float
        The p-value. NaN is shown as blank.

    Returns
    -------
    str
    """
    if math.isnan(value):
        return ""
    if value < _MIN_P_VALUE:
        return f"<{_MIN_P_VALUE}"
    return f"{value:.3f}"
