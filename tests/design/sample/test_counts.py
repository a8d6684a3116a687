"""An outcome that is given as counts by level."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ordinalrare import DataError, FormulaError, polr, presto


@pytest.mark.filterwarnings("ignore::ordinalrare.DataWarning")
@pytest.mark.parametrize("model", [polr, lambda *args, **kwargs: presto(*args, lam=0.01, **kwargs)])
def test_count_table_matches_weighted_long_format(model):
    table = pd.DataFrame(
        {"dose": [0, 1, 2, 4], "a": [9, 6, 4, 0], "b": [3, 5, 5, 4], "c": [1, 2, 4, 7]}
    )
    long_table = table.melt("dose", var_name="y", value_name="n")
    expected = model("y ~ dose", long_table, weights="n", levels=list("abc"))
    for formula in ("cbind(a, b, c) ~ dose", "cbind(a, b, c) ~ ."):
        fit = model(formula, table)
        assert_allclose(fit.params, expected.params)
        assert_allclose(fit.bse, expected.bse)
        pd.testing.assert_frame_equal(
            fit.predict(), expected.predict(table), check_index_type=False
        )
    assert "counting as 50 observations" in " ".join(str(fit.summary()).split())
    assert model("cbind(a, b + c) ~ dose", table).levels == ["a", "b + c"]
    with pytest.raises(DataError, match="whole numbers"):
        model("cbind(a, b, c) ~ dose", table.assign(a=table.a / 2))


@pytest.mark.filterwarnings("ignore::ordinalrare.DataWarning")
def test_count_table_drops_missing_counts_and_rejects_glm_order():
    table = pd.DataFrame({"dose": [0, 1, 2, 4], "a": [9, 6, 999, 1], "n": 10, "b": [3, None, 5, 4]})
    assert polr("cbind(a, b) ~ dose", table, na_values=[999]).nobs == 17
    with pytest.raises(FormulaError, match=r"Write cbind\(n - a, a\)"):
        polr("cbind(a, n - a) ~ dose", table)
