"""Links: the distribution F in P(Y <= k) = F(eta), and the loss of an interval under it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from ordinalrare.arrays import FloatArray

type ElementwiseFunction = Callable[[np.ndarray], np.ndarray]


class RowLoss(NamedTuple):
    """The negative log-probabilities of rows, and the requested derivatives.

    ``grad`` has a leading axis for the thresholds on which the rows depend. ``hess`` has one for
    the pairs of those thresholds.
    """

    loss: FloatArray
    grad: FloatArray
    hess: FloatArray


NOT_COMPUTED = np.empty(0)  # the placeholder for a derivative above the requested order
_ONE_SD_TAIL_MASS = 0.16  # the normal tail probability beyond one standard deviation
_NEGLIGIBLE_EXPONENT = 40  # 1 + exp(-40) rounds to 1
_MAX_EXPONENT = 300  # exp(300) can be squared without overflow
_UNDERFLOW_PROBABILITY = 1e-280  # a probability below this is about to underflow
_CANCELLATION_THRESHOLD = 1e-3  # a smaller difference from 1 loses too many digits


@dataclass(frozen=True)
class Link:
    """A distribution, defined by log functions so that both tails keep their relative accuracy.

    ``compute_tail_loss`` and ``compute_interval_loss`` dominate a fit's time. Subclasses avoid the
    logarithms there, except where a probability would underflow.

    Attributes
    ----------
    logcdf, logsf, logpdf, logpdf_derivative, quantile : callable
        log F, log(1 - F), log f, the derivative of log f, and the inverse of F.
    mean : float
        The distribution's mean, on which surrogate residuals are centered.
    is_symmetric, is_log_concave, is_logit : bool
        Whether F(-eta) = 1 - F(eta); whether log f is concave; whether eta is the log-odds of
        F(eta). Each enables a fast path, and is false by default.
    """

    name: str
    logcdf: ElementwiseFunction
    logsf: ElementwiseFunction
    logpdf: ElementwiseFunction
    logpdf_derivative: ElementwiseFunction
    quantile: ElementwiseFunction
    mean: float = 0.0
    is_symmetric: bool = False
    is_log_concave: bool = False
    is_logit: bool = False

    def compute_tail_quantiles(self, mass: float) -> FloatArray:
        """Return the distances from 0 to the quantiles at ``mass`` and at 1 - ``mass``."""
        return self.quantile(np.array([mass, 1 - mass])) * [-1, 1]

    @property
    def robust_sd(self) -> float:
        """A quantile-based standard deviation, which is finite for the Cauchy distribution too."""
        return float(self.compute_tail_quantiles(_ONE_SD_TAIL_MASS).mean())

    @property
    def infinite_threshold(self) -> float:
        """The finite value that represents the infinite outer threshold of an extreme level.

        It is smaller for the logit, because an exponential that underflows is slow.
        """
        return _MAX_EXPONENT if self.is_logit else 1e100

    def compute_cdf_and_pdf(self, eta: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the CDF and the density at ``eta``."""
        return np.exp(self.logcdf(eta)), np.exp(self.logpdf(eta))

    def compute_tail_loss(self, eta: FloatArray, upper: bool, order: int) -> RowLoss:
        """Return -log F(``eta``), or -log(1 - F) if ``upper``, with derivatives to ``order``."""
        loss = -(self.logsf if upper else self.logcdf)(eta)
        if not order:
            return RowLoss(loss, NOT_COMPUTED, NOT_COMPUTED)
        return self._differentiate_tail(eta, loss, np.exp(self.logpdf(eta) + loss), upper, order)

    def _differentiate_tail(
        self, eta: FloatArray, loss: FloatArray, ratio: FloatArray, upper: bool, order: int
    ) -> RowLoss:
        """Return the tail ``loss`` with derivatives, given ``ratio`` = density / probability.

        The derivatives are by ``eta``, up to ``order``. ``upper`` selects the upper tail.
        """
        grad = ratio if upper else -ratio
        return RowLoss(
            loss, grad, grad * (grad + self.logpdf_derivative(eta)) if order > 1 else NOT_COMPUTED
        )

    def compute_interval_loss(self, eta: FloatArray, order: int) -> RowLoss:
        """Return -log(F(eta[1]) - F(eta[0])), with derivatives up to ``order``.

        The Hessian's entries are (0, 0), (0, 1) and (1, 1).

        ``eta`` stacks the lower and the upper bound of each row's interval.
        """
        low, high = eta
        upper_mask = low + high > 0  # subtract in the smaller tail
        if not self.is_symmetric:
            log_larger = np.where(upper_mask, self.logsf(low), self.logcdf(high))
            log_smaller = np.where(upper_mask, self.logsf(high), self.logcdf(low))
        else:  # reflection halves the number of evaluations
            log_smaller, log_larger = self.logcdf(np.where(upper_mask, -eta[::-1], eta))
        loss = -log_larger - np.log(-np.expm1(log_smaller - log_larger))
        if not order:
            return RowLoss(loss, NOT_COMPUTED, NOT_COMPUTED)
        return self._differentiate_interval(eta, loss, np.exp(self.logpdf(eta) + loss), order)

    def _differentiate_interval(
        self, eta: FloatArray, loss: FloatArray, ratios: FloatArray, order: int
    ) -> RowLoss:
        """Return the interval ``loss`` with derivatives up to ``order``, by the bounds ``eta``.

        ``ratios`` is density / probability at both bounds, and is overwritten by the gradient.
        """
        grad = ratios
        grad[1] *= -1
        if order == 1:
            return RowLoss(loss, grad, NOT_COMPUTED)
        diagonal = grad * (grad + self.logpdf_derivative(eta))
        return RowLoss(loss, grad, np.stack([diagonal[0], grad[0] * grad[1], diagonal[1]]))

    def __reduce__(self) -> tuple[Callable[[str], Link], tuple[str]]:
        return _get_link, (self.name,)


