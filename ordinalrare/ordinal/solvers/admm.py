"""ADMM for a penalized quadratic under linear constraints."""

from collections.abc import Iterator

import numpy as np

from ordinalrare.arrays import FloatArray
from ordinalrare.ordinal.solvers.linalg.dense import invert_positive_definite
from ordinalrare.ordinal.solvers.penalties import Penalty

_RELAXATION = 1.6  # Boyd et al. find 1.5 to 1.8 quickest
_INITIAL_RHO = 0.1  # of each parameter's curvature
_RHO_RANGE = (1e-9, 1e3)  # outside it, rounding error dominates the linear solve or the prox
_RHO_FACTOR_RANGE = (0.03, 30)  # bounds on one update of rho
_IGNORED_RHO_FACTOR_RANGE = (0.3, 3)  # such an update does not justify a new inverse
_INITIAL_STEP_COUNT = 20  # before the first yield; it then grows by half per yield
_UNPENALIZED_WEIGHT = 1e-6  # relative; an unpenalized parameter needs no consensus
_MIN_RELATIVE_WEIGHT, _MIN_WEIGHT = 1e-12, 1e-200  # for directions of zero curvature
_MIN_NORM = 1e-100  # prevents division by zero


def iterate_admm(
    hess: FloatArray, grad: FloatArray, x: FloatArray, penalty: Penalty, normals: FloatArray
) -> Iterator[tuple[FloatArray, FloatArray]]:
    """Minimize grad'(v - x) + (v - x)' hess (v - x) / 2 + penalty(v), with normals @ v >= 0.

    With A the identity stacked on ``normals``, z is a copy of A v, y the multiplier of A v = z,
    and W a diagonal of weights. Each step is

        v = (hess + A'WA)^-1 (hess x - grad + A'(W z - y))        the quadratic
        r = a A v + (1 - a) z                                     over-relaxation
        z = prox(r + y / W)                                       the penalty, and clipping at 0
        y = y + W (r - z)                                         the multipliers

    as in Boyd et al. (2011), sections 3.4 and 6.4.

    Parameters
    ----------
    hess : ndarray of shape (size, size)
        Positive semidefinite.
    grad, x : ndarray of shape (size,)
    penalty : Penalty
        Of one problem.
    normals : ndarray of shape (constraints, size)

    Yields
    ------
    The iterate, whose zeros are exact, and the constraints' multipliers, indefinitely and at
    increasing intervals.
    """
    penalty, parameter_count = penalty.take(0), len(x)
    metric = _compute_metric(hess, penalty, len(normals))
    coupling = (
        np.diag(metric[:parameter_count]) + (normals.T * metric[parameter_count:]) @ normals
    )  # A' metric A
    linear_term = hess @ x - grad
    z = np.concatenate([x, normals @ x])
    dual = np.concatenate([penalty.prox(grad, 1.0) - grad, np.zeros(len(normals))])
    rho, step_count = _INITIAL_RHO, _INITIAL_STEP_COUNT
    system_inverse = invert_positive_definite(hess + rho * coupling)
    while True:
        weight = rho * metric
        for _ in range(step_count):
            consensus_term = weight * z - dual
            v = system_inverse @ (
                linear_term
                + consensus_term[:parameter_count]
                + consensus_term[parameter_count:] @ normals
            )
            stacked_iterate = np.concatenate([v, normals @ v])
            relaxed_iterate = _RELAXATION * stacked_iterate + (1 - _RELAXATION) * z
            previous_z, z = z, relaxed_iterate + dual / weight
            z[:parameter_count] = penalty.prox(z[:parameter_count], 1 / weight[:parameter_count])
            z[parameter_count:] = np.maximum(z[parameter_count:], 0)
            dual = dual + weight * (relaxed_iterate - z)
        yield z[:parameter_count], np.maximum(-dual[parameter_count:], 0)

        # Balance the two residuals, each relative to its own scale.
        primal_residual = _compute_weighted_norm(
            stacked_iterate - z, metric
        ) / _compute_weighted_norm(z, metric)
        dual_residual = (
            rho
            * _compute_weighted_norm(z - previous_z, metric)
            / _compute_weighted_norm(dual, 1 / metric)
        )
        rho_factor = float(np.clip(np.sqrt(primal_residual / dual_residual), *_RHO_FACTOR_RANGE))
        if not _IGNORED_RHO_FACTOR_RANGE[0] < rho_factor < _IGNORED_RHO_FACTOR_RANGE[1]:
            rho = float(np.clip(rho * rho_factor, *_RHO_RANGE))
            system_inverse = invert_positive_definite(hess + rho * coupling)
        step_count += step_count // 2


def _compute_metric(hess: FloatArray, penalty: Penalty, constraint_count: int) -> FloatArray:
    """Return diagonal weights: the mean of the diagonal of ``hess`` by group, then overall.

    The overall mean is repeated for each of ``constraint_count`` constraints.

    The groups are those of ``penalty``.
    """
    curvature = hess.diagonal()
    parameter_weights = penalty.sum_by_group(curvature) / penalty.sum_by_group(np.ones(len(hess)))
    parameter_weights = (
        parameter_weights + _MIN_RELATIVE_WEIGHT * parameter_weights.max() + _MIN_WEIGHT
    )
    parameter_weights *= np.where(penalty.strength > 0, 1, _UNPENALIZED_WEIGHT)
    return np.concatenate([parameter_weights, np.full(constraint_count, curvature.mean())])


def _compute_weighted_norm(vector: FloatArray, metric: FloatArray) -> float:
    return float(np.sqrt(metric @ vector**2)) + _MIN_NORM
