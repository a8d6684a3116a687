"""Held-out scores of penalized fits, with all folds and values of ``lam`` solved as one batch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray
from ordinalrare.chunks import make_chunk_slices
from ordinalrare.ordinal.fitting.penalized.problem import PenalizedProblem
from ordinalrare.ordinal.fitting.penalized.working_set import minimize_on_working_set
from ordinalrare.ordinal.fitting.problem.path_records import FOLD_TOLERANCE
from ordinalrare.ordinal.likelihood.scoring import compute_total_scores
from ordinalrare.ordinal.solvers.linalg.dense import compute_row_norms
from ordinalrare.ordinal.solvers.newton import minimize_proximal_newton
from ordinalrare.ordinal.solvers.objective import ActiveConstraints, Solution
from ordinalrare.ordinal.solvers.penalties import Penalty
from ordinalrare.ordinal.solvers.wrappers import ObjectiveWithPrior

_MAX_BATCH_HESSIAN_ENTRIES = 2**25  # over the folds that are solved together: 256 MB


class FoldFits(NamedTuple):
    """The refits ``x`` of ``full_data_x``, of shape (folds, parameters), with their constraints."""

    full_data_x: FloatArray
    x: FloatArray
    active_constraints: list[ActiveConstraints]

    def is_better_start(self, x: FloatArray) -> bool:
        """Return whether these fits are likely better warm starts for the folds than ``x`` is."""
        max_distance = compute_row_norms(x - self.full_data_x).max()
        return bool(max_distance < compute_row_norms(self.x - self.full_data_x).mean())


class FoldScores(NamedTuple):
    """Mean scores of shape (points, scores, folds), and whether each point's folds converged."""

    scores: FloatArray
    converged: BoolArray
    last_fits: FoldFits


def cross_validate(
    penalized: PenalizedProblem,
    x: FloatArray,
    penalty: Penalty,
    score_names: Sequence[str],
    active_constraints: Sequence[ActiveConstraints] = (),
    previous_fits: FoldFits | None = None,
) -> FoldScores:
    """Refit each row of ``x`` on each fold, and return the held-out ``score_names``.

    ``penalty`` and ``active_constraints`` have one entry per row of ``x``. A refit starts from that
    row, or from ``previous_fits`` if they are nearer. There must be at least one fold, and with a
    working set only one row.

    ``penalized`` is the problem, with its penalty and priors.
    """
    problem = penalized.problem
    (point_count, parameter_count), fold_count = x.shape, len(problem.fold_sizes)
    family = problem.likelihood.family
    # Otherwise the warm start could select a local minimum.
    is_convex = family.is_convex and not family.has_scale
    previous_fits = (
        previous_fits if previous_fits and is_convex and previous_fits.is_better_start(x) else None
    )
    batches = make_chunk_slices(
        fold_count,
        fold_count
        if penalized.uses_working_set
        else max(1, _MAX_BATCH_HESSIAN_ENTRIES // (point_count * parameter_count**2)),
    )
    batch_estimates, converged, last_constraints = [], np.ones(point_count, dtype=bool), []
    for batch in batches:
        solution = _refit_folds(
            penalized,
            x,
            penalty,
            active_constraints or [ActiveConstraints.make_empty(parameter_count)] * point_count,
            previous_fits,
            batch,
        )
        batch_estimates.append(solution.x_extrapolated.reshape(point_count, -1, parameter_count))
        converged &= solution.converged.reshape(point_count, -1).all(axis=1)
        last_constraints += solution.active_constraints[-batch_estimates[-1].shape[1] :]
    fitted = np.concatenate(batch_estimates, axis=1)
    held_out = problem.likelihood.select_held_out_cells(
        *(np.tile(mask, (point_count, 1)) for mask in problem.fold_masks)
    )
    totals = compute_total_scores(
        held_out, fitted.reshape(-1, parameter_count), problem.rare_level, score_names
    )
    means = totals.reshape(len(score_names), point_count, fold_count) / problem.fold_sizes
    return FoldScores(
        means.swapaxes(0, 1), converged, FoldFits(x[-1], fitted[-1], last_constraints)
    )


def _refit_folds(
    penalized: PenalizedProblem,
    x: FloatArray,
    penalty: Penalty,
    active_constraints: Sequence[ActiveConstraints],
    previous_fits: FoldFits | None,
    batch: slice,
) -> Solution:
    """Return the fits of the folds in ``batch`` at each row of ``x``, ordered by row, then fold.

    ``penalty`` and ``active_constraints`` are those of ``x``. ``previous_fits`` provide warm
    starts. ``penalized`` is the problem, with its penalty and priors.
    """
    likelihood, train_masks = penalized.problem.likelihood, penalized.problem.fold_masks[0][batch]
    priors = penalized.fold_priors[batch]
    point_indices, fold_indices = np.divmod(np.arange(len(x) * len(train_masks)), len(train_masks))
    penalty = penalty.take(point_indices)
    initial_constraints = (
        [previous_fits.active_constraints[batch][k] for k in fold_indices]
        if previous_fits
        else [active_constraints[k] for k in point_indices.tolist()]
    )
    if penalized.uses_working_set:
        initial_x = previous_fits.x[batch] if previous_fits else x[point_indices]
        return minimize_on_working_set(
            likelihood,
            priors,
            penalty,
            initial_x,
            train_masks,
            initial_constraints,
            FOLD_TOLERANCE,
            skip_final_evaluation=True,
        )
    if previous_fits:
        start = (
            likelihood.select_cells(train_masks).evaluate(previous_fits.x[batch]).take(fold_indices)
        )
    else:
        start = likelihood.evaluate_subsets(x, train_masks)
    objective = ObjectiveWithPrior(likelihood.select_cells(train_masks[fold_indices]), priors)
    return minimize_proximal_newton(
        objective,
        penalty,
        objective.add_priors(start),
        FOLD_TOLERANCE,
        skip_final_evaluation=True,
        active_constraints=initial_constraints,
    )
