"""Threads and progress bars."""

import io
import sys
import threading

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from ordinalrare import polr, runtime


def get_blas_thread_counts():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


@pytest.mark.usefixtures("two_native_threads")
def test_blas_limit_is_restored_after_overlapping_fits(tiny_ordinal_data):
    polr("y ~ x", tiny_ordinal_data)
    initial_counts = get_blas_thread_counts()
    second_entered = threading.Event()
    first_exited = threading.Event()
    concurrent_counts = []

    def run_second_fit():
        with runtime.limit_blas_threads():
            second_entered.set()
            first_exited.wait(10)
            concurrent_counts.extend(get_blas_thread_counts())

    thread = threading.Thread(target=run_second_fit)
    with runtime.limit_blas_threads():
        thread.start()
        second_entered.wait(10)
    first_exited.set()
    thread.join()
    assert min(concurrent_counts) == 1
    assert get_blas_thread_counts() == initial_counts
    with threadpool_limits(1):  # user-set limits still apply afterwards
        assert max(get_blas_thread_counts()) == 1


class FakeTerminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("make_stream", [io.StringIO, lambda: None, FakeTerminal])
def test_progress_bar_appears_only_on_interactive_stream(
    tiny_ordinal_data, monkeypatch, make_stream
):
    fit, stream = polr("y ~ x", tiny_ordinal_data), make_stream()
    monkeypatch.setattr(runtime, "_PROGRESS_DELAY_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", stream)
    fit.bootstrap(3)
    assert bool(stream and stream.getvalue()) == (make_stream is FakeTerminal)
