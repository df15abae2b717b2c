"""`python -m tilewise.lbann script.py`: runs a script in which `import lbann` finds Tilewise."""

import itertools
import os
import shlex
import sys

from tilewise.lbann import aliases
from tilewise.lbann.launcher import overrides


def interpreter_options() -> list[str]:
    """What came before `-m tilewise.lbann`, such as -u."""
    *words, last = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    # Python also takes -um NAME and -mNAME.
    *words, last = filter(None, [*words, last.removesuffix(aliases.PACKAGE)])
    return words if last == "-m" else [*words, last.removesuffix("m")]


def main() -> None:
    flags = list(
        itertools.takewhile(lambda word: word.startswith("--") or word == "-h", sys.argv[1:])
    )
    command = sys.argv[1 + len(flags) :]
    parser = overrides.make_parser()
    parser.parse_known_args(flags)
    if not command:
        parser.error("name a script")
    if flags and not command[0].startswith("-") and not os.path.exists(command[0]):
        parser.error(f"there is no script '{command[0]}'. Write flags before it as --name=value")
    if flags:
        os.environ[overrides.VARIABLE] = shlex.join([*overrides.given(), *flags])
    folders = (aliases.SEARCH_PATH, os.environ.get("PYTHONPATH"))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    # A new interpreter gives the script Python's own argv, path, tracebacks and exit status.
    os.execv(sys.executable, [sys.executable, *interpreter_options(), *command])


if __name__ == "__main__":
    main()
