"""The methods of ``OrdinalResults`` that predict."""

from functools import partial
from typing import Any

import pandas as pd

from ordinalrare.arguments import validate_quantile_levels
from ordinalrare.design import UnseenPolicy
from ordinalrare.design.dask.scan import is_dask, map_lazily
from ordinalrare.ordinal.inference.core.functionals import PredictionRequest
from ordinalrare.ordinal.outcomes.options import MeasureName, PredictedQuantity, RandomEffectsMode
from ordinalrare.ordinal.prediction.intervals import Prediction
from ordinalrare.ordinal.results.attributes import AttributesMixin


class PredictionMixin(AttributesMixin):
    """The prediction methods of ``OrdinalResults``: probabilities, means and quantiles."""

    def predict(
        self,
        new: Any = None,
        which: PredictedQuantity = "prob",
        *,
        scores: Any = None,
        unseen: UnseenPolicy = "auto",
        effects: RandomEffectsMode = "conditional",
    ) -> Any:
        """Predict for new rows. A row with a missing predictor gives NaN.

        So does one that is not estimable, such as an empty cell of an interaction. Where cumulative
        curves cross they are pooled. Warnings count both kinds of row.

        Parameters
        ----------
        new : DataFrame, dict, Series or Dask DataFrame, optional
            By default the training rows. The result for a Dask DataFrame is lazy.
        which : str
            With a column for each level: "prob" is P(Y = level), "cumprob" P(Y <= level), "exceed"
            P(Y >= level), and "step" P(Y > level | Y >= level), the continuation ratio of each
            level but the last. With one for each threshold, "linpred" is ``threshold - x'slope``,
            over any scale.
            As a Series: the "rare" level's probability, the "mean", the "median", or the most
            probable "class".
        scores : sequence, dict or callable, optional
            The number that each level stands for in a mean or a median. By default a level that is
            a number stands for itself; other labels count 1 to K in a mean.
        unseen : {"auto", "score", "raise", "nan"}
            What to do with a level or a random group that the fit did not have. "raise" and "nan"
            apply to all of them. Under "score", the probabilities of a new level of ``s(g)`` or of
            a new group are averaged over the prior, and a new level of a plain term is an error.
            "auto" does the same, and warns if no row has a known label of some factor, or if a
            new label looks like a misspelling of a known one.
        effects : {"conditional", "marginal", "zero"}
            How to treat random effects. "conditional" averages the probabilities over what is
            known of the row's own groups; a group that is new, or whose label is missing, has the
            prior. "marginal" averages over the prior for all, and "zero" sets the effects to 0.
            These two need no column of groups. ``"linpred"`` takes a known group at its mode.

        Returns
        -------
        DataFrame or Series
            Under the index of ``new``.
        """
        predictor = self.outcome_strategy.make_predictor(effects)
        if is_dask(new):
            task = partial(predictor.predict_frame, which=which, unseen=unseen, scores=scores)
            return map_lazily(new, task, predictor.variables)
        return predictor.predict(self.context.read_rows(new, effects), which, unseen, scores)

    def quantile(
        self,
        new: Any,
        q: Any,
        *,
        unseen: UnseenPolicy = "auto",
        effects: RandomEffectsMode = "conditional",
    ) -> pd.DataFrame:
        """Return, for each row of ``new``, the lowest outcome y at which P(Y <= y) reaches ``q``.

        Parameters
        ----------
        new, unseen, effects
            As in ``predict``.
        q : float or sequence of float
            Quantile levels between 0 and 1.

        Returns
        -------
        DataFrame
            A column for each ``q``. ``get_prediction(new, q=q)`` gives intervals.
        """
        rows, quantile_levels = self.context.read_rows(new, effects), validate_quantile_levels(q)
        quantiles = self.outcome_strategy.make_predictor(effects).predict_quantiles(
            rows, quantile_levels, unseen
        )
        return pd.DataFrame(dict(enumerate(quantiles)), rows.index).set_axis(
            quantile_levels, axis=1
        )

    def exceedance(
        self,
        new: Any,
        threshold: Any,
        *,
        unseen: UnseenPolicy = "auto",
        effects: RandomEffectsMode = "conditional",
    ) -> pd.Series:
        """Return the probability that each row's outcome is at least ``threshold``.

        Parameters
        ----------
        new, unseen, effects
            As in ``predict``.
        threshold : number or level, or one for each row
            By position, if there are several.

        Returns
        -------
        Series
            ``get_prediction(new, threshold, which="exceed")`` gives intervals.
        """
        rows = self.context.read_rows(new, effects)
        prob = self.outcome_strategy.make_predictor(effects).predict_exceedance(
            rows, threshold, unseen
        )
        return pd.Series(prob, rows.index, name="exceedance")

    def get_prediction(
        self,
        new: Any = None,
        level: Any = None,
        *,
        which: MeasureName | None = None,
        scores: Any = None,
        q: float | None = None,
        unseen: UnseenPolicy = "auto",
        effects: RandomEffectsMode = "conditional",
    ) -> Prediction:
        """Predict one value for each row, with standard errors and intervals.

        Parameters
        ----------
        new, scores, unseen, effects
            As in ``predict``. A conditional interval is for the probability in the row's own
            groups, and so includes the uncertainty of their effects.
        level : label, optional
            By default the rare level; or the step, or the threshold, next to it. If the levels are
            numbers, "cumprob" and "exceed" take any number.
        which : {"prob", "rare", "cumprob", "exceed", "step", "mean", "median", "quantile"}
            As in ``predict``. By default "prob"; for a continuous outcome, "mean" or, with a
            ``level``, "exceed".
        q : float, optional
            The quantile level, such as 0.9.

        Returns
        -------
        Prediction
            Its ``summary_frame(alpha)`` gives the table.
        """
        functional = self.outcome_strategy.parse_scalar_functional(
            PredictionRequest(which, level, scores, q)
        )
        return self.outcome_strategy.predict_with_errors(
            self.context.read_rows(new, effects), functional, unseen, effects
        )
