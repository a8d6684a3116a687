"""Boundary estimates, small groups, irregular group labels, and invalid input."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from benchmarks.inference import mixed_study
from ordinalrare import (
    DataError,
    DataWarning,
    FormulaError,
    LimitError,
    SeparationError,
    SeparationWarning,
    anova,
    l2p,
    limits,
    load,
    polr,
    presto,
)


def get_summary_text(fit):
    return " ".join(str(fit.summary()).split())


def test_zero_variance_converges_and_is_reported(soup):
    fit, reduced_fit = (
        polr(f"SURENESS ~ PROD + (1 | {grouping})", soup, quadrature=1)
        for grouping in ("RESP/DAY", "RESP")
    )
    days = fit.variance_components.loc["RESP:DAY"].iloc[0]
    assert fit.converged and days["estimate"] == days["ci_lower"] == 0 < days["ci_upper"] < 1
    assert (fit.random_effects["RESP:DAY"] == 0).all(axis=None)
    assert_allclose(fit.bse, reduced_fit.bse, rtol=1e-3)
    assert "Estimated at 0: sd(Intercept) of RESP:DAY" in get_summary_text(fit)
    assert anova(reduced_fit, fit)["pvalue"].iloc[1] == 1


def test_unit_correlation_converges_and_is_reported(arthritis):
    fit = polr("y ~ time + baseline + (time | id)", arthritis)
    assert fit.converged and np.isfinite(fit.bse).all()
    assert fit.variance_components.loc[("id", "cor(Intercept, time)"), "estimate"] == 1
    assert "On the boundary: cor(Intercept, time) of id" in get_summary_text(fit)


def test_single_row_and_constant_outcome_groups_are_kept():
    data = mixed_study.simulate_groups(np.random.default_rng(0), 120, sd=1.5)
    data = data[(data.id < 40) | ~data.id.duplicated()].assign(
        y=lambda frame: frame.y.mask(frame.id == 0, 3)
    )
    fit = polr(mixed_study.FORMULA, data)
    effects = fit.random_effects["id"]
    assert fit.converged and fit.nobs == len(data) and len(effects) == 120
    assert 0 < effects.loc[0, "Intercept"] < 5
    assert effects["Intercept_se"][40:].mean() > effects["Intercept_se"][:40].mean()


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_separated_fit_equals_fit_without_separated_rows(pupils, link):
    data = pupils.assign(top=(pupils.y == 3) & (pupils.index % 5 == 0))
    with pytest.warns(SeparationWarning, match="top"):
        fit = polr("y ~ x + top + (1 | room)", data, link=link)
    subset_fit = polr("y ~ x + (1 | room)", data[~data.top], link=link)
    assert fit.converged and fit.params["top"] == np.inf and 0 < fit.conf_int().loc["top", 0] < 9
    assert_allclose(fit.bse.drop("top"), subset_fit.bse, rtol=1e-3)
    assert_allclose(fit.variance_components, subset_fit.variance_components, rtol=2e-3)
    assert np.isfinite(presto("y ~ x + top + (1 | room)", data, lam=0.05, link=link).bse).all()


def test_frequency_weights_equal_repeated_rows(pupils):
    formula = "y ~ x + (x | room)"
    weighted_fit = polr(formula, pupils, weights="n")
    expanded_fit = polr(formula, pupils.loc[pupils.index.repeat(pupils.n)])
    assert weighted_fit.llf == pytest.approx(expanded_fit.llf)
    assert_allclose(weighted_fit.bse, expanded_fit.bse, rtol=1e-3)
    table = pd.crosstab(pupils.room, pupils.y).set_axis(list("abcd"), axis=1).reset_index()
    table_fit = polr("cbind(a, b, c, d) ~ (1 | room)", table)
    assert table_fit.llf == pytest.approx(polr("y ~ (1 | room)", pupils).llf)


def test_fit_is_invariant_to_units_of_random_slope(pupils):
    fit, rescaled_fit = (
        polr("y ~ x + (x | room)", pupils.assign(x=x)) for x in (pupils.x, 2000 + pupils.x / 50)
    )
    assert rescaled_fit.llf == pytest.approx(fit.llf, abs=1e-6)
    slope = ("room", "sd(x)")
    assert_allclose(
        rescaled_fit.variance_components.loc[slope],
        50 * fit.variance_components.loc[slope],
        rtol=2e-3,
    )


LABEL_CONVERTERS = {
    "text": lambda room: "room " + room.astype(str),
    "padded": lambda room: room.map("{:03d}".format),
    "category": lambda room: pd.Categorical(room, range(60, -1, -1)),
    "long": lambda room: pd.Categorical(room + 10**17),
    "code": lambda room: room.replace(47, 999),
    "date": lambda room: pd.Timestamp("2020") + pd.to_timedelta(room, "D"),
    "nullable": lambda room: room.astype("Int64"),
}


@pytest.mark.parametrize("kind", LABEL_CONVERTERS)
def test_predictions_are_invariant_to_group_label_type(pupils, kind, tmp_path):
    data = pupils.assign(room=LABEL_CONVERTERS[kind](pupils.room))
    fit, reference_fit = polr("y ~ x + (1 | room)", data), polr("y ~ x + (1 | room)", pupils)
    fit.save(tmp_path / "fit.orr")
    for model in (fit, load(tmp_path / "fit.orr")):
        assert_allclose(model.predict(data[::-7]), reference_fit.predict(pupils[::-7]), atol=1e-6)


def test_near_duplicate_labels_raise_in_fit_and_warn_in_predict(pupils):
    labeled_data = pupils.assign(room="r" + pupils.room.astype(str))
    with pytest.raises(DataError, match="has both"):
        polr(
            "y ~ x + (1 | room)",
            labeled_data.assign(room=labeled_data.room.mask(labeled_data.index == 0, "R1 ")),
        )
    with pytest.warns(DataWarning, match="'R1'.*'r1'"):
        polr("y ~ x + (1 | room)", labeled_data).predict({"x": 0, "room": "R1"})
    with pytest.warns(DataWarning, match="'7'.*'007'"):
        polr("y ~ (1 | room)", pupils.assign(room=LABEL_CONVERTERS["padded"](pupils.room))).predict(
            {"room": 7}
        )
    with pytest.raises(DataError, match="16 digits"):
        polr("y ~ x + (1 | room)", pupils.assign(room=pupils.room + 10**17))


def test_rows_with_missing_group_are_dropped_and_reported(pupils):
    fit = polr("y ~ x + (1 | room)", pupils.assign(room=pupils.room.mask(pupils.index < 3)))
    assert "3 dropped for missing values (room 3)" in get_summary_text(fit)


@pytest.mark.parametrize(
    ("terms", "equivalent"),
    [
        ("x + (1 | school/room)", "x + (1 | room) + (1 | school)"),
        ("(1|room) + x", "x + (1 | factor(room))"),
        ("x + (x || room)", "x + (0 + x | room) + (1 | room)"),
        ("x + (x - 1 | room)", "x + (0 + x | room)"),
        ("x + (1 + flag | room)", "x + (0 + flag | room)"),
        (". - n - school - rater + (1 | room)", "x + flag + (1 | room)"),
    ],
)
def test_equivalent_random_term_syntax_gives_same_fit(pupils, terms, equivalent):
    assert polr(f"y ~ {terms}", pupils).llf == pytest.approx(polr(f"y ~ {equivalent}", pupils).llf)


@pytest.mark.parametrize(
    ("terms", "error", "message"),
    [
        ("(1 | one)", DataError, r"\(1 \| one\) has only one group"),
        ("(1 | row)", DataError, "every group has one case"),
        ("(1 | twin)", SeparationError, "variance is infinite"),
        ("(one | room)", DataError, "constant or repeats"),
        ("(1 | room) + (1 | room)", DataError, "not identified"),
        ("(1 | room) + (1 | school:room)", DataError, "same groups"),
        ("(I(school > 3) | room)", DataError, "too few values"),
        ("(second | pair)", DataError, "too few values"),
        ("factor(school) + (1 | school)", DataError, "already fit a fixed effect"),
        ("s(factor(room)) + (1 | room)", FormulaError, "pool the same groups"),
        ("1 | room", FormulaError, "belongs in a random term"),
        ("flag:(1 | room)", FormulaError, "can only be added"),
        ("(1 | room | school)", FormulaError, "Cannot read"),
        ("(0 | room)", FormulaError, "no effects"),
        ("(s(x) | room)", FormulaError, "cannot be part of a random term"),
        ("(1 | rooms)", FormulaError, "Did you mean 'room'"),
        ("(factor(room) | rater)", LimitError, "48 columns"),
    ],
)
def test_invalid_random_terms_raise(pupils, terms, error, message):
    rows = pupils.index
    data = pupils.assign(
        one=1, row=rows, twin=pupils.y + 4 * (rows % 9), pair=rows // 2, second=rows % 2
    )
    with pytest.raises(error, match=message):
        polr(f"y ~ x + {terms}", data)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampling_weights": "n"}, "sampling_weights do not combine"),
        ({"groups": "school"}, "do not combine with groups="),
        ({"cov_type": "robust"}, "do not combine with groups="),
        ({"firth": True}, "firth=True does not combine"),
        ({"quadrature": 5}, "needs a single random"),
        ({"quadrature": 0}, "quadrature must be"),
        ({"quadrature": "laplace"}, "quadrature must be"),
    ],
)
def test_invalid_options_with_random_terms_raise(pupils, options, message):
    with pytest.raises(ValueError, match=message):
        polr("y ~ x + (1 | room) + (1 | rater)", pupils, **options)


def test_unsupported_operations_with_random_terms_raise(pupils, monkeypatch):
    crossed_formula = "y ~ x + (1 | room) + (1 | rater)"
    fit = polr(crossed_formula, pupils)
    invalid_calls = {
        "Dask": lambda: polr(crossed_formula, dd.from_pandas(pupils, npartitions=2)),
        "l2p takes no random": lambda: l2p("x ~ y + (1 | room)", pupils),
        "needs a random term": lambda: polr("y ~ x", pupils, quadrature=5),
        "crossed random terms": lambda: fit.bootstrap(2),
        "brant.*random terms": lambda: fit.test_parallel("brant"),
        "plot_random_effects": lambda: fit.plot_effect("room"),
    }
    for message, call in invalid_calls.items():
        with pytest.raises(ValueError, match=message):
            call()
    assert not hasattr(polr("y ~ x", pupils), "variance_components")
    monkeypatch.setattr(limits, "MAX_CROSSED_EFFECTS", 5)
    with pytest.raises(LimitError, match="9 random effects"):
        polr(crossed_formula, pupils)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([f"2.{k}" for k in range(1, 13)], "both '2.1' and '2.10'"),
        ([*"abcdefghijk", "NA"], "'NA'.*na_values"),
        ([*range(11), np.inf], "infinite"),
    ],
)
def test_ambiguous_group_labels_raise(pupils, labels, message):
    labeled_data = pupils.assign(g=pd.Series(labels)[pupils.room % 12].to_numpy())
    with pytest.raises(DataError, match=message):
        polr("y ~ x + (1 | g)", labeled_data)
    assert (
        len(polr("y ~ x + (1 | g)", labeled_data.astype({"g": "category"})).random_effects["g"])
        == 12
    )


def test_sd_lower_limit_is_valid_where_profile_is_flat(pupils):
    """The profile is flat at the alpha at which the lower limit becomes positive."""
    subset = pupils.head(120)
    fit, reference_fit = polr("y ~ x + (1 | school)", subset), polr("y ~ x", subset)
    alpha = stats.chi2.sf(2 * (fit.llf - reference_fit.llf), 1)
    for scale in (0.99, 1, 1.01):
        row = fit.summary(alpha * scale).tables["Random effects"].iloc[0]
        assert 0 <= row.iloc[2] < row["estimate"] / 2


def test_resampling_too_few_groups_raises(pupils):
    fit = polr("y ~ x + (1 | half)", pupils.assign(half=pupils.school % 3))
    for resample in (fit.bootstrap, fit.validate):
        with pytest.raises(DataError, match="its 3 are too few"):
            resample(5)
