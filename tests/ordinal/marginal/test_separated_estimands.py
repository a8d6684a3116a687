"""Estimands that are finite under separation, against the multinomial distribution's formulas."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ordinalrare import DataWarning, SeparationWarning, polr, presto
from tests.ordinal.sparse_data import expand_level_counts

pytestmark = pytest.mark.filterwarnings("ignore::ordinalrare.SeparationWarning")

COUNTS = {"a": (87, 74, 25, 9), "b": (134, 57, 14, 0)}
SIZES = np.sum(list(COUNTS.values()), axis=1)
PROPORTIONS = np.array(list(COUNTS.values())) / SIZES[:, None]
VARIANCES = PROPORTIONS * (1 - PROPORTIONS) / SIZES[:, None]


def compute_mean_variance(arm, scores):
    """Return the variance of the mean of ``scores`` in the arm with index ``arm``."""
    return (PROPORTIONS[arm] @ scores**2 - (PROPORTIONS[arm] @ scores) ** 2) / SIZES[arm]


@pytest.fixture(
    scope="module",
    params=[
        *((family, "logit") for family in ("cumulative", "sequential", "adjacent")),
        ("cumulative", "cauchit"),
        ("sequential", "probit"),
    ],
    ids="-".join,
)
def fit(request):
    family, link = request.param
    return polr(
        "y ~ arm", expand_level_counts("arm", **COUNTS), nominal="arm", family=family, link=link
    )


def test_risk_differences_have_binomial_standard_errors(fit):
    expected = np.sqrt(VARIANCES.sum(axis=0))
    contrast = fit.contrast("arm").summary_frame()
    assert_allclose(contrast["se"], expected, rtol=1e-4)
    assert_allclose(fit.get_margeff().margeff_se.iloc[0], expected, rtol=1e-4)
    assert round(contrast["se"].iloc[0], 3) == 0.049


def test_only_comparisons_with_probability_zero_lack_interval_and_test(fit):
    for result in (fit.contrast("arm"), fit.get_margeff()):
        assert result.summary_frame().isna().sum(axis=1).tolist()[:3] == [0, 0, 0]
        assert result.summary_frame().iloc[3, 2:].isna().all()
        assert "adds no variance" in str(result)


def test_means_and_predictions_have_binomial_standard_errors(fit):
    expected = np.where(VARIANCES > 0, np.sqrt(VARIANCES), np.nan).T
    assert_allclose(fit.marginal_means("arm").summary_frame()["se"], expected.ravel(), rtol=1e-4)
    predictions = [fit.get_prediction({"arm": ["a", "b"]}, level).se for level in (1, 2, 3, 4)]
    assert_allclose(predictions, expected, rtol=1e-4)


def test_marginal_odds_ratios_have_woolf_standard_errors(fit):
    ratios = fit.contrast("arm", "cumprob", comparison="odds_ratio").summary_frame()
    cumulative_counts = np.cumsum(list(COUNTS.values()), axis=1)[:, :2]
    expected = np.sqrt(
        (1 / cumulative_counts + 1 / (SIZES[:, None] - cumulative_counts)).sum(axis=0)
    )
    assert_allclose(ratios["se"] / ratios["estimate"], [*expected, np.nan], rtol=1e-4)


def test_win_probability_and_mean_have_multinomial_standard_errors(fit):
    midranks = PROPORTIONS.cumsum(axis=1) - PROPORTIONS / 2
    win_variance = compute_mean_variance(0, midranks[1]) + compute_mean_variance(1, midranks[0])
    mean_variance = sum(compute_mean_variance(arm, np.arange(4)) for arm in (0, 1))
    for which, variance in [("win", win_variance), ("mean", mean_variance)]:
        row = fit.contrast("arm", which).summary_frame().iloc[0]
        assert row["se"] == pytest.approx(np.sqrt(variance), rel=1e-4)
        assert row.notna().all()


def test_derivative_is_finite_at_levels_without_infinite_slope():
    data = expand_level_counts("arm", **COUNTS).assign(
        dose=lambda frame: 2.0 * (frame["arm"] == "b")
    )
    with pytest.warns(DataWarning, match="'dose' is not estimable"):
        effects = polr("y ~ dose", data, nominal="dose").get_margeff()
    assert effects.margeff.loc["dose"].isna().tolist() == [False, False, True, True]
    binary = polr("I(y > 1) ~ dose", data).get_margeff()
    assert effects.margeff_se.iloc[0, 0] == pytest.approx(binary.margeff_se.iloc[0, 0], rel=1e-5)


def test_continuous_outcome_with_disjoint_groups_has_standard_errors_of_means():
    values = np.random.default_rng(0).normal(size=(3, 30)) + [[0], [0], [100]]
    data = pd.DataFrame({"arm": np.repeat(["a", "b", "c"], 30), "y": values.ravel()})
    fit, expected = polr("y ~ arm", data), values[2].std() / np.sqrt(30)
    errors = fit.marginal_means("arm").summary_frame()["se"]
    assert errors["c"] == pytest.approx(expected, rel=1e-4)
    assert fit.get_prediction({"arm": "c"}).se.item() == pytest.approx(expected, rel=1e-4)
    difference = fit.contrast("arm").summary_frame().loc["c vs a"]
    assert difference["se"] == pytest.approx(np.hypot(errors["a"], expected), rel=1e-4)
    assert_allclose(fit.contrast("arm", "win").summary_frame().iloc[1, :2], [1, np.nan])


@pytest.mark.parametrize(
    ("counts", "nominal", "expected"),
    [
        (COUNTS, "arm", ["arm[T.b]"]),
        ({"a": COUNTS["b"], "b": COUNTS["a"]}, "arm", ["arm[a]"]),
        ({"a": (0, 5, 5, 5), "b": (5, 5, 5, 0)}, "arm", ["arm[a]", "arm[T.b]"]),
        ({"a": (5, 5, 5), "b": (200, 0, 0)}, (), ["arm[T.b]"]),
    ],
)
def test_warning_names_the_arm_with_the_empty_cell(counts, nominal, expected):
    with pytest.warns(SeparationWarning) as records:
        fit = polr("y ~ arm", expand_level_counts("arm", **counts), nominal=nominal)
    assert fit.separated == expected
    assert f"by {', '.join(map(repr, expected))}:" in str(records[0].message)


def test_presto_names_the_separated_arm_although_it_is_the_larger():
    data = expand_level_counts("arm", a=(5, 5, 5), b=(200, 0, 0))
    assert presto("y ~ arm", data, lam=0.01).separated == ["arm[T.b]"]
