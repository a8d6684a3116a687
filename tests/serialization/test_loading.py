"""Saved models load with the same results, and corrupt or incompatible files raise."""

import enum
import io
import json
import pickle
import re
import zipfile
from decimal import Decimal
from uuid import UUID

import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from dateutil import tz
from numpy import log1p  # noqa: F401
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn.model_selection import KFold

from ordinalrare import DataError, StorageError, anova, compare, datasets, l2p, load, polr, presto
from tests.conftest import REFERENCE_DIRECTORY
from tests.parameter_grids import cover_each_value

FORMULA = (
    "stage ~ ns(age, df=2) + bs(bmi, df=3) + C(sex, contr.sum) + smoker:log1p(age - age.min())"
)


@pytest.fixture
def path(tmp_path):
    """Return a temporary path for a saved model."""
    return tmp_path / "fit.orr"


def save_and_load(fit, path, data=True):
    """Save ``fit`` to ``path``, with its rows if ``data``, and return the loaded model."""
    fit.save(path, data=data)
    return load(path)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"penalty": "ridge", "lam": "evidence", "groups": np.arange(900) // 10},
        {"cv": KFold(3, shuffle=True), "weights": "age"},
        None,
    ],
)
def test_loaded_model_reproduces_all_results(stages, path, options):
    fit = (
        polr(FORMULA, stages, nominal="C(sex, contr.sum)")
        if options is None
        else presto(FORMULA, stages, **options)
    )
    new_data = stages.head(20).assign(age=lambda frame: frame.age + 30)
    joblib.dump(fit, path.with_suffix(".pkl"))
    loaded_fits = (
        save_and_load(fit, path),
        pickle.loads(pickle.dumps(fit)),
        joblib.load(path.with_suffix(".pkl")),
    )
    expected_intervals, expected_summary = fit.get_prediction().summary_frame(), str(fit.summary())
    expected_replicates = fit.bootstrap(2).params
    expected_path_summary = None if options is None else str(fit.path.at(0.0123).summary())
    for loaded_fit in loaded_fits:
        assert_frame_equal(loaded_fit.predict(new_data), fit.predict(new_data), check_exact=True)
        assert_frame_equal(loaded_fit.get_prediction().summary_frame(), expected_intervals)
        assert str(loaded_fit.summary()) == expected_summary
        assert_frame_equal(loaded_fit.bootstrap(2).params, expected_replicates)
        if options is not None:
            assert_frame_equal(loaded_fit.path.cv, fit.path.cv)
            assert str(loaded_fit.path.at(0.0123).summary()) == expected_path_summary


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2020", periods=12, tz="CET"),
        pd.period_range("2020", periods=12, freq="M"),
        pd.Index(list("abcdefabcdef"), name="id"),
        pd.MultiIndex.from_product([["a", "b"], range(6)], names=["u", "v"]),
    ],
)
def test_labels_and_index_survive_save(tiny_ordinal_data, path, index):
    fit = polr("y ~ x", tiny_ordinal_data.assign(y=pd.cut(tiny_ordinal_data.y, 3)).set_axis(index))
    assert_frame_equal(save_and_load(fit, path).predict(), fit.predict(), check_freq=False)


def test_user_functions_are_required_and_verified_on_load(tiny_ordinal_data, path):
    square = lambda x: x**2  # noqa: E731
    fit = polr("y ~ square(x)", tiny_ordinal_data)
    fit.save(path)
    for loaded_fit in (
        load(path),
        load(path, scope={"square": square}),
        pickle.loads(pickle.dumps(fit)),
    ):
        assert_frame_equal(loaded_fit.predict(tiny_ordinal_data), fit.predict(tiny_ordinal_data))
    with pytest.raises(StorageError, match="'square'"):
        load(path, scope={})
    with pytest.raises(StorageError, match="no longer gives"):
        load(path, scope={"square": np.sqrt})


def test_corrupt_file_raises(tiny_ordinal_data, path):
    fit = polr("y ~ x", tiny_ordinal_data)
    fit.save(path)
    original_bytes, rejected_count = path.read_bytes(), 0
    for content in (b"", original_bytes[:-30], pickle.dumps(fit)):
        path.write_bytes(content)
        with pytest.raises(StorageError, match="damaged or is not"):
            load(path)
    for byte_index in range(0, len(original_bytes), 23):
        path.write_bytes(
            original_bytes[:byte_index]
            + bytes([original_bytes[byte_index] ^ 0x55])
            + original_bytes[byte_index + 1 :]
        )
        try:
            assert str(load(path).summary()) == str(fit.summary())  # the byte was only zip metadata
        except StorageError:
            rejected_count += 1
    assert rejected_count > len(original_bytes) / 23 / 2


