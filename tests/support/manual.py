"""Follows the manual as a reader would, in the working directory."""

import os
import re
import shutil
import sys
from pathlib import Path

from driver import ROOT, launch, output_of

PAGES = ["README.md", *(str(page.relative_to(ROOT)) for page in sorted(ROOT.glob("docs/**/*.md")))]
# The start of a block, and why it is left out.
NOT_RUN = {
    "./run demo": "test_examples.py has the demo, and the other command is this one",
    "./run exec tilewise train --prototext=FILE --device=gpu": "it needs a GPU",
    "tar xf tilewise-gpu": "it needs a GPU",
}
# The tests have their environment already. FLAGS shortens training.
RUN = """#!/bin/bash
shift
case $* in *"tilewise train"*) set -- "$@" $FLAGS ;; esac
exec "${@/#build\\/release/$BUILD}"
"""
SHELL = """
def _shell(text):
    import os, pathlib, subprocess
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


def steps(page):
    """A block with a title shows a file, and is not typed."""
    return [
        (language, text)
        for language, title, text in blocks(page)
        if language in ("sh", "python") and not title and not text.startswith(tuple(NOT_RUN))
    ]


def follow(page, flags="", ranks=1):
    """Runs a page's commands and code in order, as one script. It returns what they print."""
    for folder in ("examples", "bench"):
        shutil.copytree(ROOT / folder, folder, dirs_exist_ok=True)
    Path("build").mkdir(exist_ok=True)
    Path("run").write_text(RUN)
    Path("run").chmod(0o755)
    parts = [text if kind == "python" else f"_shell({text!r})" for kind, text in steps(page)]
    assert parts
    Path("page.py").write_text("\n".join([SHELL, *parts]))
    settings = {
        "HOME": os.getcwd(),
        "FLAGS": flags,
        "BUILD": Path(shutil.which("tilewise")).parents[1],
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }
    launcher = ["mpirun", "-n", ranks] if ranks > 1 else []
    variables = (f"{name}={value}" for name, value in settings.items())
    return output_of(launch(["env", *variables, *launcher, sys.executable, "page.py"]))
