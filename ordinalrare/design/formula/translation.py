"""Translation of R expressions to Python. Syntax whose meaning would change is rejected."""

import ast
import re
from collections.abc import Callable, Collection
from typing import Any

from ordinalrare.design.formula.functions.registry import FUNCTIONS
from ordinalrare.exceptions import FormulaError

STRING_LITERAL_PATTERN = r"""(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')"""
_TOKEN_PATTERN = re.compile(
    rf"\bQ\(\s*(?P<quoted>{STRING_LITERAL_PATTERN})\s*\)"  # a column as in Q("my name")
    rf"|{STRING_LITERAL_PATTERN}"  # a string literal, matched so that it is not translated
    r"|`(?P<backticked>[^`]*)`"
    r"|(?<![\w.)\]])(?P<name>\.?[^\W\d][\w.]*)(?=\s*(?P<next>\(|=(?!=))?)"  # and a following ( or =
    r"|(?<![\w.])(?P<integer>\d+)L\b"
    r"|%in%|%/%|%%|&&?|\|\|?|!(?!=)|<-|[\^:()\[\]{}]"
)
_PYTHON_OPERATORS = {
    "^": "**",
    # Python's and, or and not bind as R's &, | and ! do.
    "&": " and ",
    "&&": " and ",
    "|": " or ",
    "||": " or ",
    "!": " not ",
    # Python lacks these operators. They are written as @name@ and regrouped after parsing.
    ":": "@_Range@",
    "%in%": "@_In@",
    "%/%": "@_Quotient@",
    "%%": "@_Remainder@",
}
_OPERATORS_BY_PRECEDENCE = (("_Range",), ("_In", "_Quotient", "_Remainder"))
_MULTIPLICATIVE_OPERATORS = (ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.MatMult)
# Patterns of other packages' syntax, each with a hint at the equivalent here.
_FOREIGN_SYNTAX_HINTS = {
    r"(?:i|ib\d+)\.(\w+)": r"Stata's prefix is written factor(\1) here.",
    r"c\.(\w+)": r"Stata's prefix is not needed: write \1.",
    r".*?\w\$([\w.]+).*": r"Name the column alone, as \1, and pass the frame as the data.",
    r"cluster\((.*)\)": r'Pass the clusters as groups="\1".',
    r"strata\((.*)\)": r'Pass survey strata as strata="\1". To adjust, write factor(\1).',
    r".*?(?<![\w.])s\(.*": "s() is a whole term. Put the rest inside it, as in s(log(x)).",
    r"(?:te|ti|t2)\((.*)\)": r"A surface is written s(\1).",
    # rms
    r"pol\(([^,]*)\)": r"Write poly(\1, 2, raw=TRUE).",
    r"pol\((.*),\s*(?:parms\s*=\s*)?(\w+)\)": r"Write poly(\1, \2, raw=TRUE).",
    r"lsp\(([^,]*),\s*(?:parms\s*=\s*)?(.*)\)": (
        r"A linear spline is written bs(\1, knots=\2, degree=1), or as \1 plus a term "
        r"pmax(\1 - knot, 0) for each knot."
    ),
    r"(?:catg|scored)\(([^,]*).*\)": r"Write factor(\1).",
    r"asis\((.*)\)": r"Write I(\1).",
    r"strat\((.*)\)": r'For thresholds by stratum, write \1 and pass nominal="\1" to polr.',
    r"(?:matrx|gTrans)\((.*)\)": "Write each column as a term, or call your own function.",
    # survival, splines2, gam, mfp, gamlss, brms and patsy
    r"(?:pspline|lo|fp|pb|ps|gp)\(([^,]*).*\)": r"A smooth curve is written s(\1).",
    r"(?:nsk|nsp|naturalSpline)\((.*)\)": r"A natural spline is written ns(\1).",
    r"(?:bsp|bSpline)\((.*)\)": r"A B-spline is written bs(\1).",
    r"frailty\(([^,]*).*\)": r"A random intercept is written (1 | \1).",
    r"polym\((.*)\)": "Multiply polynomials of one variable, as in poly(x, 2) * poly(z, 2).",
    r"cs\(([^,]*)\)": r'For a slope at each threshold, write \1 and pass nominal=["\1"] to polr.',
}


def reject_foreign_syntax(text: str) -> None:
    """Raise a FormulaError with the equivalent term if ``text`` is another package's syntax."""
    for pattern, advice in _FOREIGN_SYNTAX_HINTS.items():
        if match := re.fullmatch(pattern, text):
            raise FormulaError(f"{text!r} is not a term here. {match.expand(advice)}") from None


def is_column_name(node: ast.AST) -> bool:
    """Return whether ``node`` is a column reference such as ``_col0``."""
    return isinstance(node, ast.Name) and node.id.startswith("_col")


def uses_columns(node: ast.AST) -> bool:
    """Return whether ``node`` or any of its descendants is a column reference."""
    return any(map(is_column_name, ast.walk(node)))


def make_call_node(name: str, *args: ast.expr) -> ast.Call:
    """Return the AST node that calls the function ``name`` with ``args``."""
    return ast.Call(ast.Name(name, ast.Load()), list(args), [])


