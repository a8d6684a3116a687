"""A continuation-ratio (discrete hazard) model of the outcome's bins.

The hazard of a bin is the probability that the outcome is in it, given that it is in no lower bin.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray, IntArray
from ordinalrare.placement.data.boosted_trees import TreeEnsemble

SATURATED_LOGIT = 7.0  # beyond this, a hazard is almost 0 or 1, and uninformative for the trees
_MAX_ABS_LOGIT = 40.0  # beyond this, a probability is lost in rounding
_MIN_LOG_PROBABILITY = -600.0  # avoids underflow


@dataclass(frozen=True)
class HazardBasis:
    """The basis functions in which the hazard logits are linear.

    Attributes
    ----------
    degree : int
        The degree of the polynomial in the score, from 0 (an uninformative score) to 2.
    lower_knot, center, upper_knot : float
        The quadratic term is centered at ``center``, and is linear outside the two knots.
    has_exposure : bool
        Whether the log exposure, which is the last feature, also has a column.
    """

    degree: int
    lower_knot: float
    center: float
    upper_knot: float
    has_exposure: bool

    def __call__(self, scores: FloatArray, log_exposure: FloatArray) -> FloatArray:
        """Return the basis columns of ``scores`` and ``log_exposure``: shape (n, at most 3)."""
        clipped_scores = scores.clip(self.lower_knot, self.upper_knot) - self.center
        quadratic = clipped_scores * (2 * (scores - self.center) - clipped_scores)
        column_mask = [self.degree > 0, self.degree > 1, self.has_exposure]
        return np.column_stack([scores, quadratic, log_exposure])[:, column_mask]


@dataclass(frozen=True)
class ContinuationRatioModel:
    """The hazard logit of bin k is ``thresholds[k] - basis @ coef[:, k]``, plus the trees.

    Attributes
    ----------
    cut_points : ndarray of shape (cuts,)
        The largest outcome of each bin except the last.
    basis : HazardBasis
        Maps a case's score and log exposure to columns.
    thresholds, coef : ndarray of shape (cuts,) and (columns, cuts)
        The linear part.
    trees : TreeEnsemble or None
        Trees on ``build_hazard_features``; None if they did not improve on the linear part.
    inverse_temperature : float
        At most 1. It multiplies the cumulative logits, which widens the distributions.
    """

    cut_points: FloatArray
    basis: HazardBasis
    thresholds: FloatArray
    coef: FloatArray
    trees: TreeEnsemble | None = None
    inverse_temperature: float = 1.0

    def get_risk_and_event_masks(self, y: FloatArray) -> tuple[BoolArray, BoolArray]:
        """Return masks (n, cuts) of the bins in which each ``y`` is at risk, and of its own bin."""
        bin_indices = np.arange(len(self.cut_points))
        outcome_bins = self.cut_points.searchsorted(y)[:, None]
        return bin_indices <= outcome_bins, bin_indices == outcome_bins

    def compute_linear_logits(self, x: FloatArray, scores: FloatArray) -> FloatArray:
        """Return the linear hazard logits for features ``x`` and ``scores``: shape (n, cuts)."""
        hazard_logits = np.tile(self.thresholds, (len(x), 1))
        for column, slopes in zip(self.basis(scores, x[:, -1]).T, self.coef):
            # BLAS rounding would depend on a row's index in the batch.
            hazard_logits -= column[:, None] * slopes
        return hazard_logits

    def compute_hazard_logits(self, x: FloatArray, scores: FloatArray) -> FloatArray:
        """Return the hazard logits, trees included, for ``x`` and ``scores``: shape (n, cuts)."""
        logits = self.compute_linear_logits(x, scores)
        if self.trees is None or not len(x):
            return logits
        case_indices, bin_indices = np.indices(logits.shape).reshape(2, -1)
        return logits + self.trees.predict(
            build_hazard_features(x, scores, case_indices, bin_indices)
        ).reshape(logits.shape)

    def predict_cumulative_logits(self, x: FloatArray, scores: FloatArray) -> FloatArray:
        """Return the temperature-scaled logits of P(Y <= cut point) for ``x`` and ``scores``."""
        return self.inverse_temperature * compute_cumulative_logits(
            self.compute_hazard_logits(x, scores)
        )


def compute_cumulative_logits(hazard_logits: FloatArray) -> FloatArray:
    """Return the logits of P(Y <= cut point), given ``hazard_logits`` of shape (n, cuts)."""
    log_survival = -np.logaddexp(0, hazard_logits.clip(-_MAX_ABS_LOGIT, _MAX_ABS_LOGIT)).cumsum(
        axis=1
    )
    log_survival = np.maximum(log_survival, _MIN_LOG_PROBABILITY)
    return np.log(-np.expm1(log_survival)) - log_survival


def build_hazard_features(
    x: FloatArray, scores: FloatArray, case_indices: IntArray, bin_indices: IntArray
) -> FloatArray:
    """Return a row of features, score and bin for each of ``case_indices`` and ``bin_indices``.

    ``x`` has the features of all cases, and ``scores`` their scores.
    """
    return np.column_stack([x[case_indices], scores[case_indices], bin_indices])
