"""The simulated tables with a heavy-tailed outcome."""

import pytest

from ordinalrare.datasets import make_books, make_graph


def test_make_graph_degrees_match_expectation():
    graph = make_graph(1024, attributes=5)
    # Averaged over the other node, an attribute contributes a factor of 0.775, and its absence
    # 0.425.
    attribute_count = graph.drop(columns="degree").sum(axis=1)
    expected = 1023 * 0.775**attribute_count * 0.425 ** (5 - attribute_count)
    assert (graph["degree"] / expected).mean() == pytest.approx(1, abs=0.05)
    assert graph["degree"].corr(expected) > 0.97


def test_make_books_is_heavy_tailed_and_reproducible():
    books = make_books(1500, random_state=3)
    assert books["title"].is_unique and books["sales"].kurt() > 10
    assert books.equals(make_books(1500, random_state=3))
