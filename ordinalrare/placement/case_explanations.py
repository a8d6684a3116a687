"""The data of a placement report: each new case's placement, neighbors and term contributions."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ordinalrare.arguments import validate_scalar_threshold
from ordinalrare.arrays import FloatArray, IntArray
from ordinalrare.design import DesignMatrix, Rows, UnseenPolicy
from ordinalrare.design.data import columns as cols
from ordinalrare.exceptions import LimitError
from ordinalrare.placement.record import L2PFit
from ordinalrare.placement.training.explanation import Explainer
from ordinalrare.placement.training.model import PlacementModel
from ordinalrare.runtime import make_progress_bar

MAX_REPORT_CASES = 1000  # each needs a page, and its own Shapley paths
_DEFAULT_TOP_PROPORTION = 0.1  # the default threshold starts this top proportion of the outcomes
# Training cases with a new case's features whose labels are compared with its label.
_MAX_DUPLICATE_CANDIDATES = 1000


class TrainingRange(NamedTuple):
    """The minimum and the maximum of a variable in the training data."""

    minimum: Any
    maximum: Any


@dataclass(frozen=True)
class ReportRequest:
    """The validated arguments of a report.

    Attributes
    ----------
    rows : Rows
        The n new cases.
    labels : ndarray of shape (n,)
        The cases' labels.
    matrix : Matrix
        The cases' predictors, and the mask of those that are scored.
    threshold : float or None
        The threshold of the exceedance probability, if the user chose one.
    alpha : float
        One minus the coverage of the prediction intervals.
    neighbor_count : int
        The number of training cases to show on each side.
    """

    rows: Rows
    labels: np.ndarray
    matrix: DesignMatrix
    threshold: float | None
    alpha: float
    neighbor_count: int


@dataclass(frozen=True)
class PlacedCase:
    """The explanation of one new case.

    Attributes
    ----------
    label : object
        The case's label.
    features : dict
        The value of each variable.
    predicted, pi_lower, pi_upper : float
        The placement, and the bounds of the prediction interval.
    median, mean, exceedance : float
        The predictive median and mean, and the probability of reaching the threshold.
    percentile : float
        The rank, from 0 to 100.
    agreement : float
        The proportion of voters consistent with the placement, among those not tied with it.
    contributions : Series
        Each term's Shapley value, in percentile points.
    below_indices, above_indices : ndarray
        The nearest training cases on each side, the nearest first.
    exceeded_ranges : dict
        The training range of each variable whose value is outside it.
    missing_variables, unseen_terms : list of str
        The variables that are missing, and the terms that have an unseen level.
    is_above_score_range, is_below_score_range : bool
        Whether the score is above, or below, that of every training case.
    is_training_case : bool
        Whether a training case has the same label and features.
    """

    label: Any
    features: dict[str, Any]
    predicted: float
    pi_lower: float
    pi_upper: float
    median: float
    mean: float
    exceedance: float
    percentile: float
    agreement: float
    contributions: pd.Series
    below_indices: IntArray
    above_indices: IntArray
    exceeded_ranges: dict[str, TrainingRange]
    missing_variables: list[str]
    unseen_terms: list[str]
    is_above_score_range: bool
    is_below_score_range: bool
    is_training_case: bool

    @property
    def is_extrapolated(self) -> bool:
        """Whether the case's score, or one of its features, is outside the training range."""
        return bool(self.exceeded_ranges) or self.is_above_score_range or self.is_below_score_range


@dataclass(frozen=True)
class UnplacedCase:
    """A new case with ``missing_variables`` or, if there are none, an unseen factor level."""

    label: Any
    missing_variables: list[str]


