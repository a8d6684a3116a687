"""The model of each case's predictive distribution, and its held-out predictions."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from ordinalrare.arrays import FloatArray, IntArray
from ordinalrare.placement.data.encoding import FeatureEncoder
from ordinalrare.placement.data.row_chunks import apply_in_chunks
from ordinalrare.placement.distribution.hazard import ContinuationRatioModel
from ordinalrare.placement.distribution.marginal import MarginalDistribution
from ordinalrare.placement.distribution.predictive import PredictiveDistribution
from ordinalrare.placement.pairwise.scorer import PairwiseScorer


class EnsembleMember(NamedTuple):
    """A ``scorer``, with the ``encoder`` of the features that its classifier was trained on."""

    encoder: FeatureEncoder
    scorer: PairwiseScorer

    def compute_score_logits(self, x: FloatArray) -> FloatArray:
        """Return the logit of the score of each row of ``x``, which has no unseen values."""
        return self.scorer.convert_to_logits(self.scorer.compute_scores(self.encoder(x)))


class HeldOutPredictions(NamedTuple):
    """Out-of-sample outcomes ``y``, ``weights``, ``ranks`` and ``predictive`` distributions.

    ``groups`` has each case's cluster code, or is None for independent cases.
    """

    y: FloatArray
    weights: FloatArray
    ranks: FloatArray
    predictive: PredictiveDistribution
    groups: IntArray | None = None


@dataclass(frozen=True)
class DriftStatistics:
    """Each period's outcomes compared with placements by a model of the earlier periods.

    Attributes
    ----------
    start_times, end_times : ndarray of shape (periods,)
        Each period's earliest and latest time.
    case_counts : ndarray of shape (periods,)
        The number of cases.
    proportion_above : ndarray of shape (periods,)
        The proportion of outcomes above their placements, with ties counting half.
    total_ratio : ndarray of shape (periods,)
        The sum of the outcomes divided by the sum of the placements.
    coverage : ndarray of shape (periods,)
        The proportion of outcomes within their 90% intervals.
    """

    start_times: np.ndarray
    end_times: np.ndarray
    case_counts: IntArray
    proportion_above: FloatArray
    total_ratio: FloatArray
    coverage: FloatArray


@dataclass(frozen=True)
class DistributionModel:
    """The map from predictors to predictive distributions.

    Attributes
    ----------
    hazard_model : ContinuationRatioModel
        Maps a case's features and score to its probabilities of exceeding each cut point.
    fold_models : list of EnsembleMember
        The folds' classifiers, whose scores are averaged with the full model's to reduce variance.
    held_out : HeldOutPredictions
        The training cases that can evaluate the model. New predictions share their marginal.
    log_exposure_range : tuple of float or None
        The range of log exposures with enough cases to estimate their effect. Outside it, the mean
        is proportional to the exposure.
    drift : DriftStatistics or None
        None unless the folds ran forward in time.
    """

    hazard_model: ContinuationRatioModel
    fold_models: list[EnsembleMember]
    held_out: HeldOutPredictions
    log_exposure_range: tuple[float, float] | None
    drift: DriftStatistics | None

    @property
    def marginal(self) -> MarginalDistribution:
        """The outcome's distribution over all cases."""
        return self.held_out.predictive.marginal

    def predict_distribution(
        self, full_model: EnsembleMember, x: FloatArray
    ) -> PredictiveDistribution:
        """Return the distribution of each row of ``x``. ``full_model`` was fitted to all cases."""
        if self.log_exposure_range is None:
            return self._predict_unadjusted(full_model, x)
        log_exposure = x[:, -1].clip(*self.log_exposure_range)
        predictive = self._predict_unadjusted(
            full_model, np.column_stack([x[:, :-1], log_exposure])
        )
        return predictive.scale_means(np.exp(x[:, -1] - log_exposure))

    def _predict_unadjusted(
        self, full_model: EnsembleMember, x: FloatArray
    ) -> PredictiveDistribution:
        """Return the distributions of ``x``, without extrapolation in the exposure.

        ``full_model`` is the ensemble member that was fitted to all cases.
        """
        members = [full_model, *self.fold_models]

        def predict_cdf_and_survival(imputed: FloatArray) -> FloatArray:
            scores = np.mean([member.compute_score_logits(imputed) for member in members], axis=0)
            log_odds = self.hazard_model.predict_cumulative_logits(
                full_model.encoder(imputed), scores
            )
            return expit(log_odds[..., None] * [1, -1])

        def predict_chunk(chunk: FloatArray) -> FloatArray:
            # Average probabilities, not logits, so that an unseen value widens the distribution.
            log_probabilities = np.log(
                full_model.encoder.average_over_imputations(predict_cdf_and_survival, chunk)
            )
            return log_probabilities[..., 0] - log_probabilities[..., 1]

        elements_per_row = len(self.hazard_model.cut_points) * (x.shape[1] + 2)
        log_odds = apply_in_chunks(predict_chunk, x, elements_per_row, full_model.scorer.options)
        return PredictiveDistribution.from_cut_points(
            self.marginal, self.hazard_model.cut_points, log_odds
        )
