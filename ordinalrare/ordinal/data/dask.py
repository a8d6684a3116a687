"""Ordinal fits on a Dask DataFrame: the same row blocks and reductions, run on the workers.

Workers keep no state between passes. Each pass reads its partition again, so memory is bounded by
one partition per thread, and a lost worker costs only its unfinished tasks.
"""

import operator
from collections.abc import Callable, Generator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ordinalrare.arrays import BoolArray, FloatArray, IntArray
from ordinalrare.chunks import make_chunk_slices
from ordinalrare.design import Design, OutcomeLevels
from ordinalrare.design.dask.scan import (
    CleanPartition,
    PartitionedSample,
    make_changed_rows_error,
    make_graph_constant,
)
from ordinalrare.exceptions import DataError
from ordinalrare.ordinal.blocks.row_block import (
    CustomReduction,
    FusedReduction,
    Reduction,
    RowBlock,
    Sums,
    add_sums,
)
from ordinalrare.ordinal.blocks.sources import InMemorySource
from ordinalrare.ordinal.blocks.standardization import Standardizer, compute_robust_center
from ordinalrare.ordinal.data.model_frame import (
    ModelFrame,
    RowsFunction,
    RowStorage,
    WeightedRows,
    build_smooth_spec,
    make_matrix_builder,
)
from ordinalrare.ordinal.fitting.problem.builder import build_problem_from_blocks
from ordinalrare.ordinal.fitting.problem.columns import validate_parameter_count
from ordinalrare.ordinal.fitting.problem.data import ArrayData, BlockedData
from ordinalrare.ordinal.fitting.problem.options import FitOptions
from ordinalrare.ordinal.fitting.problem.problem import Problem
from ordinalrare.rounding import merge_rounding_noise
from ordinalrare.runtime import resolve_thread_count
from ordinalrare.sampling import folds

_FAN_IN = 8  # results that one task merges
# The subsample that guides the regularization path has this fraction of the rows, subject to a
# minimum number of rows and a maximum number of matrix entries.
_SUBSAMPLE_FRACTION = 0.04
_MIN_SUBSAMPLE_ROWS = 40_000
_MAX_SUBSAMPLE_VALUES = 2**22
_RESERVED_HEAP_SIZE = 2**22  # float64 values: 32 MB
_SMALL_ARRAY_SIZE = 15_000  # float64 values: under glibc's mmap threshold of 128 KB
_ORIGIN_ROW_COUNT = 100  # enough to estimate the center of each column


def _reduce_partitions[T](
    data: PartitionedSample,
    function: Callable[[CleanPartition, Any], T],
    arguments: list[Any],
    merge: Callable[[T, T], T],
) -> T:
    """Apply ``function`` to each nonempty partition, and tree-reduce the results with ``merge``.

    ``arguments`` holds the second argument of ``function`` for each partition.

    The partitions are those of ``data``.
    """
    reader = data.reader
    delayed_function = make_graph_constant(
        lambda frame, argument: function(reader(frame), argument)
    )
    merge_all = make_graph_constant(lambda *results: reduce(merge, results))
    tasks = [
        delayed_function(partition, argument)
        for partition, argument, row_count in zip(data.partitions, arguments, data.row_counts)
        if row_count
    ]
    while len(tasks) > 1:
        tasks = [merge_all(*tasks[chunk]) for chunk in make_chunk_slices(len(tasks), _FAN_IN)]
    return tasks[0].compute()


