"""The assignment of rows to cross-validation folds."""

from collections.abc import Iterable, Sized
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from ordinalrare.arrays import BoolArray, FloatArray, IntArray

MAX_FOLDS = 1_000
_MAX_PERMUTED_STRATUM_SIZE = 100_000  # hashing balances a larger stratum to within 1%
_MAX_EXPANDED_STRATUM_SIZE = 10_000_000  # above this, counts are split by multinomial draws
_MAX_HASH_OFFSET = 2**62  # offset + rank then fits in 64 bits
_SPLITMIX_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))  # shifts and factors
_SPLITMIX_DROPPED_BITS = 33  # the low bits, which are the least mixed
_TRAIN, _TEST = 1, 2  # a row's role in one fold of a splitter; 0 is neither


@dataclass(frozen=True)
class FoldAssignment:
    """A partition of the rows into parts, and the parts that each fold trains and tests on.

    A row with a count may be divided among several parts; ``row_indices`` then repeats its index
    and ``weight`` holds the partial counts. ``train_mask`` and ``test_mask`` have shape (folds,
    parts).
    """

    part_index: IntArray
    train_mask: BoolArray
    test_mask: BoolArray
    row_indices: IntArray | None = None
    weight: FloatArray | None = None

    @classmethod
    def from_fold_indices(
        cls,
        fold_indices: IntArray,
        fold_count: int,
        row_indices: IntArray | None = None,
        weight: FloatArray | None = None,
    ) -> FoldAssignment:
        """Return the k-fold assignment that holds out each of ``fold_count`` parts once.

        ``fold_indices`` has each entry's part, and ``row_indices`` and ``weight`` its row and
        weight, if given.
        """
        test_mask = np.eye(fold_count, dtype=bool)
        return cls(fold_indices, ~test_mask, test_mask, row_indices, weight)

    @classmethod
    def make_without_folds(cls, row_count: int) -> FoldAssignment:
        """Return an assignment of ``row_count`` rows to one part, with no folds."""
        empty_mask = np.ones((0, 1), dtype=bool)
        return cls(np.zeros(row_count, dtype=np.int8), empty_mask, empty_mask)

    def compute_cell_masks(self, cell_sizes: FloatArray | IntArray) -> tuple[BoolArray, BoolArray]:
        """Return the masks of each fold's training cells and test cells.

        A cell is one stratum in one part, and ``cell_sizes`` has shape (parts, strata). A fit needs
        every stratum, so a stratum that a fold's training parts lack moves to its training set. A
        fold with no test cell left is dropped.
        """
        missing_mask = (self.train_mask @ cell_sizes == 0)[:, None, :]
        train_mask = (self.train_mask[:, :, None] | missing_mask).reshape(-1, cell_sizes.size)
        test_mask = (self.test_mask[:, :, None] & ~missing_mask).reshape(-1, cell_sizes.size)
        scored_mask = test_mask @ cell_sizes.ravel() > 0
        return train_mask[scored_mask], test_mask[scored_mask]

    def list_fold_rows(self, stratum: IntArray) -> list[tuple[IntArray, IntArray]]:
        """Return each fold's training and test row indices, given each row's ``stratum``."""
        part_count = self.train_mask.shape[1]
        stratum_count = int(stratum.max()) + 1
        cell_index = self.part_index.astype(np.intp) * stratum_count + stratum
        cell_sizes = np.bincount(cell_index, minlength=part_count * stratum_count).reshape(
            part_count, stratum_count
        )
        train_mask, test_mask = self.compute_cell_masks(cell_sizes)
        return [
            (
                np.flatnonzero(train_mask[fold, cell_index]),
                np.flatnonzero(test_mask[fold, cell_index]),
            )
            for fold in range(len(train_mask))
        ]


def validate_cv(cv: Any) -> Any:
    """Return ``cv`` if it is a fold count or a splitter, or its (train, test) pairs as a list."""
    is_text = isinstance(cv, str)  # which is iterable, and has a split method too
    pairs = list(cv) if isinstance(cv, Iterable) and not is_text else []
    if pairs:
        if all(isinstance(pair, Sized) and len(pair) == 2 for pair in pairs):
            return pairs
    else:
        is_count = isinstance(cv, Integral) and 2 <= int(cv) <= MAX_FOLDS
        is_splitter = hasattr(cv, "split") and not is_text
        if is_count or is_splitter:
            return cv
    raise ValueError(
        f"cv must be a number of folds from 2 to {MAX_FOLDS:,}, a scikit-learn splitter, or "
        f"(train, test) pairs of positions; got {cv!r}."
    )


