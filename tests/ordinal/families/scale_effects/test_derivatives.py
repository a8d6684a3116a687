"""Derivatives with scale effects and structured thresholds, against finite differences."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ordinalrare import polr
from ordinalrare.design import OutcomeLevels, prepare_sample
from ordinalrare.ordinal.data.model_frame import ModelFrame
from ordinalrare.ordinal.families.families import FAMILIES
from ordinalrare.ordinal.families.links import LINKS
from ordinalrare.ordinal.families.threshold_structures import THRESHOLD_STRUCTURES
from ordinalrare.ordinal.fitting.mle.maximum_likelihood import evaluate_null_start
from ordinalrare.ordinal.fitting.problem.options import FitOptions
from ordinalrare.ordinal.inference.context import FitContext
from ordinalrare.ordinal.results import OrdinalResults
from tests.ordinal.likelihood.mixed.test_likelihood import assert_derivatives_match


def build_problem_and_point(data, extra_terms="", **options):
    """Return a scale-effects problem on ``data``, and random parameters near its null fit.

    ``extra_terms`` is appended to the formula.
    """
    sample = prepare_sample(
        f"y ~ x + flag + g{extra_terms}", data, scope={}, weights="n", scale="g + w"
    )
    frame = ModelFrame(
        sample, OutcomeLevels.from_outcome(sample.outcome, None, len(data), True), len(data)
    )
    scale = tuple(sample.design.scale_terms)
    problem = frame.build_problem(FitOptions(nominal=("flag",), scale=scale, **options), None)
    x = evaluate_null_start(problem).x[0]
    return problem, x + 0.05 * np.random.default_rng(0).normal(size=len(x))


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("extra_terms", [" + offset(x / 3)", " + (1 | room)"])
def test_derivatives_for_each_link_and_family(scale_data, extra_terms, family, link):
    problem, x = build_problem_and_point(scale_data, extra_terms, family=family, link=link)
    assert_derivatives_match(problem.likelihood, x)


@pytest.mark.parametrize("threshold", THRESHOLD_STRUCTURES)
@pytest.mark.parametrize(
    ("extra_terms", "quadrature"),
    [("", "auto"), (" + (1 | room)", 15), (" + (x | room)", 1), (" + (1 | room) + (1 | n)", "ep")],
)
def test_derivatives_for_each_structure_and_integration(
    scale_data, extra_terms, quadrature, threshold
):
    problem, x = build_problem_and_point(
        scale_data, extra_terms, quadrature=quadrature, threshold=threshold
    )
    assert_derivatives_match(problem.likelihood, x)


def test_derivatives_of_reparameterized_objective(scale_data):
    problem, x = build_problem_and_point(scale_data)
    objective = problem.parameter_transform.scale_reparameterization.invert_at(
        0.9 * x
    ).wrap_objective(problem.likelihood)
    point, steps = objective.evaluate(x[None]), 1e-5 * np.eye(len(x))
    forward, backward = objective.evaluate(x + steps), objective.evaluate(x - steps)
    assert_allclose(point.grad[0], (forward.loss - backward.loss) / 2e-5, atol=1e-7)
    assert_allclose(point.hess[0], (forward.grad - backward.grad) / 2e-5, atol=1e-6)


ESTIMANDS = {
    "params": lambda fit, _: (fit.params, fit.bse),
    "rows": lambda fit, new_data: (
        fit.get_prediction(new_data, 2, effects="marginal").summary_frame().T.values[:2]
    ),
    "means": lambda fit, _: fit.marginal_means("g", "mean").summary_frame().T.values[:2],
    "win": lambda fit, _: fit.contrast("w", "win").summary_frame().T.values[:2],
    "margins": lambda fit, _: fit.get_margeff().summary_frame().T.values[:2],
    "odds": lambda fit, _: fit.odds_ratios().summary_frame().T.values[:2],
}


@pytest.fixture(scope="module", params=["", " + (1 | room)"])
def fit(request, scale_data):
    formula = f"y ~ x + flag + g{request.param}"
    return polr(formula, scale_data[:250], scale="g + w", nominal="flag", threshold="symmetric")


@pytest.mark.parametrize("name", ESTIMANDS)
def test_standard_errors_match_numerical_delta_method(fit, scale_data, name):
    """Replace the covariance by one of rank 2, which needs only two directional derivatives."""
    fitted_model = fit.record.fitted_model
    random_loadings = np.random.default_rng(0).normal(size=(len(fitted_model.x), 2))
    directions = np.linalg.cholesky(fit.context.cov) @ random_loadings

    def compute_estimand(x):
        context = FitContext(
            fit.context.frame, replace(fit.record, fitted_model=replace(fitted_model, x=x))
        )
        context.cov = directions @ directions.T
        context.degrees_of_freedom = fit.context.degrees_of_freedom
        return np.asarray(ESTIMANDS[name](OrdinalResults(context), scale_data[:6]))

    derivatives = [
        (compute_estimand(fitted_model.x + step) - compute_estimand(fitted_model.x - step))[0]
        / 2e-5
        for step in 1e-5 * directions.T
    ]
    assert_allclose(
        compute_estimand(fitted_model.x)[1], np.linalg.norm(derivatives, axis=0), rtol=1e-5
    )


def test_estimands_match_differences_of_predictions(fit, scale_data):
    def predict_mean(**values):
        return fit.predict(scale_data[:250].assign(**values), effects="marginal").mean()

    effects = fit.get_margeff().margeff
    assert_allclose(effects.loc["g[T.b]"], predict_mean(g="b") - predict_mean(g="a"), atol=1e-6)
    forward, backward = (predict_mean(w=scale_data.w + step) for step in (1e-4, -1e-4))
    assert_allclose(effects.loc["w"], (forward - backward) / 2e-4, atol=1e-6)
    fixed_values = {"x": [0.3], "flag": [True], "g": ["c"]}
    ratios = fit.odds_ratios(values={"w": (2, 4)}, by=fixed_values)["odds_ratio"]
    eta = fit.predict(
        {name: value * 2 for name, value in fixed_values.items()} | {"w": [2, 4]},
        "linpred",
        effects="zero",
    )
    assert_allclose(np.log(ratios), eta.iloc[0] - eta.iloc[1])
