"""The clusters and strata of new data."""

from typing import Any

import numpy as np
import pandas as pd

from ordinalrare.arrays import IntArray
from ordinalrare.design.data.roles import read_role
from ordinalrare.design.sample.response import Response
from ordinalrare.exceptions import DataError, format_values, warn_at_caller
from ordinalrare.metrics.reliability import Clustering
from ordinalrare.sampling.strata import Strata


def read_clusters(
    frame: pd.DataFrame,
    row_indices: IntArray,
    clustered_fit: Response | None,
    groups: Any,
    strata: Any = None,
) -> Clustering | None:
    """Return the clusters and strata of the rows ``row_indices`` of new data.

    Parameters
    ----------
    frame : DataFrame
        The new data.
    row_indices : ndarray
        The indices of the rows that are scored.
    clustered_fit : Response or None
        If the fit has clusters, its response, which names the default columns.
    groups, strata : str, array or None
        As given to a fit. Groups are numbered within strata.

    Returns
    -------
    Clustering or None
        None if the rows are treated as independent.
    """
    roles = {"groups": groups, "strata": strata}
    if clustered_fit is not None:
        column_by_role = {
            "groups": clustered_fit.groups_column,
            "strata": clustered_fit.strata_column,
        }
        roles |= {
            role: name
            for role, name in column_by_role.items()
            if roles[role] is None and name in frame.columns
        }
        if roles["groups"] is None and (column_by_role["groups"] or roles["strata"] is None):
            description = (
                f"column {column_by_role['groups']!r}"
                if column_by_role["groups"]
                else "known cluster column"
            )
            warn_at_caller(
                f"The fit has clusters, and the data has no {description}, so the intervals "
                "treat its rows as independent. Pass groups= if they are not."
            )
    codes = {
        role: _read_codes(role, argument, frame, row_indices)
        for role, argument in roles.items()
        if argument is not None
    }
    if not codes:
        return None
    stratum_indices = codes.get("strata", np.zeros(len(row_indices), dtype=int))
    cluster_keys = stratum_indices * len(frame) + codes.get("groups", row_indices)
    distinct_keys, cluster_indices = np.unique(cluster_keys, return_inverse=True)
    stratum_by_cluster = distinct_keys // len(frame)
    # A test set may hold one cluster of a stratum. An empty second cluster centers it on the
    # grand mean.
    return Clustering(
        cluster_indices, Strata(stratum_by_cluster, np.bincount(stratum_by_cluster).clip(2))
    )


def _read_codes(role: str, argument: Any, frame: pd.DataFrame, row_indices: IntArray) -> IntArray:
    """Return integer codes of the ``role`` in the rows ``row_indices``, which must all have one.

    ``argument`` is a column name of ``frame``, or a vector with a value for each of its rows.
    """
    codes = pd.factorize(read_role(role, argument, frame)[row_indices])[0]
    if (missing_mask := codes < 0).any():
        source = f"{role}={argument!r}" if isinstance(argument, str) else role
        raise DataError(
            f"{source} is missing in row(s) "
            f"{format_values(frame.index[row_indices[missing_mask]])}, so their clusters are "
            "unknown. Fill it in, or drop those rows."
        )
    return codes
