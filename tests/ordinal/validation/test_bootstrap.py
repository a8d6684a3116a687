"""Refits on resampled observations and clusters."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ordinalrare import datasets, polr, presto
from tests.ordinal import sparse_data


def test_bootstrap_retunes_lam_and_matches_standard_errors():
    data = datasets.make_stages(2000)
    fit = presto("stage ~ age + bmi", data)
    bootstrap = fit.bootstrap(20)
    assert bootstrap.lams.nunique() > 5
    assert bootstrap.selected.loc["bmi"].iloc[0] == 1 > bootstrap.selected.loc["age"].iloc[1]
    assert "100%" in str(bootstrap)
    assert_allclose(fit.bootstrap(2).params, bootstrap.params.head(2))
    for options in (
        {},
        {"weights": "age"},
        {"sampling_weights": "age"},
        {"groups": data.index // 5, "cov_type": "cluster"},
    ):
        unpenalized_fit = polr("stage ~ bmi", data, **options)
        assert_allclose(unpenalized_fit.bootstrap(100).bse, unpenalized_fit.bse, rtol=0.3)


@pytest.mark.filterwarnings("ignore::ordinalrare.SeparationWarning")
@pytest.mark.parametrize("model", [polr, presto])
def test_resamples_keep_original_factor_coding(model):
    data = sparse_data.expand_level_counts(a=(1, 0, 1), b=(60, 30, 10), c=(10, 30, 60))
    bootstrap = model("y ~ g", data, **({} if model is polr else {"lam": np.inf})).bootstrap(60)
    missing_mask = bootstrap.params.isna()
    assert bootstrap.failed == 0
    assert 0 < missing_mask.any(axis=1).sum() == missing_mask.all(axis=1).sum() < 20
    first_slope, last_slope = bootstrap.params.iloc[:, 0], bootstrap.params.iloc[:, -3]
    assert (last_slope - first_slope)[np.isfinite(first_slope)].between(1.2, 4).all()


@pytest.mark.parametrize("family", ["cumulative", "sequential", "adjacent"])
def test_resamples_without_a_level_have_finite_slopes(family):
    fit = polr(sparse_data.PAIN_FORMULA, sparse_data.load_pain_trial(), family=family)
    bootstrap = fit.bootstrap(100)
    assert bootstrap.failed == 0
    assert np.isfinite(bootstrap.params.iloc[:, :4]).all(axis=None)
    assert_allclose(bootstrap.bse[:3], fit.bse[:3], rtol=0.4)
    assert bootstrap.conf_int().loc["5|6", 1] == np.inf
    assert "finite in" in str(bootstrap)
