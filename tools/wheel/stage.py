"""Lays out the wheel's files from the release build: ./run exec python stage.py FOLDER"""

import platform
import shutil
import sys
import tempfile
from pathlib import Path

from elf import output_of, versions_needed_by
from licences import copy_licences
from vendor import vendor_libraries

ROOT = Path(__file__).resolve().parents[2]
# As environment.yml's sysroot.
GLIBC = (2, 28)
# Where PyPI's CUDA packages, which PyTorch brings, have their libraries.
CUDA_FOLDERS = ["cu13", "cuda_nvrtc", "cublas", "cudnn", "nccl"]


def install(package: Path) -> list[Path]:
    """Puts the program and its libraries inside the Python package, and returns the binaries."""
    with tempfile.TemporaryDirectory() as scratch:
        output_of("cmake", "--install", ROOT / "build/release", "--strip", "--prefix", scratch)
        (installed,) = Path(scratch).glob("lib/python*/site-packages/tilewise")
        shutil.move(installed, package)
        for file in (Path(scratch, "bin/tilewise"), *Path(scratch).glob("lib/*.so")):
            (package / file.parent.name).mkdir(exist_ok=True)
            shutil.move(file, package / file.parent.name)
    return [package / "bin/tilewise", *package.rglob("*.so")]


def require_old_glibc(binaries: list[Path]) -> None:
    for binary in binaries:
        if (needed := max(versions_needed_by(binary, "GLIBC"), default=GLIBC)) > GLIBC:
            sys.exit(f"error: {binary.name} needs glibc {needed}, but the wheel is for {GLIBC}.")


def main(folder: Path) -> None:
    package, environment = folder / "tilewise", Path(sys.prefix).resolve()
    binaries = install(package)
    vendored = vendor_libraries(binaries, package / "lib", environment)
    require_old_glibc([*binaries, *vendored.values()])
    if (plugin := package / "lib/libtilewise_cuda.so").exists():
        folders = ["$ORIGIN", *(f"$ORIGIN/../../nvidia/{name}/lib" for name in CUDA_FOLDERS)]
        output_of("patchelf", "--set-rpath", ":".join(folders), plugin)
    else:
        print("tilewise: this wheel is for CPUs alone: the build found no CUDA", file=sys.stderr)
    copy_licences(list(vendored), environment, folder / "licences")
    (folder / "tag").write_text(f"cp312-abi3-manylinux_{GLIBC[0]}_{GLIBC[1]}_{platform.machine()}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
