"""The rows that a marginal estimand averages over, as ``at=`` and ``by=`` select them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ordinalrare.arrays import FloatArray, IntArray
from ordinalrare.design import Rows
from ordinalrare.design.data.columns import combine_missing_masks, to_data_frame
from ordinalrare.design.data.roles import read_role
from ordinalrare.exceptions import DataError, check_choice, format_values
from ordinalrare.ordinal.data.model_frame import ModelFrame, WeightedRows
from ordinalrare.ordinal.inference.context import FitContext
from ordinalrare.ordinal.marginal.subgroups import assign_subgroups


class Population(NamedTuple):
    """The rows to average over.

    Attributes
    ----------
    settings : dict
        The value that each variable is set to in every row, as a clean column of length 1.
    new_rows : WeightedRows or None
        The complete rows of ``at=``; None for the training rows.
    subgroup : ndarray or None
        Each row's index in ``labels``; None without ``by=``.
    labels : DataFrame
        One row for each subgroup.
    is_sample : bool
        Whether standard errors include the sampling variance of the rows.
    notes : list of str
        The description of the rows that is printed below the estimates.
    """

    settings: dict[str, Any]
    new_rows: WeightedRows | None
    subgroup: IntArray | None
    labels: pd.DataFrame
    is_sample: bool
    notes: list[str]

    def collect_cases(self, frame: ModelFrame) -> WeightedRows:
        """Return the rows of ``frame`` in memory, with ``settings`` applied."""
        cases = self.new_rows or frame.weighted_rows
        return cases._replace(
            rows=set_variables(cases.rows, self.settings), subgroup_codes=self.subgroup
        )


def select_population(
    context: FitContext, at: Any, by: Any, numeric_names: list[str]
) -> Population:
    """Return the ``Population`` that ``at`` and ``by`` select.

    ``at`` is "overall" or None for the training rows, "mean" for those with the variables
    ``numeric_names`` at their means, or a dict of values to set. Anything else is read as new rows.

    ``context`` is the fit, with its data and inference.
    """
    settings = _read_settings(context, "overall" if at is None else at, numeric_names)
    if settings is None:
        return _select_new_rows(context, at, by)
    description = "the rows" if by is None else "each subgroup's rows"
    if isinstance(at, Mapping):
        description += ", with " + ", ".join(f"{name} = {value}" for name, value in at.items())
    elif at == "mean":
        description += ", with each number at its mean"
    notes = [_format_note(context, description)]
    options = context.fit.options
    if options.sample_fractions:
        notes.append("Each row is weighted by the inverse of its level's sample_fraction.")
    is_sample = bool(options.sample_fractions) or not options.has_independent_rows
    if is_sample:
        notes.append(
            "Standard errors are for the population: they allow for which rows were sampled."
        )
    return Population(settings, None, *assign_subgroups(context, by), is_sample, notes)


def _select_new_rows(context: FitContext, at: Any, by: Any) -> Population:
    """Return the population of the rows of ``at`` that are complete and have positive weight.

    ``by`` defines the subgroups. ``context`` is the fit, with its data and inference.
    """
    rows, data = context.read_rows(at), to_data_frame(at)
    if not len(rows):
        raise DataError("at= has no rows. Pass at least one.")
    missing_masks = context.frame.design.find_missing_masks(rows)
    indices = np.flatnonzero(~combine_missing_masks(missing_masks, len(rows)))
    missing_counts = ", ".join(f"{name} ({mask.sum():,})" for name, mask in missing_masks.items())
    if not len(indices):
        raise DataError(
            f"at= has no complete row: values are missing in {missing_counts}. Impute them, or "
            "pass other rows."
        )
    notes, weights = [], np.ones(len(indices))
    if incomplete_count := len(rows) - len(indices):
        notes.append(f"{incomplete_count:,} dropped for missing values: {missing_counts}.")
    response = context.frame.sample.response
    if column := response.get_weights_column(data) if response else None:
        weights = read_role("weights", column, data.iloc[indices])
        if not weights.any():
            raise DataError(
                f"at= has no complete row with {column!r} above 0. Correct that column."
            )
        if zero_count := (weights == 0).sum():
            notes.append(f"{zero_count:,} left out with weight 0.")
        indices, weights = indices[weights > 0], weights[weights > 0]
    rows = rows.take(indices)
    validate_known_values(context, rows, "at=")
    description = f"{len(rows):,} row{'s' * (len(rows) > 1)} of at="
    description += f", weighted by {column}" if column else ""
    description += "" if by is None else ", by subgroup"
    notes.insert(0, _format_note(context, description))
    subgroup, labels = assign_subgroups(context, by, data, indices)
    return Population({}, WeightedRows(rows, weights), subgroup, labels, False, notes)


def _format_note(context: FitContext, description: str) -> str:
    group_clause = ", and over groups" if context.fit.spec.has_random_effects else ""
    return f"Averaged over {description}{group_clause}."


def set_variables(rows: Rows, settings: Mapping[str, Any]) -> Rows:
    """Return ``rows`` with each variable of ``settings`` at its one value."""
    for name, value in settings.items():
        rows = rows.replace_column(name, value[np.zeros(len(rows), dtype=int)])
    return rows


def _read_settings(context: FitContext, at: Any, numeric_names: list[str]) -> dict[str, Any] | None:
    """Return ``Population.settings``, or None if ``at`` holds new rows.

    ``numeric_names`` lists the numeric variables. ``context`` is the fit, with its data and
    inference.
    """
    frame, design = context.frame, context.frame.design
    if isinstance(at, str):
        check_choice("at", at, ("overall", "mean"))
        return (
            {name: _compute_mean(context, name) for name in numeric_names} if at == "mean" else {}
        )
    if not isinstance(at, Mapping):
        return None
    if any(map(np.ndim, at.values())):
        if set(at) < set(context.frame.design.predictor_variables):
            raise DataError(
                "at= has several values for "
                f"{format_values(name for name in at if np.ndim(at[name]))}. Pass one value for "
                "each variable, or whole rows."
            )
        return None
    if unknown_names := set(at) - set(context.frame.design.predictor_variables):
        raise DataError(
            f"at= sets {format_values(unknown_names)}, which the model's slopes do not use."
        )
    frame.require_some_rows("Setting variables")
    row = pd.DataFrame(dict(at), index=pd.RangeIndex(1))
    settings = {name: design.variables[name].read_column(name, row[name]) for name in at}
    validate_known_values(context, set_variables(frame.sample.rows.take([0]), settings), "at=")
    return settings


def _compute_mean(context: FitContext, name: str) -> FloatArray:
    """Return the population's mean of the variable ``name``, as an array of length 1.

    ``context`` is the fit, with its data and inference.
    """
    context.frame.require_rows('at="mean"')
    values = context.frame.sample.rows.columns[name]
    observed_mask = ~np.isnan(values)  # a term may impute the missing values
    return np.array(
        [np.average(values[observed_mask], weights=context.population_weights[observed_mask])]
    )


def validate_known_values(context: FitContext, rows: Rows, argument: str) -> None:
    """Raise if ``rows`` is empty, or has a missing value or a level that the fit did not have.

    ``argument`` names the option in error messages. ``context`` is the fit, with its data and
    inference.
    """
    design = context.design
    if not len(rows):
        raise DataError(f"{argument} is empty. Pass at least one value.")
    if missing_masks := design.find_missing_masks(rows):
        raise DataError(
            f"{argument} has a missing value in {format_values(missing_masks)}. Pass a known value."
        )
    design.check_codes(rows)
    design.build_matrix(rows)  # which refuses a new level of a parametric term
    for unseen in design.find_unseen_levels(rows, groups=False):
        labels = pd.unique(np.asarray(unseen.labels, dtype=object))
        if len(unseen.known_labels):
            raise DataError(
                f"{argument} has a level that the fit did not have in 's({unseen.name})': "
                f"{format_values(labels, 4)}. Pass levels of the training rows."
            )
