"""Helpers common to all plots. matplotlib is imported only when a plot is drawn."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

# The Okabe-Ito palette, which is distinguishable with color-vision deficiency.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
GRAY = "#8a8a8a"


def get_or_create_axes(ax: Axes | None, size: tuple[float, float] = (6.4, 4.0)) -> Axes:
    """Return ``ax``, or the axes of a new figure if it is None.

    Parameters
    ----------
    ax : Axes or None
        The caller's axes, which are left as they are.
    size : tuple of float, optional
        The width and height of a new figure, in inches.

    Returns
    -------
    Axes
    """
    if ax is None:
        import matplotlib.pyplot as plt

        _, ax = plt.subplots(figsize=size, layout="constrained")
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def escape_plot_label(text: object) -> str:
    """Return ``text`` escaped, so that matplotlib neither parses nor hides it as a label."""
    text = str(text).replace("$", r"\$")
    return " " + text if text.startswith("_") else text


def plot_reliability_diagram(
    bins: pd.DataFrame, event: str, is_held_out: bool, ax: Axes | None
) -> Axes:
    """Plot the observed proportion of ``event`` against its mean probability in ``bins``.

    Draw on ``ax``, or on new axes, and return them. ``is_held_out`` changes only the labels.
    """
    ax, color = get_or_create_axes(ax, (4.8, 4.6)), PALETTE[0]
    axis_limit = 1.05 * max(bins["upper"].max(), bins["predicted"].max())
    ax.plot(
        [0, axis_limit], [0, axis_limit], "--", color=GRAY, linewidth=1, label="Perfect calibration"
    )
    ax.vlines(bins["predicted"], bins["lower"], bins["upper"], color=color, linewidth=1.2)
    ax.plot(bins["predicted"], bins["observed"], "o", color=color, label="Bins, with 95% intervals")
    ax.set(xlim=(0, axis_limit), ylim=(0, axis_limit), ylabel="Observed proportion")
    ax.set_xlabel(
        f"{'Held-out' if is_held_out else 'Predicted'} probability of {escape_plot_label(event)}"
    )
    ax.legend(frameon=False, loc="lower right")
    return ax
