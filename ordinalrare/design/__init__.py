"""Conversion of formulas and data frames to arrays, for every model.

``prepare_sample`` parses a formula (``formula``), cleans its columns (``data``), drops unusable
rows and screens for missing-value codes (``sample``), and fits a ``Design`` (``terms``,
``matrix``). The result is a ``Sample``, whose design converts any rows to a ``DesignMatrix``.
``dask`` does the same for a Dask DataFrame, and ``serialization`` converts a sample to values that
can be saved.
"""

from ordinalrare.design.data.columns import Rows
from ordinalrare.design.formula.scopes import get_caller_scope
from ordinalrare.design.matrix.design import Design, DesignMatrix
from ordinalrare.design.sample.outcome import ContinuousLevels, OutcomeLevels, read_numeric_outcome
from ordinalrare.design.sample.prepare import prepare_sample
from ordinalrare.design.sample.sample import Sample
from ordinalrare.design.serialization import dump_sample, load_sample
from ordinalrare.design.terms.unseen_levels import UnseenPolicy

__all__ = [
    "ContinuousLevels",
    "Design",
    "DesignMatrix",
    "OutcomeLevels",
    "Rows",
    "Sample",
    "UnseenPolicy",
    "dump_sample",
    "get_caller_scope",
    "load_sample",
    "prepare_sample",
    "read_numeric_outcome",
]
