"""The parts of a comparison that all models share: common rows, folds and scorers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from ordinalrare.arrays import FloatArray, IntArray
from ordinalrare.design import Sample
from ordinalrare.exceptions import DataError
from ordinalrare.sampling import folds

# Maps a model's name, train indices and test indices to its held-out scores.
Scorer = Callable[[str, IntArray, IntArray], dict[str, float]]


@dataclass(frozen=True)
class CrossValidationPlan:
    """The train and test indices of each fold, the row weights, and a scorer for each model."""

    fold_indices: list[tuple[IntArray, IntArray]]
    weights: FloatArray
    scorers: dict[str, Scorer]
    note: str


def find_common_rows(samples: list[Sample]) -> list[IntArray]:
    """Return, for each of ``samples``, the indices of the rows that all of them retained."""
    common_indices = reduce(np.intersect1d, (sample.row_indices for sample in samples))
    indices_by_sample: list[IntArray] = [
        np.searchsorted(sample.row_indices, common_indices) for sample in samples
    ]
    outcomes = [
        sample.outcome.astype(object).to_numpy()[row_indices]
        for sample, row_indices in zip(samples, indices_by_sample)
    ]
    weights = [
        1 if sample.weights is None else sample.weights[row_indices]
        for sample, row_indices in zip(samples, indices_by_sample)
    ]
    if not len(common_indices) or any(
        np.any(value != values[0]) for values in (outcomes, weights) for value in values
    ):
        raise DataError(
            "The models must be fitted on the same frame, outcome and weights; got the formulas "
            f"{[sample.formula for sample in samples]}, with {len(common_indices):,} common rows."
        )
    return indices_by_sample


def restrict_cv(cv: Any, sample: Sample, row_indices: IntArray) -> Any:
    """Return ``cv`` restricted to the rows ``row_indices`` of ``sample``."""
    return folds.reindex_cv_pairs(cv, sample.row_indices[row_indices], sample.input_row_count)
