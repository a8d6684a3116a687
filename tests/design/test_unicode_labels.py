"""Labels that are the same text in the Unicode forms NFC and NFD."""

import numpy as np
import pandas as pd
import pytest

from ordinalrare import DataError, DataWarning, l2p, polr

NFC, NFD = "Z\u00fcrich", "Zu\u0308rich"
MESSAGE = r"two Unicode forms.*str\.normalize"


def make_frame(labels, dtype=object):
    rng = np.random.default_rng(0)
    city = pd.Series(np.resize(labels, 400), dtype=dtype)
    return pd.DataFrame({"city": city, "y": rng.integers(4, size=400) + city.isin([NFC, NFD])})


@pytest.mark.parametrize("dtype", [object, "category"])
@pytest.mark.parametrize(
    ("model", "term"),
    [
        (polr, "city"),
        (polr, "factor(city)"),
        (polr, "s(city)"),
        (polr, "(1 | city)"),
        (l2p, "city"),
    ],
)
def test_both_forms_in_predictor_are_rejected(model, term, dtype):
    with pytest.raises(DataError, match=f"city.*has both.*{MESSAGE}"):
        model(f"y ~ {term}", make_frame([NFC, NFD, "Bern"], dtype))


def test_both_forms_in_outcome_are_rejected():
    dtype = pd.CategoricalDtype(["Bern", NFC, NFD], ordered=True)
    with pytest.raises(DataError, match=MESSAGE):
        polr("city ~ 1", make_frame([NFC, NFD, "Bern"], dtype))


def test_other_form_in_new_data_is_explained():
    data, new_data = make_frame([NFC, "Basel", "Bern"]), {"city": NFD}
    with pytest.raises(DataError, match=MESSAGE):
        polr("y ~ city", data).predict(new_data)
    with pytest.warns(DataWarning, match=MESSAGE):
        polr("y ~ s(city)", data).predict(new_data)


def test_large_l2p_factor_merges_both_forms():
    fit = l2p("y ~ city", make_frame([NFC, NFD, *(f"town {index}" for index in range(38))]))
    first, second = fit.predict({"city": [NFC, NFD]}, "percentile", unseen="raise")
    assert first == second
    assert len(fit.record.sample.design.factors[0].levels) == 39
