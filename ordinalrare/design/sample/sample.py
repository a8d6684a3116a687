"""The training rows of a model, and the design that is fitted to them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ordinalrare.arrays import FloatArray, IntArray
from ordinalrare.design.data.columns import Rows
from ordinalrare.design.data.variables import Variable
from ordinalrare.design.formula.expressions import Expression
from ordinalrare.design.formula.functions.factors import strip_contrasts
from ordinalrare.design.formula.parsing import Formula
from ordinalrare.design.matrix.builder import fit_design
from ordinalrare.design.matrix.design import Design
from ordinalrare.design.matrix.retained_variables import select_retained_variables
from ordinalrare.design.sample.response import Response
from ordinalrare.design.sample.selection import RowSelection
from ordinalrare.design.terms.factor import check_finite, check_level_count
from ordinalrare.design.terms.ranges import compute_value_ranges
from ordinalrare.design.terms.smooth import FactorSummary, SmoothFactor
from ordinalrare.exceptions import DataError, FormulaError
from ordinalrare.rounding import merge_rounding_noise
from ordinalrare.sampling.strata import Strata


@dataclass
class Sample:
    """The rows retained for a fit, and the design that was fitted to them.

    Attributes
    ----------
    formula : str
        The formula, as it was given.
    design : Design
        The fitted right-hand side.
    rows : Rows
        The cleaned predictor columns, with the index of the input frame.
    row_indices : ndarray
        The integer indices of the retained rows in the input frame.
    outcome : Series
        The left-hand side, named as in the formula and indexed by position.
    weights, groups, labels : ndarray or None
        Frequency or sampling weights, cluster codes from 0, and row labels.
    times : ndarray or None
        Numbers or dates that order forward-chaining folds.
    strata : Strata or None
        The strata of the clusters; None under simple random sampling.
    response : Response or None
        The reader of the outcome in new data; None if it could not be saved.
    dropped_count, zero_weight_count, outside_subset_count : int
        The numbers of rows excluded as incomplete, for a weight of 0, and by the subset.
    missing_counts : dict
        The number of missing values in each column that had any.
    stacked_level_count : int
        The number of levels of a ``cbind()`` outcome; each input row is repeated once per level.
    synthetic_rows : Rows or None
        For a sample that was saved without its rows, the synthetic rows that verify its formula.
    """

    formula: str
    design: Design
    rows: Rows
    row_indices: IntArray
    outcome: pd.Series
    weights: FloatArray | None
    groups: IntArray | None
    labels: np.ndarray | None
    times: np.ndarray | None
    dropped_count: int
    zero_weight_count: int
    missing_counts: dict[str, int]
    outside_subset_count: int
    strata: Strata | None
    response: Response | None
    stacked_level_count: int = 1
    synthetic_rows: Rows | None = None

    @property
    def unstacked_rows(self) -> Rows:
        """The retained rows, with each row of a ``cbind()`` count table only once."""
        if self.stacked_level_count == 1:
            return self.rows
        _, first_indices = np.unique(
            self.row_indices // self.stacked_level_count, return_index=True
        )
        return self.rows.take(first_indices)

    @property
    def index(self) -> pd.Index:
        """The index labels of the retained rows in the input frame."""
        return self.rows.index

    @property
    def input_row_count(self) -> int:
        """The number of rows in the input frame."""
        return (
            len(self.rows) + self.dropped_count + self.zero_weight_count + self.outside_subset_count
        )

    def get_response(self, frame: pd.DataFrame) -> Response:
        """Return the response or, if none was saved, one that reads a column of ``frame``."""
        if self.response is not None:
            return self.response
        name = str(self.outcome.name)
        if name not in frame.columns:
            raise DataError(
                f"The loaded model cannot compute the outcome. Pass it as a column named {name!r}."
            )
        return Response([Expression.from_column(name)], {name: Variable("text")})


def make_outcome_series(label: str, value: Any, index: pd.Index) -> pd.Series:
    """Return the outcome ``value`` as a Series on ``index``, if it is one finite column.

    Otherwise raise an error that names the outcome by its ``label``.
    """
    value = strip_contrasts(value)
    if isinstance(value, dict):
        raise FormulaError(f"The outcome {label!r} must be a single column.")
    undefined_mask = ~np.isfinite(value) if value.dtype.kind == "f" else pd.isna(value)
    check_finite(label, undefined_mask, index)
    return pd.Series(value, name=label, copy=True)


def build_sample(
    formula: Formula,
    selection: RowSelection,
    total_weight: float | None = None,
    summaries: Mapping[int, FactorSummary] | None = None,
    row_count: int | None = None,
) -> Sample:
    """Return the sample of the rows in ``selection``, with the design of ``formula`` fitted.

    If the rows are a subsample, pass the ``total_weight`` and ``row_count`` of the full data, and
    its ``summaries`` of the ``s()`` factors.
    """
    rows, frequency_weights = selection.rows, selection.frequency_weights
    if not len(rows):
        raise _make_no_rows_error(selection)
    value = formula.outcome.fit_transform(rows, selection.variables, frequency_weights)
    outcome = make_outcome_series(formula.outcome.label, value, rows.index)
    outcome = pd.Series(merge_rounding_noise(outcome.values), name=outcome.name)
    if total_weight is None:
        row_count = len(rows)
        total_weight = (
            len(rows)
            if frequency_weights is None
            else max(len(rows), float(frequency_weights.sum()))
        )
    design = fit_design(
        formula, rows, selection.variables, frequency_weights, total_weight, summaries
    )
    for factor in () if formula.for_trees else design.factors:
        # A frequency weight replicates a row, but all its copies have the same outcome.
        if (
            factor.levels
            and len(factor.levels) == row_count
            and not isinstance(factor, SmoothFactor)
        ):
            check_level_count(factor.label, row_count, row_count)
    design.value_ranges = compute_value_ranges(
        formula.predictors, rows, design.variables, frequency_weights, selection.unscreened
    )
    groups = selection.roles.get("groups")
    labels, times = selection.roles.get("label"), selection.roles.get("time")
    # Copies, so that the fit does not change when the caller later edits the frame.
    return Sample(
        formula=formula.text,
        design=design,
        rows=Rows({name: rows.columns[name].copy() for name in design.variables}, rows.index),
        row_indices=selection.row_indices,
        outcome=outcome,
        weights=None if selection.weights is None else selection.weights.copy(),
        groups=None if groups is None else pd.factorize(groups)[0],
        labels=None if labels is None else labels.copy(),
        times=None if times is None else times.copy(),
        dropped_count=selection.dropped_count,
        zero_weight_count=selection.zero_weight_count,
        missing_counts=selection.missing_counts,
        outside_subset_count=selection.outside_subset_count,
        strata=selection.strata,
        response=Response(
            [formula.outcome],
            select_retained_variables([formula.outcome], selection.variables),
            value_ranges=compute_value_ranges(
                [formula.outcome],
                rows,
                selection.variables,
                frequency_weights,
                selection.unscreened,
            ),
        ),
    )


def _make_no_rows_error(selection: RowSelection) -> DataError:
    """Return the error for an empty ``selection``, which says why its rows were excluded."""
    causes = [f"{count:,} lack {name!r}" for name, count in selection.missing_counts.items()]
    if selection.outside_subset_count:
        causes.append(f"{selection.outside_subset_count:,} are outside the subset")
    if selection.zero_weight_count:
        causes.append(f"{selection.zero_weight_count:,} have weight 0")
    return DataError(f"No rows are left to fit: {', '.join(causes) or 'the data is empty'}.")
