"""Parsing of ``s()`` terms."""

import numpy as np
import pytest

from ordinalrare import FormulaError, l2p, polr
from ordinalrare.design import prepare_sample


def get_term_labels(formula, data, **scope):
    """Return the term labels of ``formula`` on ``data``, with the caller's names ``scope``."""
    return list(prepare_sample(formula, data, scope=scope).design.terms)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("y ~ s(x) + s( x ) + z", ["s(x)", "z"]),
        ("y ~ s(log(z), k = 6)", ["s(log(z), k=6)"]),
        ("y ~ s(x, by=g) + s(x)", ["s(x)", "s(g)", "s(x, by=g)"]),
        ("y ~ s(x, z) + s(z, x)", ["s(x)", "s(z)", "s(x, z)"]),
        ("y ~ s(.) + x:z - day - g", ["s(x)", "s(z)", "s(flag)", "x:z"]),
        ("y ~ s(x, z)", ["s(x)", "s(z)", "s(x, z)"]),
        ("y ~ s(.)", ["s(x)", "s(z)", "s(g)", "s(flag)", "s(day)"]),
        ("y ~ flag + s(.) + offset(z) - day", ["flag", "s(x)", "s(g)"]),
        ("y ~ s(.) - s(day) - s(g) - s(z)", ["s(x)", "s(flag)"]),
    ],
)
def test_smooth_formula_expands_to_expected_terms(smooth_data, formula, expected):
    assert get_term_labels(formula, smooth_data) == expected


def test_smooth_dot_accepts_any_column_name_and_excludes_weights(smooth_data):
    data = smooth_data[["y", "x", "z"]].set_axis(["y", "a b", "class"], axis=1).assign(w=2)
    fit = polr("y ~ s(.)", data, weights=data["w"])
    assert list(fit.smooth_terms.index[:2]) == ["s(a b)", "s(class)"]
    assert "s(w)" not in fit.smooth_terms.index


def test_smooth_syntax_is_shadowed_only_by_function_named_s(smooth_data):
    assert get_term_labels("y ~ s(s)", smooth_data.rename(columns={"x": "s"})) == ["s(s)"]
    assert prepare_sample(
        "y ~ s(x, k=n)", smooth_data, scope={"s": 1, "n": 5}
    ).design.smooth_factors
    assert not prepare_sample("y ~ s(x)", smooth_data, scope={"s": np.sqrt}).design.smooth_factors


@pytest.mark.parametrize(
    ("right_side", "message"),
    [
        ("s()", "Cannot read"),
        ("s(x, z, day)", "Cannot read"),
        ("s(., by=g)", "Cannot read"),
        ("s(by=g)", "Cannot read"),
        ("s(x, x)", "twice"),
        ("s(x, k=5, k=6)", "k= twice"),
        ("s(x, k=3)", "k must be"),
        ("s(g, bs='re')", "pooled without bs="),
        ("s(x) * g", "by=g"),
        ("s(x):s(z)", "surface"),
        ("s(x, by=z)", r"by=factor\(z\)"),
        ("s(.) + .", "not both"),
        ("log(s(x))", "whole term"),
        ("te(x, z)", r"s\(x, z\)"),
        ("s(poly(x, 2))", "single columns"),
        ("s(w)", "neither a column"),
    ],
)
def test_invalid_smooth_syntax_is_rejected(smooth_data, right_side, message):
    with pytest.raises(FormulaError, match=message):
        get_term_labels(f"y ~ {right_side}", smooth_data)


def test_l2p_rejects_smooth_terms(smooth_data):
    with pytest.raises(FormulaError, match=r"without s\(\)"):
        l2p("z ~ s(x)", smooth_data)
