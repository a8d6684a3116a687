"""Criteria that select ``lam``. The keys of ``CRITERIA`` are values for ``presto(lam=)``."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray
from ordinalrare.ordinal.fitting.problem.path_records import (
    FOLD_TOLERANCE,
    RegularizationPath,
    TuningResult,
)
from ordinalrare.ordinal.likelihood.likelihood import Likelihood
from ordinalrare.ordinal.likelihood.scoring import compute_total_scores
from ordinalrare.ordinal.solvers.penalties import Penalty
from ordinalrare.sampling.folds import compute_fold_standard_error

# The hyperprior adds one pseudo-difference of this size per standard deviation. It determines lam
# where the data is uninformative; lam would otherwise jump between the ends of the path.
_PSEUDO_DIFFERENCE = 0.05
# Over the first few values, a held-out score often rises before it falls.
_MIN_LAMBDAS_BEFORE_STOP = 10
_REMAINING_STEP_FACTOR = 3  # about the sum of the grid's remaining steps, divided by the last step
_MIN_CONSECUTIVE_DECREASES = 3  # after this many, the earlier scores are safely above the minimum
# Between two fits, the score may dip by this proportion of their difference's standard error.
_REFINEMENT_SE_RATIO = 0.2


@dataclass(frozen=True)
class CandidateFits:
    """Fits at several values of ``lam``, as the input of a selection criterion.

    A criterion that cross-validates gets ``path.held_out_scores`` and ``fold_sizes``, each fold's
    held-out weight. Any other gets ``path.df``, ``design_effect`` and, unless the penalty is
    piecewise linear, ``path.log_det``. Values that are not computed are NaN.
    """

    path: RegularizationPath
    likelihood: Likelihood
    penalty: Penalty
    fold_sizes: FloatArray
    design_effect: float

    @property
    def total_weight(self) -> float:
        """The total weight of the rows."""
        return float(self.likelihood.level_weights.sum())

    def compute_deviance(self) -> FloatArray:
        """Return minus twice the log-likelihood of each fit."""
        return 2 * compute_total_scores(self.likelihood, self.path.x, 0, ["nll"])[0]


class SelectionCriterion(ABC):
    """A score for each ``lam``, and the rule that selects one from the scores."""

    # The name in the summary, and the axis label of plot_cv. Both may use {folds} and {score}.
    title: ClassVar[str]
    axis_label: ClassVar[str]
    cross_validates: ClassVar[bool] = False
    # Whether ``select_index`` returns the index of the minimum score.
    selects_minimum: ClassVar[bool] = True
    needs_gaussian_penalty: ClassVar[bool] = False
    # Whether the criterion is smooth in lam, so that its minimum is sought between grid points.
    is_smooth: ClassVar[bool] = False
    # Whether it is also the smooth terms' criterion, so that lam is estimated with their priors.
    estimates_hyperparameters: ClassVar[bool] = False

    @abstractmethod
    def compute_scores(self, fits: CandidateFits) -> FloatArray:
        """Return a score for each of ``fits``; lower is better."""

    def compute_standard_errors(self, fits: CandidateFits) -> FloatArray:
        """Return the standard error of the score of each of ``fits``, or NaN."""
        return np.full(len(fits.path.lams), np.nan)

    def select_index(self, tuning: TuningResult) -> int:
        """Return the index of the selected ``lam`` on the path of ``tuning``."""
        return tuning.best_index

    def should_stop_early(self, tuning: TuningResult, fold_sizes: FloatArray) -> bool:
        """Return whether values of ``lam`` below those in ``tuning`` can be skipped.

        ``fold_sizes`` has the size of each held-out fold.
        """
        return False

    def find_intervals_to_refine(self, tuning: TuningResult, fold_sizes: FloatArray) -> BoolArray:
        """Return a mask of the intervals between fits of ``tuning`` that may hold the optimum.

        ``fold_sizes`` has the size of each held-out fold.
        """
        return np.ones(len(tuning.scores) - 1, dtype=bool)

    def find_lambda_upper_bound(self, tuning: TuningResult) -> float:
        """Return a ``lam`` that the fits in ``tuning`` show to be too large, or infinity."""
        return np.inf


class CrossValidation(SelectionCriterion):
    """The criterion that selects ``lam`` by the mean held-out score over the folds."""

    title = "{folds}-fold cross-validation of the {score}"
    axis_label = "Held-out {score} (± 1 standard error)"
    cross_validates = True

    def compute_scores(self, fits: CandidateFits) -> FloatArray:
        return fits.path.held_out_scores[:, 0] @ fits.fold_sizes / fits.fold_sizes.sum()

    def compute_standard_errors(self, fits: CandidateFits) -> FloatArray:
        return compute_fold_standard_error(fits.path.held_out_scores[:, 0], fits.fold_sizes)

    def should_stop_early(self, tuning: TuningResult, fold_sizes: FloatArray) -> bool:
        """Return whether the score in ``tuning`` is rising, and too high to recover.

        Steps in ``lam`` shrink geometrically, so the last step's standard error bounds the rest.

        ``fold_sizes`` has the size of each held-out fold.
        """
        score, fold_scores = tuning.scores, tuning.path.held_out_scores[:, 0]
        if len(score) < _MIN_LAMBDAS_BEFORE_STOP or not tuning.path.all_converged.all():
            return False
        max_recovery = _REMAINING_STEP_FACTOR * compute_fold_standard_error(
            fold_scores[-1] - fold_scores[-2], fold_sizes
        )
        return bool(score[-3] < score[-2] < score[-1] and score[-1] - score.min() > max_recovery)

    def find_intervals_to_refine(self, tuning: TuningResult, fold_sizes: FloatArray) -> BoolArray:
        """Return a mask of the intervals of ``tuning`` at a local minimum or near the best.

        ``fold_sizes`` has the size of each held-out fold.
        """
        if not tuning.path.all_converged.all():
            return super().find_intervals_to_refine(tuning, fold_sizes)
        score, change = tuning.scores, np.diff(tuning.path.held_out_scores[:, 0], axis=0)
        local_minimum_mask = (score <= np.append(np.inf, score[:-1])) & (
            score <= np.append(score[1:], np.inf)
        )
        excess = np.minimum(score[:-1], score[1:]) - score.min()
        return (
            local_minimum_mask[:-1]
            | local_minimum_mask[1:]
            | (excess < _REFINEMENT_SE_RATIO * compute_fold_standard_error(change, fold_sizes))
        )

    def find_lambda_upper_bound(self, tuning: TuningResult) -> float:
        """Return the ``lam`` a few values before the initial decrease of the score ends.

        The result is infinite if ``tuning`` starts with too few consecutive decreases.
        """
        decrease_mask = (np.diff(tuning.scores) < -FOLD_TOLERANCE) & tuning.path.all_converged[1:]
        decrease_count = int(np.append(decrease_mask, False).argmin())
        is_decreasing = decrease_count > _MIN_CONSECUTIVE_DECREASES and self.selects_minimum
        return (
            tuning.path.lams[decrease_count - _MIN_CONSECUTIVE_DECREASES]
            if is_decreasing
            else np.inf
        )


class OneStandardError(CrossValidation):
    """The largest ``lam`` whose held-out score is within one standard error of the best."""

    title = CrossValidation.title + " (one-standard-error rule)"
    selects_minimum = False

    def select_index(self, tuning: TuningResult) -> int:
        best_index, converged = tuning.best_index, tuning.path.converged
        cutoff = tuning.scores[best_index] + np.nan_to_num(tuning.standard_errors[best_index])
        return int(np.argmax((tuning.scores <= cutoff) & (converged | ~converged[best_index])))

    def find_intervals_to_refine(self, tuning: TuningResult, fold_sizes: FloatArray) -> BoolArray:
        preceding_mask = np.arange(1, len(tuning.scores)) == self.select_index(tuning)
        return super().find_intervals_to_refine(tuning, fold_sizes) | preceding_mask


class AIC(SelectionCriterion):
    """Akaike's information criterion: the deviance plus 2 per effective parameter."""

    title = axis_label = "AIC"

    def compute_scores(self, fits: CandidateFits) -> FloatArray:
        return fits.compute_deviance() + 2 * fits.design_effect * fits.path.df


