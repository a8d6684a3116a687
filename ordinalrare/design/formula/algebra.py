"""Term expansion on a skeleton: a formula whose factors are replaced by f0, f1, ..."""

import math
import re
from collections.abc import Mapping, Sequence

from ordinalrare import limits
from ordinalrare.design.formula.functions.formulaic_api import expand_terms
from ordinalrare.design.formula.tokens import is_factor_text, normalize_term_text, tokenize_formula
from ordinalrare.exceptions import FormulaError

_PARENTHESIZED_DIFFERENCE_PATTERN = re.compile(r"\(([^()]*-[^()]*)\)")
# Matches an exponent that is not part of a chain of powers.
_POWER_PATTERN = re.compile(
    r"(?<!\^ \d )(?<!\* \* \d )(?<!\S)(?:\^|\* \*) ([1-9]\d*)\b(?! \^| \* \*)"
)
_MAX_TERM_COUNT = 2 * limits.MAX_COLUMNS  # twice the limit, as the estimate is an upper bound
_MAX_COUNTED_POWER = 50  # higher powers far exceed the limit; the cap keeps the count cheap


def validate_term_operators(tokens: list[str]) -> None:
    """Raise a FormulaError if formulaic would expand ``tokens`` differently from R."""
    for previous_token, token, next_token in zip(tokens, tokens[1:], tokens[2:]):
        if token == "%in%" and not is_factor_text(next_token):
            raise FormulaError(
                "In R, x %in% (a + b) is the single term x:a:b. Write that, or x:(a + b) for two."
            )
        if (previous_token, token, next_token) == ("%", "ia", "%"):
            raise FormulaError(
                "rms's %ia% is not available. Write the products that it keeps, as in "
                "rcs(x, 4):z + x:rcs(z, 4)."
            )
        is_double_minus = token == "-" and next_token == "-"
        is_signed_operand = token in ("+", "-") and previous_token in ("*", ":", "/", "^")
        if is_double_minus or is_signed_operand:
            raise FormulaError(
                f"Cannot read '{previous_token} {token} {next_token}' among the formula's terms."
            )


def expand_skeleton(
    formula: str, skeleton: str, dot_indices: tuple[int, ...]
) -> list[tuple[int, ...]]:
    """Return the terms of ``skeleton``, each as a tuple of factor indices.

    ``dot_indices`` are the factors that ``.`` expands to. ``formula`` is quoted in errors.
    """
    _check_expansion(skeleton, len(dot_indices))
    try:
        terms = expand_terms(_rewrite_powers(skeleton, len(dot_indices)), dot_indices)
        for difference in _PARENTHESIZED_DIFFERENCE_PATTERN.findall(skeleton):
            if not expand_terms(difference, dot_indices):
                raise ValueError("a parenthesized difference, such as (a - a), has no terms")
    except ValueError as error:
        raise FormulaError(
            f"Cannot read the terms of {formula!r}. Join them with + - * : / ^, put arithmetic and "
            "comparisons in I(), and put names with spaces in backticks."
        ) from error
    return terms


def split_term(label: str) -> frozenset[str]:
    """Return the factors of the term ``label``, without whitespace or backticks."""
    return frozenset(normalize_term_text(label).split(":"))


def expand_named_terms(text: str, aliases: Mapping[str, Sequence[str]]) -> list[str]:
    """Return the term labels of the right-hand side ``text``, such as ``a * b``.

    ``aliases`` maps a token, such as ``.``, to the labels of the terms that it expands to.
    """
    factor_indices: dict[str, int] = {}

    def make_term_skeleton(label: str) -> str:
        factors = normalize_term_text(label).split(":")
        return " : ".join(
            f"f{factor_indices.setdefault(factor, len(factor_indices))}" for factor in factors
        )

    def make_token_skeleton(token: str) -> str:
        if (labels := aliases.get(normalize_term_text(token))) is not None:
            return f"( {' + '.join(map(make_term_skeleton, labels)) or 1} )"
        return f"( {make_term_skeleton(token)} )" if is_factor_text(token) else token

    tokens = tokenize_formula(text)
    validate_term_operators(tokens)
    if "~" in tokens or "|" in tokens:
        raise FormulaError(f'Expected terms such as "a * b", without ~ or |; got {text!r}.')
    skeleton = " ".join(map(make_token_skeleton, tokens)).replace("%in%", ":")
    factors = list(factor_indices)
    return [
        ":".join(factors[index] for index in term) for term in expand_skeleton(text, skeleton, ())
    ]


def _rewrite_powers(skeleton: str, dot_size: int) -> str:
    """Return ``skeleton`` with each power as a product: ``(a + b)^2`` as ``((a + b):(a + b))``.

    The terms and their order are unchanged. formulaic enumerates all n^p tuples of a power, whereas
    each ``:`` drops its duplicates. ``dot_size`` is the number of factors in ``.``.
    """
    text, *segments = _POWER_PATTERN.split(skeleton)
    for power, suffix in zip(segments[::2], segments[1::2]):
        tokens = text.split()
        start = _find_operand_start(tokens)
        base = " ".join(tokens[start:])
        factor_count = len(set(re.findall(r"f\d+", base))) + dot_size * ("." in base)
        product = " : ".join([base] * min(int(power), max(factor_count, 1)))
        text = " ".join([*tokens[:start], "(", product, ")"]) + suffix
    return text


def _find_operand_start(tokens: list[str]) -> int:
    """Return the index in ``tokens`` of the start of the last operand, which may be a group."""
    depth = 0
    for index in reversed(range(len(tokens))):
        depth += (tokens[index] == ")") - (tokens[index] == "(")
        if depth <= 0:
            return index
    return 0


def _check_expansion(skeleton: str, dot_size: int) -> None:
    """Raise a LimitError if ``skeleton`` has so many terms that expansion would take minutes.

    ``dot_size`` is the number of factors in ``.``.
    """
    factor_count = len(set(re.findall(r"f\d+", skeleton))) + dot_size
    # Write each bracket, dot and factor as its number of factors: (f0+f1)^2*f2 becomes #2^2*#1.
    sizes = skeleton.replace(" ", "").replace("**", "^").replace(".", f"({'f' * dot_size})")
    sizes = re.sub(r"\([^()]*\)", lambda group_match: f"#{group_match[0].count('f')}", sizes)
    sizes = re.sub(r"f\d+", "#1", sizes)
    for product in re.split(r"[+-]", sizes):
        empty_term_count = (
            1 if "*" in product else 0
        )  # a * b also has the terms without a, and without b
        term_count = 1
        for size, power in re.findall(r"#(\d+)\)*(?:\^(\d+))?", product):
            term_count *= _count_subsets(int(size), int(power or 1)) + empty_term_count
        if term_count > _MAX_TERM_COUNT:
            term_count = min(term_count, _count_subsets(factor_count, factor_count))
        if term_count > _MAX_TERM_COUNT:
            limits.check_matrix_size(0, term_count, "a product or power of terms")


def _count_subsets(item_count: int, max_size: int) -> int:
    """Return the number of non-empty subsets of ``item_count`` items, up to size ``max_size``."""
    max_size = min(item_count, max_size, _MAX_COUNTED_POWER)
    return sum(math.comb(item_count, size) for size in range(1, max_size + 1))
