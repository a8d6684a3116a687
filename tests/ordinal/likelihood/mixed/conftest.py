import json

import numpy as np
import pandas as pd
import pytest

from tests.conftest import REFERENCE_DIRECTORY, load_r_dataset


@pytest.fixture(scope="session")
def r_mixed():
    return json.loads((REFERENCE_DIRECTORY / "r_mixed.json").read_text())


@pytest.fixture(scope="session")
def arthritis():
    return load_r_dataset("multgee", "arthritis").dropna()


@pytest.fixture(scope="session")
def pupils():
    """Simulated: uneven classes within schools, crossed with raters; x has a slope by class."""
    rng, row_count = np.random.default_rng(1), 400
    room = rng.integers(48, size=row_count)
    rater = rng.integers(9, size=row_count)
    x = rng.normal(size=row_count)
    school, flag = room // 6, rng.random(row_count) < 0.4
    effect = rng.normal(size=48)[room] + rng.normal(size=8)[school] + rng.normal(size=9)[rater] / 2
    latent = (
        effect + x * (0.7 + 0.7 * rng.normal(size=48)[room]) + flag + rng.logistic(size=row_count)
    )
    columns = {"room": room, "school": school, "rater": rater, "x": x, "flag": flag}
    counts = rng.integers(1, 4, size=row_count)
    return pd.DataFrame(columns).assign(y=np.digitize(latent, [-1, 0.7, 3]), n=counts)
