"""The first section of a summary: the model, the rows used and the convergence status."""

import numpy as np

from ordinalrare.display import Section, format_number
from ordinalrare.ordinal.fitting.problem.options import SCALE_PRIOR_SD, SEPARATION_PRIOR_SD
from ordinalrare.ordinal.fitting.result import FitResult
from ordinalrare.ordinal.inference.core.parameter_names import (
    ParameterNames,
    describe_model_options,
)
from ordinalrare.ordinal.inference.core.records import SummaryData
from ordinalrare.ordinal.report.wording import format_criterion_label, format_name_list


def build_overview(summary_data: SummaryData) -> Section:
    """Return the section of those facts in ``summary_data`` that apply to the fit."""
    fit, options = summary_data.fit, summary_data.fit.options
    outcome_units = "values" if summary_data.quantile_summary else "levels"
    facts = {
        "Formula": "; ".join([summary_data.sample.formula, *describe_model_options(options)]),
        "Model": format_equation(fit, summary_data.names),
        "Sign": f"a positive slope favours higher {outcome_units}",
        "Rows": _describe_rows(summary_data),
    }
    if options.sample_fractions:
        facts["Sampled"] = _describe_sampling(summary_data, options.sample_fractions)
    if aliased := ", ".join(summary_data.names.aliased):
        facts["Aliased"] = f"{aliased} (left out: constant, or implied by earlier columns)"
    if options.is_penalized:
        facts["Penalty"] = _describe_penalty(summary_data)
        facts["lam"] = _describe_lam(summary_data)
    if options.firth:
        facts["Penalty"] = "Jeffreys' prior (Firth), which keeps every estimate finite"
    if summary_data.separated or options.auto_shrinkage:
        facts["Separation"] = _describe_separation(summary_data)
    facts["Fit"] = _describe_statistics(summary_data)
    facts["Converged"] = _describe_convergence(summary_data)
    if len(fit.fitted_model.isotonic_correction.min_gaps):
        facts["Crossing"] = _describe_crossing(summary_data)
    return Section.from_key_values("", facts)


def format_equation(fit: FitResult, names: ParameterNames) -> str:
    """Return the model equation of ``fit``, with the outcome named as in ``names``."""
    fitted_model, has_smooth_terms = fit.fitted_model, fit.spec.has_smooth_terms
    event = fitted_model.family.event_template.replace("{y}", names.levels.name)
    slope = "slope" if fitted_model.layout.is_parallel else "slope_k"
    terms = [f"x'{slope}"] if names.parametric_mask.any() or not has_smooth_terms else []
    if has_smooth_terms:
        terms.append("sum of s(x)" if fitted_model.layout.is_parallel else "sum of s_k(x)")
    if fit.spec.has_random_effects:
        terms.append("random effects")
    if names.design.offsets:
        terms.append("offset")
    right_side = " - ".join(["threshold_k", *terms])
    right_side = (
        f"({right_side}) / exp(z'scale)" if fitted_model.layout.scale_indices else right_side
    )
    return f"{fitted_model.family.link.name} P({event}) = {right_side}"


def _describe_rows(summary_data: SummaryData) -> str:
    """Return the counts of used rows, dropped rows and clusters in ``summary_data``, as text."""
    sample, statistics = summary_data.sample, summary_data.statistics
    text = (
        f"{summary_data.row_count:,} used"
        if sample.stacked_level_count == 1
        else f"{summary_data.row_count:,} cells of the table used"
    )
    if summary_data.fit.options.has_sampling_weights:
        text += " with sampling weights"
    elif statistics.nobs != summary_data.row_count:
        text += f", counting as {format_number(statistics.nobs)} observations"
    if statistics.stratum_count > 1:
        text += f", in {statistics.cluster_count:,} sampling units"
        text += f" of {statistics.stratum_count:,} strata"
    elif statistics.cluster_count:
        text += f", in {statistics.cluster_count:,} groups"
    if sample.outside_subset_count:
        text += f"; {sample.outside_subset_count:,} outside the subset"
    missing_counts = ", ".join(f"{name} {count:,}" for name, count in sample.missing_counts.items())
    text += (
        f"; {sample.dropped_count:,} dropped for missing values ({missing_counts})"
        if missing_counts
        else "; 0 dropped"
    )
    if sample.zero_weight_count:
        text += f"; {sample.zero_weight_count:,} left out with weight 0"
    return text


def _describe_sampling(summary_data: SummaryData, fractions: tuple[float, ...]) -> str:
    """Return the ``fractions`` that were kept of the levels in ``summary_data``, as text."""
    labeled_fractions = zip(summary_data.names.levels.fitted_labels, fractions)
    fractions_text = ", ".join(
        f"{value:.4g} of {label}" for label, value in labeled_fractions if value < 1
    )
    return f"by outcome, keeping {fractions_text}; estimates are for the population"


