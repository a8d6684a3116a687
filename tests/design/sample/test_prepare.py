"""Preparation of a training sample, and the errors for invalid formulas and options."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ordinalrare import DataError, polr, presto
from tests.design.helpers import parametrize_models


@pytest.mark.parametrize("term", ["scale(x)", "center(x)", "poly(x, 2)", "ns(x, df=2)"])
def test_incomplete_rows_are_dropped_before_transforms(mixed_type_data, term):
    incomplete_data = mixed_type_data.assign(
        x=mixed_type_data.x.mask(mixed_type_data.index == 4)
    ).set_axis(np.arange(150) // 2)
    fit = polr(f"y ~ {term}", incomplete_data)
    assert_allclose(fit.params, polr(f"y ~ {term}", mixed_type_data.drop(4)).params)
    assert "149 used; 1 dropped for missing values (x 1)" in str(fit.summary())
    with pytest.raises(DataError, match="'x' is missing in 1 row"):
        polr(f"y ~ {term}", incomplete_data, missing="raise")


@parametrize_models
@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + log(y + 1)", "outcome 'y' is also on the right"),
        ("y ~ log(k - 1)", r"'log\(k - 1\)' is infinite or undefined in \d+ row"),
        ("y ~ log(z)", r"'log\(z\)' is infinite or undefined"),
        ("y ~ far", "'far' is infinite or undefined in 1 row.*: 5"),
        ("y ~ cut(x, c(2, 3, 9))", "undefined"),
        ("y ~ twice", "duplicate columns named 'twice'"),
        ("y ~ name:x", "'name' has 150 levels.*1,000"),
        ("y ~ x | g", "belongs in a random term"),
        ("y ~ x +", "Cannot read"),
        ("y ~ log(x", "never closed"),
        ("x", "outcome ~ terms"),
        ("y ~ relevel(g, ref='q')", "'q' is not among"),
    ],
)
def test_invalid_formula_error_names_cause(mixed_type_data, model, formula, message):
    mixed_type_data = mixed_type_data.assign(
        far=mixed_type_data.x.mask(mixed_type_data.index == 5, np.inf),
        name=[f"id{index}" for index in mixed_type_data.index],
    )
    mixed_type_data = pd.concat(
        [mixed_type_data, mixed_type_data.x.rename("twice"), mixed_type_data.z.rename("twice")],
        axis=1,
    )
    with pytest.raises(ValueError, match=message):
        model(formula, mixed_type_data)


@pytest.mark.parametrize(
    "options",
    [
        {"lam": -1},
        {"lam": "best"},
        {"lam": []},
        {"lam": np.nan},
        {"lam": "evidence", "penalty": "lasso"},
        {"penalty": "l1"},
        {"cv": 1},
        {"link": "log"},
        {"rare": 7},
        {"parallel": ["w"]},
        {"slope_penalty": -1},
        {"missing": "omit"},
        {"n_jobs": 0},
    ],
)
def test_invalid_option_error_names_option(tiny_ordinal_data, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        presto("y ~ x", tiny_ordinal_data, **options)
