"""Floats that differ only by rounding noise, as 5.3 - 5.2 and 8.1 - 8.0 do.

No fixed tolerance separates noise from data: a difference of large readings can have a relative
error of 1e-9, and two timestamps can differ by 1e-15. Noise is recognized by its structure instead.
It forms narrow clusters that are far apart, and its values are not short decimals.
"""

import math
from typing import Any

import numpy as np
import pandas as pd

from ordinalrare.arrays import BoolArray, FloatArray, IntArray

MAX_EXACT_INTEGER = 2.0**53
# A cluster's relative width times its gap count, for float64 and float32: a few sqrt(epsilon).
_MERGE_RTOL, _FLOAT32_MERGE_RTOL = 6e-8, 5e-3
_GRID_RTOL, _FLOAT32_GRID_RTOL = 6e-8, 1e-3  # the distance from a decimal, in its last digit
# The distance from a known value, relative to the distance between known values.
_MATCH_RTOL, _FLOAT32_MATCH_RTOL = 1e-6, 2e-3
_MATCH_STEPS = 8  # or that distance in steps between adjacent floats
_CONSTANT_RTOL = 1e-10  # tighter, as there is no distance between known values to go by
_MIN_SEPARATION = 100  # the smallest distance between clusters over the largest width
# In continuous data, the k smallest gaps are R times smaller than the next with probability R^-k.
_MIN_LOG_ODDS = math.log(1e6)
_MAX_NOISE_RATIO = 1e3  # between the noise at 0 and the noise at other values
# Significant digits of a short decimal. A time in milliseconds has 13, and R writes noise with 15.
_SHORT_DIGITS, _FLOAT32_SHORT_DIGITS = 13, 6
_MATCH_SHORT_DIGITS = 11  # fewer, as one value decides alone, and noise must not pass by chance
_RESIDUE_BITS = 11  # significant bits that remain when equal amounts cancel
_RESIDUE_RANGE = (1e-20, 1e-10)  # of such a residue, for amounts from 0.001 to a million
_EXTRA_DECIMALS = 9  # tried beyond the decimals of the smallest gap
_SCREENING_COUNT = 16  # values that rule out most decimal grids, or that they are one constant


def merge_rounding_noise(values: Any) -> Any:
    """Return ``values`` with the floats that differ only by rounding noise set to one value.

    Parameters
    ----------
    values : ndarray or Categorical
        One-dimensional. Anything but floats is returned as it is, and so are NaN and infinities.

    Returns
    -------
    ndarray or Categorical
        ``values`` itself if there is no noise. Values that lie on a decimal grid become those
        decimals, so 0.09999999999999964 becomes 0.1.
    """
    if isinstance(values, pd.Categorical):
        return _merge_categories(values)
    if values.dtype.kind != "f" or _are_exact_integers(values):
        return values
    is_finite = np.isfinite(values)
    distinct_values = np.unique(values[is_finite].astype(float, copy=False))
    if len(distinct_values) < 2:
        return values
    if (constant := _find_noisy_constant(distinct_values)) is not None:
        return np.where(is_finite, constant, values.astype(float))
    is_float32 = bool(_is_float32(distinct_values).all())
    start_indices = _find_cluster_starts(distinct_values, is_float32)
    low, high = (
        distinct_values[start_indices],
        distinct_values[np.append(start_indices[1:], len(distinct_values)) - 1],
    )
    centers = np.where(_is_near_zero(low, high), 0, low + (high - low) / 2)
    centers = _round_to_decimal_grid(centers, (high - low).max(), is_float32)
    if np.array_equal(centers, distinct_values):
        return values
    merged_values = values.astype(float)
    merged_values[is_finite] = centers[low.searchsorted(merged_values[is_finite], "right") - 1]
    return merged_values


