"""Scores of predicted probabilities."""

import numpy as np
import pandas as pd
import pytest

from ordinalrare import DataError, metrics, polr
from tests.ordinal.helpers import STAGES_FORMULA


def test_level_scores_match_scikit_learn(stages):
    from sklearn import calibration
    from sklearn import metrics as sklearn_metrics

    fit = polr(STAGES_FORMULA, stages)
    prob, y = fit.predict(), stages.stage
    for level in prob:
        assert metrics.brier_score(y, prob)[level] == pytest.approx(
            sklearn_metrics.brier_score_loss(y == level, prob[level])
        )
        assert metrics.log_loss(y, prob, level=level, weights=stages.age) == pytest.approx(
            sklearn_metrics.log_loss(y == level, prob[level], sample_weight=stages.age)
        )
        observed, predicted = calibration.calibration_curve(
            y == level, prob[level], n_bins=5, strategy="quantile"
        )
        assert metrics.calibration_error(y, prob, bins=5)[level] == pytest.approx(
            np.abs(observed - predicted).mean(), abs=2e-3
        )
    assert (
        metrics.brier_score(y, fit.predict(which="rare")) == metrics.brier_score(y, prob)["severe"]
    )
    with pytest.raises(ValueError, match="indexes"):
        metrics.brier_score(y[::-1], prob)
    with pytest.raises(ValueError, match="no column"):
        metrics.brier_score(y, prob.iloc[:, :3])


@pytest.mark.parametrize("rare", [0, 3])
@pytest.mark.parametrize(
    "score", [metrics.brier_score, metrics.log_loss, metrics.calibration_error]
)
def test_scores_require_level_for_ambiguous_binary_labels(stages, rare, score):
    data = stages.assign(y=stages.stage.cat.codes)
    test_data = data[data.y < 2]
    prob = polr("y ~ age", data, rare=rare).predict(test_data, "rare")
    with pytest.raises(DataError, match=f"level={rare}"):
        score(test_data.y, prob)
    assert score(test_data.y, prob, level=rare) == score(test_data.y == rare, prob)
    with pytest.raises(DataError, match="level="):
        score(data.y, pd.Series(0.1, data.index, name="risk"))


def test_scores_reject_unknown_level(stages):
    prob, text_labels = polr(STAGES_FORMULA, stages).predict(which="rare"), stages.stage.astype(str)
    for y, level_prob, level in [
        (text_labels, prob.rename("risk"), None),
        (stages.stage, prob, "Severe"),
        (stages.stage.cat.codes, prob, "3"),
        (text_labels == "severe", prob, 3),
    ]:
        with pytest.raises(DataError, match="has no level"):
            metrics.brier_score(y, level_prob, level=level)
