"""Tests of whole terms, and of parallel slopes."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.discrete.discrete_model import Logit

from benchmarks.inference import size_study
from ordinalrare import OrdinalResults, anova, polr, presto
from ordinalrare.ordinal.hypothesis_tests import term_tests
from tests.ordinal.helpers import STAGES_FORMULA


def test_brant_matches_separate_logistic_regressions(stages):
    x, y = np.c_[np.ones(900), stages.age, stages.bmi], stages.stage.cat.codes.to_numpy()
    fits = [Logit(1.0 * (y > k), x).fit(disp=0) for k in range(3)]
    prob = [binary_fit.predict() for binary_fit in fits]
    cov = np.block(
        [
            [
                fits[k].cov_params()
                @ (x.T * (prob[max(k, m)] - prob[k] * prob[m]))
                @ x
                @ fits[m].cov_params()
                for m in range(3)
            ]
            for k in range(3)
        ]
    )
    table = polr("stage ~ age + bmi", stages).test_parallel("brant")
    for row, columns in enumerate([[1], [2], [1, 2]]):
        contrast = np.kron([[1, -1, 0], [1, 0, -1]], np.eye(3)[columns])
        differences = contrast @ np.concatenate([binary_fit.params for binary_fit in fits])
        statistic = differences @ np.linalg.solve(contrast @ cov @ contrast.T, differences)
        assert_allclose(
            table.iloc[row],
            [len(differences), statistic, stats.chi2.sf(statistic, len(differences))],
            rtol=1e-5,
        )


def test_invalid_likelihood_ratio_tests_raise_or_use_score_test(stages):
    reduced_fit, full_fit = polr("stage ~ age", stages), polr("stage ~ ns(age, df=2) + bmi", stages)
    assert anova(reduced_fit, full_fit)["statistic"].iloc[1] == pytest.approx(
        2 * (full_fit.llf - reduced_fit.llf)
    )
    survey = polr(STAGES_FORMULA, stages, sampling_weights="age")
    invalid_fits = {
        "not nested": polr("stage ~ bmi + smoker", stages),
        "share their outcome and rows": polr(STAGES_FORMULA, stages.iloc[1:]),
        "different links": polr(STAGES_FORMULA, stages, link="probit"),
        "unpenalised": presto(STAGES_FORMULA, stages, lam=0.01),
        "sampling weights": survey,
    }
    for message, other_fit in invalid_fits.items():
        with pytest.raises(ValueError, match=message):
            anova(reduced_fit, other_fit)
    assert_allclose(survey.drop1()["statistic"], survey.tvalues.iloc[:3] ** 2, rtol=0.15)
    assert survey.test_parallel().index.name == survey.test_parallel("wald").index.name == "score"
    assert list(polr("stage ~ age * smoker + bmi", stages).drop1().index) == ["bmi", "age:smoker"]


@pytest.fixture
def without_redundant_tests(monkeypatch):
    """Avoid the work that ``size_study.compute_pvalues`` repeats or discards.

    It requests ``drop1`` twice and the score test up to three times for one fit, and never reads
    the rows of single numeric columns, each of which can cost a refit.
    """
    run_score_tests, score_tests = term_tests._run_parallel_score_tests, {}

    def run_score_tests_once(context, column_masks):
        if context not in score_tests:
            score_tests[context] = run_score_tests(context, column_masks)
        return score_tests[context]

    def omit_numeric_columns(run_test):
        return lambda context, problem, term: (
            term_tests.make_undefined_test(1)
            if term in size_study.NUMERIC_COLUMNS
            else run_test(context, problem, term)
        )

    monkeypatch.setattr(OrdinalResults, "drop1", cache(OrdinalResults.drop1))
    monkeypatch.setattr(term_tests, "_run_parallel_score_tests", run_score_tests_once)
    for name in ("_run_likelihood_ratio_test", "_run_parallel_wald_test"):
        monkeypatch.setattr(term_tests, name, omit_numeric_columns(getattr(term_tests, name)))


@pytest.mark.usefixtures("without_redundant_tests")
@pytest.mark.filterwarnings("ignore:The model for testing")
@pytest.mark.parametrize(
    "name", ["thin middle level", "thin top, weights", "40 clusters", "6 clusters"]
)
def test_term_tests_control_type_one_error(name):
    setting = size_study.SETTINGS[name]
    draws = (setting.draw_sample(np.random.default_rng(seed)) for seed in range(25))
    pvalues = pd.DataFrame([size_study.compute_pvalues(*draw, {}) for draw in draws])
    assert pvalues["parallel"].notna().all()
    assert (
        pvalues < 0.05
    ).sum().max() <= 4  # 5 or more would happen by chance in under 1% of seeds


@pytest.mark.filterwarnings("ignore::ordinalrare.DataWarning")
def test_term_tests_are_invariant_to_reference_level(wine):
    data = wine.assign(site=pd.cut(wine.judge, [0, 1, 5, 9], labels=list("ABC")))
    fits = [
        polr(f"rating ~ temp + relevel(site, '{reference}')", data, groups="judge")
        for reference in "AB"
    ]
    assert_allclose(fits[0].drop1(), fits[1].drop1(), atol=1e-6)
    assert_allclose(fits[0].test_parallel(), fits[1].test_parallel(), atol=1e-6)
    by_judge = polr("rating ~ temp + factor(judge)", wine, groups="judge").test_parallel()
    assert by_judge["pvalue"].isna().tolist() == [False, True, False]
    assert by_judge["pvalue"].iloc[2] == by_judge["pvalue"].iloc[0]
