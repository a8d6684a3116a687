"""Threads and progress bars."""

import os
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sized
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from numbers import Integral
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tqdm import tqdm

_PROGRESS_DELAY_SECONDS = 3.0
_THREAD_NAME_PREFIX = "ordinalrare"
_blas_lock = threading.Lock()
_blas_limit_users: list[None] = []
_blas_limit_stack = ExitStack()


def resolve_thread_count(n_jobs: int | None) -> int:
    """Return the thread count for ``n_jobs``; None and -1 mean every usable core."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a nonzero integer; got {n_jobs!r}.")
    if n_jobs is not None and n_jobs > 0:
        return int(n_jobs)
    core_count = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    )
    return max(1, (core_count or 1) + 1 + (n_jobs or -1))


@cache
def _get_thread_pool(thread_count: int, process_id: int) -> ThreadPoolExecutor:
    """Return a cached pool of ``thread_count`` threads; ``process_id`` gives a fork a new one.

    Threads are reused because the scheduler is slow to move new ones to an idle core.
    """
    return ThreadPoolExecutor(thread_count, _THREAD_NAME_PREFIX)


def map_in_threads[T, R](
    function: Callable[[T], R], items: Iterable[T], thread_count: int
) -> Iterator[R]:
    """Return ``function`` mapped over ``items`` in order, so sums ignore ``thread_count``."""
    if thread_count == 1 or (isinstance(items, Sized) and len(items) < 2):
        return map(function, items)
    # A nested map would deadlock.
    if threading.current_thread().name.startswith(_THREAD_NAME_PREFIX):
        return map(function, items)
    return _get_thread_pool(thread_count, os.getpid()).map(function, items)


@cache
def _get_blas_controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def limit_blas_threads() -> Generator[None]:
    """Limit BLAS to one thread, because its threads would oversubscribe the cores.

    The setting is process-wide, so concurrent fits share one limit and the last restores it.
    threadpoolctl honors only the thread that entered a limit, until that thread exits it. So if the
    first fit ends before the others, it transfers the limit to a pool thread.
    """

    def enter_limit() -> None:
        _blas_limit_stack.enter_context(_get_blas_controller().limit(limits=1))

    with _blas_lock:
        if is_first_user := not _blas_limit_users:
            enter_limit()
        _blas_limit_users.append(None)
    try:
        yield
    finally:
        with _blas_lock:
            _blas_limit_users.pop()
            if is_first_user:
                _blas_limit_stack.close()
            if is_first_user and _blas_limit_users:
                _get_thread_pool(1, os.getpid()).submit(enter_limit).result()
            elif not is_first_user and not _blas_limit_users:
                _get_thread_pool(1, os.getpid()).submit(_blas_limit_stack.close).result()


def _is_interactive(stream: Any) -> bool:
    """Return whether ``stream`` is a terminal or a notebook's output, rather than a log."""
    in_notebook = type(stream).__module__.startswith("ipykernel")
    return in_notebook or (hasattr(stream, "isatty") and stream.isatty())


def make_progress_bar(total: int | None, description: str, progress: bool | None = True) -> tqdm:
    """Return a tqdm bar of ``total`` steps that appears after a delay, on interactive streams.

    ``description`` is its label. The bar is disabled if ``progress`` is False.
    """
    from tqdm import tqdm

    is_disabled = progress is False or not _is_interactive(sys.stderr)
    return tqdm(
        total=total,
        desc=description,
        disable=is_disabled,
        delay=_PROGRESS_DELAY_SECONDS,
        leave=False,
    )
