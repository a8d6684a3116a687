"""Distributions averaged over the rows, with one variable set to each value in turn."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ordinalrare.arrays import BoolArray, FloatArray
from ordinalrare.exceptions import warn_at_caller
from ordinalrare.ordinal.inference.context import FitContext
from ordinalrare.ordinal.inference.core.delta_method import Estimand, Estimates, IntervalTransform
from ordinalrare.ordinal.inference.core.dual_numbers import multiply_dual
from ordinalrare.ordinal.inference.core.functionals import (
    PredictionRequest,
    ResponseFunctional,
    format_scores,
)
from ordinalrare.ordinal.marginal.averaging import average_over_population, check_estimate_count
from ordinalrare.ordinal.marginal.changes import DiscreteChange, list_predictor_changes
from ordinalrare.ordinal.marginal.counterfactual import CounterfactualProbabilities
from ordinalrare.ordinal.marginal.effects import list_differentiable_variables
from ordinalrare.ordinal.marginal.estimability import DEGENERATE, NON_ESTIMABLE, EstimabilityChecker
from ordinalrare.ordinal.marginal.populations import select_population
from ordinalrare.ordinal.marginal.values import make_change_between

ZERO_PROBABILITY_TOLERANCE = 1e-6  # bounds the solver's value of a probability whose limit is 0


@dataclass(frozen=True)
class MarginalMeansRequest:
    """The arguments of ``marginal_means`` and ``contrast``, with default ``values`` resolved."""

    variable: str | None
    values: list[Any]
    prediction_request: PredictionRequest
    at: Any
    by: Any


class MarginalDistributions(ABC):
    """Marginal distributions of the outcome. The leading axes of arrays are subgroups by values.

    A subclass computes the ``estimability_counts``.
    """

    estimability_counts: FloatArray

    def __init__(
        self, context: FitContext, request: MarginalMeansRequest, change: DiscreteChange
    ) -> None:
        self.context, self.change = context, change
        numeric_names = self._list_mean_variables(request.at)
        self.population = select_population(context, request.at, request.by, numeric_names)
        levels, prediction_request = context.frame.levels, request.prediction_request
        self.notes = (
            [format_scores(levels, prediction_request.scores)]
            if prediction_request.uses_scores(levels)
            else []
        )
        self.notes += self.population.notes

    @classmethod
    def from_request(cls, context: FitContext, request: MarginalMeansRequest) -> Self:
        """Return the marginal distributions that ``request`` selects; warn if any is NaN.

        ``context`` is the fit, with its data and inference.
        """
        context.frame.require_some_rows("marginal_means()")
        name, at = request.variable, request.at
        if name is None:
            change = DiscreteChange("", [""], np.zeros(1), "")
        elif isinstance(at, dict) and name in at and not np.ndim(at[name]):
            raise ValueError(f"at= sets {name!r}, which is the term. Pass its values in values=.")
        else:
            change = make_change_between(context, name, request.values)
        marginals = cls(context, request, change)
        if marginals.non_estimable_mask.any():
            warn_at_caller(
                "Some means are not estimable, and are NaN: they need a combination of values that "
                "the fit did not have. Narrow the rows with by= or at=, or drop the interaction."
            )
        return marginals

    def _list_mean_variables(self, at: Any) -> list[str]:
        """Return the variables that ``at`` sets to their means."""
        frame, at_means = self.context.frame, isinstance(at, str) and at == "mean"
        changes = list_predictor_changes(self.context.design, frame.sample.rows) if at_means else []
        return list_differentiable_variables(frame.design, changes)

    @property
    def non_estimable_mask(self) -> BoolArray:
        """The mask of the distributions that are not estimable."""
        return self.estimability_counts[..., NON_ESTIMABLE] > 0

    @abstractmethod
    def find_boundary(self, functional: ResponseFunctional | None) -> BoolArray:
        """Return the mask of changes from the first value that compare a probability of 0 or 1.

        The last axis is by the ratios of ``functional``, or of length 1 if it is None.
        """

    @property
    def df(self) -> FloatArray:
        """The degrees of freedom of each change from the first value."""
        return EstimabilityChecker.from_context(self.context).compute_df(
            self.estimability_counts, self.context.degrees_of_freedom
        )

    @abstractmethod
    def compute_totals(self, functional: ResponseFunctional) -> tuple[FloatArray, FloatArray]:
        """Return the linearized totals of each event of ``functional`` and of its complement."""

    @abstractmethod
    def compute_win_probabilities(self, scores: FloatArray) -> list[FloatArray]:
        """Return the win, loss and tie probabilities of each later value against the first.

        The level with the higher entry of ``scores`` wins.
        """

    @abstractmethod
    def attach_covariance(self, derivatives: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the Jacobian and the parameter covariance that correspond to ``derivatives``."""

    def evaluate_functional(self, functional: ResponseFunctional) -> FloatArray:
        """Return the ratios that ``functional`` defines, each with its gradient."""
        return functional.compute_ratios(*self.compute_totals(functional))

    def make_estimates(
        self,
        values: FloatArray,
        df: FloatArray,
        transform: IntervalTransform,
        on_boundary: Any = False,
    ) -> Estimates:
        """Return the linearized ``values`` as flat ``Estimates``, with the ratio axis outermost.

        ``df`` has their degrees of freedom, ``transform`` is the intervals' transform, and
        ``on_boundary`` marks the values at a bound.
        """

        def flatten_array(array: ArrayLike) -> np.ndarray:
            return np.moveaxis(np.broadcast_to(array, values.shape[:3]), 2, 0).ravel()

        derivatives = np.moveaxis(values[..., 1:], 2, 0).reshape(-1, values.shape[-1] - 1)
        derivatives = np.nan_to_num(derivatives, posinf=0, neginf=0)
        is_constant = ~derivatives.any(axis=1) & (
            self.context.fit.fitted_model.recession_cone is not None
        )
        jacobian, cov = self.attach_covariance(derivatives)
        estimand = Estimand(
            flatten_array(values[..., 0]),
            jacobian,
            is_constant,
            transform,
            flatten_array(on_boundary),
        )
        return self.context.apply_delta_method(estimand, flatten_array(df[..., None]), cov)

    def make_index(self, levels: list[Any] | None, name: str | None, values: list[Any]) -> pd.Index:
        """Return the row labels: ``levels`` by subgroups by ``values``, omitting absent axes.

        ``name`` labels the axis of ``values``.
        """
        table = self.population.labels
        if levels is not None:
            table = pd.DataFrame({"level": levels}).merge(table, "cross", suffixes=("", " (by)"))
        if name is not None:
            table = table.merge(pd.DataFrame({name: values}), "cross", suffixes=(" (by)", ""))
        if table.shape[1] < 2:
            return pd.Index(table.squeeze(axis=1) if table.shape[1] else ["all rows"])
        return pd.MultiIndex.from_frame(table)


