"""The covariance of the solver's parameters: inverse information, sandwich, or posterior."""

import numpy as np
from scipy import linalg

from ordinalrare.arrays import BoolArray, FloatArray
from ordinalrare.ordinal.fitting.mle.maximum_likelihood import fit_maximum_likelihood
from ordinalrare.ordinal.fitting.penalized.problem import PenalizedProblem
from ordinalrare.ordinal.fitting.problem import sandwich
from ordinalrare.ordinal.fitting.problem.problem import Problem
from ordinalrare.ordinal.fitting.result import FitResult
from ordinalrare.ordinal.inference.core.degrees_of_freedom import DegreesOfFreedom
from ordinalrare.ordinal.inference.covariance.shrinkage_covariance import (
    compute_posterior_covariance,
)
from ordinalrare.ordinal.likelihood.separation import RecessionCone
from ordinalrare.ordinal.solvers.linalg.dense import invert_positive_definite, try_cholesky

_MIN_CURVATURE = 1e-11  # per unit change of the linear predictors; less is rounding error


def compute_covariance(
    model: PenalizedProblem, fit: FitResult, degrees_of_freedom: DegreesOfFreedom
) -> FloatArray:
    """Return the posterior mean squared error if ``fit`` is shrunk, else its usual covariance.

    ``model`` is the fitted problem, with its penalty and priors. ``degrees_of_freedom`` is that of
    the sampling design.
    """
    fitted_model = fit.fitted_model
    degenerate_directions = find_degenerate_directions(model, degrees_of_freedom)
    # An integral or a profile may have no derivatives where it stopped, and a scale no curvature.
    if (
        fit.spec.has_random_effects
        or fit.continuous_thresholds
        or fitted_model.layout.scale_indices
    ) and not fit.convergence.converged:
        return np.full((len(fitted_model.x), len(fitted_model.x)), np.nan)
    if fit.is_shrunk:
        return compute_posterior_covariance(model, fitted_model.x, degenerate_directions)
    return compute_unpenalized_covariance(
        model, fitted_model.x, fitted_model.recession_cone, degenerate_directions
    )


def compute_unpenalized_covariance(
    model: PenalizedProblem,
    x: FloatArray,
    recession_cone: RecessionCone | None = None,
    degenerate_directions: FloatArray | None = None,
) -> FloatArray:
    """Return the inverse information B / n at ``x``, or the sandwich B meat B / n, with any priors.

    ``degenerate_directions`` is passed to ``compute_meat``. Active non-crossing constraints are
    ignored: the covariance is that of an unconstrained fit at ``x``.

    ``model`` is the fitted problem, with its penalty and priors. ``recession_cone`` has the
    directions of any separation.
    """
    problem = model.problem
    information, bread = compute_information_and_bread(model, x, recession_cone)
    meat = sandwich.compute_meat(problem, x, information, degenerate_directions)
    return (
        bread if meat is None else bread @ (meat + model.prior_meat) @ bread
    ) / problem.total_weight


def compute_information_and_bread(
    model: PenalizedProblem, x: FloatArray, recession_cone: RecessionCone | None
) -> tuple[FloatArray, FloatArray]:
    """Return the mean information at ``x``, and the inverse of its sum with any prior Hessian.

    ``model`` is the fitted problem, with its penalty and priors. ``recession_cone`` has the
    directions of any separation.
    """
    problem = model.problem
    if problem.options.uses_expected_information and problem.mixed_likelihood is None:
        information = problem.likelihood.compute_expected_information(x)
    else:
        information = problem.likelihood.compute_observed_information(x)
    prior_hessian = 0 if model.prior is None else model.prior.hess
    return information, _invert_information(problem, information + prior_hessian, recession_cone)


def _invert_information(
    problem: Problem, information: FloatArray, recession_cone: RecessionCone | None
) -> FloatArray:
    """Return a generalized inverse of ``information``, which may be singular.

    The directions of ``recession_cone`` are excluded. Between two empty cells, a curve is in no
    row's likelihood and only the constraints bound it; it is taken to lie midway between the
    adjacent curves.

    ``problem`` has the training rows and the parameter layout.
    """
    metric = problem.predictor_gram
    layout = problem.layout
    mean_diagonal = information.diagonal().mean()
    cone_projection = (
        np.zeros_like(information)
        if recession_cone is None
        else recession_cone.basis.T @ recession_cone.basis
    )
    information = information + mean_diagonal * cone_projection  # subtracted from the inverse
    if (
        not problem.likelihood.can_cross
        or try_cholesky(information - _MIN_CURVATURE * metric) is not None
    ):
        return invert_positive_definite(information) - cone_projection / mean_diagonal
    curvature, eigenvectors = linalg.eigh(information, metric)
    identified_mask = np.abs(curvature) >= _MIN_CURVATURE
    null_basis, step = eigenvectors[:, ~identified_mask], layout.increment_indices
    # This quadratic form is the mean sum of squared gaps between curves, which is least midway.
    gap_metric = (
        metric
        * ((step[:, None] == step) & (step > 0))
        / (layout.structure.design_matrix**2).sum(axis=1)[step]
    )
    midpoint_projection = (
        np.eye(len(step))
        - null_basis
        @ np.linalg.pinv(null_basis.T @ gap_metric @ null_basis)
        @ null_basis.T
        @ gap_metric
    )
    eigenvectors = midpoint_projection @ eigenvectors[:, identified_mask]
    return (
        eigenvectors / np.abs(curvature[identified_mask])
    ) @ eigenvectors.T - cone_projection / mean_diagonal


def find_degenerate_directions(
    model: PenalizedProblem, degrees_of_freedom: DegreesOfFreedom
) -> FloatArray:
    """Return, as rows, the directions in which the sandwich wrongly estimates no variance.

    They are the slopes that one cluster determines, and those that only a prior keeps finite.

    ``model`` is the fitted problem, with its penalty and priors. ``degrees_of_freedom`` is that of
    the sampling design.
    """
    problem, options = model.problem, model.problem.options
    directions = _make_slope_directions(problem, np.isnan(degrees_of_freedom.column_df))
    if not options.uses_sandwich or problem.is_high_dimensional:
        return directions
    if options.firth:
        parametric_problem, recession_cone = problem, fit_maximum_likelihood(problem).recession_cone
    elif options.is_penalized:
        parametric_problem = model.parametric_problem
        recession_cone = model.parametric_fit.recession_cone
    else:
        return directions
    return (
        directions
        if recession_cone is None
        else np.vstack(
            [directions, problem.embed_parameters(recession_cone.basis, parametric_problem)]
        )
    )


def _make_slope_directions(problem: Problem, column_mask: BoolArray) -> FloatArray:
    """Return, as rows, the directions that change the centered slopes of ``column_mask``.

    The directions are in the parameters of ``problem``.
    """
    layout = problem.layout
    steps = np.zeros((column_mask.sum(), layout.parameters_per_column, layout.column_count))
    steps[:, 0] = np.column_stack([-problem.moments.mean, np.eye(len(column_mask))])[column_mask]
    steps[layout.scale_column_mask[1:][column_mask], 0, 0] = 0
    return layout.from_increments(steps)
