"""Parsing of a formula into its outcome, terms and offsets.

formulaic expands the terms. It receives only a skeleton such as ``f0 * ( f1 + f2 )``, in which each
factor is replaced by its index.
"""

import difflib
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from ordinalrare import limits
from ordinalrare.design.formula.algebra import expand_skeleton, validate_term_operators
from ordinalrare.design.formula.expressions import Expression
from ordinalrare.design.formula.random_terms import (
    RandomTerm,
    RandomTermSyntax,
    extract_random_terms,
)
from ordinalrare.design.formula.scopes import bind_scope
from ordinalrare.design.formula.smooths import (
    DEFAULT_BASIS_SIZE,
    SmoothCall,
    SmoothTermSpec,
    parse_smooth_call,
)
from ordinalrare.design.formula.tokens import is_factor_text, normalize_term_text, tokenize_formula
from ordinalrare.design.formula.translation import (
    is_column_name,
    reject_foreign_syntax,
    translate_expression,
)
from ordinalrare.exceptions import FormulaError, format_values

_R_PACKAGE_PATTERN = re.compile(r"\b(splines|stats|base|rms)::")


@dataclass(frozen=True)
class Formula:
    """A parsed formula.

    Attributes
    ----------
    text : str
        The formula's source text.
    outcome : Expression
        The left-hand side.
    factors : list of Expression
        The distinct expressions of which terms are products.
    terms : list of tuple
        For each term, the indices of its factors.
    offsets : list of Expression
        The expressions in ``offset()``.
    smooths : dict
        The specification of each factor inside ``s()``, keyed by factor index.
    random_terms : list of RandomTerm
        The random terms, whose effects are products of ``factors`` too.
    scale_terms : list of tuple
        The terms of the scale effects, in the format of ``terms``.
    for_trees : bool
        Whether the model is tree-based, and so accepts missing values and factors of any size.
    """

    text: str
    outcome: Expression
    factors: list[Expression]
    terms: list[tuple[int, ...]]
    offsets: list[Expression]
    smooths: dict[int, SmoothTermSpec] = field(default_factory=dict)
    random_terms: list[RandomTerm] = field(default_factory=list)
    scale_terms: list[tuple[int, ...]] = field(default_factory=list)
    for_trees: bool = False

    def to_tree_formula(self, exposure: str | None) -> Formula:
        """Return the formula for ``l2p``, with the column ``exposure`` as its only offset."""
        if self.offsets:
            raise FormulaError(
                "l2p takes no offset(). For a time at risk or a size, name its column in exposure=."
            )
        offsets = [] if exposure is None else [Expression.from_column(exposure)]
        return replace(self, offsets=offsets, for_trees=True)

    @property
    def group_expressions(self) -> list[Expression]:
        """The grouping expressions of the random terms."""
        return [expression for term in self.random_terms for expression in term.groups]

    @property
    def predictors(self) -> list[Expression]:
        """The factors and the offsets."""
        return self.factors + self.offsets

    @property
    def expressions(self) -> list[Expression]:
        """The outcome, the factors, the offsets and the groups."""
        return [self.outcome, *self.factors, *self.offsets, *self.group_expressions]

    @property
    def variables(self) -> list[str]:
        """The distinct names of the columns that the formula uses."""
        return list(
            dict.fromkeys(name for expression in self.expressions for name in expression.variables)
        )


