"""An ordinal fit as plain data, in the layout that ``docs/saving.md`` describes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ordinalrare.archive import Schema, State, to_serializable_label
from ordinalrare.arrays import FloatArray, IntArray
from ordinalrare.design import ContinuousLevels, OutcomeLevels, Sample, dump_sample, load_sample
from ordinalrare.design.terms.smooth import SmoothFactor
from ordinalrare.ordinal.blocks.aliasing import AliasRelations
from ordinalrare.ordinal.blocks.interaction_columns import InteractionColumns
from ordinalrare.ordinal.blocks.standardization import Standardizer
from ordinalrare.ordinal.data.model_frame import ModelFrame, RowStorage
from ordinalrare.ordinal.families.isotonic import IsotonicCorrection
from ordinalrare.ordinal.families.parameter_layout import ParameterLayout
from ordinalrare.ordinal.fitting.priors.smooth_prior import PriorHyperparameters
from ordinalrare.ordinal.fitting.problem.options import FitOptions
from ordinalrare.ordinal.fitting.problem.path_records import RegularizationPath, TuningResult
from ordinalrare.ordinal.fitting.result import ConvergenceInfo, FitResult
from ordinalrare.ordinal.inference.context import FitContext
from ordinalrare.ordinal.inference.continuous_context import ContinuousFitContext
from ordinalrare.ordinal.inference.core.corrections import GroupCorrection
from ordinalrare.ordinal.inference.core.degrees_of_freedom import DegreesOfFreedom
from ordinalrare.ordinal.inference.core.parameter_names import ParameterNames
from ordinalrare.ordinal.inference.core.records import FitStatistics, HeldOutScores
from ordinalrare.ordinal.inference.covariance.threshold_covariance import JointCovariance
from ordinalrare.ordinal.inference.level_effects import LevelUncertainty
from ordinalrare.ordinal.inference.parameter_intervals import compute_wald_intervals
from ordinalrare.ordinal.likelihood.continuous.thresholds import ContinuousThresholds
from ordinalrare.ordinal.likelihood.factors.effects import FactorEffects, LevelEffects
from ordinalrare.ordinal.likelihood.fitted_model import FittedModel
from ordinalrare.ordinal.likelihood.mixed.covariance import CholeskyParameterization
from ordinalrare.ordinal.likelihood.mixed.integration import Integration
from ordinalrare.ordinal.likelihood.mixed.posterior import GroupEffects
from ordinalrare.ordinal.likelihood.mixed.posterior_grid import PosteriorGrid
from ordinalrare.ordinal.likelihood.parameter_transform import ParameterTransform
from ordinalrare.ordinal.likelihood.separation import RecessionCone
from ordinalrare.sampling.folds import FoldAssignment

_OPTIONS = Schema(
    FitOptions,
    link="link",
    family="family",
    threshold="threshold",
    penalty="penalty",
    lam="lam",
    slope_penalty="slope_penalty",
    standardize="standardize",
    scale="scale",
    cv="cv",
    scoring="scoring",
    cov_type="cov_type",
    has_sampling_weights="has_sampling_weights",
    sample_fractions="sample_fractions",
    random_state="random_state",
    n_jobs="n_jobs",
    firth="firth",
    quadrature="quadrature",
    continuous="continuous",
    auto_shrinkage="auto_shrinkage",
    slope_ridge="slope_ridge",
    nominal="nominal",
    parallel="parallel",
)
_CONVERGENCE = Schema(
    ConvergenceInfo,
    objective="objective",
    residual="residual",
    converged="converged",
    iterations="iteration_count",
)
_STATISTICS = Schema(
    FitStatistics,
    llf="llf",
    df="df",
    llnull="llnull",
    crossing="crossing",
    touching="touching",
    cluster_count="cluster_count",
    stratum_count="stratum_count",
)
_PATH = Schema(
    RegularizationPath,
    lams="lams",
    objective="objective",
    residual="residual",
    converged="converged",
    iterations="iteration_count",
    held_out_scores="held_out_scores",
    folds_converged="folds_converged",
    df="df",
    log_det="log_det",
)
_TUNING = Schema(
    TuningResult, criterion="scores", standard_error="standard_errors", lam_max="lam_max"
)
_SPLIT = Schema(
    FoldAssignment,
    fold_index="part_index",
    train="train_mask",
    test="test_mask",
    row_indices="row_indices",
    weights="weight",
)
_CORRECTION = Schema(
    GroupCorrection,
    cov="cov",
    indices="indices",
    gradients="gradients",
    bias="bias",
    effect_gradients="effect_gradients",
)
_RECESSION_CONE = Schema(RecessionCone, basis="basis", inequalities="inequalities")
_ALIASES = Schema(AliasRelations, weights="weights", mean="mean", tolerance="tolerance")
_DEGREES_OF_FREEDOM = Schema(DegreesOfFreedom, design="design_df", columns="column_df")
_HELD_OUT = Schema(
    HeldOutScores, fold_count="fold_count", table="table", is_optimistic="is_optimistic"
)
_HYPERPARAMETERS = Schema(
    PriorHyperparameters,
    prior_sd="prior_sd",
    design_effect="design_effect",
    factor_covariances="factor_covs",
)
_LEVEL_EFFECTS = Schema(
    LevelEffects,
    column="column",
    basis="basis",
    prior_map="prior_map",
    prior_cov="prior_cov",
    design_effect="design_effect",
    mean="mean",
    cov="cov",
    has_indicators="has_indicators",
)
_LEVEL_UNCERTAINTY = Schema(
    LevelUncertainty, loadings="loadings", directions="directions", variances="variances"
)
_INTERACTIONS = Schema(InteractionColumns, columns="columns", centers="centers", scales="scales")
_STANDARDIZATION = Schema(
    Standardizer, column_indices="columns", center="center", scale="scale", offset="offset"
)
_THRESHOLDS = Schema(
    ContinuousThresholds,
    reference_index="reference_threshold",
    offsets="offsets",
    counts="level_weights",
    loss="loss",
    infinite_limits="limits",
)
_INTEGRATION = Schema(Integration, method="method", node_count="node_count")
_RANDOM_COVARIANCE = Schema(CholeskyParameterization, basis="basis", term="term_indices")
_RANDOM_EFFECTS = Schema(
    GroupEffects,
    mode="mode",
    standard_error="conditional_sd",
    mean="mean",
    pairs="pair_keys",
    covariance="covariance",
)
_POSTERIOR_GRID = Schema(
    PosteriorGrid, start="start", step="step", weights="weights", column="column"
)

_SUMMARY_ALPHA = 0.05


def dump_context(context: FitContext, with_rows: bool) -> State:
    """Return the state of ``context`` with all of its summary, and its rows if ``with_rows``."""
    frame, fit, model = context.frame, context.fit, context.fit.fitted_model
    parameters, spec, units = model.parameters, fit.spec, model.parameters.unit_factors
    tuning = context.tuning if fit.options.is_penalized else None
    compute_wald_intervals(context, _SUMMARY_ALPHA)  # which caches the one-sided ones
    has_held_out_scores = tuning is not None and not spec.has_smooth_terms
    return {
        "sample": dump_sample(
            frame.sample if with_rows else _drop_unused_integers(context), with_rows
        ),
        "row_count": frame.row_count,
        "has_rows": with_rows,
        **_dump_outcome(context),
        "rare_index": fit.rare_level,
        "options": _dump_options(fit),
        "is_tuned": fit.is_tuned,
        "split": _SPLIT.dump_optional(fit.split) if with_rows else None,
        "columns": _dump_columns(parameters),
        "names": _name_solver_parameters(context.names),
        "parameters": {
            "values": model.x / units,
            "cov": context.cov / np.outer(units, units),
            "path": tuning.path.x / units if tuning else None,
        },
        "lam": fit.lam,
        "prior_directions": fit.prior_directions,
        "convergence": _CONVERGENCE.dump(fit.convergence),
        "recession_cone": _RECESSION_CONE.dump(model.recession_cone.drop_redundant_inequalities())
        if model.recession_cone
        else None,
        "aliases": dump_aliases(model.aliases),
        "separated": context.separated,
        "origins": context.origins,
        "one_sided_intervals": context.one_sided_interval_cache,
        "degrees_of_freedom": _DEGREES_OF_FREEDOM.dump(context.degrees_of_freedom),
        "group_correction": _CORRECTION.dump_optional(context.group_correction),
        "counts": fit.level_counts,
        "statistics": _STATISTICS.dump(context.statistics),
        "aic": context.aic,
        "held_out": _HELD_OUT.dump(context.held_out_scores) if has_held_out_scores else None,
        "path": _PATH.dump(tuning.path) if tuning else None,
        "tuning": _TUNING.dump_optional(tuning),
        "hyperparameters": _HYPERPARAMETERS.dump_optional(fit.hyperparameters),
        "interactions": _INTERACTIONS.dump_optional(parameters.interactions),
        "new_level_variance": model.unseen_level_variances,
        "smooth_terms": context.smooth_terms,
        "level_effects": _dump_level_effects(context),
        "level_counts": context.level_counts,
        "random_effects": _dump_random_effects(context) if spec.has_random_effects else None,
    }


def _drop_unused_integers(context: FitContext) -> Sample:
    """Return the sample of ``context`` without values of integers that ``s(.)`` left numeric."""
    sample, coded_terms = context.frame.sample, context.names.coded_terms
    factors = [
        replace(factor, integer_levels=np.empty(0))
        if isinstance(factor, SmoothFactor)
        and factor.integer_levels is not None
        and factor.label not in coded_terms
        else factor
        for factor in sample.design.factors
    ]
    return replace(sample, design=replace(sample.design, factors=factors))


def _dump_level_effects(context: FitContext) -> State | None:
    if (effects := context.fit.fitted_model.factor_effects) is None:
        return None
    return {
        "factors": list(map(_LEVEL_EFFECTS.dump, effects.factors)),
        "gaps": effects.gaps,
        "uncertainty": _LEVEL_UNCERTAINTY.dump_optional(context.level_uncertainty),
    }


def dump_aliases(aliases: AliasRelations | None) -> State | None:
    """Return the state of ``aliases``, or None if there are none."""
    return _ALIASES.dump_optional(aliases)


def _dump_outcome(context: FitContext) -> State:
    levels = context.frame.levels
    if not isinstance(context, ContinuousFitContext):
        labels = list(map(to_serializable_label, levels.labels))
        return {"labels": labels, "observed_indices": levels.observed_indices, "continuous": None}
    joint = context.joint_covariance
    units = _get_joint_units(context.fit.fitted_model.parameters, joint.knots)
    continuous = {
        "values": levels.labels,
        "thresholds": _THRESHOLDS.dump(context.baseline),
        "knots": joint.knots,
        "cov": joint.cov / np.outer(units, units),
    }
    return {"labels": [], "observed_indices": [], "continuous": continuous}


def _get_joint_units(parameters: ParameterTransform, knots: IntArray) -> FloatArray:
    return np.append(parameters.unit_factors, np.ones(len(knots)))


def _dump_random_effects(context: FitContext) -> State:
    parameters, effects = context.fit.fitted_model.parameters, context.group_effects
    context.get_variance_components(_SUMMARY_ALPHA)  # which caches the table
    return {
        "integration": _INTEGRATION.dump_optional(context.fit.integration),
        "covariance": _RANDOM_COVARIANCE.dump_optional(parameters.covariance_parameterization),
        "components": context.variance_component_cache,
        "parallel_tests": context.parallel_group_tests,
        "effects": _RANDOM_EFFECTS.dump(effects),
        "grid": _POSTERIOR_GRID.dump_optional(effects.grid),
        "mode_jacobian": effects.mode_jacobian * parameters.unit_factors[:, None],
    }


def _dump_options(fit: FitResult) -> State:
    options = _OPTIONS.dump(fit.options)
    if fit.split is not None:  # a user's splitter is saved as the folds that it made
        options["cv"] = max(len(fit.split.train_mask), 2)
    return options


def _dump_columns(parameters: ParameterTransform) -> State:
    return _STANDARDIZATION.dump(parameters.standardizer) | {
        "nonparallel_count": parameters.layout.nonparallel_count - 1,
        "scale_effect_indices": [column - 1 for column in parameters.layout.scale_indices],
    }


def _name_solver_parameters(names: ParameterNames) -> list[str]:
    """Return the names of the first thresholds and slopes and their differences, in order.

    ``names`` has the names of the reported parameters.
    """
    layout = names.parameters.layout
    columns = [names.all_columns[index] for index in names.parameters.standardizer.columns]
    table = [[names.thresholds[0], *columns]]
    table += [
        [pair, *(f"{column}[{pair}]" for column in columns)] for pair in names.threshold_pairs
    ]
    coefficients = [
        table[step][column] for step, column in zip(layout.increment_indices, layout.column_indices)
    ]
    return coefficients[: layout.coefficient_count] + [
        f"theta[{index}]" for index in range(layout.variance_count)
    ]


class SavedFitContext(FitContext):
    """A context that reads from ``saved`` what it would compute from the training rows."""

    def __init__(self, frame: ModelFrame, fit: FitResult, saved: State) -> None:
        super().__init__(frame, fit)
        units = fit.fitted_model.parameters.unit_factors
        self.cov = saved["parameters"]["cov"] * np.outer(units, units)
        self.degrees_of_freedom = _DEGREES_OF_FREEDOM.load(saved["degrees_of_freedom"])
        self.group_correction = _CORRECTION.load_optional(saved["group_correction"])
        self.statistics = _STATISTICS.load(saved["statistics"], nobs=self.nobs)
        self.separated = saved["separated"]
        self.smooth_terms = saved["smooth_terms"]
        if (effects := saved["level_effects"]) is not None:
            self.level_uncertainty = _LEVEL_UNCERTAINTY.load_optional(effects["uncertainty"])
        self.one_sided_interval_cache = saved["one_sided_intervals"]
        # What is None here is computed when it is first needed.
        if saved["aic"] is not None:
            self.aic = saved["aic"]
        if saved["level_counts"] is not None:
            self.level_counts = saved["level_counts"]
        if saved["origins"] is not None:
            self.origins = saved["origins"]
        if saved["held_out"] is not None:
            self.held_out_scores = _HELD_OUT.load(saved["held_out"])
        if (saved_random_effects := saved["random_effects"]) is not None:
            self.variance_component_cache = saved_random_effects["components"]
            if saved_random_effects["parallel_tests"] is not None:
                self.parallel_group_tests = saved_random_effects["parallel_tests"]
            self.group_effects = _RANDOM_EFFECTS.load(
                saved_random_effects["effects"],
                mode_jacobian=saved_random_effects["mode_jacobian"] / units[:, None],
                grid=_POSTERIOR_GRID.load_optional(saved_random_effects["grid"]),
            )


class SavedContinuousFitContext(SavedFitContext, ContinuousFitContext):
    """A saved context that also reads the covariance of a continuous outcome's thresholds."""

    def __init__(self, frame: ModelFrame, fit: FitResult, saved: State) -> None:
        super().__init__(frame, fit, saved)
        knots, cov = saved["continuous"]["knots"], saved["continuous"]["cov"]
        units = _get_joint_units(fit.fitted_model.parameters, knots)
        self.joint_covariance = JointCovariance(knots, cov * np.outer(units, units), self.counts)


