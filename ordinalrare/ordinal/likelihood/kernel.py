"""The loss and its derivatives on one row block, for many problems in one matrix product.

With z a row's columns, and g_k and h_km the derivatives of its loss with respect to the linear
predictors,

    gradient for threshold k's coefficients      sum over rows of g_k z
    Hessian for those of thresholds k and m      sum over rows of h_km z z'

A parallel column has one coefficient for all thresholds, so its h are summed first. The Hessian
therefore has three submatrices, and parallel slopes cost no more than one regression. A scale
column is first treated as parallel, and a fourth submatrix then replaces its entries.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray, IntArray
from ordinalrare.ordinal.blocks.categorical import unpack_grams
from ordinalrare.ordinal.blocks.gram import compute_grams
from ordinalrare.ordinal.blocks.row_block import RowBlock, Sums, sum_over_tiles
from ordinalrare.ordinal.families.families import Family
from ordinalrare.ordinal.families.parameter_layout import ParameterLayout
from ordinalrare.ordinal.families.threshold_structures import ThresholdStructure

# Elements of a working array: few enough for the cache, and enough to amortize a thread.
TILE_ELEMENTS = 2**16
MIN_TILE_ROWS = 256  # below this, NumPy's call overhead dominates the arithmetic


def get_gradient_tile_rows(layout: ParameterLayout) -> int:
    """Return the row count of a tile that stores per-row gradients for all of ``layout``."""
    return max(4 * TILE_ELEMENTS // layout.size, 2 * MIN_TILE_ROWS)


class LossTotals(NamedTuple):
    """The loss and its derivatives, summed over rows. The first axis has one slot per problem.

    Attributes
    ----------
    loss : ndarray of shape (slots,)
    grad : ndarray of shape (slots, predictors, columns)
    nonparallel_hessian : ndarray of shape (slots, threshold pairs, nonparallel, nonparallel)
    cross_hessian : ndarray of shape (slots, thresholds, nonparallel, parallel)
    parallel_hessian : ndarray of shape (slots, parallel, parallel)
    scale_hessian : ndarray of shape (slots, scale columns, predictors, columns)
        The derivatives of ``grad`` with respect to each scale coefficient.
    """

    loss: FloatArray
    grad: FloatArray
    nonparallel_hessian: FloatArray
    cross_hessian: FloatArray
    parallel_hessian: FloatArray
    scale_hessian: FloatArray


class ProblemSelection(NamedTuple):
    """The problems of a batch that are evaluated on one cell.

    ``coef`` has shape (predictors, problems, columns). The first ``hessian_count`` problems need
    Hessians. ``all_slots`` indexes the slots of all problems, and ``hessian_slots`` those of the
    problems with Hessians.
    """

    coef: FloatArray
    hessian_count: int
    all_slots: IntArray | slice
    hessian_slots: IntArray | slice

    @classmethod
    def from_slots(cls, coef: FloatArray, slots: IntArray, hessian_count: int) -> ProblemSelection:
        """Select the problems whose slot is not -1; slots below ``hessian_count`` get Hessians.

        ``coef`` and ``slots`` have the problems' coefficients and slots.
        """
        problem_indices = (slots >= 0).nonzero()[0]
        slots = slots[problem_indices]
        hessian_count = int(slots.searchsorted(hessian_count))
        return cls(
            coef.take(problem_indices, axis=1),
            hessian_count,
            _convert_to_slice(slots),
            _convert_to_slice(slots[:hessian_count]),
        )

    @classmethod
    def from_single_problem(cls, coef: FloatArray) -> ProblemSelection:
        """Return the selection of one problem with coefficients ``coef``, with its Hessian."""
        return cls(coef[:, None], 1, slice(1), slice(1))


class _ThresholdPairTables(NamedTuple):
    """Lookup tables for a family's pairs of thresholds.

    For each level, ``pair_slices`` selects its pairs, and ``level_incidence`` is the matrix that
    sums them into each threshold on which the level depends; ``incidence`` is that matrix for all
    pairs. ``chain_rule_weights[a, b]`` sums pairs into the Hessian for a column's parameters a and
    b.
    """

    pair_slices: list[slice]
    level_incidence: list[FloatArray]
    incidence: FloatArray
    chain_rule_weights: FloatArray


@lru_cache(maxsize=64)
def _build_pair_tables(family: Family, structure: ThresholdStructure) -> _ThresholdPairTables:
    """Return the threshold pair tables of ``family`` under the threshold ``structure``."""
    first, second = np.array(family.list_hessian_pairs()).T
    thresholds = np.arange(family.level_count - 1)[:, None]
    incidence = ((first == thresholds) | (second == thresholds)).astype(float)
    pair_slices, level_incidence = [], []
    for level in range(family.level_count):
        threshold_slice = family.get_threshold_slice(level)
        pair_indices = np.flatnonzero(
            (first >= threshold_slice.start) & (second < threshold_slice.stop)
        )
        pair_slices.append(slice(pair_indices[0], pair_indices[-1] + 1))
        level_incidence.append(incidence[threshold_slice, pair_slices[-1]].copy())
    weights = structure.design_matrix[:, None, first] * structure.design_matrix[:, second]
    return _ThresholdPairTables(
        pair_slices,
        level_incidence,
        incidence,
        weights + weights.transpose(1, 0, 2) * (first != second).astype(float),
    )


def _convert_to_slice(indices: IntArray) -> IntArray | slice:
    """Return increasing ``indices`` as a slice if evenly spaced, so that ``+=`` needs no copy."""
    index_list = indices.tolist()
    step = index_list[1] - index_list[0] if len(index_list) > 1 else 1
    if index_list and index_list == list(range(index_list[0], index_list[-1] + 1, step)):
        return slice(index_list[0], index_list[-1] + 1, step)
    return indices


@dataclass(frozen=True)
class LossKernel:
    """The loss of a ``family`` on a ``layout``. It holds no data, so it can be sent to workers."""

    family: Family
    layout: ParameterLayout

    accepts_categorical: ClassVar[bool] = False

    @cached_property
    def _pair_tables(self) -> _ThresholdPairTables:
        return _build_pair_tables(self.family, self.layout.structure)

    @property
    def gradient_cost(self) -> float:
        """The estimated cost of one row's gradient, in nanoseconds."""
        return 6 + 0.3 * self.layout.column_count

    @property
    def hessian_cost(self) -> float:
        """The estimated cost of one row's Hessian, in nanoseconds."""
        return 0.03 * (self.layout.column_count**2 + 2 * self.layout.nonparallel_count**2)

    def get_total_shapes(self, slot_count: int, hessian_count: int) -> list[tuple[int, ...]]:
        """Return the shapes of ``LossTotals``, with Hessians in ``hessian_count`` slots.

        There are ``slot_count`` slots in all.
        """
        threshold_count = self.layout.threshold_count
        column_count = self.layout.column_count
        nonparallel_count = self.layout.nonparallel_count
        parallel_count = column_count - nonparallel_count
        predictor_count = self.layout.predictor_count
        return [
            (slot_count,),
            (slot_count, predictor_count, column_count),
            (
                hessian_count,
                len(self.family.list_hessian_pairs()),
                nonparallel_count,
                nonparallel_count,
            ),
            (hessian_count, threshold_count, nonparallel_count, parallel_count),
            (hessian_count, parallel_count, parallel_count),
            (hessian_count, len(self.layout.scale_indices), predictor_count, column_count),
        ]

    def _get_subscripts(
        self, all_slots: IntArray | slice, hessian_slots: IntArray | slice, level: int
    ) -> list[Any]:
        """Return the subscript into each of the ``LossTotals`` for rows of ``level``.

        ``all_slots`` selects the slots of the loss and gradient, and ``hessian_slots`` those of the
        Hessians.
        """
        pairs = self._pair_tables.pair_slices[level]
        threshold_slice = self.family.get_threshold_slice(level)
        grad_subscript = all_slots if self.layout.scale_indices else (all_slots, threshold_slice)
        return [
            all_slots,
            grad_subscript,
            (hessian_slots, pairs),
            (hessian_slots, threshold_slice),
            hessian_slots,
            hessian_slots,
        ]

    def compute_block_terms(
        self, block: RowBlock, selection: ProblemSelection, expected: bool = False
    ) -> list[tuple[int, Any, Any]]:
        """Return the (total index, subscript, values) terms of ``block`` for ``selection``.

        If ``expected``, each row is weighted by its probability of the block's level, so that the
        sum over levels is the Fisher information.
        """
        coef, hessian_count, all_slots, hessian_slots = selection
        column_count, problem_count = len(block.z), coef.shape[1]
        if not problem_count:
            return []
        coef = coef[self.family.get_predictor_indices(block.level)]
        # Fit both predictors and columns in the cache, unless too few rows remain for a product.
        tile_row_count = max(
            min(TILE_ELEMENTS // problem_count, 2 * TILE_ELEMENTS // column_count),
            4 * column_count,
            MIN_TILE_ROWS,
        )
        sums = sum_over_tiles(
            block, tile_row_count, lambda tile: self._sum_tile(tile, coef, hessian_count, expected)
        )
        return list(
            zip(range(len(sums)), self._get_subscripts(all_slots, hessian_slots, block.level), sums)
        )

    def _sum_tile(
        self, block: RowBlock, coef: FloatArray, hessian_count: int, expected: bool
    ) -> Sums:
        """Return the leading ``LossTotals`` of the tile ``block``: two if there are no Hessians.

        ``coef`` has the problems' coefficients, of which the first ``hessian_count`` get Hessians:
        the expected information if ``expected``.
        """
        z, weight, row_count = block.z, block.weight, len(block)
        order = 2 if hessian_count else 1
        eta = block.compute_linear_predictors(coef, self.family.location_slice)
        loss, grad, hess = self.family.compute_full_loss(eta, block.level, order)
        if expected:
            weight = block.apply_weights(np.exp(-loss))
            grad, hess = np.where(weight > 0, grad, 0), np.where(weight > 0, hess, 0)
        if weight is not None:
            grad *= weight
        grad = block.rmatvec(grad.reshape(-1, row_count)).reshape(coef.shape)
        sums = [block.weighted_sum(loss), self._pad_predictors(grad, block.level).swapaxes(0, 1)]
        if not hessian_count:
            return sums

        hess = hess[:, :hessian_count] if weight is None else hess[:, :hessian_count] * weight
        incidence = self._pair_tables.level_incidence[block.level]
        sums += self._sum_hessian_submatrices(z, hess[: incidence.shape[1]], incidence)
        if self.layout.scale_indices:
            scale_hessian = self._sum_scale_hessian(z, hess[incidence.shape[1] :])
            sums.append(np.moveaxis(self._pad_predictors(scale_hessian, block.level), 0, -2))
        return sums

    def _pad_predictors(self, sums: FloatArray, level: int) -> FloatArray:
        """Zero-pad ``sums`` to all predictors if a scale makes those of ``level`` noncontiguous."""
        if not self.layout.scale_indices:
            return sums
        padded = np.zeros((self.layout.predictor_count, *sums.shape[1:]))
        padded[self.family.get_predictor_indices(level)] = sums
        return padded

    def _sum_scale_hessian(self, z: FloatArray, hess: FloatArray) -> FloatArray:
        """Return the scale submatrix from ``hess``, the rows' predictor-scale derivatives.

        ``z`` has the rows' columns.
        """
        products = hess[..., None, :] * z[self.layout.scale_column_mask]
        return (products.reshape(-1, z.shape[1]) @ z.T).reshape(*products.shape[:-1], -1)

    def _sum_hessian_submatrices(
        self, z: FloatArray, hess: FloatArray, incidence: FloatArray
    ) -> Sums:
        """Return the Hessian's submatrices from ``hess``, of shape (pairs, problems, rows).

        ``z`` has the rows' columns, and ``incidence`` sums the pairs into the submatrices.
        """
        nonparallel_count, (_, hessian_count, row_count) = self.layout.nonparallel_count, hess.shape
        nonparallel_hessian = compute_grams(z[:nonparallel_count], hess).swapaxes(0, 1)
        if nonparallel_count == len(z):
            return [nonparallel_hessian]
        if len(hess) > 1:
            hess = (incidence @ hess.reshape(len(hess), -1)).reshape(-1, hessian_count, row_count)
        cross_hessian = (hess[:, :, None] * z[:nonparallel_count]).reshape(-1, row_count) @ z[
            nonparallel_count:
        ].T
        cross_hessian = cross_hessian.reshape(len(hess), hessian_count, nonparallel_count, -1)
        return [
            nonparallel_hessian,
            cross_hessian.swapaxes(0, 1),
            compute_grams(z[nonparallel_count:], hess.sum(axis=0)),
        ]

    def compute_hessian_from_rows(
        self, z: FloatArray, hess: FloatArray, scale_hess: FloatArray
    ) -> FloatArray:
        """Return the Hessian with respect to the parameters, for rows ``z`` of any levels.

        ``hess`` has shape (all pairs, rows). ``scale_hess`` has the rows' second derivatives with
        respect to each predictor and the scale, if there is a scale.
        """
        submatrices = self._sum_hessian_submatrices(z, hess[:, None], self._pair_tables.incidence)
        if self.layout.scale_indices:
            submatrices.append(self._sum_scale_hessian(z, scale_hess).swapaxes(0, 1)[None])
        return self._assemble_submatrices(*submatrices)[0]

    def compute_level_hessian(self, block: RowBlock, hess: FloatArray) -> FloatArray:
        """Return the Hessian by the parameters for ``block``, from its rows' packed ``hess``."""
        pairs = self._pair_tables.pair_slices[block.level]
        totals = LossTotals(*map(np.zeros, self.get_total_shapes(0, 1)))
        for index, subscript, values in self.compute_hessian_terms(
            block, hess[: pairs.stop - pairs.start]
        ):
            totals[index][subscript] = values
        if self.layout.scale_indices:
            scale_hessian = self._sum_scale_hessian(block.z, hess[pairs.stop - pairs.start :])
            totals.scale_hessian[0] = self._pad_predictors(scale_hessian, block.level).swapaxes(
                0, 1
            )
        return self.assemble_hessians(totals)[0]

    def compute_hessian_terms(
        self, block: RowBlock, hess: FloatArray
    ) -> list[tuple[int, Any, Any]]:
        """Return one Hessian's terms for ``block``; ``hess`` has shape (level's pairs, rows)."""
        sums = self._sum_hessian_submatrices(
            block.z, hess[:, None], self._pair_tables.level_incidence[block.level]
        )
        subscripts = self._get_subscripts(slice(1), slice(1), block.level)
        return [(index, subscripts[index], values) for index, values in enumerate(sums, start=2)]

    def assemble_hessians(self, totals: LossTotals) -> FloatArray:
        """Return the Hessians of ``totals``, of shape (slots, parameters, parameters)."""
        return self._assemble_submatrices(
            totals.nonparallel_hessian,
            totals.cross_hessian,
            totals.parallel_hessian,
            totals.scale_hessian,
        )

    def _assemble_submatrices(
        self,
        nonparallel_hessian: FloatArray,
        cross_hessian: Any = None,
        parallel_hessian: Any = None,
        scale_hessian: Any = None,
    ) -> FloatArray:
        """Return the full Hessians from the submatrices that ``LossTotals`` stores.

        They are ``nonparallel_hessian``, ``cross_hessian``, ``parallel_hessian`` and
        ``scale_hessian``.
        """
        layout, slot_count = self.layout, len(nonparallel_hessian)
        per_column = layout.parameters_per_column
        nonparallel_count = layout.nonparallel_count
        nonparallel_size = layout.nonparallel_size
        hess = np.empty((slot_count, layout.size, layout.size))
        hess[:, layout.coefficient_count :] = hess[:, :, layout.coefficient_count :] = 0
        submatrix = hess[:, :nonparallel_size, :nonparallel_size].reshape(
            slot_count, per_column, nonparallel_count, per_column, nonparallel_count
        )
        np.matmul(
            self._pair_tables.chain_rule_weights[:, None],
            nonparallel_hessian.swapaxes(1, 2)[:, None],
            out=submatrix,
        )
        if nonparallel_size < layout.coefficient_count:
            parallel_slice = slice(nonparallel_size, layout.coefficient_count)
            border = layout.structure.design_matrix @ cross_hessian.reshape(
                slot_count, layout.threshold_count, -1
            )
            border = border.reshape(slot_count, nonparallel_size, -1)
            hess[:, :nonparallel_size, parallel_slice] = border
            hess[:, parallel_slice, :nonparallel_size] = border.swapaxes(1, 2)
            hess[:, parallel_slice, parallel_slice] = parallel_hessian
        if layout.scale_indices:
            border = layout.pull_back_gradient(scale_hessian)
            hess[:, layout.scale_parameter_mask] = border
            hess[:, :, layout.scale_parameter_mask] = border.swapaxes(1, 2)
        return hess


@dataclass(frozen=True, eq=False)
class CategoricalKernel(LossKernel):
    """The kernel for ``CategoricalBlockMatrix`` blocks with ``dummy_mask``, without scale effects.

    No row has two nonzero dummies, so most of the Hessian is 0. The other entries are summed in
    packed form in ``LossTotals.nonparallel_hessian``, for every pair of thresholds.
    """

    dummy_mask: BoolArray

    accepts_categorical = True

    @cached_property
    def _packed_row_count(self) -> int:
        return int((~self.dummy_mask).sum()) + 1

    @property
    def gradient_cost(self) -> float:
        return 12 + 0.3 * self._packed_row_count

    @property
    def hessian_cost(self) -> float:
        return self._packed_row_count * (4 + 0.1 * self._packed_row_count)

    def get_total_shapes(self, slot_count: int, hessian_count: int) -> list[tuple[int, ...]]:
        packed = (
            hessian_count,
            len(self.family.list_hessian_pairs()),
            self._packed_row_count,
            self.layout.column_count,
        )
        return [
            *super().get_total_shapes(slot_count, hessian_count)[:2],
            packed,
            *[(hessian_count, 0)] * 3,
        ]

    def _sum_hessian_submatrices(self, z: Any, hess: FloatArray, incidence: FloatArray) -> Sums:
        return [z.compute_packed_grams(hess).swapaxes(0, 1)]

    def assemble_hessians(self, totals: LossTotals) -> FloatArray:
        nonparallel = slice(self.layout.nonparallel_count)
        parallel = slice(self.layout.nonparallel_count, None)
        by_threshold = np.einsum(
            "tp,sprc->strc", self._pair_tables.incidence, totals.nonparallel_hessian
        )
        # An off-diagonal pair counts for both thresholds, as it occurs twice in the Hessian.
        return self._assemble_submatrices(
            unpack_grams(totals.nonparallel_hessian, self.dummy_mask, nonparallel, nonparallel),
            unpack_grams(by_threshold, self.dummy_mask, nonparallel, parallel),
            unpack_grams(by_threshold.sum(axis=1), self.dummy_mask, parallel, parallel),
        )


def make_kernel(family: Family, layout: ParameterLayout, dummy_mask: BoolArray) -> LossKernel:
    """Return the kernel of ``family`` and ``layout``; categorical if ``dummy_mask`` has any."""
    return (
        CategoricalKernel(family, layout, dummy_mask)
        if dummy_mask.any()
        else LossKernel(family, layout)
    )
