"""Every pair of features works, or is refused by name as the compatibility table says."""

import re
from functools import cache
from itertools import combinations

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from ordinalrare import anova, polr, presto
from ordinalrare.compatibility import Feature, find_conflict

pytestmark = pytest.mark.filterwarnings("ignore::ordinalrare.DataWarning")


def simulate_frame(row_count=120):
    rng, site = np.random.default_rng(0), np.arange(row_count) % 8
    x, z = rng.normal(size=(2, row_count))
    y = np.digitize(x + rng.normal(size=8)[site] + rng.logistic(size=row_count), [-1.5, 0, 1.5])
    counts = {f"count{level}": (y == level) * 2 for level in range(4)}
    roles = {"stratum": site % 2, "weight": rng.uniform(1, 2, row_count)}
    groups = {"site": site, "rater": rng.integers(6, size=row_count)}
    return pd.DataFrame({"y": y, "x": x, "z": z, "flag": z > 0, **counts, **roles, **groups})


DATA = simulate_frame()

# For each feature, its arguments. "terms" is added to the formula, and "outcome" is its left side.
ARGUMENTS = {
    Feature.PRESTO: {"lam": 0.02},
    Feature.CONTINUOUS_OUTCOME: {"continuous": True},
    Feature.COUNT_TABLE: {"outcome": "cbind(count0, count1, count2, count3)"},
    Feature.DASK: {"data": dd.from_pandas(DATA, 1)},
    Feature.RANDOM_TERMS: {"terms": "(1 | site)"},
    Feature.CROSSED_RANDOM_TERMS: {"terms": "(1 | site) + (1 | rater)", "quadrature": 1},
    Feature.SMOOTH_TERMS: {"terms": "s(z, k=4)"},
    Feature.OFFSET: {"terms": "offset(z / 5)"},
    Feature.SCALE: {"scale": "flag"},
    Feature.NOMINAL: {"nominal": "x"},
    Feature.STRUCTURED_THRESHOLDS: {"threshold": "equidistant"},
    Feature.OTHER_FAMILY: {"family": "sequential"},
    Feature.FIRTH: {"firth": True},
    Feature.UNSTANDARDIZED: {"lam": 0.02, "standardize": False},
    Feature.LEVELS: {"levels": [0, 1, 2, 3]},
    Feature.RARE: {"rare": 0},
    Feature.SAMPLING_WEIGHTS: {"sampling_weights": "weight"},
    Feature.CLUSTERS: {"groups": "site"},
    Feature.SANDWICH: {"cov_type": "robust"},
    Feature.STRATA: {"strata": "stratum", "groups": "site"},
    Feature.SUBSET: {"subset": "weight > 1.1"},
    Feature.SAMPLE_FRACTION: {"sample_fraction": {0: 0.5}},
}
IMPLIED_FEATURES = {
    Feature.CROSSED_RANDOM_TERMS: {Feature.RANDOM_TERMS},
    Feature.UNSTANDARDIZED: {Feature.PRESTO},
    Feature.CLUSTERS: {Feature.SANDWICH},
    Feature.STRATA: {Feature.CLUSTERS, Feature.SANDWICH},
} | {
    Feature(f'test_parallel("{method}")'): {Feature.TEST_PARALLEL}
    for method in ("brant", "lr", "score", "wald")
}
METHODS = {
    Feature.ANOVA: lambda fit, smaller: anova(smaller(), fit)["pvalue"].iloc[-1],
    Feature.BOOTSTRAP: lambda fit, _: fit.bootstrap(2).params.iloc[:, 0],
    Feature.DROP1: lambda fit, _: fit.drop1()["pvalue"],
    Feature.PROFILE_INTERVAL: lambda fit, _: fit.conf_int(method="profile").iloc[0],
    Feature.TEST_SCALE: lambda fit, _: fit.test_scale()["pvalue"].iloc[-1],
    Feature.TEST_PARALLEL: lambda fit, _: fit.test_parallel()["pvalue"],
    Feature.TEST_PARALLEL_BRANT: lambda fit, _: fit.test_parallel("brant")["pvalue"],
    Feature.TEST_PARALLEL_LR: lambda fit, _: fit.test_parallel("lr")["pvalue"],
    Feature.TEST_PARALLEL_SCORE: lambda fit, _: fit.test_parallel("score")["pvalue"],
    Feature.TEST_PARALLEL_WALD: lambda fit, _: fit.test_parallel("wald")["pvalue"],
}


