"""R's functions that create factors, or convert factors to numbers."""

import itertools
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ordinalrare import limits
from ordinalrare.arrays import FloatArray
from ordinalrare.design.data.columns import (
    find_numeric_labels,
    format_label,
    match_labels,
    normalize_label,
)
from ordinalrare.design.formula.functions.formulaic_api import mark_stateful
from ordinalrare.design.formula.functions.operators import (
    as_numeric,
    format_r_scalar,
    is_factor,
    to_numeric_operand,
)
from ordinalrare.exceptions import format_values
from ordinalrare.rounding import match_constants, match_known_values, merge_rounding_noise

_MAX_INTERACTION_CELLS = 100_000  # each combination of levels gets a label
_BREAK_PRECISIONS = (4, 7, 10, 17)  # tried in order; 17 digits distinguish any two floats


class FactorWithContrasts(NamedTuple):
    """A factor with user-specified contrasts."""

    values: pd.Categorical
    contrasts: Any


def strip_contrasts(value: Any) -> Any:
    """Return the categorical of a ``FactorWithContrasts`` ``value``, or else ``value`` itself."""
    return value.values if isinstance(value, FactorWithContrasts) else value


def _check_collation(labels: list[Any]) -> None:
    """Raise ValueError if the sorted text ``labels`` may have another order in R's locale."""
    is_alphabetical = all(isinstance(label, str) for label in labels) and labels == sorted(labels)
    if is_alphabetical and labels != sorted(labels, key=str.casefold):
        raise ValueError(
            f"R's order of the labels {format_values(labels)} depends on the language; give levels="
        )


def _get_label_strings(label: Any) -> tuple[str, Any]:
    """Return ``label`` as Python's string and as R's, which differ for True and TRUE."""
    return format_label(label), format_r_scalar(label)


@mark_stateful
def _build_factor(
    x: Any,
    levels: Any = None,
    labels: Any = None,
    ordered: bool = False,
    *,
    _state: Any = None,
    _is_fitting: bool = False,
) -> Any:
    """Return ``x`` as a categorical with ``levels`` renamed to ``labels``, as R's ``factor``.

    Only declared or numeric levels have an order; alphabetical order does not count.

    The result is ordered if ``ordered``. ``_state`` stores the values fitted to the training rows.
    ``_is_fitting`` is true while they are being fitted.
    """
    values = pd.Categorical(x)
    if _is_fitting:
        values = values.remove_unused_categories()
    is_numeric = values.categories.dtype.kind == "f"
    if (
        is_numeric
        and np.abs(values.categories.to_numpy()).max(initial=0) > limits.MAX_EXACT_INTEGER
    ):
        raise ValueError(
            f"codes above {limits.MAX_EXACT_INTEGER:,} lose digits as floats; "
            "convert the column to text"
        )
    if is_numeric and not is_factor(x):
        values = _merge_noisy_levels(values, {} if _state is None else _state, _is_fitting)
    values = values.rename_categories(
        [normalize_label(label) for label in values.categories.tolist()]
    )
    if levels is None and labels is None:
        return values
    has_order = levels is not None or values.ordered or is_numeric
    if levels is None:  # assign the labels to the training levels, in order
        if _is_fitting and not is_factor(x):
            _check_collation(values.categories.tolist())
        _state["exact"] = True
        levels = _state.setdefault("levels", values.remove_unused_categories().categories.tolist())
    return _relabel_levels(values, levels, labels, has_order)


def _merge_noisy_levels(
    values: pd.Categorical, state: dict[str, Any], is_fitting: bool
) -> pd.Categorical:
    """Return ``values`` with float categories that differ by rounding error merged.

    If ``is_fitting``, the levels are stored in ``state``; otherwise they are matched to it.
    """
    if is_fitting:
        values = merge_rounding_noise(values)
        levels = values.categories.to_numpy()
        # Integers need no list, which in a saved file could reveal ids.
        are_integers = bool((levels == levels.round()).all())
        state.update(values=None if are_integers else levels.tolist(), exact=True)
        return values
    categories, training_levels = values.categories.to_numpy(), state.get("values", ())
    if training_levels is None:
        matched_categories = match_constants(categories, categories.round())
    else:
        matched_categories = match_known_values(categories, training_levels)
    if np.array_equal(matched_categories, categories):
        return values
    new_codes, new_categories = pd.factorize(matched_categories)
    return pd.Categorical.from_codes(np.append(new_codes, -1)[values.codes], new_categories)


def _relabel_levels(
    values: pd.Categorical, levels: Any, labels: Any, ordered: bool
) -> pd.Categorical:
    """Return ``values`` restricted to ``levels`` and renamed to ``labels``, merging duplicates.

    The result is ordered if ``ordered``.
    """
    if labels is not None and len(labels) != len(levels):
        raise ValueError(f"there are {len(levels)} levels and {len(labels)} labels")
    merged_codes, names = pd.factorize(pd.Index(levels if labels is None else labels))
    codes_by_label = {
        text: code
        for level, code in zip(levels, merged_codes)
        for text in _get_label_strings(level)
    }
    old_labels = match_labels(values.categories.tolist(), levels)
    new_codes = [
        codes_by_label.get(format_label(label), codes_by_label.get(format_r_scalar(label), -1))
        for label in old_labels
    ]
    return pd.Categorical.from_codes(
        np.array([*new_codes, -1])[values.codes], names, ordered=ordered
    )


