"""Flags from before a script's name, which replace what the script asks of each job."""

import os
import shlex
from argparse import ArgumentParser
from typing import Any

VARIABLE = "TILEWISE_LBANN_FLAGS"
RESOURCE_FLAGS: dict[str, tuple[type, str]] = {
    "nodes": (int, "how many hosts"),
    "procs_per_node": (int, "ranks on each host"),
    "partition": (str, "Slurm's partition"),
    "account": (str, "Slurm's account"),
    "reservation": (str, "Slurm's reservation"),
    "time_limit": (int, "in minutes"),
}
SCHEDULER_HELP = "slurm, or mpi for an MPI's own launcher"


def add_resource_flags(parser: ArgumentParser) -> None:
    for name, (kind, meaning) in RESOURCE_FLAGS.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=kind, help=meaning)


def make_parser() -> ArgumentParser:
    parser = ArgumentParser(
        "python -m tilewise.lbann",
        usage="%(prog)s [--FLAG=VALUE ...] (SCRIPT | -m MODULE) [ARGUMENT ...]",
        description="Runs a script of LBANN's on Tilewise. These flags replace its own settings.",
        epilog="Any other flag, such as --split=depth=2, is passed to the tilewise program.",
        allow_abbrev=False,
    )
    add_resource_flags(parser)
    parser.add_argument("--scheduler", help=SCHEDULER_HELP)
    return parser


def given() -> list[str]:
    return shlex.split(os.environ.get(VARIABLE, ""))


def settings() -> dict[str, Any]:
    """Arguments of `make_batch_script`."""
    known, _ = make_parser().parse_known_args(given())
    return {name: value for name, value in vars(known).items() if value is not None}


def program_flags() -> list[str]:
    return make_parser().parse_known_args(given())[1]


def without(words: list[str], names: set[str]) -> list[str]:
    """Removes the named flags and their values from a command line."""
    return [
        word
        for before, word in zip(["", *words], words, strict=False)
        if word.partition("=")[0] not in names and (before not in names or word.startswith("-"))
    ]


def with_program_flags(words: list[str]) -> list[str]:
    """Adds the flags for `tilewise` to its command line, in place of any of the same name."""
    flags = program_flags()
    return without(words, {flag.partition("=")[0] for flag in flags}) + flags