class _TokenTranslator:
    """Token-by-token translator of an R expression, which records the columns referenced."""

    def __init__(self, is_column: Callable[[str], bool]) -> None:
        self.is_column = is_column
        self.variables: list[str] = []
        self.open_brackets = ["("]  # the innermost determines the meaning of a colon

    def translate_token(self, match: re.Match[str]) -> str:
        """Return the Python source for ``match``, a match of ``_TOKEN_PATTERN``."""
        if match["quoted"]:
            return self._translate_column(ast.literal_eval(match["quoted"]))
        if match["backticked"] is not None:
            return self._translate_column(match["backticked"])
        if match["name"]:
            return self._translate_name(match["name"], match["next"])
        return match["integer"] or self._translate_symbol(match[0])

    def _translate_column(self, name: str) -> str:
        if not self.is_column(name):
            raise KeyError(name)
        if name not in self.variables:
            self.variables.append(name)
        return f"_col{self.variables.index(name)}"

    def _translate_name(self, name: str, next_symbol: str | None) -> str:
        """Return the Python source for ``name``, which is followed by ``next_symbol``.

        A dot may be part of the name, as in R, or an attribute access, as in Python.
        """
        python_name = name.replace(".", "_")
        if next_symbol == "=":  # a keyword, such as Boundary.knots
            return python_name.lower() if "." in name else name
        is_called = next_symbol == "("
        if is_called and (python_name in FUNCTIONS or name.startswith(("as.", "is."))):
            return python_name
        if name == "lambda" and not self.is_column(name):
            self.open_brackets[-1] = "lambda"
        # The longest prefix that names a column is the column, as in Sepal.Length.mean().
        parts = name.split(".")
        max_part_count = len(parts) - 1 if is_called else len(parts)
        for part_count in range(max_part_count, 0, -1):
            if self.is_column(prefix := ".".join(parts[:part_count])):
                return ".".join([self._translate_column(prefix), *parts[part_count:]])
        return name

    def _translate_symbol(self, symbol: str) -> str:
        if symbol == "<-":
            raise SyntaxError("in R, <- assigns; to compare with a negative number write < -")
        if symbol in ("(", "[", "{"):
            self.open_brackets.append(symbol)
        elif symbol in (")", "]", "}") and len(self.open_brackets) > 1:
            self.open_brackets.pop()
        elif symbol == ":" and self.open_brackets[-1] != "(":  # of a slice, a dict or a lambda
            return symbol
        return _PYTHON_OPERATORS.get(symbol, symbol)


class _PrecedenceTransformer(ast.NodeTransformer):
    """AST transformer that applies R's precedence: ``:``, then ``%op%``, then ``*`` and ``/``."""

    def _flatten_chain(self, node: ast.BinOp) -> list[Any]:
        """Return the alternating operands and operators of ``node``, in source order."""
        left = node.left
        is_unparenthesized = left.col_offset == node.col_offset
        if (
            isinstance(left, ast.BinOp)
            and isinstance(left.op, _MULTIPLICATIVE_OPERATORS)
            and is_unparenthesized
        ):
            return [*self._flatten_chain(left), node.op, self.visit(node.right)]
        return [self.visit(left), node.op, self.visit(node.right)]

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        if not isinstance(node.op, _MULTIPLICATIVE_OPERATORS):
            return self.generic_visit(node)
        chain = self._flatten_chain(node)
        for names in _OPERATORS_BY_PRECEDENCE:
            chain = _replace_infix_calls(chain, names)
        tree = chain[0]
        for operator, right in zip(chain[1::2], chain[2::2]):
            tree = ast.BinOp(tree, operator, right)
        return tree


def _replace_infix_calls(chain: list[Any], names: Collection[str]) -> list[Any]:
    """Return ``chain`` with each ``a @ name @ b`` as ``name(a, b)``, for ``name`` in ``names``.

    The operators are left-associative.
    """
    chain = list(chain)
    index = 2  # operands have even indices
    while index < len(chain):
        if isinstance(chain[index], ast.Name) and chain[index].id in names:
            chain[index - 2 : index + 3] = [
                make_call_node(chain[index].id, chain[index - 2], chain[index + 2])
            ]
        else:
            index += 2
    return chain


def _reject_ambiguous_syntax(tree: ast.AST, caller_names: Collection[str]) -> None:
    """Raise SyntaxError if ``tree`` is valid in both R and Python, with different results.

    Calls of functions in ``caller_names`` may be subscripted.
    """
    for node in ast.walk(tree):
        match node:
            case ast.Subscript(value, index) if not uses_columns(index):
                callee = value.func if isinstance(value, ast.Call) else None
                is_r_function = isinstance(callee, ast.Name) and callee.id not in caller_names
                if is_r_function or is_column_name(value) or isinstance(value, ast.BinOp):
                    raise SyntaxError(
                        "R counts from 1 and Python from 0, so [ ] is refused here; ask for the "
                        "one value, as in quantile(x, 0.25)"
                    )
            case ast.Call(ast.Attribute(ast.Name("contr")), [ast.Constant(int() | float()), *_]):
                raise SyntaxError(
                    "in R that number counts the levels; leave it out, as in C(g, contr.sum), and "
                    "choose a reference with relevel()"
                )


def translate_expression(
    text: str, is_column: Callable[[str], bool], caller_names: Collection[str]
) -> tuple[ast.expr, list[str]]:
    """Return the Python AST of ``text``, and the column names of ``_col0``, ``_col1``, ...

    ``is_column`` tests a name, and ``caller_names`` are the names in the caller's scope. Raise
    KeyError for a quoted name that is not a column, and SyntaxError if ``text`` cannot be parsed.
    """
    translator = _TokenTranslator(is_column)
    code = _TOKEN_PATTERN.sub(translator.translate_token, text.replace("\n", " ")).strip()
    tree = _PrecedenceTransformer().visit(ast.parse(code, mode="eval").body)
    _reject_ambiguous_syntax(tree, caller_names)
    return tree, translator.variables
