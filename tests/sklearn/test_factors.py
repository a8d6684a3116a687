"""Text and categorical columns as factors, in ``PrestoClassifier(smooth=True)``."""

import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import cross_val_score

from ordinalrare import DataError, presto
from ordinalrare.sklearn import PrestoClassifier
from tests.ordinal.likelihood.factors.conftest import simulate_ids

OPTIONS = {"family": "sequential", "lam": "evidence"}
DATA = simulate_ids(900, item_count=5)
FEATURES = DATA[["site", "x", "item"]]
SITE_NUMBERS = DATA["site"].str[1:].astype(int)


def make_classifier():
    return PrestoClassifier(smooth=True, **OPTIONS)


@pytest.fixture(scope="module")
def classifier():
    return make_classifier().fit(FEATURES, DATA["y"])


@pytest.mark.parametrize("dtype", ["str", "category"])
@pytest.mark.parametrize("weights", [None, DATA["n"] - 1], ids=["unweighted", "weighted"])
def test_factors_match_the_formula(dtype, weights):
    features = FEATURES.astype({"site": dtype, "item": dtype})
    classifier = make_classifier().fit(features, DATA["y"], sample_weight=weights)
    fit = presto("y ~ s(.)", features.assign(y=DATA["y"]), weights=weights, **OPTIONS)
    new = FEATURES[:4].assign(site=["s003", "new", "s001", "new"], item=["i000"] * 2 + ["new"] * 2)
    restored = pickle.loads(pickle.dumps(classifier))
    assert_allclose(restored.predict_proba(new), fit.predict(new), atol=1e-6)
    assert classifier.feature_names_in_.tolist() == ["site", "x", "item"]
    assert features["site"].dtype == dtype


def test_categorical_of_large_integers_is_a_factor(classifier):
    features = FEATURES.assign(site=SITE_NUMBERS + 2**60)
    with pytest.raises(DataError, match=r"'site' has integers of 2\^53.*category"):
        make_classifier().fit(features, DATA["y"])
    with pytest.raises(DataError, match="'x0' has integers"):
        make_classifier().fit(features[["site"]].to_numpy(), DATA["y"])
    fitted = make_classifier().fit(features.astype({"site": "category"}), DATA["y"])
    assert_allclose(fitted.predict_proba(features), classifier.predict_proba(FEATURES), atol=1e-6)


def test_polars_frame_matches_pandas(classifier):
    features = pl.DataFrame(FEATURES.to_dict("list"))
    actual = make_classifier().fit(features, DATA["y"]).predict_proba(features)
    assert_allclose(actual, classifier.predict_proba(FEATURES))


def test_factors_improve_cross_validated_loss():
    with_factors, without_factors = (
        cross_val_score(make_classifier(), X, DATA["y"], cv=2, scoring="neg_log_loss").mean()
        for X in (FEATURES, FEATURES[["x"]])
    )
    assert with_factors > without_factors


def test_new_integer_id_is_no_missing_value_code():
    features = FEATURES[["x"]].assign(site=SITE_NUMBERS)
    classifier = make_classifier().fit(features, DATA["y"])
    probabilities = classifier.predict_proba(features.iloc[[0, 0]].assign(site=[500, 9999]))
    assert_allclose(*probabilities)
    with pytest.raises(DataError, match="'x' has 9999"):
        classifier.predict_proba(features[:1].assign(x=9999))


def test_invalid_factors_are_refused_by_name(classifier):
    with pytest.raises(DataError, match="'site' has 1 missing"):
        classifier.predict(FEATURES[:2].assign(site=["s000", np.nan]))
    with pytest.raises(DataError, match="must be a DataFrame"):
        classifier.predict(FEATURES.to_numpy())
    with pytest.raises(ValueError, match="feature names"):
        classifier.predict(FEATURES[["x", "site", "item"]])
    with pytest.raises(DataError, match=r"(?s)'site' holds numbers as text.*category"):
        make_classifier().fit(FEATURES.assign(site=SITE_NUMBERS.astype(str)), DATA["y"])
    with pytest.raises(DataError, match="smooth=True"):
        PrestoClassifier().fit(FEATURES, DATA["y"])
