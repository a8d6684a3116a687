"""Inference on the levels of ``s()`` factors: their effects, standard errors and term tests."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from ordinalrare.arrays import FloatArray, IntArray, ReadOnly
from ordinalrare.ordinal.fitting.penalized.problem import PenalizedProblem
from ordinalrare.ordinal.fitting.priors.level_moments import compute_score_moments
from ordinalrare.ordinal.fitting.priors.level_variances import (
    LevelQuadratics,
    build_level_quadratics,
)
from ordinalrare.ordinal.likelihood.factors.effects import FactorEffects
from ordinalrare.ordinal.likelihood.factors.likelihood import EffectMode, FactorLikelihood
from ordinalrare.ordinal.likelihood.factors.system import clip_blocks, invert_blocks
from ordinalrare.ordinal.solvers.linalg.dense import MIN_DENOMINATOR, invert_positive_definite

# A direction of the parameters is dropped if its uncertainty adds less than this to the levels'
# variances, relative to their own: in total, and on average. Such directions are sampling noise in
# the levels' column means.
_MIN_TOTAL_CONTRIBUTION, _MIN_MEAN_CONTRIBUTION = 0.25, 1e-4


@dataclass(frozen=True)
class LevelUncertainty(ReadOnly):
    """What standard errors need of the coded factors, beyond their posterior given the parameters.

    Attributes
    ----------
    loadings, directions : ndarray of shape (effects, rank) and (rank, parameters)
        Their product is the derivative of the effects by the solver's parameters.
    variances : list of ndarray of shape (levels, thresholds)
        For each factor, the posterior variances of its shifts, with nothing else held fixed.
    """

    loadings: FloatArray
    directions: FloatArray
    variances: list[FloatArray]

    def compute_row_jacobian(
        self, effects: FactorEffects, grad: FloatArray, codes: IntArray
    ) -> FloatArray:
        """Return the derivatives through ``effects`` by the parameters, as (parameters, rows).

        ``grad`` has the derivatives by the linear predictors of the rows with ``codes``.
        """
        total = np.zeros((len(self.directions), grad.shape[-1]))
        for factor, loadings, factor_codes in zip(
            effects.factors, effects.split_vector(self.loadings), codes
        ):
            effect_grad = factor.basis.T @ grad[: len(factor.basis)]
            total += np.einsum("an,nar->rn", effect_grad, loadings[factor_codes])
        return self.directions.T @ total


class FactorTerm(NamedTuple):
    """One coded factor's row of the table of ``s()`` terms, without the columns of a spline."""

    term_index: int
    sd: float
    edf: float
    edf_differences: float
    test: dict[str, float]


