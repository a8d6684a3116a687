"""The sections of a placement report: each new case among the known ones, in plain words."""

from typing import Any

import numpy as np
import pandas as pd

from ordinalrare.arrays import FloatArray
from ordinalrare.display import Section
from ordinalrare.placement.case_explanations import (
    CaseExplanations,
    PlacedCase,
    UnplacedCase,
    get_training_label,
    list_variable_values,
)
from ordinalrare.placement.record import L2PFit
from ordinalrare.placement.report.accuracy_grade import (
    LOWEST_GRADE,
    describe_pair_accuracy,
    grade_pair_accuracy,
)
from ordinalrare.placement.report.wording import (
    format_amount,
    format_feature,
    format_level,
    format_proportion,
)
from ordinalrare.placement.training.model import RankCalibration

_MAX_DISPLAYED_TERMS = 5  # the rest are summed in one line
_MAX_DISPLAYED_FEATURES = 5  # more would overflow the page
_MIN_REPORTED_TIE_PROPORTION = 0.02  # fewer ties with the prediction are not mentioned
_MIN_REPORTED_CONTRIBUTION = 0.5  # a smaller contribution rounds to 0
_PERCENTILES_PER_SYMBOL = 2  # a contribution of 50 points is a bar of 25 symbols


def build_sections(fit: L2PFit, explanations: CaseExplanations) -> list[Section]:
    """Return an overview of ``explanations``, the sections of each case, and a reading guide.

    ``fit`` is the model that is explained.
    """
    sections, calibration = [], fit.model.require_calibration()
    if len(explanations.cases) != 1:
        sections.append(_build_overview(explanations))
    for case in explanations.cases:
        if isinstance(case, UnplacedCase):
            sections.append(_build_unplaced_section(case))
            continue
        sections += [
            _build_case_facts(explanations, case, calibration),
            _build_neighbor_table(fit, case),
        ]
        if len(case.contributions):
            sections.append(_build_contribution_table(case))
    sections.append(_build_reading_guide(explanations.alpha))
    return sections


def _build_overview(explanations: CaseExplanations) -> Section:
    """Return the table of ``explanations`` with one row for each case."""
    frame = explanations.frame
    exceedance_header = f"chance of {format_amount(explanations.threshold)}+"
    headers = {"predicted": "placed at", "median": "typical", "pi_lower": "likely from"}
    headers |= {"pi_upper": "to", "exceedance": exceedance_header, "percentile": "percentile"}
    table = frame[list(headers)].rename(columns=headers)
    table = table.set_axis([str(label) for label in frame["label"]])
    formats: dict[str, Any] = dict.fromkeys(table.columns, format_amount)
    formats |= {exceedance_header: format_proportion, "percentile": "{:.1f}"}
    heading = f"{len(frame):,} new cases, placed among {explanations.nobs:,} known ones."
    return Section("", table, introduction=[heading], formats=formats)


def _build_unplaced_section(case: UnplacedCase) -> Section:
    """Return the section that says why ``case`` has no placement."""
    if case.missing_variables:
        cause = f"it has no value for {', '.join(case.missing_variables)}"
    else:
        cause = "no known case has its category"
    return Section(str(case.label), introduction=[f"Not placed: {cause}."])


def _build_case_facts(
    explanations: CaseExplanations, case: PlacedCase, calibration: RankCalibration
) -> Section:
    """Return the section with the placement, interval, exceedance and warnings of ``case``.

    ``case`` is one of ``explanations``, and ``calibration`` is the model's rank calibration.
    """
    rank_text = _describe_rank(explanations, case.predicted)
    base_rate = format_proportion(
        float(np.mean(explanations.training_outcomes >= explanations.threshold))
    )
    advice = ". Do not go by the place." if grade_pair_accuracy(calibration) == LOWEST_GRADE else ""
    facts = {
        "Placed at": f"{format_amount(case.predicted)}, {rank_text}",
        "Typical outcome": f"{format_amount(case.median)} "
        f"(half of cases like it end no higher); on average {format_amount(case.mean)}",
        "Likely range": f"{format_amount(case.pi_lower)} to {format_amount(case.pi_upper)} "
        f"({format_level(1 - explanations.alpha)} or more of cases like it fall here)",
        f"{format_amount(explanations.threshold)} or more": "a chance of "
        f"{format_proportion(case.exceedance)}, against {base_rate} of all known cases",
        "The predictors": describe_pair_accuracy(calibration) + advice,
    }
    if case.missing_variables:
        facts["Missing"] = ", ".join(case.missing_variables)
    if case.unseen_terms:
        facts["New"] = f"No known case has its {' or its '.join(case.unseen_terms)}."
    if case.is_extrapolated:
        facts["Caution"] = _describe_extrapolation(explanations.training_outcomes, case)
    if case.is_training_case:
        facts["Not new"] = "The model has seen this case's outcome, so it is no fair test."
    return Section.from_key_values(str(case.label), facts)


def _describe_rank(explanations: CaseExplanations, predicted: float) -> str:
    """Return a phrase with the proportions of training outcomes below and at ``predicted``.

    The training outcomes are those of ``explanations``.
    """
    outcomes = explanations.training_outcomes
    lower_proportion = float(np.mean(outcomes < predicted))
    tied_proportion = float(np.mean(outcomes == predicted))
    percentage = format_proportion(lower_proportion)
    text = f"higher than {percentage} of the {explanations.nobs:,} known cases"
    if tied_proportion < _MIN_REPORTED_TIE_PROPORTION:
        return text
    if lower_proportion == 0:
        return f"the lowest outcome, level with {format_proportion(tied_proportion)} of known cases"
    return f"{text} and level with {format_proportion(tied_proportion)}"


