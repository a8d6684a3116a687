"""Strata and subpopulations."""

import dask.dataframe as dd
import numpy as np
import pytest
from numpy.testing import assert_allclose

from ordinalrare import DataError, load, polr, presto

DESIGN = {"groups": "psu", "strata": "stratum", "sampling_weights": "w"}


@pytest.mark.parametrize(("part", "subset"), [("all", None), ("inside", "inside")])
def test_stratified_fit_matches_survey_package(stratified_survey_sample, r_estimands, part, subset):
    fit = polr("y ~ x + arm", stratified_survey_sample, subset=subset, **DESIGN)
    expected = r_estimands["survey"][part]
    assert_allclose(fit.params, expected["params"], atol=1e-4)
    assert_allclose(fit.bse, expected["bse"], rtol=1e-3)
    assert fit.df_design == expected["df"]
    proportion = polr("y ~ 1", stratified_survey_sample, subset=subset, **DESIGN).marginal_means(
        level=4
    )
    assert_allclose(proportion.summary_frame().iloc[0, :2], expected["top"], rtol=1e-6)


def test_population_proportion_includes_predictor_sampling_variance(stratified_survey_sample):
    """A logistic fit's mean prediction equals the sample proportion, for any predictors."""
    proportions = [
        polr(
            formula, stratified_survey_sample.assign(top=stratified_survey_sample.y > 2), **DESIGN
        ).marginal_means(level=True)
        for formula in ("top ~ x + arm", "top ~ 1")
    ]
    assert_allclose(
        *(proportion.summary_frame().iloc[:, :2] for proportion in proportions), rtol=1e-6
    )


def test_sampling_units_are_nested_in_strata(stratified_survey_sample):
    unique_ids = stratified_survey_sample.assign(
        psu=stratified_survey_sample.stratum.astype(str)
        + "-"
        + stratified_survey_sample.psu.astype(str)
    )
    shuffled_data = unique_ids.sample(frac=1, random_state=0)
    assert_allclose(
        polr("y ~ x", shuffled_data, **DESIGN).bse,
        polr("y ~ x", stratified_survey_sample, **DESIGN).bse,
    )


def test_missing_rows_are_treated_as_subpopulation(stratified_survey_sample):
    incomplete_fit = polr(
        "y ~ x",
        stratified_survey_sample.assign(
            x=stratified_survey_sample.x.where(stratified_survey_sample.inside)
        ),
        **DESIGN,
    )
    assert_allclose(
        incomplete_fit.bse, polr("y ~ x", stratified_survey_sample, subset="inside", **DESIGN).bse
    )


def test_bootstrap_resamples_within_strata(stratified_survey_sample):
    fit = polr("y ~ x + arm", stratified_survey_sample, **DESIGN)
    assert_allclose(fit.bootstrap(600).bse[:3], fit.bse[:3], rtol=0.15)


def test_presto_saves_strata_and_subset(stratified_survey_sample, tmp_path):
    fit = presto(
        "y ~ x + arm", stratified_survey_sample, subset=stratified_survey_sample.inside, **DESIGN
    )
    fit.save(tmp_path / "fit.orr", data=True)
    loaded_fit = load(tmp_path / "fit.orr")
    assert "8 strata" in " ".join(str(loaded_fit.summary()).split())
    assert_allclose(*(model.contrast("arm", "win").summary_frame() for model in (fit, loaded_fit)))


def test_invalid_strata_raise(stratified_survey_sample):
    with pytest.raises(DataError, match="strata 3 have one sampling unit"):
        polr(
            "y ~ x",
            stratified_survey_sample[
                (stratified_survey_sample.stratum != 3) | (stratified_survey_sample.psu == 1)
            ],
            **DESIGN,
        )
    with pytest.raises(DataError, match="strata is missing"):
        polr(
            "y ~ x",
            stratified_survey_sample.assign(
                stratum=stratified_survey_sample.stratum.replace(1, np.nan)
            ),
            **DESIGN,
        )
    with pytest.raises(ValueError, match="strata="):
        polr("y ~ x + (1 | psu)", stratified_survey_sample, strata="stratum")
    with pytest.raises(ValueError, match="strata"):
        polr("y ~ x", dd.from_pandas(stratified_survey_sample, 2), **DESIGN)
