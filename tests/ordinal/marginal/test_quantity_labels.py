"""Each result names its quantity, and ``scores=`` sets the order of wins."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ordinalrare import polr, pool
from tests.ordinal.sparse_data import expand_level_counts

COUNTS = {"a": (20, 30, 23, 27), "b": (35, 25, 13, 27)}


def simulate_values(value_count, seed=0):
    """Return 300 rows of a random arm and an outcome with ``value_count`` distinct values.

    ``seed`` seeds the random number generator.
    """
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"y": np.arange(300) % value_count, "arm": rng.choice(["a", "b"], 300)})


@pytest.mark.parametrize(
    ("value_count", "event", "target"),
    [(50, "P(y = 10)", "P(y = level)"), (51, "P(y >= 10)", "mean of y")],
)
def test_frames_name_their_quantity(value_count, event, target):
    fits = [polr("y ~ arm", simulate_values(value_count, seed)) for seed in (0, 1)]
    assert fits[0].get_prediction({"arm": "a"}, 10).summary_frame().columns.name == event
    for fit in (fits[0], pool(fits)):
        assert fit.marginal_means("arm", level=10).summary_frame().columns.name == event
        ratios = fit.contrast("arm", level=10, comparison="ratio")
        assert ratios.summary_frame().columns.name == f"ratio of {event}"
        effects = fit.get_margeff()
        for frame in (effects.summary_frame(), effects.margeff, effects.margeff_se):
            assert frame.columns.name == f"effect on {target}"


def test_mean_of_scores_is_not_called_the_mean_of_the_outcome():
    fit, utilities = polr("y ~ arm", expand_level_counts("arm", **COUNTS)), [1, 0.8, 0.3, 0]
    result = fit.marginal_means("arm", "mean", scores=utilities)
    assert result.summary_frame().columns.name == "mean score of y"
    assert "Scores: 1 = 1, 2 = 0.8, 3 = 0.3, 4 = 0." in str(result)
    prediction = fit.get_prediction({"arm": "a"}, which="mean", scores=utilities)
    assert prediction.summary_frame().columns.name == "mean score of y"
    assert fit.predict({"arm": "a"}, "mean", scores=utilities).name == "mean score of y"
    assert fit.marginal_means("arm", "mean").summary_frame().columns.name == "mean of y"


@pytest.mark.parametrize(
    ("scores", "direction"),
    [
        (None, "higher y wins"),
        ([1, 0.8, 0.3, 0], "lower y wins"),
        ([0, 2, 2, 1], "higher score of y wins"),
    ],
)
def test_win_probability_equals_the_proportion_of_won_pairs(scores, direction):
    data = expand_level_counts("arm", **COUNTS)
    values = np.array(scores or range(4))[data["y"] - 1]
    signs = np.sign(np.subtract.outer(values[data["arm"] == "b"], values[data["arm"] == "a"]))
    result = polr("y ~ arm", data, nominal="arm").contrast("arm", "win", scores=scores)
    assert result.summary_frame()["estimate"].item() == pytest.approx((1 + signs.mean()) / 2)
    assert direction in result.summary_frame().columns.name
    assert direction in str(result)


@pytest.mark.parametrize("scores", [np.negative, lambda y: abs(y - 7)])
def test_continuous_outcome_takes_scores_for_wins(scores):
    fits = (polr("y ~ arm", simulate_values(20), continuous=flag) for flag in (True, False))
    tables = (fit.contrast("arm", "win", scores=scores).summary_frame() for fit in fits)
    assert_allclose(*tables, rtol=1e-5, equal_nan=False)


@pytest.mark.parametrize(("last_count", "mark"), [(27, "target"), (3, "rare")])
def test_summary_marks_a_level_rare_only_if_it_is(last_count, mark):
    fit = polr(
        "y ~ arm", expand_level_counts("arm", a=(40, 33, last_count), b=(33, 40, last_count))
    )
    assert fit.summary().tables[-2].iloc[:, -1].tolist() == ["", "", mark]


def test_effect_of_an_indicator_is_the_change_from_zero_to_one():
    data = expand_level_counts("arm", **COUNTS).assign(
        treated=lambda frame: 1.0 * (frame["arm"] == "b")
    )
    fit = polr("y ~ treated", data)
    expected = fit.predict({"treated": [0, 1]}).diff().iloc[1]
    assert_allclose(fit.get_margeff().margeff.loc["treated"], expected)
    assert "from 0 to 1 for 'treated'" in str(fit.get_margeff())


@pytest.mark.parametrize("last_value", [1, 0.5])
def test_indicators_on_dask_are_found_from_all_rows(last_value):
    data = expand_level_counts("arm", **COUNTS).assign(
        treated=lambda frame: 1.0 * (frame["arm"] == "b")
    )
    data.loc[data.index[-1], "treated"] = last_value
    fits = (polr("y ~ treated", frame) for frame in (data, dd.from_pandas(data, 1)))
    assert_allclose(*(fit.get_margeff().margeff for fit in fits), rtol=1e-6, equal_nan=False)
