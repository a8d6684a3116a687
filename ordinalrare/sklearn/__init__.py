"""scikit-learn estimators that wrap the array interface of each model."""

from ordinalrare.sklearn.classifiers import OrdinalClassifier, PrestoClassifier
from ordinalrare.sklearn.regressor import L2PRegressor

__all__ = ["L2PRegressor", "OrdinalClassifier", "PrestoClassifier"]
