"""The score test that each random group has the same effect at all thresholds.

Under the alternative, a group's effect also follows Brownian motion along the thresholds. Let r_i
be the score of row i for the leading components of that motion. The score for its variance is

    Q = sum over groups of the sum over pairs of distinct rows of r_i' r_j

averaged over the posterior of the fitted effects (Lin 1997). The terms i = j are omitted: they
measure the link's fit, and have heavy tails. Each r_i is made uncorrelated with the row's score for
a shift, so that Q varies little over that posterior. Given the effects the rows are independent,
which gives the cumulants of Q, and it is referred to a gamma distribution.

The posterior is sampled, with a fixed seed. Small groups' posteriors are skewed, and a normal
approximation would add a bias that grows with the number of groups.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from ordinalrare.arrays import FloatArray
from ordinalrare.ordinal.likelihood.mixed.batches import GroupBatch
from ordinalrare.ordinal.likelihood.mixed.covariance import sum_by_code
from ordinalrare.ordinal.likelihood.mixed.likelihood import MixedLikelihood
from ordinalrare.ordinal.likelihood.mixed.modes import ConditionalMode
from ordinalrare.ordinal.solvers.linalg.dense import MIN_DENOMINATOR

_MAX_COMPONENTS = 3  # they have over 80% of the motion's variance
_DRAW_COUNT, _SWEEPS_PER_DRAW, _BURN_IN_SWEEPS = 6, 3, 12
_PROPOSAL_SCALE = 2.4  # in standard deviations, the optimum for a random walk in one dimension
_MIN_PAIR_PROPORTION = 1e-8  # of the variance with the terms i = j; less is rounding error
_MIN_SKEWNESS = 1e-3  # a gamma distribution with this skewness is practically normal


class _GroupSums(NamedTuple):
    """Weighted sums over the rows of each group, which is the first axis.

    With V and T the second and third moments of r: ``scores`` sums r at each draw, ``products``
    sums r r' averaged over the draws, and the others sum V, V^2, tr(V^3), T and |T|^2.
    """

    scores: FloatArray
    products: FloatArray
    variance: FloatArray
    variance_squares: FloatArray
    variance_cubes: FloatArray
    third_moments: FloatArray
    third_moment_squares: FloatArray


def _build_components(likelihood: MixedLikelihood) -> FloatArray:
    """Return the leading components of centered Brownian motion, as components by thresholds.

    ``likelihood`` has the training rows and their loss.
    """
    counts = likelihood.level_weights * likelihood.family.inverse_fractions
    times = special.logit(counts.cumsum()[:-1] / counts.sum())
    centering = np.eye(len(times)) - 1 / len(times)
    variances, axes = np.linalg.eigh(centering @ np.minimum.outer(times, times) @ centering)
    count = min(len(times) - 1, _MAX_COMPONENTS)
    return (axes[:, -count:] * np.sqrt(variances[-count:])).T


def _compute_level_scores(
    batch: GroupBatch, eta: FloatArray, components: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return each level's probability at ``eta``, and its r as (components, levels, rows).

    ``batch`` has the rows, and ``components`` is from ``_build_components``.
    """
    family = batch.family
    directions = np.vstack([np.ones(components.shape[1]), components])
    derivatives = (family.compute_derivatives(eta, k, 1) for k in range(family.level_count))
    prob, projected = zip(
        *((item.prob, directions @ item.grad[family.location_slice]) for item in derivatives)
    )
    prob, scores = np.array(prob), np.stack(projected, axis=1)
    covariances = (prob * scores[0] * scores).sum(axis=1, keepdims=True)
    return prob, scores[1:] - covariances[1:] / np.fmax(covariances[0], MIN_DENOMINATOR) * scores[0]


def _draw_shifts(mode: ConditionalMode) -> Iterator[FloatArray]:
    """Yield posterior draws of the rows' shifts, by Metropolis steps that start near ``mode``.

    Given the other columns, the effects of one random column are independent, and move at once.
    """
    batch, rng = mode.batch, np.random.default_rng(mode.batch.global_effect_indices[0])

    def compute_losses(u: FloatArray) -> FloatArray:
        eta = batch.family.shift_predictors(mode.fixed_eta, mode.compute_shift(u))
        return batch.weight * batch.compute_row_loss(eta, 0).loss

    sd = 1 / np.sqrt(1 + np.abs(batch.sum_by_effect(mode.loading**2 * mode.shift_hess)))
    u = mode.u + sd * rng.normal(size=len(sd))
    losses = compute_losses(u)
    for sweep in range(1 - _BURN_IN_SWEEPS, _DRAW_COUNT * _SWEEPS_PER_DRAW + 1):
        for indices in batch.effect_indices:
            proposal, column = u.copy(), slice(indices.min(), indices.max() + 1)
            proposal[column] += _PROPOSAL_SCALE * sd[column] * rng.normal(size=len(sd[column]))
            proposed_losses = compute_losses(proposal)
            increase = np.bincount(indices, proposed_losses - losses, len(u))
            is_accepted = increase + (proposal**2 - u**2) / 2 < rng.exponential(size=len(u))
            u = np.where(is_accepted, proposal, u)
            losses = np.where(is_accepted[indices], proposed_losses, losses)
        if sweep > 0 and sweep % _SWEEPS_PER_DRAW == 0:
            yield mode.compute_shift(u)


