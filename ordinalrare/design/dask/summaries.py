"""Fitting of a design from per-partition summaries.

Each partition returns representative rows: a few rows that contain all its levels and extremes. The
in-memory code fits the design to these. The moments for ``scale()`` are merged separately.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ordinalrare import limits
from ordinalrare.arrays import IntArray
from ordinalrare.design.dask.reader import PartitionReader
from ordinalrare.design.data.backends import (
    convert_frame,
    make_category_order_error,
    merge_category_orders,
)
from ordinalrare.design.formula.expressions import Expression, repeat_rows
from ordinalrare.design.formula.functions.factors import strip_contrasts
from ordinalrare.design.formula.parsing import Formula
from ordinalrare.design.sample.sample import Sample, build_sample
from ordinalrare.design.sample.selection import RowSelection
from ordinalrare.design.terms import smooth
from ordinalrare.exceptions import FormulaError
from ordinalrare.rounding import merge_rounding_noise
from ordinalrare.sampling import folds

_TYPICAL_ROW_COUNT = 100  # enough to show that a column is continuous, and to evaluate a term


class PartitionSummary(NamedTuple):
    """The result of the first pass, for one partition or for the full data.

    Attributes
    ----------
    representative_rows : DataFrame
        Rows that contain the levels and extremes of every column.
    row_count : int
        The number of usable rows.
    total_weight : float
        The sum of their frequency weights; 0 if they have none.
    has_integer_weights : bool
        False if any frequency weight is fractional.
    dropped_count, zero_weight_count, missing_counts
        As in a ``RowSelection``.
    """

    representative_rows: pd.DataFrame
    row_count: int
    total_weight: float
    has_integer_weights: bool
    dropped_count: int
    zero_weight_count: int
    missing_counts: dict[str, int]


class ExpressionSummary(NamedTuple):
    """The result of the second pass: a summary of one partition's computed expressions.

    Attributes
    ----------
    representative_rows : DataFrame
        Rows that contain the levels of computed factors.
    moments : dict
        The total weight, mean and variance of the input of ``scale()``, by expression index.
    """

    representative_rows: pd.DataFrame
    moments: dict[int, list[float]]


def summarize_partition(reader: PartitionReader, frame: pd.DataFrame) -> PartitionSummary:
    """Return the row counts and the representative rows of the partition ``frame``.

    ``reader`` cleans the partitions.
    """
    selection = reader.select_rows(frame)
    formula = reader.formula
    # Numbers may turn out to be levels in the outcome, or where code such as factor(k) uses them.
    possible_factors = {
        name
        for expression in formula.expressions
        if expression.code
        for name in expression.variables
    }
    possible_factors.update(formula.outcome.variables)
    # Evenly spaced, as the first rows of sorted data are not typical of it.
    row_count = len(selection.rows)
    index_arrays = [np.linspace(0, row_count - 1, min(_TYPICAL_ROW_COUNT, row_count)).astype(int)]
    for name, values in selection.rows.columns.items():
        if isinstance(values, pd.Categorical) or name in possible_factors:
            index_arrays.append(_find_first_occurrences(values, limits.MAX_FACTOR_LEVELS))
        if isinstance(values, np.ndarray) and not pd.isna(values).all():
            column = pd.Series(values)  # the extremes, and so both booleans
            index_arrays.append(np.array([column.argmin(), column.argmax()]))
    frequency_weights = (
        np.empty(0) if selection.frequency_weights is None else selection.frequency_weights
    )
    return PartitionSummary(
        representative_rows=_take_raw_rows(frame, selection, index_arrays),
        row_count=len(selection.rows),
        total_weight=float(frequency_weights.sum()),
        has_integer_weights=folds.are_integer_counts(frequency_weights),
        dropped_count=selection.dropped_count,
        zero_weight_count=selection.zero_weight_count,
        missing_counts=selection.missing_counts,
    )


def merge_partition_summaries(
    reader: PartitionReader, summaries: Sequence[PartitionSummary]
) -> PartitionSummary:
    """Return the sum of the partitions' ``summaries``, without redundant representative rows.

    ``reader`` cleans the partitions.
    """
    representative_rows = _concatenate_frames(
        [summary.representative_rows for summary in summaries]
    )
    return PartitionSummary(
        representative_rows=summarize_partition(reader, representative_rows).representative_rows,
        row_count=sum(summary.row_count for summary in summaries),
        total_weight=sum(summary.total_weight for summary in summaries),
        has_integer_weights=all(summary.has_integer_weights for summary in summaries),
        dropped_count=sum(summary.dropped_count for summary in summaries),
        zero_weight_count=sum(summary.zero_weight_count for summary in summaries),
        missing_counts=dict(
            sum((Counter(summary.missing_counts) for summary in summaries), Counter())
        ),
    )


def build_representative_sample(
    reader: PartitionReader,
    data_summary: PartitionSummary,
    extra_rows: Sequence[pd.DataFrame] = (),
    smooth_summaries: Mapping[int, smooth.FactorSummary] | None = None,
) -> tuple[Sample, PartitionReader]:
    """Fit the design to the representative rows of ``data_summary`` and to ``extra_rows``.

    Return the sample, and a copy of ``reader`` that has the variables of the full data.

    ``smooth_summaries`` describe the ``s()`` factors over all partitions.
    """
    selection = reader.select_rows(
        _concatenate_frames([data_summary.representative_rows, *extra_rows])
    )
    selection.roles.pop("weights", None)  # these weights do not represent the full data
    selection = replace(
        selection,
        dropped_count=data_summary.dropped_count,
        zero_weight_count=data_summary.zero_weight_count,
        missing_counts=data_summary.missing_counts,
    )
    total_weight = max(data_summary.row_count, data_summary.total_weight)
    sample = build_sample(
        reader.formula, selection, total_weight, smooth_summaries, row_count=data_summary.row_count
    )
    return sample, replace(reader, variables=selection.variables)


def summarize_expressions(reader: PartitionReader, frame: pd.DataFrame) -> ExpressionSummary:
    """Return rows of ``frame`` for each computed level, and the moments that ``scale()`` needs.

    ``reader`` cleans the partitions.
    """
    selection = reader.select_rows(frame)
    if not len(selection.rows):
        return ExpressionSummary(convert_frame(frame).iloc[:0], {})
    index_arrays = [np.empty(0, dtype=int)]
    moments = {}
    for index, expression in enumerate(reader.formula.expressions):
        if _list_scaling_states(expression):
            moments[index] = _compute_partition_moments(expression, selection)
        elif expression.code:
            value = strip_contrasts(expression.evaluate(selection.rows, selection.variables))
            if isinstance(value, pd.Categorical):
                index_arrays.append(_find_first_occurrences(value, limits.MAX_FACTOR_LEVELS))
            elif not isinstance(value, dict):
                index_arrays.append(_find_first_occurrences(value, _TYPICAL_ROW_COUNT))
    return ExpressionSummary(_take_raw_rows(frame, selection, index_arrays), moments)


def merge_moments(formula: Formula, summaries: Sequence[ExpressionSummary]) -> None:
    """Set the moments of each ``scale()`` of ``formula`` from ``summaries``, by total variance."""
    for index, expression in enumerate(formula.expressions):
        for state in _list_scaling_states(expression):
            partition_moments = [summary.moments[index] for summary in summaries if summary.moments]
            weights, means, variances = np.array(partition_moments).T
            mean = np.average(means, weights=weights)
            variance = np.average(variances + (means - mean) ** 2, weights=weights)
            state["moments"] = [int(weights.sum()), float(mean), float(variance)]


def summarize_smooths(
    reader: PartitionReader, frame: pd.DataFrame
) -> dict[int, smooth.FactorSummary]:
    """Return the summary of each ``s()`` factor in the partition ``frame``, by factor index.

    ``reader`` cleans the partitions.
    """
    selection, summaries = reader.select_rows(frame), {}
    for index in reader.formula.smooths if len(selection.rows) else ():
        expression = reader.formula.factors[index]
        value = expression.evaluate(selection.rows, selection.variables)
        summaries[index] = smooth.summarize_factor(
            expression, value, selection.frequency_weights, selection.rows.index
        )
    return summaries


def merge_smooth_summaries(
    sample: Sample, summaries: Sequence[Mapping[int, smooth.FactorSummary]]
) -> dict[int, smooth.FactorSummary]:
    """Return the merged ``summaries`` of each ``s()`` factor, in the level order of ``sample``."""
    summaries, factors = [summary for summary in summaries if summary], sample.design.factors
    return {
        index: smooth.merge_summaries(
            [summary[index] for summary in summaries], factors[index].levels or ()
        )
        for index in summaries[0]
    }


def validate_partitionable(formula: Formula, sample: Sample) -> None:
    """Raise a FormulaError if an expression of ``formula`` cannot be fitted by partition.

    One ``scale()`` per expression can be merged, unless levels depend on it: their representative
    rows are selected in the same pass as its moments. Quantile knots cannot be merged. The fitted
    factors are those of ``sample``.
    """
    discrete_expressions = [
        formula.outcome,
        *(factor.expression for factor in sample.design.factors if factor.levels),
    ]
    for expression in formula.expressions:
        states = expression.state.values()
        is_inexact = any(
            state and "moments" not in state and not state.get("exact") for state in states
        )
        max_scaling_count = 0 if expression in discrete_expressions else 1
        if is_inexact or len(_list_scaling_states(expression)) > max_scaling_count:
            raise FormulaError(
                f"{expression.label!r} depends on all rows in a way that cannot be computed "
                "exactly by partition. Give its knots and Boundary.knots or its breaks yourself, "
                "use poly(raw=TRUE), or compute it as a column first."
            )


def _list_scaling_states(expression: Expression) -> list[dict[str, Any]]:
    """Return the states of the calls in ``expression`` that center or scale."""
    return [state for state in expression.state.values() if "moments" in state]


def _compute_partition_moments(expression: Expression, selection: RowSelection) -> list[float]:
    """Return the weight, mean and variance that ``scale()`` computes from ``selection`` alone.

    ``expression`` contains the ``scale()`` call.
    """
    other_states = {
        call: state for call, state in expression.state.items() if "moments" not in state
    }
    unfitted_expression = replace(expression, state=other_states)
    rows = (
        selection.rows
        if selection.frequency_weights is None
        else repeat_rows(selection.rows, selection.frequency_weights)
    )
    unfitted_expression.evaluate(rows, selection.variables)
    return _list_scaling_states(unfitted_expression)[0]["moments"]


def _find_first_occurrences(values: Any, max_count: int) -> IntArray:
    """Return the index of the first occurrence of up to ``max_count + 1`` distinct ``values``.

    The extra one shows that ``max_count`` is exceeded. Of floats that differ only by rounding
    noise, the smallest and the largest are returned, so that noise does not count toward
    ``max_count`` and the representative rows cover its range.
    """
    first_indices = np.flatnonzero(~pd.Series(values).duplicated().to_numpy())
    if len(first_indices) <= max_count or values.dtype.kind != "f":
        return first_indices[: max_count + 1]
    distinct_values = values[first_indices]
    if (merged_values := merge_rounding_noise(distinct_values)) is distinct_values:
        return first_indices[: max_count + 1]
    clusters = pd.Series(distinct_values, first_indices).groupby(merged_values, sort=False)
    return np.union1d(
        clusters.idxmin().iloc[: max_count + 1], clusters.idxmax().iloc[: max_count + 1]
    )


def _take_raw_rows(
    frame: pd.DataFrame, selection: RowSelection, index_arrays: list[IntArray]
) -> pd.DataFrame:
    """Return the uncleaned rows of ``frame`` at ``index_arrays``, which index ``selection``."""
    return convert_frame(frame).iloc[selection.row_indices[np.unique(np.concatenate(index_arrays))]]


def _concatenate_frames(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate ``frames``, preserving the order of categories that some of them lack."""
    frames = [frame for frame in frames if len(frame)] or frames[:1]
    concatenated_frame = pd.concat(frames)
    for name in dict.fromkeys(name for frame in frames for name in frame.select_dtypes("category")):
        if not isinstance(
            concatenated_frame[name].dtype, pd.CategoricalDtype
        ):  # their categories differ
            concatenated_frame[name] = _merge_categorical(
                name, concatenated_frame[name], [frame[name].dtype for frame in frames]
            )
    return concatenated_frame


def _merge_categorical(name: str, column: pd.Series, dtypes: list[Any]) -> pd.Categorical:
    """Return ``column`` as one categorical, given the ``dtypes`` of its partitions.

    ``name`` is quoted in error messages.
    """
    categorical_dtypes = [dtype for dtype in dtypes if isinstance(dtype, pd.CategoricalDtype)]
    is_ordered = any(dtype.ordered for dtype in categorical_dtypes)
    order = merge_category_orders([dtype.categories.tolist() for dtype in categorical_dtypes])
    if order is not None and not column.dropna().isin(order).all():
        order = None
    if order is None and is_ordered:
        raise make_category_order_error(name, "partitions")
    return pd.Categorical(column, order, is_ordered)
