"""``load`` takes the user's code from ``scope`` only, and failures of ``save`` name their cause."""

import errno
import importlib
import os
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from pandas.testing import assert_frame_equal
from scipy import special  # noqa: F401
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from ordinalrare import DataError, StorageError, l2p, load, polr

MODULE_NAME = "user_helpers"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.orr"


@pytest.fixture
def user_module(tmp_path, monkeypatch):
    """Import a module that stays importable after a test removes it from ``sys.modules``."""
    (tmp_path / f"{MODULE_NAME}.py").write_text("def square(x):\n    return x**2\n")
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module(MODULE_NAME)
    sys.modules.pop(MODULE_NAME, None)


@pytest.mark.parametrize(("model", "options"), [(polr, {}), (polr, {"data": True}), (l2p, {})])
def test_formula_module_comes_from_scope(tiny_ordinal_data, path, user_module, model, options):
    helpers = user_module  # noqa: F841
    fit = model("y ~ helpers.square(x)", tiny_ordinal_data)
    fit.save(path, **options)
    del sys.modules[MODULE_NAME]
    substitute = SimpleNamespace(square=np.square)
    for loaded_fit in (load(path), load(path, scope={"helpers": substitute})):
        assert loaded_fit.predict(tiny_ordinal_data).equals(fit.predict(tiny_ordinal_data))
    with pytest.raises(StorageError, match=f"'helpers', the module {MODULE_NAME}.*scope="):
        load(path, scope={})
    with pytest.raises(StorageError, match="no attribute 'square'"):
        load(path, scope={"helpers": SimpleNamespace()})
    with pytest.raises(StorageError, match="no longer gives"):
        load(path, scope={"helpers": SimpleNamespace(square=np.exp)})
    assert MODULE_NAME not in sys.modules


def test_outcome_module_is_needed_only_to_evaluate(tiny_ordinal_data, path, user_module):
    helpers = user_module
    fit = polr("helpers.square(y) ~ x", tiny_ordinal_data)
    fit.save(path)
    del sys.modules[MODULE_NAME]
    assert str(load(path, scope={"helpers": helpers}).evaluate(tiny_ordinal_data)) == str(
        fit.evaluate(tiny_ordinal_data)
    )
    loaded_fit = load(path, scope={})
    assert_frame_equal(loaded_fit.predict(tiny_ordinal_data), fit.predict(tiny_ordinal_data))
    with pytest.raises(DataError, match="cannot compute the outcome"):
        loaded_fit.evaluate(tiny_ordinal_data)
    assert MODULE_NAME not in sys.modules


def test_library_module_needs_no_scope(tiny_ordinal_data, path):
    fit = polr("y ~ special.cbrt(x)", tiny_ordinal_data)
    fit.save(path)
    assert_frame_equal(
        load(path, scope={}).predict(tiny_ordinal_data), fit.predict(tiny_ordinal_data)
    )


def fit_with_transformer(data, function):
    classifier = make_pipeline(FunctionTransformer(function), LogisticRegression())
    return l2p("y ~ x", data, classifier=classifier)


def test_classifier_module_is_not_imported(tiny_ordinal_data, path, user_module):
    fit = fit_with_transformer(tiny_ordinal_data, user_module.square)
    fit.save(path)
    assert load(path, scope={}).predict(tiny_ordinal_data).equals(fit.predict(tiny_ordinal_data))
    del sys.modules[MODULE_NAME]
    with pytest.raises(StorageError, match=f"classifier uses {MODULE_NAME}.square"):
        load(path, scope={})
    for scope in ({MODULE_NAME: user_module}, {"square": user_module.square}):
        assert (
            load(path, scope=scope)
            .predict(tiny_ordinal_data)
            .equals(fit.predict(tiny_ordinal_data))
        )
    assert MODULE_NAME not in sys.modules


class LockedIdentity:
    def __init__(self):
        self.lock = threading.Lock()

    def __call__(self, x):
        return x

    def __deepcopy__(self, memo):
        return self


@pytest.mark.parametrize(
    ("function", "cause"), [(lambda x: x, "<lambda>"), (LockedIdentity(), "lock")]
)
def test_unpicklable_classifier_raises_storage_error(tiny_ordinal_data, path, function, cause):
    with pytest.raises(StorageError, match=f"Pipeline.*cannot be pickled.*{cause}"):
        fit_with_transformer(tiny_ordinal_data, function).save(path)
    assert not any(path.parent.iterdir())


@pytest.mark.parametrize("model", [polr, l2p])
def test_save_to_directory_raises_storage_error(tiny_ordinal_data, tmp_path, model):
    with pytest.raises(StorageError, match=f"{tmp_path.name}': it is a directory"):
        model("y ~ x", tiny_ordinal_data).save(tmp_path)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_save_does_not_replace_special_file(tiny_ordinal_data, path):
    os.mkfifo(path)
    with pytest.raises(StorageError, match="not a regular file"):
        polr("y ~ x", tiny_ordinal_data).save(path)
    assert path.is_fifo()


def test_save_to_missing_directory_names_it(tiny_ordinal_data, tmp_path):
    with pytest.raises(FileNotFoundError, match="absent' does not exist"):
        polr("y ~ x", tiny_ordinal_data).save(tmp_path / "absent" / "fit.orr")


def test_write_failure_names_the_target_and_cause(tiny_ordinal_data, path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(StorageError, match="fit.orr': No space left on device"):
        polr("y ~ x", tiny_ordinal_data).save(path)
    assert not any(path.parent.iterdir())
