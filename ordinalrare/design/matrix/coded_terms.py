"""The ``s()`` terms of a design that a fit treats as coded factors."""

from collections.abc import Collection
from dataclasses import replace

from ordinalrare.design.matrix.design import Design
from ordinalrare.design.terms.factor import Factor
from ordinalrare.design.terms.ranges import list_value_columns
from ordinalrare.design.terms.smooth import SmoothFactor


def is_coded_factor(factor: Factor) -> bool:
    """Return whether ``factor`` is an ``s()`` factor whose level effects have no columns."""
    return isinstance(factor, SmoothFactor) and factor.is_coded


def find_coded_variables(design: Design) -> set[str]:
    """Return the variables that the factors and offsets of ``design`` use only as coded factors."""
    coded_names, other_names = set[str](), set[str]()
    for factor in design.factors + design.offsets:
        (coded_names if is_coded_factor(factor) else other_names).update(
            factor.expression.variables
        )
    return coded_names - other_names


def mark_coded_terms(design: Design, labels: Collection[str]) -> Design:
    """Return ``design`` with the integer columns of the terms ``labels`` marked as coded factors.

    The design matrix is unchanged. A new value of such a column is an unseen level, and is not
    screened for missing-value codes unless another term reads it as a number.
    """
    if not labels:
        return design
    factors = [
        replace(factor, is_coded=True)
        if isinstance(factor, SmoothFactor) and factor.label in labels and not factor.is_coded
        else factor
        for factor in design.factors
    ]
    numeric_names = list_value_columns(
        factor.expression for factor in factors + design.offsets if not is_coded_factor(factor)
    )
    coded_names = {
        name
        for factor in filter(is_coded_factor, factors)
        for name in factor.expression.variables
        if name not in numeric_names
    }
    value_ranges = {
        name: bounds for name, bounds in design.value_ranges.items() if name not in coded_names
    }
    return replace(design, factors=factors, value_ranges=value_ranges)
