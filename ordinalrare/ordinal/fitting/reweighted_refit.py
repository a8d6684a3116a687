"""Unpenalized fits of the same rows under many weight vectors, solved as one batch."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray
from ordinalrare.ordinal.fitting.mle.maximum_likelihood import is_hessian_singular
from ordinalrare.ordinal.fitting.problem.problem import Problem
from ordinalrare.ordinal.fitting.result import FitResult
from ordinalrare.ordinal.likelihood.likelihood import Likelihood
from ordinalrare.ordinal.solvers.newton import minimize_proximal_newton
from ordinalrare.ordinal.solvers.objective import EvaluationBatch
from ordinalrare.ordinal.solvers.penalties import make_zero_penalty
from ordinalrare.ordinal.solvers.wrappers import ObjectiveWrapper

_TOLERANCE = 1e-8  # small enough that a diverging slope makes the Hessian singular


@dataclass(frozen=True)
class _ReweightedObjective(ObjectiveWrapper):
    """``base`` with one row of ``weights`` per problem, each with the total weight of ``base``."""

    base: Likelihood
    weights: FloatArray

    @property
    def hessian_cost(self) -> float:
        """Minus infinity: every pass computes Hessians, which keeps the problems in order."""
        return -np.inf

    def evaluate(
        self, x: FloatArray, hessian_mask: BoolArray | None = None, problem_indices: Any = None
    ) -> EvaluationBatch:
        """Return the loss and its derivatives at ``x``, each problem under its row of weights.

        ``hessian_mask`` selects the problems that get Hessians. ``problem_indices`` identifies the
        problems within the batch.
        """
        weights = self.weights if problem_indices is None else self.weights[problem_indices]
        source = self.base.source.map_blocks(
            lambda block: replace(block, weight=weights[:, block.row_indices])
        )
        return replace(self.base, source=source).evaluate(x)


def can_reweight(problem: Problem, fit: FitResult) -> bool:
    """Return whether refits of ``fit`` need no tuning, and ``problem`` no row constraints."""
    needs_tuning = (
        fit.options.is_penalized
        or fit.options.firth
        or fit.spec.has_smooth_terms
        or fit.spec.has_random_effects
    )
    return not (
        needs_tuning
        or fit.options.scale
        or fit.continuous_thresholds
        or fit.fitted_model.recession_cone
        or problem.likelihood.can_cross
    )


def refit_with_weights(
    problem: Problem, x: FloatArray, weights: FloatArray
) -> list[FloatArray | None]:
    """Return the estimates of ``problem`` for each row of ``weights``, starting from ``x``.

    An entry is None if its fit did not converge, or may be separated or aliased.
    """
    normalized_weights = weights * (problem.total_weight / weights.sum(axis=1, keepdims=True))
    objective = _ReweightedObjective(problem.likelihood, normalized_weights)
    start = np.tile(x, (len(weights), 1))
    solution = minimize_proximal_newton(
        objective, make_zero_penalty(*start.shape), objective.evaluate(start), _TOLERANCE
    )
    outcomes = zip(solution.x, solution.converged.tolist(), solution.evaluations.hess)
    return [
        estimate if converged and not is_hessian_singular(problem, hess) else None
        for estimate, converged, hess in outcomes
    ]
