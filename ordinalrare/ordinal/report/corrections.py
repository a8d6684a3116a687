"""The columns and the note that show a table's corrections for estimated group variances."""

import pandas as pd

from ordinalrare.ordinal.inference.core.corrections import is_corrected
from ordinalrare.ordinal.inference.core.delta_method import Estimates

_MAX_PRINTED_DF = 999


def format_df(df: float) -> str:
    """Return ``df`` as text. Above ``_MAX_PRINTED_DF``, t is practically normal."""
    return f">{_MAX_PRINTED_DF}" if df > _MAX_PRINTED_DF else f"{df:.1f}"


def add_correction_columns(table: pd.DataFrame, estimates: Estimates) -> pd.DataFrame:
    """Return ``table`` with the "adj err" and "df" of ``estimates``, if they are corrected."""
    if not (is_corrected(estimates) and "std err" in table):
        return table
    table, index = table.copy(), list(table.columns).index("std err")
    table.insert(index + 1, "adj err", estimates.adjusted_se)
    table.insert(index + 2, "df", estimates.df)
    return table


def describe_corrections(table: pd.DataFrame) -> list[str]:
    """Return the note that explains any columns of ``add_correction_columns`` in ``table``."""
    if "adj err" not in table:
        return []
    return [
        "Tests and intervals use adj err and Student's t on df degrees of freedom, which allow "
        "for the group variances being estimated."
    ]
