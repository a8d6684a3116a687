"""A fitted model on arrays: from predictors to ranks, placements and distributions."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray
from ordinalrare.exceptions import check_choice
from ordinalrare.placement.data.encoding import FeatureEncoder
from ordinalrare.placement.data.options import L2POptions
from ordinalrare.placement.data.ranks import get_quantile
from ordinalrare.placement.distribution.model import DistributionModel, EnsembleMember
from ordinalrare.placement.distribution.predictive import PredictiveDistribution
from ordinalrare.placement.pairwise.scorer import PairwiseScorer

type PredictionKind = Literal["placement", "median", "mean", "percentile"]

PREDICTION_KINDS = ("placement", "median", "mean", "percentile")


@dataclass(frozen=True)
class RankCalibration:
    """The cross-validated map from scores to ranks, which lie between 0 and 1.

    Attributes
    ----------
    scores, score_ranks : ndarray of shape (distinct scores,)
        The training cases' distinct scores, and their mid-ranks.
    raw_ranks, calibrated_ranks : ndarray of shape (knots,)
        The knots of the map that corrects overfitting: training cases have more extreme scores than
        new cases, whose raw ranks would therefore be too rarely in the tails.
    outcomes, predicted, ranks : ndarray of shape (held-out cases,)
        The held-out cases' outcomes, predictions and ranks, in increasing order of rank. With
        weights, the cases are resampled by weight.
    pair_accuracy : float
        The proportion of held-out pairs that the classifier orders correctly.
    effective_sample_fraction : float
        The effective sample size of the held-out cases, divided by their number.
    """

    scores: FloatArray
    score_ranks: FloatArray
    raw_ranks: FloatArray
    calibrated_ranks: FloatArray
    outcomes: FloatArray
    predicted: FloatArray
    ranks: FloatArray
    pair_accuracy: float
    effective_sample_fraction: float

    def compute_ranks(self, scores: FloatArray) -> FloatArray:
        """Return the proportion of new cases expected to score below each of ``scores``."""
        raw_ranks = np.interp(scores, self.scores, self.score_ranks)
        return np.interp(raw_ranks, self.raw_ranks, self.calibrated_ranks)


@dataclass(frozen=True)
class PlacementModel:
    """A fitted model. Its methods take unencoded predictors ``x`` of shape (n, p).

    Attributes
    ----------
    encoder : FeatureEncoder
        Maps predictors to features.
    scorer : PairwiseScorer
        The pair classifier and its voters.
    training_outcomes : ndarray
        The sorted training outcomes. With weights, they are resampled by weight.
    calibration, distribution : RankCalibration, DistributionModel, or None
        The results of cross-validation. For a vote by a scikit-learn classifier they are None until
        needed, as is the distribution of a saved file that had none.
    """

    encoder: FeatureEncoder
    scorer: PairwiseScorer
    training_outcomes: FloatArray
    calibration: RankCalibration | None = None
    distribution: DistributionModel | None = None

    @property
    def options(self) -> L2POptions:
        """The options of the fit."""
        return self.scorer.options

    def require_calibration(self) -> RankCalibration:
        """Return ``calibration``. The model must have been cross-validated."""
        assert self.calibration is not None, "calibrate the model first"
        return self.calibration

    def require_distribution(self) -> DistributionModel:
        """Return ``distribution``. The model must have been cross-validated."""
        assert self.distribution is not None, "calibrate the model first"
        return self.distribution

    def needs_cross_validation(self, which: PredictionKind) -> bool:
        """Return whether the prediction ``which`` needs a component that is not yet fitted."""
        check_choice("which", which, PREDICTION_KINDS)
        kind = self.options.placement if which == "placement" else which
        required_component = self.distribution if kind in ("median", "mean") else self.calibration
        return kind != "vote" and required_component is None

    def predict(self, x: FloatArray, which: PredictionKind = "placement") -> FloatArray:
        """Return the prediction of kind ``which`` for each row of ``x``."""
        match self.options.placement if which == "placement" else which:
            case "vote":
                return self.encoder.average_over_imputations(
                    lambda imputed: self.scorer.predict_by_vote(self.encoder(imputed)), x
                )
            case "median":
                return self.predict_distribution(x).compute_quantile(0.5)
            case "mean":
                return self.predict_distribution(x).compute_mean()
            case "percentile":
                return 100 * self.predict_ranks(x)
        return get_quantile(self.training_outcomes, self.predict_ranks(x))

    def compute_scores(self, x: FloatArray) -> FloatArray:
        """Return the mean win probability of each row of ``x`` against the voters."""
        return self.encoder.average_over_imputations(
            lambda imputed: self.scorer.compute_scores(self.encoder(imputed)), x
        )

    def predict_wins(self, x: FloatArray) -> BoolArray:
        """Return whether each row of ``x`` is predicted to beat each voter: shape (n, voters)."""
        return (
            self.encoder.average_over_imputations(
                lambda imputed: self.scorer.predict_wins(self.encoder(imputed)), x
            )
            > 0.5
        )

    def predict_ranks(self, x: FloatArray) -> FloatArray:
        """Return the calibrated rank of each row of ``x``, between 0 and 1."""
        return self.require_calibration().compute_ranks(self.compute_scores(x))

    def predict_distribution(self, x: FloatArray) -> PredictiveDistribution:
        """Return the predictive distribution of each row of ``x``."""
        return self.require_distribution().predict_distribution(
            EnsembleMember(self.encoder, self.scorer), x
        )