def _coerce_to_factor(x: Any, state: Any, is_fitting: bool) -> pd.Categorical:
    """Return ``x`` as a factor, keeping the unused levels of a categorical.

    ``state`` holds the training levels, and ``is_fitting`` is whether ``x`` is the training data.
    """
    return _build_factor(x, _state=state, _is_fitting=is_fitting and not is_factor(x))


@mark_stateful
def _as_factor(x: Any, *, _state: Any = None, _is_fitting: bool = False) -> pd.Categorical:
    """Return ``x`` as a factor, as R's ``as.factor`` does.

    ``_state`` stores the values fitted to the training rows. ``_is_fitting`` is true while they are
    being fitted.
    """
    return _coerce_to_factor(x, _state, _is_fitting)


@mark_stateful
def _attach_contrasts(
    x: Any,
    contrasts: Any = None,
    *,
    levels: Any = None,
    _state: Any = None,
    _is_fitting: bool = False,
) -> FactorWithContrasts:
    """Return ``x`` as a factor with ``contrasts`` and any ``levels``, as R's ``C`` does.

    ``_state`` stores the values fitted to the training rows. ``_is_fitting`` is true while they are
    being fitted.
    """
    values = _coerce_to_factor(x, _state, _is_fitting)
    return FactorWithContrasts(
        values if levels is None else _build_factor(values, levels), contrasts
    )


@mark_stateful
def _relevel_factor(x: Any, ref: Any, *, _state: dict[str, Any], _is_fitting: bool = False) -> Any:
    """Return ``x`` as a factor whose first level is ``ref``, as R's ``relevel`` does.

    ``_state`` stores the values fitted to the training rows. ``_is_fitting`` is true while they are
    being fitted.
    """
    values = _coerce_to_factor(x, _state, _is_fitting)
    if "reference" not in _state:
        [ref] = match_labels([ref], values.categories)
        _state.update(reference=_find_reference_level(values.categories.tolist(), ref), exact=True)
    order = sorted(values.categories, key=lambda label: format_label(label) != _state["reference"])
    return values.reorder_categories(order)


def _find_reference_level(labels: list[Any], ref: Any) -> str:
    """Return the one of ``labels`` that ``ref`` denotes, as a label or a one-based position."""
    label_matches = [
        format_label(label) for label in labels if format_label(ref) in _get_label_strings(label)
    ]
    is_position = type(ref) is int and 0 < ref <= len(labels)
    if is_position:
        position_match = format_label(labels[ref - 1])
        if not label_matches:
            _check_collation(labels)
        elif label_matches != [position_match]:
            raise ValueError(f"ref={ref} may be a label or, as in R, a position; quote the label")
        return position_match
    if not label_matches:
        raise ValueError(f"{ref!r} is not among the levels {format_values(labels)}")
    return label_matches[0]


@mark_stateful
def _cut_into_bins(
    x: Any,
    breaks: Any,
    labels: Any = None,
    include_lowest: bool = False,
    right: bool = True,
    ordered_result: bool = True,
    *,
    _state: dict[str, Any],
    _ignore_noise: bool = False,
) -> Any:
    """Return ``x`` binned into an ordered factor, as R's ``cut`` does.

    ``breaks`` are the bin edges, or a number of equal-width bins over the training range.
    ``labels``, ``include_lowest``, ``right`` and ``ordered_result`` are R's arguments.

    If ``_ignore_noise``, rounding noise does not move a value across a break. ``_state`` stores the
    values fitted to the training rows.
    """
    is_equal_width = np.ndim(breaks) == 0
    x = to_numeric_operand(x)
    if is_equal_width and not _state:
        limits.check_basis_size("cut", "breaks", breaks, row_count=0)
        _state["breaks"] = np.linspace(np.min(x), np.max(x), int(breaks) + 1)
    edges = np.sort(np.asarray(_state.get("breaks", breaks), dtype=float))
    names = _format_bin_names(edges, right, include_endpoint=include_lowest or is_equal_width)
    if _ignore_noise:
        x = match_constants(x, edges)
    if is_equal_width:  # the outer bins extend beyond the training range
        edges[[0, -1]] = -np.inf, np.inf
    elif include_lowest and right:
        edges[0] = np.nextafter(edges[0], -np.inf)
    elif include_lowest:
        edges[-1] = np.nextafter(edges[-1], np.inf)
    bin_indices = np.searchsorted(
        edges, np.asarray(x, dtype=float), side="left" if right else "right"
    )
    codes = np.where(bin_indices < len(edges), bin_indices - 1, -1)
    if labels is False:
        return np.where(codes < 0, np.nan, codes + 1)
    return pd.Categorical.from_codes(codes, names if labels is None else list(labels), ordered=True)


