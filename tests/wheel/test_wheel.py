"""The wheel, as a user installs it."""

import json
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from driver import ROOT, assert_same_run, error_of, launch, output_of
from volumes import segmentation

TRAINING = """
import copy, torch, tilewise as tw
from torch import nn

torch.manual_seed(0)
# The middle layer's gradient is large enough for the pipelined all-reduce.
eager = nn.Sequential(
    nn.Conv3d(1, 80, 1), nn.Conv3d(80, 80, 3, padding=1), nn.InstanceNorm3d(80), nn.ReLU(),
    nn.Conv3d(80, 2, 1))
net = tw.compile(copy.deepcopy(eager), split={"depth": 2})
x = torch.randn(1, 1, 8, 8, 8)
losses = []
for module in (eager, net):
    optimizer = torch.optim.SGD(module.parameters(), 0.1)
    for step in range(5):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(module(x), (x[:, 0] > 0).long())
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
torch.testing.assert_close(losses[5:], losses[:5], rtol=1e-4, atol=0)
assert losses[-1] < 0.9 * losses[5]
files = open("/proc/self/maps").read()
loaded = [name for name in ("libmpi.so.12", "libmpi.so.40") if name in files]
print(f"{tw.ranks()} {loaded}\\n", end="")
"""


def test_it_is_small_and_needs_only_an_old_c_library(wheel):
    assert wheel.stat().st_size < 60e6
    assert "-cp312-abi3-manylinux_2_28_" in wheel.name
    verdict = " ".join(output_of(launch(["auditwheel", "show", wheel])).split())
    assert int(re.search(r'platform tag: "manylinux_2_(\d+)_', verdict)[1]) <= 28


