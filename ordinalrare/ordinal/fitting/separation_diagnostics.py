"""The terms that separate the outcome's levels in a fit, and the messages about them."""

import numpy as np

from ordinalrare.arrays import FloatArray
from ordinalrare.exceptions import format_values
from ordinalrare.ordinal.fitting.priors.separation_prior import compute_separation_directions
from ordinalrare.ordinal.fitting.problem.problem import Problem
from ordinalrare.ordinal.fitting.result import FitResult


def get_separation_directions(fit: FitResult) -> FloatArray:
    """Return, as rows, the column combinations of ``fit`` that diverge or have the weak prior."""
    separation_directions = compute_separation_directions(
        fit.fitted_model.layout, fit.fitted_model.recession_cone
    )
    return (
        separation_directions
        if fit.prior_directions is None
        else np.vstack([fit.prior_directions, separation_directions])
    )


def involves_only_binary_columns(problem: Problem, separation_directions: FloatArray) -> bool:
    """Return whether ``separation_directions`` involve only binary columns of ``problem``."""
    return bool(problem.binary_mask[separation_directions.any(axis=0)].all())


def has_no_finite_estimates(problem: Problem, fit: FitResult) -> bool:
    """Return whether separation in ``problem`` leaves ``fit`` with no slope or threshold to report.

    A separated reference level also makes them all infinite, but the contrasts of the other levels
    remain finite.
    """
    cone = fit.fitted_model.recession_cone
    if cone is None or np.isfinite(fit.fitted_model.params).any():
        return False
    is_complete = len(cone.basis) == problem.layout.coefficient_count
    return is_complete or not involves_only_binary_columns(
        problem, compute_separation_directions(problem.layout, cone)
    )


def get_separated_terms(problem: Problem, fit: FitResult) -> list[str]:
    """Return the labels of the terms of ``problem`` that have a diverging slope in ``fit``."""
    term_indices = problem.term_indices[1:][get_separation_directions(fit).any(axis=0)]
    return [problem.term_labels[index] for index in np.unique(term_indices)]


def format_separation_advice(problem: Problem) -> str:
    """Return a sentence on how to get finite estimates for ``problem``."""
    if problem.options.is_penalized:
        return "Any lam above 0 gives finite estimates."
    if problem.continuous_likelihood is not None:
        return "For finite estimates put the term in s(), or merge levels."
    if problem.mixed_likelihood is not None or problem.layout.scale_indices:
        return "For finite estimates use presto."
    if problem.smooth_spec is not None:
        return "For finite estimates put the term in s(), or use presto."
    if problem.likelihood.can_cross:
        return "For finite estimates use presto, or one slope for all thresholds with firth=True."
    if 2 * problem.layout.column_count > problem.total_weight:
        return "For finite estimates use presto, which shrinks the slopes, or firth=True."
    return "For finite estimates pass firth=True, or use presto."


def format_complete_separation_message(problem: Problem, fit: FitResult) -> str:
    """Return the error message for a ``fit`` of ``problem`` that has no finite estimate."""
    return (
        f"Perfect separation: the term(s) {format_values(get_separated_terms(problem, fit))} split "
        "the outcome's levels exactly, so no slope or threshold is finite. "
        f"{format_separation_advice(problem)}"
    )


def format_separation_warning(problem: Problem, names: list[str]) -> str:
    """Return the warning that terms or columns ``names`` of ``problem`` have infinite estimates."""
    return (
        f"Separation by {format_values(names)}: the likelihood keeps rising as some slopes "
        "diverge, so these are infinite, and the other estimates are those of the limit. "
        f"{format_separation_advice(problem)}"
    )
