"""Predictions for rows, with their standard errors and confidence intervals."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import reduce
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special

from ordinalrare.arrays import FloatArray, IntArray
from ordinalrare.ordinal.inference.core.delta_method import IntervalTransform, get_critical_value
from ordinalrare.ordinal.inference.core.functionals import (
    ResponseFunctional,
    are_numbers,
    find_quantile_level_index,
)
from ordinalrare.ordinal.inference.core.rubin import compute_barnard_rubin_df


@dataclass(frozen=True)
class Prediction:
    """Predicted probabilities or means, with their uncertainty.

    Attributes
    ----------
    predicted : Series
        The predictions. A level's probabilities are named after it.
    """

    predicted: pd.Series
    _log_odds: FloatArray
    _log_odds_se: FloatArray
    _gap_components: FloatArray
    _df: Any
    _functional: ResponseFunctional
    # The factors of the standard error for the lower and the upper limit.
    _se_factors: Any = field(default=(1.0, 1.0), kw_only=True)

    @property
    def se(self) -> pd.Series:
        """The standard errors, by the delta method; NaN where separation gives 0 or 1."""
        log_odds_se = np.where(np.isinf(self._log_odds_se), np.nan, self._log_odds_se)
        derivative = (self.predicted - self._functional.bounds[0]) * special.expit(-self._log_odds)
        return (derivative * log_odds_se).rename("se")

    def _compute_upper_se(self, critical_value: float) -> FloatArray:
        """Return the standard error of the log-odds that sets the upper limit.

        A level between curves that nearly touch has a huge relative error, but its probability
        grows in proportion to their gap, not exponentially. ``_gap_components`` holds the gap's
        part of the standard error, the remainder, and their covariance. The first is reduced so
        that it multiplies the odds by 1 + 2 times its half-width.

        ``critical_value`` is the interval's half-width in standard errors.
        """
        if not len(self._gap_components):
            return self._log_odds_se
        gap_se, other_se, cross_cov = self._gap_components
        with np.errstate(all="ignore"):
            reduction = np.log1p(2 * critical_value * gap_se) / (critical_value * gap_se)
            cross_cov = reduction * np.where(
                cross_cov > 0, cross_cov, reduction * cross_cov
            )  # or the two could cancel
            upper_se = np.sqrt(np.abs((reduction * gap_se) ** 2 + 2 * cross_cov + other_se**2))
        return np.where(
            (reduction < 1) & np.isfinite(self._log_odds_se + upper_se), upper_se, self._log_odds_se
        )

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return a table of the predictions. Intervals use the log-odds, and so stay in range.

        Parameters
        ----------
        alpha : float
            One minus the coverage.

        Returns
        -------
        DataFrame
            ``predicted``, ``se``, ``ci_lower`` and ``ci_upper``.
        """
        critical_value, prob = get_critical_value(alpha, self._df), self.predicted.to_numpy()
        lower_width = critical_value * self._se_factors[0] * self._log_odds_se
        upper_width = critical_value * self._se_factors[1] * self._compute_upper_se(critical_value)
        transform = IntervalTransform(*self._functional.bounds, is_nonlinear=True)
        lower = np.minimum(transform.inverse_transform(self._log_odds - lower_width), prob)
        upper = np.maximum(transform.inverse_transform(self._log_odds + upper_width), prob)
        columns = {
            "predicted": prob,
            "se": self.se.to_numpy(),
            "ci_lower": lower,
            "ci_upper": upper,
        }
        frame = pd.DataFrame(columns, self.predicted.index)
        return frame.rename_axis(columns=self._functional.name)

    @classmethod
    def from_imputations(cls, predictions: Sequence[Self], predicted: pd.Series, df: float) -> Self:
        """Pool the ``predictions`` of several fits by Rubin's rules, on the log-odds.

        ``predicted`` has the pooled point predictions, and ``df`` caps the complete-data degrees of
        freedom.
        """
        field_values = (
            [getattr(prediction, attribute.name) for prediction in predictions]
            for attribute in fields(cls)
        )
        _, log_odds, standard_errors, gaps, dfs, functionals, scales = field_values
        between = np.var(log_odds, axis=0, ddof=1) * (1 + 1 / len(predictions))
        total = between + np.mean(np.square(standard_errors), axis=0)
        gap = np.mean(gaps, axis=0)
        if len(gap):
            gap[1] = np.sqrt(gap[1] ** 2 + between)
        pooled_df = compute_barnard_rubin_df(
            between / total, len(predictions), reduce(np.minimum, dfs, df)
        )
        mean_log_odds, mean_se_factors = np.mean(log_odds, axis=0), np.mean(scales, axis=0)
        return cls(
            predicted,
            mean_log_odds,
            np.sqrt(total),
            gap,
            pooled_df,
            functionals[0],
            _se_factors=mean_se_factors,
        )

    def __repr__(self) -> str:
        return repr(self.summary_frame())

    def _repr_html_(self) -> str | None:
        return self.summary_frame()._repr_html_()


class QuantilePrediction(Prediction):
    """Predicted quantiles, whose intervals invert the confidence band of the CDF."""

    @property
    def se(self) -> pd.Series:
        """NaN for each row, as a quantile is discrete and has no standard error."""
        return pd.Series(np.nan, self.predicted.index, name="se")

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return a table of the quantiles, with their limits of coverage 1 - ``alpha``."""
        lower, upper = self._compute_limits(alpha)
        columns = {
            "predicted": self.predicted.array,
            "se": np.nan,
            "ci_lower": lower,
            "ci_upper": upper,
        }
        return pd.DataFrame(columns, self.predicted.index).rename_axis(
            columns=self._functional.name
        )

    def _compute_limits(self, alpha: float) -> list[Any]:
        support, quantile_level = self._functional.support or [], self._functional.quantile_level
        half_width = get_critical_value(alpha, self._df) * np.where(
            np.isinf(self._log_odds_se), 0, self._log_odds_se
        )
        signed_se_factors = self._se_factors[1], -self._se_factors[0]
        edges = (
            special.expit(self._log_odds + signed_scale * half_width).T
            for signed_scale in signed_se_factors
        )
        return [
            take_support_values(find_quantile_level_index(edge, quantile_level), support)
            for edge in edges
        ]


def take_support_values(indices: IntArray, support: list[Any]) -> Any:
    """Return ``support`` at ``indices``, as numbers or ordered labels; -1 is missing."""
    if are_numbers(support):
        return np.append(support, np.nan)[indices]
    return pd.Categorical.from_codes(indices, pd.Index(support, tupleize_cols=False), ordered=True)
