"""The mean loss and its derivatives, for many parameter vectors in one pass over the blocks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray, IntArray
from ordinalrare.ordinal.blocks.row_block import RowBlock, SumReduction, Sums
from ordinalrare.ordinal.blocks.sources import BlockSource
from ordinalrare.ordinal.families.families import Family
from ordinalrare.ordinal.families.isotonic import IsotonicCorrection, can_cross
from ordinalrare.ordinal.families.parameter_layout import ParameterLayout
from ordinalrare.ordinal.likelihood.kernel import (
    CategoricalKernel,
    LossKernel,
    LossTotals,
    ProblemSelection,
    make_kernel,
)
from ordinalrare.ordinal.likelihood.noncrossing import NonCrossingConstraints
from ordinalrare.ordinal.solvers.objective import EvaluationBatch

# The cost of a Newton step apart from its data pass: fixed, and per entry of the Hessian.
_STEP_OVERHEAD_NS, _SOLVE_COST_NS = 40_000, 2
_FACTORIZATION_COST_NS = 0.01  # times the cube of the Hessian's order


@dataclass(frozen=True)
class Likelihood:
    """The mean negative log-likelihood of the observed levels, as an objective for the solvers.

    A cell is one level in one fold, and ``cell_weights`` holds each cell's total weight. Each
    problem of a batch is summed over the cells in its row of ``cell_mask``. ``column_ranges`` holds
    the minimum and the maximum of each column.
    """

    kernel: LossKernel
    source: BlockSource
    cell_weights: FloatArray
    column_ranges: FloatArray
    cell_mask: BoolArray | None = None
    progress_callback: Callable[[], Any] | None = None  # called once per data pass

    @property
    def family(self) -> Family:
        """The family of the training rows, which allows for any sampling by outcome."""
        return self.kernel.family

    @property
    def layout(self) -> ParameterLayout:
        """The layout of the coefficients in the parameter vector."""
        return self.kernel.layout

    @property
    def level_weights(self) -> FloatArray:
        """The total weight of each outcome level."""
        return self.cell_weights.reshape(-1, self.family.level_count).sum(axis=0)

    @property
    def population_cell_weights(self) -> FloatArray:
        """The weight that each cell represents in the population from which it was sampled."""
        by_level = self.cell_weights.reshape(-1, self.family.level_count)
        return (by_level * self.family.inverse_fractions).ravel()

    @property
    def profiled_count(self) -> int:
        """The number of parameters that are profiled out, and so hidden from the solver."""
        return 0

    def select_cells(self, cell_mask: BoolArray) -> Likelihood:
        """Return the likelihood with each problem restricted to its row of ``cell_mask``."""
        return replace(self, cell_mask=cell_mask)

    def select_held_out_cells(self, train_mask: BoolArray, test_mask: BoolArray) -> Likelihood:
        """Return the likelihood that scores ``test_mask``, for problems fit to ``train_mask``."""
        return self.select_cells(test_mask)

    def replace_columns(
        self, layout: ParameterLayout, source: BlockSource, column_ranges: FloatArray
    ) -> Likelihood:
        """Return the likelihood of the same rows, with the columns of ``source`` and ``layout``.

        ``column_ranges`` has the range of each new column.
        """
        kernel = LossKernel(replace(self.family, has_scale=bool(layout.scale_indices)), layout)
        return replace(self, kernel=kernel, source=source, column_ranges=column_ranges)

    def select_columns(self, indices: IntArray, nonparallel_count: int) -> Likelihood:
        """Keep the columns at ``indices``, the first ``nonparallel_count`` of them nonparallel."""
        source = self.source
        if not np.array_equal(indices, np.arange(self.layout.column_count)):
            source = source.map_blocks(lambda block: replace(block, z=block.z[indices]))
        layout = self.layout.select_columns(indices, nonparallel_count)
        likelihood = self.replace_columns(layout, source, self.column_ranges[:, indices])
        if not isinstance(self.kernel, CategoricalKernel):
            return likelihood
        return replace(
            likelihood, kernel=make_kernel(self.family, layout, self.kernel.dummy_mask[indices])
        )

    @property
    def can_cross(self) -> bool:
        """Whether the cumulative probabilities need non-crossing constraints."""
        return can_cross(self.family, self.layout)

    @property
    def isotonic_correction(self) -> IsotonicCorrection:
        """The correction that enforces minimum gaps between the predictors in predictions."""
        return IsotonicCorrection.from_counts(self.family, self.layout, self.level_weights)

    def make_constraints(self, problem_count: int) -> NonCrossingConstraints | None:
        """Return the non-crossing constraints of a batch, on the rows of all cells, or None.

        The batch has ``problem_count`` problems.
        """
        if not self.can_cross:
            return None
        return NonCrossingConstraints(
            self.source, self.layout, self.column_ranges, problem_count, self.progress_callback
        )

    @property
    def is_convex(self) -> bool:
        """Whether every Hessian is positive semidefinite."""
        return self.family.is_convex and not self.family.has_scale

    @property
    def has_exact_hessian(self) -> bool:
        """True, because the Hessians are not approximations."""
        return True

    @property
    def gradient_noise(self) -> float:
        """The noise in the gradient: 0, because derivatives are exact up to rounding."""
        return 0.0

    @property
    def hessian_cost(self) -> float:
        """The estimated cost of a new Hessian, in Newton steps that reuse a stale one."""
        row_count, kernel = self.source.local_row_count, self.kernel
        step_cost = (
            row_count * kernel.gradient_cost
            + _STEP_OVERHEAD_NS
            + _SOLVE_COST_NS * self.layout.size**2
        )
        return (
            row_count * kernel.hessian_cost + _FACTORIZATION_COST_NS * self.layout.size**3
        ) / step_cost

    @property
    def solves_batches(self) -> bool:
        """Whether several problems share the work of a pass."""
        return True

    def perturb_saddle_points(self, x: FloatArray) -> FloatArray:
        """Return ``x`` unchanged, because any point is a valid start."""
        return x

    def evaluate(
        self, x: FloatArray, hessian_mask: BoolArray | None = None, problem_indices: Any = None
    ) -> EvaluationBatch:
        """Evaluate ``problem_indices`` at ``x``, with Hessians for ``hessian_mask`` (None: all)."""
        problem_count = len(x)
        if self.cell_mask is None:
            cell_mask = np.ones((problem_count, len(self.cell_weights)), dtype=bool)
        else:
            cell_mask = (
                self.cell_mask if problem_indices is None else self.cell_mask[problem_indices]
            )
        hessian_count = problem_count if hessian_mask is None else int(hessian_mask.sum())
        order = None
        # The kernel requires the problems with Hessians to come first.
        if hessian_mask is not None and 0 < hessian_count < problem_count:
            order = np.argsort(~hessian_mask, kind="stable")
            x, cell_mask = x[order], cell_mask[order]
        totals = self._compute_totals(
            x,
            np.where(cell_mask, np.arange(problem_count)[:, None], -1),
            problem_count,
            hessian_count,
        )
        batch = self._average_totals(x, totals, cell_mask @ self.cell_weights)
        return batch if order is None else batch.take(np.argsort(order))

    def evaluate_subsets(self, x: FloatArray, subsets: BoolArray) -> EvaluationBatch:
        """Evaluate each point of ``x`` on each of the cell masks ``subsets``, in one data pass.

        Cells that belong to the same subsets form an equivalence class. The pass sums each class,
        and a subset is a sum of classes. The result is ordered by point, then by subset.
        """
        class_by_key: dict[bytes, int] = {}
        class_indices = np.array(
            [class_by_key.setdefault(cell.tobytes(), len(class_by_key)) for cell in subsets.T]
        )
        membership = subsets[:, np.unique(class_indices, return_index=True)[1]].astype(float)
        class_count, slot_count = len(class_by_key), len(x) * len(class_by_key)
        class_totals = self._compute_totals(
            x, np.arange(len(x))[:, None] * class_count + class_indices, slot_count, slot_count
        )

        def sum_by_subset(total: FloatArray) -> FloatArray:
            subset_totals = membership @ total.reshape(len(x), class_count, -1)
            return subset_totals.reshape(len(x) * len(subsets), *total.shape[1:])

        totals = LossTotals(*map(sum_by_subset, class_totals))
        subset_weights = np.tile(subsets @ self.cell_weights, len(x))
        return self._average_totals(np.repeat(x, len(subsets), axis=0), totals, subset_weights)

    def compute_observed_information(self, x: FloatArray) -> FloatArray:
        """Return the mean observed information at the point ``x``."""
        return self.evaluate(x[None]).hess[0]

    def compute_expected_information(self, x: FloatArray) -> FloatArray:
        """Return the mean Fisher information at the point ``x``."""
        kernel = self.kernel
        selection = ProblemSelection.from_single_problem(self.layout.compute_coefficients(x))

        def compute_block_information(block: RowBlock) -> Iterator[tuple[int, Any, Any]]:
            for level in range(kernel.family.level_count):
                yield from kernel.compute_block_terms(
                    replace(block, level=level), selection, expected=True
                )

        reduction = SumReduction(
            kernel.get_total_shapes(1, 1),
            compute_block_information,
            row_cost_ns=10.0 * self.layout.size,
            accepts_categorical=kernel.accepts_categorical,
        )
        return (
            kernel.assemble_hessians(LossTotals(*self.source.reduce(reduction)))[0]
            / self.cell_weights.sum()
        )

    def make_score_function(self, x: FloatArray) -> Callable[[RowBlock], FloatArray]:
        """Return a function from a block to its loss gradients at ``x``, as (parameters, rows)."""
        family, layout = self.family, self.layout
        coef = layout.compute_coefficients(x)

        def compute_scores(block: RowBlock) -> FloatArray:
            predictor_indices = family.get_predictor_indices(block.level)
            grad = np.zeros((layout.predictor_count, len(block)))
            eta = block.compute_linear_predictors(coef[predictor_indices], family.location_slice)
            grad[predictor_indices] = family.compute_full_loss(eta, block.level, 1).grad
            return layout.compute_row_gradients(grad, block.z)

        return compute_scores

    def make_gradient_reduction(
        self, x: FloatArray
    ) -> tuple[SumReduction, Callable[[Sums], EvaluationBatch]]:
        """Return the reduction for the losses and gradients at ``x``, and its result's decoder."""
        cell_mask, problem_count = self.cell_mask, len(x)
        assert cell_mask is not None
        reduction = self._make_reduction(
            x, np.where(cell_mask, np.arange(problem_count)[:, None], -1), problem_count, 0
        )
        return reduction, lambda sums: self._average_totals(
            x, LossTotals(*sums), cell_mask @ self.cell_weights
        )

    def _compute_totals(
        self, x: FloatArray, slot_table: IntArray, slot_count: int, hessian_count: int
    ) -> LossTotals:
        """Return the totals for ``x`` and ``slot_table`` from one pass, and report progress.

        Of the ``slot_count`` slots, the first ``hessian_count`` get Hessians.
        """
        if self.progress_callback:
            self.progress_callback()
        return LossTotals(
            *self.source.reduce(self._make_reduction(x, slot_table, slot_count, hessian_count))
        )

    def _make_reduction(
        self, x: FloatArray, slot_table: IntArray, slot_count: int, hessian_count: int
    ) -> SumReduction:
        """Return the reduction that sums the loss and its derivatives at ``x``.

        ``slot_table`` has shape (problems, cells). It holds each problem's slot, increasing with
        the problem, or -1 where the problem excludes the cell.

        Of the ``slot_count`` slots, the first ``hessian_count`` get Hessians.
        """
        kernel, level_count = self.kernel, self.family.level_count
        coef = np.ascontiguousarray(self.layout.compute_coefficients(x).swapaxes(0, 1))
        # Cached, because most cells select the same problems as another cell.
        selections: dict[bytes, ProblemSelection] = {}

        def compute_block_totals(block: RowBlock) -> list[tuple[int, Any, Any]]:
            slots = slot_table[:, block.get_cell_index(level_count)]
            if (key := slots.tobytes()) not in selections:
                selections[key] = ProblemSelection.from_slots(coef, slots, hessian_count)
            return kernel.compute_block_terms(block, selections[key])

        row_cost_ns = len(x) * (
            kernel.gradient_cost + hessian_count / slot_count * kernel.hessian_cost
        )
        fold_tables = slot_table.reshape(len(x), -1, level_count).swapaxes(0, 1)
        first_folds: dict[bytes, int] = {}
        canonical_folds = tuple(
            first_folds.setdefault(slots.tobytes(), fold_index)
            for fold_index, slots in enumerate(fold_tables)
        )
        shapes = kernel.get_total_shapes(slot_count, hessian_count)
        return SumReduction(
            shapes,
            compute_block_totals,
            row_cost_ns,
            canonical_folds=canonical_folds,
            accepts_categorical=kernel.accepts_categorical,
        )

    @np.errstate(all="ignore")
    def _average_totals(
        self, x: FloatArray, totals: LossTotals, problem_weights: FloatArray
    ) -> EvaluationBatch:
        """Divide ``totals`` in place by ``problem_weights``; return the evaluations at ``x``."""
        for total in totals:
            if total.size:
                np.divide(total.T, problem_weights[: len(total)], out=total.T)
        grad = self.layout.pull_back_gradient(totals.grad)
        hessian_count = len(totals.nonparallel_hessian)
        # An invalid or overflowed row makes the loss or one of these sums nonfinite.
        checksum = totals.loss + grad.sum(axis=1)
        checksum[:hessian_count] += totals.nonparallel_hessian[:, :, 0, 0].sum(axis=1)
        hess: list[Any] = list(self.kernel.assemble_hessians(totals)) if hessian_count else []
        hess += [None] * (len(x) - hessian_count)
        return EvaluationBatch(x, np.where(np.isfinite(checksum), totals.loss, np.inf), grad, hess)
