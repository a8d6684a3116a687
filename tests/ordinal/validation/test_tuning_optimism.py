"""Held-out scores and resamples allow for the choice of lam, and for its shrinkage."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ordinalrare import compare, presto
from ordinalrare.ordinal.validation.calibration import predict_held_out_outcomes

FORMULA = "stage ~ age + bmi + smoker"
LAMS = [0.1, 0.02, 0.005, 0.001]


def test_summary_scores_each_fold_at_lam_chosen_by_other_folds(stages):
    fold = np.arange(len(stages)) % 3
    cv = [
        (np.flatnonzero(fold != fold_index), np.flatnonzero(fold == fold_index))
        for fold_index in range(3)
    ]
    fit = presto(FORMULA, stages, cv=cv, lam="cv")
    losses = fit.record.tuning.path.held_out_scores[:, 0]
    lam_indices = [
        np.delete(losses, fold_index, axis=1).sum(axis=1).argmin() for fold_index in range(3)
    ]
    assert len(set(lam_indices)) > 1
    assert fit.context.held_out_scores.table[0, 0] == pytest.approx(
        losses[lam_indices, range(3)].mean()
    )


def test_calibration_folds_tune_lam_as_compare_does(stages):
    fit = presto(FORMULA, stages, lam=LAMS)
    prob, level, *_ = predict_held_out_outcomes(fit.context)
    expected = compare({"tuned": fit, "fixed": fit.path.at(fit.lam)}).by_fold
    expected = expected.loc["log loss, all levels"].mean(axis=1)
    assert -np.log(prob[level, np.arange(len(level))]).mean() == pytest.approx(expected["tuned"])
    assert expected["tuned"] != pytest.approx(expected["fixed"])


def test_refits_of_path_point_keep_its_lam(stages):
    path_fit = presto(FORMULA, stages, lam=LAMS).path.at(0.03)
    fixed_fit = presto(FORMULA, stages, lam=0.03)
    assert (path_fit.bootstrap(2).lams == 0.03).all()
    assert_allclose(path_fit.validate(2), fixed_fit.validate(2), atol=1e-5, equal_nan=False)


def test_bootstrap_intervals_of_shrunk_fit_contain_wald_intervals(stages):
    fit = presto(FORMULA, stages, lam=0.1)
    resamples = fit.bootstrap(5)
    percentiles = resamples.params.quantile([0.05, 0.95]).T
    bounds = np.hstack([percentiles, fit.conf_int(0.1)])
    assert_allclose(
        resamples.conf_int(0.1), np.column_stack([bounds.min(axis=1), bounds.max(axis=1)])
    )
