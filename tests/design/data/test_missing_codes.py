"""Missing-value codes in survey and Stata files are rejected, dropped or kept, as specified."""

import numpy as np
import pandas as pd
import pytest

from ordinalrare import DataError, load, polr
from ordinalrare.design import prepare_sample
from tests.design.helpers import parametrize_models, to_dask_frame

EXPECTED_SLOPE = 0.4500122  # from R's clm, on the data without the coded rows


@pytest.fixture
def coded_outcome_data(tiny_ordinal_data):
    return pd.concat([tiny_ordinal_data, pd.DataFrame({"x": [1, 2], "y": 99})], ignore_index=True)


@parametrize_models
@pytest.mark.parametrize("dtype", [int, float, str, "category", "Int8"])
def test_outcome_code_is_rejected(coded_outcome_data, model, dtype):
    with pytest.raises(DataError, match=r"'y' has '?99.*na_values=\[99\].*levels="):
        model("y ~ x", coded_outcome_data.astype({"y": dtype}))


@pytest.mark.parametrize("make_frame", [pd.DataFrame, to_dask_frame])
def test_outcome_code_is_dropped_or_kept_as_specified(coded_outcome_data, make_frame):
    for formula, options in [
        ("y ~ x", {"na_values": [99]}),
        ("y ~ x", {"na_values": 99}),
        ("y ~ x", {"na_values": {"y": ["99"]}}),
        ("ordered(y, levels=c(1, 2, 3)) ~ x", {}),
        ("ifelse(y == 99, NA, y) ~ x", {}),
    ]:
        fit = polr(formula, make_frame(coded_outcome_data), **options)
        assert fit.params["x"] == pytest.approx(EXPECTED_SLOPE, abs=1e-6)
        assert "12 used; 2 dropped" in str(fit.summary())
    for options in ({"levels": [1, 2, 3, 99]}, {"na_values": []}):
        assert polr("y ~ x", make_frame(coded_outcome_data), **options).rare == 99
    for formula in ("y ~ x", "factor(y) ~ x", "pmin(y, 3) ~ x"):
        with pytest.raises(DataError, match="99"):
            polr(formula, make_frame(coded_outcome_data))
    with pytest.raises(DataError, match="na_values names 'why'"):
        polr("y ~ x", make_frame(coded_outcome_data), na_values={"why": [99]})


@pytest.mark.parametrize(
    "label",
    [
        "Don't know",
        "DON’T KNOW",
        "9. Refused",
        "No answer",
        "dk, na",
        "IAP",
        "(VOL) Not sure",
        "-7. No interview",
    ],
)
def test_stata_non_response_label_is_rejected(coded_outcome_data, label, tmp_path):
    value_labels = {1: "Poor", 2: "Fair", 3: "Good", 99: label}
    coded_outcome_data.to_stata(tmp_path / "s.dta", value_labels={"y": value_labels}, version=118)
    data = pd.read_stata(tmp_path / "s.dta")
    with pytest.raises(DataError, match="code for a missing answer") as error:
        polr("y ~ x", data)
    assert repr(label) in str(error.value)
    fit = polr("y ~ x", data, na_values=[label])
    assert (fit.params["x"], fit.levels) == (
        pytest.approx(EXPECTED_SLOPE, abs=1e-6),
        ["Poor", "Fair", "Good"],
    )
    for categorical_data in (data, data.assign(y=data.y.cat.as_unordered())):
        with pytest.raises(DataError, match="code for a missing answer"):
            polr("I(x > 6) ~ as.numeric(y)", categorical_data)


def test_unlabeled_code_is_rejected_and_midpoint_label_is_kept(
    coded_outcome_data, tiny_ordinal_data, tmp_path
):
    coded_outcome_data.to_stata(tmp_path / "s.dta", value_labels={"y": {1: "Poor", 3: "Good"}})
    with pytest.raises(DataError, match="has 99"):
        polr("y ~ x", pd.read_stata(tmp_path / "s.dta"))
    midpoint_outcome = pd.Categorical.from_codes(
        tiny_ordinal_data.y - 1, ["No", "Don't know", "Yes"], ordered=True
    )
    assert polr("y ~ x", tiny_ordinal_data.assign(y=midpoint_outcome)).params["x"] == pytest.approx(
        EXPECTED_SLOPE, abs=1e-6
    )


@parametrize_models
@pytest.mark.parametrize("make_frame", [pd.DataFrame, to_dask_frame])
def test_predictor_code_is_rejected_unless_in_na_values(age_band_data, model, make_frame, tmp_path):
    for term in ("k", "log(k)", "I(k > 3)"):
        with pytest.raises(DataError, match=r"'k' has 99.*na_values=\{'k': \[99\]\}"):
            model(f"y ~ {term}", make_frame(age_band_data))
    fit = model("y ~ k", make_frame(age_band_data), na_values={"k": [99]}, missing="drop")
    fit.save(tmp_path / "fit")
    for result in (fit, load(tmp_path / "fit")):
        assert pd.DataFrame(result.predict({"k": [99, 2]})).isna().all(axis=1).tolist() == [
            True,
            False,
        ]


