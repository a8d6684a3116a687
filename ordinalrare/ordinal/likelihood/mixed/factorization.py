"""Sparse Cholesky factorization of the effects' Hessian, A = I + a sum of per-row matrices.

Each row involves one effect of each column. No row involves two effects of one column, so their
submatrix of A is diagonal and is eliminated at no cost. While groupings are nested, the Schur
complement has the same structure. At the first crossed grouping, it is dense.

Each elimination stage takes the *local matrices* of its *items*, of shape (columns, columns,
items). The items are the rows in the first stage, and then the groups of the previous stage.
Vectors have the effects on their last axis, ordered by column.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from ordinalrare import limits
from ordinalrare.arrays import FloatArray, IntArray
from ordinalrare.chunks import make_chunk_slices
from ordinalrare.exceptions import LimitError
from ordinalrare.ordinal.likelihood.mixed.covariance import sum_by_code
from ordinalrare.ordinal.solvers.linalg.dense import solve_cholesky

# A denser or smaller matrix is faster in dense storage.
_MAX_SPARSE_DENSITY, _MIN_SPARSE_ELEMENTS = 0.05, 2**16
_MAX_PRODUCT_ELEMENTS = 2**22  # of a dense product, of which few entries are needed


class NumericFactorization(Protocol):
    """A factorization of A, with its log determinant ``log_det``."""

    log_det: float

    def solve(self, rhs: FloatArray) -> FloatArray:
        """Return A^-1 ``rhs``, along the last axis."""

    def compute_selected_inverse(self) -> FloatArray:
        """Return the entries of A^-1 among each item's effects, as (columns, columns, items)."""


class SymbolicFactorization(Protocol):
    """The sparsity pattern of A, and its elimination order."""

    @property
    def is_crossed(self) -> bool:
        """Whether some groupings are crossed."""

    def factorize(self, local_matrices: FloatArray) -> NumericFactorization:
        """Factorize A for ``local_matrices``; raise ``LinAlgError`` if not positive definite."""


def analyze_pattern(
    codes: IntArray, group_counts: IntArray, grouping: IntArray
) -> SymbolicFactorization:
    """Return the symbolic factorization for the group ``codes``, of shape (columns, items).

    ``group_counts`` and ``grouping`` have each column's number of groups and its grouping index.
    """
    parents = np.zeros((len(codes) - 1, group_counts[0]), dtype=np.intp)
    parents[:, codes[0]] = codes[1:]
    if not (parents[:, codes[0]] == codes[1:]).all():
        return _CrossedStage(codes, group_counts, int((grouping == grouping[0]).sum()))
    next_stage = analyze_pattern(parents, group_counts[1:], grouping[1:]) if len(parents) else None
    return _NestedStage(
        codes[0], group_counts[0], _compute_effect_indices(parents, group_counts[1:]), next_stage
    )


def _compute_effect_indices(codes: IntArray, group_counts: IntArray) -> IntArray:
    """Return ``codes`` offset by the cumulative ``group_counts`` of the preceding columns."""
    return codes + (group_counts.cumsum() - group_counts)[:, None]


@dataclass(frozen=True)
class _NestedStage:
    """A stage whose first column's groups are nested in the other columns' groups, ``parents``."""

    codes: IntArray
    group_count: int
    parents: IntArray
    next_stage: SymbolicFactorization | None

    @property
    def is_crossed(self) -> bool:
        return self.next_stage is not None and self.next_stage.is_crossed

    def factorize(self, local_matrices: FloatArray) -> NumericFactorization:
        return _NestedFactor(self, sum_by_code(self.codes, local_matrices, self.group_count))


