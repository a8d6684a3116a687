"""Predictions along one variable, with the others held at typical values."""

from typing import Any

import numpy as np
import pandas as pd

from ordinalrare.arguments import validate_quantile_levels
from ordinalrare.arrays import FloatArray, IntArray
from ordinalrare.design import Design
from ordinalrare.design.matrix.coded_terms import find_coded_variables, is_coded_factor
from ordinalrare.design.terms.smooth import SmoothFactor
from ordinalrare.exceptions import format_values
from ordinalrare.ordinal.inference.core.functionals import (
    PredictionRequest,
    ResponseFunctional,
    are_numbers,
)
from ordinalrare.ordinal.inference.core.records import EffectCurves
from ordinalrare.ordinal.marginal.changes import get_term_variables
from ordinalrare.ordinal.marginal.values import QUARTILES, format_value
from ordinalrare.ordinal.outcomes.strategy import OutcomeStrategy

_GRID_POINT_COUNT = 200  # per curve
_MAX_RUG_TICKS = 300  # more would overlap
_MAX_CURVES = 5  # more confidence bands are indistinguishable


def compute_effect_curves(
    outcome: OutcomeStrategy, term: str, prediction_request: PredictionRequest, alpha: float
) -> EffectCurves:
    """Return predictions along the variable of ``term``, with 1 - ``alpha`` intervals.

    ``prediction_request`` may have a list of levels or of quantile levels, or the level "all".

    For an ``s()`` of two variables there is a curve for each of a few values of the second.

    ``outcome`` is the strategy for a discrete or continuous outcome.
    """
    frame, design = outcome.context.frame, outcome.context.design
    frame.require_some_rows("plot_effect()")
    variable, *second_variables = get_term_variables(design, term, "plot_effect")
    columns = {name: frame.sample.rows.columns[name] for name in design.predictor_variables}
    grid, is_discrete = _make_grid(design, variable, columns[variable])
    is_sampled = outcome.context.fit.options.sample_fractions and frame.is_in_memory
    weights = outcome.context.population_weights if is_sampled else np.ones(len(frame.sample.rows))
    coded_names = find_coded_variables(design)
    typical_values = {
        name: values[[_find_typical_row(values, weights, name in coded_names)] * len(grid)]
        for name, values in columns.items()
    }
    functionals, axis_label = _parse_curve_functionals(outcome, prediction_request)
    first_functional = next(iter(functionals.values()))
    if first_functional.support is not None and not are_numbers(first_functional.support):
        raise ValueError(
            f"A curve of {first_functional.name!r} requires numeric levels or scores=; got the "
            f'labels {format_values(first_functional.support)}. Use which="mean", or pass level=.'
        )

    def predict_table(functional: ResponseFunctional, changes: dict[str, Any]) -> pd.DataFrame:
        values = typical_values | {variable: grid} | changes
        new_data = pd.DataFrame(
            {
                column_name: design.variables[column_name].to_series(column_name, column_values)
                for column_name, column_values in values.items()
            }
        )
        return outcome.predict_with_errors(
            outcome.context.read_rows(new_data), functional
        ).summary_frame(alpha)

    if not second_variables:
        curves = [
            (label, predict_table(functional, {})) for label, functional in functionals.items()
        ]
    elif len(functionals) > 1:
        raise ValueError(f"{term!r} has a curve for several values already, so pass one level.")
    else:
        name, values = second_variables[0], columns[second_variables[0]]
        curves = [
            (
                _format_setting(name, values[row_index]),
                predict_table(first_functional, {name: values[[row_index] * len(grid)]}),
            )
            for row_index in _find_representative_rows(values, weights)
        ]
    fixed_settings = [
        _format_setting(column_name, column[0])
        for column_name, column in typical_values.items()
        if column_name not in (variable, *second_variables)
    ]
    return EffectCurves(
        axis_label=axis_label,
        is_probability=first_functional.is_probability,
        variable=variable,
        grid=grid,
        is_discrete=is_discrete,
        rug=_select_rug_values(columns[variable]) if frame.is_in_memory and not is_discrete else [],
        fixed_variables=["mean over the groups", *fixed_settings]
        if design.random_terms
        else fixed_settings,
        curves=curves,
    )


def _format_setting(name: str, value: Any) -> str:
    """Return the label of a curve at which the variable ``name`` equals ``value``."""
    return f"{name} = {format_value(pd.Series([value]).iloc[0])}"


