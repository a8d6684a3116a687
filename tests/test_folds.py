"""The assignment of rows to cross-validation folds."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ordinalrare.sampling import folds
from ordinalrare.sampling.folds import assign_sorted_folds


def test_folds_are_stratified_and_keep_groups_together():
    level = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [503, 61, 4]))
    table = pd.crosstab(folds.make_fold_assignment(5, level, None, None, 0).part_index, level)
    assert (table.max() - table.min() <= 1).all()
    assert np.ptp(table.sum(axis=1)) <= 1
    assert (
        folds.make_fold_assignment(5, level, None, None, 0).part_index
        != folds.make_fold_assignment(5, level, None, None, 1).part_index
    ).any()
    groups = np.arange(568) // 8
    part_index = pd.Series(folds.make_fold_assignment(5, level, None, groups, 0).part_index)
    assert (part_index.groupby(groups).nunique() == 1).all()
    assert part_index[level == 2].nunique() == len(set(groups[level == 2]))


@pytest.mark.parametrize("row_count", [2000, 150_000])
def test_folds_are_not_balanced_along_sorted_rows(row_count):
    """Check that fold means vary as in a random sample; else their standard error is too small."""
    level, trend = np.zeros(row_count, dtype=int), np.linspace(0, 1, row_count)
    fold_mean_variances = [
        pd.Series(trend)
        .groupby(folds.make_fold_assignment(5, level, None, None, seed).part_index)
        .mean()
        .var()
        for seed in range(20)
    ]
    assert np.mean(fold_mean_variances) == pytest.approx(trend.var() * 5 / row_count, rel=0.5)


@pytest.mark.parametrize("count", [1e3, 1e5, 1e9])
def test_large_counts_are_split_at_random(count):
    assignment = folds.make_fold_assignment(5, np.zeros(50, dtype=int), np.full(50, count), None, 0)
    assert_allclose(np.bincount(assignment.row_indices, assignment.weight), count)
    assert assignment.weight.var() == pytest.approx(count * 0.2 * 0.8, rel=0.3)


def test_sorted_folds_cover_each_run_of_rows():
    fold_indices = assign_sorted_folds(np.arange(100), 5, seed=0)
    assert (np.sort(fold_indices.reshape(-1, 5), axis=1) == np.arange(5)).all()
    assert not np.array_equal(fold_indices, assign_sorted_folds(np.arange(100), 5, seed=1))


def test_sorted_folds_keep_groups_together_for_any_labels():
    groups = np.random.default_rng(0).integers(30, size=200)
    fold_indices = assign_sorted_folds(groups, 5, seed=0)
    assert all(len(set(fold_indices[groups == group])) == 1 for group in set(groups))
    assert np.array_equal(fold_indices, assign_sorted_folds(100 - groups, 5, seed=0))
