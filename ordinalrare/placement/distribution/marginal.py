"""The marginal distribution of the outcome: empirical, with a generalized Pareto upper tail.

Probabilities are represented as logits of the CDF, which keeps their precision in the tail.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import expit

from ordinalrare.arrays import FloatArray, IntArray
from ordinalrare.rounding import match_known_values

type Side = Literal["left", "right"]

_TAIL_PROPORTION, _MIN_TAIL_CASES = 0.003, 5  # the cases that the Pareto tail replaces
_MIN_SHAPE_CASES = 50  # a dozen cases often give an infinite mean or a bounded tail
_PRIOR_SHAPE, _PRIOR_SHAPE_WEIGHT = 0.25, 10  # the shrinkage target, and its weight in cases
_SHAPE_BOUNDS = (0.01, 0.9)  # the tail is unbounded, with a finite mean
_MIN_CASES_AT_CAP, _MIN_EXPECTED_ABOVE_CAP = 10, 4


@dataclass(frozen=True)
class MarginalDistribution:
    """The outcome's distribution over all cases.

    Unless the outcome is capped, the weight of one more case is reserved for a new maximum.

    Attributes
    ----------
    values, survival : ndarray
        The distinct training outcomes, and the probability of exceeding each.
    tail_start_index : int
        The index of the value above which the Pareto tail replaces the empirical distribution.
    scale, shape : float
        The parameters of the generalized Pareto distribution of the excess over that value.
    is_integer : bool
        Whether the outcomes are integers, in which case the excess is rounded up.
    """

    values: FloatArray
    survival: FloatArray
    tail_start_index: int
    scale: float
    shape: float
    is_integer: bool

    @classmethod
    def from_outcomes(cls, y: FloatArray, weights: FloatArray) -> MarginalDistribution:
        """Return the distribution of ``y``, which must not be constant, under ``weights``."""
        values, value_indices, counts = np.unique(y, return_inverse=True, return_counts=True)
        value_weights = np.bincount(value_indices, weights)
        sorted_indices = np.repeat(np.arange(len(values)), counts)
        tail_count = min(max(_MIN_TAIL_CASES, round(_TAIL_PROPORTION * len(y))), len(y) // 2)
        top_indices = sorted_indices[-1 - max(tail_count, _MIN_SHAPE_CASES) :]
        is_capped = _is_capped(counts)
        tail_start_index = len(values) - 1 if is_capped else int(sorted_indices[-1 - tail_count])

        reserved_weight = (
            0.0 if is_capped else np.mean((value_weights / counts)[sorted_indices[-tail_count:]])
        )
        survival = np.append(np.cumsum(value_weights[:0:-1])[::-1], 0) + reserved_weight
        if tail_start_index < len(values) - 1:
            tail_weights = value_weights[tail_start_index + 1 :]
            excess = (values[tail_start_index + 1 :] - values[tail_start_index]) @ (
                tail_weights / tail_weights.sum()
            )
        else:  # only the spacing of the two largest values is available
            excess = values[-1] - values[-2]
        is_integer = bool((values == values.round()).all())
        shape = _estimate_pareto_shape(values[top_indices])
        scale = (excess - is_integer / 2) * (1 - shape)  # rounding up adds about a half
        return cls(
            values,
            survival / (value_weights.sum() + reserved_weight),
            tail_start_index,
            float(scale),
            shape,
            is_integer,
        )

    def compute_logit_cdf(self, values: FloatArray, side: Side) -> FloatArray:
        """Return the logit of P(Y < ``values``), or of P(Y <= ``values``) if ``side="right"``."""
        values = match_known_values(values, self.values)
        body_values = self.values[: self.tail_start_index + 1]
        excess = values - body_values[-1]
        if self.is_integer:
            excess = np.floor(excess) if side == "right" else np.ceil(excess) - 1
        lower_counts = body_values.searchsorted(values, "right" if side == "right" else "left")
        with np.errstate(divide="ignore", over="ignore"):
            log_tail_ratio = np.log1p(self.shape * np.maximum(excess, 0) / self.scale) / self.shape
            log_survival = (
                np.log(np.where(lower_counts, self.survival[lower_counts - 1], 1)) - log_tail_ratio
            )
            return np.log(-np.expm1(log_survival)) - log_survival

    def compute_quantiles(self, logits: FloatArray) -> FloatArray:
        """Return the quantiles at the probabilities ``expit(logits)``."""
        indices = self._find_quantile_indices(expit(-logits))
        excess = self._compute_tail_excess(logits)
        if self.is_integer:
            excess = np.maximum(np.ceil(excess), 1)
        return self.values[np.minimum(indices, self.tail_start_index)] + np.where(
            indices > self.tail_start_index, excess, 0
        )

    def get_top_threshold(self, proportion: float) -> float:
        """Return the training outcome that starts the top ``proportion``, but never the minimum."""
        return float(
            self.values[
                np.clip(self._find_quantile_indices(np.array(proportion)), 1, len(self.values) - 1)
            ]
        )

    def compute_interval_means(self, edges: FloatArray) -> FloatArray:
        """Return the mean outcome between consecutive ``edges``, increasing logits of the CDF."""
        survival, tail_start = expit(-edges), self.values[self.tail_start_index]
        # Integrate the quantile function, minus ``tail_start``, from the top down to each edge.
        survival_knots = np.append(self.survival[self.tail_start_index :: -1], 1)
        cumulative_integral = np.cumsum(
            (self.values[self.tail_start_index :: -1] - tail_start) * np.diff(survival_knots)
        )
        body_integral = np.interp(survival, survival_knots, np.append(0, cumulative_integral))
        excess = self._compute_tail_excess(np.where(survival > 0, edges, 0))
        mean_excess = (excess + self.scale) / (1 - self.shape) + self.is_integer / 2
        integral = body_integral + np.minimum(survival, survival_knots[0]) * mean_excess
        return tail_start + np.diff(integral) / np.diff(survival)

    def _find_quantile_indices(self, probability: FloatArray) -> IntArray:
        """Return the index of the first value whose ``survival`` is at most ``probability``."""
        return len(self.survival) - self.survival[::-1].searchsorted(probability, "right")

    def _compute_tail_excess(self, logits: FloatArray) -> FloatArray:
        """Return the Pareto quantiles of the excess over the tail's start, at ``logits``."""
        with np.errstate(divide="ignore"):  # the survival probability at a cap is 0
            log_tail_ratio = np.log(self.survival[self.tail_start_index]) + np.logaddexp(0, logits)
        return self.scale * np.expm1(self.shape * np.maximum(log_tail_ratio, 0)) / self.shape


