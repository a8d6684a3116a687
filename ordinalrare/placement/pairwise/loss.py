"""The logistic loss of pairs, as a function of the cases' strengths (Bradley and Terry's model).

With n cases, and m pairs in which case i has a larger outcome than case j::

    loss(s) = n / (2 m) * sum over the pairs of log(1 + exp(s_j - s_i))

The factor gives an average case a weight of one, however many pairs there are.
"""

import numpy as np

from ordinalrare.arrays import FloatArray
from ordinalrare.placement.pairwise.pairs import Pairs

_MAX_CENTERED_STRENGTH = 300.0  # the sum of two such odds does not overflow


def compute_pair_loss(strength: FloatArray, pairs: Pairs) -> tuple[float, FloatArray]:
    """Return the loss of ``pairs`` at ``strength``, of shape (n,), and its gradient."""
    discordant_probability, concordant_probability = _compute_win_probabilities(strength, pairs)
    pair_weight = _compute_pair_weight(strength, pairs)
    return -pair_weight * float(
        np.log(concordant_probability).sum()
    ), pair_weight * _compute_gradient(discordant_probability, pairs, len(strength))


def compute_pair_derivatives(strength: FloatArray, pairs: Pairs) -> tuple[FloatArray, FloatArray]:
    """Return the gradient and the diagonal Hessian of the loss of ``pairs`` at ``strength``."""
    case_count, pair_weight = len(strength), _compute_pair_weight(strength, pairs)
    discordant_probability, pair_hessian = _compute_win_probabilities(strength, pairs)
    pair_hessian *= discordant_probability
    hessian = np.bincount(pairs.smaller_indices, pair_hessian, case_count) + np.bincount(
        pairs.larger_indices, pair_hessian, case_count
    )
    return pair_weight * _compute_gradient(
        discordant_probability, pairs, case_count
    ), pair_weight * hessian


def _compute_win_probabilities(strength: FloatArray, pairs: Pairs) -> tuple[FloatArray, FloatArray]:
    """Return the win probabilities of the smaller and of the larger case of each of ``pairs``.

    ``strength`` has each case's Bradley-Terry strength.
    """
    # An exponential for each case is quicker than one for each pair.
    centered_strength = strength - strength.mean() if len(strength) else strength
    odds = np.exp(centered_strength.clip(-_MAX_CENTERED_STRENGTH, _MAX_CENTERED_STRENGTH))
    smaller, larger = odds.take(pairs.smaller_indices), odds.take(pairs.larger_indices)
    total = smaller + larger
    smaller /= total
    larger /= total
    return smaller, larger


def _compute_gradient(
    discordant_probability: FloatArray, pairs: Pairs, case_count: int
) -> FloatArray:
    """Return the unweighted gradient of the loss of ``pairs`` with respect to the strengths.

    ``discordant_probability`` has each pair's probability of the wrong order. The result has shape
    (``case_count``,).
    """
    return np.bincount(pairs.smaller_indices, discordant_probability, case_count) - np.bincount(
        pairs.larger_indices, discordant_probability, case_count
    )


def _compute_pair_weight(strength: FloatArray, pairs: Pairs) -> float:
    """Return the factor n / (2 m) of the loss, for n values of ``strength`` and m ``pairs``."""
    return len(strength) / max(2 * len(pairs), 1)