@dataclass(frozen=True)
class CodedFactorInference:
    """The Gaussian approximation to the coded factors of ``model`` at the fitted ``x``."""

    model: PenalizedProblem
    x: FloatArray

    @property
    def _likelihood(self) -> FactorLikelihood:
        likelihood = self.model.problem.factor_likelihood
        assert likelihood is not None
        return likelihood

    @property
    def _mode(self) -> EffectMode:
        return self._likelihood.find_accurate_mode(self.x)

    @cached_property
    def posterior_cov(self) -> FloatArray:
        """The inverse of the parameters' total Hessian, under their estimated normal priors."""
        loss = self.model.approximate_objective(self.x, needs_meat=False)
        loss = self.model.add_fusion_prior(loss, np.ones(len(self.x), dtype=bool))
        return invert_positive_definite(loss.total_weight * loss.hess)

    @cached_property
    def _quadratics(self) -> list[LevelQuadratics]:
        likelihood = self._likelihood
        return build_level_quadratics(
            likelihood, self._mode, self.posterior_cov, likelihood.effects
        )

    @cached_property
    def _level_covs(self) -> list[FloatArray]:
        """Each level's covariance given the parameters, with the other factors integrated out.

        Their levels are eliminated one by one, which is exact for a factor that they are nested in.
        """
        system, effects = self._mode.system, self._likelihood.effects
        pair_hess = system.pair_hess.tocsr()
        pair_hess = pair_hess + pair_hess.T
        regression, covs = pair_hess @ system.inverse_diagonal, []
        for quadratic, start, stop in zip(self._quadratics, effects.offsets, effects.offsets[1:]):
            factor, hess = quadratic.factor, quadratic.hess.copy()
            order = hess.shape[1]
            rows = [pair_hess[start + a : stop : order] for a in range(order)]
            for a in range(order if pair_hess.nnz else 0):
                regression_rows = regression[start + a : stop : order]
                for b in range(a + 1):
                    hess[:, a, b] -= (regression_rows * rows[b]).sum(axis=1) / factor.design_effect
                    hess[:, b, a] = hess[:, a, b]
            # With more than two factors, what they absorb can be counted twice.
            hess = clip_blocks(hess) if len(effects.factors) > 2 else hess
            covs.append(invert_blocks(hess + factor.prior_precision))
        return covs

    def compute_uncertainty(self, cov: FloatArray) -> LevelUncertainty:
        """Return the levels' uncertainty, given the covariance ``cov`` of the parameters."""
        effects, mode = self._likelihood.effects, self._mode
        values, axes = np.linalg.eigh(np.nan_to_num(cov))
        is_positive = values > np.finfo(float).eps * values.max()
        root = axes[:, is_positive] * np.sqrt(values[is_positive])
        gram = np.zeros((len(cov), len(cov)))
        for factor, jacobian in zip(effects.factors, effects.split_vector(mode.jacobian)):
            whitened = np.linalg.cholesky(invert_blocks(factor.cov)).swapaxes(1, 2) @ jacobian
            whitened = whitened.reshape(-1, len(cov))
            gram += whitened.T @ whitened
        contributions, rotation = np.linalg.eigh(root.T @ gram @ root)
        level_count = min(len(factor.mean) for factor in effects.factors)
        min_contribution = min(_MIN_TOTAL_CONTRIBUTION, _MIN_MEAN_CONTRIBUTION * level_count)
        rotation = rotation[:, contributions > min_contribution]
        loadings = mode.jacobian @ (root @ rotation)  # whose coefficients are standard normal
        variances = [
            np.einsum("ka,lab,kb->lk", factor.basis, level_cov, factor.basis)
            + ((factor.basis @ factor_loadings) ** 2).sum(axis=-1)
            for factor, level_cov, factor_loadings in zip(
                effects.factors, self._level_covs, effects.split_vector(loadings)
            )
        ]
        return LevelUncertainty(loadings, rotation.T @ np.linalg.pinv(root), variances)

    def compute_edf(self, factor_index: int) -> tuple[float, float]:
        """Return the edf of a factor's mean shifts, and of their differences given those.

        ``factor_index`` identifies the coded factor.
        """
        quadratic, factor = self._quadratics[factor_index], self._quadratics[factor_index].factor
        level_covs = self._level_covs[factor_index]
        total_cov = level_covs.sum(axis=0) + quadratic.parameter_cov
        whitening = np.linalg.solve(np.linalg.cholesky(factor.prior_cov), factor.prior_map)
        edf = np.maximum(len(level_covs) - np.diag(whitening @ total_cov @ whitening.T), 0)
        return float(edf[0]), float(edf[1:].sum())

    @property
    def total_edf(self) -> float:
        """The effective number of parameters of all coded factors."""
        return sum(sum(self.compute_edf(index)) for index in range(len(self._quadratics)))

    def differentiate_covariance(self, factor_index: int) -> FloatArray:
        """Return the change of ``posterior_cov`` for one standard error of a factor's log variance.

        With e each level's edf, the information of that log variance is the sum of e^2 / 2.

        ``factor_index`` identifies the coded factor.
        """
        effects, quadratic = self._likelihood.effects, self._quadratics[factor_index]
        to_mean, variance = quadratic.factor.prior_map[0], quadratic.factor.prior_cov[0, 0]
        jacobian = to_mean @ effects.split_vector(self._mode.jacobian)[factor_index]
        images = jacobian @ self.posterior_cov * np.sqrt(quadratic.factor.design_effect / variance)
        edf = 1 - self._level_covs[factor_index] @ to_mean @ to_mean / variance
        # The parameters absorb some levels' worth of information.
        absorbed = to_mean @ quadratic.parameter_cov @ to_mean / variance
        information = edf @ edf * max(1 - absorbed / edf.sum(), 1 / len(edf)) / 2
        return images.T @ images / np.sqrt(max(information, MIN_DENOMINATOR))

    def summarize_terms(self, design_df: float) -> list[FactorTerm]:
        """Return each coded factor's size, edf and test, on ``design_df`` degrees of freedom."""
        problem, likelihood, mode = self.model.problem, self._likelihood, self._mode
        score_moments = compute_score_moments(problem, likelihood, self.x, mode.mean)
        terms = []
        for index, (quadratic, mean) in enumerate(
            zip(self._quadratics, likelihood.effects.split_vector(mode.mean))
        ):
            weights = self.model.prior_groups.level_moments[index].weights
            shift_cov = np.cov(quadratic.factor.basis @ mean.T, aweights=weights, ddof=0)
            sd = np.sqrt(np.atleast_2d(shift_cov).diagonal().mean())
            edf, edf_differences = self.compute_edf(index)
            moments, coded_factor = score_moments[index], problem.coded_factors[index]
            # Integer codes were selected from the data, and levels within clusters are their noise.
            has_test = not (moments.is_nested or coded_factor.is_optional)
            test = _test_variance(quadratic, moments.kurtosis_ratio, design_df) if has_test else {}
            terms.append(
                FactorTerm(
                    coded_factor.term_index, float(sd), edf + edf_differences, edf_differences, test
                )
            )
        return terms


def _test_variance(
    quadratic: LevelQuadratics, kurtosis_ratio: float, design_df: float
) -> dict[str, float]:
    """Return the score test that the mean shifts of the levels of ``quadratic`` are all 0.

    The statistic is a weighted sum of the squared scores, referred to a scaled chi-square. A level
    with few events has a score with heavy tails, which adds to that sum's variance.

    ``kurtosis_ratio`` is the rows' fourth moment of the score over the second. ``design_df`` is the
    denominator's degrees of freedom.
    """
    direction = np.linalg.inv(quadratic.factor.prior_map)[:, 0]
    scores, information = quadratic.score @ direction, quadratic.hess @ direction @ direction
    weights = 1 / (information + information.mean())
    expected = weights @ information
    fourth_cumulants = information * kurtosis_ratio / quadratic.factor.design_effect**2
    df = 2 * expected**2 / (weights**2 @ (2 * information**2 + fourth_cumulants))
    statistic = weights @ scores**2 / expected
    pvalue = (
        special.chdtrc(df, df * statistic)
        if np.isinf(design_df)
        else special.fdtrc(df, design_df, statistic)
    )
    return {"df": float(df), "statistic": float(statistic), "pvalue": float(pvalue)}
