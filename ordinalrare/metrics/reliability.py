"""The bins of a calibration plot, with intervals that follow the sampling design."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ordinalrare.arrays import BoolArray, FloatArray, IntArray
from ordinalrare.metrics.rare import assign_calibration_bins, tabulate_calibration_bins
from ordinalrare.sampling.strata import Strata

_MIN_EVENTS_PER_BIN = 5  # expected count; with fewer, the observed proportion is mostly noise
_INTERVAL_QUANTILES = (0.025, 0.975)


class Clustering(NamedTuple):
    """Each row's cluster code, from 0, and how those clusters were sampled."""

    codes: IntArray
    strata: Strata

    @classmethod
    def from_codes(cls, codes: IntArray) -> Clustering:
        """Return a clustering that treats the distinct ``codes`` as a simple random sample."""
        distinct_codes, codes = np.unique(codes, return_inverse=True)
        return cls(codes, Strata.make_unstratified(len(distinct_codes)))


class SamplingDesign(NamedTuple):
    """The weighting and clustering of a sample of rows.

    ``relative_weights`` is False if the weights count cases. Independent rows have no
    ``clusterings``, and crossed groupings have one each. If rows were sampled by outcome, their
    weights include their ``inverse_fractions``.
    """

    relative_weights: bool
    clusterings: Sequence[Clustering] = ()
    inverse_fractions: FloatArray | None = None

    def count_cases(self, weights: FloatArray) -> FloatArray:
        """Return the number of sampled cases in each row, if ``weights`` are counts."""
        return weights if self.inverse_fractions is None else weights / self.inverse_fractions


def scale_to_effective_size(weights: FloatArray) -> FloatArray:
    """Return relative ``weights`` scaled to sum to Kish's effective sample size."""
    return weights * weights.sum() / (weights @ weights)


def _compute_thinning_effects(
    event: FloatArray | BoolArray,
    weights: FloatArray,
    rates: FloatArray,
    inverse_fractions: FloatArray,
) -> FloatArray:
    """Return the factor by which sampling by outcome inflates the variance of each of ``rates``.

    Events have the part 1 - rate of the variance of a rate of ``event``, and other cases the rest.
    Each part is multiplied by the mean of its ``inverse_fractions``, under ``weights``.
    """
    event_factor, other_factor = (
        np.average(inverse_fractions, weights=part) if part.any() else inverse_fractions.max()
        for part in (weights * event, weights * (1 - event))
    )
    return (1 - rates) * event_factor + rates * other_factor


def compute_effective_sizes(
    values: FloatArray | BoolArray, weights: FloatArray, bin_index: IntArray, design: SamplingDesign
) -> FloatArray:
    """Return, for each bin, the number of independent cases that give its mean the same interval.

    As in Korn and Graubard (1998), that is the size over the design effect, times (z / t)^2 for the
    degrees of freedom of that effect's estimate. The size is Kish's if the weights are relative. A
    design effect below 1 counts as 1, since it is mostly underestimated where events are few. The
    mean is that of ``values`` by ``bin_index``.

    ``weights`` has the row weights. ``design`` defines the terms and their encoding.
    """
    from scipy import sparse, special

    bin_weights = np.bincount(bin_index, weights)
    proportions = weights / bin_weights[bin_index]
    means = np.bincount(bin_index, proportions * values)
    residuals = values - means[bin_index]
    variance = np.bincount(bin_index, proportions * residuals**2)
    counts = np.ones(len(weights)) if design.relative_weights else design.count_cases(weights)
    size = 1 / np.bincount(bin_index, proportions**2) if design.relative_weights else bin_weights
    if design.inverse_fractions is not None and not design.relative_weights:
        size = size / _compute_thinning_effects(values, weights, means, design.inverse_fractions)
    clusterings = design.clusterings
    if design.relative_weights and not clusterings:
        clusterings = [Clustering.from_codes(np.arange(len(weights)))]

    inflation = np.ones(len(bin_weights))
    for codes, strata in clusterings:
        shape = (cluster_count := len(strata.cluster_strata), len(bin_weights))
        if cluster_count == 1:  # the mean is then that cluster's own, as in one external site
            continue
        totals = sparse.csr_array((proportions * residuals, (codes, bin_index)), shape)
        design_effect = (
            size * strata.compute_variance(totals).diagonal() / np.maximum(variance, 1e-15)
        )
        case_counts = sparse.csr_array((counts, (codes, bin_index)), shape)
        effective_clusters = case_counts.sum(axis=0) ** 2 / (case_counts**2).sum(axis=0)
        df = np.maximum(effective_clusters * (1 - strata.stratum_count / cluster_count), 1)
        t_correction = (
            special.stdtrit(df, _INTERVAL_QUANTILES[1]) / special.ndtri(_INTERVAL_QUANTILES[1])  # ty: ignore[no-matching-overload]
        ) ** 2
        inflation += np.maximum(design_effect, 1) * t_correction - 1
    return size / inflation


def compute_calibration_bins(
    event: FloatArray | BoolArray,
    prob: FloatArray,
    weights: FloatArray,
    max_bin_count: int,
    design: SamplingDesign,
) -> pd.DataFrame:
    """Return the ``calibration_curve`` of ``prob``, with 95% bounds ``lower`` and ``upper``.

    The bounds are the Jeffreys interval at each bin's ``effective_size`` under ``design``. There
    are at most ``max_bin_count`` bins.

    ``event`` marks the rows in which the event occurred. ``weights`` has the row weights.
    """
    from scipy.special import betaincinv

    weights = scale_to_effective_size(weights) if design.relative_weights else weights
    counts = weights if design.relative_weights else design.count_cases(weights)
    bin_count = int(np.clip(counts @ event // _MIN_EVENTS_PER_BIN, 2, max_bin_count))
    bin_index = assign_calibration_bins(prob, weights, bin_count, "events")
    bins = tabulate_calibration_bins(event, prob, weights, bin_index)
    size = compute_effective_sizes(event, weights, bin_index, design)
    events, non_events = bins["observed"] * size + 0.5, (1 - bins["observed"]) * size + 0.5
    lower, upper = (
        betaincinv(events, non_events, quantile_level) for quantile_level in _INTERVAL_QUANTILES
    )
    return bins.assign(effective_size=size, lower=lower, upper=upper)
