"""Helpers shared by the design tests."""

import dask.dataframe as dd
import numpy as np
import pytest
from numpy.testing import assert_allclose

from ordinalrare import l2p, polr, presto

parametrize_models = pytest.mark.parametrize("model", [polr, presto, l2p])


def assert_same_predictions(first, second):
    """Assert that the fits ``first`` and ``second`` have equal in-sample predictions."""
    assert_allclose(np.asarray(first.predict()), np.asarray(second.predict()), atol=1e-7)


def to_dask_frame(frame):
    """Return the pandas ``frame`` as a Dask DataFrame with three partitions."""
    return dd.from_pandas(frame.reset_index(drop=True), npartitions=3)
