"""The records of a regularization path: the fits by ``lam``, and their criterion scores."""

from dataclasses import dataclass, field, fields, replace

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray, IntArray, ReadOnly
from ordinalrare.ordinal.solvers.objective import Solution

# A fold's fit is used only for its score, which this residual determines to about the same
# accuracy.
FOLD_TOLERANCE = 1e-7
_TIE_TOLERANCE = 1e-10  # scores with this relative difference are equal within the fits' accuracy


@dataclass(frozen=True)
class RegularizationPath(ReadOnly):
    """Fits by ``lam``, which is the first axis of every array.

    Attributes
    ----------
    x, objective, residual, converged, iteration_count
        As in a ``Solution``.
    held_out_scores : ndarray of shape (lams, scores, folds)
        The mean held-out scores; empty unless requested.
    df, log_det : ndarray
        The effective degrees of freedom, and log det of the objective's Hessian; NaN unless
        requested.
    """

    lams: FloatArray
    x: FloatArray
    objective: FloatArray
    residual: FloatArray
    converged: BoolArray
    iteration_count: IntArray
    held_out_scores: FloatArray
    folds_converged: BoolArray
    df: FloatArray
    log_det: FloatArray

    @classmethod
    def from_solution(cls, lams: FloatArray, solution: Solution) -> RegularizationPath:
        """Return the path of ``solution`` at ``lams``, without scores or degrees of freedom."""
        return cls(
            lams=lams,
            x=solution.x,
            objective=solution.objective,
            residual=solution.residual,
            converged=solution.converged,
            iteration_count=solution.iteration_count,
            held_out_scores=np.zeros((len(lams), 0, 0)),
            folds_converged=np.ones(len(lams), dtype=bool),
            df=np.full(len(lams), np.nan),
            log_det=np.full(len(lams), np.nan),
        )

    @property
    def all_converged(self) -> BoolArray:
        """A mask of the values of ``lam`` at which the fit and every fold converged."""
        return self.converged & self.folds_converged

    def truncate(self, lambda_count: int) -> RegularizationPath:
        """Return the first ``lambda_count`` fits of the path."""
        return RegularizationPath(
            **{
                array_field.name: getattr(self, array_field.name)[:lambda_count]
                for array_field in fields(self)
            }
        )

    def merge(self, *others: RegularizationPath) -> RegularizationPath:
        """Return the union of this path and ``others``, by decreasing ``lam``."""
        arrays = {
            array_field.name: np.concatenate(
                [getattr(path, array_field.name) for path in (self, *others)]
            )
            for array_field in fields(self)
        }
        order = _argsort_distinct_descending(arrays["lams"])
        return RegularizationPath(**{name: values[order] for name, values in arrays.items()})


@dataclass(frozen=True)
class TuningResult(ReadOnly):
    """A ``path`` with its criterion ``scores`` (lower is better) and their ``standard_errors``.

    Both are NaN where they were not computed. ``skipped_lams`` has the grid values that the search
    did not fit.
    """

    path: RegularizationPath
    scores: FloatArray
    standard_errors: FloatArray
    lam_max: float
    skipped_lams: FloatArray = field(default_factory=lambda: np.empty(0))

    @property
    def lams(self) -> FloatArray:
        """The full grid, including skipped values, in decreasing order."""
        return np.sort(np.append(self.path.lams, self.skipped_lams))[::-1]

    @property
    def best_index(self) -> int:
        """The index of the best converged fit; a tie goes to the largest ``lam``."""
        converged = self.path.converged
        eligible_mask = converged | ~converged.any()
        scores = np.where(eligible_mask, np.nan_to_num(self.scores, nan=np.inf), np.inf)
        return int(np.argmax(scores <= scores.min() + _TIE_TOLERANCE * abs(scores.min())))

    def truncate_at(self, lam: float) -> TuningResult:
        """Return the result for the grid values that are at least ``lam``."""
        count, skipped_lams = int(np.count_nonzero(self.path.lams >= lam)), self.skipped_lams
        scores, standard_errors = self.scores[:count], self.standard_errors[:count]
        path = self.path.truncate(count)
        return TuningResult(
            path, scores, standard_errors, self.lam_max, skipped_lams[skipped_lams >= lam]
        )

    def extend_grid(self, lams: FloatArray) -> TuningResult:
        """Return the result with ``lams`` in its grid, as skipped unless already fitted."""
        skipped_lams = np.setdiff1d(np.append(self.skipped_lams, lams), self.path.lams)[::-1]
        return replace(self, skipped_lams=skipped_lams)

    def merge(self, other: TuningResult) -> TuningResult:
        """Return the union of this result and ``other``, by decreasing ``lam``."""
        order = _argsort_distinct_descending(np.r_[self.path.lams, other.path.lams])
        scores = np.r_[self.scores, other.scores][order]
        standard_errors = np.r_[self.standard_errors, other.standard_errors][order]
        skipped_lams = self.skipped_lams[~np.isin(self.skipped_lams, other.path.lams)]
        return TuningResult(
            self.path.merge(other.path), scores, standard_errors, self.lam_max, skipped_lams
        )


def _argsort_distinct_descending(lams: FloatArray) -> IntArray:
    """Return the index of each distinct value of ``lams``, largest first."""
    return np.unique(-lams, return_index=True)[1]