class _LogitLink(Link):
    """The logistic distribution, whose loss and derivatives need one exponential per threshold."""

    def compute_cdf_and_pdf(self, eta: FloatArray) -> tuple[FloatArray, FloatArray]:
        cdf = 1 / (1 + np.exp(-eta))
        return cdf, cdf * (1 - cdf)

    def compute_tail_loss(self, eta: FloatArray, upper: bool, order: int) -> RowLoss:
        log_odds = eta if upper else -eta
        if log_odds.max(initial=0) > _MAX_EXPONENT:
            return super().compute_tail_loss(eta, upper, order)
        odds = np.exp(log_odds)
        total = odds + 1
        loss = np.log(total)
        if not order:
            return RowLoss(loss, NOT_COMPUTED, NOT_COMPUTED)
        odds /= total
        hess = np.divide(odds, total, out=total) if order > 1 else NOT_COMPUTED
        return RowLoss(loss, odds if upper else np.negative(odds, out=odds), hess)

    def compute_interval_loss(self, eta: FloatArray, order: int) -> RowLoss:
        """Return the interval loss at ``eta`` = (a, b), with derivatives up to ``order``.

        With A = exp(a) and B = exp(-b), the probability is (1 - AB) / ((1 + A) (1 + B)). With r =
        AB / (1 - AB), the gradient is (F(a) + r, F(b) - 1 - r), and the Hessian is diag(f(a), f(b))
        plus r (1 + r) times [[1, -1], [-1, 1]]. Temporary arrays are reused.
        """
        odds = eta.copy()
        np.negative(eta[1], out=odds[1])
        if odds.max(initial=0) > _MAX_EXPONENT:
            return super().compute_interval_loss(eta, order)
        totals = np.exp(odds, out=odds) + 1
        odds_product = odds[0] * odds[1]
        complement = 1 - odds_product
        if complement.min(initial=1) < _CANCELLATION_THRESHOLD:
            complement = -np.expm1(eta[0] - eta[1])
        loss = totals[0] * totals[1]
        np.log(np.divide(loss, complement, out=loss), out=loss)
        if not order:
            return RowLoss(loss, NOT_COMPUTED, NOT_COMPUTED)
        ratio = np.divide(odds_product, complement, out=odds_product)
        grad = np.divide(odds, totals, out=odds)
        hess = NOT_COMPUTED
        if order > 1:
            hess = np.empty((3, *eta.shape[1:]))
            np.divide(grad, totals, out=hess[::2])
            np.divide(ratio, np.negative(complement, out=complement), out=hess[1])
            hess[::2] -= hess[1]
        grad += ratio
        np.negative(grad[1], out=grad[1])
        return RowLoss(loss, grad, hess)


