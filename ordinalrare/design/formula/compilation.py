"""Compilation and static analysis of translated formula code."""

import ast
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

from ordinalrare.design.formula.functions.operators import OPERATOR_HELPERS
from ordinalrare.design.formula.translation import is_column_name, make_call_node, uses_columns

EXPRESSION_CACHE_SIZE = 1024  # more expressions than one program is likely to use
PYTHON_SCOPE_NODES = (ast.Lambda, ast.ListComp, ast.GeneratorExp)  # these keep Python's semantics
_COMPARISON_NAMES = {
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}


class _ExpressionCompiler(ast.NodeTransformer):
    """AST transformer that applies R's operator semantics and routes calls through ``_call``.

    Calls on columns are numbered innermost first. A call whose result was stored at fit time is not
    run again, so ``mean(_col0)`` becomes
    ``_fixed("1") if _is_fixed("1") else _call("1", 1, mean, _col0)``.
    """

    def __init__(self) -> None:
        self.call_count = 0

    def visit(self, node: ast.AST) -> ast.expr:
        return node if isinstance(node, PYTHON_SCOPE_NODES) else super().visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        has_columns = uses_columns(node)
        first_inner_id = self.call_count + 1
        self.generic_visit(node)
        if not has_columns:
            return node
        self.call_count += 1
        call_id = ast.Constant(str(self.call_count))
        dispatch_call = make_call_node(
            "_call", call_id, ast.Constant(first_inner_id), node.func, *node.args
        )
        dispatch_call.keywords = node.keywords
        return ast.IfExp(
            make_call_node("_is_fixed", call_id), make_call_node("_fixed", call_id), dispatch_call
        )

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        left = make_call_node("_operand", self.visit(node.left))
        right = make_call_node("_operand", self.visit(node.right))
        return ast.BinOp(left, node.op, right)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        helper_name = "_And" if isinstance(node.op, ast.And) else "_Or"
        return make_call_node(helper_name, *map(self.visit, node.values))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        value = self.visit(node.operand)
        if isinstance(node.op, ast.Not | ast.Invert):
            return make_call_node("_Not", value)
        return ast.UnaryOp(node.op, make_call_node("_operand", value))

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        operator_type = type(node.ops[0])
        operands = [node.left, *node.comparators]
        if len(operands) == 2 and operator_type in _COMPARISON_NAMES:
            return make_call_node(
                "_compare", ast.Constant(_COMPARISON_NAMES[operator_type]), *operands
            )
        return make_call_node("_In", *operands) if operator_type is ast.In else node


def build_compiled_tree(code: str) -> ast.expr:
    """Return the AST of the translated ``code``, with its operators and calls rewritten."""
    return _ExpressionCompiler().visit(ast.parse(code, mode="eval").body)


def compile_tree(tree: ast.expr) -> CodeType:
    """Return a code object for ``eval`` from ``tree``, a compiled AST or a subtree of one."""
    return compile(ast.fix_missing_locations(ast.Expression(tree)), "<formula>", "eval")


@lru_cache(maxsize=EXPRESSION_CACHE_SIZE)
def compile_expression(code: str) -> CodeType:
    """Return a cached code object for the translated ``code``."""
    return compile_tree(build_compiled_tree(code))


class ParsedCall(NamedTuple):
    """A call in a compiled AST, with the function and arguments that the user wrote.

    Attributes
    ----------
    name : str
        The function's name. That of a method, or of a module's function, starts with a dot.
    args : list
        The positional arguments. A method's receiver comes first.
    keywords : list of str
        The names of the keyword arguments.
    """

    name: str
    args: list[ast.expr]
    keywords: list[str | None]


def unwrap_dispatch_call(node: ast.AST) -> ast.AST:
    """Return the call inside an ``_is_fixed`` conditional ``node``, or else ``node`` itself."""
    return node.orelse if isinstance(node, ast.IfExp) else node


def parse_call(node: ast.AST) -> ParsedCall:
    """Return the call at ``node`` of a compiled AST; its name is empty if it is not a call."""
    node = unwrap_dispatch_call(node)
    if not isinstance(node, ast.Call):
        return ParsedCall("", [], [])
    if isinstance(node.func, ast.Name) and node.func.id == "_call":
        _call_id, _first_inner_id, function, *args = node.args
    else:
        function, args = node.func, node.args
    keywords = [keyword.arg for keyword in node.keywords]
    if isinstance(function, ast.Attribute):
        receiver = [function.value] if uses_columns(function.value) else []
        return ParsedCall(f".{function.attr}", receiver + args, keywords)
    return ParsedCall(getattr(function, "id", ""), args, keywords)


def find_free_names(tree: ast.AST) -> dict[str, bool]:
    """Return the free names in ``tree``, each mapped to whether it is called."""
    nodes = list(ast.walk(tree))
    called_names = {
        node.func.id
        for node in nodes
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)
    }
    name_nodes = [node for node in nodes if isinstance(node, ast.Name) and not is_column_name(node)]
    parameters = {node.arg for node in nodes if isinstance(node, ast.arg)}
    loop_variables = {node.id for node in name_nodes if isinstance(node.ctx, ast.Store)}
    bound_names = parameters | loop_variables | set(OPERATOR_HELPERS)
    return {node.id: node.id in called_names for node in name_nodes if node.id not in bound_names}
