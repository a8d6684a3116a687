"""What a level's row count says about its effects in a sample that was drawn by outcome.

An id with more clicks keeps more rows. The conditional likelihood takes the counts as given, so the
prior mean of the effects must depend on them. Otherwise thin ids would be shrunk toward the larger
ones, and their purchases overstated by a quarter.
"""

import numpy as np

from ordinalrare.arrays import FloatArray
from ordinalrare.ordinal.families.sampled import differentiate_log_sampling_rate
from ordinalrare.ordinal.fitting.mle.maximum_likelihood import compute_null_parameters
from ordinalrare.ordinal.fitting.problem.problem import Problem
from ordinalrare.ordinal.likelihood.factors.effects import LevelEffects
from ordinalrare.ordinal.likelihood.factors.prior import LevelDirections

# The mean is piecewise linear in the log count, and changes most among the smallest counts.
_KNOT_QUANTILES = (0, 0.1, 0.3, 0.6, 1)
_SEGMENT_SD = 1.0  # the prior SD of its change between two knots, relative to the effects' SD


def build_size_directions(
    problem: Problem, factor: LevelEffects, counts: FloatArray
) -> list[LevelDirections]:
    """Return the directions in which the effects of ``factor`` vary with its levels' ``counts``.

    They have a mean of 0 over the levels, which is then the prior mean of a new level. The list is
    empty unless the sampling rate depends on the effects.

    ``problem`` has the training rows and the parameter layout.
    """
    if problem.options.sample_fractions is None:
        return []
    eta = problem.layout.compute_coefficients(compute_null_parameters(problem))[:, :1]
    functional = (
        differentiate_log_sampling_rate(problem.likelihood.family, eta)[:, 0] @ factor.basis
    )
    has_rows = counts > 0
    knots = np.unique(np.quantile(np.log(counts[has_rows]), _KNOT_QUANTILES))
    log_counts = np.log([counts[has_rows], counts[has_rows] + 1])
    ramps = ((log_counts[..., None] - knots[:-1]) / np.diff(knots)).clip(0, 1)
    by_level, increments = np.zeros((2, len(counts), len(knots) - 1))
    by_level[has_rows] = _SEGMENT_SD * (ramps[0] - ramps[0].mean(axis=0))
    increments[has_rows] = _SEGMENT_SD * (ramps[1] - ramps[0])
    return [LevelDirections(by_level, functional, increments, counts)] if functional.any() else []
