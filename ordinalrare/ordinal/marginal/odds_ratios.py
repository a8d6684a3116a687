"""Odds ratios between two values of a variable, through all terms that use it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import compress, product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from ordinalrare.arrays import FloatArray
from ordinalrare.design.matrix.coded_terms import find_coded_variables
from ordinalrare.design.terms.smooth import SmoothFactor
from ordinalrare.exceptions import warn_at_caller
from ordinalrare.ordinal.blocks.row_block import RowBlock
from ordinalrare.ordinal.families import scale_effects
from ordinalrare.ordinal.inference.context import FitContext
from ordinalrare.ordinal.inference.core.delta_method import RATIO_TRANSFORM, Estimand, Estimates
from ordinalrare.ordinal.inference.core.interaction_conditions import (
    find_interactions,
    format_condition,
)
from ordinalrare.ordinal.inference.profile import compute_profile_limits
from ordinalrare.ordinal.likelihood.factors.effects import FactorEffects
from ordinalrare.ordinal.likelihood.fitted_model import FittedModel
from ordinalrare.ordinal.marginal.averaging import check_estimate_count, eliminate_coded_effects
from ordinalrare.ordinal.marginal.estimability import EstimabilityChecker
from ordinalrare.ordinal.marginal.table import EstimateTable
from ordinalrare.ordinal.marginal.values import (
    MEDIAN,
    OUTER_QUARTILES,
    QUARTILES,
    format_value,
    get_single_variable,
    make_change_between,
    select_values,
)

type ValuesByVariable = dict[str, list[Any]]
_METHOD_NAME = "odds_ratios"
_INDEX_NAMES = ("term", "contrast", "threshold")


class _LogOddsRatio(NamedTuple):
    """A log odds ratio, with its row labels, derivatives and degrees of freedom.

    ``by_effects`` has its derivatives by the coded effects, or None if it depends on none.
    """

    labels: dict[str, str]
    value: float
    jacobian: FloatArray
    by_effects: FloatArray | None
    df: float


def require_logit_link(context: FitContext) -> None:
    """Raise ValueError unless the slopes of the fit in ``context`` are log odds ratios."""
    if not (link := context.fit.fitted_model.family.link).is_logit:
        raise ValueError(
            f"Odds ratios need the logit link, not {link.name}; see get_margeff() or contrast()."
        )


def _find_basis_factors(context: FitContext) -> set[int]:
    """Return the indices of the factors of ``context`` whose columns cannot change one at a time.

    They are the numeric factors of several columns, and those that share their one variable with
    another fitted numeric factor, as in ``x + I(x^2)`` or ``x + log(x)``.
    """
    design, fitted_terms = context.frame.design, set(context.names.terms)
    basis_indices, indices_by_variable = set[int](), defaultdict[str, set[int]](set)
    for label, term in zip(design.terms, design.structure):
        for index, _ in term:
            factor = design.factors[index]
            if factor.levels is not None or isinstance(factor, SmoothFactor):
                continue
            if len(factor.suffixes) > 1:
                basis_indices.add(index)
            if label in fitted_terms and len(factor.expression.variables) == 1:
                indices_by_variable[factor.expression.variables[0]].add(index)
    for indices in indices_by_variable.values():
        if len({design.factors[index].expression.label for index in indices}) > 1:
            basis_indices |= indices
    return basis_indices


def _find_conditions(context: FitContext) -> dict[str, str | None]:
    """Return, by term of ``context``, the suffix that says where its odds ratios hold, or None."""
    design = context.frame.design
    basis_indices = _find_basis_factors(context)
    interactions, suffixes = find_interactions(design), dict[str, str | None]()
    for label, term in zip(design.terms, design.structure):
        factors = [
            factor
            for other_factors in interactions.get(label, {}).values()
            for factor in other_factors
        ]
        if label in design.smooth_factors or any(index in basis_indices for index, _ in term):
            suffixes[label] = None
        else:
            suffixes[label] = format_condition(factors, context.origins) if factors else ""
    return suffixes


def _find_aliased_columns(context: FitContext) -> list[str]:
    """List the columns that are aliased with an interaction, as when a reference cell is empty.

    ``context`` is the fit, with its data and inference.
    """
    design, aliases = context.frame.design, context.fit.fitted_model.aliases
    if aliases is None:
        return []
    is_aliased = np.zeros(design.column_count, dtype=bool)
    for label, products in find_interactions(design).items():
        for product_label in products:
            relations = aliases.weights[aliases.weights[:, design.terms[product_label]].any(axis=1)]
            is_aliased[design.terms[label]] |= relations[:, design.terms[label]].any(axis=0)
    return list(compress(design.column_names, is_aliased))


def list_terms_without_ratios(context: FitContext) -> list[str]:
    """Return the terms, then single columns, of ``context`` with no odds ratio within the data."""
    omitted_terms = context.frame.design.smooth_factors.keys() - context.names.fitted_terms
    suffixes = _find_conditions(context)
    terms = [term for term in suffixes if suffixes[term] is None and term not in omitted_terms]
    return list(dict.fromkeys(terms + _find_aliased_columns(context)))


def label_odds_ratios(context: FitContext) -> dict[str, str]:
    """Map the name of each slope of ``context`` that has an odds ratio to that ratio's label."""
    names, suffixes = context.names, _find_conditions(context)
    aliased_columns = set(_find_aliased_columns(context))
    column_indices = names.parameters.reported_mask.nonzero()[0]
    return {
        name: name + suffix
        for name, index in zip(names.params, column_indices)
        if (suffix := suffixes.get(names.terms[index])) is not None
        and names.columns[index] not in aliased_columns
    }


