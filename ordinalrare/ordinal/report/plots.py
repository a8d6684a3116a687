"""Plots of an ordinal fit. Each function draws on ``ax``, or on new axes if it is None."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import cycle
from textwrap import shorten
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ordinalrare.arrays import BoolArray, FloatArray, IntArray
from ordinalrare.design.data.columns import format_label
from ordinalrare.display.figures import (
    GRAY,
    PALETTE,
    escape_plot_label,
    get_or_create_axes,
    plot_reliability_diagram,
)
from ordinalrare.exceptions import FormulaError, format_values
from ordinalrare.ordinal.fitting.problem.path_records import RegularizationPath, TuningResult
from ordinalrare.ordinal.fitting.result import FitResult
from ordinalrare.ordinal.inference.core.delta_method import Estimates, get_critical_value
from ordinalrare.ordinal.inference.core.parameter_names import ParameterNames
from ordinalrare.ordinal.inference.core.records import CalibrationCurve, EffectCurves
from ordinalrare.ordinal.report.wording import format_criterion_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_LABELED_LINES = 7  # more line colors are indistinguishable
_MAX_COLUMNS = 20  # that fit on a page
_MAX_HORIZONTAL_LABEL_CHARS = 60  # longer tick labels are rotated
_ROTATED_LABELS_PER_INCH = 4.5
_MAX_LABELED_GROUPS, _MAX_DRAWN_GROUPS = 50, 400  # in a caterpillar plot; more would overlap
_MAX_TITLE_LENGTH = 90  # characters


def plot_path(
    fit: FitResult, names: ParameterNames, path: RegularizationPath, ax: Axes | None
) -> Axes:
    """Plot the slope differences along ``path``, labeling those that are largest in ``fit``.

    ``names`` has the labels. Draw on ``ax``, or on new axes, and return them.
    """
    ax, parameters = get_or_create_axes(ax, (7.6, 4.0)), fit.fitted_model.parameters
    drawn_mask, column_sds = _draw_lam_axis(ax, path.lams, fit.lam), parameters.column_sds[:, None]
    lams = path.lams[drawn_mask]
    lines = (
        parameters.compute_differences(parameters.scale_reparameterization(path.x[drawn_mask]))
        * column_sds
    ).reshape(len(lams), -1)
    fitted_sizes = np.abs(fit.fitted_model.differences * column_sds).ravel()
    order = np.lexsort((-np.abs(lines).sum(axis=0), -fitted_sizes))
    order = order[~np.repeat(parameters.scale_column_mask, len(names.thresholds) - 1)[order]]
    labels = [
        f"{column} at {threshold}" for column in names.columns for threshold in names.thresholds[1:]
    ]
    ax.axhline(0, color=GRAY, linewidth=0.6)
    ax.plot(lams, lines[:, order[_MAX_LABELED_LINES:]], color=GRAY, alpha=0.45, linewidth=0.8)
    for line_index, color in zip(order[:_MAX_LABELED_LINES].tolist(), PALETTE):
        ax.plot(
            lams, lines[:, line_index], color=color, label=escape_plot_label(labels[line_index])
        )
    ax.set_ylabel("Change in slope, per standard deviation")
    _draw_side_legend(ax)
    return ax


def plot_criterion(
    fit: FitResult, names: ParameterNames, tuning: TuningResult, ax: Axes | None
) -> Axes:
    """Plot the criterion of ``tuning`` against ``lam``, with a band of one standard error.

    ``fit`` has the selected ``lam``. Draw on ``ax``, or on new axes, and return them.

    ``names`` has the labels of the levels.
    """
    rule = fit.options.criterion
    assert rule is not None
    ax = get_or_create_axes(ax)
    drawn_mask = _draw_lam_axis(ax, tuning.path.lams, fit.lam)
    lams = tuning.path.lams[drawn_mask]
    score = tuning.scores[drawn_mask]
    se = tuning.standard_errors[drawn_mask]
    ax.fill_between(lams, score - se, score + se, color=PALETTE[0], alpha=0.15, linewidth=0)
    ax.plot(lams, score, "o-", color=PALETTE[0], markersize=3.5)
    ax.set_ylabel(escape_plot_label(format_criterion_label(rule.axis_label, fit, names, tuning)))
    ax.legend(frameon=False)
    return ax


def plot_slopes(
    coef: Estimates,
    names: ParameterNames,
    columns: Sequence[str] | None,
    alpha: float,
    standardize: bool,
    ax: Axes | None,
) -> Axes:
    """Plot the slopes ``coef`` of ``columns`` at each threshold, with 1 - ``alpha`` intervals.

    With ``standardize``, slopes are per standard deviation of their column. ``names`` has the
    labels. Draw on ``ax``, or on new axes, and return them.
    """
    from matplotlib import colormaps

    reported_mask = names.parameters.reported_mask
    shape = (len(names.columns), len(names.thresholds))
    unit = names.parameters.column_sds[:, None] if standardize else 1
    finite_mask = np.isfinite(coef.values).reshape(shape)
    values = np.where(finite_mask, coef.values.reshape(shape), np.nan) * unit
    half_width = coef.compute_half_width(alpha).reshape(shape) * unit
    column_indices = _select_column_indices(names, values, columns)
    series_count = len(names.thresholds) if reported_mask[:, 1:].any() else 1

    ax = get_or_create_axes(ax, (7.0, 1.2 + len(column_indices) * (0.2 + 0.11 * series_count)))
    ax.axvline(0, color=GRAY, linewidth=0.6)
    for series_index, color in enumerate(
        colormaps["viridis"](np.linspace(0.05, 0.8, series_count))
    ):
        positions = _dodge_positions(len(column_indices), series_index, series_count, width=0.7)
        label = escape_plot_label(names.thresholds[series_index])
        style: dict[str, Any] = {"fmt": "o", "color": color, "markersize": 4, "label": label}
        ax.errorbar(
            values[column_indices, series_index],
            positions,
            xerr=half_width[column_indices, series_index],
            **style,
        )
    labels = [
        names.columns[column_index] + ("" if finite_mask[column_index].all() else " (not finite)")
        for column_index in column_indices
    ]
    ax.set_yticks(range(len(column_indices)), list(map(escape_plot_label, labels)))
    ax.set_ylim(max(len(column_indices), 1) - 0.5, -0.5)
    quantity = "Slope per standard deviation" if standardize else "Slope"
    ax.set_xlabel(f"{quantity}, with {100 * (1 - alpha):g}% interval")
    if series_count > 1:
        _draw_side_legend(ax)
    return ax


def plot_calibration(calibration: CalibrationCurve, ax: Axes | None) -> Axes:
    """Plot the observed proportion in each bin of ``calibration`` against its mean probability.

    Draw on ``ax``, or on new axes if it is None, and return the axes.
    """
    return plot_reliability_diagram(
        calibration.bins, calibration.event, calibration.is_cross_validated, ax
    )


def plot_decision_curve(table: pd.DataFrame, event: str, ax: Axes | None) -> Axes:
    """Plot the net benefits in ``table`` against the threshold probability of ``event``.

    Draw on ``ax``, or on new axes if it is None, and return the axes.
    """
    ax, max_benefit = get_or_create_axes(ax), max(table.max(axis=None), 1e-3)
    ax.plot(table.index, table["model"], color=PALETTE[0], label="Model")
    ax.plot(table.index, table["all"], color=PALETTE[1], linewidth=1, label="Treat all")
    ax.plot(table.index, table["none"], color=GRAY, linewidth=1, label="Treat none")
    ax.set(
        xlim=(0, None),
        ylim=(-0.2 * max_benefit, 1.08 * max_benefit),
        ylabel="Net benefit",
    )
    ax.set_xlabel(escape_plot_label(f"Threshold probability of {event}"))
    ax.legend(frameon=False)
    return ax


def plot_effect_curves(effect_curves: EffectCurves, ax: Axes | None) -> Axes:
    """Plot ``effect_curves``, with bands for a continuous variable and error bars otherwise.

    The levels of a large unordered factor are sorted by prediction. Draw on ``ax``, or on new axes
    if it is None, and return the axes.
    """
    ax = get_or_create_axes(ax)
    if not effect_curves.is_discrete:
        _draw_bands(effect_curves, ax)
    elif len(effect_curves.grid) <= _MAX_LABELED_GROUPS or getattr(
        effect_curves.grid, "ordered", False
    ):
        _draw_levels(effect_curves, ax)
    else:
        _draw_ranked_levels(effect_curves, ax)
    if len(effect_curves.curves) > 1:
        _draw_side_legend(ax)
    ax.set_ylabel(escape_plot_label(effect_curves.axis_label))
    if effect_curves.is_probability:
        ax.set_ylim(0, None)
    settings_text = ", ".join(effect_curves.fixed_variables)
    ax.set_title(
        escape_plot_label(shorten(settings_text, _MAX_TITLE_LENGTH, placeholder=" ...")),
        loc="left",
        fontsize="small",
    )
    return ax


def _iterate_curves(effect_curves: EffectCurves) -> Iterator[tuple[str, str, FloatArray]]:
    """Yield the label, color, and predictions with bounds of each of ``effect_curves``."""
    for (label, table), color in zip(effect_curves.curves, cycle(PALETTE)):
        values = table[["predicted", "ci_lower", "ci_upper"]].to_numpy().T
        yield escape_plot_label(label), color, values


def _draw_bands(effect_curves: EffectCurves, ax: Axes) -> None:
    """Draw ``effect_curves`` of a continuous variable on ``ax``, with bands and a rug."""
    grid, rug, variable = effect_curves.grid, effect_curves.rug, effect_curves.variable
    if (kind := np.asarray(grid).dtype.kind) == "m":  # matplotlib would show the raw integer units
        grid, rug = (
            np.asarray(values, "m8[us]") / np.timedelta64(1, "D") for values in (grid, rug)
        )
        variable += ", in days"
    elif kind == "M":
        ax.tick_params(axis="x", labelrotation=30)
    for label, color, (predicted, low, high) in _iterate_curves(effect_curves):
        ax.fill_between(np.asarray(grid), low, high, color=color, alpha=0.18, linewidth=0)
        ax.plot(np.asarray(grid), predicted, color=color, label=label)
    if len(rug):
        ax.vlines(rug, 0, 0.025, GRAY, linewidth=0.5, transform=ax.get_xaxis_transform())
    ax.set_xlabel(escape_plot_label(variable))


def _draw_levels(effect_curves: EffectCurves, ax: Axes) -> None:
    """Draw ``effect_curves`` of a factor on ``ax``, with error bars, in the order of its levels."""
    grid, curve_count = effect_curves.grid, len(effect_curves.curves)
    for index, (label, color, (predicted, low, high)) in enumerate(_iterate_curves(effect_curves)):
        positions = _dodge_positions(len(grid), index, curve_count, width=0.4)
        error_lengths = [predicted - low, high - predicted]
        ax.errorbar(positions, predicted, error_lengths, fmt="o", color=color, label=label)
    _label_levels(ax, grid, is_ranked=False)
    ax.set_xlabel(escape_plot_label(effect_curves.variable))


def _draw_ranked_levels(effect_curves: EffectCurves, ax: Axes) -> None:
    """Draw ``effect_curves`` of a factor on ``ax``, with its levels sorted by the last curve."""
    sort_label, sort_table = effect_curves.curves[-1]
    order = np.argsort(sort_table["predicted"].to_numpy(), kind="stable")
    order = order[_select_spaced_indices(len(order), _MAX_DRAWN_GROUPS)]
    for label, color, values in _iterate_curves(effect_curves):
        predicted, low, high = values[:, order]
        ax.vlines(np.arange(len(order)), low, high, color, linewidth=1, alpha=0.3)
        ax.plot(predicted, "o", color=color, markersize=2, label=label)
    _label_levels(ax, effect_curves.grid[order], is_ranked=True)
    level_count = len(effect_curves.grid)
    drawn_count = "" if len(order) == level_count else f"{len(order):,} of "
    sort_key = f" at {sort_label}" if len(effect_curves.curves) > 1 else ""
    description = f"{drawn_count}{level_count:,} levels, sorted by prediction{sort_key}"
    ax.set_xlabel(escape_plot_label(f"{effect_curves.variable}: {description}"))


def _label_levels(ax: Axes, levels: Any, is_ranked: bool) -> None:
    """Label the x axis of ``ax`` with as many of ``levels`` as fit; both ends if ``is_ranked``."""
    max_tick_count = max(int(_ROTATED_LABELS_PER_INCH * ax.bbox.width / ax.figure.dpi), 2)
    stride = math.ceil(len(levels) / max_tick_count)
    ticks = np.arange(0, len(levels), stride)
    if is_ranked:
        ticks = _select_spaced_indices(len(levels), len(ticks))
    labels = [escape_plot_label(format_label(value)) for value in levels[ticks]]
    is_crowded = len(levels) * max(map(len, labels)) > _MAX_HORIZONTAL_LABEL_CHARS
    style: dict[str, Any] = (
        {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
    )
    ax.set_xticks(ticks, labels, **style)
    margin = max(0.5, 0.01 * len(levels))
    ax.set_xlim(-margin, len(levels) - 1 + margin)


def _select_spaced_indices(count: int, max_count: int) -> IntArray:
    """Return at most ``max_count`` evenly spaced indices from 0 to ``count`` - 1."""
    return np.unique(np.linspace(0, count - 1, max_count).round().astype(int))


def plot_caterpillar(
    table: pd.DataFrame, group: str, effect: str, alpha: float, ax: Axes | None
) -> Axes:
    """Plot the conditional modes of ``effect`` in increasing order, with 1 - ``alpha`` intervals.

    If there are many groups, the axis shows ranks instead of labels. ``table`` has the modes of the
    grouping ``group``. Draw on ``ax``, or on new axes, and return them.
    """
    table, group_count = table.sort_values(effect, kind="stable"), len(table)
    show_labels, color = group_count <= _MAX_LABELED_GROUPS, PALETTE[0]
    ax = get_or_create_axes(ax, (6.0, 1.3 + 0.17 * group_count if show_labels else 5.0))
    ranks = _select_spaced_indices(group_count, _MAX_DRAWN_GROUPS)
    mode, se = table[[effect, f"{effect}_se"]].to_numpy()[ranks].T
    half_width = get_critical_value(alpha) * se
    ax.axvline(0, color=GRAY, linewidth=0.6)
    ax.hlines(
        ranks + 1,
        mode - half_width,
        mode + half_width,
        color,
        linewidth=1,
        alpha=1 if show_labels else 0.3,
    )
    ax.plot(mode, ranks + 1, "o", color=color, markersize=4 if show_labels else 1.5)
    if show_labels:
        group_labels = table.index if table.index.nlevels > 1 else zip(table.index)
        ax.set_yticks(
            ranks + 1,
            [
                escape_plot_label(":".join(map(format_label, label_parts)))
                for label_parts in group_labels
            ],
        )
    subset_clause = (
        "" if len(ranks) == group_count else f" ({len(ranks):,} of {group_count:,} drawn)"
    )
    ax.set_ylabel(escape_plot_label(group if show_labels else f"Rank of {group}{subset_clause}"))
    ax.set_xlabel(escape_plot_label(f"{effect}: mode, with {100 * (1 - alpha):g}% interval"))
    return ax


def _select_column_indices(
    names: ParameterNames, values: FloatArray, columns: Sequence[str] | None
) -> IntArray:
    """Return the indices of ``columns``, or of those with the largest ``values`` if it is None.

    ``names`` has the names of all columns.
    """
    if columns is None:
        if names.fitted_terms and not names.parametric_mask.any():
            raise ValueError(
                "The coefficients of s() terms are not interpretable individually. "
                "Use plot_effect()."
            )
        slope_indices = np.flatnonzero(names.parametric_location_mask)
        max_magnitudes = np.fmax.reduce(np.abs(values[slope_indices]), axis=1, initial=0)
        return np.sort(slope_indices[np.argsort(-max_magnitudes)[:_MAX_COLUMNS]])
    requested_names = np.atleast_1d(columns).tolist()
    if not set(requested_names) <= set(names.columns):
        raise FormulaError(
            f"columns must be among {format_values(names.columns, 30)}; got {columns!r}."
        )
    return np.array([names.columns.index(name) for name in requested_names], dtype=int)


def _dodge_positions(
    position_count: int, series_index: int, series_count: int, width: float
) -> FloatArray:
    """Return the positions of series ``series_index``, offset within ``width`` of each tick.

    There are ``position_count`` ticks, and ``series_count`` series at each.
    """
    return np.arange(position_count, dtype=float) + width * (
        (series_index + 0.5) / series_count - 0.5
    )


def _draw_lam_axis(ax: Axes, lams: FloatArray, selected_lam: float) -> BoolArray:
    """Draw a log axis with ``selected_lam`` marked. Return the mask of the drawable ``lams``.

    The axis is the x axis of ``ax``.
    """
    drawn_mask = (lams > 0) & np.isfinite(lams)
    if drawn_mask.sum() < 2:
        raise ValueError(
            "There is no path to draw: it needs a slope that can differ by threshold, and two "
            f"finite values of lam above 0; got {drawn_mask.sum()}."
        )
    ax.set(xscale="log", xlabel="Penalty strength, lam")
    if 0 < selected_lam < np.inf:
        ax.axvline(
            selected_lam, color=GRAY, linestyle="--", linewidth=1, label=f"lam = {selected_lam:.3g}"
        )
    return drawn_mask


def _draw_side_legend(ax: Axes) -> None:
    """Draw the legend to the right of ``ax``."""
    ax.legend(frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
