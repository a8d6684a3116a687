"""The levels' probabilities, summed over rows, with one predictor set to each value in turn."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from scipy.interpolate import BarycentricInterpolator

from ordinalrare.arrays import FloatArray, IntArray
from ordinalrare.design import Design, Rows
from ordinalrare.ordinal.blocks.row_block import RowBlock
from ordinalrare.ordinal.families.gaussian_quadrature import get_quadrature_rule
from ordinalrare.ordinal.likelihood.fitted_model import FittedModel
from ordinalrare.ordinal.marginal.averaging import RowSums
from ordinalrare.ordinal.marginal.changes import DiscreteChange
from ordinalrare.ordinal.marginal.estimability import EstimabilityChecker

_MIN_NODE_COUNT, _NODES_PER_UNIT = 16, 12  # enough for ten digits in every link
_MAX_SHIFT_RANGE = 12  # on the link's scale; beyond it, rounding error exceeds small probabilities
_PARALLEL_TOLERANCE = 1e-12


def compute_random_effect_sd(fitted_model: FittedModel, z: FloatArray) -> FloatArray:
    """Return the random effects' SD at each row of ``z``, stacked above its gradient in theta.

    ``fitted_model`` has the estimates and the family.
    """
    covariances = fitted_model.parameters.covariance_parameterization
    if covariances is None:
        return np.zeros((1, 1))
    return np.vstack(
        [
            covariances.compute_shift_sd(fitted_model.x, z),
            covariances.compute_shift_sd_gradient(fitted_model.x, z),
        ]
    )


def count_coded_effects(fitted_model: FittedModel) -> int:
    """Return the number of effects of coded factors, whose derivatives follow the parameters'.

    ``fitted_model`` has the estimates and the family.
    """
    return 0 if fitted_model.coded_effects is None else int(fitted_model.coded_effects.offsets[-1])


def average_over_levels(
    fitted_model: FittedModel,
    block: RowBlock,
    function: Callable[..., Sequence[FloatArray]],
    eta: FloatArray,
    *tangents: FloatArray,
) -> Sequence[FloatArray]:
    """Return ``function(eta, *tangents)``, averaged over each row's coded effects in ``block``.

    ``fitted_model`` has the estimates and the family.
    """
    if (effects := fitted_model.coded_effects) is None:
        return function(eta, *tangents)
    cov = effects.compute_covariances(block.get_factor_codes())
    return effects.average_over_shifts(function, cov, eta, *tangents)


def _interpolate_shifts(shifts: FloatArray) -> tuple[FloatArray, FloatArray | None]:
    """Return Chebyshev nodes that replace ``shifts``, and the matrix that interpolates from them.

    If there are many levels and each shifts all thresholds equally, a mean is a smooth function of
    one number. Otherwise return ``shifts`` and None.
    """
    low, span = shifts[0].min(), np.ptp(shifts[0])
    node_count = math.ceil(_MIN_NODE_COUNT + _NODES_PER_UNIT * span)
    is_parallel = np.ptp(shifts, axis=0).max() < _PARALLEL_TOLERANCE
    if not (is_parallel and 2 * node_count <= shifts.shape[1] and 0 < span < _MAX_SHIFT_RANGE):
        return shifts, None
    nodes = low + span * (1 + chebyshev.chebpts2(node_count)) / 2
    interpolation_matrix = BarycentricInterpolator(nodes, np.eye(node_count), rng=0)(shifts[0])
    return np.tile(nodes, (len(shifts), 1)), interpolation_matrix


@dataclass(frozen=True)
class CounterfactualProbabilities:
    """A ``RowFunction`` of the outcome levels' probabilities at each value of ``change``.

    The probabilities are marginal over any random groups. The estimability counts are by value.
    """

    fitted_model: FittedModel
    design: Design
    change: DiscreteChange
    checker: EstimabilityChecker

    def __call__(self, rows: Rows, weights: FloatArray, keep_row_values: bool) -> RowSums:
        """Return the sums over ``rows``, with the rows' values if ``keep_row_values``.

        ``weights`` has the row weights.
        """
        return self.sum_encoded_rows(
            rows, self.design.encode_factors(rows), weights, keep_row_values, None
        )

    def sum_encoded_rows(
        self,
        rows: Rows,
        encoded_factors: list[Any],
        weights: FloatArray,
        keep_row_values: bool,
        prebuilt_block: RowBlock | None,
    ) -> RowSums:
        """Return the sums over ``rows``, reusing ``encoded_factors`` and any ``prebuilt_block``.

        The rows' values are included if ``keep_row_values``. ``weights`` has the row weights.
        """
        fitted_model = self.fitted_model
        family = self.fitted_model.family
        layout = self.fitted_model.layout
        constant_indices, column_values = self._find_constant_columns()
        other_indices = np.setdiff1d(np.arange(layout.column_count), constant_indices)
        coef = layout.compute_coefficients(fitted_model.x)
        other_coef = coef[:, other_indices]
        shifts, interpolation_matrix = _interpolate_shifts(
            coef[:, constant_indices] @ column_values
        )

        shift_count, slope_count = shifts.shape[1], family.jacobian_weights.shape[-1]
        totals = np.zeros((shift_count, family.level_count))
        values = np.zeros((shift_count, family.level_count, len(rows) if keep_row_values else 0))
        by_theta = np.zeros((shift_count, slope_count, layout.variance_count))
        by_others = np.zeros((shift_count, slope_count, len(other_indices)))
        effects = fitted_model.coded_effects
        by_effects = np.zeros((shift_count, family.level_count, count_coded_effects(fitted_model)))
        blocks = self._build_blocks(
            rows, encoded_factors, other_indices, bool(len(constant_indices)), prebuilt_block
        )
        for shift_index, (block, random_sd) in zip(range(shift_count), blocks):
            eta = (
                block.compute_linear_predictors(other_coef, family.location_slice)
                + shifts[:, [shift_index]]
            )
            fitted_model.isotonic_correction.enforce_minimum_gaps(eta)
            fitted_model.add_level_means(eta, block)
            for node, node_weight in get_quadrature_rule(
                float(family.apply_scale(random_sd[0], eta).max())
            ):
                prob, slopes = average_over_levels(
                    fitted_model,
                    block,
                    family.compute_distribution,
                    family.shift_predictors(eta, node * random_sd[0]) if node else eta,
                )
                slopes *= node_weight * weights
                totals[shift_index] += node_weight * (prob @ weights)
                by_others[shift_index] += slopes @ block.z.T
                if effects is not None:
                    by_effects[shift_index] = effects.pull_back(
                        family.jacobian_weights @ slopes, block.get_factor_codes()
                    )
                if node:
                    by_theta[shift_index] += node * slopes @ random_sd[1:].T
                if keep_row_values:
                    values[shift_index] += node_weight * prob

        if interpolation_matrix is not None:
            totals, values, by_theta, by_others, by_effects = (
                np.tensordot(interpolation_matrix, sums, 1)
                for sums in (totals, values, by_theta, by_others, by_effects)
            )
        by_level = np.zeros((len(totals), 1, layout.column_count))
        by_level[:, 0, constant_indices] = column_values.T
        by_column = by_others[..., :1] * by_level  # a set column is proportional to the intercept
        by_column[..., other_indices] = by_others
        jacobian = layout.pull_back_gradient(family.jacobian_weights @ by_column[:, None])
        jacobian[..., layout.coefficient_count :] = (
            family.compute_shift_derivative(family.jacobian_weights.swapaxes(0, 1)) @ by_theta
        )
        linearized = np.concatenate([totals[..., None], jacobian, by_effects], axis=-1)
        return RowSums(
            totals=linearized.reshape(totals.size, -1),
            estimability_counts=self.checker.count_for_discrete_change(
                self.design, self.change, rows
            ),
            row_values=values.reshape(totals.size, -1) if keep_row_values else None,
        )

    def _find_constant_columns(self) -> tuple[IntArray, FloatArray]:
        """Return the solver's columns that ``change`` sets, and their values as columns by levels.

        Both are empty if the change also acts through a term that differs by row, such as an
        interaction.
        """
        design = self.design
        parameters = self.fitted_model.parameters
        level_count = len(self.change.levels)
        factor_indices = set(self.change.find_dependent_factors(design))
        tables = self.change.encode_levels(design)
        affected_terms = {
            term_index: term_factors
            for term_index, term_factors in enumerate(design.structure)
            if factor_indices & {factor_index for factor_index, _ in term_factors}
        }
        term_slices, standardizer = list(design.terms.values()), parameters.standardizer
        columns = [
            column_index
            for term_index in affected_terms
            for column_index in range(term_slices[term_index].start, term_slices[term_index].stop)
        ]
        constant_indices = np.flatnonzero(np.isin(standardizer.columns, columns))
        effects = self.fitted_model.coded_effects
        if (
            any(
                factor_index not in tables
                for term in affected_terms.values()
                for factor_index, _ in term
            )
            or any(
                factor_index in factor_indices
                for term in design.random_structure
                for factor_index, _ in term
            )
            or any(factor.column in columns for factor in (effects.factors if effects else ()))
            or max(factor_indices, default=-1) >= len(design.factors)  # an offset
            or (
                parameters.interactions
                and np.isin(constant_indices + 1, parameters.interactions.columns).any()
            )
        ):
            return constant_indices[:0], np.zeros((0, level_count))
        table = design.build_columns(list(affected_terms.values()), tables, level_count)
        table = table[np.searchsorted(columns, standardizer.columns[constant_indices])]
        return constant_indices + 1, (
            table - standardizer.center[constant_indices, None]
        ) / standardizer.scale[constant_indices, None]

    def _build_blocks(
        self,
        rows: Rows,
        encoded_factors: list[Any],
        column_indices: IntArray,
        is_level_invariant: bool,
        prebuilt_block: RowBlock | None,
    ) -> Iterator[tuple[RowBlock, FloatArray]]:
        """Return, for each level, the block of ``column_indices`` and the random effects' SD.

        ``encoded_factors`` is the encoding of ``rows``. If ``is_level_invariant``, all levels share
        one block, which is ``prebuilt_block`` if that is given.
        """
        design, row_count = self.design, len(rows)

        def build_block(
            encoded_factors: list[Any], block: RowBlock | None = None
        ) -> tuple[RowBlock, FloatArray]:
            block = (
                self.fitted_model.transform_rows(
                    *design.assemble_matrix(encoded_factors, row_count)[:2]
                )
                if block is None
                else block
            )
            z = design.build_columns(design.random_structure, encoded_factors, row_count)
            return replace(block, z=block.z[column_indices]), compute_random_effect_sd(
                self.fitted_model, z
            )

        levels = range(len(self.change.levels))
        if is_level_invariant:
            return repeat(build_block(encoded_factors, prebuilt_block))
        return (
            build_block(
                self.change.encode_rows(design, rows, encoded_factors, np.full(row_count, level))
            )
            for level in levels
        )
