"""The summary of an ordinal fit: a function for each section."""

from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from ordinalrare.arrays import BoolArray
from ordinalrare.display import Document, Section, format_number
from ordinalrare.ordinal.families.threshold_structures import FLEXIBLE
from ordinalrare.ordinal.inference.core.delta_method import Estimates
from ordinalrare.ordinal.inference.core.records import (
    HeldOutScores,
    OutcomeQuantileSummary,
    SummaryData,
)
from ordinalrare.ordinal.likelihood.scoring import SCORING_RULES
from ordinalrare.ordinal.report.corrections import add_correction_columns, describe_corrections
from ordinalrare.ordinal.report.overview import build_overview
from ordinalrare.ordinal.report.random_terms import build_random_effects_section
from ordinalrare.ordinal.report.smooth_terms import (
    build_level_covariance_section,
    build_smooth_section,
)
from ordinalrare.ordinal.report.tables import COLUMN_FORMATS, make_estimates_table
from ordinalrare.ordinal.report.wording import format_name_list

_MAX_LISTED_SLOPES = 24  # with more, a penalized fit lists only the rare threshold's
_MAX_HEADING_CHARS = 60  # longer threshold names are replaced by numbers
_MAX_RARE_PROPORTION = 0.1  # epidemiology's convention for a rare outcome


def build_summary(summary_data: SummaryData) -> Document:
    """Return the summary document of ``summary_data``."""
    sections = [
        build_overview(summary_data),
        _build_quantile_section(summary_data, summary_data.quantile_summary)
        if summary_data.quantile_summary
        else _build_level_section(summary_data),
    ]
    if summary_data.variance_components is not None:
        sections.append(
            build_random_effects_section(summary_data, summary_data.variance_components)
        )
    if summary_data.smooth_terms is not None:
        sections.append(build_smooth_section(summary_data, summary_data.smooth_terms))
    if len(summary_data.level_covariances):
        sections.append(build_level_covariance_section(summary_data.level_covariances))
    if summary_data.differences is not None:
        sections.append(_build_slope_section(summary_data, summary_data.differences))
    sections.append(_build_estimate_section(summary_data))
    if summary_data.held_out_scores is not None:
        sections.append(_build_held_out_section(summary_data, summary_data.held_out_scores))
    model = "PRESTO" if summary_data.fit.options.is_penalized else "Ordinal regression"
    warning = "" if summary_data.fit.convergence.converged else " (NOT CONVERGED)"
    return Document(f"{model}: {summary_data.names.levels.name}{warning}", sections)


def _describe_target_level(summary_data: SummaryData) -> str:
    """Return the label of the level that ``which="rare"`` selects, which may be a common one.

    The levels are those of ``summary_data``.
    """
    counts = summary_data.fit.population_counts
    return (
        "rare"
        if counts[summary_data.fit.rare_level] < _MAX_RARE_PROPORTION * counts.sum()
        else "target"
    )


def _build_level_section(summary_data: SummaryData) -> Section:
    """Return the section of the count and proportion of each outcome level in ``summary_data``."""
    levels = summary_data.names.levels
    counts = np.zeros(len(levels.labels))
    counts[levels.observed_indices] = summary_data.fit.level_counts
    roles = np.where(counts > 0, "", "empty").astype(object)
    roles[levels.observed_indices[summary_data.fit.rare_level]] = _describe_target_level(
        summary_data
    )
    are_integers = np.allclose(counts, counts.round(), rtol=0, atol=1e-9)
    heading = "weighted count" if summary_data.fit.options.has_sampling_weights else "count"
    columns = {
        heading: counts.round().astype(int) if are_integers else counts,
        "proportion": counts / counts.sum(),
        "": roles,
    }
    frame = pd.DataFrame(columns, pd.Index(levels.labels, name=levels.name, tupleize_cols=False))
    formats: dict[str, Any] = {"proportion": _format_percent}
    if fractions := summary_data.fit.options.sample_fractions:
        kept, population = np.full(len(counts), np.nan), np.zeros(len(counts))
        kept[levels.observed_indices] = fractions
        population[levels.observed_indices] = summary_data.fit.population_counts
        frame.insert(2, "fraction kept", kept)
        frame.insert(3, "population", population / population.sum())
        formats |= {"fraction kept": "{:.4g}", "population": _format_percent}
    if not are_integers:
        formats[heading] = "{:,.1f}"
    return Section("Levels, lowest first", frame, formats=formats)