@contextmanager
def _reserve_heap_space() -> Generator[None]:
    """Reserve a free region of the heap for the temporary arrays of one pass.

    Dask configures glibc to mmap each large array, and the page faults double the time of a pass.
    Small arrays come from the heap, which is not trimmed while the last of them is referenced.
    """
    last_allocation = [
        np.empty(_SMALL_ARRAY_SIZE) for _ in range(_RESERVED_HEAP_SIZE // _SMALL_ARRAY_SIZE)
    ][-1]
    yield
    del last_allocation


def _check_unchanged(partition: CleanPartition, expected: tuple[int, int], has_folds: bool) -> None:
    """Raise a DataError unless ``partition`` has the ``expected`` fingerprint.

    The order of the rows is checked only if ``has_folds``.
    """
    content_hash, order_hash = partition.compute_fingerprint()
    if content_hash != expected[0]:
        raise make_changed_rows_error()
    if has_folds and order_hash != expected[1]:
        raise DataError(
            "The Dask DataFrame gives its rows in another order at each pass, as after a merge or "
            "shuffle, so they cannot be assigned to folds. Pass data.persist(), or write files."
        )


class _LevelTotals(NamedTuple):
    """A partition's row count and weight by level, and the levels present in each of its groups."""

    row_counts: IntArray
    weights: FloatArray | IntArray
    has_integer_weights: bool
    group_labels: np.ndarray | pd.Index
    presence_mask: BoolArray
    fingerprint: tuple[int, int]


def _compute_level_totals(levels: OutcomeLevels, partition: CleanPartition, _: int) -> _LevelTotals:
    """Return the totals of ``partition`` by outcome level and by group.

    ``levels`` are the outcome's levels.
    """
    level_codes = levels.encode_outcome(partition.outcome)
    level_count = len(levels.observed_indices)
    group_indices, groups = pd.factorize(partition.roles.get("groups", np.empty(0)))
    presence_mask = np.zeros((len(groups), level_count), dtype=bool)
    presence_mask[group_indices, level_codes[: len(group_indices)]] = True
    return _LevelTotals(
        row_counts=np.bincount(level_codes, minlength=level_count),
        weights=np.bincount(level_codes, partition.weights, minlength=level_count),
        has_integer_weights=folds.are_integer_counts(partition.weights),
        group_labels=groups,
        presence_mask=presence_mask,
        fingerprint=partition.compute_fingerprint(),
    )


@dataclass(frozen=True)
class _PartitionContext:
    """The context of one partition within the full data.

    ``preceding_weights`` has the total weight of each level in earlier partitions. For each of
    ``group_labels``, ``group_indices`` has its index in the full data, and ``fold_indices`` its
    fold.
    """

    preceding_weights: FloatArray
    group_labels: pd.Index
    group_indices: IntArray
    fold_indices: IntArray
    fingerprint: tuple[int, int]

    def find_group_indices(self, partition: CleanPartition) -> IntArray:
        """Return the index in ``group_labels`` of the group of each row of ``partition``."""
        return self.group_labels.get_indexer(partition.roles["groups"])


@dataclass(frozen=True, kw_only=True)
class _BlockBuilder:
    """A callable that builds from a partition the row blocks that a pandas frame would give.

    ``level_weights`` has the total weight of each level. Weights are divided by ``weight_unit``.
    """

    design: Design
    levels: OutcomeLevels
    fold_count: int
    seed: int
    level_weights: FloatArray
    splits_weights: bool
    weight_unit: float

    def __call__(self, partition: CleanPartition, context: _PartitionContext) -> list[RowBlock]:
        _check_unchanged(partition, context.fingerprint, self.fold_count > 0)
        level_codes, group_codes = self.levels.encode_outcome(partition.outcome), None
        weights = None if partition.weights is None else partition.weights / self.weight_unit
        if "groups" in partition.roles:
            local_indices = context.find_group_indices(partition)
            group_codes = context.group_indices[local_indices]
        if not self.fold_count:
            split = folds.FoldAssignment.make_without_folds(len(level_codes))
        elif group_codes is not None:
            split = folds.FoldAssignment.from_fold_indices(
                context.fold_indices[local_indices], self.fold_count
            )
        else:
            frequency_weights = weights if self.splits_weights else None
            split = folds.assign_stratified_folds(
                level_codes,
                frequency_weights,
                self.fold_count,
                self.seed,
                self.level_weights,
                context.preceding_weights,
            )
        build_matrix = make_matrix_builder(self.design, partition.rows)
        return ArrayData(
            build_matrix,
            self.design.terms,
            level_codes,
            len(self.level_weights),
            weights,
            group_codes,
        ).build_blocks(split)


@dataclass(frozen=True)
class DaskBlockSource:
    """A ``BlockSource`` whose row blocks exist only on the Dask workers, during a pass.

    With ``strides``, the first pass subsamples every ``strides[k]``-th row of level ``k``.
    """

    data: PartitionedSample
    block_builder: _BlockBuilder
    contexts: list[Any]
    transforms: tuple[Callable[[RowBlock], RowBlock], ...] = ()
    threads: int = 1
    local_row_count: int = 0
    strides: IntArray | None = None
    sample: InMemorySource | None = None

    def reduce[T](self, reduction: Reduction[T]) -> T:
        """Return the result of ``reduction`` over the blocks of all partitions."""
        build_blocks, transforms = self.block_builder, self.transforms

        def reduce_partition(partition: CleanPartition, context: _PartitionContext) -> T:
            blocks = build_blocks(partition, context)
            for transform in transforms:
                blocks[:] = map(transform, blocks)
            with _reserve_heap_space():
                return reduction.reduce_blocks(blocks)

        return _reduce_partitions(self.data, reduce_partition, self.contexts, reduction.merge)

    def reduce_and_sample[T](self, reduction: Reduction[T]) -> tuple[T, DaskBlockSource]:
        """Return the result of ``reduction``, and the source with any subsample that it drew."""
        if self.strides is None:
            return self.reduce(reduction), self
        subsample_reduction = CustomReduction(
            partial(_subsample_block, self.strides),
            operator.add,
            row_cost_ns=0,
            depends_on_fold=True,
        )
        result, blocks = self.reduce(FusedReduction([reduction, subsample_reduction]))
        return result, replace(
            self, strides=None, sample=InMemorySource(blocks, self.threads).merge_blocks()
        )

    def map_blocks(self, transform: Callable[[RowBlock], RowBlock]) -> DaskBlockSource:
        """Return a source that applies ``transform`` to each block."""
        sample = self.sample and self.sample.map_blocks(transform)
        return replace(self, transforms=(*self.transforms, transform), sample=sample)


def _subsample_block(strides: IntArray, block: RowBlock) -> list[RowBlock]:
    """Return evenly spaced rows of ``block``, reweighted to have its total weight.

    ``strides`` has the spacing for each outcome level.
    """
    row_indices = np.arange(0, len(block), strides[block.level])
    subsample = block.take(row_indices)
    weights = subsample.apply_weights(np.ones(len(row_indices)))
    weights = weights * (block.weighted_sum(np.ones(len(block))) / weights.sum())
    return [RowBlock(subsample.z, subsample.level, subsample.fold_index, weights, subsample.offset)]


@dataclass(frozen=True, kw_only=True)
class DaskModelFrame(ModelFrame):
    """A model frame whose training rows remain in a Dask DataFrame."""

    partitions: PartitionedSample
    storage: RowStorage = RowStorage.DASK

    @cached_property
    def _level_totals(self) -> list[_LevelTotals]:
        """The totals by level and by group of each partition, computed in one pass."""
        return self.partitions.map_partitions(partial(_compute_level_totals, self.levels))

    def build_problem(
        self,
        options: FitOptions,
        rare: int | None,
        split: folds.FoldAssignment | None = None,
        standardizer: Standardizer | None = None,
    ) -> Problem:
        """Return the fitting problem for ``options`` over the workers' blocks.

        ``split`` and ``standardizer`` are ignored, because both are determined by the data.

        ``rare`` is the label of the rare level.
        """
        design, level_count = self.design, len(self.levels.observed_indices)
        smooth_spec = build_smooth_spec(design)
        validate_parameter_count(design.terms, level_count, options, smooth_spec)
        if not isinstance(options.cv, Integral):
            raise ValueError(
                "With a Dask DataFrame, cv must be a number of folds, got "
                f"{type(options.cv).__name__}. To keep clusters together, pass groups=."
            )
        fold_count = int(options.cv) if options.is_penalized else 0
        source, cluster_count = self._build_source(options, fold_count)
        if options.cross_validates and smooth_spec is None and not options.scale:
            source = replace(
                source,
                strides=self._subsample_strides,
                threads=resolve_thread_count(options.n_jobs),
            )
        empty_indices = np.empty(0, dtype=int)
        empty_split = (
            folds.FoldAssignment.from_fold_indices(empty_indices, fold_count)
            if fold_count
            else folds.FoldAssignment.make_without_folds(0)
        )
        data = BlockedData(
            source=source,
            split=empty_split,
            origin=compute_robust_center(
                design.build_matrix(self.sample.rows.take(slice(_ORIGIN_ROW_COUNT))).x
            ),
            terms=design.terms,
            level_count=level_count,
            row_count=self.row_count,
            cluster_count=cluster_count,
            smooth_spec=smooth_spec,
            indicator_mask=np.zeros(design.column_count, dtype=bool),
        )
        return build_problem_from_blocks(data, options, rare)

    @property
    def _subsample_strides(self) -> IntArray:
        """The stride of each level that gives a subsample with about equally many rows of each."""
        row_counts = np.sum([totals.row_counts for totals in self._level_totals], axis=0)
        subsample_size = max(_SUBSAMPLE_FRACTION * self.row_count, _MIN_SUBSAMPLE_ROWS)
        subsample_size = min(subsample_size, _MAX_SUBSAMPLE_VALUES / (self.design.column_count + 1))
        return np.ceil(row_counts * len(row_counts) / subsample_size).astype(int)

    def _build_source(self, options: FitOptions, fold_count: int) -> tuple[DaskBlockSource, int]:
        """Return the block source for ``options`` and ``fold_count``, and the number of groups."""
        partition_totals, seed = self._level_totals, options.random_state
        splits_weights = not options.has_sampling_weights and all(
            totals.has_integer_weights for totals in partition_totals
        )
        level_weights = np.array(
            [totals.weights if splits_weights else totals.row_counts for totals in partition_totals]
        )

        group_labels = np.concatenate(
            [totals.group_labels.astype(object) for totals in partition_totals]
        )
        if all(totals.group_labels.dtype.kind == "f" for totals in partition_totals):
            group_labels = merge_rounding_noise(group_labels.astype(float))
        codes, groups = pd.factorize(group_labels)
        presence_mask = np.zeros((len(groups), len(self.levels.observed_indices)), dtype=bool)
        np.logical_or.at(
            presence_mask,
            codes,
            np.concatenate([totals.presence_mask for totals in partition_totals]),
        )
        row_counts = np.sum([totals.row_counts for totals in partition_totals], axis=0)
        fold_by_group = folds.assign_group_folds(
            presence_mask, row_counts, max(fold_count, 1), seed
        )
        groups_by_partition = np.split(
            codes, np.cumsum([len(totals.group_labels) for totals in partition_totals])[:-1]
        )

        contexts = []
        for totals, preceding_weights, group_indices in zip(
            partition_totals, level_weights.cumsum(axis=0) - level_weights, groups_by_partition
        ):
            labels = pd.Index(totals.group_labels, tupleize_cols=False)
            fold_indices = fold_by_group[group_indices]
            context = _PartitionContext(
                preceding_weights, labels, group_indices, fold_indices, totals.fingerprint
            )
            contexts.append(make_graph_constant(context))
        total_weight = float(sum(totals.weights.sum() for totals in partition_totals))
        block_builder = _BlockBuilder(
            design=self.design,
            levels=self.levels,
            fold_count=fold_count,
            seed=seed,
            level_weights=level_weights.sum(axis=0),
            splits_weights=splits_weights,
            weight_unit=total_weight / self.row_count if options.has_sampling_weights else 1.0,
        )
        return DaskBlockSource(self.partitions, block_builder, contexts), len(groups)

    def reduce_rows(self, function: RowsFunction, thread_count: int) -> Sums:
        """Return the sum of ``function`` over the training rows, computed on the workers.

        Each partition uses ``thread_count`` threads.
        """
        column_count, levels = self.design.column_count, self.levels

        def reduce_partition(partition: CleanPartition, context: _PartitionContext) -> Sums:
            _check_unchanged(partition, context.fingerprint, has_folds=False)
            weights = (
                np.ones(len(partition.rows)) if partition.weights is None else partition.weights
            )
            group_codes = (
                context.group_indices[context.find_group_indices(partition)]
                if "groups" in partition.roles
                else None
            )
            return WeightedRows(
                partition.rows, weights, levels.encode_outcome(partition.outcome), group_codes
            ).reduce_rows(function, column_count)

        return _reduce_partitions(
            self.partitions,
            reduce_partition,
            self._build_source(FitOptions(), 0)[0].contexts,
            add_sums,
        )
