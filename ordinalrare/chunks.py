"""Row-wise computation in chunks, which bounds memory and allows parallel threads."""

from collections.abc import Callable, Iterator

from ordinalrare.runtime import map_in_threads

_CELLS_PER_CHUNK = 2**19  # 4 MB
_EXTRA_COLUMN_COUNT = 8  # the predictors and probabilities stored with each design row
_MIN_CHUNK_SIZE = 4096  # with fewer rows, formula evaluation costs more than the arithmetic


def make_chunk_slices(row_count: int, chunk_size: int) -> list[slice]:
    """Return slices of ``chunk_size`` that cover ``row_count`` rows; one empty slice for 0 rows."""
    return [slice(start, start + chunk_size) for start in range(0, max(row_count, 1), chunk_size)]


def compute_chunk_size(column_count: int) -> int:
    """Return the row count at which a design of ``column_count`` columns takes about 4 MB."""
    return max(_CELLS_PER_CHUNK // (column_count + _EXTRA_COLUMN_COUNT), _MIN_CHUNK_SIZE)


def map_chunks[T](
    function: Callable[[slice], T], row_count: int, chunk_size: int, thread_count: int
) -> Iterator[T]:
    """Return ``function`` applied to each slice of ``chunk_size`` rows, in row order.

    The slices cover ``row_count`` rows, and run on ``thread_count`` threads.
    """
    return map_in_threads(function, make_chunk_slices(row_count, chunk_size), thread_count)
