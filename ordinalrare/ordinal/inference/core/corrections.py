"""Degrees of freedom and variance factors for tests that depend on estimated group variances.

For a function of the parameters with Jacobian j, its variance in the working model is v = j' C j.
The ``variance_factor`` is 1 + j' B j / v, where B is the change in C from the maximum-likelihood to
the restricted (REML) estimate of the variance components. The degrees of freedom are
Satterthwaite's: 2 v^2 / var(v). With G balanced groups and q group-level parameters, these are
exactly G / (G - q) and G - q for a group-level term, and 1 and infinity for a within-group term.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from ordinalrare.arrays import FloatArray, IntArray, ReadOnly
from ordinalrare.ordinal.inference.core.delta_method import (
    Estimates,
    compute_row_covariances,
    get_critical_value,
)
from ordinalrare.ordinal.solvers.linalg.dense import MIN_DENOMINATOR

_MIN_DF = 1.0
_MAX_FINITE_DF = 1e9  # above this, t is normal to 8 digits and the value is rounding error
_RANK_TOLERANCE = 1e-10  # an eigenvalue of a correlation matrix that is only rounding error


def compute_satterthwaite_df(relative_variance: FloatArray) -> FloatArray:
    """Return Satterthwaite's degrees of freedom of a variance estimate v, at least ``_MIN_DF``.

    ``relative_variance`` is var(v) / v^2.
    """
    return np.maximum(2 / np.maximum(relative_variance, MIN_DENOMINATOR), _MIN_DF)


class SatterthwaiteCorrection(NamedTuple):
    """The denominator degrees of freedom, and the factor that multiplies the variance."""

    df: FloatArray
    variance_factor: FloatArray

    @classmethod
    def from_moments(
        cls, relative_bias: FloatArray, relative_variance: FloatArray
    ) -> SatterthwaiteCorrection:
        """Return the correction for a variance estimate v with the given first two moments.

        ``relative_bias`` is its downward bias over v, and ``relative_variance`` is var(v) / v^2.
        """
        df = compute_satterthwaite_df(relative_variance)
        is_normal = df > _MAX_FINITE_DF
        factor = np.where(is_normal, 1.0, 1 + np.maximum(relative_bias, 0))
        return cls(np.where(is_normal, np.inf, df), factor)

    def convert_deviance(self, deviance: float) -> float:
        """Return the corrected Wald statistic equivalent to the likelihood-ratio ``deviance``.

        In a balanced normal model with G groups, deviance = G log(1 + wald / (G - q)) exactly.
        """
        if np.isinf(self.df):
            return deviance
        with np.errstate(over="ignore"):
            return float(self.df * np.expm1(deviance / (self.df * self.variance_factor)))

    def compute_profile_cutoff(self, alpha: float) -> FloatArray:
        """Return the root of the deviance at which ``convert_deviance`` gives the t quantile.

        The quantile is the critical value of a two-sided test at level ``alpha``.
        """
        is_normal = np.isinf(self.df)
        df, quantile = np.where(is_normal, 1, self.df), get_critical_value(alpha, self.df)
        deviance = df * self.variance_factor * np.log1p(quantile**2 / df)
        return np.where(is_normal, quantile, np.sqrt(deviance))

    def compute_pvalue(self, wald: float, hypothesis_count: float) -> float:
        """Return the p-value of the corrected statistic ``wald`` on ``hypothesis_count`` df."""
        if np.isinf(self.df):
            return float(special.chdtrc(hypothesis_count, wald))  # ty: ignore[no-matching-overload]
        return special.fdtrc(hypothesis_count, float(self.df), wald / hypothesis_count)  # ty: ignore[no-matching-overload]


NO_CORRECTION = SatterthwaiteCorrection(np.array(np.inf), np.array(1.0))


@dataclass(frozen=True)
class GroupCorrection(ReadOnly):
    """How the covariance of the solver's parameters depends on the variance components.

    The components are transformed so that their REML estimates are uncorrelated with variance 1.

    Attributes
    ----------
    cov : ndarray of shape (parameters, parameters)
        C, the covariance in the working model.
    indices : ndarray of shape (columns,)
        The parameter that shifts all thresholds, for each column of the working model.
    gradients : ndarray of shape (components, columns, columns)
        The derivatives of C by each component. They are 0 outside ``indices``.
    bias : ndarray of shape (components,)
        The REML estimate of each component minus its maximum-likelihood estimate.
    effect_gradients : ndarray of shape (components, random columns, random columns)
        The derivatives of the random effects' covariance by each component.
    """

    cov: FloatArray
    indices: IntArray
    gradients: FloatArray
    bias: FloatArray
    effect_gradients: FloatArray

    def compute_relative_gradients(self, jacobian: FloatArray) -> FloatArray:
        """Return the log-variance derivatives of ``jacobian``'s rows, as (components, rows)."""
        jacobian = jacobian[:, : len(self.cov)]
        variance = compute_row_covariances(jacobian, jacobian, self.cov)
        shifts = jacobian[:, self.indices]
        gradients = np.array(
            [compute_row_covariances(shifts, shifts, matrix) for matrix in self.gradients]
        )
        with np.errstate(all="ignore"):
            return np.where((variance > 0) & np.isfinite(variance), gradients / variance, 0)

    def correct_each(self, jacobian: FloatArray) -> SatterthwaiteCorrection:
        """Return the correction of each row of ``jacobian``, of shape (rows, parameters)."""
        return self.correct_gradients(self.compute_relative_gradients(jacobian))

    def correct_gradients(self, gradients: FloatArray) -> SatterthwaiteCorrection:
        """Return the correction for ``gradients`` of log variances, of shape (components, rows)."""
        return SatterthwaiteCorrection.from_moments(
            self.bias @ gradients, (gradients**2).sum(axis=0)
        )

    def correct_jointly(self, jacobian: FloatArray) -> SatterthwaiteCorrection:
        """Return the correction of the joint test of the row space of ``jacobian``."""
        cov = jacobian @ self.cov @ jacobian.T
        shifts = compute_whitening(cov) @ jacobian[:, self.indices]
        gradients, rank = shifts @ self.gradients @ shifts.T, max(len(shifts), 1)
        relative_bias = self.bias @ np.trace(gradients, axis1=1, axis2=2) / rank
        return SatterthwaiteCorrection.from_moments(relative_bias, (gradients**2).sum() / rank)

    def correct_sum_of_squares(
        self, jacobian: FloatArray, variance: float
    ) -> SatterthwaiteCorrection:
        """Return the correction of ``jacobian``'s sum of squares, of null mean ``variance``."""
        shifts = jacobian[:, self.indices]
        gradients = ((shifts @ self.gradients) * shifts).sum(axis=(1, 2)) / variance
        return SatterthwaiteCorrection.from_moments(self.bias @ gradients, gradients @ gradients)


def is_corrected(estimates: Estimates) -> bool:
    """Return whether ``estimates`` has a ``variance_factor`` per value, as with random terms."""
    return np.ndim(estimates.variance_factor) > 0


def compute_whitening(cov: FloatArray) -> FloatArray:
    """Return W of shape (rank, size) with W ``cov`` W' = I; W'W is a generalized inverse."""
    diagonal = cov.diagonal()
    scale = np.sqrt(np.where(diagonal > 0, diagonal, np.inf))
    eigenvalues, eigenvectors = np.linalg.eigh(cov / np.outer(scale, scale))
    positive_mask = eigenvalues > _RANK_TOLERANCE
    return (eigenvectors[:, positive_mask] / np.sqrt(eigenvalues[positive_mask])).T / scale
