"""Scores for a heavy-tailed outcome."""

import numpy as np
import pytest
from scipy.stats import ks_2samp, wasserstein_distance
from sklearn.metrics import auc, mean_absolute_error, roc_auc_score

from ordinalrare import metrics
from ordinalrare.exceptions import DataError


@pytest.fixture(params=range(3))
def outcomes_and_predictions(request):
    rng = np.random.default_rng(request.param)
    log_outcome = rng.normal(1, 1.5, 300)
    return np.floor(np.exp(log_outcome)), np.floor(np.exp(log_outcome + rng.normal(size=300)))


def test_tail_scores_match_scipy_and_scikit_learn(outcomes_and_predictions):
    y_true, y_pred = outcomes_and_predictions
    assert metrics.ks(y_true, y_pred) == pytest.approx(ks_2samp(y_true, y_pred).statistic)
    assert metrics.emd(y_true, y_pred) == pytest.approx(wasserstein_distance(y_true, y_pred))
    log_error = mean_absolute_error(np.log1p(y_true), np.log1p(y_pred))
    assert metrics.mean_absolute_log_error(y_true, y_pred) == pytest.approx(log_error)
    assert metrics.mean_absolute_log_error(-y_true, -y_pred) == pytest.approx(log_error)
    cutoffs = set(np.quantile(y_true, np.arange(1, 10) / 10, method="lower"))
    assert metrics.decile_auc(y_true, y_pred) == pytest.approx(
        np.mean([roc_auc_score(y_true > cutoff, y_pred) for cutoff in cutoffs])
    )


def test_threshold_auc_matches_definition(outcomes_and_predictions):
    y_true, y_pred = outcomes_and_predictions
    points = [
        (np.mean(y_pred[y_true < cutoff] >= cutoff), np.mean(y_pred[y_true >= cutoff] >= cutoff))
        for cutoff in np.unique(y_true)[1:]
    ]
    assert metrics.threshold_auc(y_true, y_pred) == pytest.approx(
        auc(*zip((0, 0), *sorted(points), (1, 1)))
    )


def test_tail_scores_are_optimal_for_perfect_predictions(outcomes_and_predictions):
    assert metrics.tail_scores(
        outcomes_and_predictions[0], outcomes_and_predictions[0]
    ).tolist() == pytest.approx([1, 1, 0, 0, 0, 1])


def test_tail_ratio_weights_ties_equally():
    assert metrics.tail_ratio(np.arange(1, 101), np.full(100, 49)) == 49 / 98
    assert metrics.tail_ratio([1, 4, 4, 8], [0, 0, 4, 4], share=0.5) == (4 + 2) / 12


def test_decile_auc_is_defined_when_all_deciles_tie():
    y_true = np.r_[0, np.ones(99)]
    assert metrics.decile_auc(y_true, y_true) == metrics.decile_auc(-y_true, -y_true) == 1


@pytest.mark.parametrize(
    ("y_true", "y_pred", "message"),
    [
        ([1, 2], [1], "shapes"),
        ([], [], "empty"),
        ([1, 2], [1, np.nan], "y_pred"),
        ([1, 1], [1, 2], "constant"),
    ],
)
def test_tail_scores_reject_invalid_input(y_true, y_pred, message):
    with pytest.raises(DataError, match=message):
        metrics.tail_scores(y_true, y_pred)
