"""Writes the site's sources into build/manual: docs/, the README, and the files that they link to.

Links are written for a git host. Outside docs/, a file becomes a page that shows its text, and a
folder a list of its files. A link to a missing file is an error. Zensical checks the anchors.
"""

import os
import re
import shutil
import sys
from pathlib import Path

from pygments.lexers import find_lexer_class_for_filename

ROOT = Path(__file__).resolve().parents[1]
DOCS, PAGES = ROOT / "docs", ROOT / "build/manual"
# The path of a relative link, without its anchor.
LINK = re.compile(r"(?<=\]\()[^):#\s]+(?=[)#])")
UNSEARCHED = "---\nsearch: {exclude: true}\n---\n"


def page_of(path: Path) -> str:
    """The path's place among the site's sources."""
    if path.is_relative_to(DOCS):
        return str(path.relative_to(DOCS))
    name = path.relative_to(ROOT)
    # Zensical leaves hidden files out.
    return str(name) if path.suffix == ".md" else f"source/{name}.md".replace("/.", "/_")


def markdown_of(path: Path) -> str:
    if path.suffix == ".md":
        return path.read_text()
    heading = f"{UNSEARCHED}# `{path.relative_to(ROOT)}`\n\n"
    if path.is_dir():
        files = sorted(file.name for file in path.iterdir() if file.is_file())
        return heading + "".join(f"- [`{name}`]({name})\n" for name in files)
    lexer = find_lexer_class_for_filename(path.name.replace(".inc", ".hpp"))
    return f"{heading}`````{lexer.aliases[0] if lexer else 'text'}\n{path.read_text()}`````\n"


def with_site_links(path: Path, waiting: list[Path]) -> str:
    """The path's page. The targets of its links are added to `waiting`."""
    if path.is_file() and path.suffix != ".md":
        return markdown_of(path)

    def relink(link: re.Match[str]) -> str:
        target = ((path if path.is_dir() else path.parent) / link[0]).resolve()
        if not (target.exists() and target.is_relative_to(ROOT)):
            sys.exit(f"error: {path} links to {link[0]}, which is not in the repository.")
        waiting.append(target)
        return os.path.relpath(page_of(target), Path(page_of(path)).parent)

    return LINK.sub(relink, markdown_of(path))


def without_escaped_bars(markdown: str) -> str:
    """In a table's code, git hosts need `\\|`, whose backslash the site would show."""
    return re.sub(r"^\|.*", lambda row: row[0].replace(r"\|", "|"), markdown, flags=re.MULTILINE)


def main() -> None:
    shutil.rmtree(PAGES, ignore_errors=True)
    shutil.copytree(DOCS, PAGES, ignore=shutil.ignore_patterns("*.md", "requirements.txt"))
    waiting = [ROOT / "README.md", *DOCS.rglob("*.md")]
    while waiting:
        path = waiting.pop()
        page = PAGES / page_of(path)
        if not page.exists():
            page.parent.mkdir(parents=True, exist_ok=True)
            page.write_text(without_escaped_bars(with_site_links(path, waiting)))


if __name__ == "__main__":
    main()
