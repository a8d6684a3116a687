"""MkDocs hooks, which let the same Markdown serve a repository browser and the site.

A file outside docs/ that a page links to is copied into the site, under repository/. Equations
become MathML, which browsers render natively, without JavaScript or network access.
"""

import html
import logging
import os
import re
from pathlib import Path

from latex2mathml.converter import convert
from mkdocs.structure.files import File

DOCS_DIRECTORY = Path(__file__).resolve().parent
ROOT_DIRECTORY = DOCS_DIRECTORY.parent
LINK_PATTERN = re.compile(
    r"\[(?P<text>[^\[\]]*)\]\((?!\w+:)(?P<path>[^)#\s]+)(?P<anchor>#[^)]*)?\)"
)
EQUATION_PATTERN = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)
FUNCTION_PATTERN = re.compile(r"<mi>(log|exp)</mi>")  # TeX surrounds these with thin spaces

logger = logging.getLogger("mkdocs.hooks")


def get_site_path(source_path):
    """Return the path, among the site's sources, of the repository file ``source_path``."""
    if source_path.is_relative_to(DOCS_DIRECTORY):
        return source_path.relative_to(DOCS_DIRECTORY).as_posix()
    return f"repository/{source_path.relative_to(ROOT_DIRECTORY).as_posix()}"


def on_files(files, config):
    """Return ``files`` extended with the link targets outside docs/."""
    for page in list(files.documentation_pages()):
        for link in LINK_PATTERN.finditer(page.content_string):
            target = (Path(page.abs_src_path).parent / link["path"]).resolve()
            if target.is_file() and not target.is_relative_to(DOCS_DIRECTORY):
                site_path = get_site_path(target)
                if files.get_file_from_path(site_path) is None:
                    files.append(File.generated(config, site_path, abs_src_path=str(target)))
    return files


def on_page_markdown(markdown, page, **_):
    """Return ``markdown`` with each relative link rewritten to its target's path in the site."""

    def rewrite_link(link):
        target = (Path(page.file.abs_src_path).parent / link["path"]).resolve()
        if target.is_dir():  # a site cannot list a directory
            return link["text"]
        if not target.is_file():  # MkDocs reports the broken link
            return link[0]
        path = Path(os.path.relpath(get_site_path(target), Path(page.file.src_uri).parent))
        return f"[{link['text']}]({path.as_posix()}{link['anchor'] or ''})"

    return LINK_PATTERN.sub(rewrite_link, markdown)


def on_page_content(content, page, **_):
    """Return the HTML ``content`` with its arithmatex equations converted to MathML."""

    def convert_equation(equation):
        tag, tex = equation[1], html.unescape(equation[2]).strip()
        mathml = convert(tex, display="block" if tag == "div" else "inline")
        if unknown_commands := re.findall(r"\\\w+", mathml):
            logger.warning("%s: unknown TeX command %s", page.file.src_uri, unknown_commands[0])
        mathml = FUNCTION_PATTERN.sub(r'<mo lspace="0.17em" rspace="0.17em">\1</mo>', mathml)
        return f'<{tag} class="arithmatex">{mathml}</{tag}>'

    return EQUATION_PATTERN.sub(convert_equation, content)
