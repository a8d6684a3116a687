"""Translation of R's names, operators and functions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ordinalrare import FormulaError, polr
from tests.design.helpers import assert_same_predictions


def test_arithmetic_uses_r_operators_and_floats(mixed_type_data):
    mixed_type_data["n"] = (mixed_type_data.x * 25).astype(np.int8)
    expected_fit = polr("y ~ s", mixed_type_data.assign(s=mixed_type_data.n.astype(float) ** 2))
    for term in ("I(n^2)", "I(n * n)", "I(-n^2 + 1)", "{n ** 2}"):
        assert_same_predictions(polr(f"y ~ {term}", mixed_type_data), expected_fit)
    mixed_type_data["m"] = mixed_type_data.n
    assert_same_predictions(polr("y ~ n:m", mixed_type_data), expected_fit)
    assert_same_predictions(
        polr("y ~ I((x > 2) + (x > 4))", mixed_type_data),
        polr("y ~ s", mixed_type_data.assign(s=np.digitize(mixed_type_data.x, [2, 4]))),
    )


def test_non_identifier_and_reserved_column_names_are_resolved(mixed_type_data):
    renamed_data = mixed_type_data.rename(
        columns={"x": "Sepal.Length", "z": "class", "g": "my group", "k": "log"}
    )
    fit = polr("y ~ log(Sepal.Length) + I(class^2) + C(`my group`) + Q('log')", renamed_data)
    assert_same_predictions(fit, polr("y ~ log(x) + I(z^2) + g + k", mixed_type_data))
    assert_same_predictions(
        polr("y ~ .", renamed_data), polr("y ~ .", mixed_type_data.rename(columns={"x": 0}))
    )
    with pytest.raises(FormulaError, match="Did you mean 'my group'.*backticks"):
        polr("y ~ my_group", renamed_data)


@pytest.mark.parametrize(
    ("term", "equivalent_term"),
    [
        ("I(k - 2) %in% g", "I(k - 2):g"),
        ("I((k - 2) %in% -1:0)", "I(k < 3)"),
        ("I(k %in% 3:2)", "I(k > 1)"),
        ("I(x * k %% 2L)", "I(x * (k != 2))"),
        ("I((k * 3) %% 2)", "I(k != 2)"),
        ("I(x * k %in% c(1, 2) + 1)", "I(x * (k < 3))"),
        ("z:I(k > 1)", "z:factor(k > 1)"),
        ("factor(k, labels=c('few', 'few', 'many'))", "I(k == 3)"),
        ("interaction(g, k > 1)", "g * I(k > 1)"),
        ("I(x - mean(x, na.rm=TRUE))", "x"),
        ("log(x)", "np.log(x)"),
    ],
)
def test_r_syntax_matches_equivalent_term(mixed_type_data, term, equivalent_term):
    from math import log  # noqa: F401 - scalar only; must not shadow the formula's log

    assert_allclose(
        polr(f"y ~ {term}", mixed_type_data).predict(mixed_type_data),
        polr(f"y ~ {equivalent_term}", mixed_type_data).predict(),
        atol=1e-7,
    )


def test_relevel_accepts_position_unless_ambiguous(mixed_type_data):
    assert list(polr("y ~ relevel(g, ref=2)", mixed_type_data).coef.index.str[-2]) == ["a", "c"]
    with pytest.raises(FormulaError, match="quote the label"):
        polr("y ~ relevel(factor(k + 1), ref=2)", mixed_type_data)
