"""Number formats for reports and summaries."""

from numbers import Real
from typing import Any

import pandas as pd

MIN_INTEGER_FORMAT = 100  # from here, three significant digits need no decimals
_MAX_INTEGER_FORMAT = 1e15  # above this, a float's last digits are not significant
_MAX_YEAR = 10_000
_MIN_DISPLAYED_PROPORTION = 0.001  # the resolution of a percentage with one decimal
_DECIMAL_PROPORTION = 0.01  # within this of 0 or 1, a percentage gets one decimal


def format_amount(value: Any) -> str:
    """Return ``value`` as text: an integer from 100 up, and otherwise four significant digits."""
    if pd.isna(value):
        return ""
    if isinstance(value, bool) or not isinstance(value, Real):
        return str(value).removesuffix(" 00:00:00")  # omit a time of midnight
    if MIN_INTEGER_FORMAT <= abs(float(value)) < _MAX_INTEGER_FORMAT:
        return f"{value:,.0f}"
    return f"{value:.4g}"


def format_feature(value: Any) -> str:
    """Return ``value`` as ``format_amount`` does, but with no separator in a year such as 1984."""
    text = format_amount(value)
    if isinstance(value, Real) and abs(float(value)) < _MAX_YEAR:
        return text.replace(",", "")
    return text


def format_proportion(proportion: float) -> str:
    """Return ``proportion`` as a percentage that is never rounded to 0% or 100%."""
    if pd.isna(proportion):
        return ""
    if 0 < proportion < _MIN_DISPLAYED_PROPORTION:
        return f"under {_MIN_DISPLAYED_PROPORTION:.1%}"
    if 1 - _MIN_DISPLAYED_PROPORTION < proportion < 1:
        return f"over {1 - _MIN_DISPLAYED_PROPORTION:.1%}"
    if 0 < min(proportion, 1 - proportion) < _DECIMAL_PROPORTION:
        return f"{proportion:.1%}"
    return f"{proportion:.0%}"


def format_level(proportion: float) -> str:
    """Return a user's level ``proportion``, such as 97.5%, as a percentage with all its digits."""
    return f"{100 * proportion:.6g}%"
