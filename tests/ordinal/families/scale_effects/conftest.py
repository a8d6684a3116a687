import json

import numpy as np
import pandas as pd
import pytest

from tests.conftest import REFERENCE_DIRECTORY

R_REFERENCE = json.loads((REFERENCE_DIRECTORY / "r_scale.json").read_text())

AGE_MIDPOINTS = {"18-30": 25, "31-40": 35, "41-50": 45, "51-65": 55}


@pytest.fixture(scope="session")
def numeric_soup(soup):
    """Return the ``soup`` data with numeric day, age and shift columns."""
    return soup.assign(
        day=soup.DAY.astype(int), age=soup.AGEGROUP.map(AGE_MIDPOINTS), shift=soup.EASY / 20
    )


@pytest.fixture(scope="session")
def scale_data():
    """Return simulated data in which g and w affect the scale, with clusters and counts."""
    rng, row_count = np.random.default_rng(2), 500
    x = rng.normal(size=row_count)
    w = rng.normal(3, 1, row_count)
    g = rng.choice(list("abc"), row_count)
    room, flag = rng.integers(40, size=row_count), rng.random(row_count) < 0.4
    noise = rng.logistic(size=row_count) * np.exp(0.5 * (g == "b") + 0.25 * (w - 3))
    latent = x + flag + 0.5 * (g == "c") + 0.8 * rng.normal(size=40)[room] + noise
    columns = {
        "x": x,
        "w": w,
        "g": g,
        "room": room,
        "flag": flag,
        "n": rng.integers(1, 4, row_count),
    }
    return pd.DataFrame(columns).assign(y=np.digitize(latent, [-1.5, 0, 1.5, 3.5]))
