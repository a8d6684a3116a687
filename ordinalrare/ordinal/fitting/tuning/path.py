"""Penalized fits along a decreasing grid of ``lam``, with their scores and degrees of freedom."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from ordinalrare.arrays import FloatArray
from ordinalrare.ordinal.fitting.penalized.problem import PenalizedProblem
from ordinalrare.ordinal.fitting.problem.criteria import SelectionCriterion
from ordinalrare.ordinal.fitting.problem.path_records import RegularizationPath
from ordinalrare.ordinal.fitting.tuning.cross_validation import FoldFits, cross_validate
from ordinalrare.ordinal.solvers.linalg.dense import (
    compute_cholesky,
    reflect_negative_eigenvalues,
    solve_cholesky,
)
from ordinalrare.ordinal.solvers.objective import ActiveConstraints, EvaluationBatch
from ordinalrare.ordinal.solvers.penalties import Penalty

GRID_SIZE = 20
GRID_EXTENSION_SIZE = 8  # values appended while the last one is the best
_SPARSE_MIN_RATIO = 1e-2  # the default grid ends at this multiple of lam_max
# A differentiable penalty has no lam_max. Its grid starts at this multiple of the loss's curvature,
# which retains about 1% of each difference, and ends where it retains about 99%.
_SMOOTH_MAX_FACTOR, _SMOOTH_MIN_RATIO = 100, 1e-4
_MAX_BATCH_HESSIAN_ENTRIES = 2**19  # over the values of lam that are solved together
# Most searches stop within the first batch. They stop later with few parameters.
_FIRST_BATCH_SIZE, _SMALL_MODEL_FIRST_BATCH_SIZE, _SMALL_MODEL_PARAMETERS = 10, 14, 40
_LATER_BATCH_SIZE = 6
_LARGE_SAMPLE_ROWS_PER_PARAMETER = 1000


def make_lambda_grid(
    penalized: PenalizedProblem,
    start: int = 0,
    stop: int = GRID_SIZE,
    null_fit: EvaluationBatch | None = None,
) -> FloatArray:
    """Return entries ``start`` to ``stop`` of the default grid, which ``null_fit`` determines.

    The grid decreases geometrically.

    ``penalized`` is the problem, with its penalty and priors.
    """
    null_fit = null_fit or penalized.null_fit
    if (lam_max := penalized.compute_lambda_max(null_fit)) < np.inf:
        largest_lam, min_ratio = lam_max, _SPARSE_MIN_RATIO
    else:
        layout = penalized.problem.layout
        variance = np.r_[0, penalized.problem.moments.covariance.diagonal()][layout.column_indices]
        threshold_curvature = np.abs(
            null_fit.hess[0].diagonal()[layout.increment_indices * layout.nonparallel_count]
        )
        curvature = penalized.unit_penalty.compute_smooth_curvature(np.zeros_like(null_fit.x))
        assert curvature is not None, "a differentiable penalty must define smooth_curvature"
        penalty_at_zero = replace(penalized.unit_penalty, strength=curvature)
        largest_lam = _SMOOTH_MAX_FACTOR * penalty_at_zero.compute_dual_norm(
            threshold_curvature * variance
        )
        min_ratio = _SMOOTH_MIN_RATIO
    return np.unique(largest_lam * min_ratio ** (np.arange(start, stop) / (GRID_SIZE - 1)))[::-1]


def is_large_sample(penalized: PenalizedProblem) -> bool:
    """Return whether ``penalized`` has enough rows for smooth scores and negligible overhead."""
    problem = penalized.problem
    return (
        problem.likelihood.source.local_row_count
        >= _LARGE_SAMPLE_ROWS_PER_PARAMETER * problem.layout.size
    )


def split_lambda_batches(penalized: PenalizedProblem, lams: FloatArray) -> list[FloatArray]:
    """Return the decreasing ``lams`` of ``penalized`` split into batches that are solved together.

    Large batches share calls and passes, and keep threads busy. Small ones stop a search sooner.
    """
    parameter_count = penalized.problem.layout.size
    row_count = penalized.problem.likelihood.source.local_row_count
    if penalized.uses_working_set or not penalized.problem.likelihood.solves_batches:
        return np.split(lams, len(lams))
    first_size = later_size = max(1, _MAX_BATCH_HESSIAN_ENTRIES // parameter_count**2)
    if row_count and not is_large_sample(penalized):
        first_size = min(
            first_size,
            _SMALL_MODEL_FIRST_BATCH_SIZE
            if parameter_count <= _SMALL_MODEL_PARAMETERS
            else _FIRST_BATCH_SIZE,
        )
        later_size = min(later_size, _LATER_BATCH_SIZE)
    return np.split(lams, range(first_size, len(lams), later_size))


class WarmStart(NamedTuple):
    """A starting point, with the previous batch's active constraints and fold fits, if any."""

    point: EvaluationBatch
    active_constraints: ActiveConstraints | None = None
    fold_fits: FoldFits | None = None


