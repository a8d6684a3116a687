"""Linear solves with the Hessian of the level effects, by preconditioned conjugate gradients."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ordinalrare.arrays import FloatArray
from ordinalrare.chunks import make_chunk_slices
from ordinalrare.ordinal.likelihood.factors.prior import FactorPrior
from ordinalrare.ordinal.solvers.linalg.dense import MIN_DENOMINATOR

_MAX_ITERATIONS = 500  # crossed factors take about 5, and nested ones about 50
_MAX_SOLVE_ELEMENTS = 2**21  # of the columns that are solved together, which bounds the memory
_MIN_SCHUR_PROPORTION = 1e-9  # of a parameter's information; a smaller remainder is rounding error


def build_block_diagonal(blocks: list[FloatArray]) -> sparse.csr_array:
    """Return the sparse matrix of ``blocks``, each of shape (levels, effects, effects)."""
    values, columns, widths, offset = [], [], [], 0
    for factor_blocks in blocks:
        level_count, width, _ = factor_blocks.shape
        indices = offset + np.arange(level_count * width).reshape(level_count, 1, width)
        values.append(factor_blocks.ravel())
        columns.append(np.broadcast_to(indices, factor_blocks.shape).ravel())
        widths.append(np.full(level_count * width, width))
        offset += level_count * width
    row_starts = np.append(0, np.concatenate(widths).cumsum())
    return sparse.csr_array(
        (np.concatenate(values), np.concatenate(columns), row_starts), (offset, offset)
    )


def invert_blocks(blocks: FloatArray) -> FloatArray:
    """Return the inverses of the positive definite ``blocks``, of shape (levels, order, order).

    Gauss-Jordan sweeps over all levels at once are several times as fast as LAPACK on each.
    """
    inverse = np.moveaxis(blocks, 0, -1).copy()
    for k in range(len(inverse)):
        pivot = 1 / inverse[k, k]
        column = inverse[k] * pivot
        inverse -= column[:, None] * inverse[k]
        inverse[k], inverse[:, k], inverse[k, k] = column, column, -pivot
    return -np.moveaxis(inverse, -1, 0)


def clip_blocks(blocks: FloatArray) -> FloatArray:
    """Return the symmetric ``blocks`` with their negative eigenvalues set to 0."""
    eigenvalues, eigenvectors = np.linalg.eigh(blocks)
    return (eigenvectors * eigenvalues.clip(0)[:, None]) @ eigenvectors.swapaxes(1, 2)


def _dot_columns(first: FloatArray, second: FloatArray) -> FloatArray:
    return np.einsum("ij,ij->j", first, second)


@dataclass(frozen=True)
class EffectSystem:
    """The Hessian of the loss and ``prior``: in the three parts that ``FactorSums`` describes.

    The preconditioner inverts the diagonal blocks. It is deflated by the directions in which only
    the prior has curvature: a constant that moves from one factor to another, and the confounding
    directions.
    """

    prior: FactorPrior
    level_hess: list[FloatArray]
    pair_hess: Any
    low_rank_hess: list[tuple[FloatArray, FloatArray]]

    @cached_property
    def _diagonal(self) -> sparse.csr_array:
        return build_block_diagonal(self.level_hess)

    @cached_property
    def inverse_diagonal(self) -> sparse.csr_array:
        """The inverses of the diagonal blocks."""
        return build_block_diagonal(list(map(invert_blocks, self.level_hess)))

    @cached_property
    def _transposed_pair_hess(self) -> Any:
        return self.pair_hess.T

    def multiply(self, values: FloatArray) -> FloatArray:
        """Return the Hessian times ``values``, of shape (effects, columns)."""
        product = self._diagonal @ values
        if self.pair_hess.nnz:
            product += self.pair_hess @ values
            product += self._transposed_pair_hess @ values
        for first, second in self.low_rank_hess:
            product += first @ (second.T @ values) + second @ (first.T @ values)
        if (downdate := self.prior.downdate).size:
            product -= downdate @ (downdate.T @ values)
        return product

    @cached_property
    def _deflation(self) -> tuple[FloatArray, FloatArray]:
        """A basis of the deflated directions that is orthonormal in the Hessian, and its image."""
        effects = self.prior.effects
        widths = np.cumsum([0, *(factor.basis.shape[1] for factor in effects.factors)])
        constants = np.zeros((effects.offsets[-1], widths[-1]))
        for part, start, stop in zip(effects.split_vector(constants), widths, widths[1:]):
            part[..., start:stop] = np.eye(stop - start)
        basis = np.hstack([constants, self.prior.directions])
        image = self.multiply(basis)
        eigenvalues, eigenvectors = np.linalg.eigh(basis.T @ image)
        is_positive = eigenvalues > np.finfo(float).eps * len(eigenvalues) * eigenvalues.max()
        whitening = eigenvectors[:, is_positive] / np.sqrt(eigenvalues[is_positive])
        return basis @ whitening, image @ whitening

    def _run_conjugate_gradients(
        self, solution: FloatArray, residual: FloatArray, tolerance: float, scale: FloatArray | None
    ) -> None:
        """Improve the columns of ``solution`` and their ``residual`` in place.

        A column stops when its squared error in the Hessian's norm is about ``tolerance`` times its
        ``scale``, which falls as the solution improves. The default scale is that initial error.
        """
        basis, image = self._deflation
        coordinates = basis.T @ residual
        solution += basis @ coordinates
        residual -= image @ coordinates
        decrease = _dot_columns(coordinates, coordinates)
        direction, previous_error = 0.0, np.inf
        for _ in range(_MAX_ITERATIONS):
            preconditioned = self.inverse_diagonal @ residual
            error = _dot_columns(residual, preconditioned)
            reference = error + decrease if scale is None else np.abs(scale - decrease)
            if not (is_active := error > tolerance * reference + MIN_DENOMINATOR).any():
                break
            preconditioned -= basis @ (image.T @ preconditioned)
            preconditioned += direction * (error / previous_error)
            direction, previous_error = preconditioned, np.maximum(error, MIN_DENOMINATOR)
            product = self.multiply(direction)
            curvature = _dot_columns(direction, product)
            if not (is_active := is_active & (curvature > 0)).any():  # a nonconvex loss
                break
            length = np.divide(error, curvature, np.zeros(len(error)), where=is_active)
            solution += length * direction
            product *= length
            residual -= product
            decrease += length * error

    def solve(self, values: FloatArray, tolerance: float) -> FloatArray:
        """Return the Hessian's inverse times ``values``, to a relative squared ``tolerance``."""
        residual = np.array(values.reshape(len(values), -1), order="C")
        solution = np.zeros(residual.shape)
        self._run_conjugate_gradients(solution, residual, tolerance, None)
        return solution.reshape(values.shape)

    def eliminate_effects(
        self, hess: FloatArray, cross_hess: FloatArray, jacobian: FloatArray, tolerance: float
    ) -> FloatArray:
        """Return the Schur complement of the effects, to the relative ``tolerance``.

        ``jacobian`` estimates the derivatives J of the optimal effects by the parameters, and is
        improved in place. ``cross_hess`` B is overwritten. With A the effects' Hessian, the result
        is ``hess`` + B'J + J'B + J'AJ: the curvature along J, which errs only to second order.
        """
        chunk_size = max(_MAX_SOLVE_ELEMENTS // len(jacobian), 1)
        for chunk in make_chunk_slices(len(hess), chunk_size):
            solution, cross = np.ascontiguousarray(jacobian[:, chunk]), cross_hess[:, chunk]
            residual = self.multiply(solution)
            residual += cross
            scale = hess.diagonal()[chunk] + _dot_columns(solution, cross + residual)
            scale += _MIN_SCHUR_PROPORTION * hess.diagonal()[chunk]
            residual *= -1
            self._run_conjugate_gradients(solution, residual, tolerance, scale)
            jacobian[:, chunk] = solution
            cross -= residual  # 2 B + A J, whose product with J has the required symmetric part
        correction = jacobian.T @ cross_hess
        return hess + (correction + correction.T) / 2
