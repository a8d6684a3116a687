"""The ``FitContext`` of a continuous outcome. Its ``params`` end with the reference threshold."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from ordinalrare import limits
from ordinalrare.arrays import FloatArray, IntArray
from ordinalrare.design import ContinuousLevels, OutcomeLevels
from ordinalrare.exceptions import LimitError
from ordinalrare.ordinal.data.model_frame import ModelFrame
from ordinalrare.ordinal.fitting.fit import fit_model
from ordinalrare.ordinal.fitting.penalized.problem import PenalizedProblem
from ordinalrare.ordinal.fitting.result import FitResult
from ordinalrare.ordinal.inference.context import FitContext
from ordinalrare.ordinal.inference.continuous_distribution import ConditionalDistribution
from ordinalrare.ordinal.inference.core.delta_method import Estimates
from ordinalrare.ordinal.inference.covariance.threshold_covariance import (
    MAX_KNOT_COUNT,
    InfluenceFunction,
    JointCovariance,
    choose_knots,
)
from ordinalrare.ordinal.likelihood.continuous.thresholds import ContinuousThresholds
from ordinalrare.runtime import limit_blas_threads

_BIN_COUNT = 5  # few enough that the slopes at each threshold are well estimated


def make_fit_context(frame: ModelFrame, fit: FitResult, model: PenalizedProblem) -> FitContext:
    """Return the context of ``fit`` of ``model`` to ``frame``, of the class for its outcome."""
    return (ContinuousFitContext if fit.continuous_thresholds else FitContext)(frame, fit, model)


class ContinuousFitContext(FitContext):
    """A ``FitContext`` with a continuous outcome's thresholds, covariance and distribution."""

    @property
    def baseline(self) -> ContinuousThresholds:
        """The fitted thresholds, as offsets from the reference threshold."""
        assert self.fit.continuous_thresholds is not None
        return self.fit.continuous_thresholds

    @property
    def levels(self) -> ContinuousLevels:
        """The distinct values of the outcome."""
        assert isinstance(self.frame.levels, ContinuousLevels)
        return self.frame.levels

    @property
    def counts(self) -> FloatArray:
        """The total weight of each distinct value."""
        return self.baseline.level_weights

    @cached_property
    def distribution(self) -> ConditionalDistribution:
        """The outcome's distribution, conditional on a row's linear predictor."""
        return ConditionalDistribution(
            self.fit.fitted_model.family, self.baseline, self.levels.labels
        )

    def make_influence_function(self, knots: IntArray) -> InfluenceFunction:
        """Return the influence function of the parameters and of the thresholds at ``knots``."""
        return InfluenceFunction(self.model, self.fit.fitted_model, knots)

    @cached_property
    @limit_blas_threads()
    def joint_covariance(self) -> JointCovariance:
        """The covariance of the solver's parameters and the thresholds."""
        cov, likelihood = self.cov, self.problem.continuous_likelihood
        assert likelihood is not None
        joint = self.make_influence_function(
            choose_knots(self.baseline, MAX_KNOT_COUNT)
        ).compute_joint_covariance(cov)
        likelihood.clear_cache()
        return joint

    @cached_property
    def thresholds(self) -> Estimates:
        """The estimates of all thresholds, with standard errors but no covariances."""
        values = self.baseline.compute_thresholds(self.fit.fitted_model)
        standard_errors = np.sqrt(
            np.abs(
                self.joint_covariance.compute_predictor_variance(
                    self.fit.fitted_model.parameters.origin
                )
            )
        )
        estimates = Estimates.from_standard_errors(
            values, standard_errors, np.full(len(values), self.degrees_of_freedom.design_df)
        )
        if self.group_correction is None:
            return estimates
        # A group's effect shifts all thresholds, so each has that part of the reference's variance.
        gradients = self.group_correction.compute_relative_gradients(
            self.params.estimand.jacobian[-1:]
        )
        gradients = gradients * (self.params.se[-1] / standard_errors) ** 2
        df, variance_factor = self.group_correction.correct_gradients(gradients)
        return replace(estimates, df=np.minimum(estimates.df, df), variance_factor=variance_factor)

    @limit_blas_threads()
    def compute_full_covariance(self) -> FloatArray:
        """Return the exact covariance of the slopes and all thresholds."""
        threshold_count, joint = len(self.baseline.offsets), self.joint_covariance
        if threshold_count > limits.MAX_PARAMETERS:
            raise LimitError(
                f"The covariance of {threshold_count:,} thresholds exceeds the limit of "
                f"{limits.MAX_PARAMETERS:,} parameters. Use cov_params(thresholds=False), or bse "
                "for standard errors."
            )
        if len(joint.knots) < threshold_count:
            self.frame.require_rows("The covariance of so many thresholds")
            joint = self.make_influence_function(
                np.arange(threshold_count)
            ).compute_joint_covariance(self.cov)
        jacobian = self.params.estimand.jacobian
        parameter_cov, cross_cov, offset_cov = joint.submatrices
        slope_jacobian, reference_jacobian = jacobian[:-1], jacobian[-1]
        slope_threshold_cov = slope_jacobian @ (cross_cov + parameter_cov @ reference_jacobian).T
        # A threshold is the reference threshold plus its offset.
        reference_cov = cross_cov @ reference_jacobian
        threshold_cov = (
            offset_cov
            + reference_cov
            + reference_cov[:, None]
            + reference_jacobian @ parameter_cov @ reference_jacobian
        )
        cov = np.block(
            [
                [slope_jacobian @ parameter_cov @ slope_jacobian.T, slope_threshold_cov],
                [slope_threshold_cov.T, threshold_cov],
            ]
        )
        undefined_mask = np.isnan(np.append(self.params.se[:-1], self.thresholds.se))
        cov[undefined_mask], cov[:, undefined_mask] = np.nan, np.nan
        return cov

    @cached_property
    def bin_indices(self) -> IntArray:
        """The bin of each distinct value, among a few bins of about equal weight."""
        cumulative = self.counts.cumsum()[:-1] / self.counts.sum()
        cut_indices = [np.abs(cumulative - k / _BIN_COUNT).argmin() for k in range(1, _BIN_COUNT)]
        if len(set(cut_indices)) < 2:  # one value has most rows, so split the rest at their median
            other_cumulative = np.delete(self.counts, mode_index := self.counts.argmax()).cumsum()
            median_index = other_cumulative.searchsorted(other_cumulative[-1] / 2)
            cut_indices.append(np.minimum(median_index + (mode_index == 0), len(cumulative) - 1))
        return np.unique(cut_indices).searchsorted(np.arange(len(self.counts)))

    @cached_property
    @limit_blas_threads()
    def binned_context(self) -> FitContext:
        """The context of a refit to the outcome grouped by ``bin_indices``.

        If the continuous model holds, so does the binned one.
        """
        self.frame.require_rows("This test")
        sample, bins = self.frame.sample, list(range(self.bin_indices[-1] + 1))
        outcome = pd.Series(self.bin_indices[self.frame.data.level], name=sample.outcome.name)
        levels = OutcomeLevels(self.frame.levels.name, bins, bins)
        frame = ModelFrame(replace(sample, outcome=outcome), levels, self.frame.row_count)
        problem = frame.build_problem(replace(self.fit.options, continuous=False), None)
        return FitContext(frame, *fit_model(problem))
