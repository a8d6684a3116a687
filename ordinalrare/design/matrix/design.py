"""Construction of design matrices, identically for training rows and new data."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from typing import Any, Literal, NamedTuple

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray
from ordinalrare.design.data import columns as cols
from ordinalrare.design.data.columns import Rows, combine_missing_masks
from ordinalrare.design.data.variables import Variable
from ordinalrare.design.formula.algebra import expand_named_terms, split_term
from ordinalrare.design.formula.expressions import Expression, find_missing_masks
from ordinalrare.design.formula.functions.factors import strip_contrasts
from ordinalrare.design.formula.tokens import normalize_term_text
from ordinalrare.design.terms.factor import Factor, Term, assign_term_codings
from ordinalrare.design.terms.grouping import Grouping, RandomColumns
from ordinalrare.design.terms.ranges import ValueRange, check_new_codes
from ordinalrare.design.terms.smooth import SmoothFactor
from ordinalrare.design.terms.unseen_levels import (
    UnseenLevels,
    find_unseen_levels,
    make_unseen_error,
)
from ordinalrare.exceptions import DataError, FormulaError, check_choice, format_values

type ParametricUnseenPolicy = Literal["raise", "nan"]

INTERCEPT = "Intercept"  # the column name of a random intercept
SCALE_PREFIX = "scale."  # prefix of the names of scale terms and their columns


class DesignMatrix(NamedTuple):
    """A design matrix, with its offset and the mask of its valid rows.

    Attributes
    ----------
    x : ndarray
        The matrix, of shape (rows, columns), in column-major order.
    offset : ndarray or None
        The sum of the formula's offsets in each row.
    valid_mask : ndarray of bool
        True in the rows that could be computed. The others hold NaN.
    """

    x: FloatArray
    offset: FloatArray | None
    valid_mask: BoolArray


@dataclass
class Design:
    """The right-hand side of a formula, with its fitted levels, contrasts and knots.

    ``read_rows`` cleans the data, ``encode_factors`` computes each factor's values or level codes,
    and ``assemble_matrix`` builds the columns. ``build_matrix`` runs the last two steps.

    Attributes
    ----------
    variables : dict
        The input columns, by name.
    factors : list of Factor
        The expressions of which terms are products.
    structure : list
        For each term, pairs of a factor's index and whether it has full-rank coding.
    offsets : list of Factor
        The expressions in ``offset()``.
    groupings : list of Grouping
        The groupings of the random terms, largest first.
    random_terms : list of RandomColumns
        The random terms, sorted by grouping.
    scale_term_count : int
        The number of scale terms, which come last in ``structure``.
    value_ranges : dict
        The training range of each column that is screened for missing-value codes in new data.
    """

    variables: dict[str, Variable]
    factors: list[Factor]
    structure: list[Term]
    offsets: list[Factor] = field(default_factory=list)
    groupings: list[Grouping] = field(default_factory=list)
    random_terms: list[RandomColumns] = field(default_factory=list)
    scale_term_count: int = 0
    value_ranges: dict[str, ValueRange] = field(default_factory=dict)

    @cached_property
    def terms(self) -> dict[str, slice]:
        """The slice of columns of each term, by label."""
        terms = {}
        start = 0
        for prefix, term in self._prefixed_terms:
            column_count = self.count_term_columns(term)
            label = prefix + self.format_term_label(term)
            if label in terms:  # a column named a:b, beside the term a:b
                raise FormulaError(f"Two terms are both called {label!r}. Rename the column.")
            terms[label] = slice(start, start + column_count)
            start += column_count
        return terms

    @cached_property
    def column_count(self) -> int:
        """The number of columns."""
        return max((term_slice.stop for term_slice in self.terms.values()), default=0)

    @cached_property
    def column_names(self) -> list[str]:
        """The names of the columns."""
        return [
            prefix + name
            for prefix, term in self._prefixed_terms
            for name in self.list_term_column_names(term)
        ]

    @property
    def _prefixed_terms(self) -> Iterable[tuple[str, Term]]:
        """Each term with the prefix of its name, which is empty for a location term."""
        return zip(
            [""] * (len(self.structure) - self.scale_term_count)
            + [SCALE_PREFIX] * self.scale_term_count,
            self.structure,
        )

    @cached_property
    def scale_terms(self) -> list[str]:
        """The labels of the scale terms."""
        return list(self.terms)[len(self.terms) - self.scale_term_count :]

    @cached_property
    def term_variables(self) -> dict[str, list[str]]:
        """The names of the variables that each term uses, by label."""
        return {
            label: [
                name
                for factor_index, _ in term
                for name in self.factors[factor_index].expression.variables
            ]
            for label, term in zip(self.terms, self.structure)
        }

    @property
    def location_terms_in_scale(self) -> list[str]:
        """The labels of the location terms whose variables all occur in one scale term."""
        variables_by_term = {label: set(names) for label, names in self.term_variables.items()}
        location_terms = (label for label in self.terms if label not in self.scale_terms)
        return [
            label
            for label in location_terms
            if any(
                variables_by_term[label] <= variables_by_term[scale_term]
                for scale_term in self.scale_terms
            )
        ]

    def with_scale_term(self, label: str) -> Design:
        """Return a copy in which the location term ``label`` is also a scale term."""
        term_by_label = dict(zip(self.terms, self.structure))
        terms = [
            tuple(factor_index for factor_index, _ in term_by_label[term_label])
            for term_label in (*self.scale_terms, label)
        ]
        structure = [*self.structure, assign_term_codings(terms, self.factors)[-1]]
        return replace(self, structure=structure, scale_term_count=self.scale_term_count + 1)

    def format_term_label(self, term: Term) -> str:
        """Return the label of ``term``: the labels of its factors, joined by colons."""
        return ":".join(dict.fromkeys(self.factors[factor_index].label for factor_index, _ in term))

    def count_term_columns(self, term: Term) -> int:
        """Return the number of columns of ``term``."""
        return math.prod(
            len(self.factors[factor_index].get_column_names(is_full_rank))
            for factor_index, is_full_rank in term
        )

    def list_term_column_names(self, term: Term) -> list[str]:
        """Return the column names of ``term``. The first factor varies fastest, as in R."""
        names = [
            self.factors[factor_index].get_column_names(is_full_rank)
            for factor_index, is_full_rank in reversed(term)
        ]
        return [":".join(reversed(parts)) or INTERCEPT for parts in itertools.product(*names)]

    @cached_property
    def random_structure(self) -> list[Term]:
        """The effects of all random terms, concatenated."""
        return [term for random_term in self.random_terms for term in random_term.structure]

    @cached_property
    def group_variables(self) -> set[str]:
        """The variables that are used only in groupings."""
        predictor_names = (
            name for factor in self.factors + self.offsets for name in factor.expression.variables
        )
        return set(self.variables).difference(predictor_names)

    @property
    def predictor_variables(self) -> list[str]:
        """The variables that are not ``group_variables``."""
        return [name for name in self.variables if name not in self.group_variables]

    @property
    def expressions(self) -> list[Expression]:
        """The expressions of the factors, the offsets and the groupings."""
        groups = [expression for grouping in self.groupings for expression in grouping.expressions]
        return [factor.expression for factor in self.factors + self.offsets] + groups

    @cached_property
    def smooth_factors(self) -> dict[str, list[SmoothFactor]]:
        """The one or two factors of each ``s()`` term, by label."""
        factors_by_term = zip(
            self.terms,
            ([self.factors[factor_index] for factor_index, _ in term] for term in self.structure),
        )
        smooth_factors = {
            label: [factor for factor in factors if isinstance(factor, SmoothFactor)]
            for label, factors in factors_by_term
        }
        return {label: factors for label, factors in smooth_factors.items() if factors}

    @cached_property
    def _variables_allowing_unseen(self) -> set[str]:
        """The variables used only in ``s()`` terms and groupings, which accept unseen levels."""
        parametric_factors = [
            factor for factor in self.factors + self.offsets if not isinstance(factor, SmoothFactor)
        ]
        return set(self.variables) - {
            name for factor in parametric_factors for name in factor.expression.variables
        }

    def find_terms(self, names: str | Iterable[str], argument: str) -> list[str]:
        """Return the labels of the terms in ``names``, ignoring whitespace and factor order.

        Parameters
        ----------
        names : str or iterable of str
            Labels of terms; or, after a tilde, formula syntax such as ``"~ a * b"``. There ``.``
            is every term. ``"s(.)"`` is every ``s()`` term.
        argument : str
            The name of the argument that supplied ``names``, for the error message.

        Returns
        -------
        list of str
            Keys of ``terms``.
        """
        aliases = {"s(.)": list(self.smooth_factors)} if self.smooth_factors else {}
        labels: list[str] = []
        for name in [names] if isinstance(names, str) else map(str, names):
            if name.lstrip().startswith("~") and name not in self.terms:
                location_terms = [label for label in self.terms if label not in self.scale_terms]
                right_side = name.lstrip()[1:]
                labels += expand_named_terms(right_side, aliases | {".": location_terms})
            else:
                labels += aliases.get(normalize_term_text(name), [name])
        return [self._find_term(label, argument) for label in labels]

    def expand_terms(self, names: str | Iterable[str], argument: str) -> list[str]:
        """Return ``find_terms`` of ``names``, parsing any that is not a label as a formula.

        ``argument`` names the option in error messages.
        """
        texts = [names] if isinstance(names, str) else map(str, names)
        formulas = []
        for text in texts:
            is_label = self._match_term(text) or text.isdigit()  # a formula would ignore 0 and 1
            formulas.append(text if is_label else f"~{text.strip().removeprefix('~')}")
        return list(dict.fromkeys(self.find_terms(formulas, argument)))

    def _match_term(self, name: str) -> str | None:
        """Return the label of the term that ``name`` denotes, or None."""
        return name if name in self.terms else self._labels_by_factors.get(split_term(name))

    @cached_property
    def _labels_by_factors(self) -> dict[frozenset[str], str]:
        return {split_term(label): label for label in self.terms}

    def _find_term(self, name: str, argument: str) -> str:
        """Return the label of the term ``name``, or raise an error that names ``argument``."""
        if (label := self._match_term(name)) is None:
            raise FormulaError(
                f"{argument} names {name!r}, which is not a term of the formula. The terms are "
                f"{format_values(self.terms, 20) or 'none'}. Name one of them, or add it to the "
                "formula."
            )
        return label

    def read_rows(self, data: Any, groups: bool = True) -> Rows:
        """Return the columns of new ``data``, converted to their training kinds.

        Parameters
        ----------
        data : DataFrame, mapping of columns, records, or one row
            It needs the columns in ``variables``, and may have others.
        groups : bool
            Whether to read the ``group_variables``.

        Returns
        -------
        Rows
        """
        frame = cols.to_data_frame(data)
        labels = cols.get_column_labels(frame)
        required_names = [
            name for name in self.variables if groups or name not in self.group_variables
        ]
        if absent_names := [name for name in required_names if name not in labels]:
            hint = ' For any group, pass effects="marginal".'
            raise DataError(
                f"The new data lacks the column(s) {format_values(absent_names)}, which the model "
                "uses." + (hint if self.group_variables.issuperset(absent_names) else "")
            )
        columns = {
            name: self.variables[name].read_column(name, cols.get_column(frame, labels[name]))
            for name in required_names
        }
        rows = Rows(columns, frame.index)
        self.check_codes(rows)
        return rows

    def check_codes(self, rows: Rows) -> None:
        """Raise a DataError if new ``rows`` hold a missing-value code, such as an age of 999."""
        check_new_codes(self.value_ranges, rows, self.expressions)

    def find_missing_masks(self, rows: Rows) -> dict[str, BoolArray]:
        """Return the masks of missing values in ``rows``, by column or expression."""
        expressions = [factor.expression for factor in self.factors + self.offsets]
        return find_missing_masks(expressions, rows, self.variables, is_fitted=True)

    def encode_factors(self, rows: Rows) -> list[Any]:
        """Return the encoded values of each factor, then of each offset, on complete ``rows``."""
        return [
            factor.encode_values(factor.expression.evaluate(rows, self.variables), rows.index)
            for factor in self.factors + self.offsets
        ]

    def build_term_columns(self, term: Term, encoded_factors: Any) -> Iterable[Any]:
        """Return the columns of ``term``, given the ``encoded_factors``."""
        columns_by_factor = [
            self.factors[factor_index].build_columns(encoded_factors[factor_index], is_full_rank)
            for factor_index, is_full_rank in reversed(term)
        ]
        if len(columns_by_factor) == 1:
            return columns_by_factor[0]
        return (
            reduce(np.multiply, vectors) if term else 1.0
            for vectors in itertools.product(*columns_by_factor)
        )

    def build_columns(
        self, structure: list[Term], encoded_factors: Any, row_count: int
    ) -> FloatArray:
        """Return the columns of the terms in ``structure``, with shape (columns, ``row_count``).

        ``encoded_factors`` has each factor's values, from ``encode_factors``.
        """
        transposed = np.empty((sum(map(self.count_term_columns, structure)), row_count))
        columns = (
            values
            for term in structure
            for values in self.build_term_columns(term, encoded_factors)
        )
        for column, values in zip(transposed, columns):
            column[:] = values
        return transposed

    def assemble_matrix(self, encoded_factors: list[Any], row_count: int) -> DesignMatrix:
        """Return the design matrix of ``row_count`` rows, given their ``encoded_factors``."""
        transposed = self.build_columns(self.structure, encoded_factors, row_count)
        return DesignMatrix(
            transposed.T,
            self.sum_offsets(encoded_factors, row_count),
            np.ones(row_count, dtype=bool),
        )

    def sum_offsets(self, encoded_factors: list[Any], row_count: int) -> FloatArray | None:
        """Return the sum of the offsets in ``encoded_factors``, or None if the design has none.

        ``row_count`` is the length of the result.
        """
        offsets = [vectors[0] for vectors in encoded_factors[len(self.factors) :]]
        return sum(offsets, np.zeros(row_count)) if offsets else None

    def build_matrix(self, rows: Rows, unseen: ParametricUnseenPolicy = "raise") -> DesignMatrix:
        """Build the design matrix of ``rows``, with NaN in incomplete rows.

        Parameters
        ----------
        rows : Rows
            Cleaned rows, from ``read_rows`` or from the sample.
        unseen : {"raise", "nan"}
            The policy for a row in which a parametric term has an unseen level.

        Returns
        -------
        DesignMatrix
        """
        check_choice("unseen", unseen, ("raise", "nan"))
        usable_mask = self._compute_usable_mask(rows, unseen)
        if not usable_mask.any():
            return self._make_nan_matrix(len(rows))
        all_usable = usable_mask.all()
        usable_matrix = self._build_usable_matrix(
            rows if all_usable else rows.take(usable_mask), unseen
        )
        if all_usable and usable_matrix.valid_mask.all():
            return usable_matrix
        x, offset, valid_mask = self._make_nan_matrix(len(rows))
        valid_mask[usable_mask] = usable_matrix.valid_mask
        x[valid_mask] = usable_matrix.x[usable_matrix.valid_mask]
        if offset is not None and usable_matrix.offset is not None:
            offset[valid_mask] = usable_matrix.offset[usable_matrix.valid_mask]
        return DesignMatrix(x, offset, valid_mask)

    def find_unseen_levels(self, rows: Rows, groups: bool) -> Iterator[UnseenLevels]:
        """Yield the unseen levels of ``s()`` factors and, with ``groups``, of random groupings.

        The levels are those that occur in ``rows``.
        """
        smooth_factors = {
            factor.expression.label: factor
            for factor in self.factors
            if isinstance(factor, SmoothFactor)
        }
        for factor in smooth_factors.values():
            yield from factor.find_unseen_levels(rows, self.variables)
        for grouping in self.groupings if groups else ():
            encode = partial(grouping.encode_groups, variables=self.variables)
            get_labels = partial(getattr, grouping, "index")
            yield from find_unseen_levels(
                grouping.expressions, encode, get_labels, rows, self.variables
            )

    def _compute_usable_mask(self, rows: Rows, unseen: ParametricUnseenPolicy) -> BoolArray:
        """Return the mask of ``rows`` that are complete and have no unseen category.

        ``unseen`` is the policy for levels that the fit did not have.
        """
        usable_mask = ~combine_missing_masks(self.find_missing_masks(rows), len(rows))
        for name, variable in self.variables.items():
            if variable.kind == "category" and name not in self._variables_allowing_unseen:
                values = rows.columns[name]
                unseen_mask = values.codes >= len(variable.categories)
                if unseen == "raise" and unseen_mask.any():
                    raise make_unseen_error(name, values[unseen_mask], variable.categories)
                usable_mask &= ~unseen_mask
        return usable_mask

    def _build_usable_matrix(self, rows: Rows, unseen: ParametricUnseenPolicy) -> DesignMatrix:
        """Return the matrix of usable ``rows``, marking those with an unseen level as invalid.

        ``unseen`` is the policy for levels that the fit did not have.
        """
        encoded_factors = self.encode_factors(rows)
        matrix = self.assemble_matrix(encoded_factors, len(rows))
        for factor, codes in zip(self.factors, encoded_factors):
            if factor.levels is None or isinstance(factor, SmoothFactor):
                continue
            if (unseen_mask := codes < 0).any():
                if unseen == "raise":
                    values = strip_contrasts(factor.expression.evaluate(rows, self.variables))
                    raise make_unseen_error(
                        factor.expression.label, values[unseen_mask], factor.levels
                    )
                matrix.valid_mask[unseen_mask] = False
        return matrix

    def _make_nan_matrix(self, row_count: int) -> DesignMatrix:
        """Return a design matrix of ``row_count`` invalid rows."""
        x = np.full((row_count, self.column_count), np.nan, order="F")
        offset = np.full(row_count, np.nan) if self.offsets else None
        return DesignMatrix(x, offset, np.zeros(row_count, dtype=bool))


def check_unique_names(names: list[str]) -> None:
    """Raise a FormulaError for duplicate ``names``, as when a column is named like a level."""
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise FormulaError(
            f"Two parameters are both called {format_values(duplicates)}. Rename the column."
        )
