"""Dates and amounts that are stored as text."""

import numpy as np
import pandas as pd
import pytest

from ordinalrare import DataError
from ordinalrare.design import prepare_sample

DAYS = pd.date_range("2022-01-05 01:00", periods=24, freq="11D")
NUMBERS = range(5, 29)


def prepare_labels(labels):
    data = pd.DataFrame({"x": list(labels) * 5})
    return prepare_sample("y ~ x", data.assign(y=np.arange(len(data)) % 3), scope={})


@pytest.mark.parametrize(
    "date_format",
    [
        *("%Y-%m-%dT%H:%M:%SZ", "%d-%b-%y", "%b %d, %Y", "%d%b%Y", "%d%b%y", "%d%b%Y:%H:%M:%S"),
        *("%d %B %Y", "%a, %d %b %Y %H:%M:%S GMT", "%A, %B %d, %Y", "%Y-%b-%d", "%d.%m.%Y"),
        *("%m/%d/%y %I:%M %p", "%Y%m%dT%H%M%S", "%a %b %d %H:%M:%S %Y", "%Y年%m月%d日"),
    ],
)
def test_dates_as_text_are_rejected(date_format):
    with pytest.raises(DataError, match="'x' holds dates as text.*pd.to_datetime"):
        prepare_labels(DAYS.strftime(date_format))


@pytest.mark.parametrize(
    "pattern",
    [
        *("{} kg", "{}kg", "EUR {}", "{} EUR", "(0.{})", "({},000)", "US${}", "¥{}", "-€{}"),
        *("{}.5 mg/dL", "{} °C", "{} sq ft", "{} bushels", "{}k", "<{} ng/mL", "{} kg/m2"),
    ],
)
def test_amounts_as_text_are_rejected(pattern):
    with pytest.raises(DataError, match=r"'x' should hold numbers but has.*factor\(x\)"):
        prepare_labels(map(pattern.format, NUMBERS))


def test_mixed_units_are_rejected():
    with pytest.raises(DataError, match="in one unit"):
        prepare_labels(f"{number} {['kg', 'lb', 'g'][number % 3]}" for number in NUMBERS)


@pytest.mark.parametrize(
    "labels",
    [
        *(
            [pattern.format(number) for number in NUMBERS]
            for pattern in ("T{}", "Site {}", "1-{}", "{}th")
        ),
        *(
            [pattern.format(number) for number in NUMBERS]
            for pattern in ("ABC {}", "{}A", "0{} North")
        ),
        *(DAYS.strftime(date_format).unique() for date_format in ("%B", "%b %d")),
        pd.date_range("2020", periods=24, freq="MS").strftime("%b %Y"),
        [f"{number}-{number + 4} years" for number in range(0, 100, 5)],
        [f"{10 * number} mg" for number in range(1, 11)],
        DAYS[:10].strftime("%d-%b-%y"),
    ],
    ids=lambda labels: labels[0],
)
def test_other_labels_remain_factors(labels):
    [factor] = prepare_labels(labels).design.factors
    assert factor.levels == sorted(labels)