def _format_bin_names(edges: FloatArray, right: bool, include_endpoint: bool) -> list[str]:
    """Return a name such as ``(0,1]`` for each bin of ``edges``, closed on the right if ``right``.

    With ``include_endpoint``, the open end of the whole range is closed too.
    """
    edge_strings = [text.replace("inf", "Inf") for text in _format_edges(edges)]
    names = [
        f"({low},{high}]" if right else f"[{low},{high})"
        for low, high in zip(edge_strings, edge_strings[1:])
    ]
    if include_endpoint and right:
        names[0] = "[" + names[0][1:]
    elif include_endpoint:
        names[-1] = names[-1][:-1] + "]"
    return names


def _format_edges(edges: FloatArray) -> list[str]:
    """Return ``edges`` as short distinct strings, without positive exponents if possible."""
    for digits in _BREAK_PRECISIONS:
        edge_strings = [f"{edge:.{digits}g}" for edge in edges]
        if len(set(edge_strings)) == len(edge_strings) and "e+" not in "".join(edge_strings):
            return edge_strings
    return [str(edge) for edge in edges]


@mark_stateful
def _cross_factors(*factors: Any, _state: Any = None, _is_fitting: bool = False) -> pd.Categorical:
    """Return the interaction of ``factors``, the first varying fastest, as in R.

    ``_state`` stores the values fitted to the training rows. ``_is_fitting`` is true while they are
    being fitted.
    """
    state = {} if _state is None else _state
    state["exact"] = True
    reversed_factors = [
        _coerce_to_factor(factor, state.setdefault(str(index), {}), _is_fitting)
        for index, factor in enumerate(reversed(factors))
    ]
    if (
        np.prod([len(factor.categories) for factor in reversed_factors], dtype=float)
        > _MAX_INTERACTION_CELLS
    ):
        raise ValueError(
            f"the factors have too many combinations of levels; "
            f"the limit is {_MAX_INTERACTION_CELLS:,}"
        )
    cells = itertools.product(
        *(map(format_r_scalar, factor.categories) for factor in reversed_factors)
    )
    codes = np.int64(0)
    for factor in reversed_factors:
        codes = codes * len(factor.categories) + factor.codes
    missing_mask = np.any([factor.codes < 0 for factor in reversed_factors], axis=0)
    names = [".".join(map(str, reversed(cell))) for cell in cells]
    return pd.Categorical.from_codes(np.where(missing_mask, -1, codes), names)


def _check_rank_conversion(name: Any, labels: list[Any]) -> None:
    """Raise ValueError if most ``labels`` of column ``name`` are numbers other than their ranks."""
    numbers = find_numeric_labels(labels)
    differs_from_ranks = any(value != index + 1 for index, value in numbers.items())
    if differs_from_ranks and len(numbers) > len(labels) / 2:
        raise ValueError(
            f"{name!r} is a categorical of numbers, and as.numeric would give their ranks. For the "
            f"values write as.numeric(as.character({name})), after recoding any label that is not "
            f"a number; for the ranks, as.numeric(factor({name}))"
        )


@mark_stateful
def _as_numeric(x: Any, *, _state: Any = (), _is_fitting: bool = False) -> Any:
    """Return ``x`` as numbers, as R's ``as.numeric``; a factor's ranks are those of the fit.

    ``_state`` stores the values fitted to the training rows. ``_is_fitting`` is true while they are
    being fitted.
    """
    if _is_fitting and is_factor(x):
        if isinstance(x, pd.Series):  # a column, whose Variable stores its categories
            _check_rank_conversion(x.name, x.cat.categories.tolist())
        elif not _state:
            if not x.ordered:
                _check_collation(x.categories.tolist())
            _state.update(levels=list(map(format_label, x.categories)), exact=True)
    if "levels" in _state:
        x = _build_factor(x, _state["levels"])
    return as_numeric(x)


@mark_stateful
def _as_integer(x: Any, *, _state: Any = (), _is_fitting: bool = False) -> Any:
    """Return ``x`` as numbers truncated toward zero, as R's ``as.integer`` does.

    ``_state`` stores the values fitted to the training rows. ``_is_fitting`` is true while they are
    being fitted.
    """
    return np.trunc(_as_numeric(x, _state=_state, _is_fitting=_is_fitting))


FUNCTIONS: dict[str, Any] = {
    "C": _attach_contrasts,
    "as_factor": _as_factor,
    "as_integer": _as_integer,
    "as_numeric": _as_numeric,
    "as_ordered": _build_factor,
    "cut": _cut_into_bins,
    "factor": _build_factor,
    "interaction": _cross_factors,
    "ordered": _build_factor,
    "relevel": _relevel_factor,
}

# These take ``_is_fitting``, as they validate or store levels at fit time.
FIT_AWARE_FUNCTIONS = (
    _as_numeric,
    _as_integer,
    _build_factor,
    _as_factor,
    _attach_contrasts,
    _cross_factors,
    _relevel_factor,
)

# Variants that treat a value within rounding error of a constant as equal to it.
NOISE_TOLERANT_FUNCTIONS: dict[str, Any] = {
    "cut": mark_stateful(partial(_cut_into_bins, _ignore_noise=True))
}
