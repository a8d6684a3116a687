"""Changes of one predictor: partial derivatives, and discrete changes between values."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ordinalrare.arrays import FloatArray, IntArray
from ordinalrare.design import Design, Rows
from ordinalrare.design.data.columns import format_label
from ordinalrare.design.formula.functions.operators import as_numeric
from ordinalrare.design.matrix.coded_terms import is_coded_factor
from ordinalrare.design.terms.smooth import SmoothFactor
from ordinalrare.exceptions import FormulaError, format_values
from ordinalrare.rounding import merge_rounding_noise

_RELATIVE_STEP = 1e-5  # of a variable's value or scale, in a numerical derivative
_MIN_STEP_FRACTION = 1e-4  # of that step, for a value near 0
_DISCONTINUITY_RTOL = 0.1  # one-sided derivatives that differ by more straddle a discontinuity
_MAX_DISCRETE_VALUES = 50  # a step function with more values has no discrete changes


def _find_dependent_factors(design: Design, name: str) -> list[int]:
    """Return the indices of the factors and offsets of ``design`` that use variable ``name``."""
    return [
        factor_index
        for factor_index, factor in enumerate(design.factors + design.offsets)
        if name in factor.expression.variables
    ]


def _convert_to_float(values: FloatArray) -> FloatArray:
    """Return ``values`` as floats, with dates and durations in days."""
    return values if values.dtype == float else as_numeric(values).to_numpy()


def _compute_robust_scale(values: FloatArray) -> float:
    """Return the smaller of the standard deviation and the interquartile range of ``values``."""
    low, high = np.nanquantile(values, [0.25, 0.75])
    return float(min(np.nanstd(values), (high - low) or np.inf) or 1.0)


def _encode_factor(design: Design, factor_index: int, rows: Rows) -> Any:
    """Return the encoded values of the factor or offset ``factor_index`` at ``rows``.

    ``design`` defines the terms and their encoding.
    """
    factor = (design.factors + design.offsets)[factor_index]
    return factor.encode_values(factor.expression.evaluate(rows, design.variables), rows.index)


@dataclass(frozen=True)
class DiscreteChange:
    """A discrete change of ``variable``, or of the expression at ``factor_index`` if that is set.

    ``values`` holds one row for each level, the reference first.
    """

    label: str
    levels: list[str]
    values: Any
    variable: str
    factor_index: int | None = None

    @property
    def labels(self) -> list[str]:
        """The names of its effects: one for each level but the reference."""
        return [f"{self.label}[T.{level}]" for level in self.levels[1:]]

    def find_dependent_factors(self, design: Design) -> list[int]:
        """Return the indices of the factors and offsets of ``design`` that this change affects."""
        return (
            _find_dependent_factors(design, self.variable)
            if self.factor_index is None
            else [self.factor_index]
        )

    def encode_levels(self, design: Design) -> dict[int, FloatArray]:
        """Return, by factor index, the encoding at each level of the factors of no other input.

        ``design`` defines the terms and their encoding.
        """
        if self.factor_index is not None:
            return {self.factor_index: self.values}
        rows = Rows({self.variable: self.values}, pd.RangeIndex(len(self.levels)))
        all_factors = design.factors + design.offsets
        univariate_indices = (
            factor_index
            for factor_index in self.find_dependent_factors(design)
            if all_factors[factor_index].expression.variables == [self.variable]
        )
        return {
            factor_index: np.asarray(_encode_factor(design, factor_index, rows))
            for factor_index in univariate_indices
        }

    def encode_rows(
        self, design: Design, rows: Rows, encoded_factors: list[Any], level: IntArray
    ) -> list[Any]:
        """Return a copy of ``encoded_factors`` with each of ``rows`` at its entry of ``level``.

        ``design`` defines the terms and their encoding.
        """
        changed, tables = list(encoded_factors), self.encode_levels(design)
        for factor_index in self.find_dependent_factors(design):
            if factor_index in tables:
                changed[factor_index] = tables[factor_index][..., level]
            else:
                changed[factor_index] = _encode_factor(
                    design, factor_index, rows.replace_column(self.variable, self.values[level])
                )
        return changed


class IndicatorChange(DiscreteChange):
    """The discrete change of a numeric variable that is 0 or 1 in every training row."""

    @property
    def labels(self) -> list[str]:
        """The name of the single effect, from 0 to 1."""
        return [self.label]


@dataclass(frozen=True)
class PartialDerivative:
    """The derivative by ``variable``, or by the expression at ``factor_index`` if that is set."""

    label: str
    variable: str
    step: float = 0.0
    factor_index: int | None = None

    @property
    def labels(self) -> list[str]:
        """The name of the derivative, as a list of one label."""
        return [self.label]

    def differentiate_factors(
        self, design: Design, rows: Rows, encoded_factors: list[Any]
    ) -> dict[int, list[FloatArray]]:
        """Return, by factor index, the derivatives at ``rows`` of the dependent numeric factors.

        ``encoded_factors`` is the encoding of ``rows``. ``design`` defines the terms and their
        encoding.
        """
        if self.factor_index is not None:
            return {self.factor_index: [np.ones(len(rows))]}
        all_factors = design.factors + design.offsets
        numeric_indices = (
            factor_index
            for factor_index in _find_dependent_factors(design, self.variable)
            if all_factors[factor_index].levels is None
        )
        return {
            factor_index: self.differentiate_factor(
                design, factor_index, rows, encoded_factors[factor_index]
            )
            for factor_index in numeric_indices
        }

    def differentiate_factor(
        self, design: Design, factor_index: int, rows: Rows, encoded_values: Any
    ) -> list[FloatArray]:
        """Return the derivative at ``rows`` of the factor ``factor_index``, by finite differences.

        At a discontinuity, the one-sided difference that does not cross it is used.

        ``encoded_values`` is the factor's encoding at ``rows``. ``design`` defines the terms and
        their encoding.
        """
        factor = (design.factors + design.offsets)[factor_index]
        if not (factor.expression.code or isinstance(factor, SmoothFactor)):
            return [np.ones(len(rows))]
        x = _convert_to_float(rows.columns[self.variable])
        step_size = np.clip(_RELATIVE_STEP * np.abs(x), _MIN_STEP_FRACTION * self.step, self.step)
        above, below = (
            x + step_size,
            np.where((x >= 0) & (x < step_size), x + step_size, x - step_size),
        )  # log's domain
        if (
            isinstance(factor, SmoothFactor)
            and factor.basis is not None
            and not factor.expression.code
        ):
            # A smooth is constant outside its range, so use the interior derivative at a bound.
            low, high = factor.basis.abscissae[[0, -1]]
            above = np.where((x <= high) & (above > high), below, above)
            below = np.where((x >= low) & (below < low), above, below)
        forward_difference, backward_difference = (
            np.nan_to_num(
                (
                    np.array(
                        _encode_factor(
                            design, factor_index, rows.replace_column(self.variable, shifted_x)
                        )
                    )
                    - encoded_values
                )
                / (shifted_x - x)
            )
            for shifted_x in (above, below)
        )
        smaller_difference = np.where(
            np.abs(forward_difference) < np.abs(backward_difference),
            forward_difference,
            backward_difference,
        )
        return list(
            np.where(
                np.abs(forward_difference - backward_difference)
                > _DISCONTINUITY_RTOL * np.abs(smaller_difference),
                smaller_difference,
                (forward_difference + backward_difference) / 2,
            )
        )


def get_term_variables(design: Design, term: str, purpose: str) -> list[str]:
    """Return the variable of ``term``, or both variables of a bivariate ``s()`` term.

    ``purpose`` is quoted in error messages. ``design`` defines the terms and their encoding.
    """
    if term in design.group_variables:
        raise FormulaError(f"{term!r} names random groups. See plot_random_effects().")
    if term in design.variables:
        return [term]
    [label] = design.find_terms(term, purpose)[:1]
    factors = [
        design.factors[factor_index]
        for factor_index, _ in design.structure[list(design.terms).index(label)]
    ]
    names = list(dict.fromkeys(name for factor in factors for name in factor.expression.variables))
    if len(names) > (len(factors) if label in design.smooth_factors else 1):
        raise FormulaError(
            f"{purpose} takes one variable at a time: {format_values(sorted(names))}."
        )
    return names


def _find_level_rows(
    design: Design, factor_index: int, encoded_values: Any
) -> tuple[IntArray, list[str]]:
    """Return a row index and a label for each value in ``encoded_values``, the reference first.

    ``encoded_values`` has the values of the factor ``factor_index``. ``design`` defines the terms
    and their encoding.
    """
    factor = design.factors[factor_index]
    if factor.levels is None:
        codes, row_indices = np.unique(encoded_values[0], return_index=True)
        return row_indices, list(map(format_label, codes))
    codes, row_indices = np.unique(encoded_values, return_index=True)
    codes, row_indices = codes[codes >= 0], row_indices[codes >= 0]  # s() may omit some levels
    if factor.contrasts is None or isinstance(factor, SmoothFactor):
        return row_indices, [factor.levels[code] for code in codes]
    has_column = factor.contrasts[codes].any(axis=1)  # False for the reference level
    order = np.argsort(has_column, kind="stable")
    return row_indices[order], [factor.levels[code] for code in codes[order]]


def list_predictor_changes(design: Design, rows: Rows) -> list[PartialDerivative | DiscreteChange]:
    """Return the changes that have a marginal effect. ``rows`` must contain every level.

    A coded factor has too many levels, and is omitted.

    ``design`` defines the terms and their encoding.
    """
    encoded_factors = design.encode_factors(rows)
    changes = list[PartialDerivative | DiscreteChange]()
    visited_indices = set[int]()
    factors = design.factors + design.offsets
    coded_indices = {index for index, factor in enumerate(factors) if is_coded_factor(factor)}
    visited_indices |= coded_indices
    for name, variable in design.variables.items():
        if coded_indices.issuperset(_find_dependent_factors(design, name)):  # as for random groups
            continue
        if (
            discrete_change := make_discrete_change(design, name, rows, encoded_factors)
        ) is not None:
            changes.append(discrete_change)
            continue
        differentiable_indices: list[int] = []
        has_smooth = any(
            isinstance(factors[factor_index], SmoothFactor)
            for factor_index in _find_dependent_factors(design, name)
        )
        if variable.kind == "number" or (has_smooth and variable.kind in ("date", "duration")):
            derivative = PartialDerivative(
                name,
                name,
                _RELATIVE_STEP * _compute_robust_scale(_convert_to_float(rows.columns[name])),
            )
            differentiable_indices = [
                factor_index
                for factor_index, rate in derivative.differentiate_factors(
                    design, rows, encoded_factors
                ).items()
                if np.any(rate)
            ]
            if differentiable_indices:
                changes.append(derivative)
        # A factor with no derivative by the variable is treated as a separate predictor.
        for factor_index in _find_dependent_factors(design, name):
            if (
                factor_index in differentiable_indices
                or factor_index in visited_indices
                or factor_index >= len(design.factors)
            ):
                continue
            visited_indices.add(factor_index)
            factor = design.factors[factor_index]
            label = factor.expression.label
            row_indices, levels = _find_level_rows(
                design, factor_index, encoded_factors[factor_index]
            )
            if factor.levels is not None or (
                len(row_indices) <= _MAX_DISCRETE_VALUES and factor.expression.code
            ):
                changes.append(
                    DiscreteChange(
                        label,
                        levels,
                        np.asarray(encoded_factors[factor_index])[..., row_indices],
                        name,
                        factor_index,
                    )
                )
            elif variable.kind != "number" and len(encoded_factors[factor_index]) == 1:
                changes.append(PartialDerivative(label, name, factor_index=factor_index))
    return [change for change in changes if change.labels]  # a single level has no effect


def make_discrete_change(
    design: Design, name: str, rows: Rows, encoded_factors: list[Any]
) -> DiscreteChange | None:
    """Return the change of variable ``name`` if it is a factor or has few labels, else None.

    ``encoded_factors`` has the encoded factors of ``rows``. ``design`` defines the terms and their
    encoding.
    """
    values, kind = merge_rounding_noise(rows.columns[name]), design.variables[name].kind
    distinct_indices = np.unique(pd.factorize(values, sort=True)[0], return_index=True)[1]
    distinct_indices = distinct_indices[~pd.isna(values[distinct_indices])]
    for factor_index, factor in enumerate(design.factors):
        is_categorical = factor.levels is not None and factor.expression.variables == [name]
        if is_categorical and len(np.unique(encoded_factors[factor_index])) == len(
            distinct_indices
        ):  # it only relabels the variable
            row_indices, levels = _find_level_rows(
                design, factor_index, encoded_factors[factor_index]
            )
            return DiscreteChange(factor.expression.label, levels, values[row_indices], name)
    if kind in ("text", "category", "bool") and len(distinct_indices) <= _MAX_DISCRETE_VALUES:
        levels = [
            format_label(bool(value) if kind == "bool" else value)
            for value in values[distinct_indices]
        ]
        return DiscreteChange(name, levels, values[distinct_indices], name)
    return None
