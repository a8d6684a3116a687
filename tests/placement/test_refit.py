"""Baseline models and deferred cross-validation."""

from dataclasses import FrozenInstanceError

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from ordinalrare.exceptions import DataError
from ordinalrare.placement import l2p
from ordinalrare.placement.refit import BASELINE_MODELS, predict_baseline


def test_baselines_fit_rows_with_missing_predictors(training_books):
    fit = l2p(
        "sales ~ fame + genre + title",
        training_books.assign(fame=training_books["fame"].mask(training_books.index < 50)),
    )
    train_indices, test_indices = np.arange(700), np.arange(700, 1000)
    for baseline_model in BASELINE_MODELS.values():
        predicted = predict_baseline(
            baseline_model, fit.record.build_training_data(), train_indices, test_indices
        )
        assert np.corrcoef(np.log(predicted), np.log(fit.record.y[test_indices]))[0, 1] > 0.6


def test_sklearn_vote_defers_cross_validation_and_runs_it_once(training_books, new_books):
    fit = l2p(
        "sales ~ log(fame) + genre",
        training_books[:100],
        classifier=LogisticRegression(),
        placement="vote",
    )
    initial_record = fit.record
    fit.predict(new_books[:2])
    fit.plot_votes(new_books[:1])
    for method in (fit.get_prediction, fit.report):
        with pytest.raises(DataError, match="opera"):
            method(new_books[:1].assign(fame="opera"))
    assert fit.record is initial_record

    fit.get_prediction(new_books[:2])
    calibrated_record = fit.record
    assert (
        initial_record.model.calibration is None and calibrated_record.model.calibration is not None
    )
    fit.summary()
    assert fit.record is calibrated_record


def test_record_is_frozen(fit):
    with pytest.raises(FrozenInstanceError):
        fit.record.label_column = "genre"
