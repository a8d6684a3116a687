"""R's operators on columns: floating-point arithmetic, and three-valued logic."""

import operator
from functools import partial, reduce
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd

from ordinalrare import limits
from ordinalrare.design.data.columns import clean_column, format_label, parse_numeric_labels
from ordinalrare.rounding import match_constants

type _ValueType = Literal["factor", "number", "text", "other"]

_STEP_TOLERANCE = 1e-10  # as in R, so that rounding keeps the end of seq(0, 0.3, 0.1)


def as_numeric(x: Any) -> Any:
    """Return ``x`` as floats, as R's ``as.numeric`` does.

    Text is parsed, levels are numbered from 1, and dates are days since 1970.
    """
    if np.ndim(x) != 1:
        return x
    column = pd.Series(x)
    name = str(column.name)
    kind, values = clean_column(name, column)
    if kind == "category":
        values = np.where(values.codes < 0, np.nan, values.codes + 1)
    elif kind == "text":
        values = parse_numeric_labels(name, values)
    elif kind in ("date", "duration"):
        durations = values - np.datetime64(0, "us") if kind == "date" else values
        values = durations / np.timedelta64(1, "D")
    return pd.Series(values, dtype=float, name=column.name)


def is_factor(x: Any) -> bool:
    """Return whether ``x`` has a categorical dtype."""
    return isinstance(getattr(x, "dtype", None), pd.CategoricalDtype)


def to_numeric_operand(x: Any) -> Any:
    """Return ``x`` converted for arithmetic; raise ValueError for a factor or a string.

    This prevents overflow of narrow integers, logical ``or`` for ``+``, and string repetition.
    """
    if is_factor(x):
        raise ValueError("arithmetic on a factor has no meaning; convert the column to numbers")
    if isinstance(x, pd.Series | np.ndarray) and x.dtype.kind in "biuO":
        return as_numeric(x)
    if isinstance(x, str):
        raise ValueError(f"arithmetic on text has no meaning; got {x!r}")
    if isinstance(x, np.bool_):
        return int(x)
    return np.asarray(x, dtype=float) if isinstance(x, list) else x


def format_r_scalar(value: Any) -> str | None:
    """Return the scalar ``value`` as R's ``as.character`` formats it, or None if missing."""
    if isinstance(value, bool | np.bool_):
        return str(value).upper()
    return None if pd.isna(value) else format_label(value)


def as_character(x: Any) -> Any:
    """Return the scalar or vector ``x`` as strings, as R's ``as.character`` does."""
    if not np.ndim(x):
        return format_r_scalar(x)
    codes, labels = pd.factorize(pd.Series(x))
    label_strings = np.array([*map(format_r_scalar, labels.tolist()), None], dtype=object)
    return pd.Series(label_strings[codes], dtype=object, name=getattr(x, "name", None))


def _get_value_type(x: Any) -> _ValueType:
    """Return the type of ``x``. Booleans are "number", and dates and durations are "other"."""
    if is_factor(x):
        return "factor"
    if np.ndim(x):
        x = pd.Series(x)
        if x.dtype.kind != "O":
            return "number" if x.dtype.kind in "biuf" else "other"
        x = next(iter(x.dropna()), "")
    if isinstance(x, str):
        return "text"
    return "number" if isinstance(x, Real | np.bool_) else "other"


def _mask_booleans(booleans: Any, missing_mask: Any) -> Any:
    """Return ``booleans`` with missing values where ``missing_mask`` is True."""
    if not np.any(missing_mask):
        return booleans
    return pd.Series(booleans, dtype="boolean").mask(missing_mask) if np.ndim(booleans) else np.nan


def _match_operand(x: Any, constants: Any) -> Any:
    """Return ``x`` with values within rounding error of ``constants`` set to those constants."""
    if np.ndim(x) != 1 or x.dtype.kind != "f":
        return x
    matched_values = match_constants(x, constants)
    return (
        pd.Series(matched_values, x.index, name=x.name)
        if isinstance(x, pd.Series)
        else matched_values
    )


def compare_values(operator_name: str, left: Any, right: Any, ignore_noise: bool = False) -> Any:
    """Return the comparison of ``left`` and ``right`` by the function ``operator_name``.

    As in R, a number is compared with text as text. With ``ignore_noise``, a value within rounding
    error of a scalar operand equals it.
    """
    value_types = {_get_value_type(left), _get_value_type(right)}
    if value_types & {"text", "factor"} and "other" not in value_types:
        if operator_name in ("eq", "ne"):
            left, right = as_character(left), as_character(right)
        elif "factor" not in value_types:
            raise ValueError(
                "R orders text by the rules of a language, even if it holds digits; use "
                "as.numeric(), or an ordered factor"
            )
    elif value_types == {"number"}:
        left, right = to_numeric_operand(left), to_numeric_operand(right)
        if ignore_noise and not np.ndim(right):
            left = _match_operand(left, [right])
        elif ignore_noise and not np.ndim(left):
            right = _match_operand(right, [left])
    return _mask_booleans(
        getattr(operator, operator_name)(left, right), pd.isna(left) | pd.isna(right)
    )


def _compute_truth_masks(x: Any) -> tuple[Any, Any]:
    """Return the masks of where ``x`` is true and where it is false; missing is in neither."""
    if _get_value_type(x) != "number":
        raise ValueError(
            f"only booleans and numbers can be true or false; got type {_get_value_type(x)!r}"
        )
    x = np.asarray(to_numeric_operand(x), dtype=float)
    return np.abs(x) > 0, x == 0


