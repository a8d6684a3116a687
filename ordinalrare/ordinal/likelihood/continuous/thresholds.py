"""The thresholds of a continuous outcome, and their limits under separation."""

from dataclasses import dataclass

import numpy as np

from ordinalrare.arrays import FloatArray, ReadOnly
from ordinalrare.ordinal.likelihood import separation
from ordinalrare.ordinal.likelihood.continuous.likelihood import ContinuousLikelihood
from ordinalrare.ordinal.likelihood.fitted_model import FittedModel


@dataclass(frozen=True)
class ContinuousThresholds(ReadOnly):
    """The thresholds of a continuous outcome, relative to its ``reference_threshold``.

    ``offsets`` has each threshold's distance from the reference, and ``level_weights`` each value's
    total weight. ``loss`` is the negative log-likelihood. Under separation, ``limits`` has the
    result of ``RecessionCone.compute_limits`` for each reported threshold.
    """

    reference_threshold: int
    offsets: FloatArray
    level_weights: FloatArray
    loss: float
    limits: FloatArray | None = None

    @classmethod
    def from_fit(cls, likelihood: ContinuousLikelihood, model: FittedModel) -> ContinuousThresholds:
        """Return the thresholds that maximize ``likelihood`` at the coefficients of ``model``."""
        ranks, limits = likelihood.ranks, None
        if model.recession_cone is not None:
            tied_rows = _ProfiledMargins(likelihood, model.x).tied_rows
            limits = model.recession_cone.compute_limits(model.parameters.origin - tied_rows.T)
        profile = likelihood.profile_thresholds(model.x)
        return cls(
            ranks.reference_threshold,
            ranks.compute_offsets(profile.gaps),
            ranks.level_weights,
            profile.loss,
            limits,
        )

    def compute_thresholds(self, model: FittedModel) -> FloatArray:
        """Return all thresholds of the fitted ``model``, in the user's units."""
        reference = (
            model.parameters.compute_thresholds(model.x) + model.parameters.standardizer.offset
        )
        return reference + self.offsets + (0 if self.limits is None else self.limits)


class _ProfiledMargins:
    """The rows' classification margins at ``x``, with the thresholds eliminated.

    A threshold must move with any row whose margin against it is unsaturated; ``tied_rows`` has the
    columns of one such row per threshold. A threshold without one moves with the midpoint of its
    two adjacent rows.
    """

    def __init__(self, likelihood: ContinuousLikelihood, x: FloatArray) -> None:
        profile, level = likelihood.profile_thresholds(x), likelihood.ranks.level
        z = np.hstack([block.z for block in profile.source.blocks])
        low, high = profile.compute_interval_bounds(profile.pad_offsets(profile.gaps), slice(None))
        below, above = np.flatnonzero(level > 0), np.flatnonzero(level < level[-1])
        rows, threshold = np.append(below, above), np.append(level[below] - 1, level[above])
        self.saturated_mask = separation.is_saturated(
            profile.link, np.append(-low[below], high[above])
        )

        first_above = level.searchsorted(np.arange(1, level[-1] + 1))
        self.tied_rows = (z[:, first_above - 1] + z[:, first_above]) / 2
        self.tied_rows[:, threshold[~self.saturated_mask]] = z[:, rows[~self.saturated_mask]]
        self.tied_rows[:, likelihood.ranks.reference_threshold] = 0
        signs = np.repeat([-1.0, 1.0], [len(below), len(above)])
        self.gradients = ((z[:, rows] - self.tied_rows[:, threshold]) * signs).T


def detect_continuous_separation(
    likelihood: ContinuousLikelihood, x: FloatArray, prior_hessian: FloatArray | None
) -> tuple[separation.RecessionCone, FloatArray] | None:
    """Return the recession cone at the converged fit ``x`` and a zero step, or None.

    ``prior_hessian`` is the Hessian of any prior. No step is needed, because ``x`` has already
    diverged far enough.

    ``likelihood`` has the training rows and their loss.
    """
    margins = _ProfiledMargins(likelihood, x)
    unsaturated = margins.gradients[~margins.saturated_mask]
    saturated = margins.gradients[margins.saturated_mask]
    result = separation.find_recession_cone(
        likelihood,
        unsaturated.T @ unsaturated,
        prior_hessian,
        lambda basis: separation.find_unique_projections(basis, saturated),
    )
    return result and (result[0], np.zeros_like(x))
