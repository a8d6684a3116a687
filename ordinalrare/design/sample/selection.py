"""Selection of the usable rows of a frame: those that are complete and have nonzero weight."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from ordinalrare.arrays import BoolArray, FloatArray, IntArray
from ordinalrare.design.data import columns as cols
from ordinalrare.design.data.columns import Rows, combine_missing_masks
from ordinalrare.design.data.label_checks import check_numbered_groups
from ordinalrare.design.data.roles import check_weights, get_row_weights, read_unchecked_role
from ordinalrare.design.data.surveys import find_sampling_units
from ordinalrare.design.data.variables import Variable
from ordinalrare.design.formula.expressions import find_missing_masks
from ordinalrare.design.formula.parsing import Formula
from ordinalrare.exceptions import DataError, check_choice, format_values
from ordinalrare.rounding import merge_rounding_noise
from ordinalrare.sampling.strata import Strata

type MissingPolicy = Literal["keep", "drop", "raise"]


@dataclass
class RowSelection:
    """The usable rows of one frame, before a design is fitted to them.

    Attributes
    ----------
    rows : Rows
        The cleaned columns of the formula.
    variables : dict
        The kind and categories of each column.
    row_indices : ndarray
        The integer indices of the rows in the frame.
    roles : dict
        The rows' weights, groups and labels, by role.
    dropped_count, zero_weight_count, outside_subset_count : int
        The numbers of rows excluded as incomplete, for a weight of 0, and by the subset.
    missing_counts : dict
        The number of missing values in each column that had any.
    strata : Strata or None
        The strata of the groups, if there are strata, or groups and a subset.
    unscreened : frozenset of str
        The columns that ``na_values`` declares to have no missing-value codes.
    """

    rows: Rows
    variables: dict[str, Variable]
    row_indices: IntArray
    roles: dict[str, np.ndarray]
    dropped_count: int
    zero_weight_count: int
    missing_counts: dict[str, int]
    outside_subset_count: int = 0
    strata: Strata | None = None
    unscreened: frozenset[str] = frozenset()

    @property
    def weights(self) -> FloatArray | None:
        """The frequency or sampling weights, if any."""
        return get_row_weights(self.roles)

    @property
    def frequency_weights(self) -> FloatArray | None:
        """The number of identical observations that each row represents, if given."""
        return self.roles.get("weights")


def select_rows(
    formula: Formula,
    frame: pd.DataFrame,
    *,
    scope: Mapping[str, Any],
    missing: MissingPolicy,
    roles: Mapping[str, Any],
    na_values: Mapping[str, tuple[Any, ...]],
    variables: Mapping[str, Variable] | None = None,
) -> RowSelection:
    """Return the usable rows of ``frame``, with the columns of ``formula`` cleaned.

    Columns are read as ``variables`` where given; otherwise their kinds are inferred. ``na_values``
    are read as missing, and ``missing`` is the policy for incomplete rows. ``roles`` has the
    weights, groups and strata by argument name, and ``scope`` the caller's names.
    """
    check_choice("missing", missing, ("keep",) * formula.for_trees + ("drop", "raise"))
    if "weights" in roles and "sampling_weights" in roles:
        raise ValueError("Give weights (counts) or sampling_weights, not both.")
    rows, variables = _clean_columns(formula, frame, scope, na_values, variables or {})
    vectors = {role: read_unchecked_role(role, argument, frame) for role, argument in roles.items()}
    for role in vectors.keys() & {"groups", "strata"}:
        vectors[role] = merge_rounding_noise(vectors[role])
    if formula.for_trees and "weights" in vectors:  # in l2p they are relative, not frequencies
        vectors["sampling_weights"] = vectors.pop("weights")

    weights = get_row_weights(vectors)
    subset = vectors.pop("subset", np.ones(len(frame)))
    subset_mask = subset != 0  # where it is missing, the row counts as incomplete
    eligible_mask = subset_mask if weights is None else subset_mask & (weights != 0)
    required_expressions = [formula.outcome] if missing == "keep" else formula.expressions
    missing_masks = find_missing_masks(required_expressions, rows, variables, is_fitted=False)
    missing_masks["subset"] = missing_masks.get("subset", False) | np.isnan(subset)
    missing_masks = {
        name: mask & eligible_mask
        for name, mask in missing_masks.items()
        if (mask & eligible_mask).any()
    }
    if missing_masks and missing == "raise":
        raise _make_missing_error(missing_masks, frame.index)
    keep_mask = eligible_mask & ~combine_missing_masks(missing_masks, len(frame))
    unfiltered_vectors = vectors
    if not keep_mask.all():
        rows = rows.take(keep_mask)
        vectors = {role: vector[keep_mask] for role, vector in unfiltered_vectors.items()}
    if weights is not None:  # only the kept rows need a valid weight
        role = "weights" if "weights" in roles else "sampling_weights"
        check_weights(role, weights[keep_mask], rows.index)
    for role in ("groups", "strata", "time"):
        if role in vectors and (missing_role_mask := pd.isna(vectors[role])).any():
            raise DataError(
                f"{role} is missing in row(s) {format_values(rows.index[missing_role_mask])}. Fill "
                "it in."
            )
    strata = None
    if "strata" in roles or roles.keys() >= {"subset", "groups"}:
        vectors["groups"], strata = find_sampling_units(unfiltered_vectors, keep_mask)

    eligible_count = int(eligible_mask.sum())
    return RowSelection(
        rows=rows,
        variables=variables,
        row_indices=np.flatnonzero(keep_mask),
        roles=vectors,
        dropped_count=eligible_count - len(rows),
        zero_weight_count=int(subset_mask.sum()) - eligible_count,
        missing_counts={name: int(mask.sum()) for name, mask in missing_masks.items()},
        outside_subset_count=int((~subset_mask).sum()),
        strata=strata,
        unscreened=frozenset(name for name, values in na_values.items() if not values),
    )


def _clean_columns(
    formula: Formula,
    frame: pd.DataFrame,
    scope: Mapping[str, Any],
    na_values: Mapping[str, tuple[Any, ...]],
    known_variables: Mapping[str, Variable],
) -> tuple[Rows, dict[str, Variable]]:
    """Return the cleaned columns of ``formula``, from ``frame`` or ``scope``, and their kinds.

    ``na_values`` has each column's missing-value codes, and ``known_variables`` the schemas already
    fitted.
    """
    labels = cols.get_column_labels(frame)
    variables = dict(known_variables)
    values = {}
    grouping_names = {
        name for expression in formula.group_expressions for name in expression.variables
    }
    automatic_names = {
        formula.factors[index].variables[0]
        for index, smooth in formula.smooths.items()
        if smooth.role == "automatic"
    }
    for name in formula.variables:
        if name in labels:
            column = cols.get_column(frame, labels[name])
        else:
            column = cols.read_aligned_vector(name, scope[name], frame)
        if name in automatic_names:  # s(.) tries integers as the levels of a factor
            advice = f"convert the column with .astype(str) and add s(factor({name}))"
            cols.check_exact_integers(name, column, advice)
        if name in known_variables:
            values[name] = known_variables[name].read_column(name, column)
        else:
            variables[name], values[name] = Variable.from_column(
                name, column, na_values.get(name, ())
            )
            if (
                name in grouping_names
                and variables[name].kind == "number"
                and column.dtype.kind == "O"
            ):
                check_numbered_groups(name, column.unique())
    return Rows(values, frame.index), variables


def _make_missing_error(missing_masks: Mapping[str, BoolArray], index: pd.Index) -> DataError:
    """Return the error that names the first column in ``missing_masks``, and its missing rows.

    ``index`` has the row labels.
    """
    name, mask = next(iter(missing_masks.items()))
    return DataError(
        f"Column {name!r} is missing in {mask.sum():,} row(s): {format_values(index[mask])}. "
        'Fill them in, or pass missing="drop".'
    )