class DiscreteMarginals(MarginalDistributions):
    """The marginal distributions of a discrete outcome, as linearized mean probabilities."""

    def __init__(
        self, context: FitContext, request: MarginalMeansRequest, change: DiscreteChange
    ) -> None:
        super().__init__(context, request, change)
        level_count = context.fit.fitted_model.family.level_count
        mean_count = len(self.population.labels) * len(change.levels) * level_count
        check_estimate_count(context, mean_count, "mean probabilities")
        function = CounterfactualProbabilities(
            context.fit.fitted_model,
            context.frame.design,
            change,
            EstimabilityChecker.from_context(context),
        )
        values, self.estimability_counts, self._cov = average_over_population(
            context, function, self.population
        )
        self._prob = prob = values.reshape(
            *self.estimability_counts.shape[:2], -1, values.shape[-1]
        )
        self._by_level = function.checker.split_by_level(self.estimability_counts)
        is_constant = self._by_level.interior == 0
        prob[is_constant, 1:] = 0
        prob[is_constant & (prob[..., 0] < ZERO_PROBABILITY_TOLERANCE)] = 0
        prob[self.non_estimable_mask] = np.nan

    def find_boundary(self, functional: ResponseFunctional | None) -> BoolArray:
        """Return the mask of changes from the first value that compare a probability of 0 or 1.

        The probabilities are those of ``functional``.
        """
        on_boundary = self.estimability_counts[:, 1:, [DEGENERATE]] > 0
        is_positive = self._by_level.vanishing[:, 1:] == 0
        for weights in (
            (functional.event_weights, functional.complement_weights) if functional else ()
        ):
            on_boundary = on_boundary | (is_positive @ weights.T == 0)
        return on_boundary

    def compute_totals(self, functional: ResponseFunctional) -> tuple[FloatArray, FloatArray]:
        """Return the linearized totals of each event of ``functional`` and of its complement."""
        return functional.event_weights @ self._prob, functional.complement_weights @ self._prob

    def compute_win_probabilities(self, scores: FloatArray) -> list[FloatArray]:
        """Return the win, loss and tie probabilities against the first value, under ``scores``."""
        reference_prob, other_prob = self._prob[:, :1], self._prob[:, 1:]
        comparison_masks = (
            scores[:, None] > scores,
            scores[:, None] < scores,
            scores[:, None] == scores,
        )
        return [
            multiply_dual(other_prob, mask @ reference_prob).sum(axis=2, keepdims=True)
            for mask in comparison_masks
        ]

    def attach_covariance(self, derivatives: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return ``derivatives``, which are the Jacobian, and the covariance of the means."""
        return derivatives, self._cov
