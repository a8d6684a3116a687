"""Expectations over a normal shift of the predictors: an unseen level's or a random effect."""

import math
from collections.abc import Callable
from functools import cache, lru_cache

import numpy as np
from scipy import special

from ordinalrare.arrays import FloatArray
from ordinalrare.ordinal.families.families import Family

# With this spacing on the link scale, the trapezoid rule has six correct digits for every link. For
# a large shift_sd it needs fewer nodes than Gauss-Hermite quadrature.
_NODE_SPACING, _MAX_NODE = 0.7, 8.0
_MAX_SHIFT_SD = 40  # on the link scale; a larger shift_sd adds no nodes
# The z-scores at which a shift's central 95% interval is searched for a prediction's extremes.
INTERVAL_SCORES = special.ndtri(np.float64(0.975)) * np.linspace(-1, 1, 7)


@lru_cache
def _build_trapezoid_rule(rounded_sd: int) -> FloatArray:
    half_count = math.ceil(_MAX_NODE * rounded_sd / _NODE_SPACING)
    nodes = np.linspace(-_MAX_NODE, _MAX_NODE, 2 * half_count + 1) if rounded_sd else np.zeros(1)
    weights = np.exp(-(nodes**2) / 2)
    return np.column_stack([nodes, weights / weights.sum()])


def get_quadrature_rule(shift_sd: float) -> FloatArray:
    """Return rows of (standard normal node, weight), accurate for shifts up to ``shift_sd``."""
    return _build_trapezoid_rule(math.ceil(min(shift_sd, _MAX_SHIFT_SD)))


def combine_shift_sds(
    first_sd: FloatArray | None, second_sd: FloatArray | None
) -> FloatArray | None:
    """Return the SD of the sum of shifts with ``first_sd`` and ``second_sd``; None is no shift."""
    if first_sd is None or second_sd is None:
        return second_sd if first_sd is None else first_sd
    return np.hypot(first_sd, second_sd)


def integrate_over_shift(
    family: Family,
    integrand: Callable[[FloatArray, float], FloatArray],
    eta: FloatArray,
    shift_sd: FloatArray | None,
) -> FloatArray:
    """Return the mean of ``integrand(shifted_eta, node)`` over a normal shift of ``eta``.

    Rows are on the last axes. A row's nodes depend only on its ``shift_sd``, so its result is
    independent of the other rows.

    ``family`` maps the linear predictors to probabilities.
    """
    if shift_sd is None:
        return integrand(eta, 0.0)
    rounded_sds = np.ceil(np.fmin(family.apply_scale(shift_sd, eta), _MAX_SHIFT_SD))
    mean = np.zeros((len(integrand(eta[..., :0], 0.0)), *shift_sd.shape))
    for rounded_sd in np.unique(rounded_sds):
        row_mask = rounded_sds == rounded_sd
        selected_eta, selected_sd = eta[:, row_mask], shift_sd[row_mask]
        mean[:, row_mask] = sum(
            weight * integrand(family.shift_predictors(selected_eta, node * selected_sd), node)
            for node, weight in get_quadrature_rule(float(rounded_sd))
        )
    return mean


def compute_marginal_probabilities(
    family: Family, eta: FloatArray, shift_sd: FloatArray | None
) -> FloatArray:
    """Return the level probabilities at ``eta``, averaged over a shift with SD ``shift_sd``.

    Ignoring the shift would understate the probability of a rare level.

    ``family`` maps the linear predictors to probabilities.
    """
    return integrate_over_shift(
        family, lambda shifted_eta, _: family.compute_probabilities(shifted_eta), eta, shift_sd
    )


@cache
def get_hermite_rule(node_count: int) -> tuple[FloatArray, FloatArray]:
    """Return ``node_count`` Gauss-Hermite nodes and weights for the standard normal density."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(node_count)
    return nodes, weights / weights.sum()
