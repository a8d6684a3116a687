"""The selection of ``lam``: the extent of the grid, and the value that a criterion selects."""

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray
from ordinalrare.exceptions import DataError
from ordinalrare.ordinal.fitting.penalized.problem import PenalizedProblem
from ordinalrare.ordinal.fitting.problem.criteria import SelectionCriterion
from ordinalrare.ordinal.fitting.problem.options import MAX_DIFFERENCE_SD, SEPARATION_PRIOR_SD
from ordinalrare.ordinal.fitting.problem.path_records import FOLD_TOLERANCE, TuningResult
from ordinalrare.ordinal.fitting.tuning.path import (
    GRID_EXTENSION_SIZE,
    GRID_SIZE,
    WarmStart,
    make_lambda_grid,
)
from ordinalrare.ordinal.fitting.tuning.search import (
    find_warm_start,
    fit_and_score_grid,
    refine_grid,
    score_path,
    search_grid,
)
from ordinalrare.ordinal.fitting.tuning.surrogate import fit_on_surrogate, search_on_surrogate
from ordinalrare.ordinal.likelihood.scoring import has_touching_curves

_MAX_GRID_SIZE = GRID_SIZE + 5 * GRID_EXTENSION_SIZE
_INTERPOLATION_NEIGHBORS = 2  # on each side of the best value, for a smooth criterion
_INTERPOLATION_GRID_SIZE = 2000  # evaluation points between the best value's two neighbors


def select_lambda(
    penalized: PenalizedProblem, criterion: SelectionCriterion
) -> tuple[TuningResult, int]:
    """Return the scored path of ``penalized``, and the index that ``criterion`` selects."""
    requested_lam = penalized.problem.options.lam
    if criterion.cross_validates and not len(penalized.problem.fold_sizes):
        raise DataError(
            "No fold has rows to hold out: there is only one group, or each level lies in one "
            'fold. Use lam="aic" or lam="evidence".'
        )
    if isinstance(requested_lam, tuple):
        tuning = fit_and_score_grid(
            penalized, criterion, np.array(requested_lam), WarmStart(penalized.null_fit)
        )
    else:
        tuning = _apply_minimum_lambda(
            penalized, criterion, _search_default_grid(penalized, criterion)
        )
    if criterion.is_smooth:
        tuning = _interpolate_minimum(penalized, criterion, tuning)
    return tuning, criterion.select_index(tuning)


def fit_path_through(
    penalized: PenalizedProblem, lam: float, criterion: SelectionCriterion | None
) -> TuningResult:
    """Return the path over the default grid and ``lam``, scored by ``criterion`` if given.

    ``penalized`` is the problem, with its penalty and priors.
    """
    return fit_and_score_grid(
        penalized,
        criterion,
        np.unique([*make_lambda_grid(penalized), lam])[::-1],
        WarmStart(penalized.null_fit),
    )


def complete_path(
    penalized: PenalizedProblem, tuning: TuningResult, criterion: SelectionCriterion | None
) -> TuningResult:
    """Return ``tuning`` with fits at the values that its search skipped.

    ``penalized`` is the problem, with its penalty and priors. ``criterion`` scores each fit.
    """
    lams = tuning.skipped_lams
    if path := fit_on_surrogate(penalized, lams):
        return tuning.merge(score_path(penalized, criterion, path, tuning.lam_max))
    if len(larger_lams := lams[lams > tuning.path.lams[0]]):
        tuning = tuning.merge(
            fit_and_score_grid(penalized, criterion, larger_lams, WarmStart(penalized.null_fit))
        )
    if len(remaining_lams := tuning.skipped_lams):
        tuning = tuning.merge(
            fit_and_score_grid(
                penalized,
                criterion,
                remaining_lams,
                find_warm_start(penalized, tuning, remaining_lams[0]),
            )
        )
    return tuning


