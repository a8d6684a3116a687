"""Scale effects: a row's last predictor is minus the log of its scale.

Its exponential, the inverse scale, multiplies the other predictors. Predictors are on the first
axis of ``eta``.
"""

from collections.abc import Callable, Sequence

import numpy as np

from ordinalrare.arrays import FloatArray
from ordinalrare.ordinal.families.links import NOT_COMPUTED, RowLoss

_MAX_LOG_SCALE = 100  # in absolute value, so that no product overflows


def compute_inverse_scale(eta: FloatArray) -> FloatArray:
    """Return each row's inverse scale: the exponential of the last predictor in ``eta``."""
    return np.exp(np.clip(eta[-1], -_MAX_LOG_SCALE, _MAX_LOG_SCALE))


def list_scale_pairs(threshold_indices: Sequence[int], scale_index: int) -> list[tuple[int, int]]:
    """Return the Hessian entries of ``scale_index`` with ``threshold_indices`` and itself."""
    return [(k, scale_index) for k in (*threshold_indices, scale_index)]


def compute_scaled_loss(
    row_loss: Callable[[FloatArray], RowLoss],
    pairs: Sequence[tuple[int, int]],
    eta: FloatArray,
    order: int,
) -> RowLoss:
    """Return ``row_loss`` at the scaled ``eta``, with derivatives up to ``order``.

    ``pairs`` indexes the Hessian of ``row_loss``. Let a be the location predictors, l the last
    predictor, s = exp(l) and t = a s. With g and H the derivatives by t, the chain rule gives

        by a: s g        by a twice: s^2 H        by a and l: s (g + H t)
        by l: t'g        by l twice: t'(g + H t)
    """
    inverse_scale = compute_inverse_scale(eta)
    scaled_eta = eta[:-1] * inverse_scale
    loss, grad, hess = row_loss(scaled_eta)
    if not order:
        return RowLoss(loss, NOT_COMPUTED, NOT_COMPUTED)
    full_grad = np.concatenate([inverse_scale * grad, [(scaled_eta * grad).sum(axis=0)]])
    if order == 1:
        return RowLoss(loss, full_grad, NOT_COMPUTED)
    cross_term = grad.copy()
    for (k, m), values in zip(pairs, hess):
        cross_term[k] += values * scaled_eta[m]
        if k != m:
            cross_term[m] += values * scaled_eta[k]
    full_hess = np.concatenate(
        [
            inverse_scale**2 * hess,
            inverse_scale * cross_term,
            [(scaled_eta * cross_term).sum(axis=0)],
        ]
    )
    return RowLoss(loss, full_grad, full_hess)
