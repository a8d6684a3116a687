"""Rendering of frames as text, HTML and LaTeX, and the common style of plots.

A ``Document`` is a list of ``Section`` records, whose cells are formatted by ``formats``. The
modules ``text``, ``html`` and ``latex`` render the sections and escape user-supplied text.
"""

from ordinalrare.display.document import Document
from ordinalrare.display.formats import format_number, format_p_value
from ordinalrare.display.section import Section

__all__ = ["Document", "Section", "format_number", "format_p_value"]
