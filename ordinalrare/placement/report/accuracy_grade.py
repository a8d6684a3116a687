"""Verbal grades of the pair accuracy."""

import numpy as np

from ordinalrare.placement.report.wording import format_proportion
from ordinalrare.placement.training.model import RankCalibration

# Keyed by the minimum pair accuracy of each grade.
_GRADES = {0.8: "a lot", 0.65: "a fair amount", 0.55: "something"}
LOWEST_GRADE = "little"


def grade_pair_accuracy(calibration: RankCalibration) -> str:
    """Return the grade of the pair accuracy of ``calibration``, minus two standard errors."""
    counts = np.unique(calibration.outcomes, return_counts=True)[1]
    case_count, nonmodal_count = counts.sum(), counts.sum() - counts.max()
    if not nonmodal_count:
        return LOWEST_GRADE
    # The null variance: Kendall's or, if most outcomes are tied, Mann and Whitney's.
    variance = (
        1 / (9 * case_count)
        if 2 * nonmodal_count > case_count
        else case_count / (12 * nonmodal_count * (case_count - nonmodal_count))
    )
    standard_error = np.sqrt(variance / calibration.effective_sample_fraction)
    lower_bound = calibration.pair_accuracy - 2 * standard_error
    return next(
        (grade for minimum, grade in _GRADES.items() if lower_bound >= minimum), LOWEST_GRADE
    )


def describe_pair_accuracy(calibration: RankCalibration) -> str:
    """Return a phrase on the accuracy of ``calibration``, to follow "The predictors"."""
    if np.isnan(calibration.pair_accuracy):
        return f"tell {LOWEST_GRADE} that can be checked: there are too few cases"
    return (
        f"tell {grade_pair_accuracy(calibration)}: of two unseen cases, the model picks the larger "
        f"{format_proportion(calibration.pair_accuracy)} of the time (a coin gets 50%)"
    )