class BIC(SelectionCriterion):
    """The Bayesian information criterion: the deviance plus log(n) per effective parameter."""

    title = axis_label = "BIC"

    def compute_scores(self, fits: CandidateFits) -> FloatArray:
        return (
            fits.compute_deviance() + np.log(fits.total_weight) * fits.design_effect * fits.path.df
        )


class MarginalLikelihood(SelectionCriterion):
    """Minus the log marginal likelihood, by the Laplace approximation.

    With n the effective sample size, H the objective's Hessian and S the penalty's, it is n
    objective + (log det H - log det S) / 2. Unpenalized parameters have a flat prior.
    """

    title = "the marginal likelihood (evidence)"
    axis_label = "Minus log evidence"
    needs_gaussian_penalty = True
    is_smooth = True
    estimates_hyperparameters = True

    def compute_scores(self, fits: CandidateFits) -> FloatArray:
        strength, difference_mask = fits.penalty.strength, fits.likelihood.layout.difference_mask
        effective_size = fits.total_weight / fits.design_effect
        log_det_prior = np.log(np.where(strength > 0, strength, 2 * np.pi / effective_size)).sum(
            axis=1
        )
        scores = effective_size * fits.path.objective + (fits.path.log_det - log_det_prior) / 2
        if strength[:, ~difference_mask].any() or not difference_mask.any():
            return scores  # lam also penalizes slopes, for which the pseudo-difference is too small
        # The differences of s() factors have their own prior, and no strength.
        penalized_mask = strength.any(axis=0) if strength.any() else difference_mask
        with np.errstate(divide="ignore"):
            log_precision = np.log(effective_size * strength[:, penalized_mask]).mean(axis=1)
        return scores + (np.exp(log_precision) * _PSEUDO_DIFFERENCE**2 - log_precision) / 2


CRITERIA: dict[str, SelectionCriterion] = {
    "cv": CrossValidation(),
    "cv1se": OneStandardError(),
    "aic": AIC(),
    "bic": BIC(),
    "evidence": MarginalLikelihood(),
}
