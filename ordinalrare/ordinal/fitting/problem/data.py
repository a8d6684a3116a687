"""The training data as arrays, and the same rows sorted into blocks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray, IntArray
from ordinalrare.chunks import map_chunks
from ordinalrare.ordinal.blocks.categorical import CategoricalBlockMatrix
from ordinalrare.ordinal.blocks.row_block import RowBlock, split_into_blocks
from ordinalrare.ordinal.blocks.sources import BlockSource, InMemorySource
from ordinalrare.ordinal.blocks.standardization import Standardizer, compute_robust_center
from ordinalrare.ordinal.likelihood.mixed.covariance import RandomEffectsDesign
from ordinalrare.sampling.folds import FoldAssignment
from ordinalrare.sampling.strata import Strata

_MAX_CHUNK_ENTRIES = 2**22  # of the design matrix, which is built in chunks to avoid a full copy
_MIN_CHUNK_ROWS = 8192  # for any column count, because each chunk makes one block per cell


# The sample from which the columns' origin is estimated.
_ORIGIN_BLOCK_COUNT, _ORIGIN_ROW_COUNT = 64, 16
(
    PARAMETRIC_COLUMN,
    LINEAR_COLUMN,
    SPLINE_COLUMN,
    FACTOR_COLUMN,
    TENSOR_COLUMN,
    INTERACTION_COLUMN,
    CODE_COLUMN,
) = range(7)


class CodedFactor(NamedTuple):
    """An ``s()`` factor whose design ``column`` has each row's level index, below ``level_count``.

    If ``is_optional``, the levels are the values of an integer, which may not be a factor at all.
    """

    column: int
    term_index: int
    level_count: int
    is_optional: bool = False
    is_nonparallel: bool = True


@dataclass(frozen=True)
class SmoothSpec:
    """The columns that have normal priors with estimated standard deviations.

    Attributes
    ----------
    column_kinds : ndarray
        Each column's kind; ``PARAMETRIC_COLUMN`` if it has no such prior. All interaction columns
        have one prior SD. Each term has one for its linear column, and one for its other columns.
    interaction_mask : ndarray
        The columns of the terms that are candidates for interactions.
    term_variables : list of frozenset
        The variables of each term of the design, by term index.
    categorical_terms : list of int
        The indices of the terms that have no numeric factor.
    coded_factors : list of CodedFactor
        The columns of kind ``CODE_COLUMN``.
    """

    column_kinds: IntArray
    interaction_mask: BoolArray
    term_variables: list[frozenset[str]]
    categorical_terms: list[int]
    coded_factors: list[CodedFactor]

    def find_nested_terms(self, term_index: int) -> list[int]:
        """Return the indices of the terms that use only the variables of term ``term_index``."""
        variables = self.term_variables[term_index]
        return [index for index, used in enumerate(self.term_variables) if used <= variables]


class CategoricalTerm(NamedTuple):
    """A term with many ``columns``, of which at most one is nonzero in each row.

    For a selection of rows, ``build_matrix`` returns the design's other columns, the offset, the
    index of each row's nonzero column within the term, and its value.
    """

    columns: slice
    build_matrix: Callable[
        [IntArray | slice], tuple[FloatArray, FloatArray | None, IntArray, FloatArray]
    ]

    def select_rows(self, row_indices: IntArray) -> CategoricalTerm:
        """Return the term for the rows at ``row_indices``."""
        return CategoricalTerm(
            self.columns, lambda selection: self.build_matrix(row_indices[selection])
        )


@dataclass(frozen=True)
class ArrayData:
    """In-memory training rows, independent of the formula and the options.

    Attributes
    ----------
    build_matrix : callable
        Returns the design (rows by columns) and the offset, for a slice or indices of rows.
    terms : mapping
        Each term's column slice.
    level : ndarray
        Each row's level index, below ``level_count``.
    weight, group : ndarray or None
        Each row's weight, and its cluster index.
    smooth_spec : SmoothSpec or None
        The priors of the smooth columns, if there are any.
    random_design : ``RandomEffectsDesign`` or None
        The rows' groups and columns in the random terms, if there are any.
    strata : Strata or None
        The sampling design of the clusters, unless it is a simple random sample.
    categorical_term : CategoricalTerm or None
        A term that row blocks store as integer codes.
    """

    build_matrix: Callable[[IntArray | slice], tuple[FloatArray, FloatArray | None]]
    terms: Mapping[str, slice]
    level: IntArray
    level_count: int
    weight: FloatArray | None = None
    group: IntArray | None = None
    smooth_spec: SmoothSpec | None = None
    random_design: RandomEffectsDesign | None = None
    strata: Strata | None = None
    categorical_term: CategoricalTerm | None = None

    def __len__(self) -> int:
        return len(self.level)

    @property
    def fold_groups(self) -> IntArray | None:
        """The groups that folds must not split: the clusters, or else the smallest grouping's."""
        return (
            self.random_design.codes[-1]
            if self.group is None and self.random_design
            else self.group
        )

    @property
    def weights(self) -> FloatArray:
        """Each row's weight, which is 1 if there are none."""
        return np.ones(len(self)) if self.weight is None else self.weight

    @property
    def indicator_mask(self) -> BoolArray:
        """A mask of the design columns that row blocks store as integer codes."""
        mask = np.zeros(count_columns(self.terms), dtype=bool)
        mask[self.categorical_term.columns if self.categorical_term else slice(0)] = True
        return mask

    def select_rows(self, row_indices: IntArray, weight: FloatArray | None = None) -> ArrayData:
        """Return the rows at ``row_indices``, with ``weight`` as their weights if it is given."""
        if weight is None and self.weight is not None:
            weight = self.weight[row_indices]
        group, strata = None, None
        if self.group is not None:
            cluster_indices, group = np.unique(self.group[row_indices], return_inverse=True)
            strata = self.strata and self.strata.take(cluster_indices)
        return replace(
            self,
            build_matrix=lambda selection: self.build_matrix(row_indices[selection]),
            level=self.level[row_indices],
            weight=weight,
            group=group,
            strata=strata,
            random_design=self.random_design and self.random_design.take(row_indices),
            categorical_term=self.categorical_term
            and self.categorical_term.select_rows(row_indices),
        )

    def drop_last_terms(self, term_count: int) -> ArrayData:
        """Return the data without its last ``term_count`` terms."""
        terms = dict(list(self.terms.items())[: len(self.terms) - term_count])
        column_slice = slice(count_columns(terms))

        def build_matrix(selection: IntArray | slice) -> tuple[FloatArray, FloatArray | None]:
            x, offset = self.build_matrix(selection)
            return x[:, column_slice], offset

        smooth_spec = self.smooth_spec and replace(
            self.smooth_spec,
            column_kinds=self.smooth_spec.column_kinds[column_slice],
            interaction_mask=self.smooth_spec.interaction_mask[column_slice],
        )
        return replace(
            self,
            build_matrix=build_matrix,
            terms=terms,
            smooth_spec=smooth_spec,
            categorical_term=None,
        )

    def expand_split_rows(self, split: FoldAssignment) -> ArrayData:
        """Return the data with one row for each part into which ``split`` divides a count."""
        return (
            self if split.row_indices is None else self.select_rows(split.row_indices, split.weight)
        )

    def _build_coded_matrix(
        self, categorical_term: CategoricalTerm, selection: IntArray | slice
    ) -> tuple[CategoricalBlockMatrix, FloatArray | None]:
        x, offset, code, value = categorical_term.build_matrix(selection)
        dense = np.vstack([np.ones(len(x)), x.T])
        indicator_mask = np.append(False, self.indicator_mask)
        return CategoricalBlockMatrix(
            dense, indicator_mask, categorical_term.columns.start + 1 + code, value
        ), offset

    def build_blocks(self, split: FoldAssignment, thread_count: int = 1) -> list[RowBlock]:
        """Return blocks of unstandardized columns, with rows sorted by level and ``split`` part.

        The work runs in ``thread_count`` threads.
        """
        weight = self.weight if split.weight is None else split.weight
        all_indices = np.arange(len(self))

        def build_chunk_blocks(chunk: slice) -> list[RowBlock]:
            selection = chunk if split.row_indices is None else split.row_indices[chunk]
            x, offset = (
                self._build_coded_matrix(self.categorical_term, selection)
                if self.categorical_term
                else self.build_matrix(selection)
            )
            chunk_weight = None if weight is None else weight[chunk]
            group = None if self.group is None else self.group[selection]
            row_attributes = chunk_weight, offset, group, all_indices[selection]
            return split_into_blocks(
                x, self.level[selection], split.part_index[chunk], self.level_count, *row_attributes
            )

        chunk_size = max(
            _MAX_CHUNK_ENTRIES // (int((~self.indicator_mask).sum()) + 1), _MIN_CHUNK_ROWS
        )
        return [
            block
            for chunk_blocks in map_chunks(
                build_chunk_blocks, len(split.part_index), chunk_size, thread_count
            )
            for block in chunk_blocks
        ]


