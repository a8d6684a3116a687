"""A cross-validated path in a few passes over distributed rows, by a surrogate loss.

Every ``lam`` and fold is solved on a local subsample. One pass then measures, at those points, the
difference between the full data's gradient and Hessian and the subsample's, and that quadratic
corrects the subsample's loss. Only the error in the third derivative remains, so two such passes
reach the optimum. A third checks each optimality residual on the full data, and computes scores.

The best ``lam`` is near the unpenalized fit, so for the log loss the first pass evaluates only
there. The surrogate then shows which few values the other passes need.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray, IntArray
from ordinalrare.ordinal.blocks.row_block import FusedReduction, Reduction
from ordinalrare.ordinal.fitting.penalized.problem import PenalizedProblem
from ordinalrare.ordinal.fitting.problem.path_records import FOLD_TOLERANCE, RegularizationPath
from ordinalrare.ordinal.fitting.tuning.path import GRID_EXTENSION_SIZE, GRID_SIZE, make_lambda_grid
from ordinalrare.ordinal.likelihood.scoring import make_score_reduction
from ordinalrare.ordinal.solvers.newton import (
    OPTIMALITY_TOLERANCE,
    compute_attainable_tolerance,
    minimize_proximal_newton,
)
from ordinalrare.ordinal.solvers.objective import FEASIBILITY_TOLERANCE, EvaluationBatch, Solution
from ordinalrare.ordinal.solvers.wrappers import ObjectiveWrapper

_MAX_VERIFICATION_PASSES = 3
_SHARED_CORRECTION_MIN_WEIGHT = 5e6  # above this, one correction serves the full fit and its folds
_MAX_HESSIAN_ENTRIES = 2**24  # over all problems of the batch
_SUBSAMPLE_TOLERANCE_FACTOR = 0.1  # the rest of the tolerance is left for the surrogate's error
# The grid is extended early if the estimated best is among its last few values, but at most twice,
# because each extension makes the passes more expensive.
_EXTENSION_WINDOW, _MAX_GRID_SIZE = 3, GRID_SIZE + 2 * GRID_EXTENSION_SIZE
# A value is a candidate if its estimated total or mean loss is within this much of the minimum.
_TOTAL_LOSS_SLACK, _MEAN_LOSS_SLACK = 1, 2e-7


class SurrogatePath(NamedTuple):
    """The fitted ``path`` at some of ``lams``, the default grid with any needed extensions."""

    path: RegularizationPath
    lams: FloatArray
    lam_max: float


@dataclass(frozen=True)
class _SurrogateObjective(ObjectiveWrapper):
    """The subsample objective ``base``, plus each problem's quadratic in ``corrections``."""

    corrections: EvaluationBatch

    def _add_correction(
        self, points: EvaluationBatch, problem_indices: IntArray | None = None
    ) -> EvaluationBatch:
        correction = (
            self.corrections if problem_indices is None else self.corrections.take(problem_indices)
        )
        step = points.x - correction.x
        gradient_change = np.matvec(np.array(correction.hess), step)
        loss = (
            points.loss + correction.loss + np.vecdot(correction.grad + gradient_change / 2, step)
        )
        hess = [
            None if base_hess is None else base_hess + hess_correction
            for base_hess, hess_correction in zip(points.hess, correction.hess)
        ]
        return EvaluationBatch(
            points.x, loss, points.grad + correction.grad + gradient_change, hess
        )

    def evaluate(
        self, x: FloatArray, hessian_mask: BoolArray | None = None, problem_indices: Any = None
    ) -> EvaluationBatch:
        return self._add_correction(
            self.base.evaluate(x, hessian_mask, problem_indices), problem_indices
        )


