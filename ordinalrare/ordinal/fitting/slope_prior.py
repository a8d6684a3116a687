"""The choice between a weak prior on separated slopes and shrinkage of all slopes."""

from dataclasses import replace

import numpy as np

from ordinalrare.arrays import FloatArray
from ordinalrare.ordinal.fitting.penalized.problem import PenalizedProblem
from ordinalrare.ordinal.fitting.problem.criteria import MarginalLikelihood
from ordinalrare.ordinal.fitting.problem.problem import Problem
from ordinalrare.ordinal.fitting.separation_diagnostics import involves_only_binary_columns
from ordinalrare.ordinal.fitting.tuning.selection import select_lambda

_MAX_WEAK_PRIOR_TERMS = 10  # with more separated terms, the weak prior overfits badly
# From one column per two observations, unpenalized slopes predict as badly as separated ones.
_SHRINKAGE_COLUMN_RATIO, _SHRINKAGE_MIN_COLUMNS = 0.5, 20


def choose_slope_prior(penalized: PenalizedProblem) -> PenalizedProblem:
    """Return ``penalized``, or a copy that shrinks all slopes if a weak prior is insufficient."""
    options = penalized.problem.options
    if not options.is_penalized or not _needs_full_shrinkage(penalized):
        return penalized
    if options.criterion is None:  # a fixed lam does not determine the penalty on those slopes
        options = replace(
            options,
            slope_ridge=_select_slope_ridge(penalized.parametric_problem),
            auto_shrinkage=True,
        )
    else:
        options = replace(options, slope_penalty=1.0, auto_shrinkage=True)
    return PenalizedProblem(replace(penalized.problem, options=options))


def _needs_full_shrinkage(penalized: PenalizedProblem) -> bool:
    """Return whether ``penalized`` needs more than the weak prior on a few levels or terms."""
    problem, options = penalized.problem, penalized.problem.options
    if options.shrinks_slopes:
        return False
    has_many_columns = problem.parametric_mask[1:].sum() >= max(
        _SHRINKAGE_MIN_COLUMNS, _SHRINKAGE_COLUMN_RATIO * problem.total_weight
    )
    if problem.is_high_dimensional or (has_many_columns and options.criterion is not None):
        return True
    cone = penalized.recession_cone
    is_complete = cone is not None and len(cone.basis) == penalized.parametric_problem.layout.size
    # A factor keeps the weak prior, because a penalty on dummies depends on the reference level.
    if is_complete and not involves_only_binary_columns(problem, penalized.separation_directions):
        return True
    direction_sets = [penalized.separation_directions]
    if options.cross_validates and len(problem.term_labels) > _MAX_WEAK_PRIOR_TERMS:
        direction_sets += penalized.fold_separation_directions
    return any(_is_separation_widespread(problem, directions) for directions in direction_sets)


def _is_separation_widespread(problem: Problem, separation_directions: FloatArray) -> bool:
    """Return whether ``separation_directions`` cover many terms and most of ``problem``."""
    term_indices = np.unique(problem.term_indices[1:][separation_directions.any(axis=0)])
    return len(term_indices) > _MAX_WEAK_PRIOR_TERMS and 2 * len(separation_directions) > int(
        problem.parametric_mask[1:].sum()
    )


def _select_slope_ridge(parallel_problem: Problem) -> float:
    """Return the ridge strength that maximizes the marginal likelihood of ``parallel_problem``."""
    options = replace(
        parallel_problem.options,
        penalty="ridge",
        lam="evidence",
        slope_penalty=1.0,
        standardize=True,
    )
    tuning, selected_index = select_lambda(
        PenalizedProblem(replace(parallel_problem, options=options)), MarginalLikelihood()
    )
    return float(tuning.path.lams[selected_index])
