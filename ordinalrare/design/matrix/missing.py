"""The design matrix for trees, in which a missing value or unseen level affects only its term."""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray
from ordinalrare.design.data.columns import Rows, combine_missing_masks
from ordinalrare.design.data.variables import Variable
from ordinalrare.design.formula.expressions import Expression, find_missing_masks
from ordinalrare.design.formula.functions.factors import strip_contrasts
from ordinalrare.design.matrix.design import Design
from ordinalrare.design.terms.factor import Factor
from ordinalrare.design.terms.integer_coded import IntegerCodedFactor
from ordinalrare.design.terms.unseen_levels import UnseenLevels, is_case_sensitive
from ordinalrare.exceptions import DataError


def select_observed_rows(
    expression: Expression, rows: Rows, variables: Mapping[str, Variable]
) -> Rows:
    """Return the ``rows`` in which ``expression`` is not missing.

    ``variables`` has the schema of each input column.
    """
    missing_mask = combine_missing_masks(
        find_missing_masks([expression], rows, variables, is_fitted=False), len(rows)
    )
    if expression.code and missing_mask.all():
        raise DataError(f"{expression.label!r} is missing in every row. Drop it from the formula.")
    return rows.take(~missing_mask) if missing_mask.any() else rows


def build_matrix_with_missing(design: Design, rows: Rows) -> tuple[FloatArray, list[UnseenLevels]]:
    """Build the ``design`` matrix of ``rows``, which may have missing values and unseen levels.

    Returns
    -------
    x : ndarray of shape (rows, columns)
        A term's columns are NaN where it is missing, and infinite where it has an unseen level; but
        the unseen level of an ``IntegerCodedFactor`` is -1.
    unseen_levels : list of UnseenLevels
        The unseen levels, by factor.
    """
    encodings = [_encode_with_missing(factor, rows, design.variables) for factor in design.factors]
    encoded_factors = [values for values, _, _ in encodings]
    missing_masks = [mask for _, mask, _ in encodings]
    unseen_by_factor = [levels for _, _, levels in encodings]
    transposed = design.build_columns(design.structure, encoded_factors, len(rows))
    for term, columns in zip(design.structure, design.terms.values()):
        for factor_index, _ in term:
            transposed[columns, missing_masks[factor_index]] = np.nan
            for unseen in (
                ()
                if isinstance(design.factors[factor_index], IntegerCodedFactor)
                else unseen_by_factor[factor_index]
            ):
                transposed[columns, unseen.mask] = np.inf
    return transposed.T, list(chain.from_iterable(unseen_by_factor))


def _encode_with_missing(
    factor: Factor, rows: Rows, variables: Mapping[str, Variable]
) -> tuple[Any, BoolArray, list[UnseenLevels]]:
    """Return the encoded ``factor`` (0 where undefined), its missing mask and its unseen levels.

    The factor is evaluated on ``rows``, whose columns ``variables`` describes.
    """
    expression, row_count = factor.expression, len(rows)
    missing_mask = combine_missing_masks(
        find_missing_masks([expression], rows, variables, is_fitted=True), row_count
    )
    unseen_levels = list(_find_unseen_categories(factor, rows, variables))
    valid_mask = ~np.any([missing_mask, *(unseen.mask for unseen in unseen_levels)], axis=0)
    encoded_factors = (
        np.zeros((len(factor.suffixes), row_count))
        if factor.levels is None
        else np.zeros(row_count, int)
    )
    if valid_mask.any():
        valid_rows = rows if valid_mask.all() else rows.take(valid_mask)
        value = expression.evaluate(valid_rows, variables)
        encoded_factors[..., valid_mask] = codes = factor.encode_values(value, valid_rows.index)
        if factor.levels is not None and (codes < 0).any():
            unseen_levels.append(
                UnseenLevels(
                    name=factor.label,
                    mask=encoded_factors < 0,
                    labels=strip_contrasts(value)[codes < 0],
                    known_labels=factor.levels,
                    labeled_row_count=len(valid_rows),
                    is_case_sensitive=is_case_sensitive(expression, variables),
                )
            )
    return encoded_factors, missing_mask, unseen_levels


def _find_unseen_categories(
    factor: Factor, rows: Rows, variables: Mapping[str, Variable]
) -> Iterator[UnseenLevels]:
    """Yield the unseen categories in ``rows``, on which ``factor`` cannot be evaluated.

    ``variables`` has the schema of each input column.
    """
    if factor.expression.code and not isinstance(factor, IntegerCodedFactor):
        for name in factor.expression.variables:
            if variables[name].kind == "category":
                values, known_labels = rows.columns[name], variables[name].categories
                if (mask := values.codes >= len(known_labels)).any():
                    labeled_row_count = int((values.codes >= 0).sum())
                    yield UnseenLevels(
                        name,
                        mask,
                        values[mask],
                        known_labels,
                        labeled_row_count,
                        is_case_sensitive=True,
                    )
