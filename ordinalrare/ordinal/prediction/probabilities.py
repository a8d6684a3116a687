"""Probabilities for chunks of the design matrix, with flags for crossing and estimability."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ordinalrare.arrays import FloatArray, IntArray
from ordinalrare.chunks import compute_chunk_size, map_chunks
from ordinalrare.exceptions import CrossingWarning, warn_at_caller
from ordinalrare.ordinal.blocks.row_block import RowBlock
from ordinalrare.ordinal.families import gaussian_quadrature
from ordinalrare.ordinal.likelihood.fitted_model import FittedModel
from ordinalrare.ordinal.likelihood.mixed.posterior import RandomEffectShift
from ordinalrare.runtime import limit_blas_threads, resolve_thread_count

ALL_ROWS = slice(None)
CROSSED_FLAG, NON_ESTIMABLE_FLAG = 1, 2  # the values of a row's flag


class ChunkPrediction(NamedTuple):
    """A ``block`` of rows, with its non-crossing linear predictors, probabilities and flags.

    A flag is ``CROSSED_FLAG``, ``NON_ESTIMABLE_FLAG`` or 0. ``shift_sd`` is the SD of each row's
    unknown shift, as for a new level; None if no row has one. ``shift`` is that of the random
    effects, whose mean ``eta`` includes. ``unseen_level_sd`` is the part of ``shift_sd`` that is
    due to new levels of ``s()`` terms. ``level_cov`` is the covariance of any other level effects,
    as ``FittedModel.compute_level_covariances`` returns it.
    """

    block: RowBlock
    eta: FloatArray
    prob: FloatArray
    flags: IntArray
    shift_sd: FloatArray | None
    shift: RandomEffectShift | None
    unseen_level_sd: FloatArray | None
    level_cov: FloatArray | None

    @classmethod
    def from_matrix(
        cls,
        fitted_model: FittedModel,
        x: FloatArray,
        offset: FloatArray | None,
        shift: RandomEffectShift | None = None,
    ) -> ChunkPrediction:
        """Return the prediction for the design matrix ``x``, with any ``offset`` and ``shift``.

        ``fitted_model`` has the estimates and the family.
        """
        shift_sd = total_sd = unseen_level_sd = fitted_model.compute_unseen_level_sd(x)
        if shift is not None:
            offset = shift.mean if offset is None else offset + shift.mean
            total_sd = gaussian_quadrature.combine_shift_sds(shift_sd, shift.sd)
            shift_sd = shift_sd if shift.is_marginal else total_sd
        block = fitted_model.transform_rows(x, offset)
        eta = fitted_model.compute_column_predictors(block)
        flags = np.where(
            fitted_model.isotonic_correction.enforce_minimum_gaps(eta),
            np.int8(CROSSED_FLAG),
            np.int8(0),
        )
        fitted_model.add_level_means(eta, block)
        level_cov = fitted_model.compute_level_covariances(block)
        if fitted_model.aliases is not None:
            flags[fitted_model.aliases.is_nonestimable_row(x)] = NON_ESTIMABLE_FLAG
        if fitted_model.recession_cone is not None:
            flags[fitted_model.find_undetermined_rows(block)] = NON_ESTIMABLE_FLAG
        if shift is None or (grid := shift.grid) is None:
            prob = fitted_model.average_probabilities(eta, total_sd, level_cov)
        else:
            normal_sd = np.array(total_sd)
            normal_sd[grid.rows] = 0  # which takes one node, as these rows are replaced
            prob = gaussian_quadrature.compute_marginal_probabilities(
                fitted_model.family, eta, normal_sd
            )
            extra_sd = None if unseen_level_sd is None else unseen_level_sd[grid.rows]
            prob[:, grid.rows] = grid.average_probabilities(
                fitted_model.family, eta[:, grid.rows], extra_sd
            )
            if level_cov is not None:  # beside a new level, a group's posterior is taken as normal
                mask = level_cov.any(axis=(0, 1))
                prob[:, mask] = fitted_model.average_probabilities(eta, total_sd, level_cov)[
                    :, mask
                ]
        return cls(block, eta, prob, flags, shift_sd, shift, unseen_level_sd, level_cov)

    def multiply_level_cov(self, grad: FloatArray) -> FloatArray:
        """Return each row's ``level_cov`` times ``grad``, which starts with the thresholds."""
        assert self.level_cov is not None
        grad = grad[: len(self.prob) - 1]
        if len(self.level_cov) == 1:
            return np.broadcast_to(self.level_cov[0] * grad.sum(axis=0), grad.shape)
        return np.einsum("kmn,mn->kn", self.level_cov, grad)

    def compute_level_covariance(self, first: FloatArray, second: FloatArray) -> FloatArray | float:
        """Return the covariance due to ``level_cov`` of gradients ``first`` and ``second``."""
        if self.level_cov is None:
            return 0.0
        product = self.multiply_level_cov(first)
        covariance = (product * second[: len(product)]).sum(axis=0)
        return covariance.clip(0) if first is second else covariance

    def compute_effect_quantiles(self) -> FloatArray:
        """Return the quantiles of each row's shift at ``INTERVAL_SCORES``, minus its mean."""
        assert self.shift_sd is not None
        quantiles = np.outer(gaussian_quadrature.INTERVAL_SCORES, self.shift_sd)
        if self.shift is not None and (grid := self.shift.grid) is not None:
            deviations = grid.compute_quantiles()
            if self.unseen_level_sd is not None:
                extra_sd = np.outer(
                    gaussian_quadrature.INTERVAL_SCORES, self.unseen_level_sd[grid.rows]
                )
                deviations = np.copysign(np.hypot(deviations, extra_sd), deviations)
            quantiles[:, grid.rows] = deviations
        return quantiles


