import numpy as np
import pandas as pd
import pytest

from ordinalrare.datasets import make_books
from ordinalrare.placement import l2p

FORMULA = "sales ~ fame + genre + publisher + pages"


@pytest.fixture(scope="session")
def books():
    """Return 3,000 simulated books with heavy-tailed sales."""
    return make_books(3000)


@pytest.fixture(scope="session")
def training_books(books):
    """Return the first 1,000 books, for training."""
    return books[:1000]


@pytest.fixture(scope="session")
def new_books(books):
    """Return the other 2,000 books, for evaluation."""
    return books[1000:]


@pytest.fixture(scope="session")
def fit(training_books):
    """Return the default model of the training books."""
    return l2p(FORMULA, training_books, label="title")


@pytest.fixture(scope="session")
def policies():
    """Return 9,000 simulated insurance policies, most of which have no claim.

    They have missing values, a factor of 200 agents, an exposure, weights and dates.
    """
    rng, row_count = np.random.default_rng(3), 9000
    risk = rng.normal(size=row_count)
    agent = rng.integers(200, size=row_count)
    years = rng.uniform(0.05, 2, row_count)
    claim_counts = rng.poisson(
        years * np.exp(-1.5 + 0.7 * risk + 0.5 * rng.normal(size=200)[agent])
    )
    return pd.DataFrame(
        {
            "cost": np.bincount(
                np.repeat(np.arange(row_count), claim_counts),
                rng.lognormal(6, 0.8, claim_counts.sum()),
                row_count,
            ),
            "risk": np.where(rng.random(row_count) < 0.1, np.nan, risk),
            "agent": [f"agent {agent_index}" for agent_index in agent],
            "area": rng.choice(["north", "south", "east", None], row_count),
            "years": years,
            "w": rng.uniform(0.5, 2, row_count),
            "day": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(rng.integers(1000, size=row_count), "D"),
        }
    )
