"""The grouping factors of random terms, and the columns that have an effect in each group."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ordinalrare import limits
from ordinalrare.arrays import IntArray
from ordinalrare.design.data.columns import Rows, combine_missing_masks, format_label
from ordinalrare.design.data.label_checks import check_group_names, check_near_duplicate_labels
from ordinalrare.design.data.variables import Variable
from ordinalrare.design.formula.expressions import Expression, find_missing_masks
from ordinalrare.design.formula.functions.factors import strip_contrasts
from ordinalrare.design.terms.factor import Factor, Term
from ordinalrare.exceptions import DataError, FormulaError
from ordinalrare.rounding import match_known_values, merge_rounding_noise


class RandomColumns(NamedTuple):
    """One random term: the index of its grouping, and its effects as a design ``structure``."""

    grouping_index: int
    structure: list[Term]
    is_correlated: bool


@dataclass
class Grouping:
    """The groups of a random term: the combinations of levels observed in the training rows.

    Attributes
    ----------
    expressions : list of Expression
        One for ``id``, and two for ``school:class``.
    levels : list of Index
        The distinct values of each expression.
    cell_indices : ndarray
        Each group's flat index among all combinations of the ``levels``, in ascending order.
    """

    expressions: list[Expression]
    levels: list[pd.Index]
    cell_indices: IntArray

    @classmethod
    def from_rows(
        cls, expressions: list[Expression], rows: Rows, variables: Mapping[str, Variable]
    ) -> Grouping:
        """Return the grouping that ``expressions`` define on the complete ``rows``.

        ``variables`` has the schema of each input column.
        """
        factorized = [
            _factorize_groups(expression, expression.fit_transform(rows, variables), variables)
            for expression in expressions
        ]
        codes, levels = zip(*factorized)
        return cls(expressions, list(levels), np.sort(pd.unique(_ravel_codes(codes, levels))))

    def __len__(self) -> int:
        return len(self.cell_indices)

    @property
    def label(self) -> str:
        """The labels of the expressions, joined by colons."""
        return ":".join(expression.label for expression in self.expressions)

    @property
    def index(self) -> pd.Index:
        """The labels of the groups, as a MultiIndex if there are several expressions."""
        codes = np.unravel_index(
            self.cell_indices, [len(level_labels) for level_labels in self.levels]
        )
        label_arrays = [
            level_labels[level_codes].rename(expression.label)
            for level_labels, level_codes, expression in zip(self.levels, codes, self.expressions)
        ]
        return (
            label_arrays[0] if len(label_arrays) == 1 else pd.MultiIndex.from_arrays(label_arrays)
        )

    def matches_factor(self, factor: Factor) -> bool:
        """Return whether ``factor`` reads the same columns and has one level per group."""
        variables = {name for expression in self.expressions for name in expression.variables}
        level_count = len(factor.levels or ())
        return variables == set(factor.expression.variables) and level_count == len(self)

    @cached_property
    def _cell_lookup(self) -> pd.Index:
        return pd.Index(self.cell_indices)

    @cached_property
    def _formatted_levels(self) -> list[pd.Index]:
        return list(map(_format_labels, self.levels))

    def encode_groups(self, rows: Rows, variables: Mapping[str, Variable]) -> IntArray:
        """Return the group index of each of ``rows``, with -1 for an unseen or missing label.

        ``variables`` has the schema of each input column.
        """
        labeled_mask = ~combine_missing_masks(
            find_missing_masks(self.expressions, rows, variables, is_fitted=True), len(rows)
        )
        groups = np.full(len(rows), -1)
        if not labeled_mask.any():
            return groups
        rows = rows if labeled_mask.all() else rows.take(labeled_mask)
        codes = np.array(
            [self._encode_expression(index, rows, variables) for index in range(len(self.levels))]
        )
        group_indices = self._cell_lookup.get_indexer(_ravel_codes(codes.clip(0), self.levels))
        groups[labeled_mask] = np.where((codes >= 0).all(axis=0), group_indices, -1)
        return groups

    def _encode_expression(
        self, expression_index: int, rows: Rows, variables: Mapping[str, Variable]
    ) -> IntArray:
        """Return the level codes on ``rows`` of expression ``expression_index``; -1 if unseen.

        ``variables`` has the schema of each input column.
        """
        expression = self.expressions[expression_index]
        values = strip_contrasts(expression.evaluate(rows, variables))
        if values.dtype.kind == "f":
            values = match_known_values(values, self.levels[expression_index])
        if values.dtype.kind in "fmM":
            return self.levels[expression_index].get_indexer(values)
        codes, labels = pd.factorize(values)
        labels = _format_labels(labels)
        level_indices = self._formatted_levels[expression_index].get_indexer(labels)
        return np.append(level_indices, -1)[codes]


def _format_labels(labels: Any) -> pd.Index:
    """Return ``labels`` as canonical strings, which match regardless of their dtype."""
    return pd.Index(list(map(format_label, labels.tolist())), dtype=object)


def _factorize_groups(
    expression: Expression, values: Any, variables: Mapping[str, Variable]
) -> tuple[IntArray, pd.Index]:
    """Validate the labels ``values`` of ``expression``; return their codes and sorted levels.

    ``variables`` has the schema of each input column.
    """
    name, values = expression.label, strip_contrasts(values)
    if isinstance(values, dict):
        raise FormulaError(
            f"A grouping takes single columns, but {name!r} evaluates to {len(values)} columns."
        )
    codes, levels = pd.factorize(merge_rounding_noise(values), sort=True)
    if codes.min() < 0:
        raise DataError(f"{name!r} is undefined in {(codes < 0).sum():,} row(s). Correct the term.")
    if isinstance(values, pd.Categorical):
        is_text = variables[expression.variables[0]].kind == "text" and not expression.code
        check_near_duplicate_labels(name, levels, ignore_case=is_text)
        check_group_names(name, levels if is_text else ())
        observed = pd.Categorical(levels)
        return codes, observed.categories[observed.codes]
    if levels.dtype.kind == "f" and np.isinf(levels).any():
        raise DataError(f"{name!r} is infinite in some rows, which is not a valid group label.")
    if levels.dtype.kind == "f" and np.abs(levels).max() >= limits.MAX_EXACT_INTEGER:
        raise DataError(
            f"{name!r} has numbers of 16 digits or more, which cannot be distinguished as floats. "
            'Make the column a categorical, with .astype("category").'
        )
    is_integer_valued = levels.dtype.kind == "f" and (levels == levels.round()).all()
    return codes, pd.Index(levels.astype(np.int64) if is_integer_valued else levels)


def _ravel_codes(codes: Iterable[IntArray], levels: Iterable[pd.Index]) -> IntArray:
    """Return the flat index of each row's ``codes`` among all combinations of ``levels``."""
    level_counts = [len(level_labels) for level_labels in levels]
    if math.prod(level_counts) > np.iinfo(np.intp).max:
        raise DataError(
            f"A grouping has {math.prod(level_counts):,} combinations of levels, more than an "
            "integer index can hold. Combine its columns into one column of group labels."
        )
    return np.ravel_multi_index(tuple(codes), level_counts)
