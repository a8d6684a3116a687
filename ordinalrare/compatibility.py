"""The compatibility table: the features and methods that are refused together.

Every combination of these features that ``CONFLICTS`` does not list works. The manual prints this
table, and a test tries every pair.
"""

import textwrap
from collections.abc import Collection, Mapping
from enum import StrEnum
from typing import NamedTuple

from ordinalrare.exceptions import DataError, FormulaError, LimitError


class Feature(StrEnum):
    """A property of a model or its data, or a method of its results. The value is its name."""

    PRESTO = "presto"
    CONTINUOUS_OUTCOME = "a continuous outcome"
    COUNT_TABLE = "cbind()"
    DASK = "a Dask DataFrame"
    RANDOM_TERMS = "random terms"
    CROSSED_RANDOM_TERMS = "crossed random terms"
    SMOOTH_TERMS = "s() terms"
    LARGE_FACTOR = "s() of a factor with over 1,000 levels"
    OFFSET = "offset()"
    SCALE = "scale="
    NOMINAL = "nominal="
    STRUCTURED_THRESHOLDS = "threshold="
    CUMULATIVE_FAMILY = "the cumulative family"
    OTHER_FAMILY = "family="
    FIRTH = "firth=True"
    UNSTANDARDIZED = "standardize=False"
    LEVELS = "levels="
    RARE = "rare="
    SAMPLING_WEIGHTS = "sampling_weights"
    SAMPLE_FRACTION = "sample_fraction="
    CLUSTERS = "clusters"
    SANDWICH = "groups=, strata= or cov_type="
    STRATA = "strata="
    SUBSET = "subset="

    ANOVA = "anova()"
    BOOTSTRAP = "bootstrap()"
    DROP1 = "drop1()"
    PROFILE_INTERVAL = "a profile interval"
    TEST_SCALE = "test_scale()"
    TEST_PARALLEL = "test_parallel()"
    TEST_PARALLEL_BRANT = 'test_parallel("brant")'
    TEST_PARALLEL_LR = 'test_parallel("lr")'
    TEST_PARALLEL_SCORE = 'test_parallel("score")'
    TEST_PARALLEL_WALD = 'test_parallel("wald")'


class Conflict(NamedTuple):
    """A row of the table: each of ``subjects`` is refused if all of ``conditions`` are present.

    ``explanation`` has the reason and the remedy, in which ``{outcome}`` is the outcome's name and
    ``{term}`` the term at fault.
    """

    subjects: tuple[Feature, ...]
    conditions: tuple[Feature, ...]
    explanation: str
    error_type: type[ValueError] = ValueError


_CLASSICAL_METHODS = (
    Feature.ANOVA,
    Feature.DROP1,
    Feature.PROFILE_INTERVAL,
    Feature.TEST_PARALLEL,
    Feature.TEST_SCALE,
)
_LIKELIHOOD_METHODS = (
    Feature.ANOVA,
    Feature.PROFILE_INTERVAL,
    Feature.TEST_PARALLEL_LR,
    Feature.TEST_PARALLEL_BRANT,
)
_DESIGN_EXPLANATION = (
    "It is not valid with sampling weights or clusters. By default drop1(), test_parallel() and "
    "conf_int() allow for them, and so does aic."
)

_SENTENCE_STARTS = {
    Feature.DASK: "A Dask DataFrame does",
    Feature.PROFILE_INTERVAL: "A profile interval does",
    Feature.RANDOM_TERMS: "Random terms do",
    Feature.SAMPLING_WEIGHTS: "sampling_weights do",
}

