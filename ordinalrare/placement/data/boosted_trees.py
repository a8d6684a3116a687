"""LightGBM trees for the pair classifier and the hazard model. LightGBM is imported lazily."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray, IntArray
from ordinalrare.runtime import map_in_threads

if TYPE_CHECKING:
    from lightgbm import Booster

# num_leaves is sqrt(n) divided by this, clipped to the bounds.
_SQRT_CASES_PER_LEAF = 5
_LEAF_COUNT_BOUNDS = (8, 40)
# min_data_in_leaf is n divided by this, clipped to the bounds, so that tiny data can be split.
_MIN_LEAF_SIZE_DIVISOR = 20
_MIN_LEAF_SIZE_BOUNDS = (2, 10)

_BASE_PARAMS = {
    "objective": "none",
    "learning_rate": 0.1,
    "min_data_in_bin": 1,
    "lambda_l2": 1.0,
    "feature_pre_filter": False,
    "force_col_wise": True,
    "deterministic": True,
    # LightGBM's thread count is global to the process, so this package runs its own threads.
    "num_threads": 1,
    "verbose": -1,
}

_CORRECTION_PARAMS = _BASE_PARAMS | {
    "objective": "binary",
    "metric": "none",
    "learning_rate": 0.15,
    "lambda_l2": 2.0,
    "min_data_in_leaf": 10,
    "max_bin": 63,
}
_SQRT_CASES_PER_CORRECTION_LEAF = 4
_CORRECTION_LEAF_COUNT_BOUNDS = (6, 48)
_MAX_CORRECTION_TREES = 200
_EARLY_STOPPING_ROUNDS = 8  # trees without an improvement in the validation loss


class HazardRows(NamedTuple):
    """Training rows of the hazard trees: one for each case and bin in which it is at risk.

    Attributes
    ----------
    z : ndarray of shape (rows, p + 2)
        The features, from ``build_hazard_features``.
    event_mask : ndarray of shape (rows,)
        Whether the case's outcome is in the row's bin.
    initial_logits : ndarray of shape (rows,)
        The hazard logits of the linear model.
    weights, case_indices : ndarray of shape (rows,)
        The weight and the index of the row's case.
    """

    z: FloatArray
    event_mask: BoolArray
    initial_logits: FloatArray
    weights: FloatArray
    case_indices: IntArray


def _run_in_new_thread[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Make each call of ``function`` run in a thread of its own, and wait for its result.

    LightGBM has two kinds of thread-local state. Its log level has no getter, so it cannot be
    restored in the caller's thread. Its OpenMP workers do not survive ``fork``, so a forked thread
    that had any waits for them forever.
    """

    @wraps(function)
    def call_in_thread(*args: P.args, **kwargs: P.kwargs) -> R:
        # thread_map recognizes a nested call by the thread's name.
        with ThreadPoolExecutor(1, threading.current_thread().name) as executor:
            return executor.submit(function, *args, **kwargs).result()

    return call_in_thread


class TreeEnsemble:
    """Fitted trees that can be saved, loaded and pickled in a forked process.

    Parameters
    ----------
    text : str
        The trees in LightGBM's text format.
    """

    def __init__(self, text: str) -> None:
        import lightgbm

        self.text = text
        # The parser takes no thread count, and so may use OpenMP.
        self.booster = _run_in_new_thread(lightgbm.Booster)(model_str=text)

    def __reduce__(self) -> tuple[type[TreeEnsemble], tuple[str]]:
        return TreeEnsemble, (self.text,)

    def predict(self, z: FloatArray) -> FloatArray:
        """Return the sum of the trees for each row of ``z``."""
        return predict_raw_scores(self.booster, z)