def match_known_values(values: Any, known_values: Any) -> FloatArray:
    """Replace each value that equals a known one up to rounding noise by that one.

    Parameters
    ----------
    values : array-like of float
        New values, of any shape. The result for one does not depend on the others.
    known_values : array-like of float
        Distinct values in ascending order, such as the levels of a fit.

    Returns
    -------
    ndarray of float
        Of the shape of ``values``.
    """
    shape, values = np.shape(values), np.array(values, dtype=float).ravel()
    known_values = np.asarray(known_values, dtype=float)
    known_values = known_values[np.isfinite(known_values)]
    if not len(known_values):
        return values.reshape(shape)
    index = _find_nearest(values, known_values)
    nearest_values, padded_values = (
        known_values[index],
        np.concatenate([[-np.inf], known_values, [np.inf]]),
    )
    spacing = np.minimum(
        nearest_values - padded_values[index], padded_values[index + 2] - nearest_values
    )
    scale = np.minimum(spacing, np.where(nearest_values == 0, np.inf, np.abs(nearest_values)))
    scale[np.isinf(scale)] = 0  # 0 is the only known value
    distance, is_float32 = np.abs(values - nearest_values), _is_float32(values)
    epsilon = np.where(is_float32, np.finfo(np.float32).eps, np.finfo(float).eps)
    last_digits = np.minimum(
        _MATCH_STEPS * epsilon * np.abs(nearest_values), spacing / _MIN_SEPARATION
    )
    # Values that would stay apart within one column do not match either.
    merge_tolerance = np.where(nearest_values == 0, np.inf, _MERGE_RTOL * np.abs(nearest_values))
    is_close = distance <= np.maximum(np.minimum(_MATCH_RTOL * scale, merge_tolerance), last_digits)
    is_close |= _is_float32_of(values, nearest_values) & (distance < spacing / 2)
    may_be_close = ~is_close & is_float32 & (distance <= _FLOAT32_MATCH_RTOL * scale)
    is_close[may_be_close] = _is_short(nearest_values[may_be_close], _FLOAT32_SHORT_DIGITS)
    return _replace_close(values, nearest_values, is_close, _MATCH_SHORT_DIGITS).reshape(shape)


def match_constants(values: Any, constants: Any) -> FloatArray:
    """Replace each value that equals a constant up to rounding noise by that constant.

    Parameters
    ----------
    values : array-like of float
        One-dimensional. They may be continuous, so the tolerance is tight.
    constants : array-like of float
        What they are compared with, in any order.

    Returns
    -------
    ndarray of float
    """
    values, constants = np.array(values, dtype=float), np.unique(np.asarray(constants, dtype=float))
    constants = constants[np.isfinite(constants)]
    if not len(constants):
        return values
    nearest_values = constants[_find_nearest(values, constants)]
    distance = np.abs(values - nearest_values)
    is_close = (distance <= _CONSTANT_RTOL * np.abs(nearest_values)) | _is_float32_of(
        values, nearest_values
    )
    is_tiny = (
        (nearest_values == 0) & (distance > _RESIDUE_RANGE[0]) & (distance < _RESIDUE_RANGE[1])
    )
    is_close[is_tiny] = _has_few_bits(values[is_tiny])
    return _replace_close(values, nearest_values, is_close, _SHORT_DIGITS)


def _merge_categories(values: pd.Categorical) -> pd.Categorical:
    if values.categories.dtype.kind != "f":
        return values
    categories = values.categories.to_numpy(dtype=float)
    if (merged_values := merge_rounding_noise(categories)) is categories:
        return values
    new_codes, new_categories = pd.factorize(merged_values)
    codes = np.append(new_codes, -1)[values.codes]
    return pd.Categorical.from_codes(codes, new_categories, values.ordered)


def _find_noisy_constant(distinct_values: FloatArray) -> float | None:
    """Return the short decimal that ``distinct_values`` surrounds within noise, or None.

    A single cluster has no distance to another by which to recognize it.
    """
    low, high = distinct_values[[0, -1]].tolist()
    if len(distinct_values) > _SCREENING_COUNT or high - low > _CONSTANT_RTOL * abs(high):
        return None
    constant = float(f"{low:.{_FLOAT32_SHORT_DIGITS}g}")
    is_surrounded = low < constant < high and not _is_short(distinct_values, _SHORT_DIGITS).all()
    return constant if is_surrounded else None


