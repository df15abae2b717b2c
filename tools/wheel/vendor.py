"""Bundles the environment's libraries, where nothing else in a process can clash with them.

auditwheel would rename just the files, and would not bundle the C++ library. But PyTorch loads
libraries into the global scope, and C++'s unique symbols are shared from any scope. So each symbol
gets a prefix too.
"""

import os
import re
import shutil
import tempfile
from pathlib import Path

from elf import exports_of, libraries_of, needed_by, output_of

PREFIX = "tw_"
# What Python and Tilewise look up by name.
ENTRY_POINTS = re.compile(r"PyInit_\w+|tilewise_\w+")
# A process has one unwinder, which is the system's.
UNWINDER = "libgcc_s.so.1"
# It keeps its name and symbols, which PyPI's PyTorch also uses. Whichever is imported first loads
# the one thread pool for both. With two, each would spin on the cores that the other needs.
OPENMP = "libgomp.so.1"


def write_empty_tables(library: Path, copy: Path) -> None:
    """ICU's 13 MB of locales come with the network code of HDF5 and NetCDF, which never runs."""
    with tempfile.NamedTemporaryFile("w", suffix=".c") as source:
        (table,) = (name for name in exports_of(library) if name.startswith("icudt"))
        source.write(f"const char {table}[64] = {{0}};\n")
        source.flush()
        output_of("cc", "-shared", "-fPIC", "-nostdlib", source.name, "-o", copy)


def copy_library(library: Path, copy: Path) -> None:
    if library.name.startswith("libicudata."):
        write_empty_tables(library, copy)
    else:
        shutil.copy(library, copy)
    output_of("strip", "--strip-unneeded", copy)


def vendor_libraries(binaries: list[Path], folder: Path, environment: Path) -> dict[Path, Path]:
    """Changes `binaries` to load copies in `folder`. Returns the copy of each original."""
    loaded = {name: path for binary in binaries for name, path in libraries_of(binary).items()}
    outside = [
        path
        for name, path in loaded.items()
        if name == UNWINDER or not (path.is_relative_to(environment) or name.startswith("libtile"))
    ]
    private = {
        name: path
        for name, path in loaded.items()
        if path.is_relative_to(environment) and name not in (UNWINDER, OPENMP)
    }
    names = {name: name.replace("lib", f"lib{PREFIX}", 1) for name in private}
    copies = {path: folder / names[name] for name, path in private.items()}
    for library, copy in copies.items():
        copy_library(library, copy)
    changed = [*binaries, *copies.values()]

    # Under that name, the environment has LLVM's runtime.
    (openmp,) = environment.glob(f"lib/{OPENMP}.*")
    copy_library(openmp, folder / OPENMP)
    output_of("patchelf", "--remove-rpath", folder / OPENMP)

    symbols = set().union(*map(exports_of, changed)).difference(*map(exports_of, outside))
    with tempfile.NamedTemporaryFile("w") as table:
        table.writelines(f"{x} {PREFIX}{x}\n" for x in symbols if not ENTRY_POINTS.fullmatch(x))
        table.flush()
        for binary in changed:
            edits = [x for old in needed_by(binary) if old in names
                     for x in ("--replace-needed", old, names[old])]  # fmt: skip
            if binary in copies.values():
                edits += ["--set-soname", binary.name]
            path = f"$ORIGIN/{os.path.relpath(folder, binary.parent)}".removesuffix("/.")
            output_of("patchelf", "--force-rpath", "--set-rpath", path, binary)
            output_of("patchelf", *edits, "--rename-dynamic-symbols", table.name, binary)
    return copies | {openmp: folder / OPENMP}