@dataclass(frozen=True, kw_only=True)
class _SymmetricLink(Link):
    """A symmetric distribution, whose F keeps its relative accuracy in the lower tail."""

    cdf_and_pdf: Callable[[FloatArray], tuple[FloatArray, FloatArray]]

    def compute_cdf_and_pdf(self, eta: FloatArray) -> tuple[FloatArray, FloatArray]:
        return self.cdf_and_pdf(eta)

    def compute_tail_loss(self, eta: FloatArray, upper: bool, order: int) -> RowLoss:
        prob, density = self.compute_cdf_and_pdf(-eta if upper else eta)
        if prob.min(initial=1) < _UNDERFLOW_PROBABILITY:
            return super().compute_tail_loss(eta, upper, order)
        loss = -np.log(prob)
        if not order:
            return RowLoss(loss, NOT_COMPUTED, NOT_COMPUTED)
        density /= prob
        return self._differentiate_tail(eta, loss, density, upper, order)

    def compute_interval_loss(self, eta: FloatArray, order: int) -> RowLoss:
        sign = np.copysign(1, -eta[0] - eta[1])  # subtract in the smaller tail
        (low, high), density = self.compute_cdf_and_pdf(sign * eta)
        prob = sign * (high - low)
        if np.abs(prob).min(initial=1) < _UNDERFLOW_PROBABILITY:
            return super().compute_interval_loss(eta, order)
        loss = -np.log(prob)
        if not order:
            return RowLoss(loss, NOT_COMPUTED, NOT_COMPUTED)
        density /= prob
        return self._differentiate_interval(eta, loss, density, order)


class _CloglogLink(Link):
    """The minimum Gumbel distribution, whose cumulative hazard is H = exp(eta).

    An event in the interval (a, b) has the loss H(a) - log(1 - exp(H(a) - H(b))).
    """

    def compute_tail_loss(self, eta: FloatArray, upper: bool, order: int) -> RowLoss:
        hazard = _compute_clipped_exp(eta)
        if upper:
            return RowLoss(
                hazard, *(hazard.copy() if k < order else NOT_COMPUTED for k in range(2))
            )
        if eta.min(initial=0) < -_MAX_EXPONENT:
            return super().compute_tail_loss(eta, upper, order)
        loss, odds = _compute_event_loss(hazard)
        if not order:
            return RowLoss(loss, NOT_COMPUTED, NOT_COMPUTED)
        grad = -hazard * odds
        return RowLoss(loss, grad, grad * (grad + 1 - hazard) if order > 1 else NOT_COMPUTED)

    def compute_interval_loss(self, eta: FloatArray, order: int) -> RowLoss:
        if eta[1].min(initial=0) < -_MAX_EXPONENT:
            return super().compute_interval_loss(eta, order)
        low_hazard, high_hazard = _compute_clipped_exp(eta)
        loss, odds = _compute_event_loss(high_hazard - low_hazard)
        loss += low_hazard
        if not order:
            return RowLoss(loss, NOT_COMPUTED, NOT_COMPUTED)
        low_grad, high_grad = grad = np.stack([low_hazard * (1 + odds), -high_hazard * odds])
        if order == 1:
            return RowLoss(loss, grad, NOT_COMPUTED)
        hess = [
            low_grad * (1 + low_hazard * odds),
            low_grad * high_grad,
            high_grad * (high_grad + 1 - high_hazard),
        ]
        return RowLoss(loss, grad, np.stack(hess))


