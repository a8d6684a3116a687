"""The marginal distribution of a continuous outcome, and the estimands derived from it.

Values are linearized in the solver's parameters and the knots. If the rows are a sample of a
population, each row's contribution to the value follows. Independent noise terms come last.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy.linalg import block_diag
from scipy.special import ndtr

from ordinalrare.arrays import BoolArray, FloatArray, IntArray
from ordinalrare.design import DesignMatrix, Rows
from ordinalrare.ordinal.inference.context import FitContext
from ordinalrare.ordinal.inference.continuous_context import ContinuousFitContext
from ordinalrare.ordinal.inference.continuous_distribution import ConditionalMean
from ordinalrare.ordinal.inference.core.delta_method import (
    compute_standard_errors,
    get_critical_value,
)
from ordinalrare.ordinal.inference.core.functionals import QUANTILE_TOLERANCE, ResponseFunctional
from ordinalrare.ordinal.inference.core.records import MarginalEffects
from ordinalrare.ordinal.inference.interpolation_grid import InterpolationGrid
from ordinalrare.ordinal.marginal.changes import DiscreteChange, PartialDerivative
from ordinalrare.ordinal.marginal.effects import LinearizedEffects, label_effects, prepare_effects
from ordinalrare.ordinal.marginal.estimability import (
    FINITE_PREDICTOR,
    INFINITE_EFFECT,
    NON_ESTIMABLE,
    EstimabilityChecker,
)
from ordinalrare.ordinal.marginal.means import (
    ZERO_PROBABILITY_TOLERANCE,
    MarginalDistributions,
    MarginalMeansRequest,
)
from ordinalrare.ordinal.marginal.populations import Population

_MAX_PREDICTOR_STEP = 1e-4  # in a numerical derivative
_WOODRUFF_ALPHA = 0.05  # one minus the coverage of the interval that sets a quantile's variance


class _SubgroupRows:
    """The rows of a ``Population`` in memory, with the row indices of each subgroup."""

    def __init__(self, context: FitContext, population: Population) -> None:
        assert isinstance(context, ContinuousFitContext)
        self.context, self.design = context, context.frame.design
        self.cases, self.is_sample = population.collect_cases(context.frame), population.is_sample
        subgroup = self.cases.subgroup_codes
        self.subgroup_indices = [
            np.arange(len(self.cases.rows))
            if subgroup is None
            else np.flatnonzero(subgroup == subgroup_index)
            for subgroup_index in range(len(population.labels))
        ]
        self._influence = (
            context.make_influence_function(context.joint_covariance.knots)
            if self.is_sample
            else None
        )

    def iterate_mixtures(
        self, row_indices: IntArray, change: DiscreteChange
    ) -> Iterator[_MixtureDistribution]:
        """Yield the distribution of the rows ``row_indices`` at each level of ``change``."""
        rows, row_count = self.cases.rows.take(row_indices), len(row_indices)
        encoded_factors = self.design.encode_factors(rows)
        for level in range(len(change.levels)):
            encoded_at_level = change.encode_rows(
                self.design, rows, encoded_factors, np.full(row_count, level)
            )
            yield _MixtureDistribution(
                self, row_indices, self.design.assemble_matrix(encoded_at_level, row_count)
            )

    def attach_covariance(self, derivatives: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the Jacobian and the parameter covariance that correspond to ``derivatives``."""
        cov, row_count = self.context.joint_covariance.cov, len(self.cases.rows) * self.is_sample
        jacobian, row_contributions, noise = np.split(
            derivatives, [len(cov), len(cov) + row_count], axis=1
        )
        if self._influence is not None:
            cov = jacobian @ cov @ jacobian.T + self._influence.compute_sampling_covariance(
                jacobian, row_contributions
            )
            jacobian = np.eye(len(cov))
        return np.hstack([jacobian, noise]), block_diag(cov, np.eye(noise.shape[1]))


