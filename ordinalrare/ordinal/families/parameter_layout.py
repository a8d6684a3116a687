"""The order of the parameters in the solver's vector."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ordinalrare.arrays import BoolArray, FloatArray, IntArray
from ordinalrare.ordinal.families.threshold_structures import (
    FLEXIBLE,
    ThresholdStructure,
    make_threshold_structure,
)


@dataclass(frozen=True)
class ParameterLayout:
    """The index of each coefficient in the parameter vector.

    Of the ``column_count`` columns, the first ``nonparallel_count`` (including the constant) may
    differ by threshold. The vector has their coefficients at the first threshold, then their
    differences over each distinct gap of the threshold structure, then one coefficient for each
    other column. A penalty therefore acts on single parameters. The last ``variance_count``
    parameters belong to random terms; they are assigned to column 0, but multiply no column.

    A row has one linear predictor per threshold. If ``scale_indices`` lists any columns, they form
    one more predictor, whose exponential multiplies the others.

    Methods accept any number of vectors ``x``, with the parameters on the last axis.
    """

    threshold_count: int
    column_count: int
    nonparallel_count: int
    variance_count: int = 0
    structure_name: str = FLEXIBLE
    scale_indices: tuple[int, ...] = ()

    @cached_property
    def structure(self) -> ThresholdStructure:
        """The threshold structure, which specifies the gaps that are equal."""
        return make_threshold_structure(self.structure_name, self.threshold_count)

    @cached_property
    def parameters_per_column(self) -> int:
        """The number of parameters of each nonparallel column."""
        return len(self.structure.design_matrix)

    @property
    def predictor_count(self) -> int:
        """The number of linear predictors per row."""
        return self.threshold_count + bool(self.scale_indices)

    @property
    def coefficient_count(self) -> int:
        """The number of parameters that are coefficients."""
        return self.nonparallel_size + self.column_count - self.nonparallel_count

    @property
    def size(self) -> int:
        """The number of parameters."""
        return self.coefficient_count + self.variance_count

    @cached_property
    def nonparallel_size(self) -> int:
        """The number of parameters of the nonparallel columns, which come first."""
        return self.parameters_per_column * self.nonparallel_count

    @cached_property
    def column_indices(self) -> IntArray:
        """The column index of each parameter."""
        nonparallel_indices = np.tile(np.arange(self.nonparallel_count), self.parameters_per_column)
        return self._pad_variances(
            np.concatenate(
                [nonparallel_indices, np.arange(self.nonparallel_count, self.column_count)]
            )
        )

    @cached_property
    def increment_indices(self) -> IntArray:
        """Each parameter's increment index: 0 for a first coefficient, else its gap index + 1."""
        indices = np.repeat(np.arange(self.parameters_per_column), self.nonparallel_count)
        return self._pad_variances(
            np.concatenate(
                [indices, np.zeros(self.column_count - self.nonparallel_count, dtype=int)]
            )
        )

    def _pad_variances[T: np.generic](self, values: NDArray[T]) -> NDArray[T]:
        """Return ``values`` with a zero appended for each variance parameter."""
        if not self.variance_count:
            return values
        zeros = np.zeros((*values.shape[:-1], self.variance_count), values.dtype)
        return np.concatenate([values, zeros], axis=-1)

    @cached_property
    def difference_mask(self) -> BoolArray:
        """A mask of the parameters that are differences between adjacent slopes."""
        return (self.increment_indices > 0) & (self.column_indices > 0)

    @property
    def nonparallel_mask(self) -> BoolArray:
        """A mask of the columns whose slopes may differ by threshold."""
        return np.arange(self.column_count) < self.nonparallel_count

    @cached_property
    def scale_column_mask(self) -> BoolArray:
        """A mask of the columns that have scale effects."""
        return np.bincount(np.array(self.scale_indices, dtype=int), minlength=self.column_count) > 0

    @cached_property
    def scale_parameter_mask(self) -> BoolArray:
        """A mask of the parameters that are scale effects."""
        return self.scale_column_mask[self.column_indices]

    @property
    def is_parallel(self) -> bool:
        """Whether every column has one slope for all thresholds."""
        return self.nonparallel_count == 1

    def select_columns(self, column_indices: IntArray, nonparallel_count: int) -> ParameterLayout:
        """Return the layout of the columns at ``column_indices``, without variance parameters.

        The first ``nonparallel_count`` of them are nonparallel.
        """
        scale_indices = tuple(np.flatnonzero(self.scale_column_mask[column_indices]).tolist())
        return replace(
            self,
            column_count=len(column_indices),
            nonparallel_count=nonparallel_count,
            variance_count=0,
            scale_indices=scale_indices,
        )

    def to_increments(self, x: FloatArray | IntArray | BoolArray) -> FloatArray:
        """Return ``x`` with shape (increments, columns): first coefficients, then differences."""
        increments = np.zeros((*x.shape[:-1], self.parameters_per_column, self.column_count))
        increments[..., : self.nonparallel_count] = x[..., : self.nonparallel_size].reshape(
            *increments.shape[:-1], self.nonparallel_count
        )
        increments[..., 0, self.nonparallel_count :] = x[
            ..., self.nonparallel_size : self.coefficient_count
        ]
        return increments

    def from_increments(self, increments: FloatArray) -> FloatArray:
        """Return the parameter vector for ``increments`` of shape (increments, columns)."""
        nonparallel = increments[..., : self.nonparallel_count].reshape(
            *increments.shape[:-2], self.nonparallel_size
        )
        return self._pad_variances(
            np.concatenate([nonparallel, increments[..., 0, self.nonparallel_count :]], axis=-1)
        )

    def get_differences(self, x: FloatArray) -> FloatArray:
        """Return the differences in ``x``, with shape (distinct gaps, nonparallel columns)."""
        return x[..., self.nonparallel_count : self.nonparallel_size].reshape(
            *x.shape[:-1], self.parameters_per_column - 1, self.nonparallel_count
        )

    def split_by_gap(self, vector: FloatArray) -> FloatArray:
        """Return ``vector`` split into one row per distinct gap in which it is nonzero."""
        gap_masks: BoolArray = (
            self.increment_indices == np.unique(self.increment_indices[vector != 0])[:, None]
        )
        return vector * gap_masks

    def compute_slopes(self, x: FloatArray) -> FloatArray:
        """Return the coefficients for parameters ``x``, with shape (thresholds, columns)."""
        return self.structure.design_matrix.T @ self.to_increments(x)

    def compute_coefficients(self, x: FloatArray) -> FloatArray:
        """Return the coefficients for parameters ``x``, with shape (predictors, columns)."""
        slopes = self.compute_slopes(x)
        if not self.scale_indices:
            return slopes
        scale_coef = slopes[..., :1, :] * self.scale_column_mask
        return np.concatenate([slopes - scale_coef, scale_coef], axis=-2)

    def pull_back_gradient(self, grad: FloatArray) -> FloatArray:
        """Return the gradient by parameter, given ``grad`` by coefficient or by slope."""
        increment_grad = self.structure.design_matrix @ grad[..., : self.threshold_count, :]
        if grad.shape[-2] > self.threshold_count:
            increment_grad[..., 0, self.scale_column_mask] = grad[..., -1, self.scale_column_mask]
        return self.from_increments(increment_grad)

    def compute_row_gradients(self, grad: FloatArray, z: FloatArray) -> FloatArray:
        """Return each row's gradient by parameter, with shape (parameters, rows).

        ``grad`` has shape (predictors, rows), and may omit the scale predictor. ``z`` has shape
        (columns, rows).
        """
        gradients = (self.structure.design_matrix @ grad[: self.threshold_count])[
            self.increment_indices
        ] * z[self.column_indices]
        gradients[self.coefficient_count :] = 0
        if self.scale_indices:
            gradients[self.scale_parameter_mask] = z[self.scale_column_mask] * grad[
                self.threshold_count :
            ].sum(axis=0)
        return gradients
