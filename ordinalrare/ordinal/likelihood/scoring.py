"""Scoring rules for the probabilities that ``predict`` returns, summed over row blocks."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ordinalrare.arrays import FloatArray
from ordinalrare.metrics.rare import MIN_PROBABILITY
from ordinalrare.ordinal.blocks.row_block import RowBlock, SumReduction, Sums, sum_over_tiles
from ordinalrare.ordinal.families import gaussian_quadrature
from ordinalrare.ordinal.families.families import Family
from ordinalrare.ordinal.families.isotonic import IsotonicCorrection
from ordinalrare.ordinal.likelihood.factors.effects import FactorEffects
from ordinalrare.ordinal.likelihood.factors.likelihood import FactorLikelihood
from ordinalrare.ordinal.likelihood.kernel import MIN_TILE_ROWS, TILE_ELEMENTS
from ordinalrare.ordinal.likelihood.likelihood import Likelihood
from ordinalrare.ordinal.likelihood.mixed.likelihood import MixedLikelihood


class ScoringRule(NamedTuple):
    """A scoring rule's title, and its names for all levels and for the rare level."""

    title: str
    overall_name: str
    rare_name: str


_SCORING_RULES = (
    ScoringRule("log loss", "log_loss", "rare_log_loss"),
    ScoringRule("Brier score", "brier", "rare_brier"),
)
SCORING_RULES = {rule.overall_name: rule for rule in _SCORING_RULES} | {
    rule.rare_name: rule for rule in _SCORING_RULES
}
_MAX_LOG_LOSS = -np.log(MIN_PROBABILITY)  # so that one outlier cannot dominate a cross-validation
_UNDERFLOW_LOSS = 745  # a larger loss, or NaN, counts as a probability of 0


def compute_row_scores(
    family: Family,
    correction: IsotonicCorrection,
    eta: FloatArray,
    level: int,
    rare_level: int,
    names: Sequence[str],
    shift_sd: FloatArray | None = None,
) -> Sums:
    """Return the per-row scores ``names`` of rows of ``level`` with predictors ``eta``.

    Given ``shift_sd``, probabilities are averaged over a normal shift. ``names`` may include
    statistics of ``eta`` before ``correction`` modifies it in place: "nll" (the negative
    log-likelihood), "crossing" and "touching". Those are of the sample. The scoring rules are of
    the population's probabilities, and are multiplied by the inverse fraction of ``level``.

    ``family`` maps the linear predictors to probabilities. ``rare_level`` is the index of the rare
    level.
    """
    scores = {}
    if "nll" in names:
        scores["nll"] = family.compute_loss(eta, level)
    if "crossing" in names or "touching" in names:
        scores["crossing"] = correction.find_crossing_rows(eta)
        scores["touching"] = correction.find_touching_rows(eta)
    if scores.keys() >= set(names):
        return [scores[name] for name in names]
    correction.enforce_minimum_gaps(eta)
    inverse_fraction, family = family.inverse_fractions[level], family.population_family

    def compute_loss(level: int) -> FloatArray:
        if shift_sd is None:
            return family.compute_loss(eta, level)
        mean = gaussian_quadrature.integrate_over_shift(
            family,
            lambda shifted_eta, _: np.exp(-family.compute_loss(shifted_eta, level))[None],
            eta,
            shift_sd,
        )
        return -np.log(mean[0])

    observed_loss = compute_loss(level)
    if "log_loss" in names:
        scores["log_loss"] = np.fmin(observed_loss, _MAX_LOG_LOSS)
    if "rare_log_loss" in names or "rare_brier" in names:
        complement = -np.expm1(
            -np.fmin(
                observed_loss if level == rare_level else compute_loss(rare_level), _UNDERFLOW_LOSS
            )
        )
        scores["rare_log_loss"] = np.fmin(
            observed_loss if level == rare_level else -np.log(complement), _MAX_LOG_LOSS
        )
        scores["rare_brier"] = (complement if level == rare_level else 1 - complement) ** 2
    if "brier" in names:
        residuals = gaussian_quadrature.compute_marginal_probabilities(family, eta, shift_sd)
        residuals[level] -= 1
        scores["brier"] = (residuals**2).sum(axis=0)
    if inverse_fraction != 1:
        scores |= {name: inverse_fraction * scores[name] for name in scores.keys() & SCORING_RULES}
    return [scores[name] for name in names]


