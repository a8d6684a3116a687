"""Preparation of a training sample from a formula and an in-memory frame."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ordinalrare.arrays import FloatArray
from ordinalrare.compatibility import Feature, validate_features
from ordinalrare.design.data import columns as cols
from ordinalrare.design.data import roles as weighting
from ordinalrare.design.data.missing_codes import read_na_values
from ordinalrare.design.data.variables import Variable
from ordinalrare.design.formula.parsing import Formula, parse_expression, parse_formula
from ordinalrare.design.formula.tokens import has_dot
from ordinalrare.design.sample import screening
from ordinalrare.design.sample.counts import (
    evaluate_numbers,
    is_count_formula,
    parse_count_formula,
    stack_counts,
)
from ordinalrare.design.sample.response import Response
from ordinalrare.design.sample.sample import Sample, build_sample
from ordinalrare.design.sample.selection import MissingPolicy, select_rows
from ordinalrare.exceptions import DataError, warn_at_caller
from ordinalrare.sampling import folds

_STACKED_OUTCOME = "cbind"  # the outcome column of a count table in long format


def prepare_sample(
    formula: str,
    data: Any,
    *,
    scope: Mapping[str, Any],
    missing: MissingPolicy = "drop",
    na_values: Any = None,
    levels: Any = None,
    scale: Any = None,
    for_trees: bool = False,
    exposure: Any = None,
    **roles: Any,
) -> Sample:
    """Return the training sample that ``formula`` selects from ``data``, with its design.

    Parameters
    ----------
    formula : str
        In R's dialect, such as ``"y ~ log(x) + g"``.
    data : DataFrame, mapping of columns, or records
        The rows.
    scope : mapping
        The caller's names, which the formula may use.
    missing : {"drop", "raise"}
        The policy for incomplete rows.
    na_values : list or mapping, optional
        Missing-value codes: in the outcome, or by column.
    levels : sequence, optional
        The outcome's declared levels, none of which is treated as a missing-value code.
    scale : str or list of str, optional
        The scale terms.
    for_trees, exposure
        Whether the model is ``l2p``, which also takes ``missing="keep"``; and its ``exposure``.
    **roles
        Any of ``weights``, ``sampling_weights``, ``groups``, ``strata``, ``subset``, ``label`` and
        ``time``, each a column's name, a vector or None. ``subset`` may also be a condition.

    Returns
    -------
    Sample
    """
    # With the arguments swapped, the error should be about the formula, not the data.
    frame = cols.to_data_frame(data) if isinstance(formula, str) else pd.DataFrame()
    roles = weighting.drop_unset_roles(roles)
    role_columns = weighting.find_role_columns(frame, roles) if roles and has_dot(formula) else []
    if "subset" in roles:
        roles["subset"] = _evaluate_subset(roles["subset"], frame, scope, na_values)
    weighting.check_exposure(exposure, cols.get_column_labels(frame))

    def parse_for_frame(text: str, frame: pd.DataFrame, extra_columns: list[str]) -> Formula:
        excluded_columns = [*role_columns, *extra_columns, exposure]  # "." does not expand to these
        parsed_formula = parse_formula(
            text, cols.get_column_labels(frame), len(frame), scope, excluded_columns, scale
        )
        return parsed_formula.to_tree_formula(exposure) if for_trees else parsed_formula

    read_options = {"missing": missing, "na_values": na_values, "levels": levels}
    if is_count_formula(formula):
        sample = _prepare_counts(formula, parse_for_frame, frame, scope, roles, **read_options)
    else:
        sample = _prepare_rows(
            parse_for_frame(formula, frame, []), frame, scope, roles, **read_options
        )
    assert sample.response is not None
    sample.response.record_role_columns(roles)
    return sample


def _evaluate_subset(
    argument: Any, frame: pd.DataFrame, scope: Mapping[str, Any], na_values: Any
) -> FloatArray:
    """Return 1 for rows of ``frame`` in the subset ``argument``, 0 for others, NaN if unknown.

    An expression is evaluated in ``scope``, with ``na_values`` read as missing.
    """
    columns = cols.get_column_labels(frame)
    if isinstance(argument, str):
        condition = parse_expression(f"I({argument})", columns, len(frame), scope)
        codes = read_na_values(
            na_values if isinstance(na_values, Mapping) else None, [], columns, {}
        )
        flags = evaluate_numbers(condition, frame, scope, "drop", codes)[0]
    else:
        flags = Variable("number").read_column(
            "subset", cols.read_aligned_vector("subset", argument, frame)
        )
    if not np.isin(flags[~np.isnan(flags)], (0, 1)).all():
        raise DataError(
            'subset must be true or false in each row, as "age >= 65" is; got values from '
            f"{np.nanmin(flags):g} to {np.nanmax(flags):g}."
        )
    return flags


def _prepare_rows(
    formula: Formula,
    frame: pd.DataFrame,
    scope: Mapping[str, Any],
    roles: dict[str, Any],
    *,
    missing: MissingPolicy,
    na_values: Any,
    levels: Any,
) -> Sample:
    """Return the sample of ``formula`` on a ``frame`` that has one outcome in each row.

    ``roles`` has the weights, groups and strata by argument name. ``scope``, ``missing``,
    ``na_values`` and ``levels`` are those of the fit.
    """
    columns = cols.get_column_labels(frame)
    na_values = read_na_values(na_values, formula.outcome.variables, columns, roles)
    selection = select_rows(
        formula, frame, scope=scope, missing=missing, roles=roles, na_values=na_values
    )
    names = screening.select_columns_to_screen(formula, selection, na_values, levels)
    screening.check_codes(
        formula, selection, {name: screening.count_values(selection, name) for name in names}
    )
    sample = build_sample(formula, selection)
    if selection.frequency_weights is not None:
        weighting.check_frequency_weights(
            folds.are_integer_counts(selection.frequency_weights),
            float(selection.frequency_weights.mean()),
        )
    if sample.dropped_count > len(sample.rows):
        most_missing_name = max(sample.missing_counts, key=sample.missing_counts.__getitem__)
        warn_at_caller(
            f"{sample.dropped_count:,} of {len(frame):,} rows are dropped; most lack "
            f"{most_missing_name!r}."
        )
    return sample


def _prepare_counts(
    formula: str,
    parse_for_frame: Callable[[str, pd.DataFrame, list[str]], Formula],
    frame: pd.DataFrame,
    scope: Mapping[str, Any],
    roles: dict[str, Any],
    *,
    missing: MissingPolicy,
    na_values: Any,
    levels: Any,
) -> Sample:
    """Return the sample of a ``frame`` with a count column per level, as weighted rows.

    ``parse_for_frame`` parses ``formula`` again for the stacked frame. ``scope``, ``roles``,
    ``missing``, ``na_values`` and ``levels`` are as in ``_prepare_rows``.
    """
    if "sampling_weights" in roles:
        validate_features([Feature.COUNT_TABLE, Feature.SAMPLING_WEIGHTS])
    if "strata" in roles and "groups" not in roles:
        raise ValueError(
            "With cbind(), strata= needs groups=, as a row holds several observations."
        )
    count_expressions, right_side = parse_count_formula(formula)
    columns = cols.get_column_labels(frame)
    expressions = [parse_expression(text, columns, None, scope) for text in count_expressions]
    count_columns = [name for expression in expressions for name in expression.variables]
    na_values = read_na_values(na_values, count_columns, columns, roles)
    counts, variables = {}, dict[str, Variable]()
    for expression in expressions:
        counts[expression.label], count_variables = evaluate_numbers(
            expression, frame, scope, missing, na_values
        )
        variables |= count_variables

    stacked_frame, weights = stack_counts(frame, counts, _STACKED_OUTCOME)
    stacked_roles = {
        role: np.repeat(
            weighting.read_unchecked_role(role, argument, frame), len(count_expressions)
        )
        for role, argument in roles.items()
    }
    stacked_roles["weights"] = weights * np.where(weights > 0, stacked_roles.get("weights", 1), 0)
    sample = _prepare_rows(
        formula=parse_for_frame(f"{_STACKED_OUTCOME} ~ {right_side}", stacked_frame, count_columns),
        frame=stacked_frame,
        scope=scope,
        roles=stacked_roles,
        missing=missing,
        na_values=na_values,
        levels=levels,
    )
    outcome = sample.outcome.rename("level")
    return replace(
        sample,
        formula=formula,
        outcome=outcome,
        response=Response(expressions, variables),
        stacked_level_count=len(count_expressions),
    )
