"""One pass over the rows: the expected loss, and its derivatives by parameters and effects."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, combinations
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ordinalrare.arrays import BoolArray, FloatArray, IntArray
from ordinalrare.ordinal.blocks.row_block import RowBlock
from ordinalrare.ordinal.families.links import RowLoss
from ordinalrare.ordinal.likelihood.factors.crossing_penalty import (
    compute_crossing_loss,
    gather_crossed_rows,
)
from ordinalrare.ordinal.likelihood.factors.effects import (
    FIT_NODE_COUNT,
    FactorEffects,
    get_tile_rows,
    sum_tables,
)
from ordinalrare.ordinal.likelihood.factors.gap_errors import LognormalGaps
from ordinalrare.ordinal.likelihood.factors.gap_floor import FLOOR_PROPORTION, GapFloor
from ordinalrare.ordinal.likelihood.kernel import LossKernel
from ordinalrare.runtime import map_in_threads

_MIN_THREADED_ROWS = 20_000  # with fewer, threads only contend for the global interpreter lock


class FactorSums(NamedTuple):
    """Sums over rows of the loss and its derivatives, by parameters x and by effects u.

    Attributes
    ----------
    loss : ndarray of shape ()
    grad, hess : ndarray
        By x; ``hess`` is empty unless it was requested.
    effect_grad : ndarray of shape (effects,)
    level_hess : list of ndarray of shape (levels, effects per level, effects per level)
        The diagonal blocks of the Hessian by u, for each factor.
    pair_hess : sparse array of shape (effects, effects)
        Its entries above those blocks: one for each pair of levels that share a row.
    cross_hess : ndarray of shape (effects, parameters)
        The Hessian by u and x; empty unless it was requested.
    low_rank_hess : list of pairs of ndarray of shape (effects, rank)
        Each pair A, B adds AB' + BA' to the Hessian by u. Only the barrier has any.
    """

    loss: FloatArray
    grad: FloatArray
    hess: FloatArray
    effect_grad: FloatArray
    level_hess: list[FloatArray]
    pair_hess: Any
    cross_hess: FloatArray
    low_rank_hess: list[tuple[FloatArray, FloatArray]]


class _SparseMap(NamedTuple):
    """A linear map to an array, of which only the entries at ``indices`` can be nonzero."""

    indices: tuple[IntArray, ...]
    matrix: FloatArray

    @classmethod
    def from_tensor(cls, tensor: FloatArray) -> _SparseMap:
        """Return the map whose inputs are on the last axis of ``tensor``."""
        indices = np.nonzero(tensor.any(axis=-1))
        return cls(indices, tensor[indices])


class _ChainRule(NamedTuple):
    """The maps from a row's packed derivatives to those by effects, for one outcome level.

    Each list has an entry for each factor; ``hess`` is keyed by pairs of factors. ``cross`` gives
    effects by increments, the last of which is the scale's if there is one.
    """

    grad: list[_SparseMap]
    hess: dict[tuple[int, int], _SparseMap]
    cross: list[_SparseMap]
    packed_indices: tuple[IntArray, IntArray]
    unpacked_indices: IntArray


class _TileTerms(NamedTuple):
    """The row losses of a ``tile``, its sums by parameter, and its rows of ``cross_hess``."""

    tile: RowBlock
    row_loss: RowLoss
    grad: FloatArray
    hess: FloatArray | float
    cross_rows: list[tuple[IntArray, FloatArray]]


@dataclass(frozen=True)
class FactorReduction:
    """The ``FactorSums`` at ``x`` and the vector ``mean``, over the cells in ``cell_mask``.

    A row's loss is averaged over the posterior covariance in ``effects``. The Hessians that involve
    ``x`` are computed only if ``needs_hessian``, and ``pair_hess`` only if ``needs_pairs``.
    """

    kernel: LossKernel
    effects: FactorEffects
    x: FloatArray
    mean: FloatArray
    cell_mask: BoolArray | None = None
    needs_hessian: bool = False
    needs_pairs: bool = True
    _chain_rules: dict[int, _ChainRule] = field(default_factory=dict, init=False)

    def get_canonical_fold(self, fold_index: int) -> int:
        """Return the first fold that the reduction treats identically to ``fold_index``."""
        if self.cell_mask is None:
            return 0
        by_fold = self.cell_mask.reshape(-1, self.kernel.family.level_count)
        return int((by_fold == by_fold[fold_index]).all(axis=1).argmax())

    def merge(self, first: FactorSums, second: FactorSums) -> FactorSums:
        """Return the sum of the results ``first`` and ``second``."""
        pairs: Iterator[tuple[Any, Any]] = zip(first, second)
        return FactorSums._make(
            list(map(np.add, a, b)) if isinstance(a, list) else a + b for a, b in pairs
        )

    def reduce_blocks(self, blocks: Sequence[RowBlock], thread_count: int = 1) -> FactorSums:
        """Return the sums over ``blocks``, using up to ``thread_count`` threads."""
        effects, layout = self.effects, self.kernel.layout
        effect_count, hessian_order = effects.offsets[-1], layout.size * self.needs_hessian
        loss, grad = np.zeros(()), np.zeros((layout.predictor_count, layout.column_count))
        hess, cross_hess = np.zeros((hessian_order,) * 2), np.zeros((effect_count, hessian_order))
        effect_grad = np.zeros(effect_count)
        level_hess: list[FloatArray] = [np.zeros(factor.cov.shape) for factor in effects.factors]
        pair_terms = [(np.empty(0), np.empty(0, np.int32), np.empty(0, np.int32))]
        if sum(map(len, blocks)) < _MIN_THREADED_ROWS:
            thread_count = 1
        with np.errstate(all="ignore"):  # an invalid trial point yields a NaN loss
            tiles = self._list_tiles(blocks)
            for terms in chain(
                map_in_threads(self._compute_tile, tiles, thread_count),
                self._iter_crossing_terms(tiles),
            ):
                loss += terms.row_loss.loss.sum()
                grad[self.kernel.family.get_predictor_indices(terms.tile.level)] += terms.grad
                hess += terms.hess
                self._add_by_level(terms, effect_grad, level_hess)
                pair_terms += self._iter_pair_terms(terms) if self.needs_pairs else ()
                for effect_indices, values in terms.cross_rows:
                    cross_hess[effect_indices] += values
        values, *indices = map(np.concatenate, zip(*pair_terms))
        pair_hess = sparse.coo_array((values, tuple(indices)), (effect_count, effect_count))
        return FactorSums(
            loss,
            layout.pull_back_gradient(grad),
            hess,
            effect_grad,
            level_hess,
            pair_hess,
            cross_hess,
            low_rank_hess=[],
        )

    def _list_tiles(self, blocks: Sequence[RowBlock]) -> list[RowBlock]:
        """Return the rows of ``blocks`` that are in ``cell_mask``, in tiles that fit the cache."""
        family, tiles = self.kernel.family, []
        for block in blocks:
            if self.cell_mask is None or self.cell_mask[block.get_cell_index(family.level_count)]:
                thresholds = family.get_threshold_slice(block.level)
                threshold_count = thresholds.stop - thresholds.start
                is_separable = len(family.list_level_pairs(block.level)) == threshold_count
                axis_count = 1 if is_separable or self.effects.is_parallel else threshold_count
                tile_rows = get_tile_rows(threshold_count, axis_count, FIT_NODE_COUNT)
                tiles += block.iter_tiles(tile_rows)
        return tiles

    @cached_property
    def _coef(self) -> FloatArray:
        return self.kernel.layout.compute_coefficients(self.x)

    @cached_property
    def _shift_tables(self) -> list[FloatArray]:
        return self.effects.tabulate_shifts(self.mean)

    def _get_chain_rule(self, level: int) -> _ChainRule:
        """Return the chain rule of the rows at the outcome ``level``."""
        if level in self._chain_rules:
            return self._chain_rules[level]
        family, layout = self.kernel.family, self.kernel.layout
        indices = np.arange(family.predictor_count)[family.get_predictor_indices(level)]
        pair_count = len(family.list_level_pairs(level)) + family.has_scale * len(indices)
        local_unpack = family.expand_hessian(np.eye(pair_count), level)[np.ix_(indices, indices)]
        scale_count = int(family.has_scale)
        bases = [
            np.pad(factor.basis, ((0, scale_count), (0, 0))) for factor in self.effects.factors
        ]
        to_increments = np.pad(layout.structure.design_matrix, (0, scale_count))
        to_increments[layout.parameters_per_column :, -1] = 1

        def transform(left: FloatArray, right: FloatArray) -> _SparseMap:
            return _SparseMap.from_tensor(
                np.einsum(
                    "ka,kmp,mb->abp", left[indices], local_unpack, right[indices], optimize=True
                )
            )

        first_entries = local_unpack.reshape(-1, pair_count).argmax(axis=0)
        self._chain_rules[level] = chain_rule = _ChainRule(
            grad=[_SparseMap.from_tensor(basis[indices].T) for basis in bases],
            hess={
                (first, second): transform(bases[first], bases[second])
                for second in range(len(bases))
                for first in range(0 if self.needs_pairs else second, second + 1)
            },
            cross=[transform(basis, to_increments.T) for basis in bases],
            packed_indices=np.divmod(first_entries, len(indices)),
            unpacked_indices=local_unpack.argmax(axis=-1),
        )
        return chain_rule

    def _compute_predictors(self, tile: RowBlock) -> FloatArray:
        """Return the predictors on which the loss of ``tile`` depends, at the effects' means."""
        family = self.kernel.family
        thresholds = family.get_threshold_slice(tile.level)
        eta = tile.compute_linear_predictors(
            self._coef[family.get_predictor_indices(tile.level)], family.location_slice
        )
        eta[family.location_slice] += sum_tables(
            [table[thresholds] for table in self._shift_tables], tile.get_factor_codes()
        )
        return eta

    def _iter_crossing_terms(self, tiles: list[RowBlock]) -> Iterator[_TileTerms]:
        """Yield the terms of the penalty on the rows of ``tiles`` whose curves cross."""
        if (typical_gaps := self.effects.gaps) is None:
            return
        family = self.kernel.family
        gap_coef = np.diff(self._coef[family.location_slice], axis=0)
        gap_tables = [np.diff(table, axis=0) for table in self._shift_tables]
        gaps = [
            gap_coef @ tile.z + sum_tables(gap_tables, tile.get_factor_codes()) for tile in tiles
        ]
        for block in gather_crossed_rows(tiles, gaps):
            level = block.level
            loss, grad, hess = compute_crossing_loss(
                self._compute_predictors(block),
                level - family.get_threshold_slice(level).start,
                typical_gaps[level - 1],
            )
            packed_hess = hess[self._get_chain_rule(level).packed_indices]
            yield self._sum_by_parameter(block, RowLoss(loss, grad, packed_hess))

    def compute_row_loss(self, tile: RowBlock) -> RowLoss:
        """Return the unweighted expected loss of each row of ``tile``, with two derivatives."""
        family, level, codes = self.kernel.family, tile.level, tile.get_factor_codes()
        thresholds, eta = family.get_threshold_slice(level), self._compute_predictors(tile)
        nodes = self.effects.make_loss_nodes(family, level, codes)
        if self.effects.gaps is None or nodes.threshold_count == 1:
            row_loss = family.compute_full_loss(nodes.shift_predictors(eta), level, 2)
            return RowLoss(*(nodes.weights @ values for values in row_loss))
        # The predictors must stay in order, and every entry of the Hessian is among the packed.
        chain_rule = self._get_chain_rule(level)
        min_gaps = FLOOR_PROPORTION * self.effects.gaps[thresholds.start : thresholds.stop - 1]
        floor = GapFloor.from_predictors(eta, level - thresholds.start, min_gaps)
        gaps = LognormalGaps.from_nodes(nodes, floor.eta, min_gaps)
        loss, grad, hess = family.compute_full_loss(gaps.eta, level, 2)
        row_loss = gaps.average_loss(RowLoss(loss, grad, hess[chain_rule.unpacked_indices]))
        loss, grad, hess = floor.extend_loss(row_loss)
        return RowLoss(loss, grad, hess[chain_rule.packed_indices])

    @np.errstate(all="ignore")  # a new thread does not inherit the error state
    def _compute_tile(self, tile: RowBlock) -> _TileTerms:
        """Return the terms of the expected loss of ``tile``."""
        return self._sum_by_parameter(tile, self.compute_row_loss(tile))

    def _sum_by_parameter(self, tile: RowBlock, row_loss: RowLoss) -> _TileTerms:
        """Return the terms of the unweighted ``row_loss`` that need the columns of ``tile``."""
        row_loss = RowLoss(*map(tile.apply_weights, row_loss))
        grad = tile.rmatvec(row_loss.grad)
        if not self.needs_hessian:
            return _TileTerms(tile, row_loss, grad, 0.0, [])
        hess = self.kernel.compute_level_hessian(tile, row_loss.hess)
        return _TileTerms(tile, row_loss, grad, hess, self._sum_cross_rows(tile, row_loss.hess))

    def _sum_cross_rows(
        self, tile: RowBlock, hess: FloatArray
    ) -> list[tuple[IntArray, FloatArray]]:
        """Return the indices and the values of the rows of ``cross_hess`` that ``tile`` adds to.

        ``hess`` has the rows' packed Hessians.
        """
        layout, rows = self.kernel.layout, []
        nonparallel_count = layout.nonparallel_count
        z = np.ascontiguousarray(tile.z.T)
        nonparallel_z = np.ascontiguousarray(z[:, :nonparallel_count])
        maps = self._get_chain_rule(tile.level).cross
        for factor, offset, codes, (indices, matrix) in zip(
            self.effects.factors, self.effects.offsets, tile.get_factor_codes(), maps
        ):
            levels, local_codes = np.unique(codes, return_inverse=True)
            membership = sparse.csc_array(
                (np.empty(len(tile)), local_codes, np.arange(len(tile) + 1)),
                (len(levels), len(tile)),
            )
            sums = {effect: np.zeros((len(levels), layout.size)) for effect in set(indices[0])}
            for effect, increment, membership.data in zip(*indices, matrix @ hess):
                if increment == layout.parameters_per_column:
                    scale_z = z[:, layout.scale_column_mask]
                    sums[effect][:, layout.scale_parameter_mask] = membership @ scale_z
                elif increment:
                    start = increment * nonparallel_count
                    sums[effect][:, start : start + nonparallel_count] = membership @ nonparallel_z
                else:
                    by_column = membership @ z
                    sums[effect][:, :nonparallel_count] = by_column[:, :nonparallel_count]
                    sums[effect][:, layout.nonparallel_size :] = by_column[:, nonparallel_count:]
            starts = offset + levels * factor.basis.shape[1]
            rows += [(starts + effect, values) for effect, values in sums.items()]
        return rows

    def _add_by_level(
        self, terms: _TileTerms, effect_grad: FloatArray, level_hess: list[FloatArray]
    ) -> None:
        """Add the derivatives of the rows in ``terms`` to ``effect_grad`` and ``level_hess``."""
        chain_rule, row_loss = self._get_chain_rule(terms.tile.level), terms.row_loss
        level_grads = self.effects.split_vector(effect_grad)
        codes_by_factor = terms.tile.get_factor_codes()[: len(level_hess)].astype(np.intp)
        for index, codes in enumerate(codes_by_factor):
            for total, (indices, matrix), packed in [
                (level_grads[index], chain_rule.grad[index], row_loss.grad),
                (level_hess[index], chain_rule.hess[index, index], row_loss.hess),
            ]:
                for *entry, values in zip(*indices, matrix @ packed):
                    np.add.at(total[:, *entry], codes, values)

    def _iter_pair_terms(self, terms: _TileTerms) -> Iterator[tuple[Any, Any, Any]]:
        """Yield the values and the indices of the entries of ``pair_hess`` in ``terms``."""
        effects, chain_rule = self.effects, self._get_chain_rule(terms.tile.level)
        starts = [
            int(offset) + codes * factor.basis.shape[1]
            for factor, offset, codes in zip(
                effects.factors, effects.offsets, terms.tile.get_factor_codes()
            )
        ]
        for first, second in combinations(range(len(starts)), 2):
            indices, matrix = chain_rule.hess[first, second]
            for a, b, values in zip(*indices, matrix @ terms.row_loss.hess):
                yield values, starts[first] + int(a), starts[second] + int(b)
