"""Refits on resampled observations, clusters or groups, for the bootstrap and for validation."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray, IntArray
from ordinalrare.chunks import make_chunk_slices
from ordinalrare.exceptions import DataError
from ordinalrare.ordinal.fitting.fit import fit_model
from ordinalrare.ordinal.fitting.problem.builder import build_problem
from ordinalrare.ordinal.fitting.problem.data import ArrayData
from ordinalrare.ordinal.fitting.problem.options import FitOptions
from ordinalrare.ordinal.fitting.result import FitResult
from ordinalrare.ordinal.fitting.reweighted_refit import can_reweight, refit_with_weights
from ordinalrare.ordinal.inference.context import FitContext
from ordinalrare.ordinal.likelihood.continuous.thresholds import ContinuousThresholds
from ordinalrare.ordinal.likelihood.fitted_model import FittedModel
from ordinalrare.ordinal.likelihood.mixed.covariance import (
    MIN_RELIABLE_GROUP_COUNT,
    RandomEffectsDesign,
)
from ordinalrare.sampling.folds import FoldAssignment

_MAX_BATCH_ELEMENTS = 2**18  # of resamples by rows, or by entries of a Hessian


class ResampleFit(NamedTuple):
    """The fit to a resample, with the mask of the levels that it has and each row's ``weight``."""

    fitted_model: FittedModel
    lam: float
    present_mask: BoolArray
    weight: FloatArray
    continuous_thresholds: ContinuousThresholds | None = None


def get_refit_options(fit: FitResult) -> FitOptions:
    """Return the options that repeat ``fit`` on other rows. One from ``path.at`` keeps ``lam``."""
    return fit.options if fit.is_tuned else replace(fit.options, lam=fit.lam)


def validate_resample_count(resample_count: Any) -> None:
    """Raise ValueError unless ``resample_count`` is an integer of at least 2."""
    if not isinstance(resample_count, int | np.integer) or resample_count < 2:
        raise ValueError(f"n_resamples must be an integer of at least 2; got {resample_count!r}.")


def find_nested_groupings(random_design: RandomEffectsDesign) -> list[bool]:
    """Return, for each grouping of ``random_design``, whether it is nested in the last one."""
    outer_codes, outer_count = random_design.codes[-1], random_design.group_counts[-1]
    return [
        len(np.unique(codes * outer_count + outer_codes)) <= group_count
        for codes, group_count in zip(random_design.codes, random_design.group_counts)
    ]


