"""The unseen= policy for s() factors, random groups and l2p."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ordinalrare import DataError, DataWarning, chunks, l2p, load, polr, pool, presto
from tests.conftest import load_r_dataset

pytestmark = pytest.mark.filterwarnings("error::ordinalrare.DataWarning")

FIT_FUNCTIONS = {
    "smooth": lambda data: polr("y ~ s(size)", data),
    "presto": lambda data: presto("y ~ s(size)", data, lam="evidence"),
    "by": lambda data: polr("y ~ s(age, by=size)", data),
    "continuous": lambda data: polr("pgr ~ s(size)", data),
    "random": lambda data: polr("y ~ (1 | size)", data),
    "nested": lambda data: polr("y ~ (1 | size:meno)", data),
    "pooled": lambda data: pool([polr("y ~ s(size)", data)] * 2),
    "l2p": lambda data: l2p("nodes ~ size + age", data),
}


@pytest.fixture(scope="module")
def rotterdam():
    data = load_r_dataset("survival", "rotterdam")[::8]
    return data.assign(y=np.digitize(data.nodes, [1, 4]))


@pytest.fixture(scope="module", params=FIT_FUNCTIONS)
def fit(request, rotterdam):
    return FIT_FUNCTIONS[request.param](rotterdam)


def test_explicit_unseen_policy_is_applied(fit, rotterdam):
    new_data = rotterdam.head(2).assign(size=["20-50", ">50mm"])
    with pytest.raises(DataError, match="size.*'>50mm'.*unseen at the fit"):
        fit.predict(new_data, "mean", unseen="raise")
    predictions = fit.predict(new_data, "mean")
    assert predictions.notna().all()
    assert_allclose(fit.predict(new_data, "mean", unseen="nan"), [predictions.iloc[0], np.nan])
    table = fit.get_prediction(new_data, unseen="nan").summary_frame()
    assert table.isna().all(axis=1).tolist() == [False, True]


def test_recoded_column_warns(fit, rotterdam):
    recoded_data = rotterdam.assign(size=rotterdam["size"].map({"<=20": 1, "20-50": 2, ">50": 3}))
    with pytest.warns(DataWarning, match="No row has a known label of 'size"):
        expected = fit.predict(recoded_data, "mean")
    assert_allclose(fit.predict(recoded_data, "mean", unseen="score"), expected, equal_nan=False)
    if hasattr(fit, "evaluate"):
        with pytest.warns(DataWarning, match="No row has a known label of 'size"):
            fit.evaluate(recoded_data)


def test_missing_label_is_not_unseen(fit, rotterdam):
    new_data = rotterdam.head(2).assign(size=["20-50", None])
    assert_allclose(fit.predict(new_data, "mean", unseen="raise"), fit.predict(new_data, "mean"))


def test_warning_does_not_depend_on_chunks(rotterdam):
    fit = polr("y ~ s(size)", rotterdam)
    row_count = 2 * chunks.compute_chunk_size(fit.context.frame.design.column_count)
    labels = np.repeat(["20-50", "new"], row_count)
    assert fit.predict({"size": labels}, "rare").notna().all()


def simulate_sites(dtype, site_count):
    rng = np.random.default_rng(0)
    index = rng.integers(site_count, size=400)
    y = np.digitize(index % 3 + rng.logistic(size=400), [0, 2])
    return pd.DataFrame({"site": pd.Series(index).map("ab{}".format).astype(dtype), "y": y})


@pytest.mark.parametrize(
    ("model", "formula", "site_count"),
    [
        (polr, "y ~ s(site)", 12),
        (polr, "y ~ (1 | site)", 12),
        (l2p, "y ~ site", 12),
        (l2p, "y ~ site", 40),
    ],
)
def test_categorical_id_that_differs_in_case_is_new(model, formula, site_count, tmp_path):
    original_fit = model(formula, simulate_sites("category", site_count))
    original_fit.save(tmp_path / "fit")
    new_data = {"site": ["ab2", "AB2", "other"]}
    for fit in (original_fit, load(tmp_path / "fit")):
        known_label_mean, upper_case_mean, other_label_mean = fit.predict(new_data, "mean")
        assert upper_case_mean == other_label_mean != known_label_mean
        assert fit.predict(new_data, "mean", unseen="nan").isna().tolist() == [False, True, True]


@pytest.mark.parametrize("formula", ["y ~ s(site)", "y ~ (1 | site)"])
def test_text_label_that_differs_in_case_is_new_and_warns(formula):
    fit = polr(formula, simulate_sites(str, 12))
    with pytest.warns(DataWarning, match="'AB2', which is scored as a new level.*'ab2'"):
        known_label_mean, upper_case_mean, other_label_mean = fit.predict(
            {"site": ["ab2", "AB2", "other"]}, "mean"
        )
    assert upper_case_mean == other_label_mean != known_label_mean


def test_parametric_term_cannot_score_unseen_level(rotterdam):
    with pytest.raises(DataError, match="unseen at the fit"):
        polr("y ~ size", rotterdam).predict({"size": ">50mm"}, unseen="score")
