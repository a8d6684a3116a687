"""Out-of-fold scores: each fold is scored by the classifier that was trained without it."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ordinalrare.arrays import FloatArray, IntArray
from ordinalrare.placement.data.folds import CrossValidationData, Fold
from ordinalrare.placement.data.options import L2POptions
from ordinalrare.placement.data.ranks import (
    compute_mid_ranks,
    resample_by_weight,
    select_evenly_spaced,
)
from ordinalrare.placement.data.training_data import TrainingData
from ordinalrare.placement.distribution.model import EnsembleMember
from ordinalrare.placement.pairwise.pairs import FittedPairClassifier, PairClassifier
from ordinalrare.placement.pairwise.scorer import PairwiseScorer
from ordinalrare.runtime import map_in_threads

_MAX_EVALUATION_PAIRS = 5000  # per fold; sampling adds a standard error below 0.01
_MAX_REFERENCE_ROWS = 50_000  # training cases among which a score is ranked; more only cost time


@dataclass(frozen=True)
class OutOfFoldScores:
    """The out-of-fold results. The arrays are NaN for a case that was never held out.

    Attributes
    ----------
    scores, ranks : ndarray of shape (n,)
        The mean win probability against the voters, and its rank among the fold's training cases.
    vote_placements : ndarray of shape (n,)
        The paper's placement, with ``placement="vote"``.
    pair_accuracy : float
        The proportion of held-out pairs that were ordered correctly.
    fold_models : list of EnsembleMember
        The folds' models, if they are boosters and the folds do not run forward in time.
    """

    scores: FloatArray
    ranks: FloatArray
    vote_placements: FloatArray
    pair_accuracy: float
    fold_models: list[EnsembleMember]

    @classmethod
    def from_folds(
        cls,
        fold_classifiers: Iterable[FittedPairClassifier],
        cv_data: CrossValidationData,
        options: L2POptions,
        rng: np.random.Generator,
    ) -> OutOfFoldScores:
        """Score each fold of ``cv_data`` with its classifier, keeping one at a time in memory.

        ``fold_classifiers`` has a classifier per fold, ``options`` the settings of the fit, and
        ``rng`` draws any samples.
        """
        cases = cv_data.cases
        scores, ranks, vote_placements = np.full((3, len(cases)), np.nan)

        def score_fold(classifier_and_fold: tuple[FittedPairClassifier, Fold]) -> PairwiseScorer:
            (classifier, embeddings), fold = classifier_and_fold
            training_cases, x = fold.get_training_cases(cases), fold.x[fold.held_out_mask]
            scorer = PairwiseScorer.select_voters(classifier, training_cases, options)
            reference_ranks = compute_mid_ranks(
                scorer.compute_scores(
                    embeddings[select_reference_rows(training_cases)], is_embedded=True
                )
            )
            scores[fold.held_out_mask] = held_out_scores = scorer.compute_scores(x)
            ranks[fold.held_out_mask] = np.interp(held_out_scores, *reference_ranks)
            if options.placement == "vote":
                vote_placements[fold.held_out_mask] = scorer.predict_by_vote(x)
            return scorer

        fold_concordances, fold_models = [], []
        scorers = map_in_threads(
            score_fold,
            zip(fold_classifiers, cv_data.folds),
            options.get_fold_thread_count(len(cases)),
        )
        for scorer, fold in zip(scorers, cv_data.folds, strict=True):
            fold_concordances.append(
                _compute_pair_concordance(scorer.classifier, fold.get_held_out_cases(cases), rng)
            )
            if options.uses_boosting and cases.times is None:
                fold_models.append(EnsembleMember(fold.encoder, scorer))
        concordance = np.concatenate(fold_concordances)
        return cls(
            scores,
            ranks,
            vote_placements,
            float(concordance.mean()) if len(concordance) else np.nan,
            fold_models,
        )


def select_reference_rows(cases: TrainingData) -> IntArray:
    """Return the indices of the training ``cases`` among which a score is ranked."""
    return select_evenly_spaced(len(cases), _MAX_REFERENCE_ROWS, cases.weights)


def _compute_pair_concordance(
    classifier: PairClassifier, cases: TrainingData, rng: np.random.Generator
) -> FloatArray:
    """Return 1, 0 or 0.5 (a tie) for whether ``classifier`` orders sampled pairs correctly.

    The pairs are drawn uniformly from the untied pairs of ``cases``.

    ``rng`` is the random number generator.
    """
    cases = cases.take(resample_by_weight(np.arange(len(cases)), cases.weights))
    # Enumerate the pairs as (case, a case with a smaller outcome), and sample their indices.
    lower_counts = np.searchsorted(cases.y, cases.y)
    pair_count = int(lower_counts.sum())
    pair_indices = rng.choice(pair_count, min(pair_count, _MAX_EVALUATION_PAIRS), replace=False)
    cumulative_counts = np.cumsum(lower_counts)
    larger_indices = np.searchsorted(cumulative_counts, pair_indices, side="right")
    smaller_indices = cumulative_counts[larger_indices] - 1 - pair_indices

    embeddings = classifier.embed_features(cases.x)
    larger_embeddings, smaller_embeddings = embeddings[larger_indices], embeddings[smaller_indices]
    difference = classifier.predict_win_probability(
        larger_embeddings, smaller_embeddings
    ) - classifier.predict_win_probability(smaller_embeddings, larger_embeddings)
    return (np.sign(difference) + 1) / 2
