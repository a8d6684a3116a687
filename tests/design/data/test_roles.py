"""Weights and groups, by name or as vectors."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ordinalrare import DataError, DataWarning, polr
from tests.design.helpers import to_dask_frame


@pytest.mark.filterwarnings("ignore::ordinalrare.DataWarning")
def test_dot_excludes_columns_passed_as_role_vectors(stages):
    data = stages[["stage", "age"]].assign(w=np.tile([1, 2, 3], 300), id=np.arange(900) // 9)
    for roles in (
        {"weights": data["w"], "groups": data["id"]},
        {"sampling_weights": (data.w / data.w.mean()).to_numpy(), "groups": list(data.id)},
    ):
        assert list(polr("stage ~ .", data, **roles).coef.index) == ["age"]
    assert "age" in polr("stage ~ .", data, sampling_weights=1 / data.age).coef.index


@pytest.mark.parametrize("argument", ["weights", "sampling_weights"])
def test_invalid_weights_are_rejected_and_zero_weights_drop_rows(tiny_ordinal_data, argument):
    unit_weights = pd.Series(1.0, tiny_ordinal_data.index)
    for weights in (
        unit_weights.mask(tiny_ordinal_data.x == 3, -1),
        unit_weights.mask(tiny_ordinal_data.x == 3),
        unit_weights[:5],
        unit_weights[::-1],
        "w",
        0 * unit_weights,
    ):
        with pytest.raises(DataError, match="weight"):
            polr("y ~ x", tiny_ordinal_data, **{argument: weights})
    fit = polr(
        "y ~ x", tiny_ordinal_data, **{argument: unit_weights.mask(tiny_ordinal_data.x == 3, 0)}
    )
    assert_allclose(fit.params, polr("y ~ x", tiny_ordinal_data[tiny_ordinal_data.x != 3]).params)
    assert "1 left out with weight 0" in str(fit.summary())


@pytest.mark.parametrize("make_frame", [pd.DataFrame, to_dask_frame])
def test_fractional_frequency_weights_raise_or_warn(stages, make_frame):
    with pytest.raises(DataError, match="sampling_weights"):
        polr("stage ~ age", make_frame(stages.assign(w=1000.5)), weights="w")
    with pytest.warns(DataWarning, match="sampling_weights"):
        polr("stage ~ age", make_frame(stages.assign(w=0.5)), weights="w")
