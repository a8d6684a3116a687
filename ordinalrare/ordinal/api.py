"""``presto`` and ``polr``: from a formula and a frame to results."""

from collections.abc import Generator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Literal

import pandas as pd

from ordinalrare.compatibility import Feature, select_features, validate_features
from ordinalrare.design import (
    ContinuousLevels,
    OutcomeLevels,
    get_caller_scope,
    prepare_sample,
    read_numeric_outcome,
)
from ordinalrare.design.dask.scan import is_dask, scan_partitions
from ordinalrare.design.matrix.design import check_unique_names
from ordinalrare.design.sample.counts import is_count_formula
from ordinalrare.design.sample.outcome import is_continuous_outcome
from ordinalrare.exceptions import ConvergenceWarning, format_values, warn_at_caller
from ordinalrare.ordinal.data.dask import DaskModelFrame
from ordinalrare.ordinal.data.model_frame import ModelFrame
from ordinalrare.ordinal.data.model_validation import (
    check_enough_rows,
    expand_coded_factors,
    validate_model,
)
from ordinalrare.ordinal.data.sample_fractions import read_sample_fractions
from ordinalrare.ordinal.fitting.fit import fit_model
from ordinalrare.ordinal.fitting.problem.options import (
    CovarianceType,
    FitOptions,
    resolve_penalty_name,
)
from ordinalrare.ordinal.fitting.problem.problem import Problem
from ordinalrare.ordinal.inference.continuous_context import make_fit_context
from ordinalrare.ordinal.inference.core.degrees_of_freedom import check_clusters
from ordinalrare.ordinal.inference.diagnostics import check_fit
from ordinalrare.ordinal.results import OrdinalResults, make_results
from ordinalrare.runtime import limit_blas_threads, make_progress_bar
from ordinalrare.sampling.folds import reindex_cv_pairs

_MIN_PROGRESS_BAR_COST = 1e6  # rows times parameters; a smaller fit is too quick for a bar


