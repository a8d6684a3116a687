"""What ``polr`` returns for a continuous outcome."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ordinalrare.compatibility import Feature
from ordinalrare.ordinal.hypothesis_tests import term_tests
from ordinalrare.ordinal.inference.context import FitContext
from ordinalrare.ordinal.inference.continuous_context import ContinuousFitContext
from ordinalrare.ordinal.inference.core.corrections import is_corrected
from ordinalrare.ordinal.inference.core.delta_method import Estimates
from ordinalrare.ordinal.outcomes.options import IntervalMethod
from ordinalrare.ordinal.results.results import OrdinalResults
from ordinalrare.runtime import limit_blas_threads


def make_results(context: FitContext) -> OrdinalResults:
    """Return the results object for the kind of outcome in ``context``."""
    is_continuous = context.fit.spec.outcome_kind == "continuous"
    return (ContinuousResults if is_continuous else OrdinalResults)(context)


class ContinuousResults(OrdinalResults):
    """``OrdinalResults`` whose levels are all the distinct values of a number.

    Start with ``summary()``, ``predict(new, "mean")``, ``quantile`` and ``exceedance``. Estimands
    and plots are of the mean by default. Tests, profiles and the bootstrap are of the slopes alone.
    Only what differs is listed here.
    """

    @property
    def _continuous_context(self) -> ContinuousFitContext:
        assert isinstance(self.context, ContinuousFitContext)
        return self.context

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.context.names.displayed_params, dtype=str).append(
            self._continuous_context.levels.threshold_index
        )

    def _label_params(self, values: Any) -> pd.Series:
        return pd.Series(values, self._index.copy(), copy=True)

    @property
    def _estimates(self) -> Estimates:
        slopes, thresholds = self.context.params, self.context.thresholds
        array_pairs = zip(
            (slopes.values, slopes.se, slopes.df), (thresholds.values, thresholds.se, thresholds.df)
        )
        estimates = Estimates.from_standard_errors(
            *(
                np.append(slope_values[:-1], threshold_values)
                for slope_values, threshold_values in array_pairs
            )
        )
        if not is_corrected(slopes):
            return estimates
        factors = np.append(np.asarray(slopes.variance_factor)[:-1], thresholds.variance_factor)
        return replace(estimates, variance_factor=factors)

    def __getstate__(self) -> dict[str, Any]:
        return {"context": self.context}

    @property
    def levels(self) -> list[Any]:
        """The outcome's distinct values, lowest first."""
        return self.context.frame.levels.fitted_labels

    @property
    def rare(self) -> Any:
        """The outcome value that 10% of the observations reach: calibration's default cutoff."""
        return self.outcome_strategy.resolve_event(None)[0]

    @property
    def params(self) -> pd.Series:
        """Slopes, then a threshold between each value and the next."""
        fitted_model = self.record.fitted_model
        return self._label_params(
            np.append(
                fitted_model.params[:-1],
                self._continuous_context.baseline.compute_thresholds(fitted_model),
            )
        )

    @property
    def coef(self) -> pd.DataFrame:
        """The slopes, in one column, as they are the same at every threshold."""
        return super().coef.set_axis(["slope"], axis=1)

    @property
    def thresholds(self) -> pd.Series:
        """The thresholds between adjacent distinct outcome values, on the link scale."""
        return self.params.iloc[len(self.context.names.displayed_params) :]

    def cov_params(self, *, thresholds: bool = True) -> pd.DataFrame:
        """Return the covariance of ``params``.

        Parameters
        ----------
        thresholds : bool
            False returns the covariance of the slopes only, as is required above 8,000 values.

        Returns
        -------
        DataFrame
        """
        if not thresholds:
            return super().cov_params().iloc[:-1, :-1]
        return pd.DataFrame(
            self._continuous_context.compute_full_covariance(),
            self._index.copy(),
            self._index.copy(),
        )

    def conf_int(self, alpha: float = 0.05, method: IntervalMethod = "wald") -> pd.DataFrame:
        """Return confidence intervals for ``params``; profile intervals only for the slopes.

        Parameters
        ----------
        alpha, method
            As in ``OrdinalResults.conf_int``.

        Returns
        -------
        DataFrame
        """
        slope_bounds = super().conf_int(alpha, method)
        if method == "profile":
            return slope_bounds
        bounds = np.vstack([slope_bounds, self.context.thresholds.compute_intervals(alpha)])
        return pd.DataFrame(bounds, self._index.copy())

    @limit_blas_threads()
    def test_parallel(self, method: str | None = None) -> pd.DataFrame:
        """Test whether one slope serves all thresholds, on the outcome cut into five bins.

        If the model holds for the values, it holds for any bins of them.

        Parameters
        ----------
        method : {"lr", "score", "brant", "wald"}, optional
            As in ``OrdinalResults.test_parallel``.

        Returns
        -------
        DataFrame
        """
        return self._run_binned_test(
            Feature.TEST_PARALLEL,
            lambda binned_context: term_tests.test_parallel(binned_context, method),
        )

    @limit_blas_threads()
    def test_scale(self) -> pd.DataFrame:
        """Test whether each term also changes the scale, on the outcome cut into five bins.

        Returns
        -------
        DataFrame
        """
        return self._run_binned_test(Feature.TEST_SCALE, term_tests.test_scale)

    def _run_binned_test(
        self, feature: Feature, test: Callable[[FitContext], pd.DataFrame]
    ) -> pd.DataFrame:
        """Return the table of ``test`` on the binned outcome, if the model supports ``feature``."""
        self.record.spec.validate(feature)
        binned_context = self._continuous_context.binned_context
        table = test(binned_context).drop(
            columns=["llf", "aic"], errors="ignore"
        )  # of the binned model
        return table.rename_axis(f"{table.index.name}, in {len(binned_context.counts)} bins")
