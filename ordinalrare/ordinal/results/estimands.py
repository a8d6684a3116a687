"""The estimand methods that single fits and pooled fits have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from ordinalrare.exceptions import check_choice, format_values
from ordinalrare.ordinal.inference.context import FitContext
from ordinalrare.ordinal.inference.core.functionals import PredictionRequest
from ordinalrare.ordinal.inference.core.records import MarginalEffects
from ordinalrare.ordinal.marginal import odds_ratios as odds
from ordinalrare.ordinal.marginal import values as value_selection
from ordinalrare.ordinal.marginal.means import MarginalMeansRequest
from ordinalrare.ordinal.marginal.table import EstimateTable
from ordinalrare.ordinal.outcomes import contrasts
from ordinalrare.ordinal.outcomes.options import (
    Comparison,
    ContrastMeasureName,
    IntervalMethod,
    MeasureName,
)
from ordinalrare.ordinal.outcomes.strategy import OutcomeStrategy
from ordinalrare.ordinal.report.effects import Effects, OddsRatios
from ordinalrare.ordinal.report.margins import Margins
from ordinalrare.ordinal.report.tables import AnnotatedFrame
from ordinalrare.ordinal.report.wording import format_name_list
from ordinalrare.runtime import limit_blas_threads

_ODDS_RATIO_COLUMNS = ["odds_ratio", "ci_lower", "ci_upper"]


class EstimandsMixin(ABC):
    """Functions of the parameters, with delta-method standard errors.

    ``context`` is the fit, or the first of several, from which default values are taken.
    """

    context: FitContext

    @abstractmethod
    def _compute_estimand[Table: (EstimateTable, MarginalEffects)](
        self, estimand: Callable[[OutcomeStrategy], Table]
    ) -> Table:
        """Return ``estimand`` evaluated on the fit, or pooled over the imputations."""

    @abstractmethod
    def _tabulate_params_with_bounds(self, alpha: float, method: IntervalMethod) -> pd.DataFrame:
        """Return the parameters and their 1 - ``alpha`` confidence bounds by ``method``."""

    @abstractmethod
    def _require_profile(self) -> None:
        """Raise ValueError if the fit does not support profile-likelihood intervals."""

    @limit_blas_threads()
    def marginal_means(
        self,
        term: str | None = None,
        which: MeasureName | None = None,
        level: Any = None,
        values: Any = None,
        at: Any = None,
        by: Any = None,
        *,
        scores: Any = None,
        q: float | None = None,
    ) -> Effects:
        """Average the predictions over the rows, with one variable set to each value in turn.

        The levels' probabilities are averaged first, with the fit's weights and over any random
        groups. With ``groups``, ``strata`` or ``sampling_weights``, the target is the population.

        Parameters
        ----------
        term : str, optional
            The variable to set. Without it, the rows stay as they are.
        which : {"prob", "rare", "cumprob", "exceed", "step", "mean", "median", "quantile"}
            The function of the averaged probabilities, as in ``get_prediction``.
        level : label, optional
            Return the probability of this level only, instead of each level's.
        values : sequence, optional
            By default a factor's levels; a number's values if it has up to five; or its quartiles.
        at : dict, "mean" or DataFrame, optional
            Set other variables, as in ``{"age": 60}``; set each number to its mean; or average
            over these rows in place of the fit's, with its column of weights if they have it.
            Rows with a missing predictor are dropped, and the printed table counts them.
        by : str, Series or list of them, optional
            Average within subgroups. A column that is not in the formula is passed as a Series.
        scores, q
            As in ``get_prediction``.

        Returns
        -------
        Effects
        """
        name = (
            None
            if term is None
            else value_selection.get_single_variable(self.context, term, "marginal_means")
        )
        if name is None and values is not None:
            raise ValueError(f"values= needs a term to set; got {values=} and term=None.")
        selected_values = (
            []
            if name is None
            else value_selection.select_values(
                self.context, name, values, value_selection.QUARTILES
            )
        )
        request = MarginalMeansRequest(
            name, selected_values, PredictionRequest(which, level, scores, q), at, by
        )
        return Effects(
            self._compute_estimand(
                lambda outcome: contrasts.compute_marginal_means(outcome, request)
            )
        )

    @limit_blas_threads()
    def contrast(
        self,
        term: str,
        which: ContrastMeasureName | None = None,
        level: Any = None,
        values: Any = None,
        comparison: Comparison = "difference",
        at: Any = None,
        by: Any = None,
        *,
        scores: Any = None,
        q: float | None = None,
    ) -> Effects:
        """Compare the marginal mean at each value of a variable with that at the first.

        Parameters
        ----------
        term : str
            The variable to set.
        which : {"prob", "rare", "cumprob", "exceed", "step", "mean", "median", "quantile", "win"}
            As in ``marginal_means``. "win" is P(Y1 > Y0) + P(Y1 = Y0) / 2, for independent draws
            from the two averaged distributions.
        level, at, by, q
            As in ``marginal_means``.
        scores : sequence, dict or callable, optional
            As in ``marginal_means``. With "win" the higher score wins, and equal scores tie. By
            default the higher level wins; ``lambda y: -y`` reverses that for a numeric outcome.
        values : sequence, optional
            By default a factor's levels, the reference first; a number's values if it has up to
            five; or its lower and upper quartiles.
        comparison : {"difference", "ratio", "odds_ratio"}
            With "win", these give the win probability, the win ratio and the win odds.

        Returns
        -------
        Effects
        """
        name = value_selection.get_single_variable(self.context, term, "contrast")
        selected_values = value_selection.select_values(
            self.context, name, values, value_selection.OUTER_QUARTILES
        )
        request = MarginalMeansRequest(
            name, selected_values, PredictionRequest(which, level, scores, q), at, by
        )
        return Effects(
            self._compute_estimand(
                lambda outcome: contrasts.compute_contrast(outcome, request, comparison)
            )
        )

    @limit_blas_threads()
    def get_margeff(self, at: Any = "overall") -> Margins:
        """Return each variable's marginal effect on each level's probability, through all terms.

        With random terms, the probabilities are the marginal ones. Of a continuous outcome, the
        effects are on the mean. An ``s()`` factor of more than 20 levels is omitted, and so is an
        integer column that ``s(.)`` selected as a factor.

        Parameters
        ----------
        at : "overall", "mean", dict or DataFrame
            Average over the training rows; over them with each number at its mean, or with some
            variables set, as in ``{"age": 60}``; or over the complete rows of a frame, with the
            fit's column of weights if it has that.

        Returns
        -------
        Margins
        """
        return Margins(self._compute_estimand(lambda outcome: outcome.compute_marginal_effects(at)))

    @limit_blas_threads()
    def odds_ratios(
        self,
        alpha: float = 0.05,
        method: IntervalMethod = "wald",
        *,
        values: Any = None,
        by: Any = None,
    ) -> pd.DataFrame:
        """Return the odds ratios of a higher outcome level, with 1 - ``alpha`` intervals.

        The other variables are held fixed, and so are any random effects.

        Parameters
        ----------
        alpha, method
            As in ``conf_int``.
        values : dict or list, optional
            For each variable, the values to compare with the first, as in ``{"age": (50, 60)}``;
            or variables alone, for the values that ``contrast`` takes. The ratios then follow it
            through splines and interactions. By default there is one for a unit of each column,
            except for a basis, an ``s()`` term, or several numeric terms of one variable. That of a
            term within an interaction is labeled with where it holds, as in ``age at sex = f``,
            and is left out if that lies beyond the data.
            With ``scale=`` no slope is a log odds ratio, so the default is every variable, except
            an ``s()`` factor of more than 20 levels.
        by : str, list or dict, optional
            Return the ratios at each level of these variables, or at the values in a dict. Any
            other variable that a ratio depends on is added: a factor's levels, or a numeric median.

        Returns
        -------
        DataFrame
            ``odds_ratio``, ``ci_lower`` and ``ci_upper``. With ``values`` or ``by`` it is an
            ``OddsRatios``, which has ``summary_frame`` and ``cov_params`` too.
        """
        context = self.context
        odds.require_logit_link(context)
        check_choice("method", method, ("wald", "profile"))
        if values is None and by is None and not context.fit.options.scale:
            return self._exponentiate_slopes(alpha, method)

        comparisons = odds.list_comparisons(context, values, by)
        ratios = self._compute_estimand(
            lambda outcome: odds.tabulate_odds_ratios(
                outcome.context, *odds.compute_log_odds_ratios(outcome.context, comparisons)
            )
        )
        table = OddsRatios(
            ratios.to_frame(alpha)[["estimate", *_ODDS_RATIO_COLUMNS[1:]]].set_axis(
                _ODDS_RATIO_COLUMNS, axis=1
            )
        )
        table.effects = Effects(ratios)
        if method == "profile":
            self._require_profile()
            table[_ODDS_RATIO_COLUMNS[1:]] = odds.compute_profile_bounds(
                context, comparisons, alpha
            )
        return table

    def _exponentiate_slopes(self, alpha: float, method: IntervalMethod) -> pd.DataFrame:
        """Return the default odds ratios, with a printed note on any terms that have none.

        Their intervals have coverage 1 - ``alpha``, and are computed by ``method``.
        """
        labels = odds.label_odds_ratios(self.context)
        omitted_terms = odds.list_terms_without_ratios(self.context)
        advice = 'Compare two values of a variable, as in odds_ratios(values={"age": (50, 60)}).'
        if self.context.names.fitted_terms and not labels:
            raise ValueError(
                f"There are no odds ratios for {format_values(omitted_terms)}: s() terms and "
                f"splines have none, nor has a slope that holds only beyond the data. {advice}"
            )
        with np.errstate(over="ignore"):
            table = np.exp(self._tabulate_params_with_bounds(alpha, method).loc[list(labels)])
        table = table.set_axis(_ODDS_RATIO_COLUMNS, axis=1).rename(index=labels)
        if omitted_terms:
            table = AnnotatedFrame(table)
            table.note = (
                f"No single odds ratio: {format_name_list(omitted_terms, 'terms')}. See values=."
            )
        return table
