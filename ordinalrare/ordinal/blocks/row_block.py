"""Row blocks, each of one outcome level and one fold, and the reductions over them."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Protocol

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray, IntArray
from ordinalrare.chunks import make_chunk_slices
from ordinalrare.ordinal.blocks.categorical import CategoricalBlockMatrix
from ordinalrare.runtime import map_in_threads

type Sums = list[np.ndarray]

_MAX_BLOCK_ELEMENTS = (
    2**19
)  # 4 MB: small enough to balance the threads, and large enough to amortize a thread's overhead.
_CACHE_ELEMENTS = 2**17  # 1 MB of columns, which stay in the cache while their rows are gathered.
_MIN_BLOCK_ROWS = 2048  # keeps the matrix products of wide blocks efficient
_CATEGORICAL_BLOCK_ROWS = 8192  # bounds the memory of reductions that densify the block
_THREAD_STARTUP_BLOCKS = 8  # the cost of waking the threads, in blocks
# Below this cost per block, threads only contend for the global interpreter lock.
_MIN_THREADED_BLOCK_COST_NS = 150_000


@dataclass(frozen=True)
class RowBlock:
    """Training rows of one outcome level in one fold.

    ``z`` has shape (columns, rows), and its first column is the constant 1. ``weight``, ``offset``,
    ``cluster_indices`` and ``row_indices`` (into the data) have one value per row. In the kernel,
    ``weight`` may also have shape (problems, rows). ``factor_codes`` has the rows' levels in the
    ``s()`` factors that have no columns, with shape (factors, rows).

    With a high-cardinality factor, ``z`` is a ``CategoricalBlockMatrix``. A reduction receives it
    as a dense array unless it sets ``accepts_categorical``.
    """

    z: Any
    level: int
    fold_index: int
    weight: FloatArray | None = None
    offset: FloatArray | None = None
    cluster_indices: IntArray | None = None
    row_indices: IntArray | None = None
    factor_codes: IntArray | None = None

    def __len__(self) -> int:
        return self.z.shape[1]

    @property
    def row_arrays(self) -> tuple[Any, ...]:
        """The optional per-row arrays: weights, offsets, cluster and row indices, and codes."""
        return self.weight, self.offset, self.cluster_indices, self.row_indices, self.factor_codes

    def get_factor_codes(self) -> IntArray:
        """Return ``factor_codes``, which the block must have."""
        assert self.factor_codes is not None
        return self.factor_codes

    def get_cell_index(self, level_count: int) -> int:
        """Return the index of the block's (fold, level) cell, given ``level_count`` levels."""
        return self.fold_index * level_count + self.level

    def take(self, row_indices: IntArray | BoolArray | slice) -> RowBlock:
        """Return a block of the rows selected by ``row_indices``."""
        row_arrays = (
            None if array is None else array[..., row_indices] for array in self.row_arrays
        )
        return RowBlock(self.z[:, row_indices], self.level, self.fold_index, *row_arrays)

    def iter_tiles(self, tile_row_count: int) -> Iterator[RowBlock]:
        """Yield equally sized sub-blocks of about ``tile_row_count`` rows, which fit the cache."""
        tile_count = round(self.z.shape[1] / tile_row_count)
        if tile_count < 2:
            yield self
        else:
            yield from map(
                self.take, make_chunk_slices(len(self), math.ceil(len(self) / tile_count))
            )

    def compute_linear_predictors(
        self, coef: FloatArray, location_slice: slice = slice(None)
    ) -> FloatArray:
        """Return ``coef @ z``, where the last axis of ``coef`` indexes the columns.

        The offset is subtracted from the predictors at ``location_slice`` on the first axis.
        """
        eta = (coef.reshape(-1, len(self.z)) @ self.z).reshape(*coef.shape[:-1], -1)
        if self.offset is not None:
            eta[location_slice] -= self.offset
        return eta

    def rmatvec(self, values: FloatArray) -> FloatArray:
        """Return ``values @ z.T``, where the last axis of ``values`` indexes the rows."""
        return (
            self.z.rmatvec(values)
            if isinstance(self.z, CategoricalBlockMatrix)
            else values @ self.z.T
        )

    def to_dense(self) -> RowBlock:
        """Return the block with ``z`` as a dense array."""
        return (
            replace(self, z=np.asarray(self.z))
            if isinstance(self.z, CategoricalBlockMatrix)
            else self
        )

    def apply_weights(self, values: FloatArray) -> FloatArray:
        """Return ``values`` times the row weights, broadcast along the last axis."""
        return values if self.weight is None else values * self.weight

    def weighted_sum(self, values: FloatArray) -> FloatArray:
        """Return the weighted sum of ``values`` over the rows, which are the last axis."""
        if self.weight is not None and self.weight.ndim > 1:
            return (values * self.weight).sum(axis=-1)
        return values.sum(axis=-1) if self.weight is None else values @ self.weight


def concatenate_blocks(blocks: list[RowBlock], fold_index: int) -> RowBlock:
    """Concatenate ``blocks`` of one level into a single block of fold ``fold_index``."""
    fields = zip(*((block.z, *block.row_arrays) for block in blocks))
    z, *row_arrays = (
        None if arrays[0] is None else np.concatenate(arrays, axis=-1) for arrays in fields
    )
    return RowBlock(z, blocks[0].level, fold_index, *row_arrays)


