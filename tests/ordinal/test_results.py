"""Odds ratios, the null likelihood and residuals."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from ordinalrare import polr, presto
from tests.ordinal.helpers import STAGES_FORMULA


def test_odds_ratios_exponentiate_logit_estimates(stages):
    fit = polr(STAGES_FORMULA, stages)
    assert_allclose(
        np.log(fit.odds_ratios(0.1)), pd.concat([fit.params, fit.conf_int(0.1)], axis=1).iloc[:3]
    )
    with pytest.raises(ValueError, match="logit"):
        polr(STAGES_FORMULA, stages, link="probit").odds_ratios()


def test_null_likelihood_keeps_the_offset(stages):
    for offset in ("1", "offset(bmi / 20)"):
        assert polr(f"stage ~ age + {offset}", stages).llnull == pytest.approx(
            polr(f"stage ~ {offset}", stages).llf
        )


@pytest.mark.parametrize("link", ["logit", "cloglog"])
def test_surrogate_residuals_follow_the_link(link):
    distribution = {"logit": stats.logistic, "cloglog": stats.gumbel_l}[link]
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000)
    data = {
        "x": x,
        "y": np.digitize(x + distribution.rvs(size=3000, random_state=rng), [-1, 0, 1.5]),
    }
    residuals = polr("y ~ x", data, link=link).resid_surrogate()
    assert stats.kstest(residuals + distribution.mean(), distribution.cdf).pvalue > 0.05
    assert abs(np.corrcoef(residuals, x)[0, 1]) < 0.05


def test_fit_result_arrays_are_read_only(stages):
    record = presto(STAGES_FORMULA, stages).record
    for values in (record.fitted_model.x, record.level_counts, record.tuning.path.x):
        with pytest.raises(ValueError, match="read-only"):
            values[0] = 0
