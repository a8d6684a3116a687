"""Data sets and R reference values for the tests of continuous outcomes."""

import json

import numpy as np
import pandas as pd
import pytest

from tests.conftest import REFERENCE_DIRECTORY, load_r_dataset

R_REFERENCE = json.loads((REFERENCE_DIRECTORY / "r_continuous.json").read_text())

BILIRUBIN_FORMULA = "bili ~ age + sex + albumin + stage"


@pytest.fixture(scope="session")
def pbc():
    data = load_r_dataset("survival", "pbc")[["bili", "age", "sex", "albumin", "stage"]].dropna()
    return data.reset_index(drop=True).assign(ward=np.arange(1, len(data) + 1) % 40)


@pytest.fixture(scope="session")
def diamonds():
    return load_r_dataset("ggplot2", "diamonds")[::10]


@pytest.fixture(scope="session")
def few_values_data():
    """Return simulated data with 45 distinct, partly tied values, which also fit as levels."""
    rng, row_count = np.random.default_rng(3), 70
    x = rng.normal(size=row_count)
    g = rng.choice(list("abc"), row_count)
    z = rng.uniform(1, 3, row_count)
    latent = x + (g == "b") + np.log(z) + rng.logistic(size=row_count)
    rank = np.clip(latent.argsort().argsort() - 14, 0, 44)
    columns = {
        "x": x,
        "g": g,
        "z": z,
        "w": rng.uniform(1, 5, row_count),
        "n": rng.integers(1, 4, row_count),
    }
    return pd.DataFrame(columns).assign(y=np.exp(rank / 10), unit=np.arange(row_count) % 24)


def simulate_continuous_data(row_count, seed=0):
    """Return ``row_count`` rows with a log-logistic outcome and clusters, drawn with ``seed``."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.normal(size=row_count), "g": rng.choice(list("abc"), row_count)})
    y = np.exp((data.x + (data.g == "b") + rng.logistic(size=row_count)) / 3)
    return data.assign(y=y, unit=rng.integers(row_count // 8, size=row_count))
