"""Text columns and missing-value codes in a feature matrix."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from ordinalrare import DataError
from ordinalrare.sklearn import L2PRegressor, OrdinalClassifier, PrestoClassifier

parametrize_estimators = pytest.mark.parametrize(
    "estimator", [OrdinalClassifier(), PrestoClassifier(lam=0.1), L2PRegressor()], ids=repr
)
X = pd.DataFrame({"age": 20 + np.arange(90) % 47, "count": np.arange(90) % 2})
y = np.random.default_rng(0).integers(3, size=90)


@parametrize_estimators
def test_codes_are_rejected_at_fit_and_predict(estimator):
    coded_features = X.assign(age=X.age.mask(X.index == 0, 999))
    with pytest.raises(DataError, match="'age' has 999.*check_codes=False"):
        clone(estimator).fit(coded_features, y)
    fitted_estimator = clone(estimator).fit(X, y)
    with pytest.raises(DataError, match="'age' has 999.*check_codes=False"):
        fitted_estimator.predict(coded_features)
    assert len(fitted_estimator.predict(pd.DataFrame({"age": [99, 105], "count": [9, -1]}))) == 2
    unchecked_estimator = clone(estimator).set_params(check_codes=False).fit(X, y)
    assert len(unchecked_estimator.predict(coded_features)) == len(X)


@parametrize_estimators
@pytest.mark.parametrize("pattern", ["{} kg", "EUR {}", "05-Jan-{}"])
def test_text_column_is_named(estimator, pattern):
    with pytest.raises(
        DataError, match=f"'age' should hold numbers but has '{pattern.format(20)}'"
    ):
        clone(estimator).fit(X.assign(age=X.age.map(pattern.format)), y)


@pytest.mark.parametrize("estimator", [OrdinalClassifier(), PrestoClassifier(lam=0.1)], ids=repr)
def test_unobserved_label_in_y_is_rejected(estimator):
    levels = ["mild", "severe", "Lost to follow-up"]
    labels = pd.Categorical.from_codes(y, levels, ordered=True)
    with pytest.raises(DataError, match="y has 'Lost to follow-up'.*levels="):
        clone(estimator).fit(X, labels)
    for parameters in ({"levels": levels}, {"check_codes": False}):
        assert clone(estimator).set_params(**parameters).fit(X, labels).levels_.tolist() == levels
