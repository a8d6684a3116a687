"""A document as plain text, in columns that line up in a terminal."""

import textwrap
import unicodedata
from collections.abc import Sequence
from itertools import zip_longest

from ordinalrare.display.section import Section, TableColumn

_PAGE_WIDTH = 88  # characters in a line
_MAX_TABLE_WIDTH = 104  # a wider table is split into panels
_COLUMN_SEPARATOR = "  "  # between columns
# The minimum widths, in characters, to which columns are wrapped, so that they stay readable.
_MIN_LABEL_WIDTH = 50
_MIN_TEXT_WIDTH = 24
_MIN_NUMBER_WIDTH = 8


def render_text(title: str, sections: Sequence[Section]) -> str:
    """Return the plain text of a document with ``title`` and ``sections``."""
    lines = [*_wrap_text(title, _PAGE_WIDTH), "=" * _PAGE_WIDTH]
    for section in sections:
        lines += _render_section(section)
    return "\n".join(lines)


def _render_section(section: Section) -> list[str]:
    lines = []
    if section.title:
        lines += ["", *_wrap_text(section.title, _PAGE_WIDTH), "-" * _PAGE_WIDTH]
    for paragraph in section.introduction:
        lines += _wrap_text(paragraph, _PAGE_WIDTH)
    if section.frame is not None:
        if section.introduction:
            lines.append("")
        lines += _render_table(section)
        if section.notes:
            lines.append("")
    for note in section.notes:
        lines += _wrap_text(note, _PAGE_WIDTH)
    return lines


def _render_table(section: Section) -> list[str]:
    columns = section.format_columns()
    if section.highlighted_rows:
        columns[0] = _add_row_markers(columns[0], section)
    if section.is_key_value:
        columns = [column._replace(cells=column.cells[1:]) for column in columns]
    widths = _fit_column_widths(columns)
    lines: list[str] = []
    for panel in _split_into_panels(columns, widths):
        if lines:
            lines.append("")
        lines += _render_panel(
            [columns[index] for index in panel], [widths[index] for index in panel]
        )
    return lines


def _add_row_markers(column: TableColumn, section: Section) -> TableColumn:
    """Return ``column`` with ">" before the highlighted rows of ``section``."""
    cells = [
        f"> {cell}" if section.is_highlighted(row_index) else f"  {cell}"
        for row_index, cell in enumerate(column.cells)
    ]
    return column._replace(cells=cells)


def _compute_min_width(column: TableColumn) -> int:
    """Return the minimum width of ``column``. In a numeric column only the header wraps."""
    if column.bars:
        return max(map(_measure_width, column.cells))
    if column.is_row_label:
        return _MIN_LABEL_WIDTH
    if column.is_left_aligned:
        return _MIN_TEXT_WIDTH
    header, *numbers = column.cells
    return max(_MIN_NUMBER_WIDTH, *map(_measure_width, [*header.split(), *numbers]))


def _fit_column_widths(columns: list[TableColumn]) -> list[int]:
    """Return widths for ``columns`` that fit the page, shrinking the largest excess first."""
    widths = [max(map(_measure_width, column.cells), default=0) for column in columns]
    excess_widths = [
        max(width - _compute_min_width(column), 0) for width, column in zip(widths, columns)
    ]
    available_width = _PAGE_WIDTH - len(_COLUMN_SEPARATOR) * (len(columns) - 1)
    while sum(widths) > available_width and any(excess_widths):
        shrink_index = excess_widths.index(max(excess_widths))
        widths[shrink_index] -= 1
        excess_widths[shrink_index] -= 1
    return widths


def _split_into_panels(columns: list[TableColumn], widths: list[int]) -> list[list[int]]:
    """Return the indices of the ``columns`` in each panel, given the columns' ``widths``.

    Every panel repeats the row labels.
    """
    label_indices = [index for index, column in enumerate(columns) if column.is_row_label]
    panels = [list(label_indices)]
    for index in range(len(label_indices), len(columns)):
        used_width = sum(
            widths[panel_column] + len(_COLUMN_SEPARATOR) for panel_column in panels[-1]
        )
        if panels[-1] != label_indices and used_width + widths[index] > _MAX_TABLE_WIDTH:
            panels.append(list(label_indices))
        panels[-1].append(index)
    return panels


def _render_panel(columns: list[TableColumn], widths: list[int]) -> list[str]:
    """Return the lines of ``columns`` side by side, with each cell wrapped to ``widths``."""
    lines = []
    for row in zip(*(column.cells for column in columns)):
        wrapped_cells = [
            [cell] if _measure_width(cell) <= width else _wrap_text(cell, width)
            for cell, width in zip(row, widths)
        ]
        for parts in zip_longest(*wrapped_cells, fillvalue=""):
            lines.append(_COLUMN_SEPARATOR.join(map(_pad_cell, parts, widths, columns)).rstrip())
    return lines


def _measure_width(text: str) -> int:
    """Return the terminal width of ``text``: 0 for a combining character, 2 for a wide one."""
    width = 0
    for character in text:
        if not unicodedata.combining(character):
            width += 2 if unicodedata.east_asian_width(character) in ("W", "F") else 1
    return width


def _pad_cell(text: str, width: int, column: TableColumn) -> str:
    padding = " " * (width - _measure_width(text))
    return text + padding if column.is_left_aligned else padding + text


def _wrap_text(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, width, break_on_hyphens=False) or [""]