@dataclass(frozen=True)
class CaseExplanations:
    """The explanations of all the new cases.

    Attributes
    ----------
    cases : list of PlacedCase or UnplacedCase
        One for each row.
    frame : DataFrame
        A row for each case, as ``PlacementReport.to_frame`` describes it.
    contributions : DataFrame
        The Shapley values, cases by terms.
    alpha : float
        One minus the coverage of the prediction intervals.
    threshold : float
        The threshold of the exceedance probabilities.
    outcome_name : str
        The left-hand side of the formula.
    training_outcomes, nobs : ndarray, int
        The sorted training outcomes, resampled by any weights; and the number of training cases.
    """

    cases: list[PlacedCase | UnplacedCase]
    frame: pd.DataFrame
    contributions: pd.DataFrame
    alpha: float
    threshold: float
    outcome_name: str
    training_outcomes: FloatArray
    nobs: int


def read_request(
    fit: L2PFit, new_data: Any, threshold: Any, alpha: float, nearest: int, unseen: UnseenPolicy
) -> ReportRequest:
    """Return the validated request for ``new_data``. This runs before any cross-validation.

    ``threshold``, ``alpha``, ``nearest`` and ``unseen`` are the user's arguments for a report of
    ``fit``.
    """
    if not isinstance(nearest, Integral) or nearest < 1:
        raise ValueError(f"nearest must be a number of known cases, at least 1; got {nearest!r}.")
    rows = fit.read_rows(new_data)
    if len(rows) > MAX_REPORT_CASES:
        raise LimitError(
            f"A report explains at most {MAX_REPORT_CASES:,} cases, and got {len(rows):,}. Pass "
            "fewer rows, such as new.head(10), or use get_prediction(new).summary_frame()."
        )
    frame = cols.to_data_frame(new_data)
    if fit.label_column is not None and fit.label_column in frame.columns:
        given_labels = cols.get_column(frame, fit.label_column).tolist()
    else:
        given_labels = [None] * len(rows)
    labels = np.fromiter(map(_resolve_label, given_labels, rows.index), object, len(rows))
    threshold = None if threshold is None else validate_scalar_threshold(threshold)
    return ReportRequest(
        rows, labels, fit.predictors.build_matrix(rows, unseen), threshold, alpha, nearest
    )


def explain_cases(fit: L2PFit, explainer: Explainer, request: ReportRequest) -> CaseExplanations:
    """Return the explanation of each case of ``request`` under the calibrated ``fit``.

    ``explainer`` computes the contributions of the terms.
    """
    rows = request.rows
    terms, threshold = list(fit.predictors.terms), request.threshold
    if threshold is None:
        threshold = _choose_default_threshold(fit)
    placed_cases = _explain_scored_cases(fit, explainer, request, threshold)
    cases: list[PlacedCase | UnplacedCase] = []
    contributions = np.full((len(rows), len(terms)), np.nan)
    for row_index, label in enumerate(request.labels):
        if row_index in placed_cases:
            cases.append(placed_cases[row_index])
            contributions[row_index] = placed_cases[row_index].contributions
        else:
            cases.append(
                UnplacedCase(label, list(fit.design.find_missing_masks(rows.take([row_index]))))
            )
    return CaseExplanations(
        cases=cases,
        frame=_build_report_frame(fit, cases, request),
        contributions=pd.DataFrame(contributions, rows.index, terms),
        alpha=request.alpha,
        threshold=threshold,
        outcome_name=fit.outcome_name,
        training_outcomes=fit.model.training_outcomes,
        nobs=fit.nobs,
    )


def list_variable_values(fit: L2PFit, rows: Rows) -> dict[str, list[Any]]:
    """Return each variable's values in ``rows``. Booleans stored as floats are converted back.

    The variables are those of ``fit``.
    """
    return {
        name: pd.Series(
            column, dtype="boolean" if fit.design.variables[name].kind == "bool" else None
        ).tolist()
        for name, column in rows.columns.items()
    }


def get_training_label(fit: L2PFit, row_index: int) -> Any:
    """Return the label of the training case of ``fit`` at ``row_index``."""
    labels = fit.sample.labels
    return _resolve_label(
        None if labels is None else labels[row_index], fit.sample.index[row_index]
    )


