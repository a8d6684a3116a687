"""Fit statistics on the training rows, and cross-validated scores against parallel slopes."""

from dataclasses import replace

import numpy as np

from ordinalrare.arrays import FloatArray
from ordinalrare.ordinal.families.threshold_structures import FLEXIBLE
from ordinalrare.ordinal.fitting.mle.maximum_likelihood import fit_maximum_likelihood
from ordinalrare.ordinal.fitting.penalized.problem import PenalizedProblem
from ordinalrare.ordinal.fitting.problem.criteria import CandidateFits, SelectionCriterion
from ordinalrare.ordinal.fitting.problem.path_records import TuningResult
from ordinalrare.ordinal.fitting.result import FitResult
from ordinalrare.ordinal.fitting.tuning.cross_validation import FOLD_TOLERANCE, cross_validate
from ordinalrare.ordinal.fitting.tuning.path import compute_complexity
from ordinalrare.ordinal.inference.core.records import FitStatistics, HeldOutScores
from ordinalrare.ordinal.likelihood.scoring import SCORING_RULES, compute_total_scores
from ordinalrare.ordinal.solvers.penalties import make_zero_penalty
from ordinalrare.sampling.folds import compute_fold_standard_error


def compute_fit_statistics(
    model: PenalizedProblem, fit: FitResult, nobs: float, has_offset: bool, coded_edf: float
) -> FitStatistics:
    """Return the log-likelihood and related statistics of ``fit``, from one pass over the data.

    ``coded_edf`` is the effective number of parameters of any coded factors.

    ``nobs`` is the number of observations, and ``has_offset`` whether the model has an offset.
    ``model`` is the fitted problem, with its penalty and priors.
    """
    problem, x = model.problem, fit.fitted_model.x[None]
    if fit.continuous_thresholds is None:
        totals = compute_total_scores(
            problem.likelihood, x, fit.rare_level, ["nll", "crossing", "touching"]
        )
        (nll, crossing, touching), counts = totals[:, 0], fit.level_counts
    else:
        nll = fit.continuous_thresholds.loss
        crossing = 0
        touching = 0
        counts = fit.continuous_thresholds.level_weights
    df = compute_edf_per_parameter(model, fit).sum() + problem.likelihood.profiled_count
    df += coded_edf
    if has_offset or fit.options.threshold != FLEXIBLE:
        llnull = -nobs * fit_maximum_likelihood(problem.without_slopes()).objective
    else:
        llnull = counts @ np.log(counts / nobs)
    return FitStatistics(
        nobs=nobs,
        llf=float(-nll),
        llnull=float(llnull),
        df=float(df),
        crossing=float(crossing / nobs),
        touching=float(touching / nobs),
        cluster_count=problem.cluster_count,
        stratum_count=problem.strata.stratum_count,
    )


def compute_edf_per_parameter(model: PenalizedProblem, fit: FitResult) -> FloatArray:
    """Return each parameter's effective degrees of freedom: 1, unless ``fit`` shrinks it.

    ``model`` is the fitted problem, with its penalty and priors.
    """
    x = fit.fitted_model.x[None]
    if fit.is_shrunk:
        return compute_complexity(
            model, x, model.make_penalty(np.array([fit.lam]))
        ).edf_per_parameter[0]
    if fit.spec.has_smooth_terms:
        edf = compute_complexity(model, x, make_zero_penalty(*x.shape)).edf_per_parameter[0]
        return np.where(
            model.prior_groups.smooth_mask, edf, 1
        )  # a divergent slope's edf is rounding error
    return np.ones(x.size)


def _choose_lam_by_fold(
    model: PenalizedProblem, criterion: SelectionCriterion, tuning: TuningResult
) -> list[int]:
    """Return, per fold, the index of the ``lam`` that ``criterion`` selects from the other folds.

    A fold's score at a ``lam`` that it helped to select would be optimistic.

    ``tuning`` has the scores by fold. ``model`` is the fitted problem, with its penalty and priors.
    """
    problem, path, indices = model.problem, tuning.path, []
    for other_folds_mask in ~np.eye(len(problem.fold_sizes), dtype=bool):
        candidates = CandidateFits(
            path=replace(path, held_out_scores=path.held_out_scores[..., other_folds_mask]),
            likelihood=problem.likelihood,
            penalty=model.make_penalty(path.lams),
            fold_sizes=problem.fold_sizes[other_folds_mask],
            design_effect=np.nan,
        )
        rescored = replace(
            tuning,
            scores=criterion.compute_scores(candidates),
            standard_errors=criterion.compute_standard_errors(candidates),
        )
        indices.append(criterion.select_index(rescored))
    return indices


def compute_held_out_scores(model: PenalizedProblem, fit: FitResult) -> HeldOutScores:
    """Return the cross-validated scores of ``fit`` and of parallel slopes, on the same folds.

    ``model`` is the fitted problem, with its penalty and priors.
    """
    lam, fold_sizes = np.array([fit.lam]), model.problem.fold_sizes
    if not len(fold_sizes):
        return HeldOutScores(fold_count=0)
    scoring = SCORING_RULES[fit.options.scoring]

    def score_folds(x: FloatArray, lams: FloatArray, parallel: bool = False) -> FloatArray:
        penalty = model.make_penalty(lams, parallel)
        return cross_validate(model, x, penalty, [scoring.overall_name, scoring.rare_name]).scores

    if fit.tuning and fit.criterion and fit.criterion.cross_validates and len(fold_sizes) > 1:
        path, lam_indices = fit.tuning.path, _choose_lam_by_fold(model, fit.criterion, fit.tuning)
        unique_indices, inverse_indices = np.unique(lam_indices, return_inverse=True)
        batches = (
            unique_indices[:, None] if model.uses_working_set else [unique_indices]
        )  # a working set takes one point
        scores = np.concatenate([score_folds(path.x[batch], path.lams[batch]) for batch in batches])
        fit_scores = scores[inverse_indices, :, np.arange(len(fold_sizes))].T
    else:
        [fit_scores] = score_folds(fit.fitted_model.x[None], lam)
    [baseline_scores] = score_folds(
        model.solve_lambdas(lam, model.null_fit, parallel=True).x, lam, parallel=True
    )
    gain = np.where(
        np.abs(baseline_scores - fit_scores) < FOLD_TOLERANCE, 0, baseline_scores - fit_scores
    )
    means = np.array([fit_scores, baseline_scores, gain]) @ fold_sizes / fold_sizes.sum()
    return HeldOutScores(
        len(fold_sizes), np.column_stack([*means, compute_fold_standard_error(gain, fold_sizes)])
    )
