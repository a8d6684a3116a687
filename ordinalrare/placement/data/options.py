"""The options of a Learning to Place model."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal

from ordinalrare.arguments import resolve_seed
from ordinalrare.exceptions import check_choice
from ordinalrare.runtime import resolve_thread_count

type PlacementMethod = Literal["rank", "median", "mean", "vote"]
type CountOption = int | Literal["auto", "all"]

# More voters did not improve the mean win probability, but the arg-max vote needs narrow bins.
SCORE_VOTER_COUNT = 40
BIN_VOTER_COUNT = 1000

# With pairs="auto", these bound the time and memory of a fit, whatever the size of the data.
MAX_AUTO_ROWS = 200_000
_MAX_AUTO_PARTNERS = 20
_BOOSTING_PAIR_BUDGET = 2_000_000  # a pair costs one sigmoid
_SKLEARN_PAIR_BUDGET = 200_000  # a pair costs one training row

_MIN_ROWS_FOR_THREADS = 1000  # with fewer rows, threads only contend for the GIL

# For each count option: its minimum, and the strings that it also accepts.
_COUNT_CONSTRAINTS = {
    "pairs": (1, ("auto", "all")),
    "voters": (2, ("auto", "all")),
    "neighbors": (0, ()),
    "random_state": (0, ()),
}


@dataclass(frozen=True)
class L2POptions:
    """The validated arguments of ``l2p``, which documents them."""

    classifier: Any = "boosting"
    pairs: CountOption = "auto"
    neighbors: int = 0
    voters: CountOption = "auto"
    placement: PlacementMethod = "rank"
    random_state: int = 0
    n_jobs: int | None = None
    progress: bool = True

    def __post_init__(self) -> None:
        if isinstance(self.classifier, str):
            check_choice("classifier", self.classifier, ("boosting", "forest"))
        else:
            _check_classifier(self.classifier)
        check_choice("placement", self.placement, ("rank", "median", "mean", "vote"))
        object.__setattr__(self, "random_state", resolve_seed(self.random_state))
        for name, (minimum, keywords) in _COUNT_CONSTRAINTS.items():
            count = _validate_count(name, getattr(self, name), minimum, keywords)
            object.__setattr__(self, name, count)
        resolve_thread_count(self.n_jobs)  # validates n_jobs before fitting
        if not isinstance(self.pairs, str) and self.neighbors > self.pairs:
            raise ValueError(
                f"neighbors={self.neighbors} is more than pairs={self.pairs}, which counts the "
                "neighbours among each case's partners. Raise pairs or lower neighbors."
            )

    @property
    def uses_boosting(self) -> bool:
        """Whether the pair classifier is the built-in ``BradleyTerryBooster``."""
        return isinstance(self.classifier, str) and self.classifier == "boosting"

    def get_fold_thread_count(self, case_count: int) -> int:
        """Return how many folds of ``case_count`` cases to fit concurrently: 1 unless boosting."""
        return (
            resolve_thread_count(self.n_jobs)
            if self.uses_boosting and case_count >= _MIN_ROWS_FOR_THREADS
            else 1
        )

    def get_partner_count(self, case_count: int) -> int | str:
        """Return the number of partners of each of ``case_count`` cases, or ``"all"``."""
        if self.pairs != "auto":
            return self.pairs
        pair_budget = _BOOSTING_PAIR_BUDGET if self.uses_boosting else _SKLEARN_PAIR_BUDGET
        return min(_MAX_AUTO_PARTNERS, max(1, pair_budget // case_count)) + self.neighbors

    def get_training_row_count(self, case_count: int) -> int:
        """Return how many of ``case_count`` cases the pair classifier is trained on."""
        if self.pairs != "auto":
            return case_count
        return max(min(case_count, MAX_AUTO_ROWS), self.get_voter_count(case_count))

    def get_voter_count(self, case_count: int) -> int:
        """Return how many of ``case_count`` cases are voters."""
        if not isinstance(self.voters, str):
            return min(case_count, self.voters)
        if self.voters == "all":
            return case_count
        return min(case_count, BIN_VOTER_COUNT if self.placement == "vote" else SCORE_VOTER_COUNT)


def _validate_count(name: str, value: Any, minimum: int, keywords: tuple[str, ...]) -> int | str:
    """Return ``value`` if it is an integer of at least ``minimum``, or one of ``keywords``.

    ``name`` is quoted in error messages.
    """
    if isinstance(value, str) and value in keywords:
        return value
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        allowed_values_text = f"an integer of at least {minimum}"
        if keywords:
            allowed_values_text = f"{', '.join(map(repr, keywords))}, or {allowed_values_text}"
        raise ValueError(f"{name} must be {allowed_values_text}; got {value!r}.")
    return int(value)  # NumPy's narrow integers would overflow


def _check_classifier(classifier: Any) -> None:
    """Raise ValueError unless ``classifier`` is an instance of a scikit-learn classifier."""
    from sklearn.base import BaseEstimator, is_classifier

    if not (isinstance(classifier, BaseEstimator) and is_classifier(classifier)):
        raise ValueError(
            "classifier must be 'boosting', 'forest' or an instance of a scikit-learn classifier, "
            f"such as LogisticRegression(); got {classifier!r}."
        )
