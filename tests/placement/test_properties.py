"""Invariances of the predictions, and the absence of side effects of a fit."""

import random
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_info

from ordinalrare.placement import l2p
from ordinalrare.placement.data import row_chunks

pytestmark = pytest.mark.usefixtures("short_boosting")

REFERENCE_SEEDS = [0, 1, 3, 5, 6]  # they reach every branch that 0 to 7 reach
seeds = st.integers(0, 2**32 - 1)
few_examples = settings(max_examples=8, derandomize=True, deadline=None, database=None)


def simulate_tied_data(seed):
    """Return data drawn from ``seed`` with many ties, to expose dependence on row order."""
    rng = np.random.default_rng(seed)
    row_count = int(rng.integers(20, 200))
    a = rng.integers(0, 9, row_count) * 2
    b = rng.normal(size=row_count)
    g = rng.choice(["p", "q", "r"], row_count)
    y = rng.poisson(np.exp(np.abs(a - 8) / 4 + b / 2 + (g == "q") - 1))
    return pd.DataFrame({"y": y, "a": a, "b": b, "g": g})


@cache
def fit_reference(seed):
    """Return the default model of ``simulate_tied_data(seed)``."""
    return l2p("y ~ a + b + g", simulate_tied_data(seed))


def predict_reference(seed, new_data):
    """Return the placements and intervals of ``new_data`` under ``fit_reference(seed)``."""
    return fit_reference(seed).get_prediction(new_data).summary_frame().to_numpy()


def fit_and_predict(data, new_data, formula="y ~ a + b + g", **options):
    """Fit ``formula`` to ``data``, and return the placements and intervals of ``new_data``."""
    return l2p(formula, data, **options).get_prediction(new_data).summary_frame().to_numpy()


@pytest.mark.parametrize("seed", REFERENCE_SEEDS)
def test_predictions_are_invariant_to_row_order_and_index(seed):
    data, new_data = simulate_tied_data(seed), simulate_tied_data(seed + 1)
    shuffled_data = data.sample(frac=1, random_state=seed).set_axis(["same"] * len(data))
    assert np.array_equal(
        predict_reference(seed, new_data), fit_and_predict(shuffled_data, new_data)
    )


@pytest.mark.parametrize("seed", [0, 5, 6])
def test_predictions_are_invariant_to_row_order_with_groups(seed):
    data = simulate_tied_data(seed).assign(pair=lambda frame: frame.index // 2)
    shuffled_data = data.sample(frac=1, random_state=seed)
    assert np.array_equal(
        fit_and_predict(data, data, groups="pair"),
        fit_and_predict(shuffled_data, data, groups="pair"),
    )


@pytest.mark.parametrize("seed", REFERENCE_SEEDS)
def test_predictions_are_invariant_to_column_names_and_dtypes(seed):
    def recast_columns(frame):
        return frame.astype({"a": "Int8", "g": "category"}).rename(columns={"a": "z z", "g": "a"})

    data, new_data = simulate_tied_data(seed), simulate_tied_data(seed + 1)
    assert np.array_equal(
        predict_reference(seed, new_data),
        fit_and_predict(recast_columns(data), recast_columns(new_data), "y ~ `z z` + b + a"),
    )


@few_examples
@given(seeds, st.sampled_from([1e-7, 0.1, 1e7]), st.sampled_from([0, 1e9]))
def test_predictions_are_invariant_to_predictor_units(seed, scale, shift):
    def convert_units(frame):
        return frame.assign(a=(frame["a"] + shift) * scale, b=frame["b"] * scale)

    data, new_data = simulate_tied_data(seed), simulate_tied_data(seed + 1)
    new_data["a"] += 1  # half-way between known values
    assert np.array_equal(
        fit_and_predict(data, new_data),
        fit_and_predict(convert_units(data), convert_units(new_data)),
    )


@pytest.fixture(scope="module")
def full_batch_frame(fit, new_books):
    """Return the placements and intervals of all new books, predicted in one batch."""
    return fit.get_prediction(new_books).summary_frame()


@few_examples
@given(st.lists(st.integers(0, 1999), min_size=1, max_size=30))
def test_predictions_are_invariant_to_batch(fit, new_books, full_batch_frame, row_indices):
    expected = full_batch_frame.iloc[row_indices]
    assert fit.get_prediction(new_books.iloc[row_indices]).summary_frame().equals(expected)


@pytest.mark.parametrize("options", [{}, {"classifier": "forest", "placement": "vote", "pairs": 4}])
def test_predictions_are_invariant_to_threads_and_chunk_size(monkeypatch, options):
    data, new_data = simulate_tied_data(0), simulate_tied_data(1)[:40]
    expected = l2p("y ~ a + b + g", data, n_jobs=1, **options).predict(new_data)
    monkeypatch.setattr("ordinalrare.placement.data.options._MIN_ROWS_FOR_THREADS", 0)
    monkeypatch.setattr(row_chunks, "_CHUNK_ELEMENTS", 1500)
    assert l2p("y ~ a + b + g", data, n_jobs=3, **options).predict(new_data).equals(expected)


@pytest.mark.usefixtures("two_native_threads")
def test_concurrent_fits_equal_serial_fits():
    datasets = [simulate_tied_data(seed) for seed in REFERENCE_SEEDS]
    with ThreadPoolExecutor(len(datasets)) as executor:
        concurrent_results = list(executor.map(fit_and_predict, datasets, datasets))
    for seed, data, result in zip(REFERENCE_SEEDS, datasets, concurrent_results):
        assert np.array_equal(result, predict_reference(seed, data))


def test_random_state_changes_predictions(training_books, new_books):
    first_fit, second_fit = (
        l2p("sales ~ fame + genre", training_books[:200], random_state=seed) for seed in (0, 1)
    )
    assert not first_fit.predict(new_books).equals(second_fit.predict(new_books))


@pytest.mark.usefixtures("two_native_threads")
def test_short_fit_is_silent_and_preserves_global_state(capfd):
    def get_global_state():
        numpy_state = np.random.get_state()  # noqa: NPY002
        thread_counts = [pool["num_threads"] for pool in threadpool_info()]
        return (
            random.getstate(),
            numpy_state[1].tolist(),
            numpy_state[2],
            list(warnings.filters),
            thread_counts,
        )

    data = simulate_tied_data(0)
    fit_and_predict(data, data)  # imports may add warning filters of their own
    initial_state = get_global_state()
    result = l2p("y ~ a + b + g", data)
    result.report(data[:2]), result.summary()
    assert get_global_state() == initial_state
    assert data.equals(simulate_tied_data(0))
    assert capfd.readouterr() == ("", "")
