"""The weak prior that keeps ``presto`` finite where a few levels or terms separate the outcome."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import linalg
from scipy.sparse import csgraph

from ordinalrare.arrays import BoolArray, FloatArray
from ordinalrare.chunks import make_chunk_slices
from ordinalrare.ordinal.blocks.gram import compute_grams
from ordinalrare.ordinal.blocks.row_block import CustomReduction, RowBlock, SumReduction
from ordinalrare.ordinal.blocks.sources import BlockSource
from ordinalrare.ordinal.families.parameter_layout import ParameterLayout
from ordinalrare.ordinal.fitting.mle.maximum_likelihood import MIN_CURVATURE, is_hessian_singular
from ordinalrare.ordinal.fitting.problem.options import SEPARATION_PRIOR_SD
from ordinalrare.ordinal.fitting.problem.problem import Problem
from ordinalrare.ordinal.likelihood.separation import RecessionCone, detect_separation
from ordinalrare.ordinal.solvers.linalg.dense import compute_cholesky, try_cholesky
from ordinalrare.ordinal.solvers.newton import minimize_proximal_newton
from ordinalrare.ordinal.solvers.objective import EvaluationBatch
from ordinalrare.ordinal.solvers.penalties import make_zero_penalty
from ordinalrare.ordinal.solvers.wrappers import QuadraticPenalty

_FOLD_TOLERANCE = 1e-9  # small enough that a diverging slope makes the Hessian singular
_MAX_BATCH_HESSIAN_ENTRIES = 2**24  # over the folds that are checked together
# Rounding error in a singular value of unit directions, in their entries, and in a projection.
_RANK_TOLERANCE, _ENTRY_TOLERANCE, _PROJECTION_TOLERANCE = 1e-7, 1e-9, 1e-8
_STEP_SAFETY_FACTOR = 0.9  # multiplies the shortest Newton step that separation can produce


def compute_separation_directions(
    layout: ParameterLayout, cone: RecessionCone | None
) -> FloatArray:
    """Return, as orthonormal rows, the column combinations whose slopes diverge in ``cone``.

    ``layout`` is the parameter layout.
    """
    if cone is None or layout.column_count == 1:
        return np.empty((0, layout.column_count - 1))
    slopes = layout.compute_slopes(cone.basis)[..., 1:].reshape(-1, layout.column_count - 1)
    basis = linalg.orth(slopes.T, _RANK_TOLERANCE).T
    return basis * (np.abs(basis) > _ENTRY_TOLERANCE)


def _find_linked_columns(problem: Problem, separation_directions: FloatArray) -> BoolArray:
    """Return a mask of the column pairs that ``separation_directions`` link.

    A separated term is linked to the terms that it is separated with, and to its lower-order terms.

    ``problem`` has the training rows and the parameter layout.
    """
    term = problem.term_indices[1:]
    term_factors = [set(label.split(":")) for label in problem.term_labels]
    membership = (term[:, None] == np.arange(len(term_factors))).astype(float)
    linked = (
        membership.T
        @ (np.abs(separation_directions.T @ separation_directions) > _PROJECTION_TOLERANCE)
        @ membership
        > 0
    )
    for term_index in np.flatnonzero(linked.any(axis=1)):
        linked[term_index] |= [other <= term_factors[term_index] for other in term_factors]
    component_indices = csgraph.connected_components(linked, directed=False)[1][term]
    return component_indices[:, None] == component_indices


def build_weak_prior_factor(problem: Problem, separation_directions: FloatArray) -> FloatArray:
    """Return R such that exp(-|R slopes|^2 / 2) is the weak prior on ``separation_directions``.

    The prior is defined on the rows of ``problem``, so it is invariant to factor coding. Let f be
    the centered part of the terms' effect that the directions explain, and s be
    ``SEPARATION_PRIOR_SD``. Then |R slopes|^2 is the sum over rows of leverage times (f / s)^2. A
    level's leverages sum to about 1, so its distance from the mean of the others has the standard
    deviation s.
    """
    covariance = problem.moments.covariance * _find_linked_columns(problem, separation_directions)
    factor = np.tril(compute_cholesky(separation_directions @ covariance @ separation_directions.T))
    axes = linalg.solve_triangular(factor, separation_directions, lower=True)
    centered_axes = np.column_stack([-axes @ problem.moments.mean, axes])

    def compute_block(block: RowBlock) -> Iterator[tuple[int, Any, Any]]:
        scores = centered_axes @ block.z
        leverage = (scores**2).sum(axis=0)
        yield 0, ..., compute_grams(scores, block.apply_weights(leverage))

    reduction = SumReduction(
        [(len(axes), len(axes))],
        compute_block,
        row_cost_ns=centered_axes.size,
        depends_on_fold=False,
        accepts_categorical=True,
    )
    [products] = problem.likelihood.source.reduce(reduction)
    return (
        np.tril(compute_cholesky(products / problem.total_weight)).T
        @ axes
        @ covariance
        / SEPARATION_PRIOR_SD
    )


def expand_slope_prior(
    layout: ParameterLayout, root: FloatArray, total_weight: float
) -> QuadraticPenalty:
    """Return the prior with factor ``root`` as a term of a mean loss over ``total_weight``.

    It applies to the mean slope over the thresholds of ``layout``, and to each threshold's
    deviation from that mean.
    """
    threshold_count = layout.threshold_count
    contrasts = np.full((1, threshold_count), 1 / threshold_count)
    if layout.nonparallel_count > 1:
        contrasts = np.vstack([contrasts, linalg.helmert(threshold_count)])
    prior_rows = contrasts[:, None, :, None] * np.column_stack([np.zeros(len(root)), root])[:, None]
    return QuadraticPenalty(
        layout.pull_back_gradient(prior_rows).reshape(-1, layout.size) / np.sqrt(total_weight)
    )


def screen_for_separation(problem: Problem, start: EvaluationBatch) -> BoolArray:
    """Return a mask of the folds for which a Newton step from ``start`` allows separation.

    The step leaves the slope differences fixed. Under separation it would reduce some row's tail
    probability by at least a factor of e.

    ``problem`` has the training rows and the parameter layout.
    """
    likelihood, layout = problem.likelihood, problem.layout
    parallel_indices = np.flatnonzero(
        (layout.increment_indices == 0) | (layout.column_indices == 0)
    )
    hess = np.array([fold_hess[parallel_indices][:, parallel_indices] for fold_hess in start.hess])
    min_curvature = MIN_CURVATURE * problem.predictor_gram[parallel_indices][:, parallel_indices]
    singular_mask = np.array(
        [try_cholesky(fold_hess - min_curvature) is None for fold_hess in hess]
    )
    hess[singular_mask] = np.eye(len(parallel_indices))
    steps = np.zeros_like(start.x)
    steps[:, parallel_indices] = np.linalg.solve(hess, start.grad[:, parallel_indices, None])[
        ..., 0
    ]
    link, tail_mass = likelihood.family.link, 1 / (2 + float(likelihood.cell_weights.sum()))
    min_divergent_step = (
        _STEP_SAFETY_FACTOR
        * (
            link.compute_tail_quantiles(tail_mass / np.e) - link.compute_tail_quantiles(tail_mass)
        ).min()
    )
    coef = layout.compute_coefficients(steps)
    max_changes = (np.abs(coef) @ np.abs(likelihood.column_ranges).max(axis=0)).max(axis=1)
    # The bound is for a corner of the column ranges, which may have no row.
    if (large_step_mask := ~singular_mask & (max_changes >= min_divergent_step)).any():
        max_changes[large_step_mask] = _compute_max_predictor_changes(
            likelihood.source, coef[large_step_mask]
        )
    return singular_mask | ~(max_changes < min_divergent_step)


def _compute_max_predictor_changes(source: BlockSource, coef: FloatArray) -> FloatArray:
    """Return each problem's largest absolute predictor under ``coef``, over ``source``."""

    def compute_block(block: RowBlock) -> FloatArray:
        changes = np.abs(coef.reshape(-1, len(block.z)) @ block.z)
        return changes.reshape(len(coef), -1).max(axis=1)

    return source.reduce(
        CustomReduction(
            compute_block, np.maximum, row_cost_ns=coef.size / 4, accepts_categorical=True
        )
    )