@dataclass(frozen=True)
class Resampler:
    """Resample and refit ``data``. Copies of a row stay in its fold, to prevent leakage in tuning.

    If ``keep_all_levels``, a resample keeps one observation or cluster of each level that it would
    lose. Otherwise it does so only for the levels without which a slope would change its meaning.
    """

    context: FitContext
    data: ArrayData
    keep_all_levels: bool

    def __post_init__(self) -> None:
        if (random_design := self.data.random_design) is not None and random_design.group_counts[
            -1
        ] < MIN_RELIABLE_GROUP_COUNT:
            raise DataError(
                f"Resampling draws whole groups of {random_design.labels[-1]}, and its "
                f"{random_design.group_counts[-1]} are too few. Make that grouping a plain factor."
            )

    def iterate_batches(
        self, resample_count: int, seed: int, progress_bar: Any
    ) -> Iterator[list[ResampleFit | None]]:
        """Yield ``resample_count`` refits in batches, with None for each that fails.

        The resamples are drawn with ``seed``, and counted on ``progress_bar``.
        """
        rng, problem, fit = np.random.default_rng(seed), self.context.problem, self.context.fit
        batch_size = max(_MAX_BATCH_ELEMENTS // max(len(self.data), problem.layout.size**2), 1)
        for batch in make_chunk_slices(resample_count, batch_size):
            draw_counts = np.array([self._draw_counts(rng) for _ in range(resample_count)[batch]])
            weights, refits = draw_counts * self._weight_per_draw, list[ResampleFit | None]()
            complete_indices = np.flatnonzero(
                [self._find_present_levels(weight).all() for weight in weights]
            )
            solutions = {}
            if len(complete_indices) and can_reweight(problem, fit):
                solutions = dict(
                    zip(
                        complete_indices,
                        refit_with_weights(problem, fit.fitted_model.x, weights[complete_indices]),
                    )
                )
            for index, weight in enumerate(weights):
                if (x := solutions.get(index)) is None:
                    refits.append(self._fit_resample(draw_counts[index]))
                else:
                    refits.append(
                        ResampleFit(
                            replace(fit.fitted_model, x=x), 0.0, fit.level_counts > 0, weight
                        )
                    )
                progress_bar.update()
            yield refits

    @property
    def _draws_observations(self) -> bool:
        """Whether single observations are drawn, in proportion to their frequency weights."""
        return self.data.fold_groups is None and not self.context.fit.options.has_sampling_weights

    @property
    def _weight_per_draw(self) -> Any:
        """The weight that a row receives each time that it is drawn."""
        return 1.0 if self._draws_observations or self.data.weight is None else self.data.weight

    def _find_present_levels(self, weight: FloatArray) -> BoolArray:
        """Return the mask of the outcome levels that have positive total ``weight``."""
        return np.bincount(self.data.level, weight, self.data.level_count) > 0

    def _draw_counts(self, rng: np.random.Generator) -> FloatArray:
        """Return the number of times that ``rng`` draws each row, alone or with its cluster."""
        data = self.data
        unit_indices = (
            data.random_design.codes[-1] if data.random_design else data.group
        )  # the last has fewest groups
        unit_indices = np.arange(len(data)) if unit_indices is None else unit_indices
        if self._draws_observations:
            weight = data.weights
            draw_counts = rng.multinomial(max(round(weight.sum()), 1), weight / weight.sum()) * 1.0
        elif data.strata is not None:
            draw_counts = data.strata.draw_bootstrap_weights(rng)
        else:
            unit_count = unit_indices.max() + 1
            draw_counts = (
                np.bincount(rng.integers(unit_count, size=unit_count), minlength=unit_count) * 1.0
            )
        present_mask = self._find_present_levels(draw_counts[unit_indices])
        family = self.context.fit.fitted_model.family
        for level in (
            np.flatnonzero(~present_mask)
            if self.keep_all_levels
            else family.find_required_levels(present_mask)
        ):
            draw_counts[unit_indices[rng.choice(np.flatnonzero(data.level == level))]] = 1
        return draw_counts[unit_indices]

    def _fit_resample(self, draw_counts: FloatArray) -> ResampleFit | None:
        """Return the fit from a cold start to the resample ``draw_counts``, or None if it fails."""
        weight, split = draw_counts * self._weight_per_draw, self.context.problem.split
        present_mask = self._find_present_levels(weight)
        if present_mask.sum() < (3 if self.context.fit.continuous_thresholds else 2):
            return None
        if self.data.random_design is None:
            row_indices = np.flatnonzero(draw_counts)
            sample = self.data.select_rows(row_indices, weight[row_indices])
        else:
            row_indices, sample = repeat_outer_groups(self.data, draw_counts)
        new_level = present_mask.cumsum() - 1
        sample = replace(sample, level=new_level[sample.level], level_count=int(present_mask.sum()))
        rare_index = max(int(new_level[self.context.fit.rare_level]), 0)
        same_folds = FoldAssignment(
            split.part_index[row_indices], split.train_mask, split.test_mask
        )
        options = get_refit_options(self.context.fit)
        if fractions := options.sample_fractions:
            options = replace(options, sample_fractions=tuple(compress(fractions, present_mask)))
        try:
            fit = fit_model(build_problem(sample, options, rare_index, same_folds)).fit
        except DataError:
            return None
        resample_fit = ResampleFit(
            fit.fitted_model, fit.lam, present_mask, weight, fit.continuous_thresholds
        )
        return resample_fit if fit.convergence.converged else None


def repeat_outer_groups(data: ArrayData, draw_counts: FloatArray) -> tuple[IntArray, ArrayData]:
    """Return the row indices and ``data`` with each outer group repeated ``draw_counts`` times.

    Each copy of a group is a new one, and so are the groups within it.
    """
    random_design, max_count = data.random_design, int(draw_counts.max())
    assert random_design is not None
    copy_indices, row_indices = (np.arange(max_count)[:, None] < draw_counts).nonzero()
    labels = random_design.codes[:, row_indices] * max_count + np.outer(
        find_nested_groupings(random_design), copy_indices
    )
    codes = np.array([np.unique(group_labels, return_inverse=True)[1] for group_labels in labels])
    copies = replace(
        random_design.take(row_indices), codes=codes, group_counts=codes.max(axis=1) + 1
    )
    return row_indices, replace(data.select_rows(row_indices), random_design=copies)
