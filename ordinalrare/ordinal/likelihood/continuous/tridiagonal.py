"""The Hessian of the thresholds, which is tridiagonal as each row involves two adjacent ones."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from ordinalrare.arrays import FloatArray, IntArray

_MIN_DECAY = 1e-30  # replaces the 0 next to a fixed threshold, whose logarithm is needed
_MIN_CURVATURE = 1e-12  # added to every threshold if the Hessian is not positive definite


def _solve_recurrence(factors: FloatArray, increments: FloatArray) -> FloatArray:
    """Return t with ``t[k] = factors[k] * t[k - 1] + increments[k]``, ignoring ``factors[0]``."""
    bands = np.array([np.ones(len(factors)), np.append(-factors[1:], 0)])
    return lapack.dtbtrs(bands, increments, uplo="L")[0]  # ty: ignore[invalid-argument-type]


@dataclass(frozen=True)
class TridiagonalHessian:
    """The matrix A of the form sum of ``row_sums`` t_k^2 + sum of ``couplings`` (t_k - t_(k-1))^2.

    ``couplings`` is indexed by level, so its first and last entries are 0. It can be 1e12 times
    ``row_sums``, which is therefore stored separately. The thresholds at ``fixed_indices`` are held
    constant.
    """

    row_sums: FloatArray
    couplings: FloatArray
    fixed_indices: IntArray

    @cached_property
    def _factor(self) -> tuple[FloatArray, FloatArray]:
        """The pivots and the subdiagonal of the L D L' factorization of A."""
        *factor, info = self._factorize_matrix(self.row_sums)
        if info:  # a heavy-tailed link can have negative curvature
            *factor, _ = self._factorize_matrix(np.abs(self.row_sums) + _MIN_CURVATURE)
        return factor[0], factor[1]

    def _factorize_matrix(self, row_sums: FloatArray) -> tuple[FloatArray, FloatArray, int]:
        """Return LAPACK's L D L' factors of the matrix with ``row_sums``, and its status code."""
        diagonal = row_sums + self.couplings[:-1] + self.couplings[1:]
        off_diagonal = -self.couplings
        diagonal[self.fixed_indices] = 1
        off_diagonal[self.fixed_indices] = off_diagonal[self.fixed_indices + 1] = 0
        return lapack.dpttrf(diagonal, off_diagonal[1:-1], overwrite_d=1, overwrite_e=1)  # ty: ignore[invalid-argument-type]

    def solve(self, rhs: FloatArray) -> FloatArray:
        """Return A^-1 ``rhs`` along the last axis, with zeros at ``fixed_indices``."""
        columns = lapack.dpttrs(*self._factor, np.atleast_2d(rhs).T)[0]  # ty: ignore[invalid-argument-type]
        solution = columns.T.reshape(rhs.shape)
        solution[..., self.fixed_indices] = 0
        return solution

    def compute_quadratic_forms(self, vectors: sparse.csr_array) -> FloatArray:
        """Return u' A^-1 u for each row u of ``vectors``, in time linear in the nonzero entries.

        With A = L D L' and r = -(the subdiagonal of L), entry (j, k) of A^-1 for j < k is entry
        (k, k) times the product of r from j to k - 1. So each form is a first-order recurrence.
        """
        pivots, subdiagonal = self._factor
        inverse_diagonal = _solve_recurrence(np.append(0, subdiagonal[::-1] ** 2), 1 / pivots[::-1])
        log_decay = np.append(0, np.log(np.maximum(-subdiagonal, _MIN_DECAY)).cumsum())
        entries = vectors.tocoo(copy=True)
        entries.sum_duplicates()  # also sorts by row, then by column
        row, column = entries.coords
        values = np.where(np.isin(column, self.fixed_indices), 0, entries.data)
        log_ratio = np.where(np.diff(row) == 0, np.diff(log_decay[column]), -np.inf)
        partial_sums = _solve_recurrence(np.append(0, np.exp(log_ratio)), values)
        terms = inverse_diagonal[::-1][column] * values * (2 * partial_sums - values)
        return np.bincount(row, terms, vectors.shape[0])

    def condense_to_knots(self, knots: IntArray) -> tuple[TridiagonalHessian, sparse.csr_array]:
        """Eliminate all thresholds except ``knots``, which include both ends and the fixed ones.

        Return P'AP and the interpolation matrix P, of shape (thresholds, knots). The inverse of
        P'AP times P' equals the knots' rows of the inverse of A exactly.

        A threshold depends only on its two adjacent knots, one even and one odd. Two solves
        therefore give all of P: one with the even knots fixed at 1 and the odd ones at 0, and one
        with the reverse.
        """
        threshold_count, knot_indices = len(self.row_sums), np.arange(len(knots))
        rhs = np.zeros((2, threshold_count + 2))  # right-hand sides for even and odd knots
        rhs[knot_indices % 2, knots] += self.couplings[knots]
        rhs[knot_indices % 2, knots + 2] += self.couplings[knots + 1]
        weights = TridiagonalHessian(self.row_sums, self.couplings, knots).solve(rhs[:, 1:-1])
        weights[knot_indices % 2, knots] = 1
        left_knots = np.repeat(knot_indices[:-1], np.diff(np.append(knots[:-1], threshold_count)))
        columns = np.column_stack([left_knots + left_knots % 2, left_knots + 1 - left_knots % 2])
        interpolation = sparse.csr_array(
            (weights.T.ravel(), columns.ravel(), np.arange(0, 2 * threshold_count + 1, 2)),
            (threshold_count, len(knots)),
        )
        next_indices = knots[:-1] + 1
        couplings = np.pad(
            self.couplings[next_indices] * weights[knot_indices[1:] % 2, next_indices], 1
        )
        row_sums = np.asarray(self.row_sums @ interpolation)
        return TridiagonalHessian(
            row_sums, couplings, knots.searchsorted(self.fixed_indices)
        ), interpolation
