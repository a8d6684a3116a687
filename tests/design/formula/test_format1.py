"""Formulas from files of format 1, once they are saved again."""

import json
import zipfile

from ordinalrare import load
from tests.conftest import REFERENCE_DIRECTORY


def test_files_name_the_old_functions_as_they_always_have(tmp_path):
    """Users' files hold these names, so they must outlast any move of the code."""
    load(REFERENCE_DIRECTORY / "format1" / "dialect_v1.orr").save(tmp_path / "fit.orr")
    with zipfile.ZipFile(tmp_path / "fit.orr") as archive:
        factors = json.loads(archive.read("state.json"))["sample"]["factors"]
    names = {
        name: saved_value for factor in factors for name, saved_value in factor["names"].items()
    }
    for name in ("_compare", "_And", "_Or", "_Not", "_In", "ifelse"):
        assert names[name] == {"module": "ordinalrare.design.format1", "attribute": name}
    load(tmp_path / "fit.orr")