def _search_default_grid(
    penalized: PenalizedProblem, criterion: SelectionCriterion
) -> TuningResult:
    """Return the search of the default grid, extended while its last value is the best.

    ``penalized`` is the problem, with its penalty and priors. ``criterion`` scores each fit.
    """
    next_start = None
    if not (tuning := _search_with_subsample(penalized, criterion)):
        tuning, next_start = search_grid(
            penalized, criterion, make_lambda_grid(penalized), WarmStart(penalized.null_fit)
        )
    while _should_extend_grid(penalized, tuning):
        grid_size = len(tuning.lams)
        start = next_start or find_warm_start(penalized, tuning, tuning.lams[-1])
        tuning, next_start = search_grid(
            penalized,
            criterion,
            make_lambda_grid(penalized, grid_size, grid_size + GRID_EXTENSION_SIZE),
            start,
            tuning,
        )
    return (
        _trim_extensions(penalized, refine_grid(penalized, criterion, tuning, next_start))
        if next_start
        else tuning
    )


def _search_with_subsample(
    penalized: PenalizedProblem, criterion: SelectionCriterion
) -> TuningResult | None:
    """Return the search of the default grid on a subsample surrogate; None if not applicable.

    ``penalized`` is the problem, with its penalty and priors. ``criterion`` scores each fit.
    """
    options = penalized.problem.options
    # With sample_fractions, the held-out log loss is not the loss of the fit.
    minimizes_log_loss = (
        criterion.selects_minimum and options.scoring == "log_loss" and not options.sample_fractions
    )
    if not (
        criterion.cross_validates
        and (surrogate_path := search_on_surrogate(penalized, minimizes_log_loss))
    ):
        return None
    untrimmed = score_path(
        penalized, criterion, surrogate_path.path, surrogate_path.lam_max
    ).extend_grid(surrogate_path.lams)
    tuning = _trim_extensions(penalized, untrimmed)
    best_index = np.flatnonzero(tuning.lams == tuning.path.lams[tuning.best_index])[0]
    has_skipped_neighbor = np.isin(
        tuning.lams[max(best_index - 1, 0) : best_index + 2], tuning.skipped_lams
    ).any()
    return (
        _trim_extensions(penalized, complete_path(penalized, untrimmed, criterion))
        if has_skipped_neighbor
        else tuning
    )


def _trim_extensions(penalized: PenalizedProblem, tuning: TuningResult) -> TuningResult:
    """Return ``tuning`` without the grid extensions that later fits show to be unnecessary.

    ``penalized`` is the problem, with its penalty and priors.
    """
    for last_lam in tuning.lams[GRID_SIZE - 1 : -1 : GRID_EXTENSION_SIZE]:
        if not _should_extend_grid(penalized, truncated := tuning.truncate_at(last_lam)):
            return truncated
    return tuning


def _find_violated_bound(
    penalized: PenalizedProblem, lam: float, prior_sd: float, parameter_mask: BoolArray
) -> float:
    """Return the penalty at which ``parameter_mask`` has ``prior_sd``, if above ``lam``; else 0.

    Sampling weights understate the information if they have a design effect below 1.

    ``penalized`` is the problem, with its penalty and priors.
    """
    bound = penalized.compute_lambda_for_sd(prior_sd, parameter_mask)
    # The design effect takes passes over the rows, and can only lower the bound.
    if lam < bound and penalized.problem.options.has_sampling_weights:
        bound *= min(penalized.design_effect, 1)
    return bound if lam < bound else 0.0


def _should_extend_grid(penalized: PenalizedProblem, tuning: TuningResult) -> bool:
    """Return whether the last ``lam`` of ``tuning`` is the best, and a smaller one may matter.

    ``penalized`` is the problem, with its penalty and priors.
    """
    lams = tuning.lams
    if not (tuning.path.lams[tuning.best_index] == lams[-1] and 1 < len(lams) < _MAX_GRID_SIZE):
        return False
    (previous_score, last_score) = tuning.scores[-2:]
    return not (
        previous_score - last_score < FOLD_TOLERANCE * abs(last_score)
        or _find_violated_bound(
            penalized, lams[-1], SEPARATION_PRIOR_SD, penalized.unit_penalty.strength[0] > 0
        )
    )


