"""Column storage types: each yields the same fit, or an error that names the cause."""

from decimal import Decimal

import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from ordinalrare import DataError, FormulaError, polr
from tests.design.helpers import parametrize_models


@pytest.mark.parametrize(
    "convert_storage",
    [
        lambda data: data.convert_dtypes(),
        lambda data: data.convert_dtypes(dtype_backend="pyarrow"),
        lambda data: data.astype(object),
        lambda data: data.assign(x=data.x.map(Decimal)),
        lambda data: data.assign(x=data.x.map(repr)),
        lambda data: data.assign(g=data.g.map({"a": "01", "b": "02", "c": "03"})),
        lambda data: data.assign(g=data.g.map({"a": "1", "b": "2", "c": "3+"})),
        lambda data: data.assign(g=pd.Categorical(data.g, ["unused", "c", "b", "a"])),
        lambda data: data.assign(
            x=pd.Timestamp("2020-01-01", tz="CET") + pd.to_timedelta(data.x, "D")
        ),
        lambda data: data.assign(x=pd.to_timedelta(data.x, "D")),
        lambda data: data.to_dict("list"),
        lambda data: data.to_dict("records"),
        pl.from_pandas,
    ],
)
def test_predictions_are_independent_of_storage_type(mixed_type_data, convert_storage):
    fit = polr("y ~ x + g", convert_storage(mixed_type_data))
    expected = polr("y ~ x + g", mixed_type_data).predict()
    assert_allclose(fit.predict(), expected, atol=1e-7)
    assert_allclose(fit.predict(convert_storage(mixed_type_data)), expected, atol=1e-7)


@parametrize_models
@pytest.mark.parametrize("non_numeric_label", ["n/a", "1,5", "$3", "twelve"])
@pytest.mark.parametrize("dtype", [object, str])
def test_non_numeric_label_is_named_in_error(mixed_type_data, model, non_numeric_label, dtype):
    mixed_type_data["x"] = mixed_type_data.x.astype(dtype).mask(
        mixed_type_data.index == 3, non_numeric_label
    )
    for formula in ("y ~ x", "y ~ log(x)", "y ~ I(2 * x)"):
        with pytest.raises(DataError, match="'x' should hold numbers") as error:
            model(formula, mixed_type_data)
        assert repr(non_numeric_label) in str(error.value)


def test_factor_matches_float32_labels_and_rejects_large_codes(mixed_type_data):
    float32_data = mixed_type_data.assign(
        y=(mixed_type_data.y / 10).astype("float32"), k=(mixed_type_data.k / 10).astype("float32")
    )
    fit = polr("y ~ factor(k)", float32_data, levels=[0, 0.1, 0.2])
    assert_allclose(
        fit.predict(mixed_type_data.assign(k=mixed_type_data.k / 10)),
        polr("y ~ factor(k)", mixed_type_data).predict(),
    )
    with pytest.raises(FormulaError, match="convert the column to text"):
        polr("y ~ factor(k)", mixed_type_data.assign(k=10**17 + mixed_type_data.k))
