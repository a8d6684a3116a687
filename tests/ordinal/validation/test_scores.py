"""Scores on new data, their optimism on the training data, and decision curves."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn import metrics
from statsmodels.miscmodels.ordinal_model import OrderedModel

from ordinalrare import DataError, DataWarning, datasets, load, polr, presto, runtime
from ordinalrare.ordinal.validation import resampling

FORMULA = "stage ~ age + bmi + smoker"


@pytest.fixture(scope="module")
def fit_and_test_data():
    data = datasets.make_stages(3000)
    return polr(FORMULA, data[:1000]), data[1000:]


def simulate_noise(row_count, column_count):
    """Return ``row_count`` rows of ``column_count`` predictors and an independent outcome."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(row_count, column_count))).add_prefix("x")
    return data.assign(y=rng.choice(3, row_count, p=[0.5, 0.35, 0.15]))


def test_scores_match_sklearn_scipy_and_statsmodels(fit_and_test_data):
    fit, test_data = fit_and_test_data
    prob, level = fit.predict(test_data).to_numpy(), test_data.stage.cat.codes.to_numpy()
    rare_mask, logit = level == 3, special.logit(prob.cumsum(axis=1)[:, :3])
    refit = OrderedModel(level, -logit[:, :1], distr="logit").fit(method="newton", disp=0)
    expected = [
        metrics.log_loss(level, prob),
        ((prob - np.eye(4)[level]) ** 2).sum(axis=1).mean(),
        (1 + stats.somersd(level, (prob @ np.arange(4)).round(3)).statistic) / 2,
        refit.params[0],
        metrics.log_loss(rare_mask, prob[:, 3]),
        metrics.brier_score_loss(rare_mask, prob[:, 3]),
        metrics.roc_auc_score(rare_mask, prob[:, 3]),
        sm.Logit(rare_mask, sm.add_constant(-logit[:, 2])).fit(disp=0).params[1],
        rare_mask.sum() / prob[:, 3].sum(),
    ]
    assert_allclose(fit.evaluate(test_data), expected, rtol=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_rare_calibration_slope_converges_with_strong_rare_predictor(seed):
    rng = np.random.default_rng(seed)
    x = 4.0 * (rng.random(3000) < 0.03) + rng.lognormal(size=3000) * (seed % 2)
    data = pd.DataFrame({"x": x, "y": np.digitize(x + rng.logistic(size=3000), [2, 5])})
    fit = polr("y ~ x", data, rare=2)
    log_odds = sm.add_constant(-fit.predict(None, "linpred").iloc[:, 1])
    expected = sm.GLM(data.y == 2, log_odds, sm.families.Binomial()).fit().params.iloc[1]
    assert fit.evaluate(data)["rare_calibration_slope"] == pytest.approx(expected, rel=1e-3)


def test_unequal_weights_widen_calibration_intervals(fit_and_test_data):
    _, test_data = fit_and_test_data
    fit = polr(FORMULA, test_data, sampling_weights=np.ones(len(test_data)))
    unequal_weights = np.random.default_rng(0).lognormal(size=len(test_data))
    plots = [
        fit.plot_calibration("mild", data=test_data, weights=weights)
        for weights in (unequal_weights**0, unequal_weights)
    ]
    equal_widths, unequal_widths = (
        np.diff(np.array(ax.collections[0].get_segments())[..., 1]) for ax in plots
    )
    assert unequal_widths.mean() > 1.4 * equal_widths.mean()
    with pytest.warns(DataWarning, match="count alike"):
        fit.evaluate(test_data)


def test_saved_fit_scores_weights_as_repeated_rows(fit_and_test_data, tmp_path):
    fit, test_data = fit_and_test_data
    fit.save(tmp_path / "fit.orr")
    counts = np.arange(len(test_data)) % 3
    expected = fit.evaluate(test_data.loc[test_data.index.repeat(counts)])
    assert_allclose(load(tmp_path / "fit.orr").evaluate(test_data, weights=counts), expected)


def test_evaluate_reports_unscorable_rows(fit_and_test_data):
    fit, test_data = fit_and_test_data
    with pytest.warns(DataWarning, match="10 of 2,000 rows"):
        scores = fit.evaluate(test_data.assign(age=test_data.age.mask(test_data.index < 1010)))
    assert_allclose(scores, fit.evaluate(test_data[10:]))
    with pytest.raises(DataError, match="'dead'"):
        fit.evaluate(
            test_data.assign(stage=test_data.stage.cat.rename_categories({"severe": "dead"}))
        )
    assert np.isnan(fit.evaluate(test_data[test_data.stage != "severe"])["rare_c_index"])


def test_validation_equals_rms(stratified_survey_sample, r_estimands):
    data = stratified_survey_sample.assign(y=stratified_survey_sample.y.clip(upper=3)).head(150)
    table = polr("y ~ x + arm * sex + w + psu", data).validate(2000)
    expected = r_estimands["validate"]
    apparent_score, optimism, _ = expected["Dxy"]
    assert 2 * table.apparent["c_index"] - 1 == pytest.approx(apparent_score, abs=1e-3)
    assert 2 * table.optimism["c_index"] == pytest.approx(optimism, abs=0.005)  # 3 Monte Carlo SEs
    assert table.corrected["calibration_slope"] == pytest.approx(expected["slope"], abs=0.03)


def test_validate_removes_most_optimism_on_noise():
    apparent_score, _, corrected_score = (
        polr("y ~ .", simulate_noise(150, 20)).validate().loc["c_index"]
    )
    assert abs(corrected_score - 0.5) < (apparent_score - 0.5) / 2


def test_batched_refits_match_separate_refits(stages, monkeypatch):
    fit = polr(FORMULA, stages, groups=stages.index % 50, link="probit")
    batched_scores = fit.validate(10)
    monkeypatch.setattr(resampling, "can_reweight", lambda *_: False)
    assert_allclose(fit.validate(10), batched_scores, atol=1e-5)


def test_validate_retunes_lam_in_each_resample(stages, monkeypatch):
    lams, fit_model = [], resampling.fit_model

    def record_lam(problem):
        result = fit_model(problem)
        lams.append(result.fit.lam)
        return result

    monkeypatch.setattr(resampling, "fit_model", record_lam)
    presto(FORMULA, stages).validate(8)
    assert len(set(lams)) == 8


def test_validate_resamples_clusters():
    """Check that clusters of five identical rows give the optimism of the original rows."""
    data = simulate_noise(100, 10)
    replicated_data = data.loc[data.index.repeat(5)]
    expected = polr("y ~ .", data).validate().optimism["c_index"]
    actual = (
        polr("y ~ .", replicated_data, groups=replicated_data.index.to_numpy())
        .validate()
        .optimism["c_index"]
    )
    assert actual == pytest.approx(expected, rel=0.2)


@pytest.mark.parametrize("formula", ["y ~ s(x) + s(arm)", "y ~ x + arm + (1 | stratum/psu)"])
def test_smooth_and_random_terms_are_validated(
    stratified_survey_sample, formula, capsys, monkeypatch
):
    monkeypatch.setattr(runtime, "_PROGRESS_DELAY_SECONDS", 0)
    monkeypatch.setattr(runtime, "_is_interactive", lambda _: True)
    table = presto(formula, stratified_survey_sample, lam="evidence").validate(6, progress=True)
    assert table.notna().all(axis=None)
    assert abs(table.optimism["c_index"]) < 0.05
    assert "Validating" in capsys.readouterr().err


def test_decision_curve_matches_net_benefit_formula(fit_and_test_data):
    fit, test_data = fit_and_test_data
    risk, event = fit.predict(test_data, "rare"), test_data.stage == "severe"
    table = fit.decision_curve(test_data, thresholds=[0.01, 0.03])
    for threshold, row in table.iterrows():
        gain = event - ~event * threshold / (1 - threshold)
        assert row.tolist() == pytest.approx([(gain * (risk >= threshold)).mean(), gain.mean(), 0])
    assert len(fit.plot_decision_curve().get_legend().get_texts()) == 3
    assert fit.plot_calibration(data=test_data).has_data()
