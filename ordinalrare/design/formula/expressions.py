"""Evaluation of one formula factor, such as ``log(Sepal.Length)``, on training and new rows."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ordinalrare.arrays import BoolArray, FloatArray, IntArray
from ordinalrare.design.data.columns import Rows, combine_missing_masks, format_label
from ordinalrare.design.data.variables import Variable
from ordinalrare.design.formula.compilation import compile_expression
from ordinalrare.design.formula.functions.factors import (
    FIT_AWARE_FUNCTIONS,
    NOISE_TOLERANT_FUNCTIONS,
    FactorWithContrasts,
    strip_contrasts,
)
from ordinalrare.design.formula.functions.formulaic_api import is_stateful, unwrap_result
from ordinalrare.design.formula.functions.operators import NOISE_TOLERANT_HELPERS, OPERATOR_HELPERS
from ordinalrare.design.formula.functions.registry import FUNCTIONS
from ordinalrare.design.formula.missingness import analyze_missingness
from ordinalrare.exceptions import DataError, FormulaError

# Two computations of the same value may differ by this much, relatively and absolutely.
ROUNDING_RTOL = 1e-9
ROUNDING_ATOL = 1e-12
_MAX_REPEATED_ROWS = 2_000_000  # bounds memory when frequency weights are expanded to rows
_MAX_REVERSED_ROWS = 500  # enough to detect a dependence on row order cheaply
# A key of ``Expression.state``. A saved expression without it was fitted with exact comparisons.
_IGNORES_NOISE_KEY = "ignores_noise"
# A TypeError names the called function, whose private name is not the one in the formula.
_PRIVATE_CALLEE_PATTERN = re.compile(r"^_\S*\(\) (got an unexpected keyword|takes)")


@dataclass
class Expression:
    """A column, or code over columns, with the state needed to evaluate it on new rows.

    Attributes
    ----------
    label : str
        The text that the user wrote.
    code : str
        Python source that refers to columns as ``_col0``, ``_col1``, ...; empty for a bare column.
    variables : list of str
        The names of those columns.
    scope : dict
        The caller's values that the code uses.
    state : dict
        The fitted state of each call, keyed by call ID.
    required_override : list of str or None
        The only columns whose missing values make it missing; None to infer them from the code.
    """

    label: str
    code: str
    variables: list[str]
    scope: dict[str, Any] = field(default_factory=dict)
    state: dict[str, dict[str, Any]] = field(default_factory=dict)
    required_override: list[str] | None = None

    @classmethod
    def from_column(cls, name: str) -> Expression:
        """Return the expression for the untransformed column ``name``."""
        return cls(name, code="", variables=[name])

    @property
    def required_columns(self) -> list[str]:
        """The columns in which a missing value makes the row incomplete."""
        if self.required_override is not None:
            return self.required_override
        if not self.code:
            return self.variables
        return [self.variables[index] for index in analyze_missingness(self.code).required_indices]

    def compute_missing_mask(
        self, rows: Rows, variables: Mapping[str, Variable], is_fitted: bool
    ) -> BoolArray | None:
        """Return the mask of ``rows`` in which a subexpression such as ``ifelse`` is missing.

        Return None if no subexpression can be missing. A value that is undefined on a complete row,
        such as ``log(-1)``, is not masked, so that validation rejects it later. Unless
        ``is_fitted``, stateful calls are fitted on ``rows`` and their state is discarded.

        ``variables`` has the schema of each input column.
        """
        if self.required_override is not None or not self.code or not len(rows):
            return None
        missingness = analyze_missingness(self.code)
        if not missingness.subexpressions:
            return None
        column_masks = rows.compute_missing_masks(self.variables)
        if not (missingness.introduces_missing or column_masks):
            return None
        # Skip rows that lack a required column: they are dropped, and functions may reject them.
        candidate_mask = ~combine_missing_masks(
            rows.compute_missing_masks(self.required_columns), len(rows)
        )
        missing_mask = np.zeros(len(rows), dtype=bool)
        if candidate_mask.any():
            candidate_rows = rows.take(candidate_mask)
            dispatcher = _CallDispatcher(
                self.state if is_fitted else {}, candidate_rows, is_fitting=not is_fitted
            )
            for subexpression in missingness.subexpressions:
                value = self._run_code(subexpression, candidate_rows, variables, dispatcher)
                missing_mask[candidate_mask] |= np.asarray(pd.isna(strip_contrasts(value)))
        return (
            missing_mask
            if missingness.introduces_missing
            else missing_mask & combine_missing_masks(column_masks, len(rows))
        )

    def fit_transform(
        self, rows: Rows, variables: Mapping[str, Variable], counts: FloatArray | None = None
    ) -> Any:
        """Fit knots, means and other state on ``rows``, and return the expression's value.

        ``counts`` are frequency weights. Raise a FormulaError if a row's value depends on other
        rows.

        ``variables`` has the schema of each input column.
        """
        value = self.evaluate(rows, variables, is_fitting=True)
        if counts is not None and any(
            state and not state.get("exact") for state in self.state.values()
        ):
            self.state = {}  # refit on the rows repeated by their frequency weights
            self.evaluate(repeat_rows(rows, counts), variables, is_fitting=True)
            value = self.evaluate(rows, variables)
        if self.code:
            self._check_rowwise(rows, variables, value)
        return value

    def evaluate(
        self, rows: Rows, variables: Mapping[str, Variable], is_fitting: bool = False
    ) -> Any:
        """Return the value on ``rows``, storing the state of each call if ``is_fitting``.

        The value is a vector, a dict of named vectors, a ``Categorical`` or a
        ``FactorWithContrasts``.

        ``variables`` has the schema of each input column.
        """
        if not self.code:
            name = self.variables[0]
            values = rows.columns[name]
            return values.astype(bool) if variables[name].kind == "bool" else values
        value = self._run_code(
            compile_expression(self.code),
            rows,
            variables,
            _CallDispatcher(self.state, rows, is_fitting),
        )
        try:
            return _normalize_result(value, len(rows))
        except (TypeError, ValueError) as error:
            raise FormulaError(f"Cannot compute {self.label!r}: {error}") from error

    def _run_code(
        self,
        code: CodeType,
        rows: Rows,
        variables: Mapping[str, Variable],
        dispatcher: _CallDispatcher,
    ) -> Any:
        """Return the value of ``code`` on ``rows``, with R's functions and the caller's scope.

        ``variables`` describes the columns, and ``dispatcher`` handles the function calls.
        """
        namespace = {**FUNCTIONS, **OPERATOR_HELPERS}
        if dispatcher.is_fitting:
            dispatcher.state[_IGNORES_NOISE_KEY] = {}
        if _IGNORES_NOISE_KEY in dispatcher.state:
            namespace |= NOISE_TOLERANT_FUNCTIONS | NOISE_TOLERANT_HELPERS
        namespace |= self.scope
        namespace.update(
            _call=dispatcher.dispatch_call,
            _is_fixed=dispatcher.is_fixed,
            _fixed=dispatcher.get_constant,
        )
        for index, name in enumerate(self.variables):
            namespace[f"_col{index}"] = variables[name].to_series(name, rows.columns[name])
        try:
            with np.errstate(all="ignore"):
                return eval(code, namespace)
        except DataError:
            raise
        except Exception as error:
            cause = _PRIVATE_CALLEE_PATTERN.sub(r"a function in it \1", str(error))
            raise FormulaError(f"Cannot compute {self.label!r}: {cause}") from error

    def _check_rowwise(self, rows: Rows, variables: Mapping[str, Variable], value: Any) -> None:
        """Raise a FormulaError if subsets of ``rows`` do not reproduce ``value``, as in ranks.

        ``variables`` has the schema of each input column.
        """
        full_values = to_comparable_array(value)
        for row_indices in _select_test_subsets(full_values[:, 0]):
            try:
                subset_values = to_comparable_array(
                    self.evaluate(rows.take(row_indices), variables)
                )
                _assert_values_match(subset_values, full_values[row_indices])
            except AssertionError, TypeError, ValueError:
                raise FormulaError(
                    f"A row's value of {self.label!r} depends on the other rows, so a prediction "
                    "would depend on its batch. Compute it as a column first, or use scale(), "
                    "center() or cut(), which remember the data of the fit."
                ) from None

    def __getstate__(self) -> dict[str, Any]:
        import cloudpickle  # pickle cannot serialize the caller's lambdas and modules

        return {**vars(self), "scope": cloudpickle.dumps(self.scope)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        import cloudpickle

        vars(self).update(state, scope=cloudpickle.loads(state["scope"]))


class _CallDispatcher:
    """Dispatcher of the calls on columns in one run of compiled code; stores their state."""

    def __init__(self, state: dict[str, dict[str, Any]], rows: Rows, is_fitting: bool) -> None:
        self.state = state
        self.rows = rows
        self.is_fitting = is_fitting

    def dispatch_call(
        self,
        call_id: str,
        first_inner_id: int,
        function: Callable[..., Any],
        /,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        """Return the result of calling ``function``, with the state stored under ``call_id``.

        The calls within its arguments have the IDs from ``first_inner_id`` up to ``call_id``.
        """
        if any(function is candidate for candidate in FIT_AWARE_FUNCTIONS):
            kwargs["_is_fitting"] = self.is_fitting
        if is_stateful(function):
            return function(*args, **kwargs, _state=self.state.setdefault(call_id, {}))
        if not _accepts_nullable_booleans(function):
            args = tuple(map(_fill_missing_booleans, args))
        value = function(*args, **kwargs)
        if self.is_fitting and _is_aggregate(value, len(self.rows)):
            self.state[call_id] = {"constant": value}  # x.mean() keeps its training value
            for inner_id in range(
                first_inner_id, int(call_id)
            ):  # unused state, which may contain rows
                self.state.pop(str(inner_id), None)
        return value

    def is_fixed(self, call_id: str) -> bool:
        """Return whether the result of call ``call_id`` was stored as a constant at fit time."""
        return "constant" in self.state.get(call_id, ())

    def get_constant(self, call_id: str) -> Any:
        """Return the result that call ``call_id`` had at fit time."""
        return self.state[call_id]["constant"]


def find_missing_masks(
    expressions: list[Expression], rows: Rows, variables: Mapping[str, Variable], is_fitted: bool
) -> dict[str, BoolArray]:
    """Return the missing-value masks of ``expressions`` on ``rows``, by column name or label.

    ``is_fitted`` says whether the expressions already have their fitted state.

    ``variables`` has the schema of each input column.
    """
    masks = rows.compute_missing_masks(
        dict.fromkeys(name for expression in expressions for name in expression.required_columns)
    )
    for expression in expressions:
        missing_mask = expression.compute_missing_mask(rows, variables, is_fitted)
        if missing_mask is not None and missing_mask.any():
            masks[expression.label] = missing_mask
    return masks


def repeat_rows(rows: Rows, counts: FloatArray) -> Rows:
    """Return ``rows`` repeated by ``counts``, scaled down if their total is very large."""
    repeat_counts = np.ceil(counts * min(1, _MAX_REPEATED_ROWS / counts.sum())).astype(int)
    return rows.take(np.repeat(np.arange(len(rows)), repeat_counts))


def to_comparable_array(value: Any) -> NDArray[Any]:
    """Return an expression's ``value`` as a 2-D array of floats or of label strings."""
    value = strip_contrasts(value)
    if isinstance(value, pd.Categorical):
        return np.array([*map(format_label, value.categories), ""], dtype=object)[value.codes, None]
    vectors = list(value.values()) if isinstance(value, dict) else [value]
    return np.column_stack(vectors).astype(float)


