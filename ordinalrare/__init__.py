"""Predict what is rare: the last level of an ordered outcome, or the tail of a heavy-tailed one."""

import importlib
import typing

from ordinalrare import datasets, metrics
from ordinalrare.exceptions import (
    ConvergenceWarning,
    CrossingWarning,
    DataError,
    DataWarning,
    FormulaError,
    LimitError,
    SeparationError,
    SeparationWarning,
    StorageError,
)
from ordinalrare.version import __version__ as __version__

if typing.TYPE_CHECKING:
    from ordinalrare.comparison.compare import compare
    from ordinalrare.loading import load
    from ordinalrare.ordinal.anova import anova
    from ordinalrare.ordinal.api import polr, presto
    from ordinalrare.ordinal.results import ContinuousResults, OrdinalResults, PooledResults, pool
    from ordinalrare.ordinal.tables import forest, side_by_side
    from ordinalrare.placement import L2PResults, l2p

__all__ = [
    "ContinuousResults",
    "ConvergenceWarning",
    "CrossingWarning",
    "DataError",
    "DataWarning",
    "FormulaError",
    "L2PResults",
    "LimitError",
    "OrdinalResults",
    "PooledResults",
    "SeparationError",
    "SeparationWarning",
    "StorageError",
    "anova",
    "compare",
    "datasets",
    "forest",
    "l2p",
    "load",
    "metrics",
    "polr",
    "pool",
    "presto",
    "side_by_side",
]

# The module of each name that is imported on first access, which keeps the package import fast.
_LAZY_IMPORTS = {
    "ContinuousResults": "ordinal.results",
    "L2PResults": "placement",
    "OrdinalResults": "ordinal.results",
    "PooledResults": "ordinal.results",
    "anova": "ordinal.anova",
    "compare": "comparison.compare",
    "forest": "ordinal.tables",
    "l2p": "placement",
    "load": "loading",
    "polr": "ordinal.api",
    "pool": "ordinal.results",
    "presto": "ordinal.api",
    "side_by_side": "ordinal.tables",
}


def __getattr__(name: str) -> typing.Any:
    if name not in _LAZY_IMPORTS:
        raise AttributeError(f"module 'ordinalrare' has no attribute {name!r}")
    return getattr(importlib.import_module(f"ordinalrare.{_LAZY_IMPORTS[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY_IMPORTS})
