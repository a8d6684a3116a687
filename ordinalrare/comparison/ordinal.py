"""Comparison plans for ordinal fits, with default baseline models for a single fit."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from ordinalrare import metrics
from ordinalrare.arrays import FloatArray, IntArray
from ordinalrare.comparison.plan import CrossValidationPlan, Scorer, find_common_rows, restrict_cv
from ordinalrare.design import ContinuousLevels
from ordinalrare.exceptions import DataError, format_values
from ordinalrare.metrics.rare import MIN_PROBABILITY
from ordinalrare.ordinal.fitting.problem.builder import make_folds
from ordinalrare.ordinal.fitting.problem.data import ArrayData
from ordinalrare.ordinal.fitting.problem.options import FitOptions
from ordinalrare.ordinal.fitting.refit import predict_held_out
from ordinalrare.ordinal.inference.continuous_context import ContinuousFitContext
from ordinalrare.ordinal.results import OrdinalResults
from ordinalrare.ordinal.validation.continuous import (
    LOSS_NAMES,
    ContinuousForecast,
    assign_folds_by_bin,
)
from ordinalrare.ordinal.validation.resampling import get_refit_options
from ordinalrare.runtime import limit_blas_threads
from ordinalrare.sampling.folds import FoldAssignment

_DEFAULT_OPTIONS = FitOptions(penalty="lasso", lam="cv")  # presto with no arguments
_NOTE = "Lower is better."
_SAMPLED_NOTE = f"{_NOTE} Scores and cases are those of the population before sampling by outcome."


def format_model_name(results: OrdinalResults) -> str:
    """Return a display name for ``results``: its model type and its non-default options."""
    options = results.record.options
    if options.is_penalized:
        words = (
            ["PRESTO"]
            if options.penalty == _DEFAULT_OPTIONS.penalty
            else ["PRESTO", options.penalty]
        )
    elif results.record.fitted_model.family.has_cumulative_odds:
        words = ["partial proportional odds" if options.nominal else "proportional odds"]
    else:
        words = ["polr"]
    if results.record.spec.has_smooth_terms:
        words.insert(0, "smooth")
    if results.record.spec.has_random_effects:
        words.insert(0, "mixed")
    if options.scale:
        words.append("with scale")
    defaults = _DEFAULT_OPTIONS.family, _DEFAULT_OPTIONS.link, _DEFAULT_OPTIONS.threshold
    words += [
        option
        for option in (options.family, options.link, options.threshold)
        if option not in defaults
    ]
    return " ".join(map(str, words))


def plan_ordinal_comparison(
    fits: Mapping[str, OrdinalResults], cv: Any, seed: int
) -> CrossValidationPlan:
    """Return the folds of the rows common to ``fits``, and a scorer for each fit and baseline.

    ``cv`` specifies the folds, and ``seed`` their random assignment.
    """
    frames, first_fit = [fit.context.frame for fit in fits.values()], next(iter(fits.values()))
    for frame in frames:
        frame.require_rows("compare()")
        is_same_kind = type(frame.levels) is type(frames[0].levels)
        is_continuous = isinstance(
            frame.levels, ContinuousLevels
        )  # their levels depend on the rows
        if not (
            is_same_kind
            and (is_continuous or frame.levels.fitted_labels == frames[0].levels.fitted_labels)
        ):
            raise DataError(
                "The models must have the same levels, in the same order; got "
                f"{format_values(frames[0].levels.fitted_labels)} and "
                f"{format_values(frame.levels.fitted_labels)}."
            )
    if len({fit.record.options.sample_fractions for fit in fits.values()}) > 1:
        raise DataError("The models must be fitted with the same sample_fraction.")
    indices_by_fit = find_common_rows([frame.sample for frame in frames])
    datasets = [
        frame.data.select_rows(row_indices) for frame, row_indices in zip(frames, indices_by_fit)
    ]
    groups = next((data.fold_groups for data in datasets if data.fold_groups is not None), None)
    cv = restrict_cv(cv, frames[0].sample, indices_by_fit[0])
    grouped_data = replace(datasets[0], group=groups)
    if isinstance(first_fit.context, ContinuousFitContext):
        split = assign_folds_by_bin(
            first_fit.context.bin_indices, grouped_data, first_fit.record.options, cv, seed
        )
        return _plan_continuous_comparison(
            fits, [data.expand_split_rows(split) for data in datasets], split
        )
    split = make_folds(grouped_data, first_fit.record.options, cv, seed)
    datasets = [data.expand_split_rows(split) for data in datasets]

    scorers = {
        name: _make_scorer(
            data, get_refit_options(fit.record), first_fit.record.rare_level, first_fit.rare
        )
        for (name, fit), data in zip(fits.items(), datasets)
    }
    if len(fits) == 1:
        scorers |= {
            name: scorer
            for name, scorer in _make_baseline_scorers(first_fit, datasets[0]).items()
            if name not in scorers
        }
    options = first_fit.record.options
    return CrossValidationPlan(
        split.list_fold_rows(datasets[0].level),
        _compute_population_weights(datasets[0], options),
        scorers,
        _SAMPLED_NOTE if options.sample_fractions else _NOTE,
    )


def _compute_population_weights(data: ArrayData, options: FitOptions) -> FloatArray:
    """Return the weights of ``data``, over any sample fractions in ``options``."""
    return data.weights * options.make_family(data.level_count, False).inverse_fractions[data.level]


def _plan_continuous_comparison(
    fits: Mapping[str, OrdinalResults], datasets: list[ArrayData], split: FoldAssignment
) -> CrossValidationPlan:
    """Return the plan for ``fits`` of a continuous outcome, on ``datasets`` folded by ``split``."""
    if len(fits) == 1:
        raise ValueError(
            f"A continuous outcome has no default baseline models, and {next(iter(fits))!r} is the "
            "only fit. Pass two or more fits, or use validate()."
        )

    def make_scorer(fit: OrdinalResults, data: ArrayData) -> Scorer:
        values = np.asarray(fit.context.frame.levels.labels)

        @limit_blas_threads()
        def score_fold(
            name: str, train_indices: IntArray, test_indices: IntArray
        ) -> dict[str, float]:
            forecast = ContinuousForecast.from_fold(
                data, values, fit.record.options, (train_indices, test_indices), repr(name)
            )
            losses = forecast.compute_scores(
                values[data.level[test_indices]], data.weights[test_indices]
            )
            return {loss.replace("_", " "): value for loss, value in zip(LOSS_NAMES, losses)}

        return score_fold

    scorers = {name: make_scorer(fit, data) for (name, fit), data in zip(fits.items(), datasets)}
    fold_indices = split.list_fold_rows(np.zeros(len(datasets[0]), dtype=int))
    return CrossValidationPlan(fold_indices, datasets[0].weights, scorers, _NOTE)


def _make_baseline_scorers(results: OrdinalResults, data: ArrayData) -> dict[str, Scorer]:
    """Return scorers for PRESTO, proportional odds and logistic regression on ``data``.

    The model that ``results`` already represents is omitted.
    """
    options, rare, label = results.record.options, results.record.rare_level, results.rare
    presto_options: dict[str, Any] = {
        "penalty": _DEFAULT_OPTIONS.penalty,
        "lam": _DEFAULT_OPTIONS.lam,
    }
    data = data.drop_last_terms(len(options.scale))  # the baselines have no scale effects
    baseline_options = FitOptions(
        has_sampling_weights=options.has_sampling_weights,
        sample_fractions=options.sample_fractions,
        n_jobs=options.n_jobs,
    )
    scorers = {}
    baseline_options = replace(baseline_options, quadrature=options.quadrature)
    prefix = "" if data.smooth_spec is None else "smooth "  # the baselines have the same terms
    prefix = prefix if data.random_design is None else f"mixed {prefix}"
    if options.slope_penalty:  # unpenalized estimates may not exist, so baselines get a lasso too
        baseline_options = replace(
            baseline_options, **presto_options, slope_penalty=1.0, parallel=tuple(data.terms)
        )
    if not options.is_penalized:
        fused_options = replace(options, **presto_options, nominal=(), scale=())
        scorers[f"{prefix}PRESTO"] = _make_scorer(data, fused_options, rare, label)
    if options != baseline_options or options.slope_penalty:
        scorers[f"{prefix}proportional odds"] = _make_scorer(data, baseline_options, rare, label)
    scorers[f"{prefix}logistic regression"] = _make_scorer(
        data, baseline_options, rare, label, is_binary=True
    )
    return scorers


def _dichotomize_outcome(
    data: ArrayData, options: FitOptions, rare: int
) -> tuple[ArrayData, FitOptions, int]:
    """Return the data, options and rare index of a model of the level ``rare`` against the rest.

    They are derived from the ordinal model's ``data`` and ``options``.
    """
    rare_code = int(rare > 0)  # preserve the order, or an offset would change sign
    level_codes = np.where(data.level == rare, rare_code, 1 - rare_code).astype(np.int8)
    binary_data = replace(data, level=level_codes, level_count=2)
    if options.sample_fractions is None:
        return binary_data, options, rare_code
    # Reweight the merged levels, so that they are a sample with one fraction.
    population_weights = _compute_population_weights(data, options)
    fractions = np.bincount(level_codes, data.weights) / np.bincount(
        level_codes, population_weights
    )
    return (
        replace(binary_data, weight=population_weights * fractions[level_codes]),
        replace(options, sample_fractions=tuple(fractions.tolist())),
        rare_code,
    )


def _make_scorer(
    data: ArrayData, options: FitOptions, rare: int, label: Any, is_binary: bool = False
) -> Scorer:
    """Return a scorer that refits ``options`` on a fold of ``data``.

    ``rare`` and ``label`` are the index and the label of the rare level. If ``is_binary``, the
    model is of that level against all others.
    """
    if not isinstance(options.cv, Integral):  # a splitter may be specific to the original rows
        options = replace(options, cv=_DEFAULT_OPTIONS.cv)
    population_weights = _compute_population_weights(data, options)
    if is_binary:
        data, options, rare = _dichotomize_outcome(data, options, rare)

    def score_fold(name: str, train_indices: IntArray, test_indices: IntArray) -> dict[str, float]:
        with limit_blas_threads():
            probabilities = predict_held_out(
                data, options, rare, train_indices, test_indices, repr(name)
            )
        level_codes = data.level[test_indices]
        weights = population_weights[test_indices]
        scores = {}
        if not is_binary:
            observed_probabilities = np.maximum(
                probabilities[level_codes, np.arange(len(test_indices))], MIN_PROBABILITY
            )
            scores["log loss, all levels"] = np.average(
                -np.log(observed_probabilities), weights=weights
            )
        for title, metric in (
            ("log loss", metrics.log_loss),
            ("Brier score", metrics.brier_score),
        ):
            scores[f"{title}, {label}"] = metric(
                level_codes == rare, probabilities[rare], weights=weights
            )
        return scores

    return score_fold
