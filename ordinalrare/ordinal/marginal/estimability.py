"""Estimability checks of effects. Each is a count of rows, so that it can be summed over chunks."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray, IntArray
from ordinalrare.chunks import compute_chunk_size, make_chunk_slices
from ordinalrare.design import Design, Rows
from ordinalrare.ordinal.blocks.row_block import RowBlock
from ordinalrare.ordinal.inference.context import FitContext
from ordinalrare.ordinal.inference.core.degrees_of_freedom import DegreesOfFreedom
from ordinalrare.ordinal.likelihood.fitted_model import FittedModel
from ordinalrare.ordinal.likelihood.separation import RecessionCone
from ordinalrare.ordinal.marginal.changes import DiscreteChange

# Indices of the counts of rows that are not estimable; whose change is along an infinite slope;
# whose predictors are finite; and whose infinite change starts or ends at a one-level distribution.
# The ``LevelCounts`` follow, and then, for each low-df column, the rows whose change affects it.
NON_ESTIMABLE, INFINITE_EFFECT, FINITE_PREDICTOR, DEGENERATE = range(4)


class LevelCounts(NamedTuple):
    """Views of the counts that have an entry for each outcome level, on their last axis.

    Attributes
    ----------
    interior : ndarray
        Rows on which the level's probability is neither 0 nor 1.
    vanishing : ndarray
        Rows whose change moves an infinite slope, with that probability 0 before or after it.
    divergent : ndarray
        Rows on which that probability's derivative along the change has no finite limit.
    """

    interior: FloatArray
    vanishing: FloatArray
    divergent: FloatArray


@dataclass(frozen=True)
class EstimabilityChecker:
    """Count the rows on which an effect is non-estimable, infinite or has few degrees of freedom.

    ``low_df_indices`` has the solver's columns with fewer degrees of freedom than the design, or
    with NaN.
    """

    fitted_model: FittedModel
    low_df_indices: IntArray

    @classmethod
    def from_context(cls, context: FitContext) -> EstimabilityChecker:
        """Return the checker of the fit in ``context``."""
        df = context.degrees_of_freedom
        return cls(context.fit.fitted_model, np.flatnonzero(~(df.column_df >= df.design_df)))

    @property
    def has_estimability_limits(self) -> bool:
        """Whether the fit has aliased, separated or low-df columns."""
        return not (
            self.fitted_model.aliases is None
            and self.fitted_model.recession_cone is None
            and not len(self.low_df_indices)
        )

    @property
    def _low_df_start(self) -> int:
        return DEGENERATE + 1 + len(LevelCounts._fields) * self.fitted_model.family.level_count

    def split_by_level(self, counts: FloatArray) -> LevelCounts:
        """Return the part of ``counts`` that is by outcome level."""
        by_level = counts[..., DEGENERATE + 1 : self._low_df_start]
        return LevelCounts(*np.split(by_level, len(LevelCounts._fields), axis=-1))

    def make_default_counts(self, effect_count: int) -> FloatArray:
        """Return the estimability counts of ``effect_count`` finite, estimable effects."""
        counts = np.zeros((effect_count, self._low_df_start + len(self.low_df_indices)))
        counts[:, FINITE_PREDICTOR] = 1
        self.split_by_level(counts).interior[:] = 1
        return counts

    def count_by_row(
        self, x: FloatArray, offset: FloatArray | None, change: FloatArray
    ) -> FloatArray:
        """Return the estimability counts of each row of ``x``, its baseline plus ``change``.

        ``offset`` has the rows' offsets.
        """
        fitted_model = self.fitted_model
        aliases = self.fitted_model.aliases
        scaling = self.fitted_model.parameters.design_standardizer
        block, counts = fitted_model.transform_rows(x, offset), self.make_default_counts(len(x))
        dz = np.zeros_like(block.z)  # product columns are neither infinite nor low-df
        dz[1 : 1 + len(scaling.columns)] = (change[:, scaling.columns] / scaling.scale).T
        counts[:, NON_ESTIMABLE] = fitted_model.find_undetermined_rows(block)
        if aliases is not None:
            counts[:, NON_ESTIMABLE] += aliases.is_nonestimable_row(
                x
            ) | aliases.is_nonestimable_contrast(change)
        counts[:, INFINITE_EFFECT] = fitted_model.find_unbounded_rows(RowBlock(dz, 0, 0))
        counts[:, FINITE_PREDICTOR] = ~fitted_model.find_unbounded_rows(block)
        counts[:, self._low_df_start :] = (dz[self.low_df_indices + 1] != 0).T
        if fitted_model.recession_cone is not None:
            self._count_by_level(fitted_model.recession_cone, block, dz, counts)
        return counts

    def count_for_derivative(self, x: FloatArray, tangent: FloatArray) -> FloatArray:
        """Return the estimability counts of the derivative along ``tangent``, summed over ``x``."""
        counts = self.count_by_row(x, None, tangent).sum(axis=0)
        counts[DEGENERATE] = self.split_by_level(counts).vanishing[:] = 0
        return counts

    def _count_by_level(
        self, recession_cone: RecessionCone, block: RowBlock, dz: FloatArray, counts: FloatArray
    ) -> None:
        """Write the ``LevelCounts`` and ``DEGENERATE`` of ``block`` into ``counts``.

        The rows changed by ``dz``, and ``recession_cone`` has the directions in which slopes
        diverge.
        """
        family, layout = self.fitted_model.family, self.fitted_model.layout
        is_zero = self._find_zero_probabilities(recession_cone, block)
        was_zero = self._find_zero_probabilities(recession_cone, replace(block, z=block.z - dz))
        is_degenerate, was_degenerate = (
            (~zero_mask).sum(axis=1) == 1 for zero_mask in (is_zero, was_zero)
        )
        has_infinite_effect, by_level = counts[:, INFINITE_EFFECT] > 0, self.split_by_level(counts)
        counts[:, DEGENERATE] = has_infinite_effect & (is_degenerate | was_degenerate)
        by_level.interior[:] = ~is_zero & ~is_degenerate[:, None]
        by_level.vanishing[:] = has_infinite_effect[:, None] & (is_zero | was_zero)
        unit_vectors = np.eye(layout.threshold_count)[:, :, None]
        is_infinite = np.array(
            [
                recession_cone.is_unbounded(layout.compute_row_gradients(unit_vector, dz).T)
                for unit_vector in unit_vectors
            ]
        )
        for level in range(family.level_count):
            # On a degenerate row the densities fall to 0 faster than the slopes grow.
            is_divergent = (
                is_infinite[family.get_threshold_slice(level)].any(axis=0) & ~is_degenerate
            )
            by_level.divergent[:, level] = is_divergent

    def _find_zero_probabilities(self, recession_cone: RecessionCone, block: RowBlock) -> BoolArray:
        """Return the mask, rows of ``block`` by levels, of probabilities whose limit is 0.

        The limit is taken along ``recession_cone``.
        """
        family, layout = self.fitted_model.family, self.fitted_model.layout
        eta = self.fitted_model.compute_linear_predictors(block)[family.location_slice]
        is_zero = np.zeros((len(block), family.level_count), dtype=bool)
        for level in range(family.level_count):
            for margin in family.get_separation_margins(level):
                is_infinite = recession_cone.is_unbounded(
                    layout.compute_row_gradients(margin[:, None], block.z).T
                )
                is_zero[:, level] |= is_infinite & (margin @ eta < 0)
        return is_zero

    def find_distinct_rows(self, design: Design, rows: Rows, fixed_name: str) -> IntArray:
        """Return the indices of ``rows`` that are distinct in the variables that affect the counts.

        Those are the variables of aliased, separated and low-df terms, except ``fixed_name``.

        ``design`` defines the terms and their encoding.
        """
        fitted_model = self.fitted_model
        column_indices = self.fitted_model.parameters.standardizer.columns
        involved_mask = np.zeros(
            design.column_count + len(fitted_model.parameters.interactions or ()), dtype=bool
        )
        involved_mask[column_indices[self.low_df_indices]] = True
        if fitted_model.aliases is not None:
            involved_mask[: design.column_count] |= fitted_model.aliases.weights.any(axis=0)
        if fitted_model.recession_cone is not None:
            involved_mask[column_indices] |= fitted_model.layout.to_increments(
                fitted_model.recession_cone.basis
            )[..., 1:].any(axis=(0, 1))
        terms = (
            label for label, term_slice in design.terms.items() if involved_mask[term_slice].any()
        )
        names = {name for label in terms for name in design.term_variables[label]}
        if not (names := names - {fixed_name}):
            return np.zeros(1, dtype=int)
        return np.flatnonzero(~rows.to_frame()[list(names)].duplicated())

    def count_for_discrete_change(
        self, design: Design, change: DiscreteChange, rows: Rows
    ) -> FloatArray:
        """Return the estimability counts over ``rows`` of each level of ``change`` and its first.

        ``design`` defines the terms and their encoding.
        """
        level_count = len(change.levels)
        if not self.has_estimability_limits:
            return self.make_default_counts(level_count)
        distinct_indices = self.find_distinct_rows(
            design, rows, change.variable if change.factor_index is None else ""
        )
        counts = 0 * self.make_default_counts(level_count)
        for chunk in make_chunk_slices(
            len(distinct_indices), max(compute_chunk_size(design.column_count) // level_count, 1)
        ):
            tiled_rows = rows.take(np.tile(distinct_indices[chunk], level_count))
            level = np.repeat(np.arange(level_count), len(tiled_rows) // level_count)
            x, offset, _ = design.assemble_matrix(
                change.encode_rows(design, tiled_rows, design.encode_factors(tiled_rows), level),
                len(tiled_rows),
            )
            x_change = x - np.tile(x[level == 0], (level_count, 1))
            np.add.at(counts, level, self.count_by_row(x, offset, x_change))
        return counts

    def compute_df(self, counts: FloatArray, fit_df: DegreesOfFreedom) -> FloatArray:
        """Return, for each effect in ``counts``, the minimum df of the columns that it affects.

        ``fit_df`` has the degrees of freedom of the fit.
        """
        df = np.where(
            counts[..., self._low_df_start :] > 0,
            fit_df.column_df[self.low_df_indices],
            fit_df.design_df,
        )
        return df.min(axis=-1, initial=fit_df.design_df)
