"""Results do not change with the Dask expression that made the frame, and no row is lost."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from ordinalrare import DataError, l2p, polr
from ordinalrare.design.dask import scan
from tests.invariance.model_cases import (
    MODELS,
    assert_close,
    assert_same_fit,
    fit_model,
    fit_reference_model,
    make_frame,
)

# Dask merges files of which few columns are read, so most columns are unused.
FRAME = make_frame().assign(
    id=np.arange(300), **{f"unused{index}": float(index) for index in range(4)}
)
SITES = pd.DataFrame({"site": range(12), "region": np.arange(12) % 3})


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    path = tmp_path_factory.mktemp("files")
    for index in range(3):
        partition = FRAME[100 * index : 100 * (index + 1)]
        partition.to_parquet(path / f"{index}.parquet")
        partition.to_csv(path / f"{index}.csv", index=False)
    return path


def read_parquet(directory, **options):
    return dd.read_parquet(directory / "*.parquet", **options)


def split_by_size(data):
    return data.repartition(partition_size="2500B")


# Each evaluates to exactly the rows of FRAME.
EXPRESSIONS = {
    "parquet": read_parquet,
    "csv": lambda path: dd.read_csv(path / "*.csv"),
    "projection": lambda path: read_parquet(path)[["id", "arm", "x", "y"]],
    "assign": lambda path: read_parquet(path).assign(x=lambda data: data.x + data.unused0),
    "fewer partitions": lambda path: read_parquet(path).repartition(npartitions=2),
    "more partitions": lambda path: read_parquet(path).repartition(npartitions=4),
    "divisions": lambda path: dd.from_pandas(FRAME, 4).repartition(divisions=[0, 7, 200, 299]),
    "split by size": lambda path: split_by_size(read_parquet(path)),
    "joined by size": lambda path: read_parquet(path).repartition(partition_size="8kB"),
    "csv by size": lambda path: split_by_size(dd.read_csv(path / "*.csv")),
    "selected by size": lambda path: split_by_size(
        read_parquet(path, columns=["y", "x", "arm", "id"])
    ),
    "filter by size": lambda path: split_by_size(read_parquet(path)).query("id >= 0"),
    "concat": lambda path: dd.concat([(data := read_parquet(path))[data.x > 0], data[data.x <= 0]]),
    "merge": lambda path: read_parquet(path).merge(dd.from_pandas(SITES, 2), on="site"),
    "shuffle": lambda path: read_parquet(path).shuffle("site"),
    "set_index": lambda path: read_parquet(path).set_index("amount"),
    "sort_values": lambda path: read_parquet(path).sort_values("x"),
    "sample": lambda path: read_parquet(path).sample(frac=1, random_state=0),
    "persist": lambda path: split_by_size(read_parquet(path)).persist(),
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_fit_and_prediction_do_not_depend_on_the_expression(name, directory):
    data, expected = EXPRESSIONS[name](directory), fit_reference_model("interaction")
    fit = fit_model("interaction", data)
    assert fit.nobs == len(FRAME)
    assert_close(fit.params, expected.params)
    predicted = expected.predict(data, "rare")
    assert_close(np.sort(predicted.compute()), np.sort(expected.predict(FRAME, "rare")))


@pytest.mark.parametrize("name", ["parquet", "split by size", "joined by size", "filter by size"])
def test_lazy_predictions_can_be_assigned_to_their_frame(name, directory):
    data, fit = EXPRESSIONS[name](directory), fit_reference_model("interaction")
    result = data.assign(risk=fit.predict(data, "rare"))[["id", "risk"]].compute()
    assert result.id.tolist() == FRAME.id.tolist()
    assert_close(result.risk, fit.predict(FRAME, "rare"))


@pytest.mark.parametrize("name", sorted(MODELS.keys() - {"random", "continuous"}))
def test_each_model_reads_every_row_of_a_repartitioned_frame(name):
    data = dd.from_pandas(FRAME, npartitions=1).repartition(divisions=[0, 120, 299])
    assert_same_fit(fit_model(name, data), fit_reference_model(name), atol=1e-5)


@pytest.mark.parametrize("name", ["random", "continuous"])
def test_unsupported_model_error_names_feature(name, directory):
    with pytest.raises(ValueError, match="not combine with a (Dask|continuous)"):
        fit_model(name, read_parquet(directory))


@pytest.mark.parametrize(
    "select_rows",
    [
        lambda data: data[data.x > -0.5],
        lambda data: (split := split_by_size(data))[split.x > -0.5],
        lambda data: data.sample(frac=0.7),
        lambda data: data.partitions[[0, 2]],
    ],
)
def test_fit_uses_same_rows_as_compute(select_rows, directory):
    data = select_rows(read_parquet(directory))
    assert_same_fit(polr("y ~ x", data), polr("y ~ x", data.compute()))


@pytest.mark.parametrize("function", [polr, l2p])
def test_lost_partitions_raise(function, directory, monkeypatch):
    read_partitions = scan._get_delayed_partitions
    monkeypatch.setattr(scan, "_get_delayed_partitions", lambda *args: read_partitions(*args)[1:])
    with pytest.raises(DataError, match="has 300 rows, but its partitions gave"):
        function("y ~ x", split_by_size(read_parquet(directory)))


def test_l2p_reads_every_row_of_a_frame_split_by_size(directory):
    fit = fit_model("l2p", split_by_size(read_parquet(directory)))
    assert_same_fit(fit, fit_reference_model("l2p"))


def test_l2p_rejects_rows_that_change_between_passes():
    sizes = iter(range(300, 0, -10))
    data = dd.from_pandas(FRAME, 1).map_partitions(
        lambda partition: partition[: next(sizes)], meta=FRAME
    )
    with pytest.raises(DataError, match="no longer gives the rows"):
        l2p("amount ~ x", data)
