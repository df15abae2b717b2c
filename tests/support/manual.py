"""Follows the manual as a reader would, in the working directory."""

import os
import re
import shutil
import sys
from pathlib import Path

from driver import ROOT, launch, output_of

IN_DOCS = [str(page.relative_to(ROOT)) for page in sorted(ROOT.glob("docs/**/*.md"))]
PAGES = ["README.md", "CONTRIBUTING.md", *IN_DOCS]
# The start of a block, and why it is left out.
NOT_RUN = {
    "./run wheel\npip install build/wheel/*.whl torch": "tests/wheel has it",
    "tilewise train --prototext=FILE --device=gpu": "it needs a GPU",
    "tar xf tilewise-gpu": "it needs a GPU",
}
# The tests have their environment already.
RUN = 'shift; exec "${@/#build\\/release/$BUILD}"'
# FLAGS shortens training.
TILEWISE = '[ "$1" != train ] || set -- "$@" $FLAGS; exec "$BUILD/bin/tilewise" "$@"'
SHELL = """
def _shell(text):
    import os, pathlib, subprocess, sys
    sys.stdout.flush()
    note = pathlib.Path.home() / "folder.txt"
    subprocess.run(["bash", "-ec", text + 'pwd > "$0"', note], check=True)
    os.chdir(note.read_text().strip())
"""


def blocks(page, heading=""):
    """The language, title and text of each block of a page, or of one of its sections."""
    text = (ROOT / page).read_text()
    if heading:
        text = text.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r'^```(\w*)(?: title="(.*?)")?\n(.*?)^```$', text, re.MULTILINE | re.DOTALL)


def write_script(path, text):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(f"#!/bin/bash\n{text}\n")
    Path(path).chmod(0o755)


def is_in_the_repository(title):
    return title.split("/")[0] in ("examples", "python", "src")


def steps(page):
    """A block with a title shows a file of the repository, or one to save, and is not typed."""
    return [
        (language, text)
        for language, title, text in blocks(page)
        if language in ("sh", "python") and not title and not text.startswith(tuple(NOT_RUN))
    ]


def follow(page, flags="", ranks=1):
    """Runs a page's commands and code in order, as one script. It returns what they print.

    Programs in ./bin stand in for those on the PATH. A notice that PyTorch runs part of a compiled
    module is an error.
    """
    for folder in ("examples", "bench"):
        shutil.copytree(ROOT / folder, folder, dirs_exist_ok=True)
    Path("build").mkdir(exist_ok=True)
    write_script("run", RUN)
    if flags:
        write_script("bin/tilewise", TILEWISE)
    for _, title, text in blocks(page):
        if title and not is_in_the_repository(title):
            Path(title).parent.mkdir(exist_ok=True)
            Path(title).write_text(text)
    parts = [text if kind == "python" else f"_shell({text!r})" for kind, text in steps(page)]
    assert parts
    Path("page.py").write_text("\n".join([SHELL, *parts]))
    settings = {
        "HOME": os.getcwd(),
        "FLAGS": flags,
        "BUILD": Path(shutil.which("tilewise")).parents[1],
        "PATH": f"{os.getcwd()}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PYTHONWARNINGS": "error:PyTorch runs part of",
    }
    launcher = ["mpirun", "-n", ranks] if ranks > 1 else []
    variables = (f"{name}={value}" for name, value in settings.items())
    return output_of(launch(["env", *variables, *launcher, sys.executable, "page.py"]))
