"""Plots of a fit and of a report. Each draws on ``ax``, or on new axes, and returns the axes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ordinalrare.arrays import FloatArray
from ordinalrare.display.figures import GRAY, PALETTE, escape_plot_label, get_or_create_axes
from ordinalrare.metrics.tails import threshold_auc, threshold_roc
from ordinalrare.placement.case_explanations import CaseExplanations
from ordinalrare.placement.pairwise.voting import count_votes
from ordinalrare.placement.record import L2PFit
from ordinalrare.placement.report.wording import format_amount, format_level

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BLUE = PALETTE[0]
_RED = PALETTE[1]
_PALE_BLUE = PALETTE[5]

# Figure sizes, in inches. The report's height grows by one line for each case.
_SQUARE_FIGURE_SIZE = (4.6, 4.4)
_REPORT_WIDTH = 6.8
_REPORT_BASE_HEIGHT = 2.2
_LINE_HEIGHT = 0.42
_MAX_HEIGHT = 40

# Y coordinates in the report's plot, where the histogram spans 0 to 1 and cases are 1 apart.
_HISTOGRAM_BIN_COUNT = 40
_HISTOGRAM_LABEL_Y = 0.4
_LOWEST_CASE_Y = 1.6
_TOP_PADDING = 0.8

# An axis is logarithmic if the largest outcome is this many times a small one, which is a low
# quantile of the sizes. Outcomes of both signs pass through zero, so theirs is a higher one.
_MIN_LOG_SCALE_RATIO = 30
_SMALL_QUANTILE = 0.02
_SMALL_SIGNED_QUANTILE = 0.25
_MAX_DECIMAL_TICK = 1e7  # longer labels would collide, so they stay powers of ten


def plot_qq(fit: L2PFit, ax: Axes | None) -> Axes:
    """Plot the quantiles of the held-out predictions of ``fit`` against those of the outcomes.

    Draw on ``ax``, or on new axes if it is None, and return the axes.
    """
    ax = get_or_create_axes(ax, _SQUARE_FIGURE_SIZE)
    calibration = fit.model.require_calibration()
    observed, predicted = np.sort(calibration.outcomes), np.sort(calibration.predicted)
    limits = observed[[0, -1]]
    ax.plot(limits, limits, color=GRAY, linewidth=1, linestyle="--")
    ax.plot(*np.unique([observed, predicted], axis=1), "o", color=_BLUE, markersize=3)
    _set_outcome_scale(ax, fit.model.training_outcomes, both_axes=True)
    name = escape_plot_label(fit.outcome_name)
    ax.set(xlabel=f"Quantiles of {name}", ylabel=f"Quantiles of predicted {name}, held out")
    return ax


def plot_ccdf(fit: L2PFit, ax: Axes | None) -> Axes:
    """Plot the complementary CDF of the held-out outcomes and predictions of ``fit``.

    Draw on ``ax``, or on new axes if it is None, and return the axes.
    """
    ax = get_or_create_axes(ax)
    calibration = fit.model.require_calibration()
    curves = {
        "Observed": (calibration.outcomes, GRAY),
        "Predicted, held out": (calibration.predicted, _BLUE),
    }
    for label, (values, color) in curves.items():
        distinct_values, counts = np.unique(values, return_counts=True)
        ccdf = np.cumsum(counts[::-1])[::-1] / len(values)
        ax.step(distinct_values, ccdf, where="pre", color=color, label=label)
    _set_outcome_scale(ax, fit.model.training_outcomes)
    ax.set(
        xlabel=escape_plot_label(fit.outcome_name),
        ylabel="Proportion of cases at or above",
        yscale="log",
    )
    ax.legend(frameon=False)
    return ax


def plot_roc(fit: L2PFit, ax: Axes | None) -> Axes:
    """Plot the threshold ROC curve of the held-out cases of ``fit``.

    Draw on ``ax``, or on new axes if it is None, and return the axes.
    """
    ax = get_or_create_axes(ax, _SQUARE_FIGURE_SIZE)
    calibration = fit.model.require_calibration()
    curve = threshold_roc(calibration.outcomes, calibration.predicted)
    area = threshold_auc(calibration.outcomes, calibration.predicted)
    ax.plot(curve["fpr"], curve["tpr"], color=_BLUE, label=f"Held out, area {area:.3f}")
    ax.plot([0, 1], [0, 1], color=GRAY, linewidth=1, linestyle="--", label="Chance")
    ax.set(xlabel="False positive rate", ylabel="True positive rate")
    ax.legend(
        frameon=False,
        loc="lower right",
        title=f"Thresholds on {escape_plot_label(fit.outcome_name)}",
    )
    return ax


def plot_votes(fit: L2PFit, x: FloatArray, ax: Axes | None) -> Axes:
    """Plot the votes that each bin gets for one case, whose features ``x`` have shape (1, p).

    The voters are those of ``fit``. Draw on ``ax``, or on new axes, and return them.
    """
    ax = get_or_create_axes(ax)
    scorer = fit.model.scorer
    edges, votes = count_votes(fit.model.predict_wins(x), scorer.voter_outcomes)
    predicted = fit.model.predict(x)[0]
    ax.stairs(votes[0], edges, baseline=None, color=_BLUE, linewidth=1.5, label="Net votes")
    ax.axvline(predicted, color=_RED, label=f"Predicted: {format_amount(predicted)}")
    _set_outcome_scale(ax, fit.model.training_outcomes)
    ax.margins(x=0)
    ax.set_xlabel(escape_plot_label(fit.outcome_name))
    ax.set_ylabel(f"Votes for, less against ({len(scorer.voter_outcomes):,} voters)")
    ax.legend(frameon=False)
    return ax


def plot_explanations(explanations: CaseExplanations, ax: Axes | None) -> Axes:
    """Plot the placements, medians and intervals of ``explanations`` above a histogram.

    Draw on ``ax``, or on new axes if it is None, and return the axes.
    """
    frame = explanations.frame
    case_count = len(frame)
    ax = get_or_create_axes(
        ax, (_REPORT_WIDTH, min(_REPORT_BASE_HEIGHT + _LINE_HEIGHT * case_count, _MAX_HEIGHT))
    )
    _set_outcome_scale(ax, explanations.training_outcomes)
    _draw_histogram(ax, explanations.training_outcomes)

    top_y = _LOWEST_CASE_Y + case_count - 1
    heights = top_y - np.arange(case_count)
    interval_label = f"Likely range ({format_level(1 - explanations.alpha)})"
    ax.hlines(
        heights, frame["pi_lower"], frame["pi_upper"], _PALE_BLUE, linewidth=5, label=interval_label
    )
    ax.plot(frame["predicted"], heights, "o", color=_BLUE, markersize=8, label="Placed at")
    ax.plot(frame["median"], heights, "|", color="black", markersize=11, label="Typical")
    for predicted, height in zip(frame["predicted"], heights):
        point = (predicted, height)
        ax.annotate(
            format_amount(predicted),
            point,
            xytext=(0, 6),
            textcoords="offset points",
            ha="center",
            size=8,
        )

    labels = map(_format_tick_label, frame["label"], frame["predicted"], frame["beyond"])
    ax.set_yticks([*heights, _HISTOGRAM_LABEL_Y], [*labels, f"{explanations.nobs:,} known cases"])
    ax.set(xlabel=escape_plot_label(explanations.outcome_name), ylim=(0, top_y + _TOP_PADDING))
    ax.tick_params(axis="y", length=0)
    ax.legend(frameon=False, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))
    return ax


def _format_tick_label(label: object, predicted: float, is_extrapolated: bool) -> str:
    """Return ``label``, with a note if ``predicted`` is NaN or the case ``is_extrapolated``."""
    if np.isnan(predicted):
        return f"{escape_plot_label(label)}\n(not placed)"
    if is_extrapolated:
        return f"{escape_plot_label(label)}\n(beyond the known)"
    return escape_plot_label(label)


def _draw_histogram(ax: Axes, outcomes: FloatArray) -> None:
    """Draw ``outcomes`` on ``ax``, in bins of equal width on the axis's scale."""
    transform = ax.xaxis.get_transform()
    counts, edges = np.histogram(transform.transform(outcomes), bins=_HISTOGRAM_BIN_COUNT)
    edges = transform.inverted().transform(edges)
    ax.stairs(counts / counts.max(), edges, fill=True, color=GRAY, alpha=0.5, linewidth=0)


def _set_outcome_scale(ax: Axes, outcomes: FloatArray, *, both_axes: bool = False) -> None:
    """Set the x axis, or ``both_axes``, to a log or symlog scale if ``outcomes`` span decades.

    The axes are those of ``ax``.
    """
    from matplotlib.ticker import FuncFormatter

    magnitudes = np.abs(outcomes[outcomes != 0])
    small_magnitude = np.quantile(
        magnitudes, _SMALL_QUANTILE if outcomes[0] >= 0 else _SMALL_SIGNED_QUANTILE
    )
    if magnitudes.max() < _MIN_LOG_SCALE_RATIO * small_magnitude:
        return
    for name in ("x", "y") if both_axes else ("x",):
        set_scale = ax.set_xscale if name == "x" else ax.set_yscale
        axis = ax.xaxis if name == "x" else ax.yaxis
        if outcomes[0] > 0:
            set_scale("log")
        else:
            set_scale("symlog", linthresh=10 ** np.floor(np.log10(small_magnitude)), linscale=0.5)
        if magnitudes.max() < _MAX_DECIMAL_TICK:
            axis.set_major_formatter(FuncFormatter(lambda value, _: format_amount(value)))
