"""Families of a sample that was drawn by outcome: a row of level j was kept with probability f_j.

The predictors are those of the population, and the loss is that of the conditional probability

    P(y | x, sampled) = f_y P(y | x) / S,    S = sum over j of f_j P(j | x)
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ordinalrare.arrays import FloatArray, IntArray
from ordinalrare.ordinal.families.families import Family
from ordinalrare.ordinal.families.links import NOT_COMPUTED, RowLoss

type SampleFractions = tuple[float, ...] | None  # by fitted level; None if all rows were kept


@dataclass(frozen=True, kw_only=True)
class _SampledFamily(Family):
    """The family ``base``, which has no scale predictor, in a sample with these ``fractions``."""

    base: Family
    fractions: tuple[float, ...]

    def __post_init__(self) -> None:
        # These are class variables of any other family.
        for name in (
            "name",
            "event_template",
            "uses_expected_information",
            "requires_ordered_predictors",
        ):
            object.__setattr__(self, name, getattr(self.base, name))

    @property
    def population_family(self) -> Family:
        return replace(self.base, has_scale=self.has_scale)

    @property
    def inverse_fractions(self) -> FloatArray:
        return 1 / np.array(self.fractions)

    def compute_event_probabilities(self, proportions: FloatArray) -> FloatArray:
        """Return the population's event probabilities, given the sample's ``proportions``."""
        counts = (proportions.T * self.inverse_fractions).T
        return self.base.compute_event_probabilities(counts / counts.sum(axis=0))

    def get_separation_margins(self, level: int) -> FloatArray:
        return self.base.get_separation_margins(level)


@dataclass(frozen=True, kw_only=True)
class ShiftedFamily(_SampledFamily):
    """A sample that follows ``base`` itself, with ``shifts`` added to the predictors."""

    shifts: FloatArray = field(compare=False)

    @property
    def is_convex(self) -> bool:
        return self.base.is_convex

    def get_threshold_slice(self, level: int) -> slice:
        return self.base.get_threshold_slice(level)

    def list_hessian_pairs(self) -> list[tuple[int, int]]:
        return self.base.list_hessian_pairs()

    def compute_row_loss(self, eta: FloatArray, level: int, order: int) -> RowLoss:
        shifts = self.shifts[self.get_threshold_slice(level)]
        return self.base.compute_row_loss(
            eta + shifts.reshape(-1, *[1] * (eta.ndim - 1)), level, order
        )


@dataclass(frozen=True, kw_only=True)
class ConditionalFamily(_SampledFamily):
    """Any other sample. Through S, the loss of every level depends on all the predictors."""

    @property
    def is_convex(self) -> bool:
        return False

    def get_threshold_slice(self, level: int) -> slice:
        return slice(0, self.level_count - 1)

    def list_hessian_pairs(self) -> list[tuple[int, int]]:
        return list(zip(*(indices.tolist() for indices in self._pair_indices)))

    @cached_property
    def _pair_indices(self) -> tuple[IntArray, ...]:
        return np.triu_indices(self.level_count - 1)

    @cached_property
    def _base_pair_indices(self) -> list[list[int]]:
        """For each level, the indices of the Hessian entries of ``base`` among all pairs."""
        pairs = self.list_hessian_pairs()
        return [
            list(map(pairs.index, self.base.list_level_pairs(level)))
            for level in range(self.level_count)
        ]

    def _compute_base_loss(self, eta: FloatArray, level: int, order: int) -> RowLoss:
        """Return the population's loss at ``level``, with derivatives by all of ``eta``.

        ``order`` is the highest order of the derivatives.
        """
        threshold_slice = self.base.get_threshold_slice(level)
        loss, level_grad, level_hess = self.base.compute_row_loss(
            eta[threshold_slice], level, order
        )
        grad = hess = NOT_COMPUTED
        if order:
            grad = np.zeros_like(eta)
            grad[threshold_slice] = level_grad
        if order > 1:
            hess = np.zeros((len(self._pair_indices[0]), *eta.shape[1:]))
            hess[self._base_pair_indices[level]] = level_hess
        return RowLoss(loss, grad, hess)

    def _compute_sampling_rate(self, eta: FloatArray, order: int) -> list[FloatArray]:
        """Return S at ``eta``, and then its derivatives up to ``order``."""
        first, second = self._pair_indices
        fractions, shape = np.array(self.fractions), eta.shape[1:]
        rate = np.full(shape, fractions[-1])
        grad = np.zeros_like(eta) if order else NOT_COMPUTED
        hess = np.zeros((len(first), *shape)) if order > 1 else NOT_COMPUTED
        if self.requires_ordered_predictors:
            # S is linear in F(eta), which stays differentiable where a level's probability is 0.
            steps = -np.diff(fractions)
            for k in np.flatnonzero(steps):
                cdf, density = self.link.compute_cdf_and_pdf(eta[k])
                rate += steps[k] * cdf
                if order:
                    grad[k] = steps[k] * density
                if order > 1:
                    curvature = grad[k] * self.link.logpdf_derivative(eta[k])
                    hess[(first == k) & (second == k)] = np.where(density > 0, curvature, 0)
            return [rate, grad, hess]
        for level in np.flatnonzero(fractions != fractions[-1]).tolist():
            loss, level_grad, level_hess = self._compute_base_loss(eta, level, order)
            term = (fractions[level] - fractions[-1]) * np.exp(-loss)
            rate += term
            if order:
                grad -= np.where(term != 0, term * level_grad, 0)
            if order > 1:
                curvature = level_grad[first] * level_grad[second] - level_hess
                hess += np.where(term != 0, term * curvature, 0)
        return [rate, grad, hess]

    def compute_row_loss(self, eta: FloatArray, level: int, order: int) -> RowLoss:
        loss, grad, hess = self._compute_base_loss(eta, level, order)
        rate, rate_grad, rate_hess = self._compute_sampling_rate(eta, order)
        if order:
            rate_grad /= rate
            grad += rate_grad
        if order > 1:
            first, second = self._pair_indices
            hess += rate_hess / rate - rate_grad[first] * rate_grad[second]
        return RowLoss(loss + np.log(rate / self.fractions[level]), grad, hess)


def make_sampled_family(family: Family, fractions: SampleFractions) -> Family:
    """Return the family of a sample that keeps ``fractions`` of the levels of ``family``."""
    if fractions is None:
        return family
    base = replace(family, has_scale=False)
    fields = family.link, family.level_count, family.has_scale
    if (shifts := base.find_sampling_shifts(np.array(fractions))) is None:
        return ConditionalFamily(*fields, base=base, fractions=fractions)
    return ShiftedFamily(*fields, base=base, fractions=fractions, shifts=shifts)


def differentiate_log_sampling_rate(family: Family, eta: FloatArray) -> FloatArray:
    """Return the gradient of log S by the location predictors in ``eta``, for ``family``.

    S is the factor by which the sample's loss differs from the population's, at any level.
    """
    grad = np.zeros(eta.shape)
    for sign, member in [(1, family), (-1, family.population_family)]:
        indices = member.get_predictor_indices(0)
        grad[indices] += sign * member.compute_full_loss(eta[indices], 0, 1).grad
    return grad[family.location_slice]