def detect_fold_separation(parallel_problem: Problem, x: FloatArray) -> list[RecessionCone | None]:
    """Return each fold's recession cone, or None, for ``parallel_problem``; start from ``x``."""
    likelihood, train_masks = parallel_problem.likelihood, parallel_problem.fold_masks[0]
    if not len(train_masks):
        return []
    cones: list[RecessionCone | None] = [None] * len(train_masks)
    for batch in make_chunk_slices(
        len(train_masks), max(1, _MAX_BATCH_HESSIAN_ENTRIES // len(x) ** 2)
    ):
        start = likelihood.evaluate_subsets(x[None], train_masks[batch])
        flagged_indices = np.flatnonzero(screen_for_separation(parallel_problem, start))
        if not len(flagged_indices):
            continue
        fold_indices = batch.start + flagged_indices
        penalty = make_zero_penalty(len(fold_indices), len(x))
        solution = minimize_proximal_newton(
            likelihood.select_cells(train_masks[fold_indices]),
            penalty,
            start.take(flagged_indices),
            _FOLD_TOLERANCE,
        )
        for fold, estimate, hess in zip(fold_indices, solution.x, solution.evaluations.hess):
            if is_hessian_singular(parallel_problem, hess) and (
                separation := detect_separation(likelihood, estimate, train_masks[fold])
            ):
                cones[fold] = separation[0]
    return cones
