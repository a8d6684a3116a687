"""The precision of the normal prior of the level effects, with their confounding directions."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from ordinalrare.arrays import FloatArray
from ordinalrare.ordinal.likelihood.factors.effects import FactorEffects, LevelEffects


class LevelDirections(NamedTuple):
    """Patterns ``by_level``, of shape (levels, directions), in ``functional`` of a level's effects.

    The prior adds a standard normal multiple of each. The rest of the effects follow by their prior
    regression on the functional. Patterns in the levels' row ``counts`` have ``increments``, their
    changes for one more row, and are in units of the functional's prior standard deviation.
    """

    by_level: FloatArray
    functional: FloatArray
    increments: FloatArray | None = None
    counts: FloatArray | None = None

    def with_added_row(self) -> LevelDirections:
        """Return the patterns if every level had one more row."""
        if self.increments is None:
            return self
        return copy.replace(self, by_level=self.by_level + self.increments)

    def expand(self, factor: LevelEffects) -> FloatArray:
        """Return the directions in the effects of ``factor``, as (levels, effects, directions)."""
        covariances = np.linalg.solve(factor.prior_precision, self.functional)
        variance = covariances @ self.functional
        loading = covariances / (variance if self.increments is None else np.sqrt(variance))
        return loading[:, None] * self.by_level[:, None] / np.sqrt(factor.design_effect)


type Confounding = Sequence[Sequence[LevelDirections]]


@dataclass(frozen=True)
class FactorPrior:
    """The prior of ``effects``, on the scale of the total log-likelihood.

    ``confounding`` has, for each factor, the directions in which its levels are not independent.
    """

    effects: FactorEffects
    confounding: Confounding

    @cached_property
    def level_precisions(self) -> list[FloatArray]:
        """For each factor, the precision of one level's effects."""
        return [factor.design_effect * factor.prior_precision for factor in self.effects.factors]

    def _multiply_blocks(self, values: FloatArray) -> FloatArray:
        """Return each level's precision times its part of ``values``, as (effects, columns)."""
        parts = zip(self.level_precisions, self.effects.split_vector(values))
        return np.concatenate(
            [(precision @ part).reshape(part[..., :1].size, -1) for precision, part in parts]
        )

    @cached_property
    def directions(self) -> FloatArray:
        """The confounding directions, of shape (effects, directions)."""
        effects = self.effects
        blocks = []
        for factor, patterns in zip(effects.factors, self.confounding):
            parts = [pattern.expand(factor) for pattern in patterns]
            by_level = np.concatenate([np.empty((*factor.mean.shape, 0)), *parts], axis=-1)
            blocks.append(by_level.reshape(factor.mean.size, by_level.shape[-1]))
        return linalg.block_diag(*blocks)

    @cached_property
    def downdate(self) -> FloatArray:
        """The matrix R for which the precision is that of independent levels minus R R'."""
        if not self.directions.size:
            return self.directions
        images = self._multiply_blocks(self.directions)
        capacitance = np.eye(images.shape[1]) + self.directions.T @ images
        return np.linalg.solve(np.linalg.cholesky(capacitance), images.T).T

    def multiply_precision(self, values: FloatArray) -> FloatArray:
        """Return the normal prior's precision times ``values``, of shape (effects, columns)."""
        return self._multiply_blocks(values) - self.downdate @ (self.downdate.T @ values)

    def remove_directions(self, values: FloatArray) -> FloatArray:
        """Return the effects ``values``, as columns, less their part due to confounding."""
        if not self.directions.size:
            return values
        return values - self.directions @ (self.directions.T @ self.multiply_precision(values))

    def compute_size_means(self, mean: FloatArray) -> FloatArray:
        """Return the prior means that the levels' row counts give, at the effects ``mean``."""
        is_size = [
            pattern.increments is not None
            for patterns in self.confounding
            for pattern in patterns
            for _ in pattern.by_level.T
        ]
        directions = self.directions[:, is_size]
        return directions @ (directions.T @ self.multiply_precision(mean[:, None])[:, 0])

    def compute_added_row_shift(self, mean: FloatArray) -> FloatArray:
        """Return the change of each level's prior mean for one more row, given effects ``mean``."""
        patterns = [[pattern.with_added_row() for pattern in part] for part in self.confounding]
        change = FactorPrior(self.effects, patterns).directions - self.directions
        return change @ (self.directions.T @ self.multiply_precision(mean[:, None])[:, 0])

    def compute_count_information(self, mean: FloatArray) -> list[FloatArray]:
        """Return, by factor, the information in each level's row count at the effects ``mean``.

        For a Poisson count, Tweedie's formula gives it from the slope of the prior mean in the
        count. Each array has shape (levels, effects, effects).
        """
        effects, blocks = self.effects, []
        shifts = effects.split_vector(self.compute_added_row_shift(mean))
        for factor, patterns, shift in zip(effects.factors, self.confounding, shifts):
            blocks.append(np.zeros(factor.cov.shape))
            for _, functional, _, counts in patterns:
                if counts is not None:
                    variance = functional @ np.linalg.solve(factor.prior_precision, functional)
                    information = counts * (shift @ functional / variance).clip(0, 1)
                    blocks[-1] += information[:, None, None] * np.outer(functional, functional)
        return blocks
