"""The map from scores to calibrated ranks, and the held-out cases' placements."""

import numpy as np

from ordinalrare.arrays import FloatArray, IntArray
from ordinalrare.metrics.reliability import scale_to_effective_size
from ordinalrare.placement.data.folds import CrossValidationData
from ordinalrare.placement.data.ranks import (
    compute_mid_ranks,
    get_quantile,
    resample_by_weight,
    select_evenly_spaced,
)
from ordinalrare.placement.pairwise.scorer import PairwiseScorer
from ordinalrare.placement.training.model import RankCalibration
from ordinalrare.placement.training.out_of_fold import OutOfFoldScores, select_reference_rows

_IDENTITY_KNOTS = np.array([0.0, 1.0])


def fit_rank_calibration(
    scorer: PairwiseScorer,
    embeddings: FloatArray,
    cv_data: CrossValidationData,
    fold_scores: OutOfFoldScores,
    centers: FloatArray,
    rng: np.random.Generator,
) -> RankCalibration:
    """Return the calibration of ``scorer``, the model of all cases, from ``fold_scores``.

    ``embeddings`` holds its embeddings of the cases. ``centers`` holds the held-out cases' medians
    or, with ``placement="mean"``, their means.

    ``cv_data`` defines the folds. ``rng`` is the random number generator.
    """
    cases = cv_data.cases
    # Shuffled first: cases with equal scores must not stay in the order of their outcomes.
    row_indices = rng.permutation(np.flatnonzero(cv_data.held_out_mask))
    row_indices = row_indices[np.argsort(fold_scores.ranks[row_indices], kind="stable")]

    reference_indices = select_reference_rows(cases)
    fitted_scores, scored_indices = np.empty(len(cases)), np.union1d(reference_indices, row_indices)
    fitted_scores[scored_indices] = scorer.compute_scores(
        embeddings[scored_indices], is_embedded=True
    )
    scores, score_ranks = compute_mid_ranks(fitted_scores[reference_indices])
    if cases.times is None:
        fitted_ranks = np.sort(np.interp(fitted_scores[row_indices], scores, score_ranks))
        raw_ranks, calibrated_ranks = _fit_rank_map(fold_scores.ranks[row_indices], fitted_ranks)
        held_out_ranks = _cross_fit_rank_map(row_indices, fold_scores.ranks, fitted_ranks, rng)
    else:  # later cases may well rank higher than earlier ones, which is no overfitting
        raw_ranks = _IDENTITY_KNOTS
        calibrated_ranks = _IDENTITY_KNOTS
        held_out_ranks = fold_scores.ranks

    placements_by_method = {
        "rank": compute_fold_placements(cv_data, held_out_ranks),
        "vote": fold_scores.vote_placements,
    }
    placements_by_method |= {"median": centers, "mean": centers}
    effective_sample_fraction = float(
        scale_to_effective_size(cases.weights_or_ones[row_indices]).mean()
    )
    row_indices = resample_by_weight(row_indices, cases.weights)
    return RankCalibration(
        scores=scores,
        score_ranks=score_ranks,
        raw_ranks=raw_ranks,
        calibrated_ranks=calibrated_ranks,
        outcomes=cases.y[row_indices],
        predicted=placements_by_method[scorer.options.placement][row_indices],
        ranks=fold_scores.ranks[row_indices],
        pair_accuracy=fold_scores.pair_accuracy,
        effective_sample_fraction=effective_sample_fraction,
    )


def compute_fold_placements(cv_data: CrossValidationData, ranks: FloatArray) -> FloatArray:
    """Return, for each held-out case, the quantile at ``ranks`` of its fold's training outcomes.

    ``cv_data`` defines the folds.
    """
    cases, placements = cv_data.cases, np.full(len(ranks), np.nan)
    for fold in cv_data.folds:
        training_outcomes = cases.y[
            resample_by_weight(np.flatnonzero(fold.train_mask), cases.weights)
        ]
        placements[fold.held_out_mask] = get_quantile(training_outcomes, ranks[fold.held_out_mask])
    return placements


def _cross_fit_rank_map(
    row_indices: IntArray, raw_ranks: FloatArray, fitted_ranks: FloatArray, rng: np.random.Generator
) -> FloatArray:
    """Return ``raw_ranks``, calibrated at the held-out ``row_indices``, which are in rank order.

    Each half uses the rank map fitted to the other half; its own map would match by construction.
    ``rng`` draws the halves.

    ``fitted_ranks`` are the target ranks of the calibration.
    """
    calibrated_ranks = raw_ranks.copy()
    first, second = np.array_split(rng.permutation(len(row_indices)), 2)
    for half, other_half in ((first, second), (second, first)):
        other_indices = row_indices[np.sort(other_half)]
        targets = fitted_ranks[select_evenly_spaced(len(fitted_ranks), len(other_indices))]
        calibrated_ranks[row_indices[half]] = np.interp(
            raw_ranks[row_indices[half]], *_fit_rank_map(raw_ranks[other_indices], targets)
        )
    return calibrated_ranks


def _fit_rank_map(
    held_out_ranks: FloatArray, fitted_ranks: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the knots that map the sorted ``held_out_ranks`` to equally many ``fitted_ranks``.

    The target is not simply uniform, so that cases with equal features stay in the middle of the
    ranks that they share.
    """
    knots, knot_indices = np.unique(held_out_ranks, return_inverse=True)
    targets = np.bincount(knot_indices, fitted_ranks) / np.bincount(knot_indices)
    return np.r_[0, knots, 1], np.r_[0, targets, 1]
