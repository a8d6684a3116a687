"""Diagnostics for scale effects that are not identified or that diverge."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import linalg

from ordinalrare.arrays import BoolArray, FloatArray
from ordinalrare.exceptions import DataError, format_values
from ordinalrare.ordinal.blocks.moments import find_independent_columns
from ordinalrare.ordinal.blocks.row_block import RowBlock, SumReduction
from ordinalrare.ordinal.fitting.problem.problem import Problem
from ordinalrare.ordinal.likelihood.likelihood import Likelihood
from ordinalrare.ordinal.solvers.linalg.dense import (
    compute_cholesky,
    reflect_negative_eigenvalues,
    solve_cholesky,
)

_TEST_POINT_SD = 0.5  # of the predictors, at the point where the rank is computed
_RANK_TOLERANCE = 1e-9  # the proportion of a column's information that is rounding error
_MIN_SCALE_CURVATURE = 1e-5  # per unit of the log scale; with less, the scale diverges


def find_redundant_scale_columns(problem: Problem, strict: bool = True) -> BoolArray:
    """Return a mask of the scale columns of ``problem`` that add no rank to the information.

    This takes one pass. The rank is computed at a generic point, because it is lower at special
    ones, such as zero slopes. The scale of a factor with nonparallel slopes is identified only by
    its interaction with the parallel slopes. That is not a scale effect, so ``strict`` sets those
    slopes to 0.
    """
    layout, redundant_mask = problem.layout, np.zeros(problem.layout.column_count, dtype=bool)
    if not layout.scale_indices:
        return redundant_mask
    parametric = problem.without_smooth_terms(layout.nonparallel_mask)
    family = problem.likelihood.family
    increments = np.zeros((parametric.layout.parameters_per_column, parametric.layout.column_count))
    slopes = (
        np.random.default_rng(0).uniform(1, 2, parametric.layout.column_count)
        * ~parametric.layout.scale_column_mask
    )
    slopes *= (
        parametric.layout.nonparallel_mask if strict and not parametric.layout.is_parallel else 1
    )
    increments[0] = _TEST_POINT_SD * slopes / np.linalg.norm(slopes)
    thresholds = family.link.quantile(np.arange(1, family.level_count) / family.level_count)
    increments[:, 0] += layout.structure.pseudoinverse @ thresholds
    information = _compute_unit_information(
        parametric.likelihood, parametric.layout.from_increments(increments)
    )
    order = np.argsort(parametric.layout.scale_parameter_mask, kind="stable")
    sd = np.sqrt(information.diagonal()[order])
    independent_mask = find_independent_columns(
        information[order][:, order] / np.outer(sd, sd), _RANK_TOLERANCE
    )
    redundant_mask[layout.scale_column_mask] = ~independent_mask[-len(layout.scale_indices) :]
    return redundant_mask


def _compute_unit_information(likelihood: Likelihood, x: FloatArray) -> FloatArray:
    """Return the information at ``x``, for a scale of 1 and identity row Hessians.

    It has the same rank as the true information of ``likelihood``.
    """
    kernel, coef = likelihood.kernel, likelihood.layout.compute_coefficients(x)[:-1]
    diagonal = np.equal(*np.transpose(kernel.family.list_hessian_pairs()))[:, None]

    def compute_block(block: RowBlock) -> Iterator[tuple[int, Any, Any]]:
        eta = block.compute_linear_predictors(coef)
        scale_hess = np.vstack([eta, (eta**2).sum(axis=0)])
        yield 0, ..., kernel.compute_hessian_from_rows(block.z, diagonal * block.z[0], scale_hess)

    reduction = SumReduction(
        [(len(x), len(x))], compute_block, row_cost_ns=10.0 * len(x), depends_on_fold=False
    )
    return likelihood.source.reduce(reduction)[0]


def validate_scale_terms(problem: Problem) -> None:
    """Raise DataError if a scale term of ``problem`` is not identified."""
    if (
        problem.is_high_dimensional
        or not (redundant_mask := find_redundant_scale_columns(problem)).any()
    ):
        return
    if problem.layout.threshold_count == 1:
        cause = "with two levels, a group's scale is confounded with its slope"
    elif problem.layout.is_parallel:
        cause = "the other terms already span its effect"
    else:
        cause = "a factor that has a slope at each threshold already determines its scale"
    raise DataError(
        f"{format_values(get_term_labels(problem, redundant_mask))} is not identified: {cause}. "
        "Take it out of "
        f"scale={'' if problem.layout.is_parallel else ', or give the term one slope'}."
    )


def drop_redundant_scale_columns(problem: Problem, strict: bool) -> Problem:
    """Return ``problem`` without its unidentified scale columns.

    Unless ``strict`` is true, the result has the same fitted probabilities.
    """
    redundant_mask = find_redundant_scale_columns(problem, strict)
    return (
        problem.select_columns(problem.layout.nonparallel_mask, ~redundant_mask)
        if redundant_mask.any()
        else problem
    )


def find_divergent_scale_columns(problem: Problem, hess: FloatArray) -> BoolArray:
    """Return a mask of the scale columns along which the profile of ``hess`` is singular.

    A group's scale tends to 0 if its rows lie in one level or in two adjacent levels, and to
    infinity if they lie only in the two extreme levels.

    ``problem`` has the training rows and the parameter layout.
    """
    layout, scale_mask = problem.layout, problem.layout.scale_parameter_mask
    divergent_mask = np.zeros(layout.column_count, dtype=bool)
    if layout.scale_indices:
        hess = reflect_negative_eigenvalues(hess)
        regression = solve_cholesky(
            compute_cholesky(hess[~scale_mask][:, ~scale_mask]), hess[~scale_mask][:, scale_mask]
        )
        schur_complement = (
            hess[scale_mask][:, scale_mask] - hess[scale_mask][:, ~scale_mask] @ regression
        )
        column_mask = layout.scale_column_mask[1:]
        curvature, eigenvectors = linalg.eigh(
            schur_complement, problem.moments.covariance[column_mask][:, column_mask]
        )
        loadings = np.abs(eigenvectors[:, curvature < _MIN_SCALE_CURVATURE])
        divergent_mask[layout.scale_column_mask] = (loadings > loadings.max(axis=0) / 10).any(
            axis=1
        )
    return divergent_mask


def get_term_labels(problem: Problem, column_mask: BoolArray) -> list[str]:
    """Return the labels of the terms of ``problem`` that have a column in ``column_mask``."""
    return [problem.term_labels[index] for index in np.unique(problem.term_indices[column_mask])]
