"""The migration of saved states from earlier formats to the current one (``docs/saving.md``).

The keys here are those of users' files, and must not follow later changes of the code.
"""

import ast
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ordinalrare.archive import Contents, State
from ordinalrare.design import load_sample, read_numeric_outcome
from ordinalrare.design.data.variables import WALL_CLOCK
from ordinalrare.design.formula.compilation import find_free_names
from ordinalrare.design.formula.format1 import NAME_IN_FILES
from ordinalrare.design.formula.functions.operators import OPERATOR_HELPERS
from ordinalrare.design.formula.translation import make_call_node
from ordinalrare.ordinal.serialization import dump_aliases, load_context
from ordinalrare.placement.data.encoding import FeatureEncoder
from ordinalrare.placement.predictors import PredictorBuilder
from ordinalrare.placement.serialization import dump_encoder


def migrate_state(contents: Contents, scope: Mapping[str, Any]) -> State:
    """Return the state in ``contents`` in the current format. ``scope`` has the user's names."""
    state, is_ordinal = contents.state, contents.kind == "ordinal"
    if contents.version == 1:
        state = (_migrate_ordinal_from_1 if is_ordinal else _migrate_l2p_from_1)(state)
    if contents.version <= 2:
        state = (_migrate_ordinal_from_2 if is_ordinal else _migrate_l2p_from_2)(state)
    if contents.version == 1:  # these parts are computed from the rows, which it always had
        (_add_aliases if is_ordinal else _add_encoder)(state, scope)
    return state


# From format 1 to format 2

_OPTIONS_SINCE_FORMAT_2 = {
    "threshold": "flexible",
    "scale": (),
    "firth": False,
    "quadrature": "auto",
    "continuous": False,
    "rescued": False,
    "slope_ridge": 0.0,
}
_CHANGED_OPERATORS = ("_compare", "_And", "_Or", "_Not", "_In")
_CHANGED_FUNCTIONS = {"ifelse", "as_character", "interaction", "bs", "round"}
# In format 1, a column may be missing exactly if the code tests it for that.
_MISSING_TESTS = "is_?na|isnan|isnull|notna|notnull|fillna|nan_to_num"
_TESTED_COLUMN = re.compile(
    rf"(?:{_MISSING_TESTS})\(\s*_col(\d+)|_col(\d+)\.(?:{_MISSING_TESTS})\("
)