def test_it_has_the_plug_in_and_the_licences(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    has_cuda = (ROOT / "build/release/lib/libtilewise_cuda.so").exists()
    assert ("tilewise/lib/libtilewise_cuda.so" in names) == has_cuda
    licensed = {name.split("/")[3] for name in names if "/licenses/bundled/" in name}
    assert licensed >= {"hdf5", "libgomp", "libitk", "libprotobuf", "nanobind", "onednn"}
    assert not [name for name in names if "libmpi" in name]


def test_its_libraries_share_no_symbol_with_others(without_mpi):
    (package,) = without_mpi.glob("lib/python3.??/site-packages/tilewise")
    libraries = [x for x in package.rglob("*.so*") if x.name != "libgomp.so.1"]
    listed = output_of(launch(["nm", "--dynamic", "--defined-only", *libraries]))
    symbols = re.findall(r"^\w+ [^A] (.*)", listed, re.MULTILINE)
    assert any(name.startswith("tw_H5Fopen") for name in symbols)
    others = {name for name in symbols if not name.startswith(("tw_", "tilewise_"))}
    assert others <= {"PyInit__engine", "_init", "_fini", "_end", "_edata", "__bss_start"}
    paths = output_of(launch(["readelf", "--dynamic", *libraries]))
    assert not re.search(r"PATH\).*[\[:]/", paths)


def test_it_trains_on_two_threads_and_predicts_a_scan(without_mpi, bare):
    predicting = """
import nibabel, numpy as np, tifffile
scan = np.random.default_rng(0).normal(size=(8, 10, 12)).astype("float32")
affine = np.diag([2.0, 3, 4, 1])
nibabel.save(nibabel.Nifti1Image(scan, affine), "scan.nii.gz")
tw.predict(net, "scan.nii.gz", "mask.nii.gz", classes=True)
mask = nibabel.load("mask.nii.gz")
expected = eager(torch.from_numpy(np.asarray(tw.open("scan.nii.gz"))).reshape(1, 1, 8, 10, 12))
assert (mask.get_fdata().squeeze() == expected.argmax(1)[0].numpy()).mean() > 0.995
assert (mask.affine == affine).all()
tifffile.imwrite("scan.tif", scan, compression="zlib")
assert (np.asarray(tw.open("scan.tif")).squeeze() == scan).all()
"""
    assert output_of(bare(without_mpi, "python", "-c", TRAINING + predicting)).startswith("1 []\n")


@pytest.mark.parametrize("first", ["tilewise", "torch, h5py, google.protobuf.descriptor_pool"])
def test_it_lives_beside_other_packages_in_either_order(first, without_mpi, bare):
    script = f"""
import os, sys, numpy as np
sys.setdlopenflags(os.RTLD_NOW | os.RTLD_GLOBAL)
import {first}
import h5py, torch, tilewise as tw
x = np.arange(4096, dtype="float32").reshape(1, 16, 16, 16)
with h5py.File("x.h5", "w") as file:
    file.create_dataset("x", data=x, compression="gzip")
with h5py.File("x.h5") as file:
    assert (np.asarray(tw.open("x.h5")) == file["x"][:]).all()
model = tw.models.unet3d(x.shape, 2, (4, 8), threads=2)
model.fit(x[None] / 4096, x[None] > 2000, loss="dice", optimizer=tw.Adam(0.02))
torch.set_num_threads(2)
assert (torch.ones(512, 512) @ torch.ones(512, 512) == 512).all()
for fail in (lambda: torch.ones(2) @ torch.ones(3), lambda: tw.open("no.h5")):
    try:
        fail()
    except (RuntimeError, tw.InputError):
        print("raised")
files = {{line.split()[-1] for line in open("/proc/self/maps")}}
print(sum("/libgomp" in file or "/libomp" in file for file in files), "OpenMP")
"""
    assert output_of(bare(without_mpi, "python", "-c", script)).endswith(
        "raised\n" * 2 + "1 OpenMP\n"
    )


def test_a_fork_of_a_process_that_has_trained_trains_too(without_mpi, bare):
    script = """
import multiprocessing, numpy as np, tilewise as tw
x = np.random.default_rng(0).normal(size=(1, 1, 16, 16, 16))
def train():
    model = tw.models.unet3d(x.shape[1:], 2, (8, 16), threads=2)
    model.fit(x, x > 0, loss="dice", optimizer=tw.Adam(0.02))
train()
fork = multiprocessing.get_context("fork").Process(target=train, daemon=True)
fork.start()
fork.join(60)
assert fork.exitcode == 0
train()
"""
    output_of(bare(without_mpi, "python", "-c", script))


def test_kernels_of_all_sizes_keep_the_same_threads(without_mpi, bare):
    script = """
import os, numpy as np, tilewise as tw
x = np.random.default_rng(0).normal(size=(1, 1, 16, 16, 16))
model = tw.models.unet3d(x.shape[1:], 2, (4, 8, 16), threads=6)
model.predict(x)
before = set(os.listdir("/proc/self/task"))
model.predict(x)
print(len(before), len(set(os.listdir("/proc/self/task")) - before))
"""
    threads, new = map(int, output_of(bare(without_mpi, "python", "-c", script)).split()[-2:])
    assert threads >= 6
    assert new == 0


def test_each_launcher_gets_its_own_mpi(with_mpich, open_mpi, bare):
    for launcher, library in (("mpiexec", "libmpi.so.12"), (open_mpi, "libmpi.so.40")):
        done = bare(with_mpich, launcher, "-n", 2, "python", "-c", TRAINING)
        assert output_of(done) == f"2 ['{library}']\n" * 2


def test_the_program_under_mpich_matches_one_rank(with_mpich, bare):
    Path("net.prototext").write_text(segmentation(side=24))
    train = ["tilewise", "--prototext=net.prototext", "--threads=1"]
    output_of(bare(with_mpich, *train, "--report=alone.json"))
    flags = ["--split=depth=2,filter=2", "--shard-weights", "--report=split.json"]
    output_of(bare(with_mpich, "mpiexec", "-n", 4, *train, *flags))
    split, alone = (json.loads(Path(f"{name}.json").read_text()) for name in ("split", "alone"))
    assert split["ranks"] == 4
    assert_same_run(split, alone)
    assert "no.prototext" in error_of(
        bare(with_mpich, "mpiexec", "-n", 2, "tilewise", "--prototext=no.prototext")
    )


def test_a_failed_rank_ends_a_job_that_mpi4py_began_under_mpich(with_mpich, bare):
    script = """
from mpi4py import MPI
import numpy as np, tilewise as tw
assert (tw.rank(), tw.ranks()) == (MPI.COMM_WORLD.rank, 2)
if tw.rank() == 1:
    raise KeyError("alone")
x = np.ones((2, 1, 8, 8, 8))
tw.models.unet3d(x.shape[1:], 2, (4, 8)).predict(x)
"""
    done = bare(with_mpich, "mpiexec", "-n", 2, "python", "-c", script)
    assert done.returncode != 0
    assert done.stderr.count("KeyError: 'alone'") == 1


def test_without_mpi_one_task_runs_and_several_are_told_what_to_install(without_mpi, bare):
    Path("net.prototext").write_text(segmentation(side=8))
    train = ["tilewise", "--prototext=net.prototext"]
    output_of(bare(without_mpi, *train, SLURM_STEP_NUM_TASKS=1))
    report = output_of(bare(without_mpi, "tilewise", "doctor"))
    assert "cpu passes" in report.lower()
    if "libmpi" in output_of(launch([shutil.which("ldconfig", path="/sbin"), "-p"])):
        pytest.skip("the system has an MPI")
    assert "pip install mpich" in error_of(bare(without_mpi, *train, SLURM_STEP_NUM_TASKS=2))


def test_the_plug_in_runs_on_the_emulated_gpu(without_mpi, bare):
    if not (emulator := ROOT / "build/release/lib/libtilewise_emulator.so").exists():
        pytest.skip("the build has no emulated GPU")
    script = """
import numpy as np, tilewise as tw
x = np.random.default_rng(0).normal(size=(1, 1, 4, 4, 4))
for device in ("cpu", "gpu"):
    model = tw.models.unet3d(x.shape[1:], 2, (2,), device=device, precision="fp32")
    np.save(device, model.predict(x))
"""
    path = f"{without_mpi}/bin:/usr/bin:/bin"
    output_of(bare(without_mpi, "python", "-c", script, LD_PRELOAD=emulator, PATH=path))
    np.testing.assert_allclose(np.load("gpu.npy"), np.load("cpu.npy"), atol=1e-5)
