"""Refits to a record's training cases, for deferred cross-validation and for baseline models."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ordinalrare.arrays import FloatArray, IntArray
from ordinalrare.placement.data.encoding import FeatureEncoder
from ordinalrare.placement.data.ranks import resample_by_weight
from ordinalrare.placement.data.training_data import TrainingData
from ordinalrare.placement.record import L2PFit
from ordinalrare.placement.training import baselines
from ordinalrare.placement.training.fit import cross_validate_model

BaselineModel = Callable[[FloatArray, FloatArray, FloatArray], FloatArray]

BASELINE_MODELS: dict[str, BaselineModel] = {
    "boosting on log outcome": baselines.predict_by_boosting,
    "nearest neighbours": baselines.predict_by_nearest_neighbors,
}


def ensure_cross_validated(fit: L2PFit) -> L2PFit:
    """Return ``fit`` with its calibration and distribution, cross-validating it if necessary."""
    if fit.model.distribution is not None:
        return fit
    return replace(fit, model=cross_validate_model(fit.model, fit.build_training_data()))


def predict_baseline(
    baseline_model: BaselineModel,
    cases: TrainingData,
    train_indices: IntArray,
    test_indices: IntArray,
) -> FloatArray:
    """Fit ``baseline_model`` to ``cases`` at ``train_indices``, and predict ``test_indices``.

    It gets the same features as Learning to Place, and cases resampled by any weights.
    """
    train_mask = np.zeros(len(cases), dtype=bool)
    train_mask[train_indices] = True
    _, x = FeatureEncoder.from_cases(cases).fit_transform(cases, train_mask, seed=0)
    train_indices = resample_by_weight(train_indices, cases.weights)
    return baseline_model(x[train_indices], cases.y[train_indices], x[test_indices])
