"""Each expression evaluates as it does in R, or is rejected."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ordinalrare import (
    DataError,
    FormulaError,
    l2p,
    polr,
)
from ordinalrare.design import prepare_sample
from ordinalrare.design.formula.expressions import Expression
from ordinalrare.design.formula.parsing import parse_formula
from tests.conftest import REFERENCE_DIRECTORY

pytestmark = pytest.mark.filterwarnings("ignore::ordinalrare.DataWarning")
R_REFERENCE = json.loads((REFERENCE_DIRECTORY / "r_expressions.json").read_text())


def parse_r_numbers(values):
    return np.array([np.nan if value == "NA" else float(value) for value in values])


DATA = pd.DataFrame(
    R_REFERENCE["data"] | {name: parse_r_numbers(R_REFERENCE["data"][name]) for name in ("m", "m2")}
).assign(y=range(12))
EMPTY_NA_VALUES = dict.fromkeys(DATA, ())


def evaluate_expression(text):
    """Return the value of ``text`` on ``DATA``, NaN in dropped rows; assert prediction agrees."""
    sample = prepare_sample(f"y ~ I(as.numeric({text}))", DATA, scope={}, na_values=EMPTY_NA_VALUES)
    values = np.full(len(DATA), np.nan)
    values[sample.row_indices] = sample.design.build_matrix(sample.rows).x[:, 0]
    assert_allclose(
        sample.design.build_matrix(sample.design.read_rows(DATA)).x[:, 0], values, err_msg=text
    )
    return values


@pytest.mark.parametrize("shard_index", range(4))
def test_generated_expressions_match_r(shard_index, monkeypatch):
    if shard_index > 0:  # the check re-evaluates on subsets, which takes half of the time
        monkeypatch.setattr(Expression, "_check_rowwise", lambda *_: None)
    cases = list(R_REFERENCE["values"].items())[shard_index::4]
    accepted_count, mismatches = 0, []
    for text, expected in cases:
        try:
            actual = evaluate_expression(text)
        except DataError, FormulaError:
            continue
        accepted_count += 1
        mismatches += (
            [] if np.allclose(actual, parse_r_numbers(expected), equal_nan=True) else [text]
        )
    assert mismatches == []
    assert accepted_count > 0.75 * len(cases)


@pytest.mark.parametrize(
    "text",
    [
        "k %in% (1:2^2)",
        "2*k %/% 10 %% 10",
        "20*k %/% 3 %% 2",
        "ifelse(is.na(m), m2, m)",
        "code == 1",
    ],
)
def test_supported_expressions_are_accepted(text):
    assert_allclose(evaluate_expression(text), parse_r_numbers(R_REFERENCE["values"][text]))


def test_generated_term_expansions_match_r():
    accepted_count, mismatches = 0, []
    for text, expected in R_REFERENCE["terms"].items():
        try:
            formula = parse_formula(f"y ~ {text}", list("yabcd"), 0, {}, [])
        except FormulaError:
            continue
        accepted_count += 1
        actual = {
            frozenset(formula.factors[index].label for index in term) for term in formula.terms
        }
        mismatches += [] if actual == {frozenset(term.split(":")) for term in expected} else [text]
    assert mismatches == []
    assert accepted_count > 0.75 * len(R_REFERENCE["terms"])


@pytest.mark.parametrize("term", R_REFERENCE["bases"])
def test_spline_bases_match_r(term):
    design = prepare_sample(
        f"y ~ {term}", pd.DataFrame(R_REFERENCE["long"]).assign(y=range(120)), scope={}
    ).design
    assert_allclose(
        design.build_matrix(design.read_rows(R_REFERENCE["new"])).x,
        R_REFERENCE["bases"][term],
        atol=1e-9,
    )


def test_rcs_uses_small_sample_knots(tiny_ordinal_data):
    fit = polr("y ~ rcs(x, 3)", tiny_ordinal_data)
    assert fit.llf == pytest.approx(-9.955813, abs=1e-6)
    assert_allclose(fit.params, polr("y ~ rcs(x, c(5, 6.5, 8))", tiny_ordinal_data).params)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("x %in% (z + k)", "single term"),
        ("I(z > quantile(z, c(.25, .75))[1])", "R counts from 1"),
        ("I(x * var(x, z))", "var takes one column"),
        ("C(k, contr.treatment(4))", "counts the levels"),
        ("C(I(k + 1), contr.treatment(base=3))", "position in R"),
        ("I(code > 1)", "as.numeric"),
        ("I(z<-1)", "assigns"),
        ("i.k", r"factor\(k\)"),
        ("c.x", "write x"),
        ("d$x", "alone, as x"),
        ("log(d$x)", "alone, as x"),
        ("strata(g)", 'strata="g"'),
        ("cluster(g)", 'groups="g"'),
        ("cs(x)", r'nominal=\["x"\]'),
    ],
)
@pytest.mark.parametrize("model", [polr, l2p])
def test_unsupported_syntax_error_suggests_equivalent(model, term, message):
    with pytest.raises(FormulaError, match=message):
        model(f"y ~ {term}", DATA.assign(y=DATA.y % 3))


def is_high(values):
    return values > 3


@pytest.mark.parametrize(
    "term",
    [
        "ifelse(is_high(m), 1, 0)",
        "ifelse(m.between(2, 4), 1, 0)",
        "np.where(m > 3, 1, 0)",
        "x.where(m > 3, 0)",
        "I(m.gt(3) & flag)",
        "ifelse(np.digitize(m, [3]) == 1, 1, 0)",
    ],
)
def test_python_functions_do_not_convert_missing_to_false(term):
    for data in (DATA, DATA.dropna(subset="m")):
        sample = prepare_sample(
            f"y ~ {term}", data, scope={"is_high": is_high}, na_values=EMPTY_NA_VALUES
        )
        assert len(sample.rows) == 9
        assert (
            sample.design.build_matrix(sample.design.read_rows(DATA)).valid_mask == DATA.m.notna()
        ).all()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("np.where(m.isna(), -1, np.where(m > 3, 1, 0))", np.where(DATA.m.isna(), -1, DATA.m > 3)),
        ("x - mean(m, na.rm=TRUE)", DATA.x - DATA.m.mean()),
        ("factor(flag, levels=c('TRUE', 'FALSE'))", 2 - DATA.flag),
        ("relevel(factor(flag), ref='TRUE')", 2 - DATA.flag),
        ("interaction(flag, k)", 2 * DATA.k - 1 + DATA.flag),
        ("x / max(range(x))", DATA.x / DATA.x.max()),
    ],
)
def test_expressions_match_expected_values(text, expected):
    assert_allclose(evaluate_expression(text), expected)


def test_unused_levels_affect_ranks_as_in_r():
    data = DATA.assign(f=pd.Categorical(DATA.g, ["none", *"abc"], ordered=True))
    rank = DATA.g.map({"a": 1, "b": 2, "c": 3})
    for text, expected in {"factor(f)": rank, "as.factor(f)": rank + 1, "f": rank + 1}.items():
        design = prepare_sample(f"y ~ as.numeric({text})", data, scope={}).design
        assert_allclose(design.build_matrix(design.read_rows(data)).x[:, 0], expected)
    for term in ("scale(f)", "factor(h, labels=1:3)", "relevel(h, ref=2)"):
        with pytest.raises(FormulaError, match="on a factor|depends on the language"):
            prepare_sample(f"y ~ {term}", data.assign(h=data.g.replace("b", "B")), scope={})
