"""The model frame, as in R: the training rows under their formula, and their array form."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from ordinalrare.arrays import FloatArray, IntArray
from ordinalrare.chunks import compute_chunk_size, map_chunks
from ordinalrare.design import Design, OutcomeLevels, Rows, Sample
from ordinalrare.design.matrix.categorical import build_coded_matrix, find_dummy_term
from ordinalrare.exceptions import DataError
from ordinalrare.ordinal.blocks.row_block import Sums, add_sums
from ordinalrare.ordinal.blocks.standardization import Standardizer
from ordinalrare.ordinal.data.random_terms import build_random_effects_design
from ordinalrare.ordinal.fitting.problem.builder import build_problem
from ordinalrare.ordinal.fitting.problem.data import (
    CODE_COLUMN,
    FACTOR_COLUMN,
    LINEAR_COLUMN,
    PARAMETRIC_COLUMN,
    SPLINE_COLUMN,
    TENSOR_COLUMN,
    ArrayData,
    CategoricalTerm,
    CodedFactor,
    SmoothSpec,
)
from ordinalrare.ordinal.fitting.problem.options import FitOptions
from ordinalrare.ordinal.fitting.problem.problem import Problem
from ordinalrare.sampling.folds import FoldAssignment


class WeightedRows(NamedTuple):
    """Rows with their weights and, optionally, their level, cluster and subgroup codes."""

    rows: Rows
    weights: FloatArray
    level_codes: IntArray | None = None
    group_codes: IntArray | None = None
    subgroup_codes: IntArray | None = None

    def take(self, row_indices: Any) -> WeightedRows:
        """Return the rows at ``row_indices``, which may also be a mask or a slice."""
        codes = (self.level_codes, self.group_codes, self.subgroup_codes)
        selected_codes = (None if values is None else values[row_indices] for values in codes)
        return WeightedRows(self.rows.take(row_indices), self.weights[row_indices], *selected_codes)

    def reduce_rows(self, function: RowsFunction, column_count: int, thread_count: int = 1) -> Sums:
        """Return the sum of ``function`` over row chunks sized for ``column_count`` columns.

        The work runs in ``thread_count`` threads.
        """
        chunk_size = compute_chunk_size(column_count)
        return reduce(
            add_sums,
            map_chunks(
                lambda chunk: function(self.take(chunk)), len(self.rows), chunk_size, thread_count
            ),
        )


RowsFunction = Callable[[WeightedRows], Sums]

_COLUMN_KINDS = {
    "linear": LINEAR_COLUMN,
    "spline": SPLINE_COLUMN,
    "indicator": FACTOR_COLUMN,
    "code": CODE_COLUMN,
}


class RowStorage(Enum):
    """The location of the training rows: in memory, in a Dask DataFrame, or not saved."""

    MEMORY = auto()
    DASK = auto()
    NONE = auto()


@dataclass(frozen=True)
class ModelFrame:
    """A training sample and its outcome levels. ``row_count`` is that of the full data.

    If ``storage`` is DASK, the sample has only a few representative rows.
    """

    sample: Sample
    levels: OutcomeLevels
    row_count: int
    storage: RowStorage = RowStorage.MEMORY

    @property
    def design(self) -> Design:
        """The design that converts rows to matrix columns."""
        return self.sample.design

    @property
    def is_in_memory(self) -> bool:
        """Whether every training row is in this process."""
        return self.storage is RowStorage.MEMORY

    @property
    def has_rows(self) -> bool:
        """Whether a pass over the training rows can be made."""
        return self.storage is not RowStorage.NONE

    def require_some_rows(self, purpose: str) -> None:
        """Raise a DataError that names ``purpose`` if the model was saved without its rows."""
        if not len(self.sample.rows):
            raise DataError(
                f"{purpose} needs the training rows, and this model was saved without them. Fit it "
                "again, and keep them with save(path, data=True)."
            )

    def require_rows(self, purpose: str) -> None:
        """Raise a DataError that names ``purpose`` unless all training rows are in memory."""
        self.require_some_rows(purpose)
        if not self.is_in_memory:
            raise DataError(
                f"{purpose} needs the training rows in memory, and this model was fitted on a Dask "
                "DataFrame. Fit on a pandas sample for it."
            )

    @cached_property
    def data(self) -> ArrayData:
        """The training data as arrays."""
        self.require_rows("A refit, or a test that refits,")
        sample = self.sample
        return ArrayData(
            build_matrix=make_matrix_builder(self.design, sample.rows),
            terms=self.design.terms,
            level=self.levels.encode_outcome(sample.outcome),
            level_count=len(self.levels.observed_indices),
            weight=sample.weights,
            group=sample.groups,
            strata=sample.strata,
            smooth_spec=build_smooth_spec(self.design),
            random_design=build_random_effects_design(self.design, sample.rows)
            if self.design.random_terms
            else None,
            categorical_term=_build_categorical_term(self.design, sample.rows),
        )

    def build_problem(
        self,
        options: FitOptions,
        rare: int | None,
        split: FoldAssignment | None = None,
        standardizer: Standardizer | None = None,
    ) -> Problem:
        """Return the fitting problem for ``options``, with level index ``rare`` as the rare one.

        Pass the ``split`` and ``standardizer`` of an earlier fit to reuse them.
        """
        return build_problem(self.data, options, rare, split, standardizer)

    @property
    def weighted_rows(self) -> WeightedRows:
        """The training rows with their weights, level codes and cluster codes."""
        data = self.data
        return WeightedRows(self.sample.rows, data.weights, data.level, data.group)

    def reduce_rows(self, function: RowsFunction, thread_count: int) -> Sums:
        """Return the sum of ``function`` over the training rows, in ``thread_count`` threads."""
        return self.weighted_rows.reduce_rows(function, self.design.column_count, thread_count)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "data"}


def build_smooth_spec(design: Design) -> SmoothSpec | None:
    """Return the kind of prior of each column of ``design``, or None without ``s()`` terms."""
    if not design.smooth_factors:
        return None
    column_kinds = np.full(design.column_count, PARAMETRIC_COLUMN)
    interaction_mask = np.zeros(design.column_count, dtype=bool)
    for label, (factor, *other_factors) in design.smooth_factors.items():
        term_slice = design.terms[label]
        column_kinds[term_slice] = (
            TENSOR_COLUMN
            if other_factors
            else [_COLUMN_KINDS[name] for name in factor.column_kinds]
        )
        interaction_mask[term_slice] = factor.smooth.role == "automatic"
    categorical_terms = [
        index
        for index, term in enumerate(design.structure)
        if all(design.factors[factor_index].levels is not None for factor_index, _ in term)
    ]
    term_variables = list(map(frozenset, design.term_variables.values()))
    coded_factors = [
        CodedFactor(term_slice.stop - 1, index, factor.code_count, factor.basis is not None)
        for index, (label, term_slice) in enumerate(design.terms.items())
        for factor in design.smooth_factors.get(label, ())
        if factor.code_count
    ]
    return SmoothSpec(
        column_kinds, interaction_mask, term_variables, categorical_terms, coded_factors
    )


def make_matrix_builder(
    design: Design, rows: Rows
) -> Callable[[Any], tuple[FloatArray, FloatArray | None]]:
    """Return a function that builds the design matrix and offset for any selection of ``rows``.

    The columns are those of ``design``.
    """
    return lambda row_indices: design.build_matrix(rows.take(row_indices))[:2]


def _build_categorical_term(design: Design, rows: Rows) -> CategoricalTerm | None:
    """Return the compressed form of the widest dummy-coded term of ``design``, or None.

    Its codes are those of ``rows``.
    """
    if (label := find_dummy_term(design)) is None:
        return None
    return CategoricalTerm(
        design.terms[label],
        lambda row_indices: build_coded_matrix(design, label, rows.take(row_indices)),
    )
