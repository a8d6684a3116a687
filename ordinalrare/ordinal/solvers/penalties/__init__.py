"""Penalties, one per module. The keys of ``PENALTIES`` are the values of ``presto(penalty=)``."""

import numpy as np

from ordinalrare.ordinal.solvers.penalties.base import (
    FUSED_STRENGTH,
    ActiveSet,
    Penalty,
    SparsePenalty,
)
from ordinalrare.ordinal.solvers.penalties.group import GroupLasso
from ordinalrare.ordinal.solvers.penalties.lasso import Lasso
from ordinalrare.ordinal.solvers.penalties.ridge import Ridge

__all__ = [
    "FUSED_STRENGTH",
    "PENALTIES",
    "ActiveSet",
    "Penalty",
    "Ridge",
    "SparsePenalty",
    "make_zero_penalty",
]

PENALTIES: dict[str, type[Penalty]] = {
    "lasso": Lasso,
    "ridge": Ridge,
    "group": GroupLasso,
}


def make_zero_penalty(problem_count: int, parameter_count: int) -> Penalty:
    """Return a penalty of 0 for ``problem_count`` problems of ``parameter_count`` parameters."""
    return Ridge(np.zeros((problem_count, parameter_count)), np.arange(parameter_count))
