"""The covariance of a penalized fit: its posterior mean squared error.

The likelihood is replaced by a Gaussian at the fit. The slope differences have a normal prior with
a common unknown SD, and one difference may be an outlier. For each SD and each choice of outlier,
the posterior is Gaussian. The distance of its mean from the fit accounts for the shrinkage bias,
and the mixture for the uncertainty in the amount of shrinkage.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from ordinalrare.arrays import FloatArray
from ordinalrare.ordinal.families.parameter_layout import ParameterLayout
from ordinalrare.ordinal.fitting.penalized.problem import PenalizedProblem
from ordinalrare.ordinal.fitting.problem.approximation import (
    DiagonalizedApproximation,
    QuadraticApproximation,
)
from ordinalrare.ordinal.fitting.problem.options import MAX_DIFFERENCE_SD
from ordinalrare.ordinal.solvers.active_set import QuadraticModel
from ordinalrare.ordinal.solvers.factorized_hessian import FactorizedHessian
from ordinalrare.ordinal.solvers.linalg.dense import compute_cholesky, solve_cholesky
from ordinalrare.ordinal.solvers.objective import Constraints
from ordinalrare.ordinal.solvers.penalties import Ridge
from ordinalrare.ordinal.solvers.subproblems import SubproblemSolver

# Prior SDs are per standard deviation of a column, on the link's scale.
_PRIOR_SD_GRID = np.geomspace(1e-4, 1e2, 181)
# The differences' prior SD is half-normal. Its tail must be light: a level with two rows leaves
# flat directions, whose variance is the prior's own.
_HYPERPRIOR_SCALE = 0.3
# That most differences are 0 says little about a weakly identified one. So each direction
# has an extra prior SD: the multiplier times its standard error, up to the maximum.
_MAX_EXTRA_PRIOR_SD, _EXTRA_SD_MULTIPLIER = 0.17, 1.5
# An s() term has several nonparallel columns, so each gets less: the multiplier times the standard
# error of the log count of the rarer extreme level, within the bounds.
_SMOOTH_EXTRA_SD_MULTIPLIER, _SMOOTH_EXTRA_SD_BOUNDS = 0.5, (0.075, 0.14)
_OUTLIER_PROBABILITY = 0.9  # that one difference is an outlier
_OUTLIER_SD = 0.6  # the extra prior SD of that difference
_MAX_OUTLIER_ENTRIES = 2**22  # outlier components that are kept, times differences
_MIN_COMPONENT_PROBABILITY = 1e-9  # mixture components below this are dropped
_MAX_TRUNCATION_DEPTH = (
    300.0  # standard deviations; the moments of a thinner tail would cancel to nothing
)
_MODE_TOLERANCE = 1e-12  # of the constrained mode, whose multipliers set the truncation


def compute_posterior_covariance(
    model: PenalizedProblem, x: FloatArray, degenerate_directions: FloatArray
) -> FloatArray:
    """Return the posterior mean squared error of the penalized fit ``x``.

    ``degenerate_directions`` is passed to ``compute_meat``. Penalized first slopes have a separate
    prior SD, which is estimated first. The differences of ``s()`` terms have their empirical Bayes
    prior, plus an extra SD.

    ``model`` is the fitted problem, with its penalty and priors.
    """
    layout, loss = model.problem.layout, model.approximate_objective(x, degenerate_directions)
    smooth_mask, base_mask = model.prior_groups.smooth_mask, ~layout.difference_mask
    if model.hyperparameters is not None:
        log_count_se = 1 / np.sqrt(model.problem.effective_counts[[0, -1]].min())
        extra_sd = np.clip(_SMOOTH_EXTRA_SD_MULTIPLIER * log_count_se, *_SMOOTH_EXTRA_SD_BOUNDS)
        loss = model.add_fusion_prior(loss, smooth_mask, float(extra_sd))
    difference_precision = model.relative_precision * ~(base_mask | smooth_mask)
    slope_precision = model.relative_precision * base_mask
    if slope_precision.any():
        slope_approximation = DiagonalizedApproximation.from_approximation(
            loss.select_parameters(base_mask), slope_precision[base_mask]
        )
        ridge = np.diag(slope_precision * _compute_median_ridge(slope_approximation))
        loss = loss.with_prior(ridge, slope_approximation.design_effect * ridge)
    if (constraints := model.problem.likelihood.make_constraints(1)) is not None:
        loss = _truncate_at_constraints(loss, difference_precision, constraints, layout)
    return compute_mean_squared_error(
        DiagonalizedApproximation.from_approximation(loss, difference_precision)
    )


def _compute_median_ridge(approximation: DiagonalizedApproximation) -> float:
    """Return the ridge at the posterior median of the prior SD, under a standard half-Cauchy.

    That hyperprior (Gelman 2006) is flat over all plausible sizes of a slope.

    ``approximation`` gives the marginal likelihood of each prior SD.
    """
    log_evidence = approximation.compute_posterior(_PRIOR_SD_GRID[:, None] ** 2).log_evidence
    weight = special.softmax(log_evidence + np.log(_PRIOR_SD_GRID / (1 + _PRIOR_SD_GRID**2)))
    prior_sd = _PRIOR_SD_GRID[np.searchsorted(weight.cumsum(), 0.5)]
    return approximation.design_effect / (approximation.total_weight * prior_sd**2)


class _SingleOutlierPosterior(NamedTuple):
    """The posterior of one outlying difference and its log Bayes factor, as SDs by differences."""

    mean: FloatArray
    variance: FloatArray
    log_factor: FloatArray

    @classmethod
    def from_approximation(
        cls, approximation: DiagonalizedApproximation, shrinkage_factor: FloatArray
    ) -> _SingleOutlierPosterior:
        information = (
            shrinkage_factor * approximation.information
        ) @ approximation.penalized_axes.T**2
        variance = 1 / (information + 1 / _OUTLIER_SD**2)
        mean = variance * (
            (shrinkage_factor * approximation.score) @ approximation.penalized_axes.T
        )
        return cls(mean, variance, (np.log(variance / _OUTLIER_SD**2) + mean**2 / variance) / 2)


def compute_mean_squared_error(approximation: DiagonalizedApproximation) -> FloatArray:
    """Return the posterior mean of (truth - fit)(truth - fit)' under ``approximation``.

    That is the sum, over priors m, of P(m | data) (V_m + (mean_m - fit)(mean_m - fit)').
    """
    # The posterior under each prior SD, with no outlier, as prior SDs by basis vectors.
    extra_variance = 1 / (
        1 / _MAX_EXTRA_PRIOR_SD**2 + approximation.information / _EXTRA_SD_MULTIPLIER**2
    )
    prior_variance = _PRIOR_SD_GRID[:, None] ** 2 + extra_variance
    mean, variance, log_evidence = approximation.compute_posterior(prior_variance)
    bias = mean - approximation.coordinates

    # An outlier u in one difference moves that mean by u times shrinkage_factor times its axis.
    shrinkage_factor = variance / prior_variance
    difference_count = max(len(approximation.penalized_axes), 1)
    outlier = _SingleOutlierPosterior.from_approximation(approximation, shrinkage_factor)

    # The probability of each prior SD with no outlier, and with one in each difference.
    log_prior = (
        np.log(_PRIOR_SD_GRID) - (_PRIOR_SD_GRID / _HYPERPRIOR_SCALE) ** 2 / 2
    )  # on a grid in the logarithm
    log_no_outlier = np.full(len(_PRIOR_SD_GRID), np.log1p(-_OUTLIER_PROBABILITY))
    log_odds = np.column_stack(
        [log_no_outlier, outlier.log_factor + np.log(_OUTLIER_PROBABILITY / difference_count)]
    )
    joint = special.softmax((log_evidence + log_prior)[:, None] + log_odds)
    sd_probability, outlier_probability = joint.sum(axis=1), joint[:, 1:]

    total = (bias.T * sd_probability) @ bias + np.diag(sd_probability @ variance)
    if approximation.meat is not None:  # the sandwich replaces the likelihood's contribution
        meat = approximation.meat * approximation.total_weight / approximation.design_effect**2
        total += (
            (variance.T * sd_probability) @ variance * (meat - np.diag(approximation.information))
        )

    top_indices = np.argsort(-outlier_probability, axis=None)[
        : _MAX_OUTLIER_ENTRIES // difference_count
    ]
    component_indices = np.unravel_index(
        top_indices[outlier_probability.flat[top_indices] > _MIN_COMPONENT_PROBABILITY],
        outlier_probability.shape,
    )
    sd_indices, difference_indices = component_indices
    kept_probability = np.zeros_like(outlier_probability)
    kept_probability[component_indices] = outlier_probability[component_indices]
    cross = bias.T @ (
        shrinkage_factor * ((kept_probability * outlier.mean) @ approximation.penalized_axes)
    )
    mean_shifts = shrinkage_factor[sd_indices] * approximation.penalized_axes[difference_indices]
    mean_shifts *= np.sqrt(
        (kept_probability * (outlier.variance + outlier.mean**2))[component_indices]
    )[:, None]
    total += cross + cross.T + mean_shifts.T @ mean_shifts
    return approximation.basis @ total @ approximation.basis.T


def _truncate_at_constraints(
    loss: QuadraticApproximation,
    precision: FloatArray,
    constraints: Constraints,
    layout: ParameterLayout,
) -> QuadraticApproximation:
    """Return the Gaussian with the moments of ``loss`` truncated to the non-crossing region.

    An empty cell gives the gap between its curves a gradient that does not vanish, so the
    unconstrained mode lies far beyond the boundary, which does not indicate bias. The constraints
    that are active at the mode under a weak prior are summed into one half-space for each pair of
    curves.

    ``constraints`` define the region, and ``precision`` is that of the prior. ``layout`` is the
    parameter layout.
    """
    design_effect = (
        1.0
        if loss.meat is None
        else DiagonalizedApproximation.from_approximation(loss, precision).design_effect
    )
    effective_size, start = loss.total_weight / design_effect, loss.x[None]
    weak_prior = Ridge(
        precision[None] / (effective_size * MAX_DIFFERENCE_SD**2), np.arange(len(precision))
    )
    mode = SubproblemSolver(start, constraints)
    model = QuadraticModel(
        [FactorizedHessian(loss.hess, is_convex=True)], start, loss.grad[None], weak_prior
    )
    mode.solve(model, np.array([_MODE_TOLERANCE]), np.arange(1))
    if not len(
        constraint_gradients := layout.split_by_gap(mode.active_constraints[0].constraint_gradient)
    ):
        return loss

    # In standard deviations, the unconstrained mode lies ``depth`` beyond each boundary.
    factor = compute_cholesky(effective_size * (loss.hess + np.diag(weak_prior.strength[0])))
    sd = np.sqrt(
        (constraint_gradients * solve_cholesky(factor, constraint_gradients.T).T).sum(axis=1)
    )
    normals = constraint_gradients / sd[:, None]
    depth = np.minimum(effective_size * sd, _MAX_TRUNCATION_DEPTH)
    # The moments of a standard normal's tail past that depth, measured from the boundary.
    hazard = np.sqrt(2 / np.pi) / special.erfcx(depth / np.sqrt(2))
    mean, variance = hazard - depth, 1 - hazard * (hazard - depth)
    loss = replace(
        loss,
        grad=loss.grad
        - constraint_gradients.sum(axis=0)
        - (mean / variance) @ normals / effective_size,
    )
    added_precision = (normals.T * (1 / variance - 1)) @ normals / effective_size
    return loss.with_prior(added_precision, design_effect * added_precision)
