"""A high-cardinality factor stored as codes gives the same results as its dense columns."""

import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ordinalrare
from benchmarks.common import simulate_with_factor
from ordinalrare import polr, presto
from ordinalrare.design.matrix import categorical
from ordinalrare.ordinal.blocks.categorical import CategoricalBlockMatrix, unpack_grams
from ordinalrare.ordinal.fitting.penalized import problem as penalized_problem


def test_categorical_matrix_matches_dense_array():
    rng, dummy_mask = np.random.default_rng(0), np.isin(np.arange(7), [2, 3, 5])
    values = rng.normal(size=30) * (rng.random(30) < 0.8)
    matrix = CategoricalBlockMatrix(
        rng.normal(size=(4, 30)), dummy_mask, rng.choice([2, 3, 5], 30), values
    )
    for order in (np.arange(7), np.array([6, 3, 0, 2]), slice(4)):
        z, dense_z = matrix[order][:, 5:], np.asarray(matrix)[order][:, 5:]
        assert isinstance(z, CategoricalBlockMatrix)
        coef, weights = rng.normal(size=(2, len(z))), rng.normal(size=(3, 25))
        assert_allclose(np.asarray(z), dense_z)
        assert_allclose(coef @ z, coef @ dense_z)
        assert_allclose(z.rmatvec(weights), weights @ dense_z.T)
        assert_allclose(z.compute_signed_extremes(), [-dense_z.min(axis=1), dense_z.max(axis=1)])
        submatrix = unpack_grams(
            z.compute_packed_grams(weights), z.dummy_mask, slice(3), slice(1, None)
        )
        assert_allclose(submatrix, ((dense_z * weights[:, None]) @ dense_z.T)[:, :3, 1:])


@pytest.fixture(scope="module")
def data():
    frame = simulate_with_factor(1500, 70, column_count=2).assign(
        n=np.arange(1500) % 3, h=list("ab") * 750
    )
    frame.loc[frame.g == "g0003", "y"] = 0  # a level that separates
    return frame.assign(k=frame.g.str[-1] + frame.h)


def fit_categorical_and_dense(model, formula, data, monkeypatch, **options):
    """Return the fits of `model` to `formula` on `data`, with factor codes and dense columns.

    ``monkeypatch`` switches between the two representations.
    """
    monkeypatch.setattr(
        penalized_problem, "_WORKING_SET_MIN_COLUMNS", 60
    )  # as for a factor with more levels
    with warnings.catch_warnings(action="ignore"):
        categorical_fit = model(formula, data, **options)
        monkeypatch.setattr(categorical, "_MAX_DENSE_COLUMNS", np.inf)
        dense_fit = model(formula, data, **options)
    kernels = [fit.context.problem.likelihood.kernel for fit in (categorical_fit, dense_fit)]
    assert [kernel.accepts_categorical for kernel in kernels] == [True, False]
    return categorical_fit, dense_fit


@pytest.mark.parametrize(
    ("model", "formula", "options"),
    [
        (polr, "y ~ x0 + g + offset(x1)", {"weights": "n"}),
        (polr, "y ~ g + x0 + x1", {"nominal": "x0", "family": "adjacent"}),
        (polr, "y ~ x0 + x1:g", {"groups": "k", "link": "probit"}),
        (polr, "y ~ factor(n) * ward", {"family": "sequential"}),
        (presto, "y ~ x0 + g + x1", {"lam": [0.03, 0.02, 0.012], "cv": 3}),
        (presto, "y ~ x0 + g", {"lam": 0.01, "slope_penalty": 1, "standardize": False}),
        (presto, "y ~ x0 + g", {"lam": 0.1, "penalty": "ridge", "parallel": "x0"}),
    ],
)
@pytest.mark.filterwarnings("ignore::ordinalrare.DataWarning")
def test_categorical_fit_matches_dense_fit(data, model, formula, options, monkeypatch):
    data = data.assign(ward=np.arange(1500) % 37).astype({"ward": "category"})
    categorical_fit, dense_fit = fit_categorical_and_dense(
        model, formula, data, monkeypatch, **options
    )
    assert categorical_fit.converged and categorical_fit.separated == dense_fit.separated
    assert (categorical_fit.lam, categorical_fit.llf) == pytest.approx(
        (dense_fit.lam, dense_fit.llf)
    )
    pd.testing.assert_series_equal(categorical_fit.params, dense_fit.params, atol=1e-6)
    pd.testing.assert_series_equal(categorical_fit.bse, dense_fit.bse, atol=1e-6)


def test_drop1_of_loaded_dense_fit_matches_categorical_fit(data, tmp_path, monkeypatch):
    unbalanced_data = data[data.g != "g0003"].assign(
        g=lambda frame: frame.g.where(frame.n == 0, "g0050")
    )
    categorical_fit, dense_fit = fit_categorical_and_dense(
        polr, "y ~ x0 + g", unbalanced_data, monkeypatch
    )
    monkeypatch.undo()
    # The dense fit centered the most frequent level's column.
    dense_fit.save(tmp_path / "fit.orr", data=True)
    with warnings.catch_warnings(action="ignore"):
        tables = [fit.drop1() for fit in (categorical_fit, ordinalrare.load(tmp_path / "fit.orr"))]
    pd.testing.assert_frame_equal(*tables, atol=1e-6)


def test_categorical_fit_allocates_no_dense_dummies():
    frame = simulate_with_factor(60_000, 200)
    tracemalloc.start()
    fit = presto("y ~ .", frame, lam=0.01)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fit.converged and peak_bytes < 0.6 * 8 * 60_000 * 200


def test_bse_matches_covariance_diagonal_with_many_parameters():
    fit = polr("y ~ .", simulate_with_factor(20_000, 520, column_count=2))
    assert_allclose(fit.bse**2, np.diag(fit.cov_params()))
