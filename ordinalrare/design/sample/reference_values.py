"""Reference values that are saved with a formula, to verify on loading that it is unchanged.

A file holds no code, so the user's functions may have changed. A file with training rows stores
some rows of the design matrix. One without them stores each expression's values on synthetic rows.
"""

from typing import Any

import numpy as np
import pandas as pd

from ordinalrare.arrays import FloatArray
from ordinalrare.design.data.columns import CATEGORICAL_KINDS, Rows
from ordinalrare.design.data.variables import Variable
from ordinalrare.design.formula.expressions import ROUNDING_ATOL, ROUNDING_RTOL, to_comparable_array
from ordinalrare.design.matrix.design import Design

REFERENCE_ROW_COUNT = 50  # approximate number of training rows in the reference matrix
SYNTHETIC_ROW_COUNT = 32
_Z_RANGE = (-3.05, 3.15)  # in standard deviations; asymmetric, so that no two have equal magnitude
_MIN_LABEL_COUNT = 10  # a label with at least this many rows identifies no individual


def compute_reference_matrix(design: Design, rows: Rows) -> FloatArray:
    """Return the ``design`` matrix of evenly spaced ``rows``, with any offset as last column."""
    stride = max(1, len(rows) // REFERENCE_ROW_COUNT)
    x, offset, _ = design.build_matrix(rows.take(slice(None, None, stride)))
    return x if offset is None else np.column_stack([x, offset])


def make_synthetic_rows(design: Design, rows: Rows) -> Rows:
    """Return synthetic rows that are distributed like ``rows``, and disclose none of them.

    They have the variables of ``design``.
    """
    columns = {
        name: _make_synthetic_column(name, variable, rows.columns[name])
        for name, variable in design.variables.items()
    }
    return Rows(columns, pd.RangeIndex(SYNTHETIC_ROW_COUNT))


def _make_synthetic_column(name: str, variable: Variable, values: Any) -> Any:
    """Return synthetic values from the mean and SD of ``values``, or from its frequent labels.

    ``variable`` gives the kind of the column ``name``.
    """
    if variable.kind in CATEGORICAL_KINDS:
        counts = pd.Series(values).value_counts()
        # "1" represents any other label, and can also be parsed as a number.
        labels = list(variable.categories) or [*counts.index[counts >= _MIN_LABEL_COUNT], "1"]
        repeated_labels = [
            labels[row_index % len(labels)] for row_index in range(SYNTHETIC_ROW_COUNT)
        ]
        return variable.read_column(name, pd.Series(repeated_labels, dtype=object))
    z = np.linspace(*_Z_RANGE, SYNTHETIC_ROW_COUNT)
    if variable.kind == "bool":
        return z > 0
    observed = values[~pd.isna(values)].astype(np.int64 if values.dtype.kind in "mM" else float)
    synthetic_values = observed.mean() + z * observed.std() if len(observed) else z
    if (observed == observed.round()).all():
        synthetic_values = synthetic_values.round().astype(np.int64)
    return synthetic_values.astype(values.dtype)


def evaluate_expressions(design: Design, rows: Rows) -> list[np.ndarray | None]:
    """Return the value of each expression of ``design`` on ``rows``, or None where it fails."""
    values: list[np.ndarray | None] = []
    for expression in design.expressions:
        try:
            values.append(to_comparable_array(expression.evaluate(rows, design.variables)))
        except ValueError:
            values.append(None)
    return values


def are_close(first: np.ndarray | None, second: np.ndarray | None) -> bool:
    """Return whether ``first`` and ``second`` agree: labels exactly, and numbers up to rounding."""
    if first is None or second is None or first.dtype == object or second.dtype == object:
        return np.array_equal(np.asarray(first), np.asarray(second))
    if first.shape != second.shape:
        return False
    return np.allclose(first, second, rtol=ROUNDING_RTOL, atol=ROUNDING_ATOL, equal_nan=True)
