"""The map from the solver's parameter vector to slopes and thresholds in the user's units."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray, IntArray
from ordinalrare.ordinal.blocks.interaction_columns import InteractionColumns
from ordinalrare.ordinal.blocks.row_block import RowBlock
from ordinalrare.ordinal.blocks.standardization import Standardizer
from ordinalrare.ordinal.families.parameter_layout import ParameterLayout
from ordinalrare.ordinal.likelihood.mixed.covariance import CholeskyParameterization
from ordinalrare.ordinal.likelihood.scale_reparameterization import (
    MAX_ORIGIN_DISTANCE,
    ScaleReparameterization,
)

_EXTRAPOLATION_DISTANCE = 4  # standard deviations from the mean


@dataclass(frozen=True)
class ParameterTransform:
    """The map from the solver's parameter vector to the reported parameters.

    The solver's predictor is the sum of coefficients times standardized columns, and the user's is
    threshold - x'slope. The maps between them are linear, and broadcast over vectors ``x``. They
    return columns in the design's order, followed by any ``interactions``.
    ``covariance_parameterization`` defines the variance parameters of any random terms.

    With scale columns, the maps are applied after ``scale_reparameterization``. A scale column's
    coefficient is treated as a single slope.
    """

    layout: ParameterLayout
    standardizer: Standardizer
    interactions: InteractionColumns | None = None
    covariance_parameterization: CholeskyParameterization | None = None

    @cached_property
    def design_standardizer(self) -> Standardizer:
        """The standardizer of the design's columns, without the interaction columns."""
        return (
            self.standardizer.take(slice(-len(self.interactions)))
            if self.interactions
            else self.standardizer
        )

    def transform_rows(self, x: FloatArray, offset: FloatArray | None) -> RowBlock:
        """Return the design rows ``x`` and their ``offset`` as a block in the solver's space."""
        block = self.design_standardizer.transform_rows(x, offset)
        return self.interactions.append_to_block(block) if self.interactions else block

    @property
    def design_order(self) -> IntArray:
        """The permutation that sorts the solver's nonconstant columns into the design's order."""
        return np.argsort(self.standardizer.columns)

    @property
    def columns(self) -> IntArray:
        """The sorted indices of the design's columns that have slopes."""
        return np.sort(self.standardizer.columns)

    @property
    def column_sds(self) -> FloatArray:
        """The standard deviations by which ``columns`` were scaled."""
        return self.standardizer.scale[self.design_order]

    @property
    def unit_factors(self) -> FloatArray:
        """The solver's parameters that correspond to slopes and thresholds of 1 in user units."""
        return np.append(1, -self.standardizer.scale)[self.layout.column_indices]

    @property
    def scale_column_mask(self) -> BoolArray:
        """The mask of scale columns among ``columns``."""
        return self.layout.scale_column_mask[1:][self.design_order]

    @cached_property
    def origin(self) -> FloatArray:
        """The values of the solver's columns where all of the user's columns are 0."""
        return np.append(1, -self.standardizer.center / self.standardizer.scale)

    @property
    def mean_centered_mask(self) -> BoolArray:
        """The mask, over ``columns``, of scale columns too far from 0 to use it as their origin."""
        return (
            self.scale_column_mask
            & (np.abs(self.origin[1:]) > MAX_ORIGIN_DISTANCE)[self.design_order]
        )

    @property
    def extrapolated_origin_mask(self) -> BoolArray:
        """The mask, over ``columns``, of scale columns whose origin 0 lies outside the data."""
        return (
            self.scale_column_mask
            & (np.abs(self.origin[1:]) > _EXTRAPOLATION_DISTANCE)[self.design_order]
            & ~self.mean_centered_mask
        )

    @cached_property
    def scale_reparameterization(self) -> ScaleReparameterization:
        """The map to the scale that is 1 where the user's scale columns are 0."""
        origin, is_scale = self.origin[self.layout.column_indices], self.layout.scale_parameter_mask
        return ScaleReparameterization(
            ~is_scale, origin * (is_scale & (np.abs(origin) <= MAX_ORIGIN_DISTANCE))
        )

    @property
    def reported_mask(self) -> BoolArray:
        """The mask of reported slopes: all of a nonparallel column's, and one of any other's."""
        nonparallel_mask = self.design_order < self.layout.nonparallel_count - 1
        return nonparallel_mask[:, None] | (np.arange(self.layout.parameters_per_column) == 0)

    def compute_slopes(self, x: FloatArray) -> FloatArray:
        """Return the slopes at ``x``, of shape (columns, thresholds)."""
        return self._unstandardize_slopes(self.layout.compute_slopes(x))

    def compute_differences(self, x: FloatArray) -> FloatArray:
        """Return the slope differences at ``x``, as (columns, pairs); zeros stay exact."""
        return self._unstandardize_slopes(
            self.layout.to_increments(x)[..., 1 + self.layout.structure.gap_indices, :]
        )

    def compute_thresholds(self, x: FloatArray) -> FloatArray:
        """Return the thresholds at ``x``, minus the offset's mean."""
        return self.layout.compute_slopes(x) @ (self.origin * ~self.layout.scale_column_mask)

    def pack_params(self, coef: FloatArray, thresholds: FloatArray) -> FloatArray:
        """Return the reported parameters for ``coef`` and ``thresholds``, slopes first."""
        structure = self.layout.structure
        slopes = structure.to_reported_parameters(coef)[..., self.reported_mask]
        return np.concatenate([slopes, structure.to_reported_parameters(thresholds)], axis=-1)

    def compute_linear_part(self, x: FloatArray) -> FloatArray:
        """Return the reported parameters at ``x``, minus ``constant_part``."""
        return self.pack_params(self.compute_slopes(x), self.compute_thresholds(x))

    @property
    def constant_part(self) -> FloatArray:
        """The constant term of the reported parameters: the offset's mean, in the thresholds."""
        layout = self.layout
        zero_slopes = np.zeros((layout.column_count - 1, layout.threshold_count))
        return self.pack_params(
            zero_slopes, np.full(layout.threshold_count, self.standardizer.offset)
        )

    def compute_jacobian(self, linear_map: Callable[[FloatArray], FloatArray]) -> FloatArray:
        """Return the matrix of ``linear_map``, of shape (flattened values, parameters)."""
        parameter_count = self.layout.size
        return linear_map(np.eye(parameter_count)).reshape(parameter_count, -1).T

    def _unstandardize_slopes(self, coef: FloatArray) -> FloatArray:
        """Return the solver's ``coef`` as slopes in the user's units, sign and column order."""
        slopes = 0.0 - coef[..., 1:] / self.standardizer.scale  # negation would turn 0 into -0
        return slopes[..., self.design_order].swapaxes(-1, -2)
