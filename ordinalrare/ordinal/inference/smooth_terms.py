"""The effective degrees of freedom, the effect size and the score test of each ``s()`` term."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import linalg

from ordinalrare.arrays import BoolArray, FloatArray
from ordinalrare.ordinal.fitting.penalized.problem import PenalizedProblem
from ordinalrare.ordinal.fitting.priors.interactions import compute_effect_sds
from ordinalrare.ordinal.fitting.problem import sandwich
from ordinalrare.ordinal.fitting.problem.approximation import QuadraticApproximation
from ordinalrare.ordinal.fitting.problem.data import FACTOR_COLUMN, INTERACTION_COLUMN
from ordinalrare.ordinal.fitting.problem.problem import Problem
from ordinalrare.ordinal.fitting.result import FitResult
from ordinalrare.ordinal.inference.core.corrections import GroupCorrection
from ordinalrare.ordinal.inference.core.score_test import compute_rao_scott_test
from ordinalrare.ordinal.inference.core.test_statistics import HypothesisTest
from ordinalrare.ordinal.inference.covariance.smooth_correction import (
    combine_corrections,
    compute_coded_correction,
    compute_smooth_correction,
)
from ordinalrare.ordinal.inference.fit_statistics import compute_edf_per_parameter
from ordinalrare.ordinal.inference.level_effects import CodedFactorInference
from ordinalrare.ordinal.solvers.linalg.dense import MIN_DENOMINATOR, invert_positive_definite
from ordinalrare.ordinal.solvers.linalg.subspaces import EXACT_R_SQUARED, compute_r_squared
from ordinalrare.ordinal.solvers.wrappers import QuadraticPenalty

COLUMNS = ["sd", "edf", "edf_differences", "df", "statistic", "pvalue"]
_MIN_RELATIVE_INFORMATION = 1e-6  # of the prior precision; below it there is no test
# A column with less than this fraction of the largest variance in its term is downweighted. That
# gives a spline's linear term and its first three nonlinear components about equal weight.
_MINOR_VARIANCE_FRACTION = 0.03
_MIN_RESIDUAL_DF_FRACTION = 0.2  # of the clusters' degrees of freedom, left after fitting a term


def tabulate_smooth_terms(
    model: PenalizedProblem,
    fit: FitResult,
    term_labels: list[str],
    design_df: float,
    random_correction: GroupCorrection | None,
    coded_inference: CodedFactorInference | None,
) -> pd.DataFrame:
    """Return a table of the ``s()`` terms in ``term_labels``, then of any added interactions.

    ``random_correction`` is the small-sample correction of any random terms. ``coded_inference``
    is that of any coded factors.

    The terms are tested at the estimates of ``fit``. ``model`` is the fitted problem, with its
    penalty and priors. ``design_df`` is the degrees of freedom of the sampling design.
    """
    problem, x = model.problem, fit.fitted_model.x
    layout, term = problem.layout, problem.term_indices[problem.layout.column_indices]
    added_indices = np.unique(
        problem.term_indices[problem.column_kinds == INTERACTION_COLUMN]
    ).tolist()
    edf = compute_edf_per_parameter(model, fit)
    effect_sds = compute_effect_sds(problem, layout.compute_slopes(x))
    tester = _SmoothTermTester(model, x, design_df)
    factor_spans, variances = (
        _find_columns_spanned_by_factors(model),
        problem.moments.covariance.diagonal(),
    )
    coded_spans = [
        np.append(False, moments.between_covariance.diagonal() > EXACT_R_SQUARED * variances)[
            layout.column_indices
        ]
        for moments in model.prior_groups.level_moments
    ]
    coded_terms = coded_inference.summarize_terms(design_df) if coded_inference else []
    coded_terms = {coded_term.term_index: coded_term for coded_term in coded_terms}
    rows = {}
    within_cluster_mask = np.isin(
        model.prior_groups.group_indices, model.prior_groups.cluster_nested_groups
    )
    for term_index in [*map(problem.term_labels.index, term_labels), *added_indices]:
        term_mask = term == term_index
        row = {"sd": effect_sds[term_index], "edf": edf[term_mask].sum()}
        row["edf_differences"] = edf[term_mask & layout.difference_mask].sum()
        if (coded_term := coded_terms.get(term_index)) is not None:
            row["sd"] = np.hypot(row["sd"], coded_term.sd)
            row["edf"] += coded_term.edf
            row["edf_differences"] += coded_term.edf_differences
            row |= coded_term.test
        # An added interaction was selected from the data, which invalidates its test. A factor
        # nested in clusters is the within-cluster correlation that the sandwich treats as noise.
        elif (
            term_mask.any()
            and term_index not in added_indices
            and not within_cluster_mask[term_mask].any()
        ):
            spanning_groups = [
                group for group, mask in factor_spans.items() if mask[term_mask].any()
            ]
            correction = combine_corrections(
                random_correction,
                compute_smooth_correction(model, x, spanning_groups),
                compute_coded_correction(
                    coded_inference,
                    [index for index, mask in enumerate(coded_spans) if mask[term_mask].any()],
                ),
            )
            row |= tester.test_term(term_mask & model.prior_groups.mean_slope_mask, correction)
        rows[problem.term_labels[term_index]] = row
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="term"), COLUMNS, float)


def _find_columns_spanned_by_factors(model: PenalizedProblem) -> dict[int, BoolArray]:
    """Return, by a factor's prior group, a mask of other parameters whose columns it spans.

    Their columns are constant within its levels, so they are tested against the levels' variance.

    ``model`` is the fitted problem, with its penalty and priors.
    """
    problem, spans = model.problem, {}
    groups = model.prior_groups.get_column_groups(problem.column_kinds, problem.term_indices)
    for group in np.unique(groups[problem.column_kinds == FACTOR_COLUMN]):
        r_squared = compute_r_squared(problem.moments.covariance, groups[1:] == group)
        is_spanned = np.append(False, r_squared > EXACT_R_SQUARED) & (groups != group)
        spans[group] = is_spanned[problem.layout.column_indices]
    return spans


def _compute_between_cluster_fraction(problem: Problem) -> FloatArray:
    """Return the fraction of each column's unweighted variance that lies between clusters.

    ``problem`` has the training rows and the parameter layout.
    """
    if not problem.sandwich_cluster_count:
        return np.zeros(problem.layout.column_count)
    sums, squares = sandwich.compute_column_totals(problem)
    cluster_sizes = sums[:, 0]  # as the first column is the constant
    mean_squares = sums.sum(axis=0) ** 2 / cluster_sizes.sum()
    between_squares = (sums**2).T @ (1 / np.maximum(cluster_sizes, 1)) - mean_squares
    return between_squares / np.maximum(squares - mean_squares, MIN_DENOMINATOR)


class _SmoothTermTester:
    """Score tests that a term's mean effect is 0, on the Gaussian approximation at the fit.

    With V the posterior covariance of the term's mean slopes m, and P their prior precision, the
    score at m = 0 is U = V^-1 m, and its variance is V^-1 - P. Neither depends on the term's prior
    SD, so the test keeps its size although that SD was estimated. The statistic is a weighted sum
    of the squares of U, as for a variance component (Lin 1997), and is referred to a scaled
    chi-square.
    """

    def __init__(self, model: PenalizedProblem, x: FloatArray, design_df: float) -> None:
        assert model.hyperparameters is not None
        prior_groups, total_weight = model.prior_groups, model.problem.total_weight
        loss: QuadraticApproximation = model.add_fusion_prior(
            model.approximate_objective(x), np.ones(len(x), dtype=bool)
        )
        self._u = prior_groups.to_prior_coordinates(x)
        self._posterior = invert_positive_definite(
            total_weight * prior_groups.transform_hessian(loss.hess)
        )
        self._meat = (
            None if loss.meat is None else total_weight * prior_groups.transform_hessian(loss.meat)
        )
        self._prior_root = np.sqrt(total_weight) * prior_groups.compute_prior_root(
            model.hyperparameters, total_weight
        )
        self._precision = prior_groups.compute_precision(model.hyperparameters)
        if self._meat is not None:
            squared = replace(
                model.hyperparameters, design_effect=model.hyperparameters.design_effect**2
            )
            root = prior_groups.compute_prior_root(squared, total_weight)
            self._prior_meat = total_weight * root.T @ root
        self._design_effect = model.hyperparameters.design_effect[prior_groups.group_indices]
        self._design_df = design_df
        self._between_cluster_fraction = _compute_between_cluster_fraction(model.problem)[
            model.problem.layout.column_indices
        ]
        self._column_variance = np.append(0, model.problem.moments.covariance.diagonal())[
            model.problem.layout.column_indices
        ]

    def test_term(self, term_mask: BoolArray, correction: GroupCorrection | None) -> HypothesisTest:
        """Return the test of the mean slopes in ``term_mask``; {} if uninformative."""
        posterior = self._posterior[np.ix_(term_mask, term_mask)]
        posterior_precision = linalg.inv(posterior)
        prior = QuadraticPenalty(self._prior_root[:, term_mask]).hess
        score, variance = posterior_precision @ self._u[term_mask], posterior_precision - prior
        if (
            np.trace(variance) < _MIN_RELATIVE_INFORMATION * self._precision[term_mask].sum()
        ):  # spanned by parametric terms
            return {}
        if self._meat is not None:
            projection = posterior_precision @ self._posterior[term_mask]
            robust_variance = (
                projection @ self._meat @ projection.T
                - self._prior_meat[np.ix_(term_mask, term_mask)]
            )
            # Each effective parameter that varies between clusters absorbs about one cluster's
            # score. A jackknife divides the scores by 1 - leverage, here taken at its mean.
            absorbed_df = (
                1
                + (1 - (prior * posterior).sum(axis=1)) @ self._between_cluster_fraction[term_mask]
            )
            robust_variance /= (
                max(1 - absorbed_df / self._design_df, _MIN_RESIDUAL_DF_FRACTION) ** 2
            )
            # A term that varies mostly between clusters absorbs their scores. Only sampling weights
            # can give a design effect below 1.
            variance *= min(self._design_effect[term_mask].max(), 1)
            variance = max(variance, robust_variance, key=np.trace)
        column_variances = self._column_variance[term_mask]
        weight = 1 / np.sqrt(column_variances + _MINOR_VARIANCE_FRACTION * column_variances.max())
        score, variance = weight * score, variance * np.outer(weight, weight)
        test = compute_rao_scott_test(score @ score, variance, self._design_df)
        if correction is not None:  # the term may vary mostly between few groups
            jacobian = np.zeros((len(score), len(term_mask)))
            jacobian[:, term_mask] = weight[:, None] * posterior_precision
            corrected = correction.correct_sum_of_squares(jacobian, np.trace(variance))
            test["statistic"] /= float(corrected.variance_factor)
            pvalue = corrected.compute_pvalue(test["statistic"] * test["df_num"], test["df_num"])
            test["pvalue"] = max(test["pvalue"], pvalue)
        return {"df": test["df_num"], "statistic": test["statistic"], "pvalue": test["pvalue"]}
