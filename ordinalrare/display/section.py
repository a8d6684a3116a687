"""One section of a document, and its table as text cells that any renderer can lay out."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pandas as pd

from ordinalrare.display.bars import IntervalBar
from ordinalrare.display.formats import format_number


class TableColumn(NamedTuple):
    """One column of a table, formatted as text.

    Attributes
    ----------
    cells : list of str
        The header, and then a cell for each row.
    is_left_aligned : bool
        Whether it aligns left, as text does. Numbers align right.
    is_row_label : bool
        Whether it holds the rows' labels.
    bars : sequence of IntervalBar
        The intervals that the cells draw, if any.
    """

    cells: list[str]
    is_left_aligned: bool
    is_row_label: bool
    bars: Sequence[IntervalBar] = ()


@dataclass(frozen=True)
class Section:
    """One part of a document: a title, sentences, a frame, and notes below it.

    Attributes
    ----------
    title : str
        The heading, which may be empty.
    frame : DataFrame or None
        The numbers, unrounded. Its index gives the row labels.
    notes : sequence of str
        Paragraphs below the table.
    introduction : sequence of str
        Paragraphs above the table.
    formats : mapping
        For a column's name, a format string such as ``"{:.1%}"`` or a function.
    is_key_value : bool
        Show a one-column frame as label and text, with no header.
    highlighted_rows : collection of int
        Positions of rows to highlight.
    display_frame : DataFrame or None
        The frame to display instead of ``frame``, if some cells are replaced by text.
    """

    title: str
    frame: pd.DataFrame | None = None
    notes: Sequence[str] = ()
    introduction: Sequence[str] = ()
    formats: Mapping[Any, str | Callable[[Any], str]] = field(default_factory=dict)
    is_key_value: bool = False
    highlighted_rows: Collection[int] = ()
    display_frame: pd.DataFrame | None = None

    @classmethod
    def from_key_values(
        cls, title: str, statements: Mapping[str, str], notes: Sequence[str] = ()
    ) -> Section:
        """Return a section that lists ``statements`` by label, without a header.

        Parameters
        ----------
        title : str
            The heading.
        statements : mapping
            Each statement, by its label.
        notes : sequence of str, optional
            Paragraphs below the statements.

        Returns
        -------
        Section
        """
        frame = pd.DataFrame({"value": pd.Series(statements, dtype=object)})
        return cls(title, frame, notes, is_key_value=True)

    def format_columns(self) -> list[TableColumn]:
        """Return the formatted columns: one per index level, then one per column of the frame."""
        frame = self.frame if self.display_frame is None else self.display_frame
        assert frame is not None
        label_columns = [
            _format_label_column(frame.index, level) for level in range(frame.index.nlevels)
        ]
        return label_columns + [
            self._format_value_column(name, values) for name, values in frame.items()
        ]

    def is_highlighted(self, row_index: int) -> bool:
        """Return whether to highlight the row ``row_index``, where the header is row 0."""
        return row_index - 1 in self.highlighted_rows

    def _format_value_column(self, name: Any, values: pd.Series) -> TableColumn:
        if len(values) and isinstance(values.iloc[0], IntervalBar):
            return TableColumn(
                [str(name), *map(IntervalBar.as_text, values)], True, False, values.tolist()
            )
        format_spec = self.formats.get(name, format_number)
        formatter = format_spec.format if isinstance(format_spec, str) else format_spec
        cells = ["" if pd.isna(value) else formatter(value) for value in values.tolist()]
        is_numeric = values.dtype.kind in "fiu" or name in self.formats
        return TableColumn(
            _replace_line_breaks([str(name), *cells]),
            is_left_aligned=not is_numeric,
            is_row_label=False,
        )


def _format_label_column(index: pd.Index, level: int) -> TableColumn:
    labels = [str(label) for label in index.get_level_values(level)]
    if level < index.nlevels - 1:  # repeated outer labels are blank
        prefixes = [key[: level + 1] for key in index]
        labels = [
            "" if key == previous_key else text
            for text, key, previous_key in zip(labels, prefixes, [None, *prefixes])
        ]
    header = str(index.names[level] or "")
    return TableColumn(
        _replace_line_breaks([header, *labels]), is_left_aligned=True, is_row_label=True
    )


def _replace_line_breaks(cells: list[str]) -> list[str]:
    return [re.sub(r"\s", " ", cell) for cell in cells]
