"""The placement report."""

import numpy as np
import pandas as pd
import pytest

from ordinalrare.placement import l2p


def test_report_frame_matches_predictions_and_training_cases(
    report, fit, training_books, new_books
):
    frame, sales = report.to_frame(), training_books.set_index("title")["sales"]
    intervals = fit.get_prediction(new_books[:12]).summary_frame()
    assert frame[intervals.columns].equals(intervals)
    assert frame["label"].tolist() == new_books["title"][:12].tolist()
    for case in frame.itertuples():
        assert sales[case.below] == case.below_outcome == sales[sales <= case.predicted].max()
        assert sales[case.above] == case.above_outcome == sales[sales > case.predicted].min()
        assert case.percentile == pytest.approx(100 * (sales < case.predicted).mean(), abs=0.5)
        assert 0.7 < case.agreement <= 1


def test_contributions_sum_to_percentile_and_follow_true_effects(report, new_books):
    contributions = report.contributions
    assert np.allclose(50 + contributions.sum(axis=1), report.to_frame()["percentile"], atol=2)
    assert contributions["fame"].corr(np.log(new_books["fame"][:12])) > 0.9
    assert contributions["pages"].abs().mean() < contributions["fame"].abs().mean() / 4


def test_report_of_case_is_independent_of_batch(report, fit, new_books):
    single_report = fit.report(new_books[3:4])
    assert single_report.contributions.equals(report.contributions[3:4])
    assert single_report.to_frame().iloc[0].tolist() == report.to_frame().iloc[3].tolist()


def test_report_shows_most_similar_of_tied_neighbors():
    x = np.arange(300.0)
    fit = l2p(
        "y ~ x", {"x": x, "y": x // 100, "name": [f"case {value:.0f}" for value in x]}, label="name"
    )
    frame = fit.report({"x": 140.2}).to_frame()
    assert frame[["predicted", "below", "above"]].iloc[0].tolist() == [1, "case 140", "case 200"]


def test_report_flags_extrapolation(fit, training_books):
    extreme_case = training_books.nlargest(1, "sales").assign(fame=10**7)
    report = fit.report(pd.concat([training_books[:1], extreme_case]))
    assert report.to_frame()["beyond"].tolist() == [False, True]
    assert "10,000,000, is outside the known range" in " ".join(report.as_text().split())


def test_report_escapes_labels_and_column_names(training_books):
    label = "<b>65 & up</b> $50%_x^$"
    data = training_books[:100].assign(title=label).rename(columns={"sales": "$a_^$"})
    report = l2p("`$a_^$` ~ fame", data, label="title").report(data[:2])
    assert label in report.as_text()
    assert "<b>" not in report.as_html() and "&lt;b&gt;65 &amp; up" in report.as_html()
    assert r"\$50\%\_x" in report.as_latex()
    report.plot().figure.canvas.draw()


def test_report_fits_line_width_with_dates_booleans_and_many_terms(training_books):
    rng = np.random.default_rng(0)
    data = training_books[:200].assign(
        day=pd.Timestamp("2020-01-01") + pd.to_timedelta(training_books["pages"][:200], "D"),
        long=training_books["pages"][:200] > 300,
        **{name: rng.normal(size=200) for name in "uvw"},
    )
    fit = l2p("sales ~ log(fame) * genre + as.numeric(day) + long + u + v + w", data)
    text = fit.report(data[:2]).as_text()
    assert "3 other terms" in text and "Row 1" in text
    assert max(map(len, text.splitlines())) <= 88


def test_report_flags_training_case():
    from ordinalrare import datasets, l2p

    books = datasets.make_books(300)
    fit = l2p("sales ~ fame + genre", books[1:], label="title")
    assert "Not new" in str(fit.report(books[1:2]))
    assert "Not new" not in str(fit.report(books[:1]))


def test_report_shows_median_and_exceedance_within_45_lines(fit, new_books):
    report = fit.report(new_books[:1], 10_000)
    case = report.to_frame().iloc[0]
    assert case["median"] == fit.predict(new_books[:1], "median").item()
    assert case["exceedance"] == fit.exceedance(new_books[:1], 10_000).item()
    assert "10,000 or more" in report.as_text() and "tell a lot" in report.as_text()
    assert len(report.as_text().splitlines()) <= 45


def test_report_formats_rare_outcome_and_nullable_booleans():
    flags = pd.array([True, False, None, True] * 100, "boolean")
    fit = l2p("y ~ flag", pd.DataFrame({"flag": flags, "y": [0.0] * 398 + [2.5, 70]}))
    text = fit.report({"flag": [True]}).as_text()
    assert "2.5 or more" in text and "1.0" not in text and "<NA>" not in text
