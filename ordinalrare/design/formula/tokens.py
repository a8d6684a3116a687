"""Tokenization of a formula at the operators and commas outside calls and quotes."""

import re

from ordinalrare.design.formula.translation import STRING_LITERAL_PATTERN
from ordinalrare.exceptions import FormulaError

_TOKEN_PATTERN = re.compile(rf"{STRING_LITERAL_PATTERN}|`[^`]*`|%in%|[\w.$]+|\s+|.", re.DOTALL)
_FACTOR_START_PATTERN = re.compile(r"[\w.`{]")
_DOT_PATTERN = re.compile(r"\.|s\(\s*\.\s*(,.*)?\)")
_OPENING_BRACKETS = ("(", "[", "{")
_CLOSING_BRACKETS = (")", "]", "}")


def normalize_term_text(text: str) -> str:
    """Return the term ``text`` without insignificant whitespace and backticks."""
    return "".join(
        token.strip("`") for token in _TOKEN_PATTERN.findall(text) if not token.isspace()
    )


def is_factor_text(token: str) -> bool:
    """Return whether ``token`` is a factor, and not an operator, bracket, dot or integer."""
    return bool(_FACTOR_START_PATTERN.match(token)) and token != "." and not token.isdigit()


def tokenize_formula(formula: str) -> list[str]:
    """Return the tokens of ``formula``: factors, and the operators and brackets between them.

    ``y ~ (a + log(b + 1))`` has ``y``, ``~``, ``(``, ``a``, ``+``, ``log(b + 1)`` and ``)``.
    """
    tokens: list[str] = []
    depth = 0  # nesting of brackets within a factor, excluding those that group terms
    for lexeme in _TOKEN_PATTERN.findall(formula):
        if lexeme.isspace() and not depth:
            continue
        is_within_factor = depth > 0 or (bool(tokens) and _continues_factor(tokens[-1], lexeme))
        if is_within_factor:
            tokens[-1] += lexeme
        else:
            tokens.append(lexeme)
        if lexeme == "{" or (is_within_factor and lexeme in _OPENING_BRACKETS):
            depth += 1
        elif depth and lexeme in _CLOSING_BRACKETS:
            depth -= 1
    if depth:
        raise FormulaError(f"A bracket is never closed in {tokens[-1]!r}.")
    return tokens


def _continues_factor(token: str, lexeme: str) -> bool:
    """Return whether ``lexeme`` extends the factor ``token`` by a call, subscript or method."""
    is_method = lexeme.startswith(".") and token.endswith((")", "]", "`"))
    return (lexeme in ("(", "[") or is_method) and is_factor_text(token)


def has_dot(formula: object) -> bool:
    """Return whether ``formula`` contains ``.`` or ``s(.)``, meaning all other columns."""
    return isinstance(formula, str) and any(map(_DOT_PATTERN.fullmatch, tokenize_formula(formula)))


def split_arguments(text: str) -> list[str]:
    """Return the argument list ``text`` split at the commas outside brackets and quotes."""
    arguments = [""]
    depth = 0
    for lexeme in _TOKEN_PATTERN.findall(text):
        if lexeme in _OPENING_BRACKETS:
            depth += 1
        elif lexeme in _CLOSING_BRACKETS:
            depth -= 1
        if lexeme == "," and not depth:
            arguments.append("")
        else:
            arguments[-1] += lexeme
    return [argument.strip() for argument in arguments]
