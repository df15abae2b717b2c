"""A virtual environment with the wheel and PyPI's packages, and nothing of the checkout's."""

import os
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest
from driver import ROOT, launch, output_of


def environment_with(folder, wheel, *packages):
    output_of(launch([sys.executable, "-m", "venv", "--without-pip", folder]))
    # PyTorch is too large to install twice.
    (site,) = folder.glob("lib/python3.??/site-packages")
    (site / "pytorch.pth").write_text(sysconfig.get_path("purelib"))
    pip = ["env", "-u", "PYTHONPATH", sys.executable, "-m", "pip", "--python", folder]
    output_of(launch([*pip, "install", "--no-compile", f"{wheel}[torch]", *packages]))
    return folder


@pytest.fixture(scope="session")
def wheel():
    (file,) = (ROOT / "build/wheel").glob("*.whl")
    return file


@pytest.fixture(scope="session")
def without_mpi(wheel, tmp_path_factory):
    return environment_with(tmp_path_factory.mktemp("venv"), wheel, "h5py", "nibabel", "tifffile")


@pytest.fixture(scope="session")
def with_mpich(wheel, tmp_path_factory):
    return environment_with(tmp_path_factory.mktemp("venv"), wheel, "mpich", "mpi4py")


@pytest.fixture(scope="session")
def open_mpi():
    return Path(shutil.which("mpirun"))


@pytest.fixture
def bare():
    """Runs a command of a virtual environment, with no other program on the PATH."""

    def run(environment, *command, **variables):
        kept = {name: value for name, value in os.environ.items() if "_MCA_" in name}
        kept |= {"OMPI_ALLOW_RUN_AS_ROOT": 1, "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1}
        kept |= {"PATH": environment / "bin", "HOME": Path.cwd(), "OMP_WAIT_POLICY": "passive"}
        settings = [f"{name}={value}" for name, value in (kept | variables).items()]
        return launch(["env", "-i", *settings, *command], 300)

    return run
