"""A sample and its design as plain data, in the layout that ``docs/saving.md`` describes."""

import importlib
import sys
from collections.abc import Mapping
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from ordinalrare.archive import LIBRARIES, Schema, State, is_serializable, to_serializable_label
from ordinalrare.design.data.columns import CATEGORICAL_KINDS, Rows, format_label
from ordinalrare.design.data.variables import Variable
from ordinalrare.design.formula import format1
from ordinalrare.design.formula.expressions import Expression
from ordinalrare.design.formula.smooths import SmoothTermSpec
from ordinalrare.design.matrix.design import Design
from ordinalrare.design.matrix.retained_variables import prune_categories
from ordinalrare.design.sample import reference_values
from ordinalrare.design.sample.response import Response
from ordinalrare.design.sample.sample import Sample
from ordinalrare.design.terms.factor import Factor
from ordinalrare.design.terms.grouping import Grouping, RandomColumns
from ordinalrare.design.terms.integer_coded import IntegerCodedFactor
from ordinalrare.design.terms.pspline import PSplineBasis
from ordinalrare.design.terms.ranges import ValueRange
from ordinalrare.design.terms.smooth import SmoothFactor
from ordinalrare.exceptions import DataError, FormulaError, StorageError
from ordinalrare.sampling.strata import Strata

_VARIABLE = Schema(
    Variable,
    kind="kind",
    categories="categories",
    ordered="ordered",
    time_zone="time_zone",
    missing_values="na_values",
)
_VALUE_RANGE = Schema(ValueRange, low="low", high="high", counts="counts")
_SMOOTH = Schema(SmoothTermSpec, label="label", spline_count="basis_size", role="role")
_SPLINE_BASIS = Schema(
    PSplineBasis,
    mean="mean",
    sd="sd",
    axis_values="abscissae",
    axis_positions="axis_positions",
    spline_coefficients="spline_coefficients",
    linear_coefficients="linear_coefficients",
)
_RANDOM_TERM = Schema(
    RandomColumns, grouping_index="grouping_index", terms="structure", correlated="is_correlated"
)
_STRATA = Schema(Strata, cluster_strata="cluster_strata", sizes="cluster_counts")

_UFUNC_MODULES = ("numpy", "scipy.special")  # a ufunc may not know its module


def dump_sample(sample: Sample, with_rows: bool) -> State:
    """Return a sample as values that a file can hold.

    Parameters
    ----------
    sample : Sample
        The rows of a fit, and its design.
    with_rows : bool
        Keep the rows. Without them, synthetic ones serve for the check at loading.

    Returns
    -------
    dict

    Raises
    ------
    StorageError
        If the rows are to be left out, but the formula itself holds a value for each.
    """
    design = _prune_design(sample, with_rows)
    state = {
        "formula": sample.formula,
        "outcome_name": sample.outcome.name,
        "variables": _dump_variables(design.variables),
        "factors": list(map(_dump_factor, design.factors)),
        "offsets": list(map(_dump_factor, design.offsets)),
        "terms": design.structure,
        "scale_term_count": design.scale_term_count,
        "value_ranges": _dump_value_ranges(design.value_ranges),
        "response": _dump_response(sample.response),
        "groupings": list(map(_dump_grouping, design.groupings)),
        "random_terms": list(map(_RANDOM_TERM.dump, design.random_terms)),
        "incomplete_count": sample.dropped_count,
        "zero_weight_count": sample.zero_weight_count,
        "outside_subset_count": sample.outside_subset_count,
        "missing_counts": sample.missing_counts,
        "stack_count": sample.stacked_level_count,
    }
    if with_rows:
        return state | {
            "columns": _prune_columns(sample.rows, design),
            "index": sample.rows.index,
            "row_indices": sample.row_indices,
            "outcome": sample.outcome,
            "weights": sample.weights,
            "groups": sample.groups,
            "labels": sample.labels,
            "times": sample.times,
            "strata": _STRATA.dump_optional(sample.strata),
            "reference_matrix": reference_values.compute_reference_matrix(
                sample.design, sample.rows
            ),
        }
    _reject_embedded_columns(sample)
    synthetic_rows = _make_synthetic_rows(sample, design)
    return state | {
        "synthetic_columns": synthetic_rows.columns,
        "reference_values": reference_values.evaluate_expressions(design, synthetic_rows),
    }


