"""Tests of linear hypotheses about the parameters."""

from contextlib import suppress
from typing import Any

import numpy as np

from ordinalrare.arrays import FloatArray
from ordinalrare.exceptions import DataError, FormulaError, format_values
from ordinalrare.ordinal.hypothesis_tests.equations import read_hypotheses
from ordinalrare.ordinal.inference.context import FitContext
from ordinalrare.ordinal.inference.core import parameter_estimands, test_statistics
from ordinalrare.ordinal.inference.core.degrees_of_freedom import get_slope_df
from ordinalrare.ordinal.inference.core.delta_method import Estimates
from ordinalrare.ordinal.inference.core.parameter_names import ParameterNames
from ordinalrare.ordinal.inference.core.score_test import run_score_test


def run_t_tests(context: FitContext, hypotheses: Any) -> Any:
    """Test each of ``hypotheses`` separately, and return statsmodels' ``ContrastResults``.

    ``context`` is the fit, with its data and inference.
    """
    return test_statistics.make_t_test_results(*_estimate_hypotheses(context, hypotheses))


def run_joint_test(context: FitContext, hypotheses: Any) -> Any:
    """Test ``hypotheses`` jointly, and return statsmodels' ``ContrastResults``.

    With sparse data, a sandwich Wald test of several hypotheses rejects far too often, so an
    unpenalized fit uses the score test instead.

    ``context`` is the fit, with its data and inference.
    """
    fit, (estimates, null) = context.fit, _estimate_hypotheses(context, hypotheses)
    jacobian, deviation = estimates.estimand.jacobian, estimates.values - null
    if not np.allclose(jacobian @ np.linalg.lstsq(jacobian, deviation, rcond=None)[0], deviation):
        raise ValueError(f"The equations of {hypotheses!r} contradict each other.")
    rank = np.linalg.matrix_rank(jacobian)
    df = _get_design_df(context, make_hypothesis_matrix(context.names, hypotheses)[0]).min()
    x, reparameterization = fit.fitted_model.x, fit.fitted_model.parameters.scale_reparameterization
    is_linear = not (reparameterization and null.any())
    if (
        fit.options.uses_sandwich
        and rank > 1
        and is_linear
        and not fit.is_shrunk
        and not fit.spec.has_smooth_terms
    ):
        jacobian = reparameterization.invert_at(x).pull_back(jacobian, x)
        design_df = get_slope_df(context.degrees_of_freedom.design_df)
        return test_statistics.make_joint_test_results(
            run_score_test(context.problem, x, jacobian, jacobian @ x - deviation, design_df)
        )
    if rank > df:
        raise DataError(
            f"A joint test of {rank} hypotheses needs as many degrees of freedom, and the "
            f"{fit.options.sampling_unit_name} give {df:.3g}. Test fewer, or use polr, which has a "
            "score test."
        )
    test = test_statistics.compute_wald_test(deviation, estimates.cov, float(df))
    if np.isinf(df):
        test = test_statistics.correct_wald_test(test, context.correct_jointly(jacobian))
    return test_statistics.make_joint_test_results(test)


def _get_design_df(context: FitContext, matrix: FloatArray) -> FloatArray:
    """Return the degrees of freedom that clusters or weights leave each row of ``matrix``.

    ``context`` is the fit, with its data and inference.
    """
    return np.where(matrix != 0, context.params_df, context.degrees_of_freedom.design_df).min(
        axis=1
    )


def _estimate_hypotheses(context: FitContext, hypotheses: Any) -> tuple[Estimates, FloatArray]:
    """Return the estimates and null values of ``hypotheses``; raise if one is untestable.

    ``context`` is the fit, with its data and inference.
    """
    names, fitted_model = context.names, context.fit.fitted_model
    matrix, null = make_hypothesis_matrix(names, hypotheses)
    estimand = parameter_estimands.make_linear_estimand(fitted_model, matrix)
    used_mask = (matrix != 0).any(axis=0)
    if (
        fitted_model.recession_cone is not None
        and fitted_model.recession_cone.is_unbounded(estimand.jacobian).any()
    ):
        infinite_names = format_values(
            names.select_params(used_mask & ~np.isfinite(fitted_model.params))
        )
        raise DataError(
            f"The hypothesis is about {infinite_names}, which separation leaves without a finite "
            "estimate. Use drop1(), test_parallel() or anova()"
            + ("." if context.fit.spec.has_random_effects else ", or fit with firth=True.")
        )
    if (undefined_mask := used_mask & np.isnan(context.params_df)).any():
        raise DataError(
            f"{format_values(names.select_params(undefined_mask))} rest(s) on one or two "
            f"{context.fit.options.sampling_unit_name}, from which no error can be estimated."
        )
    return context.apply_delta_method(estimand, _get_design_df(context, matrix)), null


def make_hypothesis_matrix(names: ParameterNames, hypotheses: Any) -> tuple[FloatArray, FloatArray]:
    """Return ``hypotheses`` about parametric slopes or thresholds as a matrix and null values.

    ``names`` has the parameter names to which ``hypotheses`` refer.
    """
    if isinstance(hypotheses, str) and hypotheses not in names.params:
        with suppress(FormulaError):  # a term alone may be spelled as anywhere else
            hypotheses = names.design.find_terms(hypotheses, "")
    matrix, null = read_hypotheses(
        hypotheses, names.displayed_params, _group_parameter_indices(names)
    )
    matrix = np.pad(matrix, ((0, 0), (0, len(names.params) - len(names.displayed_params))))
    if (smooth_mask := matrix.any(axis=0) & ~names.parametric_param_mask).any():
        raise ValueError(
            f"{format_values(names.select_params(smooth_mask), 3)} belong to an s() term, and are "
            "shrunk too much for a Wald test. The term's test is in the summary, and in "
            "smooth_terms."
        )
    return matrix, null


def _group_parameter_indices(names: ParameterNames) -> dict[str, list[int]]:
    """Map each column and each term in ``names`` to the indices of its slopes in ``params``."""
    design = names.design
    parameter_columns = np.repeat(names.columns, names.parameters.reported_mask.sum(axis=1))
    groups = {column: [column] for column in names.columns}
    groups |= {
        term: design.column_names[column_slice] for term, column_slice in design.terms.items()
    }
    indices_by_name = {
        name: np.flatnonzero(np.isin(parameter_columns, columns)).tolist()
        for name, columns in groups.items()
    }
    return {name: indices for name, indices in indices_by_name.items() if indices}
