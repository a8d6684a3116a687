"""Families: the probability that the link applies to, and a row's loss given its predictors.

Predictor arrays ``eta`` have the linear predictors on the first axis: one per threshold, then the
scale predictor if there is one. Level indices start at 0.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray, IntArray
from ordinalrare.ordinal.families import scale_effects
from ordinalrare.ordinal.families.links import LINKS, NOT_COMPUTED, Link, RowLoss

_MIN_PROBABILITY = 1e-300  # keeps the log probability of every level finite


class LevelDerivatives(NamedTuple):
    """A level's probability, and the gradient and Hessian of its loss.

    ``grad`` covers all predictors, and ``hess`` the entries that ``list_level_pairs`` returns.
    """

    prob: FloatArray
    grad: FloatArray
    hess: FloatArray


@dataclass(frozen=True)
class Family(ABC):
    """A row likelihood, defined by a ``link`` and a ``level_count``.

    If ``has_scale`` is true, rows also have a scale predictor, which the abstract methods never
    receive.
    """

    link: Link
    level_count: int
    has_scale: bool = False

    name: ClassVar[str]
    event_template: ClassVar[str]  # the modeled event, with "{y}" for the outcome's name
    # Whether standard errors use the expected information (as vglm) or the observed (as clm).
    uses_expected_information: ClassVar[bool] = True
    # Whether valid probabilities require predictors that increase with the threshold index.
    requires_ordered_predictors: ClassVar[bool] = False

    @property
    def is_convex(self) -> bool:
        """Whether the loss is convex in the predictors."""
        return self.link.is_log_concave

    @property
    def has_cumulative_odds(self) -> bool:
        """Whether predictors are log-odds of Y <= k, so parallel slopes are proportional odds."""
        return self.requires_ordered_predictors and self.link.is_logit

    @property
    def population_family(self) -> Family:
        """The family of the population: this one, unless it is that of a sample by outcome."""
        return self

    @property
    def inverse_fractions(self) -> FloatArray:
        """The number of the population's observations that one of each level represents."""
        return np.ones(self.level_count)

    def find_sampling_shifts(self, fractions: FloatArray) -> FloatArray | None:
        """Return the predictors' shifts in a sample of ``fractions`` of the levels, or None.

        None means that the sample does not follow this family.
        """
        is_shift = self.link.is_logit and self._has_invariant_odds_ratios(fractions)
        return -np.diff(np.log(fractions)) if is_shift else None

    def _has_invariant_odds_ratios(self, fractions: FloatArray) -> bool:
        """Return whether ``fractions`` are equal within each side of every modeled event."""
        return self.level_count == 2

    @abstractmethod
    def get_threshold_slice(self, level: int) -> slice:
        """Return the slice of thresholds on which the probability of ``level`` depends."""

    @abstractmethod
    def list_hessian_pairs(self) -> list[tuple[int, int]]:
        """Return the sorted indices (k, m), k <= m, of the Hessian's nonzero entries.

        The entries of any one level are contiguous.
        """

    @abstractmethod
    def compute_row_loss(self, eta: FloatArray, level: int, order: int) -> RowLoss:
        """Return the loss of rows at ``level``, with derivatives up to ``order``.

        ``eta`` has only the predictors in ``get_threshold_slice(level)``.
        """

    @abstractmethod
    def compute_event_probabilities(self, proportions: FloatArray) -> FloatArray:
        """Return the probabilities that the link models, given the level ``proportions``."""

    @abstractmethod
    def get_separation_margins(self, level: int) -> FloatArray:
        """Return, as rows, the predictor combinations whose increase makes ``level`` likelier."""

    def list_level_pairs(self, level: int) -> list[tuple[int, int]]:
        """Return the threshold pairs that index the Hessian of the loss at ``level``."""
        threshold_slice = self.get_threshold_slice(level)
        return [
            (k, m)
            for k, m in self.list_hessian_pairs()
            if k >= threshold_slice.start and m < threshold_slice.stop
        ]

    @property
    def predictor_count(self) -> int:
        """The number of linear predictors per row."""
        return self.level_count - 1 + self.has_scale

    @property
    def location_slice(self) -> slice:
        """The slice of location predictors, which an offset or a random effect shifts."""
        return slice(-1 if self.has_scale else None)

    def shift_predictors(self, eta: FloatArray, shift: FloatArray | float) -> FloatArray:
        """Return ``eta`` with ``shift`` added to its location predictors."""
        shifted_eta = eta + shift
        if self.has_scale:
            shifted_eta[-1] = eta[-1]
        return shifted_eta

    def compute_shift_derivative(self, grad: FloatArray) -> FloatArray:
        """Return the derivative by a location shift, given the derivatives ``grad`` by eta."""
        return grad[self.location_slice].sum(axis=0)

    def apply_scale(self, values: FloatArray, eta: FloatArray) -> FloatArray:
        """Return ``values`` times each row's inverse scale, which ``eta`` determines."""
        return values * scale_effects.compute_inverse_scale(eta) if self.has_scale else values

    def get_predictor_indices(self, level: int) -> IntArray | slice:
        """Return the indices of the predictors on which the probability of ``level`` depends."""
        return (
            np.r_[self.get_threshold_slice(level), -1]
            if self.has_scale
            else self.get_threshold_slice(level)
        )

    def compute_full_loss(self, eta: FloatArray, level: int, order: int) -> RowLoss:
        """Return the loss at ``level``, with scale effects and derivatives up to ``order``.

        ``eta`` has the predictors in ``get_predictor_indices(level)``. Hessian entries that involve
        the scale come last.
        """
        if not self.has_scale:
            return self.compute_row_loss(eta, level, order)
        start = self.get_threshold_slice(level).start
        pairs = (
            [(k - start, m - start) for k, m in self.list_level_pairs(level)] if order > 1 else []
        )
        return scale_effects.compute_scaled_loss(
            lambda scaled_eta: self.compute_row_loss(scaled_eta, level, order), pairs, eta, order
        )

    def find_required_levels(self, observed_mask: BoolArray) -> IntArray:
        """Return the levels outside ``observed_mask`` whose removal would redefine the slopes."""
        return np.empty(0, dtype=int)

    def map_to_observed_levels(self, observed_mask: BoolArray) -> tuple[IntArray, FloatArray]:
        """Map the thresholds to those of a model of only the levels in ``observed_mask``.

        Return two arrays by threshold. The first has the index of the nearest threshold of that
        model. The second is 0 where the two coincide; otherwise it is the threshold's infinite
        value, or NaN if no row reaches it.
        """
        below_counts, observed_count = observed_mask.cumsum()[:-1], observed_mask.sum()
        limit_values = np.where(
            below_counts == 0, -np.inf, np.where(below_counts == observed_count, np.inf, 0)
        )
        if not self.requires_ordered_predictors:
            limit_values = np.where(
                observed_mask[:-1],
                limit_values,
                np.where(below_counts == observed_count, np.nan, -np.inf),
            )
        return np.clip(below_counts - 1, 0, observed_count - 2), limit_values

    def compute_derivatives(self, eta: FloatArray, level: int, order: int) -> LevelDerivatives:
        """Return the probability of ``level``, and its loss's derivatives up to ``order``.

        ``eta`` has shape (predictors, rows). Derivatives are 0 where the probability underflows.
        """
        predictor_indices = self.get_predictor_indices(level)
        with np.errstate(all="ignore"):
            loss, level_grad, hess = self.compute_full_loss(eta[predictor_indices], level, order)
        prob, grad = np.fmax(np.exp(-loss), 0), np.zeros_like(eta)
        grad[predictor_indices] = np.where(prob > 0, level_grad, 0)
        return LevelDerivatives(
            prob, grad, np.where(prob > 0, hess, 0) if order > 1 else NOT_COMPUTED
        )

    def compute_distribution(self, eta: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the level probabilities at ``eta``, and the components of their Jacobian.

        ``jacobian_weights`` combines the components into derivatives by level and predictor. The
        probabilities have enough absolute accuracy for averaging.
        """
        derivatives = [self.compute_derivatives(eta, level, 1) for level in range(self.level_count)]
        return np.array([item.prob for item in derivatives]), np.vstack(
            [-item.prob * item.grad for item in derivatives]
        )

    @property
    def jacobian_weights(self) -> FloatArray:
        """The weights of the Jacobian components, of shape (levels, predictors, components)."""
        return np.eye(self.level_count * self.predictor_count).reshape(
            self.level_count, self.predictor_count, -1
        )

    def expand_hessian(self, hess: FloatArray, level: int) -> FloatArray:
        """Return the packed ``hess`` of ``level`` with shape (predictors, predictors, rows)."""
        full_hess = np.zeros((self.predictor_count, self.predictor_count, *hess.shape[1:]))
        scale_pairs = scale_effects.list_scale_pairs(
            range(self.level_count)[self.get_threshold_slice(level)], -1
        )
        for (k, m), values in zip(self.list_level_pairs(level) + scale_pairs, hess):
            full_hess[k, m] = full_hess[m, k] = values
        return full_hess

    def compute_loss(self, eta: FloatArray, level: int) -> FloatArray:
        """Return -log P(Y = ``level``), given valid values ``eta`` of all predictors."""
        return self.compute_full_loss(eta[self.get_predictor_indices(level)], level, 0).loss

    def compute_probabilities(self, eta: FloatArray) -> FloatArray:
        """Return the probability of every level, given valid predictors ``eta``."""
        with np.errstate(all="ignore"):
            prob = np.exp(
                -np.stack([self.compute_loss(eta, level) for level in range(self.level_count)])
            )
        # At extreme predictors, two thresholds can round to one value, or both tails to 0.
        np.fmax(prob, _MIN_PROBABILITY, out=prob)
        prob[:, np.isnan(eta[0])] = np.nan
        return np.minimum(prob, 1, out=prob)


def _make_sign_matrix(level: int, level_count: int) -> FloatArray:
    """Return a diagonal matrix of the sign of each predictor's effect on P(Y = ``level``).

    The outcome has ``level_count`` levels.
    """
    return np.diag(np.where(np.arange(level_count - 1) < level, -1.0, 1.0))


class Cumulative(Family):
    """The cumulative link model: F(eta_k) = P(Y <= k)."""

    name = "cumulative"
    event_template = "{y} <= k"
    uses_expected_information = False
    requires_ordered_predictors = True

    def get_threshold_slice(self, level: int) -> slice:
        return slice(max(level - 1, 0), min(level + 1, self.level_count - 1))

    def list_hessian_pairs(self) -> list[tuple[int, int]]:
        return [(k, m) for k in range(self.level_count - 1) for m in (k, k + 1)][:-1]

    def compute_row_loss(self, eta: FloatArray, level: int, order: int) -> RowLoss:
        if len(eta) == 2:
            return self.link.compute_interval_loss(eta, order)
        loss, grad, hess = self.link.compute_tail_loss(eta, level > 0, order)
        return RowLoss(loss[0], grad, hess)

    @np.errstate(all="ignore")
    def compute_distribution(self, eta: FloatArray) -> tuple[FloatArray, FloatArray]:
        if self.has_scale:
            return super().compute_distribution(eta)
        cdf, density = self.link.compute_cdf_and_pdf(eta)
        prob = np.ones((self.level_count, eta.shape[1]))
        prob[:-1] = cdf
        prob[1:] -= cdf
        return prob, density

    @property
    def jacobian_weights(self) -> FloatArray:
        if self.has_scale:
            return super().jacobian_weights
        difference_matrix = np.eye(self.level_count, self.level_count - 1) - np.eye(
            self.level_count, self.level_count - 1, -1
        )
        return difference_matrix[:, :, None] * np.eye(self.level_count - 1)

    def compute_event_probabilities(self, proportions: FloatArray) -> FloatArray:
        return np.cumsum(proportions, axis=0)[:-1]

    def get_separation_margins(self, level: int) -> FloatArray:
        return _make_sign_matrix(level, self.level_count)[self.get_threshold_slice(level)]


class Sequential(Family):
    """The continuation-ratio model: F(eta_k) = P(Y = k | Y >= k).

    A row's likelihood has a survival factor for each threshold below its level, then a hazard
    factor.
    """

    name = "sequential"
    event_template = "{y} = k | {y} >= k"

    def _has_invariant_odds_ratios(self, fractions: FloatArray) -> bool:
        return bool((fractions[1:] == fractions[-1]).all())

    def get_threshold_slice(self, level: int) -> slice:
        return slice(0, min(level + 1, self.level_count - 1))

    def list_hessian_pairs(self) -> list[tuple[int, int]]:
        return [(k, k) for k in range(self.level_count - 1)]

    def compute_row_loss(self, eta: FloatArray, level: int, order: int) -> RowLoss:
        survival_loss = self.link.compute_tail_loss(eta[:level], True, order)
        hazard_loss = self.link.compute_tail_loss(eta[level:], False, order)
        loss, grad, hess = map(np.concatenate, zip(survival_loss, hazard_loss))
        return RowLoss(loss.sum(axis=0), grad, hess)

    def compute_event_probabilities(self, proportions: FloatArray) -> FloatArray:
        return (proportions / np.cumsum(proportions[::-1], axis=0)[::-1])[:-1]

    def get_separation_margins(self, level: int) -> FloatArray:
        return _make_sign_matrix(level, self.level_count)[self.get_threshold_slice(level)]


class Adjacent(Family):
    """The adjacent-category model: F(eta_k) = P(Y = k | Y in {k, k + 1})."""

    name = "adjacent"
    event_template = "{y} = k | {y} is k or the next level"

    @property
    def is_convex(self) -> bool:
        return self.link.is_logit

    def _has_invariant_odds_ratios(self, fractions: FloatArray) -> bool:
        return True

    def get_threshold_slice(self, level: int) -> slice:
        return slice(0, self.level_count - 1)

    def list_hessian_pairs(self) -> list[tuple[int, int]]:
        return [(k, m) for k in range(self.level_count - 1) for m in range(k, self.level_count - 1)]

    def compute_row_loss(self, eta: FloatArray, level: int, order: int) -> RowLoss:
        """Return the loss of rows at ``level`` given ``eta``, with derivatives up to ``order``.

        With r_k = log(p[k + 1] / p[k]), the probabilities are a softmax of the cumulative sums of
        r. With respect to r_k, the loss has the gradient P(Y > k) - [level > k] and, for k <= m,
        the Hessian P(Y <= k) P(Y > m). The chain rule adds the derivatives of r by ``eta``.
        """
        if self.link.is_logit:
            log_ratio, first_derivative, second_derivative = -eta, np.array(-1.0), np.array(0.0)
        else:
            tails = zip(
                self.link.compute_tail_loss(eta, False, order),
                self.link.compute_tail_loss(eta, True, order),
            )
            log_ratio, first_derivative, second_derivative = (
                lower_tail - upper_tail for lower_tail, upper_tail in tails
            )
        # Sum outward from the observed level, so that a large ratio causes no cancellation.
        logits = np.zeros((self.level_count, *eta.shape[1:]))
        for k in range(level, self.level_count - 1):
            np.add(logits[k], log_ratio[k], out=logits[k + 1])
        for k in range(level - 1, -1, -1):
            np.subtract(logits[k + 1], log_ratio[k], out=logits[k])
        max_logit = logits.max(axis=0)
        prob = np.exp(logits - max_logit)
        total = prob.sum(axis=0)
        loss = max_logit + np.log(total)
        if not order:
            return RowLoss(loss, NOT_COMPUTED, NOT_COMPUTED)
        prob /= total
        cdf, survival = prob[:-1].copy(), prob[1:].copy()
        for k in range(1, self.level_count - 1):
            cdf[k] += cdf[k - 1]
            survival[-k - 1] += survival[-k]
        residual = np.concatenate([-cdf[:level], survival[level:]])
        if order == 1:
            return RowLoss(loss, residual * first_derivative, NOT_COMPUTED)
        row_indices, column_indices = np.array(self.list_hessian_pairs()).T
        hess = (cdf * first_derivative)[row_indices] * (survival * first_derivative)[column_indices]
        hess[row_indices == column_indices] += residual * second_derivative
        return RowLoss(loss, residual * first_derivative, hess)

    def compute_event_probabilities(self, proportions: FloatArray) -> FloatArray:
        return proportions[:-1] / (proportions[:-1] + proportions[1:])

    def get_separation_margins(self, level: int) -> FloatArray:
        # One contrast with each other level, summed over the thresholds between the two.
        signs = _make_sign_matrix(level, self.level_count)
        return np.vstack([signs[:level][::-1].cumsum(axis=0), signs[level:].cumsum(axis=0)])

    def find_required_levels(self, observed_mask: BoolArray) -> IntArray:
        # The log-odds of two levels include one slope for each level between them.
        interior_mask = (
            np.maximum.accumulate(observed_mask) & np.maximum.accumulate(observed_mask[::-1])[::-1]
        )
        return np.flatnonzero(interior_mask & ~observed_mask)

    def compute_probabilities(self, eta: FloatArray) -> FloatArray:
        prob = super().compute_probabilities(eta)
        return prob / prob.sum(axis=0)  # very large log ratios lose their last digits


FAMILIES: dict[str, type[Family]] = {
    "cumulative": Cumulative,
    "sequential": Sequential,
    "adjacent": Adjacent,
}


def make_family(family: str, link: str, level_count: int, has_scale: bool = False) -> Family:
    """Return the ``family`` with the named ``link``, for ``level_count`` levels.

    ``has_scale`` is whether the model has scale effects.
    """
    return FAMILIES[family](LINKS[link], level_count, has_scale)