def _apply_minimum_lambda(
    penalized: PenalizedProblem, criterion: SelectionCriterion, tuning: TuningResult
) -> TuningResult:
    """Return ``tuning``, or a path that ends at the minimum ``lam`` if its best lies below it.

    ``penalized`` is the problem, with its penalty and priors. ``criterion`` scores each fit.
    """
    lams, path, best_index = tuning.lams, tuning.path, tuning.best_index
    if len(lams) < 2 or not (
        min_lam := _compute_minimum_lambda(penalized, path.lams[best_index], path.x[best_index])
    ):
        return tuning
    bounded_lams = np.geomspace(max(lams[0], 2 * min_lam), min_lam, GRID_SIZE)
    max_lam = criterion.find_lambda_upper_bound(tuning.truncate_at(min_lam))
    start = (
        WarmStart(penalized.null_fit)
        if max_lam == np.inf
        else find_warm_start(penalized, tuning, max_lam)
    )
    bounded_tuning = refine_grid(
        penalized,
        criterion,
        *search_grid(penalized, criterion, bounded_lams[bounded_lams <= max_lam], start),
    )
    return bounded_tuning.extend_grid(bounded_lams)


def _compute_minimum_lambda(penalized: PenalizedProblem, lam: float, x: FloatArray) -> float:
    """Return the lower bound that the selected ``lam``, with estimates ``x``, violates; else 0.

    With empty cells or separation, the score can improve indefinitely as the penalty weakens.

    ``penalized`` is the problem, with its penalty and priors.
    """
    problem, difference_mask = penalized.problem, penalized.problem.layout.difference_mask
    difference_mask = difference_mask & ~penalized.prior_groups.factor_difference_mask
    min_lam = 0.0
    if problem.is_high_dimensional:
        return min_lam
    if (
        difference_mask.any()
        and lam < penalized.compute_lambda_for_sd(MAX_DIFFERENCE_SD, difference_mask)
        and (problem.has_sparse_level or has_touching_curves(problem.likelihood, x))
    ):
        min_lam = _find_violated_bound(penalized, lam, MAX_DIFFERENCE_SD, difference_mask)
    if problem.options.slope_penalty:
        slope_bound = _find_violated_bound(penalized, lam, SEPARATION_PRIOR_SD, ~difference_mask)
        if slope_bound and penalized.parametric_fit.recession_cone is not None:
            min_lam = max(min_lam, slope_bound)
    return min_lam


def _interpolate_minimum(
    penalized: PenalizedProblem, criterion: SelectionCriterion, tuning: TuningResult
) -> TuningResult:
    """Return ``tuning`` plus the minimum of a polynomial in log ``lam`` near its best score.

    ``penalized`` is the problem, with its penalty and priors. ``criterion`` scores each fit.
    """
    best_index = tuning.best_index
    if not 0 < best_index < len(tuning.scores) - 1:
        return tuning
    log_lams = np.log(tuning.path.lams)
    window = slice(
        max(best_index - _INTERPOLATION_NEIGHBORS, 0), best_index + _INTERPOLATION_NEIGHBORS + 1
    )
    degree = len(log_lams[window]) - 1
    polynomial = np.polynomial.Polynomial.fit(log_lams[window], tuning.scores[window], degree)
    fine_grid = np.linspace(
        log_lams[best_index + 1], log_lams[best_index - 1], _INTERPOLATION_GRID_SIZE
    )
    start = WarmStart(penalized.evaluate_start(tuning.path.x[best_index]))
    return tuning.merge(
        fit_and_score_grid(
            penalized, criterion, np.exp(fine_grid[[polynomial(fine_grid).argmin()]]), start
        )
    )
