"""A document as LaTeX that needs only the booktabs and graphicx packages."""

from collections.abc import Sequence

from ordinalrare.display.section import Section, TableColumn

_ROWS_PER_PAGE = 40  # a tabular cannot break across pages, so a long table is several
_SHRINK_TO_FIT = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}"
_ESCAPES = str.maketrans(
    {
        **{character: "\\" + character for character in "&%$#_{}"},
        # At the start of a row, these would be read as options of the \\ before them.
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "≤": r"$\le$",
        "≥": r"$\ge$",
        "−": "$-$",
        "\n": " ",
    }
)


def render_latex(title: str, sections: Sequence[Section]) -> str:
    """Return the LaTeX fragment of a document with ``title`` and ``sections``."""
    heading = rf"\noindent\textbf{{\large {_escape_latex(title)}}}"
    return "\n\n".join([heading, *map(_render_section, sections), ""])


def _render_section(section: Section) -> str:
    parts = []
    if section.title:
        parts.append(rf"\medskip\noindent\textbf{{{_escape_latex(section.title)}}}")
    parts += [rf"\noindent {_escape_latex(paragraph)}" for paragraph in section.introduction]
    if section.frame is not None:
        parts += _render_tables(section)
    parts += [rf"\smallskip\noindent {_escape_latex(note)}" for note in section.notes]
    return "\n\n".join(parts)


def _render_tables(section: Section) -> list[str]:
    """Return one tabular environment for each page of the rows of ``section``."""
    columns = section.format_columns()
    header, *rows = [
        " & ".join(
            _render_cell(column, row_index, section.is_highlighted(row_index)) for column in columns
        )
        + r" \\"
        for row_index in range(len(columns[0].cells))
    ]
    if section.is_key_value:
        alignment = r"lp{0.7\linewidth}"
        header_rows = []
    else:
        alignment = "".join("l" if column.is_left_aligned else "r" for column in columns)
        header_rows = [header, r"\midrule"]
    pages = [rows[start : start + _ROWS_PER_PAGE] for start in range(0, len(rows), _ROWS_PER_PAGE)]
    return [_render_tabular(alignment, header_rows + page) for page in pages or [[]]]


def _render_cell(column: TableColumn, row_index: int, is_bold: bool) -> str:
    if row_index and column.bars:
        return column.bars[row_index - 1].as_latex()
    text = _escape_latex(column.cells[row_index])
    return rf"\textbf{{{text}}}" if is_bold else text


def _render_tabular(alignment: str, rows: list[str]) -> str:
    begin_command = rf"\begin{{tabular}}{{{alignment}}}"
    table = "\n".join([begin_command, r"\toprule", *rows, r"\bottomrule", r"\end{tabular}"])
    return rf"\smallskip\noindent{_SHRINK_TO_FIT}{{{table}}}"


def _escape_latex(text: str) -> str:
    return text.translate(_ESCAPES)
