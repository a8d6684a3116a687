"""A search over a grid of ``lam`` that fits only the values that the criterion needs."""

from collections.abc import Iterator
from functools import reduce

import numpy as np

from ordinalrare.arrays import FloatArray
from ordinalrare.ordinal.fitting.penalized.problem import PenalizedProblem
from ordinalrare.ordinal.fitting.problem.criteria import CandidateFits, SelectionCriterion
from ordinalrare.ordinal.fitting.problem.path_records import RegularizationPath, TuningResult
from ordinalrare.ordinal.fitting.tuning.path import (
    WarmStart,
    fit_lambda_batch,
    is_large_sample,
    split_lambda_batches,
)

_COARSE_GRID_STRIDE = 4  # the index step between the values that are fitted first


def score_path(
    penalized: PenalizedProblem,
    criterion: SelectionCriterion | None,
    path: RegularizationPath,
    lam_max: float,
) -> TuningResult:
    """Return ``path`` with the score of ``criterion`` at each ``lam``; NaN if it is None.

    ``lam_max`` is the smallest strength that gives the null fit. ``penalized`` is the problem, with
    its penalty and priors.
    """
    lams = path.lams
    if criterion is None:
        missing_scores = np.full(len(lams), np.nan)
        return TuningResult(path, missing_scores, missing_scores, lam_max)
    fits = CandidateFits(
        path=path,
        likelihood=penalized.problem.likelihood,
        penalty=penalized.make_penalty(lams),
        fold_sizes=penalized.problem.fold_sizes,
        design_effect=np.nan if criterion.cross_validates else penalized.design_effect,
    )
    return TuningResult(
        path, criterion.compute_scores(fits), criterion.compute_standard_errors(fits), lam_max
    )


def fit_and_score_grid(
    penalized: PenalizedProblem,
    criterion: SelectionCriterion | None,
    lams: FloatArray,
    start: WarmStart,
) -> TuningResult:
    """Return the fits and scores at all of the decreasing ``lams``, beginning at ``start``.

    ``penalized`` is the problem, with its penalty and priors. ``criterion`` scores each fit.
    """
    return reduce(
        TuningResult.merge,
        (batch for batch, _ in _iterate_batches(penalized, criterion, lams, start)),
    )


def _iterate_batches(
    penalized: PenalizedProblem,
    criterion: SelectionCriterion | None,
    lams: FloatArray,
    start: WarmStart,
) -> Iterator[tuple[TuningResult, WarmStart]]:
    """Yield the scored fits of each batch of ``lams``, and the warm start for the next.

    The first batch begins at ``start``. ``penalized`` is the problem, with its penalty and priors.
    ``criterion`` scores each fit.
    """
    for batch in split_lambda_batches(penalized, lams):
        path, start = fit_lambda_batch(penalized, batch, start, criterion)
        yield score_path(penalized, criterion, path, penalized.lam_max), start


def find_warm_start(penalized: PenalizedProblem, tuning: TuningResult, lam: float) -> WarmStart:
    """Return the last fit in ``tuning`` at or above ``lam``, or else the first, as a start.

    ``penalized`` is the problem, with its penalty and priors.
    """
    larger_count = np.count_nonzero(tuning.path.lams >= lam)
    return WarmStart(penalized.evaluate_start(tuning.path.x[max(larger_count - 1, 0)]))


def search_grid(
    penalized: PenalizedProblem,
    criterion: SelectionCriterion,
    lams: FloatArray,
    start: WarmStart,
    previous: TuningResult | None = None,
) -> tuple[TuningResult, WarmStart]:
    """Fit ``lams`` until ``criterion`` stops early; return the result and the next warm start.

    The result includes ``previous``. With a sparse level there is no early stopping, as the score
    may rise and fall again. On a large sample, cross-validation fits a coarse grid, and
    ``refine_grid`` must follow the last extension. A sparse level increases the standard errors,
    and so the number of intervals to refine.

    The first fit begins at ``start``. ``penalized`` is the problem, with its penalty and priors.
    """
    tuning, fold_sizes = previous, penalized.problem.fold_sizes
    initial_lams = (
        _select_coarse_grid(lams, include_first=previous is None)
        if _uses_coarse_grid(penalized, criterion)
        else lams
    )
    for batch, next_start in _iterate_batches(penalized, criterion, initial_lams, start):
        tuning, start = batch if tuning is None else tuning.merge(batch), next_start
        if not penalized.problem.has_sparse_level and criterion.should_stop_early(
            tuning, fold_sizes
        ):
            break
    assert tuning is not None
    if tuning.path.converged.any() and np.isnan(tuning.scores).all():
        raise ValueError(
            f"The criterion of lam={penalized.problem.options.lam!r} is NaN for every fit."
        )
    return tuning.extend_grid(lams), start


def refine_grid(
    penalized: PenalizedProblem,
    criterion: SelectionCriterion,
    tuning: TuningResult,
    next_start: WarmStart,
) -> TuningResult:
    """Return ``tuning`` with the skipped values fitted wherever ``criterion`` requests them.

    ``next_start`` is the warm start that follows the last fit. ``penalized`` is the problem, with
    its penalty and priors.
    """
    while _uses_coarse_grid(penalized, criterion):
        interval_mask = np.r_[
            False, criterion.find_intervals_to_refine(tuning, penalized.problem.fold_sizes), False
        ]
        pending_lams = tuning.skipped_lams[
            interval_mask[np.searchsorted(-tuning.path.lams, -tuning.skipped_lams)]
        ]
        if not len(pending_lams):
            break
        warm_start = find_warm_start(penalized, tuning, pending_lams[len(pending_lams) // 2])
        tuning = tuning.merge(
            fit_and_score_grid(
                penalized,
                criterion,
                pending_lams,
                warm_start._replace(fold_fits=next_start.fold_fits),
            )
        )
    return tuning


def _uses_coarse_grid(penalized: PenalizedProblem, criterion: SelectionCriterion) -> bool:
    return criterion.cross_validates and is_large_sample(penalized)


def _select_coarse_grid(lams: FloatArray, include_first: bool) -> FloatArray:
    """Return evenly spaced ``lams`` and the last two, which show whether to extend the grid.

    ``include_first`` is whether the first value is among them.
    """
    remaining_counts = np.arange(len(lams))[::-1]
    return lams[
        (remaining_counts % _COARSE_GRID_STRIDE == 0)
        | (remaining_counts == 1)
        | (include_first & (remaining_counts == remaining_counts[0]))
    ]
