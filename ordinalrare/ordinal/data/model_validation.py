"""Validation of a model's options against its formula and its data."""

from dataclasses import replace
from typing import Any

from ordinalrare import limits
from ordinalrare.compatibility import Feature, select_features, validate_features
from ordinalrare.design import OutcomeLevels, Sample
from ordinalrare.design.terms.smooth import SmoothFactor
from ordinalrare.exceptions import DataError, SeparationError, format_values
from ordinalrare.ordinal.data.model_frame import ModelFrame, RowStorage
from ordinalrare.ordinal.families.threshold_structures import FLEXIBLE
from ordinalrare.ordinal.fitting.problem.options import FitOptions
from ordinalrare.ordinal.fitting.problem.problem import Problem
from ordinalrare.ordinal.fitting.problem.spec import ModelSpec


def validate_model(frame: ModelFrame, options: FitOptions, rare: Any) -> None:
    """Raise the errors in ``options`` and ``rare`` that need no pass over the rows of ``frame``."""
    design = frame.design
    other_features = select_features(
        {
            Feature.RARE: rare is not None,
            Feature.OFFSET: design.offsets,
            Feature.DASK: frame.storage is RowStorage.DASK,
        }
    )
    spec = ModelSpec(options, bool(design.random_terms), bool(design.smooth_factors))
    spec.validate(*other_features, outcome_name=frame.levels.name)
    if options.quadrature != "auto" and not spec.has_random_effects:
        raise ValueError("quadrature= needs a random term in the formula, such as (1 | id).")
    if options.threshold != FLEXIBLE:
        _check_threshold_structure(frame.levels, options.threshold)


def expand_coded_factors(sample: Sample, is_continuous: bool) -> Sample:
    """Return ``sample`` with indicators for all levels, for a continuous or mixed likelihood.

    ``is_continuous`` is whether the likelihood is the continuous one.
    """
    design, factors = sample.design, []
    for factor in design.factors:
        if isinstance(factor, SmoothFactor) and factor.is_coded:
            if len(factor.levels or ()) > limits.MAX_FACTOR_LEVELS:
                feature = Feature.CONTINUOUS_OUTCOME if is_continuous else Feature.RANDOM_TERMS
                validate_features(
                    [Feature.LARGE_FACTOR, feature], str(sample.outcome.name), factor.label
                )
            factor = factor.expand_codes()
        factors.append(factor)
    return replace(sample, design=replace(design, factors=factors))


def _check_threshold_structure(levels: OutcomeLevels, structure: str) -> None:
    """Raise a DataError unless ``levels`` has rows wherever the threshold ``structure`` needs."""
    if len(levels.observed_indices) < 3:
        raise DataError(
            f'threshold="{structure}" takes three levels or more, but {levels.name!r} has '
            f"{len(levels.observed_indices)}."
        )
    first_index, last_index = (
        (levels.observed_indices[0], levels.observed_indices[-1])
        if structure == "equidistant"
        else (0, -1)
    )
    required_labels = levels.labels[first_index : last_index + 1 or None]
    if empty_labels := [label for label in required_labels if label not in levels.fitted_labels]:
        raise DataError(
            f"{levels.name!r} has no rows at {format_values(empty_labels)}, so {structure} "
            "thresholds of the other levels would not be those of the whole scale. List the levels "
            "that have "
            'rows in levels=, or use threshold="flexible".'
        )


def check_enough_rows(frame: ModelFrame, problem: Problem) -> None:
    """Raise a SeparationError if an unpenalized ``problem`` has as many columns as rows.

    Rows with frequency weights are exempt, because each represents several observations.

    ``frame`` is the model frame of ``problem``.
    """
    has_frequency_weights = (
        frame.sample.weights is not None and not problem.options.has_sampling_weights
    )
    if (
        problem.is_high_dimensional
        and frame.row_count > 2
        and not (problem.options.is_penalized or has_frequency_weights)
    ):
        raise SeparationError(
            f"There are {frame.design.column_count:,} columns and only {frame.row_count:,} rows: "
            "perfect separation, of a kind that firth=True cannot fix. Drop terms, or use presto, "
            "which shrinks the slopes."
        )
