"""The selection of a fit's ``OutcomeStrategy``."""

from ordinalrare.ordinal.inference.context import FitContext
from ordinalrare.ordinal.inference.continuous_context import ContinuousFitContext
from ordinalrare.ordinal.outcomes.continuous import ContinuousOutcome
from ordinalrare.ordinal.outcomes.discrete import DiscreteOutcome
from ordinalrare.ordinal.outcomes.strategy import OutcomeStrategy


def select_outcome_strategy(context: FitContext) -> OutcomeStrategy:
    """Return the strategy for the kind of outcome that ``context`` has."""
    if isinstance(context, ContinuousFitContext):
        return ContinuousOutcome(context)
    return DiscreteOutcome(context)