def _accepts_nullable_booleans(function: Callable[..., Any]) -> bool:
    """Return whether ``function`` handles missing booleans, as R's functions do."""
    module = str(getattr(getattr(function, "func", function), "__module__", ""))
    return module.startswith("ordinalrare.") or function is pd.isna


def _fill_missing_booleans(value: Any) -> Any:
    """Return ``value`` with missing booleans as False, as Python's comparisons produce."""
    is_nullable_boolean = isinstance(getattr(value, "dtype", None), pd.BooleanDtype)
    return value.fillna(False).astype(bool) if is_nullable_boolean else value


def _is_aggregate(value: Any, row_count: int) -> bool:
    """Return whether ``value`` aggregates ``row_count`` rows, as a mean or quantiles do."""
    if isinstance(value, np.ndarray | pd.Series):
        return value.shape[:1] != (row_count,)
    return pd.api.types.is_scalar(value)


def _select_test_subsets(values: NDArray[Any]) -> list[IntArray]:
    """Return index arrays into ``values``: single rows, with the extremes, and a reversed run."""
    row_count = len(values)
    sort_keys = values if values.dtype.kind == "f" else pd.factorize(values)[0]
    single_indices = {
        0,
        row_count // 2,
        row_count - 1,
        int(np.argmin(sort_keys)),
        int(np.argmax(sort_keys)),
    }
    reversed_indices = np.arange(row_count)[::-1][: max(1, min(row_count // 2, _MAX_REVERSED_ROWS))]
    return [*(np.array([index]) for index in single_indices), reversed_indices]


def _assert_values_match(actual: NDArray[Any], expected: NDArray[Any]) -> None:
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=ROUNDING_RTOL, atol=ROUNDING_ATOL)
    else:
        np.testing.assert_array_equal(actual, expected)


def _normalize_result(value: Any, row_count: int) -> Any:
    """Return ``value`` as one of the result types of ``evaluate``, with ``row_count`` rows."""
    value = unwrap_result(value)
    if isinstance(value, FactorWithContrasts):
        return value
    if not isinstance(value, dict | pd.DataFrame) and np.ndim(value) == 2:
        value = dict(enumerate(np.asarray(value).T, start=1))  # a basis, numbered as in R
    if isinstance(value, dict | pd.DataFrame):
        return {str(name): np.asarray(vector, dtype=float) for name, vector in value.items()}
    if np.shape(value) != (row_count,):
        raise ValueError(
            f"it must give one value for each row: expected shape ({row_count},), "
            f"got {np.shape(value)}"
        )
    return _convert_to_vector(pd.Series(value).infer_objects())


def _convert_to_vector(column: pd.Series) -> NDArray[Any] | pd.Categorical:
    """Return ``column`` as a float, boolean or time array, or else as a categorical."""
    kind = column.dtype.kind
    if kind == "c":
        raise ValueError(f"it gives complex numbers, of dtype {column.dtype}")
    if kind in "bmM" and not column.hasnans:  # booleans, durations and dates keep their dtype
        return column.to_numpy(dtype={"b": bool, "m": None, "M": "datetime64[us]"}[kind])
    if kind in "bfiu":
        return column.to_numpy(dtype=float, na_value=np.nan)
    return pd.Categorical(column)
