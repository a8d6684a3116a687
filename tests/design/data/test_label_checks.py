"""Factor labels that look like numbers, dates or near duplicates."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ordinalrare import DataError, FormulaError, polr
from tests.design.helpers import assert_same_predictions, parametrize_models


def test_ambiguous_text_labels_are_rejected(mixed_type_data):
    text_data = mixed_type_data.assign(x=(mixed_type_data.x * 5).round().astype(int).astype(str))
    with pytest.raises(DataError, match=r"as.numeric\(x\) or factor\(x\)"):
        polr("y ~ x", text_data)
    assert_same_predictions(
        polr("y ~ as.numeric(x)", text_data), polr("y ~ x", text_data.astype({"x": int}))
    )
    with pytest.raises(DataError, match="'B ' and 'b'"):
        polr(
            "y ~ g",
            mixed_type_data.assign(g=mixed_type_data.g.mask(mixed_type_data.index == 0, "B ")),
        )
    with pytest.raises(DataError, match="dates as text"):
        polr(
            "y ~ g",
            mixed_type_data.assign(g=[f"2020-01-{1 + index % 20:02}" for index in range(150)]),
        )
    assert (
        polr(
            "y ~ g",
            mixed_type_data.assign(g=mixed_type_data.g.mask(mixed_type_data.index < 2, " ")),
        ).nobs
        == 148
    )


@parametrize_models
@pytest.mark.parametrize("top_label", [89, "89 or older"])
def test_numeric_categorical_requires_explicit_conversion(age_band_data, model, top_label):
    age = age_band_data.age.clip(upper=89)
    data = age_band_data.assign(
        age=pd.Categorical(age, ordered=True).rename_categories({89.0: top_label})
    )
    with pytest.raises(
        DataError, match=r"categorical of \d+ numbers.*as.numeric\(as.character\(age\)\)"
    ):
        model("y ~ age", data)
    with pytest.raises(FormulaError, match="would give their ranks"):
        model("y ~ as.numeric(age)", data)
    data["age"] = data.age.cat.rename_categories({top_label: 89})
    expected = polr("y ~ age", age_band_data.assign(age=age)).params
    assert_allclose(polr("y ~ as.numeric(as.character(age))", data).params, expected)
