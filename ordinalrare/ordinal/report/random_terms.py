"""The summary's section on random terms."""

import numpy as np
import pandas as pd

from ordinalrare.design.terms.grouping import Grouping
from ordinalrare.display import Section, format_p_value
from ordinalrare.ordinal.inference.core.records import SummaryData
from ordinalrare.ordinal.likelihood.mixed.covariance import MIN_RELIABLE_GROUP_COUNT
from ordinalrare.ordinal.report.tables import format_bound_labels
from ordinalrare.ordinal.report.wording import format_name_list

_INTEGRATION_LABELS = {
    "laplace": "Laplace's approximation",
    "quadrature": "adaptive quadrature with {node_count} nodes",
    "ep": "expectation propagation",
}


def build_random_effects_section(summary_data: SummaryData, components: pd.DataFrame) -> Section:
    """Return the section of the variance ``components``, with notes on boundary estimates.

    ``summary_data`` has the fit and its summary statistics.
    """
    groupings, integration = summary_data.names.design.groupings, summary_data.fit.integration
    assert integration is not None
    group_counts = "; ".join(
        f"{grouping.label} has {len(grouping):,} groups" for grouping in groupings
    )
    method = _INTEGRATION_LABELS[integration.method].format(node_count=integration.node_count)
    lead = [f"{group_counts}. Their effects are normal, and integrated out by {method}."]
    table = components.set_axis(
        ["estimate", "std err", *format_bound_labels(summary_data.alpha)], axis=1
    )
    notes = _describe_intervals(summary_data, components) + _describe_boundary_estimates(
        summary_data, components["estimate"]
    )
    if small_groupings := [
        grouping.label for grouping in groupings if len(grouping) < MIN_RELIABLE_GROUP_COUNT
    ]:
        notes.append(
            f"With so few groups, the variance of {format_name_list(small_groupings, 'groupings')} "
            "is understated, and "
            "tests of what is constant within them have little power. A fixed factor may be "
            "preferable."
        )
    return Section(
        "Random effects", table, notes + _describe_nonparallel_groups(summary_data), lead
    )


def _describe_nonparallel_groups(summary_data: SummaryData) -> list[str]:
    """Return a note on each grouping whose groups differ significantly by threshold.

    ``summary_data`` has the fit and its summary statistics.
    """
    if (tests := summary_data.parallel_group_tests) is None:
        return []
    return [
        f"The groups of {grouping.label} differ by threshold (score test, p-value "
        f"{format_p_value(pvalue)}), but a random term gives each one effect for all thresholds. "
        f"{_format_smooth_term(grouping)} gives it an effect at each."
        for grouping, pvalue in zip(summary_data.names.design.groupings, tests["pvalue"])
        if pvalue < summary_data.alpha
    ]


def _format_smooth_term(grouping: Grouping) -> str:
    """Return the ``s()`` term whose levels are the groups of ``grouping``."""
    labels = [expression.label for expression in grouping.expressions]
    if len(labels) > 1:
        return f"s(interaction({', '.join(labels)}))"
    is_text = pd.api.types.infer_dtype(list(grouping.levels[0])) == "string"
    is_factor = is_text or labels[0].startswith("factor(")
    return f"s({labels[0]})" if is_factor else f"s(factor({labels[0]}))"


def _describe_intervals(summary_data: SummaryData, components: pd.DataFrame) -> list[str]:
    """Return the notes on how the intervals of ``components`` were computed.

    ``summary_data`` has the fit and its summary statistics.
    """
    is_sd = components.index.get_level_values(1).str.startswith("sd(")
    if components["ci_upper"][is_sd].isna().all() and not len(summary_data.sample.rows):
        return ["These intervals need the training rows; a file without them keeps those of 95%."]
    correlation_clause = "" if is_sd.all() else ", and a correlation's is on Fisher's scale"
    notes = [f"A standard deviation's interval is from the profile likelihood{correlation_clause}."]
    if components.loc[is_sd, ["ci_lower", "ci_upper"]].isna().any(axis=None):
        notes.append("A bound is blank where the fits along the profile did not converge.")
    return notes


def _describe_boundary_estimates(summary_data: SummaryData, estimates: pd.Series) -> list[str]:
    """Return the notes on variance component ``estimates`` on the boundary of their range.

    ``summary_data`` has the fit and its summary statistics.
    """
    names = np.array([f"{component} of {group}" for group, component in estimates.index])
    is_sd, notes = np.char.startswith(names, "sd("), []
    if zero_names := names[is_sd & (estimates == 0)].tolist():
        notes.append(
            f"Estimated at 0: {format_name_list(zero_names, 'standard deviations')}. "
            "These groups differ no more than by chance, and the fit equals one without the effect."
        )
    if unit_correlation_names := names[~is_sd & (estimates.abs() == 1)].tolist():
        notes.append(
            f"On the boundary: {format_name_list(unit_correlation_names, 'correlations')}. "
            "These groups vary in only one direction. The fit is valid; a term with || or no "
            "slope is simpler."
        )
    covariances = summary_data.fit.fitted_model.parameters.covariance_parameterization
    assert covariances is not None
    if not (
        notes
        or covariances.get_theta(summary_data.fit.fitted_model.x)[covariances.diagonal_mask].all()
    ):
        notes.append(
            "The covariance is singular: some effects follow exactly from the others. The fit is "
            "valid; a term with || or fewer slopes is simpler."
        )
    return notes
