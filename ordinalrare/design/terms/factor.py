"""Encoding of one formula factor as columns: numeric values, or contrasts of its levels."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ordinalrare import limits
from ordinalrare.arrays import BoolArray, FloatArray, IntArray
from ordinalrare.design.data.columns import format_label
from ordinalrare.design.data.label_checks import check_column_labels, check_near_duplicate_labels
from ordinalrare.design.formula.expressions import Expression
from ordinalrare.design.formula.functions.factors import FactorWithContrasts
from ordinalrare.design.formula.functions.formulaic_api import build_contrast_matrix
from ordinalrare.design.formula.functions.operators import as_numeric
from ordinalrare.exceptions import DataError, FormulaError, LimitError, format_values

# For each factor of a term: its index, and whether it has full-rank coding (a column per level).
Term = list[tuple[int, bool]]

_IDENTIFIER_LEVEL_RATIO = 0.9  # with more levels per observation, a factor is an identifier
_MAX_SMALL_TABLE_LEVELS = 30  # a small table may have one row for each of this many levels
_BOOL_DTYPE = np.dtype(bool)


def check_finite(label: str, nonfinite_mask: BoolArray, index: pd.Index) -> None:
    """Raise a DataError that names ``label`` and the rows in ``nonfinite_mask``, if any.

    ``index`` has the row labels.
    """
    if nonfinite_mask.any():
        raise DataError(
            f"{label!r} is infinite or undefined in {nonfinite_mask.sum():,} row(s): "
            f"{format_values(index[nonfinite_mask])}. Correct or drop them, or change the term "
            "(log1p for zeros, wider breaks for cut)."
        )


@dataclass
class Factor:
    """The encoding of one expression as columns. As in R, a numeric expression is a factor too.

    Attributes
    ----------
    expression : Expression
        The expression to evaluate, such as ``log(x)``.
    suffixes : list of str
        For each column, the suffix that its name appends to the expression's label.
    levels : list of str or None
        The levels observed in the training rows; None for a numeric factor.
    contrasts : ndarray or None
        The contrast matrix, of shape (levels, columns); None for a numeric factor.
    """

    expression: Expression
    suffixes: list[str]
    levels: list[str] | None = None
    contrasts: FloatArray | None = None

    @classmethod
    def from_values(
        cls, expression: Expression, value: Any, kind: str, total_weight: float
    ) -> Factor:
        """Return the encoding of ``expression``, given its ``value`` on the training rows.

        ``kind`` is the kind of its input column, and ``total_weight`` the number of observations.
        """
        if isinstance(value, dict):
            return cls(expression, [f"[{name}]" for name in value])
        if getattr(value, "dtype", None) == _BOOL_DTYPE:  # two levels, as in R, but no suffix
            indicator = np.array([[0.0], [1.0]])
            return cls(expression, [""], levels=["False", "True"], contrasts=indicator)
        scheme = None
        if isinstance(value, FactorWithContrasts):
            value, scheme = value.values, value.contrasts
        if not isinstance(value, pd.Categorical):
            return cls(expression, [""])
        observed_mask = (
            np.bincount(value.codes[value.codes >= 0], minlength=len(value.categories)) > 0
        )
        labels = value.categories[observed_mask].tolist()
        check_labels(expression, labels, kind)
        check_level_count(expression.label, len(labels), total_weight)
        suffixes, contrasts = _build_contrasts(expression.label, labels, scheme)
        return cls(
            expression, suffixes, levels=list(map(format_label, labels)), contrasts=contrasts
        )

    @property
    def label(self) -> str:
        """The factor's part of a term's label."""
        return self.expression.label

    def get_column_names(self, is_full_rank: bool) -> list[str]:
        """Return the column names, with one for every level if ``is_full_rank``."""
        suffixes = [f"[{level}]" for level in self.levels or ()] if is_full_rank else self.suffixes
        return [self.expression.label + suffix for suffix in suffixes]

    def encode_values(self, value: Any, index: pd.Index) -> Any:
        """Return ``value`` as a list of float vectors, or as level codes with -1 if unseen.

        ``index`` labels the rows in the error for a non-finite value.
        """
        label = self.expression.label
        if self.levels is None:
            vectors = list(value.values()) if isinstance(value, dict) else [value]
            vectors = [
                vector if vector.dtype.kind == "f" else as_numeric(vector).to_numpy()
                for vector in vectors
            ]
            for vector in vectors:
                if not np.isfinite(vector).all():
                    check_finite(label, ~np.isfinite(vector), index)
            return vectors
        if getattr(value, "dtype", None) == _BOOL_DTYPE:
            return value.astype(int)
        value = value.values if isinstance(value, FactorWithContrasts) else pd.Categorical(value)
        check_finite(label, value.codes < 0, index)
        # A chunk of rows may have few of many categories.
        recoded = np.full(len(value.categories), -1)
        used_codes = np.flatnonzero(np.bincount(value.codes, minlength=len(recoded)))
        labels = map(format_label, value.categories[used_codes])
        recoded[used_codes] = [self._code_by_label.get(label, -1) for label in labels]
        return recoded[value.codes]

    @cached_property
    def _code_by_label(self) -> dict[str, int]:
        return {level: code for code, level in enumerate(self.levels or ())}

    def build_columns(
        self, encoded_values: Any, is_full_rank: bool
    ) -> Iterable[FloatArray | IntArray]:
        """Return the design columns for ``encoded_values``, the result of ``encode_values``.

        ``is_full_rank`` selects indicators instead of contrasts.
        """
        if self.contrasts is None:
            return encoded_values
        columns = np.eye(len(self.contrasts)) if is_full_rank else self.contrasts.T
        return (level_values[encoded_values] for level_values in columns)


def assign_term_codings(
    terms: list[tuple[int, ...]], factors: list[Factor], intercept: bool = True
) -> list[Term]:
    """Return ``terms`` with each of ``factors`` marked for full-rank coding or for contrasts.

    By R's marginality rule, a factor takes contrasts if the term without it is already spanned. The
    thresholds act as an ``intercept``; a random term lists its intercept as a term without factors.
    """
    spanned_terms: set[frozenset[int]] = {frozenset()} if intercept else set()
    structure = []
    for term in terms:
        factor_set = frozenset(term)
        full_rank_indices = [
            index
            for index in term
            if factors[index].levels is not None and factor_set - {index} not in spanned_terms
        ]
        structure.append([(index, index in full_rank_indices) for index in term])
        # Full-rank columns sum to 1, so the term also spans its margins over those factors.
        for size in range(len(full_rank_indices) + 1):
            spanned_terms |= {
                factor_set - set(summed)
                for summed in itertools.combinations(full_rank_indices, size)
            }
    return structure


def is_identifier_like(level_count: int, total_weight: float) -> bool:
    """Return whether ``level_count`` is so near ``total_weight`` as to suggest a row identifier."""
    return level_count > max(_MAX_SMALL_TABLE_LEVELS, _IDENTIFIER_LEVEL_RATIO * total_weight)


def check_labels(expression: Expression, labels: list[Any], kind: str) -> None:
    """Validate the ``labels`` of a parametric or ``s()`` factor whose column has this ``kind``.

    Code such as ``factor(x)`` declares that the labels are levels, so only duplicates are checked.

    ``expression`` is the factor's expression.
    """
    if not expression.code:
        check_column_labels(expression.label, labels, kind)
    check_near_duplicate_labels(
        expression.label, labels, ignore_case=kind == "text" and not expression.code
    )


def check_level_count(name: str, level_count: int, total_weight: float) -> None:
    """Raise a LimitError if the factor ``name`` has too many levels to fit a parameter for each.

    It has ``level_count`` levels, in rows of weight ``total_weight``.
    """
    if level_count > limits.MAX_FACTOR_LEVELS or is_identifier_like(level_count, total_weight):
        raise LimitError(
            f"{name!r} has {level_count:,} levels in {total_weight:,.0f} rows, like an identifier. "
            f"The limit for a factor is {limits.MAX_FACTOR_LEVELS:,} levels, and fewer levels than "
            f"{_IDENTIFIER_LEVEL_RATIO:.0%} of the rows. Drop it, merge its levels, pass it as "
            f"groups=, or write s({name}) or (1 | {name})."
        )


def _build_contrasts(name: str, labels: list[Any], scheme: Any) -> tuple[list[str], FloatArray]:
    """Return the column suffixes and the contrast matrix of ``labels`` under ``scheme``.

    ``name`` is quoted in error messages.
    """
    if len(labels) < 2:  # a constant column, which is later reported as aliased
        return [f"[{format_label(label)}]" for label in labels], np.eye(len(labels))
    try:
        contrasts, columns, pattern = build_contrast_matrix(scheme, labels)
    except (TypeError, ValueError) as error:
        raise FormulaError(f"Cannot build the contrasts of {name!r}: {error}") from error
    return [pattern.format(name="", field=format_label(column)) for column in columns], contrasts
