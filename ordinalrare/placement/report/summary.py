"""The summary of a fit: the outcome's tail, held-out accuracy, and term importance."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from ordinalrare.arrays import FloatArray
from ordinalrare.design.data.columns import combine_missing_masks
from ordinalrare.display import Document, Section
from ordinalrare.metrics import tails
from ordinalrare.metrics.reliability import scale_to_effective_size
from ordinalrare.placement import evaluation
from ordinalrare.placement.data.ranks import get_quantile
from ordinalrare.placement.record import L2PFit
from ordinalrare.placement.report.accuracy_grade import describe_pair_accuracy
from ordinalrare.placement.report.drift import build_drift_section
from ordinalrare.placement.report.wording import (
    MIN_INTEGER_FORMAT,
    format_amount,
    format_proportion,
)


class _AccuracyMetric(NamedTuple):
    """A row of the accuracy table: its title, its function and its best possible value."""

    title: str
    function: Callable[[FloatArray, FloatArray], float]
    best_value: int
    uses_ranks: bool = False  # ranks also order the cases whose placements are tied


_ACCURACY_METRICS = [
    _AccuracyMetric("AUC over deciles", tails.decile_auc, best_value=1, uses_ranks=True),
    _AccuracyMetric("threshold AUC", tails.threshold_auc, best_value=1),
    _AccuracyMetric("KS distance", tails.ks, best_value=0),
    _AccuracyMetric("earth mover's distance", tails.emd, best_value=0),
    _AccuracyMetric("mean absolute log error", tails.mean_absolute_log_error, best_value=0),
    _AccuracyMetric("top 5%: predicted / true", tails.tail_ratio, best_value=1),
]
_QUANTILES = {"min": 0, "25%": 0.25, "median": 0.5, "75%": 0.75, "90%": 0.9, "99%": 0.99, "max": 1}
_PLACEMENT_DESCRIPTIONS = {
    "rank": "the known outcome at the case's rank",
    "median": "the median of the case's distribution",
    "mean": "the mean of the case's distribution",
    "vote": "the midpoint of the bin with most votes",
}
_CHANCE_ACCURACY = 0.5  # a constant ties every pair, and a tie counts half
_MIN_FIXED_POINT_SCORE = 0.001  # a smaller score would round to 0 at three decimals


def build_summary(fit: L2PFit, importance: pd.Series) -> Document:
    """Return the summary of the calibrated ``fit``, given the ``importance`` of its terms."""
    sections = [
        _build_model_section(fit),
        _build_tail_section(fit),
        _build_accuracy_section(fit),
        _build_distribution_section(fit),
    ]
    if (drift := fit.model.require_distribution().drift) is not None:
        sections.append(build_drift_section(drift, fit.time_column or "time"))
    if len(importance):
        sections.append(_build_importance_section(importance))
    return Document(f"Learning to Place: {fit.sample.formula}", sections)


def _build_model_section(fit: L2PFit) -> Section:
    """Return the section with the sample and the options of ``fit``."""
    options = fit.model.options
    classifier = options.classifier
    facts = {
        "Known cases": _describe_cases(fit),
        "Pair classifier": classifier if isinstance(classifier, str) else type(classifier).__name__,
        "Pairs": _describe_pairs(fit),
        "Voters": f"{len(fit.model.scorer.voter_outcomes):,}",
        "Placement": f"{options.placement}: {_PLACEMENT_DESCRIPTIONS[options.placement]}",
    }
    if fit.predictors.exposure is not None:
        facts["Exposure"] = fit.predictors.exposure
    facts["The predictors"] = describe_pair_accuracy(fit.model.require_calibration())
    return Section.from_key_values("", facts)


def _describe_cases(fit: L2PFit) -> str:
    """Return the number of training cases of ``fit``, with notes on weights and missing values."""
    sample = fit.sample
    text = f"{fit.nobs:,}"
    if fit.population_size > fit.nobs:
        text += f", sampled along the outcome from {fit.population_size:,}"
    if sample.groups is not None:
        text += f", in {len(np.unique(sample.groups)):,} groups"
    if sample.weights is not None:
        effective_size = scale_to_effective_size(sample.weights).sum()
        text += f", weighted, with effective sample size {effective_size:,.0f}"
    if sample.zero_weight_count:
        text += f"; {sample.zero_weight_count:,} row(s) of weight 0 left out"
    if incomplete_count := combine_missing_masks(
        fit.design.find_missing_masks(sample.rows), fit.nobs
    ).sum():
        text += f"; {incomplete_count:,} lack a predictor, and are kept"
    if sample.dropped_count:
        missing_text = ", ".join(
            f"{count:,} lack {name}" for name, count in sample.missing_counts.items()
        )
        text += f"; {sample.dropped_count:,} incomplete row(s) dropped ({missing_text})"
    return text


def _describe_pairs(fit: L2PFit) -> str:
    """Return a description of how the training pairs of ``fit`` were sampled."""
    options = fit.model.options
    paired_count = options.get_training_row_count(fit.nobs)
    partner_count = options.get_partner_count(paired_count)
    if isinstance(partner_count, str):
        return partner_count
    text = f"{min(partner_count, paired_count - 1)} a case"
    if options.neighbors:
        text += f", of which {options.neighbors} are neighbours"
    if paired_count < fit.nobs:
        text += f", among {paired_count:,} cases spread along the outcome"
    return text


def _build_tail_section(fit: L2PFit) -> Section:
    """Return the section with the quantiles of the outcomes and held-out predictions of ``fit``."""
    outcomes = fit.model.training_outcomes
    predicted = np.sort(fit.model.require_calibration().predicted)
    levels = np.array(list(_QUANTILES.values()))
    frame = pd.DataFrame(
        [[*get_quantile(values, levels), values.mean()] for values in (outcomes, predicted)],
        index=["known", "predicted, held out"],
        columns=[*_QUANTILES, "mean"],
    )
    formats = dict.fromkeys(frame.columns, format_amount)
    title = f"The tail of {fit.outcome_name}"
    return Section(title, frame, notes=[_describe_tail(outcomes)], formats=formats)


def _describe_tail(outcomes: FloatArray) -> str:
    """Return sentences on the kurtosis, the top 1% and the zeros of the sorted ``outcomes``."""
    from scipy.stats import kurtosis

    scaled_outcomes = (outcomes - outcomes.mean()) / np.ptp(
        outcomes
    )  # fourth powers could overflow
    sentences = [f"Excess kurtosis {kurtosis(scaled_outcomes):,.1f} (0 for a normal curve)."]
    top_count = len(outcomes) // 100
    if outcomes[0] >= 0 and top_count:
        top_proportion = float(outcomes[-top_count:].sum() / outcomes.sum())
        sentences.append(
            f"The top 1% of cases hold {format_proportion(top_proportion)} of the total."
        )
    zero_proportion = np.mean(outcomes == 0)
    if zero_proportion:
        sentences.append(f"Zeros: {format_proportion(zero_proportion)}.")
    return " ".join(sentences)


def _build_accuracy_section(fit: L2PFit) -> Section:
    """Return the section with the held-out accuracy of ``fit`` and of a constant prediction."""
    calibration = fit.model.require_calibration()
    outcomes = calibration.outcomes
    title = f"Accuracy on {len(outcomes):,} held-out cases"
    if outcomes.min() == outcomes.max():
        return Section(title, notes=["They all have the same outcome, so nothing can be scored."])

    def compute_metrics(
        predicted: FloatArray, ranks: FloatArray, pair_accuracy: float
    ) -> list[float]:
        scores = (
            metric.function(outcomes, ranks if metric.uses_ranks else predicted)
            for metric in _ACCURACY_METRICS
        )
        return [pair_accuracy, *scores]

    median_predictions = np.full(len(outcomes), np.median(fit.model.training_outcomes))
    columns = {
        "L2P": compute_metrics(calibration.predicted, calibration.ranks, calibration.pair_accuracy),
        "always the median": compute_metrics(
            median_predictions, median_predictions, _CHANCE_ACCURACY
        ),
    }
    frame = pd.DataFrame(
        {
            **columns,
            "best": [1, *(accuracy_metric.best_value for accuracy_metric in _ACCURACY_METRICS)],
        },
        index=["pair accuracy", *(accuracy_metric.title for accuracy_metric in _ACCURACY_METRICS)],
    )
    note = (
        "Each case was placed by a classifier that never saw it. Pair accuracy and the AUC over "
        "deciles judge the ranks. KS and earth mover's distance judge only the placements' spread"
    )
    optimism_note = (
        ", and are optimistic as these cases also calibrate the ranks; compare() avoids that"
    )
    note += f"{optimism_note}." if fit.sample.times is None else "."
    return Section(title, frame, notes=[note], formats=dict.fromkeys(columns, _format_score))


def _build_distribution_section(fit: L2PFit) -> Section:
    """Return the section with the held-out scores of the predictive distributions of ``fit``."""
    predictions = fit.model.require_distribution().held_out
    models = {
        "L2P": predictions,
        "without predictors": evaluation.make_marginal_predictions(predictions),
    }
    frame = pd.DataFrame(
        {
            name: evaluation.compute_distribution_scores(model_predictions)
            for name, model_predictions in models.items()
        }
    )
    note = "Lower losses are better. Ties, such as zeros, lift the coverage above 90%."
    if len(predictions.y) < len(fit.model.require_calibration().outcomes):
        note += " The other cases trained the distribution's trees, so they are excluded."
    title = f"Distributions of {len(predictions.y):,} held-out cases"
    formats = dict.fromkeys(models, _format_score)
    return Section(title, frame.rename(evaluation.SCORE_TITLES), notes=[note], formats=formats)


def _format_score(value: float) -> str:
    """Return ``value`` with three decimals, unless it is very small or very large."""
    return (
        f"{value:.3f}"
        if _MIN_FIXED_POINT_SCORE <= abs(value) < MIN_INTEGER_FORMAT
        else format_amount(value)
    )


def _build_importance_section(importance: pd.Series) -> Section:
    """Return the section with each term's permutation ``importance``."""
    note = (
        "How far a case's percentile moves, on average, when it is given another case's value of "
        "the term. This describes the model, not causes."
    )
    return Section(
        "Importance by term", importance.to_frame(), notes=[note], formats={"importance": "{:.1f}"}
    )
