"""A search that skips values of ``lam`` gives the same result as fitting all of them."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks.common import simulate_correlated
from ordinalrare import datasets, load, presto
from ordinalrare.ordinal.fitting.problem import criteria
from ordinalrare.ordinal.fitting.tuning import cross_validation, path, selection


def assert_same_path(fit, expected):
    """Assert that ``fit`` has the selected lam, estimates, grid and scores of ``expected``."""
    assert fit.lam == pytest.approx(expected.lam)
    assert_allclose(fit.params, expected.params, atol=1e-7)
    assert_allclose(fit.path.lams, expected.path.lams)
    assert_allclose(fit.path.cv["score"], expected.path.cv["score"], atol=1e-6)
    assert fit.path.cv["converged"].all()


@pytest.mark.parametrize("criterion", ["cv", "cv1se"])
def test_early_stopped_path_is_completed_on_access(soup, criterion, tmp_path):
    formula = "SURENESS ~ PROD + SOUPTYPE + DAY + AGEGROUP + GENDER + EASY + LOCATION"
    fit = presto(formula, soup, lam=criterion)
    assert len(fit.record.tuning.skipped_lams) > 0
    summary, unpickled_fit = str(fit.summary()), pickle.loads(pickle.dumps(fit))
    fit.save(tmp_path / "fit.orr")
    expected = presto(formula, soup, lam=fit.lam_max * np.geomspace(1, 0.01, 20))
    for result in (fit, unpickled_fit, load(tmp_path / "fit.orr")):
        assert_allclose(result.path.lams, expected.path.lams)
        assert_allclose(result.path.cv["score"], expected.path.cv["score"], atol=1e-6)
        assert str(result.summary()) == summary
    assert fit.path.cv["score"].idxmin() == pytest.approx(expected.lam)


@pytest.mark.parametrize("seed", range(8))
def test_early_stopping_selects_minimum_of_full_path(seed):
    data = datasets.make_presto("sparse", n=600, random_state=1000 + seed).data
    fit = presto("y ~ .", data)
    assert fit.lam == fit.path.cv["score"].idxmin()


@pytest.mark.parametrize(
    "options",
    [{}, {"lam": "cv1se"}, {"link": "cloglog"}, {"penalty": "ridge", "scoring": "rare_brier"}],
)
def test_coarse_grid_search_matches_full_search(options, monkeypatch):
    data = simulate_correlated(20_000, 5)
    fit = presto("y ~ .", data, **options)
    tuning = fit.record.tuning
    assert (tuning.skipped_lams > tuning.path.lams[-1]).any()
    monkeypatch.setattr(path, "_LARGE_SAMPLE_ROWS_PER_PARAMETER", np.inf)
    assert_same_path(fit, presto("y ~ .", data, **options))


def test_path_to_minimum_lambda_skips_values_above_upper_bound(monkeypatch):
    data, counts = datasets.make_presto("dense", n=1500, random_state=1).data, np.full(1500, 10)
    fit = presto("y ~ .", data, weights=counts)
    tuning = fit.record.tuning
    assert (tuning.skipped_lams > tuning.path.lams[0]).any()
    monkeypatch.setattr(
        criteria.CrossValidation,
        "find_lambda_upper_bound",
        criteria.SelectionCriterion.find_lambda_upper_bound,
    )
    assert_same_path(fit, presto("y ~ .", data, weights=counts))


@pytest.mark.parametrize("term", ["SOUPTYPE + DAY", "DAY + (1 | RESP)"])
def test_fold_fits_are_independent_of_warm_start(soup, term, monkeypatch):
    monkeypatch.setattr(path, "_SMALL_MODEL_FIRST_BATCH_SIZE", 2)
    fits = []
    for use_previous in (True, False):
        monkeypatch.setattr(
            cross_validation.FoldFits,
            "is_better_start",
            lambda *_, use_previous=use_previous: use_previous,
        )
        fits.append(presto(f"SURENESS ~ PROD + {term}", soup, lam=[0.01, 0.003, 0.001, 0.0003]))
    assert_same_path(*fits)


def test_sparse_level_disables_early_stopping():
    fit = presto("y ~ .", simulate_correlated(120, 5))
    assert fit.record.level_counts.min() < 10 and not len(fit.record.tuning.skipped_lams)


def test_unnecessary_extension_of_coarse_grid_is_trimmed(monkeypatch):
    data, should_extend_grid = simulate_correlated(20_000, 5), selection._should_extend_grid
    expected = presto("y ~ .", data)

    def force_first_extension(penalized_problem, tuning):
        return should_extend_grid(penalized_problem, tuning) or (
            len(tuning.lams),
            len(tuning.path.lams),
        ) == (20, 7)

    monkeypatch.setattr(selection, "_should_extend_grid", force_first_extension)
    assert_same_path(presto("y ~ .", data), expected)
