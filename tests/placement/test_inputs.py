"""Edge-case inputs give a correct result or a clear error."""

import time
from typing import Any

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression

from ordinalrare.exceptions import DataError, FormulaError, LimitError
from ordinalrare.placement import l2p


@pytest.mark.parametrize("placement", ["rank", "median", "vote"])
def test_predictions_are_equivariant_to_outcome_scale_and_shift(
    training_books, new_books, placement
):
    original, transformed = (
        l2p(f"{outcome} ~ fame + genre", training_books[:200], placement=placement).get_prediction(
            new_books
        )
        for outcome in ("sales", "I(1e9 * (sales - 2000))")
    )
    # The Pareto tail is rounded to integers, in either unit.
    assert np.allclose(
        transformed.summary_frame() / 1e9, original.summary_frame() - 2000, rtol=1e-3, atol=1
    )


def test_predictions_match_zero_proportion_of_mostly_zero_outcome(books):
    data = books.assign(sales=books["sales"].where(books["sales"] > 12_000, 0))
    predicted = l2p("sales ~ fame + genre", data[:1000]).predict(data[1000:])
    assert (predicted == 0).mean() == pytest.approx((data["sales"] == 0).mean(), abs=0.03)


FIVE_OUTCOMES, TWELVE_OUTCOMES = [0, 0, 0, 0, 7], [1, 1, 2, 1, 2, 3, 2, 1, 3, 3, 2, 3]


@pytest.mark.parametrize(
    ("y", "terms", "placement", "classifier"),
    [  # every pair of values of two parameters
        (FIVE_OUTCOMES, "x", "rank", "boosting"),
        (TWELVE_OUTCOMES, "x", "rank", "boosting"),
        (TWELVE_OUTCOMES, "x", "vote", LogisticRegression()),
        (FIVE_OUTCOMES, "1", "vote", LogisticRegression()),
        (TWELVE_OUTCOMES, "1", "rank", "boosting"),
        (FIVE_OUTCOMES, "constant", "vote", "boosting"),
        (TWELVE_OUTCOMES, "constant", "rank", LogisticRegression()),
    ],
)
def test_tiny_and_null_models_predict_and_report(y, terms, placement, classifier):
    data = pd.DataFrame({"y": y, "x": range(len(y)), "constant": 1.0})
    fit = l2p(f"y ~ {terms}", data, placement=placement, classifier=classifier)
    frame = fit.report(data[:2]).to_frame()
    assert frame["predicted"].between(min(y), max(y)).all()
    assert (frame["pi_lower"] <= frame["pi_upper"]).all()
    assert np.isfinite(fit.predict(data, "mean")).all()
    assert "held-out" in fit.summary().as_text()


def test_count_options_accept_numpy_integers(training_books):
    counts: dict[str, Any] = {"pairs": np.int8(9), "neighbors": np.int8(2)}
    int8_fit = l2p("sales ~ fame", training_books[:300], **counts)
    assert int8_fit.predict().equals(
        l2p("sales ~ fame", training_books[:300], pairs=9, neighbors=2).predict()
    )


def test_null_model_predicts_median():
    assert l2p("y ~ 1", {"y": np.arange(101.0)}).predict().unique().tolist() == [50]


def test_dropped_rows_are_counted_and_predicted_as_nan(training_books):
    data = (
        training_books[:200]
        .assign(fame=training_books["fame"].mask(training_books.index < 3))
        .set_axis([7] * 200)
    )
    fit = l2p("sales ~ scale(fame)", data, missing="drop")
    assert fit.nobs == 197 and "3 incomplete" in fit.summary().as_text()
    with pytest.raises(DataError, match="fame"):
        l2p("sales ~ fame", data, missing="raise")
    for result in (
        fit.predict(data),
        fit.exceedance(data, 1000),
        fit.quantile(data, 0.9)[0.9],
        fit.get_prediction(data).summary_frame()["pi_upper"],
        fit.report(data[:5]).to_frame()["predicted"],
    ):
        assert result.isna().tolist()[:5] == [True, True, True, False, False]
        assert (result.index == 7).all()