def _find_representative_rows(values: Any, weights: FloatArray) -> IntArray:
    """Return row indices at the most frequent levels, or at the quartiles, of ``values``.

    ``weights`` has the row weights.
    """
    codes = pd.factorize(values, sort=True)[0]
    observed_indices = np.flatnonzero(codes >= 0)
    distinct_codes, first_indices = np.unique(codes[observed_indices], return_index=True)
    counts = np.bincount(codes[observed_indices], weights[observed_indices])[distinct_codes]
    if isinstance(values, pd.Categorical) or len(first_indices) <= len(QUARTILES):
        return observed_indices[
            first_indices[np.sort(np.argsort(-counts, kind="stable")[:_MAX_CURVES])]
        ]
    return observed_indices[
        first_indices[np.unique(np.searchsorted(counts.cumsum() / counts.sum(), QUARTILES))]
    ]


def _select_rug_values(values: FloatArray) -> FloatArray:
    """Return ``values`` at evenly spaced ranks, including the minimum and maximum."""
    sorted_values = np.sort(values[~pd.isna(values)])
    return np.unique(
        sorted_values[np.linspace(0, len(sorted_values) - 1, _MAX_RUG_TICKS).round().astype(int)]
    )


def _make_grid(design: Design, variable: str, values: Any) -> tuple[Any, bool]:
    """Return the values of ``variable`` to predict at, and whether the variable is discrete.

    ``values`` are its training values. ``design`` defines the terms and their encoding.
    """
    distinct_values = pd.Series(values).dropna().drop_duplicates().sort_values().array
    factors = [factor for factor in design.factors if factor.expression.variables == [variable]]
    is_factor = any(len(factor.levels or ()) == len(distinct_values) for factor in factors)
    is_factor |= values.dtype == float and any(
        map(is_coded_factor, factors)
    )  # dates keep their axis
    if is_factor or isinstance(values, pd.Categorical) or len(distinct_values) < 3:
        return distinct_values, True
    if values.dtype == float:
        uniform_grid = np.linspace(distinct_values[0], distinct_values[-1], _GRID_POINT_COUNT)
        # A smooth of a skewed variable has most of its curvature where the data is dense.
        has_smooth = any(isinstance(factor, SmoothFactor) for factor in factors)
        return np.union1d(
            uniform_grid, _select_rug_values(values)
        ) if has_smooth else uniform_grid, False
    return distinct_values[
        np.unique(np.linspace(0, len(distinct_values) - 1, _GRID_POINT_COUNT).astype(int))
    ], False


def _find_typical_row(values: Any, weights: FloatArray, is_coded: bool) -> int:
    """Return the index of a row at the median of ``values``, or at the mode if categorical.

    ``weights`` has the row weights. If ``is_coded``, numeric ``values`` are categorical too.
    """
    codes = pd.factorize(values, sort=True)[0]
    counts = np.bincount(codes[codes >= 0], weights[codes >= 0])
    median_code = counts.cumsum().searchsorted(counts.sum() / 2, "right")
    is_categorical = is_coded or isinstance(values, pd.Categorical)
    return int(np.argmax(codes == (counts.argmax() if is_categorical else median_code)))


def _parse_curve_functionals(
    outcome: OutcomeStrategy, prediction_request: PredictionRequest
) -> tuple[dict[Any, ResponseFunctional], str]:
    """Return each curve's functional in ``prediction_request`` by label, and the axis label.

    ``outcome`` is the strategy for a discrete or continuous outcome.
    """
    levels, level = outcome.context.frame.levels, prediction_request.level
    is_continuous = outcome.context.fit.spec.outcome_kind == "continuous"
    if (
        isinstance(level, str)
        and level == "all"
        and not is_continuous
        and level not in levels.fitted_labels
    ):
        level = levels.fitted_labels
    if prediction_request.q is not None:
        requests = {
            f"{q:g}": prediction_request._replace(q=q)
            for q in validate_quantile_levels(prediction_request.q).tolist()
        }
    else:
        requests = {
            label: prediction_request._replace(level=label)
            for label in (level if isinstance(level, list) else [level])
        }
    functionals = {
        label: outcome.parse_scalar_functional(curve_request)
        for label, curve_request in requests.items()
    }
    first_functional, name = next(iter(functionals.values())), levels.name
    if first_functional.level_index is not None:
        event_name = (
            f"each level of {name}"
            if len(requests) > 1
            else f"{name} = {levels.fitted_labels[first_functional.level_index]}"
        )
        return functionals, f"Probability of {event_name}"
    if len(requests) == 1:
        return functionals, first_functional.name[0].upper() + first_functional.name[1:]
    axis_label = (
        f"Quantiles of {name}"
        if prediction_request.q is not None
        else prediction_request.format_title(prediction_request.which or "exceed", name)
    )
    return functionals, axis_label