def search_on_surrogate(
    penalized: PenalizedProblem, minimizes_log_loss: bool
) -> SurrogatePath | None:
    """Return the scored default grid of ``penalized``; None if the surrogate does not apply.

    If ``minimizes_log_loss``, only the candidates for the minimum are fitted. The surrogate does
    not apply if a prior is needed or predictors cross, because single rows then determine the fit.
    """
    if (subsample := _get_subsample_problem(penalized, GRID_SIZE)) is None or len(
        lams := make_lambda_grid(subsample)
    ) < GRID_SIZE:
        return None
    batch = _SurrogateBatch.from_default_grid(penalized, subsample, np.arange(GRID_SIZE))
    start, corrections = batch.compute_initial_corrections(
        lams[-1:] if minimizes_log_loss else lams
    )
    while True:
        if (
            surrogate_solution := batch.solve(
                batch.pad_points(start), batch.pad_points(corrections)
            )
        ) is None:
            return None
        loss = batch.estimate_held_out_loss(surrogate_solution)
        if loss.argmin() < len(loss) - _EXTENSION_WINDOW or len(loss) == _MAX_GRID_SIZE:
            break
        batch = _SurrogateBatch.from_default_grid(
            penalized, subsample, np.arange(len(loss) + GRID_EXTENSION_SIZE)
        )
    lambda_indices = (
        _select_candidate_lambdas(loss, penalized.problem.total_weight)
        if minimizes_log_loss
        else np.arange(len(loss))
    )
    problem_indices = batch.get_problem_indices(lambda_indices)
    batch = _SurrogateBatch.from_default_grid(penalized, subsample, lambda_indices)
    if (
        verified := batch.solve_and_verify(
            surrogate_solution.solution.x[problem_indices],
            surrogate_solution.corrections.take(problem_indices),
        )
    ) is None:
        return None
    path, null_fit = verified
    return SurrogatePath(
        path,
        make_lambda_grid(penalized, 0, len(loss), null_fit),
        penalized.compute_lambda_max(null_fit),
    )


def fit_on_surrogate(penalized: PenalizedProblem, lams: FloatArray) -> RegularizationPath | None:
    """Return the scored path of ``penalized`` at ``lams``; None if the surrogate does not apply."""
    if (subsample := _get_subsample_problem(penalized, len(lams))) is None:
        return None
    batch = _SurrogateBatch(penalized, subsample, len(lams), lambda _: lams)
    surrogate_solution = batch.solve(*batch.compute_initial_corrections(lams))
    verified = surrogate_solution and batch.solve_and_verify(
        surrogate_solution.solution.x, surrogate_solution.corrections
    )
    return verified[0] if verified else None


def _get_subsample_problem(
    penalized: PenalizedProblem, lambda_count: int
) -> PenalizedProblem | None:
    """Return the subsample problem of ``penalized`` if usable for ``lambda_count`` values."""
    if (
        penalized.subsample_problem is None
        or penalized.prior is not None
        or penalized.uses_working_set
    ):
        return None
    problem_count = (lambda_count + 1) * (len(penalized.problem.fold_sizes) + 1)
    return (
        penalized.subsample_problem
        if problem_count * penalized.problem.layout.size**2 <= _MAX_HESSIAN_ENTRIES
        else None
    )


def _select_candidate_lambdas(loss: FloatArray, total_weight: float) -> IntArray:
    """Return the indices that may minimize ``loss`` for any grid size, and their neighbors.

    ``total_weight`` is the sum of the row weights.
    """
    candidate_counts = np.zeros(len(loss))
    slack = max(_TOTAL_LOSS_SLACK / total_weight, _MEAN_LOSS_SLACK)
    for grid_size in range(GRID_SIZE, len(loss) + 1, GRID_EXTENSION_SIZE):
        candidate_counts[:grid_size] += loss[:grid_size] <= loss[:grid_size].min() + slack
    return np.convolve(candidate_counts, np.ones(3), "same").nonzero()[0]


class _SurrogateSolution(NamedTuple):
    """A batch's ``solution`` on the subsample with ``corrections``. ``lams[0]`` is infinite."""

    solution: Solution
    corrections: EvaluationBatch
    lams: FloatArray
    null_fit: EvaluationBatch


