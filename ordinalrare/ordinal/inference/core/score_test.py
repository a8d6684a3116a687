"""Score tests, which fit only the null model, and so keep their size with sparse data."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, special

from ordinalrare.arrays import FloatArray
from ordinalrare.exceptions import DataError
from ordinalrare.ordinal.fitting.mle.maximum_likelihood import fit_maximum_likelihood
from ordinalrare.ordinal.fitting.problem import sandwich
from ordinalrare.ordinal.fitting.problem.problem import Problem
from ordinalrare.ordinal.inference.core.test_statistics import (
    HypothesisTest,
    make_chi_square_test,
    make_undefined_test,
)
from ordinalrare.ordinal.likelihood.scoring import has_touching_curves
from ordinalrare.ordinal.solvers.linalg.dense import MIN_DENOMINATOR
from ordinalrare.ordinal.solvers.wrappers import QuadraticPenalty

_MIN_INFORMATION = 1e-9  # per unit change of the linear predictors; less counts as 0
_CONSTRAINT_PENALTY_WEIGHT = 1e4  # imposes the hypothesis; the loss has a curvature of about 1


def _whiten_directions(
    directions: FloatArray, information: FloatArray, scale: FloatArray
) -> FloatArray:
    """Return a basis of the rows of ``directions`` that is orthonormal under ``information``.

    ``directions`` is first divided by ``scale``.
    """
    directions = directions / scale[:, None]
    eigenvalues, eigenvectors = np.linalg.eigh(directions @ information @ directions.T)
    informative_mask = eigenvalues > _MIN_INFORMATION
    return (
        eigenvectors[:, informative_mask] / np.sqrt(eigenvalues[informative_mask])
    ).T @ directions


def compute_rao_scott_test(
    statistic: float, design_effects: FloatArray, design_df: float
) -> HypothesisTest:
    """Refer a chi-square ``statistic`` to F, by Rao and Scott's second-order correction.

    ``statistic`` assumes independent rows. ``design_effects`` is the design-based covariance of the
    quantities that were squared and summed.

    ``design_df`` is the degrees of freedom of the sampling design.
    """
    total, hypothesis_count = np.trace(design_effects), len(design_effects)
    inverse_df, df = 1 / design_df, 1.0
    if hypothesis_count > 1 and inverse_df < 1:
        # The squares of an estimate overstate those of the truth; this undoes it for normal scores.
        squares = ((design_effects**2).sum() - inverse_df * total**2) / (
            (1 - inverse_df) * (1 + 2 * inverse_df)
        )
        df = float(
            np.clip(
                (total**2 - 2 * inverse_df * squares) / max(squares, MIN_DENOMINATOR),
                1,
                hypothesis_count,
            )
        )
    ratio, df_denom = statistic / total, df * design_df
    pvalue = special.fdtrc(df, df_denom, ratio) if inverse_df else special.chdtrc(df, df * ratio)
    return {
        "df": hypothesis_count,
        "df_num": df,
        "df_denom": df_denom,
        "statistic": ratio,
        "pvalue": float(pvalue),
    }


@dataclass(frozen=True)
class ScoreStatistics:
    """The full model's total score at the null fit, with its model- and design-based variances."""

    score: FloatArray
    information: FloatArray
    variance: FloatArray | None
    metric: FloatArray

    @classmethod
    def from_problem(cls, problem: Problem, x: FloatArray) -> ScoreStatistics:
        """Return the score, the information and the score variance of ``problem`` at ``x``."""
        likelihood, total_weight = problem.likelihood, problem.total_weight
        point = likelihood.evaluate(x[None])
        # Where curves touch, a level has probability 0 and infinite expected information.
        is_touching = has_touching_curves(likelihood, x)
        information = point.hess[0] if is_touching else likelihood.compute_expected_information(x)
        meat = sandwich.compute_meat(problem, x, information)
        variance = None if meat is None else total_weight * meat
        return cls(
            total_weight * point.grad[0],
            total_weight * information,
            variance,
            total_weight * problem.predictor_gram,
        )

    def _compute_norms(self, directions: FloatArray) -> FloatArray:
        return np.sqrt(((directions @ self.metric) * directions).sum(axis=1))

    def test_directions(
        self, tested_directions: FloatArray, nuisance_directions: FloatArray, design_df: float
    ) -> HypothesisTest:
        """Return the score test of ``tested_directions`` given ``nuisance_directions`` (rows)."""
        nuisance = _whiten_directions(
            nuisance_directions, self.information, self._compute_norms(nuisance_directions)
        )
        efficient_directions = (
            tested_directions - tested_directions @ self.information @ nuisance.T @ nuisance
        )
        basis = _whiten_directions(
            efficient_directions, self.information, self._compute_norms(tested_directions)
        )
        statistic, rank = float(((basis @ self.score) ** 2).sum()), len(basis)
        if not rank:
            return make_undefined_test(0)
        if self.variance is None:
            return make_chi_square_test(statistic, rank)
        return compute_rao_scott_test(statistic, basis @ self.variance @ basis.T, design_df)


def run_score_test(
    problem: Problem, x: FloatArray, matrix: FloatArray, values: FloatArray, design_df: float
) -> HypothesisTest:
    """Return the score test of ``matrix @ parameters = values``, fitting the null from ``x``.

    ``problem`` has the training rows and the parameter layout. ``design_df`` is the degrees of
    freedom of the sampling design.
    """
    norms = np.linalg.norm(matrix, axis=1)
    matrix, values = matrix / norms[:, None], values / norms
    tested_directions, root = linalg.orth(matrix.T).T, np.sqrt(_CONSTRAINT_PENALTY_WEIGHT)
    center = tested_directions @ np.linalg.lstsq(matrix, values, rcond=None)[0]
    null_fit = fit_maximum_likelihood(
        problem, x, QuadraticPenalty(root * tested_directions, root * center)
    )
    if not null_fit.converged:
        raise DataError(
            "The model cannot be fitted under the hypothesis, as its score test needs: the fit "
            f"with {len(tested_directions)} restrictions did not converge."
        )
    return ScoreStatistics.from_problem(problem, null_fit.x).test_directions(
        tested_directions, linalg.null_space(tested_directions).T, design_df
    )
