"""Conversion of input columns to the few array types that the rest of the package uses.

Labels are stored as categoricals, in which a missing label has the code -1. A lookup table indexed
by code, here and elsewhere, therefore has the entry for a missing label last.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd

from ordinalrare import limits
from ordinalrare.arrays import BoolArray, FloatArray
from ordinalrare.design.data.backends import convert_column, convert_frame, is_polars
from ordinalrare.exceptions import DataError, format_values
from ordinalrare.rounding import match_known_values

type ColumnKind = Literal["number", "bool", "date", "duration", "text", "category"]

NUMBER_PATTERN = re.compile(r"\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*")
INTEGER_PATTERN = re.compile(r"\s*[+-]?\d+\s*")
LEADING_ZERO_PATTERN = re.compile(r"\s*0\d")  # marks an identifier, such as a postcode
CATEGORICAL_KINDS = ("text", "category")  # column kinds stored as categoricals

# Type names as pandas' infer_dtype returns them.
_INFERRED_TYPE_BY_DTYPE_KIND = {"b": "boolean", "M": "datetime", "m": "timedelta", "c": "complex"}
_NUMERIC_INFERRED_TYPES = {"integer", "floating", "mixed-integer-float", "decimal", "empty"}
_INTEGER_TYPES = {"integer", "integer-na"}
_MAX_FLOAT32_MAGNITUDE = 1e7  # below this, float32's seven digits resolve integers


def normalize_label(value: Any) -> Any:
    """Return the label ``value`` as a built-in Python scalar, with 3.0 converted to 3."""
    if isinstance(value, np.number | np.bool_ | np.str_):
        value = value.item()
    if not isinstance(value, float):
        return value
    if abs(value) < _MAX_FLOAT32_MAGNITUDE and float(np.float32(value)) == value:
        value = float(str(np.float32(value)))  # undo float32 rounding, as of 0.1
    return int(value) if value.is_integer() else value


def undo_float32_rounding(values: FloatArray) -> FloatArray:
    """Return ``values`` as their shortest decimals if all are exact float32 numbers."""
    is_in_range = np.abs(values).max() < _MAX_FLOAT32_MAGNITUDE
    if is_in_range and np.array_equal(float32_values := values.astype(np.float32), values):
        return float32_values.astype(str).astype(float) if (values % 1).any() else values
    return values


def format_label(value: Any) -> str:
    """Return the label ``value`` as a string, such that 1, 1.0 and "1" are the same level."""
    return str(normalize_label(value))


def match_labels(labels: list[Any], known_labels: Iterable[Any]) -> list[Any]:
    """Return ``labels`` with each float replaced by any of ``known_labels`` within rounding."""
    indices = [index for index, label in enumerate(labels) if isinstance(label, float)]
    if not indices:
        return labels
    labels_by_value = {float(label): label for label in known_labels if isinstance(label, Real)}
    if all(labels[index] in labels_by_value for index in indices):
        return labels
    matched_labels = labels.copy()
    values = match_known_values([labels[index] for index in indices], sorted(labels_by_value))
    for index, value in zip(indices, values.tolist()):
        matched_labels[index] = labels_by_value.get(value, value)
    return matched_labels


def to_data_frame(data: Any) -> pd.DataFrame:
    """Return ``data`` (a pandas or polars frame, mapping, records or one row) as a DataFrame."""
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, pd.Series):
        return pd.DataFrame([data.to_dict()], index=[0 if data.name is None else data.name])
    if is_polars(data) and hasattr(data, "get_columns"):
        return convert_frame(data)
    if hasattr(data, "to_pandas") and not is_polars(data):
        return data.to_pandas()
    if isinstance(data, Mapping):
        is_single_row = not any(pd.api.types.is_list_like(values) for values in data.values())
        try:
            columns = {name: convert_column(values) for name, values in data.items()}
            return pd.DataFrame([columns] if is_single_row else columns)
        except ValueError as error:
            raise DataError(f"The columns do not make a table: {error}") from error
    if isinstance(data, list) and all(isinstance(row, Mapping) for row in data):
        return pd.DataFrame(data)
    raise TypeError(
        f"Expected a DataFrame, a dict of columns or one row; got {type(data).__name__}. "
        "For plain arrays use ordinalrare.sklearn."
    )


def get_column_labels(frame: pd.DataFrame) -> dict[str, Any]:
    """Return the column labels of ``frame``, keyed by their string names in a formula."""
    return {str(label): label for label in frame.columns.tolist()}


def get_column(frame: pd.DataFrame, label: Any) -> pd.Series:
    """Return the column ``label`` of ``frame``; raise DataError if the label is duplicated."""
    column = frame[label]
    if column.ndim > 1:
        raise DataError(f"The data has duplicate columns named {label!r}. Rename or drop one.")
    return convert_column(column)


def read_aligned_vector(name: str, vector: Any, frame: pd.DataFrame) -> pd.Series:
    """Return ``vector`` as a Series; raise DataError unless it aligns with ``frame``.

    ``name`` is the argument's name, for the error message.
    """
    if np.shape(vector) != (len(frame),):
        raise DataError(
            f"{name} must name a column or have one value for each of the {len(frame):,} rows; "
            f"got shape {np.shape(vector)}."
        )
    if isinstance(vector, pd.Series) and not vector.index.equals(frame.index):
        raise DataError(
            f"{name} is misaligned: its index differs from the data's. Put it in the frame, or "
            "pass .to_numpy() to match by position."
        )
    return convert_column(vector if is_polars(vector) else pd.Series(vector))


@dataclass(frozen=True)
class Rows:
    """A table of cleaned columns, whose rows are indexed by position.

    Attributes
    ----------
    columns : dict
        By name, a float, bool, datetime or timedelta array, or a ``pandas.Categorical``.
    index : Index
        The caller's index, for labeling output.
    """

    columns: dict[str, Any]
    index: pd.Index

    def __len__(self) -> int:
        return len(self.index)

    def take(self, selector: Any) -> Rows:
        """Return the rows that ``selector`` (indices, a mask or a slice) selects."""
        return Rows(
            {name: values[selector] for name, values in self.columns.items()}, self.index[selector]
        )

    def replace_column(self, name: str, values: Any) -> Rows:
        """Return a copy in which column ``name`` has ``values``."""
        return Rows({**self.columns, name: values}, self.index)

    def compute_missing_masks(self, names: Iterable[str]) -> dict[str, BoolArray]:
        """Return the missing-value mask of each column in ``names`` that has missing values."""
        columns = ((name, self.columns[name]) for name in names)
        masks = {
            name: np.isnan(values) if values.dtype == float else pd.isna(values)
            for name, values in columns
        }
        return {name: mask for name, mask in masks.items() if mask.any()}

    def to_frame(self) -> pd.DataFrame:
        """Return the columns as a DataFrame with the caller's index."""
        return pd.DataFrame(self.columns, index=self.index, copy=False)