def list_comparisons(
    context: FitContext, values: Any, by: Any
) -> list[tuple[str, list[Any], ValuesByVariable]]:
    """Return each variable of ``values``, its values, and the values of its conditioning variables.

    The conditioning variables are those of ``by``, and any others that its odds ratio depends on.

    ``context`` is the fit, with its data and inference.
    """

    def resolve_values(argument: Any, quantile_levels: tuple[float, ...]) -> ValuesByVariable:
        if not isinstance(argument, Mapping):
            argument = dict.fromkeys([argument] if isinstance(argument, str) else argument)
        names = {
            get_single_variable(context, term, _METHOD_NAME): entry
            for term, entry in argument.items()
        }
        return {
            name: select_values(context, name, entry, quantile_levels)
            for name, entry in names.items()
        }

    by_values = resolve_values(() if by is None else by, QUARTILES)
    if values is None:
        omitted_names = by_values.keys() | find_coded_variables(context.design)
        values = [
            name for name in _list_interacting_variables(context, None) if name not in omitted_names
        ]
    comparisons = []
    for name, compared_values in resolve_values(values, OUTER_QUARTILES).items():
        if len(compared_values) < 2:
            raise ValueError(
                f"An odds ratio takes two values of {name!r} or more; got {compared_values!r}."
            )
        other_names = [
            other_name
            for other_name in _list_interacting_variables(context, name)
            if other_name != name and other_name not in by_values
        ]
        fixed_values = {
            other_name: levels for other_name, levels in by_values.items() if other_name != name
        }
        comparisons.append(
            (name, compared_values, fixed_values | resolve_values(other_names, MEDIAN))
        )
    return comparisons


def _list_interacting_variables(context: FitContext, name: str | None) -> list[str]:
    """Return the variables on which the odds ratio of ``name`` depends; all if ``name`` is None.

    They are those that occur in a term with it, and those of the scale effects. If ``name`` has a
    scale effect, they are all variables.

    ``context`` is the fit, with its data and inference.
    """
    design, names = context.frame.design, context.names
    term_variables = design.term_variables
    groups = [
        *term_variables.values(),
        *(
            term_variables[first_term] + term_variables[second_term]
            for first_term, second_term in names.product_terms
        ),
    ]
    scale_variables = [variable for term in design.scale_terms for variable in term_variables[term]]
    groups = [group + scale_variables for group in groups]
    groups += [
        offset.expression.variables + scale_variables
        for offset in design.offsets
        if name is not None
    ]
    return list(
        dict.fromkeys(
            variable_name
            for group in groups
            if name is None or name in group
            for variable_name in group
        )
    )


