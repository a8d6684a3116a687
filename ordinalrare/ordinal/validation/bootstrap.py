"""The bootstrap: refits on resampled observations or clusters, in the original fit's coding."""

from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd

from ordinalrare.arrays import FloatArray
from ordinalrare.compatibility import Feature, select_features
from ordinalrare.exceptions import ConvergenceWarning, DataError, warn_at_caller
from ordinalrare.ordinal.data.model_frame import RowStorage
from ordinalrare.ordinal.families.threshold_structures import FLEXIBLE
from ordinalrare.ordinal.inference.context import FitContext
from ordinalrare.ordinal.inference.core.records import BootstrapSamples
from ordinalrare.ordinal.likelihood.fitted_model import FittedModel
from ordinalrare.ordinal.validation.resampling import (
    ResampleFit,
    Resampler,
    find_nested_groupings,
    validate_resample_count,
)
from ordinalrare.runtime import make_progress_bar

_ALIAS_CONSTANT_RTOL = 1e-6  # relative to an alias relation's terms; less is rounding error


def run_bootstrap(
    context: FitContext, resample_count: int, seed: int, progress: bool | None
) -> BootstrapSamples:
    """Return the estimates of ``resample_count`` refits on resampled observations or clusters.

    The rows of ``context`` are resampled with ``seed``. ``progress`` controls the progress bar.
    """
    validate_resample_count(resample_count)
    is_dask = context.frame.storage is RowStorage.DASK
    context.fit.spec.validate(Feature.BOOTSTRAP, *select_features({Feature.DASK: is_dask}))
    context.frame.require_rows("bootstrap()")
    data = context.frame.data.expand_split_rows(context.problem.split)
    if data.random_design is not None and not all(find_nested_groupings(data.random_design)):
        context.fit.spec.validate(Feature.BOOTSTRAP, Feature.CROSSED_RANDOM_TERMS)
    resampler = Resampler(context, data, keep_all_levels=context.fit.options.threshold != FLEXIBLE)
    with make_progress_bar(resample_count, "Bootstrap", progress) as bar:
        refits = chain.from_iterable(resampler.iterate_batches(resample_count, seed, bar))
        replicates = [
            _align_replicate(context.fit.fitted_model, refit)
            for refit in refits
            if refit is not None
        ]
    if len(replicates) < 2:
        raise DataError(
            f"The resamples cannot be fitted: {resample_count - len(replicates)} of "
            f"n_resamples={resample_count} have one level, or do not converge."
        )
    if failure_count := resample_count - len(replicates):
        message = (
            f"{failure_count} of {resample_count} resamples had one level only, or did not "
            "converge."
        )
        warn_at_caller(message, ConvergenceWarning)

    fitted_model, names = context.fit.fitted_model, context.names
    coef, thresholds, lams = map(np.array, zip(*replicates))
    with np.errstate(invalid="ignore"):  # infinite thresholds have no spacing
        params = fitted_model.parameters.pack_params(coef, thresholds)
    params[:, np.isnan(context.params_df)] = np.nan  # determined by a single cluster
    lower_slopes, upper_slopes = coef[..., :-1], coef[..., 1:]
    known_mask = ~(np.isnan(lower_slopes) | np.isnan(upper_slopes))
    selection_frequency = (known_mask & (lower_slopes != upper_slopes)).sum(axis=0) / np.maximum(
        known_mask.sum(axis=0), 1
    )
    widens_intervals = context.fit.is_shrunk or context.group_correction is not None
    return BootstrapSamples(
        estimate=pd.Series(fitted_model.params, names.params)[names.displayed_params],
        params=pd.DataFrame(params, columns=names.params)[names.displayed_params],
        lams=pd.Series(lams, name="lam"),
        selected=names.label_by_pair(selection_frequency)[
            ~fitted_model.parameters.scale_column_mask
        ],
        failed=failure_count,
        model_estimates=context.params if widens_intervals else None,
    )


class _Replicate(NamedTuple):
    """One refit: slopes as columns by thresholds, the thresholds, and ``lam``."""

    coef: FloatArray
    thresholds: FloatArray
    lam: float


def _align_replicate(original_model: FittedModel, refit: ResampleFit) -> _Replicate:
    """Return the estimates of ``refit`` in the columns and thresholds of ``original_model``."""
    coef, thresholds = _align_columns(original_model, refit.fitted_model)
    if refit.continuous_thresholds is not None:
        return _Replicate(coef, thresholds, refit.lam)
    threshold_indices, infinite_limits = original_model.family.map_to_observed_levels(
        refit.present_mask
    )
    coef = coef[:, threshold_indices]
    thresholds = np.where(infinite_limits == 0, thresholds[threshold_indices], infinite_limits)
    if (
        not refit.lam and len(threshold_indices) > 1
    ):  # a free slope at a lost threshold is unidentified
        coef[np.ix_(original_model.parameters.reported_mask[:, -1], infinite_limits != 0)] = np.nan
    return _Replicate(coef, thresholds, refit.lam)


def _align_columns(
    original_model: FittedModel, refitted_model: FittedModel
) -> tuple[FloatArray, FloatArray]:
    """Return the slopes and thresholds of ``refitted_model``, aligned with ``original_model``.

    A resample that lacks the reference level aliases another level's column, and would measure the
    rest from that level. Values that are not comparable are NaN.
    """
    columns = original_model.parameters.columns
    kept_columns = refitted_model.parameters.columns
    thresholds = refitted_model.thresholds
    coef = pd.DataFrame(refitted_model.coef, kept_columns).reindex(columns).to_numpy(copy=True)
    if (aliases := refitted_model.aliases) is not None:
        dropped_columns = np.setdiff1d(np.arange(len(aliases.mean)), kept_columns)
        relations = aliases.weights[np.isin(dropped_columns, columns)]
        coef[relations[:, columns].any(axis=0)] = np.nan
        constant = relations @ aliases.mean
        term_magnitudes = np.abs(relations) @ np.abs(aliases.mean)
        if (np.abs(constant) > _ALIAS_CONSTANT_RTOL * term_magnitudes).any():
            thresholds[:] = np.nan
    return coef, thresholds
