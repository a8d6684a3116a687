"""The empirical Bayes update of the prior and posterior covariances of coded factors."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ordinalrare.arrays import FloatArray
from ordinalrare.ordinal.fitting.priors.coded_factors import compute_typical_gaps
from ordinalrare.ordinal.fitting.priors.level_covariance import (
    Hyperprior,
    LevelStatistics,
    measure_covariance_change,
)
from ordinalrare.ordinal.fitting.priors.level_limits import compute_max_level_sds
from ordinalrare.ordinal.fitting.priors.level_moments import LevelMoments, compute_score_moments
from ordinalrare.ordinal.fitting.problem.problem import Problem
from ordinalrare.ordinal.likelihood.factors.effects import FactorEffects, LevelEffects
from ordinalrare.ordinal.likelihood.factors.likelihood import EffectMode, FactorLikelihood
from ordinalrare.ordinal.likelihood.factors.system import invert_blocks
from ordinalrare.ordinal.solvers.linalg.dense import MIN_DENOMINATOR
from ordinalrare.ordinal.solvers.objective import EvaluationBatch

_MAX_STALE_VARIANCE_CHANGE = 0.5  # relative; beyond it the Hessian is recomputed
_MAX_UPDATES, _UPDATE_TOLERANCE = 8, 0.01  # on one quadratic model, which needs no pass


def _transform_blocks(matrix: FloatArray, blocks: FloatArray) -> FloatArray:
    """Return ``matrix`` B ``matrix``' for each of the symmetric ``blocks`` B."""
    return np.tensordot(np.tensordot(blocks, matrix, (1, 1)), matrix, (1, 1))


@dataclass(frozen=True)
class LevelQuadratics:
    """Each level's quadratic loss u'Hu / 2 - b'u, with the parameters and other factors fixed.

    ``hess`` has the H and ``score`` the b, divided by the design effect. ``parameter_cov`` is what
    the uncertainty of the parameters adds to the sum of the levels' posterior covariances.
    ``absorbed_proportions`` has that as a proportion of each prior coordinate's edf, a form in
    which it hardly changes with the prior. ``count_information`` and ``count_score`` are what the
    levels' row counts add to H and b in a sample drawn by outcome.
    """

    factor: LevelEffects
    hess: FloatArray
    score: FloatArray
    parameter_cov: FloatArray
    absorbed_proportions: FloatArray
    count_information: FloatArray
    count_score: FloatArray

    @cached_property
    def _prior_root(self) -> FloatArray:
        """The map from standard normal coordinates to a level's effects under the prior."""
        return np.linalg.solve(self.factor.prior_map, np.linalg.cholesky(self.factor.prior_cov))

    @cached_property
    def _whitened_cov(self) -> FloatArray:
        """The posterior covariances of those coordinates.

        In the effects themselves, a prior that ties two thresholds would be ill-conditioned.
        """
        root, hess = self._prior_root, self.hess + self.count_information
        return invert_blocks(_transform_blocks(root.T, hess) + np.eye(len(root)))

    @cached_property
    def posterior_cov(self) -> FloatArray:
        """Each level's posterior covariance under the prior of ``factor``."""
        return _transform_blocks(self._prior_root, self._whitened_cov)

    @cached_property
    def statistics(self) -> LevelStatistics:
        """The sums from which the prior covariance is updated."""
        factor, whitened_cov, root = self.factor, self._whitened_cov, self._prior_root
        to_prior, score = factor.prior_map @ root, (self.score + self.count_score) @ root
        means = np.einsum("lab,lb->la", whitened_cov, score) @ to_prior.T
        explained = to_prior @ (np.eye(len(to_prior)) - whitened_cov).sum(axis=0) @ to_prior.T
        retained = np.sqrt(1 - self.absorbed_proportions)
        return LevelStatistics(
            factor.prior_cov, means.T @ means, explained * np.outer(retained, retained)
        )

    def with_absorbed_proportions(self) -> LevelQuadratics:
        """Return the quadratics with the proportions that ``parameter_cov`` now gives."""
        to_prior = self.factor.prior_map
        absorbed = np.diag(to_prior @ self.parameter_cov @ to_prior.T)
        explained = np.maximum(self.statistics.explained.diagonal(), MIN_DENOMINATOR)
        return replace(self, absorbed_proportions=(absorbed / explained).clip(0, 1))

    def fit_prior(self, hyperprior: Hyperprior, max_sds: FloatArray) -> LevelQuadratics:
        """Return the quadratics with the best prior under ``hyperprior``, within ``max_sds``."""
        quadratics = self
        for _ in range(_MAX_UPDATES):
            prior_cov = quadratics.statistics.update_prior_cov(hyperprior, max_sds)
            change = measure_covariance_change(quadratics.factor.prior_cov, prior_cov)
            quadratics = replace(quadratics, factor=replace(quadratics.factor, prior_cov=prior_cov))
            if change < _UPDATE_TOLERANCE:
                break
        return quadratics


