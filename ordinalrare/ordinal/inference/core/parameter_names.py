"""The user-facing names of a fit's parameters, and of the levels or columns that separate it."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from ordinalrare.arrays import BoolArray, FloatArray
from ordinalrare.design import ContinuousLevels, Design, OutcomeLevels
from ordinalrare.design.matrix.design import SCALE_PREFIX, Factor
from ordinalrare.ordinal.families.threshold_structures import FLEXIBLE
from ordinalrare.ordinal.fitting.problem.options import FitOptions
from ordinalrare.ordinal.fitting.problem.problem import Problem
from ordinalrare.ordinal.likelihood.factors.effects import FactorEffects
from ordinalrare.ordinal.likelihood.parameter_transform import ParameterTransform

_REFERENCE_THRESHOLD_LABEL = "(middle threshold)"
# Of the largest distance between levels: the first is rounding error, the second a divergence.
_DISTANCE_TIE_RTOL, _DIVERGENCE_RTOL = 1e-9, 1e-6
_MIN_CELL_PROPORTION = 1e-10  # of an outcome level's weight; less is rounding error


@dataclass(frozen=True)
class ParameterNames:
    """Labels for the arrays that ``ParameterTransform`` gives."""

    design: Design
    levels: OutcomeLevels
    parameters: ParameterTransform
    coded_effects: FactorEffects | None = None

    def get_term_label(self, column_index: int) -> str:
        """Return the label of the term of the design's column ``column_index``."""
        return self._design_terms[column_index]

    @cached_property
    def fitted_terms(self) -> set[str]:
        """The labels of the terms that have slopes or coded effects."""
        return {*self.terms, *self.coded_terms}

    @cached_property
    def coded_terms(self) -> list[str]:
        """The term label of each factor of ``coded_effects``."""
        factors = self.coded_effects.factors if self.coded_effects else ()
        return [self.get_term_label(factor.column) for factor in factors]

    @cached_property
    def _product_column_pairs(self) -> list[list[int]]:
        """The indices of the two design columns of each product column."""
        products = self.parameters.interactions
        return (
            self.parameters.standardizer.columns[products.columns.T - 1].tolist()
            if products
            else []
        )

    @cached_property
    def all_columns(self) -> list[str]:
        """The names of the design's columns, then of any product columns."""
        names = self.design.column_names
        return names + [
            f"{names[first]}:{names[second]}" for first, second in self._product_column_pairs
        ]

    @cached_property
    def _design_terms(self) -> list[str]:
        return [
            term
            for term, column_slice in self.design.terms.items()
            for _ in range(column_slice.start, column_slice.stop)
        ]

    @property
    def product_terms(self) -> list[tuple[str, str]]:
        """The labels of the two terms of each product column."""
        return [
            (self._design_terms[first], self._design_terms[second])
            for first, second in self._product_column_pairs
        ]

    @cached_property
    def terms(self) -> list[str]:
        """The term label of each of ``columns``."""
        labels = self._design_terms + [":".join(pair) for pair in self.product_terms]
        return [labels[j] for j in self.parameters.columns]

    @cached_property
    def parametric_mask(self) -> BoolArray:
        """A mask of the ``columns`` that belong to no ``s()`` term."""
        parametric_terms = self.design.terms.keys() - self.design.smooth_factors.keys()
        return np.array([term in parametric_terms for term in self.terms], dtype=bool)

    @property
    def parametric_param_mask(self) -> BoolArray:
        """A mask of the parametric slopes and the reported thresholds among ``params``."""
        slope_mask = np.repeat(self.parametric_mask, self.parameters.reported_mask.sum(axis=1))
        return np.append(slope_mask, np.full(len(self.threshold_params), not self.is_continuous))

    @property
    def is_continuous(self) -> bool:
        """Whether the outcome is continuous. Its one threshold in ``params`` is then not shown."""
        return isinstance(self.levels, ContinuousLevels)

    @property
    def displayed_params(self) -> list[str]:
        """The names in ``params``, without a continuous outcome's reference threshold."""
        return self.params[:-1] if self.is_continuous else self.params

    @property
    def parametric_location_mask(self) -> BoolArray:
        """A mask of the ``columns`` that are parametric and are not scale effects."""
        return self.parametric_mask & ~self.parameters.scale_column_mask

    @cached_property
    def columns(self) -> list[str]:
        """The names of the columns that have slopes."""
        return [self.all_columns[j] for j in self.parameters.columns]

    @property
    def aliased(self) -> list[str]:
        """The names of the parametric columns that have no slope because they are aliased."""
        design, fitted_columns = self.design, set(self.columns)
        parametric_slices = (
            column_slice
            for term, column_slice in design.terms.items()
            if term not in design.smooth_factors
        )
        return [
            name
            for column_slice in parametric_slices
            for name in design.column_names[column_slice]
            if name not in fitted_columns
        ]

    @cached_property
    def thresholds(self) -> list[str]:
        """The names of the thresholds."""
        return [_REFERENCE_THRESHOLD_LABEL] if self.is_continuous else self.levels.threshold_names

    @cached_property
    def threshold_params(self) -> list[str]:
        """The names of the threshold parameters: the thresholds, unless they are structured."""
        return list(self.parameters.layout.structure.labels or self.thresholds)

    @cached_property
    def threshold_pairs(self) -> list[str]:
        """The names of the pairs of adjacent thresholds."""
        return [f"{later} - {earlier}" for earlier, later in pairwise(self.thresholds)]

    @cached_property
    def params(self) -> list[str]:
        """The names of the reported slopes, then of the threshold parameters."""
        names = []
        for column, reported in zip(self.columns, self.parameters.reported_mask):
            names += (
                [f"{column}[{t}]" for t in self.threshold_params]
                if reported.sum() > 1
                else [column]
            )
        return names + self.threshold_params

    def select_params(self, mask: BoolArray) -> list[str]:
        """Return the names of the ``params`` in ``mask``."""
        return [self.params[k] for k in np.flatnonzero(mask)]

    def label_by_threshold(self, values: FloatArray) -> pd.DataFrame:
        """Return ``values``, of shape (columns, thresholds), as a labeled frame."""
        return pd.DataFrame(values, self.columns, self.thresholds)

    def label_by_pair(self, values: FloatArray | BoolArray) -> pd.DataFrame:
        """Return ``values``, of shape (columns, threshold pairs), as a labeled frame."""
        return pd.DataFrame(values, self.columns, self.threshold_pairs)