def test_predictor_code_is_accepted_when_formula_handles_it(age_band_data):
    assert polr("stage ~ k", age_band_data, na_values={"k": [99]}).params["k"] == pytest.approx(
        0.420, abs=1e-3
    )
    for term in ("factor(k)", "I(k * (k != 99)) + I(k == 99)"):
        assert polr(f"stage ~ {term}", age_band_data).nobs == 3000


def make_column(values, *codes):
    """Return about 600 rows that cycle through ``values``, then nine rows of each of ``codes``."""
    return np.r_[np.tile(values, 600 // len(values)), np.repeat(codes, 9)]


RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    "values",
    [
        make_column([0, 25, 50, 75, 100]),
        make_column([1, 2, 5, 10, 100]),
        make_column([-2, -1, 0, 1, 2]),
        make_column([-1, 1]),
        make_column([-1, 0, 1]),
        make_column(range(1, 10)),
        make_column(range(100)),
        make_column([0, 33, 66, 99]),
        make_column([1, 3, 5, 7, 9]),
        make_column([1, 2, 4, 8]),
        make_column(range(-9, 10)),
        make_column(range(18, 100)),
        np.r_[RNG.poisson(1, 600).clip(max=5), 9],
        np.r_[1 + RNG.poisson(0.8, 600).clip(max=4), 8, 9],
        np.r_[RNG.negative_binomial(0.4, 0.04, 600).clip(max=80), 99],
        np.r_[RNG.lognormal(4, 1, 600).round().clip(max=900), 999],
    ],
)
def test_valid_values_are_not_detected_as_codes(values):
    data = pd.DataFrame({"v": values, "u": np.arange(len(values)) / 7})
    for formula in ("v ~ u", "u ~ v"):
        assert len(prepare_sample(formula, data, scope={}).rows) == len(values)


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (range(1, 6), [8, 9]),
        (range(1, 5), [9]),
        ([0, 1], [9]),
        ([1, 2], [7, 9]),
        (range(11), [77, 88, 99]),
        (range(1, 8), [98, 99]),
        (range(1, 6), [-9, -8]),
        (range(1, 6), [-1]),
        (range(-2, 3), [-99]),
        (range(1, 5), [-9, 999]),
        (range(18, 90), [999]),
        (range(18, 90), [-9, -8]),
        (range(90, 300), [7777]),
        (range(1, 6), [7, 9]),
        (range(1, 6), [7, 8, 9]),
        (range(1, 8), [9]),
        (range(1, 6), [96, 99]),
        (range(11), [66, 77, 88]),
        (range(11), [-9, -1]),
        (range(1, 5), [-100, -99, -98]),
        (np.linspace(17.5, 41.2, 200), [-99, 9999]),
    ],
)
def test_conventional_codes_are_detected(values, codes):
    data = pd.DataFrame({"v": make_column(values, *codes)}).assign(y=lambda frame: frame.index % 3)
    for frame in (data, to_dask_frame(data)):
        with pytest.raises(DataError, match="code for a missing answer") as error:
            polr("y ~ v", frame)
        assert f"{{'v': {codes}}}" in str(error.value)


def test_na_values_drop_text_in_numeric_column(tiny_ordinal_data):
    mixed_data = pd.concat(
        [tiny_ordinal_data.astype({"x": object}), pd.DataFrame({"x": ["n/a"], "y": 1})]
    )
    assert polr("y ~ x", mixed_data, na_values={"x": "n/a"}).params["x"] == pytest.approx(
        EXPECTED_SLOPE, abs=1e-6
    )


@pytest.mark.parametrize(
    ("term", "dtype"),
    [
        ("as.numeric(as.character(k))", "category"),
        ("as.numeric(k)", str),
        ("factor(k > 3)", int),
        ("C(cut(k, c(0, 3, Inf)))", int),
    ],
)
def test_code_is_detected_inside_transformations(age_band_data, term, dtype):
    with pytest.raises(DataError, match="code for a missing answer"):
        polr(f"y ~ {term}", age_band_data.astype({"k": dtype}))


def test_formula_constant_does_not_exempt_negative_code(age_band_data):
    with pytest.raises(DataError, match="has -2"):
        polr("y ~ poly(k, 2)", age_band_data.replace({"k": {99: -2}}))


def test_na_values_apply_to_float32_and_dates_but_not_weights(tiny_ordinal_data):
    last_row_mask = tiny_ordinal_data.x == 12
    float32_data = tiny_ordinal_data.assign(
        x=tiny_ordinal_data.x.mask(last_row_mask, 99.9).astype("float32")
    )
    assert polr("y ~ x", float32_data, na_values={"x": [99.9]}).nobs == 11
    date_data = tiny_ordinal_data.assign(
        x=pd.to_datetime(tiny_ordinal_data.x, unit="D").mask(last_row_mask, pd.Timestamp("1900"))
    )
    assert polr("y ~ x", date_data, na_values={"x": ["1900-01-01"]}).nobs == 11
    with pytest.raises(DataError, match="weights may not be missing"):
        polr("y ~ x", tiny_ordinal_data.assign(w=1), weights="w", na_values={"w": [999]})