def compute_log_odds_ratios(
    context: FitContext, comparisons: list[tuple[str, list[Any], ValuesByVariable]]
) -> tuple[pd.Index, Estimates]:
    """Return the labels and log odds ratios of ``comparisons``, each value against the first.

    ``context`` is the fit, with its data and inference.
    """
    ratios, coded_indices = list[_LogOddsRatio](), list[int]()
    for name, compared_values, conditioning_values in comparisons:
        for setting in product(*conditioning_values.values()):
            for ratio in _iterate_log_odds_ratios(
                context, name, compared_values, dict(zip(conditioning_values, setting))
            ):
                if ratio.by_effects is not None:
                    coded_indices.append(len(ratios))
                    check_estimate_count(context, len(coded_indices), "odds ratios or more")
                ratios.append(ratio)
    if not ratios:
        raise ValueError("There is no variable left to compare. Name one in values=.")
    labels, values, jacobian, by_effects, df = zip(*ratios)
    index = pd.MultiIndex.from_frame(pd.DataFrame(list(labels)).fillna(""))
    linearized, cov = np.column_stack([values, jacobian]), context.cov
    if coded_indices:  # the error due to the effects is one more parameter for each such ratio
        by_effects = [by_effects[ratio_index] for ratio_index in coded_indices]
        linearized[coded_indices], effect_cov = eliminate_coded_effects(
            context, np.hstack([linearized[coded_indices], by_effects])
        )
        error_jacobian = np.equal.outer(np.arange(len(ratios)), coded_indices)
        linearized = np.hstack([linearized, error_jacobian])
        cov = linalg.block_diag(cov, effect_cov)
    estimand = Estimand(linearized[:, 0], linearized[:, 1:])
    return index, context.apply_delta_method(estimand, np.array(df), cov)


def _iterate_log_odds_ratios(
    context: FitContext, name: str, values: list[Any], setting: dict[str, Any]
) -> Iterator[_LogOddsRatio]:
    """Yield each log odds ratio of ``name`` at ``setting``.

    There is one for each threshold if a slope or a level effect that it uses may differ by
    threshold, or if the scale changes.

    ``values`` are the values of ``name`` to compare. ``context`` is the fit, with its data and
    inference.
    """
    fitted_model = context.fit.fitted_model
    layout = context.fit.fitted_model.layout
    checker = EstimabilityChecker.from_context(context)
    rows = context.frame.sample.rows.take(np.zeros(len(values), dtype=int))
    for variable, column_values in {
        **{
            setting_name: [setting_value] * len(values)
            for setting_name, setting_value in setting.items()
        },
        name: values,
    }.items():
        rows = rows.replace_column(
            variable, make_change_between(context, variable, column_values).values
        )
    x, offset, _ = context.frame.design.build_matrix(rows)
    block = fitted_model.transform_rows(x, offset)
    shift = np.zeros(len(x)) if offset is None else offset - offset[0]
    df = checker.compute_df(checker.count_by_row(x, offset, x - x[0]), context.degrees_of_freedom)
    if (
        fitted_model.aliases is not None
        and (non_estimable_mask := fitted_model.aliases.is_nonestimable_contrast(x - x[0])).any()
    ):
        warn_at_caller(
            f"An odds ratio of {name!r} needs a combination that the fit did not have: it is NaN."
        )
        shift[non_estimable_mask] = np.nan
    for value_index in range(1, len(values)):
        change = block.z[:, [value_index]] - block.z[:, [0]]
        jacobian = -layout.compute_row_gradients(np.eye(layout.threshold_count), change).T
        log_ratios = jacobian @ fitted_model.x + shift[value_index]
        varies_by_threshold = change[layout.nonparallel_mask | layout.scale_column_mask].any()
        row_pair, by_effects = block.take(np.array([0, value_index])), None
        if (effects := fitted_model.coded_effects) is not None:
            by_effects = _differentiate_by_effects(effects, row_pair, np.ones(2))
            log_ratios += by_effects @ effects.mean
            varies_by_threshold |= (by_effects != by_effects[0]).any()
        if layout.scale_indices:
            log_ratios, jacobian, by_effects = _apply_scale_effects(
                fitted_model, row_pair, log_ratios, jacobian
            )
        if by_effects is not None and not by_effects.any():
            by_effects = None
        log_ratios += (
            fitted_model.recession_cone.compute_limits(jacobian)
            if fitted_model.recession_cone
            else 0
        )
        label = {
            "term": name,
            "contrast": f"{format_value(values[value_index])} vs {format_value(values[0])}",
        }
        label |= {
            f"{by_name} (by)" if by_name in _INDEX_NAMES else by_name: format_value(setting_value)
            for by_name, setting_value in setting.items()
        }
        for threshold_index, threshold in enumerate(
            context.names.thresholds if varies_by_threshold else [""]
        ):
            yield _LogOddsRatio(
                label | ({"threshold": threshold} if varies_by_threshold else {}),
                log_ratios[threshold_index],
                jacobian[threshold_index],
                None if by_effects is None else by_effects[threshold_index],
                df[value_index],
            )