def parse_formula(
    formula: str,
    columns: Collection[str],
    row_count: int | None,
    scope: Mapping[str, Any],
    reserved_columns: Collection[Any],
    scale: Any = None,
) -> Formula:
    """Parse ``formula``, resolving its names in ``columns`` and ``scope``.

    ``.`` does not expand to ``reserved_columns``.

    Parameters
    ----------
    formula : str
        In R's dialect.
    columns : collection of str
        The names of the data's columns.
    row_count : int or None
        The length at which a vector in ``scope`` counts as a column; None if none does.
    scope : mapping
        The caller's names.
    reserved : collection of str
        The columns that ``.`` excludes.
    scale : str or list of str, optional
        The terms of the scale effects, as a right-hand side or as a list.

    Returns
    -------
    Formula
    """
    left_tokens, right_tokens = _split_sides(formula)
    right_tokens, random_syntaxes = extract_random_terms(right_tokens)
    outcome = parse_expression(" ".join(left_tokens), columns, row_count, scope)
    factors = _FactorRegistry(lambda text: parse_expression(text, columns, row_count, scope))
    skeleton, dot_smooths = [], {}
    for index, token in enumerate(right_tokens):
        if not is_factor_text(token):
            skeleton.append(":" if token == "%in%" else token)
        elif token in columns or (smooth := parse_smooth_call(token, scope)) is None:
            skeleton.append(f"f{factors.register_factor(factors.read_factor(token))}")
        elif smooth.is_dot:
            dot_smooths[index] = smooth
            skeleton.append("1")
        else:
            skeleton.append(factors.make_smooth_skeleton(smooth))

    random_terms = [
        term for syntax in random_syntaxes for term in _parse_random_terms(formula, syntax, factors)
    ]
    used_names = {
        name
        for expression in (
            outcome,
            *(expression for term in random_terms for expression in term.groups),
        )
        for name in expression.variables
    }
    remaining_names = [
        name for name in columns if name not in used_names and name not in reserved_columns
    ]
    if dot_smooths or "." in right_tokens:
        limits.check_matrix_size(0, len(remaining_names), ".")
    if dot_smooths and "." in right_tokens:
        raise FormulaError("Write . or s(.), not both: each stands for every other column.")
    main_effect_names = (
        _find_main_effect_columns(formula, skeleton, factors) if dot_smooths else set()
    )
    for index, smooth in dot_smooths.items():
        skeleton[index] = factors.make_dot_smooth_skeleton(
            smooth, [name for name in remaining_names if name not in main_effect_names]
        )
    dot_indices = (
        tuple(factors.register_factor(Expression.from_column(name)) for name in remaining_names)
        if "." in right_tokens
        else ()
    )
    terms = expand_skeleton(formula, " ".join(skeleton), dot_indices)
    factors.validate_smooth_interactions(terms)
    return _assemble_formula(
        formula, outcome, factors, terms, random_terms, _parse_scale_terms(scale, factors)
    )


def _parse_parametric_terms(
    text: str, tokens: list[str], factors: _FactorRegistry, context: str
) -> list[tuple[int, ...]]:
    """Return the terms of ``tokens``, which may contain neither ``s()`` nor ``offset()``.

    New factors are registered in ``factors``. ``text`` and ``context`` appear in error messages.
    """
    if unsupported_tokens := [token for token in tokens if token.startswith(("s(", "offset("))]:
        raise FormulaError(f"{unsupported_tokens[0]} cannot be part of {context}.")
    skeleton = (
        f"f{factors.register_factor(factors.read_factor(token))}"
        if is_factor_text(token)
        else token
        for token in tokens
    )
    return expand_skeleton(text, " ".join(skeleton).replace("%in%", ":"), ())


def _parse_scale_terms(scale: Any, factors: _FactorRegistry) -> list[tuple[int, ...]]:
    """Return the terms of the argument ``scale``, registering their factors in ``factors``."""
    if scale is None:
        return []
    texts = list(scale) if isinstance(scale, list | tuple) else [scale]
    if not all(isinstance(text, str) for text in texts):
        raise TypeError(f'scale= takes terms as text, such as "a + b"; got {type(scale).__name__}.')
    text = " + ".join(filter(None, (text.strip().removeprefix("~") for text in texts))) or "1"
    tokens = tokenize_formula(_R_PACKAGE_PATTERN.sub("", text))
    if unsupported_tokens := {"~", "|", "."}.intersection(tokens):
        raise FormulaError(
            f'scale= takes plain terms, such as "a + b", and no {min(unsupported_tokens)!r}.'
        )
    validate_term_operators(tokens)
    return _parse_parametric_terms(text, tokens, factors, "scale=")


def _parse_random_terms(
    formula: str, syntax: RandomTermSyntax, factors: _FactorRegistry
) -> list[RandomTerm]:
    """Return a random term for each grouping in ``syntax``: ``a/b`` is ``a`` and ``a:b``.

    The effects are indices into the registry ``factors``. Error messages quote ``formula``.
    """
    group_factors, context = _FactorRegistry(factors.read_factor), "a random term"
    effects = [()] * syntax.has_intercept + _parse_parametric_terms(
        formula, syntax.effect_tokens, factors, context
    )
    groupings = [
        tuple(group_factors.expressions[index] for index in term)
        for term in _parse_parametric_terms(formula, syntax.group_tokens, group_factors, context)
    ]
    if not (effects and groupings):
        raise FormulaError(f"In {formula!r}, a random term has no effects or no groups.")
    return [RandomTerm(effects, grouping, syntax.correlated) for grouping in groupings]


