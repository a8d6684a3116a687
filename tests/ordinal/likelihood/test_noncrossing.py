"""Cumulative probabilities do not cross on the training rows."""

from dataclasses import replace
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

from benchmarks import real_data, stress
from benchmarks.common import simulate_correlated
from ordinalrare import polr, presto
from ordinalrare.ordinal.blocks.sources import InMemorySource
from ordinalrare.ordinal.families.links import LINKS
from ordinalrare.ordinal.likelihood import noncrossing
from ordinalrare.ordinal.solvers import constrained
from tests.ordinal import sparse_data

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")


EVIDENCE_OPTIONS: dict[str, Any] = {"penalty": "ridge", "lam": "evidence"}


GROUP_B_ROW = {"g": "b"}


def compute_min_gap(fit):
    return np.diff(fit.predict(which="linpred")).min()


def standardize_columns(data):
    x = pd.get_dummies(data, drop_first=True).to_numpy(float)
    x = x[:, x.std(axis=0) > 0]
    return (x - x.mean(axis=0)) / x.std(axis=0)


def test_curves_touch_at_empty_middle_cell():
    assert (
        presto("y ~ g", sparse_data.make_empty_cell_data(), **EVIDENCE_OPTIONS)
        .predict(GROUP_B_ROW)[2]
        .item()
        <= 1 / 6
    )
    fit = presto("y ~ g", sparse_data.make_empty_cell_data(), lam=0.01)
    assert fit.objective == pytest.approx(0.99762388, abs=1e-8)
    assert (fit.crossing, fit.touching) == pytest.approx((0, 1 / 6))
    assert "curves touch on 16.7%" in str(fit.summary())
    for touching_fit in (fit, polr("y ~ g", sparse_data.make_empty_cell_data(), nominal="g")):
        row = touching_fit.get_prediction(GROUP_B_ROW, 2).summary_frame().iloc[0]
        assert 0 < row["predicted"] < 0.01
        assert 0.15 < row["ci_upper"] < 0.6  # zero events in ten rows give a wide interval


def test_presto_matches_reference_on_pain_trial():
    data = sparse_data.load_pain_trial()
    fit = presto("pain ~ preOp_gender", data, **EVIDENCE_OPTIONS)
    assert fit.predict({"preOp_gender": 1})[0].item() == pytest.approx(0.84, abs=0.02)
    assert fit.llf > polr("pain ~ preOp_gender", data).llf > fit.llnull
    assert presto(sparse_data.PAIN_FORMULA, data, lam=0.01).objective == pytest.approx(
        0.87850200, abs=1e-8
    )


def test_likelihood_ratio_is_bounded_by_saturated_model():
    for formula, data, group_column, expected in [
        ("y ~ g", sparse_data.make_empty_cell_data(), "g", 4.0271),
        (
            "y ~ preOp_gender",
            sparse_data.load_pain_trial().assign(y=lambda frame: frame.pain),
            "preOp_gender",
            20.2146,
        ),
    ]:
        row = polr(formula, data).test_parallel().iloc[-1]
        assert row["statistic"] == pytest.approx(expected, abs=1e-4)
        assert row["llf"] == pytest.approx(
            sparse_data.compute_saturated_llf(data, group_column), abs=1e-7
        )


@pytest.mark.parametrize("penalty", ["lasso", "ridge", "group"])
@pytest.mark.parametrize(
    "counts",
    [
        {"a": (9, 4, 3, 2, 5), "b": (6, 0, 0, 3, 4), "c": (2, 5, 0, 0, 1)},
        {"a": (30, 1, 9), "b": (5, 0, 5), "c": (0, 7, 2), "d": (8, 0, 1)},
    ],
)
def test_objective_matches_cvxpy_with_empty_cells(counts, penalty):
    data = sparse_data.expand_level_counts(**counts)
    fit, x = presto("y ~ g", data, lam=0.004, penalty=penalty), standardize_columns(data[["g"]])
    optimum = sparse_data.solve_with_cvxpy(
        x, data.y.to_numpy() - 1, 0.004, penalty, groups=[range(x.shape[1])]
    )
    assert fit.touching > 0
    assert fit.objective == pytest.approx(optimum[0], abs=1e-8)