class _MixtureDistribution:
    """The weighted mean distribution of the rows ``row_indices``, with design ``matrix``."""

    def __init__(
        self, population: _SubgroupRows, row_indices: IntArray, matrix: DesignMatrix
    ) -> None:
        fitted_model = population.context.fit.fitted_model
        weights = population.cases.weights[row_indices]
        block = fitted_model.transform_rows(matrix.x, matrix.offset)
        self._population = population
        self._row_indices = row_indices
        self._weights = weights / weights.sum()
        self._grid = InterpolationGrid.from_points(fitted_model.compute_linear_predictors(block)[0])
        self._moments = (block.z * self._weights) @ self._grid.weights  # row 0 has the mass

    def compute_cdf(self) -> FloatArray:
        """Return P(Y <= value) for each value but the last."""
        return self._population.context.distribution.compute_mixture_cdf(
            self._grid, self._moments[0]
        )

    def compute_rank_cdf(self, ranks: IntArray) -> FloatArray:
        """Return P(rank <= r) for each r, where ``ranks`` has the dense rank of each value."""
        return np.bincount(ranks, np.diff(self.compute_cdf(), prepend=0, append=1)).cumsum()

    def compute_mean(self, expectation: ConditionalMean) -> FloatArray:
        """Return the linearized mean over the rows of the score in ``expectation``."""
        population, mass = self._population, self._moments[0]
        at_nodes = expectation.evaluate_at_nodes(self._grid)
        by_knot = expectation.compute_knot_jacobian(
            self._grid, population.context.joint_covariance.interpolation_matrix
        )
        value = mass @ at_nodes
        row_contributions = np.zeros(len(population.cases.rows) * population.is_sample)
        if population.is_sample:
            row_contributions[self._row_indices] = self._weights * (
                self._grid.weights @ at_nodes - value
            )
        return np.concatenate(
            [[value], self._moments @ by_knot.sum(axis=1), mass @ by_knot, row_contributions]
        )

    def compute_quantile(self, quantile_level: float) -> FloatArray:
        """Return the quantile at ``quantile_level``, linearized by Woodruff's (1952) interval.

        A quantile is a step function, and its jumps are independent of those of another quantile
        even if their CDFs have equal sampling errors. The last entry is the standard deviation of
        the jumps, as an independent noise term.
        """
        distribution, cdf = self._population.context.distribution, self.compute_cdf()
        values = distribution.values
        value_index = int(cdf.searchsorted(quantile_level - QUANTILE_TOLERANCE))
        below_mask = np.arange(len(values)) <= min(value_index, len(cdf) - 1)
        linearized_cdf = self.compute_mean(distribution.make_conditional_mean(below_mask * 1.0))
        cdf_se = (
            compute_standard_errors(*self._population.attach_covariance(linearized_cdf[None, 1:]))[
                0
            ]
            or np.finfo(float).eps
        )
        half_width = get_critical_value(_WOODRUFF_ALPHA) * cdf_se
        low, high = values[
            cdf.searchsorted([quantile_level - half_width, quantile_level + half_width])
        ]
        crossing_prob = ndtr((cdf - quantile_level) / cdf_se)
        jump_sd = np.sqrt(np.diff(values) ** 2 @ (crossing_prob * (1 - crossing_prob)))
        return np.concatenate(
            [
                [values[value_index]],
                -linearized_cdf[1:] * (high - low) / (2 * half_width),
                [jump_sd],
            ]
        )


def _round_to_limits(parts: FloatArray, is_unbounded: BoolArray) -> None:
    """Set ``parts`` to their limits in place, where a single part is the whole total.

    ``parts`` is subgroups by values by parts, and ``is_unbounded`` marks infinite predictors.
    """
    is_negligible = parts[..., 0] < ZERO_PROBABILITY_TOLERANCE * parts[..., 0].sum(
        axis=2, keepdims=True
    )
    is_constant = is_unbounded & ((~is_negligible).sum(axis=2) == 1)
    parts[is_constant, :, 1:] = 0
    parts[is_constant[..., None] & is_negligible] = 0


