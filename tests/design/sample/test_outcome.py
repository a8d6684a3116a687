"""An outcome's levels, their order and their labels."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ordinalrare import DataError, DataWarning, LimitError, polr, presto

EXPECTED_PARAMS = [0.4500122, 1.8400780, 3.9541930]  # from R's clm
LEVEL_NAMES = ["Low", "Medium", "High"]


@pytest.mark.parametrize(
    ("recode", "labels"),
    [
        (lambda y: pd.Categorical.from_codes(y - 1, LEVEL_NAMES, ordered=True), LEVEL_NAMES),
        (lambda y: y**2 * 10, [10, 40, 90]),
        (lambda y: y.astype(float), [1, 2, 3]),
        (lambda y: y.astype("Int8"), [1, 2, 3]),
        (lambda y: y.astype("category"), [1, 2, 3]),
        (lambda y: (y**3).astype(str), ["1", "8", "27"]),
    ],
)
def test_outcome_keeps_its_labels(tiny_ordinal_data, recode, labels):
    fit = polr("y ~ x", tiny_ordinal_data.assign(y=recode(tiny_ordinal_data.y)))
    assert_allclose(fit.params, EXPECTED_PARAMS, atol=1e-6)
    assert fit.llf == pytest.approx(-10.156926, abs=1e-6)
    assert list(fit.predict().columns) == labels
    assert list(fit.thresholds.index) == [f"{labels[0]}|{labels[1]}", f"{labels[1]}|{labels[2]}"]


@pytest.mark.parametrize(
    "outcome",
    [
        "log(y)",
        "cut(y, c(0, 1, 2, Inf))",
        "cut(y, 0:3)",
        "factor(y)",
        "ordered(y, levels=c(1, 2, 3))",
        "I(y / 2)",
    ],
)
def test_computed_outcome_matches_reference_fit(tiny_ordinal_data, outcome):
    assert_allclose(polr(f"{outcome} ~ x", tiny_ordinal_data).params, EXPECTED_PARAMS, atol=1e-6)


@pytest.mark.parametrize("model", [polr, presto])
def test_binary_outcome_matches_logistic_regression(tiny_ordinal_data, model):
    from statsmodels.discrete.discrete_model import Logit

    expected = Logit(1.0 * (tiny_ordinal_data.y > 1), np.c_[tiny_ordinal_data.x, -np.ones(12)]).fit(
        disp=0
    )
    fit = model("y ~ x", tiny_ordinal_data.assign(y=tiny_ordinal_data.y > 1))
    assert_allclose(fit.params, expected.params, atol=1e-7)
    assert_allclose(fit.bse, expected.bse, atol=1e-7)
    assert (fit.df_resid, fit.prsquared) == pytest.approx((expected.df_resid, expected.prsquared))
    assert fit.levels == [False, True]
    assert "False|True" in str(fit.summary())


def test_text_outcome_requires_declared_levels(tiny_ordinal_data):
    text_data = tiny_ordinal_data.assign(y=np.take(LEVEL_NAMES, tiny_ordinal_data.y - 1))
    for formula, data in [
        ("y ~ x", text_data),
        ("factor(y) ~ x", text_data),
        ("y ~ x", text_data.astype({"y": "category"})),
    ]:
        with pytest.raises(DataError, match=r"levels=\['Low', 'Medium', 'High'\]"):
            polr(formula, data)
    assert_allclose(polr("y ~ x", text_data, levels=LEVEL_NAMES).params, EXPECTED_PARAMS, atol=1e-6)
    with pytest.raises(DataError, match="'Medium'.*not in levels"):
        polr("y ~ x", text_data, levels=["Low", "High"])
    text_data.loc[0, "y"] = "low "
    with pytest.raises(DataError, match="'low ' and 'Low'"):
        polr("y ~ x", text_data)
    with pytest.raises(DataError, match="'low '"):
        polr("y ~ x", text_data, levels=LEVEL_NAMES)


def test_empty_level_has_zero_probability_column(tiny_ordinal_data):
    with pytest.warns(DataWarning, match="0, 9"):
        fit = polr("y ~ x", tiny_ordinal_data, levels=[0, 1, 2, 9, 3])
    assert_allclose(fit.params, EXPECTED_PARAMS, atol=1e-6)
    probabilities = fit.predict({"x": [2, None]})
    assert list(probabilities.columns) == [0, 1, 2, 9, 3]
    assert (probabilities.loc[0, [0, 9]] == 0).all()
    assert probabilities.loc[1].isna().all()


@pytest.mark.parametrize("row_count", [1, 3])
@pytest.mark.parametrize("scoring", ["log_loss", "rare_brier"])
def test_sparse_level_has_finite_cv_scores(mixed_type_data, row_count, scoring):
    mixed_type_data.loc[: row_count - 1, "y"] = 3
    fit = presto("y ~ x + z", mixed_type_data, scoring=scoring)
    assert np.isfinite(fit.path.cv["score"]).all()
    assert f"has only {row_count} row" in str(fit.summary())


def test_presto_rejects_constant_and_continuous_outcomes(mixed_type_data):
    with pytest.raises(DataError, match="one level"):
        presto("y ~ x", mixed_type_data.assign(y=1))
    for data in (mixed_type_data, mixed_type_data.head(12), mixed_type_data.assign(z=range(150))):
        with pytest.raises(LimitError, match=r"cut\(.*l2p"):
            presto("z ~ x", data)
