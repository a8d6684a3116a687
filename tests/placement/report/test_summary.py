"""The summary of a fit."""

from scipy.stats import kurtosis


def test_summary_reports_tail_accuracy_and_importance(fit, training_books):
    summary = fit.summary()
    assert f"kurtosis {kurtosis(training_books['sales']):.1f}" in summary.as_text()
    assert summary.tables["The tail"].loc["known", "max"] == training_books["sales"].max()
    assert summary.tables["Accuracy"].loc["pair accuracy", "L2P"] == fit.pair_accuracy
    assert fit.importance.index.tolist() == ["fame", "genre", "publisher", "pages"]
