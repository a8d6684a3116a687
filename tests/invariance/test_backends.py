"""Results do not change with the library or the dtypes that hold the data."""

import datetime as dt
import time
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from dateutil import tz

from ordinalrare import DataError, load, polr
from ordinalrare.sklearn import L2PRegressor, OrdinalClassifier, PrestoClassifier
from tests.invariance.model_cases import (
    GRADES,
    MODELS,
    assert_close,
    assert_same_fit,
    fit_model,
    fit_reference_model,
    make_frame,
)

FRAME = make_frame()
ROW_COUNT = len(FRAME)


def to_arrow_backed(frame):
    return pa.Table.from_pandas(frame).to_pandas(types_mapper=pd.ArrowDtype)


def to_polars(frame):
    return pl.from_pandas(frame).with_columns(pl.col("grade").cast(pl.String).cast(pl.Enum(GRADES)))


BACKENDS = {"nullable": pd.DataFrame.convert_dtypes, "arrow": to_arrow_backed, "polars": to_polars}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", MODELS)
def test_fit_and_prediction_do_not_depend_on_the_backend(name, backend):
    data, expected = BACKENDS[backend](FRAME), fit_reference_model(name)
    assert_same_fit(fit_model(name, data), expected)
    assert_close(expected.predict(data), expected.predict(FRAME))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("formula", ["grade ~ x", "y ~ as.numeric(grade) + I(grade > 'low'):x"])
def test_categories_keep_their_order(formula, backend):
    data, expected = BACKENDS[backend](FRAME), polr(formula, FRAME)
    assert_same_fit(polr(formula, data), expected)
    pd.testing.assert_series_equal(expected.evaluate(data), expected.evaluate(FRAME))


@pytest.mark.parametrize(
    ("estimator", "outcome"),
    [
        (OrdinalClassifier(), "grade"),
        (PrestoClassifier(lam=0.01), "grade"),
        (L2PRegressor(pairs=4, n_jobs=1), "amount"),
    ],
)
def test_estimators_do_not_depend_on_the_backend(estimator, outcome):
    frame, features = FRAME[:80], ["x", "y", "count", "flag"]
    predict = getattr(estimator, "predict_proba", estimator.predict)
    estimator.fit(frame[features], frame[outcome])
    expected = predict(frame[features])
    for convert in BACKENDS.values():
        data = convert(frame)
        estimator.fit(data[features], data[outcome])
        assert_close(predict(data[features]), expected)


COUNTS = np.random.default_rng(1).integers(1, 6, ROW_COUNT).tolist()
LABELS = ["edcba"[count - 1] for count in COUNTS]
DATES = [dt.date(2020, 1, count) for count in COUNTS]
TIMES = [dt.datetime(2020, 1, count, count) for count in COUNTS]
DURATIONS = [dt.timedelta(hours=count) for count in COUNTS]
# By name: Python values, their Arrow type, and their polars type.
COLUMNS = {
    "int8": (COUNTS, pa.int8(), pl.Int8),
    "uint64": (COUNTS, pa.uint64(), pl.UInt64),
    "int128": (COUNTS, pa.int64(), pl.Int128),
    "float32": ([count / 4 for count in COUNTS], pa.float32(), pl.Float32),
    "decimal": ([Decimal(count) / 10 for count in COUNTS], pa.decimal128(5, 2), pl.Decimal(5, 2)),
    "bool": ([count > 2 for count in COUNTS], pa.bool_(), pl.Boolean),
    "string_view": (LABELS, pa.string_view(), pl.String),
    "large_string": (LABELS, pa.large_string(), pl.Categorical),
    "date32": (DATES, pa.date32(), pl.Date),
    "date64": (DATES, pa.date64(), pl.Date),
    "timestamp": (TIMES, pa.timestamp("s"), pl.Datetime("ms")),
    "duration": (DURATIONS, pa.duration("ms"), pl.Duration("ns")),
}


@pytest.mark.parametrize("null_count", [0, 7])
@pytest.mark.parametrize("name", COLUMNS)
def test_each_type_is_read_as_its_python_values(name, null_count):
    values, arrow_type, polars_type = COLUMNS[name]
    values = [None] * null_count + values[null_count:]
    pandas_data = FRAME[["y"]].assign(z=pd.Series(values, dtype=object))
    expected = polr("y ~ z", pandas_data)
    for data in (
        pandas_data.assign(z=pd.arrays.ArrowExtensionArray(pa.array(values, arrow_type))),
        pl.DataFrame({"y": FRAME.y.to_numpy(), "z": pl.Series(values, dtype=polars_type)}),
    ):
        assert_same_fit(polr("y ~ z", data), expected)
        predicted = expected.predict(data)
        assert predicted[:null_count].isna().all(axis=None)
        assert_close(predicted[null_count:], expected.predict())


