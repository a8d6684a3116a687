"""Upper limits on the prior standard deviations of a factor's level effects."""

import numpy as np

from ordinalrare.arrays import FloatArray, IntArray
from ordinalrare.limits import MAX_PRIOR_SD
from ordinalrare.ordinal.fitting.mle.maximum_likelihood import compute_null_parameters
from ordinalrare.ordinal.fitting.priors.smooth_prior import build_prior_map
from ordinalrare.ordinal.fitting.problem.problem import Problem
from ordinalrare.ordinal.solvers.linalg.dense import MIN_DENOMINATOR

# A normal prior suits a level's cumulative gap only if the posterior SD is well below the gap. With
# few cases in it, empty cells would also be taken for evidence of more variance. So the gap's
# squared ratio to the prior SD has this minimum, which falls to 0 as a level's count in it rises to
# the next.
_MIN_GAP_PRECISION, _SUFFICIENT_GAP_COUNT = 12.0, 5.0


def compute_max_level_sds(problem: Problem, level_weights: FloatArray) -> FloatArray:
    """Return the largest prior SD of a level's mean effect, and of each scaled difference.

    ``level_weights`` has the total weight of each level of a factor in ``problem``. In the
    cumulative family, the limits depend on the count that a typical row's level has in each gap.
    """
    layout = problem.layout
    max_sds = np.full(layout.parameters_per_column, MAX_PRIOR_SD)
    if problem.likelihood.family.requires_ordered_predictors and len(max_sds) > 1:
        typical_proportion = level_weights @ level_weights / level_weights.sum() ** 2
        counts = typical_proportion * layout.structure.average_tied_gaps(problem.level_counts[1:-1])
        increments = layout.to_increments(compute_null_parameters(problem))[:, 0]
        gaps = np.abs(build_prior_map(problem) @ increments)[1:]
        precisions = _MIN_GAP_PRECISION * (1 - counts / _SUFFICIENT_GAP_COUNT)
        max_sds[1:] = np.minimum(gaps / np.sqrt(precisions.clip(MIN_DENOMINATOR)), MAX_PRIOR_SD)
    return max_sds


def compute_max_indicator_sds(problem: Problem, column_indices: IntArray) -> FloatArray:
    """Return those limits for the factor of ``problem`` with indicators at ``column_indices``."""
    lows, highs = problem.likelihood.column_ranges[:, column_indices]
    proportions = (problem.moments.mean[column_indices - 1] - lows) / (highs - lows)
    return compute_max_level_sds(problem, proportions)