def reindex_cv_pairs(cv: Any, kept_indices: IntArray, row_count: int) -> Any:
    """Return ``cv`` with its index pairs mapped from ``row_count`` rows to ``kept_indices``."""
    if not isinstance(cv, list):
        return cv

    def reindex_rows(selection: Any) -> IntArray:
        return np.flatnonzero(np.isin(kept_indices, np.arange(row_count)[selection]))

    try:
        return [(reindex_rows(train), reindex_rows(test)) for train, test in cv]
    except IndexError as error:
        raise ValueError(
            f"cv must hold positions among the data's {row_count:,} rows: {error}"
        ) from None


def are_integer_counts(counts: FloatArray | None) -> bool:
    """Return whether ``counts`` is given and integer-valued, so that folds can divide it."""
    return counts is not None and bool(np.all(counts == np.round(counts)))


def _hash_integers(values: IntArray) -> IntArray:
    """Return the SplitMix64 hash of ``values``: random numbers without a shared generator."""
    bits = values.astype(np.uint64)
    for shift, factor in _SPLITMIX_ROUNDS:
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return (bits >> np.uint64(_SPLITMIX_DROPPED_BITS)).astype(np.int64)


def assign_stratified_folds(
    stratum: IntArray,
    counts: FloatArray | None,
    fold_count: int,
    seed: int,
    stratum_totals: FloatArray | IntArray | None = None,
    rank_offsets: FloatArray | IntArray | None = None,
) -> FoldAssignment:
    """Return a random assignment of each ``stratum``'s cases to ``fold_count`` folds.

    A case's fold depends only on its rank in its stratum. So ``counts`` are divided exactly as
    repeated rows would be. A partition that is given ``stratum_totals``, and the counts of earlier
    cases as ``rank_offsets``, gets the same folds as in the unpartitioned data.

    ``seed`` seeds the random number generator.
    """
    if stratum_totals is None:
        stratum_totals = np.bincount(stratum, counts)
    stratum_totals = stratum_totals.astype(np.int64)
    if rank_offsets is None:
        rank_offsets = np.zeros(len(stratum_totals), dtype=np.int64)

    if counts is None:
        fold_indices = np.zeros(len(stratum), dtype=np.int16)
        for stratum_index in range(len(stratum_totals)):
            row_indices = np.flatnonzero(stratum == stratum_index)
            fold_indices[row_indices] = _assign_stratum_folds(
                stratum_index,
                stratum_totals,
                int(rank_offsets[stratum_index]),
                len(row_indices),
                fold_count,
                seed,
            )
        return FoldAssignment.from_fold_indices(fold_indices, fold_count)

    fold_weights = np.zeros((len(stratum), fold_count))
    for stratum_index, total in enumerate(stratum_totals):
        row_indices = np.flatnonzero(stratum == stratum_index)
        row_counts = counts[row_indices].astype(np.int64)
        first_rank = int(rank_offsets[stratum_index])
        if total > _MAX_EXPANDED_STRATUM_SIZE:
            rng = np.random.default_rng([seed, stratum_index, first_rank])
            fold_weights[row_indices] = rng.multinomial(
                row_counts, np.full(fold_count, 1 / fold_count)
            )
        else:
            case_folds = _assign_stratum_folds(
                stratum_index, stratum_totals, first_rank, int(row_counts.sum()), fold_count, seed
            )
            cell_index = (
                np.repeat(np.arange(len(row_indices)) * fold_count, row_counts) + case_folds
            )
            fold_weights[row_indices] = np.bincount(
                cell_index, minlength=len(row_indices) * fold_count
            ).reshape(-1, fold_count)
    row_indices, part_indices = np.nonzero(fold_weights)
    return FoldAssignment.from_fold_indices(
        part_indices, fold_count, row_indices, fold_weights[row_indices, part_indices]
    )


def _assign_stratum_folds(
    stratum_index: int,
    stratum_totals: FloatArray | IntArray,
    first_rank: int,
    case_count: int,
    fold_count: int,
    seed: int,
) -> IntArray:
    """Return the folds of ``case_count`` cases of ``stratum_index``, from rank ``first_rank``.

    ``stratum_totals`` has each stratum's size. There are ``fold_count`` folds, drawn with ``seed``.
    """
    rng = np.random.default_rng([seed, stratum_index])
    if stratum_totals[stratum_index] > _MAX_PERMUTED_STRATUM_SIZE:
        return (
            _hash_integers(
                np.arange(first_rank, first_rank + case_count) + rng.integers(_MAX_HASH_OFFSET)
            )
            % fold_count
        )
    # Each stratum starts at the fold where the previous one ended, which balances the fold sizes.
    return (
        rng.permutation(stratum_totals[stratum_index])[first_rank : first_rank + case_count]
        + stratum_totals[:stratum_index].sum()
    ) % fold_count


