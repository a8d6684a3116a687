"""The forest plot, as a table with drawn intervals and as a matplotlib figure."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ordinalrare.arrays import FloatArray
from ordinalrare.display import Document, Section
from ordinalrare.display.bars import IntervalBar
from ordinalrare.display.figures import GRAY, PALETTE, escape_plot_label, get_or_create_axes
from ordinalrare.ordinal.inference.core.delta_method import RATIO_TRANSFORM, IntervalTransform
from ordinalrare.ordinal.report.tables import format_with_intervals

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_AXIS_PADDING = 0.04  # of the axis, at each end
_MAX_AXIS_RATIO = 1e3  # beyond the estimates; a more distant bound is clipped


class Forest(Document):
    """Estimates and their intervals, drawn in text, HTML or LaTeX; and by ``plot()``.

    Attributes
    ----------
    table : DataFrame
        ``estimate``, ``ci_lower`` and ``ci_upper``.
    """

    def __init__(
        self,
        title: str,
        table: pd.DataFrame,
        transform: IntervalTransform,
        heading: str,
        notes: list[str],
    ) -> None:
        null, is_log = transform.null, transform == RATIO_TRANSFORM
        self.table, self._null, self._is_log, self._heading = table, null, is_log, heading
        with np.errstate(divide="ignore"):
            values = np.log(table.to_numpy()) if is_log else table.to_numpy()
        origin = np.log(null) if is_log else null
        self._axis_range = low, high = _compute_axis_range(values, origin, is_log)
        positions = (values[:, [1, 0, 2]] - low) / (high - low)
        bars = [
            IntervalBar(lower, estimate, upper, (origin - low) / (high - low))
            for lower, estimate, upper in positions.tolist()
        ]
        display_table = pd.DataFrame(
            {heading: format_with_intervals(table), "": pd.Series(bars, table.index)}
        )
        left, right = np.exp([low, high]) if is_log else (low, high)
        note = f"The axis runs from {left:.2g} to {right:.2g}" + (
            ", on a log scale" if is_log else ""
        )
        note += "." if np.isnan(null) else f", with a line at {null:g}."
        section = Section(
            "", table, [note, *notes], formats={heading: "{}"}, display_frame=display_table
        )
        super().__init__(title, [section])

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the forest plot on ``ax``.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw.

        Returns
        -------
        matplotlib.axes.Axes
        """
        from matplotlib import ticker

        table, row_positions = self.table, np.arange(len(self.table))
        ax = get_or_create_axes(ax, (8.0, 1.3 + 0.3 * len(table)))
        axis_range = np.exp(self._axis_range) if self._is_log else self._axis_range
        estimate, low, high = table.to_numpy().T
        ax.axvline(self._null, color=GRAY, linewidth=0.8)
        ax.hlines(
            row_positions, low.clip(*axis_range), high.clip(*axis_range), PALETTE[0], linewidth=1.4
        )
        ax.plot(estimate, row_positions, "s", color=PALETTE[0], markersize=5)
        for clipped_mask, bound, marker in [
            (low < axis_range[0], axis_range[0], "<"),
            (high > axis_range[1], axis_range[1], ">"),
        ]:
            for row in row_positions[clipped_mask]:
                ax.plot(bound, row, marker, color=PALETTE[0], clip_on=False)
        if self._is_log:
            ax.set_xscale("log")
            has_minor_decades = axis_range[1] / axis_range[0] < 300
            ax.xaxis.set_major_locator(
                ticker.LogLocator(subs=(1, 2, 5) if has_minor_decades else (1,))
            )
            if axis_range[1] / axis_range[0] < 5:
                ax.xaxis.set_major_locator(ticker.MaxNLocator(6))
            ax.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
            ax.xaxis.set_minor_locator(ticker.NullLocator())
        ax.set_yticks(
            row_positions, [escape_plot_label(join_label(label)) for label in table.index]
        )
        ax.set(xlim=axis_range, ylim=(len(table) - 0.4, -0.6), xlabel=escape_plot_label(self.title))
        value_axis = ax.secondary_yaxis("right")
        value_axis.set_ticks(row_positions, format_with_intervals(table))
        value_axis.spines["right"].set_visible(False)
        for axis_side in (ax, value_axis):
            axis_side.tick_params(axis="y", length=0)
        ax.text(1.01, 1, self._heading, transform=ax.transAxes, va="bottom", fontsize="small")
        return ax


def join_label(label: Any) -> str:
    """Return ``label`` as text, joining the non-empty parts of a tuple with commas."""
    return ", ".join(filter(None, map(str, label))) if isinstance(label, tuple) else str(label)


def _compute_axis_range(values: FloatArray, origin: float, is_log: bool) -> tuple[float, float]:
    """Return an axis range that contains ``origin`` and all ``values`` except extreme bounds.

    ``is_log`` is whether the axis is logarithmic.
    """
    centers = np.append(values[:, 0], origin)
    finite_values, centers = np.append(values, origin), centers[np.isfinite(centers)]
    finite_values = finite_values[np.isfinite(finite_values)]
    if is_log:
        finite_values = finite_values.clip(
            centers.min() - np.log(_MAX_AXIS_RATIO), centers.max() + np.log(_MAX_AXIS_RATIO)
        )
    low, high = (finite_values.min(), finite_values.max()) if len(finite_values) else (0, 0)
    padding = _AXIS_PADDING * (high - low) or 1
    return low - padding, high + padding