def _describe_penalty(summary_data: SummaryData) -> str:
    """Return the penalty in ``summary_data`` and the parameters that it acts on, as text."""
    options = summary_data.fit.options
    text = f"{options.penalty} on the differences between neighbouring slopes"
    if options.slope_penalty:
        text += f", and {options.slope_penalty:g} times that on the first slopes"
    return text if options.standardize else f"{text}, in the columns' own units"


def _describe_lam(summary_data: SummaryData) -> str:
    """Return ``lam`` in ``summary_data`` and the method that selected it, as text."""
    fit, slope_penalty = summary_data.fit, summary_data.fit.options.slope_penalty
    if fit.fitted_model.layout.is_parallel and not slope_penalty:
        return "not used, as no slope can differ by threshold"
    if fit.criterion is not None and fit.lam_is_hyperparameter:
        return f"{fit.lam:.4g}, chosen with the smoothing parameters by {fit.criterion.title}"
    if fit.criterion is None or fit.tuning is None:
        text = f"{fit.lam:.4g}, as given"
    else:
        lams = fit.tuning.lams
        criterion_name = format_criterion_label(
            fit.criterion.title, fit, summary_data.names, fit.tuning
        )
        text = f"{fit.lam:.4g}, chosen from {len(lams)} values by {criterion_name}"
        if len(lams) > 1 and fit.lam == lams[-1]:
            text += ", and the smallest tried"
    if summary_data.lam_max < np.inf:
        limit_model = "no slopes" if slope_penalty else "parallel slopes"
        text += f"; {summary_data.lam_max:.4g} or more gives {limit_model}"
    return text


def _describe_separation(summary_data: SummaryData) -> str:
    """Return what separates the outcome in ``summary_data``, and how it is handled, as text."""
    options = summary_data.fit.options
    if options.auto_shrinkage:
        shrinkage = f"a ridge of {options.slope_ridge:.3g}" if options.slope_ridge else "lam"
        return (
            "complete, or likely with so many columns for the rows; all slopes are shrunk by a "
            f"tuned amount ({shrinkage}), as with slope_penalty=1"
        )
    names = format_name_list(summary_data.separated, "levels or columns (see fit.separated)")
    if summary_data.fit.fitted_model.recession_cone is None:
        scale_clause = f", or {SCALE_PRIOR_SD:g} for a scale effect" if options.scale else ""
        prior = f"normal, standard deviation {SEPARATION_PRIOR_SD}{scale_clause}"
        return f"by {names}; held finite by a weak prior ({prior})"
    return f"by {names}; some estimates are infinite, and the others are those of the limit"


def _describe_statistics(summary_data: SummaryData) -> str:
    """Return the log-likelihood, parameter count and criteria in ``summary_data``, as text."""
    statistics = summary_data.statistics
    text = (
        f"log-likelihood {statistics.llf:,.2f} (null {statistics.llnull:,.2f}), "
        f"{round(statistics.df, 1):g} parameters"
    )
    if summary_data.fit.options.has_independent_rows:
        return f"{text}, AIC {summary_data.aic:,.1f}, BIC {statistics.bic:,.1f}"
    return (
        text if np.isnan(summary_data.aic) else f"{text}, design-based AIC {summary_data.aic:,.1f}"
    )


def _describe_convergence(summary_data: SummaryData) -> str:
    """Return the convergence status of the fit and the path in ``summary_data``, as text."""
    fit = summary_data.fit
    if not fit.convergence.converged:
        text = "NO: do not rely on these estimates"
    else:
        text = (
            "yes" if fit.fitted_model.recession_cone is None else "to the limit of the likelihood"
        )
    text += f" (optimality residual {fit.convergence.residual:.0e})"
    has_path = fit.is_tuned and not fit.lam_is_hyperparameter
    if has_path and fit.tuning and (failure_count := int((~fit.tuning.path.all_converged).sum())):
        text += f"; at {failure_count} value(s) of lam the path or a fold did not"
    return text


def _describe_crossing(summary_data: SummaryData) -> str:
    """Return the proportion of rows whose curves cross or touch in ``summary_data``, as text."""
    crossing, touching = summary_data.statistics.crossing, summary_data.statistics.touching
    proportion = crossing or touching
    percent = f"{proportion:.1%}" if proportion >= 0.001 else "under 0.1%"
    if crossing:
        return f"curves cross on {percent} of the rows, where predictions pool them; fit again"
    if touching:
        return f"none on the training rows; curves touch on {percent}, where a level is near 0"
    return "none on the training rows"