def split_into_blocks(
    x: Any, level: IntArray, fold_indices: IntArray, level_count: int, *row_arrays: Any
) -> list[RowBlock]:
    """Group a chunk of rows into blocks by ``level`` and ``fold_indices``.

    ``x`` has shape (rows, columns), or is a ``CategoricalBlockMatrix`` as a block holds it.
    ``row_arrays`` are in the order of ``RowBlock.row_arrays``.

    The outcome has ``level_count`` levels.
    """
    cell_indices = fold_indices.astype(np.int32) * level_count + level
    cell_sizes = np.bincount(cell_indices)
    # NumPy radix-sorts small integer types, in linear time.
    order = np.argsort(cell_indices.astype(np.min_scalar_type(len(cell_sizes))), kind="stable")
    is_categorical = isinstance(x, CategoricalBlockMatrix)
    max_rows = (
        _CATEGORICAL_BLOCK_ROWS
        if is_categorical
        else max(_MAX_BLOCK_ELEMENTS // (x.shape[1] + 1), _MIN_BLOCK_ROWS)
    )
    row_sets = [
        cell_rows[chunk]
        for cell_rows in np.split(order, cell_sizes.cumsum()[:-1])
        if (size := len(cell_rows))
        for chunk in make_chunk_slices(size, math.ceil(size / math.ceil(size / max_rows)))
    ]
    matrices = (
        [x[:, row_indices] for row_indices in row_sets]
        if is_categorical
        else _gather_block_matrices(x, row_sets)
    )
    blocks = []
    for z, row_indices in zip(matrices, row_sets):
        block_arrays = (None if array is None else array[row_indices] for array in row_arrays)
        blocks.append(
            RowBlock(
                z, int(level[row_indices[0]]), int(fold_indices[row_indices[0]]), *block_arrays
            )
        )
    return blocks


def _gather_block_matrices(x: FloatArray, row_sets: Sequence[IntArray]) -> list[FloatArray]:
    """Return the matrix ``z`` for each of ``row_sets``, reading ``x`` in memory order."""
    matrices = [np.empty((x.shape[1] + 1, len(row_indices))) for row_indices in row_sets]
    for z in matrices:
        z[0] = 1
    if not x.flags.f_contiguous:
        for z, row_indices in zip(matrices, row_sets):
            z[1:] = x.take(row_indices, axis=0).T
        return matrices
    # Each row set spans the entire column, so process a few columns at a time to keep them cached.
    for columns in make_chunk_slices(x.shape[1], max(_CACHE_ELEMENTS // max(len(x), 1), 1)):
        for z, row_indices in zip(matrices, row_sets):
            # The default mode would buffer the output.
            x.T[columns].take(row_indices, axis=1, out=z[1:][columns], mode="clip")
    return matrices


def add_sums(first: Sums, second: Sums) -> Sums:
    """Return the elementwise sum of the array lists ``first`` and ``second``."""
    return [a + b for a, b in zip(first, second)]


def _hash_rows(rows: FloatArray) -> FloatArray:
    """Return a hash of each of ``rows``: its projection on a fixed irrational vector."""
    return (rows * np.sqrt(np.arange(rows.shape[1]) + np.pi)).sum(axis=1)


def find_unique_rows(rows: FloatArray) -> FloatArray:
    """Return ``rows`` without duplicates."""
    return rows[np.unique(_hash_rows(rows), return_index=True)[1]]


def find_unique_rows_with_inverse(rows: FloatArray) -> tuple[FloatArray, IntArray]:
    """Return the unique ``rows``, and the index of each input row among them."""
    _, first_indices, inverse_indices = np.unique(
        _hash_rows(rows), return_index=True, return_inverse=True
    )
    return rows[first_indices], inverse_indices


def _map_blocks[T](
    compute: Callable[[RowBlock], T],
    blocks: Sequence[RowBlock],
    reduction: SumReduction | CustomReduction[T],
    thread_count: int,
) -> Iterator[T]:
    """Yield ``compute(block)`` for each of ``blocks``, in order for any ``thread_count``.

    The caller must suppress floating-point errors in its thread.

    Blocks are made dense unless ``reduction`` accepts categorical columns.
    """

    def compute_block(block: RowBlock) -> T:
        return compute(block if reduction.accepts_categorical else block.to_dense())

    def compute_in_thread(block: RowBlock) -> T:
        with np.errstate(all="ignore"):  # a new thread does not inherit the error state
            return compute_block(block)

    min_threaded_cost = _MIN_THREADED_BLOCK_COST_NS * (len(blocks) + _THREAD_STARTUP_BLOCKS)
    if thread_count > 1 and reduction.row_cost_ns * sum(map(len, blocks)) > min_threaded_cost:
        return map_in_threads(compute_in_thread, blocks, thread_count)
    return map(compute_block, blocks)


class Reduction[T](Protocol):
    """A map-reduce computation over row blocks, which takes one pass over the data."""

    def get_canonical_fold(self, fold_index: int) -> int:
        """Return the first fold that the reduction treats identically to ``fold_index``."""

    def reduce_blocks(self, blocks: Sequence[RowBlock], thread_count: int = 1) -> T:
        """Return the result for ``blocks``, using up to ``thread_count`` threads."""

    def merge(self, first: T, second: T, /) -> T:
        """Combine the results ``first`` and ``second`` of two disjoint sets of blocks."""


@dataclass(frozen=True)
class SumReduction:
    """A reduction that accumulates into zero-initialized arrays of the given ``shapes``.

    ``compute`` yields (total index, subscript, values) triples for a block, at an estimated
    ``row_cost_ns`` per row. The totals at ``maximum_indices`` keep the maximum instead of the sum.
    Unless ``depends_on_fold``, all folds are treated identically; ``canonical_folds`` may give each
    fold's first equivalent. ``accepts_categorical`` is true if ``compute`` accepts a
    ``CategoricalBlockMatrix``.
    """

    shapes: Sequence[tuple[int, ...]]
    compute: Callable[[RowBlock], Iterable[tuple[int, Any, Any]]]
    row_cost_ns: float
    depends_on_fold: bool = True
    maximum_indices: tuple[int, ...] = ()
    canonical_folds: tuple[int, ...] = ()
    accepts_categorical: bool = False

    def get_canonical_fold(self, fold_index: int) -> int:
        """Return the first fold that the reduction treats identically to ``fold_index``."""
        return (
            self.canonical_folds[fold_index]
            if self.canonical_folds
            else fold_index * self.depends_on_fold
        )

    def reduce_blocks(self, blocks: Sequence[RowBlock], thread_count: int = 1) -> Sums:
        """Return the totals over ``blocks``, using up to ``thread_count`` threads."""
        totals = [np.zeros(shape) for shape in self.shapes]
        with np.errstate(all="ignore"):  # an invalid trial point yields a NaN loss
            for terms in _map_blocks(
                lambda block: list(self.compute(block)), blocks, self, thread_count
            ):
                for total_index, subscript, values in terms:
                    if total_index in self.maximum_indices:
                        totals[total_index][subscript] = np.maximum(
                            totals[total_index][subscript], values
                        )
                    else:
                        totals[total_index][subscript] += values
        return totals

    def merge(self, first: Sums, second: Sums) -> Sums:
        """Combine the totals ``first`` and ``second`` of two disjoint sets of blocks."""
        pairs = enumerate(zip(first, second))
        return [
            np.maximum(a, b) if index in self.maximum_indices else a + b for index, (a, b) in pairs
        ]


@dataclass(frozen=True)
class CustomReduction[T]:
    """A reduction that maps blocks with ``compute`` and folds the results with ``combine``.

    ``row_cost_ns`` is the estimated cost per row. ``depends_on_fold`` is false if all folds are
    treated identically. ``accepts_categorical`` is true if ``compute`` accepts a
    ``CategoricalBlockMatrix``.
    """

    compute: Callable[[RowBlock], T]
    combine: Callable[[T, T], T]
    row_cost_ns: float
    depends_on_fold: bool = False
    accepts_categorical: bool = False

    def get_canonical_fold(self, fold_index: int) -> int:
        """Return the first fold that the reduction treats identically to ``fold_index``."""
        return fold_index * self.depends_on_fold

    def reduce_blocks(self, blocks: Sequence[RowBlock], thread_count: int = 1) -> T:
        """Return the combined result of ``blocks``, using up to ``thread_count`` threads."""
        with np.errstate(all="ignore"):
            return reduce(self.combine, _map_blocks(self.compute, blocks, self, thread_count))

    def merge(self, first: T, second: T) -> T:
        """Combine the results ``first`` and ``second`` of two disjoint sets of blocks."""
        return self.combine(first, second)


@dataclass(frozen=True)
class FusedReduction:
    """Several ``reductions`` that run in a single pass over the data."""

    reductions: Sequence[Reduction[Any]]

    def get_canonical_fold(self, fold_index: int) -> int:
        """Return ``fold_index`` unchanged, as no two folds are assumed to be equivalent."""
        return fold_index

    def reduce_blocks(self, blocks: Sequence[RowBlock], thread_count: int = 1) -> list[Any]:
        """Return the result of each reduction on ``blocks``.

        The work runs in ``thread_count`` threads.
        """
        return [reduction.reduce_blocks(blocks, thread_count) for reduction in self.reductions]

    def merge(self, first: list[Any], second: list[Any]) -> list[Any]:
        """Combine the result lists ``first`` and ``second``, reduction by reduction."""
        return [reduction.merge(a, b) for reduction, a, b in zip(self.reductions, first, second)]


def sum_over_tiles(
    block: RowBlock, tile_row_count: int, compute: Callable[[RowBlock], Sums]
) -> Sums:
    """Return the sum of ``compute`` over tiles of ``block`` of about ``tile_row_count`` rows."""
    if block.z.shape[1] <= tile_row_count:
        return compute(block)
    return reduce(add_sums, map(compute, block.iter_tiles(tile_row_count)))
