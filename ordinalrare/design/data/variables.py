"""The schema of a training column, which is applied to the same column of new data."""

from dataclasses import dataclass
from datetime import tzinfo
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ordinalrare.arrays import FloatArray
from ordinalrare.design.data.backends import get_time_zone_name
from ordinalrare.design.data.columns import (
    CATEGORICAL_KINDS,
    INTEGER_PATTERN,
    ColumnKind,
    clean_column,
    find_numeric_labels,
    format_label,
    match_labels,
    parse_numeric_labels,
)
from ordinalrare.exceptions import DataError, format_values
from ordinalrare.rounding import match_constants, merge_rounding_noise

WALL_CLOCK = "wall"  # a pseudo time zone: each time is read as local wall-clock time
_UTC_OFFSET_PATTERN = r":\d\d(?:\.\d+)?\s?(?:Z|[+-]\d\d)"  # as in 10:30Z or 10:30+02


@dataclass(frozen=True)
class Variable:
    """The schema of a data column that a formula uses.

    Attributes
    ----------
    kind : str
        The column's kind, as ``columns.clean_column`` returns it.
    categories : tuple
        The categories of a categorical, in their declared order.
    ordered : bool
        Whether the categorical is ordered.
    time_zone : str or None
        The zone in which a formula evaluates times, which are stored in UTC; or ``WALL_CLOCK``.
    na_values : tuple
        The missing-value codes.
    """

    kind: ColumnKind
    categories: tuple[Any, ...] = ()
    ordered: bool = False
    time_zone: str | None = None
    na_values: tuple[Any, ...] = ()

    @classmethod
    def from_column(
        cls, name: str, column: pd.Series, codes: tuple[Any, ...]
    ) -> tuple[Variable, Any]:
        """Return the schema and cleaned values of ``column``, with ``codes`` set to missing.

        ``name`` is quoted in error messages.
        """
        kind, values = clean_column(name, _mask_codes(column, codes))
        if kind == "category":
            values = merge_rounding_noise(values)
            categories = tuple(values.categories.tolist())
            return cls(kind, categories, ordered=bool(values.ordered), na_values=codes), values
        zone = _get_time_zone(column) if kind == "date" else None
        zone_name = None if zone is None else get_time_zone_name(name, zone)
        return cls(kind, time_zone=zone_name, na_values=codes), values

    def to_series(self, name: str, values: Any) -> pd.Series:
        """Return the cleaned ``values`` as the Series ``name`` that formula code operates on."""
        if self.kind == "bool":  # stored as floats if any is missing
            return pd.Series(values, dtype="boolean" if pd.isna(values).any() else bool, name=name)
        dtype = object if self.kind == "text" else None
        column = pd.Series(values, dtype=dtype, name=name, copy=True)
        if self.time_zone in (None, WALL_CLOCK):
            return column
        return column.dt.tz_localize("UTC").dt.tz_convert(self.time_zone)

    def read_column(self, name: str, column: pd.Series) -> Any:
        """Return the cleaned values of the new ``column`` ``name``, converted to this schema."""
        column = _mask_codes(column, self.na_values)
        if self.kind in CATEGORICAL_KINDS:
            return self._read_labels(column)
        kind, values = clean_column(name, column)
        if kind == self.kind:
            return self._read_dates(name, column) if kind == "date" else values
        if self.kind in ("number", "bool"):
            return self._convert_numbers(name, kind, values)
        if kind in CATEGORICAL_KINDS or column.isna().all():
            return self._parse_times(name, column.astype(object))
        raise self._make_kind_error(name, kind)

    def _make_kind_error(self, name: str, kind: ColumnKind) -> DataError:
        return DataError(f"Column {name!r} held {self.kind}s at the fit and now holds {kind}s.")

    def _read_labels(self, column: pd.Series) -> pd.Categorical:
        """Return ``column`` coded by the training categories, with new labels appended."""
        codes, labels = pd.factorize(column)
        codes_by_label = {format_label(label): code for code, label in enumerate(self.categories)}
        new_codes = []
        for label in map(format_label, match_labels(labels.tolist(), self.categories)):
            if label not in codes_by_label and label.strip():
                codes_by_label[label] = len(codes_by_label)
            new_codes.append(codes_by_label.get(label, -1))  # a blank label is missing
        new_labels = list(codes_by_label)[len(self.categories) :]
        categories = pd.Index([*self.categories, *new_labels], dtype=object)
        codes = np.array([*new_codes, -1])[codes]
        return pd.Categorical.from_codes(codes, categories, self.ordered, validate=False)

    def _convert_numbers(self, name: str, kind: ColumnKind, values: Any) -> FloatArray:
        """Return the cleaned ``values`` of another ``kind`` as numbers or booleans.

        ``name`` is quoted in error messages.
        """
        if kind in CATEGORICAL_KINDS:
            values = parse_numeric_labels(name, values)
            kind = "number"
        if kind in ("bool", self.kind):
            return values.astype(float)
        if kind == "number" and np.isin(values[~np.isnan(values)], (0, 1)).all():
            return values  # booleans stored as 0 and 1
        raise self._make_kind_error(name, kind)

    def _parse_times(self, name: str, text: pd.Series) -> NDArray[Any]:
        """Return the strings ``text`` of column ``name`` parsed as dates or durations."""
        try:
            if self.kind == "date":
                has_utc_offset = bool(
                    text.dropna().astype(str).str.contains(_UTC_OFFSET_PATTERN).any()
                )
                to_utc = has_utc_offset and self.time_zone != WALL_CLOCK
                return self._read_dates(name, pd.to_datetime(text, format="ISO8601", utc=to_utc))
            _, durations = clean_column(name, pd.to_timedelta(text))
            return durations
        except DataError:
            raise
        except ValueError as error:
            raise DataError(f"Column {name!r} must hold {self.kind}s: {error}") from error

    def _read_dates(self, name: str, column: pd.Series) -> NDArray[np.datetime64]:
        _, dates = clean_column(name, self._align_time_zone(name, column))
        return dates

    def _align_time_zone(self, name: str, column: pd.Series) -> pd.Series:
        """Return the times in ``column``, localized to the training time zone if they are naive.

        ``name`` is quoted in error messages.
        """
        zone = _get_time_zone(column)
        if self.time_zone == WALL_CLOCK:
            return column.dt.tz_localize(None) if column.dtype.kind == "M" else column
        if zone and not self.time_zone:
            raise DataError(
                f"Column {name!r} had no time zone at the fit, and now has {zone}. Convert it to "
                "the zone of the fit's data, then drop the zone with .dt.tz_localize(None)."
            )
        if zone or not self.time_zone:
            return column
        times = pd.to_datetime(column).dt.tz_localize(
            self.time_zone, ambiguous="NaT", nonexistent="NaT"
        )
        if (invalid_mask := times.isna() & column.notna()).any():
            raise DataError(
                f"Column {name!r} has {format_values(column[invalid_mask].astype(str))}, which the "
                f"clocks of {self.time_zone} show twice or never. Give these times with their zone."
            )
        return times


