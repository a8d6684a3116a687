"""Fits on a local Dask cluster equal those on the same pandas frame."""

import os
from contextlib import nullcontext

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import ordinalrare
from benchmarks.common import simulate_correlated
from ordinalrare import DataError, FormulaError, datasets, polr, presto
from ordinalrare.ordinal.data import dask as dask_module
from ordinalrare.ordinal.fitting.tuning import surrogate


@pytest.fixture(scope="module")
def client():
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, silence_logs=50
    )
    with cluster, Client(cluster) as client:
        yield client


@pytest.fixture(autouse=True)
def select_scheduler(request):
    """Run the tests that do not request ``client`` synchronously in this process."""
    with nullcontext() if "client" in request.fixturenames else dask.config.set(scheduler="sync"):
        yield


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Return a frame and its Parquet partitions, of which one is empty and others lack levels."""
    frame = datasets.make_stages(1500).sort_values(["smoker", "stage"], ignore_index=True)
    frame = frame.assign(
        bmi=frame.bmi.mask(frame.index % 97 == 0), n=frame.index % 4, clinic=frame.index * 7 % 31
    )
    directory = tmp_path_factory.mktemp("parquet")
    for index, (start, stop) in enumerate([(0, 300), (300, 300), (300, 1200), (1200, 1500)]):
        frame[start:stop].to_parquet(directory / f"{index}.parquet")
    return frame, dd.read_parquet(directory)


def assert_fits_match(dask_fit, pandas_fit):
    assert (dask_fit.lam, dask_fit.llf, dask_fit.nobs) == pytest.approx(
        (pandas_fit.lam, pandas_fit.llf, pandas_fit.nobs)
    )
    assert list(dask_fit.params.index) == list(pandas_fit.params.index)
    assert_allclose(dask_fit.params, pandas_fit.params, rtol=0, atol=1e-6)
    assert_allclose(dask_fit.bse, pandas_fit.bse, rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("stage ~ age + bmi + smoker", {}),
        ("stage ~ scale(age) + relevel(smoker, 'yes')", {"weights": "n", "penalty": "group"}),
        ("stage ~ bmi + offset(age / 20)", {"groups": "clinic", "sampling_weights": "age"}),
    ],
)
def test_cross_validated_dask_fit_matches_pandas(data, formula, options):
    pandas_fit, dask_fit = (presto(formula, frame, **options) for frame in data)
    assert_fits_match(dask_fit, pandas_fit)
    assert_allclose(dask_fit.path.cv["score"], pandas_fit.path.cv["score"], atol=1e-6)


@pytest.mark.parametrize(
    ("model", "formula", "options"),
    [
        (
            presto,
            "stage ~ scale(age) + relevel(smoker, 'yes') + offset(bmi / 20)",
            {
                "penalty": "group",
                "lam": [0.01, 0.003],
                "groups": "clinic",
                "sampling_weights": "age",
            },
        ),
        (polr, "stage ~ cut(bmi, c(0, 20, 30, 50)) + factor(n) * sex", {"family": "sequential"}),
        (
            polr,
            "cut(age, c(0, 40, 70, 99)) ~ ns(bmi, knots=27, Boundary.knots=c(16, 42))",
            {"groups": "clinic", "cov_type": "cluster"},
        ),
    ],
)
def test_cluster_fit_matches_pandas(client, data, model, formula, options):
    pandas_fit, dask_fit = (model(formula, frame, **options) for frame in data)
    assert_fits_match(dask_fit, pandas_fit)
    if model is presto:
        assert_allclose(dask_fit.path.cv["score"], pandas_fit.path.cv["score"], atol=1e-6)


def test_results_work_without_rows_in_memory(client, data, tmp_path):
    pandas_fit, dask_fit = (polr("stage ~ age + bmi + smoker", frame) for frame in data)
    lazy_prediction = dask_fit.predict(data[1])
    assert isinstance(lazy_prediction, dd.DataFrame)
    assert_allclose(lazy_prediction.compute(), pandas_fit.predict(data[0]), atol=1e-8)
    assert_allclose(
        pandas_fit.predict(data[1], "rare").compute(), pandas_fit.predict(data[0], "rare")
    )
    assert_allclose(
        dask_fit.get_margeff().summary_frame(), pandas_fit.get_margeff().summary_frame(), atol=1e-6
    )
    assert "1,484 used; 16 dropped" in str(dask_fit.summary())
    dask_fit.save(tmp_path / "model")
    assert str(ordinalrare.load(tmp_path / "model").summary()) == str(dask_fit.summary())
    with pytest.raises(DataError, match="in memory"):
        dask_fit.predict()


@pytest.mark.parametrize(
    "term", ["ns(age, df=3)", "poly(age, 2)", "I(age - age.mean())", "cut(age, 3)"]
)
def test_inexact_transform_error_names_term(data, term):
    with pytest.raises(FormulaError, match="cannot be computed exactly") as error:
        polr(f"stage ~ bmi + {term}", data[1])
    assert term in str(error.value)


def test_fit_recovers_from_worker_exit(client, data, tmp_path):
    def exit_worker_once(partition):
        read_count = len(os.listdir(tmp_path))
        (tmp_path / os.urandom(8).hex()).touch()
        if read_count >= 14 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os._exit(1)
        return partition

    frame, dask_frame = data
    fit = presto(
        "stage ~ age + bmi", dask_frame.map_partitions(exit_worker_once, meta=dask_frame._meta)
    )
    assert (tmp_path / "killed").exists()
    assert_fits_match(fit, presto("stage ~ age + bmi", frame))


def test_categories_differing_by_partition_match_pandas():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"y": rng.integers(3, size=300), "g": np.repeat(list("cba"), 100)})
    dask_frame = dd.from_pandas(frame, npartitions=3).astype({"g": "category"})
    assert_fits_match(polr("y ~ g", dask_frame), polr("y ~ g", frame))


def test_marginal_effect_of_rare_boolean_matches_pandas():
    frame = (
        datasets.make_stages(900)
        .sort_values("bmi")
        .assign(old=lambda rows: (rows.age > 70) & (rows.bmi > 30))
    )
    dask_frame = dd.from_pandas(frame.reset_index(drop=True), npartitions=2)
    expected, actual = (
        polr("stage ~ old + I(bmi > 33)", data).get_margeff().margeff
        for data in (frame, dask_frame)
    )
    pd.testing.assert_frame_equal(expected, actual)


def fit_on_dask(frame, formula, **options):
    """Return the presto fit of ``formula`` to three partitions of ``frame``, and its pass count."""
    reads = []
    dask_frame = dd.from_pandas(frame, npartitions=3)
    dask_frame = dask_frame.map_partitions(
        lambda partition: reads.append(1) or partition, meta=dask_frame._meta
    )
    fit = presto(formula, dask_frame, **options)
    return fit, len(reads) / 3


def assert_path_matches_pandas(fit, frame, formula, **options):
    pandas_fit = presto(formula, frame, **options)
    assert_fits_match(fit, pandas_fit)
    assert_allclose(fit.path.cv["score"], pandas_fit.path.cv["score"], atol=1e-6)
    assert fit.converged and fit.record.convergence.residual <= 1e-10


def count_fit_passes(frame, formula, **options):
    """Assert that Dask and pandas fits of ``frame`` match, and return the number of Dask passes.

    Both fits use ``formula``.
    """
    fit, pass_count = fit_on_dask(frame, formula, **options)
    assert_path_matches_pandas(fit, frame, formula, **options)
    return pass_count


@pytest.fixture
def subsampled_frame(monkeypatch):
    """Return simulated rows, and lower the minimum subsample size to about half of them."""
    monkeypatch.setattr(dask_module, "_MIN_SUBSAMPLE_ROWS", 20_000)
    frame = simulate_correlated(30_000, 5).clip(lower=-2.5)
    return frame.assign(w=1 + np.arange(30_000) % 3 / 2, room=np.arange(30_000) % 500)


@pytest.mark.parametrize(
    "options",
    [
        {"penalty": "ridge", "scoring": "brier", "sampling_weights": "w"},
        {"penalty": "group", "family": "sequential", "groups": "room", "slope_penalty": 1},
    ],
)
def test_surrogate_path_matches_pandas_in_six_passes(subsampled_frame, options):
    assert count_fit_passes(subsampled_frame, "y ~ x0 + x1 + x3 + x4", **options) == 6


def test_default_fit_takes_six_passes_and_three_more_complete_the_path(monkeypatch):
    frame = simulate_correlated(60_000, 6).clip(lower=-2.5)
    fit, pass_count = fit_on_dask(frame, "y ~ .")
    assert pass_count == 6
    assert len(fit.record.tuning.path.lams) < 10  # only the candidate lambdas are fitted
    passes, original_reduce = [], dask_module.DaskBlockSource.reduce
    with monkeypatch.context() as patch:
        patch.setattr(
            dask_module.DaskBlockSource,
            "reduce",
            lambda *args: passes.append(1) or original_reduce(*args),
        )
        assert fit.lam == fit.path.cv["score"].idxmin()
    assert len(passes) == 3
    assert_path_matches_pandas(fit, frame, "y ~ .")


def test_wrong_candidate_lambdas_are_corrected_by_extra_passes(subsampled_frame, monkeypatch):
    monkeypatch.setattr(surrogate, "_select_candidate_lambdas", lambda loss, _: np.arange(3))
    assert count_fit_passes(subsampled_frame, "y ~ x0 + x1 + x3 + x4") > 6


def test_inaccurate_fold_fits_take_one_extra_pass(subsampled_frame, monkeypatch):
    monkeypatch.setattr(surrogate, "_SHARED_CORRECTION_MIN_WEIGHT", 0)
    assert count_fit_passes(subsampled_frame, "y ~ x0 + x1 + x3 + x4") == 7


def test_noncrossing_constraint_covers_rows_outside_subsample(subsampled_frame):
    subsampled_frame.loc[np.flatnonzero(subsampled_frame.y == 0)[1], ["x0", "x1"]] = -40, 60
    subsampled_frame.loc[np.flatnonzero(subsampled_frame.y == 0)[2], ["x0", "x1"]] = 40, -10
    assert count_fit_passes(subsampled_frame, "y ~ x0 + x1", cv=3) > 6