def _sum_by_group(
    likelihood: MixedLikelihood, mode: ConditionalMode, components: FloatArray
) -> list[_GroupSums]:
    """Return the sums of each grouping over the batch of ``mode``.

    ``components`` is from ``_build_components``. ``likelihood`` has the training rows and their
    loss.
    """
    batch, observed_by_draw = mode.batch, []
    eta = likelihood.layout.compute_coefficients(mode.x) @ batch.z
    likelihood.isotonic_correction.enforce_minimum_gaps(eta)
    for shift in _draw_shifts(mode):
        shifted_eta = batch.family.shift_predictors(eta, shift - batch.offset)
        prob, scores = _compute_level_scores(batch, shifted_eta, components)
        observed_by_draw.append(scores[:, batch.level, np.arange(len(batch))])
    observed = np.array(observed_by_draw)
    # The moments are those at the last draw.
    variance = np.einsum("akn,bkn->abn", prob * scores, scores)
    squares = np.einsum("abn,bcn->acn", variance, variance)
    third_moments = np.einsum("akn,bkn,ckn->abcn", prob * scores, scores, scores)
    row_values = _GroupSums(
        observed,
        np.einsum("dan,dbn->abn", observed, observed) / _DRAW_COUNT,
        variance,
        squares,
        (squares * variance).sum(axis=(0, 1)),
        third_moments,
        (third_moments**2).sum(axis=(0, 1, 2)),
    )
    factorized = (np.unique(codes, return_inverse=True) for codes in batch.design.codes)
    return [
        _GroupSums._make(
            np.moveaxis(sum_by_code(codes, values * batch.weight, len(groups)), -1, 0)
            for values in row_values
        )
        for groups, codes in factorized
    ]


def _compute_test(sums: _GroupSums) -> tuple[float, float]:
    """Return the standardized Q of one grouping's ``sums``, and its p-value; NaN without pairs."""
    variance, squares = sums.variance, sums.variance @ sums.variance
    total_squares, cubes = squares.sum(axis=0), squares @ variance
    full_variance = np.trace(total_squares)
    pair_variance = full_variance - np.trace(sums.variance_squares.sum(axis=0))
    if not pair_variance > _MIN_PAIR_PROPORTION * full_variance:
        return np.nan, np.nan
    # The third cumulant has a term for each triple of rows, and one for each pair.
    triple_sum = (
        np.trace(cubes.sum(axis=0))
        - 3 * np.vdot(variance, sums.variance_squares)
        + 2 * sums.variance_cubes.sum()
    )
    pair_sum = (sums.third_moments**2).sum() - sums.third_moment_squares.sum()
    triple_skewness, pair_skewness = (
        np.array([8 * triple_sum, 4 * pair_sum]) / (2 * pair_variance) ** 1.5
    )

    # Project out a deviation that is common to all groups, as the thresholds are estimated.
    precision = np.linalg.pinv(variance.sum(axis=0), hermitian=True)
    residuals = sums.scores - sums.scores.sum(axis=0) @ precision @ variance
    spillover = precision @ total_squares @ precision
    own_weights = np.eye(len(precision)) - 2 * precision @ variance + spillover
    score = (residuals**2).sum() / _DRAW_COUNT - np.vdot(own_weights, sums.products)
    projected_variance = (
        full_variance
        - 2 * np.vdot(cubes.sum(axis=0), precision)
        + np.vdot(spillover, total_squares)
    )
    if not projected_variance > _MIN_PAIR_PROPORTION * full_variance:
        return np.nan, np.nan
    statistic = score / np.sqrt(2 * pair_variance * projected_variance / full_variance)
    # With a rare level, Q is nearly a Poisson count of pairs, whose step equals its skewness.
    corrected = statistic - max(pair_skewness, 0) / 2  # for continuity
    shape = 4 / max(triple_skewness + pair_skewness, _MIN_SKEWNESS) ** 2
    quantile = max(shape + corrected * np.sqrt(shape), 0)
    return statistic, special.gammaincc(shape, quantile)  # ty: ignore[no-matching-overload]


def tabulate_parallel_group_tests(
    likelihood: MixedLikelihood, x: FloatArray | None, labels: list[str]
) -> pd.DataFrame:
    """Return the test at ``x`` of each grouping of ``likelihood``, indexed by ``labels``.

    It is NaN with one threshold, if no group has two observations, or if ``x`` is None because the
    fit did not converge.
    """
    tests = np.full((len(labels), 2), np.nan)
    if x is not None and likelihood.layout.threshold_count > 1:
        components = _build_components(likelihood)
        by_batch = likelihood.map_integrals(
            x, lambda integral: _sum_by_group(likelihood, integral.mode, components)
        )
        tests[:] = [
            _compute_test(_GroupSums._make(map(np.concatenate, zip(*batch_sums))))
            for batch_sums in zip(*by_batch)
        ]
    return pd.DataFrame(tests, pd.Index(labels, name="group"), ["statistic", "pvalue"])
