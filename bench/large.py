"""Volumes that are too large to hold, beside PyTorch, MONAI and nnU-Net.

large.py [whole|train|window|growth|zarr|nnunet...]
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

import tilewise as tw
from published_networks import example
from runs import mebibytes

SCAN = "/usr/share/mricron/templates/ch2.nii.gz"
LIMIT = "1GiB"
TRAINING_STEPS = 80


def save_noise(path: str, side: int) -> None:
    volume = np.lib.format.open_memmap(path, "w+", np.float32, (side,) * 3)
    for plane in volume:
        plane[...] = torch.randn(side, side).numpy()


def small_network() -> Any:
    layers = nn.Conv3d(1, 8, 3, padding=1), nn.InstanceNorm3d(8), nn.ReLU()
    return nn.Sequential(*layers, nn.Conv3d(8, 4, 3, padding=1))


def whole(way: str) -> Callable[[], Any]:
    module = example("nnU-Net")[0].eval().requires_grad_(False)
    if way == "tilewise":
        return lambda: tw.predict(module, "x.npy", f"{way}.npy", memory_limit=LIMIT)
    return lambda: np.save(f"{way}.npy", module(torch.from_numpy(np.load("x.npy"))[None, None])[0])


def train(way: str) -> Callable[[], Any]:
    module, x = example("nnU-Net")[0], torch.from_numpy(np.load("x.npy"))[None, None]
    if way == "tilewise":
        tw.compile(module, memory_limit=LIMIT)

    def step() -> None:
        nn.functional.cross_entropy(module(x), (x[:, 0] > 0).long()).backward()
        np.save(f"{way}.npy", next(module.parameters()).grad)

    return step


def window(way: str) -> Callable[[], Any]:
    import nibabel
    from monai.inferers import sliding_window_inference

    module = example("nnU-Net")[0].eval()
    module.decoder.seg_layers[-1] = nn.Conv3d(32, 104, 1)
    if way == "tilewise":
        return lambda: tw.predict(
            module, SCAN, f"{way}.npy", window=96, blend="gaussian", classes=True
        )

    def predict() -> None:
        x = torch.tensor(nibabel.load(SCAN).get_fdata(dtype=np.float32))  # type: ignore[attr-defined]
        with torch.inference_mode():
            logits = sliding_window_inference(x[None, None], 96, 1, module, mode="gaussian")
        np.save(f"{way}.npy", logits[0].numpy().argmax(0).astype(np.uint8))

    return predict


def zarr(way: str) -> Callable[[], Any]:
    return lambda: tw.predict(small_network(), "x.zarr", f"{way}.zarr", window=128, classes=True)


def measure(job: str, way: str) -> None:
    torch.manual_seed(0)
    work = globals()[job](way)
    before, start = mebibytes("VmRSS:"), time.perf_counter()
    work()
    peak = mebibytes("VmHWM:")
    print(json.dumps([time.perf_counter() - start, peak - before, peak]))


def show(title: str, job: str, way: str) -> None:
    lines = subprocess.check_output([sys.executable, __file__, "--measure", job, way]).splitlines()
    seconds, growth, peak = json.loads(lines[-1])
    print(f"| {title} | {way} | {seconds:.1f} s | grows by {growth} MiB to {peak} |", flush=True)


def compare(job: str, side: int) -> None:
    save_noise("x.npy", side)
    for way in ("pytorch", "tilewise"):
        show(job, job, way)
    ours, theirs = np.load("tilewise.npy"), np.load("pytorch.npy")
    if job == "window":
        print(f"{np.mean(ours == theirs):.4%} of the voxels are equal")
    else:
        print(f"they differ by {np.linalg.norm(ours - theirs) / np.linalg.norm(theirs):.1e}")


def growth() -> None:
    for side in (160, 352):
        save_noise("x.npy", side)
        show(f"whole, {side}^3", "whole", "tilewise")


def large_zarr() -> None:
    Path("x.zarr").mkdir()
    facts = {"zarr_format": 2, "shape": [1024] * 3, "chunks": [128] * 3, "dtype": "|u1"}
    plain = {"order": "C", "compressor": None, "filters": None, "fill_value": 0}
    Path("x.zarr/.zarray").write_text(json.dumps(facts | plain))
    for index in np.ndindex(8, 8, 8):
        Path("x.zarr", ".".join(map(str, index))).write_bytes(np.random.bytes(128**3))
    show("Zarr of 1024^3", "zarr", "tilewise")


def train_on_tissues(module: Any) -> None:
    """Teaches it six bands of brightness, on crops of the scan.

    Random weights would leave near ties in every voxel, and an atlas takes days to learn.
    """
    scan = torch.from_numpy(np.asarray(tw.open(SCAN))).permute(2, 1, 0)
    bands = torch.bucketize(scan.contiguous(), torch.tensor([10, 45, 70, 100, 130]))
    scan = (scan - scan.mean()) / scan.std()
    optimizer = torch.optim.Adam(tw.compile(module).parameters(), 1e-2)
    schedule = torch.optim.lr_scheduler.PolynomialLR(optimizer, TRAINING_STEPS, 0.9)
    for _ in range(TRAINING_STEPS):
        corner = [int(torch.randint(extent - 64, ())) for extent in scan.shape]
        box = (None, *(slice(first, first + 64) for first in corner))
        optimizer.zero_grad()
        nn.functional.cross_entropy(module(scan[box][None])[0], bands[box]).backward()
        optimizer.step()
        schedule.step()


def session_mebibytes(session: int) -> int:
    """Shared pages count once."""
    total = 0
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):
            if os.getsid(int(folder.name)) == session:
                total += int((folder / "smaps_rollup").read_text().partition("Pss:")[2].split()[0])
    return total >> 10


def nnunet() -> None:
    """Both programs from their start, on the MRI scan, with the usual network of 3d_fullres."""
    sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
    from nnunet_models import save_model

    labels = {"background": 0} | {f"region {i}": i for i in range(1, 117)}
    own = {"patch_size": [128] * 3, "features": [32, 64, 128, 256, 320, 320], "spacing": [1.1] * 3}
    save_model("model", ["ZScore"], dataset={"labels": labels}, train=train_on_tissues, **own)
    Path("scans").mkdir()
    Path("scans/a_0000.nii.gz").symlink_to(SCAN)
    programs = {
        "nnunet": [f"{sys.prefix}/bin/nnUNetv2_predict_from_modelfolder"],
        "tilewise": [sys.executable, "-m", "tilewise.nnunet"],
    }
    for name, program in programs.items():
        flags = f"-i scans -o {name} -m model -f 0 -device cpu --disable_tta --disable_progress_bar"
        line, start, peak = [*program, *flags.split()], time.perf_counter(), 0
        with subprocess.Popen(line, stdout=subprocess.DEVNULL, start_new_session=True) as process:
            while process.poll() is None:
                peak = max(peak, session_mebibytes(process.pid))
                time.sleep(0.5)
        print(f"| {name} | {time.perf_counter() - start:.1f} s | {peak} MiB |", flush=True)
    theirs, ours = (np.asarray(tw.open(f"{name}/a.nii.gz")) for name in programs)
    shares = np.unique(theirs, return_counts=True)[1] / theirs.size
    print(f"{np.mean(ours == theirs):.4%} of voxels are equal. The classes have {shares.round(2)}")


JOBS: dict[str, Callable[[], None]] = {
    "whole": lambda: compare("whole", 224),
    "train": lambda: compare("train", 160),
    "window": lambda: compare("window", 1),
    "growth": growth,
    "zarr": large_zarr,
    "nnunet": nnunet,
}


def main(*words: str) -> None:
    if words[:1] == ("--measure",):
        return measure(*words[1:])
    if unknown := set(words) - set(JOBS):
        sys.exit(f"there is no {unknown.pop()}. Use {', '.join(JOBS)}.")
    for name in words or JOBS:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            JOBS[name]()
    return None


if __name__ == "__main__":
    main(*sys.argv[1:])
