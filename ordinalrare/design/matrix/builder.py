"""Fitting of a design to the training rows: levels, contrasts, knots and groups."""

import itertools
from collections.abc import Mapping
from dataclasses import replace

from ordinalrare import limits
from ordinalrare.arrays import FloatArray
from ordinalrare.design.data.columns import Rows
from ordinalrare.design.data.variables import Variable
from ordinalrare.design.formula.parsing import Formula
from ordinalrare.design.formula.tokens import normalize_term_text
from ordinalrare.design.matrix.design import Design, check_unique_names
from ordinalrare.design.matrix.missing import select_observed_rows
from ordinalrare.design.matrix.retained_variables import select_retained_variables
from ordinalrare.design.terms.factor import Factor, assign_term_codings
from ordinalrare.design.terms.grouping import Grouping, RandomColumns
from ordinalrare.design.terms.integer_coded import (
    MAX_DUMMY_LEVELS,
    IntegerCodedFactor,
    list_observed_labels,
)
from ordinalrare.design.terms.smooth import (
    FactorSummary,
    NumericSummary,
    SmoothFactor,
    summarize_factor,
)
from ordinalrare.exceptions import FormulaError


def fit_design(
    formula: Formula,
    rows: Rows,
    variables: Mapping[str, Variable],
    frequency_weights: FloatArray | None,
    total_weight: float,
    summaries: Mapping[int, FactorSummary] | None = None,
) -> Design:
    """Return the design of ``formula``, with levels, contrasts and knots fitted to ``rows``.

    ``total_weight`` is the number of observations in the full data. If ``rows`` is a subsample,
    ``summaries`` describes each ``s()`` factor in the full data, by factor index.

    Fitted transforms weight the rows by ``frequency_weights``. ``variables`` has the schema of each
    input column.
    """
    expressions = formula.predictors
    rows_by_expression = [
        select_observed_rows(expression, rows, variables) if formula.for_trees else rows
        for expression in expressions
    ]
    values = [
        expression.fit_transform(observed_rows, variables, frequency_weights)
        for expression, observed_rows in zip(expressions, rows_by_expression)
    ]
    # The kind of an entirely missing column is unknown, so it is read as text, which accepts all.
    empty_labels = {
        expression.label
        for expression, observed_rows in zip(formula.factors, rows_by_expression)
        if not len(observed_rows)
    }
    variables = {
        name: Variable("text") if name in empty_labels else variable
        for name, variable in variables.items()
    }
    interaction_indices = {index for term in formula.terms if len(term) > 1 for index in term}
    summaries = summaries or {
        index: summarize_factor(expressions[index], values[index], frequency_weights, rows.index)
        for index in formula.smooths
    }
    automatic_count = sum(
        smooth.role == "automatic" and isinstance(summaries[index], NumericSummary)
        for index, smooth in formula.smooths.items()
    )

    def fit_factor(index: int) -> Factor:
        expression, kind = expressions[index], variables[expressions[index].variables[0]].kind
        if index in formula.smooths:
            return SmoothFactor.from_summary(
                expression, formula.smooths[index], summaries[index], kind, automatic_count
            )
        labels = (
            list_observed_labels(values[index])
            if formula.for_trees and index not in interaction_indices
            else []
        )
        if len(labels) > MAX_DUMMY_LEVELS or expression.label in empty_labels:
            return IntegerCodedFactor.from_labels(expression, labels, kind)
        return Factor.from_values(expression, values[index], kind, total_weight)

    fitted_factors = list(map(fit_factor, range(len(expressions))))
    factors = fitted_factors[: len(formula.factors)]
    offsets = fitted_factors[len(formula.factors) :]
    groupings, random_terms = _fit_random_terms(formula, factors, rows, variables)
    design = Design(
        variables=select_retained_variables(
            formula.predictors + formula.group_expressions, variables
        ),
        factors=factors,
        structure=assign_term_codings(formula.terms, factors)
        + assign_term_codings(formula.scale_terms, factors),
        offsets=offsets,
        groupings=groupings,
        random_terms=random_terms,
        scale_term_count=len(formula.scale_terms),
    )
    if column_counts := {
        name: term_slice.stop - term_slice.start for name, term_slice in design.terms.items()
    }:
        limits.check_matrix_size(
            len(rows),
            design.column_count,
            widest_term=max(column_counts, key=column_counts.__getitem__),
        )
    check_unique_names(design.column_names)
    return design


def refit_integer_codes(design: Design, rows: Rows) -> Design:
    """Return ``design`` with the levels of its integer-coded factors refitted to ``rows``."""

    def refit_factor(factor: Factor) -> Factor:
        if not isinstance(factor, IntegerCodedFactor):
            return factor
        expression, variables = factor.expression, design.variables
        value = expression.evaluate(select_observed_rows(expression, rows, variables), variables)
        return IntegerCodedFactor.from_labels(
            expression, list_observed_labels(value), variables[expression.variables[0]].kind
        )

    return replace(design, factors=list(map(refit_factor, design.factors)))


def _fit_random_terms(
    formula: Formula, factors: list[Factor], rows: Rows, variables: Mapping[str, Variable]
) -> tuple[list[Grouping], list[RandomColumns]]:
    """Return the distinct groupings of ``formula``, largest first, and its terms by grouping.

    The groups' levels are those in ``rows``, and the effects are built from ``factors``.

    ``variables`` has the schema of each input column.
    """
    grouping_keys = [
        frozenset(normalize_term_text(expression.label) for expression in term.groups)
        for term in formula.random_terms
    ]
    groupings: dict[frozenset[str], Grouping] = {}
    for grouping_key, term in zip(grouping_keys, formula.random_terms):
        if grouping_key not in groupings:
            groupings[grouping_key] = Grouping.from_rows(list(term.groups), rows, variables)
    for factor, grouping in itertools.product(factors, groupings.values()):
        if (
            isinstance(factor, SmoothFactor)
            and factor.smooth.is_main_effect
            and grouping.matches_factor(factor)
        ):
            term_labels = f"{factor.label} and (... | {grouping.label})"
            raise FormulaError(f"{term_labels} pool the same groups. Drop one of them.")
    sorted_keys = sorted(groupings, key=lambda grouping_key: -len(groupings[grouping_key]))
    random_terms = [
        RandomColumns(
            sorted_keys.index(grouping_key),
            assign_term_codings(term.effects, factors, intercept=False),
            term.correlated,
        )
        for grouping_key, term in zip(grouping_keys, formula.random_terms)
    ]
    return [groupings[grouping_key] for grouping_key in sorted_keys], sorted(
        random_terms, key=lambda term: term.grouping_index
    )
