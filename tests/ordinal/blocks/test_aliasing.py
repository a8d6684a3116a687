"""Predictions and marginal effects that are not estimable because of aliased columns."""

import numpy as np
import pandas as pd
import pytest

import ordinalrare
from ordinalrare import (
    DataWarning,
    polr,
    presto,
)
from tests.ordinal.helpers import set_reference_level

pytestmark = pytest.mark.filterwarnings("ignore::ordinalrare.SeparationWarning")


@pytest.mark.filterwarnings("ignore:Aliased")
@pytest.mark.parametrize("model", [polr, presto])
@pytest.mark.parametrize("reference", "abc")
def test_empty_interaction_cell_is_not_estimable(model, reference, tmp_path):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": rng.choice(list("abc"), 400), "h": rng.choice(list("uv"), 400)})
    data = data.assign(y=rng.integers(3, size=400), x=rng.normal(size=400))
    fit = model("y ~ g * h + x", set_reference_level(data.query("g != 'a' or h != 'u'"), reference))
    fit.save(tmp_path / "fit")
    new_data = pd.DataFrame({"g": list("aab"), "h": list("uvu"), "x": 1e6})
    for result in (fit, ordinalrare.load(tmp_path / "fit")):
        with pytest.warns(DataWarning, match="1 of 3 row.* not estimable"):
            assert result.predict(new_data, "linpred").isna().all(axis=1).tolist() == [
                True,
                False,
                False,
            ]
    with pytest.warns(DataWarning, match="not estimable"):
        assert fit.get_prediction(new_data.assign(x=0)).summary_frame().iloc[0].isna().all()
    with pytest.warns(DataWarning, match=r"h\[T.v\]' is not estimable"):
        effects = fit.get_margeff().margeff
    assert effects.loc["x"].notna().all()
    assert effects.loc["h[T.v]"].isna().all()