def predict_by_chunk(
    fitted_model: FittedModel,
    build_matrix: Callable[[slice], tuple[Any, ...]],
    shape: tuple[int, int],
    compute: Callable[[ChunkPrediction], FloatArray],
    output_count: int,
    n_jobs: int | None,
) -> tuple[FloatArray, IntArray]:
    """Return the ``output_count`` values of ``compute``, as values by rows, and the rows' flags.

    ``build_matrix`` returns a chunk of the design matrix, its offset and any shift. ``shape`` is
    that of the full matrix, as (rows, columns).

    ``n_jobs`` sets the number of threads. ``fitted_model`` has the estimates and the family.
    """
    row_count, chunk_size = shape[0], compute_chunk_size(shape[1])
    if row_count <= chunk_size:
        predicted = ChunkPrediction.from_matrix(fitted_model, *build_matrix(ALL_ROWS))
        return compute(predicted), predicted.flags
    values, flags = np.empty((output_count, row_count)), np.empty(row_count, dtype=np.int8)

    def fill_chunk(chunk: slice) -> None:
        predicted = ChunkPrediction.from_matrix(fitted_model, *build_matrix(chunk))
        values[:, chunk], flags[chunk] = compute(predicted), predicted.flags

    with limit_blas_threads():
        list(map_chunks(fill_chunk, row_count, chunk_size, resolve_thread_count(n_jobs)))
    return values, flags


def warn_about_flags(flags: IntArray, consequence: str = "They are NaN.") -> None:
    """Warn of the crossed and the non-estimable rows; ``consequence`` ends the second warning.

    ``flags`` marks those rows.
    """
    if not flags.any():
        return
    if crossed_count := int((flags == CROSSED_FLAG).sum()):
        warn_at_caller(
            f"The curves cross on {crossed_count:,} of {len(flags):,} row(s), which lie beyond the "
            "training rows. They were pooled, so the level between them has a probability near 0.",
            CrossingWarning,
        )
    if nonestimable_count := int((flags == NON_ESTIMABLE_FLAG).sum()):
        warn_at_caller(
            f"{nonestimable_count:,} of {len(flags):,} row(s) are not estimable: the fit had no "
            "such combination of values, as with an empty cell of an interaction, an aliased "
            f"column that now differs, or two infinite slopes that oppose each other. {consequence}"
        )
