"""Regular expressions that recognize dates and amounts among text labels."""

import re
from collections import defaultdict
from collections.abc import Iterable

# pandas is not used for dates: to_datetime also parses "T1", "1-4" and "March", and
# guess_datetime_format knows no two-digit year. These patterns need a day, a month and a year.
_DAY = r"(?:0?[1-9]|[12]\d|3[01])(?:st|nd|rd|th)?"
_YEAR = r"(?:1[5-9]|2\d)\d\d"
_MONTH_NAME = r"(?:jan|feb|m[aä]r|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz])[a-z]{0,6}"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}"
_SEPARATOR = r"[-/.,\s]"
_DATE_FORMATS = (
    r"\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}",  # 2022-01-05, 1/5/22
    rf"{_YEAR}[-/.\s年]\d\d?[-/.\s月]{_DAY}",  # 2022/1/5
    rf"{_YEAR}[01]\d[0-3]\d[T\s_]\d+",  # 20220105T0100
    rf"{_DAY}{_SEPARATOR}*(?:of\s)?{_MONTH_NAME}{_SEPARATOR}*(?:{_YEAR}|\d\d)",  # 05-Jan-22
    rf"{_MONTH_NAME}{_SEPARATOR}*{_DAY}{_SEPARATOR}+(?:{_YEAR}|\d\d)",  # Jan 05, 2022
    rf"{_YEAR}{_SEPARATOR}*{_MONTH_NAME}{_SEPARATOR}*{_DAY}",  # 2022-Jan-05
)
# A time may follow. "Jan 05 10:00:00 2022" matches too, with the hour in the position of the year.
_DATE_PATTERN = re.compile(
    rf"\s*(?:{_WEEKDAY}{_SEPARATOR}+)?(?:{'|'.join(_DATE_FORMATS)})(?:(?=T\d|日)|\b)", re.IGNORECASE
)

# A prefix must be a currency or a comparison, as most others number a level: "Site 12", "T1".
_CURRENCY = (
    r"[A-Z]{0,2}[$€£¥₹₩₽₺₪₱฿]|Rs\.?|kr\.?|AED|ARS|AUD|BRL|CAD|CHF|CLP|CNY|CZK|DKK|EGP|EUR|GBP|HKD"
    r"|HUF|IDR|ILS|INR|JPY|KES|KRW|MXN|MYR|NGN|NOK|NZD|PKR|PLN|RMB|RUB|SEK|SGD|THB|TWD|USD|VND|ZAR"
)
_SIGN = r"[-+−(]?\s?"  # accounts put a negative amount in parentheses
_AMOUNT_PATTERN = re.compile(
    rf"\s*(?:[<>≤≥~]=?\s?)?{_SIGN}(?:(?:{_CURRENCY})\s?{_SIGN})?"
    r"(?!0\d)(?:\d+(?:(?:[,.'’]|\s(?=\d{3}))\d+)*|\.\d+)"
    r"(?P<suffix>\s?(?:[^\W\d]|[%‰°$€£¥/])[^\s()]*(?:\s[^\W\d]+)?)?[-)]?\s*"
)
# Any other suffix counts as a unit only if it is the most frequent one, unlike in "12A", "12B".
_KNOWN_UNIT_PATTERN = re.compile(
    rf"{_CURRENCY}|%|[kmµu]?g|[kcm]?m|[md]?l|lbs?|oz|ft|in|mi|[kmgt]b|k|bn|ms|s|secs?|mins?|h|hrs?"
    r"|(?:second|minute|hour|day|week|month|year)s?|yrs?|y",
    re.IGNORECASE,
)
_ORDINAL_SUFFIX_PATTERN = re.compile(r"(?:st|nd|rd|th)\b", re.IGNORECASE)


def find_dates(labels: Iterable[str]) -> list[str]:
    """Return the ``labels`` that start with a date that has a day, a month and a year."""
    return list(filter(_DATE_PATTERN.match, labels))


def find_amounts(labels: Iterable[str]) -> list[str]:
    """Return the ``labels`` that are numbers, with any currency, unit or accounting parentheses."""
    amounts = []
    labels_by_suffix = defaultdict(list)
    for match in filter(None, map(_AMOUNT_PATTERN.fullmatch, labels)):
        suffix = match["suffix"]
        if suffix is None or _KNOWN_UNIT_PATTERN.fullmatch(suffix.strip()):
            amounts.append(match.string)
        elif len(suffix) > 1 and not _ORDINAL_SUFFIX_PATTERN.match(suffix):
            labels_by_suffix[suffix.strip().casefold()].append(match.string)
    return amounts + max(labels_by_suffix.values(), key=len, default=[])
