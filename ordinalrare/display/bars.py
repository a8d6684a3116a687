"""Intervals drawn in a table's cells, as in a forest plot: in characters, SVG or LaTeX rules."""

from typing import NamedTuple

_TEXT_WIDTH = 25
_SVG_WIDTH, _SVG_HEIGHT, _SVG_MARGIN = 220, 20, 6
_LATEX_WIDTH_POINTS = 110


class IntervalBar(NamedTuple):
    """The positions of an interval, its estimate and the null value, from 0 to 1 across a cell.

    A bound outside [0, 1] is clipped and marked with an arrow. An estimate or null value outside it
    is not drawn.
    """

    lower: float
    estimate: float
    upper: float
    null_value: float

    def _compute_span(self, width: float) -> tuple[float, float] | None:
        if not self.lower <= self.upper:  # also true for NaN
            return None
        return min(max(self.lower, 0), 1) * width, min(max(self.upper, 0), 1) * width

    def as_text(self) -> str:
        """Return the interval drawn in ASCII characters."""
        cells, last_index = [" "] * _TEXT_WIDTH, _TEXT_WIDTH - 1
        if span := self._compute_span(last_index):
            start, stop = map(round, span)
            cells[start : stop + 1] = "-" * (stop + 1 - start)
        markers = [(self.null_value, "|"), (self.estimate, "o")]
        markers += [(0, "<")] * int(self.lower < 0) + [(1, ">")] * int(self.upper > 1)
        for position, marker in markers:
            if 0 <= position <= 1:
                cells[round(position * last_index)] = marker
        return "".join(cells)

    def as_svg(self) -> str:
        """Return the interval as an SVG element in the current text color."""
        parts, y = [], _SVG_HEIGHT / 2
        if 0 <= self.null_value <= 1:
            parts.append(
                f"<path d='M{self.null_value * _SVG_WIDTH:.1f} 0v{_SVG_HEIGHT}' stroke='#888'/>"
            )
        if span := self._compute_span(_SVG_WIDTH):
            arrows = "M4 6l-4 4 4 4" * int(self.lower < 0)
            arrows += f"M{_SVG_WIDTH - 4} 6l4 4-4 4" * int(self.upper > 1)
            line = f"M{span[0]:.1f} {y}H{span[1]:.1f}{arrows}"
            parts.append(f"<path d='{line}' stroke='currentColor' fill='none'/>")
        if 0 <= self.estimate <= 1:
            x = self.estimate * _SVG_WIDTH
            parts.append(f"<circle cx='{x:.1f}' cy='{y}' r='3.5' fill='currentColor'/>")
        view_box = f"{-_SVG_MARGIN} 0 {_SVG_WIDTH + 2 * _SVG_MARGIN} {_SVG_HEIGHT}"
        size_attributes = f"width='{_SVG_WIDTH + 2 * _SVG_MARGIN}' height='{_SVG_HEIGHT}'"
        opening_tag = f"<svg {size_attributes} viewBox='{view_box}' style='display:block'>"
        return f"{opening_tag}{''.join(parts)}</svg>"

    def as_latex(self) -> str:
        """Return the interval as LaTeX rules, which need no package."""

        def position_box(position: float, content: str) -> str:
            return rf"\makebox[0pt][l]{{\hspace*{{{position:.1f}pt}}{content}}}"

        parts = []
        if 0 <= self.null_value <= 1:
            parts.append(
                position_box(self.null_value * _LATEX_WIDTH_POINTS, r"\rule[-3.6pt]{0.3pt}{12pt}")
            )
        if span := self._compute_span(_LATEX_WIDTH_POINTS):
            parts.append(
                position_box(span[0], rf"\rule[2.3pt]{{{span[1] - span[0]:.1f}pt}}{{0.5pt}}")
            )
            parts += [position_box(-1, "$<$")] * int(self.lower < 0)
            parts += [position_box(_LATEX_WIDTH_POINTS - 7, "$>$")] * int(self.upper > 1)
        if 0 <= self.estimate <= 1:
            parts.append(
                position_box(self.estimate * _LATEX_WIDTH_POINTS - 2, r"\rule[0.5pt]{4pt}{4pt}")
            )
        return rf"\makebox[{_LATEX_WIDTH_POINTS}pt][l]{{{''.join(parts)}}}"
