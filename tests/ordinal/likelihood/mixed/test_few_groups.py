"""Degrees of freedom and variance factors for terms that vary between few random groups."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, sparse, special, stats

from ordinalrare import anova, load, polr, pool, presto
from ordinalrare.ordinal.inference.covariance import working_model
from ordinalrare.ordinal.inference.covariance.working_model import WorkingModel

T_QUANTILE = stats.t.ppf(0.975, 6)


@pytest.fixture(scope="module")
def trial():
    """Simulated: 8 sites of 30 rows and 3 wards, crossed with 10 items. ``time`` is balanced."""
    rng, row = np.random.default_rng(3), np.arange(240)
    site, ward, item, time = row // 30, row // 10, row % 10, row % 5 / 2 - 1
    effects = rng.normal(size=(4, 24))
    latent = 0.6 * effects[0, site] + effects[1, site] * time + 0.8 * (site % 2)
    latent += 0.5 * effects[2, ward] + 0.5 * effects[3, item] + rng.logistic(size=240)
    return pd.DataFrame({"site": site, "ward": ward, "item": item, "time": time}).assign(
        y=np.digitize(latent, [-1, 0, 1.5]),
        arm=site % 2,
        region=np.array(list("abcd"))[site // 2],
        ward_arm=(ward % 3 == 0) * 1,
        item_arm=item // 5,
        noise=rng.normal(size=240),
    )


@pytest.fixture(scope="module")
def fit(trial):
    return polr("y ~ arm + time + (1 | site)", trial)


def get_correction(fit, name):
    params, index = fit.context.params, fit.params.index.get_loc(name)
    return params.df[index], params.variance_factor[index]


@pytest.mark.parametrize(
    ("formula", "name", "df", "stratum_size"),
    [
        ("arm + (1 | site)", "arm", 6, 8),
        ("arm + region + (1 | site)", "region[T.c]", 3, 8),
        ("arm + ward_arm + (1 | site/ward)", "arm", 6, 8),
        ("arm + ward_arm + (1 | site/ward)", "ward_arm", 15, 16),
        ("time + (time | site)", "time", 7, 8),
        ("arm * time + (time || site)", "arm:time", 6, 8),
    ],
)
def test_balanced_design_has_the_df_of_its_anova_stratum(trial, formula, name, df, stratum_size):
    fit = polr(f"y ~ {formula}", trial, quadrature=1)
    assert_allclose(get_correction(fit, name), [df, stratum_size / df], rtol=1e-8)


def test_crossed_groupings_each_give_their_own_df(trial):
    fit = polr("y ~ arm + item_arm + (1 | site) + (1 | item)", trial, quadrature=1)
    assert_allclose([get_correction(fit, name)[0] for name in ("arm", "item_arm")], [6, 8])


def test_within_group_term_keeps_the_normal_test(fit):
    assert get_correction(fit, "time") == (np.inf, 1)
    assert_allclose(fit.pvalues["time"], 2 * stats.norm.sf(abs(fit.params / fit.bse)["time"]))


def test_wald_tests_and_intervals_use_t_and_the_adjusted_error(fit):
    slope, adjusted_se = fit.params["arm"], fit.bse["arm"] * np.sqrt(8 / 6)
    expected = 2 * stats.t.sf(abs(slope) / adjusted_se, 6)
    pvalues = [fit.pvalues["arm"], fit.t_test("arm").pvalue, fit.wald_test("arm").pvalue]
    assert_allclose(list(map(float, map(np.squeeze, pvalues))), expected)
    limits = slope + np.array([-1, 1]) * T_QUANTILE * adjusted_se
    assert_allclose(fit.conf_int().loc["arm"], limits)
    assert_allclose(fit.odds_ratios().loc["arm"].iloc[1:], np.exp(limits))
    assert_allclose(fit.odds_ratios(values=["arm"]).iloc[0, 1:], np.exp(limits))
    assert_allclose(fit.bse, np.sqrt(np.diag(fit.cov_params())))


def test_averaged_effects_are_corrected(fit):
    contrast = fit.contrast("arm").summary_frame().iloc[-1]
    margin = fit.get_margeff().summary_frame().loc[(3, "arm")]
    for width, error in [
        (contrast["ci_upper"] - contrast["estimate"], contrast["se"]),
        (margin["0.975]"] - margin["dy/dx"], margin["std err"]),
    ]:
        assert_allclose(width / error, T_QUANTILE * np.sqrt(8 / 6), rtol=0.02)


def test_ratio_tests_and_profile_interval_agree(fit, trial):
    table = anova(polr("y ~ time + (1 | site)", trial), fit).iloc[-1]
    # The exact relation of the likelihood ratio to F in a normal model of 8 site means.
    expected = stats.f.sf(6 * np.expm1(table["statistic"] / 8), 1, 6)
    assert_allclose([table["pvalue"], fit.drop1().loc["arm", "pvalue"]], expected, rtol=1e-4)
    assert_allclose(table["df_denom"], 6)
    limits = fit.conf_int(alpha=expected, method="profile").loc["arm"]
    assert limits.abs().min() < 0.01


def test_factor_test_is_f_on_the_sites_df(trial):
    fit = polr("y ~ region + (1 | site)", trial)
    slopes, cov = fit.params.iloc[:3], fit.cov_params().iloc[:3, :3]
    statistic = slopes @ np.linalg.solve(cov, slopes) / 3 / (8 / 4)
    assert_allclose(fit.wald_test("region").pvalue, stats.f.sf(statistic, 3, 4))


def test_joint_test_does_not_depend_on_the_reference_level(trial):
    unbalanced_data = trial[trial.index % 30 < 6 + 3 * trial["site"]]
    relabeled_data = unbalanced_data.assign(region=unbalanced_data["region"].replace("a", "z"))
    first, second = (
        polr("y ~ region + (1 | site)", data) for data in (unbalanced_data, relabeled_data)
    )
    assert_allclose(first.wald_test("region").pvalue, second.wald_test("region").pvalue, rtol=1e-4)


def test_df_rises_smoothly_with_within_group_variation(trial):
    columns = [trial["arm"] + scale * trial["noise"] for scale in (1e-4, 0.03, 0.1, 0.3, 3)]
    fits = [polr("y ~ dose + (1 | site)", trial.assign(dose=dose)) for dose in columns]
    df = [get_correction(fit, "dose")[0] for fit in fits]
    assert_allclose(df[0], 6, rtol=1e-3)
    assert df[1] < 7 and (np.diff(df) > 0).all() and df[-1] > 1000


def test_zero_variance_keeps_the_sites_df(trial):
    fit = polr("y ~ arm + (1 | site)", trial.assign(y=(trial.index % 30 + trial["arm"]) % 4))
    assert fit.variance_components["estimate"].iloc[0] == 0
    assert_allclose(get_correction(fit, "arm"), [6, 8 / 6])


def test_counts_as_weights_equal_repeated_rows(fit, trial):
    table = trial.groupby(["site", "arm", "time", "y"]).size().rename("count").reset_index()
    weighted_fit = polr(fit.formula, table, weights="count")
    assert_allclose(weighted_fit.conf_int(), fit.conf_int(), rtol=1e-4, equal_nan=False)


def test_presto_is_corrected(trial):
    fit = presto("y ~ arm + (1 | site)", trial, lam=0.02)
    df, factor = get_correction(fit, "arm[1|2]")
    assert 6 <= df < 8 and 1.25 < factor <= 8 / 6


def test_pooling_keeps_the_variance_factor(fit):
    pooled = pool([fit, fit])
    assert_allclose(pooled.bse, fit.bse, equal_nan=False)
    assert_allclose(pooled.tvalues, fit.tvalues, equal_nan=False)
    assert pooled.df["arm"] <= 6
    assert_allclose(pooled.wald_test("arm").pvalue, pooled.pvalues["arm"])


def test_summary_shows_the_numbers_that_its_tests_use(fit):
    table = fit.summary().tables["Slopes"]
    assert_allclose(table["std err"], fit.bse)
    assert_allclose(table["t"], table["coef"] / table["adj err"])
    assert_allclose(table["P>|t|"], 2 * special.stdtr(table["df"], -table["t"].abs()))
    assert_allclose(
        table["0.975]"] - table["coef"], stats.t.ppf(0.975, table["df"]) * table["adj err"]
    )


def test_marginal_prediction_interval_is_corrected(fit):
    row = fit.get_prediction({"arm": [0], "time": 0}, 0, effects="marginal").summary_frame().iloc[0]
    error = row["se"] / (row["predicted"] * (1 - row["predicted"]))
    width = special.logit(row["ci_upper"]) - special.logit(row["predicted"])
    assert_allclose(width / error, T_QUANTILE * np.sqrt(8 / 6), rtol=0.05)


def test_file_without_rows_keeps_the_corrections(fit, trial, tmp_path):
    fit.save(tmp_path / "fit.orr")
    loaded_fit = load(tmp_path / "fit.orr")
    assert str(loaded_fit.summary()) == str(fit.summary())
    for compute in (
        lambda model: model.conf_int(0.2),
        lambda model: model.wald_test("arm, time").pvalue,
        lambda model: model.get_prediction(trial[::40]).summary_frame(),
    ):
        assert_allclose(compute(loaded_fit), compute(fit), equal_nan=False)


@pytest.fixture(scope="module")
def linear_model():
    """Simulated: an unbalanced ``(z | a) + (1 | b)``, with its dense X and Z."""
    rng, row_count = np.random.default_rng(0), 150
    a, b = rng.integers(20, size=row_count), rng.integers(5, size=row_count)
    z = rng.normal(size=row_count)
    x = np.column_stack([np.ones(row_count), z, a % 2, b % 2])
    random_effect_columns = np.hstack([np.eye(20)[a], np.eye(20)[a] * z[:, None], np.eye(5)[b]])
    root = np.array([[0.8, 0, 0], [0.3, 0.5, 0], [0, 0, 0.6]])
    products = (
        x.T @ x,
        random_effect_columns.T @ x,
        sparse.csr_array(random_effect_columns.T @ random_effect_columns),
    )
    return (
        WorkingModel(*products, root, np.array([20, 20, 5]), np.array([0, 0, 1])),
        x,
        random_effect_columns,
    )


def compute_slope_corrections(model):
    return model.compute_correction(np.arange(4), np.zeros((4, 4))).correct_each(np.eye(4))


def test_working_model_matches_finite_differences_of_dense_reml(linear_model):
    model, x, z = linear_model

    def compute_terms(theta):
        """Return the slopes' variances, log|V| and log|X'V^-1 X| at the components `theta`."""
        pair = np.kron([theta[:2], theta[1:3]], np.eye(20))
        v = np.eye(len(x)) + z @ linalg.block_diag(pair, theta[3] * np.eye(5)) @ z.T
        precision = x.T @ np.linalg.solve(v, x)
        log_dets = [np.linalg.slogdet(matrix)[1] for matrix in (v, precision)]
        return np.append(np.linalg.inv(precision).diagonal(), log_dets)

    def differentiate_numerically(function, theta):
        return (
            np.array([function(theta + h) - function(theta - h) for h in 1e-4 * np.eye(4)]) / 2e-4
        )

    theta = (model.root @ model.root.T)[[0, 1, 1, 2], [0, 0, 1, 2]]
    first = differentiate_numerically(compute_terms, theta)
    second = differentiate_numerically(
        lambda point: differentiate_numerically(compute_terms, point), theta
    )
    cov = np.linalg.inv(-second[..., 4:].sum(axis=-1) / 2)
    gradients = first[:, :4] / compute_terms(theta)[:4]
    df, factor = compute_slope_corrections(model)
    assert_allclose(df, 2 / (gradients * (cov @ gradients)).sum(axis=0), rtol=1e-4)
    assert_allclose(factor, 1 - first[:, 5] / 2 @ cov @ gradients, rtol=1e-4)


def test_shared_probes_approximate_the_exact_traces(linear_model, monkeypatch):
    exact_corrections = compute_slope_corrections(linear_model[0])
    monkeypatch.setattr(working_model, "_MAX_PROBES", 8)
    assert_allclose(
        compute_slope_corrections(replace(linear_model[0])), exact_corrections, rtol=0.03
    )


@pytest.mark.parametrize("which", ["prob", "median"])
def test_pooled_prediction_interval_contains_that_of_identical_fits(fit, trial, which):
    single, pooled = (
        model.get_prediction(trial[::40], which=which).summary_frame()
        for model in (fit, pool([fit, fit]))
    )
    assert (pooled["ci_lower"] <= single["ci_lower"]).all()
    assert (pooled["ci_upper"] >= single["ci_upper"]).all()
