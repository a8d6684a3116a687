"""The package's only interface to formulaic.

``tests/design/formula/test_formulaic_api.py`` tests each assumption about formulaic.
"""

from functools import lru_cache
from typing import Any, cast

import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.transforms import TRANSFORMS, contrasts

from ordinalrare.arrays import FloatArray

_STATEFUL_ATTRIBUTE = "__is_stateful_transform__"
_CONTRAST_NAMES = ("contr", "Treatment", "Poly", "Sum", "Helmert", "Diff")
_FORMULA_CACHE_SIZE = 256  # repeated fits expand the same few formulas
# formulaic's splines and contrasts that a formula may name.
FORMULAIC_TRANSFORMS: dict[str, Any] = {
    name: TRANSFORMS[name] for name in ("cc", "cr", "cs", *_CONTRAST_NAMES)
}


def mark_stateful(function: Any) -> Any:
    """Return ``function``, marked as a formulaic stateful transform that takes ``_state``."""
    setattr(function, _STATEFUL_ATTRIBUTE, True)
    return function


def is_stateful(function: Any) -> bool:
    """Return whether ``function`` is a stateful transform, which takes ``_state``."""
    return getattr(function, _STATEFUL_ATTRIBUTE, False)


def unwrap_result(value: Any) -> Any:
    """Return the array or dict inside ``value``, the result of a formulaic transform."""
    return getattr(value, "__wrapped__", value)


def apply_transform(name: str, *args: Any, **kwargs: Any) -> Any:
    """Return the result of formulaic's transform ``name`` on ``args`` and ``kwargs``."""
    function: Any = TRANSFORMS[name]
    return function(*args, **kwargs)


@lru_cache(maxsize=_FORMULA_CACHE_SIZE)
def expand_terms(skeleton: str, dot_indices: tuple[int, ...]) -> list[tuple[int, ...]]:
    """Return the terms of ``skeleton`` as tuples of factor indices, lowest degree first.

    The factors are named f0, f1, ..., and ``.`` expands to ``dot_indices``. Raise ValueError if
    ``skeleton`` cannot be parsed.
    """
    context = {"__formulaic_variables_available__": [f"f{index}" for index in dot_indices]}
    try:
        terms = DefaultFormulaParser(
            feature_flags=DefaultFormulaParser.FeatureFlags.NONE
        ).get_terms(skeleton, context=context)
        indexed_terms = [
            tuple(int(factor.expr[1:]) for factor in term.factors if factor.expr != "1")
            for term in terms
        ]
    except (FormulaicError, StopIteration, TypeError) as error:
        raise ValueError(str(error)) from error
    return sorted((term for term in indexed_terms if term), key=len)  # the intercept has no factors


def build_contrast_matrix(scheme: Any, labels: list[Any]) -> tuple[FloatArray, list[Any], str]:
    """Return the contrast matrix of ``labels``, its column names and their suffix format.

    The matrix has a row for each label. ``scheme`` is None for treatment contrasts, a formulaic
    contrast, or a matrix.
    """
    if scheme is None:
        scheme = contrasts.TreatmentContrasts
    if callable(scheme):
        scheme = scheme()
    if not isinstance(scheme, contrasts.Contrasts):
        scheme = contrasts.CustomContrasts(scheme)
    base = getattr(scheme, "base", None)
    if type(base) is int and 0 < base <= len(labels) and labels[base - 1] != base:
        raise ValueError(f"base={base} is a position in R, and a label here; use relevel()")
    matrix = cast(pd.DataFrame, scheme.get_coding_matrix(labels))  # dense by default
    suffix_format = scheme.get_factor_format(labels, reduced_rank=True)
    return matrix.to_numpy(dtype=float), list(matrix.columns), suffix_format
