"""The plot methods of ``OrdinalResults``. Each passes a computed record to ``report.plots``."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ordinalrare.exceptions import check_choice
from ordinalrare.ordinal.inference.core.functionals import PredictionRequest
from ordinalrare.ordinal.outcomes.effect_curves import compute_effect_curves
from ordinalrare.ordinal.outcomes.options import MeasureName
from ordinalrare.ordinal.report import plots
from ordinalrare.ordinal.results.attributes import AttributesMixin

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class PlottingMixin(AttributesMixin):
    """The plot methods of ``OrdinalResults``."""

    def plot_path(self, ax: Axes | None = None) -> Axes:
        """Draw the differences between neighboring slopes against ``lam``, the chosen one marked.

        Each is per standard deviation of its column. The largest are named, and the rest gray.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on; by default new ones.

        Returns
        -------
        matplotlib.axes.Axes
        """
        self.context.require_path()
        return plots.plot_path(self.record, self.context.names, self.context.tuning.path, ax)

    def plot_cv(self, ax: Axes | None = None) -> Axes:
        """Draw the score that chose ``lam``, with one standard error if it is cross-validated.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on; by default new ones.

        Returns
        -------
        matplotlib.axes.Axes
        """
        self.context.require_path()
        if self.record.options.criterion is None:
            raise ValueError(
                f"lam={self.record.lam:g} was given as a number, so nothing was scored. Fit with "
                'lam="cv".'
            )
        return plots.plot_criterion(self.record, self.context.names, self.context.tuning, ax)

    def plot_coef(
        self,
        columns: Sequence[str] | None = None,
        *,
        alpha: float = 0.05,
        standardize: bool = True,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw each column's slopes across the thresholds, with intervals.

        Scale effects are omitted; ``plot_effect`` includes them in its predictions.

        Parameters
        ----------
        columns : sequence of str, optional
            Rows of ``coef``; by default all but those of ``s()`` terms, or the 20 largest.
        alpha : float
            One minus the intervals' coverage.
        standardize : bool
            Show slopes per standard deviation, so that columns can share an axis.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on; by default new ones.

        Returns
        -------
        matplotlib.axes.Axes
        """
        context = self.context
        return plots.plot_slopes(context.coef, context.names, columns, alpha, standardize, ax)

    def plot_effect(
        self,
        term: str,
        level: Any = None,
        *,
        which: MeasureName | None = None,
        q: Any = None,
        alpha: float = 0.05,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw a prediction against one variable, with the others at their median or mode.

        A number gets a band, and a rug of its values in the training rows. An unordered factor
        of more than 50 levels is sorted by prediction. With random terms, the probability is the
        marginal one.

        Parameters
        ----------
        term : str
            A column of the data, or a term that uses only one. ``s(x, by=g)`` and ``s(x, z)`` get a
            curve in x for each of a few values of the other variable.
        level : label, list of labels or "all", optional
            By default the rare level. A continuous outcome has its mean drawn, or the probability
            of reaching these values.
        which, q
            As in ``get_prediction``; but ``q`` may be a list of quantile levels.
        alpha : float
            One minus the intervals' coverage.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on; by default new ones.

        Returns
        -------
        matplotlib.axes.Axes
        """
        prediction_request = PredictionRequest(which, level, q=q)
        return plots.plot_effect_curves(
            compute_effect_curves(self.outcome_strategy, term, prediction_request, alpha), ax
        )

    def plot_random_effects(
        self,
        group: str | None = None,
        effect: str | None = None,
        *,
        alpha: float = 0.05,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw a caterpillar plot: the sorted conditional modes of ``effect``, with intervals.

        Parameters
        ----------
        group : str, optional
            A key of ``random_effects``; by default the first, which has the most groups.
        effect : str, optional
            One of that frame's effects, such as "Intercept" or "time"; by default the first.
        alpha : float
            One minus the intervals' coverage.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on; by default new ones.

        Returns
        -------
        matplotlib.axes.Axes
        """
        tables = self.random_effects
        group = next(iter(tables)) if group is None else group
        check_choice("group", group, tables)
        effect = tables[group].columns[0] if effect is None else effect
        check_choice("effect", effect, list(tables[group].columns[::2]))
        return plots.plot_caterpillar(tables[group], group, effect, alpha, ax)
