"""The data and labels that the plots draw."""

import io

import matplotlib.pyplot as plt
import pytest
from numpy.testing import assert_allclose

from ordinalrare import polr, presto


@pytest.mark.parametrize(
    ("method", "args"),
    [
        ("path", ()),
        ("cv", ()),
        ("coef", ()),
        ("calibration", ()),
        ("effect", ("log(age)", "all")),
        ("effect", ("smoker",)),
    ],
)
def test_plots_draw_on_the_given_axes(markup_label_data, method, args):
    fit, ax = presto("stage ~ log(age) + bmi + smoker", markup_label_data), plt.subplots()[1]
    assert getattr(fit, f"plot_{method}")(*args, ax=ax) is ax
    assert ax.lines
    assert ax.get_xlabel()
    ax.figure.savefig(io.BytesIO(), format="png", dpi=30)  # a label parsed as mathtext would raise


def test_plotted_values_match_fit(stages):
    fit = presto("stage ~ age + bmi", stages)
    assert fit.plot_path().lines[0].get_xdata()[0] == fit.lam
    assert_allclose(fit.plot_cv().lines[1].get_ydata(), fit.path.cv["score"])
    assert_allclose(
        fit.plot_coef(standardize=False).containers[2][0].get_xdata(), fit.coef.iloc[:, 2]
    )
    age, prob = fit.plot_effect("age").lines[0].get_data()
    assert_allclose(prob, fit.predict({"age": age, "bmi": stages.bmi.median()}, "rare"), rtol=0.02)
    with pytest.raises(AttributeError, match="no path"):
        polr("stage ~ age", stages).plot_path()
