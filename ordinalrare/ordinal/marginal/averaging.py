"""Weighted means over rows of functions of the parameters, and the covariance of their errors.

With independent rows, the estimand is the mean over the training rows. With clusters, sampling
weights or sampling by outcome it is the population mean, which varies between samples. Each mean's
sampling error is then appended to the parameters, with a derivative of 1 (as in Stata's
``vce(unconditional)``).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from ordinalrare.arrays import FloatArray
from ordinalrare.design import Design, Rows
from ordinalrare.exceptions import LimitError, format_values
from ordinalrare.ordinal.blocks.row_block import Sums
from ordinalrare.ordinal.data.model_frame import WeightedRows
from ordinalrare.ordinal.families.families import Family
from ordinalrare.ordinal.fitting.problem.sandwich import sum_by_cluster
from ordinalrare.ordinal.inference.context import FitContext
from ordinalrare.ordinal.inference.covariance.covariance import compute_information_and_bread
from ordinalrare.ordinal.likelihood.fitted_model import FittedModel
from ordinalrare.ordinal.marginal.populations import Population, set_variables
from ordinalrare.runtime import resolve_thread_count

_MAX_EFFECT_DERIVATIVES, _MAX_MEANS = 2**25, 4_096  # 256 MB of derivatives, 128 MB of covariances
_SOLVE_TOLERANCE = 1e-12  # relative and squared; a contrast is a difference of covariances


class RowSums(NamedTuple):
    """The weighted sums of some functions over a set of rows.

    ``totals`` has the sums, linearized in the solver's parameters and then in any coded effects.
    ``estimability_counts`` are those of ``EstimabilityChecker``, and are additive too.
    ``row_values`` has the functions' values at each row, if they were requested.
    """

    totals: FloatArray
    estimability_counts: FloatArray
    row_values: FloatArray | None


type RowFunction = Callable[[Rows, FloatArray, bool], RowSums]


class SubgroupMeans(NamedTuple):
    """Linearized means, of shape (subgroups, functions, 1 + parameters).

    ``estimability_counts`` are those of ``EstimabilityChecker``. ``cov`` is the covariance of the
    parameters with respect to which the derivatives are taken.
    """

    values: FloatArray
    estimability_counts: FloatArray
    cov: FloatArray


def average_over_population(
    context: FitContext, function: RowFunction, population: Population
) -> SubgroupMeans:
    """Return the weighted mean of ``function`` over each subgroup of ``population``.

    ``context`` is the fit, with its data and inference.
    """
    frame, thread_count = context.frame, resolve_thread_count(context.fit.options.n_jobs)
    cluster_count = context.problem.sandwich_cluster_count if population.is_sample else 0
    fitted_model = context.fit.fitted_model if population.is_sample else None
    task = _SubgroupSumTask(
        function,
        population.settings,
        len(population.labels),
        frame.design,
        fitted_model,
        cluster_count,
        context.fit.sample_family,
        context.fit.options.has_independent_rows,
    )
    if population.new_rows is None and population.subgroup is None:
        sums = frame.reduce_rows(task, thread_count)
    else:
        cases = (population.new_rows or frame.weighted_rows)._replace(
            subgroup_codes=population.subgroup
        )
        sums = cases.reduce_rows(task, frame.design.column_count, thread_count)
    subgroup_weights, totals, estimability_counts, *score_sums = sums
    means, cov = totals / subgroup_weights[:, None, None], context.cov
    if population.is_sample:
        cov = _append_sampling_covariance(context, score_sums[0], subgroup_weights, means[..., 0])
    if context.fit.fitted_model.coded_effects is not None:
        means, effect_cov = eliminate_coded_effects(context, means)
        cov = cov if population.is_sample else linalg.block_diag(cov, 0 * effect_cov)
        cov[len(context.cov) :, len(context.cov) :] += effect_cov
    if len(cov) > len(context.cov):
        error_jacobian = np.eye(means[..., 0].size).reshape(*means.shape[:2], -1)
        means = np.concatenate([means, error_jacobian], axis=-1)
    return SubgroupMeans(means, estimability_counts, cov)


def check_estimate_count(context: FitContext, count: int, quantity: str) -> None:
    """Raise LimitError if ``count`` estimates have too many derivatives by coded effects.

    The effects are those of ``context``. ``quantity`` names the estimates in the message.
    """
    if (effects := context.fit.fitted_model.coded_effects) is None:
        return
    if count > (max_count := min(_MAX_EFFECT_DERIVATIVES // effects.offsets[-1], _MAX_MEANS)):
        raise LimitError(
            f"This needs {count:,} {quantity}, and with the levels of "
            f"{format_values(context.names.coded_terms)} the limit is {max_count:,}. Pass fewer "
            "values= or by= subgroups; get_level_effects() has every level."
        )


def eliminate_coded_effects(
    context: FitContext, means: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return ``means`` without their derivatives by coded effects, and the covariance due to those.

    The last axis of ``means`` has the value, its derivatives by the parameters, and those by the
    effects. An effect changes with the parameters, and has an error of its own given them.

    ``context`` is the fit, with its data and inference.
    """
    likelihood, x = context.problem.factor_likelihood, context.fit.fitted_model.x
    assert likelihood is not None
    mode, effects = likelihood.find_accurate_mode(x), likelihood.effects
    means, by_effects = means[..., : 1 + len(x)].copy(), means[..., 1 + len(x) :]
    means[..., 1:] += by_effects @ mode.jacobian
    by_effects = by_effects.reshape(-1, effects.offsets[-1]).T.copy()
    for factor, part in zip(effects.factors, effects.split_vector(by_effects)):
        part *= np.sqrt(factor.design_effect)
    cov = by_effects.T @ mode.system.solve(by_effects, _SOLVE_TOLERANCE)
    return means, (cov + cov.T) / 2


