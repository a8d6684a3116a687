"""``side_by_side`` and ``forest``: the table and the figure of a paper, from several results."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ordinalrare.display import Document, Section, format_number
from ordinalrare.exceptions import format_values
from ordinalrare.ordinal.inference.context import FitContext
from ordinalrare.ordinal.inference.core.corrections import is_corrected
from ordinalrare.ordinal.inference.core.delta_method import (
    RATIO_TRANSFORM,
    Estimates,
    IntervalTransform,
)
from ordinalrare.ordinal.inference.core.parameter_names import describe_model_options
from ordinalrare.ordinal.marginal.odds_ratios import list_terms_without_ratios
from ordinalrare.ordinal.report.effects import Effects
from ordinalrare.ordinal.report.forest import Forest, join_label
from ordinalrare.ordinal.report.tables import format_with_intervals
from ordinalrare.ordinal.results import OrdinalResults, PooledResults

_INTERVAL_COLUMNS = ["estimate", "ci_lower", "ci_upper"]
_Fit = OrdinalResults | PooledResults


def _collect_named_results(arguments: tuple[Any, ...]) -> dict[str, Any]:
    """Return the results in ``arguments`` by name. They are separate, or in one list or dict."""
    results: Any = (
        arguments[0]
        if len(arguments) == 1 and isinstance(arguments[0], Mapping | list)
        else arguments
    )
    if isinstance(results, Mapping):
        if len(set(map(str, results))) < len(results):
            raise ValueError(f"Two results have names that read alike: {format_values(results)}.")
        return {str(name): result for name, result in results.items()}
    return {f"({index + 1})": result for index, result in enumerate(results)}


def side_by_side(*fits: Any, odds_ratios: bool = False, alpha: float = 0.05) -> Document:
    """Tabulate several fits, with a column for each.

    Parameters
    ----------
    *fits : OrdinalResults or PooledResults
        The fits; or one list of them, or a dict of names and fits.
    odds_ratios : bool
        Show odds ratios with their intervals, and not the parameters with standard errors.
    alpha : float
        One minus those intervals' coverage.

    Returns
    -------
    Document
        It prints as text and shows as HTML, and has ``as_latex()``. ``tables[0]`` has the numbers.
    """
    named_results: dict[str, _Fit] = _collect_named_results(fits)
    if not named_results or not all(isinstance(fit, _Fit) for fit in named_results.values()):
        raise TypeError(
            "side_by_side takes fits from polr, presto or pool; got "
            f"{[type(fit).__name__ for fit in named_results.values()]}."
        )
    tables = {
        name: _tabulate_odds_ratios(fit, alpha) if odds_ratios else _tabulate_params(fit)
        for name, fit in named_results.items()
    }
    thresholds = dict.fromkeys(
        threshold
        for fit in named_results.values()
        for threshold in fit.context.names.threshold_params
    )
    row_labels = dict.fromkeys(row for table in tables.values() for row in table.index)
    ordered_labels = [row for row in row_labels if row not in thresholds] + [
        row for row in thresholds if row in row_labels
    ]

    format_cells = format_with_intervals if odds_ratios else _format_with_standard_errors
    cells = pd.DataFrame(
        {name: pd.Series(format_cells(table), table.index) for name, table in tables.items()}
    )
    statistics = pd.concat(
        {name: _format_fit_statistics(fit) for name, fit in named_results.items()},
        axis=1,
        sort=False,
    )
    display_table = pd.concat([cells.reindex(ordered_labels), statistics]).fillna("")
    description = (
        f"Odds ratios, with {100 * (1 - alpha):g}% intervals."
        if odds_ratios
        else "Estimates, with standard errors."
    )
    notes = [
        description,
        *(f"{name}: {_describe_model(fit.context)}" for name, fit in named_results.items()),
    ]
    notes += (
        _describe_omitted_terms(named_results.values())
        if odds_ratios
        else _describe_adjusted_errors(named_results)
    )
    numeric_table = pd.concat(tables, axis=1).reindex(ordered_labels)
    section = Section(
        "",
        numeric_table,
        notes,
        formats=dict.fromkeys(named_results, "{}"),
        display_frame=display_table,
    )
    outcomes = dict.fromkeys(fit.context.frame.levels.name for fit in named_results.values())
    return Document(f"Models of {', '.join(outcomes)}", [section])


def _describe_model(context: FitContext) -> str:
    """Return the formula of the fit in ``context``, followed by its non-default options."""
    options, parts = context.fit.options, [context.frame.sample.formula]
    parts += describe_model_options(options)
    parts += [f"{options.link} link"] * (options.link != "logit")
    parts += [f"{options.family} family"] * (options.family != "cumulative")
    parts += ["Firth's fit"] * options.firth + ["sampling weights"] * options.has_sampling_weights
    parts += ["sampled by outcome"] * bool(options.sample_fractions)
    parts += [
        f"sandwich standard errors over the {options.sampling_unit_name}"
    ] * options.uses_sandwich
    return "; ".join(parts)


def _describe_omitted_terms(results: Iterable[Any]) -> list[str]:
    """Return a note that lists the terms of ``results`` that have no single odds ratio, if any."""
    contexts = [result.context for result in results if isinstance(result, _Fit)]
    # With scale effects, odds ratios are by variable, and none is omitted.
    contexts = [context for context in contexts if not context.fit.options.scale]
    terms = dict.fromkeys(
        term for context in contexts for term in list_terms_without_ratios(context)
    )
    return [f"Also in the model, with no single odds ratio: {', '.join(terms)}."] * bool(terms)


def _tabulate_odds_ratios(fit: _Fit, alpha: float) -> pd.DataFrame:
    """Return the odds ratios of ``fit`` and their 1 - ``alpha`` bounds, with text labels."""
    table = pd.DataFrame(fit.odds_ratios(alpha))
    return table.set_axis(_INTERVAL_COLUMNS, axis=1).set_axis(list(map(join_label, table.index)))


def _get_estimates(fit: _Fit) -> Estimates:
    """Return the ``Estimates`` whose leading entries are the ``params`` of ``fit``."""
    if isinstance(fit, PooledResults):
        return fit.imputations.params.estimates
    return fit.context.params


def _describe_adjusted_errors(fits: Mapping[str, _Fit]) -> list[str]:
    """Return a note that names those of ``fits`` whose standard errors are adjusted, if any."""
    names = [name for name, fit in fits.items() if is_corrected(_get_estimates(fit))]
    note = (
        f"The standard errors of {', '.join(names)} are the summary's adj err, which allows for "
        "the group variances being estimated. Tests use Student's t on the summary's df."
    )
    return [note] if names else []


def _tabulate_params(fit: _Fit) -> pd.DataFrame:
    """Return the parametric estimates of ``fit``, with the standard errors that its tests use."""
    names = fit.context.names
    table = pd.DataFrame({"estimate": fit.params, "se": fit.bse}).iloc[
        : len(names.displayed_params)
    ]
    if is_corrected(estimates := _get_estimates(fit)):
        table["se"] = estimates.adjusted_se[: len(table)]
    return table.loc[names.select_params(names.parametric_param_mask)]


def _format_with_standard_errors(table: pd.DataFrame) -> list[str]:
    """Return each row of ``table`` as "estimate (standard error)"."""
    return [
        format_number(value) + ("" if np.isnan(se) else f" ({format_number(se)})")
        for value, se in table.to_numpy()
    ]


def _format_fit_statistics(fit: _Fit) -> pd.Series:
    """Return the variance components, sample size and fit statistics of ``fit``, as text."""
    statistics, record = {}, fit.context.fit
    if record.spec.has_random_effects:
        for (group, name), value in fit.variance_components["estimate"].items():
            statistics[f"{name} of {group}"] = format_number(value)
    statistics["Observations"] = format_number(fit.nobs)
    if isinstance(fit, PooledResults):
        return pd.Series(statistics | {"Imputations": str(len(fit.fits))})
    if record.options.is_penalized:
        statistics["lam"] = f"{fit.lam:.3g}"
    if not record.options.has_sampling_weights:
        statistics["Log-likelihood"] = f"{fit.llf:,.1f}"
    if not np.isnan(fit.aic):
        statistics["AIC" if record.options.has_independent_rows else "Design-based AIC"] = (
            f"{fit.aic:,.1f}"
        )
    return pd.Series(statistics if fit.converged else statistics | {"Converged": "NO"})


def forest(*results: Any, alpha: float = 0.05) -> Forest:
    """Make a forest plot of odds ratios or contrasts.

    Parameters
    ----------
    *results : fit, DataFrame or Effects
        Fits, for their odds ratios; or what ``odds_ratios``, ``contrast`` or ``marginal_means``
        gave. Several may come in a list, or in a dict under their names.
    alpha : float
        One minus the intervals' coverage. A frame of odds ratios keeps its own.

    Returns
    -------
    Forest
        It prints as text, shows as HTML, and has ``as_latex()``. ``plot()`` draws a figure.
    """
    named_results = _collect_named_results(results)
    if not named_results:
        raise TypeError("forest takes fits, odds ratios or contrasts; got no results.")
    titles, tables, transforms = zip(
        *(_tabulate_forest_rows(result, alpha) for result in named_results.values())
    )
    if len({(str(transform.null), transform.high == 1) for transform in transforms}) > 1:
        raise ValueError(
            "Ratios, risk differences, probabilities and means need different axes; got "
            f"{list(dict.fromkeys(titles))}."
        )
    title = "; ".join(dict.fromkeys(titles))
    labels = [
        [row if isinstance(row, tuple) else (row,) for row in table.index] for table in tables
    ]
    comparison_labels = {str(label[-1]) for table_labels in labels for label in table_labels}
    has_parts = any(len(label) > 1 for table_labels in labels for label in table_labels)
    if len(comparison_labels) == 1 and has_parts and "" not in comparison_labels:
        title += f", {comparison_labels.pop()}"  # a comparison common to all rows goes in the title
        labels = [[label[:-1] for label in table_labels] for table_labels in labels]
    tables = tuple(
        frame.set_axis(list(map(join_label, table_labels)))
        for frame, table_labels in zip(tables, labels)
    )
    is_named = len(named_results) > 1 or isinstance(results[0], Mapping)
    table = pd.concat(tables, keys=list(named_results)) if is_named else tables[0]
    is_frame = any(isinstance(result, pd.DataFrame) for result in named_results.values())
    heading = "estimate (interval)" if is_frame else f"estimate ({100 * (1 - alpha):g}% interval)"
    return Forest(
        title, table, transforms[0], heading, _describe_omitted_terms(named_results.values())
    )


def _tabulate_forest_rows(result: Any, alpha: float) -> tuple[str, pd.DataFrame, IntervalTransform]:
    """Return the title of ``result``, its estimates with bounds, and their interval transform.

    The bounds have coverage 1 - ``alpha``.
    """
    if isinstance(result, Effects):
        if result.record.quantiles is not None:
            raise ValueError(
                'Quantiles of levels have no standard errors, and no forest plot. Try which="mean".'
            )
        transform = result.record.estimates.estimand.interval_transform
        return result.record.title, result.summary_frame(alpha)[_INTERVAL_COLUMNS], transform
    table = result.odds_ratios(alpha) if isinstance(result, _Fit) else result
    if not (
        isinstance(table, pd.DataFrame)
        and list(table) == ["odds_ratio", *_INTERVAL_COLUMNS[1:]]
        and len(table)
    ):
        raise TypeError(
            "forest takes fits that have slopes, odds ratios or contrasts; got a result of type "
            f"{type(result).__name__} without them."
        )
    return "Odds ratios", pd.DataFrame(table).set_axis(_INTERVAL_COLUMNS, axis=1), RATIO_TRANSFORM
