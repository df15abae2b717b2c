"""Each way to install gives something that trains, after its checkout has been moved away."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from driver import ROOT, launch, opt_in, output_of
from manual import blocks, follow

whole_build = opt_in("TILEWISE_TEST_PACKAGES", "the time for a whole build")
HOURS = 2 * 3600
SCRIPT = """
import numpy as np, tilewise as tw, tilewise.lbann as lbann
x = np.random.default_rng(0).normal(size=(2, 1, 8, 8, 8))
model = tw.models.unet3d(x.shape[1:], 2, (4, 8), split={"depth": 2})
losses = model.fit(x, x > 0, loss="dice", optimizer=tw.Adam(0.02), epochs=10).losses
assert losses[-1] < 0.7 * losses[0]
model.save("saved")
if tw.rank() == 0:
    np.save("x.npy", x)
    print("FILES", tw.__file__, lbann.lbann_exe())
"""


def succeed(*command):
    return output_of(launch(command, HOURS))


@pytest.fixture
def checkout(monkeypatch):
    """A repository of the working tree. Its builds may take objects from the compiler's cache."""
    files = succeed("git", "-C", ROOT, "ls-files", "-co", "--exclude-standard").splitlines()
    for file in (file for file in files if (ROOT / file).exists()):
        Path("checkout", file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / file, Path("checkout", file))
    git = ["git", "-C", "checkout", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in ("init", "add .", "commit -m all"):
        succeed(*git, *command.split())
    Path("temporary").mkdir()
    monkeypatch.delenv("PYTHONPATH")
    others = [folder for folder in os.get_exec_path() if not Path(folder, "tilewise").exists()]
    for name, value in {
        "PATH": ":".join(others),
        "TMPDIR": Path("temporary").absolute(),
        "MAMBA_ROOT_PREFIX": Path("mamba").absolute(),
        "CCACHE_DIR": succeed("ccache", "--get-config", "cache_dir").strip(),
        "CCACHE_BASEDIR": Path.cwd(),
        "CCACHE_NOHASHDIR": 1,
        "CMAKE_BUILD_PARALLEL_LEVEL": min(len(os.sched_getaffinity(0)), 16),
    }.items():
        monkeypatch.setenv(name, str(value))
    return Path("checkout").absolute()


@pytest.fixture
def with_the_environments_libraries(monkeypatch):
    for name, value in {
        "CONDA_PREFIX": sys.prefix,
        "CMAKE_PREFIX_PATH": sys.prefix,
        "CC": f"{sys.prefix}/bin/cc",
        "CXX": f"{sys.prefix}/bin/c++",
        "CMAKE_CXX_COMPILER_LAUNCHER": "ccache",
    }.items():
        monkeypatch.setenv(name, value)


def leave_the_environment(monkeypatch):
    own = [folder for folder in os.get_exec_path() if not folder.startswith(sys.prefix)]
    monkeypatch.setenv("PATH", ":".join(own))


def type_in(checkout, heading):
    ((_, _, commands),) = blocks("docs/getting-started/install.md", heading)
    succeed("bash", "-ec", f'cd "$0"; {commands}', checkout)


def assert_trains(checkout, prefix, *environment):
    checkout.rename("moved")
    Path("work").mkdir()
    os.chdir("work")
    path = ["env", f"PATH={prefix}/bin:{os.environ['PATH']}"]
    mpirun = [*(environment or path), "mpirun", "-n", 2]
    found = re.search(r"FILES (.*) (.*)", succeed(*mpirun, "python", "-c", SCRIPT))
    assert all(Path(file).is_relative_to(prefix) for file in found.groups())
    succeed(*mpirun, "tilewise", "predict", "--checkpoint=saved", "--input=x.npy", "--output=y.npy")
    experiment = f"--prototext={ROOT}/examples/unet3d/unet3d.prototext"
    succeed(sys.executable, ROOT / "examples/unet3d/make_volumes.py")
    succeed(*mpirun, "tilewise", experiment, "--num_epochs=1", "--data_reader_fraction=0.125")


@whole_build
@pytest.mark.parametrize("source", ["sdist", "git"])
def test_pip_builds_in_a_bare_environment(source, checkout, monkeypatch):
    venv = Path("venv").absolute()
    succeed(sys.executable, "-m", "venv", venv)
    if source == "git":
        package = f"git+{checkout.as_uri()}"
    else:
        succeed(sys.executable, "-m", "build", "--sdist", "--no-isolation", "-o", "dist", checkout)
        (package,) = Path("dist").iterdir()
    leave_the_environment(monkeypatch)
    succeed(venv / "bin/pip", "install", package, "mpich")
    assert next(venv.glob("lib/*/site-packages/tilewise/py.typed"))
    assert_trains(checkout, venv)


@whole_build
def test_the_conda_package(checkout, monkeypatch):
    leave_the_environment(monkeypatch)
    type_in(checkout, "As a conda package")
    prefix = Path("mamba/envs/tilewise").absolute()
    assert_trains(checkout, prefix, "micromamba", "run", "--name", "tilewise")


@whole_build
def test_plain_cmake(checkout, with_the_environments_libraries, monkeypatch):
    monkeypatch.setenv("HOME", os.getcwd())
    type_in(checkout, "With a site's own libraries")
    checkout.rename("moved")
    build = ["-S", "moved/examples/library", "-B", "line", "-DCMAKE_PREFIX_PATH=~/tilewise"]
    succeed("cmake", *build)
    succeed("cmake", "--build", "line")
    assert succeed("mpirun", "-n", 2, "line/train") == "slope 3, at -1: -2\n"
    assert "moved" not in succeed("ldd", "tilewise/bin/tilewise", "line/train")


def test_a_program_against_the_installed_library():
    printed = follow("docs/reference/library.md")
    assert "slope 3, at -1: -2\n" in printed
    assert "On 3 rank(s), the gradients are off by at most" in printed
    assert "On 1 rank(s)" in succeed("build/library/function")
    headers = Path("build/library/CMakeFiles/function.dir/function.cpp.o.d").read_text()
    assert "engine/function.hpp" in headers
    assert "protobuf" not in headers
    assert str(ROOT) not in succeed("ldd", "build/library/train")
