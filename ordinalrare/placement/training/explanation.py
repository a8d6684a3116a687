"""Explanations of a case's rank in percentile points, for any pair classifier."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from ordinalrare.arrays import FloatArray, IntArray
from ordinalrare.placement.data.features import NormalScoreTransform
from ordinalrare.placement.data.ranks import compute_canonical_order, select_evenly_spaced
from ordinalrare.placement.data.training_data import TrainingData
from ordinalrare.placement.training.model import PlacementModel

_BACKGROUND_SIZE = 1024  # training cases in the background sample
_PATH_COUNT = 128  # permutation paths from a background case to the new case, one term at a time
_PATH_CHUNK_ELEMENTS = 2**22  # 32 MB: the paths are scored in chunks of about this size
_MAX_NEIGHBOR_CANDIDATES = 20_000  # on each side, among cases with tied outcomes


@dataclass(frozen=True)
class Explainer:
    """A calibrated model, with a background sample of its training cases.

    Attributes
    ----------
    model : PlacementModel
        The model to explain.
    background : ndarray of shape (m, p)
        The predictors of the sample, in increasing order of rank.
    ranks : ndarray of shape (m,)
        The sample's ranks.
    terms : list of slice
        The columns of each term.
    order : ndarray of shape (n,)
        The indices that sort the training cases by outcome.
    outcomes : ndarray of shape (n,)
        The sorted outcomes.
    transform : NormalScoreTransform
        The scale on which the distance between two cases is measured.
    """

    model: PlacementModel
    background: FloatArray
    ranks: FloatArray
    terms: list[slice]
    order: IntArray
    outcomes: FloatArray
    transform: NormalScoreTransform

    @classmethod
    def from_model(
        cls, model: PlacementModel, cases: TrainingData, terms: list[slice]
    ) -> Explainer:
        """Return an explainer of ``model``, with a background sample drawn from ``cases``.

        Its contributions are those of ``terms``.
        """
        order = compute_canonical_order(
            cases.x, cases.y, [cases.weights], model.options.random_state
        )
        weights = None if cases.weights is None else cases.weights[order]
        sample = cases.x[order[select_evenly_spaced(len(order), _BACKGROUND_SIZE, weights)]]
        ranks = model.predict_ranks(sample)
        rank_order = np.argsort(ranks, kind="stable")
        transform = NormalScoreTransform.fit(model.encoder(sample))
        return cls(
            model, sample[rank_order], ranks[rank_order], terms, order, cases.y[order], transform
        )

    def compute_shapley_values(self, case: FloatArray) -> FloatArray:
        """Return each term's Shapley value. They sum to the rank of ``case`` minus the mean rank.

        Each path replaces a background case's terms by those of ``case``, in random order. A term's
        value is the mean change of rank when it is replaced.

        Parameters
        ----------
        case : ndarray of shape (p,)
            The case's predictors.

        Returns
        -------
        ndarray of shape (terms,)
            In percentile points.
        """
        term_count = len(self.terms)
        if not term_count:
            return np.empty(0)
        start_indices = (
            (np.arange(_PATH_COUNT) + 0.5) * len(self.background) / _PATH_COUNT
        ).astype(np.intp)
        term_order = self._create_rng().permuted(
            np.tile(np.arange(term_count), (_PATH_COUNT, 1)), axis=1
        )
        term_order[1::2] = term_count - 1 - term_order[::2]  # antithetic orders reduce the variance
        chunk_count = min(
            _PATH_COUNT, 1 + _PATH_COUNT * term_count * len(case) // _PATH_CHUNK_ELEMENTS
        )
        ranks = [
            self._compute_path_ranks(case, start_indices[path_indices], term_order[path_indices])
            for path_indices in np.array_split(np.arange(_PATH_COUNT), chunk_count)
        ]
        rank_changes = np.diff(np.vstack(ranks), axis=1, prepend=self.ranks[start_indices, None])
        return 100 * np.take_along_axis(rank_changes, term_order, axis=1).mean(axis=0)

    def compute_permutation_importance(self) -> FloatArray:
        """Return, for each term, the mean absolute change of percentile when it is permuted."""
        shuffled_background = self.background[self._create_rng().permutation(len(self.background))]
        rank_changes = []
        for term in self.terms:
            permuted_background = self.background.copy()
            permuted_background[:, term] = shuffled_background[:, term]
            rank_changes.append(
                100 * np.abs(self.model.predict_ranks(permuted_background) - self.ranks).mean()
            )
        return np.array(rank_changes)

    def find_neighbors(
        self,
        case: FloatArray,
        predicted: float,
        neighbor_count: int,
        build_predictors: Callable[[IntArray], FloatArray],
    ) -> tuple[IntArray, IntArray]:
        """Return the training cases whose outcomes are nearest to ``predicted`` on each side.

        Parameters
        ----------
        case : ndarray of shape (p,)
            The case's features.
        predicted : float
            Its predicted outcome.
        neighbor_count : int
            The maximum number of cases on each side.
        build_predictors : callable
            Maps m indices of training cases to their predictors, of shape (m, p).

        Returns
        -------
        below_indices, above_indices : ndarray
            Indices of the cases at or just below the prediction, and of those just above. Each
            side starts with the nearest outcome, and among ties with the most similar case.
        """
        outcomes, encoder = self.outcomes, self.model.encoder
        split_index = int(np.searchsorted(outcomes, predicted, side="right"))

        # Every case that ties with one of the nearest is a candidate.
        lowest_outcome = outcomes[max(split_index - neighbor_count, 0)]
        highest_outcome = outcomes[min(split_index + neighbor_count, len(outcomes)) - 1]
        start = max(
            int(np.searchsorted(outcomes, lowest_outcome)), split_index - _MAX_NEIGHBOR_CANDIDATES
        )
        stop = min(
            int(np.searchsorted(outcomes, highest_outcome, side="right")),
            split_index + _MAX_NEIGHBOR_CANDIDATES,
        )
        indices = np.arange(start, stop)

        features = encoder.average_over_imputations(
            encoder, np.vstack([case, build_predictors(self.order[indices])])
        )
        quantiles = ndtr(self.transform(features))
        feature_distance = np.abs(quantiles[1:] - quantiles[0]).sum(axis=1)
        outcome_distance = np.abs(outcomes[indices] - predicted)
        indices = indices[np.lexsort([feature_distance, outcome_distance])]
        below_indices = indices[indices < split_index][:neighbor_count]
        above_indices = indices[indices >= split_index][:neighbor_count]
        return self.order[below_indices], self.order[above_indices]

    def _compute_path_ranks(
        self, case: FloatArray, start_indices: IntArray, term_order: IntArray
    ) -> FloatArray:
        """Return the rank after each replacement on the paths from ``start_indices`` to ``case``.

        ``term_order``, of shape (paths, terms), has the step at which each term is replaced.
        """
        term_count = len(self.terms)
        widths = [term.stop - term.start for term in self.terms]
        column_order = np.repeat(term_order, widths, axis=1)
        replaced_mask = column_order[:, None] <= np.arange(term_count)[:, None]  # (paths, steps, p)
        path_rows = np.where(replaced_mask, case, self.background[start_indices, None])
        return self.model.predict_ranks(path_rows.reshape(-1, len(case))).reshape(-1, term_count)

    def _create_rng(self) -> np.random.Generator:
        """Return a new generator seeded with the model's ``random_state``."""
        return np.random.default_rng(self.model.options.random_state)
