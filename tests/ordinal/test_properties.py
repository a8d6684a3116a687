"""Invariance properties of a fit."""

import random
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from threadpoolctl import threadpool_info

from ordinalrare import datasets, polr, presto
from ordinalrare.ordinal.blocks import row_block
from ordinalrare.ordinal.families.families import FAMILIES
from ordinalrare.ordinal.families.links import LINKS

FORMULA = "stage ~ age + bmi + smoker"
frame_strategy = st.integers(0, 10**6).map(
    lambda seed: datasets.make_stages(700, random_state=seed)
)
penalty_strategy = st.sampled_from(["lasso", "ridge", "group"])
options_strategy = st.fixed_dictionaries(
    {
        "penalty": penalty_strategy,
        "family": st.sampled_from(list(FAMILIES)),
        "link": st.sampled_from(list(LINKS)),
        "lam": st.floats(0.002, 0.05),
    }
)


@given(
    frame_strategy,
    options_strategy,
    st.floats(-6, 6),
    st.text("ab .-$é(", min_size=1).map("c{}".format),
)
def test_fit_is_invariant_to_order_index_names_dtypes_and_units(data, options, exponent, name):
    original_data = data.copy(deep=True)
    expected = presto(FORMULA, data, **options).predict()
    assert_frame_equal(data, original_data)
    order = np.random.default_rng(0).permutation(len(data))
    transformed_data = (
        data.iloc[order]
        .set_axis(["same"] * len(data))
        .astype({"age": "UInt8", "smoker": "category"})
    )
    transformed_data = transformed_data.assign(
        bmi=(transformed_data.bmi - 3) * 10**exponent
    ).rename(columns={"age": name})
    assert_allclose(
        presto(f"stage ~ `{name}` + bmi + smoker", transformed_data, **options).predict(),
        expected.iloc[order],
        atol=1e-6,
    )


@given(frame_strategy, penalty_strategy, st.sampled_from(["cv", "bic", 0.01]))
def test_counts_equal_repeated_rows(data, penalty, lam):
    counts = np.random.default_rng(1).integers(0, 8, len(data))
    formula = "stage ~ ns(age, df=2) + scale(bmi)"
    weighted_fit = presto(formula, data, weights=counts, penalty=penalty, lam=lam)
    repeated_fit = presto(formula, data.loc[data.index.repeat(counts)], penalty=penalty, lam=lam)
    assert (weighted_fit.lam, weighted_fit.nobs, weighted_fit.bic) == pytest.approx(
        (repeated_fit.lam, repeated_fit.nobs, repeated_fit.bic)
    )
    assert_allclose(weighted_fit.params, repeated_fit.params, atol=1e-6)
    assert_allclose(weighted_fit.bse, repeated_fit.bse, atol=1e-6)
    assert_allclose(weighted_fit.path.cv["score"], repeated_fit.path.cv["score"], rtol=1e-6)


@given(frame_strategy, penalty_strategy)
def test_reversed_levels_mirror_the_logit_fit(data, penalty):
    fit = presto(FORMULA, data, lam=0.005, penalty=penalty)
    reversed_fit = presto(FORMULA, data, lam=0.005, penalty=penalty, levels=fit.levels[::-1])
    assert_allclose(reversed_fit.coef, -fit.coef.iloc[:, ::-1], atol=1e-6)
    assert_allclose(reversed_fit.predict().iloc[:, ::-1], fit.predict(), atol=1e-7)
    assert reversed_fit.rare == fit.rare


@pytest.mark.filterwarnings("ignore::ordinalrare.CrossingWarning")
@given(
    frame_strategy,
    options_strategy,
    st.lists(st.tuples(*[st.floats(allow_nan=False, allow_infinity=False)] * 2), min_size=1),
)
def test_probabilities_are_valid_and_independent_of_other_rows(data, options, points):
    fit = presto(FORMULA, data, **options)
    new_data = pd.DataFrame(
        [*points, (50, -300), (50, 1e5), (50, 27)], columns=["age", "bmi"]
    ).assign(smoker="no")
    prob = fit.predict(new_data).to_numpy()
    assert ((prob >= 0) & (prob <= 1)).all()
    assert_allclose(prob.sum(axis=1), 1, atol=1e-12)
    assert_allclose(fit.predict(new_data.tail(1)), prob[-1:], rtol=1e-12)
    table = fit.get_prediction(new_data).summary_frame()
    assert (np.diff(table[["ci_lower", "predicted", "ci_upper"]], prepend=0, append=1) >= 0).all()


@pytest.mark.filterwarnings("ignore:weights are counts")
def test_fit_is_invariant_to_sampling_weight_scale(stages):
    weights = np.random.default_rng(0).uniform(0.2, 5, len(stages))
    for model in (polr, presto):
        original_fit, rescaled_fit = (
            model(FORMULA, stages, sampling_weights=multiplier * weights)
            for multiplier in (1, 1e-4)
        )
        assert_allclose(original_fit.params, rescaled_fit.params, atol=1e-7)
        assert_allclose(original_fit.bse, rescaled_fit.bse, atol=1e-7)
    assert_allclose(
        polr(FORMULA, stages, sampling_weights=weights).params,
        polr(FORMULA, stages, weights=weights).params,
    )
    assert_allclose(
        polr(FORMULA, stages, sampling_weights=0 * weights + 3).bse,
        polr(FORMULA, stages, cov_type="robust").bse,
    )


def test_fit_is_unaffected_by_later_mutation(stages):
    fit = polr(FORMULA, stages)
    expected = fit.predict()
    stages.loc[:, "bmi"] = 0.0
    params = fit.params
    params.iloc[0] = 9
    assert_frame_equal(fit.predict(), expected)


@pytest.mark.usefixtures("two_native_threads")
def test_concurrent_fits_are_deterministic_and_keep_global_state(stages):
    def get_global_state():
        thread_counts = [pool["num_threads"] for pool in threadpool_info()]
        return (
            random.getstate(),
            np.random.get_state()[1].tobytes(),  # noqa: NPY002
            list(warnings.filters),
            np.geterr(),
            thread_counts,
        )

    def fit_standard_errors(seed):
        return presto(FORMULA, stages, random_state=seed % 2).bse

    serial_results = [fit_standard_errors(0), fit_standard_errors(1)]
    initial_state = get_global_state()
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(fit_standard_errors, range(8))), serial_results * 4)
    assert get_global_state() == initial_state


@pytest.mark.parametrize("model", [polr, presto])
def test_fit_is_invariant_to_block_size_and_thread_count(monkeypatch, model):
    data = datasets.make_stages(20_000)
    expected = model(FORMULA, data, n_jobs=1)
    monkeypatch.setattr(row_block, "_MIN_THREADED_BLOCK_COST_NS", 0)
    monkeypatch.setattr(row_block, "_MAX_BLOCK_ELEMENTS", 1)
    monkeypatch.setattr("ordinalrare.ordinal.fitting.problem.data._MAX_CHUNK_ENTRIES", 1)
    serial_fit, threaded_fit = (model(FORMULA, data, n_jobs=n_jobs) for n_jobs in (1, 3))
    assert_array_equal(serial_fit.params, threaded_fit.params)
    assert_allclose(serial_fit.params, expected.params, atol=1e-8)
