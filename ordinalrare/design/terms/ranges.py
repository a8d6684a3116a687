"""The training ranges of numeric columns, used to detect missing-value codes in new data."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ordinalrare.arrays import FloatArray
from ordinalrare.design.data import missing_codes
from ordinalrare.design.data.columns import Rows, find_numeric_labels
from ordinalrare.design.data.variables import Variable
from ordinalrare.design.formula.expressions import Expression
from ordinalrare.exceptions import format_values, warn_at_caller

# If a column is only used as a factor, a code gets a separate coefficient and is harmless.
_FACTOR_CALL_PATTERN = re.compile(
    r"(factor|as_factor|ordered|C|relevel|interaction|is_na)\(_col\d+[,)]"
)
_ROUND_CODE = -100  # in new data, it is more likely a deliberate extrapolation
# In new data, these are as likely an extrapolation: 7 children, or a temperature of -2.
_AMBIGUOUS_CODES = range(-6, 9)


@dataclass(frozen=True)
class ValueRange:
    """The summary of a training column that screening for missing-value codes requires.

    Attributes
    ----------
    low, high : float
        Bounds within which no value is a code. Without ``counts``, they are widened as far as
        the screening result is unchanged, so that a saved model holds no extreme value.
    counts : ndarray or None
        For a column of small integers, the total weight of each from ``low`` to ``high``.
    """

    low: float
    high: float
    counts: FloatArray | None = None

    @classmethod
    def from_values(cls, values: FloatArray, weights: FloatArray | None = None) -> ValueRange:
        """Return the range of ``values``, which may contain NaN, under frequency ``weights``."""
        low, high = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
        if np.isnan(low):
            return cls(-np.inf, np.inf)
        magnitude = max(-low, high)
        if magnitude <= missing_codes.MAX_SCALE_VALUE and low.is_integer() and high.is_integer():
            if (missing_mask := np.isnan(values)).any():
                values = values[~missing_mask]
                weights = None if weights is None else weights[~missing_mask]
            if ((integers := values.astype(np.int8)) == values).all():
                return cls(low, high, np.bincount(integers - int(low), weights).astype(float))
        bound = missing_codes.round_up_magnitude(magnitude)
        has_prices = missing_codes.is_price(high) and missing_codes.is_price_list(pd.unique(values))
        return cls(0.0 if low >= 0 else -bound, np.inf if has_prices else bound)

    def find_codes(self, new_values: FloatArray) -> list[Any]:
        """Return the codes that a fit to the training rows and ``new_values`` would reject."""
        if not missing_codes.may_contain_codes(
            new_values[(new_values < self.low) | (new_values > self.high)]
        ):
            return []
        if self.counts is None:
            value_counts = missing_codes.ValueCounts(
                pd.Series(dtype=float), False, self.low, self.high
            )
        else:
            offsets = np.flatnonzero(self.counts)
            value_counts = missing_codes.ValueCounts.from_values(
                (self.low + offsets).astype(float), self.counts[offsets]
            )
        codes = (
            value_counts + missing_codes.ValueCounts.from_values(new_values, None)
        ).find_codes()
        return [code for code in codes if not self.low <= code <= self.high and code != _ROUND_CODE]


def list_value_columns(expressions: Iterable[Expression]) -> list[str]:
    """Return the columns that ``expressions`` may read as numbers, and not only as levels."""
    return [
        name
        for expression in expressions
        if not _FACTOR_CALL_PATTERN.match(expression.code)
        for name in expression.variables
    ]


def get_numeric_values(column: Any) -> FloatArray:
    """Return a cleaned ``column`` as floats, with NaN for any label that is not a number."""
    if not isinstance(column, pd.Categorical):
        return column
    numbers = find_numeric_labels(column.categories)
    number_by_code = [numbers.get(code, np.nan) for code in range(len(column.categories))]
    return np.array([*number_by_code, np.nan])[column.codes]


def drop_named_codes(codes: list[Any], name: str, expressions: Iterable[Expression]) -> list[Any]:
    """Return ``codes`` except those named in ``expressions`` of column ``name``: ``I(k == 99)``."""
    source_code = " ".join(
        expression.code for expression in expressions if name in expression.variables
    )
    return [
        code
        for code in codes
        if not re.search(rf"(?<![\w.]){re.escape(str(code))}(?![\w.])", source_code)
    ]


def compute_value_ranges(
    expressions: list[Expression],
    rows: Rows,
    variables: Mapping[str, Variable],
    weights: FloatArray | None,
    unscreened: Collection[str],
) -> dict[str, ValueRange]:
    """Return the range of each numeric input of ``expressions`` that is not in ``unscreened``.

    The ranges are those in ``rows``, with the row ``weights``. ``variables`` has the columns'
    kinds.
    """
    converted_names = {
        name
        for expression in expressions
        if "as_numeric" in expression.code or "as_integer" in expression.code
        for name in expression.variables
        if variables[name].kind == "text"
    }
    return {
        name: ValueRange.from_values(get_numeric_values(rows.columns[name]), weights)
        for name in dict.fromkeys(list_value_columns(expressions))
        if name not in unscreened and (variables[name].kind == "number" or name in converted_names)
    }


def check_new_codes(
    value_ranges: Mapping[str, ValueRange],
    rows: Rows,
    expressions: list[Expression],
    warn_if_ambiguous: bool = True,
) -> None:
    """Raise a DataError if new ``rows`` hold a missing-value code that the fit would reject.

    A small integer that may as well be an extrapolation gives at most a warning. That warning needs
    ``warn_if_ambiguous``. ``value_ranges`` has the training range of each input of ``expressions``.
    """
    for name, value_range in value_ranges.items():
        codes = value_range.find_codes(get_numeric_values(rows.columns[name]))
        codes = codes and drop_named_codes(codes, name, expressions)
        if any(code not in _AMBIGUOUS_CODES for code in codes):
            raise missing_codes.make_code_error(name, codes, "new data")
        if codes and warn_if_ambiguous:
            warn_at_caller(
                f"Column {name!r} has {format_values(codes)}, which is outside the range of the "
                "fit, and is treated as a value. If it is a code for a missing answer, set it to "
                f"NaN. Fitting with na_values={{{name!r}: []}} omits this warning."
            )
