"""The paper's pair classifier: any scikit-learn classifier on the features [f_i, f_j]."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ordinalrare.arrays import FloatArray, IntArray
from ordinalrare.placement.data.folds import Fold
from ordinalrare.placement.data.options import L2POptions
from ordinalrare.placement.data.training_data import TrainingData
from ordinalrare.placement.pairwise.pairs import FittedPairClassifier, make_pairs
from ordinalrare.runtime import make_progress_bar, resolve_thread_count

_FOREST_TREE_COUNT = 100  # as in the paper
_TREES_PER_STAGE = 10  # grown between updates of the progress bar
_SEED_LIMIT = 2**31  # any classifier takes a seed below this


@dataclass(frozen=True)
class SklearnPairClassifier:
    """A fitted scikit-learn classifier on the concatenated features of two cases.

    Attributes
    ----------
    model : scikit-learn classifier or None
        None for a fold with fewer than two untied pairs; every win probability is then 0.5.
    """

    model: Any

    def embed_features(self, x: FloatArray) -> FloatArray:
        """Return ``x`` unchanged: the embedding of a case is its features."""
        return x

    def predict_win_probability(self, first: FloatArray, second: FloatArray) -> FloatArray:
        """Return the probability that features ``first`` have a larger outcome than ``second``."""
        pair_features = np.concatenate(np.broadcast_arrays(first, second), axis=-1)
        shape = pair_features.shape[:-1]
        rows = pair_features.reshape(-1, pair_features.shape[-1])
        if self.model is None or not len(rows):
            return np.full(shape, 0.5)
        if hasattr(self.model, "predict_proba"):
            return np.ascontiguousarray(self.model.predict_proba(rows)[:, 1], float).reshape(shape)
        return np.asarray(self.model.predict(rows), float).reshape(shape)


def fit_sklearn_classifier(
    cases: TrainingData, fold: Fold, options: L2POptions
) -> FittedPairClassifier:
    """Return ``options.classifier`` fitted to pairs of the ``cases`` that ``fold`` trains on."""
    training_cases = fold.get_training_cases(cases)
    rng = np.random.default_rng(options.random_state)
    pairs = make_pairs(
        training_cases.y,
        options.get_partner_count(len(training_cases)),
        options.neighbors,
        rng,
        training_cases.weights,
    )
    if len(pairs) < 2:  # too few for both class labels
        return FittedPairClassifier(SklearnPairClassifier(None), training_cases.x)
    # The pairs are shuffled, so swapping every second one gives a random, balanced orientation.
    pair_indices = np.column_stack([pairs.larger_indices, pairs.smaller_indices])
    pair_indices[::2] = pair_indices[::2, ::-1]
    features = training_cases.x[pair_indices].reshape(len(pair_indices), -1)
    first_wins = np.arange(len(pair_indices)) % 2
    seed = int(rng.integers(_SEED_LIMIT))
    if isinstance(options.classifier, str):
        model = _fit_forest(features, first_wins, seed, options)
    else:
        model = _clone_with_seed(options.classifier, seed).fit(features, first_wins)
    return FittedPairClassifier(SklearnPairClassifier(model), training_cases.x)


def _fit_forest(features: FloatArray, labels: IntArray, seed: int, options: L2POptions) -> Any:
    """Return the paper's random forest, fitted to the pairs' ``features`` and ``labels``.

    ``seed`` is the forest's random state, and ``options`` has ``n_jobs`` and ``progress``.
    """
    from sklearn.ensemble import RandomForestClassifier

    thread_count = resolve_thread_count(options.n_jobs)
    forest = RandomForestClassifier(random_state=seed, n_jobs=thread_count, warm_start=True)
    features = features.astype(np.float32)
    # Warm-started stages give the same forest as a single fit, and allow progress updates.
    stage_size = max(_TREES_PER_STAGE, thread_count)
    with make_progress_bar(_FOREST_TREE_COUNT, "Learning pairs", options.progress) as progress:
        for fitted_count in range(0, _FOREST_TREE_COUNT, stage_size):
            tree_count = min(fitted_count + stage_size, _FOREST_TREE_COUNT)
            forest.set_params(n_estimators=tree_count).fit(features, labels)
            progress.update(tree_count - fitted_count)
    # With several threads, a forest sums its trees in a nondeterministic order.
    return forest.set_params(n_jobs=1, warm_start=False)


def _clone_with_seed(classifier: Any, seed: int) -> Any:
    """Return a clone of ``classifier`` with ``seed`` for every ``random_state`` that is None."""
    from sklearn.base import clone

    unseeded_names = [
        name
        for name, value in classifier.get_params().items()
        if name.rpartition("__")[2] == "random_state" and value is None
    ]
    return clone(classifier).set_params(**dict.fromkeys(unseeded_names, seed))
