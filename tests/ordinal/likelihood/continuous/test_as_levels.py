"""With at most 50 distinct values, the continuous fit matches the independent discrete fit."""

from typing import Any

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ordinalrare import ContinuousResults, SeparationWarning, anova, polr
from ordinalrare.ordinal.families.links import LINKS

FORMULA = "y ~ x + g + log(z)"
OPTIONS = {
    "default": {},
    "probit": {"link": "probit"},
    "robust": {"cov_type": "robust"},
    "sampling": {"sampling_weights": "w"},
    "clusters": {"groups": "unit", "link": "cloglog"},
    "survey": {"groups": "unit", "sampling_weights": "w", "strata": "stratum"},
}


def fit_continuous_and_discrete(formula, data, **options):
    """Return the fits of ``formula`` to ``data``, as continuous and with explicit levels."""
    continuous_fit = polr(formula, data, **options)
    assert isinstance(continuous_fit, ContinuousResults)
    return continuous_fit, polr(formula, data, levels=sorted(set(data.y)), **options)


@pytest.fixture(scope="module", params=OPTIONS)
def fit_pair(request, few_values_data):
    data = few_values_data.assign(stratum=few_values_data.unit % 3)
    return fit_continuous_and_discrete(f"{FORMULA} + offset(x / 4)", data, **OPTIONS[request.param])


def assert_close(actual, expected, rtol=2e-5, atol=2e-6):
    assert_allclose(np.asarray(actual, float), np.asarray(expected, float), rtol=rtol, atol=atol)


@pytest.mark.parametrize("link", LINKS)
def test_estimates_match_discrete_fit_for_each_link(few_values_data, link):
    continuous_fit, discrete_fit = fit_continuous_and_discrete(FORMULA, few_values_data, link=link)
    assert continuous_fit.converged and continuous_fit.params.index.equals(
        discrete_fit.params.index
    )
    assert_close(continuous_fit.params, discrete_fit.params)
    assert_close(continuous_fit.bse, discrete_fit.bse)


def test_inference_matches_discrete_fit(fit_pair):
    continuous_fit, discrete_fit = fit_pair
    for name in ("params", "bse", "pvalues", "llf", "llnull", "aic", "df_model", "df_resid"):
        assert_close(getattr(continuous_fit, name), getattr(discrete_fit, name))
    assert_close(continuous_fit.cov_params(), discrete_fit.cov_params())
    assert_close(
        continuous_fit.cov_params(thresholds=False), discrete_fit.cov_params().iloc[:4, :4]
    )
    assert_close(continuous_fit.conf_int(0.1), discrete_fit.conf_int(0.1))
    assert_close(continuous_fit.t_test("x = 1").tvalue, discrete_fit.t_test("x = 1").tvalue)


@pytest.mark.parametrize("which", ["prob", "cumprob", "exceed", "linpred", "mean", "median"])
def test_predictions_match_discrete_fit(fit_pair, few_values_data, which):
    new_data = few_values_data.assign(x=few_values_data.x.mask(few_values_data.index == 2))
    assert_close(*(fit.predict(new_data, which) for fit in fit_pair))


def test_quantiles_exceedances_and_residuals_match_discrete_fit(fit_pair, few_values_data):
    assert_close(*(fit.quantile(few_values_data, [0.1, 0.9]) for fit in fit_pair))
    assert_close(
        *(
            fit.exceedance(few_values_data, np.linspace(0, 90, len(few_values_data)))
            for fit in fit_pair
        )
    )
    assert_close(*(fit.resid_surrogate() for fit in fit_pair), atol=1e-5)


QUANTITIES = [
    {"which": "mean"},
    {"which": "exceed", "level": 20},
    {"which": "cumprob", "level": 3.3},
    {"which": "prob", "level": 1},
]


@pytest.mark.parametrize("request_options", QUANTITIES)
def test_intervals_and_estimands_match_discrete_fit(
    request, fit_pair, few_values_data, request_options
):
    assert_close(
        *(
            fit.get_prediction(few_values_data, **request_options).summary_frame()
            for fit in fit_pair
        ),
        rtol=2e-4,
    )
    populations = [{}, {"by": few_values_data.z > 2}, {"at": {"x": 1}}, {"at": few_values_data[:9]}]
    # A Latin square: each population occurs with each fit and with each quantity.
    fit_index = list(OPTIONS).index(request.node.callspec.params["fit_pair"])
    options = populations[(fit_index + QUANTITIES.index(request_options)) % len(populations)]
    assert_close(
        *(
            fit.marginal_means("g", **request_options, **options).summary_frame()
            for fit in fit_pair
        ),
        2e-4,
    )
    assert_close(
        *(
            fit.contrast("x", **request_options, comparison="ratio").summary_frame()
            for fit in fit_pair
        ),
        2e-4,
    )
    assert_close(*(fit.contrast("g", **request_options).cov_params() for fit in fit_pair), 2e-4)


