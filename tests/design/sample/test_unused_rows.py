"""Invalid weights and groups on rows that a fit does not use, and weighted row identifiers."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ordinalrare import DataError, LimitError, l2p, polr
from tests.design.helpers import to_dask_frame

pytestmark = pytest.mark.filterwarnings("ignore:Aliased")


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    return pd.DataFrame(
        {
            "x": x,
            "y": np.digitize(x + rng.logistic(size=200), [-1, 1]),
            "w": rng.integers(1, 9, 200).astype(float),
            "psu": np.arange(200) % 20.0,
            "stratum": np.arange(200) % 2.0,
            "inside": np.arange(200) >= 10,
        }
    )


def replace_outside_subset(data, names, value=np.nan):
    """Return ``data`` with the columns ``names`` set to ``value`` where ``inside`` is False."""
    return data.assign(**{name: data[name].where(data.inside, value) for name in names})


@pytest.mark.parametrize("role", ["weights", "sampling_weights"])
@pytest.mark.parametrize("value", [np.nan, -9, np.inf])
def test_weight_of_unused_row_is_ignored(data, role, value):
    roles = {role: "w", "groups": "psu"}
    expected = polr("y ~ x", data[data.inside], **roles)
    invalid_data = replace_outside_subset(replace_outside_subset(data, ["psu"]), ["w"], value)
    for fit in (
        polr("y ~ x", replace_outside_subset(invalid_data, ["x"]), **roles),
        polr("y ~ x", to_dask_frame(replace_outside_subset(invalid_data, ["y"])), **roles),
        polr("y ~ x", invalid_data, subset="inside", **roles),
    ):
        assert_allclose(fit.params, expected.params, rtol=1e-6, equal_nan=False)
        assert_allclose(fit.bse, expected.bse, rtol=1e-6, equal_nan=False)
    with pytest.raises(DataError, match=rf"{role} must be finite.*row\(s\) 0, 1"):
        polr("y ~ x", invalid_data, **{role: "w"})


def test_survey_roles_outside_subset_are_ignored(data):
    roles = {"sampling_weights": "w", "groups": "psu", "strata": "stratum", "subset": "inside"}
    fit = polr("y ~ x", replace_outside_subset(data, ["w", "psu", "stratum"]), **roles)
    assert_allclose(fit.bse, polr("y ~ x", data, **roles).bse, equal_nan=False)


def test_dot_excludes_weight_vector_with_nan(data):
    invalid_data = replace_outside_subset(data, ["w", "x"])[["x", "y", "w"]]
    assert list(polr("y ~ .", invalid_data, weights=invalid_data.w).coef.index) == ["x"]


def test_count_table_ignores_weight_of_incomplete_row(data):
    table = data.assign(low=data.y, high=3 - data.y)
    expected = polr("cbind(low, high) ~ x", table[table.inside], weights="w")
    fit = polr("cbind(low, high) ~ x", replace_outside_subset(table, ["w", "x"]), weights="w")
    assert_allclose(fit.params, expected.params, equal_nan=False)


def test_l2p_ignores_roles_of_rows_without_outcome(data):
    roles = {"weights": "w", "exposure": "w", "groups": "psu"}
    fit = l2p("y ~ x", replace_outside_subset(data, ["w", "psu", "y"]), **roles)
    expected = l2p("y ~ x", data[data.inside], **roles)
    assert_allclose(fit.predict(data, "mean"), expected.predict(data, "mean"), equal_nan=False)


@pytest.mark.parametrize("name", ["x", "y"])
def test_evaluate_ignores_weight_of_unscored_row(data, name):
    fit = polr("y ~ x", data, weights="w")
    with pytest.warns(UserWarning, match="10 of 200 rows"):
        scores = fit.evaluate(replace_outside_subset(data, ["w", name]))
    assert_allclose(scores, fit.evaluate(data[data.inside]), equal_nan=False)
    with pytest.raises(DataError, match="weights must be finite"):
        fit.evaluate(replace_outside_subset(data, ["w"]))


@pytest.mark.parametrize(
    ("formula", "row_count", "convert"),
    [
        ("y ~ s(.)", 200, pd.DataFrame),
        ("y ~ s(.)", 200, to_dask_frame),
        ("y ~ s(.)", 20, pd.DataFrame),
        ("y ~ s(x) + s(name)", 200, pd.DataFrame),
    ],
)
def test_weighted_row_identifier_is_not_used(data, formula, row_count, convert):
    table = data[["x", "y", "w"]].head(row_count)
    labeled_data = table.assign(name=table.index.map("row {}".format))
    fit = polr(formula, convert(labeled_data), weights="w")
    expected = polr(formula.replace(" + s(name)", ""), convert(table), weights="w")
    assert_allclose(
        fit.predict(labeled_data), expected.predict(labeled_data), atol=1e-6, equal_nan=False
    )


@pytest.mark.parametrize("convert", [pd.DataFrame, to_dask_frame])
def test_weighted_row_identifier_is_rejected_as_parametric_term(data, convert):
    labeled_data = convert(data.assign(name=data.index.map("row {}".format)))
    with pytest.raises(LimitError, match="'name' has 200 levels in 200 rows, like an identifier"):
        polr("y ~ x + name", labeled_data, weights="w")


def test_count_table_smooths_factor_with_one_row_per_level():
    events = np.tile([1, 9], 20)
    table = pd.DataFrame(
        {"site": [f"s{index}" for index in range(40)], "no": 10 - events, "yes": events}
    )
    probability = polr("cbind(no, yes) ~ s(.)", table).predict(table)["yes"]
    assert_allclose(probability, events / 10, atol=0.08)
