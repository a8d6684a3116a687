"""The policy for unseen levels of factors that can score them: in ``s()``, groups and ``l2p``."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from ordinalrare.arrays import BoolArray, IntArray
from ordinalrare.design.data.columns import Rows, combine_missing_masks, normalize_label
from ordinalrare.design.data.label_checks import describe_unicode_mismatch, find_misspelling
from ordinalrare.design.data.variables import Variable
from ordinalrare.design.formula.expressions import Expression, find_missing_masks
from ordinalrare.design.formula.functions.factors import strip_contrasts
from ordinalrare.exceptions import DataError, format_values, warn_at_caller

type UnseenPolicy = Literal["auto", "score", "raise", "nan"]

UNSEEN_POLICIES = ("auto", "score", "raise", "nan")


class UnseenLevels(NamedTuple):
    """The rows of new data in which one factor has a level without a parameter.

    Attributes
    ----------
    name : str
        The factor's label.
    mask : ndarray of bool
        True in the rows that have an unseen level.
    labels : sequence
        The factor's label in each of those rows.
    known_labels : collection
        The labels of the training rows.
    labeled_row_count : int
        The number of rows in which the factor is not missing.
    is_case_sensitive : bool
        Whether labels that differ only in case are distinct, as in a categorical column.
    """

    name: str
    mask: BoolArray
    labels: Any
    known_labels: Collection[Any]
    labeled_row_count: int
    is_case_sensitive: bool


def find_unseen_levels(
    expressions: list[Expression],
    encode: Callable[[Rows], IntArray],
    get_known_labels: Callable[[], Collection[Any]],
    rows: Rows,
    variables: Mapping[str, Variable],
) -> Iterator[UnseenLevels]:
    """Yield the unseen levels of the factor or grouping made of ``expressions``, if it has any.

    ``encode`` returns the level codes of rows without missing values, with -1 for an unseen level.

    The levels are those in ``rows``. ``get_known_labels`` returns the labels of the fit.
    ``variables`` has the schema of each input column.
    """
    labeled_mask = ~combine_missing_masks(
        find_missing_masks(expressions, rows, variables, is_fitted=True), len(rows)
    )
    if not labeled_mask.any():
        return
    mask = labeled_mask.copy()
    mask[labeled_mask] = encode(rows if labeled_mask.all() else rows.take(labeled_mask)) < 0
    if mask.any():
        columns = [
            strip_contrasts(expression.evaluate(rows.take(mask), variables))
            for expression in expressions
        ]
        yield UnseenLevels(
            name=":".join(expression.label for expression in expressions),
            mask=mask,
            labels=columns[0] if len(columns) == 1 else pd.MultiIndex.from_arrays(columns),
            known_labels=get_known_labels(),
            labeled_row_count=int(labeled_mask.sum()),
            is_case_sensitive=all(
                is_case_sensitive(expression, variables) for expression in expressions
            ),
        )


def is_case_sensitive(expression: Expression, variables: Mapping[str, Variable]) -> bool:
    """Return False if ``expression`` is a bare text column, whose labels ignore case at the fit.

    ``variables`` has the schema of each input column.
    """
    return bool(expression.code) or variables[expression.variables[0]].kind != "text"


def apply_unseen_policy(
    factors: Iterable[UnseenLevels], policy: UnseenPolicy, row_count: int
) -> BoolArray:
    """Raise or warn as ``policy`` requires, and return the mask of the rows that must be NaN.

    ``factors`` has each factor's unseen levels among the ``row_count`` rows.
    """
    nan_mask = np.zeros(row_count, dtype=bool)
    for factor in factors:
        if policy == "raise":
            raise make_unseen_error(factor.name, factor.labels, factor.known_labels)
        if policy == "nan":
            nan_mask |= factor.mask
        elif policy == "auto" and len(factor.known_labels):
            _warn_if_suspicious(factor)
    return nan_mask


def _warn_if_suspicious(factor: UnseenLevels) -> None:
    """Warn if the unseen labels of ``factor`` suggest a recoded column or a typing error."""
    labels = _list_distinct_labels(factor.labels)
    advice = 'Use the labels of the fit; if the levels are new, unseen="score" omits this warning.'
    misspelling = find_misspelling(labels, factor.known_labels, factor.is_case_sensitive)
    unicode_advice = misspelling and describe_unicode_mismatch(*misspelling)
    if len(factor.labels) == factor.labeled_row_count and not unicode_advice:
        warn_at_caller(
            f"No row has a known label of {factor.name!r}: the new data has "
            f"{format_values(labels)}, and the fit had {format_values(factor.known_labels)}. All "
            f"{len(factor.labels):,} row(s) are scored as new levels. {advice}"
        )
    elif misspelling:
        warn_at_caller(
            f"{factor.name!r} has {misspelling[0]!r}, which is scored as a new level, but the fit "
            f"had {misspelling[1]!r}. {unicode_advice or advice}"
        )


def _list_distinct_labels(labels: Any) -> list[Any]:
    """Return the distinct ``labels``, normalized, in order of appearance."""
    return list(map(normalize_label, pd.unique(np.asarray(labels, dtype=object))))


def make_unseen_error(name: str, labels: Any, known_labels: Collection[Any]) -> DataError:
    """Return the error for the unseen ``labels`` of the factor ``name``, given ``known_labels``."""
    labels = _list_distinct_labels(labels)
    misspelling = find_misspelling(labels, known_labels, is_case_sensitive=True)
    unicode_advice = misspelling and describe_unicode_mismatch(*misspelling)
    advice = unicode_advice or 'Recode them, or predict with unseen="nan".'
    return DataError(
        f"{name!r} has the level(s) {format_values(labels)}, unseen at the fit, which had "
        f"{format_values(known_labels)}. {advice}"
    )
