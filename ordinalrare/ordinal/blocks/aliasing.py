"""Linear relations among aliased columns, and the estimability of rows and contrasts."""

from dataclasses import dataclass

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray
from ordinalrare.ordinal.solvers.linalg.dense import compute_cholesky, solve_cholesky

# In standard deviations. An aliased column's residual may be 1e-6 of one on average.
_ESTIMABILITY_TOLERANCE = 1e-3
_RELATIVE_ROUNDING = 1e-7  # relative to the magnitudes of a relation's terms
_CENTERING_ROUNDING = 1e-12  # relative to the column means


@dataclass(frozen=True)
class AliasRelations:
    """Linear relations ``(x - mean) @ weights.T = 0`` that all training rows satisfy.

    A row that violates a relation by more than its ``tolerance`` is not estimable: for example, a
    row in an empty cell of an interaction.
    """

    weights: FloatArray
    mean: FloatArray
    tolerance: FloatArray

    @classmethod
    def from_moments(
        cls, mean: FloatArray, covariance: FloatArray, keep_mask: BoolArray, aliased_mask: BoolArray
    ) -> AliasRelations:
        """Return the relations from regressing each ``aliased_mask`` column on ``keep_mask``.

        ``mean`` and ``covariance`` are the moments of the columns.
        """
        sd = np.sqrt(np.maximum(covariance.diagonal(), 0))
        aliased_indices = np.flatnonzero(aliased_mask)
        weights = np.zeros((len(aliased_indices), len(keep_mask)))
        weights[np.arange(len(aliased_indices)), aliased_indices] = 1
        if keep_mask.any():
            correlation = covariance[keep_mask][:, keep_mask] / np.outer(
                sd[keep_mask], sd[keep_mask]
            )
            coef = solve_cholesky(
                compute_cholesky(correlation),
                covariance[keep_mask][:, aliased_indices] / sd[keep_mask, None],
            )
            coef *= np.abs(coef) > _RELATIVE_ROUNDING * sd[aliased_indices]
            weights[:, keep_mask] = -coef.T / sd[keep_mask]
        rounding = _CENTERING_ROUNDING * (np.abs(weights) @ np.abs(mean))
        return cls(weights, mean, _ESTIMABILITY_TOLERANCE * sd[aliased_indices] + rounding)

    def is_nonestimable_row(self, x: FloatArray) -> BoolArray:
        """Return the mask of rows of the design matrix ``x`` that are not estimable."""
        column_mask = self.weights.any(axis=0)
        with np.errstate(all="ignore"):
            centered = x[:, column_mask] - self.mean[column_mask]
            weights = self.weights[:, column_mask].T
            tolerance = self.tolerance + _RELATIVE_ROUNDING * (np.abs(centered) @ np.abs(weights))
            return (np.abs(centered @ weights) > tolerance).any(axis=1)

    def is_nonestimable_contrast(self, contrasts: FloatArray) -> BoolArray:
        """Return the mask of rows of ``contrasts``, by design column, that are not estimable."""
        tolerance = _ESTIMABILITY_TOLERANCE * (np.abs(contrasts) @ np.abs(self.weights.T))
        return (np.abs(contrasts @ self.weights.T) > tolerance).any(axis=1)
