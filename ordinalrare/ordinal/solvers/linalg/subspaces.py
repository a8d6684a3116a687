"""Subspaces of linear combinations of columns, computed from the columns' covariance matrix.

A basis is an array of columns by combinations. It is orthonormal if its combinations have unit
variance and are uncorrelated.
"""

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray
from ordinalrare.ordinal.solvers.linalg.dense import MIN_DENOMINATOR, compute_cholesky, solve_lower

EXACT_R_SQUARED = 1 - 1e-7  # above this, a linear relation is exact up to rounding error
_MIN_EIGENVALUE = 1e-11  # of a correlation matrix; a smaller one is rounding error
_RELATIVE_RIDGE = 1e-11  # relative; the indicators of a factor have a singular covariance matrix


def make_orthonormal_basis(covariance: FloatArray, combinations: FloatArray) -> FloatArray:
    """Return an orthonormal basis of the span of ``combinations``, of which none is constant.

    ``covariance`` is the covariance matrix of the columns.
    """
    gram = combinations.T @ covariance @ combinations
    sd = np.sqrt(gram.diagonal())
    eigenvalues, eigenvectors = np.linalg.eigh(gram / np.outer(sd, sd))
    retained_mask = eigenvalues > _MIN_EIGENVALUE
    return (
        (combinations / sd) @ eigenvectors[:, retained_mask] / np.sqrt(eigenvalues[retained_mask])
    )


def _compute_loadings(
    covariance: FloatArray, regressor_mask: BoolArray, cross_covariance: FloatArray
) -> FloatArray:
    """Convert ``cross_covariance``, regressors by responses, to that of whitened regressors.

    The regressors are the variables in ``regressor_mask``, among those of ``covariance``.
    """
    gram = covariance[np.ix_(regressor_mask, regressor_mask)]
    return solve_lower(
        compute_cholesky(gram + np.diag(_RELATIVE_RIDGE * gram.diagonal())), cross_covariance
    )


def compute_r_squared(covariance: FloatArray, regressor_mask: BoolArray) -> FloatArray:
    """Return the R² of each column on the columns in ``regressor_mask``; 0 for a constant one.

    ``covariance`` is the covariance matrix of the columns.
    """
    loadings = _compute_loadings(covariance, regressor_mask, covariance[regressor_mask])
    return (loadings**2).sum(axis=0) / np.maximum(covariance.diagonal(), MIN_DENOMINATOR)


def find_predictable_subspace(
    covariance: FloatArray, basis: FloatArray, regressor_mask: BoolArray, min_r_squared: float
) -> FloatArray:
    """Return the canonical variates of ``basis`` whose R² exceeds ``min_r_squared``.

    ``basis`` and the result are orthonormal. The regressors are the columns in ``regressor_mask``.

    ``covariance`` is the covariance matrix of the columns.
    """
    loadings = _compute_loadings(covariance, regressor_mask, covariance[regressor_mask] @ basis)
    _, correlations, rotation = np.linalg.svd(loadings, full_matrices=False)
    return basis @ rotation[correlations**2 > min_r_squared].T


def remove_subspace(covariance: FloatArray, basis: FloatArray, subspace: FloatArray) -> FloatArray:
    """Return a basis of the residuals of ``basis`` on ``subspace``. All three are orthonormal.

    ``covariance`` is the covariance matrix of the columns.
    """
    residuals = basis - subspace @ (subspace.T @ covariance @ basis)
    variances, rotation = np.linalg.eigh(residuals.T @ covariance @ residuals)
    retained_mask = variances > 1 - EXACT_R_SQUARED
    return residuals @ rotation[:, retained_mask] / np.sqrt(variances[retained_mask])