def fit_lambda_batch(
    penalized: PenalizedProblem,
    lams: FloatArray,
    start: WarmStart,
    criterion: SelectionCriterion | None,
) -> tuple[RegularizationPath, WarmStart]:
    """Return the path at ``lams`` from ``start``, and the warm start for the next batch.

    The path includes the statistics that ``criterion`` needs.

    ``penalized`` is the problem, with its penalty and priors.
    """
    solution = penalized.solve_lambdas(
        lams, start.point, active_constraints=start.active_constraints
    )
    path, penalty = RegularizationPath.from_solution(lams, solution), penalized.make_penalty(lams)
    next_start = WarmStart(solution.evaluations.take([-1]), solution.active_constraints[-1])
    if criterion is not None and criterion.cross_validates:
        scoring = penalized.problem.options.scoring
        fold_scores = cross_validate(
            penalized, path.x, penalty, [scoring], solution.active_constraints, start.fold_fits
        )
        path = replace(
            path, held_out_scores=fold_scores.scores, folds_converged=fold_scores.converged
        )
        next_start = next_start._replace(fold_fits=fold_scores.last_fits)
    elif criterion is not None:
        path_complexity = compute_complexity(
            penalized, path.x, penalty, solution.active_constraints
        )
        path = replace(path, df=path_complexity.df, log_det=path_complexity.log_det)
    return path, next_start


class ModelComplexity(NamedTuple):
    """Each fit's effective degrees of freedom by parameter, and log det of its Hessian."""

    edf_per_parameter: FloatArray
    log_det: FloatArray

    @property
    def df(self) -> FloatArray:
        """The effective number of parameters."""
        return self.edf_per_parameter.sum(axis=1)


def compute_complexity(
    penalized: PenalizedProblem,
    x: FloatArray,
    penalty: Penalty,
    active_constraints: Sequence[ActiveConstraints] = (),
) -> ModelComplexity:
    """Return the complexity of each row of ``x`` on its active set under ``penalty``.

    With H the Hessian of the loss, and S that of the penalty and the smooth prior,

        df = trace((H + S)^-1 H)        log_det = log det(H + S)

    The determinant measures the volume of the Laplace approximation. ``active_constraints``
    truncate that Gaussian, and the lost volume is subtracted. Where S is 0, df is the count of
    active parameters, and the determinant is not computed.

    ``penalized`` is the problem, with its penalty and priors.
    """
    problem = penalized.problem
    edf, log_det = np.zeros(x.shape), np.full(len(x), np.nan)
    if penalty.is_piecewise_linear and penalized.hyperparameters is None:
        return ModelComplexity(edf + ((x != 0) | (penalty.strength == 0)), log_det)
    points = penalized.objective.evaluate(x)
    active_set = penalty.find_active_set(x, points.grad, entering_mask=False)
    smooth_prior_hess = (
        None
        if penalized.hyperparameters is None
        else penalized.build_smooth_prior(problem, problem.total_weight).hess
    )
    for k, hess in enumerate(points.hess):
        active_indices = np.flatnonzero(
            active_set.active_mask[k, : problem.layout.coefficient_count]
        )
        edf[k, problem.layout.coefficient_count :] = (
            1  # variances are fixed, as they may be on a boundary
        )
        hess = hess[np.ix_(active_indices, active_indices)]
        hess = hess if problem.likelihood.is_convex else reflect_negative_eigenvalues(hess)
        penalized_hess = hess.copy()
        penalty.add_hessian(penalized_hess, k, active_indices, active_set)
        factor = compute_cholesky(penalized_hess)
        if smooth_prior_hess is not None:
            hess -= smooth_prior_hess[np.ix_(active_indices, active_indices)]
        edf[k, active_indices] = solve_cholesky(factor, hess).diagonal()
        log_det[k] = 2 * np.log(factor.diagonal()).sum()
        for constraint_gradient in (
            problem.layout.split_by_gap(active_constraints[k].constraint_gradient)[
                :, active_indices
            ]
            if active_constraints
            else ()
        ):
            z_score = np.sqrt(
                problem.total_weight
                * constraint_gradient
                @ solve_cholesky(factor, constraint_gradient)
            )
            log_det[k] -= 2 * np.log(special.erfcx(z_score / np.sqrt(2)))
    return ModelComplexity(edf, log_det)