def test_newer_format_version_raises(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("header.json", json.dumps({"format": "ordinalrare", "version": 99}))
    with pytest.raises(StorageError, match="version 99.*Upgrade"):
        load(path)


def test_failed_save_preserves_existing_file(tiny_ordinal_data, path, monkeypatch):
    fit = polr("y ~ x", tiny_ordinal_data)
    fit.save(path)
    original_bytes = path.read_bytes()
    monkeypatch.setattr(np.lib.format, "write_array", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        fit.save(path)
    assert path.read_bytes() == original_bytes
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("name", ["presto", "polr"])
def test_format_1_file_reproduces_results(name):
    """Load files that represent those of users, and must therefore never be regenerated."""
    fit = load(REFERENCE_DIRECTORY / "format1" / f"{name}_v1.orr")
    expected = json.loads((REFERENCE_DIRECTORY / "format1" / "saved_v1.json").read_text())[name]
    assert_allclose(
        fit.get_prediction(expected["new"]).summary_frame(), expected["prediction"], rtol=1e-9
    )
    assert_allclose(fit.get_margeff().margeff, expected["effects"], rtol=1e-6)
    assert "Converged  yes" in str(fit.summary())
    assert len(fit.bootstrap(3).params) == 3


def read_saved_floats(path):
    """Return every float in the arrays and the JSON state of the model file at ``path``."""
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.endswith(".npy")]
        arrays = [np.load(io.BytesIO(archive.read(name))) for name in names]
        text = archive.read("state.json").decode()
    json_floats = np.array(re.findall(r"-?\d+\.\d+", text), dtype=float)
    return np.concatenate(
        [json_floats, *(array.ravel() for array in arrays if array.dtype.kind == "f")]
    )


@pytest.mark.parametrize("use_dask", [False, True])
@pytest.mark.parametrize("model", [polr, presto])
def test_default_file_contains_no_rows(model, use_dask, path):
    sizes = []
    for row_count in (300, 3000):
        rng = np.random.default_rng(0)
        data = datasets.make_stages(row_count).assign(
            x=rng.normal(size=row_count), z=rng.lognormal(size=row_count)
        )
        data = data.assign(
            w=rng.uniform(1, 2, row_count), id=rng.permutation(row_count) // 3
        ).set_axis(rng.random(row_count))
        formula = "stage ~ x + log(z) + smoker" + (
            "" if use_dask else " + I(w - w[w > 1.2].mean())"
        )
        frame = dd.from_pandas(data, 2) if use_dask else data
        fit = model(formula, frame, groups="id", sampling_weights="w")
        fit.save(path)
        values = np.r_[data.x, data.z, np.log(data.z), data.w, data.index]
        assert not np.isin(values.round(12), read_saved_floats(path).round(12)).any()
        sizes.append(path.stat().st_size)
    assert sizes[1] < 1.3 * sizes[0]
    loaded_fit = load(path)
    assert str(loaded_fit.summary()) == str(fit.summary())
    assert_frame_equal(loaded_fit.predict(data), fit.predict(data), check_exact=True)
    assert_frame_equal(
        loaded_fit.get_prediction(data).summary_frame(), fit.get_prediction(data).summary_frame()
    )
    assert loaded_fit.t_test("x").pvalue == pytest.approx(fit.t_test("x").pvalue)
    loaded_fit.plot_coef()
    assert str(save_and_load(loaded_fit, path, data=False).summary()) == str(fit.summary())


def test_methods_without_saved_rows_raise_with_remedy(stages, path):
    polr_fit, presto_fit = (
        save_and_load(model(FORMULA, stages), path, data=False) for model in (polr, presto)
    )
    presto_fit.plot_path(), presto_fit.plot_cv()
    for method in (
        polr_fit.predict,
        polr_fit.get_prediction,
        polr_fit.drop1,
        polr_fit.test_parallel,
        polr_fit.get_margeff,
        polr_fit.resid_surrogate,
        polr_fit.bootstrap,
        polr_fit.plot_calibration,
        lambda: polr_fit.plot_effect("age"),
        lambda: polr_fit.conf_int(method="profile"),
        lambda: polr_fit.save(path, data=True),
        lambda: anova(polr_fit, polr_fit),
        lambda: compare(presto_fit),
        lambda: presto_fit.path.at(0.0123),
    ):
        with pytest.raises(DataError, match=r"save\(path, data=True\)"):
            method()


def test_parameters_are_saved_by_name_in_original_units(stages, path):
    fit = polr("stage ~ age + bmi", stages, nominal="bmi")
    fit.save(path)
    with zipfile.ZipFile(path) as archive:
        state = json.loads(archive.read("state.json"))
        values = np.load(
            io.BytesIO(archive.read(f"arrays/{state['parameters']['values']['$array']}.npy"))
        )
    saved_values = dict(zip(state["names"], values))
    assert (saved_values["age"], saved_values["bmi"]) == pytest.approx(tuple(fit.coef.iloc[:, 0]))
    assert saved_values["bmi[mild|moderate - none|mild]"] == pytest.approx(
        fit.differences.loc["bmi"].iloc[0]
    )


def test_save_preserves_file_mode_and_follows_symlink(tiny_ordinal_data, path):
    path.touch(0o600)
    link = path.with_name("link")
    link.symlink_to(path)
    polr("y ~ x", tiny_ordinal_data).save(link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert load(path).formula == "y ~ x"


Color = enum.Enum("Color", "RED BLUE")


@pytest.mark.parametrize("model", [polr, l2p])
@pytest.mark.parametrize(
    ("zone", "labels"),
    cover_each_value(
        ["dateutil/Europe/London", tz.tzoffset(None, 3600), tz.tzlocal()],
        [list(Color), [Decimal("1.5"), Decimal("2")], [UUID(int=1), UUID(int=2)]],
    ),
)
def test_object_labels_and_time_zones_survive_save(stages, path, model, zone, labels):
    index = pd.date_range("2020", periods=900, tz=zone)
    data = stages.set_axis(index).assign(t=index, y=stages.stage.cat.codes.to_numpy())
    data["g"] = pd.Categorical.from_codes(np.arange(900) % 2, labels)
    fit = model("y ~ g + age + t", data)
    for options in ({}, {"data": True})[: 1 + (model is polr)]:
        fit.save(path, **options)
        assert_allclose(load(path).predict(data), fit.predict(data))
    assert (load(path).predict().index == index).all()


def test_corrupt_array_header_raises(tiny_ordinal_data, path):
    polr("y ~ x", tiny_ordinal_data).save(path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["arrays/0.npy"] = members["arrays/0.npy"].replace(b"{'", b"((", 1)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    with pytest.raises(StorageError, match="damaged"):
        load(path)


@pytest.mark.filterwarnings("ignore::ordinalrare.DataWarning")
@pytest.mark.parametrize("name", ["dialect", "crossing"])
def test_format_1_file_preserves_semantics_and_rows(name, path):
    """Load "dialect", whose terms were parsed unlike R's, and "crossing", whose curves cross."""
    expected = json.loads((REFERENCE_DIRECTORY / "format1" / "more_v1.json").read_text())[name]
    format_1_fit = load(REFERENCE_DIRECTORY / "format1" / f"{name}_v1.orr")
    for fit in (
        format_1_fit,
        save_and_load(format_1_fit, path),
        save_and_load(format_1_fit, path, data=False),
    ):
        assert_allclose(fit.params, expected["params"], rtol=1e-12)
        assert_allclose(fit.conf_int(), expected["limits"], rtol=1e-9)
        eta = fit.predict(expected["new"], "linpred")
        assert_allclose(eta, np.array(expected["linpred"], dtype=float), rtol=1e-9)
        assert "Converged" in str(fit.summary())
    assert len(format_1_fit.predict()) == expected["rows"]
    if name == "dialect":
        assert_allclose(format_1_fit.drop1()["statistic"], expected["drop1"], atol=1e-6)
    else:
        assert format_1_fit.crossing > 0
        assert 0 < format_1_fit.predict({"g": "b"})[2].item() < 0.01


def test_categories_read_only_as_text_are_not_saved(stages, path):
    rng = np.random.default_rng(0)
    names = pd.Categorical([f"patient {index}" for index in range(900)])
    data = stages.assign(u=pd.Categorical(rng.normal(size=900)), name=names)
    fit = save_and_load(
        polr("stage ~ as.numeric(as.character(u)) + name.str.endswith('7')", data), path, False
    )
    assert not np.isin(data.u.astype(float), read_saved_floats(path)).any()
    assert b"patient" not in zipfile.ZipFile(path).read("state.json")
    assert fit.predict({"u": 0.25, "name": "new"}).notna().all(axis=None)

    def is_above_median(values, reference_values):
        return values > reference_values.median()

    with pytest.raises(StorageError, match="value for each row"):
        polr("stage ~ is_above_median(age, stages.bmi * 2)", stages).save(path)


def test_changed_function_is_detected_without_saved_rows(stages, path):
    data = stages.assign(k=np.arange(900) % 5)
    for column, original_function, changed_function in [
        ("k", lambda values: values == 3, lambda values: values == 1),
        ("smoker", lambda values: values == "yes", lambda values: values == "no"),
        ("age", lambda values: values.clip(upper=78), lambda values: values.clip(upper=90)),
    ]:
        user_function = original_function  # noqa: F841
        polr(f"stage ~ user_function({column})", data).save(path)
        with pytest.raises(StorageError, match="no longer gives"):
            load(path, scope={"user_function": changed_function})
