"""The registry of functions that a formula can call. Each has R's semantics or raises an error.

A function that is fitted to the data is decorated with ``mark_stateful``. It stores its fitted
parameters in ``_state``, and reuses them on new rows. It sets ``_state["exact"]`` if a few rows
that cover every level yield the same state as all rows, which lets it run on a Dask DataFrame.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from ordinalrare.arrays import FloatArray
from ordinalrare.design.formula.functions import factors, splines
from ordinalrare.design.formula.functions.formulaic_api import FORMULAIC_TRANSFORMS, mark_stateful
from ordinalrare.design.formula.functions.operators import (
    as_character,
    as_numeric,
    ifelse,
    make_sequence,
    to_numeric_operand,
)


def _concatenate_values(*values: Any) -> list[Any]:
    """Return the scalars and lists in ``values`` as one flat list, as R's ``c`` does."""
    return [
        item
        for value in values
        for item in (value if pd.api.types.is_list_like(value) else [value])
    ]


@mark_stateful
def _scale_column(
    x: Any, center: Any = True, scale: Any = True, ddof: int = 1, *, _state: dict[str, Any]
) -> Any:
    """Return ``x`` centered by ``center`` and divided by ``scale``, as R's ``scale`` does.

    ``_state`` stores the count, mean and variance, which can be merged over partitions.

    ``ddof`` is subtracted from the row count in the standard deviation.
    """
    x = as_numeric(x if _state else to_numeric_operand(x))
    if not _state:
        observed = _drop_missing(x)
        _state["moments"] = [len(observed), float(observed.mean()), float(observed.var())]
    value_count, mean, variance = _state["moments"]
    shift = mean if center is True else float(center)
    if scale is True:
        scale = np.sqrt((variance + (mean - shift) ** 2) * value_count / max(value_count - ddof, 1))
    return (x - shift) / (scale or 1.0)


@mark_stateful
def _center_column(x: Any, *, _state: dict[str, Any]) -> Any:
    return _scale_column(x, scale=False, _state=_state)


@mark_stateful
def _standardize_column(x: Any, *, _state: dict[str, Any]) -> Any:
    return _scale_column(x, ddof=0, _state=_state)


def _compute_log(x: Any, base: float | None = None) -> Any:
    return np.log(to_numeric_operand(x)) / (1 if base is None else np.log(base))


def _round_half_even(x: Any, digits: int = 0) -> Any:
    """Return ``x`` rounded to ``digits`` as in R: to the nearer double, or the even on a tie."""
    x = to_numeric_operand(x)
    multiplier = 10.0**digits
    magnitude = np.abs(x)
    floor_value, ceiling_value = np.floor(magnitude * multiplier), np.ceil(magnitude * multiplier)
    distance_below = magnitude - floor_value / multiplier
    distance_above = ceiling_value / multiplier - magnitude
    round_down_mask = (distance_below < distance_above) | (
        (distance_below == distance_above) & (floor_value % 2 == 0)
    )
    return (
        np.sign(x) * np.where(round_down_mask, floor_value, ceiling_value) / multiplier + 0.0
    )  # adding 0 turns -0 into 0


def _make_elementwise(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x: function(to_numeric_operand(x))


def _drop_missing(x: Any) -> FloatArray:
    """Return the non-missing values of ``x`` as floats, as R does with ``na.rm=TRUE``."""
    values = np.atleast_1d(np.asarray(to_numeric_operand(x), dtype=float))
    return values[~np.isnan(values)]


def _make_aggregate(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Return R's aggregate ``name``, which applies ``function`` to the non-missing values.

    Only ``max``, ``min`` and ``sum`` accept several arguments.
    """

    def aggregate_values(x: Any, *other_args: Any, na_rm: bool = True) -> Any:
        if other_args and name not in ("max", "min", "sum"):
            raise ValueError(f"{name} takes one column here")
        return function(np.concatenate(list(map(_drop_missing, [x, *other_args]))))

    return aggregate_values


def _compute_quantiles(x: Any, probs: Any = (0, 0.25, 0.5, 0.75, 1), na_rm: bool = True) -> Any:
    return np.quantile(_drop_missing(x), probs)


def _make_parallel_extremum(propagate_nan: np.ufunc, ignore_nan: np.ufunc) -> Callable[..., Any]:
    """Return R's ``pmax`` or ``pmin``, from the ufuncs ``propagate_nan`` and ``ignore_nan``."""

    def compute_extremum(*values: Any, na_rm: bool = False) -> Any:
        return reduce(ignore_nan if na_rm else propagate_nan, map(to_numeric_operand, values))

    return compute_extremum


def _compute_range(x: Any, *other_args: Any, na_rm: bool = True) -> Any:
    """Return the minimum and maximum of a column ``x``, or Python's ``range`` for scalars.

    ``na_rm`` is accepted for compatibility with R, and has no effect.
    """
    return (
        np.quantile(_drop_missing(x), [0, 1])
        if np.ndim(x) and not other_args
        else range(x, *other_args)
    )


_ELEMENTARY_NAMES = (
    "abs",
    "exp",
    "exp2",
    "expm1",
    "floor",
    "log10",
    "log1p",
    "log2",
    "sign",
    "sqrt",
    "trunc",
)
_TRIGONOMETRIC_NAMES = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_MATH_FUNCTIONS: dict[str, Any] = {
    **{name: getattr(np, name) for name in _ELEMENTARY_NAMES},
    **{name: getattr(np, name) for name in _TRIGONOMETRIC_NAMES},
    **{f"a{name}": getattr(np, f"arc{name}") for name in _TRIGONOMETRIC_NAMES},
    "ceiling": np.ceil,
    "plogis": special.expit,
    "pnorm": special.ndtr,
    "qlogis": special.logit,
    "qnorm": special.ndtri,
}
AGGREGATE_FUNCTIONS: dict[str, Any] = {
    "max": np.max,
    "mean": np.mean,
    "median": np.median,
    "min": np.min,
    "sd": partial(np.std, ddof=1),
    "sum": np.sum,
    "var": partial(np.var, ddof=1),
}
_CONSTANTS = {
    "TRUE": True,
    "T": True,
    "FALSE": False,
    "F": False,
    "NULL": None,
    "NA": np.nan,
    "Inf": np.inf,
    "pi": np.pi,
}

# Every name that a formula can use. A dot in R's name is an underscore here.
FUNCTIONS: dict[str, Any] = {
    **FORMULAIC_TRANSFORMS,
    **{name: splines.make_cubic_spline(name) for name in ("cc", "cr", "cs")},
    **_CONSTANTS,
    **factors.FUNCTIONS,
    **{name: _make_elementwise(function) for name, function in _MATH_FUNCTIONS.items()},
    **{name: _make_aggregate(name, function) for name, function in AGGREGATE_FUNCTIONS.items()},
    "I": lambda x: x,
    "as_character": as_character,
    "bs": splines.bs,
    "c": _concatenate_values,
    "center": _center_column,
    "ifelse": ifelse,
    "is_na": pd.isna,
    "log": _compute_log,
    "np": np,
    "ns": splines.ns,
    "offset": to_numeric_operand,
    "pd": pd,
    "pmax": _make_parallel_extremum(np.maximum, np.fmax),
    "pmin": _make_parallel_extremum(np.minimum, np.fmin),
    "poly": splines.poly,
    "quantile": _compute_quantiles,
    "range": _compute_range,
    "rcs": splines.rcs,
    "round": _round_half_even,
    "scale": _scale_column,
    "seq": make_sequence,
    "standardize": _standardize_column,
}
