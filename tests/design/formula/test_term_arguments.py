"""Formula syntax in nominal= and parallel=, hints for other dialects, and size limits."""

import time

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ordinalrare import FormulaError, LimitError, polr, presto
from ordinalrare.design import prepare_sample
from ordinalrare.design.formula.algebra import expand_skeleton
from ordinalrare.design.formula.functions.formulaic_api import expand_terms

FORMULA = "SURENESS ~ PROD + DAY * GENDER"
TERMS = ["DAY", "GENDER", "DAY:GENDER"]
DATA = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 11)), columns=list("yxabcdefghi"))


@pytest.mark.parametrize(
    "nominal",
    [
        *("DAY * GENDER", "~ GENDER*DAY", "(DAY + GENDER)^2", ". - PROD"),
        *("DAY + GENDER + GENDER:DAY", ["DAY / GENDER", "GENDER"]),
    ],
)
def test_nominal_takes_formula_syntax(soup, nominal):
    expected = polr(FORMULA, soup, nominal=TERMS).params
    assert_allclose(polr(FORMULA, soup, nominal=nominal).params, expected, equal_nan=False)


def test_parallel_takes_formula_syntax(soup):
    fit, expected = (
        presto(FORMULA, soup, lam=0.001, parallel=parallel) for parallel in ("DAY * GENDER", TERMS)
    )
    assert_allclose(fit.params, expected.params, equal_nan=False)


def test_term_arguments_match_calls_and_quoted_names():
    data = DATA.rename(columns={"b": "dose mg", "c": "a-x"}).assign(g=DATA.g > 0)
    formula = "y ~ I(a + x) * `dose mg` + `a-x` + s(d, by=g)"
    design = prepare_sample(formula, data, scope={}).design
    assert design.expand_terms("I(a+x) * `dose mg`", "nominal") == [
        *("I(a + x)", "dose mg", "I(a + x):dose mg")
    ]
    assert design.expand_terms(["a-x", "dose mg"], "nominal") == ["a-x", "dose mg"]
    assert design.expand_terms("s(.) - s(g)", "parallel") == ["s(d)", "s(d, by=g)"]


def test_absent_term_is_named(soup):
    with pytest.raises(FormulaError, match="nominal names 'PROD:DAY'.*add it to the formula"):
        polr(FORMULA, soup, nominal="PROD * DAY")
    with pytest.raises(FormulaError, match="nominal names '0'"):
        polr(FORMULA, soup, nominal=[0])


def test_hypothesis_is_not_read_as_formula():
    fit = polr("I(y > 0) ~ a + b", DATA)
    assert fit.t_test("a - b").effect == pytest.approx(fit.params["a"] - fit.params["b"])


@pytest.mark.parametrize(
    ("term", "replacement"),
    [
        ("pol(x)", "poly(x, 2, raw=TRUE)"),
        ("pol(x, 3)", "poly(x, 3, raw=TRUE)"),
        ("rms::lsp(x, 0.5)", "bs(x, knots=0.5, degree=1)"),
        ("lsp(x, c(0, 1))", "bs(x, knots=c(0, 1), degree=1)"),
        ("catg(x > 0)", "factor(x > 0)"),
        ("asis(x)", "I(x)"),
        ("pspline(x, df=4)", "s(x)"),
        ("nsk(x, df=3)", "ns(x, df=3)"),
    ],
)
def test_hint_suggests_valid_term(term, replacement):
    with pytest.raises(FormulaError) as error:
        prepare_sample(f"y ~ {term}", DATA, scope={})
    assert replacement in str(error.value)
    assert prepare_sample(f"y ~ {replacement}", DATA, scope={}).design.column_count > 0


@pytest.mark.parametrize(
    ("terms", "column_count"),
    [
        ("(a + b + c + d + e + f)^6", 63),
        ("(a + b + c + d + e + f)**6", 63),
        ("(a + b + c)^1000000", 7),
        ("(. - x)^9", 511),
        ("((a + b) + (c + d + e) + (f + g + h))^8", 255),
        (" * ".join(["(a + b + c + d)"] * 8), 15),
    ],
)
def test_power_has_one_column_for_each_subset(terms, column_count):
    assert prepare_sample(f"y ~ {terms}", DATA, scope={}).design.column_count == column_count


@pytest.mark.parametrize(
    "skeleton", ["( f2 + f0 : f3 + f1 ) ^ 3", "f4 : ( f0 * f1 + ( f2 + f3 ) ^ 2 ) ^ 2 - f0 : f4"]
)
def test_power_keeps_order_of_formulaic(skeleton):
    assert expand_skeleton(skeleton, skeleton, ()) == expand_terms(skeleton, ())


@pytest.mark.parametrize(
    "term",
    [
        *(f"{name}(x, df=100000)" for name in ("ns", "bs", "cr", "cc")),
        *("bs(x, degree=100000)", "rcs(x, 100000)", "poly(x, 100000, raw=TRUE)"),
        "ns(x, knots=seq(-1, 1, length.out=100000))",
    ],
)
def test_oversized_basis_raises_limit_error(term):
    start = time.process_time()
    with pytest.raises(LimitError, match=rf"{term.split('(')[0]}\(\): \S+=100,000.*1,000 columns"):
        prepare_sample(f"y ~ {term}", DATA, scope={})
    assert time.process_time() - start < 2


@pytest.mark.parametrize("term", ["cut(x, 2000000)", "I(x %in% 1:2000000)"])
def test_oversized_cut_or_sequence_raises_limit_error(term):
    with pytest.raises(LimitError, match="2,000,000"):
        prepare_sample(f"y ~ {term}", DATA, scope={})
