"""Trains the 3-D U-Net from HDF5 files: the wait for data, and memory as the data set grows."""

import tempfile
from pathlib import Path

import h5py
import numpy as np

import networks
from runs import MIB, Outcome, tilewise

SIDE = 64
FEW = 16
STORAGE = {"plain": {}, "gzip": {"chunks": (32, 32, 32), "compression": "gzip", "shuffle": True}}


def write(folder: Path, count: int, storage: str) -> None:
    random = np.random.default_rng(0)
    for number in range(count):
        with h5py.File(folder / f"{number}.h5", "w") as file:
            for key in ("scan", "target"):
                volume = random.normal(size=(SIDE,) * 3).astype(np.float32)
                file.create_dataset(key, data=volume, **STORAGE[storage])
    keys = {"data_key": "scan", "response_key": "target"}
    reader = {"name": "volumes", "data_filename": "*.h5", "volumes": keys}
    (folder / "experiment.prototext").write_text(networks.unet3d(SIDE).experiment(reader, False))


def show(label: str, outcome: Outcome) -> None:
    steps = outcome.report["steps"][1:]
    waiting = sum(step["data_seconds"] for step in steps) / sum(step["seconds"] for step in steps)
    print(
        f"{label:52} step {outcome.step_seconds * 1e3:6.1f} ms, waiting {waiting:5.1%},"
        f" resident {outcome.resident_bytes // MIB} MiB"
    )


def main() -> None:
    for storage, count in [("plain", FEW), ("gzip", FEW), ("gzip", 10 * FEW)]:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            write(folder, count, storage)
            for ranks, split in [(1, "sample=1"), (2, "depth=2")]:
                for readers in [1, 0] if count == FEW else [1]:
                    flags = [f"--split={split}", f"--num_io_threads={readers}"]
                    outcome = tilewise("train", folder, ranks, *flags, threads=2 // ranks)
                    show(
                        f"{count} {storage} files, {ranks} rank(s), {readers} reading thread(s)",
                        outcome,
                    )


if __name__ == "__main__":
    main()
