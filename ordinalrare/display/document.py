"""Titled frames and notes, rendered as text, HTML or LaTeX with user-supplied text escaped."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from ordinalrare.display import html, latex, text
from ordinalrare.display.section import Section


class Tables(list[pd.DataFrame]):
    """A document's frames, indexed by position or by a prefix of the section title.

    Parameters
    ----------
    sections : sequence of Section
        The document's parts. Those without a frame are left out.

    Attributes
    ----------
    titles : list of str
        The title of each frame's section.
    """

    def __init__(self, sections: Sequence[Section]) -> None:
        super().__init__(section.frame for section in sections if section.frame is not None)
        self.titles = [section.title for section in sections if section.frame is not None]

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            matches = [index for index, title in enumerate(self.titles) if title.startswith(key)]
            if not matches:
                raise KeyError(f"No table's title starts with {key!r}; they are {self.titles}.")
            key = matches[0]
        return super().__getitem__(key)


class Document:
    """A summary or report: prints as text, shows as HTML in a notebook, and exports to LaTeX.

    Parameters
    ----------
    title : str
        The heading.
    sections : sequence of Section
        The parts, in order.
    """

    def __init__(self, title: str, sections: Sequence[Section]) -> None:
        self.title = title
        self.sections = list(sections)

    @property
    def tables(self) -> Tables:
        """The unrounded frames behind the tables.

        Take one by its position, or by the start of its title. ``tables.titles`` lists the titles.
        """
        return Tables(self.sections)

    def as_text(self) -> str:
        """Render as plain text, which is what ``print`` shows.

        Returns
        -------
        str
            Wrapped lines. A table that is too wide is split into panels.
        """
        return text.render_text(self.title, self.sections)

    def as_html(self) -> str:
        """Render as HTML, which is what a notebook shows.

        Returns
        -------
        str
            A fragment with its own style sheet, which follows the page's colours.
        """
        return html.render_html(self.title, self.sections)

    def as_latex(self) -> str:
        """Render as LaTeX.

        Returns
        -------
        str
            A fragment, for a document that loads the booktabs and graphicx packages.
        """
        return latex.render_latex(self.title, self.sections)

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()
