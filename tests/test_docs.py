"""The documentation's outputs, links, API reference and formulas match the package."""

import inspect
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import special

import ordinalrare
import ordinalrare.placement
import ordinalrare.sklearn
from tests.run_markdown import EXAMPLE_PATTERN, run_page

ROOT_DIRECTORY = Path(__file__).parent.parent
DOCS_DIRECTORY = ROOT_DIRECTORY / "docs"
PAGES = [ROOT_DIRECTORY / "README.md", *sorted(DOCS_DIRECTORY.rglob("*.md"))]
REFRESH_COMMAND = "python -P tests/run_markdown.py --refresh README.md docs/*.md docs/*/*.md"
DECIMAL_PATTERN = re.compile(r"(-?\d[\d,]*\.\d+(?:e[-+]\d+)?)")


def read_page(page):
    """Return the Markdown source of ``page``."""
    return page.read_text("utf-8")


def read_prose(page):
    """Return the Markdown source of ``page`` without its code blocks."""
    return re.sub(r"^```.*?^```", "", read_page(page), flags=re.DOTALL | re.MULTILINE)


def get_relative_path(page):
    """Return the POSIX path of ``page`` relative to the repository root."""
    return page.relative_to(ROOT_DIRECTORY).as_posix()


def numbers_match(expected, actual):
    """Return whether the decimals ``expected`` and ``actual`` differ by at most one last digit."""
    digits, _, exponent = expected.partition("e")
    unit = 10.0 ** (int(exponent or 0) - len(digits.partition(".")[2]))
    return abs(float(expected.replace(",", "")) - float(actual.replace(",", ""))) < 1.5 * unit


def outputs_match(expected, actual):
    """Return whether ``actual`` equals ``expected`` up to whitespace, residuals and rounding."""
    expected_parts, actual_parts = (
        DECIMAL_PATTERN.split(" ".join(re.sub(r"residual [^)]+\)", "", output).split()))
        for output in (expected, actual)
    )
    return expected_parts[::2] == actual_parts[::2] and all(
        map(numbers_match, expected_parts[1::2], actual_parts[1::2])
    )


@pytest.mark.parametrize(
    ("actual", "is_match"),
    [
        ("age   0.125 of 30 (residual 2e-13)", True),
        ("age 0.126 of 30 (residual 0)", True),
        ("age 0.127 of 30 (residual 1e-11)", False),
        ("age -0.125 of 30 (residual 1e-11)", False),
        ("age 0.125 of 31 (residual 1e-11)", False),
        ("bmi 0.125 of 30 (residual 1e-11)", False),
        ("age 0.125 of 30 (residual 1e-11) 0.5", False),
        ("", False),
    ],
)
def test_output_comparison_ignores_only_rounding(actual, is_match):
    assert outputs_match("age 0.125 of 30 (residual 1e-11)", actual) == is_match


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in read_page(page)], ids=get_relative_path
)
def test_page_output_matches_its_code(page):
    examples = run_page(page)
    assert len(examples) == read_page(page).count("```python")
    for example in examples:
        if not outputs_match(example.documented_output, example.actual_output):
            assert example.documented_output == example.actual_output, (
                f"If the change is intended, run: {REFRESH_COMMAND}"
            )
        assert (example.figure is None) == (example.match["image"] is None)


def test_figures_are_generated_by_pages():
    generated_paths = {
        (page.parent / example["image"]).resolve()
        for page in PAGES
        for example in EXAMPLE_PATTERN.finditer(read_page(page))
        if example["image"]
    }
    assert generated_paths == set(DOCS_DIRECTORY.rglob("*.png"))