def _build_quantile_section(
    summary_data: SummaryData, quantile_summary: OutcomeQuantileSummary
) -> Section:
    """Return the section of the outcome's quantiles in ``quantile_summary``.

    ``summary_data`` has the fit and its summary statistics.
    """
    values, counts = quantile_summary.values, quantile_summary.counts
    headings = [
        "min",
        *(f"{proportion:.0%}" for proportion in quantile_summary.quantile_levels[1:-1]),
        "max",
    ]
    frame = pd.DataFrame(
        [values[quantile_summary.quantile_indices]], [summary_data.names.levels.name], headings
    )
    title, mode_index = f"Outcome: {len(values):,} distinct values", counts.argmax()
    if len(values) < summary_data.row_count:
        proportion = _format_percent(counts[mode_index] / counts.sum())
        title += f"; the mode, {_format_compact(values[mode_index])}, has {proportion}"
    return Section(title, frame, formats=dict.fromkeys(headings, _format_compact))


def _format_compact(value: float) -> str:
    """Return ``value`` as text with five significant digits, or as an integer if it is large."""
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.5g}"


def _format_percent(proportion: float) -> str:
    """Return ``proportion`` as a percentage, with more digits if it is below 0.1%."""
    return f"{proportion:.3%}" if 0 < proportion < 0.001 else f"{proportion:.1%}"


def _build_slope_section(summary_data: SummaryData, differences: Estimates) -> Section:
    """Return the section of the slopes at each threshold, with fused ``differences`` marked.

    ``summary_data`` has the fit and its summary statistics.
    """
    title = "Slopes by threshold"
    lead = _describe_selection(summary_data, differences)
    fitted_model = summary_data.fit.fitted_model
    parametric_mask = summary_data.names.parametric_location_mask
    coef = summary_data.names.label_by_threshold(fitted_model.coef)[parametric_mask]
    fused_mask = np.column_stack(
        [np.zeros(len(coef), dtype=bool), fitted_model.differences[parametric_mask] == 0]
    )
    display_table, notes = coef.map(format_number).astype(object).mask(fused_mask, "="), []
    if fused_mask.any():
        notes.append('"=" marks a slope that is exactly the one to its left.')
    if (
        _has_many_slopes(summary_data)
        and (single_slope_mask := fused_mask[:, 1:].all(axis=1)).any()
    ):
        display_table = display_table[~single_slope_mask]
        notes.append("Columns with a single slope are in the next table.")
    if not len(display_table):
        return Section(title, introduction=lead)
    if sum(map(len, coef.columns)) > _MAX_HEADING_CHARS:
        display_table.columns = [f"({index + 1})" for index in range(coef.shape[1])]
        legend = "; ".join(
            f"{abbreviation} {name}"
            for abbreviation, name in zip(display_table.columns, coef.columns)
        )
        notes.append(f"Thresholds: {legend}.")
    return Section(
        title,
        coef,
        notes,
        lead,
        dict.fromkeys(display_table.columns, "{}"),
        display_frame=display_table,
    )


