"""Every criterion selects a ``lam`` on its path, and appears in summaries, plots and files."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ordinalrare import load, presto
from ordinalrare.ordinal.fitting.problem.criteria import CRITERIA, CrossValidation
from tests.ordinal.helpers import STAGES_FORMULA


@pytest.mark.parametrize("name", CRITERIA)
@pytest.mark.parametrize("weight_options", [{}, {"sampling_weights": "age"}])
def test_criterion_selects_lambda_and_is_reported(stages, name, weight_options, tmp_path):
    criterion = CRITERIA[name]
    penalty = "ridge" if criterion.needs_gaussian_penalty else "lasso"
    fit = presto(STAGES_FORMULA, stages, lam=name, penalty=penalty, **weight_options)
    assert np.isfinite(fit.path.cv["score"]).all()
    assert fit.lam == fit.path.lams[criterion.select_index(fit.record.tuning)]
    fixed_lambda_fit = presto(
        STAGES_FORMULA, stages, lam=fit.lam, penalty=penalty, **weight_options
    )
    assert_allclose(fit.params, fixed_lambda_fit.params, atol=1e-7)

    placeholders = {"folds": 5, "score": "log loss"}
    assert criterion.title.format(**placeholders) in " ".join(str(fit.summary()).split())
    assert fit.plot_cv().get_ylabel() == criterion.axis_label.format(**placeholders)
    fit.save(tmp_path / "fit.orr")
    assert str(load(tmp_path / "fit.orr").summary()) == str(fit.summary())


@pytest.mark.parametrize(
    "name", [name for name in CRITERIA if CRITERIA[name].needs_gaussian_penalty]
)
def test_gaussian_criterion_rejects_lasso(stages, name):
    with pytest.raises(ValueError, match='needs penalty="ridge"'):
        presto(STAGES_FORMULA, stages, lam=name, penalty="lasso")


def test_criterion_with_all_nan_scores_raises(stages, monkeypatch):
    class InvalidCriterion(CrossValidation):
        def compute_scores(self, fits):
            return super().compute_scores(fits) + fits.path.df

    monkeypatch.setitem(CRITERIA, "invalid", InvalidCriterion())
    with pytest.raises(ValueError, match="NaN for every fit"):
        presto(STAGES_FORMULA, stages, lam="invalid")
