"""A result depends neither on the order of the rows nor on a term's repetition in another form."""

from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ordinalrare import polr, presto
from ordinalrare.sklearn import OrdinalClassifier, PrestoClassifier

pytestmark = [
    pytest.mark.filterwarnings("ignore::ordinalrare.CrossingWarning"),
    pytest.mark.filterwarnings("ignore:.*aliased:ordinalrare.DataWarning"),
]

MODELS = {
    "polr": polr,
    "lasso": partial(presto, lam="aic"),
    "group lasso": partial(presto, lam="bic", penalty="group"),
    "ridge": partial(presto, lam="evidence"),
}
# The models that each right-hand side is fitted with. Together, these pairs reach every branch that
# the full product reaches.
MODELS_BY_TERMS = {
    "x + f": ["polr", "lasso"],
    "x * f + offset(z / 10)": ["ridge"],
    "ns(x, 3) + poly(z, 2) + cut(z, 3)": ["polr"],
    "x + s(f)": ["lasso", "group lasso", "ridge"],
    "flag + s(x, by=f)": ["group lasso"],
    "s(x, z)": ["ridge"],
    "s(region) + s(site)": ["polr", "lasso"],
    "region + s(site)": ["polr", "lasso"],
    "s(.) - weight - value": ["lasso"],
    "x + (1 | site)": ["polr", "lasso", "group lasso"],
}
OPTIONS = {
    "scale": {"scale": "f"},
    "nominal": {"nominal": "x", "family": "sequential"},
    "clusters": {"groups": "site"},
    "sampling weights": {"sampling_weights": "weight"},
    "frequency weights": {"weights": "weight", "link": "cloglog"},
    "equidistant": {"threshold": "equidistant"},
    "firth": {"firth": True},
}


def simulate_frame(seed=1, row_count=400):
    """Return `row_count` rows from `seed`, whose noise is scaled by the four levels of `f`."""
    rng = np.random.default_rng(seed)
    level, x = rng.integers(4, size=row_count), rng.normal(size=row_count)
    value = x + rng.logistic(size=row_count) * np.array([1, 1.6, 0.5, 1.2])[level]
    site = rng.integers(12, size=row_count)
    value += 0.3 * rng.normal(size=12)[site]
    return pd.DataFrame(
        {
            "y": np.digitize(value, [-1, 0, 1.5]),
            "value": value,
            "x": x,
            "z": rng.uniform(size=row_count),
            "f": np.array(list("abcd"))[level],
            "flag": rng.random(row_count) < 0.4,
            "site": np.char.add("site ", site.astype(str)),
            "region": np.char.add("region ", (site // 3 + (site == 11)).astype(str)),
            "weight": rng.integers(1, 4, row_count),
        }
    )


DATA = simulate_frame()
SHUFFLED_DATA = DATA.sample(frac=1, random_state=0)


def assert_same_predictions(fit, expected, new_data=DATA.iloc[:20], tolerance=2e-5):
    actual_table, expected_table = (
        results.get_prediction(new_data).summary_frame() for results in (fit, expected)
    )
    assert_allclose(actual_table, expected_table, atol=tolerance, equal_nan=False)
    assert fit.llf == pytest.approx(expected.llf, abs=50 * tolerance)


@cache
def fit_reference_model(model, terms):
    """Return the fit of ``MODELS[model]`` with these ``terms`` to ``DATA``."""
    return MODELS[model](f"y ~ {terms}", DATA)


def assert_order_invariance(model, formula, data=DATA, **options):
    shuffled_data = data.sample(frac=1, random_state=0)
    expected, fit = (model(formula, frame, **options) for frame in (data, shuffled_data))
    assert_same_estimates(fit, expected)


def assert_same_estimates(fit, expected):
    assert fit.lam == pytest.approx(expected.lam, rel=1e-4)
    assert_allclose(fit.params, expected.params, atol=1e-4, equal_nan=False)
    assert_allclose(fit.bse, expected.bse, atol=1e-4, equal_nan=False)
    assert_same_predictions(fit, expected)


@pytest.mark.parametrize(
    ("terms", "model"),
    [(terms, model) for terms, models in MODELS_BY_TERMS.items() for model in models],
)
def test_row_order_does_not_change_fit(terms, model):
    fit = MODELS[model](f"y ~ {terms}", SHUFFLED_DATA)
    assert_same_estimates(fit, fit_reference_model(model, terms))


@pytest.mark.parametrize("seed", range(2, 6))
def test_row_order_does_not_change_lasso_on_all_indicators(seed):
    assert_order_invariance(MODELS["lasso"], "y ~ x + s(f)", simulate_frame(seed))


@pytest.mark.parametrize("options", OPTIONS)
def test_row_order_does_not_change_fit_with_options(options):
    assert_order_invariance(polr, "y ~ x + f", **OPTIONS[options])


@pytest.mark.parametrize("terms", ["x + f", "flag + s(x) + s(f)"])
def test_row_order_does_not_change_continuous_fit(terms):
    assert_order_invariance(polr, f"value ~ {terms}")


@pytest.mark.parametrize(
    "estimator", [OrdinalClassifier(), PrestoClassifier(lam="aic", smooth=True)], ids=repr
)
def test_row_order_does_not_change_classifier(estimator):
    features = ["x", "z"]
    expected, actual = (
        estimator.fit(frame[features], frame.y).predict_proba(DATA[features])
        for frame in (DATA, SHUFFLED_DATA)
    )
    assert_allclose(actual, expected, atol=1e-5, equal_nan=False)


@pytest.mark.parametrize(
    ("terms", "repeated", "model"),
    [
        (terms, repeated, model)
        for terms, repeated, models in [
            ("x + f", "I(3 - 2 * x) + label", ["polr", "lasso"]),
            ("x + f", "s(f)", ["polr", "ridge"]),
            ("x + f", "s(label)", ["lasso", "group lasso"]),
            ("x + flag", "s(flag)", ["ridge"]),
            ("s(x) + s(f)", "s(I(x / 10)) + s(label)", ["group lasso", "ridge"]),
            ("x + s(x)", "scale(x)", ["polr"]),
            ("f + s(x, by=f)", "s(x) + s(f) + s(label)", ["lasso"]),
            ("x + (1 | site)", "I(2 * x)", ["polr", "group lasso"]),
        ]
        for model in models
    ],
)
def test_repeated_term_does_not_change_fit(terms, repeated, model):
    data = DATA.assign(label=DATA.f.map(dict(zip("abcd", "zxyw"))))
    expected = fit_reference_model(model, terms)
    fit = MODELS[model](f"y ~ {terms} + {repeated}", data)
    # With any s() term, the evidence is maximized by iteration to 3% in lam, and not on a path.
    tolerance = 1e-3 if model == "ridge" and "s(" in repeated and "s(" not in terms else 2e-5
    assert_same_predictions(fit, expected, data.iloc[:20], tolerance)
    assert_allclose(fit.bse, expected.bse, atol=5 * tolerance, equal_nan=False)


def test_reference_level_does_not_change_fit_beside_smooths():
    expected = polr("y ~ region * flag + s(x) + s(z) + s(f)", DATA.assign(z=DATA.z + DATA.flag))
    formula = "y ~ relevel(region, 'region 2') * flag + s(x) + s(z) + s(f)"
    assert_same_predictions(polr(formula, DATA.assign(z=DATA.z + DATA.flag)), expected)
