"""The description of a model's variant, by which every later stage selects its behavior."""

from dataclasses import dataclass
from typing import Literal

from ordinalrare.compatibility import Feature, select_features, validate_features
from ordinalrare.ordinal.families.families import FAMILIES
from ordinalrare.ordinal.families.threshold_structures import FLEXIBLE
from ordinalrare.ordinal.fitting.problem.options import FitOptions

type OutcomeKind = Literal["discrete", "continuous"]


@dataclass(frozen=True)
class ModelSpec:
    """A model's ``options``, and the kinds of term that its formula has."""

    options: FitOptions
    has_random_effects: bool
    has_smooth_terms: bool

    @property
    def outcome_kind(self) -> OutcomeKind:
        """Whether the outcome has levels, or is any number."""
        return "continuous" if self.options.continuous else "discrete"

    @property
    def has_scale_effects(self) -> bool:
        """Whether any term acts on the scale."""
        return bool(self.options.scale)

    @property
    def features(self) -> frozenset[Feature]:
        """The model's features in the compatibility table."""
        options = self.options
        is_cumulative = FAMILIES[self.options.family].requires_ordered_predictors
        return select_features(
            {
                Feature.PRESTO: options.is_penalized,
                Feature.CONTINUOUS_OUTCOME: self.outcome_kind == "continuous",
                Feature.RANDOM_TERMS: self.has_random_effects,
                Feature.SMOOTH_TERMS: self.has_smooth_terms,
                Feature.SCALE: self.has_scale_effects,
                Feature.NOMINAL: options.nominal,
                Feature.STRUCTURED_THRESHOLDS: options.threshold != FLEXIBLE,
                Feature.CUMULATIVE_FAMILY: is_cumulative,
                Feature.OTHER_FAMILY: not is_cumulative,
                Feature.FIRTH: options.firth,
                Feature.UNSTANDARDIZED: not options.standardize,
                Feature.SAMPLING_WEIGHTS: options.has_sampling_weights,
                Feature.SAMPLE_FRACTION: options.sample_fractions,
                Feature.CLUSTERS: options.is_clustered,
                Feature.SANDWICH: options.cov_type != "nonrobust",
            }
        )

    def validate(self, *other_features: Feature, outcome_name: str = "y") -> None:
        """Raise if this model is incompatible with ``other_features``, such as a method.

        ``outcome_name`` is quoted in error messages.
        """
        validate_features(self.features.union(other_features), outcome_name)
