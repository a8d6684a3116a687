"""The outcome of a formula, as ordered levels or as numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress, pairwise
from typing import Any

import numpy as np
import pandas as pd

from ordinalrare import limits
from ordinalrare.arrays import FloatArray, IntArray
from ordinalrare.design.data import columns as cols
from ordinalrare.design.data.label_checks import check_near_duplicate_labels
from ordinalrare.design.sample.sample import Sample
from ordinalrare.exceptions import DataError, LimitError, format_values, warn_at_caller
from ordinalrare.rounding import merge_rounding_noise

# An outcome is treated as continuous if its values rarely repeat. Non-integers have lower limits.
_MAX_DISTINCT_RATIO = 0.9  # distinct values per row
_MAX_UNREPEATED_INTEGERS = 15  # this many integers may be levels even if none repeats
_MAX_UNREPEATED_FRACTIONS = 5
_MAX_SPARSE_FRACTIONS = 20  # with more non-integer levels, each needs two rows on average
_NAME_CHUNK_SIZE = 2**15  # threshold names that are formatted at a time
_MIXED_TEXT_ADVICE = (
    "List those that mean missing in na_values=, and replace the others by numbers: a result "
    "below a detection limit by a number below all measured ones."
)


def read_numeric_outcome(sample: Sample) -> FloatArray:
    """Return the outcome of ``sample`` as floats.

    Parameters
    ----------
    sample : Sample
        The training sample.

    Returns
    -------
    ndarray
        A float for each row.

    Raises
    ------
    DataError
        If the outcome holds labels or dates, or is constant.
    """
    name, y = sample.outcome.name, convert_outcome_to_floats(sample.outcome)
    if y.min() == y.max():
        raise DataError(
            f"The outcome {name!r} is constant ({y[0]:g}), so there is nothing to predict."
        )
    return y


def convert_outcome_to_floats(outcome: pd.Series) -> FloatArray:
    """Return ``outcome`` as floats, parsing numbers that are stored as text."""
    name, values = str(outcome.name), outcome.array
    if isinstance(values, pd.Categorical):
        validate_text_numbers(name, values.unique().tolist(), suggest_levels=False)
        advice = "Correct these values; for ordered labels use presto."
        return cols.parse_numeric_labels(name, values, advice)
    if values.dtype.kind in "mM":
        raise DataError(f"The outcome {name!r} holds dates or durations; write as.numeric({name}).")
    return np.asarray(values, dtype=float)


@dataclass(frozen=True)
class OutcomeLevels:
    """The levels of an ordered outcome.

    Attributes
    ----------
    name : str
        The outcome's label in the formula.
    labels : list
        All levels that were declared, lowest first.
    observed_indices : list of int
        The indices of the levels that have rows, and so are fitted.
    """

    name: str
    labels: list[Any]
    observed_indices: list[int]

    @classmethod
    def from_outcome(
        cls,
        outcome: pd.Series,
        levels: Sequence[Any] | None,
        row_count: int,
        has_frequency_weights: bool,
    ) -> OutcomeLevels:
        """Return the levels of ``outcome``, ordered by ``levels``, its categories or its values.

        Parameters
        ----------
        outcome : Series
            The outcome, or a subsample that contains all its distinct values.
        levels : sequence or None
            The user's labels, lowest first.
        row_count : int
            The number of rows in the full data.
        has_frequency_weights : bool
            Whether each row represents several observations.

        Returns
        -------
        OutcomeLevels
        """
        name = str(outcome.name)
        distinct_values = outcome.unique()
        is_ordered = isinstance(distinct_values, pd.Categorical) and distinct_values.ordered
        if levels is None and isinstance(distinct_values, pd.Categorical) and not is_ordered:
            validate_text_numbers(name, distinct_values.tolist())
        if levels is None and is_continuous_outcome(outcome, row_count, has_frequency_weights):
            raise _make_continuous_error(name, len(distinct_values))
        observed_labels = [
            cols.normalize_label(label) for label in pd.Series(distinct_values).tolist()
        ]
        if levels is not None:
            labels = _read_declared_levels(levels)
            observed_labels = cols.match_labels(observed_labels, labels)
            _validate_declared_levels(name, observed_labels, labels)
        elif is_ordered:
            labels = [cols.normalize_label(label) for label in distinct_values.categories.tolist()]
            check_near_duplicate_labels(name, labels, ignore_case=False)
        else:
            labels = _sort_numeric_labels(name, observed_labels)
        keys = set(map(cols.format_label, observed_labels))
        observed_indices = [
            index
            for index, label in enumerate(labels)
            if label in observed_labels or cols.format_label(label) in keys
        ]
        if len(observed_indices) > limits.MAX_OUTCOME_LEVELS:
            raise _make_continuous_error(name, len(observed_indices))
        if len(observed_indices) < 2:
            raise DataError(
                f"The outcome {name!r} has one level, {observed_labels[0]!r}; a model needs two."
            )
        if empty_labels := [
            label for index, label in enumerate(labels) if index not in observed_indices
        ]:
            warn_at_caller(
                f"{name!r} has no rows at the level(s) {format_values(empty_labels)}; their "
                "probability is 0."
            )
        return cls(name, labels, observed_indices)

    @property
    def fitted_labels(self) -> list[Any]:
        """The labels of the levels with rows, lowest first."""
        return [self.labels[index] for index in self.observed_indices]

    @property
    def threshold_names(self) -> list[str]:
        """The names of the thresholds between fitted levels."""
        return list(map("|".join, pairwise(map(str, self.fitted_labels))))

    def match_labels(self, labels: list[Any]) -> list[Any]:
        """Return ``labels``, replacing each that equals a level up to rounding by that level."""
        return cols.match_labels(labels, self.fitted_labels)

    def find_level_index(self, label: Any, argument: str = "level") -> int:
        """Return the index of ``label`` among the fitted levels; an error names ``argument``."""
        [label] = self.match_labels([label.item() if isinstance(label, np.floating) else label])
        for code, level in enumerate(self.fitted_labels):
            if level == label or cols.format_label(level) == cols.format_label(label):
                return code
        raise ValueError(
            f"{argument}={label!r} is not a level of {self.name!r} with rows; those are "
            f"{format_values(self.fitted_labels, 20)}."
        )

    def encode_outcome(self, outcome: pd.Series) -> IntArray:
        """Return the index of each value of ``outcome`` among the fitted levels."""
        codes, distinct_labels = pd.factorize(outcome)
        labels = self.match_labels(distinct_labels.tolist())
        code_by_label = {label: self.find_level_index(label) for label in dict.fromkeys(labels)}
        return np.array([code_by_label[label] for label in labels], dtype=np.int8)[codes]


@dataclass(frozen=True)
class ContinuousLevels(OutcomeLevels):
    """The distinct values of a continuous outcome, with ``labels`` as a float array."""

    labels: Any
    observed_indices: Any

    @classmethod
    def from_values(cls, name: str, values: FloatArray) -> ContinuousLevels:
        """Return the levels of the outcome ``name``, given its ascending distinct ``values``."""
        return cls(name, values, range(len(values)))

    @classmethod
    def from_continuous_outcome(cls, outcome: pd.Series) -> ContinuousLevels:
        """Return the distinct values of the float ``outcome``, which must have at least three."""
        name, values = str(outcome.name), np.unique(outcome)
        if len(values) < 3:
            raise DataError(f"{name!r} has two values, and continuous=True takes three or more.")
        return cls.from_values(name, cols.undo_float32_rounding(values))

    @property
    def fitted_labels(self) -> list[Any]:
        """The distinct values, with integer-valued floats as int."""
        values, integer_mask = self.labels.astype(object), self.labels == self.labels.round()
        values[integer_mask] = list(map(int, values[integer_mask]))
        return values.tolist()

    @property
    def threshold_index(self) -> pd.Index:
        """The threshold names as an Index, which takes far less memory than a list."""
        chunks = (
            self.labels[start : start + _NAME_CHUNK_SIZE + 1]
            for start in range(0, len(self.labels) - 1, _NAME_CHUNK_SIZE)
        )
        first_names, *other_names = (
            pd.Index(ContinuousLevels.from_values(self.name, chunk).threshold_names)
            for chunk in chunks
        )
        return first_names.append(other_names)

    def encode_outcome(self, outcome: pd.Series) -> IntArray:
        """Return the index of each value of the training ``outcome`` among its distinct values."""
        return np.unique(outcome.to_numpy(dtype=float), return_inverse=True)[1]


def _make_continuous_error(name: str, distinct_count: int) -> LimitError:
    """Return the error for an outcome ``name`` with too many distinct values to be levels.

    ``distinct_count`` is the number of those values.
    """
    return LimitError(
        f"The outcome {name!r} has {distinct_count:,} distinct values and looks continuous (the "
        f"limit is {limits.MAX_OUTCOME_LEVELS} levels). Bin it, as in cut({name}, breaks); or use "
        "polr or l2p, which take any column of numbers as it is. If these are ordered levels "
        "within the limit, list them in levels=."
    )


def is_continuous_outcome(outcome: pd.Series, row_count: int, has_frequency_weights: bool) -> bool:
    """Return whether ``outcome`` has too many distinct values, or too few repeats, to be levels.

    Repeats are counted over ``row_count`` rows. ``has_frequency_weights`` is whether a row may
    stand for several observations.
    """
    if isinstance(outcome.dtype, pd.CategoricalDtype) and outcome.dtype.ordered:
        return False
    distinct_values = np.asarray(outcome.unique())
    distinct_count = len(distinct_values)
    if (
        distinct_count > limits.MAX_OUTCOME_LEVELS or has_frequency_weights
    ):  # a count table may have one row per level
        return distinct_count > limits.MAX_OUTCOME_LEVELS
    has_fractions = distinct_values.dtype.kind == "f" and bool(
        np.any(distinct_values != np.round(distinct_values))
    )
    max_unrepeated = _MAX_UNREPEATED_FRACTIONS if has_fractions else _MAX_UNREPEATED_INTEGERS
    is_unrepeated = distinct_count > max(max_unrepeated, _MAX_DISTINCT_RATIO * row_count)
    return is_unrepeated or (
        has_fractions and distinct_count > max(_MAX_SPARSE_FRACTIONS, row_count / 2)
    )


def _read_declared_levels(levels: Sequence[Any]) -> list[Any]:
    """Return the user's ``levels`` as normalized labels, which must be distinct."""
    if not pd.api.types.is_list_like(levels, allow_sets=False):
        raise TypeError(
            f"levels must be a list of the outcome's labels, lowest first; got {levels!r}."
        )
    labels = [cols.normalize_label(label) for label in levels]
    if len(set(map(cols.format_label, labels))) < len(labels):
        raise ValueError(f"levels lists a label twice: {format_values(labels, 20)}.")
    if all(isinstance(label, int | float) for label in labels):
        # sorted(y.unique()) lists each level once for each of its noisy values.
        numbers = np.array(labels, dtype=float)
        if (merged_numbers := merge_rounding_noise(numbers)) is not numbers:
            return [cols.normalize_label(label) for label in pd.unique(merged_numbers)]
    return labels


