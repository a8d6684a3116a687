"""The training sample of a pair classifier, and its cross-validation folds."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray
from ordinalrare.exceptions import DataError
from ordinalrare.placement.data.encoding import FeatureEncoder
from ordinalrare.placement.data.options import L2POptions
from ordinalrare.placement.data.ranks import compute_canonical_order, select_evenly_spaced
from ordinalrare.placement.data.training_data import TrainingData
from ordinalrare.sampling.folds import assign_sorted_folds

FOLD_COUNT = 5
_TARGET_HELD_OUT_COUNT = 20_000  # cases for calibration; further folds are skipped
# A model with less history than the first is unrepresentative.
_PERIOD_START_QUANTILES = np.arange(2, 6) / 6


class Fold(NamedTuple):
    """One split: its training and held-out masks, its encoder, and all cases' features ``x``."""

    train_mask: BoolArray
    held_out_mask: BoolArray
    encoder: FeatureEncoder
    x: FloatArray

    def get_training_cases(self, cases: TrainingData) -> TrainingData:
        """Return the ``cases`` in ``train_mask``, with this fold's features as ``x``."""
        return replace(cases, x=self.x).take(self.train_mask)

    def get_held_out_cases(self, cases: TrainingData) -> TrainingData:
        """Return the ``cases`` in ``held_out_mask``, with this fold's features as ``x``."""
        return replace(cases, x=self.x).take(self.held_out_mask)


@dataclass(frozen=True)
class CrossValidationData:
    """The ``cases`` sorted by outcome, the ``full_fold`` that trains on all, and the ``folds``.

    In large data, and in the earliest time periods, some cases are never held out.
    """

    cases: TrainingData
    full_fold: Fold
    folds: list[Fold]

    @property
    def held_out_mask(self) -> BoolArray:
        """The mask of the cases that any fold holds out."""
        return np.any([fold.held_out_mask for fold in self.folds], axis=0)

    def get_held_out_cases(self) -> TrainingData:
        """Return the held-out cases, each with the features of the fold that holds it out."""
        x = self.full_fold.x
        if self.cases.integer_coded_columns:
            x = np.empty_like(x)
            for fold in self.folds:
                x[fold.held_out_mask] = fold.x[fold.held_out_mask]
        return replace(self.cases, x=x).take(self.held_out_mask)

    @classmethod
    def from_cases(cls, cases: TrainingData, options: L2POptions) -> CrossValidationData:
        """Sort ``cases``, subsample them evenly if ``options`` limits them, and assign folds."""
        if cases.times is not None and cases.groups is not None:
            raise ValueError(
                "time= does not combine with groups=. Pass time= if new cases come later, whether "
                "or not their clusters are new."
            )
        seed = options.random_state
        tie_breakers = [cases.groups, cases.times, cases.weights]
        order = compute_canonical_order(cases.x, cases.y, tie_breakers, seed)
        cases = cases.take(
            order[select_evenly_spaced(len(order), options.get_training_row_count(len(order)))]
        )
        encoder, all_mask = FeatureEncoder.from_cases(cases), np.ones(len(cases), dtype=bool)
        masks = (
            _make_stratified_folds(cases, seed)
            if cases.times is None
            else make_forward_folds(cases.times)
        )
        full_fold = Fold(all_mask, ~all_mask, *encoder.fit_transform(cases, all_mask, seed))
        folds = [
            Fold(train_mask, held_out_mask, *encoder.fit_transform(cases, train_mask, seed))
            if cases.integer_coded_columns
            else full_fold._replace(train_mask=train_mask, held_out_mask=held_out_mask)
            for train_mask, held_out_mask in masks
        ]
        return cls(cases, full_fold, folds)


def _make_stratified_folds(cases: TrainingData, seed: int) -> list[tuple[BoolArray, BoolArray]]:
    """Return (training, held-out) masks of ``cases``, stratified by outcome, with groups intact.

    ``seed`` seeds the random number generator.
    """
    clusters = np.arange(len(cases)) if cases.groups is None else cases.groups
    if clusters.min() == clusters.max():
        raise DataError(
            "groups has a single value, so no cluster can be held out. Leave groups out, or name "
            "a column with several clusters."
        )
    fold_indices = assign_sorted_folds(clusters, FOLD_COUNT, seed)
    held_out_masks: list[BoolArray] = []
    for fold_index in np.unique(fold_indices):
        if sum(map(np.count_nonzero, held_out_masks)) >= _TARGET_HELD_OUT_COUNT:
            break
        held_out_masks.append(fold_indices == fold_index)
    return [(~held_out_mask, held_out_mask) for held_out_mask in held_out_masks]


def make_forward_folds(times: np.ndarray) -> list[tuple[BoolArray, BoolArray]]:
    """Return (training, held-out) masks for forward validation on up to four periods of ``times``.

    Each fold holds out one period, and trains on all earlier cases.
    """
    _, time_indices, counts = np.unique(times, return_inverse=True, return_counts=True)
    if len(counts) < 2:
        raise DataError(
            f"time has a single value ({times[0]}), so there is no later period to hold out. "
            "Omit time."
        )
    # For each distinct time except the first.
    earlier_proportions = counts.cumsum()[:-1] / len(times)
    starts = np.unique(
        [
            np.abs(earlier_proportions - quantile_level).argmin() + 1
            for quantile_level in _PERIOD_START_QUANTILES
        ]
    )
    end_indices = [*starts[1:], len(counts)]
    return [
        (time_indices < start, (time_indices >= start) & (time_indices < end))
        for start, end in zip(starts, end_indices)
    ]
