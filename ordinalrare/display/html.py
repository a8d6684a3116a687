"""Rendering of a document as HTML for a notebook, in the colors of the page."""

import html
from collections.abc import Sequence

from ordinalrare.display.section import Section, TableColumn

# No color is fixed: text inherits the page's, and rules are gray on any background.
_CSS = """<style>
.ordinalrare{line-height:1.45;max-width:62em}
.ordinalrare h3{margin:.3em 0;font-size:1.2em}
.ordinalrare h4{margin:1.2em 0 .3em;font-size:1em}
.ordinalrare p{margin:.35em 0}
.ordinalrare .scroll{overflow-x:auto}
.ordinalrare.ordinalrare table{border-collapse:collapse;margin:.3em 0;table-layout:auto;
color:inherit;font-size:.95em;font-variant-numeric:tabular-nums;border:0;width:auto}
.ordinalrare.ordinalrare tbody tr,.ordinalrare.ordinalrare tbody tr:nth-child(n){background:none}
.ordinalrare.ordinalrare th,.ordinalrare.ordinalrare td{padding:.15em .7em;border:0;
text-align:right;vertical-align:top;white-space:nowrap}
.ordinalrare.ordinalrare .text{text-align:left;white-space:normal}
.ordinalrare.ordinalrare tbody th{font-weight:normal}
.ordinalrare.ordinalrare .facts th{font-weight:600;white-space:nowrap;padding-left:0}
.ordinalrare.ordinalrare thead tr{border-bottom:1px solid #888}
.ordinalrare.ordinalrare tbody tr.mark>*{background:#4a90d930;font-weight:600}
</style>"""


def render_html(title: str, sections: Sequence[Section]) -> str:
    """Return the HTML fragment of a document with ``title`` and ``sections``."""
    body = "\n".join(map(_render_section, sections))
    opening_tag = '<div class="ordinalrare tex2jax_ignore mathjax_ignore">'
    return f"{opening_tag}{_CSS}\n<h3>{_escape_html(title)}</h3>\n{body}\n</div>"


def _render_section(section: Section) -> str:
    parts = []
    if section.title:
        parts.append(f"<h4>{_escape_html(section.title)}</h4>")
    parts += [f"<p>{_escape_html(paragraph)}</p>" for paragraph in section.introduction]
    if section.frame is not None:
        parts.append(f"<div class='scroll'>{_render_table(section)}</div>")
    parts += [f"<p>{_escape_html(note)}</p>" for note in section.notes]
    return "\n".join(parts)


def _render_table(section: Section) -> str:
    columns = section.format_columns()
    rows = []
    for row_index in range(len(columns[0].cells)):
        opening_tag = "<tr class='mark'>" if section.is_highlighted(row_index) else "<tr>"
        cells = "".join(_render_cell(column, row_index) for column in columns)
        rows.append(f"{opening_tag}{cells}</tr>")
    body = f"<tbody>{''.join(rows[1:])}</tbody>"
    if section.is_key_value:
        return f"<table class='facts'>{body}</table>"
    return f"<table><thead>{rows[0]}</thead>{body}</table>"


def _render_cell(column: TableColumn, row_index: int) -> str:
    if row_index and column.bars:
        return (
            f"<td style='padding-top:0;padding-bottom:0'>{column.bars[row_index - 1].as_svg()}</td>"
        )
    tag = "th" if row_index == 0 or column.is_row_label else "td"
    attributes = ' class="text"' if column.is_left_aligned else ""
    return f"<{tag}{attributes}>{_escape_html(column.cells[row_index])}</{tag}>"


def _escape_html(text: str) -> str:
    # A dollar sign in its own element cannot pair up with another as MathJax.
    return html.escape(text).replace("$", "<span>$</span>")