def _prune_design(sample: Sample, with_rows: bool) -> Design:
    """Return the design of ``sample`` without categories that have no parameter or saved row.

    ``with_rows`` is whether the file stores the training rows.
    """
    design = sample.design
    variables = dict(design.variables)
    for name, variable in design.variables.items():
        if variable.kind != "category":
            continue
        # A file without rows no longer tells which categories had any.
        observed = (
            variable.categories if sample.synthetic_rows else sample.rows.columns[name].unique()
        )
        observed_labels = set(map(format_label, observed))
        required = _get_levels(design, name) | (observed_labels if with_rows else set())
        variables[name] = prune_categories(
            name, variable, design.expressions, required, observed_labels
        )
    return replace(design, variables=variables)


def _get_levels(design: Design, name: str) -> set[str]:
    """Return the levels of ``design``'s factors and groupings that read column ``name``."""
    levels_by_expression: list[tuple[Expression, Any]] = [
        (factor.expression, factor.levels or ()) for factor in design.factors
    ]
    for grouping in design.groupings:
        levels_by_expression += zip(grouping.expressions, grouping.levels)
    return {
        format_label(level)
        for expression, levels in levels_by_expression
        if name in expression.variables
        for level in levels
    }


def _prune_columns(rows: Rows, design: Design) -> State:
    """Return the columns of ``rows``, without unused categories that ``design`` does not list."""
    columns = dict(rows.columns)
    for name, variable in design.variables.items():
        values = columns[name]
        if variable.kind == "category":
            columns[name] = values.set_categories(list(variable.categories))
        elif isinstance(values, pd.Categorical):
            columns[name] = values.remove_unused_categories()
    return columns


def _make_synthetic_rows(sample: Sample, design: Design) -> Rows:
    """Return rows for the ``design`` of ``sample``, by which loading checks the formula.

    Only a user-defined function is given the common labels.
    """
    rows = sample.synthetic_rows or reference_values.make_synthetic_rows(design, sample.rows)
    without_data = reference_values.make_synthetic_rows(design, rows.take([]))
    user_function_inputs = {
        name
        for expression in design.expressions
        if any(_needs_scope(_dump_name(value)) for value in expression.scope.values())
        for name in expression.variables
    }
    for name, variable in design.variables.items():
        if variable.kind in CATEGORICAL_KINDS and (
            variable.categories or name not in user_function_inputs
        ):
            rows = rows.replace_column(name, without_data.columns[name])
    return rows


def load_sample(saved: Mapping[str, Any], scope: Mapping[str, Any]) -> Sample:
    """Rebuild a sample, and check that its formula gives the values that it gave when saved.

    Parameters
    ----------
    saved : mapping
        The result of ``dump_sample``.
    scope : mapping
        The caller's names, among which are any functions of theirs that the formula calls.

    Returns
    -------
    Sample
        It has no rows if the file has none.

    Raises
    ------
    StorageError
        If one of the caller's functions is missing, or has changed.
    """
    design = Design(
        variables=_load_variables(saved["variables"]),
        factors=[_load_factor(factor, scope) for factor in saved["factors"]],
        structure=saved["terms"],
        offsets=[_load_factor(factor, scope) for factor in saved["offsets"]],
        groupings=[_load_grouping(grouping, scope) for grouping in saved["groupings"]],
        random_terms=list(map(_RANDOM_TERM.load, saved["random_terms"])),
        scale_term_count=saved["scale_term_count"],
        value_ranges=_load_value_ranges(saved["value_ranges"]),
    )
    if "synthetic_columns" in saved:
        index = pd.RangeIndex(reference_values.SYNTHETIC_ROW_COUNT)
        synthetic_rows = Rows(saved["synthetic_columns"], index)
        rows, row_indices = synthetic_rows.take([]), np.empty(0, dtype=int)
        outcome = pd.Series(name=saved["outcome_name"])
    else:
        synthetic_rows, rows = None, Rows(saved["columns"], saved["index"])
        row_indices, outcome = saved["row_indices"], saved["outcome"]
    _check_formula_unchanged(saved, design, synthetic_rows or rows)
    return Sample(
        formula=saved["formula"],
        design=design,
        rows=rows,
        row_indices=row_indices,
        outcome=outcome,
        weights=saved.get("weights"),
        groups=saved.get("groups"),
        labels=saved.get("labels"),
        times=saved.get("times"),
        dropped_count=saved["incomplete_count"],
        zero_weight_count=saved["zero_weight_count"],
        missing_counts=saved["missing_counts"],
        outside_subset_count=saved["outside_subset_count"],
        strata=_STRATA.load_optional(saved.get("strata")),
        response=_load_response(saved["response"], scope),
        stacked_level_count=saved["stack_count"],
        synthetic_rows=synthetic_rows,
    )


