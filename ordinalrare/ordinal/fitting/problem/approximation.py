"""The Laplace approximation: a quadratic model of the loss, combined with a normal prior."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray, IntArray
from ordinalrare.ordinal.fitting.problem import sandwich
from ordinalrare.ordinal.fitting.problem.problem import Problem
from ordinalrare.ordinal.solvers.linalg.dense import reflect_negative_eigenvalues

_MIN_RELATIVE_EIGENVALUE = 1e-16  # a lower bound, relative to the largest eigenvalue


@dataclass(frozen=True)
class QuadraticApproximation:
    """The second-order expansion of the mean loss at the estimate ``x``.

    ``meat`` is the variance of the scores if rows have sampling weights or clusters, else None.
    """

    x: FloatArray
    grad: FloatArray
    hess: FloatArray
    meat: FloatArray | None
    total_weight: float

    @classmethod
    def from_problem(
        cls,
        problem: Problem,
        x: FloatArray,
        degenerate_directions: FloatArray | None = None,
        needs_meat: bool = True,
    ) -> QuadraticApproximation:
        """Return the expansion of the loss of ``problem`` at ``x``.

        ``degenerate_directions`` is passed to ``sandwich.compute_meat``, if ``needs_meat``.
        """
        point = problem.likelihood.evaluate(x[None])
        hess = (
            point.hess[0]
            if problem.likelihood.has_exact_hessian
            else problem.likelihood.compute_observed_information(x)
        )
        hess = hess if problem.likelihood.is_convex else reflect_negative_eigenvalues(hess)
        return cls(
            x,
            point.grad[0],
            hess,
            sandwich.compute_meat(problem, x, hess, degenerate_directions) if needs_meat else None,
            problem.total_weight,
        )

    def with_prior(self, hess: FloatArray, meat: FloatArray | float) -> QuadraticApproximation:
        """Return the expansion plus a zero-mean normal prior, with ``hess`` in the mean loss.

        ``meat``, the prior's contribution to the sandwich, is ``hess`` times the design effect.
        """
        total_meat = None if self.meat is None else self.meat + meat
        return QuadraticApproximation(
            self.x, self.grad + hess @ self.x, self.hess + hess, total_meat, self.total_weight
        )

    def select_parameters(self, selection: IntArray | BoolArray) -> QuadraticApproximation:
        """Return the expansion in the parameters in ``selection``, with the others fixed."""
        submatrix = np.ix_(selection, selection)
        meat = None if self.meat is None else self.meat[submatrix]
        return QuadraticApproximation(
            self.x[selection], self.grad[selection], self.hess[submatrix], meat, self.total_weight
        )


@dataclass(frozen=True)
class DiagonalizedApproximation:
    """A ``QuadraticApproximation`` in a basis that diagonalizes its Hessian and the prior.

    Along column j of ``basis``, the Hessian is ``curvature[j]``, and the prior precision is
    proportional to ``penalized_mask[j]``. Row j of ``penalized_axes`` expresses the j-th penalized
    parameter, in units of its prior standard deviation, in this basis.
    """

    basis: FloatArray
    penalized_axes: FloatArray
    curvature: FloatArray
    penalized_mask: BoolArray
    coordinates: FloatArray
    grad: FloatArray
    meat: FloatArray | None
    total_weight: float

    @classmethod
    def from_approximation(
        cls, approximation: QuadraticApproximation, precision: FloatArray
    ) -> DiagonalizedApproximation:
        """Diagonalize ``approximation`` with the prior ``precision``, given up to a factor."""
        hess = approximation.hess
        penalized_indices = np.flatnonzero(precision > 0)
        free_indices = np.flatnonzero(precision == 0)
        root_precision = np.sqrt(precision[penalized_indices])

        # The unpenalized parameters, and their regression on the penalized ones.
        free_curvature, free_axes = np.linalg.eigh(hess[np.ix_(free_indices, free_indices)])
        free_curvature = np.maximum(free_curvature, _MIN_RELATIVE_EIGENVALUE * free_curvature.max())
        regression = (free_axes / free_curvature) @ (
            free_axes.T @ hess[np.ix_(free_indices, penalized_indices)]
        )
        # The Schur complement of the unpenalized block, in units of the prior.
        schur_complement = (
            hess[np.ix_(penalized_indices, penalized_indices)]
            - hess[np.ix_(penalized_indices, free_indices)] @ regression
        )
        penalized_curvature, penalized_axes = np.linalg.eigh(
            schur_complement / np.outer(root_precision, root_precision)
        )

        basis = np.zeros_like(hess)
        basis[np.ix_(free_indices, free_indices)] = free_axes
        basis[np.ix_(penalized_indices, penalized_indices)] = (
            penalized_axes / root_precision[:, None]
        )
        basis[np.ix_(free_indices, penalized_indices)] = (
            -regression @ basis[np.ix_(penalized_indices, penalized_indices)]
        )
        axes = np.zeros((len(penalized_indices), len(hess)))
        axes[:, penalized_indices] = penalized_axes
        curvature = np.zeros(len(hess))
        curvature[free_indices] = free_curvature
        curvature[penalized_indices] = np.maximum(penalized_curvature, 0)
        return cls(
            basis=basis,
            penalized_axes=axes,
            curvature=curvature,
            penalized_mask=precision > 0,
            coordinates=(root_precision * approximation.x[penalized_indices]) @ axes,
            grad=approximation.grad @ basis,
            meat=None if approximation.meat is None else basis.T @ approximation.meat @ basis,
            total_weight=approximation.total_weight,
        )

    @property
    def design_effect(self) -> float:
        """The ratio of score variance to information, over the penalized parameters."""
        if self.meat is None or not self.curvature[self.penalized_mask].any():
            return 1.0
        return float(
            self.meat.diagonal()[self.penalized_mask].sum()
            / self.curvature[self.penalized_mask].sum()
        )

    @cached_property
    def information(self) -> FloatArray:
        """The curvature of the total log-likelihood along each column of ``basis``."""
        return self.curvature * self.total_weight / self.design_effect

    @cached_property
    def score(self) -> FloatArray:
        """The gradient of the log-likelihood where the penalized parameters are 0."""
        return (
            self.information * self.coordinates - self.grad * self.total_weight / self.design_effect
        )

    def compute_posterior(self, prior_variance: FloatArray) -> DiagonalPosterior:
        """Return the posterior under each row of ``prior_variance``."""
        precision = self.penalized_mask / prior_variance
        variance = 1 / (self.information + precision)
        terms = (
            np.log(np.where(self.penalized_mask, precision * variance, 1))
            + variance * self.score**2
        )
        return DiagonalPosterior(variance * self.score, variance, terms @ self.penalized_mask / 2)


class DiagonalPosterior(NamedTuple):
    """Posterior means and variances, of shape (priors, basis), and each prior's log evidence."""

    mean: FloatArray
    variance: FloatArray
    log_evidence: FloatArray
