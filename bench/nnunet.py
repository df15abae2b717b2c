"""Runs nnU-Net's own trainer on generated scans, with and without `tw.compile` around its network.

It needs `pip install nnunetv2` beside PyTorch, and fails unless the two runs' losses agree.
"""

import json
import os
import random
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

import tilewise as tw

CASES, SHAPE, EPOCHS, STEPS = 5, (32, 48, 48), 3, 6
NAME = "Dataset001_Balls"


def write_scans(folder: Path) -> None:
    """Noisy volumes, each with a bright ball and a dark one."""
    import nibabel

    generator = np.random.default_rng(0)
    for part in ("imagesTr", "labelsTr"):
        (folder / part).mkdir(parents=True)
    for case in range(CASES):
        mask = np.zeros(SHAPE, np.uint8)
        for label in (1, 2):
            centre = generator.uniform(8, np.array(SHAPE) - 8).reshape(3, 1, 1, 1)
            mask[np.linalg.norm(np.indices(SHAPE) - centre, axis=0) < 7] = label
        scan = (np.array([0, 2, -2])[mask] + generator.normal(size=SHAPE)).astype(np.float32)
        for array, name in ((scan, f"imagesTr/c{case}_0000"), (mask, f"labelsTr/c{case}")):
            image = nibabel.Nifti1Image(array, np.eye(4))  # type: ignore[no-untyped-call]
            nibabel.save(image, folder / f"{name}.nii.gz")
    labels = {"background": 0, "bright": 1, "dark": 2}
    facts = {"channel_names": {"0": "MR"}, "numTraining": CASES, "file_ending": ".nii.gz"}
    (folder / "dataset.json").write_text(json.dumps(facts | {"labels": labels}))


def train(is_compiled: bool) -> dict[str, Any]:
    """Training, validation after each epoch, and the final sliding-window validation."""
    from nnunetv2.run.run_training import get_trainer_from_args

    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)
    trainer = get_trainer_from_args(NAME, "3d_fullres", 0, device=torch.device("cpu"))
    trainer.num_epochs, trainer.num_iterations_per_epoch = EPOCHS, STEPS
    trainer.num_val_iterations_per_epoch = 1
    trainer.initialize()
    if is_compiled:
        trainer.network = tw.compile(trainer.network)
    losses, seconds, step = [], [], trainer.train_step

    def timed_step(batch: Any) -> Any:
        start, result = time.perf_counter(), step(batch)
        seconds.append(time.perf_counter() - start)
        losses.append(float(result["loss"]))
        return result

    trainer.train_step = timed_step
    trainer.run_training()
    trainer.perform_actual_validation()
    summary = json.loads(Path(trainer.output_folder, "validation/summary.json").read_text())
    return {"losses": losses, "seconds": seconds, "dice": summary["foreground_mean"]["Dice"]}


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name in ("raw", "preprocessed", "results"):
            os.environ[f"nnUNet_{name}"] = f"{folder}/{name}"
        os.environ.update(nnUNet_def_n_proc="1", nnUNet_compile="0")
        write_scans(Path(folder, "raw", NAME))
        from nnunetv2.experiment_planning import plan_and_preprocess_api as planning

        planning.extract_fingerprints([1], num_processes=1)
        planning.plan_experiments([1])
        planning.preprocess([1], configurations=["3d_fullres"], num_processes=[1])
        # Workers would hand over the mini-batches in any order.
        os.environ["nnUNet_n_proc_DA"] = "0"  # noqa: SIM112
        plain, compiled = train(False), train(True)
    for title, run in (("PyTorch", plain), ("compiled", compiled)):
        print(
            f"{title:9} loss {run['losses'][0]:.5f} to {run['losses'][-1]:.5f}, Dice "
            f"{run['dice']:.4f}, first step {run['seconds'][0]:.1f} s, "
            f"best {min(run['seconds']):.2f} s"
        )
    gap = np.abs(np.subtract(plain["losses"], compiled["losses"])).max()
    print(f"the {len(plain['losses'])} losses differ by at most {gap:.1e}")
    sys.exit(not gap < 5e-3)


if __name__ == "__main__":
    main()
