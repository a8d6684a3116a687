import json

import numpy as np
import pandas as pd
import pytest

from tests.conftest import REFERENCE_DIRECTORY, load_r_dataset
from tests.ordinal.helpers import MARKUP_LABELS


@pytest.fixture
def markup_label_data(stages):
    """Return ``stages`` with HTML and LaTeX special characters in its labels."""
    return stages.assign(
        stage=stages.stage.cat.rename_categories(MARKUP_LABELS), smoker=stages.smoker + "<i>$_$"
    )


@pytest.fixture
def clustered_simulation(sparse_simulation):
    """Return 800 simulated rows with clusters ``g``, weights ``w`` and a factor ``f``."""
    row_indices = np.arange(800)
    return sparse_simulation.head(800).assign(
        g=row_indices % 40, w=lambda frame: 1.5 + frame.x10, f=row_indices // 7 % 4
    )


@pytest.fixture(scope="session")
def r_estimands():
    return json.loads((REFERENCE_DIRECTORY / "r_estimands.json").read_text())


@pytest.fixture(scope="session")
def stratified_survey_sample(r_estimands):
    """Return a simulated survey with strata, PSUs and weights."""
    return pd.DataFrame(r_estimands["data"])


@pytest.fixture(scope="session")
def streptomycin_trial():
    """Return the trial of streptomycin for tuberculosis, with the outcome ``y``."""
    new_names = {"rad_num": "y", "baseline_condition": "condition"}
    return load_r_dataset("medicaldata", "strep_tb").rename(columns=new_names)
