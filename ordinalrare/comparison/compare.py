"""Cross-validate several models on the same folds."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ordinalrare.comparison.ordinal import format_model_name, plan_ordinal_comparison
from ordinalrare.comparison.placement import plan_placement_comparison
from ordinalrare.comparison.plan import CrossValidationPlan
from ordinalrare.comparison.table import Comparison
from ordinalrare.exceptions import DataError
from ordinalrare.ordinal.results import OrdinalResults
from ordinalrare.placement import L2PResults
from ordinalrare.runtime import make_progress_bar
from ordinalrare.sampling import folds


def compare(
    *fits: Any, cv: Any = 5, random_state: int = 0, progress: bool | None = None
) -> Comparison:
    """Cross-validate models on the same folds, retuning each inside every fold.

    Given one fit, default baseline models are added: proportional odds and logistic regression on
    the rare level for ``presto``; boosting, nearest neighbors and no predictors for ``l2p``.

    Parameters
    ----------
    *fits : OrdinalResults or L2PResults
        Fits of one outcome in one frame, or one list of them, or a dict of names and fits. Only
        rows that all of them used are compared.
    cv : int or scikit-learn splitter
        The number of folds, stratified by outcome. Groups stay together. If an ``l2p`` fit has
        a ``time``, its forward-chaining folds replace a number.
    random_state : int
        Seed of the folds.
    progress : bool, optional
        False hides the progress bar of a long run.

    Returns
    -------
    Comparison
        It prints as one table; ``to_frame()`` returns the numbers.
    """
    cv = folds.validate_cv(cv)
    models = _name_models(fits)
    first_name, first_fit = next(iter(models.items()))
    make_plan = (
        plan_ordinal_comparison
        if isinstance(first_fit, OrdinalResults)
        else plan_placement_comparison
    )
    plan = make_plan(models, cv, random_state)
    if not plan.fold_indices:
        raise DataError(
            f"cv={cv!r} gives no fold with held-out rows: there is one group, or each level is in "
            "one fold."
        )
    fold_weights = np.array([plan.weights[test].sum() for _, test in plan.fold_indices])
    notes = [
        f"{plan.note} Differences are from {first_name}, paired by fold; one under twice its "
        "standard error may be noise."
    ]
    if len({fit.formula for fit in models.values()}) > 1:
        notes += [f"{name}: {fit.formula}" for name, fit in models.items()]
    if len({fit.nobs for fit in models.values()}) > 1:
        notes.append("The models were fitted on different rows; only those in common are used.")
    title = f"Held-out comparison: {len(fold_weights)} folds, {fold_weights.sum():,.0f} cases"
    return Comparison(title, _compute_fold_scores(plan, progress), fold_weights, notes)


def _name_models(fits: tuple[Any, ...]) -> dict[str, Any]:
    """Return ``fits`` by unique name, whether passed singly, as a list or as a mapping."""
    collection: Any = (
        fits[0] if len(fits) == 1 and isinstance(fits[0], Mapping | list | tuple) else fits
    )
    models = list(collection.values() if isinstance(collection, Mapping) else collection)
    is_ordinal = all(isinstance(fit, OrdinalResults) for fit in models)
    if not models or not (is_ordinal or all(isinstance(fit, L2PResults) for fit in models)):
        raise TypeError(
            "compare takes fits from presto and polr, or else fits from l2p; got "
            f"{[type(fit).__name__ for fit in models]}."
        )
    if isinstance(collection, Mapping):
        names = list(map(str, collection))
    else:
        names = [format_model_name(fit) if is_ordinal else "L2P" for fit in models]
    names = [
        f"{name} ({index + 1})" if names.count(name) > 1 else name
        for index, name in enumerate(names)
    ]
    return dict(zip(names, models))


def _compute_fold_scores(plan: CrossValidationPlan, progress: bool | None) -> pd.DataFrame:
    """Return the scores of ``plan``, with a row per score and model, and a column per fold.

    ``progress`` controls the progress bar.
    """
    tables = {}
    with make_progress_bar(
        len(plan.scorers) * len(plan.fold_indices), "Comparing", progress
    ) as bar:
        for name, scorer in plan.scorers.items():
            fold_scores = []
            for train, test in plan.fold_indices:
                fold_scores.append(scorer(name, train, test))
                bar.update()
            tables[name] = pd.DataFrame(fold_scores).T
    table = pd.concat(tables, names=["model", "score"]).swaplevel()
    score_order = pd.factorize(table.index.get_level_values("score"))[0]
    return table.iloc[np.argsort(score_order, kind="stable")]
