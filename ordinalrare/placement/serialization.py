"""A Learning to Place fit as plain data, in the layout that ``docs/saving.md`` describes."""

import io
import pickle
import sys
from collections.abc import Mapping
from contextlib import suppress
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

from ordinalrare.archive import LIBRARIES, Schema, State
from ordinalrare.design import dump_sample, load_sample, read_numeric_outcome
from ordinalrare.exceptions import StorageError
from ordinalrare.placement.data.boosted_trees import TreeEnsemble
from ordinalrare.placement.data.encoding import FeatureEncoder
from ordinalrare.placement.data.options import L2POptions
from ordinalrare.placement.distribution.hazard import ContinuationRatioModel, HazardBasis
from ordinalrare.placement.distribution.marginal import MarginalDistribution
from ordinalrare.placement.distribution.model import (
    DistributionModel,
    DriftStatistics,
    EnsembleMember,
    HeldOutPredictions,
)
from ordinalrare.placement.distribution.predictive import PredictiveDistribution
from ordinalrare.placement.pairwise.bradley_terry import BradleyTerryBooster
from ordinalrare.placement.pairwise.classifier import SklearnPairClassifier
from ordinalrare.placement.pairwise.pairs import PairClassifier
from ordinalrare.placement.pairwise.scorer import PairwiseScorer
from ordinalrare.placement.predictors import PredictorBuilder
from ordinalrare.placement.record import L2PFit
from ordinalrare.placement.training.model import PlacementModel, RankCalibration

_OPTIONS = Schema(
    L2POptions,
    classifier="classifier",
    pairs="pairs",
    neighbors="neighbors",
    voters="voters",
    placement="placement",
    random_state="random_state",
    n_jobs="n_jobs",
    progress="progress",
)
_ENCODER = Schema(
    FeatureEncoder,
    incomplete_columns="imputed_columns",
    medians="medians",
    indicator_columns="indicator_columns",
    target_encoded_columns="target_encoded_columns",
    target_encodings="target_encodings",
    imputation_rows="imputation_rows",
)
_CALIBRATION = Schema(
    RankCalibration,
    scores="scores",
    score_ranks="score_ranks",
    raw_ranks="raw_ranks",
    calibrated_ranks="calibrated_ranks",
    outcomes="outcomes",
    predicted="predicted",
    ranks="ranks",
    pair_accuracy="pair_accuracy",
    effective_sample_fraction="effective_sample_fraction",
)
_BASIS = Schema(
    HazardBasis,
    degree="degree",
    low="lower_knot",
    center="center",
    high="upper_knot",
    has_exposure="has_exposure",
)
_HAZARD = Schema(
    ContinuationRatioModel,
    cutoffs="cut_points",
    thresholds="thresholds",
    coef="coef",
    inverse_temperature="inverse_temperature",
)
_MARGINAL = Schema(
    MarginalDistribution,
    values="values",
    survival="survival",
    tail_start="tail_start_index",
    scale="scale",
    shape="shape",
    is_integer="is_integer",
)
_PREDICTIVE = Schema(PredictiveDistribution, knots="knots", log_odds="log_odds")
_HELD_OUT_CASES = Schema(
    HeldOutPredictions, y="y", weights="weights", rank="ranks", groups="groups"
)
_DRIFT = Schema(
    DriftStatistics,
    start_times="start_times",
    end_times="end_times",
    case_counts="case_counts",
    proportion_above="proportion_above",
    ratio="total_ratio",
    coverage="coverage",
)

_CLASSIFIER_LIBRARIES = LIBRARIES | {"sklearn", "lightgbm"}


def dump_fit(fit: L2PFit) -> State:
    """Return the state of ``fit``, with its training cases."""
    return {
        "sample": dump_sample(fit.sample, with_rows=True),
        "keeps_missing": fit.predictors.keeps_missing,
        "model": dump_model(fit.model),
        "label": fit.label_column,
        "time": fit.time_column,
        "population_size": fit.population_size,
    }


def load_fit(state: Mapping[str, Any], scope: Mapping[str, Any]) -> L2PFit:
    """Return the fit that ``state`` describes. ``scope`` supplies the user's functions."""
    sample = load_sample(state["sample"], scope)
    predictors = PredictorBuilder(sample.design, state["keeps_missing"])
    y = read_numeric_outcome(sample)
    model = _load_model(state["model"], scope)
    return L2PFit(
        sample, predictors, y, model, state["label"], state["time"], state["population_size"]
    )


def dump_encoder(encoder: FeatureEncoder) -> State:
    """Return the state of ``encoder``."""
    return _ENCODER.dump(encoder)


def dump_model(model: PlacementModel) -> State:
    """Return the state of ``model``. Only a scikit-learn classifier is pickled."""
    options = _OPTIONS.dump(model.options)
    if not isinstance(options["classifier"], str):
        options["classifier"] = _pickle_classifier(options["classifier"])
    return {
        "options": options,
        **_dump_member(EnsembleMember(model.encoder, model.scorer)),
        "training_outcomes": model.training_outcomes,
        "calibration": _CALIBRATION.dump_optional(model.calibration),
        "distribution": model.distribution and _dump_distribution(model.distribution),
    }


