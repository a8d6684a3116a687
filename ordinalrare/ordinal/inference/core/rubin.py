"""Rubin's rules, which pool the estimates from multiple imputations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from ordinalrare.arrays import BoolArray, FloatArray
from ordinalrare.ordinal.inference.core.corrections import is_corrected
from ordinalrare.ordinal.inference.core.delta_method import RATIO_TRANSFORM, Estimand, Estimates
from ordinalrare.ordinal.inference.core.test_statistics import HypothesisTest


def compute_barnard_rubin_df(
    between_fraction: FloatArray, imputation_count: int, complete_df: FloatArray | float
) -> FloatArray:
    """Return Barnard and Rubin's degrees of freedom, for ``imputation_count`` fits.

    ``between_fraction`` is the fraction of the variance that lies between imputations, and
    ``complete_df`` the degrees of freedom without missing values.
    """
    return 1 / (
        between_fraction**2 / (imputation_count - 1)
        + 1 / _compute_observed_df(between_fraction, complete_df)
    )


def _compute_observed_df(
    between_fraction: FloatArray, complete_df: FloatArray | float
) -> FloatArray:
    return (1 - 2 / np.add(complete_df, 3)) * complete_df * (1 - between_fraction)


def _scale_deviations(values: FloatArray) -> FloatArray:
    """Return deviations of ``values`` whose squares sum to the between-imputation variance.

    The first axis is by imputation. For m imputations, the variance includes the factor 1 + 1/m.
    """
    count = len(values)
    return (values - values.mean(axis=0)) * np.sqrt((1 + 1 / count) / (count - 1))


def pool_standard_errors(values: FloatArray, standard_errors: FloatArray) -> FloatArray:
    """Return the standard errors of the mean of ``values``, without forming a covariance matrix.

    The first axis of ``values`` and of their ``standard_errors`` is by imputation.
    """
    return np.sqrt((standard_errors**2).mean(axis=0) + (_scale_deviations(values) ** 2).sum(axis=0))


@dataclass(frozen=True)
class RubinEstimates:
    """Pooled ``values``, with their ``within``- and ``between``-imputation covariances.

    ``complete_df`` has the degrees of freedom that each would have without missing values.
    ``adjusted_within`` replaces ``within`` in tests and intervals, if there are variance factors.
    """

    values: FloatArray
    within: FloatArray
    between: FloatArray
    imputation_count: int
    complete_df: FloatArray
    adjusted_within: FloatArray | None = None

    @classmethod
    def from_imputations(
        cls,
        values: FloatArray,
        covs: FloatArray,
        complete_df: FloatArray,
        variance_factors: FloatArray | None = None,
    ) -> RubinEstimates:
        """Pool ``values``, with a row per imputation. ``between`` includes the factor 1 + 1/m.

        ``covs``, ``complete_df`` and ``variance_factors`` are the imputations' covariances,
        complete-data degrees of freedom and small-sample factors.
        """
        imputation_count, mean = len(values), values.mean(axis=0)
        deviations = _scale_deviations(values)
        between = deviations.T @ deviations
        if variance_factors is None:
            return cls(mean, covs.mean(axis=0), between, imputation_count, complete_df)
        adjusted_cov = covs * np.sqrt(variance_factors[:, :, None] * variance_factors[:, None])
        return cls(
            mean,
            covs.mean(axis=0),
            between,
            imputation_count,
            complete_df,
            adjusted_cov.mean(axis=0),
        )

    @property
    def _tested_within(self) -> FloatArray:
        return self.within if self.adjusted_within is None else self.adjusted_within

    @property
    def between_variance_fraction(self) -> FloatArray:
        """The fraction of each value's variance that is due to the missing data."""
        total = self._tested_within.diagonal() + self.between.diagonal()
        return self.between.diagonal() / np.where(total == 0, 1, total)

    @property
    def estimates(self) -> Estimates:
        """The pooled values as ``Estimates``, with the total covariance."""
        total = self.within + self.between
        df = compute_barnard_rubin_df(
            self.between_variance_fraction, self.imputation_count, self.complete_df
        )
        estimand = Estimand(self.values, np.eye(len(total)), np.isnan(total.diagonal()))
        if self.adjusted_within is None:
            return Estimates(estimand, np.nan_to_num(total), df)
        variance, excess_variance = (
            total.diagonal(),
            (self.adjusted_within - self.within).diagonal(),
        )
        factor = 1 + excess_variance / np.where(variance == 0, 1, variance)
        return Estimates(estimand, np.nan_to_num(total), df, factor)

    @property
    def missing_information(self) -> FloatArray:
        """The fraction of missing information of each value."""
        return self.between_variance_fraction + (1 - self.between_variance_fraction) * 2 / (
            self.estimates.df + 3
        )

    def combine_linearly(self, matrix: FloatArray) -> RubinEstimates:
        """Return the pooled estimates of ``matrix @ values``."""
        used_mask = matrix.any(axis=0)
        matrix, block_index = matrix[:, used_mask], np.ix_(used_mask, used_mask)
        complete_df = np.where(matrix != 0, self.complete_df[used_mask], np.inf).min(axis=1)
        within, between = (
            matrix @ cov[block_index] @ matrix.T for cov in (self.within, self.between)
        )
        adjusted_cov = self.adjusted_within
        adjusted_cov = (
            None if adjusted_cov is None else matrix @ adjusted_cov[block_index] @ matrix.T
        )
        return RubinEstimates(
            matrix @ self.values[used_mask],
            within,
            between,
            self.imputation_count,
            complete_df,
            adjusted_cov,
        )

    def test_jointly(self, null: FloatArray) -> HypothesisTest:
        """Return the D1 test (Li, Raghunathan and Rubin 1991) that ``values`` equals ``null``."""
        precision = np.linalg.pinv(self._tested_within, hermitian=True)
        deviation = self.values - null
        rank = np.linalg.matrix_rank(self.within, hermitian=True)
        relative_increase = np.trace(self.between @ precision) / rank
        between_df = rank * (self.imputation_count - 1)
        statistic = deviation @ precision @ deviation / (rank * (1 + relative_increase))
        between_fraction = relative_increase / (1 + relative_increase)
        df = compute_barnard_rubin_df(
            between_fraction, self.imputation_count, np.asarray(self.complete_df.min())
        )
        if rank > 1 and relative_increase > 0:
            large_sample_df = between_df * (1 + 1 / rank) * (1 + 1 / relative_increase) ** 2 / 2
            if between_df > 4:
                large_sample_df = (
                    4 + (between_df - 4) * (1 + (1 - 2 / between_df) / relative_increase) ** 2
                )
            df = 1 / (
                1 / large_sample_df
                + 1 / _compute_observed_df(between_fraction, np.asarray(self.complete_df.min()))
            )
        pvalue = special.fdtrc(rank, df, statistic)
        return {"df": rank, "df_denom": float(df), "statistic": statistic, "pvalue": float(pvalue)}


