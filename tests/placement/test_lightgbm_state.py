"""``l2p`` neither depends on nor changes LightGBM's thread-local state."""

import os
import subprocess
import sys

import lightgbm
import numpy as np
import pytest

from ordinalrare import l2p

FORK_SCRIPT = """
import copy, multiprocessing, pickle, sys
import lightgbm, numpy as np
from ordinalrare import load

path, new = sys.argv[1], {"a": [0.5, -1.0], "b": [1.0, 2.0]}
fit = load(path)
# Start OpenMP workers in the thread that forks, as a user's own LightGBM model would.
lightgbm.Booster(model_str=fit.record.model.scorer.classifier.trees.text)

def predict_in_child():
    loaded = load(path)
    loaded.save(path + ".copy")
    for other in (pickle.loads(pickle.dumps(loaded)), copy.deepcopy(loaded), loaded, fit):
        predictions.put(other.predict(new, "mean").tolist())

context = multiprocessing.get_context("fork")
predictions = context.Queue()
child = context.Process(target=predict_in_child, daemon=True)
child.start()
results = [predictions.get(timeout=30) for _ in range(4)]
assert results == [fit.predict(new, "mean").tolist()] * 4
"""


@pytest.fixture(scope="module")
def interaction_data():
    rng = np.random.default_rng(0)
    a, b, noise = rng.normal(size=(3, 1000))
    return {"a": a, "b": b, "y": np.exp(a * b + np.where(b > 0, 1.0, 0.1) * noise)}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_child_loads_saves_and_unpickles(interaction_data, tmp_path):
    l2p("y ~ a + b", interaction_data).save(tmp_path / "fit.orr")
    command = [sys.executable, "-c", FORK_SCRIPT, str(tmp_path / "fit.orr")]
    subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "2"}, check=True, timeout=120)


def train_lightgbm(**params):
    """Train a model for which LightGBM warns, unless its log level suppresses that."""
    dataset = lightgbm.Dataset(np.arange(5.0)[:, None], np.arange(5.0))
    lightgbm.train({"num_threads": 1, **params}, dataset, 1)


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize("verbosity", [-1, 1])
@pytest.mark.usefixtures("short_boosting")
def test_fit_is_silent_and_keeps_lightgbm_log_level(interaction_data, capfd, verbosity, n_jobs):
    train_lightgbm(verbosity=verbosity)
    capfd.readouterr()
    fit = l2p("y ~ a + b", interaction_data, n_jobs=n_jobs)
    assert fit.record.model.require_distribution().hazard_model.trees is not None
    assert capfd.readouterr() == ("", "")
    train_lightgbm()
    assert ("[Warning]" in capfd.readouterr().out) == (verbosity == 1)