def _find_main_effect_columns(
    formula: str, skeleton: list[str], factors: _FactorRegistry
) -> set[str]:
    """Return the columns that ``skeleton`` adds or removes as main effects, or uses as offsets.

    ``skeleton`` is ``formula`` with a placeholder for each of ``factors``.
    """
    mentioned_terms = expand_skeleton(
        formula, " ".join("+" if token == "-" else token for token in skeleton), ()
    )
    main_effects = (factors.expressions[term[0]] for term in mentioned_terms if len(term) == 1)
    return {name for factor in main_effects for name in factor.variables}


def parse_expression(
    text: str, columns: Collection[str], row_count: int | None, scope: Mapping[str, Any]
) -> Expression:
    """Return the expression for the factor ``text``, with names from ``columns`` and ``scope``.

    A vector in ``scope`` of length ``row_count`` counts as a column.
    """

    def is_column(name: str) -> bool:
        value: Any = scope.get(name)
        is_vector = isinstance(value, np.ndarray | pd.Series | pd.Categorical)
        return name in columns or (is_vector and np.shape(value) == (row_count,))

    if text in columns:
        return Expression.from_column(text)
    if re.fullmatch(r"[\w.]+", text) and not is_column(text):
        reject_foreign_syntax(text)
        if not is_column(text.split(".")[0]):  # the prefix is a column in t.dt.hour
            raise _make_unknown_name_error(text, columns)
    try:
        return _build_expression(f"I({text[1:-1]})" if text[0] == "{" else text, is_column, scope)
    except KeyError as error:
        reject_foreign_syntax(text)
        raise _make_unknown_name_error(error.args[0], columns) from None


def _build_expression(
    text: str, is_column: Callable[[str], bool], scope: Mapping[str, Any]
) -> Expression:
    """Return ``text`` translated and bound to ``scope``; raise KeyError for an unknown name.

    ``is_column`` tells whether a name is a column.
    """
    if text.startswith("cs(") and "cs" not in scope:  # formulaic's spline, which needs df
        reject_foreign_syntax(text)
    try:
        tree, variables = translate_expression(text, is_column, scope)
    except SyntaxError as error:
        reject_foreign_syntax(text)
        raise FormulaError(f"Cannot read {text!r} in the formula: {error.msg}.") from None
    if is_column_name(tree):
        return Expression.from_column(variables[0])
    code, bound_values = bind_scope(tree, scope)
    if not variables:
        raise FormulaError(
            f"{text!r} uses no column of the data, so it could not be computed for new rows. "
            "Name columns directly, as in log(x)."
        )
    return Expression(text, code, variables, scope=bound_values)


def _make_unknown_name_error(name: str, columns: Collection[str]) -> FormulaError:
    """Return the error for the unknown ``name``, suggesting the closest of ``columns``."""
    close_matches = difflib.get_close_matches(name, list(columns), n=1)
    hint = (
        f"Did you mean {close_matches[0]!r}?"
        if close_matches
        else f"The columns are {format_values(columns)}."
    )
    if close_matches and not close_matches[0].replace(".", "").isidentifier():
        hint += f" Write it in backticks: `{close_matches[0]}`."
    return FormulaError(f"{name!r} is neither a column of the data nor a known name. {hint}")


