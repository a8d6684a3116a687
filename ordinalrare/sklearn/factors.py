"""The text and categorical columns of a DataFrame, which ``smooth=True`` takes as factors."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ordinalrare.design.data.backends import convert_frame, is_polars
from ordinalrare.design.data.columns import CATEGORICAL_KINDS, check_exact_integers
from ordinalrare.design.data.variables import Variable
from ordinalrare.exceptions import DataError

# The labels of each factor, by column index.
type FactorLabels = dict[int, pd.Categorical]


def find_factor_variables(X: Any) -> dict[int, Variable]:
    """Return the schema of each text or categorical column of ``X``, by column index.

    Raise a DataError if another column has integers that floats would round.
    """
    if isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "iu":
        X = pd.DataFrame(X, copy=False).add_prefix("x")
    if (frame := _convert_data_frame(X)) is None:
        return {}
    variables = {}
    for index, (name, column) in enumerate(frame.items()):
        check_exact_integers(str(name), column, 'pass a DataFrame column of dtype "category"')
        if column.dtype.kind not in "biuf":
            variable = Variable.from_column(str(name), column, ())[0]
            if variable.kind in CATEGORICAL_KINDS:
                variables[index] = variable
    return variables


def split_factors(X: Any, variables: Mapping[int, Variable]) -> tuple[Any, FactorLabels]:
    """Return ``X`` with 0 in the columns of the factors ``variables``, and those columns' labels.

    ``X`` keeps its shape and column names, so that scikit-learn can validate them.
    """
    if not variables:
        return X, {}
    if (frame := _convert_data_frame(X)) is None:
        raise DataError(
            "X must be a DataFrame, as the fit had text or categorical columns; "
            f"got {type(X).__name__}."
        )
    labels = {}
    for index, (name, column) in enumerate(list(frame.items())):
        if index in variables:
            labels[index] = variables[index].read_column(str(name), column)
            if missing_count := labels[index].isna().sum():
                raise DataError(
                    f"Column {name!r} has {missing_count:,} missing value(s). Impute them, or give "
                    "them a label of their own."
                )
            frame.isetitem(index, np.zeros(len(frame)))
    return frame, labels


def _convert_data_frame(X: Any) -> pd.DataFrame | None:
    """Return a shallow pandas copy of ``X``, or None if it is no pandas or polars DataFrame."""
    is_frame = isinstance(X, pd.DataFrame) or (is_polars(X) and hasattr(X, "get_columns"))
    return convert_frame(X) if is_frame else None
