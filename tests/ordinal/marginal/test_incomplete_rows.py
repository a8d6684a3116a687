"""``at=`` with a frame that has missing values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ordinalrare import DataError, polr, pool
from tests.conftest import load_r_dataset

ESTIMANDS = {
    "marginal_means": lambda fit, at: fit.marginal_means("sex", at=at),
    "contrast": lambda fit, at: fit.contrast("sex", "win", at=at),
    "by": lambda fit, at: fit.marginal_means(at=at, by="sex"),
    "get_margeff": lambda fit, at: fit.get_margeff(at),
}


@pytest.fixture(scope="module")
def liver_data():
    return load_r_dataset("survival", "pbc")


def assert_same_estimates(actual, expected):
    tables = (result.summary_frame().iloc[:, :4] for result in (actual, expected))
    assert_allclose(*tables, rtol=1e-9, equal_nan=False)


@pytest.mark.parametrize("outcome", ["stage", "albumin"])
@pytest.mark.parametrize("estimand", ESTIMANDS.values(), ids=ESTIMANDS)
def test_training_frame_gives_the_mean_over_complete_rows(liver_data, outcome, estimand):
    fit = polr(f"{outcome} ~ sex + chol", liver_data)
    result = estimand(fit, liver_data)
    assert_same_estimates(result, estimand(fit, "overall"))
    assert "284 rows of at=" in str(result)
    assert "134 dropped for missing values: chol (134)" in str(result)


def test_weights_and_subgroups_are_those_of_the_complete_rows(liver_data):
    data = liver_data.assign(w=(liver_data["id"] % 3).where(liver_data["chol"].notna()))
    complete_rows = data.dropna(subset="chol")
    fit = polr("stage ~ sex + chol", complete_rows, weights="w")
    result = fit.marginal_means(level=4, at=data, by=data["trt"])  # trt is missing only with chol
    expected = [
        np.average(fit.predict(rows)[4], weights=rows["w"])
        for _, rows in complete_rows.groupby("trt")
    ]
    assert_allclose(result.summary_frame()["estimate"], expected)
    assert f"{(complete_rows['w'] == 0).sum()} left out with weight 0" in str(result)


def test_pooled_fits_average_over_complete_rows(liver_data):
    imputations = [liver_data.fillna({"chol": value}) for value in (250, 350)]
    pooled = pool([polr("stage ~ sex + chol", data) for data in imputations])
    result = pooled.contrast("sex", at=liver_data)
    assert_same_estimates(result, pooled.contrast("sex", at=liver_data.dropna(subset="chol")))
    assert "284 rows of at=" in str(result)


def test_errors_name_the_column(liver_data):
    fit = polr("stage ~ s(sex) + chol", liver_data)
    with pytest.raises(DataError, match=r"no complete row.*chol \(418\)"):
        fit.get_margeff(liver_data.assign(chol=np.nan))
    with pytest.raises(DataError, match="at= has a missing value in 'chol'"):
        fit.get_margeff({"chol": np.nan})
    with pytest.raises(DataError, match="'age'.*999"):
        polr("stage ~ sex + age", liver_data).marginal_means("sex", at={"age": 999})
    with pytest.raises(DataError, match=r"values= has a level.*'s\(sex\)'.*'other'"):
        fit.contrast("sex", values=["f", "other"])
