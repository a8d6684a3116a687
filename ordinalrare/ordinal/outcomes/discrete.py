"""The ``OutcomeStrategy`` of an outcome with levels."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from ordinalrare.design import Rows, UnseenPolicy
from ordinalrare.exceptions import check_choice
from ordinalrare.ordinal.families.sampled import SampleFractions
from ordinalrare.ordinal.fitting.problem.data import ArrayData
from ordinalrare.ordinal.inference.context import FitContext
from ordinalrare.ordinal.inference.core.functionals import PredictionRequest, ResponseFunctional
from ordinalrare.ordinal.inference.core.records import MarginalEffects
from ordinalrare.ordinal.marginal.effects import compute_probability_effects
from ordinalrare.ordinal.marginal.means import (
    DiscreteMarginals,
    MarginalDistributions,
    MarginalMeansRequest,
)
from ordinalrare.ordinal.outcomes.options import RandomEffectsMode
from ordinalrare.ordinal.prediction.intervals import Prediction
from ordinalrare.ordinal.prediction.predictor import EFFECTS_OPTIONS, Predictor
from ordinalrare.ordinal.validation import calibration, scores


@dataclass(frozen=True)
class DiscreteOutcome:
    """The ``OutcomeStrategy`` that uses the probabilities of the outcome's levels."""

    context: FitContext

    def make_predictor(self, effects: RandomEffectsMode = "marginal") -> Predictor:
        check_choice("effects", effects, EFFECTS_OPTIONS)
        fit, frame = self.context.fit, self.context.frame
        is_conditional = fit.spec.has_random_effects and effects == "conditional"
        groups = self.context.group_effects if is_conditional else None
        return Predictor(
            fit.fitted_model,
            self.context.design,
            frame.levels,
            fit.rare_level,
            fit.options.n_jobs,
            effects,
            groups,
        )

    def parse_functional(self, request: PredictionRequest) -> ResponseFunctional:
        return ResponseFunctional.from_request(
            request, self.context.frame.levels, self.context.fit.rare_level
        )

    def parse_scalar_functional(self, request: PredictionRequest) -> ResponseFunctional:
        """Return the functional of ``request``; by default that of the rare level or its step."""
        levels, rare_index = self.context.frame.levels, self.context.fit.rare_level
        default_indices = {
            "prob": rare_index,
            "step": max(rare_index - 1, 0),
            "cumprob": min(rare_index, len(levels.observed_indices) - 2),
            "exceed": max(rare_index, 1),
        }
        if request.level is None and (which := request.resolve_which("prob")) in default_indices:
            request = request._replace(level=levels.fitted_labels[default_indices[which]])
        return self.parse_functional(request)

    def predict_with_errors(
        self,
        rows: Rows,
        functional: ResponseFunctional,
        unseen: UnseenPolicy = "auto",
        effects: RandomEffectsMode = "marginal",
    ) -> Prediction:
        predictor, context = self.make_predictor(effects), self.context
        df, correction = context.degrees_of_freedom.design_df, context.group_correction
        return predictor.predict_with_standard_errors(
            rows, functional, context.cov, df, unseen, correction, context.level_uncertainty
        )

    def average_distributions(self, request: MarginalMeansRequest) -> MarginalDistributions:
        return DiscreteMarginals.from_request(self.context, request)

    def compute_marginal_effects(self, at: Any) -> MarginalEffects:
        return compute_probability_effects(self.context, at)

    def make_scorer(self, data: ArrayData) -> scores.Scorer:
        return scores.make_discrete_scorer(self.context, data)

    def evaluate_new_data(
        self,
        data: Any,
        weights: Any,
        effects: RandomEffectsMode,
        unseen: UnseenPolicy,
        fractions: SampleFractions,
    ) -> pd.Series:
        predictor = self.make_predictor(effects)
        return scores.score_new_data(self.context, predictor, data, weights, unseen, fractions)

    def resolve_event(self, level: Any) -> tuple[Any, str]:
        levels = self.context.frame.levels
        label = levels.fitted_labels[self.context.get_level_index(level)]
        return label, f"{levels.name} = {label}"

    def predict_event(
        self, data: Any, weights: Any, level: Any, unseen: UnseenPolicy
    ) -> tuple[scores.PredictedOutcomes, int]:
        if data is None:
            return calibration.predict_held_out_outcomes(
                self.context
            ), self.context.get_level_index(level)
        predictor = self.make_predictor("conditional")
        outcomes, _ = scores.predict_new_outcomes(self.context, predictor, data, weights, unseen)
        return outcomes, self.context.get_level_index(level)
