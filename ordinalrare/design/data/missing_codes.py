"""Detection of missing-value codes, such as 99 or "Don't know", among valid values."""

import re
from bisect import bisect_left
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from ordinalrare.arrays import FloatArray
from ordinalrare.design.data.columns import normalize_label
from ordinalrare.exceptions import DataError, format_values

# The conventional codes: 97 to 99, 997 to 999, ...; 66, 777, ...; single digits; and negative ones.
_NINES_CODES = {10**digits - offset for digits in range(2, 10) for offset in (1, 2, 3)}
_REPEATED_DIGIT_CODES = {int(digit * length) for digit in "678" for length in range(2, 7)}
_HIGH_CODES = _NINES_CODES | _REPEATED_DIGIT_CODES
_SINGLE_DIGIT_CODES = {7, 8, 9}
_NEGATIVE_CODES = {-code for code in _HIGH_CODES} | set(range(-9, 0)) | {-100}
_CONVENTIONAL_CODES = np.array(
    sorted(_HIGH_CODES | _SINGLE_DIGIT_CODES | _NEGATIVE_CODES), dtype=float
)

# A rating scale is a sequence of small integers.
_MAX_DISTINCT_VALUES = 60  # a column with more distinct values is not a rating scale
MAX_SCALE_VALUE = 30  # as for days in a month
_MIN_SCALE_DENSITY = 0.75  # proportion of the integers in its range that a scale uses
_MIN_OUTLYING_CODE = 55  # from this magnitude, a value next to a conventional code is one too
_MAX_OUTLYING_CODES = 6  # more outlying values are the tail of a measurement
_MIN_EXPECTED_NEXT_COUNT = 8  # frequency expected at the next value under geometric decay
_MIN_TOP_PROPORTION = 0.05  # from this proportion of rows, the top value is not a sparse tail

# In a continuous measurement, a code must be more extreme.
_MIN_HIGH_CODE = 777  # 99 could be an age or a percentage
_MIN_MAGNITUDE_RATIO = 5  # of a code to all other values
_MAGNITUDE_BOUNDS = sorted(
    code // _MIN_MAGNITUDE_RATIO for code in _HIGH_CODES if code >= _MIN_HIGH_CODE
)
_MAX_NEGATIVE_CODE = -7  # -1 alone could be a change or a score
_VALID_NEGATIVE_VALUES = {-2, -3, -4}  # these show that the variable can be negative
_MIN_SCALE_VALUE = -2  # of a labeled scale from -2 to 2
# By chance, about one distinct value in nine ends in 9.
_MIN_PRICE_COUNT = 2
_MIN_PRICE_PROPORTION = 0.5
_MIN_GRID_SIZE = 4  # this many evenly spaced values are bins, as in the ages 29, 39, 49, 59

_NEGATIVE_PREFIX_PATTERN = re.compile(r"\W*-\d+[.):]")  # as in "-7. No interview"
_ANSWER_PREFIX_PATTERN = re.compile(r"\W*-[1-5]\b")  # as in "-3. Strongly against"
_LABEL_AFFIX_PATTERN = re.compile(
    r"\(vol\.?\)|^\W*(-?\d+|[a-z](?=[.):] ))"
)  # "(VOL)", "9." or "d)"
_NON_RESPONSE_PATTERN = re.compile(
    r"(do ?n.?o?t|does ?n.?o?t|can ?.?n?o?t) (know|say|choose|remember|recall|apply)\b.*"
    r"|(refus(ed|al)|declined?)( to (answer|say|respond))?|prefer not\b.*|dk( \w+)*|na|iap|niu"
    r"|no (answer|response|opinion)|not (applicable|ascertained|answered|asked|stated|available).*"
    r"|not (sure|in universe)|unsure|inapplicable|missing|skipped( on web)?|unknown|non-?response"
)
# Reasons for an unobserved trial outcome. Unlike "Unknown", these can also be real levels.
_UNOBSERVED_PATTERN = re.compile(
    r"(subject |patient |participant )?(los[st] (to )?(follow ?up|fu)|ltfu?|lfu"
    r"|(consent )?withdr(awn|ew|awal)( consent| early| (of|by|from|due to) .*)?"
    r"|drop(ped)? ?out|discontinued|transferred out|censored|off study|no follow ?up)"
    r"|(not (yet )?|non ?|un|in)(evalua(ble|ted)|assess(able|ed)|done|performed|tested|measured"
    r"|examined|recorded|reported|collected|obtained|determined|graded|gradable|staged|rated|scored"
    r"|known|specified|documented|classifi(ed|able))"
    r"|(cannot|could not|unable to) (be )?(assess|evaluate|determine|grade)e?d?"
    r"|no (data|assessment|result)|missing (data|value|assessment)|data missing|unavailable"
)
_RECIST_RESPONSES = {"CR", "PR", "SD", "PD"}  # with these, "NE" means not evaluable


