"""Fitting on arrays: the entry point of the formula interface, scikit-learn and every refit."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ordinalrare.arrays import FloatArray
from ordinalrare.exceptions import DataError
from ordinalrare.metrics.reliability import scale_to_effective_size
from ordinalrare.placement.data.folds import FOLD_COUNT, CrossValidationData
from ordinalrare.placement.data.options import MAX_AUTO_ROWS, L2POptions
from ordinalrare.placement.data.training_data import TrainingData, normalize_weights
from ordinalrare.placement.distribution.marginal import MarginalDistribution
from ordinalrare.placement.pairwise.bradley_terry import fit_bradley_terry_boosters
from ordinalrare.placement.pairwise.classifier import fit_sklearn_classifier
from ordinalrare.placement.pairwise.pairs import FittedPairClassifier, check_pair_limit
from ordinalrare.placement.pairwise.scorer import PairwiseScorer
from ordinalrare.placement.training.distribution_fit import fit_distribution
from ordinalrare.placement.training.model import PlacementModel
from ordinalrare.placement.training.out_of_fold import OutOfFoldScores
from ordinalrare.placement.training.rank_calibration import fit_rank_calibration
from ordinalrare.runtime import limit_blas_threads

MIN_ROWS = FOLD_COUNT  # one for each fold
_BOOSTING_BYTES_PER_PAIR = 128  # boosting holds a pair's indices for every fold at once
_SKLEARN_BYTES_PER_PAIR_COLUMN = (
    16  # other classifiers hold a row [f_i, f_j]: two floats for each column
)


def fit_placement_model(
    cases: TrainingData, options: L2POptions, *, defer_cross_validation: bool
) -> PlacementModel:
    """Return a placement model, with predictive distributions, fitted to ``cases``.

    ``defer_cross_validation`` skips the folds if ``options`` asks for a vote by a scikit-learn
    classifier, which is costly to refit and can predict without them. ``cross_validate_model`` fits
    them later.
    """
    check_outcome(cases.y, options, cases.x.shape[1])
    cases = replace(cases, weights=normalize_weights(cases.weights))
    outcomes, cv_data = _resample_outcomes(cases), CrossValidationData.from_cases(cases, options)
    classifiers = iter(_fit_classifiers(cv_data, options, include_full_model=True))
    classifier, embeddings = next(classifiers)
    scorer = PairwiseScorer.select_voters(
        classifier, replace(cv_data.cases, x=cv_data.full_fold.x), options
    )
    model = PlacementModel(cv_data.full_fold.encoder, scorer, outcomes)
    if defer_cross_validation and options.placement == "vote" and not options.uses_boosting:
        return model
    return _add_cross_validation(model, embeddings, classifiers, cv_data, cases)


def cross_validate_model(model: PlacementModel, cases: TrainingData) -> PlacementModel:
    """Return ``model`` with a calibration and a distribution, given its training ``cases``."""
    cases = replace(cases, weights=normalize_weights(cases.weights))
    cv_data = CrossValidationData.from_cases(cases, model.options)
    embeddings = model.scorer.classifier.embed_features(cv_data.full_fold.x)
    fold_classifiers = _fit_classifiers(cv_data, model.options, include_full_model=False)
    return _add_cross_validation(model, embeddings, fold_classifiers, cv_data, cases)


def check_outcome(y: FloatArray, options: L2POptions, column_count: int) -> None:
    """Raise an error if ``y`` is too short or constant, or its pairs would not fit in memory.

    ``options`` sets the number of pairs, and the cases have ``column_count`` features.
    """
    if len(y) < MIN_ROWS:
        raise DataError(
            f"Learning to Place needs at least {MIN_ROWS} rows, and got {len(y)} "
            "sample(s). Provide more rows."
        )
    if y.min() == y.max():
        raise DataError(
            f"The outcome is constant (always {y[0]:g}), so no case is larger than another. "
            "Check the outcome column, and any filter on the rows."
        )
    paired_count = options.get_training_row_count(len(y))
    bytes_per_pair = (
        _BOOSTING_BYTES_PER_PAIR
        if options.uses_boosting
        else _SKLEARN_BYTES_PER_PAIR_COLUMN * max(column_count, 1)
    )
    check_pair_limit(y, paired_count, options.get_partner_count(paired_count), bytes_per_pair)


def _resample_outcomes(cases: TrainingData) -> FloatArray:
    """Return the sorted outcomes of ``cases``, resampled by weight finely enough for the least."""
    if cases.weights is None:
        return np.sort(cases.y)
    order = np.lexsort([cases.weights, cases.y])
    cumulative_weights = cases.weights[order].cumsum()
    sample_size = max(
        len(cases), int(min(cumulative_weights[-1] / cases.weights.min(), MAX_AUTO_ROWS)) + 1
    )
    outcomes = cases.y[order][
        cumulative_weights.searchsorted(
            (np.arange(sample_size) + 0.5) / sample_size * cumulative_weights[-1]
        )
    ]
    effective_size = scale_to_effective_size(cases.weights).sum()
    if outcomes[0] == outcomes[-1] or effective_size < min(MIN_ROWS, len(cases) / 2):
        raise DataError(
            f"weights are too uneven: {len(cases):,} cases have an effective sample size of "
            f"{effective_size:.1f}. Check the weights for errors, or cap the largest."
        )
    return outcomes


def _fit_classifiers(
    cv_data: CrossValidationData, options: L2POptions, include_full_model: bool
) -> Iterable[FittedPairClassifier]:
    """Return the classifier of all cases if ``include_full_model``, then one for each fold.

    scikit-learn classifiers are fitted lazily, as the result is iterated. ``cv_data`` has the cases
    and their folds, and ``options`` selects the classifier.
    """
    start_index = 0 if include_full_model else 1
    if options.uses_boosting:
        return fit_bradley_terry_boosters(cv_data, options)[start_index:]
    folds = [cv_data.full_fold, *cv_data.folds][start_index:]
    return (fit_sklearn_classifier(cv_data.cases, fold, options) for fold in folds)


def _add_cross_validation(
    model: PlacementModel,
    embeddings: FloatArray,
    fold_classifiers: Iterable[FittedPairClassifier],
    cv_data: CrossValidationData,
    cases: TrainingData,
) -> PlacementModel:
    """Return ``model`` with the calibration and distribution fitted from ``fold_classifiers``.

    ``cv_data`` defines the folds, ``cases`` are the training cases, and ``embeddings`` their
    embedded features.
    """
    rng = np.random.default_rng(model.options.random_state)
    fold_scores = OutOfFoldScores.from_folds(fold_classifiers, cv_data, model.options, rng)
    with limit_blas_threads():
        marginal = MarginalDistribution.from_outcomes(cases.y, cases.weights_or_ones)
        distribution, centers = fit_distribution(model.scorer, marginal, cv_data, fold_scores)
    calibration = model.calibration or fit_rank_calibration(
        model.scorer, embeddings, cv_data, fold_scores, centers, rng
    )
    return replace(model, calibration=calibration, distribution=distribution)
