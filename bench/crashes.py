"""Kills a training job again and again, and checks that it ends as an undisturbed one does."""

import argparse
import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np

# Its checkpoints are large beside its steps, so that many kills fall within a save.
EXPERIMENT = """
trainer { mini_batch_size: 4 callback { checkpoint { checkpoint_steps: 1 } } }
optimizer { adam { learn_rate: 0.001 beta1: 0.9 beta2: 0.99 eps: 1e-8 } }
data_reader { reader {
  name: "volumes" role: "train" data_filename: "*.npy" fraction_of_data_to_use: 1 shuffle: true
  validation_fraction: 0.2 transforms { random_flip {} } } }
model {
  num_epochs: 6
  objective_function { layer_term { layer: "loss" } }
  layer { name: "x" input { data_field: "samples" } }
  layer { name: "edges" parents: "x" convolution { out_channels: 4 kernel_size: 3 } }
  layer { name: "norm" parents: "edges" batch_normalization {} }
  layer { name: "thinned" parents: "norm" dropout { keep_prob: 0.9 } }
  layer { name: "code" parents: "thinned" fully_connected { num_neurons: 256 } }
  layer { name: "y" parents: "code" hint_layer: "x" fully_connected {} }
  layer { name: "loss" parents: ["y", "x"] mean_squared_error {} }
}
"""
JOB = ["mpirun", "-n", "2", "tilewise", "--prototext=net.prototext", "--shard-weights"]


def require(holds: bool, what: str) -> None:
    if not holds:
        sys.exit(f"FAILED: {what}")


def checkpoints(folder: Path) -> list[Path]:
    return sorted(folder.glob("step-" + "[0-9]" * 8))


def final_state(folder: Path) -> dict[str, bytes]:
    last = checkpoints(folder)[-1]
    manifest = json.loads((last / "manifest.json").read_text())
    arrays = {name: (last / file).read_bytes() for name, file in manifest["arrays"].items()}
    return arrays | {"the rest": json.dumps(manifest).encode()}


def start(folder: Path) -> "subprocess.Popen[str]":
    line = [*JOB, f"--checkpoint_dir={folder}"]
    return subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def kill(job: "subprocess.Popen[str]", victim: int) -> None:
    """Victim 0 or 1 is that rank alone, and 2 is the whole job."""
    ranks: list[int] = []
    with suppress(OSError):
        for task in Path(f"/proc/{job.pid}/task").iterdir():
            ranks += map(int, (task / "children").read_text().split())
    for process in ranks[victim : victim + 1] or [job.pid, *ranks]:
        with suppress(ProcessLookupError):
            os.kill(process, signal.SIGKILL)


class Campaign:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.random = random.Random(1)
        self.counts: Counter[str] = Counter()
        self.damaged: set[Path] = set()
        began = time.perf_counter()
        whole = start(Path("undisturbed"))
        output = whole.communicate()[0]
        require(whole.returncode == 0, output)
        self.seconds = time.perf_counter() - began
        self.expected = final_state(Path("undisturbed"))

    def attempt(self, seconds: float | None) -> str:
        """Runs the job for so long, and returns its output if it fails by itself."""
        good = [path for path in checkpoints(self.folder) if path not in self.damaged]
        job = start(self.folder)
        try:
            output = job.communicate(timeout=seconds)[0]
        except subprocess.TimeoutExpired:
            kill(job, self.random.randrange(3))
            output = job.communicate()[0]
            self.counts["kills"] += 1
            self.counts["kills during a save"] += any(self.folder.glob("*.part"))
        resumed = re.findall("Resuming from '(.*)'", output)
        if resumed or "epoch" in output:
            require(resumed == list(map(str, good[-1:])), f"{good} led to: {output}")
        if resumed:
            self.counts["restarts"] += 1
        self.damaged = {path for path in self.damaged if not Path(f"{path}.damaged").exists()}
        for aside in self.folder.glob("*.damaged"):
            shutil.rmtree(aside)
        if job.returncode == 0:
            require(final_state(self.folder) == self.expected, "the final state differs")
            self.counts["runs that ended with the same bits"] += 1
            shutil.rmtree(self.folder)
        return output if "error:" in output else ""

    def damage_the_newest(self) -> None:
        found = checkpoints(self.folder)
        if len(found) < 2 or self.damaged:
            return
        path = self.random.choice(sorted(found[-1].iterdir()))
        contents = bytearray(path.read_bytes())
        contents[self.random.randrange(len(contents) - 1)] ^= 0x40
        path.write_bytes(contents)
        self.damaged.add(found[-1])
        self.counts["damaged checkpoints"] += 1

    def fill_the_disk(self) -> None:
        filler = self.folder.parent / "filler"
        room = self.random.randrange(sum(map(len, self.expected.values())))
        with filler.open("wb") as file:
            os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(filler).free - room)
        errors = self.attempt(None)
        filler.unlink()
        if errors:
            require("No space left" in errors and errors.count("error:") == 1, errors)
            self.counts["full disks"] += 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--small-disk", type=Path, help="a file system of about 50 MiB, to fill up")
    flags = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as scratch,
        tempfile.TemporaryDirectory(dir=flags.small_disk) as disk,
    ):
        folder = Path(disk, "saved").resolve()
        os.chdir(scratch)
        # What killed jobs leave behind goes away with the folder.
        os.environ |= {"TMPDIR": scratch, "OMPI_MCA_btl_sm_backing_directory": scratch}
        Path("net.prototext").write_text(EXPERIMENT)
        for i, volume in enumerate(np.random.default_rng(0).normal(size=(30, 8, 8, 8))):
            np.save(f"{i}.npy", volume)
        campaign = Campaign(folder)
        while (kills := campaign.counts["kills"]) < flags.kills:
            if kills % 4 == 3:
                campaign.damage_the_newest()
            if flags.small_disk and kills % 10 == 5:
                campaign.fill_the_disk()
            errors = campaign.attempt(campaign.random.uniform(0, 0.8) * campaign.seconds)
            require(not errors, errors)
        errors = campaign.attempt(None)
        require(not errors and not folder.exists(), f"the last run did not finish: {errors}")
        for what, count in campaign.counts.items():
            print(f"{count:4} {what}")


if __name__ == "__main__":
    main()
