"""Tables of several fits, and forest plots."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose

from ordinalrare import SeparationWarning, forest, polr, presto, side_by_side


@pytest.fixture(scope="module")
def fits(streptomycin_trial):
    return {
        "crude": polr("y ~ arm", streptomycin_trial),
        "adjusted": polr("y ~ arm + condition", streptomycin_trial),
    }


def test_side_by_side_aligns_rows_of_several_fits(fits, streptomycin_trial):
    table = side_by_side(fits, odds_ratios=True)
    assert_allclose(table.tables[0]["adjusted"], fits["adjusted"].odds_ratios())
    assert table.tables[0]["crude"]["estimate"].isna().tolist() == [False, True, True]
    text = str(side_by_side(*fits.values(), presto("y ~ arm", streptomycin_trial)))
    offsets = [text.index(row) for row in ("condition[T.3_Poor]", "\n5|6", "Observations", "AIC")]
    assert offsets == sorted(offsets)


def test_forest_plots_interval_bounds(fits):
    plot = forest(fits["adjusted"])
    ax = plot.plot()
    assert ax.get_xscale() == "log"
    bounds = np.array(ax.collections[0].get_segments())[..., 0]
    assert_allclose(bounds, fits["adjusted"].odds_ratios().iloc[:, 1:])
    win_plot = forest({name: fit.contrast("arm", "win") for name, fit in fits.items()}, alpha=0.1)
    assert "line at 0.5" in str(win_plot)
    assert "90% interval" in win_plot.as_html()


def test_forest_clips_infinite_ratio(streptomycin_trial):
    with pytest.warns(SeparationWarning):
        fit = polr(
            "y ~ arm + lucky",
            streptomycin_trial.assign(
                lucky=(streptomycin_trial.y == 6) & (streptomycin_trial.index < 60)
            ),
        )
    assert np.isfinite(forest(fit).plot().get_xlim()).all()
    assert "inf" in forest(fit).as_latex()


def test_tables_escape_user_text(streptomycin_trial):
    fit = polr("y ~ arm", streptomycin_trial.replace({"Streptomycin": "x<b>$5 & 10%_$"}))
    for document in (forest(fit), side_by_side({"<i>#1": fit}), fit.contrast("arm").summary()):
        assert "<b>" not in document.as_html()
        assert "<i>" not in document.as_html()
        assert r"\$5 \& 10\%\_\$" in document.as_latex()
    forest(fit).plot().figure.canvas.draw()


def test_tables_reject_incompatible_results(fits):
    with pytest.raises(ValueError, match="different axes"):
        forest(fits["crude"], fits["crude"].contrast("arm"))
    with pytest.raises(TypeError, match="takes fits"):
        side_by_side(fits["crude"].params)
    with pytest.raises(ValueError, match="different axes"):
        forest(fits["crude"].contrast("arm", "mean"), fits["crude"].contrast("arm"))
    with pytest.raises(ValueError, match="read alike"):
        side_by_side({1: fits["crude"], "1": fits["adjusted"]})


def test_notes_list_options_and_omitted_terms(streptomycin_trial):
    probit_fit = polr("y ~ arm", streptomycin_trial, link="probit", cov_type="robust")
    assert "probit link; sandwich standard errors" in str(side_by_side(probit_fit))
    polynomial_fit = polr("y ~ arm + poly(patient_id, 2)", streptomycin_trial)
    for document in (forest(polynomial_fit), side_by_side(polynomial_fit, odds_ratios=True)):
        assert "no single odds ratio: poly(patient_id, 2)" in str(document)


def test_forest_stays_within_its_subplot(fits):
    figure, panels = plt.subplots(2, 2, figsize=(14, 8))
    forest(fits["adjusted"]).plot(panels[0, 1])
    figure.tight_layout()
    assert panels[0, 1].get_position().width > 0.25
