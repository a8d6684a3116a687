"""The construction of a ``Problem``: its folds, and which columns it keeps, in which units."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ordinalrare.ordinal.blocks.aliasing import AliasRelations
from ordinalrare.ordinal.blocks.moments import (
    compute_moments,
)
from ordinalrare.ordinal.blocks.row_block import RowBlock
from ordinalrare.ordinal.blocks.sources import InMemorySource
from ordinalrare.ordinal.blocks.standardization import Standardizer
from ordinalrare.ordinal.families.parameter_layout import ParameterLayout
from ordinalrare.ordinal.fitting.problem import identifiability
from ordinalrare.ordinal.fitting.problem.columns import (
    compute_column_units,
    compute_scale_centers,
    count_varying_columns,
    find_nonparallel_columns,
    find_scale_columns,
    find_sparse_levels,
    get_term_indices,
    order_nonparallel_first,
    validate_parameter_count,
)
from ordinalrare.ordinal.fitting.problem.data import (
    PARAMETRIC_COLUMN,
    ArrayData,
    BlockedData,
)
from ordinalrare.ordinal.fitting.problem.options import FitOptions
from ordinalrare.ordinal.fitting.problem.problem import CONSTANT_TERM, Problem
from ordinalrare.ordinal.fitting.problem.redundancy import find_redundant_columns
from ordinalrare.ordinal.fitting.problem.spec import ModelSpec
from ordinalrare.ordinal.likelihood.continuous.likelihood import ContinuousLikelihood
from ordinalrare.ordinal.likelihood.continuous.profile import OutcomeRanks
from ordinalrare.ordinal.likelihood.kernel import make_kernel
from ordinalrare.ordinal.likelihood.likelihood import Likelihood
from ordinalrare.ordinal.likelihood.mixed.integration import Integration
from ordinalrare.ordinal.likelihood.mixed.likelihood import MixedLikelihood
from ordinalrare.runtime import resolve_thread_count
from ordinalrare.sampling import folds
from ordinalrare.sampling.folds import FoldAssignment
from ordinalrare.sampling.strata import Strata


def build_problem(
    data: ArrayData,
    options: FitOptions,
    rare_level: int | None = None,
    split: FoldAssignment | None = None,
    standardizer: Standardizer | None = None,
) -> Problem:
    """Return the problem for in-memory ``data`` and ``options``; ``split`` fixes the folds.

    An earlier fit's ``standardizer`` centers the columns as its parameters assume.

    ``rare_level`` is the index of the rare level.
    """
    ModelSpec(options, data.random_design is not None, data.smooth_spec is not None).validate()
    if options.has_sampling_weights and data.weight is not None:
        data = replace(data, weight=data.weight / data.weight.mean())
    ranks = OutcomeRanks.from_levels(data.level, data.weight) if options.continuous else None
    if ranks is not None:
        binary_level = (ranks.level > ranks.reference_threshold).astype(np.int8)
        data = replace(data.select_rows(ranks.order), level=binary_level, level_count=2)
    validate_parameter_count(data.terms, data.level_count, options, data.smooth_spec)
    if data.random_design is not None:
        identifiability.validate_random_options(options, data.random_design)
    if (
        data.random_design
        or data.smooth_spec
        or options.scale
        or options.firth
        or options.continuous
    ):
        data = replace(data, categorical_term=None)  # their reductions need dense arrays
    if not options.is_penalized:
        split = FoldAssignment.make_without_folds(len(data))
    elif split is None:
        split = make_folds(data, options, options.cv, options.random_state)
    blocked_data = BlockedData.from_data(
        data, split, resolve_thread_count(options.n_jobs), standardizer
    )
    problem = build_problem_from_blocks(blocked_data, options, rare_level)
    if ranks is not None:
        likelihood = ContinuousLikelihood(**vars(problem.likelihood), ranks=ranks)
        return replace(problem, likelihood=likelihood)
    return problem if data.random_design is None else add_random_effects(problem, data)


def add_random_effects(problem: Problem, data: ArrayData) -> Problem:
    """Return ``problem`` with the random terms of ``data``, from which it was built."""
    source, random_design = problem.likelihood.source, data.random_design
    assert random_design is not None and isinstance(source, InMemorySource)
    covariances = identifiability.build_identified_covariances(data)
    # Otherwise a prior separates fixed from random effects.
    if not (problem.is_high_dimensional or problem.options.slope_penalty):
        identifiability.validate_random_against_fixed(
            random_design, source.blocks, problem.parametric_mask
        )
    integration = Integration.from_option(problem.options.quadrature, len(covariances))
    likelihood = MixedLikelihood.from_likelihood(
        problem.likelihood, random_design, covariances, integration
    )
    return replace(problem, likelihood=likelihood)


def build_problem_from_blocks(
    data: BlockedData, options: FitOptions, rare_level: int | None
) -> Problem:
    """Return the problem for the blocked ``data`` and ``options``.

    One pass computes the moments. Aliased columns are then dropped, and the rest standardized.

    ``rare_level`` is the index of the rare level.
    """
    level_count, origin = data.level_count, data.origin
    raw_moments, cell_weights, squared_weights, offset, source = compute_moments(
        data.source, origin, data.split.train_mask.shape[1], level_count
    )

    scale_mask, centers = find_scale_columns(data.terms, options), origin
    coded_factors = [] if data.smooth_spec is None else data.smooth_spec.coded_factors
    if coded_factors and data.fitted_columns is None:
        # Where their iterations stop depends on the centers, which must not depend on row order.
        centers = origin + raw_moments.mean
    if scale_mask.any():
        scale_centers = compute_scale_centers(
            origin + raw_moments.mean, raw_moments.sd, offset is not None
        )
        centers = np.where(scale_mask, scale_centers, centers)
        raw_moments = raw_moments.decorrelate_columns(scale_mask)
    raw_moments, origin = raw_moments.shift_columns(centers - origin), centers
    # The prior identifies smooth columns, so only parametric ones can be aliased.
    nonsmooth_mask = (
        np.ones(len(origin), dtype=bool)
        if data.smooth_spec is None
        else data.smooth_spec.column_kinds == PARAMETRIC_COLUMN
    )
    varying_mask = raw_moments.find_nonconstant_columns(origin)
    total_weight = (
        data.row_count if options.slope_penalty else max(data.row_count, float(cell_weights.sum()))
    )
    independent_mask, is_high_dimensional = raw_moments.find_unaliased_columns(
        varying_mask & nonsmooth_mask, total_weight, options.is_penalized
    )
    code_columns = [factor.column for factor in coded_factors]
    code_mask = np.isin(np.arange(len(origin)), code_columns)
    term, smooth_mask = (
        get_term_indices(data.terms),
        varying_mask & ~nonsmooth_mask & ~code_mask,
    )
    if data.fitted_columns is not None:
        smooth_mask &= np.isin(np.arange(len(term)), data.fitted_columns)
    elif data.smooth_spec is not None:
        # High-dimensional columns span everything.
        parametric_mask = independent_mask & ~scale_mask & (not is_high_dimensional)
        smooth_mask &= ~find_redundant_columns(
            raw_moments.covariance, data.smooth_spec, term, parametric_mask, smooth_mask
        )
    aliased_mask, keep_mask = nonsmooth_mask & ~independent_mask, independent_mask | smooth_mask
    aliases = None
    # The penalty identifies high-dimensional fits.
    if aliased_mask.any() and not (is_high_dimensional and options.is_penalized):
        aliases = AliasRelations.from_moments(
            origin + raw_moments.mean, raw_moments.covariance, independent_mask, aliased_mask
        )

    nonparallel_mask = find_nonparallel_columns(data.terms, level_count, options, data.smooth_spec)
    counts = cell_weights.reshape(-1, level_count).sum(axis=0)
    sizes = counts
    if options.has_sampling_weights:  # Kish's effective sizes: the weights' scale is arbitrary
        sizes = counts**2 / np.where(squared_weights > 0, squared_weights, 1)
    varying_count = count_varying_columns(
        data.smooth_spec, term, nonparallel_mask & (keep_mask | code_mask)
    )
    if (sparse_level_mask := find_sparse_levels(sizes, varying_count)).all():
        nonparallel_mask &= nonsmooth_mask
    column_indices = order_nonparallel_first(nonparallel_mask, keep_mask)
    scale = np.where(
        nonsmooth_mask[column_indices],
        compute_column_units(raw_moments.sd[column_indices], term[column_indices], options),
        1,
    )
    standardizer = Standardizer(column_indices, origin[column_indices], scale, offset or 0.0)
    moments = raw_moments.take(column_indices).divide_columns(scale)

    layout = ParameterLayout(
        threshold_count=level_count - 1,
        column_count=len(column_indices) + 1,
        nonparallel_count=int((keep_mask & nonparallel_mask).sum()) + 1,
        structure_name=options.threshold,
        scale_indices=tuple((np.flatnonzero(scale_mask[column_indices]) + 1).tolist()),
    )
    family = options.make_family(level_count, bool(layout.scale_indices))
    kernel = make_kernel(family, layout, np.append(False, data.indicator_mask[column_indices]))
    column_ranges = np.column_stack([[1, 1], moments.column_ranges])
    if code_columns:
        source = source.map_blocks(partial(_extract_codes, code_columns))
    likelihood = Likelihood(
        kernel, source.map_blocks(standardizer.transform_block), cell_weights, column_ranges
    )
    if rare_level is None:
        totals = counts * family.inverse_fractions
        rare_level = 0 if totals[0] < totals[-1] else level_count - 1
    return Problem(
        likelihood=likelihood,
        options=options,
        standardizer=standardizer,
        moments=moments,
        term_labels=list(data.terms),
        term_indices=np.concatenate([[CONSTANT_TERM], term[column_indices]]),
        split=data.split,
        rare_level=rare_level,
        strata=data.strata or Strata.make_unstratified(data.cluster_count),
        aliases=aliases,
        is_high_dimensional=is_high_dimensional,
        effective_counts=sizes,
        sparse_level_mask=sparse_level_mask,
        coded_factors=tuple(
            factor._replace(is_nonparallel=bool(nonparallel_mask[factor.column]))
            for factor in coded_factors
        ),
        smooth_spec=data.smooth_spec,
        empty_columns={
            index: term[index]
            for index in np.flatnonzero(
                ~nonsmooth_mask & ~code_mask & ~varying_mask & (origin == 0)
            ).tolist()
        },
    )


def _extract_codes(code_columns: list[int], block: RowBlock) -> RowBlock:
    """Return the unstandardized ``block`` with its design's ``code_columns`` as factor codes."""
    return replace(block, factor_codes=block.z[1:][code_columns].astype(np.int32))


def make_folds(data: ArrayData, options: FitOptions, cv: Any, seed: int) -> FoldAssignment:
    """Return the folds ``cv`` of ``data``, stratified by level and shuffled by ``seed``.

    Frequency weights are split as repeated rows would be. Sampling weights are not split.

    ``options`` are the fit's options.
    """
    counts = None if options.has_sampling_weights else data.weight
    return folds.make_fold_assignment(cv, data.level, counts, data.fold_groups, seed)