class _SpecialOperatorRewriter(ast.NodeTransformer):
    """Turn ``a @_In@ b`` and its like into calls, grouped as they were."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        match node:
            case ast.BinOp(ast.BinOp(left, ast.MatMult(), ast.Name(name)), _, right) if (
                name in OPERATOR_HELPERS
            ):
                is_product = isinstance(left, ast.BinOp) and isinstance(left.op, ast.Mult | ast.Div)
                is_bracketed = left.col_offset != node.col_offset
                left, right = self.visit(left), self.visit(right)
                if is_product and not is_bracketed and isinstance(left, ast.BinOp):
                    return ast.BinOp(left.left, left.op, make_call_node(name, left.right, right))
                return make_call_node(name, left, right)
        return self.generic_visit(node)


def _migrate_factor_from_1(saved: State) -> State:
    """Return the factor ``saved``, calling the functions of format 1 where they have changed."""
    if not saved["code"]:
        return saved | {"needs": None}
    tree = _SpecialOperatorRewriter().visit(ast.parse(saved["code"], mode="eval"))
    changed = [*_CHANGED_OPERATORS, *sorted(find_free_names(tree).keys() & _CHANGED_FUNCTIONS)]
    names = {name: {"module": NAME_IN_FILES, "attribute": name} for name in changed}
    tested_indices = {
        int(argument or owner) for argument, owner in _TESTED_COLUMN.findall(saved["code"])
    }
    required = [
        name for index, name in enumerate(saved["variables"]) if index not in tested_indices
    ]
    return saved | {"code": ast.unparse(tree), "names": names | saved["names"], "needs": required}


def _migrate_sample_from_1(saved: State) -> State:
    variables = {
        name: variable | {"zone": WALL_CLOCK, "missing": ()}
        for name, variable in saved["variables"].items()
    }
    return saved | {
        "variables": variables,
        "factors": list(map(_migrate_factor_from_1, saved["factors"])),
        "offsets": list(map(_migrate_factor_from_1, saved["offsets"])),
        "stacked": 1,
        "outside": 0,
        "groupings": [],
        "random": [],
        "scale": 0,
        "strata": None,
        "times": None,
        "response": None,
    }


def _migrate_ordinal_from_1(saved: State) -> State:
    """Return the ordinal fit ``saved`` in format 2.

    A fit of format 1 stored the solver's vector, was finite, and had normal tests.
    """
    scaling, estimate, path = saved["scaling"], saved["estimate"], saved["path"]
    column_units, nonparallel_count = np.append(1, -scaling["scale"]), saved["free"]
    nonparallel_units = np.tile(column_units[:nonparallel_count], len(saved["seen"]) - 1)
    units = np.append(nonparallel_units, column_units[nonparallel_count:])
    return saved | {
        "sample": _migrate_sample_from_1(saved["sample"]),
        "options": _OPTIONS_SINCE_FORMAT_2 | saved["options"],
        "columns": {
            "positions": scaling["columns"],
            "free": nonparallel_count - 1,
            "scale": [],
            "origin": scaling["centre"],
            "spread": scaling["scale"],
            "offset": scaling["offset"],
        },
        "parameters": {
            "values": estimate["x"] / units,
            "cov": saved["cov"] / np.outer(units, units),
            "path": path["x"] / units if path else None,
        },
        "estimate": estimate | {"held": None},
        "totals": saved["totals"] | {"touching": saved["totals"]["crossing"], "strata": 0},
        **dict.fromkeys(["limit", "aliases", "scales", "products", "unseen", "smooth_terms"]),
        "random": None,
        "continuous": None,
        "separated": [],
        "one_sided": {},
        "freedom": {"design": np.inf, "columns": np.full(len(scaling["columns"]), np.inf)},
    }


def _migrate_l2p_from_1(saved: State) -> State:
    """Return format 2 of ``saved``, whose distribution is fitted when it is first needed."""
    model = saved["placer"] | {"coding": None, "distribution": None}
    model["classifier"] = model["classifier"] | {"exposed": False}
    if (calibration := model["calibration"]) is not None:  # its cases are in order of rank
        ranks = np.linspace(0, 1, len(calibration["outcomes"]))
        model["calibration"] = calibration | {"ranks": ranks, "worth": 1.0}
    sample = _migrate_sample_from_1(saved["sample"])
    return saved | {"sample": sample, "placer": model, "keeps_gaps": False, "time": None}


def _add_aliases(state: State, scope: Mapping[str, Any]) -> None:
    """Add to the ordinal ``state`` the relations among its aliased columns, if it has any.

    ``scope`` resolves the user-defined names of the formula.
    """
    context = load_context(state, scope)
    fit, frame = context.fit, context.frame
    standardization = fit.fitted_model.parameters.standardizer
    if frame.is_in_memory and len(standardization.columns) < frame.design.column_count:
        problem = frame.build_problem(fit.options, fit.rare_level, fit.split, standardization)
        state["aliases"] = dump_aliases(problem.aliases)


def _add_encoder(state: State, scope: Mapping[str, Any]) -> None:
    """Add to the l2p ``state`` the feature encoder of its training cases.

    ``scope`` resolves the user-defined names of the formula.
    """
    sample = load_sample(state["sample"], scope)
    y = read_numeric_outcome(sample)
    cases = PredictorBuilder(sample.design, keeps_missing=False).build_training_data(sample, y)
    state["model"]["encoder"] = dump_encoder(
        FeatureEncoder.from_cases(cases.take(np.argsort(y, kind="stable")))
    )


# From format 2 to format 3


class _Nested(NamedTuple):
    """A key's ``new_key``, and the ``renames`` within its value, or within each of its items."""

    new_key: str
    renames: _Renames
    is_by_name: bool = False  # whether the value is a dict whose keys are the user's


