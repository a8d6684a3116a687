"""The P-spline basis of a smooth: a linear column, and penalized nonlinear columns."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from ordinalrare.arrays import FloatArray
from ordinalrare.rounding import merge_rounding_noise

_MAX_SUPPORT_SIZE = 1024  # the quantiles of a binned distribution are then accurate to 0.001
_MIN_DISTINCT_VALUES = 3  # with fewer, the basis has only the linear column
_ABSCISSA_COUNT = 33  # quantiles at which the spline axis is interpolated
# The spline axis is a weighted mean of a value's rank and the value itself. Ranks put knots where a
# skewed or zero-inflated variable has rows; raw values preserve the distances in the tails.
_RANK_WEIGHT = 0.25
_TREND_SD_RATIO = 0.3  # prior SD of a trend along the spline axis, relative to the nonlinear part
_MIN_VARIANCE_RATIO = 1e-5  # components with less variance, relative to the first, are dropped
_VARIANCE_ATOL = 1e-12  # rounding error in a variance; the total prior variance is 1
_SPLINE_DEGREE = 3


class EmpiricalDistribution(NamedTuple):
    """The distinct ``values`` of a numeric variable in ascending order, with their ``weights``."""

    values: FloatArray
    weights: FloatArray

    @classmethod
    def from_values(cls, x: FloatArray, weights: FloatArray | None) -> EmpiricalDistribution:
        """Return the distribution of ``x`` under frequency ``weights``.

        Above ``_MAX_SUPPORT_SIZE`` values, neighbors are binned, except the minimum and maximum.
        """
        values, value_indices = np.unique(x, return_inverse=True)
        # Above _MAX_SUPPORT_SIZE the values are binned below, so noise need not be merged here.
        merged_values = merge_rounding_noise(values) if len(values) <= _MAX_SUPPORT_SIZE else values
        if not np.diff(merged_values).all():
            values, merged_indices = np.unique(merged_values, return_inverse=True)
            value_indices = merged_indices[value_indices]
        weights = np.bincount(value_indices, weights).astype(float)
        if len(values) <= _MAX_SUPPORT_SIZE:
            return cls(values, weights)
        midranks = (weights.cumsum() - weights / 2) / weights.sum()
        bin_indices = np.floor(midranks * (_MAX_SUPPORT_SIZE - 2))
        bin_indices[[0, -1]] = -1, _MAX_SUPPORT_SIZE
        bin_indices = np.unique(bin_indices, return_inverse=True)[1]
        bin_weights = np.bincount(bin_indices, weights)
        means = values[0] + np.bincount(bin_indices, weights * (values - values[0])) / bin_weights
        means[-1] = values[-1]
        return cls.from_values(means, bin_weights)  # rounding may have made two bin means equal


@dataclass(frozen=True)
class PSplineBasis:
    """A basis on which i.i.d. normal coefficients give the prior of a P-spline.

    The first column is the standardized value. The nonlinear columns are uncorrelated with it and
    with each other, smoothest first, and their variances sum to 1. So the SD of their coefficients
    is that of the smooth about its linear part. Outside the training range, all are constant.

    Attributes
    ----------
    mean, sd : float
        The mean and standard deviation of the training values.
    abscissae, axis_positions : ndarray
        Quantiles from the minimum to the maximum, and their positions on the spline axis.
    spline_coefficients, linear_coefficients : ndarray
        For each nonlinear column, its B-spline coefficients, and the multiple of the linear
        column that is subtracted from it.
    """

    mean: float
    sd: float
    abscissae: FloatArray
    axis_positions: FloatArray
    spline_coefficients: FloatArray
    linear_coefficients: FloatArray

    @classmethod
    def from_distribution(
        cls, distribution: EmpiricalDistribution, spline_count: int, max_nonlinear_count: int
    ) -> PSplineBasis:
        """Return the basis for ``distribution``, built from ``spline_count`` B-splines.

        It has at most ``max_nonlinear_count`` columns after the linear one.
        """
        values, proportions = distribution.values, distribution.weights / distribution.weights.sum()
        mean = values[0] + proportions @ (values - values[0])
        sd = np.sqrt(proportions @ (values - mean) ** 2) or 1.0
        if len(values) < _MIN_DISTINCT_VALUES or not max_nonlinear_count:
            value_range = values[[0, -1]]
            return cls(
                mean,
                sd,
                value_range,
                np.array([0.0, 1.0]),
                np.empty((spline_count, 0)),
                np.empty(0),
            )

        abscissae, axis_positions = _build_spline_axis(values, proportions)
        prior_factor = _build_prior_factor(spline_count)
        raw_basis = cls(
            mean, sd, abscissae, axis_positions, prior_factor, np.zeros(prior_factor.shape[1])
        )
        linear, *nonlinear = raw_basis.evaluate_columns(values)
        # Project out the constant and linear parts, and rotate the residuals to principal axes.
        column_means = np.array(nonlinear) @ proportions
        slopes = np.array(nonlinear) @ (proportions * linear)
        residuals = np.array(nonlinear) - column_means[:, None] - np.outer(slopes, linear)
        variance, eigenvectors = np.linalg.eigh((residuals * proportions) @ residuals.T)
        variance, eigenvectors = variance[::-1], eigenvectors[:, ::-1]
        significant_mask = variance > max(_MIN_VARIANCE_RATIO * variance[0], _VARIANCE_ATOL)
        component_count = min(int(significant_mask.sum()), max_nonlinear_count)
        eigenvectors = eigenvectors[:, :component_count] / np.sqrt(
            variance[:component_count].sum() or 1.0
        )
        eigenvectors *= np.where(
            residuals[:, -1] @ eigenvectors < 0, -1, 1
        )  # make the signs deterministic
        return cls(
            mean,
            sd,
            abscissae,
            axis_positions,
            (prior_factor - column_means) @ eigenvectors,
            slopes @ eigenvectors,
        )

    @property
    def nonlinear_count(self) -> int:
        """The number of nonlinear columns."""
        return len(self.linear_coefficients)

    @cached_property
    def _interpolants(self) -> tuple[Callable[..., FloatArray], Callable[..., FloatArray]]:
        """The monotone map from values to the spline axis, and the B-splines on that axis."""
        from scipy.interpolate import BSpline, PchipInterpolator

        spline_count = len(self.spline_coefficients)
        knots = np.arange(-_SPLINE_DEGREE, spline_count + 1) / (spline_count - _SPLINE_DEGREE)
        return PchipInterpolator(self.abscissae, self.axis_positions), BSpline(
            knots, self.spline_coefficients, _SPLINE_DEGREE
        )

    def evaluate_columns(self, x: FloatArray) -> list[FloatArray]:
        """Return the basis columns at ``x``, which is clipped to the training range."""
        x = np.clip(x, self.abscissae[0], self.abscissae[-1])
        linear = (x - self.mean) / self.sd
        if not self.nonlinear_count:
            return [linear]
        to_spline_axis, spline = self._interpolants
        return [linear, *(spline(to_spline_axis(x)).T - np.outer(self.linear_coefficients, linear))]


def _build_spline_axis(
    values: FloatArray, proportions: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return evenly spaced quantiles of ``values``, and their spline axis positions in [0, 1].

    ``proportions`` has the weight of each of ``values``.
    """
    # A point mass, such as the zeros of an amount, often behaves differently, so the axis jumps
    # beside it. It gets only one abscissa: a second at the next value would make the jump abrupt.
    capped_proportions = np.minimum(
        proportions, np.minimum(proportions, 1 / _ABSCISSA_COUNT).sum() / _ABSCISSA_COUNT
    )
    quantile_indices = np.unique(
        np.searchsorted(_compute_midranks(capped_proportions), np.linspace(0, 1, _ABSCISSA_COUNT))
    )
    rescaled_values = (values - values[0]) / (values[-1] - values[0])
    return values[quantile_indices], (
        _RANK_WEIGHT * _compute_midranks(proportions) + (1 - _RANK_WEIGHT) * rescaled_values
    )[quantile_indices]


def _compute_midranks(proportions: FloatArray) -> FloatArray:
    """Return the midranks of sorted values with these ``proportions``, rescaled to [0, 1]."""
    midranks = proportions.cumsum() - proportions / 2
    return ((midranks - midranks[0]) / (midranks[-1] - midranks[0])).round(
        9
    )  # rounding preserves exact ties


@cache
def _build_prior_factor(spline_count: int) -> FloatArray:
    """Return R such that R R' is the prior covariance of ``spline_count`` B-spline coefficients.

    Their second differences are independent (Eilers and Marx 1996). That leaves a trend
    unpenalized, which also gets a prior: it differs from the linear column, as the spline axis is
    not the value.
    """
    difference_inverse = np.linalg.pinv(np.diff(np.eye(spline_count), 2, axis=0))
    trend = _TREND_SD_RATIO * np.linalg.norm(difference_inverse) * np.linspace(-1, 1, spline_count)
    prior_factor = np.column_stack([difference_inverse, trend])
    return prior_factor / np.linalg.norm(prior_factor)
