"""The options of an ordinal fit, validated once for every interface."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np

from ordinalrare.arguments import resolve_seed
from ordinalrare.exceptions import check_choice
from ordinalrare.ordinal.families.families import FAMILIES, Family, make_family
from ordinalrare.ordinal.families.links import LINKS
from ordinalrare.ordinal.families.sampled import SampleFractions, make_sampled_family
from ordinalrare.ordinal.families.threshold_structures import FLEXIBLE, THRESHOLD_STRUCTURES
from ordinalrare.ordinal.fitting.problem.criteria import CRITERIA, SelectionCriterion
from ordinalrare.ordinal.likelihood.scoring import SCORING_RULES
from ordinalrare.ordinal.solvers.penalties import PENALTIES, Penalty
from ordinalrare.runtime import resolve_thread_count
from ordinalrare.sampling.folds import validate_cv

SEPARATION_PRIOR_SD = 2.5  # for slopes that separate the levels, as in Gelman et al. (2008)
SCALE_PRIOR_SD = 1.0  # for the log of a scale that diverges
MAX_DIFFERENCE_SD = 1.0  # the largest plausible SD of differences, per SD of a column
MAX_QUADRATURE_NODES = 200  # with many more nodes, the weights would underflow
_MAX_LAMBDA_COUNT = 1_000

type CovarianceType = Literal["nonrobust", "robust", "cluster"]


def resolve_penalty_name(penalty: str | None, lam: Any) -> str:
    """Return ``penalty``; by default "lasso", or "ridge" if the criterion ``lam`` needs it."""
    if penalty is not None:
        return penalty
    criterion = CRITERIA.get(lam) if isinstance(lam, str) else None
    return "ridge" if criterion is not None and criterion.needs_gaussian_penalty else "lasso"


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """The arguments of ``presto`` and ``polr`` that reach the array level.

    ``penalty`` is None for the unpenalized model, whose ``nominal`` terms have one slope per
    threshold. With a penalty, all terms do, except the ``parallel`` ones. The ``scale`` terms have
    scale effects instead of slopes. ``has_sampling_weights`` means that the weights are not counts,
    and ``continuous`` that the levels are the distinct values of a numeric outcome.
    ``sample_fractions`` has the fraction that was kept of each level, in a sample by outcome.

    If ``presto`` must shrink all slopes, it sets ``auto_shrinkage``, and either ``slope_penalty``
    or, if ``lam`` is given, ``slope_ridge``: the strength of a fixed ridge.
    """

    link: str = "logit"
    family: str = "cumulative"
    threshold: str = FLEXIBLE
    penalty: str | None = None
    lam: Any = 0.0
    slope_penalty: float = 0.0
    standardize: bool = True
    nominal: tuple[str, ...] = ()
    parallel: tuple[str, ...] = ()
    scale: tuple[str, ...] = ()
    cv: Any = 5
    scoring: str = "log_loss"
    cov_type: CovarianceType = "nonrobust"
    has_sampling_weights: bool = False
    sample_fractions: SampleFractions = None
    random_state: int = 0
    n_jobs: int | None = None
    firth: bool = False
    quadrature: int | Literal["auto", "ep"] = "auto"
    continuous: bool = False
    auto_shrinkage: bool = False
    slope_ridge: float = 0.0

    def __post_init__(self) -> None:
        check_choice("link", self.link, LINKS)
        check_choice("family", self.family, FAMILIES)
        check_choice("threshold", self.threshold, THRESHOLD_STRUCTURES)
        check_choice("scoring", self.scoring, SCORING_RULES)
        check_choice("cov_type", self.cov_type, ("nonrobust", "robust", "cluster"))
        object.__setattr__(self, "cv", validate_cv(self.cv))
        resolve_thread_count(self.n_jobs)
        if self.penalty is not None:
            check_choice("penalty", self.penalty, PENALTIES)
        if not (isinstance(self.slope_penalty, Real) and 0 <= float(self.slope_penalty) < np.inf):
            raise ValueError(f"slope_penalty must be 0 or more; got {self.slope_penalty!r}.")
        for name in ("standardize", "firth", "continuous"):
            if not isinstance(value := getattr(self, name), bool | np.bool_):
                raise ValueError(f"{name} must be True or False; got {value!r}.")
        if (
            self.penalty_type
            and self.penalty_type.homogeneity_degree is None
            and not self.standardize
        ):
            raise ValueError(f"penalty={self.penalty!r} does not combine with standardize=False.")
        object.__setattr__(self, "random_state", resolve_seed(self.random_state))
        if not isinstance(self.random_state, Integral) or int(self.random_state) < 0:
            raise ValueError(
                f"random_state must be a non-negative integer; got {self.random_state!r}."
            )
        quadrature = self.quadrature
        is_count = isinstance(quadrature, Integral) and not isinstance(quadrature, bool)
        if not (
            1 <= int(quadrature) <= MAX_QUADRATURE_NODES
            if is_count
            else quadrature in ("auto", "ep")
        ):
            raise ValueError(
                f'quadrature must be "auto", "ep", or a number of nodes from 1, which is '
                f"Laplace's approximation, to {MAX_QUADRATURE_NODES}; got {quadrature!r}."
            )
        object.__setattr__(self, "lam", self._validate_lambda())

    def _validate_lambda(self) -> Any:
        if isinstance(self.lam, str):
            check_choice("lam", self.lam, CRITERIA)
            gaussian_names = [
                name for name, penalty_type in PENALTIES.items() if penalty_type.is_gaussian
            ]
            if CRITERIA[self.lam].needs_gaussian_penalty and self.penalty not in gaussian_names:
                choices = " or ".join(f'"{name}"' for name in gaussian_names)
                raise ValueError(f'lam="{self.lam}" needs penalty={choices}.')
            return self.lam
        values = np.asarray(self.lam)
        is_valid_array = (
            values.dtype.kind in "fiu" and values.ndim < 2 and 0 < values.size <= _MAX_LAMBDA_COUNT
        )
        if not (is_valid_array and (values >= 0).all()):
            raise ValueError(
                f"lam must be a number >= 0, up to {_MAX_LAMBDA_COUNT:,} of them, or one of "
                f"{tuple(CRITERIA)}; got {self.lam!r}."
            )
        if values.ndim:
            return tuple(np.unique(values.astype(float))[::-1].tolist())
        return float(values)

    @property
    def is_penalized(self) -> bool:
        """Whether the model has a penalty, as in ``presto``, even if ``lam`` is 0."""
        return self.penalty is not None

    @property
    def penalty_type(self) -> type[Penalty] | None:
        """The class that ``penalty`` names."""
        return None if self.penalty is None else PENALTIES[self.penalty]

    @property
    def criterion_name(self) -> str | None:
        """The name of the criterion that selects ``lam``; None if ``lam`` is one number."""
        if isinstance(self.lam, tuple):
            return "cv"
        return self.lam if isinstance(self.lam, str) else None

    @property
    def criterion(self) -> SelectionCriterion | None:
        """The criterion that selects ``lam``; None if ``lam`` is one number."""
        return None if self.criterion_name is None else CRITERIA[self.criterion_name]

    @property
    def cross_validates(self) -> bool:
        """Whether ``lam`` is selected by cross-validation."""
        return self.criterion is not None and self.criterion.cross_validates

    @property
    def shrinks_slopes(self) -> bool:
        """Whether the slopes themselves are penalized, and so cannot diverge."""
        return bool(self.slope_penalty or self.slope_ridge)

    @property
    def is_clustered(self) -> bool:
        """Whether standard errors are cluster-robust. Otherwise groups only define the folds."""
        return self.cov_type == "cluster"

    @property
    def has_independent_rows(self) -> bool:
        """Whether rows are independent and equally sampled, as likelihood-ratio tests assume."""
        return not (self.has_sampling_weights or self.is_clustered)

    @property
    def uses_sandwich(self) -> bool:
        """Whether standard errors come from the sandwich estimator."""
        return not self.has_independent_rows or self.cov_type == "robust"

    @property
    def uses_expected_information(self) -> bool:
        """Whether standard errors use the expected information instead of the observed."""
        return self.firth or (
            FAMILIES[self.family].uses_expected_information and not self.uses_sandwich
        )

    @property
    def sampling_unit_name(self) -> str:
        """The name, for messages, of the units that the sandwich estimator sums over."""
        return "clusters" if self.is_clustered else "rows"

    def make_family(self, level_count: int, has_scale: bool) -> Family:
        """Return the family of the training rows, which allows for any ``sample_fractions``.

        The outcome has ``level_count`` levels. ``has_scale`` is whether the model has scale
        effects.
        """
        family = make_family(self.family, self.link, level_count, has_scale)
        return make_sampled_family(family, self.sample_fractions)

    def is_nonparallel(self, term: str) -> bool:
        """Return whether the slopes of ``term`` may differ by threshold."""
        if term in self.scale:
            return False
        return term not in self.parallel if self.is_penalized else term in self.nominal
