"""The contents of the summary, as text, HTML and LaTeX."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

from benchmarks.inference import size_study
from ordinalrare import presto
from tests.ordinal import sparse_data
from tests.ordinal.helpers import MARKUP_LABELS

FIVE_PREDICTOR_FORMULA = "y ~ x1 + x2 + x3 + x4 + x5"


def test_summary_contains_model_facts_and_tables(stages):
    fit = presto("stage ~ age + bmi + smoker", stages, lam="bic")
    summary = fit.summary()
    for phrase in [
        "logit P(stage <= k) = threshold_k - x'slope_k",
        "900 used; 0 dropped",
        "by BIC",
        "Converged  yes",
        "Crossing",
        "Proportional (one slope): age, smoker.",
        "Departing at mild|moderate: bmi.",
        "severe or not",
        "shrinkage",
    ]:
        assert phrase in summary.as_text()
    assert_allclose(summary.tables["Slopes by"], fit.coef)
    assert_allclose(summary.tables["Slopes, then"]["std err"], fit.bse)
    assert summary.tables[1]["count"].sum() == 900


def test_summary_limits_width_and_length_with_long_labels():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(1500, 25))).add_prefix(
        "systolic_blood_pressure_at_the_first_visit_"
    )
    labels = [
        "strongly disagree",
        "disagree somewhat",
        "neither of the two",
        "agree somewhat",
        "agree",
        "agree very strongly",
    ]
    thresholds = np.sort(
        np.arange(-2, 3) + np.outer(data.iloc[:, 0], [0, 0.3, 0.3, 0.6, 0.6]), axis=1
    )
    data["answer"] = pd.Categorical.from_codes(
        (rng.logistic(size=(1500, 1)) > thresholds).sum(axis=1), labels, ordered=True
    )
    lines = str(presto("answer ~ .", data).summary()).splitlines()
    assert max(map(len, lines)) <= 104
    assert len(lines) < 120


def test_summary_escapes_user_text(markup_label_data):
    fit = presto("stage ~ age + smoker", markup_label_data)
    for document in (fit.summary(), fit.get_margeff().summary()):
        assert all(label in document.as_text() for label in MARKUP_LABELS)
        html, latex = document.as_html(), document.as_latex()
        assert "&lt;b&gt;65 &amp; up" in html
        assert "<b>" not in html
        assert "<i>" not in html
        assert r"50\%\_x \$\textasciicircum{}\{\$" in latex
        assert r"\textless{}b\textgreater{}65 \& up" in latex


def test_summary_distinguishes_selected_from_significant_differences():
    setting = size_study.SETTINGS["plain"]
    fits = [
        presto(FIVE_PREDICTOR_FORMULA, setting.draw_sample(np.random.default_rng(seed))[0])
        for seed in range(30)
    ]
    texts = [str(fit.summary()) for fit in fits]
    assert sum("Departing" in text for text in texts) <= 3
    for fit, text in zip(fits, texts):
        has_selected = (fit.differences != 0).any(axis=None)
        assert has_selected == ("Difference selected" in text or "Departing" in text)
    assert "Departing at 2|3: preOp_gender." in str(
        presto(sparse_data.PAIN_FORMULA, sparse_data.load_pain_trial()).summary()
    )