def load_context(saved: State, scope: Mapping[str, Any]) -> FitContext:
    """Return the fit that ``saved`` describes. ``scope`` supplies the user's functions."""
    sample = load_sample(saved["sample"], scope)
    name, continuous = str(sample.outcome.name), saved["continuous"]
    levels = (
        ContinuousLevels.from_values(name, continuous["values"])
        if continuous
        else OutcomeLevels(name, saved["labels"], saved["observed_indices"])
    )
    storage = RowStorage.MEMORY if saved["has_rows"] else RowStorage.NONE
    frame = ModelFrame(sample, levels, saved["row_count"], storage)
    context_type = SavedContinuousFitContext if continuous else SavedFitContext
    return context_type(frame, _load_fit(saved), saved)


def _load_fit(saved: State) -> FitResult:
    options, columns = _OPTIONS.load(saved["options"]), saved["columns"]
    saved_random_effects, continuous = saved["random_effects"], saved["continuous"]
    standardization, scale_indices = _STANDARDIZATION.load(columns), columns["scale_effect_indices"]
    family = options.make_family(len(saved["counts"]), bool(scale_indices))
    covariance = (
        _RANDOM_COVARIANCE.load(saved_random_effects["covariance"])
        if saved_random_effects
        else None
    )
    layout = ParameterLayout(
        threshold_count=family.level_count - 1,
        column_count=len(standardization.columns) + 1,
        nonparallel_count=columns["nonparallel_count"] + 1,
        variance_count=len(covariance or ()),
        structure_name=options.threshold,
        scale_indices=tuple(index + 1 for index in scale_indices),
    )
    interactions, effects = (
        _INTERACTIONS.load_optional(saved["interactions"]),
        saved["level_effects"],
    )
    parameters = ParameterTransform(layout, standardization, interactions, covariance)
    model = FittedModel(
        family=family.population_family,
        parameters=parameters,
        isotonic_correction=IsotonicCorrection.from_counts(family, layout, saved["counts"]),
        aliases=_ALIASES.load_optional(saved["aliases"]),
        x=saved["parameters"]["values"] * parameters.unit_factors,
        recession_cone=_RECESSION_CONE.load_optional(saved["recession_cone"]),
        unseen_level_variances=saved["new_level_variance"],
        factor_effects=effects
        and FactorEffects(tuple(map(_LEVEL_EFFECTS.load, effects["factors"])), effects["gaps"]),
    )
    tuning = None
    if saved["path"] is not None:
        path = _PATH.load(saved["path"], x=saved["parameters"]["path"] * parameters.unit_factors)
        tuning = _TUNING.load(saved["tuning"], path=path)
    return FitResult(
        options=options,
        fitted_model=model,
        convergence=_CONVERGENCE.load(saved["convergence"]),
        level_counts=saved["counts"],
        rare_level=saved["rare_index"],
        lam=saved["lam"],
        prior_directions=saved["prior_directions"],
        tuning=tuning,
        is_tuned=saved["is_tuned"],
        split=_SPLIT.load_optional(saved["split"]),
        hyperparameters=_HYPERPARAMETERS.load_optional(saved["hyperparameters"]),
        integration=_INTEGRATION.load(saved_random_effects["integration"])
        if saved_random_effects
        else None,
        continuous_thresholds=_THRESHOLDS.load(continuous["thresholds"]) if continuous else None,
    )
