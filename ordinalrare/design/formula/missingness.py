"""Static analysis of how missing values propagate through an expression.

Most code is missing wherever one of its columns is. But ``ifelse(is.na(x), 0, x)`` has a value
where ``x`` is missing, and ``factor(x, levels=1:3)`` may be missing where ``x`` is not. Such
subexpressions must be evaluated to find their missing rows.
"""

import ast
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

from ordinalrare.design.formula.compilation import (
    EXPRESSION_CACHE_SIZE,
    PYTHON_SCOPE_NODES,
    build_compiled_tree,
    compile_tree,
    parse_call,
    unwrap_dispatch_call,
)
from ordinalrare.design.formula.functions.operators import OPERATOR_HELPERS
from ordinalrare.design.formula.functions.registry import AGGREGATE_FUNCTIONS, FUNCTIONS
from ordinalrare.design.formula.translation import is_column_name, uses_columns

_MISSING_TEST_NAMES = (
    "is_na",
    "isna",
    "isnan",
    "isnull",
    "notna",
    "notnull",
    "fillna",
    "nan_to_num",
)
_MISSING_TEST_CALLS = {*_MISSING_TEST_NAMES, *(f".{name}" for name in _MISSING_TEST_NAMES)}
# These can return a value although an argument is missing.
_ABSORBING_CALLS = _MISSING_TEST_CALLS | {"ifelse", "pmax", "pmin", "_And", "_Or", "_In"}
# These propagate missing values, as in R. A node that is not a call has the empty name.
_PROPAGATING_CALLS = {"", *FUNCTIONS, *OPERATOR_HELPERS}


class Missingness(NamedTuple):
    """The conditions under which an expression is missing.

    Attributes
    ----------
    required_indices : list of int
        The indices of the columns whose missing values make the expression missing.
    subexpressions : list of code
        The subexpressions to evaluate. The expression is missing wherever one of them is.
    introduces_missing : bool
        Whether a subexpression may be missing on a complete row.
    """

    required_indices: list[int]
    subexpressions: list[CodeType]
    introduces_missing: bool


@lru_cache(maxsize=EXPRESSION_CACHE_SIZE)
def analyze_missingness(code: str) -> Missingness:
    """Return the conditions under which the translated ``code`` is missing."""
    tree = build_compiled_tree(code)
    nodes = list(ast.walk(tree))
    source_nodes = list(_find_missingness_sources(tree))
    column_names = {ast.unparse(node) for node in source_nodes if is_column_name(node)}
    tested_names = {
        ast.unparse(call.args[0])
        for call in map(parse_call, nodes)
        if call.name in _MISSING_TEST_CALLS and call.args
    }
    return Missingness(
        required_indices=sorted(
            int(name.removeprefix("_col")) for name in column_names - tested_names
        ),
        subexpressions=[
            compile_tree(node) for node in source_nodes if isinstance(node, ast.Call | ast.IfExp)
        ],
        introduces_missing=any(
            _is_na_literal(node) or _has_explicit_levels(node) for node in nodes
        ),
    )


def _find_missingness_sources(
    node: ast.AST, is_absorbed: bool = False, is_in_python_call: bool = False
) -> Iterator[ast.AST]:
    """Yield the required columns and outermost absorbing or level-listing calls in ``node``.

    A column inside such a call (``is_absorbed``) is not required, unless it is also inside a
    function without R's semantics (``is_in_python_call``), which might convert a missing value to
    False.
    """
    call = parse_call(node)
    if is_column_name(node) and (is_in_python_call or not is_absorbed):
        yield node
    if not uses_columns(node) or (call.name in AGGREGATE_FUNCTIONS and "na_rm" in call.keywords):
        return
    if call.name in _ABSORBING_CALLS or _has_explicit_levels(node):
        if not is_absorbed:
            yield node
        is_absorbed = True
    elif is_absorbed and _may_hide_missing_values(node, call.name):
        is_in_python_call = True
    for child in ast.iter_child_nodes(unwrap_dispatch_call(node)):
        yield from _find_missingness_sources(child, is_absorbed, is_in_python_call)


def _may_hide_missing_values(node: ast.AST, function_name: str) -> bool:
    """Return whether ``node``, which calls ``function_name``, has Python's NaN semantics."""
    if isinstance(node, ast.Attribute):
        return node.attr not in _MISSING_TEST_NAMES
    return isinstance(node, PYTHON_SCOPE_NODES) or function_name not in _PROPAGATING_CALLS


def _has_explicit_levels(node: ast.AST) -> bool:
    """Return whether ``node`` builds a factor with listed levels; other values become missing."""
    call = parse_call(node)
    if call.name == "C":  # its second argument is the contrasts
        return "levels" in call.keywords
    return call.name in ("factor", "ordered") and (len(call.args) > 1 or "levels" in call.keywords)


def _is_na_literal(node: ast.AST) -> bool:
    if isinstance(node, ast.Attribute):
        return node.attr in ("NA", "nan")
    return isinstance(node, ast.Name) and node.id in ("NA", "nan")
