import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.metrics import make_scorer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import parametrize_with_checks

from ordinalrare.datasets import make_books
from ordinalrare.metrics import ks
from ordinalrare.placement import l2p
from ordinalrare.sklearn.regressor import L2PRegressor


@pytest.fixture(scope="module")
def books():
    return make_books(3000)


@pytest.fixture(scope="module")
def training_data(books):
    return books[:1000]


@pytest.fixture(scope="module")
def new_data(books):
    return books[1000:]


def get_expected_failures(_estimator):
    """Return the reason for each scikit-learn check that is expected to fail, by name."""
    reason = "a repeated row can fall in two folds, and a weighted one cannot"
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }


@parametrize_with_checks([L2PRegressor()], expected_failed_checks=get_expected_failures)
@pytest.mark.usefixtures("short_boosting")
def test_regressor_passes_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.usefixtures("short_boosting")
def test_regressor_matches_formula_model(training_data, new_data):
    columns = ["fame", "pages"]
    predicted = (
        L2PRegressor()
        .fit(training_data[columns], training_data["sales"])
        .predict(new_data[columns])
    )
    assert np.array_equal(predicted, l2p("sales ~ fame + pages", training_data).predict(new_data))


def test_grid_search_tunes_placement_in_pipeline(training_data):
    encoder = make_column_transformer(
        (OneHotEncoder(sparse_output=False), ["genre"]), ("passthrough", ["fame"])
    )
    search = GridSearchCV(
        make_pipeline(encoder, L2PRegressor()),
        {"l2pregressor__placement": ["median", "rank"]},
        scoring=make_scorer(ks, greater_is_better=False),
        cv=2,
        refit=False,
    )
    assert search.fit(training_data, training_data["sales"]).best_params_ == {
        "l2pregressor__placement": "rank"
    }


@pytest.mark.usefixtures("short_boosting")
def test_regressor_matches_formula_model_with_missing_values_and_roles(training_data, new_data):
    training_data = training_data.assign(
        fame=training_data["fame"].mask(training_data.index % 9 == 0), t=training_data.index // 100
    )
    training_data["w"] = training_data.index % 3
    fit = l2p("sales ~ fame", training_data, weights="w", exposure="pages", time="t")
    roles = {
        "sample_weight": training_data["w"],
        "exposure": training_data["pages"],
        "time": training_data["t"],
    }
    model = L2PRegressor().fit(training_data[["fame"]], training_data["sales"], **roles)
    x, exposure_kwargs = new_data[["fame"]], {"exposure": new_data["pages"]}
    assert np.array_equal(
        model.predict(x, "mean", **exposure_kwargs), fit.predict(new_data, "mean")
    )
    assert np.array_equal(
        model.quantile(x, [0.1, 0.9], **exposure_kwargs), fit.quantile(new_data, [0.1, 0.9])
    )
    assert np.array_equal(
        model.exceedance(x, 5000, **exposure_kwargs), fit.exceedance(new_data, 5000)
    )
    with pytest.raises(ValueError, match="exposure"):
        model.predict(x)
