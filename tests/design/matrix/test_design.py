"""The columns of the design matrix: their names, their rank and their limits."""

import time

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ordinalrare import DataError, DataWarning, FormulaError, LimitError, polr, presto
from tests.design.helpers import assert_same_predictions


@pytest.mark.filterwarnings("ignore::ordinalrare.DataWarning")
def test_duplicate_parameter_names_raise(stages):
    data = stages.assign(**{"smoker[T.yes]": stages.age, "none|mild": stages.bmi})
    for formula in ("stage ~ smoker + `smoker[T.yes]`", "stage ~ `none|mild`"):
        with pytest.raises(FormulaError, match="both called"):
            polr(formula, data)


@pytest.mark.parametrize("model", [polr, lambda *args: presto(*args, lam=0.01)])
def test_aliased_columns_are_dropped_with_warning(mixed_type_data, model):
    assert_same_predictions(model("y ~ 0 + g", mixed_type_data), model("y ~ g", mixed_type_data))
    for aliased_term, name in [("I(2 * x)", "I(2 * x)"), ("one", "one"), ("word", "word[a]")]:
        with pytest.warns(DataWarning, match="Aliased"):
            fit = model(f"y ~ x + {aliased_term} + z", mixed_type_data.assign(one=0.1, word="a"))
        assert fit.aliased == [name]
        assert name in str(fit.summary())
        assert_same_predictions(fit, model("y ~ x + z", mixed_type_data))


def test_full_rank_spline_drops_aliased_column(mixed_type_data):
    with pytest.warns(DataWarning, match=r"cr\(x, df=4\)\[4\]"):
        fit = polr("y ~ cr(x, df=4)", mixed_type_data)
    assert_same_predictions(fit, polr("y ~ cr(x, df=3, constraints='center')", mixed_type_data))


def test_dot_and_intercept_only_formulas_fit(mixed_type_data):
    assert list(polr("y ~ . - z", mixed_type_data, weights="k").coef.index) == [
        "x",
        "g[T.b]",
        "g[T.c]",
    ]
    for model in (polr, presto):
        fit = model("y ~ 1", mixed_type_data)
        assert_allclose(
            fit.predict(mixed_type_data.head(2)),
            [mixed_type_data.y.value_counts(normalize=True).sort_index()] * 2,
        )
        assert "0|1" in str(fit.summary())


@pytest.mark.parametrize("term", ["g", "factor(g)", "x:g"])
@pytest.mark.parametrize("kind", [str, "category"])
def test_unseen_level_raises_or_predicts_nan(mixed_type_data, term, kind):
    fit = polr(f"y ~ {term}", mixed_type_data.astype({"g": kind}))
    new_data = pd.DataFrame({"g": ["a", "new", None], "x": 2})
    with pytest.raises(DataError, match="g.*'new'"):
        fit.predict(new_data)
    assert fit.predict(new_data, "rare", unseen="nan").isna().tolist() == [False, True, True]


def test_size_limits_raise_before_allocation():
    row_count, rng = 60_000, np.random.default_rng(0)
    long_frame = pd.DataFrame(
        {
            name: rng.integers(level_count, size=row_count)
            for name, level_count in {"y": 30, "a": 900, "b": 900, "c": 5000}.items()
        }
    )
    wide_frame = pd.DataFrame(np.zeros((3, 300))).add_prefix("x").assign(y=[1, 2, 3])
    cases = [
        ("y ~ factor(c)", long_frame),
        ("y ~ factor(a):factor(b)", long_frame),
        ("y ~ factor(a)", long_frame),
        ("a ~ b", long_frame),
        ("y ~ .^3", wide_frame),
    ]
    for formula, data in cases:
        start = time.process_time()
        with pytest.raises(LimitError, match="limit"):
            presto(formula, data)
        assert time.process_time() - start < 5  # a loose bound; allocation takes minutes
