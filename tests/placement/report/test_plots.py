"""The plots of a fit and of a report."""

import matplotlib.pyplot as plt
import numpy as np
import pytest

from ordinalrare.exceptions import DataError
from ordinalrare.placement import l2p


def test_plots_draw_model_values_on_given_axes(fit, report, new_books):
    figure, (qq_ax, ccdf_ax, roc_ax, votes_ax, report_ax) = plt.subplots(5)
    assert fit.plot_qq(ax=qq_ax) is qq_ax and fit.plot_ccdf(ax=ccdf_ax) is ccdf_ax
    assert fit.plot_roc(ax=roc_ax) is roc_ax and report.plot(ax=report_ax) is report_ax
    assert fit.plot_votes(new_books.iloc[0], ax=votes_ax) is votes_ax
    figure.canvas.draw()
    assert ccdf_ax.get_xlabel() == votes_ax.get_xlabel() == report_ax.get_xlabel() == "sales"
    assert qq_ax.get_xscale() == "log" and ccdf_ax.lines[0].get_ydata()[0] == 1
    assert roc_ax.lines[0].get_xydata()[[0, -1]].tolist() == [[0, 0], [1, 1]]
    assert votes_ax.lines[0].get_xdata()[0] == fit.predict(new_books[:1]).iloc[0]
    assert np.array_equal(report_ax.lines[0].get_xdata(), fit.predict(new_books[:12]))
    with pytest.raises(DataError, match="one complete case"):
        fit.plot_votes(new_books[:2])


def test_plot_ccdf_includes_zero_on_log_axis(training_books):
    ax = l2p("I(sales * (sales > 1000)) ~ fame", training_books[:200]).plot_ccdf()
    assert ax.get_xlim()[0] <= 0


def test_plot_calibration_is_near_diagonal(fit, new_books):
    for data in (None, new_books):
        expected, observed = fit.plot_calibration(data).lines[1].get_data()
        assert np.allclose(expected, observed, atol=0.06)
    expected, observed = fit.plot_calibration(new_books, 10_000).lines[1].get_data()
    assert np.allclose(expected, observed, atol=0.2)


def test_plot_lift_matches_proportion_in_top_decile(fit, new_books):
    top_decile = new_books.loc[fit.predict(new_books, "mean").nlargest(200).index]
    curve = fit.plot_lift(new_books).lines[1].get_data()
    assert np.interp(0.1, *curve) == pytest.approx(
        top_decile["sales"].sum() / new_books["sales"].sum(), abs=0.01
    )
    assert "sales >= 10,000" in fit.plot_lift(threshold=10_000).get_ylabel()
    with pytest.raises(ValueError, match="threshold"):
        fit.plot_lift(new_books, 1e12)