def _check_formula_unchanged(saved: Mapping[str, Any], design: Design, rows: Rows) -> None:
    """Raise ``StorageError`` unless ``design`` gives the values in ``saved`` on ``rows``."""
    cause = ""
    try:
        if "reference_matrix" in saved:
            matrix = reference_values.compute_reference_matrix(design, rows)
            changed = not reference_values.are_close(matrix, saved["reference_matrix"])
        else:
            values = zip(
                reference_values.evaluate_expressions(design, rows), saved["reference_values"]
            )
            expressions = [
                expression
                for expression, (actual, expected) in zip(design.expressions, values)
                if not reference_values.are_close(actual, expected)
            ]
            for expression in expressions:
                expression.evaluate(
                    rows, design.variables
                )  # raises any error that was caught above
            changed = bool(expressions)
    except (DataError, FormulaError) as error:
        changed, cause = True, f" ({error})"
    if changed:
        raise StorageError(
            f"{saved['formula']!r} no longer gives the values that it gave when the model was "
            f"saved{cause}. Restore the functions that it calls, or fit the model again."
        )


def _dump_response(response: Response | None) -> State | None:
    """Return ``response``, or None if it uses the caller's function or table."""
    if response is None:
        return None
    expressions = list(map(_dump_expression, response.expressions))
    names = [name for expression in expressions for name in expression["names"].values()]
    if not all(
        name and np.size(name.get("value")) < reference_values.REFERENCE_ROW_COUNT for name in names
    ):
        return None
    return {
        "expressions": expressions,
        "variables": _dump_variables(response.variables),
        "value_ranges": _dump_value_ranges(response.value_ranges),
        "weights": response.weights_column,
        "groups": response.groups_column,
        "strata": response.strata_column,
    }


def _load_response(saved: Mapping[str, Any] | None, scope: Mapping[str, Any]) -> Response | None:
    """Return the response in ``saved``, or None if it uses a module that ``scope`` lacks.

    Predictions do not need the response.
    """
    if saved is None:
        return None
    names = [item for expression in saved["expressions"] for item in expression["names"].items()]
    if any(_needs_scope(reference) and name not in scope for name, reference in names):
        return None
    expressions = [_load_expression(expression, scope) for expression in saved["expressions"]]
    return Response(
        expressions,
        _load_variables(saved["variables"]),
        saved["weights"],
        saved["groups"],
        saved["strata"],
        _load_value_ranges(saved["value_ranges"]),
    )


def _dump_value_ranges(value_ranges: Mapping[str, ValueRange]) -> State:
    return {name: _VALUE_RANGE.dump(value_range) for name, value_range in value_ranges.items()}


def _load_value_ranges(saved: Mapping[str, Any]) -> dict[str, ValueRange]:
    return {name: _VALUE_RANGE.load(bounds) for name, bounds in saved.items()}


def _dump_variables(variables: Mapping[str, Variable]) -> State:
    states = {name: _VARIABLE.dump(variable) for name, variable in variables.items()}
    for state in states.values():
        for label_key in ("categories", "missing_values"):
            state[label_key] = tuple(map(to_serializable_label, state[label_key]))
    return states


def _load_variables(saved: Mapping[str, Any]) -> dict[str, Variable]:
    return {name: _VARIABLE.load(variable) for name, variable in saved.items()}


def _dump_expression(expression: Expression) -> State:
    return {
        "label": expression.label,
        "code": expression.code,
        "variables": expression.variables,
        "names": {name: _dump_name(value) for name, value in expression.scope.items()},
        "state": expression.state,
        "required_variables": expression.required_override,
    }


def _dump_grouping(grouping: Grouping) -> State:
    return {
        "expressions": list(map(_dump_expression, grouping.expressions)),
        "levels": grouping.levels,
        "cells": grouping.cell_indices,
    }


def _load_grouping(saved: Mapping[str, Any], scope: Mapping[str, Any]) -> Grouping:
    expressions = [_load_expression(expression, scope) for expression in saved["expressions"]]
    return Grouping(expressions, saved["levels"], saved["cells"])


