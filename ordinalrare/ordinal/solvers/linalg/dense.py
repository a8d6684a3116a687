"""Dense symmetric linear algebra that handles singular and indefinite Hessians."""

from typing import Any

import numpy as np
from scipy import optimize
from scipy.linalg import lapack as _scipy_lapack

from ordinalrare.arrays import FloatArray

# SciPy's stubs accept only 2-D float64 arrays, but these routines also take vectors.
lapack: Any = _scipy_lapack

MIN_DENOMINATOR = 1e-300  # replaces 0 in a denominator
_MIN_NUMPY_ORDER = 200  # from this order NumPy's routine, which releases the GIL, is preferable
_MAX_NUMPY_ORDER = 700  # from this order its copies take as long as the factorization
# The relative jitter on the diagonal of a matrix that is not positive definite starts at rounding
# error and grows geometrically. Only a matrix with NaN reaches the maximum, and is replaced by the
# identity.
_INITIAL_JITTER, _JITTER_GROWTH, _MAX_JITTER = 1e-14, 30, 1e30
_MIN_RELATIVE_DIAGONAL, _MIN_DIAGONAL = 1e-3, 1e-200  # so that a 0 gets jitter too
_MIN_RELATIVE_SCALE = 1e-12  # of the largest entry; a smaller diagonal entry does not set the scale
_NNLS_ITERATIONS_PER_UNKNOWN = 30  # SciPy's 3 are too few for nearly degenerate constraints
# Block principal pivoting is tried first from this many unknowns.
_MIN_PIVOTING_UNKNOWNS, _MAX_BLOCK_PIVOTS = 50, 20


def try_cholesky(matrix: FloatArray) -> FloatArray | None:
    """Return the lower Cholesky factor of ``matrix``, or None if it is not positive definite."""
    order = len(matrix)
    if (
        order >= _MIN_NUMPY_ORDER
        and not matrix[1, 0]
        and (block_order := _find_diagonal_block_order(matrix)) > order / 2
    ):
        return _try_block_cholesky(matrix, block_order)
    if not _MIN_NUMPY_ORDER <= order < _MAX_NUMPY_ORDER:
        factor, error_code = lapack.dpotrf(matrix.T, lower=1, clean=0)
        return None if error_code else factor
    try:
        return np.asfortranarray(np.linalg.cholesky(matrix.T))
    except np.linalg.LinAlgError:
        return None


def _find_diagonal_block_order(matrix: FloatArray) -> int:
    """Return the order of the leading positive diagonal block of ``matrix``, below its own."""
    diagonal_mask = ((matrix != 0).argmax(axis=1) == np.arange(len(matrix))) & (
        matrix.diagonal() > 0
    )
    return int(np.append(diagonal_mask[:-1], False).argmin())


def _try_block_cholesky(matrix: FloatArray, block_order: int) -> FloatArray | None:
    """Return the Cholesky factor of ``matrix`` by eliminating its leading diagonal block, or None.

    The indicator columns of a factor produce such a block, of order ``block_order``.
    """
    sqrt_diagonal = np.sqrt(matrix.diagonal()[:block_order])
    lower_left = matrix[block_order:, :block_order] / sqrt_diagonal
    if (
        schur_factor := try_cholesky(matrix[block_order:, block_order:] - lower_left @ lower_left.T)
    ) is None:
        return None
    factor = np.zeros(matrix.shape, order="F")
    np.fill_diagonal(factor[:block_order, :block_order], sqrt_diagonal)
    factor[block_order:, :block_order] = lower_left
    factor[block_order:, block_order:] = np.tril(schur_factor)
    return factor


def compute_cholesky(matrix: FloatArray) -> FloatArray:
    """Return the lower Cholesky factor of ``matrix``, with diagonal jitter if it needs any."""
    factor, relative_jitter = try_cholesky(matrix), _INITIAL_JITTER
    while factor is None:
        diagonal = np.abs(matrix.diagonal())
        jitter = np.diag(
            relative_jitter * (diagonal + _MIN_RELATIVE_DIAGONAL * diagonal.max() + _MIN_DIAGONAL)
        )
        factor = (
            try_cholesky(matrix + jitter) if relative_jitter < _MAX_JITTER else np.eye(len(matrix))
        )
        relative_jitter *= _JITTER_GROWTH
    return factor


