"""The placement report."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd

from ordinalrare.display import Document
from ordinalrare.placement.case_explanations import CaseExplanations
from ordinalrare.placement.record import L2PFit
from ordinalrare.placement.report import plots, sections

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class PlacementReport(Document):
    """Where new cases fall among the known ones, and why. Made by ``L2PResults.report``.

    It prints as text, shows as HTML in a notebook, and has ``as_text()``, ``as_html()``,
    ``as_latex()`` and ``tables``.

    Attributes
    ----------
    contributions : DataFrame
        For each case and term, the term's Shapley value in percentile points.
    """

    def __init__(self, fit: L2PFit, explanations: CaseExplanations) -> None:
        super().__init__(
            f"Placement report: {fit.outcome_name}", sections.build_sections(fit, explanations)
        )
        self.contributions = explanations.contributions
        self._explanations = explanations

    def to_frame(self) -> pd.DataFrame:
        """Return the report's values as a frame, with a row for each case.

        Returns
        -------
        DataFrame
            Under the index of the new cases: ``label``; ``predicted``, ``pi_lower``, ``pi_upper``;
            ``percentile``, from 0 to 100; ``agreement``, the proportion of consistent voters;
            ``beyond``, whether the case scores, or has a feature, outside all known cases; and the
            nearest known cases, ``below``, ``below_outcome``, ``above`` and ``above_outcome``;
            the ``median`` and the ``mean``; and the ``exceedance`` of the report's threshold.
        """
        return self._explanations.frame.copy()

    def plot(self, *, ax: Axes | None = None) -> Axes:
        """Plot each case's placement, typical outcome and likely range above the known cases.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            Where to draw.

        Returns
        -------
        Axes
            A line for each case, over a histogram of the known outcomes.
        """
        return plots.plot_explanations(self._explanations, ax)
