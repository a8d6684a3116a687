"""Linear hypotheses, by Wald and score tests."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ordinalrare import polr, presto
from ordinalrare.ordinal.inference.core.score_test import compute_rao_scott_test, run_score_test
from tests.ordinal.helpers import R_SPARSE_FITS, STAGES_FORMULA


def test_hypotheses_accept_parameter_names(stages):
    fit = polr(STAGES_FORMULA, stages, nominal="bmi")
    separate_tests = fit.t_test("age = 0, smoker[T.yes], none|mild = 2")
    assert_allclose(separate_tests.pvalue[:2], fit.pvalues[["age", "smoker[T.yes]"]])
    assert separate_tests.tvalue[2] == pytest.approx(
        (fit.params["none|mild"] - 2) / fit.bse["none|mild"]
    )
    joint_test = fit.wald_test(
        ["bmi[none|mild] = bmi[mild|moderate]", "bmi[mild|moderate] = bmi[moderate|severe]"]
    )
    expected = polr(STAGES_FORMULA, stages).test_parallel("wald").loc["bmi"]
    assert (joint_test.statistic, joint_test.pvalue) == pytest.approx(
        (expected["statistic"], expected["pvalue"])
    )
    assert fit.wald_test(np.eye(8)[0]).statistic == pytest.approx(fit.tvalues["age"] ** 2)
    with pytest.raises(ValueError, match="parameters, which are 'age'"):
        fit.t_test("weight = 0")


def test_hypotheses_accept_chains_negative_values_and_terms(stages):
    data = stages.assign(k=np.arange(900) % 3)
    fit = polr("stage ~ age + bmi + factor(k)", data)
    pairs = [
        ("age = bmi = factor(k)[T.1]", "age - bmi, bmi - factor(k)[T.1]"),
        ("age = -0.5", (np.eye(7)[0], -0.5)),
        ("2 * age - bmi / 4 == 1e-1", (np.eye(7)[0] * 2 - np.eye(7)[1] / 4, 0.1)),
        ("factor(k)", np.eye(7)[2:4]),
        ("factor(k) = 0, age", np.eye(7)[[2, 3, 0]]),
    ]
    for text, equivalent_text in pairs:
        assert fit.wald_test(text).statistic == pytest.approx(
            fit.wald_test(equivalent_text).statistic
        )
    assert fit.wald_test(pairs[0][0]).df_denom == 2
    assert presto("stage ~ age + bmi", data, lam=0.01).wald_test("bmi").df_denom == 3
    for text, message in {
        "age * bmi": "linear",
        "age = 0 = 1": "linear",
        "age = 0, age = 1": "contradict",
    }.items():
        with pytest.raises(ValueError, match=message):
            fit.wald_test(text)


def test_score_test_matches_r_and_is_used_for_joint_hypotheses(clustered_simulation):
    unweighted_fit = polr("I(y > 1) ~ x1 + factor(f)", clustered_simulation)
    jacobian = unweighted_fit.context.params.estimand.jacobian[1:4]
    actual = run_score_test(
        unweighted_fit.context.problem,
        unweighted_fit.record.fitted_model.x,
        jacobian,
        np.zeros(3),
        np.inf,
    )
    assert actual["statistic"] == pytest.approx(R_SPARSE_FITS["rao"][1], rel=1e-4)
    fit = polr("y ~ x1 + factor(f)", clustered_simulation, groups="g", sampling_weights="w")
    joint_test = fit.wald_test(list(fit.params.index[1:4]))
    assert joint_test.pvalue == pytest.approx(fit.drop1()["pvalue"].iloc[1], rel=1e-3)
    test_at_estimate = fit.wald_test((np.eye(7)[[0, 5]], fit.params.iloc[[0, 5]].to_numpy()))
    assert test_at_estimate.pvalue == pytest.approx(1)
    nonparallel = polr(
        "y ~ x1 + factor(f)", clustered_simulation, groups="g", sampling_weights="w", nominal="x1"
    )
    assert nonparallel.wald_test("x1[1|2] = x1[2|3], x1[2|3] = x1[3|4]").pvalue == pytest.approx(
        fit.test_parallel()["pvalue"]["x1"], rel=1e-2
    )


def test_rao_scott_matches_weighted_chi_square():
    design_effects = np.array([1.0, 2, 4, 4])
    draws = np.random.default_rng(0).chisquare(1, (200_000, 4)) @ design_effects
    test = compute_rao_scott_test(np.quantile(draws, 0.95), np.diag(design_effects), np.inf)
    assert test["pvalue"] == pytest.approx(0.05, abs=0.003)