@_run_in_new_thread
def create_booster(z: FloatArray) -> Booster:
    """Return a booster with no trees for the features ``z`` of shape (n, p)."""
    import lightgbm

    params = _BASE_PARAMS | {
        "num_leaves": int(np.clip(np.sqrt(len(z)) / _SQRT_CASES_PER_LEAF, *_LEAF_COUNT_BOUNDS)),
        "min_data_in_leaf": int(np.clip(len(z) // _MIN_LEAF_SIZE_DIVISOR, *_MIN_LEAF_SIZE_BOUNDS)),
    }
    return lightgbm.Booster(params, lightgbm.Dataset(z, params=params))


@_run_in_new_thread
def grow_trees(booster: Booster, objective: Callable[..., Any], tree_count: int) -> None:
    """Add ``tree_count`` trees to ``booster``, given the gradient and Hessian of ``objective``."""
    booster.reset_parameter({"verbose": _BASE_PARAMS["verbose"]})  # sets this thread's log level
    for _ in range(tree_count):
        booster.update(fobj=objective)


@_run_in_new_thread
def fit_correction_trees(
    hazard_rows: HazardRows,
    validation_mask: BoolArray,
    case_count: int,
    min_z_score: float,
    thread_count: int,
) -> tuple[TreeEnsemble, TreeEnsemble] | None:
    """Fit trees that correct the hazard logits, with early stopping on ``validation_mask``.

    Parameters
    ----------
    hazard_rows : HazardRows
        The training and validation rows.
    validation_mask : ndarray of shape (rows,)
        The rows that determine the number of trees.
    case_count : int
        The number of cases, which determines the number of leaves.
    min_z_score : float
        The standard errors by which the validation loss must decrease.
    thread_count : int
        With more than one, the two ensembles are trained concurrently.

    Returns
    -------
    tuple of TreeEnsemble, or None
        Equally many trees fitted to all rows, and without the validation rows. None if the decrease
        is below ``min_z_score``.
    """
    import lightgbm

    if validation_mask.all() or not validation_mask.any():
        return None
    leaf_count = np.clip(
        np.sqrt(case_count) / _SQRT_CASES_PER_CORRECTION_LEAF, *_CORRECTION_LEAF_COUNT_BOUNDS
    )
    params = _CORRECTION_PARAMS | {"num_leaves": int(leaf_count)}
    z, event_mask, initial_logits, weights, _ = hazard_rows
    dataset = lightgbm.Dataset(
        z, event_mask, weight=weights, init_score=initial_logits, params=params
    )
    training_set, validation_set = (
        dataset.subset(np.flatnonzero(mask).tolist()).construct()
        for mask in (~validation_mask, validation_mask)
    )
    stop_event = threading.Event()

    def train_with_early_stopping() -> Booster:
        try:
            return lightgbm.train(
                params | {"metric": "binary_logloss"},
                training_set,
                _MAX_CORRECTION_TREES,
                valid_sets=[validation_set],
                callbacks=[lightgbm.early_stopping(_EARLY_STOPPING_ROUNDS, verbose=False)],
            )
        finally:
            stop_event.set()

    def train_on_all_rows() -> Booster:
        booster = lightgbm.Booster(params, dataset)
        while not (stop_event.is_set() or booster.update()):
            pass
        return booster

    validated_booster, full_booster = map_in_threads(
        lambda train: train(), [train_with_early_stopping, train_on_all_rows], thread_count
    )
    if not _is_significant_improvement(
        validated_booster,
        HazardRows._make(field[validation_mask] for field in hazard_rows),
        min_z_score,
    ):
        return None
    for _ in range(full_booster.current_iteration(), validated_booster.best_iteration):
        full_booster.update()
    return truncate_ensemble(full_booster, validated_booster.best_iteration), truncate_ensemble(
        validated_booster, validated_booster.best_iteration
    )


def _is_significant_improvement(
    booster: Booster, hazard_rows: HazardRows, min_z_score: float
) -> bool:
    """Return whether ``booster`` lowers the log loss by over ``min_z_score`` standard errors.

    The loss is measured on ``hazard_rows``.
    """
    sign = np.where(hazard_rows.event_mask, -1, 1)
    loss_before = np.logaddexp(0, sign * hazard_rows.initial_logits)
    loss_after = np.logaddexp(
        0, sign * (hazard_rows.initial_logits + predict_raw_scores(booster, hazard_rows.z))
    )
    loss_reductions = np.bincount(
        hazard_rows.case_indices, hazard_rows.weights * (loss_before - loss_after)
    )
    return bool(loss_reductions.sum() > min_z_score * np.linalg.norm(loss_reductions))


def predict_raw_scores(booster: Booster, z: FloatArray, start_iteration: int = 0) -> FloatArray:
    """Return, for each row of ``z``, the sum of ``booster``'s trees from ``start_iteration`` on."""
    return np.asarray(
        booster.predict(z, start_iteration=start_iteration, raw_score=True, num_threads=1)
    )


def get_training_scores(booster: Booster) -> FloatArray:
    """Return the raw scores of the training rows, which ``booster`` caches during training."""
    captured_scores = []

    def capture_scores(scores: FloatArray, _data: object) -> list[Any]:
        captured_scores.append(scores.copy())
        return []

    booster.eval_train(capture_scores)
    return captured_scores[0]


def truncate_ensemble(booster: Booster, tree_count: int) -> TreeEnsemble:
    """Return a copy of the first ``tree_count`` trees of ``booster``, without its training data."""
    return TreeEnsemble(booster.model_to_string(num_iteration=tree_count))
