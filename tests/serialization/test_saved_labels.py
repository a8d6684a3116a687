"""A file holds no label that the model can do without, and the loaded model predicts the same."""

import re
import warnings
import zipfile

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from ordinalrare import DataError, l2p, load, polr, presto
from tests.reference.make_format2 import OUTPUT_DIRECTORY

PATIENTS = [f"patient{number:02}" for number in range(40)][::-1]
RETAINED_PATIENTS = set(PATIENTS[5:15])


@pytest.fixture(scope="module")
def visits():
    rng = np.random.default_rng(0)
    codes = np.arange(800) % 40
    x = rng.normal(size=800)
    return pd.DataFrame(
        {
            "y": np.digitize(x + np.sin(codes) + rng.logistic(size=800), [-1, 1]),
            "x": x,
            "id": pd.Categorical.from_codes(codes, PATIENTS),
            "arm": rng.choice(["a", "b"], 800),
        }
    )


@pytest.fixture(scope="module")
def filtered_data(visits):
    return visits[visits.id.isin(RETAINED_PATIENTS)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.orr"


def find_labels(path, pattern=r"patient\d+"):
    """Return the matches of `pattern` in the members of the file `path`, UTF-32 included."""
    with zipfile.ZipFile(path) as archive:
        content = b" ".join(map(archive.read, archive.namelist()))
    return set(re.findall(pattern, content.replace(b"\0", b"").decode("latin-1")))


def assert_same_predictions(loaded_fit, fit, data):
    expected = fit.predict(data, unseen="nan")
    assert expected.notna().any(axis=None)
    assert_frame_equal(loaded_fit.predict(data, unseen="nan"), expected, rtol=1e-12)


@pytest.mark.filterwarnings("ignore::ordinalrare.DataWarning")
@pytest.mark.parametrize("with_data", [False, True])
@pytest.mark.parametrize(
    "term",
    [
        "id",
        "s(id)",
        "(1 | id)",
        "factor(id)",
        "C(id, contr.sum)",
        "relevel(id, 'patient30')",
        "s(as.factor(id))",
        "(1 | factor(id))",
        "(1 | arm:id)",
        "(1 | interaction(arm, id))",
        "s(id) + x:I(id == 'patient30')",
    ],
)
def test_filtered_out_categories_are_not_saved(visits, filtered_data, path, term, with_data):
    fit = polr(f"y ~ x + {term}", filtered_data)
    fit.save(path, data=with_data)
    assert find_labels(path) == RETAINED_PATIENTS
    loaded_fit = load(path)
    assert_same_predictions(loaded_fit, fit, visits)
    assert str(loaded_fit.summary()) == str(fit.summary())
    loaded_fit.save(path)
    assert_same_predictions(load(path), fit, visits)


@pytest.mark.parametrize("term", ["id", "factor(id)"])
def test_loaded_factor_keeps_level_order_and_rejects_dropped_label(
    visits, filtered_data, path, term
):
    fit = presto(f"y ~ x + {term}", filtered_data, lam=0.1)
    fit.save(path, data=True)
    loaded_fit = load(path)
    assert str(loaded_fit.marginal_means("id")) == str(fit.marginal_means("id"))
    with pytest.raises(DataError, match="patient39.*unseen"):
        loaded_fit.predict(visits.head(1))


@pytest.mark.parametrize("dtype", ["category", "str"])
@pytest.mark.parametrize("exclusion", ["subset", "weights", "missing"])
def test_labels_of_excluded_rows_are_not_saved(visits, path, dtype, exclusion):
    is_retained = visits.id.isin(RETAINED_PATIENTS)
    data = visits.astype({"id": dtype})
    if exclusion == "missing":
        with pytest.warns(UserWarning, match="dropped"):
            fit = polr("y ~ x + id", data.assign(x=data.x.where(is_retained)))
    else:
        fit = polr("y ~ x + id", data, **{exclusion: is_retained.astype(int)})
    for with_data in (False, True):
        fit.save(path, data=with_data)
        assert find_labels(path) == RETAINED_PATIENTS


def test_dask_fit_does_not_save_filtered_out_categories(visits, filtered_data, path):
    fit = polr("y ~ x + id", dd.from_pandas(filtered_data, 2))
    fit.save(path)
    assert find_labels(path) == RETAINED_PATIENTS
    assert_same_predictions(load(path), fit, visits)


@pytest.mark.parametrize("retained_count", [10, 35])  # dummy columns, and one numbered column
def test_l2p_saves_only_labels_of_its_rows(visits, path, retained_count):
    data = visits[visits.id.isin(PATIENTS[:retained_count])]
    fit = l2p("x ~ y + id", data.set_index("id", drop=False), groups="id")
    fit.save(path)
    assert find_labels(path) == set(PATIENTS[:retained_count])
    assert load(path).predict(visits, "mean").equals(fit.predict(visits, "mean"))


@pytest.mark.filterwarnings("ignore::ordinalrare.DataWarning")
@pytest.mark.parametrize("dtype", ["category", "str"])
def test_identifier_in_smooth_is_not_saved(visits, path, dtype):
    names = pd.Series([f"patient{number}" for number in range(len(visits))], dtype=dtype)
    data = visits[["y", "x"]].assign(name=names)
    fit = polr("y ~ s(.)", data)
    fit.save(path)
    assert find_labels(path) == set()
    assert_same_predictions(load(path), fit, data)


@pytest.mark.parametrize("dtype", ["str", "category", pd.CategoricalDtype(PATIENTS[:20])])
def test_comparison_saves_only_its_label(visits, filtered_data, path, dtype):
    data = (
        filtered_data
        if dtype == "category"
        else filtered_data.astype({"id": str}).astype({"id": dtype})
    )
    fit = polr("y ~ x + I(id == 'patient30')", data)
    fit.save(path)
    assert find_labels(path) == {"patient30"}
    assert_same_predictions(load(path), fit, visits.head(20))


def test_comparison_of_few_observed_categories_still_rejects_typo(visits, path):
    polr("y ~ x + I(arm == 'a')", visits.astype({"arm": "category"})).save(path)
    load(path).save(path)
    with pytest.raises(DataError, match="'A'"):
        load(path).predict({"x": 0, "arm": "A"})


@pytest.mark.parametrize(
    "term", ["as.numeric(id)", "I(id > 'patient30')", "id.cat.codes", "as.numeric(as.factor(id))"]
)
def test_term_that_reads_codes_keeps_all_categories(visits, filtered_data, path, term):
    fit = polr(f"y ~ x + {term}", filtered_data.assign(id=filtered_data.id.cat.as_ordered()))
    fit.save(path)
    assert find_labels(path) == set(PATIENTS)
    assert_same_predictions(load(path), fit, visits)


@pytest.mark.parametrize(
    "name", ["polr/default", "smooth/with_rows", "random_intercept/default", "l2p/default"]
)
def test_saving_old_file_again_drops_unused_categories(path, name):
    source = OUTPUT_DIRECTORY / f"{name}.orr"
    load(source).save(path)
    dropped_labels = find_labels(source, r"site \d\d") - find_labels(path, r"site \d\d")
    assert dropped_labels == {"site 12", "site 13"}


def test_comparison_of_date_categories_keeps_their_type(visits, path):
    days = pd.date_range("2022-01-01", periods=40)
    data = visits.assign(day=pd.Categorical.from_codes(visits.id.cat.codes, days))
    first_day = days[0]
    fit = polr("y ~ x + I(day == first_day)", data)
    fit.save(path)
    expected = polr("y ~ x + flag", data.assign(flag=data.day == first_day)).predict()
    for model in (fit, load(path)):
        assert_frame_equal(model.predict(data), expected)


def test_l2p_saves_column_without_any_value(visits, path):
    data = visits.assign(empty=np.nan)
    with warnings.catch_warnings(action="ignore"):
        fit = l2p("x ~ y + empty", data)
    fit.save(path)
    assert load(path).predict(data).equals(fit.predict(data))