def can_write_together(first, second):
    """Return whether one call can have the arguments of the features `first` and `second`."""
    names = ARGUMENTS[first].keys() | ARGUMENTS[second].keys()
    needs_both_functions = "lam" in names and names & {"continuous", "nominal", "firth"}
    sets_errors_twice = {"cov_type", "groups"} <= names
    if first in IMPLIED_FEATURES.get(second, ()):
        return False
    return not (needs_both_functions or sets_errors_twice or {"outcome", "levels"} <= names)


@cache
def fit_features(*features, terms="x + weight"):
    arguments = {"outcome": "y", "data": DATA}
    for feature in features:
        arguments |= ARGUMENTS[feature]
        terms += " + " + arguments.pop("terms", "1")
    if Feature.COUNT_TABLE in features and "rare" in arguments:
        arguments["rare"] = "count0"
    if Feature.COUNT_TABLE in features and "sample_fraction" in arguments:
        arguments["sample_fraction"] = {"count0": 0.5}
    formula = f"{arguments.pop('outcome')} ~ {terms}"
    return (presto if "lam" in arguments else polr)(formula, **arguments)


def assert_agrees_with_table(features, compute_values):
    """Assert that `compute_values` gives finite numbers, or the table's error for `features`."""
    features = set(features).union(*(IMPLIED_FEATURES.get(feature, ()) for feature in features))
    if Feature.OTHER_FAMILY not in features:
        features.add(Feature.CUMULATIVE_FAMILY)
    if (match := find_conflict(features)) is None:
        assert np.isfinite(compute_values()).all()
        return
    subject, conflict = match
    pattern = f"(?i){re.escape(subject)} (does|do) not combine with "
    with pytest.raises(conflict.error_type, match=pattern + re.escape(conflict.conditions[0])):
        compute_values()


def test_every_feature_is_covered():
    untested_features = set(Feature) - ARGUMENTS.keys() - METHODS.keys()
    assert untested_features == {Feature.CUMULATIVE_FAMILY, Feature.LARGE_FACTOR}


@pytest.mark.parametrize("feature", ARGUMENTS, ids=lambda feature: feature.name)
def test_large_factor_fits_or_is_refused_by_name(feature):
    data = simulate_frame(2400).assign(page=[f"p{index % 1200}" for index in range(2400)])
    arguments = {"outcome": "y", "data": data} | ARGUMENTS[feature]
    if feature is Feature.DASK:
        arguments["data"] = dd.from_pandas(data, 1)
    formula = f"{arguments.pop('outcome')} ~ x + s(page) + {arguments.pop('terms', '1')}"
    fit_function = presto if "lam" in arguments else polr
    assert_agrees_with_table(
        [feature, Feature.SMOOTH_TERMS, Feature.LARGE_FACTOR],
        lambda: fit_function(formula, **arguments).bse,
    )


@pytest.mark.parametrize(
    "pair",
    [pair for pair in combinations(ARGUMENTS, 2) if can_write_together(*pair)],
    ids=lambda pair: "-".join(feature.name for feature in pair),
)
def test_pair_of_features_fits_or_is_refused_by_name(pair):
    assert_agrees_with_table(pair, lambda: fit_features(*pair).bse)


@pytest.mark.parametrize("method", METHODS, ids=lambda method: method.name)
@pytest.mark.parametrize("feature", ARGUMENTS, ids=lambda feature: feature.name)
def test_method_works_with_feature_or_is_refused_by_name(feature, method):
    def compute_values():
        return METHODS[method](fit_features(feature), lambda: fit_features(feature, terms="x"))

    assert_agrees_with_table([feature, method], compute_values)
