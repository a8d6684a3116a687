"""Files that ordinalrare 0.2.0 saved give the results that it gave."""

import json

import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ordinalrare import load
from tests.reference.make_format2 import (
    NEW_ROW_COUNT,
    ORDINAL_MODELS,
    OUTPUT_DIRECTORY,
    PLACEMENT_MODELS,
    ROW_COUNT,
    SCOPE,
    compute_results,
)

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def assert_stored_results(fit, name):
    expected = json.loads((OUTPUT_DIRECTORY / name / "expected.json").read_text())
    for key, actual in compute_results(fit, pd.read_csv(OUTPUT_DIRECTORY / "new.csv")).items():
        assert_allclose(actual, expected[key], rtol=1e-8, atol=1e-12, err_msg=key)
    if name in ORDINAL_MODELS:
        assert fit.params.index.tolist() == expected["names"]
    assert str(ROW_COUNT) in str(fit.summary())
    return expected


@pytest.mark.parametrize("name", [*ORDINAL_MODELS, *PLACEMENT_MODELS])
def test_default_file_reproduces_results_also_when_saved_again(name, tmp_path):
    fit = load(OUTPUT_DIRECTORY / name / "default.orr", scope=SCOPE)
    assert_stored_results(fit, name)
    fit.save(tmp_path / "fit.orr")
    assert_stored_results(load(tmp_path / "fit.orr", scope=SCOPE), name)


@pytest.mark.parametrize("name", ORDINAL_MODELS)
def test_file_with_data_reproduces_results_and_training_predictions(name):
    fit = load(OUTPUT_DIRECTORY / name / "with_rows.orr", scope=SCOPE)
    expected = assert_stored_results(fit, name)
    predictions = fit.predict()
    assert len(predictions) == ROW_COUNT
    assert_allclose(predictions[:NEW_ROW_COUNT], expected["predictions"], rtol=1e-8, atol=1e-12)


def test_file_keeps_regularization_path():
    path = load(OUTPUT_DIRECTORY / "presto" / "default.orr").path
    assert path.lams.tolist() == [0.1, 0.03, 0.01, 0.003]
    assert len(path.cv) == len(path.lams)


def test_summary_notes_that_held_out_folds_also_selected_lam():
    fit = load(OUTPUT_DIRECTORY / "presto" / "default.orr")
    assert "These folds also chose lam" in str(fit.summary())
