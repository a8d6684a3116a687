"""The paper's seven baselines and tuned boosting. Each maps (x, y, x_new, seed) to predictions."""

import warnings

import lightgbm
import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold
from sklearn.neural_network import MLPRegressor
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from ordinalrare.placement.data.ranks import compute_mid_ranks, get_quantile
from ordinalrare.placement.pairwise.pairs import make_pairs
from ordinalrare.placement.training import baselines


def wrap_log_transform(method):
    """Return ``method`` wrapped to fit log(1 + y) on standardized signed logs of the features."""

    def predict(x, y, x_new, seed):
        x, x_new = (np.sign(features) * np.log1p(np.abs(features)) for features in (x, x_new))
        standardize, log_y = StandardScaler().fit(x).transform, np.log1p(y)
        centered = method(standardize(x), log_y - log_y.mean(), standardize(x_new), seed)
        return np.expm1(np.clip(centered + log_y.mean(), 0, log_y.max()))

    return predict


@wrap_log_transform
def predict_nearest_neighbors(x, y, x_new, seed):
    """Return the nearest-neighbor predictions for ``x_new``, trained on ``x`` and ``y``."""
    return baselines.predict_by_nearest_neighbors(x, y, x_new)


@wrap_log_transform
def predict_kernel_ridge(x, y, x_new, seed):
    """Return the RBF kernel ridge predictions for ``x_new``, trained on ``x`` and ``y``."""
    return KernelRidge(kernel="rbf").fit(x, y).predict(x_new)


@wrap_log_transform
def predict_median_of_means(x, y, x_new, seed, block_count=5):
    """Return the median-of-means predictions for ``x_new``.

    Of ridge fits to ``block_count`` random blocks, the one with the smallest median distance to
    the others predicts.
    """
    blocks = np.array_split(np.random.default_rng(seed).permutation(len(y)), block_count)
    fits = [Ridge().fit(x[block], y[block]) for block in blocks]
    fitted = np.array([fit.predict(x) for fit in fits])
    distances = np.linalg.norm(fitted[:, None] - fitted, axis=2)
    return fits[np.median(distances, axis=1).argmin()].predict(x_new)


@wrap_log_transform
def predict_neural_network(x, y, x_new, seed):
    """Return the predictions for ``x_new`` of a perceptron with 100 hidden units."""
    model = MLPRegressor(
        hidden_layer_sizes=(100,), learning_rate_init=0.005, early_stopping=True, random_state=seed
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return model.fit(x, y).predict(x_new)


def predict_gradient_boosting(x, y, x_new, seed):
    """Return the untuned LightGBM predictions for ``x_new``, trained on ``x`` and ``y``."""
    return baselines.predict_by_boosting(x, y, x_new, seed=seed)


@wrap_log_transform
def predict_rank_svm(x, y, x_new, seed):
    """Return, for each row of ``x_new``, the midpoint of its two neighbors in a RankSVM ranking."""
    x, y = x[np.argsort(y)], np.sort(y)
    pairs = make_pairs(y, 20, 0, np.random.default_rng(seed))
    sign = np.resize([1, -1], len(pairs))
    svm = LinearSVC(fit_intercept=False, dual=False)
    weights = svm.fit(
        (x[pairs.larger_indices] - x[pairs.smaller_indices]) * sign[:, None], sign
    ).coef_[0]
    # Shuffle, so that ties in the score are not ordered by outcome.
    order = np.random.default_rng(seed).permutation(len(y))
    order = order[np.argsort((x @ weights)[order], kind="stable")]
    upper_indices = np.clip(np.searchsorted(x[order] @ weights, x_new @ weights), 1, len(y) - 1)
    return np.logaddexp(y[order[upper_indices - 1]], y[order[upper_indices]]) - np.log(2)


def predict_shuffled(x, y, x_new, seed):
    """Return one value of ``y`` for each row of ``x_new``, sampled without replacement."""
    return np.random.default_rng(seed).choice(y, len(x_new), replace=False)


PAPER_BASELINES = {
    "5 nearest neighbours": predict_nearest_neighbors,
    "Kernel ridge": predict_kernel_ridge,
    "Median-of-means regression": predict_median_of_means,
    "Neural network": predict_neural_network,
    "Gradient boosting": predict_gradient_boosting,
    "RankSVM": predict_rank_svm,
    "Shuffled outcomes": predict_shuffled,
}


def predict_tuned_boosting(x, y, x_new, seed):
    """Return boosting predictions for ``x_new``, both raw and mapped to the quantiles of ``y``.

    The model fits log(1 + y), with leaf and round counts from three-fold cross-validation.
    """
    splits = list(KFold(3, shuffle=True, random_state=seed).split(x))
    trials = []
    for leaf_count in (4, 8, 31):
        params = {"num_leaves": leaf_count, "learning_rate": 0.05, "min_data_in_leaf": 10}
        losses = lightgbm.cv(
            params | {"objective": "regression", "verbose": -1, "num_threads": 1},
            lightgbm.Dataset(x, np.log1p(y)),
            num_boost_round=600,
            folds=splits,
            callbacks=[lightgbm.early_stopping(20, verbose=False)],
        )["valid l2-mean"]
        trials.append((losses[-1], params | {"num_iterations": len(losses)}))
    best_params = min(trials, key=lambda trial: trial[0])[1]
    fitted, predicted = np.split(
        baselines.predict_by_boosting(x, y, np.vstack([x, x_new]), **best_params), [len(x)]
    )
    return predicted, get_quantile(np.sort(y), np.interp(predicted, *compute_mid_ranks(fitted)))