def find_anchors(page):
    """Return the URL fragments of the headings in ``page``."""
    headings = re.findall(r"^#+ (.+)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT_DIRECTORY / "CHANGELOG.md"], ids=get_relative_path)
def test_link_targets_exist(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read_prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor and target.suffix == ".md":
            assert anchor in find_anchors(target), f"{path}#{anchor}"


def test_readme_lists_every_page():
    readme = read_page(ROOT_DIRECTORY / "README.md")
    assert [
        page.name
        for page in PAGES[1:]
        if f"({get_relative_path(page)})" not in readme and page.parent.name != "reference"
    ] == []


def iterate_public_members(namespace):
    """Yield the name and value of each public member of ``namespace``, except modules."""
    for name, value in inspect.getmembers(namespace):
        if not name.startswith("_") and not inspect.ismodule(value):
            yield name, value


def test_public_names_are_documented():
    """Check that each public name has a docstring, and is in api.md and the API reference."""
    overview = read_page(DOCS_DIRECTORY / "api.md")
    entries = re.findall(r"^::: (\S+)", "\n".join(map(read_page, PAGES)), re.MULTILINE)
    rendered_objects = list(map(pkgutil.resolve_name, entries))
    modules = [ordinalrare, ordinalrare.metrics, ordinalrare.datasets, ordinalrare.sklearn]
    for namespace in [*modules, ordinalrare.OrdinalResults, ordinalrare.L2PResults]:
        for name, value in iterate_public_members(namespace):
            assert inspect.getdoc(value), name
            assert re.search(rf"\b{name}\b", overview), name
            assert value in rendered_objects or (
                inspect.isclass(namespace) and namespace in rendered_objects
            ), name
    for name in ordinalrare.placement.__all__:
        assert getattr(ordinalrare.placement, name) in rendered_objects, name


def compute_documented_covariance(b, g, hess, meat, difference_mask):
    """Return the covariance of the estimates ``b`` by the formulas of shrinkage-errors.md.

    ``g`` and ``hess`` are the gradient and Hessian of the loss, ``meat`` is the sandwich's score
    covariance or None, and ``difference_mask`` selects the penalized differences.
    """
    d, unpenalized_mask = difference_mask.sum(), ~difference_mask
    a = np.eye(len(b))[:, difference_mask]
    a[unpenalized_mask] = -np.linalg.solve(
        hess[unpenalized_mask][:, unpenalized_mask], hess[unpenalized_mask][:, difference_mask]
    )
    c = 1 if meat is None else np.trace(a.T @ meat @ a) / np.trace(a.T @ hess @ a)
    g, hess = g / c, hess / c
    extra_cov = np.linalg.inv(np.eye(d) / 0.17**2 + a.T @ hess @ a / 1.5**2)
    outlier_components = [(0.1, 0), *((0.9 / d, 0.6**2 * np.diag(e)) for e in np.eye(d))]
    log_weights, squared_errors = [], []
    for tau in np.geomspace(1e-4, 1e2, 181):
        for component_index, (probability, outlier_cov) in enumerate(outlier_components):
            s = tau**2 * np.eye(d) + extra_cov + outlier_cov
            precision = np.zeros_like(hess)
            precision[np.ix_(difference_mask, difference_mask)] = np.linalg.inv(s)
            v = np.linalg.inv(hess + precision)
            mean = v @ (hess @ b - g)
            if component_index == 0:
                sandwich = 0 if meat is None else v @ (meat / c**2 - hess) @ v
            log_dets = np.linalg.slogdet(v)[1] - np.linalg.slogdet(s)[1]
            log_prior = np.log(probability * tau) - (tau / 0.3) ** 2 / 2
            log_weights.append(log_prior + (log_dets + mean @ (hess + precision) @ mean) / 2)
            squared_errors.append(v + np.outer(mean - b, mean - b) + sandwich)
    return np.tensordot(special.softmax(log_weights), squared_errors, 1)


@pytest.mark.parametrize("clustered", [False, True])
def test_shrinkage_covariance_matches_documented_formula(stages, clustered):
    """Use the sequential family, whose likelihood is that of three logistic regressions."""
    x = stages[["age", "bmi"]]
    x = (x - x.mean()) / x.std(ddof=0)
    group = np.arange(len(x)) % 60
    fit = ordinalrare.presto(
        "stage ~ age + bmi",
        x.assign(stage=stages["stage"]),
        family="sequential",
        lam=0.005,
        groups=group if clustered else None,
    )
    # Maps first values and differences to params: the slopes of age and bmi, then the thresholds.
    to_params = np.kron(np.eye(3), np.tri(3))
    difference_mask = np.array([0, 1, 1, 0, 1, 1, 0, 0, 0], dtype=bool)
    level, z = stages["stage"].cat.codes.to_numpy(), np.column_stack([-x, np.ones(len(x))])
    scores, hess = np.zeros((len(x), 9)), np.zeros((9, 9))
    for k in range(3):
        rows = np.kron(z, np.eye(3)[k]) * (level >= k)[:, None]
        stop_prob, rows = special.expit(rows @ fit.params.to_numpy()), rows @ to_params
        scores += rows * (stop_prob - (level == k))[:, None]
        hess += rows.T * (stop_prob * (1 - stop_prob)) @ rows
    totals = np.eye(60)[group].T @ scores
    meat = 60 * np.cov(totals.T) if clustered else None
    b = np.linalg.solve(to_params, fit.params.to_numpy())
    cov = compute_documented_covariance(b, scores.sum(axis=0), hess, meat, difference_mask)
    np.testing.assert_allclose(fit.cov_params(), to_params @ cov @ to_params.T, 1e-5, 1e-8)


def test_import_does_not_load_heavy_dependencies():
    code = "import sys, ordinalrare; print(*{name.split('.')[0] for name in sys.modules})"
    loaded_packages = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded_packages & {"sklearn", "matplotlib", "lightgbm", "statsmodels", "dask"}
