from pathlib import Path

import pytest

from ordinalrare.ordinal.solvers.penalties import PENALTIES
from tests.run_markdown import EXAMPLE_PATTERN

ARCHITECTURE_PAGE = Path(__file__).parents[3] / "docs" / "architecture.md"


@pytest.fixture
def elastic_net(monkeypatch):
    """Register the ``ElasticNet`` example of docs/architecture.md as the penalty "example"."""
    namespace = {}
    exec(EXAMPLE_PATTERN.search(ARCHITECTURE_PAGE.read_text("utf-8"))["code"], namespace)
    monkeypatch.setitem(PENALTIES, "example", namespace["ElasticNet"])


@pytest.fixture(params=sorted({*PENALTIES, "example"}))
def penalty(request, elastic_net):
    """Return the name of each built-in penalty, and of the documented example."""
    return request.param
