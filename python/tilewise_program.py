"""The `tilewise` command of a wheel. It becomes the program, without importing the package."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.environ.setdefault("TILEWISE_PYTHON", sys.executable)
    program = str(Path(__file__).parent / "tilewise/bin/tilewise")
    os.execv(program, [program, *sys.argv[1:]])
