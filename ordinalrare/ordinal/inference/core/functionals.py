"""The functionals of the levels' probabilities that ``which=`` selects."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from ordinalrare.arguments import validate_quantile_levels
from ordinalrare.arrays import FloatArray, IntArray
from ordinalrare.design import OutcomeLevels
from ordinalrare.design.data.columns import format_label
from ordinalrare.exceptions import check_choice, format_values
from ordinalrare.ordinal.inference.core.dual_numbers import divide_dual
from ordinalrare.rounding import match_known_values

FUNCTIONAL_KINDS = ("prob", "rare", "cumprob", "exceed", "step", "mean", "median", "quantile")
QUANTILE_TOLERANCE = 1e-7  # the solver's accuracy; a CDF this close has reached the level
_MAX_LISTED_SCORES = 12
_TITLE_TEMPLATES = {
    "prob": "P({y} = {k})",
    "cumprob": "P({y} <= {k})",
    "exceed": "P({y} >= {k})",
    "step": "P({y} > {k} | {y} >= {k})",
    "mean": "mean of {y}",
    "median": "median of {y}",
    "quantile": "{k} quantile of {y}",
}


class PredictionRequest(NamedTuple):
    """The arguments that select a functional of the distribution; ``which=None`` is the default."""

    which: str | None = None
    level: Any = None
    scores: Any = None
    q: Any = None

    def resolve_which(self, default: str) -> str:
        """Return ``which`` or else ``default``; raise ValueError if the arguments conflict."""
        which = self.which or ("quantile" if self.q is not None else default)
        if self.scores is not None and which not in ("mean", "median", "quantile"):
            raise ValueError(
                'scores= is for which="mean", "median", "quantile" or, in contrast, "win"; got '
                f"which={which!r}."
            )
        check_choice("which", which, FUNCTIONAL_KINDS)
        if self.level is not None and which in ("mean", "median", "quantile", "rare"):
            raise ValueError(f'level= does not apply to which="{which}".')
        if np.ndim(self.q):
            raise ValueError(f"q= takes one quantile level here, such as 0.9; got q={self.q!r}.")
        if (self.q is not None) != (which == "quantile"):
            raise ValueError(
                f'q= and which="quantile" require each other; got q={self.q!r} and which={which!r}.'
            )
        return which

    def uses_scores(self, levels: OutcomeLevels) -> bool:
        """Return whether the functional uses scores, given or default, for the ``levels``."""
        return self.scores is not None or (self.which == "mean" and not are_numbers(levels.labels))

    @property
    def quantile_level(self) -> float:
        """The quantile level ``q``, or 0.5 for the median."""
        return 0.5 if self.q is None else validate_quantile_levels(self.q).item()

    def format_title(self, which: str, outcome: str, level: Any = "level") -> str:
        """Return the title of the functional ``which`` of ``outcome``, such as "P(y >= 3)".

        ``level`` is the outcome level to which it refers.
        """
        return _TITLE_TEMPLATES[which].format(y=outcome, k=level if self.q is None else self.q)


@dataclass(frozen=True)
class ResponseFunctional:
    """Ratios a'p / (a'p + b'p) of the probabilities p, rescaled to the range ``bounds``.

    a and b are the rows of ``event_weights`` and ``complement_weights``, of shape (ratios, levels).
    ``labels`` has each ratio's level, if there are several. For a quantile, the ratios are the CDF,
    which reaches ``quantile_level`` at one of the values in ``support``.
    """

    name: str
    event_weights: FloatArray
    complement_weights: FloatArray
    labels: list[Any] | None = None
    bounds: tuple[float, float] = (0.0, 1.0)
    support: list[Any] | None = None
    level_index: int | None = None  # set for the probability of a single level
    quantile_level: float = 0.5
    is_probability: bool = False
    has_user_scores: bool = False

    @classmethod
    def from_request(
        cls, request: PredictionRequest, levels: OutcomeLevels, rare_index: int
    ) -> ResponseFunctional:
        """Return the functional of ``request``: without a level, a ratio per nonconstant level.

        ``levels`` are the outcome's levels, and ``rare_index`` is the index of the rare one.
        """
        which, level, scores = request.resolve_which("prob"), request.level, request.scores
        if which == "rare":
            which, level = "prob", levels.fitted_labels[rare_index]
        name, level_count = request.format_title(which, levels.name), len(levels.observed_indices)
        if request.uses_scores(levels):
            name = name.replace(" of ", " score of ", 1)
        if which == "mean":
            values = get_level_scores(levels, scores)
            low, high = float(values.min()), float(values.max())
            event_weights, complement_weights = (values - low)[None], (high - values)[None]
            return cls(
                name,
                event_weights,
                complement_weights,
                bounds=(low, high),
                has_user_scores=scores is not None,
            )
        identity, lower_triangle = np.eye(level_count), np.tri(level_count)
        if which in ("median", "quantile"):
            support = (
                levels.fitted_labels if scores is None else get_monotone_scores(levels, scores)
            )
            return cls(
                name,
                lower_triangle[:-1],
                1 - lower_triangle[:-1],
                support=support,
                quantile_level=request.quantile_level,
                has_user_scores=scores is not None,
            )
        event_weights = {
            "prob": identity,
            "cumprob": lower_triangle,
            "exceed": lower_triangle.T,
            "step": 1 - lower_triangle,
        }[which]
        complement_weights = identity if which == "step" else 1 - event_weights
        varying_indices = np.flatnonzero(event_weights.any(axis=1) & complement_weights.any(axis=1))
        if level is None:
            labels = [levels.fitted_labels[k] for k in varying_indices]
            return cls(
                name,
                event_weights[varying_indices],
                complement_weights[varying_indices],
                labels,
                is_probability=True,
            )
        if which in ("cumprob", "exceed") and isinstance(level, Real) and is_numeric(levels):
            code = int(find_cutoff_index(np.array(levels.fitted_labels), level, which))
        else:
            level = levels.fitted_labels[code := levels.find_level_index(level)]
        name = request.format_title(which, levels.name, level)
        if code not in varying_indices:
            raise ValueError(f"{name} is 0 or 1 whatever the model. Give another level.")
        level_index = code if which == "prob" else None
        return cls(
            name,
            event_weights[[code]],
            complement_weights[[code]],
            level_index=level_index,
            is_probability=True,
        )

    @property
    def is_continuous_quantile(self) -> bool:
        """Whether the functional is a quantile of a continuous outcome, which has no ratios."""
        return not len(self.event_weights)

    def __call__(self, prob: FloatArray) -> FloatArray:
        """Return the ratios of ``prob``, dual numbers with levels on the second-to-last axis."""
        return self.compute_ratios(self.event_weights @ prob, self.complement_weights @ prob)

    def compute_ratios(self, event_total: FloatArray, complement_total: FloatArray) -> FloatArray:
        """Return the rescaled ratios from dual ``event_total`` and ``complement_total``."""
        low, high = self.bounds
        ratios = (high - low) * divide_dual(event_total, event_total + complement_total)
        ratios[..., 0] += low
        return ratios


def are_numbers(labels: list[Any]) -> bool:
    """Return whether all ``labels`` are real numbers."""
    return all(isinstance(label, Real) for label in labels)


def is_numeric(levels: OutcomeLevels) -> bool:
    """Return whether the fitted ``levels`` are numbers in increasing order."""
    return are_numbers(levels.fitted_labels) and levels.fitted_labels == sorted(
        levels.fitted_labels
    )


def find_cutoff_index(values: FloatArray, cutoff: Any, which: str) -> IntArray:
    """Return the index of the first of the sorted ``values`` that is >= ``cutoff``.

    Unless ``which`` is "exceed", return that of the last one that is <= ``cutoff``.
    """
    cutoff = match_known_values(cutoff, values)
    return (
        values.searchsorted(cutoff)
        if which == "exceed"
        else values.searchsorted(cutoff, "right") - 1
    )


def get_level_scores(levels: OutcomeLevels, scores: Any) -> FloatArray:
    """Return the scores of the fitted ``levels``: ``scores``, else numeric labels, else 1 to K."""
    labels = levels.labels
    if scores is None:
        scores = labels if are_numbers(labels) else range(1, len(labels) + 1)
    elif callable(scores):
        scores = list(map(scores, labels))
    elif isinstance(scores, Mapping) or hasattr(scores, "to_dict"):
        by_label = {format_label(label): score for label, score in scores.items()}
        scores = [by_label.get(format_label(label)) for label in labels]
    is_sequence = np.asarray(scores).ndim > 0
    values = np.array(list(scores) if is_sequence and are_numbers(list(scores)) else [], float)
    if len(values) != len(labels) or not np.isfinite(values).all() or not np.ptp(values):
        raise ValueError(
            "scores must give a number for each level, not all the same: "
            f"{format_values(labels, 20)}."
        )
    return values[levels.observed_indices]


def format_scores(levels: OutcomeLevels, scores: Any) -> str:
    """Return the note that lists the ``scores`` of the fitted ``levels``."""
    pairs = list(zip(levels.fitted_labels, get_level_scores(levels, scores)))
    if is_long := len(pairs) > _MAX_LISTED_SCORES:
        pairs = [*pairs[:3], pairs[-1]]
    texts = [f"{label} = {score:.6g}" for label, score in pairs]
    return f"Scores: {', '.join([*texts[:-1], *['...'] * is_long, texts[-1]])}."


def get_monotone_scores(levels: OutcomeLevels, scores: Any) -> list[float]:
    """Return the ``scores`` of ``levels`` for a quantile; raise ValueError if they decrease."""
    values = get_level_scores(levels, scores)
    if (np.diff(values) < 0).any():
        raise ValueError(
            f"A quantile needs scores= that rise with the levels; got {format_values(values)}."
        )
    return values.tolist()


def find_quantile_level_index(cumulative: FloatArray, quantile_level: float) -> IntArray:
    """Return the first index where ``cumulative`` (last axis) >= ``quantile_level``; -1 for NaN."""
    top_level_mask = np.ones_like(cumulative[..., :1], dtype=bool)
    reached_mask = np.concatenate(
        [cumulative >= quantile_level - QUANTILE_TOLERANCE, top_level_mask], axis=-1
    )
    return np.where(np.isnan(cumulative).any(axis=-1), -1, reached_mask.argmax(axis=-1))
