"""The results of ``presto`` and ``polr``. Each method delegates to a lower layer."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from ordinalrare import archive
from ordinalrare.compatibility import Feature
from ordinalrare.display import Document
from ordinalrare.exceptions import DataError, check_choice
from ordinalrare.ordinal import serialization
from ordinalrare.ordinal.hypothesis_tests import linear, term_tests
from ordinalrare.ordinal.inference.core.records import MarginalEffects
from ordinalrare.ordinal.inference.parameter_intervals import (
    compute_profile_intervals,
    compute_wald_intervals,
)
from ordinalrare.ordinal.marginal.table import EstimateTable
from ordinalrare.ordinal.outcomes.options import IntervalMethod
from ordinalrare.ordinal.outcomes.strategy import OutcomeStrategy
from ordinalrare.ordinal.report.bootstrap import Bootstrap
from ordinalrare.ordinal.report.summary import build_summary
from ordinalrare.ordinal.results.estimands import EstimandsMixin
from ordinalrare.ordinal.results.evaluation import EvaluationMixin
from ordinalrare.ordinal.results.path import Path
from ordinalrare.ordinal.results.plots import PlottingMixin
from ordinalrare.ordinal.results.prediction import PredictionMixin
from ordinalrare.ordinal.summary_data import collect_summary_data
from ordinalrare.ordinal.validation.bootstrap import run_bootstrap
from ordinalrare.runtime import limit_blas_threads


class OrdinalResults(PredictionMixin, PlottingMixin, EvaluationMixin, EstimandsMixin):
    """A fitted ordinal model, in statsmodels' vocabulary. ``presto`` and ``polr`` return one.

    Start with ``summary()``, ``params`` and ``predict``. Standard errors and fit statistics need a
    pass over the data, so they are computed on first access.
    """

    @property
    def path(self) -> Path[OrdinalResults]:
        """The regularization path: the fits at each value of ``lam``."""
        self.context.require_path()
        return Path(self.context, OrdinalResults)

    def conf_int(self, alpha: float = 0.05, method: IntervalMethod = "wald") -> pd.DataFrame:
        """Return confidence intervals for ``params``.

        Parameters
        ----------
        alpha : float
            One minus the coverage.
        method : {"wald", "profile"}
            Profile-likelihood limits, as R's ``confint`` gives, are for ``polr``; with
            ``firth=True`` they are of the penalized likelihood. An infinite estimate gets its
            one-sided profile interval under either method.

        Returns
        -------
        DataFrame
            Lower and upper bounds in columns 0 and 1, as in statsmodels.
        """
        return self._compute_bounds(alpha, method)

    def _compute_bounds(self, alpha: float, method: IntervalMethod) -> pd.DataFrame:
        """Return the 1 - ``alpha`` confidence bounds of the reported parameters by ``method``."""
        check_choice("method", method, ("wald", "profile"))
        names = self.context.names
        reported_mask = np.arange(len(names.params)) < len(names.displayed_params)
        if method == "wald":
            return pd.DataFrame(
                compute_wald_intervals(self.context, alpha)[reported_mask], names.displayed_params
            )
        self._require_profile()
        return pd.DataFrame(
            compute_profile_intervals(self.context, reported_mask, alpha), names.displayed_params
        )

    def _require_profile(self) -> None:
        self.record.spec.validate(Feature.PROFILE_INTERVAL)
        if not self.context.frame.has_rows:
            self.context.frame.require_rows("A profile interval")

    def _tabulate_params_with_bounds(self, alpha: float, method: IntervalMethod) -> pd.DataFrame:
        bounds = self._compute_bounds(alpha, method)
        values = pd.Series(self.record.fitted_model.params[: len(bounds)], bounds.index)
        return pd.concat([values, bounds], axis=1)

    def _compute_estimand[Table: (EstimateTable, MarginalEffects)](
        self, estimand: Callable[[OutcomeStrategy], Table]
    ) -> Table:
        return estimand(self.outcome_strategy)

    def t_test(self, r_matrix: Any) -> Any:
        """Test linear hypotheses one by one.

        Parameters
        ----------
        r_matrix : str, list of str, array or (array, array)
            Equations in the names of ``params``, such as ``"age = 0, bmi[1|2] = bmi[2|3]"``.
            ``"a = b = c"`` is two of them. The name of a term or a column stands for each of its
            slopes in turn.

        Returns
        -------
        statsmodels.stats.contrast.ContrastResults
        """
        return linear.run_t_tests(self.context, r_matrix)

    def wald_test(self, r_matrix: Any) -> Any:
        """Test linear hypotheses jointly: by chi-square, or F (clusters, weights, random terms).

        With sandwich standard errors, several hypotheses about an unpenalized fit get the score
        test, as Wald's would reject far too often.

        Parameters
        ----------
        r_matrix
            As in ``t_test``.

        Returns
        -------
        statsmodels.stats.contrast.ContrastResults
        """
        return linear.run_joint_test(self.context, r_matrix)

    @limit_blas_threads()
    def drop1(self) -> pd.DataFrame:
        """Test each term of a ``polr`` fit that is not part of a higher one.

        Returns
        -------
        DataFrame
            ``df``, ``statistic`` and ``pvalue`` by term. The test is the likelihood ratio, with
            the smaller model's ``llf`` and ``aic``; with sampling weights or clusters it
            is the score test, as an F on ``df_num`` and ``df_denom``. With random terms the
            likelihood ratio is referred to an F on ``df`` and ``df_denom``.
        """
        return term_tests.drop1(self.context)

    @limit_blas_threads()
    def test_parallel(self, method: str | None = None) -> pd.DataFrame:
        """Test whether one slope serves all thresholds of a ``polr`` fit, by term and overall.

        Parameters
        ----------
        method : {"lr", "score", "brant", "wald"}, optional
            By default the likelihood ratio, as in R's ``nominal_test``. With sampling weights,
            clusters or Firth's cumulative fit it is the score test, which also takes the place of
            Wald's under any sandwich standard errors.

        Returns
        -------
        DataFrame
            ``df``, ``statistic`` and ``pvalue``. A small p-value rejects parallel slopes.
        """
        return term_tests.test_parallel(self.context, method)

    @limit_blas_threads()
    def test_scale(self) -> pd.DataFrame:
        """Test whether each term of a ``polr`` fit also changes the scale, as R's ``scale_test``.

        Returns
        -------
        DataFrame
            As ``drop1`` gives, for the model in which the term is added to ``scale``.
        """
        return term_tests.test_scale(self.context)

    def test_parallel_groups(self) -> pd.DataFrame:
        """Test whether each random group has the same effect at all thresholds.

        This is a score test of the variance of group-by-threshold deviations, given the fitted
        effects. It needs no refit. Where it rejects, ``s(g)`` in ``presto`` fits the deviations.

        Returns
        -------
        DataFrame
            For each grouping, the standardized ``statistic`` and its one-sided ``pvalue``. They are
            NaN if no group has two observations, or if the fit did not converge.
        """
        self.context.require_random_effects()
        if len(self.context.names.thresholds) < 2:
            raise ValueError(
                "test_parallel_groups() compares thresholds, and an outcome of 2 levels has only "
                "one. It needs 3 levels or more."
            )
        if (tests := self.context.parallel_group_tests) is None:
            self.context.frame.require_rows("test_parallel_groups()")
        assert tests is not None
        return tests.copy()

    def resid_surrogate(self, random_state: int = 0) -> pd.Series:
        """Draw surrogate residuals (Liu and Zhang 2018) for the training rows.

        Under a correct model they follow the link's centered distribution, given any predictors.
        With random terms they are of the marginal probabilities. With ``sample_fraction`` they are
        conditional on a row's being sampled, so that they keep that distribution.

        Parameters
        ----------
        random_state : int
            Seed of the draw.

        Returns
        -------
        Series
        """
        frame = self.context.frame
        frame.require_rows("resid_surrogate()")
        if frame.sample.stacked_level_count > 1:
            raise DataError("resid_surrogate() needs a row per observation, which cbind() lacks.")
        predictor = self.outcome_strategy.make_predictor()
        return predictor.draw_surrogate_residuals(
            frame.sample.rows, frame.data.level, random_state, self.record.options.sample_fractions
        )

    @limit_blas_threads()
    def bootstrap(
        self, n_resamples: int = 200, *, random_state: int = 0, progress: bool | None = None
    ) -> Bootstrap:
        """Refit on resampled rows, or clusters if there are ``groups``, tuning ``lam`` each time.

        With random terms, the groups of the outermost one are resampled.

        Parameters
        ----------
        n_resamples : int
            The number of resamples.
        random_state : int
            The seed of the resampling.
        progress : bool, optional
            False hides the progress bar of a long run.

        Returns
        -------
        Bootstrap
        """
        return Bootstrap(**vars(run_bootstrap(self.context, n_resamples, random_state, progress)))

    def summary(self, alpha: float = 0.05) -> Document:
        """Summarize the fit.

        Parameters
        ----------
        alpha : float
            One minus the intervals' coverage.

        Returns
        -------
        Document
            It prints as text and shows as HTML, and has ``as_text()``, ``as_html()``,
            ``as_latex()`` and ``tables``.
        """
        return build_summary(collect_summary_data(self.context, alpha))

    def save(self, path: str | os.PathLike[str], *, data: bool = False) -> None:
        """Write the model to a file that ``ordinalrare.load`` opens.

        Parameters
        ----------
        path : str or path
            An existing file is replaced only once the new one is complete, and keeps its mode.
        data : bool
            Keep the training rows too. Without them the loaded model predicts, gives intervals
            and prints its summary; refits, marginal effects and some plots need them.
        """
        if data:
            self.context.frame.require_rows("save(data=True)")
        archive.write_archive(path, "ordinal", serialization.dump_context(self.context, data))

    def __repr__(self) -> str:
        model = f"presto, lam={self.lam:.3g}" if self.record.options.is_penalized else "polr"
        warning = "" if self.converged else ", NOT CONVERGED"
        details = f"{model}, {self.nobs:,} observations{warning}"
        return f"<{type(self).__name__}: {self.formula} ({details}); see .summary()>"

    def _repr_html_(self) -> str:
        return self.summary().as_html()