def _combine_truth_masks(true_mask: Any, false_mask: Any) -> Any:
    """Return booleans from ``true_mask`` and ``false_mask``, missing where neither is set."""
    booleans = pd.Series(true_mask) if np.ndim(true_mask) else bool(true_mask)
    return _mask_booleans(booleans, ~(true_mask | false_mask))


def logical_and(*values: Any) -> Any:
    """Return R's ``&`` of ``values``: false if any is false, even if others are missing."""
    true_masks, false_masks = zip(*map(_compute_truth_masks, values))
    return _combine_truth_masks(
        reduce(np.logical_and, true_masks), reduce(np.logical_or, false_masks)
    )


def logical_or(*values: Any) -> Any:
    """Return R's ``|`` of ``values``: true if any is true, even if others are missing."""
    true_masks, false_masks = zip(*map(_compute_truth_masks, values))
    return _combine_truth_masks(
        reduce(np.logical_or, true_masks), reduce(np.logical_and, false_masks)
    )


def logical_not(value: Any) -> Any:
    """Return R's ``!`` of ``value``, which is missing where ``value`` is."""
    true_mask, false_mask = _compute_truth_masks(value)
    return _combine_truth_masks(true_mask=false_mask, false_mask=true_mask)


def is_member(x: Any, candidates: Any, ignore_noise: bool = False) -> Any:
    """Return R's ``x %in% candidates``, which is never missing.

    With ``ignore_noise``, a value within rounding error of a candidate matches it.
    """
    if (
        isinstance(candidates, pd.Series | pd.Categorical)
        and np.ndim(x)
        and len(candidates) == len(x)
    ):
        raise ValueError(
            f"%in% takes a list of values on its right, not a column; got {len(candidates):,} rows"
        )
    candidates = pd.Series(
        list(candidates) if pd.api.types.is_list_like(candidates) else [candidates]
    )
    column = pd.Series(x if np.ndim(x) else [x])
    value_types = {_get_value_type(column), _get_value_type(candidates)}
    if value_types == {"number"}:
        column, candidates = to_numeric_operand(column), to_numeric_operand(candidates)
        if ignore_noise:
            column = _match_operand(column, candidates)
    elif "other" not in value_types:
        column, candidates = as_character(column), as_character(candidates)
    member_mask = column.isin(candidates)
    return member_mask if np.ndim(x) else bool(member_mask.iloc[0])


def _is_boolean(x: Any) -> bool:
    return np.asarray(x).dtype == bool or isinstance(getattr(x, "dtype", None), pd.BooleanDtype)


def ifelse(test: Any, yes: Any, no: Any) -> Any:
    """Return ``yes`` where ``test`` is true, ``no`` where false, and missing elsewhere, as in R."""
    if not np.ndim(test) and (np.ndim(yes) or np.ndim(no)):
        raise ValueError(
            f"with a single test, R's ifelse gives only the first row's value; got test={test}"
        )
    true_mask, false_mask = _compute_truth_masks(test)
    non_missing_branches = [
        branch for branch in (yes, no) if np.ndim(branch) or not pd.isna(branch)
    ]
    value_types = set(map(_get_value_type, non_missing_branches))
    if value_types == {"number"}:
        value = np.where(
            true_mask, to_numeric_operand(yes), np.where(false_mask, to_numeric_operand(no), np.nan)
        )
        value = value if np.ndim(value) else value[()]
        return (
            _combine_truth_masks(*_compute_truth_masks(value))
            if all(map(_is_boolean, non_missing_branches))
            else value
        )
    if "other" in value_types:
        return pd.Series(np.where(true_mask, yes, no)).where(true_mask | false_mask)
    branches = (np.asarray(as_character(branch), dtype=object) for branch in (yes, no))
    value = np.where(true_mask | false_mask, np.where(true_mask, *branches), np.array(None))
    return pd.Series(value, dtype=object) if np.ndim(value) else value[()]


def make_sequence(start: Any, to: Any, by: Any = None, length_out: int | None = None) -> list[Any]:
    """Return the numbers from ``start`` to ``to``, as R's ``seq`` and ``:`` do.

    ``by`` is the step, and ``length_out`` the number of values; at most one may be given.
    """
    if np.ndim(start) or np.ndim(to):
        raise ValueError(
            f"a sequence needs single numbers for its ends; got {np.size(start)} values for from "
            f"and {np.size(to)} for to"
        )
    if length_out is not None and by is None:
        limits.check_sequence_length(length_out)
        return np.linspace(start, to, length_out).tolist()
    if by is None:
        by = 1 if to >= start else -1
    if length_out is not None or (to - start) * by < 0 or by == 0:
        raise ValueError(
            "seq takes length.out, or a step toward its end; "
            f"got by={by}, length.out={length_out} from {start} to {to}"
        )
    step_count = int((to - start) / by + _STEP_TOLERANCE)
    limits.check_sequence_length(step_count + 1)
    return (start + by * np.arange(step_count + 1)).tolist()


# Translated code calls the operators by these keys. Saved files contain them: do not rename.
OPERATOR_HELPERS: dict[str, Any] = {
    "_operand": to_numeric_operand,
    "_compare": compare_values,
    "_And": logical_and,
    "_Or": logical_or,
    "_Not": logical_not,
    "_In": is_member,
    "_Range": make_sequence,
    "_Quotient": lambda x, y: np.floor_divide(to_numeric_operand(x), to_numeric_operand(y)),
    "_Remainder": lambda x, y: np.remainder(to_numeric_operand(x), to_numeric_operand(y)),
}

# Variants that treat a value within rounding error of a constant as equal to it.
NOISE_TOLERANT_HELPERS: dict[str, Any] = {
    "_compare": partial(compare_values, ignore_noise=True),
    "_In": partial(is_member, ignore_noise=True),
}
