"""The ``GroupCorrection`` of a term that is tested against a smooth term's variance.

The arm of a cluster-randomized trial beside ``s(site)`` is the usual case. Let Q be the prior
precision, C the posterior covariance, and L the columns of Q for one prior group times their prior
standard deviation. The derivative of C by that group's log variance is C L L' C. With
P = Cov(L'x) under the prior minus L'CL, the restricted likelihood has the score
(|L'x|^2 - tr P) / 2 and the information tr(P^2) / 2.
"""

import numpy as np

from ordinalrare.arrays import FloatArray
from ordinalrare.ordinal.fitting.penalized.problem import PenalizedProblem
from ordinalrare.ordinal.inference.core.corrections import GroupCorrection, compute_whitening
from ordinalrare.ordinal.inference.level_effects import CodedFactorInference
from ordinalrare.ordinal.solvers.linalg.dense import invert_positive_definite


def compute_smooth_correction(
    model: PenalizedProblem, x: FloatArray, group_indices: list[int]
) -> GroupCorrection | None:
    """Return the correction at ``x`` for the variances of the priors ``group_indices``, if any.

    ``model`` is the fitted problem, with its penalty and priors.
    """
    if model.hyperparameters is None or not group_indices:
        return None
    prior_groups = model.prior_groups
    hyperparameters = model.hyperparameters
    total_weight = model.problem.total_weight
    loss = model.add_fusion_prior(
        model.approximate_objective(x, needs_meat=False), np.ones(len(x), dtype=bool)
    )
    cov = invert_positive_definite(total_weight * loss.hess)

    mask = np.isin(prior_groups.group_indices, group_indices)
    membership = (prior_groups.group_indices[mask] == np.array(group_indices)[:, None]).astype(
        float
    )
    root_in_u = prior_groups.compute_prior_root(hyperparameters, total_weight)[:, mask]
    scaled_root = root_in_u * np.sqrt(
        total_weight / prior_groups.compute_precision(hyperparameters)[mask]
    )
    loadings = (
        np.sqrt(total_weight)
        * prior_groups.build_prior(hyperparameters, total_weight)
        .precision_factor[: len(root_in_u)]
        .T
        @ scaled_root
    )
    images = cov @ loadings
    projection = scaled_root.T @ scaled_root - loadings.T @ images

    squares = (x @ loadings) ** 2 / hyperparameters.design_effect[prior_groups.group_indices[mask]]
    score = membership @ (squares - projection.diagonal()) / 2
    whitening = compute_whitening(membership @ projection**2 @ membership.T / 2)
    gradients = [(images * weights) @ images.T for weights in whitening @ membership]
    return GroupCorrection(
        cov=cov,
        indices=np.arange(len(x)),
        gradients=np.reshape(gradients, (-1, *cov.shape)),
        bias=whitening @ score,
        effect_gradients=np.zeros((len(whitening), 0, 0)),
    )


def compute_coded_correction(
    inference: CodedFactorInference | None, factor_indices: list[int]
) -> GroupCorrection | None:
    """Return the correction for the variances of the coded factors ``factor_indices``, if any.

    ``inference`` has the posterior of the coded factors.
    """
    if inference is None or not factor_indices:
        return None
    return GroupCorrection(
        cov=inference.posterior_cov,
        indices=np.arange(len(inference.x)),
        gradients=np.array(list(map(inference.differentiate_covariance, factor_indices))),
        bias=np.zeros(len(factor_indices)),  # the variances already allow for the parameters
        effect_gradients=np.zeros((len(factor_indices), 0, 0)),
    )


def combine_corrections(*corrections: GroupCorrection | None) -> GroupCorrection | None:
    """Return the correction for the variances of all ``corrections``, taken as independent.

    Only the first may be that of random terms.
    """
    present = [correction for correction in corrections if correction is not None]
    if len(present) < 2:
        return present[0] if present else None
    first, *others = present
    gradients = np.zeros((len(first.bias), *others[0].cov.shape))
    gradients[:, *np.ix_(first.indices, first.indices)] = first.gradients
    padding = [(0, sum(len(other.bias) for other in others)), (0, 0), (0, 0)]
    return GroupCorrection(
        cov=first.cov,
        indices=others[0].indices,
        gradients=np.concatenate([gradients, *(other.gradients for other in others)]),
        bias=np.concatenate([correction.bias for correction in present]),
        effect_gradients=np.pad(first.effect_gradients, padding),
    )
