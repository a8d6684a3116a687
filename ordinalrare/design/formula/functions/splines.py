"""Spline and polynomial bases, as in R's ``splines`` and ``rms``. ``_state`` stores the knots."""

from typing import Any

import numpy as np

from ordinalrare import limits
from ordinalrare.arrays import FloatArray
from ordinalrare.design.formula.functions.formulaic_api import apply_transform, mark_stateful
from ordinalrare.design.formula.functions.operators import to_numeric_operand

_CUBIC_DEGREE = 3
_TIE_SHIFT_FRACTION = 1 / 8  # R moves a boundary knot this fraction of the way to the next

# The rules of rms for the knots of rcs().
_MIN_KNOT_COUNT = 3
_MIN_VALUE_COUNT = 6
_SMALL_SAMPLE_SIZE = 100  # with fewer values, the outer knots are the fifth from either end
_HEAVY_TIE_PROPORTION = 0.05  # rms treats an extreme value this frequent as a special case


def _to_float_array(x: Any) -> FloatArray:
    return np.asarray(to_numeric_operand(x), dtype=float)


def _check_basis_size(function_name: str, x: Any, state: dict[str, Any], **arguments: Any) -> None:
    """Check the ``arguments`` that set the basis size for ``x``, unless ``state`` is fitted.

    ``function_name`` is quoted in error messages.
    """
    for name, value in () if state else arguments.items():
        if name == "knots" or np.ndim(value):
            limits.check_basis_size(function_name, f"len({name})", np.size(value), len(x))
        elif value is not None:
            limits.check_basis_size(function_name, name, value, len(x))


def make_cubic_spline(name: str) -> Any:
    """Return formulaic's spline ``name``, with a check of its number of columns."""

    @mark_stateful
    def build_basis(
        x: Any, df: Any = None, knots: Any = None, *args: Any, _state: Any, **kwargs: Any
    ) -> Any:
        _check_basis_size(name, x, _state, df=df, knots=knots)
        return apply_transform(name, x, df, knots, *args, _state=_state, **kwargs)

    return build_basis


def _fit_knot_sequence(
    x: FloatArray,
    df: int | None,
    min_df: int,
    knots: Any,
    boundary: Any,
    degree: int,
    state: dict[str, Any],
) -> FloatArray:
    """Return the knot sequence of a spline of ``degree``, cached in ``state``.

    The interior knots are ``knots``, or else ``df - min_df`` quantiles of ``x``. The repeated
    boundary knots are ``boundary``, or else the range of ``x``.
    """
    if "knots" in state:
        return state["knots"]
    knot_count = 0 if df is None else df - min_df
    state["exact"] = boundary is not None and (knots is not None or knot_count == 0)
    low, high = (np.nanmin(x), np.nanmax(x)) if boundary is None else np.sort(boundary)
    if knots is None:
        if knot_count < 0:
            raise ValueError(
                f"df must be at least {min_df} for this degree and intercept; got df={df}"
            )
        knots = _compute_quantile_knots(x, knot_count, float(low), float(high))
    interior_knots = np.sort(np.atleast_1d(knots))
    if low == high or np.any((interior_knots <= low) | (interior_knots >= high)):
        raise ValueError(
            f"knots fall on the boundary [{low:g}, {high:g}], as many values tie; pass knots= or "
            "lower df"
        )
    order = degree + 1
    state["knots"] = np.r_[[low] * order, interior_knots, [high] * order]
    return state["knots"]


def _compute_quantile_knots(x: FloatArray, knot_count: int, low: float, high: float) -> FloatArray:
    """Return ``knot_count`` evenly spaced quantiles of ``x`` between ``low`` and ``high``."""
    knots = np.quantile(x[(x >= low) & (x <= high)], np.linspace(0, 1, knot_count + 2)[1:-1])
    for boundary, find_nearest in ((low, np.min), (high, np.max)):
        tied_mask = knots == boundary
        if tied_mask.any() and not tied_mask.all():
            knots[tied_mask] += _TIE_SHIFT_FRACTION * (find_nearest(knots[~tied_mask]) - boundary)
    return knots


def _make_basis_coefficients(knots: FloatArray, degree: int, intercept: bool) -> FloatArray:
    """Return the identity coefficients that select each B-spline of ``knots`` and ``degree``.

    The B-splines sum to 1, so the first is dropped unless ``intercept``.
    """
    identity = np.eye(len(knots) - degree - 1)
    return identity if intercept else identity[:, 1:]


@mark_stateful
def bs(
    x: Any,
    df: int | None = None,
    knots: Any = None,
    degree: int = 3,
    intercept: bool = False,
    boundary_knots: Any = None,
    *,
    _state: dict[str, Any],
) -> FloatArray:
    """Return the B-spline basis of ``x``, extrapolating the end polynomials, as R's ``bs``.

    The interior knots are ``knots``, or else quantiles that give ``df`` columns. ``degree``,
    ``intercept`` and ``boundary_knots`` are R's arguments.

    ``_state`` stores the values fitted to the training rows.
    """
    from scipy.interpolate import BSpline

    x = _to_float_array(x)
    _check_basis_size("bs", x, _state, df=df, knots=knots, degree=degree)
    knots = _fit_knot_sequence(x, df, degree + intercept, knots, boundary_knots, degree, _state)
    return BSpline(knots, _make_basis_coefficients(knots, degree, intercept), degree)(x)


