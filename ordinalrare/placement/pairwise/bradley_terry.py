"""The default pair classifier: P(i beats j) = sigmoid(s(f_i) - s(f_j)).

The strength s is linear in the features' normal scores, plus boosted trees. Both parts minimize
the logistic loss of the pairs, yet the trees are grown on cases, and a new case is scored once
however many voters it meets.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from ordinalrare.arrays import FloatArray
from ordinalrare.placement.data.boosted_trees import (
    TreeEnsemble,
    create_booster,
    get_training_scores,
    grow_trees,
    predict_raw_scores,
    truncate_ensemble,
)
from ordinalrare.placement.data.features import NormalScoreTransform
from ordinalrare.placement.data.folds import CrossValidationData, Fold
from ordinalrare.placement.data.options import L2POptions
from ordinalrare.placement.data.training_data import TrainingData
from ordinalrare.placement.pairwise.loss import compute_pair_derivatives, compute_pair_loss
from ordinalrare.placement.pairwise.pairs import FittedPairClassifier, Pairs, make_pairs
from ordinalrare.runtime import limit_blas_threads, make_progress_bar, map_in_threads

_TREES_PER_STAGE = 10  # between evaluations of the held-out loss
_MAX_STAGES = 30  # bounds the time of a fit, and of every prediction
_EARLY_STOPPING_STAGES = 2  # stages without improvement; the held-out loss is noisy
_MIN_RELATIVE_IMPROVEMENT = 1e-3  # less does not justify ten more trees at every prediction
_RIDGE_PENALTY = 3.0  # keeps the linear part finite when it orders every pair
_LOG_EXPOSURE_SCALE = 0.5  # with that ridge, the exposure's exponent has prior mean 1 and SD 0.3
_MAX_LINEAR_ITERATIONS = 15  # boosting continues from there, so a rough optimum suffices
_HELD_OUT_PARTNER_COUNT = 10  # per case; the held-out loss is used only for early stopping

# Each tree is fitted to one mini-batch of two to five pairs per case, which is faster than all
# pairs and as accurate.
_TARGET_BATCH_SIZE = 100_000
_MIN_BATCH_PARTNERS = 2
_MAX_BATCH_PARTNERS = 5


@dataclass(frozen=True)
class BradleyTerryBooster:
    """A fitted Bradley-Terry pair classifier, which assigns a strength to each case.

    Attributes
    ----------
    transform : NormalScoreTransform
        Maps features to the normal scores that the linear part and the trees use.
    coef : ndarray of shape (p,)
        The coefficients of the linear part.
    trees : TreeEnsemble or None
        None if trees did not improve on the linear part.
    has_exposure : bool
        Whether the last feature, a log exposure, is also an offset. The odds that one case beats
        another are then proportional to their exposures, unless the data indicates otherwise.
    """

    transform: NormalScoreTransform
    coef: FloatArray
    trees: TreeEnsemble | None
    has_exposure: bool

    def embed_features(self, x: FloatArray) -> FloatArray:
        """Return the strength of each row of ``x``, with shape (n, 1)."""
        z = _transform_features(self.transform, x, self.has_exposure)
        strength = _compute_linear_strength(z, self.coef) + _get_offset(x, self.has_exposure)
        if self.trees is not None and len(z):
            strength += self.trees.predict(z)
        return strength[:, None]

    def predict_win_probability(self, first: FloatArray, second: FloatArray) -> FloatArray:
        """Return the probability that strength ``first`` has a larger outcome than ``second``."""
        return expit(first[..., 0] - second[..., 0])

    def to_state(self) -> dict[str, Any]:
        """Return the classifier as a dict of arrays, with the trees in LightGBM's text format."""
        return {
            "edges": self.transform.edges,
            "scores": self.transform.scores,
            "coef": self.coef,
            "trees": None if self.trees is None else self.trees.text,
            "exposed": self.has_exposure,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> BradleyTerryBooster:
        """Return the classifier that ``to_state`` serialized as ``state``."""
        transform = NormalScoreTransform(state["edges"], state["scores"])
        trees = None if state["trees"] is None else TreeEnsemble(state["trees"])
        return cls(transform, state["coef"], trees, state["exposed"])


def fit_bradley_terry_boosters(
    cv_data: CrossValidationData, options: L2POptions
) -> list[FittedPairClassifier]:
    """Return a classifier fitted to all of ``cv_data``, followed by one for each fold.

    They are boosted in lockstep, and all keep the number of trees that minimizes the held-out loss.

    ``options`` has the boosting settings.
    """
    cases, full_fold = cv_data.cases, cv_data.full_fold
    shared_transform = NormalScoreTransform.fit(full_fold.x)
    shared_z = _transform_features(shared_transform, full_fold.x, cases.has_exposure)

    def create_trainer(fold: Fold) -> _FoldTrainer:
        if fold.x is full_fold.x:
            return _FoldTrainer(cases, fold, shared_transform, shared_z, options)
        transform = NormalScoreTransform.fit(fold.x)
        return _FoldTrainer(
            cases,
            fold,
            transform,
            _transform_features(transform, fold.x, cases.has_exposure),
            options,
        )

    thread_count = options.get_fold_thread_count(len(cases))
    with (
        limit_blas_threads(),
        make_progress_bar(_MAX_STAGES, "Learning pairs", options.progress) as progress,
    ):
        trainers = list(map_in_threads(create_trainer, [full_fold, *cv_data.folds], thread_count))
        best_stage = 0
        best_loss = sum(trainer.compute_held_out_loss() for trainer in trainers)
        strengths = [trainer.linear_strength for trainer in trainers]
        for stage in range(1, _MAX_STAGES + 1):
            loss = sum(map_in_threads(_FoldTrainer.run_stage, trainers, thread_count))
            progress.update()
            if loss < best_loss * (1 - _MIN_RELATIVE_IMPROVEMENT):
                best_stage = stage
                best_loss = loss
                strengths = [trainer.get_training_strength() for trainer in trainers]
            elif stage >= best_stage + _EARLY_STOPPING_STAGES:
                break
    return [
        FittedPairClassifier(
            trainer.build_classifier(best_stage * _TREES_PER_STAGE), strength[:, None]
        )
        for trainer, strength in zip(trainers, strengths)
    ]


class _FoldTrainer:
    """The training state of one fold's classifier, with the strengths of its held-out cases."""

    def __init__(
        self,
        cases: TrainingData,
        fold: Fold,
        transform: NormalScoreTransform,
        z: FloatArray,
        options: L2POptions,
    ) -> None:
        rng = np.random.default_rng(options.random_state)
        self.transform, self.has_exposure = transform, cases.has_exposure
        offset, transformed_cases = _get_offset(fold.x, cases.has_exposure), replace(cases, x=z)
        training_cases, held_out = (
            transformed_cases.take(fold.train_mask),
            transformed_cases.take(fold.held_out_mask),
        )
        case_count = len(training_cases)
        partner_count = options.get_partner_count(case_count)
        pairs = make_pairs(
            training_cases.y, partner_count, options.neighbors, rng, training_cases.weights
        )
        self.batches = pairs.split(_choose_batch_count(len(pairs), case_count))
        self.iteration = 0
        self.coef = _fit_linear_coefficients(
            training_cases.x, offset[fold.train_mask], self.batches[0]
        )
        self.linear_strength = (
            _compute_linear_strength(training_cases.x, self.coef) + offset[fold.train_mask]
        )
        can_split = len(pairs) > 0 and np.ptp(training_cases.x, axis=0).any()
        self.booster = create_booster(training_cases.x) if can_split else None

        self.held_out_z = held_out.x
        self.held_out_pairs = make_pairs(
            held_out.y, _HELD_OUT_PARTNER_COUNT, 0, rng, held_out.weights
        )
        self.held_out_strength = (
            _compute_linear_strength(self.held_out_z, self.coef) + offset[fold.held_out_mask]
        )

    def run_stage(self) -> float:
        """Add ``_TREES_PER_STAGE`` trees, and return the held-out loss."""
        if self.booster is not None:
            start_iteration = self.booster.current_iteration()
            grow_trees(self.booster, self._compute_batch_derivatives, _TREES_PER_STAGE)
            if len(self.held_out_z) and self.booster.current_iteration() > start_iteration:
                self.held_out_strength += predict_raw_scores(
                    self.booster, self.held_out_z, start_iteration
                )
        return self.compute_held_out_loss()

    def compute_held_out_loss(self) -> float:
        """Return the logistic loss of the held-out pairs at the current strengths."""
        return compute_pair_loss(self.held_out_strength, self.held_out_pairs)[0]

    def get_training_strength(self) -> FloatArray:
        """Return the current strengths of the training cases, including the trees."""
        return self.linear_strength + (
            0 if self.booster is None else get_training_scores(self.booster)
        )

    def build_classifier(self, tree_count: int) -> BradleyTerryBooster:
        """Return the classifier with the linear part and the first ``tree_count`` trees."""
        trees = (
            truncate_ensemble(self.booster, tree_count)
            if self.booster is not None and tree_count
            else None
        )
        return BradleyTerryBooster(self.transform, self.coef, trees, self.has_exposure)

    def _compute_batch_derivatives(
        self, tree_strength: FloatArray, _data: object
    ) -> tuple[FloatArray, FloatArray]:
        """Return the gradient and diagonal Hessian at ``tree_strength`` on the next mini-batch.

        ``_data`` is LightGBM's dataset, which is unused.
        """
        self.iteration += 1
        batch = self.batches[self.iteration % len(self.batches)]
        return compute_pair_derivatives(self.linear_strength + tree_strength, batch)


def _choose_batch_count(pair_count: int, case_count: int) -> int:
    """Return the number of mini-batches for ``pair_count`` pairs. Every stage uses them all.

    The pairs are formed from ``case_count`` cases.
    """
    batch_size = min(
        _MAX_BATCH_PARTNERS * case_count, max(_MIN_BATCH_PARTNERS * case_count, _TARGET_BATCH_SIZE)
    )
    return min(_TREES_PER_STAGE, max(1, round(pair_count / batch_size)))


def _compute_linear_strength(z: FloatArray, coef: FloatArray) -> FloatArray:
    # BLAS rounding depends on a row's index in the batch; a cumulative sum over columns does not.
    """Return ``z @ coef``, with a result for each row that is independent of the other rows."""
    return np.cumsum(z * coef, axis=1)[:, -1].copy()


def _transform_features(
    transform: NormalScoreTransform, x: FloatArray, has_exposure: bool
) -> FloatArray:
    """Return the normal scores of ``x``, except that a log exposure is only rescaled.

    Ranks would exaggerate small differences in exposure, such as one day. ``transform`` maps to
    normal scores, and ``has_exposure`` is whether ``x`` has a log exposure.
    """
    z = transform(x)
    if has_exposure:
        z[:, -1] = _LOG_EXPOSURE_SCALE * x[:, -1]
    return z


def _get_offset(x: FloatArray, has_exposure: bool) -> FloatArray:
    """Return the log exposure, the last column of ``x``, if ``has_exposure``, else zeros."""
    return x[:, -1] if has_exposure else np.zeros(len(x))


def _fit_linear_coefficients(z: FloatArray, offset: FloatArray, pairs: Pairs) -> FloatArray:
    """Return the ridge estimate of ``coef`` for ``pairs``, with strength ``z @ coef + offset``."""

    def evaluate_objective(coef: FloatArray) -> tuple[float, FloatArray]:
        loss, gradient = compute_pair_loss(z @ coef + offset, pairs)
        return loss + _RIDGE_PENALTY * float(coef @ coef) / 2, gradient @ z + _RIDGE_PENALTY * coef

    initial_coef = np.zeros(z.shape[1])
    return minimize(
        evaluate_objective,
        initial_coef,
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": _MAX_LINEAR_ITERATIONS},
    ).x
