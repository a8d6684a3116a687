"""A training sample from a Dask DataFrame, stratified by outcome."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ordinalrare.arrays import BoolArray, IntArray
from ordinalrare.design import Rows, Sample, read_numeric_outcome
from ordinalrare.design.dask.scan import CleanPartition, scan_partitions
from ordinalrare.design.data.roles import get_row_weights
from ordinalrare.design.matrix.builder import refit_integer_codes
from ordinalrare.design.sample.outcome import validate_text_numbers
from ordinalrare.design.terms.integer_coded import IntegerCodedFactor
from ordinalrare.exceptions import DataError
from ordinalrare.placement.data.options import MAX_AUTO_ROWS
from ordinalrare.placement.data.ranks import select_evenly_spaced
from ordinalrare.rounding import merge_rounding_noise

_OVERSAMPLING_FACTOR = 2  # the partitions return this multiple of the final sample size


class _PartitionSample(NamedTuple):
    """Sampled rows. Those outside ``systematic_mask`` are included only as required rows."""

    rows: Rows
    outcome: pd.Series
    roles: dict[str, np.ndarray]
    systematic_mask: BoolArray


def sample_partitions(
    formula: str, data: Any, seed: int, *, scope: Mapping[str, Any], **read_options: Any
) -> tuple[Sample, int]:
    """Return a systematic sample of the rows of ``data``, in the order of the outcome.

    Every row has the same inclusion probability, so the outcome keeps its distribution. The
    smallest and the largest outcome are always drawn, and so is a row of each level of each
    dummy-coded factor.

    Parameters
    ----------
    formula : str
        The model's formula.
    data : Dask DataFrame
        The known cases.
    seed : int
        Seed of the draw.
    scope : mapping
        The names that the formula may use.
    **read_options
        How to read the frame, as for ``scan_partitions``.

    Returns
    -------
    sample : Sample
        The drawn rows, with the design of the whole data.
    population_size : int
        The number of usable rows.
    """
    scan = scan_partitions(formula, data, scope=scope, **read_options)
    if scan.sample.outcome.dtype.kind not in "fiub":
        labels = scan.sample.outcome.unique().tolist()
        validate_text_numbers(str(scan.sample.outcome.name), labels, suggest_levels=False)
        raise DataError(
            f"With a Dask DataFrame the outcome {scan.sample.outcome.name!r} must be numeric. "
            "Convert it first, with dask.dataframe.to_numeric."
        )
    population_size = sum(scan.row_counts)
    stride = max(1.0, population_size / (_OVERSAMPLING_FACTOR * MAX_AUTO_ROWS))
    design = scan.sample.design
    dummy_factors = (
        factor for factor in design.factors if not isinstance(factor, IntegerCodedFactor)
    )
    dummy_variables = {name for factor in dummy_factors for name in factor.expression.variables}
    samples = scan.map_partitions(partial(_sample_partition, stride, seed, dummy_variables))
    combined_sample = _concatenate_samples(
        [partition_sample for partition_sample in samples if len(partition_sample.rows)]
    )

    outcome = pd.Series(
        merge_rounding_noise(combined_sample.outcome.to_numpy()), name=combined_sample.outcome.name
    )
    y = read_numeric_outcome(replace(scan.sample, outcome=outcome))
    order = np.argsort(y, kind="stable")
    systematic_indices = order[combined_sample.systematic_mask[order]]
    kept_indices = np.union1d(
        systematic_indices[select_evenly_spaced(len(systematic_indices), MAX_AUTO_ROWS)],
        _find_required_rows(combined_sample.rows, order, dummy_variables),
    )

    predictors = {name: combined_sample.rows.columns[name] for name in design.variables}
    roles = {role: values[kept_indices] for role, values in combined_sample.roles.items()}
    rows = Rows(predictors, combined_sample.rows.index).take(kept_indices)
    sample = replace(
        scan.sample,
        design=refit_integer_codes(design, rows),
        rows=rows,
        weights=get_row_weights(roles),
        times=roles.get("time"),
        row_indices=np.arange(len(kept_indices)),
        outcome=outcome.iloc[kept_indices].reset_index(drop=True),
        groups=pd.factorize(merge_rounding_noise(roles["groups"]))[0]
        if "groups" in roles
        else None,
        labels=roles.get("label"),
    )
    return sample, population_size


def _sample_partition(
    stride: float,
    seed: int,
    dummy_variables: set[str],
    partition: CleanPartition,
    partition_index: int,
) -> _PartitionSample:
    """Return every ``stride``-th row of ``partition`` by outcome, and its required rows.

    The random start depends on ``seed`` and ``partition_index``. Required rows cover the levels of
    ``dummy_variables``.
    """
    rng = np.random.default_rng([seed, partition_index])
    order = np.lexsort([rng.random(len(partition.rows)), partition.outcome.to_numpy(float)])
    systematic_indices = order[np.arange(rng.random() * stride, len(order), stride).astype(np.intp)]
    kept_indices = (
        np.union1d(systematic_indices, _find_required_rows(partition.rows, order, dummy_variables))
        if len(order)
        else systematic_indices
    )
    roles = {role: values[kept_indices] for role, values in partition.roles.items()}
    return _PartitionSample(
        partition.rows.take(kept_indices),
        partition.outcome.iloc[kept_indices],
        roles,
        np.isin(kept_indices, systematic_indices),
    )


def _find_required_rows(rows: Rows, order: IntArray, dummy_variables: set[str]) -> IntArray:
    """Return the two ends of ``order``, and the first row of each level of ``dummy_variables``.

    The indices refer to ``rows``.
    """
    indices = [order[[0, -1]]]
    for name, column in rows.columns.items():
        if name in dummy_variables and isinstance(column, pd.Categorical):
            indices.append(np.unique(column.codes, return_index=True)[1])
    return np.concatenate(indices)


def _concatenate_samples(samples: list[_PartitionSample]) -> _PartitionSample:
    """Return the partitions' ``samples`` as one sample."""
    first_sample, *other_samples = samples
    columns = {
        name: _concatenate_columns(
            [partition_sample.rows.columns[name] for partition_sample in samples]
        )
        for name in first_sample.rows.columns
    }
    return _PartitionSample(
        rows=Rows(
            columns,
            first_sample.rows.index.append(
                [partition_sample.rows.index for partition_sample in other_samples]
            ),
        ),
        outcome=pd.concat(
            [partition_sample.outcome for partition_sample in samples], ignore_index=True
        ),
        roles={
            role: np.concatenate([partition_sample.roles[role] for partition_sample in samples])
            for role in first_sample.roles
        },
        systematic_mask=np.concatenate(
            [partition_sample.systematic_mask for partition_sample in samples]
        ),
    )


def _concatenate_columns(columns: list[Any]) -> Any:
    """Return the concatenation of ``columns``, which are arrays or categoricals."""
    if isinstance(columns[0], pd.Categorical):
        return pd.api.types.union_categoricals(columns)
    return np.concatenate(columns)
