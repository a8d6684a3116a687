"""A formula resolves the caller's names, and keeps their values from fit time."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from ordinalrare import (
    DataError,
    FormulaError,
    l2p,
    polr,
)

degree = 1


@pytest.mark.filterwarnings("ignore::ordinalrare.DataWarning")
def test_enclosing_scope_shadows_globals(tiny_ordinal_data):
    degree = 2  # noqa: F841
    fits = [polr("y ~ poly(x, degree)", tiny_ordinal_data) for _ in range(1)]
    fits += list(polr("y ~ poly(x, degree)", tiny_ordinal_data) for _ in range(1))  # noqa: C400
    fits.append((lambda: polr("y ~ poly(x, degree)", tiny_ordinal_data))())
    assert [len(fit.coef) for fit in fits] == [2, 2, 2]


@pytest.mark.filterwarnings("ignore::ordinalrare.DataWarning")
@pytest.mark.parametrize("model", [polr, l2p])
def test_caller_data_frame_is_reduced_to_constant(stages, model, tmp_path):
    df = stages.assign(secret=np.pi + np.arange(900))
    fit = model("I(1 * (bmi > 27)) ~ I(age - df.age.mean())", df)
    expected = fit.predict(stages)
    fit.save(tmp_path / "fit")
    private_bytes = df.secret.to_numpy()[5].tobytes()
    assert private_bytes not in pickle.dumps(fit) + (tmp_path / "fit").read_bytes()
    df["age"] = 0.0
    assert_allclose(fit.predict(stages), expected)


def test_caller_names_are_resolved_and_copied(mixed_type_data):
    power, data, external_vector = [2], 3, mixed_type_data.z.to_numpy()  # noqa: F841

    def apply_log(values):
        return np.log(values)

    fit = polr("y ~ I(apply_log(x) ** power[0] * data) + external_vector", mixed_type_data)
    power[0] = 5
    expected = polr("y ~ I(log(x)^2) + z", mixed_type_data).predict()
    assert_allclose(
        fit.predict(mixed_type_data.assign(external_vector=mixed_type_data.z)), expected, atol=1e-8
    )
    with pytest.raises(DataError, match="lacks.*'external_vector'"):
        fit.predict(mixed_type_data)
    with pytest.raises(FormulaError, match="'formula' is neither"):
        polr("y ~ I(x * formula)", mixed_type_data)


def test_caller_function_keeps_closure_values(mixed_type_data):
    knot = 2

    def apply_hinge(values):
        return np.maximum(values - knot, 0)

    fit = polr("y ~ apply_hinge(x)", mixed_type_data)
    expected, knot = fit.predict(mixed_type_data), 3
    assert_frame_equal(fit.predict(mixed_type_data), expected)
