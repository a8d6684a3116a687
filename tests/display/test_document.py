"""A document as text, HTML and LaTeX."""

import numpy as np
import pandas as pd
import pytest

from ordinalrare.display import Document, Section


def make_document(frame, **options):
    return Document("Title", [Section("Part", frame, **options)])


def test_text_aligns_wide_characters_and_marks_highlighted_rows():
    frame = pd.DataFrame({"n": [1, 20]}, index=["年齢", "age"])
    text = make_document(
        frame, introduction=["Above."], notes=["Below."], highlighted_rows=[1]
    ).as_text()
    expected_table = ["         n", "  年齢   1", "> age   20"]
    assert text.splitlines()[-7:] == ["Above.", "", *expected_table, "", "Below."]


def test_text_splits_wide_table_into_panels_with_row_labels():
    text = make_document(pd.DataFrame(np.ones((1, 20)), index=["row"])).as_text()
    assert (text.count("row"), text.count("1.0000")) == (2, 20)


@pytest.mark.parametrize(("row_count", "page_count"), [(0, 1), (40, 1), (41, 2)])
def test_latex_has_one_tabular_per_page(row_count, page_count):
    latex = make_document(pd.DataFrame({"n": range(row_count)})).as_latex()
    assert latex.count(r"\begin{tabular}") == latex.count(r"\midrule") == page_count


def test_html_and_latex_escape_user_text():
    document = make_document(pd.DataFrame({"n": [1]}, index=["<b>$_"]))
    assert "&lt;b&gt;<span>$</span>_" in document.as_html()
    assert r"\textless{}b\textgreater{}\$\_" in document.as_latex()
