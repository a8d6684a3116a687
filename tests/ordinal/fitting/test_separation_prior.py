"""The priors that keep the estimates of ``presto`` finite under separation."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from benchmarks import real_data
from ordinalrare import (
    polr,
    presto,
)
from tests.ordinal import sparse_data
from tests.ordinal.helpers import MALLAMPATI_4_COLUMN, MALLAMPATI_FORMULA

pytestmark = pytest.mark.filterwarnings("ignore::ordinalrare.SeparationWarning")


@pytest.mark.parametrize(("row_count", "column_count"), [(100, 75), (40, 60)])
def test_presto_shrinks_all_slopes_with_many_columns(row_count, column_count):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(row_count, column_count))).add_prefix("x")
    data["y"] = np.digitize(2 * data.x0 + rng.logistic(size=row_count), [-1, 0.5, 2])
    fit = presto("y ~ .", data)
    assert_allclose(fit.params, presto("y ~ .", data, slope_penalty=1).params)
    assert "all slopes are shrunk" in " ".join(str(fit.summary()).split())
    if column_count > row_count:
        assert presto("y ~ .", data, lam=0.1).coef.abs().max(axis=None) < 1


def test_weak_prior_applies_only_to_separated_directions():
    data = sparse_data.load_pain_trial()
    fit, limiting_fit = presto(MALLAMPATI_FORMULA, data, lam=np.inf), polr(MALLAMPATI_FORMULA, data)
    assert fit.separated == [MALLAMPATI_4_COLUMN]
    assert "weak prior" in str(fit.summary())
    assert_allclose(fit.coef.iloc[:5, 0], limiting_fit.params[:5], atol=0.02)
    # One row's leverage is 1, so the prior is on its level's distance from the others' mean.
    effect = fit.coef.iloc[3:, 0].to_numpy()
    proportions = data.preOp_mallampati.value_counts().sort_index().to_numpy()[:3] / (len(data) - 1)
    distance = effect[2] - proportions[1:] @ effect[:2]
    assert fit.nobs * fit.objective + fit.llf == pytest.approx(distance**2 / 2 / 2.5**2, rel=0.02)


def test_separation_is_detected_per_fold():
    data = sparse_data.expand_level_counts(a=(30, 20, 10), b=(20, 20, 20), c=(5, 0, 1))
    assert not presto("y ~ g", data).separated
    test_indices = np.r_[len(data) - 1, 0:120:7]
    train_indices = np.setdiff1d(np.arange(len(data)), test_indices)
    fit = presto("y ~ g", data, lam=[np.inf], cv=[(train_indices, test_indices)])
    prob = (
        presto("y ~ g", data.iloc[train_indices], lam=np.inf)
        .predict(data.iloc[test_indices])
        .to_numpy()
    )
    expected = -np.log(prob[np.arange(len(test_indices)), data.y.iloc[test_indices] - 1]).mean()
    assert fit.path.cv["score"].item() == pytest.approx(expected, abs=1e-3)


def test_presto_fits_sparse_factor_and_real_samples():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": [f"g{index}" for index in rng.integers(50, size=1000)]})
    fit = presto("y ~ g", data.assign(y=rng.choice(3, 1000, p=[0.9, 0.08, 0.02])))
    assert fit.separated
    assert fit.path.cv["converged"].all()
    assert fit.coef.abs().max(axis=None) < 6
    for name, min_skill in {"hpc": 40, "flights": -2}.items():
        train, test = real_data.split_dataset(name, 0)
        fit = presto("y ~ .", train, rare=train.y.max())
        assert (
            real_data.compute_skill(train, test, fit.predict(test, "rare").to_numpy()) > min_skill
        )
