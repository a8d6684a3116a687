"""Tests of whole terms: of dropping each, of parallel slopes, and of scale effects."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ordinalrare.arrays import BoolArray, FloatArray
from ordinalrare.compatibility import Feature
from ordinalrare.design.matrix.design import SCALE_PREFIX
from ordinalrare.exceptions import ConvergenceWarning, check_choice, format_values, warn_at_caller
from ordinalrare.ordinal.fitting.mle.firth import build_firth_objective
from ordinalrare.ordinal.fitting.mle.maximum_likelihood import (
    MaximumLikelihoodFit,
    evaluate_null_start,
    fit_firth,
    fit_maximum_likelihood,
)
from ordinalrare.ordinal.fitting.mle.scale_diagnostics import drop_redundant_scale_columns
from ordinalrare.ordinal.fitting.penalized.problem import PenalizedProblem
from ordinalrare.ordinal.fitting.problem.problem import Problem
from ordinalrare.ordinal.fitting.result import FitResult
from ordinalrare.ordinal.hypothesis_tests.brant import compute_brant_differences
from ordinalrare.ordinal.inference.context import FitContext
from ordinalrare.ordinal.inference.core.score_test import ScoreStatistics
from ordinalrare.ordinal.inference.core.test_statistics import (
    HypothesisTest,
    compute_wald_test,
    correct_ratio_test,
    make_chi_square_test,
    make_undefined_test,
)
from ordinalrare.ordinal.inference.covariance.covariance import compute_unpenalized_covariance
from ordinalrare.ordinal.solvers.trust_region import minimize_unpenalized
from ordinalrare.ordinal.solvers.wrappers import AffineRestrictedObjective

ALL_TERMS_LABEL = "(all terms)"
_TITLES = {"lr": "likelihood ratio", "score": "score", "brant": "Brant", "wald": "Wald"}


def _make_test_table(rows: dict[str, HypothesisTest], method: str) -> pd.DataFrame:
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name=_TITLES[method]))


def _validate_test(fit: FitResult, test: Feature) -> None:
    """Raise if ``fit`` does not offer ``test``, or is not at its maximum."""
    fit.spec.validate(test)
    if not fit.convergence.converged:
        raise ValueError(f"{test} needs a fit that converged. Its warning named the cause.")


def _check_converged(solution: MaximumLikelihoodFit, term: str) -> bool:
    """Return whether ``solution`` converged, and warn about ``term`` if it did not."""
    if not solution.converged:
        warn_at_caller(
            f"The model for testing {term!r} did not converge, so its row is NaN. Fit that "
            "model to learn why.",
            ConvergenceWarning,
        )
    return solution.converged


def compute_firth_likelihood_ratio(
    full_problem: Problem,
    full_objective: float,
    origin: FloatArray,
    basis: FloatArray,
    start: FloatArray,
) -> float:
    """Return the penalized likelihood ratio of an affine subspace of ``full_problem``.

    The subspace has this ``origin`` and ``basis``, and ``full_objective`` is the unrestricted
    minimum. Both fits have the full model's penalty (Heinze and Schemper 2002).

    The restricted fit begins at ``start``.
    """
    objective = AffineRestrictedObjective(build_firth_objective(full_problem), origin, basis)
    solution = minimize_unpenalized(objective, objective.evaluate(start[None]))
    if not _check_converged(MaximumLikelihoodFit(solution), "the smaller model"):
        return np.nan
    return max(2 * full_problem.total_weight * (solution.objective[0] - full_objective), 0)


def _run_likelihood_ratio_test(
    context: FitContext, comparison_problem: Problem, term: str
) -> HypothesisTest:
    """Return the likelihood-ratio test between ``context`` and ``comparison_problem``.

    The test allows separation. A convergence warning names ``term``.
    """
    comparison_problem = drop_redundant_scale_columns(comparison_problem, strict=False)
    problem, parameter_count = context.problem, comparison_problem.layout.size
    df = abs(parameter_count - problem.layout.size)
    is_larger = parameter_count > problem.layout.size
    if context.fit.options.firth:
        reduced, full = (
            (problem, comparison_problem) if is_larger else (comparison_problem, problem)
        )
        full_objective = (
            fit_firth(comparison_problem).objective
            if is_larger
            else context.fit.convergence.objective
        )
        basis = full.embed_parameters(np.eye(reduced.layout.size), reduced)
        statistic = compute_firth_likelihood_ratio(
            full,
            full_objective,
            np.zeros(full.layout.size),
            basis,
            evaluate_null_start(reduced).x[0],
        )
        return make_chi_square_test(statistic, df)
    solution = fit_maximum_likelihood(comparison_problem)
    llf = -context.nobs * solution.objective if _check_converged(solution, term) else np.nan
    statistic = np.maximum(2 * (llf - context.statistics.llf) * (1 if is_larger else -1), 0)
    test = make_chi_square_test(statistic, df) if df else make_undefined_test(0)
    return {
        "llf": llf,
        "aic": 2 * (parameter_count + problem.likelihood.profiled_count - llf),
        **test,
    }


def _find_untestable_terms(context: FitContext, column_masks: dict[str, BoolArray]) -> list[str]:
    """Return, and warn of, the terms in ``column_masks`` that have too few clusters for a test.

    ``context`` is the fit, with its data and inference.
    """
    terms = [
        label
        for label, column_mask in column_masks.items()
        if np.isnan(context.degrees_of_freedom.get_term_df(column_mask[1:]))
    ]
    if terms:
        units = context.fit.options.sampling_unit_name
        warn_at_caller(f"{format_values(terms)} rest(s) on one or two {units}, so the test is NaN.")
    return terms


def _run_drop_score_test(
    context: FitContext, comparison_problem: Problem, column_mask: BoolArray, term: str
) -> HypothesisTest:
    """Return the score test of dropping ``term``, whose columns are ``column_mask``.

    ``comparison_problem`` is the problem of ``context`` without those columns.
    """
    problem, solution = context.problem, fit_maximum_likelihood(comparison_problem)
    tested_mask, identity = column_mask[problem.layout.column_indices], np.eye(problem.layout.size)
    if not _check_converged(solution, term):
        return make_undefined_test(tested_mask.sum())
    scores = ScoreStatistics.from_problem(
        problem, problem.embed_parameters(solution.x, comparison_problem)
    )
    return scores.test_directions(
        identity[tested_mask],
        identity[~tested_mask],
        context.degrees_of_freedom.get_term_df(column_mask[1:]),
    )


def list_droppable_terms(context: FitContext) -> list[str]:
    """Return the terms of ``context`` that have slopes and are in no higher-order term."""
    design = context.frame.design
    factors = {
        label: {(factor_index, label in design.scale_terms) for factor_index, _ in term}
        for label, term in zip(design.terms, design.structure)
    }
    fitted_labels = (label for label in factors if label in context.names.terms)
    return [
        label
        for label in fitted_labels
        if not any(factors[label] < other_factors for other_factors in factors.values())
    ]


def drop1(context: FitContext) -> pd.DataFrame:
    """Return a table with the test of dropping each term of ``context`` in no higher-order term."""
    _validate_test(context.fit, Feature.DROP1)
    problem, rows = context.problem, {}
    nonparallel_mask = problem.layout.nonparallel_mask
    column_masks = {
        label: problem.term_indices == problem.term_labels.index(label)
        for label in list_droppable_terms(context)
    }
    use_likelihood_ratio = context.fit.options.has_independent_rows
    untestable_terms = [] if use_likelihood_ratio else _find_untestable_terms(context, column_masks)
    for label, column_mask in column_masks.items():
        comparison_problem = problem.select_columns(nonparallel_mask, ~column_mask)
        if use_likelihood_ratio:
            rows[label] = _run_likelihood_ratio_test(context, comparison_problem, label)
            if context.group_correction is not None:
                dropped_directions = np.eye(problem.layout.size)[
                    column_mask[problem.layout.column_indices]
                ]
                rows[label] = correct_ratio_test(
                    rows[label], context.correct_jointly(dropped_directions)
                )
        elif label in untestable_terms:
            rows[label] = make_undefined_test(column_mask[problem.layout.column_indices].sum())
        else:
            rows[label] = _run_drop_score_test(context, comparison_problem, column_mask, label)
    return _make_test_table(rows, "lr" if use_likelihood_ratio else "score")


def _run_parallel_score_tests(
    context: FitContext, column_masks: dict[str, BoolArray]
) -> dict[str, HypothesisTest]:
    """Return the score test of parallel slopes for each term in ``column_masks``.

    All tests come from one pass over the data of ``context``.
    """
    problem = context.problem
    nonparallel_problem = problem.select_columns(np.ones(problem.layout.column_count, dtype=bool))
    x = (
        fit_maximum_likelihood(problem).x
        if context.fit.options.firth
        else context.fit.fitted_model.x
    )
    scores = ScoreStatistics.from_problem(
        nonparallel_problem, nonparallel_problem.embed_parameters(x, problem)
    )
    layout = nonparallel_problem.layout
    fitted_mask = (layout.increment_indices == 0) | (
        layout.column_indices < problem.layout.nonparallel_count
    )
    terms = {
        label: column_mask
        for label, column_mask in column_masks.items()
        if label != ALL_TERMS_LABEL
    }
    untestable_terms = _find_untestable_terms(context, terms)
    if testable_terms := [
        column_mask for label, column_mask in terms.items() if label not in untestable_terms
    ]:
        column_masks = terms | {ALL_TERMS_LABEL: np.any(testable_terms, axis=0)}
    else:
        untestable_terms.append(ALL_TERMS_LABEL)
    rows, identity = {}, np.eye(layout.size)
    for label, column_mask in column_masks.items():
        difference_mask = column_mask[layout.column_indices] & ~fitted_mask
        if label in untestable_terms:
            rows[label] = make_undefined_test(difference_mask.sum())
        else:
            rows[label] = scores.test_directions(
                identity[difference_mask],
                identity[fitted_mask],
                context.degrees_of_freedom.get_term_df(column_mask[1:]),
            )
    return rows


def _run_parallel_wald_test(
    context: FitContext, comparison_problem: Problem, term: str
) -> HypothesisTest:
    """Return the Wald test that the slopes that ``comparison_problem`` frees are parallel.

    ``comparison_problem`` is the problem of ``context`` with nonparallel slopes for ``term``.
    """
    comparison_problem = replace(
        comparison_problem, options=replace(comparison_problem.options, firth=False)
    )
    solution, layout = fit_maximum_likelihood(comparison_problem), comparison_problem.layout
    difference_mask = (layout.increment_indices > 0) & (
        layout.column_indices >= context.fit.fitted_model.layout.nonparallel_count
    )
    if solution.recession_cone is not None or len(solution.solution.active_constraints[0].normals):
        warn_at_caller(
            f"The model for testing {term!r} is separated or has curves that touch, where Wald's "
            "test fails, so its row is NaN. Use the default test."
        )
    elif _check_converged(solution, term):
        cov = compute_unpenalized_covariance(PenalizedProblem(comparison_problem), solution.x)[
            np.ix_(difference_mask, difference_mask)
        ]
        return compute_wald_test(solution.x[difference_mask], cov, np.inf)
    return make_undefined_test(int(difference_mask.sum()))


def _resolve_parallel_method(context: FitContext, method: str | None) -> str:
    """Return the test of parallel slopes to use; raise ValueError if ``method`` does not apply.

    ``context`` is the fit, with its data and inference.
    """
    options, family = context.fit.options, context.fit.fitted_model.family
    has_infinite_prior = options.firth and family.requires_ordered_predictors
    method = method or (
        "lr" if options.has_independent_rows and not has_infinite_prior else "score"
    )
    check_choice("method", method, _TITLES)
    context.fit.spec.validate(Feature(f'test_parallel("{method}")'))
    if method == "brant" and not family.has_cumulative_odds:
        raise ValueError(
            f"Brant's test is for the cumulative logit model; got link={options.link!r} and "
            f'family={options.family!r}. Use method="lr".'
        )
    # The sandwich at a fit with many weakly determined parameters is far too small.
    return "score" if method == "wald" and options.uses_sandwich else method


def test_parallel(context: FitContext, method: str | None) -> pd.DataFrame:
    """Return the tests of parallel slopes, for each single-slope term and for all jointly."""
    _validate_test(context.fit, Feature.TEST_PARALLEL)
    method, problem = _resolve_parallel_method(context, method), context.problem
    nonparallel_mask = problem.layout.nonparallel_mask
    parallel_mask = ~(nonparallel_mask | problem.layout.scale_column_mask)
    if problem.layout.threshold_count < 2 or not parallel_mask.any():
        raise ValueError(
            "test_parallel() has nothing to test: it needs three levels and a term with one slope; "
            f"got {problem.layout.threshold_count + 1} levels and {parallel_mask.sum()} columns "
            "with one slope."
        )
    column_masks = {
        problem.term_labels[term_index]: problem.term_indices == term_index
        for term_index in np.unique(problem.term_indices[parallel_mask])
    }
    column_masks[ALL_TERMS_LABEL] = parallel_mask
    if method == "score":
        return _make_test_table(_run_parallel_score_tests(context, column_masks), method)
    rows = {}
    if method == "brant":
        differences, cov = compute_brant_differences(problem, context.names.thresholds)
        for label, column_mask in column_masks.items():
            term_mask = np.tile(column_mask, problem.layout.threshold_count - 1)
            rows[label] = compute_wald_test(
                differences[term_mask], cov[np.ix_(term_mask, term_mask)], np.inf
            )
    else:
        run_test = _run_likelihood_ratio_test if method == "lr" else _run_parallel_wald_test
        rows = {
            label: run_test(context, problem.select_columns(nonparallel_mask | column_mask), label)
            for label, column_mask in column_masks.items()
        }
    return _make_test_table(rows, method)


def test_scale(context: FitContext) -> pd.DataFrame:
    """Return a table with the test of adding a scale effect for each term that has none."""
    _validate_test(context.fit, Feature.TEST_SCALE)
    scale_terms = context.frame.design.scale_terms
    terms = [
        label
        for label in dict.fromkeys(context.names.terms)
        if {label, SCALE_PREFIX + label}.isdisjoint(scale_terms)
    ]
    if not terms:
        raise ValueError(
            "test_scale() has nothing to test: it needs a term without a scale effect; got "
            f"the scale terms {list(scale_terms)} in {context.frame.sample.formula!r}."
        )
    use_likelihood_ratio = context.fit.options.has_independent_rows
    run_test = _run_likelihood_ratio_test if use_likelihood_ratio else _run_scale_score_test
    rows = {term: run_test(context, _add_scale_term(context, term), term) for term in terms}
    if unidentified_terms := [term for term, row in rows.items() if not row["df"]]:
        warn_at_caller(
            f"A scale effect of {format_values(unidentified_terms)} would not be identified, so "
            "its row is NaN."
        )
    return _make_test_table(rows, "lr" if use_likelihood_ratio else "score")


def _add_scale_term(context: FitContext, term: str) -> Problem:
    """Return the problem of ``context`` with a scale effect for ``term``."""
    fit, frame = context.fit, context.frame
    design = frame.design.with_scale_term(term)
    frame = replace(frame, sample=replace(frame.sample, design=design))
    options = replace(fit.options, scale=tuple(design.scale_terms))
    problem = frame.build_problem(
        options, fit.rare_level, fit.split, fit.fitted_model.parameters.standardizer
    )
    problem = drop_redundant_scale_columns(problem, strict=True)
    return problem.with_integration(fit.integration)


def _run_scale_score_test(
    context: FitContext, comparison_problem: Problem, term: str
) -> HypothesisTest:
    """Return the score test of the scale effect of ``term`` that ``comparison_problem`` adds.

    ``context`` is the fit, with its data and inference.
    """
    problem, identity = context.problem, np.eye(comparison_problem.layout.size)
    tested_mask = (comparison_problem.term_indices == len(problem.term_labels))[
        comparison_problem.layout.column_indices
    ]
    column_mask = problem.term_indices == problem.term_labels.index(term)
    if _find_untestable_terms(context, {term: column_mask}) or not tested_mask.any():
        return make_undefined_test(tested_mask.sum())
    scores = ScoreStatistics.from_problem(
        comparison_problem, comparison_problem.embed_parameters(context.fit.fitted_model.x, problem)
    )
    return scores.test_directions(
        identity[tested_mask],
        identity[~tested_mask],
        context.degrees_of_freedom.get_term_df(column_mask[1:]),
    )
