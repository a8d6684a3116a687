"""Average marginal effects on the probability of each outcome level."""

from dataclasses import dataclass
from functools import partial
from itertools import compress, product
from typing import Any, NamedTuple

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray, IntArray
from ordinalrare.design import Design, Rows
from ordinalrare.design.terms.factor import Term
from ordinalrare.exceptions import format_values, warn_at_caller
from ordinalrare.ordinal.blocks.row_block import RowBlock, Sums
from ordinalrare.ordinal.data.model_frame import ModelFrame, WeightedRows
from ordinalrare.ordinal.families.families import Family
from ordinalrare.ordinal.families.gaussian_quadrature import get_quadrature_rule
from ordinalrare.ordinal.inference.context import FitContext
from ordinalrare.ordinal.inference.core.delta_method import Estimand
from ordinalrare.ordinal.inference.core.records import MarginalEffects
from ordinalrare.ordinal.likelihood.fitted_model import FittedModel
from ordinalrare.ordinal.marginal.averaging import RowSums, average_over_population
from ordinalrare.ordinal.marginal.changes import (
    DiscreteChange,
    IndicatorChange,
    PartialDerivative,
    list_predictor_changes,
)
from ordinalrare.ordinal.marginal.counterfactual import (
    CounterfactualProbabilities,
    average_over_levels,
    compute_random_effect_sd,
    count_coded_effects,
)
from ordinalrare.ordinal.marginal.estimability import DEGENERATE, NON_ESTIMABLE, EstimabilityChecker
from ordinalrare.ordinal.marginal.populations import Population, select_population
from ordinalrare.ordinal.marginal.table import explain_boundary

_RELATIVE_STEP = 1e-7  # of a random column's size, in a numerical derivative


def prepare_effects(
    context: FitContext, at: Any
) -> tuple[list[PartialDerivative | DiscreteChange], Population]:
    """Return the changes that ``get_margeff`` reports, and the rows that ``at`` selects.

    ``context`` is the fit, with its data and inference.
    """
    frame = context.frame
    frame.require_some_rows("get_margeff()")
    changes = list_predictor_changes(context.design, frame.sample.rows)
    if not changes and context.names.coded_terms:
        raise ValueError(f"get_margeff() has no effect to report. {_describe_coded_terms(context)}")
    numeric_names = list_differentiable_variables(frame.design, changes)
    indicators = {
        name: IndicatorChange(name, ["0", "1"], np.array([0.0, 1.0]), name)
        for name in _find_indicators(frame, numeric_names)
    }
    changes = [
        indicators.get(change.label, change) if isinstance(change, PartialDerivative) else change
        for change in changes
    ]
    return changes, select_population(context, at, None, numeric_names)


def _describe_coded_terms(context: FitContext) -> str:
    """Return the note that the coded factors of ``context`` have no marginal effects."""
    return (
        f"The levels of {format_values(context.names.coded_terms)} are too many to list. "
        "get_level_effects() has them, and contrast() compares any."
    )


def _find_indicators(frame: ModelFrame, names: list[str]) -> list[str]:
    """List those of the variables ``names`` whose values in ``frame`` are exactly 0 and 1."""
    columns = frame.sample.rows.columns
    names = [name for name in names if np.array_equal(np.unique(columns[name]), [0, 1])]
    if frame.is_in_memory or not names:
        return names
    # On Dask the sample has only a few rows of each partition.
    [other_counts] = frame.reduce_rows(partial(_count_other_values, names), 1)
    return list(compress(names, other_counts == 0))


def _count_other_values(names: list[str], cases: WeightedRows) -> Sums:
    return [np.array([(~np.isin(cases.rows.columns[name], [0, 1])).sum() for name in names])]


