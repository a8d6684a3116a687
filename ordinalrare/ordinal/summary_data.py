"""The computation of everything that a fit's summary shows."""

from dataclasses import replace

import numpy as np

from ordinalrare.ordinal.families.threshold_structures import FLEXIBLE
from ordinalrare.ordinal.inference.context import FitContext
from ordinalrare.ordinal.inference.core.corrections import is_corrected
from ordinalrare.ordinal.inference.core.delta_method import Estimates
from ordinalrare.ordinal.inference.core.functionals import is_numeric
from ordinalrare.ordinal.inference.core.records import OutcomeQuantileSummary, SummaryData
from ordinalrare.ordinal.inference.level_tables import tabulate_level_covariances
from ordinalrare.ordinal.inference.parameter_intervals import compute_wald_intervals

_MAX_LISTED_LEVELS = 12  # of a numeric outcome; with more, the summary shows a few quantiles
_QUANTILE_LEVELS = (0, 0.1, 0.25, 0.5, 0.75, 0.9, 1)


def collect_summary_data(context: FitContext, alpha: float) -> SummaryData:
    """Return the summary data of ``context``, with intervals of coverage 1 - ``alpha``."""
    fit, spec = context.fit, context.fit.spec
    reported_mask = fit.fitted_model.parameters.reported_mask[context.names.parametric_mask]
    has_differences = fit.options.is_penalized and reported_mask[:, 1:].any()
    return SummaryData(
        fit=fit,
        names=context.names,
        sample=context.frame.sample,
        row_count=context.frame.row_count,
        statistics=context.statistics,
        aic=context.aic,
        degrees_of_freedom=context.degrees_of_freedom,
        separated=context.separated,
        lam_max=context.lam_max,
        alpha=alpha,
        params=context.params,
        intervals=compute_wald_intervals(context, alpha),
        differences=context.differences if has_differences else None,
        held_out_scores=context.held_out_scores
        if has_differences and not spec.has_smooth_terms
        else None,
        smooth_terms=context.smooth_terms,
        level_covariances=tabulate_level_covariances(fit.fitted_model, context.names),
        variance_components=context.get_variance_components(alpha)
        if spec.has_random_effects
        else None,
        parallel_group_tests=context.parallel_group_tests
        if spec.has_random_effects and fit.options.is_penalized
        else None,
        quantile_summary=_summarize_quantiles(context),
    )


def _summarize_quantiles(context: FitContext) -> OutcomeQuantileSummary | None:
    """Return a few quantiles and thresholds, if the outcome has too many numbers to list.

    ``context`` is the fit, with its data and inference.
    """
    fit, levels, counts = context.fit, context.frame.levels, context.counts
    is_continuous = fit.spec.outcome_kind == "continuous"
    is_parallel = fit.fitted_model.layout.is_parallel and fit.options.threshold == FLEXIBLE
    has_many_numbers = len(counts) > _MAX_LISTED_LEVELS and is_numeric(levels)
    if not (is_continuous or (is_parallel and has_many_numbers)):
        return None
    counts = counts if is_continuous else fit.population_counts
    cumulative = counts.cumsum() / counts.sum()
    indices = cumulative.searchsorted(_QUANTILE_LEVELS).clip(0, len(counts) - 1)
    threshold_indices = np.unique(indices[1:-1].clip(0, len(counts) - 2))
    thresholds = context.thresholds
    selected = Estimates.from_standard_errors(
        thresholds.values[threshold_indices],
        thresholds.se[threshold_indices],
        thresholds.df[threshold_indices],
    )
    if is_corrected(thresholds):
        selected = replace(
            selected, variance_factor=np.asarray(thresholds.variance_factor)[threshold_indices]
        )
    values = np.asarray(levels.labels if is_continuous else levels.fitted_labels)
    return OutcomeQuantileSummary(
        values, counts, _QUANTILE_LEVELS, indices, threshold_indices, selected
    )
