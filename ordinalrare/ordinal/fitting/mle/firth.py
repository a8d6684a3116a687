"""Firth's bias reduction: the likelihood times Jeffreys' prior, sqrt(det(information))."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray
from ordinalrare.ordinal.blocks.row_block import RowBlock, SumReduction
from ordinalrare.ordinal.fitting.problem.problem import Problem
from ordinalrare.ordinal.likelihood.kernel import (
    LossTotals,
    ProblemSelection,
    get_gradient_tile_rows,
)
from ordinalrare.ordinal.likelihood.likelihood import Likelihood
from ordinalrare.ordinal.solvers.linalg.dense import (
    compute_cholesky,
    invert_positive_definite,
    try_cholesky,
)
from ordinalrare.ordinal.solvers.objective import EvaluationBatch, Objective
from ordinalrare.ordinal.solvers.wrappers import AffineRestrictedObjective, ObjectiveWrapper


@dataclass(frozen=True)
class _FirthObjective(ObjectiveWrapper):
    """The mean loss minus log det(expected information) / 2n.

    With s and S the gradient and Hessian of one level's loss by a row's predictors, p its
    probability and A the covariance of those predictors, the added term has the gradient
    sum p (s s'As / 2 - S A s) / n over rows and levels (Kosmidis and Firth 2009). Its Hessian is
    approximated by that of s'As p / 2 pseudo-observations per level, which is exact for one row.
    """

    base: Likelihood

    @property
    def has_exact_hessian(self) -> bool:
        """False, because the Hessian is an approximation."""
        return False

    @property
    def hessian_cost(self) -> float:
        """Minus infinity: the gradient needs the information, so a Hessian adds no cost."""
        return -np.inf

    def _compute_prior_derivatives(
        self, x: FloatArray, cov: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return n times the gradient and approximate Hessian of the prior term at ``x``.

        ``cov`` is the inverse of the expected information.
        """
        kernel = self.base.kernel
        family, layout = kernel.family, kernel.layout
        coef = layout.compute_coefficients(x)
        threshold_design = layout.structure.design_matrix.T[:, layout.increment_indices]
        shapes = kernel.get_total_shapes(
            1, 1
        )  # the shapes of the Hessian sums; the gradient's follows

        def compute_block(block: RowBlock) -> Iterator[tuple[int, Any, Any]]:
            for tile in block.iter_tiles(get_gradient_tile_rows(layout)):
                eta, columns = tile.compute_linear_predictors(coef), tile.z[layout.column_indices]
                for level in range(family.level_count):
                    prob, score, hess = family.compute_derivatives(eta, level, 2)
                    cov_score = threshold_design @ (
                        cov @ layout.compute_row_gradients(score, tile.z) * columns
                    )
                    leverage = (cov_score * score).sum(axis=0)
                    grad = score * leverage / 2
                    for (k, m), curvature in zip(family.list_level_pairs(level), hess):
                        grad[k] -= curvature * cov_score[m]
                        if k != m:
                            grad[m] -= curvature * cov_score[k]
                    expected_counts = tile.apply_weights(prob)
                    yield len(shapes), ..., (grad * expected_counts) @ tile.z.T
                    pseudo_block = replace(tile, level=level, weight=expected_counts * leverage / 2)
                    yield from kernel.compute_block_terms(
                        pseudo_block, ProblemSelection.from_single_problem(coef)
                    )

        reduction = SumReduction(
            [*shapes, coef.shape],
            compute_block,
            row_cost_ns=30.0 * layout.size,
            depends_on_fold=False,
        )
        *totals, grad = self.base.source.reduce(reduction)
        return layout.pull_back_gradient(grad), kernel.assemble_hessians(LossTotals(*totals))[0]

    def evaluate(
        self, x: FloatArray, hessian_mask: BoolArray | None = None, problem_indices: Any = None
    ) -> EvaluationBatch:
        """Return the objective, gradient and Hessian at each row of ``x``.

        ``hessian_mask`` selects the problems that get Hessians. ``problem_indices`` identifies the
        problems within the batch.
        """
        points, total_weight = self.base.evaluate(x), self.base.cell_weights.sum()
        for k in np.flatnonzero(np.isfinite(points.loss)):
            information = total_weight * self.base.compute_expected_information(x[k])
            factor = try_cholesky(information) if np.isfinite(information).all() else None
            if factor is None:
                points.loss[k] = np.inf
                continue
            grad, hess = self._compute_prior_derivatives(
                x[k], invert_positive_definite(information)
            )
            points.loss[k] -= np.log(factor.diagonal()).sum() / total_weight
            points.grad[k] += grad / total_weight
            if np.isfinite(hess).all():  # not finite where a level's probability underflows
                points.hess[k] += hess / total_weight
        return points


def build_firth_objective(problem: Problem) -> Objective:
    """Return the objective of Firth's fit of ``problem``.

    Jeffreys' prior is invariant to linear recoding, so it is computed on whitened columns. With
    correlated columns, the determinant would lose the digits that the last iterations need.
    """
    layout, likelihood = problem.layout, problem.likelihood
    covariance_factor = np.eye(layout.column_count)
    if layout.column_count > 1:
        covariance_factor[1:, 1:] = np.tril(compute_cholesky(problem.moments.covariance))
    whitening = np.linalg.inv(covariance_factor)
    source = likelihood.source.map_blocks(lambda block: replace(block, z=whitening @ block.z))
    basis = layout.from_increments(layout.to_increments(np.eye(layout.size)) @ covariance_factor)
    return AffineRestrictedObjective(
        _FirthObjective(replace(likelihood, source=source)), np.zeros(layout.size), basis
    )
