"""A problem with its penalty and priors: the objective at any ``lam``, on all rows or a fold."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray
from ordinalrare.ordinal.families.parameter_layout import ParameterLayout
from ordinalrare.ordinal.fitting.mle.maximum_likelihood import (
    MaximumLikelihoodFit,
    compute_null_parameters,
    evaluate_null_start,
    fit_firth,
    fit_maximum_likelihood,
)
from ordinalrare.ordinal.fitting.penalized.working_set import minimize_on_working_set
from ordinalrare.ordinal.fitting.priors.marginal_likelihood import EmpiricalBayesFit
from ordinalrare.ordinal.fitting.priors.separation_prior import (
    build_weak_prior_factor,
    compute_separation_directions,
    detect_fold_separation,
    expand_slope_prior,
)
from ordinalrare.ordinal.fitting.priors.smooth_prior import (
    FUSION_GROUP,
    PriorGroups,
    PriorHyperparameters,
)
from ordinalrare.ordinal.fitting.problem.approximation import (
    DiagonalizedApproximation,
    QuadraticApproximation,
)
from ordinalrare.ordinal.fitting.problem.options import SCALE_PRIOR_SD, SEPARATION_PRIOR_SD
from ordinalrare.ordinal.fitting.problem.problem import CONSTANT_TERM, Problem
from ordinalrare.ordinal.likelihood.separation import RecessionCone
from ordinalrare.ordinal.solvers.linalg.dense import MIN_DENOMINATOR
from ordinalrare.ordinal.solvers.newton import minimize_proximal_newton
from ordinalrare.ordinal.solvers.objective import ActiveConstraints, EvaluationBatch, Solution
from ordinalrare.ordinal.solvers.penalties import FUSED_STRENGTH, Penalty, Ridge
from ordinalrare.ordinal.solvers.trust_region import minimize_unpenalized
from ordinalrare.ordinal.solvers.wrappers import (
    ObjectiveWithPrior,
    QuadraticPenalty,
    combine_quadratic_penalties,
)

_MAX_LAMBDA = 1e100  # replaces infinity, whose product with a weight of 0 is NaN
_WORKING_SET_MIN_COLUMNS = 180  # with more penalized columns, a working set is faster


@dataclass(frozen=True)
class PenalizedProblem:
    """The mean loss + any priors on slopes + ``lam`` times the penalty, which ``polr`` lacks.

    With smooth terms, ``hyperparameters`` has their prior standard deviations, and
    ``empirical_bayes_fit`` is the fit that estimated them. Properties are lazy and cached.
    """

    problem: Problem
    hyperparameters: PriorHyperparameters | None = None
    empirical_bayes_fit: EmpiricalBayesFit | None = None

    @cached_property
    def prior_groups(self) -> PriorGroups:
        """The groups of parameters that have a common prior standard deviation."""
        return PriorGroups(self.problem)

    # The penalty

    @cached_property
    def unit_penalty(self) -> Penalty:
        """The penalty at ``lam`` = 1."""
        penalty_type, layout = self.problem.options.penalty_type, self.problem.layout
        assert penalty_type is not None
        # A term's first slopes and its differences are separate penalty groups.
        term = 2 * self.problem.term_indices[layout.column_indices] + layout.difference_mask
        weight = self._compute_penalty_weights(penalty_type)
        # A group has one strength for all members.
        if self.hyperparameters is not None and not penalty_type.is_grouped:
            # Scale the penalty on smooth differences by their estimated relative precision.
            # Strength is proportional to sd ** -degree, and precision to sd ** -2.
            difference_mask = self.prior_groups.smooth_mask & layout.difference_mask
            relative_precision = (
                self.prior_groups.compute_precision(self.hyperparameters)[difference_mask]
                / self.hyperparameters.precision[FUSION_GROUP]
            )
            weight[difference_mask] = relative_precision ** (
                (penalty_type.homogeneity_degree or 1) / 2
            )
        return penalty_type.from_weights(weight, term)

    def _compute_penalty_weights(self, penalty_type: type[Penalty]) -> FloatArray:
        """Return each parameter's weight under ``penalty_type``.

        It is 1 for differences, ``slope_penalty`` for parametric first slopes, and 0 for thresholds
        and for factors in ``s()``.
        """
        layout, options = self.problem.layout, self.problem.options
        parametric_mask = (layout.column_indices > 0) & self.problem.parametric_mask[
            layout.column_indices
        ]
        weight = np.where(layout.difference_mask, 1.0, options.slope_penalty * parametric_mask)
        weight[self.prior_groups.factor_difference_mask] = 0
        if not options.standardize:
            weight /= (
                np.r_[1.0, self.problem.standardizer.scale][layout.column_indices]
                ** penalty_type.homogeneity_degree
            )
        return weight

    def make_penalty(self, lams: FloatArray, parallel: bool = False) -> Penalty:
        """Return the penalty at each of ``lams``; ``parallel`` fixes all differences at 0."""
        strength = np.minimum(
            np.minimum(lams, _MAX_LAMBDA)[:, None] * self.unit_penalty.strength, FUSED_STRENGTH
        )
        if parallel:
            strength[:, self.problem.layout.difference_mask] = FUSED_STRENGTH
        return replace(self.unit_penalty, strength=strength)

    def compute_lambda_for_sd(self, prior_sd: float, parameter_mask: BoolArray) -> float:
        """Return the ``lam`` whose penalty on ``parameter_mask`` is a prior with ``prior_sd``."""
        strength = float(self.unit_penalty.strength[0, parameter_mask].max(initial=MIN_DENOMINATOR))
        return self.unit_penalty.convert_sd_to_strength(prior_sd) / (
            self.problem.total_weight * strength
        )

    @cached_property
    def relative_precision(self) -> FloatArray:
        """The precision of a normal prior with the penalty's weights.

        Its geometric mean is 1 over the differences, and over the first slopes.
        """
        weight = self._compute_penalty_weights(Ridge)
        difference_mask = self.problem.layout.difference_mask
        for subset_mask in (difference_mask, ~difference_mask):
            if (penalized_mask := subset_mask & (weight > 0)).any():
                weight[penalized_mask] /= np.exp(np.log(weight[penalized_mask]).mean())
        return weight

    # The prior that keeps unpenalized parametric slopes finite

    @cached_property
    def parametric_problem(self) -> Problem:
        """The problem with only the parametric location terms, and parallel slopes."""
        return self.problem.without_smooth_terms(
            self.problem.term_indices == CONSTANT_TERM
        ).without_scale_effects()

    @cached_property
    def parametric_fit(self) -> MaximumLikelihoodFit:
        """The unpenalized fit of ``parametric_problem``, which detects separation."""
        return fit_maximum_likelihood(self.parametric_problem)

    @cached_property
    def subsample_problem(self) -> PenalizedProblem | None:
        """The problem on a local subsample of distributed rows; None if it or a fold is separated.

        If the subsample is not separated, neither is the full data, which contains it.
        """
        likelihood = self.problem.likelihood
        if (sample := likelihood.source.sample) is None or self.problem.is_high_dimensional:
            return None
        sample_likelihood = replace(likelihood, source=sample, progress_callback=None)
        subsample = PenalizedProblem(replace(self.problem, likelihood=sample_likelihood))
        if self.problem.options.shrinks_slopes:
            return subsample
        is_finite = subsample.parametric_fit.converged and subsample.recession_cone is None
        return (
            subsample
            if is_finite and not any(map(len, subsample.fold_separation_directions))
            else None
        )

    @property
    def recession_cone(self) -> RecessionCone | None:
        """The parametric terms' recession cone; None if there is none or slopes are shrunk."""
        return (
            None
            if self.problem.options.shrinks_slopes or self.subsample_problem
            else self.parametric_fit.recession_cone
        )

    def _embed_separation_directions(self, cone: RecessionCone | None) -> FloatArray:
        parametric_directions = compute_separation_directions(self.parametric_problem.layout, cone)
        separation_directions = np.zeros(
            (len(parametric_directions), self.problem.layout.column_count - 1)
        )
        separation_directions[:, self.problem.parametric_mask[1:]] = parametric_directions
        return separation_directions

    @cached_property
    def separation_directions(self) -> FloatArray:
        """The column combinations, as rows, that separate the levels and get the weak prior."""
        return self._embed_separation_directions(self.recession_cone)

    @cached_property
    def fold_separation_directions(self) -> list[FloatArray]:
        """The separation directions of each fold's training rows."""
        if self.problem.options.shrinks_slopes or self.subsample_problem:
            return [self.separation_directions] * len(self.problem.fold_sizes)
        # A limiting fit is too extreme to be a warm start.
        if self._parallel_problem is self.parametric_problem:
            x = self._parallel_x
        else:
            x = (
                compute_null_parameters(self.parametric_problem)
                if self.parametric_fit.recession_cone
                else self.parametric_fit.x
            )
        return list(
            map(
                self._embed_separation_directions,
                detect_fold_separation(self.parametric_problem, x),
            )
        )

    def build_separation_prior(
        self, layout: ParameterLayout, separation_directions: FloatArray, total_weight: float
    ) -> QuadraticPenalty | None:
        """Return the prior that keeps slopes finite, for ``layout``; None if none is needed.

        It is the fixed slope ridge if there is one, else the weak prior on
        ``separation_directions``, as a term of a mean loss over ``total_weight``.
        """
        if ridge := self.problem.options.slope_ridge:
            parametric_rows = np.eye(layout.column_count - 1)[self.problem.parametric_mask[1:]]
            return expand_slope_prior(layout, parametric_rows, 1 / ridge)
        if not len(separation_directions):
            return None
        return expand_slope_prior(
            layout, build_weak_prior_factor(self.problem, separation_directions), total_weight
        )

    # The prior that keeps scale effects finite

    @cached_property
    def _scale_directions(self) -> FloatArray:
        layout = self.problem.layout
        return (
            np.flatnonzero(layout.scale_column_mask)[:, None] == np.arange(1, layout.column_count)
        ) * 1.0

    @cached_property
    def scale_prior_directions(self) -> FloatArray:
        """A unit row per scale column if the scale effects need a prior; otherwise no rows."""
        problem, directions = self.problem, self._scale_directions
        # Too many columns for a trial fit.
        if not len(directions) or problem.options.shrinks_slopes:
            return directions
        parametric = problem.without_smooth_terms(problem.term_indices == CONSTANT_TERM)
        prior = self.build_separation_prior(
            self._parallel_problem.layout, self.separation_directions, problem.total_weight
        )
        embedding = self._parallel_problem.embed_parameters(
            np.eye(parametric.layout.size), parametric
        )
        prior = prior and QuadraticPenalty(prior.precision_factor @ embedding.T)
        return (
            directions[:0]
            if fit_maximum_likelihood(parametric, None, prior).converged
            else directions
        )

    def build_scale_prior(
        self, layout: ParameterLayout, directions: FloatArray, total_weight: float
    ) -> QuadraticPenalty | None:
        """Return the weak prior on the scale ``directions`` for ``layout``; None if empty.

        ``total_weight`` scales the prior to the mean loss.
        """
        if not len(directions):
            return None
        return expand_slope_prior(
            layout,
            build_weak_prior_factor(self.problem, directions)
            * SEPARATION_PRIOR_SD
            / SCALE_PRIOR_SD,
            total_weight,
        )

    # The combined priors

    def _combine_priors(
        self, problem: Problem, total_weight: float, fold_directions: FloatArray | None = None
    ) -> QuadraticPenalty | None:
        """Return all priors for ``problem``, which is the full or the parallel-slopes problem.

        A fold, identified by ``fold_directions``, always gets the scale prior, because testing
        whether it needs one would take a fit.

        ``total_weight`` scales the priors to the mean loss.
        """
        priors, layout = [], problem.layout
        if self.problem.options.is_penalized:
            is_full_data = fold_directions is None
            separation_directions = (
                self.separation_directions if fold_directions is None else fold_directions
            )
            scale_directions = (
                self.scale_prior_directions if is_full_data else self._scale_directions
            )
            priors = [
                self.build_separation_prior(layout, separation_directions, total_weight),
                self.build_scale_prior(layout, scale_directions, total_weight),
            ]
        if self.hyperparameters is not None:
            priors.append(self.build_smooth_prior(problem, total_weight))
        return combine_quadratic_penalties(priors)

    def build_smooth_prior(self, problem: Problem, total_weight: float) -> QuadraticPenalty:
        """Return the smooth terms' prior for ``problem``, in a mean loss over ``total_weight``."""
        assert self.hyperparameters is not None
        prior_groups = self.prior_groups if problem is self.problem else PriorGroups(problem)
        return prior_groups.build_prior(self.hyperparameters, total_weight)

    @cached_property
    def prior(self) -> QuadraticPenalty | None:
        """The combined prior on the full data; None if there is none."""
        return self._combine_priors(self.problem, self.problem.total_weight)

    @cached_property
    def fold_priors(self) -> list[QuadraticPenalty | None]:
        """The combined prior on each fold's training rows."""
        train_weights = self.problem.fold_masks[0] @ self.problem.likelihood.cell_weights
        if self.problem.options.slope_ridge and self.hyperparameters is None:
            return [self.prior] * len(train_weights)
        return [
            self._combine_priors(self.problem, *fold)
            for fold in zip(train_weights, self.fold_separation_directions)
        ]

    @cached_property
    def prior_meat(self) -> FloatArray | float:
        """The priors' contribution to the sandwich meat: their Hessian times the design effects."""
        hess = 0.0 if self.prior is None else self.prior.hess
        if self.hyperparameters is None:
            return hess
        squared = replace(self.hyperparameters, design_effect=self.hyperparameters.design_effect**2)
        build, weight = self.prior_groups.build_prior, self.problem.total_weight
        return hess - build(self.hyperparameters, weight).hess + build(squared, weight).hess

    # The objective, and its minimum

    @property
    def objective(self) -> ObjectiveWithPrior:
        """The differentiable part of the objective on the full data."""
        return ObjectiveWithPrior(self.problem.likelihood, [self.prior])

    @cached_property
    def _parallel_problem(self) -> Problem:
        problem = self.problem
        is_parametric = (
            problem.smooth_spec is None
            and problem.mixed_likelihood is None
            and not problem.layout.scale_indices
        )
        return self.parametric_problem if is_parametric else problem.with_parallel_slopes()

    @cached_property
    def _parallel_x(self) -> FloatArray:
        """The estimates with parallel slopes, under the priors if there are any."""
        if self.prior is None and self._parallel_problem is self.parametric_problem:
            return self.parametric_fit.x
        parallel = self._parallel_problem
        prior = self._combine_priors(parallel, parallel.total_weight)
        objective = ObjectiveWithPrior(parallel.likelihood, [prior])
        return minimize_unpenalized(
            objective, objective.add_priors(evaluate_null_start(parallel))
        ).x[0]

    @cached_property
    def unpenalized_fit(self) -> MaximumLikelihoodFit:
        """The maximum-likelihood or Firth fit, as ``polr`` reports it."""
        if self.problem.options.firth:
            return fit_firth(self.problem)
        return fit_maximum_likelihood(
            self.problem,
            None if self.empirical_bayes_fit is None else self.empirical_bayes_fit.x,
            self.prior,
        )

    @cached_property
    def null_fit(self) -> EvaluationBatch:
        """The fit with every penalized parameter at zero."""
        problem = self.problem
        if problem.options.slope_penalty or self.prior_groups.factor_difference_mask.any():
            return self.solve_lambdas(
                np.array([np.inf]), self.evaluate_start(compute_null_parameters(problem))
            ).evaluations
        return self.evaluate_start(
            problem.embed_parameters(self._parallel_x, self._parallel_problem)
        )

    @cached_property
    def lam_max(self) -> float:
        """The smallest ``lam`` that gives the null fit; infinite for a differentiable penalty."""
        if not self.unit_penalty.strength.any():
            return 0.0
        return self.compute_lambda_max(self.null_fit) if self.unit_penalty.is_sparse else np.inf

    def compute_lambda_max(self, null_fit: EvaluationBatch) -> float:
        """Return the smallest ``lam`` at which ``null_fit`` is optimal, or infinity."""
        if self.unit_penalty.is_sparse or not self.unit_penalty.strength.any():
            return self.unit_penalty.compute_dual_norm(null_fit.grad[0])
        return np.inf

    @cached_property
    def uses_working_set(self) -> bool:
        """Whether fits are made on working sets of the columns."""
        problem = self.problem
        penalized_columns = np.unique(
            problem.layout.column_indices[self.unit_penalty.strength[0] > 0]
        )
        return (
            self.unit_penalty.is_sparse
            and problem.likelihood.solves_batches
            and len(penalized_columns) > _WORKING_SET_MIN_COLUMNS
        )

    def evaluate_start(self, x: FloatArray) -> EvaluationBatch:
        """Return the objective at the starting point ``x``; a working set needs no Hessian."""
        return self.objective.evaluate(x[None], np.array([not self.uses_working_set]))

    def solve_lambdas(
        self,
        lams: FloatArray,
        start: EvaluationBatch,
        parallel: bool = False,
        active_constraints: ActiveConstraints | None = None,
    ) -> Solution:
        """Return the full-data fits at ``lams``, from ``start`` and its ``active_constraints``.

        ``parallel`` fixes all differences at 0.
        """
        penalty, likelihood = self.make_penalty(lams, parallel), self.problem.likelihood
        start = start.take([0] * len(lams))
        initial_constraints = [
            active_constraints or ActiveConstraints.make_empty(likelihood.layout.size)
        ] * len(lams)
        if not self.uses_working_set:
            return minimize_proximal_newton(
                self.objective, penalty, start, active_constraints=initial_constraints
            )
        cell_masks = np.ones((len(lams), len(likelihood.cell_weights)), dtype=bool)
        priors = [self.prior] * len(lams)
        return minimize_on_working_set(
            likelihood, priors, penalty, start.x, cell_masks, initial_constraints
        )

    def approximate_objective(
        self,
        x: FloatArray,
        degenerate_directions: FloatArray | None = None,
        needs_meat: bool = True,
    ) -> QuadraticApproximation:
        """Return the quadratic approximation at ``x`` of the loss plus the priors.

        ``degenerate_directions`` is passed to ``sandwich.compute_meat``, if ``needs_meat``.
        """
        approximation = QuadraticApproximation.from_problem(
            self.problem, x, degenerate_directions, needs_meat
        )
        return (
            approximation
            if self.prior is None
            else approximation.with_prior(self.prior.hess, self.prior_meat)
        )

    def add_fusion_prior(
        self, approximation: QuadraticApproximation, parameter_mask: BoolArray, extra_sd: float = 0
    ) -> QuadraticApproximation:
        """Return ``approximation`` plus the estimated normal prior of the penalized parameters.

        Only those in ``parameter_mask`` get it. ``extra_sd`` is added in quadrature to the prior
        standard deviations.
        """
        assert self.hyperparameters is not None
        prior_groups = self.prior_groups
        hyperparameters = replace(
            self.hyperparameters, prior_sd=np.hypot(self.hyperparameters.prior_sd, extra_sd)
        )
        precision = (
            prior_groups.compute_precision(hyperparameters)
            * (parameter_mask & ~prior_groups.mean_slope_mask)
            / self.problem.total_weight
        )
        meat = precision * hyperparameters.design_effect[prior_groups.group_indices]
        return approximation.with_prior(np.diag(precision), np.diag(meat))

    @cached_property
    def design_effect(self) -> float:
        """The variance inflation due to sampling weights or clusters; 1 without them."""
        if not self.problem.options.uses_sandwich:
            return 1.0
        return DiagonalizedApproximation.from_approximation(
            self.approximate_objective(self.null_fit.x[0]), self.relative_precision
        ).design_effect