def _choose_default_threshold(fit: L2PFit) -> float:
    """Return the start of the top decile of ``fit``, to two digits if its rank changes little."""
    outcomes = fit.model.training_outcomes
    exact_threshold = fit.model.require_distribution().marginal.get_top_threshold(
        _DEFAULT_TOP_PROPORTION
    )
    rounded_threshold = float(f"{exact_threshold:.2g}")
    rank_change = abs(
        outcomes.searchsorted(rounded_threshold) - outcomes.searchsorted(exact_threshold)
    ) / len(outcomes)
    return (
        rounded_threshold
        if rounded_threshold > outcomes[0] and rank_change < _DEFAULT_TOP_PROPORTION / 4
        else exact_threshold
    )


def _resolve_label(label: Any, index: Any) -> Any:
    """Return ``label`` or, if it is missing, a label made from the row's ``index``."""
    is_missing = label is None or pd.isna(label) is True  # of a list, isna gives an array
    if not is_missing:
        return label
    return f"Row {index}" if isinstance(index, Integral) else index


def _explain_scored_cases(
    fit: L2PFit, explainer: Explainer, request: ReportRequest, threshold: float
) -> dict[int, PlacedCase]:
    """Return the explanations of the scored cases of ``request``, keyed by row index.

    ``explainer`` explains the placements of ``fit``, and exceedance probabilities are at
    ``threshold``.
    """
    model, terms = fit.model, fit.predictors.terms
    row_indices = np.flatnonzero(request.matrix.valid_mask)
    x = request.matrix.x[row_indices]
    predicted = model.predict(x)
    scores = model.compute_scores(x)
    predictive = model.predict_distribution(x)
    lower, upper = predictive.compute_interval(request.alpha)
    median = predictive.compute_quantile(0.5)
    mean = predictive.compute_mean()
    exceedance = predictive.compute_exceedance(threshold)
    percentile = _compute_percentiles(model.training_outcomes, predicted, model.predict_ranks(x))
    agreement = _compute_voter_agreement(model, x, predicted)
    unseen_mask = model.encoder.find_unseen_levels(x)
    training_scores = model.require_calibration().scores
    ranges = _compute_value_ranges(fit.sample.rows)
    values = list_variable_values(fit, request.rows.take(row_indices))

    cases = {}
    with make_progress_bar(len(x), "Explaining", model.options.progress) as progress:
        for index, row_index in enumerate(row_indices.tolist()):
            label = request.labels[row_index]
            features = {name: column[index] for name, column in values.items()}
            below_indices, above_indices = explainer.find_neighbors(
                x[index], predicted[index], request.neighbor_count, fit.build_predictors
            )
            cases[row_index] = PlacedCase(
                label=label,
                features=features,
                predicted=predicted[index],
                pi_lower=lower[index],
                pi_upper=upper[index],
                median=median[index],
                mean=mean[index],
                exceedance=exceedance[index],
                percentile=percentile[index],
                agreement=agreement[index],
                contributions=pd.Series(
                    explainer.compute_shapley_values(x[index]), list(terms), float
                ),
                below_indices=below_indices,
                above_indices=above_indices,
                exceeded_ranges=_find_exceeded_ranges(features, ranges),
                missing_variables=[name for name, value in features.items() if pd.isna(value)],
                unseen_terms=[
                    term for term, columns in terms.items() if unseen_mask[index, columns].any()
                ],
                is_above_score_range=bool(scores[index] > training_scores[-1]),
                is_below_score_range=bool(scores[index] < training_scores[0]),
                is_training_case=_is_training_case(fit, label, features),
            )
            progress.update()
    return cases