def _is_capped(counts: IntArray) -> bool:
    """Return whether ``counts`` has so many ties at the maximum that it must be a cap."""
    previous_count, maximum_count = counts[-2:].tolist()
    return (
        maximum_count >= _MIN_CASES_AT_CAP
        and maximum_count * maximum_count / previous_count >= _MIN_EXPECTED_ABOVE_CAP
    )


def _estimate_pareto_shape(top_values: FloatArray) -> float:
    """Return the Pareto shape of the sorted ``top_values``, shrunk toward ``_PRIOR_SHAPE``.

    The estimator uses probability-weighted moments (Hosking and Wallis 1987).
    """
    excess = top_values[top_values > top_values[0]] - top_values[0]
    excess_count, estimate = len(excess), _PRIOR_SHAPE
    if excess_count > 1 and excess[0] < excess[-1]:
        excess = excess / excess[-1]
        weighted_moment = np.mean(excess * np.linspace(1, 0, excess_count))
        estimate = max(2 - excess.mean() / (excess.mean() - 2 * weighted_moment), -1)
    shrunken_shape = np.average(
        [estimate, _PRIOR_SHAPE], weights=[excess_count, _PRIOR_SHAPE_WEIGHT]
    )
    return float(np.clip(shrunken_shape, *_SHAPE_BOUNDS))
