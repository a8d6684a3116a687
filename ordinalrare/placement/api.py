"""The formula interface of Learning to Place: the function ``l2p``."""

from typing import Any, Literal

from ordinalrare.design import get_caller_scope, prepare_sample, read_numeric_outcome
from ordinalrare.design.dask.scan import is_dask
from ordinalrare.design.sample.counts import is_count_formula
from ordinalrare.exceptions import FormulaError
from ordinalrare.placement.dask import sample_partitions
from ordinalrare.placement.data.options import CountOption, L2POptions, PlacementMethod
from ordinalrare.placement.predictors import PredictorBuilder
from ordinalrare.placement.record import L2PFit
from ordinalrare.placement.results import L2PResults
from ordinalrare.placement.training.fit import check_outcome, fit_placement_model


def l2p(
    formula: str,
    data: Any,
    *,
    classifier: Any = "boosting",
    pairs: CountOption = "auto",
    neighbors: int = 0,
    voters: CountOption = "auto",
    placement: PlacementMethod = "rank",
    label: Any = None,
    weights: Any = None,
    exposure: str | None = None,
    groups: Any = None,
    time: Any = None,
    missing: Literal["keep", "drop", "raise"] = "keep",
    na_values: Any = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
    progress: bool = True,
) -> L2PResults:
    """Predict a heavy-tailed outcome by Learning to Place.

    A classifier learns which of two cases has the larger outcome. A new case is then compared
    with known ones and placed among them, so that the predictions keep the outcome's tail. Each
    case also gets a predictive distribution, for quantiles, intervals, means and exceedances.

    Parameters
    ----------
    formula : str
        Such as ``"sales ~ fame + genre"``. It is Python code: never use an untrusted formula.
    data : DataFrame, dict or Dask DataFrame
        The known cases. Of a Dask DataFrame, a sample that keeps the outcome's tail is used.
    classifier : {"boosting", "forest"} or scikit-learn classifier
        The pair classifier. "forest" is the paper's; it and yours see ``[f_i, f_j]``.
    pairs : "auto", "all" or int
        Partners of each case, the paper's n_s. "auto" is up to 20, among at most 200,000 cases.
    neighbors : int, default 0
        How many of those partners are the nearest in outcome order, the paper's k.
    voters : "auto", "all" or int
        Known cases that a new one is compared with, spread evenly over the outcome's ranks.
        "auto" is 40, or 1,000 for ``placement="vote"``.
    placement : {"rank", "median", "mean", "vote"}
        "rank" gives the known outcome at the rank of the case's mean win probability, which
        keeps the tail and the zeros. "median" gives the median of the case's distribution,
        which is closer case by case but shrinks the tail. "mean" gives its mean, which suits
        totals and squared error. "vote" is the paper's: the midpoint of the bin with most votes.
    label : str or array-like, optional
        The column that names the cases in the report. By default the index does.
    weights : str or array-like, optional
        How much each case counts. Their scale does not matter.
    exposure : str, optional
        The column of each case's time at risk, or size, which new cases need too. Leave the
        outcome as the total, and do not divide it. Its effect is estimated, with a prior of
        proportionality; outside the range that the data supports, means are exactly proportional.
    groups : str or array-like, optional
        Clusters to keep together in cross-validation, when new cases come from new clusters.
    time : str or array-like, optional
        Numbers or dates, when new cases come later. The folds then run forward, so that the
        distributions allow for drift, and the summary measures it. It is no predictor unless the
        formula names it.
    missing : {"keep", "drop", "raise"}
        What to do with rows that lack a predictor. "keep" uses missingness as a feature; with the
        others, such a new row gives NaN. Rows that lack the outcome are dropped, or with "raise"
        are an error.
    na_values : list or dict, optional
        Values that stand for a missing one: of the outcome, or by column. New data is read alike.
    random_state : int, RandomState or None, default 0
        Seed for pairs, folds and any classifier that has none of its own.
    n_jobs : int, optional
        Threads; by default every core. The results do not depend on it.
    progress : bool, default True
        Show a progress bar when the work lasts more than a few seconds.

    Returns
    -------
    L2PResults
        The fitted model, with ``predict``, ``quantile``, ``report``, ``summary`` and more.

    References
    ----------
    Wang, Varol and Eliassi-Rad, "L2P: An Algorithm for Estimating Heavy-tailed Outcomes".

    Examples
    --------
    >>> from ordinalrare import datasets, l2p
    >>> books = datasets.make_books()
    >>> fit = l2p("sales ~ fame + genre", books[:1500], label="title")
    >>> report = fit.report(books[1500:1503])
    """
    options = L2POptions(
        classifier=classifier,
        pairs=pairs,
        neighbors=neighbors,
        voters=voters,
        placement=placement,
        random_state=random_state,
        n_jobs=n_jobs,
        progress=progress,
    )
    read_options: dict[str, Any] = {
        "scope": get_caller_scope(),
        "missing": missing,
        "na_values": na_values,
        "for_trees": True,
        "exposure": exposure,
    }
    read_options |= {"label": label, "weights": weights, "groups": groups, "time": time}
    if is_count_formula(formula):
        raise FormulaError("l2p predicts one number. For counts by level in cbind(), use presto.")
    if is_dask(data):
        sample, population_size = sample_partitions(
            formula, data, options.random_state, **read_options
        )
    else:
        sample = prepare_sample(formula, data, **read_options)
        population_size = len(sample.rows)
    if sample.design.random_terms:
        raise FormulaError(
            "l2p takes no random terms. Pass groups= to keep a group's rows together in its folds."
        )
    if sample.design.smooth_factors:
        raise FormulaError(
            "l2p fits nonlinear effects itself, and takes no "
            f"{next(iter(sample.design.smooth_factors))}. Name the column without s()."
        )
    y = read_numeric_outcome(sample)
    check_outcome(y, options, sample.design.column_count)  # before the matrix takes time and memory
    predictors = PredictorBuilder(sample.design, keeps_missing=missing == "keep")
    model = fit_placement_model(
        predictors.build_training_data(sample, y), options, defer_cross_validation=True
    )
    label_column, time_column = (name if isinstance(name, str) else None for name in (label, time))
    return L2PResults(
        L2PFit(sample, predictors, y, model, label_column, time_column, population_size)
    )
