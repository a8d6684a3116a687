"""Run a Markdown page's Python blocks in order, in one namespace.

    python -P tests/run_markdown.py README.md
    python -P tests/run_markdown.py --refresh README.md docs/*.md docs/*/*.md

The first command prints the outputs. The second rewrites the pages' outputs and figures.

A ``text`` block directly below a ``python`` block is that block's stdout, including the package's
warnings. If its last line is ``...``, the output is truncated there. An image directly below either
block is the figure that the code plots.

This file imports nothing from ``tests``, as it is also run alone against an installed wheel.
``-P`` keeps ``tests/sklearn`` from shadowing scikit-learn.
"""

import argparse
import contextlib
import io
import re
import tempfile
import textwrap
import warnings
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

import ordinalrare
from ordinalrare.ordinal.families.links import LINKS
from ordinalrare.ordinal.fitting.problem.criteria import CRITERIA
from ordinalrare.ordinal.solvers.penalties import PENALTIES

EXAMPLE_PATTERN = re.compile(
    r"^```python\n(?P<code>.*?)^```\n"
    r"(?:\n```text\n(?P<output>.*?)^```\n)?"
    r"(?:\n!\[[^\]]*\]\((?P<image>[^)]+)\))?",
    re.DOTALL | re.MULTILINE,
)
PACKAGE_WARNINGS = (ordinalrare.DataWarning, ordinalrare.ConvergenceWarning)
LINE_WIDTH = 88  # the width of the package's summaries


@dataclass(frozen=True)
class Example:
    """An executed code block: its regex match in the page, its stdout and its figure."""

    match: re.Match
    stdout: str
    figure: Figure | None

    @property
    def documented_output(self):
        """The text of the output block in the page, or an empty string if there is none."""
        return self.match["output"] or ""

    @property
    def actual_output(self):
        """The captured stdout, truncated like ``documented_output`` if that ends in ``...``."""
        lines = [line.rstrip() for line in self.stdout.rstrip().splitlines()]
        if self.documented_output.endswith("\n...\n"):
            lines = [*lines[: self.documented_output.count("\n") - 1], "..."]
        return "".join(line + "\n" for line in lines)


@contextlib.contextmanager
def capture_output():
    """Yield a buffer that captures stdout, interleaved with the package's warnings."""
    original_showwarning = warnings.showwarning

    def print_warning(message, category, *location):
        if issubclass(category, PACKAGE_WARNINGS):
            print(textwrap.fill(f"{category.__name__}: {message}", LINE_WIDTH))
        else:
            original_showwarning(message, category, *location)

    with (
        warnings.catch_warnings(),
        pd.option_context("display.width", 100, "display.max_columns", 20),
        contextlib.redirect_stdout(io.StringIO()) as output,
    ):
        warnings.showwarning = print_warning
        for category in PACKAGE_WARNINGS:
            warnings.simplefilter("always", category)
        yield output


def run_page(page):
    """Run the code blocks of ``page`` in a temporary directory, and return their ``Example``s.

    The registries of penalties, links and criteria are restored afterwards.
    """
    text, namespace, examples = Path(page).read_text("utf-8"), {"__name__": "page"}, []
    with (
        tempfile.TemporaryDirectory() as working_directory,
        contextlib.chdir(working_directory),
        patch.dict(PENALTIES),
        patch.dict(LINKS),
        patch.dict(CRITERIA),
    ):
        for match in EXAMPLE_PATTERN.finditer(text):
            # Pad with newlines, so that tracebacks report the page's line numbers.
            code = "\n" * text.count("\n", 0, match.start("code")) + match["code"]
            with capture_output() as output:
                exec(compile(code, str(page), "exec"), namespace)
            figure = plt.gcf() if plt.get_fignums() else None
            examples.append(Example(match, output.getvalue(), figure))
            plt.close("all")
    return examples


def save_palette_png(figure, path):
    """Save ``figure`` to ``path`` as a palette PNG, a third of the size of an RGB one."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    image = Image.open(buffer).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE)
    image.save(path, optimize=True)


def refresh_page(page):
    """Rewrite the output blocks of ``page`` and its figure files from a new run of its code."""
    text = page.read_text("utf-8")
    for example in reversed(run_page(page)):
        match = example.match
        if match["image"]:
            save_palette_png(example.figure, page.parent / match["image"])
        start = match.end("code") + len("```\n")
        end = start if match["output"] is None else match.end("output") + len("```\n")
        block = f"\n```text\n{example.actual_output}```\n" if example.actual_output else ""
        text = text[:start] + block + text[end:]
    page.write_text(text, "utf-8")


def main():
    """Print or refresh the outputs of the pages that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pages", nargs="+", type=Path)
    parser.add_argument("--refresh", action="store_true", help="rewrite outputs and figures")
    arguments = parser.parse_args()
    plt.switch_backend("Agg")
    for page in arguments.pages:
        if arguments.refresh:
            refresh_page(page)
        else:
            print(*(example.stdout for example in run_page(page)), sep="", end="")


if __name__ == "__main__":
    main()