@dataclass(frozen=True)
class _SubgroupSumTask:
    """Sum ``function`` by subgroup on one chunk. The task holds no data, so it is cheap to pickle.

    With ``fitted_model``, it also sums each row's score and, for each subgroup, its weight and
    weighted values: by cluster if ``cluster_count`` is positive, and otherwise as outer products.
    A training row's values are weighted by its inverse fraction in ``sample_family``.
    """

    function: RowFunction
    settings: dict[str, Any]
    subgroup_count: int
    design: Design
    fitted_model: FittedModel | None
    cluster_count: int
    sample_family: Family
    has_frequency_weights: bool

    def __call__(self, cases: WeightedRows) -> Sums:
        """Return subgroup weights, totals, estimability counts and any score sums of ``cases``."""
        rows = set_variables(cases.rows, self.settings)
        row_count, is_sample = len(rows), self.fitted_model is not None
        inverse_fractions = (
            1.0
            if cases.level_codes is None
            else self.sample_family.inverse_fractions[cases.level_codes]
        )
        population_weights = cases.weights * inverse_fractions
        subgroup = (
            np.zeros(row_count, dtype=int) if cases.subgroup_codes is None else cases.subgroup_codes
        )
        indices_by_subgroup = {
            subgroup_index: np.flatnonzero(subgroup == subgroup_index)
            for subgroup_index in np.unique(subgroup)
        }
        sums_by_subgroup = {
            subgroup_index: self.function(
                rows if len(row_indices) == row_count else rows.take(row_indices),
                population_weights[row_indices],
                is_sample,
            )
            for subgroup_index, row_indices in indices_by_subgroup.items()
        }
        first_sums = next(iter(sums_by_subgroup.values()))
        totals, estimability_counts = (
            np.zeros((self.subgroup_count, *array.shape)) for array in first_sums[:2]
        )
        contributions = np.zeros(
            (self.subgroup_count, 1 + len(first_sums.totals), row_count if is_sample else 0)
        )
        for subgroup_index, row_indices in indices_by_subgroup.items():
            totals[subgroup_index], estimability_counts[subgroup_index], row_values = (
                sums_by_subgroup[subgroup_index]
            )
            if row_values is not None:
                contributions[subgroup_index][:, row_indices] = np.vstack(
                    [np.ones(len(row_indices)), row_values]
                )
        sums = [
            np.bincount(subgroup, population_weights, self.subgroup_count),
            totals,
            estimability_counts,
        ]
        if not is_sample:
            return sums
        weighted_terms = np.vstack(
            [self._compute_scores(cases), contributions.reshape(-1, row_count) * inverse_fractions]
        ) * (np.sqrt(cases.weights) if self.has_frequency_weights else cases.weights)
        if not self.cluster_count or cases.group_codes is None:
            return [*sums, weighted_terms @ weighted_terms.T]
        cluster_indices, cluster_sums = sum_by_cluster(cases.group_codes, weighted_terms)
        score_sums = np.zeros((self.cluster_count, len(weighted_terms)))
        score_sums[cluster_indices] = cluster_sums
        return [*sums, score_sums]

    def _compute_scores(self, cases: WeightedRows) -> FloatArray:
        """Return the loss gradient of each row of ``cases``, of shape (parameters, rows)."""
        assert self.fitted_model is not None and cases.level_codes is not None
        block = self.fitted_model.transform_rows(*self.design.build_matrix(cases.rows)[:2])
        eta = self.fitted_model.compute_linear_predictors(block)
        grad = np.empty_like(eta)
        for level in np.unique(cases.level_codes):
            level_mask = cases.level_codes == level
            grad[:, level_mask] = self.sample_family.compute_derivatives(
                eta[:, level_mask], int(level), 1
            ).grad
        return self.fitted_model.layout.compute_row_gradients(grad, block.z)


def _append_sampling_covariance(
    context: FitContext, score_sums: FloatArray, subgroup_weights: FloatArray, means: FloatArray
) -> FloatArray:
    """Return the joint covariance of the parameters and the sampling errors of ``means``.

    A row's influence on a mean is its weighted deviation from it, and on the parameters -B times
    its score. The two are uncorrelated if the model is correct, as a shrunk fit's standard errors
    assume, unless the weights depend on the outcome. With random terms or coded factors, rows have
    no such scores.

    ``score_sums`` has the sums by sampling unit, and ``subgroup_weights`` each subgroup's total
    weight. ``context`` is the fit, with its data and inference.
    """
    fit, problem, parameter_count = context.fit, context.problem, len(context.cov)
    variance = (
        problem.strata.compute_variance(score_sums)
        if problem.sandwich_cluster_count
        else score_sums
    )

    def center_contributions(moments: FloatArray) -> FloatArray:
        contributions = (
            moments[parameter_count:].reshape(len(subgroup_weights), -1, moments.shape[1])
            / subgroup_weights[:, None, None]
        )
        return (contributions[:, 1:] - means[:, :, None] * contributions[:, :1]).reshape(
            means.size, -1
        )

    centered_variance = center_contributions(variance)
    cross_cov = np.zeros((means.size, parameter_count))
    if not (fit.is_shrunk or fit.spec.has_random_effects or problem.factor_likelihood):
        bread = compute_information_and_bread(
            context.model, fit.fitted_model.x, fit.fitted_model.recession_cone
        )[1]
        # The scores have no inverse fractions, and the problem rescales sampling weights.
        total = problem.total_weight if fit.options.sample_fractions else subgroup_weights.sum()
        cross_cov = -centered_variance[:, :parameter_count] @ bread / total
    return np.block(
        [[context.cov, cross_cov.T], [cross_cov, center_contributions(centered_variance.T)]]
    )