class _FactorRegistry:
    """The distinct factors of a formula, indexed in order of first appearance."""

    def __init__(self, read_factor: Callable[[str], Expression]) -> None:
        self.read_factor = read_factor
        self.expressions: list[Expression] = []
        self.smooths: dict[int, SmoothTermSpec] = {}
        self._indices_by_key: dict[tuple[Any, ...], int] = {}
        # Maps the indices of two main effects to those of their tensor product's margins.
        self._tensor_margins: dict[frozenset[int], tuple[int, ...]] = {}

    def register_factor(self, factor: Expression, smooth: SmoothTermSpec | None = None) -> int:
        """Register ``factor`` with any ``smooth``, and return its index, shared by equivalents."""
        # The code omits the caller's values, so a factor that uses any is keyed by its label.
        normalized_text = normalize_term_text(factor.label if factor.scope else factor.code)
        smooth_key = smooth and (smooth.is_main_effect or smooth.label)
        factor_key = (normalized_text, smooth_key, *factor.variables)
        if factor_key not in self._indices_by_key:
            self._indices_by_key[factor_key] = len(self.expressions)
            self.expressions.append(factor)
        index = self._indices_by_key[factor_key]
        # An explicit k overrides the default.
        if smooth and (index not in self.smooths or smooth.basis_size != DEFAULT_BASIS_SIZE):
            self.smooths[index] = smooth
        return index

    def make_smooth_skeleton(self, call: SmoothCall) -> str:
        """Return the skeleton of the ``s()`` in ``call``: its main effects and any product."""
        if len({normalize_term_text(text) for text in call.variables}) < len(call.variables):
            raise FormulaError(f"{call.text!r} names one variable twice.")
        main_indices = [
            self.register_factor(factor, call.make_main_effect(factor.label))
            for factor in map(self.read_factor, call.variables)
        ]
        terms = [f"f{index}" for index in main_indices]
        if len(main_indices) == 2:
            if (pair := frozenset(main_indices)) not in self._tensor_margins:
                margin_indices = map(
                    self.register_factor, map(self.read_factor, call.variables), call.make_margins()
                )
                self._tensor_margins[pair] = tuple(margin_indices)
            terms.append(" : ".join(f"f{index}" for index in self._tensor_margins[pair]))
        return f"( {' + '.join(terms)} )"

    def make_dot_smooth_skeleton(self, call: SmoothCall, columns: list[str]) -> str:
        """Return the skeleton of the ``s(.)`` in ``call``, with a term for each of ``columns``."""
        terms = [
            f"f{self.register_factor(Expression.from_column(name), call.make_main_effect(name))}"
            for name in columns
        ]
        return f"( {' + '.join(terms) or 1} )"

    def validate_smooth_interactions(self, terms: list[tuple[int, ...]]) -> None:
        """Raise a FormulaError if ``terms`` interact an ``s()``, other than within ``s()``."""
        tensor_products = set(map(frozenset, self._tensor_margins.values()))
        for term in terms:
            labels = [self.smooths[index].label for index in term if index in self.smooths]
            if labels and len(term) > 1 and frozenset(term) not in tensor_products:
                raise FormulaError(
                    f"{labels[0]} cannot be part of an interaction. For a curve in each group "
                    "write s(x, by=g), and for a surface s(x, z)."
                )


def _split_sides(formula: str) -> tuple[list[str], list[str]]:
    """Return the tokens of ``formula`` to the left and to the right of the tilde."""
    if not isinstance(formula, str):
        raise TypeError(
            f'The formula comes first, as text such as "y ~ x"; got {type(formula).__name__}.'
        )
    tokens = tokenize_formula(_R_PACKAGE_PATTERN.sub("", formula))
    if tokens.count("~") != 1 or "~" in (tokens[0], tokens[-1]):
        raise FormulaError(f'A formula has the form "outcome ~ terms"; got {formula!r}.')
    validate_term_operators(tokens)
    tilde_index = tokens.index("~")
    return tokens[:tilde_index], tokens[tilde_index + 1 :]


def _assemble_formula(
    text: str,
    outcome: Expression,
    factors: _FactorRegistry,
    terms: list[tuple[int, ...]],
    random_terms: list[RandomTerm],
    scale_terms: list[tuple[int, ...]],
) -> Formula:
    """Return a ``Formula`` with the offsets split from ``terms`` and the factors reindexed.

    ``terms``, ``random_terms`` and ``scale_terms`` hold indices into ``factors``. ``text`` is the
    formula's source, and ``outcome`` its left-hand side.
    """
    expressions = factors.expressions
    offsets = [
        term
        for term in terms
        if any(expressions[index].code.startswith("offset(") for index in term)
    ]
    if any(len(term) > 1 for term in offsets):
        raise FormulaError("offset() cannot be part of an interaction.")
    terms = [term for term in terms if term not in offsets]
    effects = [effect for term in random_terms for effect in term.effects]
    used_indices = dict.fromkeys(index for term in terms + effects + scale_terms for index in term)
    new_indices = {index: new_index for new_index, index in enumerate(used_indices)}

    def reindex_terms(terms: list[tuple[int, ...]]) -> list[tuple[int, ...]]:
        return [tuple(new_indices[index] for index in term) for term in terms]

    formula = Formula(
        text=text,
        outcome=outcome,
        factors=[expressions[index] for index in used_indices],
        terms=reindex_terms(terms),
        offsets=[expressions[term[0]] for term in offsets],
        smooths={
            new_indices[index]: factors.smooths[index]
            for index in used_indices
            if index in factors.smooths
        },
        random_terms=[term._replace(effects=reindex_terms(term.effects)) for term in random_terms],
        scale_terms=reindex_terms(scale_terms),
    )
    if set(outcome.variables) <= {
        name for expression in formula.expressions[1:] for name in expression.variables
    }:
        raise FormulaError(
            f"The outcome {format_values(outcome.variables)} is also on the right of the formula, "
            "where it would predict itself. Remove it there."
        )
    return formula
