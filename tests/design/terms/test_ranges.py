"""Missing-value codes in new data, and prices that resemble codes."""

import numpy as np
import pandas as pd
import pytest

from ordinalrare import DataError, DataWarning, l2p, load, polr, presto
from tests.conftest import load_r_dataset
from tests.design.helpers import to_dask_frame

FORMULA = "y ~ trt + age + baseline + time"
AGE_ERROR = r"'age' has 999, which looks like a code.*na_values=\{'age': \[999\]\}"


@pytest.fixture(scope="module")
def arthritis():
    return load_r_dataset("multgee", "arthritis").dropna()


@pytest.fixture(scope="module")
def arthritis_fit(arthritis):
    return polr(FORMULA, arthritis)


def make_new_rows(arthritis, **columns):
    return arthritis.head(2).assign(**columns)


@pytest.mark.parametrize(
    ("model", "formula", "convert"),
    [
        (polr, FORMULA, pd.DataFrame),
        (polr, FORMULA, to_dask_frame),
        (presto, FORMULA, pd.DataFrame),
        (l2p, FORMULA, pd.DataFrame),
        (polr, "y ~ s(age)", pd.DataFrame),
        (polr, "y ~ log(age) + (1 | id)", pd.DataFrame),
        (polr, "y ~ as.numeric(age)", lambda data: data.astype({"age": str})),
    ],
)
def test_code_in_new_data_is_rejected(arthritis, model, formula, convert, tmp_path):
    fit = model(formula, convert(arthritis))
    fit.save(tmp_path / "fit")
    new_data = make_new_rows(arthritis, age=[50, 999])
    for method in (fit.predict, fit.get_prediction, fit.evaluate, load(tmp_path / "fit").predict):
        with pytest.raises(DataError, match=AGE_ERROR):
            method(new_data)
    with pytest.raises(DataError, match=AGE_ERROR):
        fit.predict(to_dask_frame(new_data)).compute()


def test_code_in_estimand_is_rejected(arthritis):
    fit = polr(FORMULA, arthritis)
    for at in ({"age": 999}, make_new_rows(arthritis, age=999)):
        with pytest.raises(DataError, match=AGE_ERROR):
            fit.marginal_means("trt", at=at)
    with pytest.raises(DataError, match=AGE_ERROR):
        fit.marginal_means("age", values=[50, 999])


@pytest.mark.parametrize(
    ("name", "value"),
    [("age", -9), ("age", 9999), ("baseline", 9), ("baseline", 99), ("baseline", -9)]
    + [("age", 99), ("age", 120), ("age", 1000), ("time", 9), ("baseline", 6), ("baseline", 0)],
)
def test_new_value_is_rejected_only_if_fit_rejects_it(arthritis, arthritis_fit, name, value):
    fit, new_data = arthritis_fit, make_new_rows(arthritis, **{name: value})
    try:
        polr(FORMULA, pd.concat([arthritis, new_data]))
    except DataError:
        with pytest.raises(DataError, match=f"'{name}' has {value},"):
            fit.predict(new_data)
    else:
        assert fit.predict(new_data).notna().all(axis=None)


@pytest.mark.parametrize("value", [-2, 7, 8])
def test_ambiguous_code_in_new_data_warns(value):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"dose": rng.integers(4, size=300), "y": rng.integers(3, size=300)})
    new_data = {"dose": value}
    with pytest.warns(DataWarning, match=f"'dose' has {value}, which is outside"):
        actual = polr("y ~ dose", data).predict(new_data)
    expected = polr("y ~ dose", data, na_values={"dose": []}).predict(new_data)
    pd.testing.assert_frame_equal(actual, expected)


@pytest.mark.parametrize("model", [polr, l2p])
def test_code_in_new_outcome_is_rejected(model, tmp_path):
    x, noise = np.random.default_rng(0).normal(size=(2, 200))
    data = pd.DataFrame({"x": x, "cost": np.exp(x + noise)})
    coded_data = data.assign(cost=data.cost.mask(data.index < 5, -999))
    fit = model("cost ~ x", data)
    fit.save(tmp_path / "fit")
    for method in (fit.evaluate, load(tmp_path / "fit").evaluate):
        with pytest.raises(DataError, match="'cost' has -999,"):
            method(coded_data)
    assert len(model("cost ~ x", data, na_values={"cost": []}).evaluate(coded_data))


def test_grid_through_codes_is_accepted(arthritis):
    fit = polr("y ~ age", arthritis)
    assert fit.predict({"age": np.arange(-10, 1000)}).notna().all(axis=None)


def test_declared_codes_are_respected_in_new_data(arthritis):
    new_data = make_new_rows(arthritis, age=[50, 999])
    for formula, na_values, expected in [
        (FORMULA, {"age": [999]}, [False, True]),
        (FORMULA, {"age": []}, [False, False]),
        ("y ~ ifelse(age == 999, NA, age)", None, [False, True]),
    ]:
        fit = polr(formula, arthritis, na_values=na_values)
        assert fit.predict(new_data, "rare").isna().tolist() == expected


def test_range_holds_no_extreme_value(arthritis):
    age_range = polr(FORMULA, arthritis).context.frame.design.value_ranges["age"]
    assert (age_range.low, age_range.high, age_range.counts) == (0, 155, None)


def make_priced_rows(prices):
    y = np.random.default_rng(0).integers(3, size=300)
    return pd.DataFrame({"price": np.resize(prices, 300), "y": y})


@pytest.mark.parametrize(
    "prices",
    [
        [19, 49, 99, 199, 999],
        [0, 9, 29, 99, 999],
        [4.99, 9.99, 19.99, 999],
        [25, 50, 99, 199, 999],
        [290, 490, 990, 9999],
    ],
)
def test_prices_are_accepted(prices):
    data = make_priced_rows(prices)
    assert polr("y ~ price", data).nobs == polr("y ~ price", to_dask_frame(data)).nobs == 300
    lower_price_fit = polr("y ~ price", data[data.price < max(prices)])
    assert lower_price_fit.predict(data).notna().all(axis=None)


@pytest.mark.parametrize(
    "values", [[10, 50, 100, 999], [19, 49, 199, -999], [19, 49, 199, 7777], [29, 39, 49, 59, 999]]
)
def test_code_among_few_values_is_rejected(values):
    with pytest.raises(DataError, match=f"'price' has {values[-1]},"):
        polr("y ~ price", make_priced_rows(values))


def test_code_beside_evenly_spaced_values_is_rejected_in_new_data():
    with pytest.raises(DataError, match="'price' has 999,"):
        polr("y ~ price", make_priced_rows([29, 39, 49, 59])).predict({"price": 999})