def _find_cluster_starts(distinct_values: FloatArray, is_float32: bool) -> IntArray:
    """Return the index of each cluster's first value; of every value if there is no noise.

    The clusters are runs of the sorted ``distinct_values``. ``is_float32`` selects the tolerance.
    """
    spacings = np.diff(distinct_values)
    sorted_gaps = np.sort(spacings)
    log_ratios = np.diff(np.log(sorted_gaps))
    jump_indices = np.flatnonzero(log_ratios >= math.log(_MIN_SEPARATION))
    for jump_index in jump_indices[(jump_indices + 1) * log_ratios[jump_indices] >= _MIN_LOG_ODDS][
        ::-1
    ]:
        start_indices = np.flatnonzero(np.append(True, spacings > sorted_gaps[jump_index]))
        if _are_noise_clusters(
            distinct_values, start_indices, sorted_gaps[jump_index + 1], is_float32
        ):
            return start_indices
    return np.arange(len(distinct_values))


def _are_noise_clusters(
    distinct_values: FloatArray, start_indices: IntArray, min_distance: float, is_float32: bool
) -> bool:
    """Return whether each run of ``distinct_values`` is one value plus noise.

    The runs begin at ``start_indices``. ``is_float32`` selects the tolerance.

    ``min_distance`` is the smallest distance between runs.
    """
    sizes = np.diff(start_indices, append=len(distinct_values))
    start_indices, sizes = start_indices[sizes > 1], sizes[sizes > 1]
    low, high = distinct_values[start_indices], distinct_values[start_indices + sizes - 1]
    widths, near_zero_mask = high - low, _is_near_zero(low, high)
    if widths.max() * _MIN_SEPARATION > min_distance:
        return False
    is_short = _is_short(low, _SHORT_DIGITS) & _is_short(high, _SHORT_DIGITS)
    if is_float32:
        is_short |= _is_short_float32(low) & _is_short_float32(high)
    if is_short.mean() >= 0.5:
        return False
    rtol = _FLOAT32_MERGE_RTOL if is_float32 else _MERGE_RTOL
    # Cancellation gives few values. Many in one cluster are more likely a narrow distribution.
    relative_widths = (widths * (sizes - 1))[~near_zero_mask] / np.abs(high[~near_zero_mask])
    if len(relative_widths) and np.median(relative_widths) > rtol:
        return False
    other_noise = widths[~near_zero_mask].max(initial=0)
    return all(
        _is_noise_at_zero(distinct_values[start : start + size], other_noise, rtol * min_distance)
        for start, size in zip(start_indices[near_zero_mask], sizes[near_zero_mask])
    )


def _is_noise_at_zero(cluster: FloatArray, other_noise: float, max_residue: float) -> bool:
    """Return whether ``cluster`` holds cancellation residues, not small values such as p-values.

    ``other_noise`` is the noise of the other values, and ``max_residue`` the largest plausible
    residue.
    """
    magnitudes = np.abs(cluster[cluster != 0])
    if magnitudes.max() <= max_residue and _has_few_bits(magnitudes).all():
        return True
    has_both_signs = cluster[0] < 0 < cluster[-1]
    is_large_enough = has_both_signs or magnitudes.min() * _MAX_NOISE_RATIO >= other_noise
    return bool(is_large_enough and magnitudes.max() <= _MAX_NOISE_RATIO * other_noise)


def _round_to_decimal_grid(centers: FloatArray, noise: float, is_float32: bool) -> FloatArray:
    """Return ascending ``centers`` rounded to the fewest decimals that remove only ``noise``.

    ``is_float32`` is whether the values have single precision.
    """
    rtol = _FLOAT32_GRID_RTOL if is_float32 else _GRID_RTOL
    first_decimals = -math.ceil(math.log10(np.diff(centers).min()))
    if first_decimals + _EXTRA_DECIMALS > np.finfo(float).maxexp * math.log10(2):
        return centers
    for decimals in range(first_decimals, first_decimals + _EXTRA_DECIMALS):
        unit = 10.0**-decimals
        tolerance = max(rtol * unit, noise)
        if tolerance * _MIN_SEPARATION > unit:
            break
        first_values = centers[:_SCREENING_COUNT].tolist()
        if any(abs(round(value, decimals) - value) > tolerance for value in first_values):
            continue
        with np.errstate(over="ignore"):
            errors = np.abs(centers.round(decimals) - centers)
        if errors.max() > tolerance:
            continue
        changed_indices = np.flatnonzero(errors)
        if not noise and _is_short(centers[changed_indices], _SHORT_DIGITS).all():
            break
        # Python rounds correctly at any number of decimals, and NumPy only up to 22.
        rounded_centers = centers.copy()
        rounded_centers[changed_indices] = [
            round(value, decimals) + 0.0 for value in centers[changed_indices].tolist()
        ]
        return rounded_centers
    return centers


