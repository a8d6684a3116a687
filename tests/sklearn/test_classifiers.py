import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.ensemble import VotingClassifier
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from ordinalrare import DataWarning, polr, presto
from ordinalrare.sklearn import OrdinalClassifier, PrestoClassifier


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks([OrdinalClassifier(), PrestoClassifier()])
def test_classifiers_pass_estimator_checks(estimator, check):
    if "estimator_sparse" in check.func.__name__ and isinstance(estimator, PrestoClassifier):
        # These checks refit for each sparse format, which is made dense before lam is tuned.
        estimator = clone(estimator).set_params(lam=0.1)
    check(estimator)


def test_classifiers_match_formula_fits(stages):
    x, formula = stages[["age", "bmi"]], "stage ~ age + bmi"
    pairs = [
        (
            OrdinalClassifier(nominal=["bmi"], link="probit"),
            polr(formula, stages, nominal="bmi", link="probit"),
        ),
        (PrestoClassifier(parallel=[0]), presto(formula, stages, parallel="age")),
    ]
    for estimator, fit in pairs:
        estimator.fit(x, stages.stage)
        assert list(estimator.levels_) == fit.levels
        assert_allclose(estimator.predict_proba(x), fit.predict()[estimator.classes_], atol=1e-8)
        assert_allclose(estimator.coef_.T, fit.coef, atol=1e-8)
        assert list(estimator.predict(x)) == list(fit.predict(which="class"))


def test_text_labels_are_ordered_by_levels(stages):
    x, y, levels = stages[["age"]], stages.stage.astype(str), list(stages.stage.cat.categories)
    assert_allclose(
        OrdinalClassifier(levels=levels).fit(x, y).thresholds_,
        polr("stage ~ age", stages).thresholds,
    )
    with pytest.warns(DataWarning, match="levels="):
        OrdinalClassifier().fit(x, y)
    with pytest.raises(ValueError, match="'severe'"):
        OrdinalClassifier(levels=levels[:3]).fit(x, y)


def test_grid_search_tunes_lam_in_pipeline(stages):
    pipeline = make_pipeline(StandardScaler(), PrestoClassifier())
    grid = {"prestoclassifier__lam": [0.003, 1]}
    search = GridSearchCV(pipeline, grid, scoring="neg_log_loss", cv=3).fit(
        stages[["age", "bmi"]], stages.stage
    )
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()
    assert search.best_params_ == {"prestoclassifier__lam": 0.003}


@pytest.mark.parametrize("estimator_class", [OrdinalClassifier, PrestoClassifier])
def test_levels_are_preserved_under_label_encoding(stages, estimator_class):
    x, y, levels = stages[["age"]], stages.stage.astype(str), list(stages.stage.cat.categories)
    model = estimator_class(
        levels=levels, **({"rare": "severe"} if estimator_class is PrestoClassifier else {})
    )
    expected = model.fit(x, y).predict_proba(x)
    assert_allclose(
        VotingClassifier([("m", model)], voting="soft").fit(x, y).predict_proba(x), expected
    )
    full_data_split = [(np.arange(900), np.arange(900))]
    assert_allclose(
        cross_val_predict(model, x, y, cv=full_data_split, method="predict_proba"), expected
    )
    with pytest.raises(ValueError, match="4 codes.*5 labels"):
        VotingClassifier([("m", estimator_class(levels=[*levels, "dead"]))]).fit(x, y)
