"""Batches of training rows with disjoint groups, over which the marginal likelihood is a sum.

A row's loss depends on a few of the thresholds' predictors, its *slots*: the two adjacent to its
level in the unsampled cumulative family, and otherwise all. A scale predictor adds one slot.
Derivatives have the slots, or pairs of slots, on their first axis and the rows on their second. A
random effect shifts all threshold slots equally.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph

from ordinalrare.arrays import FloatArray, IntArray
from ordinalrare.ordinal.blocks.row_block import RowBlock
from ordinalrare.ordinal.families import scale_effects
from ordinalrare.ordinal.families.families import Cumulative
from ordinalrare.ordinal.families.links import RowLoss
from ordinalrare.ordinal.likelihood.kernel import LossKernel
from ordinalrare.ordinal.likelihood.mixed import factorization
from ordinalrare.ordinal.likelihood.mixed.covariance import RandomEffectsDesign, sum_by_code

# Enough to amortize NumPy's call overhead, and few enough for the cache.
_TARGET_BATCH_ROWS = 16_000


def split_into_batches(
    blocks: Sequence[RowBlock], design: RandomEffectsDesign, kernel: LossKernel
) -> list[GroupBatch]:
    """Split the rows of ``blocks`` into batches of entire connected components of ``design``.

    ``kernel`` gives the family.
    """

    def concatenate_arrays(get_array: Callable[[RowBlock], Any]) -> Any:
        return np.concatenate([get_array(block) for block in blocks], axis=-1)

    def repeat_per_row(values: list[int]) -> IntArray:
        return np.repeat(values, [len(block) for block in blocks])

    design = design.take(concatenate_arrays(lambda block: block.row_indices))
    z = concatenate_arrays(lambda block: block.z)
    level = repeat_per_row([block.level for block in blocks])
    cell_indices = repeat_per_row(
        [block.get_cell_index(kernel.family.level_count) for block in blocks]
    )
    has_weight, has_offset = blocks[0].weight is not None, blocks[0].offset is not None
    weight = concatenate_arrays(lambda block: block.weight) if has_weight else np.ones(len(level))
    offset = concatenate_arrays(lambda block: block.offset) if has_offset else np.zeros(len(level))

    components = _label_connected_components(design)
    component_sizes = np.bincount(components)
    batch_count = max(round(len(level) / _TARGET_BATCH_ROWS), 1)
    batch_indices = ((component_sizes.cumsum() - component_sizes) * batch_count // len(level))[
        components
    ]
    sort_key = batch_indices * kernel.family.level_count + level
    order = sort_key.astype(np.min_scalar_type(sort_key.max())).argsort(kind="stable")
    row_sets = np.split(order, np.flatnonzero(np.diff(batch_indices[order])) + 1)
    return [
        GroupBatch(
            kernel=kernel,
            z=z.take(rows, axis=1),
            offset=offset[rows],
            weight=weight[rows],
            level=level[rows],
            cell_indices=cell_indices[rows],
            connected_component=components[rows] - components[rows].min(),
            design=design.take(rows),
        )
        for rows in row_sets
    ]


def _label_connected_components(design: RandomEffectsDesign) -> IntArray:
    """Return each row's connected component, in the graph of the groups of ``design``.

    Two groups are adjacent if they have a common row. The result has shape (rows,).
    """
    if len(design.codes) == 1:
        return design.codes[0]
    groups = design.codes + (design.group_counts.cumsum() - design.group_counts)[:, None]
    edges, node_count = (groups[:-1].ravel(), groups[1:].ravel()), design.group_counts.sum()
    adjacency = sparse.coo_array(
        (np.ones(len(edges[0]), dtype=bool), edges), (node_count, node_count)
    )
    return csgraph.connected_components(adjacency, directed=False)[1][groups[0]]


@dataclass(kw_only=True)
class GroupBatch:
    """The rows of some connected components of groups, sorted by level; ``z`` is (columns, rows).

    ``effect_indices``, of shape (random columns, rows), indexes the batch's ``effect_count`` random
    effects. ``global_effect_indices`` has their indices in the full data.

    A *slot* is one of the linear predictors on which a row's loss depends: the two thresholds
    adjacent to its level, or else all thresholds, and then any scale predictor. Gradients have
    shape (slots, rows), and Hessians (slot pairs, rows).
    """

    kernel: LossKernel
    z: FloatArray
    offset: FloatArray
    weight: FloatArray
    level: IntArray
    cell_indices: IntArray
    connected_component: IntArray
    design: RandomEffectsDesign
    effect_indices: IntArray = field(init=False)
    effect_count: int = field(init=False)
    global_effect_indices: IntArray = field(init=False)
    symbolic_factorization: factorization.SymbolicFactorization = field(init=False)

    def __post_init__(self) -> None:
        self.family = family = self.kernel.family
        design, row_count = self.design, len(self.level)
        unique_codes = [np.unique(codes, return_inverse=True) for codes in design.codes]
        groups, codes = zip(*(unique_codes[grouping] for grouping in design.grouping_indices))
        group_counts = np.array(list(map(len, groups)))
        self.effect_indices = np.array(codes) + (group_counts.cumsum() - group_counts)[:, None]
        self.effect_count = int(group_counts.sum())
        self.global_effect_indices = np.concatenate(
            [group_indices + start for group_indices, start in zip(groups, design.effect_offsets)]
        )
        self.symbolic_factorization = factorization.analyze_pattern(
            np.array(codes), group_counts, design.grouping_indices
        )

        # Tables by threshold or threshold pair have two padding rows at each end, for the end
        # levels.
        self._uses_interval_loss = isinstance(family, Cumulative) and family.level_count > 2
        self._pairs = pairs = (
            [(0, 0), (0, 1), (1, 1)] if self._uses_interval_loss else family.list_hessian_pairs()
        )
        first_threshold = (
            self.level - 1 if self._uses_interval_loss else np.zeros(row_count, dtype=int)
        )
        slots = np.arange(pairs[-1][1] + 1)[:, None]
        self._slot_thresholds = first_threshold + slots
        self._slot_indices = (self._slot_thresholds + 2) * row_count + np.arange(row_count)
        self._pair_indices = (
            2 * first_threshold + np.arange(len(pairs))[:, None] + 2
        ) * row_count + np.arange(row_count)
        self._incidence = (np.array(pairs) == slots[:, None]).any(axis=2).astype(float)
        if family.has_scale:  # a threshold-scale pair contributes only to the scale's slot
            self._incidence = linalg.block_diag(self._incidence, [*np.ones(len(slots)), 0])

    def __len__(self) -> int:
        return len(self.level)

    def compute_slot_predictors(self, x: FloatArray) -> FloatArray:
        """Return the slots' linear predictors at ``x``, without the random effects.

        A slot is a linear predictor on which a row's loss depends. ``x`` has shape (parameters,),
        and the result has shape (slots, rows).
        """
        layout, family = self.kernel.layout, self.family
        eta = layout.compute_coefficients(x) @ self.z
        table = np.empty((layout.threshold_count + 4, len(self)))
        table[2:-2] = eta[family.location_slice] - self.offset
        # End levels get a distant second threshold, so that one call serves all levels.
        tail_distance = (
            family.link.infinite_threshold / scale_effects.compute_inverse_scale(eta)
            if family.has_scale
            else family.link.infinite_threshold
        )
        table[1], table[-2] = (
            np.minimum(table[2], 0) - tail_distance,
            np.maximum(table[-3], 0) + tail_distance,
        )
        slots = table.take(self._slot_indices)
        return np.vstack([slots, eta[-1]]) if family.has_scale else slots

    def compute_row_loss(self, eta: FloatArray, order: int) -> RowLoss:
        """Return each row's loss and its derivatives by ``eta``, up to ``order``.

        ``eta`` has the predictors on which a row's loss depends, its slots, as (slots, rows) or
        (slots, rows, nodes).
        """
        if not self.family.has_scale:
            return self._compute_link_loss(eta, order)
        return scale_effects.compute_scaled_loss(
            lambda scaled_eta: self._compute_link_loss(scaled_eta, order), self._pairs, eta, order
        )

    def _compute_link_loss(self, eta: FloatArray, order: int) -> RowLoss:
        """Return the row losses and derivatives up to ``order``, for ``eta`` on the link scale."""
        family = self.family
        if self._uses_interval_loss:
            return family.link.compute_interval_loss(eta, order)
        pairs = self._pair_indices if order > 1 else ()
        result = RowLoss(np.empty(eta.shape[1:]), 0 * eta, np.zeros((len(pairs), *eta.shape[1:])))
        for level, rows in self._level_slices:
            loss, grad, hess = family.compute_row_loss(
                eta[family.get_threshold_slice(level), rows], level, order
            )
            result.loss[rows] = loss
            if order:
                result.grad[: len(grad), rows] = grad
            if order > 1:
                result.hess[: len(hess), rows] = hess
        return result

    @cached_property
    def _level_slices(self) -> list[tuple[int, slice]]:
        bounds = self.level.searchsorted(np.arange(self.kernel.family.level_count + 1))
        return [(int(level), slice(*bounds[level : level + 2])) for level in np.unique(self.level)]

    def sum_over_shift(self, hess: FloatArray) -> FloatArray:
        """Return the second derivatives by each slot and a common shift of the threshold slots.

        A slot is a linear predictor on which a row's loss depends. ``hess`` has shape (slot pairs,
        rows, ...), and the result has shape (slots, rows, ...).
        """
        return (self._incidence @ hess.reshape(len(hess), -1)).reshape(-1, *hess.shape[1:])

    def sum_by_effect(self, values: FloatArray) -> FloatArray:
        """Sum ``values``, whose last axes are (columns, rows), over the rows of each effect."""
        return sum_by_code(
            self.effect_indices.ravel(), values.reshape(*values.shape[:-2], -1), self.effect_count
        )

    def _scatter_to_table(
        self, values: FloatArray, flat_indices: IntArray, size: int
    ) -> FloatArray:
        """Return a table of shape (``size``, rows) with ``values`` at ``flat_indices``, else 0.

        The indices count two padding rows at each end, which are dropped.
        """
        table = np.zeros((size + 4, len(self)))
        table.put(flat_indices, values)
        return table[2:-2]

    def _scatter_to_predictors(self, grad: FloatArray) -> FloatArray:
        """Return ``grad``, of shape (slots, rows), expanded to shape (predictors, rows)."""
        location_grad = grad[self.family.location_slice]
        table = self._scatter_to_table(
            location_grad, self._slot_indices, self.kernel.layout.threshold_count
        )
        return np.vstack([table, grad[-1]]) if self.family.has_scale else table

    def sum_gradient(self, grad: FloatArray) -> FloatArray:
        """Return the gradient for the solver's parameters, given ``grad`` as (slots, rows)."""
        return self.kernel.layout.pull_back_gradient(self._scatter_to_predictors(grad) @ self.z.T)

    def compute_row_gradients(self, grad: FloatArray) -> FloatArray:
        """Return per-row gradients, as (parameters, rows), given ``grad`` as (slots, rows)."""
        return self.kernel.layout.compute_row_gradients(self._scatter_to_predictors(grad), self.z)

    def sum_hessian(self, hess: FloatArray) -> FloatArray:
        """Return the Hessian for the solver's parameters, given ``hess`` of shape (pairs, rows)."""
        location_hess, scale_hess = hess[: len(self._pairs)], hess[len(self._pairs) :]
        table = self._scatter_to_table(
            location_hess, self._pair_indices, len(self.family.list_hessian_pairs())
        )
        scale_hess = (
            self._scatter_to_predictors(scale_hess) if self.family.has_scale else scale_hess
        )
        return self.kernel.compute_hessian_from_rows(self.z, table, scale_hess)

    def compute_group_gradients(self, grad: FloatArray) -> FloatArray:
        """Sum ``grad``, of shape (slots, rows, nodes), by weight to (parameters, groups, nodes).

        This requires a single random column, whose effects correspond to the groups.
        """
        layout, node_count = self.kernel.layout, grad.shape[-1]
        sums = (self._group_gradient_matrix @ grad.reshape(-1, node_count)).reshape(
            -1, self.effect_count, node_count
        )
        nonparallel_end = layout.threshold_count * layout.nonparallel_count
        nonparallel_sums = layout.structure.design_matrix @ sums[:nonparallel_end].reshape(
            layout.threshold_count, -1
        )
        sums = sums[nonparallel_end - layout.parameters_per_column * layout.nonparallel_count :]
        sums[: layout.parameters_per_column * layout.nonparallel_count] = nonparallel_sums.reshape(
            -1, self.effect_count, node_count
        )
        return sums

    @cached_property
    def _group_gradient_matrix(self) -> sparse.csc_array:
        """The matrix that sums slot derivatives by group, for each threshold's coefficients."""
        layout, slot_count = self.kernel.layout, len(self._incidence)
        threshold = np.resize(self._slot_thresholds, (slot_count, len(self))).clip(
            0, layout.threshold_count - 1
        )
        threshold = np.where(
            layout.nonparallel_mask, threshold[..., None], layout.threshold_count - 1
        )
        indices = (
            threshold * layout.nonparallel_count + np.arange(layout.column_count)
        ) * self.effect_count + self.effect_indices.T
        is_scale = np.arange(slot_count) == len(self._slot_thresholds)
        values = (self.z * self.weight).T * (is_scale[:, None, None] == layout.scale_column_mask)
        indptr = np.arange(0, indices.size + 1, layout.column_count, dtype=np.int32)
        coefficient_count = (
            layout.size
            + (layout.threshold_count - layout.parameters_per_column) * layout.nonparallel_count
        )
        shape = (coefficient_count * self.effect_count, slot_count * len(self))
        return sparse.csc_array((values.ravel(), indices.ravel().astype(np.int32), indptr), shape)

    @cached_property
    def group_sum_matrix(self) -> sparse.csc_array:
        """The matrix that sums weighted rows by group, for a single random column."""
        indptr = np.arange(len(self) + 1)
        return sparse.csc_array(
            (self.weight, self.effect_indices[0], indptr), (self.effect_count, len(self))
        )
