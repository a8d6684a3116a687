"""Number formatting in tables."""

import numpy as np
import pandas as pd
import pytest

from ordinalrare.display import format_number, format_p_value


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (12345, "12,345"),
        (0.0, "0"),
        (-9e-5, "-9.00e-05"),
        (1e-4, "0.00010"),
        (1e-3, "0.0010"),
        (100.0, "100.00"),
        (1e5, "100,000"),
        (1e9, "1.00e+09"),
        (np.inf, "inf"),
        (np.nan, ""),
        (pd.NA, ""),
        (True, "True"),
    ],
)
def test_format_number_by_type_and_magnitude(value, expected):
    assert format_number(value) == expected


def test_format_p_value_bounds_small_values():
    assert [format_p_value(p) for p in (np.nan, 0.0009, 0.001, 0.5)] == [
        "",
        "<0.001",
        "0.001",
        "0.500",
    ]
