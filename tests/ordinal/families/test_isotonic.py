"""The isotonic correction of cumulative curves that cross on new rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

from ordinalrare import CrossingWarning, polr
from ordinalrare.ordinal.families.isotonic import IsotonicCorrection
from ordinalrare.sklearn import OrdinalClassifier
from tests.ordinal import sparse_data

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")


def test_predict_corrects_and_counts_crossing_rows():
    data = sparse_data.expand_level_counts(a=(2, 6, 2), b=(4, 2, 4)).assign(
        x=lambda frame: 1.0 * (frame.g == "b")
    )
    fit, new_data = polr("y ~ x", data, nominal="x"), pd.DataFrame({"x": [0, 1, 3]})
    with pytest.warns(CrossingWarning, match="cross on 1 of 3 row"):
        prob = fit.predict(new_data)
    assert_allclose(prob, [[0.2, 0.6, 0.2], [0.4, 0.2, 0.4], [0.5, 0, 0.5]], atol=0.005)
    assert prob.iloc[2, 1] > 0
    with pytest.warns(CrossingWarning):
        assert fit.get_prediction(new_data, 2).summary_frame()["ci_upper"].iloc[2] > 0.2
    with pytest.warns(CrossingWarning, match="1 of 3"):
        classifier_prob = (
            OrdinalClassifier(nominal=[0]).fit(data[["x"]], data.y).predict_proba(new_data)
        )
    assert_allclose(classifier_prob, prob, atol=1e-8)


def test_correction_equals_isotonic_regression():
    rng = np.random.default_rng(0)
    gaps, eta = rng.uniform(0.01, 0.1, 6), rng.normal(size=(7, 50)) + np.arange(7)[:, None] / 2
    cumulative_gaps = np.append(0, gaps.cumsum())
    expected = [
        optimize.isotonic_regression(row - cumulative_gaps).x + cumulative_gaps for row in eta.T
    ]
    IsotonicCorrection(gaps).enforce_minimum_gaps(eta)
    assert_allclose(eta.T, expected, atol=1e-12)
