"""Metadata routing, sparse input and ``random_state``, in all three estimators."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import mean_absolute_error, r2_score
from sklearn.model_selection import KFold, cross_val_predict, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from ordinalrare import LimitError, l2p, limits, load, presto
from ordinalrare.sklearn import L2PRegressor, OrdinalClassifier, PrestoClassifier

ESTIMATORS = [OrdinalClassifier(), PrestoClassifier(lam=[0.1, 0.01]), L2PRegressor()]
FOLDS = KFold(2)


@pytest.fixture(scope="module")
def claims():
    rng = np.random.default_rng(0)
    x, years, region = rng.normal(size=200), rng.uniform(0.2, 3, 200), rng.integers(8, size=200)
    cost = years * np.exp(x + 0.1 * region + 0.5 * rng.normal(size=200))
    columns = {"x": x, "years": years, "region": region, "cost": cost}
    return pd.DataFrame(columns).assign(grade=np.digitize(cost, [1, 4]), weight=region % 3 + 1)


@pytest.fixture(scope="module")
def fold_predictions(claims):
    """Return, for each fold, the outcomes and the means that the formula model predicts."""
    folds = [(claims.iloc[train], claims.iloc[test]) for train, test in FOLDS.split(claims)]
    return [
        (test.cost, l2p("cost ~ x", train, exposure="years").predict(test, "mean"))
        for train, test in folds
    ]


@pytest.fixture
def metadata_routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


def predict_numeric(estimator, X):
    """Return the class probabilities of ``estimator`` on ``X``, or a regressor's predictions."""
    return getattr(estimator, "predict_proba", estimator.predict)(X)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_sample_weight_is_routed(claims, metadata_routing, estimator):
    X, y = claims[["x"]], claims.grade
    routed_estimator = (
        clone(estimator).set_fit_request(sample_weight="w").set_score_request(sample_weight="w")
    )
    result = cross_validate(
        routed_estimator, X, y, cv=FOLDS, params={"w": claims.weight}, return_estimator=True
    )
    expected = clone(estimator).fit(X[100:], y[100:], sample_weight=claims.weight[100:])
    assert_array_equal(predict_numeric(result["estimator"][0], X), predict_numeric(expected, X))
    assert result["test_score"][0] == expected.score(X[:100], y[:100], claims.weight[:100])


@pytest.mark.parametrize("in_pipeline", [False, True])
def test_exposure_is_routed_in_cross_val_score(
    claims, fold_predictions, metadata_routing, in_pipeline
):
    model = L2PRegressor(placement="mean")
    model = make_pipeline(StandardScaler(), model) if in_pipeline else model
    params = {"exposure": claims.years}
    scores = cross_val_score(model, claims[["x"]], claims.cost, cv=FOLDS, params=params)
    assert_allclose(scores, [r2_score(*pair) for pair in fold_predictions], equal_nan=False)


@pytest.mark.parametrize("column", [0, -2])
def test_exposure_column_accepts_index(claims, fold_predictions, column):
    X = claims[["years", "x"]]
    model = L2PRegressor(placement="mean", exposure_column=column).fit(X[100:], claims.cost[100:])
    _, expected = fold_predictions[0]
    assert_allclose(model.predict(X[:100]), expected, equal_nan=False)


def test_exposure_column_supports_scorers_and_cross_val_predict(claims, fold_predictions):
    arguments = L2PRegressor(placement="mean", exposure_column="years"), claims[["years", "x"]]
    scores = cross_val_score(*arguments, claims.cost, cv=FOLDS, scoring="neg_mean_absolute_error")
    assert_allclose(
        -scores, [mean_absolute_error(*pair) for pair in fold_predictions], equal_nan=False
    )
    expected = np.concatenate([predicted for _, predicted in fold_predictions])
    assert_allclose(cross_val_predict(*arguments, claims.cost, cv=FOLDS), expected, equal_nan=False)


@pytest.mark.parametrize("column", ["days", 2, True])
def test_unknown_exposure_column_is_rejected(claims, column):
    with pytest.raises(ValueError, match=f"exposure_column={column!r} is neither"):
        L2PRegressor(exposure_column=column).fit(claims[["years", "x"]], claims.cost)


def test_exposure_given_twice_is_rejected(claims):
    with pytest.raises(ValueError, match="does not combine"):
        L2PRegressor(exposure_column=0).fit(claims[["years"]], claims.cost, exposure=claims.years)


def test_mean_placement_applies_to_predictions_report_and_saved_model(claims, tmp_path):
    fit = l2p("cost ~ x", claims, placement="mean")
    expected = l2p("cost ~ x", claims).predict(claims, "mean")
    fit.save(tmp_path / "fit.orr")
    for model in (fit, load(tmp_path / "fit.orr")):
        assert_array_equal(model.predict(claims), expected)
        assert_allclose(model.report(claims[:3]).to_frame()["predicted"], expected[:3])
        assert "mean: the mean of the case's distribution" in str(model.summary())
    held_out = fit.record.model.distribution.held_out.predictive.compute_mean()
    assert_allclose(np.sort(fit.record.model.calibration.predicted), np.sort(held_out))


@pytest.mark.parametrize("estimator", [*ESTIMATORS, PrestoClassifier(smooth=True, lam=1)], ids=repr)
def test_sparse_input_equals_dense(claims, estimator):
    X = OneHotEncoder().fit_transform(claims[["region"]])
    assert sparse.issparse(X)
    actual, expected = (
        predict_numeric(clone(estimator).fit(matrix, claims.grade), matrix)
        for matrix in (X, X.toarray())
    )
    assert_allclose(actual, expected, rtol=1e-12, equal_nan=False)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_sparse_input_beyond_cell_limit_is_rejected(claims, monkeypatch, estimator):
    monkeypatch.setattr(limits, "MAX_CELLS", 1000)
    with pytest.raises(LimitError, match="200 rows by 8 columns"):
        clone(estimator).fit(OneHotEncoder().fit_transform(claims[["region"]]), claims.grade)


@pytest.mark.parametrize("estimator", ESTIMATORS[1:], ids=repr)
def test_random_state_may_be_none_or_generator(claims, estimator):
    def predict_with_seed(random_state):
        model = clone(estimator).set_params(random_state=random_state)
        return predict_numeric(model.fit(claims[["x"]], claims.grade), claims[["x"]])

    assert np.isfinite(predict_with_seed(None)).all()
    seed = np.random.RandomState(3).randint(2**31 - 1)
    assert_array_equal(predict_with_seed(np.random.RandomState(3)), predict_with_seed(seed))


@pytest.mark.parametrize("model", [presto, l2p])
def test_formula_models_draw_and_save_a_seed_for_none(claims, model, tmp_path):
    fit = model("grade ~ x", claims, random_state=None)
    fit.save(tmp_path / "fit.orr")
    assert load(tmp_path / "fit.orr").predict(claims).equals(fit.predict(claims))