def presto(
    formula: str,
    data: Any,
    *,
    lam: float | Sequence[float] | str = "cv",
    penalty: str | None = None,
    slope_penalty: float = 0.0,
    parallel: Sequence[str] | str = (),
    scale: Sequence[str] | str | None = None,
    threshold: str = "flexible",
    standardize: bool = True,
    cv: Any = 5,
    scoring: str = "log_loss",
    link: str = "logit",
    family: str = "cumulative",
    quadrature: int | Literal["auto", "ep"] = "auto",
    levels: Sequence[Any] | None = None,
    rare: Any = None,
    weights: Any = None,
    sampling_weights: Any = None,
    sample_fraction: Mapping[Any, float] | None = None,
    groups: Any = None,
    strata: Any = None,
    subset: Any = None,
    cov_type: CovarianceType | None = None,
    missing: Literal["drop", "raise"] = "drop",
    na_values: Any = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> OrdinalResults:
    """Fit an ordinal regression whose slopes may differ by threshold but are fused together.

    The model is ``link(P(Y <= k)) = threshold_k - x'slope_k``. The fit minimizes the mean negative
    log-likelihood plus ``lam`` times a penalty on ``slope_k - slope_(k-1)``, among the curves that
    cross on no training row. Levels or terms that separate the outcome get a weak prior; if the
    separation is complete, or columns are many for the rows, all slopes are shrunk.

    Parameters
    ----------
    formula : str
        As in R, such as ``"stage ~ age + log(bmi)"``. It is run as Python code. Counts by level
        are written ``"cbind(none, mild, severe) ~ dose"``. ``s(x)`` is a smooth curve, ``s(g)`` a
        factor whose levels are pooled, and ``s(.)`` one or the other of every other column. For
        the best probabilities, use ``"stage ~ s(.)"`` with ``lam="evidence"``. Random terms are
        as in lme4: ``(1 | id)``, ``(time | id)``, ``(time || id)``, ``(1 | school/class)``.
    data : DataFrame
        A pandas, polars or Dask frame, or a dict of columns.
    lam : float, sequence of float, "cv", "cv1se", "aic", "bic" or "evidence"
        The penalty's strength, values to cross-validate, or the rule that chooses it.
        ``"evidence"`` maximizes the marginal likelihood, and needs the ridge.
    penalty : {"lasso", "ridge", "group"}, optional
        Fuse single differences, shrink all smoothly, or free and fuse whole terms. By default the
        lasso, or with ``lam="evidence"`` the ridge.
    slope_penalty : float
        The penalty on the first slopes, relative to that on differences. 1 suits many columns
        with weak effects.
    parallel : str or sequence of str
        Terms held to one slope, by name or in formula syntax, such as ``"a * b"``.
    scale : str or sequence of str, optional
        Terms z, as in ``"b + c"``, that change the latent scale: the right side of the model is
        divided by ``exp(z'scale)``. They need not be in the formula; those that are have one slope.
    threshold : {"flexible", "equidistant", "symmetric"}
        Hold all the gaps between thresholds equal, or those that mirror each other. Slopes that
        differ by threshold take the same structure.
    standardize : bool
        Penalize per standard deviation of each column. Results are always in the user's units.
    cv : int, scikit-learn splitter, or list of (train, test) positions
        The number of folds, which are stratified by level, or the folds themselves.
    scoring : {"log_loss", "brier", "rare_log_loss", "rare_brier"}
        What cross-validation minimizes.
    link : {"logit", "probit", "cloglog", "loglog", "cauchit"}
        As R's ``clm`` defines them.
    family : {"cumulative", "sequential", "adjacent"}
        The link acts on P(Y <= k), on P(Y = k | Y >= k), or on P(Y = k | Y is k or k + 1).
    quadrature : "auto", "ep" or int
        How random effects are integrated out: by adaptive Gauss-Hermite quadrature with this many
        nodes, as ``clmm``'s ``nAGQ``; 1 is Laplace's approximation, and "ep" is expectation
        propagation. "auto" gives a single random intercept or slope as many nodes as it needs.
        Other models get Laplace's approximation or, where the groups say too little for it, "ep".
    levels : sequence, optional
        The outcome's labels, lowest first. Needed for text that is not an ordered categorical.
    rare : label, optional
        The level of interest; by default the rarer of the two ends.
    weights : str or array, optional
        Counts: the fit equals that of the repeated rows.
    sampling_weights : str or array, optional
        Survey or down-sampling weights. Their scale is irrelevant. Standard errors are sandwich.
    sample_fraction : dict, optional
        For rows that were sampled by outcome, as in a case-control study, the fraction that was
        kept of each level, such as ``{"impression": 0.02}``. Other levels were kept whole.
        Estimates, predictions, averages and held-out scores are then those of the population.
    groups : str or array, optional
        Clusters. They stay together in folds and resamples. Standard errors are cluster-robust.
    strata : str or array, optional
        A survey's strata, within which its ``groups`` (PSUs) are numbered; without groups, within
        which rows were drawn. Standard errors, degrees of freedom and resamples follow the design.
    subset : str or array, optional
        The rows to fit, as flags or as a condition such as ``"age >= 65"``. Unlike a filter on the
        frame, it keeps the design: sampling units that have no such rows still count.
    cov_type : {"nonrobust", "robust", "cluster"}, optional
        Standard errors from the model, the sandwich, or the sandwich over ``groups``, which is the
        default if there are any. With ``sampling_weights`` they are always sandwich.
    missing : {"drop", "raise"}
        What to do with incomplete rows.
    na_values : list or dict, optional
        Values that stand for a missing one, such as 99: of the outcome, or by column. New data is
        read alike. An empty list says that a column has none, whatever its values look like.
    random_state : int, RandomState or None
        Seed of the folds.
    n_jobs : int, optional
        Threads for large fits; by default one for each core. It never changes the result.
    progress : bool, optional
        False hides the progress bar of a long fit.

    Returns
    -------
    OrdinalResults
        The fitted model.

    References
    ----------
    Faletto and Bien (2023), "Predicting Rare Events by Shrinking Towards Proportional Odds", ICML.

    Examples
    --------
    >>> from ordinalrare import datasets, presto
    >>> fit = presto("stage ~ age + bmi", datasets.make_stages(), lam="cv")
    >>> fit.rare
    'severe'
    """
    options = FitOptions(
        link=link,
        family=family,
        threshold=threshold,
        quadrature=quadrature,
        penalty=resolve_penalty_name(penalty, lam),
        lam=lam,
        slope_penalty=slope_penalty,
        standardize=standardize,
        cv=cv,
        scoring=scoring,
        cov_type=_resolve_cov_type(cov_type, groups, strata),
        has_sampling_weights=sampling_weights is not None,
        random_state=random_state,
        n_jobs=n_jobs,
    )
    roles = {"weights": weights, "sampling_weights": sampling_weights, "groups": groups}
    roles |= {"strata": strata, "subset": subset}
    frame = _build_model_frame(formula, data, scale, levels, missing, na_values, roles, None)
    parallel_terms = (
        *_expand_terms(frame, parallel, "parallel"),
        *frame.design.location_terms_in_scale,
    )
    options = replace(
        options, cv=_reindex_folds(frame, options.cv), parallel=tuple(dict.fromkeys(parallel_terms))
    )
    return _fit_and_check(frame, options, rare, sample_fraction, progress)


def polr(
    formula: str,
    data: Any,
    *,
    nominal: Sequence[str] | str = (),
    scale: Sequence[str] | str | None = None,
    threshold: str = "flexible",
    continuous: bool = False,
    firth: bool = False,
    cov_type: CovarianceType | None = None,
    link: str = "logit",
    family: str = "cumulative",
    quadrature: int | Literal["auto", "ep"] = "auto",
    levels: Sequence[Any] | None = None,
    rare: Any = None,
    weights: Any = None,
    sampling_weights: Any = None,
    sample_fraction: Mapping[Any, float] | None = None,
    groups: Any = None,
    strata: Any = None,
    subset: Any = None,
    missing: Literal["drop", "raise"] = "drop",
    na_values: Any = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> OrdinalResults:
    """Fit an unpenalized ordinal regression: by default, proportional odds.

    The model is ``link(P(Y <= k)) = threshold_k - x'slope``, in the sign of R's ``clm``. An
    outcome of numbers that are more than 50, or that hardly repeat, is *continuous*: each distinct
    value is a level, as in ``rms::orm``, however many there are.

    Parameters
    ----------
    formula, data
        As in ``presto``.
    nominal : str or sequence of str
        Terms of the formula that get a slope for each threshold (partial proportional odds), by
        name or in formula syntax, such as ``"a * b"``.
    scale : str or sequence of str, optional
        Terms z, as in ``"b + c"``, that change the latent scale: the right side of the model is
        divided by ``exp(z'scale)``. They need not be in the formula.
    threshold : {"flexible", "equidistant", "symmetric"}
        As in ``presto``.
    continuous : bool
        Treat a numeric outcome as continuous even if it has few distinct values, as a count may.
    firth : bool
        Multiply the likelihood by Jeffreys' prior (Firth 1993). Estimates are then finite under
        separation, and less biased in small samples.
    link, family, quadrature, levels, rare, missing, na_values, n_jobs, progress
        As in ``presto``.
    weights, sampling_weights, sample_fraction, groups, strata, subset, cov_type
        As in ``presto``.

    Returns
    -------
    OrdinalResults
        The fitted model; of a continuous outcome, a ``ContinuousResults``.

    Raises
    ------
    SeparationError
        If the levels are split so completely that no slope or threshold is finite.

    Warns
    -----
    SeparationWarning
        If some slopes are infinite. The other estimates are those of the likelihood's limit.

    Examples
    --------
    >>> from ordinalrare import datasets, polr
    >>> list(polr("stage ~ age + bmi", datasets.make_stages()).params.index)
    ['age', 'bmi', 'none|mild', 'mild|moderate', 'moderate|severe']
    """
    options = FitOptions(
        link=link,
        family=family,
        threshold=threshold,
        quadrature=quadrature,
        cov_type=_resolve_cov_type(cov_type, groups, strata),
        has_sampling_weights=sampling_weights is not None,
        n_jobs=n_jobs,
        firth=firth,
        continuous=continuous,
    )
    roles = {"weights": weights, "sampling_weights": sampling_weights, "groups": groups}
    roles |= {"strata": strata, "subset": subset}
    if continuous:
        feature_flags = {
            Feature.LEVELS: levels is not None,
            Feature.COUNT_TABLE: is_count_formula(formula),
        }
        validate_features({Feature.CONTINUOUS_OUTCOME, *select_features(feature_flags)})
    continuous_rule = None if levels is not None else "always" if continuous else "if many"
    frame = _build_model_frame(
        formula, data, scale, levels, missing, na_values, roles, continuous_rule
    )
    options = replace(options, nominal=_expand_terms(frame, nominal, "nominal"))
    return _fit_and_check(frame, options, rare, sample_fraction, progress)


def _resolve_cov_type(cov_type: CovarianceType | None, groups: Any, strata: Any) -> CovarianceType:
    """Return ``cov_type``, or its default given ``groups`` and ``strata``; raise on a conflict."""
    if strata is not None:
        if cov_type not in (None, "cluster"):
            raise ValueError(f"strata= sets the covariance, and does not combine with {cov_type=}.")
        return "cluster"
    if cov_type == "cluster" and groups is None:
        raise ValueError('cov_type="cluster" needs groups=, the column that names the clusters.')
    if cov_type is None:
        return "nonrobust" if groups is None else "cluster"
    return cov_type


@limit_blas_threads()
def _build_model_frame(
    formula: str,
    data: Any,
    scale: Any,
    levels: Any,
    missing: Literal["drop", "raise"],
    na_values: Any,
    roles: Mapping[str, Any],
    continuous_rule: Literal["always", "if many"] | None,
) -> ModelFrame:
    """Return the model frame of ``formula`` on ``data``: its rows, design and ordered levels.

    ``continuous_rule`` is when the outcome is treated as continuous: "always", "if many" distinct
    values occur, or None for never.

    ``scale``, ``levels``, ``missing`` and ``na_values`` are as in ``polr``. ``roles`` has the
    weights, groups and other per-row arguments.
    """
    read_options: dict[str, Any] = {
        "scope": get_caller_scope(),
        "missing": missing,
        "na_values": na_values,
        "scale": scale,
    }
    read_options |= roles
    partitions = (
        scan_partitions(formula, data, levels=levels, **read_options) if is_dask(data) else None
    )
    sample = (
        partitions.sample
        if partitions
        else prepare_sample(formula, data, levels=levels, **read_options)
    )
    row_count = sum(partitions.row_counts) if partitions else len(sample.rows)
    has_frequency_weights = roles["weights"] is not None or sample.stacked_level_count > 1
    outcome_levels: OutcomeLevels
    if continuous_rule == "always" or (
        continuous_rule and is_continuous_outcome(sample.outcome, row_count, has_frequency_weights)
    ):
        outcome = pd.Series(read_numeric_outcome(sample), name=sample.outcome.name)
        sample = replace(sample, outcome=outcome)
        outcome_levels = ContinuousLevels.from_continuous_outcome(outcome)
    else:
        outcome_levels = OutcomeLevels.from_outcome(
            sample.outcome, levels, row_count, has_frequency_weights
        )
    is_continuous = isinstance(outcome_levels, ContinuousLevels)
    if is_continuous or sample.design.random_terms:
        sample = expand_coded_factors(sample, is_continuous)
    if partitions:
        return DaskModelFrame(sample, outcome_levels, row_count, partitions=partitions)
    return ModelFrame(sample, outcome_levels, row_count)


def _expand_terms(frame: ModelFrame, terms: Any, argument_name: str) -> tuple[str, ...]:
    """Return the labels in ``frame`` of ``terms``, which may use formula syntax or be None.

    ``argument_name`` names the option in error messages.
    """
    return tuple(frame.design.expand_terms(() if terms is None else terms, argument_name))


def _reindex_folds(frame: ModelFrame, cv: Any) -> Any:
    """Return ``cv``, with any explicit fold indices renumbered for the rows kept in ``frame``."""
    sample = frame.sample
    if sample.stacked_level_count > 1 and isinstance(cv, list):
        raise ValueError(
            "With cbind(), cv must be a number of folds, "
            "as a row holds many observations; got a list of folds."
        )
    return (
        reindex_cv_pairs(cv, sample.row_indices, sample.input_row_count)
        if frame.is_in_memory
        else cv
    )


@limit_blas_threads()
def _fit_and_check(
    frame: ModelFrame, options: FitOptions, rare: Any, sample_fraction: Any, progress: bool | None
) -> OrdinalResults:
    """Fit ``frame`` with ``options``, issue any diagnostic warnings, and return the results.

    ``rare``, ``sample_fraction`` and ``progress`` are as in ``presto``.
    """
    is_continuous = isinstance(frame.levels, ContinuousLevels)
    options = replace(
        options,
        scale=tuple(frame.design.scale_terms),
        continuous=is_continuous,
        sample_fractions=read_sample_fractions(sample_fraction, frame.levels),
    )
    validate_model(frame, options, rare)
    problem = frame.build_problem(
        options, None if rare is None else frame.levels.find_level_index(rare, "rare")
    )
    check_clusters(problem)
    check_enough_rows(frame, problem)
    with _attach_progress_bar(problem, progress) as monitored_problem:
        context = make_fit_context(frame, *fit_model(monitored_problem))
    check_unique_names(context.names.params)
    check_fit(context)
    if aliased := context.names.aliased:
        warn_at_caller(
            "Aliased column(s) left out, being constant or implied by earlier ones: "
            f"{format_values(aliased, 20)}."
        )
    if (tuning := context.fit.tuning) and not tuning.path.all_converged.all():
        warn_at_caller(
            "Some fits along the path did not converge; path.cv shows which.", ConvergenceWarning
        )
    return make_results(context)


@contextmanager
def _attach_progress_bar(problem: Problem, progress: bool | None) -> Generator[Problem]:
    """Yield ``problem``, with a progress bar if it is large and ``progress`` is not False."""
    if progress is False or problem.total_weight * problem.layout.size < _MIN_PROGRESS_BAR_COST:
        yield problem
        return
    with make_progress_bar(None, "Passes over the data") as bar:
        yield replace(problem, likelihood=replace(problem.likelihood, progress_callback=bar.update))
