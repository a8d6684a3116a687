"""Labeled tables of the levels of an ``s()`` factor, whether it has indicators or codes."""

from functools import partial

import numpy as np
import pandas as pd

from ordinalrare.arrays import FloatArray
from ordinalrare.design import Design
from ordinalrare.design.terms.smooth import SmoothFactor
from ordinalrare.exceptions import FormulaError, format_values
from ordinalrare.ordinal.blocks.row_block import Sums
from ordinalrare.ordinal.data.model_frame import ModelFrame, WeightedRows
from ordinalrare.ordinal.inference.core.delta_method import Estimates
from ordinalrare.ordinal.inference.core.parameter_names import ParameterNames
from ordinalrare.ordinal.inference.level_effects import LevelUncertainty
from ordinalrare.ordinal.likelihood.fitted_model import FittedModel


def find_fitted_factors(names: ParameterNames) -> dict[str, SmoothFactor]:
    """Return the factors of the ``s()`` main effects that have an effect per level, by term.

    ``names`` has the fit's design and terms.
    """
    return {
        label: factor
        for label, (factor, *others) in names.design.smooth_factors.items()
        if not others and (label in names.coded_terms or (factor.levels and label in names.terms))
    }


def find_factor_term(names: ParameterNames, term: str) -> str:
    """Return the label of the fitted factor that ``term``, a term or its variable, names.

    ``names`` has the fit's design and terms.
    """
    factors, text = find_fitted_factors(names), "".join(str(term).split())
    for label, factor in factors.items():
        aliases = [label, factor.expression.label, *factor.expression.variables]
        if text in ("".join(alias.split()) for alias in aliases):
            return label
    raise FormulaError(
        f"term={term!r} is no factor within s(). The fit has "
        f"{format_values(factors, 20) or 'none'}. For numbered levels, write s(factor(x)); for a "
        "random term, see random_effects."
    )


def _count_rows(design: Design, labels: list[str], weighted_rows: WeightedRows) -> Sums:
    """Return the total weight at each level of the terms ``labels``.

    ``design`` encodes the levels. ``weighted_rows`` are the rows to count.
    """
    rows, counts = weighted_rows.rows, []
    for label in labels:
        [factor] = design.smooth_factors[label]
        value = factor.expression.evaluate(rows, design.variables)
        size = factor.code_count or len(factor.levels or ()) + 1
        codes = factor.encode_levels(value, rows.index) % size
        counts.append(np.bincount(codes, weighted_rows.weights, size)[:-1])
    return counts


def count_level_rows(frame: ModelFrame, names: ParameterNames) -> dict[str, FloatArray]:
    """Return the total weight at each level of each fitted factor, by term; takes one pass.

    ``frame`` has the training rows. ``names`` has the fit's design and terms.
    """
    if not (labels := list(find_fitted_factors(names))):
        return {}
    return dict(zip(labels, frame.reduce_rows(partial(_count_rows, frame.design, labels), 1)))


def compute_indicator_effects(
    names: ParameterNames, label: str, coef: Estimates
) -> tuple[FloatArray, FloatArray]:
    """Return the effects of the indicator term ``label`` and their standard errors, from ``coef``.

    Both have the shape (levels, thresholds), or one column if the term is parallel.

    ``names`` has the fit's design and terms.
    """
    [factor], term_slice = names.design.smooth_factors[label], names.design.terms[label]
    coding = np.array(list(factor.build_columns(np.arange(len(factor.levels or ())), False)), float)
    columns = names.parameters.columns
    mask = (columns >= term_slice.start) & (columns < term_slice.stop)
    coding = coding[columns[mask] - term_slice.start]
    thresholds = slice(None if names.parameters.reported_mask[mask, 1:].any() else 1)
    values, se = (
        array.reshape(len(columns), -1)[mask, thresholds] for array in (coef.values, coef.se)
    )
    return coding.T @ values, np.abs(coding.T) @ se  # a level has at most one nonzero column


def _get_scale_factor(fitted_model: FittedModel) -> float:
    """Return the factor from the solver's scale to the user's, which is 1 without scale effects.

    ``fitted_model`` has the estimates and the family.
    """
    return fitted_model.parameters.scale_reparameterization.compute_factor(fitted_model.x)


def get_coded_effects(
    fitted_model: FittedModel, factor_index: int, uncertainty: LevelUncertainty
) -> tuple[FloatArray, FloatArray]:
    """Return the effects of a coded factor and their standard errors, shaped as for indicators.

    ``fitted_model`` has the estimates and the family. ``factor_index`` identifies the coded factor.
    ``uncertainty`` has the posterior variances.
    """
    assert fitted_model.coded_effects is not None
    factor = fitted_model.coded_effects.factors[factor_index]
    thresholds = slice(None if factor.basis.shape[1] > 1 else 1)
    effects = -(factor.mean @ factor.basis.T)  # a positive effect favors higher levels
    se, scale = np.sqrt(uncertainty.variances[factor_index]), _get_scale_factor(fitted_model)
    return scale * effects[:-1, thresholds], scale * se[:-1, thresholds]


def label_level_effects(
    names: ParameterNames,
    factor: SmoothFactor,
    effects: FloatArray,
    se: FloatArray,
    counts: FloatArray | None,
) -> pd.DataFrame:
    """Return the table of ``factor``, from its ``effects``, their ``se`` and ``counts``.

    ``names`` has the labels of the thresholds.
    """
    if counts is not None and (counts == counts.round()).all():
        counts = counts.astype(int)
    columns = {"count": np.nan if counts is None else counts}
    thresholds = names.thresholds if effects.shape[1] == len(names.thresholds) > 1 else ["effect"]
    for threshold, values, errors in zip(thresholds, effects.T, se.T):
        columns |= {threshold: values, f"{threshold}_se": errors}
    levels = factor.get_level_labels(names.design.variables)
    return pd.DataFrame(columns, pd.Index(levels, name=factor.expression.label))


def tabulate_level_covariances(fitted_model: FittedModel, names: ParameterNames) -> pd.DataFrame:
    """Return the prior SDs and correlations of each factor whose effects differ by threshold.

    The index is by term and threshold. ``sd`` is followed by a correlation for each threshold.

    ``fitted_model`` has the estimates and the family. ``names`` has the fit's design and terms.
    """
    tables, effects = {}, fitted_model.factor_effects
    for factor in effects.factors if effects else ():
        if factor.basis.shape[1] > 1:
            cov = factor.shift_prior_cov
            sd = np.sqrt(cov.diagonal())
            table = np.column_stack([sd * _get_scale_factor(fitted_model), cov / np.outer(sd, sd)])
            tables[factor.column] = table
    columns = sorted(tables)
    index = pd.MultiIndex.from_product(
        [[names.get_term_label(column) for column in columns], names.thresholds],
        names=["term", "threshold"],
    )
    values = np.reshape(
        [tables[column] for column in columns], (len(index), len(names.thresholds) + 1)
    )
    return pd.DataFrame(values, index, ["sd", *names.thresholds])