type _Renames = Mapping[str, str | _Nested]


def _rename_keys(saved: Any, renames: _Renames) -> Any:
    """Return the dict ``saved``, or each dict in that list, with ``renames`` applied."""
    if saved is None:
        return None
    if isinstance(saved, list):
        return [_rename_keys(item, renames) for item in saved]
    renamed = {}
    for key, value in saved.items():
        target = renames.get(key, key)
        if isinstance(target, str):
            renamed[target] = value
        elif target.is_by_name:
            items = _rename_keys(list(value.values()), target.renames)
            renamed[target.new_key] = dict(zip(value, items))
        else:
            renamed[target.new_key] = _rename_keys(value, target.renames)
    return renamed


_VARIABLES = _Nested(
    "variables", {"zone": "time_zone", "missing": "missing_values"}, is_by_name=True
)
_EXPRESSION: _Renames = {"learnt": "state", "needs": "required_variables"}
_FACTOR: _Renames = {
    **_EXPRESSION,
    "numbered": "integer_coded",
    "smooth": _Nested("smooth", {"splines": "spline_count"}),
    "curve": _Nested(
        "spline_basis",
        {
            "nodes": "axis_values",
            "axis": "axis_positions",
            "splines": "spline_coefficients",
            "line": "linear_coefficients",
        },
    ),
}
_SAMPLE: _Renames = {
    "name": "outcome_name",
    "variables": _VARIABLES,
    "factors": _Nested("factors", _FACTOR),
    "offsets": _Nested("offsets", _FACTOR),
    "scale": "scale_term_count",
    "response": _Nested(
        "response", {"expressions": _Nested("expressions", _EXPRESSION), "variables": _VARIABLES}
    ),
    "groupings": _Nested("groupings", {"expressions": _Nested("expressions", _EXPRESSION)}),
    "random": _Nested("random_terms", {"grouping": "grouping_index", "structure": "terms"}),
    "dropped": "incomplete_count",
    "zero_weight": "zero_weight_count",
    "outside": "outside_subset_count",
    "gaps": "missing_counts",
    "stacked": "stack_count",
    "positions": "row_indices",
    "strata": _Nested("strata", {"of_cluster": "cluster_strata"}),
    "probe": "reference_matrix",
    "invented": "synthetic_columns",
    "trials": "reference_values",
}
_ORDINAL: _Renames = {
    "rows": "row_count",
    "whole": "has_rows",
    "seen": "observed_indices",
    "continuous": _Nested(
        "continuous",
        {
            "baseline": _Nested(
                "thresholds", {"anchor": "reference_index", "ends": "infinite_limits"}
            )
        },
    ),
    "rare": "rare_index",
    "options": _Nested(
        "options", {"sampling": "has_sampling_weights", "rescued": "auto_shrinkage"}
    ),
    "split": _Nested("split", {"part": "fold_index", "rows": "row_indices", "weight": "weights"}),
    "columns": _Nested(
        "columns",
        {
            "positions": "column_indices",
            "free": "nonparallel_count",
            "scale": "scale_effect_indices",
            "origin": "center",
            "spread": "scale",
        },
    ),
    "estimate": "convergence",
    "limit": _Nested("recession_cone", {"flat": "basis", "edges": "inequalities"}),
    "one_sided": "one_sided_intervals",
    "freedom": "degrees_of_freedom",
    "totals": _Nested("statistics", {"clusters": "cluster_count", "strata": "stratum_count"}),
    "held_out": _Nested("held_out", {"folds": "fold_count"}),
    "path": _Nested("path", {"held_out": "held_out_scores"}),
    "tuning": _Nested("tuning", {"error": "standard_error"}),
    "scales": _Nested("hyperparameters", {"spread": "prior_sd"}),
    "products": _Nested("interactions", {"centres": "centers"}),
    "unseen": "new_level_variance",
    "random": _Nested(
        "random_effects",
        {
            "covariances": "covariance",
            "effects": _Nested("effects", {"error": "standard_error"}),
            "drift": "mode_jacobian",
        },
    ),
}
_ENSEMBLE_MEMBER: _Renames = {
    "coding": _Nested(
        "encoder",
        {
            "gapped": "incomplete_columns",
            "flagged": "indicator_columns",
            "numbered": "target_encoded_columns",
            "tables": "target_encodings",
            "donors": "imputation_rows",
        },
    )
}
_DISTRIBUTION: _Renames = {
    "steps": _Nested(
        "hazard",
        {
            "cuts": "cutoffs",
            "sureness": "inverse_temperature",
            "basis": _Nested("basis", {"centre": "center", "exposed": "has_exposure"}),
        },
    ),
    "jurors": _Nested("fold_models", _ENSEMBLE_MEMBER),
    "held_out": _Nested(
        "held_out",
        {
            "forecast": _Nested(
                "predictive",
                {
                    "margin": _Nested(
                        "marginal",
                        {"above": "survival", "start": "tail_start", "whole": "is_integer"},
                    )
                },
            )
        },
    ),
    "drift": _Nested(
        "drift",
        {
            "first": "start_times",
            "last": "end_times",
            "cases": "case_counts",
            "above": "proportion_above",
        },
    ),
}
_L2P_MODEL: _Renames = {
    **_ENSEMBLE_MEMBER,
    "known": "training_outcomes",
    "calibration": _Nested(
        "calibration", {"fair_ranks": "calibrated_ranks", "worth": "effective_sample_fraction"}
    ),
    "distribution": _Nested("distribution", _DISTRIBUTION),
}
_L2P: _Renames = {
    "keeps_gaps": "keeps_missing",
    "placer": _Nested("model", _L2P_MODEL),
    "population": "population_size",
}


