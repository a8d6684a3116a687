"""The meat of the sandwich estimator: the empirical variance of row or cluster scores."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from ordinalrare.arrays import FloatArray, IntArray
from ordinalrare.ordinal.blocks.row_block import RowBlock, SumReduction
from ordinalrare.ordinal.fitting.problem.problem import Problem
from ordinalrare.ordinal.likelihood.kernel import get_gradient_tile_rows

_PSEUDOINVERSE_TOLERANCE = 1e-12  # relative; degenerate directions may be linearly dependent


def sum_by_cluster(group: IntArray, values: FloatArray) -> tuple[IntArray, FloatArray]:
    """Return the distinct clusters in ``group``, and the sums of their columns of ``values``."""
    clusters, cluster_indices = np.unique(group, return_inverse=True)
    membership = sparse.csr_array((np.ones(len(group)), (cluster_indices, np.arange(len(group)))))
    return clusters, np.asarray(membership @ values.T)


def compute_column_totals(problem: Problem) -> tuple[FloatArray, FloatArray]:
    """Return the unweighted column sums by cluster, and sums of squares, of ``problem``.

    The first column is the constant, so its sums are the cluster sizes. This takes one pass.
    """
    column_count = problem.layout.column_count

    def compute_block(block: RowBlock) -> Iterator[tuple[int, Any, Any]]:
        assert block.cluster_indices is not None
        yield 0, *sum_by_cluster(block.cluster_indices, block.z)
        yield 1, ..., (block.z**2).sum(axis=1)

    reduction = SumReduction(
        [(problem.cluster_count, column_count), (column_count,)],
        compute_block,
        row_cost_ns=column_count,
        depends_on_fold=False,
    )
    sums, squares = problem.likelihood.source.reduce(reduction)
    return sums, squares


def compute_meat(
    problem: Problem,
    x: FloatArray,
    information: FloatArray,
    degenerate_directions: FloatArray | None = None,
) -> FloatArray | None:
    """Return the score variance at ``x`` per unit weight; None if ``problem`` has no sandwich.

    A slope that is separated, or determined by one cluster, makes its rows' scores 0, which would
    understate its variance. So ``information`` is added along the rows of
    ``degenerate_directions``.
    """
    if not problem.options.uses_sandwich:
        return None
    # A frequency weight counts independent observations.
    weight_exponent = 0.5 if problem.options.has_independent_rows else 1.0
    variance = _compute_score_variance(problem, x, weight_exponent, problem.sandwich_cluster_count)
    if problem.factor_likelihood is not None:
        variance += problem.factor_likelihood.compute_prior_meat(x)
    if degenerate_directions is None or not len(degenerate_directions):
        return variance
    projected = degenerate_directions @ information
    return (
        variance
        + projected.T
        @ np.linalg.pinv(
            projected @ degenerate_directions.T, _PSEUDOINVERSE_TOLERANCE, hermitian=True
        )
        @ projected
    )


def compute_weighting_meats(problem: Problem, x: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the meats of independent rows at ``x``, with sampling and with frequency weights.

    Their ratio is the design effect of the weights alone. It is a mean of the weights, by the rows'
    squared scores, so it is far below 1 if the informative rows were oversampled.

    ``problem`` has the training rows and the parameter layout.
    """
    return _compute_score_variance(problem, x, 1.0), _compute_score_variance(problem, x, 0.5)


def _compute_score_variance(
    problem: Problem, x: FloatArray, weight_exponent: float, cluster_count: int = 0
) -> FloatArray:
    layout, compute_scores = problem.layout, problem.likelihood.make_score_function(x)

    def compute_block(block: RowBlock) -> Iterator[tuple[int, Any, Any]]:
        for tile in block.iter_tiles(get_gradient_tile_rows(layout)):
            scores = compute_scores(tile)
            if tile.weight is not None:
                scores *= tile.weight**weight_exponent
            if cluster_count and tile.cluster_indices is not None:
                yield 0, *sum_by_cluster(tile.cluster_indices, scores)
            else:
                yield 0, ..., scores @ scores.T

    shape = (cluster_count or layout.size, layout.size)
    [total] = problem.likelihood.source.reduce(
        SumReduction([shape], compute_block, row_cost_ns=3.0 * layout.size)
    )
    return (
        problem.strata.compute_variance(total) if cluster_count else total
    ) / problem.total_weight
