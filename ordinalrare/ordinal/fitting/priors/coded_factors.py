"""The choice of the coded factors that enter a fit, and the start of their effects."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ordinalrare.arrays import FloatArray
from ordinalrare.ordinal.blocks.row_block import RowBlock
from ordinalrare.ordinal.fitting.priors.confounding import (
    estimate_level_directions,
    find_level_constant_subspace,
)
from ordinalrare.ordinal.fitting.priors.level_moments import compute_level_moments
from ordinalrare.ordinal.fitting.priors.sampled_sizes import build_size_directions
from ordinalrare.ordinal.fitting.priors.smooth_prior import (
    PriorGroups,
    PriorHyperparameters,
    build_prior_map,
)
from ordinalrare.ordinal.fitting.problem.data import SPLINE_COLUMN, CodedFactor
from ordinalrare.ordinal.fitting.problem.problem import Problem
from ordinalrare.ordinal.likelihood.factors.effects import FactorEffects, LevelEffects
from ordinalrare.ordinal.likelihood.factors.likelihood import FactorLikelihood
from ordinalrare.ordinal.likelihood.factors.prior import LevelDirections
from ordinalrare.ordinal.likelihood.factors.sums import FactorReduction
from ordinalrare.ordinal.solvers.linalg.subspaces import EXACT_R_SQUARED

_INITIAL_EFFECT_SD, _INITIAL_DIFFERENCE_SD = 0.4, 0.25
_SCREENING_SDS = np.geomspace(0.02, 2, 15)
# Integer codes become a factor if their log evidence exceeds this. Noise does so once in 300 tries.
_MIN_LOG_EVIDENCE_GAIN = 4.0


def make_initial_effects(problem: Problem, factor: CodedFactor) -> LevelEffects:
    """Return zero effects for the levels of ``factor``, with the starting prior.

    ``problem`` has the training rows and the parameter layout.
    """
    structure, threshold_count = problem.layout.structure, problem.layout.threshold_count
    if not factor.is_nonparallel:
        basis, prior_map = np.ones((threshold_count, 1)), np.ones((1, 1))
    else:
        basis = structure.design_matrix.T
        if problem.layout.parameters_per_column == threshold_count:
            # With one effect for each threshold, a row's Hessian is as sparse as its family's.
            # Across a sparse level the effect is the difference, so that its huge precision stays
            # diagonal.
            basis = np.eye(threshold_count)
            for gap_index in np.flatnonzero(problem.sparse_level_mask):
                basis[gap_index + 1] += basis[gap_index]
        prior_map = build_prior_map(problem) @ structure.pseudoinverse @ basis
    order = len(prior_map)
    return LevelEffects(
        column=factor.column,
        basis=basis,
        prior_map=prior_map,
        prior_cov=np.diag([_INITIAL_EFFECT_SD**2] + [_INITIAL_DIFFERENCE_SD**2] * (order - 1)),
        mean=np.zeros((factor.level_count, order)),
        cov=np.zeros((factor.level_count, order, order)),
    )


def compute_typical_gaps(
    problem: Problem, factors: Sequence[LevelEffects], x: FloatArray
) -> FloatArray | None:
    """Return the gaps at ``x`` and the mean row, or None if ``factors`` cannot close any.

    ``problem`` has the training rows and the parameter layout.
    """
    can_cross = problem.likelihood.family.requires_ordered_predictors
    if not (can_cross and any(factor.basis.shape[1] > 1 for factor in factors)):
        return None
    return np.diff(problem.layout.compute_slopes(x) @ np.append(1, problem.moments.mean))


def attach_effects(problem: Problem, effects: FactorEffects) -> Problem:
    """Return ``problem`` with ``effects``, in place of any that it has."""
    problem = problem.without_random_effects().order_coded_factors(
        [factor.column for factor in effects.factors]
    )
    confounding: list[list[LevelDirections]] = [[] for _ in effects.factors]
    if problem.parametric_mask[1:].any() or problem.options.sample_fractions:
        all_moments = compute_level_moments(problem, len(confounding))
        overlap = PriorGroups(problem).overlap
        for directions, factor, moments in zip(confounding, effects.factors, all_moments):
            by_level = estimate_level_directions(overlap, moments, len(all_moments))
            directions.append(LevelDirections(by_level, factor.prior_map[0]))
            directions += build_size_directions(problem, factor, moments.weights)
    likelihood = FactorLikelihood.from_likelihood(
        problem.likelihood, effects, confounding, np.append(1, problem.moments.mean)
    )
    return replace(problem, likelihood=likelihood)


def add_factors(problem: Problem, factors: Sequence[CodedFactor], x: FloatArray) -> Problem:
    """Return ``problem``, whose parameters are ``x``, with effects for ``factors`` too."""
    if not factors:
        return problem
    likelihood = problem.factor_likelihood
    effects = () if likelihood is None else likelihood.fit_effects(x).factors
    effects += tuple(make_initial_effects(problem, factor) for factor in factors)
    gaps = None if likelihood is None else likelihood.effects.gaps
    gaps = compute_typical_gaps(problem, effects, x) if gaps is None else gaps
    return attach_effects(problem, FactorEffects(effects, gaps))


def list_declared_factors(problem: Problem) -> list[CodedFactor]:
    """Return the coded factors of ``problem``, less integer codes and any that repeat a term."""
    factors = [factor for factor in problem.coded_factors if not factor.is_optional]
    problem = problem.order_coded_factors([factor.column for factor in factors])
    is_redundant = _find_relabeled_factors(problem, factors)
    parametric_count = problem.parametric_mask[1:].sum()
    if any(factor.level_count - 2 <= parametric_count for factor in factors):
        for index, moments in enumerate(compute_level_moments(problem, len(factors))):
            spanned_count = find_level_constant_subspace(problem, moments).shape[1]
            is_redundant[index] |= spanned_count >= moments.level_count - 1
    return [factor for factor, is_omitted in zip(factors, is_redundant) if not is_omitted]


def _find_relabeled_factors(problem: Problem, factors: list[CodedFactor]) -> list[bool]:
    """Return whether each of ``factors`` is an earlier one under other labels.

    It then has as many levels, and the other's codes are constant within each of them.

    ``problem`` has the training rows and the parameter layout.
    """
    level_counts = np.array([factor.level_count for factor in factors])
    if len(set(level_counts)) == len(factors):
        return [False] * len(factors)

    def stack_powers(block: RowBlock) -> FloatArray:
        codes = block.get_factor_codes()[: len(factors)].astype(float)
        return np.vstack([np.ones(len(block)), codes])

    moments = compute_level_moments(problem, len(factors), stack_powers, len(factors) + 1)
    between = np.array([factor.between_covariance.diagonal() for factor in moments])
    is_copy = (between > EXACT_R_SQUARED * between.diagonal()) & (
        level_counts[:, None] == level_counts
    )
    return np.tril(is_copy, -1).any(axis=1).tolist()


def screen_optional_factors(
    problem: Problem, hyperparameters: PriorHyperparameters, x: FloatArray
) -> list[CodedFactor]:
    """Return the integer codes whose levels explain what the fit ``x`` of ``problem`` leaves.

    The evidence is that of a normal effect on the mean shift, or on any one threshold, under the
    quadratic model of the loss. It takes one pass.

    ``hyperparameters`` has the current prior variances.
    """
    likelihood = problem.factor_likelihood
    fitted = () if likelihood is None else likelihood.fit_effects(x).factors
    fitted_columns = [factor.column for factor in fitted]
    candidates = [
        factor
        for factor in problem.coded_factors
        if factor.is_optional and factor.column not in fitted_columns
    ]
    if not candidates or problem.mixed_likelihood or problem.continuous_likelihood:
        return []
    problem = problem.order_coded_factors(fitted_columns + [factor.column for factor in candidates])
    trial_effects = tuple(make_initial_effects(problem, factor) for factor in candidates)
    effects = FactorEffects(
        fitted + trial_effects, None if likelihood is None else likelihood.effects.gaps
    )
    sums = problem.likelihood.source.reduce(
        FactorReduction(problem.likelihood.kernel, effects, x, effects.mean, needs_pairs=False)
    )
    terms = np.array([factor.term_index for factor in candidates])
    groups = PriorGroups(problem).get_column_groups(np.full(len(terms), SPLINE_COLUMN), terms)
    selected = []
    for factor, trial, design_effect, grad, hess in zip(
        candidates,
        trial_effects,
        hyperparameters.design_effect[groups],
        effects.split_vector(sums.effect_grad)[len(fitted) :],
        sums.level_hess[len(fitted) :],
    ):
        directions = np.vstack([np.linalg.inv(trial.prior_map)[:, 0], np.eye(grad.shape[1])])
        scores = directions @ grad.T / design_effect
        information = np.einsum("ja,lab,jb->jl", directions, hess, directions) / design_effect
        variances = _SCREENING_SDS[:, None, None] ** 2
        precision_ratios = 1 + variances * information.clip(0)
        gains = (variances * scores**2 / precision_ratios - np.log(precision_ratios)).sum(axis=-1)
        if gains.max() / 2 > _MIN_LOG_EVIDENCE_GAIN:
            selected.append(factor)
    return selected


def build_new_level_effects(
    problem: Problem, hyperparameters: PriorHyperparameters
) -> list[LevelEffects]:
    """Return the effects of a new level, for each factor whose indicators differ by threshold.

    The column that marks a new level serves as the code: 0 has no effect, and 1 has the prior.

    ``problem`` has the training rows and the parameter layout. ``hyperparameters`` has the current
    prior variances.
    """
    prior_groups, effects = PriorGroups(problem), []
    for column, term_index in problem.empty_columns.items():
        if term_index in prior_groups.factor_parameters:
            factor = make_initial_effects(problem, CodedFactor(column, term_index, 2))
            prior_cov = prior_groups.get_factor_cov(hyperparameters, term_index)
            loadings = np.linalg.inv(factor.prior_map)
            cov = np.stack([0 * prior_cov, loadings @ prior_cov @ loadings.T])
            effects.append(replace(factor, prior_cov=prior_cov, cov=cov, has_indicators=True))
    return effects