def _migrate_sample_from_2(saved: State) -> State:
    """Return format 3 of the sample ``saved``, which had no ranges by which to screen new data."""
    sample = _rename_keys(saved, _SAMPLE) | {"value_ranges": {}}
    if sample["response"] is not None:
        sample["response"] |= {"groups": None, "strata": None, "value_ranges": {}}
    for factor in sample["factors"]:
        if "integer_coded" in factor:
            factor["is_case_sensitive"] = False
    return sample


def _migrate_ordinal_from_2(saved: State) -> State:
    """Return format 3 of the fit ``saved``, which lacks design-based AIC and group corrections."""
    state = _rename_keys(saved, _ORDINAL)
    options, convergence = state["options"], state["convergence"]
    terms = options["exceptions"]
    is_penalized = options["penalty"] is not None
    options |= {"nominal": () if is_penalized else terms, "parallel": terms if is_penalized else ()}
    options["sample_fractions"] = None
    if state["hyperparameters"] is not None:
        state["hyperparameters"]["factor_covariances"] = {}
    if state["held_out"] is not None:
        state["held_out"]["is_optimistic"] = state["rule"] in ("cv", "cv1se")
    has_design = options["has_sampling_weights"] or options["cov_type"] == "cluster"
    if (effects := state["random_effects"]) is not None:
        method = {-1: "ep", 1: "laplace"}.get(effects["nodes"], "quadrature")
        integration = {"method": method, "node_count": max(effects["nodes"], 0)}
        effects |= {"integration": integration, "grid": None, "parallel_tests": None}
    return state | {
        "sample": _migrate_sample_from_2(saved["sample"]),
        "is_tuned": state["rule"] != "fixed",
        "lam": convergence["lam"],
        "prior_directions": convergence["held"],
        "aic": np.nan if has_design and not state["has_rows"] else None,
        "origins": None,
        "group_correction": None,
        "level_effects": None,
        "level_counts": None,
    }


def _migrate_l2p_from_2(saved: State) -> State:
    """Return format 3 of the model ``saved``, whose held-out cases had no clusters."""
    state = _rename_keys(saved, _L2P) | {"sample": _migrate_sample_from_2(saved["sample"])}
    if (distribution := state["model"]["distribution"]) is not None:
        distribution["held_out"]["groups"] = None
    return state
