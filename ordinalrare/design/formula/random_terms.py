"""Extraction of lme4-style random terms, such as ``(time | id)``, from formula tokens."""

from itertools import pairwise
from typing import NamedTuple

from ordinalrare.design.formula.expressions import Expression
from ordinalrare.exceptions import FormulaError

_USAGE_HINT = "Parenthesize each, as in y ~ x + (1 | id), (time | id) or (1 | school/class)."


class RandomTermSyntax(NamedTuple):
    """The tokens on each side of a random term's ``|``. With ``||``, ``correlated`` is False."""

    effect_tokens: list[str]
    group_tokens: list[str]
    correlated: bool

    @property
    def has_intercept(self) -> bool:
        """Whether the effects include an intercept: True unless ``0`` or ``- 1`` comes last."""
        token_pairs = pairwise(["+", *self.effect_tokens])
        intercept_flags = [
            (token == "1") != (sign == "-") for sign, token in token_pairs if token in ("0", "1")
        ]
        return intercept_flags[-1] if intercept_flags else True


class RandomTerm(NamedTuple):
    """A random term, grouped by the combinations of the values of the expressions ``groups``.

    ``effects`` has the factor indices of each effect; the intercept has none.
    """

    effects: list[tuple[int, ...]]
    groups: tuple[Expression, ...]
    correlated: bool


def extract_random_terms(tokens: list[str]) -> tuple[list[str], list[RandomTermSyntax]]:
    """Return ``tokens`` with each random term replaced by ``1``, and the random terms."""
    fixed_tokens, syntaxes, depth, start = list[str](), list[RandomTermSyntax](), 0, 0
    for index, token in enumerate(tokens):
        if token == "(" and not depth:
            start = len(fixed_tokens)
        fixed_tokens.append(token)
        depth += (token == "(") - (token == ")")
        if token == ")" and not depth and "|" in fixed_tokens[start:]:
            preceding_tokens, following_tokens = (
                fixed_tokens[start - 1 : start],
                tokens[index + 1 : index + 2],
            )
            if preceding_tokens not in ([], ["+"]) or following_tokens not in ([], ["+"], ["-"]):
                raise FormulaError(f"A random term can only be added to the others. {_USAGE_HINT}")
            syntaxes.append(_parse_random_term(fixed_tokens[start + 1 : -1]))
            fixed_tokens[start:] = ["1"]
    if "|" in fixed_tokens:
        raise FormulaError(f"'|' belongs in a random term. {_USAGE_HINT} For 'or', write I(a | b).")
    return fixed_tokens, syntaxes


def _parse_random_term(tokens: list[str]) -> RandomTermSyntax:
    """Return the syntax of the random term whose ``tokens`` are inside its parentheses."""
    bar_index = tokens.index("|")
    is_double_bar = tokens[bar_index + 1 : bar_index + 2] == ["|"]
    effect_tokens, grouping_tokens = tokens[:bar_index], tokens[bar_index + 1 + is_double_bar :]
    is_balanced = effect_tokens.count("(") == effect_tokens.count(")")
    if (
        not (effect_tokens and grouping_tokens and is_balanced)
        or "|" in grouping_tokens
        or "." in tokens
    ):
        raise FormulaError(f"Cannot read ({' '.join(tokens)}) as a random term. {_USAGE_HINT}")
    return RandomTermSyntax(effect_tokens, grouping_tokens, correlated=not is_double_bar)