def _compute_event_loss(hazard: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return -log P(event) and the odds of survival, given the cumulative ``hazard``."""
    with np.errstate(over="ignore"):
        odds = np.exp(hazard) - 1  # twice as fast as expm1
    if hazard.min(initial=1) < _CANCELLATION_THRESHOLD:
        np.expm1(hazard, out=odds, where=hazard < _CANCELLATION_THRESHOLD)
    np.reciprocal(odds, out=odds)
    return np.log(1 + odds), odds


class _LoglogLink(Link):
    """The maximum Gumbel distribution: the reflection of the cloglog link's distribution."""

    def compute_tail_loss(self, eta: FloatArray, upper: bool, order: int) -> RowLoss:
        loss, grad, hess = _CLOGLOG.compute_tail_loss(-eta, not upper, order)
        return RowLoss(loss, -grad, hess)

    def compute_interval_loss(self, eta: FloatArray, order: int) -> RowLoss:
        loss, grad, hess = _CLOGLOG.compute_interval_loss(-eta[::-1], order)
        return RowLoss(loss, -grad[::-1], hess[::-1].copy())


def _compute_clipped_exp(eta: FloatArray) -> FloatArray:
    return np.exp(np.minimum(eta, _MAX_EXPONENT))


def _compute_gumbel_logcdf(eta: FloatArray) -> FloatArray:
    hazard = _compute_clipped_exp(eta)
    logcdf = np.where(eta > 0, np.log1p(-np.exp(-hazard)), np.log(-np.expm1(-hazard)))
    return np.where(eta < -_NEGLIGIBLE_EXPONENT, eta, logcdf)


def _compute_normal_cdf_and_pdf(eta: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the standard normal CDF and density at ``eta``."""
    with np.errstate(over="ignore"):  # an infinite square gives the density 0
        density = eta * eta
    density *= -0.5
    np.exp(density, out=density)
    density *= 1 / np.sqrt(2 * np.pi)
    return special.ndtr(eta), density


def _compute_cauchy_cdf(eta: FloatArray) -> FloatArray:
    return np.arctan2(1, -eta) / np.pi


_CLOGLOG = _CloglogLink(
    name="cloglog",
    logcdf=_compute_gumbel_logcdf,
    logsf=lambda eta: -_compute_clipped_exp(eta),
    logpdf=lambda eta: eta - _compute_clipped_exp(eta),
    logpdf_derivative=lambda eta: 1 - _compute_clipped_exp(eta),
    quantile=lambda p: np.log(-np.log1p(-p)),
    mean=-np.euler_gamma,
    is_log_concave=True,
)

# The keys are the valid values of ``link=``.
LINKS: dict[str, Link] = {
    link.name: link
    for link in (
        _LogitLink(
            name="logit",
            logcdf=special.log_expit,
            logsf=lambda eta: special.log_expit(-eta),
            logpdf=lambda eta: special.log_expit(eta) + special.log_expit(-eta),
            logpdf_derivative=lambda eta: -np.tanh(eta / 2),
            quantile=special.logit,
            is_symmetric=True,
            is_log_concave=True,
            is_logit=True,
        ),
        _SymmetricLink(
            name="probit",
            cdf_and_pdf=_compute_normal_cdf_and_pdf,
            logcdf=special.log_ndtr,
            logsf=lambda eta: special.log_ndtr(-eta),
            logpdf=lambda eta: -(eta**2 + np.log(2 * np.pi)) / 2,
            logpdf_derivative=np.negative,
            quantile=special.ndtri,
            is_symmetric=True,
            is_log_concave=True,
        ),
        _CLOGLOG,
        _LoglogLink(
            name="loglog",
            logcdf=lambda eta: _CLOGLOG.logsf(-eta),
            logsf=lambda eta: _CLOGLOG.logcdf(-eta),
            logpdf=lambda eta: _CLOGLOG.logpdf(-eta),
            logpdf_derivative=lambda eta: -_CLOGLOG.logpdf_derivative(-eta),
            quantile=lambda p: -np.log(-np.log(p)),
            mean=np.euler_gamma,
            is_log_concave=True,
        ),
        _SymmetricLink(
            name="cauchit",
            cdf_and_pdf=lambda eta: (_compute_cauchy_cdf(eta), 1 / np.pi / (1 + eta * eta)),
            logcdf=lambda eta: np.log(_compute_cauchy_cdf(eta)),
            logsf=lambda eta: np.log(_compute_cauchy_cdf(-eta)),
            logpdf=lambda eta: -np.log(np.pi) - np.log1p(eta**2),
            logpdf_derivative=lambda eta: -2 * eta / (1 + eta**2),
            quantile=lambda p: np.tan(np.pi * (p - 0.5)),
            is_symmetric=True,
        ),
    )
}


def _get_link(name: str) -> Link:
    return LINKS[name]
