"""The training pairs of a pair classifier, and the placements that its predictions give."""

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC
from sklearn.tree import ExtraTreeClassifier

from ordinalrare.metrics import decile_auc
from ordinalrare.placement import L2PResults, l2p
from ordinalrare.placement.pairwise.classifier import SklearnPairClassifier

PAPER_OPTIONS: dict[str, Any] = {"pairs": "all", "voters": "all", "placement": "vote"}


class OracleClassifier(ClassifierMixin, BaseEstimator):
    """A classifier that compares two cases by their only feature, and stores its training data."""

    def fit(self, X, y):
        self.classes_, self.training_data_ = np.unique(y), (X, y)
        return self

    def predict(self, X):
        return (X[:, 0] > X[:, 1]).astype(int)


def get_sklearn_model(results: L2PResults):
    """Return the fitted scikit-learn pair classifier of ``results``."""
    classifier = results.record.model.scorer.classifier
    assert isinstance(classifier, SklearnPairClassifier)
    return classifier.model


def test_vote_finds_true_bin_with_perfect_classifier():
    rng = np.random.default_rng(0)
    y = np.round(rng.lognormal(2, 1.5, 120))
    oracle_fit = l2p("y ~ x", {"y": y, "x": y}, classifier=OracleClassifier(), **PAPER_OPTIONS)
    edges = np.unique(y)
    interior_points = edges[:-1] + rng.uniform(0.01, 0.99, len(edges) - 1) * np.diff(edges)
    assert np.array_equal(
        oracle_fit.predict(pd.DataFrame({"x": interior_points})), (edges[:-1] + edges[1:]) / 2
    )


def test_classifier_trains_on_all_untied_pairs_in_balanced_orientation():
    y = np.array([3.0, 1, 1, 8, 5, 5, 2, 9])
    fit = l2p("y ~ x", {"y": y, "x": y}, classifier=OracleClassifier(), **PAPER_OPTIONS)
    features, labels = get_sklearn_model(fit).training_data_
    untied_pairs = sorted(sorted(pair) for pair in combinations(y, 2) if pair[0] != pair[1])
    assert sorted(np.sort(features).tolist()) == untied_pairs
    assert np.array_equal(labels, features[:, 0] > features[:, 1])
    assert labels.mean() == 0.5


def test_forest_vote_predicts_bin_midpoints(training_books, new_books):
    fit = l2p("sales ~ fame + genre", training_books[:60], classifier="forest", **PAPER_OPTIONS)
    forest, edges = get_sklearn_model(fit), np.unique(training_books["sales"][:60])
    assert isinstance(forest, RandomForestClassifier)
    assert (len(forest.estimators_), forest.criterion) == (100, "gini")
    predicted = fit.predict(new_books[:200])
    assert np.isin(predicted, (edges[:-1] + edges[1:]) / 2).all()
    assert decile_auc(new_books["sales"][:200], predicted) > 0.8


@pytest.mark.parametrize(
    ("classifier", "placement"),
    [
        ("boosting", "rank"),
        ("boosting", "vote"),
        (LogisticRegression(), "median"),
        (LogisticRegression(), "rank"),
        (LinearSVC(dual=False), "vote"),
    ],
)
def test_l2p_is_accurate_for_each_classifier_and_placement(
    training_books, new_books, classifier, placement
):
    fit = l2p(
        "sales ~ log(fame) + genre",
        training_books[:300],
        classifier=classifier,
        placement=placement,
    )
    frame = fit.get_prediction(new_books).summary_frame()
    assert np.array_equal(frame["predicted"], fit.predict(new_books))
    assert decile_auc(new_books["sales"], frame["predicted"]) > 0.88
    assert new_books["sales"].between(frame["pi_lower"], frame["pi_upper"]).mean() > 0.87
    assert 0.75 < fit.pair_accuracy < 0.9
    assert "Likely range" in fit.report(new_books[:1]).as_text()


def test_custom_classifier_is_cloned_and_seeded(training_books, new_books):
    tree = ExtraTreeClassifier()
    first_fit, second_fit = (
        l2p("sales ~ fame", training_books[:100], classifier=tree) for _ in range(2)
    )
    assert first_fit.predict(new_books).equals(second_fit.predict(new_books))
    assert tree.random_state is None and not hasattr(tree, "tree_")