# Of the rows that apply, the first one is reported.
CONFLICTS = (
    Conflict(
        (Feature.COUNT_TABLE,),
        (Feature.DASK,),
        "It needs a pandas frame. Melt the counts, and pass weights=.",
        FormulaError,
    ),
    Conflict(
        (Feature.STRATA, Feature.SUBSET), (Feature.DASK,), "Pass a pandas DataFrame.", DataError
    ),
    Conflict(
        (Feature.RANDOM_TERMS,),
        (Feature.DASK,),
        "Pass data.compute(), or drop the terms and pass groups= for cluster-robust "
        "standard errors.",
        FormulaError,
    ),
    Conflict(
        (Feature.COUNT_TABLE,),
        (Feature.SAMPLING_WEIGHTS,),
        "Its columns are counts. Melt them to one row for each observation.",
    ),
    Conflict(
        (Feature.LEVELS, Feature.COUNT_TABLE),
        (Feature.CONTINUOUS_OUTCOME,),
        "It declares levels. Omit continuous=True.",
    ),
    Conflict(
        (Feature.RARE,),
        (Feature.CONTINUOUS_OUTCOME,),
        "Pass that number to exceedance(), or as level= to the methods that take it.",
        DataError,
    ),
    Conflict(
        (
            Feature.NOMINAL,
            Feature.SCALE,
            Feature.STRUCTURED_THRESHOLDS,
            Feature.FIRTH,
            Feature.OTHER_FAMILY,
            Feature.RANDOM_TERMS,
            Feature.DASK,
            Feature.SAMPLE_FRACTION,
        ),
        (Feature.CONTINUOUS_OUTCOME,),
        "Bin it, as in cut({outcome}, breaks), or list its values in levels= if they are few.",
        DataError,
    ),
    Conflict(
        (Feature.LARGE_FACTOR,),
        (Feature.RANDOM_TERMS,),
        "Write {term} as a random term too, or write each (1 | g) as s(g).",
        LimitError,
    ),
    Conflict(
        (Feature.LARGE_FACTOR,),
        (Feature.CONTINUOUS_OUTCOME,),
        "Bin the outcome, as in cut({outcome}, breaks), or merge the rare levels of {term}.",
        LimitError,
    ),
    Conflict(
        (Feature.FIRTH,),
        (Feature.NOMINAL, Feature.CUMULATIVE_FAMILY),
        'Jeffreys\' prior is infinite where curves touch. Use presto, or family="sequential".',
    ),
    *(
        Conflict((Feature.FIRTH,), (condition,), "Use presto instead.")
        for condition in (Feature.SCALE, Feature.RANDOM_TERMS, Feature.SMOOTH_TERMS)
    ),
    *(
        Conflict(
            (Feature.SCALE,),
            (Feature.OFFSET, condition),
            "Shrinkage centers the scale columns, which would change the offset's slope. Make the "
            "offset a plain term.",
        )
        for condition in (Feature.PRESTO, Feature.SMOOTH_TERMS)
    ),
    Conflict(
        (Feature.SAMPLING_WEIGHTS,),
        (Feature.RANDOM_TERMS,),
        "They would need a weight for each stage of sampling. Drop the terms, and pass groups= for "
        "cluster-robust standard errors.",
    ),
    Conflict(
        (Feature.SAMPLE_FRACTION,),
        (Feature.SAMPLING_WEIGHTS,),
        "Both correct for the sampling. Omit it, and divide each row's weight by its level's "
        "fraction unless the weights allow for that already.",
    ),
    Conflict(
        (Feature.RANDOM_TERMS,),
        (Feature.SANDWICH,),
        "These ask for sandwich standard errors, and the terms already allow for their groups. To "
        'set only the folds by groups=, add cov_type="nonrobust".',
    ),
    Conflict(
        (Feature.UNSTANDARDIZED,), (Feature.SMOOTH_TERMS,), "They have no units. Omit standardize=."
    ),
    Conflict(
        _CLASSICAL_METHODS,
        (Feature.SMOOTH_TERMS,),
        "They are shrunk. The summary tests each of them, wald_test() tests the other terms, and "
        "compare() scores whole models.",
    ),
    Conflict(
        _CLASSICAL_METHODS,
        (Feature.PRESTO,),
        "It needs an unpenalised fit. Fit the formula with polr.",
    ),
    Conflict((Feature.TEST_SCALE,), (Feature.FIRTH,), "Fit without it."),
    Conflict(
        (Feature.TEST_PARALLEL_BRANT,),
        (Feature.OTHER_FAMILY,),
        'Brant\'s test is for the cumulative logit model. Use method="lr".',
    ),
    Conflict(
        (Feature.BOOTSTRAP,),
        (Feature.DASK,),
        "It needs the training rows in memory. Fit on a pandas sample for it.",
        DataError,
    ),
    Conflict(
        (Feature.TEST_PARALLEL_SCORE, Feature.TEST_PARALLEL_BRANT),
        (Feature.RANDOM_TERMS,),
        'Use method="lr".',
    ),
    Conflict(
        (Feature.TEST_PARALLEL_WALD, Feature.TEST_PARALLEL_BRANT),
        (Feature.SCALE,),
        'Use method="lr" or "score".',
    ),
    Conflict(
        (Feature.TEST_PARALLEL_BRANT,),
        (Feature.STRUCTURED_THRESHOLDS,),
        'Brant\'s test is for flexible thresholds. Use method="lr".',
    ),
    Conflict(
        (Feature.TEST_PARALLEL_BRANT,),
        (Feature.SAMPLE_FRACTION,),
        'The dichotomized outcomes of such a sample are not logistic. Use method="lr".',
    ),
    *(
        Conflict(_LIKELIHOOD_METHODS, (condition,), _DESIGN_EXPLANATION)
        for condition in (Feature.SAMPLING_WEIGHTS, Feature.CLUSTERS)
    ),
    Conflict(
        (Feature.TEST_PARALLEL_LR,),
        (Feature.FIRTH, Feature.CUMULATIVE_FAMILY),
        'Jeffreys\' prior of free slopes is infinite where curves touch. Use method="score".',
    ),
    Conflict(
        (Feature.BOOTSTRAP,),
        (Feature.SMOOTH_TERMS,),
        "A resample's repeated rows would be fitted as nonlinear components. conf_int() and "
        "get_prediction() allow for the shrinkage.",
    ),
    Conflict(
        (Feature.BOOTSTRAP,),
        (Feature.CROSSED_RANDOM_TERMS,),
        'They have no independent groups to resample. Use conf_int(method="profile").',
    ),
)