def combine_missing_masks(missing_masks: Mapping[str, BoolArray], row_count: int) -> BoolArray:
    """Return the union of ``missing_masks``, as a mask of length ``row_count``."""
    return reduce(np.logical_or, missing_masks.values(), np.zeros(row_count, dtype=bool))


def clean_column(name: str, column: pd.Series) -> tuple[ColumnKind, Any]:
    """Return the kind of ``column``, and its values in the canonical dtype of that kind.

    Parameters
    ----------
    name : str
        The column's name, for error messages.
    column : Series
        The raw values.

    Returns
    -------
    kind : {"number", "bool", "date", "duration", "text", "category"}
    values : ndarray or Categorical
        Numbers are floats, and so are booleans if any is missing. Dates are in UTC.
    """
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return "category", column.array
    if dtype.kind in "fiu":
        if isinstance(dtype, np.dtype):
            return "number", np.asarray(column.values, dtype=float)
        return "number", column.to_numpy(dtype=float, na_value=np.nan)
    inferred_type = _INFERRED_TYPE_BY_DTYPE_KIND.get(dtype.kind) or pd.api.types.infer_dtype(
        column, skipna=True
    )
    if inferred_type == "boolean":
        return "bool", _convert_to_floats(column) if column.hasnans else column.to_numpy(dtype=bool)
    if inferred_type in _NUMERIC_INFERRED_TYPES:
        return "number", _convert_to_floats(column)
    if inferred_type in ("datetime", "datetime64", "date"):
        timestamps = pd.to_datetime(column, utc=True)
        return "date", timestamps.dt.tz_localize(None).to_numpy(dtype="datetime64[us]")
    if inferred_type in ("timedelta", "timedelta64"):
        return "duration", pd.to_timedelta(column).to_numpy(dtype="timedelta64[us]")
    if inferred_type == "complex":
        raise DataError(f"Column {name!r} holds complex numbers. Use its real part or modulus.")
    labels = _convert_to_labels(name, column)
    if _are_numeric_labels(labels.categories, is_all_text=inferred_type == "string"):
        return "number", parse_numeric_labels(name, labels)
    return "text", labels