def _find_nearest(values: FloatArray, known_values: FloatArray) -> IntArray:
    """Return the index in ascending ``known_values`` nearest to each of ``values``."""
    upper_indices = known_values.searchsorted(values).clip(max=len(known_values) - 1)
    lower_indices = (upper_indices - 1).clip(min=0)
    return np.where(
        values - known_values[lower_indices] < known_values[upper_indices] - values,
        lower_indices,
        upper_indices,
    )


def _replace_close(
    values: FloatArray, nearest_values: FloatArray, is_close: BoolArray, short_digits: int
) -> FloatArray:
    """Write ``nearest_values`` into ``values`` where ``is_close``, and return ``values``.

    Two different decimals of at most ``short_digits`` digits are kept apart.
    """
    indices = np.flatnonzero(is_close & (values != nearest_values))
    if not len(indices):
        return values
    distinct_values, first_indices, inverse = np.unique(
        values[indices], return_index=True, return_inverse=True
    )
    targets = nearest_values[indices[first_indices]]
    decimals = _round_significant(distinct_values, short_digits)
    # 0.3 + 1e-9 is meant to differ from 0.3, and may be one step from 0.300000001.
    is_decimal = np.abs(decimals - distinct_values) <= np.spacing(np.abs(distinct_values))
    is_decimal &= ~_is_float32(distinct_values) | _is_short(distinct_values, _FLOAT32_SHORT_DIGITS)
    is_other = _is_exact_integer(distinct_values) | (is_decimal & (decimals != targets))
    indices = indices[~(is_other & _is_short(targets, short_digits))[inverse]]
    values[indices] = nearest_values[indices]
    return values


def _round_significant(values: FloatArray, digits: int) -> FloatArray:
    distinct_values, inverse = np.unique(values, return_inverse=True)
    return np.array([float(f"{value:.{digits}g}") for value in distinct_values.tolist()])[inverse]


def _is_short(values: FloatArray, digits: int) -> BoolArray:
    """Return the mask of ``values`` that are integers or have at most ``digits`` digits."""
    return _is_exact_integer(values) | (_round_significant(values, digits) == values)


def _is_short_float32(values: FloatArray) -> BoolArray:
    return _is_float32_of(values, _round_significant(values, _FLOAT32_SHORT_DIGITS))


def _is_exact_integer(values: FloatArray) -> BoolArray:
    return (values == np.rint(values)) & (np.abs(values) <= MAX_EXACT_INTEGER)


def _are_exact_integers(values: FloatArray) -> bool:
    return bool(_is_exact_integer(values).all())


def _is_float32(values: FloatArray) -> BoolArray:
    return _is_float32_of(values, values)


def _is_float32_of(values: FloatArray, original_values: FloatArray) -> BoolArray:
    """Return the mask of ``values`` that equal their ``original_values`` cast to float32."""
    with np.errstate(over="ignore"):
        float32_values = original_values.astype(np.float32)
    return (
        (float32_values == values)
        & np.isfinite(float32_values)
        & ((float32_values != 0) | (original_values == 0))
    )


def _has_few_bits(values: FloatArray) -> BoolArray:
    return _is_exact_integer(np.frexp(values)[0] * 2**_RESIDUE_BITS)


def _is_near_zero(low: FloatArray, high: FloatArray) -> BoolArray:
    """Return the mask of clusters [``low``, ``high``] whose width is comparable to their size."""
    return (high - low) * _MIN_SEPARATION > np.maximum(np.abs(low), np.abs(high))
