"""The mean loss with the level effects profiled out, as an objective for the solvers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray, IntArray
from ordinalrare.exceptions import DataError
from ordinalrare.ordinal.blocks.row_block import RowBlock
from ordinalrare.ordinal.blocks.sources import BlockSource
from ordinalrare.ordinal.families.parameter_layout import ParameterLayout
from ordinalrare.ordinal.families.sampled import differentiate_log_sampling_rate
from ordinalrare.ordinal.likelihood.factors.barrier import GapBarrier, limit_shifts
from ordinalrare.ordinal.likelihood.factors.effects import FactorEffects
from ordinalrare.ordinal.likelihood.factors.prior import Confounding, FactorPrior
from ordinalrare.ordinal.likelihood.factors.sums import FactorReduction, FactorSums
from ordinalrare.ordinal.likelihood.factors.system import EffectSystem, clip_blocks, invert_blocks
from ordinalrare.ordinal.likelihood.likelihood import Likelihood
from ordinalrare.ordinal.solvers.objective import EvaluationBatch

GRADIENT_NOISE = 1e-7  # of the mean gradient, because the effects are found iteratively
_NOISE_FACTOR = 10  # the line search allows the loss an error of (this times the noise) squared
_MAX_PASSES = 100  # for one point; a warm start takes 1 to 3, and a cold one about 7
_STEP_TOLERANCE = 1e-4  # the relative squared error of a Newton step for the effects
# The relative error of the Hessian's diagonal: for Newton steps, and for standard errors.
_HESSIAN_TOLERANCE, _INFORMATION_TOLERANCE = 1e-2, 1e-7
_NONCONVEX_ERROR = 0.1  # the relative error of a quadratic model whose curvature was clipped
_JACOBIAN_ERROR = 1.0  # the squared relative error of a stale Jacobian, times _NOISE_FACTOR squared
_LOSS_ROUNDING = 1e-13  # relative
_HESSIAN_COST = 6.0  # in gradient evaluations


class EffectMode(NamedTuple):
    """The optimal effects ``mean`` at the parameters ``x``, and the profile's totals there.

    Attributes
    ----------
    jacobian : ndarray of shape (effects, parameters)
        The derivatives of ``mean``, from the last point at which ``hess`` was computed.
    hess_tolerance : float
        The relative error of ``hess``, or infinity if it was not computed.
    system : EffectSystem
        The Hessian of the effects.
    level_hess : list of ndarray
        Its diagonal blocks without the normal prior.
    """

    x: FloatArray
    mean: FloatArray
    jacobian: FloatArray
    loss: float
    grad: FloatArray
    hess: FloatArray | None
    hess_tolerance: float
    system: EffectSystem
    level_hess: list[FloatArray]


class _WarmStart(NamedTuple):
    """The effects at ``x``, with their ``jacobian``; and the ``mode``, unless the prior changed."""

    x: FloatArray
    mean: FloatArray
    jacobian: FloatArray
    mode: EffectMode | None = None


@dataclass(frozen=True, kw_only=True)
class FactorLikelihood(Likelihood):
    """The expected loss plus the prior of ``effects``, minimized over their posterior means.

    For fixed posterior covariances this is the variational bound, up to a constant. The search for
    the means is warm-started from the last one on the same cells, so an instance is not
    thread-safe. ``confounding`` is as in ``FactorPrior``, and ``mean_row`` has the columns' means.
    ``training_mask`` has the cells to which each problem's effects are fitted, if they are not
    those of ``cell_mask``.
    """

    effects: FactorEffects
    confounding: Confounding
    mean_row: FloatArray
    noise: float = GRADIENT_NOISE
    training_mask: BoolArray | None = None
    warm_starts: dict[bytes, _WarmStart] = field(default_factory=dict, repr=False)

    @classmethod
    def from_likelihood(
        cls,
        likelihood: Likelihood,
        effects: FactorEffects,
        confounding: Confounding,
        mean_row: FloatArray,
    ) -> FactorLikelihood:
        """Return ``likelihood``, whose blocks have factor codes, plus ``effects``.

        ``confounding`` has the prior's directions. ``mean_row`` is the mean of the solver's
        columns.
        """
        return cls(**vars(likelihood), effects=effects, confounding=confounding, mean_row=mean_row)

    def drop_factors(self) -> Likelihood:
        """Return the likelihood of the same rows without the effects."""
        return Likelihood(**{name: getattr(self, name) for name in Likelihood.__match_args__})

    def replace_columns(
        self, layout: ParameterLayout, source: BlockSource, column_ranges: FloatArray
    ) -> Likelihood:
        """Return the likelihood of the same rows, with the columns of ``source`` and ``layout``.

        ``column_ranges`` has the range of each new column.
        """
        effects = self.effects
        if (start := self.warm_starts.get(b"")) is not None:
            effects = effects.with_mean(start.mean)
        likelihood = self.drop_factors().replace_columns(layout, source, column_ranges)
        mean_row = np.resize(self.mean_row, layout.column_count)  # any added column is parallel
        return replace(
            self.from_likelihood(likelihood, effects, self.confounding, mean_row), noise=self.noise
        )

    def select_columns(self, indices: IntArray, nonparallel_count: int) -> Likelihood:
        """Keep the columns at ``indices``, the first ``nonparallel_count`` of them nonparallel."""
        reordered = replace(self, mean_row=self.mean_row[indices])
        return Likelihood.select_columns(reordered, indices, nonparallel_count)

    def with_noise(self, noise: float) -> FactorLikelihood:
        """Return the likelihood whose gradient has the accuracy ``noise``."""
        start = self.warm_starts.get(b"")
        effects = self.effects if start is None else self.effects.with_mean(start.mean)
        return replace(self.with_effects(effects), noise=noise)

    def with_effects(self, effects: FactorEffects) -> FactorLikelihood:
        """Return the likelihood with other ``effects``. It takes over the warm start."""
        likelihood = replace(self, effects=effects, warm_starts={})
        if (start := self.warm_starts.pop(b"", None)) is None:
            return likelihood
        jacobian = start.jacobian
        if start.mode is not None:  # it is about proportional to each level's posterior covariance
            jacobian = np.empty_like(jacobian)
            for hess, old_total, precision, old_part, part in zip(
                start.mode.level_hess,
                start.mode.system.level_hess,
                likelihood.prior.level_precisions,
                *map(effects.split_vector, (start.jacobian, jacobian)),
            ):
                np.matmul(invert_blocks(hess + precision) @ old_total, old_part, out=part)
        likelihood.warm_starts[b""] = _WarmStart(start.x, effects.mean, jacobian)
        return likelihood

    def select_held_out_cells(self, train_mask: BoolArray, test_mask: BoolArray) -> Likelihood:
        """Return the likelihood that scores ``test_mask`` with effects from ``train_mask``."""
        return replace(self, cell_mask=test_mask, training_mask=train_mask)

    @cached_property
    def prior(self) -> FactorPrior:
        """The prior of the effects."""
        return FactorPrior(self.effects, self.confounding)

    @cached_property
    def _gap_matrix(self) -> FloatArray:
        """The map from the parameters to the gaps between the mean row's predictors."""
        to_gaps = np.diff(np.eye(self.layout.threshold_count), axis=0)
        return self.layout.pull_back_gradient(to_gaps[:, :, None] * self.mean_row)

    @property
    def has_exact_hessian(self) -> bool:
        """False: Hessians are approximate, except that of ``compute_observed_information``."""
        return False

    @property
    def gradient_noise(self) -> float:
        """The smallest optimality residual that exceeds the noise in the gradient."""
        return self.noise

    @property
    def hessian_cost(self) -> float:
        """The estimated cost of a Hessian, in gradient evaluations."""
        return _HESSIAN_COST

    @property
    def solves_batches(self) -> bool:
        """False, because each problem has its own effects."""
        return False

    def _get_total_weight(self, cell_mask: BoolArray | None) -> float:
        return float(
            self.cell_weights.sum() if cell_mask is None else cell_mask @ self.cell_weights
        )

    def _compute_sums(
        self, x: FloatArray, mean: FloatArray, cell_mask: BoolArray | None, needs_hessian: bool
    ) -> FactorSums:
        """Return the sums of one pass at ``x`` and ``mean``, and report progress.

        ``cell_mask`` selects the training cells. Hessians by ``x`` are computed only if
        ``needs_hessian``.
        """
        if self.progress_callback:
            self.progress_callback()
        sums = self.source.reduce(
            FactorReduction(self.kernel, self.effects, x, mean, cell_mask, needs_hessian)
        )
        sums = GapBarrier(self.effects, self._gap_matrix, x).add_to_sums(sums, mean)
        if self.is_convex or not np.isfinite(sums.loss + sum(map(np.sum, sums.level_hess))):
            return sums
        return sums._replace(level_hess=list(map(clip_blocks, sums.level_hess)))

    def _iter_initial_means(self, x: FloatArray, start: _WarmStart | None) -> Iterator[FloatArray]:
        """Yield starting effects at ``x``. Each is a fallback if the last closes a row's gap.

        ``start`` is the warm start, if any.
        """
        barrier = GapBarrier(self.effects, self._gap_matrix, x)
        mean = self.effects.mean if start is None else start.mean
        if start is not None:
            step = limit_shifts(self.effects, start.jacobian @ (x - start.x))
            yield barrier.restore_positive_gaps(mean + step)
        mean = barrier.restore_positive_gaps(mean)
        yield from (mean, mean / 2, 0 * mean)

    def find_mode(
        self, x: FloatArray, cell_mask: BoolArray | None = None, hess_tolerance: float = np.inf
    ) -> EffectMode | None:
        """Return the optimal effects at ``x`` on the cells in ``cell_mask``; None if invalid.

        A finite ``hess_tolerance`` requests the profile's Hessian. The last Newton step is not
        evaluated: the loss and the gradient are extrapolated along it.
        """
        key = b"" if cell_mask is None or cell_mask.all() else cell_mask.tobytes()
        start = self.warm_starts.get(key)
        is_cached = start and start.mode and np.array_equal(start.x, x)
        if start and start.mode and is_cached and start.mode.hess_tolerance <= hess_tolerance:
            return start.mode
        if start is None and (start := self.warm_starts.get(b"")) is not None:
            start = start._replace(jacobian=start.jacobian.copy())
        if start is None:
            hess_tolerance = min(hess_tolerance, _HESSIAN_TOLERANCE)
        max_error = self._get_total_weight(cell_mask) * (_NOISE_FACTOR * self.noise) ** 2
        initial_means = self._iter_initial_means(x, start)
        mean, accepted_mean, accepted_loss = next(initial_means), None, np.inf
        jacobian, hess = None if start is None else start.jacobian, None
        # A warm start is near enough for a rough Hessian, after one step if the prior has changed.
        is_warm = start is not None and bool(is_cached or hess_tolerance >= _HESSIAN_TOLERANCE)
        is_near = is_warm and start is not None and start.mode is not None
        for _ in range(_MAX_PASSES):
            needs_hessian = hess is None and hess_tolerance < np.inf
            sums = self._compute_sums(x, mean, cell_mask, needs_hessian and is_near)
            prior_grad = self.prior.multiply_precision(mean[:, None])[:, 0]
            loss, grad = float(sums.loss + prior_grad @ mean / 2), sums.effect_grad + prior_grad
            is_finite = np.isfinite(loss + grad.sum() + sum(map(np.sum, sums.level_hess)))
            if not (is_finite and loss <= accepted_loss * (1 + _LOSS_ROUNDING) + max_error):
                if accepted_mean is not None:
                    mean = (mean + accepted_mean) / 2
                elif (mean := next(initial_means, None)) is None:
                    return None
                continue
            level_hess = list(map(np.add, sums.level_hess, self.prior.level_precisions))
            system = EffectSystem(self.prior, level_hess, sums.pair_hess, sums.low_rank_hess)
            if sums.hess.size:
                jacobian = np.zeros_like(sums.cross_hess) if jacobian is None else jacobian
                hess = system.eliminate_effects(
                    sums.hess, sums.cross_hess, jacobian, hess_tolerance
                )
            step = -system.solve(grad, _STEP_TOLERANCE)
            relative_errors = np.abs(step) + (0 if self.is_convex else _NONCONVEX_ERROR)
            if self.noise <= GRADIENT_NOISE:  # the gradient's extrapolation errs to first order
                relative_errors += _JACOBIAN_ERROR
            is_converged = np.abs(grad * step) @ (relative_errors + _STEP_TOLERANCE) <= max_error
            accepted_mean, accepted_loss = mean, loss
            limited_step = GapBarrier(self.effects, self._gap_matrix, x).limit_step(mean, step)
            if grad @ limited_step > grad @ step * _STEP_TOLERANCE:  # it is no descent direction
                limited_step = step * np.min(limited_step[step != 0] / step[step != 0], initial=1)
            mean, is_near = mean + limited_step, is_warm or is_near or is_converged
            if is_converged and jacobian is not None and (hess is not None or not needs_hessian):
                mode = EffectMode(
                    x=x.copy(),
                    mean=mean,
                    jacobian=jacobian,
                    loss=loss + grad @ step / 2,
                    grad=sums.grad + grad @ jacobian,
                    hess=hess,
                    hess_tolerance=hess_tolerance,
                    system=system,
                    level_hess=sums.level_hess,
                )
                self.warm_starts[key] = _WarmStart(mode.x, mean, jacobian, mode)
                return mode
        return None

    def require_mode(self, x: FloatArray, hess_tolerance: float = np.inf) -> EffectMode:
        """Return ``find_mode`` on all cells at the fitted ``x``; raise if the search fails.

        ``hess_tolerance`` is as in ``find_mode``.
        """
        if (mode := self.find_mode(x, None, hess_tolerance)) is None:
            raise DataError(
                f"The level effects of the s() factors did not converge in {_MAX_PASSES} passes. "
                'Use family="sequential" with the logit link, or name a factor in parallel=.'
            )
        return mode

    def find_accurate_mode(self, x: FloatArray) -> EffectMode:
        """Return the mode at the fitted ``x``, with a Hessian that is accurate for inference."""
        return self.require_mode(x, _INFORMATION_TOLERANCE)

    def fit_effects(self, x: FloatArray, cell_mask: BoolArray | None = None) -> FactorEffects:
        """Return the posterior of the effects at ``x``, from the cells in ``cell_mask``."""
        mode = self.find_mode(x, cell_mask)
        return self.effects if mode is None else self.effects.with_mean(mode.mean)

    def predict_effects(self, x: FloatArray, cell_mask: BoolArray | None = None) -> FactorEffects:
        """Return the posterior of ``fit_effects`` for a further row of the population.

        In a sample drawn by outcome, a level with a lower sampling rate S needed more traffic for
        its row count. So a further row weights its posterior by 1 / S, and adds 1 to that count.

        ``x`` has the parameters. ``cell_mask`` selects the training cells.
        """
        effects = self.fit_effects(x, cell_mask)
        if self.family is self.family.population_family:
            return effects
        mean, typical_eta = effects.mean, self.layout.compute_coefficients(x) @ self.mean_row
        prior_shifts = effects.split_vector(self.prior.compute_added_row_shift(mean))
        for factor, part, prior_shift in zip(
            effects.factors, effects.split_vector(mean), prior_shifts
        ):
            eta = np.repeat(typical_eta[:, None], len(part), axis=1)
            eta[self.family.location_slice] += factor.basis @ part.T
            rate_grad = differentiate_log_sampling_rate(self.family, eta).T @ factor.basis
            tilt = prior_shift @ factor.prior_precision - rate_grad
            part[:-1] += np.einsum("lab,lb->la", factor.cov, tilt)[:-1]  # the last level is new
        return effects.with_mean(
            GapBarrier(effects, self._gap_matrix, x).restore_positive_gaps(mean)
        )

    def list_effects(self, x: FloatArray) -> list[FactorEffects]:
        """Return the posterior of the effects at each point of ``x``, from its training cells."""
        cell_masks = self.cell_mask if self.training_mask is None else self.training_mask
        return list(
            map(self.predict_effects, x, [None] * len(x) if cell_masks is None else cell_masks)
        )

    def evaluate(
        self, x: FloatArray, hessian_mask: BoolArray | None = None, problem_indices: Any = None
    ) -> EvaluationBatch:
        """Evaluate ``problem_indices`` at ``x``, with Hessians for ``hessian_mask`` (None: all)."""
        cell_masks = self.cell_mask
        if cell_masks is not None and problem_indices is not None:
            cell_masks = cell_masks[problem_indices]
        loss, grad, hess = np.full(len(x), np.inf), np.full(x.shape, np.nan), list[Any]()
        for index, point in enumerate(x):
            cell_mask = None if cell_masks is None else cell_masks[index]
            needs_hessian = hessian_mask is None or hessian_mask[index]
            mode = self.find_mode(point, cell_mask, _HESSIAN_TOLERANCE if needs_hessian else np.inf)
            if mode is None:
                hess.append(np.eye(len(point)))
                continue
            total_weight = self._get_total_weight(cell_mask)
            loss[index], grad[index] = mode.loss / total_weight, mode.grad / total_weight
            hess.append(None if mode.hess is None else mode.hess / total_weight)
        return EvaluationBatch(x, loss, grad, hess)

    def evaluate_subsets(self, x: FloatArray, subsets: BoolArray) -> EvaluationBatch:
        """Evaluate each point of ``x`` on each of the cell masks ``subsets``."""
        return self.select_cells(np.tile(subsets, (len(x), 1))).evaluate(
            np.repeat(x, len(subsets), axis=0)
        )

    def compute_observed_information(self, x: FloatArray) -> FloatArray:
        """Return the mean information at ``x`` that the effects leave for the parameters."""
        return np.asarray(self.find_accurate_mode(x).hess) / self.cell_weights.sum()

    def compute_expected_information(self, x: FloatArray) -> FloatArray:
        """Return the observed information at ``x``, from which the effects' posterior comes."""
        return self.compute_observed_information(x)

    def make_row_gradient_function(
        self, x: FloatArray, mean: FloatArray
    ) -> Callable[[RowBlock], FloatArray]:
        """Return a function from a block to its rows' gradients at ``x`` and ``mean``.

        They are by the linear predictors, of shape (predictors, rows).
        """
        family = self.family
        reduction = FactorReduction(self.kernel, self.effects, x, mean)

        def compute_gradients(block: RowBlock) -> FloatArray:
            grad = np.zeros((family.predictor_count, len(block)))
            grad[family.get_predictor_indices(block.level)] = reduction.compute_row_loss(block).grad
            return grad

        return compute_gradients

    def make_score_function(self, x: FloatArray) -> Callable[[RowBlock], FloatArray]:
        """Return a function from a block to its scores at ``x``, as (parameters, rows).

        They include the change of the effects with the parameters.
        """
        mode, layout, effects = self.find_accurate_mode(x), self.layout, self.effects
        compute_gradients = self.make_row_gradient_function(x, mode.mean)
        jacobians = effects.split_vector(mode.jacobian)

        def compute_scores(block: RowBlock) -> FloatArray:
            grad = compute_gradients(block)
            scores = layout.compute_row_gradients(grad, block.z)
            for factor, jacobian, codes in zip(
                effects.factors, jacobians, block.get_factor_codes()
            ):
                effect_grad = factor.basis.T @ grad[: layout.threshold_count]
                scores += np.einsum("an,nap->pn", effect_grad, jacobian[codes])
            return scores

        return compute_scores

    def compute_prior_meat(self, x: FloatArray) -> FloatArray:
        """Return the prior's term in the sandwich at ``x``: its curvature times design effects."""
        jacobian = self.find_accurate_mode(x).jacobian
        images = self.prior.multiply_precision(jacobian)
        for factor, part in zip(self.effects.factors, self.effects.split_vector(images)):
            part *= factor.design_effect
        return jacobian.T @ images / self.cell_weights.sum()
