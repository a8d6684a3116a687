"""The ``OutcomeStrategy`` of a continuous outcome."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ordinalrare.design import Rows, UnseenPolicy
from ordinalrare.ordinal.families.sampled import SampleFractions
from ordinalrare.ordinal.fitting.problem.data import ArrayData
from ordinalrare.ordinal.inference.continuous_context import ContinuousFitContext
from ordinalrare.ordinal.inference.core.functionals import PredictionRequest, ResponseFunctional
from ordinalrare.ordinal.inference.core.records import MarginalEffects
from ordinalrare.ordinal.marginal.continuous import ContinuousMarginals, compute_mean_effects
from ordinalrare.ordinal.marginal.means import MarginalDistributions, MarginalMeansRequest
from ordinalrare.ordinal.marginal.values import format_value
from ordinalrare.ordinal.outcomes.discrete import DiscreteOutcome
from ordinalrare.ordinal.outcomes.options import RandomEffectsMode
from ordinalrare.ordinal.prediction.continuous import (
    ContinuousPredictor,
    make_continuous_functional,
)
from ordinalrare.ordinal.prediction.intervals import Prediction
from ordinalrare.ordinal.validation import continuous as evaluation
from ordinalrare.ordinal.validation.scores import PredictedOutcomes, Scorer

_DEFAULT_EVENT_PROPORTION = 0.1  # of the observations, which reach the default cutoff


@dataclass(frozen=True)
class ContinuousOutcome:
    """The ``OutcomeStrategy`` that uses the distribution over all distinct outcome values."""

    context: ContinuousFitContext

    def make_predictor(self, effects: RandomEffectsMode = "marginal") -> ContinuousPredictor:
        predictor = DiscreteOutcome(self.context).make_predictor(effects)
        return ContinuousPredictor(**vars(predictor), distribution=self.context.distribution)

    def parse_functional(self, request: PredictionRequest) -> ResponseFunctional:
        return make_continuous_functional(request, self.context.levels)

    def parse_scalar_functional(self, request: PredictionRequest) -> ResponseFunctional:
        return self.parse_functional(request)

    def predict_with_errors(
        self,
        rows: Rows,
        functional: ResponseFunctional,
        unseen: UnseenPolicy = "auto",
        effects: RandomEffectsMode = "marginal",
    ) -> Prediction:
        predictor, df = self.make_predictor(effects), self.context.degrees_of_freedom.design_df
        return predictor.predict_with_joint_covariance(
            rows, functional, self.context.joint_covariance, df, unseen
        )

    def average_distributions(self, request: MarginalMeansRequest) -> MarginalDistributions:
        return ContinuousMarginals.from_request(self.context, request)

    def compute_marginal_effects(self, at: Any) -> MarginalEffects:
        return compute_mean_effects(self.context, at)

    def make_scorer(self, data: ArrayData) -> Scorer:
        return evaluation.make_continuous_scorer(self.context, data)

    def evaluate_new_data(
        self,
        data: Any,
        weights: Any,
        effects: RandomEffectsMode,
        unseen: UnseenPolicy,
        fractions: SampleFractions,
    ) -> pd.Series:
        forecast, y, weights, _ = evaluation.predict_new_distributions(
            self.context, self.make_predictor(), data, weights, unseen
        )
        return pd.Series(forecast.compute_all_scores(y, weights), evaluation.SCORE_NAMES)

    def resolve_event(self, level: Any) -> tuple[Any, str]:
        """Return the cutoff ``level``, by default the top decile's, and its event's name."""
        values, counts, cutoff = self.context.distribution.values, self.context.counts, level
        if level is None:
            weight_below = (1 - _DEFAULT_EVENT_PROPORTION) * counts.sum()
            index = counts.cumsum().searchsorted(weight_below, "right")
            cutoff = values[np.clip(index, 1, len(counts) - 1)].item()
        if not (isinstance(cutoff, Real) and values[0] < cutoff <= values[-1]):
            raise ValueError(
                f"level must be a number to reach, above {values[0]:g} and up to {values[-1]:g}; "
                f"got {level!r}."
            )
        return cutoff, f"{self.context.frame.levels.name} >= {format_value(cutoff)}"

    def predict_event(
        self, data: Any, weights: Any, level: Any, unseen: UnseenPolicy
    ) -> tuple[PredictedOutcomes, int]:
        if data is None:
            return evaluation.predict_held_out_outcomes(self.context, level), 1
        forecast, y, weights, row_indices = evaluation.predict_new_distributions(
            self.context, self.make_predictor(), data, weights, unseen
        )
        return forecast.predict_exceedance(level, y, weights, row_indices), 1
