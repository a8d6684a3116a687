"""The intervals of calibration plots follow the sampling design."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from ordinalrare import DataError, DataWarning, l2p, load, polr
from ordinalrare.design.sample.clusters import read_clusters
from ordinalrare.metrics.reliability import SamplingDesign, compute_effective_sizes
from ordinalrare.ordinal.validation.calibration import read_new_design
from tests.conftest import REFERENCE_DIRECTORY

R_BINS = json.loads((REFERENCE_DIRECTORY / "r_scores.json").read_text())["bins"]


def get_interval_bounds(ax):
    """Return the lower and upper bound of each error bar on ``ax``."""
    return np.array(ax.collections[0].get_segments())[..., 1]


def get_mean_width(ax):
    """Return the mean length of the error bars on ``ax``."""
    return np.diff(get_interval_bounds(ax)).mean()


@pytest.fixture(scope="module")
def clustered_data():
    """Return simulated data: 40 sites of 20 rows with large effects, and raters with none."""
    rng, site = np.random.default_rng(0), np.arange(800) // 20
    x = rng.normal(size=40)[site] + rng.normal(size=800) / 4
    value = x + 3 * rng.normal(size=40)[site] + rng.logistic(size=800)
    columns = {"x": x, "site": site, "rater": np.arange(800) % 7, "value": value}
    return pd.DataFrame(columns).assign(y=np.digitize(value, [-1, 1.5]))


@pytest.mark.parametrize("design", ["weights", "clusters", "strata"])
def test_effective_sizes_match_svyby_standard_errors(stratified_survey_sample, design):
    bin_index, event = np.array(R_BINS["index"]), (stratified_survey_sample.y > 2).to_numpy()
    weights = (
        np.ones(len(stratified_survey_sample))
        if design == "clusters"
        else stratified_survey_sample.w.to_numpy()
    )
    cluster = (
        stratified_survey_sample.index
        if design == "weights"
        else 10 * stratified_survey_sample.stratum + stratified_survey_sample.psu
    )
    strata = "stratum" if design == "strata" else None
    clustering = read_clusters(
        stratified_survey_sample,
        np.arange(len(stratified_survey_sample)),
        None,
        cluster.to_numpy(),
        strata,
    )
    actual = compute_effective_sizes(event, weights, bin_index, SamplingDesign(True, [clustering]))

    df_per_cluster = (
        1 - (stratified_survey_sample.stratum.nunique() if strata else 1) / cluster.nunique()
    )
    for index, se in enumerate(R_BINS["se"][design]):
        bin_mask = bin_index == index
        proportion = np.average(event[bin_mask], weights=weights[bin_mask])
        kish_size = weights[bin_mask].sum() ** 2 / (weights[bin_mask] ** 2).sum()
        counts = cluster[bin_mask].value_counts()
        df = counts.sum() ** 2 / (counts**2).sum() * df_per_cluster
        size = min(proportion * (1 - proportion) / se**2, kish_size)
        assert actual[index] == pytest.approx(
            size * (stats.norm.isf(0.025) / stats.t.isf(0.025, df)) ** 2
        )


def test_independent_rows_get_jeffreys_intervals(clustered_data):
    fit = polr("y ~ 1", clustered_data, groups="site", cov_type="nonrobust")
    event_count = (clustered_data.y == 2).sum()
    expected = stats.beta.ppf(
        [0.025, 0.975], event_count + 0.5, len(clustered_data) - event_count + 0.5
    )
    assert_allclose(get_interval_bounds(fit.plot_calibration(2, data=clustered_data)), [expected])


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x", {"groups": "site"}),
        ("y ~ x", {"groups": "site", "weights": np.arange(800) % 2 + 1}),
        ("value ~ x", {"groups": "site"}),
        ("y ~ x + (1 | site)", {"quadrature": 1}),
    ],
)
def test_clusters_widen_intervals(clustered_data, formula, options):
    fit = polr(formula, clustered_data, **options)
    new_data = clustered_data.eval("site = site + 100")
    plot_calibration = partial(fit.plot_calibration, 2, unseen="score")
    by_site, by_row = (
        plot_calibration(data=new_data, groups=groups)
        for groups in ("site", np.arange(len(new_data)))
    )
    assert_allclose(
        get_interval_bounds(plot_calibration(data=new_data)),
        get_interval_bounds(by_site),
        equal_nan=False,
    )
    assert get_mean_width(by_site) > 1.5 * get_mean_width(by_row)
    assert get_mean_width(plot_calibration()) == pytest.approx(get_mean_width(by_site), rel=0.2)


def test_design_keeps_crossed_groupings_and_drops_nested(clustered_data):
    def get_cluster_counts(terms):
        fit = polr(f"y ~ {terms}", clustered_data, quadrature=1)
        design = read_new_design(fit.context, clustered_data, np.arange(800), None, None)
        return [len(clustering.strata.cluster_strata) for clustering in design.clusterings]

    assert get_cluster_counts("(1 | site) + (1 | rater)") == [7, 40]
    assert get_cluster_counts("(1 | site/rater)") == [40]


def test_saved_fit_reads_design_columns_of_new_data(stratified_survey_sample, tmp_path):
    design = {"groups": "psu", "strata": "stratum"}
    polr("y ~ x", stratified_survey_sample, **design).save(tmp_path / "fit.orr")
    new_data = stratified_survey_sample[
        (stratified_survey_sample.stratum > 1) | (stratified_survey_sample.psu == 1)
    ]  # which leaves stratum 1 one PSU
    expected = polr("y ~ x", stratified_survey_sample).plot_calibration(2, data=new_data, **design)
    actual = load(tmp_path / "fit.orr").plot_calibration(2, data=new_data)
    assert_allclose(get_interval_bounds(actual), get_interval_bounds(expected), equal_nan=False)


def test_single_new_cluster_is_treated_as_independent_rows(clustered_data):
    new_data = clustered_data.assign(site=0)
    actual = polr("y ~ x", clustered_data, groups="site").plot_calibration(data=new_data)
    expected = polr("y ~ x", clustered_data).plot_calibration(data=new_data)
    assert_allclose(get_interval_bounds(actual), get_interval_bounds(expected), equal_nan=False)


def test_unknown_clusters_are_reported(clustered_data):
    fit = polr("y ~ x", clustered_data, groups="site")
    with pytest.warns(DataWarning, match="no column 'site'"):
        fit.plot_calibration(data=clustered_data.drop(columns="site"))
    with pytest.raises(DataError, match="groups='site' is missing in row.* 3"):
        fit.plot_calibration(
            data=clustered_data.assign(site=clustered_data.site.mask(clustered_data.index == 3))
        )
    with pytest.raises(ValueError, match="require data="):
        fit.plot_calibration(groups="site")


def test_l2p_intervals_allow_for_groups(clustered_data):
    fit = l2p("value ~ x", clustered_data, groups="site")
    row_groups = np.arange(len(clustered_data))

    def get_band_height_at_median(**options):
        x, y = fit.plot_calibration(**options).collections[0].get_paths()[0].vertices.T
        return np.ptp(y[x == 0.5])

    independent_band = get_band_height_at_median(data=clustered_data, groups=row_groups)
    independent_width = get_mean_width(fit.plot_calibration(clustered_data, 2, groups=row_groups))
    for data in (None, clustered_data):
        assert get_mean_width(fit.plot_calibration(data, 2)) > 2 * independent_width
        assert get_band_height_at_median(data=data) > 2 * independent_band
