"""One problem's Hessian, with linear solves on active sets that change incrementally."""

from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from ordinalrare.arrays import BoolArray, FloatArray, IntArray
from ordinalrare.ordinal.solvers.linalg.dense import (
    compute_cholesky,
    reflect_negative_eigenvalues,
    solve_cholesky,
    solve_lower,
    solve_lower_transposed,
    try_cholesky,
)
from ordinalrare.ordinal.solvers.penalties import ActiveSet, Penalty

_MIN_BORDERING_ORDER = 150  # from this order, bordering a factor is faster than refactorizing
_MAX_BORDER_FRACTION = 1 / 5  # of the cached factor's order; above it, refactorize
_MAX_BORDERED_STEP = 1e3  # a longer step indicates a singular Schur complement
_MIN_RELATIVE_PIVOT = 1e-5  # of the mean diagonal; a smaller squared pivot is ill-conditioned
_RELATIVE_RIDGE = 1e-13  # keeps rounding error from moving unidentified parameters


class FactorizedHessian:
    """A Hessian, which may be indefinite unless ``is_convex``, and its latest Cholesky factor.

    ``damping`` increases the diagonal by that fraction, as in the Levenberg-Marquardt method.
    """

    def __init__(self, hess: FloatArray, is_convex: bool, damping: float = 0.0) -> None:
        self.hess = hess + np.diag(damping * np.abs(hess.diagonal())) if damping else hess
        self.is_convex = self._is_well_conditioned = is_convex
        # The factorized active set, if any: as a mask, as the mask's bytes, and as indices.
        self._active_mask = np.empty(0, dtype=bool)
        self._cache_key: bytes | None = None
        self._active_indices = np.empty(0, dtype=int)
        self._factor = np.empty((0, 0))
        self._border_rows: dict[int, FloatArray] = {}

    @cached_property
    def _elimination_order(self) -> IntArray:
        """The parameter indices, sparsest row first, led by those that form a diagonal block."""
        nonzero_mask = self.hess != 0
        order = np.argsort(np.count_nonzero(nonzero_mask, axis=1), kind="stable")
        first_nonzero = nonzero_mask.take(order, 1).argmax(axis=1)[order]
        return order[np.argsort(first_nonzero < np.arange(len(order)), kind="stable")]

    def get_active_indices(self, active_mask: BoolArray) -> IntArray:
        """Return the indices in ``active_mask``, a large Hessian's diagonal block first."""
        if len(active_mask) < _MIN_BORDERING_ORDER:
            return active_mask.nonzero()[0]
        return self._elimination_order[active_mask[self._elimination_order]]

    def make_convex(self) -> bool:
        """Reflect negative eigenvalues; return False if the Hessian was already convex."""
        if self.is_convex:
            return False
        self.hess = reflect_negative_eigenvalues(self.hess)
        self.is_convex = True
        self._cache_key = None
        return True

    def solve(
        self,
        rhs: FloatArray,
        penalty: Penalty,
        problem_index: int,
        active_set: ActiveSet,
        out: FloatArray,
    ) -> None:
        """Solve (hess + the Hessian of ``penalty``) step = ``rhs`` on ``active_set``.

        The step is written to ``out``, which must be filled with zeros.

        ``problem_index`` identifies the problem within the batch.
        """
        if not self._is_factorized(penalty, problem_index, active_set):
            is_factor_valid = (
                self._cache_key is not None and penalty.has_constant_hessian and self.is_convex
            )
            can_border = is_factor_valid and len(self._active_indices) > _MIN_BORDERING_ORDER
            if can_border and self._solve_bordered(rhs, penalty, problem_index, active_set, out):
                return
            self._factorize_active_set(penalty, problem_index, active_set)
        out[self._active_indices] = solve_cholesky(self._factor, rhs[self._active_indices])

    def get_well_conditioned_factor(
        self, penalty: Penalty, problem_index: int, active_set: ActiveSet
    ) -> FloatArray | None:
        """Return the Cholesky factor on ``active_set``, or None if it is ill-conditioned.

        It is also None unless ``penalty`` has a constant Hessian, so that one step is exact. After
        one None, no other active set is factorized.

        ``problem_index`` identifies the problem within the batch.
        """
        self._is_well_conditioned &= penalty.has_constant_hessian
        if self._is_well_conditioned and not self._is_factorized(
            penalty, problem_index, active_set
        ):
            self._factorize_active_set(penalty, problem_index, active_set)
        if self._is_well_conditioned:
            mean_diagonal = self.hess.trace() / len(self.hess)
            self._is_well_conditioned = (
                self._factor.diagonal().min() ** 2 > _MIN_RELATIVE_PIVOT * mean_diagonal
            )
        return self._factor if self._is_well_conditioned else None

    def _is_factorized(self, penalty: Penalty, problem_index: int, active_set: ActiveSet) -> bool:
        return (
            penalty.has_constant_hessian
            and active_set.active_mask[problem_index].tobytes() == self._cache_key
        )

    def _factorize_active_set(
        self, penalty: Penalty, problem_index: int, active_set: ActiveSet
    ) -> None:
        active_mask = active_set.active_mask[problem_index]
        active_indices = self.get_active_indices(active_mask)
        submatrix = self.hess.take(active_indices, 0).take(active_indices, 1)
        penalty.add_hessian(submatrix, problem_index, active_indices, active_set)
        submatrix.reshape(-1, copy=False)[:: len(active_indices) + 1] *= 1 + _RELATIVE_RIDGE
        factor = compute_cholesky(submatrix) if self.is_convex else try_cholesky(submatrix)
        if factor is None:
            self.make_convex()
            return self._factorize_active_set(penalty, problem_index, active_set)
        self._factor = factor
        self._active_mask = active_mask
        self._active_indices = active_indices
        self._cache_key = active_mask.tobytes()
        self._border_rows = {}

    def _compute_border(self, active_mask: BoolArray, changed_indices: IntArray) -> FloatArray:
        """Return L^-1 times the column of each parameter in ``changed_indices``, as rows.

        An entering parameter has its Hessian column; a leaving one has the unit vector that
        constrains it to 0.

        ``active_mask`` marks the parameters of the Cholesky factor L.
        """
        factor_indices = self._active_indices
        uncached_indices = np.array(
            [index for index in changed_indices if index not in self._border_rows], dtype=int
        )
        if len(uncached_indices):
            columns = np.where(
                active_mask[uncached_indices, None],
                self.hess[uncached_indices][:, factor_indices],
                uncached_indices[:, None] == factor_indices,
            )
            self._border_rows.update(zip(uncached_indices, solve_lower(self._factor, columns.T).T))
        return np.array([self._border_rows[index] for index in changed_indices])

    def _solve_bordered(
        self,
        rhs: FloatArray,
        penalty: Penalty,
        problem_index: int,
        active_set: ActiveSet,
        out: FloatArray,
    ) -> bool:
        """Solve into ``out`` by bordering the cached factor; return True on success.

        The system has the right-hand side ``rhs``, and the Hessian with ``penalty`` of problem
        ``problem_index`` on ``active_set``.
        """
        active_mask, factor_indices = active_set.active_mask[problem_index], self._active_indices
        changed_indices = (active_mask != self._active_mask).nonzero()[0]
        if len(changed_indices) > _MAX_BORDER_FRACTION * len(factor_indices):
            return False
        border = self._compute_border(active_mask, changed_indices)
        entered_mask = active_mask[changed_indices]
        diagonal_block = self.hess.take(changed_indices, 0).take(changed_indices, 1)
        penalty.add_hessian(diagonal_block, problem_index, changed_indices, active_set)
        schur_complement = diagonal_block * np.outer(entered_mask, entered_mask) - border @ border.T
        whitened_rhs = solve_lower(self._factor, (rhs * active_mask)[factor_indices])
        *_, border_step, error_code = lapack.dgesv(
            schur_complement, rhs[changed_indices] * entered_mask - border @ whitened_rhs
        )
        if error_code or not np.abs(border_step).max() < _MAX_BORDERED_STEP:
            return False
        out[factor_indices] = solve_lower_transposed(
            self._factor, whitened_rhs - border_step @ border
        )
        out[changed_indices] = border_step * entered_mask
        return True