def compute_probability_effects(context: FitContext, at: Any) -> MarginalEffects:
    """Return each predictor's effect on the probabilities, averaged over the rows of ``at``.

    ``context`` is the fit, with its data and inference.
    """
    frame, fitted_model = context.frame, context.fit.fitted_model
    changes, population = prepare_effects(context, at)
    checker = EstimabilityChecker.from_context(context)
    function = _EffectFunction(fitted_model, frame.design, changes, checker)
    means = average_over_population(context, function, population)

    level_count, effect_count = fitted_model.family.level_count, len(means.estimability_counts[0])
    by_level = means.values[
        0, np.arange(effect_count * level_count).reshape(-1, level_count).T.ravel()
    ]
    counts = checker.split_by_level(means.estimability_counts[0])
    is_non_estimable = means.estimability_counts[0, :, NON_ESTIMABLE] > 0
    is_derivative = [
        isinstance(change, PartialDerivative) for change in changes for _ in change.labels
    ]
    linearized = LinearizedEffects(
        values=by_level[:, 0],
        jacobian=by_level[:, 1:],
        cov=means.cov,
        estimability_counts=means.estimability_counts[0],
        is_non_estimable=is_non_estimable
        | ((counts.divergent.T > 0) & np.array(is_derivative, dtype=bool)),
        is_constant=counts.interior.T == 0,
        on_boundary=(counts.vanishing.T > 0) | (means.estimability_counts[0, :, DEGENERATE] > 0),
    )
    notes = list(population.notes)
    if context.names.coded_terms:
        notes.append(_describe_coded_terms(context))
    return label_effects(
        context, changes, "probabilities", frame.levels.fitted_labels, linearized, notes
    )


class LinearizedEffects(NamedTuple):
    """Linearized effects, by level and then by change, with each change's estimability counts.

    The masks are levels by changes. They mark the effects that are not estimable, and those that
    ``Estimand`` has in ``irregular_mask`` and ``boundary_mask``.
    """

    values: FloatArray
    jacobian: FloatArray
    cov: FloatArray
    estimability_counts: FloatArray
    is_non_estimable: BoolArray
    is_constant: BoolArray
    on_boundary: BoolArray


def label_effects(
    context: FitContext,
    changes: list[PartialDerivative | DiscreteChange],
    quantity: str,
    levels: list[Any],
    linearized: LinearizedEffects,
    population_notes: list[str],
) -> MarginalEffects:
    """Return ``linearized`` as ``MarginalEffects``, with NaN for non-estimable effects.

    ``changes`` and ``levels`` label the effects, ``quantity`` names what changes, and
    ``population_notes`` are added to the notes. ``context`` is the fit, with its data and
    inference.
    """
    labels, level_count = [label for change in changes for label in change.labels], len(levels)
    if (non_estimable_mask := linearized.is_non_estimable.any(axis=0)).any():
        warn_at_caller(
            f"The effect of {format_values(np.array(labels)[non_estimable_mask])} is not estimable "
            "where it is NaN: it needs a combination of values that the fit did not have, or the "
            "derivative by an infinite slope. For the change between two values, write factor() "
            "in the term."
        )
    estimand = Estimand(
        values=np.where(linearized.is_non_estimable.ravel(), np.nan, linearized.values),
        jacobian=linearized.jacobian,
        irregular_mask=linearized.is_constant.ravel(),
        boundary_mask=linearized.on_boundary.ravel(),
    )
    df = np.tile(
        EstimabilityChecker.from_context(context).compute_df(
            linearized.estimability_counts, context.degrees_of_freedom
        ),
        level_count,
    )
    notes = ["Per unit of a number; for a factor, the change from its reference level."]
    if indicators := [change.label for change in changes if isinstance(change, IndicatorChange)]:
        notes.append(f"The change from 0 to 1 for {format_values(indicators)}.")
    estimates = context.apply_delta_method(estimand, df, linearized.cov)
    notes += population_notes + explain_boundary(estimates)
    return MarginalEffects(quantity, context.frame.levels.name, levels, labels, estimates, notes)


