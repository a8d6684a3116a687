"""Exceptions, warnings, and helpers that format their messages."""

import sys
import warnings
from collections.abc import Collection, Iterable
from itertools import islice
from types import FrameType
from typing import Any

import numpy as np


class DataError(ValueError):
    """The data cannot be used as given. The message names the column and a remedy."""


class FormulaError(ValueError):
    """The formula cannot be parsed or evaluated."""


class LimitError(DataError):
    """The input exceeds one of the size limits in ``docs/data.md``."""


class SeparationError(DataError):
    """The levels are completely separated, so that no slope or threshold has a finite estimate."""


class StorageError(ValueError):
    """A model cannot be saved, or a file is not a model that this version can open."""


class DataWarning(UserWarning):
    """An empty level, an aliased column or a row was dropped, or a parameter is not estimable."""


class SeparationWarning(DataWarning):
    """Some levels or terms separate the outcome, so that their slopes are infinite."""


class CrossingWarning(DataWarning):
    """The cumulative probabilities cross on some new rows, and got an isotonic correction."""


class ConvergenceWarning(UserWarning):
    """An optimizer stopped before it converged."""


def find_caller_frame() -> tuple[FrameType, int]:
    """Return the stack frame that called into the package, and its depth."""
    frame, depth = sys._getframe(), 0  # noqa: SLF001
    # Contextlib and functools wrap the package's functions.
    internal_prefixes = ("ordinalrare.", "contextlib", "functools")
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(internal_prefixes):
        frame, depth = frame.f_back, depth + 1
    return frame, depth


def warn_at_caller(message: str, category: type[Warning] = DataWarning) -> None:
    """Issue ``message`` as a warning of ``category``, attributed to the user's calling line."""
    warnings.warn(message, category, stacklevel=find_caller_frame()[1])


def format_values(values: Iterable[Any], max_count: int = 8) -> str:
    """Return the reprs of the first ``max_count`` of ``values``, joined for a message."""
    leading_items = [
        value.item() if isinstance(value, np.generic) else value
        for value in islice(values, max_count + 1)
    ]
    return ", ".join(map(repr, leading_items[:max_count])) + (
        ", ..." if len(leading_items) > max_count else ""
    )


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    """Raise ValueError unless ``value``, of the argument ``name``, is one of ``choices``."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {format_values(choices, 20)}; got {value!r}.")


def check_alpha(alpha: float) -> None:
    """Raise ValueError unless ``alpha`` is in (0, 1), and warn if it exceeds 0.5."""
    if not 0 < alpha < 1:
        raise ValueError(f"alpha must lie between 0 and 1, as 0.05 does for 95%; got {alpha!r}.")
    if alpha > 0.5:
        warn_at_caller(
            f"alpha={alpha} gives {1 - alpha:.0%} intervals; alpha=0.05 gives 95%.", UserWarning
        )
