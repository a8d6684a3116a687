"""Data fixtures shared by the design tests."""

import numpy as np
import pandas as pd
import pytest

from ordinalrare import datasets


@pytest.fixture
def mixed_type_data():
    """Return 150 rows: a three-level ``y``, numeric ``x`` and ``z``, text ``g``, integer ``k``."""
    rng = np.random.default_rng(0)
    x, g = rng.uniform(1, 5, 150), rng.choice(list("abc"), 150)
    y = np.digitize(x + (g == "b") + rng.logistic(size=150), [2.5, 4.5])
    return pd.DataFrame(
        {"y": y, "x": x, "z": rng.normal(size=150), "g": g, "k": rng.integers(1, 4, 150)}
    )


@pytest.fixture
def age_band_data():
    """Return the stages data with an age band ``k`` that has the missing-value code 99."""
    data = datasets.make_stages()
    age_band = np.digitize(data.age, (45, 52, 58, 65)) + 1
    return data.assign(k=np.where(data.index % 30 == 0, 99, age_band), y=data.stage.cat.codes)
