"""Includes point one way, as the manual shows, and each type has one definition."""

import re
from collections import defaultdict

from driver import ROOT

BUILDS_ON = {
    "base": [],
    "geometry": ["base"],
    "scalar": ["base"],
    "ir": ["geometry"],
    "ops": ["ir", "scalar"],
    "transforms": ["ops"],
    "device": ["base"],
    "cuda": ["device"],
    "comm": ["geometry", "device"],
    "backend": ["ops", "device"],
    "compiler": ["backend"],
    "runtime": ["compiler", "comm"],
    "planner": ["compiler"],
    "engine": ["transforms", "planner", "runtime"],
    "io": ["comm", "scalar"],
    "schema": ["base"],
    "data": ["io", "schema"],
    "inference": ["engine", "data"],
    "train": ["engine", "data"],
    "lbann": ["train"],
    "commands": ["lbann", "inference"],
    "api": ["commands"],
    "cli": ["commands"],
}
# Concrete back ends and communicators, and the libraries behind them.
PRIVATE = {
    "backend/cpu/": (
        "backend/cpu/",
        "engine/",
        "cli/",
        "inference/blender.cpp",
        "inference/half_sums.cpp",
    ),
    "backend/gpu/": ("backend/gpu/", "engine/"),
    "cu": ("cuda/",),
    "nccl.h": ("cuda/",),
    "nvrtc.h": ("cuda/",),
    "comm/gpu": ("comm/", "engine/"),
    "comm/mpi": ("comm/", "engine/", "cli/"),
    "comm/in_process": ("comm/", "engine/", "cli/"),
    "mpi.h": (),
    "comm/mpi_library": ("comm/mpi",),
    "comm/mpi_bulk": ("comm/mpi.cpp", "comm/mpi_bulk.cpp"),
    "oneapi/": ("backend/cpu/bfloat16.cpp",),
    "omp.h": ("backend/cpu/",),
    "hdf5.h": ("io/formats/hdf5.cpp",),
    **dict.fromkeys(
        ("tiffio.h", "gdcm", "NrrdIO.h", "metaImage.h", "netcdf.h"), ("io/libraries/",)
    ),
    "google/": ("schema/",),
    "CLI/": ("commands/options.cpp",),
}


def visible_from(folder):
    return {folder}.union(*map(visible_from, BUILDS_ON[folder]))


def test_includes_follow_the_layers_of_the_design():
    sources = [p for p in (ROOT / "src").rglob("*.*") if not p.name.endswith("_test.cpp")]
    assert len(sources) > 100
    faults = []
    for path in sources:
        name = path.relative_to(ROOT / "src").as_posix()
        for quote, header in re.findall(r'#include (["<])(.*)[">]', path.read_text()):
            folder = header.replace("proto/", "schema/").split("/")[0]
            climbs = quote == '"' and folder not in visible_from(name.split("/")[0])
            leaks = any(
                header.startswith(p) and not name.startswith(users) for p, users in PRIVATE.items()
            )
            if climbs or leaks:
                faults.append((name, header))
    assert faults == []


def test_the_manual_shows_those_layers():
    page = (
        (ROOT / "docs/internals/architecture.md")
        .read_text()
        .split("## Folders")[1]
        .split("\n## ")[0]
    )
    rows = re.findall(r"^\| `(\w+)` \|.*\|(.*)\|$", page, re.MULTILINE)
    assert {folder: re.findall(r"\w+", below) for folder, below in rows} == BUILDS_ON
    assert {path.name for path in (ROOT / "src").iterdir()} == set(BUILDS_ON)


def test_no_two_types_share_a_name():
    """The linker would give both the destructor of one."""
    definition = r"(?:template <.+> )?(?:struct|class|enum class) (\w+)(?: final)?(?: : .*)? \{"
    files = defaultdict(list)
    for path in (ROOT / "src").rglob("*.[ch]pp"):
        scopes = []
        for line in path.read_text().splitlines():
            if opening := re.match(r"namespace ?([\w:]*) \{", line):
                scopes.append(opening[1])
            elif line.startswith("}  // namespace"):
                scopes.pop()
            elif (found := re.match(definition, line)) and "" not in scopes:
                files["::".join([*scopes, found[1]])].append(path.name)
    assert len(files) > 100
    assert {name: paths for name, paths in files.items() if len(paths) > 1} == {}
