"""The primary sampling units (PSUs) of a survey, counted before any row is dropped."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ordinalrare.arrays import BoolArray, IntArray
from ordinalrare.exceptions import DataError, format_values
from ordinalrare.sampling.strata import Strata


def find_sampling_units(
    roles: Mapping[str, NDArray[Any]], keep_mask: BoolArray
) -> tuple[IntArray, Strata]:
    """Return the zero-based cluster index of each row in ``keep_mask``, and the strata.

    ``roles`` has the groups, the strata or both, for all rows. Groups are nested within strata, and
    without groups each row is a cluster. A cluster whose rows are all dropped still counts as
    sampled.
    """
    row_count = len(keep_mask)
    stratum_codes, stratum_labels = pd.factorize(roles.get("strata", np.zeros(row_count)))
    group_codes = pd.factorize(roles["groups"])[0] if "groups" in roles else np.arange(row_count)
    labeled_mask = (stratum_codes >= 0) & (group_codes >= 0)
    unit_keys = stratum_codes * row_count + group_codes
    unit_counts = np.bincount(
        pd.unique(unit_keys[labeled_mask]) // row_count, minlength=len(stratum_labels)
    )
    cluster_indices, kept_unit_keys = pd.factorize(unit_keys[keep_mask])
    used_strata, cluster_strata = np.unique(kept_unit_keys // row_count, return_inverse=True)
    if "strata" in roles and (singleton_strata := used_strata[unit_counts[used_strata] < 2]).size:
        raise DataError(
            f"The stratum or strata {format_values(stratum_labels[singleton_strata])} have one "
            "sampling unit (PSU) each, from which no variance can be estimated. Merge each with a "
            "similar stratum, keeping their units' labels distinct."
        )
    return cluster_indices, Strata(cluster_strata, unit_counts[used_strata])