def _get_time_zone(column: pd.Series) -> tzinfo | None:
    """Return the time zone of the datetime ``column``, or None if it is naive."""
    dtype_or_value = column.dtype if column.dtype.kind == "M" else next(iter(column.dropna()), None)
    return getattr(dtype_or_value, "tz", getattr(dtype_or_value, "tzinfo", None))


def _mask_codes(column: pd.Series, codes: tuple[Any, ...]) -> pd.Series:
    """Return ``column`` with the values in ``codes`` set to missing, whatever its dtype."""
    if not codes:
        return column
    code_strings = {format_label(code).strip() for code in codes}
    code_strings |= {f"{code}.0" for code in code_strings if INTEGER_PATTERN.fullmatch(code)}
    if isinstance(column.dtype, pd.CategoricalDtype):
        labels = column.cat.categories
        return column.cat.remove_categories(
            [label for label in labels if format_label(label).strip() in code_strings]
        )
    if column.dtype.kind in "fiu":
        numbers = np.array(list(find_numeric_labels(code_strings).values()))
        float32_numbers = numbers[numbers != numbers.round()].astype(
            np.float32
        )  # as Stata stores them
        values = column.to_numpy(float, na_value=np.nan)
        if column.dtype.kind == "f":
            values = match_constants(values, numbers)
        return column.mask(np.isin(values, [*numbers, *float32_numbers]))
    if column.dtype.kind == "M":
        times = pd.to_datetime(
            [format_label(code) for code in codes], format="ISO8601", errors="coerce"
        )
        zone = None if times.tz else column.dt.tz
        return column.mask(column.isin(times.tz_localize(zone) if zone else times))
    return column.mask(
        column.isin(
            [label for label in column.unique() if format_label(label).strip() in code_strings]
        )
    )
