"""Checks of a feature matrix for text columns and for missing-value codes such as 999."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ordinalrare.arrays import FloatArray
from ordinalrare.design.data import missing_codes
from ordinalrare.design.data.columns import CATEGORICAL_KINDS, clean_column, parse_numeric_labels
from ordinalrare.design.terms.ranges import ValueRange
from ordinalrare.exceptions import DataError, format_values

# Engineered features, such as word counts or OrdinalEncoder's -1, reach these by chance.
_AMBIGUOUS_CODES = range(-6, 10)


def check_numeric_columns(X: Any) -> None:
    """Raise a DataError that names the first column of a DataFrame ``X`` that holds text."""
    if not isinstance(X, pd.DataFrame):
        return
    advice = (
        "Convert dates and amounts to numbers, and encode a factor with OneHotEncoder; or use a "
        "formula. PrestoClassifier(smooth=True) takes factors as they are."
    )
    for name, column in X.select_dtypes(exclude=["number", "bool"]).items():
        kind, values = clean_column(str(name), column)
        if kind in CATEGORICAL_KINDS and any(isinstance(label, str) for label in values.categories):
            parse_numeric_labels(str(name), values, advice)


def check_class_labels(labels: list[Any]) -> None:
    """Raise a DataError if the ordered text ``labels`` of ``y`` include one such as "Unknown"."""
    if codes := missing_codes.find_non_response_labels(labels):
        raise DataError(
            f"y has {format_values(codes)}, which looks like a code for a missing answer, and "
            "would be taken for a level. Drop those rows. If it is a real level, list all labels "
            "in levels=, or fit with check_codes=False."
        )


@dataclass(frozen=True)
class CodeScreen:
    """The training range of each feature, against which new rows are checked for codes."""

    names: list[str]
    value_ranges: list[ValueRange]

    @classmethod
    def from_training_data(
        cls, estimator: Any, X: FloatArray, weights: FloatArray | None
    ) -> CodeScreen:
        """Return the ranges of ``X`` after checking it for codes, if ``estimator.check_codes``.

        ``weights`` has the row weights.
        """
        if not estimator.check_codes:
            return cls([], [])
        default_names = (f"x{index}" for index in range(X.shape[1]))
        names = list(map(str, getattr(estimator, "feature_names_in_", default_names)))
        if weights is not None and not weights.all():
            X, weights = X[weights > 0], weights[weights > 0]
        value_ranges = []
        for name, strided_column in zip(names, X.T):
            column = np.ascontiguousarray(strided_column)
            if missing_codes.may_contain_codes(column):
                _reject_codes(
                    name, missing_codes.ValueCounts.from_values(column, weights).find_codes()
                )
            value_ranges.append(ValueRange.from_values(column, weights))
        return cls(names, value_ranges)

    def exempt_features(self, indices: Collection[int]) -> CodeScreen:
        """Return a screen that accepts any value in the features at ``indices``."""
        value_ranges = [
            ValueRange(-np.inf, np.inf) if index in indices else value_range
            for index, value_range in enumerate(self.value_ranges)
        ]
        return CodeScreen(self.names, value_ranges)

    def check_new_rows(self, X: FloatArray) -> None:
        """Raise a DataError if the new rows ``X`` contain a code that ``fit`` would reject."""
        if not self.value_ranges:
            return
        low, high = np.array([(bounds.low, bounds.high) for bounds in self.value_ranges]).T
        out_of_range_mask = (np.fmin.reduce(X) < low) | (np.fmax.reduce(X) > high)
        for index in np.flatnonzero(out_of_range_mask):
            _reject_codes(self.names[index], self.value_ranges[index].find_codes(X[:, index]))


def _reject_codes(name: str, codes: list[Any]) -> None:
    """Raise a DataError for column ``name`` if any of ``codes`` is unambiguous."""
    if codes := [code for code in codes if code not in _AMBIGUOUS_CODES]:
        raise DataError(
            f"Column {name!r} has {format_values(codes)}, which looks like a code for a missing "
            "answer, and would be taken for a value. Impute it, as with "
            f"SimpleImputer(missing_values={codes[0]}). If it is a real value, fit with "
            "check_codes=False."
        )