@dataclass(frozen=True)
class ValueCounts:
    """Value frequencies of a numeric column, which can be summed over partitions.

    Attributes
    ----------
    counts : Series
        The total weight of each value, in ascending order of value.
    is_complete : bool
        Whether ``counts`` has all values. If there are many, it has only the conventional codes.
    low, high : float
        The minimum and maximum of the values that are not conventional codes.
    """

    counts: pd.Series
    is_complete: bool
    low: float
    high: float

    @classmethod
    def from_values(cls, values: FloatArray, weights: FloatArray | None) -> ValueCounts:
        """Return the frequencies of ``values``, weighted by ``weights`` if given."""
        indices, distinct_values = pd.factorize(values, sort=True)
        totals = np.bincount(indices + 1, weights, len(distinct_values) + 1)[
            1:
        ]  # NaN has the index -1
        code_mask = np.isin(distinct_values, _CONVENTIONAL_CODES)
        non_code_values = np.asarray(distinct_values)[~code_mask]
        has_all_values = len(distinct_values) <= _MAX_DISTINCT_VALUES
        keep_mask = code_mask | has_all_values
        return cls(
            counts=pd.Series(totals[keep_mask], distinct_values[keep_mask], dtype=float),
            is_complete=has_all_values,
            low=float(non_code_values.min(initial=np.inf)),
            high=float(non_code_values.max(initial=-np.inf)),
        )

    def __add__(self, other: ValueCounts) -> ValueCounts:
        counts = self.counts.add(other.counts, fill_value=0).sort_index()
        has_all_values = (
            self.is_complete and other.is_complete and len(counts) <= _MAX_DISTINCT_VALUES
        )
        return ValueCounts(
            counts, has_all_values, min(self.low, other.low), max(self.high, other.high)
        )

    def find_codes(self) -> list[Any]:
        """Return the values that look like missing-value codes."""
        codes = _find_rating_scale_codes(self.counts) if self.is_complete else []
        if not codes and self.low < self.high:
            codes = _find_measurement_codes(self.counts.index, self.low, self.high)
            if codes and self.is_complete and is_price_list(self.counts.index.drop(codes)):
                codes = [code for code in codes if not is_price(code)]
        return [normalize_label(code) for code in codes]


def _find_rating_scale_codes(counts: pd.Series) -> list[float]:
    """Return the values in the index of ``counts`` that are codes outside a rating scale."""
    values = counts.index.tolist()
    outliers = {value for value in values if abs(value) > MAX_SCALE_VALUE}
    if outliers and not _are_outlying_codes(outliers):
        return []
    scale_values = [value for value in values if value not in outliers]
    scale_values = _drop_negative_codes(_drop_single_digit_codes(scale_values, counts))
    if len(scale_values) < 2 or any(value != round(value) for value in values):
        return []
    if len(scale_values) < _MIN_SCALE_DENSITY * (scale_values[-1] - scale_values[0] + 1):
        return []
    return [value for value in values if value not in scale_values]


def _are_outlying_codes(outliers: set[float]) -> bool:
    """Return whether all ``outliers`` of a rating scale are codes, such as 96, 98 and 99."""
    has_conventional_code = bool(outliers & (_HIGH_CODES | _NEGATIVE_CODES))
    return (
        has_conventional_code
        and min(map(abs, outliers)) >= _MIN_OUTLYING_CODE
        and len(outliers) <= _MAX_OUTLYING_CODES
    )