class _NestedFactor:
    """The factors of A = [[D, C], [C', E]]: diagonal D, multipliers D^-1 C, and E - C' D^-1 C."""

    def __init__(self, stage: _NestedStage, local_matrices: FloatArray) -> None:
        self._stage, self._pivots, self._schur_factor = stage, 1 + local_matrices[0, 0], None
        if not self._pivots.min() > 0:
            raise np.linalg.LinAlgError
        self.log_det = np.log(self._pivots).sum()
        if stage.next_stage is not None:
            self._multipliers = local_matrices[0, 1:] / self._pivots
            self._schur_factor = stage.next_stage.factorize(
                local_matrices[1:, 1:] - self._multipliers[:, None] * local_matrices[0, 1:]
            )
            self.log_det += self._schur_factor.log_det

    def solve(self, rhs: FloatArray) -> FloatArray:
        if self._schur_factor is None:
            return rhs / self._pivots
        parents, group_count = self._stage.parents, self._stage.group_count
        leading, trailing = rhs[..., :group_count], rhs[..., group_count:]
        updates = (leading[..., None, :] * self._multipliers).reshape(*leading.shape[:-1], -1)
        trailing = self._schur_factor.solve(
            trailing - sum_by_code(parents.ravel(), updates, trailing.shape[-1])
        )
        leading = leading / self._pivots - (self._multipliers * trailing[..., parents]).sum(axis=-2)
        return np.concatenate([leading, trailing], axis=-1)

    def compute_selected_inverse(self) -> FloatArray:
        if self._schur_factor is None:
            return (1 / self._pivots)[self._stage.codes][None, None]
        trailing = self._schur_factor.compute_selected_inverse()
        inverse = np.empty((len(trailing) + 1, len(trailing) + 1, self._stage.group_count))
        inverse[1:, 1:] = trailing
        inverse[0, 1:] = inverse[1:, 0] = -(trailing * self._multipliers).sum(axis=1)
        inverse[0, 0] = 1 / self._pivots - (inverse[0, 1:] * self._multipliers).sum(axis=0)
        return inverse.take(self._stage.codes, axis=2)


class _CrossedStage:
    """A stage whose first grouping, of ``leading_count`` columns, is crossed with another.

    C is the submatrix of A between the leading and the trailing effects, and ``entries`` has the
    flat indices of its nonzeros in row-major order. ``entry_indices`` maps each item's product of a
    leading and a trailing column to one of them.
    """

    is_crossed = True

    def __init__(self, codes: IntArray, group_counts: IntArray, leading_count: int) -> None:
        self.codes, self.group_count, self.leading_count = codes[0], group_counts[0], leading_count
        self.shape = (
            int(group_counts[:leading_count].sum()),
            int(group_counts[leading_count:].sum()),
        )
        if self.shape[1] > limits.MAX_CROSSED_EFFECTS:
            raise LimitError(
                f"Excluding the largest grouping, crossed groupings have {self.shape[1]:,} random "
                f"effects; the limit is {limits.MAX_CROSSED_EFFECTS:,}. Drop a term, or merge "
                "groups."
            )
        leading_indices = _compute_effect_indices(
            codes[:leading_count], group_counts[:leading_count]
        )
        self.trailing_indices = _compute_effect_indices(
            codes[leading_count:], group_counts[leading_count:]
        )
        flat_indices = leading_indices[:, None] * self.shape[1] + self.trailing_indices
        self.entries, self.entry_indices = np.unique(flat_indices.ravel(), return_inverse=True)
        self.trailing_pairs = self.trailing_indices[:, None] * self.shape[1] + self.trailing_indices

    @cached_property
    def _sparse_pattern(self) -> tuple[IntArray, IntArray]:
        rows, columns = np.divmod(self.entries, self.shape[1])
        return columns, rows.searchsorted(np.arange(self.shape[0] + 1))

    def assemble_cross_matrix(self, products: FloatArray) -> Any:
        """Return C, summed from the items' ``products``, as a sparse or a dense matrix."""
        values = np.bincount(self.entry_indices, products.ravel())
        element_count = self.shape[0] * self.shape[1]
        if element_count > max(_MIN_SPARSE_ELEMENTS, len(values) / _MAX_SPARSE_DENSITY):
            return sparse.csr_array((values, *self._sparse_pattern), self.shape)
        return np.bincount(self.entries, values, element_count).reshape(self.shape)

    def factorize(self, local_matrices: FloatArray) -> NumericFactorization:
        return _CrossedFactor(self, local_matrices)


