"""Each link's functions describe one distribution, with the properties that its flags declare."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from ordinalrare.ordinal.families.links import LINKS, Link

ETA, STEP = np.linspace(-3.1, 2.6, 12), 1e-6


def compute_central_difference(function):
    """Return the numerical derivative of ``function`` at ``ETA``."""
    return (function(ETA + STEP) - function(ETA - STEP)) / (2 * STEP)


@pytest.fixture(params=LINKS)
def link(request):
    assert LINKS[request.param].name == request.param
    return LINKS[request.param]


def test_link_functions_are_consistent(link):
    cdf = np.exp(link.logcdf(ETA))
    assert_allclose(cdf + np.exp(link.logsf(ETA)), 1)
    assert_allclose(link.quantile(cdf), ETA, atol=1e-8)
    assert_allclose(
        compute_central_difference(lambda eta: np.exp(link.logcdf(eta))),
        np.exp(link.logpdf(ETA)),
        atol=1e-8,
    )
    assert_allclose(compute_central_difference(link.logpdf), link.logpdf_derivative(ETA), atol=1e-6)
    assert pickle.loads(pickle.dumps(link)) is link


@np.errstate(all="ignore")
def test_link_log_tails_are_finite(link):
    assert np.isfinite([link.logcdf(np.array([-200.0])), link.logsf(np.array([200.0]))]).all()


def test_link_flags_match_distribution(link):
    if link.is_symmetric:
        assert_allclose(link.logcdf(-ETA), link.logsf(ETA))
        assert link.mean == 0
    else:
        assert integrate.quad(link.quantile, 0, 1)[0] == pytest.approx(link.mean, abs=1e-6)
    if link.is_log_concave:
        assert (np.diff(link.logpdf_derivative(np.linspace(-20, 20, 401))) <= 0).all()
    if link.is_logit:
        assert_allclose(link.logcdf(ETA), special.log_expit(ETA))


@pytest.mark.parametrize("max_abs_eta", [3, 25, 400])
@np.errstate(all="ignore")
def test_link_fast_paths_equal_log_space_implementation(link, max_abs_eta):
    rng = np.random.default_rng(max_abs_eta)
    eta = np.sort(rng.uniform(-max_abs_eta, max_abs_eta, (2, 200)), axis=0)
    if not link.is_symmetric:  # beyond this, the log-space derivatives suffer cancellation
        eta = eta[:, (np.sign(-link.mean) * eta < 6).all(axis=0)]
    pairs = [(link.compute_interval_loss(eta, 2), Link.compute_interval_loss(link, eta, 2))]
    pairs += [
        (link.compute_tail_loss(eta, upper, 2), Link.compute_tail_loss(link, eta, upper, 2))
        for upper in (False, True)
    ]
    for fast_result, generic_result in pairs:
        for actual, expected in zip(fast_result, generic_result):
            assert_allclose(actual, expected, rtol=1e-7, atol=1e-11)


@np.errstate(all="ignore")
def test_interval_loss_is_not_finite_for_crossed_thresholds(link):
    assert not np.isfinite(
        link.compute_interval_loss(np.array([[0.5, -3, 2], [0.2, -4, 2]]), 0).loss
    ).any()


def test_probit_cdf_and_pdf_match_scipy():
    x = np.random.default_rng(0).uniform(-37, 37, 100_000)
    cdf, density = LINKS["probit"].compute_cdf_and_pdf(x)
    assert_allclose(cdf, special.ndtr(x), rtol=1e-11)
    assert_allclose(cdf[abs(x) < 8], special.ndtr(x[abs(x) < 8]), rtol=1e-13)
    assert_allclose(density, stats.norm.pdf(x), rtol=1e-12)
    extreme_values = LINKS["probit"].compute_cdf_and_pdf(np.array([-np.inf, np.nan, 1e100, np.inf]))
    assert_allclose(extreme_values, [[0, np.nan, 1, 1], [0, np.nan, 0, 0]])
