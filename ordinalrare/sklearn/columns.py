"""Design columns for a feature matrix: the raw features, or their ``s(.)`` expansion."""

from bisect import bisect_right
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ordinalrare.arrays import FloatArray
from ordinalrare.design import Design, Rows
from ordinalrare.design.data.variables import Variable
from ordinalrare.design.formula.parsing import parse_expression, parse_formula
from ordinalrare.design.matrix.builder import fit_design
from ordinalrare.exceptions import DataError
from ordinalrare.ordinal.data.model_frame import build_smooth_spec, make_matrix_builder
from ordinalrare.ordinal.fitting.problem.data import SmoothSpec, count_columns
from ordinalrare.ordinal.likelihood.factors.effects import FactorEffects
from ordinalrare.sklearn.factors import FactorLabels

# Maps a row selection to the design matrix and offset of those rows.
type RowSelector = Callable[[Any], tuple[np.ndarray, np.ndarray | None]]


@dataclass(frozen=True)
class FeatureColumns:
    """The untransformed features, each a term with the feature's name."""

    names: list[str]

    @property
    def terms(self) -> dict[str, slice]:
        """The column slice of each term."""
        return {name: slice(index, index + 1) for index, name in enumerate(self.names)}

    @property
    def column_count(self) -> int:
        """The number of columns."""
        return count_columns(self.terms)

    @property
    def smooth_spec(self) -> SmoothSpec | None:
        """The prior specification of the smooth terms, or None if there are none."""
        return None

    def find_coded_features(self, effects: FactorEffects | None) -> list[int]:
        """Return the indices of the features whose levels have the coded ``effects``."""
        term_ends = [term_slice.stop for term_slice in self.terms.values()]
        return [
            bisect_right(term_ends, factor.column)
            for factor in (effects.factors if effects else ())
        ]

    def make_row_selector(self, X: FloatArray, labels: FactorLabels) -> RowSelector:
        """Return a function that builds the design matrix for any selection of rows of ``X``.

        ``labels`` replace the columns that are factors, which only smooth terms have.
        """
        return lambda rows: (X[rows], None)


@dataclass(frozen=True)
class SmoothFeatureColumns(FeatureColumns):
    """A smooth term in each feature. ``design`` always names the features x0, x1, ..."""

    design: Design

    @classmethod
    def from_training_data(
        cls,
        names: list[str],
        X: FloatArray,
        labels: FactorLabels,
        factor_variables: Mapping[int, Variable],
        counts: FloatArray | None,
    ) -> SmoothFeatureColumns:
        """Return the terms fitted to the features ``names`` in ``X``, weighted by ``counts``.

        The columns in ``factor_variables`` are factors, whose values are in ``labels``.
        """
        rows = _convert_to_rows(X, labels)
        formula = parse_formula("y ~ s(.)", ["y", *rows.columns], None, {}, reserved_columns=())
        variables = dict.fromkeys(rows.columns, Variable("number"))
        expressions = list(formula.factors)
        for index, variable in factor_variables.items():
            variables[f"x{index}"] = variable
            if variable.kind == "category":  # the dtype declares levels, even if they are numbers
                expressions[index] = parse_expression(f"factor(x{index})", rows.columns, None, {})
            expressions[index] = replace(expressions[index], label=names[index])  # for messages
        formula = replace(formula, factors=expressions)
        try:
            return cls(names, fit_design(formula, rows, variables, counts, len(X)))
        except DataError as error:
            if any(variable.kind == "text" for variable in factor_variables.values()):
                error.add_note('Without a formula, .astype("category") takes the role of factor().')
            raise

    @property
    def terms(self) -> dict[str, slice]:
        return dict(zip(self.names, self.design.terms.values()))

    @property
    def smooth_spec(self) -> SmoothSpec | None:
        return build_smooth_spec(self.design)

    def make_row_selector(self, X: FloatArray, labels: FactorLabels) -> RowSelector:
        return make_matrix_builder(self.design, _convert_to_rows(X, labels))


def _convert_to_rows(X: FloatArray, labels: FactorLabels) -> Rows:
    """Return the columns of ``X`` as x0, x1, ..., with ``labels`` in place of the factors."""
    columns = {f"x{index}": labels.get(index, column) for index, column in enumerate(X.T)}
    return Rows(columns, pd.RangeIndex(len(X)))
