"""Packs a build for a GPU host that has no network.

gpu_bundle.py ENVIRONMENT BUILD ARCHIVE [PYTHON]

PYTHON has the packages that define the published networks. Without it, the bundle has neither those
nor compiled kernels.
"""

import os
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
    "python/tilewise/_engine.abi3.so",
    "lib/libtilewise_cuda.so",
]
# They are in the environment.
MPI_BINARIES = ["bin/mpirun", "bin/prterun", "bin/prte", "lib/libmpi.so.40"]
MPI_FOLDERS = ["share/openmpi", "share/prte", "share/pmix"]
NETWORK_PACKAGES = "monai dynamic_network_architectures timm einops neuralop tensorly tltorch"
ARCHITECTURES = ["80", "90"]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def libraries_of(program: Path, environment: Path) -> dict[str, Path]:
    """The C library and CUDA's are the host's own."""
    found = re.findall(r"(\S+) => (/.*) \(0x", output_of("ldd", program))
    return {
        name: Path(path) for name, path in found if Path(path).resolve().is_relative_to(environment)
    }


def set_search_path(binary: Path, libraries: Path) -> None:
    """The build's has the build host's folders, and an empty one, which means the working one."""
    if re.search(r"\(R(UN)?PATH\)", output_of("readelf", "-d", binary)):
        path = f"$ORIGIN/{os.path.relpath(libraries, binary.parent)}".removesuffix("/.")
        with tempfile.NamedTemporaryFile("w") as script:
            script.write('file(RPATH_SET FILE "${binary}" NEW_RPATH "${path}")')
            script.flush()
            output_of("cmake", f"-Dbinary={binary}", f"-Dpath={path}", "-P", script.name)


def add_networks(python: Path, folder: Path) -> None:
    code = "import importlib.util as u, sys\nfor x in sys.argv[1:]: print(u.find_spec(x).origin)"
    for origin in output_of(python, "-c", code, *NETWORK_PACKAGES.split()).splitlines():
        package = Path(origin).parent
        unneeded = shutil.ignore_patterns("__pycache__", "*.pt", "*.txt", "*.npy", "tests")
        shutil.copytree(package, folder / "networks" / package.name, ignore=unneeded)


def add_kernels(build: Path, folder: Path) -> None:
    """Runs the reference checks on a GPU that computes nothing. They fail, but fill the cache."""
    for architecture in ARCHITECTURES:
        idle = {"FAULT": "idle", "ARCHITECTURE": architecture}
        variables = {f"TILEWISE_EMULATED_{name}": value for name, value in idle.items()}
        variables["LD_PRELOAD"] = str(build / "lib/libtilewise_idle_gpu.so")
        variables["TILEWISE_CACHE"] = str(folder / "cache")
        with tempfile.TemporaryDirectory() as logs:
            line = [sys.executable, "-B", f"{ROOT}/bench/check.py", "reference", "--minutes=120"]
            subprocess.run(
                [*line, f"--logs={logs}", "--scale=1"],
                env=os.environ | variables,
                stdout=subprocess.DEVNULL,
            )
    if not any((folder / "cache/kernels").glob("*")):
        sys.exit("error: no kernel has been compiled. Run 'tilewise doctor'.")


def gather(environment: Path, build: Path, folder: Path) -> None:
    files = {name: build / name for name in PROGRAMS} | {
        name: environment / name for name in MPI_BINARIES
    }
    for program in list(files.values()):
        files |= {f"lib/{name}": path for name, path in libraries_of(program, environment).items()}
    compiled = shutil.ignore_patterns("__pycache__", "*.so")
    shutil.copytree(build / "python", folder / "python", ignore=compiled)
    for name, source in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, folder / name)
        # Tilewise's own binaries keep their symbols, for backtraces.
        level = "--strip-debug" if name in PROGRAMS else "--strip-unneeded"
        output_of("strip", level, folder / name)
        set_search_path(folder / name, folder / "lib")
    for name in MPI_FOLDERS:
        if (environment / name).exists():
            shutil.copytree(environment / name, folder / name, ignore=shutil.ignore_patterns("rst"))
    shutil.copytree(ROOT / "tools/bundle", folder, dirs_exist_ok=True)
    shutil.copytree(ROOT / "bench", folder / "bench", ignore=shutil.ignore_patterns("*pp", "__*"))
    shutil.copy(ROOT / "LICENSE", folder)


def main(environment: Path, build: Path, archive: Path, python: Path | None = None) -> None:
    if not (build / PROGRAMS[-1]).exists():
        sys.exit("error: the build has no CUDA back end. docs/guides/gpu.md says what that needs.")
    with tempfile.TemporaryDirectory() as scratch:
        gather(environment.resolve(), build, Path(scratch, "tilewise-gpu"))
        if python:
            add_networks(python, Path(scratch, "tilewise-gpu"))
            add_kernels(build, Path(scratch, "tilewise-gpu"))
        packing = ["--sort=name", "--use-compress-program=xz -T0 --x86 --lzma2=preset=9"]
        output_of("tar", "-cf", archive.resolve(), *packing, "-C", scratch, "tilewise-gpu")
    size = archive.stat().st_size
    print(f"{archive}: {size / (1 << 20):.1f} MiB")
    if size >= LIMIT:
        sys.exit(f"error: the bundle passes its limit of {LIMIT >> 20} MiB.")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
