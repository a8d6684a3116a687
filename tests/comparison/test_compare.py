"""Cross-validated comparison of models with `compare`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, StratifiedKFold

from ordinalrare import DataError, compare, l2p, polr, presto

FORMULA = "stage ~ age + bmi"


def test_compare_matches_refits_tuned_inside_each_fold(stages):
    splitter, y = StratifiedKFold(3), stages.stage.cat.codes
    result = compare(presto(FORMULA, stages), cv=splitter)
    expected = []
    for train_indices, test_indices in splitter.split(stages, y):
        train_data = stages.iloc[train_indices]
        test_data = stages.iloc[test_indices]
        x = stages[["age", "bmi"]].to_numpy()
        logistic = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-12).fit(
            x[train_indices], y[train_indices] == 3
        )
        probabilities = [
            model(FORMULA, train_data).predict(test_data, "rare") for model in (presto, polr)
        ]
        expected.append(
            [
                log_loss(y[test_indices] == 3, probability)
                for probability in [*probabilities, logistic.predict_proba(x[test_indices])]
            ]
        )
    table, expected = result.to_frame().loc["log loss, severe"], np.array(expected)
    assert list(table.index) == ["PRESTO", "proportional odds", "logistic regression"]
    assert_allclose(table["value"], expected.mean(axis=0), atol=1e-7)
    assert_allclose(
        table["std err"].iloc[1:],
        (expected[:, 1:] - expected[:, :1]).std(axis=0, ddof=1) / np.sqrt(3),
        atol=1e-7,
    )


def test_compare_uses_rows_common_to_all_models(stages):
    stages.loc[:49, "bmi"] = np.nan
    result = compare({"age": polr("stage ~ age", stages), "both": polr(FORMULA, stages)})
    assert "850 cases" in str(result)
    with pytest.raises(DataError, match="same frame"):
        compare(polr(FORMULA, stages), polr(FORMULA, stages[::-1]))


def test_compare_splits_frequency_weights_across_folds(housing):
    formula, expanded_data = "Sat ~ Infl + Type", housing.loc[housing.index.repeat(housing.Freq)]
    assert_allclose(
        compare(polr(formula, housing, weights="Freq")).table,
        compare(polr(formula, expanded_data)).table,
        atol=1e-6,
    )


def test_compare_adds_baselines_to_single_l2p_fit(stages):
    fit = l2p("I(exp(bmi / 5 + age / 20)) ~ bmi + smoker", stages.head(300))
    scores = compare(fit, cv=2).table.loc["AUC over deciles", "value"]
    assert len(scores) == 3
    assert (scores > 0.7).all()
    with pytest.raises(TypeError, match="or else"):
        compare(fit, polr(FORMULA, stages))


def test_explicit_folds_index_the_input_frame(stages):
    stages.loc[:49, "bmi"] = np.nan
    fold_indices, test_data = [(np.arange(900) < 500, np.arange(-400, 0))], stages[500:]
    expected = log_loss(test_data.stage.cat.codes, polr(FORMULA, stages[:500]).predict(test_data))
    assert compare(polr(FORMULA, stages), cv=fold_indices).table.iloc[0, 0] == pytest.approx(
        expected
    )
    assert presto(FORMULA, stages, lam=[9], cv=iter(fold_indices)).path.cv[
        "score"
    ].item() == pytest.approx(expected)


def test_logistic_baseline_preserves_offset_sign(stages):
    data = stages.assign(up=stages.stage.cat.codes, down=-stages.stage.cat.codes)
    ascending, descending = (
        compare(polr(formula, data), cv=KFold(5)).to_frame().xs("logistic regression", level=1)
        for formula in ("up ~ bmi + offset(age / 20)", "down ~ bmi + offset(-age / 20)")
    )
    assert ascending["value"].to_numpy() == pytest.approx(descending["value"].to_numpy())
