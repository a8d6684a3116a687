import pytest


@pytest.fixture(scope="module")
def report(fit, new_books):
    return fit.report(new_books[:12])