def _drop_single_digit_codes(values: list[float], counts: pd.Series) -> list[float]:
    """Return the sorted ``values`` without any 7, 8 or 9 detached from a contiguous scale.

    A count variable, such as the number of children, may have such outliers too. But its
    frequencies ``counts`` decay before them, whereas the top value of a rating scale is frequent.
    """
    break_indices = [
        index
        for index in range(2, len(values))
        if values[index] - values[index - 1] > 1 and values[index - 1] >= 0
    ]
    if not break_indices:
        return values
    scale_values, digits = values[: break_indices[0]], values[break_indices[0] :]
    if not set(digits) <= _SINGLE_DIGIT_CODES or scale_values[-1] - scale_values[-2] != 1:
        return values
    distance_from_scale = digits[0] - scale_values[-1]
    top_count = counts[scale_values[-1]]
    expected_next_count = top_count * min(top_count / counts[scale_values[-2]], 1)
    ends_sharply = expected_next_count >= _MIN_EXPECTED_NEXT_COUNT and (
        9 in digits or distance_from_scale > 2
    )

    is_binary = len(scale_values) == 2
    may_be_count = scale_values[0] <= 0 and not is_binary
    has_wide_gap = distance_from_scale >= (4 if may_be_count else 3)
    is_top_frequent = top_count >= _MIN_TOP_PROPORTION * counts.sum() and (
        is_binary or counts[digits].sum() > 1
    )
    return scale_values if ends_sharply or (has_wide_gap and is_top_frequent) else values


def _drop_negative_codes(values: list[float]) -> list[float]:
    """Return the sorted ``values`` without negative codes detached from a rating scale.

    A scale such as -1, 0, 1 is returned unchanged.
    """
    negative_codes = [value for value in values if value in _NEGATIVE_CODES]
    scale_values = values[len(negative_codes) :]
    if (
        not negative_codes
        or negative_codes != values[: len(negative_codes)]
        or len(scale_values) < 2
        or scale_values[0] < 0
    ):
        return values
    min_gap = 3 if len(scale_values) == 2 else 2  # -1, 1, 2 may be three answers
    return scale_values if scale_values[0] - negative_codes[-1] >= min_gap else values


def _find_measurement_codes(values: pd.Index, low: float, high: float) -> list[float]:
    """Return the ``values`` that are codes far outside ``low`` to ``high``, as 999 for an age."""
    negative_codes = [value for value in values if value < 0 <= low]
    if negative_codes and (
        negative_codes[0] > _MAX_NEGATIVE_CODE or _VALID_NEGATIVE_VALUES & set(negative_codes)
    ):
        negative_codes = []
    min_magnitude = max(_MIN_MAGNITUDE_RATIO * max(abs(low), abs(high)), _MIN_HIGH_CODE)
    large_codes = [
        value for value in values if abs(value) in _HIGH_CODES and abs(value) >= min_magnitude
    ]
    return sorted({*negative_codes, *large_codes})


def round_up_magnitude(magnitude: float) -> float:
    """Return the largest measurement magnitude that detects the same codes as ``magnitude``."""
    index = bisect_left(_MAGNITUDE_BOUNDS, magnitude)
    return float(_MAGNITUDE_BOUNDS[index]) if index < len(_MAGNITUDE_BOUNDS) else np.inf


def is_price(value: float) -> bool:
    """Return whether ``value`` is positive and its last nonzero digit is 9, as in 49 or 4.99."""
    return value > 0 and f"{value:.2f}".rstrip("0.").endswith("9")


def is_price_list(distinct_values: Collection[float]) -> bool:
    """Return whether so many ``distinct_values`` end in 9 that 999 is a price, not a code."""
    if len(distinct_values) > _MAX_DISTINCT_VALUES:
        return False
    values = np.sort([value for value in distinct_values if np.isfinite(value)])
    if len(values) >= _MIN_GRID_SIZE and np.allclose(np.diff(values), values[1] - values[0]):
        return False
    price_count = sum(map(is_price, values))
    return price_count >= max(_MIN_PRICE_COUNT, _MIN_PRICE_PROPORTION * len(values))


def may_contain_codes(values: Any) -> bool:
    """Return whether the minimum or maximum of the float array ``values`` is a known code."""
    if not (isinstance(values, np.ndarray) and values.dtype.kind == "f" and len(values)):
        return False
    minimum, maximum = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
    return minimum in _NEGATIVE_CODES or maximum in _HIGH_CODES or maximum in _SINGLE_DIGIT_CODES


