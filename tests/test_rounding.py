"""Rounding noise is merged, and distinct values are not."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from ordinalrare.rounding import match_constants, match_known_values, merge_rounding_noise


def make_differences(baseline, dtype=float, decimals=1, row_count=2000):
    """Return simulated differences of readings near `baseline`, and their exact values.

    There are `row_count` readings of type `dtype`, rounded to `decimals`.
    """
    rng = np.random.default_rng(0)
    exact_values = rng.integers(-3, 8, row_count) / 10**decimals
    first_readings = (baseline * rng.uniform(0.5, 1.5, row_count)).round(decimals)
    second_readings = (first_readings + exact_values).round(decimals)
    return second_readings.astype(dtype) - first_readings.astype(dtype), exact_values


def get_ranks(values):
    return np.unique(values, return_inverse=True)[1]


@pytest.mark.parametrize(
    ("baseline", "dtype"),
    [(5, float), (120, float), (1e4, float), (1e6, float), (5, "f4"), (37, "f4"), (120, "f4")],
)
@pytest.mark.parametrize("decimals", [1, 2])
def test_merge_rounds_differences_to_exact_decimals(baseline, dtype, decimals):
    noisy_values, exact_values = make_differences(baseline, dtype, decimals)
    assert len(np.unique(noisy_values)) > len(np.unique(exact_values))
    assert_array_equal(merge_rounding_noise(noisy_values), exact_values)
    assert_array_equal(match_known_values(noisy_values, np.unique(exact_values)), exact_values)


@pytest.mark.parametrize("unit", [1e-30, 1e-12, 1 / 3, 2.54, -np.pi, 1e9, 1e15, 1e30])
@pytest.mark.parametrize("origin", [0, 273.15])
def test_merging_does_not_depend_on_units(unit, origin):
    noisy_values, exact_values = ((values + origin) * unit for values in make_differences(120))
    merged_values = merge_rounding_noise(noisy_values)
    assert_array_equal(get_ranks(merged_values), get_ranks(exact_values))
    assert_allclose(merged_values, exact_values, rtol=1e-11)
    if unit != 1e15:  # a single integer, such as 700000000000017, may be an id
        assert_array_equal(
            match_known_values(noisy_values, np.unique(merged_values)), merged_values
        )


@pytest.mark.parametrize("unit", [1, 1 / 3, 1e-9])
def test_noise_at_zero_is_merged(unit):
    parts = np.random.default_rng(0).integers(1, 7, (3, 500))
    noisy_values = (0.1 * parts[0] + 0.2 * parts[1] - 0.3 * parts[2]) * unit
    exact_values = [1, 2, -3] @ parts
    merged_values = merge_rounding_noise(noisy_values)
    assert_array_equal(get_ranks(merged_values), get_ranks(exact_values))
    assert (merged_values[exact_values == 0] == 0).all()


def test_merge_zeroes_residues_among_continuous_values():
    amounts = np.random.default_rng(0).lognormal(size=50)
    merged_values = merge_rounding_noise(np.append([0, 0.1 + 0.2 - 0.3, 1.1 + 2.2 - 3.3], amounts))
    assert_array_equal(merged_values, np.append([0, 0, 0], amounts))


@pytest.mark.parametrize("noise_sd", [1e-16, 1e-14, 1e-12])
def test_random_noise_is_merged(noise_sd):
    rng = np.random.default_rng(0)
    exact_values = rng.integers(5, size=3000).astype(float)
    assert_array_equal(
        merge_rounding_noise(exact_values + rng.normal(0, noise_sd, 3000)), exact_values
    )


def test_noise_written_with_15_digits_is_merged():
    noisy_values, exact_values = make_differences(120)
    assert_array_equal(
        merge_rounding_noise(np.array([float(f"{value:.15g}") for value in noisy_values])),
        exact_values,
    )


@pytest.mark.parametrize("dtype", [float, "f4"])
def test_levels_with_one_noisy_value_each_become_decimals(dtype):
    readings = np.array([36.6, 36.7, 36.8, 37.3], dtype=dtype)
    assert merge_rounding_noise(readings - readings[0]).tolist() == [0, 0.1, 0.2, 0.7]


def test_noisy_constant_becomes_one_value():
    first_readings = np.arange(10, 3000) / 10
    assert_array_equal(merge_rounding_noise((first_readings + 0.1).round(1) - first_readings), 0.1)


def test_outliers_and_missing_values_are_kept():
    noisy_values, exact_values = make_differences(120)
    special_values = [1e12, np.nan, np.inf, -np.inf]
    assert_array_equal(
        merge_rounding_noise(np.append(noisy_values, special_values)),
        np.append(exact_values, special_values),
    )


def test_categories_are_merged_in_their_order():
    values = pd.Categorical([0.1 + 0.2, 0.3, 0.1, None], [0.1 + 0.2, 0.3, 0.1], ordered=True)
    expected = pd.Categorical([0.3, 0.3, 0.1, None], [0.3, 0.1], ordered=True)
    pd.testing.assert_extension_array_equal(merge_rounding_noise(values), expected)


DISTINCT_VALUES = {
    "large ids": lambda rng: 1e15 + np.array([0, 1, 2, 3, 1e14, 1e14 + 1]),
    "ids and a fraction": lambda rng: np.array([0.5, 1e12 + 1, 1e12 + 2, 2e12 + 1, 2e12 + 2]),
    "microsecond times": lambda rng: 1.7e9 + np.arange(1000) * 1e-6,
    "a few microsecond times": lambda rng: 1.7e9 + np.arange(4) * 1e-6,
    "bursts of times": lambda rng: (1.7e12 + np.add.outer([0, 1e10, 2e10], [1, 2]).ravel()) / 1e3,
    "times and zero": lambda rng: np.append(0, 1.7e9 + rng.uniform(0, 10, 100)),
    "p-values": lambda rng: stats.norm.sf(rng.uniform(0, 37, 2000)),
    "p-values in two groups": lambda rng: np.append(
        stats.norm.sf(rng.uniform(9, 40, 50)), rng.random(50)
    ),
    "tiny levels": lambda rng: np.array([0, 1e-300, 1e-200, 1e-20, 1e-15, 0.05, 1]),
    "doses": lambda rng: np.array([0, 1e-12, 1e-9, 1, 2]),
    "close decimals": lambda rng: np.array([1, 1.000000001, 2, 2.000000001]),
    "close float32 decimals": lambda rng: np.float32([1, 1.0001, 2, 2.0001, 3, 3.0001]),
    "a fill value": lambda rng: np.append(rng.normal(size=200), 9.97e36),
    "thirds and an outlier": lambda rng: np.array([0, 1 / 3, 2 / 3, 1, 1e12]),
    "a million values": lambda rng: rng.normal(size=1_000_000),
    "float32 values": lambda rng: rng.normal(size=100_000).astype("f4"),
    "heavy tails": lambda rng: rng.lognormal(0, 20, 5000),
    "extremes": lambda rng: np.array([-1e308, 5e-324, 1e-323, 1.5, 1e308]),
}


@pytest.mark.parametrize("name", DISTINCT_VALUES)
def test_distinct_values_are_not_merged(name):
    values = DISTINCT_VALUES[name](np.random.default_rng(0))
    assert_array_equal(get_ranks(merge_rounding_noise(values)), get_ranks(values))


def test_small_continuous_samples_are_unchanged():
    rng = np.random.default_rng(0)
    for size in rng.integers(2, 40, 500):
        values = rng.normal(size=size)
        assert merge_rounding_noise(values) is values


def test_distinct_values_do_not_match_known_ones():
    values = [0.3 + 1e-9, 1e-9, 0.25, 1e15 + 1, np.nan, np.inf, -np.inf]
    assert_array_equal(match_known_values(values, [0, 0.1, 0.3, 1e15]), values)
    assert match_known_values(40 / 7 * (1 + 1e-7), [1 / 7, 40 / 7]) > 40 / 7
    assert match_known_values(1e-20 / 3, [1e-30 / 3, 0.5]) == 1e-20 / 3


def test_constants_match_only_within_noise():
    noisy_values = [0.1 + 0.2, 0.1 + 0.2 - 0.3, 120.3 - 120, np.float32(0.3)]
    assert match_constants(noisy_values, [0.3, 0]).tolist() == [0.3, 0, 0.3, 0.3]
    distinct_values = [0.3 + 1e-9, 1e-15, 1e-15 / 3, 1e-300, 1700000000.001, 1e15 + 1, np.nan]
    assert_array_equal(match_constants(distinct_values, [0, 0.3, 1.7e9, 1e15]), distinct_values)
