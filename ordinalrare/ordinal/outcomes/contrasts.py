"""Marginal means, and contrasts between them.

The levels' probabilities are averaged over the rows first. Every estimand is a function of those
averages.
"""

from typing import Any

import numpy as np

from ordinalrare.arrays import FloatArray
from ordinalrare.design import OutcomeLevels
from ordinalrare.exceptions import check_choice
from ordinalrare.ordinal.inference.core.delta_method import (
    PROBABILITY_TRANSFORM,
    RATIO_TRANSFORM,
    IntervalTransform,
)
from ordinalrare.ordinal.inference.core.dual_numbers import divide_dual
from ordinalrare.ordinal.inference.core.functionals import (
    FUNCTIONAL_KINDS,
    ResponseFunctional,
    get_level_scores,
    get_monotone_scores,
    is_numeric,
)
from ordinalrare.ordinal.marginal.changes import DiscreteChange
from ordinalrare.ordinal.marginal.means import MarginalMeansRequest
from ordinalrare.ordinal.marginal.table import EstimateTable, QuantileSpec, explain_boundary
from ordinalrare.ordinal.outcomes.options import Comparison
from ordinalrare.ordinal.outcomes.strategy import OutcomeStrategy

# By comparison: the title of the table, and the name of one estimate.
_COMPARISONS = {
    "difference": ("Differences", "difference in"),
    "ratio": ("Ratios", "ratio of"),
    "odds_ratio": ("Odds ratios", "odds ratio of"),
}
_WIN_COMPARISONS = {
    "difference": ("Win probabilities", "win prob.", "P(win) + P(tie) / 2"),
    "ratio": ("Win ratios", "win ratio", "P(win) / P(loss)"),
    "odds_ratio": ("Win odds", "win odds", "the odds of a win, with ties split evenly"),
}


def compute_marginal_means(
    outcome: OutcomeStrategy, request: MarginalMeansRequest
) -> EstimateTable:
    """Return the table of the marginal means at each of the values of ``request``.

    ``outcome`` is the strategy for a discrete or continuous outcome.
    """
    functional = outcome.parse_functional(request.prediction_request)
    marginals = outcome.average_distributions(request)
    df = marginals.df.copy()
    if df.shape[1] > 1:  # a change has the lower df of its ends, so the maximum is the first's
        df[:, 0] = np.fmax.reduce(df[:, 1:], axis=1)
    transform = IntervalTransform(
        *functional.bounds,
        is_nonlinear=functional.bounds == (0, 1) and not functional.is_continuous_quantile,
        null=np.nan,
    )
    return EstimateTable(
        title=f"Marginal means: {functional.name}",
        quantity=functional.name,
        index=marginals.make_index(functional.labels, request.variable, request.values),
        estimates=marginals.make_estimates(
            marginals.evaluate_functional(functional), df, transform
        ),
        notes=marginals.notes,
        quantiles=None
        if functional.support is None
        else QuantileSpec(functional.support, functional.quantile_level),
    )


def compute_contrast(
    outcome: OutcomeStrategy, request: MarginalMeansRequest, comparison: Comparison
) -> EstimateTable:
    """Return the ``comparison`` of the marginal mean at each value of ``request`` to the first.

    ``outcome`` is the strategy for a discrete or continuous outcome.
    """
    which = request.prediction_request.which
    check_choice("which", which or "prob", (*FUNCTIONAL_KINDS, "win"))
    check_choice("comparison", comparison, _COMPARISONS)
    if len(request.values) < 2:
        raise ValueError(
            f"A contrast takes two values of {request.variable!r} or more; got {request.values!r}."
        )
    if which == "win":
        return _compute_win_contrast(outcome, request, comparison)
    functional = outcome.parse_functional(request.prediction_request)
    _validate_comparison(functional, comparison)
    marginals = outcome.average_distributions(request)
    heading, prefix = _COMPARISONS[comparison]
    title, quantity = f"{heading}: {functional.name}", f"{prefix} {functional.name}"
    index = marginals.make_index(
        functional.labels, request.variable, _label_comparisons(marginals.change)
    )
    values = marginals.evaluate_functional(functional)
    if functional.support is not None:
        support = get_monotone_scores(
            outcome.context.frame.levels, request.prediction_request.scores
        )
        cdf_estimates = marginals.make_estimates(values, marginals.df, PROBABILITY_TRANSFORM)
        quantiles = QuantileSpec(support, functional.quantile_level, len(request.values))
        return EstimateTable(title, quantity, index, cdf_estimates, marginals.notes, quantiles)
    if comparison == "odds_ratio":
        values = divide_dual(*marginals.compute_totals(functional))
    if comparison == "difference":
        range_width = functional.bounds[1] - functional.bounds[0]
        values = values[:, 1:] - values[:, :1]
        transform = IntervalTransform(-range_width, range_width)
    else:
        values, transform = divide_dual(values[:, 1:], values[:, :1]), RATIO_TRANSFORM
    estimates = marginals.make_estimates(
        values, marginals.df[:, 1:], transform, marginals.find_boundary(functional)
    )
    return EstimateTable(
        title, quantity, index, estimates, marginals.notes + explain_boundary(estimates)
    )


