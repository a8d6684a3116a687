"""Formulas and data that several test files share."""

import json

import numpy as np
import pandas as pd

from tests.conftest import REFERENCE_DIRECTORY
from tests.ordinal import sparse_data


def simulate_correlated_data(row_count, column_count, rho=0.3, seed=0):
    """Return ``column_count`` predictors with correlation ``rho``, and a four-level ``y``.

    There are `row_count` rows, drawn from `seed`.
    """
    rng = np.random.default_rng(seed)
    x = np.sqrt(rho) * rng.normal(size=(row_count, 1)) + np.sqrt(1 - rho) * rng.normal(
        size=(row_count, column_count)
    )
    thresholds = np.sort([-0.5, 0.8, 2] - np.outer(x[:, 0], [0.5, 1, 1]) - 0.7 * x[:, [1]], axis=1)
    frame = pd.DataFrame(x * rng.uniform(0.5, 3, column_count) + 1).add_prefix("x")
    return frame.assign(y=(rng.logistic(size=(row_count, 1)) > thresholds).sum(axis=1))


MARKUP_LABELS = ["a/b", "<5", "<b>65 & up", "50%_x $^{$"]

MALLAMPATI_FORMULA = sparse_data.PAIN_FORMULA + " + factor(preOp_mallampati)"

MALLAMPATI_4_COLUMN = "factor(preOp_mallampati)[T.4]"


def set_reference_level(data, level):
    """Return ``data`` with ``level`` as the first category of the factor ``g``."""
    return data.assign(
        g=pd.Categorical(data.g, sorted(set(data.g), key=lambda label: label != level))
    )


STAGES_FORMULA = "stage ~ age + bmi + smoker"

R_SPARSE_FITS = json.loads((REFERENCE_DIRECTORY / "r_thin.json").read_text())
