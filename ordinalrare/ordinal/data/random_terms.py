"""The random terms of a design as arrays, and their labels."""

import numpy as np

from ordinalrare.arrays import BoolArray
from ordinalrare.design import Design, Rows
from ordinalrare.design.terms.grouping import RandomColumns
from ordinalrare.ordinal.likelihood.mixed.covariance import RandomEffectsDesign


def build_random_effects_design(
    design: Design, rows: Rows, valid_mask: BoolArray | None = None, groups: bool = True
) -> RandomEffectsDesign:
    """Return the group codes and the random-effects columns of ``rows`` under ``design``.

    If ``groups`` is False, every row is in an unseen group. ``valid_mask`` marks the complete rows,
    by default all; the columns of the other rows are 0.
    """
    valid_mask = np.ones(len(rows), dtype=bool) if valid_mask is None else valid_mask
    codes = np.full((len(design.groupings), len(rows)), -1)
    for group_codes, grouping in zip(codes, design.groupings if groups else ()):
        group_codes[:] = grouping.encode_groups(rows, design.variables)
    z = np.zeros((sum(map(design.count_term_columns, design.random_structure)), len(rows)))
    if valid_mask.any():
        rows = rows if valid_mask.all() else rows.take(valid_mask)
        factors = {
            factor_index: design.factors[factor_index]
            for term in design.random_structure
            for factor_index, _ in term
        }
        encoded_factors = {
            factor_index: factor.encode_values(
                factor.expression.evaluate(rows, design.variables), rows.index
            )
            for factor_index, factor in factors.items()
        }
        z[:, valid_mask] = design.build_columns(design.random_structure, encoded_factors, len(rows))

    # An uncorrelated term, (x || g), is split into one term per column.
    grouping_indices, term_indices, labels = [], [], list[str]()
    for term in design.random_terms:
        for column_index in range(sum(map(design.count_term_columns, term.structure))):
            if not (column_index and term.is_correlated):
                labels.append(format_random_term(design, term))
            grouping_indices.append(term.grouping_index)
            term_indices.append(len(labels) - 1)
    return RandomEffectsDesign(
        codes=codes,
        z=z,
        group_counts=np.array(list(map(len, design.groupings))),
        grouping_indices=np.array(grouping_indices),
        term_indices=np.array(term_indices),
        labels=tuple(labels),
    )


def format_random_term(design: Design, term: RandomColumns) -> str:
    """Return the random ``term`` of ``design`` in formula syntax, such as ``(x | id)``."""
    slopes = [design.format_term_label(effect) for effect in term.structure if effect]
    effects = (slopes or ["1"]) if [] in term.structure else ["0", *slopes]
    separator = "|" if term.is_correlated else "||"
    return f"({' + '.join(effects)} {separator} {design.groupings[term.grouping_index].label})"


def list_random_column_names(design: Design) -> list[tuple[str, str]]:
    """Return the grouping label and the name of each random-effects column of ``design``."""
    return [
        (design.groupings[term.grouping_index].label, name)
        for term in design.random_terms
        for effect in term.structure
        for name in design.list_term_column_names(effect)
    ]
