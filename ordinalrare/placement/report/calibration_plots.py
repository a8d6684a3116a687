"""Calibration and lift plots of out-of-sample predictive distributions."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ordinalrare.arrays import FloatArray
from ordinalrare.display.figures import (
    GRAY,
    PALETTE,
    escape_plot_label,
    get_or_create_axes,
    plot_reliability_diagram,
)
from ordinalrare.exceptions import DataError
from ordinalrare.metrics.reliability import (
    Clustering,
    SamplingDesign,
    compute_calibration_bins,
    compute_effective_sizes,
)
from ordinalrare.placement.distribution.model import HeldOutPredictions
from ordinalrare.placement.evaluation import select_top_by_score
from ordinalrare.placement.report.wording import format_amount, format_level, format_proportion
from ordinalrare.rounding import match_known_values

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FIGURE_SIZE = (4.8, 4.6)
_QUANTILE_LEVELS = np.array([0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99])
_TICKS = _QUANTILE_LEVELS[[0, 2, 4, 6, 8]]
_AXIS_LIMITS = (0.002, 0.998)
_MAX_BINS = 10
_LEGEND_PROPORTION = 0.1  # the legend gives the gain of this top proportion of cases


def _get_design(predictions: HeldOutPredictions) -> SamplingDesign:
    """Return the sampling design of ``predictions``: relative weights, and any clusters."""
    clusterings = [] if predictions.groups is None else [Clustering.from_codes(predictions.groups)]
    return SamplingDesign(relative_weights=True, clusterings=clusterings)


def plot_quantile_calibration(
    predictions: HeldOutPredictions, is_held_out: bool, ax: Axes | None
) -> Axes:
    """Plot the proportion of outcomes below each quantile of ``predictions``, and return the axes.

    One curve is for all cases, and one for the top decile by score. Draw on ``ax``, or on new axes.
    ``is_held_out`` changes only the labels.
    """
    ax = get_or_create_axes(ax, _FIGURE_SIZE)
    y = predictions.y
    weights = predictions.weights
    predictive = predictions.predictive
    left_cdf, right_cdf = 1 - predictive.compute_exceedance(y), predictive.compute_cdf(y)
    # An outcome with a point mass, such as 0, is spread uniformly over its jump in the CDF.
    below_fractions = np.clip(
        (_QUANTILE_LEVELS[:, None] - left_cdf) / np.maximum(right_cdf - left_cdf, 1e-12), 0, 1
    )
    bin_indices, design = np.zeros(len(y), dtype=int), _get_design(predictions)
    effective_sizes = np.concatenate(
        [
            compute_effective_sizes(fractions, weights, bin_indices, design)
            for fractions in below_fractions
        ]
    )
    half_width = 1.96 * np.sqrt(_QUANTILE_LEVELS * (1 - _QUANTILE_LEVELS) / effective_sizes)
    band = np.clip([_QUANTILE_LEVELS - half_width, _QUANTILE_LEVELS + half_width], *_AXIS_LIMITS)
    ax.fill_between(
        _QUANTILE_LEVELS, *band, color=GRAY, alpha=0.25, linewidth=0, label="95% band for all cases"
    )
    ax.plot(_AXIS_LIMITS, _AXIS_LIMITS, "--", color=GRAY, linewidth=1)
    subsets = {
        f"All {len(y):,} cases": weights > 0,
        "The tenth placed highest": select_top_by_score(predictions),
    }
    for (label, mask), color in zip(subsets.items(), PALETTE):
        observed = np.average(below_fractions[:, mask], axis=1, weights=weights[mask]).clip(
            *_AXIS_LIMITS
        )
        ax.plot(
            _QUANTILE_LEVELS,
            observed,
            "o-",
            color=color,
            markersize=4,
            linewidth=1,
            label=label,
            clip_on=False,
        )
    ax.set(xscale="logit", yscale="logit", xlim=_AXIS_LIMITS, ylim=_AXIS_LIMITS)
    ax.set(xlabel="Held-out quantile" if is_held_out else "Quantile", ylabel="Outcomes below it")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_ticks(_TICKS, list(map(format_level, _TICKS)))
    ax.minorticks_off()
    ax.legend(frameon=False, loc="upper left")
    return ax


def plot_exceedance_calibration(
    predictions: HeldOutPredictions,
    outcome_name: str,
    threshold: float,
    is_held_out: bool,
    ax: Axes | None,
) -> Axes:
    """Plot the observed against the predicted probability of reaching ``threshold``.

    The probabilities are those of ``predictions``; ``outcome_name`` and ``is_held_out`` set the
    labels. Draw on ``ax``, or on new axes, and return them.
    """
    threshold = match_known_values(threshold, predictions.predictive.marginal.values).item()
    event_mask = predictions.y >= threshold
    probabilities = predictions.predictive.compute_exceedance(threshold)
    bins = compute_calibration_bins(
        event_mask, probabilities, predictions.weights, _MAX_BINS, _get_design(predictions)
    )
    return plot_reliability_diagram(
        bins, f"{outcome_name} >= {format_amount(threshold)}", is_held_out, ax
    )


def plot_lift(
    predictions: HeldOutPredictions, outcome_name: str, threshold: float | None, ax: Axes | None
) -> Axes:
    """Plot the cumulative gains of ``predictions``: of outcomes, or of events at ``threshold``.

    ``outcome_name`` sets the labels. Draw on ``ax``, or on new axes, and return them.
    """
    y, weights, predictive = predictions.y, predictions.weights, predictions.predictive
    if threshold is None:
        gains, priorities, total_label = y, predictive.compute_mean(), f"total {outcome_name}"
    else:
        threshold = float(match_known_values(threshold, predictive.marginal.values).item())
        gains, priorities = 1.0 * (y >= threshold), predictive.compute_exceedance(threshold)
        total_label = f"cases with {outcome_name} >= {format_amount(threshold)}"
    if not weights @ gains > 0:
        raise DataError(
            f"The lift is undefined, as the sum for {total_label} is {weights @ gains:g}. Pass a "
            "threshold that some outcomes reach."
        )
    ax = get_or_create_axes(ax, _FIGURE_SIZE)
    curve = _compute_gain_curve(priorities, gains, weights)
    top_gain = format_proportion(np.interp(_LEGEND_PROPORTION, *curve))
    ax.plot(
        *_compute_gain_curve(gains, gains, weights),
        color=GRAY,
        linewidth=1,
        label="Perfect ranking",
    )
    ax.plot(
        *curve,
        color=PALETTE[0],
        label=f"The model: its top {format_level(_LEGEND_PROPORTION)} hold {top_gain}",
    )
    ax.plot([0, 1], [0, 1], "--", color=GRAY, linewidth=1, label="Random ranking")
    ax.set(
        xlabel="Proportion of cases, highest prediction first",
        ylabel=f"Proportion of {escape_plot_label(total_label)}",
    )
    ax.legend(frameon=False, loc="lower right")
    return ax


def _compute_gain_curve(
    priorities: FloatArray, gains: FloatArray, weights: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the cumulative proportions of ``weights`` and ``gains``, by falling ``priorities``."""
    tie_indices = np.unique(-priorities, return_inverse=True)[1]
    cumulative_weights, cumulative_gains = (
        np.append(0, np.bincount(tie_indices, values).cumsum())
        for values in (weights, weights * gains)
    )
    return cumulative_weights / cumulative_weights[-1], cumulative_gains / cumulative_gains[-1]