def solve_cholesky(factor: FloatArray, rhs: FloatArray) -> FloatArray:
    """Return the solution of L L' y = ``rhs``, where L is the lower Cholesky ``factor``."""
    return lapack.dpotrs(factor, rhs, lower=1)[0]


def solve_lower(factor: FloatArray, rhs: FloatArray) -> FloatArray:
    """Return the solution of L y = ``rhs``, where L is the lower triangular ``factor``."""
    return lapack.dtrtrs(factor, rhs, lower=1)[0]


def solve_lower_transposed(factor: FloatArray, rhs: FloatArray) -> FloatArray:
    """Return the solution of L' y = ``rhs``, where L is the lower triangular ``factor``."""
    return lapack.dtrtrs(factor, rhs, lower=1, trans=1)[0]


def solve_nnls(matrix: FloatArray, target: FloatArray) -> tuple[FloatArray, float]:
    """Return the m >= 0 that minimizes ``|matrix @ m - target|``, and the residual norm."""
    return optimize.nnls(matrix, target, maxiter=_NNLS_ITERATIONS_PER_UNKNOWN * matrix.shape[1])


def solve_nnls_warm_start(
    matrix: FloatArray, target: FloatArray, warm_start: FloatArray
) -> FloatArray:
    """Return the m >= 0 that minimizes ``|matrix @ m - target|``, from ``warm_start``.

    ``warm_start`` has the leading entries of m, and the others are assumed positive. SciPy starts
    from 0 and frees one entry at a time, which is slow with many unknowns. So block principal
    pivoting (Júdice and Pires 1994), which seldom cycles, is tried first.
    """
    if matrix.shape[1] >= _MIN_PIVOTING_UNKNOWNS:
        gram, rhs = matrix.T @ matrix, target @ matrix
        positive_mask = np.append(warm_start > 0, np.ones(len(rhs) - len(warm_start), dtype=bool))
        for _ in range(_MAX_BLOCK_PIVOTS):
            positive_indices, solution = positive_mask.nonzero()[0], np.zeros(len(rhs))
            if (
                not len(positive_indices)
                or (
                    factor := try_cholesky(gram.take(positive_indices, 0).take(positive_indices, 1))
                )
                is None
            ):
                break
            solution[positive_indices] = solve_cholesky(factor, rhs[positive_indices])
            infeasible_mask = np.where(positive_mask, solution, gram @ solution - rhs) < 0
            if not infeasible_mask.any():
                return solution
            positive_mask = positive_mask ^ infeasible_mask
    return solve_nnls(matrix, target)[0]


def invert_positive_definite(matrix: FloatArray) -> FloatArray:
    """Return the inverse of the positive definite ``matrix``."""
    lower = np.tril(lapack.dpotri(compute_cholesky(matrix), lower=1)[0])
    return lower + np.tril(lower, -1).T


def compute_inverse_diagonal(factor: FloatArray) -> FloatArray:
    """Return the diagonal of (L L')^-1, where L is the lower Cholesky ``factor``."""
    lower = np.tril(lapack.dtrtri(factor, lower=1)[0])
    return np.einsum("jk,jk->k", lower, lower)


def compute_row_norms(vectors: FloatArray) -> FloatArray:
    """Return the Euclidean norm of each row of ``vectors``."""
    return np.sqrt((vectors * vectors).sum(axis=-1))


def reflect_negative_eigenvalues(hess: FloatArray) -> FloatArray:
    """Return ``hess`` with negative eigenvalues reflected, so that a Newton step descends."""
    if try_cholesky(hess) is not None:
        return hess
    scale = np.sqrt(
        np.abs(hess.diagonal()) + _MIN_RELATIVE_SCALE * np.abs(hess).max() + MIN_DENOMINATOR
    )
    eigenvalues, eigenvectors = np.linalg.eigh(hess / np.outer(scale, scale))
    eigenvectors *= scale[:, None]
    return (eigenvectors * np.abs(eigenvalues)) @ eigenvectors.T