@pytest.mark.parametrize(
    ("name", "row_count", "penalty", "lam"),
    [
        ("beps", 150, "lasso", 0.01),
        ("docvis", 400, "ridge", 0.003),
        ("bfi", 300, "group", 0.005),
        ("college", 1500, "lasso", 0.0005),
    ],
)
def test_objective_matches_cvxpy_on_real_data(name, row_count, penalty, lam):
    data = real_data.split_dataset(name, 0, row_count)[0]
    fit = presto("y ~ .", data, lam=lam, penalty=penalty)
    optimum = sparse_data.solve_with_cvxpy(
        standardize_columns(data.drop(columns="y")), data.y.to_numpy(), lam, penalty
    )
    assert fit.touching > 0
    assert not fit.separated
    assert fit.objective == pytest.approx(optimum[0], abs=1e-8)


@pytest.mark.filterwarnings("ignore::ordinalrare.SeparationWarning")
# These seeds cover each link and penalty, and every branch that 0 to 29 reach.
@pytest.mark.parametrize("seed", [0, 1, 8, 11, 14, 19, 22, 29])
def test_fits_do_not_cross_on_random_tables(seed):
    rng = np.random.default_rng(seed)
    counts = np.zeros((1, 1))
    while not (counts.sum(axis=0).all() and (np.count_nonzero(counts, axis=1) > 1).all()):
        shape = rng.integers([2, 3], [5, 7])
        counts = rng.poisson(4, shape) * (rng.random(shape) > 0.3)
    data, link = sparse_data.expand_level_counts(**dict(zip("abcd", counts))), list(LINKS)[seed % 5]
    penalty = ["lasso", "ridge", "group"][seed % 3]
    parallel_fit, nonparallel_fit = (
        polr("y ~ g", data, link=link, nominal=terms) for terms in ([], ["g"])
    )
    assert nonparallel_fit.llf == pytest.approx(sparse_data.compute_saturated_llf(data), abs=1e-5)
    for lam in ("cv", 10 ** rng.uniform(-4, -1)):
        fit = presto("y ~ g", data, link=link, penalty=penalty, lam=lam)
        assert fit.converged
        assert compute_min_gap(fit) > -1e-9
        assert (fit.predict() > 0).all(axis=None)
        assert fit.llf <= nonparallel_fit.llf + 1e-5
        assert parallel_fit.separated or fit.llf >= parallel_fit.llf - 1e-7


def test_objective_equals_mean_loss_plus_penalty():
    data = sparse_data.load_pain_trial()
    fit = presto(sparse_data.PAIN_FORMULA, data, lam=0.01)
    penalty = 0.01 * fit.differences.abs().mul(data[fit.coef.index].std(ddof=0), axis=0).sum().sum()
    assert -fit.llf / fit.nobs + penalty == pytest.approx(fit.objective, abs=1e-12)


def test_path_and_bootstrap_fits_do_not_cross():
    data = sparse_data.load_pain_trial()
    path = presto(sparse_data.PAIN_FORMULA, data).path
    assert min(compute_min_gap(path.at(lam)) for lam in path.lams) > -1e-9
    bootstrap_params = (
        presto("y ~ g", sparse_data.make_empty_cell_data(), lam=0.01).bootstrap(20).params
    )
    predictors = (
        bootstrap_params[["1|2", "2|3"]].to_numpy() - bootstrap_params.iloc[:, :2].to_numpy()
    )
    assert np.diff(predictors).min() > -1e-9