class _CrossedFactor:
    """The factors of a crossed stage: L^-1 for D = L L', B = L^-1 C, and that of E - B'B."""

    def __init__(self, stage: _CrossedStage, local_matrices: FloatArray) -> None:
        leading, trailing_size = stage.leading_count, stage.shape[1]
        group_matrices = sum_by_code(
            stage.codes, local_matrices[:leading, :leading], stage.group_count
        ).T + np.eye(leading)
        lower = np.linalg.cholesky(group_matrices)
        self._stage, self._whitening = stage, np.linalg.inv(lower).transpose(1, 2, 0)
        self._item_whitening = self._whitening.take(stage.codes, axis=2)
        self._products = np.einsum(
            "abn,bcn->acn", self._item_whitening, local_matrices[:leading, leading:]
        )
        self._cross_matrix = stage.assemble_cross_matrix(self._products)

        trailing = np.bincount(
            stage.trailing_pairs.ravel(),
            local_matrices[leading:, leading:].ravel(),
            trailing_size**2,
        )
        trailing[:: trailing_size + 1] += 1
        schur_complement = (
            trailing.reshape(trailing_size, trailing_size)
            - self._cross_matrix.T @ self._cross_matrix
        )
        self._factor, info = lapack.dpotrf(schur_complement.T, lower=1, overwrite_a=1)
        if info:
            raise np.linalg.LinAlgError
        pivots = np.append(lower.diagonal(axis1=1, axis2=2), self._factor.diagonal())
        self.log_det = 2 * np.log(pivots).sum()

    def solve(self, rhs: FloatArray) -> FloatArray:
        stage, leading_size = self._stage, self._stage.shape[0]
        vectors = rhs.reshape(-1, rhs.shape[-1])
        leading_shape = (-1, stage.leading_count, stage.group_count)
        leading = np.einsum(
            "abg,kbg->kag", self._whitening, vectors[:, :leading_size].reshape(leading_shape)
        )
        leading = leading.reshape(len(vectors), leading_size)
        trailing = solve_cholesky(
            self._factor, vectors[:, leading_size:].T - self._cross_matrix.T @ leading.T
        )
        leading = (leading - (self._cross_matrix @ trailing).T).reshape(leading_shape)
        leading = np.einsum("bag,kbg->kag", self._whitening, leading).reshape(
            len(vectors), leading_size
        )
        return np.hstack([leading, trailing.T]).reshape(rhs.shape)

    def compute_selected_inverse(self) -> FloatArray:
        """Return the entries of A^-1 among each item's effects.

        With V = (E - B'B)^-1, the whitened inverse is [[I + B V B', -B V], [-V B', V]].
        """
        stage, leading = self._stage, self._stage.leading_count
        inverse = lapack.dpotri(self._factor, lower=1)[0].T
        inverse += np.triu(inverse, 1).T
        cross_product = self._multiply_at_entries(inverse)[stage.entry_indices].reshape(
            self._products.shape
        )
        inner = np.einsum("acn,bcn->abn", cross_product, self._products)
        inner = sum_by_code(stage.codes, inner, stage.group_count) + np.eye(leading)[:, :, None]
        inner = np.einsum("cag,cdg,dbg->abg", self._whitening, inner, self._whitening)

        selected = np.empty(
            (
                leading + len(stage.trailing_indices),
                leading + len(stage.trailing_indices),
                len(stage.codes),
            )
        )
        selected[:leading, :leading] = inner.take(stage.codes, axis=2)
        selected[:leading, leading:] = -np.einsum(
            "ban,bcn->acn", self._item_whitening, cross_product
        )
        selected[leading:, :leading] = selected[:leading, leading:].swapaxes(0, 1)
        selected[leading:, leading:] = inverse.ravel()[stage.trailing_pairs]
        return selected

    def _multiply_at_entries(self, inverse: FloatArray) -> FloatArray:
        """Return B times ``inverse``, at the nonzero entries of C only."""
        (row_count, column_count), entries, values = self._stage.shape, self._stage.entries, []
        for chunk in make_chunk_slices(row_count, max(_MAX_PRODUCT_ELEMENTS // column_count, 1)):
            entry_slice = slice(
                *entries.searchsorted([chunk.start * column_count, chunk.stop * column_count])
            )
            product = self._cross_matrix[chunk] @ inverse
            values.append(product.ravel()[entries[entry_slice] - chunk.start * column_count])
        return np.concatenate(values)