def test_predict_accepts_single_row_and_empty_data(fit, new_books):
    expected = fit.predict(new_books[:1]).iloc[0]
    for single_row in (new_books.iloc[0], new_books.iloc[0].to_dict(), new_books[:1].iloc[:, ::-1]):
        assert fit.predict(single_row).tolist() == [expected]
        assert fit.report(single_row).to_frame()["label"].tolist() == [new_books["title"].iloc[0]]
    empty_data = new_books[:0]
    assert fit.predict(empty_data).empty and fit.exceedance(empty_data, 5).empty
    assert fit.get_prediction(empty_data).summary_frame().shape == (0, 3)
    assert (
        fit.quantile(empty_data, [0.1, 0.9]).shape == (0, 2)
        and fit.predict(empty_data, "mean").empty
    )
    assert fit.report(empty_data).to_frame().empty


def test_predict_applies_unseen_level_policy(fit, new_books):
    unseen_data = new_books[:2].assign(genre=["opera", "poetry"])
    with pytest.raises(DataError, match="genre.*opera"):
        fit.predict(unseen_data, unseen="raise")
    with pytest.warns(UserWarning, match="Poetry"):
        fit.predict(unseen_data.assign(genre="Poetry"))
    assert fit.predict(unseen_data, unseen="nan").isna().tolist() == [True, False]
    assert "Not placed" in fit.report(unseen_data, unseen="nan").as_text()


@pytest.mark.parametrize(
    ("formula", "options", "error", "message"),
    [
        ("I(0 * sales) ~ fame", {}, DataError, "constant"),
        ("genre ~ fame", {}, DataError, "genre"),
        ("sales ~ title:genre", {}, LimitError, "identifier"),
        ("sales ~ fame + offset(pages)", {}, FormulaError, "offset"),
        ("sales ~ fame", {"label": "name"}, DataError, "name"),
        ("sales ~ fame", {"groups": np.zeros(1000)}, DataError, "groups"),
        ("sales ~ fame", {"classifier": "svm"}, ValueError, "classifier"),
        ("sales ~ fame", {"classifier": LinearRegression()}, ValueError, "classifier"),
        ("sales ~ fame", {"pairs": 0}, ValueError, "pairs"),
        ("sales ~ fame", {"pairs": 5, "neighbors": 6}, ValueError, "neighbors"),
        ("sales ~ fame", {"voters": 2.5}, ValueError, "voters"),
        ("sales ~ fame", {"placement": "mode"}, ValueError, "placement"),
        ("sales ~ fame", {"n_jobs": 0}, ValueError, "n_jobs"),
        ("sales ~ fame", {"weights": -np.ones(1000)}, DataError, "weights"),
        ("sales ~ fame", {"weights": np.eye(1000)[0] + 1e-12}, DataError, "weight"),
        ("sales ~ fame", {"exposure": np.ones(1000)}, DataError, "name of a column"),
        ("sales ~ fame", {"exposure": "genre"}, DataError, "genre"),
        ("sales ~ fame", {"time": np.ones(1000)}, DataError, "single value"),
        ("sales ~ fame", {"time": "genre"}, DataError, "time"),
        ("sales ~ fame", {"time": "pages", "groups": "genre"}, ValueError, "does not combine"),
        ("sales ~ fame", {"missing": "impute"}, ValueError, "keep"),
    ],
)
def test_l2p_rejects_invalid_arguments(training_books, formula, options, error, message):
    with pytest.raises(error, match=message):
        l2p(formula, training_books, **options)


def test_too_few_rows_and_invalid_method_arguments_raise(fit, training_books, new_books):
    with pytest.raises(DataError, match="at least 5"):
        l2p("sales ~ fame", training_books[:4])
    with pytest.raises(ValueError, match="alpha"):
        fit.get_prediction(new_books).summary_frame(alpha=90)
    for threshold in ([1, 2], np.nan, "high"):
        with pytest.raises(DataError, match="threshold"):
            fit.exceedance(new_books, threshold)
    with pytest.raises(LimitError, match="head"):
        fit.report(new_books)


@pytest.mark.parametrize("classifier", ["boosting", "forest"])
def test_pair_limit_raises_before_fitting(classifier):
    y = np.arange(300_000.0)
    start_time = time.process_time()
    with pytest.raises(LimitError, match="44,999,850,000 pairs.*pairs=40"):
        l2p("y ~ x", {"y": y, "x": y}, pairs="all", classifier=classifier)
    assert time.process_time() - start_time < 1
