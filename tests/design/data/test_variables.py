"""New data is converted to the schema of the training data."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from ordinalrare import DataError, polr


@pytest.mark.filterwarnings("ignore::ordinalrare.DataWarning")
def test_prediction_is_independent_of_time_zone(tiny_ordinal_data):
    times = pd.Timestamp("2020-03-20", tz="Europe/Paris") + pd.to_timedelta(
        tiny_ordinal_data.x * 29, "h"
    )
    data = tiny_ordinal_data.assign(t=times)
    for term in ("t", "t.dt.hour", "I(t > '2020-03-27 10:00')"):
        fit = polr(f"y ~ {term}", data)
        expected, tokyo_times = fit.predict().to_numpy(), times.dt.tz_convert("Asia/Tokyo")
        mixed_zone_records = [{"t": tokyo_times[0]}, {"t": times[1]}]
        for new_times in (
            tokyo_times,
            times.dt.tz_localize(None),
            tokyo_times.map(pd.Timestamp.isoformat),
        ):
            assert_allclose(fit.predict({"t": new_times}), expected)
        assert_allclose(fit.predict(mixed_zone_records), expected[:2])
        assert_allclose(fit.predict(mixed_zone_records[:1]), expected[:1])
    assert_allclose(
        polr("y ~ t", tiny_ordinal_data.assign(t=tokyo_times)).params, polr("y ~ t", data).params
    )
    polr("y ~ t", data).plot_effect("t")
    with pytest.raises(DataError, match="no time zone at the fit"):
        polr("y ~ t", tiny_ordinal_data.assign(t=times.dt.tz_localize(None))).predict(data)


def test_predict_accepts_other_dtypes_and_shapes(mixed_type_data):
    fit = polr("y ~ x + k + ns(z, df=2)", mixed_type_data.astype({"k": "category"}))
    expected = fit.predict()
    for new_data in (
        mixed_type_data,
        mixed_type_data.astype({"k": float}),
        mixed_type_data.astype({"k": str}),
        mixed_type_data.iloc[:, ::-1].drop(columns="y"),
    ):
        assert_frame_equal(fit.predict(new_data), expected)
    assert_frame_equal(
        fit.predict(mixed_type_data.iloc[5]), expected.iloc[[5]], check_index_type=False
    )
    assert_allclose(fit.predict(mixed_type_data.iloc[5].to_dict()), expected.iloc[[5]])
    assert fit.predict(mixed_type_data.head(0)).shape == (0, 3)
    assert fit.get_prediction(mixed_type_data.head(0)).summary_frame().shape == (0, 4)
    new_data = (
        mixed_type_data.head(3).assign(x=[1, np.nan, 2], z=[50, 0, -50]).set_axis(["p", "p", "q"])
    )
    for which in ("prob", "cumprob", "exceed", "linpred", "rare", "class"):
        predicted = pd.DataFrame(fit.predict(new_data, which))
        assert list(predicted.index) == ["p", "p", "q"]
        assert predicted.isna().mean(axis=1).tolist() == [0, 1, 0]


@pytest.mark.parametrize("term", ["f", "factor(f)", "x:f"])
def test_missing_boolean_affects_only_its_row(mixed_type_data, term):
    mixed_type_data["f"] = mixed_type_data.k > 1
    incomplete_data = mixed_type_data.assign(
        f=mixed_type_data.f.astype("boolean").mask(mixed_type_data.index == 1)
    )
    expected = polr(f"y ~ {term}", mixed_type_data.drop(1))
    for fit in (expected, polr(f"y ~ {term}", incomplete_data)):
        assert_frame_equal(
            fit.predict(incomplete_data).dropna(), expected.predict(), check_index_type=False
        )
    assert polr("f ~ x", incomplete_data).levels == [False, True]