def _differentiate_by_effects(
    effects: FactorEffects, row_pair: RowBlock, inverse_scales: FloatArray
) -> FloatArray:
    """Return the derivatives of log odds ratios by ``effects``, of shape (thresholds, effects).

    The ratios compare the second row of ``row_pair`` with the first. ``inverse_scales`` multiply
    the predictors of the two rows.
    """
    identity = np.eye(len(effects.factors[0].basis))
    grad = identity[:, :, None] * inverse_scales * [1, -1]
    return effects.pull_back(grad, row_pair.get_factor_codes())


def _apply_scale_effects(
    fitted_model: FittedModel, row_pair: RowBlock, log_ratios: FloatArray, jacobian: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray | None]:
    """Return ``log_ratios`` and ``jacobian`` on the link scale, given the scales of ``row_pair``.

    Also return their derivatives by the coded effects, or None if there are none.

    If the predictor is a at the first row and a - d at the second, and their scale factors are s
    and t, the log odds ratio is s a - t (a - d) = t d + (s - t) a.

    ``fitted_model`` has the estimates and the family.
    """
    eta, layout = fitted_model.compute_linear_predictors(row_pair), fitted_model.layout
    (s, t), a = scale_effects.compute_inverse_scale(eta), eta[:-1, 0]
    a_jacobian = layout.compute_row_gradients(np.eye(layout.threshold_count), row_pair.z[:, [0]]).T
    jacobian = t * jacobian + (s - t) * a_jacobian
    by_log_factors = np.column_stack([s * a, t * (log_ratios - a)])
    jacobian[:, layout.scale_parameter_mask] = (
        by_log_factors @ row_pair.z[layout.scale_column_mask].T
    )
    by_effects = None
    if (effects := fitted_model.coded_effects) is not None:
        by_effects = _differentiate_by_effects(effects, row_pair, np.array([s, t]))
    return t * log_ratios + (s - t) * a, jacobian, by_effects


def compute_profile_bounds(
    context: FitContext, comparisons: list[tuple[str, list[Any], ValuesByVariable]], alpha: float
) -> FloatArray:
    """Return the 1 - ``alpha`` profile-likelihood bounds of the odds ratios of ``comparisons``.

    ``context`` is the fit, with its data and inference.
    """
    if context.fit.options.scale:
        raise ValueError('With scale=, odds ratios have no profile intervals. Use method="wald".')
    log_ratios, x = compute_log_odds_ratios(context, comparisons)[1], context.fit.fitted_model.x
    shifts = np.where(
        np.isfinite(log_ratios.values), log_ratios.values - log_ratios.estimand.jacobian @ x, 0
    )
    non_constant_mask = log_ratios.estimand.jacobian.any(axis=1) & ~np.isnan(log_ratios.values)
    bounds = np.column_stack([log_ratios.values, log_ratios.values])
    bounds[non_constant_mask] = compute_profile_limits(
        context.model, x, log_ratios, shifts, non_constant_mask, alpha
    )
    return np.exp(bounds)


def tabulate_odds_ratios(
    context: FitContext, index: pd.Index, log_ratios: Estimates
) -> EstimateTable:
    """Return the table of the exponentiated ``log_ratios``, labeled by ``index``.

    ``context`` is the fit, with its data and inference.
    """
    with np.errstate(over="ignore"):
        ratios = np.exp(log_ratios.values)
    finite_mask = np.isfinite(log_ratios.values) & np.isfinite(ratios)
    jacobian = log_ratios.estimand.jacobian * np.where(finite_mask, ratios, 0)[:, None]
    estimates = replace(
        log_ratios, estimand=Estimand(ratios, jacobian, ~finite_mask, RATIO_TRANSFORM)
    )
    notes = (
        ["They compare rows with the same random effects."]
        if context.fit.spec.has_random_effects
        else []
    )
    event = f"a higher {context.frame.levels.name}"
    return EstimateTable(
        f"Odds ratios of {event}", f"odds ratio of {event}", index, estimates, notes
    )