def assign_group_folds(
    presence_mask: BoolArray, stratum_sizes: FloatArray | IntArray, fold_count: int, seed: int
) -> IntArray:
    """Return each group's fold, stratified by the rarest stratum that the group contains.

    ``presence_mask`` has shape (groups, strata), and ``stratum_sizes`` has shape (strata,). There
    are ``fold_count`` folds, drawn with ``seed``.
    """
    rarest_stratum = presence_mask[:, np.argsort(stratum_sizes, kind="stable")].argmax(axis=1)
    order = np.lexsort((np.random.default_rng(seed).random(len(rarest_stratum)), rarest_stratum))
    return _assign_round_robin(order, fold_count)


def assign_sorted_folds(groups: IntArray, fold_count: int, seed: int) -> IntArray:
    """Return the fold of each row, for rows sorted by outcome, so that each fold spans its range.

    ``groups``, of shape (n,), has each row's group, whose rows share a fold. Groups are sorted by
    mean rank, and each run of ``fold_count`` groups is assigned at random.

    ``seed`` seeds the random number generator.
    """
    _, first_row, group_index = np.unique(groups, return_index=True, return_inverse=True)
    mean_rank = np.bincount(group_index, np.arange(len(group_index))) / np.bincount(group_index)
    order = np.lexsort([first_row, mean_rank])
    return _assign_round_robin(order, fold_count, np.random.default_rng(seed))[group_index]


def _assign_round_robin(
    order: IntArray, fold_count: int, rng: np.random.Generator | None = None
) -> IntArray:
    """Return folds assigned round-robin to the items in ``order``; ``rng`` shuffles each round.

    There are ``fold_count`` folds.
    """
    rounds = np.tile(np.arange(fold_count), (len(order) // fold_count + 1, 1))
    if rng is not None:
        rounds = rng.permuted(rounds, axis=1)
    fold_indices = np.empty(len(order), dtype=np.intp)
    fold_indices[order] = rounds.ravel()[: len(order)]
    return fold_indices


def make_fold_assignment(
    cv: Any, stratum: IntArray, counts: FloatArray | None, groups: IntArray | None, seed: int
) -> FoldAssignment:
    """Return folds stratified by ``stratum`` that keep ``groups`` together, or those of ``cv``.

    ``counts`` has the rows' frequency weights. ``seed`` seeds the random number generator.
    """
    row_count = len(stratum)
    if isinstance(cv, list):
        return _convert_cv_pairs(cv, row_count)
    if not isinstance(cv, Integral):
        return _convert_cv_pairs(cv.split(np.zeros((row_count, 1)), stratum, groups), row_count)
    fold_count = int(cv)
    if groups is None:
        return assign_stratified_folds(
            stratum, counts if are_integer_counts(counts) else None, fold_count, seed
        )
    presence_mask = np.zeros((groups.max() + 1, int(stratum.max()) + 1), dtype=bool)
    presence_mask[groups, stratum] = True
    fold_of_group = assign_group_folds(presence_mask, np.bincount(stratum), fold_count, seed)
    return FoldAssignment.from_fold_indices(fold_of_group[groups], fold_count)


def _convert_cv_pairs(pairs: Iterable[tuple[Any, Any]], row_count: int) -> FoldAssignment:
    """Return the assignment for (train, test) ``pairs``; a part's rows have identical roles.

    The indices refer to ``row_count`` rows.
    """
    roles: list[IntArray] = []
    for train, test in pairs:
        if len(roles) == MAX_FOLDS:
            raise ValueError(f"cv yields more than the limit of {MAX_FOLDS:,} folds.")
        role = np.zeros(row_count, dtype=np.int8)
        try:
            role[train] = _TRAIN
            role[test] = _TEST
        except IndexError as error:
            raise ValueError(
                f"cv has indices beyond the {row_count:,} complete rows. "
                "Drop incomplete rows first."
            ) from error
        roles.append(role)
    patterns, part_index = np.unique(np.array(roles), axis=1, return_inverse=True)
    return FoldAssignment(part_index.ravel(), patterns == _TRAIN, patterns == _TEST)


def compute_fold_standard_error(
    fold_scores: FloatArray, fold_sizes: FloatArray | IntArray
) -> FloatArray:
    """Return the standard error of the mean of ``fold_scores``, weighted by ``fold_sizes``.

    Folds are on the last axis.
    """
    if len(fold_sizes) < 2:
        return np.full(fold_scores.shape[:-1], np.nan)
    proportions = fold_sizes / fold_sizes.sum()
    deviations = fold_scores - (fold_scores @ proportions)[..., None]
    return np.sqrt(deviations**2 @ proportions / (len(fold_sizes) - 1))