@mark_stateful
def ns(
    x: Any,
    df: int | None = None,
    knots: Any = None,
    intercept: bool = False,
    boundary_knots: Any = None,
    *,
    _state: dict[str, Any],
) -> FloatArray:
    """Return the natural cubic spline basis of ``x``, linear past the boundary, as R's ``ns``.

    The interior knots are ``knots``, or else quantiles that give ``df`` columns. ``intercept`` and
    ``boundary_knots`` are R's arguments.

    ``_state`` stores the values fitted to the training rows.
    """
    from scipy.interpolate import BSpline

    x = _to_float_array(x)
    _check_basis_size("ns", x, _state, df=df, knots=knots)
    knots = _fit_knot_sequence(x, df, 1 + intercept, knots, boundary_knots, _CUBIC_DEGREE, _state)
    basis = _make_basis_coefficients(knots, _CUBIC_DEGREE, intercept)
    curvature_at_ends = BSpline(knots, basis, _CUBIC_DEGREE)(knots[[0, -1]], nu=2)
    orthogonal_factor, _ = np.linalg.qr(curvature_at_ends.T, mode="complete")
    spline = BSpline(
        knots, basis @ orthogonal_factor[:, 2:], _CUBIC_DEGREE
    )  # the null space of those two constraints
    clipped_x = np.clip(x, knots[0], knots[-1])
    return spline(clipped_x) + (x - clipped_x)[:, None] * spline(clipped_x, nu=1)


def _get_outer_quantile(knot_count: int) -> float:
    """Return the quantile level of the first of ``knot_count`` knots, as in ``rms``."""
    if knot_count == _MIN_KNOT_COUNT:
        return 0.1
    return 0.05 if knot_count < 7 else 0.025


def _compute_harrell_knots(x: FloatArray, knot_count: int) -> FloatArray:
    """Return ``knot_count`` knots for ``x`` by Harrell's rule in ``rms``.

    Raise ValueError where ties would trigger the special cases of ``rms``.
    """
    _, value_counts = np.unique(x, return_counts=True)
    proportions = value_counts / len(x)
    outer_quantile = _get_outer_quantile(knot_count)
    knots = np.quantile(x, np.linspace(outer_quantile, 1 - outer_quantile, knot_count))
    if _MIN_VALUE_COUNT <= len(x) < _SMALL_SAMPLE_SIZE:
        knots[[0, -1]] = np.sort(x)[[4, -5]]
    if (
        len(proportions) <= knot_count + 2
        or len(x) < _MIN_VALUE_COUNT
        or (np.diff(knots) <= 0).any()
    ):
        raise ValueError(
            f"the values are too few, or tie too much, for {knot_count} knots "
            f"({len(proportions)} distinct values); give the knots, or fewer"
        )
    if proportions[1:-1].max() < _HEAVY_TIE_PROPORTION <= proportions[[0, -1]].max():
        raise ValueError(
            f"many values tie at one end ({proportions[[0, -1]].max():.0%} of the rows); give the "
            "knots, as in rcs(x, c(1, 5, 9))"
        )
    return knots


@mark_stateful
def rcs(x: Any, parms: Any = 5, *, _state: dict[str, Any]) -> FloatArray:
    """Return the restricted cubic spline basis of ``x``; ``parms`` is a knot count or the knots.

    With knots t[1] to t[k], let c[j] = max(x - t[j], 0)^3 / (t[k] - t[1])^2. The columns are x and,
    for j up to k - 2, c[j] - s c[k-1] + (s - 1) c[k], where s = (t[k] - t[j]) / (t[k] - t[k-1]).

    ``_state`` stores the values fitted to the training rows.
    """
    x = _to_float_array(x)
    _check_basis_size("rcs", x, _state, parms=parms)
    if not _state:
        has_explicit_knots = np.size(parms) > 1
        knot_count = np.size(np.unique(parms)) if has_explicit_knots else parms
        if knot_count < _MIN_KNOT_COUNT:
            raise ValueError(f"rcs needs at least {_MIN_KNOT_COUNT} knots; got parms={parms!r}")
        knots = (
            np.unique(parms)
            if has_explicit_knots
            else _compute_harrell_knots(x[~np.isnan(x)], knot_count)
        )
        _state.update(exact=has_explicit_knots, knots=knots)
    knots = _state["knots"]
    cubes = np.maximum(x[:, None] - knots, 0) ** 3 / (knots[-1] - knots[0]) ** 2
    knot_ratios = (knots[-1] - knots[:-2]) / (knots[-1] - knots[-2])
    nonlinear_columns = (
        cubes[:, :-2] - cubes[:, [-2]] * knot_ratios + cubes[:, [-1]] * (knot_ratios - 1)
    )
    return np.column_stack([x, nonlinear_columns])


@mark_stateful
def poly(x: Any, degree: int = 1, raw: bool = False, *, _state: dict[str, Any]) -> Any:
    """Return polynomials of ``x`` up to ``degree``, orthogonal at fit time unless ``raw``.

    ``_state`` stores the values fitted to the training rows.
    """
    if np.ndim(degree):
        raise ValueError(
            f"poly takes one variable, but got {np.size(degree)} values as degree; multiply two "
            "polynomials with *"
        )
    _check_basis_size("poly", x, _state, degree=degree)
    if not (raw or _state) and len(np.unique(x)) <= degree:
        raise ValueError(
            f"the degree must be less than the number of distinct values, {len(np.unique(x))}; "
            f"got degree={degree}"
        )
    return apply_transform("poly", np.asarray(x, dtype=float), degree, raw, _state=_state)