class ContinuousMarginals(MarginalDistributions):
    """The marginal distributions of a continuous outcome, computed on demand."""

    def __init__(
        self, context: FitContext, request: MarginalMeansRequest, change: DiscreteChange
    ) -> None:
        super().__init__(context, request, change)
        self._population = population = _SubgroupRows(context, self.population)
        self._expectation = population.context.distribution.make_conditional_mean
        checker = EstimabilityChecker.from_context(context)
        subgroup_rows = map(population.cases.rows.take, population.subgroup_indices)
        self.estimability_counts = np.array(
            [
                checker.count_for_discrete_change(population.design, change, rows)
                for rows in subgroup_rows
            ]
        )

    def _map_mixtures(self, function: Callable[[_MixtureDistribution], Any]) -> FloatArray:
        """Return ``function`` of each distribution, by subgroup and value; NaN if not estimable."""
        population = self._population
        results = np.array(
            [
                list(map(function, population.iterate_mixtures(indices, self.change)))
                for indices in population.subgroup_indices
            ],
            dtype=float,
        )
        results[self.non_estimable_mask] = np.nan
        return results

    def find_boundary(self, functional: ResponseFunctional | None) -> BoolArray:
        """Return the mask of changes along an infinite slope, whose distributions are disjoint.

        The changes are those of ``functional``.
        """
        return self.estimability_counts[:, 1:, [INFINITE_EFFECT]] > 0

    def compute_totals(self, functional: ResponseFunctional) -> tuple[FloatArray, FloatArray]:
        """Return the linearized totals of the event of ``functional`` and of its complement."""
        expectations = (
            self._expectation(functional.event_weights[0]),
            self._expectation(functional.complement_weights[0]),
        )
        totals = self._map_mixtures(lambda mixture: list(map(mixture.compute_mean, expectations)))
        _round_to_limits(totals, self.estimability_counts[..., FINITE_PREDICTOR] == 0)
        return totals[:, :, :1], totals[:, :, 1:]

    def evaluate_functional(self, functional: ResponseFunctional) -> FloatArray:
        """Return the linearized ratio or quantile that ``functional`` defines."""
        if not functional.is_continuous_quantile:
            return super().evaluate_functional(functional)
        quantiles = self._map_mixtures(
            lambda mixture: [mixture.compute_quantile(functional.quantile_level)]
        )
        jump_noise = np.diag(np.nan_to_num(quantiles[..., -1]).ravel()).reshape(
            *quantiles.shape[:-1], -1
        )
        return np.concatenate([quantiles[..., :-1], jump_noise], axis=-1)

    def compute_win_probabilities(self, scores: FloatArray) -> list[FloatArray]:
        """Return the win, loss and tie probabilities against the first value, under ``scores``."""
        wins_and_losses, ranks = [], np.unique(scores, return_inverse=True)[1]
        for row_indices in self._population.subgroup_indices:
            mixtures = self._population.iterate_mixtures(row_indices, self.change)
            reference = next(mixtures)
            wins_and_losses.append(
                [
                    [
                        self._compute_win_probability(mixture, reference, ranks),
                        self._compute_win_probability(reference, mixture, ranks),
                    ]
                    for mixture in mixtures
                ]
            )
        wins, losses = np.split(np.array(wins_and_losses), 2, axis=2)
        ties = -wins - losses
        ties[..., 0] += 1
        probabilities = np.concatenate([wins, losses, ties], axis=2)
        is_unbounded = self.estimability_counts[..., FINITE_PREDICTOR] == 0
        _round_to_limits(probabilities, is_unbounded[:, 1:] | is_unbounded[:, :1])
        probabilities[self.non_estimable_mask[:, 1:] | self.non_estimable_mask[:, :1]] = np.nan
        return np.split(probabilities, 3, axis=2)

    def _compute_win_probability(
        self, winner: _MixtureDistribution, loser: _MixtureDistribution, ranks: IntArray
    ) -> FloatArray:
        """Return the linearized probability that a draw of ``winner`` outranks one of ``loser``.

        It is a mean under either distribution, so its derivative is the sum of both derivatives.

        ``ranks`` orders the outcome's values.
        """
        loser_cdf = np.append(0, loser.compute_rank_cdf(ranks)[:-1])
        winner_survival = 1 - winner.compute_rank_cdf(ranks)
        probability = winner.compute_mean(self._expectation(loser_cdf[ranks]))
        probability[1:] += loser.compute_mean(self._expectation(winner_survival[ranks]))[1:]
        return probability

    def attach_covariance(self, derivatives: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the Jacobian and the parameter covariance that correspond to ``derivatives``."""
        return self._population.attach_covariance(derivatives)


def compute_mean_effects(context: FitContext, at: Any) -> MarginalEffects:
    """Return each predictor's effect on the mean, averaged over the rows that ``at`` selects.

    ``context`` is the fit, with its data and inference.
    """
    frame, checker = context.frame, EstimabilityChecker.from_context(context)
    changes, selection = prepare_effects(context, at)
    population = _SubgroupRows(context, selection)
    distribution, rows = population.context.distribution, population.cases.rows
    expectation = distribution.make_conditional_mean(distribution.values)
    effects = []
    counts = [checker.make_default_counts(0)]
    for change in changes:
        if isinstance(change, PartialDerivative):
            effect, derivative_counts = _differentiate_mean(population, change, expectation, rows)
            effects.append(effect)
            counts.append(derivative_counts)
        else:
            mixtures = population.iterate_mixtures(population.subgroup_indices[0], change)
            reference_mean, *level_means = (
                mixture.compute_mean(expectation) for mixture in mixtures
            )
            effects += [level_mean - reference_mean for level_mean in level_means]
            counts.append(checker.count_for_discrete_change(frame.design, change, rows)[1:])
    if not effects:
        raise ValueError(
            f"The model {frame.sample.formula!r} has no variable that could have an effect."
        )
    table, estimability_counts = np.array(effects), np.vstack(counts)
    linearized_effects = LinearizedEffects(
        table[:, 0],
        *population.attach_covariance(table[:, 1:]),
        estimability_counts,
        is_non_estimable=estimability_counts[None, :, NON_ESTIMABLE] > 0,
        is_constant=np.zeros((1, len(table)), dtype=bool),
        on_boundary=estimability_counts[None, :, INFINITE_EFFECT] > 0,
    )
    return label_effects(context, changes, "mean", ["mean"], linearized_effects, selection.notes)


def _differentiate_mean(
    population: _SubgroupRows,
    derivative: PartialDerivative,
    expectation: ConditionalMean,
    rows: Rows,
) -> tuple[FloatArray, FloatArray]:
    """Return the linearized ``derivative`` of the mean over ``rows``, and estimability counts.

    ``population`` has the fit and the weights of ``rows``, and ``expectation`` gives the mean for a
    linear predictor. The first array holds the average derivative, then its gradient. The second
    has the estimability counts, of shape (1, count kinds).
    """
    design = population.design
    fitted_model = population.context.fit.fitted_model
    row_count = len(rows)
    encoded_factors = design.encode_factors(rows)
    factor_derivatives = derivative.differentiate_factors(design, rows, encoded_factors)

    def build_shifted_matrix(step: float) -> DesignMatrix:
        shifted_values = {
            factor_index: np.add(encoded_factors[factor_index], step * np.array(rate))
            for factor_index, rate in factor_derivatives.items()
        }
        return design.assemble_matrix(
            [
                shifted_values.get(factor_index, values)
                for factor_index, values in enumerate(encoded_factors)
            ],
            row_count,
        )

    base_matrix, shifted_matrix = build_shifted_matrix(0), build_shifted_matrix(1)
    predictor_tangent = np.subtract(
        *(
            fitted_model.compute_linear_predictors(fitted_model.transform_rows(*design_matrix[:2]))
            for design_matrix in (shifted_matrix, base_matrix)
        )
    )
    step = _MAX_PREDICTOR_STEP / float(np.abs(predictor_tangent).max() or 1)
    upper_mixture, lower_mixture = (
        _MixtureDistribution(
            population, population.subgroup_indices[0], build_shifted_matrix(sign * step)
        )
        for sign in (1, -1)
    )
    counts = EstimabilityChecker.from_context(population.context).count_for_derivative(
        base_matrix.x, shifted_matrix.x - base_matrix.x
    )
    # A derivative by an infinite slope has no limit.
    counts[NON_ESTIMABLE] += counts[INFINITE_EFFECT]
    return (upper_mixture.compute_mean(expectation) - lower_mixture.compute_mean(expectation)) / (
        2 * step
    ), counts[None]
