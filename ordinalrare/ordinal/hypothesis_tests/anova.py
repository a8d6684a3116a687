"""Likelihood-ratio tests between nested models."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import linalg

from ordinalrare.arrays import FloatArray
from ordinalrare.compatibility import Feature
from ordinalrare.design import Rows
from ordinalrare.exceptions import ConvergenceWarning, warn_at_caller
from ordinalrare.ordinal.blocks.row_block import RowBlock
from ordinalrare.ordinal.data.random_terms import list_random_column_names
from ordinalrare.ordinal.fitting.fit import estimate_parameters
from ordinalrare.ordinal.fitting.penalized.problem import PenalizedProblem
from ordinalrare.ordinal.hypothesis_tests.term_tests import compute_firth_likelihood_ratio
from ordinalrare.ordinal.inference.context import FitContext
from ordinalrare.ordinal.inference.core.corrections import NO_CORRECTION, SatterthwaiteCorrection
from ordinalrare.ordinal.inference.core.parameter_names import describe_model_options

_NESTING_CHECK_ROW_COUNT = 20_000  # approximate; the rows are evenly spaced
_DEVIANCE_TOLERANCE = 1e-7  # the rounding error of the deviance when an added variance is 0
_SPAN_TOLERANCE = 1e-5  # standard deviations by which a column may miss the others' span


def make_deviance_table(contexts: list[FitContext]) -> pd.DataFrame:
    """Return the likelihood-ratio test of each of ``contexts`` against the next smaller model."""
    for context in contexts:
        context.fit.spec.validate(Feature.ANOVA)
    contexts = _refit_with_common_integration(
        sorted(contexts, key=lambda context: context.fit.fitted_model.layout.size)
    )
    statistics = [np.nan, *map(_compute_likelihood_ratio, contexts, contexts[1:])]
    parameter_counts = pd.Series([context.fit.parameter_count for context in contexts])
    llf = pd.Series([context.statistics.llf for context in contexts])
    test = {"df": parameter_counts.diff(), "statistic": statistics}
    frame = pd.DataFrame(
        {"n_params": parameter_counts, "llf": llf, "aic": 2 * (parameter_counts - llf), **test}
    )
    corrections = list(map(_find_correction, contexts, contexts[1:]))
    if any(context.group_correction is not None for context in contexts):
        frame["df_denom"] = [np.nan, *(float(correction.df) for correction in corrections)]
    pvalues = map(_compute_pvalue, contexts, contexts[1:], statistics[1:], corrections)
    frame["pvalue"] = [np.nan, *pvalues]
    return frame.set_axis(pd.Index(list(map(_describe_model, contexts)), name="model"))


def _find_correction(reduced: FitContext, full: FitContext) -> SatterthwaiteCorrection:
    """Return the correction for testing the coefficients of ``full`` that ``reduced`` lacks."""
    if full.group_correction is None or (nesting_map := _find_nesting_map(reduced, full)) is None:
        return NO_CORRECTION
    layout = full.fit.fitted_model.layout
    basis = nesting_map[1][
        : reduced.fit.fitted_model.layout.coefficient_count, : layout.coefficient_count
    ]
    constraints = linalg.null_space(basis).T
    return full.correct_jointly(np.pad(constraints, ((0, 0), (0, layout.variance_count))))


def _compute_pvalue(
    reduced: FitContext, full: FitContext, deviance: float, correction: SatterthwaiteCorrection
) -> float:
    """Return the p-value of the likelihood-ratio statistic ``deviance``.

    It tests ``reduced`` against ``full``, with the small-sample ``correction``.
    """
    if (df := full.fit.parameter_count - reduced.fit.parameter_count) <= 0:
        return np.nan
    wald = correction.convert_deviance(deviance)
    pvalue = correction.compute_pvalue(wald, df)
    if len(list_random_column_names(full.frame.design)) <= len(
        list_random_column_names(reduced.frame.design)
    ):
        return pvalue
    # A variance cannot fall below 0, so half the time its test has one degree of freedom less
    # (Stram and Lee 1994). If several are added, that mixture is conservative.
    return (pvalue + (correction.compute_pvalue(wald, df - 1) if df > 1 else wald == 0)) / 2


def _refit_with_common_integration(contexts: list[FitContext]) -> list[FitContext]:
    """Return ``contexts`` refitted with one integration method, unless all had enough nodes.

    The difference between two approximations would otherwise enter the deviance. The method is
    expectation propagation if any fit used it, and else the quadrature with the fewest nodes.
    """
    integrations = [
        (context.fit.options, context.fit.integration)
        for context in contexts
        if context.fit.integration
    ]
    if all(
        options.quadrature == "auto" and integration_used.method == "quadrature"
        for options, integration_used in integrations
    ):
        return contexts
    common_integration = min(
        (integration_used for _, integration_used in integrations),
        key=lambda integration: integration.node_count,
    )

    def refit_model(context: FitContext) -> FitContext:
        context.frame.require_rows("anova()")
        problem = context.problem.with_integration(common_integration)
        options = replace(problem.options, quadrature=common_integration.option)
        penalized = PenalizedProblem(replace(problem, options=options))
        return FitContext(context.frame, estimate_parameters(penalized), penalized)

    return [
        context if context.fit.integration in (None, common_integration) else refit_model(context)
        for context in contexts
    ]


def _describe_model(context: FitContext) -> str:
    return ", ".join([context.frame.sample.formula, *describe_model_options(context.fit.options)])


def _compute_likelihood_ratio(reduced: FitContext, full: FitContext) -> float:
    """Return the likelihood-ratio statistic of ``reduced`` against ``full``.

    Raise ValueError if the models are not nested.
    """
    for context in (reduced, full):
        context.frame.require_some_rows("anova()")
    _check_same_rows(reduced, full)
    reduced_options, full_options = reduced.fit.options, full.fit.options
    if (reduced_options.link, reduced_options.family) != (full_options.link, full_options.family):
        raise ValueError(
            "Models with different links or families are not nested; got "
            f"link={reduced_options.link!r}, family={reduced_options.family!r} and "
            f"link={full_options.link!r}, family={full_options.family!r}. Use aic."
        )
    if reduced.fit.options.sample_fractions != full.fit.options.sample_fractions:
        raise ValueError("Fit both models with the same sample_fraction.")
    if reduced.fit.options.firth != full.fit.options.firth:
        raise ValueError("Fit both models with firth=True, or neither.")
    if not (reduced.fit.convergence.converged and full.fit.convergence.converged):
        warn_at_caller("A model did not converge, so its test is NaN.", ConvergenceWarning)
        return np.nan
    if (nesting_map := _find_nesting_map(reduced, full)) is None or not _are_random_terms_nested(
        reduced, full
    ):
        raise ValueError(
            f"The models are not nested: {reduced.frame.sample.formula!r} is not a special case of "
            f"{full.frame.sample.formula!r}. Compare them by aic, or with compare()."
        )
    if full.fit.options.firth:
        return compute_firth_likelihood_ratio(
            full.problem, full.fit.convergence.objective, *nesting_map, reduced.fit.fitted_model.x
        )
    statistic = 2 * (full.statistics.llf - reduced.statistics.llf)
    return statistic if statistic > _DEVIANCE_TOLERANCE else 0.0


def _check_same_rows(first: FitContext, second: FitContext) -> None:
    first_frame, second_frame = first.frame, second.frame
    is_same = (first_frame.row_count, first_frame.levels.fitted_labels) == (
        second_frame.row_count,
        second_frame.levels.fitted_labels,
    )
    is_same = is_same and np.allclose(first.fit.level_counts, second.fit.level_counts)
    if is_same and first_frame.is_in_memory and second_frame.is_in_memory:
        is_same = first_frame.sample.index.equals(second_frame.sample.index) and np.array_equal(
            first_frame.data.level, second_frame.data.level
        )
    if not is_same:
        raise ValueError(
            f"The models must share their outcome and rows, but were fitted on "
            f"{first_frame.row_count:,} and {second_frame.row_count:,} rows. Drop incomplete rows "
            "from the data first."
        )


def _find_nesting_map(
    reduced: FitContext, full: FitContext
) -> tuple[FloatArray, FloatArray] | None:
    """Return the origin and basis of ``reduced`` in the parameters of ``full``; None if not nested.

    Nesting is checked on the data, so that x is found to lie within ns(x, df=3).
    """
    rows = full.frame.sample.rows
    reduced_rows = (
        reduced.frame.sample.rows
        if reduced.frame.is_in_memory and full.frame.is_in_memory
        else rows
    )
    if not set(reduced.frame.design.predictor_variables) <= set(reduced_rows.columns):
        return None
    row_slice = slice(None, None, max(1, len(rows) // _NESTING_CHECK_ROW_COUNT))
    reduced_block = _make_row_block(reduced, reduced_rows.take(row_slice))
    full_block = _make_row_block(full, rows.take(row_slice))
    offsets = [
        np.zeros(len(block)) if block.offset is None else block.offset
        for block in (reduced_block, full_block)
    ]
    reduced_layout, full_layout = reduced.fit.fitted_model.layout, full.fit.fitted_model.layout
    targets = np.vstack([reduced_block.z, offsets[1] - offsets[0]])
    location_mask = np.append(~reduced_layout.scale_column_mask, True)
    threshold_map = _solve_linear_combination(
        full_layout.structure.design_matrix, reduced_layout.structure.design_matrix
    )
    slope_map = _solve_linear_combination(
        full_block.z * ~full_layout.scale_column_mask[:, None], targets * location_mask[:, None]
    )
    nonparallel_map = _solve_linear_combination(
        full_block.z[: full_layout.nonparallel_count],
        reduced_block.z[: reduced_layout.nonparallel_count],
    )
    scale_map = _solve_linear_combination(
        full_block.z[full_layout.scale_column_mask | (np.arange(full_layout.column_count) == 0)],
        reduced_block.z[reduced_layout.scale_column_mask],
    )
    if threshold_map is None or slope_map is None or nonparallel_map is None or scale_map is None:
        return None
    origin = np.where(
        full_layout.increment_indices == 0, slope_map[-1, full_layout.column_indices], 0
    )
    return origin, full_layout.from_increments(
        threshold_map.T @ reduced_layout.to_increments(np.eye(reduced_layout.size)) @ slope_map[:-1]
    )


def _are_random_terms_nested(reduced: FitContext, full: FitContext) -> bool:
    """Return whether each random term of ``reduced`` lies within one of ``full``."""
    if not (reduced.fit.spec.has_random_effects and full.fit.spec.has_random_effects):
        return not reduced.fit.spec.has_random_effects
    reduced_design, full_design = reduced.frame.data.random_design, full.frame.data.random_design
    assert reduced_design is not None and full_design is not None

    def is_nested(term: int, other: int) -> bool:
        reduced_mask = reduced_design.term_indices == term
        full_mask = full_design.term_indices == other
        codes = reduced_design.codes[reduced_design.grouping_indices[reduced_mask][0]]
        full_codes = full_design.codes[full_design.grouping_indices[full_mask][0]]
        same_groups = np.array_equal(pd.factorize(codes)[0], pd.factorize(full_codes)[0])
        z = reduced_design.z[reduced_mask] / np.abs(reduced_design.z[reduced_mask]).max(
            axis=1, keepdims=True
        )
        return same_groups and _solve_linear_combination(full_design.z[full_mask], z) is not None

    return all(
        any(is_nested(reduced_term, full_term) for full_term in set(full_design.term_indices))
        for reduced_term in set(reduced_design.term_indices)
    )


def _make_row_block(context: FitContext, rows: Rows) -> RowBlock:
    x, offset, _ = context.frame.design.build_matrix(rows)
    return context.fit.fitted_model.transform_rows(x, offset)


def _solve_linear_combination(basis: FloatArray, targets: FloatArray) -> FloatArray | None:
    """Return the weights that express each row of ``targets`` in the rows of ``basis``, or None."""
    weights = np.linalg.lstsq(basis.T, targets.T, rcond=None)[0].T
    return weights if np.abs(weights @ basis - targets).max(initial=0) < _SPAN_TOLERANCE else None
