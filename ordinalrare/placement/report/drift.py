"""The summary's section on how outcomes drift from one period to the next."""

from typing import Any

import numpy as np
import pandas as pd

from ordinalrare.display import Section
from ordinalrare.placement.distribution.model import DriftStatistics
from ordinalrare.placement.report.wording import format_proportion

_MIN_REPORTED_SHIFT, _MIN_REPORTED_Z_SCORE = 0.05, 3  # of proportion_above from 0.5


def build_drift_section(drift: DriftStatistics, time_column: str) -> Section:
    """Return the section that tabulates ``drift`` over the periods of ``time_column``."""
    time_ranges = zip(pd.Series(drift.start_times), pd.Series(drift.end_times))
    period_labels = [
        " to ".join(dict.fromkeys(map(_format_time, time_range))) for time_range in time_ranges
    ]
    columns = {
        "cases": drift.case_counts,
        "above placement": drift.proportion_above,
        "total: true / placed": drift.total_ratio,
        "in 90% interval": drift.coverage,
    }
    formats: dict[str, Any] = dict(
        zip(columns, ["{:,}", format_proportion, "{:.2f}", format_proportion])
    )
    notes = [
        "Each period was placed by a model of the earlier ones. "
        f"{_describe_drift(drift, period_labels)} The distributions allow for as much drift as "
        "these periods had, over as long a time; further ahead, expect lower coverage."
    ]
    return Section(
        f"Drift over {time_column}", pd.DataFrame(columns, period_labels), notes, formats=formats
    )


def _describe_drift(drift: DriftStatistics, period_labels: list[str]) -> str:
    """Return a sentence on the largest significant shift in ``drift``, if there is one.

    ``period_labels`` names the periods.
    """
    shift = np.abs(drift.proportion_above - 0.5)
    significant_mask = shift > np.maximum(
        _MIN_REPORTED_SHIFT, _MIN_REPORTED_Z_SCORE * 0.5 / np.sqrt(drift.case_counts)
    )
    if not significant_mask.any():
        return "There is no clear drift."
    worst_index = int(np.argmax(shift * significant_mask))
    return (
        f"Outcomes drift: in {period_labels[worst_index]}, "
        f"{format_proportion(drift.proportion_above[worst_index])} were above their placement, "
        "where half would be without drift."
    )


def _format_time(time: Any) -> str:
    """Return ``time``, a number or a date, as text, omitting a time of midnight."""
    return f"{time:.10g}" if isinstance(time, float) else str(time).removesuffix(" 00:00:00")
