"""Conversion of Arrow and polars columns to native pandas dtypes, and time zone names."""

import datetime as dt
import os
import re
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from dateutil import tz

from ordinalrare.archive import format_time_zone
from ordinalrare.exceptions import DataError

_WINTER_AND_SUMMER_DATES = (dt.datetime(2020, 1, 15), dt.datetime(2020, 7, 15))


def is_polars(data: object) -> bool:
    """Return whether ``data`` is a polars object, without importing polars."""
    return any(base_class.__module__.startswith("polars.") for base_class in type(data).__mro__)


def convert_column(column: Any) -> Any:
    """Return a polars or Arrow-backed ``column`` with a native pandas dtype.

    Any other value is returned unchanged. So is a numeric Arrow column, because pandas reads it
    correctly and its large integers keep their precision.
    """
    if not isinstance(column, pd.Series):
        return _convert_polars_column(column) if is_polars(column) and _is_1d(column) else column
    if not _needs_conversion(column.dtype):
        return column
    chunked_array = column.array.__arrow_array__()
    converted_column = (
        chunked_array.to_pandas(date_as_object=False).set_axis(column.index).rename(column.name)
    )
    if getattr(chunked_array.type, "ordered", False) and chunked_array.num_chunks > 1:
        # Arrow joins the chunks' dictionaries in order of appearance.
        orders = [chunk.dictionary.to_pandas().tolist() for chunk in chunked_array.chunks]
        if (order := merge_category_orders(orders)) is None:
            raise make_category_order_error(column.name, "Arrow chunks")
        return converted_column.cat.set_categories(order)
    return converted_column


def convert_frame(frame: Any) -> pd.DataFrame:
    """Return the pandas or polars ``frame`` with ``convert_column`` applied to each column.

    The ``to_pandas`` method of polars is not used: it needs pyarrow, an optional dependency.
    """
    if not isinstance(frame, pd.DataFrame):
        return pd.DataFrame({column.name: convert_column(column) for column in frame}, copy=False)
    converted_frame = frame.copy(deep=False)
    for index, dtype in enumerate(frame.dtypes):
        if _needs_conversion(dtype):
            converted_frame.isetitem(index, convert_column(frame.iloc[:, index]).array)
    return converted_frame


def _is_1d(data: object) -> bool:
    return len(getattr(data, "shape", ())) == 1


def _needs_conversion(dtype: Any) -> bool:
    return isinstance(dtype, pd.ArrowDtype) and dtype.kind not in "fiu"


def _convert_polars_column(column: Any) -> pd.Series:
    """Return the polars Series ``column`` as a pandas Series, without using pyarrow."""
    import polars as pl

    dtype, name = column.dtype, column.name
    if dtype == pl.Enum:
        codes = column.to_physical().cast(pl.Int64).fill_null(-1).to_numpy()
        categories = dtype.categories.to_list()
        return pd.Series(pd.Categorical.from_codes(codes, categories, ordered=True), name=name)
    if dtype == pl.Categorical:  # polars sorts these as text
        return pd.Series(column.cast(pl.String).to_numpy(), dtype="category", name=name)
    if dtype.is_nested() or dtype in (pl.Int128, pl.UInt128):  # NumPy has no vector of these
        return pd.Series(column.to_list(), dtype=object, name=name)
    if dtype == pl.Datetime and dtype.time_zone:
        utc_times = pd.Series(column.to_numpy(), name=name).dt.tz_localize("UTC")
        return utc_times.dt.tz_convert(dtype.time_zone)
    values = column.to_numpy()
    return pd.Series(values, dtype=object if values.dtype == np.object_ else None, name=name)


def merge_category_orders(orders: list[list[Any]]) -> list[Any] | None:
    """Return the unique total order of labels consistent with all ``orders``, or None."""
    sorter: TopologicalSorter[Any] = TopologicalSorter()
    for order in orders:
        for label in order:
            sorter.add(label)
        for lower, higher in pairwise(order):
            sorter.add(higher, lower)
    try:
        sorter.prepare()
    except CycleError:
        return None
    merged_labels: list[Any] = []
    while ready_labels := sorter.get_ready():
        if len(ready_labels) > 1:  # the order of these labels is ambiguous
            return None
        merged_labels += ready_labels
        sorter.done(*ready_labels)
    return merged_labels


def make_category_order_error(name: Any, parts: str) -> DataError:
    """Return the error for column ``name``, whose ``parts`` have inconsistent category orders."""
    return DataError(
        f"The {parts} of {name!r} have different ordered categories, which determine no "
        "one order. Set one with astype(pd.CategoricalDtype([...], ordered=True))."
    )


def get_time_zone_name(column_name: str, zone: dt.tzinfo) -> str:
    """Return a name from which pandas rebuilds ``zone``, on other machines too where possible.

    ``column_name`` is quoted in error messages.
    """
    if _has_name(zone):
        return format_time_zone(zone)
    is_local = isinstance(zone, tz.tzlocal)
    if match := re.fullmatch(r"tzfile\('(.+)'\)", repr(tz.gettz() if is_local else zone)):
        # /etc/localtime is usually a link into the database, whose paths are the zones' names.
        target = tz.gettz(os.path.realpath(match[1]))
        if target is not None and _has_name(target):
            return format_time_zone(target)
        return f"dateutil/{match[1]}"
    if is_local:
        return "tzlocal()"
    raise DataError(
        f"Column {column_name!r} has the time zone {zone!r}, which has no name by which new data "
        'could be converted to it. Convert it to a named one, as in .dt.tz_convert("Europe/Paris").'
    )


def _has_name(zone: dt.tzinfo) -> bool:
    """Return whether ``format_time_zone`` identifies ``zone``, instead of falling back to UTC."""
    return format_time_zone(zone) != "UTC" or not any(map(zone.utcoffset, _WINTER_AND_SUMMER_DATES))
