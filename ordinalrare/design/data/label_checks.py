"""Validation of factor labels: detects numbers, dates and misspellings used as levels."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

from ordinalrare.design.data.columns import (
    INTEGER_PATTERN,
    LEADING_ZERO_PATTERN,
    NUMBER_PATTERN,
    find_numeric_labels,
    format_label,
    make_non_numeric_error,
)
from ordinalrare.design.data.text_patterns import find_amounts, find_dates
from ordinalrare.exceptions import DataError, format_values, warn_at_caller

# Matches "$1,200" or "5 %".
_FORMATTED_NUMBER_PATTERN = re.compile(r"\s*[+\-−]?[$€£]?\s?\d[\d,.' \xa0]*\s?[%$€£]?\s*")
_MISSING_PLACEHOLDERS = {
    "n/a",
    "na",
    "nan",
    "null",
    "#n/a",
    "<na>",
    "?",
    "-",
    "--",
    ".",
    "missing",
    "#value!",
}
_MAX_NUMERIC_LEVELS = 10  # up to this many integers or dates are plausible factor levels
_MAX_NUMERIC_CATEGORIES = 20  # higher, as an all-numeric categorical is deliberate
_MAX_ID_RANGE_RATIO = 1.25  # range of sequential IDs over their count, as some IDs are absent


def check_column_labels(name: str, labels: list[Any], kind: str) -> None:
    """Raise a DataError if the ``labels`` of column ``name`` look like measurements or dates.

    ``kind`` is the column's kind. This applies to parametric terms, ``s()`` terms and the
    high-cardinality factors of ``l2p``.
    """
    if kind == "text":
        _check_text_labels(name, labels)
    elif kind == "category":
        _check_categorical_labels(name, labels)


def _check_categorical_labels(name: str, labels: list[Any]) -> None:
    """Raise a DataError if the ``labels`` of categorical ``name`` look like measurements."""
    numbers = find_numeric_labels(labels)
    non_numeric_labels = [label for index, label in enumerate(labels) if index not in numbers]
    max_level_count = _MAX_NUMERIC_LEVELS if non_numeric_labels else _MAX_NUMERIC_CATEGORIES
    if len(numbers) <= max(max_level_count, 2 * len(non_numeric_labels)):
        if not numbers and all(isinstance(label, str) for label in labels):
            _check_dates_and_amounts(name, labels, max_level_count=_MAX_NUMERIC_CATEGORIES)
        return
    recode_hint = (
        f", after recoding {format_values(non_numeric_labels)} with cat.rename_categories"
        if non_numeric_labels
        else ""
    )
    message = (
        f"Column {name!r} is a categorical of {len(numbers)} numbers, and each would be a level of "
        f"its own. For their values write as.numeric(as.character({name})){recode_hint}. If it "
        f"is a factor, write factor({name})."
    )
    low, high = min(numbers.values()), max(numbers.values())
    is_sequential_id = (
        not non_numeric_labels
        and low in (0, 1)
        and high <= low + _MAX_ID_RANGE_RATIO * len(numbers)
    )
    if not is_sequential_id:
        raise DataError(message)
    warn_at_caller(message)


def _check_text_labels(name: str, labels: list[str]) -> None:
    """Raise a DataError if the ``labels`` of text column ``name`` look like numbers or dates."""
    numeric_labels = [label for label in labels if NUMBER_PATTERN.fullmatch(label)]
    non_numeric_labels = [label for label in labels if not NUMBER_PATTERN.fullmatch(label)]
    is_measurement = len(numeric_labels) > _MAX_NUMERIC_LEVELS or not all(
        map(INTEGER_PATTERN.fullmatch, numeric_labels)
    )
    if non_numeric_labels:
        if is_measurement and len(numeric_labels) > len(non_numeric_labels):
            raise make_non_numeric_error(name, non_numeric_labels)
        _check_dates_and_amounts(name, labels, max_level_count=_MAX_NUMERIC_LEVELS)
        if _are_formatted_numbers(numeric_labels, non_numeric_labels):
            raise make_non_numeric_error(name, non_numeric_labels)
    elif is_measurement and not any(map(LEADING_ZERO_PATTERN.match, numeric_labels)):
        raise DataError(
            f"Column {name!r} holds numbers as text ({format_values(labels, 3)}), which may be "
            f"amounts or codes. Write as.numeric({name}) or factor({name})."
        )


def _check_dates_and_amounts(name: str, labels: list[str], max_level_count: int) -> None:
    """Raise a DataError if ``labels`` are over ``max_level_count``, mostly dates or amounts.

    ``name`` is quoted in error messages.
    """
    if len(labels) <= max_level_count:
        return
    if len(dates := find_dates(labels)) > len(labels) / 2:
        raise DataError(
            f"Column {name!r} holds dates as text ({format_values(dates, 3)}). Convert it with "
            f"pd.to_datetime, or write factor({name})."
        )
    amounts = find_amounts(labels)
    if len(amounts) > max(max_level_count, len(labels) / 2) and (
        non_numeric_labels := [label for label in amounts if not NUMBER_PATTERN.fullmatch(label)]
    ):
        advice = (
            "Convert it to numbers in one unit, without the unit or formatting; if the column is "
            f"a factor, write factor({name})."
        )
        raise make_non_numeric_error(name, non_numeric_labels, advice)


def _are_formatted_numbers(numeric_labels: list[str], non_numeric_labels: list[str]) -> bool:
    """Return whether ``non_numeric_labels`` are only placeholders and formatted numbers.

    If all are placeholders, there must be some ``numeric_labels``.
    """
    placeholders = [
        label for label in non_numeric_labels if label.strip().lower() in _MISSING_PLACEHOLDERS
    ]
    formatted_labels = [
        label for label in non_numeric_labels if _FORMATTED_NUMBER_PATTERN.fullmatch(label)
    ]
    return len(placeholders) + len(formatted_labels) == len(non_numeric_labels) and bool(
        numeric_labels or formatted_labels
    )


def normalize_whitespace(label: str, *, ignore_case: bool) -> str:
    """Return ``label`` in form NFC with single spaces, case-folded if ``ignore_case``."""
    return normalize_unicode(" ".join((label.casefold() if ignore_case else label).split()))


def normalize_unicode(label: str) -> str:
    """Return ``label`` in form NFC, where a letter and its accent are one code point."""
    return unicodedata.normalize("NFC", label)


def describe_unicode_mismatch(first: Any, second: Any) -> str | None:
    """Return advice if labels ``first`` and ``second`` differ only in Unicode form, else None."""
    if normalize_unicode(format_label(first)) != normalize_unicode(format_label(second)):
        return None
    return (
        f"{first!a} and {second!a} are the same text in two Unicode forms. Convert the "
        'column with .str.normalize("NFC"), at the fit and in new data.'
    )


def check_near_duplicate_labels(name: str, labels: Iterable[Any], *, ignore_case: bool) -> None:
    """Raise a DataError if two ``labels`` of column ``name`` are near duplicates.

    Near duplicates differ only in whitespace, Unicode form or, with ``ignore_case``, letter case.
    """
    first_labels: dict[str, Any] = {}
    for label in labels:
        if isinstance(label, str):
            normalized_label = normalize_whitespace(label, ignore_case=ignore_case)
            if first_labels.setdefault(normalized_label, label) != label:
                advice = describe_unicode_mismatch(first_labels[normalized_label], label) or (
                    "Normalize them, with .str.strip().str.lower() for example. Labels that "
                    "differ only in case remain distinct in a categorical column."
                )
                raise DataError(
                    f"{name!r} has both {first_labels[normalized_label]!r} and {label!r}. {advice}"
                )


def check_group_names(name: str, labels: Iterable[str]) -> None:
    """Raise a DataError if the ``labels`` of column ``name`` include a placeholder like "n/a".

    All rows with such a missing-value placeholder would otherwise form one group.
    """
    if placeholders := [
        label for label in labels if label.strip().lower() in _MISSING_PLACEHOLDERS
    ]:
        raise DataError(
            f"{name!r} has {format_values(placeholders)}. If that means missing, list it in "
            "na_values=; if it names a group, make the column a categorical, "
            'with .astype("category").'
        )


def check_numbered_groups(name: str, labels: Iterable[Any]) -> None:
    """Raise a DataError if two ``labels`` of ``name`` parse to one number, as "2.1" and "2.10"."""
    texts = [label for label in labels if isinstance(label, str)]
    labels_by_value = dict[float, str]()
    for index, number in find_numeric_labels(texts).items():
        if labels_by_value.setdefault(number, texts[index]) != texts[index]:
            raise DataError(
                f"{name!r} has both {labels_by_value[number]!r} and {texts[index]!r}. If they are "
                'two groups, make the column a categorical, with .astype("category"); if one, '
                "pd.to_numeric."
            )


def canonicalize_label(label: str, is_case_sensitive: bool = False) -> str:
    """Return ``label`` with whitespace, Unicode form and zero padding normalized.

    Letter case is folded too, unless ``is_case_sensitive``.
    """
    label = normalize_whitespace(label, ignore_case=not is_case_sensitive).removesuffix(".0")
    return label.lstrip("0") if label.isdecimal() else label


def find_misspelling(
    new_labels: Iterable[Any], known_labels: Iterable[Any], is_case_sensitive: bool
) -> tuple[Any, Any] | None:
    """Return one of ``new_labels`` and one of ``known_labels`` with the same canonical form.

    Return None if there is no such pair. ``is_case_sensitive`` is passed to ``canonicalize_label``.
    """
    new_by_canonical_form = {
        canonicalize_label(format_label(label), is_case_sensitive): label for label in new_labels
    }
    for known_label in known_labels:
        if (
            canonical_form := canonicalize_label(format_label(known_label), is_case_sensitive)
        ) in new_by_canonical_form:
            return new_by_canonical_form[canonical_form], known_label
    return None
