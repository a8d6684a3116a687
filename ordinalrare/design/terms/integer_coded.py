"""Integer coding of a high-cardinality factor as one column, which the model then encodes."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ordinalrare.arrays import FloatArray, IntArray
from ordinalrare.design.data.columns import format_label
from ordinalrare.design.data.label_checks import (
    canonicalize_label,
    check_column_labels,
    normalize_unicode,
)
from ordinalrare.design.formula.expressions import Expression
from ordinalrare.design.formula.functions.factors import strip_contrasts
from ordinalrare.design.terms.factor import Factor, check_finite

MAX_DUMMY_LEVELS = 30  # with more, most dummy columns would be too sparse for a tree to split on


def list_observed_labels(value: Any) -> list[str]:
    """Return the levels observed in ``value`` as strings, or an empty list if it is numeric."""
    value = strip_contrasts(value)
    if not isinstance(value, pd.Categorical):
        return []
    return list(map(format_label, value.remove_unused_categories().categories))


@dataclass
class IntegerCodedFactor(Factor):
    """A factor whose one column holds each row's index in ``levels``, or -1 for an unseen level.

    Such labels are often free text, so labels that differ only in whitespace are one level. So are
    labels that differ only in case, unless ``is_case_sensitive``.
    """

    is_case_sensitive: bool = False

    @classmethod
    def from_labels(
        cls, expression: Expression, labels: list[str], kind: str
    ) -> IntegerCodedFactor:
        """Return the factor for the ``labels`` of ``expression``, whose column is of ``kind``."""
        if not expression.code:
            check_column_labels(expression.label, labels, kind)
        is_case_sensitive = kind == "category"
        levels = sorted({canonicalize_label(label, is_case_sensitive) for label in labels})
        return cls(expression, [""], levels=levels, is_case_sensitive=is_case_sensitive)

    @cached_property
    def _code_by_level(self) -> dict[str, int]:
        # A file of an earlier release can hold levels in another Unicode form.
        return {normalize_unicode(level): code for code, level in enumerate(self.levels or ())}

    def encode_values(self, value: Any, index: pd.Index) -> Any:
        """Return the integer code of each label in ``value``, with -1 for an unseen level.

        ``index`` has the row labels.
        """
        value = pd.Categorical(strip_contrasts(value))
        check_finite(self.label, value.codes < 0, index)
        used_codes, codes = np.unique(value.codes, return_inverse=True)
        canonical_labels = (
            canonicalize_label(format_label(label), self.is_case_sensitive)
            for label in value.categories[used_codes]
        )
        return np.array(
            [self._code_by_level.get(label, -1) for label in canonical_labels], dtype=int
        )[codes]

    def build_columns(
        self, encoded_values: Any, is_full_rank: bool
    ) -> Iterable[FloatArray | IntArray]:
        """Return the integer codes in ``encoded_values`` as a single column.

        ``is_full_rank`` has no effect.
        """
        return [encoded_values]
