"""The argument ``sample_fraction``: from the user's labels to a fraction for each fitted level."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

from ordinalrare.compatibility import Feature, validate_features
from ordinalrare.design import ContinuousLevels, OutcomeLevels
from ordinalrare.exceptions import format_values
from ordinalrare.ordinal.families.sampled import SampleFractions


def read_sample_fractions(sample_fraction: Any, levels: OutcomeLevels) -> SampleFractions:
    """Return the mapping ``sample_fraction`` by fitted level of ``levels``; None if all are 1.

    A label may be that of a declared level that has no rows.
    """
    if sample_fraction is None:
        return None
    if isinstance(levels, ContinuousLevels):
        validate_features({Feature.SAMPLE_FRACTION, Feature.CONTINUOUS_OUTCOME}, levels.name)
    if not isinstance(sample_fraction, Mapping):
        raise TypeError(
            "sample_fraction must be a dict of the fraction that was kept of each level, such as "
            f"{{{levels.labels[0]!r}: 0.02}}; got {sample_fraction!r}."
        )
    declared_levels = replace(levels, observed_indices=list(range(len(levels.labels))))
    fraction_by_index: dict[int, float] = {}
    for label, fraction in sample_fraction.items():
        try:
            index = declared_levels.find_level_index(label)
        except ValueError:
            raise ValueError(
                f"sample_fraction has the label {label!r}, which is not a level of "
                f"{levels.name!r}; those are {format_values(levels.labels, 20)}."
            ) from None
        if isinstance(fraction, bool) or not (
            isinstance(fraction, Real) and 0 < float(fraction) <= 1
        ):
            raise ValueError(
                f"sample_fraction[{label!r}] must be a number above 0 and at most 1; "
                f"got {fraction!r}."
            )
        if index in fraction_by_index:
            raise ValueError(f"sample_fraction has the level {label!r} twice.")
        fraction_by_index[index] = float(fraction)
    fractions = tuple(fraction_by_index.get(index, 1.0) for index in levels.observed_indices)
    return fractions if min(fractions) < 1 else None
