"""Packs a build for a GPU host that has no network: gpu_bundle.py ENVIRONMENT BUILD ARCHIVE."""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LIMIT = 48 << 20
PROGRAMS = [
    "bin/tilewise",
    "bin/tilewise_tests",
    "bin/tilewise_bench",
    "lib/libtilewise.so",
    "lib/libtilewise_cuda.so",
]
# They are in the environment.
LAUNCHERS = ["bin/mpirun", "bin/prterun", "bin/prte"]
MPI_FOLDERS = ["share/openmpi", "share/prte", "share/pmix"]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def libraries_of(program: Path, environment: Path) -> dict[str, Path]:
    """The C library and CUDA's are the host's own."""
    found = re.findall(r"(\S+) => (/.*) \(0x", output_of("ldd", program))
    return {
        name: Path(path) for name, path in found if Path(path).resolve().is_relative_to(environment)
    }


def gather(environment: Path, build: Path, folder: Path) -> None:
    files = {name: build / name for name in PROGRAMS} | {
        name: environment / name for name in LAUNCHERS
    }
    for program in list(files.values()):
        files |= {f"lib/{name}": path for name, path in libraries_of(program, environment).items()}
    for name, source in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, folder / name)
        output_of("strip", "--strip-debug", folder / name)
    for name in MPI_FOLDERS:
        if (environment / name).exists():
            shutil.copytree(environment / name, folder / name, ignore=shutil.ignore_patterns("rst"))
    shutil.copytree(ROOT / "tools/bundle", folder, dirs_exist_ok=True)
    shutil.copytree(ROOT / "bench", folder / "bench", ignore=shutil.ignore_patterns("*pp", "__*"))
    shutil.copy(ROOT / "LICENSE", folder)


def main(environment: Path, build: Path, archive: Path) -> None:
    if not (build / PROGRAMS[-1]).exists():
        sys.exit("error: the build has no CUDA back end. docs/gpu.md says what that needs.")
    with tempfile.TemporaryDirectory() as scratch:
        gather(environment.resolve(), build, Path(scratch, "tilewise-gpu"))
        packing = ["--use-compress-program=xz -T0 --x86 --lzma2=preset=6", "-C", scratch]
        output_of("tar", "-cf", archive.resolve(), *packing, "tilewise-gpu")
    size = archive.stat().st_size
    print(f"{archive}: {size / (1 << 20):.1f} MiB")
    if size >= LIMIT:
        sys.exit(f"error: the bundle passes its limit of {LIMIT >> 20} MiB.")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