def select_features(is_present: Mapping[Feature, object]) -> frozenset[Feature]:
    """Return the features whose value in ``is_present`` is true."""
    return frozenset(feature for feature, value in is_present.items() if value)


def find_conflict(features: Collection[Feature]) -> tuple[Feature, Conflict] | None:
    """Return the subject and the first compatibility-table conflict among ``features``."""
    for conflict in CONFLICTS:
        if all(condition in features for condition in conflict.conditions):
            for subject in conflict.subjects:
                if subject in features:
                    return subject, conflict
    return None


def validate_features(
    features: Collection[Feature], outcome_name: str = "y", term: str = "g"
) -> None:
    """Raise the error of the first compatibility-table conflict among ``features``, if any.

    ``outcome_name`` and ``term`` are for its message.
    """
    if (match := find_conflict(features)) is None:
        return
    subject, conflict = match
    raise conflict.error_type(
        f"{_SENTENCE_STARTS.get(subject, f'{subject} does')} not combine with "
        f"{' and '.join(conflict.conditions)}. "
        + conflict.explanation.format(outcome=outcome_name, term=term)
    )


def format_table() -> str:
    """Return the table as text: each condition, and under it what is refused with it."""
    refused: dict[str, list[Feature]] = {}
    for conflict in CONFLICTS:
        refused.setdefault(" and ".join(conflict.conditions), []).extend(conflict.subjects)
    return "\n".join(
        f"Refused with {condition}:\n"
        + textwrap.fill("; ".join(subjects), 88, initial_indent="    ", subsequent_indent="    ")
        for condition, subjects in refused.items()
    )