def _compute_percentiles(
    outcomes: FloatArray, predicted: FloatArray, ranks: FloatArray
) -> FloatArray:
    """Return ``ranks`` as percentiles, clipped to those of ``predicted`` among ``outcomes``."""
    first_indices = outcomes.searchsorted(predicted)
    last_indices = np.maximum(first_indices, outcomes.searchsorted(predicted, "right") - 1)
    return 100 * np.clip(ranks, first_indices / len(outcomes), last_indices / len(outcomes))


def _compute_voter_agreement(
    model: PlacementModel, x: FloatArray, predicted: FloatArray
) -> FloatArray:
    """Return the proportion of untied voters whose vote on ``x`` agrees with ``predicted``.

    The voters are those of ``model``.
    """
    side = np.sign(predicted[:, None] - model.scorer.voter_outcomes)
    untied_mask = side != 0
    consistent_mask = model.predict_wins(x) == (side > 0)
    return np.sum(untied_mask & consistent_mask, axis=1) / np.sum(untied_mask, axis=1)


def _compute_value_ranges(rows: Rows) -> dict[str, TrainingRange]:
    """Return the range of each column of ``rows`` that is not categorical."""
    ranges = {}
    for name, column in rows.columns.items():
        if not isinstance(column, pd.Categorical):
            values = pd.Series(column)
            ranges[name] = TrainingRange(values.min(), values.max())
    return ranges


def _find_exceeded_ranges(
    features: dict[str, Any], ranges: dict[str, TrainingRange]
) -> dict[str, TrainingRange]:
    """Return the ``ranges`` that do not contain their variable's value in ``features``."""
    exceeded_ranges = {}
    for name, value_range in ranges.items():
        value = features[name]
        if pd.notna(value) and (value < value_range.minimum or value > value_range.maximum):
            exceeded_ranges[name] = value_range
    return exceeded_ranges


def _is_training_case(fit: L2PFit, label: Any, features: dict[str, Any]) -> bool:
    """Return whether a training case of ``fit`` has this ``label`` and these ``features``."""
    candidate_indices = np.arange(fit.nobs)
    for name, value in features.items():
        values = pd.Series(fit.sample.rows.columns[name][candidate_indices])
        equal_mask = values.isna() if pd.isna(value) else values == value
        candidate_indices = candidate_indices[equal_mask.to_numpy()]
    return any(
        get_training_label(fit, row_index) == label
        for row_index in candidate_indices[:_MAX_DUPLICATE_CANDIDATES].tolist()
    )


def _build_report_frame(
    fit: L2PFit, cases: list[PlacedCase | UnplacedCase], request: ReportRequest
) -> pd.DataFrame:
    """Return the frame of ``PlacementReport.to_frame``, with a row for each of ``cases``.

    ``cases`` are the explanations by ``fit`` of the scored rows of ``request``.
    """
    numeric_columns = ["predicted", "pi_lower", "pi_upper", "percentile", "agreement"]
    empty_record: dict[str, Any] = dict.fromkeys(numeric_columns, np.nan)
    empty_record.update(
        beyond=False, below=None, below_outcome=np.nan, above=None, above_outcome=np.nan
    )
    empty_record.update(median=np.nan, mean=np.nan, exceedance=np.nan)
    numeric_columns += ["median", "mean", "exceedance"]
    records = []
    for case in cases:
        record = dict(empty_record)
        if isinstance(case, PlacedCase):
            record.update(
                {name: getattr(case, name) for name in numeric_columns}, beyond=case.is_extrapolated
            )
            for side, neighbor_indices in (
                ("below", case.below_indices),
                ("above", case.above_indices),
            ):
                if len(neighbor_indices):
                    record[side] = get_training_label(fit, int(neighbor_indices[0]))
                    record[f"{side}_outcome"] = fit.y[neighbor_indices[0]]
        records.append(record)
    frame = pd.DataFrame(records, columns=list(empty_record))
    frame = frame.astype(dict.fromkeys(numeric_columns, float) | {"beyond": bool})
    frame = frame.set_axis(request.rows.index)
    frame.insert(0, "label", request.labels)
    return frame
