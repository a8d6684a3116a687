"""The results classes. Each attribute and method delegates to a lower layer."""

from ordinalrare.ordinal.results.continuous import ContinuousResults, make_results
from ordinalrare.ordinal.results.imputed import PooledResults, pool
from ordinalrare.ordinal.results.results import OrdinalResults

__all__ = ["ContinuousResults", "OrdinalResults", "PooledResults", "pool", "make_results"]
