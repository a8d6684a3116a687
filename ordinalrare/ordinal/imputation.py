"""Fits of one model to several imputations, and the checks that they can be pooled."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from ordinalrare.design import Design, Rows
from ordinalrare.design.formula.functions.factors import strip_contrasts
from ordinalrare.design.sample import reference_values
from ordinalrare.design.terms.smooth import SmoothFactor as SmoothFactor
from ordinalrare.exceptions import DataError, format_values
from ordinalrare.ordinal.data.model_frame import ModelFrame
from ordinalrare.ordinal.fitting.fit import fit_model
from ordinalrare.ordinal.inference.context import FitContext
from ordinalrare.ordinal.inference.continuous_context import make_fit_context
from ordinalrare.ordinal.inference.core.rubin import (
    RubinEstimates,
    pool_standard_errors,
    stack_variance_factors,
)
from ordinalrare.ordinal.inference.level_tables import find_factor_term, find_fitted_factors
from ordinalrare.ordinal.inference.variance_components import tabulate_variance_components

_SHARED_OPTIONS = (
    "link",
    "family",
    "threshold",
    "scale",
    "penalty",
    "nominal",
    "parallel",
    "firth",
    "cov_type",
    "has_sampling_weights",
    "sample_fractions",
)


class Imputations:
    """The contexts of fits that share one design. ``is_refitted`` is whether that took refits."""

    def __init__(self, contexts: Sequence[FitContext]) -> None:
        first = contexts[0]
        for fit_number, context in enumerate(contexts, 1):
            _check_same_model(first, context, fit_number)
        self.contexts = [
            _refit_on_first_design(first, context, k) for k, context in enumerate(contexts, 1)
        ]
        self.is_refitted = any(
            refitted_context is not original_context
            for refitted_context, original_context in zip(self.contexts, contexts)
        )
        self.names = first.names.select_params(first.names.parametric_param_mask)
        for fit_number, context in enumerate(self.contexts, 1):
            _check_estimates(self.names, context, fit_number)

    @cached_property
    def residual_df(self) -> float:
        """The degrees of freedom that a fit to complete independent rows would have."""

        def compute_residual_df(context: FitContext) -> float:
            profiled_count = (
                context.fit.parameter_count - context.fit.fitted_model.layout.size
            )  # these thresholds cost no df
            return context.nobs - context.statistics.df + profiled_count

        return max(min(map(compute_residual_df, self.contexts)), 1)

    @cached_property
    def params(self) -> RubinEstimates:
        """The pooled slopes of the parametric terms, then the pooled thresholds."""
        masked_estimates = [
            (context.params, context.names.parametric_param_mask) for context in self.contexts
        ]
        df = np.min([estimates.df[mask] for estimates, mask in masked_estimates], axis=0)
        return RubinEstimates.from_imputations(
            values=np.array([estimates.values[mask] for estimates, mask in masked_estimates]),
            covs=np.array(
                [estimates.cov[np.ix_(mask, mask)] for estimates, mask in masked_estimates]
            ),
            complete_df=np.minimum(df, self.residual_df),
            variance_factors=stack_variance_factors(*zip(*masked_estimates)),
        )

    @cached_property
    def variance_components(self) -> pd.DataFrame | None:
        """The pooled variance components, with standard errors where none is on its boundary."""
        if not self.contexts[0].fit.spec.has_random_effects:
            return None
        tables = [
            tabulate_variance_components(None, context.fit, context.names, context.cov, 0.05)
            for context in self.contexts
        ]
        values, standard_errors = (
            np.array([table[name] for table in tables]) for name in ("estimate", "se")
        )
        covs = np.array([np.diag(se**2) for se in standard_errors])
        pooled_estimates = RubinEstimates.from_imputations(
            values, covs, np.full(values.shape[1], self.residual_df)
        ).estimates
        return pd.DataFrame(
            {"estimate": pooled_estimates.values, "se": pooled_estimates.se}, tables[0].index
        )

    def tabulate_level_effects(self, term: str) -> pd.DataFrame:
        """Return the mean counts, pooled effects and standard errors of the levels of ``term``."""
        label = find_factor_term(self.contexts[0].names, term)
        if not all(label in find_fitted_factors(context.names) for context in self.contexts):
            raise DataError(
                f"s(.) selected term={term!r} as a factor in only some imputations, so its levels "
                "cannot be pooled. Write s(factor(x)) to make a column x a factor in all."
            )
        tables = [context.tabulate_level_effects(term) for context in self.contexts]
        if not all(
            axis.equals(first_axis)
            for table in tables
            for axis, first_axis in zip(table.axes, tables[0].axes)
        ):
            raise DataError(
                f"The imputations have different levels or thresholds of term={term!r}, so they "
                "cannot be pooled. See get_level_effects() of each of fits."
            )
        values = np.array(tables)  # the count, then each effect followed by its standard error
        pooled = values.mean(axis=0)
        pooled[:, 2::2] = pool_standard_errors(values[..., 1::2], values[..., 2::2])
        return pd.DataFrame(pooled, tables[0].index, tables[0].columns)


def _check_same_model(first: FitContext, other: FitContext, fit_number: int) -> None:
    """Raise DataError if ``other`` differs from ``first`` in its model or its rows.

    ``fit_number`` identifies ``other`` in the message.
    """
    other.frame.require_some_rows("pool()")

    def describe_model(context: FitContext) -> dict[str, object]:
        sample = context.frame.sample
        sizes = {
            "number of rows": context.frame.row_count,
            "design's degrees of freedom": context.degrees_of_freedom.design_df,
        }
        if first.frame.sample.outside_subset_count:  # a subset may be made of an imputed column
            sizes = {"number of rows": sample.input_row_count}
        return {
            "formula": "".join(sample.formula.split()),
            "levels": "continuous"
            if context.fit.continuous_thresholds
            else context.frame.levels.fitted_labels,
            **{name: getattr(context.fit.options, name) for name in _SHARED_OPTIONS},
            **sizes,
        }

    for (attribute, expected), actual in zip(
        describe_model(first).items(), describe_model(other).values()
    ):
        if expected != actual:
            raise DataError(
                f"Only fits of one model to the same rows can be pooled, and fit {fit_number} "
                f"differs from the first in its {attribute}: {actual!r} for {expected!r}."
            )


def _validate_levels(design: Design, rows: Rows, fit_number: int) -> None:
    """Raise if ``rows``, those of fit ``fit_number``, have a level that ``design`` lacks."""
    for factor, codes in zip(design.factors, design.encode_factors(rows)):
        if factor.levels is None or isinstance(factor, SmoothFactor) or (codes >= 0).all():
            continue
        values = strip_contrasts(factor.expression.evaluate(rows, design.variables))
        raise DataError(
            f"Fit {fit_number} has the level(s) "
            f"{format_values(pd.unique(np.asarray(values)[codes < 0]))} of "
            f"{factor.label!r}, which fit 1 lacks, so they cannot be pooled. Give each factor the "
            "same levels in every imputation, merging rare ones if need be."
        )


def _refit_on_first_design(first: FitContext, other: FitContext, fit_number: int) -> FitContext:
    """Return ``other``, fit ``fit_number``, refitted if its design differs from that of ``first``.

    An imputed column changes knots, centers, breaks, the order of levels and the size of a basis.
    """
    design, sample = first.frame.design, other.frame.sample
    series = {
        name: variable.to_series(name, sample.rows.columns[name])
        for name, variable in sample.design.variables.items()
    }
    rows = replace(
        design.read_rows(pd.DataFrame(series, pd.RangeIndex(len(sample.rows)))), index=sample.index
    )
    _validate_levels(design, rows, fit_number)
    if design.column_names == sample.design.column_names and reference_values.are_close(
        reference_values.compute_reference_matrix(design, rows),
        reference_values.compute_reference_matrix(sample.design, sample.rows),
    ):
        return other
    other.frame.require_rows("pool() of fits whose terms have different knots or centers")
    shared_design = replace(design, groupings=sample.design.groupings)
    frame = ModelFrame(
        replace(sample, design=shared_design, rows=rows), other.frame.levels, other.frame.row_count
    )
    problem = frame.build_problem(other.fit.options, first.fit.rare_level, other.fit.split)
    return make_fit_context(frame, *fit_model(problem))


def _check_estimates(names: list[str], context: FitContext, fit_number: int) -> None:
    """Raise DataError unless ``context`` converged to finite estimates of ``names``.

    ``fit_number`` identifies the fit in the message.
    """
    if not context.fit.convergence.converged:
        raise DataError(f"Fit {fit_number} did not converge, and cannot be pooled.")
    if context.fit.fitted_model.recession_cone is not None:
        raise DataError(
            f"Fit {fit_number} is separated by {format_values(context.separated)}, and infinite "
            "slopes cannot be pooled. Fit all with presto."
        )
    if (actual_names := context.names.select_params(context.names.parametric_param_mask)) != names:
        raise DataError(
            f"Fit {fit_number} has other aliased columns than the first "
            f"({format_values(sorted(set(actual_names) ^ set(names)))}), and cannot be pooled. "
            "Drop their terms."
        )