def _load_model(state: Mapping[str, Any], scope: Mapping[str, Any]) -> PlacementModel:
    classifier = state["options"]["classifier"]
    if isinstance(classifier, bytes):
        classifier = _ClassifierUnpickler(classifier, scope).load()
    options, distribution_state = (
        _OPTIONS.load(state["options"], classifier=classifier),
        state["distribution"],
    )
    return PlacementModel(
        *_load_member(state, options, scope),
        state["training_outcomes"],
        _CALIBRATION.load_optional(state["calibration"]),
        distribution_state and _load_distribution(distribution_state, options, scope),
    )


def _pickle_classifier(classifier: Any) -> bytes:
    try:
        return pickle.dumps(classifier)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise StorageError(
            f"The classifier, a {type(classifier).__name__}, is saved as a pickle, and cannot be "
            f"pickled ({error}). It must hold no lambda, local function or open resource: define "
            "its functions and classes at the top level of a module, and fit the model again."
        ) from error


class _ClassifierUnpickler(pickle.Unpickler):
    """Reads a classifier without importing any package of the user's.

    This is no sandbox: a pickle can still call whatever it finds.
    """

    def __init__(self, content: bytes, scope: Mapping[str, Any]) -> None:
        super().__init__(io.BytesIO(content))
        self.scope = scope

    def find_class(self, module: str, name: str) -> Any:
        """Look ``name`` up in a library or an imported package, and failing that in ``scope``.

        ``module`` is the name of the module that defines it.
        """
        package = module.partition(".")[0]
        if package in _CLASSIFIER_LIBRARIES or package in sys.modules:
            with suppress(AttributeError, ModuleNotFoundError):
                return super().find_class(module, name)
        for qualified_name in (f"{module}.{name}", name):
            with suppress(AttributeError):
                return attrgetter(qualified_name)(SimpleNamespace(self.scope))
        raise StorageError(
            f"The model's classifier uses {module}.{name}, which is not available. Import or "
            f"define it before calling load, or pass scope={{{name!r}: ...}}."
        )


def _dump_classifier(classifier: Any) -> State:
    if isinstance(classifier, BradleyTerryBooster):
        return classifier.to_state()
    return {"pickle": _pickle_classifier(classifier.model)}


def _load_classifier(state: State, scope: Mapping[str, Any]) -> PairClassifier:
    if "pickle" in state:
        return SklearnPairClassifier(_ClassifierUnpickler(state["pickle"], scope).load())
    return BradleyTerryBooster.from_state(state)


def _dump_member(member: EnsembleMember) -> State:
    return {
        "encoder": dump_encoder(member.encoder),
        "classifier": _dump_classifier(member.scorer.classifier),
        "voters": member.scorer.voters,
        "voter_outcomes": member.scorer.voter_outcomes,
    }


def _load_member(
    state: Mapping[str, Any], options: L2POptions, scope: Mapping[str, Any]
) -> EnsembleMember:
    classifier = _load_classifier(state["classifier"], scope)
    scorer = PairwiseScorer(classifier, state["voters"], state["voter_outcomes"], options)
    return EnsembleMember(_ENCODER.load(state["encoder"]), scorer)


def _dump_distribution(distribution: DistributionModel) -> State:
    hazard, held_out = distribution.hazard_model, distribution.held_out
    trees = None if hazard.trees is None else hazard.trees.text
    predictive = _PREDICTIVE.dump(held_out.predictive)
    predictive["marginal"] = _MARGINAL.dump(distribution.marginal)
    return {
        "hazard": _HAZARD.dump(hazard) | {"basis": _BASIS.dump(hazard.basis), "trees": trees},
        "fold_models": list(map(_dump_member, distribution.fold_models)),
        "held_out": _HELD_OUT_CASES.dump(held_out) | {"predictive": predictive},
        "exposures": distribution.log_exposure_range,
        "drift": _DRIFT.dump_optional(distribution.drift),
    }


def _load_distribution(
    state: Mapping[str, Any], options: L2POptions, scope: Mapping[str, Any]
) -> DistributionModel:
    hazard, saved_predictive = state["hazard"], state["held_out"]["predictive"]
    trees = None if hazard["trees"] is None else TreeEnsemble(hazard["trees"])
    marginal = _MARGINAL.load(saved_predictive["marginal"])
    predictive = _PREDICTIVE.load(saved_predictive, marginal=marginal)
    return DistributionModel(
        hazard_model=_HAZARD.load(hazard, basis=_BASIS.load(hazard["basis"]), trees=trees),
        fold_models=[_load_member(member, options, scope) for member in state["fold_models"]],
        held_out=_HELD_OUT_CASES.load(state["held_out"], predictive=predictive),
        log_exposure_range=state["exposures"],
        drift=_DRIFT.load_optional(state["drift"]),
    )
