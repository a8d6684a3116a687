"""The fitting problem: standardized row blocks, with their likelihood, options and folds."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray, IntArray
from ordinalrare.ordinal.blocks.aliasing import AliasRelations
from ordinalrare.ordinal.blocks.interaction_columns import InteractionColumns
from ordinalrare.ordinal.blocks.moments import (
    ColumnMoments,
    compute_moments,
)
from ordinalrare.ordinal.blocks.sources import InMemorySource, LazySource
from ordinalrare.ordinal.blocks.standardization import Standardizer
from ordinalrare.ordinal.families.parameter_layout import ParameterLayout
from ordinalrare.ordinal.fitting.problem.columns import (
    order_nonparallel_first,
)
from ordinalrare.ordinal.fitting.problem.data import (
    INTERACTION_COLUMN,
    PARAMETRIC_COLUMN,
    CodedFactor,
    SmoothSpec,
)
from ordinalrare.ordinal.fitting.problem.options import FitOptions
from ordinalrare.ordinal.fitting.problem.spec import ModelSpec
from ordinalrare.ordinal.likelihood.continuous.likelihood import ContinuousLikelihood
from ordinalrare.ordinal.likelihood.factors.likelihood import FactorLikelihood
from ordinalrare.ordinal.likelihood.likelihood import Likelihood
from ordinalrare.ordinal.likelihood.mixed.integration import Integration
from ordinalrare.ordinal.likelihood.mixed.likelihood import MixedLikelihood
from ordinalrare.ordinal.likelihood.parameter_transform import ParameterTransform
from ordinalrare.sampling.folds import FoldAssignment
from ordinalrare.sampling.strata import Strata

CONSTANT_TERM = -1  # the term index of the constant column
_MIN_LEVEL_COUNT = 10  # with fewer observations, cross-validation cannot assess a level's slopes
_SMOOTH_VARIANCE_JITTER = 1e-3  # added to smooth variances, because a factor's indicators sum to 1
_MAX_COPIED_ELEMENTS = 2**27  # 1 GB; with more, each pass recomputes the interaction columns


@dataclass(frozen=True)
class Problem:
    """The inputs of a fit or a refit, in the solver's coordinates.

    Attributes
    ----------
    moments : Moments
        The moments of the solver's columns, without the constant. The covariances between scale
        and location columns are set to 0.
    term_labels, term_indices : list of str, ndarray
        The label of each term, and the term index of each of the solver's columns.
    rare_level : int
        The index of the level of interest.
    strata : Strata
        The clusters, if any, and their sampling design.
    is_high_dimensional : bool
        Whether there are at least as many parametric columns as observations.
    smooth_spec : SmoothSpec or None
        The priors of the design's columns, and of any ``interactions``.
    empty_columns : dict
        The term index of each smooth design column that is 0 in every row.
    """

    likelihood: Likelihood
    options: FitOptions
    standardizer: Standardizer
    moments: ColumnMoments
    term_labels: list[str]
    term_indices: IntArray
    split: FoldAssignment
    rare_level: int
    strata: Strata
    aliases: AliasRelations | None
    is_high_dimensional: bool
    effective_counts: FloatArray  # observations per level, which sampling weights do not count
    sparse_level_mask: BoolArray  # the interior levels across which smooth terms stay parallel
    coded_factors: tuple[CodedFactor, ...] = ()  # in the order of the blocks' codes
    smooth_spec: SmoothSpec | None = None
    empty_columns: dict[int, int] = field(default_factory=dict)
    interactions: InteractionColumns | None = None

    @property
    def spec(self) -> ModelSpec:
        """The model's variant."""
        return ModelSpec(
            self.options, self.mixed_likelihood is not None, self.smooth_spec is not None
        )

    @property
    def layout(self) -> ParameterLayout:
        """The index of each coefficient in the parameter vector."""
        return self.likelihood.layout

    @property
    def mixed_likelihood(self) -> MixedLikelihood | None:
        """The likelihood if it has random terms; otherwise None."""
        return self.likelihood if isinstance(self.likelihood, MixedLikelihood) else None

    @property
    def factor_likelihood(self) -> FactorLikelihood | None:
        """The likelihood if it has the effects of coded factors; otherwise None."""
        return self.likelihood if isinstance(self.likelihood, FactorLikelihood) else None

    @property
    def continuous_likelihood(self) -> ContinuousLikelihood | None:
        """The likelihood if the outcome is continuous; otherwise None."""
        return self.likelihood if isinstance(self.likelihood, ContinuousLikelihood) else None

    @property
    def parameter_transform(self) -> ParameterTransform:
        """The map from the solver's parameters to the reported ones."""
        covariances = (
            None
            if self.mixed_likelihood is None
            else self.mixed_likelihood.covariance_parameterization
        )
        return ParameterTransform(self.layout, self.standardizer, self.interactions, covariances)

    @cached_property
    def column_kinds(self) -> IntArray:
        """The kind of prior of each of the solver's columns."""
        if self.smooth_spec is None:
            return np.full(self.layout.column_count, PARAMETRIC_COLUMN)
        return np.append(
            PARAMETRIC_COLUMN, self.smooth_spec.column_kinds[self.standardizer.columns]
        )

    @property
    def parametric_mask(self) -> BoolArray:
        """A mask of the solver's columns that are neither smooth nor scale columns."""
        return (self.column_kinds == PARAMETRIC_COLUMN) & ~self.layout.scale_column_mask

    @cached_property
    def level_counts(self) -> FloatArray:
        """The total weight of each level."""
        return self.likelihood.level_weights

    @cached_property
    def total_weight(self) -> float:
        """The sum of the row weights, which is the denominator of the mean loss."""
        return float(self.level_counts.sum())

    @property
    def has_sparse_level(self) -> bool:
        """Whether some level has few observations."""
        return bool(self.effective_counts.min() < _MIN_LEVEL_COUNT)

    @property
    def cluster_count(self) -> int:
        """The number of clusters, or 0."""
        return len(self.strata.cluster_strata)

    @property
    def sandwich_cluster_count(self) -> int:
        """The number of clusters in the standard errors; 0 if groups only define the folds."""
        return self.cluster_count if self.options.is_clustered else 0

    @cached_property
    def binary_mask(self) -> BoolArray:
        """A mask of the binary columns, which alone attain the maximum variance for their range."""
        (low, high), mean = self.moments.column_ranges, self.moments.mean
        return np.isclose(self.moments.covariance.diagonal(), (mean - low) * (high - mean))

    @cached_property
    def predictor_gram(self) -> FloatArray:
        """The mean products of the parameters' effects on the linear predictors."""
        layout, mean = self.layout, np.concatenate([[1], self.moments.mean])
        gram = mean[:, None] * mean
        gram[1:, 1:] += self.moments.covariance
        gram[np.diag_indices(len(mean))] += _SMOOTH_VARIANCE_JITTER * (
            self.column_kinds != PARAMETRIC_COLUMN
        )
        gram *= layout.scale_column_mask[:, None] == layout.scale_column_mask
        threshold_overlap = (layout.structure.design_matrix @ layout.structure.design_matrix.T)[
            layout.increment_indices
        ][:, layout.increment_indices]
        metric = gram[layout.column_indices][:, layout.column_indices] * threshold_overlap
        metric[layout.coefficient_count :] = np.eye(
            layout.variance_count, layout.size, layout.coefficient_count
        )
        metric[:, layout.coefficient_count :] = metric[layout.coefficient_count :].T
        return metric

    @cached_property
    def fold_masks(self) -> tuple[BoolArray, BoolArray]:
        """The training mask and the test mask, each of shape (folds, cells)."""
        return self.split.compute_cell_masks(
            self.likelihood.cell_weights.reshape(-1, len(self.level_counts))
        )

    @cached_property
    def fold_sizes(self) -> FloatArray:
        """The weight that each fold holds out, in the population."""
        return self.fold_masks[1] @ self.likelihood.population_cell_weights

    def embed_parameters(self, x: FloatArray, nested_problem: Problem) -> FloatArray:
        """Return the parameters ``x`` of ``nested_problem`` in this problem's layout."""
        index_by_column = {column: k + 1 for k, column in enumerate(self.standardizer.columns)}
        column_indices = [
            0,
            *(index_by_column[column] for column in nested_problem.standardizer.columns),
        ]
        increments = np.zeros(
            (*x.shape[:-1], self.layout.parameters_per_column, self.layout.column_count)
        )
        increments[..., column_indices] = nested_problem.layout.to_increments(x)
        embedded = self.layout.from_increments(increments)
        variances = x[..., nested_problem.layout.coefficient_count :]
        embedded[..., self.layout.size - variances.shape[-1] :] = variances
        return embedded

    def without_random_effects(self) -> Problem:
        """Return the problem without its random terms, or the effects of its coded factors."""
        if self.factor_likelihood:
            return replace(self, likelihood=self.factor_likelihood.drop_factors())
        return (
            replace(self, likelihood=self.mixed_likelihood.drop_random_terms())
            if self.mixed_likelihood
            else self
        )

    def order_coded_factors(self, first_columns: list[int]) -> Problem:
        """Return the problem whose codes start with those of the design's ``first_columns``."""
        columns = [factor.column for factor in self.coded_factors]
        order = [columns.index(column) for column in dict.fromkeys([*first_columns, *columns])]
        if order == sorted(order):
            return self
        source = self.likelihood.source.map_blocks(
            lambda block: replace(block, factor_codes=block.get_factor_codes()[order])
        )
        return replace(
            self,
            likelihood=replace(self.likelihood, source=source),
            coded_factors=tuple(self.coded_factors[index] for index in order),
        )

    def without_scale_effects(self) -> Problem:
        """Return the problem without its scale terms."""
        layout = self.layout
        return (
            self.select_columns(layout.nonparallel_mask, ~layout.scale_column_mask)
            if layout.scale_indices
            else self
        )

    def with_integration(self, integration: Integration | None) -> Problem:
        """Return the problem with ``integration`` over its random effects, if it has any."""
        if self.mixed_likelihood is None or integration is None:
            return self
        return replace(self, likelihood=replace(self.mixed_likelihood, integration=integration))

    def with_parallel_slopes(self) -> Problem:
        """Return the problem in which every column has one slope for all thresholds."""
        return self.select_columns(self.term_indices == CONSTANT_TERM)

    def without_smooth_terms(self, nonparallel_mask: BoolArray) -> Problem:
        """Return the problem without smooth or random terms, with a new ``nonparallel_mask``."""
        parametric = self.without_random_effects().select_columns(
            nonparallel_mask, self.column_kinds == PARAMETRIC_COLUMN
        )
        return replace(parametric, smooth_spec=None, interactions=None)

    def with_interactions(self, interactions: InteractionColumns) -> Problem:
        """Return the problem with ``interactions`` after the design's columns; takes one pass."""
        assert self.smooth_spec is not None
        added_count, layout, old_standardizer = len(interactions), self.layout, self.standardizer
        source = self.likelihood.source
        is_large = (
            source.local_row_count * (layout.column_count + added_count) > _MAX_COPIED_ELEMENTS
        )
        # The other likelihoods index their blocks directly.
        is_reducible = not (self.mixed_likelihood or self.continuous_likelihood)
        if isinstance(source, InMemorySource) and is_large and is_reducible:
            source = LazySource(source, interactions.append_to_block)
        else:
            source = source.map_blocks(interactions.append_to_block)
        part_count = self.split.train_mask.shape[1]
        origin = np.zeros(layout.column_count - 1 + added_count)
        moments = compute_moments(source, origin, part_count, len(self.level_counts)).moments
        extended_layout = replace(layout, column_count=layout.column_count + added_count)
        moments = moments.decorrelate_columns(extended_layout.scale_column_mask[1:])
        column_ranges = np.column_stack([[1, 1], moments.column_ranges])
        likelihood = self.likelihood.replace_columns(extended_layout, source, column_ranges)
        standardizer = Standardizer(
            columns=np.append(
                old_standardizer.columns,
                len(self.smooth_spec.column_kinds) + np.arange(added_count),
            ),
            center=np.append(old_standardizer.center, np.zeros(added_count)),
            scale=np.append(old_standardizer.scale, np.ones(added_count)),
            offset=old_standardizer.offset,
        )
        labels = [
            f"{self.term_labels[first]}:{self.term_labels[second]}"
            for first, second in self.term_indices[interactions.columns].T
        ]
        terms = [*self.term_labels, *dict.fromkeys(labels)]
        smooth_spec = replace(
            self.smooth_spec,
            column_kinds=np.append(
                self.smooth_spec.column_kinds, np.full(added_count, INTERACTION_COLUMN)
            ),
            interaction_mask=np.append(
                self.smooth_spec.interaction_mask, np.zeros(added_count, dtype=bool)
            ),
        )
        return replace(
            self,
            likelihood=likelihood,
            standardizer=standardizer,
            moments=moments,
            term_labels=terms,
            term_indices=np.append(self.term_indices, [terms.index(label) for label in labels]),
            smooth_spec=smooth_spec,
            interactions=interactions,
        )

    def without_slopes(self) -> Problem:
        """Return the problem with only the thresholds and any offset."""
        return self.without_random_effects().select_columns(
            self.term_indices == CONSTANT_TERM, self.term_indices == CONSTANT_TERM
        )

    def select_columns(
        self, nonparallel_mask: BoolArray, keep_mask: BoolArray | None = None
    ) -> Problem:
        """Return the problem with the columns in ``keep_mask``, and a new ``nonparallel_mask``."""
        keep_mask = np.ones(len(nonparallel_mask), dtype=bool) if keep_mask is None else keep_mask
        nonparallel_mask = nonparallel_mask & ~self.layout.scale_column_mask
        column_indices = order_nonparallel_first(nonparallel_mask, keep_mask)
        return self.take_columns(column_indices, int((keep_mask & nonparallel_mask).sum()))

    def match_columns(self, parameters: ParameterTransform) -> Problem:
        """Return the problem whose design columns have the order and slopes of ``parameters``."""
        columns, count = parameters.design_standardizer.columns, parameters.layout.nonparallel_count
        if count == self.layout.nonparallel_count:
            return self
        indices = np.argsort(self.standardizer.columns)[np.argsort(np.argsort(columns))]
        return self.take_columns(np.append(0, indices + 1), count)

    def take_columns(self, column_indices: IntArray, nonparallel_count: int) -> Problem:
        """Return the problem of ``column_indices``, the first ``nonparallel_count`` nonparallel."""
        slope_indices = column_indices[1:] - 1
        return replace(
            self,
            likelihood=self.likelihood.select_columns(column_indices, nonparallel_count),
            standardizer=self.standardizer.take(slope_indices),
            moments=self.moments.take(slope_indices),
            term_indices=self.term_indices[column_indices],
        )
