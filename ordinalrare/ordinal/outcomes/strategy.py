"""The operations whose numerics differ between a discrete and a continuous outcome."""

from typing import Any, Protocol

import pandas as pd

from ordinalrare.design import Rows, UnseenPolicy
from ordinalrare.ordinal.families.sampled import SampleFractions
from ordinalrare.ordinal.fitting.problem.data import ArrayData
from ordinalrare.ordinal.inference.context import FitContext
from ordinalrare.ordinal.inference.core.functionals import PredictionRequest, ResponseFunctional
from ordinalrare.ordinal.inference.core.records import MarginalEffects
from ordinalrare.ordinal.marginal.means import MarginalDistributions, MarginalMeansRequest
from ordinalrare.ordinal.outcomes.options import RandomEffectsMode
from ordinalrare.ordinal.prediction.intervals import Prediction
from ordinalrare.ordinal.prediction.predictor import Predictor
from ordinalrare.ordinal.validation.scores import PredictedOutcomes, Scorer


class OutcomeStrategy(Protocol):
    """Predictions, estimands and scores of one fit, for its kind of outcome."""

    @property
    def context(self) -> FitContext:
        """The fit and its data."""

    def make_predictor(self, effects: RandomEffectsMode = "marginal") -> Predictor:
        """Return the predictor of new rows, with random effects treated as in ``effects``."""

    def parse_functional(self, request: PredictionRequest) -> ResponseFunctional:
        """Return the functional of the outcome's distribution that ``request`` names."""

    def parse_scalar_functional(self, request: PredictionRequest) -> ResponseFunctional:
        """Return the functional that ``request`` names, with defaults that make it one number."""

    def predict_with_errors(
        self,
        rows: Rows,
        functional: ResponseFunctional,
        unseen: UnseenPolicy = "auto",
        effects: RandomEffectsMode = "marginal",
    ) -> Prediction:
        """Return ``functional`` for each of ``rows``, with its standard error.

        ``unseen`` is the policy for unseen levels, and ``effects`` the treatment of random effects.
        """

    def average_distributions(self, request: MarginalMeansRequest) -> MarginalDistributions:
        """Return the mean distributions over the rows and values that ``request`` selects."""

    def compute_marginal_effects(self, at: Any) -> MarginalEffects:
        """Return each predictor's marginal effect, averaged over the rows that ``at`` selects."""

    def make_scorer(self, data: ArrayData) -> Scorer:
        """Return the scorer of refits on the training ``data``."""

    def evaluate_new_data(
        self,
        data: Any,
        weights: Any,
        effects: RandomEffectsMode,
        unseen: UnseenPolicy,
        fractions: SampleFractions,
    ) -> pd.Series:
        """Return the scores of the predictions for ``data``, sampled with ``fractions``.

        ``weights``, ``effects`` and ``unseen`` are as in ``OrdinalResults.evaluate``.
        """

    def resolve_event(self, level: Any) -> tuple[Any, str]:
        """Return ``level``, or its default if it is None, and the name of that event."""

    def predict_event(
        self, data: Any, weights: Any, level: Any, unseen: UnseenPolicy
    ) -> tuple[PredictedOutcomes, int]:
        """Return predictions and outcomes of ``data``, and the index of the event ``level``.

        If ``data`` is None, they are the held-out predictions of the training rows. ``weights`` has
        the rows' weights, and ``unseen`` is the policy for unseen levels.
        """
