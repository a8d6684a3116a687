"""Quadrature over a normal error in a row's linear predictors, which differs by threshold.

The first axis is the part of the error that its sum determines, and has Gauss-Hermite nodes. Each
other axis has two nodes, so the rule grows linearly with the number of thresholds. Where predictors
must stay ordered, the error multiplies their gaps, and so no node has curves that cross.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import fft

from ordinalrare.arrays import FloatArray
from ordinalrare.ordinal.families.gaussian_quadrature import get_hermite_rule
from ordinalrare.ordinal.solvers.linalg.dense import MIN_DENOMINATOR

_MAX_LOG_GAP_FACTOR = 8.0  # keeps the gap of every node far above rounding error
_RELATIVE_PIVOT = 1e-12  # a smaller Cholesky pivot is rounding error


@cache
def get_gap_matrices(threshold_count: int) -> tuple[FloatArray, FloatArray]:
    """Return the map from predictors to their gaps, and its inverse that keeps their mean.

    There are ``threshold_count`` predictors.
    """
    to_gaps = np.diff(np.eye(threshold_count), axis=0)
    return to_gaps, np.linalg.pinv(to_gaps)


@cache
def _get_axis_nodes(axis_count: int) -> FloatArray:
    """Return equally weighted standard normal nodes in ``axis_count`` dimensions, as columns.

    They are two opposite nodes on each of some rotated axes. Unrotated, a coordinate's kurtosis
    would be ``axis_count``. Mixing the even and the odd axes by cosine transforms makes it about 3.
    """
    rotation = np.eye(axis_count)
    for axes in (slice(0, None, 2), slice(1, None, 2))[:axis_count]:
        rotation[axes, axes] = fft.dct(rotation[axes, axes], type=4, norm="ortho")
    return np.sqrt(axis_count) * np.hstack([rotation, -rotation])


def _factorize_rows(cov: FloatArray) -> FloatArray:
    """Return the Cholesky factors of the semidefinite ``cov``, of shape (order, order, rows)."""
    factor, min_pivot = np.zeros_like(cov), _RELATIVE_PIVOT * np.einsum("kkn->n", cov)
    for k in range(len(cov)):
        column = cov[k:, k] - np.einsum("ajn,jn->an", factor[k:, :k], factor[k, :k])
        is_positive = column[0] > np.maximum(min_pivot, MIN_DENOMINATOR)
        factor[k:, k] = column / np.sqrt(np.where(is_positive, column[0], np.inf))
    return factor


def _compute_gap_factors(gap_shifts: FloatArray, gaps: FloatArray) -> FloatArray:
    """Return the positive factors that change ``gaps`` by ``gap_shifts``, to first order."""
    log_factors = gap_shifts / gaps[:, None, None]
    return np.exp(log_factors.clip(-_MAX_LOG_GAP_FACTOR, _MAX_LOG_GAP_FACTOR))


class ShiftNodes(NamedTuple):
    """The nodes of each row's error in the first ``threshold_count`` linear predictors.

    Attributes
    ----------
    weights : ndarray of shape (nodes,)
    shifts : ndarray of shape (thresholds or 1, nodes, rows)
        What each node adds to the predictors.
    gap_changes : ndarray of shape (thresholds - 1, nodes, rows), or None
        The relative change of each gap between predictors.
    """

    threshold_count: int
    weights: FloatArray
    shifts: FloatArray
    gap_changes: FloatArray | None = None

    @classmethod
    def from_variances(
        cls, threshold_count: int, variances: FloatArray, node_count: int
    ) -> ShiftNodes:
        """Return ``node_count`` nodes for perfectly correlated errors with these ``variances``.

        They are also exact for any correlation if the integrand is a sum over the thresholds.

        ``threshold_count`` is the number of predictors that are shifted.
        """
        nodes, weights = get_hermite_rule(node_count)
        return cls(threshold_count, weights, np.sqrt(variances)[:, None] * nodes[:, None])

    @classmethod
    def from_covariances(
        cls, threshold_count: int, cov: FloatArray, node_count: int, gaps: FloatArray | None
    ) -> ShiftNodes:
        """Return the nodes for ``cov``, with ``node_count`` along the first axis.

        ``cov`` has shape (thresholds, thresholds, rows), or (1, 1, rows) for a common shift. A
        gap's error is relative to its entry of ``gaps``, if they are given.

        ``threshold_count`` is the number of predictors that are shifted.
        """
        if len(cov) == 1:
            return cls.from_variances(threshold_count, cov[0], node_count)
        nodes, weights = get_hermite_rule(node_count)
        to_gaps, from_gaps = get_gap_matrices(threshold_count)
        totals = cov.sum(axis=1)
        first_axis = totals / np.sqrt(np.maximum(totals.sum(axis=0), MIN_DENOMINATOR))
        residual_cov = np.diff(np.diff(cov - first_axis[:, None] * first_axis, axis=0), axis=1)
        other_nodes = _get_axis_nodes(len(to_gaps)).T @ _factorize_rows(residual_cov)
        other_count, row_count = other_nodes.shape[1:]
        weights = np.repeat(weights / other_count, other_count)
        gap_shifts = np.diff(first_axis, axis=0)[:, None, None] * nodes[:, None, None]
        gap_shifts = (gap_shifts + other_nodes[:, None]).reshape(-1, len(weights), row_count)
        mean_shifts = np.outer(np.repeat(nodes, other_count), first_axis.mean(axis=0))[None]
        if gaps is None:
            shifts = mean_shifts + np.tensordot(from_gaps, gap_shifts, 1)
            return cls(threshold_count, weights, shifts)
        factors = _compute_gap_factors(gap_shifts, gaps)
        return cls(
            threshold_count, weights, mean_shifts, factors / (weights @ factors)[:, None] - 1
        )

    @classmethod
    def from_direction(
        cls, direction: FloatArray, multiples: FloatArray, gaps: FloatArray | None
    ) -> ShiftNodes:
        """Return equally weighted nodes at ``multiples`` of each row's error ``direction``.

        ``gaps`` are the typical gaps, or None if the predictors may cross.
        """
        shifts, weights = (
            direction[:, None] * multiples[:, None],
            np.full(len(multiples), 1 / len(multiples)),
        )
        if gaps is None:
            return cls(len(direction), weights, shifts)
        factors = _compute_gap_factors(np.diff(shifts, axis=0), gaps)
        return cls(len(direction), weights, shifts.mean(axis=0)[None], factors - 1)

    def limit_gap_errors(self, eta: FloatArray, gaps: FloatArray | None) -> ShiftNodes:
        """Return the nodes with additive errors wherever a gap of ``eta`` exceeds ``gaps``.

        A multiplier that is relative to the typical gap would overstate the error of a wider one.
        """
        if self.gap_changes is None or gaps is None:
            return self
        is_wide = (np.diff(eta[: self.threshold_count], axis=0) > gaps[:, None])[:, None]
        gap_shifts = self.gap_changes * (is_wide * gaps[:, None, None])
        shifts = np.tensordot(get_gap_matrices(self.threshold_count)[1], gap_shifts, 1)
        return ShiftNodes(
            self.threshold_count, self.weights, self.shifts + shifts, self.gap_changes * ~is_wide
        )

    def push_forward(self, tangent: FloatArray) -> FloatArray:
        """Return the change at each node, as (predictors, nodes, rows), for ``tangent`` of eta."""
        values = np.repeat(tangent[:, None], len(self.weights), axis=1)
        if self.gap_changes is not None:
            gaps = np.diff(tangent[: self.threshold_count], axis=0)
            from_gaps = get_gap_matrices(self.threshold_count)[1]
            values[: self.threshold_count] += np.tensordot(
                from_gaps, gaps[:, None] * self.gap_changes, 1
            )
        return values

    def shift_predictors(self, eta: FloatArray) -> FloatArray:
        """Return ``eta`` at each node, with shape (predictors, nodes, rows)."""
        values = self.push_forward(eta)
        values[: self.threshold_count] += self.shifts
        return values

    def pull_back(self, derivatives: FloatArray) -> FloatArray:
        """Return ``derivatives`` by a node's predictors, on the first axis, as those by eta.

        The last two axes are nodes by rows.
        """
        if self.gap_changes is None:
            return derivatives
        to_gaps, from_gaps = get_gap_matrices(self.threshold_count)
        by_gap = np.tensordot(from_gaps.T, derivatives[: self.threshold_count], 1)
        by_gap *= np.expand_dims(self.gap_changes, tuple(range(1, derivatives.ndim - 2)))
        derivatives = derivatives.copy()
        derivatives[: self.threshold_count] += np.tensordot(to_gaps.T, by_gap, 1)
        return derivatives