def _describe_selection(summary_data: SummaryData, differences: Estimates) -> list[str]:
    """Return lines that list the parallel terms, and the selected and significant differences.

    ``differences`` has the differences between adjacent slopes. ``summary_data`` has the fit and
    its summary statistics.
    """
    fit, names = summary_data.fit, summary_data.names

    def aggregate_by_term(mask: BoolArray) -> pd.DataFrame:
        flags = names.label_by_pair(mask.reshape(len(names.columns), -1)).set_axis(names.terms)
        return flags[names.parametric_location_mask].groupby(level=0, sort=False).any()

    def describe_by_threshold(flags: pd.DataFrame, prefix: str) -> list[str]:
        terms = (list(flags.index[term_mask]) for _, term_mask in flags.items())
        terms_by_threshold = zip(names.thresholds[1:], terms)
        return [
            f"{prefix} {threshold}: {format_name_list(labels, 'terms')}."
            for threshold, labels in terms_by_threshold
            if labels
        ]

    # The posterior allows for how many differences there are. Without it, Bonferroni's rule does.
    alpha = (
        summary_data.alpha
        if fit.is_shrunk
        else summary_data.alpha / fit.fitted_model.layout.difference_mask.sum()
    )
    selected = aggregate_by_term(differences.values != 0)
    significant = aggregate_by_term(
        np.abs(differences.values) > differences.compute_half_width(alpha)
    )
    interval, lines = f"{100 * (1 - summary_data.alpha):g}% interval", []
    if parallel_terms := list(selected.index[~selected.any(axis=1)]):
        lines.append(f"Proportional (one slope): {format_name_list(parallel_terms, 'terms')}.")
    lines += describe_by_threshold(significant, "Departing at")
    if significant.any(axis=None):
        lines.append(f"For these, the {interval} of the change in slope excludes 0.")
    if fit.is_shrunk and (penalty := fit.options.penalty_type) and penalty.is_sparse:
        lines += describe_by_threshold(
            selected & ~significant, "Difference selected, but within noise, at"
        )
    elif fit.is_shrunk:
        name = fit.options.penalty
        lines.append(f"The {name} shrinks the differences between slopes, but never to 0.")
    if selected.any(axis=None) and not significant.any(axis=None):
        lines.append(f"No change in slope is clear: each {interval} includes 0.")
    return lines


def _has_many_slopes(summary_data: SummaryData) -> bool:
    """Return whether ``summary_data`` is penalized and has over ``_MAX_LISTED_SLOPES`` slopes."""
    reported_mask = summary_data.fit.fitted_model.parameters.reported_mask[
        summary_data.names.parametric_mask
    ]
    varies_by_threshold = (
        reported_mask[:, 1:].any() and summary_data.fit.options.threshold == FLEXIBLE
    )
    return bool(
        summary_data.fit.options.is_penalized
        and varies_by_threshold
        and reported_mask.sum() > _MAX_LISTED_SLOPES
    )


def _build_estimate_section(summary_data: SummaryData) -> Section:
    """Return the section of the slopes, scale effects and thresholds in ``summary_data``."""
    names = summary_data.names
    table = make_estimates_table(
        summary_data.params, names.params, summary_data.intervals, summary_data.alpha
    )
    table = add_correction_columns(table, summary_data.params)
    table = table[names.parametric_param_mask]
    notes = (
        _describe_threshold_structure(summary_data)
        + _describe_scale_effects(summary_data)
        + _describe_standard_errors(summary_data)
    )
    notes += describe_corrections(table)
    has_only_smooth_terms = (
        summary_data.smooth_terms is not None and not names.parametric_mask.any()
    )
    title = "Thresholds" if has_only_smooth_terms else "Slopes, then thresholds"
    if (quantile_summary := summary_data.quantile_summary) is not None:
        thresholds, name = quantile_summary.thresholds, names.levels.name
        labels = [
            f"{name} <= {_format_compact(value)}"
            for value in quantile_summary.values[quantile_summary.threshold_indices]
        ]
        threshold_table = make_estimates_table(
            thresholds, labels, thresholds.compute_intervals(summary_data.alpha), summary_data.alpha
        )
        threshold_table = add_correction_columns(threshold_table, thresholds)
        table = pd.concat(
            [
                table.drop(names.threshold_params, errors="ignore"),
                threshold_table.set_axis(table.columns, axis=1),
            ]
        )
        notes.insert(
            0, f"These are {len(labels)} of the {len(quantile_summary.values) - 1:,} thresholds."
        )
    if summary_data.fit.fitted_model.layout.scale_indices:
        title = "Slopes, scale effects, then thresholds"
    if _has_many_slopes(summary_data):
        reported_mask = summary_data.fit.fitted_model.parameters.reported_mask[
            names.parametric_mask
        ]
        threshold_count = len(names.thresholds)
        target_index = min(summary_data.fit.rare_level, threshold_count - 1)
        listed_indices = np.where(reported_mask[:, -1], target_index, 0)  # each column's threshold
        slope_mask = (np.arange(threshold_count) == listed_indices[:, None])[reported_mask]
        labels = [*compress(names.columns, names.parametric_mask), *names.thresholds]
        table = table[np.r_[slope_mask, [True] * threshold_count]].set_axis(labels)
        role = _describe_target_level(summary_data)
        title = (
            f"Slopes at {names.thresholds[target_index]}, next to the {role} level, then thresholds"
        )
        notes.append("params, bse and conf_int() have the slopes at every threshold.")
    return Section(title, table, notes, formats=COLUMN_FORMATS)


