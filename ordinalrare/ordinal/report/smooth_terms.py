"""The summary's sections on ``s()`` terms."""

from typing import Any

import numpy as np
import pandas as pd

from ordinalrare.display import Section, format_p_value
from ordinalrare.limits import MAX_PRIOR_SD
from ordinalrare.ordinal.inference.core.records import SummaryData
from ordinalrare.ordinal.report.wording import format_name_list

_MAX_LISTED_SMOOTH_TERMS = 40
_MAX_COVARIANCE_ROWS = 44
_MAX_CORRELATION_THRESHOLDS = 4  # with more, a threshold is compared with two others only
_SMOOTH_HEADINGS = {"edf_differences": "by threshold", "statistic": "F", "pvalue": "P>F"}
_SMOOTH_FORMATS: dict[Any, Any] = {"sd": "{:.2f}", "F": "{:.2f}", "P>F": format_p_value}
_SMOOTH_FORMATS |= dict.fromkeys(["edf", "by threshold", "df"], "{:.1f}")


def build_smooth_section(summary_data: SummaryData, terms: pd.DataFrame) -> Section:
    """Return the section of the ``s()`` terms, from their table ``terms``.

    ``summary_data`` has the fit and its summary statistics.
    """
    names = summary_data.names
    varies_by_threshold = (
        len(summary_data.level_covariances) or not names.parameters.layout.is_parallel
    )
    omitted_terms = [term for term in terms.index if term not in names.fitted_terms]
    table = terms.drop(index=omitted_terms).rename(columns=_SMOOTH_HEADINGS)
    notes = [
        "sd is the standard deviation of a term's effect over the rows, on the link scale. "
        "edf is its effective degrees of freedom."
    ]
    if varies_by_threshold:
        notes.append(
            '"by threshold" is the part of edf with which its effect changes by threshold.'
        )
    else:
        table = table.drop(columns="by threshold")
    hypothesis = (
        "effect, averaged over the thresholds, is 0" if varies_by_threshold else "effect is 0"
    )
    notes.append(f"F, on df, tests that the term's {hypothesis}. plot_effect() draws it.")
    if (
        summary_data.fit.hyperparameters is not None
        and summary_data.fit.hyperparameters.prior_sd.max() >= MAX_PRIOR_SD
    ):
        notes.append(
            f"{table['sd'].idxmax()} separates the levels, or nearly. Its prior is held at a "
            f"standard deviation of {MAX_PRIOR_SD:g}, and that, not the data, sets the smallest "
            "probabilities."
        )
    if summary_data.fit.fitted_model.parameters.interactions:
        notes.append("s(.) added the interactions, as they raised the evidence. They have no test.")
    integer_terms = [
        term for term in names.coded_terms if names.design.smooth_factors[term][0].basis
    ]
    if integer_terms:
        notes.append(
            f"s(.) gave each value of {format_name_list(integer_terms, 'terms')} its own effect, "
            "as that raised the evidence. Such a term has no test."
        )
    untested_terms = [
        term
        for term in table.index[table["F"].isna()]
        if term in names.design.smooth_factors and term not in integer_terms
    ]
    if untested_terms and summary_data.fit.options.is_clustered:
        notes.append(
            f"No test for {format_name_list(untested_terms, 'terms')}: the effect of levels "
            "that lie within clusters is confounded with the clusters."
        )
    if omitted_terms:
        notes.append(
            "Left out, as constant, naming each row or repeating other terms: "
            f"{format_name_list(omitted_terms, 'terms')}."
        )
    if len(table) > _MAX_LISTED_SMOOTH_TERMS:
        notes.append(f"These are the largest of {len(table):,}; smooth_terms has all.")
        table = table[table["sd"].rank(method="first", ascending=False) <= _MAX_LISTED_SMOOTH_TERMS]
    if summary_data.fit.options.is_penalized:
        notes.append("For held-out scores use compare(), which refits everything in each fold.")
    return Section("Smooth and pooled terms", table, notes, formats=_SMOOTH_FORMATS)


def build_level_covariance_section(covariances: pd.DataFrame) -> Section:
    """Return the section of the factors' SDs and correlations, from their ``covariances``."""
    thresholds, terms = covariances.columns[1:], covariances.index.unique("term")
    notes = [
        "sd is the standard deviation of the levels' effects at a threshold, and the other columns "
        "are their correlations. get_level_effects() has each level's effects."
    ]
    if len(terms) > (term_count := max(_MAX_COVARIANCE_ROWS // len(thresholds), 1)):
        notes.append(f"These are the largest of {len(terms):,}; level_covariances has all.")
        largest_terms = covariances["sd"].groupby("term").max().nlargest(term_count).index
        covariances = covariances[covariances.index.isin(largest_terms, level="term")]
    correlations = covariances[thresholds].to_numpy()
    positions = np.arange(len(correlations)) % len(thresholds)
    if len(thresholds) > _MAX_CORRELATION_THRESHOLDS:
        previous = correlations[np.arange(len(positions)), positions - 1]
        columns = {"with the first": correlations[:, 0], "with the previous": previous}
        columns = {
            name: np.where(positions > 0, values, np.nan) for name, values in columns.items()
        }
    else:
        columns = {
            threshold: np.where(positions > index, correlations[:, index], np.nan)
            for index, threshold in enumerate(thresholds[:-1])
        }
    table = pd.DataFrame({"sd": covariances["sd"], **columns})
    formats = dict.fromkeys(table.columns, lambda value: "" if np.isnan(value) else f"{value:.2f}")
    return Section("Level effects by threshold", table, notes, formats=formats)
