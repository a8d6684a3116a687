"""``l2p`` models survive saving and pickling, and files of format 1 still load."""

import pickle
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from ordinalrare import load
from ordinalrare.placement import l2p
from ordinalrare.placement.serialization import dump_model

TEST_DIRECTORY = Path(__file__).parent


@pytest.mark.parametrize(
    "options",
    [{}, {"placement": "median"}, {"classifier": LogisticRegression(), "placement": "vote"}],
)
@pytest.mark.usefixtures("short_boosting")
def test_model_survives_save_joblib_and_pickle(tmp_path, training_books, new_books, options):
    fit = l2p("sales ~ ns(log(fame), 3) + genre", training_books[:300], label="title", **options)
    fit.save(tmp_path / "model")
    joblib.dump(fit, tmp_path / "dump")
    loaded_fits = (
        load(tmp_path / "model"),
        joblib.load(tmp_path / "dump"),
        pickle.loads(pickle.dumps(fit)),
    )
    new_data = new_books[:300]
    expected_prediction = fit.predict(new_data)
    expected_report, expected_summary = fit.report(new_data[:2]).as_text(), fit.summary().as_text()
    for loaded_fit in loaded_fits:
        assert loaded_fit.predict(new_data).equals(expected_prediction)
        assert loaded_fit.report(new_data[:2]).as_text() == expected_report
        assert loaded_fit.summary().as_text() == expected_summary


@pytest.mark.parametrize("role", ["time", "groups"])
@pytest.mark.usefixtures("short_boosting")
def test_model_with_roles_and_missing_values_survives_save(tmp_path, policies, role):
    training_data, new_data = policies[:1500], policies[1500:1600]
    roles = {"exposure": "years", "weights": "w", role: {"time": "day", "groups": "agent"}[role]}
    fit = l2p("cost ~ risk + agent + area", training_data, **roles)
    fit.save(tmp_path / "model")
    loaded_fit = load(tmp_path / "model")
    assert loaded_fit.quantile(new_data, [0.9, 0.999]).equals(fit.quantile(new_data, [0.9, 0.999]))
    assert loaded_fit.evaluate(new_data).equals(fit.evaluate(new_data))
    assert loaded_fit.summary().as_text() == fit.summary().as_text()
    assert loaded_fit.report(new_data[:2]).as_text() == fit.report(new_data[:2]).as_text()


def test_default_model_is_serialized_without_pickle(fit):
    def iterate_leaves(node):
        if isinstance(node, dict | list | tuple):
            for child in node.values() if isinstance(node, dict) else node:
                yield from iterate_leaves(child)
        else:
            yield node

    leaf_types = {type(leaf) for leaf in iterate_leaves(dump_model(fit.record.model))}
    assert leaf_types <= {np.ndarray, str, int, float, bool, type(None)}


def test_format_1_file_reproduces_predictions(tmp_path):
    """Compare a saved model of simulated books with its predictions at the time of saving."""
    expected = pd.read_csv(TEST_DIRECTORY / "books_v1.csv")
    fit = load(TEST_DIRECTORY / "books_v1.zip")
    assert np.array_equal(fit.predict(expected), expected["predicted"])
    frame = fit.get_prediction(expected).summary_frame()  # fits the distribution lazily
    assert np.array_equal(frame["predicted"], expected["predicted"])
    bound_columns = ["pi_lower", "pi_upper"]
    assert np.abs(np.log(frame[bound_columns] / expected[bound_columns])).median().max() < 0.4
    assert "Distributions of" in fit.summary().as_text()
    assert fit.evaluate(expected.assign(sales=frame["predicted"]))["coverage_90"] > 0.8
    fit.save(tmp_path / "model")
    assert load(tmp_path / "model").get_prediction(expected).summary_frame().equals(frame)
    assert fit.record.model.scorer.classifier.trees.booster.num_trees() > 0
