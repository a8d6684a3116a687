"""Predictive distributions, from which all quantiles, probabilities and means are computed."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit, log_expit, logit

from ordinalrare.arrays import BoolArray, FloatArray, IntArray
from ordinalrare.chunks import make_chunk_slices
from ordinalrare.exceptions import check_alpha
from ordinalrare.placement.distribution.marginal import MarginalDistribution, Side

_BISECTION_COUNT, _MAX_LOGIT_SHIFT = 16, 16.0
_MIN_TAIL_RATIO = 1e-4  # lower bound on a case's tail probability, relative to the marginal one
# Marginal logits; a few millionths of the probability lie outside.
_INTEGRATION_EDGES = np.arange(-12, 24, 0.1)
# In marginal logits, beyond the first and last cut points.
_OUTER_KNOT_OFFSETS = np.array([0.05, 0.3, 1.0, 3.0])
_MEAN_CHUNK_SIZE = 2048  # rows


@dataclass(frozen=True)
class PredictiveDistribution:
    """Each case's logit CDF, as a piecewise linear function of the marginal logit CDF.

    Between two cut points, a case's distribution is therefore a tilted marginal distribution.
    Outside the knots the slope is 1. Products of hazards give extreme odds far from a case's
    center, so both tail probabilities have a lower bound.

    Attributes
    ----------
    marginal : MarginalDistribution
        The distribution of all cases.
    knots : ndarray of shape (knots,)
        Increasing values of the marginal logit CDF.
    log_odds : ndarray of shape (n, knots)
        Each case's logit CDF at each knot.
    """

    marginal: MarginalDistribution
    knots: FloatArray
    log_odds: FloatArray

    @classmethod
    def from_cut_points(
        cls, marginal: MarginalDistribution, cut_points: FloatArray, log_odds: FloatArray
    ) -> PredictiveDistribution:
        """Return the distributions whose logit CDF at ``cut_points`` is ``log_odds``.

        The two end bins follow ``marginal``. They have too few cases to estimate a tilt, and the
        mixture of all cases then keeps the marginal tail.
        """
        knots = marginal.compute_logit_cdf(cut_points, "right")
        lower_logits = -_extrapolate_logits(-log_odds[:, :1], -knots[0])
        upper_logits = _extrapolate_logits(log_odds[:, -1:], knots[-1])
        knots = np.concatenate(
            [knots[0] - _OUTER_KNOT_OFFSETS[::-1], knots, knots[-1] + _OUTER_KNOT_OFFSETS]
        )
        return cls(marginal, knots, np.hstack([lower_logits[:, ::-1], log_odds, upper_logits]))

    @classmethod
    def from_marginal(
        cls, marginal: MarginalDistribution, case_count: int
    ) -> PredictiveDistribution:
        """Return ``case_count`` distributions that all equal ``marginal``."""
        return cls(marginal, np.zeros(1), np.zeros((case_count, 1)))

    def __len__(self) -> int:
        return len(self.log_odds)

    def take(self, indices: IntArray | BoolArray | slice) -> PredictiveDistribution:
        """Return the distributions that ``indices``, an index array, mask or slice, selects."""
        return replace(self, log_odds=self.log_odds[indices])

    def compute_quantile(self, quantile_level: float) -> FloatArray:
        """Return each case's smallest outcome whose CDF is at least ``quantile_level``."""
        target_logit, case_indices = logit(np.float64(quantile_level)), np.arange(len(self))
        segment_indices = np.sum(self.log_odds < target_logit, axis=1)
        knot_indices = np.maximum(segment_indices - 1, 0)
        offsets = (target_logit - self.log_odds[case_indices, knot_indices]) / self._slopes[
            case_indices, segment_indices
        ]
        min_logit, max_logit = logit(
            np.minimum(np.array([1 - quantile_level, quantile_level]) / _MIN_TAIL_RATIO, 1)
        ) * [-1, 1]
        return self.marginal.compute_quantiles(
            np.clip(self.knots[knot_indices] + offsets, min_logit, max_logit)
        )

    def compute_interval(self, alpha: float) -> tuple[FloatArray, FloatArray]:
        """Return the bounds of equal-tailed intervals with coverage at least ``1 - alpha``."""
        check_alpha(alpha)
        return self.compute_quantile(alpha / 2), self.compute_quantile(1 - alpha / 2)

    def compute_exceedance(self, thresholds: FloatArray | float) -> FloatArray:
        """Return each case's P(Y >= threshold). ``thresholds`` is a scalar, or one per case."""
        return expit(-self._compute_logit_cdf(thresholds, "left"))

    def compute_cdf(self, values: FloatArray) -> FloatArray:
        """Return each case's P(Y <= value), for one of ``values`` per case."""
        return expit(self._compute_logit_cdf(values, "right"))

    def compute_mean(self) -> FloatArray:
        """Return each case's expected outcome."""
        edges = np.union1d(_INTEGRATION_EDGES, self.knots)
        # Narrower intervals are dominated by rounding error.
        edges = edges[np.append(True, np.diff(edges) > 1e-6)]
        interval_means = self.marginal.compute_interval_means(
            np.concatenate([[-np.inf], edges, [np.inf]])
        )
        case_means = np.empty(len(self))
        for chunk in make_chunk_slices(len(self), _MEAN_CHUNK_SIZE):
            survival = expit(-self.take(chunk).interpolate_logits(edges[None]))
            case_means[chunk] = interval_means[0] + np.sum(
                survival * np.diff(interval_means), axis=1
            )
        return case_means

    def scale_means(self, factors: FloatArray) -> PredictiveDistribution:
        """Return the distributions with logits shifted to multiply the means by ``factors``.

        The shifts are found by bisection. The outcomes must be nonnegative.
        """
        indices = np.flatnonzero(factors != 1)
        selected_distributions = self.take(indices)
        shift = np.zeros((len(indices), 1))
        log_odds = self.log_odds.copy()
        target_means = selected_distributions.compute_mean() * factors[indices]
        for step_size in _MAX_LOGIT_SHIFT / 2 ** np.arange(1, _BISECTION_COUNT + 1):
            too_high_mask = (
                replace(
                    selected_distributions, log_odds=selected_distributions.log_odds + shift
                ).compute_mean()
                > target_means
            )
            shift += np.where(too_high_mask, step_size, -step_size)[:, None]
        log_odds[indices] += shift
        return replace(self, log_odds=log_odds)

    def interpolate_logits(self, marginal_logits: FloatArray) -> FloatArray:
        """Return the logit CDF at ``marginal_logits``: shape (n, m), or (1, m) for all cases."""
        segment_indices = self.knots.searchsorted(marginal_logits)
        knot_indices = np.maximum(segment_indices - 1, 0)
        slope = np.take_along_axis(self._slopes, segment_indices, axis=1)
        knot_logits = np.take_along_axis(self.log_odds, knot_indices, axis=1)
        min_logits = logit(_MIN_TAIL_RATIO * expit(marginal_logits))
        max_logits = -logit(_MIN_TAIL_RATIO * expit(-marginal_logits))
        return np.clip(
            knot_logits + slope * (marginal_logits - self.knots[knot_indices]),
            min_logits,
            max_logits,
        )

    def _compute_logit_cdf(self, values: FloatArray | float, side: Side) -> FloatArray:
        """Return the logit of P(Y < ``values``), or of P(Y <= ``values``) if ``side="right"``."""
        marginal_logits = self.marginal.compute_logit_cdf(np.atleast_1d(values).astype(float), side)
        return self.interpolate_logits(marginal_logits[:, None])[:, 0]

    @cached_property
    def _slopes(self) -> FloatArray:
        """The slopes before, between and after the knots: shape (n, knots + 1)."""
        slopes = np.ones((len(self), len(self.knots) + 1))
        slopes[:, 1:-1] = np.diff(self.log_odds, axis=1) / np.diff(self.knots)
        return slopes


def _extrapolate_logits(log_odds: FloatArray, knot: np.float64) -> FloatArray:
    """Extend ``log_odds`` at ``knot`` to the outer knots, following the marginal tail."""
    log_survival = log_expit(-log_odds) + log_expit(-knot - _OUTER_KNOT_OFFSETS) - log_expit(-knot)
    return np.log(-np.expm1(log_survival)) - log_survival
