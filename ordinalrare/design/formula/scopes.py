"""Capture of the caller's names that a formula uses, copied at fit time against later mutation."""

import ast
import builtins
import copy
import inspect
from collections import ChainMap
from collections.abc import Mapping
from types import CellType, FunctionType
from typing import Any

import numpy as np
import pandas as pd

from ordinalrare.archive import is_serializable
from ordinalrare.design.formula.compilation import (
    PYTHON_SCOPE_NODES,
    compile_expression,
    find_free_names,
)
from ordinalrare.design.formula.functions.operators import OPERATOR_HELPERS
from ordinalrare.design.formula.functions.registry import FUNCTIONS
from ordinalrare.design.formula.translation import uses_columns
from ordinalrare.exceptions import FormulaError, find_caller_frame

# Their functions with R's names accept only scalars, or do not store training state.
_INCOMPATIBLE_PACKAGES = ("math", "sklearn", "patsy", "formulaic")
_MAX_COPY_DEPTH = 3  # of nested function references; bounds the copy of a recursive function


def get_caller_scope() -> Mapping[str, Any]:
    """Return the names that are visible in the frame where the user called into the package.

    A comprehension or an inner function holds only the outer names that its own code mentions, so
    the rest are read from the function that defines it.

    Returns
    -------
    mapping
        The local names, innermost first, and then the global ones.
    """
    frame, _ = find_caller_frame()
    scopes = [dict(frame.f_locals)]
    inner_frame, outer_frame = frame, frame.f_back
    while outer_frame and inner_frame.f_code.co_flags & inspect.CO_NESTED:
        defines_inner = any(
            constant is inner_frame.f_code for constant in outer_frame.f_code.co_consts
        )
        if defines_inner:
            scopes.append(dict(outer_frame.f_locals))
            inner_frame = outer_frame
        outer_frame = outer_frame.f_back
    return ChainMap(*scopes, frame.f_globals)


def _snapshot_value(value: Any, scope: Mapping[str, Any], depth: int = _MAX_COPY_DEPTH) -> Any:
    """Return a copy of ``value`` if it is mutable, or a function of the module of ``scope``.

    Library functions are not copied. ``depth`` limits the recursion through functions.
    """
    if isinstance(value, list | dict | set):
        return copy.copy(value)
    if isinstance(value, np.ndarray | pd.Series | pd.DataFrame):
        return value.copy()
    if depth and isinstance(value, FunctionType) and value.__module__ == scope.get("__name__"):
        return _snapshot_function(value, scope, depth - 1)
    return value


def _snapshot_function(
    function: FunctionType, scope: Mapping[str, Any], depth: int
) -> FunctionType:
    """Return a copy of ``function``, with copies of the globals and closure cells it reads.

    ``scope`` is the caller's namespace, and ``depth`` the recursion depth.
    """
    referenced_globals = {
        name: _snapshot_value(function.__globals__[name], scope, depth)
        for name in function.__code__.co_names
        if name in function.__globals__
    }
    cells = function.__closure__ or ()
    function_copy = FunctionType(
        function.__code__,
        function.__globals__ | referenced_globals,
        argdefs=function.__defaults__,
        closure=tuple(
            CellType(_snapshot_value(cell.cell_contents, scope, depth)) for cell in cells
        ),
    )
    function_copy.__kwdefaults__ = function.__kwdefaults__
    function_copy.__dict__.update(function.__dict__)
    return function_copy


def _resolve_names(tree: ast.AST, scope: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values in ``scope`` of the names in ``tree``; raise KeyError if one is unknown."""
    values_by_name = {}
    for name, is_called in find_free_names(tree).items():
        package_name = str(getattr(scope.get(name), "__module__", "")).split(".")[0]
        is_incompatible = name in FUNCTIONS and package_name in _INCOMPATIBLE_PACKAGES
        if name in scope and (callable(scope[name]) or not is_called) and not is_incompatible:
            values_by_name[name] = scope[name]
        elif name not in FUNCTIONS and not hasattr(builtins, name):
            raise KeyError(name)
    return values_by_name


class _ConstantFolder(ast.NodeTransformer):
    """AST transformer that replaces constant subtrees, such as ``df.age.mean()``, by values."""

    def __init__(self, names: dict[str, Any]) -> None:
        self.names = names

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, PYTHON_SCOPE_NODES):
            return node
        if self._is_constant(node):
            value = self._evaluate_code(ast.unparse(node))
            if is_serializable(value):
                name = f"_value{len(self.names)}"
                self.names[name] = value
                return ast.Name(name, ast.Load())
        return self.generic_visit(node)

    def _is_constant(self, node: ast.AST) -> bool:
        """Return whether ``node`` computes a value from the caller's names and no column."""
        if not isinstance(node, ast.Call | ast.Attribute | ast.Subscript | ast.BinOp):
            return False
        return any(name in self.names for name in find_free_names(node)) and not uses_columns(node)

    def _evaluate_code(self, code: str) -> Any:
        try:
            return eval(compile_expression(code), {**FUNCTIONS, **OPERATOR_HELPERS, **self.names})
        except Exception as error:
            raise FormulaError(f"Cannot compute {code!r}: {error!r}") from error


def bind_scope(tree: ast.expr, scope: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the source code of ``tree``, and copies of the values in ``scope`` that it needs."""
    if names := _resolve_names(tree, scope):
        tree = _ConstantFolder(names).visit(tree)
    bound_values = {
        name: _snapshot_value(names[name], scope) for name in find_free_names(tree) if name in names
    }
    return ast.unparse(tree), bound_values
