"""Lognormal errors of the gaps between cumulative predictors, for the expected loss of a row.

A gap keeps its posterior mean and variance, and stays positive. The expected -log(gap) then rises
as the gap narrows toward its standard deviation. Without that, the gaps of thin levels would be
fitted too narrow, and the outcome's two ends would get too much probability.
"""

from typing import NamedTuple

import numpy as np

from ordinalrare.arrays import FloatArray
from ordinalrare.ordinal.families.links import RowLoss
from ordinalrare.ordinal.likelihood.factors.nodes import ShiftNodes, get_gap_matrices
from ordinalrare.ordinal.solvers.linalg.dense import MIN_DENOMINATOR


class LognormalGaps(NamedTuple):
    """The predictors ``eta`` at each node, with shape (predictors, nodes, rows).

    The ``gap_changes`` of ``nodes`` are the derivatives of the nodes' gaps by the mean gaps, less
    1. ``curvature`` has the second derivatives.
    """

    eta: FloatArray
    nodes: ShiftNodes
    curvature: FloatArray

    @classmethod
    def from_nodes(cls, nodes: ShiftNodes, eta: FloatArray, min_gaps: FloatArray) -> LognormalGaps:
        """Return ``eta`` with the errors of the additive ``nodes``, made lognormal in each gap.

        ``min_gaps`` bounds the gaps to which the errors are relative.
        """
        threshold_count, errors = nodes.threshold_count, np.diff(nodes.shifts, axis=0)
        gaps = np.diff(eta[:threshold_count], axis=0)[:, None]
        variances = (nodes.weights @ errors**2)[:, None]
        scores = errors / np.sqrt(np.maximum(variances, MIN_DENOMINATOR))

        # The variance of the log gap, its root, and then the log factor, each with two derivatives.
        squares = gaps**2 + min_gaps[:, None, None] ** 2
        log_variance = np.log1p(variances / squares)
        reciprocal_difference = -variances / (squares * (squares + variances))
        reciprocal_sum = 1 / squares + 1 / (squares + variances)
        d_variance = 2 * gaps * reciprocal_difference
        d2_variance = 2 * reciprocal_difference * (1 - 2 * gaps**2 * reciprocal_sum)
        sd = np.sqrt(np.maximum(log_variance, MIN_DENOMINATOR))
        d_sd = d_variance / (2 * sd)
        d2_sd = (d2_variance / 2 - d_sd**2) / sd
        factors = np.exp(sd * scores - log_variance / 2)
        d_log, d2_log = d_sd * scores - d_variance / 2, d2_sd * scores - d2_variance / 2

        values = nodes.shift_predictors(eta)
        from_gaps = get_gap_matrices(threshold_count)[1]
        values[:threshold_count] += np.tensordot(from_gaps, gaps * (factors - 1) - errors, 1)
        return cls(
            values,
            ShiftNodes(
                threshold_count, nodes.weights, nodes.shifts, factors * (1 + gaps * d_log) - 1
            ),
            factors * (2 * d_log + gaps * (d_log**2 + d2_log)),
        )

    def average_loss(self, node_loss: RowLoss) -> RowLoss:
        """Return the mean of ``node_loss``, with derivatives by the mean predictors.

        Its Hessians are unpacked, with the predictors on the first two axes.
        """
        (loss, grad, hess), nodes = node_loss, self.nodes
        thresholds, weights = slice(nodes.threshold_count), nodes.weights
        to_gaps, from_gaps = get_gap_matrices(nodes.threshold_count)
        hess = weights @ nodes.pull_back(nodes.pull_back(hess).swapaxes(0, 1))
        by_gap = weights @ (np.tensordot(from_gaps.T, grad[thresholds], 1) * self.curvature)
        hess[thresholds, thresholds] += np.einsum("ja,jb,jn->abn", to_gaps, to_gaps, by_gap)
        return RowLoss(weights @ loss, weights @ nodes.pull_back(grad), hess)
