"""Row-level arguments ("roles"): weights, groups, strata, subset, labels and times.

``weights`` are frequency weights, whereas ``sampling_weights`` are relative. ``groups`` are
clusters, sampled within any ``strata``. ``subset`` selects the rows to use, ``label`` names the
observations, and ``time`` orders them. Each is passed as a column name or as a vector.
"""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ordinalrare.arrays import FloatArray
from ordinalrare.design.data.columns import (
    CATEGORICAL_KINDS,
    clean_column,
    find_numeric_labels,
    get_column,
    read_aligned_vector,
)
from ordinalrare.design.data.variables import WALL_CLOCK, Variable
from ordinalrare.exceptions import DataError, format_values, warn_at_caller

_WEIGHT_ROLES = ("weights", "sampling_weights")
_MAX_FRACTIONAL_WEIGHT_MEAN = 5  # with a larger mean, fractional weights cannot be counts
_WEIGHT_RTOL = 1e-9  # the relative rounding error of rescaled weights
_PRECHECK_ROWS = slice(20)  # most columns differ here, which avoids a full comparison


def drop_unset_roles(roles: Mapping[str, Any]) -> dict[str, Any]:
    """Return ``roles`` without the entries that are None."""
    return {role: value for role, value in roles.items() if value is not None}


def get_row_weights(roles: Mapping[str, NDArray[Any]]) -> FloatArray | None:
    """Return the frequency weights or sampling weights in ``roles``, or None."""
    return roles.get("weights", roles.get("sampling_weights"))


def read_role(role: str, name_or_vector: Any, frame: pd.DataFrame) -> NDArray[Any]:
    """Return the values of ``role`` for the rows of ``frame``, validating any weights.

    ``name_or_vector`` is a column name of ``frame``, or has one value per row.
    """
    values = read_unchecked_role(role, name_or_vector, frame)
    if role in _WEIGHT_ROLES:
        check_weights(role, values, frame.index)
    return values


def read_unchecked_role(role: str, name_or_vector: Any, frame: pd.DataFrame) -> NDArray[Any]:
    """Return the values of ``role`` from ``name_or_vector`` and ``frame``, without validation.

    Call ``check_weights`` afterwards on the rows that are used.
    """
    if not isinstance(name_or_vector, str):
        column = read_aligned_vector(role, name_or_vector, frame)
    elif name_or_vector in frame.columns:
        column = get_column(frame, name_or_vector)
    else:
        raise DataError(
            f"{role}={name_or_vector!r} is not a column; the data has "
            f"{format_values(frame.columns)}."
        )
    if role == "time":
        return read_times(column)
    return (
        Variable("number").read_column(role, column) if role in _WEIGHT_ROLES else column.to_numpy()
    )


def check_weights(role: str, weights: FloatArray, index: pd.Index) -> None:
    """Raise a DataError if any of ``weights`` is missing, infinite or negative.

    The message names the argument ``role``, and a row by its label in ``index``.
    """
    if (invalid_mask := ~(np.isfinite(weights) & (weights >= 0))).any():
        raise DataError(
            f"{role} must be finite and not negative, but are "
            f"{format_values(weights[invalid_mask])} in row(s) "
            f"{format_values(index[invalid_mask].unique())}. Correct them; a weight of 0 drops a "
            "row."
        )


def read_times(column: pd.Series) -> NDArray[Any]:
    """Return ``column`` as an array of numbers or dates, parsing text if necessary."""
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    kind, values = clean_column("time", column)
    if kind not in CATEGORICAL_KINDS:
        return values
    labels = pd.Series(np.asarray(values, dtype=object))
    if len(find_numeric_labels(values.categories)) == len(values.categories):
        return Variable("number").read_column("time", labels)
    return Variable("date", time_zone=WALL_CLOCK).read_column("time", labels)


def find_role_columns(frame: pd.DataFrame, roles: Mapping[str, Any]) -> list[str]:
    """Return the names of the columns of ``frame`` that ``roles`` use, which ``.`` excludes.

    A role that is passed as a vector matches each column with the same values.
    """
    names = [name_or_vector for name_or_vector in roles.values() if isinstance(name_or_vector, str)]
    for role, name_or_vector in roles.items():
        if np.shape(name_or_vector) == (len(frame),):
            vector = np.asarray(name_or_vector)
            names += [
                str(name)
                for name, column in frame.items()
                if _matches_role_vector(column, role, vector)
            ]
    return names


def check_exposure(exposure: Any, columns: Collection[str]) -> None:
    """Raise a DataError unless ``exposure`` is None or in ``columns``; new rows need it too."""
    if exposure is not None and not (isinstance(exposure, str) and exposure in columns):
        raise DataError(
            "exposure must be the name of a column, which new rows then need too; the data has "
            f"{format_values(columns)}."
        )


def _matches_role_vector(column: pd.Series, role: str, vector: NDArray[Any]) -> bool:
    """Return whether the ``vector`` of ``role`` equals ``column``, up to scale for weights."""
    if role in _WEIGHT_ROLES and column.dtype.kind in "fiu" and vector.dtype.kind in "fiu":
        values = column.to_numpy(float, na_value=np.nan)
        values, vector = (np.nan_to_num(array, posinf=0, neginf=0) for array in (values, vector))
        return np.allclose(values * vector.max(), vector * values.max(), rtol=_WEIGHT_RTOL, atol=0)
    return all(
        pd.Index(column.iloc[row_slice]).equals(pd.Index(vector[row_slice]))
        for row_slice in (_PRECHECK_ROWS, slice(None))
    )


def check_frequency_weights(are_integers: bool, mean: float) -> None:
    """Warn or raise unless ``are_integers``: survey weights as counts understate the variance.

    A DataError is raised if the weights' ``mean`` is too large for fractional counts.
    """
    if are_integers:
        return
    message = (
        f"weights are counts of identical rows, but these are not whole numbers (their mean is "
        f"{mean:.4g}). For survey or other relative weights, pass sampling_weights= instead"
    )
    if mean > _MAX_FRACTIONAL_WEIGHT_MEAN:
        raise DataError(f"{message}; if they are counts, round them.")
    warn_at_caller(f"{message}.")
