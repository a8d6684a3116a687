"""The factors of ``s()`` terms: P-splines of numeric variables, and indicators of levels."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ordinalrare import limits
from ordinalrare.arrays import FloatArray, IntArray
from ordinalrare.design.data.columns import Rows, format_label
from ordinalrare.design.data.variables import Variable
from ordinalrare.design.formula.expressions import Expression
from ordinalrare.design.formula.functions.factors import strip_contrasts
from ordinalrare.design.formula.smooths import SmoothTermSpec
from ordinalrare.design.terms.factor import Factor, check_labels, is_identifier_like
from ordinalrare.design.terms.pspline import EmpiricalDistribution, PSplineBasis
from ordinalrare.design.terms.unseen_levels import UnseenLevels, find_unseen_levels
from ordinalrare.exceptions import FormulaError, LimitError

# The summary of a numeric expression, or a frame with the "weight" and the "row_count" of each
# label of a categorical one. The two columns differ only under frequency weights.
type FactorSummary = NumericSummary | pd.DataFrame

NEW_LEVEL_SUFFIX, CODE_SUFFIX = "[new level]", "[level code]"
# A factor with more levels has one column of codes. The prior is the same, and indicators are
# faster up to about here.
MAX_INDICATOR_LEVELS = 20
# s(.) tries an integer as a factor if it has this many values, and this many rows per value. A
# spline can follow fewer values by itself.
_MIN_INTEGER_LEVELS, _MIN_ROWS_PER_INTEGER = 8, 1.5
_TENSOR_NONLINEAR_COUNT = 4  # per margin of a bivariate term; data seldom supports more
# s(.) divides this many nonlinear columns among its numeric variables. If each would get fewer than
# the minimum, they stay linear.
_TOTAL_NONLINEAR_COUNT, _MIN_NONLINEAR_COUNT = 500, 2
# Levels per weighted row from which s(.) treats a column as a row identifier with some duplicates.
_MIN_IDENTIFIER_RATIO = 0.95
_DAY_DTYPES = {"date": "M8[D]", "duration": "m8[D]"}  # by column kind; a spline reads these as days


class NumericSummary(NamedTuple):
    """A number's distribution; and each value's weight and row count, if all are integers."""

    distribution: EmpiricalDistribution
    integer_totals: pd.DataFrame | None


@dataclass(kw_only=True)
class SmoothFactor(Factor):
    """A factor of an ``s()`` term, whose coefficients have shrinkage priors.

    A numeric factor has a spline ``basis``. A categorical one has a column per level or, with two
    levels, one column of standardized ``contrasts``; its last column marks any level not retained.

    If ``is_coded``, one column of level indices replaces those, in which any other level has the
    index after the last. A spline with ``integer_levels`` ends with such a column for those values,
    and ``is_coded`` only in the design of a fit that selected them as levels.
    """

    smooth: SmoothTermSpec
    basis: PSplineBasis | None = None
    is_coded: bool = False
    integer_levels: FloatArray | None = None

    @classmethod
    def from_summary(
        cls,
        expression: Expression,
        smooth: SmoothTermSpec,
        summary: FactorSummary,
        kind: str,
        automatic_count: int,
    ) -> SmoothFactor:
        """Return the factor for ``expression``, given the ``summary`` of its training values.

        ``kind`` is that of its column. ``automatic_count`` counts the numeric variables of
        ``s(.)``.

        ``smooth`` specifies the term.
        """
        if isinstance(summary, NumericSummary):
            return cls._from_distribution(expression, smooth, summary, automatic_count)
        check_labels(expression, list(summary.index), kind)
        if len(summary) != 2:
            levels = _select_retained_levels(summary, smooth)
            factor = cls(expression, [CODE_SUFFIX], levels, smooth=smooth, is_coded=True)
            is_coded = smooth.is_main_effect and len(levels) > MAX_INDICATOR_LEVELS
            return factor if is_coded else factor.expand_codes()
        proportion = summary["weight"].iloc[1] / summary["weight"].sum()
        scores = (np.array([[0.0], [1.0]]) - proportion) / np.sqrt(proportion * (1 - proportion))
        levels = list(summary.index)
        return cls(expression, [f"[{levels[1]}]", NEW_LEVEL_SUFFIX], levels, scores, smooth=smooth)

    @classmethod
    def _from_distribution(
        cls,
        expression: Expression,
        smooth: SmoothTermSpec,
        summary: NumericSummary,
        automatic_count: int,
    ) -> SmoothFactor:
        """Return the factor for a numeric ``expression`` with this ``summary``.

        ``smooth`` specifies the term. ``automatic_count`` counts the numeric variables of ``s(.)``.
        """
        distribution, totals = summary
        if smooth.role == "by" and len(distribution.values) > 2:
            raise FormulaError(
                f"In {smooth.label}, by= takes a factor. Write by=factor({expression.label}) if it "
                "is one, or leave out by= for a surface."
            )
        nonlinear_count = smooth.basis_size if smooth.is_main_effect else _TENSOR_NONLINEAR_COUNT
        if smooth.role == "automatic":
            count_per_variable = _TOTAL_NONLINEAR_COUNT // automatic_count
            nonlinear_count = (
                min(nonlinear_count, count_per_variable)
                if count_per_variable >= _MIN_NONLINEAR_COUNT
                else 0
            )
        basis = PSplineBasis.from_distribution(distribution, smooth.basis_size, nonlinear_count)
        suffixes = ["[linear]", *(f"[{index + 1}]" for index in range(basis.nonlinear_count))]
        factor = cls(expression, suffixes, smooth=smooth, basis=basis)
        if smooth.role != "automatic" or totals is None or _names_weighted_rows(totals, smooth):
            return factor
        if not _MIN_INTEGER_LEVELS <= len(totals) <= totals["weight"].sum() / _MIN_ROWS_PER_INTEGER:
            return factor
        integer_levels = totals.index.to_numpy(float)
        return replace(factor, suffixes=[*suffixes, CODE_SUFFIX], integer_levels=integer_levels)

    def expand_codes(self) -> SmoothFactor:
        """Return the factor with an indicator for each level, in place of its column of codes."""
        if not self.is_coded or self.levels is None:
            return self
        if len(self.levels) > limits.MAX_FACTOR_LEVELS and not self.smooth.is_main_effect:
            raise LimitError(
                f"In {self.label}, {self.expression.label!r} has {len(self.levels):,} levels, and "
                f"the limit for a term in two variables is {limits.MAX_FACTOR_LEVELS:,}. Merge its "
                f"levels, or write s({self.expression.label}) alone."
            )
        suffixes = [*(f"[{level}]" for level in self.levels), NEW_LEVEL_SUFFIX]
        return replace(self, suffixes=suffixes, is_coded=False)

    @property
    def code_count(self) -> int:
        """The number of codes that the last column can hold; 0 if it is no column of codes."""
        if self.integer_levels is not None:
            return len(self.integer_levels) + 1
        return len(self.levels or ()) + 1 if self.is_coded else 0

    @property
    def label(self) -> str:
        """The label of the ``s()`` term."""
        return self.smooth.label

    @property
    def column_kinds(self) -> list[str]:
        """The kind of each column: "linear", "spline", "indicator" or "code"."""
        if self.basis is not None:
            return (
                ["linear"]
                + ["spline"] * self.basis.nonlinear_count
                + ["code"] * bool(self.code_count)
            )
        if self.is_coded:
            return ["code"]
        return ["indicator" if self.contrasts is None else "linear"] * len(self.suffixes)

    def get_level_labels(self, variables: Mapping[str, Variable]) -> list[Any]:
        """Return the levels that have an effect: labels, or the values of a coded spline.

        ``variables`` has the schema of each input column.
        """
        if not self.is_coded or self.integer_levels is None:
            return self.levels or []
        name, integers = self.expression.variables[0], self.integer_levels.astype(int)
        dtype = _DAY_DTYPES.get(variables[name].kind, int)
        return variables[name].to_series(name, integers.astype(dtype)).tolist()

    def get_column_names(self, is_full_rank: bool) -> list[str]:
        """Return the column names. Under a prior, no reference level is dropped.

        ``is_full_rank`` is ignored.
        """
        prefix = self.label if self.smooth.is_main_effect else f"s({self.expression.label})"
        return [prefix + suffix for suffix in self.suffixes]

    def encode_values(self, value: Any, index: pd.Index) -> Any:
        """Return the basis columns of a numeric ``value``, or level codes with -1 if unseen.

        ``index`` labels the rows in error messages.
        """
        encoded_values = super().encode_values(value, index)
        if self.basis is None:
            return encoded_values
        columns = self.basis.evaluate_columns(encoded_values[0])
        if self.integer_levels is None:
            return columns
        return [*columns, (self.encode_levels(value, index) % self.code_count).astype(float)]

    def encode_levels(self, value: Any, index: pd.Index) -> IntArray:
        """Return the index of each of ``value`` among the levels or integer levels; -1 if unseen.

        ``index`` labels the rows in the error for a non-finite value.
        """
        encoded_values = super().encode_values(value, index)
        if self.integer_levels is None:
            return encoded_values
        return pd.Index(self.integer_levels).get_indexer(encoded_values[0])

    def find_unseen_levels(
        self, rows: Rows, variables: Mapping[str, Variable]
    ) -> Iterator[UnseenLevels]:
        """Yield the levels in ``rows`` that have no parameter. An unused identifier has none.

        ``variables`` has the schema of each input column.
        """
        if levels := self.get_level_labels(variables):
            yield from find_unseen_levels(
                [self.expression],
                lambda labeled: self.encode_levels(
                    self.expression.evaluate(labeled, variables), labeled.index
                ),
                lambda: levels,
                rows,
                variables,
            )

    def build_columns(self, encoded_values: Any, is_full_rank: bool) -> Iterable[FloatArray]:
        """Return the design columns for ``encoded_values``, the result of ``encode_values``.

        ``is_full_rank`` is ignored.
        """
        if self.levels is None:
            return encoded_values
        if self.is_coded:
            return [encoded_values % self.code_count]
        unseen_mask = encoded_values < 0
        if self.contrasts is None:
            return [*(encoded_values == np.arange(len(self.levels))[:, None]), unseen_mask]
        return [np.where(unseen_mask, 0, self.contrasts[encoded_values, 0]), unseen_mask]


def summarize_factor(
    expression: Expression, value: Any, weights: FloatArray | None, index: pd.Index
) -> FactorSummary:
    """Return the numeric summary or the level totals of ``value`` under frequency ``weights``.

    ``expression`` is the term's variable. ``index`` labels the rows in error messages.
    """
    value = strip_contrasts(value)
    if isinstance(value, dict):
        raise FormulaError(
            f"s() takes single columns, but {expression.label!r} evaluates to {len(value)} columns."
        )
    if not isinstance(value, pd.Categorical):
        [numbers] = Factor(expression, [""]).encode_values(value, index)
        is_integer = (
            (numbers == numbers.round()) & (np.abs(numbers) < limits.MAX_EXACT_INTEGER)
        ).all()
        return NumericSummary(
            EmpiricalDistribution.from_values(numbers, weights),
            _sum_by_level(*pd.factorize(numbers, sort=True), weights) if is_integer else None,
        )
    return _sum_by_level(value.codes, list(map(format_label, value.categories)), weights)


def _sum_by_level(codes: IntArray, labels: Any, weights: FloatArray | None) -> pd.DataFrame:
    """Return the weight and the row count of each of ``labels`` that occurs in ``codes``.

    ``weights`` are frequency weights, or None.
    """
    observed_mask = codes >= 0  # encoding rejects the other rows
    observed_weights = None if weights is None else weights[observed_mask]
    totals = {
        name: np.bincount(codes[observed_mask], row_weights, minlength=len(labels))
        for name, row_weights in (("weight", observed_weights), ("row_count", None))
    }
    return pd.DataFrame(totals, labels, dtype=float)[totals["row_count"] > 0]


def merge_summaries(summaries: Sequence[FactorSummary], order: Iterable[Any]) -> FactorSummary:
    """Return the merged ``summaries`` of partitions, with the labels in ``order`` first."""
    if isinstance(summaries[0], NumericSummary):
        distributions, frames = zip(*summaries)
        is_integer = all(frame is not None for frame in frames)
        return NumericSummary(
            EmpiricalDistribution.from_values(*map(np.concatenate, zip(*distributions))),
            pd.concat(frames).groupby(level=0).sum() if is_integer else None,
        )
    frames = [summary for summary in summaries if isinstance(summary, pd.DataFrame)]
    totals = pd.concat(frames).groupby(level=0).sum()
    leading_labels = [label for label in map(format_label, order) if label in totals.index]
    return totals.loc[list(dict.fromkeys([*leading_labels, *totals.index]))]


def _names_weighted_rows(totals: pd.DataFrame, smooth: SmoothTermSpec) -> bool:
    """Return whether the levels in ``totals`` identify rows that have frequency weights.

    The copies of one weighted row share its outcome, which such levels would reproduce.

    ``smooth`` specifies the term.
    """
    row_count = totals["row_count"].sum()
    min_ratio = _MIN_IDENTIFIER_RATIO if smooth.role == "automatic" else 1
    return totals["weight"].sum() > row_count and len(totals) >= min_ratio * row_count


def _select_retained_levels(totals: pd.DataFrame, smooth: SmoothTermSpec) -> list[str]:
    """Return the levels in ``totals`` that get a parameter.

    For a column that names nearly every row, these are the levels that repeat.

    ``smooth`` specifies the term.
    """
    level_weights = totals["weight"]
    if _names_weighted_rows(totals, smooth):
        return []
    if is_identifier_like(len(level_weights), level_weights.sum()):
        return list(level_weights.index[level_weights > 1])
    return list(level_weights.index)