def check_exact_integers(name: str, column: pd.Series, advice: str) -> None:
    """Raise a DataError if ``column``, named ``name``, has integers that floats would round.

    ``advice`` is the remedy for a column of ids.
    """
    if column.dtype.kind not in "iuO" or pd.api.types.infer_dtype(column) not in _INTEGER_TYPES:
        return
    values = column.dropna()
    extreme = max(int(values.min()), int(values.max()), key=abs) if len(values) else 0
    if abs(extreme) >= limits.MAX_EXACT_INTEGER:
        raise DataError(
            f"Column {name!r} has integers of 2^53 or more in magnitude, such as {extreme}, which "
            f"lose digits as floats. If they are ids, {advice}. If they are quantities, convert "
            "the column with .astype(float)."
        )


def _convert_to_floats(column: pd.Series) -> FloatArray:
    return column.to_numpy(dtype=object, na_value=np.nan).astype(float)


def _convert_to_labels(name: str, column: pd.Series) -> pd.Categorical:
    """Return ``column`` as a categorical of sorted strings, with blank strings missing.

    ``name`` is quoted in error messages.
    """
    try:
        codes, labels = pd.factorize(column)
    except (TypeError, NotImplementedError) as error:
        raise DataError(f"Column {name!r} holds lists or other nested values.") from error
    label_strings = [
        label if isinstance(label, str) else format_label(label) for label in labels.tolist()
    ]
    categories = pd.Index(sorted({label for label in label_strings if label.strip()}), dtype=object)
    codes = np.append(categories.get_indexer(label_strings), -1)[codes]
    return pd.Categorical.from_codes(codes, categories, validate=False)


def _are_numeric_labels(labels: pd.Index, is_all_text: bool) -> bool:
    """Return whether ``labels`` must be numbers: "1.5" must, but "1" or "01" may be a code.

    ``is_all_text`` is whether every label is a string.
    """
    if not all(map(NUMBER_PATTERN.fullmatch, labels)) or any(
        map(LEADING_ZERO_PATTERN.match, labels)
    ):
        return False
    return not (is_all_text and all(map(INTEGER_PATTERN.fullmatch, labels)))


def parse_numeric_labels(
    name: str, labels: pd.Categorical, advice: str | None = None
) -> FloatArray:
    """Return ``labels`` as floats, or raise a DataError for column ``name`` with ``advice``."""
    labels = labels.remove_unused_categories()
    label_strings = [format_label(label) for label in labels.categories]
    if non_numeric_labels := [
        label for label in label_strings if not NUMBER_PATTERN.fullmatch(label)
    ]:
        raise make_non_numeric_error(name, non_numeric_labels, advice)
    return np.array([*map(float, label_strings), np.nan])[labels.codes]


def find_numeric_labels(labels: Iterable[Any]) -> dict[int, float]:
    """Return the value of each of ``labels`` that is a number, keyed by its index."""
    return {
        index: float(label)
        for index, label in enumerate(map(format_label, labels))
        if NUMBER_PATTERN.fullmatch(label) and not LEADING_ZERO_PATTERN.match(label)
    }


def make_non_numeric_error(
    name: str, non_numeric_labels: list[str], advice: str | None = None
) -> DataError:
    """Return the error for ``non_numeric_labels`` in the numeric column ``name``.

    The default ``advice`` is that for a predictor.
    """
    advice = advice or (
        f"Correct these values or set them to NaN; if the column is a factor, write factor({name})."
    )
    return DataError(
        f"Column {name!r} should hold numbers but has {format_values(non_numeric_labels)}. {advice}"
    )
