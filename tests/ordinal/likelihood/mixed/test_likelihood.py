"""The marginal likelihood and its derivatives, against dense algebra and finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from benchmarks.inference import mixed_study
from ordinalrare import polr
from ordinalrare.design import OutcomeLevels, prepare_sample
from ordinalrare.ordinal.data.model_frame import ModelFrame
from ordinalrare.ordinal.fitting.mle.maximum_likelihood import (
    evaluate_null_start,
    fit_maximum_likelihood,
)
from ordinalrare.ordinal.fitting.problem.options import FitOptions
from ordinalrare.ordinal.likelihood.mixed import batches, factorization
from tests.parameter_grids import cover_families_and_links

TERMS = [
    "(1 | room)",
    "(x | room)",
    "(x || room) + (1 | school)",
    "(1 | room) + (1 | rater)",
    "(x | room) + (x | rater) + (1 | school)",
    "(1 | school:flag) + (1 | school) + (1 | room:flag)",
]


def make_likelihood_and_point(data, terms, **options):
    sample = prepare_sample(f"y ~ x + flag + offset(x / 3) + {terms}", data, scope={}, weights="n")
    frame = ModelFrame(
        sample, OutcomeLevels.from_outcome(sample.outcome, None, len(data), True), len(data)
    )
    problem = frame.build_problem(FitOptions(nominal=("flag",), **options), None)
    x = evaluate_null_start(problem).x[0]
    return problem.likelihood, x + 0.05 * np.random.default_rng(0).normal(size=len(x))


def assert_derivatives_match(likelihood, x):
    point, steps = likelihood.evaluate(x[None]), 1e-4 * np.eye(len(x))
    forward_evaluation, backward_evaluation = (
        likelihood.evaluate(x + sign * steps, np.zeros(len(x), bool)) for sign in (1, -1)
    )
    assert_allclose(
        point.grad[0], (forward_evaluation.loss - backward_evaluation.loss) / 2e-4, atol=5e-7
    )
    hess = (forward_evaluation.grad - backward_evaluation.grad) / 2e-4
    assert_allclose(
        likelihood.compute_observed_information(x), hess, atol=5e-4 * np.abs(hess).max()
    )
    assert_allclose(point.hess[0], hess, atol=0.02 * np.abs(hess).max())


@pytest.mark.parametrize(
    ("family", "link", "nodes"),
    [  # every pair of values of two parameters
        (*pair, nodes)
        for offset, nodes in enumerate([1, 2, 15])
        for pair in cover_families_and_links(offset)
    ],
)
def test_random_intercept_derivatives_match_finite_differences(pupils, family, link, nodes):
    options = {"family": family, "link": link, "quadrature": nodes}
    likelihood, x = make_likelihood_and_point(pupils, "(1 | room)", **options)
    x[-1] = 0.3
    assert_derivatives_match(likelihood, x)


@pytest.mark.parametrize("terms", [*TERMS[1:], "(0 + x | room)"])
def test_general_random_term_derivatives_match_finite_differences(pupils, terms):
    assert_derivatives_match(*make_likelihood_and_point(pupils, terms))


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        (TERMS[0], {"link": "cloglog"}),
        (TERMS[1], {"family": "sequential"}),
        (TERMS[3], {"family": "adjacent"}),
        (TERMS[4], {"link": "probit"}),
    ],
)
def test_ep_derivatives_match_finite_differences(pupils, terms, options):
    assert_derivatives_match(*make_likelihood_and_point(pupils, terms, quadrature="ep", **options))


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("terms", TERMS)
def test_sparse_factorization_matches_dense_algebra(pupils, monkeypatch, terms, sparse):
    if sparse:
        for name, value in [
            ("_MIN_SPARSE_ELEMENTS", 0),
            ("_MAX_SPARSE_DENSITY", 9),
            ("_MAX_PRODUCT_ELEMENTS", 99),
        ]:
            monkeypatch.setattr(factorization, name, value)
    [batch] = make_likelihood_and_point(pupils, terms)[0].rows.batches
    rng, effects = np.random.default_rng(0), batch.effect_indices
    loading = rng.normal(size=effects.shape)
    right_hand_side = rng.normal(size=(3, batch.effect_count))
    z = np.zeros((len(batch), batch.effect_count))
    z[np.arange(len(batch)), effects] = loading
    dense_matrix = np.eye(batch.effect_count) + z.T @ z
    factor = batch.symbolic_factorization.factorize(loading[:, None] * loading)
    inverse = np.linalg.inv(dense_matrix)
    assert factor.log_det == pytest.approx(np.linalg.slogdet(dense_matrix)[1])
    assert_allclose(factor.solve(right_hand_side), right_hand_side @ inverse, atol=1e-12)
    assert_allclose(
        factor.compute_selected_inverse(), inverse[effects[:, None], effects], atol=1e-12
    )


@pytest.mark.parametrize("terms", ["(1 | room)", "(x | room) + (1 | school)"])
def test_fit_is_invariant_to_batch_size_and_threads(pupils, monkeypatch, terms):
    single_batch = polr(f"y ~ x + {terms}", pupils)
    expected = single_batch.bse, single_batch.get_prediction().summary_frame()
    monkeypatch.setattr(batches, "_TARGET_BATCH_ROWS", 20)
    serial, threaded = (
        polr(f"y ~ x + {terms}", pupils, n_jobs=thread_count) for thread_count in (1, 2)
    )
    assert len(serial.context.problem.mixed_likelihood.rows.batches) > 2
    assert (serial.context.problem.mixed_likelihood.make_subsample_likelihood() is None) == (
        "school" in terms
    )
    assert serial.params.equals(threaded.params)
    assert_allclose(serial.bse, expected[0], rtol=1e-4)
    assert_allclose(serial.get_prediction().summary_frame(), expected[1], atol=1e-4)


@pytest.mark.parametrize("sd", [1, 6])
def test_automatic_quadrature_matches_exact_integral(sd):
    data = mixed_study.simulate_groups(np.random.default_rng(0), 60, sd=sd)
    fit = polr(mixed_study.FORMULA, data)
    eta = np.pad(fit.predict(data, "linpred", effects="zero"), ((0, 0), (1, 1)))
    eta[:, 0], eta[:, -1], rows = -np.inf, np.inf, np.arange(len(data))
    low = eta[rows, data.y]
    high = eta[rows, data.y + 1]
    fitted_sd = fit.variance_components.iloc[0, 0]

    def compute_integrand(effect):
        prob = special.expit(high - effect) - special.expit(low - effect)
        return prob.reshape(-1, 3).prod(axis=1) * stats.norm.pdf(effect, scale=fitted_sd)

    exact_integral = integrate.quad_vec(
        compute_integrand, -9 * fitted_sd, 9 * fitted_sd, epsrel=1e-10
    )[0]
    assert fit.llf == pytest.approx(np.log(exact_integral).sum(), abs=2e-3)
    assert (fit.record.integration.node_count > 20) == (sd == 6)


def test_fit_escapes_saddle_point_at_zero_variance(pupils):
    fit = polr("y ~ x + (1 | room)", pupils)
    at_zero = np.append(polr("y ~ x", pupils).record.fitted_model.x, 0)
    solution = fit_maximum_likelihood(fit.context.problem, at_zero)
    assert solution.objective == pytest.approx(fit.objective, abs=1e-10)
