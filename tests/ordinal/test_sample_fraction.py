"""Samples drawn by outcome: the conditional likelihood, and results for the population."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize, special, stats
from sklearn import metrics

from ordinalrare import DataError, anova, compare, load, polr, pool, presto
from ordinalrare.metrics.reliability import SamplingDesign, compute_effective_sizes
from ordinalrare.ordinal.families.families import FAMILIES, make_family
from ordinalrare.ordinal.families.links import LINKS
from ordinalrare.ordinal.families.sampled import make_sampled_family
from ordinalrare.sklearn import OrdinalClassifier, PrestoClassifier

LEVELS = ["none", "mild", "severe"]
FRACTIONS = {"none": 0.05, "mild": 0.5}
FRACTION_BY_CODE = np.array([0.05, 0.5, 1])


def simulate_population(row_count=20_000):
    rng = np.random.default_rng(0)
    x, arm = rng.normal(size=row_count), rng.integers(2, size=row_count)
    code = np.digitize(x + arm / 2 + rng.logistic(size=row_count), [3.3, 5])
    y = pd.Categorical.from_codes(code, LEVELS, ordered=True)
    columns = {"y": y, "code": code, "x": x, "arm": arm, "site": np.arange(row_count) % 20}
    data = pd.DataFrame(columns).assign(weight=1 / FRACTION_BY_CODE[code])
    return data, data[rng.random(row_count) < FRACTION_BY_CODE[code]]


POPULATION, SAMPLE = simulate_population()


@pytest.fixture(scope="module")
def fit():
    return polr("y ~ x + arm", SAMPLE, sample_fraction=FRACTIONS)


@pytest.fixture(scope="module")
def penalized_fit():
    return presto("y ~ x + arm", SAMPLE, family="sequential", sample_fraction=FRACTIONS)


@pytest.mark.parametrize("fractions", [(0.02, 1, 1, 1), (0.1, 0.7, 0.3, 0.5), (0.5,) * 4])
@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("name", FAMILIES)
def test_loss_is_conditional_and_has_its_derivatives(name, link, fractions):
    population = make_family(name, link, 4, has_scale=True)
    family, step = make_sampled_family(population, fractions), 1e-6
    eta = np.array([[-1.0, 0.2], [0.1, 0.9], [0.8, 1.3], [0.2, -0.3]])
    masses = population.compute_probabilities(eta) * np.array(fractions)[:, None]
    np.testing.assert_allclose(family.compute_probabilities(eta), masses / masses.sum(axis=0))
    for level in range(4):
        _, grad, hess = family.compute_derivatives(eta, level, 2)
        for index, change in enumerate(step * np.eye(4)[:, :, None]):
            high, low = (
                family.compute_derivatives(eta + shift, level, 1) for shift in (change, -change)
            )
            np.testing.assert_allclose(
                grad[index], np.log(low.prob / high.prob) / (2 * step), atol=1e-6
            )
            np.testing.assert_allclose(
                family.expand_hessian(hess, level)[index],
                (high.grad - low.grad) / (2 * step),
                atol=1e-5,
            )


@pytest.mark.parametrize(
    ("name", "fractions"), [("sequential", (0.02, 1, 1, 1)), ("adjacent", (0.1, 0.7, 0.3, 1))]
)
def test_shift_keeps_sparsity_and_convexity(name, fractions):
    unsampled_family = make_family(name, "logit", 4)
    family = make_sampled_family(unsampled_family, fractions)
    assert family.is_convex
    assert all(family.list_level_pairs(k) == unsampled_family.list_level_pairs(k) for k in range(4))


def test_derivatives_are_continuous_where_cumulative_curves_touch():
    family = make_sampled_family(make_family("cumulative", "logit", 3), (0.1, 0.5, 1))
    eta = np.array([[0.3, 0.3], [0.3, 0.3 + 1e-9]])
    for values in family.compute_row_loss(eta, 0, 2):
        np.testing.assert_allclose(values[..., 0], values[..., 1], atol=1e-7)


def test_sequential_fit_equals_logistic_regressions_with_an_offset():
    fit = polr("y ~ x", SAMPLE, family="sequential", nominal="x", sample_fraction={"none": 0.05})
    for step, name in enumerate(["none|mild", "mild|severe"]):
        rows = SAMPLE[SAMPLE.code >= step]
        offset = np.full(len(rows), -np.log(0.05) * (step == 0))
        expected = sm.GLM(
            rows.code > step, sm.add_constant(rows.x), sm.families.Binomial(), offset=offset
        ).fit()
        names = [name, f"x[{name}]"]
        np.testing.assert_allclose(fit.params[names] * [-1, 1], expected.params, atol=1e-6)
        # The expected information averages over which rows reach the second step.
        np.testing.assert_allclose(fit.bse[names], expected.bse, rtol=0.02 if step else 1e-5)


@pytest.mark.parametrize(("link", "cdf"), [("logit", special.expit), ("probit", special.ndtr)])
def test_cumulative_fit_maximizes_the_conditional_likelihood(link, cdf):
    x, code = SAMPLE.x.to_numpy(), SAMPLE.code.to_numpy()

    def compute_loss(params):
        cumulative = cdf(params[1:, None] - params[0] * x)
        masses = np.diff(cumulative, axis=0, prepend=0, append=1) * FRACTION_BY_CODE[:, None]
        return -np.log(masses[code, np.arange(len(x))] / masses.sum(axis=0)).sum()

    fit = polr("y ~ x", SAMPLE, link=link, sample_fraction=FRACTIONS)
    expected = optimize.minimize(compute_loss, [0.5, 2, 3], method="Nelder-Mead", tol=1e-8)
    np.testing.assert_allclose(fit.params, expected.x, atol=1e-5)
    assert fit.llf == pytest.approx(-expected.fun)
    hess = sm.tools.numdiff.approx_hess(expected.x, compute_loss)
    np.testing.assert_allclose(fit.cov_params(), np.linalg.inv(hess), rtol=1e-3)
    assert fit.llnull == pytest.approx(polr("y ~ 1", SAMPLE, sample_fraction=FRACTIONS).llf)


def test_random_terms_integrate_the_conditional_likelihood():
    data = SAMPLE.assign(x=SAMPLE.x - np.sin(SAMPLE.site) / 2)
    fit = polr("y ~ x + (1 | site)", data, sample_fraction=FRACTIONS)
    slope, *thresholds = fit.params[["x", "none|mild", "mild|severe"]]
    grid, sd = np.linspace(-6, 6, 201), fit.variance_components["estimate"].iloc[0]
    shift = slope * data.x.to_numpy()[:, None] + sd * grid
    cumulative = special.expit(np.reshape(thresholds, (2, 1, 1)) - shift)
    masses = np.diff(cumulative, axis=0, prepend=0, append=1) * FRACTION_BY_CODE[:, None, None]
    log_prob = np.log(masses[data.code, np.arange(len(data))] / masses.sum(axis=0))
    by_site = pd.DataFrame(log_prob).groupby(data.site.to_numpy()).sum().to_numpy()
    expected = special.logsumexp(by_site, axis=1, b=stats.norm.pdf(grid) * (grid[1] - grid[0]))
    assert sd > 0.1 and fit.llf == pytest.approx(expected.sum(), abs=1e-3)


def test_averages_weight_rows_by_inverse_fractions(fit):
    treated_risk = fit.predict(SAMPLE.assign(arm=1), "rare")
    means = fit.marginal_means("arm").summary_frame()
    assert means["estimate"].iloc[-1] == pytest.approx(
        np.average(treated_risk, weights=SAMPLE.weight)
    )
    assert means["estimate"].iloc[-1] == pytest.approx(
        (POPULATION.code[POPULATION.arm == 1] == 2).mean(), rel=0.2
    )
    mean_x = np.average(SAMPLE.x, weights=SAMPLE.weight)
    at_mean = fit.marginal_means("arm", at="mean").summary_frame()["estimate"].iloc[-1]
    assert at_mean == pytest.approx(fit.predict({"x": [mean_x], "arm": [1]}, "rare").iloc[0])
    change = np.average(
        treated_risk - fit.predict(SAMPLE.assign(arm=0), "rare"), weights=SAMPLE.weight
    )
    assert np.isclose(fit.get_margeff().summary_frame().iloc[:, 0], change).sum() == 1


def test_error_of_an_average_matches_the_influence_function():
    # In a saturated model, the average is the weighted proportion, whose error is Hajek's.
    data = SAMPLE.assign(group=np.where(SAMPLE.x > 1, "high", "low"))
    fit = polr("y ~ group", data, nominal="group", sample_fraction=FRACTIONS)
    row = fit.marginal_means().summary_frame().iloc[-1]
    proportions, event = data.weight / data.weight.sum(), data.code == 2
    assert row["estimate"] == pytest.approx(proportions @ event)
    expected = np.linalg.norm(proportions * (event - row["estimate"]))
    assert row["se"] == pytest.approx(expected, rel=1e-4)


def test_count_table_equals_its_rows():
    data = SAMPLE.assign(x=SAMPLE.x.round())
    table = pd.crosstab(data.x, data.y).rename(columns=str).reset_index()
    by_row = polr("y ~ x", data, sample_fraction=FRACTIONS)
    by_count = polr("cbind(none, mild, severe) ~ x", table, sample_fraction=FRACTIONS)
    pd.testing.assert_frame_equal(
        *(fit.get_margeff().summary_frame().reset_index(drop=True) for fit in (by_row, by_count)),
        check_names=False,
    )


def test_new_data_is_unsampled_unless_it_has_fractions(fit):
    prob = fit.predict(SAMPLE).to_numpy()
    assert fit.evaluate(SAMPLE)["log_loss"] == pytest.approx(metrics.log_loss(SAMPLE.code, prob))
    scores = fit.evaluate(SAMPLE, sample_fraction=FRACTIONS)
    assert scores["log_loss"] == pytest.approx(
        metrics.log_loss(SAMPLE.code, prob, sample_weight=SAMPLE.weight)
    )
    assert scores["calibration_slope"] == pytest.approx(1, abs=1e-5)
    assert fit.evaluate(POPULATION)["rare_observed_to_expected"] == pytest.approx(1, abs=0.1)
    pd.testing.assert_series_equal(fit.validate(3)["apparent"], scores, check_names=False)
    pd.testing.assert_frame_equal(
        fit.decision_curve(SAMPLE, sample_fraction=FRACTIONS, thresholds=[0.02]),
        fit.decision_curve(SAMPLE, weights="weight", thresholds=[0.02]),
    )


def test_held_out_scores_are_those_of_the_population(penalized_fit):
    expected = penalized_fit.evaluate(SAMPLE, sample_fraction=FRACTIONS)
    np.testing.assert_allclose(
        penalized_fit.context.held_out_scores.table[:, 0],
        expected[["log_loss", "rare_log_loss"]],
        rtol=0.02,
    )
    assert penalized_fit.record.tuning.scores.min() == pytest.approx(expected["log_loss"], rel=0.02)
    values = compare(penalized_fit, cv=2).to_frame()["value"]
    np.testing.assert_allclose(values["log loss, severe"], expected["rare_log_loss"], rtol=0.03)
    prevalence = np.average(SAMPLE.code == 2, weights=SAMPLE.weight)
    assert penalized_fit.decision_curve(thresholds=[0]).iloc[0, 0] == pytest.approx(prevalence)


def test_calibration_intervals_have_the_precision_of_the_events(fit):
    event, weights = (SAMPLE.code == 2).to_numpy(), SAMPLE.weight.to_numpy()
    design = SamplingDesign(False, inverse_fractions=weights)
    [size] = compute_effective_sizes(event, weights, np.zeros(len(event), dtype=int), design)
    rate = np.average(event, weights=weights)
    variance = ((weights * (event - rate)) ** 2).sum() / weights.sum() ** 2
    assert rate * (1 - rate) / size == pytest.approx(variance)
    sampled, unsampled = (
        fit.plot_calibration(data=SAMPLE, **options).get_ylim()[1]
        for options in ({"sample_fraction": FRACTIONS}, {})
    )
    assert sampled < unsampled / 2


def test_effect_plot_holds_others_at_the_population_median(fit):
    labels = fit.plot_effect("arm").figure.findobj(lambda artist: hasattr(artist, "get_text"))
    [text] = {label.get_text() for label in labels if "x = " in label.get_text()}
    assert float(text.split("x = ")[1]) == pytest.approx(POPULATION.x.median(), abs=0.1)


def test_surrogate_residuals_follow_the_link(fit):
    assert stats.kstest(fit.resid_surrogate(), "logistic").pvalue > 0.05


def test_summary_and_rare_level_follow_the_population():
    data = pd.DataFrame({"y": [0, 1, 2], "count": [10, 20, 30]})
    fit = polr("y ~ 1", data, weights="count", sample_fraction={0: 0.01})
    text = " ".join(str(fit.summary()).split())
    assert fit.rare == 2 and "keeping 0.01 of 0" in text
    assert "0 10 16.7% 0.01 95.2%" in text and "2 30 50.0% 1 2.9% rare" in text


def test_saved_fit_keeps_its_fractions(tmp_path):
    fit = presto("y ~ x + arm", SAMPLE, lam=0.001, sample_fraction=FRACTIONS)
    fit.save(tmp_path / "fit.zip", data=True)
    loaded_fit = load(tmp_path / "fit.zip")
    assert str(loaded_fit.summary()) == str(fit.summary())
    assert str(loaded_fit.contrast("arm")) == str(fit.contrast("arm"))
    np.testing.assert_array_equal(
        *(item.record.fitted_model.isotonic_correction.min_gaps for item in (loaded_fit, fit))
    )
    pd.testing.assert_frame_equal(loaded_fit.predict(SAMPLE), fit.predict(SAMPLE))


def test_dask_gives_the_same_fit_and_averages(fit):
    dask_fit = polr("y ~ x + arm", dd.from_pandas(SAMPLE, 2), sample_fraction=FRACTIONS)
    pd.testing.assert_frame_equal(
        dask_fit.contrast("arm", values=[0, 1]).summary_frame(),
        fit.contrast("arm").summary_frame(),
    )


def test_bootstrap_and_pool_keep_the_fractions(fit):
    np.testing.assert_allclose(fit.bootstrap(10).params.mean(), fit.params, atol=0.1)
    pd.testing.assert_series_equal(pool([fit, fit]).params, fit.params)
    # A resample may lose a level, and the others then keep their own fractions.
    data = pd.DataFrame({"y": [0, 1, 2], "count": [1, 200, 200]})
    sparse_fit = polr("y ~ 1", data, weights="count", sample_fraction={1: 0.01})
    np.testing.assert_allclose(sparse_fit.bootstrap(8).params["1|2"], np.log(100), atol=0.4)


def test_fits_with_other_fractions_are_not_combined(fit):
    other_fit = polr("y ~ x + arm", SAMPLE)
    for combine in (anova, compare, lambda *fits: pool(fits)):
        with pytest.raises(ValueError, match="sample_fraction"):
            combine(other_fit, fit)


@pytest.mark.filterwarnings("ignore::ordinalrare.SeparationWarning")
@pytest.mark.parametrize("family", FAMILIES)
def test_separation_is_detected(family):
    data = SAMPLE.assign(flag=(SAMPLE.code == 2) & (SAMPLE.site == 0))
    fit = polr("y ~ x + flag", data, family=family, sample_fraction={"none": 1e-4})
    assert fit.converged and fit.params.filter(like="flag").iloc[0] == np.inf


def test_classifiers_equal_the_formula_fits(fit, penalized_fit):
    features = SAMPLE[["x", "arm"]]
    for classifier, expected in (
        (OrdinalClassifier(sample_fraction=FRACTIONS), fit),
        (PrestoClassifier(family="sequential", sample_fraction=FRACTIONS), penalized_fit),
    ):
        prob = classifier.fit(features, SAMPLE.y).predict_proba(features)
        np.testing.assert_allclose(prob, expected.predict(SAMPLE)[classifier.classes_], atol=1e-6)


@pytest.mark.parametrize(
    ("value", "error_type", "pattern"),
    [
        (0.02, TypeError, r"\{'none': 0.02\}; got 0.02"),
        ({"non": 0.5}, ValueError, "label 'non', which is not a level of 'y'"),
        *(
            ({"none": invalid_fraction}, ValueError, f"got {invalid_fraction!r}")
            for invalid_fraction in (0, 50, np.nan, "0.1", True)
        ),
    ],
)
def test_invalid_fractions_are_named(value, error_type, pattern):
    with pytest.raises(error_type, match=pattern):
        polr("y ~ x", SAMPLE, sample_fraction=value)


def test_fractions_of_one_change_nothing():
    assert (
        polr("y ~ x", SAMPLE, sample_fraction={"none": 1}).record.options.sample_fractions is None
    )


def test_continuous_outcome_refuses_fractions_of_new_data():
    data = SAMPLE.iloc[:80]
    with pytest.raises(DataError, match="sample_fraction= does not combine with a continuous"):
        polr("x ~ arm", data).evaluate(data, sample_fraction={0: 0.5})


def test_random_groups_that_keep_few_rows_are_refused():
    data = SAMPLE.assign(pair=SAMPLE.x.rank().astype(int) // 2)
    with pytest.raises(DataError, match="random terms whose groups keep so few rows"):
        polr("y ~ arm + (1 | pair)", data, family="sequential", sample_fraction=FRACTIONS)
