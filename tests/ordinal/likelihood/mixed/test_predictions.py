"""Conditional and marginal probabilities, their standard errors, and marginal effects."""

from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from benchmarks.inference import mixed_study
from ordinalrare import DataError, polr
from ordinalrare.ordinal.inference.context import FitContext
from ordinalrare.ordinal.results import OrdinalResults

GRID = np.linspace(-8, 8, 801)


@pytest.fixture(scope="module")
def intercept_fit(pupils):
    return polr("y ~ x + flag + (1 | room)", pupils)


@pytest.fixture(scope="module")
def slope_fit(pupils):
    return polr("y ~ x + flag + (x + flag | room) + (1 | school)", pupils, link="probit")


def replace_parameters(fit, x):
    record = replace(fit.record, fitted_model=replace(fit.record.fitted_model, x=x))
    return OrdinalResults(FitContext(fit.context.frame, record, fit.context.model))


def compute_finite_difference_se(fit, function):
    x, steps = fit.record.fitted_model.x, 1e-5 * np.eye(len(fit.record.fitted_model.x))
    jacobian = np.array(
        [
            np.ravel(
                function(replace_parameters(fit, x + step))
                - function(replace_parameters(fit, x - step))
            )
            for step in steps
        ]
    )
    return np.sqrt(np.diag(jacobian.T @ fit.context.cov @ jacobian)) / 2e-5


def test_known_group_prediction_matches_exact_posterior(intercept_fit, pupils):
    shifts = intercept_fit.variance_components.iloc[0, 0] * GRID
    eta = intercept_fit.predict(pupils, "linpred", effects="zero").to_numpy()
    cdf = special.expit(eta[:, :, None] - shifts)
    prob = np.diff(cdf, axis=1, prepend=0, append=1)
    log_likelihood = pd.DataFrame(np.log(prob[np.arange(len(pupils)), pupils.y] + 1e-300))
    posterior = special.softmax(
        log_likelihood.groupby(pupils.room).transform("sum") - GRID**2 / 2, axis=1
    )
    assert_allclose(intercept_fit.predict(), np.einsum("nlg,ng->nl", prob, posterior), rtol=1e-4)
    marginal = prob @ special.softmax(-(GRID**2) / 2)
    assert_allclose(intercept_fit.predict(effects="marginal"), marginal, rtol=1e-6)


def test_marginal_probit_matches_closed_form(slope_fit, pupils):
    z = np.array([np.ones(len(pupils)), pupils.x, pupils.flag, np.ones(len(pupils))])
    fitted_model = slope_fit.record.fitted_model
    variance = (
        z
        * (
            fitted_model.parameters.covariance_parameterization.compute_covariance(fitted_model.x)
            @ z
        )
    ).sum(axis=0)
    eta = slope_fit.predict(pupils[["x", "flag"]], "linpred", effects="marginal")
    actual = slope_fit.predict(pupils[["x", "flag"]], "cumprob", effects="marginal").iloc[:, :-1]
    assert_allclose(actual, stats.norm.cdf(eta.div(np.sqrt(1 + variance), axis=0)), rtol=1e-6)


def test_linear_predictor_uses_conditional_modes(slope_fit, pupils):
    rooms, schools = (
        slope_fit.random_effects[grouping].loc[pupils[grouping]] for grouping in ("room", "school")
    )
    total = rooms[["Intercept", "x", "flag"]].to_numpy() * pupils.assign(a=1)[["a", "x", "flag"]]
    shift = slope_fit.predict(None, "linpred", effects="zero") - slope_fit.predict(None, "linpred")
    assert_allclose(shift.iloc[:, 0], total.sum(axis=1) + schools["Intercept"].to_numpy())


