"""The standard errors of penalized fits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from benchmarks.accuracy import thin_study
from ordinalrare import datasets, polr, presto
from ordinalrare.ordinal.fitting.problem.approximation import (
    DiagonalizedApproximation,
    QuadraticApproximation,
)
from ordinalrare.ordinal.inference.covariance import shrinkage_covariance
from tests.ordinal import sparse_data


def test_shrunk_intervals_cover_and_are_narrower_than_unpenalized():
    coverages, width_ratios = [], []
    for seed in range(15):
        data, prob, _ = datasets.make_presto("dense", random_state=seed)
        fit = presto("y ~ .", data, penalty="ridge", lam="evidence")
        table, unpenalized = (
            model.get_prediction().summary_frame() for model in (fit, fit.path.at(0))
        )
        coverages.append(prob[4].between(table["ci_lower"], table["ci_upper"]).mean())
        width_ratios.append(
            (table["ci_upper"] - table["ci_lower"]).mean()
            / (unpenalized["ci_upper"] - unpenalized["ci_lower"]).mean()
        )
    assert np.mean(coverages) > 0.88
    assert np.mean(width_ratios) < 0.85


@pytest.mark.parametrize("options", thin_study.METHODS.values(), ids=thin_study.METHODS)
def test_standard_errors_are_bounded_with_two_row_level(options):
    fit = presto(sparse_data.PAIN_FORMULA, sparse_data.load_pain_trial(), **options)
    parallel_fit = polr(sparse_data.PAIN_FORMULA, sparse_data.load_pain_trial())
    assert (
        fit.bse[:18].to_numpy().reshape(3, 6) <= 4 * parallel_fit.bse[:3].to_numpy()[:, None]
    ).all()
    assert max(fit.get_prediction(level=level).se.max() for level in fit.levels) < 0.25


def test_intervals_are_informative_for_one_row_level():
    draws = (
        thin_study.simulate_small_sample(np.random.default_rng(seed), 0.25) for seed in range(15)
    )
    upper_limits = [
        presto("y ~ .", data, rare=6).get_prediction().summary_frame()["ci_upper"] for data in draws
    ]
    assert (np.concatenate(upper_limits) > 0.5).mean() <= 0.01


def test_mean_squared_error_matches_explicit_mixture():
    rng = np.random.default_rng(0)
    root = rng.normal(size=(9, 5))
    x = rng.normal(size=5) / 4
    grad = rng.normal(size=5) / 20
    total_weight = 30
    hess, precision = root.T @ root / 9, np.array([0, 0, 1.0, 1, 1])
    grad[:2] = 0
    marginal_information = total_weight * np.linalg.inv(np.linalg.inv(hess)[2:, 2:])
    extra_cov = np.linalg.inv(
        np.eye(3) / shrinkage_covariance._MAX_EXTRA_PRIOR_SD**2
        + marginal_information / shrinkage_covariance._EXTRA_SD_MULTIPLIER**2
    )
    score, weights, squared_errors = total_weight * (hess @ x - grad), [], []
    for prior_sd in shrinkage_covariance._PRIOR_SD_GRID:
        for outlier_indicator in np.vstack([np.zeros(3), np.eye(3)]):
            prior = (
                prior_sd**2 * np.eye(3)
                + extra_cov
                + np.diag(outlier_indicator) * shrinkage_covariance._OUTLIER_SD**2
            )
            cov = np.linalg.inv(total_weight * hess + np.pad(np.linalg.inv(prior), (2, 0)))
            prior_probability = (
                shrinkage_covariance._OUTLIER_PROBABILITY / 3
                if outlier_indicator.any()
                else 1 - shrinkage_covariance._OUTLIER_PROBABILITY
            )
            prior_probability *= prior_sd * stats.halfnorm.pdf(
                prior_sd, scale=shrinkage_covariance._HYPERPRIOR_SCALE
            )
            volume = np.sqrt(np.linalg.det(cov) / np.linalg.det(prior))
            weights.append(prior_probability * volume * np.exp(score @ cov @ score / 2))
            squared_errors.append(cov + np.outer(cov @ score - x, cov @ score - x))
    approximation = DiagonalizedApproximation.from_approximation(
        QuadraticApproximation(x, grad, hess, None, total_weight), precision
    )
    assert_allclose(
        shrinkage_covariance.compute_mean_squared_error(approximation),
        np.average(squared_errors, 0, weights),
        rtol=1e-5,
    )
