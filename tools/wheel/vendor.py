"""Bundles the environment's libraries, where nothing else in a process can clash with them.

auditwheel would rename just the files, and would not bundle the C++ library. But PyTorch loads
libraries into the global scope, and C++'s unique symbols are shared from any scope. So each symbol
gets a prefix too.
"""

import io
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from elftools.elf.elffile import ELFFile
from elftools.elf.hash import ELFHashTable

from elf import exports_of, libraries_of, needed_by, output_of

PREFIX = "tw_"
# What Python and Tilewise look up by name.
ENTRY_POINTS = re.compile(r"PyInit_\w+|tilewise_\w+")
# Old systems' copies lack its half-precision arithmetic. But a process must have one unwinder, so
# that part still comes from the system's.
GCC_RUNTIME = "libgcc_s.so.1"
UNWINDER = re.compile(r"_Unwind_\w+|__gcc_personality_v0|__(de)?register_frame\w*")
NEW_VERSIONS = re.compile(rb"(?<=\0)(?:GLIBCXX_|CXXABI_|GCC_\d\d)[\w.]*")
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


def rename_symbols(binary: Path, symbols: Iterable[str]) -> None:
    with tempfile.NamedTemporaryFile("w") as table:
        table.writelines(f"{symbol} {PREFIX}{symbol}\n" for symbol in symbols)
        table.flush()
        output_of("patchelf", "--rename-dynamic-symbols", table.name, binary)


def rename_versions(binary: Path) -> None:
    """In lower case, so that auditwheel does not take them for needs of the system's libraries."""
    data = bytearray(binary.read_bytes())
    elf = ELFFile(io.BytesIO(data))
    names = elf.get_section_by_name(".dynstr")
    tables = [x for x in elf.iter_sections() if x.name in (".gnu.version_d", ".gnu.version_r")]
    for old in set(NEW_VERSIONS.findall(names.data())):
        hashes = [ELFHashTable.elf_hash(x).to_bytes(4, sys.byteorder) for x in (old, old.lower())]
        edits = [(names, old + b"\0", old.lower() + b"\0"), *((x, *hashes) for x in tables)]
        for section, before, after in edits:
            part = slice(section["sh_offset"], section["sh_offset"] + section["sh_size"])
            data[part] = data[part].replace(before, after)
    binary.write_bytes(data)


def relink(binary: Path, names: dict[str, str], folder: Path) -> None:
    """Makes it load from `folder`, by the libraries' new names."""
    needed = needed_by(binary)
    path = f"$ORIGIN/{os.path.relpath(folder, binary.parent)}".removesuffix("/.")
    output_of("patchelf", "--force-rpath", "--set-rpath", path, binary)
    edits = [word for x in needed if x in names for word in ("--replace-needed", x, names[x])]
    if binary.name in names.values():
        edits += ["--set-soname", binary.name]
    output_of("patchelf", *edits, binary)
    if GCC_RUNTIME in needed:
        output_of("patchelf", "--add-needed", GCC_RUNTIME, binary)


def vendor_libraries(binaries: list[Path], folder: Path, environment: Path) -> dict[Path, Path]:
    """Changes `binaries` to load copies in `folder`. Returns the copy of each original."""
    loaded = {name: path for binary in binaries for name, path in libraries_of(binary).items()}
    del loaded[OPENMP], loaded["libtilewise.so"]
    private = {name: path for name, path in loaded.items() if path.is_relative_to(environment)}
    names = {name: name.replace("lib", f"lib{PREFIX}", 1) for name in private}
    copies = {path: folder / names[name] for name, path in private.items()}
    # Under the shorter name, the environment has LLVM's runtime.
    (openmp,) = environment.glob(f"lib/{OPENMP}.*")
    for library, copy in (*copies.items(), (openmp, folder / OPENMP)):
        copy_library(library, copy)
    output_of("patchelf", "--remove-rpath", folder / OPENMP)

    changed = [*binaries, *copies.values()]
    system = [path for name, path in loaded.items() if name not in private]
    symbols = set().union(*map(exports_of, changed)).difference(*map(exports_of, system))
    unwinder = {x for x in symbols if UNWINDER.fullmatch(x)}
    symbols -= unwinder | {x for x in symbols if ENTRY_POINTS.fullmatch(x)}
    rename_symbols(folder / names[GCC_RUNTIME], unwinder)
    for binary in changed:
        rename_versions(binary)
        relink(binary, names, folder)
        rename_symbols(binary, symbols)
    return copies | {openmp: folder / OPENMP}
