"""Estimands, and the delta method that gives their standard errors and Wald intervals."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from ordinalrare.arrays import BoolArray, FloatArray
from ordinalrare.exceptions import check_alpha

# A sparse product is faster above this many parameters, and below this density of the Jacobian.
_MAX_DENSE_PARAMETERS, _MAX_SPARSE_DENSITY = 500, 0.02


class IntervalTransform(NamedTuple):
    """The range of an estimand, and the ``null`` value that is tested; NaN for no test.

    If ``is_nonlinear``, intervals and tests use the log or, if both bounds are finite, the logit.
    Otherwise intervals are clipped to [``low``, ``high``].
    """

    low: float = -np.inf
    high: float = np.inf
    is_nonlinear: bool = False
    null: float = 0.0

    @np.errstate(all="ignore")
    def transform(self, values: Any) -> tuple[Any, Any]:
        """Return the transformed ``values``, and the transform's derivative at each."""
        if not self.is_nonlinear:
            return values, 1.0
        lower_distance, upper_distance = (
            np.subtract(values, self.low),
            np.subtract(self.high, values),
        )
        if np.isinf(self.high):
            return np.log(lower_distance), 1 / lower_distance
        return np.log(lower_distance / upper_distance), 1 / lower_distance + 1 / upper_distance

    @np.errstate(over="ignore")
    def inverse_transform(self, values: FloatArray) -> FloatArray:
        """Return the transformed ``values`` on their original scale."""
        if not self.is_nonlinear:
            return values.clip(self.low, self.high)
        if np.isinf(self.high):
            return self.low + np.exp(values)
        return self.low + (self.high - self.low) * special.expit(values)


RATIO_TRANSFORM = IntervalTransform(0, np.inf, is_nonlinear=True, null=1)
PROBABILITY_TRANSFORM = IntervalTransform(0, 1, is_nonlinear=True, null=np.nan)


@dataclass(frozen=True)
class Estimand:
    """Functions of the parameters, evaluated at the fit, with their Jacobian.

    Attributes
    ----------
    values : ndarray of shape (count,)
    jacobian : ndarray of shape (count, parameters)
        The derivatives by the solver's parameters.
    irregular_mask : ndarray of shape (count,), or bool
        Marks the finite values that have no standard error, as separation makes them constant.
    interval_transform : IntervalTransform
        The transform under which intervals and tests are computed.
    boundary_mask : ndarray of shape (count,), or bool
        Marks the values that compare a probability of 0 or 1. It adds no variance, however few
        rows it has, so their Wald intervals and tests would be invalid, and are NaN.
    """

    values: FloatArray
    jacobian: FloatArray
    irregular_mask: BoolArray | bool = False
    interval_transform: IntervalTransform = IntervalTransform()
    boundary_mask: BoolArray | bool = False


@dataclass(frozen=True)
class Estimates:
    """An estimand's ``values``, with their covariance ``cov`` and degrees of freedom ``df``.

    By the delta method, cov = J V J', with J the estimand's Jacobian and V the parameters'
    covariance. It is computed on demand, as standard errors need only its diagonal. ``df`` has an
    entry for each value: infinite for the normal distribution, and NaN if there is no standard
    error. Tests and intervals multiply each variance by ``variance_factor``; ``se`` and ``cov`` do
    not.
    """

    estimand: Estimand
    parameter_cov: FloatArray
    df: FloatArray
    variance_factor: FloatArray | float = 1.0

    @classmethod
    def from_standard_errors(
        cls, values: FloatArray, standard_errors: FloatArray, df: FloatArray
    ) -> Estimates:
        """Return estimates from ``values``, ``standard_errors`` and ``df``; ``cov`` is invalid.

        This is for estimates that are too many for a covariance matrix.
        """
        return cls(Estimand(values, standard_errors[:, None]), np.ones((1, 1)), df)

    @property
    def values(self) -> FloatArray:
        """The point estimates."""
        return self.estimand.values

    @cached_property
    def _undefined_se_mask(self) -> BoolArray:
        return self.estimand.irregular_mask | ~np.isfinite(self.values) | np.isnan(self.df)

    @cached_property
    def cov(self) -> FloatArray:
        """The covariance of ``values``; NaN for those without a standard error."""
        jacobian = self.estimand.jacobian
        cov = jacobian @ self.parameter_cov @ jacobian.T
        return np.where(
            self._undefined_se_mask[:, None] | self._undefined_se_mask, np.nan, (cov + cov.T) / 2
        )

    @cached_property
    def se(self) -> FloatArray:
        """The delta-method standard errors of ``values``."""
        return np.where(
            self._undefined_se_mask,
            np.nan,
            compute_standard_errors(self.estimand.jacobian, self.parameter_cov),
        )

    @property
    def adjusted_se(self) -> FloatArray:
        """The standard errors that tests and intervals use."""
        return np.where(
            self.estimand.boundary_mask, np.nan, self.se * np.sqrt(self.variance_factor)
        )

    @property
    def t_statistics(self) -> FloatArray:
        """The z or t statistics: the distances from the null value, in standard errors."""
        transform = self.estimand.interval_transform
        values, derivative = transform.transform(self.values)
        with np.errstate(divide="ignore", invalid="ignore"):  # a constant has variance 0
            return (values - transform.transform(transform.null)[0]) / (
                derivative * self.adjusted_se
            )

    @property
    def pvalues(self) -> FloatArray:
        """The two-sided p-values of ``t_statistics``."""
        return 2 * special.stdtr(self.df, -np.abs(self.t_statistics))

    def compute_half_width(self, alpha: float) -> FloatArray:
        """Return the half-width of each untransformed Wald interval of coverage 1 - ``alpha``."""
        return get_critical_value(alpha, self.df) * self.adjusted_se

    def compute_intervals(self, alpha: float) -> FloatArray:
        """Return the Wald intervals of coverage 1 - ``alpha``, as values by (lower, upper)."""
        transform = self.estimand.interval_transform
        values, derivative = transform.transform(self.values)
        with np.errstate(invalid="ignore"):  # at an end of the range there is no interval
            return transform.inverse_transform(
                values[:, None] + np.outer(derivative * self.compute_half_width(alpha), [-1, 1])
            )


def compute_row_covariances(first: FloatArray, second: FloatArray, cov: FloatArray) -> FloatArray:
    """Return diag(``first`` @ ``cov`` @ ``second``'), for two Jacobians of the same shape."""
    if (
        len(cov) > _MAX_DENSE_PARAMETERS
        and np.count_nonzero(first) < _MAX_SPARSE_DENSITY * first.size
    ):
        # The Jacobian of the coefficients themselves is this sparse.
        return np.einsum("jk,jk->k", cov @ sparse.csr_array(first).T, second.T)
    return np.einsum("jk,jk->k", cov @ first.T, second.T)


def compute_standard_errors(jacobian: FloatArray, cov: FloatArray) -> FloatArray:
    """Return the delta-method standard error of each row of ``jacobian``, given ``cov``.

    The absolute value guards against a tiny variance that rounding has made negative.
    """
    return np.sqrt(np.abs(compute_row_covariances(jacobian, jacobian, cov)))


def get_critical_value(alpha: float, df: Any = np.inf) -> Any:
    """Return the two-sided critical value of t at ``alpha``; it is normal for infinite ``df``."""
    check_alpha(alpha)
    return -np.where(np.isinf(df), special.ndtri(alpha / 2), special.stdtrit(df, alpha / 2))  # ty: ignore[no-matching-overload]
