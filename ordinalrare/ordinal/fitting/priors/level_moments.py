"""Sums by level for the factors that are stored as codes: column means, and moments of scores."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ordinalrare.arrays import FloatArray
from ordinalrare.ordinal.blocks.row_block import CustomReduction, RowBlock, SumReduction, add_sums
from ordinalrare.ordinal.fitting.problem.problem import Problem
from ordinalrare.ordinal.fitting.problem.sandwich import sum_by_cluster
from ordinalrare.ordinal.likelihood.factors.likelihood import FactorLikelihood
from ordinalrare.ordinal.solvers.linalg.dense import MIN_DENOMINATOR


class LevelMoments(NamedTuple):
    """Each level's total weight, and its ``means`` of some columns minus the overall means."""

    weights: FloatArray
    means: FloatArray

    @property
    def level_count(self) -> int:
        """The number of levels that have rows."""
        return int(np.count_nonzero(self.weights))

    @property
    def between_covariance(self) -> FloatArray:
        """The part of the columns' covariance that lies between the levels."""
        return (self.means.T * self.weights) @ self.means / self.weights.sum()


def compute_level_moments(
    problem: Problem,
    factor_count: int,
    get_columns: Callable[[RowBlock], FloatArray] = lambda block: block.z,
    column_count: int | None = None,
) -> list[LevelMoments]:
    """Return the moments by level for the first ``factor_count`` coded factors, in one pass.

    ``get_columns`` returns ``column_count`` columns of a block, of which the first is the constant.
    By default they are the solver's.

    ``problem`` has the training rows and the parameter layout.
    """
    if not factor_count:
        return []
    column_count = column_count or problem.layout.column_count

    def compute(block: RowBlock) -> Iterator[tuple[int, Any, Any]]:
        values = np.asfortranarray(block.apply_weights(get_columns(block)))
        for index, codes in enumerate(block.get_factor_codes()[:factor_count]):
            yield index, *sum_by_cluster(codes, values)

    shapes = [(factor.level_count, column_count) for factor in problem.coded_factors[:factor_count]]
    reduction = SumReduction(shapes, compute, 2.0 * column_count, depends_on_fold=False)
    moments = []
    for sums in problem.likelihood.source.reduce(reduction):
        weights, totals = sums[:, 0], sums[:, 1:]
        deviations = totals - np.outer(weights, totals.sum(axis=0) / weights.sum())
        means = deviations / np.where(weights > 0, weights, 1)[:, None]
        moments.append(LevelMoments(weights, means))
    return moments


class ScoreMoments(NamedTuple):
    """How the scores of a factor's levels depart from those of independent, normal rows.

    Attributes
    ----------
    design_effect : float
        Their variance over their information.
    kurtosis_ratio : float
        The fourth moment of a row's score for the mean shift, over its second moment.
    is_nested : bool
        Whether each level lies within one cluster. Its effect is then the clusters' correlation,
        which is left out of ``design_effect``.
    """

    design_effect: float
    kurtosis_ratio: float
    is_nested: bool


def compute_score_moments(
    problem: Problem, likelihood: FactorLikelihood, x: FloatArray, mean: FloatArray
) -> Sequence[ScoreMoments]:
    """Return the score moments of each factor of ``likelihood`` at ``x`` and ``mean``.

    ``problem`` has the training rows and the parameter layout.
    """
    compute_gradients = likelihood.make_row_gradient_function(x, mean)
    cluster_count, location = problem.sandwich_cluster_count, likelihood.family.location_slice
    level_counts = [len(factor.mean) for factor in likelihood.effects.factors]
    has_sampling_weights = problem.options.has_sampling_weights

    def compute(block: RowBlock) -> list[Any]:
        grad, weight = compute_gradients(block)[location], block.apply_weights(np.ones(len(block)))
        squares, score = (grad**2).sum(axis=0), grad.sum(axis=0)
        # A frequency weight counts rows, and a sampling weight multiplies one row's score.
        count, factor = (1.0, weight) if has_sampling_weights else (weight, 1.0)
        terms = [weight * squares, count * factor**2 * squares]
        terms += [count * (factor * score) ** power for power in (2, 4)]
        clusters = block.cluster_indices if cluster_count else None
        cell_sums = [
            sparse.csr_array((weight * score, (clusters, codes)), (cluster_count, level_count))
            for codes, level_count in zip(block.get_factor_codes(), level_counts)
            if clusters is not None
        ]
        return [np.sum(terms, axis=1), *cell_sums]

    sums: list[Any] = likelihood.source.reduce(CustomReduction(compute, add_sums, 100.0))
    totals, *cell_sums = sums
    counted, sampled, second, fourth = np.maximum(totals, MIN_DENOMINATOR)
    if not cluster_count:
        return [ScoreMoments(sampled / counted, fourth / second, False)] * len(level_counts)
    moments = []
    for cells in cell_sums:
        is_nested = len(np.unique(cells.indices)) == cells.nnz
        cluster_effect = 1 if is_nested else max(cells.data @ cells.data / second, 1)
        moments.append(ScoreMoments(cluster_effect * sampled / counted, fourth / second, is_nested))
    return moments
