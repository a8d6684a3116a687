"""The degrees of freedom that clusters, or weighted rows, leave for each standard error."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray
from ordinalrare.exceptions import DataError
from ordinalrare.ordinal.blocks.row_block import RowBlock, SumReduction
from ordinalrare.ordinal.fitting.problem.data import PARAMETRIC_COLUMN
from ordinalrare.ordinal.fitting.problem.problem import Problem
from ordinalrare.ordinal.fitting.problem.sandwich import sum_by_cluster
from ordinalrare.ordinal.solvers.linalg.dense import invert_positive_definite

MIN_CLUSTER_COUNT = 5
# A slope that rests on one cluster, or on the contrast of two, absorbs their scores.
_MIN_EFFECTIVE_CLUSTERS = 2.5
# A slope that rests on fewer clusters than both of these loses the design's degrees of freedom.
_SUFFICIENT_CLUSTER_COUNT, _SUFFICIENT_CLUSTER_FRACTION = 10, 0.5
_INTRACLUSTER_CORRELATION = 0.2  # assumed only in counting degrees of freedom


def check_clusters(problem: Problem) -> None:
    """Raise DataError if ``problem`` has too few clusters for cluster-robust standard errors."""
    cluster_count, stratum_count = problem.cluster_count, problem.strata.stratum_count
    if not problem.options.is_clustered or cluster_count - stratum_count + 1 >= MIN_CLUSTER_COUNT:
        return
    if stratum_count > 1:
        raise DataError(
            f"{cluster_count} sampling units in {stratum_count} strata leave "
            f"{cluster_count - stratum_count} degrees of freedom, and standard errors need at "
            f"least {MIN_CLUSTER_COUNT - 1}. Merge strata, or take a larger subset."
        )
    description = "only one group" if cluster_count == 1 else f"only {cluster_count} groups"
    raise DataError(
        f"Cluster-robust standard errors need at least {MIN_CLUSTER_COUNT} clusters, and groups= "
        f"has {description}. If these are sampling units numbered within strata, pass strata= too. "
        "If they are a few "
        'sites, put them in the formula as a factor, and drop groups= or pass cov_type="nonrobust".'
    )


def _count_effective_clusters(
    problem: Problem, cluster_count: int
) -> tuple[FloatArray, FloatArray]:
    """Return the effective number of clusters of each column's slope (Carter et al. 2017).

    That is the reciprocal of the sum of the clusters' squared proportions of its variance in a
    linear regression: first with independent rows, then with correlated ones. If ``cluster_count``
    is 0, each row is a cluster.

    ``problem`` has the training rows and the parameter layout.
    """
    moments, column_count = problem.moments, problem.layout.column_count - 1
    influence = (
        np.eye(column_count)
        if problem.is_high_dimensional
        else invert_positive_definite(moments.covariance)
    )
    influence = np.column_stack([-influence @ moments.mean, influence])
    sampling = problem.options.has_sampling_weights

    def accumulate_block(block: RowBlock) -> Iterator[tuple[int, Any, Any]]:
        row_influence, weight = influence @ block.z, 1 if block.weight is None else block.weight
        # A frequency weight replicates a row, and a sampling weight scales its score.
        variances = row_influence**2 * (weight**2 if sampling else weight)
        if cluster_count and block.cluster_indices is not None:
            yield 0, *sum_by_cluster(block.cluster_indices, variances)
            yield 1, *sum_by_cluster(block.cluster_indices, row_influence * weight)
        else:
            yield 0, ..., variances.sum(axis=1)
            yield 1, ..., (row_influence**4 * (weight**4 if sampling else weight)).sum(axis=1)

    reduction = SumReduction(
        [(cluster_count or 1, column_count)] * 2,
        accumulate_block,
        row_cost_ns=influence.size,
        depends_on_fold=False,
    )
    if not cluster_count:
        [total], [squares] = problem.likelihood.source.reduce(reduction)
        return total**2 / squares, total**2 / squares
    variances, cluster_influence = problem.likelihood.source.reduce(reduction)
    correlated = (
        1 - _INTRACLUSTER_CORRELATION
    ) * variances + _INTRACLUSTER_CORRELATION * cluster_influence**2
    return _compute_effective_count(variances), _compute_effective_count(correlated)


def _compute_effective_count(variances: FloatArray) -> FloatArray:
    return variances.sum(axis=0) ** 2 / (variances**2).sum(axis=0)


def get_slope_df(design_df: float) -> float:
    """Return a slope's degrees of freedom: ``design_df``, minus 1 if there are few clusters."""
    return design_df - 1 if design_df + 1 < _SUFFICIENT_CLUSTER_COUNT else design_df


@dataclass(frozen=True)
class DegreesOfFreedom:
    """The degrees of freedom of t and F tests: infinite for independent, unweighted rows.

    ``design_df`` is the number of clusters minus that of strata, or of weighted rows minus one.
    ``column_df`` has an entry for each of the solver's columns but the intercept, which is NaN if
    its standard error cannot be estimated.
    """

    design_df: float
    column_df: FloatArray

    @classmethod
    def from_problem(cls, problem: Problem, row_count: int) -> DegreesOfFreedom:
        """Return the degrees of freedom of ``problem``, whose data has ``row_count`` rows."""
        cluster_count = problem.sandwich_cluster_count
        unit_count: float = cluster_count or row_count
        stratum_count = problem.strata.stratum_count if cluster_count else 1
        design_df = (
            np.inf
            if problem.options.has_independent_rows
            else float(unit_count - max(stratum_count, 1))
        )
        column_df = np.full(problem.layout.column_count - 1, get_slope_df(design_df))
        parametric_mask = (
            problem.column_kinds[1:] == PARAMETRIC_COLUMN
        )  # the other columns have a prior
        if problem.options.uses_sandwich and parametric_mask.any():
            if problem.options.has_independent_rows:
                unit_count = problem.total_weight
            parametric_problem = problem.without_smooth_terms(problem.layout.nonparallel_mask)
            independent_counts, effective_counts = _count_effective_clusters(
                parametric_problem, cluster_count
            )
            few_clusters_mask = effective_counts < min(
                _SUFFICIENT_CLUSTER_COUNT, _SUFFICIENT_CLUSTER_FRACTION * unit_count
            )
            df = np.where(
                few_clusters_mask,
                np.clip(effective_counts - 1, 1, column_df[parametric_mask]),
                column_df[parametric_mask],
            )
            column_df[parametric_mask] = np.where(
                independent_counts < _MIN_EFFECTIVE_CLUSTERS, np.nan, df
            )
        return cls(design_df, column_df)

    def get_term_df(self, column_mask: BoolArray) -> float:
        """Return the df of a score test of the columns in ``column_mask``; NaN if it is undefined.

        Among several columns, one that a single cluster determines only makes the test
        conservative.
        """
        if column_mask.sum() == 1:
            return float(self.column_df[column_mask][0])
        is_saturated = (
            column_mask.sum() >= self.design_df and np.isnan(self.column_df[column_mask]).all()
        )
        return np.nan if is_saturated else get_slope_df(self.design_df)
