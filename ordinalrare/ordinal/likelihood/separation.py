"""Detection of complete and quasi-complete separation, and the likelihood's recession cone.

A row's probability does not decrease along a direction if none of its classification *margins*,
which are linear in the parameters, decreases. At a fit that has diverged far, the unsaturated
margins must stay constant, which leaves a small subspace of directions. Within it, the saturated
margins determine the directions of recession (Geyer 2009, "Likelihood inference in exponential
families and directions of recession").
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from ordinalrare.arrays import BoolArray, FloatArray
from ordinalrare.ordinal.blocks.row_block import (
    CustomReduction,
    RowBlock,
    SumReduction,
    find_unique_rows,
)
from ordinalrare.ordinal.families.links import Link
from ordinalrare.ordinal.likelihood.kernel import LossKernel, LossTotals, get_gradient_tile_rows
from ordinalrare.ordinal.likelihood.likelihood import Likelihood
from ordinalrare.ordinal.solvers.linalg.dense import compute_row_norms, solve_nnls
from ordinalrare.ordinal.solvers.wrappers import QuadraticPenalty

_SATURATED_TAIL = 1e-3  # a margin with a smaller tail probability may be diverging
_NEGLIGIBLE_TAIL = 1e-16  # a tail probability that is treated as 0
_MAX_STEP = 1e7  # beyond this, rounding in the predictors would corrupt the finite estimates
# Eigenvalues of a correlation matrix below this times its order are rounding error.
_EIGENVALUE_TOLERANCE = 3e-15
_RELATIVE_TOLERANCE = 1e-7  # of a sum, relative to the magnitudes of its terms
# The distance from a cone within which a unit vector is inside, given the generators' accuracy.
_CONE_TOLERANCE = 10 * _RELATIVE_TOLERANCE
_UNIT_VECTOR_DECIMALS = 12  # unit vectors that agree to this many decimals are equal
# Smaller entries of a QR basis, and of an eigenvector, are rounding error.
_QR_TOLERANCE, _EIGENVECTOR_TOLERANCE = 1e-9, 1e-10


def _project_onto_basis(vectors: FloatArray, basis: FloatArray) -> FloatArray:
    """Return the coordinates of ``vectors`` in ``basis``, with rounding errors set to 0."""
    coordinates = vectors @ basis.T
    nonzero_mask = compute_row_norms(coordinates) > _RELATIVE_TOLERANCE * (
        np.abs(vectors) @ compute_row_norms(basis.T)
    )
    return coordinates * nonzero_mask[:, None]


def _find_unique_directions(vectors: FloatArray) -> FloatArray:
    """Return the distinct unit vectors of the nonzero rows of ``vectors``."""
    vectors = vectors[vectors.any(axis=1)]
    return find_unique_rows(
        (vectors / compute_row_norms(vectors)[:, None]).round(_UNIT_VECTOR_DECIMALS)
    )


def _orthonormalize_basis(basis: FloatArray) -> FloatArray:
    """Return orthonormal rows that span ``basis``, with uninvolved parameters exactly 0."""
    basis = np.linalg.qr(basis.T)[0].T
    return basis * (compute_row_norms(basis.T) > _QR_TOLERANCE)


@dataclass(frozen=True)
class RecessionCone:
    """The directions along which a likelihood without a maximum approaches its supremum.

    The rows of ``basis`` are orthonormal, and span the directions in which the limiting likelihood
    is constant. The fit diverges along any d in their span with ``inequalities @ basis @ d > 0``.
    """

    basis: FloatArray
    inequalities: FloatArray

    def is_unbounded(self, contrasts: FloatArray) -> BoolArray:
        """Return the mask of rows of ``contrasts`` that have no finite estimate."""
        return compute_row_norms(_project_onto_basis(contrasts, self.basis)) > 0

    def make_anchor_penalty(self, x: FloatArray) -> QuadraticPenalty:
        """Return the quadratic penalty that fixes the coordinates of ``x`` in ``basis``."""
        return QuadraticPenalty(self.basis, self.basis @ x)

    def _is_in_dual_cone(self, coordinates: FloatArray) -> bool:
        """Return whether ``coordinates`` increases in all recession directions (Farkas' lemma)."""
        if not len(self.inequalities):
            return False
        unit_vector = coordinates / compute_row_norms(coordinates)
        return solve_nnls(self.inequalities.T, unit_vector)[1] < _CONE_TOLERANCE

    def drop_redundant_inequalities(self) -> RecessionCone:
        """Return the cone without implied inequalities, whose number grows with the row count."""
        cone = RecessionCone(self.basis, np.random.default_rng(0).permutation(self.inequalities))
        for _ in range(2):  # the second, reversed sweep leaves only the extreme rays
            inequalities = cone.inequalities[::-1]
            cone = RecessionCone(self.basis, self.inequalities[:0])
            for inequality in inequalities:
                if not cone._is_in_dual_cone(inequality):
                    cone = RecessionCone(self.basis, np.vstack([cone.inequalities, inequality]))
        return cone

    def compute_limits(self, contrasts: FloatArray) -> FloatArray:
        """Return each of ``contrasts``' limit: 0 if finite, +inf or -inf, or NaN if undefined."""
        patterns, inverse_indices = np.unique(
            _project_onto_basis(contrasts, self.basis), axis=0, return_inverse=True
        )
        limits = np.zeros(len(patterns))
        for index in np.flatnonzero(patterns.any(axis=1)):
            increases = self._is_in_dual_cone(patterns[index])
            limits[index] = (
                np.inf
                if increases
                else -np.inf
                if self._is_in_dual_cone(-patterns[index])
                else np.nan
            )
        return limits[inverse_indices.ravel()]


def is_saturated(link: Link, margins: FloatArray) -> BoolArray:
    """Return the mask of ``margins`` so far in the tail of ``link`` that they may be diverging."""
    return margins > link.compute_tail_quantiles(_SATURATED_TAIL).min()


def find_unique_projections(basis: FloatArray, gradients: FloatArray) -> FloatArray:
    """Return the distinct nonzero coordinates in ``basis`` of the rows of ``gradients``."""
    coordinates = _project_onto_basis(gradients, basis)
    return find_unique_rows(coordinates[coordinates.any(axis=1)])


@dataclass(frozen=True)
class _ClassificationMargins:
    """The rows' classification margins at ``x``. It holds no data, so it can be sent to workers."""

    kernel: LossKernel
    x: FloatArray
    cell_mask: BoolArray

    def find_saturated(self, block: RowBlock) -> BoolArray:
        """Return the mask of saturated margins of ``block``, of shape (margins, rows)."""
        family, coef = self.kernel.family, self.kernel.layout.compute_coefficients(self.x)
        return is_saturated(
            family.link,
            family.get_separation_margins(block.level) @ block.compute_linear_predictors(coef),
        )

    def includes_block(self, block: RowBlock) -> bool:
        """Return whether the cell of ``block`` is in ``cell_mask``."""
        return bool(self.cell_mask[block.get_cell_index(self.kernel.family.level_count)])

    def iter_saturated_gradients(self, block: RowBlock) -> Iterator[FloatArray]:
        """Yield the gradients of the saturated margins of ``block``, as (rows, parameters)."""
        family, layout = self.kernel.family, self.kernel.layout
        for tile in (
            block.iter_tiles(get_gradient_tile_rows(layout)) if self.includes_block(block) else ()
        ):
            for margin, saturated_mask in zip(
                family.get_separation_margins(block.level), self.find_saturated(tile)
            ):
                if saturated_mask.any():
                    yield layout.compute_row_gradients(
                        margin[:, None], np.asarray(tile.z[:, saturated_mask])
                    ).T


def _compute_unsaturated_gram(
    likelihood: Likelihood, margins: _ClassificationMargins
) -> FloatArray:
    """Return the Gram matrix of the gradients of the unsaturated ``margins``.

    ``likelihood`` has the training rows and their loss.
    """
    kernel, family = likelihood.kernel, likelihood.family

    def compute_block_gram(block: RowBlock) -> list[tuple[int, Any, Any]]:
        if not margins.includes_block(block):
            return []
        weights = family.get_separation_margins(block.level)
        first, second = zip(*family.list_level_pairs(block.level))
        return kernel.compute_hessian_terms(
            block, (weights[:, first] * weights[:, second]).T @ ~margins.find_saturated(block)
        )

    row_cost_ns = kernel.gradient_cost + kernel.hessian_cost
    depends_on_fold = not margins.cell_mask.all()
    reduction = SumReduction(
        kernel.get_total_shapes(1, 1),
        compute_block_gram,
        row_cost_ns,
        depends_on_fold,
        accepts_categorical=kernel.accepts_categorical,
    )
    return kernel.assemble_hessians(LossTotals(*likelihood.source.reduce(reduction)))[0]


def _compute_null_space(gram: FloatArray) -> FloatArray:
    """Return rows that span the null space of the Gram matrix ``gram``."""
    scale = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
    eigenvalues, eigenvectors = np.linalg.eigh(gram / np.outer(scale, scale))
    eigenvectors = eigenvectors[:, eigenvalues < _EIGENVALUE_TOLERANCE * len(eigenvalues)].T
    return eigenvectors * (np.abs(eigenvectors) > _EIGENVECTOR_TOLERANCE) / scale


def _collect_inequalities(
    likelihood: Likelihood, margins: _ClassificationMargins, basis: FloatArray
) -> FloatArray:
    """Return the distinct gradients, in ``basis``, of the saturated ``margins`` and all gaps.

    ``likelihood`` has the training rows and their loss.
    """
    layout, can_cross = likelihood.layout, likelihood.can_cross

    def collect_block_inequalities(block: RowBlock) -> FloatArray:
        projections = [
            find_unique_projections(basis, rows) for rows in margins.iter_saturated_gradients(block)
        ]
        if can_cross:
            gap_bases = layout.get_differences(basis).swapaxes(0, 1)
            projections += [
                find_unique_projections(
                    gap_basis, np.asarray(block.z[: layout.nonparallel_count]).T
                )
                for gap_basis in gap_bases
            ]
        return merge_unique(np.empty((0, len(basis))), *projections)

    def merge_unique(*arrays: FloatArray) -> FloatArray:
        return find_unique_rows(np.vstack(arrays))

    return likelihood.source.reduce(
        CustomReduction(
            collect_block_inequalities,
            merge_unique,
            row_cost_ns=3.0 * layout.size,
            depends_on_fold=True,
            accepts_categorical=True,
        )
    )


def _find_recession_directions(inequalities: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the span of the cone ``inequalities @ d >= 0``, and a relative interior direction.

    The minimum-norm point of the inequalities' convex hull is such a direction. If it is 0, the
    inequalities that average to it are implicit equalities, and the search continues in their null
    space.
    """
    span = np.eye(inequalities.shape[1])
    while len(span) and len(
        normals := _find_unique_directions(_project_onto_basis(inequalities, span))
    ):
        matrix = np.vstack([normals.T, np.ones(len(normals))])
        target = np.append(np.zeros(len(span)), 1)
        weights = solve_nnls(matrix, target)[0]
        nearest = weights @ normals
        if compute_row_norms(nearest) > _RELATIVE_TOLERANCE and (normals @ nearest > 0).all():
            return span, nearest @ span
        equalities = normals[weights > _RELATIVE_TOLERANCE * weights.max()]
        if not len(complement := linalg.null_space(equalities, _RELATIVE_TOLERANCE).T):
            return span[:0], np.zeros(inequalities.shape[1])
        span = _orthonormalize_basis(complement @ span)
    return span, np.zeros(inequalities.shape[1])


def detect_separation(
    likelihood: Likelihood,
    x: FloatArray,
    cell_mask: BoolArray | None = None,
    prior_hessian: FloatArray | None = None,
) -> tuple[RecessionCone, FloatArray] | None:
    """Detect whether the converged fit ``x`` on ``cell_mask`` lacks a finite, unique optimum.

    ``prior_hessian`` is the Hessian of any prior. Return the recession cone and a step from ``x``
    at which the likelihood has numerically reached its supremum; or None without separation.

    ``likelihood`` has the training rows and their loss.
    """
    cell_mask = (
        np.ones(len(likelihood.cell_weights), dtype=bool) if cell_mask is None else cell_mask
    )
    margins = _ClassificationMargins(likelihood.kernel, x, cell_mask)
    gram = _compute_unsaturated_gram(likelihood, margins)
    return find_recession_cone(
        likelihood,
        gram,
        prior_hessian,
        lambda basis: _collect_inequalities(likelihood, margins, basis),
    )


def find_recession_cone(
    likelihood: Likelihood,
    gram: FloatArray,
    prior_hessian: FloatArray | None,
    collect_inequalities: Callable[[FloatArray], FloatArray],
) -> tuple[RecessionCone, FloatArray] | None:
    """Return the recession cone and a step to the supremum, or None without separation.

    ``gram`` is the Gram matrix of the unsaturated margins' gradients, and ``prior_hessian`` is the
    Hessian of any prior. ``collect_inequalities`` returns the saturated margins' gradients in a
    given basis.

    ``likelihood`` has the training rows and their loss.
    """
    basis = _compute_null_space(
        gram if prior_hessian is None else gram + prior_hessian * likelihood.cell_weights.sum()
    )
    if not len(basis):
        return None
    basis = _orthonormalize_basis(basis)
    inequalities = collect_inequalities(basis)
    span, direction = _find_recession_directions(inequalities)
    if not len(span):
        return None
    cone_basis = _orthonormalize_basis(span @ basis)
    inequalities = inequalities[_project_onto_basis(inequalities, span).any(axis=1)]
    target_margin = likelihood.family.link.compute_tail_quantiles(_NEGLIGIBLE_TAIL).max()
    step = direction @ basis * target_margin / (inequalities @ direction).min(initial=np.inf)
    step *= _MAX_STEP / max(np.abs(step).max(), _MAX_STEP)
    return RecessionCone(
        cone_basis, _find_unique_directions(inequalities @ basis @ cone_basis.T)
    ), step