def _validate_declared_levels(name: str, observed_labels: list[Any], labels: list[Any]) -> None:
    """Raise a ``DataError`` unless ``labels`` contains all ``observed_labels``.

    ``name`` is quoted in error messages.
    """
    keys = set(map(cols.format_label, labels))
    if undeclared_labels := [
        label
        for label in observed_labels
        if label not in labels and cols.format_label(label) not in keys
    ]:
        raise DataError(
            f"{name!r} has the value(s) {format_values(undeclared_labels)}, which are not in "
            f"levels=[{format_values(labels, 20)}]. Correct them, add them to levels, or list them "
            "in na_values."
        )


def validate_text_numbers(name: str, labels: list[Any], suggest_levels: bool = True) -> None:
    """Raise a ``DataError`` if the ``labels`` of the outcome ``name`` are numbers with some text.

    The message lists the text, and suggests ``levels=`` if ``suggest_levels``.
    """
    is_number = [bool(cols.NUMBER_PATTERN.fullmatch(cols.format_label(label))) for label in labels]
    texts = [
        label for label in compress(labels, np.logical_not(is_number)) if isinstance(label, str)
    ]
    if texts and sum(is_number) > len(texts):
        advice = _MIXED_TEXT_ADVICE
        if suggest_levels and len(labels) <= limits.MAX_OUTCOME_LEVELS:
            advice += " If they are levels, list all labels from lowest to highest in levels=."
        raise cols.make_non_numeric_error(name, sorted(texts), advice)


def _sort_numeric_labels(name: str, observed_labels: list[Any]) -> list[Any]:
    """Return ``observed_labels`` in numeric order, even if they are stored as text.

    Other text raises a ``DataError``, because alphabetical order is not an outcome's order.

    ``name`` is quoted in error messages.
    """
    if len(observed_labels) == 1 or not any(isinstance(label, str) for label in observed_labels):
        return sorted(observed_labels)
    check_near_duplicate_labels(name, observed_labels, ignore_case=True)
    numbers = pd.to_numeric(pd.Series(observed_labels, dtype=object), errors="coerce")
    if numbers.notna().all() and numbers.is_unique:
        return [observed_labels[index] for index in np.argsort(numbers.to_numpy())]
    raise DataError(
        f"The outcome {name!r} is text with no order. List its labels from lowest to highest in "
        f"levels=, rearranging levels=[{format_values(observed_labels, 50)}], or make it an "
        "ordered categorical."
    )
