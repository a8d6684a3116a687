"""A column that is rejected as a parametric term is rejected within s(), with the same error."""

import numpy as np
import pandas as pd
import pytest

from ordinalrare import DataError, l2p, polr, presto
from tests.design.helpers import to_dask_frame

ROW_COUNT = 240
RNG = np.random.default_rng(0)
AGE = pd.Series(RNG.integers(40, 90, ROW_COUNT))
DAY = pd.Timestamp("2022-01-05") + pd.to_timedelta(AGE, "D")
GRADE = pd.Series(RNG.choice(["low", "mid", "high"], ROW_COUNT))
DATA = pd.DataFrame(
    {
        "y": RNG.integers(3, size=ROW_COUNT),
        "z": RNG.normal(size=ROW_COUNT),
        "arm": RNG.choice(["a", "b"], ROW_COUNT),
    }
)


def replace_first(column, value):
    return pd.Series([value, *column[1:]])


INVALID_COLUMNS = {
    "labeled_categorical": AGE.astype("category").cat.rename_categories({89: "89 or older"}),
    "numeric_categorical": AGE.astype("category"),
    "ordered_numeric_categorical": AGE.astype("category").cat.as_ordered(),
    "categorical_of_dates": DAY.dt.strftime("%d%b%Y").astype("category"),
    "categorical_of_amounts": AGE.map("{} kg".format).astype("category"),
    "integers_as_text": AGE.astype(str),
    "stray_text": replace_first(AGE, "n/a"),
    "decimal_comma": AGE.map("{},5".format),
    "unit": AGE.map("{} kg".format),
    "currency": AGE.map("EUR {}".format),
    "parentheses": AGE.map("(0.{})".format),
    "iso_time": DAY.dt.strftime("%Y-%m-%dT01:00:00Z"),
    "month_name": DAY.dt.strftime("%d-%b-%y"),
    "duplicate_by_case": replace_first(GRADE, "Low"),
    "duplicate_by_whitespace": replace_first(GRADE, "low ").astype("category"),
    "high_code": replace_first(AGE, 999),
    "negative_code": replace_first(AGE, -9),
    "scale_code": replace_first(AGE % 5 + 1, 99),
    "infinite": replace_first(AGE, np.inf),
    "complex": AGE * 1j,
    "nested": AGE.map(lambda age: [age]),
}
SMOOTH_FORMULAS = ["y ~ s(x)", "y ~ s(.)", "y ~ s(x, by=arm)", "y ~ s(z, x)"]


def get_error_message(model, formula, data):
    with pytest.raises(DataError, match="'x'") as error:
        model(formula, data)
    return str(error.value)


@pytest.mark.parametrize("name", INVALID_COLUMNS)
def test_smooth_raises_error_of_parametric_term(name):
    data = DATA.assign(x=INVALID_COLUMNS[name])
    expected = get_error_message(polr, "y ~ x", data)
    for model in (polr, presto):
        for formula in SMOOTH_FORMULAS:
            assert get_error_message(model, formula, data) == expected
    assert get_error_message(polr, "z ~ s(x)", data) == expected  # a continuous outcome
    assert get_error_message(l2p, "z ~ x", data) == expected


@pytest.mark.parametrize("name", ["labeled_categorical", "unit", "month_name", "high_code"])
def test_smooth_raises_error_of_parametric_term_on_dask(name):
    data = DATA.assign(x=INVALID_COLUMNS[name])
    expected = get_error_message(polr, "y ~ x", data)
    assert get_error_message(polr, "y ~ s(.)", to_dask_frame(data)) == expected


@pytest.mark.parametrize("name", ["labeled_categorical", "unit", "month_name"])
def test_explicit_factor_is_accepted_within_smooth(name):
    data = DATA.assign(x=INVALID_COLUMNS[name])
    assert polr("y ~ s(factor(x))", data).nobs == ROW_COUNT