def stack_variance_factors(
    imputation_estimates: Sequence[Estimates], masks: Sequence[BoolArray] | None = None
) -> FloatArray | None:
    """Return the variance factors of ``imputation_estimates``, as (imputations, values).

    ``masks`` selects each imputation's values. Return None if no estimate is corrected.
    """
    if not any(is_corrected(estimates) for estimates in imputation_estimates):
        return None
    factors = [
        np.broadcast_to(estimates.variance_factor, estimates.values.shape)
        for estimates in imputation_estimates
    ]
    return np.array(factors if masks is None else list(map(np.extract, masks, factors)))


def pool_estimates(imputation_estimates: Sequence[Estimates], residual_df: float) -> Estimates:
    """Pool ``imputation_estimates``: ratios on the log scale, others as they are, to keep sums.

    ``residual_df`` is the complete-data degrees of freedom.
    """
    transform = imputation_estimates[0].estimand.interval_transform
    values = np.array([estimates.values for estimates in imputation_estimates])
    covs = np.array([estimates.cov for estimates in imputation_estimates])
    complete_df = np.minimum(
        np.min([estimates.df for estimates in imputation_estimates], axis=0), residual_df
    )
    with np.errstate(all="ignore"):
        if transform == RATIO_TRANSFORM:
            values, covs = np.log(values), covs / (values[:, :, None] * values[:, None])
        pooled_estimates = RubinEstimates.from_imputations(
            values, covs, complete_df, stack_variance_factors(imputation_estimates)
        ).estimates
    estimand = replace(pooled_estimates.estimand, interval_transform=transform)
    if transform == RATIO_TRANSFORM:
        ratios = np.exp(estimand.values)
        estimand = replace(estimand, values=ratios, jacobian=np.diag(np.nan_to_num(ratios)))
    return replace(pooled_estimates, estimand=estimand)
