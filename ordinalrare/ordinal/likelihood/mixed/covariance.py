"""The design of the random effects, and the Cholesky parameterization of their covariance."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from ordinalrare.arrays import BoolArray, FloatArray, IntArray, ReadOnly

_ZERO_SD = 1e-3  # a smaller link-scale SD changes no probability, and is rounded to 0
MAX_RANDOM_EFFECT_SD = 20.0  # a larger link-scale SD is treated as infinite
MIN_RELIABLE_GROUP_COUNT = 5  # fewer groups give an unreliable variance estimate


@dataclass(frozen=True)
class RandomEffectsDesign:
    """The groups and the random-effect columns of a set of rows.

    A *grouping* partitions the rows into groups, and each of its *columns* has one effect per
    group. Groupings are in decreasing order of group count, and columns are sorted by grouping.

    Attributes
    ----------
    codes : ndarray of shape (groupings, rows)
        Each row's zero-based group index; -1 for a group that was not in the training data.
    z : ndarray of shape (columns, rows)
        The columns' values.
    group_counts : ndarray of shape (groupings,)
        The number of groups.
    grouping_indices, term_indices : ndarray of shape (columns,)
        Each column's grouping and term. Only the effects of one term are correlated.
    labels : tuple of str
        The terms, in formula syntax.
    """

    codes: IntArray
    z: FloatArray
    group_counts: IntArray
    grouping_indices: IntArray
    term_indices: IntArray
    labels: tuple[str, ...]

    def take(self, rows: IntArray | BoolArray | slice) -> RandomEffectsDesign:
        """Return the design of the selected ``rows``, with the group indices unchanged."""
        return replace(self, codes=self.codes[:, rows], z=self.z[:, rows])

    @property
    def effect_offsets(self) -> IntArray:
        """The index of each column's first effect, followed by the total number of effects."""
        return np.append(0, self.group_counts[self.grouping_indices].cumsum())

    @property
    def effect_indices(self) -> IntArray:
        """The index of each row's effect for each column, of shape (columns, rows)."""
        return self.codes[self.grouping_indices] + self.effect_offsets[:-1, None]


def sum_by_code(codes: IntArray, values: FloatArray, code_count: int) -> FloatArray:
    """Sum ``values`` along the last axis into ``code_count`` bins, according to ``codes``."""
    if values.ndim == 1:
        return np.bincount(codes, values, code_count)
    sums = [np.bincount(codes, row, code_count) for row in values.reshape(-1, values.shape[-1])]
    return np.array(sums).reshape(*values.shape[:-1], code_count)


@dataclass(frozen=True)
class CholeskyParameterization(ReadOnly):
    """The map from theta, the solver's last parameters, to the covariance of the random effects.

    A group's effects are ``compute_factor(x) @ u``, with u standard normal. The factor is ``basis``
    times a matrix that is lower triangular within each term, with the entries theta. Every theta is
    therefore valid, and a variance of 0 or a correlation of 1 is an interior point.
    """

    basis: FloatArray
    term_indices: IntArray

    @classmethod
    def from_design(
        cls, design: RandomEffectsDesign, weight: FloatArray
    ) -> CholeskyParameterization:
        """Return the parameterization whose basis makes each term of ``design`` orthonormal.

        ``weight`` has the row weights.
        """
        basis = np.zeros((len(design.z), len(design.z)))
        z = design.z * np.sqrt(weight / weight.sum())
        for term in range(len(design.labels)):
            term_mask = design.term_indices == term
            upper = linalg.qr(z[term_mask].T, mode="economic")[1]
            basis[np.ix_(term_mask, term_mask)] = np.linalg.inv(upper) * np.sign(upper.diagonal())
        return cls(basis, design.term_indices)

    @cached_property
    def theta_indices(self) -> tuple[IntArray, ...]:
        """The row and column indices of theta in the triangular matrix."""
        return np.tril(self.term_indices[:, None] == self.term_indices).nonzero()

    def __len__(self) -> int:
        return len(self.theta_indices[0])

    @property
    def diagonal_mask(self) -> BoolArray:
        """The mask of the entries of theta that lie on the diagonal."""
        return np.equal(*self.theta_indices)

    def get_theta(self, x: FloatArray) -> FloatArray:
        """Return the variance parameters theta of the solver's vector ``x``."""
        return x[-len(self) :]

    def _build_lower_triangle(self, x: FloatArray) -> FloatArray:
        lower = np.zeros(self.basis.shape)
        lower[self.theta_indices] = self.get_theta(x)
        return lower

    def compute_factor(self, x: FloatArray) -> FloatArray:
        """Return the square factor F at ``x`` for which F F' is the covariance."""
        return self.basis @ self._build_lower_triangle(x)

    def compute_covariance(self, x: FloatArray) -> FloatArray:
        """Return the covariance matrix of one group's effects at ``x``."""
        factor = self.compute_factor(x)
        return factor @ factor.T

    def compute_shift_sd(self, x: FloatArray, z: FloatArray) -> FloatArray:
        """Return the SD at ``x`` of the total random effect of each row with the columns ``z``."""
        return np.linalg.norm(self.compute_factor(x).T @ z, axis=0)

    def compute_shift_sd_gradient(self, x: FloatArray, z: FloatArray) -> FloatArray:
        """Return the gradient of ``compute_shift_sd(x, z)`` as (theta, rows); 0 at an SD of 0."""
        (rows, columns), loading = self.theta_indices, self.compute_factor(x).T @ z
        sd = np.linalg.norm(loading, axis=0)
        return (self.basis.T @ z)[rows] * loading[columns] / np.where(sd > 0, sd, 1)

    def pull_back(self, grad: FloatArray) -> FloatArray:
        """Return the gradient for theta, given ``grad`` for the factor on its last two axes."""
        return (self.basis.T @ grad)[..., self.theta_indices[0], self.theta_indices[1]]

    def round_to_boundary(self, x: FloatArray) -> FloatArray:
        """Return ``x`` with its negligible variance parameters set to exactly 0."""
        theta = self.get_theta(x)
        row_norms = np.linalg.norm(self._build_lower_triangle(x), axis=1)[self.theta_indices[0]]
        magnitude = np.where(self.diagonal_mask, np.abs(theta), row_norms)
        return np.append(x[: -len(self)], np.where(magnitude < _ZERO_SD, 0, theta))

    def rotate_to_column(
        self, column: int, x: FloatArray
    ) -> tuple[CholeskyParameterization, FloatArray, FloatArray]:
        """Rotate the basis so that the SD of ``column`` is linear in the parameters.

        Return the new parameterization, the point ``x`` in it, and the contrast that gives that SD.
        """
        term_columns = np.flatnonzero(self.term_indices == self.term_indices[column])
        submatrix = np.ix_(term_columns, term_columns)
        basis = self.basis.copy()
        lower = self._build_lower_triangle(x)
        rotation = np.linalg.qr(basis[column, term_columns, None], mode="complete")[0]
        basis[submatrix] = basis[submatrix] @ rotation
        lower[submatrix] = np.linalg.qr(lower[submatrix].T @ rotation)[1].T
        lower[:, term_columns[0]] *= (
            np.sign(basis[column, term_columns[0]] * lower[term_columns[0], term_columns[0]]) or 1
        )
        theta_weights = (self.theta_indices[0] == term_columns[0]) * basis[column, term_columns[0]]
        coef = x[: -len(self)]
        point = np.append(coef, lower[self.theta_indices])
        contrast = np.append(0 * coef, theta_weights)
        return CholeskyParameterization(basis, self.term_indices), point, contrast
