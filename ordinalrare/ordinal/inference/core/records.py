"""The records that reports display. They hold results only, and need no pass over the data."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ordinalrare.arrays import FloatArray, IntArray
from ordinalrare.design import Sample
from ordinalrare.ordinal.fitting.result import FitResult
from ordinalrare.ordinal.inference.core.degrees_of_freedom import DegreesOfFreedom
from ordinalrare.ordinal.inference.core.delta_method import Estimates
from ordinalrare.ordinal.inference.core.parameter_names import ParameterNames


@dataclass(frozen=True)
class FitStatistics:
    """The goodness of fit of a model on its training rows.

    ``df`` is the effective number of parameters, thresholds included. ``crossing`` and ``touching``
    are proportions of the observations. ``cluster_count`` and ``stratum_count`` are 0 if the design
    has none.
    """

    nobs: float
    llf: float
    llnull: float
    df: float
    crossing: float
    touching: float
    cluster_count: int
    stratum_count: int

    @property
    def bic(self) -> float:
        """The Bayesian information criterion."""
        return float(np.log(self.nobs)) * self.df - 2 * self.llf


@dataclass(frozen=True)
class HeldOutScores:
    """The cross-validated scores of a fit and of its parallel-slopes baseline.

    ``table`` has a row for all levels and one for the rare level. Its columns are the fit's score,
    the baseline's, the fit's gain, and the gain's standard error. It is None if ``fold_count`` is
    0. ``is_optimistic`` marks a file of format 2, whose folds were scored at the ``lam`` they
    chose.
    """

    fold_count: int
    table: FloatArray | None = None
    is_optimistic: bool = False


@dataclass(frozen=True)
class OutcomeQuantileSummary:
    """A summary of a numeric outcome with many distinct ``values``, of weights ``counts``.

    ``quantile_indices`` indexes the values at ``quantile_levels``. ``thresholds`` has the estimates
    at ``threshold_indices``.
    """

    values: FloatArray
    counts: FloatArray
    quantile_levels: tuple[float, ...]
    quantile_indices: IntArray
    threshold_indices: IntArray
    thresholds: Estimates


@dataclass(frozen=True, kw_only=True)
class SummaryData:
    """The contents of a summary, with intervals of coverage 1 - ``alpha``.

    ``row_count`` is that of the full data, and ``intervals`` are those of ``params``. Only a
    penalized fit with nonparallel parametric slopes has ``differences``. It has ``held_out_scores``
    too, unless it has ``smooth_terms``. ``level_covariances`` may be empty.
    A fit with random terms has ``variance_components``, and an
    outcome with too many levels to list has a ``quantile_summary``. ``aic`` is NaN if a file holds
    neither the design-based AIC nor the rows. ``parallel_group_tests`` are those of a penalized fit
    with random terms.
    """

    fit: FitResult
    names: ParameterNames
    sample: Sample
    row_count: int
    statistics: FitStatistics
    degrees_of_freedom: DegreesOfFreedom
    separated: list[str]
    lam_max: float
    alpha: float
    params: Estimates
    intervals: FloatArray
    differences: Estimates | None
    held_out_scores: HeldOutScores | None
    smooth_terms: pd.DataFrame | None
    level_covariances: pd.DataFrame
    variance_components: pd.DataFrame | None
    parallel_group_tests: pd.DataFrame | None
    quantile_summary: OutcomeQuantileSummary | None
    aic: float


@dataclass(frozen=True)
class MarginalEffects:
    """Each term's marginal effect on the ``quantity``: each level's probability, or the mean.

    ``estimates`` is ordered by level, then by term.
    """

    quantity: str
    outcome: str
    levels: list[Any]
    terms: list[str]
    estimates: Estimates
    notes: list[str]

    @property
    def index(self) -> pd.Index:
        """The (level, term) labels of ``estimates``."""
        levels = pd.Index(self.levels, tupleize_cols=False)
        return pd.MultiIndex.from_product([levels, self.terms], names=["level", "term"])


@dataclass(frozen=True)
class CalibrationCurve:
    """The binned probabilities of an ``event``, from cross-validation or else from new data.

    ``bins`` has the mean ``predicted`` probability, the ``observed`` proportion, and the ``lower``
    and ``upper`` limits of that proportion's 95% interval.
    """

    event: str
    bins: pd.DataFrame
    is_cross_validated: bool


@dataclass(frozen=True)
class EffectCurves:
    """Predictions along a ``grid`` of one ``variable``, with ``fixed_variables`` held constant.

    ``curves`` has a label and a table of predictions and intervals for each of a few levels or
    quantile levels, or for each value of a second variable. ``rug`` has values of ``variable`` from
    the training rows.
    """

    axis_label: str
    is_probability: bool
    variable: str
    grid: Any
    is_discrete: bool
    rug: Any
    fixed_variables: list[str]
    curves: list[tuple[Any, pd.DataFrame]]


@dataclass(frozen=True)
class BootstrapSamples:
    """The refits of a bootstrap, with the attributes that ``Bootstrap`` documents.

    ``model_estimates`` has the fit's own estimates if their intervals allow for what resampling
    cannot show: shrinkage bias, or few groups.
    """

    estimate: pd.Series
    params: pd.DataFrame
    lams: pd.Series
    selected: pd.DataFrame
    failed: int
    model_estimates: Estimates | None
