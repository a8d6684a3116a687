"""Reading ``s(x)``, ``s(x, by=g)``, ``s(x, z)`` and ``s(.)``, whose coefficients get priors."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from ordinalrare.design.formula.tokens import split_arguments
from ordinalrare.exceptions import FormulaError

SPLINES = 16  # by default; with more, the prior and not their number sets the smoothness
_FEWEST, _MOST = 4, 100  # one cubic piece; and far more than any prior would leave in use
_CALL = re.compile(r"s\((.*)\)", re.DOTALL)
_KEYWORD = re.compile(r"([\w.]+)\s*=(?!=)\s*(.+)", re.DOTALL)
_USAGE = "Write s(x), s(x, k=12), s(g), s(x, by=g), s(x, z) or s(.)."


class Smooth(NamedTuple):
    """How one expression enters an ``s()`` term.

    ``label`` is that term's. The ``role`` is "main" for a term of its own, "automatic" for one that
    ``s(.)`` made, and "product" or "by" for a side of a term in two variables.
    """

    label: str
    splines: int
    role: str

    @property
    def alone(self) -> bool:
        """Whether the expression is its term's only one."""
        return self.role in ("main", "automatic")


class SmoothCall(NamedTuple):
    """The arguments of one ``s()``: one or two ``variables``, of which the second may be ``by``."""

    text: str
    variables: list[str]
    by: bool
    splines: int

    @property
    def is_dot(self) -> bool:
        """Whether it stands for every other column."""
        return self.variables == ["."]

    def main(self, variable: str) -> Smooth:
        """Give the term of one of its variables alone."""
        size = "" if self.splines == SPLINES else f", k={self.splines}"
        return Smooth(f"s({variable}{size})", self.splines, "automatic" if self.is_dot else "main")

    def sides(self) -> list[Smooth]:
        """Give the two sides of its term in both variables."""
        second = "by" if self.by else "product"
        return [Smooth(self.text, self.splines, role) for role in ("product", second)]


def read_smooth(text: str, scope: Mapping[str, Any]) -> SmoothCall | None:
    """Read a piece of a formula as ``s()``; None if it is not, or if ``s`` is the caller's."""
    if not (call := _CALL.fullmatch(text)) or callable(scope.get("s")):
        return None
    variables, options = [], dict[str, str]()
    for argument in split_arguments(call[1]):
        if keyword := _KEYWORD.fullmatch(argument):
            if options.setdefault(keyword[1], keyword[2]) != keyword[2]:
                raise FormulaError(f"{text!r} gives {keyword[1]}= twice.")
        else:
            variables.append(argument)
    if unknown := options.keys() - {"k", "by"}:
        hint = " A factor is pooled without bs=." if "bs" in unknown else ""
        raise FormulaError(f"s() has no argument {min(unknown)}=, as in {text!r}. {_USAGE}{hint}")
    if "by" in options:
        variables.append(options["by"])
    alone = "." not in variables or len(variables) == 1
    if not (all(variables) and alone and 1 + ("by" in options) <= len(variables) <= 2):
        raise FormulaError(f"Cannot read {text!r}. {_USAGE}")
    splines = _splines(text, options.get("k", str(SPLINES)), scope)
    return SmoothCall(text, variables, "by" in options, splines)


def _splines(text: str, given: str, scope: Mapping[str, Any]) -> int:
    value = str(scope.get(given, given))
    if not (value.isdecimal() and _FEWEST <= int(value) <= _MOST):
        raise FormulaError(f"In {text!r}, k must be a whole number from {_FEWEST} to {_MOST}.")
    return int(value)
