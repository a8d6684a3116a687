"""Brant's (1990) test of parallel slopes, which compares separate logistic regressions."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from ordinalrare.arrays import FloatArray
from ordinalrare.ordinal.blocks.gram import compute_grams
from ordinalrare.ordinal.blocks.row_block import RowBlock, SumReduction
from ordinalrare.ordinal.families.families import make_family
from ordinalrare.ordinal.families.parameter_layout import ParameterLayout
from ordinalrare.ordinal.fitting.mle.maximum_likelihood import fit_maximum_likelihood
from ordinalrare.ordinal.fitting.problem.problem import Problem
from ordinalrare.ordinal.likelihood.kernel import LossKernel
from ordinalrare.ordinal.likelihood.likelihood import Likelihood
from ordinalrare.ordinal.solvers.linalg.dense import invert_positive_definite


def _make_binary_problem(problem: Problem, threshold: int) -> Problem:
    """Return the logistic regression of ``problem``'s outcome, dichotomized at ``threshold``."""
    lower_mask = np.arange(len(problem.level_counts)) <= threshold
    side_counts = np.array([lower_mask, ~lower_mask]) * problem.level_counts
    source = problem.likelihood.source.map_blocks(
        lambda block: replace(block, level=int(block.level > threshold))
    )
    kernel = LossKernel(
        make_family("cumulative", "logit", 2), ParameterLayout(1, problem.layout.column_count, 1)
    )
    means = side_counts @ problem.moments.level_means / side_counts.sum(axis=1, keepdims=True)
    likelihood = Likelihood(
        kernel, source, side_counts.sum(axis=1), problem.likelihood.column_ranges
    )
    return replace(
        problem, likelihood=likelihood, moments=replace(problem.moments, level_means=means)
    )


def compute_brant_differences(
    problem: Problem, threshold_names: list[str]
) -> tuple[FloatArray, FloatArray]:
    """Return the coefficient differences of adjacent binary regressions, and their covariance.

    There is a regression for each threshold of ``problem``, named in ``threshold_names``.
    """
    threshold_count, column_count = problem.layout.threshold_count, problem.layout.column_count
    fits = [
        fit_maximum_likelihood(_make_binary_problem(problem, k)) for k in range(threshold_count)
    ]
    for name, binary_fit in zip(threshold_names, fits):
        if binary_fit.recession_cone is not None or not binary_fit.converged:
            raise ValueError(
                f"The logistic regression at {name!r} has perfect separation, so Brant's test is "
                'undefined; use method="lr".'
            )
    coef = np.array([binary_fit.x for binary_fit in fits])
    first, second = np.triu_indices(threshold_count)

    def accumulate_block(block: RowBlock) -> Iterator[tuple[int, Any, Any]]:
        eta = block.compute_linear_predictors(coef)
        # Where the regressions cross, Brant's own weights would give no valid covariance.
        low, high = np.minimum(eta[first], eta[second]), np.maximum(eta[first], eta[second])
        weight = special.expit(low) * special.expit(-high)
        yield 0, ..., compute_grams(block.z, block.apply_weights(weight))

    reduction = SumReduction(
        [(len(first), column_count, column_count)],
        accumulate_block,
        row_cost_ns=column_count * len(first),
    )
    [products] = problem.likelihood.source.reduce(reduction)
    breads = list(map(invert_positive_definite, products[first == second]))
    cov = np.empty((threshold_count, column_count, threshold_count, column_count))
    for k, m, product in zip(first, second, products):
        cov[k, :, m] = breads[k] @ product @ breads[m]
        cov[m, :, k] = cov[k, :, m].T
    difference_cov = np.diff(np.diff(cov, axis=0), axis=2).reshape(
        (threshold_count - 1) * column_count, -1
    )
    return np.diff(coef, axis=0).ravel(), difference_cov
