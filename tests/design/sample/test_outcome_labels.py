"""Labels in an outcome that are not levels: unobserved results, and text among numbers."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from ordinalrare import DataError, l2p, polr, presto
from tests.conftest import load_r_dataset

RESPONSES = ["Progression", "Stable", "Partial", "Complete"]


def make_ordered_frame(labels):
    rng = np.random.default_rng(0)
    y = pd.Categorical.from_codes(rng.integers(len(labels), size=120), labels, ordered=True)
    return pd.DataFrame({"y": y, "x": rng.normal(size=120)})


@pytest.mark.parametrize(
    "label",
    [
        *("Lost to follow-up", "Withdrawn", "Not evaluable", "Not assessed", "Not done"),
        *("LOST TO FOLLOW UP", "lost_to_followup", "LTFU", "Lost to F/U", "9. Withdrew consent"),
        *("Withdrawal by subject", "Dropped out", "Discontinued", "Non-evaluable", "Unevaluable"),
        *("Not Evaluable (NE)", "Not recorded", "Not tested", "Cannot be assessed", "No data"),
    ],
)
def test_unobserved_label_is_rejected_at_either_end(label):
    for labels in ([*RESPONSES, label], [label, *RESPONSES]):
        data = make_ordered_frame(labels)
        with pytest.raises(DataError, match="code for a missing answer") as error:
            polr("y ~ x", data)
        assert f"na_values={[label]!r}" in str(error.value)
    assert polr("y ~ x", data, na_values=[label]).levels == RESPONSES
    assert polr("y ~ x", data, levels=labels).levels == labels


def test_recist_abbreviation_is_rejected():
    with pytest.raises(DataError, match="has 'NE'"):
        presto("y ~ x", make_ordered_frame(["CR", "PR", "SD", "PD", "NE"]))


@pytest.mark.parametrize(
    "labels",
    [
        ["Not done", "Partly done", "Done"],
        ["Outgoing", "Reserved", "Withdrawn", "Very withdrawn"],
        ["Completed", "Withdrawn"],
        ["Won", "Drawn", "Lost"],
        ["Not at all", "Somewhat", "Very"],
        ["Not detected", "Low", "High"],
        ["S", "SE", "E", "NE"],
    ],
)
def test_valid_levels_resembling_missing_labels_are_fitted(labels):
    assert polr("y ~ x", make_ordered_frame(labels)).levels == labels


@pytest.mark.parametrize("function", [polr, presto, l2p])
@pytest.mark.parametrize("use_dask", [False, True])
def test_error_names_text_among_lab_values(function, use_dask):
    data = load_r_dataset("medicaldata", "opt")[["OTNF5", "Age"]]
    data.loc[data.index[-1], "OTNF5"] = "<1.2"
    with pytest.raises(DataError, match=r"'OTNF5'.* '\.', '<1\.2'.*na_values=.*detection limit"):
        function("OTNF5 ~ Age", dd.from_pandas(data, 2) if use_dask else data)


@pytest.mark.parametrize("function", [polr, presto])
def test_error_names_text_among_many_numbers(function):
    data = pd.DataFrame({"y": [*map(str, np.arange(80) / 4), "<0.1"], "x": range(81)})
    with pytest.raises(DataError, match="should hold numbers but has '<0.1'"):
        function("y ~ x", data)


def test_top_coded_counts_require_declared_levels():
    data = make_ordered_frame(["0", "1", "2", "3+"]).astype({"y": str})
    with pytest.raises(DataError, match=r"'3\+'.*levels="):
        polr("y ~ x", data)
    assert len(polr("y ~ x", data, levels=["0", "1", "2", "3+"]).levels) == 4
