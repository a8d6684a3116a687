"""The protocol for sources of row blocks, and its in-memory implementations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import batched
from typing import Protocol

import numpy as np

from ordinalrare.ordinal.blocks.categorical import CategoricalBlockMatrix
from ordinalrare.ordinal.blocks.row_block import Reduction, RowBlock, concatenate_blocks
from ordinalrare.runtime import map_in_threads

_MAX_MERGED_ELEMENTS = 2**21  # below this size, call overhead dominates the arithmetic
_LAZY_BATCH_SIZE = 32  # blocks, of up to 4 MB before their transform
_MERGE_CACHE_SIZE = 3  # each entry is a copy of the data
_ALLOCATOR_WARMUP_ELEMENTS = 4_000_000  # just under glibc's maximum dynamic mmap threshold


class BlockSource(Protocol):
    """A collection of row blocks, in this process or on Dask workers."""

    @property
    def threads(self) -> int:
        """The number of threads that a reduction may use in this process."""

    @property
    def local_row_count(self) -> int:
        """The number of rows in this process; if 0, the latency of a pass dominates its cost."""

    @property
    def sample(self) -> InMemorySource | None:
        """An in-memory subsample of the remote rows, or None if none has been drawn."""

    def reduce[T](self, reduction: Reduction[T]) -> T:
        """Run ``reduction`` over all blocks and return its result."""

    def reduce_and_sample[T](self, reduction: Reduction[T]) -> tuple[T, BlockSource]:
        """Return the result of ``reduction``, and the source with any ``sample`` drawn."""

    def map_blocks(self, transform: Callable[[RowBlock], RowBlock]) -> BlockSource:
        """Return a source whose blocks are ``transform(block)``."""


@dataclass(frozen=True)
class InMemorySource:
    """A block source whose ``blocks`` are held in this process."""

    blocks: list[RowBlock]
    threads: int = 1
    _merge_cache: dict[tuple[int, ...], list[RowBlock]] = field(
        default_factory=dict, init=False, repr=False
    )

    def __post_init__(self) -> None:
        # Until a large array has been freed, glibc returns the working arrays to the system after
        # every tile, and the resulting page faults take a quarter of a small fit's time.
        np.empty(_ALLOCATOR_WARMUP_ELEMENTS)

    def reduce[T](self, reduction: Reduction[T]) -> T:
        """Run ``reduction`` over all blocks and return its result."""
        if not self._should_merge:
            return reduction.reduce_blocks(self.blocks, self.threads)
        return reduction.reduce_blocks(
            self._get_merged_blocks(tuple(map(reduction.get_canonical_fold, self._fold_indices))),
            self.threads,
        )

    def reduce_and_sample[T](self, reduction: Reduction[T]) -> tuple[T, InMemorySource]:
        """Return the result of ``reduction``, and this source, which needs no subsample."""
        return self.reduce(reduction), self

    @property
    def sample(self) -> None:
        """None, because all rows are in this process."""
        return None

    def merge_blocks(self) -> InMemorySource:
        """Return a source of the same rows with one block per fold and level."""
        return InMemorySource(_merge_by_cell(self.blocks, self._fold_indices), self.threads)

    @cached_property
    def local_row_count(self) -> int:
        """The total number of rows in ``blocks``."""
        return sum(map(len, self.blocks))

    @cached_property
    def _should_merge(self) -> bool:
        """Whether per-block overhead (calls and accumulating Hessians) dominates the arithmetic."""
        if isinstance(self.blocks[0].z, CategoricalBlockMatrix):
            return False
        column_count = len(self.blocks[0].z)
        has_short_blocks = self.local_row_count < column_count * len(self.blocks)
        return has_short_blocks or self.local_row_count * column_count <= _MAX_MERGED_ELEMENTS

    @cached_property
    def _fold_indices(self) -> range:
        return range(max(block.fold_index for block in self.blocks) + 1)

    def _get_merged_blocks(self, canonical_folds: tuple[int, ...]) -> list[RowBlock]:
        """Return one block per level and distinct entry of ``canonical_folds``, with caching."""
        if canonical_folds == tuple(self._fold_indices):
            return self.blocks
        if (merged := self._merge_cache.get(canonical_folds)) is None:
            merged = _merge_by_cell(self.blocks, canonical_folds)
            if len(self._merge_cache) == _MERGE_CACHE_SIZE:
                self._merge_cache.clear()
            self._merge_cache[canonical_folds] = merged
        return merged

    def map_blocks(self, transform: Callable[[RowBlock], RowBlock]) -> InMemorySource:
        """Return a source whose blocks are ``transform(block)``."""
        thread_count = 1 if self._should_merge else self.threads
        return replace(self, blocks=list(map_in_threads(transform, self.blocks, thread_count)))


@dataclass(frozen=True)
class LazySource:
    """The blocks of ``source`` after ``transform``, which every pass recomputes to save memory."""

    source: InMemorySource
    transform: Callable[[RowBlock], RowBlock]
    sample = None

    @property
    def threads(self) -> int:
        """The number of threads that a reduction may use."""
        return self.source.threads

    @property
    def local_row_count(self) -> int:
        """The total number of rows."""
        return self.source.local_row_count

    def reduce[T](self, reduction: Reduction[T]) -> T:
        """Run ``reduction`` over all blocks, in batches, and return its result."""
        results = (
            reduction.reduce_blocks(
                list(map_in_threads(self.transform, batch, self.threads)), self.threads
            )
            for batch in batched(self.source.blocks, _LAZY_BATCH_SIZE, strict=False)
        )
        total = next(results)
        for result in results:  # functools.reduce would hold the last two operands in memory
            total = reduction.merge(total, result)
        return total

    def reduce_and_sample[T](self, reduction: Reduction[T]) -> tuple[T, LazySource]:
        """Return the result of ``reduction``, and this source, which needs no subsample."""
        return self.reduce(reduction), self

    def map_blocks(self, transform: Callable[[RowBlock], RowBlock]) -> LazySource:
        """Return a source whose blocks are ``transform(block)``."""
        return LazySource(self.source, partial(_compose_transforms, self.transform, transform))


def _compose_transforms(
    first: Callable[[RowBlock], RowBlock], second: Callable[[RowBlock], RowBlock], block: RowBlock
) -> RowBlock:
    return second(first(block))


def _merge_by_cell(blocks: list[RowBlock], canonical_folds: Sequence[int]) -> list[RowBlock]:
    """Concatenate the ``blocks`` that have the same level and entry of ``canonical_folds``."""
    blocks_by_cell: dict[tuple[int, int], list[RowBlock]] = {}
    for block in blocks:
        blocks_by_cell.setdefault((canonical_folds[block.fold_index], block.level), []).append(
            block
        )
    return [
        concatenate_blocks(cell_blocks, fold_index)
        for (fold_index, _), cell_blocks in sorted(blocks_by_cell.items())
    ]
