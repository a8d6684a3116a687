"""The summary of fits that are pooled over imputations."""

import pandas as pd

from ordinalrare.display import Document, Section
from ordinalrare.ordinal.inference.core.rubin import RubinEstimates
from ordinalrare.ordinal.report.corrections import add_correction_columns, describe_corrections
from ordinalrare.ordinal.report.tables import COLUMN_FORMATS, make_estimates_table


def build_pooled_summary(
    title: str,
    facts: dict[str, str],
    names: list[str],
    params: RubinEstimates,
    components: pd.DataFrame | None,
    alpha: float,
) -> Document:
    """Return the summary of the pooled ``params``, with their df and missing information.

    ``title`` and ``facts`` form the header, ``names`` labels the parameters, and ``components`` is
    any table of variance components. Intervals have coverage 1 - ``alpha``.
    """
    estimates = params.estimates
    table = make_estimates_table(estimates, names, estimates.compute_intervals(alpha), alpha)
    table = add_correction_columns(table, estimates)
    table = table.assign(df=estimates.df, fmi=params.missing_information)
    notes = [
        "Standard errors follow Rubin's rules, and df is Barnard and Rubin's. fmi is the "
        "fraction of the information that is missing.",
        *describe_corrections(table),
    ]
    if (max_fmi := table["fmi"].max()) * 100 > params.imputation_count:
        notes.append(
            f"With an fmi of {max_fmi:.2f}, about {100 * max_fmi:.0f} imputations would make the "
            "standard errors stable."
        )
    sections = [Section.from_key_values("", facts)]
    if components is not None:
        sections.append(Section("Random effects", components.rename(columns={"se": "std err"})))
    formats = COLUMN_FORMATS | {"df": "{:,.0f}", "fmi": "{:.2f}"}
    return Document(
        title, [*sections, Section("Slopes, then thresholds", table, notes, formats=formats)]
    )