def describe_model_options(options: FitOptions) -> list[str]:
    """Return descriptions of the model ``options`` that the formula does not show."""
    scale = [term.removeprefix(SCALE_PREFIX) for term in options.scale]
    terms_by_option = {"nominal": options.nominal, "scale": scale}
    parts = [f"{name}: {' + '.join(terms)}" for name, terms in terms_by_option.items() if terms]
    return parts if options.threshold == FLEXIBLE else [*parts, f"{options.threshold} thresholds"]


def _find_observed_cells(contrasts: FloatArray, level_means: FloatArray) -> BoolArray:
    """Return a mask, of outcome levels by factor levels, of the cells that have rows.

    ``level_means`` has the mean of each column of ``contrasts`` within each outcome level.
    """
    coding, means = (
        np.column_stack([np.ones(len(matrix)), matrix]) for matrix in (contrasts, level_means)
    )
    return means @ np.linalg.pinv(coding) > _MIN_CELL_PROPORTION


def _name_divergent_levels(
    factor: Factor,
    slopes: FloatArray,
    mean: FloatArray,
    is_observed: BoolArray,
    required_levels: list[int] | slice,
) -> list[str]:
    """Return the names of the levels of ``factor`` whose effect diverges, for any reference level.

    ``slopes`` only shows which levels diverge from each other. The finite ones are those observed
    at the most outcome levels, and then those nearest ``mean``; but none is finite if they lack one
    of the outcome levels that ``required_levels`` indexes.

    ``is_observed`` marks the factor levels that occur at each outcome level.
    """
    assert factor.contrasts is not None and factor.levels is not None
    effects = (factor.contrasts - mean) @ slopes.T
    distance = np.linalg.norm(effects, axis=1)
    is_same = cdist(effects, effects) <= _DIVERGENCE_RTOL * distance.max()
    is_covered = is_observed @ is_same
    level_counts = is_covered.sum(axis=0)
    eligible = np.where(level_counts == level_counts.max(), distance, np.inf)
    finite_level_index = np.argmax(eligible < eligible.min() + _DISTANCE_TIE_RTOL * distance.max())
    divergent_mask = (
        ~is_same[finite_level_index] | ~is_covered[required_levels, finite_level_index].all()
    )
    columns = dict(zip(factor.suffixes, factor.get_column_names(False)))
    return [
        columns.get(f"[T.{level}]", f"{factor.expression.label}[{level}]")
        for level, is_divergent in zip(factor.levels, divergent_mask)
        if is_divergent
    ]


def name_separated_columns(design: Design, problem: Problem, directions: FloatArray) -> list[str]:
    """Return the names of the levels, or else the columns, that diverge along ``directions``.

    ``design`` defines the terms and their encoding. ``problem`` has the training rows and the
    parameter layout.
    """
    standardizer = problem.standardizer
    width = design.column_count + len(problem.interactions or ())
    slopes, mean = np.zeros((len(directions), width)), np.zeros(width)
    slopes[:, standardizer.columns] = directions / standardizer.scale
    mean[standardizer.columns] = standardizer.center + standardizer.scale * problem.moments.mean
    level_means = np.tile(mean, (len(problem.moments.level_means), 1))
    level_means[:, standardizer.columns] += standardizer.scale * problem.moments.level_means
    # Beside a divergent interaction, a main effect describes one cell and not a whole level.
    interacting_factors = {
        factor_index
        for term, (label, column_slice) in zip(design.structure, design.terms.items())
        if len(term) > 1 and label not in design.scale_terms and slopes[:, column_slice].any()
        for factor_index, _ in term
    }
    names = []
    for term, (label, column_slice) in zip(design.structure, design.terms.items()):
        divergent_mask = np.abs(slopes[:, column_slice]).sum(axis=0) > 0
        if not divergent_mask.any():
            continue
        factor = design.factors[term[0][0]]
        if label in design.scale_terms:
            names.append(label)
        elif term[0][0] not in interacting_factors and factor.levels is not None:
            assert factor.contrasts is not None
            is_fitted = np.isin(
                np.arange(column_slice.start, column_slice.stop), standardizer.columns
            )
            is_observed = _find_observed_cells(
                factor.contrasts[:, is_fitted], level_means[:, column_slice][:, is_fitted]
            )
            # With its own thresholds, a level diverges alone. An empty middle cell only closes a
            # gap between cumulative curves.
            required_levels = (
                [0, -1] if problem.likelihood.family.requires_ordered_predictors else slice(None)
            )
            required_levels = required_levels if label in problem.options.nominal else []
            names += _name_divergent_levels(
                factor, slopes[:, column_slice], mean[column_slice], is_observed, required_levels
            )
        else:
            names += [
                name
                for name, is_divergent in zip(design.column_names[column_slice], divergent_mask)
                if is_divergent
            ]
    return names
