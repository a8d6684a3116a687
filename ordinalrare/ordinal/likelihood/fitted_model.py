"""The fitted model, which maps rows of the design matrix to probabilities."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray, ReadOnly
from ordinalrare.ordinal.blocks.aliasing import AliasRelations
from ordinalrare.ordinal.blocks.row_block import RowBlock
from ordinalrare.ordinal.families import gaussian_quadrature
from ordinalrare.ordinal.families.families import Family
from ordinalrare.ordinal.families.isotonic import IsotonicCorrection
from ordinalrare.ordinal.families.parameter_layout import ParameterLayout
from ordinalrare.ordinal.likelihood.factors.effects import FactorEffects
from ordinalrare.ordinal.likelihood.parameter_transform import ParameterTransform
from ordinalrare.ordinal.likelihood.separation import RecessionCone

_MAX_STANDARDIZED_VALUE = 1e100  # larger values would overflow in products


@dataclass(frozen=True)
class FittedModel(ReadOnly):
    """A model at its fitted parameters. It holds no data, so it can be sent to workers.

    ``x`` is the solver's parameter vector; under separation it lies far along a direction of
    ``recession_cone``. ``unseen_level_variances`` has the prior variance of each design column that
    codes an unseen level of an ``s()`` factor, and 0 for the other columns. ``factor_effects`` has
    the effects of coded factors, then those of unseen levels that differ by threshold.
    """

    family: Family
    parameters: ParameterTransform
    isotonic_correction: IsotonicCorrection
    aliases: AliasRelations | None
    x: FloatArray
    recession_cone: RecessionCone | None = None
    unseen_level_variances: FloatArray | None = None
    factor_effects: FactorEffects | None = None

    @cached_property
    def coded_effects(self) -> FactorEffects | None:
        """The part of ``factor_effects`` that every row has; None if no factor is coded."""
        if (effects := self.factor_effects) is None:
            return None
        factors = tuple(factor for factor in effects.factors if not factor.has_indicators)
        if not factors:
            return None
        coded = FactorEffects(factors)
        return coded if coded.is_parallel else FactorEffects(factors, effects.gaps)

    @property
    def layout(self) -> ParameterLayout:
        """The layout of the coefficients in ``x``."""
        return self.parameters.layout

    @property
    def coef(self) -> FloatArray:
        """The slopes, of shape (columns, thresholds)."""
        return self._evaluate_linear_map(self.parameters.compute_slopes)

    @property
    def differences(self) -> FloatArray:
        """The slope differences, of shape (columns, pairs of thresholds)."""
        return self._evaluate_linear_map(self.parameters.compute_differences)

    @property
    def params(self) -> FloatArray:
        """The reported slopes, followed by the thresholds."""
        return (
            self._evaluate_linear_map(self.parameters.compute_linear_part)
            + self.parameters.constant_part
        )

    @property
    def thresholds(self) -> FloatArray:
        """The thresholds, in the user's units."""
        return (
            self._evaluate_linear_map(self.parameters.compute_thresholds)
            + self.parameters.standardizer.offset
        )

    def compute_jacobian(self, linear_map: Callable[[FloatArray], FloatArray]) -> FloatArray:
        """Return the Jacobian at ``x`` of ``linear_map``, a method of ``parameters``, flattened."""
        return self.parameters.scale_reparameterization.pull_back(
            self.parameters.compute_jacobian(linear_map), self.x
        )

    def _evaluate_linear_map(self, linear_map: Callable[[FloatArray], FloatArray]) -> FloatArray:
        """Return ``linear_map`` at the estimates; under separation it may be infinite or NaN."""
        values = linear_map(self.parameters.scale_reparameterization(self.x))
        if self.recession_cone is None:
            return values
        return values + self.recession_cone.compute_limits(
            self.parameters.compute_jacobian(linear_map)
        ).reshape(values.shape)

    def transform_rows(self, x: FloatArray, offset: FloatArray | None) -> RowBlock:
        """Return the design rows ``x`` and their ``offset`` as a block in the solver's space."""
        with np.errstate(over="ignore"):
            block = self.parameters.transform_rows(x, offset)
        np.clip(block.z, -_MAX_STANDARDIZED_VALUE, _MAX_STANDARDIZED_VALUE, out=block.z)
        if self.factor_effects is None:
            return block
        return replace(block, factor_codes=self.factor_effects.read_codes(x))

    def compute_linear_predictors(self, block: RowBlock) -> FloatArray:
        """Return the linear predictors of ``block``, before the isotonic correction."""
        eta = self.compute_column_predictors(block)
        self.add_level_means(eta, block)
        return eta

    def compute_column_predictors(self, block: RowBlock) -> FloatArray:
        """Return the part of the linear predictors of ``block`` that coded factors do not give."""
        return block.compute_linear_predictors(
            self.layout.compute_coefficients(self.x), self.family.location_slice
        )

    def add_level_means(self, eta: FloatArray, block: RowBlock) -> None:
        """Add to ``eta``, in place, the effects of the coded factors' levels in ``block``."""
        if self.coded_effects is not None:
            self.coded_effects.add_means(eta, block.get_factor_codes())

    def compute_level_covariances(self, block: RowBlock) -> FloatArray | None:
        """Return the covariance of ``factor_effects`` in each row of ``block``; None if all are 0.

        The shape is (thresholds, thresholds, rows), or (1, 1, rows) for a common shift.
        """
        if self.factor_effects is None:
            return None
        codes = block.get_factor_codes()
        if self.coded_effects is None and not codes.any():
            return None
        return self.factor_effects.compute_covariances(codes)

    def average_probabilities(
        self, eta: FloatArray, shift_sd: FloatArray | None, level_cov: FloatArray | None
    ) -> FloatArray:
        """Return the probabilities at ``eta``, averaged over ``shift_sd`` and ``level_cov``."""
        family, effects = self.family, self.factor_effects
        if level_cov is None or effects is None:
            return gaussian_quadrature.compute_marginal_probabilities(family, eta, shift_sd)
        prob, mask = np.empty((family.level_count, eta.shape[1])), level_cov.any(axis=(0, 1))
        other_sd = None if shift_sd is None else shift_sd[~mask]
        prob[:, ~mask] = self.average_probabilities(eta[:, ~mask], other_sd, None)
        if mask.any():
            cov = level_cov[..., mask] + (0 if shift_sd is None else shift_sd[mask] ** 2)
            [prob[:, mask]] = effects.average_over_shifts(
                lambda shifted_eta: [family.compute_probabilities(shifted_eta)], cov, eta[:, mask]
            )
        return prob

    def compute_limiting_predictors(self, block: RowBlock) -> FloatArray:
        """Return the link-scale predictors of ``block``; infinite or NaN under separation."""
        eta = self.compute_linear_predictors(block)
        eta = self.family.apply_scale(eta[self.family.location_slice], eta)
        if self.recession_cone is not None:
            row_indices = np.flatnonzero(self.find_unbounded_rows(block))
            for threshold, gradients in enumerate(
                self._iter_predictor_gradients(block.z[:, row_indices])
            ):
                eta[threshold, row_indices] += self.recession_cone.compute_limits(gradients)
        return eta

    def compute_corrected_predictors(self, block: RowBlock) -> FloatArray:
        """Return the linear predictors of ``block``, after the isotonic correction."""
        eta = self.compute_linear_predictors(block)
        self.isotonic_correction.enforce_minimum_gaps(eta)
        return eta

    def compute_probabilities(
        self,
        x: FloatArray,
        offset: FloatArray | None = None,
        random_effect_columns: FloatArray | None = None,
    ) -> FloatArray:
        """Return the level probabilities of the design rows ``x``, of shape (levels, rows).

        Given the rows' ``random_effect_columns``, they are marginal over the random effects.

        ``offset`` is added to the linear predictor.
        """
        shift_sd = self.compute_unseen_level_sd(x)
        covariances = self.parameters.covariance_parameterization
        if covariances is not None and random_effect_columns is not None:
            shift_sd = gaussian_quadrature.combine_shift_sds(
                shift_sd, covariances.compute_shift_sd(self.x, random_effect_columns)
            )
        block = self.transform_rows(x, offset)
        eta = self.compute_corrected_predictors(block)
        return self.average_probabilities(eta, shift_sd, self.compute_level_covariances(block))

    def compute_unseen_level_sd(self, x: FloatArray) -> FloatArray | None:
        """Return the prior SD due to unseen levels in each row of ``x``; None if all are 0."""
        if self.unseen_level_variances is None:
            return None
        columns = np.flatnonzero(self.unseen_level_variances)
        variance = np.nan_to_num(x[:, columns]) ** 2 @ self.unseen_level_variances[columns]
        return np.sqrt(variance) if variance.any() else None

    def find_unbounded_rows(self, block: RowBlock) -> BoolArray:
        """Return the mask of rows of ``block`` that have a divergent linear predictor."""
        unbounded_mask = np.zeros(len(block), dtype=bool)
        if self.recession_cone is not None:
            for gradients in self._iter_predictor_gradients(block.z):
                unbounded_mask |= self.recession_cone.is_unbounded(gradients)
        return unbounded_mask

    def find_undetermined_rows(self, block: RowBlock) -> BoolArray:
        """Return the mask of rows of ``block`` whose limit depends on the recession direction."""
        undetermined_mask = np.zeros(len(block), dtype=bool)
        if self.recession_cone is None or not len(
            row_indices := np.flatnonzero(self.find_unbounded_rows(block))
        ):
            return undetermined_mask
        modal_levels = self.family.compute_probabilities(
            self.compute_corrected_predictors(block.take(row_indices))
        ).argmax(axis=0)
        for level in np.unique(modal_levels):
            level_rows = row_indices[modal_levels == level]
            for margin in self.family.get_separation_margins(level):
                gradients = self.layout.compute_row_gradients(
                    margin[:, None], block.z[:, level_rows]
                ).T
                undetermined_mask[level_rows] |= ~(
                    self.recession_cone.compute_limits(gradients) >= 0
                )
        return undetermined_mask

    def _iter_predictor_gradients(self, z: FloatArray) -> Iterator[FloatArray]:
        """Yield the gradient of each threshold's predictor at ``z``, as (rows, parameters)."""
        for unit_vector in np.eye(self.layout.threshold_count):
            yield self.layout.compute_row_gradients(unit_vector[:, None], z).T