@pytest.mark.parametrize("comparison", ["difference", "ratio", "odds_ratio"])
def test_win_probabilities_match_discrete_fit(fit_pair, comparison):
    assert_close(
        *(fit.contrast("g", "win", comparison=comparison).summary_frame() for fit in fit_pair), 2e-4
    )


def test_marginal_quantiles_match_discrete_fit(fit_pair):
    assert_close(*(fit.marginal_means("g", q=0.7).summary_frame()["estimate"] for fit in fit_pair))


def test_marginal_effects_on_mean_match_discrete_fit(fit_pair):
    continuous_effects, discrete_effects = (fit.get_margeff() for fit in fit_pair)
    jacobian = np.kron(fit_pair[1].levels, np.eye(len(continuous_effects.margeff)))
    assert_close(
        continuous_effects.margeff["mean"], discrete_effects.margeff @ fit_pair[1].levels, 1e-4
    )
    assert_close(
        continuous_effects.cov_params(),
        jacobian @ discrete_effects.cov_params().to_numpy() @ jacobian.T,
        1e-3,
        1e-4,
    )


def test_likelihood_ratios_and_profiles_match_discrete_fit(few_values_data):
    continuous_fit, discrete_fit = fit_continuous_and_discrete(FORMULA, few_values_data)
    assert_close(continuous_fit.drop1(), discrete_fit.drop1())
    assert_close(
        continuous_fit.conf_int(method="profile"),
        discrete_fit.conf_int(method="profile")[:4],
        atol=1e-3,
    )
    assert_close(
        continuous_fit.odds_ratios(values={"z": (1, 2)}),
        discrete_fit.odds_ratios(values={"z": (1, 2)}),
    )
    assert_close(
        *map(
            anova,
            (continuous_fit, discrete_fit),
            fit_continuous_and_discrete("y ~ x", few_values_data),
        )
    )
    assert_close(
        *(fit.bootstrap(5).params[["x", "log(z)"]] for fit in (continuous_fit, discrete_fit))
    )


def test_frequency_weights_match_repeated_rows(few_values_data):
    untied_data = few_values_data.assign(
        y=few_values_data.y + np.arange(len(few_values_data)) / 1e3
    )
    option_sets: list[dict[str, Any]] = [{}, {"cov_type": "robust"}]
    for options in option_sets:
        weighted_fit = polr(FORMULA, untied_data, weights="n", **options)
        repeated_fit = polr(
            FORMULA, untied_data.loc[untied_data.index.repeat(untied_data.n)], **options
        )
        assert_close(weighted_fit.params, repeated_fit.params)
        assert_close(weighted_fit.bse, repeated_fit.bse)
        assert_close(*(fit.contrast("g").summary_frame() for fit in (weighted_fit, repeated_fit)))


@pytest.mark.parametrize("location", ["floor", "top", "reference"])
def test_separation_limits_match_discrete_fit(few_values_data, location):
    rows = (
        few_values_data.y.nlargest(14).index
        if location == "top"
        else few_values_data.index[few_values_data.y == 1][:4]
    )
    data = few_values_data.assign(
        g=few_values_data.g.mask(
            few_values_data.index.isin(rows), "0" if location == "reference" else "d"
        )
    )
    with pytest.warns(SeparationWarning, match=r"g\[(T.d|0)\]"):
        continuous_fit, discrete_fit = fit_continuous_and_discrete("y ~ x + g", data)
    finite_mask = np.isfinite(discrete_fit.params)
    assert continuous_fit.converged and not finite_mask.all()
    assert (np.isfinite(continuous_fit.params) == finite_mask).all()
    assert_close(continuous_fit.params[finite_mask], discrete_fit.params[finite_mask], atol=1e-5)
    assert_close(continuous_fit.bse[finite_mask], discrete_fit.bse[finite_mask], 1e-4)
    assert_close(continuous_fit.params[:4], discrete_fit.params[:4], atol=1e-5)
    assert_close(continuous_fit.predict(data, "mean"), discrete_fit.predict(data, "mean"), 1e-4)
    assert_close(continuous_fit.conf_int()[:4], discrete_fit.conf_int()[:4], atol=5e-3)


def test_aliased_column_matches_discrete_fit(few_values_data):
    data = few_values_data.assign(twice=2 * few_values_data.x)
    with pytest.warns(UserWarning, match="Aliased"):
        continuous_fit, discrete_fit = fit_continuous_and_discrete("y ~ x + twice", data)
    assert_close(continuous_fit.params, discrete_fit.params)
    with pytest.warns(UserWarning, match="not estimable"):
        assert (
            continuous_fit.quantile(pd.DataFrame({"x": [1], "twice": [5]}), 0.5)
            .isna()
            .all(axis=None)
        )