def _describe_threshold_structure(summary_data: SummaryData) -> list[str]:
    """Return the note that lists the thresholds if they are structured, or no note.

    ``summary_data`` has the fit and its summary statistics.
    """
    if (structure := summary_data.fit.options.threshold) == FLEXIBLE:
        return []
    values = zip(summary_data.names.thresholds, summary_data.fit.fitted_model.thresholds)
    threshold_text = format_name_list(
        [f"{name} {format_number(value)}" for name, value in values], "(see thresholds)"
    )
    return [f"These make the {structure} thresholds: {threshold_text}."]


def _describe_scale_effects(summary_data: SummaryData) -> list[str]:
    """Return the notes on the interpretation of any scale effects in ``summary_data``."""
    parameters = summary_data.fit.fitted_model.parameters
    if not parameters.layout.scale_indices:
        return []
    centered_columns = [
        summary_data.names.columns[index] for index in np.flatnonzero(parameters.mean_centered_mask)
    ]
    centering_clause = (
        f", or at the mean of {format_name_list(centered_columns, 'columns')}, which is far from 0"
        if centered_columns
        else ""
    )
    notes = [
        "A scale effect is the log of the factor by which its column multiplies the latent SD. "
        f"The other estimates are for rows whose scale columns are 0{centering_clause}."
    ]
    if extrapolated_columns := list(
        compress(summary_data.names.columns, parameters.extrapolated_origin_mask)
    ):
        notes.append(
            f"For {format_name_list(extrapolated_columns, 'columns')}, 0 lies outside the data, "
            "which inflates the slopes' standard errors. Centre it in scale=, or test the terms "
            "with drop1()."
        )
    return notes


def _describe_standard_errors(summary_data: SummaryData) -> list[str]:
    """Return the notes on the kind of standard errors, and on when to prefer other intervals.

    ``summary_data`` has the fit and its summary statistics.
    """
    fit = summary_data.fit
    options = summary_data.fit.options
    values = summary_data.params.values[: len(summary_data.names.displayed_params)]
    sandwich = "cluster-robust" if options.is_clustered else "robust (sandwich)"
    if options.has_sampling_weights or summary_data.statistics.stratum_count > 1:
        sandwich = "design-based"
    kind = f"{sandwich}, posterior" if options.uses_sandwich else "posterior"
    if fit.spec.has_smooth_terms:
        notes = [f"Standard errors are {kind}: they allow for the shrinkage."]
    elif fit.is_shrunk:
        notes = [
            f"Standard errors are {kind}: they allow for the shrinkage and for the choice of lam."
        ]
    elif options.uses_sandwich:
        notes = [f"Standard errors are {sandwich}."]
    else:
        kind = (
            "expected"
            if options.uses_expected_information and not fit.spec.has_random_effects
            else "observed"
        )
        notes = [f"Standard errors come from the {kind} information."]
    if fit.spec.has_random_effects:
        notes.append(
            "Slopes are conditional on the group: they compare rows with the same random effects. "
            "get_margeff() averages over the groups."
        )
    if options.firth and not options.uses_sandwich:
        notes.append('Near separation, prefer conf_int(method="profile") and drop1() to these.')
    if summary_data.statistics.touching and not fit.is_shrunk and not fit.spec.has_smooth_terms:
        notes.append('Where curves touch, prefer conf_int(method="profile") to these intervals.')
    notes += _describe_df(summary_data)
    if np.isinf(values).any():
        interval = (
            "a one-sided profile interval"
            if summary_data.degrees_of_freedom.design_df == np.inf
            else "no interval"
        )
        notes.append(f"An infinite estimate has {interval}; drop1() of polr tests its term.")
    if np.isnan(values).any():
        notes.append("A blank estimate is not identified, even in sign.")
    return notes


