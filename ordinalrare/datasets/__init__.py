"""Simulated examples, the papers' simulation designs, and real data from statsmodels."""

from ordinalrare.datasets.funnel import make_funnel
from ordinalrare.datasets.heavy import make_books, make_graph
from ordinalrare.datasets.ordered import (
    Simulation,
    load_fair,
    load_randhie,
    make_presto,
    make_stages,
)

__all__ = [
    "Simulation",
    "load_fair",
    "load_randhie",
    "make_books",
    "make_funnel",
    "make_graph",
    "make_presto",
    "make_stages",
]
