"""What the site adds to the pages in this folder: the README and changelog, the API reference, and rendered maths."""

import ast
import html
import re
from pathlib import Path

from latex2mathml.converter import convert
from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
PACKAGES = [
    ".".join(("amplearn", *stub.parent.relative_to(ROOT).parts)) for stub in sorted(ROOT.glob("[a-z]*/**/__init__.pyi"))
]
PACKAGES = [package for package in PACKAGES if package.split(".")[1] not in ("build", "site")]


def on_config(config):
    """Take the navigation from the README's table of pages, so that each page is listed once."""
    table = (ROOT / "README.md").read_text(encoding="utf-8").partition("## Documentation")[2]
    config.nav = [{"Start": "index.md"}]
    for section, links in re.findall(r"^\| (.*?) \| (\[.*) \|$", table, re.MULTILINE):
        pages = re.findall(r"\[(.*?)\]\((?:docs/)?(\S*?\.md)\)", links)
        config.nav.append({section.capitalize(): [{title[0].upper() + title[1:]: page} for title, page in pages]})
    config.nav.append({"Reference": [{package: f"{package}.md"} for package in PACKAGES]})


def _reference(package):
    stub = ROOT.joinpath(*package.split(".")[1:], "__init__.pyi")
    summary = ast.get_docstring(ast.parse(stub.with_suffix(".py").read_text(encoding="utf-8")))
    exports = [(name.name, line.module) for line in ast.parse(stub.read_text()).body for name in line.names]
    entries = [
        f"::: {package}.{module}.{name}" if module else f"::: {package}.{name}" for name, module in sorted(exports)
    ]
    return "\n\n".join([f"# `{package}`", summary, *entries])


def on_files(files, config):
    """Add the pages that are not in this folder."""
    pages = {f"{package}.md": _reference(package) for package in PACKAGES}
    for page, source in ("index.md", "README.md"), ("CHANGELOG.md", "CHANGELOG.md"):
        pages[page] = (ROOT / source).read_text(encoding="utf-8").replace("](docs/", "](")
    for name in "LICENSE", "CITATION.cff":
        pages[name] = (ROOT / name).read_text(encoding="utf-8")
    for page, text in pages.items():
        files.append(File.generated(config, page, content=text))
    return files


def on_page_markdown(markdown, **_):
    """Lead links to the README and the changelog to their places in the site."""
    return markdown.replace("](../README.md", "](index.md").replace("](../CHANGELOG.md", "](CHANGELOG.md")


def on_page_content(content, **_):
    """Turn LaTeX into MathML, which browsers draw without a script or a connection."""

    def mathml(found):
        latex = html.unescape(found[2]).replace("{aligned}", "{split}")  # the converter knows only the second
        drawn = convert(latex, display="block" if found[1] == "div" else "inline")
        if re.search(r"<m[io]>(\\[a-zA-Z]|&(amp;)?<)", drawn):
            raise PluginError(f"This formula would show its LaTeX source: {latex}")
        return drawn

    return re.sub(r'<(span|div) class="arithmatex">\s*\\[(\[](.*?)\\[)\]]\s*</\1>', mathml, content, flags=re.DOTALL)
