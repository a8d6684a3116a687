"""The default odds ratio of a term within an interaction holds at the values in its label."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ordinalrare import DataWarning, forest, load, polr, pool, presto, side_by_side
from tests.conftest import load_r_dataset

SPLINE_FORMULA = "poverty ~ rcs(age, 4) * gender + country"
COUNTRIES = ["country[T.Norway]", "country[T.Sweden]", "country[T.USA]"]


@pytest.fixture(scope="module")
def survey():
    data = load_r_dataset("carData", "WVS", poverty=["Too Little", "About Right", "Too Much"])[::5]
    return data.assign(noise=np.random.default_rng(0).normal(size=len(data)))


def compute_gender_ratio(fit, rows):
    """Return the geometric mean over ``rows`` of the odds ratio of men, as ``fit`` predicts."""
    female, male = (
        fit.predict(rows.assign(gender=gender), "linpred") for gender in ("female", "male")
    )
    return np.exp((female - male).iloc[:, 0].mean())


@pytest.mark.parametrize(
    ("terms", "condition", "setting"),
    [
        ("gender * religion", "religion = no", {"religion": "no"}),
        ("gender * I(age - 50)", "I(age - 50) = 0", {"age": 50}),
        ("gender * ns(age, 3)", "age = 18", {"age": 18}),
        ("gender * (noise + I(noise^2))", "noise = 0", {"noise": 0}),
        ("gender * noise * degree", "noise = 0, degree = no", {"noise": 0, "degree": "no"}),
    ],
)
def test_ratio_holds_at_the_labeled_values(survey, terms, condition, setting):
    fit = polr(f"poverty ~ {terms}", survey)
    actual = fit.odds_ratios().loc[f"gender[T.male] at {condition}", "odds_ratio"]
    assert actual == pytest.approx(compute_gender_ratio(fit, survey[:1].assign(**setting)))


def test_ratio_is_labeled_as_average_with_centered_columns(survey):
    smooth_fit = polr("poverty ~ gender + s(age, by=gender)", survey)
    actual = smooth_fit.odds_ratios().loc["gender[T.male] averaged over age", "odds_ratio"]
    assert actual == pytest.approx(compute_gender_ratio(smooth_fit, survey), rel=1e-3)
    fit = polr("poverty ~ gender * C(country, Sum)", survey)
    actual = fit.odds_ratios().loc["gender[T.male] averaged over C(country, Sum)", "odds_ratio"]
    assert actual == pytest.approx(compute_gender_ratio(fit, survey.drop_duplicates("country")))


def test_ratio_beyond_the_data_is_omitted_with_a_note(survey):
    fit = polr(SPLINE_FORMULA, survey)
    assert fit.odds_ratios().index.tolist() == COUNTRIES
    for result in (fit.odds_ratios(), side_by_side(fit, odds_ratios=True), forest(fit)):
        assert "gender[T.male]" not in str(result)
        assert "single odds ratio: rcs(age, 4), gender" in str(result)
    numeric_fit = polr("poverty ~ age * noise", survey)
    assert numeric_fit.odds_ratios().index.tolist() == ["age at noise = 0", "age:noise"]


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("age + I(age^2)", []),
        ("age + I(age * age)", []),
        ("age + log(age)", []),
        ("age + pmax(age - 50, 0)", []),
        ("age + age:gender", ["age at gender = female", "age:gender[T.male]"]),
        ("I(age^2)", ["I(age^2)"]),
        ("age + I(age > 65)", ["age", "I(age > 65)"]),
    ],
)
def test_two_numeric_factors_of_one_variable_have_no_ratios(survey, terms, expected):
    labels = polr(f"poverty ~ noise + {terms}", survey).odds_ratios().index
    assert labels.tolist() == ["noise", *expected]


def test_aliased_second_factor_does_not_remove_the_ratio(survey):
    with pytest.warns(DataWarning, match="Aliased"):
        fit = polr("poverty ~ age + I(12 * age)", survey)
    assert fit.odds_ratios().index.tolist() == ["age"]


def test_note_excludes_smooth_term_that_the_fit_omitted(survey):
    fit = polr("poverty ~ gender + s(age, by=gender)", survey)
    for result in (fit.odds_ratios(), side_by_side(fit, odds_ratios=True)):
        assert "single odds ratio: s(age), s(age, by=gender)." in str(result)


def test_ratio_that_needs_an_empty_reference_cell_is_omitted(survey):
    data = survey.query("not (country == 'USA' and gender == 'female')")
    with pytest.warns(DataWarning, match="Aliased"):
        labels = polr("poverty ~ country * gender", data).odds_ratios().index
    assert labels[labels.str.contains(" at ")].tolist() == [
        *(f"{name} at gender = female" for name in COUNTRIES[:2]),
        "gender[T.male] at country = Australia",
    ]


def test_presto_and_pooled_fits_have_the_same_labels(survey):
    formula, expected = "poverty ~ age * gender", ["age at gender = female", "age:gender[T.male]"]
    pooled = pool([polr(formula, survey.assign(age=survey["age"] + shift)) for shift in (0, 1)])
    assert pooled.odds_ratios().index.tolist() == expected
    labels = presto(formula, survey, lam=0.01).odds_ratios().index
    assert labels.str.replace(r"\[[^\]]*\|.*?\]", "", regex=True).unique().tolist() == expected


@pytest.mark.parametrize("terms", ["age * noise", "ns(age, 3) * gender"])
def test_file_without_rows_gives_the_same_ratios(survey, terms, tmp_path):
    fit = polr(f"poverty ~ {terms}", survey)
    fit.save(tmp_path / "fit.orr")
    actual = load(tmp_path / "fit.orr").odds_ratios()
    pd.testing.assert_index_equal(actual.index, fit.odds_ratios().index)
    assert_allclose(actual, fit.odds_ratios(), equal_nan=False)
