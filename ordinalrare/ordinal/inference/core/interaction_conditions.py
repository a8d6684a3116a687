"""Where a coefficient holds if its term is part of an interaction.

In ``a * b``, the coefficient of ``a`` is the effect of ``a`` where the columns of ``b`` are 0.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from ordinalrare.arrays import FloatArray
from ordinalrare.design import Design, Rows
from ordinalrare.design.terms.factor import Factor
from ordinalrare.design.terms.smooth import SmoothFactor

_ZERO_RTOL = 1e-10  # of a factor's largest value; a basis is not exactly 0 at a boundary knot

# By label of a numeric factor, an equation such as "age = 0"; None if the data has no such point.
type Origins = Mapping[str, str | None]


def find_interactions(design: Design) -> dict[str, dict[str, list[tuple[Factor, bool]]]]:
    """Map each parametric term of ``design`` to its interactions and their other factors.

    Each factor is paired with whether it has a column for every level.
    """
    terms = {
        label: term
        for label, term in zip(design.terms, design.structure)
        if label not in design.scale_terms
    }
    products = {label: term for label, term in terms.items() if len(term) > 1}
    interactions: dict[str, dict[str, list[tuple[Factor, bool]]]] = {}
    for label, term in terms.items():
        if label in design.smooth_factors:
            continue
        factors, variables = {index for index, _ in term}, set(design.term_variables[label])
        # The slopes of x in g/x are also those of a reference level if x interacts with h.
        required_factors = {index for index, is_full in term if not is_full} or factors
        for product_label, product in products.items():
            if (
                product_label in design.smooth_factors
            ):  # it has its own factors for the same variables
                is_contained = variables < set(design.term_variables[product_label])
                other_factors = [
                    (index, is_full)
                    for index, is_full in product
                    if not variables.issuperset(design.factors[index].expression.variables)
                ]
            else:
                is_contained = required_factors <= {index for index, _ in product}
                other_factors = [
                    (index, is_full) for index, is_full in product if index not in factors
                ]
            if is_contained and other_factors:
                by_product = interactions.setdefault(label, {})
                by_product[product_label] = [
                    (design.factors[i], is_full) for i, is_full in other_factors
                ]
    return interactions


def find_origins(design: Design, rows: Rows) -> Origins:
    """Locate, within the training ``rows``, the zero of each numeric factor of an interaction.

    The interactions are those of ``design``.
    """
    indices = {index for term in design.structure if len(term) > 1 for index, _ in term}
    factors = (design.factors[index] for index in sorted(indices))
    return {
        factor.label: _find_origin(design, factor, rows)
        for factor in factors
        if factor.levels is None and not isinstance(factor, SmoothFactor) and len(rows)
    }


def _find_origin(design: Design, factor: Factor, rows: Rows) -> str | None:
    """Return an equation such as "age = 0" at which ``factor`` is 0, or None if out of range.

    The range is that of ``rows``, as ``design`` reads them.
    """

    def encode_factor(input_rows: Rows) -> FloatArray:
        values = factor.expression.evaluate(input_rows, design.variables)
        return np.array(factor.encode_values(values, input_rows.index))

    columns, names = encode_factor(rows), factor.expression.variables
    tolerance = _ZERO_RTOL * np.abs(columns).max(axis=1, keepdims=True)
    if len(names) == 1 and design.variables[name := names[0]].kind == "number":
        values = rows.columns[name]
        if np.nanmin(values) <= 0 <= np.nanmax(values):
            try:
                if (
                    np.abs(encode_factor(Rows({name: np.zeros(1)}, pd.RangeIndex(1)))) <= tolerance
                ).all():
                    return f"{name} = 0"
            except ValueError:
                pass  # the expression is undefined at 0, as 1 / x is
        is_zero = (np.abs(columns) <= tolerance).all(axis=0)
        if len(columns) > 1 and is_zero.any():
            return f"{name} = {values[is_zero].min():g}"
    if len(columns) == 1 and columns.min() <= 0 <= columns.max():
        return f"{factor.label} = 0"
    return None


def format_condition(factors: list[tuple[Factor, bool]], origins: Origins) -> str | None:
    """Return the suffix, such as " at sex = f", that says where all ``factors`` are 0.

    Return None if no point within the data has that property.

    ``origins`` locates the zero of each numeric factor.
    """
    equations, averaged_names = list[str | None](), list[str]()
    for factor, is_full in factors:
        name = factor.expression.label
        if isinstance(factor, SmoothFactor):  # its effects are centred
            averaged_names.append(name)
        elif factor.contrasts is None or factor.levels is None:
            # A file without rows may lack the origins, and with them the range of the data.
            default = f"{name} = 0" if len(factor.suffixes) == 1 else None
            equations.append(origins.get(factor.label, default))
        elif is_full:
            return None
        elif np.allclose(factor.contrasts.sum(axis=0), 0):
            averaged_names.append(name)
        else:
            references = np.flatnonzero(~factor.contrasts.any(axis=1))
            equations.append(
                f"{name} = {factor.levels[references[0]]}" if references.size else None
            )
    if None in equations:
        return None
    clauses = {"at": list(map(str, equations)), "averaged over": averaged_names}
    return ",".join(
        f" {prefix} {', '.join(dict.fromkeys(parts))}" for prefix, parts in clauses.items() if parts
    )
