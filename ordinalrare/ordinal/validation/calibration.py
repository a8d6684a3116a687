"""Calibration bins and decision curves, from held-out predictions or from new data."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ordinalrare.arrays import IntArray
from ordinalrare.design.data import columns as cols
from ordinalrare.design.sample.clusters import read_clusters
from ordinalrare.metrics.ordered import compute_net_benefit
from ordinalrare.metrics.reliability import Clustering, SamplingDesign, compute_calibration_bins
from ordinalrare.ordinal.fitting.problem.builder import make_folds
from ordinalrare.ordinal.fitting.refit import predict_held_out
from ordinalrare.ordinal.inference.context import FitContext
from ordinalrare.ordinal.inference.core.records import CalibrationCurve
from ordinalrare.ordinal.likelihood.mixed.covariance import RandomEffectsDesign
from ordinalrare.ordinal.validation.resampling import get_refit_options
from ordinalrare.ordinal.validation.scores import PredictedOutcomes, read_random_groups

FOLD_COUNT = 5
_DEFAULT_THRESHOLD_COUNT = 100
_MAX_RISK_QUANTILE = 0.99  # above it, the net benefit depends on very few observations


def predict_held_out_outcomes(context: FitContext) -> PredictedOutcomes:
    """Return out-of-fold predictions, repeating the fit of ``context`` and any tuning per fold."""
    fit = context.fit
    options = replace(get_refit_options(fit), cv=FOLD_COUNT)
    split = make_folds(context.frame.data, options, FOLD_COUNT, options.random_state)
    data = context.frame.data.expand_split_rows(split)
    folds = split.list_fold_rows(data.level)
    prob = np.hstack([predict_held_out(data, options, fit.rare_level, *fold) for fold in folds])
    test_indices = np.concatenate([fold_indices for _, fold_indices in folds])
    row_indices = test_indices if split.row_indices is None else split.row_indices[test_indices]
    return PredictedOutcomes(
        prob, data.level[test_indices], data.weights[test_indices], row_indices
    )


def get_training_design(context: FitContext, row_indices: IntArray) -> SamplingDesign:
    """Return the sampling design of the training rows ``row_indices`` of ``context``."""
    data, options = context.frame.data, context.fit.options
    clusterings = []
    if data.random_design is not None:
        clusterings = _find_outer_clusterings(data.random_design.take(row_indices))
    elif options.is_clustered and data.group is not None:
        clusterings = [Clustering(data.group[row_indices], context.problem.strata)]
    return SamplingDesign(options.has_sampling_weights, clusterings)


def read_new_design(
    context: FitContext, data: Any, row_indices: IntArray, groups: Any, strata: Any
) -> SamplingDesign:
    """Return the sampling design of the rows ``row_indices`` of ``data``; by default the fit's.

    ``groups`` and ``strata`` override those of the fit in ``context``.
    """
    frame, options = cols.to_data_frame(data), context.fit.options
    response = context.frame.sample.get_response(frame) if options.is_clustered else None
    if (clustering := read_clusters(frame, row_indices, response, groups, strata)) is not None:
        return SamplingDesign(options.has_sampling_weights, [clustering])
    if not context.fit.spec.has_random_effects:
        return SamplingDesign(options.has_sampling_weights)
    random_design = read_random_groups(context.frame.design, frame, row_indices)
    return SamplingDesign(options.has_sampling_weights, _find_outer_clusterings(random_design))


def _find_outer_clusterings(random_design: RandomEffectsDesign) -> list[Clustering]:
    """Return the groupings of ``random_design`` that are not nested in another."""
    outer_clusterings: list[Clustering] = []
    clusterings = map(Clustering.from_codes, random_design.codes)
    for candidate in sorted(clusterings, key=lambda clustering: clustering.codes.max()):
        group_count = candidate.codes.max() + 1
        pair_counts = (
            len(np.unique(other.codes * group_count + candidate.codes))
            for other in outer_clusterings
        )
        if group_count > 1 and group_count not in pair_counts:
            outer_clusterings.append(candidate)
    return outer_clusterings


def compute_calibration(
    outcomes: PredictedOutcomes,
    level: int,
    design: SamplingDesign,
    event_name: str,
    max_bin_count: int,
    held_out: bool,
) -> CalibrationCurve:
    """Return the observed and predicted proportions of ``level`` in each bin of ``outcomes``.

    There are at most ``max_bin_count`` bins, with intervals for the sampling ``design``.
    ``event_name`` and ``held_out`` label the result.
    """
    event, prob = outcomes.level == level, outcomes.prob[level]
    bins = compute_calibration_bins(event, prob, outcomes.weights, max_bin_count, design)
    return CalibrationCurve(event_name, bins, held_out)


def compute_decision_curve(
    outcomes: PredictedOutcomes, level: int, thresholds: Any, is_sampled: bool
) -> pd.DataFrame:
    """Return the net benefit at ``thresholds`` of the model, of treating all and of none.

    If the rows are sampled by outcome, ``is_sampled``, the default range is that of the population.
    The event is the level with index ``level`` in ``outcomes``.
    """
    prob, event, weights = outcomes.prob[level], outcomes.level == level, outcomes.weights
    if thresholds is None:
        max_risk = (
            np.quantile(prob, _MAX_RISK_QUANTILE, weights=weights, method="inverted_cdf")
            if is_sampled
            else np.quantile(prob, _MAX_RISK_QUANTILE)
        )
        max_threshold = min(max(max_risk, 2 * np.average(event, weights=weights)), 0.9)
        thresholds = np.linspace(0, max_threshold, _DEFAULT_THRESHOLD_COUNT + 1)[1:]
    thresholds = np.atleast_1d(np.asarray(thresholds, dtype=float))
    if not ((thresholds >= 0) & (thresholds < 1)).all():
        raise ValueError(f"thresholds must be probabilities in [0, 1); got {thresholds}.")
    columns = {
        "model": compute_net_benefit(event, prob, weights, thresholds),
        "all": compute_net_benefit(event, np.ones(len(prob)), weights, thresholds),
        "none": 0.0,
    }
    return pd.DataFrame(columns, pd.Index(thresholds, name="threshold"))
