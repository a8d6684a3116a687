"""The package's assumptions about formulaic. If one fails, update ``formulaic_api.py``."""

from pathlib import Path

import numpy as np
import pytest
from formulaic.transforms import stateful_transform
from numpy.testing import assert_allclose

import ordinalrare
from ordinalrare.design.formula.functions import formulaic_api as api

X = np.linspace(0, 1, 9) ** 2


def test_formulaic_is_imported_by_one_module():
    paths = Path(ordinalrare.__file__).parent.rglob("*.py")
    importers = [
        path.name
        for path in paths
        if "from formulaic" in (text := path.read_text("utf-8")) or "import formulaic\n" in text
    ]
    assert importers == ["formulaic_api.py"]


def test_expand_terms_expands_dot_and_drops_intercept():
    assert api.expand_terms("f0 * . - f0", (1, 2)) == [(1,), (2,), (0, 1), (0, 2)]
    assert api.expand_terms("0 + f0", ()) == [(0,)]
    for invalid_skeleton in ("f0 +", "f0 f1", "f0 > f1", "( f0"):
        with pytest.raises(ValueError):  # noqa: PT011
            api.expand_terms(invalid_skeleton, ())


def test_stateful_transforms_are_marked_and_reuse_state():
    assert api.is_stateful(stateful_transform(lambda x, _state=None: x))
    assert not api.is_stateful(np.log)
    for name, options in {
        "cr": {"df": 4},
        "cc": {"df": 3},
        "poly": {"degree": 2},
        "bs": {"df": 4},
    }.items():
        state = {}
        full_basis, subset_basis = (
            api.unwrap_result(api.apply_transform(name, x, **options, _state=state))
            for x in (X, X[:2])
        )
        assert isinstance(full_basis, dict | np.ndarray)
        if isinstance(full_basis, dict):
            full_basis, subset_basis = (
                np.column_stack(list(basis.values())) for basis in (full_basis, subset_basis)
            )
        assert_allclose(subset_basis, full_basis[:2])
    assert all(api.is_stateful(api.FORMULAIC_TRANSFORMS[name]) for name in ("cr", "cc", "cs"))


@pytest.mark.parametrize(
    ("scheme", "matrix", "suffix"),
    [
        (None, [[0, 0], [1, 0], [0, 1]], "[T.b]"),
        (api.FORMULAIC_TRANSFORMS["contr"].SAS, [[1, 0], [0, 1], [0, 0]], "[T.a]"),
        (api.FORMULAIC_TRANSFORMS["contr"].treatment("b"), [[1, 0], [0, 0], [0, 1]], "[T.a]"),
        (api.FORMULAIC_TRANSFORMS["contr"].sum, [[1, 0], [0, 1], [-1, -1]], "[S.a]"),
        (api.FORMULAIC_TRANSFORMS["contr"].helmert, [[-1, -1], [1, -1], [0, 2]], "[H.b]"),
        (
            api.FORMULAIC_TRANSFORMS["contr"].poly,
            np.array([[-1, 1], [0, -2], [1, 1]]) / np.sqrt([2, 6]),
            "[.L]",
        ),
        ([[1], [0], [2]], [[1], [0], [2]], "[1]"),
    ],
)
def test_contrast_matrices_match_r(scheme, matrix, suffix):
    actual, names, suffix_format = api.build_contrast_matrix(scheme, list("abc"))
    assert_allclose(actual, matrix, atol=1e-12)
    assert suffix_format.format(name="", field=names[0]) == suffix
