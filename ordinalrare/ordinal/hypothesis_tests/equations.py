"""Linear hypotheses, written with the parameters' names or given as a matrix."""

import ast
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from ordinalrare.arrays import FloatArray
from ordinalrare.exceptions import format_values


def _evaluate_linear_expression(
    node: ast.AST, name_rows: Sequence[FloatArray], constant_row: FloatArray
) -> FloatArray:
    """Return the expression ``node`` as rows: the parameters' coefficients, then a constant.

    ``name_rows`` has the rows of each name's placeholder, and ``constant_row`` is the row of 1.
    """
    match node:
        case ast.Constant(int() | float() as value):
            return value * constant_row
        case ast.Name(name) if name.startswith("_p"):
            return name_rows[int(name[2:])]
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            return _evaluate_linear_expression(operand, name_rows, constant_row) * (
                -1 if isinstance(sign, ast.USub) else 1
            )
        case ast.BinOp(first, operator, second):
            left = _evaluate_linear_expression(first, name_rows, constant_row)
            right = _evaluate_linear_expression(second, name_rows, constant_row)
            match operator:
                case ast.Add():
                    return left + right
                case ast.Sub():
                    return left - right
                case ast.Mult() if not left[:, :-1].any():
                    return left[0, -1] * right
                case ast.Mult() if not right[:, :-1].any():
                    return left * right[0, -1]
                case ast.Div() if not right[:, :-1].any() and right[0, -1]:
                    return left / right[0, -1]
    raise ValueError(
        f"The expression is not linear in the parameters at a {type(node).__name__} node."
    )


def _parse_equations(
    text: str, indices_by_name: Mapping[str, list[int]], parameter_count: int
) -> FloatArray:
    """Return the equations in ``text`` as rows: the parameters' coefficients, then a constant.

    ``indices_by_name`` maps each name to its indices among the ``parameter_count`` parameters.
    """
    name_indices = {name: k for k, name in enumerate(indices_by_name)}
    identity = np.eye(parameter_count + 1)
    name_rows = [identity[indices] for indices in indices_by_name.values()]
    # Names such as bmi[low|mid] are not Python identifiers.
    name_pattern = "|".join(map(re.escape, sorted(indices_by_name, key=len, reverse=True)))
    text = re.sub(
        rf"`?(?<![\w.])({name_pattern})(?![\w.\[])`?",
        lambda match: f"_p{name_indices[match[1]]}",
        text,
    )
    rows: list[FloatArray] = []
    for equation in text.split(","):
        trees = (ast.parse(side.strip(), mode="eval").body for side in re.split("==?", equation))
        sides = [_evaluate_linear_expression(tree, name_rows, identity[-1:]) for tree in trees]
        rows += [left - right for left, right in pairwise(sides)] or sides
    return np.vstack(rows)


def read_hypotheses(
    hypotheses: Any, names: list[str], groups: Mapping[str, list[int]]
) -> tuple[FloatArray, FloatArray]:
    """Return ``hypotheses`` as the matrix and the values of linear equations in ``names``.

    A key of ``groups`` stands for each of the parameters that it indexes.
    """
    indices_by_name = {**groups, **{name: [k] for k, name in enumerate(names)}}
    if isinstance(hypotheses, list) and all(isinstance(item, str) for item in hypotheses):
        hypotheses = ", ".join(hypotheses)
    try:
        if isinstance(hypotheses, str):
            rows = _parse_equations(hypotheses, indices_by_name, len(names))
            matrix, values = rows[:, :-1], 0.0 - rows[:, -1]
        else:
            matrix, values = hypotheses if isinstance(hypotheses, tuple) else (hypotheses, 0)
            matrix = np.atleast_2d(np.asarray(matrix, dtype=float))
            values = np.broadcast_to(np.asarray(values, dtype=float).ravel(), len(matrix))
        if matrix.shape[1:] != (len(names),) or not matrix.any(axis=1).all():
            raise ValueError(
                f"Each hypothesis needs {len(names)} coefficients, not all 0; got shape "
                f"{matrix.shape}."
            )
    except (IndexError, SyntaxError, TypeError, ValueError) as error:
        raise ValueError(
            f"Cannot read {hypotheses!r} as linear equations in the parameters, which are "
            f"{format_values(names, 30)}."
        ) from error
    return matrix, values