def test_string_view_is_read_in_every_role():
    labels = pd.arrays.ArrowExtensionArray(pa.array(LABELS, pa.string_view()))
    pandas_data, data = FRAME.assign(z=LABELS), FRAME.assign(z=labels)
    for formula, options in [
        ("z ~ x", {"levels": list("edcba")}),
        ("y ~ x", {"groups": "z"}),
        ("y ~ z", {"na_values": {"z": ["a"]}}),
        ("cbind(count, site) ~ z", {}),
    ]:
        assert_same_fit(polr(formula, data, **options), polr(formula, pandas_data, **options))


def test_arrow_chunks_that_lack_a_category_keep_its_order():
    def make_chunk(labels):
        return pa.array(
            pd.Categorical(labels, [grade for grade in GRADES if grade in labels], ordered=True)
        )

    first_labels = ["low", "high"] * 10
    chunks = [make_chunk(first_labels), make_chunk(FRAME.grade[20:].tolist())]
    data = FRAME.assign(grade=pd.arrays.ArrowExtensionArray(pa.chunked_array(chunks)))
    assert polr("grade ~ x", data).levels == GRADES


def test_arrow_backed_dask_frame_matches_pandas(tmp_path):
    for index, start in enumerate(range(0, ROW_COUNT, 100)):
        FRAME[start : start + 100].to_parquet(tmp_path / f"{index}.parquet")
    data = dd.read_parquet(tmp_path, dtype_backend="pyarrow")
    fit, expected = (polr("grade ~ x + arm + flag", frame) for frame in (data, FRAME))
    assert_same_fit(fit, expected)
    assert_close(fit.predict(data).compute(), expected.predict())


def test_polars_frame_is_read_without_pyarrow(monkeypatch):
    data = to_polars(FRAME).with_columns(unused=pl.concat_list("x", "count"))
    for polars_class in (pl.DataFrame, pl.Series):
        for method in ("to_pandas", "to_arrow"):  # these import pyarrow
            monkeypatch.delattr(polars_class, method)
    assert_same_fit(fit_model("factor", data), fit_reference_model("factor"))


@pytest.fixture
def new_york_time_zone(monkeypatch):
    monkeypatch.setenv("TZ", "America/New_York")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


def make_zoned_frame():
    hours = np.random.default_rng(2).integers(24 * 365, size=ROW_COUNT)
    times = pd.Timestamp("2022", tz="America/New_York") + pd.to_timedelta(hours, "h")
    return FRAME.assign(t=times, afternoon=times.hour >= 12)


ZONED_FRAMES = {
    "arrow": to_arrow_backed,
    "polars": to_polars,
    "dask": lambda frame: dd.from_pandas(to_arrow_backed(frame), npartitions=2),
    "dateutil": lambda frame: frame.assign(t=frame.t.dt.tz_convert("dateutil/America/New_York")),
    "tzlocal": lambda frame: frame.assign(t=frame.t.dt.tz_convert(tz.tzlocal())),
}


@pytest.mark.parametrize("name", ZONED_FRAMES)
def test_hour_uses_time_zone_of_training_column(name, new_york_time_zone, monkeypatch, tmp_path):
    frame = make_zoned_frame()
    data, expected = ZONED_FRAMES[name](frame), polr("y ~ afternoon", frame)
    fit = polr("y ~ I(t.dt.hour >= 12)", data)
    assert_close(fit.params, expected.params)
    assert_close(np.asarray(fit.predict(data)), expected.predict())
    fit.save(tmp_path / "model")
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    time.tzset()
    for times in (frame.t.dt.tz_convert("UTC"), frame.t.dt.tz_localize(None)[:20]):
        predicted = load(tmp_path / "model").predict(to_arrow_backed(times.to_frame()))
        assert_close(predicted, expected.predict()[: len(times)])


def test_unnamed_time_zone_is_rejected():
    zone = tz.tzstr("EST5EDT")
    times = pd.Series([time.replace(tzinfo=zone) for time in TIMES], dtype=object)
    with pytest.raises(DataError, match="'t' has the time zone tzstr.*tz_convert"):
        polr("y ~ t", FRAME.assign(t=times))
