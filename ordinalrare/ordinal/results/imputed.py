"""What ``pool`` returns: one model's results over several imputations."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ordinalrare.arrays import FloatArray
from ordinalrare.design import UnseenPolicy
from ordinalrare.display import Document
from ordinalrare.exceptions import DataError, check_choice
from ordinalrare.ordinal.hypothesis_tests.linear import make_hypothesis_matrix
from ordinalrare.ordinal.hypothesis_tests.term_tests import list_droppable_terms
from ordinalrare.ordinal.imputation import Imputations
from ordinalrare.ordinal.inference.core import test_statistics
from ordinalrare.ordinal.inference.core.functionals import PredictionRequest
from ordinalrare.ordinal.inference.core.parameter_names import describe_model_options
from ordinalrare.ordinal.inference.core.records import MarginalEffects
from ordinalrare.ordinal.inference.core.rubin import RubinEstimates, pool_estimates
from ordinalrare.ordinal.marginal.table import EstimateTable
from ordinalrare.ordinal.outcomes.options import (
    IntervalMethod,
    MeasureName,
    PredictedQuantity,
    RandomEffectsMode,
)
from ordinalrare.ordinal.outcomes.selection import select_outcome_strategy
from ordinalrare.ordinal.outcomes.strategy import OutcomeStrategy
from ordinalrare.ordinal.prediction.intervals import Prediction
from ordinalrare.ordinal.prediction.predictor import PREDICTION_KINDS
from ordinalrare.ordinal.report.imputations import build_pooled_summary
from ordinalrare.ordinal.report.overview import format_equation
from ordinalrare.ordinal.results.continuous import make_results
from ordinalrare.ordinal.results.estimands import EstimandsMixin
from ordinalrare.ordinal.results.results import OrdinalResults
from ordinalrare.runtime import limit_blas_threads


@limit_blas_threads()
def pool(fits: Iterable[OrdinalResults]) -> PooledResults:
    """Pool fits of one model to several imputations of the data, by Rubin's rules.

    Where a term fitted different knots or centers in each imputation, as a spline of an imputed
    column does, the later fits are repeated on the basis of the first.

    Parameters
    ----------
    fits : iterable of OrdinalResults
        Two or more, from ``polr`` or ``presto``, with the same formula and options.

    Returns
    -------
    PooledResults
    """
    fit_list = list(fits) if isinstance(fits, Iterable) else []
    if len(fit_list) < 2 or not all(isinstance(fit, OrdinalResults) for fit in fit_list):
        raise TypeError(
            "pool takes a list of two or more fits, one for each imputation; got fits of type "
            f"{type(fits).__name__}, with the items {[type(fit).__name__ for fit in fit_list]}."
        )
    return PooledResults(Imputations([fit.context for fit in fit_list]))


class PooledResults(EstimandsMixin):
    """One model's results over several imputations. Every estimand is pooled by Rubin's rules.

    Attributes
    ----------
    fits : list of OrdinalResults
        The fit to each imputation, all on one basis.
    """

    def __init__(self, imputations: Imputations) -> None:
        self.imputations, self.context = imputations, imputations.contexts[0]
        self._outcomes = list(map(select_outcome_strategy, imputations.contexts))
        self.fits = list(map(make_results, imputations.contexts))

    def _label_params(self, values: FloatArray) -> pd.Series:
        """Return a copy of ``values`` as a Series indexed by the parameter names."""
        return pd.Series(values, self.imputations.names, copy=True)

    @property
    def params(self) -> pd.Series:
        """The mean slopes, then thresholds. ``s()`` terms are seen through the estimands."""
        return self._label_params(self.imputations.params.values)

    @property
    def bse(self) -> pd.Series:
        """The standard errors of ``params``, from the within- and between-imputation variances."""
        return self._label_params(self.imputations.params.estimates.se)

    @property
    def tvalues(self) -> pd.Series:
        """The pooled estimates ``params`` divided by their standard errors."""
        return self._label_params(self.imputations.params.estimates.t_statistics)

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values of ``tvalues``, by Student's t on ``df``."""
        return self._label_params(self.imputations.params.estimates.pvalues)

    @property
    def df(self) -> pd.Series:
        """Barnard and Rubin's degrees of freedom."""
        return self._label_params(self.imputations.params.estimates.df)

    @property
    def fmi(self) -> pd.Series:
        """The fraction of each parameter's information that is missing."""
        return self._label_params(self.imputations.params.missing_information)

    @property
    def nobs(self) -> float:
        """The number of observations in one imputation."""
        return self.context.nobs

    @property
    def variance_components(self) -> pd.DataFrame:
        """The random effects' mean standard deviations and correlations, with standard errors."""
        self.context.require_random_effects()
        return pd.DataFrame(self.imputations.variance_components, copy=True)

    def get_level_effects(self, term: str) -> pd.DataFrame:
        """Return the pooled effect of each level of a factor within ``s()``.

        Parameters
        ----------
        term : str
            The term, such as ``"s(site)"``, or its variable.

        Returns
        -------
        DataFrame
            As in ``OrdinalResults.get_level_effects``. ``count`` is the mean over the imputations,
            and the standard errors include the variance between them.
        """
        return self.imputations.tabulate_level_effects(term)

    def cov_params(self) -> pd.DataFrame:
        """Return the covariance of ``params``.

        Returns
        -------
        DataFrame
        """
        names = self.imputations.names
        return pd.DataFrame(self.imputations.params.estimates.cov, names, names, copy=True)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return confidence intervals for ``params``.

        Parameters
        ----------
        alpha : float
            One minus the coverage.

        Returns
        -------
        DataFrame
            Lower and upper limits in columns 0 and 1.
        """
        bounds = self.imputations.params.estimates.compute_intervals(alpha)
        return pd.DataFrame(bounds, self.imputations.names)

    def _pool_hypotheses(self, r_matrix: Any) -> tuple[RubinEstimates, FloatArray]:
        """Return the pooled linear combinations of ``r_matrix``, and their null values."""
        matrix, null = make_hypothesis_matrix(self.context.names, r_matrix)
        linear_combinations = self.imputations.params.combine_linearly(
            matrix[:, self.context.names.parametric_param_mask]
        )
        if np.isnan(linear_combinations.within).any():
            raise DataError(
                f"r_matrix={r_matrix!r} involves a slope that one or two clusters determine, which "
                "has no standard error."
            )
        return linear_combinations, null

    def t_test(self, r_matrix: Any) -> Any:
        """Test linear hypotheses one by one.

        Parameters
        ----------
        r_matrix
            As in ``OrdinalResults.t_test``.

        Returns
        -------
        statsmodels.stats.contrast.ContrastResults
        """
        linear_combinations, null = self._pool_hypotheses(r_matrix)
        return test_statistics.make_t_test_results(linear_combinations.estimates, null)

    def wald_test(self, r_matrix: Any) -> Any:
        """Test linear hypotheses jointly, by the F that mice calls ``D1``.

        Parameters
        ----------
        r_matrix
            As in ``OrdinalResults.t_test``.

        Returns
        -------
        statsmodels.stats.contrast.ContrastResults
        """
        return test_statistics.make_joint_test_results(
            RubinEstimates.test_jointly(*self._pool_hypotheses(r_matrix))
        )

    def drop1(self) -> pd.DataFrame:
        """Test, as ``wald_test`` does, each parametric term that is not part of a higher one.

        Returns
        -------
        DataFrame
            ``df``, ``df_denom``, ``statistic`` and ``pvalue`` by term.
        """
        terms = [
            term
            for term in list_droppable_terms(self.context)
            if term not in self.context.frame.design.smooth_factors
        ]
        tests = [RubinEstimates.test_jointly(*self._pool_hypotheses(term)) for term in terms]
        return pd.DataFrame(tests, pd.Index(terms, name="D1"))

    def _average_probabilities(
        self, new: Any, unseen: UnseenPolicy, effects: RandomEffectsMode
    ) -> tuple[FloatArray, pd.Index]:
        """Return the mean over the fits of the probabilities of ``new``, and its index.

        ``unseen`` is the policy for unseen levels, and ``effects`` the treatment of random effects.
        """
        if new is None:
            raise ValueError(
                "new= is required for pooled fits, as each imputation has its own training rows; "
                "got new=None."
            )
        if self.context.names.is_continuous:
            raise ValueError(
                "Pooled fits of a continuous outcome do not predict row by row. Use "
                "marginal_means(at=new), with by= for each row's own."
            )
        outcome_rows = [
            (outcome, outcome.context.read_rows(new, effects)) for outcome in self._outcomes
        ]
        probs = [
            outcome.make_predictor(effects).predict_probabilities(rows, unseen)
            for outcome, rows in outcome_rows
        ]
        return np.mean(probs, axis=0), outcome_rows[0][1].index

    def predict(
        self,
        new: Any,
        which: PredictedQuantity = "prob",
        *,
        scores: Any = None,
        unseen: UnseenPolicy = "auto",
        effects: RandomEffectsMode = "conditional",
    ) -> Any:
        """Predict from the mean of the fits' probabilities.

        Parameters
        ----------
        new, which, scores, unseen, effects
            As in ``OrdinalResults.predict``, except for ``"linpred"``.

        Returns
        -------
        DataFrame or Series
        """
        check_choice("which", which, [kind for kind in PREDICTION_KINDS if kind != "linpred"])
        prob, index = self._average_probabilities(new, unseen, effects)
        return self._outcomes[0].make_predictor().convert_probabilities(prob, index, which, scores)

    def get_prediction(
        self,
        new: Any,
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
        new, level, which, scores, q, unseen, effects
            As in ``OrdinalResults.get_prediction``.

        Returns
        -------
        Prediction
        """
        functional = self._outcomes[0].parse_scalar_functional(
            PredictionRequest(which, level, scores, q)
        )
        imputations = self.imputations
        predicted = (
            self._outcomes[0]
            .make_predictor()
            .evaluate_functional(functional, *self._average_probabilities(new, unseen, effects))
        )
        predictions = [
            outcome.predict_with_errors(
                outcome.context.read_rows(new, effects), functional, unseen, effects
            )
            for outcome in self._outcomes
        ]
        return type(predictions[0]).from_imputations(
            predictions, predicted, imputations.residual_df
        )

    def summary(self, alpha: float = 0.05) -> Document:
        """Summarize the pooled fit.

        Parameters
        ----------
        alpha : float
            One minus the intervals' coverage.

        Returns
        -------
        Document
        """
        first_context, imputations = self.context, self.imputations
        row_counts = [context.frame.row_count for context in imputations.contexts]
        row_count_text = " to ".join(
            f"{count:,}" for count in sorted({min(row_counts), max(row_counts)})
        )
        facts = {
            "Formula": "; ".join(
                [
                    first_context.frame.sample.formula,
                    *describe_model_options(first_context.fit.options),
                ]
            ),
            "Model": format_equation(first_context.fit, first_context.names),
            "Rows": f"{row_count_text} in each of {len(self.fits)} imputations",
        }
        if first_context.fit.options.is_penalized:
            lams = [fit.lam for fit in self.fits]
            facts["lam"] = (
                f"from {min(lams):.3g} to {max(lams):.3g}, "
                f"of the {first_context.fit.options.penalty}"
            )
        if first_context.fit.options.uses_sandwich:
            facts["Std errors"] = (
                f"sandwich, over the {first_context.fit.options.sampling_unit_name}"
            )
        if imputations.is_refitted:
            facts["Basis"] = "the first fit's knots and centres, on which the others were refitted"
        title = f"Pooled over imputations: {first_context.frame.levels.name}"
        return build_pooled_summary(
            title,
            facts,
            imputations.names,
            imputations.params,
            imputations.variance_components,
            alpha,
        )

    def _compute_estimand[Table: (EstimateTable, MarginalEffects)](
        self, estimand: Callable[[OutcomeStrategy], Table]
    ) -> Table:
        tables: list[Table] = list(map(estimand, self._outcomes))
        first_table: Table = tables[0]
        if any(not table.index.equals(first_table.index) for table in tables):
            raise DataError(
                "The imputations have different subgroups or levels, so none is pooled; their "
                f"tables have {[len(table.index) for table in tables]} rows."
            )
        estimates = pool_estimates(
            [table.estimates for table in tables], self.imputations.residual_df
        )
        return replace(
            first_table,
            estimates=estimates,
            notes=[*first_table.notes, f"Pooled over {len(tables)} imputations."],
        )

    def _tabulate_params_with_bounds(self, alpha: float, method: IntervalMethod) -> pd.DataFrame:
        if method == "profile":
            self._require_profile()
        return pd.concat([self.params, self.conf_int(alpha)], axis=1)

    def _require_profile(self) -> None:
        raise ValueError(
            'Pooled fits have no likelihood, and so no profile intervals. Use method="wald".'
        )

    def __repr__(self) -> str:
        formula = self.fits[0].formula
        return f"<PooledResults: {formula} ({len(self.fits)} imputations); see .summary()>"

    def _repr_html_(self) -> str:
        return self.summary().as_html()
