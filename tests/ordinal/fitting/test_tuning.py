"""The regularization path, and the criteria that select ``lam``."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from sklearn import metrics as sk
from sklearn.model_selection import GroupKFold, ShuffleSplit, StratifiedKFold

from ordinalrare import DataError, datasets, polr, presto

FORMULA = "stage ~ age + bmi + smoker"


def compute_score(name, y, prob):
    """Return the mean score ``name`` of the probabilities ``prob`` for the outcomes ``y``."""
    if name.startswith("rare"):
        return {"rare_log_loss": sk.log_loss, "rare_brier": sk.brier_score_loss}[name](
            y == 3, prob[:, 3]
        )
    return (
        sk.log_loss(y, prob, labels=range(4))
        if name == "log_loss"
        else ((prob - np.eye(4)[y]) ** 2).sum(axis=1).mean()
    )


@pytest.mark.parametrize(
    ("scoring", "splitter"),
    [
        ("log_loss", StratifiedKFold(3)),
        ("brier", ShuffleSplit(3, test_size=0.3, train_size=0.6, random_state=0)),
        ("rare_log_loss", StratifiedKFold(3)),
        ("rare_brier", GroupKFold(3)),
    ],
)
def test_cv_scores_equal_scores_of_refits(stages, scoring, splitter):
    """Use lams without crossing: a fold is constrained on all rows, a refit only on its own."""
    groups = np.arange(900) // 10 if isinstance(splitter, GroupKFold) else None
    options, y = {"standardize": False, "rare": "severe"}, stages.stage.cat.codes.to_numpy()
    fit = presto(
        FORMULA,
        stages,
        lam=[0.012, 0.1, 0.02],
        cv=splitter,
        scoring=scoring,
        groups=groups,
        **options,
    )
    assert list(fit.path.lams) == [0.1, 0.02, 0.012]
    folds = list(splitter.split(stages, y, groups))
    for lam, row in fit.path.cv.iterrows():
        refits = (presto(FORMULA, stages.iloc[train], lam=lam, **options) for train, _ in folds)
        scores = [
            compute_score(scoring, y[test], refit.predict(stages.iloc[test]).to_numpy())
            for refit, (_, test) in zip(refits, folds)
        ]
        assert row["score"] == pytest.approx(np.mean(scores), abs=1e-6)
        assert row["se"] == pytest.approx(np.std(scores, ddof=1) / np.sqrt(3), abs=1e-6)
    assert fit.lam == fit.path.cv["score"].idxmin()


def test_held_out_table_scores_proportional_odds_on_same_folds(stages):
    splitter, y = StratifiedKFold(3), stages.stage.cat.codes.to_numpy()
    fit = presto(FORMULA, stages, cv=splitter)
    table = fit.summary().tables["Held-out"]
    fold_predictions = [
        (y[test], polr(FORMULA, stages.iloc[train]).predict(stages.iloc[test]).to_numpy())
        for train, test in splitter.split(stages, y)
    ]
    expected = [
        np.mean([compute_score(name, *pair) for pair in fold_predictions])
        for name in ("log_loss", "rare_log_loss")
    ]
    assert_allclose(table["prop. odds"], expected, atol=1e-6)
    selected_score = fit.path.at(fit.lam).context.held_out_scores.table[0, 0]
    assert selected_score == pytest.approx(fit.path.cv["score"].min(), abs=1e-6)


def test_cv1se_selects_largest_lambda_within_one_standard_error(stages):
    fit = presto(FORMULA, stages, lam="cv1se")
    table = fit.path.cv
    best_row = table.loc[table["score"].idxmin()]
    assert (
        fit.lam
        == table.index[table["score"] <= best_row["score"] + best_row["se"]].max()
        > best_row.name
    )


@pytest.mark.parametrize("criterion", ["aic", "bic"])
@pytest.mark.parametrize("penalty", ["lasso", "ridge", "group"])
def test_information_criterion_matches_path_scores(stages, criterion, penalty):
    fit = presto(FORMULA, stages, lam=criterion, penalty=penalty)
    values = [getattr(fit.path.at(lam), criterion) for lam in fit.path.lams]
    assert_allclose(fit.path.cv["score"], values)
    assert getattr(fit, criterion) == pytest.approx(min(values))
    assert 3 <= fit.df_model <= 9
    assert fit.path.at(1e6).aic == pytest.approx(polr(FORMULA, stages).aic, abs=1e-4)


def test_evidence_maximizes_laplace_approximation(stages):
    from statsmodels.tools.numdiff import approx_hess

    z = ((stages.bmi - stages.bmi.mean()) / stages.bmi.std(ddof=0)).to_numpy()
    y = stages.stage.cat.codes

    def compute_negative_log_evidence(log_lam):
        precision = 900 * np.exp(log_lam)

        def compute_negative_log_posterior(params):
            prob = np.diff(
                1 / (1 + np.exp(np.outer(z, params[:3]) - params[3:])), prepend=0, append=1
            )
            return (
                -np.log(prob[np.arange(900), y]).sum()
                + precision * (np.diff(params[:3]) ** 2).sum() / 2
            )

        mode = presto(
            "y ~ z", {"y": y, "z": z}, lam=np.exp(log_lam), penalty="ridge"
        ).params.to_numpy()
        half_log_det = np.linalg.slogdet(approx_hess(mode, compute_negative_log_posterior))[1] / 2
        hyperprior = (precision * 0.05**2 - np.log(precision)) / 2  # one pseudo-difference of 0.05
        return compute_negative_log_posterior(mode) - np.log(precision) + half_log_det + hyperprior

    solution = optimize.minimize_scalar(
        compute_negative_log_evidence, bounds=(-9, 1), options={"xatol": 1e-3}
    )
    assert presto("stage ~ bmi", stages, penalty="ridge", lam="evidence").lam == pytest.approx(
        np.exp(solution.x), rel=0.02
    )


def test_grid_is_extended_when_last_lambda_is_best():
    fit = presto("stage ~ bmi", datasets.make_stages(3000), weights=np.full(3000, 400))
    assert len(fit.path.lams) > 20
    assert fit.lam < fit.lam_max / 100


def test_path_frames_match_the_fit(stages):
    fit = presto(FORMULA, stages, lam=0.004, parallel=["smoker"])
    assert fit.path.lams[0] == fit.lam_max
    for path_frame, table in ((fit.path.coef, fit.coef), (fit.path.differences, fit.differences)):
        assert_allclose(
            path_frame[path_frame.lam == 0.004].iloc[:, -1], table.to_numpy().ravel(), atol=1e-7
        )
    assert list(fit.params.index[[0, 6, 7]]) == ["age[none|mild]", "smoker[T.yes]", "none|mild"]
    assert (fit.path.differences.query("column == 'smoker[T.yes]'")["difference"] == 0).all()


def test_group_penalty_activates_whole_terms(soup):
    fit = presto("SURENESS ~ PROD + SOUPTYPE + DAY", soup, penalty="group")
    differences = fit.path.differences.assign(term=lambda frame: frame["column"].str[:3])
    nonzero_proportions = (
        (differences["difference"] != 0).groupby([differences["lam"], differences["term"]]).mean()
    )
    assert set(nonzero_proportions) == {0, 1}


def test_cross_validation_rejects_single_group(stages):
    with pytest.raises(DataError, match="one group"):
        presto(FORMULA, stages, groups=np.zeros(900))