def _describe_df(summary_data: SummaryData) -> list[str]:
    """Return the notes on the design's degrees of freedom, and on columns that have fewer.

    ``summary_data`` has the fit and its summary statistics.
    """
    design_df = summary_data.degrees_of_freedom.design_df
    units = summary_data.fit.options.sampling_unit_name
    units = "sampling units" if summary_data.statistics.stratum_count > 1 else units
    notes = []
    order = summary_data.fit.fitted_model.parameters.design_order
    columns = list(
        zip(summary_data.names.columns, summary_data.degrees_of_freedom.column_df[order])
    )
    low_df_text = format_name_list(
        [f"{name} ({df:.1f})" for name, df in columns if df < design_df], "columns"
    )
    if design_df < np.inf:
        low_df_clause = f", and fewer for {low_df_text}" if low_df_text else ""
        notes.append(f"t has {design_df:,.0f} degrees of freedom from the {units}{low_df_clause}.")
    elif low_df_text:
        notes.append(
            f"These rest on few rows, which set the degrees of freedom of t: {low_df_text}."
        )
    if no_df_names := [name for name, df in columns if np.isnan(df)]:
        notes.append(
            f"No standard error for {format_name_list(no_df_names, 'columns')}: "
            f"it depends on only one or two {units}."
        )
    return notes


def _build_held_out_section(summary_data: SummaryData, held_out_scores: HeldOutScores) -> Section:
    """Return the section that compares ``held_out_scores`` with those of parallel slopes.

    ``summary_data`` has the fit and its summary statistics.
    """
    if not held_out_scores.fold_count:
        return Section("Held-out score", notes=["Not available: no fold has rows to hold out."])
    fit, labels, notes = summary_data.fit, summary_data.names.levels.fitted_labels, []
    baseline_name = "prop. odds" if fit.fitted_model.family.has_cumulative_odds else "parallel"
    index = ["all levels", f"{labels[fit.rare_level]} or not"]
    frame = pd.DataFrame(
        held_out_scores.table,
        index,
        ["PRESTO", baseline_name, "PRESTO's gain", "std err"],
        copy=True,
    )
    for label, count in zip(labels, fit.level_counts):
        if (
            count < held_out_scores.fold_count
            and count == round(count)
            and not fit.options.has_sampling_weights
        ):
            consequence = "it is never held out" if count <= 1 else "some folds do not test it"
            notes.append(f"Level {label} has only {count:g} row(s): {consequence}.")
    if held_out_scores.is_optimistic:
        notes.append("These folds also chose lam, so the gain is optimistic. Fit the model again.")
    if fit.spec.has_random_effects:
        notes.append("Held-out rows are scored as if their groups were new.")
    notes.append(
        f"std err is from the fold means, and so has {held_out_scores.fold_count - 1} degrees of "
        "freedom."
    )
    digit_count = 5
    if fit.options.sample_fractions:
        notes.append("Scores are the population's: a row counts as 1 / its level's fraction.")
        digit_count += round(np.log10(fit.population_counts.sum() / fit.level_counts.sum()))
    title = f"Held-out {SCORING_RULES[fit.options.scoring].title} against proportional odds"
    title += f" ({held_out_scores.fold_count} folds; lower is better)"
    return Section(
        title, frame, notes, formats=dict.fromkeys(frame.columns, f"{{:.{digit_count}f}}")
    )