class _SurrogateBatch:
    """The null fit and ``lambda_count`` fits, each on the full data and then on each fold.

    ``make_lams`` returns the values of ``lam``, given the null fit.
    """

    def __init__(
        self,
        penalized: PenalizedProblem,
        subsample: PenalizedProblem,
        lambda_count: int,
        make_lams: Callable[[EvaluationBatch], FloatArray],
    ) -> None:
        self.penalized = penalized
        self.subsample = subsample
        self.lambda_count = lambda_count
        self.make_lams = make_lams
        self.sample_likelihood = subsample.problem.likelihood
        train_masks = penalized.problem.fold_masks[0]
        self.subset_masks = np.vstack([np.ones(train_masks.shape[1], dtype=bool), train_masks])
        self.cell_masks = np.tile(self.subset_masks, (lambda_count + 1, 1))
        self.full_data_mask = np.arange(len(self.cell_masks)) % len(self.subset_masks) == 0

    @classmethod
    def from_default_grid(
        cls, penalized: PenalizedProblem, subsample: PenalizedProblem, lambda_indices: IntArray
    ) -> _SurrogateBatch:
        """Return the batch for the increasing ``lambda_indices`` of the default grid.

        The surrogate of ``penalized`` is built on ``subsample``.
        """
        stop = lambda_indices[-1] + 1
        return cls(
            penalized,
            subsample,
            len(lambda_indices),
            lambda null_fit: make_lambda_grid(penalized, 0, stop, null_fit)[lambda_indices],
        )

    def get_problem_indices(self, lambda_indices: IntArray) -> IntArray:
        """Return the problem indices of the null fit and of the lams at ``lambda_indices``."""
        return (
            np.arange(len(self.cell_masks))
            .reshape(self.lambda_count + 1, -1)[np.r_[0, lambda_indices + 1]]
            .ravel()
        )

    def pad_points(self, points: EvaluationBatch) -> EvaluationBatch:
        """Return ``points``, with those of the last evaluated lam repeated for all later ones."""
        evaluated_count = len(points.x) // len(self.subset_masks) - 1
        return points.take(
            self.get_problem_indices(np.minimum(np.arange(self.lambda_count), evaluated_count - 1))
        )

    def solve_and_verify(
        self, x: FloatArray, corrections: EvaluationBatch
    ) -> tuple[RegularizationPath, EvaluationBatch] | None:
        """Update ``corrections`` at ``x``, solve, and return the verified path and null fit.

        The result is None if verification fails.
        """
        if self.penalized.problem.total_weight >= _SHARED_CORRECTION_MIN_WEIGHT:
            surrogate_solution = self.solve(*self.compute_corrections(x[self.full_data_mask]))
        else:
            exact_batch = self.penalized.problem.likelihood.select_cells(self.cell_masks).evaluate(
                x, self.full_data_mask
            )
            surrogate_solution = self.solve(*self.update_corrections(exact_batch, corrections))
        for _ in range(_MAX_VERIFICATION_PASSES):
            if (
                surrogate_solution is None
                or (verified := self.verify_solution(surrogate_solution)) is None
            ):
                break
            path, exact_batch = verified
            if path.all_converged.all():
                return path, surrogate_solution.null_fit
            surrogate_solution = self.solve(
                *self.update_corrections(exact_batch, surrogate_solution.corrections)
            )
        return None

    def compute_initial_corrections(
        self, lams: FloatArray
    ) -> tuple[EvaluationBatch, EvaluationBatch]:
        """Return the full-data evaluations and corrections at the subsample's fits at ``lams``."""
        null_fit = self.subsample.null_fit
        return self.compute_corrections(
            np.vstack([null_fit.x, self.subsample.solve_lambdas(lams, null_fit).x])
        )

    def compute_corrections(self, x: FloatArray) -> tuple[EvaluationBatch, EvaluationBatch]:
        """Return the full-data evaluations and corrections at ``x``, which has one row per lam."""
        exact_batch = self.penalized.problem.likelihood.evaluate_subsets(x, self.subset_masks)
        approximate_batch = self.sample_likelihood.evaluate_subsets(x, self.subset_masks)
        hess = list(np.subtract(exact_batch.hess, approximate_batch.hess))
        return exact_batch, EvaluationBatch(
            exact_batch.x,
            exact_batch.loss - approximate_batch.loss,
            exact_batch.grad - approximate_batch.grad,
            hess,
        )

    def update_corrections(
        self, exact_batch: EvaluationBatch, previous: EvaluationBatch
    ) -> tuple[EvaluationBatch, EvaluationBatch]:
        """Return the evaluations and corrections, given ``exact_batch`` at each problem's point.

        If ``exact_batch`` has full-data Hessians, each fold's ``previous`` Hessian correction
        changes by as much as the full data's does.
        """
        approximate_batch = self.sample_likelihood.select_cells(self.cell_masks).evaluate(
            exact_batch.x
        )
        hess = np.array(previous.hess)
        if exact_batch.hess[0] is not None:
            hess_corrections = np.subtract(
                *(
                    points.take(self.full_data_mask.nonzero()[0]).hess
                    for points in (exact_batch, approximate_batch)
                )
            )
            hess += (hess_corrections - hess[self.full_data_mask]).repeat(
                len(self.subset_masks), axis=0
            )
        corrections = EvaluationBatch(
            exact_batch.x,
            exact_batch.loss - approximate_batch.loss,
            exact_batch.grad - approximate_batch.grad,
            list(hess),
        )
        return replace(exact_batch, hess=list(approximate_batch.hess + hess)), corrections

    def solve(
        self, start: EvaluationBatch, corrections: EvaluationBatch
    ) -> _SurrogateSolution | None:
        """Return the surrogate's solution from ``start``; None if it fails or meets a constraint.

        The null fit is solved first, because it determines the lams.

        ``corrections`` are added to the subsample's loss and its derivatives.
        """
        penalized, subset_count = self.penalized, len(self.subset_masks)
        if not np.isfinite(start.loss).all():
            return None
        objective = _SurrogateObjective(
            self.sample_likelihood.select_cells(self.cell_masks), corrections
        )
        infinite_penalty = penalized.make_penalty(np.array([np.inf]))
        tol = _SUBSAMPLE_TOLERANCE_FACTOR * OPTIMALITY_TOLERANCE
        null_fit = minimize_proximal_newton(
            objective, infinite_penalty, start.take([0]), tol
        ).evaluations
        null_fit = objective.evaluate(null_fit.x, None, [0])
        lams = np.append(np.inf, self.make_lams(null_fit))
        solution = minimize_proximal_newton(
            objective, penalized.make_penalty(lams.repeat(subset_count)), start, tol
        )
        if not solution.converged.all() or any(
            len(active.normals) for active in solution.active_constraints
        ):
            return None
        # At lam_max, rounding must not activate a parameter.
        if lams[1] >= penalized.compute_lambda_max(null_fit) - tol:
            solution.x[subset_count] = null_fit.x[0]
        return _SurrogateSolution(solution, corrections, lams, null_fit)

    def estimate_held_out_loss(self, surrogate_solution: _SurrogateSolution) -> FloatArray:
        """Return each lam's held-out loss: the full loss minus the training loss, by fold.

        The losses are those at ``surrogate_solution``.
        """
        subset_count, points = len(self.subset_masks), surrogate_solution.solution.evaluations
        corrections = surrogate_solution.corrections.take(
            np.flatnonzero(self.full_data_mask).repeat(subset_count)
        )
        full_data = _SurrogateObjective(self.sample_likelihood, corrections).evaluate(
            points.x, np.zeros_like(self.full_data_mask)
        )
        proportions = (
            self.cell_masks
            @ self.sample_likelihood.cell_weights
            / self.penalized.problem.total_weight
        )
        return (
            (full_data.loss - proportions * points.loss).reshape(-1, subset_count)[1:].sum(axis=1)
        )

    def verify_solution(
        self, surrogate_solution: _SurrogateSolution
    ) -> tuple[RegularizationPath, EvaluationBatch] | None:
        """Return the path and evaluations of ``surrogate_solution`` on the full data, in one pass.

        The result is None if any row's predictors cross.
        """
        problem = self.penalized.problem
        x = surrogate_solution.solution.x
        subset_count = len(self.subset_masks)
        likelihood, layout = problem.likelihood, problem.layout
        gradients, read_gradients = likelihood.select_cells(
            self.cell_masks
        ).make_gradient_reduction(x)
        fold_x = x.reshape(-1, subset_count, layout.size)[1:, 1:].reshape(-1, layout.size)
        held_out = likelihood.select_cells(np.tile(problem.fold_masks[1], (self.lambda_count, 1)))
        reductions: list[Reduction[Any]] = [
            gradients,
            make_score_reduction(held_out, fold_x, problem.rare_level, [problem.options.scoring]),
        ]
        if (constraints := likelihood.make_constraints(len(x))) and (
            scan := constraints.make_feasibility_scan(x)
        ):
            reductions.append(scan)
        sums, [scores], *gaps = likelihood.source.reduce(FusedReduction(reductions))
        if gaps and gaps[0].min_gaps.min() < -FEASIBILITY_TOLERANCE:
            return None
        exact_batch = read_gradients(sums)
        penalty = self.penalized.make_penalty(surrogate_solution.lams.repeat(subset_count))
        residual = penalty.compute_residual(x, exact_batch.grad)
        value = exact_batch.loss + penalty.compute_value(x)
        residual_by_lam = residual.reshape(-1, subset_count)
        full_data_slice = slice(subset_count, None, subset_count)
        path = RegularizationPath(
            lams=surrogate_solution.lams[1:],
            x=x[full_data_slice],
            objective=value[full_data_slice],
            residual=residual[full_data_slice],
            converged=np.maximum(residual[full_data_slice], residual[0])
            <= compute_attainable_tolerance(OPTIMALITY_TOLERANCE, x[full_data_slice]),
            iteration_count=surrogate_solution.solution.iteration_count[full_data_slice],
            held_out_scores=scores.reshape(self.lambda_count, 1, -1) / problem.fold_sizes,
            folds_converged=residual_by_lam[1:, 1:].max(axis=1) <= FOLD_TOLERANCE,
            df=np.full(self.lambda_count, np.nan),
            log_det=np.full(self.lambda_count, np.nan),
        )
        return path, exact_batch