def _is_non_response(label: Any) -> bool:
    """Return whether ``label`` denotes survey non-response, such as 99 or "Refused"."""
    if not isinstance(label, str):
        return label in _HIGH_CODES or (label in _NEGATIVE_CODES and label < _MIN_SCALE_VALUE)
    if _NEGATIVE_PREFIX_PATTERN.match(label) and not _ANSWER_PREFIX_PATTERN.match(label):
        return True
    words = _LABEL_AFFIX_PATTERN.sub("", label.lower().replace("n/a", "na"))
    return any(
        _NON_RESPONSE_PATTERN.fullmatch(part.strip(" .:()[]-")) for part in re.split("[/,;]", words)
    )


def _is_unobserved(label: Any, labels: Sequence[Any]) -> bool:
    """Return whether ``label``, one of the ordered ``labels``, denotes an unobserved outcome."""
    if not isinstance(label, str) or len(labels) < 3:  # a valid binary outcome
        return False
    if label in ("NE", "ND"):
        return len(_RECIST_RESPONSES.intersection(labels)) > 1
    if not (phrase := _find_unobserved_phrase(label)):
        return False
    # "Not done" is a level if "Partly done" is, and "Withdrawn" if "Very withdrawn" is.
    other_labels = [
        str(other).lower() for other in labels if not _find_unobserved_phrase(str(other))
    ]
    return not any(other.split()[-1:] == phrase.split()[-1:] for other in other_labels)


def _find_unobserved_phrase(label: str) -> str | None:
    """Return the phrase in ``label`` that denotes an unobserved outcome, or None."""
    words = re.sub(
        r"[-_\s]+", " ", _LABEL_AFFIX_PATTERN.sub("", label.lower()).replace("f/u", "fu")
    )
    parts = (part.strip(" .:[]=") for part in re.split(r"[/,;()]| or ", words))
    return next(filter(_UNOBSERVED_PATTERN.fullmatch, parts), None)


def find_non_response_labels(labels: Sequence[Any]) -> list[Any]:
    """Return the ordered ``labels`` that denote non-response, unless only the midpoint does."""
    text_labels = [label for label in labels if isinstance(label, str)]
    if not text_labels:
        return []
    is_measurement = (
        len(labels) - len(text_labels) > MAX_SCALE_VALUE / 2
    )  # such as ages up to "89 or older"
    candidates = text_labels if is_measurement else labels
    codes = [
        label for label in candidates if _is_non_response(label) or _is_unobserved(label, labels)
    ]
    is_only_midpoint = len(labels) % 2 == 1 and codes == [labels[len(labels) // 2]]
    return [] if is_only_midpoint else codes


def make_code_error(
    name: str, codes: list[Any], source: Literal["outcome", "predictor", "new data"]
) -> DataError:
    """Return the error for the missing-value ``codes`` in column ``name`` of ``source``."""
    keep_advice = f"pass na_values={{{name!r}: []}}"
    if source == "outcome":
        keep_advice = f"list all its values in levels=, or {keep_advice}"
    na_values = codes if source == "outcome" else {name: codes}
    drop_advice = f"To drop such rows pass na_values={na_values!r}"
    if source == "new data":
        drop_advice = f"Set it to NaN in the new data, or pass na_values={na_values!r} to the fit"
        keep_advice += " to the fit"
    return DataError(
        f"Column {name!r} has {format_values(codes)}, which looks like a code for a missing "
        f"answer, and would be taken for a value. {drop_advice}. If it is a real value, "
        f"{keep_advice}."
    )


def read_na_values(
    na_values: Any, outcome_names: Sequence[str], columns: Collection[str], roles: Mapping[str, Any]
) -> dict[str, tuple[Any, ...]]:
    """Return the argument ``na_values`` as a tuple of codes for each column name.

    ``na_values`` is a mapping by column, or else applies to ``outcome_names``. Raise a DataError if
    it names a column that is not in ``columns``, or one that is in ``roles``.
    """
    if na_values is None:
        return {}
    codes_by_column = (
        na_values if isinstance(na_values, Mapping) else dict.fromkeys(outcome_names, na_values)
    )
    if unknown_names := [
        name for name in codes_by_column if str(name) not in columns and name not in outcome_names
    ]:
        raise DataError(
            f"na_values names {format_values(unknown_names)}, which the data does not have."
        )
    for role, name in roles.items():
        if isinstance(name, str) and name in codes_by_column:
            raise DataError(
                f"na_values names {name!r}, but {role} may not be missing. Drop those rows."
            )
    return {
        str(name): tuple(
            map(normalize_label, values if pd.api.types.is_list_like(values) else [values])
        )
        for name, values in codes_by_column.items()
    }
