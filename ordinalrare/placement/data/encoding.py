"""Encoding of predictors as the finite features that any classifier accepts.

A missing number is imputed by the column's median, with a missing indicator. A high-cardinality
factor gets a target encoding and a frequency encoding. For a missing value or a level that the
training data did not have, predictions are averaged over values imputed from training rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from ordinalrare.arrays import BoolArray, FloatArray, IntArray
from ordinalrare.placement.data.features import ensure_nonempty_columns
from ordinalrare.placement.data.ranks import compute_mid_ranks, select_evenly_spaced
from ordinalrare.placement.data.training_data import TrainingData
from ordinalrare.sampling.folds import assign_sorted_folds

_IMPUTATION_ROW_COUNT = 16  # training rows whose values replace an unseen value
_INNER_FOLD_COUNT = 10
_UNSEEN_CODE, _MISSING_CODE = -1, -2  # the last two rows of a target encoding
_MIN_INTRACLASS_CORRELATION = 0.005  # the proportion of variance attributed to the levels


@dataclass(frozen=True)
class FeatureEncoder:
    """The map from p predictors to features.

    It is the identity if there are no missing values and no integer-coded factors.

    Attributes
    ----------
    imputed_columns, medians : ndarray
        The indices of the numeric columns that had missing values, and their medians.
    indicator_columns : ndarray
        The columns that get a missing indicator: one for each pattern of missing values.
    target_encoded_columns : tuple of int
        The columns that hold level codes.
    target_encodings : list of ndarray of shape (levels + 2, 2)
        For each such column, by level: the shrunken mean of the outcome's normal scores, and the
        proportion of cases. The last two rows are for a missing and an unseen level.
    imputation_rows : ndarray of shape (rows, p)
        Training rows at evenly spaced quantiles of the outcome.
    """

    imputed_columns: IntArray
    medians: FloatArray
    indicator_columns: IntArray
    target_encoded_columns: tuple[int, ...]
    target_encodings: list[FloatArray]
    imputation_rows: FloatArray

    @classmethod
    def from_cases(cls, cases: TrainingData) -> FeatureEncoder:
        """Return an encoder without target encodings for ``cases``, which are sorted by outcome."""
        missing_mask = np.isnan(cases.x)
        imputed_columns = np.setdiff1d(
            np.flatnonzero(missing_mask.any(axis=0)), cases.integer_coded_columns
        ).astype(np.intp)
        observed_values = (
            cases.x[~missing_mask[:, column_index], column_index]
            for column_index in imputed_columns
        )
        medians = np.array(
            [np.median(values) if len(values) else 0.0 for values in observed_values]
        )
        column_by_pattern = {
            np.packbits(missing_mask[:, column_index]).tobytes(): column_index
            for column_index in imputed_columns
        }
        indicator_columns = np.array(list(column_by_pattern.values()), dtype=np.intp)
        row_indices = select_evenly_spaced(
            len(cases), 2 * _IMPUTATION_ROW_COUNT + 1, cases.weights
        )[1::2]
        return cls(
            imputed_columns,
            medians,
            indicator_columns,
            cases.integer_coded_columns,
            [],
            cases.x[row_indices],
        )

    def fit_transform(
        self, cases: TrainingData, train_mask: BoolArray, seed: int
    ) -> tuple[FeatureEncoder, FloatArray]:
        """Return an encoder fitted to ``cases`` in ``train_mask``, and the features of all cases.

        The target encoding is cross-fitted, with inner folds drawn from ``seed``. No case's
        features depend on its own outcome, so a training case is encoded as a new case will be.
        """
        if not self.target_encoded_columns:
            return self, self(cases.x)
        train_indices = np.flatnonzero(train_mask)
        distinct_outcomes, ranks = compute_mid_ranks(cases.y[train_indices])
        target = ndtri(ranks)[distinct_outcomes.searchsorted(cases.y[train_indices])]
        weights = cases.weights_or_ones[train_indices]
        codes_by_column = [
            _get_level_codes(cases.x[train_indices, column_index])
            for column_index in self.target_encoded_columns
        ]
        # One row per level, plus two that the negative codes index from the end.
        table_sizes = [
            int(np.nanmax(cases.x[:, column_index], initial=0)) + 1 + 2
            for column_index in self.target_encoded_columns
        ]

        def fit_encoder(indices: IntArray) -> FeatureEncoder:
            encodings = [
                _fit_target_encoding(
                    level_codes[indices] % table_size, table_size, target[indices], weights[indices]
                )
                for level_codes, table_size in zip(codes_by_column, table_sizes)
            ]
            return replace(self, target_encodings=encodings)

        encoder = fit_encoder(np.arange(len(train_indices)))
        features = encoder(cases.x)
        clusters = (
            np.arange(len(train_indices)) if cases.groups is None else cases.groups[train_indices]
        )
        fold_indices = assign_sorted_folds(clusters, _INNER_FOLD_COUNT, seed)
        for fold_index in np.unique(fold_indices):
            row_indices = train_indices[fold_indices == fold_index]
            features[row_indices] = fit_encoder(np.flatnonzero(fold_indices != fold_index))(
                cases.x[row_indices]
            )
        return encoder, features

    def __call__(self, x: FloatArray) -> FloatArray:
        """Return the features of ``x``, which has no unseen values. Added columns come first."""
        if not len(self.imputed_columns) and not self.target_encoded_columns:
            return ensure_nonempty_columns(x)
        added_count = len(self.indicator_columns) + len(self.target_encoded_columns)
        features = np.empty((len(x), added_count + x.shape[1]))
        features[:, : len(self.indicator_columns)] = np.isnan(x[:, self.indicator_columns])
        encoded_columns = features[:, added_count:]
        encoded_columns[:] = x
        encoded_columns[:, self.imputed_columns] = np.where(
            np.isnan(x[:, self.imputed_columns]), self.medians, x[:, self.imputed_columns]
        )
        for factor_index, (column_index, encoding) in enumerate(
            zip(self.target_encoded_columns, self.target_encodings, strict=True)
        ):
            level_codes = _get_level_codes(x[:, column_index])
            # The level was not in the training data.
            level_codes[level_codes >= len(encoding) - 2] = _UNSEEN_CODE
            (
                encoded_columns[:, column_index],
                features[:, len(self.indicator_columns) + factor_index],
            ) = encoding[level_codes].T
        return features

    def find_unseen_levels(self, x: FloatArray) -> BoolArray:
        """Return a mask of the entries of ``x`` that code a level absent from the training data."""
        unseen_mask = np.isinf(x)
        unseen_mask[:, self.target_encoded_columns] = (
            x[:, self.target_encoded_columns] == _UNSEEN_CODE
        )
        return unseen_mask

    def average_over_imputations(
        self, function: Callable[[np.ndarray], np.ndarray], x: FloatArray
    ) -> np.ndarray:
        """Return ``function(x)``, averaged over imputations for rows with unseen values.

        ``function`` maps rows without unseen values to one result per row. An infinite predictor,
        or a missing value in a column that had none, is imputed from each of ``imputation_rows``.
        """
        unseen_mask = ~np.isfinite(x)
        columns_with_missing = [*self.imputed_columns, *self.target_encoded_columns]
        unseen_mask[:, columns_with_missing] = np.isinf(x[:, columns_with_missing])
        row_mask = unseen_mask.any(axis=1)
        if not row_mask.any():
            return function(x)
        imputations = (
            np.where(unseen_mask[row_mask], imputation_row, x[row_mask])
            for imputation_row in self.imputation_rows
        )
        means = sum(function(imputed) / len(self.imputation_rows) for imputed in imputations)
        result = np.empty((len(x), *np.shape(means)[1:]))
        result[row_mask] = means
        if not row_mask.all():
            result[~row_mask] = function(x[~row_mask])
        return result


def _get_level_codes(column: FloatArray) -> IntArray:
    """Return ``column`` as integer level codes, with ``_MISSING_CODE`` for NaN."""
    return np.nan_to_num(column, nan=_MISSING_CODE).astype(np.intp)


def _fit_target_encoding(
    level_codes: IntArray, table_size: int, target: FloatArray, weights: FloatArray
) -> FloatArray:
    """Return each level's mean ``target``, shrunk by Buhlmann credibility, and its frequency.

    The table has ``table_size`` entries, which ``level_codes`` index. The rows have ``weights``.
    """
    encoding = np.zeros((table_size, 2))
    if not len(level_codes):
        return encoding
    target = target - np.average(target, weights=weights)
    level_weights = np.bincount(level_codes, weights, table_size)
    observed_mask = level_weights > 0
    means = (
        np.bincount(level_codes, weights * target, table_size)[observed_mask]
        / level_weights[observed_mask]
    )
    effective_sizes = (
        level_weights[observed_mask] ** 2
        / np.bincount(level_codes, weights**2, table_size)[observed_mask]
    )

    # The covariance of two cases of one level is the between-level variance, so their cross
    # products estimate the intraclass correlation.
    variance = np.average(target**2, weights=weights) or 1.0
    pair_weights = level_weights[observed_mask] * (1 - 1 / effective_sizes)
    cross_products = (
        level_weights[observed_mask] * means**2
        - np.bincount(level_codes, (weights * target) ** 2, table_size)[observed_mask]
        / level_weights[observed_mask]
    )
    correlation = (
        cross_products.sum() / pair_weights.sum() / variance if pair_weights.sum() > 1e-9 else 0.0
    )
    correlation = np.clip(correlation, _MIN_INTRACLASS_CORRELATION, 1 - _MIN_INTRACLASS_CORRELATION)
    encoding[observed_mask, 0] = (
        means * effective_sizes / (effective_sizes + (1 - correlation) / correlation)
    )
    encoding[:, 1] = np.bincount(level_codes, minlength=table_size) / len(level_codes)
    return encoding
