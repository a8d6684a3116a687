"""The classifiers within meta-estimators, whose resamples may lack a level."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.ensemble import BaggingClassifier, VotingClassifier
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline

from ordinalrare import DataError, DataWarning, polr
from ordinalrare.sklearn import OrdinalClassifier, PrestoClassifier

# The rare level is last. It sorts last, first and in the middle; the integers overlap the codes.
LEVEL_SETS = [
    ["none", "mild", "moderate", "severe"],
    ["none", "mild", "moderate", "dead"],
    ["none", "mild", "severe", "moribund"],
    [1, 2, 3, 4],
    [4, 3, 2, 1],
    ["well", "zombie"],
]


def simulate_data(levels, seed=0, slope=1.5):
    """Return ``X`` and ``y`` with 150 rows, of which only the first has the last of ``levels``.

    The data are drawn from `seed`, and the latent outcome has the given `slope`.
    """
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(150, 2))
    indices = np.digitize(slope * X[:, 0] + rng.logistic(size=150), [-0.5, 1.5][: len(levels) - 2])
    indices[0] = len(levels) - 1
    return X, np.array(levels)[indices]


def make_classifier(estimator_class, levels):
    if estimator_class is PrestoClassifier:
        return estimator_class(
            levels=levels, rare=levels[-1], lam=[0.1, 0.01], scoring="rare_log_loss"
        )
    return estimator_class(levels=levels)


def predict_all_levels(estimator, X, levels):
    probabilities = dict(zip(estimator.classes_.tolist(), estimator.predict_proba(X).T))
    return np.column_stack([probabilities.get(label, np.zeros(len(X))) for label in sorted(levels)])


@pytest.mark.filterwarnings("ignore:y has . codes", "ignore:Number of classes in training fold")
@pytest.mark.parametrize("levels", LEVEL_SETS, ids=str)
@pytest.mark.parametrize("estimator_class", [OrdinalClassifier, PrestoClassifier])
def test_cross_val_predict_equals_fit_on_labels(estimator_class, levels):
    X, y = simulate_data(levels)
    model = make_classifier(estimator_class, levels)
    actual = cross_val_predict(model, X, y, cv=KFold(3), method="predict_proba")
    expected = predict_all_levels(model.fit(X[50:], y[50:]), X[:50], levels)
    assert_allclose(actual[:50], expected, atol=1e-8, equal_nan=False)
    assert_allclose(actual.sum(axis=1), 1)


@pytest.mark.filterwarnings("ignore:y has . codes")
@pytest.mark.parametrize("levels", LEVEL_SETS, ids=str)
@pytest.mark.parametrize("by_weights", [True, False])
def test_bagging_equals_mean_of_fits_on_labels(levels, by_weights):
    X, y = simulate_data(levels)
    model = OrdinalClassifier(levels=levels)
    estimator = model if by_weights else make_pipeline(model)  # a pipeline is given rows
    bagging = BaggingClassifier(estimator, n_estimators=4, random_state=0).fit(X, y)
    samples = bagging.estimators_samples_
    assert {0 in rows for rows in samples} == {True, False}
    expected = [
        predict_all_levels(clone(model).fit(X[rows], y[rows]), X, levels) for rows in samples
    ]
    assert_allclose(bagging.predict_proba(X), np.mean(expected, axis=0), atol=1e-7, equal_nan=False)


@pytest.mark.parametrize("levels", [LEVEL_SETS[1], LEVEL_SETS[-1]], ids=str)
def test_bagging_scores_out_of_bag_rows(levels):
    X, y = simulate_data(levels)
    model = OrdinalClassifier(levels=levels)
    bagging = BaggingClassifier(
        model, n_estimators=12, max_samples=0.4, oob_score=True, random_state=0
    ).fit(X, y)
    # The only row of the rare level is out of bag exactly where the resample lacks that level.
    assert bagging.oob_decision_function_[0, sorted(levels).index(levels[-1])] == 0
    assert_allclose(bagging.oob_decision_function_.sum(axis=1), 1)


def test_zero_weight_label_need_not_be_in_levels():
    X, y = simulate_data(LEVEL_SETS[0])
    model = OrdinalClassifier(levels=LEVEL_SETS[0][:3])
    expected = predict_all_levels(model.fit(X[1:], y[1:]), X, LEVEL_SETS[0])
    actual = model.fit(X, y, sample_weight=y != "severe").predict_proba(X)
    assert_allclose(actual, expected, atol=1e-8, equal_nan=False)


def test_zero_weight_level_equals_polr_without_it():
    levels = LEVEL_SETS[0]
    X, y = simulate_data(levels)
    weights = (y != "severe").astype(float)
    model = PrestoClassifier(levels=levels, rare="severe", lam=1e6).fit(X, y, weights)
    expected = polr("y ~ a + b", {"y": y[1:], "a": X[1:, 0], "b": X[1:, 1]}, levels=levels[:3])
    assert list(model.levels_) == levels[:3]
    assert_allclose(model.thresholds_, expected.thresholds, atol=1e-6, equal_nan=False)


@pytest.mark.parametrize("absent", [["dead"], ["mixed"]])
def test_level_absent_from_whole_data_is_rejected_if_it_changes_the_order(absent):
    X, y = simulate_data(LEVEL_SETS[0])
    voting = VotingClassifier([("model", OrdinalClassifier(levels=LEVEL_SETS[0] + absent))])
    with pytest.raises(DataError, match="contradicts that order"):
        voting.fit(X, y)


def test_absent_levels_that_misorder_one_row_only_warn():
    X, y = simulate_data(LEVEL_SETS[0])
    model = OrdinalClassifier(levels=[*LEVEL_SETS[0], "dead", "dying"])
    with pytest.warns(DataWarning, match="read as 'dead', 'dying', 'mild', 'moderate'"):
        VotingClassifier([("model", model)]).fit(X, y)


def test_uninformative_predictors_do_not_contradict_the_order():
    for seed in range(20):
        X, y = simulate_data(LEVEL_SETS[0], seed, slope=0)
        codes = np.unique(y, return_inverse=True)[1]
        with pytest.warns(DataWarning, match="read as 'mild', 'moderate', 'none'"):
            model = OrdinalClassifier(levels=LEVEL_SETS[0]).fit(X[1:], codes[1:])
        assert model.levels_.tolist() == [2, 0, 1]


def test_single_class_without_levels_and_unknown_rare_are_rejected():
    X, y = simulate_data(LEVEL_SETS[0])
    with pytest.raises(DataError, match="1 class"):
        OrdinalClassifier().fit(X, np.ones(150))
    with pytest.raises(ValueError, match="rare='Severe'"):
        PrestoClassifier(levels=LEVEL_SETS[0], rare="Severe").fit(X, y)
