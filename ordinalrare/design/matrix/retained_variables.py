"""Selection of the variables, and of the categories, that a design retains."""

import ast
import datetime as dt
from collections.abc import Collection, Mapping
from dataclasses import replace
from enum import Enum, auto

import pandas as pd

from ordinalrare.design.data.columns import format_label
from ordinalrare.design.data.variables import Variable
from ordinalrare.design.formula.expressions import Expression

_MAX_RETAINED_CATEGORIES = 30  # more are likely to be measurements or people's names
# These give a row the same level whichever other categories their argument has.
_FACTOR_FUNCTIONS = {"C", "as_factor", "as_ordered", "factor", "interaction", "ordered", "relevel"}
_LABEL_FUNCTIONS = {"_In", "ifelse", "is_na"}
_LABEL_ATTRIBUTES = {"isna", "notna", "str"}
# A comparison with one of these gives another result once the label is text.
_TYPED_LABELS = (bool, dt.date, dt.timedelta, pd.Interval, pd.Period)


class _Usage(Enum):
    """What an expression reads of a categorical column."""

    COLUMN = auto()  # the column itself is the factor
    FACTOR = auto()  # its labels, as levels: factor(g)
    TEXT = auto()  # its labels, converted on request: as.character(g)
    COMPARISON = auto()  # its labels: g == "a"
    CODES = auto()  # possibly the positions of all categories: as.numeric(g), g > "a", f(g)


def select_retained_variables(
    expressions: list[Expression], variables: Mapping[str, Variable]
) -> dict[str, Variable]:
    """Return the ``variables`` of ``expressions``, with kind "text" if only labels are read.

    A few categories that are compared with a label stay, to catch typos in new data.
    """
    retained_variables = {
        name: variables[name] for expression in expressions for name in expression.variables
    }
    for name, variable in retained_variables.items():
        if variable.kind != "category":
            continue
        usages = _find_usages(name, variable, expressions)
        if len(variable.categories) > _MAX_RETAINED_CATEGORIES:
            usages.discard(_Usage.COMPARISON)
        if usages <= {_Usage.TEXT}:
            retained_variables[name] = replace(variable, kind="text", categories=(), ordered=False)
    return retained_variables


def prune_categories(
    name: str,
    variable: Variable,
    expressions: list[Expression],
    required_labels: Collection[str],
    observed_labels: Collection[str],
) -> Variable:
    """Return ``variable`` without the categories that do not affect predictions.

    Parameters
    ----------
    name : str
        The column's name.
    variable : Variable
        The column's kind and categories.
    expressions : list of Expression
        The expressions of the design.
    required_labels, observed_labels : collection of str
        The labels to retain, and those of the training rows, each formatted by ``format_label``.

    Returns
    -------
    Variable
    """
    usages = _find_usages(name, variable, expressions)
    labels = list(map(format_label, variable.categories))
    checks_typos = (
        _Usage.COMPARISON in usages
        and len(labels) <= _MAX_RETAINED_CATEGORIES
        and all(label in observed_labels for label in labels)
    )
    categories = tuple(
        value for value in variable.categories if format_label(value) in required_labels
    )
    if _Usage.CODES in usages or checks_typos or len(categories) == len(labels):
        return variable
    # Code can compute a value from a dropped label, which the kind "category" would reject.
    kind = variable.kind if usages == {_Usage.COLUMN} else "text"
    return replace(variable, kind=kind, categories=categories)


def _find_usages(name: str, variable: Variable, expressions: list[Expression]) -> set[_Usage]:
    """Return the usages of ``variable``, the column ``name``, in ``expressions``."""
    usages = set()
    for expression in expressions:
        if name not in expression.variables:
            continue
        if not expression.code:
            usages.add(_Usage.COLUMN)
            continue
        nodes = list(ast.walk(ast.parse(expression.code, mode="eval")))
        parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
        identifier = f"_col{expression.variables.index(name)}"
        usages |= {
            _classify_usage(node, parents, expression.scope)
            for node in nodes
            if isinstance(node, ast.Name) and node.id == identifier
        }
    is_compared = _Usage.COMPARISON in usages
    if is_compared and any(isinstance(value, _TYPED_LABELS) for value in variable.categories):
        usages.add(_Usage.CODES)
    return usages


def _classify_usage(
    node: ast.AST, parents: Mapping[ast.AST, ast.AST], user_names: Collection[str]
) -> _Usage:
    """Return the usage of the categorical that ``node`` evaluates to, given its ``parents``.

    ``user_names`` are the user's functions, which shadow the built-in ones.
    """
    match parent := parents[node]:
        case ast.Expression():
            return _Usage.FACTOR
        case ast.Call(func=ast.Name(id=function)) if function not in user_names:
            if function in _FACTOR_FUNCTIONS:
                is_by_code = _classify_usage(parent, parents, user_names) is _Usage.CODES
                return _Usage.CODES if is_by_code else _Usage.FACTOR
            if function in _LABEL_FUNCTIONS:
                return _Usage.COMPARISON
            if function == "as_character":
                return _Usage.TEXT
        case ast.Compare(ops=[ast.Eq() | ast.NotEq() | ast.In()]):
            return _Usage.COMPARISON
        case ast.Attribute(attr=attribute) if attribute in _LABEL_ATTRIBUTES:
            return _Usage.COMPARISON
    return _Usage.CODES