def _dump_factor(factor: Factor) -> State:
    saved = {
        **_dump_expression(factor.expression),
        "suffixes": factor.suffixes,
        "levels": factor.levels,
        "contrasts": factor.contrasts,
    }
    if isinstance(factor, IntegerCodedFactor):
        saved["integer_coded"] = True
        saved["is_case_sensitive"] = factor.is_case_sensitive
    if isinstance(factor, SmoothFactor):
        saved["smooth"] = _SMOOTH.dump(factor.smooth)
        saved["spline_basis"] = _SPLINE_BASIS.dump_optional(factor.basis)
        if factor.code_count:
            saved["codes"] = {"integer_levels": factor.integer_levels}
    return saved


def _load_expression(saved: Mapping[str, Any], scope: Mapping[str, Any]) -> Expression:
    return Expression(
        label=saved["label"],
        code=saved["code"],
        variables=saved["variables"],
        scope={name: _load_name(name, value, scope) for name, value in saved["names"].items()},
        state=saved["state"],
        required_override=saved["required_variables"],
    )


def _load_factor(saved: Mapping[str, Any], scope: Mapping[str, Any]) -> Factor:
    expression = _load_expression(saved, scope)
    arguments = (expression, saved["suffixes"], saved["levels"], saved["contrasts"])
    if "integer_coded" in saved:
        return IntegerCodedFactor(*arguments, is_case_sensitive=saved["is_case_sensitive"])
    if "smooth" not in saved:
        return Factor(*arguments)
    basis = _SPLINE_BASIS.load_optional(saved["spline_basis"])
    codes = saved.get("codes")
    return SmoothFactor(
        *arguments,
        smooth=_SMOOTH.load(saved["smooth"]),
        basis=basis,
        is_coded=codes is not None and basis is None,
        integer_levels=codes and codes["integer_levels"],
    )


def _dump_name(value: Any) -> State:
    """Return ``value`` if it is data, a reference if it is a library's, and else nothing."""
    if is_serializable(value):
        return {"value": value}
    if isinstance(value, ModuleType):
        return {"module": value.__name__}
    name = getattr(value, "__name__", "")
    modules = _UFUNC_MODULES if isinstance(value, np.ufunc) else [getattr(value, "__module__", "")]
    for module_name in modules:
        if (
            _is_library(str(module_name))
            and getattr(sys.modules.get(module_name), name, None) is value
        ):
            module = format1.NAME_IN_FILES if module_name == format1.__name__ else module_name
            return {"module": module, "attribute": name}
    return {}


def _is_library(module_name: str) -> bool:
    return module_name.partition(".")[0] in LIBRARIES


def _needs_scope(saved: Mapping[str, Any]) -> bool:
    """Return whether the caller of ``load`` must supply the name that ``saved`` describes."""
    return "value" not in saved and not _is_library(saved.get("module", ""))


def _load_name(name: str, saved: Mapping[str, Any], scope: Mapping[str, Any]) -> Any:
    if "value" in saved:
        return saved["value"]
    if not _needs_scope(saved):
        migrated = saved["module"] == format1.NAME_IN_FILES
        module = format1 if migrated else importlib.import_module(saved["module"])
        return getattr(module, saved["attribute"]) if "attribute" in saved else module
    if name in scope:
        return scope[name]
    if "module" in saved:
        raise StorageError(
            f"The model's formula uses {name!r}, the module {saved['module']}, which load does not "
            f"import. Import it as {name} before calling load, or pass scope={{{name!r}: ...}}."
        )
    raise StorageError(
        f"The model's formula uses your own {name!r}, and a file holds no code. Define it "
        f"before calling load, or pass scope={{{name!r}: ...}}."
    )


def _reject_embedded_columns(sample: Sample) -> None:
    """Raise if the formula of ``sample`` holds a whole column, which a file would reveal."""
    # A shorter array may hold knots.
    column_length = max(len(sample.rows), reference_values.REFERENCE_ROW_COUNT)
    for expression in sample.design.expressions:
        for value in expression.scope.values():
            is_table = isinstance(value, np.ndarray | pd.Series | pd.DataFrame) and value.ndim > 0
            if is_table and len(value) >= column_length:
                raise StorageError(
                    f"{expression.label!r} uses a table of yours with a value for each row, "
                    "which the file would hold. Compute the term as a column, or pass data=True."
                )
