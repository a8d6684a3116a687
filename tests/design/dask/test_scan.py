"""Dask fits match pandas fits, or raise, for any partitioning, storage and order of the rows."""

import itertools

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ordinalrare import DataError, datasets, l2p, polr, presto

FORMULA = "stage ~ age + bmi + smoker"


def write_parquet_partitions(partitions, directory):
    """Write ``partitions`` to Parquet files in ``directory``, and return them as a Dask frame."""
    for index, partition in enumerate(partitions):
        partition.to_parquet(directory / f"{index}.parquet", index=False)
    return dd.read_parquet(directory)


def remove_unused_stages(partition):
    return partition.assign(stage=partition.stage.cat.remove_unused_categories())


@pytest.fixture(scope="module")
def l2p_fit():
    return l2p("bmi ~ age", datasets.make_stages(600))


# These seeds cover each model and each sort column.
@pytest.mark.parametrize("seed", [0, 1, 2, 7])
def test_random_partitioning_matches_pandas(seed, l2p_fit, tmp_path):
    rng = np.random.default_rng(seed)
    frame = datasets.make_stages(600).assign(id=rng.integers(40, size=600))
    frame = frame.sort_values(rng.choice(["stage", "smoker", "bmi", "id"]), ignore_index=True)
    boundaries = [0, *np.sort(rng.integers(600, size=rng.integers(1, 6))), 600]
    dask_frame = write_parquet_partitions(
        [frame[start:stop] for start, stop in itertools.pairwise(boundaries)], tmp_path
    )
    model, options = [(polr, {}), (polr, {"groups": "id"}), (presto, {"lam": [0.03, 0.01]})][
        seed % 3
    ]
    fit, pandas_fit = model(FORMULA, dask_frame, **options), model(FORMULA, frame, **options)
    assert_allclose(fit.params, pandas_fit.params, atol=1e-6)
    assert_allclose(fit.bse, pandas_fit.bse, atol=1e-6)
    for lazy_prediction, expected in [
        (fit.predict(dask_frame, "rare"), pandas_fit.predict(frame, "rare")),
        (l2p_fit.predict(dask_frame), l2p_fit.predict(frame)),
    ]:
        assert_allclose(dask_frame.assign(risk=lazy_prediction).compute().risk, expected, atol=1e-6)
        cutoff = expected.drop_duplicates().nlargest(20).iloc[-2:].mean()
        assert_allclose(
            dask_frame[lazy_prediction > cutoff].bmi.compute(), frame.bmi[expected > cutoff]
        )


def test_prediction_after_categorize(stages):
    data = stages.assign(ward=np.resize(["a", "b"], len(stages)), spare="c")
    fit = polr("stage ~ age + ward", data)
    lazy_prediction = fit.predict(dd.from_pandas(data, 3).categorize(["ward", "spare"]))
    assert_allclose(lazy_prediction.compute(), fit.predict(data))


def test_intercept_only_model_predicts_lazily(stages):
    assert len(polr("stage ~ 1", stages).predict(dd.from_pandas(stages, 3)).compute()) == 900


def test_category_order_is_preserved_if_partition_lacks_category(tmp_path):
    partitions = [datasets.make_stages()[start : start + 750] for start in range(0, 3000, 750)]
    last_partition = partitions[3].query("stage != 'severe'")
    fit = polr(
        FORMULA,
        write_parquet_partitions([*partitions[:3], remove_unused_stages(last_partition)], tmp_path),
    )
    assert fit.params["age"] == pytest.approx(0.0538068, abs=1e-6)


def test_ambiguous_category_order_raises(stages, tmp_path):
    partitions = [
        stages[stages.stage.isin(pair)] for pair in (["none", "mild"], ["none", "severe"])
    ]
    with pytest.raises(DataError, match="determine no one order"):
        polr(FORMULA, write_parquet_partitions(map(remove_unused_stages, partitions), tmp_path))


@pytest.mark.usefixtures("threaded_dask")
def test_unstable_row_order_raises_only_with_folds(stages):
    frame = stages.assign(id=np.arange(900) % 45)
    dask_frame = dd.from_pandas(frame, 3).map_partitions(lambda partition: partition.sample(frac=1))
    assert_allclose(
        polr(FORMULA, dask_frame, groups="id").bse, polr(FORMULA, frame, groups="id").bse, atol=1e-8
    )
    with pytest.raises(DataError, match="another order at each pass.*persist"):
        presto(FORMULA, dask_frame)
    assert presto(FORMULA, dask_frame.persist(), lam=0.01).converged


@pytest.mark.usefixtures("threaded_dask")
def test_merged_frame_matches_pandas(stages):
    frame = stages.assign(id=np.arange(900) % 45)
    clinics = pd.DataFrame({"id": range(45), "size": np.arange(45) % 7})
    merged_frame = dd.from_pandas(frame, 4).merge(
        dd.from_pandas(clinics, 3), on="id", broadcast=False
    )
    expected = polr(FORMULA + " + size", frame.merge(clinics), groups="id").bse
    for _ in range(2):
        assert_allclose(
            polr(FORMULA + " + size", merged_frame, groups="id").bse, expected, atol=1e-8
        )


@pytest.mark.parametrize(
    "modify",
    [lambda frame: frame.head(300), lambda frame: frame.assign(age=frame.age[::-1].values)],
)
def test_files_modified_after_fit_raise(stages, modify, tmp_path):
    fit = polr(FORMULA, write_parquet_partitions([stages], tmp_path))
    write_parquet_partitions([modify(stages)], tmp_path)
    for compute_result in (lambda: fit.bse, fit.get_margeff, fit.drop1):
        with pytest.raises(DataError, match="no longer gives the rows"):
            compute_result()
