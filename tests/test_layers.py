"""Private names stay within their module, in the cases that ruff's SLF rule does not detect."""

import ast
from pathlib import Path

import ordinalrare

SOURCE_PATHS = sorted(Path(ordinalrare.__file__).parent.rglob("*.py"))


def find_external_private_names(path):
    """Return the private names that the module at ``path`` imports or inherits from another."""
    defined_names, loaded_names, imported_names = set(), set(), set()
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        match node:
            case ast.ImportFrom(module, names) if module.startswith("ordinalrare"):
                imported_names |= {alias.name for alias in names}
            case ast.FunctionDef(name) | ast.Name(name, ast.Store()):
                defined_names.add(name)
            case ast.Attribute(ast.Name("self"), name, context):
                (defined_names if isinstance(context, ast.Store) else loaded_names).add(name)
    names = imported_names | (loaded_names - defined_names)
    return [name for name in names if name.startswith("_") and not name.endswith("__")]


def test_private_names_are_not_used_across_modules():
    assert [
        (path.name, name) for path in SOURCE_PATHS for name in find_external_private_names(path)
    ] == []