def _validate_comparison(functional: ResponseFunctional, comparison: Comparison) -> None:
    """Raise ValueError if ``comparison`` is undefined for ``functional``."""
    if comparison != "difference" and functional.support is not None:
        raise ValueError(
            f"Medians and quantiles are compared by their difference only; got {comparison=}. "
            'See also which="win".'
        )
    if comparison == "odds_ratio" and not functional.is_probability:
        raise ValueError(
            f'A mean or a quantile has no odds; got {comparison=}. Use "difference" or "ratio".'
        )
    if comparison == "ratio" and functional.bounds[0] < 0:
        raise ValueError(
            f"{comparison=} needs non-negative values or scores; the minimum is "
            f'{functional.bounds[0]:g}. Use comparison="difference".'
        )


def _label_comparisons(change: DiscreteChange) -> list[str]:
    """Return a label such as "b vs a" for each level of ``change`` except the first."""
    return [f"{level} vs {change.levels[0]}" for level in change.levels[1:]]


def _compute_win_contrast(
    outcome: OutcomeStrategy, request: MarginalMeansRequest, comparison: Comparison
) -> EstimateTable:
    """Return the win probability, ratio or odds of each value of ``request`` against the first.

    ``comparison`` selects among the three, and ``outcome`` supplies the marginal distributions.
    """
    prediction_request, levels = request.prediction_request, outcome.context.frame.levels
    if prediction_request.level is not None or prediction_request.q is not None:
        raise ValueError(
            'which="win" compares all levels, and takes no level= or q=; got '
            f"level={prediction_request.level!r} and q={prediction_request.q!r}."
        )
    scores, direction = _read_win_order(levels, prediction_request.scores)
    marginals = outcome.average_distributions(request)
    wins, losses, ties = marginals.compute_win_probabilities(scores)
    if comparison == "difference":
        values, transform = wins + ties / 2, PROBABILITY_TRANSFORM._replace(null=0.5)
    else:
        half_ties = ties / 2 if comparison == "odds_ratio" else 0
        values, transform = divide_dual(wins + half_ties, losses + half_ties), RATIO_TRANSFORM
    estimates = marginals.make_estimates(
        values, marginals.df[:, 1:], transform, marginals.find_boundary(None)
    )
    heading, name, definition = _WIN_COMPARISONS[comparison]
    notes = [f"For two observations drawn independently: {definition}."]
    if prediction_request.scores is None:
        highest_level_note = (
            "" if is_numeric(levels) else f"The highest level is {levels.fitted_labels[-1]}. "
        )
        notes.append(f"{highest_level_note}If lower is better, pass decreasing scores=.")
    return EstimateTable(
        title=f"{heading}: {direction}",
        quantity=f"{name}, {direction}",
        index=marginals.make_index(None, request.variable, _label_comparisons(marginals.change)),
        estimates=estimates,
        notes=notes + marginals.notes + explain_boundary(estimates),
    )


def _read_win_order(levels: OutcomeLevels, scores: Any) -> tuple[FloatArray, str]:
    """Return the ``scores`` of the fitted ``levels``, of which the higher wins, and their label."""
    values = (
        np.arange(len(levels.observed_indices), dtype=float)
        if scores is None
        else get_level_scores(levels, scores)
    )
    if (np.diff(values) > 0).all():
        return values, f"higher {levels.name} wins"
    if (np.diff(values) < 0).all():
        return values, f"lower {levels.name} wins"
    return values, f"higher score of {levels.name} wins"