def build_level_quadratics(
    likelihood: FactorLikelihood, mode: EffectMode, cov: FloatArray, effects: FactorEffects
) -> list[LevelQuadratics]:
    """Return each factor's quadratics at ``mode``, for the design effects in ``effects``.

    ``cov`` is the inverse of the parameters' total Hessian. The barrier counts as data, and the
    confounding directions are omitted, as for indicator columns.

    ``likelihood`` has the rows and the prior of the effects.
    """
    prior_grad = likelihood.prior.multiply_precision(mode.mean[:, None])[:, 0]
    independent_jacobian = likelihood.prior.remove_directions(mode.jacobian)
    size_means = likelihood.prior.compute_size_means(mode.mean)
    quadratics = []
    for factor, hess, count_information, mean, size_mean, grad, jacobian in zip(
        effects.factors,
        mode.level_hess,
        likelihood.prior.compute_count_information(mode.mean),
        *map(effects.split_vector, (mode.mean, size_means, prior_grad, independent_jacobian)),
    ):
        score = np.einsum("lab,lb->la", hess, mean) + grad
        images = (jacobian.reshape(-1, len(cov)) @ cov).reshape(jacobian.shape)
        parameter_cov = np.einsum("lap,lbp->ab", images, jacobian)
        scale = factor.design_effect
        quadratics.append(
            LevelQuadratics(
                factor,
                hess / scale,
                score / scale,
                parameter_cov * scale,
                np.zeros(len(parameter_cov)),
                count_information,
                np.einsum("lab,lb->la", count_information + factor.prior_precision, size_mean),
            )
        )
    return quadratics


@dataclass(frozen=True)
class LevelUpdate:
    """The ``quadratics`` of the coded factors of ``problem`` at its ``mode``."""

    problem: Problem
    likelihood: FactorLikelihood
    mode: EffectMode
    quadratics: list[LevelQuadratics]

    @classmethod
    def from_problem(
        cls, problem: Problem, x: FloatArray, cov: FloatArray, needs_design_effects: bool
    ) -> LevelUpdate:
        """Return the quadratics at ``x``, which has covariance ``cov`` and was evaluated last.

        ``problem`` has the training rows and the parameter layout. The design effects are
        recomputed if ``needs_design_effects``.
        """
        likelihood = problem.factor_likelihood
        assert likelihood is not None
        mode, effects = likelihood.require_mode(x), likelihood.effects
        if needs_design_effects:
            moments = compute_score_moments(problem, likelihood, x, mode.mean)
            factors = (
                replace(factor, design_effect=float(factor_moments.design_effect))
                for factor, factor_moments in zip(effects.factors, moments)
            )
            effects = replace(effects, factors=tuple(factors))
        quadratics = build_level_quadratics(likelihood, mode, cov, effects)
        return cls(
            problem,
            likelihood,
            mode,
            [quadratic.with_absorbed_proportions() for quadratic in quadratics],
        )

    def fit_priors(self, hyperprior: Hyperprior, level_moments: list[LevelMoments]) -> LevelUpdate:
        """Return the update with priors fitted under ``hyperprior``, given ``level_moments``."""
        quadratics = [
            quadratic.fit_prior(hyperprior, compute_max_level_sds(self.problem, moments.weights))
            for quadratic, moments in zip(self.quadratics, level_moments)
        ]
        return replace(self, quadratics=quadratics)

    def _measure_variance_change(self) -> float:
        """Return the largest change of a shift's log prior variance, or of a posterior variance."""
        changes = []
        for old, quadratic in zip(self.likelihood.effects.factors, self.quadratics):
            ratios = quadratic.factor.shift_prior_cov.diagonal() / old.shift_prior_cov.diagonal()
            old_variance, variance = (
                np.einsum("laa", cov).sum() for cov in (old.cov, quadratic.posterior_cov)
            )
            changes += [np.abs(np.log(ratios)).max(), abs(old_variance / variance - 1)]
        return float(max(changes))

    def measure_change(self) -> float:
        """Return the largest change of a variance: of a prior in any direction, or a posterior."""
        prior_changes = (
            measure_covariance_change(quadratic.factor.prior_cov, old.prior_cov)
            for old, quadratic in zip(self.likelihood.effects.factors, self.quadratics)
        )
        return max(self._measure_variance_change(), *prior_changes)

    def apply_to_problem(self, point: EvaluationBatch) -> tuple[Problem, EvaluationBatch]:
        """Return the problem with the new covariances, and ``point`` evaluated in it."""
        factors = tuple(
            replace(quadratic.factor, cov=quadratic.posterior_cov) for quadratic in self.quadratics
        )
        effects = FactorEffects(factors, compute_typical_gaps(self.problem, factors, self.mode.x))
        likelihood = self.likelihood.with_effects(effects.with_mean(self.mode.mean))
        needs_hessian = self._measure_variance_change() > _MAX_STALE_VARIANCE_CHANGE
        evaluation = likelihood.evaluate(point.x, np.array([needs_hessian]))
        evaluation = evaluation if needs_hessian else replace(evaluation, hess=point.hess)
        return replace(self.problem, likelihood=likelihood), evaluation
