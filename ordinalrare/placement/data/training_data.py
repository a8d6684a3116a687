"""The training data as arrays."""

from dataclasses import dataclass, replace

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class TrainingData:
    """The cases that a model is trained on.

    Attributes
    ----------
    x : float ndarray of shape (n, p)
        Predictors, with NaN for a missing one.
    y : float ndarray of shape (n,)
        Finite outcomes.
    weights : ndarray of shape (n,) or None
        Positive and relative.
    groups : int ndarray of shape (n,) or None
        Clusters, which cross-validation keeps together.
    times : ndarray of shape (n,) or None
        Numbers or dates, along which the folds run forward.
    integer_coded_columns : tuple of int
        The columns that hold a factor's level codes, from 0.
    has_exposure : bool
        Whether the last column is the log of an exposure.
    """

    x: FloatArray
    y: FloatArray
    weights: FloatArray | None = None
    groups: IntArray | None = None
    times: np.ndarray | None = None
    integer_coded_columns: tuple[int, ...] = ()
    has_exposure: bool = False

    def __len__(self) -> int:
        return len(self.y)

    @property
    def weights_or_ones(self) -> FloatArray:
        """The weights, or an array of ones if ``weights`` is None."""
        return np.ones(len(self)) if self.weights is None else self.weights

    def take(self, indices: IntArray | BoolArray) -> TrainingData:
        """Return the cases that ``indices``, an index array or a mask, selects."""
        arrays = {name: getattr(self, name) for name in ("x", "y", "weights", "groups", "times")}
        return replace(
            self,
            **{
                field_name: array[indices]
                for field_name, array in arrays.items()
                if array is not None
            },
        )


def normalize_weights(weights: FloatArray | None) -> FloatArray | None:
    """Return ``weights`` scaled to a mean of 1, or None if they are all equal.

    They are rounded to float32, as a last digit that depended on their scale could change a tree.
    """
    if weights is None or weights.min() == weights.max():
        return None
    scaled_weights = weights / weights.max()
    return np.maximum(
        (scaled_weights / scaled_weights.mean()).astype(np.float32), 1e-30, dtype=float
    )