def compute_total_scores(
    likelihood: Likelihood, x: FloatArray, rare_level: int, names: Sequence[str]
) -> FloatArray:
    """Return the scores ``names`` at ``x``, summed over cells, of shape (scores, problems).

    With random terms, rows are scored as members of new groups, except that "nll" is the marginal
    likelihood's.

    ``likelihood`` has the training rows and their loss. ``rare_level`` is the index of the rare
    level.
    """
    totals = likelihood.source.reduce(make_score_reduction(likelihood, x, rare_level, names))[0]
    if isinstance(likelihood, MixedLikelihood) and "nll" in names:
        batch = likelihood.evaluate(x, hessian_mask=np.zeros(len(x), dtype=bool))
        totals[list(names).index("nll")] = batch.loss * likelihood.cell_weights.sum()
    return totals


def make_score_reduction(
    likelihood: Likelihood, x: FloatArray, rare_level: int, names: Sequence[str]
) -> SumReduction:
    """Return the reduction that sums the scores ``names`` for each problem of ``x``.

    ``likelihood`` has the training rows and their loss. ``rare_level`` is the index of the rare
    level.
    """
    family, cell_mask = likelihood.family, likelihood.cell_mask
    coef, correction = likelihood.layout.compute_coefficients(x), likelihood.isotonic_correction
    mixed_likelihood = likelihood if isinstance(likelihood, MixedLikelihood) else None

    factor_effects = likelihood.list_effects(x) if isinstance(likelihood, FactorLikelihood) else []

    def compute_block_scores(block: RowBlock) -> Iterator[tuple[int, Any, Any]]:
        cell_index = block.get_cell_index(family.level_count)
        problem_indices = (
            np.arange(len(x)) if cell_mask is None else np.flatnonzero(cell_mask[:, cell_index])
        )
        cell_coef = np.ascontiguousarray(coef[problem_indices].swapaxes(0, 1))

        def sum_scores(tile: RowBlock) -> Sums:
            eta = tile.compute_linear_predictors(cell_coef, family.location_slice)
            shift_sd = (
                mixed_likelihood.compute_shift_sds(x[problem_indices], tile)
                if mixed_likelihood
                else None
            )
            if factor_effects:
                shift_sd = _add_level_effects(
                    [factor_effects[k] for k in problem_indices], tile, eta
                )
            scores = compute_row_scores(
                family, correction, eta, tile.level, rare_level, names, shift_sd
            )
            return list(map(tile.weighted_sum, scores))

        if len(problem_indices):
            yield (
                0,
                (slice(None), problem_indices),
                sum_over_tiles(
                    block, max(TILE_ELEMENTS // len(problem_indices), MIN_TILE_ROWS), sum_scores
                ),
            )

    cell_proportion = 1 if cell_mask is None else cell_mask.mean()
    shapes, row_cost_ns = [(len(names), len(x))], 20 * len(x) * cell_proportion
    return SumReduction(
        shapes,
        compute_block_scores,
        row_cost_ns,
        depends_on_fold=cell_mask is not None,
        accepts_categorical=True,
    )


def _add_level_effects(
    effects: Sequence[FactorEffects], block: RowBlock, eta: FloatArray
) -> FloatArray:
    """Add each problem's ``effects`` to its predictors in ``eta``, and return the shifts' SDs.

    One shift with the mean variance over the thresholds stands in for the vector of shifts.

    The rows are those of ``block``.
    """
    codes = block.get_factor_codes()
    for index, problem_effects in enumerate(effects):
        problem_effects.add_means(eta[:, index], codes)
    return np.broadcast_to(np.sqrt(effects[0].compute_variances(codes).mean(axis=0)), eta.shape[1:])


def has_touching_curves(likelihood: Likelihood, x: FloatArray) -> bool:
    """Return whether two cumulative probabilities coincide on any training row at ``x``.

    ``likelihood`` has the training rows and their loss.
    """
    return likelihood.can_cross and bool(
        compute_total_scores(likelihood, x[None], 0, ["touching"]).any()
    )
