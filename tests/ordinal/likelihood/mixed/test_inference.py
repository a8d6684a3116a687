"""Variance components, tests, presto, resamples, reports and files."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

from benchmarks.inference import mixed_study
from ordinalrare import anova, compare, load, polr, presto
from ordinalrare.ordinal.validation.resampling import repeat_outer_groups
from tests.parameter_grids import cover_families_and_links

INTERCEPT_FORMULA, SLOPE_FORMULA = "y ~ x + flag + (1 | room)", "y ~ x + flag + (x | room)"


def test_random_slope_sd_interval_matches_constrained_profile(pupils):
    fit = polr(SLOPE_FORMULA, pupils)
    likelihood, fitted_model = fit.context.problem.mixed_likelihood, fit.record.fitted_model

    def compute_loss(x):
        point = likelihood.evaluate(x[None], np.array([False]))
        return point.loss[0], point.grad[0]

    for limit in fit.variance_components.loc[("room", "sd(x)"), ["ci_lower", "ci_upper"]]:
        constraint = {
            "type": "eq",
            "fun": lambda x, variance=limit**2: (
                likelihood.covariance_parameterization.compute_covariance(x)[1, 1] - variance
            ),
        }
        solution = optimize.minimize(
            compute_loss, fitted_model.x, jac=True, constraints=constraint, tol=1e-11
        )
        assert 2 * len(pupils) * (solution.fun - fit.objective) == pytest.approx(3.841, abs=0.01)
    correlation = fit.variance_components.loc[("room", "cor(Intercept, x)")]
    assert -1 < correlation["ci_lower"] < correlation["estimate"] < correlation["ci_upper"] < 1


def test_anova_uses_boundary_mixture_and_common_integration(pupils):
    formulas = ["y ~ x + flag", INTERCEPT_FORMULA, "y ~ x + flag + (x || room)", SLOPE_FORMULA]
    table = anova(*(polr(formula, pupils) for formula in formulas))
    assert table["llf"].iloc[1] == pytest.approx(polr(INTERCEPT_FORMULA, pupils, quadrature=1).llf)
    assert_allclose(table["pvalue"][1:], stats.chi2.sf(table["statistic"][1:], 1) * [0.5, 0.5, 1])
    joint_row = anova(polr(INTERCEPT_FORMULA, pupils), polr(SLOPE_FORMULA, pupils)).iloc[1]
    assert joint_row["pvalue"] == pytest.approx(
        stats.chi2.sf(joint_row["statistic"], [1, 2]).mean()
    )
    with pytest.raises(ValueError, match="not nested"):
        anova(polr("y ~ x + (1 | rater)", pupils), polr(INTERCEPT_FORMULA, pupils))


def test_term_tests_match_explicit_refits(pupils):
    fit = polr(INTERCEPT_FORMULA, pupils)
    reduced_fit = polr("y ~ x + (1 | room)", pupils)
    nonparallel_fit = polr(INTERCEPT_FORMULA, pupils, nominal="x")
    assert fit.drop1().loc["flag", "llf"] == pytest.approx(reduced_fit.llf, abs=2e-3)
    assert fit.test_parallel().loc["x", "llf"] == pytest.approx(nonparallel_fit.llf, abs=2e-3)
    assert_allclose(fit.conf_int(method="profile"), fit.conf_int(), atol=0.06)
    assert (fit.df_model, fit.df_resid, fit.aic) == (2, 394, pytest.approx(12 - 2 * fit.llf))


@pytest.mark.parametrize(("family", "link"), cover_families_and_links(1))
def test_presto_likelihood_lies_between_parallel_and_nonparallel(pupils, family, link):
    options = {"family": family, "link": link, "quadrature": 15}
    fused_fit, shrunk_fit, nonparallel_fit = (
        presto(INTERCEPT_FORMULA, pupils, lam=lam, **options) for lam in (9, 0.002, 0)
    )
    assert fused_fit.converged and shrunk_fit.converged and nonparallel_fit.converged
    assert fused_fit.llf == pytest.approx(polr(INTERCEPT_FORMULA, pupils, **options).llf)
    assert nonparallel_fit.llf == pytest.approx(
        polr(INTERCEPT_FORMULA, pupils, nominal=["x", "flag"], **options).llf
    )
    assert fused_fit.llf < shrunk_fit.llf < nonparallel_fit.llf and shrunk_fit.crossing == 0


@pytest.fixture(scope="module")
def crossed_polr_fit(pupils):
    return polr("y ~ x + flag + (1 | room) + (1 | rater)", pupils)


@pytest.mark.parametrize(
    "options",
    [
        {"lam": "evidence"},
        {"lam": "bic"},
        {"penalty": "group", "cv": 3},
        {"slope_penalty": 1, "lam": 0.01},
    ],
)
def test_presto_with_crossed_terms_matches_polr_variances(pupils, crossed_polr_fit, options):
    fit = presto(crossed_polr_fit.formula, pupils, **options)
    assert fit.converged and "Random effects" in str(fit.summary())
    assert_allclose(fit.variance_components, crossed_polr_fit.variance_components, atol=0.08)


def test_cross_validation_holds_out_entire_groups(pupils):
    formula = "y ~ x + (1 | school/room)"
    fit = presto(formula, pupils, lam=[0.5], cv=4)
    fold = fit.context.problem.split.part_index
    assert (pupils.assign(fold=fold).groupby("school")["fold"].nunique() == 1).all()
    losses = []
    for fold_index in range(4):
        test_rows = pupils[fold == fold_index]
        prob = polr(formula, pupils[fold != fold_index]).predict(test_rows).to_numpy()
        losses += list(-np.log(prob[np.arange(len(test_rows)), test_rows.y]))
    assert fit.path.cv["score"].item() == pytest.approx(np.mean(losses), abs=1e-5)
    table = compare(polr(formula, pupils), polr("y ~ x", pupils), cv=4).table
    assert table.loc["log loss, all levels"].iloc[0, 0] == pytest.approx(np.mean(losses), abs=1e-5)


def test_smooth_with_random_term_matches_true_linear_model():
    data = mixed_study.simulate_groups(np.random.default_rng(0), 400, sd=1.5).rename(
        columns={"within": "x"}
    )
    data["t"] = np.cbrt(data.x)  # in which the effect is a cubic
    linear_fit = polr("y ~ x + between + (1 | id)", data[["y", "x", "between", "id"]])
    rows = data[["y", "t", "between", "id"]]
    for fit in (
        polr("y ~ s(t) + between + (1 | id)", rows),
        presto("y ~ s(.) + (1 | id)", rows, lam="evidence"),
    ):
        assert fit.converged and fit.smooth_terms.loc["s(t)", "pvalue"] < 1e-6
        assert_allclose(fit.variance_components, linear_fit.variance_components, rtol=0.04)
        assert np.abs(fit.predict() - linear_fit.predict()).mean(axis=None) < 0.02


def test_resampled_group_copies_are_distinct_and_share_fold(pupils):
    context = presto("y ~ x + (1 | school/room)", pupils, lam=0.1).context
    draw_counts = np.array([2, 0, 1, 3, 0, 1, 1, 0])[pupils.school]
    rows, data = repeat_outer_groups(context.frame.data, draw_counts)
    folds = context.problem.split.part_index[rows]
    x, school = data.build_matrix(slice(None))[0][:, 0], data.random_design.codes[-1]
    assert data.random_design.group_counts[-1] == 8 and len(np.unique(x)) < len(x)
    assert len(set(zip(x, school))) == len(set(zip(x, data.random_design.codes[0]))) == len(x)
    assert len(set(zip(x, folds))) == len(np.unique(x))


def test_bootstrap_standard_errors_match_model_based(arthritis):
    fit = polr("y ~ trt + baseline + (1 | id)", arthritis)
    assert_allclose(fit.bootstrap(40).bse, fit.bse, rtol=0.35)


@pytest.fixture(scope="module", params=["(1 | room)", "s(n) + (x | school:room) + (1 | rater)"])
def evidence_fit(request, pupils):
    return presto(f"y ~ x + {request.param}", pupils, lam="evidence")


@pytest.mark.parametrize("with_rows", [False, True])
def test_mixed_fit_survives_save_and_pickle(pupils, tmp_path, evidence_fit, with_rows):
    fit = evidence_fit
    fit.save(tmp_path / "fit.orr", data=with_rows)
    for loaded_fit in (load(tmp_path / "fit.orr"), pickle.loads(pickle.dumps(fit))):
        assert str(loaded_fit.summary()) == str(fit.summary())
        assert_allclose(loaded_fit.get_prediction(pupils).se, fit.get_prediction(pupils).se)
        assert all(
            table.equals(fit.random_effects[grouping])
            for grouping, table in loaded_fit.random_effects.items()
        )
    summary_80_percent = str(load(tmp_path / "fit.orr").summary(alpha=0.2))
    assert ("These intervals need the training rows" in summary_80_percent) != with_rows


def test_summary_and_plots_describe_random_effects(pupils, arthritis):
    fit = polr(
        "y ~ x + (x | school)", pupils.assign(school="<b>$" + pupils.school.astype(str) + "$")
    )
    assert "Slopes are conditional on the group" in str(fit.summary())
    ax = fit.plot_random_effects("school", "x")
    slopes = fit.random_effects["school"]["x"].sort_values()
    assert_allclose(ax.lines[-1].get_xdata(), slopes)
    assert [label.get_text().replace("\\", "") for label in ax.get_yticklabels()] == list(
        slopes.index
    )
    assert fit.plot_effect("x").get_title("left") == "mean over the groups"
    assert fit.plot_calibration().get_ylabel() == "Observed proportion"
    assert polr("y ~ (1 | id)", arthritis).plot_random_effects().get_ylabel() == "Rank of id"
    with pytest.raises(ValueError, match="effect must be one of 'Intercept', 'x'"):
        fit.plot_random_effects(effect="x_se")