def test_profile_intervals_match_slsqp():
    data, counts = sparse_data.make_empty_cell_data(), np.array([[20, 10, 20], [5, 0, 5]])
    fit = polr("y ~ g", data, nominal="g")

    def compute_loss(params):
        prob = np.diff(special.expit([params[2:], params[2:] - params[:2]]), prepend=0, append=1)
        return -(counts * np.log(np.maximum(prob, 1e-300))).sum()

    for index, interval in enumerate(fit.conf_int(method="profile").to_numpy()):
        for bound in interval:
            constraints: list[Any] = [
                {
                    "type": "eq",
                    "fun": lambda params, index=index, bound=bound: params[index] - bound,
                },
                {
                    "type": "ineq",
                    "fun": lambda params: params[3] - params[1] - params[2] + params[0],
                },
            ]
            optimum = optimize.minimize(
                compute_loss, fit.params, method="SLSQP", constraints=constraints, tol=1e-12
            )
            assert 2 * (optimum.fun + fit.llf) == pytest.approx(3.841459, abs=1e-3)


def test_standard_errors_are_bounded_between_two_empty_cells():
    fit = polr(
        "y ~ g", sparse_data.expand_level_counts(a=(9, 8, 7, 9), b=(10, 0, 0, 10)), nominal="g"
    )
    assert fit.bse.max() < 1
    assert fit.get_prediction(GROUP_B_ROW, 2).summary_frame()["ci_upper"].item() > 0.1


def test_fit_is_invariant_to_dask_and_gathered_row_count(monkeypatch):
    data = sparse_data.load_pain_trial()[
        ["pain", "treat", "preOp_gender", "preOp_age"]
    ].reset_index(drop=True)
    expected = presto(sparse_data.PAIN_FORMULA, data, lam=[0.03, 0.01])
    dask_fit = presto(
        sparse_data.PAIN_FORMULA, dd.from_pandas(data, npartitions=3), lam=[0.03, 0.01]
    )
    monkeypatch.setattr(noncrossing, "_MAX_GATHERED_ROWS", 3)
    for fit in (dask_fit, presto(sparse_data.PAIN_FORMULA, data, lam=[0.03, 0.01])):
        assert fit.touching == pytest.approx(expected.touching)
        assert_allclose(fit.params, expected.params, atol=1e-6)
        assert_allclose(fit.bse, expected.bse, atol=1e-6)
        assert_allclose(fit.path.cv["score"], expected.path.cv["score"], atol=1e-6)


@pytest.mark.parametrize("max_gathered_rows", [3, 400])
def test_slack_bounds_detect_every_violation_with_few_scans(max_gathered_rows, monkeypatch):
    monkeypatch.setattr(noncrossing, "_MAX_GATHERED_ROWS", max_gathered_rows)
    problem = presto("y ~ .", simulate_correlated(3_000, 5), lam=0.001).context.problem
    rng, layout, scans = np.random.default_rng(0), problem.layout, []
    source = problem.likelihood.source
    assert isinstance(source, InMemorySource)
    z = np.hstack([block.z for block in source.blocks])
    constraints = replace(
        problem.likelihood, progress_callback=lambda: scans.append(1)
    ).make_constraints(4)
    assert constraints is not None
    x, problem_indices, violations = rng.normal(size=(4, layout.size)), np.arange(4), []
    constraints.cache_near_active(x[:2], problem_indices[:2])
    for _ in range(100):
        x += rng.normal(size=x.shape) * rng.choice([0.001, 0.01, 0.3])
        min_gaps = (layout.get_differences(x) @ z).min(axis=-1)
        x[:, layout.nonparallel_count :: layout.nonparallel_count] += (
            rng.normal(0.01, 0.02, min_gaps.shape) - min_gaps
        )
        violations.append(constraints.find_violations(x, problem_indices))
        assert (violations[-1] == ((layout.get_differences(x) @ z).min(axis=(1, 2)) < 0)).all()
    assert 0.2 < np.mean(violations) < 0.8
    assert len(scans) < (100 if max_gathered_rows == 3 else 50)


def test_wide_group_lasso_with_active_constraints_rarely_uses_admm(monkeypatch):
    calls, solve_admm = [], constrained._solve_by_admm
    monkeypatch.setattr(
        constrained, "_solve_by_admm", lambda *args: calls.append(1) or solve_admm(*args)
    )
    data, model, options = stress.generate_problem(1222)
    assert model("y ~ .", data, **options).converged
    assert len(calls) < 10
