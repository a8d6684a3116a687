"""Predictions for the rows of a frame. A row that is not scored gets NaN."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ordinalrare.arguments import validate_row_thresholds
from ordinalrare.arrays import BoolArray, FloatArray
from ordinalrare.design import Rows, UnseenPolicy
from ordinalrare.placement.distribution.predictive import PredictiveDistribution
from ordinalrare.placement.predictors import PredictorBuilder
from ordinalrare.placement.training.model import PlacementModel, PredictionKind


@dataclass(frozen=True)
class L2PPredictor:
    """The parts of a fit needed to predict. Without training rows, it is cheap to send to Dask."""

    predictors: PredictorBuilder
    model: PlacementModel
    outcome_name: str
    unseen: UnseenPolicy

    def predict(self, rows: Rows, which: PredictionKind) -> pd.Series:
        """Return the prediction of kind ``which`` for each of ``rows``."""
        x, scored_mask = self._build_predictors(rows)
        name = "percentile" if which == "percentile" else self.outcome_name
        return pd.Series(
            _pad_with_nan(self.model.predict(x, which), scored_mask), rows.index, name=name
        )

    def predict_quantiles(self, rows: Rows, quantile_levels: FloatArray) -> pd.DataFrame:
        """Return the quantiles of ``rows``, with a column for each of ``quantile_levels``."""
        x, scored_mask = self._build_predictors(rows)
        predictive = self.model.predict_distribution(x)
        table = np.column_stack(
            [
                _pad_with_nan(predictive.compute_quantile(level), scored_mask)
                for level in quantile_levels
            ]
        )
        return pd.DataFrame(table, rows.index, quantile_levels)

    def predict_exceedance(self, rows: Rows, threshold: ArrayLike) -> pd.Series:
        """Return P(Y >= ``threshold``) for ``rows``. ``threshold`` is a scalar, or one per row."""
        x, scored_mask = self._build_predictors(rows)
        thresholds = validate_row_thresholds(threshold, scored_mask, rows.index)[scored_mask]
        probabilities = self.model.predict_distribution(x).compute_exceedance(thresholds)
        return pd.Series(_pad_with_nan(probabilities, scored_mask), rows.index, name="exceedance")

    def get_prediction(self, rows: Rows) -> L2PPrediction:
        """Return the placements of ``rows`` with their predictive distributions."""
        x, scored_mask = self._build_predictors(rows)
        predicted = pd.Series(_pad_with_nan(self.model.predict(x), scored_mask), rows.index)
        return L2PPrediction(predicted, self.model.predict_distribution(x), scored_mask)

    def _build_predictors(self, rows: Rows) -> tuple[FloatArray, BoolArray]:
        """Return the predictors of the ``rows`` that are scored, and the mask of those rows."""
        x, _, scored_mask = self.predictors.build_matrix(rows, self.unseen)
        return x if scored_mask.all() else x[scored_mask], scored_mask


class L2PPrediction:
    """Placements with predictive distributions, returned by ``L2PResults.get_prediction``."""

    def __init__(
        self, predicted: pd.Series, predictive: PredictiveDistribution, scored_mask: BoolArray
    ) -> None:
        self._predicted, self._predictive, self._scored_mask = predicted, predictive, scored_mask

    def __repr__(self) -> str:
        return f"<L2PPrediction of {len(self._predicted):,} cases; see summary_frame()>"

    def summary_frame(self, alpha: float = 0.1) -> pd.DataFrame:
        """Return the placements, with prediction intervals of coverage ``1 - alpha``.

        Parameters
        ----------
        alpha : float, default 0.1
            The intervals run from the quantile at ``alpha / 2`` to that at ``1 - alpha / 2``. If
            the predictors are weak, a placement may lie outside.

        Returns
        -------
        DataFrame
            ``predicted``, ``pi_lower`` and ``pi_upper``.
        """
        lower, upper = (
            _pad_with_nan(bound, self._scored_mask)
            for bound in self._predictive.compute_interval(alpha)
        )
        return self._predicted.to_frame("predicted").assign(pi_lower=lower, pi_upper=upper)


def _pad_with_nan(values: FloatArray, scored_mask: BoolArray) -> FloatArray:
    """Return an array with ``values`` at ``scored_mask``, and NaN elsewhere."""
    padded_values = np.full(len(scored_mask), np.nan)
    padded_values[scored_mask] = values
    return padded_values