@dataclass(frozen=True)
class BlockedData:
    """Training rows as blocks of unstandardized columns, in memory or on workers.

    ``origin`` has a central value of each column. ``cluster_count`` is 0 without groups.
    ``indicator_mask`` selects the columns that are stored as codes. ``fitted_columns`` has the
    indices of the columns that an earlier fit used, if the data is prepared for that fit again.
    """

    source: BlockSource
    split: FoldAssignment
    origin: FloatArray
    terms: Mapping[str, slice]
    level_count: int
    row_count: int
    cluster_count: int
    smooth_spec: SmoothSpec | None
    indicator_mask: BoolArray
    strata: Strata | None = None
    fitted_columns: IntArray | None = None

    @classmethod
    def from_data(
        cls,
        data: ArrayData,
        split: FoldAssignment,
        thread_count: int,
        standardizer: Standardizer | None,
    ) -> BlockedData:
        """Return ``data`` in blocks by ``split``; an earlier ``standardizer`` sets the origin.

        The work runs in ``thread_count`` threads.
        """
        if (
            standardizer is not None
            and standardizer.center[data.indicator_mask[standardizer.columns]].any()
        ):
            data = replace(data, categorical_term=None)  # coded indicators cannot be centered
        blocks = data.build_blocks(split, thread_count)
        sample_rows = [
            np.asarray(block.z[:, :_ORIGIN_ROW_COUNT])[1:] for block in blocks[:_ORIGIN_BLOCK_COUNT]
        ]
        origin = np.where(
            data.indicator_mask, 0, compute_robust_center(np.concatenate(sample_rows, axis=1).T)
        )
        if standardizer is not None:
            origin[standardizer.columns] = standardizer.center
        return cls(
            source=InMemorySource(blocks, thread_count),
            split=split,
            origin=origin,
            terms=data.terms,
            level_count=data.level_count,
            row_count=len(data),
            cluster_count=0 if data.group is None else int(data.group.max()) + 1,
            smooth_spec=data.smooth_spec,
            indicator_mask=data.indicator_mask,
            strata=data.strata,
            fitted_columns=None if standardizer is None else standardizer.columns,
        )


def count_columns(terms: Mapping[str, slice]) -> int:
    """Return the number of design columns, given the column slices in ``terms``."""
    return max((term_slice.stop for term_slice in terms.values()), default=0)
