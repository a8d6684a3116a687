"""The subgroups of rows that ``by=`` names."""

from typing import Any

import numpy as np
import pandas as pd

from ordinalrare.arrays import IntArray
from ordinalrare.design.data import columns as cols
from ordinalrare.design.data.columns import normalize_label
from ordinalrare.exceptions import DataError, LimitError, format_values
from ordinalrare.ordinal.inference.context import FitContext
from ordinalrare.rounding import merge_rounding_noise

_MAX_SUBGROUPS = 200  # a column with more values is unlikely to be a grouping variable


def assign_subgroups(
    context: FitContext, by: Any, new_data: pd.DataFrame | None = None, indices: Any = None
) -> tuple[IntArray | None, pd.DataFrame]:
    """Return each row's subgroup index, and the subgroups' labels, from the fit ``context``.

    The rows are the training rows, or those of ``new_data`` at ``indices``.

    ``by`` has names, or Series that are aligned with the data. Without it there is one subgroup.
    """
    if by is None:
        return None, pd.DataFrame(index=range(1))
    entries = by if isinstance(by, list | tuple) else [by]
    if not entries:
        raise ValueError("by= is empty. Name a column, or leave it out.")
    columns = {}
    for position, entry in enumerate(entries, 1):
        name, column = (
            _read_training_column(context, entry)
            if new_data is None
            else _read_new_column(new_data, indices, entry)
        )
        columns[f"{name} ({position})" if name in columns else name] = column
    table = pd.DataFrame(columns)
    for name in table.select_dtypes("floating"):
        table[name] = merge_rounding_noise(table[name].to_numpy(float, na_value=np.nan))
    if (missing_mask := table.isna().any()).any():
        raise DataError(
            f"by= has missing values in {format_values(table.columns[missing_mask])}. Fill them in."
        )
    grouped_table = table.groupby(list(columns), observed=True)
    if grouped_table.ngroups > _MAX_SUBGROUPS:
        raise LimitError(
            f"by= makes {grouped_table.ngroups:,} subgroups, and the limit is {_MAX_SUBGROUPS}. "
            "Bin a numeric column with pd.cut, or set it with at=."
        )
    labels = grouped_table.size().index.to_frame(index=False).astype(object).map(normalize_label)
    return grouped_table.ngroup().to_numpy(), labels


def _get_column_name(by: Any) -> str:
    """Return the name of the Series ``by``, or "by" if it has none."""
    name = getattr(by, "name", None)
    return "by" if name is None else str(name)


def _read_training_column(context: FitContext, by: Any) -> tuple[str, Any]:
    """Return the name and the training rows' values of ``by``, a variable name or a vector.

    ``context`` is the fit, with its data and inference.
    """
    context.frame.require_rows("by=")
    sample = context.frame.sample
    if isinstance(by, str):
        if by not in sample.design.variables:
            raise DataError(
                f"by={by!r} is not in the formula, and so was not kept. Pass the column itself, "
                f"as by=data[{by!r}]."
            )
        return by, sample.design.variables[by].to_series(by, sample.rows.columns[by]).array
    row_indices, column = sample.row_indices // sample.stacked_level_count, pd.Series(by)
    has_same_length = len(column) * sample.stacked_level_count == sample.input_row_count
    if not has_same_length or (
        isinstance(by, pd.Series) and not by.index[row_indices].equals(sample.index)
    ):
        raise DataError(
            f"by= must have a value for each row of the fit's data, in the same order; "
            f"got {len(column):,} values for "
            f"{sample.input_row_count // sample.stacked_level_count:,} rows."
        )
    return _get_column_name(by), column.array[row_indices]


def _read_new_column(frame: pd.DataFrame, indices: IntArray, by: Any) -> tuple[str, Any]:
    """Return the name of ``by`` and its values at the rows ``indices`` of ``frame``."""
    if not isinstance(by, str):
        return _get_column_name(by), cols.read_aligned_vector("by", by, frame).array[indices]
    if by not in frame.columns:
        raise DataError(f"by={by!r} is not a column of the rows in at=.")
    return by, cols.get_column(frame, by).array[indices]
