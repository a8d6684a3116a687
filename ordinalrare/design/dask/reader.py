"""Reading of one partition of a Dask DataFrame, consistently with the full data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ordinalrare.arrays import FloatArray, IntArray
from ordinalrare.design.data.columns import Rows
from ordinalrare.design.data.variables import Variable
from ordinalrare.design.formula.parsing import Formula
from ordinalrare.design.sample.sample import make_outcome_series
from ordinalrare.design.sample.selection import MissingPolicy, RowSelection, select_rows

# Multiplying by 2^64 over the golden ratio carries each bit upward, and the shift carries it down.
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_HASH_SHIFT = np.uint64(32)


class CleanPartition(NamedTuple):
    """The usable rows of one partition.

    Attributes
    ----------
    rows : Rows
        The cleaned columns of the formula.
    outcome : Series
        The left-hand side.
    weights : ndarray or None
        The frequency or sampling weights.
    roles : dict
        The weights, groups and labels as they were given, by role.
    row_indices : ndarray
        The integer indices of the rows in the partition.
    """

    rows: Rows
    outcome: pd.Series
    weights: FloatArray | None
    roles: dict[str, np.ndarray]
    row_indices: IntArray

    def compute_fingerprint(self) -> tuple[int, int]:
        """Return an order-independent hash and an order-dependent hash of the rows."""
        row_hashes = np.zeros(len(self.rows), dtype=np.uint64)
        for values in (*self.rows.columns.values(), *self.roles.values()):
            row_hashes ^= _to_uint64(values)
            row_hashes *= _HASH_MULTIPLIER
            row_hashes ^= row_hashes >> _HASH_SHIFT
        return int(row_hashes.sum()), int(row_hashes @ np.arange(len(row_hashes), dtype=np.uint64))


def _to_uint64(values: Any) -> IntArray:
    """Return 64 bits for each of ``values``: a float's bit pattern, or otherwise a hash."""
    if isinstance(values, np.ndarray) and values.dtype == float:
        return values.view(np.uint64)
    values = values if isinstance(values, pd.Categorical) else np.asarray(values)
    return pd.util.hash_array(values)  # ty: ignore[not-callable]


@dataclass(frozen=True)
class PartitionReader:
    """A callable that converts a partition to a ``CleanPartition``.

    It holds no data, so it is cheap to send to workers. ``variables`` is None until the kinds and
    categories of the full data are known.
    """

    formula: Formula
    missing: MissingPolicy
    roles: Mapping[str, str]
    na_values: Mapping[str, tuple[Any, ...]]
    variables: Mapping[str, Variable] | None = None

    def select_rows(self, frame: pd.DataFrame) -> RowSelection:
        """Return the usable rows of the partition ``frame``, with their columns cleaned."""
        return select_rows(
            self.formula,
            frame,
            scope={},
            missing=self.missing,
            roles=self.roles,
            na_values=self.na_values,
            variables=self.variables,
        )

    def __call__(self, frame: pd.DataFrame) -> CleanPartition:
        selection = self.select_rows(frame)
        outcome = self.formula.outcome
        value = (
            outcome.evaluate(selection.rows, selection.variables)
            if len(selection.rows)
            else np.empty(0)
        )
        return CleanPartition(
            rows=selection.rows,
            outcome=make_outcome_series(outcome.label, value, selection.rows.index),
            weights=selection.weights,
            roles=selection.roles,
            row_indices=selection.row_indices,
        )
