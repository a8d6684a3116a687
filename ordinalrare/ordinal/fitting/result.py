"""The immutable result of a fit, independent of pandas and of display code."""

from dataclasses import dataclass

from ordinalrare.arrays import FloatArray, ReadOnly
from ordinalrare.ordinal.families.families import Family
from ordinalrare.ordinal.families.sampled import make_sampled_family
from ordinalrare.ordinal.fitting.priors.smooth_prior import PriorHyperparameters
from ordinalrare.ordinal.fitting.problem.criteria import SelectionCriterion
from ordinalrare.ordinal.fitting.problem.options import FitOptions
from ordinalrare.ordinal.fitting.problem.path_records import RegularizationPath, TuningResult
from ordinalrare.ordinal.fitting.problem.spec import ModelSpec
from ordinalrare.ordinal.likelihood.continuous.thresholds import ContinuousThresholds
from ordinalrare.ordinal.likelihood.fitted_model import FittedModel
from ordinalrare.ordinal.likelihood.mixed.integration import Integration
from ordinalrare.ordinal.solvers.objective import Solution
from ordinalrare.sampling.folds import FoldAssignment


@dataclass(frozen=True)
class ConvergenceInfo:
    """The solver's final objective value, optimality residual, status and iteration count."""

    objective: float
    residual: float
    converged: bool
    iteration_count: int

    @classmethod
    def from_solution(cls, solution: Solution | RegularizationPath, index: int) -> ConvergenceInfo:
        """Return the information for entry ``index`` of ``solution``, a batch or a path."""
        return cls(
            objective=float(solution.objective[index]),
            residual=float(solution.residual[index]),
            converged=bool(solution.converged[index]),
            iteration_count=int(solution.iteration_count[index]),
        )


@dataclass(frozen=True, kw_only=True)
class FitResult(ReadOnly):
    """The estimates, hyperparameters and convergence information of a fit.

    Attributes
    ----------
    options : FitOptions
        The effective options, including any automatic shrinkage.
    fitted_model : ``FittedModel``
        The parameters, and everything else that prediction needs.
    level_counts : ndarray
        The total weight of each level.
    rare_level : int
        The index of the level of interest.
    prior_directions : ndarray or None
        As rows, the column combinations that separate the levels and received the weak prior.
    tuning : TuningResult or None
        The regularization path, if one was fitted.
    is_tuned : bool
        Whether ``lam`` was selected by the criterion in ``options``.
    split : Split or None
        The folds, if they came from a user's splitter and so cannot be regenerated.
    hyperparameters : PriorHyperparameters or None
        The prior standard deviations of the smooth terms, if there are any.
    integration : Integration or None
        The approximation to the integral over the random effects, if there are any.
    continuous_thresholds : ``ContinuousThresholds`` or None
        A continuous outcome's thresholds. ``fitted_model`` and ``level_counts`` then describe only
        the reference threshold.
    """

    options: FitOptions
    fitted_model: FittedModel
    convergence: ConvergenceInfo
    level_counts: FloatArray
    rare_level: int
    lam: float = 0.0
    prior_directions: FloatArray | None = None
    tuning: TuningResult | None = None
    is_tuned: bool = False
    split: FoldAssignment | None = None
    hyperparameters: PriorHyperparameters | None = None
    integration: Integration | None = None
    continuous_thresholds: ContinuousThresholds | None = None

    @property
    def spec(self) -> ModelSpec:
        """The model's variant."""
        return ModelSpec(
            self.options, self.integration is not None, self.hyperparameters is not None
        )

    @property
    def sample_family(self) -> Family:
        """The family of the training rows; that of ``fitted_model`` is the population's."""
        return make_sampled_family(self.fitted_model.family, self.options.sample_fractions)

    @property
    def population_counts(self) -> FloatArray:
        """The weight of each level before any sampling by outcome."""
        return self.level_counts * self.sample_family.inverse_fractions

    @property
    def is_shrunk(self) -> bool:
        """Whether ``lam`` is positive, so that the penalty is active."""
        return self.lam > 0

    @property
    def parameter_count(self) -> int:
        """The number of parameters, including every threshold of a continuous outcome."""
        return self.fitted_model.layout.size + (
            len(self.continuous_thresholds.offsets) - 1 if self.continuous_thresholds else 0
        )

    @property
    def lam_is_hyperparameter(self) -> bool:
        """Whether ``lam`` was estimated with the smooth terms' hyperparameters, without a path."""
        return (
            self.spec.has_smooth_terms
            and self.criterion is not None
            and self.criterion.estimates_hyperparameters
        )

    @property
    def criterion(self) -> SelectionCriterion | None:
        """The criterion that selected ``lam``; None if ``lam`` was given."""
        return self.options.criterion if self.is_tuned else None