def test_new_and_missing_groups_get_marginal_prediction(slope_fit, pupils):
    rows, marginal = pupils.head(4), slope_fit.predict(pupils.head(4), effects="marginal")
    for label in (999, np.nan):
        assert_allclose(slope_fit.predict(rows.assign(room=label, school=label)), marginal)
    known_school_prob = slope_fit.predict(rows.assign(room=999))
    assert np.abs(known_school_prob - marginal).max(axis=None) > 0.01
    assert slope_fit.predict(rows.assign(x=[np.nan, 1, 1, 1])).isna().sum(axis=1).tolist() == [
        4,
        0,
        0,
        0,
    ]
    with pytest.raises(DataError, match="'room'.*effects=\"marginal\""):
        slope_fit.predict(rows.drop(columns="room"))
    with pytest.raises(ValueError, match="effects must be one of"):
        slope_fit.predict(rows, effects="fixed")


@pytest.mark.parametrize("effects", ["conditional", "marginal", "zero"])
def test_prediction_is_rowwise_and_matches_dask(slope_fit, pupils, effects):
    expected = slope_fit.predict(pupils, effects=effects)
    assert_allclose(
        slope_fit.predict(pupils.iloc[[7]], effects=effects), expected.iloc[[7]], rtol=1e-12
    )
    assert slope_fit.predict(pupils.head(0), effects=effects).shape == (0, 4)
    lazy_predictions = slope_fit.predict(dd.from_pandas(pupils, npartitions=3), effects=effects)
    assert_allclose(lazy_predictions.compute(), expected, rtol=1e-12)


@pytest.mark.parametrize("effects", ["marginal", "zero"])
def test_prediction_se_matches_delta_method(slope_fit, pupils, effects):
    rows = pupils.head(5)
    expected = compute_finite_difference_se(
        slope_fit, lambda fit: fit.predict(rows, effects=effects)[2].to_numpy()
    )
    assert_allclose(slope_fit.get_prediction(rows, 2, effects=effects).se, expected, rtol=1e-4)


def test_conditional_interval_includes_posterior_sd(pupils):
    intercept_fit, rows = polr("y ~ x + flag + (1 | room)", pupils, quadrature=1), pupils.head(5)
    mode_se = compute_finite_difference_se(
        intercept_fit, lambda fit: fit.predict(rows, "linpred").iloc[:, -1].to_numpy()
    )
    posterior_sd = intercept_fit.random_effects["room"].loc[rows.room, "Intercept_se"].to_numpy()
    limits = special.logit(
        intercept_fit.get_prediction(rows, 3).summary_frame()[["ci_lower", "ci_upper"]]
    )
    width = (limits["ci_upper"] - limits["ci_lower"]) / (2 * 1.96)
    # The exact posterior and the estimated variance widen the normal interval a little.
    assert ((ratio := width / np.hypot(mode_se, posterior_sd)) > 1).all() and (ratio < 1.06).all()


def test_marginal_effects_differentiate_marginal_probabilities(slope_fit, pupils):
    rows = pupils.head(30)

    def compute_effects(fit):
        def predict_mean(**values):
            return fit.predict(rows.assign(**values), effects="marginal").mean().to_numpy()

        slope = (predict_mean(x=rows.x + 1e-3) - predict_mean(x=rows.x - 1e-3)) / 2e-3
        return np.array([slope, predict_mean(flag=True) - predict_mean(flag=False)])

    actual = slope_fit.get_margeff(rows[["x", "flag"]])
    assert_allclose(actual.margeff, compute_effects(slope_fit), atol=1e-6)
    assert_allclose(
        actual.margeff_se.to_numpy().ravel(),
        compute_finite_difference_se(slope_fit, compute_effects),
        rtol=1e-3,
    )


def test_mean_rare_probability_matches_observed_proportion():
    rng, thresholds = np.random.default_rng(0), np.append(mixed_study.THRESHOLDS, 7.05)
    data = mixed_study.simulate_groups(rng, 8000, sd=2, thresholds=thresholds)
    fit, proportion = polr(mixed_study.FORMULA, data), (data.y == 4).mean()
    assert fit.predict(data, "rare").mean() == pytest.approx(proportion, rel=0.04)
    assert fit.predict(data.assign(id=-1), "rare").mean() == pytest.approx(proportion, rel=0.1)
    assert fit.predict(data, "rare", effects="zero").mean() < proportion / 3
    assert stats.kstest(fit.resid_surrogate()[::3], "logistic").pvalue > 0.01
