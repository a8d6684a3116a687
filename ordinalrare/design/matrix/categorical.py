"""Compressed storage of a high-cardinality term, as one column index and value per row."""

import numpy as np

from ordinalrare.arrays import FloatArray, IntArray
from ordinalrare.design.data.columns import Rows
from ordinalrare.design.matrix.design import Design
from ordinalrare.design.terms.factor import Factor

_MAX_DENSE_COLUMNS = 60  # a term with at most this many columns is faster as a dense block


def find_dummy_term(design: Design) -> str | None:
    """Return the widest large term of ``design`` with at most one nonzero per row, or None."""
    column_counts = {
        label: term_slice.stop - term_slice.start
        for (label, term_slice), term in zip(design.terms.items(), design.structure)
        if term_slice.stop - term_slice.start > _MAX_DENSE_COLUMNS
        and label not in design.smooth_factors
        and all(
            _has_one_nonzero_per_row(design.factors[factor_index], is_full_rank)
            for factor_index, is_full_rank in term
        )
    }
    return max(column_counts, key=column_counts.__getitem__, default=None)


def _has_one_nonzero_per_row(factor: Factor, is_full_rank: bool) -> bool:
    """Return whether the coding of ``factor`` has at most one nonzero in each row.

    ``is_full_rank`` selects indicators instead of contrasts.
    """
    if factor.contrasts is None:
        return len(factor.suffixes) == 1
    return is_full_rank or np.count_nonzero(factor.contrasts, axis=1).max() <= 1


def build_coded_matrix(
    design: Design, label: str, rows: Rows
) -> tuple[FloatArray, FloatArray | None, IntArray, FloatArray]:
    """Return the ``design`` matrix of training ``rows``, with the term ``label`` compressed.

    The result holds the other terms' columns, the offset, and for each row the index and the value
    of its nonzero column within that term.
    """
    encoded_factors, terms = design.encode_factors(rows), dict(zip(design.terms, design.structure))
    column_indices, values = np.zeros(len(rows), dtype=np.intp), np.ones(len(rows))
    for factor_index, is_full_rank in reversed(terms.pop(label)):  # the first factor varies fastest
        contrasts = design.factors[factor_index].contrasts
        if contrasts is None:
            values = values * encoded_factors[factor_index][0]
        elif is_full_rank:
            column_indices = column_indices * len(contrasts) + encoded_factors[factor_index]
        else:
            column_indices = (
                column_indices * contrasts.shape[1]
                + (contrasts != 0).argmax(axis=1)[encoded_factors[factor_index]]
            )
            values = values * contrasts.sum(axis=1)[encoded_factors[factor_index]]
    dense_columns = design.build_columns(list(terms.values()), encoded_factors, len(rows))
    return dense_columns.T, design.sum_offsets(encoded_factors, len(rows)), column_indices, values
