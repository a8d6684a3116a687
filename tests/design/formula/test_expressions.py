"""An expression's value and missingness in a row depend only on that row."""

import pytest
from numpy.testing import assert_allclose

from ordinalrare import FormulaError, polr
from tests.design.helpers import assert_same_predictions


@pytest.mark.parametrize(
    "term",
    [
        "I(x - x.mean())",
        "I(x / max(x))",
        "I((x - mean(x)) / sd(x))",
        "I(x > np.median(x))",
        "cut(x, 3)",
        "cut(x, quantile(x, c(0, .4, 1)), include.lowest=TRUE)",
        "x.clip(upper=x.quantile(0.9))",
        "factor(k)",
        "bs(x, df=4)",
    ],
)
def test_single_row_prediction_matches_batch(mixed_type_data, term):
    fit = polr(f"y ~ {term}", mixed_type_data)
    assert_allclose(fit.predict(mixed_type_data.iloc[[7]]), fit.predict().iloc[[7]])


@pytest.mark.parametrize(
    "term",
    [
        "x.rank()",
        "np.cumsum(x)",
        "center_values(x)",
        "clip_values(x)",
        "pd.qcut(x, 3)",
        "x.groupby(g).transform('mean')",
    ],
)
def test_terms_that_depend_on_other_rows_are_rejected(mixed_type_data, term):
    def center_values(values):
        return values - values.mean()

    def clip_values(values):
        return values.clip(upper=values.quantile(0.995))

    with pytest.raises(FormulaError, match="depends on the other rows"):
        polr(f"y ~ {term}", mixed_type_data)


def test_rows_imputed_by_formula_are_kept(mixed_type_data):
    incomplete_data = mixed_type_data.assign(x=mixed_type_data.x.mask(mixed_type_data.index < 30))
    fit = polr("y ~ ifelse(is.na(x), 0, x) + is.na(x)", incomplete_data)
    assert_same_predictions(
        fit,
        polr(
            "y ~ x + m",
            mixed_type_data.assign(x=incomplete_data.x.fillna(0), m=mixed_type_data.index < 30),
        ),
    )


def test_is_na_exempts_only_its_own_argument(mixed_type_data):
    assert (
        polr(
            "y ~ I(is.na(x) | z > 0)",
            mixed_type_data.assign(z=mixed_type_data.z.mask(mixed_type_data.index < 9)),
        ).nobs
        == 141
    )
