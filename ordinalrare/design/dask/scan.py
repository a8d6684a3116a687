"""The passes that fit a formula's design to a Dask DataFrame, and lazy predictions."""

import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import pandas as pd

from ordinalrare.compatibility import Feature, select_features, validate_features
from ordinalrare.design.dask import summaries
from ordinalrare.design.dask.reader import CleanPartition, PartitionReader
from ordinalrare.design.data import missing_codes
from ordinalrare.design.data import roles as weighting
from ordinalrare.design.data.columns import get_column_labels
from ordinalrare.design.formula.parsing import parse_formula
from ordinalrare.design.sample import screening
from ordinalrare.design.sample.counts import is_count_formula
from ordinalrare.design.sample.sample import Sample
from ordinalrare.design.sample.selection import MissingPolicy
from ordinalrare.exceptions import DataError


def is_dask(data: Any) -> bool:
    """Return whether ``data`` is a Dask collection, without importing Dask."""
    return hasattr(type(data), "__dask_graph__")


def make_graph_constant(value: Any) -> Any:
    """Return ``value`` as one delayed node, which all tasks of a graph share."""
    import dask

    return dask.delayed(value, traverse=False)


@dataclass(frozen=True)
class PartitionedSample:
    """A Dask DataFrame with its design.

    Attributes
    ----------
    sample : Sample
        Only the representative rows, with the design and the row counts of the full data.
    reader : PartitionReader
        Converts a partition to a ``CleanPartition``.
    partitions : list
        The partitions, as delayed frames.
    row_counts : list of int
        The number of usable rows in each partition.
    """

    sample: Sample
    reader: PartitionReader
    partitions: list[Any]
    row_counts: list[int]

    def map_partitions(self, function: Callable[[CleanPartition, int], Any]) -> list[Any]:
        """Return ``function(clean_partition, partition_index)`` for each partition, in one pass."""
        # Local names, so that the tasks do not carry the sample and the graph with them.
        reader, row_counts = self.reader, self.row_counts

        def apply_function(frame: pd.DataFrame, partition_index: int) -> Any:
            partition = reader(frame)
            if len(partition.rows) != row_counts[partition_index]:
                raise make_changed_rows_error()
            return function(partition, partition_index)

        return _run_pass(self.partitions, apply_function)


def make_changed_rows_error() -> DataError:
    """Return the error for a pass whose rows differ from those of the first pass."""
    return DataError(
        "The Dask DataFrame no longer gives the rows that the model was fitted on: its files have "
        "changed, or it is sampled at random. Refit on data.persist() or on unchanging files."
    )


def scan_partitions(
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
) -> PartitionedSample:
    """Fit the design of ``formula`` to a Dask DataFrame, in one to four passes.

    The first pass counts the rows and selects representative ones. One more is needed if a column
    may hold missing-value codes, one if the formula has computed expressions, and one for ``s()``.

    Parameters
    ----------
    formula, scope, missing, na_values, levels, scale, for_trees, exposure
        As for ``prepare_sample``, but without ``cbind()``.
    data : dask.dataframe.DataFrame
        The rows.
    **roles
        As for ``prepare_sample``, but only as the names of columns.

    Returns
    -------
    PartitionedSample
    """
    roles = weighting.drop_unset_roles(roles)
    is_present = {
        Feature.DASK: True,
        Feature.COUNT_TABLE: is_count_formula(formula),
        Feature.STRATA: "strata" in roles,
        Feature.SUBSET: "subset" in roles,
    }
    validate_features(select_features(is_present))
    columns = get_column_labels(data)
    for role, name in roles.items():
        if not isinstance(name, str) or name not in columns:
            raise DataError(f"With a Dask DataFrame, {role} must be the name of a column.")
    weighting.check_exposure(exposure, columns)
    parsed_formula = parse_formula(
        formula, columns, None, scope, [*roles.values(), exposure], scale
    )
    if for_trees:
        parsed_formula = parsed_formula.to_tree_formula(exposure)
    if parsed_formula.random_terms:
        validate_features([Feature.DASK, Feature.RANDOM_TERMS])
    used_names = dict.fromkeys([*parsed_formula.variables, *roles.values()])
    partitions = _get_delayed_partitions(data, [columns[name] for name in used_names])
    na_values = missing_codes.read_na_values(
        na_values, parsed_formula.outcome.variables, columns, roles
    )
    scan_result = _scan_design(
        partitions, PartitionReader(parsed_formula, missing, roles, na_values), levels
    )
    _validate_row_count(
        data,
        sum(scan_result.row_counts)
        + scan_result.sample.dropped_count
        + scan_result.sample.zero_weight_count,
    )
    assert scan_result.sample.response is not None
    scan_result.sample.response.record_role_columns(roles)
    return scan_result


def _validate_row_count(data: Any, row_count: int) -> None:
    """Raise a DataError if ``row_count`` differs from the length in the metadata of ``data``.

    Any other count would take a pass over the very graph that gave ``row_count``.
    """
    from dask.dataframe.dask_expr._expr import Literal
    from dask.dataframe.dask_expr._reductions import Len

    length_expression = Len(data.expr).simplify()
    if isinstance(length_expression, Literal) and length_expression.value != row_count:
        raise DataError(
            f"The Dask DataFrame has {length_expression.value:,} rows, but its partitions gave "
            f"{row_count:,}. Write it to Parquet files and read those, or omit its repartition()."
        )


