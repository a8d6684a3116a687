"""Chunked evaluation of rows, which bounds memory and distributes the work among threads."""

from collections.abc import Callable

import numpy as np

from ordinalrare.arrays import FloatArray
from ordinalrare.chunks import make_chunk_slices, map_chunks
from ordinalrare.placement.data.options import L2POptions
from ordinalrare.runtime import make_progress_bar, resolve_thread_count

_CHUNK_ELEMENTS = 2**20  # 8 MB for each thread


def apply_in_chunks(
    function: Callable[[np.ndarray], np.ndarray],
    rows: FloatArray,
    elements_per_row: int,
    options: L2POptions,
) -> np.ndarray:
    """Return ``function(rows)``, in chunks sized for ``elements_per_row`` floats per row.

    ``options`` sets the number of threads.
    """
    chunk_size = max(1, _CHUNK_ELEMENTS // elements_per_row)
    if len(rows) <= chunk_size:
        return function(rows)
    thread_count = resolve_thread_count(options.n_jobs)
    results = []
    with make_progress_bar(
        len(make_chunk_slices(len(rows), chunk_size)), "Placing", options.progress
    ) as progress:
        for result in map_chunks(
            lambda chunk: function(rows[chunk]), len(rows), chunk_size, thread_count
        ):
            results.append(result)
            progress.update()
    return np.concatenate(results)
