"""Predictors with extreme scales, offsets or outliers."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ordinalrare import CrossingWarning, polr, presto


@pytest.mark.parametrize(
    "transform_units", [lambda x: x * 1e7, lambda x: x * 1e-7, lambda x: x + 1e9]
)
@pytest.mark.parametrize("model", [polr, presto])
def test_predictions_are_invariant_to_predictor_units(tiny_ordinal_data, model, transform_units):
    transformed_fit = model(
        "y ~ x", tiny_ordinal_data.assign(x=transform_units(tiny_ordinal_data.x))
    )
    original_fit = model("y ~ x", tiny_ordinal_data)
    assert_allclose(
        transformed_fit.get_prediction().summary_frame(),
        original_fit.get_prediction().summary_frame(),
        atol=1e-8,
    )


@pytest.mark.parametrize("outlier", [1e4, 1e6, 1e9])
def test_outlier_is_not_detected_as_separation(mixed_type_data, outlier):
    outlier_index = mixed_type_data.y.idxmax()
    fit = polr(
        "y ~ x",
        mixed_type_data.assign(
            x=mixed_type_data.x.mask(mixed_type_data.index == outlier_index, outlier)
        ),
    )
    assert_allclose(
        fit.params, polr("y ~ x", mixed_type_data.drop(outlier_index)).params, atol=1e-4
    )


def test_probabilities_stay_positive_with_crossing_and_extreme_tails(tiny_ordinal_data):
    crossing_data = pd.DataFrame(
        {"x": [0, 0, 0, 1, 1, 1], "y": [1, 2, 3] * 2, "n": [2, 6, 2, 4, 2, 4]}
    )
    with pytest.warns(CrossingWarning, match="1 of 3"):
        probabilities = presto("y ~ x", crossing_data, weights="n", lam=0).predict({"x": [0, 1, 3]})
    assert_allclose(probabilities.iloc[:2], [[0.2, 0.6, 0.2], [0.4, 0.2, 0.4]], atol=1e-8)
    assert (probabilities > 0).all(axis=None)
    assert_allclose(probabilities.sum(axis=1), 1)
    fit = polr("y ~ x", tiny_ordinal_data)
    for which in ("prob", "exceed"):
        assert fit.predict({"x": -100}, which)[3].item() == pytest.approx(5.5e-22, rel=0.01, abs=0)
