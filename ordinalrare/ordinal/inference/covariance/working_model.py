"""The linear mixed model that has a fit's design and variances, and gives its ``GroupCorrection``.

With fixed columns X, random columns Z and weights W, the working covariance is V = W^-1 + Z S Z'.
Each variance component k adds E_k to S. With C = (X' V^-1 X + prior)^-1, M = Z' V^-1 Z and
U = Z' V^-1 X C^(1/2), the REML information is tr((M - UU') E_k (M - UU') E_l) / 2, and the REML
score at the maximum-likelihood estimate is tr(U' E_k U) / 2. Both are finite at a variance of 0.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import SuperLU, splu

from ordinalrare.arrays import FloatArray, IntArray
from ordinalrare.chunks import make_chunk_slices
from ordinalrare.ordinal.families.parameter_layout import ParameterLayout
from ordinalrare.ordinal.fitting.penalized.problem import PenalizedProblem
from ordinalrare.ordinal.fitting.result import FitResult
from ordinalrare.ordinal.inference.core.corrections import GroupCorrection, compute_whitening

# Traces are sums over probe vectors. They are exact with up to this many linked groups in a
# grouping. With more, groups share probes with random signs, which changes df by well under 1%.
_MAX_PROBES = 128
_MAX_PROBE_ENTRIES = 2**22  # effects times probes that are held at a time


@dataclass(frozen=True)
class WorkingModel:
    """The weighted cross-products of a linear mixed model. Effects are numbered column by column.

    Attributes
    ----------
    fixed : ndarray of shape (columns, columns)
        X'WX, plus the precision of any prior on the coefficients.
    cross : ndarray of shape (effects, columns)
        Z'WX.
    random_effect_gram : sparse array of shape (effects, effects)
        Z'WZ.
    root : ndarray of shape (random columns, random columns)
        The root of the covariance of one group's effects.
    group_counts, term : ndarray of shape (random columns,)
        Each random column's number of groups, and its term. Only columns of one term correlate.
    """

    fixed: FloatArray
    cross: FloatArray
    random_effect_gram: sparse.csr_array
    root: FloatArray
    group_counts: IntArray
    term: IntArray

    @cached_property
    def _slices(self) -> list[slice]:
        ends = self.group_counts.cumsum()
        return [slice(end - count, end) for end, count in zip(ends, self.group_counts)]

    @cached_property
    def _components(self) -> FloatArray:
        """E_k for one group, of shape (components, random columns, random columns)."""
        rows, columns = np.tril(self.term[:, None] == self.term).nonzero()
        components, index = np.zeros((len(rows), *self.root.shape)), np.arange(len(rows))
        components[index, rows, columns] = components[index, columns, rows] = 1
        return components

    def _expand_to_effects(self, matrix: FloatArray) -> sparse.csr_array:
        """Return ``matrix``, over random columns, repeated by group, as effects by effects."""
        indices, effect_count = np.arange(len(self.cross)), len(self.cross)
        pairs = np.argwhere(self.term[:, None] == self.term)
        rows, columns = (np.concatenate([indices[self._slices[a]] for a in k]) for k in pairs.T)
        values = np.repeat(matrix[*pairs.T], self.group_counts[pairs[:, 0]])
        return sparse.csr_array((values, (rows, columns)), (effect_count, effect_count))

    @cached_property
    def _factorization(self) -> tuple[sparse.csr_array, sparse.csr_array, SuperLU]:
        """L, the root of S; L'Z'WZ; and the factors of I + L'Z'WZL."""
        root = self._expand_to_effects(self.root)
        loaded = root.T @ self.random_effect_gram
        precision = (sparse.eye_array(len(self.cross)) + loaded @ root).tocsc()
        # The largest grouping comes first, which is the order with the least fill-in.
        return root, loaded, splu(precision, permc_spec="NATURAL", diag_pivot_thresh=0)

    def _multiply_vectors(self, vectors: FloatArray) -> FloatArray:
        """Return M @ ``vectors``, by the Woodbury identity."""
        _, loaded, factors = self._factorization
        return self.random_effect_gram @ vectors - loaded.T @ factors.solve(loaded @ vectors)

    def _generate_probes(self, column: int) -> Iterator[FloatArray]:
        """Yield batches of groups by probes. Groups that no rows link can share a probe exactly.

        The groups are those of the random-effects column ``column``.
        """
        label = self._connected_components[self._slices[column]]
        order = label.argsort(kind="stable")
        rank = np.empty_like(order)
        rank[order] = np.arange(len(order)) - label[order].searchsorted(label[order])
        signs = np.random.default_rng(0).choice([-1.0, 1.0], len(rank))
        probes = np.arange(min(rank.max() + 1, _MAX_PROBES))
        for batch in make_chunk_slices(len(probes), max(_MAX_PROBE_ENTRIES // len(self.cross), 1)):
            yield signs[:, None] * (rank[:, None] % _MAX_PROBES == probes[batch])

    @cached_property
    def _connected_components(self) -> IntArray:
        links = abs(self.random_effect_gram) + self._expand_to_effects(np.ones(self.root.shape))
        return csgraph.connected_components(links, directed=False)[1]

    def _compute_ml_information(self) -> FloatArray:
        """Return tr(M E_k M E_l) / 2, of shape (components, components)."""
        terms = [np.flatnonzero(self.term == term) for term in np.unique(self.term)]
        # products[a, b, c, d] is the inner product of M's blocks (a, c) and (b, d).
        products = np.zeros((len(self.term),) * 4)
        for index, columns in enumerate(terms):
            for probes in self._generate_probes(int(columns[0])):
                vectors = np.zeros((len(columns), len(self.cross), probes.shape[1]))
                for vector, column in zip(vectors, columns):
                    vector[self._slices[column]] = probes
                images = np.array(list(map(self._multiply_vectors, vectors)))
                for rows in terms[: index + 1]:  # the smaller grouping is the one that is probed
                    blocks = np.array([images[:, self._slices[row]] for row in rows])
                    inner = np.tensordot(blocks, blocks, ([2, 3], [2, 3])).swapaxes(1, 2)
                    products[np.ix_(rows, rows, columns, columns)] += inner
                    if rows is not columns:
                        products[np.ix_(columns, columns, rows, rows)] += inner.transpose(
                            2, 3, 0, 1
                        )
        return (
            np.tensordot(
                np.tensordot(self._components, products), self._components, ([1, 2], [1, 2])
            )
            / 2
        )

    def compute_correction(self, indices: IntArray, other_cov: FloatArray) -> GroupCorrection:
        """Return the correction for a fit whose parameters ``indices`` are the coefficients of X.

        ``other_cov`` is from ``compute_other_covariance``.
        """
        root, loaded, factors = self._factorization
        loaded_cross = root.T @ self.cross
        cross_solution = factors.solve(loaded_cross)
        cov_root = compute_whitening(self.fixed - loaded_cross.T @ cross_solution)
        loadings = (self.cross - loaded.T @ cross_solution) @ cov_root.T  # U
        components = list(map(self._expand_to_effects, self._components))
        leverages = np.array([loadings.T @ (component @ loadings) for component in components])

        information = self._compute_ml_information()
        information += np.tensordot(leverages, leverages, ([1, 2], [1, 2])) / 2
        for row, component in zip(information, components):
            image = self._multiply_vectors(component @ loadings)
            inner = np.zeros(self.root.shape)
            for a, b in product(range(len(inner)), repeat=2):
                if self.term[a] == self.term[b]:
                    inner[a, b] = np.vdot(loadings[self._slices[a]], image[self._slices[b]])
            row -= np.tensordot(self._components, inner)

        whitening = compute_whitening(information)
        leverages = np.tensordot(whitening, leverages, 1)
        cov = other_cov.copy()
        cov[np.ix_(indices, indices)] += cov_root.T @ cov_root
        return GroupCorrection(
            cov=cov,
            indices=indices,
            gradients=cov_root.T @ leverages @ cov_root,
            bias=np.trace(leverages, axis1=1, axis2=2) / 2,
            effect_gradients=np.tensordot(whitening, self._components, 1),
        )


def find_shift_parameters(layout: ParameterLayout) -> IntArray:
    """Return the indices of the parameters that shift all thresholds, one per location column.

    ``layout`` is the parameter layout.
    """
    return np.flatnonzero(
        ((layout.increment_indices == 0) & ~layout.scale_parameter_mask)[: layout.coefficient_count]
    )


def compute_other_covariance(layout: ParameterLayout, cov: FloatArray) -> FloatArray:
    """Return the part of ``cov`` that is due to changes by threshold and to scale effects.

    Those are estimated within groups. A column with a single slope gets no part of it.

    ``layout`` is the parameter layout.
    """
    is_other = (layout.increment_indices > 0) | layout.scale_parameter_mask
    is_affected = layout.nonparallel_mask[layout.column_indices] | layout.scale_parameter_mask
    is_affected[layout.coefficient_count :] = False
    root = compute_whitening(cov[np.ix_(is_other, is_other)]) @ (cov[is_other] * is_affected)
    return root.T @ root


def compute_group_correction(
    model: PenalizedProblem, fit: FitResult, cov: FloatArray
) -> GroupCorrection:
    """Return the correction of a ``fit`` with random terms, whose covariance is ``cov``.

    ``model`` is the fitted problem, with its penalty and priors.
    """
    likelihood, layout, x = model.problem.mixed_likelihood, model.problem.layout, fit.fitted_model.x
    assert likelihood is not None
    indices, covariances = find_shift_parameters(layout), likelihood.covariance_parameterization
    # Every case has the mean information, so that a balanced design has exactly G - q.
    information = abs(
        sum(likelihood.map_integrals(x, lambda integral: integral.mode.shift_hess.sum()))
    )
    case_weight = information / model.problem.total_weight

    effect_count = likelihood.random_design.effect_offsets[-1]
    fixed = _compute_prior_precision(model, x, cov)[np.ix_(indices, indices)]
    cross = np.zeros((effect_count, len(indices)))
    random_effect_gram = sparse.csr_array((effect_count, effect_count))
    for batch in likelihood.rows.batches:
        root_weight = np.sqrt(case_weight * batch.weight)
        columns = batch.z[layout.column_indices[indices]] * root_weight
        values = covariances.basis.T @ batch.design.z * root_weight
        rows = np.tile(np.arange(len(batch)), len(values))
        design = sparse.csr_array(
            (values.ravel(), (batch.design.effect_indices.ravel(), rows)),
            (effect_count, len(batch)),
        )
        fixed += columns @ columns.T
        cross[batch.global_effect_indices] += design[batch.global_effect_indices] @ columns.T
        random_effect_gram = random_effect_gram + design @ design.T

    random_design = likelihood.random_design
    root = np.linalg.solve(covariances.basis, covariances.compute_factor(x))
    working = WorkingModel(
        fixed,
        cross,
        random_effect_gram,
        root,
        random_design.group_counts[random_design.grouping_indices],
        random_design.term_indices,
    )
    correction = working.compute_correction(indices, compute_other_covariance(layout, cov))
    effect_gradients = covariances.basis @ correction.effect_gradients @ covariances.basis.T
    return replace(correction, effect_gradients=effect_gradients)


def _compute_prior_precision(model: PenalizedProblem, x: FloatArray, cov: FloatArray) -> FloatArray:
    """Return the precision of the priors of ``model``, at estimates ``x`` with covariance ``cov``.

    That of a penalized slope is the inverse of its posterior mean square.
    """
    problem = model.problem
    precision = (
        np.zeros_like(cov) if model.prior is None else problem.total_weight * model.prior.hess
    )
    if problem.options.slope_penalty:
        weights = model.relative_precision * ~problem.layout.difference_mask
        if (is_penalised := weights > 0).any():
            mean_square = (weights * (x**2 + cov.diagonal()))[is_penalised].mean()
            precision += np.diag(weights / mean_square)
    return precision
