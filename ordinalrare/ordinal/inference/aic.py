"""The design-based AIC of Lumley and Scott (2015), for sampling weights or clusters.

With H the Hessian of the negative log-likelihood and M the design-based variance of its gradient,

    AIC = -2 log-likelihood + 2 trace(H^-1 M)

For independent rows M estimates H, and the trace is the number of parameters.
"""

import numpy as np
from scipy import sparse

from ordinalrare.arrays import BoolArray, FloatArray, IntArray
from ordinalrare.ordinal.fitting.penalized.problem import PenalizedProblem
from ordinalrare.ordinal.fitting.problem.approximation import QuadraticApproximation
from ordinalrare.ordinal.fitting.problem.problem import Problem
from ordinalrare.ordinal.fitting.result import FitResult
from ordinalrare.ordinal.inference.core.degrees_of_freedom import DegreesOfFreedom
from ordinalrare.ordinal.inference.covariance.covariance import find_degenerate_directions
from ordinalrare.ordinal.solvers.linalg.dense import compute_cholesky, solve_cholesky
from ordinalrare.ordinal.solvers.penalties import make_zero_penalty

# Times the problem's metric. Along a direction with less curvature (separation, adjacent empty
# cells) H and M are both rounding error, and the parameter keeps its nominal count of 1.
_MIN_CURVATURE = 1e-9


def compute_aic_df(
    model: PenalizedProblem, fit: FitResult, df: float, degrees_of_freedom: DegreesOfFreedom
) -> float:
    """Return the design-based parameter count of a ``fit`` with ``df`` effective parameters.

    With S the Hessian of the penalty and priors, ``df`` is trace((H + S)^-1 H) over the active
    parameters. The design adds trace((H + S)^-1 (M - H)), over all of these but the
    slopes of an ``s()`` factor nested in the clusters. Those absorb the cluster scores, so M
    underestimates their variance, and they keep their nominal effective degrees of freedom.

    ``model`` is the fitted problem, with its penalty and priors. ``degrees_of_freedom`` is that of
    the sampling design.
    """
    problem, x = model.problem, fit.fitted_model.x
    if not np.isfinite(fit.convergence.objective):
        return np.nan
    loss = QuadraticApproximation.from_problem(
        problem, x, find_degenerate_directions(model, degrees_of_freedom)
    )
    assert loss.meat is not None
    penalty = (
        model.make_penalty(np.array([fit.lam])) if fit.is_shrunk else make_zero_penalty(1, len(x))
    )
    active_set = penalty.find_active_set(x[None], loss.grad[None], entering_mask=False)
    active_indices = np.flatnonzero(active_set.active_mask[0] & ~_get_within_cluster_mask(model))
    active_block = np.ix_(active_indices, active_indices)
    prior_hessian = 0 if model.prior is None else model.prior.hess
    hessian = (loss.hess + prior_hessian + _MIN_CURVATURE * problem.predictor_gram)[active_block]
    penalty.add_hessian(hessian, 0, active_indices, active_set)
    df += np.trace(solve_cholesky(compute_cholesky(hessian), (loss.meat - loss.hess)[active_block]))
    if problem.continuous_likelihood is not None:
        df += _compute_threshold_trace(problem, x) - problem.continuous_likelihood.profiled_count
    return float(df)


def _get_within_cluster_mask(model: PenalizedProblem) -> BoolArray:
    """Return the mask of the parameters of ``model`` in ``s()`` factors nested in the clusters."""
    problem = model.problem
    if problem.smooth_spec is None:
        return np.zeros(problem.layout.size, dtype=bool)
    column_blocks = model.prior_groups.get_column_groups(problem.column_kinds, problem.term_indices)
    return np.isin(column_blocks, model.prior_groups.cluster_nested_groups)[
        problem.layout.column_indices
    ]


def _compute_threshold_trace(problem: Problem, x: FloatArray) -> float:
    """Return trace(H^-1 M) at ``x`` for the profiled thresholds of a continuous ``problem``.

    The profile likelihood's H and M give the rest of the full trace exactly.
    """
    likelihood = problem.continuous_likelihood
    assert likelihood is not None
    profile, ranks = likelihood.profile_thresholds(x), likelihood.ranks
    tridiagonal_hessian, row_count = profile.evaluation.hessian, len(ranks.level)
    scores = profile.row_gradients * (1 if ranks.weight is None else ranks.weight)
    threshold_indices = np.clip([ranks.level - 1, ranks.level], 0, likelihood.profiled_count)

    def compute_quadratic_forms(unit: IntArray, unit_count: int) -> FloatArray:
        """Sum the rows' scores by ``unit``, and return u' H^-1 u for each total u.

        There are ``unit_count`` units.
        """
        indices = np.tile(unit, 2), threshold_indices.ravel()
        totals = sparse.csr_array(
            (scores.ravel(), indices), (unit_count, len(tridiagonal_hessian.row_sums))
        )
        return tridiagonal_hessian.compute_quadratic_forms(totals)

    if not problem.sandwich_cluster_count:
        return float(compute_quadratic_forms(np.arange(row_count), row_count).sum())
    cluster = np.concatenate([np.asarray(tile.cluster_indices) for _, tile in profile.iter_tiles()])
    stratum, stratum_sizes = problem.strata.cluster_strata, problem.strata.cluster_counts
    cluster_forms = np.bincount(
        stratum, compute_quadratic_forms(cluster, len(stratum)), len(stratum_sizes)
    )
    stratum_forms = compute_quadratic_forms(stratum[cluster], len(stratum_sizes))
    return (
        (stratum_sizes * cluster_forms - stratum_forms) / np.maximum(stratum_sizes - 1, 1)
    ).sum()