def list_differentiable_variables(
    design: Design, changes: list[PartialDerivative | DiscreteChange]
) -> list[str]:
    """Return the numeric variables that have a derivative in ``changes``, for ``at="mean"``.

    ``design`` defines the terms and their encoding.
    """
    names = [
        change.variable
        for change in changes
        if isinstance(change, PartialDerivative) and change.factor_index is None
    ]
    return [name for name in names if design.variables[name].kind == "number"]


@dataclass(frozen=True)
class _EffectFunction:
    """A ``RowFunction`` of effects by outcome levels. The estimability counts are by effect."""

    fitted_model: FittedModel
    design: Design
    changes: list[PartialDerivative | DiscreteChange]
    checker: EstimabilityChecker

    def __call__(self, rows: Rows, weights: FloatArray, keep_row_values: bool) -> RowSums:
        encoded_factors = self.design.encode_factors(rows)
        level_count = self.fitted_model.family.level_count
        derivatives = [change for change in self.changes if isinstance(change, PartialDerivative)]
        x, offset, _ = self.design.assemble_matrix(encoded_factors, len(rows))
        block = self.fitted_model.transform_rows(x, offset)
        derivative_sums = self._compute_derivatives(
            derivatives, rows, encoded_factors, weights, x, block
        )  # vectorized
        parts = [[part[:0] for part in derivative_sums]]
        for change in self.changes:
            if isinstance(change, PartialDerivative):
                parts.append([part[[derivatives.index(change)]] for part in derivative_sums])
                continue
            probabilities = CounterfactualProbabilities(
                self.fitted_model, self.design, change, self.checker
            )
            totals, counts, values = probabilities.sum_encoded_rows(
                rows, encoded_factors, weights, keep_row_values, block
            )
            totals = totals.reshape(len(counts), level_count, -1)
            interior = self.checker.split_by_level(counts).interior
            interior[1:] += interior[0]  # a difference varies if either probability does
            row_values = (derivative_sums[2][:0] if values is None else values).reshape(
                -1, level_count, len(rows)
            )
            parts.append([totals[1:] - totals[0], counts[1:], row_values[1:] - row_values[:1]])
        totals, counts, values = map(np.concatenate, zip(*parts))
        flat_totals = totals.reshape(-1, totals.shape[-1])
        return RowSums(
            flat_totals, counts, values.reshape(-1, len(rows)) if keep_row_values else None
        )

    def _compute_derivatives(
        self,
        derivatives: list[PartialDerivative],
        rows: Rows,
        encoded_factors: list[Any],
        weights: FloatArray,
        x: FloatArray,
        block: RowBlock,
    ) -> list[FloatArray]:
        """Return the linearized sums, estimability counts and row values of ``derivatives``.

        With p a level's probability, g and H the gradient and Hessian of its loss in the linear
        predictors, and v the predictors' tangent, the effect is -p g'v. Its gradient in the
        predictors is -p (H - g g') v, and v also depends on the coefficients. Random effects add
        each quadrature node times their standard deviation.

        ``encoded_factors``, ``x`` and ``block`` are the encoded factors, the design matrix and the
        block of ``rows``. ``weights`` has the row weights.
        """
        fitted_model, design, row_count = self.fitted_model, self.design, len(rows)
        family = fitted_model.family
        layout = fitted_model.layout
        counts = self.checker.make_default_counts(len(derivatives))
        effects = np.zeros((len(derivatives), family.level_count, row_count))
        effect_count = count_coded_effects(fitted_model)
        if not derivatives:
            return [
                np.zeros((0, family.level_count, 1 + layout.size + effect_count)),
                counts,
                effects,
            ]
        coef = layout.compute_coefficients(fitted_model.x)
        z = design.build_columns(design.random_structure, encoded_factors, row_count)
        tangents = []
        eta_tangents = np.empty((len(derivatives), len(coef), row_count))
        sd_tangent_list = []
        for derivative_index, derivative in enumerate(derivatives):
            factor_derivatives = derivative.differentiate_factors(design, rows, encoded_factors)
            column_tangents = self._differentiate_columns(
                design.structure, factor_derivatives, encoded_factors
            )
            column_indices, dz = self._compute_solver_tangent(column_tangents, block)
            tangents.append((column_indices, dz))
            shift = sum(
                rate[0]
                for factor_index, rate in factor_derivatives.items()
                if factor_index >= len(design.factors)
            )
            eta_tangents[derivative_index] = family.shift_predictors(
                coef[:, column_indices] @ dz, -shift
            )
            z_tangent = _make_dense_matrix(
                self._differentiate_columns(
                    design.random_structure, factor_derivatives, encoded_factors
                ),
                z.T,
            ).T
            sd_tangent_list.append(self._differentiate_random_sd(z, z_tangent))
            if self.checker.has_estimability_limits:
                row_indices = self.checker.find_distinct_rows(design, rows, "")
                x_tangent = _make_dense_matrix(
                    {
                        column_index: np.broadcast_to(tangent, row_count)[row_indices]
                        for column_index, tangent in column_tangents.items()
                    },
                    x[row_indices],
                )
                counts[derivative_index] = self.checker.count_for_derivative(
                    x[row_indices], x_tangent
                )

        eta = fitted_model.compute_linear_predictors(block)
        random_sd = compute_random_effect_sd(fitted_model, z)
        sd_tangents = np.array(sd_tangent_list)
        fitted_model.isotonic_correction.project_tangents(eta, eta_tangents)
        fitted_model.isotonic_correction.enforce_minimum_gaps(eta)
        grads = np.zeros(
            (len(derivatives), family.level_count, layout.predictor_count, layout.column_count)
        )
        by_theta = np.zeros((len(derivatives), family.level_count, layout.variance_count))
        by_effects = np.zeros((len(derivatives), family.level_count, effect_count))
        nodes = get_quadrature_rule(float(family.apply_scale(random_sd[0], eta).max()))
        for (node, node_weight), level in product(nodes, range(family.level_count)):
            predictor_indices = np.arange(len(eta))[family.get_predictor_indices(level)]
            location_mask = predictor_indices < layout.threshold_count
            row_effects, prob_grad, hess_product = average_over_levels(
                fitted_model,
                block,
                partial(_differentiate_probability, family, level),
                family.shift_predictors(eta, node * random_sd[0]),
                *map(family.shift_predictors, eta_tangents, node * sd_tangents[:, 0]),
            )
            effects[:, level] += node_weight * row_effects
            weighted_grad = prob_grad * (node_weight * weights)
            hess_product *= node_weight * weights
            if (coded_effects := fitted_model.coded_effects) is not None:
                by_predictor = np.zeros(eta_tangents.shape)
                by_predictor[:, predictor_indices] = hess_product
                by_effects[:, level] = coded_effects.pull_back(
                    by_predictor, block.get_factor_codes()
                )
            grads[:, level, predictor_indices] += hess_product @ block.z.T
            for derivative_index, (column_indices, dz) in enumerate(tangents):
                grads[derivative_index, level][np.ix_(predictor_indices, column_indices)] += (
                    weighted_grad @ dz.T
                )
            if node:
                by_theta[:, level] += (
                    node * hess_product[:, location_mask].sum(axis=1) @ random_sd[1:].T
                )
                by_theta[:, level] += (
                    node * sd_tangents[:, 1:] @ weighted_grad[location_mask].sum(axis=0)
                )
        jacobian = layout.pull_back_gradient(grads)
        jacobian[..., layout.coefficient_count :] = by_theta
        return [
            np.concatenate([(effects @ weights)[..., None], jacobian, by_effects], axis=-1),
            counts,
            effects,
        ]

    def _differentiate_random_sd(self, z: FloatArray, z_tangent: FloatArray) -> FloatArray:
        """Return the derivative of ``compute_random_effect_sd`` at ``z`` along ``z_tangent``."""
        column_scales = np.abs(z).max(axis=1, initial=1, keepdims=True)
        step = _RELATIVE_STEP / (np.abs(z_tangent / column_scales).max(initial=0) or 1)
        upper_sd, lower_sd = (
            compute_random_effect_sd(self.fitted_model, z + sign * step * z_tangent)
            for sign in (1, -1)
        )
        return (upper_sd - lower_sd) / (2 * step)

    def _differentiate_columns(
        self, structure: list[Term], factor_derivatives: dict[int, Any], encoded_factors: list[Any]
    ) -> dict[int, FloatArray]:
        """Return, by column index, the derivatives of the columns of the terms ``structure``.

        ``encoded_factors`` has the factors' values, and ``factor_derivatives`` their derivatives.
        """
        tangents, start_index = dict[int, Any](), 0
        for term in structure:
            for factor_index in (
                term_factor for term_factor, _ in term if term_factor in factor_derivatives
            ):  # the product rule
                changed = [
                    factor_derivatives[factor_index] if index == factor_index else value
                    for index, value in enumerate(encoded_factors)
                ]
                for column_index, tangent in enumerate(
                    self.design.build_term_columns(term, changed), start_index
                ):
                    tangents[column_index] = tangents.get(column_index, 0) + tangent
            start_index += self.design.count_term_columns(term)
        return tangents

    def _compute_solver_tangent(
        self, column_tangents: dict[int, FloatArray], block: RowBlock
    ) -> tuple[IntArray, FloatArray]:
        """Return the indices and tangents of the solver's columns, given ``column_tangents``.

        The tangents are those at the rows of ``block``.
        """
        standardizer = self.fitted_model.parameters.standardizer
        interactions = self.fitted_model.parameters.interactions
        column_indices = np.flatnonzero(np.isin(standardizer.columns, list(column_tangents)))
        dz = np.array(
            [
                column_tangents[standardizer.columns[index]] / standardizer.scale[index]
                for index in column_indices
            ]
        )
        column_indices, dz = column_indices + 1, dz.reshape(len(column_indices), len(block))
        if interactions is None:
            return column_indices, dz
        full_tangent = np.zeros_like(block.z)
        full_tangent[column_indices] = dz
        product_indices = np.arange(len(full_tangent) - len(interactions), len(full_tangent))
        return np.append(column_indices, product_indices), np.vstack(
            [dz, interactions.compute_tangents(block.z, full_tangent)]
        )


def _differentiate_probability(
    family: Family, level: int, eta: FloatArray, *tangents: FloatArray
) -> list[FloatArray]:
    """Return the derivatives of the probability of ``level`` at ``eta``, for each row.

    They are along each of ``tangents``; by the predictors; and by both. Only the predictors on
    which the level depends are included.

    ``family`` maps the linear predictors to probabilities.
    """
    indices = np.arange(len(eta))[family.get_predictor_indices(level)]
    prob, grad, hess = family.compute_derivatives(eta, level, 2)
    grad, hess = grad[indices], family.expand_hessian(hess, level)[np.ix_(indices, indices)]
    directions, prob_grad = np.array([tangent[indices] for tangent in tangents]), -prob * grad
    return [
        np.einsum("vkn,kn->vn", directions, prob_grad),
        prob_grad,
        np.einsum("kmn,vmn->vkn", -prob * hess - prob_grad[:, None] * grad, directions),
    ]


def _make_dense_matrix(columns: dict[int, FloatArray], template: FloatArray) -> FloatArray:
    """Return a matrix shaped like ``template`` that is 0 except for ``columns``, by index."""
    matrix = np.zeros_like(template)
    for column_index, values in columns.items():
        matrix[:, column_index] = values
    return matrix
