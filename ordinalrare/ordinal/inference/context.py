"""The context of a fit: its model frame, and the quantities that are computed from both."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ordinalrare.arrays import FloatArray
from ordinalrare.design import Design, Rows
from ordinalrare.design.dask.scan import is_dask
from ordinalrare.design.matrix.coded_terms import mark_coded_terms
from ordinalrare.exceptions import (
    format_values,
    warn_at_caller,
)
from ordinalrare.ordinal.data.model_frame import ModelFrame
from ordinalrare.ordinal.fitting import separation_diagnostics
from ordinalrare.ordinal.fitting.penalized.problem import PenalizedProblem
from ordinalrare.ordinal.fitting.priors.coded_factors import attach_effects
from ordinalrare.ordinal.fitting.problem.path_records import TuningResult
from ordinalrare.ordinal.fitting.problem.problem import Problem
from ordinalrare.ordinal.fitting.result import FitResult
from ordinalrare.ordinal.fitting.tuning.selection import complete_path, fit_path_through
from ordinalrare.ordinal.inference import level_tables
from ordinalrare.ordinal.inference.aic import compute_aic_df
from ordinalrare.ordinal.inference.core import parameter_estimands
from ordinalrare.ordinal.inference.core.corrections import (
    NO_CORRECTION,
    GroupCorrection,
    SatterthwaiteCorrection,
)
from ordinalrare.ordinal.inference.core.degrees_of_freedom import DegreesOfFreedom
from ordinalrare.ordinal.inference.core.delta_method import Estimand, Estimates
from ordinalrare.ordinal.inference.core.group_score_test import tabulate_parallel_group_tests
from ordinalrare.ordinal.inference.core.interaction_conditions import Origins, find_origins
from ordinalrare.ordinal.inference.core.parameter_names import (
    ParameterNames,
    name_separated_columns,
)
from ordinalrare.ordinal.inference.core.records import FitStatistics, HeldOutScores
from ordinalrare.ordinal.inference.covariance.covariance import compute_covariance
from ordinalrare.ordinal.inference.covariance.smooth_correction import (
    combine_corrections,
    compute_coded_correction,
    compute_smooth_correction,
)
from ordinalrare.ordinal.inference.covariance.working_model import compute_group_correction
from ordinalrare.ordinal.inference.fit_statistics import (
    compute_fit_statistics,
    compute_held_out_scores,
)
from ordinalrare.ordinal.inference.level_effects import CodedFactorInference, LevelUncertainty
from ordinalrare.ordinal.inference.smooth_terms import tabulate_smooth_terms
from ordinalrare.ordinal.inference.variance_components import tabulate_variance_components
from ordinalrare.ordinal.likelihood.mixed.posterior import GroupEffects
from ordinalrare.runtime import limit_blas_threads


class FitContext:
    """A fit, its model frame, and cached quantities that each need a pass over the data.

    ``model`` is the penalized problem that was fitted; if None, it is rebuilt from ``frame`` on
    demand. ``one_sided_interval_cache`` holds the intervals of infinite estimates, and
    ``variance_component_cache`` the tables of variance components, both keyed by alpha.
    """

    def __init__(
        self, frame: ModelFrame, fit: FitResult, model: PenalizedProblem | None = None
    ) -> None:
        self.frame = frame
        self.fit = fit
        self.names = ParameterNames(
            frame.design, frame.levels, fit.fitted_model.parameters, fit.fitted_model.coded_effects
        )
        self.one_sided_interval_cache: dict[float, FloatArray] = {}
        self.variance_component_cache: dict[float, pd.DataFrame] = {}
        self._model = model

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self) | {"_model": None}  # its row blocks duplicate the data
        return {name: value for name, value in state.items() if name != "_coded_inference"}

    @property
    def model(self) -> PenalizedProblem:
        """The problem that was fitted, with its penalty and priors."""
        if self._model is None:
            fit = self.fit
            parameters = fit.fitted_model.parameters
            problem = self.frame.build_problem(
                fit.options, fit.rare_level, fit.split, parameters.design_standardizer
            )
            problem = problem.match_columns(parameters)
            if (effects := fit.fitted_model.coded_effects) is not None:
                problem = attach_effects(problem, effects)
            if parameters.interactions is not None:
                problem = problem.with_interactions(parameters.interactions)
            self._model = PenalizedProblem(
                problem.with_integration(fit.integration), fit.hyperparameters
            )
        return self._model

    def with_fit(self, fit: FitResult) -> FitContext:
        """Return the context of ``fit``, another solution of the same problem."""
        return FitContext(self.frame, fit, self._model)

    @property
    def problem(self) -> Problem:
        """The unpenalized problem: the row blocks and the likelihood."""
        return self.model.problem

    # The fit and its data

    @cached_property
    def design(self) -> Design:
        """The design for new values, in which the integer columns selected as factors are coded.

        A refit selects them again, and so uses the design of ``frame``.
        """
        return mark_coded_terms(self.frame.design, self.names.coded_terms)

    @property
    def nobs(self) -> float:
        """The number of observations: the sum of frequency weights, or a survey's row count."""
        if self.fit.options.has_sampling_weights:
            return self.frame.row_count
        total_weight = float(self.fit.level_counts.sum())
        return int(total_weight) if total_weight.is_integer() else total_weight

    @property
    def counts(self) -> FloatArray:
        """The total weight of each outcome level."""
        return self.fit.level_counts

    @property
    def population_weights(self) -> FloatArray:
        """Each training row's weight, over the fraction that was kept of its level."""
        data = self.frame.data
        if self.fit.options.sample_fractions is None:
            return data.weights
        return data.weights * self.fit.sample_family.inverse_fractions[data.level]

    @cached_property
    def origins(self) -> Origins:
        """The zero point, within the training data, of each numeric factor of an interaction."""
        return find_origins(self.frame.design, self.frame.sample.rows)

    @cached_property
    def separated(self) -> list[str]:
        """The names of the factor levels or columns that separate the outcome."""
        directions = separation_diagnostics.get_separation_directions(self.fit)
        return (
            name_separated_columns(self.frame.design, self.problem, directions)
            if len(directions)
            else []
        )

    @cached_property
    @limit_blas_threads()
    def statistics(self) -> FitStatistics:
        """The log-likelihood, the null log-likelihood and the effective parameter count."""
        return compute_fit_statistics(
            self.model,
            self.fit,
            self.nobs,
            bool(self.frame.design.offsets),
            self._coded_inference.total_edf if self._coded_inference else 0.0,
        )

    @cached_property
    @limit_blas_threads()
    def aic(self) -> float:
        """Akaike's criterion; with sampling weights or clusters, the design-based one."""
        df = self.statistics.df
        if not self.fit.options.has_independent_rows:
            df = compute_aic_df(self.model, self.fit, df, self.degrees_of_freedom)
        return 2 * (df - self.statistics.llf)

    @cached_property
    @limit_blas_threads()
    def held_out_scores(self) -> HeldOutScores:
        """The cross-validated scores of a penalized fit and of its parallel-slopes baseline."""
        return compute_held_out_scores(self.model, self.fit)

    @cached_property
    @limit_blas_threads()
    def smooth_terms(self) -> pd.DataFrame | None:
        """The table of the ``s()`` terms; None if the formula has none."""
        if not self.fit.spec.has_smooth_terms:
            return None
        term_labels, df = list(self.frame.design.smooth_factors), self.degrees_of_freedom.design_df
        return tabulate_smooth_terms(
            self.model, self.fit, term_labels, df, self._random_correction, self._coded_inference
        )

    @cached_property
    def _coded_inference(self) -> CodedFactorInference | None:
        fitted_model = self.fit.fitted_model
        if fitted_model.coded_effects is None:
            return None
        return CodedFactorInference(self.model, fitted_model.x)

    @cached_property
    @limit_blas_threads()
    def level_uncertainty(self) -> LevelUncertainty | None:
        """What standard errors need of the coded factors; None if there are none."""
        inference = self._coded_inference
        return None if inference is None else inference.compute_uncertainty(self.cov)

    @cached_property
    def level_counts(self) -> dict[str, FloatArray]:
        """The total weight at each level of each ``s()`` factor, by term; empty without rows."""
        return level_tables.count_level_rows(self.frame, self.names) if self.frame.has_rows else {}

    def tabulate_level_effects(self, term: str) -> pd.DataFrame:
        """Return the effects, standard errors and counts of the levels of ``term``."""
        names = self.names
        label = level_tables.find_factor_term(names, term)
        if label in names.coded_terms:
            assert self.level_uncertainty is not None
            estimates = level_tables.get_coded_effects(
                self.fit.fitted_model, names.coded_terms.index(label), self.level_uncertainty
            )
        else:
            estimates = level_tables.compute_indicator_effects(names, label, self.coef)
        [factor] = self.design.smooth_factors[label]
        return level_tables.label_level_effects(
            names, factor, *estimates, self.level_counts.get(label)
        )

    @cached_property
    @limit_blas_threads()
    def group_effects(self) -> GroupEffects:
        """The posterior of the random effects."""
        assert self.problem.mixed_likelihood is not None
        return GroupEffects.from_likelihood(self.problem.mixed_likelihood, self.fit.fitted_model.x)

    @cached_property
    @limit_blas_threads()
    def parallel_group_tests(self) -> pd.DataFrame | None:
        """For each grouping, the score test that its effects are the same at all thresholds.

        It is None for a file that holds neither the tests nor the rows.
        """
        if not self.frame.has_rows:
            return None
        assert self.problem.mixed_likelihood is not None
        return tabulate_parallel_group_tests(
            self.problem.mixed_likelihood,
            self.fit.fitted_model.x if self.fit.convergence.converged else None,
            [grouping.label for grouping in self.frame.design.groupings],
        )

    def require_random_effects(self) -> None:
        """Raise AttributeError unless the fit has random terms."""
        if not self.fit.spec.has_random_effects:
            raise AttributeError("The formula has no random term, such as (1 | id).")

    @limit_blas_threads()
    def get_variance_components(self, alpha: float) -> pd.DataFrame:
        """Return the random effects' SDs and correlations, with 1 - ``alpha`` intervals."""
        if alpha not in self.variance_component_cache:
            model = self.model if self.frame.is_in_memory else None
            self.variance_component_cache[alpha] = tabulate_variance_components(
                model, self.fit, self.names, self.cov, alpha
            )
        return self.variance_component_cache[alpha]

    def get_level_index(self, label: Any) -> int:
        """Return the index of ``label`` among the fitted levels; for None, the rare level's."""
        return self.fit.rare_level if label is None else self.frame.levels.find_level_index(label)

    def read_rows(self, new_data: Any, effects: str = "marginal") -> Rows:
        """Return the rows of ``new_data``, read for ``effects``; for None, the training rows."""
        if new_data is None:
            self.frame.require_rows("Prediction without new data")
            return self.frame.sample.unstacked_rows
        if is_dask(new_data):
            raise TypeError("Only predict() takes a Dask DataFrame; call this on each partition.")
        return self.design.read_rows(new_data, groups=effects == "conditional")

    # The regularization path

    def require_path(self) -> None:
        """Raise AttributeError unless the fit is penalized, and so has a regularization path."""
        if not self.fit.options.is_penalized:
            raise AttributeError("polr has no penalty, and so no path. Fit with presto.")

    @cached_property
    @limit_blas_threads()
    def tuning(self) -> TuningResult:
        """The regularization path that selected ``lam``, or else the default path through it."""
        fit = self.fit
        if fit.tuning is None:
            return fit_path_through(self.model, fit.lam, fit.criterion)
        if not len(fit.tuning.skipped_lams):  # as in a file, which may lack the rows
            return fit.tuning
        return complete_path(self.model, fit.tuning, fit.criterion)

    @cached_property
    @limit_blas_threads()
    def lam_max(self) -> float:
        """The smallest ``lam`` at which all penalized parameters are fused."""
        if not self.fit.options.is_penalized:
            return 0.0
        return self.fit.tuning.lam_max if self.fit.tuning else self.model.lam_max

    # Standard errors

    @cached_property
    @limit_blas_threads()
    def degrees_of_freedom(self) -> DegreesOfFreedom:
        """The degrees of freedom of t and F tests. It warns of columns for which they are NaN."""
        degrees_of_freedom = DegreesOfFreedom.from_problem(self.problem, self.frame.row_count)
        undefined_mask = np.isnan(
            degrees_of_freedom.column_df[self.fit.fitted_model.parameters.design_order]
        )
        if undefined_mask.any():
            warn_at_caller(
                f"{format_values(np.array(self.names.columns)[undefined_mask])} rest(s) on one or "
                f"two {self.fit.options.sampling_unit_name}, from which no error can be estimated: "
                "it is NaN. If that is due to a reference level, relevel() the factor."
            )
        return degrees_of_freedom

    @cached_property
    @limit_blas_threads()
    def cov(self) -> FloatArray:
        """The covariance of the solver's parameters."""
        return compute_covariance(self.model, self.fit, self.degrees_of_freedom)

    @cached_property
    @limit_blas_threads()
    def _random_correction(self) -> GroupCorrection | None:
        """The part of ``group_correction`` that is due to random terms."""
        if not (self.fit.spec.has_random_effects and np.isfinite(self.cov).all()):
            return None
        return compute_group_correction(self.model, self.fit, self.cov)

    @cached_property
    @limit_blas_threads()
    def group_correction(self) -> GroupCorrection | None:
        """The correction of tests and intervals for estimated group variances, if there are any."""
        if not self.fit.spec.has_smooth_terms or not np.isfinite(self.cov).all():
            return self._random_correction
        overlap, x = self.model.prior_groups.overlap, self.fit.fitted_model.x
        return combine_corrections(
            self._random_correction,
            compute_smooth_correction(self.model, x, overlap.spanning_groups),
            compute_coded_correction(self._coded_inference, overlap.spanning_factors),
        )

    def correct_jointly(self, jacobian: FloatArray) -> SatterthwaiteCorrection:
        """Return the correction of the joint test of the rows of ``jacobian``."""
        correction = self.group_correction
        return NO_CORRECTION if correction is None else correction.correct_jointly(jacobian)

    def apply_delta_method(
        self, estimand: Estimand, df: FloatArray | None = None, cov: FloatArray | None = None
    ) -> Estimates:
        """Return ``estimand`` with its standard errors.

        ``df`` defaults to the design's degrees of freedom, and ``cov`` to the fit's covariance.
        """
        df = np.full(len(estimand.values), self.degrees_of_freedom.design_df) if df is None else df
        cov = self.cov if cov is None else cov
        if self.group_correction is None:
            return Estimates(estimand, cov, df)
        correction = self.group_correction.correct_each(estimand.jacobian)
        return Estimates(estimand, cov, np.minimum(df, correction.df), correction.variance_factor)

    @property
    def column_df(self) -> FloatArray:
        """The degrees of freedom of each column's slopes, in the order of the design."""
        return self.degrees_of_freedom.column_df[self.fit.fitted_model.parameters.design_order]

    @property
    def params_df(self) -> FloatArray:
        """The degrees of freedom of the reported slopes, then of the thresholds."""
        fitted_model = self.fit.fitted_model
        slope_df = np.repeat(self.column_df, fitted_model.parameters.reported_mask.sum(axis=1))
        return np.append(
            slope_df,
            np.full(fitted_model.layout.parameters_per_column, self.degrees_of_freedom.design_df),
        )

    @cached_property
    def params(self) -> Estimates:
        """The estimates of the reported slopes, then of the thresholds."""
        return self.apply_delta_method(
            parameter_estimands.make_params_estimand(self.fit.fitted_model), self.params_df
        )

    @cached_property
    def thresholds(self) -> Estimates:
        """The estimates of all thresholds, also where a threshold structure constrains them."""
        return self.apply_delta_method(
            parameter_estimands.make_threshold_estimand(self.fit.fitted_model)
        )

    @property
    def coef(self) -> Estimates:
        """The slopes, flattened from columns by thresholds."""
        df = np.repeat(self.column_df, len(self.names.thresholds))
        return self.apply_delta_method(
            parameter_estimands.make_coef_estimand(self.fit.fitted_model), df
        )

    @property
    def differences(self) -> Estimates:
        """The differences between neighbouring slopes, flattened from columns by pairs."""
        df = np.repeat(self.column_df, len(self.names.threshold_pairs))
        return self.apply_delta_method(
            parameter_estimands.make_difference_estimand(self.fit.fitted_model), df
        )
