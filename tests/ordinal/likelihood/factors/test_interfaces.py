"""The methods of a fit that must allow for coded factors, including integers selected as ids."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from ordinalrare import DataError, DataWarning, LimitError, load, polr, pool, presto
from ordinalrare.ordinal.marginal import averaging
from tests.ordinal.likelihood.factors.conftest import simulate_ids

OPTIONS = {"family": "sequential", "lam": "evidence"}
SITES = ["s000", "s001", "s002"]


@pytest.fixture(scope="module")
def numbered():
    """Rows with 60 ids from 100 to 159 in ``site``, and an integer ``age`` that has no effect."""
    data = simulate_ids(2400, site_count=60)
    age = np.random.default_rng(1).integers(20, 60, len(data))
    return data[["y", "x"]].assign(site=data["site"].str[1:].astype(int) + 100, age=age)


@pytest.fixture(scope="module")
def numbered_fit(numbered):
    fit = presto("y ~ s(.)", numbered, **OPTIONS)
    assert fit.context.names.coded_terms == ["s(site)"]
    return fit


@pytest.mark.parametrize(
    ("model", "formula", "options", "arguments"),
    [
        (polr, "y ~ x + s(site) + s(item)", {}, {}),
        (presto, "y ~ x + s(site)", OPTIONS, {}),
        (polr, "y ~ x + s(site)", {"groups": "cluster"}, {}),
        (polr, "y ~ x + s(site)", {"scale": "x"}, {"by": {"x": [-1, 2]}}),
        (polr, "y ~ x + s(site)", {"scale": "x"}, {"values": {"x": [0, 2]}, "by": {"site": SITES}}),
    ],
    ids=["parallel", "by_threshold", "clusters", "scale", "scale_by_site"],
)
def test_odds_ratios_match_indicators(ids, use_indicators, model, formula, options, arguments):
    arguments = {"values": {"site": SITES}} | arguments
    actual = model(formula, ids, **options).odds_ratios(**arguments).summary_frame()
    use_indicators()
    expected = model(formula, ids, **options).odds_ratios(**arguments).summary_frame()
    assert actual.index.equals(expected.index)
    actual_se, expected_se = (table["se"] / table["estimate"] for table in (actual, expected))
    assert (np.log(actual["estimate"] / expected["estimate"]).abs() < 0.25 * expected_se).all()
    assert_allclose(actual_se, expected_se, rtol=0.1)


def test_odds_ratios_of_integer_ids_are_differences_of_linear_predictors(numbered, numbered_fit):
    ratios = numbered_fit.odds_ratios(values={"site": [100, 101]}, by={"x": [0.5]})
    rows = numbered.iloc[[0, 0]].assign(site=[100, 101], x=0.5)
    first, second = numbered_fit.predict(rows, "linpred").to_numpy()
    assert_allclose(np.log(ratios["odds_ratio"]), first - second)
    assert (ratios["ci_upper"] > 2 * ratios["ci_lower"]).all()


def test_only_odds_ratios_of_coded_effects_are_limited(ids, monkeypatch):
    fit = polr("y ~ x + s(site)", ids)
    monkeypatch.setattr(averaging, "_MAX_MEANS", 10)
    with pytest.raises(LimitError, match="odds ratios"):
        fit.odds_ratios(values=["site"])
    ratios = fit.odds_ratios(values={"x": [0, 1]}, by="site")
    assert_allclose(ratios["odds_ratio"], np.exp(fit.params["x"]))


def test_default_odds_ratios_omit_coded_factors(ids):
    ratios = polr("y ~ x + s(site)", ids).odds_ratios(by={"site": SITES})
    assert set(ratios.index.get_level_values("term")) == {"x"}
    ratios = polr("y ~ x + n + s(site)", ids).odds_ratios(by="n")
    assert set(ratios.index.get_level_values("term")) == {"x"}


def test_fit_of_only_coded_terms_refuses_empty_results(ids):
    fit = polr("y ~ s(site)", ids)
    with pytest.raises(ValueError, match=r"get_level_effects\(\).*contrast\(\)"):
        fit.get_margeff()
    with pytest.raises(ValueError, match=r"no odds ratios for 's\(site\)'"):
        fit.odds_ratios()
    with pytest.raises(ValueError, match="plot_effect"):
        fit.plot_coef()


@pytest.mark.parametrize("dtype", ["int64", "uint64", "Int64", "int64[pyarrow]", object])
def test_integers_that_floats_would_round_are_refused(numbered, dtype):
    data = numbered.assign(site=(numbered["site"] + 2**60).astype(dtype))
    with pytest.raises(DataError, match=r"'site' has integers of 2\^53.*s\(factor\(site\)\)"):
        polr("y ~ s(.)", data)


def test_large_integers_are_refused_in_any_partition(numbered):
    data = numbered.assign(site=numbered["site"].mask(numbered.index > 2000, -(2**60)))
    with pytest.raises(DataError, match="'site' has integers"):
        polr("y ~ s(.)", dd.from_pandas(data, npartitions=2))


def test_remedies_for_large_integers_work(numbered):
    large_ids = numbered["site"] * 1024 + 2**60 + 1
    fit = polr("y ~ s(.) + s(factor(site))", numbered.assign(site=large_ids.astype(str)))
    assert set(fit.get_level_effects("site").index) == set(large_ids.astype(str))
    fit = presto("y ~ s(.)", numbered.assign(site=large_ids.astype(float)), **OPTIONS)
    assert not fit.context.names.coded_terms


@pytest.mark.parametrize("origin", [pd.Timestamp("2024-01-01"), pd.Timedelta(0)])
def test_selected_dates_and_durations_keep_their_labels(numbered, origin):
    data = numbered.assign(site=origin + pd.to_timedelta(numbered["site"], unit="D"))
    fit = presto("y ~ s(.)", data, **OPTIONS)
    assert set(fit.get_level_effects("site").index) == set(data["site"])
    assert fit.predict(data, unseen="raise").notna().all(axis=None)
    assert fit.plot_effect("site", ax=Figure().subplots()).get_xlabel().startswith("site")


@pytest.mark.parametrize("is_loaded", [False, True])
def test_new_integer_id_is_an_unseen_level(numbered, numbered_fit, is_loaded, tmp_path):
    fit = numbered_fit
    if is_loaded:
        fit.save(tmp_path / "fit.orr")
        fit = load(tmp_path / "fit.orr")
    rows = numbered.iloc[[0] * 4].assign(site=[100, 5000, 9999, 99999])
    assert_allclose(fit.predict(rows)[1:], fit.predict(rows).iloc[[1] * 3])
    assert fit.predict(rows, unseen="nan")[0].isna().tolist() == [False, True, True, True]
    with pytest.raises(DataError, match=r"'site' has the level\(s\) 5000"):
        fit.predict(rows, unseen="raise")
    with pytest.warns(DataWarning, match="No row has a known label of 'site'"):
        fit.predict(rows[1:])


def test_unselected_integer_stays_a_number(numbered, numbered_fit):
    assert numbered_fit.predict(numbered[:1].assign(age=61), unseen="raise").notna().all(axis=None)
    with pytest.raises(DataError, match="'age' has 999"):
        numbered_fit.predict(numbered[:1].assign(age=999))


def test_estimands_treat_integer_ids_as_levels(numbered_fit):
    for at in ("overall", "mean"):
        margins = numbered_fit.get_margeff(at)
        assert "site" not in margins.summary_frame().index.get_level_values(-1)
        assert "'s(site)' are too many to list" in " ".join(str(margins.summary()).split())
    with pytest.raises(DataError, match="a level that the fit did not have"):
        numbered_fit.contrast("site", values=[100, 5000])


def test_plot_sorts_many_levels_by_prediction(numbered, numbered_fit):
    ax = numbered_fit.plot_effect("site", ax=Figure().subplots())
    [points] = ax.lines
    assert points.get_linestyle() == "None"
    assert len(points.get_ydata()) == 60
    assert (np.diff(points.get_ydata()) >= 0).all()
    sites = [int(label.get_text()) for label in ax.get_xticklabels()]
    rows = pd.DataFrame({"site": sites, **numbered[["x", "age"]].quantile(interpolation="higher")})
    assert_allclose(numbered_fit.predict(rows, "rare"), points.get_ydata()[ax.get_xticks()])
    assert ax.get_xticks()[[0, -1]].tolist() == [0, 59]


def test_pooled_level_effects_follow_rubins_rules(ids):
    rng = np.random.default_rng(0)
    imputations = [ids.assign(x=ids["x"] + rng.normal(size=len(ids))) for _ in range(3)]
    pooled = pool([polr("y ~ x + s(site)", data) for data in imputations])
    tables = pd.concat(fit.get_level_effects("site") for fit in pooled.fits).groupby("site")
    actual = pooled.get_level_effects("site")
    assert_allclose(actual[["count", "effect"]], tables[["count", "effect"]].mean())
    within = tables["effect_se"].agg(lambda se: (se**2).mean())
    assert_allclose(actual["effect_se"] ** 2, within + (1 + 1 / 3) * tables["effect"].var())
    ratios = pooled.odds_ratios(values={"site": SITES})["odds_ratio"]
    assert_allclose(np.log(ratios), actual["effect"][SITES[1:]] - actual["effect"][SITES[0]])


def test_pooling_refuses_an_integer_selected_in_some_imputations(numbered):
    shuffled = numbered.assign(site=np.random.default_rng(0).permutation(numbered["site"]))
    pooled = pool([presto("y ~ s(.)", data, **OPTIONS) for data in (numbered, shuffled)])
    with pytest.raises(DataError, match="only some imputations"):
        pooled.get_level_effects("site")