def _scan_design(partitions: list[Any], reader: PartitionReader, levels: Any) -> PartitionedSample:
    """Read ``partitions`` with ``reader``, and return them with the fitted design.

    ``levels`` is the user's order of the outcome's levels, if any.
    """
    formula = reader.formula
    partition_summaries = _run_pass(
        partitions, lambda frame, _: summaries.summarize_partition(reader, frame)
    )
    data_summary = summaries.merge_partition_summaries(reader, partition_summaries)
    sample, fitted_reader = summaries.build_representative_sample(reader, data_summary)

    _check_codes(partitions, fitted_reader, data_summary.representative_rows, levels)
    weighting.check_frequency_weights(
        data_summary.has_integer_weights, mean=data_summary.total_weight / data_summary.row_count
    )
    summaries.validate_partitionable(formula, sample)

    extra_rows = []
    if any(expression.code for expression in formula.expressions):
        expression_summaries = _run_pass(
            partitions, lambda frame, _: summaries.summarize_expressions(fitted_reader, frame)
        )
        summaries.merge_moments(formula, expression_summaries)
        extra_rows = [summary.representative_rows for summary in expression_summaries]
        sample, fitted_reader = summaries.build_representative_sample(
            reader, data_summary, extra_rows
        )
    if formula.smooths:
        smooths_by_partition = _run_pass(
            partitions, lambda frame, _: summaries.summarize_smooths(fitted_reader, frame)
        )
        smooths = summaries.merge_smooth_summaries(sample, smooths_by_partition)
        sample, fitted_reader = summaries.build_representative_sample(
            reader, data_summary, extra_rows, smooths
        )
    return PartitionedSample(
        sample,
        fitted_reader,
        partitions,
        row_counts=[summary.row_count for summary in partition_summaries],
    )


def _check_codes(
    partitions: list[Any], reader: PartitionReader, representative_rows: pd.DataFrame, levels: Any
) -> None:
    """Raise a DataError if a column of ``partitions`` holds a missing-value code.

    A column whose extremes in ``representative_rows`` may be codes is counted in a full pass.
    ``reader`` reads each partition, and ``levels`` is the user's order of the outcome's levels.
    """
    selection = reader.select_rows(representative_rows)
    names = screening.select_columns_to_screen(reader.formula, selection, reader.na_values, levels)
    counts_by_column = {name: screening.count_values(selection, name) for name in names}
    names_to_count = [
        name
        for name in names
        if missing_codes.may_contain_codes(counts_by_column[name].counts.index.to_numpy())
    ]

    def count_partition_values(frame: pd.DataFrame, _: int) -> dict[str, missing_codes.ValueCounts]:
        partition_rows = reader.select_rows(frame)
        return {name: screening.count_values(partition_rows, name) for name in names_to_count}

    if names_to_count:
        counts_by_partition = _run_pass(partitions, count_partition_values)
        for name in names_to_count:
            counts_by_column[name] = reduce(
                operator.add, (counts[name] for counts in counts_by_partition)
            )
    screening.check_codes(reader.formula, selection, counts_by_column)


def _get_delayed_partitions(data: Any, labels: list[Any]) -> list[Any]:
    """Return the partitions of the columns ``labels`` of ``data``, as ``compute()`` builds them.

    A partly optimized graph can lose rows: ``repartition(partition_size=...)`` always measures the
    optimized partitions, and applies their boundaries to whichever partitions it is given.
    """
    ordered_labels = data.columns[
        data.columns.isin(labels)
    ].tolist()  # another order would copy them
    return data[ordered_labels].to_delayed()


def _run_pass(partitions: list[Any], function: Callable[[pd.DataFrame, int], Any]) -> list[Any]:
    """Return ``function(frame, partition_index)`` for each of ``partitions``."""
    import dask

    delayed_function = make_graph_constant(function)
    return list(
        dask.compute(
            *(
                delayed_function(partition, partition_index)
                for partition_index, partition in enumerate(partitions)
            )
        )
    )


def map_lazily(data: Any, function: Callable[[pd.DataFrame], Any], variables: Iterable[str]) -> Any:
    """Apply a prediction function to each partition, lazily, reading only the columns it uses.

    Parameters
    ----------
    data : dask.dataframe.DataFrame
        The new rows.
    function : callable
        Takes a pandas frame, and returns a frame or a series with its index.
    variables : iterable of str
        The columns that the function reads.

    Returns
    -------
    dask.dataframe.DataFrame or dask.dataframe.Series
    """
    import dask.dataframe as dd

    def apply_to_columns(*columns: pd.Series) -> Any:
        return function(pd.concat(columns, axis=1))

    empty_frame = data._meta  # noqa: SLF001 - Dask's name for the frame with no rows
    meta = function(empty_frame)  # a missing column is an error now, not at compute time
    if any(data[label].cat.known for label in empty_frame.select_dtypes("category")):
        # Dask fails to pick single columns from the result of its categorize().
        return data.map_partitions(function, meta=meta)
    labels = get_column_labels(data)
    used_labels = [labels[name] for name in variables] or list(data.columns[:1])
    # Dask merges small files by the columns that it reads, and keeps single columns of one frame
    # aligned with it. A separate selection, or delayed partitions, could be merged otherwise.
    return dd.map_partitions(apply_to_columns, *(data[label] for label in used_labels), meta=meta)