def _describe_extrapolation(outcomes: FloatArray, case: PlacedCase) -> str:
    """Return the warning for a ``case`` whose features or score are outside the training range.

    ``outcomes`` are the training outcomes.
    """
    sentences = ["This case lies beyond the known ones."]
    for name, (minimum, maximum) in case.exceeded_ranges.items():
        sentences.append(
            f"Its {name}, {format_feature(case.features[name])}, is outside the known range "
            f"of {format_feature(minimum)} to {format_feature(maximum)}."
        )
    if case.is_above_score_range:
        sentences.append("It looks stronger than any of them.")
    if case.is_below_score_range:
        sentences.append("It looks weaker than any of them.")
    sentences.append(
        f"A placement is always among the known outcomes, {format_amount(outcomes[0])} to "
        f"{format_amount(outcomes[-1])}, and the chances here are less sure than usual."
    )
    return " ".join(sentences)


def _build_neighbor_table(fit: L2PFit, case: PlacedCase) -> Section:
    """Return the table of ``case`` between its neighbors, highest first, with its main features.

    The neighbors are training cases of ``fit``.
    """
    names = _select_top_variables(fit.predictors.term_variables, case)
    row_indices = np.r_[case.above_indices[::-1], case.below_indices]
    neighbor_values = list_variable_values(fit, fit.sample.rows.take(row_indices))
    case_row_index = len(case.above_indices)

    def insert_case(values: list[Any], case_value: Any) -> list[Any]:
        return [*values[:case_row_index], case_value, *values[case_row_index:]]

    labels = insert_case(
        [str(get_training_label(fit, index)) for index in row_indices], f"{case.label} (placed)"
    )
    columns = [insert_case(fit.y[row_indices].tolist(), case.predicted)]
    for name in names:
        columns.append(insert_case(neighbor_values[name], case.features[name]))
    # Start with integer column keys, as a variable may have the outcome's name.
    frame = pd.DataFrame(dict(enumerate(columns)), labels)
    frame.columns = pd.Index([fit.outcome_name, *names])
    formatted_columns = [name for name, dtype in frame.dtypes.items() if dtype.kind in "fmM"]
    formatted_columns += [name for name in names if frame[[name]].isna().any(axis=None)]
    formats = dict.fromkeys(formatted_columns, format_feature) | {fit.outcome_name: format_amount}
    introduction_lines = ["", "The known cases around it:"]
    return Section(
        "",
        frame,
        introduction=introduction_lines,
        formats=formats,
        highlighted_rows=[case_row_index],
    )


def _select_top_variables(term_variables: dict[str, list[str]], case: PlacedCase) -> list[str]:
    """Return the variables whose terms have the largest absolute contributions to ``case``.

    ``term_variables`` lists the variables of each term.
    """
    importance = dict.fromkeys(case.features, 0.0)
    for variables, contribution in zip(term_variables.values(), case.contributions):
        for name in set(variables):
            importance[name] += abs(contribution)
    return sorted(importance, key=lambda name: -importance[name])[:_MAX_DISPLAYED_FEATURES]


def _build_contribution_table(case: PlacedCase) -> Section:
    """Return the table of the terms' contributions to the percentile of ``case``, largest first."""
    order = np.argsort(-case.contributions.abs().to_numpy(), kind="stable")
    contributions = case.contributions.iloc[order]
    names = [
        f"{term} = {format_feature(case.features[term]) or 'missing'}"
        if term in case.features
        else term
        for term in contributions.index
    ]
    values = contributions.tolist()
    if len(values) > _MAX_DISPLAYED_TERMS + 1:
        remaining_values = values[_MAX_DISPLAYED_TERMS:]
        names[_MAX_DISPLAYED_TERMS:] = [f"{len(remaining_values)} other terms"]
        values[_MAX_DISPLAYED_TERMS:] = [sum(remaining_values)]
    descriptions = [_describe_contribution(contribution) for contribution in values]
    bars = [_format_contribution_bar(contribution) for contribution in values]
    display_frame = pd.DataFrame({"places": descriptions, "": bars}, names)
    introduction_lines = ["", "What moved it from the middle, in places out of 100:"]
    return Section(
        "",
        pd.DataFrame({"places": values}, names),
        introduction=introduction_lines,
        display_frame=display_frame,
    )


def _describe_contribution(contribution: float) -> str:
    """Return ``contribution`` as text, such as "up 12" or "no change"."""
    if abs(contribution) <= _MIN_REPORTED_CONTRIBUTION:
        return "no change"
    direction = "up" if contribution > 0 else "down"
    return f"{direction} {abs(contribution):.0f}"


def _format_contribution_bar(contribution: float) -> str:
    """Return ``contribution`` as a bar of plus or minus signs."""
    symbol = "+" if contribution > 0 else "-"
    return symbol * round(abs(contribution) / _PERCENTILES_PER_SYMBOL)


def _build_reading_guide(alpha: float) -> Section:
    """Return the section that explains the report, for intervals of coverage ``1 - alpha``."""
    facts = {
        "Placed at": "The model ranks a new case among the known ones, and reads off the outcome "
        "at that rank. The highest placed get the highest values, and usually fall short.",
        "Typical, likely": "Based on what happened to similar known cases while their outcomes "
        f"were hidden. Up to about {format_level(alpha)} of new cases will fall outside their "
        "likely range. Decide by these and by the chance.",
        "Places": "Line up 100 typical cases from lowest to highest. A new case starts in the "
        "middle, and each fact about it moves it up or down. These are patterns, not causes.",
    }
    return Section.from_key_values("How to read this", facts)
