"""What binutils and the dynamic linker say of a binary."""

import re
import subprocess
from pathlib import Path


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def libraries_of(binary: Path) -> dict[str, Path]:
    """All that it loads, by the names that they are asked for under."""
    found = re.findall(r"(\S+) => (/.*) \(0x", output_of("ldd", binary))
    return {name: Path(path).resolve() for name, path in found}


def needed_by(binary: Path) -> list[str]:
    return re.findall(r"\(NEEDED\).*\[(.*)\]", output_of("readelf", "--dynamic", binary))


def exports_of(binary: Path) -> set[str]:
    listed = output_of("nm", "--dynamic", "--defined-only", binary)
    # Kind A marks the name of a symbol version.
    return set(re.findall(r"^\w+ [^A] ([^@\n]+)", listed, re.MULTILINE))


def versions_needed_by(binary: Path, library: str) -> list[tuple[int, int]]:
    listed = output_of("readelf", "--version-info", binary)
    return [(int(a), int(b)) for a, b in re.findall(rf"Name: {library}_(\d+)\.(\d+)", listed)]
